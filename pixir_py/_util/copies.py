"""Frozen values and their copies: with some fields changed, or sharing nothing mutable with the original."""

import functools
from operator import is_
from types import UnionType
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import attrs
from msgspec import NODEFAULT, Struct, structs
from msgspec.structs import replace

T = TypeVar("T")

_SCALARS = (str, int, float, bool, type(None))


class _AttrsFields:
    """A struct's fields as attrs describes them, so that `attrs.evolve`, `attrs.asdict` and cattrs take it."""

    def __get__(self, _: object, cls: type[Struct]) -> Any:
        return self._of(cls)

    @staticmethod
    @functools.cache
    def _of(struct: type[Struct]) -> Any:
        described = {
            x.name: attrs.field(type=x.type, alias=x.name, default=_default_of(x)) for x in structs.fields(struct)
        }
        return attrs.fields(
            attrs.make_class(struct.__name__, described, kw_only=True, init=False, repr=False, eq=False)
        )


def _default_of(x: structs.FieldInfo) -> Any:
    return attrs.NOTHING if x.required else attrs.Factory(x.default_factory) if x.default is NODEFAULT else x.default


class Frozen(Struct, frozen=True, gc=False):
    """Plain data, which attrs and cattrs take for a value of theirs. A struct costs far less to define, make and copy.

    The garbage collector does not look at it, so it must hold nothing that could refer back to it.
    """

    __attrs_attrs__: ClassVar[Any] = _AttrsFields()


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
