"""What a batch of commits does to the tables, in few statements however large the batch is."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._util import jsonio
from ...core.records import Entry, SessionInfo, Spending
from ..keys import digest_of, key_of, unescape
from ..protocol import Append, Commit, Conflict
from ..sql import spending, tables
from ..sql.tables import EntryKey, MemoryRow, SessionRow, entry_key
from .database import DIALECT, PREFIX, as_json, insert
from .erasure import BLOBS, EVENTS, TEXTS, Heap

_LISTED = "(SELECT value FROM json_each(?))"
_SPANS_AT_ONCE = 1_000
_LOAD = f"""SELECT (
    SELECT json_group_array(json_array(key, log, seq, agent, details, {DIALECT.text.format("s.details")},
        EXISTS (SELECT 1 FROM pixir_unnoted u WHERE u.log = s.log)))
    FROM pixir_sessions s WHERE key IN {_LISTED}
), (
    SELECT json_group_array(json_array(session, kind, e.key, body)) FROM json_each(?) CROSS JOIN pixir_entries e
    ON session = json_extract(value, '$[0]') AND kind = json_extract(value, '$[1]')
    AND e.key = json_extract(value, '$[2]')
), (SELECT coalesce(max(xact), 0) + 1 FROM pixir_sessions), (SELECT coalesce(max(id), 0) FROM pixir_texts)"""
_UPSERT = """INSERT INTO pixir_sessions VALUES {} ON CONFLICT (key) DO UPDATE SET
    updated = excluded.updated, seq = excluded.seq, status = excluded.status, worker = excluded.worker,
    info = excluded.info, details = excluded.details, writer = excluded.writer, xact = excluded.xact"""
# Setting a column rewrites its index even if the value is the same, so only a batch that changes an agent does.
_UPSERT_WITH_AGENT = f"{_UPSERT}, agent = excluded.agent"
_ADD_SPENDING = f"INSERT INTO pixir_spending AS s VALUES {{}} {spending.ADD}"
_SPENDING_MARKS = f"({','.join('?' * len(spending.COLUMNS))})"
_NUMBER_SPANS = f"""INSERT INTO pixir_feed SELECT last + row_number() OVER (ORDER BY n), u.id, u.log,
    coalesce((SELECT max(upto) FROM pixir_feed f WHERE f.log = u.log), 0), coalesce(s.seq, 0)
    FROM pixir_feed_meta, (SELECT * FROM pixir_unnoted ORDER BY n LIMIT {_SPANS_AT_ONCE}) u
    LEFT JOIN pixir_sessions s USING (key)"""


class Stored(NamedTuple):
    """What a commit needs to know of a session that exists."""

    log: str
    seq: int
    agent: str
    details_id: int
    details: str | None
    is_unnoted: bool


class Deleted(NamedTuple):
    """A session that a commit deleted."""

    session_id: str
    log: str


class Transaction:
    """The writes of one open transaction. `finish` must come last.

    `load` reads the rows that are about to change. The `put` methods only collect rows, and `flush` writes them.
    """

    def __init__(self, db: sqlite3.Connection, worker: str) -> None:
        self.db, self._worker = db, worker
        self.must_scrub = False
        """It erased something that must leave the write-ahead log too."""
        self.appended_bytes = 0
        self.stored: dict[str, Stored] = {}
        """By key, the sessions that `load` found."""
        self._stored_entries: dict[EntryKey, int] = {}
        """The entries that `load` found, each with the id of its text."""
        self._xact = self._last_text_id = 0
        self._changed_keys: set[str] = set()
        self._emptied: Counter[Heap] = Counter()

        # What the next `flush` writes:
        self._sessions: dict[str, SessionRow] = {}
        self._appends: list[Append] = []
        self._entries: dict[EntryKey, Entry] = {}
        self._dropped: list[EntryKey] = []
        self._memories: dict[tuple[str, str], MemoryRow] = {}
        self.spent: list[Spending] = []
        self._new_texts: list[tuple[int, str]] = []
        self._old_texts: list[int] = []

    def run(self, commits: Sequence[Commit]) -> list[list[Deleted] | Conflict]:
        """Commits that wait together may take effect in any order, so those that delete nothing go first, as one."""
        answers: dict[int, list[Deleted] | Conflict] = {}
        plain = [n for n, commit in enumerate(commits) if not commit.deletions]
        for group in filter(None, [plain, *([n] for n, commit in enumerate(commits) if commit.deletions)]):
            self._load_for([commits[n] for n in group])
            answers |= {n: [] if self._take(commits[n]) else Conflict() for n in group}
            self.flush()
            if isinstance(deleted := answers[group[0]], list):
                for deletion in commits[group[0]].deletions:
                    deleted += self.delete_tree(deletion.session_id)
        return [answers[n] for n in range(len(commits))]

    def _load_for(self, commits: list[Commit]) -> None:
        ids = [append.info.id for commit in commits for append in commit.appends]
        ids += [entry.session_id for commit in commits for entry in commit.puts]
        ids += [deletion.session_id for commit in commits for deletion in commit.deletions]
        entry_ids = [id for commit in commits for id in (*commit.acks, *commit.drops, *(x.id for x in commit.puts))]
        self.load([*map(key_of, set(ids))], [*map(entry_key, set(entry_ids))])

    def load(self, keys: Sequence[str], entry_keys: Sequence[EntryKey] = ()) -> None:
        ((sessions, entries, self._xact, self._last_text_id),) = self.db.execute(
            _LOAD, (as_json(keys), as_json(entry_keys))
        ).fetchall()
        self.stored = {key: Stored(*columns) for key, *columns in jsonio.loads(sessions)}
        self._stored_entries = {(session, kind, key): text_id for session, kind, key, text_id in jsonio.loads(entries)}

    def details_of(self, keys: Sequence[str]) -> dict[str, str | None]:
        self.load(keys)
        return {key: stored.details for key, stored in self.stored.items()}

    def _take(self, commit: Commit) -> bool:
        """Collect all but the commit's deletions, or nothing if the commit does not fit."""
        acks = list(map(entry_key, commit.acks))
        for append in commit.appends:
            if key_of(append.info.id) in self._changed_keys or not append.fits(self._end(append.info.id)):
                return False
        for deletion in commit.deletions:
            if not deletion.fits(self._end(deletion.session_id)):
                return False
        for key in acks:
            if not (key in self._stored_entries or key in self._entries):
                return False
        for append in commit.appends:
            self.put_session(tables.session_row(append.info))
            self._appends.append(append)
        for key in *acks, *map(entry_key, commit.drops):
            self._entries.pop(key, None)
            if key in self._stored_entries:
                self._old_texts.append(self._stored_entries.pop(key))
                self._dropped.append(key)
        for entry in commit.puts:
            self.put_entry(entry)
        for memory in commit.memories:
            self.put_memory(tables.memory_row(memory))
        self.spent += commit.spending
        return True

    def _end(self, session_id: str) -> tuple[str, int] | None:
        stored = self.stored.get(key_of(session_id))
        return stored and (stored.log, stored.seq)

    def put_session(self, row: SessionRow) -> None:
        self._sessions[row.key] = row
        self._changed_keys.add(row.key)

    def put_entry(self, entry: Entry) -> None:
        key = entry_key(entry.id)
        if key[0] in self.stored or key[0] in self._sessions:
            self._entries[key] = entry

    def put_memory(self, row: MemoryRow) -> None:
        self._memories[row.scope, row.id] = row

    def flush(self) -> None:
        self._write_sessions()
        self._write_logs(self._appends)
        if self._entries or self._dropped:
            self._write_entries()
        self._write_memories()
        insert(self.db, _ADD_SPENDING, _SPENDING_MARKS, list(spending.rows_of(self.spent)))
        if self._old_texts:
            self._erase(TEXTS, f"id IN {_LISTED}", as_json(self._old_texts))
        insert(self.db, "INSERT INTO pixir_texts VALUES {}", "(NULL,?,?)", self._new_texts)
        self.appended_bytes += sum(len(text) for _, text in self._new_texts)
        self._sessions, self._appends, self._entries, self._dropped, self._memories = {}, [], {}, [], {}
        self.spent, self._new_texts, self._old_texts = [], [], []

    def _add_text(self, text: str) -> int:
        self._last_text_id += 1
        self._new_texts.append((self._last_text_id, text))
        return self._last_text_id

    def _erase(self, heap: Heap, condition: str, *values: object) -> None:
        self._emptied[heap] += heap.erase(self.db, condition, *values)

    def _write_sessions(self) -> None:
        upsert, rows, unnoted, relabelled, labels = _UPSERT, [], [], [], []
        for row in self._sessions.values():
            old = self.stored.get(row.key)
            if old and old.details == row.details:
                details_id = old.details_id
            else:
                details_id = self._add_text(row.details)
                labels += [(label, row.created, row.log) for label in row.labels]
                if old:
                    self._old_texts.append(old.details_id)
                    relabelled.append(row.log)
            if old and old.agent != row.agent:
                upsert = _UPSERT_WITH_AGENT
            if not (old and old.is_unnoted):
                unnoted.append((row.key, row.id, row.log))
            where = (row.key, row.id, row.log, row.agent, row.created, row.updated, row.seq, row.status, row.worker)
            rows.append((*where, row.root, row.spawned_by, row.info, details_id, self._worker, self._xact))
        insert(self.db, upsert, "(?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)
        insert(self.db, "INSERT OR IGNORE INTO pixir_unnoted VALUES {}", "(NULL,?,?,?)", unnoted)
        if relabelled:
            self.db.execute(f"DELETE FROM pixir_labels WHERE log IN {_LISTED}", (as_json(relabelled),))
        insert(self.db, "INSERT OR IGNORE INTO pixir_labels VALUES {}", "(?,?,?)", labels)

    def _write_logs(self, appends: list[Append]) -> None:
        events = [(x.info.log, seq, record) for x in appends for seq, record in enumerate(x.records, x.after + 1)]
        blobs = [(x.info.log, id, data) for x in appends for id, data in x.blobs.items()]
        insert(self.db, "INSERT INTO pixir_events VALUES {}", "(NULL,?,?,CAST(? AS TEXT))", events)
        insert(self.db, "INSERT OR IGNORE INTO pixir_blobs VALUES {}", "(NULL,?,?,?)", blobs)
        self.appended_bytes += sum([len(row[2]) for row in (*events, *blobs)])
        for append in [x for x in appends if x.replace]:
            self._erase(EVENTS, "log = ? AND seq < ?", append.info.log, append.info.first)
            self._erase(BLOBS, f"log = ? AND id NOT IN {_LISTED}", append.info.log, as_json(list(append.blobs)))
            self.must_scrub = True

    def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> None:
        sql = """INSERT OR IGNORE INTO pixir_blobs SELECT NULL, ?1, ?2, ?3
            WHERE ?4 IS NULL OR EXISTS (SELECT 1 FROM pixir_sessions WHERE key = ?4 AND log = ?1)"""
        self.db.execute(sql, (owner.log if owner else tables.SHARED_LOG, id, content, owner and key_of(owner.id)))
        self.appended_bytes += len(content)

    def _write_entries(self) -> None:
        sql = "DELETE FROM pixir_entries WHERE n IN (SELECT n FROM (VALUES {}) CROSS JOIN pixir_entries ON "
        insert(self.db, sql + "(session, kind, key) = (column1, column2, column3))", "(?,?,?)", self._dropped)
        self._old_texts += [self._stored_entries[key] for key in self._entries if key in self._stored_entries]
        rows = [(*key, entry.due, self._add_text(tables.entry_text(entry))) for key, entry in self._entries.items()]
        sql = """INSERT INTO pixir_entries VALUES {}
            ON CONFLICT (session, kind, key) DO UPDATE SET due = excluded.due, body = excluded.body"""
        insert(self.db, sql, "(NULL,?,?,?,?,?)", rows)

    def _write_memories(self) -> None:
        if self._memories:
            replaced = """SELECT body FROM json_each(?) CROSS JOIN pixir_memories m
                ON scope = json_extract(value, '$[0]') AND m.id = json_extract(value, '$[1]')"""
            self._erase(TEXTS, f"id IN ({replaced})", as_json(list(self._memories)))
        rows = [
            (row.scope, row.id, row.captured, row.created, row.session, self._add_text(row.body))
            for row in self._memories.values()
        ]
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
        sql = (
            "INSERT INTO pixir_unnoted (id) SELECT s.id FROM json_each(?) CROSS JOIN pixir_sessions s ON s.key = value"
        )
        self.db.execute(sql, (listed,))
        self.db.execute("UPDATE pixir_meta SET deletions = deletions + 1")

    def delete_rows(self, table: str, condition: str, *values: object, text: str = "body") -> int:
        """Delete rows, and erase the texts to which their column `text` refers."""
        self._erase(TEXTS, f"id IN (SELECT {text} FROM {table} WHERE {condition})", *values)
        return self.db.execute(f"DELETE FROM {table} WHERE {condition}", values).rowcount

    def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        place = digest_of(agent, namespace), key_of(memory_id)
        return self.delete_rows("pixir_memories", "scope = ? AND id = ?", *place) > 0

    def number_spans(self) -> bool:
        """Move some rows of `unnoted` to `feed`, and say whether more may be left."""
        count = self.db.execute(_NUMBER_SPANS).rowcount
        self.db.execute(
            "DELETE FROM pixir_unnoted WHERE n IN (SELECT n FROM pixir_unnoted ORDER BY n LIMIT ?)", [count]
        )
        self.db.execute("UPDATE pixir_feed_meta SET last = last + ?", (count,))
        return count == _SPANS_AT_ONCE

    def finish(self, *, disk_full: bool = False) -> None:
        for heap, count in (+self._emptied).items():
            heap.reclaim(self.db, count, disk_full=disk_full)
