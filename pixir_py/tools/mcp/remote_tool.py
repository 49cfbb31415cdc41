"""A server's tool as a `Tool`, and its result as text and images."""

import base64
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._util import jsonio
from ...core.files import Image
from ..context import ToolContext
from ..tool import ExternalTool, valid_name

if TYPE_CHECKING:
    from .server import MCPServer


class RemoteTool(ExternalTool):
    """A tool that runs on an MCP server, which supplies its schema and checks its arguments."""

    def __init__(self, server: "MCPServer", listed: Any, call: Callable[..., Any]) -> None:
        hints = listed.annotations if server.trust_hints else None
        super().__init__(
            listed.input_schema,
            name=valid_name(f"{server.name}__{listed.name}"),
            description=listed.description or "",
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and hints.idempotent_hint),
            review=server.review,
            timeout=server.timeout,
        )
        self._call = functools.partial(call, listed.name)

    def _bind(self, arguments: dict[str, Any], context: ToolContext) -> Callable[[], object]:
        return functools.partial(self._call, arguments)


def result_parts(result: Any) -> list[str | Image]:
    """The content blocks, and then the structured content unless the text already has it."""
    parts, structured = [_part(block) for block in result.content], result.structured_content
    if structured is not None and not _repeats(structured, [part for part in parts if isinstance(part, str)]):
        parts.append(jsonio.dumps(structured).decode())
    return parts


def _part(block: Any) -> str | Image:
    """One content block. What a model cannot take is described by all that the server says about it."""
    content = getattr(block, "resource", block)
    if (text := getattr(content, "text", None)) is not None:
        return str(text)
    encoded = getattr(content, "data", None) or getattr(content, "blob", None)
    if encoded and (block.type == "image" or (content.mime_type or "").startswith("image/")):
        try:
            return Image.from_bytes(base64.b64decode(encoded))
        except ValueError as error:
            return f"[An image that cannot be shown. {error}]"
    facts = content.model_dump(include={"uri", "name", "title", "description", "mime_type", "size"}, exclude_none=True)
    return f"[{block.type} {jsonio.dumps(facts).decode()}]"


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the texts already say what the structured content does.

    The Python SDK wraps any value but an object in `result`, and gives a list as one text for each item.
    """
    values = [_json_or_text(text) for text in texts]
    inner = structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured
    return bool(texts) and (structured in values or inner in (*texts, *values, texts, values))


def _json_or_text(text: str) -> object:
    try:
        return jsonio.loads(text)
    except ValueError:
        return text
