"""Reading a value that passes between code and a tool. `values.py` writes it.

msgspec and pydantic write and read its JSON. Only where they would lose something does that get a mark:

    {"$pyclass": "Declined Payment", "by": "Ann"}     a record's class, and after a subclass the declared one
    {"$pyclass": "date", "$encoded": "2027-01-04"}    the same, around any other JSON
    "2027-03-27T09:00:00+01:00[Europe/Paris]"         a time's zone, as in RFC 9557

A record is an instance of a dataclass, an attrs or pydantic class, a msgspec struct or a named tuple.
What holds a mark is taken apart here, one level at a time. The rest goes to those libraries whole.
"""

import functools
import re
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, Required

import msgspec

from .._util import jsonio
from . import schemas
from .schemas import Custom, Rewrite, decode, is_pydantic, readable

CLASS_KEY, ENCODED_KEY = "$pyclass", "$encoded"
UNSURE = "?"
"""Ends the mark of a writer that lacked the declared type, and so named all bases. Such a mark need not fit."""

Use = Literal["result", "step", "call"]
"""A result, the arguments of a step, or those of any other call.

Reviews and hooks judge arguments by their JSON, so no argument is wrapped in `$encoded`. A model or a client may write
those of a call, so they never choose a subclass, or set a field that `__init__` does not take.
"""

_ZONE = re.compile(rb'\[(?:(?<=\dZ\[)|(?<=\d:\d\d\[))[\w/+-]+\]"')
_UNIONS = (typing.Union, types.UnionType)
_STRUCT_OPTIONS = ("tag", "tag_field", "array_like", "forbid_unknown_fields")


def has_marks(data: object) -> bool:
    if not isinstance(data, (dict, list, tuple, str)):
        return False
    return b'"$pyclass":' in (text := jsonio.dumps(data)) or _ZONE.search(text) is not None


def names_in(data: object) -> list[str]:
    return str(data.get(CLASS_KEY, "")).split() if isinstance(data, dict) else []


@functools.lru_cache(1_024)
def names_of(cls: type) -> tuple[str, str]:
    """The short name by which a mark knows a class, and the full one that tells it from a namesake."""
    return cls.__name__.replace(" ", ""), f"{cls.__module__}.{cls.__qualname__}".replace(" ", "")


def is_named(classes: Iterable[type], names: Sequence[str]) -> bool:
    return any(name in names for cls in classes for name in names_of(cls))


def is_wrapper(data: object, use: Use) -> bool:
    return use == "result" and isinstance(data, dict) and data.keys() == {CLASS_KEY, ENCODED_KEY}


# Hints, rewritten so that marks are read


def reader(hint: Any, use: Use) -> Any:
    """A stand-in for a hint. It is opened only when it is needed, so a class may hold itself."""
    if (origin := typing.get_origin(hint)) in (Required, NotRequired):
        return origin[reader(typing.get_args(hint)[0], use)]
    if hint in (str, int, float, bool, ...):
        return hint
    plain, marked = functools.cache(partial(readable, hint)), functools.cache(partial(marked_form, hint, use))
    return Custom.of(lambda data: marked().decode(data) if has_marks(data) else decode(data, plain()), hint)


def marked_form(hint: Any, use: Use) -> Custom:
    """The hint by which JSON with marks is read."""
    bare, notes = _bare_hint(hint)
    origin, arguments = typing.get_origin(bare), typing.get_args(bare)
    if checked := checked_form(hint):
        unchecked = reader(bare, use)
        return Custom.of(lambda data: _validated(checked, decode(data, unchecked)), hint)
    if origin in _UNIONS:
        members = {reader(x, use): [*map(class_of, members_of(x))] for x in arguments}
        return Custom.of(partial(_read_union, members, use), hint)
    if is_record(cls := class_of(bare)):
        return Custom.of(partial(_read_record, bare, use), hint)
    if cls is object:
        return Custom.of(partial(decode, readable_hint=readable(hint)), hint)
    if schemas.is_typed_dict(own := origin or bare):
        bare = schemas.typed_dict(own, {name: reader(x, use) for name, x in schemas.hints_of(bare).items()})
    elif arguments:
        bare = types.GenericAlias(own, tuple(reader(x, use) for x in arguments))
    form = readable(Annotated[bare, *notes] if notes else bare)
    return Custom.of(lambda data: decode(_unwrap(data, cls) if is_wrapper(data, use) else data, form), hint)


def checked_form(hint: Any) -> Custom | None:
    """pydantic's reader for a hint that has its constraints or validators."""
    bare, notes = _bare_hint(hint)
    return readable(Annotated[bare, *checks]) if (checks := list(filter(schemas.is_pydantic_check, notes))) else None


def _unwrap(data: dict[str, Any], cls: type) -> Any:
    if not (is_named([cls], names := names_in(data)) or UNSURE in names):
        raise ValueError(f"it is no {cls.__name__}, but a {data[CLASS_KEY]!s:.200}")
    return data[ENCODED_KEY]


def _read_union(members: dict[Any, list[type]], use: Use, data: Any) -> object:
    """`members` has the reader of each, with its classes."""
    for name in (names := names_in(data)):
        if named := [member for member, classes in members.items() if is_named(classes, [name])]:
            return schemas.best_choice(named, data)
    if UNSURE in names and is_wrapper(data, use):
        with suppress(ValueError):  # a `str` is never wrapped
            return schemas.best_choice([x for x in members if members[x] != [str]], data[ENCODED_KEY])
        return schemas.best_choice(members, data[ENCODED_KEY])
    records = [member for member, classes in members.items() if any(map(is_record, classes))]
    return schemas.best_choice(records if names and records else members, data)


def _read_record(hint: Any, use: Use, data: Any) -> object:
    names = names_in(data)
    # A root model has the JSON of its root, so a mark may be that one's.
    if names and (is_named([cls := class_of(hint)], names) or not getattr(cls, "__pydantic_root_model__", False)):
        if name := _subclass_in(names, cls):
            if use == "call":
                raise ValueError(f"it must be a {cls.__name__}, and not a {name:.200}")
            hint = as_subclass(hint, _subclass_named(generic_of(cls), name))
        data = data[ENCODED_KEY] if is_wrapper(data, use) else {key: x for key, x in data.items() if key != CLASS_KEY}
    return _record_reader(hint, use)(data)


def _subclass_in(names: list[str], cls: type) -> str | None:
    """The name of the subclass that a mark asks for in place of `cls`, if any."""
    if UNSURE in names:  # it may be of an unrelated class with the same fields, and may begin with a `Page[Item]`
        names = [name for name in names if "[" not in name] if is_named([generic_of(cls)], names) else []
    return names[0] if names and not is_named([cls, generic_of(cls)], names[:1]) else None


@functools.lru_cache(256)
def _subclass_named(cls: type, name: str) -> type:
    # `slots=True` leaves an older class of the same name behind, so the newest counts.
    found = {names_of(x)[1]: x for x in subclasses(cls) if name in names_of(x)}
    if len(found) != 1:
        fault = "several subclasses" if found else "no subclass"
        raise ValueError(f"{cls.__name__} has {fault} {name:.200} in the modules that are imported")
    return found.popitem()[1]


@functools.lru_cache(256)
def _record_reader(hint: Any, use: Use) -> Callable[[Any], object]:
    cls, rewrite = class_of(hint), partial(reader, use=use)
    if is_pydantic(cls):
        marked = _model_form(cls, rewrite)
    elif issubclass(cls, msgspec.Struct):
        marked = _struct_form(hint, rewrite)
    elif issubclass(cls, tuple):
        items = tuple(map(rewrite, (dict.fromkeys(cls._fields, Any) | schemas.hints_of(hint)).values()))
        marked = Custom.of(lambda data: cls(*decode(data, types.GenericAlias(tuple, items[: len(data)]))), hint)
    else:
        marked = schemas.constructed(cls, schemas.hints_of(hint), rewrite, sets_all=use != "call")
    plain = marked if has_late_fields(hint) else readable(hint)
    return lambda data: marked.decode(data) if has_marks(data) else decode(data, plain)


def _struct_form(hint: Any, rewrite: Rewrite) -> Custom:
    cls, fields = class_of(hint), []
    for x in msgspec.structs.fields(hint):
        settings = msgspec.field(default=x.default, default_factory=x.default_factory, name=x.encode_name)  # type: ignore[call-overload]
        fields.append((x.name, rewrite(x.type), settings))
    options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    shadow = msgspec.defstruct(cls.__name__, fields, kw_only=True, **options)
    return Custom.of(lambda data: cls(**msgspec.structs.asdict(decode(data, shadow))), hint)


def _model_form(cls: Any, rewrite: Rewrite) -> Custom:
    """pydantic gets the fields with marks as finished objects, and the others as JSON."""
    own, fields = readable(cls), cls.__pydantic_fields__
    readers = {key: rewrite(fields[name].annotation) for name, key in model_keys(cls).values()}

    def read(data: Any) -> object:
        if getattr(cls, "__pydantic_root_model__", False):
            return _validated(own, decode(data, readers["root"]))
        marked = [key for key in data if key in readers and has_marks(data[key])] if isinstance(data, dict) else []
        made = {key: decode(data[key], readers[key]) for key in marked}
        return _validated(own, data | made) if made else decode(data, own)

    return Custom.of(read, cls)


def _validated(checked: Custom, value: object) -> object:
    try:
        return checked.described_by.validate_python(value, strict=False)
    except Exception:  # it is wrong, or a validator takes only JSON, and so must make the zone or the subclass itself
        import pydantic

        return checked.decode(pydantic.TypeAdapter(Any).dump_python(value, mode="json", by_alias=True))


# What a hint says


def _bare_hint(hint: Any) -> tuple[Any, list[Any]]:
    """A hint without the aliases and qualifiers around it, and what `Annotated` had added."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Annotated, Required, NotRequired, typing.Final):
        bare, notes = _bare_hint(arguments[0])
        return bare, [*notes, *arguments[1:]]
    if meant := getattr(alias := origin or hint, "__value__", None):  # of a `type` statement
        return _bare_hint(schemas.filled_in(meant, dict(zip(alias.__type_params__, arguments, strict=False))))
    if meant := getattr(hint, "__supertype__", None) or getattr(hint, "__bound__", None):  # `NewType` or `TypeVar`
        return _bare_hint(meant)
    if is_pydantic(hint) and re.fullmatch(r"pydantic\..*Datetime", names_of(origin or hint)[1]):
        return datetime, [hint]
    return hint, []


def members_of(hint: Any) -> list[Any]:
    """The types that a hint allows, with unions opened at any depth, but for `None`."""
    if typing.get_origin(bare := _bare_hint(hint)[0]) in _UNIONS:
        return [choice for member in typing.get_args(bare) for choice in members_of(member)]
    return [] if bare in (None, type(None)) else [bare]


def class_of(choice: Any) -> Any:
    """The class of the values that are read as one of `members_of`, or else `object`."""
    if not isinstance(cls := typing.get_origin(choice) or choice, type) or cls is Any:
        return object
    if cls.__module__ == "collections.abc":
        return next((x for x in (list, dict, set) if issubclass(x, cls)), object)
    return dict if schemas.is_typed_dict(cls) else cls


def is_record(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or schemas.has_fields(cls) or hasattr(cls, "model_validate")  # `BaseModel` has no fields


@functools.lru_cache(256)
def model_keys(cls: Any) -> dict[str, tuple[str, str]]:
    """For each key under which a pydantic class may write a field: the field's name, and a key that the class reads."""
    found: dict[str, tuple[str, str]] = {}
    reads_aliases = getattr(cls, "model_config", {}).get("validate_by_alias", True)
    for name, info in cls.__pydantic_fields__.items():
        alias = info.validation_alias if reads_aliases and isinstance(info.validation_alias, str) else None
        found |= {key: (name, alias or key) for key in (name, info.alias, info.serialization_alias) if key}
    return found


def has_late_fields(hint: Any) -> bool:
    """Whether a record's plain reader calls an `__init__` that does not take all of its fields."""
    cls = class_of(hint)
    return not is_pydantic(cls) and isinstance(readable(hint), Custom) and bool(schemas.late_fields(cls))


def subclasses(cls: Any) -> list[type]:
    return [x for child in cls.__subclasses__() for x in (child, *subclasses(child))]


def generic_of(cls: type) -> type:
    """`Page` for pydantic's `Page[Item]`, which is a class, but exists only in a process that has spelled it."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def as_subclass(hint: Any, cls: Any) -> Any:
    """`Box[int]` becomes `Crate[int]`, if that is generic too."""
    arguments = typing.get_args(hint) or getattr(hint, "__pydantic_generic_metadata__", {}).get("args", ())
    return cls[arguments] if len(getattr(cls, "__parameters__", ())) == len(arguments) > 0 else cls
