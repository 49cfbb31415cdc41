"""Messages as the dicts of OpenAI's Chat Completions, which most tools read and write."""

import base64
from collections.abc import Mapping
from typing import Any

from .._util import jsonio
from .errors import InvalidInput
from .files import File, Image
from .messages import Message, ToolCall

_OTHER_FORMATS = ("images", "toolCalls", "toolInvocations", "parts", "experimental_attachments", "attachments", "audio")


def from_dict(fields: Mapping[str, Any], name: str) -> Message:
    """The message in a dict, with its role unchecked. An error calls it `name`, such as "Message 3"."""
    role = fields.get("role")
    if not isinstance(role, str):
        raise InvalidInput(f'{name} has no "role", so it is not a message.')
    if other := next((key for key in _OTHER_FORMATS if fields.get(key)), None):
        advice = "Use OpenAI's chat form, or `transfer.import_file` for another program's messages."
        raise InvalidInput(f'{name} has "{other}", which would be lost. {advice}')
    role = role.strip().lower()
    try:
        calls = fields.get("tool_calls") or ([fields["function_call"]] if fields.get("function_call") else [])
        text, images, files = _content(fields.get("content", fields.get("text")), name)
        if not isinstance(text := text or fields.get("refusal") or "", str):
            raise TypeError
        return Message(
            "tool" if role == "function" else role,  # type: ignore[arg-type]
            text,
            images=images,
            files=files,
            source=fields["name"] if role == "user" and fields.get("name") in ("app", "timer", "agent") else "user",
            tool_calls=tuple(_call(call) for call in calls),
            call_id=str(fields.get("tool_call_id") or ""),
            is_error=fields.get("is_error") is True,
            reasoning=fields.get("reasoning_content") or "",
        )
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise InvalidInput(f'{name} has a malformed "content" or "tool_calls".') from None


def _content(content: Any, name: str) -> tuple[str, tuple[Image, ...], tuple[File, ...]]:
    if content is None or isinstance(content, str):
        return content or "", (), ()
    if not isinstance(content, list):
        raise TypeError
    texts, images, files = [], [], []
    for part in content:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, File):
            files.append(part)
        elif part.get("type") == "file" and (data := part.get("file", {}).get("file_data")):
            files.append(decode_file(data, part["file"].get("filename"), name))
        elif picture := part.get("image_url"):
            url = picture if isinstance(picture, str) else picture["url"]
            if url.startswith("data:"):
                images.append(_image(url, name))
            else:  # a remote image is not fetched, and its address is kept as text
                texts.append(f"[image: {url}]")
        elif (text := part.get("text", part.get("refusal"))) is not None:
            texts.append(text)
        else:
            raise InvalidInput(f"{name} has content of type {part.get('type')!r:.40}, which a history cannot hold.")
    return "\n".join(texts), tuple(images), tuple(files)


def _bytes_of(data: str) -> bytes:
    """`data` is base64 in either alphabet, alone or in a data URL."""
    return base64.b64decode(data.rpartition(",")[2].replace("-", "+").replace("_", "/"))


def _image(url: str, name: str) -> Image:
    try:
        return Image.from_bytes(_bytes_of(url))
    except ValueError as error:
        raise InvalidInput(f"{name} has an image that cannot be used. {error}") from None


def decode_file(data: str, filename: str | None, name: str) -> File:
    try:
        return File.from_bytes(_bytes_of(data), name=filename)
    except ValueError as error:
        raise InvalidInput(f"{name} has a file that cannot be used. {error}") from None


def _call(fields: Mapping[str, Any]) -> ToolCall:
    function = fields.get("function") or fields
    if custom := fields.get("custom"):  # a tool that takes free text
        function = {"name": custom["name"], "arguments": {"input": custom["input"]}}
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else jsonio.dumps(arguments).decode()
    return ToolCall(function["name"], text, id=str(fields.get("id") or ""))


def to_dict(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    parts: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    parts += [{"type": "file", "file": {"filename": file.name, "file_data": file.url}} for file in message.files]
    if parts:
        fields["content"] = [{"type": "text", "text": message.text}, *parts] if message.text else parts
    if message.source != "user":
        fields["name"] = message.source
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
    return fields
