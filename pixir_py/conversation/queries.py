"""Looking at sessions, without changing them."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, get_args

from .._util.copies import detached
from ..core import validate
from ..core.errors import CorruptLog, PixirError, SessionNotFound
from ..core.events import DurableEvent
from ..core.journal import Replay, journal
from ..core.messages import Message
from ..core.records import SessionInfo, SessionStatus
from ..core.state import State
from ..core.tree import report_of_missing
from ..runtime import commands
from ..runtime.agent import Agent
from ..runtime.lifecycle import Runtime
from ..runtime.log_reader import read_range
from ..runtime.search import count_infos, find_words, list_infos
from ..stores.protocol import Query
from .handle import Session, ask, check_id, runtime_of, state_of, view_of, worker_of


async def history(session: Session) -> list[Message]:
    """The messages so far, one for each tool result. Instructions are not among them."""
    return detached((await state_of(session)).history())


async def get(runtime: Runtime, id: str) -> SessionInfo:
    """A session in brief, or `SessionNotFound`. It starts no task and reads no log."""
    worker = worker_of(runtime)
    page = await worker.store.read(check_id(worker, id), 0, 0)
    if page is None:
        raise SessionNotFound._of(id)
    return page.info


async def list_sessions(
    runtime: Runtime,
    *,
    status: SessionStatus | None = None,
    agent: str | Agent | None = None,
    metadata: Mapping[str, Any] | None = None,
    search: str | None = None,
    limit: int | None = None,
    before: SessionInfo | None = None,
    children: bool = False,
    order: Literal["created", "updated"] = "created",
) -> list[SessionInfo]:
    """Sessions in brief, the most recently created or updated first. It starts no task, and reads logs only to search.

    `metadata` matches the sessions that have each of these keys with this value, and `search` those
    whose messages, title or summary hold each of its words, in any case. For pages, give a `limit`,
    and pass each page's last info as `before` to get the next. Children are left out unless `children` is true.
    """
    worker = worker_of(runtime)
    validate.one_of(status, "status", (*get_args(SessionStatus), None))
    validate.kind(agent, "agent", isinstance(agent, str | Agent), "an agent or its name")
    validate.kind(before, "before", isinstance(before, SessionInfo), "an info from the previous page")
    validate.one_of(order, "order", ("created", "updated"))
    if limit is not None:
        validate.number(limit, "limit", least=0, whole=True)
    query = Query(
        status=status,
        agent=agent.name if isinstance(agent, Agent) else agent,
        metadata=validate.json_object(metadata or {}, "metadata", worker.limits.metadata_bytes),
        limit=limit,
        before=before,
        children=bool(children),
        order=order,
    )
    validate.kind(search, "search", isinstance(search, str), "a string")
    if search and search.split():
        return await find_words(worker, query, check_id(worker, search, "search").lower().split())
    return await list_infos(worker.store, query)


async def count_sessions(runtime: Runtime) -> dict[tuple[str, SessionStatus], int]:
    """How many sessions have each agent and status, as `{(agent, status): count}`. Children are left out."""
    return await count_infos(worker_of(runtime).store)


async def read_log(session: Session, *, after: int, limit: int) -> list[DurableEvent]:
    """The `limit` stored events from seq `after + 1` on, or as many as there are. It starts no task.

    Its cost follows `limit`, however long the log. Raises `LogTruncated` for events that a `vacuum` has removed.
    """
    worker = worker_of(runtime_of(session))
    validate.number(after, "after", least=0, whole=True)
    validate.number(limit, "limit", least=0, whole=True)
    info = await get(session.runtime, session.id)
    return [event for event, _ in await read_range(worker.store, info, after, min(after + limit, info.seq))]


async def replay(session: Session) -> Replay:
    """The log as data: its events, what became of each tool call, and what is pending."""
    state, _, orphaned = await view_of(session)
    store, info = session.runtime._worker.store, state.info()
    timeline = [event for event, _ in await read_range(store, info, state.first - 1, state.seq)]
    return Replay(
        timeline, journal(timeline, orphaned=orphaned), list(info.reviews), state.tree_waits(), list(info.timers)
    )


# Finding a session's children and descendants.


async def children(session: Session) -> list[SessionInfo]:
    """The sessions that this one has delegated to, in any turn, oldest first."""
    state, store = await state_of(session), session.runtime._worker.store
    pages = [await store.read(id, 0, 0) for id in state.child_ids]
    return [page.info for page in pages if page and page.info.spawned_by == session.id]


async def unfinished_descendants(session: Session, state: State) -> list[tuple[Session, State]]:
    """The descendants that have not reported their end, each before its parent."""
    found = []
    for child in state.children.values():
        if child.status != "ended":
            with suppress(SessionNotFound):
                its_state = await state_of(handle := Session(session.runtime, child.id))
                found += [*await unfinished_descendants(handle, its_state), (handle, its_state)]
    return found


async def orphans_in(session: Session) -> set[str]:
    """The ids of the orphaned sessions among this one and its running descendants."""
    try:
        view = await view_of(session)
    except SessionNotFound:
        return set()
    working = [Session(session.runtime, id) for id, child in view.state.children.items() if child.status == "running"]
    return {session.id} if view.orphaned else {id for child in working for id in await orphans_in(child)}


@asynccontextmanager
async def holder_of_wait(session: Session, wait_id: str, unknown: type[PixirError]) -> AsyncIterator[Session]:
    """The session in which to answer the wait. If the block finds that descendant deleted, it raises `unknown`."""
    holder = await _session_of_wait(session, wait_id)
    try:
        yield holder
    except SessionNotFound:
        if holder == session:
            raise
        await state_of(session)  # raises if the whole tree is gone
        raise unknown(f"The child {holder.id!r}, which waited for {wait_id!r}, was deleted.") from None


async def _session_of_wait(session: Session, wait_id: str) -> Session:
    """The descendant that has, or had, the wait. If there is none, the session itself."""
    state = await state_of(session)
    if wait_id in state.wait_owners:
        return Session(session.runtime, state.wait_owners[wait_id])
    if not any(wait.id == wait_id for wait in state.waits()):
        for handle, its_state in await unfinished_descendants(session, state):  # its report may be on the way
            if any(wait.id == wait_id for wait in its_state.waits()):
                return handle
    return session


async def report_deleted(parent: Session, child_id: str) -> None:
    """Give the parent the result of a child that was too damaged to report its own end."""
    with suppress(SessionNotFound, CorruptLog):
        if child := (await state_of(parent)).children.get(child_id):
            await ask(parent, commands.Report(report_of_missing(child), parent.runtime._worker.unattended()))
