"""A store of your own, on the standard library's `shelve`, tested with `check_store`.

It serves the runtimes of one process, keeps everything under one key, and blocks while it writes. A store for real use
would do its I/O in threads, and make the checks and the writes of `commit` one transaction of its database.
"""

import os
import shelve
import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import date
from typing import Any

import trio
from attrs import Factory, asdict, define, evolve

from pixir_py import Agent, Memory, SessionInfo, Spending, conversation, open_runtime
from pixir_py.stores import (
    Append,
    Commit,
    Conflict,
    Connection,
    Entry,
    EntryId,
    EntryKind,
    FeedPage,
    Page,
    Query,
    Span,
    decode,
    encode,
    sum_spending,
    with_entries,
)
from pixir_py.testing import ScriptedProvider, check_store


@define
class Contents:
    """All that the store keeps. Infos and memories are encoded, in the form that later releases will read."""

    infos: dict[str, bytes] = Factory(dict)
    records: dict[str, list[bytes]] = Factory(dict)
    blobs: dict[str, dict[str, bytes]] = Factory(dict)
    entries: dict[EntryId, tuple[bytes, float | None]] = Factory(dict)
    memories: dict[tuple[str, str, str], bytes] = Factory(dict)
    spending: list[Spending] = Factory(list)
    feed: list[tuple[str, str | None, int, int]] = Factory(list)
    feed_name: str = Factory(lambda: os.urandom(6).hex())

    def info(self, session_id: str) -> SessionInfo | None:
        return decode(self.infos[session_id], SessionInfo) if session_id in self.infos else None

    def all_infos(self) -> list[SessionInfo]:
        return [decode(data, SessionInfo) for data in self.infos.values()]

    def all_entries(self) -> list[Entry]:
        return [Entry(*id, body, due) for id, (body, due) in self.entries.items()]

    def all_memories(self) -> list[Memory]:
        return [decode(data, Memory) for data in self.memories.values()]

    def end(self, session_id: str) -> tuple[str, int] | None:
        info = self.info(session_id)
        return (info.log, info.seq) if info else None

    def append(self, append: Append) -> None:
        info = append.info
        if append.creates or append.replace:
            self.records[info.id], self.blobs[info.id] = [], {}
        self.infos[info.id] = encode(info)
        self.records[info.id] += append.records
        self.blobs[info.id] = {**append.blobs, **self.blobs[info.id]}
        self.feed.append((info.id, info.log, 0 if append.creates else append.after, info.seq))

    def delete(self, id: str) -> list[str]:
        """The session and then its descendants."""
        if id not in self.infos:
            return []
        del self.infos[id], self.records[id], self.blobs[id]
        self.entries = {key: entry for key, entry in self.entries.items() if key[0] != id}
        for memory in self.all_memories():
            if memory.captured and memory.session_id == id:
                del self.memories[memory.agent, memory.namespace or "", memory.id]
        self.feed.append((id, None, 0, 0))
        infos = self.all_infos()
        below = [x.id for x in infos if x.spawned_by == id] + [x.id for x in infos if x.root == id]
        return [id, *(gone for child in below for gone in self.delete(child))]


class ShelfStore(Connection):
    """It keeps nothing for a worker, so it can be its own connection."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.workers: set[str] = set()
        with shelve.open(path) as shelf:
            shelf.setdefault("contents", asdict(Contents(), recurse=False))

    @asynccontextmanager
    async def connect(self, worker: str) -> AsyncIterator[Connection]:
        self.workers.add(worker)
        try:
            yield self
        finally:
            self.workers.remove(worker)

    async def _load(self) -> Contents:
        await trio.lowlevel.checkpoint()  # each method's only await, so each method is atomic
        with shelve.open(self.path) as shelf:
            return Contents(**shelf["contents"])

    def _save(self, contents: Contents) -> None:
        with shelve.open(self.path) as shelf:
            shelf["contents"] = asdict(contents, recurse=False)

    def _is_orphaned(self, info: SessionInfo) -> bool:
        return info.status == "running" and info.worker is not None and info.worker not in self.workers

    async def commit(self, commit: Commit) -> list[str]:
        contents = await self._load()
        if not (
            all(append.fits(contents.end(append.info.id)) for append in commit.appends)
            and all(deletion.fits(contents.end(deletion.session_id)) for deletion in commit.deletions)
            and all(id in contents.entries for id in commit.acks)
        ):
            raise Conflict
        for append in commit.appends:
            contents.append(append)
        for id in *commit.acks, *commit.drops:
            contents.entries.pop(id, None)
        contents.entries |= {x.id: (x.body, x.due) for x in commit.puts if x.session_id in contents.infos}
        contents.memories |= {(x.agent, x.namespace or "", x.id): encode(x) for x in commit.memories}
        contents.spending += commit.spending
        deleted = [id for deletion in commit.deletions for id in contents.delete(deletion.session_id)]
        self._save(contents)
        return deleted

    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        contents = await self._load()
        if (info := contents.info(session_id)) is None:
            return None
        start = after + 1 - info.first
        records = contents.records[session_id][start : start + limit] if start >= 0 else []
        return Page(evolve(info, status="orphaned") if self._is_orphaned(info) else info, records)

    async def read_blobs(self, session_id: str, log: str, ids: Collection[str]) -> dict[str, bytes]:
        contents = await self._load()
        info = contents.info(session_id)
        return (
            {id: data for id, data in contents.blobs[session_id].items() if id in ids}
            if info and info.log == log
            else {}
        )

    async def entries(self, kinds: Collection[EntryKind], session_id: str | None = None) -> list[Entry]:
        return [x for x in (await self._load()).all_entries() if x.kind in kinds and session_id in (None, x.session_id)]

    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        contents = await self._load()
        infos, entries = contents.all_infos(), contents.all_entries()
        stalled = {id for info in infos if self._is_orphaned(info) for id in (info.id, info.root)}
        infos = [evolve(x, status="orphaned") if x.status == "running" and x.id in stalled else x for x in infos]
        found = sorted(filter(query.matches, infos), key=query.place, reverse=True)[: query.limit]
        return [with_entries(info, (x for x in entries if x.session_id == info.id)) for info in found]

    async def read_feed(self, start: int, limit: int) -> FeedPage:
        contents = await self._load()
        spans = [Span(position, *span) for position, span in enumerate(contents.feed, 1) if position >= start]
        return FeedPage(contents.feed_name, len(contents.feed), spans[:limit])

    async def list_memories(self, agent: str, namespace: str, limit: int | None, *, captured: bool) -> list[Memory]:
        memories = (await self._load()).all_memories()
        found = [x for x in memories if (x.agent, x.namespace, x.captured) == (agent, namespace, captured)]
        return sorted(found, key=lambda memory: (memory.created, memory.id), reverse=True)[:limit]

    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        contents = await self._load()
        found = contents.memories.pop((agent, namespace, memory_id), None)
        self._save(contents)
        return found is not None

    async def list_namespaces(self) -> list[tuple[str, str]]:
        return list({(agent, namespace) for agent, namespace, _ in (await self._load()).memories})

    async def spending(self, by: Collection[Any], since: date | None, until: date | None) -> list[Spending]:
        return sum_spending((await self._load()).spending, by, since, until)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        await check_store(lambda: ShelfStore(f"{tempfile.mkdtemp(dir=folder)}/shelf"))
        print("It keeps the protocol.")
        agent = Agent("helper", ScriptedProvider(lambda request: "Hello."))
        for _ in range(2):
            async with open_runtime([agent], store=ShelfStore(f"{folder}/shelf")) as runtime:
                session = await conversation.start(runtime, id="s", create=True)
                await conversation.chat(session, "Hi.")
                print(len(await conversation.history(session)), "messages")


if __name__ == "__main__":
    trio.run(main)
