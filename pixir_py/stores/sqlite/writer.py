"""The connection that writes to a database file. Everything here runs in a thread, a batch to a transaction."""

import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..protocol import Commit
from . import erasure
from .database import Handle, WriteLock, explain, is_busy, is_full
from .transaction import Adding, Transaction, Write

logger = logging.getLogger("pixir_py")

T = TypeVar("T")

SCRUB_SECONDS = 0.5
"""The pause between tries to empty the write-ahead log while a long read prevents it."""
_REFIT_BYTES = 16_000


def _may_spend_reserve(write: Write) -> bool:
    """Erasures may, and the upkeep that they need."""
    if isinstance(write, Commit):
        return bool(write.deletions) or any(append.replace for append in write.appends)
    return not isinstance(write, Adding)


class Writer:
    """Commits batches of writes, and clears what they erase from the files."""

    def __init__(self, handle: Handle, lock: WriteLock, begin: Callable[[sqlite3.Connection], Transaction]) -> None:
        self._handle, self._lock, self._begin = handle, lock, begin
        self._reserve = erasure.Reserve(handle.path)
        self._unreserved = math.inf  # bytes written since the reserve was last fitted to the database
        self._disk_full = False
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
                    answers, must_scrub = self._with_room(lambda: self._commit(batch), batch)
                    if must_scrub or (self.unscrubbed and time.monotonic() > self._scrubbed_at + SCRUB_SECONDS):
                        self.scrub()
                    return answers
                finally:
                    if self._disk_full or self._unreserved > _REFIT_BYTES:
                        self._fit_reserve()
        except Exception as error:
            if len(batch) > 1 and not is_busy(error):  # one bad write must not fail its neighbours
                return [self.run([write])[0] for write in batch]
            return [explain(error, self._handle.path) for _ in batch]

    def _commit(self, batch: list[Write]) -> tuple[list[object], bool]:
        writing = self._begin(self.db)
        answers = writing.commit(batch, disk_full=self._disk_full)
        self._unreserved += writing.appended_bytes
        return answers, writing.must_scrub

    def _with_room(self, step: Callable[[], T], batch: Sequence[Write] = ()) -> T:
        """If the disk is full, spend the reserve, empty the write-ahead log, and try once more."""
        try:
            return step()
        except (sqlite3.Error, OSError) as error:
            if not is_full(error) or len(batch) > 1 or not all(map(_may_spend_reserve, batch)):
                raise
        self._reserve.spend()
        self._disk_full = True
        with contextlib.suppress(sqlite3.Error):
            erasure.empty_wal(self.db, patient=True)
        return step()

    def scrub(self) -> None:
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
        with contextlib.suppress(sqlite3.Error):
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            self._reserve.fit(self.db.execute(sql).fetchall()[0][0])
        self._unreserved, self._disk_full = 0, False
