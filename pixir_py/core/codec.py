"""The stored form of events and infos: one JSON object each, with its format version in `v`."""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import attrs
from cattrs import Converter, override, transform_error
from cattrs.fns import identity
from cattrs.gen import make_dict_unstructure_fn

from .._util import jsonio
from .blobs import split
from .errors import CorruptLog, UnsupportedVersion
from .events import DurableEvent, Skipped

VERSION = 3
"""The format that this release writes, and the newest that it reads."""
AFTER_DAMAGE = " Nothing was changed. Restore a backup, or see `pixir-py doctor`."

T = TypeVar("T")

_CLASSES = {cls.type: cls for cls in get_args(DurableEvent) if cls is not Skipped}
_converter = Converter()
_AS_IT_IS, _BY_ITS_CLASS = override(unstruct_hook=identity), override(unstruct_hook=_converter.unstructure)


def _writer_of(cls: type) -> Callable[[Any], dict[str, Any]]:
    """Only fields that can hold attrs values are converted. The others are JSON already, and may be large."""
    hooks: dict[str, Any] = {x.name: _BY_ITS_CLASS if _holds_attrs(x.type) else _AS_IT_IS for x in attrs.fields(cls)}
    # Defaults are left out of records, so a field's default is part of the format.
    return make_dict_unstructure_fn(cls, _converter, _cattrs_omit_if_default=True, **hooks)


def _holds_attrs(hint: Any) -> bool:
    return attrs.has(hint) if isinstance(hint, type) else any(map(_holds_attrs, get_args(hint)))


def _exactly(value: object, cls: type) -> object:
    """Refuse a value of another type. By default cattrs would turn a damaged `null` into the text "None"."""
    if type(value) is not cls:
        raise TypeError(f"expected {cls.__name__}")
    return value


_converter.register_unstructure_hook_factory(attrs.has, _writer_of)
for _cls in (str, int, bool):
    _converter.register_structure_hook(_cls, _exactly)


def encode_event(event: DurableEvent, append_id: str, blobs: dict[str, bytes]) -> bytes:
    """The event's record. `append_id` makes the bytes unique, so that a writer can recognise its own append.

    Large content is moved to `blobs`.
    """
    fields = _converter.unstructure(split(event, blobs))
    del fields["session_id"]
    return jsonio.dumps({"v": VERSION, "type": event.type, **fields, "append": append_id})


def decode_event(record: bytes, session_id: str, seq: int) -> DurableEvent:
    """The event that should stand at `seq`, or `CorruptLog` or `UnsupportedVersion`. See `blobs.join`."""
    place = f"Event {seq} of session {session_id!r}"
    fields = _open(record, place)
    if fields.get("seq") != seq:
        raise damaged(place, f"it is missing, and the next record says seq {fields.get('seq')!r}")
    kind = fields.get("type")
    if not isinstance(kind, str) or kind not in _CLASSES:
        if fields.get("skippable") is True:
            return _structure({**fields, "session_id": session_id, "original": str(kind)}, Skipped, place)
        if fields["v"] == VERSION:
            raise UnsupportedVersion(
                f"{place} has the type {kind!r:.40}, which a newer release wrote. Upgrade pixir-py."
            )
        raise damaged(place, f"its type {kind!r:.40} is unknown")
    if fields["v"] < VERSION:
        fields = _upgraded(fields)
    event: DurableEvent = _structure({**fields, "session_id": session_id}, _CLASSES[kind], place)
    return event


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Bring a record of format 1 or 2 up to date. All else that format 3 added has a default that suits them."""
    if fields["type"] == "delegated":
        return fields | {"made": False}
    if fields["type"] == "snapshot" and isinstance(created := fields.get("created"), dict):
        return fields | {"created": _upgraded(created | {"type": "session_created"})}
    if fields["type"] == "session_created" and isinstance(spawn := fields.get("spawn"), dict):
        # These children name two of their ancestors' agents. Their first turn's options have the parent's permissions.
        names = dict.fromkeys(filter(None, [spawn.get("asker_of"), fields.get("first_agent")]))
        root, unrestricted = next(iter(spawn.get("ancestors") or ()), ""), {"permission_mode": "auto", "dry_run": False}
        return fields | {"bound_by": [{"agent": name, "session": root, "options": unrestricted} for name in names]}
    return fields


def encode(value: object) -> bytes:
    """The stored form of a value that is no event, such as a `SessionInfo`. Its readers ignore unknown fields."""
    return jsonio.dumps({"v": 1, **_converter.unstructure(value)})


def decode(record: bytes | str, cls: type[T], place: str) -> T:
    """The reverse of `encode`. `place` names the record in an error."""
    return _structure(_open(record, place), cls, place)


def checksum(record: bytes) -> int:
    """Tells a record from another of the same seq, which a log may have after it was restored from a backup."""
    return zlib.crc32(record)


def damaged(place: str, reason: str) -> CorruptLog:
    return CorruptLog(f"{place} is damaged: {reason}.{AFTER_DAMAGE}")


def too_new(place: str, found: int, known: int) -> UnsupportedVersion:
    return UnsupportedVersion(f"{place} has format {found}, and this release reads up to {known}. Upgrade pixir-py.")


def _open(record: bytes | str, place: str) -> dict[str, Any]:
    try:
        fields = jsonio.loads(record)
    except ValueError as error:
        raise damaged(place, f"it is not JSON ({error})") from None
    if not isinstance(fields, dict) or type(fields.get("v")) is not int or fields["v"] < 1:
        raise damaged(place, "it has no format version")
    if fields["v"] > VERSION:
        raise too_new(place, fields["v"], VERSION)
    return fields


def _structure(fields: dict[str, Any], cls: type[T], place: str) -> T:
    try:
        return _converter.structure(fields, cls)
    except Exception as error:
        raise damaged(place, "; ".join(transform_error(error))) from None
