"""Where each turn's time and tokens went: a fold from events to the bars of a waterfall."""

from typing import Literal

from attrs import asdict, define, field

from ... import Event, Usage
from ..responses import Json, json_without

Kind = Literal["model", "summary", "review", "tool", "wait"]

_MODEL = "model"
"""The key of a turn's open request. An open call's key is its id."""


@define
class Span:
    """One bar. `note` says how it ended, if not as usual."""

    kind: Kind
    label: str
    start: float
    call_id: str | None = None
    end: float | None = None
    last_seq: int | None = None
    usage: Usage = Usage()
    note: str | None = None
    by: str | None = None


@define
class Turn:
    """A turn that has started. Its spans are under the seqs at which they began."""

    number: int
    start: float
    end: float | None = None
    last_seq: int | None = None
    status: str = "open"
    error_code: str | None = None
    usage: Usage = Usage()
    spans: dict[int, Span] = field(factory=dict)

    def to_json(self, seqs: set[int] | None = None) -> Json:
        """With only these spans, if `seqs` is given."""
        spans = {seq: asdict(self.spans[seq]) for seq in (self.spans if seqs is None else seqs)}
        return {**json_without(self, "spans"), "spans": spans}


@define
class Step:
    """A call inside a call, which has no bar. `root` is the outermost call that it is in."""

    root: str
    parent: str
    place: str
    start: float
    end: float | None = None


class Timeline:
    """The turns of one stretch of a log, which begins at a turn's start or before."""

    def __init__(self) -> None:
        self.turns: dict[int, Turn] = {}
        self.open_turn: Turn | None = None
        self.steps: dict[str, Step] = {}
        self._open: dict[str, int] = {}
        self._call_ids: dict[str, str] = {}
        """The call that each review and each child belongs to."""
        self._changed: set[int] = set()

    def apply(self, event: Event) -> tuple[Turn, set[int]] | None:
        """The turn that the event belongs to, with the spans that it changed."""
        if event.type == "turn_started" and event.turn:
            self.open_turn = self.turns[event.turn] = Turn(event.turn, event.time)
        turn = self.open_turn
        if turn is None or event.seq is None or event.turn != turn.number:
            return None
        self._changed = set()
        turn.usage += getattr(event, "usage", Usage())
        self._apply_to_requests(turn, event)
        self._apply_to_calls(turn, event)
        if event.type == "turn_ended":
            for key in list(self._open):
                self._end(turn, key, event, "interrupted" if event.status == "interrupted" else "failed")
            turn.end, turn.last_seq, turn.status = event.time, event.seq, event.status
            turn.error_code = event.error.code if event.error else None
            self.open_turn, self._call_ids = None, {}
        return turn, self._changed

    def _apply_to_requests(self, turn: Turn, event: Event) -> None:
        match event.type:
            case "request_started":
                self._begin(turn, _MODEL, event, "model", "Model")
            case "compaction_started":
                self._begin(turn, _MODEL, event, "summary", "Summary")
            case "assistant_message":
                self._end(turn, _MODEL, event, None if event.finish in ("stop", "tool_calls") else event.finish)
            case "compacted":
                self._end(turn, _MODEL, event)
            case "request_failed" | "request_overflowed" | "compaction_abandoned":
                self._end(turn, _MODEL, event, "failed")
            case "turn_claimed":
                self._end(turn, _MODEL, event, "lost its worker")

    def _apply_to_calls(self, turn: Turn, event: Event) -> None:
        step = self.steps.get(getattr(event, "call_id", ""))
        match event.type:
            case "step_requested":
                root = self.steps[event.parent].root if event.parent in self.steps else event.parent
                self.steps[event.call_id] = Step(root, event.parent, event.place, event.time)
            case "delegated":
                self._call_ids |= {child.id: step.root if step else event.call_id for child in event.children}
            case "tool_result" if step:
                step.end = event.time
            case _ if step:
                pass
            case "review_requested":
                self._call_ids[event.review_id] = event.call_id
                self._begin(turn, event.call_id, event, "review", f"Review of {event.tool}")
            case "review_decided":
                call_id = self._call_ids.get(event.review_id, "")
                if span := self._end(turn, call_id, event, None if event.approved else "denied"):
                    span.by = event.by
            case "tool_started":
                self._end(turn, event.call_id, event, "lost its worker")
                self._begin(turn, event.call_id, event, "tool", event.tool)
            case "tool_deferred" if span := self._span(turn, event.call_id):
                span.kind = "wait"
            case "result_resolved" if span := self._span(turn, event.call_id):
                span.by = event.by
            case "child_reported" if span := self._span(turn, self._call_ids.get(event.child, "")):
                span.usage += event.usage
            case "tool_result":
                self._end(turn, event.call_id, event, "failed" if event.is_error else None)

    def _begin(self, turn: Turn, key: str, event: Event, kind: Kind, label: str) -> None:
        self._end(turn, key, event)
        self._open[key] = seq = event.seq or 0
        turn.spans[seq] = Span(kind, label, event.time, None if key == _MODEL else key)
        self._changed.add(seq)

    def _span(self, turn: Turn, key: str) -> Span | None:
        """An open span, which the caller is about to change."""
        if key not in self._open:
            return None
        self._changed.add(self._open[key])
        return turn.spans[self._open[key]]

    def _end(self, turn: Turn, key: str, event: Event, note: str | None = None) -> Span | None:
        if span := self._span(turn, key):
            del self._open[key]
            span.end, span.last_seq, span.note = event.time, event.seq, note
            span.usage += getattr(event, "usage", Usage()) if key == _MODEL else Usage()
        return span
