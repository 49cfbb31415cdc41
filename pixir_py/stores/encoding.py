"""The stored form of a `SessionInfo` and of a `Memory`, for any store to use. Later releases will read it."""

from typing import TypeVar

from ..core import codec
from ..core.records import Memory, SessionInfo

T = TypeVar("T", SessionInfo, Memory)


def encode(value: SessionInfo | Memory) -> bytes:
    """A `SessionInfo` or a `Memory` as one line of JSON in UTF-8."""
    if not isinstance(value, SessionInfo | Memory):
        raise TypeError(f"encode takes a SessionInfo or a Memory, not {type(value).__name__}.")
    return codec.encode(value)


def decode(data: bytes | str, kind: type[T]) -> T:
    """The reverse of `encode`. Raises `CorruptLog`, or `UnsupportedVersion` for a later release's format."""
    return codec.decode(data, kind, f"A stored {kind.__name__}")
