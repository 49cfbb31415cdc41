"""A transaction: all that one commit is to write, and the state that it would lead to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from . import blobs, codec, outbox, results, spending
from .events import (
    ChildReported,
    ChildStopped,
    DurableEvent,
    MessageReceived,
    PermitGranted,
    ResultResolved,
    SessionCreated,
    ToolResult,
    ToolStarted,
)
from .fold import apply
from .options import Limits
from .records import Entry, EntryId, Memory, Spending
from .state import State

_DEFAULT_LIMITS = Limits()
_OF_THE_SESSION = {
    "session_updated",
    "memory_written",
    "memory_forgotten",
    "message_received",
    "messages_held",
    "timer_set",
    "timer_cancelled",
    "timer_fired",
}


class Transaction:
    """A write that is not stored yet. If another worker appends first, it is thrown away and planned again."""

    def __init__(
        self,
        state: State,
        now: float,
        *,
        worker: str,
        orphaned: bool = False,
        released: Sequence[str] = (),
        limits: Limits = _DEFAULT_LIMITS,
    ) -> None:
        self.before = self.state = state
        """The stored state, and the state with this transaction's events folded in."""
        self.now = now
        self.worker = worker
        self.limits = limits
        self._lost_claim = state.turn.claim if orphaned and state.turn else None
        self.released = released
        """The workers that have shut down cleanly while they held a turn of the session."""
        self.events: list[DurableEvent] = []
        self.children: list[Transaction] = []
        """The first events of the sessions that this one creates."""
        self.mail: list[Entry] = []
        """Mail to post, besides that which the events themselves cause."""
        self.acks: list[EntryId] = []
        """The mail that these events record."""
        self.blobs: dict[str, bytes] = {}
        """The content of the stored texts that these events bring."""
        self.memories: list[Memory] = []
        self.deletions: list[str] = []
        """Sessions that go, with their descendants."""
        self.outgoing: list[outbox.Outgoing] = []
        self.spending: list[Spending] = []
        self.model = ""
        """The model that the usage of the next events is counted to, unless they name one."""

    @property
    def is_empty(self) -> bool:
        return not (self.events or self.acks or self.mail or self.deletions)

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
            event = replace(self._for_log(event), session_id=state.id, seq=state.seq + 1, turn=turn, time=self.now)
            self.state = apply(state, event)
            self.events.append(event)
            if state.created.outbox:
                self.outgoing += outbox.caused_by(event, state, self.state)
            if event.type in spending.EVENTS:
                self.spending += spending.caused_by(event, state.created.account, state.agent, self.model)

    def _for_log(self, event: DurableEvent) -> DurableEvent:
        """A step's event names its workflow, and a large text moves to blobs."""
        if isinstance(event, (ToolStarted, ToolResult, ResultResolved)):
            call = self.state.turn.calls.get(event.call_id) if self.state.turn else None
            if call and call.step and event.type != "result_resolved":
                event = replace(event, parent=call.step.parent)
            if event.type != "tool_started":
                event = results.fitted(event, call, self.limits)
        elif isinstance(event, MessageReceived):
            event = results.fitted(event, None, self.limits)
        return blobs.take_stored(event, self.blobs)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block raises, the events that it added are taken out again."""
        state, count, owed = self.state, len(self.events), len(self.outgoing)
        try:
            yield
        except BaseException:
            self.state, self.events[count:], self.outgoing[owed:] = state, [], []
            raise


def _belongs_to_session(event: DurableEvent, state: State) -> bool:
    """Whether the event belongs to the session, and not to its open turn."""
    if isinstance(event, (ChildReported, PermitGranted, ChildStopped)):
        return bool(
            state.turn and event.child in state.children and state.children[event.child].turn != state.turn.number
        )
    return event.type in _OF_THE_SESSION or getattr(event, "by_hand", False)


def entry_changes(before: State, after: State) -> tuple[list[Entry], list[EntryId]]:
    """The entries to put and to drop, so that a store lists the session's waits and timers and knows what falls due."""
    id = after.id
    puts: list[Entry] = []
    drops: list[EntryId] = []
    if (old := before.waits) is not (new := after.waits):
        drops += [(id, old[key].kind, key) for key in old.keys() - new.keys()]
        if began := new.keys() - old.keys():
            puts += [  # a descendant acts on the expiry of its own wait
                Entry(id, wait.kind, key, codec.encode(wait), wait.expires if wait.session_id == id else None)
                for key, wait in new.items()
                if key in began
            ]
    if before.timers is not after.timers or (after.timers and before.queue is not after.queue):
        drops += [(id, "timer", name) for name in before.timers.keys() - after.timers.keys()]
        for name, timer in zip(after.timers, map(after.timer, after.timers.values()), strict=True):
            if name not in before.timers or timer != before.timer(before.timers[name]):
                puts.append(Entry(id, "timer", name, codec.encode(timer), None if timer.held_back else timer.due))
    if (due := after.due) is not None:
        puts.append(Entry(id, "retry", "", due=due))
    elif before.due is not None:
        drops.append((id, "retry", ""))
    return puts, drops


Plan = Callable[[Transaction], object]
"""A function that adds events which depend on the newest state. After a conflict it is called again."""
Events = Sequence[DurableEvent]
Outcome = Sequence[DurableEvent | Plan]
"""What an effect leaves to be stored, in one append. A `turn_ended` in it also closes the open calls."""
