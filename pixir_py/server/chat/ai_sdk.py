"""The routes for the AI SDK's `useChat`. The chat's id is the session's."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from ... import InvalidInput, PixirError
from ..access import Access
from ..operations import Decision, Result
from ..responses import as_body, reply
from ..routing import Body, Json, route
from .ai_sdk_messages import ui_messages
from .ai_sdk_view import UIMessageView
from .follower import stream
from .intake import Answer, IfBusy, Prompter, Upload, UserMessage, give_answers
from .thread import Exchange, Origin, Thread, digest

_SSE = "text/event-stream"
_FIRST = "first"


class UIMessage(Struct):
    """A message of the AI SDK."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]


class ChatRequest(Body, forbid_unknown_fields=False):
    """What `DefaultChatTransport` posts. The last message is enough. `agent` is for a new chat."""

    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    messageId: str | None = None
    agent: str | None = None
    if_busy: IfBusy = "queue"


class _Text(Struct):
    """A part that is text."""

    text: str


class _File(Struct, rename="camel"):
    """A part that is a file."""

    url: str
    media_type: str
    filename: str | None = None


class _Approval(Struct):
    """The `approval` of a part that the person has answered."""

    id: str
    approved: bool
    reason: str | None = None


def _error_chunk(error: PixirError) -> Json:
    return {"type": "error", "errorText": error.message}


@route("POST", "/ai-sdk", media_type=_SSE, error_fields=_error_chunk)
async def ai_sdk(access: Access, body: ChatRequest) -> Response:
    """Take a new message, an edit, a regeneration, approvals or tools' results, and stream the answer."""
    if not body.messages or body.messages[-1].role == "system":
        raise InvalidInput("The last of the messages must be the user's or the assistant's.")
    thread, last = await Thread(access, body.id).catch_up(), body.messages[-1]
    named = next((x for x in reversed(body.messages) if x.id == body.messageId), last)
    continued = named if named.role == "assistant" else last if last.role == "assistant" else None
    target: Exchange | int | None
    if continued is None:
        message = _user_message(last)
        await give_answers(thread, [] if body.if_busy == "interrupt" else list(_answers(thread, body.messages)))
        target = await _take_prompt(thread, body, message)
    else:
        target = next((x for x in thread.exchanges() if x.answer_id == continued.id), None)
        if target is None:
            raise InvalidInput(f"This chat has no assistant message {continued.id!r:.80}. Load its messages again.")
        await give_answers(thread, list(_answers(thread, [continued])))
    return stream(thread, UIMessageView(thread, continued.parts if continued else []), target)


async def _take_prompt(thread: Thread, body: ChatRequest, message: UserMessage) -> Exchange | int | None:
    prompter, known = Prompter(thread, body.agent, body.if_busy), thread.exchange_of(message.id)
    if known is None or known.prompt is None:
        return await prompter.send(message, _FIRST)
    if body.trigger == "submit-message":
        is_edit = body.messageId == message.id and not message.is_unedited(known.prompt, thread)
        return await prompter.edit(known, message, known.prompt.id) if is_edit else known
    # A regeneration has no id of its own. It is a repeat if it names an answer that is gone, or if one is under way.
    is_running = known.turn is not None and known.turn == thread.open_turn and not thread.is_waiting
    is_under_way = is_running and (Origin.of(known.prompt).attempt != digest(_FIRST) or len(known.turns) > 1)
    if is_under_way or body.messageId not in (None, message.id, known.answer_id):
        return known
    return await prompter.regenerate(known, known.prompt.id)


def _user_message(message: UIMessage) -> UserMessage:
    texts = [as_body(part, _Text).text for part in message.parts if part.get("type") == "text"]
    files = [as_body(part, _File) for part in message.parts if part.get("type") == "file"]
    uploads = [Upload(x.url, x.media_type.startswith("image/"), x.filename) for x in files]
    return UserMessage(message.id, "\n\n".join(texts), uploads)


def _answers(thread: Thread, messages: list[UIMessage]) -> Iterator[Answer]:
    """Only a part for a call that waits now is read, so what else the client claims changes nothing."""
    waits = {wait.call_id: wait for wait in thread.waits}
    for part in (part for message in messages if message.role == "assistant" for part in message.parts):
        if not isinstance(call_id := part.get("toolCallId"), str) or (wait := waits.pop(call_id, None)) is None:
            continue
        match wait.kind, part.get("state"):
            case "review", "approval-responded":
                if (approval := as_body(part.get("approval"), _Approval)).id == wait.id:
                    yield wait, Decision(approval.approved, approval.reason)
            case "result", "output-available":
                yield wait, Result(part.get("output"))
            case "result", "output-error":
                yield wait, Result(error=as_body(part.get("errorText"), str))


class Resumption(Body):
    """Whether to stream the last answer even if it has ended."""

    ended: bool = False


@route("GET", "/ai-sdk/{id}/stream", media_type=_SSE, error_fields=_error_chunk)
async def ai_sdk_stream(access: Access, body: Resumption, id: str) -> Response:
    """Stream the open answer from its start. 204 if there is none, or no such chat."""
    thread = await Thread(access, id).catch_up()
    last = next(reversed(thread.exchanges()), None) if body.ended or thread.open_turn else None
    return stream(thread, UIMessageView(thread, []), last) if last else reply(204, None)


@route("GET", "/ai-sdk/{id}/messages")
async def ai_sdk_messages(access: Access, body: Body, id: str) -> list[Json]:
    """A chat's messages, for `useChat` to begin with. There are none if there is no such chat."""
    return list(ui_messages(await Thread(access, id).catch_up()))
