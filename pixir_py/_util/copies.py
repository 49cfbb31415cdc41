"""Copies of frozen values: with some fields changed, or sharing nothing mutable with the original."""

import functools
from operator import is_
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

_SCALARS = (str, int, float, bool, type(None))


def changed(value: T, **changes: Any) -> T:
    """A copy of a struct or of an attrs value, with these fields replaced."""
    held: Any = value
    return replace(held, **changes) if isinstance(held, Struct) else attrs.evolve(held, **changes)  # type: ignore[return-value]


def detached(value: T) -> T:
    """A deep copy of JSON or of frozen attrs values, safe to give to users' code. Immutable parts are shared."""
    old: Any = value
    new: Any
    if isinstance(old, _SCALARS):
        return value
    if isinstance(old, dict):
        new = {key: detached(item) for key, item in old.items()} if old else {}
    elif isinstance(old, list):
        new = [detached(item) for item in old]
    elif isinstance(old, tuple) and old:
        items = tuple(map(detached, old))
        new = old if all(map(is_, items, old)) else items
    else:
        changes = {}
        for name in _fields_to_visit(old.__class__):
            if (part := getattr(old, name)) is not None and (copy := detached(part)) is not part:
                changes[name] = copy
        new = changed(old, **changes) if changes else old
    return new  # type: ignore[no-any-return]


@functools.lru_cache(256)
def _fields_to_visit(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in attrs.fields(cls) if _may_change(field.type)) if attrs.has(cls) else ()


def _may_change(hint: Any) -> bool:
    """Whether a value of this type can hold something mutable."""
    if hint in (*_SCALARS, ...) or get_origin(hint) is Literal:
        return False
    if get_origin(hint) in (tuple, Union, UnionType):
        return any(map(_may_change, get_args(hint)))
    return not (isinstance(hint, type) and attrs.has(hint)) or bool(_fields_to_visit(hint))
