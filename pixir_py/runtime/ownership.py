"""Which worker gets a turn. Each function gives the events that say so, and holds the turn if this worker does."""

from attrs import evolve
from msgspec.structs import replace

from ..core import events as e
from ..core.messages import Usage
from ..core.state import State
from ..core.steps import start_queued
from ..core.transaction import Events
from ..core.versions import version_read_by
from .live_values import LiveValues
from .prices import with_cost
from .worker import Worker


def can_run(worker: Worker, state: State, live: LiveValues) -> bool:
    """Whether this worker can run the open turn, or else the next in the queue."""
    options = state.turn.options if state.turn else state.queue[0].options
    missing = live.missing(options, makes_context=worker.context_for is not None)
    return worker.agents.may_have(state.agent) and worker.may_begin(live) and not missing


def claim(worker: Worker, state: State, live: LiveValues) -> e.TurnClaimed:
    """Hold the turn and make its claim, with an estimate for any request that the old owner left unfinished."""
    assert state.turn
    worker.held.add(state.id, state.turn.input_id, replace(live, agent=None, taken=True))
    event = e.TurnClaimed(worker=worker.id, traceparent=live.traceparent)
    if state.turn.paused or not state.turn.request:
        return event
    usage, agent = Usage(state.tokens, estimated=True), worker.agents.named.get(state.agent)
    model = live.provider or state.turn.options.model or (agent and agent.model)
    return evolve(event, usage=with_cost(usage, agent, model) if agent and model else usage)


def leave_for_others(now: float) -> e.TurnPaused:
    """The pause of a turn that could go on, but not here. Any worker with `auto_resume` may take it up."""
    return e.TurnPaused(status="hibernated", retry_at=now)


def start_next_turn(worker: Worker, state: State, now: float) -> Events:
    """Start the first queued turn. If this worker lacks what the turn needs, the worker that accepted it owns it."""
    queued, live = state.queue[0], worker.unattended()
    if queued.worker == worker.id:
        return [start_queued(queued, worker.id)]
    hand_back = version_read_by(queued.worker) >= state.version
    if can_run(worker, state, live) and not (hand_back and "asker" in queued.options.given):
        worker.held.add(state.id, queued.input_id, live)
        return [start_queued(queued, worker.id)]
    return (
        [start_queued(queued, queued.worker)] if hand_back else [start_queued(queued, worker.id), leave_for_others(now)]
    )


def take_from_older_worker(worker: Worker, state: State, now: float) -> Events:
    """Claim a turn whose owner is too old a release to read the log now. That owner would never finish it."""
    if state.turn is None or state.owner is None or version_read_by(state.owner) >= state.version:
        return []
    if can_run(worker, state, live := worker.unattended()):
        return [claim(worker, state, live)]
    return [e.TurnClaimed(worker=worker.id), leave_for_others(now)]
