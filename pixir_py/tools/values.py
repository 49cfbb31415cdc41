"""A value that passes between code and a tool, as JSON from which its type makes the same again.

This file writes that JSON. `marks.py` describes it, and reads it.
"""

import copy
import functools
import typing
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime
from inspect import Parameter
from typing import Any, NamedTuple

import attrs
import msgspec

from .._util import jsonio
from .._util.exception_groups import describe
from . import marks, schemas
from .marks import CLASS_KEY, ENCODED_KEY, Use, class_of, generic_of, has_marks, is_record, names_of
from .schemas import JsonType, Schema, fields_of, is_pydantic

_SCALARS = frozenset({str, int, float, bool, type(None)})
_AS_JSON = {"mode": "json", "by_alias": True}
_KEY, _ANY_ITEM = None, ...
Place = Any
"""Where a value is inside another: under a key, at an index, or as a `_KEY` itself."""


class ValueType(JsonType):
    """A type whose JSON may have marks."""

    def __init__(self, hint: Any, use: Use) -> None:
        super().__init__(hint)
        self._declared_as, self._use = hint, use

    @functools.cached_property
    def declared(self) -> "Declared":
        return Declared(self._declared_as, self._use)

    def read_encoded(self, text: str) -> Any:
        """Read what is text in JSON, but was no `str`."""
        is_union = len(marks.members_of(self._declared_as)) > 1
        return self.read({CLASS_KEY: marks.UNSURE, ENCODED_KEY: text} if is_union else text)

    def _decode(self, value: Any) -> Any:
        return schemas.decode(value, self._marked_form if has_marks(value) else self._hint)

    @functools.cached_property
    def _marked_form(self) -> Any:
        return marks.marked_form(self._declared_as, self._use)


class ArgumentsType(ValueType):
    """A function's parameters. They are written as a dict, and read as a struct that refuses other keys."""

    def __init__(self, name: str, parameters: Sequence[Parameter]) -> None:
        super().__init__(schemas.struct(name, parameters, closed=True), "call")
        self._name, self._parameters = name, parameters

    @functools.cached_property
    def for_step(self) -> "ArgumentsType":
        """It shares the struct and the schema, which take most of the time that a new tool needs."""
        made = copy.copy(self)
        made._use = "step"
        for made_for_a_call in "declared", "_marked_form":
            vars(made).pop(made_for_a_call, None)
        return made

    @functools.cached_property
    def declared(self) -> "Declared":
        hints = {parameter.name: parameter.annotation for parameter in self._parameters}
        return Declared(typing.TypedDict(self._name, hints), self._use)  # type: ignore[operator]

    @functools.cached_property
    def _marked_form(self) -> Any:
        return schemas.struct(self._name, self._parameters, closed=True, rewrite=lambda x: marks.reader(x, self._use))


class JsonWriter:
    """msgspec does most of the writing, and this adds what it would lose."""

    def __init__(self, simplify: Callable[[object], object] | None = None) -> None:
        """`simplify` takes an object that JSON lacks a step towards one that it has, where an error is not wanted."""
        self._simplify = simplify

    def write(self, value: object, declared: "Declared | None" = None) -> Any:
        """Raises `TypeError`."""
        if type(value) in _SCALARS:
            return value
        return self._completed(msgspec.to_builtins(value, enc_hook=self._towards_json, str_keys=True), value, declared)

    def _towards_json(self, value: object) -> object:
        if hasattr(value, "model_dump"):
            return _dump_model(value)
        if self._simplify is None:
            raise TypeError(f"JSON has no {type(value).__name__}")
        return self._simplify(value)

    def _completed(self, plain: Any, value: Any, declared: "Declared | None") -> Any:
        shape = declared.shape_of(value.__class__) if declared else _UNDECLARED
        if isinstance(value, datetime):
            plain = _with_zone(plain, value, declared)
        elif serializer := getattr(value.__class__, "__pydantic_serializer__", None):
            # msgspec takes pydantic's dataclass for a plain one. Where they disagree, a mark has pydantic read it.
            if not hasattr(value, "model_dump") and plain != (own := serializer.to_python(value, **_AS_JSON)):
                plain, shape = own, shape._replace(needs_mark=True)
            plain = self._model(plain, value, shape.inside)
        elif isinstance(plain, dict):
            plain = self._fields(plain, value, shape.inside)
        elif isinstance(plain, (list, tuple)):
            plain = self._items(plain, value, shape.inside)
        if declared and declared.checked and not has_marks(plain) and any(type(x) is bytes for x in parts_of(value)):
            plain = declared.checked.described_by.dump_python(value, **_AS_JSON)  # pydantic does not read base64
            plain = self._completed(plain, value, None)
        return declared.marked(plain, value, shape) if declared else plain

    def _fields(self, plain: dict[str, Any], value: Any, inside: "Inside") -> dict[str, Any]:
        fields = fields_of(value)
        if is_mapping := isinstance(value, Mapping):
            if len(plain) < len(value) and len(set(map(str, value))) < len(value):
                raise TypeError("two keys of a dict are the same as text, so an item would be lost")
            fields = dict(zip(plain, value.values(), strict=True)) if len(plain) == len(value) else {}
        for key, item in fields.items():
            if type(item) not in _SCALARS and key in plain:
                plain[key] = self._completed(plain[key], item, inside(key))
        if is_mapping and fields and (keys := inside(_KEY)) and keys.takes_zone:
            return {_with_zone(text, key, keys): plain[text] for text, key in zip(plain, value, strict=True)}
        for field in _private_fields(value.__class__):
            # One that the object makes for itself may be unset, or be something like a lock.
            with suppress(*() if field.init else (TypeError, AttributeError)):
                plain[field.name] = self.write(getattr(value, field.name), inside(field.name))
        return plain

    def _items(self, plain: Any, value: Any, inside: "Inside") -> list[Any]:
        items, first = list(plain), 0
        if isinstance(value, msgspec.Struct):
            value, first = msgspec.structs.astuple(value)[: len(items)], int(value.__struct_config__.tag is not None)
        elif not (isinstance(value, (list, tuple, deque, Set)) and len(items) == len(value)):
            return items
        for at, item in enumerate(value):
            if type(item) not in _SCALARS and first + at < len(items):
                items[first + at] = self._completed(items[first + at], item, inside(at))
        if isinstance(value, (set, frozenset)):  # its order differs between processes, unlike that of a dict's keys
            items.sort(key=lambda x: (0, x) if isinstance(x, int | float) else (1, repr(x)))
        return items

    def _model(self, plain: Any, value: Any, inside: "Inside") -> Any:
        """A field that needs marks is written again, since pydantic will not be its reader."""

        def rewritten(name: str, own: object) -> Any:
            if type(item := getattr(value, name, None)) in _SCALARS:
                return own
            try:
                marked = (declared := inside(name)) and self.write(item, declared)
                if has_marks(marked) and _may_rewrite(value.__class__, name):
                    _refuse_dropped(marked, own, f"{value.__class__.__name__}.{name}")
                    return marked
            except Exception:  # it matters only in a field that is not left to pydantic
                if _may_rewrite(value.__class__, name):
                    raise
            return self._completed(own, item, None)

        if getattr(value, "__pydantic_root_model__", False):
            return rewritten("root", plain)
        if not isinstance(plain, dict):
            return plain
        known = marks.model_keys(value.__class__)
        fields = ((*known.get(key, (key, key)), own) for key, own in plain.items())
        return {key: rewritten(name, own) for name, key, own in fields}


def parts_of(value: object) -> Iterator[object]:
    yield value
    for item in value if isinstance(value, list | tuple | Set | deque) else fields_of(value).values():
        yield from parts_of(item)


def _refuse_dropped(marked: object, own: object, field: str) -> None:
    """pydantic drops the fields that a subclass adds, and programs rely on that to keep a password out."""

    def keys_in(data: object) -> Counter[str]:
        return Counter(key for part in parts_of(data) if isinstance(part, dict) for key in part)

    if subclasses := [part for part in parts_of(marked) if len(marks.names_in(part)) > 1]:
        added = keys_in(subclasses) & (keys_in(marked) - keys_in(own))
        if key := next((x for x in added if x not in (CLASS_KEY, ENCODED_KEY) and not has_marks(x)), None):
            advice = "Give the declared class, or declare it as SerializeAsAny[…] to have that stored"
            raise TypeError(f"{field} holds a subclass, whose {key!r:.80} pydantic would drop. {advice}")


def _with_zone(text: str, value: object, declared: "Declared | None") -> str:
    """A time with the name of its zone, if its type reads that. An offset alone goes wrong when the clocks change."""
    zone = getattr(value.tzinfo, "key", None) if isinstance(value, datetime) else None
    return f"{text}[{zone}]" if zone and declared and declared.takes_zone else text


@functools.lru_cache(256)
def _private_fields(cls: Any) -> list[Any]:
    """The fields that msgspec leaves out: those of an attrs class that begin with `_`."""
    is_attrs = attrs.has(cls) and not issubclass(cls, msgspec.Struct)
    return [field for field in attrs.fields(cls) if field.name.startswith("_")] if is_attrs else []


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


# What the declared type says about each part of a value

Inside = Callable[[Place], "Declared | None"]


class Shape(NamedTuple):
    """How the values of one class are written where a type is declared."""

    inside: Inside
    name: str = ""
    """What their mark says."""
    needs_mark: bool = False
    is_rivalled: bool = False
    """Their JSON might be read as another member of a union."""


_UNDECLARED = Shape(lambda _: None)


class Declared:
    """A type hint, or a part of one."""

    def __init__(self, hint: Any, use: Use) -> None:
        self._hint, self._use, self._choices = hint, use, marks.members_of(hint)
        self._classes = [class_of(choice) for choice in self._choices]
        optional = typing.get_args(hint) if type(None) in typing.get_args(hint) and len(self._choices) == 1 else ()
        self.checked = next(filter(None, map(marks.checked_form, (hint, *optional))), None)
        """Its reader, if that is pydantic's for the sake of constraints."""
        self.takes_zone = datetime in self._classes and (use == "result" or str not in self._classes)
        self.shape_of: Callable[[type], Shape] = functools.cache(self._shape_of)

    def marked(self, plain: Any, value: object, shape: Shape) -> Any:
        """The value's JSON, with its class if that is needed. Raises `TypeError` if the class would be lost."""
        if not (shape.name and (shape.needs_mark or self._would_misread(plain, type(value), shape))):
            return plain
        if isinstance(plain, dict) and CLASS_KEY not in plain and is_record(type(value)):
            return {CLASS_KEY: shape.name, **plain}
        if self._use == "result":
            return {CLASS_KEY: shape.name, ENCODED_KEY: plain}
        if is_record(type(value)) or marks.names_in(plain):
            raise TypeError(f"a {type(value).__name__} would arrive as a value of another class")
        return plain

    def _would_misread(self, plain: object, cls: type, shape: Shape) -> bool:
        has_key = self._use != "call" and marks.names_in(plain) and not is_record(cls)
        if has_key and (marks.is_wrapper(plain, self._use) or any(map(is_record, self._classes))):
            return True  # a dict's own data would pass for a mark
        if not shape.is_rivalled:
            return False
        if isinstance(plain, dict) and is_record(cls) and has_marks(plain):
            return True  # or the reader would try each member, at each level
        with suppress(Exception):  # another member's `__post_init__` may raise anything
            return self._base_of(type(schemas.decode(plain, self._reader))) is not self._base_of(cls)
        return is_record(cls)

    @functools.cached_property
    def _reader(self) -> Any:
        return marks.reader(self._hint, self._use)

    def _base_of(self, cls: type) -> type | None:
        """The nearest of the declared classes."""
        return next((x for base in cls.__mro__[:-1] for x in self._classes if base in (x, generic_of(x))), None)

    def _shape_of(self, cls: type) -> Shape:
        if (base := self._base_of(cls)) is None:  # it stands in, as a tuple may for a list, or a dict for a dataclass
            like = [x for x in self._choices if class_of(x) is not object and _has_keys(class_of(x)) == _has_keys(cls)]
            return Shape(_inside(like, self._use), self._name_of(class_of(like[0]))) if like else _UNDECLARED
        own = [choice for choice in self._choices if class_of(choice) is base]
        if (derived := generic_of(cls)) is generic_of(base) or not is_record(base):
            needs_mark = self._use != "call" and is_record(base) and marks.has_late_fields(own[0])
            return Shape(_inside(own, self._use), self._name_of(base), needs_mark, len(self._choices) > 1)
        if self._use == "call":
            raise TypeError(f"a {cls.__name__} would arrive as a {base.__name__}; declare both, as a union")
        hint = marks.as_subclass(own[0], derived)
        if fault := not is_pydantic(hint) and _fault_in(hint):
            raise TypeError(f"a {cls.__name__} cannot be stored whole ({fault})")
        return Shape(_inside([hint], self._use), f"{self._name_of(derived)} {self._name_of(base)}", needs_mark=True)

    def _name_of(self, cls: type) -> str:
        """The module is named only among namesakes, since it may move, or be `__main__` in one process alone."""
        known = [*self._classes, *(x for base in filter(is_record, self._classes) for x in marks.subclasses(base))]
        short, full = names_of(cls)
        return full if any(x[0] == short and x[1] != full for x in map(names_of, known)) else short


class Described(Declared):
    """A result's type of which only the schema is known, or some `parts` of it. What might need a mark gets one."""

    def __init__(self, root: Schema, parts: list[Any] | None = None) -> None:
        self._use, self.checked, self.shape_of, self._root = "result", None, self._shape_of, root
        self._choices = schemas.choices_of([root] if parts is None else parts, root)
        self._has_records = any("properties" in choice or "prefixItems" in choice for choice in self._choices)
        self.takes_zone = any(
            x.get("format") == "date-time" or x.items() >= schemas.TIME_MARK.items() for x in self._choices
        )

    def _would_misread(self, plain: object, cls: type, shape: Shape) -> bool:
        return self._has_records and bool(marks.names_in(plain)) and not is_record(cls)

    def _shape_of(self, cls: type) -> Shape:
        name = " ".join([*(names_of(base)[0] for base in cls.__mro__[:-1]), marks.UNSURE])
        is_rivalled = sum(x.get("type") == ("object" if _has_keys(cls) else "string") for x in self._choices) > 1
        if is_record(cls) and self._has_records:
            return Shape(_inside([cls], "result"), name, is_rivalled or any(map(is_record, cls.__mro__[1:])))
        is_text = not issubclass(cls, list | tuple | Set | deque | Mapping | int | float)
        return Shape(self._inside, name, is_rivalled and is_text)

    def _inside(self, place: Place) -> "Described":
        part_of = schemas.item_of if isinstance(place, int) else schemas.property_of
        return Described(self._root, [] if place is _KEY else [part_of(x, place) for x in self._choices])


def _has_keys(cls: type) -> bool:
    return issubclass(cls, Mapping) or schemas.has_fields(cls)


def _fault_in(hint: Any) -> str | None:
    try:
        JsonType(hint)
    except Exception as error:
        return describe(error)
    return None


def _inside(choices: list[Any], use: Use) -> Inside:
    """The types of a value's parts, if it is one of these choices."""
    if len(choices) == 1 and is_record(class_of(choices[0])):
        return _inside_record(choices[0], use)
    found = list(map(_hints_inside, choices))
    places = {place for hints in found for place in hints}
    parts = {x: Declared(typing.Union[tuple(hints[x] for hints in found if x in hints)], use) for x in places}  # noqa: UP007
    any_item = parts.get(_ANY_ITEM)
    return lambda place: parts.get(place, None if place is _KEY else any_item)


@functools.lru_cache(256)
def _inside_record(hint: Any, use: Use) -> Inside:
    """Made once for a class, which may hold itself."""
    return {place: Declared(x, use) for place, x in _hints_inside(hint).items()}.get


def _hints_inside(choice: Any) -> Mapping[Place, Any]:
    cls, arguments = class_of(choice), typing.get_args(choice)
    if hasattr(cls, "__pydantic_fields__"):
        return {name: x.annotation for name, x in cls.__pydantic_fields__.items()}
    if is_record(cls) or schemas.is_typed_dict(typing.get_origin(choice) or choice):
        hints = schemas.hints_of(choice)
        keys = schemas.field_names(cls) or [(name, name) for name in hints]
        return {place: hints.get(name, Any) for at, (key, name) in enumerate(keys) for place in (at, key)}
    if cls is tuple and ... not in arguments:
        return dict(enumerate(arguments))
    places = (_KEY, _ANY_ITEM) if issubclass(cls, Mapping) else () if cls is object else (_ANY_ITEM,)
    return dict(zip(places, arguments, strict=False))


@functools.lru_cache(1_024)
def _may_rewrite(model: Any, name: str) -> bool:
    """Whether a field can do without pydantic. A serializer of the user's own may hide something, so it is obeyed."""
    field, own = model.__pydantic_fields__[name], model.__pydantic_decorators__
    if own.model_serializers or any({name, "*"} & set(x.info.fields) for x in own.field_serializers.values()):
        return False
    if _fault_in(field.annotation):
        return False
    import pydantic

    with suppress(pydantic.PydanticUserError):  # it takes that type only as an arbitrary one
        return not _may_hide(pydantic.TypeAdapter(field.rebuild_annotation()).core_schema)
    return False


def _may_hide(node: object) -> bool:
    """Whether pydantic's schema has an excluded field, or a user's serializer. A model inside obeys its own."""
    if not isinstance(node, dict):
        return isinstance(node, list | tuple) and any(map(_may_hide, node))
    if node.get("type") == "model":
        return False
    function = node.get("function") if node.get("type") in ("function-plain", "function-wrap") else None
    is_users = callable(function) and not str(getattr(function, "__module__", "")).startswith("pydantic")
    return is_users or node.get("serialization_exclude") is True or any(map(_may_hide, node.values()))
