"""The route for AG-UI. The thread's id is the session's."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from ... import InvalidInput, PixirError, Transcript, Wait
from ...aio import conversation
from ...tools.schemas import check_against, choices_of
from ..access import Access
from ..operations import Decision, Result
from ..responses import Json, as_body, loads
from ..routing import Body, route
from .ag_ui_view import AgentMessage, AgentView, has_exchange
from .follower import stream
from .intake import Answer, IfBusy, Prompter, UserMessage, check_answers, give_answers, result_with
from .thread import Origin, Thread, digest, same_json


class PageTool(Struct):
    """A tool that runs in the page."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


class ResumeEntry(Struct, rename="camel", forbid_unknown_fields=True):
    """The answer to an interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None
    metadata: Any = None


class RunAgentInput(Body, forbid_unknown_fields=False):
    """What `HttpAgent` posts. `forwardedProps` may have `agent`, for a new thread, `if_busy` and `whole_history`."""

    threadId: str
    runId: str
    messages: list[AgentMessage]
    tools: list[PageTool] | None = None
    state: Any = None
    forwardedProps: Any = None
    resume: list[ResumeEntry] | None = None


class _Props(Struct):
    """Our part of `forwardedProps`."""

    agent: str | None = None
    if_busy: IfBusy = "queue"
    whole_history: bool = False
    """A new message replaces the exchanges that the page's messages lack, as after an edit in assistant-ui."""


class _Verdict(Struct, rename="camel", forbid_unknown_fields=True):
    """The payload that answers a review. An unknown field might narrow the approval, so it is an error."""

    approved: bool
    note: str | None = None
    edited_args: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None
    """Another name for `editedArgs`."""


def _error_event(error: PixirError) -> Json:
    return {"type": "RUN_ERROR", "message": error.message, "code": error.code}


@route("POST", "/ag-ui", media_type="text/event-stream", error_fields=_error_event)
async def ag_ui(access: Access, body: RunAgentInput) -> Response:
    """Take a new message, an edit, answers to interrupts or tools' results, and stream a run."""
    props = as_body(body.forwardedProps if isinstance(body.forwardedProps, dict) else {}, _Props)
    ids = {message.id for message in body.messages}
    has_answers = any(message.role == "assistant" for message in body.messages)
    thread = await Thread(access, body.threadId).load(back_to=partial(has_exchange, ids) if has_answers else None)
    # A description reaches the model unscreened, so a page may bring only the tools that `may_answer` names for it.
    tools = [x for x in body.tools or () if access.may_answer(x.name) and x.name != "ask_user"]
    described = [{"name": x.name, "description": x.description, "parameters": x.parameters or {}} for x in tools]
    prompter = Prompter(thread, props.agent, props.if_busy, client_tools=described)

    answers, message = await _answers(thread, body), _unanswered_message(body)
    check_answers(thread, answers)
    start_turn = await _starter(prompter, body, message, props) if message else None
    if answers or start_turn:
        await _store_state(thread, body, props.agent)
    elif not (body.resume or thread.is_whole):
        await thread.load(back_to=None)  # A run with nothing new loads the thread.
    await give_answers(thread, answers)

    target = thread.queued_turns().get(message.id if message else "") or next(reversed(thread.exchanges()), None)
    if start_turn:
        target = await start_turn(body.runId)
    return stream(thread, AgentView(thread, body.runId, body.messages, {x.name for x in body.tools or ()}), target)


# A user message


def _unanswered_message(body: RunAgentInput) -> UserMessage | None:
    """The last user message, unless the page has some of its answer. Then it is old, even if the log has lost it."""
    last = next((x for x in reversed(body.messages) if x.role in ("user", "assistant", "reasoning")), None)
    return UserMessage(last.id, last.text(), last.uploads()) if last and last.role == "user" else None


async def _starter(
    prompter: Prompter, body: RunAgentInput, message: UserMessage, props: _Props
) -> Callable[[str], Awaitable[int | None]] | None:
    """The call of the prompter, but for its `attempt`, that the message asks for. `None` if it starts no turn.

    AG-UI has no field for an edit or a regeneration. Either is a history that ends at a known user message.
    """
    thread = prompter.thread
    if (known := thread.exchange_of(message.id)) is None or known.prompt is None:
        if await thread.has_had(message.id):
            return None
        is_stale = thread.has_none_of({x.id for x in body.messages if x.role == "user"} - {message.id})
        lacking = thread.exchanges_after({x.id for x in body.messages}) if props.whole_history and not is_stale else []
        cut = next((x for x in lacking if x.prompt and x.prompt.source == "user"), None)
        return partial(prompter.edit, cut, message) if cut else partial(prompter.send, message)
    if Origin.of(known.prompt).attempt == digest(body.runId):
        return None
    if await prompter.is_edited(known, message):
        return partial(prompter.edit, known, message)
    if body.resume or thread.transcript.turn or known.prompt.source != "user":
        return None
    # A page that lost its connection at once sends the same. So what has had effects or sequels is only shown again.
    if not props.whole_history and thread.exchanges_after({message.id}):
        return None
    entries = thread.transcript.entries
    has_effects = any(isinstance(x, Transcript.Call) for x in entries[entries.index(known.prompt) :])
    return partial(prompter.regenerate, known) if thread.has_just_failed(known) or not has_effects else None


# Answers to interrupts, and the results of the page's tools

_NO_ANSWER = Result(error="The user gave no answer.")


async def _answers(thread: Thread, body: RunAgentInput) -> list[Answer]:
    """Only an answer to what waits now is read, so what else the page claims changes nothing."""
    waits, answers = {wait.id: wait for wait in thread.transcript.waits}, list[Answer]()
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    if len(entries) < len(body.resume or ()):
        raise InvalidInput("resume answers one interrupt twice.")
    is_up_to_date = bool(entries) and entries.keys() <= waits.keys()
    for entry in entries.values():
        wait = waits.pop(entry.interrupt_id, None)
        # An answer to an interrupt that has ended is harmless, but one to an unknown or expired interrupt is an error.
        if entry.status == "resolved":
            expires = wait.expires if wait else await _expiry_of_ended(thread, entry.interrupt_id)
            if expires is not None and expires <= time.time():
                raise InvalidInput(f"The interrupt {entry.interrupt_id!r:.80} has expired. Cancel it to go on.")
        if wait and entry.status == "resolved":
            answers.append((wait, _decision(entry.payload) if wait.kind == "review" else Result(entry.payload)))
        # The client cannot run again until it has answered every interrupt, so it cancels those that are not its own.
        elif wait and thread.may_end(wait):
            answers.append((wait, Decision(False) if wait.kind == "review" else _NO_ANSWER))
    for message in body.messages:
        if message.role == "tool" and (wait := waits.get(message.tool_call_id or "")) and wait.kind == "result":
            answers.append((waits.pop(wait.id), _result(message, wait)))
    page_tools = {tool.name for tool in body.tools or ()}
    if is_up_to_date and (left := [x.id for x in waits.values() if x.kind == "review" or x.tool not in page_tools]):
        raise InvalidInput(f"resume must answer or cancel every open interrupt, and it lacks {', '.join(left):.300}.")
    return answers


async def _expiry_of_ended(thread: Thread, id: str) -> float | None:
    """When the interrupt of this id would have expired."""
    async for event in thread.newest_first():
        match event.type:
            case "child_reported" if wait := next((x for x in event.waits if x.id == id), None):
                return wait.expires
            case "review_requested" | "result_requested" if getattr(event, "review_id", event.call_id) == id:
                return None if event.expires_in is None else event.time + event.expires_in
    raise InvalidInput(f"This thread has no interrupt {id!r:.80}. Cancel it, or load the thread again.")


def _decision(payload: object) -> Decision:
    verdict = as_body(payload, _Verdict)
    if verdict.edited_args is not None and verdict.arguments is not None:
        raise InvalidInput("Give editedArgs or arguments, not both.")
    arguments = verdict.arguments if verdict.edited_args is None else verdict.edited_args
    return Decision(verdict.approved, verdict.note, arguments)


def _result(message: AgentMessage, wait: Wait) -> Result:
    text, uploads = message.text(), message.uploads()
    if message.error:
        return Result(error=f"{message.error}\n\n{text}" if text and text != message.error else message.error)
    if uploads:
        return result_with(text, uploads)
    if wait.schema and wait.schema.get("type") != "string" and text.strip():  # A result of another type comes as JSON.
        with suppress(ValueError):
            value = loads(text)
            if any(choice.get("type") == "string" for choice in choices_of([wait.schema], wait.schema)):
                check_against(wait.schema, value)  # Else it is text, such as "123456".
            return Result(value)
    return Result(text)


# State. The page resends all of it, so a value that it merely echoes must be told from one that it changed.

_Path = tuple[str, ...]
_ABSENT = "\0absent"


async def _store_state(thread: Thread, body: RunAgentInput, agent: str | None) -> None:
    changes = await _state_changes(thread, body) if isinstance(body.state, dict) else {}

    def change(state: Json) -> None:
        for (*parents, key), value in changes.items():
            if isinstance(holder := _value_at(state, tuple(parents)), dict):
                holder[key] = value
                if value is _ABSENT:
                    del holder[key]

    if changes:
        await thread.access.get_or_create(body.threadId, agent=agent)
        await conversation.update_state(await thread.access.session_to_change(body.threadId), change)


async def _state_changes(thread: Thread, body: RunAgentInput) -> dict[_Path, object]:
    """The page's values that differ from every state that it may have been sent since the last reply that it has."""
    ids, now = {message.id for message in body.messages}, thread.transcript.state
    replies = [x for x in thread.transcript.entries if isinstance(x, Transcript.Reply)]
    known = next((reply for reply in reversed(replies) if reply.id in ids), None)
    # A page that has no reply yet sends its own defaults, which fill only the keys that the state lacks.
    keys = [key for key in body.state if thread.access.may_write_state(key) and (known or key not in now)]
    changes = dict(one for key in keys for one in _differences((key,), body.state[key], now.get(key, _ABSENT)))

    # The events that lead back to where that reply began, or else its turn.
    turn = known.turn if known else None
    is_last_of_turn = known is next((x for x in reversed(replies) if x.turn == turn), None)
    is_final_reply = is_last_of_turn and not thread.is_running(turn)
    landmarks = ["assistant_message", "request_started"] if is_final_reply else ["turn_started"]
    has_changed_since, events = False, thread.newest_first()
    while changes and (event := await anext(events, None)):
        if event.type in ("state_changed", "snapshot", "session_created"):
            state, has_changed_since = getattr(event, "state", None) or {}, True
            changes = {path: value for path, value in changes.items() if not same_json(value, _value_at(state, path))}
            if not landmarks:  # This is the state that the reply began with.
                break
        elif turn and landmarks and (event.type, event.turn) == (landmarks[0], turn):
            del landmarks[0]
        if not (landmarks or has_changed_since):
            break
    return changes


def _differences(path: _Path, given: object, stored: object) -> Iterator[tuple[_Path, object]]:
    """Objects are compared key by key, so that changing one field does not bring back stale values of the others."""
    if isinstance(given, dict) and isinstance(stored, dict):
        for key in given | stored:
            yield from _differences((*path, key), given.get(key, _ABSENT), stored.get(key, _ABSENT))
    elif not same_json(given, stored):
        yield path, given


def _value_at(value: object, path: _Path) -> object:
    for key in path:
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value
