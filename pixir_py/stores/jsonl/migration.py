"""Making a folder's database, which is also the migration from formats 1 and 2. No session's file changes.

The database is made in one transaction. The old files `.feed` and `.memories` are removed after it has their content.
"""

import contextlib
import hashlib
import logging
import sqlite3
from pathlib import Path

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, UnsupportedVersion
from ...core.records import Memory
from ..keys import escape, key_of
from ..sql import migration, tables
from ..sqlite import database
from ..sqlite.database import private, sync_folder
from ..sqlite.migration import refuse_old_workers
from .folder import Folder, file_name
from .transaction import SCHEMA, FolderTransaction

logger = logging.getLogger("pixir_py")

_BARRIER_NOTE = (
    f"This store has format {tables.FORMAT}. This folder keeps earlier releases of pixir-py from opening it.\n"
)


def create_database(db: sqlite3.Connection, folder: Folder, workers_folder: Path) -> None:
    name = f"The store {folder.path}"
    refuse_old_workers(name, workers_folder)
    was_barred = bar_old_workers(folder.path)
    try:
        with database.transaction(db, "BEGIN IMMEDIATE"):
            refuse_old_workers(name, workers_folder)  # one may have started meanwhile
            database.create_tables(db)
            for statement in SCHEMA:
                db.execute(statement)
            names, writing = folder.names(), FolderTransaction(db, "", folder)
            progress, writing.counts_new_files = migration.Progress(name, len(names)), True
            for start in range(0, len(names), migration.AT_ONCE):
                writing.refresh(chunk := names[start : start + migration.AT_ONCE])
                progress.advance(len(chunk))
            db.execute("DELETE FROM pixir_unnoted")
            _copy_feed(db, folder)
            db.execute(migration.NOTE_THE_REST.format(t=database.PREFIX))
    except Exception:
        if not was_barred:
            (folder.path / ".changes/README").unlink()
            (folder.path / ".changes").rmdir()
        raise
    progress.finish()


def bar_old_workers(path: Path) -> bool:
    """An old worker opens the file `.changes` as it starts, and fails on a folder. Says whether that was there."""
    barrier = path / ".changes"
    if was_there := barrier.is_dir():
        if (barrier / "README").exists():
            return True
    else:
        barrier.unlink(missing_ok=True)
        barrier.mkdir(mode=0o700)
    with open(barrier / "README", "w", opener=private) as note:  # some tools do not copy an empty folder
        note.write(_BARRIER_NOTE)
    sync_folder(path)
    return was_there


def _copy_feed(db: sqlite3.Connection, folder: Folder) -> None:
    """In the old file, a span's position was its line's offset, and the feed's name a hash of the first line."""
    if not (path := folder.path / ".feed").exists():
        return
    deletions: list[tuple[object, ...]] = []
    spans: dict[str, list[tuple[int, str, str, int, int]]] = {}
    with open(path, "rb") as file:
        first_line = file.readline()
        offset = len(first_line)
        for line in file:
            with contextlib.suppress(ValueError):
                match jsonio.loads(line):
                    case [str(id), None, _, _]:
                        deletions.append((offset, escape(id), None, 0, 0))
                        spans.pop(id, None)
                    case [str(id), str(log), int(after), int(upto)]:
                        spans.setdefault(id, []).append((offset, escape(id), log, after, upto))
            offset += len(line)
    db.execute("UPDATE pixir_feed_meta SET name = ?, last = ?", (hashlib.sha256(first_line).hexdigest()[:12], offset))
    for id in [id for id, some in spans.items() if _has_gone(db, folder, id, some[-1][2], some[-1][4])]:
        db.execute("INSERT INTO pixir_unnoted (id) VALUES (?)", (escape(id),))
        del spans[id]
    rows = [*deletions, *(span for some in spans.values() for span in some)]
    database.insert(db, "INSERT INTO pixir_feed VALUES {}", "(?,?,?,?,?)", rows)


def _has_gone(db: sqlite3.Connection, folder: Folder, session_id: str, log: str, upto: int) -> bool:
    """Whether a log that the old feed had followed up to there was deleted or cut since. A damaged one has not gone."""
    sql = "SELECT 1 FROM pixir_sessions WHERE key = ? AND log = ? AND seq >= ?"
    if db.execute(sql, (key_of(session_id), log, upto)).fetchall():
        return False
    with folder.open(file_name(session_id)) as file:
        _, damage = file.readable_end() if file else (None, None)
    return damage is None


def move_old_files(db: sqlite3.Connection, folder: Folder) -> None:
    """Take in the memories of formats 1 and 2, and then remove their files. It can be repeated after a crash."""
    (folder.path / ".feed").unlink(missing_ok=True)
    if not (old := folder.path / ".memories").is_dir():
        return
    memories, done = [], list(old.glob("*/*.new"))  # those are of writes that a crash cut short
    for file in sorted(old.glob("*/*.json")):
        try:
            memories.append(codec.decode(file.read_bytes(), Memory, f"The memory in {file}"))
            done.append(file)
        except (CorruptLog, UnsupportedVersion) as error:
            logger.warning("%s", error)
    with database.transaction(db, "BEGIN IMMEDIATE"):
        writing = FolderTransaction(db, "", folder)
        writing.pending.memories = migration.rows_with_metadata(memories, writing.details_of)
        writing.flush()
        writing.finish()
    for file in done:
        file.unlink()
    for emptied in *old.iterdir(), old:
        with contextlib.suppress(OSError):  # a damaged file stays
            sync_folder(emptied)
            emptied.rmdir()
    sync_folder(folder.path)
