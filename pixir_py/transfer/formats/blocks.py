"""A message whose content is a list of typed blocks, as in Anthropic's API.

The other formats use the same idea under other names, and LangChain stores any vendor's blocks as they came. So
one reader knows them all.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..._util import jsonio
from ...core.errors import InvalidInput
from ...core.files import File
from ...core.openai_style import decode_file

Fields = dict[str, Any]
LeftOut = Callable[[str], None]
"""Told the type of each piece that a history cannot hold."""

# The types that tell such a message from one of OpenAI's chat messages.
_OWN_TYPES = (
    *("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document", "search_result"),
    *("server_tool_use", "mcp_tool_use", "input_text", "input_image", "input_file", "output_text"),
    *("tool-call", "tool-result", "reasoning"),
)


class ReplyPiece(Fields):
    """An assistant message that is only a piece of a reply, and is joined to the piece before it."""


def recognizes(item: Fields) -> bool:
    content = item.get("content")
    if "role" not in item or not isinstance(content, list) or item.get("tool_calls") or item.get("tool_call_id"):
        return False
    return any(
        isinstance(block, dict) and (block.get("type") in _OWN_TYPES or "mediaType" in block) for block in content
    )


def translate(role: str, content: Any, left_out: LeftOut) -> Iterator[Fields]:
    """Each tool result among the blocks becomes a message of its own, before the message with the rest."""
    parts: list[str | Fields | File] = []
    calls, thoughts, has_results = [], [], False
    listed: list[Any] = content if isinstance(content, list) else [content or ""]
    for block in listed:
        match block:
            case {"type": "tool_use" | "tool_call"}:
                calls.append(call(block.get("id"), block["name"], block.get("input", block.get("args"))))
            case {"type": "tool-call"}:
                calls.append(call(block["toolCallId"], block["toolName"], block.get("input", block.get("args"))))
            case {"type": "tool_result"}:
                has_results = True
                yield result(block["tool_use_id"], block.get("content"), left_out, failed=block.get("is_error"))
            case {"type": "tool-result"}:
                has_results = True
                output = block.get("output") or {"type": "json", "value": block.get("result")}
                failed = output["type"].startswith(("error", "execution-denied")) or block.get("isError")
                yield result(block["toolCallId"], output.get("value", output.get("reason")), left_out, failed=failed)
            case {"type": "thinking" | "reasoning" | "redacted_thinking"}:
                thoughts.append(block.get("thinking") or block.get("reasoning") or block.get("text"))
            case dict() if role == "user" and (file := _file(block)):
                parts.append(file)
            case _:
                parts.append(_part(block, left_out, images=role != "assistant"))
    if parts or calls or not has_results:
        reasoning = "\n".join(thought for thought in thoughts if isinstance(thought, str))
        yield {"role": role, "content": [*filter(None, parts)], "tool_calls": calls, "reasoning_content": reasoning}


def call(id: object, name: object, arguments: object) -> Fields:
    return {"id": id, "function": {"name": name, "arguments": arguments}}


def result(call_id: object, output: Any, left_out: LeftOut, *, failed: object = False) -> Fields:
    """`output` is text, a list of blocks, or whatever JSON the tool returned."""
    if _is_blocks(output):
        output = [_part(block, left_out, images=True) for block in output]
    elif not isinstance(output, str | None):
        output = jsonio.dumps(output).decode()
    return {"role": "tool", "tool_call_id": call_id, "content": output, "is_error": bool(failed)}


def _is_blocks(output: object) -> bool:
    """A list that a tool returned as its own JSON must stay whole."""
    if not isinstance(output, list):
        return False
    typed = [block for block in output if isinstance(block, dict) and "type" in block]
    is_content = any(_text(block) is not None or _image_url(block) or "mediaType" in block for block in typed)
    return is_content and len(typed) + sum(isinstance(block, str) for block in output) == len(output)


def _part(block: Any, left_out: LeftOut, *, images: bool) -> str | Fields:
    if isinstance(block, str):
        return block
    if (text := _text(block)) is not None:
        return text
    if images and (url := _image_url(block)):
        return {"image_url": url}
    left_out(kind := block["type"])
    return f"[{kind} left out]" if images else ""


def _text(block: Fields) -> str | None:
    match block:
        case {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return text
    return None


def _image_url(block: Fields) -> str | None:
    """The image's address, or its bytes as a data URL. An image that only a vendor's file id names has neither."""
    media_type = str(block.get("mediaType") or block.get("mimeType") or "")
    if block.get("type") not in ("image", "image_url", "input_image") and not media_type.startswith("image/"):
        return None
    holder = next((inner for key in ("source", "image_url") if isinstance(inner := block.get(key), dict)), block)
    found = next((holder[key] for key in ("url", "image_url", "data", "base64", "image") if holder.get(key)), None)
    if not isinstance(found, str):
        return None
    return found if ":" in found else "data:;base64," + found.replace("-", "+").replace("_", "/")


def _file(block: Fields) -> File | None:
    """The PDF or text file that the block holds whole. One that is damaged, or is only named, is left out."""
    if block.get("type") not in ("document", "file", "input_file") or _text(block) is not None:
        return None
    held = next((block | inner for key in ("source", "file") if isinstance(inner := block.get(key), dict)), block)
    data, media_type, name = (
        next((value for key in keys if isinstance(value := held.get(key), str)), "")
        for keys in (
            ("file_data", "data", "base64", "url"),
            ("mediaType", "mimeType", "media_type", "mime_type"),
            ("filename", "title"),
        )
    )
    if ":" in data and not re.match(r"data:[^,]*;base64,", data):
        return None
    if (media_type or data[:100].removeprefix("data:")).startswith(("application/pdf", "text/", "JVBER")):
        with suppress(InvalidInput):  # JVBER is how a PDF begins in base64
            return decode_file(data, name or None, "")
    return None
