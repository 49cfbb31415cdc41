"""A transaction on the folder and its database, which indexes the files and holds all that is in no log.

The files are the truth about sessions. The database notes each file's stamp, and whoever finds another stamp on the
disk has that file indexed again. So a file may be copied in, restored or removed while workers run.
"""

import contextlib
import functools
import logging
import os
import sqlite3
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from ..._util import jsonio
from ...core import codec
from ...core.records import Entry, SessionInfo
from ..keys import escape, key_of, unescape
from ..protocol import Append, Commit
from ..sql import migration, spending, tables
from ..sqlite.database import DIALECT, as_json, insert
from ..sqlite.transaction import Deleted, Transaction, Write
from .folder import Addition, Folder, Intent, file_name, is_session_name, stamp_of
from .logfile import LOGGED_KINDS, End, LogFile, encode_append

logger = logging.getLogger("pixir_py")

SCHEMA = [
    # `key` is that of the session in the file, if any. `damage` says why a session's file names no session.
    "CREATE TABLE pixir_files (name TEXT PRIMARY KEY, stamp TEXT NOT NULL, key TEXT, damage TEXT) WITHOUT ROWID",
    "CREATE INDEX pixir_files_damaged ON pixir_files (damage) WHERE damage IS NOT NULL",
    "CREATE TABLE pixir_intent (token TEXT NOT NULL)",
    "INSERT INTO pixir_intent VALUES (lower(hex(randomblob(8))))",
]
_OF_LOGGED_KINDS = f"session = ? AND kind IN {LOGGED_KINDS}"


def stale_files(db: sqlite3.Connection, folder: Folder, names: Collection[str] | None) -> list[str]:
    """Those of these files, or of all, that are not on the disk as the database has them."""
    sql = "SELECT json_group_object(name, stamp) FROM pixir_files"
    if names is None:
        stamps = jsonio.loads(db.execute(sql).fetchall()[0][0])
        names = {*stamps, *folder.names()}
    else:
        sql += f" WHERE {DIALECT.among.format('name', '?')}"
        stamps = jsonio.loads(db.execute(sql, (as_json(list(names)),)).fetchall()[0][0])
    return sorted(name for name in names if stamps.get(name) != folder.stamp(name))


def settle(db: sqlite3.Connection, folder: Folder) -> None:
    """Finish or undo the file operations of the last transaction."""
    if intent := folder.pending_intent():
        folder.settle(intent, _token(db))


def _token(db: sqlite3.Connection) -> str:
    return str(db.execute("SELECT token FROM pixir_intent").fetchall()[0][0])


def _is_plain_append(write: Write) -> bool:
    if not isinstance(write, Commit) or len(write.appends) != 1:
        return False
    (append,) = write.appends
    return not any([append.blobs, append.replace, write.acks, write.drops, write.puts, write.memories, write.deletions])


class FolderTransaction(Transaction):
    """It collects what is to happen to the files, and `finish` does that. A file gets one append at most."""

    def __init__(self, db: sqlite3.Connection, worker: str, folder: Folder) -> None:
        super().__init__(db, worker)
        self._folder, self._is_plain = folder, False
        self._additions: list[Addition] = []
        self.counts_new_files = False
        """The database is being made, so what the files have spent is not counted yet."""
        self._taken: list[tuple[Append, Commit]] = []
        self._deleted_names: list[str] = []

    def commit(self, batch: Sequence[Write], *, disk_full: bool = False) -> list[object]:
        settle(self.db, self._folder)
        # What plain appends do to the database follows from their files, so it need not outlast a power failure.
        self._is_plain = all(map(_is_plain_append, batch))
        self.db.execute(f"PRAGMA synchronous={'NORMAL' if self._is_plain else 'FULL'}")
        try:
            return super().commit(batch, disk_full=disk_full)
        except Exception:
            if self._is_plain:
                with contextlib.suppress(OSError):
                    self._folder.undo(self._additions)
            raise
        finally:
            try:
                settle(self.db, self._folder)
            except (OSError, sqlite3.Error) as error:  # the commit stands or falls by the database all the same
                logger.warning("The next write will try again to tidy up %s: %s", self._folder.path, error)

    def _load_for(self, commits: Collection[Commit]) -> None:
        ids = [x.info.id for commit in commits for x in commit.appends]
        ids += [x.session_id for commit in commits for x in commit.deletions]
        self.refresh(list(map(file_name, ids)))
        super()._load_for(commits)

    def _fits(self, commit: Commit) -> bool:
        for deletion in (x for x in commit.deletions if x.only_if):
            with self._folder.open(file_name(deletion.session_id)) as log:
                if log:
                    log.end()  # raises if it is damaged: nobody can tell then whether it has changed
        if fits := super()._fits(commit) and all(map(self._follows_its_record, commit.appends)):
            self._taken += [(append, commit) for append in commit.appends]
        return fits

    def _follows_its_record(self, append: Append) -> bool:
        """A restored file may have grown again to the very seq at which a worker last saw it."""
        with self._folder.open(file_name(append.info.id)) as log:
            end = log.end() if log else None
        return end is None or append.follows in (None, codec.checksum(end.record))

    def _write_logs(self, appends: list[Append]) -> None:
        self.must_scrub |= any(append.replace for append in appends)
        self.appended_bytes += 500 * len(appends)  # about what the index grows by

    def delete_tree(self, session_id: str) -> list[Deleted]:
        key = key_of(session_id)
        if key not in self.stored and key not in self._changed_keys and self._folder.stamp(file_name(session_id)):
            # The file is too damaged to be indexed. With this row it is deleted like any other.
            self.put_session(
                tables.SessionRow(key, escape(session_id), "", "", 0, 0, 0, "", None, None, None, "", "", [])
            )
            self.flush()
        deleted = super().delete_tree(session_id)
        self._deleted_names += [file_name(x.session_id) for x in deleted]
        return deleted

    def finish(self, *, disk_full: bool = False) -> None:
        prepared = [self._prepare(append, commit) for append, commit in self._taken]
        self._additions = [addition for addition, _, _ in prepared]
        if not self._is_plain and (prepared or self._deleted_names):
            intent = Intent(_token(self.db), os.urandom(8).hex(), self._additions, self._deleted_names)
            self._folder.declare(intent)
            self.db.execute("UPDATE pixir_intent SET token = ?", (intent.token,))
        stamps = self._folder.add(prepared)
        ids = [append.info.id for append, _ in self._taken]
        self._note_files([(file_name(id), stamp, key_of(id), None) for id, stamp in zip(ids, stamps, strict=True)])
        self._forget_files(self._deleted_names)
        super().finish(disk_full=disk_full)

    def _prepare(self, append: Append, commit: Commit) -> tuple[Addition, bytes, Mapping[str, bytes]]:
        name = file_name(append.info.id)
        new_blobs = [id for id in append.blobs if not self._folder.blob(name, id).exists()]
        with self._folder.open(name) as log:
            end = log.end() if log else None
            if not append.fits((end.info.log, end.info.seq) if end else None):
                raise codec.damaged(str(self._folder.path / name), "it holds another log than its name stands for")
            offset = end.offset if end else 0
            if append.replace:
                lines = encode_append(append, None, (), self._logged_entries(append.info.id))
            else:
                lines = encode_append(append, end, (*commit.acks, *commit.drops), commit.puts)
                if log:
                    self._folder.set_torn_end_aside(name, log, offset)
                    if offset and not log.bytes_from(offset - 1).startswith(b"\n"):
                        lines = b"\n" + lines
        kept_blobs = list(append.blobs) if append.replace else None
        return Addition(name, offset, log.stat.st_mtime_ns if log else 0, new_blobs, kept_blobs), lines, append.blobs

    def _logged_entries(self, session_id: str) -> list[Entry]:
        sql = f"SELECT {DIALECT.text.format('e.body')} FROM pixir_entries e WHERE {_OF_LOGGED_KINDS} ORDER BY n"
        return [entry for (text,) in self.db.execute(sql, (key_of(session_id),)) if (entry := tables.read_entry(text))]

    def _note_files(self, rows: list[tuple[str, str, str | None, str | None]]) -> None:
        insert(self.db, "INSERT OR REPLACE INTO pixir_files VALUES {}", "(?,?,?,?)", rows)

    def _forget_files(self, names: list[str]) -> None:
        if names:
            self.db.execute(f"DELETE FROM pixir_files WHERE {DIALECT.among.format('name', '?')}", (as_json(names),))

    def refresh(self, names: Collection[str]) -> None:
        """Index again those of these files that have changed by other means than a commit."""
        changed_by_commits, parent_of = set(self._changed_keys), functools.cache(self._parent_of)
        for name in stale_files(self.db, self._folder, names) if names else ():
            ((key,),) = self.db.execute("SELECT max(key) FROM pixir_files WHERE name = ?", (name,)).fetchall()
            with self._folder.open(name) as log:
                end, damage = log.readable_end() if log and is_session_name(name) else (None, None)
                if damage:
                    logger.warning("%s", damage)
                # A copy of a file under another name is not the session.
                # A damaged session keeps the info that the index has, by which it can still be found and erased.
                if log and end and file_name(end.info.id) == name and not (damage and key):
                    key = key_of(end.info.id)
                    root = end.info.root or migration.root_of(end.info.spawned_by, parent_of)
                    self._index(replace(end.info, root=root), log, end)
                elif key and not damage:
                    self.delete_sessions([key])
                    key = None
                if log:
                    self._note_files([(name, stamp_of(log.stat), key, None if key else damage)])
                else:
                    self._forget_files([name])
        self._changed_keys = changed_by_commits

    def _index(self, info: SessionInfo, log: LogFile, end: End) -> None:
        key = key_of(info.id)
        self.load([key])
        goes_on = False  # from what is indexed, as after a crash that followed a plain append
        if old := self.stored.get(key):
            ((updated,),) = self.db.execute("SELECT updated FROM pixir_sessions WHERE key = ?", (key,)).fetchall()
            goes_on = old.log == info.log and jsonio.loads(log.info_at(old.seq) or b"{}").get("updated") == updated
            if goes_on and old.seq == info.seq:
                return
            if old.log != info.log:
                self.delete_sessions([key])
            elif not goes_on:
                self.restart_in_feed([key])
            self.delete_rows("pixir_entries", _OF_LOGGED_KINDS, key)
        if self.counts_new_files or goes_on:
            after, agent = (old.seq, unescape(old.agent)) if old else (0, info.agent)
            records = (line for line in log.readable() if after < line.seq <= info.seq)
            self.pending.spent += spending.in_records(((x.seq, x.record) for x in records), info.account, agent)
        entries = [*log.entries(end), *migration.relink_mail(info, end.stored_info)]
        if old:
            self.load([key], [entry.id for entry in entries])
        self.put_session(tables.session_row(migration.without_entries(info)))
        for entry in entries:
            self.put_entry(entry)
        self.flush()

    def _parent_of(self, session_id: str) -> str | None:
        with self._folder.open(file_name(session_id)) as log:
            end = log.readable_end()[0] if log else None
        return end.info.spawned_by if end else None
