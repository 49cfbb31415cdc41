"""What the migration from formats 1 and 2 makes of a stored info, in any store.

Those formats kept a session's waits, timers and due times inside its info, and knew no `root`.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, StoreError, UnsupportedVersion
from ...core.records import Entry, Memory, SessionInfo
from ..keys import digest_of, key_of, unescape
from .tables import FORMAT, MemoryRow, SessionRow, memory_row, session_row

logger = logging.getLogger("pixir_py")

Details = Mapping[str, str | None]
"""The column `details` of some sessions, by their keys."""

AT_ONCE = 1_000
"""How many sessions a migration holds in memory."""
_SECONDS_BETWEEN_REPORTS = 2

SESSION_COLUMNS = "id, log, agent, created, seq, status, worker"
MEMORY_COLUMNS = "agent, namespace, id, captured, created"

NOTE_THE_REST = """INSERT INTO {t}unnoted (key, id, log) SELECT key, id, log FROM {t}sessions s
    WHERE seq > coalesce((SELECT max(upto) FROM {t}feed f WHERE f.log = s.log), 0)
    ORDER BY created, log ON CONFLICT DO NOTHING"""
"""Has the feed take in the writes that the old feed had not noted."""


def old_workers_live(store: str, advice: str = "") -> StoreError:
    return StoreError(
        f"{store} must be upgraded to format {FORMAT}, but a worker of an earlier release is using it. "
        f"Stop all such workers{advice}, then try again. Nothing was changed."
    )


class Progress:
    """Logs how far a migration is. The reports of a long one are warnings, which show without any set-up."""

    def __init__(self, store: str, total: int) -> None:
        self._store, self.total, self._done = store, total, 0
        self._level = logging.WARNING if total > AT_ONCE else logging.INFO if total else logging.DEBUG
        self._report()

    def advance(self, sessions: int) -> None:
        self._done += sessions
        if time.monotonic() > self._reported + _SECONDS_BETWEEN_REPORTS:
            self._report()

    def _report(self) -> None:
        self._reported = time.monotonic()
        counts = f"{self._done:,} of {self.total:,} sessions"
        logger.log(self._level, "%s is being upgraded to format %d: %s.", self._store, FORMAT, counts)

    def finish(self) -> None:
        logger.log(self._level, "%s is upgraded. Earlier releases can no longer open it.", self._store)


def parents_in(infos: Iterable[str | bytes]) -> dict[str, str]:
    """Each child's parent."""
    parents = {}
    for info in infos:
        with suppress(ValueError):
            match jsonio.loads(info):
                case {"id": str(child), "spawned_by": str(parent)}:
                    parents[child] = parent
    return parents


def root_of(parent: str | None, parent_of: Callable[[str], str | None]) -> str | None:
    """The root of a child of `parent`. If an ancestor is missing, it is that ancestor."""
    seen = set()
    while parent is not None and parent not in seen and (grandparent := parent_of(parent)) is not None:
        seen.add(parent)
        parent = grandparent
    return parent


def without_entries(info: SessionInfo) -> SessionInfo:
    return replace(info, reviews=(), waits=(), timers=())


def entries_in(info: SessionInfo) -> list[Entry]:
    """The entries for an old info's waits, timers and retry. A descendant's wait expires in that descendant."""
    entries = [
        Entry(info.id, wait.kind, wait.id, codec.encode(wait), wait.expires if wait.session_id == info.id else None)
        for wait in info._all_waits()
    ]
    entries += [Entry(info.id, "timer", x.name, codec.encode(x), None if x.held_back else x.due) for x in info.timers]
    return entries + ([] if info.retry_at is None else [Entry(info.id, "retry", "", due=info.retry_at)])


def relink_mail(info: SessionInfo, stored: bytes) -> list[Entry]:
    """Mail that has the runtime look at a log whose link to its parent or children may be half made."""
    in_doubt = info.status in ("running", "hibernated") or info.retry_at is not None or b'"link_due":' in stored
    return [Entry(info.id, "mail", "relink", b'{"v":1,"type":"relink"}', 0.0)] if in_doubt else []


def convert_session(old: Sequence[Any], parents: Mapping[str, str]) -> tuple[SessionRow, list[Entry]]:
    """From `SESSION_COLUMNS` and the info's bytes. An info that cannot be read is kept as it is, for `doctor`."""
    id, log, agent, created, seq, status, worker, stored = old
    try:
        info = codec.decode(stored, SessionInfo, "")
    except (CorruptLog, UnsupportedVersion):
        where = (key_of(unescape(id)), id, log, agent, created, created, seq, status, worker)
        return SessionRow(*where, None, None, "", stored.decode(errors="replace"), []), []
    upgraded = replace(without_entries(info), root=root_of(info.spawned_by, parents.get))
    return session_row(upgraded), entries_in(info) + relink_mail(info, stored)


def convert_memories(old: Sequence[Sequence[Any]], details_of: Callable[[list[str]], Details]) -> list[MemoryRow]:
    """From rows of `MEMORY_COLUMNS` and a memory's bytes. One that cannot be read is kept as it is."""
    memories, damaged = [], []
    for agent, namespace, id, captured, created, stored in old:
        try:
            memories.append(codec.decode(stored, Memory, ""))
        except (CorruptLog, UnsupportedVersion):
            scope = digest_of(unescape(agent), unescape(namespace))
            damaged.append(MemoryRow(scope, id, int(captured), created, "", stored.decode(errors="replace")))
    return rows_with_metadata(memories, details_of) + damaged


def rows_with_metadata(memories: list[Memory], details_of: Callable[[list[str]], Details]) -> list[MemoryRow]:
    """Each memory gets its session's metadata, if that session is still there."""
    metadata = {}
    for key, details in details_of([key_of(memory.session_id) for memory in memories]).items():
        with suppress(ValueError, AttributeError):
            metadata[key] = jsonio.loads(details or "").get("metadata", {})
    return [memory_row(evolve(memory, metadata=metadata.get(key_of(memory.session_id), {}))) for memory in memories]
