"""Whatever a tool returns, as text for the model."""

import dataclasses
import datetime
import enum
import json
from collections.abc import Iterable, Iterator, Mapping

import attrs
import msgspec


def render(value: object) -> str:
    """Text stays as it is, and the rest becomes JSON. Raises for what has no such form, such as a cycle."""
    if not isinstance(value, str | int | float | dict | list | tuple | None):
        value = _simplify(value)
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, even from a subclass
    try:
        return json.dumps(value, ensure_ascii=False, default=_simplify)
    except TypeError:  # a key that JSON cannot have
        return str(value)


def _simplify(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return f"[{len(bytes(value)):,} bytes of binary data]"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):  # it may have no end
        raise TypeError("an iterator is not a result; return a list")
    if isinstance(value, Iterable) and isinstance(value, set | frozenset | type({}.values()) | type({}.keys())):
        return list(value)
    return str(value)
