"""Checks on what callers hand in. Each returns the value in the form that is stored."""

import reprlib
import sys
from collections.abc import Mapping
from typing import Any

import attrs

from .._util import jsonio
from .errors import InputTooLarge, InvalidInput, InvalidOption


def text(value: object, what: str, limit: int, setting: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"The {what} must be a string, not {type(value).__name__}.")
    if not value:
        raise InvalidInput(f"The {what} is empty. Give it some text.")
    if len(value) > limit:
        raise InputTooLarge(
            f"The {what} has {len(value):,} characters, over the limit of {limit:,}. "
            f"Shorten it, or raise Limits.{setting}."
        )
    return jsonio.join_surrogates(value)


def json_object(value: object, what: str, limit: int, setting: str = "metadata_bytes") -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"The {what} must be a dict, not {type(value).__name__}.")
    try:
        encoded = jsonio.dumps(jsonio.copy_plain(value))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"The {what} cannot be stored as JSON: {error}.") from None
    if len(encoded) > limit:
        raise InputTooLarge(
            f"The {what} takes {len(encoded):,} bytes as JSON, over the limit of {limit:,}. "
            f"Shorten it, or raise Limits.{setting}."
        )
    return dict(jsonio.loads(encoded))


def number(value: object, name: str, *, least: float, whole: bool = False) -> None:
    wanted = int if whole else int | float
    if isinstance(value, int) and abs(value) > sys.float_info.max:  # it could be stored, but not read back
        raise InvalidOption(f"{name} is too large a number.")
    if isinstance(value, bool) or not isinstance(value, wanted) or not value >= least:
        noun = "a whole number" if whole else "a number"
        raise InvalidOption(f"{name} must be {noun} of {least} or more, not {reprlib.repr(value)}.")


def one_of(value: object, name: str, choices: tuple[object, ...]) -> None:
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return
    raise InvalidOption(f"{name} must be one of {', '.join(map(repr, choices))}, not {reprlib.repr(value)}.")


def kind(value: object, name: str, fits: bool, wanted: str) -> None:
    if value is not None and not fits:
        raise InvalidOption(f"{name} must be {wanted}, not {type(value).__name__}.")


def at_least(least: float, *, whole: bool = False, optional: bool = False) -> Any:
    """An attrs validator for `number`."""

    def validate(_: object, attribute: "attrs.Attribute[Any]", value: object) -> None:
        if value is not None or not optional:
            number(value, attribute.name, least=least, whole=whole)

    return validate


def among(*choices: object) -> Any:
    """An attrs validator for `one_of`."""
    return lambda _, attribute, value: one_of(value, attribute.name, choices)
