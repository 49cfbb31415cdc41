"""The JSONL store: the SQLite store, with each session's records and blobs in files of its own."""

import logging
import math
import os
import sqlite3
import sys
import time
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import cast

from ...core.codec import checksum
from ...core.errors import CorruptLog, InvalidOption, PixirError, StoreError
from ...core.records import Entry, EntryKind, SessionInfo, SessionStatus
from ..protocol import Connection, Due, FeedPage, Page, Query
from ..sql.queries import Row
from ..sqlite import database
from ..sqlite.connection import PageRequest
from ..sqlite.store import MIGRATION_SECONDS, FileConnection
from ..sqlite.transaction import Adding, Transaction
from . import migration
from .folder import Folder, file_name, stamp_of
from .transaction import FolderTransaction, settle, stale_files

logger = logging.getLogger("pixir_py")

_RESCAN_SECONDS = 60
_REFRESHED_AT_ONCE = 200


class JSONLStore:
    """A folder with one `.jsonl` file for each session, which the processes of one machine may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    def connect(self, worker: str) -> AbstractAsyncContextManager[Connection]:
        return _JSONLConnection(self.path, worker).opened()


class _StaleIndex(StoreError):
    """The file is not as the database has it: a commit is under way, or the file was changed by other means."""


class _JSONLConnection(FileConnection):
    """One worker's connection to a `JSONLStore`."""

    def __init__(self, path: Path, worker: str) -> None:
        super().__init__(path / ".pixir.db", f"{path}/.", worker)
        self._folder, self._scanned_at = Folder(path), -math.inf
        self._turnover = 0

    def _open(self, resources: ExitStack) -> None:
        if sys.platform == "win32":
            raise InvalidOption('This store needs POSIX file locks. Use "sqlite:PATH" on Windows.')
        if self._folder.path.exists() and not self._folder.path.is_dir():
            raise StoreError(f"The store {self._folder.path} is a file. A JSONL store needs a folder.")
        super()._open(resources)

    def _begin(self, db: sqlite3.Connection) -> Transaction:
        return FolderTransaction(db, self._worker, self._folder)

    def _prepare(self, db: sqlite3.Connection, lock: database.WriteLock) -> None:
        with lock.held(MIGRATION_SECONDS):
            if database.format_of(db, self._path) is None:
                migration.create_database(db, self._folder, self._workers_folder)
            settle(db, self._folder)
            migration.bar_old_workers(self._folder.path)
            migration.move_old_files(db, self._folder)

    async def _rescan(self, ids: Collection[str] | None = None) -> None:
        """Index the files, or those of these sessions, that were changed by other means than a whole commit."""
        names = None if ids is None else list(map(file_name, ids))
        stale = await self._read(lambda db: stale_files(db, self._folder, names), slow=ids is None)
        for start in range(0, len(stale), _REFRESHED_AT_ONCE):
            await self._write(partial(_refresh, names=stale[start : start + _REFRESHED_AT_ONCE]))

    async def _rescan_now_and_then(self) -> None:
        """Also when a worker has come or gone: it may have died between a plain append and the database's note."""
        turnover, now = await self._read(lambda _: self._presence.turnover()), time.monotonic()
        if turnover != self._turnover or now > self._scanned_at + _RESCAN_SECONDS:
            await self._rescan()
            self._turnover, self._scanned_at = turnover, now

    def _is_quiet(self, db: sqlite3.Connection) -> bool:
        is_scanned = time.monotonic() <= self._scanned_at + _RESCAN_SECONDS
        return is_scanned and self._presence.turnover() == self._turnover and super()._is_quiet(db)

    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        is_part = query.before is not None or query.root is not None
        await (self._rescan_now_and_then() if is_part and query.ids is None else self._rescan(query.ids))
        if query.ids is None and (query.strict or not is_part):
            for (damage,) in await self._rows("SELECT damage FROM pixir_files WHERE damage IS NOT NULL", slow=True):
                if query.strict:
                    raise CorruptLog(damage)
                logger.warning("Left out of the listing: %s", damage)
        return await super().list_sessions(query)

    async def count_sessions(self) -> dict[tuple[str, SessionStatus], int]:
        await self._rescan()
        return await super().count_sessions()

    async def entries(self, kinds: Collection[EntryKind], session_id: str | None = None) -> list[Entry]:
        await self._rescan(None if session_id is None else [session_id])
        return await super().entries(kinds, session_id)

    async def due(self, now: float, agents: Collection[str] | None, *, orphans: bool) -> list[Due]:
        await self._rescan_now_and_then()
        return await super().due(now, agents, orphans=orphans)

    async def read_feed(self, start: int, limit: int) -> FeedPage:
        await self._rescan_now_and_then()
        return await super().read_feed(start, limit)

    def ends_at(self, session_id: str, log: str, seq: int) -> bool:
        return False  # only the file can tell

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        def read_under_the_lock(writing: Transaction) -> Page | Exception | None:
            _refresh(writing, [file_name(session_id)])
            return self._read_pages(writing.db, [PageRequest(session_id, after, limit)])[0]

        try:
            return await super().read(session_id, after, limit)
        except _StaleIndex:
            page: Page | Exception | None = await self._write(read_under_the_lock)
        if isinstance(page, Exception):
            raise page
        return page

    def _page(
        self, db: sqlite3.Connection, request: PageRequest, row: Row | None, dead: set[str]
    ) -> Page | Exception | None:
        """A file that has the database's stamp holds only lines that are committed, so reading it needs no lock."""
        name = file_name(request.session_id)
        ((stamp,),) = db.execute("SELECT max(stamp) FROM pixir_files WHERE name = ?", (name,)).fetchall()
        try:
            with self._folder.open(name) as log:
                if stamp != (log and stamp_of(log.stat)):
                    return _StaleIndex(f"{self._folder.path / name} changed while it was read. Try again.")
                end = log.end() if log else None
                page = super()._page(db, request._replace(limit=0), row, dead)
                if not (log and end and isinstance(page, Page)):
                    return page
                is_wanted = request.limit and end.info.first - 1 <= request.after < end.info.seq
                records = log.records(end, request.after, request.limit) if is_wanted else []
                return Page(page.info, records, checksum(end.record))
        except (PixirError, OSError) as error:
            return database.explain(error, self._folder.path)

    async def read_blobs(self, session_id: str, log: str, ids: Collection[str]) -> dict[str, bytes]:
        blobs = await self._read(lambda _: self._folder.read_blobs(file_name(session_id), ids))
        page = await self.read(session_id, 0, 0)
        return blobs if page and page.info.log == log else {}

    async def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> bool:
        if owner is None:
            await self._write(Adding(lambda _: self._folder.share_blob(id, content)))
        return owner is None

    async def survey(self) -> dict[str, str | None]:
        return await self._read(lambda _: self._folder.survey(), slow=True)

    async def scavenge(self, session_id: str) -> list[bytes]:
        def readable_records(_: sqlite3.Connection) -> list[bytes]:
            with self._folder.open(file_name(session_id)) as log:
                return [line.record for line in log.readable()] if log else []

        return await self._read(readable_records, slow=True)


def _refresh(writing: Transaction, names: list[str]) -> None:
    cast(FolderTransaction, writing).refresh(names)
