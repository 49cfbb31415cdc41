"""What the decoders of all APIs share: framing, the size limit and the meaning of a cut stream."""

from abc import ABC, abstractmethod
from typing import Any

from ..core import jsonio
from .failures import Failure
from .protocol import Reply, ReplyStream, reply_too_large
from .sse import EventParser

# Room for an event whose every character is an escaped surrogate pair, and for its envelope.
_BYTES_PER_CHAR, _ENVELOPE = 12, 65_536


class Decoder(ABC):
    """Bytes in, a reply out. It never sees a socket."""

    def __init__(self, stream: ReplyStream, origin: str, max_chars: int) -> None:
        self.stream, self.origin = stream, origin
        self.size = 0
        """Characters of reply so far. It stands still while a server sends only keep-alives."""
        self.finished = False
        """The reply is whole, though its usage may still follow."""
        self.ended = False
        """The server has said that nothing follows."""
        self._max_chars = max_chars
        self._parser = EventParser()
        self._opening: bytearray | None = bytearray()  # the body, until it proves to be an event stream

    def feed(self, chunk: bytes) -> None:
        """Raises `Failure` for an error in the stream."""
        events = self._parser.feed(chunk)
        if events:
            self._opening = None
            for data in events:
                self._read(data)
            return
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
        if not self.finished:
            raise Failure("unavailable", "the reply stopped before its end", retry=True)
        return self.reply()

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
        except (ValueError, TypeError, AttributeError, LookupError):
            shown = data[:2000].decode(errors="replace")
            raise Failure("unavailable", f"it sent an event that cannot be read: {shown}", retry=True) from None
        if self.size > self._max_chars:
            raise reply_too_large(self._max_chars)

    def count(self, piece: object) -> str:
        """Take a piece of the reply, which must be text."""
        if not isinstance(piece, str):
            raise TypeError
        self.size += len(piece)
        return piece

    def on_done(self) -> None:
        """`data: [DONE]` arrived."""
        self.ended = True

    @abstractmethod
    def on_event(self, event: Any) -> None: ...

    @abstractmethod
    def reply(self) -> Reply: ...


def tokens(usage: Any, *path: str) -> int:
    """A count from a usage object. One that is missing, or is no count, is zero."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage < 2**53 else 0
