"""Finding sessions by their words: what a search means, the index's terms, and filling the index from the feed.

The index may name too many sessions, never too few, and the search then reads the log of each.
"""

import functools
import logging
import re
from collections.abc import Callable, Iterator
from zlib import crc32

import trio
from attrs import evolve

from .._util import jsonio
from .._util.charsets import normalized
from ..core.errors import CorruptLog, InvalidInput, LogTruncated, SessionNotFound, StoreError, UnsupportedVersion
from ..core.events import DurableEvent, HistoryEdited
from ..core.messages import Message
from ..core.records import SessionInfo
from ..core.state import State
from ..stores.protocol import Connection, IndexEntry, Query
from .feed import Cursor, FeedReader, Piece
from .log_reader import fold_whole

logger = logging.getLogger("pixir_py")

# What a search means

_BETWEEN_WORDS = re.compile(r'[\s";、。]|(?<!\d),|,(?!\d)')
_AROUND_A_WORD = "'`.:!?¿¡()[]{}"


def _words_of(text: str) -> list[str]:
    return [word for part in _BETWEEN_WORDS.split(text) if (word := part.strip(_AROUND_A_WORD))]


class Search:
    """Words that a text must hold anywhere, and quoted phrases whose words it must hold in a row."""

    def __init__(self, search: str) -> None:
        search = normalized(search)
        # A search of nothing but punctuation is taken as it stands.
        self.words = list(dict.fromkeys(_words_of(search) or search.split()))
        quoted = map(_words_of, re.findall('"([^"]*)"', search))
        self._phrases = [" ".join(words) for words in quoted if len(words) > 1]

    def matches(self, texts: list[str]) -> bool:
        whole = normalized(" \0 ".join(texts))  # no phrase spans two texts
        if not all(word in whole for word in self.words):
            return False
        words_alone = " ".join(_words_of(whole)) if self._phrases else ""
        return all(phrase in words_alone for phrase in self._phrases)


def _removes_start(before: State, edit: HistoryEdited) -> bool:
    """Whether the edit takes away the history's start, and so all before it. An empty history may be cleared too."""
    return edit.start == 0 and (edit.stop > 0 or not (before.messages or edit.messages))


async def _texts_of(store: Connection, info: SessionInfo) -> list[str]:
    """The title, summary and messages, with those that compaction replaced but not those that an edit removed."""
    compacted: list[Message] = []

    def keep_compacted(before: State | None, event: DurableEvent) -> None:
        if before and event.type == "compacted":
            compacted.extend(before.messages.to_list()[: event.dropped])
        elif before and event.type == "results_cleared":
            cleared = {message.call_id for message in event.messages}
            compacted.extend(message for message in before.messages if message.call_id in cleared)
        elif before and event.type == "history_edited" and _removes_start(before, event):
            compacted.clear()

    try:
        state = await fold_whole(store, info, keep_compacted)
    except (SessionNotFound, LogTruncated):
        return []  # the session was deleted or vacuumed during the search
    except (CorruptLog, UnsupportedVersion) as error:
        logger.warning("Left out of the search: %s", error)
        return []
    return [state.created.title, state.summary, *(message.text for message in compacted + state.history())]


# The index's terms. A search finds a word inside longer ones too, so a word has a term for each place in it: hashes
# of the next three, four and five characters. A word of five or more is looked up by its terms, and one of three or
# four by the start of a term. Chinese, Japanese and Korean words are shorter, so each character and pair is a term too.

_TERMS_VERSION = "2:"
"""Begins the index's cursor. An index with other terms is built anew."""
_TEXT_FIELDS = frozenset({"text", "prompt", "title", "summary"})
"""All that a search can find stands under one of these names, at some depth of a record."""
_DAMAGED = "00000000"
"""Stands for the words of records that could not be read. Every search looks it up, since a log may be restored."""
_FIRST_IDEOGRAPH = "\u2e80"
_LOOKED_UP_WORDS, _LOOKED_UP_CHARS = 8, 32
_PART_CHARS = 1_000
_ENTRY_TERMS = 20_000  # PostgreSQL limits the size of a tsvector


def _terms(word: str) -> list[str]:
    data = word.encode("utf-32-le", "surrogatepass")
    return [
        f"{crc32(data[at : at + 12]) >> 16:04x}{crc32(data[at : at + 16]) >> 24:02x}"
        f"{crc32(data[at : at + 20]) >> 24:02x}"
        for at in range(0, len(data) - 8, 4)
    ]


def _short_term(text: str) -> str:
    return f"{crc32(text.encode('utf-32-le', 'surrogatepass')):08x}"


def _stored_terms(word: str) -> list[str]:
    if word.isascii():
        return _terms(word)
    short = {word[at : at + size] for at in range(len(word)) for size in (1, 2)}
    return _terms(word) + [_short_term(text) for text in short if max(text) >= _FIRST_IDEOGRAPH]


def _wanted_terms(word: str) -> list[str]:
    """The terms of every text that holds the word. A very short word may have none."""
    if len(word) < 3:
        return [_short_term(word)] if max(word) >= _FIRST_IDEOGRAPH else []
    terms = _terms(word[:_LOOKED_UP_CHARS])
    return terms[:-2] or [terms[0][: 2 * len(word) - 2] + "*"]


def _texts_in(value: object) -> Iterator[str]:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if name in _TEXT_FIELDS and isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            yield from _texts_in(item)


def _entries(piece: Piece, terms_of: Callable[[str], list[str]]) -> Iterator[IndexEntry]:
    """The piece's index entries, at least one. A word's terms stay in one entry, and a long word's parts overlap."""
    words: set[str] = set()
    terms = {_DAMAGED} if piece.damage else set()
    for record in piece.records:
        try:
            words.update(normalized(" ".join(_texts_in(jsonio.loads(record)))).split())
        except (ValueError, RecursionError):
            terms.add(_DAMAGED)
    entry = functools.partial(IndexEntry, piece.span.session_id, piece.span.log, piece.first, piece.upto)
    for word in words:
        for at in range(0, len(word), _PART_CHARS):
            terms.update(terms_of(word[at : at + _PART_CHARS + _LOOKED_UP_CHARS]))
            if len(terms) > _ENTRY_TERMS:
                yield entry(" ".join(terms))
                terms.clear()
    yield entry(" ".join(terms))


def _all_entries(pieces: list[Piece]) -> list[IndexEntry]:
    terms_of = functools.cache(_stored_terms)
    return [entry for piece in pieces for entry in _entries(piece, terms_of)]


# Searching

_INFOS_AT_ONCE = 200
_COMMON_SESSIONS = 2_000
"""A word in this many sessions is common: the newest sessions will soon fill a page, with no help from the index."""
_ALL_SESSIONS = 2**31 - 1
_UPDATE_RECORDS, _UPDATE_BYTES = 5_000, 1_000_000
_THREAD_BYTES = 20_000


class SearchIndex:
    """One worker's use of its store's index. Workers share the work: each update is conditional on the cursor."""

    def __init__(self, store: Connection) -> None:
        self._store = store
        self._lock, self._thread = trio.Lock(), trio.CapacityLimiter(1)

    async def find(self, query: Query, text: str) -> list[SessionInfo]:
        """The sessions of the query that match a search."""
        search = Search(text)
        candidates = await self._candidates(search, _COMMON_SESSIONS)
        batch = evolve(query, ids=candidates, limit=_INFOS_AT_ONCE)
        found: list[SessionInfo] = []
        while len(found) != query.limit:
            infos = await self._store.list_sessions(batch)
            for info in infos:
                may_match = len(found) != query.limit and (candidates is None or info.id in candidates)
                if may_match and search.matches(await _texts_of(self._store, info)):
                    found.append(info)
            if len(infos) < _INFOS_AT_ONCE:
                break
            if candidates is None and batch.before is query.before and len(found) != query.limit:
                candidates = await self._candidates(search, _ALL_SESSIONS)  # the words are common, but not together
            batch = evolve(batch, before=infos[-1])
        return found

    async def _candidates(self, search: Search, most: int) -> frozenset[str] | None:
        """The ids of the sessions that may match, or `None` if each word is too short or in `most` sessions."""
        longest = sorted(search.words, key=len, reverse=True)
        wanted = [terms for terms in map(_wanted_terms, longest) if terms][:_LOOKED_UP_WORDS]
        try:
            if not (wanted and await self.catch_up()):
                return None
            damaged, *found = await self._store.look_up([[_DAMAGED], *wanted], most)
        except (StoreError, UnsupportedVersion) as error:
            logger.warning("This search reads every log: %s", error)
            return None
        rare = [frozenset(ids + damaged) for ids in found if len(ids + damaged) < most]
        return frozenset.intersection(*rare) if rare else None

    async def exists(self) -> bool:
        return await self._store.index_cursor() is not None

    async def catch_up(self) -> bool:
        """Index all that was stored before this call. `False` if the store has never held anything."""
        async with self._lock:
            while True:
                stored = await self._store.index_cursor()
                try:
                    cursor = Cursor.parse(stored.partition(_TERMS_VERSION)[2]) if stored else None
                    reader = FeedReader(self._store, cursor)
                    if await self._index_from(reader, stored):
                        return reader.cursor is not None
                except InvalidInput:  # the index has other terms, or the store was replaced or restored
                    await self._store.update_index(stored, None, [])

    async def _index_from(self, reader: FeedReader, stored: str | None) -> bool:
        """Index the feed to its end. `False` if another worker moved the index's cursor from `stored` first."""
        while not reader.caught_up:
            pieces: list[Piece] = []
            count = size = 0
            while not reader.caught_up and count < _UPDATE_RECORDS and size < _UPDATE_BYTES:
                for piece in await reader.read():
                    pieces.append(piece)
                    count, size = count + 1 + len(piece.records), size + sum(map(len, piece.records))
            if size > _THREAD_BYTES:
                entries = await trio.to_thread.run_sync(_all_entries, pieces, limiter=self._thread)
            else:
                entries = _all_entries(pieces)
            moved = f"{_TERMS_VERSION}{reader.cursor}"
            if pieces and not await self._store.update_index(stored, stored := moved, entries):
                return False
        return True
