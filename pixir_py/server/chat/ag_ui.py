"""The route for AG-UI. The thread's id is the session's."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from ... import InvalidInput, PixirError, Transcript, Wait
from ...aio import conversation
from ..access import Access
from ..operations import Decision, Result
from ..responses import as_body, loads
from ..routing import Body, Json, route
from .ag_ui_messages import AgentMessage, text_of, user_message
from .ag_ui_view import AgentView
from .follower import stream
from .intake import Answer, IfBusy, Prompter, UserMessage, give_answers, has_just_failed
from .thread import Exchange, Origin, Thread, digest


class PageTool(Struct):
    """A tool that runs in the page."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


class ResumeEntry(Struct, rename="camel"):
    """The answer to an interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Body, forbid_unknown_fields=False):
    """What `HttpAgent` posts. `forwardedProps` may have `agent`, for a new thread, and `if_busy`."""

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


class _Verdict(Struct):
    """The payload that answers a review."""

    approved: bool
    note: str | None = None
    arguments: dict[str, Any] | None = None


def _error_event(error: PixirError) -> Json:
    return {"type": "RUN_ERROR", "message": error.message, "code": error.code}


@route("POST", "/ag-ui", media_type="text/event-stream", error_fields=_error_event)
async def ag_ui(access: Access, body: RunAgentInput) -> Response:
    """Take a new message, an edit, answers to interrupts or tools' results, and stream a run."""
    props = as_body(body.forwardedProps if isinstance(body.forwardedProps, dict) else {}, _Props)
    thread = await Thread(access, body.threadId).catch_up()
    message = next((user_message(x) for x in reversed(body.messages) if x.role == "user"), None)
    known = thread.exchange_of(message.id) if message else None
    answers, action = [answer async for answer in _answers(thread, body)], _action(thread, body, message, known)
    if (answers or action) and (changed := _changed_state(thread, body)):
        await access.get_or_create(body.threadId, agent=props.agent)
        await conversation.update_state(await access.session_to_change(body.threadId), lambda x: x.update(changed))
    await give_answers(thread, answers)

    # A description reaches the model unscreened, so a page may bring only the tools that `may_answer` names for it.
    tools = [x for x in body.tools or () if access.may_answer(x.name) and x.name != "ask_user"]
    described = [{"name": x.name, "description": x.description, "parameters": x.parameters or {}} for x in tools]
    prompter = Prompter(thread, props.agent, props.if_busy, described)
    target: Exchange | int | None = next(reversed(thread.exchanges()), None)
    if message and action == "send":
        target = await prompter.send(message, body.runId)
    elif message and known and action == "edit":
        target = await prompter.edit(known, message, body.runId)
    elif known and action == "regenerate":
        target = await prompter.regenerate(known, body.runId)
    return stream(thread, AgentView(thread, body.runId, body.messages, {x.name for x in body.tools or ()}), target)


def _action(
    thread: Thread, body: RunAgentInput, message: UserMessage | None, known: Exchange | None
) -> Literal["send", "edit", "regenerate", None]:
    """AG-UI has no field for an edit or a regeneration. Either is a history that ends at a known user message."""
    if message is None or known is None or known.prompt is None:
        return "send" if message else None
    if body.messages[-1].role != "user":
        return None
    if not message.is_unedited(known.prompt, thread):
        return "edit"
    if body.resume or Origin.of(known.prompt).attempt == digest(body.runId) or thread.open_turn:
        return None
    # A client that lost its connection at once sends the same. So an answer that has had effects is only shown again.
    entries = thread.transcript.entries
    has_effects = any(isinstance(x, Transcript.Call) for x in entries[entries.index(known.prompt) :])
    return "regenerate" if has_just_failed(thread, known) or not has_effects else None


async def _answers(thread: Thread, body: RunAgentInput) -> AsyncIterator[Answer]:
    """Only an answer to what waits now is read, so what else the client claims changes nothing."""
    waits = {wait.id: wait for wait in thread.waits}
    for entry in body.resume or ():
        if (wait := waits.pop(entry.interrupt_id, None)) is None:
            continue
        if entry.status == "resolved" and wait.kind == "review":
            verdict = as_body(entry.payload, _Verdict)
            yield wait, Decision(verdict.approved, verdict.note, verdict.arguments)
        elif entry.status == "resolved":
            yield wait, Result(entry.payload)
        # The client cannot run again until it has answered every interrupt, so it cancels those that are not its own.
        elif thread.access.may_end(wait, await thread.access.root(thread.session.id)):
            yield wait, Decision(False) if wait.kind == "review" else Result(error="The user gave no answer.")
    for message in body.messages:
        if message.role == "tool" and (wait := waits.pop(message.tool_call_id or "", None)) and wait.kind == "result":
            yield wait, Result(error=message.error) if message.error else Result(_value(text_of(message), wait))


def _value(text: str, wait: Wait) -> object:
    """A tool message can only be text, so a result of another type comes as JSON."""
    if wait.schema and wait.schema.get("type") != "string":
        with suppress(InvalidInput):
            return loads(text)
    return text


def _changed_state(thread: Thread, body: RunAgentInput) -> Json:
    """The keys that the page has changed and may write. It resends the whole state, of which the rest may be stale."""
    if not isinstance(body.state, dict):
        return {}
    given = next((thread.state_after[x.id] for x in reversed(body.messages) if x.id in thread.state_after), None)
    return {
        key: value
        for key, value in body.state.items()
        if thread.access.may_write_state(key)
        and (key not in thread.state if given is None else key not in given or given[key] != value)
    }
