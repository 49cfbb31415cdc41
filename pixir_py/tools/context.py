"""`ToolContext`: what a tool or a hook is told about its call and its session; and the jobs that a call may start."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol

import trio
from attrs import define, field, frozen

from .._util.copies import detached
from ..core import app_state, validate
from ..core.errors import InvalidInput, PixirError
from ..core.events import FileNote, SessionCreated
from ..core.options import Limits
from ..core.policy import Policy
from ..core.state import State
from ..core.transaction import Plan

logger = logging.getLogger("pixir_py")

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Context = TypeVar("Context", covariant=True, default=Any)
else:
    from typing import TypeVar

    Context = TypeVar("Context", covariant=True)


@define(eq=False)
class CallScope:
    """The private part of a `ToolContext`: the session at the call's start, and what to store with the result."""

    state: State
    limits: Limits
    screen_prompt: Callable[[str], Awaitable[str]]
    """Shows a prompt that the call is about to store to the agent's `on_input` hooks."""
    result_text: Callable[[str], Awaitable[str | None]]
    """Gives the whole text of one of the session's results, by its call's id."""
    jobs: "Jobs"
    policy: Policy
    screens_results: bool = False
    """An `on_result` hook may remove text from the result, so a file's note must not give that text away."""
    changes: list[Plan] = field(factory=list)
    messages: list[tuple[str, str]] = field(factory=list)
    """Each receiver's id, and the text."""
    file: FileNote | None = None
    output_so_far: Callable[[], str] | None = None
    """Gives the call's partial output, which the model is told if the call is interrupted."""


@frozen(kw_only=True)
class ToolContext(Generic[Context]):
    """Annotate a tool's parameter with this to receive one. The model never sees that parameter. Hooks get one too."""

    context: Context = None  # type: ignore[assignment]
    """The caller's own object, as given to `send` or made by `context_for`. `ToolContext[T]` gives it a type."""
    metadata: dict[str, Any] = field(factory=dict)
    session: Any = None
    """The `Session`, for the functions of `conversation`. A test that makes its own context may leave it out."""
    session_id: str = ""
    turn: int = 0
    call_id: str = ""
    """Unique, and the same if the call is run again after a crash: use it as an idempotency key."""
    workspace: Path = field(factory=Path.cwd)
    store_path: Path | None = None
    """Where the session store is, if it is on this disk."""
    progress: Callable[[str], None] = field(default=lambda text: None, repr=False)
    """Shows text to subscribers, as a live `tool_progress` event. It never waits, and any thread may call it."""
    _is_cancelled: Callable[[], bool] = field(default=lambda: False, repr=False)
    _state: dict[str, Any] = field(factory=dict, repr=False)
    _changes: list[app_state.Change] = field(factory=list, init=False, repr=False)
    _scope: CallScope | None = field(default=None, repr=False, alias="_scope")

    @property
    def cancelled(self) -> bool:
        """The result is no longer wanted. A plain function cannot be stopped, so it should check this."""
        return self._is_cancelled()

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the session's state as this call found it, with the call's own changes."""
        copy = detached(self._state)
        for change in self._changes:
            change(copy)
        return copy

    def update_state(self, change: app_state.Change) -> None:
        """Have `change` alter the newest state, in the same write as this call's result, unless the call fails.

        `change` must be quick and do nothing else, since it may be called more than once.
        """
        app_state.check_change(change)
        if scope := self._scope:
            scope.changes.append(lambda tx: app_state.apply(tx, change, scope.limits.state_bytes))
        elif self.session is not None:
            raise InvalidInput("Only a tool has a result to store a change with. Use conversation.update_state here.")
        self._changes.append(change)

    def send(self, session_id: str, text: str) -> None:
        """Send another session a message, in the same write as this call's result, unless the call fails.

        It is read there under this turn's permissions, or narrower ones. If that session is gone, it is dropped.
        """
        limits = self._scope.limits if self._scope else Limits()
        session_id = validate.text(session_id, "session id", limits.id_chars, "id_chars")
        text = validate.text(text, "message", limits.prompt_chars, "prompt_chars")
        if self._scope:
            self._scope.messages.append((session_id, text))
        elif self.session is not None:
            raise InvalidInput("Only a tool has a result to store a message with. Use conversation.send here.")


# Jobs: work that outlives the call which started it, and ends with its session or its worker


_POLL_SECONDS = 2
_KEPT_SECONDS = 3_600


class Work(Protocol):
    """What a job does."""

    async def run(self) -> None: ...


@define(eq=False)
class Job:
    """One job. It stays listed for an hour after its work is over, so that a later call can collect what is left."""

    work: Work
    session: SessionCreated
    _scope: trio.CancelScope = field(factory=trio.CancelScope, init=False)
    _gone: trio.Event = field(factory=trio.Event, init=False)

    def cancel(self) -> None:
        self._scope.cancel()

    async def end(self) -> None:
        """Cancel the work, and return once it has cleaned up and is no longer listed."""
        self.cancel()
        await self._gone.wait()


class Jobs:
    """One worker's jobs. They keep no session loaded."""

    def __init__(
        self, spawn: Callable[[Callable[[], Awaitable[None]]], None], log_of: Callable[[str], Awaitable[str | None]]
    ) -> None:
        """`log_of` gives the `log` of the session that the store has under an id, if any."""
        self._spawn, self._log_of = spawn, log_of
        self._jobs: dict[str, Job] = {}

    def start(self, id: str, session: SessionCreated, work: Work) -> Job:
        job = self._jobs[id] = Job(work, session)
        self._spawn(lambda: self._serve(id, job))
        return job

    def of(self, session: SessionCreated) -> dict[str, Job]:
        return {id: job for id, job in self._jobs.items() if job.session.log == session.log}

    async def end_all(self, session_id: str) -> None:
        """End the jobs of a session and of its descendants."""
        async with trio.open_nursery() as nursery:
            for job in self._jobs.values():
                if session_id in (job.session.session_id, *(job.session.spawn.ancestors if job.session.spawn else ())):
                    nursery.start_soon(job.end)

    async def _serve(self, id: str, job: Job) -> None:
        try:
            with job._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._end_when_deleted, job)
                    await job.work.run()
                    job._scope.deadline = trio.current_time() + _KEPT_SECONDS
        except Exception:
            logger.exception("A job of session %r crashed.", job.session.session_id)
        finally:
            del self._jobs[id]
            job._gone.set()

    async def _end_when_deleted(self, job: Job) -> None:
        """Poll the store, and cancel the job if its session is gone. Another worker's deletion is not announced."""
        while True:
            await trio.sleep(_POLL_SECONDS)
            with contextlib.suppress(PixirError):
                if await self._log_of(job.session.session_id) != job.session.log:
                    job.cancel()
