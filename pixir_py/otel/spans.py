"""Spans from events: one for each turn, with a child for each model request and tool call, and under that its steps."""

import json
from collections.abc import Sequence

from attrs import define, field
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .. import Event, Usage, events
from .facts import SLEEP, Facts, Sessions
from .instruments import Instruments, Labels, request_labels

_Attributes = dict[str, str | bool | float]


@define(eq=False)
class _Turn:
    """The open spans of a running turn."""

    session_id: str
    number: int | None
    facts: Facts
    span: Span
    parent: "_Turn | None"
    stand_in: bool = False
    """This worker does not run the turn, but a child of it. The spans stay open for as long as such a child's."""
    children: int = 0
    handed_to: Span | None = None
    """The span of the agent that has the turn after a handoff."""
    request: tuple[Span, float] | None = None
    """The open model request, and when it began."""
    calls: dict[str, Span] = field(factory=dict)


class Recorder:
    """Turns a worker's events into spans and metrics. Their times are the events' own."""

    def __init__(self, tracer: trace.Tracer, instruments: Instruments, sessions: Sessions, include_text: bool) -> None:
        self._tracer, self._instruments, self._include_text = tracer, instruments, include_text
        self._sessions = sessions
        self._turns: dict[str, _Turn] = {}

    async def record(self, event: Event) -> None:
        self._sessions.take(event)
        if event.type in ("request_started", "tool_started") and event.session_id not in self._turns:
            await self._begin(event)  # The turn was taken up before `observe` began, or its start was dropped.
        if event.type == "events_dropped":  # The ends of open spans may be among the dropped events.
            self.end_all()
        elif event.type in ("turn_started", "turn_claimed"):
            await self._begin(event)
        elif getattr(event, "by_hand", False):
            await self._record_compaction(event)
        elif (turn := self._turns.get(event.session_id)) and event.turn in (turn.number, None) and not turn.stand_in:
            self._advance(turn, event)

    async def _record_compaction(self, event: Event) -> None:
        """One by hand is in no turn, and no event marks its start. So its span has tokens, and takes no time."""
        facts = Facts(agent=await self._sessions.agent_of(event.session_id))
        span = self._start(None, event.session_id, event, "chat", {"gen_ai.agent.name": facts.agent})
        self._describe_request(span, facts, event)
        _end(span, event, event.type if event.type == "compaction_abandoned" else None)

    def end_all(self) -> None:
        while self._turns:
            self._end_turn(next(reversed(self._turns.values())), None)

    async def _begin(self, event: Event) -> None:
        facts, turn = await self._sessions.at(event), self._turns.get(event.session_id)
        if turn and not (turn.stand_in and turn.number == event.turn):
            self._end_turn(turn, event)
            turn = None
        turn = turn or await self._open(event.session_id, facts, event)
        turn.facts, turn.stand_in = facts, False
        self._set_text(turn.span, "pixir.prompt", getattr(event, "prompt", ""))
        if facts.paused_at:
            turn.span.set_attribute("pixir.turn.waited", max(0.0, event.time - facts.paused_at))
        for earlier in facts.between_spans:
            _add_span_event(turn.span, earlier, self._include_text)
        facts.paused_at, facts.between_spans = None, []

    async def _open(self, session_id: str, facts: Facts, event: Event) -> _Turn:
        """A turn's span, and one for each call that it is waiting for. A child's go under its parent's call."""
        parent = above = None
        if facts.parent and facts.is_in_background:  # Its call has ended, and a span may outlast its parent.
            above = self._sessions.call_span(facts.parent[0], session_id)
        elif facts.parent and (parent := await self._parent_with_call(*facts.parent, event)):
            above = parent.calls[facts.parent[1]]
        callers = map(_span_named, dict.fromkeys([getattr(event, "traceparent", None), facts.traceparent]))
        links = [Link(context) for context in (*callers, facts.last_span) if context and context.is_valid]
        about: _Attributes = {"gen_ai.agent.name": facts.agent, **facts.labels}
        span = self._start(above, session_id, event, f"invoke_agent {facts.agent}", about, links)
        turn = self._turns[session_id] = _Turn(session_id, facts.turn, facts, span, parent)
        for call_id, tool in facts.waiting_calls.items():
            self._start_call(turn, event, call_id, tool)
        if parent:
            parent.children += 1
        return turn

    async def _parent_with_call(self, session_id: str, call_id: str, event: Event) -> _Turn | None:
        if session_id not in self._turns:
            facts = await self._sessions.of_parent(session_id, call_id)
            if call_id not in facts.waiting_calls:
                return None
            (await self._open(session_id, facts, event)).stand_in = True
        turn = self._turns[session_id]
        return turn if call_id in turn.calls else None

    def _advance(self, turn: _Turn, event: Event) -> None:
        _add_span_event(turn.request[0] if turn.request and not event.seq else turn.span, event, self._include_text)
        if event.type in ("request_started", "compaction_started"):
            turn.request = self._start(turn.handed_to or turn.span, turn.session_id, event, "chat", {}), event.time
        elif event.type in ("assistant_message", "compacted", "compaction_abandoned") and event.turn:
            self._end_request(turn, event, event.type if event.type == "compaction_abandoned" else None)
        elif event.type in ("request_overflowed", "request_failed"):
            self._end_request(turn, event, event.error.code if event.type == "request_failed" else "overflow")
        elif event.type == "tool_started" or (event.type == "step_requested" and event.tool == SLEEP):
            span = self._start_call(turn, event, event.call_id, event.tool)
            if self._include_text:
                self._set_text(span, "gen_ai.tool.call.arguments", json.dumps(event.arguments, ensure_ascii=False))
        elif event.type == "tool_result" and event.call_id in turn.calls:
            span = turn.calls.pop(event.call_id)
            self._set_text(span, "gen_ai.tool.call.result", event.text)
            _end(span, event, "tool_error" if event.is_error else None)
        elif event.type == "delegated" and event.background and event.call_id in turn.calls:
            turn.facts.background |= {child.id: turn.calls[event.call_id] for child in event.children}
        elif event.type == "turn_steered" and (caller := _span_named(event.traceparent)):
            turn.span.add_link(caller)
        elif event.type == "agent_changed":
            if turn.handed_to:
                _end(turn.handed_to, event, None)
            about: _Attributes = {"gen_ai.agent.name": event.agent}
            turn.handed_to = self._start(turn.span, turn.session_id, event, f"invoke_agent {event.agent}", about)
        elif event.type in ("turn_ended", "turn_paused"):
            error = event.error.code if event.type == "turn_ended" and event.error else None
            for span in turn.span, *turn.calls.values():
                span.set_attribute("pixir.turn.status", event.status)
            turn.facts.last_span = turn.span.get_span_context() if event.type == "turn_paused" else None
            self._end_request(turn, event, error)
            self._end_turn(turn, event, error)

    def _start_call(self, turn: _Turn, event: Event, call_id: str, tool: str) -> Span:
        if call_id in turn.calls:
            _end(turn.calls[call_id], event, None)
        about: _Attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
        above = turn.calls.get(turn.facts.parents.get(call_id, "")) or turn.handed_to or turn.span
        span = turn.calls[call_id] = self._start(above, turn.session_id, event, f"execute_tool {tool}", about)
        return span

    def _start(
        self,
        above: Span | None,
        session_id: str,
        event: Event,
        name: str,
        about: _Attributes,
        links: Sequence[Link] = (),
    ) -> Span:
        operation = name.partition(" ")[0]
        return self._tracer.start_span(
            name,
            trace.set_span_in_context(above) if above else Context(),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session_id, **about},
            links,
            start_time=_nanoseconds(event),
        )

    def _end_request(self, turn: _Turn, event: Event, error: str | None) -> None:
        if turn.request is None:
            return
        (span, began), turn.request = turn.request, None
        labels = self._describe_request(span, turn.facts, event)
        turn.span.set_attribute("gen_ai.provider.name", labels["gen_ai.provider.name"])
        if event.type == "assistant_message":
            span.set_attribute("gen_ai.response.finish_reasons", [event.finish])
            self._set_text(span, "pixir.answer", event.text)
        seconds = max(0.0, event.time - began)
        self._instruments.duration.record(seconds, labels | {"error.type": error} if error else labels)
        _end(span, event, error)

    def _describe_request(self, span: Span, facts: Facts, event: Event) -> Labels:
        """Give the span its model and its tokens, count those, and return the request's labels."""
        labels = request_labels(self._sessions.model_of(facts), getattr(event, "origin", ""))
        span.update_name(f"chat {labels.get('gen_ai.request.model', '')}".strip())
        span.set_attributes(labels)
        usage = getattr(event, "usage", Usage())
        if usage.total_tokens and not usage.estimated:  # The conventions ask for what the provider reported.
            counts = self._instruments.record_usage(usage, labels)
            span.set_attributes({f"gen_ai.usage.{kind}": count for kind, count in counts.items()})
        return labels

    def _end_turn(self, turn: _Turn, event: Event | None, error: str | None = None) -> None:
        del self._turns[turn.session_id]
        for span in filter(None, [*turn.calls.values(), turn.request and turn.request[0], turn.handed_to, turn.span]):
            _end(span, event, error)
        if parent := turn.parent:
            parent.children -= 1
            if parent.stand_in and not parent.children and self._turns.get(parent.session_id) is parent:
                self._end_turn(parent, event)

    def _set_text(self, span: Span, name: str, text: str) -> None:
        if self._include_text and text:
            span.set_attribute(name, text.encode(errors="replace").decode())


def _span_named(traceparent: str | None) -> SpanContext | None:
    if traceparent is None:
        return None
    context = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
    return trace.get_current_span(context).get_span_context()


def _nanoseconds(event: Event) -> int:
    return int(event.time * 1e9)


def _end(span: Span, event: Event | None, error: str | None) -> None:
    """End a span at the event's time, or else now. Only an error's code is recorded: its message may quote text."""
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(_nanoseconds(event) if event else None)


# Span events: what happens in a turn and takes no time, such as a decision or a timer's being set.


def _add_span_event(span: Span, event: Event, include_text: bool) -> None:
    """Add the event to the span as `pixir.TYPE`, if it is of a type that traces show."""
    if (attributes := _attributes(event)) is not None:
        if include_text and event.type in ("timer_set", "timer_cancelled", "timer_fired"):  # a model may choose it
            attributes["pixir.timer.name"] = event.name.encode(errors="replace").decode()
        span.add_event(f"pixir.{event.type}", attributes, _nanoseconds(event))


def _attributes(event: Event) -> _Attributes | None:
    match event:
        case events.ReviewRequested() | events.ResultRequested():
            about: _Attributes = {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call_id}
            return about | {"pixir.review.id": event.review_id} if event.type == "review_requested" else about
        case events.ReviewDecided():
            return {
                "pixir.review.id": event.review_id,
                "pixir.review.approved": event.approved,
                "pixir.review.edited": event.edited_arguments is not None,
            }
        case events.ResultResolved():
            return {"gen_ai.tool.call.id": event.call_id, "pixir.wait.expired": event.expired}
        case events.RequestRetrying():
            return {"pixir.retry.delay": event.delay}
        case events.AgentChanged():
            return {"gen_ai.agent.name": event.agent}
        case events.TimerSet():
            return {"pixir.timer.due": event.due}
        case events.TimerCancelled() | events.TimerFired():
            return {}
    return None
