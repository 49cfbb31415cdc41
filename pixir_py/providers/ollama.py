"""Ollama's own API. With it, a history that is too long is an error, and is never cut silently."""

from collections.abc import Sequence
from typing import Any

from .._util import jsonio
from ..core.messages import Message, Usage
from . import encoding
from .decoding import OVERHEAD, Decoder, LineParser, RawCall, tokens
from .encoding import Target, encode_history
from .failures import from_body
from .http_provider import Api, HTTPProvider
from .protocol import Reply, Request

_TOP_LEVEL = ("think", "keep_alive", "format", "truncate", "shift", "logprobs", "top_logprobs")


def encode_request(request: Request, target: Target) -> bytes:
    encoding.refuse_hosted_tools(request, "Ollama's API")
    options, limit = encoding.split_options(request, target)
    top = {name: options.pop(name) for name in _TOP_LEVEL if name in options}
    nested = options.pop("options", None) or {}
    sampling = {"num_predict": limit, "num_ctx": request.context_window, **options, **nested}
    fields = {
        "model": target.model,
        "stream": True,
        "truncate": False,
        "shift": False,
        "tools": [{"type": "function", "function": tool} for tool in encoding.function_tools(request, target)] or None,
        "format": encoding.native_schema(request, target),
        "options": {name: value for name, value in sampling.items() if value is not None} or None,
        **top,
    }
    pieces = encode_history(request.messages, target, _encode)
    if request.instructions:
        pieces.insert(0, jsonio.dumps_for_wire({"role": "system", "content": request.instructions}))
    return encoding.assemble(fields, "messages", pieces)


def _encode(history: Sequence[Message], index: int, target: Target) -> list[dict[str, Any]]:
    """One message. Ollama may match results to calls by order alone, and our histories keep that order."""
    message = encoding.without_pdfs(history[index], history[index]._pdfs)
    fields: dict[str, Any] = {"role": message.role, "content": message._wire_text}
    if message.images:
        fields["images"] = [image.base64 for image in message.images]
    if message.role == "tool":
        reply, call = encoding.call_of(history, index)
        fields |= {"tool_name": call._wire_name, "tool_call_id": encoding.wire_id(reply, call, target)}
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": encoding.wire_id(message, call, target),
                "function": {"name": call._wire_name, "arguments": encoding.arguments_of(call)},
            }
            for call in message.tool_calls
        ]
    if message.reasoning and target.wrote(message):
        fields["thinking"] = message.reasoning
    return [fields]


class OllamaDecoder(Decoder):
    """The decoder of Ollama's stream, which has one JSON object to a line."""

    parser = LineParser

    def begin(self) -> None:
        self._calls: list[RawCall] = []
        self._last: dict[str, Any] = {}

    def on_event(self, event: Any) -> None:
        if event.get("done"):
            self._last = event
        if event.get("error"):
            raise from_body(event)
        message = event.get("message") or {}
        if message.get("thinking"):
            self.add_reasoning(message["thinking"])
        if message.get("content"):
            self.add_text(message["content"])
        for call in message.get("tool_calls") or ():
            id, name = call.get("id"), call["function"].get("name")
            text = jsonio.as_text(call["function"].get("arguments") or {})
            self._calls.append((id, name, self.add_arguments(len(self._calls), name, text), None))
            self.size += OVERHEAD + len(str(id)) + len(str(name))
        if event.get("done"):
            self.finished = self.ended = True

    def usage(self) -> Usage:
        return Usage(tokens(self._last, "prompt_eval_count"), tokens(self._last, "eval_count"))

    def reply(self) -> Reply:
        return self.make_reply("length" if self._last.get("done_reason") == "length" else None, self._calls)


class Ollama(HTTPProvider):
    """Ollama's own API."""

    _api = Api("/api/chat", encode_request, OllamaDecoder)
    _preset = "ollama"
