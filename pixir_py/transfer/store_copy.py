"""Copying sessions between stores. Each tree is written in one commit, so a copy can be stopped and run again."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Literal, get_args

from attrs import frozen
from msgspec.structs import replace

from .._util.concurrency import for_each
from ..conversation.erasure import descendants
from ..conversation.handle import worker_of
from ..core.blobs import stored_ids
from ..core.errors import CorruptLog, LogTruncated, SessionNotFound, UnsupportedVersion, no_such_session
from ..core.outbox import message_in
from ..core.records import Entry, EntryKind, SessionInfo, Spending
from ..core.spending import EVERY_GROUPING
from ..runtime.lifecycle import Runtime
from ..runtime.log_reader import read_range
from ..runtime.memory import memories_in
from ..runtime.stored_texts import SharedBlobs, put_blobs_ahead, read_stored
from ..stores.protocol import Append, Commit, Conflict, Connection, Query
from .logs import blobs_of

_TREES_AT_ONCE = 16
_FAULTS = (CorruptLog, UnsupportedVersion, SessionNotFound, LogTruncated)


@frozen
class Copied:
    """The outcome of copying one session."""

    id: str
    status: Literal["copied", "unchanged", "failed"]
    problem: str | None = None


async def copy_sessions(
    source: Runtime,
    target: Runtime,
    *,
    ids: Collection[str] | None = None,
    on_progress: Callable[[Copied, int], object] = lambda copied, total: None,
) -> list[Copied]:
    """Copy sessions, or what they have gained since an earlier copy. With no `ids`: all, memories and spending.

    A session that `ids` names brings its descendants.

    A session that is damaged, or whose log in the target has different events, fails and is left as it is.
    """
    origin, destination = worker_of(source).store, worker_of(target).store
    trees = await _trees(origin, ids)
    total, results = sum(map(len, trees)), list[Copied]()

    async def copy(tree: list[str]) -> None:
        for result in await _copy_tree(origin, destination, tree):
            worker_of(target).sessions.mark_stale(result.id)
            results.append(result)
            on_progress(result, total)

    await for_each(trees, copy, at_once=_TREES_AT_ONCE)
    if ids is None:
        for place in await origin.list_namespaces():
            there = {memory.id: memory for memory in await memories_in(destination, *place)}
            if new := [memory for memory in await memories_in(origin, *place) if there.get(memory.id) != memory]:
                await destination.commit(Commit(memories=new))
        await _copy_spending(origin, destination)
    return results


async def _copy_spending(origin: Connection, destination: Connection) -> None:
    """Add what the target lacks. Rows keep the name of the store that they began in, so nothing counts twice."""
    source, target = [(await store.read_feed(0, 1)).name for store in (origin, destination)]
    there = {_place(row): row for row in await destination.spending(EVERY_GROUPING, None, None)}
    new = []
    for row in await origin.spending(EVERY_GROUPING, None, None):
        began_in = row.copied_from or source
        row = replace(row, copied_from=None if began_in == target else began_in)
        if (old := there.get(_place(row))) is None:
            new.append(row)
        elif (row.requests, row.usage.total_tokens) > (old.requests, old.usage.total_tokens):
            new.append(replace(row, usage=row.usage._since(old.usage), requests=row.requests - old.requests))
    if new:
        await destination.commit(Commit(spending=new))


def _place(row: Spending) -> tuple[object, ...]:
    return tuple(getattr(row, name) for name in EVERY_GROUPING)


async def _trees(origin: Connection, ids: Collection[str] | None) -> list[list[str]]:
    """The ids to copy, grouped by root. A session whose info cannot be read stands alone."""
    ids = [ids] if isinstance(ids, str) else ids
    infos = await origin.list_sessions(Query(ids=None if ids is None else frozenset(ids)))
    if ids is not None:
        infos += [below for info in infos for below in await descendants(origin, info)]
    roots = {id: id for id in (await origin.survey() if ids is None else ids)} | {x.id: x.root or x.id for x in infos}
    trees = defaultdict(list)
    for id, root in roots.items():
        trees[root].append(id)
    return list(trees.values())


async def _copy_tree(origin: Connection, destination: Connection, ids: list[str], tries: int = 2) -> list[Copied]:
    """A worker on the target must never see a parent without its children."""
    results, commits = list[Copied](), dict[str, Commit]()
    for id in ids:
        try:
            if commit := await _commit_for(origin, destination, id):
                commits[id] = commit
            else:
                results.append(Copied(id, "unchanged"))
        except _FAULTS as error:
            results.append(Copied(id, "failed", error.message))
        except Conflict:
            results.append(Copied(id, "failed", f"The target has a different session {id!r}."))
    if commits:
        appends = [append for commit in commits.values() for append in commit.appends]
        drops = [entry_id for commit in commits.values() for entry_id in commit.drops]
        puts = [entry for commit in commits.values() for entry in commit.puts]
        try:
            commit = Commit(appends=appends, drops=drops, puts=puts)
            await destination.commit(await put_blobs_ahead(destination, commit, SharedBlobs()))
        except Conflict:
            if tries > 1:  # the last commit of an interrupted copy may have landed only now
                return await _copy_tree(origin, destination, ids, tries - 1)
            return results + [Copied(id, "failed", f"The target has a different session {id!r}.") for id in commits]
    return results + [Copied(id, "copied") for id in commits]


async def _commit_for(origin: Connection, destination: Connection, session_id: str) -> Commit | None:
    """What makes the target's session like the source's, if anything. `Conflict` if the two have different events."""
    info, entries = await _info_and_entries(origin, session_id)
    after, entries_there = info.first - 1, list[Entry]()
    if there := await destination.read(session_id, 0, 0):
        # One log must be a prefix of the other. Compare the last record that both have.
        after = min(there.info.seq, info.seq)
        if there.info.log != info.log or after < max(info.first, there.info.first):
            raise Conflict
        ours, theirs = [await read_range(store, info, after - 1, after) for store in (origin, destination)]
        if ours[0][0] != theirs[0][0]:
            raise Conflict
        entries_there = await destination.entries(get_args(EntryKind), session_id)
        entries = _not_yet_posted(entries, entries_there, after)
        if there.info.seq > info.seq or (there.info.seq == info.seq and set(entries_there) == set(entries)):
            return None
    stored = await read_range(origin, info, after, info.seq)
    blobs = blobs_of(stored) | await read_stored(origin, info, stored_ids(event for event, _ in stored))
    appends = [Append(info, [record for _, record in stored], blobs)] if stored else []
    return Commit(appends=appends, drops=[(session_id, x.kind, x.key) for x in entries_there], puts=entries)


def _not_yet_posted(entries: list[Entry], entries_there: list[Entry], copied: int) -> list[Entry]:
    """Without the messages that an earlier copy, up to seq `copied`, brought to the target, which has posted them."""
    there = {entry.id for entry in entries_there}
    kept = [x for x in entries if x.kind != "outbox" or x.id in there or message_in(x).seq > copied]
    return kept if any(x.kind == "outbox" for x in kept) else [x for x in kept if x.kind != "posting"]


async def _info_and_entries(store: Connection, session_id: str) -> tuple[SessionInfo, list[Entry]]:
    """The info as it was appended, and the waits, timers and mail that go with it."""
    entries, end = list[Entry](), None
    while page := await store.read(session_id, 0, 0):
        info = page.info
        if end == (info.log, info.seq):
            return replace(info, status="running") if info.status == "orphaned" else info, entries
        entries, end = await store.entries(get_args(EntryKind), session_id), (info.log, info.seq)
    raise no_such_session(session_id)
