"""A thread as the AI SDK's `UIMessage`s, which a page loads before it streams."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ... import File, Transcript
from ..responses import dumps
from ..routing import Json
from .intake import attachments_of
from .thread import Origin, Thread


def ui_messages(thread: Thread) -> Iterator[Json]:
    for exchange in thread.exchanges():
        if prompt := exchange.prompt:
            message = {"id": Origin.of(prompt).message_id, "role": "user", "parts": _prompt_parts(prompt, thread)}
            yield message if prompt.source == "user" else {**message, "metadata": {"source": prompt.source}}
        if parts := [part for entry in exchange.answer for part in _parts(entry, thread)]:
            yield {"id": exchange.answer_id, "role": "assistant", "parts": parts}


def _prompt_parts(prompt: Transcript.Prompt, thread: Thread) -> list[Json]:
    files = [
        {"type": "file", "mediaType": x.media_type, "url": thread.url_of(x)}
        | ({"filename": x.name} if isinstance(x, File) else {})
        for x in attachments_of(prompt)
    ]
    return [*files, *([{"type": "text", "text": prompt.text}] if prompt.text else [])]


def _parts(entry: Transcript.Entry, thread: Thread) -> Iterator[Json]:
    if isinstance(entry, Transcript.Reply):
        yield {"type": "step-start"}
        for kind, text in ("reasoning", entry.reasoning), ("text", entry.text):
            yield from [{"type": kind, "text": text, "state": "done"}] if text else []
    elif isinstance(entry, Transcript.Call):
        named = {"type": f"tool-{entry.tool}", "toolCallId": entry.id, "input": entry.arguments or {}}
        yield named | {"providerExecuted": not runs_in_page(entry, thread)} | _state_of(entry)
    else:
        yield data_part(entry)


def _state_of(call: Transcript.Call) -> Json:
    if call.wait and call.wait.kind == "review":
        return {"state": "approval-requested", "approval": {"id": call.wait.id}}
    part: Json = {"state": "input-available"}
    if call.result and call.status == "denied":
        part = {"state": "output-denied"}
    elif call.result and call.result.is_error:
        part = {"state": "output-error", "errorText": call.result.text}
    elif call.result:
        part = {"state": "output-available", "output": output_of(call.result.text)}
    if call.result and (decision := call.decision):
        reason = {"reason": decision.note} if decision.note else {}
        part["approval"] = {"id": decision.review_id, "approved": decision.approved, **reason}
    return part


def runs_in_page(call: Transcript.Call, thread: Thread) -> bool:
    return call.wait is not None and call.wait.kind == "result" and thread.access.may_answer(call.tool)


def data_part(entry: Transcript.Prompt | Transcript.Notice) -> Json:
    if isinstance(entry, Transcript.Prompt):
        return {"type": "data-steering", "id": entry.id, "data": {"text": entry.text, "source": entry.source}}
    return {"type": "data-notice", "id": entry.id, "data": {"topic": entry.topic, "text": entry.text}}


def output_of(text: str) -> object:
    """A page wants a result that is an object or a list as one, but its parser refuses keys that name a prototype."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(text)
            return text if re.search('"(__proto__|prototype)":', dumps(value)) else value
    return text
