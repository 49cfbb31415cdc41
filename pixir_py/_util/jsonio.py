"""JSON for any Python string. msgspec does the work; it refuses lone surrogates, which `json` escapes."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import msgspec

MAX_DEPTH = 64

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_SURROGATE = re.compile("[\ud800-\udfff]")


def dumps(value: object) -> bytes:
    """UTF-8 JSON on one line, which `loads` reads back without loss."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", _slow_dumps(value)).encode()


def dumps_for_wire(value: object) -> bytes:
    """JSON that any server accepts: a lone surrogate becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _slow_dumps(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _slow_dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=msgspec.to_builtins)


def loads(data: bytes | str) -> Any:
    """Parse JSON, or raise `ValueError`."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def copy_plain(value: object, depth: int = MAX_DEPTH) -> Any:
    """A copy of `value`, or `ValueError` if JSON would not bring it back as it is."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if value is None or isinstance(value, (str, int, float)):
        return value
    if depth == 0:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, (list, tuple)):
        return [copy_plain(item, depth - 1) for item in value]
    if not isinstance(value, (dict, Mapping)):
        raise ValueError(f"JSON has no {type(value).__name__}")
    if not all(isinstance(key, str) for key in value):
        raise ValueError("its keys must be strings")
    return {key: copy_plain(item, depth - 1) for key, item in value.items()}


def is_same(one: Any, other: Any) -> bool:
    """Whether two plain values are equal as JSON, in which 1 is 1.0 but is not true."""
    if one is other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(item, other[key]) for key, item in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def join_surrogates(text: str) -> str:
    """Make one character of each surrogate pair, as a trip through JSON would."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()
