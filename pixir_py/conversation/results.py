"""`TurnResult`, which `wait` and `run` return."""

from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

from attrs import field, frozen

from ..core import events as e
from ..core.errors import InvalidOption
from ..core.messages import NO_USAGE, Finish, TurnError, Usage
from ..tools.schemas import AnswerType, parse_json

TurnStatus = Literal["done", "error", "interrupted", "timeout", "hibernated", "waiting", "orphaned"]

_WHAT_NEXT = {
    "done": "is done.",
    "interrupted": "was interrupted.",
    "timeout": "went silent, and is still open. Wait again, or interrupt it.",
    "hibernated": "is hibernated. Resume it.",
    "waiting": "is waiting: for a review to be decided, a call to be resolved, or its provider to come back.",
    "orphaned": "has lost its worker. Resume it, or send a new prompt.",
}


if TYPE_CHECKING:
    from types import UnionType
    from typing import _SpecialForm

    from typing_extensions import TypeVar

    Value = TypeVar("Value", covariant=True, default=Any)
    OutputType: TypeAlias = type[Value] | UnionType | _SpecialForm | None
else:
    from typing import TypeVar

    Value = TypeVar("Value", covariant=True)
    OutputType = type[Value] | Any


@frozen(kw_only=True)
class TurnResult(Generic[Value]):
    """How a turn stopped, and what it gave."""

    status: TurnStatus
    turn: int
    text: str = ""
    """The turn's last assistant message."""
    finish: Finish | None = None
    """Why that message ended: `"length"` at the token limit, `"refusal"` if the model declined."""
    error: TurnError | None = None
    usage: Usage = NO_USAGE
    events: list[e.Event] = field(factory=list, repr=False)
    """All that `on_event` was shown."""
    value: Value = None  # type: ignore[assignment]
    """The validated answer of a turn that has an `output`, once it is `done`."""

    def explain(self) -> str:
        """One line on how the turn stopped, and what to do next."""
        return self.error.message if self.error else f"Turn {self.turn} {_WHAT_NEXT[self.status]}"


def is_typed(events: list[e.Event]) -> bool:
    """Whether the turn has ended with an answer of some output type. The first release noted that only at its start."""
    if not (events and isinstance(last := events[-1], e.TurnEnded) and last.status == "done"):
        return False
    started = next((event for event in events if event.type == "turn_started"), None)
    return last.typed or (started is not None and "output" in started.options.given)


def result_of(status: TurnStatus, turn: int, events: list[e.Event], output: AnswerType | None) -> TurnResult:
    """Build a turn's result from its events. With no `output`, a typed turn's value is plain JSON."""
    stored = [event for event in events if event.seq]
    replies = [event for event in stored if event.type == "assistant_message"]
    last = events[-1] if events else None
    value = _parse(replies[-1].text, output, turn) if replies and is_typed(events) else None
    return TurnResult(
        status=status,
        turn=turn,
        text=replies[-1].text if replies else "",
        finish=replies[-1].finish if replies else None,
        error=last.error if last and last.type == "turn_ended" else None,
        usage=sum((event.usage for event in stored if hasattr(event, "usage")), NO_USAGE),
        events=events,
        value=value,
    )


def _parse(text: str, output: AnswerType | None, turn: int) -> Any:
    try:
        return output.parse(text) if output else parse_json(text)
    except ValueError as error:
        raise InvalidOption(f"The answer of turn {turn} does not fit that output: {error}.") from None
