"""Erasing text so that no copy stays in the file, at a cost that follows what is erased.

`secure_delete` zeroes a deleted row. But when a table gets or loses a row in its middle, or a row grows, SQLite moves
the neighbouring rows between pages, and does not zero their old images: those would outlive their own deletion.
A row that is added at the table's end, or that only shrinks, moves nothing.

So all text lies in *heaps*: tables whose rows are only added at the end. An erased row becomes an empty row, and
empty rows are deleted only from the heap's head, well away from any row that holds text.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

from msgspec import Struct

from . import database

_MOVE_ROWS, _MOVE_BYTES = 4_096, 32_000_000
_DISK_FULL_MOVE_BYTES = 1_000_000  # on a full disk, what is moved must fit in the reserve
_MOST_RESERVE_BYTES = 8_000_000
_NOT_ASCII = bytes(range(128, 256)) * 2


class Heap(Struct, frozen=True):
    """The table `pixir_{name}`. `pixir_meta` counts its empty rows."""

    name: str
    keys: tuple[str, ...]
    """The columns by which a row is found. In an empty row the first is null or empty."""
    emptied: str
    """The assignments that make a row's keys empty."""
    body_type: str
    margin: int
    """More rows than can be in the three pages that a deletion at the head may touch."""
    tolerated: int
    """Up to this many empty rows are not worth moving any text for."""

    def erase(self, db: sqlite3.Connection, condition: str, *values: object) -> int:
        """Empty the rows that meet the condition. Pass the sum of the results to `reclaim`."""
        return db.execute(f"UPDATE pixir_{self.name} SET {self.emptied}, body = '' WHERE {condition}", values).rowcount

    def reclaim(self, db: sqlite3.Connection, erased: int, *, disk_full: bool) -> None:
        """If most rows are empty, move the oldest text to the end and delete the rows before it."""
        table = f"pixir_{self.name}"
        empty, total = db.execute(
            f"""SELECT empty_{self.name} + ?,
            (SELECT max(position) FROM {table}) - (SELECT min(position) FROM {table}) + 1 FROM pixir_meta""",
            (erased,),
        ).fetchone()
        if total and 2 * empty > total and empty > self.tolerated:
            most_rows = self.margin + max(_MOVE_ROWS, 4 * erased)
            empty = self._move_head(db, empty, most_rows, _DISK_FULL_MOVE_BYTES if disk_full else _MOVE_BYTES)
        db.execute(f"UPDATE pixir_meta SET empty_{self.name} = ?", (empty,))

    def _move_head(self, db: sqlite3.Connection, empty: int, most_rows: int, most_bytes: int) -> int:
        """Returns how many rows are empty afterwards."""
        table, live, size, end = f"pixir_{self.name}", [], 0, 0
        sql = f"SELECT position, {', '.join(self.keys)}, CAST(body AS BLOB) FROM {table} ORDER BY position LIMIT ?"
        with contextlib.closing(db.execute(sql, (most_rows,))) as rows:
            for end, *row in rows:  # noqa: B007
                live += [row] if row[0] else []
                if (size := size + len(row[-1])) > most_bytes:
                    break
        if db.execute(f"SELECT 1 FROM {table} WHERE position > ?", (end,)).fetchone():
            empty += self.erase(db, f"position <= ? AND {self.keys[0]} != ''", end)
            empty -= db.execute(f"DELETE FROM {table} WHERE position <= ?", (end - self.margin,)).rowcount
        else:
            db.execute(f"DELETE FROM {table}")
            empty = 0
        marks = f"(NULL, {'?, ' * len(self.keys)}CAST(? AS {self.body_type}))"
        database.insert(db, f"INSERT INTO {table} VALUES {{}}", marks, live)
        return empty


EVENTS = Heap("events", ("log", "seq"), "log = '', seq = position", "TEXT", margin=1_024, tolerated=0)
TEXTS = Heap("texts", ("id",), "id = NULL", "TEXT", margin=1_536, tolerated=3_072)
"""The details of infos, and the bodies of entries and memories. Their rows refer to it by `id`."""
BLOBS = Heap("blobs", ("log", "id"), "log = NULL, id = NULL", "BLOB", margin=1_536, tolerated=3_072)


def empty_wal(db: sqlite3.Connection, *, patient: bool) -> bool:
    """`False` if a read is in the way. No worker can write while this waits, so it waits only for short reads."""
    db.execute(f"PRAGMA busy_timeout={100 if patient else 5}")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        db.execute(f"PRAGMA busy_timeout={database.BUSY_SECONDS * 1000:.0f}")


class Reserve:
    """Disk space kept for deleting: SQLite must write its log before it can free a page, even on a full disk.

    It is a file of random bytes, which a file system cannot compress away. None is ASCII, so that a search of the
    disk finds no text in it by chance.
    """

    def __init__(self, database_path: Path) -> None:
        self._path = Path(f"{database_path}-reserve")

    def fit(self, database_bytes: int) -> None:
        """Make it larger than the database, up to a limit. On a disk that is nearly full, take what there is."""
        size = min(database_bytes * 3 // 2, _MOST_RESERVE_BYTES)
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0, opener=database.private) as file:
            if file.tell() > size:
                file.truncate(size)
            elif file.tell() < size:
                file.write(os.urandom(size - file.tell()).translate(_NOT_ASCII))

    def spend(self) -> None:
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)
