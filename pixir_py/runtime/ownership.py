"""Giving a turn to a worker. Each function makes the events that say so, and holds the turn if it stays here."""

from msgspec.structs import replace

from ..core import agent_messages
from ..core import events as e
from ..core.inputs import take_and_end
from ..core.messages import NO_USAGE, Usage
from ..core.options import Options
from ..core.ownership import Cause, leave_for_others, verdict
from ..core.state import State
from ..core.steps import start_queued
from ..core.timers import NO_WORKER
from ..core.transaction import Events, Transaction
from .live_values import LiveValues
from .prices import name_of, with_cost
from .worker import Worker, logger


def missing_options(worker: Worker, state: State, live: LiveValues) -> list[str]:
    """The live values that the open turn, or else the next in the queue, needs and would not get."""
    options = state.turn.options if state.turn else state.queue[0].options
    return live.for_turn(options).missing(options, makes_context=worker.context_for is not None)


def can_run(worker: Worker, state: State, live: LiveValues) -> bool:
    return worker.may_begin(live) and not (worker.agents.lacking(state) or missing_options(worker, state, live))


def take_up(worker: Worker, tx: Transaction, cause: Cause, live: LiveValues) -> bool:
    """Do what `verdict` says about a stopped turn. Returns whether this worker has claimed it."""
    state, turn = tx.state, tx.state.turn
    if turn is None or not (tx.orphaned or turn.paused):
        return False
    if cause == "prompt" and worker.sweep == "watched":  # a program that serves one person asks that person first
        cause = "sight"
    if missing_options(worker, state, live):  # another sender's child may end the turn's wait
        live = worker.held.of(state.id).get(turn.input_id) or live
    tried = cause == "sight" and (turn.input_id, turn.obstacle) in worker.obstacles and not turn.awaits_sleep
    able = not tried and can_run(worker, state, live)
    match verdict(tx, cause, able=able, auto_resume=worker.auto_resume, attended=not live.unattended):
        case "claim":
            live = live.for_turn(turn.options)
            worker.held.take(state.id, turn.input_id, replace(live, agents=None))
            tx.add(_claim(worker, tx, live, by_mail=cause in ("report", "parent")))
            return True
        case "end":
            take_and_end(tx)
        case "leave":
            tx.add(*[_claim(worker, tx, live)] if tx.orphaned else [], leave_for_others(tx.now))
    return False


def _claim(worker: Worker, tx: Transaction, live: LiveValues, *, by_mail: bool = False) -> e.TurnClaimed:
    """A claim, with an estimate for any request that the old owner left unfinished."""
    state, turn, usage = tx.state, tx.state.turn, NO_USAGE
    if turn and turn.request and not turn.paused:
        usage, agent = Usage(state.tokens, estimated=True), worker.agents.named.get(state.agent)
        model = live.provider or turn.options.model or (agent and agent.model) or ""
        usage, tx.model = with_cost(usage, agent, model) if agent else usage, name_of(model)
    released = tx.orphaned and state.owner in tx.released
    # Mail takes up a stopped turn for a caller who has named only another session of the tree.
    unasked = live.unattended or (by_mail and live.relayed and (tx.orphaned or state.status == "hibernated"))
    return e.TurnClaimed(
        worker=worker.id, usage=usage, released=released, unasked=unasked, traceparent=live.traceparent
    )


def start_next_turn(worker: Worker, state: State, now: float) -> Events:
    """Start the first queued turn. If this worker lacks what the turn needs, the worker that accepted it owns it."""
    queued, live = state.queue[0], worker.unattended()
    if queued.worker == worker.id:
        return [start_queued(queued, worker.id)]
    if can_run(worker, state, live) and "asker" not in queued.options.given:
        worker.held.take(state.id, queued.input_id, live)
        return [start_queued(queued, worker.id)]
    if queued.worker == NO_WORKER:
        return [start_queued(queued, worker.id), leave_for_others(now)]
    return [start_queued(queued, queued.worker)]


def read_messages(worker: Worker, state: State, now: float) -> Events:
    """Start a turn for the messages from agents, if one is due. It has their cause's live values, if those are here."""
    if state.turn or state.queue or (due := state.due) is None or due > now:
        return []
    if state.wakeups >= worker.limits.wakeups:
        logger.warning(
            "Agents have woken session %r %d times in a row (Limits.wakeups), so their messages wait for a prompt.",
            state.id,
            state.wakeups,
        )
        return [e.MessagesHeld(reason="wakeups")]
    if worker.closing or worker.agents.lacking(state):
        return []
    first = state.agent_messages[0]
    live = worker.held.of(state.id).get(first.input_id) or worker.unattended()
    worker.held.take(state.id, first.input_id, live)
    given = tuple(name for name in first.options.given if name in (*live.given(), "asker"))
    return [agent_messages.turn_for(state, worker.id, given)]


def hold_for_answers(worker: Worker, tx: Transaction, live: LiveValues) -> None:
    """Keep each child's live values for its new message, as far as the turn that made the child had them.

    One transaction may record the mail of several. `live` stands in for a child that ran on another worker.
    """
    id, held = tx.state.id, worker.held
    for message in tx.state.agent_messages[len(tx.before.agent_messages) :]:
        if (child := message.from_session) in tx.before.children:
            own = held.with_mail.get(id, {}).get(child) or next(iter(held.of(child).values()), None)
            its = (own.for_relative(id) if own else live).for_turn(message.options)
            if not its.unattended or set(its.given()) & set(message.options.given):
                held.add(id, message.input_id, as_given(worker, its, message.options))


def as_given(worker: Worker, live: LiveValues, options: Options) -> LiveValues:
    """Of the values that came with other work, only those that a turn with these options was given too."""
    live = live.for_turn(options)
    given = {name: getattr(live, name) for name in options.given}
    return replace(worker.unattended(), variables=live.variables, sender=live.sender, **given)
