"""Freeing disk space: shortening one log, and deleting old sessions."""

import time
from collections.abc import Collection
from datetime import timedelta
from typing import get_args

from .._util.concurrency import for_each
from ..core import snapshots, validate
from ..core.records import SessionInfo, SessionStatus
from ..runtime.lifecycle import Runtime
from .edits import edit
from .handle import Session, worker_of
from .queries import list_sessions

_AT_ONCE = 200


async def vacuum(session: Session) -> None:
    """Replace the whole log by a snapshot of the session as it is now, and erase the old events from the disk.

    Sequence numbers continue. Asking for an earlier cursor, turn or fork point raises `LogTruncated`.
    """
    await edit(session, lambda tx: tx.add(snapshots.take(tx.state, vacuum=True)))


async def prune(
    runtime: Runtime,
    *,
    older_than: float | timedelta,
    status: SessionStatus | Collection[SessionStatus] = ("new", "finished", "error"),
    dry_run: bool = False,
) -> list[str]:
    """Delete the sessions of these statuses that have not changed for that many seconds, and return their ids.

    Descendants are deleted with their root, and never alone. A session that changes while this runs is kept, and so
    is a tree in which any session has a timer.
    """
    store, registry = worker_of(runtime).store, runtime._registry
    seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    validate.number(seconds, "older_than", least=0)
    statuses = [status] if isinstance(status, str) else list(status)
    for one in statuses:
        validate.one_of(one, "status", get_args(SessionStatus))
    cutoff = time.time() - seconds

    def is_old(info: SessionInfo) -> bool:
        return info.updated <= cutoff and info.status in statuses

    everyone = await list_sessions(runtime, children=True)
    children = {info.id: info for info in everyone if info.spawned_by}
    # A child that has had turns of its own, after the one for its parent, must be old enough too.
    in_use = [x for x in children.values() if x.timers or (x.turns > 1 and not is_old(x))]
    spared = {_root_of(child, children) for child in in_use}
    old = [x for x in everyone if is_old(x) and not (x.spawned_by or x.timers or x.id in spared)]
    gone: set[str] = set()

    async def remove(info: SessionInfo) -> None:
        try:
            if dry_run or await store.delete(info.id, info):
                gone.add(info.id)
        finally:  # a deletion that failed or was cancelled may still have happened
            registry.mark_stale(info.id)

    await for_each(old, remove, at_once=_AT_ONCE)
    # Delete each child whose parent is gone, whether this run deleted that parent or an interrupted one did.
    everyone = await list_sessions(runtime, children=True)
    present = {info.id for info in everyone} - gone
    while strays := [x for x in everyone if x.id in present and x.spawned_by and x.spawned_by not in present]:
        await for_each(strays, remove, at_once=_AT_ONCE)
        old, present = old + strays, present - {info.id for info in strays}
    return [info.id for info in old if info.id in gone]


def _root_of(child: SessionInfo, children: dict[str, SessionInfo]) -> str | None:
    for _ in children:  # bounded, since a deleted parent's id may have gone to an imported descendant
        if child.spawned_by not in children:
            break
        child = children[child.spawned_by]
    return child.spawned_by
