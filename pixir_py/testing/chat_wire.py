"""The server's side of Chat Completions."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..core.messages import Message
from ..core.openai_style import from_dict
from ..providers.protocol import Reply, Request, ToolSpec
from .script import words


def read_request(body: dict[str, Any]) -> Request:
    """Raises `ValueError` for what real servers refuse."""
    if not body["model"] or None in body.values() or body.get("tools") == []:
        raise ValueError("a field is empty or null")
    system = [m["content"] for m in body["messages"] if m["role"] == "system"]
    return Request(
        instructions="\n".join(system),
        messages=[_message(message) for message in body["messages"][len(system) :]],
        tools=[ToolSpec(**tool["function"]) for tool in body.get("tools", ())],
        options={k: v for k, v in body.items() if k not in ("model", "messages", "tools", "stream", "stream_options")},
    )


def _message(message: dict[str, Any]) -> Message:
    if message["role"] not in ("user", "assistant", "tool"):
        raise ValueError(f"the role {message['role']!r} cannot stand here")
    for call in message.get("tool_calls", ()):
        _check(call)
    return from_dict(message, "A message")


def _check(call: dict[str, Any]) -> None:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", name) or len(call["id"]) > 40:
        raise ValueError("a call's name or id has a form that is not allowed")
    if not isinstance(json.loads(arguments), dict):
        raise ValueError("a call's arguments are not a JSON object")


def _event(delta: dict[str, Any], finish: str | None = None) -> bytes:
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def deltas(reply: Reply) -> Iterator[bytes]:
    for word in words(reply.reasoning):
        yield _event({"reasoning_content": word})
    for word in words(reply.text):
        yield _event({"refusal" if reply.finish == "refusal" else "content": word})


def write_reply(reply: Reply, number: int) -> Iterator[bytes]:
    yield from deltas(reply)
    for index, call in enumerate(reply.tool_calls):
        id, half = call.provider_id or f"call_{number}_{index}", len(call.arguments) // 2
        first = {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments[:half]}}
        for piece in first, {"function": {"arguments": call.arguments[half:]}}:
            yield _event({"tool_calls": [{"index": index, **piece}]})
    yield _event({}, "stop" if reply.finish == "refusal" else reply.finish)
    usage = {"prompt_tokens": reply.usage.input_tokens, "completion_tokens": reply.usage.output_tokens}
    yield f"data: {json.dumps({'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n".encode()
