"""The protocol on a SQLite database, be it in a file or in memory."""

import contextlib
import sqlite3
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeVar

from ..._util import jsonio
from ...core.errors import PixirError
from ...core.records import SessionInfo
from ..keys import key_of
from ..protocol import Commit, Page
from ..search_index import EVER
from ..sql.queries import PAGE_BYTES, Row, SQLConnection, info_of
from ..sql.tables import SHARED_LOG
from .database import DIALECT, PREFIX, as_json, transaction
from .transaction import Adding, Deleted, Transaction, Write

T = TypeVar("T")

_INFOS = f"""SELECT json_group_array(json_array(
        key, CASE status WHEN 'running' THEN worker END, id, CAST(info AS TEXT), {DIALECT.text.format("s.details")}
    )) FROM pixir_sessions s WHERE key IN (SELECT value FROM json_each(?))"""
_UNCHANGED = "SELECT 1 FROM pixir_sessions WHERE key = ? AND log = ? AND seq = ? AND (worker IS NULL OR worker = ?)"


class PageRequest(NamedTuple):
    """The arguments of `read`."""

    session_id: str
    after: int
    limit: int


class SQLiteConnection(SQLConnection):
    """A subclass says where reads and writes run, and which workers are alive."""

    _dialect = DIALECT
    _worker: str

    @abstractmethod
    async def _write(self, write: Write) -> Any:
        """Run a write in a transaction, and give its answer."""

    @abstractmethod
    async def _read(self, read: Callable[[sqlite3.Connection], T], *, slow: bool = False) -> T:
        """Run a function that reads. A `slow` one goes where no turn waits behind it."""

    @abstractmethod
    def _find_dead(self, workers: Iterable[str | None]) -> set[str]:
        """Those of these workers that are no longer connected."""

    async def commit(self, commit: Commit) -> list[str]:
        deleted: list[Deleted] = await self._write(commit)
        replaced = [(x.info.id, x.info.log, x.info.first) for x in commit.appends if x.replace]
        if not (replaced or deleted):
            return []
        await self._search_index.drop([*replaced, *((session_id, log, EVER) for session_id, log in deleted)])
        return [session_id for session_id, _ in deleted]

    async def is_connected(self, worker: str) -> bool:
        return not await self._read(lambda _: self._find_dead([worker]))

    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        return bool(await self._write(lambda writing: writing.delete_memory(agent, namespace, memory_id)))

    async def _number_spans(self) -> bool:
        return bool(await self._write(Adding(Transaction.number_spans)))

    async def _rows(self, sql: str, *, slow: bool = False, **params: object) -> list[Row]:
        def select(db: sqlite3.Connection) -> list[Row]:
            if "$dead" in sql:  # found first, so that no row is older than the knowledge of its worker's death
                running = "SELECT json_group_array(DISTINCT worker) FROM pixir_sessions WHERE status = 'running'"
                params["dead"] = list(self._find_dead(jsonio.loads(db.execute(running).fetchall()[0][0])))
            values = {name: as_json(x) if isinstance(x, list) else x for name, x in params.items()}
            return db.execute(sql.replace("{t}", PREFIX), values).fetchall()

        return await self._read(select, slow=slow)

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        (page,) = await self._read(lambda db: self._read_pages(db, [PageRequest(session_id, after, limit)]))
        if isinstance(page, Exception):
            raise page
        return page

    def _read_pages(self, db: sqlite3.Connection, requests: list[PageRequest]) -> list[Page | Exception | None]:
        """One statement gives all the infos, so the commonest read, which finds nothing new, needs no other."""
        keys, dead = [key_of(request.session_id) for request in requests], set[str]()
        while True:
            with contextlib.nullcontext() if db.in_transaction else transaction(db):
                rows = {key: row for key, *row in jsonio.loads(db.execute(_INFOS, (as_json(keys),)).fetchall()[0][0])}
                if (found := self._find_dead(row[0] for row in rows.values())) <= dead:
                    return [self._page(db, x, rows.get(key), dead) for x, key in zip(requests, keys, strict=True)]
            dead |= found

    def _page(
        self, db: sqlite3.Connection, request: PageRequest, row: Row | None, dead: set[str]
    ) -> Page | Exception | None:
        if row is None:
            return None
        records: list[bytes] = []
        try:
            info = info_of(row[1], row[2], row[3], row[0] in dead)
        except PixirError as error:
            return error
        if request.limit and info.first - 1 <= request.after < info.seq:
            sql = "SELECT seq, CAST(body AS BLOB) FROM pixir_events WHERE log = ? AND seq > ? ORDER BY seq LIMIT ?"
            size = 0
            with contextlib.closing(db.execute(sql, (info.log, request.after, request.limit))) as rows:
                for seq, record in rows:
                    if seq != request.after + len(records) + 1:
                        break
                    records.append(record)
                    if (size := size + len(record)) > PAGE_BYTES:
                        break
        return Page(info, records)

    def _ends_at(self, db: sqlite3.Connection, session_id: str, log: str, seq: int) -> bool:
        return bool(db.execute(_UNCHANGED, (key_of(session_id), log, seq, self._worker)).fetchall())

    async def read_blobs(self, session_id: str, log: str, ids: Collection[str]) -> dict[str, bytes]:
        sql = f"""SELECT id, body FROM pixir_blobs
            WHERE log IN ($log, '{SHARED_LOG}') AND {DIALECT.among.format("id", "$ids")}"""
        return {id: body for id, body in await self._rows(sql, log=log, ids=list(ids))}  # noqa: C416

    async def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> bool:
        await self._write(Adding(Transaction.put_blob, owner=owner, id=id, content=content))
        return True

    async def scavenge(self, session_id: str) -> list[bytes]:
        sql = """SELECT CAST(body AS BLOB) FROM pixir_events
            WHERE log = (SELECT log FROM pixir_sessions WHERE key = $key) ORDER BY seq"""
        return [record for (record,) in await self._rows(sql, slow=True, key=key_of(session_id))]
