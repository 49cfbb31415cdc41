"""Pages, listings and memories. Except for a count, no statement's work grows with the whole store."""

import logging
import struct
from typing import cast

from attrs import evolve

from ..._util import jsonio
from ...core.errors import CorruptLog, UnsupportedVersion
from ...core.log import codec
from ...core.records import Memory, SessionInfo, SessionStatus
from .. import words
from ..batcher import Batcher
from ..keys import unkey
from ..labels import labels
from ..protocol import Page, Query, is_sweep
from .link import Link, Row
from .schema import CHILD_LABEL, short_key
from .upgrades import UPDATED

logger = logging.getLogger("pixir_py")

_PAGE_BYTES = 4_000_000
_PAGES_AT_ONCE = 100
_LISTED_AT_ONCE = 250
_SWEPT_AT_ONCE = 5_000  # each statement of a sweep sorts all that is due, so there should be few

# $1 is the worker that asks. Its own turns are never orphaned, even if its lease has expired.
_ORPHANED = """(s.status = 'running' AND s.worker <> $1
    AND NOT EXISTS (SELECT FROM {s}.workers w WHERE w.id = s.worker))"""
PAGES = f"""SELECT r.n, s.info, {_ORPHANED}, (
    SELECT string_agg(body, E'\\n' ORDER BY seq) FROM (
        SELECT seq, body, sum(octet_length(body)) OVER (ORDER BY seq) - octet_length(body) AS earlier
        FROM {{s}}.events WHERE log = s.log AND seq > r.after AND seq <= r.after + r.count
    ) e WHERE earlier <= {_PAGE_BYTES})
    FROM json_to_recordset($2) AS r(n int, key text, after bigint, count bigint),
    LATERAL (SELECT * FROM {{s}}.sessions WHERE key = r.key LIMIT 1) s"""

# The order, and a limit that the planner cannot see, make it use the column's index whatever its statistics say.
_RANGE = """(SELECT * FROM {{s}}.sessions WHERE {column} BETWEEN {low} AND {high}
    ORDER BY {column} LIMIT (SELECT NULL::bigint)) s"""
# The planner takes a plain join for nearly empty, and would then read all of a label's sessions to sort them.
_BY_LABEL = "{s}.labels l, LATERAL (SELECT * FROM {s}.sessions WHERE created = l.created AND log = l.log LIMIT 1) s"
_BY_KEYS = """(SELECT s.* FROM json_array_elements_text({keys}) k,
    LATERAL (SELECT * FROM {{s}}.sessions WHERE key = k LIMIT 1) s) s"""


class Reader:
    """Runs one worker's queries. Page reads that arrive together share a statement."""

    def __init__(self, link: Link, scans: Link, worker: str) -> None:
        """Queries that may be slow use `scans`, so that no turn waits behind it."""
        self._link, self._scans, self._worker = link, scans, worker
        self.batcher: Batcher[tuple[str, int, int]] = Batcher(self._pages)

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        wanted = (short_key(session_id), after, limit)
        row: Row | None = await self._link.retry(lambda: self.batcher.submit(wanted), repeatable=True)
        if row is None:
            return None
        info = _info(session_id, row[1], row[2])
        return Page(info, row[3].split(b"\n") if row[3] and after + 1 >= info.first else [])

    async def _pages(self, batch: list[tuple[str, int, int]]) -> list[object]:
        wanted = [{"n": n, "key": key, "after": after, "count": count} for n, (key, after, count) in enumerate(batch)]
        found: dict[int, Row] = {}
        for start in range(0, len(batch), _PAGES_AT_ONCE):
            rows = await self._link.run(PAGES, self._worker, wanted[start : start + _PAGES_AT_ONCE])
            found |= {int(row[0]): row for row in rows}
        return [found.get(n) for n in range(len(batch))]

    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        link = self._link if query.status == "orphaned" and not query.words else self._scans
        before = query.place(query.before) if query.before else None
        most = _SWEPT_AT_ONCE if is_sweep(query) and not query.words else _LISTED_AT_ONCE
        size = min(query.limit or most, most)
        found: list[SessionInfo] = []
        while query.limit is None or len(found) < query.limit:
            rows = await link.ask(*listing(query, self._worker, before, size))
            for _, _, id, record, orphaned in rows:
                try:
                    if record and query.matches(info := _info(unkey(id.decode()), record, orphaned)):
                        found.append(info)
                except (CorruptLog, UnsupportedVersion) as error:
                    logger.warning("Left out of the listing: %s", error)
            if len(rows) < size:
                break
            (time,) = struct.unpack(">d", bytes.fromhex(rows[-1][0].decode()))  # as bits, since text may be rounded
            before, size = (time, rows[-1][1].decode()), most
        return found[: query.limit]

    async def count_sessions(self) -> dict[tuple[str, SessionStatus], int]:
        # The column holds a long name only as a hash, so that name is read from an info.
        sql = f"""SELECT agent, status, count(*), min(info) FILTER (WHERE length(agent) > 100) FROM {{s}}.sessions
            WHERE {CHILD_LABEL} <> ALL (labels) GROUP BY agent, status"""
        counts = {}
        for agent, status, number, record in await self._scans.ask(sql):
            name = codec.decode(record, SessionInfo, "A session's info").agent if record else unkey(agent.decode())
            counts[name, cast(SessionStatus, status.decode())] = int(number)
        return counts

    async def list_memories(self, agent: str, namespace: str, limit: int | None, *, captured: bool) -> list[Memory]:
        sql = """SELECT body FROM {s}.memories WHERE agent = $1 AND namespace = $2 AND captured = $3
            ORDER BY created DESC, id DESC LIMIT $4"""
        most = 2**62 if limit is None else min(limit, 2**62)
        rows = await self._link.ask(sql, short_key(agent), short_key(namespace), captured, most)
        return [codec.decode(body, Memory, f"A memory of agent {agent!r}") for (body,) in rows]

    async def list_namespaces(self) -> list[tuple[str, str]]:
        rows = await self._scans.ask("SELECT DISTINCT ON (agent, namespace) body FROM {s}.memories")
        return [(x.agent, x.namespace or "") for x in (codec.decode(body, Memory, "A memory") for (body,) in rows)]

    async def survey(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        sql, after = "SELECT key, id FROM {s}.sessions WHERE key > $1 ORDER BY key LIMIT 5000", b""
        while rows := await self._scans.ask(sql, after):
            found |= dict.fromkeys(unkey(id.decode()) for _, id in rows)
            after = rows[-1][0]
        return found

    async def scavenge(self, session_id: str) -> list[bytes]:
        sql = "SELECT body FROM {s}.events JOIN {s}.sessions USING (log) WHERE key = $1 ORDER BY events.seq"
        return [body for (body,) in await self._scans.ask(sql, short_key(session_id))]


def _info(session_id: str, record: bytes, orphaned: bytes) -> SessionInfo:
    info = codec.decode(record, SessionInfo, f"The info of session {session_id!r}")
    return evolve(info, status="orphaned") if orphaned == b"t" else info


def listing(query: Query, worker: str, before: tuple[float, str] | None, size: int) -> tuple[str, *tuple[object, ...]]:
    """A statement and its parameters, for the next `size` candidates. `Query.matches` then filters them."""
    params: list[object] = [worker]

    def param(value: object) -> str:
        params.append(value)
        return f"${len(params)}"

    source, order, conditions = "{s}.sessions s", "s", ["true"]
    if query.ids is not None:
        source = _BY_KEYS.format(keys=param(list(map(short_key, query.ids))))
    elif wanted := labels(query.metadata):
        in_order = query.order == "created" and query.status is None and query.review_due is None
        source, order = _BY_LABEL if in_order else "{s}.labels l JOIN {s}.sessions s USING (created, log)", "l"
        conditions += [f"l.label = {param(wanted[0])}", *(f"{param(x)} = ANY (s.labels)" for x in wanted[1:16])]
    elif query.status == "orphaned":
        source = _RANGE.format(column="status", low="'running'", high="'running'")
    elif is_sweep(query):
        source = _RANGE.format(column="review_due", low="'-infinity'", high=param(repr(query.review_due)))
    if query.holds:
        conditions.append(f"strpos(s.info, {param(jsonio.dumps(query.holds).decode() + ':[')}) > 0")
    if query.namespace is not None:
        conditions.append(f"strpos(s.info, {param(jsonio.dumps({'namespace': query.namespace})[1:-1])}) > 0")
    if query.status:
        conditions.append(_ORPHANED if query.status == "orphaned" else f"s.status = {param(query.status)}")
    if query.agent is not None:
        conditions.append(f"s.agent = {param(short_key(query.agent))}")
    if query.review_due is not None:
        conditions.append(f"s.review_due <= {param(repr(query.review_due))}")
    if not query.children:
        conditions.append(f"{CHILD_LABEL} <> ALL (s.labels)")
    time, log = (UPDATED, "s.log") if query.order == "updated" else (f"{order}.created", f"{order}.log")
    if before:
        conditions.append(f"({time}, {log}) < ({param(before[0])}, {param(before[1])})")
    # Words are looked for in the candidates alone, so that each statement of a long search is short.
    patterns = [param(words.regex(word)) for word in query.words]
    mentions = [f"(SELECT true FROM {{s}}.events WHERE log = s.log AND body ~ {x} LIMIT 1)" for x in patterns]
    sql = f"""SELECT encode(float8send(time), 'hex'), log, id,
        CASE WHEN {" AND ".join(mentions) or "true"} THEN info END, {_ORPHANED}
        FROM (SELECT s.*, {time} AS time FROM {source} WHERE {" AND ".join(conditions)}
            ORDER BY {time} DESC, {log} DESC LIMIT {size}) s
        ORDER BY time DESC, log DESC"""
    return sql, *params
