"""The bus: where a session's task leaves what its subscribers read. Publishing never waits."""

import itertools
import time
import weakref
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio
from trio.lowlevel import ParkingLot

from .._util.copies import detached
from .._util.jsonio import join_surrogates
from ..core.codec import checksum
from ..core.errors import PixirError
from ..core.events import (
    DraftReset,
    DurableEvent,
    Event,
    EventsDropped,
    ReasoningDelta,
    RequestRetrying,
    TextDelta,
    ToolCallDelta,
)
from ..core.transaction import Transaction

_RECENT = 32


class WorkerEvents:
    """A bounded queue of all of one worker's events. A reader that falls behind loses the oldest, and is told."""

    def __init__(self, size: int) -> None:
        self._events: deque[Event] = deque(maxlen=size)
        self._dropped = 0
        self._closed = False
        self._reader = ParkingLot()

    def put(self, event: Event) -> None:
        self._dropped += len(self._events) == self._events.maxlen
        self._events.append(event)
        self._reader.unpark()

    def close(self) -> None:
        self._closed = True
        self._reader.unpark_all()

    def __aiter__(self) -> "WorkerEvents":
        return self

    async def __anext__(self) -> Event:
        # One round of the scheduler can bring an event from each of thousands of sessions. A reader that
        # yielded after every event would fall ever further behind, so it yields after a thousand.
        if len(self._events) % 1000 == 0:
            await trio.lowlevel.checkpoint()
        else:
            await trio.lowlevel.checkpoint_if_cancelled()
        while not self._events:
            if self._closed:
                raise StopAsyncIteration
            await self._reader.park()
        return self._take()

    def poll(self) -> Event | None:
        return self._take() if self._events else None

    def _take(self) -> Event:
        if self._dropped:
            count, self._dropped = self._dropped, 0
            return EventsDropped(count=count, time=time.time())
        event = self._events.popleft()
        return detached(event) if event.seq else event


class Bus:
    """A worker's publish-subscribe hub: a topic for each session, and the subscriptions to the whole worker."""

    def __init__(self) -> None:
        # A topic lives while a session or a subscriber holds it, so it outlives an unload.
        self.topics: weakref.WeakValueDictionary[str, Topic] = weakref.WeakValueDictionary()
        self.worker_subscribers: set[WorkerEvents] = set()
        self.watched: Counter[str] = Counter()
        """The sessions for which the store is polled, since this worker needs to see other workers' appends."""
        self.listened: Counter[str] = Counter()
        """The watched sessions that have a subscriber or a caller of `wait`. Only these get other workers' drafts."""
        self.first_watch = ParkingLot()
        """The store's poller sleeps here while no session is watched."""
        self.creations: weakref.WeakValueDictionary[str, Transaction] = weakref.WeakValueDictionary()
        """By log id: the first events of the children that this worker has tried to create, and not yet broadcast."""

    def topic(self, session_id: str) -> "Topic":
        topic = self.topics.get(session_id)
        if topic is None or topic.closed:
            topic = self.topics[session_id] = Topic(self, session_id)
        return topic

    def watch(self, session_id: str) -> None:
        self.watched[session_id] += 1
        if self.first_watch:
            self.first_watch.unpark()

    def unwatch(self, session_id: str) -> None:
        _count_down(self.watched, session_id)

    @contextmanager
    def listening(self, session_id: str) -> Iterator[None]:
        self.watch(session_id)
        self.listened[session_id] += 1
        try:
            yield
        finally:
            self.unwatch(session_id)
            _count_down(self.listened, session_id)

    def broadcast(self, event: Event) -> None:
        for subscriber in self.worker_subscribers:
            subscriber.put(event)

    def broadcast_creation(self, log: str) -> None:
        """The log exists. A child's own task may find that out before the write that made it is answered."""
        if creation := self.creations.pop(log, None):
            for event in creation.events:
                self.broadcast(event)

    @contextmanager
    def subscribe_to_worker(self, size: int) -> Iterator[WorkerEvents]:
        self.worker_subscribers.add(subscriber := WorkerEvents(size))
        try:
            yield subscriber
        finally:
            self.worker_subscribers.discard(subscriber)
            subscriber.close()

    def close(self) -> None:
        for topic in list(self.topics.values()):
            topic.close()
        for subscriber in self.worker_subscribers:
            subscriber.close()


def _count_down(counts: Counter[str], session_id: str) -> None:
    counts[session_id] -= 1
    if not counts[session_id]:
        del counts[session_id]


class Topic:
    """What one session publishes: its last few events and its draft. Each subscriber keeps its own position."""

    def __init__(self, bus: Bus, session_id: str) -> None:
        self.bus, self.session_id = bus, session_id
        self.log: str | None = None
        """The log's id, which tells this session from a deleted one of the same name."""
        self.seq = self.checksum = 0
        """The seq of the newest event, and the checksum of its record."""
        self.recent: deque[DurableEvent] = deque(maxlen=_RECENT)
        """The log's last events, so that a subscriber that keeps up never reads the store."""
        self.draft: Draft | None = None
        self.progress: tuple[tuple[int, int, Event], ...] = ()
        """The newest one-off live events, such as `tool_progress`, as (serial number, the log's seq then, event)."""
        self.notice: Event | None = None
        """A live event that stays true until the next durable one: an orphaned turn, or a failing store."""
        self.closed = False
        self.error: PixirError | None = None
        self.readers = ParkingLot()

    def wake_readers(self) -> None:
        if self.readers:
            self.readers.unpark_all()

    def publish(self, event: DurableEvent, record: bytes, log: str, *, own: bool) -> None:
        if event.seq is None or event.seq <= self.seq:  # a session that loads again reads old events
            return
        if event.seq > self.seq + 1:  # loading began at a snapshot; subscribers read the rest from the store
            self.recent.clear()
            if self.draft:
                self.draft.open, self.draft = False, None
        self.log, self.seq, self.checksum, self.notice = log, event.seq, checksum(record), None
        self.recent.append(event)
        if self.draft and ends_draft(event, self.draft.turn):
            if event.type != "assistant_message":
                self.draft.discard()
            self.draft.open, self.draft = False, None
        if own:
            self.bus.broadcast(event)
        self.wake_readers()

    def report(self, event: Event) -> None:
        """Publish a one-off live event. A subscriber that is behind may miss it."""
        number = self.progress[-1][0] + 1 if self.progress else 1
        self.progress = (*self.progress[-_RECENT:], (number, self.seq, event))
        self.bus.broadcast(event)
        self.wake_readers()

    def announce(self, notice: Event) -> None:
        """Publish a live event that stays true, so that later subscribers get it too."""
        if self.notice is None or self.notice.type != notice.type:
            self.notice = notice
            self.bus.broadcast(notice)
            self.wake_readers()

    def close(self, error: PixirError | None = None) -> None:
        self.closed, self.error = True, self.error or error
        self.wake_readers()


# The draft: the assistant message that is streaming now, which no store keeps.

_generations = itertools.count()


def ends_draft(event: DurableEvent, turn: int) -> bool:
    endings = "assistant_message", "request_overflowed", "request_failed", "turn_ended", "turn_claimed"
    return event.turn == turn and event.type in endings


class Draft:
    """The deltas of one request's reply so far. It is the `ReplyStream` that the provider writes to."""

    def __init__(self, topic: "Topic", turn: int, request: int, *, own: bool = True) -> None:
        self._topic, self.turn, self.request = topic, turn, request
        self.own = own
        """Whether this worker makes the request. If not, the draft is a copy of another worker's."""
        self.generation = next(_generations)
        """Changes at each reset, and no two drafts share one. A reader that sees a new one drops what it has shown."""
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[ToolCallDelta] = []
        self.discarded: list[str] = []
        """The output of each failed try. Nobody sees it, but it counts in the estimate of usage."""
        self.open = True
        """Once this is false, what the provider still streams is ignored."""
        self._now = trio.lowlevel.current_clock().current_time
        self._progressed = self._now()
        self._waits = 0
        self._half_pairs: dict[type, str] = {}

    def text(self, delta: str) -> None:
        if not delta.isascii() or self._half_pairs:
            delta = self._whole_characters(TextDelta, delta)
        if delta and self.open:
            self._append(TextDelta, self.texts, delta)

    def _texts(self, deltas: list[str]) -> None:
        """Several deltas that arrived in one read. See `texts_writer`."""
        if self._half_pairs:
            self.text(deltas.pop(0))
        if deltas and self.open:
            self._append(TextDelta, self.texts, *deltas)

    def reasoning(self, delta: str) -> None:
        if (delta := self._whole_characters(ReasoningDelta, delta)) and self.open:
            self._append(ReasoningDelta, self.thoughts, delta)

    def _whole_characters(self, kind: type, delta: str) -> str:
        """A delta may end in the first half of a surrogate pair. Hold that back until the second half comes."""
        delta = join_surrogates(self._half_pairs.pop(kind, "") + delta)
        if "\ud800" <= delta[-1:] <= "\udbff":
            delta, self._half_pairs[kind] = delta[:-1], delta[-1]
        return delta

    def _append(self, kind: type[TextDelta | ReasoningDelta], parts: list[str], *deltas: str) -> None:
        parts += deltas
        topic = self._topic
        topic.wake_readers()
        if topic.bus.worker_subscribers and self.own:
            for delta in deltas:
                topic.bus.broadcast(kind(**self._stamp(), text=delta))

    def tool_call_delta(self, index: int, tool: str, text: str) -> None:
        self.progress()
        if self.open:
            self.calls.append(event := ToolCallDelta(**self._stamp(), index=index, tool=tool, text=text))
            self._topic.bus.broadcast(event)
            self._topic.wake_readers()

    def request_retrying(self, cause: str, delay: float) -> None:
        if self.open:
            self._topic.report(RequestRetrying(**self._stamp(), cause=cause, delay=delay))

    def _stamp(self) -> dict[str, Any]:
        return {"session_id": self._topic.session_id, "turn": self.turn, "time": time.time()}

    def progress(self) -> None:
        self._progressed = self._now()

    def request_waiting(self, begins: bool) -> None:
        self._waits += 1 if begins else -1
        self.progress()

    @property
    def active(self) -> float:
        """When the request last made progress that no event shows. Waiting for a request slot counts as progress."""
        # A moment ago rather than now, so that a `wait` with a timeout of 0 still times out.
        return self._now() - 0.001 if self._waits else self._progressed

    def reset(self) -> None:
        self.progress()
        self._half_pairs.clear()
        if self.open:
            self.discard()

    def discard(self) -> None:
        if self.texts or self.thoughts or self.calls:
            self.discarded.append(self.everything())
            # New lists, since a subscription may still compare the old ones with the stored reply.
            self.texts, self.thoughts, self.calls, self.generation = [], [], [], next(_generations)
            topic = self._topic
            if self.own:
                topic.bus.broadcast(DraftReset(**self._stamp()))
            topic.wake_readers()

    def everything(self) -> str:
        return "".join([*self.thoughts, *self.texts, *(call.text for call in self.calls)])

    def settle(self, text: str, reasoning: str) -> None:
        """Make the deltas add up to the reply, whatever the provider streamed."""
        if not (text.startswith("".join(self.texts)) and reasoning.startswith("".join(self.thoughts))):
            self.reset()
        self.extend(text[sum(map(len, self.texts)) :], reasoning[sum(map(len, self.thoughts)) :])

    def extend(self, text: str, reasoning: str) -> None:
        if reasoning:
            self._append(ReasoningDelta, self.thoughts, reasoning)
        if text:
            self._append(TextDelta, self.texts, text)


class HiddenDraft(Draft):
    """Collects a reply that hooks must see before subscribers do. Only its progress reaches the visible draft."""

    def __init__(self, shown: Draft, nowhere: "Topic") -> None:
        super().__init__(nowhere, shown.turn, shown.request)
        self._shown = shown

    def _append(self, kind: type[TextDelta | ReasoningDelta], parts: list[str], *deltas: str) -> None:
        parts += deltas
        self._shown.progress()

    def progress(self) -> None:
        self._shown.progress()

    def request_waiting(self, begins: bool) -> None:
        self._shown.request_waiting(begins)

    def request_retrying(self, cause: str, delay: float) -> None:
        self._shown.request_retrying(cause, delay)
