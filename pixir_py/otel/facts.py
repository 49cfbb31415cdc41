"""What a span must know of its session beyond the event that begins it."""

from contextlib import suppress

from attrs import define, field
from opentelemetry.trace import Span, SpanContext

from .. import Event, PixirError, Runtime, Session, events
from ..aio import conversation
from .instruments import Model

_REMEMBERED = 10_000
SLEEP = "flow.sleep"


@define
class Facts:
    """A fold of one session's events, up to `seq`."""

    seq: int = 0
    agent: str = "unknown"
    parent: tuple[str, str] | None = None
    """The session and the call that the open turn works for."""
    is_in_background: bool = False
    background: dict[str, Span] = field(factory=dict)
    """By the id of each background child that this worker has seen begin: the span of its call."""
    turn: int | None = None
    model: str | None = None
    """The open turn's own choice. It is empty if that is an object, which no event names."""
    labels: dict[str, str | bool] = field(factory=dict)
    traceparent: str | None = None
    """The span that the turn's prompt was sent from."""
    waiting_calls: dict[str, str] = field(factory=dict)
    """By the id of each call whose result is to come from outside, from children or from steps: its tool."""
    tools: dict[str, str] = field(factory=dict)
    parents: dict[str, str] = field(factory=dict)
    """By the id of each open step: the call that it is inside."""
    between_spans: list[Event] = field(factory=list)
    """What happened since the turn paused or before it began, when no span was open."""
    paused_at: float | None = None
    last_span: SpanContext | None = None
    """The turn's span before that pause, if this worker made it."""

    def take(self, event: Event) -> None:
        self.seq = event.seq or self.seq
        match event:
            case events.Snapshot():
                self.agent = event.created.agent
            case events.SessionCreated():
                self.agent = event.agent
                self.parent = (event.spawn.parent, event.spawn.call_id) if event.spawn else None
                self.is_in_background = bool(event.spawn and event.spawn.background)
            case events.ChildReported(status="ended"):
                self.background.pop(event.child, None)
            case events.AgentChanged():
                self.agent = event.agent
            case events.TurnStarted():
                self.turn, self.traceparent = event.turn, event.traceparent
                self.model = "" if "provider" in event.options.given else event.options.model
                self.labels = {"pixir.turn.source": event.source, **({"pixir.turn.retry": True} if event.retry else {})}
                self.between_spans = [
                    x for x in self.between_spans if x.type == "timer_fired" and x.input_id == event.input_id
                ]
            case events.TurnEnded() if event.turn == self.turn:
                self.turn = self.parent = self.paused_at = self.last_span = None
            case events.TurnPaused():
                self.paused_at, self.between_spans = event.time, []
            case events.ReviewDecided() | events.ResultResolved() if self.paused_at:
                self.between_spans.append(event)
            case events.TimerFired() if not self.turn:
                self.between_spans = [event]
            case events.ToolStarted():
                self.tools[event.call_id] = event.tool
            case events.StepRequested():
                self.parents[event.call_id] = event.parent
                self.waiting_calls[event.parent] = self.tools.get(event.parent, "")
                self.waiting_calls |= {event.call_id: event.tool} if event.tool == SLEEP else {}
            case events.ToolDeferred() | events.Delegated() | events.ChildrenAwaited():
                self.waiting_calls[event.call_id] = self.tools.get(event.call_id, "")
            case events.ToolResult():
                self.tools.pop(event.call_id, None)
                self.parents.pop(event.call_id, None)
                self.waiting_calls.pop(event.call_id, None)


class Sessions:
    """The facts of the newest sessions. The store is read only where another worker wrote what this one missed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: dict[str, Facts] = {}

    def take(self, event: Event) -> None:
        """Fold a stored event into its session's facts, or forget those if an event before it was missed."""
        if event.seq is None:
            return
        known = self._known.pop(event.session_id, None)
        facts = Facts() if event.seq == 1 or known is None else known
        if facts.seq == event.seq - 1:
            facts.take(event)
        if facts.seq >= event.seq:
            self._remember(event.session_id, facts)

    async def at(self, first: Event) -> Facts:
        """The facts as of the first event of a turn that this worker is seen to run."""
        if facts := self._known.get(first.session_id):
            return facts
        if first.type != "turn_started":
            facts = await self._replay(first.session_id, first.seq)
        else:
            facts = Facts(agent=await self.agent_of(first.session_id))
            facts.take(first)
        facts.seq, facts.turn = first.seq or 0, first.turn
        self._remember(first.session_id, facts)
        return facts

    async def agent_of(self, session_id: str) -> str:
        with suppress(PixirError):
            return (await conversation.get(self._runtime, session_id)).agent
        return self._runtime.agents[0].name if len(self._runtime.agents) == 1 else "unknown"

    def call_span(self, session_id: str, child_id: str) -> Span | None:
        return self._known[session_id].background.get(child_id) if session_id in self._known else None

    async def of_parent(self, session_id: str, call_id: str) -> Facts:
        facts = self._known.get(session_id)
        return facts if facts and call_id in facts.waiting_calls else await self._replay(session_id, None, call_id)

    def model_of(self, facts: Facts) -> Model:
        """The model that a turn was told to use, since the events of a request that fails do not name one."""
        if facts.model is not None:
            return facts.model or None
        return next((agent.model for agent in self._runtime.agents if agent.name == facts.agent), None)

    async def _replay(self, session_id: str, upto: int | None, open_call: str | None = None) -> Facts:
        """The store may be ahead of the events at hand, so the fold stops after `upto`, or before the call's result."""
        facts = Facts()
        with suppress(PixirError):
            for event in (await conversation.replay(Session(self._runtime, session_id))).timeline:
                if facts.seq == upto or (event.type == "tool_result" and event.call_id == open_call):
                    break
                if event.type == "turn_claimed" and event.seq != upto:
                    facts.paused_at, facts.between_spans = None, []
                facts.take(event)
        return facts

    def _remember(self, session_id: str, facts: Facts) -> None:
        self._known[session_id] = facts
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]
