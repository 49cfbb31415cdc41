"""`ToolContext`: what a tool or a hook is told about its call and its session."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from attrs import field, frozen
from msgspec import Struct

from .._util.copies import detached
from ..core import app_state, validate
from ..core.errors import InvalidInput
from ..core.events import FileNote
from ..core.options import Limits
from ..core.policy import Policy
from ..core.state import State
from ..core.transaction import Plan
from .jobs import Jobs

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Context = TypeVar("Context", covariant=True, default=Any)
else:
    from typing import TypeVar

    Context = TypeVar("Context", covariant=True)


class CallScope(Struct, eq=False):
    """The private part of a `ToolContext`: the session at the call's start, and what to store with the result."""

    state: State
    limits: Limits
    screen_prompt: Callable[[str], Awaitable[str]]
    """Shows a prompt that the call is about to store to the agent's `on_input` hooks."""
    result_text: Callable[[str], Awaitable[str | None]]
    """Gives the whole text of one of the session's results, by its call's id."""
    jobs: Jobs
    policy: Policy
    screens_results: bool = False
    """An `on_result` hook may remove text from the result, so a file's note must not give that text away."""
    changes: list[Plan] = []
    messages: list[tuple[str, str]] = []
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
    _changed: list[tuple[int, dict[str, Any]]] = field(factory=list, init=False, repr=False)
    """How many of those `state` has applied, and the result. It is replaced whole, since a tool may use threads."""
    _scope: CallScope | None = field(default=None, repr=False, alias="_scope")

    @property
    def cancelled(self) -> bool:
        """The result is no longer wanted. A plain function cannot be stopped, so it should check this."""
        return self._is_cancelled()

    @property
    def _is_for_code(self) -> bool:
        """Whether code will read the call's result, and not a model."""
        turn = self._scope.state.turn if self._scope else None
        return turn is not None and turn.calls[self.call_id].by_code

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the session's state as this call found it, with the call's own changes."""
        done, state = self._changed[0] if self._changed else (0, self._state)
        for change in self._changes[done:]:
            change(draft := detached(state))
            done, state = done + 1, detached(draft)  # the draft may hold the tool's own objects, which it may alter
        self._changed[:] = [(done, state)]
        return detached(state)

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
