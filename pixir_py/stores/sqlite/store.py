"""The SQLite store: a database file with one writer and two readers for each worker, each in a thread."""

import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import trio

from ..._util.exception_groups import unwrapped
from ...core.errors import PixirError
from .. import forks
from ..batcher import Batcher
from ..keys import unescape
from ..protocol import POLL_SECONDS, Connection, Page
from ..search_index import SearchIndex
from ..sql.tables import FORMAT
from ..workers import Pipes, Presence
from . import database, migration
from .connection import PageRequest, SQLiteConnection
from .database import Handle, WriteLock, explain, transaction
from .erasure import Reserve
from .transaction import Transaction, Write
from .writer import SCRUB_SECONDS, Writer

T = TypeVar("T")

Read = PageRequest | Callable[[sqlite3.Connection], object]

_DUE_OR_RUNNING = """SELECT 1 FROM pixir_entries WHERE due <= ?
    UNION ALL SELECT 1 FROM pixir_sessions WHERE status = 'running' LIMIT 1"""
_QUIET_SECONDS = 0.75
"""The pause between an idle worker's looks for work. Waking is most of what it costs."""
_MANY_CHANGES = 10_000
MIGRATION_SECONDS = 3_600
"""How long a worker waits while another migrates the store."""


class SQLiteStore:
    """One database file, which any number of processes on one machine may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Resolved, so that every route to the file finds the same folder of worker locks.
        self.path = Path(path).expanduser().resolve()

    def connect(self, worker: str) -> AbstractAsyncContextManager[Connection]:
        return FileConnection(self.path, f"{self.path}-", worker).opened()


class FileConnection(Pipes, SQLiteConnection):
    """One worker's connection to a database file."""

    def __init__(self, path: Path, side_prefix: str, worker: str) -> None:
        """The names of the files and folders that lie beside the database begin with `side_prefix`."""
        self._path, self._side_prefix, self._worker = path, side_prefix, worker
        self._workers_folder = Path(f"{side_prefix}workers")
        self._search_index = SearchIndex(Path(f"{side_prefix}search"))
        self._scrubber = trio.lowlevel.ParkingLot()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Connection]:
        resources, limiter = ExitStack(), trio.CapacityLimiter(1)
        try:
            try:
                await trio.to_thread.run_sync(forks.uninterrupted, self._open, resources, limiter=limiter)
            except Exception as error:
                raise explain(error, self._path) from None
            self._writes: Batcher[Write] = Batcher(self._writer.run)
            self._reads: Batcher[Read] = Batcher(partial(self._run_reads, self._reader))
            self._scans: Batcher[Read] = Batcher(partial(self._run_reads, self._scanner))
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    for task in self._writes.serve, self._reads.serve, self._scans.serve:
                        nursery.start_soon(task)
                    nursery.start_soon(self._keep_scrubbing)
                    nursery.start_soon(self.keep_posting)
                    yield self
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):  # the last connection to close writes a checkpoint
                await trio.to_thread.run_sync(forks.uninterrupted, resources.close, limiter=limiter)

    def _open(self, resources: ExitStack) -> None:
        def handle(*, waits: bool = True) -> Handle:
            return resources.enter_context(closing(Handle(self._path, waits=waits)))

        database.create_privately(self._path)
        forks.refuse_inherited(self._path)
        try:
            writing = handle()
        except sqlite3.Error as error:
            if not database.is_full(error):
                raise
            Reserve(self._path).spend()  # a store on a full disk must open, so that sessions can be deleted
            writing = handle()
        self._workers_folder.mkdir(mode=0o700, exist_ok=True)
        resources.callback((lock := WriteLock(self._workers_folder)).release)
        self._writer = Writer(writing, lock, self._begin)
        # This worker shows its presence only afterwards, so any worker that a migration finds alive is an old one.
        self._prepare(writing.db, lock)
        presence = resources.enter_context(closing(Presence(self._workers_folder, self._worker)))
        Pipes.__init__(self, Path(f"{self._side_prefix}pipes"), presence)
        resources.callback(self.close_pipe)
        self._reader, self._scanner, self._peeker = handle(), handle(), handle(waits=False)
        self._seen = _change_marks(self._reader.db)

    def _begin(self, db: sqlite3.Connection) -> Transaction:
        return Transaction(db, self._worker)

    def _prepare(self, db: sqlite3.Connection, lock: WriteLock) -> None:
        """Make the tables, or migrate those of an earlier format."""
        if database.format_of(db, self._path) == FORMAT:
            return
        with lock.held(MIGRATION_SECONDS):
            with transaction(db, "BEGIN IMMEDIATE"):
                if (version := database.format_of(db, self._path)) is None:
                    database.create_tables(db)
                if version in (None, FORMAT):
                    return
                progress = migration.migrate(db, f"The store {self._path}", self._workers_folder)
            self._writer.scrub()
            progress.finish()

    @property
    def commits(self) -> int:
        return self._writes.batches

    def _find_dead(self, workers: Iterable[str | None]) -> set[str]:
        return self._presence.find_dead(workers)

    async def _write(self, write: Write) -> Any:
        answer = await self._writes.submit(write)
        if self._writer.unscrubbed:
            self._scrubber.unpark()
        return answer

    async def _read(self, read: Callable[[sqlite3.Connection], T], *, slow: bool = False) -> T:
        return cast(T, await (self._scans if slow else self._reads).submit(read))

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        if not self._peeker.is_open:  # a fork closed it
            await self._read(lambda _: self._peeker.db)
        return cast(Page | None, await self._reads.submit(PageRequest(session_id, after, limit)))

    def _run_reads(self, handle: Handle, batch: list[Read]) -> list[object]:
        """In a thread. The requests for pages are answered together."""

        def attempt(read: Callable[[sqlite3.Connection], T]) -> T | Exception:
            try:
                return read(handle.db)
            except Exception as error:
                return explain(error, self._path)

        requests = [read for read in batch if isinstance(read, PageRequest)]
        found = attempt(lambda db: self._read_pages(db, requests)) if requests else []
        pages = iter([found] * len(requests) if isinstance(found, Exception) else found)
        return [next(pages) if isinstance(read, PageRequest) else attempt(read) for read in batch]

    def _peek(self, check: Callable[[sqlite3.Connection], bool]) -> bool:
        """A read of a cached row or two, on the event loop, since a switch to a thread costs ten times that."""
        try:  # opening the connection may wait for a lock, so that is left to `read`
            return forks.uninterrupted(lambda: self._peeker.is_open and check(self._peeker.db))
        except (sqlite3.Error, OSError, PixirError):
            return False

    def ends_at(self, session_id: str, log: str, seq: int) -> bool:
        return self._peek(lambda db: self._ends_at(db, session_id, log, seq))

    async def wait_until_sweepable(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._peek(self._is_quiet):  # noqa: ASYNC110
            await trio.sleep(_QUIET_SECONDS)

    def _is_quiet(self, db: sqlite3.Connection) -> bool:
        return not db.execute(_DUE_OR_RUNNING, (time.time(),)).fetchall()

    async def changes(self) -> Collection[str] | None:
        await trio.sleep(POLL_SECONDS)
        changed = await self._read(self._read_changes)
        self.meet_others()
        return changed

    def _read_changes(self, db: sqlite3.Connection) -> list[str] | None:
        sql = "SELECT id FROM pixir_sessions INDEXED BY pixir_sessions_by_change WHERE xact > ? AND writer != ? LIMIT ?"
        xact, deletions = self._seen
        with transaction(db):
            self._seen = _change_marks(db)
            rows = db.execute(sql, (xact, self._worker, _MANY_CHANGES)).fetchall() if self._seen[0] > xact else []
        # A deleted session leaves no row, and its `xact` may be used again.
        if self._presence.anyone_died() or self._seen[1] != deletions or len(rows) == _MANY_CHANGES:
            return None
        return [unescape(id) for (id,) in rows]

    async def scrub(self) -> None:
        def demand_scrub(writing: Transaction) -> None:
            writing.must_scrub = True

        await self._write(demand_scrub)
        await self._search_index.scrub()
        with trio.move_on_after(database.BUSY_SECONDS):
            while self._writer.unscrubbed:  # noqa: ASYNC110
                await trio.sleep(POLL_SECONDS)

    async def _keep_scrubbing(self) -> None:
        """While erased text is left in the write-ahead log, wake the writer, which tries again to clear it."""
        while True:
            while not self._writer.unscrubbed:
                await self._scrubber.park()
            await trio.sleep(SCRUB_SECONDS)
            with suppress(PixirError):
                await self._writes.submit(lambda _: None)


def _change_marks(db: sqlite3.Connection) -> tuple[int, int]:
    """The number of the last transaction that wrote a session, and how many have deleted one."""
    xact, deletions = db.execute("SELECT (SELECT max(xact) FROM pixir_sessions), deletions FROM pixir_meta").fetchone()
    return xact or 0, deletions
