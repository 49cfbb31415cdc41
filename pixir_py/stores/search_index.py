"""The search index of every store but PostgreSQL: SQLite's FTS5, in memory or in a file of its own.

So building it takes no lock that a turn needs, and the file may be deleted at any time. Each operation opens
the file anew, so no connection crosses a fork.
"""

import contextlib
import logging
import os
import sqlite3
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import trio
from msgspec import Struct

from .._util import jsonio
from ..core.errors import StoreError
from . import forks
from .keys import escape, unescape

logger = logging.getLogger("pixir_py")

T = TypeVar("T")

_BUSY_SECONDS = 3.0
_ROWS_AT_ONCE = 200
# FTS5 keeps no copy of what it indexes, and must be given a row's terms again to delete it. `entries` has them.
_SCHEMA = [
    "CREATE VIRTUAL TABLE terms USING fts5(text, content='', detail=none, columnsize=0, tokenize=ascii)",
    "CREATE TABLE entries (n INTEGER PRIMARY KEY, id TEXT, log TEXT, upto INTEGER, terms BLOB)",
    "CREATE INDEX entries_by_id ON entries (id, upto)",
    "CREATE TABLE progress (cursor TEXT)",
    "INSERT INTO progress VALUES (NULL)",
    "PRAGMA user_version = 1",
]

Stale = tuple[str, str | None, int]
"""The entries of a session's id and log (`None` for any) that end before a seq."""
EVER = 2**62


class IndexEntry(Struct, frozen=True):
    """Terms of a log's events up to `upto`, for the search index. With no `log`, the session's deletion."""

    session_id: str
    log: str | None
    first: int
    """The log now begins here, so entries that end earlier are to go."""
    upto: int
    terms: str
    """Each is eight hexadecimal digits, with a space between."""


class SearchIndex:
    """The index in the file at `path`, or with `None` in memory. `Connection` says what its methods do."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._thread = trio.CapacityLimiter(1)
        self._in_memory: sqlite3.Connection | None = None
        self._stale: list[Stale] = []

    async def cursor(self) -> str | None:
        await trio.lowlevel.checkpoint()
        return await self._run(_cursor) if self._exists() else None

    async def update(self, old: str | None, new: str | None, entries: Sequence[IndexEntry]) -> bool:
        return await self._run(_update, old, new, entries)

    async def look_up(self, words: Sequence[Sequence[str]], limit: int) -> list[list[str]]:
        return await self._run(_look_up, words, limit)

    async def drop(self, stale: Sequence[Stale]) -> None:
        """If it fails, the next search does it. Calls that wait for the thread share one transaction."""

        def drop_all(db: sqlite3.Connection) -> None:
            if waiting := [self._stale.pop() for _ in range(len(self._stale))]:
                with _writing(db):
                    _drop(db, waiting)

        if self._exists():
            self._stale += stale
            try:
                await self._run(drop_all)
            except StoreError as error:
                logger.warning("Erased words stay in the search index until the next search: %s", error)

    async def scrub(self) -> None:
        """FTS5 only marks terms as deleted, until it next merges the segments that hold them."""
        await trio.lowlevel.checkpoint()
        if self._exists():
            await self._run(lambda db: db.executescript("INSERT INTO terms(terms) VALUES ('optimize'); VACUUM"))

    def _exists(self) -> bool:
        """The first search makes the index. Its file stays empty where SQLite was built without FTS5."""
        with contextlib.suppress(OSError):
            return bool(self._path.is_file() and self._path.stat().st_size if self._path else self._in_memory)
        return False

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        try:
            if self._path:
                on_file = partial(_run_on_file, self._path, work, *args)
                return await trio.to_thread.run_sync(lambda: forks.uninterrupted(on_file), limiter=self._thread)
            await trio.lowlevel.checkpoint()
            if self._in_memory is None:
                self._in_memory = _connect(":memory:")
                weakref.finalize(self, self._in_memory.close)
            return work(self._in_memory, *args)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The search index {self._path or 'in memory'} cannot be used: {error}.") from None


def _run_on_file(path: Path, work: Callable[..., T], *args: Any) -> T:
    """A damaged file is begun afresh."""

    def attempt() -> T:
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        with contextlib.closing(_connect(path)) as db:
            return work(db, *args)

    try:
        return attempt()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
    path.unlink(missing_ok=True)
    return attempt()


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA secure_delete=ON")
        if not db.execute("PRAGMA user_version").fetchall()[0][0]:
            with _writing(db):
                for statement in [] if db.execute("PRAGMA user_version").fetchall()[0][0] else _SCHEMA:
                    db.execute(statement)
    except BaseException:
        db.close()
        raise
    return db


def _writing(db: sqlite3.Connection) -> contextlib.AbstractContextManager[object]:
    db.execute("BEGIN IMMEDIATE")
    return db


def _cursor(db: sqlite3.Connection) -> str | None:
    cursor: str | None = db.execute("SELECT cursor FROM progress").fetchall()[0][0]
    return cursor


def _update(db: sqlite3.Connection, old: str | None, new: str | None, entries: Sequence[IndexEntry]) -> bool:
    with _writing(db):
        if not db.execute("UPDATE progress SET cursor = ? WHERE cursor IS ?", (new, old)).rowcount:
            return False
        if new is None:
            db.execute("DELETE FROM entries")
            db.execute("INSERT INTO terms(terms) VALUES ('delete-all')")
        _drop(db, [(x.session_id, x.log, x.first if x.log else EVER) for x in entries if x.first > 1 or not x.log])
        ((last,),) = db.execute("SELECT coalesce(max(n), 0) FROM entries").fetchall()
        added = list(enumerate((x for x in entries if x.terms), last + 1))
        _insert(db, "entries", [(n, escape(x.session_id), x.log, x.upto, bytes.fromhex(x.terms)) for n, x in added])
        _insert(db, "terms(rowid, text)", [(n, x.terms) for n, x in added])
    return True


def _drop(db: sqlite3.Connection, stale: list[Stale]) -> None:
    sql = "DELETE FROM entries WHERE n IN (SELECT value FROM json_each(?))"
    rows: dict[int, bytes] = {}
    for id, log, before in stale:
        found = "SELECT n, terms FROM entries WHERE id = ? AND log = coalesce(?, log) AND upto < ?"
        rows.update(db.execute(found, (escape(id), log, before)).fetchall())
    _insert(db, "terms(terms, rowid, text)", [("delete", n, rows[n].hex(" ", 4)) for n in sorted(rows)])
    db.execute(sql, (jsonio.dumps([*rows]).decode(),))


def _insert(db: sqlite3.Connection, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Many rows to a statement, since each statement must win the GIL back from a busy event loop."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = rows[start : start + _ROWS_AT_ONCE]
        marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        db.execute(f"INSERT INTO {table} VALUES {marks}", [value for row in chunk for value in row])


def _look_up(db: sqlite3.Connection, words: Sequence[Sequence[str]], limit: int) -> list[list[str]]:
    if _cursor(db) is None:
        raise sqlite3.OperationalError("it was emptied during the search")
    sql = """SELECT json_group_array(id) FROM (
        SELECT DISTINCT id FROM terms(?) JOIN entries ON n = terms.rowid LIMIT ?)"""
    answers = (db.execute(sql, (" ".join(terms), limit)).fetchall()[0][0] for terms in words)
    return [list(map(unescape, jsonio.loads(ids))) for ids in answers]
