"""A session's life: starting, changing, forking, stopping and deleting it."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

from msgspec.structs import replace

from .._util.copies import detached
from ..core import agent_messages, app_state, timers, validate
from ..core import events as e
from ..core.blobs import state_changed, stored_ids
from ..core.errors import (
    CorruptLog,
    InvalidInput,
    NoTurn,
    SessionExists,
    SessionNotFound,
    UnknownAgent,
    vacuumed,
)
from ..core.events import AgentChanged, DurableEvent, SessionCreated, SessionUpdated
from ..core.fold import apply
from ..core.messages import Message
from ..core.options import Options
from ..core.records import Rating
from ..core.state import OpenCall, State
from ..core.transaction import Transaction
from ..runtime import commands, screening
from ..runtime.agent import Agent
from ..runtime.config import TurnConfig
from ..runtime.directory import Agents
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.live_values import LiveValues
from ..runtime.log_reader import fold, read_range
from ..runtime.stored_texts import read_stored
from ..runtime.task import Exit
from ..runtime.worker import Worker, new_id
from .handle import Session, ask, check_id, commit, outliving_caller, runtime_of, screen, state_of, worker_of
from .turns import interrupt


async def start(
    runtime: Runtime,
    *,
    id: str | None = None,
    create: bool = False,
    agent: str | Agent | None = None,
    workspace: str | os.PathLike[str] | None = None,
    instructions: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    namespace: str | None = None,
    account: str | None = None,
    title: str | None = None,
    state: Mapping[str, Any] | None = None,
) -> Session:
    """Make a session, or with an `id` reattach to one. A session that exists keeps its own settings.

    Args:
        id: Any text. `SessionNotFound` if there is no such session, unless `create` is true.
        agent: One of the runtime's, or its name. The default is the first.
        workspace: The folder that tools are told of. The default is the current one.
        instructions: Stored, and put after the agent's on every turn.
        metadata: JSON of your own, for tools to read and `list_sessions` to filter by.
        namespace: Sessions of one agent and namespace, such as a user's id, share memories.
        account: Who pays, for `spending`. It outlives the session, so use an id and not a name.
        state: JSON of your own, for tools and `update_state` to change.
    """
    worker = worker_of(runtime)
    limits = worker.limits
    session_id = new_id() if id is None else check_id(worker, id)
    folder = None if workspace is None else _absolute(workspace)
    settings: dict[str, Any] = {
        "metadata": {} if metadata is None else validate.json_object(metadata, "metadata", limits.metadata_bytes),
        "namespace": None if namespace is None else check_id(worker, namespace, "namespace"),
        "account": None if account is None else check_id(worker, account, "account"),
    }
    first_state = {} if state is None else validate.json_object(state, "state", limits.state_bytes, "state_bytes")
    if title:
        settings["title"] = check_id(worker, title, "title")
    if instructions not in (None, ""):
        settings["instructions"] = validate.text(instructions, "instructions", limits.prompt_chars, "prompt_chars")

    session = Session(runtime, session_id)
    if id is not None and not (create and await _is_free(runtime, session_id)):
        try:
            await state_of(session)
            return session
        except SessionNotFound:
            if not create:
                raise
    name = None if agent is None else agent.name if isinstance(agent, Agent) else check_id(worker, str(agent), "agent")
    event = SessionCreated(
        session_id=session_id,
        seq=1,
        time=time.time(),
        log=new_id(size=8),
        agent=name or "",
        workspace=folder or _absolute(None),
        **settings,
    )
    tx = Transaction.creating(await _with_agent(worker, event), worker=worker.id)
    if first_state:
        tx.add(state_changed(first_state, None))
    await ask(session, commands.Create(tx, looked=True))
    return session


def _absolute(workspace: str | os.PathLike[str] | None) -> str:
    if not isinstance(workspace, str | os.PathLike | None):
        raise InvalidInput(f"The workspace must be a path, not {type(workspace).__name__}.")
    try:
        return os.path.abspath(os.path.expanduser(workspace or "."))
    except OSError as error:
        raise InvalidInput(f"The current folder cannot be a workspace ({error}). Give one.") from None


async def _is_free(runtime: Runtime, session_id: str) -> bool:
    """Whether no session has this id. Asking the store costs less than starting a task that finds nothing."""
    return (
        session_id not in registry_of(runtime).tasks and await worker_of(runtime).store.read(session_id, 0, 0) is None
    )


async def _with_agent(worker: Worker, event: SessionCreated) -> SessionCreated:
    """The event with its agent, by default the first listed one, and with its title as the hooks leave that."""
    agents = worker.agents
    name = event.agent or next(iter(agents.listed), "")
    if not (name or agents.agent_for):
        raise UnknownAgent("This runtime has no agent for a new session. Pass one to open_runtime.")
    state = State(created=replace(event, agent=name), updated=event.time)
    agent = await agents.find_to_start(state.info(), worker.callbacks)
    found = Agents(name or agent.name, agent)
    if event.title and found.screen_input:
        title = await screening.screen(
            TurnConfig(worker, found, state, Options(), LiveValues()), state, "on_input", event.title
        )
        event = replace(event, title=title[: worker.limits.id_chars])
    return replace(event, agent=found.name, screened=found.screen_input, outbox=found.outbox or None)


async def stop(session: Session) -> None:
    """Interrupt the session, and end its task and its background children and commands. The log stays."""
    while True:  # until it has ended, the turn may start more children
        await commit(session, agent_messages.stop_background)
        await interrupt(session)
        if not (await state_of(session)).background_children:
            break
    await worker_of(session.runtime).jobs.end_all(session.id)
    await ask(session, commands.Stop())


async def monitor(session: Session) -> Exit:
    """Wait for the session's task to end, and say why. `"unloaded"` at once if it has none."""
    return await registry_of(runtime_of(session)).monitor(session.id)


async def delete(session: Session) -> None:
    """Interrupt the session, and remove it and its descendants for good, even if damaged. A repeat is harmless."""
    await outliving_caller(worker_of(runtime_of(session)), lambda: delete_tree(session))


async def delete_tree(session: Session) -> list[str]:
    """Returns the ids of the sessions that were deleted."""

    def let_nothing_start(tx: Transaction) -> None:
        timers.withdraw_ticks(tx)
        agent_messages.stop_background(tx)

    with suppress(SessionNotFound, CorruptLog):
        await commit(session, let_nothing_start)
        await interrupt(session)  # so that tools can clean up, and subscribers see the turn's end
    deleted = await ask(session, commands.Delete())
    await registry_of(session.runtime).forget([id for id in deleted if id != session.id])
    return deleted


async def update(
    session: Session,
    *,
    title: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    agent: str | Agent | None = None,
    workspace: str | os.PathLike[str] | None = None,
) -> None:
    """Set the title, replace the metadata, or give the session another agent or folder, even during a turn.

    Another agent starts afresh: the rules of the session's earlier agents no longer bind it.
    """
    worker = worker_of(runtime_of(session))
    if title not in (None, ""):
        title = (await screen(session, check_id(worker, title, "title")))[: worker.limits.id_chars]
    event = SessionUpdated(
        title=title,
        metadata=None if metadata is None else validate.json_object(metadata, "metadata", worker.limits.metadata_bytes),
        workspace=None if workspace is None else _absolute(workspace),
    )
    events: list[DurableEvent] = [event] if agent is None or event != SessionUpdated() else []
    if agent is not None:
        name = agent.name if isinstance(agent, Agent) else check_id(worker, agent, "agent")
        state = await state_of(session)
        afresh = apply(state, AgentChanged(agent=name, seq=state.seq + 1))
        events.append(AgentChanged(agent=name, screened=(await worker.find_agents(afresh, name)).screen_input))
    await commit(session, lambda tx: tx.add(*events))


async def rate(session: Session, turn: int, rating: Rating, *, note: str | None = None, by: str | None = None) -> None:
    """Rate a turn `"up"` or `"down"`, in place of any earlier rating. It is no activity, and no model sees it."""
    worker = worker_of(runtime_of(session))
    validate.number(turn, "turn", least=1, whole=True)
    validate.one_of(rating, "rating", get_args(Rating))
    by = None if by in (None, "") else check_id(worker, by, "rater's name")
    if note not in (None, ""):
        note = await screen(session, validate.text(note, "note", worker.limits.memory_chars, "memory_chars"))

    def plan(tx: Transaction) -> None:
        if turn > tx.state.turns:
            raise NoTurn(f"Session {session.id!r} has no turn {turn} to rate. It has had {tx.state.turns}.")
        tx.add(e.TurnRated(turn=turn, rating=rating, note=note or None, by=by))

    await commit(session, plan)


# Forks

_FORKED = "This conversation was forked before the call had a result. It may or may not have run."


async def fork(session: Session, *, at: int | None = None, id: str | None = None) -> Session:
    """A new session with the history, summary, state and settings as of event `at`, by default the last.

    It has no turn, timer, parent or children, and runs nothing: a call that had no result yet is closed.
    """
    worker = worker_of(runtime_of(session))
    fork_id = new_id() if id is None else check_id(worker, id)
    state = await state_of(session)
    if at is not None:
        validate.number(at, "at", least=0, whole=True)
        state = await _state_at(session, state, max(at, 1))
    calls = state.turn.calls.values() if state.turn else ()
    results = [call.result or _stand_in(call) for call in calls if not call.step]
    created = replace(
        state.created,
        session_id=fork_id,
        time=time.time(),
        parent=session.id,
        parent_seq=state.seq,
        bound_by=state.lasting_bindings,
    )
    messages = state.messages.to_list() + results
    blobs = await read_stored(worker.store, state.stored_info(), stored_ids(messages))
    return await create(session.runtime, created, messages, kept_beside_history(state), blobs)


def kept_beside_history(state: State) -> list[e.DurableEvent]:
    """The events that give a new session this one's memories, summary and application state."""
    summary = [e.SummarySet(summary=state.summary, summarised=state.summarised)] if state.summary else []
    return [*state.memories, *summary, *([state_changed(state.app_state, None)] if state.app_state else [])]


def _stand_in(call: OpenCall) -> Message:
    given = call.resolution
    return Message(
        "tool",
        given.text if given else _FORKED,
        call_id=call.call.id,
        is_error=not given or given.is_error,
        images=given.images if given else (),
        whole=given.whole if given else None,
    )


async def _state_at(session: Session, now: State, seq: int) -> State:
    if seq > now.seq:
        raise InvalidInput(f"Session {session.id!r} ends at seq {now.seq}, so it cannot be forked at {seq}.")
    if seq < now.first:
        raise vacuumed(session.id, now.first)
    after = (now.base if seq >= now.base else now.first) - 1
    state = None
    for event, _ in await read_range(worker_of(session.runtime).store, now.info(), after, seq):
        state = fold(state, event)
    assert state
    return state


async def create(
    runtime: Runtime,
    created: e.SessionCreated,
    messages: list[Message],
    more: Sequence[e.DurableEvent],
    blobs: Mapping[str, bytes],
    updated: float | None = None,
) -> Session:
    """Make a session that starts with a history, in one append, or raise `SessionExists`."""
    tx = with_past(worker_of(runtime), created, messages, more, updated)
    tx.blobs.update(blobs)
    session = Session(runtime, created.session_id)
    if not await ask(session, commands.Create(tx)):
        raise SessionExists(f"There is a session {session.id!r} already, and it was left as it is. Use another id.")
    return session


def with_past(
    worker: Worker,
    created: e.SessionCreated,
    messages: list[Message],
    more: Sequence[e.DurableEvent],
    updated: float | None,
) -> Transaction:
    """The first events of a session that has a history, and no parent."""
    tx = Transaction.creating(replace(created, seq=1, log=new_id(size=8), spawn=None), worker=worker.id)
    now = created.time if updated is None else updated
    for event in *more, e.HistoryEdited(messages=tuple(messages)):
        tx.now = event.time or now  # a memory keeps its time, which is its place among those of the namespace
        tx.add(event)
    return tx


# State: JSON of the application's own, kept in the log beside the history


async def state(session: Session) -> dict[str, Any]:
    """A copy of the session's state."""
    return detached((await state_of(session)).app_state)


async def update_state(session: Session, change: app_state.Change) -> dict[str, Any]:
    """Have `change` alter the newest state, even during a turn, and return the new state.

    `change` must be quick and have no side effects, since it is called again after a conflict with another worker.
    Its exception, or `InvalidInput` for a state that is not JSON or is too large, leaves the state untouched.
    """
    limit = runtime_of(session).limits.state_bytes
    app_state.check_change(change)

    def plan(tx: Transaction) -> dict[str, Any] | BaseException:
        try:
            return app_state.apply(tx, change, limit)
        except (Exception, SystemExit) as error:  # returned, since it is the caller's failure and not the task's
            return error

    if isinstance(outcome := await commit(session, plan), BaseException):
        raise outcome
    return outcome
