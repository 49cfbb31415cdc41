"""Messages as the dicts of OpenAI's Chat Completions, which most tools read and write."""

from collections.abc import Mapping
from typing import Any

from . import jsonio
from .errors import InvalidInput
from .messages import Message, ToolCall


def from_dict(fields: Mapping[str, Any], name: str) -> Message:
    """The role is not checked here. `name` names the message in an error."""
    role = fields.get("role")
    if not isinstance(role, str):
        raise InvalidInput(f'{name} has no "role", so it is not a message.')
    role = role.strip().lower()
    try:
        calls = fields.get("tool_calls") or ([fields["function_call"]] if fields.get("function_call") else [])
        return Message(
            "tool" if role == "function" else role,  # type: ignore[arg-type]
            _text(fields.get("content", fields.get("text")), name) or fields.get("refusal") or "",
            tool_calls=tuple(_call(call) for call in calls),
            call_id=str(fields.get("tool_call_id") or ""),
            is_error=fields.get("is_error") is True,
            reasoning=fields.get("reasoning_content") or "",
        )
    except (AttributeError, KeyError, TypeError):
        raise InvalidInput(f'{name} has a malformed "content" or "tool_calls".') from None


def _text(content: Any, name: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError
    texts = []
    for part in content:
        text = part if isinstance(part, str) else part.get("text", part.get("refusal"))
        if text is None:
            raise InvalidInput(f"{name} has content of type {part.get('type')!r:.40}, which a history cannot hold.")
        texts.append(text)
    return "\n".join(texts)


def _call(fields: Mapping[str, Any]) -> ToolCall:
    function = fields.get("function") or fields
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else jsonio.dumps(arguments).decode()
    return ToolCall(function["name"], text, id=str(fields.get("id") or ""))


def to_dict(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
    return fields
