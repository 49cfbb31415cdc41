"""Importing a file as sessions, in one commit. A file is taken whole or not at all, and never overwrites a session."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from attrs import evolve, field, frozen
from msgspec.structs import replace

from .._util import jsonio
from ..conversation.handle import Session, check_id, worker_of
from ..conversation.sessions import with_past
from ..core import codec, results, validate, waits
from ..core import events as e
from ..core.errors import InvalidInput, Refuse, SessionExists
from ..core.files import File
from ..core.messages import Message, ToolCall, TurnError
from ..core.options import Call
from ..core.records import Entry, Wait
from ..core.state import ChildState, State
from ..core.steps import note_of_edit
from ..core.transaction import entry_changes
from ..core.tree import Mail
from ..runtime.config import TurnConfig, config_for_hooks
from ..runtime.lifecycle import Runtime
from ..runtime.live_values import LiveValues
from ..runtime.screening import map_strings, screen_file, screen_message, screen_strings
from ..runtime.worker import Worker, new_id
from ..stores.protocol import Append, Commit, Conflict
from ..tools.schemas import declared_keys
from . import foreign
from .logs import Log, parts_of, read_export
from .source import Source


@frozen
class Imported:
    """The new session, how many messages it has, and warnings about what was repaired or left out."""

    session: Session
    messages: int
    warnings: list[str]
    others: "list[Imported]" = field(factory=list)
    """The sessions after the first, from a file of several conversations."""


async def import_file(
    runtime: Runtime, path: str | os.PathLike[str], *, agent: str | None = None, id: str | None = None
) -> Imported:
    """Import our own export, or another program's history as JSON or JSON Lines.

    If this runtime has the session's agent, its hooks first see all that a person, a model or a tool wrote.

    Args:
        agent: The name to record; that agent need not be loaded. Our own export keeps the one it has.
        id: In place of the file's key, or else of its name. Several conversations get `ID-1`, `ID-2` and so on.
    """
    worker = worker_of(runtime)
    session_id = None if id is None else check_id(worker, id)
    found, logs = await trio.to_thread.run_sync(_read, Path(path), worker.limits.prompt_chars)
    try:
        if found:
            ids = foreign.numbered(session_id, len(found)) if session_id else [one.id for one in found]
            logs = [_log_of(worker, one, its_id, agent) for one, its_id in zip(found, ids, strict=True)]
        else:
            logs = await _with_ids_here(worker, logs, session_id)
        await _refuse_taken_ids(worker, logs)
        await _store(worker, logs := await _screened(worker, logs))
    except (InvalidInput, SessionExists, Refuse) as error:
        raise type(error)(f"{path}: {error}") from None
    for event in (event for log in logs if found for event in log.events):
        worker.bus.broadcast(event)  # these events are new, where an export's happened before
    first, *others = [
        Imported(Session(runtime, log.state.id), len(log.state.history()), warnings)
        for log, warnings in zip(logs, [one.warnings for one in found] or [[]], strict=False)
    ]
    return evolve(first, others=others)


def _read(path: Path, limit: int) -> tuple[list[foreign.Conversation], list[Log]]:
    """Another program's conversations, or else the logs of our own export."""
    if path.name.endswith(".meta.json"):  # it stands for the messages beside it
        path = path.with_name(path.name.removesuffix(".meta.json") + ".jsonl")
    source = Source(path)
    if path.suffix == ".jsonl" and foreign.meta_path(path).exists():
        return [foreign.read_with_meta(source, limit)], []
    values = source.values()
    if not values:
        raise InvalidInput(f"{path} is empty.")
    if logs := read_export(source, values):
        return [], logs
    return foreign.read_conversations(source, values, limit), []


def _log_of(worker: Worker, found: foreign.Conversation, id: str, agent: str | None) -> Log:
    created = e.SessionCreated(
        session_id=check_id(worker, id, "key"),
        time=found.created or found.updated or time.time(),
        log="",
        agent=check_id(worker, agent or next(iter(worker.agents.listed), "assistant"), "agent's name"),
        workspace=os.getcwd(),
        instructions=found.instructions,
    )
    for what, text in ("system text", found.instructions), ("summary", found.summary):
        validate.text(text or " ", what, worker.limits.prompt_chars, "prompt_chars")
    summary = [e.SummarySet(summary=found.summary)] if found.summary else []
    tx, append_id = with_past(worker, created, found.messages, summary, found.updated), new_id(size=6)
    return Log(tuple(tx.events), [codec.encode_event(event, append_id, blobs={}) for event in tx.events], tx.state)


# The ids of an exported tree


async def _with_ids_here(worker: Worker, logs: list[Log], id: str | None) -> list[Log]:
    """An export's logs, with the ids and the link to a parent that they shall have in this store."""
    top = logs[0].state
    keeps_id = id in (None, top.id)
    if (spawn := top.created.spawn) and not (keeps_id and await _is_child_here(worker, spawn)):
        if top.spawn:  # without its link it would escape its ancestors' budget
            raise InvalidInput(f"Session {top.id!r} is at work for its parent. Export {spawn.ancestors[0]!r} instead.")
        logs = await trio.to_thread.run_sync(_as_root, logs)
    if id and not keeps_id:
        return await trio.to_thread.run_sync(_renamed, logs, id)
    present = {check_id(worker, log.state.id) for log in logs}
    named = {one for log in logs for one in (*log.state.children, *log.state.wait_owners.values())}
    for absent in sorted(named - present):
        if await worker.store.read(check_id(worker, absent), 0, 0):
            raise SessionExists(f"It names a descendant {absent!r} that it lacks, and another session has that id.")
    return logs


async def _is_child_here(worker: Worker, spawn: e.Spawn) -> bool:
    """Whether this store has the parent, under the same root."""
    parent = await worker.store.read(spawn.parent, 0, 0)
    return parent is not None and (parent.info.root or parent.info.id) == spawn.ancestors[0]


def _as_root(logs: list[Log]) -> list[Log]:
    """Cut the first log's link to its parent. As in a fork, the rules of the agents above it still bind it."""
    above = len(logs[0].state.ancestors)

    def cut(part: Any) -> Any:
        if not (isinstance(part, e.SessionCreated) and (spawn := part.spawn)):
            return part
        below = replace(spawn, ancestors=spawn.ancestors[above:], began_at=max(spawn.began_at - above, 0))
        return replace(part, spawn=below if below.ancestors else None)

    return [log.changed(cut) for log in logs]


def _renamed(logs: list[Log], root_id: str) -> list[Log]:
    """The first log gets `root_id`, and every descendant a new id, so that the tree can stand beside its original."""
    present = {log.state.id for log in logs}
    ids = defaultdict(partial(new_id, "child_"), {logs[0].state.id: root_id})

    def rename(log_id: str, part: Any) -> Any:
        match part:
            case e.SessionCreated():
                return replace(part, log=log_id)
            case e.TurnStarted() | e.TurnQueued() | e.TurnClaimed():
                # The original's worker may be alive, and would pass for the owner of a turn that it knows nothing of.
                return replace(part, worker="imported")
            case e.Spawn():
                return replace(part, ancestors=tuple(ids[id] for id in part.ancestors))
            case e.Binding() if part.session in present:
                return replace(part, session=ids[part.session])
            case e.Child():
                return evolve(part, id=ids[part.id])
            case e.ChildrenAwaited():
                return replace(part, children=tuple(ids[id] for id in part.children))
            case e.ChildReported() | e.PermitGranted() | e.ChildStopped():
                return replace(part, child=ids[part.child])
            case Wait():
                return replace(part, session_id=ids[part.session_id])
            case e.Snapshot():
                owners = {wait: ids[owner] for wait, owner in part.wait_owners.items()}
                return replace(part, child_ids=tuple(ids[id] for id in part.child_ids), wait_owners=owners)
        return part

    return [log.changed(partial(rename, new_id(size=8)), ids[log.state.id]) for log in logs]


# Showing the text to the hooks

_INPUT_FIELDS: dict[type, str] = {
    **dict.fromkeys([e.TurnStarted, e.TurnQueued, e.TurnSteered, e.TimerSet, e.Child], "prompt"),
    **dict.fromkeys([e.UserMessage, e.MessageReceived, e.MemoryWritten, e.AnswerRejected], "text"),
    **dict.fromkeys([e.SessionCreated, e.SessionUpdated], "title"),
    **dict.fromkeys([e.SummarySet, e.Compacted, e.Snapshot], "summary"),
    **dict.fromkeys([e.ReviewDecided, e.TurnRated], "note"),
}
"""The field of each kind of event that `on_input` hooks see."""
_PARTS_OF_A_REPLY = ("tool_calls", "reasoning", "hosted_calls", "sources")
_Hooks = tuple[TurnConfig, State]


async def _screened(worker: Worker, logs: list[Log]) -> list[Log]:
    """Raises `Refuse` or `HookFailed`. The text of an agent that this runtime lacks stays as it is."""
    if not worker.agents.may_have_hooks:
        return logs
    hooks = {log.state.id: await _hooks_of(worker, log.state) for log in logs}

    def screen_all() -> list[Log]:
        # Children go first, since a parent's log repeats the arguments of the calls that they wait on.
        return list(map(_Screening(hooks).of_log, reversed(_with_steps_screened(logs, hooks))))[::-1]

    # The thread waits for hooks, which may need threads too, so it must not take one of theirs.
    return await trio.to_thread.run_sync(screen_all, limiter=trio.CapacityLimiter(1))


def _with_steps_screened(logs: list[Log], hooks: dict[str, _Hooks | None]) -> list[Log]:
    """The strings in a step, in a reviewer's arguments or in a call that stands for a prompt pass `on_input`.

    Each is replaced wherever it is an argument, so that a workflow which hands one on still fits its log.
    """
    passed, edits = dict[str, str](), list[dict[str, Any]]()
    declared = declared_keys([tool.schema for own in hooks.values() if own for tool in own[0].tools.values()])

    def ask(own: _Hooks, text: str) -> str:
        if text not in passed:
            passed[text] = trio.from_thread.run(screen_strings, *own, text)
        return passed[text]

    for log in logs:
        if (own := hooks[log.state.id]) is None:
            continue
        for part in parts_of(log.events):
            if isinstance(part, Message) and not part.by_model and part.tool_calls:  # a history outlasts its turns
                with suppress(ValueError):
                    part = Call(part.tool_calls[0].name, part.tool_calls[0].parse())
            if isinstance(part, Call | e.StepRequested):
                if part.tool not in own[0].tools:  # a workflow's own tool, of which only the parameters can be told
                    declared.update(part.arguments)
                map_strings(part.arguments, partial(ask, own), declared)
            elif isinstance(part, e.ReviewDecided) and part.edited_arguments:
                edits.append(part.edited_arguments)
                map_strings(part.edited_arguments, partial(ask, own), declared)
    if all(old == new for old, new in passed.items()):
        return logs
    replaced = partial(map_strings, change=lambda text: passed.get(text, text), declared=declared)
    notes = {note_of_edit(one): note_of_edit(replaced(one)) for one in edits}

    def change(part: Any) -> Any:
        if isinstance(part, e.ReviewDecided) and (edit := replaced(part.edited_arguments)) != part.edited_arguments:
            return replace(part, edited_arguments=edit, digest=waits.digest(edit))
        if (note := (getattr(part, "text", None) or "").partition("\n")[0]) in notes:
            return evolve(part, text=notes[note] + part.text.removeprefix(note))
        if isinstance(part, ToolCall):
            with suppress(ValueError):
                if (new := replaced(part.parse())) != part.parse():
                    return evolve(part, arguments=jsonio.dumps(new).decode(), opaque=None)
        elif isinstance(getattr(part, "arguments", None), dict):
            return evolve(part, arguments=replaced(part.arguments))
        return _without_requests(part)

    return [log.changed(change) for log in logs]


def _without_requests(part: Any) -> Any:
    """The stored requests may quote what a hook removed."""
    return replace(part, _sent=()) if isinstance(part, e._AfterRequests) else part


async def _hooks_of(worker: Worker, state: State) -> _Hooks | None:
    """The hooks of all the agents that bind the session, or those of its own agent if this runtime has only that."""
    for bound in state, replace(state, created=replace(state.created, bound_by=()), turn=None):
        if config := await config_for_hooks(worker, bound, LiveValues(), required=False, agent=state.created.agent):
            return (config, state) if config.hooks else None
    return None


def _messages_in(part: Any) -> Iterator[tuple[str, Message]]:
    """Each text in one part of an event: the name of its field, and the message as which the hooks see it."""
    match part:
        case Message(role="assistant") | e.AssistantMessage() if not part.by_model:  # a call, or a copy of its result
            yield from [("text", Message("tool", part.text))] if part.text else []
        case Message(role="assistant") | e.AssistantMessage():
            reply = {name: getattr(part, name) for name in (*_PARTS_OF_A_REPLY, "opaque")}
            yield "text", Message("assistant", part.text, **reply)
        case Message():
            yield "text", Message(part.role, part.text, call_id=part.call_id)
        case e.ToolResult(tool=e.NOW | e.SLEEP) if part.parent:  # a time, which no hook saw in the run either
            pass
        case e.ToolResult() | e.ResultResolved():
            yield "text", Message("tool", part.text, call_id=part.call_id)
        case e.AnswerScreened():
            yield "text", Message("tool", part.text)
        case e.ChildReported() if part.answer:
            yield "answer", Message("tool", part.answer)
        case TurnError(code="call_failed"):
            yield "message", Message("tool", part.message)
        case e.Snapshot() if part.first_ending:
            yield "first_ending", Message("assistant" if part.answer_form == "reply" else "tool", part.first_ending[0])
    if (name := _INPUT_FIELDS.get(type(part))) and getattr(part, name):
        yield name, Message("user", getattr(part, name))


class _Screening:
    """Rewrites logs in a thread, and calls the hooks from there. They see each text once, however often it is there."""

    def __init__(self, hooks: dict[str, _Hooks | None]) -> None:
        self._hooks = hooks
        self._messages: dict[object, Message] = {}
        self._turn_calls: set[str] = set()
        """The ids of the calls that were a turn."""
        self._files: dict[tuple[str, str], File] = {}
        self._calls: dict[str, ToolCall] = {}
        self._arguments: dict[str, dict[str, Any]] = {}
        """By the id of each call whose arguments a hook changed."""

    def of_log(self, log: Log) -> Log:
        new = log.changed(partial(self._of_part, log))
        return new if new.records == log.records else new.changed(_without_requests)

    def _of_part(self, log: Log, part: Any) -> Any:
        match part:
            case ToolCall():
                self._calls[part.id] = part
            case Message(by_model=False) | e.AssistantMessage(by_model=False):
                self._turn_calls.update(call.id for call in part.tool_calls)
            case e.StepRequested():
                self._calls[part.call_id] = ToolCall(part.tool, jsonio.dumps(part.arguments).decode(), id=part.call_id)
            case e.ToolStarted() | e.ReviewRequested() | e.ResultRequested() | Wait():
                return replace(part, arguments=self._arguments.get(part.call_id, part.arguments))
        # A child's prompt is in two logs, and must be the same in both.
        owner = part.id if isinstance(part, e.Child) and part.id in self._hooks else log.state.id
        if (hooks := self._hooks[owner]) is None:
            return part
        if isinstance(part, File):  # in older logs, only its first mention has its content
            if part.base64 and (owner, part.id) not in self._files:
                self._files[owner, part.id] = trio.from_thread.run(screen_file, *hooks, part)
            file = self._files.get((owner, part.id), part)
            return file if part.base64 else evolve(file, base64="")
        changes: dict[str, Any] = {}
        if isinstance(part, e.SessionCreated | e.AgentChanged | e.Child):
            is_current = part.agent == hooks[1].created.agent
            changes["screened"] = part.screened or (is_current and hooks[0].agents.screen_input)
        for name, given in _messages_in(part):
            if screened := self._of_message(hooks, given):
                changes |= _changes_for(part, name, screened)
            if whole := getattr(part, "whole", None):
                text = results.text_of(log.texts.get(id, b"") for id in whole.blobs)
                if screened := self._of_message(hooks, evolve(given, text=text)):
                    excerpt = results.shortened(evolve(screened, call_id=results.name_of(part)), len(part.text))
                    changes |= _changes_for(part, name, excerpt) | {"whole": excerpt.whole}
        return evolve(part, **changes) if changes else part

    def _of_message(self, hooks: _Hooks, given: Message) -> Message | None:
        """What the hooks make of a message, if they change it."""

        def key(message: Message) -> object:
            return hooks[1].id, _content_of(message)

        if (screened := self._messages.get(key(given))) is None:
            screened = self._messages[key(given)] = trio.from_thread.run(screen_message, *hooks, given, self._calls)
        if given.call_id in self._turn_calls:  # the turn repeats the result as its answer or error, which name no call
            self._messages[key(Message("tool", given.text))] = evolve(screened, call_id="")
        for old, new in zip(given.tool_calls, screened.tool_calls, strict=True):
            with suppress(ValueError):
                self._arguments |= {new.id: new.parse()} if new.arguments != old.arguments else {}
        return None if _content_of(screened) == _content_of(given) else screened


def _content_of(message: Message) -> object:
    calls = tuple((call.id, call.arguments) for call in message.tool_calls)
    hosted = *message.hosted_calls, *message.sources
    return message.role, message.text, message.reasoning, message.call_id, calls, hosted


def _changes_for(part: Any, name: str, screened: Message) -> dict[str, Any]:
    """The fields of a part that hold its screened text. Whatever would give the old text away is dropped."""
    if name == "first_ending":
        return {name: (screened.text, part.first_ending[1])}
    changes: dict[str, Any] = {x: None for x in ("digest", "file", "opaque") if hasattr(part, x)}
    if screened.role == "assistant":
        changes |= {one: getattr(screened, one) for one in _PARTS_OF_A_REPLY}
    if screened.is_error and hasattr(part, "is_error"):
        changes["is_error"] = True
    return changes | {name: screened.text}


# Storing


async def _refuse_taken_ids(worker: Worker, logs: list[Log]) -> None:
    for id, count in Counter(log.state.id for log in logs).items():
        if count > 1 or await worker.store.read(id, 0, 0):
            raise SessionExists(f"There is a session {id!r} already, and it was left as it is. Use another id.")


async def _store(worker: Worker, logs: list[Log]) -> None:
    commit = await trio.to_thread.run_sync(_commit_of, logs)
    try:
        await worker.store.commit(commit)
    except Conflict:
        await _refuse_taken_ids(worker, logs)
        raise SessionExists("Its sessions are in this store already, under other ids.") from None
    finally:  # a commit that failed or was cancelled may still have happened
        for log in logs:
            worker.sessions.mark_stale(log.state.id)


def _commit_of(logs: list[Log]) -> Commit:
    """An export has no mail. So each session that may have had some on its way gets a `relink`, and posts it again."""
    states, now = {log.state.id: log.state for log in logs}, time.time()
    entries: list[Entry] = []
    unsettled = {logs[0].state.id} if logs[0].state.ancestors else set()
    for state in states.values():
        entries += entry_changes(State(created=state.created, updated=0), state)[0]
        for child in state.children.values():
            if not _is_settled(child, states.get(child.id)):
                unsettled |= {state.id, child.id}
    entries += [Mail("relink").to(id, now) for id in states if id in unsettled]
    appends = [Append(log.state.stored_info(), log.records, log.blobs) for log in logs]
    return Commit(appends=appends, puts=entries)


def _is_settled(known: ChildState, child: State | None) -> bool:
    """Whether a parent, which knows this of its child, and that child have nothing to tell each other."""
    if known.status == "ended":
        return True
    if child is None or child.spawn is None or known.unwanted_since is not None:
        return False
    return known.status == child.status == "waiting" and known.waits.keys() == child.waits.keys()
