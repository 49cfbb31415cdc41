"""The journal: what became of each tool call in a log."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from .._util.copies import Frozen
from . import events as e
from .records import Review, Timer, Wait


class JournalEntry(Frozen, frozen=True, kw_only=True):
    """One tool call, and what is known of it."""

    call_id: str
    turn: int
    tool: str
    status: Literal["pending", "started", "waiting", "finished", "unknown", "not_run"] = "pending"
    """`started`: a live worker runs it. `waiting`: its result comes from outside or steps. `unknown`: it left none."""
    arguments: dict[str, Any] | None = None
    """The model's arguments, or `None` if they were not JSON. A reviewer's edits are in `decision`."""
    attempts: int = 0
    started: float | None = None
    ended: float | None = None
    result: str | None = None
    is_error: bool = False
    decision: e.ReviewDecided | None = None
    children: tuple[str, ...] = ()
    """The ids of the sessions that it delegated to."""
    resolution: e.ResultResolved | None = None
    parent: str = ""
    """For a step: the `call_id` of its workflow, which it follows in the journal."""


class Replay(Frozen, frozen=True):
    """What `replay` returns: a session's events, what became of each call, and what is still pending."""

    timeline: list[e.DurableEvent]
    journal: list[JournalEntry]
    pending_reviews: list[Review]
    pending_waits: list[Wait]
    timers: list[Timer]


def journal(timeline: Iterable[e.DurableEvent], *, orphaned: bool) -> list[JournalEntry]:
    entries: dict[str, JournalEntry] = {}
    reviewed: dict[str, str] = {}

    def update(call_id: str, **fields: Any) -> None:
        entries[call_id] = replace(entries[call_id], **fields)

    for event in timeline:
        match event:
            case e.AssistantMessage():
                for call in event.tool_calls:
                    try:
                        arguments = call.parse()
                    except ValueError:
                        arguments = None
                    turn = event.turn or 0
                    entries[call.id] = JournalEntry(call_id=call.id, turn=turn, tool=call.name, arguments=arguments)
            case e.StepRequested():
                entry = JournalEntry(call_id=event.call_id, turn=event.turn or 0, tool=event.tool, parent=event.parent)
                status: Any = "waiting" if event.tool == e.SLEEP else "pending"
                entries[event.call_id] = replace(entry, arguments=event.arguments, status=status)
                update(event.parent, status="waiting")
            case e.ReviewRequested():
                reviewed[event.review_id] = event.call_id
                update(event.call_id, arguments=event.arguments)
            case e.ReviewDecided():
                update(reviewed[event.review_id], decision=event)
            case e.ToolStarted():
                attempts = entries[event.call_id].attempts + 1
                update(event.call_id, status="started", attempts=attempts, started=event.time)
                if entries[event.call_id].decision is None:
                    update(event.call_id, arguments=event.arguments)
            case e.ToolDeferred():
                update(event.call_id, status="waiting")
            case e.Delegated():
                update(event.call_id, status="waiting", children=tuple(child.id for child in event.children))
            case e.ResultResolved():
                update(event.call_id, resolution=event)
            case e.ToolResult():
                outcome = {"status": event.outcome, "result": event.text, "is_error": event.is_error}
                update(event.call_id, ended=event.time, **outcome)
    inside = defaultdict[str, list[JournalEntry]](list)
    for x in entries.values():
        inside[x.parent].append(replace(x, status="unknown") if orphaned and x.status == "started" else x)

    def under(parent: str) -> list[JournalEntry]:
        return [entry for call in inside.get(parent, ()) for entry in (call, *under(call.call_id))]

    return under("")
