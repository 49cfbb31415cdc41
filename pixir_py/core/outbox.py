"""What a root session has to tell the outside, and how that is kept until it is posted.

Each message is an entry of kind `outbox`, put in the commit that causes it. An entry of kind `posting` says when a
worker should look at the session's messages, and which worker is posting one now. Whoever changes the messages
acknowledges the `posting` entries that it has read, and puts one with a new key. So of two workers only one succeeds.
"""

import os
from typing import Any, Literal

from attrs import evolve, field, frozen

from .._util import jsonio
from .._util.copies import Frozen
from . import codec
from . import events as e
from .records import Entry, EntryKind, Wait
from .state import State

KINDS: tuple[EntryKind, ...] = ("outbox", "posting")
_CUT = "The answer was cut off by the output token limit."


@frozen(kw_only=True)
class Outgoing:
    """One thing that a session has to tell the outside."""

    key: str
    """32 hex digits, the same at every attempt."""
    kind: Literal["answer", "error", "wait"]
    text: str
    session_id: str
    turn: int
    created: float
    agent: str
    """The agent whose `outbox` posts it."""
    metadata: dict[str, Any] = field(factory=dict)
    """The session's, when the message was made."""
    wait: Wait | None = None
    attempts: int = 0
    """How often posting it has failed."""
    error: str | None = None
    """The last failure."""
    excerpt_of: str | None = None
    """The id of a call whose large result `undelivered` shows in part. `post` gets it whole, unless that was erased."""
    seq: int = field(default=0, repr=False)
    """The event that caused it."""


def entry_of(message: Outgoing) -> Entry:
    return Entry(message.session_id, "outbox", message.key, codec.encode(message))


def message_in(entry: Entry) -> Outgoing:
    return codec.decode(entry.body, Outgoing, f"A message in the outbox of session {entry.session_id!r}")


class Posting(Frozen, frozen=True):
    """The body of a `posting` entry. Nobody else may post before `until`, unless `worker` is set and has died."""

    until: float = 0.0
    worker: str | None = None

    def to(self, session_id: str, due: float) -> Entry:
        return Entry(session_id, "posting", os.urandom(8).hex(), codec.encode(self), due)

    @classmethod
    def among(cls, entries: list[Entry]) -> "Posting":
        """What these entries of one session say together."""
        found = (codec.decode(x.body, cls, f"The outbox of session {x.session_id!r}") for x in entries)
        return max(found, key=lambda posting: posting.until, default=cls())


def caused_by(event: e.DurableEvent, before: State, after: State) -> list[Outgoing]:
    """The messages that an event makes its session owe."""

    def message(kind: Literal["answer", "error", "wait"], text: str) -> Outgoing:
        return Outgoing(
            key=os.urandom(16).hex(),
            kind=kind,
            text=text,
            session_id=after.id,
            turn=event.turn or after.turns,
            created=event.time,
            agent=after.created.outbox or "",
            metadata=after.created.metadata,
            seq=after.seq,
        )

    turn = before.turn
    match event:
        case e.TurnEnded(error=error) if error:
            return [message("error", error.message)]
        case e.UserMessage() if turn and (turn.interrupting or turn.finish == "interrupted"):
            return []  # the turn is ending, and unread steering follows what was written so far
        case e.TurnEnded(status="done") if turn and turn.options.call and (result := before.messages[-2]).whole:
            return [evolve(message("answer", result.text), excerpt_of=result.call_id)]
        # A steering prompt may follow an answer in its turn.
        case e.TurnEnded(status="done") | e.UserMessage() if turn and turn.answer is not None:
            answers = [message("answer", turn.answer)] if turn.answer.strip() else []
            return [*answers, message("error", _CUT)] if turn.finish == "length" else answers
    waits = [after.waits.get(id) for id in parked_by(event)]
    return [evolve(message("wait", _asking(wait)), wait=wait) for wait in waits if wait]


def parked_by(event: e.DurableEvent) -> tuple[str, ...]:
    """The ids of the waits that the event leaves to the outside. A review that an asker is deciding is not one."""
    match event:
        case e.ReviewParked():
            return (event.review_id,)
        case e.ToolDeferred():
            return (event.call_id,)
        case e.ChildReported():
            return event.parked
    return ()


def _asking(wait: Wait) -> str:
    """The wait in a sentence, or the model's own question."""
    if wait.kind == "result" and isinstance(question := wait.arguments.get("question"), str):
        return question
    call = f"{wait.tool} with {jsonio.dumps(wait.arguments).decode()}"
    return f"May I run {call}?" if wait.kind == "review" else f"Waiting for the result of {call}."
