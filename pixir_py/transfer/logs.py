"""Whole logs in memory, as import, export and copy hold them; and reading them from our own export."""

import math
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import attrs
from msgspec.structs import replace

from .._util import jsonio
from ..core import blobs, codec, timers
from ..core import events as e
from ..core.errors import InvalidInput, PixirError, UnsupportedVersion
from ..core.files import File, Image
from ..core.messages import Message
from ..core.state import ChildState, State
from ..providers.protocol import fault_in
from ..runtime.log_reader import fold
from .source import Source, Value

T = TypeVar("T")

EXPORT_VERSION = 2
"""Version 1 has no lines for blobs."""

_RECORD_DEPTH = 3 * jsonio.MAX_DEPTH
"""Room for the patch of a state, which nests twice as deep as that state."""

Stored = tuple[e.DurableEvent, bytes]
"""An event with its blobs' content, and its record."""


@attrs.frozen
class Log:
    """One session's events, their records, and the state that they add up to."""

    events: tuple[e.DurableEvent, ...]
    records: list[bytes]
    state: State
    texts: dict[str, bytes] = attrs.field(factory=dict)
    """The blobs of its stored texts, which the events only name."""

    @classmethod
    def of(cls, stored: list[Stored], texts: dict[str, bytes]) -> "Log":
        events, records = zip(*stored, strict=True)
        return cls(events, list(records), reduce(fold, events[1:], fold(None, events[0])), texts)

    @property
    def blobs(self) -> dict[str, bytes]:
        texts = {id: self.texts[id] for id in blobs.stored_ids(self.events) if id in self.texts}
        return blobs_of(zip(self.events, self.records, strict=True)) | texts

    def changed(self, change: Callable[[Any], Any], session_id: str | None = None) -> "Log":
        """The log with `change` applied to each part of each event. An unchanged event keeps its record."""
        stored, texts = [], dict(self.texts)
        for old, record in zip(self.events, self.records, strict=True):
            new = blobs.take_stored(map_parts(old, change), texts)
            if new != old or blobs.stored_ids([new]) != blobs.stored_ids([old]):
                record = codec.encode_event(new, str(jsonio.loads(record).get("append", "")), blobs={})
            stored.append((replace(new, session_id=session_id or self.state.id), record))
        return Log.of(stored, texts)


def blobs_of(stored: Iterable[Stored]) -> dict[str, bytes]:
    """The images, files and states that these records refer to, by id."""
    contents, wanted = dict[str, bytes](), set[str]()
    for event, record in stored:
        if isinstance(event, e.StateChanged) and (patch := event._patch):
            wanted.add(patch.blob)
            contents[patch.blob] = contents.get(patch.blob) or jsonio.dumps(patch.base)
        elif blobs.split(event, contents) is not event:
            # Only content that the event has and its record lacks came from a blob. Older records hold their own.
            as_stored = codec.decode_event(record, event.session_id, event.seq or 0)
            wanted |= blobs.ids_in([as_stored]) - blobs.ids_in([event])
    return {id: content for id, content in contents.items() if id in wanted}


def parts_of(value: Any) -> Iterator[Any]:
    """Every attrs object in the value, the value included."""
    if isinstance(value, tuple):
        for item in value:
            yield from parts_of(item)
    elif attrs.has(type(value)):
        yield value
        yield from parts_of(attrs.astuple(value, recurse=False))


def map_parts(value: T, change: Callable[[Any], Any]) -> T:
    """Apply `change` to every attrs object in the value, innermost first."""
    held: Any = value
    if isinstance(held, tuple):
        return tuple(map_parts(item, change) for item in held)  # type: ignore[return-value]
    if not attrs.has(type(held)):
        return value
    parts = {field.alias: map_parts(getattr(held, field.name), change) for field in attrs.fields(type(held))}
    return change(attrs.evolve(held, **parts))  # type: ignore[no-any-return]


# An export has a session's header, records and blobs, and then the same for each of its descendants


def is_awaited(child: ChildState) -> bool:
    """Whether the parent knows that the child exists, and needs its answer."""
    return child.confirmed and child.status != "ended" and child.unwanted_since is None


def _is_header(data: Any) -> bool:
    return isinstance(data, dict) and "pixir_export" in data


def read_export(source: Source, values: list[Value]) -> list[Log]:
    """The checked logs, each before its children. There are none if the file is not our export."""
    if len(values) == 1 and isinstance(items := values[0].data, list) and items and _is_header(items[0]):
        values = list(source.children(values[0]))
    if not (values and _is_header(values[0].data)):
        return []
    starts = [index for index, value in enumerate(values) if _is_header(value.data)]
    logs: dict[str, Log] = {}
    parents: dict[str, str] = {}
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
        log = _read_log(source, values[start], values[start + 1 : stop])
        with _blaming(source, values[start]):
            if logs:
                _check_link(log.state, logs, parents.get(log.state.id))
        logs[log.state.id] = log
        parents |= dict.fromkeys(log.state.child_ids, log.state.id)
    if (wanted := values[0].data.get("descendants", 0)) != len(logs) - 1:
        raise InvalidInput(
            f"{source.place(values[0].start)} announces {wanted!r:.40} descendants, and the file has {len(logs) - 1}."
        )
    for start, log in zip(starts, logs.values(), strict=True):
        with _blaming(source, values[start]):
            _check_children(log.state, logs)
    return list(logs.values())


def _read_log(source: Source, head: Value, values: list[Value]) -> Log:
    header, place = head.data, source.place(head.start)
    version, first, last = header["pixir_export"], header.get("first"), header.get("last")
    if isinstance(version, int) and version > EXPORT_VERSION:
        raise codec.too_new(place, version, EXPORT_VERSION)
    if not (isinstance(header.get("id"), str) and type(first) is int and type(last) is int and 1 <= first <= last):
        raise InvalidInput(f"{place} is not the header of an export.")
    lines, records, events = list[Value](), list[bytes](), list[e.DurableEvent]()
    with _blaming(source, head):
        if not isinstance(shared := header.get("shared", {}), dict):
            raise ValueError("its shared blobs are not an object")
        contents = {id: _content_of(id, data) for id, data in shared.items()}
    for value in values:
        with _blaming(source, value):
            if isinstance(value.data, dict) and "pixir_blob" in value.data:
                id = value.data["pixir_blob"]
                contents[id] = _content_of(id, value.data.get("base64"))
            else:
                lines.append(value)
                records.append(jsonio.dumps(jsonio.copy_plain(value.data, depth=_RECORD_DEPTH)))
                events.append(codec.decode_event(records[-1], header["id"], first + len(events)))
    try:
        events = blobs.join(events, contents)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise InvalidInput(f"{place} begins a session whose state's blob is missing or does not fit.") from None
    state, checked = None, set[File | Image]()
    for value, event in zip(lines, events, strict=True):
        with _blaming(source, value):
            _check_value(event, checked)
            if not blobs.are_whole(blobs.stored_ids([event]), contents):
                raise ValueError("its blob is missing, or was changed")
            state = fold(state, event)
            if event.seq == last:
                _check_state(state)
    if state is None or (state.first, state.seq) != (first, last):
        end = source.place((lines or [head])[-1].start)
        raise InvalidInput(f"{end} ends the session's log, but the export should end at event {last}.")
    return Log(tuple(events), records, state, contents)


def _content_of(id: object, encoded: Any) -> bytes:
    if not (isinstance(id, str) and id.isascii() and id.isalnum() and len(id) <= 120):
        raise ValueError(f"{id!r:.40} is not the id of a blob")
    try:
        return b64decode(encoded, validate=True)
    except (TypeError, ValueError):
        raise ValueError(f"the blob {id!r} is not in base64") from None


@contextmanager
def _blaming(source: Source, value: Value) -> Iterator[None]:
    try:
        yield
    except (PixirError, ValueError) as error:
        kind = UnsupportedVersion if isinstance(error, UnsupportedVersion) else InvalidInput
        raise kind(f"{source.place(value.start)}: {str(error).removesuffix(codec.AFTER_DAMAGE)}") from None


# Checks on an export that is being imported. It may have been edited, so a log's invariants may not hold.

_TOKEN = re.compile("[!-~]{1,120}")  # stores use log and worker ids as keys, and in file names
_MAX_DEPTH = 100
_FIRST_DATE, _LAST_DATE = -62_135_596_800, 253_402_387_200  # the years 1 and 9999


def _check_value(value: object, checked: set[File | Image], name: str = "event") -> None:
    """`ValueError` if an event, or a part of one, holds a value that not every store can keep.

    `checked` collects the images and files that were found sound, since many events may share one.
    """
    if isinstance(value, File | Image):
        if value in checked or not value.base64:
            return
        checked.add(value)
    if isinstance(value, e.StatePatch):  # the state that it gives is checked instead
        value = attrs.evolve(value, changes=None)
    if attrs.has(kind := type(value)):
        for field in attrs.fields(kind):
            _check_value(getattr(value, field.name), checked, field.name)
        _check_whole(value)
    elif isinstance(value, tuple):
        for item in value:
            _check_value(item, checked, name)
    elif isinstance(value, dict):
        jsonio.copy_plain(value)
    elif not _in_range(value, name):
        raise ValueError(f'its "{name}" cannot be {value!r:.40}')


def _check_whole(value: object) -> None:
    """The rules that `schedule`, `File` and the tools apply before such a value reaches a log."""
    match value:
        case e.TimerSet():
            timers.time_zone(value.tz)
            if value.cron is not None:
                timers.ticks_after(value.cron, value.tz, 0)
            if not (value.name.strip() and value.prompt.strip()) or value.options.given:
                raise ValueError("a timer needs a name, a prompt, and options that can be stored")
        case File():
            value._check()
        case Image() if Image.from_bytes(value.data) != value:
            raise ValueError("an image does not match its id")
        case e.StateChanged() if not isinstance(value.state, dict):
            raise ValueError("a state must be an object")
        case e.Spawn() if not 0 <= value.began_at <= len(value.ancestors):
            raise ValueError("a child's work must have begun at one of its ancestors")
        case e.Spawn() if not 0 < len(value.ancestors) <= _MAX_DEPTH:
            raise ValueError(f"a child must have from 1 to {_MAX_DEPTH} ancestors")
        case e.Delegated() if not value.children or (len(value.children) > 1 and not value.many):
            raise ValueError("a call must delegate to one child, or to a list of them")
        case e.Child() if not (value.id.strip() and value.prompt.strip()):
            raise ValueError("a child needs an id and a prompt")
        case e.ResultRequested() if value.schema is not None:
            _check_schema(value.schema)


def _check_schema(schema: dict[str, object]) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"the schema of its result is not valid ({error.message:.100})") from None


def _in_range(value: object, name: str) -> bool:
    if isinstance(value, str):
        return name not in ("log", "worker") or bool(_TOKEN.fullmatch(value))
    if isinstance(value, float):
        return _FIRST_DATE <= value <= _LAST_DATE if name in ("time", "updated", "due") else math.isfinite(value)
    return not isinstance(value, int) or name not in ("seq", "turn", "turns", "turn_seqs") or 0 <= value < 2**53


def _check_state(state: State) -> None:
    """`ValueError` if the session could not run another turn, or resume its open one."""
    state.info()
    waiting = [queued.turn or 0 for queued in state.queue]
    if len(set(waiting)) < len(waiting) or not all(1 <= turn <= state.turns for turn in waiting):
        raise ValueError("its queued turns are misnumbered")
    open_calls = [Message("tool", call_id=id) for id, x in state.turn.calls.items() if not x.step] if state.turn else []
    if fault := fault_in([*state.messages, *open_calls]):
        raise ValueError(f"its history is malformed: {fault}")
    for number, message in enumerate(state.messages, 1):
        if not all(isinstance(x, File) for x in message.files) or not all(isinstance(x, Image) for x in message.images):
            raise ValueError(f"message {number} of its history takes an image for a file, or a file for an image")


def _check_link(child: State, earlier: Mapping[str, Log], parent_id: str | None) -> None:
    """`ValueError` unless the session agrees with `parent_id`, the one before it in the file that lists it."""
    spawn = child.created.spawn
    if child.id in earlier:
        raise ValueError(f"session {child.id!r:.80} is in the file twice")
    if spawn is None or spawn.parent != parent_id:
        raise ValueError(f"session {child.id!r:.80} is no child of a session before it")
    parent = earlier[spawn.parent].state
    if spawn.ancestors[:-1] != parent.ancestors:
        raise ValueError(f"session {child.id!r:.80} and its parent have different ancestors")
    known = parent.children.get(child.id)
    if known and known.status != "ended" and (known.seq > child.seq or known.call_id != spawn.call_id):
        raise ValueError(f"session {child.id!r:.80} does not stand as its parent's log says")


def _check_children(parent: State, logs: Mapping[str, Log]) -> None:
    """`ValueError` if the session waits for a child, or for a wait of a descendant, that the file lacks."""

    def ancestors_of(id: str) -> tuple[str, ...]:
        return logs[id].state.ancestors if id in logs else ()

    for child in parent.children.values():
        if (is_awaited(child) or child.id in logs) and ancestors_of(child.id)[-1:] != (parent.id,):
            raise ValueError(f"the file lacks the child {child.id!r:.80}, which this session waits for")
    for owner in parent.wait_owners.values():
        if owner in logs and parent.id not in ancestors_of(owner):
            raise ValueError(f"session {owner!r:.80} is no descendant of this one, which lists a wait of it")
