"""Looking at sessions, without changing them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, get_args

from msgspec.structs import replace

from .._util.copies import detached
from ..core import validate
from ..core.errors import InvalidInput, NoTurn, SessionNotFound, no_such_session, vacuumed
from ..core.events import DurableEvent
from ..core.journal import Replay, journal
from ..core.messages import Message
from ..core.records import Rating, SessionInfo, SessionStatus, Spending
from ..core.state import State
from ..providers.protocol import Request
from ..runtime.agent import Agent
from ..runtime.lifecycle import Runtime
from ..runtime.log_reader import fold_whole, read_range
from ..runtime.memory import memories_in, session_memories
from ..runtime.requests import Collector, Sent, rebuilt
from ..runtime.stored_texts import result_text
from ..stores.protocol import Query
from .handle import Session, check_id, runtime_of, state_of, view_of, worker_of


async def history(session: Session) -> list[Message]:
    """The messages so far, one for each tool result. Instructions are not among them."""
    return detached((await state_of(session)).history())


async def tool_result(session: Session, call_id: str) -> str:
    """The whole text of a call's result, even if the model saw only an excerpt, or it has left the history."""
    worker = worker_of(runtime_of(session))
    text = await result_text(worker.store, await state_of(session), check_id(worker, call_id, "call id"), steps=True)
    if text is None:
        raise InvalidInput(f"Session {session.id!r} has no result of a call {call_id!r}.")
    return text


async def get(runtime: Runtime, id: str) -> SessionInfo:
    """A session in brief, or `SessionNotFound`. It starts no task and reads no log."""
    worker = worker_of(runtime)
    found = await worker.store.list_sessions(Query(ids=frozenset([check_id(worker, id)]), strict=True))
    if not found:
        raise no_such_session(id)
    return found[0]


async def list_sessions(
    runtime: Runtime,
    *,
    status: SessionStatus | None = None,
    agent: str | Agent | None = None,
    metadata: Mapping[str, Any] | None = None,
    search: str | None = None,
    rating: Rating | None = None,
    limit: int | None = None,
    before: SessionInfo | None = None,
    children: bool = False,
    order: Literal["created", "updated"] = "created",
) -> list[SessionInfo]:
    """Sessions in brief, the most recently created or updated first. It starts no task, and reads logs only to search.

    `metadata` matches the sessions that have each of these keys with this value, and `search` those
    whose messages, title or summary hold each of its words, in any case. `rating` matches those with a turn
    that has it. For pages, give a `limit`, and pass each page's last info as `before` to get the next. Children are
    left out unless `children` is true.
    """
    worker = worker_of(runtime)
    validate.one_of(status, "status", (*get_args(SessionStatus), None))
    validate.kind(agent, "agent", isinstance(agent, str | Agent), "an agent or its name")
    validate.kind(before, "before", isinstance(before, SessionInfo), "an info from the previous page")
    validate.one_of(rating, "rating", (*get_args(Rating), None))
    validate.one_of(order, "order", ("created", "updated"))
    if limit is not None:
        validate.number(limit, "limit", least=0, whole=True)
    query = Query(
        status=status,
        agent=agent.name if isinstance(agent, Agent) else agent,
        metadata=validate.json_object(metadata or {}, "metadata", worker.limits.metadata_bytes),
        rating=rating,
        limit=limit,
        before=before,
        children=bool(children),
        order=order,
    )
    validate.kind(search, "search", isinstance(search, str), "a string")
    if search and search.split():
        return await worker.search_index.find(query, check_id(worker, search, "search"))
    return await worker.store.list_sessions(query)


async def count_sessions(runtime: Runtime) -> dict[tuple[str, SessionStatus], int]:
    """How many sessions have each agent and status, as `{(agent, status): count}`. Children are left out."""
    return await worker_of(runtime).store.count_sessions()


Day = date | str | float
_GROUPINGS = ("day", "account", "agent", "model")


async def spending(
    runtime: Runtime,
    *,
    by: Sequence[Literal["day", "account", "agent", "model"]] = ("day",),
    since: Day | None = None,
    until: Day | None = None,
) -> list[Spending]:
    """What the store's sessions have spent, deleted ones too, grouped and sorted by these fields. It reads no log.

    Args:
        since: The first day, in UTC: a date, or one like `"2027-01-04"`. A datetime or a timestamp is rounded down.
        until: The first day that is left out. A datetime or a timestamp is rounded up.
    """
    store = worker_of(runtime).store
    names: Any = [by] if isinstance(by, str) else by
    validate.kind(names, "by", isinstance(names, list | tuple), 'a list, such as ["day", "account"]')
    for name in names or ():
        validate.one_of(name, "by", _GROUPINGS)
    first = _day(since, "since", timedelta())
    return await store.spending(names or (), first, _day(until, "until", timedelta(days=1, microseconds=-1)))


def _day(given: Day | None, name: str, rounding: timedelta) -> date | None:
    try:
        if isinstance(given, str):
            given = date.fromisoformat(given)
        elif isinstance(given, int | float) and not isinstance(given, bool):
            given = datetime.fromtimestamp(given, UTC)
        if isinstance(given, datetime):
            return (given.astimezone(UTC) + rounding).date()
        if given is None or isinstance(given, date):
            return given
    except (ValueError, OverflowError, OSError):
        pass
    raise InvalidInput(f"{name} must be a day, such as 2027-01-04, not {given!r:.80}.")


async def read_log(session: Session, *, after: int, limit: int) -> list[DurableEvent]:
    """The `limit` stored events from seq `after + 1` on, or as many as there are. It starts no task.

    Its cost follows `limit`, however long the log. Raises `LogTruncated` for events that a `vacuum` has removed.
    """
    worker = worker_of(runtime_of(session))
    validate.number(after, "after", least=0, whole=True)
    validate.number(limit, "limit", least=0, whole=True)
    if (page := await worker.store.read(session.id, 0, 0)) is None:
        raise no_such_session(session.id)
    return [event for event, _ in await read_range(worker.store, page.info, after, min(after + limit, page.info.seq))]


async def requests(session: Session, turn: int | None = None, *, seq: int | None = None) -> list[Request]:
    """Each request of a turn, by default of the last one that made any, as the provider got it. It needs no agent.

    A memory that has been forgotten since is left out, and so is a request whose worker died before its outcome.
    With `seq`, only the requests that have that `.seq` are built.
    """
    store, state = worker_of(runtime_of(session)).store, await state_of(session)
    if turn is not None:
        validate.number(turn, "turn", least=1, whole=True)
        if turn > state.turns:
            raise NoTurn(f"Session {session.id!r} has no turn {turn}. It has had {state.turns}.")
    found: list[Sent] = []
    for first in dict.fromkeys([state.base, state.first]):
        await fold_whole(store, replace(state.stored_info(), first=first), (collector := Collector()).visit)
        wanted = turn or (collector.found and collector.found[-1].outcome.turn)
        if found := [sent for sent in collector.found if sent.outcome.turn == wanted]:
            break
    if not found and state.first > (state.seq_of_turn(turn) if turn else 1):
        raise vacuumed(session.id, state.first)
    if found and not any(sent.blob for sent in found):
        raise InvalidInput(f"The requests of turn {wanted} were not recorded, or an import's hooks have dropped them.")
    found = [sent for sent in found if sent.blob and seq in (None, sent.outcome.seq)]
    memories = session_memories(state)
    for agent in {sent.state.created.agent for sent in found} if state.created.namespace else ():
        memories += await memories_in(store, agent, state.created.namespace or "")
    return detached(await rebuilt(store, state.stored_info(), found, memories))


async def replay(session: Session) -> Replay:
    """The log as data: its events, what became of each tool call, and what is pending."""
    state, _, orphaned = await view_of(session)
    store, info = worker_of(session.runtime).store, state.info()
    timeline = [event for event, _ in await read_range(store, info, state.first - 1, state.seq)]
    return Replay(
        timeline,
        journal(timeline, orphaned=orphaned),
        list(info.reviews),
        detached(list(state.waits.values())),
        list(info.timers),
    )


# A session's children and descendants


async def children(session: Session) -> list[SessionInfo]:
    """The sessions that this one has delegated to, in any turn, oldest first."""
    ids = (await state_of(session)).child_ids
    infos = await worker_of(session.runtime).store.list_sessions(Query(ids=frozenset(ids))) if ids else []
    found = {info.id: info for info in infos if info.spawned_by == session.id}
    return [found[id] for id in ids if id in found]


async def working_descendants(session: Session, state: State) -> list[tuple[Session, State]]:
    """The descendants whose answers are still awaited, each before its parent."""
    found = []
    for child in state.children.values():
        if child.status != "ended" and child.unwanted_since is None:
            with suppress(SessionNotFound):
                its_state = await state_of(handle := Session(session.runtime, child.id))
                found += [*await working_descendants(handle, its_state), (handle, its_state)]
    return found


async def orphans_in(session: Session) -> set[str]:
    """The ids of the orphaned sessions among this one and its running descendants."""
    try:
        view = await view_of(session)
    except SessionNotFound:
        return set()
    working = [Session(session.runtime, id) for id, child in view.state.children.items() if child.status == "running"]
    return {session.id} if view.orphaned else {id for child in working for id in await orphans_in(child)}
