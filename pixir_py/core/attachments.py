"""Storing each image and file once: a log has its data where it first appears, and only its id after that."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from attrs import evolve

from .events import DurableEvent
from .files import File, Image

T = TypeVar("T")

Attachment = Image | File

_KINDS = ("images", "files")
_HOLDERS = ("messages", "queue")


def has_any(value: Any) -> bool:
    if getattr(value, "images", None) or getattr(value, "files", None):
        return True
    return hasattr(value, "messages") and any(
        x.images or x.files for name in _HOLDERS for x in getattr(value, name, ())
    )


def _map(value: T, change: Callable[[Attachment], Attachment]) -> T:
    """Apply `change` to each attachment of an event, and of its messages and queued prompts, in a fixed order."""
    held: Any = value
    if not has_any(held):
        return value
    own = {name: tuple(map(change, getattr(held, name))) for name in _KINDS if hasattr(held, name)}
    lists = {name: tuple(_map(x, change) for x in getattr(held, name)) for name in _HOLDERS if hasattr(held, name)}
    return evolve(held, **own, **lists)  # type: ignore[no-any-return]


def without_repeats(event: DurableEvent, known: Mapping[str, Attachment]) -> DurableEvent:
    """The event, with no data for the attachments that the log already holds."""
    seen = set() if event.type == "snapshot" else set(known)

    def strip(one: Attachment) -> Attachment:
        repeated = one.id in seen
        seen.add(one.id)
        return evolve(one, base64="") if repeated else one

    return _map(event, strip)


def with_data(event: DurableEvent, known: Mapping[str, Attachment]) -> tuple[DurableEvent, dict[str, Attachment]]:
    """The event with each attachment's data filled in, and the new `known`. `KeyError` for an unknown id."""
    now = {} if event.type == "snapshot" else dict(known)
    return _map(event, lambda one: now.setdefault(one.id, one) if one.base64 else now[one.id]), now
