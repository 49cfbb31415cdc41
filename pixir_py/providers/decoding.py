"""What the decoders of all APIs share: framing into events, the size limit, and building the reply."""

import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from attrs import evolve
from msgspec.structs import replace

from .._util import jsonio
from ..core.hosted import Citation, HostedCall
from ..core.messages import Finish, ToolCall, Usage, tokens_in
from .encoding import Target
from .failures import Failure
from .protocol import Reply, ReplyStream, Request, optional_method, reply_too_large, texts_writer

# Room for an event whose every character is an escaped surrogate pair, and for its envelope.
_BYTES_PER_CHAR, _ENVELOPE = 12, 65_536
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)
OVERHEAD = 32
"""Added to the size for each call, block and item, so that endless empty ones reach the limit too."""

_CR, _LF = b"\r\n"
_DATA_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?data: ?(.*)", re.MULTILINE)  # it may follow a byte order mark
_MAX_COPIES = 8
_TIER_FIELDS = {"speed", "service_tier"}
_decode_first_value = json.JSONDecoder().raw_decode

RawCall = tuple[object, object, str, dict[str, Any] | None]
"""A call as decoded: the server's id, the name, the arguments, and any signature that must be sent back."""


class LineParser:
    """A parser of newline-delimited JSON. It works on bytes, so a character may be split between chunks."""

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def buffered(self) -> int:
        """The bytes held for an event that has not ended."""
        return len(self._rest)

    def feed(self, chunk: bytes) -> list[bytes]:
        return [data for line in self._split(chunk, b"\n") if (data := line.strip())]

    def close(self) -> list[bytes]:
        """The last event, if the server did not end it."""
        return self.feed(b"\n\n\n") if self._rest else []

    def _split(self, chunk: bytes, end: bytes) -> list[bytes]:
        """The events that this chunk ends. Only its own bytes are searched, since one event may take many chunks."""
        self._rest += chunk
        if self._rest.find(end, -len(chunk) - 1) < 0:
            return []
        *events, rest = bytes(self._rest).split(end)
        self._rest = bytearray(rest.lstrip(b"\n"))
        return events


class EventParser(LineParser):
    """A parser of server-sent events, whose lines end with CR, LF or both."""

    _after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if chunk and (self._after_cr or _CR in chunk):
            unread = chunk.removeprefix(b"\n") if self._after_cr else chunk  # a CR and its LF may come apart
            self._after_cr = chunk[-1] == _CR
            chunk = unread.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not self._rest and chunk.startswith(b"data: ") and chunk.endswith(b"\n\n"):
            # Most reads hold whole events of one line each, and these need no look at each line.
            events = chunk[6:-2].split(b"\n\ndata: ")
            if _LF not in b"".join(events):
                return events
        return [b"\n".join(lines) for event in self._split(chunk, b"\n\n") if (lines := _DATA_LINE.findall(event))]


class Decoder(ABC):
    """An incremental parser from a response's bytes to a `Reply`. It does no I/O."""

    parser: ClassVar[type[LineParser]] = EventParser

    def __init__(self, request: Request, target: Target, stream: ReplyStream) -> None:
        self._request, self._target, self.stream = request, target, stream
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._arguments: list[str] = []
        self._hosted_calls: list[HostedCall] = []
        self._sources: dict[str, Citation] = {}
        self.billing: dict[str, int | str] = {}
        """The reply's `billing`. What the request asked for stands, unless the server says what it gave."""
        self.note_tier(request.options)
        self.size = 0
        """Characters of reply so far. Keep-alives add nothing to it."""
        self.working_silently = False
        """The model is at work on something that it may not stream, so keep-alives count as progress."""
        self.finished = False
        """The reply is whole, though its usage may still follow."""
        self.output_is_counted = True
        """Whether the reported usage covers the output so far."""
        self.ended = False
        """The server has said that nothing follows."""
        self._max_chars, self._show_texts = request.max_reply_chars, texts_writer(stream)
        self._parser = self.parser()
        self._opening: bytearray | None = bytearray()  # the body, until it proves to be an event stream
        self.begin()

    def feed(self, chunk: bytes) -> None:
        """Decode the next bytes of the response. Raises `Failure` for an error in the stream."""
        if self.working_silently:
            self.stream.progress()
        events = self._parser.feed(chunk)
        if events:
            self._opening = None
            return self._read_all(events)
        if self._opening is not None:
            self._opening += chunk
        if max(self._parser.buffered, len(self._opening or b"")) > self._max_chars * _BYTES_PER_CHAR + _ENVELOPE:
            raise reply_too_large(self._max_chars)

    def close(self) -> Reply:
        """The reply, or `Failure` if the stream stopped short of one."""
        last = self._parser.close()
        if not last and self._opening:
            body = bytes(self._opening).strip()
            if body.startswith((b"{", b"[")):  # the server ignored "stream": true
                last = [body]
            elif body.startswith(b"<"):
                raise Failure("unavailable", "it answered with a web page, not a model's reply")
        for data in last:
            if not self.finished or data.endswith(b"}"):
                self._read(data)
        self._check_size()
        if not self.finished:
            raise Failure("unavailable", "the reply stopped before its end", retry=True)
        try:
            return self.reply()
        except _MALFORMED:
            raise Failure("unavailable", "its reply cannot be read", retry=True) from None

    def _read_all(self, events: list[bytes]) -> None:
        """Take each run of events that hold only text at once, and any other event by itself."""
        texts, start = [*map(self.text_only, events), ""], 0
        while start < len(events) and not self.ended:
            if run := texts[start : texts.index("", start)]:
                self.size += sum(map(len, run))
                self._text += run
                self._show_texts(run)
            else:
                self._read(events[start])
            start += len(run) or 1
        self._check_size()

    def _read(self, data: bytes) -> None:
        if self.ended or not data:
            return
        if data.startswith(b"[DONE]"):
            self.on_done()
            return
        try:
            try:
                event = jsonio.loads(data)
            except UnicodeDecodeError:
                event = jsonio.loads(data.decode(errors="replace"))
            self.on_event(event)
        except _MALFORMED:
            shown = data[:2000].decode(errors="replace")
            raise Failure("unavailable", f"it sent an event that cannot be read: {shown}", retry=True) from None

    def _check_size(self) -> None:
        # The runtime applies the exact limit. Our count has ids, names and signatures in it too.
        if self.size > self._max_chars + self._max_chars // 8:
            raise reply_too_large(self._max_chars)

    def count_text(self, piece: object) -> str:
        """Add a piece of text to the reply's size, and return it. Anything but text is a `TypeError`."""
        if not isinstance(piece, str):
            raise TypeError
        self.size += len(piece)
        return piece

    def count_fields(self, fields: dict[str, Any], *counted: str) -> None:
        """Add a block or an item to the reply's size, except for the fields that are `counted` as they stream."""
        self.size += sum(len(name) + len(str(value)) for name, value in fields.items() if name not in counted)

    def add_text(self, piece: object) -> str:
        """Take a piece of the reply's text."""
        self._text.append(text := self.count_text(piece))
        self.stream.text(text)
        return text

    def add_reasoning(self, piece: object) -> str:
        """Take a piece of its reasoning."""
        self._reasoning.append(text := self.count_text(piece))
        self.stream.reasoning(text)
        return text

    def add_arguments(self, index: int, tool: object, piece: object) -> str:
        """Take a piece of the arguments of the call at this place in the reply."""
        self._arguments.append(text := self.count_text(piece))
        optional_method(self.stream, "tool_call_delta")(index, str(tool or ""), text)
        self.stream.progress()
        return text

    def add_hosted_call(self, name: object, arguments: object) -> None:
        self._hosted_calls.append(HostedCall(str(name), jsonio.as_text(arguments)))

    def add_sources(self, citations: Iterable[dict[str, Any]]) -> None:
        """Take the citations that name a page. Each page is listed once."""
        for citation in citations:
            if isinstance(url := citation.get("url"), str):
                self._sources.setdefault(url, Citation(url, str(citation.get("title") or "")))

    def note_tier(self, fields: Mapping[str, Any]) -> None:
        """Take the speed and the tier of service from an object that may name them. The price depends on both."""
        for name in fields.keys() & _TIER_FIELDS:
            if isinstance(value := fields[name], str):
                self.billing[name] = value

    def make_reply(
        self, finish: Finish | None, calls: Sequence[RawCall], opaque: dict[str, Any] | None = None
    ) -> Reply:
        """Build the reply. Pass `finish` only if it was cut or refused: servers misreport the other reasons."""
        made = [
            ToolCall(str(name or ""), _one_copy(arguments), provider_id=str(id or ""), opaque=jsonio.copy_plain(extra))
            for id, name, arguments, extra in calls
        ]
        if len(made) > 1:
            made = list((kept := _without_copies(made)).values())
            if opaque and "parts" in opaque:
                places = itertools.count()
                opaque["parts"] = [part for part in opaque["parts"] if "call" not in part or next(places) in kept]
        # At the token limit, empty arguments would pass for a call with no parameters.
        if finish == "length" and made and not is_json(made[-1].arguments):
            made[-1] = evolve(made[-1], cut=True)
        return Reply(
            "".join(self._text),
            reasoning="".join(self._reasoning),
            tool_calls=made,
            finish=finish or ("tool_calls" if made else "stop"),
            usage=self.usage(),
            hosted_calls=tuple(self._hosted_calls),
            sources=tuple(self._sources.values()),
            model=self._target.model,
            origin=self._target.origin,
            opaque=opaque and jsonio.copy_plain(opaque),
            billing=self.billing,
        )

    def unfinished_reply(self) -> Reply:
        """What a try that gave no reply is billed for: all of its output as text, and any usage that was reported."""
        output, target = "".join([*self._reasoning, *self._text, *self._arguments]), self._target
        usage = self.usage()
        if not self.output_is_counted and usage.total_tokens and (estimate := tokens_in(output)) > usage.output_tokens:
            usage = replace(usage, output_tokens=estimate, estimated=True)
        return Reply(
            output, finish="interrupted", usage=usage, model=target.model, origin=target.origin, billing=self.billing
        )

    @abstractmethod
    def begin(self) -> None:
        """Set up the subclass's state."""

    @staticmethod
    def text_only(data: bytes) -> str:
        """The text of an event that says nothing else, as most do. Any other event goes to `on_event`."""
        return ""

    def on_done(self) -> None:
        """`data: [DONE]` arrived."""
        self.ended = True

    @abstractmethod
    def on_event(self, event: Any) -> None:
        """Take one parsed event of the stream."""

    @abstractmethod
    def usage(self) -> Usage:
        """The usage that has been reported so far. It never raises."""

    @abstractmethod
    def reply(self) -> Reply:
        """The reply that the events add up to."""


def tokens(usage: Any, *path: str) -> int:
    """A count from a usage object. One that is missing, or is no count, is zero."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, (int, float)) and 0 <= usage < 2**53 else 0


def cost(usage: Any) -> float | None:
    """The request's cost in US dollars, if the server reported one."""
    for name, scale in ("cost", 1), ("cost_in_usd_ticks", 10**10):
        if isinstance(usage, dict) and isinstance(amount := usage.get(name), int | float) and 0 <= amount < 2**53:
            return float(amount / scale)
    return None


def is_json(text: str) -> bool:
    try:
        jsonio.loads(text)
    except ValueError:
        return False
    return True


def _without_copies(calls: list[ToolCall]) -> dict[int, ToolCall]:
    """The distinct calls, by the place at which each began. Running every copy would double a tool's effect.

    A copy has the id and name of an earlier call, and the same arguments. Or one of the two only announces
    the other, with no arguments or with their beginning. Calls that have no id are all distinct.
    """
    kept: dict[int, ToolCall] = {}
    first_place: dict[tuple[str, str], int] = {}
    seen: set[tuple[str, str, str]] = set()
    for place, call in enumerate(calls):
        identity, arguments = (call.provider_id, call.name), _canonical(call.arguments)
        first = first_place.setdefault(identity, place) if call.provider_id else place
        if first == place:
            kept[place] = call
        elif _announces(kept[first].arguments, call.arguments):
            kept[first] = evolve(kept[first], arguments=call.arguments, opaque=kept[first].opaque or call.opaque)
        elif (*identity, arguments) not in seen and not _announces(call.arguments, kept[first].arguments):
            kept[place] = call
        seen.add((*identity, arguments))
    return kept


def _announces(arguments: str, whole: str) -> bool:
    return _canonical(arguments) == "{}" or whole.startswith(arguments)


def _one_copy(arguments: str) -> str:
    """A call's arguments, where the server sent them twice within that call, or sent `{}` before or after them."""
    values, end, text = list[str](), 0, arguments.strip()
    try:
        while end < len(text) and len(values) < _MAX_COPIES:
            start = len(text) - len(text[end:].lstrip())
            _, end = _decode_first_value(text, start)
            values.append(text[start:end])
    except (ValueError, RecursionError):
        return arguments
    if len(values) < 2 or end < len(text):
        return arguments
    real = {canonical: value for value in reversed(values) if (canonical := _canonical(value)) != "{}"}
    return arguments if len(real) > 1 else next(iter(real.values()), "{}")


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments.strip() or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
