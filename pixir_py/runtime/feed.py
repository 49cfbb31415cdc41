"""Reading the feed: a store names spans of logs in a fixed order, and their records come from the logs."""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from .._util import jsonio
from .._util.concurrency import for_each
from ..core.errors import CorruptLog, InvalidInput
from ..stores.protocol import Connection, FeedPage, Page, Span, foreign_cursor

_SPANS = 200
_READS_AT_ONCE = 32
_EVENTS = 1_000
_BYTES = 4_000_000
_CURSOR = re.compile(r"(([0-9a-zA-Z]{1,64})-([0-9]{1,18})-([0-9]{1,18})-([0-9a-f]{8})([0-9a-f]{8})?)-([0-9a-f]{8})")


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def _digest(span: Span) -> str:
    return _checksum(jsonio.dumps([span.session_id, span.log, span.after, span.upto]))


class Cursor(Struct, frozen=True):
    """A place in one store's feed: just after event `seq` of the span at `position`, whose digest is `digest`."""

    feed: str
    position: int
    seq: int
    digest: str
    record: str = ""
    """The checksum of that event's record, if it was read. A restored log may have another event there."""

    def __str__(self) -> str:
        text = f"{self.feed}-{self.position}-{self.seq}-{self.digest}{self.record}"
        return f"{text}-{_checksum(text.encode())}"

    @classmethod
    def parse(cls, text: object) -> "Cursor":
        found = _CURSOR.fullmatch(text.strip().lstrip("\ufeff")) if isinstance(text, str) else None
        if not found or _checksum(found[1].encode()) != found[7]:
            raise InvalidInput(f"{text!r:.100} is not a cursor of a feed. Pass one that `feed` gave, or None.")
        return cls(found[2], int(found[3]), int(found[4]), found[5], found[6] or "")

    def check(self, page: FeedPage) -> None:
        """Raise unless the page, which was read from `position` on, is of the feed that gave this cursor."""
        differs = any(span.position == self.position and _digest(span) != self.digest for span in page.spans[:1])
        if page.name != self.feed or self.position > page.end or differs:
            raise foreign_cursor()


class Piece(Struct):
    """The part of a span from `after + 1` to `upto`: its records, or why they are missing, or a deletion."""

    span: Span
    after: int
    upto: int
    records: Sequence[bytes] = ()
    damage: CorruptLog | None = None
    first: int = 0
    """The seq at which the log begins now, or 0 if the log is gone."""


class FeedReader:
    """Gives the feed's pieces in order. A read that fails or is cancelled moves nothing."""

    def __init__(self, store: Connection, cursor: Cursor | None) -> None:
        self._store = store
        self.cursor = cursor
        """The place just after the last piece that was given."""
        self._page = FeedPage("", 0, [])
        self._spans: Sequence[Span] = []
        self._is_last_page = False

    def cursor_at(self, piece: Piece, seq: int) -> Cursor:
        record = _checksum(piece.records[seq - piece.after - 1]) if piece.records else ""
        return Cursor(self._page.name, piece.span.position, seq, _digest(piece.span), record)

    async def fetch_spans(self) -> None:
        """Ask the store what follows the cursor. Raises `InvalidInput` if the cursor is not of this store."""
        cursor = self.cursor
        page = await self._store.read_feed(cursor.position if cursor else 0, _SPANS)
        if cursor:
            cursor.check(page)
            if not self._page.name:
                await self._check_record(cursor, page)
        self._page, self._is_last_page = page, len(page.spans) < _SPANS
        self._spans = page.spans
        self._drop_finished()

    async def _check_record(self, cursor: Cursor, page: FeedPage) -> None:
        if cursor.record and page.spans and page.spans[0].position == cursor.position:
            with suppress(CorruptLog):
                found = await self._sound_page(page.spans[0], cursor.seq - 1, 1)
                if found and found.records and _checksum(found.records[0]) != cursor.record:
                    raise foreign_cursor()

    async def wait(self) -> None:
        await self._store.wait_for_feed(self._page.end)

    @property
    def caught_up(self) -> bool:
        """Whether all that was stored before the last `fetch_spans` has been given."""
        return self._is_last_page and not self._spans

    def _drop_finished(self) -> None:
        if at := self.cursor:
            self._spans = [span for span in self._spans if (span.position, span.upto) > (at.position, at.seq)]

    async def read(self) -> list[Piece]:
        """The next pieces, of a bounded size. There may be none."""
        if not self._spans:
            await self.fetch_spans()
        pieces: list[Piece] = []
        room = _EVENTS
        for span in self._spans:
            after = self.cursor.seq if self.cursor and self.cursor.position == span.position else span.after
            pieces.append(Piece(span, after, min(span.upto, after + room)))
            if (room := room - (span.upto - after)) <= 0:
                break
        filled: set[int] = set()
        size = 0

        async def fill(piece: Piece) -> None:
            nonlocal size
            if size < _BYTES:
                await self._fill(piece)
                size += sum(map(len, piece.records))
                filled.add(piece.span.position)

        await for_each(pieces, fill, at_once=_READS_AT_ONCE)
        given: list[Piece] = []
        for piece in pieces:
            if piece.span.position not in filled or (given and given[-1].upto < given[-1].span.upto):
                break
            given.append(piece)
        if given:
            self.cursor = self.cursor_at(given[-1], given[-1].upto)
            self._drop_finished()
        return given

    async def _fill(self, piece: Piece) -> None:
        span = piece.span
        if span.log is None:
            return
        try:
            page = await self._sound_page(span, piece.after, piece.upto - piece.after)
        except CorruptLog as error:
            piece.damage, piece.upto = error, await self._end_of_damage(span, piece.after + 1)
            return
        if page is None:
            piece.upto = span.upto
            return
        piece.first, piece.records = page.info.first, page.records
        piece.upto = piece.after + len(page.records) if page.records else min(span.upto, piece.first - 1)

    async def _sound_page(self, span: Span, after: int, limit: int) -> Page | None:
        """A page that ends before any damage, or `None` if the log is gone. Raises if its first event is damaged."""
        try:
            page = await self._store.read(span.session_id, after, limit)
        except CorruptLog:
            if limit <= 1:
                raise
            return await self._sound_page(span, after, limit // 2)
        if page is None or page.info.log != span.log:
            return None
        if not page.records and after + 1 >= page.info.first:
            raise CorruptLog(f"Event {after + 1} of session {span.session_id!r} is missing.")
        return page

    async def _end_of_damage(self, span: Span, first: int) -> int:
        """The last of the span's events that cannot be read, of those that follow `first` without a break."""
        with suppress(CorruptLog):
            await self._store.read(span.session_id, 0, 0)  # without the session's info, no event can be read
            for last in range(first, span.upto):
                with suppress(CorruptLog):
                    await self._sound_page(span, last, 1)
                    return last
        return span.upto
