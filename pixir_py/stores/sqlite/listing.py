"""Listing sessions. SQL narrows the rows down, and `Query.matches` decides. Everything here runs in a thread."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from itertools import islice

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, UnsupportedVersion
from ...core.records import SessionInfo, SessionStatus
from .. import words
from ..keys import key, unkey
from ..presence import Presence, with_liveness
from ..protocol import Query
from . import label_index
from .database import UPDATED

logger = logging.getLogger("pixir_py")

Place = tuple[float, str]
"""A session's place in a listing: see `Query.place`."""
Conditions = dict[str, tuple[object, ...]]
"""Pieces of SQL, each with its parameters."""

_SEARCHED_AT_ONCE = 500
_MOST_SORTED = 2_000
_TIMES = {"created": "created", "updated": UPDATED}
_NO_CHILD = """CASE WHEN instr(info, '"spawned_by":') AND json_valid(info)
    THEN json_extract(info, '$.spawned_by') IS NULL ELSE 1 END"""


def decode_info(session_id: str, record: str) -> SessionInfo:
    return codec.decode(record, SessionInfo, f"The info of session {session_id!r}")


def list_some(
    db: sqlite3.Connection, presence: Presence, query: Query, start: Place | None, *, labelled: bool
) -> tuple[list[SessionInfo], Place | None]:
    """The matches that are older than `start`, and where to go on from if there may be more.

    A search reads some hundreds of logs at a time, since a long read would hold up checkpoints and forks.
    `labelled` says that the file has the index of metadata.
    """
    if query.status in ("running", "orphaned"):
        running = db.execute("SELECT DISTINCT worker FROM pixir_sessions WHERE status = 'running'").fetchall()
        presence.find_dead(worker for (worker,) in running)
    labels = label_index.narrow(db, query, start) if labelled else label_index.Narrowing()
    source = _source(query, by_rowid=labels.is_few or query.ids is not None)
    unindexed = _too_common(db, query) if query.order == "updated" and query.limit is not None else set()
    while True:
        dead, end = presence.dead, None
        conditions = {labels.sql: labels.values, **_conditions(query, start, dead)}
        conditions = {f"+{sql}" if sql in unindexed else sql: values for sql, values in conditions.items()}
        if labels.end:
            conditions["(created, log) >= (?, ?)"] = labels.end
        if query.words:
            sql, values = _select(f"{_TIMES[query.order]}, log", source, query, conditions)
            if end := db.execute(f"{sql} LIMIT 1 OFFSET {_SEARCHED_AT_ONCE}", values).fetchone():
                conditions[f"({_TIMES[query.order]}, log) >= (?, ?)"] = end
            mentioned = "EXISTS (SELECT 1 FROM pixir_events e WHERE e.log = pixir_sessions.log AND body GLOB ?)"
            conditions[" AND ".join([mentioned] * len(query.words))] = tuple(map(words.glob, query.words))
        with contextlib.closing(db.execute(*_select("id, info", source, query, conditions))) as rows:
            found = list(islice(filter(query.matches, _readable(rows, dead)), query.limit))
        if presence.find_dead(info.worker for info in found) == dead:
            return found, end or labels.end


def count(db: sqlite3.Connection) -> dict[tuple[str, SessionStatus], int]:
    """The rows are read in their own order, which is several times faster than by way of an index."""
    sql = f"SELECT agent, status, count(*) FROM pixir_sessions NOT INDEXED WHERE {_NO_CHILD} GROUP BY agent, status"
    return {(unkey(agent), status): number for agent, status, number in db.execute(sql).fetchall()}


def _readable(rows: sqlite3.Cursor, dead: frozenset[str]) -> Iterator[SessionInfo]:
    for id, record in rows:
        try:
            yield with_liveness(decode_info(unkey(id), record), dead)
        except (CorruptLog, UnsupportedVersion) as error:
            logger.warning("Left out of the listing: %s", error)


def _conditions(query: Query, start: Place | None, dead: frozenset[str]) -> Conditions:
    found: Conditions = {}
    if query.ids is not None:
        named = "rowid IN (SELECT rowid FROM pixir_sessions WHERE id IN (SELECT value FROM json_each(?)))"
        found[named] = (jsonio.dumps(list(map(key, query.ids))).decode(),)
    if query.status == "orphaned":
        found["status = 'running' AND worker IN (SELECT value FROM json_each(?))"] = (jsonio.dumps([*dead]).decode(),)
    elif query.status:
        found["status = ?"] = (query.status,)
    if query.agent is not None:
        found["agent = ?"] = (key(query.agent),)
    if query.review_due is not None:
        found["review_due <= ?"] = (query.review_due,)
    if not query.children:
        found[_NO_CHILD] = ()
    if start and query.order == "updated":
        # SQLite may round a number's text otherwise than Python does, so the bound is read from text too.
        time, bound = repr(start[0]), "CAST(? AS REAL)"
        found[f"{UPDATED} <= {bound} AND ({UPDATED} < {bound} OR log < ?)"] = (time, time, start[1])
    elif start:
        found["(created, log) < (?, ?)"] = start
    plain = [
        x for x in (*query.metadata.values(), query.namespace) if isinstance(x, str) and x.isascii() and x.isprintable()
    ]
    if texts := [jsonio.dumps(x).decode() for x in plain] + ([f'"{query.holds}":['] if query.holds else []):
        found[" AND ".join(["instr(info, ?)"] * len(texts))] = tuple(texts)
    return found


def _too_common(db: sqlite3.Connection, query: Query) -> set[str]:
    """The conditions that so many meet that walking the sessions in order beats sorting. `+` hides their index."""
    given = {"status = ?": query.status, "agent = ?": query.agent and key(query.agent)}
    probe = f"SELECT 1 FROM pixir_sessions WHERE {{}} LIMIT 1 OFFSET {_MOST_SORTED}"
    return {sql for sql, value in given.items() if value and db.execute(probe.format(sql), (value,)).fetchall()}


def _source(query: Query, *, by_rowid: bool) -> str:
    """Left to choose, SQLite would walk all the sessions of an agent to find the few that are due or orphaned."""
    if by_rowid:
        return "pixir_sessions NOT INDEXED"
    index = "review" if query.review_due is not None else "status" if query.status == "orphaned" else None
    return f"pixir_sessions INDEXED BY pixir_sessions_by_{index}" if index else "pixir_sessions"


def _select(columns: str, source: str, query: Query, conditions: Conditions) -> tuple[str, list[object]]:
    order = f"{_TIMES[query.order]} DESC, log DESC"
    sql = f"SELECT {columns} FROM {source} WHERE {' AND '.join(conditions)} ORDER BY {order}"
    return sql, [value for values in conditions.values() for value in values]
