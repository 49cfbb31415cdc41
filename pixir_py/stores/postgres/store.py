"""The PostgreSQL store. A worker has five connections, however many sessions it runs."""

import base64
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Any, NamedTuple

import trio
from msgspec.structs import asdict

from ..._util import jsonio
from ..._util.exception_groups import unwrapped
from ...core import validate
from ...core.errors import StoreError
from ...core.records import SessionInfo
from .. import forks
from ..batcher import Batcher
from ..keys import digest_of, escape, key_of, unescape
from ..protocol import Append, Commit, Conflict, Connection, IndexEntry, Page
from ..sql import spending
from ..sql.queries import PAGE_BYTES, Row, SQLConnection, info_columns, info_of
from ..sql.tables import FORMAT, SHARED_LOG, entry_key, entry_text, memory_row, session_row
from . import migration, schema
from .link import Address, Link, Refused
from .workers import POLL_SECONDS, Changes, Lease, Signals

_LEAVING_SECONDS = 2.0
_PAGES_AT_ONCE = 100
_WORDS_AT_ONCE = 4
_STATEMENT_BYTES = 8_000_000
_COMMIT = "SELECT deleted, {t}durable() FROM {t}commit_batch($1, $2, $3) AS deleted"
_LOCK_TIMEOUT, _DUPLICATE_KEY = "55P03", "23505"
_PARAMETER = re.compile(r"\$([a-z]\w*)")

PAGES = f"""SELECT r.n, (
    SELECT string_agg(body, E'\\n' ORDER BY seq) FROM (
        SELECT seq, body, row_number() OVER w AS place, sum(octet_length(body)) OVER w - octet_length(body) AS earlier
        FROM {{t}}events WHERE log = s.log AND seq > r.after AND seq <= r.after + r.count WINDOW w AS (ORDER BY seq)
    ) e WHERE seq = r.after + place AND earlier <= {PAGE_BYTES}), {info_columns(schema.DIALECT)}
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
            changes = Changes(reads, signals, worker)
            connection = _PostgresConnection(worker, writes, reads, scans, changes, signals, lease)
            try:
                async with trio.open_nursery() as nursery:
                    await heartbeat.retry(lease.renew, repeatable=True)
                    await nursery.start(signals.keep_listening)
                    await changes.begin()
                    for task in lease.keep, signals.keep_announcing, connection.committer.serve, connection.pages.serve:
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


class _Encoded(NamedTuple):
    """A commit as the function `commit_batch` takes it."""

    keys: list[str]
    """Of the sessions whose trees it must lock."""
    json: bytes
    appended: list[str]


class _PostgresConnection(SQLConnection):
    """One worker's connection to a `PostgresStore`."""

    _dialect = schema.DIALECT

    def __init__(
        self, worker: str, writes: Link, reads: Link, scans: Link, changes: Changes, signals: Signals, lease: Lease
    ) -> None:
        self._worker, self._writes, self._reads, self._scans = worker, writes, reads, scans
        self._changes, self._signals, self._lease = changes, signals, lease
        self.committer: Batcher[_Encoded] = Batcher(self._commit_batch)
        self.pages: Batcher[dict[str, object]] = Batcher(self._read_pages)

    @property
    def commits(self) -> int:
        return self.committer.batches

    async def _rows(self, sql: str, *, slow: bool = False, **params: object) -> list[Row]:
        rows = await (self._scans if slow else self._reads).ask(*numbered(sql, {"worker": self._worker, **params}))
        return list(map(_as_text, rows))

    async def commit(self, commit: Commit) -> list[str]:
        encoded = _encode(commit, self._worker)
        repeatable = not (commit.appends or commit.acks or commit.puts or commit.spending)
        return list(await self._writes.retry(lambda: self.committer.submit(encoded), repeatable=repeatable))

    async def _commit_batch(self, batch: list[_Encoded]) -> list[object]:
        """Commits that arrive together share a statement.

        They go in the order of their keys, so that two workers which create the same sessions do not deadlock.
        """
        order = sorted(range(len(batch)), key=lambda n: batch[n].keys[:1])
        answers = [answer for part in _parts([batch[n] for n in order]) for answer in await self._send(part)]
        return [answer for _, answer in sorted(zip(order, answers, strict=True))]

    async def _send(self, commits: list[_Encoded], *, is_repeat: bool = False) -> list[object]:
        keys, batch = [key for commit in commits for key in commit.keys], b",".join(x.json for x in commits)
        try:
            rows = await self._writes.run(_COMMIT, self._worker, keys, b"[%b]" % batch)
        except StoreError as error:
            state = error.state if isinstance(error, Refused) else None
            if state and state != _LOCK_TIMEOUT and (half := len(commits) // 2):
                # One bad commit must not fail its neighbours.
                return await self._send(commits[:half]) + await self._send(commits[half:])
            if state == _DUPLICATE_KEY and not is_repeat:  # another worker has just taken the id: now that will show
                return await self._send(commits, is_repeat=True)
            return [error] * len(commits)
        answers: list[object] = []
        for commit, (deleted, _) in zip(commits, rows, strict=True):
            if deleted is None:
                answers.append(Conflict())
            else:
                self._signals.announce([*commit.appended, *(ids := jsonio.loads(deleted))])
                answers.append(list(map(unescape, ids)))
        return answers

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


def _parts(batch: list[_Encoded]) -> Iterator[list[_Encoded]]:
    start = size = 0
    for end, commit in enumerate(batch, 1):
        size += len(commit.json)
        if size > _STATEMENT_BYTES or end == len(batch):
            yield batch[start:end]
            start, size = end, 0


def _encode(commit: Commit, worker: str) -> _Encoded:
    def end(session_id: str, log: str | None, seq: int, *, may_be_free: bool) -> dict[str, object]:
        return {"key": key_of(session_id), "log": log, "seq": seq, "may_be_free": may_be_free}

    ends = [end(x.info.id, None if x.creates else x.info.log, x.after, may_be_free=x.creates) for x in commit.appends]
    ends += [end(x.session_id, x.only_if.log, x.only_if.seq, may_be_free=True) for x in commit.deletions if x.only_if]
    parts = {
        "ends": ends,
        "acks": list(map(entry_key, commit.acks)),
        "appends": list(map(_append_fields, commit.appends)),
        "drops": list(map(entry_key, (*commit.acks, *commit.drops))),
        "puts": [[*entry_key(entry.id), entry.due, entry_text(entry)] for entry in commit.puts],
        "memories": list(map(memory_row, commit.memories)),
        "spending": [dict(zip(spending.COLUMNS, x, strict=True)) for x in spending.rows_of(commit.spending, worker)],
        "deletions": [key_of(deletion.session_id) for deletion in commit.deletions],
    }
    ids = [id for x in commit.appends for id in (x.info.id, x.info.root) if id is not None]
    ids += [id for id, _, _ in (*commit.acks, *commit.drops)]
    ids += [x.session_id for x in commit.puts] + [x.session_id for x in commit.deletions]
    data = jsonio.dumps({name: part for name, part in parts.items() if part})
    return _Encoded(list(map(key_of, dict.fromkeys(ids))), data, [escape(x.info.id) for x in commit.appends])


def _append_fields(append: Append) -> dict[str, object]:
    return asdict(session_row(append.info)) | {
        "creates": append.creates,
        "replaces": append.replace,
        "after": append.after,
        "records": [record.decode() for record in append.records],
        "blobs": {id: base64.b64encode(data).decode() for id, data in append.blobs.items()},
    }
