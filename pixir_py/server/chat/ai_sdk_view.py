"""What a `useChat` page is shown: a thread as `UIMessage`s to load, and one answer as a stream of chunks.

Chunks have only the types and fields of `ai` 6.0.0, since early releases of versions 6 and 7 refuse any other.
"""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType

import msgspec
from msgspec import Struct

from ... import File, Image, InvalidInput, Transcript
from ...events import ToolResult, TurnEnded
from ..responses import Json, dumps
from .follower import Chunks, View
from .thread import Exchange, Origin, Thread, attachments_of, is_link, new_outline


class Copy(Struct, omit_defaults=True):
    """The mark in an answer's metadata that tells one page's copy of it from every other's."""

    id: str
    next: list[str] = []
    """If the page loaded the answer: the ids of the prompts that it loaded between this answer and the next."""

    @classmethod
    def of(cls, metadata: object) -> "Copy | None":
        with suppress(msgspec.ValidationError):
            return msgspec.convert(metadata.get("pixir"), cls) if isinstance(metadata, dict) else None
        return None

    @classmethod
    def new_metadata(cls) -> Json:
        return {"pixir": msgspec.to_builtins(cls(secrets.token_hex(4)))}


# Messages


def ui_messages(thread: Thread, exchanges: list[Exchange]) -> list[Json]:
    messages, outlines, metadata = list[Json](), dict[str, Json](), Copy.new_metadata()
    for exchange in exchanges:
        if prompt := exchange.prompt:
            metadata["pixir"].setdefault("next", []).append(prompt.id)  # to the answer before it
            parts = [*(_file_part(x, thread) for x in attachments_of(prompt)), *_text_parts(prompt.text)]
            message = {"id": Origin.of(prompt).message_id, "role": "user", "parts": parts}
            messages.append(message if prompt.source == "user" else {**message, "metadata": {"source": prompt.source}})
        if parts := [part for entry in exchange.answer for part in _parts(entry, thread, outlines)]:
            metadata = Copy.new_metadata()
            messages.append({"id": exchange.answer_id, "role": "assistant", "parts": parts, "metadata": metadata})
    return messages


def _text_parts(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def _file_part(attachment: Image | File, thread: Thread) -> Json:
    part = {"type": "file", "mediaType": attachment.media_type, "url": thread.url_of(attachment)}
    return part | ({"filename": attachment.name} if isinstance(attachment, File) else {})


def _parts(entry: Transcript.Entry, thread: Thread, outlines: dict[str, Json]) -> Iterator[Json]:
    if isinstance(entry, Transcript.Reply):
        yield {"type": "step-start"}
        for kind, text in ("reasoning", entry.reasoning), ("text", entry.text):
            yield from [{"type": kind, "text": text, "state": "done"}] if text else []
        for name, hosted in _hosted_calls(entry):
            yield {"type": f"tool-{name}", **hosted, "state": "output-available", "output": None}
        yield from _sources(entry)
    elif isinstance(entry, Transcript.Call):
        if outline := _outline_parts(thread, entry, outlines):
            # The client sends a step's approval only if its workflow's open part is in an earlier step of the message.
            yield from (*outline, {"type": "step-start"})
        if _has_part(entry):
            part: Json = {"type": f"tool-{entry.tool}", "toolCallId": entry.id, "input": entry.arguments or {}}
            part["providerExecuted"] = not (_runs_in_page(entry, thread) or _is_decided_in_page(entry, thread))
            yield part | _state_of(entry, thread) | _metadata_of(entry, "callProviderMetadata")
    else:
        yield _data_part(entry)


def _has_part(call: Transcript.Call) -> bool:
    """Of a workflow's steps, only those that a page may have to answer are tool parts."""
    return not call.parent or bool(call.review or call.wait)


def _outline_parts(thread: Thread, call: Transcript.Call, shown: dict[str, Json]) -> list[Json]:
    return [{"type": "data-steps", "id": id, "data": data} for id, data in new_outline(thread, call, shown)]


def _hosted_calls(reply: Transcript.Reply) -> Iterator[tuple[str, Json]]:
    for number, call in enumerate(reply.hosted_calls, 1):
        given = _as_value(call.arguments)
        yield call.name, {"toolCallId": f"{reply.id}_hosted_{number}", "input": given, "providerExecuted": True}


def _sources(reply: Transcript.Reply) -> Iterator[Json]:
    for number, source in enumerate(reply.sources, 1):
        id = f"{reply.id}_source_{number}"
        if is_link(source):
            yield {"type": "source-url", "sourceId": id, "url": source.url, "title": source.title or source.url}
        else:
            title = f"{source.title} {source.url}".strip()
            yield {"type": "source-document", "sourceId": id, "mediaType": "text/plain", "title": title}


def _state_of(call: Transcript.Call, thread: Thread) -> Json:
    if call.wait and call.wait.kind == "review":
        return {"state": "approval-requested", "approval": {"id": call.wait.id}}
    part: Json = {"state": "input-available"}
    if call.result and call.status == "denied":
        part = {"state": "output-denied"}
    elif call.result and call.result.is_error:
        part = {"state": "output-error", "errorText": call.result.text}
    elif call.result:
        part = {"state": "output-available", "output": _output_of(call.result, thread)}
    if call.result and (decision := call.decision):
        reason = {"reason": decision.note} if decision.note else {}
        part["approval"] = {"id": decision.review_id, "approved": decision.approved, **reason}
    return part


def _metadata_of(call: Transcript.Call, field: str) -> Json:
    """A question's form, or why the call needs approval. Old clients refuse the request's own field `reason`."""
    if call.parent and call.wait and call.wait.schema:
        return {field: {"pixir": {"schema": call.wait.schema}}}
    return {field: {"pixir": {"reason": call.review.reason}}} if call.review and call.review.reason else {}


def _runs_in_page(call: Transcript.Call, thread: Thread) -> bool:
    return call.wait is not None and call.wait.kind == "result" and thread.access.may_answer(call.tool)


def _is_decided_in_page(call: Transcript.Call, thread: Thread) -> bool:
    """Whether the part must lose `providerExecuted`, since early releases of version 6 post no approval that has it.

    It keeps the mark while the page has results to give, which would otherwise be held back until the decision.
    """
    if call.wait is None or call.wait.kind != "review" or not thread.may_end(call.wait):
        return False
    return not any(wait.kind == "result" and thread.may_end(wait) for wait in thread.transcript.waits)


def _data_part(entry: Transcript.Prompt | Transcript.Notice) -> Json:
    if isinstance(entry, Transcript.Prompt):
        return {"type": "data-steering", "id": entry.id, "data": {"text": entry.text, "source": entry.source}}
    return {"type": "data-notice", "id": entry.id, "data": {"topic": entry.topic, "text": entry.text}}


def _output_of(result: ToolResult, thread: Thread) -> object:
    if result.images:
        return [*_text_parts(result.text), *(_file_part(image, thread) for image in result.images)]
    return _as_value(result.text)


def _as_value(text: str) -> object:
    """A page wants an object or a list as one, but its parser refuses keys that name a prototype."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(text)
            return text if re.search('"(__proto__|prototype)":', dumps(value)) else value
    return text


# The stream

_RETRACTED = "\n\n[That attempt was dropped.]\n\n"
_FINISH_REASONS = {"length": "length", "refusal": "content-filter"}


class UIMessageView(View):
    """One assistant message. After an approval the client goes on with the `parts` that it has, so none is repeated."""

    headers: Mapping[str, str] = MappingProxyType({"x-vercel-ai-ui-message-stream": "v1"})
    terminator = "data: [DONE]\n\n"

    def __init__(self, thread: Thread, parts: list[Json]) -> None:
        self._thread, self._outlines = thread, dict[str, Json]()
        self._tool_parts: dict[str, Json] = {}
        """By call id: the `state`, `input` and `providerExecuted` of the client's part."""
        self._in_last_step: set[str] = set()
        """The client looks only in its last step for a part to change the input of, and adds another otherwise."""
        for part in parts:
            if part.get("type") == "step-start":
                self._in_last_step.clear()
            elif isinstance(id := part.get("toolCallId"), str):
                self._tool_parts[id] = part
                self._in_last_step.add(id)
        self._texts = {x["text"] for x in parts if x.get("type") == "text" and isinstance(x.get("text"), str)}
        self._foreign: set[str] = set()
        """The descendants' calls that the page has, and not their ends."""
        self._unfinished: dict[str, Transcript.Call] = {}
        self._open_texts: dict[str, str] = {}
        """The id of the open `text` part and of the open `reasoning` part."""
        self._step_is_open, self._finish_reason = False, "stop"

    def begin(self, exchange: Exchange | None) -> Chunks:
        if exchange is None:
            raise InvalidInput("That message was withdrawn, replaced or vacuumed. Load the chat's messages again.")
        self._foreign = {id for id, part in self._tool_parts.items() if not _is_settled(part)}
        self._foreign -= {entry.id for entry in exchange.answer}
        yield {"type": "start", "messageId": exchange.answer_id, "messageMetadata": Copy.new_metadata()}
        yield from self.state(state) if (state := self._thread.transcript.state) else ()
        shown = {x.id for x in exchange.answer if isinstance(x, Transcript.Reply) and self._page_has(x)}
        for change in self._thread.changes_of(exchange):
            if change.entry.id not in shown:
                yield from self.change(change)

    def _page_has(self, reply: Transcript.Reply) -> bool:
        if reply.tool_calls:
            return any(call.id in self._tool_parts for call in reply.tool_calls)
        return reply.text in self._texts

    def state(self, state: Json) -> Chunks:
        yield {"type": "data-state", "data": state, "transient": True}

    def change(self, change: Transcript.Change) -> Chunks:
        match change.kind, change.entry:
            case "added", Transcript.Reply():
                yield from self._new_step()
            case "appended", Transcript.Reply(id=id):
                yield from self._append(id, str(change.field), change.text)
            case "retracted", Transcript.Reply(id=id) if change.field in self._open_texts:
                # Version 6 cannot take text back. A page may hide the part by its mark, and any other shows the notice.
                yield from self._append(id, change.field, _RETRACTED)
                yield from self._end_text(change.field, providerMetadata={"pixir": {"void": True}})
            case "finished" | "removed", Transcript.Reply() as reply:
                self._finish_reason = _FINISH_REASONS.get(reply.finish or "", "stop")
                yield from self._end_texts()
                for name, hosted in _hosted_calls(reply):
                    yield {"type": "tool-input-available", "toolName": name, **hosted}
                    yield _output_chunk(hosted["toolCallId"], None)
                yield from _sources(reply)
            case "appended", Transcript.Call(id=id):
                yield {"type": "data-progress", "data": {"toolCallId": id, "text": change.text}, "transient": True}
            case "added" | "updated" | "finished", Transcript.Call() as call:
                yield from _outline_parts(self._thread, call, self._outlines)
                if _has_part(call) or call.id in self._tool_parts:
                    yield from self._show_call(call, finished=change.kind == "finished")
            case "added", Transcript.Notice(stored=False) as notice:
                yield _data_part(notice) | {"transient": True}
            case "added", (Transcript.Prompt() | Transcript.Notice()) as entry:
                yield _data_part(entry)

    # Steps and text

    def _new_step(self) -> Chunks:
        yield from self._end_step()
        self._step_is_open, self._in_last_step = True, set()
        yield {"type": "start-step"}

    def _end_step(self) -> Chunks:
        yield from self._end_texts()
        if self._step_is_open:
            self._step_is_open = False
            yield {"type": "finish-step"}

    def _append(self, reply_id: str, kind: str, text: str) -> Chunks:
        if kind not in self._open_texts:
            yield from self._end_text("reasoning")
            self._open_texts[kind] = f"{reply_id}_{kind}"
            yield {"type": f"{kind}-start", "id": self._open_texts[kind]}
        yield {"type": f"{kind}-delta", "id": self._open_texts[kind], "delta": text}

    def _end_text(self, kind: str, **more: object) -> Chunks:
        if id := self._open_texts.pop(kind, None):
            yield {"type": f"{kind}-end", "id": id, **more}

    def _end_texts(self) -> Chunks:
        yield from self._end_text("reasoning")
        yield from self._end_text("text")

    # Calls. The page is asked for approvals and results only at the pause, when nobody else has given them.

    def _show_call(self, call: Transcript.Call, *, finished: bool) -> Chunks:
        if call.result is None:
            self._unfinished[call.id] = call
            has_begun = call.status == "running" or (call.wait is not None and call.wait.kind == "result")
            is_for_page = _runs_in_page(call, self._thread) or self._page_answered(call)
            if has_begun and not (is_for_page and call.id in self._tool_parts):
                yield from self._show_input(call)
        elif finished:
            self._unfinished.pop(call.id, None)
            yield from self._show_input(call)
            yield from self._show_result(call)

    def _show_input(self, call: Transcript.Call, *, for_page: bool = False) -> Chunks:
        fields = {"input": call.arguments or {}, "providerExecuted": not for_page}
        part, shown = self._tool_parts.get(call.id), {"state": "input-available", **fields}
        if part is not None and not for_page and call.id not in self._in_last_step:
            return
        if part is not None and call.result and self._page_answered(call):
            return
        if part is None or any(part.get(key) != value for key, value in shown.items()):
            self._tool_parts[call.id] = (part or {}) | shown
            self._in_last_step.add(call.id)
            named = {"type": "tool-input-available", "toolCallId": call.id, "toolName": call.tool}
            yield named | fields | _metadata_of(call, "providerMetadata")

    def _show_result(self, call: Transcript.Call) -> Chunks:
        assert call.result
        part, named = self._tool_parts[call.id], {"toolCallId": call.id, "providerExecuted": True}
        self._tool_parts[call.id] = named | {"state": "output-available"}
        if call.status == "denied" and call.review:
            # A request resets the part's approval, so a page that holds the denial and its reason gets none.
            if not (isinstance(approval := part.get("approval"), dict) and approval.get("approved") is False):
                yield {"type": "tool-approval-request", "approvalId": call.review.id, "toolCallId": call.id}
            yield {"type": "tool-output-denied", "toolCallId": call.id}
        elif call.result.is_error:
            yield {"type": "tool-output-error", "errorText": call.result.text, **named}
        elif call.result.images and "output" in part:  # The page keeps its own picture, in the form that it chose.
            yield _output_chunk(call.id, part["output"])
        else:
            yield _output_chunk(call.id, _output_of(call.result, self._thread))

    def _page_answered(self, call: Transcript.Call) -> bool:
        return call.wait is None and str(self._tool_parts.get(call.id, {}).get("state")).startswith("output-")

    def foreign_calls(self, waiting: set[str]) -> set[str]:
        return waiting | {id for id in self._foreign if not _is_settled(self._tool_parts[id])}

    def pause(self) -> Chunks:
        calls = list(self._unfinished.values())
        reviews = [x for x in calls if x.wait and x.wait.kind == "review"]
        for_page = [x for x in calls if _runs_in_page(x, self._thread)]
        others = [x for x in calls if x not in reviews and x not in for_page]
        for call in others:
            if self._page_answered(call):  # Its result is stored when the turn goes on. Until then, confirm the page's.
                yield _output_chunk(call.id, self._tool_parts[call.id].get("output"))
            elif call.status != "pending" or call.id not in self._tool_parts:
                yield from self._show_input(call)
        if others and reviews and not for_page and not any(x.id in self._tool_parts for x in reviews):
            yield from self._new_step()  # The client sends approvals only if no other call of their step is open.
        for call in for_page:
            yield from self._show_input(call, for_page=True)
        for call in reviews:
            yield from self._ask_for_approval(call)
        yield from self._end_step()
        yield {"type": "finish", "finishReason": "tool-calls"}

    def _ask_for_approval(self, call: Transcript.Call) -> Chunks:
        assert call.wait
        part, named = self._tool_parts.get(call.id, {}), {"toolCallId": call.id}
        is_asked, in_page = part.get("state") == "approval-requested", _is_decided_in_page(call, self._thread)
        if is_asked and not (in_page and part.get("providerExecuted")):
            return
        yield from () if is_asked else self._show_input(call)
        if in_page and call.id in self._in_last_step:
            # These chunks clear `providerExecuted`. `tool-input-available` would too, but it calls `onToolCall`.
            yield {"type": "tool-input-start", **named, "toolName": call.tool, "providerExecuted": False}
            yield {"type": "tool-input-delta", **named, "inputTextDelta": dumps(call.arguments or {})}
        yield {"type": "tool-approval-request", "approvalId": call.wait.id, **named}

    # Endings

    def end(self, ending: TurnEnded | None) -> Chunks:
        if children := self._thread.background():
            yield {"type": "data-background", "data": children, "transient": True}
        if ending and ending.error:
            yield from self.fail(ending.error.code, ending.error.message)
            return
        yield from self._end_step()
        if ending and ending.status == "interrupted":
            self._finish_reason = "other"
            yield {"type": "abort"}
        yield {"type": "finish", "finishReason": self._finish_reason}

    def fail(self, code: str, message: str) -> Chunks:
        yield from self._end_step()
        yield {"type": "error", "errorText": message}


def _output_chunk(call_id: str, output: object) -> Json:
    """`providerExecuted` also tells a page that its own result was taken, or it would post that again."""
    return {"type": "tool-output-available", "output": output, "toolCallId": call_id, "providerExecuted": True}


def _is_settled(part: Json) -> bool:
    """Whether the page has the server's word on how this call ended."""
    state = str(part.get("state"))
    return state == "output-denied" or (state.startswith("output-") and bool(part.get("providerExecuted")))
