"""The Chat Completions API, which most servers speak, each with its own quirks."""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from .._util import jsonio
from ..core.files import File, Image
from ..core.messages import Finish, Message, ToolCall, Usage
from . import encoding
from .decoding import OVERHEAD, Decoder, RawCall, cost, is_json, tokens
from .encoding import Target, encode_history
from .failures import Failure, from_body
from .http_provider import Api, HTTPProvider
from .presets import COMPATIBLE, PRESETS, Service
from .protocol import Reply, Request
from .schemas import openai_format

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def encode_request(request: Request, target: Target) -> bytes:
    encoding.refuse_hosted_tools(request, "The Chat Completions API")
    options, limit = encoding.split_options(request, target)
    schema = encoding.native_schema(request, target)
    fields = {
        "model": target.model,
        "stream": True,
        "stream_options": None if "no_stream_options" in target.quirks else {"include_usage": True},
        "tools": [{"type": "function", "function": tool} for tool in encoding.function_tools(request, target)] or None,
        "response_format": schema and {"type": "json_schema", "json_schema": openai_format(schema)},
        _limit_field(request, target): limit,
        **options,
    }
    pieces = encode_history(request.messages, target, _encode, _framed)
    if request.instructions:
        system = {"role": "system", "content": request.instructions}
        pieces.insert(0, jsonio.dumps_for_wire(_marked(system) if _marks_cache(target) else system))
    return encoding.assemble(fields, "messages", pieces)


def _limit_field(request: Request, target: Target) -> str:
    """The field for the cap on output tokens: the one that a refusal asked for, else the preset's, else the user's."""
    for name in "max_tokens", "max_completion_tokens":
        if name in target.quirks:
            return name
    return target.limit_field or (
        "max_completion_tokens" if "max_completion_tokens" in request.options else "max_tokens"
    )


def _marks_cache(target: Target) -> bool:
    return "cache_marks" in target.quirks and target.model.startswith("anthropic/")


def _marked(fields: dict[str, Any]) -> dict[str, Any]:
    """A message with a cache mark on its first part."""
    content = fields["content"]
    first, *rest = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return fields | {"content": [first | _CACHE_MARK, *rest]}


def _framed(history: Sequence[Message], places: range, pieces: list[bytes], target: Target) -> list[bytes]:
    if places.stop == len(history) and _marks_cache(target) and history[-1].text:
        pieces[-1] = jsonio.dumps_for_wire(_marked(_encode(history, len(history) - 1, target)[0]))
    messages = history[places.start : places.stop]
    if "no_user_after_tool" in target.quirks or any(map(attrgetter("images"), messages)):
        _close_batches(messages, pieces, target)
    return pieces


def _close_batches(history: Sequence[Message], pieces: list[bytes], target: Target) -> None:
    """Add the messages that must follow a batch of results: its images, which a result cannot hold, and fillers."""
    images: list[Image] = []
    for index, message in enumerate(history):
        if message.role != "tool":
            continue
        images += message.images
        following = history[index + 1].role if index + 1 < len(history) else None
        if following == "tool":
            continue
        extra: list[dict[str, Any]] = []
        if target.quirks & {"no_user_after_tool", "alternating_roles"} and (images or following == "user"):
            extra.append({"role": "assistant", "content": encoding.GO_ON})
        if images:
            extra.append({"role": "user", "content": _content("The images in those tool results:", images)})
        pieces[index] = b",".join([pieces[index], *map(jsonio.dumps_for_wire, extra)])
        images = []


def _content(text: str, images: Sequence[Image], pdfs: Sequence[File] = ()) -> object:
    if not (images or pdfs):
        return text
    parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
    parts += [{"type": "file", "file": {"filename": file.name, "file_data": file.url}} for file in pdfs]
    return [{"type": "text", "text": text}, *parts] if text else parts


def _encode(history: Sequence[Message], index: int, target: Target) -> list[dict[str, Any]]:
    message = history[index]
    if message.role == "user":
        return [{"role": "user", "content": _content(message._wire_text, message.images, message._pdfs)}]
    if message.role == "tool":
        call_id = encoding.wire_id(*encoding.call_of(history, index), target)
        return [{"role": "tool", "content": message.text, "tool_call_id": call_id}]

    fields: dict[str, Any] = {"role": "assistant"}
    if message.text.strip():
        fields["content"] = message.text
    if message.tool_calls:
        fields["tool_calls"] = [_call(message, call, target) for call in message.tool_calls]
    if "reasoning_content" in target.quirks:
        fields["reasoning_content"] = ""
    if target.wrote(message) and message.opaque:
        if message.opaque.get("reasoning_content"):
            fields["reasoning_content"] = message.reasoning
        if details := message.opaque.get("reasoning_details"):
            fields["reasoning_details"] = details
    return [fields]


def _call(message: Message, call: ToolCall, target: Target) -> dict[str, Any]:
    excused = _NO_SIGNATURE if "thought_signature" in target.quirks and call is message.tool_calls[0] else {}
    signed = (call.opaque or {}) if target.wrote(message) else excused
    function = {"name": call._wire_name, "arguments": encoding.arguments_text(call)}
    return {"id": encoding.wire_id(message, call, target), "type": "function", "function": function, **signed}


_CUT = re.compile("length|max_tokens")
_REFUSED = re.compile("content_filter|refusal|safety|prohibited|recitation|blocklist|spii|sensitive|guardrail")
_FAILED = re.compile("error|abort|insufficient_system_resource|malformed|function_call_filter|unexpected_tool_call")
_STREAMED_FIELDS = ("text", "summary", "signature", "data")
_PIECES_BY_CHANCE = 8
"""Up to this many ordinary pieces may look cumulative, in nested objects, so they are all kept."""


class _Call(Struct):
    """A tool call whose pieces are still arriving."""

    place: int
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None
    named_again: bool = False
    """The last piece had the name and no arguments, so the next piece may open another call."""
    cumulative: bool = True
    """Each piece so far began with the one before it, as from a server that sends all the arguments each time."""

    def add(self, piece: str) -> str:
        """Take a piece of the arguments, and return what is new in it. A first `null` or `{}` only holds the place."""
        pieces = self.arguments
        if not pieces and not (piece := piece.removeprefix("null")):
            return ""
        last = pieces[-1] if pieces and pieces != ["{}"] else ""
        self.cumulative = self.cumulative and piece.startswith(last)
        has_grown = self.cumulative and len(piece) > len(last)
        if has_grown and len(pieces) > _PIECES_BY_CHANCE and len(last) > len(pieces[-2]):
            pieces.pop()
        pieces.append(piece)
        return piece[len(last) :] if has_grown else piece

    def whole(self) -> str:
        is_last_whole = self.cumulative and len(self.arguments) > 1 and is_json(self.arguments[-1])
        return self.arguments[-1] if is_last_whole else "".join(self.arguments)


class _TextDelta(Struct, forbid_unknown_fields=True, gc=False):
    """A delta with text alone."""

    content: str


class _TextChoice(Struct, gc=False):
    """The first choice of an event, with no finish reason yet."""

    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None


class _TextEvent(Struct, gc=False):
    """An event in which every other field that `on_event` reads is absent or empty."""

    choices: tuple[_TextChoice]
    object: Literal["chat.completion.chunk"] | None = None
    error: None = None
    usage: None = None
    x_groq: None = None


_decode_text_event = msgspec.json.Decoder(_TextEvent).decode


class ChatDecoder(Decoder):
    """The decoder of Chat Completions."""

    @staticmethod
    def text_only(data: bytes) -> str:
        try:
            return _decode_text_event(data).choices[0].delta.content
        except (ValueError, RecursionError):
            return ""

    def begin(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call | None] = {}
        self._by_id: dict[str, _Call] = {}
        self._details: list[dict[str, Any]] = []
        self._wants_reasoning_back = self._refused = False
        self._reason = ""
        self._usage: Any = None
        self._failure: Failure | None = None
        """An error in the stream. It is raised at the end, since the usage may still follow it."""

    def on_done(self) -> None:
        self.finished = self.ended = True  # a few servers give no finish reason

    def on_event(self, event: Any) -> None:
        if isinstance(event, list):
            raise from_body(event)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._usage = usage  # some servers repeat it: keep the last, never add
        self.note_tier(event)
        if event.get("error") or event.get("object") == "error":
            self._fail(from_body(event))
        for choice in event.get("choices") or ():
            if choice.get("index") or self._failure:
                continue
            if delta := choice.get("delta") or self._unstreamed(choice.get("message") or {}):
                self._on_delta(delta)
            if reason := choice.get("finish_reason"):
                self._reason, self.finished = str(reason).lower(), True
                if _FAILED.search(self._reason):
                    stopped = Failure("unavailable", f"the reply ended with {reason!r}", retry=True)
                    self._fail(from_body(choice) if choice.get("error") else stopped)

    def _fail(self, failure: Failure) -> None:
        self._failure, self.finished = self._failure or failure, True

    def _unstreamed(self, message: dict[str, Any]) -> dict[str, Any]:
        """The fields of a whole `message` that were not streamed. Some servers send one after or in place of deltas."""
        streamed = {"content": self._text, "tool_calls": self._calls}
        return {name: value for name, value in message.items() if not streamed.get(name, self._reasoning)}

    def _on_delta(self, delta: dict[str, Any]) -> None:
        if delta.get("reasoning_content") is not None:
            self._wants_reasoning_back = True
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            self.add_reasoning(thought)
        for detail in delta.get("reasoning_details") or ():
            self._on_detail(detail)
        if delta.get("refusal"):
            self._refused = True
            self.add_text(delta["refusal"])
        for piece in delta.get("tool_calls") or ():
            self._on_call(piece)
        if content := delta.get("content"):
            for part in content if isinstance(content, list) else [{"text": content}]:
                self._on_part(part)

    def _on_part(self, part: dict[str, Any]) -> None:
        if part.get("type") == "thinking":
            for text in filter(None, (thought.get("text") for thought in part["thinking"])):
                self.add_reasoning(text)
        elif text := part.get("text"):
            self.add_text(text)

    def _on_detail(self, piece: dict[str, Any]) -> None:
        """Join OpenRouter's `reasoning_details`. One detail's pieces share a type and an index."""
        last = self._details[-1] if self._details else None
        same = last and all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if not last or not same or "data" in piece or (last.get("signature") and piece.get("text")):
            self._details.append(last := {})
            self.size += OVERHEAD
        for name, value in piece.items():
            if name in _STREAMED_FIELDS:
                last.setdefault(name, []).extend([self.count_text(value)] if value else [])
            elif last.get(name) is None:
                last[name] = value
                self.size += 0 if value is None else len(name) + len(str(value))

    def _on_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), piece.get("id"), function.get("name")
        call = self._calls[-1] if index is None and self._calls else self._by_index.get(index)
        if id and not name and (index is None or call is None):  # only the id says which call goes on
            call = self._by_index[index] = self._by_id.get(str(id), call)
        if call and call.named_again and function.get("arguments") and not name:
            name = call.name
        if call is None or (name and call.name and self._begins_another(call, piece, name)):
            if call and (index is not None or call.named_again):
                id = id or call.id  # so that a copy with no id of its own is still seen as a copy
            self._calls.append(call := _Call(len(self._calls)))
            self._by_index[index] = call
            self.size += OVERHEAD
        call.named_again = bool(name and not function.get("arguments"))
        if id and not call.id:
            call.id = self.count_text(str(id))
            self._by_id[call.id] = call
        if name and not call.name:
            call.name = self.count_text(name)
        if arguments := function.get("arguments"):
            self.add_arguments(call.place, call.name, call.add(jsonio.as_text(arguments)))
        if extra := piece.get("extra_content"):
            call.extra = extra
            self.count_text(str(extra))
        if not arguments:
            self.stream.progress()

    @staticmethod
    def _begins_another(call: _Call, piece: dict[str, Any], name: str) -> bool:
        """Whether the piece begins a new call. Some servers give all calls one index; others repeat the id and name."""
        if name != call.name or (piece.get("id") and call.id and piece["id"] != call.id):
            return True
        if not call.arguments:
            return piece.get("index") is None and not piece.get("id") and bool(piece["function"].get("name"))
        arguments = piece["function"].get("arguments")
        opens = isinstance(arguments, dict) or str(arguments).startswith("{")
        return opens and call.arguments[-1].rstrip().endswith("}") and is_json(call.whole())

    def usage(self) -> Usage:
        usage = self._usage
        prompt, completion = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
        # Gemini and xAI leave thinking out of the completion, so that it shows only in the total.
        # Mistral's total has the prompt's audio beside the two counts, and that is not output.
        audio = tokens(usage, "prompt_tokens_details", "audio_tokens") or tokens(usage, "prompt_audio_seconds")
        unlisted = max(0, tokens(usage, "total_tokens") - prompt - completion) if prompt and not audio else 0
        return Usage(
            prompt,
            completion + unlisted,
            tokens(usage, "prompt_tokens_details", "cached_tokens") or tokens(usage, "prompt_cache_hit_tokens"),
            tokens(usage, "prompt_tokens_details", "cache_write_tokens"),
            tokens(usage, "completion_tokens_details", "reasoning_tokens") or unlisted,
            cost(usage),
        )

    def reply(self) -> Reply:
        if self._failure:
            raise self._failure
        opaque: dict[str, Any] = {"reasoning_content": True} if self._wants_reasoning_back else {}
        if self._details:
            opaque["reasoning_details"] = [
                {name: "".join(value) if name in _STREAMED_FIELDS else value for name, value in detail.items()}
                for detail in self._details
            ]
        calls: list[RawCall] = [
            (call.id, call.name, call.whole(), {"extra_content": call.extra} if call.extra else None)
            for call in self._calls
        ]
        return self.make_reply(self._finish(), calls, opaque or None)

    def _finish(self) -> Finish | None:
        """Classify the finish reason by pattern. Servers invent their own: `content_filter: PROHIBITED_CONTENT`."""
        if self._refused or _REFUSED.search(self._reason):
            return "refusal"
        if _CUT.search(self._reason):
            return "length"
        if self._reason not in ("", "stop", "tool_calls", "end_turn", "eos") and not (self._text or self._calls):
            raise Failure("unavailable", f"the reply was empty, and ended with {self._reason!r}", retry=True)
        return None


class OpenAIChat(HTTPProvider):
    """The Chat Completions API. At the address of a known provider, that provider's quirks are followed."""

    _api = Api("/chat/completions", encode_request, ChatDecoder)
    _preset = "openai-chat"

    def _dialect(self) -> Service:
        if self._service is not PRESETS["openai-chat"]:
            return self._service
        hosted = (x for x in PRESETS.values() if x.api == "chat" and x.needs_key and x.base_url)
        return next((x for x in hosted if urlsplit(x.base_url).hostname == self._endpoint.base.host), COMPATIBLE)
