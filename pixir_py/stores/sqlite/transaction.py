"""What a batch of commits does to the tables, in few statements however large the batch is."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from ..._util import jsonio
from ...core.records import Entry, EntryId, SessionInfo, Spending
from ..keys import digest_of, key_of, unescape
from ..protocol import Append, Commit, Conflict
from ..sql import spending, tables
from ..sql.tables import EntryKey, MemoryRow, SessionRow, entry_key
from .database import DIALECT, PREFIX, as_json, insert, transaction
from .erasure import BLOBS, EVENTS, TEXTS, Heap

_LISTED = "(SELECT value FROM json_each(?))"
_SPANS_AT_ONCE = 1_000
_LOAD_SESSIONS = f"""SELECT json_group_array(json_array(
        s.key, log, seq, agent, status, details, {DIALECT.text.format("s.details")},
        EXISTS (SELECT 1 FROM pixir_unnoted u WHERE u.log = s.log)
    )), (SELECT coalesce(max(xact), 0) + 1 FROM pixir_sessions), (SELECT coalesce(max(id), 0) FROM pixir_texts)
    FROM json_each(?) CROSS JOIN pixir_sessions s ON s.key = value"""
_LOAD_ENTRIES = """SELECT json_group_array(json_array(session, kind, e.key, body))
    FROM json_each(?) CROSS JOIN pixir_entries e ON session = json_extract(value, '$[0]')
    AND kind = json_extract(value, '$[1]') AND e.key = json_extract(value, '$[2]')"""
_UPSERT = """INSERT INTO pixir_sessions VALUES {} ON CONFLICT (key) DO UPDATE SET
    updated = excluded.updated, seq = excluded.seq, worker = excluded.worker,
    info = excluded.info, details = excluded.details, writer = excluded.writer, xact = excluded.xact"""
_ADD_SPENDING = f"INSERT INTO pixir_spending AS s VALUES {{}} {spending.ADD}"
_SPENDING_MARKS = f"({','.join('?' * len(spending.COLUMNS))})"
_FIRST_UNNOTED = f"SELECT * FROM pixir_unnoted ORDER BY n LIMIT {_SPANS_AT_ONCE}"
_NUMBER_SPANS = f"""INSERT INTO pixir_feed SELECT last + row_number() OVER (ORDER BY n), u.id, u.log,
    coalesce((SELECT max(upto) FROM pixir_feed f WHERE f.log = u.log), 0), coalesce(s.seq, 0)
    FROM pixir_feed_meta, ({_FIRST_UNNOTED}) u LEFT JOIN pixir_sessions s USING (key)"""


Write = Commit | Callable[["Transaction"], object]


class Adding(partial[object]):
    """A write that only adds to the store. On a full disk it fails, and leaves the reserve to erasures."""


class Stored(Struct, gc=False):
    """What a commit needs to know of a session that exists."""

    log: str
    seq: int
    agent: str
    status: str
    details_id: int
    details: str | None
    is_unnoted: bool


class Deleted(NamedTuple):
    """A session that a commit deleted."""

    session_id: str
    log: str


class Pending(Struct):
    """What the next `flush` writes."""

    sessions: dict[str, SessionRow] = {}
    appends: list[Append] = []
    entries: dict[EntryKey, Entry] = {}
    dropped: list[EntryKey] = []
    memories: list[MemoryRow] = []
    spent: list[Spending] = []
    new_texts: list[tuple[int, str]] = []
    old_texts: list[int] = []


class Transaction:
    """The writes of one transaction.

    `load` reads the rows that are about to change, `pending` collects the changes, and `flush` writes them.
    """

    def __init__(self, db: sqlite3.Connection, worker: str) -> None:
        self.db, self._worker = db, worker
        self.must_scrub = False
        """It erased something that must leave the write-ahead log too."""
        self.appended_bytes = 0
        self.pending = Pending()
        self.stored: dict[str, Stored] = {}
        """By key, the sessions that `load` found."""
        self._stored_entries: dict[EntryKey, int] = {}
        """The entries that `load` found, each with the id of its text."""
        self._xact = self._last_text_id = 0
        self._changed_keys: set[str] = set()
        self._emptied: dict[Heap, int] = {}

    def commit(self, batch: Sequence[Write], *, disk_full: bool = False) -> list[object]:
        """Run the writes in a transaction, and give the answer to each. They may take effect in any order.

        The functions go first, and so see no commit that is not durable yet. The commits that delete nothing go as one.
        """
        answers: list[object] = [None] * len(batch)
        groups: list[dict[int, Commit]] = [{}]
        with transaction(self.db, "BEGIN IMMEDIATE"):
            for n, write in enumerate(batch):
                if not isinstance(write, Commit):
                    answers[n] = write(self)
                elif write.deletions:
                    groups.append({n: write})
                else:
                    groups[0][n] = write
            for group in filter(None, groups):
                self._load_for(group.values())
                for n, commit in group.items():
                    answers[n] = self._take(commit) if self._fits(commit) else Conflict()
                self.flush()
            self.finish(disk_full=disk_full)
        return answers

    def _load_for(self, commits: Collection[Commit]) -> None:
        keys, entry_ids = set[str](), set[EntryId]()
        for commit in commits:
            for append in commit.appends:
                keys.add(key_of(append.info.id))
            for deletion in commit.deletions:
                keys.add(key_of(deletion.session_id))
            for entry in commit.puts:
                keys.add(key_of(entry.session_id))
                entry_ids.add(entry.id)
            entry_ids.update(commit.acks, commit.drops)
        self.load(keys, entry_ids)

    def load(self, keys: Collection[str], entry_ids: Collection[EntryId] = ()) -> None:
        ((sessions, self._xact, self._last_text_id),) = self.db.execute(_LOAD_SESSIONS, (as_json(keys),)).fetchall()
        self.stored = {key: Stored(*columns) for key, *columns in jsonio.loads(sessions)}
        self._stored_entries = {}
        if entry_ids:
            ((entries,),) = self.db.execute(_LOAD_ENTRIES, (as_json([*map(entry_key, entry_ids)]),)).fetchall()
            self._stored_entries = {(session, kind, key): text for session, kind, key, text in jsonio.loads(entries)}

    def details_of(self, keys: Sequence[str]) -> dict[str, str | None]:
        self.load(set(keys))
        return {key: stored.details for key, stored in self.stored.items()}

    def _fits(self, commit: Commit) -> bool:
        for append in commit.appends:
            if (key := key_of(append.info.id)) in self._changed_keys or not append.fits(self._end(key)):
                return False
        for deletion in commit.deletions:
            if not deletion.fits(self._end(key_of(deletion.session_id))):
                return False
        return all(ack in self._stored_entries or ack in self.pending.entries for ack in map(entry_key, commit.acks))

    def _end(self, key: str) -> tuple[str, int] | None:
        return (stored.log, stored.seq) if (stored := self.stored.get(key)) else None

    def _take(self, commit: Commit) -> list[Deleted]:
        pending, deleted = self.pending, []
        for append in commit.appends:
            self.put_session(tables.session_row(append.info))
        for key in map(entry_key, (*commit.acks, *commit.drops)):
            pending.entries.pop(key, None)
            if key in self._stored_entries:
                pending.old_texts.append(self._stored_entries.pop(key))
                pending.dropped.append(key)
        for entry in commit.puts:
            self.put_entry(entry)
        pending.appends += commit.appends
        pending.memories += map(tables.memory_row, commit.memories)
        pending.spent += commit.spending
        for deletion in commit.deletions:
            self.flush()
            deleted += self.delete_tree(deletion.session_id)
        return deleted

    def put_session(self, row: SessionRow) -> None:
        self.pending.sessions[row.key] = row
        self._changed_keys.add(row.key)

    def put_entry(self, entry: Entry) -> None:
        key = entry_key(entry.id)
        if key[0] in self.stored or key[0] in self.pending.sessions:
            self.pending.entries[key] = entry

    def flush(self) -> None:
        pending = self.pending
        if pending.sessions:
            self._write_sessions(pending.sessions.values())
            self._write_logs(pending.appends)
        if pending.entries or pending.dropped:
            self._write_entries(pending.entries, pending.dropped)
        if pending.memories:
            self._write_memories({(row.scope, row.id): row for row in pending.memories})
        if pending.spent:
            insert(self.db, _ADD_SPENDING, _SPENDING_MARKS, list(spending.rows_of(pending.spent)))
        if pending.old_texts:
            self._erase(TEXTS, f"id IN {_LISTED}", as_json(pending.old_texts))
        if pending.new_texts:
            insert(self.db, "INSERT INTO pixir_texts VALUES {}", "(NULL,?,?)", pending.new_texts)
        self.pending = Pending()

    def _add_text(self, text: str) -> int:
        self._last_text_id += 1
        self.appended_bytes += len(text)
        self.pending.new_texts.append((self._last_text_id, text))
        return self._last_text_id

    def _erase(self, heap: Heap, condition: str, *values: object) -> None:
        if count := heap.erase(self.db, condition, *values):
            self._emptied[heap] = self._emptied.get(heap, 0) + count

    def _write_sessions(self, sessions: Iterable[SessionRow]) -> None:
        # Setting a column rewrites its index even if the value is the same, so only a batch that changes it does.
        set_agent = set_status = ""
        rows, unnoted, relabelled, labels = [], [], [], []
        for row in sessions:
            old = self.stored.get(row.key)
            if old and old.details == row.details:
                details_id = old.details_id
            else:
                details_id = self._add_text(row.details)
                labels += [(label, row.created, row.log) for label in row.labels]
                if old:
                    self.pending.old_texts.append(old.details_id)
                    relabelled.append(row.log)
            if old and old.agent != row.agent:
                set_agent = ", agent = excluded.agent"
            if old and old.status != row.status:
                set_status = ", status = excluded.status"
            if not (old and old.is_unnoted):
                unnoted.append((row.key, row.id, row.log))
            rows.append((*astuple(row)[:-2], details_id, self._worker, self._xact))
        insert(self.db, _UPSERT + set_agent + set_status, "(?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)
        if unnoted:
            insert(self.db, "INSERT OR IGNORE INTO pixir_unnoted VALUES {}", "(NULL,?,?,?)", unnoted)
        if relabelled:
            self.db.execute(f"DELETE FROM pixir_labels WHERE log IN {_LISTED}", (as_json(relabelled),))
        if labels:
            insert(self.db, "INSERT OR IGNORE INTO pixir_labels VALUES {}", "(?,?,?)", labels)

    def _write_logs(self, appends: list[Append]) -> None:
        events, blobs = [], []
        for append in appends:
            for seq, record in enumerate(append.records, append.after + 1):
                events.append((append.info.log, seq, record))
                self.appended_bytes += len(record)
            for id, content in append.blobs.items():
                blobs.append((append.info.log, id, content))
                self.appended_bytes += len(content)
        insert(self.db, "INSERT INTO pixir_events VALUES {}", "(NULL,?,?,CAST(? AS TEXT))", events)
        if blobs:
            insert(self.db, "INSERT OR IGNORE INTO pixir_blobs VALUES {}", "(NULL,?,?,?)", blobs)
        for append in appends:
            if append.replace:
                self._erase(EVENTS, "log = ? AND seq < ?", append.info.log, append.info.first)
                self._erase(BLOBS, f"log = ? AND id NOT IN {_LISTED}", append.info.log, as_json(list(append.blobs)))
                self.must_scrub = True

    def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> None:
        sql = """INSERT OR IGNORE INTO pixir_blobs SELECT NULL, ?1, ?2, ?3
            WHERE ?4 IS NULL OR EXISTS (SELECT 1 FROM pixir_sessions WHERE key = ?4 AND log = ?1)"""
        self.db.execute(sql, (owner.log if owner else tables.SHARED_LOG, id, content, owner and key_of(owner.id)))
        self.appended_bytes += len(content)

    def _write_entries(self, entries: dict[EntryKey, Entry], dropped: list[EntryKey]) -> None:
        sql = "DELETE FROM pixir_entries WHERE n IN (SELECT n FROM (VALUES {}) CROSS JOIN pixir_entries ON "
        insert(self.db, sql + "(session, kind, key) = (column1, column2, column3))", "(?,?,?)", dropped)
        self.pending.old_texts += [self._stored_entries[key] for key in entries if key in self._stored_entries]
        rows = [(*key, entry.due, self._add_text(tables.entry_text(entry))) for key, entry in entries.items()]
        sql = """INSERT INTO pixir_entries VALUES {}
            ON CONFLICT (session, kind, key) DO UPDATE SET due = excluded.due, body = excluded.body"""
        insert(self.db, sql, "(NULL,?,?,?,?,?)", rows)

    def _write_memories(self, memories: dict[tuple[str, str], MemoryRow]) -> None:
        replaced = """SELECT body FROM json_each(?) CROSS JOIN pixir_memories m
            ON scope = json_extract(value, '$[0]') AND m.id = json_extract(value, '$[1]')"""
        self._erase(TEXTS, f"id IN ({replaced})", as_json(list(memories)))
        rows = [(*astuple(row)[:-1], self._add_text(row.body)) for row in memories.values()]
        insert(self.db, "INSERT OR REPLACE INTO pixir_memories VALUES {}", "(?,?,?,?,?,?)", rows)

    def delete_tree(self, session_id: str) -> list[Deleted]:
        """Nothing, if that session is not there."""
        sql = f"""SELECT json_group_array(json_array(key, id, log)) FROM ({tables.TREE.format(t=PREFIX, top="?1")})
            CROSS JOIN pixir_sessions USING (key) WHERE EXISTS (SELECT 1 FROM pixir_sessions WHERE key = ?1)"""
        rows = jsonio.loads(self.db.execute(sql, (key_of(session_id),)).fetchall()[0][0])
        if rows:
            self.delete_sessions([key for key, _, _ in rows])
        return [Deleted(unescape(id), log) for _, id, log in rows]

    def delete_sessions(self, keys: list[str]) -> None:
        listed, logs = as_json(keys), f"(SELECT log FROM pixir_sessions WHERE key IN {_LISTED})"
        self.restart_in_feed(keys)
        self._erase(EVENTS, f"log IN {logs}", listed)
        self._erase(BLOBS, f"log IN {logs}", listed)
        self.db.execute(f"DELETE FROM pixir_labels WHERE log IN {logs}", (listed,))
        self.delete_rows("pixir_entries", f"session IN {_LISTED}", listed)
        self.delete_rows("pixir_memories", f"captured = 1 AND session IN {_LISTED}", listed)
        self.delete_rows("pixir_sessions", f"key IN {_LISTED}", listed, text="details")
        self._changed_keys.update(keys)
        self.must_scrub = True

    def restart_in_feed(self, keys: list[str]) -> None:
        """Put these sessions' deletion in the feed, in place of their spans."""
        listed, logs = as_json(keys), f"(SELECT log FROM pixir_sessions WHERE key IN {_LISTED})"
        for table in "pixir_unnoted", "pixir_feed":
            self.db.execute(f"DELETE FROM {table} WHERE log IN {logs}", (listed,))
        in_order = "json_each(?) CROSS JOIN pixir_sessions s ON s.key = value"
        self.db.execute(f"INSERT INTO pixir_unnoted (id) SELECT s.id FROM {in_order}", (listed,))
        self.db.execute("UPDATE pixir_meta SET deletions = deletions + 1")

    def delete_rows(self, table: str, condition: str, *values: object, text: str = "body") -> int:
        """Delete rows, and erase the texts to which their column `text` refers."""
        self._erase(TEXTS, f"id IN (SELECT {text} FROM {table} WHERE {condition})", *values)
        return self.db.execute(f"DELETE FROM {table} WHERE {condition}", values).rowcount

    def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        place = digest_of(agent, namespace), key_of(memory_id)
        self.must_scrub |= (found := self.delete_rows("pixir_memories", "scope = ? AND id = ?", *place) > 0)
        return found

    def number_spans(self) -> bool:
        """Move some rows of `unnoted` to `feed`, and say whether more may be left."""
        count = self.db.execute(_NUMBER_SPANS).rowcount
        self.db.execute(f"DELETE FROM pixir_unnoted WHERE n IN (SELECT n FROM ({_FIRST_UNNOTED}))")
        self.db.execute("UPDATE pixir_feed_meta SET last = last + ?", (count,))
        return count == _SPANS_AT_ONCE

    def finish(self, *, disk_full: bool = False) -> None:
        """The last step before the transaction is committed."""
        for heap, count in self._emptied.items():
            heap.reclaim(self.db, count, disk_full=disk_full)
