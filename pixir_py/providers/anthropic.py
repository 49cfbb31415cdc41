"""Anthropic's Messages API.

Beside its `parts`, a reply's `opaque` may have what hosted tools need later: `unpaired`, the ids of hosted calls and
results whose other half is not in that reply; the `container` in which such a call is waiting; and `paused`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from attrs import evolve
from msgspec import Struct, field

from .._util import jsonio
from ..core.errors import ProviderError
from ..core.files import File, Image
from ..core.messages import Finish, Message, ToolCall, Usage
from . import encoding
from .admission import Ticket
from .decoding import OVERHEAD, Decoder, is_json, tokens
from .encoding import Target, encode_history
from .failures import Failure, from_body
from .http_provider import Api, HTTPProvider
from .presets import Quirk
from .protocol import Reply, ReplyStream, Request
from .schemas import strict_schema

_DEFAULT_LIMIT = 32_000  # thinking counts against it, and some models think unasked
_MAX_PAUSES = 10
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
    if _drops_unbound_thinking(target.quirks):
        options["thinking"] = {
            "type": "adaptive",
            **thinking,
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        }
    # The cap includes thinking, and must be above its budget. The user's own cap is sent unchanged.
    budget = thinking.get("budget_tokens") or 0
    system = {"type": "text", "text": request.instructions, **({"cache_control": cache} if cache else {})}
    hosted = [tool._spec_for("anthropic") for tool in request.hosted_tools]
    history, container = _with_hosted_calls_paired(request.messages, target)
    fields = {
        "model": target.model,
        "stream": True,
        "max_tokens": limit if encoding.has_users_cap(request) else (limit or 0) + budget,
        # The top-level cache mark covers the whole history. The one on the system text still hits after a compaction.
        "cache_control": cache,
        "system": [system] if request.instructions.strip() else None,
        "tools": encoding.function_tools(request, target, "input_schema") + hosted or None,
        "container": container,
        **options,
    }
    return encoding.assemble(fields, "messages", encode_history(history, target, _blocks, _messages))


def _drops_unbound_thinking(quirks: frozenset[Quirk]) -> bool:
    """Whether the request has `block_binding`, and so needs the beta header that allows it."""
    return "drop_unbound_thinking" in quirks and "no_reasoning" not in quirks


def _with_hosted_calls_paired(history: Sequence[Message], target: Target) -> tuple[Sequence[Message], str | None]:
    """The history without hosted calls that have no result, and the reverse; and the container of a call that waits.

    A hosted call waits across a pause, or across the calls of our own tools, and its result opens the next reply.
    An interrupt, a cut or a compaction can part the two, and the API refuses either one alone.
    """
    split = {i: x.opaque for i, x in enumerate(history) if x.opaque and "unpaired" in x.opaque and target.wrote(x)}
    if not split:
        return history, None
    halves = Counter(id for opaque in split.values() for id in opaque["unpaired"])
    last = next(index for index in reversed(range(len(history))) if history[index].role != "tool")
    paired = list(history)
    for index, opaque in split.items():
        # The last reply's calls, which have an `id`, are still waiting.
        fields = ("tool_use_id",) if index == last else ("tool_use_id", "id")
        parts = [x for x in opaque["parts"] if not any(halves[x.get("hosted", {}).get(name)] == 1 for name in fields)]
        if len(parts) < len(opaque["parts"]):
            paired[index] = evolve(history[index], opaque=opaque | {"parts": parts})
    return paired, split.get(last, {}).get("container")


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
    blocks += [{"type": "image", "source": _source(image)} for image in message.images]
    blocks += [{"type": "document", "source": _source(file), "title": file.name} for file in message._pdfs]
    blocks = blocks or [{"type": "text", "text": "(empty)"}]
    if message.role == "user":
        return blocks
    result = {
        "type": "tool_result",
        "tool_use_id": encoding.wire_id(*encoding.call_of(history, index), target),
        "content": blocks,
    }
    return [result | {"is_error": True} if message.is_error else result]


def _source(attachment: Image | File) -> dict[str, Any]:
    return {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64}


def _reply_block(
    message: Message, part: dict[str, Any], content: str | ToolCall | None, target: Target
) -> dict[str, Any]:
    if isinstance(content, ToolCall):
        call_id = encoding.wire_id(message, content, target)
        return {"type": "tool_use", "id": call_id, "name": content._wire_name, "input": encoding.arguments_of(content)}
    if content is None:
        return dict(part.get("reasoning") or part["hosted"])
    return {"type": "text", "text": content, **({"citations": part["citations"]} if part.get("citations") else {})}


# Decoding

_FINISH: dict[str, Finish] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_BILLED_COUNTS = {
    "cache_write_1h_tokens": ("cache_creation", "ephemeral_1h_input_tokens"),
    "web_searches": ("server_tool_use", "web_search_requests"),
}
"""The catalog's name for each count that has a price of its own, and its path in the API's usage."""


class _Block(Struct):
    """A content block whose deltas are still arriving."""

    start: dict[str, Any]
    calls_before: int
    pieces: list[str] = field(default_factory=list)
    signature: list[str] = field(default_factory=list)
    citations: list[dict[str, Any]] = field(default_factory=list)


class AnthropicDecoder(Decoder):
    """The decoder of the Messages API."""

    def begin(self) -> None:
        self._blocks: dict[object, _Block] = {}
        self._usage: dict[str, Any] = {}
        self._reason, self._call_count = "", 0
        self._container: str | None = None

    def on_event(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._on_delta(self._blocks[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._on_start(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            block = self._blocks.get(event.get("index"))
            self.working_silently = block is not None and _is_hosted(block.start)  # the server now runs its tool
        elif kind in ("message_start", "message_delta", "message"):
            self._on_message(event.get("message") or event, event.get("delta"))
            self.output_is_counted = kind != "message_start"
        elif kind == "error" or event.get("error"):
            raise from_body(event)
        if kind in ("message_stop", "message"):
            self.finished = self.ended = True

    def _on_message(self, message: dict[str, Any], delta: dict[str, Any] | None) -> None:
        # The usage is a running total, which overwrites field by field.
        self._usage |= {name: count for name, count in (message.get("usage") or {}).items() if count is not None}
        self.note_tier(self._usage)
        for name, path in _BILLED_COUNTS.items():
            if count := tokens(self._usage, *path):
                self.billing[name] = count
        fields = delta or message
        self._reason = str(fields.get("stop_reason") or self._reason)
        self._container = (fields.get("container") or {}).get("id") or self._container
        for index, block in enumerate(message.get("content") or ()):
            self._on_start(index, block)

    def _on_start(self, index: object, start: dict[str, Any]) -> None:
        block = self._blocks[index] = _Block(start, self._call_count)
        self._call_count += start.get("type") == "tool_use"
        # Thinking may be hidden, and a call's arguments are held back until each value is whole.
        self.working_silently = start.get("type") != "text"
        block.citations += start.get("citations") or ()
        self.size += OVERHEAD
        self.count_fields(start, "text", "thinking", "signature")
        self._on_delta(block, start)

    def _on_delta(self, block: _Block, delta: dict[str, Any]) -> None:
        if text := delta.get("text"):
            block.pieces.append(self.add_text(text))
        elif thinking := delta.get("thinking"):
            block.pieces.append(self.add_reasoning(thinking))
        elif arguments := delta.get("partial_json"):
            if block.start.get("type") == "tool_use":
                block.pieces.append(self.add_arguments(block.calls_before, block.start.get("name"), arguments))
            else:
                block.pieces.append(self.count_text(arguments))
        elif citation := delta.get("citation"):
            block.citations.append(citation)
            self.count_fields(citation)
        if signature := delta.get("signature"):
            block.signature.append(self.count_text(signature))

    def usage(self) -> Usage:
        usage = self._usage
        cached, written = tokens(usage, "cache_read_input_tokens"), tokens(usage, "cache_creation_input_tokens")
        thought = tokens(usage, "output_tokens_details", "thinking_tokens")
        prompt = tokens(usage, "input_tokens") + cached + written
        return Usage(prompt, tokens(usage, "output_tokens"), cached, written, thought)

    def reply(self) -> Reply:
        # The API says to discard a reply that failed its schema. One that paused at once has nothing to send back.
        if self._reason == "schema_enforcement_failed" or (self._reason == "pause_turn" and not self._blocks):
            raise Failure("unavailable", f"the reply ended with {self._reason!r}", retry=True)
        parts: list[dict[str, Any]] = []
        calls = []
        for block in self._blocks.values():
            kind, content = block.start.get("type"), "".join(block.pieces)
            if kind == "text":
                self._add_text_part(parts, jsonio.join_surrogates(content), block.citations)
            elif kind == "tool_use":
                whole = jsonio.dumps(block.start["input"]).decode() if block.start.get("input") else ""
                calls.append((block.start.get("id"), block.start.get("name"), content or whole, None))
                parts.append({"call": True})
            elif kind == "redacted_thinking":
                parts.append({"reasoning": {"type": kind, "data": block.start.get("data")}})
            elif kind == "thinking" and block.signature:  # an unsigned one would be refused
                parts.append({"reasoning": {"type": kind, "thinking": content, "signature": "".join(block.signature)}})
            elif _is_hosted(block.start):
                parts.append({"hosted": self._hosted_block(block.start, content)})
        return self.make_reply(_FINISH.get(self._reason), calls, self._opaque(parts))

    def _add_text_part(self, parts: list[dict[str, Any]], text: str, citations: list[dict[str, Any]]) -> None:
        self.add_sources(citations)
        if parts and "text" in parts[-1] and not text.strip():  # the API refuses a block that is only white space
            parts[-1]["text"] += len(text)
        else:
            parts.append({"text": len(text), **({"citations": citations} if citations else {})})

    def _hosted_block(self, start: dict[str, Any], arguments: str) -> dict[str, Any]:
        """A hosted result, or a hosted call with its input. Input that was cut short has no result, and is left out."""
        if "tool_use_id" in start:
            return start
        block = start | {"input": jsonio.loads(arguments)} if is_json(arguments) else start
        self.add_hosted_call(block.get("name"), block.get("input") or {})
        return block

    def _opaque(self, parts: list[dict[str, Any]]) -> dict[str, Any] | None:
        opaque: dict[str, Any] = {"parts": parts}
        halves = Counter(block.get("tool_use_id") or block["id"] for part in parts if (block := part.get("hosted")))
        if unpaired := [id for id, count in halves.items() if count == 1]:
            opaque |= {"unpaired": unpaired, "container": self._container}
        if self._reason == "pause_turn":
            opaque["paused"] = True
        is_plain = len(opaque) == 1 and all(part.keys() <= {"text", "call"} for part in parts)
        continues_a_pause = any(message.role == "assistant" for message in self._request.messages[-1:])
        return None if is_plain and not continues_a_pause else opaque


def _is_hosted(block: dict[str, Any]) -> bool:
    """Whether a block is a call of one of the vendor's tools, such as `server_tool_use`, or the result of one."""
    return str(block.get("type")).endswith(("_tool_use", "_tool_result"))


class Anthropic(HTTPProvider):
    """Anthropic's Messages API, with prompt caching on."""

    _api = Api("/v1/messages", encode_request, AnthropicDecoder)
    _preset = "anthropic"

    def _with_api_headers(self, headers: dict[str, str], quirks: frozenset[Quirk]) -> dict[str, str]:
        # The newer version refuses `temperature` on every model, and adds nothing that we use.
        headers = {"anthropic-version": "2023-06-01"} | headers
        if _drops_unbound_thinking(quirks):
            betas = (headers.get("anthropic-beta"), "thinking-binding-controls-2026-08-01")
            headers["anthropic-beta"] = ",".join(filter(None, betas))
        return headers

    async def _ask(self, request: Request, stream: ReplyStream, ticket: Ticket) -> Reply:
        """The server may pause a long run of hosted calls. Its reply so far is then sent back, and it goes on."""
        reply, pauses = await super()._ask(request, stream, ticket), 0
        while reply.opaque and reply.opaque.pop("paused", False) and not reply.tool_calls:
            if (pauses := pauses + 1) > _MAX_PAUSES:
                message = f"The model's hosted tools were still at work after {_MAX_PAUSES} pauses."
                raise ProviderError(f"{message} Ask for less, or give them a max_uses.", "reply_too_large")
            so_far = Message("assistant", jsonio.join_surrogates(reply.text), origin=reply.origin, opaque=reply.opaque)
            rest = await super()._ask(evolve(request, messages=[*request.messages, so_far]), stream, ticket)
            reply = _joined(reply, rest)
        return reply


def _joined(paused: Reply, rest: Reply) -> Reply:
    assert paused.opaque and rest.opaque
    unpaired = paused.opaque.get("unpaired", []) + rest.opaque.get("unpaired", [])
    opaque = paused.opaque | rest.opaque | {"parts": paused.opaque["parts"] + rest.opaque["parts"]}
    billing = dict(rest.billing)
    for name, count in paused.billing.items():
        if isinstance(count, int):
            billing[name] = count + int(billing.get(name, 0))
    return evolve(
        rest,
        text=paused.text + rest.text,
        reasoning=paused.reasoning + rest.reasoning,
        usage=paused.usage + rest.usage,
        hosted_calls=(*paused.hosted_calls, *rest.hosted_calls),
        sources=tuple({source.url: source for source in (*paused.sources, *rest.sources)}.values()),
        opaque=opaque | {"unpaired": unpaired} if unpaired else opaque,
        billing=billing,
    )
