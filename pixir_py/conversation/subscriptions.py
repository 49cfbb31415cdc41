"""Reading events as they happen: of one session, of its whole tree or of a worker, bare or in a `Transcript`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from .._util.exception_groups import unwrapped
from .._util.paging import pages_back
from ..core import validate
from ..core.errors import (
    InvalidInput,
    LogTruncated,
    PixirError,
    RuntimeClosed,
    SessionCrashed,
    SessionNotFound,
    StoreError,
    vacuumed,
)
from ..core.events import DurableEvent, Event, TurnOrphaned
from ..core.state import State
from ..runtime.callbacks import lend_thread_slot
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.subscription import Subscription
from .handle import Session, runtime_of, view_of, worker_of
from .queries import get, read_log

if TYPE_CHECKING:
    from ..core.transcript import Transcript

T = TypeVar("T")


@asynccontextmanager
async def subscribe(
    source: Session | Runtime, *, after: int | None = None, children: bool = False
) -> AsyncIterator[AsyncIterator[Event]]:
    """Read events as they happen: `async with subscribe(…) as events: async for event in events`.

    For a session, `after=N` replays from seq N + 1 and goes on live; `None` starts now, with the
    draft so far. Nothing is missed, however slow the reader. For a runtime, it gives all of this
    worker's events through a bounded buffer, and `events_dropped` when that overflows.

    `children=True` adds the events of a session's descendants: tell them apart by `session_id`.
    """
    if isinstance(source, Runtime):
        worker = worker_of(source)
        if after is not None:
            raise InvalidInput("Only a session has a cursor. Subscribe to one, or leave out `after`.")
        with worker.bus.subscribe_to_worker(worker.limits.buffered_events) as events:
            await trio.lowlevel.checkpoint()
            yield events
        return
    async with _one_session(source, after) as (state, subscription):
        if not children:
            yield subscription
            return
        with unwrapped():
            async with trio.open_nursery() as nursery:
                tree = _TreeEvents(source.runtime)
                nursery.start_soon(tree.pump_root, state, subscription, after)
                yield tree
                nursery.cancel_scope.cancel()


@asynccontextmanager
async def _one_session(session: Session, after: int | None) -> AsyncIterator[tuple[State, Subscription]]:
    worker = worker_of(runtime_of(session))
    if after is not None:
        validate.number(after, "after", least=0, whole=True)
    with worker.bus.listening(session.id), lend_thread_slot():
        state, topic, _ = await view_of(session)
        if after is not None and after + 1 < state.first:
            raise vacuumed(session.id, state.first)
        if after is not None and after > state.seq:
            raise InvalidInput(
                f"Session {session.id!r} ends at seq {state.seq}, so {after} is not a cursor of its log."
            )
        yield state, Subscription(topic, worker.store, state.seq if after is None else after)


def _event_or_raise(item: Event | PixirError) -> Event:
    if isinstance(item, PixirError):
        raise item
    return item


class _Reader(Struct, eq=False):
    """How far one child's events have been passed on."""

    seq: float = 0
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    moved: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot)

    def reach(self, seq: float) -> None:
        self.seq = seq
        self.moved.unpark_all()

    async def wait_for(self, seq: int, *, last: bool) -> None:
        while self.seq < seq:
            await self.moved.park()
        if last:
            self.scope.cancel()


class _TreeEvents:
    """The events of a session and its descendants, merged. A child's come before its parent's report of them.

    Errors come out of a read, as they do for one session. After a `StoreError` or a crash, the next read goes on.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._registry = runtime, registry_of(runtime)
        self._send, self._receive = trio.open_memory_channel[Event | PixirError](0)

    def __aiter__(self) -> _TreeEvents:
        return self

    async def __anext__(self) -> Event:
        return _event_or_raise(await anext(self._receive))

    def poll(self) -> Event | None:
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            return _event_or_raise(self._receive.receive_nowait())
        return None

    async def pump_root(self, state: State, events: Subscription, after: int | None) -> None:
        with self._send:
            try:
                with unwrapped():
                    await self._pump(state, events, after, _Reader())
            except PixirError as error:
                await self._send.send(error)

    async def _despite_failures(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except (StoreError, SessionCrashed) as error:
                await self._send.send(error)

    async def _pump(self, state: State, events: Subscription, after: int | None, own: _Reader) -> None:
        readers: dict[str, _Reader] = {}
        async with trio.open_nursery() as nursery:

            def reader_of(child_id: str, start: int | None = 0) -> _Reader:
                if child_id not in readers:
                    readers[child_id] = _Reader()
                    nursery.start_soon(self._pump_child, child_id, start, readers[child_id])
                return readers[child_id]

            for child in state.children.values():
                if child.status != "ended" and (after is None or after >= (child.origin.seq or 0)):
                    reader_of(child.id, None if after is None else 0)
            while event := await self._despite_failures(lambda: anext(events, None)):
                if event.type == "child_reported":
                    await reader_of(event.child).wait_for(event.child_seq, last=event.status == "ended")
                    if self._registry.closed:  # the child's events were cut short, so the cursor must stop too
                        break
                await self._send.send(event)
                own.reach(event.seq or own.seq)
                if event.type == "delegated":
                    for one in event.children:
                        reader_of(one.id)
            nursery.cancel_scope.cancel()

    async def _pump_child(self, id: str, after: int | None, reader: _Reader) -> None:
        # If the child's events are gone, its parent's still go on.
        with reader.scope, suppress(SessionNotFound, LogTruncated, RuntimeClosed), unwrapped():
            async with AsyncExitStack() as stack:
                state, events = await self._despite_failures(
                    lambda: stack.enter_async_context(_one_session(Session(self._runtime, id), after))
                )
                reader.reach(state.seq if after is None else 0)
                await self._pump(state, events, after, reader)
        reader.reach(math.inf)


# Loading a session's `Transcript`, and keeping it up to date


_EVENTS_PER_READ = 64


async def transcript(session: Session, *, turns: int | None = None) -> Transcript:
    """The session's transcript as it is now.

    Args:
        turns: Leave out the entries before this many last turns. The status, queue, waits, state and usage are whole.
    """
    from ..core.transcript import Transcript  # Late, since most programs never need it.

    if turns is not None:
        validate.number(turns, "turns", least=1, whole=True)
    state, _, orphaned = await view_of(session)
    events: list[DurableEvent] = []  # the newest first
    started = 0
    for after, end in pages_back(state.first, state.seq, _EVENTS_PER_READ):
        if started == turns:
            break
        if len(page := await read_log(session, after=after, limit=end - after)) < end - after:
            return await transcript(session, turns=turns)  # The session was deleted meanwhile, and made anew.
        for event in reversed(page):
            if started != turns:
                # Only the newest state is wanted, and each may be large.
                events.append(replace(event, state={}) if event.type == "state_changed" else event)
                started += event.type == "turn_started"
    loaded = Transcript._of_log_end(events[::-1], state)
    if orphaned:
        loaded.apply(TurnOrphaned(session_id=session.id, turn=loaded.turn))
    return loaded


@asynccontextmanager
async def follow(
    session: Session, transcript: Transcript, *, children: bool = False
) -> AsyncIterator[AsyncIterator[tuple[Event, list[Transcript.Change]]]]:
    """Apply the session's events to a transcript, from where that stands: `async for event, changes in updates`.

    An event is applied when it is read, so the transcript is never ahead of the loop's body.
    With `children=True` the descendants' events come too, each with the changes to its own session's entries.
    """
    from ..core.transcript import Transcript

    if not isinstance(transcript, Transcript):
        raise InvalidInput(f"Expected a Transcript, not {type(transcript).__name__}.")
    after = transcript.rejoin() or (await get(session.runtime, session.id)).first - 1
    async with subscribe(session, after=after, children=children) as events:
        yield _Updates(events, defaultdict(Transcript, {session.id: transcript}))


class _Updates:
    """The events of a subscription, each with the changes that it made to its session's transcript."""

    def __init__(self, events: AsyncIterator[Event], transcripts: defaultdict[str, Transcript]) -> None:
        self._events, self._transcripts = events, transcripts

    def __aiter__(self) -> _Updates:
        return self

    async def __anext__(self) -> tuple[Event, list[Transcript.Change]]:
        event = await anext(self._events)
        if event.type == "child_reported" and event.status == "ended":
            self._transcripts.pop(event.child, None)
        return event, self._transcripts[event.session_id].apply(event)

    def poll(self) -> None:
        """Never an update: `aio` and `sync` poll to read ahead, which would change the transcript too early."""
