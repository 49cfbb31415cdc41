"""Removing all that is stored about a person or a tenant."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._util.concurrency import for_each
from ..core import validate
from ..core.errors import CorruptLog, InvalidInput, SessionNotFound, UnsupportedVersion
from ..core.records import Memory, SessionInfo
from ..runtime import commands
from ..runtime.lifecycle import Runtime
from ..stores.protocol import Connection, Query, Scrubbing
from .handle import Session, ask, check_id, outliving_caller, worker_of
from .queries import children
from .sessions import delete_tree
from .turns import interrupt

_AT_ONCE = 100


async def erase(
    runtime: Runtime, *, metadata: Mapping[str, Any] | None = None, namespace: str | None = None
) -> list[str]:
    """Delete the sessions that match every filter given, with their descendants, and return their ids.

    The memories that they wrote go too, and with `namespace` all of that namespace's, for every agent.
    Running turns are interrupted. It goes on if its caller is cancelled. If it raises, call it again.
    """
    worker = worker_of(runtime)
    query = Query(
        metadata=validate.json_object({} if metadata is None else metadata, "metadata", worker.limits.metadata_bytes),
        namespace=None if namespace is None else check_id(worker, namespace, "namespace"),
    )
    if not query.metadata and namespace is None:
        raise InvalidInput("erase needs a `metadata` with at least one key, or a `namespace`. Nothing was erased.")
    return await outliving_caller(worker, lambda: _erase(runtime, query))


async def _erase(runtime: Runtime, query: Query) -> list[str]:
    worker, namespace = runtime._worker, query.namespace
    store = worker.store
    generations = await _stop_trees(runtime, list(filter(query.matches, await store.list_sessions(query))))
    infos = [info for generation in generations for info in generation]

    async def remove(info: SessionInfo) -> None:
        try:
            await delete_tree(session := Session(runtime, info.id))
        except UnsupportedVersion:
            await ask(session, commands.Delete())

    # Each step leaves what a repeat needs to find the rest: memories go before sessions, and children before parents.
    await _forget_memories(store, infos, namespace)
    for generation in reversed(generations):
        await for_each(generation, remove, at_once=_AT_ONCE)
    await _forget_memories(store, infos, namespace)  # a turn that ended meanwhile may have left one
    if worker.search_index and await worker.search_index.exists():
        await worker.search_index.catch_up()  # so that no worker can still index text that it read before the deletion
    if isinstance(store, Scrubbing):
        await store.scrub()
    return [info.id for info in infos]


async def _stop_trees(runtime: Runtime, matches: list[SessionInfo]) -> list[list[SessionInfo]]:
    """Interrupt these sessions and their descendants. Returns them by generation, starting with `matches`."""
    generations, seen = [], {info.id for info in matches}
    found: list[SessionInfo] = []
    unreadable: set[str | None] = set()

    async def stop(info: SessionInfo) -> None:
        try:
            with suppress(SessionNotFound):
                await interrupt(session := Session(runtime, info.id))
                found.extend(await children(session))
        except (CorruptLog, UnsupportedVersion):
            unreadable.add(info.id)

    while matches:
        generations.append(matches)
        await for_each(matches, stop, at_once=_AT_ONCE)
        if unreadable:
            found += [x for x in await runtime._worker.store.list_sessions(Query()) if x.spawned_by in unreadable]
        matches = list({info.id: info for info in found if info.id not in seen}.values())
        seen.update(info.id for info in matches)
        found.clear()
        unreadable.clear()
    return generations


async def _forget_memories(store: Connection, infos: list[SessionInfo], namespace: str | None) -> None:
    ids, namespaces = {info.id for info in infos}, {namespace, *(info.namespace for info in infos)} - {None}

    async def forget(memory: Memory) -> None:
        await store.delete_memory(memory.agent, memory.namespace or "", memory.id)

    for agent, name in await store.list_namespaces() if namespaces else []:
        for captured in (False, True) if name in namespaces else ():
            entries = await store.list_memories(agent, name, None, captured=captured)
            await for_each([x for x in entries if name == namespace or x.session_id in ids], forget, at_once=_AT_ONCE)
