"""Every stored event of every session, for a reader that keeps its own place."""

import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple, cast

import trio

from ..core import blobs, codec
from ..core.errors import CorruptLog, LogTruncated, SessionNotFound, StoreError, UnsupportedVersion
from ..core.events import DurableEvent, Event, EventsMissing, SessionDeleted
from ..runtime.callbacks import lend_thread_slot
from ..runtime.feed import Cursor, FeedReader, Piece
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.log_reader import LARGE_BYTES, with_blobs
from ..runtime.worker import logger
from .handle import worker_of

_RETRY_SECONDS = 1.0


@asynccontextmanager
async def feed(
    runtime: Runtime, *, after: str | None = None, follow: bool = True
) -> AsyncIterator[AsyncIterator[tuple[str, Event]]]:
    """Every durable event of every session and worker, as `async for cursor, event in entries`.

    Each session's events come in order, and `session_deleted` and `events_missing` tell what is gone. Store a
    cursor once you have handled its event, and pass it as `after` to go on from there. `None` is the beginning.
    With `follow=False` the iteration ends when it has caught up.
    """
    reader = FeedReader(worker_of(runtime).store, None if after is None else Cursor.parse(after))
    await reader.fetch_spans()
    with lend_thread_slot():
        yield _Entries(runtime, reader, follow=follow)


class _Item(NamedTuple):
    """An event of the feed that has been read, and not given yet."""

    cursor: str
    event: Event
    blobs_in: str | None = None
    """The id of the log that has the event's blobs, while they are unread. They are read last, since they are large."""


class _Entries:
    """An async iterator of cursors and events. It ends when the runtime closes. Cancelling a read loses nothing."""

    def __init__(self, runtime: Runtime, reader: FeedReader, *, follow: bool) -> None:
        self._registry, self._reader, self._follow = registry_of(runtime), reader, follow
        self._items: deque[_Item] = deque()
        self._too_new: UnsupportedVersion | None = None
        self._failing = False

    def __aiter__(self) -> "_Entries":
        return self

    async def __anext__(self) -> tuple[str, Event]:
        await trio.lowlevel.checkpoint()
        while not (entry := self.poll()):
            if self._too_new and not self._items:
                raise self._too_new
            if self._registry.closed or (self._reader.caught_up and not (self._follow or self._items)):
                raise StopAsyncIteration
            try:
                await (self._read_blobs() if self._items else self._read_records())
                self._failing = False
            except UnsupportedVersion as error:
                self._too_new = error
            except StoreError as error:
                if not self._follow:
                    raise
                if not (self._failing or self._registry.closed):
                    logger.warning("The feed is waiting for its store: %s", error)
                self._failing = True
                await trio.sleep(_RETRY_SECONDS)
        return entry

    def poll(self) -> tuple[str, Event] | None:
        """The next entry, if it can be given without waiting."""
        return self._items.popleft()[:2] if self._items and not self._items[0].blobs_in else None

    async def _read_records(self) -> None:
        if self._reader.caught_up:
            await self._reader.wait()
        pieces = [] if self._registry.closed else await self._reader.read()
        if sum(len(record) for piece in pieces for record in piece.records) < LARGE_BYTES:
            self._decode(pieces)
        else:
            with trio.CancelScope(shield=True):  # the cursor is past these pieces, so a cancel would lose them
                await trio.to_thread.run_sync(self._decode, pieces, limiter=trio.CapacityLimiter(1))

    def _decode(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            for seq, event in _events_of(piece):
                has_blobs = event.seq and blobs.ids_in([cast(DurableEvent, event)])
                cursor = str(self._reader.cursor_at(piece, seq))
                self._items.append(_Item(cursor, event, piece.span.log if has_blobs else None))

    async def _read_blobs(self) -> None:
        cursor, event, log = self._items[0]
        id, seq = event.session_id, event.seq or 0
        try:
            (event,) = await with_blobs(self._registry.worker.store, id, log or "", [cast(DurableEvent, event)])
        except SessionNotFound:  # its `session_deleted` is still to come, and before any later session of this id
            self._items = deque(x for x in self._items if x.event.session_id != id or x.event.type == "session_deleted")
            return
        except LogTruncated:
            event = EventsMissing(session_id=id, time=time.time(), first=seq, last=seq, reason="vacuumed")
        except (CorruptLog, UnsupportedVersion) as error:
            event = _damaged(id, error, seq, seq)
        self._items[0] = _Item(cursor, event)


def _damaged(session_id: str, error: Exception, first: int, last: int) -> EventsMissing:
    logger.error("Left out of the feed: %s", error)
    return EventsMissing(session_id=session_id, time=time.time(), first=first, last=last, reason="damaged")


def _events_of(piece: Piece) -> Iterator[tuple[int, Event]]:
    """Each event, with the seq that its cursor follows."""
    id, first, last = piece.span.session_id, piece.after + 1, piece.upto
    if piece.span.log is None:
        yield 0, SessionDeleted(session_id=id, time=time.time())
    elif piece.damage:
        yield last, _damaged(id, piece.damage, first, last)
    elif last < piece.first:
        yield last, EventsMissing(session_id=id, time=time.time(), first=first, last=last, reason="vacuumed")
    for seq, record in enumerate(piece.records, first):
        try:
            yield seq, codec.decode_event(record, id, seq)
        except CorruptLog as error:
            yield seq, _damaged(id, error, seq, seq)
