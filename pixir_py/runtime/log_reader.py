"""Reading and decoding logs, for any task."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

import trio

from ..core import blobs, codec
from ..core.errors import no_such_session, vacuumed
from ..core.events import DurableEvent
from ..core.fold import IllegalEvent, apply
from ..core.records import SessionInfo
from ..core.state import State
from ..stores.protocol import Connection, Page

T = TypeVar("T")

PAGE = 200
LARGE_BYTES = 1_000_000


async def decode_page(store: Connection, page: Page, after: int) -> list[DurableEvent]:
    """The events of a page that was asked for from `after + 1` on."""
    info = page.info
    _check_page(page, after)
    events = (codec.decode_event(record, info.id, seq) for seq, record in enumerate(page.records, after + 1))
    return await with_blobs(store, info.id, info.log, await sized(lambda: list(events), page.records))


def _check_page(page: Page, after: int) -> None:
    if after + 1 < page.info.first:
        raise vacuumed(page.info.id, page.info.first)
    if not page.records and page.info.seq > after:
        raise codec.damaged(f"Event {after + 1} of session {page.info.id!r}", "it is missing")


async def with_blobs(store: Connection, session_id: str, log: str, events: list[DurableEvent]) -> list[DurableEvent]:
    """The events that were decoded from a log's records, made whole."""
    if not (ids := blobs.ids_in(events)):
        return events
    found = await read_blobs(store, session_id, log, ids, events[0].seq or 0)
    try:
        return await sized(lambda: blobs.join(events, found), found.values())
    except (LookupError, TypeError, ValueError, AttributeError):
        raise codec.damaged(f"The state of session {session_id!r}", "its blob is missing, or does not fit") from None


async def read_blobs(store: Connection, session_id: str, log: str, ids: Collection[str], seq: int) -> dict[str, bytes]:
    """Blobs that records from `seq` on refer to. Any that is left out is lost."""
    found = await store.read_blobs(session_id, log, ids)
    if len(found) < len(set(ids)):  # the log may have been deleted or vacuumed since its records were read
        page = await store.read(session_id, 0, 0)
        if page is None or page.info.log != log:
            raise no_such_session(session_id)
        if page.info.first > seq:
            raise vacuumed(session_id, page.info.first)
    return found


async def sized(decode: Callable[[], T], data: Iterable[bytes]) -> T:
    """One record can hold a whole history. Decoding that on the event loop would hold up every session."""
    if sum(map(len, data)) < LARGE_BYTES:
        return decode()
    return await trio.to_thread.run_sync(decode, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))


async def read_page(store: Connection, session_id: str, log: str, after: int, upto: int) -> Page:
    page = await store.read(session_id, after, min(PAGE, upto - after))
    if page is None or page.info.log != log:
        raise no_such_session(session_id)
    _check_page(page, after)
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
