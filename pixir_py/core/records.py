"""What a store keeps beside the logs, so that listing reads none of them."""

from collections.abc import Iterable
from datetime import date
from typing import Any, Literal

import msgspec
from attrs import asdict, field, frozen
from msgspec import Struct

from .._util.copies import Frozen
from .messages import NO_USAGE, Usage

SessionStatus = Literal["new", "running", "hibernated", "waiting", "orphaned", "finished", "error"]
Rating = Literal["up", "down"]


class Review(Frozen, frozen=True, kw_only=True):
    """A tool call that waits for a decision. An approval covers exactly these arguments."""

    id: str
    session_id: str
    turn: int
    call_id: str
    tool: str
    arguments: dict[str, Any]
    requested: float
    expires: float | None = None
    reason: str | None = None
    """Why the tool's `review` predicate asked for it, if it said."""

    def _as_wait(self) -> "Wait":
        return Wait(kind="review", **asdict(self, recurse=False))


class Wait(Frozen, frozen=True, kw_only=True):
    """An open tool call that needs something from outside: a decision, or its result."""

    kind: Literal["review", "result"]
    id: str
    """What `decide` or `resolve` takes. For a result it is the `call_id`."""
    session_id: str
    turn: int
    call_id: str
    tool: str
    arguments: dict[str, Any]
    requested: float
    expires: float | None = None
    reason: str | None = None
    schema: dict[str, Any] | None = None
    """The JSON Schema of the result, if the tool declares a type."""

    def _as_review(self) -> Review:
        return Review(**asdict(self, recurse=False, filter=lambda field, _: field.name not in ("kind", "schema")))


def is_expired(wait: Wait, now: float) -> bool:
    return wait.expires is not None and wait.expires <= now


class Timer(Frozen, frozen=True, kw_only=True):
    """A prompt that is queued at a set time."""

    name: str
    session_id: str
    prompt: str
    due: float
    cron: str | None = None
    tz: str = "UTC"
    by_model: bool = False
    """The model set it, with `timer_tools`."""
    held_back: bool = False
    """Its last prompt is still in the queue, so it does not fire."""


class SessionInfo(Frozen, frozen=True, kw_only=True):
    """A session in brief, as of event `seq`. Times are seconds since the epoch."""

    id: str
    agent: str
    status: SessionStatus
    created: float
    updated: float
    seq: int
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    title: str = ""
    workspace: str = ""
    parent: str | None = None
    """The session that this one was forked from."""
    spawned_by: str | None = None
    """The session that delegated to this one."""
    root: str | None = None
    """The top ancestor of a session that has a `spawned_by`."""
    namespace: str | None = None
    account: str | None = None
    """Who pays."""
    ratings: tuple[Rating, ...] = ()
    """Each rating that some turn has now."""
    turns: int = 0
    usage: Usage = NO_USAGE
    reviews: tuple[Review, ...] = ()
    waits: tuple[Wait, ...] = ()
    """The calls that wait for a result. `pending_waits` gives these and the reviews together."""
    timers: tuple[Timer, ...] = ()
    retry_at: float | None = None
    """When a worker may take up the paused turn without being asked."""
    first: int = 1
    """The seq at which the log begins. Above 1 after a `vacuum`."""
    base: int = 1
    """The seq at which loading begins: that of the newest snapshot."""
    log: str
    """The log's id, which tells this session from a deleted one with the same session id."""
    worker: str | None = None
    """The owner of the turn, while it is running or orphaned."""

    def _all_waits(self) -> list[Wait]:
        return [*(review._as_wait() for review in self.reviews), *self.waits]


EntryKind = Literal["review", "result", "timer", "retry", "mail", "released", "outbox", "posting"]
EntryId = tuple[str, EntryKind, str]
"""An entry's `session_id`, `kind` and `key`."""


class Entry(Struct, frozen=True):
    """Something that is pending for a session. `session_id`, `kind` and `key` identify it."""

    session_id: str
    kind: EntryKind
    key: str
    body: bytes = b"{}"
    """One line of JSON. A `Wait` for a review or a result, a `Timer` for a timer (by `codec.encode`); else opaque."""
    due: float | None = None
    """When the session needs a worker for it, unasked."""

    @property
    def id(self) -> EntryId:
        return self.session_id, self.kind, self.key


@frozen(kw_only=True)
class Memory:
    """An entry that later requests recall. It belongs to its session unless it has a namespace."""

    id: str
    text: str
    created: float
    agent: str
    session_id: str
    """Where it was written."""
    namespace: str | None = None
    captured: bool = False
    """It was taken from a finished turn, not written by `write_memory`."""
    metadata: dict[str, Any] = field(factory=dict, repr=False, eq=False)
    """Its session's, so that `erase` finds it after the session has gone."""


class Spending(Frozen, frozen=True, kw_only=True):
    """What models were paid for. A field by which the rows are not grouped is `None`."""

    day: date | None = None
    """In UTC."""
    account: str | None = None
    agent: str | None = None
    model: str | None = None
    """The model's name, without its provider."""
    usage: Usage = NO_USAGE
    requests: int = 0
    copied_from: str | None = None
    """The name of the feed of the store in which it was spent, if that is another."""

    def to_json(self, by: Iterable[str]) -> dict[str, Any]:
        """The sums, and the fields by which the row is grouped."""
        return {name: msgspec.to_builtins(getattr(self, name)) for name in (*by, "usage", "requests")}


class FileChange(Frozen, frozen=True, kw_only=True):
    """A workspace file's text before and after a change, with LF line ends."""

    path: str
    """Relative to the workspace."""
    old: str | None
    """`None` for a new file."""
    new: str
    conflict: str | None = None
    """Why the change cannot be undone. `old` and `new` then hold only what the model's calls said."""
