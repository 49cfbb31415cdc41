"""The database file: its tables, opening and locking it safely, and turning its errors into ours."""

import contextlib
import errno
import functools
import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Self

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, PixirError, StoreError
from .. import forks
from ..sql import tables
from ..sql.queries import Dialect

if sys.platform != "win32":
    import fcntl

BUSY_SECONDS = 3.0

# The database may be the application's own, so our names have a prefix and `user_version` is not ours.
PREFIX = "pixir_"
DIALECT = Dialect(
    among="{0} IN (SELECT value FROM json_each({1}))",
    text="(SELECT CAST(t.body AS TEXT) FROM pixir_texts t WHERE t.id = {0})",
    lines="group_concat({0}, char(10))",
    worker_is_gone="{0}.worker IN (SELECT value FROM json_each($dead))",
    by_index="INDEXED BY pixir_{0}",
    key_index="INDEXED BY sqlite_autoindex_pixir_sessions_1",
    joined_session="CROSS JOIN pixir_sessions s ON {0}",
)

# All text that users wrote is in `pixir_events`, `pixir_texts` and `pixir_blobs`. `erasure.py` says why.
_SCHEMA = f"""
{tables.SCHEMA.format(t=PREFIX, i=PREFIX, key="text", text="integer", serial="integer PRIMARY KEY", xact="integer")};
CREATE TABLE IF NOT EXISTS pixir_events (
    position INTEGER PRIMARY KEY, log TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (log, seq)
);
CREATE TABLE pixir_texts (position INTEGER PRIMARY KEY, id INTEGER UNIQUE, body TEXT NOT NULL);
CREATE TABLE pixir_blobs (position INTEGER PRIMARY KEY, log TEXT, id TEXT, body BLOB NOT NULL, UNIQUE (log, id));
CREATE TABLE pixir_meta (
    version INTEGER NOT NULL, deletions INTEGER NOT NULL,
    empty_events INTEGER NOT NULL, empty_texts INTEGER NOT NULL, empty_blobs INTEGER NOT NULL
);
INSERT INTO pixir_meta VALUES ({tables.FORMAT}, 0, 0, 0, 0);
INSERT INTO pixir_feed_meta VALUES (lower(hex(randomblob(6))), 0)
"""


def create_tables(db: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";"):
        db.execute(statement)


def format_of(db: sqlite3.Connection, path: Path) -> int | None:
    """The version of our tables, or `None` if the database has none. Raises if this release cannot read them."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'pixir_meta'").fetchall():
        return None
    (version,) = db.execute("SELECT max(version) FROM pixir_meta").fetchone()
    if not isinstance(version, int):
        raise codec.damaged(f"The store {path}", "it has no format version")
    if version > tables.FORMAT:
        raise codec.too_new(f"The store {path}", version, tables.FORMAT)
    return version


def create_privately(path: Path) -> None:
    """Make the file and its folders, for this user alone. SQLite gives its side files the same mode."""
    _make_private_folder(path.parent)
    # An existing file is never opened here: closing it would drop this process's SQLite locks.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if path.is_dir():
        raise StoreError(f"The store {path} is a folder. Name a file, such as {path / 'sessions.db'}.")
    if 0 < path.stat().st_size < 512:  # SQLite would take some of these for empty, and overwrite them
        raise _not_a_database(path)


def _connect(path: Path, *, waits: bool = True) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        db.text_factory = lambda data: data.decode(errors="replace")
        format_of(db, path)  # first, so that a foreign or newer file is refused before anything is written
        if not path.stat().st_size:  # only a new file is set to shrink; an existing one keeps its setting
            db.execute("PRAGMA auto_vacuum=INCREMENTAL")
        _use_wal(db)
        db.execute("PRAGMA synchronous=FULL")
        db.execute("PRAGMA secure_delete=ON")
        # The system caches the file too, so each of a worker's connections keeps only 256 KB of it.
        # A large transaction still gets 500 pages before it spills to disk.
        db.execute("PRAGMA cache_size=-256")
        db.execute("PRAGMA cache_spill=500")
        if not waits:
            db.execute("PRAGMA busy_timeout=0")
    except BaseException:
        db.close()
        raise
    return db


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


def transaction(db: sqlite3.Connection, begin: str = "BEGIN") -> contextlib.AbstractContextManager[object]:
    """For a `with`, which commits at its end, or rolls back."""
    db.execute(begin)
    return db


def insert(db: sqlite3.Connection, statement: str, marks: str, rows: Sequence[Sequence[object]]) -> None:
    """Run `statement` for the rows, up to 64 at a time. Its `{}` becomes `marks` for each row.

    Each step of a statement releases the GIL and must then wait for a busy event loop to yield it, so a
    batch should take few steps. Above four rows, powers of two keep the number of prepared statements small.
    """
    start = 0
    while left := len(rows) - start:
        size = left if left <= 4 else min(64, 1 << (left.bit_length() - 1))
        db.execute(_for_rows(statement, marks, size), [*chain.from_iterable(rows[start : start + size])])
        start += size


@functools.cache
def _for_rows(statement: str, marks: str, count: int) -> str:
    return statement.format(",".join([marks] * count))


def as_json(value: object) -> str:
    """A list as one parameter, for `json_each`."""
    return jsonio.dumps(value).decode()


class Handle:
    """A connection that is closed before each fork, and opened again when it is next used.

    SQLite notes in memory which file locks its process holds. A child inherits the notes but not the locks, so even
    its new connections would run unlocked, and the parent would delete the write-ahead log under them.
    """

    def __init__(self, path: Path, *, waits: bool = True) -> None:
        self.path, self._waits, self._pid = path, waits, os.getpid()
        self._inode = path.stat().st_ino
        self._db: sqlite3.Connection | None = _connect(path, waits=waits)
        forks.released_before.add(self)

    @property
    def db(self) -> sqlite3.Connection:
        """Use it only within `forks.uninterrupted`."""
        forks.check_process(self._pid)
        if self._db is None:
            self.check_file()
            self._db = _connect(self.path, waits=self._waits)
        return self._db

    @property
    def is_open(self) -> bool:
        return self._db is not None

    def check_file(self) -> None:
        """SQLite would go on committing to a file that has no name any more, or make a new one."""
        try:
            is_there = os.stat(self.path).st_ino == self._inode
        except (FileNotFoundError, NotADirectoryError):
            is_there = False
        if not is_there:
            raise StoreError(f"The store {self.path} was moved or deleted while in use. Put it back, or restart.")

    def release(self) -> None:
        if self._db and self._pid == os.getpid():
            self._db.close()
            self._db = None

    def close(self) -> None:
        forks.released_before.discard(self)
        self.release()


class WriteLock(contextlib.AbstractContextManager[object]):
    """A file lock on the folder of workers, held for each commit and checkpoint. Windows has no such lock.

    Up to version 3.51.2, SQLite can lose pages if a commit restarts the write-ahead log just as a checkpoint begins
    on another connection (https://sqlite.org/wal.html#walresetbug). Its own locks allow that overlap.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        forks.released_before.add(self)

    def held(self, seconds: float | None = None) -> Self:
        """Take the lock, for a `with` to give it back, or raise `TimeoutError`."""
        if sys.platform == "win32":
            return self
        if self._descriptor is None:
            self._descriptor = os.open(self._folder, os.O_RDONLY)
        deadline = time.monotonic() + (seconds or BUSY_SECONDS)
        while True:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return self
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError("it is locked") from None
                time.sleep(0.002)

    def __exit__(self, *_: object) -> None:
        if sys.platform != "win32" and self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def is_busy(error: Exception) -> bool:
    return isinstance(error, TimeoutError) or _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_full(error: Exception) -> bool:
    """SQLite reports a quota, or no room for its shared memory, as an I/O error."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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


# Files: private permissions, and names that survive a crash


def _make_private_folder(path: Path) -> None:
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder.parent)
        if folder.name == ".pixir":
            _hide_from_git(folder)


def _hide_from_git(folder: Path) -> None:
    """Keep sessions, which may hold secrets, out of `git add -A`. The project's settings are meant to be shared."""
    with contextlib.suppress(OSError), open(folder / ".gitignore", "x", opener=private) as file:
        file.write("*\n!/settings.toml\n")


def sync_folder(path: Path) -> None:
    """A file's name is durable only once its folder is. Windows has no such step."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only their owner can use."""
    return os.open(path, flags, 0o600)
