"""The entries that a transcript is made of, and how events change a call or give a notice."""

from datetime import UTC, datetime
from typing import Any, Literal

from attrs import evolve, frozen

from .. import events as e
from ..events import ChildStatus, ReviewDecided, ToolResult
from ..files import File, Image
from ..hosted import Citation, HostedCall
from ..messages import Finish, Source, ToolCall
from ..records import Review, Wait
from ..state import wait_of

Kind = Literal["added", "appended", "retracted", "updated", "finished", "removed"]
Field = Literal["text", "reasoning", "progress"]
NoticeTopic = Literal["timer", "handoff", "retry", "summary", "trouble", "error", "interrupted"]


@frozen(kw_only=True)
class Prompt:
    """A message to the model. `turn` is `None` if an edit, a fork or an import put it in the history."""

    id: str
    turn: int | None
    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    source: Source = "user"
    request_id: str | None = None
    sender: str | None = None
    """For a message from an agent: the session that sent it, which may be a background child."""
    call_id: str | None = None
    """For such a message: the call that caused it."""


@frozen(kw_only=True)
class Reply:
    """A message from the model. While it is a draft, `finish` is `None` and its `tool_calls` have no ids."""

    id: str
    turn: int | None
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Finish | None = None
    hosted_calls: tuple[HostedCall, ...] = ()
    sources: tuple[Citation, ...] = ()
    by_model: bool = True
    """False in a turn that is a call. Its first reply makes that call, and its second repeats the result."""


@frozen(kw_only=True)
class Child:
    """A session that a call delegated to, as it last reported."""

    id: str
    agent: str
    prompt: str
    status: ChildStatus = "running"
    waits: tuple[Wait, ...] = ()
    answer: str | None = None
    outcome: Literal["done", "failed", "stopped"] | None = None
    """`stopped` if it was no longer wanted, as after an interrupt."""
    background: bool = False
    """It outlasts its call, and its answer comes as a `Prompt`."""
    reviews: tuple[Wait, ...] = ()
    """Every review that it or a descendant has asked for. The log of the session that asked has the decision."""
    wakes_at: float | None = None
    """While it is `waiting`: when the first sleep of its workflows and its descendants' ends."""


@frozen(kw_only=True)
class Call:
    """A tool call, and all that has become of it."""

    id: str
    turn: int | None
    tool: str
    reply_id: str | None = None
    """`None` for a step, or if the transcript began after that reply."""
    parent: str | None = None
    """For a step: the call that it is inside. That is a workflow, or a tool that asks the user a question."""
    place: str = ""
    """Where a step is in its workflow's body: "3.2.1" is the first await of the second branch of its third."""
    arguments: dict[str, Any] | None = None
    """The model's, or what a hook or a reviewer put in their place. `None` if the model wrote no JSON object."""
    status: Literal["pending", "waiting", "sleeping", "running", "done", "failed", "denied"] = "pending"
    wakes_at: float | None = None
    """When a workflow's sleep ends, in seconds since the epoch."""
    review: Review | None = None
    decision: ReviewDecided | None = None
    wait: Wait | None = None
    """The decision or result that the call itself needs now."""
    progress: str = ""
    """The end of the running tool's output. The result replaces it."""
    children: tuple[Child, ...] = ()
    result: ToolResult | None = None

    @property
    def waits(self) -> list[Wait]:
        """All that the call needs from outside now: its own wait, and its descendants'. A step has its own."""
        own = [self.wait] if self.wait else []
        return own + [wait for child in self.children if child.outcome is None for wait in child.waits]


@frozen
class Outline:
    """The steps inside an outermost call, at any depth, in a size that does not grow with them."""

    call: Call
    count: int
    latest: tuple[Call, ...]
    """The last ten to begin."""


@frozen(kw_only=True)
class Notice:
    """A line that neither the person nor the model wrote. One that is not `stored` is reported, but not kept."""

    id: str
    turn: int | None
    topic: NoticeTopic
    text: str
    stored: bool = True


Entry = Prompt | Reply | Call | Notice


@frozen
class Change:
    """One thing for a view to do. `text` is what was appended to the entry's `field`, or retracted from it."""

    kind: Kind
    entry: Entry
    field: Field | None = None
    text: str = ""


# How events change a call

PROGRESS_CHARS = 16_000


def new_call(call: ToolCall, reply: Reply) -> Call:
    try:
        arguments = call.parse()
    except ValueError:
        arguments = None
    return Call(id=call.id, turn=reply.turn, tool=call.name, reply_id=reply.id, arguments=arguments)


def call_after(call: Call, event: e.Event) -> Call:
    match event:
        case e.StepRequested(tool=e.SLEEP):
            return evolve(call, place=event.place, status="sleeping", wakes_at=event.time + event.arguments["seconds"])
        case e.StepRequested():
            return evolve(call, place=event.place)
        case e.ReviewRequested():
            wait = wait_of(event)
            return evolve(call, status="waiting", arguments=event.arguments, review=wait._as_review(), wait=wait)
        case e.ReviewDecided():
            arguments = call.arguments if event.edited_arguments is None else event.edited_arguments
            return evolve(call, status="pending", arguments=arguments, decision=event, wait=None)
        case e.ToolStarted():
            return evolve(call, status="running", arguments=event.arguments, progress="")
        case e.ToolProgress() if not call.result:
            return evolve(call, progress=(call.progress + event.text)[-PROGRESS_CHARS:])
        case e.ResultRequested():
            return evolve(call, wait=wait_of(event))
        case e.ToolDeferred() if call.wait:
            return evolve(call, status="waiting", progress="")
        case e.ResultResolved():
            return evolve(call, status="running", wait=None)
        case e.Delegated():
            return evolve(call, children=tuple(new_child(x, event) for x in event.children))
        case e.ChildReported() | e.ChildStopped():
            children = (child_after(x, event) if x.id == event.child else x for x in call.children)
            return evolve(call, children=tuple(children))
        case e.ToolResult():
            call = evolve(call, status="failed" if event.is_error else "done", result=event, wait=None, progress="")
            call = evolve(call, children=tuple(x if x.background else _stopped(x) for x in call.children))
            return evolve(call, status="denied") if call.decision and not call.decision.approved else call
    return call


def new_child(planned: e.Child, origin: e.Delegated) -> Child:
    return Child(id=planned.id, agent=planned.agent, prompt=planned.prompt, background=origin.background)


def _stopped(child: Child) -> Child:
    return evolve(child, outcome=child.outcome or "stopped")


def child_after(child: Child, report: e.ChildReported | e.ChildStopped) -> Child:
    if isinstance(report, e.ChildStopped):
        return _stopped(child)
    waits, known = report.waits, {review.id for review in child.reviews}
    if report.ended_waits is not None:
        gone = set(report.ended_waits)
        waits = (*(wait for wait in child.waits if wait.id not in gone), *waits)
    if report.status == "ended" and child.outcome is None:
        child = evolve(child, outcome="failed" if report.is_error else "done")
    reviews = (*child.reviews, *(wait for wait in report.waits if wait.kind == "review" and wait.id not in known))
    return evolve(
        child, status=report.status, waits=waits, answer=report.answer, reviews=reviews, wakes_at=report.wakes_at
    )


# Notices: the events that a person is told of in a line of text


def notice_of(event: e.Event) -> Notice | None:
    if not (wording := _wording(event)):
        return None
    id = f"notice_{event.seq}" if event.seq else f"{event.type}_{event.time}"
    return Notice(id=id, turn=event.turn, topic=wording[0], text=wording[1], stored=event.seq is not None)


def _wording(event: e.Event) -> tuple[NoticeTopic, str] | None:
    match event:
        case e.TimerSet():
            return "timer", f"The timer {event.name!r} is set for {_when(event)}."
        case e.TimerCancelled():
            return "timer", f"The timer {event.name!r} was cancelled."
        case e.AgentChanged():
            return "handoff", f"The agent {event.agent!r} takes over."
        case e.RequestRetrying():
            return "retry", f"Trying again in {round(event.delay, 1):g} s. {event.cause}"
        case e.RequestFailed():
            return "retry", f"The model will be asked again later. {event.error}"
        case e.AnswerRejected():
            return "retry", "The answer did not have the form that was asked for."
        case e.Compacted():
            return "summary", "Older messages were replaced by a summary."
        case e.MessagesHeld(reason="wakeups"):
            return "trouble", "Agents have sent many messages in a row. The rest wait for the next prompt."
        case e.TurnOrphaned():
            return "trouble", "This turn has lost its worker."
        case e.TurnPaused(error=error) if error:
            return "trouble", f"The turn is paused. {error.message}"
        case e.StoreFailing():
            return "trouble", event.message
        case e.TurnEnded(status="error"):
            return "error", str(event.error)
        case e.TurnEnded(status="interrupted"):
            return "interrupted", "Interrupted."
    return None


def _when(timer: e.TimerSet) -> str:
    if timer.cron:
        return f"{timer.cron!r} ({timer.tz})"
    try:
        return f"{datetime.fromtimestamp(timer.due, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "a time beyond the calendar"
