"""The routes for the AI SDK's `useChat`. The chat's id is the session's."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from ... import InvalidInput, PixirError, Wait
from ..access import Access
from ..operations import Decision, Result
from ..responses import Json, as_body, reply
from ..routing import Body, route
from .ai_sdk_view import Copy, UIMessageView, ui_messages
from .follower import stream
from .intake import Answer, IfBusy, Prompter, Upload, UserMessage, give_answers, result_with
from .thread import Exchange, Origin, Reach, Thread, digest, same_json

_SSE = "text/event-stream"
_FIRST_ATTEMPT = "first"
_MEDIA_PARTS = ("file", "image", "media", "file-data", "image-data", "image-url")


class UIMessage(Struct):
    """A message of the AI SDK."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: Any = None


class ChatRequest(Body, forbid_unknown_fields=False):
    """What `DefaultChatTransport` posts. The messages from the last answer on are enough. `agent` is for a new chat."""

    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    messageId: str | None = None
    agent: str | None = None
    if_busy: IfBusy = "queue"
    tools: Any = None
    metadata: Any = None

    @property
    def is_from_assistant_ui(self) -> bool:
        """Its transport posts both these fields only when it posts all the page's messages."""
        return self.tools is not None and self.metadata is not None

    @property
    def earlier(self) -> list[UIMessage]:
        return [message for message in self.messages[:-1] if message.role != "system"]

    @property
    def previous_answer(self) -> UIMessage | None:
        return next((message for message in reversed(self.earlier) if message.role == "assistant"), None)


class _Text(Struct):
    """A part that is text."""

    text: str


class _Approval(Struct, rename="camel", forbid_unknown_fields=True):
    """The `approval` of a part that the person has answered. An unknown field might narrow it, so it is an error."""

    id: str
    approved: bool
    reason: str | None = None
    # The client copies these from the request.
    request_reason: Any = None
    descriptor: Any = None
    is_automatic: Any = None
    signature: Any = None
    input_schema_input: Any = None


def _error_chunk(error: PixirError) -> Json:
    return {"type": "error", "errorText": error.message}


@route("POST", "/ai-sdk", media_type=_SSE, error_fields=_error_chunk)
async def ai_sdk(access: Access, body: ChatRequest) -> Response:
    """Take a new message, an edit, a regeneration, approvals or tools' results, and stream the answer."""
    if not body.messages or body.messages[-1].role == "system":
        raise InvalidInput("The last of the messages must be the user's or the assistant's.")
    thread, last = Thread(access, body.id), body.messages[-1]
    named = next((x for x in reversed(body.messages) if x.id == body.messageId), last)
    continued = named if named.role == "assistant" else last if last.role == "assistant" else None
    target: Exchange | int | None
    if continued is None:
        message = _user_message(last)
        await thread.load(back_to=_reach_of(body))
        await give_answers(thread, [] if body.if_busy == "interrupt" else _answers(thread, body.messages))
        target = await _take_prompt(thread, body, message)
    else:
        await thread.load(back_to=lambda exchange: exchange.answer_id == continued.id)
        target = next((x for x in thread.exchanges() if x.answer_id == continued.id), None)
        if target is None:
            raise InvalidInput(f"This chat has no assistant message {continued.id!r:.80}. Load its messages again.")
        await give_answers(thread, _answers(thread, [continued]))
    return stream(thread, UIMessageView(thread, continued.parts if continued else []), target)


@route("GET", "/ai-sdk/{id}/stream", media_type=_SSE, error_fields=_error_chunk)
async def ai_sdk_stream(access: Access, id: str, *, ended: bool = False) -> Response:
    """Stream the open answer from its start, or with `ended` the last one. 204 if there is none, or no such chat."""
    thread = await Thread(access, id).load(back_to=1)
    last = next(reversed(thread.exchanges()), None) if ended or thread.transcript.turn else None
    return stream(thread, UIMessageView(thread, []), last) if last else reply(204, None)


@route("GET", "/ai-sdk/{id}/messages")
async def ai_sdk_messages(access: Access, id: str, *, last: Annotated[int, Meta(ge=1)] | None = None) -> list[Json]:
    """A chat's messages for `useChat` to begin with, or only its `last` exchanges. An unknown chat has none."""
    thread = await Thread(access, id).load(back_to=last)
    return ui_messages(thread, thread.exchanges()[-(last or 0) :])


# A user message


def _user_message(message: UIMessage) -> UserMessage:
    texts = [as_body(part, _Text).text for part in message.parts if part.get("type") == "text"]
    files = [as_body(part, Upload) for part in message.parts if part.get("type") == "file"]
    return UserMessage(message.id, "\n\n".join(texts), files)


def _reach_of(body: ChatRequest) -> Reach:
    """Read back to the newest exchange that the page has. A lone new message needs only the last one."""
    is_new = body.trigger == "submit-message" and body.messageId is None
    if is_new and not (body.earlier or body.is_from_assistant_ui):
        return 1
    ids = {message.id for message in body.messages}
    return lambda exchange: exchange.is_among(ids)


async def _take_prompt(thread: Thread, body: ChatRequest, message: UserMessage) -> Exchange | int | None:
    copy = Copy.of(body.previous_answer.metadata) if body.previous_answer else None
    prompter = Prompter(thread, body.agent, body.if_busy, copy.id if copy else "")
    known = thread.exchange_of(message.id)
    if known is None or known.prompt is None:
        if cut := _cut_exchange(thread, body, copy):
            return await prompter.edit(cut, message, _FIRST_ATTEMPT)
        if (body.trigger != "submit-message" or body.messageId) and await _is_lost(thread, body, message):
            raise InvalidInput("The chat no longer has that message. Load the chat's messages again.")
        return await prompter.send(message, _FIRST_ATTEMPT)
    # The attempt is the id of the prompt that is replaced, since neither an edit nor a regeneration has one of its own.
    attempt, was_replaced = known.prompt.id, Origin.of(known.prompt).attempt not in ("", digest(_FIRST_ATTEMPT))
    if body.trigger == "submit-message" and body.messageId != message.id and was_replaced:
        return known  # The first request has come again, after an edit.
    if await prompter.is_edited(known, message):
        return await prompter.edit(known, message, attempt)
    if body.trigger == "submit-message":
        return known
    # A regeneration is a repeat if one is under way, or if it names an answer that is gone.
    is_under_way = thread.is_running(known.turn) and (was_replaced or len(known.turns) > 1)
    if is_under_way or body.messageId not in (None, message.id, known.answer_id):
        return known
    return await prompter.regenerate(known, attempt)


async def _is_lost(thread: Thread, body: ChatRequest, message: UserMessage) -> bool:
    """Whether the thread had a message that it does not know now. One whose first POST failed, it never had."""
    if message.id in thread.queued_turns():
        return False
    return thread.has_none_of({x.id for x in body.earlier if x.role == "user"}) or await thread.has_had(message.id)


def _cut_exchange(thread: Thread, body: ChatRequest, copy: Copy | None) -> Exchange | None:
    """The first exchange that the page took off its list before it sent a new message. That is how assistant-ui edits.

    A page also lacks what another tab or a timer has added since, which must stay. Its copy of the previous answer
    tells the two apart: the page had the exchanges that it loaded with that copy, and the one that it sent after it.
    """
    ids = {message.id for message in body.earlier}
    later = [(x, x.prompt) for x in thread.exchanges_after(ids) if x.prompt]
    if not body.earlier:
        is_whole_list = body.is_from_assistant_ui
    else:
        is_whole_list = body.previous_answer is not None and any(x.is_among(ids) for x in thread.exchanges())
    for exchange, prompt in later if is_whole_list else ():
        if copy is None and prompt.source == "user":
            return exchange
        if copy and (Origin.of(prompt).after == digest(copy.id) or prompt.id in copy.next):
            return exchange
    return None


# Approvals, and the results of the page's tools


def _answers(thread: Thread, messages: list[UIMessage]) -> list[Answer]:
    """Only a part for a call that waits now is read, so what else the page claims changes nothing."""
    waits, answers = {wait.call_id: wait for wait in thread.transcript.waits}, list[Answer]()
    for part in (part for message in messages if message.role == "assistant" for part in message.parts):
        if not isinstance(call_id := part.get("toolCallId"), str) or (wait := waits.pop(call_id, None)) is None:
            continue
        match wait.kind, part.get("state"):
            case "review", "approval-responded":
                if (approval := as_body(part.get("approval"), _Approval)).id == wait.id:
                    answers.append((wait, _decision(approval, part.get("input", wait.arguments), wait)))
            case "review", "output-error" if thread.may_end(wait):  # assistant-ui cancels it before a new message.
                answers.append((wait, Decision(False)))
            case "result", "output-available":
                answers.append((wait, _result(part.get("output"), wait)))
            case "result", "output-error":
                answers.append((wait, Result(error=as_body(part.get("errorText"), str))))
    return answers


def _decision(approval: _Approval, shown_input: object, wait: Wait) -> Decision:
    """What is approved is the input that the page shows, which the page may have changed."""
    is_edited = approval.approved and not same_json(shown_input, wait.arguments)
    return Decision(approval.approved, approval.reason, as_body(shown_input, Json) if is_edited else None)


def _result(output: object, wait: Wait) -> Result:
    """An output is JSON, unless it is made of text and attachments in one of the forms that pages use."""
    match output:
        case {"__aui_modelContent": list(parts)} | {"type": "content", "value": list(parts)} | {"content": list(parts)}:
            pass
        case _:
            parts = output if isinstance(output, list) else [output]
    pieces = [_text_or_upload(part) for part in parts]
    uploads = [piece for piece in pieces if isinstance(piece, Upload)]
    if not uploads or None in pieces or (wait.schema and wait.schema.get("type") != "string"):
        return Result(output)
    return result_with("\n\n".join(piece for piece in pieces if isinstance(piece, str)), uploads)


def _text_or_upload(part: object) -> str | Upload | None:
    match part:
        case str():
            return Upload(part) if part.startswith("data:image/") else part
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": kind, "url": str(url)} if kind in _MEDIA_PARTS and url.startswith("data:"):
            return Upload(url)
        case {"type": kind, "data": str(data)} if kind in _MEDIA_PARTS and "://" not in data[:10]:
            return Upload(data if data.startswith("data:") else f"data:;base64,{data}")
    return None
