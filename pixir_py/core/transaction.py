"""A transaction: the events of one append, and the state that they would lead to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .._util.copies import changed
from . import attachments
from .events import DurableEvent, SessionCreated
from .fold import apply
from .state import State

_OF_THE_SESSION = {
    "session_updated",
    "memory_written",
    "memory_forgotten",
    "timer_set",
    "timer_cancelled",
    "timer_fired",
    "parent_notified",
}


class Transaction:
    """Events that are not stored yet. If another worker appends first, they are thrown away and planned again."""

    def __init__(self, state: State, now: float, *, worker: str, orphaned: bool = False) -> None:
        self.before = self.state = state
        """The stored state, and the state with this transaction's events folded in."""
        self.now = now
        self.worker = worker
        self._lost_claim = state.turn.claim if orphaned and state.turn else None
        self.events: list[DurableEvent] = []

    @property
    def orphaned(self) -> bool:
        """The open turn has lost its worker, and this transaction has neither claimed it nor begun another."""
        return self.state.turn is not None and self.state.turn.claim == self._lost_claim

    @classmethod
    def creating(cls, event: SessionCreated, *, worker: str) -> "Transaction":
        tx = cls(apply(None, event), event.time, worker=worker)
        tx.events.append(event)
        return tx

    def add(self, *events: DurableEvent) -> None:
        """Number the events and fold them. One that names no turn belongs to the open turn."""
        for event in events:
            state = self.state
            turn = event.turn or (state.turn.number if state.turn and not _belongs_to_session(event, state) else None)
            event = changed(event, session_id=state.id, seq=state.seq + 1, turn=turn, time=self.now)
            if attachments.has_any(event):
                event = attachments.without_repeats(event, state.attachments)
            self.state = apply(state, event)
            self.events.append(event)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block raises, the events that it added are taken out again."""
        state, count = self.state, len(self.events)
        try:
            yield
        except BaseException:
            self.state, self.events[count:] = state, []
            raise


def _belongs_to_session(event: DurableEvent, state: State) -> bool:
    """Whether the event belongs to the session, and not to its open turn."""
    if event.type == "child_reported":
        return event.child in state.children and state.children[event.child].unwanted_since is not None
    return event.type in _OF_THE_SESSION or (event.type == "compacted" and event.by_hand)


Plan = Callable[[Transaction], object]
"""A function that adds events which depend on the newest state. After a conflict it is called again."""
Events = Sequence[DurableEvent]
Outcome = Sequence[DurableEvent | Plan]
"""What an effect leaves to be stored, in one append. A `turn_ended` in it also closes the open calls."""
