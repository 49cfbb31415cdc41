"""A request as Chat Completions JSON."""

import hashlib
from collections.abc import Sequence
from typing import Any

from ...core.jsonio import dumps_for_wire
from ...core.messages import Message, ToolCall
from ..protocol import Request


def encode_request(request: Request, model: str, origin: str) -> bytes:
    fields: dict[str, Any] = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        fields["tools"] = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in request.tools
        ]
    if request.max_output_tokens and "max_completion_tokens" not in request.options:
        fields["max_tokens"] = request.max_output_tokens
    fields.update(request.options)
    head = dumps_for_wire({name: value for name, value in fields.items() if value is not None})

    history = request.messages
    pieces = [message.encoded.get(origin) or _encode(history, i, origin) for i, message in enumerate(history)]
    if request.instructions:
        pieces.insert(0, dumps_for_wire({"role": "system", "content": request.instructions}))
    return b"".join((head[:-1], b',"messages":[', b",".join(pieces), b"]}"))


def _encode(history: Sequence[Message], index: int, origin: str) -> bytes:
    message = history[index]
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "assistant":
        fields = _assistant(message, origin)
    elif message.role == "tool":
        while history[index].role == "tool":
            index -= 1
        call = next(call for call in history[index].tool_calls if call.id == message.call_id)
        fields["tool_call_id"] = _wire_id(call, history[index].origin == origin)
    message.encoded.clear()  # keep one encoding, however many models a session goes through
    encoded = message.encoded[origin] = dumps_for_wire(fields)
    return encoded


def _assistant(message: Message, origin: str) -> dict[str, Any]:
    native = message.origin == origin
    fields: dict[str, Any] = {"role": "assistant"}
    if message.text.strip():
        fields["content"] = message.text
    if message.tool_calls:
        fields["tool_calls"] = [_call(call, native) for call in message.tool_calls]
    # One server demands a reasoning field that another refuses, so it goes back only whence it came.
    if native and message.opaque:
        if message.opaque.get("reasoning_content"):
            fields["reasoning_content"] = message.reasoning
        if details := message.opaque.get("reasoning_details"):
            fields["reasoning_details"] = details
    return fields


def _call(call: ToolCall, native: bool) -> dict[str, Any]:
    try:
        call.parse()
        arguments = call.arguments.strip() or "{}"
    except ValueError:
        arguments = "{}"  # servers parse these, and would refuse every later request
    function = {"name": call.wire_name, "arguments": arguments}
    signed = (call.opaque or {}) if native else {}
    return {"id": _wire_id(call, native), "type": "function", "function": function, **signed}


def _wire_id(call: ToolCall, native: bool) -> str:
    """A server gets its own id back, since signatures may name it. Else nine characters, which all accept."""
    if native and call.provider_id:
        return call.provider_id
    return hashlib.blake2s(call.id.encode(errors="replace")).hexdigest()[:9]
