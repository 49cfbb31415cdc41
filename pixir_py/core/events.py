"""Everything that can happen in a session. docs/events.md describes each type and its stored form."""

from typing import Any, ClassVar, Literal

import msgspec
from attrs import field, fields, frozen, has
from cattrs import Converter
from cattrs.gen import make_dict_unstructure_fn, override

from .._util.copies import Frozen
from .files import File, Image
from .hosted import Citation, HostedCall
from .messages import NO_USAGE, Finish, Message, Source, Stored, ToolCall, TurnError, Usage
from .options import Budget, Options
from .records import Rating, Wait

_plain = Converter(unstruct_collection_overrides={tuple: list})


@_plain.register_unstructure_hook_factory(has)
def _without_private_fields(cls: type) -> Any:
    private: dict[str, Any] = {x.name: override(omit=True) for x in fields(cls) if x.name.startswith("_")}
    return make_dict_unstructure_fn(cls, _plain, **private)


class BaseEvent(Frozen, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The fields of every event."""

    session_id: str = ""
    turn: int | None = None
    seq: int | None = None
    """The place in the log: 1, 2, 3 without gaps. `None` for a live event, which is never stored."""
    time: float = 0.0
    """Seconds since the epoch. Order is by `seq` alone."""

    def to_json(self) -> dict[str, Any]:
        """A plain dict of `type` and every attribute."""
        return {"type": self.type, **_plain.unstructure(self)}  # type: ignore[attr-defined]


class _AfterRequests(BaseEvent, frozen=True, kw_only=True):
    """An event that may be the outcome of model requests."""

    _sent: tuple[Stored, ...] = ()
    """What `requests` needs to rebuild each. A reply has none if that is the same as for the reply before it."""


# Notes on the files that workspace tools read and change


@frozen(kw_only=True)
class FilePatch:
    """How to take back one call's change: put `removed` in place of the `length` bytes at `offset`."""

    before: str | None
    """The file's digest before the call. `None` if the call created it."""
    offset: int = 0
    length: int = 0
    removed: str | None = field(default="", repr=False)
    """In base64. `None` if it could not be kept: it was too large, or a hook objected to it."""
    new_folders: int = 0
    """How many of the file's folders the call created."""


class FileNote(Frozen, frozen=True, kw_only=True):
    """A file as one call left it."""

    path: str
    """Relative to the workspace, with links resolved."""
    digest: str
    patch: FilePatch | None = None
    """`None` if the call changed nothing."""
    seen: bool = True
    """Whether the model knows this content. False after an edit to a file that someone else had changed."""


# Waits: calls that stay open until a decision or a result comes from outside


class ReviewRequested(BaseEvent, frozen=True, kw_only=True):
    """A call needs a decision."""

    type: ClassVar[Literal["review_requested"]] = "review_requested"
    review_id: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    expires_in: float | None = None
    reason: str | None = None
    rewritten: bool = False
    """A hook changed the arguments."""


class ReviewParked(BaseEvent, frozen=True, kw_only=True):
    """No asker will decide this review, so it waits for `decide`."""

    type: ClassVar[Literal["review_parked"]] = "review_parked"
    review_id: str


class ReviewDecided(BaseEvent, frozen=True, kw_only=True):
    """A review was approved or denied."""

    type: ClassVar[Literal["review_decided"]] = "review_decided"
    review_id: str
    approved: bool
    note: str | None = None
    by: str | None = None
    edited_arguments: dict[str, Any] | None = None
    """What the reviewer approved, if that is not what the model asked for."""
    digest: str | None = None


class ResultRequested(BaseEvent, frozen=True, kw_only=True):
    """A deferred call may be given its result from now on. This is stored before its function runs."""

    type: ClassVar[Literal["result_requested"]] = "result_requested"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    schema: dict[str, Any] | None = None
    expires_in: float | None = None
    screened: bool = False
    """A hook must see the result, so only a runtime that has the agent may resolve it."""


class ToolDeferred(BaseEvent, frozen=True, kw_only=True):
    """A deferred call's function is over, and the call waits for its result."""

    type: ClassVar[Literal["tool_deferred"]] = "tool_deferred"
    call_id: str


class ResultResolved(BaseEvent, frozen=True, kw_only=True):
    """A deferred call was given its result, or its time ran out. A `tool_result` follows."""

    type: ClassVar[Literal["result_resolved"]] = "result_resolved"
    call_id: str
    text: str
    is_error: bool = False
    by: str | None = None
    expired: bool = False
    is_json: bool = False
    images: tuple[Image, ...] = ()
    whole: Stored | None = None
    digest: str | None = None


WaitEvent = ReviewRequested | ReviewParked | ReviewDecided | ResultRequested | ToolDeferred | ResultResolved


# Timers


class TimerSet(BaseEvent, frozen=True, kw_only=True):
    """A timer was set, in place of any of that name."""

    type: ClassVar[Literal["timer_set"]] = "timer_set"
    name: str
    prompt: str
    due: float
    cron: str | None = None
    tz: str = "UTC"
    options: Options = Options()
    by_model: bool = False
    tick: str | None = None
    """The `input_id` of the prompt that it last queued."""


class TimerCancelled(BaseEvent, frozen=True, kw_only=True):
    """A timer was removed before it was due."""

    type: ClassVar[Literal["timer_cancelled"]] = "timer_cancelled"
    name: str


class TimerFired(BaseEvent, frozen=True, kw_only=True):
    """A timer fell due. Its prompt follows in the same append, unless the tick was skipped."""

    type: ClassVar[Literal["timer_fired"]] = "timer_fired"
    name: str
    input_id: str | None = None
    """`None` for a skipped tick."""
    due: float | None = None
    """The next time, for a cron timer."""


TimerEvent = TimerSet | TimerCancelled | TimerFired


# Trees of sessions, and handoffs

ChildStatus = Literal["running", "waiting", "hibernated", "ended"]
AnswerForm = Literal["reply", "text", "json"]
"""A child's answer is its model's reply, or else the result of a turn that is a call: text, or a value's JSON."""


class Binding(Frozen, frozen=True, kw_only=True):
    """An agent whose rules bind a session that it does not run: an ancestor's, or one that handed the session off."""

    agent: str
    session: str = ""
    """The ancestor that it ran. Empty if it ran this session."""
    options: Options | None = None
    """The rules that its turn was given in place of its own."""
    handed_off: bool = False


class Spawn(Frozen, frozen=True, kw_only=True):
    """A child session's place in its tree."""

    ancestors: tuple[str, ...]
    """The root's id first, and the parent's last."""
    root_turn: int
    call_id: str
    """The parent's call that delegated."""
    budget: Budget | None = None
    """What was left of the ancestors' budgets. Under one, the child needs its parent's permit for each request."""
    screened: bool = False
    """The parent has an `on_result` hook, which must see the answer before the parent's log stores it."""
    background: bool = False
    needs_room: bool = False
    """It begins only when its parent gives it a permit."""
    began_at: int = 0
    """Which of the ancestors has the turn `root_turn`. One past the last stands for the child itself."""

    @property
    def counted_by(self) -> str | None:
        """The ancestor whose turn `root_turn` counts this child's children against `Limits.children`, if any."""
        return self.ancestors[self.began_at] if self.began_at < len(self.ancestors) else None

    @property
    def parent(self) -> str:
        return self.ancestors[-1]


@frozen
class Child:
    """One child that a call asks for."""

    id: str
    agent: str
    prompt: str
    screened: bool = False
    """An `on_input` hook binds it."""
    estimate: Usage = field(default=NO_USAGE, repr=False)
    """Under a budget: what its first request may take."""
    options: Options = field(default=Options(), repr=False)
    needs_room: bool = field(default=False, repr=False)


class Delegated(BaseEvent, frozen=True, kw_only=True):
    """A call's result is to come from these children. `many`: it is a list of their answers."""

    type: ClassVar[Literal["delegated"]] = "delegated"
    call_id: str
    children: tuple[Child, ...]
    many: bool = False
    budget: Budget | None = None
    """The most that the turn, with its children, may spend."""
    made: bool = True
    """Their sessions were made in the same commit. If not, `children_started` says when they were."""
    session_budget: Budget | None = None
    background: bool = False
    """The call has its result at once. Each child's answer comes later, as a message."""
    options: Options = Options()
    """For the turn that reads those messages."""


class ChildrenAwaited(BaseEvent, frozen=True, kw_only=True):
    """A call gets its result when these background children have ended."""

    type: ClassVar[Literal["children_awaited"]] = "children_awaited"
    call_id: str
    children: tuple[str, ...]


class ChildStopped(BaseEvent, frozen=True, kw_only=True):
    """A background child is no longer wanted. It is interrupted, and its answer is not delivered."""

    type: ClassVar[Literal["child_stopped"]] = "child_stopped"
    child: str


class AnswerScreened(BaseEvent, frozen=True, kw_only=True):
    """In a background child: its answer as its parent is to get it, after the hooks."""

    type: ClassVar[Literal["answer_screened"]] = "answer_screened"
    text: str
    is_error: bool = False


class MessageReceived(BaseEvent, frozen=True, kw_only=True):
    """A message from another agent waits for a turn to read it. `call_id` is the call that caused it."""

    type: ClassVar[Literal["message_received"]] = "message_received"
    text: str
    input_id: str
    from_session: str
    call_id: str
    options: Options = Options()
    """The permissions and the budget of the turn that caused it."""
    whole: Stored | None = None
    """Set if `text` is only an excerpt. `tool_result` gives all of it, by the `input_id`."""


class MessagesHeld(BaseEvent, frozen=True, kw_only=True):
    """The messages that have come stay pending until the next prompt."""

    type: ClassVar[Literal["messages_held"]] = "messages_held"
    reason: Literal["wakeups", "stopped"]


class ChildrenStarted(BaseEvent, frozen=True, kw_only=True):
    """Each child of the call has its session. Only older logs have it, since `delegated` now makes them."""

    type: ClassVar[Literal["children_started"]] = "children_started"
    call_id: str


class ChildReported(BaseEvent, frozen=True, kw_only=True):
    """A child's status as of its event `child_seq`. `usage` and `requests` count from its previous report."""

    type: ClassVar[Literal["child_reported"]] = "child_reported"
    child: str
    child_seq: int
    status: ChildStatus
    waits: tuple[Wait, ...] = ()
    """The open waits of the child and its descendants: all of them, or with `ended_waits` only the new ones."""
    ended_waits: tuple[str, ...] | None = None
    """If many are open: the ids of the waits that have ended since the previous report."""
    parked: tuple[str, ...] = ()
    """The ids of the waits that since the previous report only an answer from outside can end."""
    usage: Usage = NO_USAGE
    requests: int = 0
    permits_wanted: int = 0
    """How many requests the child and its descendants ask to make in all."""
    estimate: Usage | None = None
    """Under a budget: what one request of its descendants may take, while some are at work."""
    error: TurnError | None = None
    """Why it is hibernated, if it needs other code to go on."""
    wakes_at: float | None = None
    """If it is waiting: when the first sleep of its workflows and its descendants' ends."""
    only_asks: bool = False
    """It is running, but only to wait for an asker, so the time counts against no budget."""
    answer: str | None = None
    is_error: bool = False
    answer_form: AnswerForm = "reply"
    _had_worker: bool = False
    """The parent's turn had one when this was recorded, so the time until then was work, and no downtime."""


class ParentNotified(BaseEvent, frozen=True, kw_only=True):
    """The parent's log has this child's report as of event `upto`. Only older logs have it."""

    type: ClassVar[Literal["parent_notified"]] = "parent_notified"
    upto: int


class DescendantsCounted(BaseEvent, frozen=True, kw_only=True):
    """In a root's log: a call anywhere in its tree may start this many children."""

    type: ClassVar[Literal["descendants_counted"]] = "descendants_counted"
    call_id: str
    count: int


class PermitRequested(BaseEvent, frozen=True, kw_only=True):
    """In a child under a budget: its next request waits for its parent's permit."""

    type: ClassVar[Literal["permit_requested"]] = "permit_requested"


class PermitGranted(BaseEvent, frozen=True, kw_only=True):
    """The budget has room for this child and its descendants to make `total` requests in all."""

    type: ClassVar[Literal["permit_granted"]] = "permit_granted"
    child: str
    total: int


class PermitReceived(BaseEvent, frozen=True, kw_only=True):
    """In a child: it and its descendants may make `total` requests in all."""

    type: ClassVar[Literal["permit_received"]] = "permit_received"
    total: int


class HandoffRequested(BaseEvent, frozen=True, kw_only=True):
    """A call asks for another agent. That takes effect when the reply's other calls have their results."""

    type: ClassVar[Literal["handoff_requested"]] = "handoff_requested"
    call_id: str
    agent: str
    screened: bool = False
    inherit: bool = True


class AgentChanged(BaseEvent, frozen=True, kw_only=True):
    """From the next request on, this agent has the session."""

    type: ClassVar[Literal["agent_changed"]] = "agent_changed"
    agent: str
    screened: bool = False
    inherit: bool = False
    """The earlier agents' rules go on binding the session."""


TreeEvent = (
    Delegated
    | ChildrenAwaited
    | ChildStopped
    | AnswerScreened
    | MessageReceived
    | MessagesHeld
    | ChildrenStarted
    | ChildReported
    | ParentNotified
    | DescendantsCounted
    | PermitRequested
    | PermitGranted
    | PermitReceived
    | HandoffRequested
    | AgentChanged
)


CallOutcome = Literal["finished", "not_run", "unknown"]
Ending = Literal["done", "error", "interrupted"]
Pause = Literal["hibernated", "waiting"]


# The session


class SessionCreated(BaseEvent, frozen=True, kw_only=True):
    """The first event of every log."""

    type: ClassVar[Literal["session_created"]] = "session_created"
    log: str
    agent: str
    workspace: str
    instructions: str = ""
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    namespace: str | None = None
    title: str = ""
    parent: str | None = None
    parent_seq: int | None = None
    spawn: Spawn | None = None
    bound_by: tuple[Binding, ...] = ()
    """The agents whose rules bind it besides its own, outermost first."""
    first_agent: str | None = None
    """The agent that the session, or its tree, began with, if that is another."""
    screened: bool = False
    """An `on_input` hook binds it, so only a runtime that has its agents may store what a person wrote."""
    seen_files: dict[str, str] = msgspec.field(default_factory=dict)
    """In a fork or a snapshot: the digest of each workspace file as the model last read or wrote it."""
    found_tools: tuple[str, ...] = ()
    """In a fork or a snapshot: the lazy tools that the model has found, earliest first, and `read_result`."""
    account: str | None = None
    outbox: str | None = None
    """The agent whose `outbox` posts this root's answers, errors and waits."""


class SessionUpdated(BaseEvent, frozen=True, kw_only=True):
    """A new title, metadata or workspace. Each that is not `None` replaces the old."""

    type: ClassVar[Literal["session_updated"]] = "session_updated"
    title: str | None = None
    metadata: dict[str, Any] | None = None
    workspace: str | None = None
    outbox: str | None = None
    """As in `session_created`. Empty for none."""
    screened: bool | None = None


class TurnRated(BaseEvent, frozen=True, kw_only=True):
    """Somebody rated the turn, in place of any earlier rating. It may come at any time after the turn was accepted."""

    type: ClassVar[Literal["turn_rated"]] = "turn_rated"
    rating: Rating
    note: str | None = None
    by: str | None = None


@frozen(kw_only=True)
class StatePatch:
    """How a large state is stored: as its difference from an earlier one, which is in a blob."""

    blob: str
    changes: Any = None
    """`None` if the blob is this state."""
    stored: int = 0
    """The bytes of all the patches on that blob so far."""
    base: dict[str, Any] | None = field(default=None, repr=False)
    """The blob's content. It is not in the record."""


class StateChanged(BaseEvent, frozen=True, kw_only=True):
    """The application's state for this session, whole."""

    type: ClassVar[Literal["state_changed"]] = "state_changed"
    state: dict[str, Any]
    _patch: StatePatch | None = None


class HistoryEdited(BaseEvent, frozen=True, kw_only=True):
    """These messages replace `history[start:stop]`."""

    type: ClassVar[Literal["history_edited"]] = "history_edited"
    start: int = 0
    stop: int = 0
    messages: tuple[Message, ...] = ()
    undone: int | None = None
    """The turn whose changes to files were taken back. The messages tell the model so."""


class SummarySet(BaseEvent, frozen=True, kw_only=True):
    """The application replaced the summary."""

    type: ClassVar[Literal["summary_set"]] = "summary_set"
    summary: str
    summarised: int = 0
    """For a fork: how many of the first messages the summary tells of too."""


class Compacted(_AfterRequests, frozen=True, kw_only=True):
    """The summary and `messages` replace the first `dropped` messages."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    summary: str
    dropped: int
    messages: tuple[Message, ...] = ()
    usage: Usage = NO_USAGE
    by_hand: bool = False


class MemoryWritten(BaseEvent, frozen=True, kw_only=True):
    """A memory of this session was added."""

    type: ClassVar[Literal["memory_written"]] = "memory_written"
    memory_id: str
    text: str


class MemoryForgotten(BaseEvent, frozen=True, kw_only=True):
    """A memory of this session was removed."""

    type: ClassVar[Literal["memory_forgotten"]] = "memory_forgotten"
    memory_id: str


# Input, which any worker may append


class TurnQueued(BaseEvent, frozen=True, kw_only=True):
    """A prompt waits for a turn of its own; with `first`, at the head of the queue."""

    type: ClassVar[Literal["turn_queued"]] = "turn_queued"
    prompt: str
    input_id: str
    worker: str
    options: Options = Options()
    request_id: str | None = None
    first: bool = False
    images: tuple[Image, ...] = ()
    source: Source = "user"
    files: tuple[File, ...] = ()
    traceparent: str | None = None
    """The span of a trace that the caller was in, in the W3C's form."""


class TurnSteered(BaseEvent, frozen=True, kw_only=True):
    """A prompt waits for the open turn's next step."""

    type: ClassVar[Literal["turn_steered"]] = "turn_steered"
    prompt: str
    input_id: str
    request_id: str | None = None
    images: tuple[Image, ...] = ()
    source: Source = "user"
    files: tuple[File, ...] = ()
    traceparent: str | None = None


class InputWithdrawn(BaseEvent, frozen=True, kw_only=True):
    """A steering prompt, or a message from an agent, was taken back."""

    type: ClassVar[Literal["input_withdrawn"]] = "input_withdrawn"
    input_id: str


class InterruptRequested(BaseEvent, frozen=True, kw_only=True):
    """The open turn can now end only as `interrupted`."""

    type: ClassVar[Literal["interrupt_requested"]] = "interrupt_requested"


# Claims, and the progress that only the newest claim's worker appends


class TurnStarted(BaseEvent, frozen=True, kw_only=True):
    """A turn began, and `worker` owns it."""

    type: ClassVar[Literal["turn_started"]] = "turn_started"
    prompt: str
    input_id: str
    worker: str
    options: Options = Options()
    request_id: str | None = None
    images: tuple[Image, ...] = ()
    source: Source = "user"
    retry: bool = False
    """The turn has no prompt of its own, and asks the model again."""
    files: tuple[File, ...] = ()
    traceparent: str | None = None


class TurnClaimed(BaseEvent, frozen=True, kw_only=True):
    """The open turn has a new owner."""

    type: ClassVar[Literal["turn_claimed"]] = "turn_claimed"
    worker: str
    usage: Usage = NO_USAGE
    """An estimate for the request that the previous owner left unfinished."""
    released: bool = False
    """The previous owner shut down cleanly."""
    unasked: bool = False
    """No caller asked for this claim."""
    traceparent: str | None = None


class UserMessage(BaseEvent, frozen=True, kw_only=True):
    """A steering prompt, or a message from an agent, joined the history."""

    type: ClassVar[Literal["user_message"]] = "user_message"
    text: str
    input_id: str
    images: tuple[Image, ...] = ()
    source: Source = "user"
    files: tuple[File, ...] = ()


class RequestStarted(BaseEvent, frozen=True, kw_only=True):
    """The model is being asked."""

    type: ClassVar[Literal["request_started"]] = "request_started"


class RequestOverflowed(_AfterRequests, frozen=True, kw_only=True):
    """The provider found the request too long."""

    type: ClassVar[Literal["request_overflowed"]] = "request_overflowed"
    message: str
    window: int | None = None
    usage: Usage = NO_USAGE


class RequestFailed(_AfterRequests, frozen=True, kw_only=True):
    """The provider is down or limiting us, and the turn will ask again later."""

    type: ClassVar[Literal["request_failed"]] = "request_failed"
    error: TurnError
    usage: Usage = NO_USAGE


class CompactionStarted(BaseEvent, frozen=True, kw_only=True):
    """A summary is being written."""

    type: ClassVar[Literal["compaction_started"]] = "compaction_started"


class CompactionAbandoned(_AfterRequests, frozen=True, kw_only=True):
    """No summary was made, and the history is untouched."""

    type: ClassVar[Literal["compaction_abandoned"]] = "compaction_abandoned"
    reason: str
    usage: Usage = NO_USAGE
    by_hand: bool = False


class AssistantMessage(_AfterRequests, frozen=True, kw_only=True):
    """The model's reply."""

    type: ClassVar[Literal["assistant_message"]] = "assistant_message"
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Finish = "stop"
    usage: Usage = NO_USAGE
    origin: str = ""
    opaque: dict[str, Any] | None = None
    hosted_calls: tuple[HostedCall, ...] = ()
    sources: tuple[Citation, ...] = ()
    history_tokens: int | None = None
    """The history's size with this reply, where `usage` is no measure of that. Zero if it is unknown."""
    by_model: bool = True
    """False in a turn that is a call. Its first message makes that call, and its second gives the result."""
    _rewritten: bool = False
    """A hook changed it, so a rerun must not show it to the hooks again."""


class AnswerRejected(BaseEvent, frozen=True, kw_only=True):
    """The answer did not fit the turn's `output`. The model reads `text` as a user message."""

    type: ClassVar[Literal["answer_rejected"]] = "answer_rejected"
    text: str


ASK, NOW, SLEEP = "flow.ask", "flow.now", "flow.sleep"
"""The `tool` of the steps that call no tool."""


class StepRequested(BaseEvent, frozen=True, kw_only=True):
    """A call inside the call `parent`: a workflow's step, or a tool's question to the user. It is in no history."""

    type: ClassVar[Literal["step_requested"]] = "step_requested"
    call_id: str
    parent: str
    place: str = ""
    """Where the workflow's body is: "3" is its third await, and "3.2.1" the first of the second branch there."""
    tool: str
    arguments: dict[str, Any]
    resume_with: dict[str, Any] | None = None
    """For a question: what its tool needs to go on with the answer."""


class ToolStarted(BaseEvent, frozen=True, kw_only=True):
    """A call is about to run. This is stored first."""

    type: ClassVar[Literal["tool_started"]] = "tool_started"
    call_id: str
    tool: str
    arguments: dict[str, Any]
    timeout: float | None = None
    repeatable: bool = False
    rewritten: bool = False
    """A hook changed the arguments."""
    version: int | None = None
    """Set if the tool is a workflow."""
    parent: str = ""
    """For a step: the call that it is inside."""
    paged: bool = False
    """The tool keeps its own output short enough for a model."""


class ToolResult(BaseEvent, frozen=True, kw_only=True):
    """The one result of a call."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    call_id: str
    tool: str
    text: str
    is_error: bool = False
    outcome: CallOutcome = "finished"
    images: tuple[Image, ...] = ()
    file: FileNote | None = None
    """The workspace file that the call read or changed."""
    refusal: Literal["denied", "expired"] | None = None
    is_json: bool = False
    """The text is the JSON of a value, for the code that made the call."""
    parent: str = ""
    """For a step: the call that it is inside."""
    whole: Stored | None = None
    """Set if `text` is only an excerpt. `tool_result` gives all of its `chars` characters."""

    def _as_message(self) -> Message:
        return Message(
            "tool", self.text, call_id=self.call_id, is_error=self.is_error, images=self.images, whole=self.whole
        )


class ResultsCleared(BaseEvent, frozen=True, kw_only=True):
    """To make room, these references replace the history's results of the same calls."""

    type: ClassVar[Literal["results_cleared"]] = "results_cleared"
    messages: tuple[Message, ...]


class ToolsFound(BaseEvent, frozen=True, kw_only=True):
    """The model has found these lazy tools, which are offered from the next request on."""

    type: ClassVar[Literal["tools_found"]] = "tools_found"
    names: tuple[str, ...]


class TurnPaused(BaseEvent, frozen=True, kw_only=True):
    """The turn is open, and no worker runs it."""

    type: ClassVar[Literal["turn_paused"]] = "turn_paused"
    status: Pause
    retry_at: float | None = None
    """When a worker may take the turn up without being asked. A hibernated turn needs `auto_resume` for that."""
    error: TurnError | None = None
    """What the worker lacked, if the turn needs other code to go on."""


class TurnEnded(_AfterRequests, frozen=True, kw_only=True):
    """The last event of a turn. A queued turn may end without having started."""

    type: ClassVar[Literal["turn_ended"]] = "turn_ended"
    status: Ending
    error: TurnError | None = None
    usage: Usage = NO_USAGE
    """The usage of a last request that left no reply in the log."""
    typed: bool = False
    """The answer was checked against an `output` type."""


class Snapshot(BaseEvent, frozen=True, kw_only=True):
    """The session's whole state, stored between two turns. Loading starts at the newest snapshot."""

    type: ClassVar[Literal["snapshot"]] = "snapshot"
    created: SessionCreated
    first: int
    updated: float
    messages: tuple[Message, ...] = ()
    summary: str = ""
    summarised: int = 0
    memories: tuple[MemoryWritten, ...] = ()
    queue: tuple[TurnQueued, ...] = ()
    last_ending: Ending | None = None
    usage: Usage = NO_USAGE
    model_requests: int = 0
    seconds: float = 0.0
    tokens: int = 0
    turns: int = 0
    turn_seqs: tuple[int, ...] = ()
    request_ids: dict[str, int] = msgspec.field(default_factory=dict)
    decisions: tuple[ReviewDecided, ...] = ()
    last_options: Options = Options()
    last_start: int | None = None
    last_handed_off: tuple[str, ...] = ()
    resolutions: tuple[ResultResolved, ...] = ()
    timers: tuple[TimerSet, ...] = ()
    fired_timers: tuple[TimerSet, ...] = ()
    agent_messages: tuple[MessageReceived, ...] = ()
    messages_held: bool = False
    wakeups: int = 0
    resumed_unasked: int | None = None
    child_ids: tuple[str, ...] = ()
    wait_owners: dict[str, str] = msgspec.field(default_factory=dict)
    ratings: tuple[tuple[int, Rating], ...] = ()
    state: dict[str, Any] | None = None
    first_ending: tuple[str, bool] | None = None
    """For a child whose parent fetches the answer from this log: the answer, and whether it is an error."""
    answer_form: AnswerForm = "reply"


class Skipped(BaseEvent, frozen=True, kw_only=True):
    """A placeholder for a record of an unknown type, which a newer release marked as safe to skip."""

    type: ClassVar[Literal["skipped"]] = "skipped"
    original: str


DurableEvent = (
    Skipped
    | SessionCreated
    | SessionUpdated
    | TurnRated
    | StateChanged
    | HistoryEdited
    | SummarySet
    | Compacted
    | Snapshot
    | RequestOverflowed
    | CompactionStarted
    | CompactionAbandoned
    | MemoryWritten
    | MemoryForgotten
    | TurnQueued
    | TurnSteered
    | InputWithdrawn
    | InterruptRequested
    | WaitEvent
    | TimerEvent
    | TreeEvent
    | RequestFailed
    | TurnStarted
    | TurnClaimed
    | UserMessage
    | RequestStarted
    | AssistantMessage
    | AnswerRejected
    | StepRequested
    | ToolStarted
    | ToolResult
    | ResultsCleared
    | ToolsFound
    | TurnPaused
    | TurnEnded
)


# Live events, which subscribers see and no store keeps


class TextDelta(BaseEvent, frozen=True, kw_only=True):
    """More of the next assistant message's text."""

    type: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str


class ReasoningDelta(BaseEvent, frozen=True, kw_only=True):
    """More of the next assistant message's reasoning."""

    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str


class ToolCallDelta(BaseEvent, frozen=True, kw_only=True):
    """More of the arguments of a call in the next assistant message. `index` counts that message's calls from 0."""

    type: ClassVar[Literal["tool_call_delta"]] = "tool_call_delta"
    text: str
    index: int
    tool: str


class RequestRetrying(BaseEvent, frozen=True, kw_only=True):
    """The model request failed for this `cause`, and is made again in `delay` seconds."""

    type: ClassVar[Literal["request_retrying"]] = "request_retrying"
    cause: str
    delay: float


class DraftReset(BaseEvent, frozen=True, kw_only=True):
    """The deltas since the last assistant message are void. Drop them."""

    type: ClassVar[Literal["draft_reset"]] = "draft_reset"


class ToolProgress(BaseEvent, frozen=True, kw_only=True):
    """Output of a tool that is still running."""

    type: ClassVar[Literal["tool_progress"]] = "tool_progress"
    call_id: str
    text: str


class TurnOrphaned(BaseEvent, frozen=True, kw_only=True):
    """The worker that owned the turn is gone."""

    type: ClassVar[Literal["turn_orphaned"]] = "turn_orphaned"


class StoreFailing(BaseEvent, frozen=True, kw_only=True):
    """The store keeps failing, and the turn is held up until a write succeeds."""

    type: ClassVar[Literal["store_failing"]] = "store_failing"
    message: str


class EventsDropped(BaseEvent, frozen=True, kw_only=True):
    """A subscriber to a whole runtime fell behind, and lost this many events."""

    type: ClassVar[Literal["events_dropped"]] = "events_dropped"
    count: int


class SessionDeleted(BaseEvent, frozen=True, kw_only=True):
    """In the feed: the session is gone, with any of its events that the reader has not had."""

    type: ClassVar[Literal["session_deleted"]] = "session_deleted"


class EventsMissing(BaseEvent, frozen=True, kw_only=True):
    """In the feed, in place of the session's events `first` to `last`, which the store can no longer give."""

    type: ClassVar[Literal["events_missing"]] = "events_missing"
    first: int
    last: int
    reason: Literal["vacuumed", "damaged"]


LiveEvent = (
    TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | RequestRetrying
    | DraftReset
    | ToolProgress
    | TurnOrphaned
    | StoreFailing
    | EventsDropped
    | SessionDeleted
    | EventsMissing
)


Event = DurableEvent | LiveEvent
