"""Finding damaged logs, and saving what they still hold."""

import contextlib
import os
import time
from typing import Any, Literal

from attrs import evolve, frozen
from msgspec.structs import replace

from .._util import jsonio
from ..conversation.erasure import exists
from ..conversation.handle import Session, check_id, worker_of
from ..conversation.sessions import create, kept_beside_history
from ..core import blobs, codec, history
from ..core import events as e
from ..core.errors import CorruptLog, LogTruncated, PixirError, SessionNotFound, UnsupportedVersion
from ..core.files import File, Image
from ..core.messages import Message
from ..core.records import SessionInfo
from ..core.state import State
from ..runtime.lifecycle import Runtime
from ..runtime.log_reader import fold, fold_whole
from ..runtime.stored_texts import read_stored
from ..stores.protocol import Connection
from .logs import is_awaited, map_parts, parts_of

_STAND_ALONE = (e.StateChanged, e.AgentChanged, e.SessionUpdated, e.SummarySet, e.MemoryWritten, e.MemoryForgotten)
"""These depend on no earlier event, so they hold past any damage."""


@frozen
class Finding:
    """A problem that `diagnose` found in one session."""

    session_id: str
    kind: Literal["damaged", "too_new", "remark"]
    message: str


async def diagnose(runtime: Runtime) -> tuple[int, list[Finding]]:
    """Read every log whole. Returns how many there are, and their problems. It changes nothing."""
    store, findings = worker_of(runtime).store, []
    sessions = await store.survey()
    for session_id, remark in sorted(sessions.items()):
        try:
            if page := await store.read(session_id, 0, 0):
                remark = " ".join(filter(None, [remark, *await _examine(store, page.info)]))
        except (SessionNotFound, LogTruncated):
            pass  # it was deleted or vacuumed meanwhile
        except (CorruptLog, UnsupportedVersion) as error:
            findings.append(Finding(session_id, "damaged" if isinstance(error, CorruptLog) else "too_new", str(error)))
        if remark:
            findings.append(Finding(session_id, "remark", remark))
    return len(sessions), findings


async def _examine(store: Connection, info: SessionInfo) -> list[str]:
    """Read a log and its stored texts, which raises for damage. Returns a remark for each broken link."""
    ids, found = set[str](), []
    state = await fold_whole(store, info, lambda _, event: ids.update(blobs.stored_ids([event])))
    for id in ids:
        await read_stored(store, info, [id])
    if (spawn := state.created.spawn) and not await exists(store, spawn.parent):
        found.append(f"Its parent {spawn.parent!r} is gone. `prune` deletes such a child.")
    for child in state.children.values():
        if is_awaited(child) and not await exists(store, child.id):
            found.append(f"It waits for its child {child.id!r}, which is gone. Interrupt it.")
    return found


async def salvage(runtime: Runtime, session_id: str, *, id: str | None = None) -> Session:
    """Put each message that can still be read, and the newest state, into a new session, by default `ID-salvaged`.

    The damaged session is left as it is. Raises `SessionExists` rather than overwrite.
    """
    worker = worker_of(runtime)
    new = check_id(worker, id or f"{session_id[: worker.limits.id_chars - 9]}-salvaged")
    events = await _readable_events(worker.store, session_id)
    contents = await _readable_blobs(worker.store, session_id, events)
    events = _with_content(events, contents)
    state: State | None = None
    later: list[e.DurableEvent] = []
    for event in events:
        try:
            if later and not isinstance(event, e.Snapshot):  # past the damage, only a snapshot can be folded
                raise CorruptLog("")
            state, later = fold(None if isinstance(event, e.Snapshot) else state, event), []
        except CorruptLog:
            later.append(event)
    messages = _orphan_results_as_notes(_history_after(state, later)) + _unread_prompts(state, later)
    if state is None and not messages:
        raise CorruptLog(f"Nothing of session {session_id!r} can be read. Restore it from a backup.")

    mended = history.mend(((f"Message {i}", message) for i, message in enumerate(messages)), 2**63)
    whole = {id for id, content in contents.items() if blobs.is_content(id, content)}
    mended = history.with_wholes(mended, (x for x in messages if whole.issuperset(blobs.stored_ids([x]))))
    texts = {id: contents[id] for id in blobs.stored_ids(mended)}
    began = events[0].time
    state = state or State(
        created=e.SessionCreated(time=began, log="", agent="assistant", workspace=os.getcwd()), updated=began
    )
    for event in later:
        if isinstance(event, e.Compacted):
            state = replace(state, summary=event.summary)
        elif isinstance(event, _STAND_ALONE):
            state = fold(state, replace(event, seq=state.seq + 1))
    created = replace(
        await _as_listed(worker.store, session_id, state.created),
        session_id=new,
        parent=session_id,
        parent_seq=None,
        bound_by=state.lasting_bindings,
    )
    return await create(runtime, created, mended, kept_beside_history(replace(state, summarised=0)), texts, time.time())


async def _readable_events(store: Connection, session_id: str) -> list[e.DurableEvent]:
    events: dict[Any, e.DurableEvent] = {}
    for record in await store.scavenge(session_id):
        with contextlib.suppress(CorruptLog, ValueError, TypeError, KeyError):
            seq = jsonio.loads(record)["seq"]
            events[seq + 0] = codec.decode_event(record, session_id, seq)  # + 0 refuses a seq that is no number
    return [events[seq] for seq in sorted(events)]


async def _readable_blobs(store: Connection, session_id: str, events: list[e.DurableEvent]) -> dict[str, bytes]:
    created = (part for part in parts_of(tuple(events)) if isinstance(part, e.SessionCreated))
    log = next((one.log for one in created), "")
    with contextlib.suppress(CorruptLog):
        log = log or (page.info.log if (page := await store.read(session_id, 0, 0)) else "")
    contents: dict[str, bytes] = {}
    for id in blobs.ids_in(events).union(blobs.stored_ids(events)):
        with contextlib.suppress(CorruptLog):
            contents |= await store.read_blobs(session_id, log, [id])
    return contents


def _with_content(given: list[e.DurableEvent], contents: dict[str, bytes]) -> list[e.DurableEvent]:
    """The events with their blobs. An image, a file or a change of the state whose content was lost is dropped."""
    events: list[e.DurableEvent] = []
    for event in given:
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            events += blobs.join([event], contents)
    known = {x.id: x for event in events for x in parts_of(event) if isinstance(x, Image | File) and x.base64}

    def fill(part: Any) -> Any:
        held = {kind: getattr(part, kind) for kind in ("images", "files") if hasattr(part, kind)}
        return evolve(part, **{kind: tuple(known[x.id] for x in some if x.id in known) for kind, some in held.items()})

    return [map_parts(event, fill) if blobs.has_attachments(event) else event for event in events]


async def _as_listed(store: Connection, session_id: str, created: e.SessionCreated) -> e.SessionCreated:
    """With what the store lists of the session, since the damage may hide that. `erase` goes by it."""
    with contextlib.suppress(PixirError):
        if page := await store.read(session_id, 0, 0):
            kept = "agent", "metadata", "title", "namespace", "account"
            return replace(created, **{name: getattr(page.info, name) for name in kept})
    return created


def _history_after(state: State | None, later: list[e.DurableEvent]) -> list[Message]:
    """The history with the events past the damage. Each lost record may have been a message, and moved those after it.

    An edit that reaches the history's end tells by how many. One that cuts its start does not, and may take more.
    """
    messages, seq, lost = (state.history(), state.seq, 0) if state else ([], 0, 0)
    sound = len(messages)
    for event in later:
        seq, lost = event.seq or 0, lost + (event.seq or 0) - seq - 1
        match event:
            case e.TurnStarted(prompt=text, retry=False) | e.UserMessage(text=text):
                messages.append(Message("user", text, images=event.images, files=event.files, source=event.source))
            case e.AssistantMessage():
                messages.append(Message("assistant", event.text, tool_calls=event.tool_calls))
            case e.ToolResult(parent=""):  # a step's result is in no history
                messages.append(event._as_message())
            case e.HistoryEdited(start=start, stop=stop):
                moved_by = stop - len(messages) if 0 <= stop - len(messages) <= lost else 0
                messages[min(start, max(start - moved_by, sound)) : stop] = event.messages
            case e.Compacted():
                messages[: event.dropped], sound = event.messages, 0
    return messages


def _unread_prompts(state: State | None, later: list[e.DurableEvent]) -> list[Message]:
    """People's steering and queued prompts that the model was never given. They end the history, and start no turn."""
    steering = state.turn.inbox if state and state.turn else ()
    unread: list[e.TurnSteered | e.TurnQueued] = [*steering, *(state.queue if state else ())]
    for event in later:
        if isinstance(event, e.TurnSteered | e.TurnQueued):
            unread.append(event)
        elif isinstance(event, e.TurnStarted | e.UserMessage | e.InputWithdrawn):
            unread = [x for x in unread if x.input_id != event.input_id]
        elif isinstance(event, e.TurnEnded):
            unread = [x for x in unread if x.turn != event.turn]
    return [Message("user", x.prompt, images=x.images, files=x.files) for x in unread if x.source == "user"]


def _orphan_results_as_notes(messages: list[Message]) -> list[Message]:
    """A result whose call was lost is kept as a note."""
    unanswered: set[str] = set()
    kept = []
    for message in messages:
        unanswered.update(call.id for call in message.tool_calls)
        if message.role == "tool" and message.call_id not in unanswered:
            message = Message("assistant", f"(A tool, whose call was lost, gave this result: {message.text})")
        unanswered.discard(message.call_id)
        kept.append(message)
    return kept
