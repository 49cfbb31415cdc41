"""The reading connection, which never waits for a writer. Everything here runs in a thread."""

import contextlib
import sqlite3
from collections.abc import Callable

from msgspec import Struct

from ...core import codec
from ...core.records import Memory, SessionInfo, SessionStatus
from ..keys import key, unkey
from ..presence import Presence, with_liveness
from ..protocol import Page, Query
from .database import explain, select_sessions, transaction
from .handle import Handle
from .listing import Place, count, decode_info, list_some

_PAGE_BYTES = 4_000_000
_MANY_CHANGES = 10_000


class ReadPage(Struct, frozen=True):
    """A request for a page of a log."""

    session_id: str
    after: int
    limit: int


Read = ReadPage | Callable[[], object]


class Reader:
    """Runs batches of reads on one connection."""

    def __init__(self, handle: Handle, presence: Presence) -> None:
        self._handle, self.presence = handle, presence
        self._position, self._erasures = self._marks()

    @property
    def db(self) -> sqlite3.Connection:
        return self._handle.db

    def run(self, batch: list[Read]) -> list[object]:
        wanted = [read for read in batch if isinstance(read, ReadPage)]
        found = self._attempt(lambda: self._pages(wanted)) if wanted else []
        pages = iter(found if isinstance(found, list) else [found] * len(wanted))
        return [next(pages) if isinstance(read, ReadPage) else self._attempt(read) for read in batch]

    def _attempt(self, read: Callable[..., object], *args: object) -> object:
        try:
            return read(*args)
        except Exception as error:
            return explain(error, self._handle.path)

    def _pages(self, reads: list[ReadPage]) -> list[object]:
        while True:
            dead = self.presence.dead
            with transaction(self.db):
                rows = select_sessions(self.db, "worker, CAST(info AS TEXT)", [r.session_id for r in reads])
                if self.presence.find_dead(worker for worker, _ in rows.values()) == dead:
                    return [self._attempt(self._page, read, rows.get(read.session_id), dead) for read in reads]

    def _page(self, read: ReadPage, row: list[str] | None, dead: frozenset[str]) -> Page | None:
        if row is None:
            return None
        info = with_liveness(decode_info(read.session_id, row[1]), dead)
        records: list[bytes] = []
        if read.limit and info.first - 1 <= read.after < info.seq:
            sql = "SELECT CAST(body AS BLOB) FROM pixir_events WHERE log = ? AND seq > ? ORDER BY seq LIMIT ?"
            size = 0
            with contextlib.closing(self.db.execute(sql, (info.log, read.after, read.limit))) as rows:
                for (record,) in rows:
                    records.append(record)
                    if (size := size + len(record)) > _PAGE_BYTES:
                        break
        return Page(info, records)

    def list_sessions(
        self, query: Query, start: Place | None, *, labelled: bool
    ) -> tuple[list[SessionInfo], Place | None]:
        return list_some(self.db, self.presence, query, start, labelled=labelled)

    def count_sessions(self) -> dict[tuple[str, SessionStatus], int]:
        return count(self.db)

    def _marks(self) -> tuple[int, int]:
        sql = "SELECT (SELECT coalesce(max(position), 0) FROM pixir_events), erasures FROM pixir_meta"
        position, erasures = self.db.execute(sql).fetchone()
        return position, erasures

    def changes(self) -> list[str] | None:
        changed = None
        with transaction(self.db):
            position, erasures = self._marks()
            # After an erasure any session may have changed: it leaves no row, and positions can be reused.
            if erasures == self._erasures and position - self._position <= _MANY_CHANGES:
                sql = """SELECT id FROM pixir_sessions
                    WHERE log IN (SELECT log FROM pixir_events WHERE position > ?) AND writer != ?"""
                changed = [unkey(id) for (id,) in self.db.execute(sql, (self._position, self.presence.worker))]
        died = self.presence.anyone_died()
        self._position, self._erasures = position, erasures
        return None if died else changed

    def list_memories(self, agent: str, namespace: str, limit: int | None, captured: bool) -> list[Memory]:
        sql = """SELECT body FROM pixir_memories WHERE agent = ? AND namespace = ? AND captured = ?
            ORDER BY created DESC, id DESC LIMIT ?"""
        rows = self.db.execute(sql, (key(agent), key(namespace), captured, -1 if limit is None else limit))
        return [codec.decode(body, Memory, f"A memory of agent {agent!r}") for (body,) in rows.fetchall()]

    def list_namespaces(self) -> list[tuple[str, str]]:
        rows = self.db.execute("SELECT DISTINCT agent, namespace FROM pixir_memories").fetchall()
        return [(unkey(agent), unkey(namespace)) for agent, namespace in rows]

    def survey(self) -> dict[str, str | None]:
        return {unkey(id): None for (id,) in self.db.execute("SELECT id FROM pixir_sessions").fetchall()}

    def scavenge(self, session_id: str) -> list[bytes]:
        sql = """SELECT CAST(body AS BLOB) FROM pixir_events
            WHERE log = (SELECT log FROM pixir_sessions WHERE id = ?) ORDER BY seq"""
        return [record for (record,) in self.db.execute(sql, (key(session_id),)).fetchall()]
