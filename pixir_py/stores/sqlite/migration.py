"""The migration of a database of format 1 or 2, in one transaction. The table of events stays as it is."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.spending import EVERY_GROUPING, sum_spending
from ..sql import migration, spending
from ..workers import living_workers
from .database import PREFIX, create_tables
from .transaction import Transaction

_OLD_TABLES = ["meta", "sessions", "memories", "labels", "labels_meta", "feed", "feed_meta"]
# An old span had no end of its own: it reached to the log's next span, or else to the end of the log.
_COPY_FEED = """INSERT INTO pixir_feed SELECT position, id, log, after, coalesce(
        (SELECT min(after) FROM pixir_old_feed n WHERE n.log = f.log AND n.position > f.position),
        (SELECT seq FROM pixir_old_sessions s WHERE s.log = f.log), 0
    ) FROM pixir_old_feed f"""
_COPY_FEED_META = """UPDATE pixir_feed_meta
    SET name = (SELECT name FROM pixir_old_feed_meta), last = (SELECT coalesce(max(position), 0) FROM pixir_feed)"""


def refuse_old_workers(name: str, workers_folder: Path) -> None:
    if living_workers(workers_folder):
        raise migration.old_workers_live(name)


def migrate(db: sqlite3.Connection, name: str, workers_folder: Path) -> migration.Progress:
    """Call it in a transaction. `secure_delete` zeroes the old tables' pages, with any stale copies in them."""
    refuse_old_workers(name, workers_folder)
    progress = migration.Progress(name, db.execute("SELECT count(*) FROM pixir_sessions").fetchall()[0][0])
    old_tables = _set_aside(db)
    create_tables(db)
    db.execute("UPDATE pixir_meta SET empty_events = (SELECT max(empty_rows) FROM pixir_old_meta)")
    if "feed" in old_tables:
        db.execute(_COPY_FEED)
        db.execute(_COPY_FEED_META)
    _convert(db, progress)
    db.execute("DELETE FROM pixir_unnoted")
    db.execute(migration.NOTE_THE_REST.format(t=PREFIX))
    for table in old_tables:
        db.execute(f"DROP TABLE pixir_old_{table}")
    refuse_old_workers(name, workers_folder)  # one may have started meanwhile
    return progress


def _set_aside(db: sqlite3.Connection) -> list[str]:
    """Rename the old tables, and free the names of their indexes. Returns those that there are."""
    objects = db.execute("SELECT type, name FROM sqlite_master WHERE name GLOB 'pixir_*'").fetchall()
    for kind, name in objects:
        if kind in ("index", "trigger") and name.startswith(
            ("pixir_sessions_by", "pixir_memories_by", "pixir_feed_", "pixir_labels_")
        ):
            db.execute(f"DROP {kind} {name}")
    found = [table for table in _OLD_TABLES if ("table", PREFIX + table) in objects]
    db.execute("PRAGMA legacy_alter_table=ON")  # so that the application's views go on naming the new tables
    for table in found:
        db.execute(f"ALTER TABLE pixir_{table} RENAME TO pixir_old_{table}")
    db.execute("PRAGMA legacy_alter_table=OFF")
    if "feed" in found:
        db.execute("CREATE INDEX pixir_old_feed_by_log ON pixir_old_feed (log)")
    return found


def _convert(db: sqlite3.Connection, progress: migration.Progress) -> None:
    children = db.execute("""SELECT CAST(info AS BLOB) FROM pixir_old_sessions WHERE instr(info, '"spawned_by":')""")
    parents = migration.parents_in(info for (info,) in children)
    writing = Transaction(db, "")
    writing.load([])
    for chunk in _chunks(db, f"SELECT {migration.SESSION_COLUMNS}, CAST(info AS BLOB) FROM pixir_old_sessions"):
        for row, entries in (migration.convert_session(old, parents) for old in chunk):
            writing.put_session(row)
            for entry in entries:
                writing.put_entry(entry)
        writing.flush()
        progress.advance(len(chunk))
    for chunk in _chunks(db, f"SELECT {migration.MEMORY_COLUMNS}, CAST(body AS BLOB) FROM pixir_old_memories"):
        writing.pending.memories = migration.convert_memories(chunk, writing.details_of)
        writing.flush()
    records = db.execute(spending.RECORDS.format(t=PREFIX, body="CAST(body AS BLOB)"))
    writing.pending.spent = sum_spending(spending.in_records(records), EVERY_GROUPING)
    writing.flush()


def _chunks(db: sqlite3.Connection, sql: str) -> Iterator[Sequence[Any]]:
    cursor = db.execute(sql)
    return iter(lambda: cursor.fetchmany(migration.AT_ONCE), [])
