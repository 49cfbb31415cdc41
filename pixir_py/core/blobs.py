"""Blobs: content that is stored once beside a log, while the records hold only its id.

Images and files are blobs. So is a large state, whose later changes are stored as patches on it. Events in memory are
always whole: `split` takes the content out just before a write, and `join` puts it back just after a read.

A `Stored` text is the exception. A transaction takes its content, and only those who ask for that text read it.
"""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from attrs import evolve
from msgspec.structs import replace

from .._util import jsonio
from .._util.copies import changed
from .events import DurableEvent, StateChanged, StatePatch
from .files import File, Image
from .messages import Stored

T = TypeVar("T")

Attachment = Image | File

SHARED = "s"
"""How the id of a blob begins that holds nothing of any one session."""

_KINDS = ("images", "files")
_HOLDERS = ("messages", "queue")
_SMALL_STATE_BYTES = 2_000


def id_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_content(id: str, content: bytes) -> bool:
    return id.removeprefix(SHARED) == id_of(content)


def are_whole(ids: Iterable[str], contents: Mapping[str, bytes]) -> bool:
    """A shared blob may be missing, as when one JSONL log was moved: only `requests` needs it."""
    return all(is_content(id, contents[id]) if id in contents else id.startswith(SHARED) for id in ids)


def split(event: DurableEvent, blobs: dict[str, bytes]) -> DurableEvent:
    """The event as its record holds it. The content that is taken out is added to `blobs`."""
    if isinstance(event, StateChanged) and (patch := event._patch):
        if patch.changes is None:
            blobs[patch.blob] = jsonio.dumps(event.state)
        return replace(event, state={}, _patch=evolve(patch, base=None))

    def take_out(one: Attachment) -> Attachment:
        if one.base64 and one.id not in blobs:
            blobs[one.id] = one.data
        return evolve(one, base64="")

    return _map(event, take_out)


def ids_in(events: list[DurableEvent]) -> set[str]:
    """The blobs that these events, as they were read, refer to."""
    ids = {event._patch.blob for event in events if isinstance(event, StateChanged) and event._patch}

    def note(one: Attachment) -> Attachment:
        if not one.base64:
            ids.add(one.id)
        return one

    for event in events:
        _map(event, note)
    return ids


def join(events: list[DurableEvent], blobs: Mapping[str, bytes]) -> list[DurableEvent]:
    """The events, whole. They share what is in the same blob. Raises `KeyError` if a state's blob is missing."""
    decoded: dict[str, Any] = {}

    def content(id: str, decode: Callable[[bytes], Any]) -> Any:
        if id not in decoded:
            decoded[id] = decode(blobs[id])
        return decoded[id]

    def put_back(one: Attachment) -> Attachment:
        return evolve(one, base64=content(one.id, lambda data: b64encode(data).decode())) if one.id in blobs else one

    def whole(event: DurableEvent) -> DurableEvent:
        if isinstance(event, StateChanged) and (patch := event._patch):
            base = content(patch.blob, jsonio.loads)
            state = _patched(base, patch.changes) if patch.changes else base
            return replace(event, state=state, _patch=evolve(patch, base=base))
        return _map(event, put_back)

    return list(map(whole, events))


# Images and files


def has_attachments(value: Any) -> bool:
    if getattr(value, "images", None) or getattr(value, "files", None):
        return True
    return hasattr(value, "messages") and any(
        x.images or x.files for name in _HOLDERS for x in getattr(value, name, ())
    )


def _map(value: T, change: Callable[[Attachment], Attachment]) -> T:
    """Apply `change` to each attachment of an event, and of its messages and queued prompts, in a fixed order."""
    held: Any = value
    if not has_attachments(held):
        return value
    own = {name: tuple(map(change, getattr(held, name))) for name in _KINDS if hasattr(held, name)}
    lists = {name: tuple(_map(x, change) for x in getattr(held, name)) for name in _HOLDERS if hasattr(held, name)}
    return changed(held, **own, **lists)  # type: ignore[no-any-return]


def share_attachments(
    event: DurableEvent, known: Mapping[str, Attachment]
) -> tuple[DurableEvent, dict[str, Attachment]]:
    """The event with each attachment that the log has had before in that earlier copy, and the new `known`.

    That also fills in an attachment whose data is in an earlier record, and in no blob. `KeyError` if it is nowhere.
    """
    now = {} if event.type == "snapshot" else dict(known)
    return _map(event, lambda one: now.setdefault(one.id, one) if one.base64 else now[one.id]), now


# Stored texts


def _map_stored(value: T, change: Callable[[Stored], Stored]) -> T:
    held: Any = value
    if getattr(held, "whole", None):
        held = changed(held, whole=change(held.whole))
    if getattr(held, "_sent", None):
        held = changed(held, _sent=tuple(map(change, held._sent)))
    for name in ("messages", "agent_messages") if hasattr(held, "messages") else ():
        if any(message.whole for message in getattr(held, name, ())):
            held = changed(held, **{name: tuple(_map_stored(message, change) for message in getattr(held, name))})
    return held  # type: ignore[no-any-return]


def take_stored(event: T, blobs: dict[str, bytes]) -> T:
    """The event without the content of its new stored texts, which is added to `blobs`."""

    def take(stored: Stored) -> Stored:
        blobs.update(zip(stored.blobs, stored._content, strict=False))
        return Stored(stored.blobs, stored.chars)

    return _map_stored(event, take)


def stored_ids(values: Iterable[object]) -> list[str]:
    """The blobs of the stored texts of these events or messages."""
    ids = dict[str, None]()

    def note(stored: Stored) -> Stored:
        ids.update(dict.fromkeys(stored.blobs))
        return stored

    for value in values:
        _map_stored(value, note)
    return list(ids)


# States


def state_changed(state: dict[str, Any], last: StatePatch | None) -> StateChanged:
    """The event for a new state. A large one is a patch on the last blob, until those patches outweigh a new blob."""
    encoded = jsonio.dumps(state)
    if len(encoded) <= _SMALL_STATE_BYTES:
        return StateChanged(state=state)
    if last and last.base is not None:
        changes = _difference(last.base, state)
        if (stored := last.stored + len(jsonio.dumps(changes))) < len(encoded):
            return StateChanged(state=state, _patch=evolve(last, changes=changes, stored=stored))
    return StateChanged(state=state, _patch=StatePatch(blob=id_of(encoded), base=state))


def _difference(old: Any, new: Any) -> dict[str, Any]:
    """What `_patched` needs to make `new` of `old`. Unlike JSON Patch it can be applied without a deep copy."""
    if isinstance(old, list) and isinstance(new, list):
        items = {str(i): _difference(a, b) for i, (a, b) in enumerate(zip(old, new, strict=False)) if _differ(a, b)}
        return {"change": items, "length": len(new), "add": new[len(old) :]}
    if isinstance(old, dict) and isinstance(new, dict):
        kept = [key for key in old if key in new]
        if kept == list(new)[: len(kept)]:  # else the keys have another order
            items = {k: _difference(old.get(k), x) for k, x in new.items() if k not in old or _differ(old[k], x)}
            return {"change": items, "remove": [key for key in old if key not in new]}
    return {"value": new}


def _differ(one: object, other: object) -> bool:
    return jsonio.dumps(one) != jsonio.dumps(other)  # as JSON, since 1 == True


def _patched(old: Any, changes: dict[str, Any]) -> Any:
    if "value" in changes:
        return changes["value"]
    if isinstance(old, list):
        items = old[: changes["length"]] + changes["add"]
        for index, change in changes["change"].items():
            items[int(index)] = _patched(items[int(index)], change)
        return items
    fields = old | {key: _patched(old.get(key), change) for key, change in changes["change"].items()}
    for key in changes["remove"]:
        del fields[key]
    return fields
