"""The writing connection. Everything here runs in a thread, a batch to a transaction."""

import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct

from ...core import codec
from ...core.records import Memory, SessionInfo
from ..keys import key
from ..protocol import Conflict, check_place
from . import erasure
from .database import chunks, explain, is_busy, is_full, select_sessions, transaction, upgrade
from .handle import Handle
from .reserve import Reserve
from .write_lock import WriteLock

logger = logging.getLogger("pixir_py")

T = TypeVar("T")

SCRUB_SECONDS = 0.5
"""The pause between tries to empty the write-ahead log while a long read prevents it."""
_REFIT_BYTES = 16_000
_SESSION_ROW = "(?,?,?,?,?,?,?,?,?,CAST(? AS TEXT))"
_UPSERT = """INSERT INTO pixir_sessions VALUES {} ON CONFLICT (id) DO UPDATE SET
    seq = excluded.seq, status = excluded.status, worker = excluded.worker,
    review_due = excluded.review_due, writer = excluded.writer, info = excluded.info"""
# Setting a column rewrites its index even if the value is the same, so only a batch that changes an agent does.
_UPSERT_WITH_AGENT = f"{_UPSERT}, agent = excluded.agent"


class Append(Struct, frozen=True):
    """A request to add records to a log, or to replace the log with them."""

    info: SessionInfo
    records: Sequence[bytes]
    replacing: bool = False


class Delete(Struct, frozen=True):
    """A request to erase a session."""

    session_id: str
    only_if: SessionInfo | None


class Scrub(Struct, frozen=True):
    """A request to remove the old copies of infos and memories from the file."""


Write = Append | Delete | Scrub | Callable[[], object]


def _erases(write: Write) -> bool:
    return write.replacing if isinstance(write, Append) else isinstance(write, Delete | Scrub)


class Writer:
    """Commits batches of writes, and clears what they erase from the files."""

    def __init__(self, handle: Handle, lock: WriteLock, worker: str) -> None:
        self._handle, self._lock, self._worker = handle, lock, worker
        self._reserve = Reserve(handle.path)
        self._unreserved = math.inf  # bytes written since the reserve was last fitted to the database
        self._erased, self._rewritten, self._disk_full = 0, False, False
        self.unscrubbed = False
        """Erased text is still in the write-ahead log. Later batches try again to clear it."""
        self._scrubbed_at = -math.inf

    @property
    def db(self) -> sqlite3.Connection:
        return self._handle.db

    def run(self, batch: list[Write]) -> list[object]:
        try:
            self._handle.check_file()
            with self._lock.held():
                try:
                    commit = partial(self._commit, batch)
                    answers = self._with_room(commit) if len(batch) == 1 and _erases(batch[0]) else commit()
                    due = self.unscrubbed and time.monotonic() > self._scrubbed_at + SCRUB_SECONDS
                    if self._erased or self._rewritten or due:
                        self._scrub()
                    return answers
                finally:
                    self._fit_reserve()
        except Exception as error:
            if len(batch) > 1 and not is_busy(error):  # one bad write must not fail its neighbours
                return [self.run([write])[0] for write in batch]
            return [explain(error, self._handle.path) for _ in batch]

    def _commit(self, batch: list[Write]) -> list[object]:
        self._erased, self._rewritten = 0, False
        with transaction(self.db, "BEGIN IMMEDIATE"):
            appended = iter(self._append([write for write in batch if isinstance(write, Append)]))
            answers = [next(appended) if isinstance(x, Append) else self._other(x) for x in batch]
            if self._erased:
                erasure.reclaim(self.db, self._erased, disk_full=self._disk_full)
        return answers

    def _other(self, write: Delete | Scrub | Callable[[], object]) -> object:
        if isinstance(write, Scrub):
            self._rewritten = True
            upgrade(self.db)
            erasure.rewrite(self.db, "pixir_sessions", "pixir_memories", "pixir_labels")
            return None
        return self._delete(write) if isinstance(write, Delete) else write()

    def _with_room(self, step: Callable[[], T]) -> T:
        """If the disk is full, spend the reserve, empty the write-ahead log, and try once more."""
        try:
            return step()
        except sqlite3.Error as error:
            if not is_full(error):
                raise
        self._reserve.spend()
        self._disk_full = True
        with contextlib.suppress(sqlite3.Error):
            erasure.empty_wal(self.db, patient=True)
        return step()

    def _scrub(self) -> None:
        """Give free pages back, and empty the write-ahead log, which still holds the old ones."""
        first_try = not self.unscrubbed
        self._unreserved, self._scrubbed_at, self.unscrubbed = math.inf, time.monotonic(), True
        with contextlib.suppress(sqlite3.Error):
            self._with_room(lambda: self.db.executescript("PRAGMA incremental_vacuum"))
        with contextlib.suppress(sqlite3.Error):
            self.unscrubbed = not self._with_room(lambda: erasure.empty_wal(self.db, patient=first_try))
        if self.unscrubbed and first_try:
            logger.warning("Erased text stays in SQLite's write-ahead log for now: the database is in use.")

    def _fit_reserve(self) -> None:
        if self._disk_full or self._unreserved > _REFIT_BYTES:
            with contextlib.suppress(sqlite3.Error):
                sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                self._reserve.fit(self.db.execute(sql).fetchall()[0][0])
            self._unreserved, self._disk_full = 0, False

    def _append(self, appends: list[Append]) -> list[Conflict | None]:
        found = select_sessions(self.db, "log, seq, agent", [append.info.id for append in appends])
        ends = {id: (log, seq) for id, (log, seq, _) in found.items()}
        agents, upsert = {id: agent for id, (_, _, agent) in found.items()}, _UPSERT
        answers: list[Conflict | None] = []
        sessions: list[tuple[object, ...]] = []
        events: list[tuple[object, ...]] = []
        for append in appends:
            info = append.info
            before = info.seq - len(append.records)
            try:
                check_place(ends.get(info.id), info, len(append.records), replacing=append.replacing)
            except Conflict as conflict:
                answers.append(conflict)
                continue
            answers.append(None)
            ends[info.id] = (info.log, info.seq)
            if agents.setdefault(info.id, agent := key(info.agent)) != agent:
                upsert = _UPSERT_WITH_AGENT
            fixed = (key(info.id), info.log, agent, info.created)
            sessions.append(
                (*fixed, info.seq, info.status, info.worker, info.review_due, self._worker, codec.encode(info))
            )
            events += [(info.log, seq, record) for seq, record in enumerate(append.records, before + 1)]
            self._unreserved += sum(map(len, append.records))
        self._insert(upsert, _SESSION_ROW, sessions)
        self._insert("INSERT INTO pixir_events VALUES {}", "(NULL,?,?,CAST(? AS TEXT))", events)
        for append, refused in zip(appends, answers, strict=True):
            if append.replacing and not refused:
                self._erased += erasure.erase(self.db, append.info.log, append.info.first)
        return answers

    def _insert(self, statement: str, marks: str, rows: list[tuple[object, ...]]) -> None:
        for chunk in chunks(rows):
            values = [value for row in chunk for value in row]
            self.db.execute(statement.format(",".join([marks] * len(chunk))), values)

    def _delete(self, request: Delete) -> str | None:
        """The log that it erased, if any."""
        session_id, only_if = request.session_id, request.only_if
        end = select_sessions(self.db, "log, seq", [session_id]).get(session_id)
        if end is None or (only_if and end != [only_if.log, only_if.seq]):
            return None
        self._erased += erasure.erase(self.db, end[0], math.inf)
        self.db.execute("DELETE FROM pixir_sessions WHERE id = ?", (key(session_id),))
        return str(end[0])

    def put_memory(self, memory: Memory) -> None:
        place = (key(memory.agent), key(memory.namespace or ""), key(memory.id))
        self.db.execute(
            "INSERT OR REPLACE INTO pixir_memories VALUES (?,?,?,?,?,CAST(? AS TEXT))",
            (*place, memory.captured, memory.created, codec.encode(memory)),
        )

    def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        sql = "DELETE FROM pixir_memories WHERE agent = ? AND namespace = ? AND id = ?"
        return self.db.execute(sql, (key(agent), key(namespace), key(memory_id))).rowcount > 0
