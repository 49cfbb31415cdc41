"""Whole logs in memory, as import, export and copy hold them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import attrs

from .._util import jsonio
from ..core import blobs, codec
from ..core.events import DurableEvent, StateChanged
from ..core.state import State
from ..runtime.log_reader import fold

T = TypeVar("T")

Stored = tuple[DurableEvent, bytes]
"""An event with its blobs' content, and its record."""


@attrs.frozen
class Log:
    """One session's stored events, and the state that they add up to."""

    stored: list[Stored]
    state: State
    texts: dict[str, bytes] = attrs.field(factory=dict)
    """The blobs of its stored texts, which the events only name."""

    @classmethod
    def of(cls, stored: list[Stored], texts: dict[str, bytes]) -> "Log":
        state = None
        for event, _ in stored:
            state = fold(state, event)
        assert state
        return cls(stored, state, texts)

    @property
    def events(self) -> list[DurableEvent]:
        return [event for event, _ in self.stored]

    @property
    def records(self) -> list[bytes]:
        return [record for _, record in self.stored]

    @property
    def blobs(self) -> dict[str, bytes]:
        return blobs_of(self.stored) | {id: self.texts[id] for id in blobs.stored_ids(self.events) if id in self.texts}

    def with_events(self, events: Iterable[DurableEvent], session_id: str) -> "Log":
        """The log with these events in place of its own. A record whose event is unchanged keeps its bytes."""
        stored, texts = [], dict(self.texts)
        for new, (old, record) in zip(events, self.stored, strict=True):
            new = blobs.take_stored(new, texts)
            if new != old or blobs.stored_ids([new]) != blobs.stored_ids([old]):
                record = codec.encode_event(new, str(jsonio.loads(record).get("append", "")), blobs={})
            stored.append((attrs.evolve(new, session_id=session_id), record))
        return Log.of(stored, texts)


def blobs_of(stored: Sequence[Stored]) -> dict[str, bytes]:
    """The images, files and states that these records refer to, by id."""
    contents, wanted = dict[str, bytes](), set[str]()
    for event, record in stored:
        if isinstance(event, StateChanged) and (patch := event._patch):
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
