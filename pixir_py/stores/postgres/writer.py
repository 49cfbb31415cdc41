"""Group commit: the writes that arrive during one statement are sent together in the next."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...core.errors import StoreError
from ...core.log import codec
from ...core.records import Memory, SessionInfo
from ..batcher import Batcher
from ..keys import key
from ..labels import labels
from ..protocol import Conflict
from .link import Link, Refused
from .schema import CHILD_LABEL, short_key
from .signals import Signals

Write = dict[str, Any]

_STATEMENT_CHARS = 8_000_000
_WRITE = "SELECT {s}.durable(), array_to_string(ARRAY(SELECT {s}.write($1, $2)), ' ')"
# The first release's function leaves `agent` as it was. This sets it first, behind the same fence.
_SET_AGENTS_AND_WRITE = f"""WITH moved AS (
    UPDATE {{s}}.sessions s SET agent = w.agent
    FROM json_to_recordset($2) AS w(kind text, key text, log text, before bigint, agent text)
    WHERE s.key = w.key AND s.log = w.log AND s.seq = w.before AND w.kind <> 'create' AND s.agent <> w.agent RETURNING 1
) {_WRITE} FROM (SELECT count(*) FROM moved) done"""


class Writer:
    """Runs one worker's writes, and announces the sessions that they changed."""

    def __init__(self, link: Link, worker: str, signals: Signals, *, old_function: bool) -> None:
        self._sql = _SET_AGENTS_AND_WRITE if old_function else _WRITE
        self._link, self._worker, self._signals = link, worker, signals
        self.batcher: Batcher[Write] = Batcher(self._run)

    async def append(self, info: SessionInfo, records: Sequence[bytes], *, replacing: bool = False) -> None:
        before, due = info.seq - len(records), info.review_due
        write = {
            "kind": "replace" if replacing else "create" if before + 1 == info.first else "append",
            "log": info.log,
            "agent": short_key(info.agent),
            "created": info.created,
            "before": before,
            "seq": info.seq,
            "first": info.first,
            "status": info.status,
            "worker": info.worker,
            "review_due": None if due is None else repr(due),  # JSON has no infinity
            "labels": labels(info.metadata) + ([CHILD_LABEL] if info.spawned_by else []),
            "info": codec.encode(info).decode(),
            "records": [record.decode() for record in records],
        }
        if not await self._submit(info.id, write, repeatable=False):
            raise Conflict

    async def delete(self, session_id: str, only_if: SessionInfo | None) -> bool:
        condition = {"log": only_if.log, "before": only_if.seq} if only_if else {}
        return await self._submit(session_id, {"kind": "delete", **condition}, repeatable=True)

    async def _submit(self, session_id: str, write: Write, *, repeatable: bool) -> bool:
        write.update(key=short_key(session_id), id=key(session_id))
        return bool(await self._link.retry(lambda: self.batcher.submit(write), repeatable=repeatable))

    async def _run(self, batch: list[Write]) -> list[object]:
        return [answer for part in _parts(batch) for answer in await self._commit(part)]

    async def _commit(self, writes: list[Write]) -> list[object]:
        numbered = sorted(({**write, "n": n} for n, write in enumerate(writes)), key=lambda write: write["key"])
        try:
            done = set(map(int, (await self._link.run(self._sql, self._worker, numbered))[0][1].split()))
        except StoreError as error:
            if isinstance(error, Refused) and (half := len(writes) // 2) and error.state != "55P03":
                # One bad write must not fail its neighbours.
                return await self._commit(writes[:half]) + await self._commit(writes[half:])
            return [error] * len(writes)
        self._signals.announce(writes[n]["id"] for n in done)
        return [n in done for n in range(len(writes))]

    async def put_memory(self, memory: Memory) -> None:
        sql = """INSERT INTO {s}.memories VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (agent, namespace, id)
            DO UPDATE SET captured = $4, created = $5, body = $6 RETURNING {s}.durable()"""
        place = map(short_key, (memory.agent, memory.namespace or "", memory.id))
        await self._link.ask(sql, *place, memory.captured, memory.created, codec.encode(memory))

    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        sql = "DELETE FROM {s}.memories WHERE agent = $1 AND namespace = $2 AND id = $3 RETURNING {s}.durable()"
        return bool(await self._link.ask(sql, *map(short_key, (agent, namespace, memory_id))))


def _parts(batch: list[Write]) -> Iterator[list[Write]]:
    start = size = 0
    for end, write in enumerate(batch, 1):
        size += sum(map(len, write.get("records", ()))) + len(write.get("info", ""))
        if size > _STATEMENT_CHARS or end == len(batch):
            yield batch[start:end]
            start, size = end, 0
