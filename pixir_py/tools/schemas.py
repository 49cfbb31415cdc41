"""Python types as JSON Schema, and a model's JSON as values of those types: for arguments, results and answers."""

import collections
import dataclasses
import datetime
import enum
import functools
import itertools
import json
import pathlib
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from inspect import Parameter, signature
from typing import Annotated, Any, Literal

import attrs
import msgspec

from .._util import jsonio
from .._util.exception_groups import describe
from ..core.errors import InvalidInput, InvalidOption
from ..core.timers import time_zone

_PREFIX = "#/$defs/"

Schema = dict[str, Any]
Rewrite = Callable[[Any], Any]
"""Makes of a type hint one that msgspec reads."""

TIME_MARK = {"minLength": 1}
"""In the schema of a time, so that `repair` takes "" for none. The format "date-time" would demand an offset."""


class JsonType:
    """A type hint with its schema. It takes JSON that has one clear meaning, such as `"2"` for 2."""

    def __init__(self, hint: Any) -> None:
        self._hint = readable(hint)
        self.schema = _json_schema(self._hint)

    def convert(self, value: object) -> Any:
        """An instance of the type, or `ValueError` with a reason that a model can read."""
        return self.read(repair(value, self.schema))

    def normalize(self, value: object) -> Any:
        """The plain JSON of what `convert` gives, which converts to the same. Raises as `convert` does."""
        repaired = repair(value, self.schema)
        plain = jsonio.copy_plain(_with_decoded_values(repaired, decoded := self.read(repaired)))
        return plain if plain == repaired or self._reads_as(plain, decoded) else repaired

    def _reads_as(self, plain: object, decoded: object) -> bool:
        """A call's arguments are converted again when it runs, and a validator may change them each time."""
        exactly = functools.partial(_with_decoded_values, plain, exact=True)
        with suppress(ValueError):
            return bool(exactly(self.read(plain)) == exactly(decoded))
        return False

    def read(self, value: object) -> Any:
        """Like `convert`, for JSON that code wrote, which needs no repair."""
        try:
            return self._decode(value)
        except Exception as error:  # a class's own validators may raise anything
            raise ValueError(str(error) if isinstance(error, msgspec.ValidationError) else describe(error)) from None

    def _decode(self, value: Any) -> Any:
        return decode(value, self._hint)


def repair(value: Any, root: Schema, parts: list[Any] | None = None, refuse_unknown: bool = False) -> Any:
    """Mend two mistakes of models: an object or an array sent as text, and `null` or `""` for an unused argument.

    For a value inside another, `parts` are the schemas in `root` that may apply to it.
    With `refuse_unknown`, a key that the schema does not declare raises `ValueError`.
    """
    if _is_sound(value) or (isinstance(value, dict) and not refuse_unknown and all(map(_is_sound, value.values()))):
        return value
    choices = choices_of([root] if parts is None else parts, root)
    kinds = [choice.get("type") for choice in choices]
    if not kinds or None in kinds:  # anything is allowed here
        return value
    if isinstance(value, str) and "string" not in kinds:
        with suppress(ValueError):
            value = jsonio.copy_plain(jsonio.loads(value))
    if isinstance(value, list | tuple):
        return [repair(item, root, [item_of(x, at) for x in choices], refuse_unknown) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if refuse_unknown:
        choices = _declaring_all(value, choices)
    return {
        key: repair(item, root, [property_of(x, key) for x in choices], refuse_unknown)
        for key, item in value.items()
        if item not in (None, "") or not _means_unused(key, item, choices, root)
    }


def _is_sound(value: object) -> bool:
    """Whether it needs no repair under any schema: a number, or text that is neither blank nor in brackets."""
    return isinstance(value, (int, float)) or (isinstance(value, str) and value.lstrip()[:1] not in ("", "{", "["))


def item_of(array: Schema, index: int) -> object:
    fixed = array.get("prefixItems", ())
    return fixed[index] if index < len(fixed) else array.get("items")


def property_of(schema: Schema, key: str) -> object:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def choices_of(schemas: list[Any], root: Schema) -> list[Schema]:
    """The alternatives that `schemas` allow, each once, with unions and references opened."""
    found, seen, waiting = [], set(), schemas[::-1]
    while waiting:
        if not isinstance(schema := waiting.pop(), dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        if "$ref" in schema:
            waiting.append(root.get("$defs", {}).get(schema["$ref"].removeprefix(_PREFIX), {}))
        elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
            waiting += alternatives[::-1]
        else:
            found.append(schema)
    return found


def _declaring_all(value: dict[str, Any], choices: list[Schema]) -> list[Schema]:
    """The object schemas that declare every key of `value`. Raises `ValueError` if each lacks one."""

    def unknown(schema: Schema) -> list[str]:
        takes_any = "properties" not in schema or schema.get("additionalProperties", False) is not False
        return [] if takes_any else [key for key in value if key not in schema["properties"]]

    objects = [each for each in choices if each["type"] == "object"]
    if objects and all(map(unknown, objects)):
        nearest = min(objects, key=lambda each: len(unknown(each)))
        raise ValueError(f"it has no field {unknown(nearest)[0]!r:.80}, only {list(nearest['properties'])}")
    return [each for each in objects if not unknown(each)]


def _means_unused(key: str, blank: str | None, objects: list[Schema], root: Schema) -> bool:
    """Whether `key` is optional, and `blank`, which is `None` or `""`, is no value of its type."""
    declared = [each["properties"][key] for each in objects if key in each.get("properties", ())]
    optional = any("properties" in each and key not in each.get("required", ()) for each in objects)
    return bool(declared) and optional and not any(_allows(each, blank) for each in choices_of(declared, root))


def _allows(schema: Schema, blank: str | None) -> bool:
    if "enum" in schema:
        return blank in schema["enum"]
    if blank is None:
        return schema.get("type") in (None, "null")
    return schema.get("type") in (None, "string") and "format" not in schema and not schema.get("minLength")


def declared_keys(schema: object) -> set[str]:
    """The keys that a schema names at any depth: parameters, fields, and the choices of a mapping's keys."""
    if not isinstance(schema, dict | list):
        return set()
    found = set[str]().union(*map(declared_keys, schema.values() if isinstance(schema, dict) else schema))
    match schema:
        case {"properties": dict(names)} | {"propertyNames": {"enum": list(names)}}:
            found.update(name for name in names if isinstance(name, str))
    return found


def _with_decoded_values(given: Any, decoded: Any, *, exact: bool = False) -> Any:
    """`given`, with each number, flag and string decoded. Unless `exact`, a date, path or secret keeps its text."""
    if decoded is given:
        return given
    if getattr(decoded, "__pydantic_root_model__", False):
        decoded = decoded.root
    if isinstance(decoded, enum.Enum):
        decoded = decoded.value
    if isinstance(given, dict):
        fields = {str(key): item for key, item in fields_of(decoded).items()}
        return {key: _with_decoded_values(item, fields.get(key, item), exact=exact) for key, item in given.items()}
    if isinstance(given, list) and isinstance(decoded, list | tuple) and len(decoded) == len(given):
        return [_with_decoded_values(*pair, exact=exact) for pair in zip(given, decoded, strict=True)]
    if isinstance(given, str) and isinstance(decoded, datetime.datetime):
        _check_offset(given)
    if exact:
        return decoded
    if isinstance(given, list) and isinstance(decoded, Set):
        # A set's order is not that of `given`, and differs between processes.
        items = [item.value if isinstance(item, enum.Enum) else item for item in decoded]
        are_plain = all(isinstance(item, str | int | float | None) for item in (*items, *given))
        return sorted(items, key=repr) if are_plain and set(items) != set(given) else given
    if isinstance(given, list) or (type(given) is int and type(decoded) is float and given == decoded):
        return given
    return decoded if isinstance(decoded, str | int | float | None) else given


def _json_schema(hint: Any) -> Schema:
    """A schema with definitions inlined, as small models and some servers need. Only a recursive type has a `$ref`."""
    definitions: dict[str, Any] = {}

    def schema_of(source: Any) -> Schema:
        if isinstance(source, list):
            return {"anyOf": [schema_of(choice) for choice in source]}
        # Each source's definitions get their own prefix, since two classes may each have a different "Address".
        prefix = f"{count}." if (count := next(counter)) else ""
        template = _PREFIX + prefix
        if hasattr(source, "validate_json"):
            schema: Schema = source.json_schema(ref_template=template + "{model}")
            named = schema.pop("$defs", {})
        else:
            (schema,), named = msgspec.json.schema_components(
                [source], schema_hook=describe_custom, ref_template=template + "{name}"
            )
        definitions.update({prefix + name: inner for name, inner in named.items()})
        return schema

    def describe_custom(cls: Any) -> Schema:
        if issubclass(cls, pathlib.PurePath):
            return {"type": "string"}
        if isinstance(custom := cls if isinstance(cls, Custom) else readable(cls), Custom):
            return schema_of(custom.described_by)
        raise TypeError(f"JSON cannot carry {cls.__qualname__}; pass such objects through ToolContext.context")

    counter = itertools.count()
    root = schema_of(hint)
    recursive: dict[str, Any] = {}

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(node.get("$ref"), str):
            name = node["$ref"].removeprefix(_PREFIX)
            if name not in within:
                beside = {key: value for key, value in node.items() if key != "$ref"}
                return inline(definitions[name], (*within, name)) | beside
            if name not in recursive:
                recursive[name] = None
                recursive[name] = inline(definitions[name], (name,))
            return node
        untitled = {key: value for key, value in node.items() if key != "title"}  # it only repeats a name
        if "oneOf" in node or "anyOf" in node:
            untitled.pop("discriminator", None)  # its mapping points at definitions that are now written in place
        if "enum" in node and "type" not in node:  # some servers require a type
            kinds = {type(choice) for choice in node["enum"]}
            untitled |= {"type": "string"} if kinds == {str} else {"type": "integer"} if kinds == {int} else {}
        for key, value in untitled.items():
            if key == "properties":  # their names may be those of keywords
                untitled[key] = {name: inline(one, within) for name, one in value.items()}
            elif key not in ("default", "examples", "const", "enum"):
                untitled[key] = inline(value, within)
        return untitled

    schema: dict[str, Any] = inline(root, ())
    return schema | {"$defs": recursive} if recursive else schema


# Structured output: a type as the schema that the model is given, and its answer as a value of that type.

_FENCE = r"(?m)```\w*[ \t]*$"


def parse_json(text: str) -> Any:
    """The JSON in an answer. A model that is not held to a schema may put thoughts, prose or a fence around it."""
    try:
        return jsonio.loads(text)
    except ValueError as error:
        reason = error
    answer = text.partition("</think>")[2] or text
    fenced = re.split(_FENCE, answer.replace("\r\n", "\n"))[1::2]
    start = min((at for at in map(answer.find, "{[") if at >= 0), default=0)
    bracketed = answer[start : max(map(answer.rfind, "}]")) + 1]
    # Of several blocks, the last is the final answer.
    for candidate in (answer, *reversed(fenced), bracketed, bracketed.rpartition("\n\n")[2]):
        with suppress(ValueError):
            return jsonio.loads(candidate)
    raise ValueError(f"it is not valid JSON ({reason})")


class AnswerType:
    """The type of a turn's structured output: its schema, and how an answer is read as a value of it."""

    def __init__(self, cls: Any) -> None:
        try:
            self.cls, self._type = cls, JsonType(cls)
            self._wrapped = self._type.schema.get("type") != "object"  # the APIs want an object at the top
            if self._wrapped:
                self._type = JsonType(struct("Answer", [Parameter("value", Parameter.KEYWORD_ONLY, annotation=cls)]))
        except Exception as error:
            raise InvalidOption(f"output must be a type that JSON can carry: {describe(error)}") from error
        self.schema = self._type.schema

    def parse(self, text: str) -> Any:
        """The value, or `ValueError` with a reason that the model can read."""
        try:
            return self._convert(parse_json(text))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def _convert(self, data: object) -> Any:
        value = self._type.convert(data)
        return value.value if self._wrapped else value


class StoredAnswerType(AnswerType):
    """An answer's type of which only the schema is known. Its values are plain JSON."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def _convert(self, data: object) -> Any:
        check_against(self.schema, data := repair(data, self.schema))
        return data


def check_against(schema: Schema, value: object) -> None:
    """Raise `ValueError` unless the value fits a schema whose type is not at hand."""
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # With a registry of its own, it fetches no `$ref` that an imported log might hold.
    validator = Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)
    if mistake := best_match(validator.iter_errors(value)):
        raise ValueError(f"{mistake.message} - at `{mistake.json_path}`")


def answer_type(cls: Any) -> AnswerType:
    try:
        return _cached(cls)
    except TypeError:
        raise InvalidOption(f"output must be a type, not {cls!r:.80}.") from None


_cached = functools.lru_cache(256)(AnswerType)


# Type hints, rewritten into the ones that msgspec reads.
#
# msgspec knows nothing of pydantic, and refuses a union of several classes. Each such part of a hint is replaced
# with a `Custom` type, which decodes and describes itself.

_TIME_TYPES = (datetime.datetime, datetime.time)
_NO_SECONDS = r"^(\d{4}-\d\d-\d\d[Tt ]|)(\d?\d:\d\d)(?![:\d])"
_WITH_ZONE = r"(\d{4}-.{11,30}(?:Z|[+-]\d\d:\d\d))\[(.+)\]"
_COLLECTIONS = (collections.deque, collections.Counter, collections.OrderedDict, collections.defaultdict)


class Custom(type):
    """A stand-in type, which msgspec hands to our hooks."""

    decode: Callable[[Any], object]
    described_by: Any
    """The msgspec type or the pydantic `TypeAdapter` that gives its schema, or a list of alternatives."""

    @classmethod
    def of(cls, decode: Callable[[Any], object], described_by: object) -> "Custom":
        return cls("Custom", (), {"decode": staticmethod(decode), "described_by": described_by})

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks that what `decode` returns is an instance of the stand-in


def decode(value: object, readable_hint: Any) -> Any:
    """`value` as an instance of a hint that `readable` or `struct` returned, in msgspec's lax mode."""
    return msgspec.convert(value, readable_hint, strict=False, dec_hook=_decode_custom, str_keys=True)


def _decode_custom(cls: Any, value: object) -> object:
    if isinstance(cls, Custom):
        return cls.decode(value)
    if is_pydantic(cls):  # inside a recursive class, which is not rewritten
        return _pydantic(cls).decode(value)
    if issubclass(cls, pathlib.PurePath) and isinstance(value, str):
        return cls(value)
    raise TypeError(f"Expected `{cls.__name__}`")


def readable(hint: Any, within: tuple[type, ...] = ()) -> Any:
    """`hint` in a form that msgspec reads. `within` holds the classes whose fields led here."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _annotated(arguments[0], arguments[1:], within)
    if hint in _TIME_TYPES:
        return _time(hint)
    if isinstance(hint, enum.EnumType):
        return _enum(hint)
    if origin is None and isinstance(hint, type):
        return _pydantic(hint) if is_pydantic(hint) else _record(hint, within)
    if origin is None and hasattr(hint, "__value__") and hint not in within:  # made by a `type` statement
        return readable(hint.__value__, (*within, hint))
    if origin is None or origin is Literal:
        return hint
    rewritten = tuple(readable(argument, within) for argument in arguments)
    if origin in (typing.Union, types.UnionType):
        return _union(rewritten, arguments)
    if origin in _COLLECTIONS and rewritten:
        return _collection(origin, *rewritten)
    return hint if rewritten == arguments else origin[rewritten if len(rewritten) > 1 else rewritten[0]]


def struct(name: str, members: Iterable[Parameter], *, closed: bool = False, rewrite: Rewrite = readable) -> Any:
    """A msgspec struct with a field for each parameter. If `closed`, it refuses other keys."""
    fields = []
    for member in members:
        hint, settings = member.annotation, _default_settings(member.default)
        if _is_field_info(member.default):
            hint, settings = Annotated[hint, member.default], {}
        for info in filter(_is_field_info, getattr(hint, "__metadata__", ())):
            if info.default_factory:
                settings = {"default_factory": info.default_factory}
            elif not info.is_required():
                settings = _default_settings(info.default)
            settings["name"] = info.alias
        fields.append((member.name, rewrite(hint), msgspec.field(**settings)))
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=closed)


def _default_settings(default: object) -> dict[str, Any]:
    """The field settings for a default. Only a JSON scalar appears in the schema; any other is hidden in a factory."""
    if default is Parameter.empty:
        return {}
    return {"default": default} if type(default) in (str, int, float, bool) else {"default_factory": lambda: default}


def fields_of(value: Any) -> Mapping[Any, object]:
    """The fields of a decoded object, under the keys that they have in JSON."""
    if isinstance(value, Mapping):
        return value
    return {key: getattr(value, name, None) for key, name in field_names(value.__class__)}


@functools.lru_cache(256)
def field_names(cls: Any) -> list[tuple[str, str]]:
    """Each field's key in JSON, and its attribute."""
    if issubclass(cls, msgspec.Struct):
        return list(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    if infos := getattr(cls, "__pydantic_fields__", None):
        return [(info.alias or name, name) for name, info in infos.items()]
    fields = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [(field.name, field.name) for field in fields]


def _annotated(base: Any, marks: tuple[Any, ...], within: tuple[type, ...]) -> Any:
    """Plain text describes the value. pydantic checks its own constraints, and msgspec checks a `Meta`."""
    checks = [mark for mark in marks if is_pydantic_check(mark)]
    metas = [mark for mark in marks if isinstance(mark, msgspec.Meta)]
    texts = [mark for mark in marks if isinstance(mark, str)]
    notes: dict[str, Any] = {"description": " ".join(texts)} if texts else {}
    for info in filter(_is_field_info, marks):
        notes |= {key: getattr(info, key) for key in ("description", "examples") if getattr(info, key)}
        notes |= info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}
    if notes:
        metas.append(msgspec.Meta(extra_json_schema=notes))
    if base in _TIME_TYPES and metas and not checks:  # msgspec applies a `Meta` to no stand-in
        return _time(Annotated[base, *metas])
    inner = _pydantic(Annotated[base, *checks]) if checks else readable(base, within)
    return Annotated[inner, *metas] if metas else inner


def _time(hint: Any) -> Custom:
    """A `datetime` or a `time` that may lack seconds, or name its zone as in RFC 9557. msgspec would refuse both."""

    def read(value: object) -> object:
        zone = None
        if isinstance(value, str):
            value, zone = found.groups() if (found := re.fullmatch(_WITH_ZONE, value)) else (value, None)
            value = re.sub(_NO_SECONDS, lambda found: f"{found[1]}{found[2]:0>5}:00", value)
        try:
            time = decode(value, hint)
            return _in_zone(time, time_zone(zone)) if zone else time
        except (msgspec.ValidationError, InvalidInput) as error:
            raise ValueError(str(error)) from None

    return Custom.of(read, Annotated[hint, msgspec.Meta(extra_json_schema=TIME_MARK)])


def _in_zone(time: datetime.datetime, zone: datetime.tzinfo) -> datetime.datetime:
    """The same moment, with the same reading of the clock if the zone allows that, as in an hour that it skips."""
    same_reading = time.replace(tzinfo=zone)
    return same_reading if same_reading.utcoffset() == time.utcoffset() else time.astimezone(zone)


def _check_offset(text: str) -> None:
    """Whoever edits the day or the zone of a time may forget its offset, and would get another hour."""
    if (found := re.fullmatch(_WITH_ZONE, text)) and not found[1].endswith("Z"):
        given, local = (decode(one, readable(datetime.datetime)) for one in (found[1], text))
        if abs(local.utcoffset() - given.utcoffset()).total_seconds() >= 60:  # before 1920, offsets had seconds
            raise ValueError(f"the offset in {text!r} is not that of its zone, which is {local:%z} then")


def _collection(kind: Any, first: Any, second: Any = int) -> Custom:
    """A collection that msgspec lacks, read as a list or a dict. A `Counter` names only the type of its keys."""
    plain = list[first] if kind is collections.deque else dict[first, second]
    make = functools.partial(kind, None) if kind is collections.defaultdict else kind
    return Custom.of(lambda value: make(decode(value, plain)), plain)


def _enum(cls: Any) -> Any:
    """msgspec reads an enum only if its values are all text or all whole numbers."""
    if {type(member.value) for member in cls} in ({str}, {int}, set()) or issubclass(cls, str | int):
        return cls
    try:
        values = jsonio.loads(jsonio.dumps(list(cls)))
    except TypeError:  # it is refused only where it must be read, so not as a `ClassVar`
        return cls

    def member_of(value: object) -> object:
        for is_same in jsonio.is_same, lambda one, text: jsonio.as_text(one) == text:  # a dict's key is text
            for member, one in zip(cls, values, strict=True):
                if is_same(one, value):
                    return member
        raise ValueError(f"Invalid enum value {value!r:.80}")

    return Custom.of(member_of, Annotated[Any, msgspec.Meta(extra_json_schema={"enum": values})])


def _union(choices: tuple[Any, ...], declared: tuple[Any, ...]) -> Any:
    union: Any = typing.Union[choices]  # noqa: UP007
    # msgspec would read "1" as a number and never as a `Decimal`, and hand "null" to the stand-in for a time.
    mixes_numbers = Decimal in declared and (int in declared or float in declared)
    if not (mixes_numbers or any(kind in declared for kind in _TIME_TYPES)):
        with suppress(TypeError):
            msgspec.inspect.type_info(union)
            return union
    return Custom.of(functools.partial(best_choice, choices), list(choices))


def best_choice(choices: Iterable[Any], value: object) -> object:
    """Of the choices that accept `value`, the first to use most of it and change least."""

    def fit(x: object) -> tuple[object, ...]:
        keeps_kind = list(itertools.starmap(_keeps_kind, _used_parts(value, x)))
        is_other_number = type(x) in (bool, int, float, Decimal) and type(x) is not type(value)
        is_timestamp = isinstance(x, datetime.datetime) and ":" not in str(value)
        return len(keeps_kind), not is_timestamp, sum(keeps_kind), x == value, not is_other_number

    readings, reasons = [], []
    for choice in choices:
        try:
            readings.append(decode(value, choice))
        except msgspec.ValidationError as error:
            reasons.append(str(error))
    if not readings:
        raise ValueError(f"It fits none of its types ({'; '.join(reasons)})")
    return max(readings, key=fit) if len(readings) > 1 else readings[0]


def _used_parts(given: object, decoded: object) -> Iterator[tuple[object, object]]:
    """`given`, and each value inside it that `decoded` has kept, with what that became."""
    yield given, decoded
    if isinstance(given, dict):
        for key in given.keys() & (fields := fields_of(decoded)).keys():
            yield from _used_parts(given[key], fields[key])
    elif isinstance(given, list) and isinstance(decoded, list | tuple | collections.deque):
        for pair in zip(given, decoded, strict=False):
            yield from _used_parts(*pair)


def _keeps_kind(given: object, decoded: object) -> bool:
    """False for a number or `None` that was made of text."""
    return not (isinstance(given, str) and isinstance(decoded, int | float | None))


def _record(cls: type, within: tuple[type, ...]) -> Any:
    """A class in a form that msgspec reads. It is rewritten only if a field needs that, and never if recursive."""
    if cls in within:
        raise _Recursive(cls)
    if not (is_typed_dict(cls) or has_fields(cls)):
        return cls
    hints, rewrite = hints_of(cls), functools.partial(readable, within=(*within, cls))
    try:
        rewritten = {name: rewrite(hint) for name, hint in hints.items()}
    except _Recursive as found:
        if found.args[0] is not cls:
            raise
        return cls
    if is_typed_dict(cls):
        return cls if rewritten == hints else typed_dict(cls, rewritten)
    if issubclass(cls, msgspec.Struct):  # its tags and renamed fields are for msgspec alone to read
        return cls
    is_readable = rewritten == hints and not any(_is_field_info(p.default) for p in signature(cls).parameters.values())
    return cls if is_readable else constructed(cls, hints, rewrite)


def constructed(cls: type, hints: dict[str, Any], rewrite: Rewrite, *, sets_all: bool = False) -> Custom:
    """A stand-in that reads the arguments of a dataclass or an attrs class, and calls the class."""
    members = {key: p.replace(annotation=hints.get(p.name, Any)) for key, p in _init_parameters(cls).items()}
    late = {name: rewrite(hints.get(name, Any)) for name in late_fields(cls)} if sets_all else {}
    shadow = struct(cls.__name__, members.values(), rewrite=rewrite)
    shadow.__doc__ = None if dataclasses.is_dataclass(cls) and f"{cls.__name__}(" in str(cls.__doc__) else cls.__doc__

    def make(value: Any) -> object:
        made = cls(**dict(zip(members, msgspec.structs.astuple(decode(value, shadow)), strict=True)))
        for name in late.keys() & value.keys() if late else ():
            with suppress(msgspec.ValidationError):  # JSON cannot carry its type
                object.__setattr__(made, name, decode(value[name], late[name]))
        return made

    return Custom.of(make, shadow)


def _init_parameters(cls: type) -> dict[str, Parameter]:
    """By keyword: each parameter, under the name of its field. attrs takes `x` for `_x`."""
    names = {x.alias: x.name for x in attrs.fields(cls)} if attrs.has(cls) else {}
    named = (p for p in signature(cls).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return {p.name: p.replace(name=names.get(p.name, p.name)) for p in named}


def late_fields(cls: type) -> set[str]:
    """The fields that `__init__` does not take."""
    return {name for _, name in field_names(cls)} - {p.name for p in _init_parameters(cls).values()}


def hints_of(hint: Any) -> dict[str, Any]:
    """The hints of a class's fields. In `Box[int]`, and in a class that derives from it, `T` becomes `int`."""
    cls = typing.get_origin(hint) or hint
    hints = typing.get_type_hints(cls, include_extras=True)
    for base in getattr(cls, "__orig_bases__", ()):
        if isinstance(origin := typing.get_origin(base), type) and (has_fields(origin) or is_typed_dict(origin)):
            inherited = hints_of(origin)
            hints |= {name: own for name, own in hints_of(base).items() if hints[name] == inherited[name]}
    given = dict(zip(getattr(cls, "__parameters__", ()), typing.get_args(hint), strict=False))
    return {name: filled_in(own, given) for name, own in hints.items()} if given else hints


def filled_in(hint: Any, given: Mapping[Any, Any]) -> Any:
    """A hint with types in place of its type variables."""
    variables = (holder := types.GenericAlias(list, hint)).__parameters__
    return holder[tuple(given.get(x, x) for x in variables)].__args__[0] if variables else hint


def is_typed_dict(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def typed_dict(cls: Any, fields: dict[str, Any]) -> Any:
    for name in cls.__optional_keys__:
        if typing.get_origin(fields[name]) not in (typing.Required, typing.NotRequired):
            fields[name] = typing.NotRequired[fields[name]]
    return typing.TypedDict(cls.__name__, fields)  # type: ignore[operator]


def has_fields(cls: type) -> bool:
    is_struct = issubclass(cls, msgspec.Struct)
    return is_struct or dataclasses.is_dataclass(cls) or attrs.has(cls) or hasattr(cls, "__pydantic_fields__")


class _Recursive(Exception):
    """A class was met again among its own fields."""


def _pydantic(hint: Any) -> Custom:
    import pydantic

    adapter = pydantic.TypeAdapter(hint)

    def validate(value: object) -> object:
        text = jsonio.dumps_for_wire(value)  # a strict date is read from JSON only
        if b"null" in text:  # which may stand for NaN or infinity
            text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        try:
            return adapter.validate_json(text)
        except pydantic.ValidationError as error:
            found = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
            raise ValueError("; ".join(f"{place}: {why}" if place else why for place, why in found)) from None

    return Custom.of(validate, adapter)


def is_pydantic(thing: object) -> bool:
    return hasattr(thing, "__pydantic_validator__") or hasattr(thing, "__get_pydantic_core_schema__")


def _is_field_info(thing: object) -> bool:
    return any(cls.__name__ == "FieldInfo" and cls.__module__.startswith("pydantic.") for cls in type(thing).__mro__)


def is_pydantic_check(mark: Any) -> bool:
    if _is_field_info(mark):
        return bool(mark.metadata or mark.discriminator)
    return is_pydantic(mark) or type(mark).__module__.partition(".")[0] in ("pydantic", "annotated_types")
