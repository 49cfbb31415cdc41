"""The database file: opening it safely, its tables, and turning its errors into ours."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, PixirError, StoreError
from ..files import make_private_folder
from ..keys import key, unkey
from . import feed, label_index

T = TypeVar("T")

SCHEMA_VERSION = 1
BUSY_SECONDS = 3.0

# The database may be the application's own, so our names have a prefix and `user_version` is not ours.
_SCHEMA = f"""
CREATE TABLE pixir_meta (version INTEGER NOT NULL, erasures INTEGER NOT NULL, empty_rows INTEGER NOT NULL);
INSERT INTO pixir_meta VALUES ({SCHEMA_VERSION}, 0, 0);
CREATE TABLE pixir_sessions (
    id TEXT PRIMARY KEY, log TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, created REAL NOT NULL,
    seq INTEGER NOT NULL, status TEXT NOT NULL, worker TEXT, review_due REAL,
    writer TEXT NOT NULL, info TEXT NOT NULL
);
CREATE INDEX pixir_sessions_by_age ON pixir_sessions (created, log);
CREATE INDEX pixir_sessions_by_agent ON pixir_sessions (agent, created, log);
CREATE INDEX pixir_sessions_by_status ON pixir_sessions (status, created, log);
CREATE INDEX pixir_sessions_by_review ON pixir_sessions (review_due) WHERE review_due IS NOT NULL;
CREATE TABLE pixir_events (
    position INTEGER PRIMARY KEY, log TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (log, seq)
);
CREATE TABLE pixir_memories (
    agent TEXT NOT NULL, namespace TEXT NOT NULL, id TEXT NOT NULL, captured INTEGER NOT NULL,
    created REAL NOT NULL, body TEXT NOT NULL, PRIMARY KEY (agent, namespace, id)
);
CREATE INDEX pixir_memories_by_age ON pixir_memories (agent, namespace, captured, created, id)
"""

UPDATED = """CAST(substr(info, instr(info, ',"updated":') + 11, 32) AS REAL)"""
"""A session's `updated`. No column holds it, and this costs less than parsing the info."""

# What a file of the first release lacks, by name. SQLite keeps these right whichever release writes.
_ADDITIONS = {
    "pixir_sessions_by_update": [f"CREATE INDEX pixir_sessions_by_update ON pixir_sessions ({UPDATED}, log)"],
    "pixir_feed": feed.SCHEMA,
    "pixir_labels": label_index.SCHEMA,
}


def create_privately(path: Path) -> None:
    """Make the file and its folders, for this user alone. SQLite gives its side files the same mode."""
    make_private_folder(path.parent)
    # An existing file is never opened here: closing it would drop this process's SQLite locks.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if path.is_dir():
        raise StoreError(f"The store {path} is a folder. Name a file, such as {path / 'sessions.db'}.")
    if 0 < path.stat().st_size < 512:  # SQLite would take some of these for empty, and overwrite them
        raise _not_a_database(path)


def connect(path: Path, *, waits: bool = True) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        db.text_factory = lambda data: data.decode(errors="replace")
        known = _has_schema(db, path)  # first, so that a foreign or newer file is refused before anything is written
        if not path.stat().st_size:  # only a new file is set to shrink; an existing one keeps its setting
            db.execute("PRAGMA auto_vacuum=INCREMENTAL")
        _use_wal(db)
        db.execute("PRAGMA synchronous=FULL")
        db.execute("PRAGMA secure_delete=ON")
        if not known:
            with transaction(db, "BEGIN IMMEDIATE"):
                if not _has_schema(db, path):
                    for statement in _SCHEMA.split(";"):
                        db.execute(statement)
        if not waits:
            db.execute("PRAGMA busy_timeout=0")
    except BaseException:
        db.close()
        raise
    return db


def upgrade(db: sqlite3.Connection) -> None:
    """Add what the schema lacks, in the open transaction or in one of its own."""

    def missing() -> list[str]:
        names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        return [statement for name, statements in _ADDITIONS.items() if name not in names for statement in statements]

    if missing():
        with contextlib.nullcontext() if db.in_transaction else transaction(db, "BEGIN IMMEDIATE"):
            for statement in missing():
                db.execute(statement)


def _has_schema(db: sqlite3.Connection, path: Path) -> bool:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'pixir_meta'").fetchall():
        return False
    (version,) = db.execute("SELECT max(version) FROM pixir_meta").fetchone()
    if not isinstance(version, int):
        raise codec.damaged(f"The store {path}", "it has no format version")
    if version > SCHEMA_VERSION:
        raise codec.too_new(f"The store {path}", version, SCHEMA_VERSION)
    return True


def _use_wal(db: sqlite3.Connection) -> None:
    """When two processes switch a new file at once, SQLite fails one without waiting."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextlib.contextmanager
def transaction(db: sqlite3.Connection, begin: str = "BEGIN") -> Iterator[None]:
    db.execute(begin)
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Runs of 64, 32 … 1 items, for statements that take many rows.

    Each step of a statement releases the GIL and must then wait for a busy event loop to yield it, so a
    batch should take few steps. Powers of two keep the number of prepared statements small.
    """
    start = 0
    while left := len(items) - start:
        size = min(64, 1 << (left.bit_length() - 1))
        yield items[start : start + size]
        start += size


def select_sessions(db: sqlite3.Connection, columns: str, ids: Sequence[str]) -> dict[str, list[Any]]:
    """Some columns of many sessions, in one step for each chunk."""
    found = {}
    for chunk in chunks([key(id) for id in ids]):
        marks = ",".join("?" * len(chunk))
        sql = f"SELECT json_group_array(json_array(id, {columns})) FROM pixir_sessions WHERE id IN ({marks})"
        for id, *values in jsonio.loads(db.execute(sql, chunk).fetchone()[0]):
            found[unkey(id)] = values
    return found


def is_busy(error: Exception) -> bool:
    return isinstance(error, TimeoutError) or _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_full(error: Exception) -> bool:
    """SQLite reports a quota, or no room for its shared memory, as an I/O error."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def explain(error: Exception, path: Path) -> Exception:
    if isinstance(error, PixirError) or not isinstance(error, sqlite3.Error | OSError):
        return error
    if _code(error) == sqlite3.SQLITE_NOTADB:
        return _not_a_database(path)
    if _code(error) == sqlite3.SQLITE_CORRUPT:
        return codec.damaged(f"The store {path}", str(error))
    advice = "End the transaction that holds it" if is_busy(error) else "Check its permissions and free space"
    return StoreError(f"The store {path} cannot be used: {error}. {advice}, then try again.")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _not_a_database(path: Path) -> CorruptLog:
    return CorruptLog(f"{path} is not a SQLite database, and was left as it is. Give the store another path.")
