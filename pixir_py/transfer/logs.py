"""Whole logs in memory, and reading those of a tree so that they agree with each other."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import attrs

from .._util import jsonio
from ..core import codec
from ..core.errors import SessionBusy
from ..core.events import DurableEvent, ParentNotified
from ..core.state import ChildState, State
from ..runtime.log_reader import fold, read_range
from ..stores.protocol import Connection

T = TypeVar("T")

Entry = tuple[DurableEvent, bytes]
"""An event, and its record. That is empty if the event has never been stored."""


@attrs.frozen
class Log:
    """One session's entries, and the state that they add up to."""

    entries: list[Entry]
    state: State

    @classmethod
    def of(cls, entries: list[Entry]) -> "Log":
        state = None
        for event, _ in entries:
            state = fold(state, event)
        assert state
        return cls(entries, state)

    @property
    def records(self) -> list[bytes]:
        return [record for _, record in self.entries]

    def rewritten(self, change: Callable[[Any], Any], session_id: str | None = None) -> "Log":
        """The log with `change` applied to each event and each part of one. Untouched records keep their bytes."""
        entries = []
        for event, record in self.entries:
            if (changed := map_parts(event, change)) != event and record:
                record = codec.encode_event(changed, str(jsonio.loads(record).get("append", "")))
            entries.append((attrs.evolve(changed, session_id=session_id) if session_id else changed, record))
        return Log.of(entries)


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
    parts = {field.name: map_parts(getattr(held, field.name), change) for field in attrs.fields(type(held))}
    return change(attrs.evolve(held, **parts))  # type: ignore[no-any-return]


async def read_descendants(store: Connection, parent: State) -> list[Log]:
    """Each before its own children. Together with `parent` they are a tree as a crash could have left it."""
    found = []
    for child_id in dict.fromkeys(parent.child_ids):
        page, known = await store.read(child_id, 0, 0), parent.children.get(child_id)
        if page and page.info.spawned_by == parent.id:
            entries = await read_range(store, page.info, page.info.first - 1, page.info.seq)
            log = Log.of(_as_known(entries, known) if known else entries)
            found += [log, *await read_descendants(store, log.state)]
        elif known and is_awaited(known):
            raise SessionBusy(f"Session {parent.id!r} waits for its child {child_id!r}, which is gone. Interrupt it.")
    return found


def is_awaited(child: ChildState) -> bool:
    """Whether the parent knows that the child exists, and needs its answer."""
    return bool(child.started) and child.status != "ended" and child.unwanted_since is None


def _as_known(entries: list[Entry], known: ChildState) -> list[Entry]:
    """A child is read after its parent. Its log is cut where it says that the parent has a report which ours lacks."""
    for place, (event, _) in enumerate(entries):
        if isinstance(event, ParentNotified) and event.upto > known.seq and known.status != "ended":
            return entries[:place]
    return entries
