"""What a provider must do: one method, from a request to a reply."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from attrs import asdict, field, frozen

from ..core.errors import ProviderError
from ..core.hosted import Citation, HostedCall, HostedTool
from ..core.messages import Finish, Message, ToolCall, Usage
from ..core.options import Limits


@frozen
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@frozen(kw_only=True)
class Request:
    """What a provider is asked."""

    messages: Sequence[Message] = field(eq=tuple)
    """The history. Every tool call in it is followed by its result."""
    instructions: str = ""
    tools: Sequence[ToolSpec] = field(default=(), eq=tuple)
    hosted_tools: Sequence[HostedTool] = field(default=(), eq=tuple)
    options: Mapping[str, Any] = field(factory=dict)
    """The `provider_opts` of the agent and the turn."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that the final answer must fit. The instructions state it too."""
    max_output_tokens: int | None = None
    """The runtime's cap on output tokens, which it sets when it asks for a summary. A cap in `options` wins."""
    max_reply_chars: int = Limits().reply_chars
    context_window: int | None = None
    """The agent's `context_window`, if its user set one."""
    seq: int | None = field(default=None, eq=False)
    """Only from `requests`: the seq of the event with its outcome, such as the reply."""

    def to_json(self) -> dict[str, Any]:
        """A plain dict of every attribute. An image or a file has its id, and not its data."""
        return asdict(
            self, filter=lambda field, _: field.name not in ("base64", "restrictions", "whole", "captured_as")
        )


@frozen
class Reply:
    """What a provider answers."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = field(default=(), kw_only=True)
    finish: Finish = field(default="stop", kw_only=True)
    usage: Usage = field(default=Usage(), kw_only=True)
    reasoning: str = field(default="", kw_only=True)
    hosted_calls: Sequence[HostedCall] = field(default=(), kw_only=True)
    sources: Sequence[Citation] = field(default=(), kw_only=True)
    model: str = field(default="", kw_only=True)
    """The name under which `Agent.prices` is looked up."""
    origin: str = field(default="", kw_only=True)
    """The server and model that wrote the reply. Only they get its `reasoning` and `opaque` back."""
    opaque: dict[str, Any] | None = field(default=None, kw_only=True)
    billing: Mapping[str, int | str] = field(factory=dict, kw_only=True, repr=False)
    """What else sets its price, in the catalog's terms: counts such as `web_searches`, or a `service_tier`."""

    @property
    def _used_hosted_tools(self) -> bool:
        """Whether it has anything of a hosted tool's, if only the result of a call that the reply before it made."""
        return bool(self.hosted_calls or self.sources or "unpaired" in (self.opaque or ()))


class ReplyStream(Protocol):
    """Where a provider puts a reply as it arrives. No method waits."""

    def text(self, delta: str, /) -> None: ...

    def reasoning(self, delta: str, /) -> None: ...

    def progress(self) -> None:
        """Something arrived that is not shown, such as hidden reasoning."""

    def reset(self) -> None:
        """Drop what was streamed: the request is about to be tried again."""


def optional_method(
    stream: ReplyStream, name: Literal["tool_call_delta", "request_retrying", "request_waiting"]
) -> Callable[..., None]:
    """A method that a stream may have besides its four, as docs/providers.md lists. One that it lacks does nothing."""
    return getattr(stream, name, lambda *arguments: None)


def texts_writer(stream: ReplyStream) -> Callable[[list[str]], object]:
    """A function that streams several deltas, which hold no surrogates. The runtime's own stream takes them at once."""
    if hasattr(type(stream), "_texts"):  # asked of the class, since a wrapper's `text` must not be passed by
        return stream._texts  # type: ignore[attr-defined, no-any-return]
    return lambda deltas: list(map(stream.text, deltas))


class NullStream:
    """A `ReplyStream` that discards everything, for a request whose reply is not shown."""

    def text(self, delta: str, /) -> None: ...
    def reasoning(self, delta: str, /) -> None: ...
    def progress(self) -> None: ...
    def reset(self) -> None: ...


@runtime_checkable
class Provider(Protocol):
    """Anything that can answer a model request."""

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        """Ask the model once, or raise `ProviderError`. An interrupt arrives as a cancellation."""


def reply_too_large(limit: int, unit: str = "characters", setting: str = "reply_chars") -> ProviderError:
    message = f"The model's reply is over the limit of {limit:,} {unit}."
    return ProviderError(f"{message} Cap its output tokens, or raise Limits.{setting}.", "reply_too_large")


def fault_in(history: Sequence[Message]) -> str | None:
    """Why no API would take this history, if so: a message is empty, or its calls and results do not pair up."""
    used, unanswered = {""}, set[str]()
    for number, message in enumerate(history, 1):
        ids, said = {call.id for call in message.tool_calls}, message.text
        if len(ids - used) < len(message.tool_calls) or (ids and message.role != "assistant"):
            return f"message {number} has a call that is out of place, or whose id is missing or used twice"
        if message.role == "tool":
            if message.call_id not in unanswered:
                return f"message {number} is a result for no open call"
            unanswered.remove(message.call_id)
        elif unanswered:
            return f"message {number} comes before every call has its result"
        elif not ((said if message.role == "user" else said.strip()) or ids or message.images or message.files):
            return f"message {number} is empty"
        used |= ids
        unanswered |= ids
    return "the last calls have no results" if unanswered else None
