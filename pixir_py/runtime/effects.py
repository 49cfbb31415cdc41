"""Effects: the work that a turn's stored events call for, and its outcomes until they are stored."""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from ..core import events as e
from ..core import inputs
from ..core.messages import TurnError
from ..core.policy import Policy, Rules
from ..core.state import OpenCall, State
from ..core.steps import blocked_calls, end_turn, must_screen_answer
from ..core.transaction import Outcome, Plan, Transaction
from ..core.tree import have_ended
from .agent import Agent
from .model_request import Compaction, ModelRequest


class EffectKey(NamedTuple):
    """Names one effect of a turn, the same way each time that the state is looked at."""

    kind: Literal[
        "request", "compaction", "check", "asker", "expiry", "tool", "answers", "sleep", "return", "screening"
    ]
    seq: int
    """The seq of the event that called for the effect."""
    call_id: str = ""


def wanted_effects(state: State, rules: Rules) -> list[EffectKey]:
    if not (state.turn and state.turn.calls):
        return _effects(state)
    rules.flows.follow(state.turn, rules.tools)
    held = blocked_calls(state.turn, rules)
    return [
        key
        for key in _effects(state)
        if not (
            key.call_id in held
            if key.kind == "check"
            else key.kind == "return" and not rules.flows.ending_of(key.call_id)
        )
    ]


def _effects(state: State) -> list[EffectKey]:
    if (turn := state.turn) is None or turn.paused:
        return []
    if turn.request:
        return [EffectKey("request", turn.request)]
    if turn.compaction:
        return [EffectKey("compaction", turn.compaction)]
    if state.spawn and must_screen_answer(state):
        return [EffectKey("screening", turn.replies)]
    calls = turn.active_calls
    # Of the calls that only wait for a time, the first to be due is enough.
    if sleeping := turn.sleeping_calls:
        calls.append(min(sleeping, key=attrgetter("wakes_at")))
    if expiring := [wait for wait in turn.waits.values() if wait.expires is not None and wait.session_id == state.id]:
        calls.append(turn.calls[min(expiring, key=attrgetter("expires")).call_id])
    return list(dict.fromkeys([key for call in calls for key in _effects_of(state, call)]))  # it may be active too


def _is_wanted(state: State, key: EffectKey) -> bool:
    if state.turn and not state.turn.paused and key.call_id in state.turn.calls:
        return key in _effects_of(state, state.turn.calls[key.call_id])
    return key in _effects(state)


def _effects_of(state: State, call: OpenCall) -> list[EffectKey]:
    id, found = call.call.id, []
    if call.needs_check:
        found.append(EffectKey("check", ((call.decision and call.decision.seq) or 0) + len(call.steps), id))
    elif call.status == "running" and call.started:
        found.append(EffectKey("tool", call.started.seq or 0, id))
    elif call.status == "sleeping":
        found.append(EffectKey("sleep", 0, id))
    elif call.status == "stepping" and not call.open_steps:
        found.append(EffectKey("return", 0, id))
    elif call.delegation and have_ended(state, call):
        found.append(EffectKey("answers", call.delegation.seq or 0, id))
    if began := call.open_wait:
        found += [EffectKey("asker", began.seq or 0, id)] if call.status == "asking" else []
        found += [EffectKey("expiry", began.seq or 0, id)] if began.expires_in is not None else []
    return found


class Effect(Struct, eq=False):
    """One effect in progress. Its outcome is kept until it is stored, so a failed write never repeats the work."""

    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    over: trio.Event = field(default_factory=trio.Event)
    outcome: Outcome | None = None
    deadline: float = math.inf
    when_late: Outcome = ()
    """The outcome if there is none by the deadline."""
    cancelled: bool = False
    """Whether the effect was cancelled. A tool's thread reads this, since it cannot use the cancel scope."""
    output_so_far: str = ""
    """A cancelled tool's partial output, which hooks have already seen."""

    def end_after(self, seconds: float, *outcome: e.DurableEvent | Plan) -> None:
        self.deadline, self.when_late = trio.current_time() + seconds, outcome

    def cancel(self) -> None:
        self.cancelled = True
        if not self.over.is_set():
            self.scope.cancel()


class Run(Struct, eq=False):
    """This worker's in-memory part of a turn: its effects, and what is not stored yet. It lasts for one claim."""

    claim: int
    input_id: str
    agent: Agent
    effects: dict[EffectKey, Effect] = field(default_factory=dict)
    request: ModelRequest | None = None
    compaction: Compaction | None = None
    ending: e.TurnEnded | None = None
    """Set by an interrupt or a spent budget in seconds. No effect starts after that, and the turn ends this way."""
    withdrawn: frozenset[str] = frozenset()
    """The pending inputs that end with the turn, even if the interrupt's own append failed."""
    _partial_reply: e.AssistantMessage | None = None
    _working_since: float | None = None
    _time_budget: tuple[float, TurnError] | None = None

    def record(self, tx: Transaction) -> None:
        """Add the outcomes that the log does not have yet, and the turn's end if that is due."""
        if tx.state.turn is None or tx.state.turn.claim != self.claim:
            return
        ending, pause = self.ending, None
        for key, effect in self.effects.items():
            if effect.outcome and _is_wanted(tx.state, key) and not (self.ending and key.kind == "check"):
                for step in effect.outcome:
                    if isinstance(step, e.TurnEnded):
                        ending = replace(ending, usage=ending.usage + step.usage, _sent=step._sent) if ending else step
                    elif isinstance(step, e.TurnPaused):
                        pause = step
                    elif callable(step):
                        step(tx)
                    else:
                        tx.add(step)
        if pause and not ending and tx.state.turn.may_pause:  # else the effect keeps its outcome until then
            tx.add(pause)
        if ending:
            for input_id in sorted(self.withdrawn):
                inputs.withdraw(tx, input_id)
            if self._partial_reply and tx.state.turn.request:
                tx.add(self._partial_reply)
            events = end_turn(tx.state.turn, ending.status, ending.error, usage=ending.usage, _sent=ending._sent)
            tx.add(*self._with_output(events))

    def _with_output(self, events: list[e.DurableEvent]) -> Iterator[e.DurableEvent]:
        outputs = {key.call_id: effect.output_so_far for key, effect in self.effects.items() if effect.output_so_far}
        for event in events:
            if isinstance(event, e.ToolResult) and event.call_id in outputs:
                event = replace(event, text=f"{event.text}\nIts output so far:\n{outputs[event.call_id]}")
            yield event

    def track_time(self, state: State, policy: Policy) -> None:
        """Set the deadline of the turn's budget in seconds, which runs only while a request or a tool does."""
        if state.turn and state.turn.working_since != self._working_since:
            self._working_since = state.turn.working_since
            left = self._working_since and policy.has_budget and policy.time_left(state)
            self._time_budget = (trio.current_time() + left[0], left[1]) if left else None

    @property
    def deadline(self) -> float:
        """When `check_deadlines` next has something to do."""
        if self.ending:
            return math.inf
        first = self._time_budget[0] if self._time_budget else math.inf
        for effect in self.effects.values():
            if effect.outcome is None and effect.deadline < first:
                first = effect.deadline
        return first

    async def check_deadlines(self, now: float, patience: float) -> None:
        for effect in self.effects.values():
            if effect.outcome is None and effect.deadline <= now:
                effect.outcome = effect.when_late
                effect.cancel()
        if self._time_budget and self._time_budget[0] <= now:
            await self.halt(e.TurnEnded(status="error", error=self._time_budget[1]), patience)

    async def halt(self, ending: e.TurnEnded, patience: float) -> None:
        """Cancel every effect, and give each `patience` seconds to clean up or to hand in a result."""
        if self.ending:  # only the kind of ending can still change
            self.ending = replace(self.ending, status=ending.status, error=ending.error)
            return
        self.ending = ending
        self.cancel()
        with trio.move_on_after(patience):
            for effect in self.effects.values():
                await effect.over.wait()
        unfinished = {key.kind for key, effect in self.effects.items() if not effect.outcome}
        if self.compaction and "compaction" in unfinished:
            self.ending = replace(ending, usage=self.compaction.usage, _sent=self.compaction.sent)
        if self.request and "request" in unfinished:
            self._partial_reply, usage = await self.request.partial_reply()
            self.ending = replace(ending, usage=usage, _sent=() if self._partial_reply else self.request.sent)

    def cancel(self) -> None:
        if self.request:
            self.request.close()
        for effect in self.effects.values():
            effect.cancel()
