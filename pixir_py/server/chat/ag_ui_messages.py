"""AG-UI's messages: reading a client's, and making ours from a transcript's entries."""

from typing import Any, Literal

from msgspec import Struct

from ... import File, Transcript
from ..responses import as_body, dumps
from ..routing import Json
from .intake import Upload, UserMessage, attachments_of
from .thread import Origin, Thread


class AgentMessage(Struct, rename="camel"):
    """A message of AG-UI."""

    id: str
    role: Literal["developer", "system", "assistant", "user", "tool", "activity", "reasoning"]
    content: str | list[dict[str, Any]] | dict[str, Any] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class _Source(Struct, rename="camel"):
    """Where a part's bytes are."""

    type: Literal["data", "url"]
    value: str


class _Attachment(Struct):
    """A part that is no text."""

    type: Literal["image", "document"]
    source: _Source
    metadata: Any = None


def _parts(message: AgentMessage) -> list[Json]:
    content = message.content or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_body(content, list[Json])


def text_of(message: AgentMessage) -> str:
    return "\n\n".join(as_body(part.get("text"), str) for part in _parts(message) if part.get("type") == "text")


def user_message(message: AgentMessage) -> UserMessage:
    uploads = []
    for part in (as_body(x, _Attachment) for x in _parts(message) if x.get("type") != "text"):
        url = part.source.value if part.source.type == "url" else f"data:;base64,{part.source.value}"
        name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
        uploads.append(Upload(url, part.type == "image", name if isinstance(name, str) else None))
    return UserMessage(message.id, text_of(message), uploads)


def prompt_message(prompt: Transcript.Prompt, thread: Thread) -> Json:
    parts: list[Json] = [
        {"type": "document" if isinstance(x, File) else "image"}
        | {"source": {"type": "url", "value": thread.url_of(x), "mimeType": x.media_type}}
        | ({"metadata": {"filename": x.name}} if isinstance(x, File) else {})
        for x in attachments_of(prompt)
    ]
    content = [{"type": "text", "text": prompt.text}, *parts] if parts else prompt.text
    source = {} if prompt.source == "user" else {"metadata": {"source": prompt.source}}
    return {"id": Origin.of(prompt).message_id, "role": "user", "content": content, **source}


def tool_call(call: Transcript.Call) -> Json:
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.tool, "arguments": dumps(call.arguments or {})},
    }
