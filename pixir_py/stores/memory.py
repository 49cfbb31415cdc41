"""A store that lives as long as its object does: SQLite in memory, called on the event loop.

It uses no thread and waits on events, not by polling. So it runs the same way each time, also under a virtual clock.
"""

import sqlite3
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio
from trio.lowlevel import ParkingLot, checkpoint

from .protocol import POLL_SECONDS, Commit, Connection
from .search_index import SearchIndex
from .sqlite.connection import SQLiteConnection
from .sqlite.database import create_tables
from .sqlite.transaction import Transaction, Write

T = TypeVar("T")

_MANY_CHANGES = 10_000
_IS_SWEEPABLE = """SELECT EXISTS (SELECT 1 FROM pixir_entries WHERE due IS NOT NULL) OR EXISTS (
    SELECT 1 FROM pixir_sessions WHERE status = 'running' AND worker IN (SELECT value FROM json_each($dead)))"""


class MemoryStore:
    """A store in memory. Runtimes in one trio run may share it, at once or in turn."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("PRAGMA temp_store=MEMORY")
        create_tables(self._db)
        self._search_index = SearchIndex(None)
        self._connections: dict[str, _MemoryConnection] = {}
        self._watchers = ParkingLot()
        """The tasks that wait for any write, or for a worker to leave."""

    @asynccontextmanager
    async def connect(self, worker: str) -> AsyncIterator[Connection]:
        await checkpoint()
        connection = self._connections[worker] = _MemoryConnection(self, worker)
        try:
            yield connection
        finally:
            del self._connections[worker]
            connection.tell_others(None)


class _MemoryConnection(SQLiteConnection):
    """One worker's connection to a `MemoryStore`."""

    def __init__(self, store: MemoryStore, worker: str) -> None:
        self._store, self._worker = store, worker
        self._db, self._connections, self._search_index = store._db, store._connections, store._search_index
        self._changed: set[str] | None = set()
        self._has_changes = trio.Event()
        self._offered: Collection[str] = ()

    def _find_dead(self, workers: Iterable[str | None]) -> set[str]:
        return {worker for worker in workers if worker and worker not in self._connections}

    async def _read(self, read: Callable[[sqlite3.Connection], T], *, slow: bool = False) -> T:
        await checkpoint()
        return read(self._db)

    async def _write(self, write: Write) -> Any:
        await checkpoint()
        answer: Any = Transaction(self._db, self._worker).commit([write])[0]
        if isinstance(answer, Exception):
            raise answer
        changed = []
        if isinstance(write, Commit):
            changed = [*(append.info.id for append in write.appends), *(deleted.session_id for deleted in answer)]
        self.tell_others(changed)
        return answer

    def tell_others(self, session_ids: list[str] | None) -> None:
        """`None` stands for any session."""
        if self._store._watchers:
            self._store._watchers.unpark_all()
        for other in self._connections.values():
            if other is not self and session_ids != []:
                if session_ids is None or other._changed is None or len(other._changed) > _MANY_CHANGES:
                    other._changed = None
                else:
                    other._changed.update(session_ids)
                other._has_changes.set()

    def ends_at(self, session_id: str, log: str, seq: int) -> bool:
        return self._ends_at(self._db, session_id, log, seq)

    async def changes(self) -> Collection[str] | None:
        await self._has_changes.wait()
        changed, self._changed, self._has_changes = self._changed, set(), trio.Event()
        return changed

    async def offer(self, agents: Collection[str]) -> None:
        await checkpoint()
        self._offered = agents

    async def is_offered(self, agent: str) -> bool:
        await checkpoint()
        return any(agent in other._offered for other in self._connections.values() if other is not self)

    async def wait_for_feed(self, end: int) -> None:
        sql = "SELECT last = $end AND NOT EXISTS (SELECT 1 FROM pixir_unnoted) FROM pixir_feed_meta"
        if (await self._rows(sql, end=end))[0][0] and self in self._connections.values():
            await self._store._watchers.park()

    async def wait_until_sweepable(self) -> None:
        while not (await self._rows(_IS_SWEEPABLE))[0][0]:
            await self._store._watchers.park()
            await trio.sleep(POLL_SECONDS)  # one look for many commits
