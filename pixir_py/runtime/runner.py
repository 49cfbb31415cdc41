"""The turn loop: what this worker records next in a session, and the effects that it runs for that.

The session's task alternates two calls, and the runner keeps nothing between them but effects:

- `advance` adds to a transaction the outcomes of finished effects, and then every step that needs
  no effect in between. That is one append.
- `sync` starts a task for each effect that the stored state calls for, and cancels the others.
"""

import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import trio

from .._util.copies import detached
from ..core import snapshots, timers, waits
from ..core.errors import AgentForFailed, UnknownAgent
from ..core.events import SessionUpdated, TurnPaused
from ..core.flow import Flows
from ..core.messages import TurnError
from ..core.ownership import leave_for_others
from ..core.state import State, Turn, wait_of
from ..core.steps import cut_short, end_turn, is_answered, judge_answer, next_step, postpone, woken
from ..core.transaction import Events, Outcome, Transaction
from .bus import Draft, Topic
from .callbacks import outside_task
from .config import TurnConfig, put_off
from .directory import Agents, unknown_agent
from .effects import Effect, EffectKey, Run, wanted_effects
from .live_values import LiveValues, inside_turn
from .memory import Recall
from .model_request import Compaction, ModelRequest
from .other_agents import collect_answers, screen_for_parent
from .ownership import read_messages, start_next_turn
from .prices import name_of
from .tool_call import CallChecker, ask_person, end_workflow, mistake_in, run_tool
from .worker import Worker, logger

Work = Callable[[], Awaitable[Outcome]]

_EVENTS_AT_ONCE = 500
_CRASHED = TurnError("session_crashed", "The session's task crashed; the pixir_py logger has the cause. Send again.")


class TaskInterface(Protocol):
    """The methods of the session's task that effects call."""

    def on_effect_over(self, crash: Exception | None) -> None: ...

    async def confirm_ownership(self) -> None: ...


class Runner:
    """Runs this worker's turns in one loaded session."""

    def __init__(self, worker: Worker, session_id: str, task: TaskInterface) -> None:
        self._worker, self._id, self._task = worker, session_id, task
        self._recall, self._checker = Recall(), CallChecker(worker.callbacks.tool_threads)
        self._lookup = AgentLookup(worker, task.on_effect_over)
        self._config: TurnConfig | None = None
        self.flows = Flows(outside_task)
        self.run: Run | None = None

    def advance(self, tx: Transaction) -> None:
        if self.run:
            tx.model = name_of(self._config.model) if self._config else ""
            self.run.record(tx)
        while events := self._next_events(tx.state, tx.now):
            if len(tx.events) > _EVENTS_AT_ONCE and events[0].type == "step_requested":
                self._task.on_effect_over(None)  # steps that need no effect must not hold the event loop for ever
                break
            tx.add(*events)
        timers.skip_missed_ticks(tx)

    def _next_events(self, state: State, now: float) -> Events:
        if (turn := state.turn) is None:
            if snapshots.is_due(state):
                return [snapshots.take(state)]
            return start_next_turn(self._worker, state, now) if state.queue else read_messages(self._worker, state, now)
        if state.owner != self._worker.id:
            return []
        if (live := self._held_for(turn)) is None:
            return end_turn(turn, "error", _CRASHED)
        if turn.interrupting:
            return end_turn(turn, "interrupted")
        if self._may_run(live) and (config := self._config_for(state, turn, live)):
            # The log says who posts and whether hooks see input, for a runtime that lacks the agent.
            if not state.created.spawn and config.outbox != (state.created.outbox or ""):
                return [SessionUpdated(outbox=config.outbox)]
            if config.rules.screens_input and not state.created.screened and state.agent == state.created.agent:
                return [SessionUpdated(screened=True)]
            return next_step(state, config.rules) or self._check(state, turn, config)
        return [pause] if (pause := self._lookup.pause_for(state, now)) else []

    def _check(self, state: State, turn: Turn, config: TurnConfig) -> Events:
        """The steps that `next_step` leaves out, because they run the user's validators and predicates."""
        if turn.answer is not None and config.output and is_answered(state):
            return judge_answer(turn, mistake_in(turn.answer, config.output), config.rules)
        if not (turn.calls and any(call.needs_check for call in turn.calls.values())):
            return []
        in_progress = self.run.effects if self.run else {}
        keys = (key for key in wanted_effects(state, config.rules) if key.kind == "check" and key not in in_progress)
        events = [event for key in keys for event in self._checker.check_nowait(config, turn.calls[key.call_id])]
        if pause := next((event for event in events if isinstance(event, TurnPaused)), None):
            return [pause] if turn.may_pause else [event for event in events if not isinstance(event, TurnPaused)]
        return events

    def lost_to_crash(self, state: State) -> bool:
        """Whether the log gives the turn to this worker, which no longer holds it. Only a task's crash does that."""
        return state.turn is not None and state.owner == self._worker.id and self._held_for(state.turn) is None

    def _held_for(self, turn: Turn) -> LiveValues | None:
        return self._worker.held.of(self._id).get(turn.input_id)

    def _may_run(self, live: LiveValues) -> bool:
        """Whether the turn with these values may go on now. From then on it counts as begun."""
        if live.begun or (self._worker.may_begin(live) and (not live.unattended or self._worker.entered.is_set())):
            live.begun, live.taken = True, False
            return True
        return False

    def _config_for(self, state: State, turn: Turn, live: LiveValues) -> TurnConfig | None:
        """`None` until the turn's agents have been found."""
        config = self._config
        if config and config.live is live and config.agents is live.agents and config.agents.fit(state):
            return config
        if (agents := self._lookup.agents_nowait(state, live)) is None:
            return None
        self._config = TurnConfig(self._worker, agents, state, turn.options, live, self.flows)
        self._worker.held.remember_output(turn.input_id, self._config.output)
        return self._config

    def sync(self, state: State | None, topic: Topic) -> None:
        turn = state.turn if state else None
        if not (turn and turn.calls):
            self.flows.close()
        live = self._held_for(turn) if state and turn and state.owner == self._worker.id else None
        if not (state and turn and live and self._may_run(live)):
            return self._stop_effects()
        if self.run and self.run.claim != turn.claim:
            self.run.cancel()
            self.run = None
        if (config := self._config_for(state, turn, live)) is None:
            # Meanwhile the run keeps its effects, or their work would be done again.
            return self._lookup.start(state, turn, live)
        self._lookup.stop()
        run = self.run = self.run or Run(turn.claim, turn.input_id, config.agent)
        run.agent = config.agent
        wanted = wanted_effects(state, config.rules)
        new = [key for key in wanted if key.kind in ("check", "asker") and key not in run.effects]
        if new and next_step(state, config.rules):
            # That step comes first, and may settle the call: a denied one, or a review that has nobody to ask.
            wanted = [key for key in wanted if key not in new]
        for key in run.effects.keys() - wanted:
            run.effects.pop(key).cancel()
        for key in wanted:
            if key not in run.effects and not (run.ending or turn.interrupting):
                self._start(run, key, state, config, topic)
        if self._checker.slots:
            self._checker.release_slots(keep={key.call_id for key in wanted if key.kind == "check"})
        run.track_time(state, config.policy)
        # Only the turn's children work, so the session may unload.
        if not (run.effects or run.ending) and run.deadline == math.inf:
            self.run = None

    def _start(self, run: Run, key: EffectKey, state: State, config: TurnConfig, topic: Topic) -> None:
        assert state.turn
        effect = run.effects[key] = Effect()
        call = state.turn.calls.get(key.call_id)
        work: Work | None = None
        if key.kind == "request":
            topic.draft = Draft(topic, state.turn.number, key.seq)
            run.request = ModelRequest(config, state, topic.draft, self._recall)
            work = run.request.perform
        elif key.kind == "screening":
            work = partial(screen_for_parent, config, state)
        elif call is None:
            run.compaction = Compaction(config, state)
            work = run.compaction.perform
        elif key.kind == "check":
            work = partial(self._checker.check, config, state, call)
        elif key.kind == "sleep":
            effect.end_after(call.wakes_at - time.time(), woken(call))
        elif key.kind == "return" and (ending := self.flows.ending_of(key.call_id)):
            work = partial(end_workflow, config, state, call, effect, ending)
        elif key.kind == "tool" and (started := call.started):
            if started.timeout is not None:
                effect.end_after(started.timeout, cut_short(call, f"it timed out after {started.timeout:g} seconds"))
            slot = self._checker.slots.pop(key.call_id, None)
            work = partial(run_tool, config, state, call, effect, slot, self._task.confirm_ownership)
        elif key.kind == "answers":
            work = partial(collect_answers, config, state, call)
        elif began := call.open_wait:
            wait = wait_of(began)
            if key.kind == "asker":
                work = partial(ask_person, config, detached(wait._as_review()))
            else:
                effect.end_after((wait.expires or 0) - time.time(), waits.expiry_of(wait), waits.expire)
        if work is None:
            return effect.over.set()
        if config.hooks and key.kind not in ("check", "tool", "asker"):  # a check gets the context if its call needs it
            work = partial(_with_context, config, state, work)
        # In the runtime's nursery, so that a tool which resists cancellation holds up no session.
        self._worker.spawn(config.live.variables, partial(self._perform, effect, work), "effect")

    async def _perform(self, effect: Effect, work: Work) -> None:
        crash = None
        inside_turn.set(True)
        try:
            with effect.scope:
                outcome = await work()
                effect.outcome = effect.outcome or outcome  # a result that comes after the deadline is dropped
        except Exception as error:
            crash = error
        effect.over.set()
        self._task.on_effect_over(crash)

    def stop(self) -> None:
        """Cancel the effects, and record nothing about them."""
        self.flows.close()
        self._stop_effects()

    @property
    def is_busy(self) -> bool:
        return self.run is not None or self._lookup.is_busy

    def _stop_effects(self) -> None:
        self._lookup.stop()
        if self.run:
            self.run.cancel()
        self.run = self._config = None
        self._checker.release_slots()


async def _with_context(config: TurnConfig, state: State, work: Work) -> Outcome:
    """Hooks need the turn's context. Without it, the work is put off before any of it is done."""
    return await work() if await config.make_context(state) else put_off(state)


class AgentLookup:
    """Finds the agents of one session's open turn. `agent_for` and toolsets may be slow, so they get a task."""

    def __init__(self, worker: Worker, wake_task: Callable[[None], None]) -> None:
        self._worker, self._wake_task = worker, wake_task
        self._asking_for: tuple[int, str] | None = None
        """The turn's claim, and the agent's name."""
        self._scope: trio.CancelScope | None = None
        self._error: Exception | None = None

    @property
    def is_busy(self) -> bool:
        return self._asking_for is not None

    def agents_nowait(self, state: State, live: LiveValues) -> Agents | None:
        if not (live.agents and live.agents.fit(state)):
            directory = self._worker.agents
            live.agents = None if directory.agent_for or directory.lacking(state) else directory.named_for(state)
        return None if live.agents and self._worker.toolsets.must_ask(live.agents) else live.agents

    def pause_for(self, state: State, now: float) -> TurnPaused | None:
        """The turn's next event, if its agent cannot be had."""
        assert state.turn
        if name := self._worker.agents.lacking(state):
            return leave_for_others(now, TurnError(UnknownAgent.code, unknown_agent(name).message))
        if self._error and self._asking_for == (state.turn.claim, state.agent):
            # A failure of `agent_for` is tried again by any worker, and a missing agent by those with `auto_resume`.
            return postpone(state.turn, "waiting" if isinstance(self._error, AgentForFailed) else "hibernated", now)
        return None

    def start(self, state: State, turn: Turn, live: LiveValues) -> None:
        """Start the lookup that the stored state needs, in place of any other."""
        if self._worker.agents.lacking(state):
            self.stop()
        elif self._asking_for != (turn.claim, state.agent):
            self.stop()
            self._asking_for, self._scope = (turn.claim, state.agent), trio.CancelScope()
            self._worker.spawn(live.variables, partial(self._find, state, live, self._scope), "agent_for")

    def stop(self) -> None:
        if self._scope:
            self._scope.cancel()
        self._asking_for = self._scope = self._error = None

    async def _find(self, state: State, live: LiveValues, scope: trio.CancelScope) -> None:
        with scope:
            try:
                worker = self._worker
                agents = live.agents or await worker.find_agents(state)
                live.agents = await worker.toolsets.with_session_tools(agents, state, worker.callbacks)
                # The next write may plan a change of agent and then fail, and these must then be asked for again.
                self._asking_for = self._asking_for if scope.cancel_called else None
            except (AgentForFailed, UnknownAgent) as error:
                logger.warning("Session %r stays stopped: %s", state.id, error)
                self._error = None if scope.cancel_called else error
            self._wake_task(None)
