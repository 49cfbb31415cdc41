"""Whatever a tool returns, as text for the model."""

import dataclasses
import datetime
import enum
import json
from collections.abc import Iterable, Iterator, Mapping

import attrs
import msgspec

from ..core.images import Image, check_images


def split_images(value: object) -> tuple[object, tuple[Image, ...]]:
    """A result may be an image, or a list that has some among its items."""
    items = [value] if isinstance(value, Image) else value if isinstance(value, list | tuple) else []
    images = [item for item in items if isinstance(item, Image)]
    if not images:
        return value, ()
    rest = "\n".join(render(item) for item in items if not isinstance(item, Image))
    return rest or "(see the image)", check_images(images, "A result")


def render(value: object) -> str:
    """Text stays as it is, and the rest becomes JSON. Raises for what has no such form, such as a cycle."""
    if not isinstance(value, str | int | float | dict | list | tuple | None):
        value = _simplify(value)
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, even from a subclass
    try:
        return json.dumps(value, ensure_ascii=False, default=_simplify)
    except TypeError as error:
        if "keys must be" not in str(error):
            raise
        return str(value)


def _simplify(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return f"[{len(bytes(value)):,} bytes of binary data]"
    if isinstance(value, Image):
        raise TypeError("an image must be the result itself, or an item of a list that is")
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
