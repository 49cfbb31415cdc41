"""OpenAI's Responses API. The history is ours: the server is told to store nothing."""

import itertools
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from .._util import jsonio
from ..core.messages import Finish, Message, ToolCall, Usage
from . import encoding
from .decoding import OVERHEAD, Decoder, cost, tokens
from .encoding import Target, encode_history
from .failures import Failure, from_body
from .http_provider import Api, HTTPProvider
from .protocol import Reply, Request
from .schemas import openai_format

_ECHOED_FIELDS = ("phase", "namespace")
"""The fields of a message or a call that mean nothing to us, and must go back with it."""


def encode_request(request: Request, target: Target) -> bytes:
    options, limit = encoding.split_options(request, target)
    if schema := encoding.native_schema(request, target):
        options["text"] = {"format": {"type": "json_schema", **openai_format(schema)}, **options.get("text", {})}
        if "chat_format" in target.quirks:
            options["response_format"] = {"type": "json_schema", "json_schema": openai_format(schema)}
    if effort := options.pop("reasoning_effort", None):
        options["reasoning"] = {"effort": effort, **options.get("reasoning", {})}
    functions = [{"type": "function", **tool, "strict": False} for tool in encoding.function_tools(request, target)]
    fields = {
        "model": target.model,
        "stream": True,
        "store": False,
        "include": None if "no_encrypted_reasoning" in target.quirks else ["reasoning.encrypted_content"],
        "instructions": request.instructions or None,
        "max_output_tokens": limit,
        "tools": functions + [tool._spec_for("responses") for tool in request.hosted_tools] or None,
        **options,
    }
    return encoding.assemble(fields, "input", encode_history(request.messages, target, _items))


def _items(history: Sequence[Message], index: int, target: Target) -> list[dict[str, Any]]:
    message = history[index]
    if message.role == "assistant":
        return _reply_items(message, target)
    text = message._wire_text
    parts = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in message.images]
    parts += [{"type": "input_file", "filename": file.name, "file_data": file.url} for file in message._pdfs]
    content = text if not parts else [{"type": "input_text", "text": text}, *parts] if text else parts
    if message.role == "user":
        return [{"role": "user", "content": content}]
    call_id = encoding.wire_id(*encoding.call_of(history, index), target)
    return [{"type": "function_call_output", "call_id": call_id, "output": content}]


def _reply_items(message: Message, target: Target) -> list[dict[str, Any]]:
    """An assistant message's items. The API accepts reasoning, and the id of the item after it, only together."""
    items: list[dict[str, Any]] = []
    held: list[dict[str, Any]] = []
    reasoned = False
    for part, content in encoding.layout(message, target):
        if "reasoning" in part:
            held.append(part["reasoning"])
            continue
        if isinstance(content, ToolCall):
            item: dict[str, Any] = {
                "type": "function_call",
                "name": content._wire_name,
                "call_id": encoding.wire_id(message, content, target),
                "arguments": encoding.arguments_text(content),
            }
        elif content is None:
            item = dict(part["hosted"])
        else:
            item = {"type": "message", "role": "assistant", "content": content}
        item |= {name: part[name] for name in _ECHOED_FIELDS if name in part}
        if held and part.get("after") == held[-1].get("id"):
            items += held
            reasoned = True
        elif part.get("after"):
            reasoned = False
        if reasoned and content is not None and part.get("id"):
            item |= {"id": part["id"], "status": "completed"}
            if isinstance(content, str):  # with an id it is an output message, whose content has another form
                item["content"] = [{"type": "output_text", "text": content, "annotations": part.get("citations", [])}]
        items.append(item)
        held = []
    return items


_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")
_STREAMED_FIELDS = ("summary", "content", "arguments")
_BILLED_CALLS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
"""The catalog's name for the count of each kind of hosted call that has a price."""


class _Item(Struct):
    """An output item (a message, a call, reasoning, or a hosted tool's) whose deltas are still arriving."""

    fields: dict[str, Any]
    pieces: list[str] = field(default_factory=list)
    done: bool = False
    call_index: int | None = None


class ResponsesDecoder(Decoder):
    """The decoder of the Responses API."""

    def begin(self) -> None:
        self._items: dict[object, _Item] = {}
        self._response: dict[str, Any] = {}
        self._refused = False
        self._call_indexes = itertools.count()

    def on_event(self, event: Any) -> None:
        kind = str(event.get("type")).removeprefix("response.")
        if kind in ("output_text.delta", "refusal.delta"):
            self._refused |= kind == "refusal.delta"
            self._write_text(self._item(event, "message"), event["delta"])
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            self._item(event, "reasoning").pieces.append(self.add_reasoning(event["delta"]))
        elif kind == "function_call_arguments.delta":
            item = self._item(event, "function_call")
            item.pieces.append(self._write_arguments(item, event["delta"]))
        elif kind == "output_item.added":
            self._item(event, "").fields = dict(event["item"])
            self.count_fields(event["item"], *_STREAMED_FIELDS)
            self.working_silently = event["item"].get("type") not in ("message", "function_call")
        elif kind == "output_item.done":
            self._on_whole(self._item(event, ""), event["item"])
            self.working_silently = False
        elif kind in ("completed", "incomplete", "failed", "cancelled") or event.get("object") == "response":
            self._on_end(event.get("response") or event, event.get("error"))
        elif kind == "error" or event.get("error"):
            raise from_body(event)

    def _item(self, event: dict[str, Any], kind: str) -> _Item:
        """The item that an event belongs to. Some servers give no `output_index`, and some give a call no item id."""
        named = event.get("item") or {}
        key = event.get("output_index", event.get("item_id") or named.get("id") or named.get("call_id"))
        if key not in self._items and "output_index" not in event and not str(event["type"]).endswith("added"):
            # A delta may name a call by its call id, or by nothing. It goes to the first open item of its kind.
            wanted = kind or named.get("type")
            key = next((k for k, x in self._items.items() if x.fields.get("type") == wanted and not x.done), key)
        if key not in self._items:
            self._items[key] = _Item({"type": kind})
            self.size += OVERHEAD
        return self._items[key]

    def _write_text(self, item: _Item, piece: object) -> None:
        if piece and self._text and not any(item.pieces) and self._text[-1][-1:].strip():  # each message is a paragraph
            item.pieces.append(self.add_text("\n\n"))
        item.pieces.append(self.add_text(piece))

    def _write_arguments(self, item: _Item, piece: object) -> str:
        if item.call_index is None:
            item.call_index = next(self._call_indexes)
        return self.add_arguments(item.call_index, item.fields.get("name"), piece)

    def _on_whole(self, item: _Item, fields: dict[str, Any]) -> None:
        """Take a finished item. Keep this copy of its reasoning, since the stream's other copies may differ."""
        item.fields, item.done = dict(fields), True
        self.count_fields(fields, *_STREAMED_FIELDS)
        if fields.get("type") == "function_call" and (arguments := fields.get("arguments")):
            if not item.pieces:
                item.pieces = [self._write_arguments(item, arguments)]
            elif arguments != "{}":  # a placeholder must not replace what was streamed
                item.pieces = [arguments]
        elif not item.pieces and fields.get("type") in ("message", "reasoning"):  # nothing of it was streamed
            for part in [*(fields.get("summary") or ()), *(fields.get("content") or ())]:
                self._refused |= part.get("type") == "refusal"
                if (text := part.get("text") or part.get("refusal")) and fields.get("type") == "reasoning":
                    item.pieces.append(self.add_reasoning(text))
                elif text:
                    self._write_text(item, text)

    def _on_end(self, response: dict[str, Any], error: object) -> None:
        self.note_tier(response)
        self._response = response  # one that failed has its usage too
        if (error := error or response.get("error")) or response.get("status") in ("failed", "cancelled"):
            raise from_body({"error": error or {"type": "server_error", "message": "it failed"}})
        if not self._items:
            for index, fields in enumerate(response.get("output") or ()):
                self._on_whole(self._items.setdefault(index, _Item({})), fields)
        self.finished = self.ended = True

    def usage(self) -> Usage:
        usage = self._response.get("usage")
        return Usage(
            tokens(usage, "input_tokens"),
            tokens(usage, "output_tokens"),
            tokens(usage, "input_tokens_details", "cached_tokens"),
            tokens(usage, "input_tokens_details", "cache_write_tokens"),
            tokens(usage, "output_tokens_details", "reasoning_tokens"),
            cost(usage),
        )

    def reply(self) -> Reply:
        """Each part notes its item's `id`, and under `after` the id of any reasoning just before it."""
        parts: list[dict[str, Any]] = []
        calls, after = [], None
        for item in self._items.values():
            fields, kind, content = item.fields, item.fields.get("type"), "".join(item.pieces)
            marks = {name: fields[name] for name in ("id", *_ECHOED_FIELDS) if fields.get(name)}
            marks, after = marks | {"after": after} if after else marks, None
            if kind == "message":
                citations = [one for part in fields.get("content") or () for one in part.get("annotations") or ()]
                self.add_sources(citations)
                marks |= {"citations": citations} if citations else {}
                parts.append({"text": len(jsonio.join_surrogates(content)), **marks})
            elif kind == "function_call":
                calls.append((fields.get("call_id"), fields.get("name"), content, None))
                parts.append({"call": True, **marks})
            elif kind == "reasoning":
                # Reasoning with no content is only a reference into the server's store, which we turn off.
                if item.done and (fields.get("encrypted_content") or fields.get("content")):
                    kept = {name: fields[name] for name in _REASONING_FIELDS if fields.get(name)}
                    parts.append({"reasoning": {"summary": [], **kept}})
                    after = fields.get("id")
            elif item.done and isinstance(kind, str) and "id" in marks:
                self._on_hosted(kind, fields)
                parts.append({"hosted": fields, **marks})
        if isinstance(self._response.get("tool_usage"), dict):  # the server's own count of what it bills
            self.billing["web_searches"] = tokens(self._response, "tool_usage", "web_search", "num_requests")
        is_plain = all(part.keys() <= {"text", "call", "id"} for part in parts)
        return self.make_reply(self._finish(), calls, None if is_plain else {"parts": parts})

    def _on_hosted(self, kind: str, fields: dict[str, Any]) -> None:
        """Take an item of one of the vendor's tools: a call, or anything else that must go back."""
        call_id = fields.get("call_id")
        is_unanswered = call_id and sum(item.fields.get("call_id") == call_id for item in self._items.values()) == 1
        if kind.endswith("_request") or (kind.endswith("_call") and is_unanswered):
            raise Failure("refused_request", f"its {kind} waits for the client, but a hosted tool must run unaided")
        if kind.endswith("_call"):
            asked = next((fields[name] for name in ("action", "arguments") if fields.get(name)), None)
            self.add_hosted_call(kind, asked or {name: fields[name] for name in ("queries", "code") if name in fields})
        # To open a page, or to look in one, is free.
        if (billed := _BILLED_CALLS.get(kind)) and (fields.get("action") or {}).get("type", "search") == "search":
            self.billing[billed] = int(self.billing.get(billed, 0)) + 1

    def _finish(self) -> Finish | None:
        details = self._response.get("incomplete_details")
        if self._refused or (isinstance(details, dict) and details.get("reason") == "content_filter"):
            return "refusal"
        # Some servers say "completed" even when the cap cut the reply.
        _, cap = encoding.split_options(self._request, self._target)
        capped = cap is not None and self.usage().output_tokens >= cap
        return "length" if details or self._response.get("status") == "incomplete" or capped else None


class OpenAIResponses(HTTPProvider):
    """OpenAI's Responses API, with `store: false`."""

    _api = Api("/responses", encode_request, ResponsesDecoder)
    _preset = "openai-responses"
