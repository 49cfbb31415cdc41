"""A value that passes between code and a tool, as JSON from which its type makes the same again."""

import functools
from collections import deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs
import msgspec

from .._util import jsonio
from . import schemas
from .schemas import CLASS_KEY, ENCODED_KEY, SUBCLASS_KEY, Schema, choices_of, fields_of, item_of, property_of

_SCALARS = frozenset({str, int, float, bool, type(None)})
_LIBRARIES = ("builtins", "abc", "typing", "msgspec", "pydantic")


class JsonWriter:
    """Writes values of the type that has this schema. msgspec does most, and this adds what it would lose."""

    def __init__(
        self, schema: Schema | None, simplify: Callable[[object], object] | None = None, *, is_result: bool = False
    ) -> None:
        """`simplify` takes an object that JSON lacks a step towards one that it has, where an error is not wanted."""
        self._root = schema if schema and _needs_marks(schema) else {}
        self._simplify, self._is_result = simplify, is_result
        self._unions: dict[int, list[Schema]] = {}
        """By the id of a part of the schema: its alternatives."""
        self._subclass_writers: dict[type, JsonWriter] = {}

    def write(self, value: object, parts: list[Any] | None = None) -> Any:
        """Raises `TypeError`. For a value inside another, `parts` are the schemas that may apply to it."""
        plain = self.public_part(value)
        if parts is None and isinstance(plain, str):  # a result says by itself whether it is a `str`
            return _with_zone(plain, value, self._union_of(self._root))
        return self._completed(plain, value, [self._root] if self._root and parts is None else parts or [])

    def public_part(self, value: object) -> Any:
        """What msgspec makes of the value, which lacks an attrs class's private fields. Raises `TypeError`."""
        return msgspec.to_builtins(value, enc_hook=self._towards_json, str_keys=True)

    def _towards_json(self, value: object) -> object:
        if hasattr(value, "model_dump"):
            return _dump_model(value)
        if self._simplify is None:
            raise TypeError(f"JSON has no {type(value).__name__}")
        return self._simplify(value)

    def _completed(self, plain: Any, value: Any, parts: list[Any]) -> Any:
        if type(value) is dict and len(plain) == len(value) and _SCALARS.issuperset(map(type, value.values())):
            return plain  # a short cut for rows of plain data
        unions = list(filter(None, map(self._union_of, parts)))
        choices = unions[0] if len(unions) == 1 else [choice for union in unions for choice in union]
        if isinstance(plain, dict):
            if choices and _is_of_subclass(value.__class__, choices):
                plain = self._as_subclass(plain, value)
            else:
                self._complete_fields(plain, value, choices)
            if len(choices) > 1 and not isinstance(value, Mapping) and any(_fits_several(plain, x) for x in unions):
                return {CLASS_KEY: _class_names(value.__class__), **plain}
        elif isinstance(plain, str):
            if isinstance(value, str) or not unions:
                return plain
            if len(choices) == 1 or not all(map(schemas.mixes_texts, unions)):
                return _with_zone(plain, value, choices)
            return {ENCODED_KEY: _with_zone(plain, value, choices)} if self._is_result else plain
        elif isinstance(plain, (list, tuple)) and isinstance(value, (list, tuple, deque, Set)):
            return self._items(plain, value, choices) if len(plain) == len(value) else plain
        return plain

    def _union_of(self, part: object) -> list[Schema]:
        if id(part) not in self._unions:
            self._unions[id(part)] = choices_of([part], self._root)
        return self._unions[id(part)]

    def _as_subclass(self, plain: dict[str, Any], value: Any) -> dict[str, Any]:
        if (cls := value.__class__) not in self._subclass_writers:
            schema = schemas.type_of_subclass(cls).schema
            self._subclass_writers[cls] = JsonWriter(schema, self._simplify, is_result=True)
        own = self._subclass_writers[cls]
        return {SUBCLASS_KEY: schemas.full_name(cls), **own._completed(plain, value, [own._root] if own._root else [])}

    def _complete_fields(self, plain: dict[str, Any], value: Any, choices: list[Schema]) -> None:
        if is_mapping := isinstance(value, Mapping):
            if len(plain) < len(value) and len(set(map(str, value))) < len(value):
                raise TypeError("two keys of a dict are the same as text, so an item would be lost")
        elif choices and hasattr(value, "__pydantic_validator__"):  # pydantic reads what is inside
            choices = []
        if choices or not _SCALARS.issuperset(map(type, plain.values())):
            fields = fields_of(value)
            if is_mapping:
                fields = dict(zip(plain, value.values(), strict=True)) if len(plain) == len(value) else {}
            for key, item in fields.items():
                if key in plain and type(item if choices else plain[key]) not in _SCALARS:
                    plain[key] = self._completed(plain[key], item, [property_of(x, key) for x in choices])
        for field in _private_fields(value.__class__):
            # One that the object makes for itself may be unset, or be something like a lock.
            with suppress(*() if field.init else (TypeError, AttributeError)):
                plain[field.name] = self.write(
                    getattr(value, field.name), [property_of(x, field.name) for x in choices]
                )

    def _items(self, plain: Any, value: Any, choices: list[Schema]) -> list[Any]:
        items = list(plain)
        if choices or not _SCALARS.issuperset(map(type, items)):
            for at, item in enumerate(value):
                if type(item) not in _SCALARS:
                    items[at] = self._completed(items[at], item, [item_of(x, at) for x in choices])
        if isinstance(value, (set, frozenset)):  # its order differs between processes, unlike that of a dict's keys
            items.sort(key=lambda x: (0, x) if isinstance(x, int | float) else (1, repr(x)))
        return items


def _needs_marks(node: object) -> bool:
    """Whether a schema has anywhere a time, a class with subclasses, or a choice beyond one type and `None`."""
    if isinstance(node, list):
        return sum(isinstance(x, dict) and x != {"type": "null"} for x in node) > 1 or any(map(_needs_marks, node))
    return isinstance(node, dict) and (SUBCLASS_KEY in node or _is_time(node) or any(map(_needs_marks, node.values())))


def _is_time(schema: Schema) -> bool:
    return schema.items() >= schemas.TIME_MARK.items()


def _with_zone(text: str, value: object, choices: list[Schema]) -> str:
    """A time with the name of its zone, if its type reads that. An offset alone goes wrong when the clocks change."""
    zone = getattr(value.tzinfo, "key", None) if isinstance(value, datetime) else None
    return f"{text}[{zone}]" if zone and any(map(_is_time, choices)) else text


def _is_of_subclass(cls: type, choices: list[Schema]) -> bool:
    """pydantic's `Page[Item]` is left out, since it exists only in a process that has spelled it."""
    declared = [choice[SUBCLASS_KEY] for choice in choices if SUBCLASS_KEY in choice]
    return (
        bool(declared)
        and cls.__name__.isidentifier()
        and any(schemas.full_name(x) in declared for x in cls.__mro__[1:])
    )


@functools.lru_cache(256)
def _private_fields(cls: Any) -> list[Any]:
    """The fields that msgspec leaves out: those of an attrs class that begin with `_`."""
    is_attrs = attrs.has(cls) and not issubclass(cls, msgspec.Struct)
    return [field for field in attrs.fields(cls) if field.name.startswith("_")] if is_attrs else []


@functools.lru_cache(256)
def _class_names(cls: Any) -> str:
    return " ".join(x.__name__ for x in cls.__mro__ if x.__module__.partition(".")[0] not in _LIBRARIES)


def _fits_several(fields: dict[str, Any], union: list[Schema]) -> bool:
    return len(union) > 1 and sum(_may_fit(fields, x) for x in union) > 1


def _may_fit(fields: dict[str, Any], schema: Schema) -> bool:
    """Whether an object has all that a schema requires, and no tag of another class."""
    tags = {key: x.get("enum") or [x["const"]] for key, x in schema.get("properties", {}).items() if _is_tag(x)}
    has_all = schema.get("type") == "object" and fields.keys() >= set(schema.get("required", ()))
    return has_all and all(fields[key] in allowed for key, allowed in tags.items() if key in fields)


def _is_tag(schema: Schema) -> bool:
    return bool(schema.get("enum")) or "const" in schema


def _dump_model(value: Any) -> object:
    """A pydantic model as JSON from which its class makes the same again, if there is such a form.

    The usual form may have computed fields that the class forbids, or aliases that it writes but does not read.
    """
    forms = [usual := value.model_dump(mode="json", by_alias=True)]
    for by_alias in True, False:
        with suppress(Exception):  # the class's serializers and validators may raise anything
            if (form := value.model_dump(mode="json", by_alias=by_alias, round_trip=True)) not in forms:
                forms.append(form)
    for form in forms if len(forms) > 1 else ():  # most models have one form, which needs no trial
        with suppress(Exception):
            if value.model_validate_json(jsonio.dumps(form)).model_dump(mode="json", by_alias=True) == usual:
                return form
    return usual
