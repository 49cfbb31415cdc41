"""The state that a log folds into. These are immutable values: `fold.apply` makes each from the one before.

They are msgspec structs because every event copies some, which takes attrs far longer.
"""

from collections.abc import Iterable
from typing import Any, Literal

from attrs import evolve
from msgspec import field
from msgspec.structs import replace

from .._util import jsonio
from .._util.append_list import EMPTY, AppendList
from .._util.copies import Frozen, detached
from .events import (
    AnswerForm,
    AnswerScreened,
    Binding,
    Child,
    ChildStatus,
    Delegated,
    Ending,
    HandoffRequested,
    MemoryWritten,
    MessageReceived,
    Pause,
    RequestOverflowed,
    ResultRequested,
    ResultResolved,
    ReviewDecided,
    ReviewRequested,
    SessionCreated,
    Spawn,
    StatePatch,
    StepRequested,
    TimerSet,
    ToolResult,
    ToolStarted,
    TurnQueued,
    TurnSteered,
)
from .files import File, Image
from .messages import NO_USAGE, Finish, Message, ToolCall, TurnError, Usage
from .options import Options
from .records import Rating, SessionInfo, SessionStatus, Timer, Wait

_INTERRUPT_SECONDS = 4
_GATHER_SECONDS = 1
_REPORTED_CHARS = 30_000
_NO_WAITS: dict[str, Wait] = {}

CallStatus = Literal[
    "new",  # not checked yet
    "asking",  # it needs a review, which the turn's asker may give
    "parked",  # it waits for `decide`
    "decided",  # it has a decision, which has not been acted on
    "running",  # the turn's owner started it
    "stepping",  # it is a workflow, or has asked the user a question: calls inside it do its work
    "sleeping",  # it is a step that ends at a set time
    "deferred",  # its function is over, and its result comes from outside
    "delegated",  # its result comes from its children
    "awaiting",  # it waits for background children to end
    "handing off",  # it has asked for another agent
    "lost",  # an earlier owner started it, and left no result
    "finished",
]
_AT_REST = frozenset({"parked", "deferred", "sleeping", "stepping", "finished"})


class OpenCall(Frozen, frozen=True):
    """One tool call of the newest reply, or an open step inside one."""

    call: ToolCall
    status: CallStatus = "new"
    review: ReviewRequested | None = None
    decision: ReviewDecided | None = None
    started: ToolStarted | None = None
    deferral: ResultRequested | None = None
    resolution: ResultResolved | None = None
    delegation: Delegated | None = None
    awaited: tuple[str, ...] = ()
    handoff: HandoffRequested | None = None
    result: Message | None = None
    by_code: bool = False
    """Code reads its result, and not a model."""
    is_kept_whole: bool = False
    """Its result is for a workflow, which must find it whole in the log. So it is a step, or all of a child's turn."""
    step: StepRequested | None = None
    """The event that made it, if it is a step."""
    steps: AppendList[StepRequested | ToolResult] = EMPTY
    """The steps inside it and their results, in the order of the log."""
    open_steps: int = 0
    wakes_at: float = 0.0

    @property
    def is_workflow(self) -> bool:
        return self.status == "stepping" and self.started is not None and self.started.version is not None

    @property
    def child_ids(self) -> Iterable[str]:
        """Those of the children for which it waits now."""
        if self.status == "delegated" and self.delegation:
            return (child.id for child in self.delegation.children)
        return self.awaited if self.status == "awaiting" else ()

    @property
    def undecided(self) -> bool:
        return self.status in ("asking", "parked")

    @property
    def open_wait(self) -> ReviewRequested | ResultRequested | None:
        """The event that began the wait which the call is in now. A result may come while the function still runs."""
        if self.undecided:
            return self.review
        return self.deferral if self.resolution is None and self.result is None else None

    @property
    def edited_arguments(self) -> dict[str, Any] | None:
        return self.decision.edited_arguments if self.decision else None

    def as_started(self) -> ToolCall:
        """The call with the arguments that its tool got, for users' code."""
        arguments = jsonio.dumps(self.started.arguments).decode() if self.started else self.call.arguments
        return evolve(self.call, arguments=arguments, opaque=None)

    @property
    def needs_check(self) -> bool:
        """The turn's owner has yet to start this call, refuse it, or ask for a review."""
        if self.status == "stepping":  # a tool goes on when its question has an answer
            return not (self.open_steps or self.is_workflow)
        return self.status in ("new", "decided", "lost")


class Spent(Frozen, frozen=True):
    """What counts against a budget."""

    usage: Usage = NO_USAGE
    requests: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.usage + other.usage, self.requests + other.requests, self.seconds + other.seconds)


class Answer(Frozen, frozen=True):
    """What a child gives its parent, or what went wrong."""

    text: str
    is_error: bool = False
    form: AnswerForm = "reply"


class ChildState(Frozen, frozen=True, kw_only=True):
    """A child, as its parent last heard of it."""

    planned: Child
    origin: Delegated
    needs_room: bool = False
    confirmed: bool = False
    """The log shows that its session was made."""
    seq: int = 0
    status: ChildStatus = "running"
    waits: dict[str, Wait] = field(default_factory=dict)
    spent: Spent = Spent()
    descendant_estimate: Usage | None = None
    """What one request of its descendants may take, while some are at work."""
    permits: int = 0
    """How many requests it and its descendants may make in all, under a budget."""
    permits_wanted: int = 0
    obstacle: TurnError | None = None
    wakes_at: float | None = None
    only_asks: bool = False
    answer: Answer | None = None
    unwanted_since: float | None = None
    """When the parent's call was closed before this child ended. The child must then be stopped."""

    @property
    def id(self) -> str:
        return self.planned.id

    @property
    def call_id(self) -> str:
        return self.origin.call_id

    @property
    def turn(self) -> int:
        """The parent's turn that made it."""
        return self.origin.turn or 0

    @property
    def is_working(self) -> bool:
        return self.status == "running" and not self.only_asks

    @property
    def is_in_background(self) -> bool:
        return self.origin.background and self.unwanted_since is None

    @property
    def unspent_permits(self) -> int:
        return 0 if self.status == "ended" else max(self.permits - self.spent.requests, 0)


class Turn(Frozen, frozen=True, kw_only=True):
    """The open turn."""

    number: int
    input_id: str
    prompt: str
    options: Options
    worker: str
    claim: int
    """The seq of the event that gave the turn to `worker`."""
    agent: str
    """The agent that made the newest request."""
    start: int
    """The index of its prompt in the history."""
    paused: Pause | None = None
    retry_at: float | None = None
    obstacle: TurnError | None = None
    """Why the turn is paused, if it needs other code to go on. Each worker with `auto_resume` then tries it once."""
    handed_off: tuple[str, ...] = ()
    """The agents that had this turn and handed it off."""
    failing_since: float | None = None
    """When requests began to fail, since the newest reply."""
    postponements: int = 0
    """Pauses with a `retry_at` since the turn last made progress."""
    request: int | None = None
    """The seq of the `request_started` that has no reply yet."""
    compaction: int | None = None
    """The seq of the `compaction_started` that has no outcome yet."""
    compacted: Literal["no", "just now", "in vain"] = "no"
    """How the last compaction since the newest request ended, if there was one."""
    tokens_at_failed_compaction: int = 0
    """The history's size in tokens when a compaction was last abandoned."""
    overflows: tuple[RequestOverflowed, ...] = ()
    """The provider's refusals of a request as too long, since the newest reply."""
    calls: dict[str, OpenCall] = field(default_factory=dict)
    """The newest reply's calls, until each has a result. After them their open steps."""
    just_read: frozenset[str] = frozenset()
    """The files of which those calls have shown something new. The model wrote the calls without knowing it."""
    steps: int = 0
    """How many steps it has had."""
    waits: dict[str, Wait] = field(default_factory=dict)
    """By id: the open waits of those calls, and of their children as last reported."""
    inbox: tuple[TurnSteered, ...] = ()
    """Steering prompts that the model has not been given yet."""
    answer: str | None = None
    """The newest reply, if it made no calls and no input has followed it."""
    has_json_result: bool = False
    """For a turn that is a call: its result is the JSON of a value."""
    finish: Finish = "stop"
    """Why the newest reply ended."""
    rejections: int = 0
    past_checkpoint: bool = False
    """The turn has already paused before its next step, so a checkpoint does not pause it again."""
    interrupting: float | None = None
    """When an interrupt was asked for. The turn can then end only as `interrupted`."""
    was_claimed: bool = False
    takeovers: int = 0
    """How often its worker died, with none of its children at work, since a tool or a child last made progress."""
    replies: int = 0
    descendants: dict[str, int] = field(default_factory=dict)
    """For a root: how many children each call in the whole tree has started."""
    spent: Spent = Spent()
    """What the turn and its children have spent."""
    needs_room: bool = False
    screened_answer: AnswerScreened | None = None
    permits: int = 0
    """For a child under a budget: how many requests it and its descendants may make in all."""
    needs_permit: bool = False
    working_since: float | None = None
    """When the request, compaction or tools that are running now began. Budgets in seconds count from it."""

    @property
    def due(self) -> float | None:
        """When a worker should look at the turn unasked: to try it again, or to see that an interrupt has ended it."""
        return self.interrupting + _INTERRUPT_SECONDS if self.interrupting else self.retry_at

    @property
    def awaits_time(self) -> bool:
        """It waits out an outage or a sleep, and then goes on by itself."""
        return self.paused == "waiting" and self.retry_at is not None

    @property
    def awaits_sleep(self) -> bool:
        """It is paused until a branch's sleep ends, whatever holds up its other branches."""
        return any(call.wakes_at == self.retry_at for call in self.sleeping_calls)

    @property
    def may_pause(self) -> bool:
        """Whether a pause would cut no tool short."""
        return not self.count("running")

    def is_working(self, children: dict[str, ChildState]) -> bool:
        """Whether a tool runs, or a child for which a call waits does more than ask a person."""
        return any(
            call.status == "running" or any(id in children and children[id].is_working for id in call.child_ids)
            for call in self.calls.values()
        )

    @property
    def active_calls(self) -> list[OpenCall]:
        """The calls whose next event may be the owner's to record. A workflow may have thousands of others."""
        return [
            call
            for call in self.calls.values()
            if call.status not in _AT_REST or call.resolution or (call.status == "stepping" and not call.open_steps)
        ]

    @property
    def sleeping_calls(self) -> list[OpenCall]:
        return [call for call in self.calls.values() if call.status == "sleeping"] if self.steps else []

    def count(self, *statuses: CallStatus) -> int:
        return len([call for call in self.calls.values() if call.status in statuses])


class State(Frozen, frozen=True, kw_only=True):
    """A session, as of event `seq`."""

    created: SessionCreated
    """The log's first event, updated with the newest agent, title, metadata and seen files."""
    first: int = 1
    """The seq at which the log begins."""
    base: int = 1
    """The seq at which loading begins: that of the newest snapshot."""
    seq: int = 1
    updated: float
    messages: AppendList[Message] = EMPTY
    """Never ends between a call and its result: a batch's results join it together, in call order."""
    attachments: dict[str, Image | File] = field(default_factory=dict)
    """The images and files that the log holds since `base`."""
    sent: str = ""
    """The blob that describes the request of the newest reply since `base`."""
    sent_blobs: frozenset[str] = frozenset()
    """The blobs that such descriptions have brought since `base`."""
    summary: str = ""
    summarised: int = 0
    """How many of the first messages the summary tells of too, since a compaction kept them out of what it replaced."""
    tokens: int = 0
    """The size of the next request: as last reported, plus an estimate of what came since."""
    dropped: int = 0
    """An estimate, in tokens, of what has left the history since `base`."""
    wants_snapshot: bool = False
    skipped: bool = False
    """The log has a record that this release skipped. A snapshot would lose it, so none is written."""
    turn: Turn | None = None
    queue: tuple[TurnQueued, ...] = ()
    last_ending: Ending | None = None
    last_options: Options = Options()
    """The options of the turn that ended last, for `retry`."""
    last_start: int | None = None
    """The index of that turn's prompt in the history, unless it was done, or an edit has reached it since."""
    last_handed_off: tuple[str, ...] = ()
    """The agents that handed the last turn off."""
    spent: Spent = Spent()
    """What the turns that have ended spent."""
    app_state: dict[str, Any] = field(default_factory=dict)
    """The application's own JSON, which the public API calls the session's state."""
    app_state_patch: StatePatch | None = None
    memories: tuple[MemoryWritten, ...] = ()
    turns: int = 0
    turn_seqs: AppendList[int] = EMPTY
    """For each of the newest turns, the seq of the event that accepted it."""
    request_ids: AppendList[tuple[str, int]] = EMPTY
    """Each `request_id`, with its turn."""
    decisions: AppendList[ReviewDecided] = EMPTY
    resolutions: AppendList[ResultResolved] = EMPTY
    timers: dict[str, TimerSet] = field(default_factory=dict)
    """By name, each with its next `due`."""
    fired_timers: dict[str, TimerSet] = field(default_factory=dict)
    """The newest one-off timers that have fired, by name and without their prompts."""
    resumed_unasked: int | None = None
    """The turn that a worker last took up by itself, until a turn is accepted after its end."""
    children: dict[str, ChildState] = field(default_factory=dict)
    """The children whose call is open, those at work in the background, and those that have yet to stop."""
    background_waits: dict[str, Wait] = field(default_factory=dict)
    spent_by_turn: dict[int, Spent] = field(default_factory=dict)
    """What each ended turn that still has background children has spent, with them."""
    agent_messages: tuple[MessageReceived, ...] = ()
    messages_held: bool = False
    wakeups: int = 0
    """How often messages from agents have been read since the last prompt of another kind."""
    child_ids: AppendList[str] = EMPTY
    wait_owners: dict[str, str] = field(default_factory=dict)
    """By the id of each wait that a descendant has had: that descendant's id."""
    ratings: dict[int, Rating] = field(default_factory=dict)
    """By turn."""
    first_ending: Answer | None = None
    """For a child: the answer for its parent."""

    @property
    def id(self) -> str:
        return self.created.session_id

    @property
    def agent(self) -> str:
        """The agent that acts now. A reply and its calls stay with the agent that made the request."""
        turn = self.turn
        return turn.agent if turn and (turn.request or turn.calls) else self.created.agent

    @property
    def spawn(self) -> Spawn | None:
        """The link to the parent, while this child works for it. That is during its first turn only."""
        return self.created.spawn if self.turn and self.turn.number == 1 else None

    @property
    def ancestors(self) -> tuple[str, ...]:
        """The root's id first, and the parent's last."""
        return self.created.spawn.ancestors if self.created.spawn else ()

    @property
    def withholds_answer(self) -> bool:
        """Whether the parent must read this child's answer from its log: a hook must see it first, or it is long."""
        spawn, given = self.created.spawn, self.first_ending
        return bool(spawn and given and not spawn.background and (spawn.screened or len(given.text) > _REPORTED_CHARS))

    @property
    def owner(self) -> str | None:
        """The worker that should be running a turn now."""
        return self.turn.worker if self.turn and not self.turn.paused else None

    @property
    def status(self) -> SessionStatus:
        """The status by the log alone. It is never `orphaned`, since a log cannot tell whether its worker lives."""
        if self.turn:
            return self.turn.paused or "running"
        if self.last_ending is None:
            return "new"
        return "error" if self.last_ending == "error" else "finished"

    @property
    def total_spent(self) -> Spent:
        return self.spent + self.turn.spent if self.turn else self.spent

    def inputs_for(self, worker: str) -> set[str]:
        """The `input_id` of each turn that this worker runs or may have to run."""
        wanted, turn = {pending.input_id for pending in self.queue + self.agent_messages}, self.turn
        # A turn that goes on by itself needs its live values, or its parent's, for that.
        will_retry = turn and turn.awaits_time and (turn.options.given or self.spawn)
        awaits_others = turn and turn.paused == "waiting" and turn.options.given and turn.count("awaiting")
        if turn and turn.worker == worker and (will_retry or awaits_others or not turn.paused):
            wanted.add(turn.input_id)
        return wanted

    def captured_id(self, turn: int) -> str:
        """The id of the memory that is captured from this turn."""
        return f"{self.created.log}-{turn}"

    def seq_of_turn(self, number: int) -> int:
        """A seq at or before the turn's first event."""
        back = self.turns - number + 1
        return self.turn_seqs[-back] if back <= len(self.turn_seqs) else 1

    def history(self) -> list[Message]:
        calls = self.turn.calls.values() if self.turn else ()
        return self.messages.to_list() + [call.result for call in calls if call.result]

    @property
    def waits(self) -> dict[str, Wait]:
        """By id: the session's open waits, and its descendants' as last reported. Users' code gets only copies."""
        own = self.turn.waits if self.turn else _NO_WAITS
        return (
            own | self.background_waits if own and self.background_waits else own or self.background_waits or _NO_WAITS
        )

    @property
    def bindings(self) -> tuple[Binding, ...]:
        """The agents whose rules bind the session now, besides its own. Outermost first."""
        if not (self.turn and self.turn.handed_off):
            return self.created.bound_by
        options = permissions_of(self.turn.options)
        return *self.created.bound_by, *(
            Binding(agent=name, options=options, handed_off=True) for name in self.turn.handed_off
        )

    @property
    def lasting_bindings(self) -> tuple[Binding, ...]:
        """The bindings that outlast the open turn. An agent that handed it off then binds by its own settings."""
        earlier = (Binding(agent=name, handed_off=True) for name in (self.turn.handed_off if self.turn else ()))
        return tuple(dict.fromkeys([*self.created.bound_by, *earlier]))

    @property
    def unwanted_children(self) -> list[ChildState]:
        return [child for child in self.children.values() if child.unwanted_since is not None]

    def room_for_children(self, limit: int) -> int:
        """How many more children may begin now, under `Limits.children`."""
        at_work = sum(child.status == "running" and not child.needs_room for child in self.children.values())
        return max(max(limit, 1) - at_work, 0)

    @property
    def background_children(self) -> list[ChildState]:
        return [child for child in self.children.values() if child.is_in_background]

    def awaits(self, child: ChildState) -> bool:
        """Whether the open turn waits for this child. A child's answer waits until its own children have ended."""
        if (turn := self.turn) is None or child.unwanted_since is not None:
            return False
        if not child.origin.background or (self.spawn and turn.answer is not None):
            return True
        return any(child.id in call.awaited for call in turn.calls.values() if call.status == "awaiting")

    @property
    def awaited_children(self) -> list[ChildState]:
        return [child for child in self.children.values() if child.status != "ended" and self.awaits(child)]

    def unspent_permits(self, turn: int | None = None) -> int:
        """The requests that the children, of one turn or of all, may make without asking again."""
        return sum(child.unspent_permits for child in self.children.values() if turn in (None, child.turn))

    @property
    def is_reading_messages(self) -> bool:
        """Whether a message from an agent that joined the history now would be read with the one before it."""
        return bool(self.turn and self.turn.answer is None and self.messages and self.messages[-1].source == "agent")

    @property
    def due(self) -> float | None:
        """When a worker should look at the session unasked: for its turn, or to start one for messages.

        A child's answer waits a moment for those of the others that are at work, so that one turn reads them all.
        """
        if self.turn or not self.agent_messages or self.messages_held:
            return self.turn.due if self.turn else None
        others_work = any(child.status == "running" for child in self.background_children)
        return self.agent_messages[0].time + (_GATHER_SECONDS if others_work else 0)

    def is_held_back(self, timer: TimerSet) -> bool:
        """Whether the timer's last prompt is still in the queue, which keeps the timer from firing again."""
        return any(queued.input_id == timer.tick for queued in self.queue)

    def timer(self, timer: TimerSet) -> Timer:
        return Timer(
            name=timer.name,
            session_id=self.id,
            prompt=timer.prompt,
            due=timer.due,
            cron=timer.cron,
            tz=timer.tz,
            by_model=timer.by_model,
            held_back=self.is_held_back(timer),
        )

    def info(self) -> SessionInfo:
        """The session in brief. It shares nothing mutable with this state, so users' code may have it."""
        waits = detached(list(self.waits.values()))
        return replace(
            self.stored_info(),
            metadata=detached(self.created.metadata),
            reviews=tuple(wait._as_review() for wait in waits if wait.kind == "review"),
            waits=tuple(wait for wait in waits if wait.kind == "result"),
            timers=tuple(map(self.timer, self.timers.values())),
        )

    def stored_info(self) -> SessionInfo:
        """The info without the waits and the timers, which a store keeps as entries."""
        created, turn = self.created, self.turn
        return SessionInfo(
            id=created.session_id,
            agent=created.agent,
            status=self.status,
            created=created.time,
            updated=self.updated,
            seq=self.seq,
            metadata=created.metadata,
            namespace=created.namespace,
            account=created.account,
            ratings=tuple(sorted(set(self.ratings.values()))) if self.ratings else (),
            turns=self.turns,
            title=created.title,
            workspace=created.workspace,
            parent=created.parent,
            spawned_by=created.spawn.parent if created.spawn else None,
            root=created.spawn.ancestors[0] if created.spawn else None,
            first=self.first,
            base=self.base,
            usage=self.total_spent.usage,
            retry_at=turn.retry_at if turn else None,
            log=created.log,
            worker=self.owner,
        )


def permissions_of(options: Options) -> Options:
    """The options of a turn that stand in for its agent's rules."""
    return Options(
        permission_mode=options.permission_mode,
        dry_run=options.dry_run,
        budget=options.budget,
        narrow_only=options.narrow_only,
    )


def wait_of(began: ReviewRequested | ResultRequested) -> Wait:
    is_review = isinstance(began, ReviewRequested)
    return Wait(
        kind="review" if is_review else "result",
        id=wait_id(began),
        session_id=began.session_id,
        turn=began.turn or 0,
        call_id=began.call_id,
        tool=began.tool,
        arguments=began.arguments,
        requested=began.time,
        expires=None if began.expires_in is None else began.time + began.expires_in,
        reason=getattr(began, "reason", None),
        schema=getattr(began, "schema", None),
    )


def wait_id(began: ReviewRequested | ResultRequested) -> str:
    return began.review_id if isinstance(began, ReviewRequested) else began.call_id
