"""Reading and decoding logs, for any task."""

from collections.abc import Callable, Iterable

import trio

from ..core import blobs, codec
from ..core.errors import LogTruncated, SessionNotFound
from ..core.events import DurableEvent
from ..core.fold import IllegalEvent, apply
from ..core.records import SessionInfo
from ..core.state import State
from ..stores.protocol import Connection, Page

PAGE = 200
LARGE_BYTES = 1_000_000


async def decode_page(store: Connection, page: Page, after: int) -> list[DurableEvent]:
    """The events of a page that was asked for from `after + 1` on."""
    info = page.info
    if after + 1 < info.first:
        raise LogTruncated._of(info.id, info.first)
    if not page.records and info.seq > after:
        raise codec.damaged(f"Event {after + 1} of session {info.id!r}", "it is missing")
    events = (codec.decode_event(record, info.id, seq) for seq, record in enumerate(page.records, after + 1))
    return await with_blobs(store, info.id, info.log, await _sized(lambda: list(events), page.records))


async def with_blobs(store: Connection, session_id: str, log: str, events: list[DurableEvent]) -> list[DurableEvent]:
    """The events that were decoded from a log's records, made whole."""
    if not (ids := blobs.ids_in(events)):
        return events
    found = await store.read_blobs(session_id, log, ids)
    if len(found) < len(ids):  # the log may have been deleted or vacuumed since its records were read
        page = await store.read(session_id, 0, 0)
        if page is None or page.info.log != log:
            raise SessionNotFound._of(session_id)
        if page.info.first > (events[0].seq or 0):
            raise LogTruncated._of(session_id, page.info.first)
    try:
        return await _sized(lambda: blobs.join(events, found), found.values())
    except (LookupError, TypeError, ValueError, AttributeError):
        raise codec.damaged(f"The state of session {session_id!r}", "its blob is missing, or does not fit") from None


async def _sized(decode: Callable[[], list[DurableEvent]], data: Iterable[bytes]) -> list[DurableEvent]:
    """One record can hold a whole history. Decoding that on the event loop would hold up every session."""
    if sum(map(len, data)) < LARGE_BYTES:
        return decode()
    return await trio.to_thread.run_sync(decode, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


async def read_page(store: Connection, session_id: str, log: str, after: int, upto: int) -> Page:
    page = await store.read(session_id, after, min(PAGE, upto - after))
    if page is None or page.info.log != log:
        raise SessionNotFound._of(session_id)
    return page


async def read_range(store: Connection, info: SessionInfo, after: int, upto: int) -> list[tuple[DurableEvent, bytes]]:
    """Each event in this part of a log, with its record."""
    found: list[tuple[DurableEvent, bytes]] = []
    while (cursor := after + len(found)) < upto:
        page = await read_page(store, info.id, info.log, cursor, upto)
        found += zip(await decode_page(store, page, cursor), page.records, strict=True)
    return found


def fold(state: State | None, event: DurableEvent) -> State:
    """`apply`, for an event that was read: one that does not fit means damage."""
    try:
        return apply(state, event)
    except IllegalEvent as error:
        raise codec.damaged(f"Event {event.seq} of session {event.session_id!r}", str(error)) from None


async def fold_whole(
    store: Connection, info: SessionInfo, visit: Callable[[State | None, DurableEvent], None] = lambda *_: None
) -> State:
    """Fold a log from its first event, a page at a time. `visit` sees each event with the state before it."""
    state: State | None = None
    while (after := state.seq if state else info.first - 1) < info.seq:
        for event in await decode_page(store, await read_page(store, info.id, info.log, after, info.seq), after):
            visit(state, event)
            state = fold(state, event)
    assert state
    return state
