"""The PostgreSQL store. A worker has five connections, however many sessions it runs."""

import base64
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Any

import trio

from ..._util import jsonio
from ..._util.exception_groups import unwrapped
from ...core import validate
from ...core.errors import StoreError
from ...core.records import SessionInfo
from .. import forks
from ..batcher import Batcher
from ..keys import digest_of, escape, key_of, unescape
from ..protocol import Commit, Connection, IndexEntry, Page
from ..sql.queries import PAGE_BYTES, Row, SQLConnection, info_columns, info_of
from ..sql.tables import FORMAT, SHARED_LOG
from . import migration, schema
from .link import Address, Link
from .workers import POLL_SECONDS, Changes, Lease, Signals
from .writer import Writer

_LEAVING_SECONDS = 2.0
_PAGES_AT_ONCE = 100
_WORDS_AT_ONCE = 4
_PARAMETER = re.compile(r"\$([a-z]\w*)")

PAGES = f"""SELECT r.n, (
    SELECT string_agg(body, E'\\n' ORDER BY seq) FROM (
        SELECT seq, body, sum(octet_length(body)) OVER (ORDER BY seq) - octet_length(body) AS earlier
        FROM {{t}}events WHERE log = s.log AND seq > r.after AND seq <= r.after + r.count
    ) e WHERE earlier <= {PAGE_BYTES}), {info_columns(schema.DIALECT)}
    FROM json_to_recordset($wanted) AS r(n int, key text, after bigint, count bigint)
    {schema.DIALECT.joined_session.format("s.key = r.key")}"""

_UPDATE_INDEX = """WITH moved AS (
    UPDATE {t}search_meta SET cursor = $new WHERE cursor = $old RETURNING 1
), cleared AS (
    DELETE FROM {t}search WHERE $new = '' AND EXISTS (SELECT FROM moved)
), added AS (
    INSERT INTO {t}search SELECT x.log, upto, part, id, array_to_tsvector(string_to_array(terms, ' '))
    FROM moved, json_to_recordset($rows) AS x(log text, upto bigint, part int, id text, terms text),
    LATERAL (SELECT FROM {t}events e WHERE e.log = x.log AND e.seq = x.upto LIMIT 1 FOR KEY SHARE) still_there
    ON CONFLICT DO NOTHING
) SELECT FROM moved"""


class PostgresStore:
    """A schema in a PostgreSQL database, which workers on any number of machines may share.

    Args:
        url: As libpq takes it, and with `schema`, `lease` and `listen`: see docs/deployment.md.
        timeout: Seconds for which a call waits for the database.
    """

    def __init__(self, url: str, *, timeout: float = 15) -> None:
        validate.number(timeout, "timeout", least=0.1)
        self._address, self._timeout = Address(url), timeout

    @asynccontextmanager
    async def connect(self, worker: str) -> AsyncIterator[Connection]:
        address = self._address
        with ExitStack() as opened, unwrapped():
            writes, reads, scans = (opened.enter_context(closing(Link(address, self._timeout))) for _ in range(3))
            # A hung connection must be given up, and another made, well within the lease.
            heartbeat = opened.enter_context(closing(Link(address, min(max(address.lease / 3, 2), 10))))
            listening = opened.enter_context(closing(Link(address, self._timeout, listening=True)))
            try:
                version, channel = await schema.prepare(writes, address.schema, address.name)
            except StoreError as error:  # a wrong URL fails at once
                raise StoreError(error.message) from None
            if version < FORMAT:
                await trio.to_thread.run_sync(forks.uninterrupted, migration.migrate, address)
            signals = Signals(heartbeat, listening, channel, worker)
            lease = Lease(heartbeat, worker, address.lease, signals.alertness)
            changes, writer = Changes(reads, signals, worker), Writer(writes, worker, signals)
            connection = _PostgresConnection(worker, reads, scans, writer, changes, signals, lease)
            try:
                async with trio.open_nursery() as nursery:
                    await heartbeat.retry(lease.renew, repeatable=True)
                    await nursery.start(signals.keep_listening)
                    await changes.begin()
                    for task in lease.keep, signals.keep_announcing, writer.batcher.serve, connection.pages.serve:
                        nursery.start_soon(task)
                    yield connection
                    nursery.cancel_scope.cancel()
            finally:
                with trio.move_on_after(_LEAVING_SECONDS, shield=True), suppress(StoreError):
                    await lease.end()
                    await signals.announce_leaving()


def numbered(sql: str, params: Mapping[str, object]) -> tuple[str, *tuple[object, ...]]:
    """A statement with `$1`, `$2` … in place of its named parameters, and then their values."""
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql), *(params[name] for name in names)


class _PostgresConnection(SQLConnection):
    """One worker's connection to a `PostgresStore`."""

    _dialect = schema.DIALECT

    def __init__(
        self, worker: str, reads: Link, scans: Link, writer: Writer, changes: Changes, signals: Signals, lease: Lease
    ) -> None:
        self._worker, self._reads, self._scans, self._writer = worker, reads, scans, writer
        self._changes, self._signals, self._lease = changes, signals, lease
        self.pages: Batcher[dict[str, object]] = Batcher(self._read_pages)

    @property
    def commits(self) -> int:
        return self._writer.batcher.batches

    async def _rows(self, sql: str, *, slow: bool = False, **params: object) -> list[Row]:
        rows = await (self._scans if slow else self._reads).ask(*numbered(sql, {"worker": self._worker, **params}))
        return list(map(_as_text, rows))

    async def commit(self, commit: Commit) -> list[str]:
        return await self._writer.commit(commit)

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        wanted = {"key": key_of(session_id), "after": after, "count": limit}
        row = await self._reads.retry(lambda: self.pages.submit(wanted), repeatable=True)
        if row is None:
            return None
        info = info_of(*_as_text(row[2:]))
        return Page(info, row[1].split(b"\n") if row[1] and after + 1 >= info.first else [])

    async def _read_pages(self, batch: list[dict[str, object]]) -> list[object]:
        """Reads that arrive together share a statement."""
        wanted, found = [{"n": n, **request} for n, request in enumerate(batch)], dict[int, Row]()
        for start in range(0, len(batch), _PAGES_AT_ONCE):
            params = {"worker": self._worker, "wanted": wanted[start : start + _PAGES_AT_ONCE]}
            found |= {int(row[0]): row for row in await self._reads.run(*numbered(PAGES, params))}
        return [found.get(n) for n in range(len(batch))]

    async def read_blobs(self, session_id: str, log: str, ids: Collection[str]) -> dict[str, bytes]:
        sql = f"""SELECT id, encode(body, 'base64') FROM {{t}}blobs
            WHERE log IN ($log, '{SHARED_LOG}') AND {self._dialect.among.format("id", "$ids")}"""
        return {id: base64.b64decode(data) for id, data in await self._rows(sql, log=log, ids=list(ids))}

    async def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> bool:
        sql = """INSERT INTO {t}blobs SELECT $log::text, $id, decode($data, 'base64') WHERE $key::text = ''
            OR EXISTS (SELECT FROM {t}sessions WHERE key = $key AND log = $log FOR KEY SHARE) ON CONFLICT DO NOTHING"""
        log, key = (owner.log, key_of(owner.id)) if owner else (SHARED_LOG, "")
        await self._rows(sql, slow=owner is not None, log=log, key=key, id=id, data=base64.b64encode(content).decode())
        return True

    async def scavenge(self, session_id: str) -> list[bytes]:
        sql = "SELECT body FROM {t}events JOIN {t}sessions USING (log) WHERE key = $1 ORDER BY events.seq"
        return [body for (body,) in await self._scans.ask(sql, key_of(session_id))]

    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        sql = "DELETE FROM {t}memories WHERE scope = $scope AND id = $id RETURNING {t}durable()"
        return bool(await self._rows(sql, scope=digest_of(agent, namespace), id=key_of(memory_id)))

    async def changes(self) -> Collection[str] | None:
        return await self._changes.wait()

    async def wait_until_sweepable(self) -> None:
        await self._signals.alertness.wait()

    async def _number_spans(self) -> bool:
        return bool((await self._rows("SELECT {t}number_spans(), {t}durable()", slow=True))[0][0] == "t")

    async def wait_for_feed(self, end: int) -> None:
        await trio.sleep(POLL_SECONDS)

    async def index_cursor(self) -> str | None:
        return (await self._rows("SELECT cursor FROM {t}search_meta", slow=True))[0][0] or None

    async def update_index(self, old: str | None, new: str | None, entries: Sequence[IndexEntry]) -> bool:
        rows = [
            {"log": x.log, "upto": x.upto, "part": part, "id": escape(x.session_id), "terms": x.terms}
            for part, x in enumerate(entries)
            if x.terms
        ]
        return bool(await self._rows(_UPDATE_INDEX, slow=True, old=old or "", new=new or "", rows=rows))

    async def look_up(self, words: Sequence[Sequence[str]], limit: int) -> list[list[str]]:
        """A few words to a statement, so that none meets its deadline however many there are."""
        sql = "SELECT {t}look_up(x::tsquery, $limit) FROM json_array_elements_text($queries) x"
        queries, found = [" & ".join(terms).replace("*", ":*") for terms in words], []
        for start in range(0, len(queries), _WORDS_AT_ONCE):
            rows = await self._rows(sql, slow=True, limit=limit, queries=queries[start : start + _WORDS_AT_ONCE])
            found += [list(map(unescape, jsonio.loads(ids))) for (ids,) in rows]
        return found

    async def post(self, messages: Mapping[str, bytes]) -> None:
        await self._signals.post(messages)

    async def receive(self) -> bytes:
        return await self._signals.receive()

    async def offer(self, agents: Collection[str]) -> None:
        await self._lease.offer(agents)

    async def is_connected(self, worker: str) -> bool:
        return bool(await self._rows("SELECT FROM {t}workers WHERE id = $id", id=worker))

    async def is_offered(self, agent: str) -> bool:
        sql = "SELECT FROM {t}workers WHERE id <> $worker AND resumes ? $agent"
        return bool(await self._rows(sql, agent=key_of(agent)))


def _as_text(row: Row) -> list[Any]:
    return [None if value is None else value.decode(errors="replace") for value in row]
