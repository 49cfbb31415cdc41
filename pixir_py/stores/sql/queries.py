"""The reads that SQLite and PostgreSQL share. Except for a count, no statement's work grows with the whole store.

Parameters are written `$name`. A list goes as JSON, and a number may come back as text.
"""

import functools
import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from ...core import codec
from ...core.errors import CorruptLog, UnsupportedVersion
from ...core.records import Entry, EntryKind, Memory, SessionInfo, SessionStatus, Spending
from ...core.spending import Grouping, sum_spending
from ..keys import digest_of, key_of, unescape
from ..protocol import Connection, Due, FeedPage, Query, Span, with_entries
from . import spending
from .tables import labels_of, read_entry, read_info

logger = logging.getLogger("pixir_py")

Row = Sequence[Any]
Place = tuple[float, str]
"""A session's place in a listing: see `Query.place`."""

PAGE_BYTES = 4_000_000
_LISTED_AT_ONCE = 250
_COMMON = 1_000
"""A condition that this many sessions meet is common: walking the sessions in order beats sorting those that do."""
_MOST_LABELS = 16
_NO_LIMIT = 2**62


class Dialect(Struct, frozen=True, kw_only=True):
    """The pieces of SQL in which the databases differ. Each is a template for `str.format`."""

    among: str
    """That column {0} is in the list {1}."""
    text: str
    """The text for which column {0} stands."""
    lines: str
    """The aggregate that joins the values {0} with line feeds."""
    worker_is_gone: str
    """That the worker of the session {0} is no longer connected."""
    by_index: str
    """What follows a table's name so that its index {0} is used."""
    key_index: str
    """The same, for the primary key of `sessions`."""
    joined_session: str
    """What follows a table's name to look up, for each of its rows, the session `s` that meets the condition {0}."""


class SQLConnection(Connection):
    """A connection whose sessions, entries, memories and feed are in the tables of `tables.SCHEMA`."""

    _dialect: ClassVar[Dialect]

    @abstractmethod
    async def _rows(self, sql: str, *, slow: bool = False, **params: object) -> list[Row]:
        """Run one query. A `slow` one goes where no turn waits behind it."""

    @abstractmethod
    async def _number_spans(self) -> bool:
        """Move some rows of `unnoted` to `feed`, and say whether more may be left."""

    async def entries(self, kinds: Collection[EntryKind], session_id: str | None = None) -> list[Entry]:
        dialect, of_all = self._dialect, session_id is None
        sql = f"""SELECT {dialect.text.format("e.body")}
            FROM {{t}}entries e {dialect.by_index.format("entries_by_kind" if of_all else "entries_by_id")}
            WHERE {dialect.among.format("kind", "$kinds")} {"" if of_all else "AND session = $session"} ORDER BY n"""
        rows = await self._rows(sql, slow=of_all, kinds=list(kinds), session=key_of(session_id or ""))
        return [entry for (text,) in rows if (entry := read_entry(text))]

    async def due(self, now: float, agents: Collection[str] | None, *, orphans: bool) -> list[Due]:
        sql = due_statement(self._dialect, of_agents=agents is not None, orphans=orphans)
        found = []
        for *columns, count, posts in await self._rows(sql, now=now, agents=[*map(key_of, agents or ())]):
            try:
                found.append(Due(info_of(*columns), int(count) - int(posts), int(posts)))
            except (CorruptLog, UnsupportedVersion) as error:
                _warn_once(f"No worker can take up a session: {error}")
        return found

    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        """SQL narrows the sessions down, some hundreds at a time, and `Query.matches` decides."""
        is_narrow = query.ids is not None or query.root is not None
        guide = None if is_narrow else await self._choose_guide(query)
        before = query.place(query.before) if query.before else None
        size = min(query.limit or _LISTED_AT_ONCE, _LISTED_AT_ONCE)
        found: list[SessionInfo] = []
        while True:
            sql, params = listing_statement(self._dialect, query, guide, before, size)
            rows = await self._rows(sql, slow=not is_narrow, **params)
            for time, log, entries, *columns in rows:
                try:
                    info = info_of(*columns)
                except (CorruptLog, UnsupportedVersion) as error:
                    if query.strict:
                        raise
                    logger.warning("Left out of the listing: %s", error)
                    before = float(time), log
                    continue
                before = query.place(info)  # PostgreSQL may round the column's number when it writes it as text
                if query.matches(info):
                    found.append(_with_listed_entries(info, entries) if entries else info)
            if len(rows) < size or (query.limit is not None and len(found) >= query.limit):
                return found[: query.limit]
            size = _LISTED_AT_ONCE

    async def _choose_guide(self, query: Query) -> "Guide | None":
        """The query's rarest condition, or `None` if it is best to walk all sessions in the listing's order."""
        guides = guides_of(query)
        if len(guides) > 1 or (guides and query.order == "updated"):
            probes = (
                f"(SELECT count(*) FROM (SELECT 1 FROM {{t}}{guide.table} WHERE {guide.column} = $v{n} "
                f"ORDER BY created, log LIMIT {_COMMON}) x)"
                for n, guide in enumerate(guides)
            )
            values: dict[str, Any] = {f"v{n}": guide.value for n, guide in enumerate(guides)}
            counts = list(map(int, (await self._rows(f"SELECT {', '.join(probes)}", slow=True, **values))[0]))
            if min(counts) == _COMMON and query.order == "updated":
                return None
            return guides[counts.index(min(counts))]
        return guides[0] if guides else None

    async def count_sessions(self) -> dict[tuple[str, SessionStatus], int]:
        # The column `agent` holds a long name only as a hash, so such a name is read from an info.
        counted = "count(*), min(CASE WHEN length(agent) > 100 THEN id END) FROM {t}sessions s WHERE spawned_by IS NULL"
        sql = f"""SELECT agent, status, {counted} AND status <> 'running' GROUP BY 1, 2 UNION ALL
            SELECT agent, CASE WHEN {_tree_is_orphaned(self._dialect)} THEN 'orphaned' ELSE status END, {counted}
            AND status = 'running' GROUP BY 1, 2"""
        counts: Counter[tuple[str, SessionStatus]] = Counter()
        for agent, status, number, sample in await self._rows(sql, slow=True):
            page = await self.read(unescape(sample), 0, 0) if sample else None
            counts[page.info.agent if page else unescape(agent), status] += int(number)
        return dict(counts)

    async def read_feed(self, start: int, limit: int) -> FeedPage:
        """Writers only put a session in `unnoted`, once however often it changes. Readers number the spans.

        So a write costs the same whether or not anyone reads, and a transaction that commits late is numbered late.
        """
        may_have_more = True
        while True:
            rows = await self._rows(READ_FEED, slow=True, start=start, limit=limit)
            name, last, first_unnoted = rows[0][:3]
            spans = [
                Span(int(position), unescape(id), log, int(after), int(upto))
                for *_, position, id, log, after, upto in rows
                if position is not None
            ]
            if len(spans) == limit or first_unnoted is None or not may_have_more:
                return FeedPage(name, int(last), spans)
            may_have_more = await self._number_spans()

    async def list_memories(self, agent: str, namespace: str, limit: int | None, *, captured: bool) -> list[Memory]:
        sql = f"""SELECT {self._dialect.text.format("m.body")} FROM {{t}}memories m
            WHERE scope = $scope AND captured = $captured ORDER BY created DESC, id DESC LIMIT $limit"""
        most = _NO_LIMIT if limit is None else min(limit, _NO_LIMIT)
        rows = await self._rows(sql, scope=digest_of(agent, namespace), captured=int(captured), limit=most)
        return [codec.decode(body or "", Memory, f"A memory of agent {agent!r}") for (body,) in rows]

    async def list_namespaces(self) -> list[tuple[str, str]]:
        sql = f"""SELECT (SELECT {self._dialect.text.format("m.body")} FROM {{t}}memories m WHERE m.scope = x.scope
            LIMIT 1) FROM (SELECT DISTINCT scope FROM {{t}}memories) x"""
        samples = [codec.decode(body or "", Memory, "A memory") for (body,) in await self._rows(sql, slow=True)]
        return [(memory.agent, memory.namespace or "") for memory in samples]

    async def spending(self, by: Collection[Grouping], since: date | None, until: date | None) -> list[Spending]:
        rows = await self._rows(spending.statement(by), slow=True, since=str(since or ""), until=str(until or "a"))
        return sum_spending((spending.read_row(row) for row in rows if row[-1] is not None), by)

    async def survey(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        sql, after = "SELECT key, id FROM {t}sessions WHERE key > $after ORDER BY key LIMIT 5000", ""
        while rows := await self._rows(sql, slow=True, after=after):
            found |= dict.fromkeys(unescape(id) for _, id in rows)
            after = rows[-1][0]
        return found


@functools.lru_cache(1_000)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


READ_FEED = """SELECT name, last, (SELECT min(n) FROM {t}unnoted), position, id, log, after, upto FROM {t}feed_meta
    LEFT JOIN (SELECT * FROM {t}feed WHERE position >= $start ORDER BY position LIMIT $limit) spans ON true
    ORDER BY position"""


def info_of(id: str, info: str, details: str | None, orphaned: int | str) -> SessionInfo:
    """The info in the columns that `info_columns` selects."""
    found = read_info(unescape(id), info, details)
    return replace(found, status="orphaned") if int(orphaned) else found


def info_columns(dialect: Dialect, orphaned: str | None = None) -> str:
    """What `info_of` needs of the session `s`. By default it is orphaned if its own worker is gone."""
    flag = f"CASE WHEN {orphaned or _is_orphaned(dialect, 's')} THEN 1 ELSE 0 END"
    return f"s.id, s.info, {dialect.text.format('s.details')}, {flag}"


def _is_orphaned(dialect: Dialect, session: str) -> str:
    return f"({session}.status = 'running' AND {dialect.worker_is_gone.format(session)})"


def _tree_is_orphaned(dialect: Dialect) -> str:
    # The limit keeps PostgreSQL from answering this for all sessions at once, by reading the whole table.
    return f"""(s.status = 'running' AND ({dialect.worker_is_gone.format("s")} OR (
        SELECT 1 FROM {{t}}sessions d {dialect.by_index.format("sessions_by_root")}
        WHERE d.root = s.key AND {_is_orphaned(dialect, "d")} LIMIT 1) IS NOT NULL))"""


def _with_listed_entries(info: SessionInfo, lines: str) -> SessionInfo:
    """Each line is an entry's place in the order, a space, and its text."""
    numbered = sorted((line.partition(" ") for line in lines.split("\n")), key=lambda x: (len(x[0]), x[0]))
    try:
        return with_entries(info, filter(None, (read_entry(text) for _, _, text in numbered)))
    except (CorruptLog, UnsupportedVersion) as error:
        logger.warning("Session %r is listed without its waits and timers: %s", info.id, error)
        return info


def due_statement(dialect: Dialect, *, of_agents: bool, orphans: bool) -> str:
    # An order, and a limit that the planner cannot see, make PostgreSQL use the index whatever its statistics say.
    wanted = f"""SELECT session, 1 AS due, CASE WHEN kind = 'posting' THEN 1 ELSE 0 END AS posts FROM (
        SELECT session, kind FROM {{t}}entries WHERE due <= $now ORDER BY due LIMIT (SELECT {_NO_LIMIT})) e"""
    if orphans:
        wanted += f""" UNION ALL SELECT key, 0, 0 FROM (SELECT key, status, worker FROM {{t}}sessions
            WHERE status = 'running' ORDER BY status, created LIMIT (SELECT {_NO_LIMIT})) r
            WHERE {_is_orphaned(dialect, "r")}"""
    return f"""SELECT {info_columns(dialect)}, w.due, w.posts
        FROM (SELECT session, sum(due) AS due, sum(posts) AS posts FROM ({wanted}) x GROUP BY session) w
        {dialect.joined_session.format("s.key = w.session")}
        WHERE w.posts > 0 OR {dialect.among.format("s.agent", "$agents") if of_agents else "true"}"""


class Guide(Struct, frozen=True):
    """A condition of a query whose index gives the sessions that meet it, by age."""

    table: str
    column: str
    value: str | int


def guides_of(query: Query) -> list[Guide]:
    labels = labels_of(query.metadata, query.namespace, [query.rating] if query.rating else [])
    guides = [Guide("labels", "label", label) for label in labels[:_MOST_LABELS]]
    if query.status:
        guides.append(Guide("sessions", "status", "running" if query.status == "orphaned" else query.status))
    if query.agent is not None:
        guides.append(Guide("sessions", "agent", key_of(query.agent)))
    return guides


def listing_statement(
    dialect: Dialect, query: Query, guide: Guide | None, before: Place | None, size: int
) -> tuple[str, dict[str, Any]]:
    """A statement and its parameters, for the next `size` sessions that may match."""
    conditions, params = ["true"], dict[str, Any]()
    time, log = f"s.{query.order}", "s.log"
    if query.ids is not None:
        source = f"{{t}}sessions s {dialect.key_index}"
    elif query.root is not None:
        source = f"{{t}}sessions s {dialect.by_index.format('sessions_by_root')}"
    elif guide and guide.table == "labels":
        source = f"{{t}}labels l {dialect.joined_session.format('s.created = l.created AND s.log = l.log')}"
        time, log = ("l.created", "l.log") if query.order == "created" else (time, log)
    else:
        index = guide.column if guide else "age" if query.order == "created" else "update"
        source = f"{{t}}sessions s {dialect.by_index.format(f'sessions_by_{index}')}"

    for n, condition in enumerate(guides_of(query)):
        params[f"v{n}"] = condition.value
        if condition.table == "sessions" or condition == guide:
            conditions.append(f"{condition.column} = $v{n}")
        else:
            has_label = f"SELECT 1 FROM {{t}}labels WHERE label = $v{n} AND created = s.created AND log = s.log"
            conditions.append(f"({has_label}) IS NOT NULL")
    if query.ids is not None:
        conditions.append(dialect.among.format("s.key", "$ids"))
        params["ids"] = list(map(key_of, query.ids))
    if query.root is not None:
        conditions.append("s.root = $root")
        params["root"] = key_of(query.root)
    if query.status == "orphaned":
        conditions.append(_tree_is_orphaned(dialect))
    if not query.children:
        conditions.append("s.spawned_by IS NULL")
    if before:
        conditions.append(f"({time}, {log}) < ($time, $log)")
        params["time"], params["log"] = before

    entry_lines = dialect.lines.format(f"e.n || ' ' || {dialect.text.format('e.body')}")
    sql = f"""SELECT s.{query.order}, s.log, (
            SELECT {entry_lines} FROM {{t}}entries e {dialect.by_index.format("entries_by_id")}
            WHERE e.session = s.key AND e.kind IN ('review', 'result', 'timer')
        ), {info_columns(dialect, _tree_is_orphaned(dialect))}
        FROM (
            SELECT s.* FROM {source} WHERE {" AND ".join(conditions)} ORDER BY {time} DESC, {log} DESC LIMIT {size}
        ) s ORDER BY 1 DESC, 2 DESC"""
    return sql, params
