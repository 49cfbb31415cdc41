"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct, field

from .._util import jsonio
from ..core.messages import Finish, Message, ToolCall, Usage
from . import encoding
from .decoding import OVERHEAD, Decoder, tokens
from .encoding import Target, encode_history
from .failures import Failure, from_body
from .http_provider import Api, HTTPProvider
from .presets import Quirk
from .protocol import Reply, Request
from .schemas import strict_schema

_DEFAULT_LIMIT = 32_000  # thinking counts against it, and some models think unasked
_CACHE = {"type": "ephemeral"}
_FILLER = jsonio.dumps_for_wire({"role": "user", "content": [{"type": "text", "text": encoding.GO_ON}]})


def encode_request(request: Request, target: Target) -> bytes:
    options, limit = encoding.split_options(request, target, _DEFAULT_LIMIT)
    thinking, cache = options.get("thinking") or {}, options.get("cache_control", _CACHE)
    schema = encoding.native_schema(request, target)
    if schema and (strict := strict_schema(schema)):
        options["output_config"] = {
            "format": {"type": "json_schema", "schema": strict},
            **options.get("output_config", {}),
        }
    if "drop_unbound_thinking" in target.quirks and "no_reasoning" not in target.quirks:
        options["thinking"] = {
            "type": "adaptive",
            **thinking,
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    # The cap includes thinking, and must be above its budget. The user's own cap is sent unchanged.
    budget = thinking.get("budget_tokens") or 0
    system = {"type": "text", "text": request.instructions, **({"cache_control": cache} if cache else {})}
    fields = {
        "model": target.model,
        "stream": True,
        "max_tokens": limit if encoding.has_users_cap(request) else (limit or 0) + budget,
        # The top-level cache mark covers the whole history. The one on the system text still hits after a compaction.
        "cache_control": cache,
        "system": [system] if request.instructions.strip() else None,
        "tools": encoding.function_tools(request, target, "input_schema") or None,
        **options,
    }
    return encoding.assemble(fields, "messages", encode_history(request.messages, target, _blocks, _messages))


def _messages(history: Sequence[Message], places: range, blocks: list[bytes], target: Target) -> Iterator[bytes]:
    """Alternate the roles, the user's first. A filler keeps two replies apart, as their thinking must not merge."""
    users_turn, pairs = places.start == 0, zip(history[places.start : places.stop], blocks, strict=True)
    for replies, group in groupby(pairs, lambda pair: pair[0].role == "assistant"):
        if not replies:
            yield b'{"role":"user","content":[%b]}' % b",".join(content for _, content in group)
            users_turn = False
            continue
        for _, content in group:
            if users_turn:
                yield _FILLER
            yield b'{"role":"assistant","content":[%b]}' % content
            users_turn = True


def _blocks(history: Sequence[Message], index: int, target: Target) -> list[dict[str, Any]]:
    message = history[index]
    if message.role == "assistant":
        return [_reply_block(message, part, content, target) for part, content in encoding.layout(message, target)]
    blocks: list[dict[str, Any]] = [{"type": "text", "text": message._wire_text}] if message._wire_text.strip() else []
    for image in message.images:
        blocks.append(
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
        )
    for file in message._pdfs:
        source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
        blocks.append({"type": "document", "source": source, "title": file.name})
    blocks = blocks or [{"type": "text", "text": "(empty)"}]
    if message.role == "user":
        return blocks
    result = {
        "type": "tool_result",
        "tool_use_id": encoding.wire_id(*encoding.call_of(history, index), target),
        "content": blocks,
    }
    return [result | {"is_error": True} if message.is_error else result]


def _reply_block(
    message: Message, part: dict[str, Any], content: str | ToolCall | None, target: Target
) -> dict[str, Any]:
    if isinstance(content, ToolCall):
        call_id = encoding.wire_id(message, content, target)
        return {"type": "tool_use", "id": call_id, "name": content._wire_name, "input": encoding.arguments_of(content)}
    return dict(part["reasoning"]) if content is None else {"type": "text", "text": content}


_FINISH: dict[str, Finish] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
# Thinking may be hidden, and a call's arguments are held back until each value is whole.
_SILENT_BLOCKS = ("thinking", "redacted_thinking", "tool_use")


class _Block(Struct):
    """A content block whose deltas are still arriving."""

    start: dict[str, Any]
    calls_before: int
    pieces: list[str] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)


class AnthropicDecoder(Decoder):
    """The decoder of the Messages API."""

    def begin(self) -> None:
        self._blocks: dict[object, _Block] = {}
        self._usage: dict[str, Any] = {}
        self._reason, self._call_count = "", 0

    def on_event(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._on_delta(self._blocks[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._on_start(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            self.working_silently = False
        elif kind in ("message_start", "message_delta", "message"):
            message = event.get("message") or event
            # A running total, which overwrites field by field.
            self._usage |= {name: count for name, count in (message.get("usage") or {}).items() if count is not None}
            self.output_is_counted = kind != "message_start"
            self.note_tier(self._usage)
            if written := tokens(self._usage, "cache_creation", "ephemeral_1h_input_tokens"):
                self.billing["cache_write_1h_tokens"] = written
            self._reason = str((event.get("delta") or message).get("stop_reason") or self._reason)
            for index, block in enumerate(message.get("content") or ()):
                self._on_start(index, block)
        elif kind == "error" or event.get("error"):
            raise from_body(event)
        if kind in ("message_stop", "message"):
            self.finished = self.ended = True

    def _on_start(self, index: object, start: dict[str, Any]) -> None:
        block = self._blocks[index] = _Block(start, self._call_count)
        self._call_count += start.get("type") == "tool_use"
        self.working_silently = start.get("type") in _SILENT_BLOCKS
        self.size += OVERHEAD
        self.count_fields(start, "text", "thinking", "signature")
        self._on_delta(block, start)

    def _on_delta(self, block: _Block, delta: dict[str, Any]) -> None:
        if text := delta.get("text"):
            block.pieces.append(self.add_text(text))
        elif thinking := delta.get("thinking"):
            block.pieces.append(self.add_reasoning(thinking))
        elif arguments := delta.get("partial_json"):
            if block.start.get("type") == "tool_use":  # and not one of the server's own tools
                block.pieces.append(self.add_arguments(block.calls_before, block.start.get("name"), arguments))
            else:
                self.count_text(arguments)
                self.stream.progress()
        if signature := delta.get("signature"):
            block.signature.append(self.count_text(signature))

    def usage(self) -> Usage:
        usage = self._usage
        cached, written = tokens(usage, "cache_read_input_tokens"), tokens(usage, "cache_creation_input_tokens")
        thought = tokens(usage, "output_tokens_details", "thinking_tokens")
        prompt = tokens(usage, "input_tokens") + cached + written
        return Usage(prompt, tokens(usage, "output_tokens"), cached, written, thought)

    def reply(self) -> Reply:
        if self._reason == "schema_enforcement_failed":  # the API says to discard such a reply, with its calls
            raise Failure("unavailable", f"the reply ended with {self._reason!r}", retry=True)
        parts: list[dict[str, Any]] = []
        calls = []
        for block in self._blocks.values():
            kind, content = block.start.get("type"), "".join(block.pieces)
            if kind == "text":
                parts.append({"text": len(jsonio.join_surrogates(content))})
            elif kind == "tool_use":
                whole = jsonio.dumps(block.start["input"]).decode() if block.start.get("input") else ""
                calls.append((block.start.get("id"), block.start.get("name"), content or whole, None))
                parts.append({"call": True})
            elif kind == "redacted_thinking":
                parts.append({"reasoning": {"type": kind, "data": block.start.get("data")}})
            elif kind == "thinking" and block.signature:  # an unsigned one would be refused
                parts.append({"reasoning": {"type": kind, "thinking": content, "signature": "".join(block.signature)}})
        opaque = {"parts": parts} if any("reasoning" in part for part in parts) else None
        return self.make_reply(_FINISH.get(self._reason), calls, opaque)


class Anthropic(HTTPProvider):
    """Anthropic's Messages API, with prompt caching on."""

    _api = Api("/v1/messages", encode_request, AnthropicDecoder)
    _preset = "anthropic"

    def _with_api_headers(self, headers: dict[str, str], quirks: frozenset[Quirk]) -> dict[str, str]:
        # The newer version refuses `temperature` on every model, and adds nothing that we use.
        headers = {"anthropic-version": "2023-06-01"} | headers
        if "drop_unbound_thinking" in quirks and "no_reasoning" not in quirks:
            betas = (headers.get("anthropic-beta"), "thinking-binding-controls-2026-08-01")
            headers["anthropic-beta"] = ",".join(filter(None, betas))
        return headers
