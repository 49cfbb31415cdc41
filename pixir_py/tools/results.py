"""A call's result as text and images, for the model or for code: what its tool returned, or what `resolve` got."""

import dataclasses
import datetime
import enum
import functools
import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

import attrs
import msgspec
import trio

from .._util import jsonio
from ..core.errors import InputTooLarge, InvalidInput
from ..core.events import ToolResult
from ..core.files import File, Image, check_images
from ..core.records import Wait
from .marks import is_record
from .schemas import AnswerType, Schema, check_against, repair
from .tool import Tool
from .values import Described, JsonWriter, ValueType, parts_of

_JSON_TYPES = (str, int, float, dict, list, tuple, type(None))
_LARGE_BYTES = 1_000_000
_LARGE_VALUE_BYTES = 50_000
_PIECES_AT_ONCE = 10_000
_ONLY_IMAGES = "(see the image)"
_MISPLACED_IMAGE = "an image must be the result itself, or an item of a list that is"
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_ADDRESS = r" at 0x[0-9a-fA-F]+(?=[>;,])"


async def render(value: object) -> tuple[str, tuple[Image, ...]]:
    """A result's text and images. It may be an image itself, or a list with images among its items."""
    if type(value) is str:
        return value, ()
    items, images = _split_images(value)
    return "\n".join([await _as_text(item) for item in items]), images


def _split_images(value: object) -> tuple[list[object], tuple[Image, ...]]:
    """The parts of a result that become a line of text each, and its images."""
    items = value if isinstance(value, (list, tuple)) else [value]
    if not (images := [item for item in items if isinstance(item, Image)]):
        return [value], ()
    others: list[object] = [item for item in items if not isinstance(item, Image) and item != ""]
    return others or [_ONLY_IMAGES], check_images(images, "A result")


async def _as_text(value: object) -> str:
    """Text stays as it is, and the rest becomes JSON. Raises for what has no such form, such as a cycle."""
    if not isinstance(value, _JSON_TYPES):
        value = _simplify(value)
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, even from a subclass
    pieces = []
    try:
        if _is_small(value, _LARGE_BYTES):
            return _encoder.encode(value)
        for piece in _encoder.iterencode(value):  # slower, but it lets other sessions run meanwhile
            pieces.append(piece)
            if len(pieces) % _PIECES_AT_ONCE == 0:
                await trio.lowlevel.checkpoint()
        return "".join(pieces)
    except TypeError as error:
        if "keys must be" not in str(error):
            raise
        return _encoder.encode(_with_text_keys(value))


def _with_text_keys(value: object) -> object:
    """`value` with keys that JSON takes, in place of dates or tuples, for example."""
    while not isinstance(value, _JSON_TYPES):
        value = _simplify(value)
    if not isinstance(value, dict):
        return [_with_text_keys(item) for item in value] if isinstance(value, list | tuple) else value
    pairs = [(_with_text_keys(key), _with_text_keys(item)) for key, item in value.items()]
    by_text = {_json_or_text(key): item for key, item in pairs}
    return by_text if len(by_text) == len(pairs) else pairs  # two keys with one text must not lose an item


def _json_or_text(plain: object) -> str:
    return plain if isinstance(plain, str) else _encoder.encode(plain)


def _is_small(value: object, limit: int) -> bool:
    """Whether the value's JSON is small. msgspec only measures, since it writes NaN as null, and bytes in base64."""
    try:
        return len(msgspec.json.encode(value, enc_hook=lambda _: " " * 200)) < limit
    except Exception:
        return False


def _simplify(value: object) -> object:
    """One step from a value that JSON lacks towards one that it has."""
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return f"[{len(bytes(value)):,} bytes of binary data]"
    if isinstance(value, Image):
        raise TypeError(_MISPLACED_IMAGE)
    if isinstance(value, File):
        if value.text is None:
            raise TypeError("a PDF cannot be a result; give its text")
        return value.text
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "model_dump") or hasattr(value, "__pydantic_serializer__"):
        return _without_private(_dumped(value), value)
    if attrs.has(cls := type(value)):
        return _public(value, attrs.fields_dict(cls))
    if dataclasses.is_dataclass(value):
        return _public(value, [field.name for field in dataclasses.fields(value)])
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        keys = dict(zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True))
        fields = {keys[name]: x for name, x in _public(value, keys).items() if x is not msgspec.UNSET}
        return {config.tag_field: config.tag, **fields} if config.tag_field else fields
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):  # it may have no end
        raise TypeError("an iterator is not a result; return a list")
    if isinstance(value, Set | ValuesView | deque):
        return list(value)
    if not re.search(_ADDRESS, text := str(value)):
        return text
    # Python's default text for an object is its address, which tells the model nothing.
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    if public := _public(value, [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]):
        return public
    raise TypeError(f"a {type(value).__name__} has no text or public attributes; return a string, a dict or a list")


def _public(value: object, names: Iterable[str]) -> dict[str, object]:
    return {name: getattr(value, name) for name in names if not name.startswith("_") and hasattr(value, name)}


def _dumped(value: Any) -> object:
    """What pydantic makes of its model or dataclass. Serializers that mask a field may apply only to JSON."""
    dump = getattr(value, "model_dump", None) or functools.partial(value.__pydantic_serializer__.to_python, value)
    with suppress(Exception):  # it has no JSON, as with binary data or a type that pydantic does not know
        return dump(mode="json")
    return dump()


def _without_private(dumped: Any, value: Any) -> object:
    """pydantic dumps the private fields of the dataclasses in a value."""
    value = value.root if getattr(value, "__pydantic_root_model__", False) else value
    if isinstance(dumped, list | tuple) and isinstance(value, Collection) and len(value) == len(dumped):
        return [
            _without_private(x, part) if isinstance(x, dict | list | tuple) else x
            for x, part in zip(dumped, value, strict=True)
        ]
    if not isinstance(dumped, dict):
        return dumped
    if isinstance(value, Mapping):
        parts = dict(zip(dumped, value.values(), strict=True)) if len(value) == len(dumped) else value
    else:
        names = {x.serialization_alias: name for name, x in getattr(value, "__pydantic_fields__", {}).items()}
        parts = {key: getattr(value, names.get(key, str(key)), None) for key in dumped}
    if dataclasses.is_dataclass(value):
        dumped = {key: x for key, x in dumped.items() if not (str(key).startswith("_") and hasattr(value, key))}
    return {key: _without_private(x, parts.get(key)) for key, x in dumped.items()}


_encoder = json.JSONEncoder(ensure_ascii=False, default=_simplify)
_writer, _strict_writer = JsonWriter(_simplify), JsonWriter()


# Values that pass between code and a tool, as a workflow's steps do. Unlike text for a model, they decode again.


async def render_value(value: object, tool: Tool[..., Any] | None) -> tuple[str, tuple[Image, ...], bool]:
    """Like `render`, and whether the text is JSON. In a list, `_ONLY_IMAGES` marks each image's place."""
    if type(value) is str or isinstance(value, Image | File):
        return *await render(value), False
    if (images := _split_images(value)[1]) and isinstance(value, list | tuple):
        value = [_ONLY_IMAGES if isinstance(item, Image) else item for item in value]
    # A value with images is read as plain JSON.
    write = functools.partial(_value_text, value, tool._value_type if tool and not images else None)
    if _is_small(value, _LARGE_VALUE_BYTES):
        return write(), images, True
    with trio.CancelScope(shield=True):  # the tool has run, so an interrupt must not lose its result
        text = await trio.to_thread.run_sync(write, limiter=trio.CapacityLimiter(1))
    return text, images, True


def _value_text(value: object, kind: ValueType | None) -> str:
    text = _encoder.encode(_writer.write(value, kind.declared if kind else None))
    if '"base64"' in text:  # the search is slow, and most values need none
        _refuse_attachments(value)
    _refuse_masked(value, text)
    return text


def value_of(result: ToolResult, tool: Tool[..., Any] | None, output: AnswerType | None = None) -> Any:
    """The reverse of `render_value`, as the `output` or else in the tool's type. Raises `ValueError`."""
    data, images = json.loads(result.text) if result.is_json else result.text, deque(result.images)
    if not images:
        wanted = _type_of_output(output) if output else tool._value_type if tool else None
        if wanted and result.is_json and isinstance(data, str):
            return wanted.read_encoded(data)
        return wanted.read(data) if wanted else data
    if is_list := isinstance(data, list) and _ONLY_IMAGES in data:
        items = [images.popleft() if images and item == _ONLY_IMAGES else item for item in data]
    else:
        items = [*images] if data == _ONLY_IMAGES else [data, *images]
    if tool and tool._deferred_hint in (Image, list[Image]):  # over HTTP, one image and a list of one look the same
        is_list = tool._deferred_hint is not Image
    return items if is_list or len(items) > 1 else items[0]


@functools.lru_cache(256)
def _type_of_output(output: AnswerType) -> ValueType:
    return ValueType(output.cls, "result")


def arguments_as_json(arguments: dict[str, Any], kind: ValueType | None) -> Any:
    """The same in every process. Raises `TypeError`."""
    data = _writer.write(arguments, kind.declared if kind else None)
    _refuse_masked(arguments, str(data))
    return data


def plain_arguments(arguments: dict[str, Any], kind: ValueType | None = None) -> dict[str, Any]:
    """The arguments as a log would give them back."""
    try:
        return dict(jsonio.loads(jsonio.dumps(jsonio.copy_plain(arguments_as_json(arguments, kind)))))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The arguments cannot be stored as JSON: {error}.") from None


class ResolvedValue:
    """What `resolve` was given for a deferred call. As for `render`, it may be an image, or a list with images."""

    def __init__(self, value: object, limit: int) -> None:
        """Raises `InvalidInput` unless all but the images is JSON of at most `limit` characters, or a model of that."""
        items, self.images = _split_images(value)
        self._list = value if self.images and isinstance(value, list | tuple) else None
        self._has_several = len(items) > 1
        self._given = items if self._has_several else items[0]
        try:
            data = self._data = jsonio.copy_plain(_strict_writer.write(self._given))
            _refuse_attachments(self._given)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"The value cannot be stored as JSON: {error}.") from None
        if (size := len(data if isinstance(data, str) else jsonio.dumps(data).decode())) > limit:
            raise InputTooLarge(f"The value has {size:,} characters, over Limits.result_bytes, which is {limit:,}.")
        self.identity = [data, *(image.id for image in self.images)] if self.images else data
        """Plain JSON that is equal for equal values, by which a repeated answer is recognised."""
        self.classes = [type(part).__name__ for part in parts_of(self._given) if is_record(type(part))]
        """Those of its records. `Approved("Ann")` and `Rejected("Ann")` have the same `identity`."""

    def text_for(self, wait: Wait, tool: Tool[..., Any] | None, *, by_code: bool = False) -> tuple[str, bool]:
        """The text, and whether it is JSON. Raises `InvalidInput` unless the value fits the call's type."""
        try:
            if wait.schema is not None and by_code and not self.images:
                data = self._with_marks(wait.schema, wait.tool, tool)
            else:
                data = self._data if wait.schema is None else self._checked(wait.schema, wait.tool, tool)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"The value does not fit the result of {wait.tool!r}: {error!s:.2000}.") from None
        if wait.schema is None and not by_code:  # no type asks for private fields, so the model does not get them
            data = _with_text_keys(self._given)
        if by_code and self._list:  # as `render_value` has it
            rest = iter(data if self._has_several else [data])
            items = [_ONLY_IMAGES if isinstance(x, Image) else x if x == "" else next(rest) for x in self._list]
            return _encoder.encode(items), True
        if by_code and not (self.images or type(self._given) is str):
            return _encoder.encode(data), True
        if self._has_several:
            return "\n".join(map(_json_or_text, data)), False
        return _json_or_text(data), not isinstance(data, str)

    def _with_marks(self, schema: Schema, name: str, tool: Tool[..., Any] | None) -> Any:
        """Like `_checked`, for code. A subclass is judged as itself, since its base may refuse its fields."""
        kind = tool._value_type if tool and tool._result_schema == schema else None
        declared = kind.declared if kind else Described(schema)
        if (marked := _writer.write(self._given, declared)) == self._data:
            return _writer.write(self._checked(schema, name, tool), declared)
        if kind:
            repair(self._given, schema, refuse_unknown=True)
            kind.read(marked)
        else:
            self._checked(schema, name, tool)
        return marked

    def _checked(self, schema: Schema, name: str, tool: Tool[..., Any] | None) -> Any:
        """The value in the type that the tool declared. If the tool is absent or has changed, the schema judges."""
        data, given = self._data, self._given
        if name == "ask_user" and isinstance(data, str):
            data = given = _from_words(data, schema)
        # Only dicts are searched for unknown fields. An instance may have more, such as computed ones.
        repair(given, schema, refuse_unknown=True)
        if tool and tool._result_type and tool._result_schema == schema:
            return tool._result_type.normalize(data)
        check_against(schema, data)
        return data


def _refuse_attachments(value: object) -> None:
    """An image or a file inside other data would reach the model as base64 text."""
    for part in parts_of(value):
        if isinstance(part, Image | File):
            raise TypeError(_MISPLACED_IMAGE if isinstance(part, Image) else "a File cannot be a value; give its text")


def _refuse_masked(value: object, text: str) -> None:
    """pydantic writes a secret as stars, which code would get back in its place."""
    if "*" * 10 in text and any(hasattr(part, "get_secret_value") for part in parts_of(value)):
        raise TypeError("a secret is never stored; have the tool that needs it look it up, or take it from its context")


def _from_words(text: str, schema: Schema) -> Any:
    """What a person typed, as a value of a question's schema. Text that is none is left for the check to refuse.

    A form is answered in JSON, as `city: Paris, nights: 3`, or, if it has one field, by that field's value alone.
    """
    kind, fields = schema.get("type"), schema.get("properties", {})
    if kind == "boolean":
        return _YES_OR_NO.get(text.strip().lower(), text)
    if kind in ("object", "array", "integer", "number"):
        with suppress(ValueError):
            if isinstance(parsed := jsonio.loads(text), {"object": dict, "array": list}.get(kind, int | float)):
                return parsed
    if kind == "array":
        return [_from_words(item.strip(), schema.get("items", {})) for item in text.split(",") if item.strip()]
    if kind != "object" or not fields:
        return text
    before, *pairs = re.split(rf"(?:^|[,;\n])\s*({'|'.join(map(re.escape, fields))})\s*[:=]", text)
    if not before:
        return {key: _from_words(x.strip(), fields[key]) for key, x in zip(pairs[::2], pairs[1::2], strict=True)}
    return {key: _from_words(text, field) for key, field in fields.items()} if len(fields) == 1 else text
