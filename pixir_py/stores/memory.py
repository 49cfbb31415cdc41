"""A store that lives as long as its object does."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

import trio
from attrs import define, evolve
from trio.lowlevel import checkpoint

from ..core.records import Memory, SessionInfo, detached
from .protocol import Connection, Page, Query, check_place


@define
class _Log:
    info: SessionInfo
    records: list[bytes]


class MemoryStore:
    """Nothing reaches a disk. Runtimes in one trio run may share it, at once or in turn."""

    def __init__(self) -> None:
        self._logs: dict[str, _Log] = {}
        self._memories: dict[tuple[str, str | None], dict[str, Memory]] = {}
        self._workers: dict[str, _MemoryConnection] = {}

    @asynccontextmanager
    async def connect(self, worker: str) -> AsyncIterator[Connection]:
        await checkpoint()
        connection = self._workers[worker] = _MemoryConnection(self)
        try:
            yield connection
        finally:
            del self._workers[worker]
            connection.tell_others(None)


class _MemoryConnection:
    def __init__(self, store: MemoryStore) -> None:
        self._logs, self._memories, self._workers = store._logs, store._memories, store._workers
        self._changed: set[str] | None = set()
        self._wake = trio.Event()

    def tell_others(self, session_id: str | None) -> None:
        for other in self._workers.values():
            if other is not self:
                if session_id is None or other._changed is None or len(other._changed) > 10_000:
                    other._changed = None
                else:
                    other._changed.add(session_id)
                other._wake.set()

    def _info(self, log: _Log) -> SessionInfo:
        orphaned = log.info.status == "running" and log.info.worker not in self._workers
        return detached(evolve(log.info, status="orphaned") if orphaned else log.info)

    async def append(self, info: SessionInfo, records: Sequence[bytes]) -> None:
        await checkpoint()
        log = self._logs.get(info.id) or _Log(info, [])
        check_place((log.info.log, log.info.seq) if log.records else None, info, len(records))
        log.info = info
        log.records += records
        self._logs[info.id] = log
        self.tell_others(info.id)

    async def replace(self, info: SessionInfo, records: Sequence[bytes]) -> None:
        await checkpoint()
        log = self._logs.get(info.id)
        check_place((log.info.log, log.info.seq) if log else None, info, len(records), replacing=True)
        self._logs[info.id] = _Log(info, list(records))
        self.tell_others(info.id)

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        await checkpoint()
        log = self._logs.get(session_id)
        if log is None:
            return None
        start = after + 1 - log.info.first
        return Page(self._info(log), log.records[start : start + limit] if start >= 0 else [])

    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        await checkpoint()
        found = filter(query.matches, map(self._info, self._logs.values()))
        return sorted(found, key=lambda info: (info.created, info.log), reverse=True)[: query.limit]

    async def delete(self, session_id: str, only_if: SessionInfo | None = None) -> bool:
        await checkpoint()
        log = self._logs.get(session_id)
        if log is None or (only_if and (log.info.log, log.info.seq) != (only_if.log, only_if.seq)):
            return False
        del self._logs[session_id]
        self.tell_others(session_id)
        return True

    async def changes(self) -> Collection[str] | None:
        await self._wake.wait()
        changed, self._changed, self._wake = self._changed, set(), trio.Event()
        return changed

    async def put_memory(self, memory: Memory) -> None:
        await checkpoint()
        self._memories.setdefault((memory.agent, memory.namespace), {})[memory.id] = memory

    async def list_memories(self, agent: str, namespace: str, limit: int | None, *, captured: bool) -> list[Memory]:
        await checkpoint()
        found = (m for m in self._memories.get((agent, namespace), {}).values() if m.captured == captured)
        return sorted(found, key=lambda memory: (memory.created, memory.id), reverse=True)[:limit]

    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        await checkpoint()
        return self._memories.get((agent, namespace), {}).pop(memory_id, None) is not None

    async def list_namespaces(self) -> list[tuple[str, str]]:
        await checkpoint()
        return [(agent, namespace or "") for (agent, namespace), entries in self._memories.items() if entries]
