"""Every error that the package raises. Each has a stable `code`, and its message says what to do."""

from typing import Any


class PixirError(Exception):
    """The base of all our errors."""

    code = "error"

    @property
    def message(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return self.message


class InvalidInput(PixirError, ValueError):
    """An argument cannot be used. Nothing was stored."""

    code = "invalid_input"


class InvalidOption(InvalidInput):
    """An option or a setting is unknown, or has a bad value. Nothing was stored."""

    code = "invalid_option"


class InputTooLarge(InvalidInput):
    """An id, a prompt or metadata is over its limit. Nothing was stored."""

    code = "input_too_large"


class MissingOption(PixirError):
    """The turn was given a `context`, a `provider` or an `output`, and cannot go on without one."""

    code = "missing_option"


class UnknownAgent(PixirError):
    """This runtime has no agent of that name."""

    code = "unknown_agent"


class SessionNotFound(PixirError):
    """The store has no such session, or it was deleted."""

    code = "session_not_found"


class SessionBusy(PixirError):
    """A turn is open. Nothing was stored."""

    code = "session_busy"


class SessionCrashed(PixirError):
    """The session's task crashed while it handled this call. The log is intact."""

    code = "session_crashed"


class NoTurn(PixirError):
    """The session has no such turn."""

    code = "no_turn"


class TurnNotDone(PixirError):
    """The turn stopped without an answer. `result` is its `TurnResult`."""

    code = "turn_not_done"

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message, result)
        self.result = result


class NothingToResume(PixirError):
    """The session has no turn that could be resumed or retried."""

    code = "nothing_to_resume"


class UnknownReview(PixirError):
    """The session has no such review, or its turn ended with no decision."""

    code = "unknown_review"


class UndoRefused(PixirError):
    """A file has changed since the turn that `undo` would take back, or cannot be put back."""

    code = "undo_refused"


class UnknownWait(PixirError):
    """No call of the session waits for a result under that id."""

    code = "unknown_wait"


class AlreadyDecided(PixirError):
    """The wait already has a different answer, or has expired. That earlier outcome stays."""

    code = "already_decided"


class RuntimeClosed(PixirError):
    """The `open_runtime` block has been left."""

    code = "runtime_closed"

    def __init__(self, message: str = "The runtime is closed. Call it inside its `async with` block.") -> None:
        super().__init__(message)


class StoreError(PixirError):
    """The store is locked, full or out of reach. Trying again later may work."""

    code = "store_unavailable"


class CorruptLog(PixirError):
    """A log, or the file that should hold it, is damaged. It was left as it is."""

    code = "corrupt_log"


class LogTruncated(PixirError):
    """`vacuum` has removed that part of the log."""

    code = "log_truncated"


class SessionExists(PixirError):
    """The id is taken. Nothing was overwritten."""

    code = "session_exists"


class CompactionFailed(PixirError):
    """No usable summary was made. The history is untouched."""

    code = "compaction_failed"


class UnsupportedVersion(PixirError):
    """A newer release wrote this. It was left as it is."""

    code = "unsupported_version"


class ProviderError(PixirError):
    """A model request failed. In a turn this becomes `result.error`.

    Args:
        message: What happened and what to do. It is stored, so it must hold no key.
        code: The kind of failure. A later try may cure `unavailable` and `rate_limit`, and a
            shorter history `overflow`. Any other code ends the turn.
        window: For an `overflow`, the model's window in tokens, if the server said.
        retry_after: The seconds that the server asked us to wait.
    """

    def __init__(
        self, message: str, code: str = "unavailable", *, window: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, code)
        self.code, self.window, self.retry_after = code, window, retry_after


class Refuse(PixirError):
    """Raise this in a hook to stop a prompt, a request, a reply, a call or a result, or in an outbox to give
    a message up. Its text says why.
    """

    code = "refused"

    def __init__(self, message: str = "The application refused this.") -> None:
        super().__init__(message)


class HookFailed(PixirError):
    """A hook raised, took too long or returned the wrong thing, so the text that it was given was stopped."""

    code = "hook_failed"


class AgentForFailed(PixirError):
    """`agent_for` raised, or took too long. Nothing was stored, and trying again later may work."""

    code = "agent_for_failed"


def no_such_session(session_id: str) -> SessionNotFound:
    return SessionNotFound(f"There is no session {session_id!r}. Check the id and the store, or create the session.")


def vacuumed(session_id: str, first: int) -> LogTruncated:
    return LogTruncated(
        f"Session {session_id!r} was vacuumed, and its log begins at seq {first}. Read after={first - 1}."
    )
