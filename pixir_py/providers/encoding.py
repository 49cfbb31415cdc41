"""What the encoders of all APIs share. An encoder is a pure function from a request and a target to bytes.

A history is encoded once: each message keeps its bytes, and older messages are kept joined, in blocks.
So the work for a request follows what is new in it, apart from one copy of its bytes.
"""

import base64
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from attrs import evolve
from msgspec import Struct

from .._util.jsonio import dumps_for_wire
from ..core.errors import ProviderError
from ..core.files import File
from ..core.messages import Message, ToolCall
from .presets import Quirk
from .protocol import Request
from .schemas import fit_schema

GO_ON = "(continue)"
"""Stands in for a message that an API insists on, and the history lacks."""

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OUTPUT_LIMITS = {"output_8k": 8192, "output_4k": 4096}


class Target(Struct, frozen=True):
    """What a request is encoded for: a model on a server, with that server's quirks."""

    model: str
    origin: str
    """The address and the model, as stored in `Message.origin`."""
    quirks: frozenset[Quirk] = frozenset()
    limit_field: str = "max_tokens"

    def wrote(self, message: Message) -> bool:
        """Whether this target wrote the message. Only then does its reasoning go back, since others refuse it."""
        return message.origin == self.origin and "no_reasoning" not in self.quirks


def split_options(request: Request, target: Target, default: int | None = None) -> tuple[dict[str, Any], int | None]:
    """The options without the cap on output tokens, and that cap, whichever API's name for it was used."""
    options = dict(request.options)
    limits = [limit for name in _LIMIT_NAMES if (limit := options.pop(name, None)) is not None]
    if limits:
        return options, limits[0]
    ours = request.max_output_tokens or default
    return options, ours and min([ours, *(most for quirk, most in _OUTPUT_LIMITS.items() if quirk in target.quirks)])


def has_users_cap(request: Request) -> bool:
    """Whether the user set a cap on output tokens."""
    return any(request.options.get(name) is not None for name in _LIMIT_NAMES)


def assemble(fields: dict[str, Any], name: str, pieces: Iterable[bytes]) -> bytes:
    """The fields, and then a list under this name. Its pieces may be large, and are copied once."""
    head = dumps_for_wire({key: value for key, value in fields.items() if value is not None})
    parts = [part for piece in pieces for part in (b",", piece)]
    return b"".join((head[:-1], b',"', name.encode(), b'":[', *parts[1:], b"]}"))


def call_of(history: Sequence[Message], index: int) -> tuple[Message, ToolCall]:
    """The message and the call that the result at `index` answers."""
    call_id = history[index].call_id
    while history[index].role == "tool":
        index -= 1
    return history[index], next(call for call in history[index].tool_calls if call.id == call_id)


def wire_id(message: Message, call: ToolCall, target: Target) -> str:
    """The id to send for a call: the server's own, which signatures may name, or else nine safe characters."""
    own = call.provider_id if message.origin == target.origin else ""
    if own and ("short_ids" not in target.quirks or re.fullmatch("[a-zA-Z0-9]{9}", own)):
        return own
    digest = hashlib.blake2s(call.id.encode(errors="surrogatepass")).digest()
    return base64.b64encode(digest, b"xy").decode()[:9]


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A call's arguments, or `{}` if they are not valid, since a server would refuse every request that held them."""
    try:
        return call.parse()
    except ValueError:
        return {}


def arguments_text(call: ToolCall) -> str:
    return call.arguments if arguments_of(call) else "{}"


def layout(message: Message, target: Target) -> Iterator[tuple[dict[str, Any], str | ToolCall | None]]:
    """A reply's parts in the model's order, each with what its decoder noted, and with its text or call if it has one.

    `opaque["parts"]` has `{"text": LENGTH}`, `{"call": true}`, and the vendor's own blocks, which go back as they
    are: `{"reasoning": BLOCK}` and `{"hosted": BLOCK}`. For another server's message, or one whose calls were
    edited, the parts are the text and then the calls.
    """
    parts = (message.opaque or {}).get("parts", []) if target.wrote(message) else []
    lengths = [part["text"] for part in parts if "text" in part]
    if sum("call" in part for part in parts) != len(message.tool_calls) or bool(lengths) < bool(message.text):
        parts = [{"text": len(message.text)}, *({"call": True} for _ in message.tool_calls)]
    elif sum(lengths) != len(message.text):
        lengths = [len(message.text)] + [0] * len(lengths)
        parts = [part | {"text": lengths.pop(0), "citations": []} if "text" in part else part for part in parts]
    calls, offset = iter(message.tool_calls), 0
    for part in parts:
        if "text" not in part:
            yield part, next(calls) if "call" in part else None
        elif (text := message.text[offset : (offset := offset + part["text"])]).strip():
            yield part, text


def native_schema(request: Request, target: Target) -> dict[str, Any] | None:
    """The output's schema, if the server can enforce it in this request. The instructions state it in any case."""
    unable = "no_format" in target.quirks or ("no_format_with_tools" in target.quirks and request.tools)
    return None if unable else request.output_schema


def function_tools(request: Request, target: Target, schema_field: str = "parameters") -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, schema_field: fit_schema(tool.parameters, target.quirks)}
        for tool in request.tools
    ]


def refuse_hosted_tools(request: Request, api: str) -> None:
    if request.hosted_tools:
        raise ProviderError(
            f"{api} has no hosted tools, such as the agent's {request.hosted_tools[0].spec['type']!r}. "
            "Use a model on Anthropic's Messages API or OpenAI's Responses API, or remove that tool.",
            "configuration",
        )


def without_pdfs(message: Message, pdfs: Sequence[File]) -> Message:
    """The message with a note in place of each of these PDFs."""
    if not pdfs:
        return message
    notes = [f"[The PDF {file.name!r} was attached, but this model cannot read it.]" for file in pdfs]
    files = tuple(file for file in message.files if file not in pdfs)
    return evolve(message, text="\n".join(filter(None, [message.text, *notes])), files=files)


# The cache of encoded history

_BLOCK_MESSAGES = 32
_MERGED_MESSAGES = 512
"""A block takes in the next one until it is this long. An edit of any of its messages encodes them all again."""
_NOT_ENCODED: tuple[object, bytes] = ("", b"")

Encode = Callable[[Sequence[Message], int, Target], list[dict[str, Any]]]
"""From the message at a place in the history to the API's items for it."""
Frame = Callable[[Sequence[Message], range, list[bytes], Target], Iterable[bytes]]
"""From the encoded messages of a block to what is sent. An assistant message follows each block but the last."""


class _Block(NamedTuple):
    """Encoded messages, cached on the first of them."""

    key: tuple[str, bool]
    rest: Sequence[Message]
    data: bytes


def encode_history(
    history: Sequence[Message], target: Target, encode: Encode, frame: Frame | None = None
) -> list[bytes]:
    """The encoded history, in pieces that make the inside of a JSON list when they are joined with commas."""
    key = sys.intern(" ".join([target.origin, *sorted(target.quirks - {"no_format", "chat_format"})]))

    def pieces_at(places: range) -> Iterator[bytes]:
        context: object = key  # a result's bytes depend on its call too, which a hook may replace by itself
        for index, message in enumerate(history[places.start : places.stop], places.start):
            if message.role != "tool":
                context = (key, message.origin, message.tool_calls) if message.tool_calls else key
            if (wire := getattr(message, "_wire", _NOT_ENCODED))[0] != context:
                wire = context, dumps_for_wire(encode(history, index, target))[1:-1]
                object.__setattr__(message, "_wire", wire)
            yield wire[1]

    blocks, start = list[_Block](), 0
    while start < len(history):
        block: _Block | None = getattr(history[start], "_wire_block", None)
        if not (block and block.key == (key, start == 0) and _still_holds(block, history, start)):
            places = range(start, _end_of_block(history, start))
            pieces = list(pieces_at(places))
            data = b",".join(frame(history, places, pieces, target) if frame else pieces)
            block = _Block((key, start == 0), history[start + 1 : places.stop], data)
            if places.stop < len(history):
                if blocks and len(blocks[-1].rest) < _MERGED_MESSAGES:
                    before = blocks.pop()
                    start -= 1 + len(before.rest)
                    block = _Block(before.key, history[start + 1 : places.stop], b",".join([before.data, data]))
                _keep(block, history[start], history[places.start : places.stop])
        blocks.append(block)
        start += 1 + len(block.rest)
    return [block.data for block in blocks]


def is_encoded(message: Message) -> bool:
    return hasattr(message, "_wire")


def _may_end_at(history: Sequence[Message], stop: int) -> bool:
    """A block ends only before an assistant's first message in a row, so that it can be framed by itself."""
    return stop < len(history) and history[stop].role == "assistant" != history[stop - 1].role


def _end_of_block(history: Sequence[Message], start: int) -> int:
    return next((x for x in range(start + _BLOCK_MESSAGES, len(history)) if _may_end_at(history, x)), len(history))


def _still_holds(block: _Block, history: Sequence[Message], start: int) -> bool:
    stop = start + 1 + len(block.rest)
    return history[start + 1 : stop] == block.rest and _may_end_at(history, stop)


def _keep(block: _Block, first: Message, added: Sequence[Message]) -> None:
    """Cache the block on its first message, and free the bytes of the messages that it has taken in."""
    object.__setattr__(first, "_wire_block", block)
    for message in added:
        object.__setattr__(message, "_wire", _NOT_ENCODED)
