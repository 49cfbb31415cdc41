"""Every stored event of every session, for a reader that keeps its own place."""

import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import trio

from ..core import codec
from ..core.errors import CorruptLog, InvalidOption, StoreError, UnsupportedVersion
from ..core.events import Event, EventsMissing, SessionDeleted
from ..runtime.callbacks import lend_thread_slot
from ..runtime.feed import Cursor, FeedReader, Piece
from ..runtime.lifecycle import Runtime
from ..runtime.log_reader import LARGE_BYTES
from ..runtime.worker import logger
from ..stores.protocol import Sequenced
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
    store = worker_of(runtime).store
    if not isinstance(store, Sequenced):
        raise InvalidOption("This store has no feed: its connection lacks `read_feed` and `wait_for_feed`.")
    reader = FeedReader(store, store, None if after is None else Cursor.parse(after))
    await reader.look()
    with lend_thread_slot():
        yield _Entries(runtime, reader, follow=follow)


class _Entries:
    """An async iterator of cursors and events. It ends when the runtime closes. Cancelling a read loses nothing."""

    def __init__(self, runtime: Runtime, reader: FeedReader, *, follow: bool) -> None:
        self._registry, self._reader, self._follow = runtime._registry, reader, follow
        self._ready: deque[tuple[str, Event]] = deque()
        self._too_new: UnsupportedVersion | None = None
        self._failing = False

    def __aiter__(self) -> "_Entries":
        return self

    async def __anext__(self) -> tuple[str, Event]:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._too_new:
                raise self._too_new
            if self._registry.closed or (self._reader.caught_up and not self._follow):
                raise StopAsyncIteration
            await self._fetch()
        return self._ready.popleft()

    def poll(self) -> tuple[str, Event] | None:
        return self._ready.popleft() if self._ready else None

    async def _fetch(self) -> None:
        try:
            if self._reader.caught_up:
                await self._reader.wait()
            pieces = [] if self._registry.closed else await self._reader.read()
            if sum(len(record) for piece in pieces for record in piece.records) < LARGE_BYTES:
                self._decode(pieces)
            else:
                with trio.CancelScope(shield=True):  # the cursor is past these pieces, so a cancel would lose them
                    await trio.to_thread.run_sync(self._decode, pieces, limiter=trio.CapacityLimiter(1))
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

    def _decode(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            for seq, event in _events_of(piece):
                self._ready.append((str(self._reader.cursor_at(piece.span, seq)), event))


def _events_of(piece: Piece) -> Iterator[tuple[int, Event]]:
    """Each event, with the seq that its cursor follows."""
    id, now = piece.span.session_id, time.time()

    def damaged(error: CorruptLog, first: int, last: int) -> tuple[int, Event]:
        logger.error("Left out of the feed: %s", error)
        return last, EventsMissing(session_id=id, time=now, first=first, last=last, reason="damaged")

    if piece.span.log is None:
        yield 0, SessionDeleted(session_id=id, time=now)
    elif piece.damage:
        yield damaged(piece.damage, piece.after + 1, piece.upto)
    elif piece.upto < piece.first:
        first, last = piece.after + 1, piece.upto
        yield last, EventsMissing(session_id=id, time=now, first=first, last=last, reason="vacuumed")
    for seq, record in enumerate(piece.records, piece.after + 1):
        try:
            yield seq, codec.decode_event(record, id, seq)
        except CorruptLog as error:
            yield damaged(error, seq, seq)
