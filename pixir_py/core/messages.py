"""What a conversation is made of, in a form that belongs to no provider."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from attrs import astuple, field, frozen

from .._util import jsonio
from .._util.copies import Frozen
from .files import PDF, File, Image
from .hosted import Citation, HostedCall
from .options import Options

Role = Literal["user", "assistant", "tool"]
Source = Literal["user", "app", "timer", "agent"]
Finish = Literal["stop", "tool_calls", "length", "refusal", "interrupted"]

LONG_HISTORY = 5_000
"""More messages than this are encoded in a thread, or they would hold up every session."""

_NOTICES = {
    "app": "[A notice from the application. The user did not write this.]",
    "timer": "[A timer has fired with this prompt. The user did not write it now.]",
    "agent": "[A message from another agent, in the session {!r}. The user did not write this.]",
}


class Usage(Frozen, frozen=True):
    """Tokens, as the provider reports them. The input includes the cached, and the output the reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """As the provider reports it, in US dollars, or by your prices. A sum covers the requests that had one."""
    estimated: bool = False
    """It includes our own estimate, for a request that was cut short before the provider said."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if other is NO_USAGE or self is NO_USAGE:
            return self if other is NO_USAGE else other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cost if other.cost is None else (self.cost or 0.0) + other.cost,
            self.estimated or other.estimated,
        )

    def _since(self, earlier: "Usage") -> "Usage":
        negated: list[Any] = [None if x is None else -x for x in astuple(earlier)[:-1]]
        return self + Usage(*negated)


NO_USAGE = Usage()


@frozen
class ToolCall:
    """A model's call of a tool. `arguments` is the text that the model wrote, which may not be JSON."""

    name: str
    arguments: str = "{}"
    id: str = field(default="", kw_only=True)
    """The runtime's id, given when the reply is stored: unique, and the same after every resume."""
    provider_id: str = field(default="", kw_only=True)
    """The provider's id. Empty if the provider has used that id before."""
    cut: bool = field(default=False, kw_only=True)
    """The reply reached its token limit before the arguments were whole."""
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)
    """Signatures and the like, which go back unchanged to the provider that made them."""

    @property
    def _wire_name(self) -> str:
        """The name to send back to the provider. A model may invent one that its own API would refuse."""
        return re.sub("[^a-zA-Z0-9_-]", "_", self.name[:64]) or "unnamed"

    def parse(self) -> dict[str, Any]:
        """The arguments as a fresh dict, or `ValueError` with a reason that the model can read."""
        if self.cut:
            raise ValueError("the arguments were cut off by the output token limit")
        try:
            parsed = jsonio.copy_plain(jsonio.loads(self.arguments.strip() or "{}"))
        except ValueError as error:
            raise ValueError(f"the arguments are not valid JSON ({error})") from None
        if not isinstance(parsed, dict):
            raise ValueError("the arguments must be a JSON object")
        return parsed


@frozen
class Stored:
    """A text that lies in blobs beside the log, and is read only when it is asked for."""

    blobs: tuple[str, ...] = field(repr=False)
    chars: int = 0
    _content: tuple[bytes, ...] = field(default=(), repr=False, eq=False, alias="_content")
    """The blobs' content, until a transaction takes it."""


class _Cached:
    """Slots that cache a message's encoding for a provider, so that a long history is encoded once."""

    __slots__ = ("_wire", "_wire_block")


@frozen
class Message(_Cached):
    """One entry of a session's history."""

    role: Role
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    images: tuple[Image, ...] = field(default=(), kw_only=True)
    call_id: str = field(default="", kw_only=True)
    """For a tool's result: the `id` of the call that it answers."""
    is_error: bool = field(default=False, kw_only=True)
    reasoning: str = field(default="", kw_only=True, repr=False)
    origin: str = field(default="", kw_only=True, repr=False)
    """The server and model that wrote the message. `reasoning` and `opaque` are sent back only to them."""
    opaque: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)
    source: Source = field(default="user", kw_only=True)
    """For a user message: whether a person wrote it, or it is from the application, a timer or an agent."""
    from_session: str = field(default="", kw_only=True, repr=False)
    """For a message from an agent: that agent's session."""
    files: tuple[File, ...] = field(default=(), kw_only=True)
    hosted_calls: tuple[HostedCall, ...] = field(default=(), kw_only=True)
    """The calls of the vendor's own tools that ran for this reply."""
    sources: tuple[Citation, ...] = field(default=(), kw_only=True)
    """The pages that this reply cites, each once."""
    restrictions: Options | None = field(default=None, kw_only=True, repr=False, eq=False)
    """For a prompt: the permissions and the budget that its turn was given, which also bind a regeneration of it."""
    whole: Stored | None = field(default=None, kw_only=True, repr=False)
    """For a tool's result whose `text` is only an excerpt. `tool_result` gives all of it."""
    by_model: bool = field(default=True, kw_only=True, repr=False)
    """False for the assistant's messages in a turn that is a call."""
    captured_as: str = field(default="", kw_only=True, repr=False, eq=False)
    """For an answer in a namespace: the id and the agent of the memory that `memory="auto"` makes of its turn."""

    @property
    def _wire_text(self) -> str:
        """The text to send to a provider, with the source's notice and any text files written into it."""
        if self.source == "user" and not self.files:
            return self.text
        notice = [_NOTICES[self.source].format(self.from_session)] if self.source in _NOTICES else []
        files = [file._for_model for file in self.files]
        return "\n".join(filter(None, [*notice, self.text, *files]))

    @property
    def _pdfs(self) -> list[File]:
        return [file for file in self.files if file.media_type == PDF]


class TurnError(Frozen, frozen=True):
    """Why a turn ended as `error`."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


# Estimates of size in tokens. They need only be near: reported usage and overflows correct them.

CHARS_PER_TOKEN = 3.5
_PER_MESSAGE, _PER_IMAGE = 8, 1_000
_MOST_FOR_PDF = 20_000  # a large one is mostly pictures and fonts


def tokens_in(text: str) -> int:
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / CHARS_PER_TOKEN)


def size_of(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += _PER_MESSAGE + tokens_in(message.text) + _PER_IMAGE * len(message.images)
        for file in message.files:
            size = len(file.base64) * 3 // 4
            total += (
                min(size // 30 + _PER_IMAGE, _MOST_FOR_PDF) if file.media_type == PDF else int(size / CHARS_PER_TOKEN)
            )
        if message.hosted_calls:  # their results go back to the model
            total += tokens_in(str(message.opaque))
        for call in message.tool_calls:
            total += _PER_MESSAGE + tokens_in(call.arguments)
    return total


def cap(text: str, limit: int) -> str:
    """The text cut to `limit` characters (100 or more): its head, a note of what is left out, and its tail."""
    if len(text) <= limit:
        return text
    keep = (limit - 60) // 2
    return f"{text[:keep]}\n[… {len(text) - 2 * keep:,} characters left out …]\n{text[-keep:]}"
