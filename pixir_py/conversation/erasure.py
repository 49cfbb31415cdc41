"""Removing text from a store: a session's past (`vacuum`), old sessions (`prune`), or all of one person's (`erase`)."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, get_args

import trio
from attrs import evolve
from msgspec.structs import replace

from .._util.concurrency import for_each
from ..core import snapshots, validate
from ..core.errors import CorruptLog, InvalidInput, LogTruncated, SessionNotFound, UnsupportedVersion
from ..core.records import Entry, Memory, SessionInfo, SessionStatus
from ..core.transaction import Transaction
from ..core.tree import Mail
from ..runtime import commands
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.log_reader import fold_whole
from ..runtime.memory import memories_in
from ..runtime.worker import logger
from ..stores.protocol import Commit, Conflict, Connection, Deletion, Query
from .edits import edit
from .handle import Session, ask, check_id, outliving_caller, runtime_of, state_of, worker_of
from .sessions import delete_tree

_AT_ONCE, _LOGS_AT_ONCE = 100, 10
_AT_REST: tuple[SessionStatus, ...] = ("new", "finished", "error")


async def vacuum(session: Session) -> None:
    """Replace the whole log by a snapshot of the session as it is now, and erase the old events from the disk.

    Its children go too, but for any that has an open turn or a timer. Sequence numbers continue. Asking for an
    earlier cursor, turn or fork point raises `LogTruncated`.
    """
    registry = registry_of(runtime_of(session))
    before = await state_of(session)
    below = await descendants(registry.worker.store, before.stored_info()) if before.child_ids else []
    kept: set[str | None] = set()
    for info in reversed(below):
        if info.id in kept or info.timers or info.status not in _AT_REST:
            kept |= {info.id, info.spawned_by}
    finished = [info.id for info in below if info.spawned_by == session.id and info.id not in kept]
    gone = {*before.child_ids, *before.wait_owners.values()} - kept

    def plan(tx: Transaction) -> None:
        snapshot = snapshots.take(tx.state, vacuum=True)
        owners = {wait: owner for wait, owner in snapshot.wait_owners.items() if owner not in gone}
        tx.add(
            replace(snapshot, child_ids=tuple(id for id in snapshot.child_ids if id not in gone), wait_owners=owners)
        )
        tx.deletions += finished

    await edit(session, plan)
    await registry.forget([info.id for info in below if info.id not in kept])


async def prune(
    runtime: Runtime,
    *,
    older_than: float | timedelta,
    status: SessionStatus | Collection[SessionStatus] = _AT_REST,
    dry_run: bool = False,
) -> list[str]:
    """Delete the sessions of these statuses that have not changed for that many seconds, and return their ids.

    Descendants are deleted with their root, and never alone. A tree is kept if any session in it is newer, has a
    timer, a post or a message on its way, is damaged, or changes while this runs.
    """
    registry, worker, store = registry_of(runtime), worker_of(runtime), worker_of(runtime).store
    seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    validate.number(seconds, "older_than", least=0)
    statuses = [status] if isinstance(status, str) else list(status)
    for one in statuses:
        validate.one_of(one, "status", get_args(SessionStatus))
    cutoff = time.time() - seconds
    infos = await store.list_sessions(Query())
    owing = {x.session_id for x in await store.entries(["outbox", "mail"]) if x.kind == "outbox" or _is_message(x)}
    listed, children, deleted = {info.id for info in infos}, _by_parent(infos), dict[str, list[str]]()

    reading = trio.CapacityLimiter(_LOGS_AT_ONCE)

    def may_go(info: SessionInfo, top: SessionInfo) -> bool:
        # While a child has had only its turn for its parent, the parent's status speaks for both.
        in_background = info.status not in _AT_REST and top.status in _AT_REST
        has_status = info.status in statuses or (info.spawned_by is not None and info.turns <= 1 and not in_background)
        return has_status and info.updated <= cutoff and not (info.timers or info.id in owing)

    async def remove(top: SessionInfo) -> None:
        tree = [top, *_below(top.id, children)]
        if not all(may_go(info, top) for info in tree) or (top.spawned_by and await exists(store, top.spawned_by)):
            return
        try:
            for info in tree:
                async with reading:
                    if await _has_unread_message(store, info):
                        return
            if dry_run:
                deleted[top.id] = [info.id for info in tree]
            else:
                deleted[top.id] = await worker.commit_deletions(Commit(deletions=[Deletion(x.id, x) for x in tree]))
                await registry.forget(deleted[top.id])
        except (Conflict, SessionNotFound, LogTruncated):  # it has changed meanwhile
            pass
        except (CorruptLog, UnsupportedVersion) as error:
            logger.warning("Session %r was not pruned: %s", top.id, error)

    tops = [info for info in infos if info.spawned_by not in listed]  # roots, and children whose parent may be gone
    await for_each(tops, remove, at_once=_AT_ONCE)
    trees = [ids for top in tops if (ids := deleted.get(top.id))]
    return [ids[0] for ids in trees] + [id for ids in trees for id in ids[1:]]


async def _has_unread_message(store: Connection, info: SessionInfo) -> bool:
    """Only the log shows that. Reading it also raises for any damage."""
    state = await fold_whole(store, info)
    return bool(state.agent_messages) and not state.messages_held


def _is_message(mail: Entry) -> bool:
    with suppress(CorruptLog):
        return Mail.of(mail).type == "message"
    return False


async def erase(
    runtime: Runtime, *, metadata: Mapping[str, Any] | None = None, namespace: str | None = None
) -> list[str]:
    """Delete the sessions that match every filter given, with their descendants, and return their ids.

    The memories that such sessions wrote go too, even if those sessions were deleted earlier, and with `namespace`
    all of that namespace's, for every agent. Running turns are interrupted. It goes on if its caller is cancelled.
    If it raises, call it again. It ends with `CorruptLog` if a session is too damaged to tell whether it matches.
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
    worker, store = worker_of(runtime), worker_of(runtime).store
    matches = {info.id: info for info in await store.list_sessions(query)}
    tops = [info for info in matches.values() if info.spawned_by not in matches and info.root not in matches]
    writers, deleted = set(matches), list[str]()

    async def find_writers(top: SessionInfo) -> None:
        writers.update([info.id for info in await descendants(store, top)] if top.namespace else ())

    async def remove(top: SessionInfo) -> None:
        try:
            deleted.extend(await delete_tree(session := Session(runtime, top.id)))
        except UnsupportedVersion:
            deleted.extend(await ask(session, commands.Delete()))

    # Memories go before their sessions, by which a repeat after a crash finds them.
    await for_each(tops, find_writers, at_once=_AT_ONCE)
    await _forget_memories(store, query, writers, await store.list_namespaces())
    await for_each(tops, remove, at_once=_AT_ONCE)
    # A child whose parent was gone already is in no tree. A turn that ended meanwhile may have written a memory.
    await for_each([matches[id] for id in matches.keys() - set(deleted)], remove, at_once=_AT_ONCE)
    theirs = {info.namespace for info in matches.values()}
    places = [(agent, namespace) for agent, namespace in await store.list_namespaces() if namespace in theirs]
    await _forget_memories(store, query, {*writers, *deleted}, places)
    if await worker.search_index.exists():
        await worker.search_index.catch_up()  # so that no worker can still index text that it read before the deletion
    await store.scrub()
    await store.list_sessions(evolve(query, strict=True))
    return deleted


async def _forget_memories(store: Connection, query: Query, writers: set[str], places: list[tuple[str, str]]) -> None:
    """Of the memories under these agents and namespaces, delete those that an erasure by this query covers."""

    async def is_covered(memory: Memory) -> bool:
        if query.namespace or memory.session_id in writers:
            return True
        if memory.metadata:
            writer: dict[str, Any] = {"id": memory.session_id, "agent": memory.agent, "metadata": memory.metadata}
            return query.matches(SessionInfo(status="finished", created=0, updated=0, seq=0, log="", **writer))
        # Nothing says whose a captured memory of format 2 is, and it should have gone with its session.
        return memory.captured and not await exists(store, memory.session_id)

    async def forget_in(place: tuple[str, str]) -> None:
        for memory in await memories_in(store, *place):
            if await is_covered(memory):
                await store.delete_memory(*place, memory.id)

    await for_each([place for place in places if query.namespace in (None, place[1])], forget_in, at_once=_AT_ONCE)


# Looking into a store


async def exists(store: Connection, session_id: str) -> bool:
    """Whether the store has the session, be it damaged."""
    try:
        return await store.read(session_id, 0, 0) is not None
    except (CorruptLog, UnsupportedVersion):
        return True


async def descendants(store: Connection, info: SessionInfo) -> list[SessionInfo]:
    """Each before its own children. It reads no log."""
    return _below(info.id, _by_parent(await store.list_sessions(Query(root=info.root or info.id))))


def _by_parent(infos: list[SessionInfo]) -> dict[str | None, list[SessionInfo]]:
    children = defaultdict(list)
    for info in infos:
        children[info.spawned_by].append(info)
    return children


def _below(session_id: str, children: dict[str | None, list[SessionInfo]]) -> list[SessionInfo]:
    found, seen = list(children.get(session_id, ())), {session_id}
    for info in found:  # it grows. A deleted parent's id may have gone to an imported descendant, which makes a circle
        if info.id not in seen:
            seen.add(info.id)
            found += children.get(info.id, ())
    return [info for info in found if info.id != session_id]
