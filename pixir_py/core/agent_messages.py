"""Messages from other agents: a background child's answer, or what a tool of any session sent.

A message waits in its receiver's log, apart from the queue, so that no interrupt and no full queue drops it. It joins
the first turn whose policy is no wider than that of the turn which caused it. If no turn is open, it starts one.
"""

import os
from functools import reduce

from attrs import evolve

from . import events as e
from .messages import cap
from .options import Options
from .policy import Rules
from .state import ChildState, State, Turn
from .transaction import Transaction

_TASK_CHARS = 1_000


def message(text: str, options: Options, from_session: str, call_id: str) -> e.MessageReceived:
    id = os.urandom(6).hex()
    return e.MessageReceived(text=text, input_id=id, options=options, from_session=from_session, call_id=call_id)


def from_child(child: ChildState, answer: str, *, is_error: bool) -> e.MessageReceived:
    """A background child's last word. It repeats the task, which may have left the history."""
    planned = child.planned
    text = (
        f"The background child {child.id} of agent {planned.agent!r}, which call {child.call_id} started, has "
        f"{'failed' if is_error else 'answered'}.\nIts task: {cap(planned.prompt, _TASK_CHARS)}\n\n{answer}"
    )
    return message(text, child.origin.options, child.id, child.call_id)


def to_deliver(state: State, rules: Rules) -> list[e.DurableEvent]:
    """The messages that the open turn may read now."""
    turn = state.turn
    if not (turn and state.agent_messages) or turn.options.call or state.messages_held:
        return []
    if state.wakeups >= rules.limits.wakeups and not state.is_reading_messages:
        return []
    own = rules.policy.as_options()
    has_answered = turn.answer is not None or (turn.rejections > 0 and state.messages[-1].role == "user")

    def may_join(cause: Options) -> bool:
        # A child's first turn spends only what its parent permits.
        limits = evolve(cause, budget=None) if state.spawn else cause
        return own._within(limits) == own and not cause._is_for_another(turn.options)

    return [
        e.UserMessage(text=one.text, input_id=one.input_id, source="agent")
        for one in (_may_follow_answer(state, turn) if has_answered else state.agent_messages)
        if may_join(one.options)
    ]


def _may_follow_answer(state: State, turn: Turn) -> list[e.MessageReceived]:
    """The messages that a turn reads after it has answered. A caller must not get a reply to other news instead."""
    own = state.messages.since(turn.start)
    if state.spawn or turn.inbox or (own and own[0].source == "agent"):
        return list(state.agent_messages)
    calls = tuple(call.id for one in own for call in one.tool_calls)  # a step's id begins with its workflow's
    return [one for one in state.agent_messages if one.call_id.startswith(calls)]


def turn_for(state: State, worker: str, given: tuple[str, ...]) -> e.TurnStarted:
    """A turn for the oldest message, under the narrowest policy of all those that can be read with it."""
    first = state.agent_messages[0]
    options = evolve(first.options, given=given)
    others = (one.options for one in state.agent_messages if not one.options._is_for_another(options))
    return e.TurnStarted(
        turn=state.turns + 1,
        prompt=first.text,
        input_id=first.input_id,
        worker=worker,
        options=reduce(Options._within, others, options),
        source="agent",
    )


def stop_background(tx: Transaction) -> None:
    """Stop the session's background children, and let no message that has come start a turn."""
    tx.add(*(e.ChildStopped(child=child.id) for child in tx.state.background_children))
    if tx.state.agent_messages and not tx.state.messages_held:
        tx.add(e.MessagesHeld(reason="stopped"))
