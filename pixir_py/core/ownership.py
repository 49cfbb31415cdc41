"""Whether a worker takes up a stopped turn. `verdict` is the one place where that is decided."""

from typing import Literal

from .events import TurnPaused
from .messages import TurnError
from .state import State
from .transaction import Transaction
from .tree import have_ended

Cause = Literal[
    "resume",  # a caller asks for it
    "answer",  # one of the turn's own waits has ended
    "report",  # a child has reported
    "parent",  # its parent was taken up after a crash
    "prompt",  # a prompt, which may be a timer's, is to wait for the turn's end
    "sight",  # a sweep, a waiter or a plain `send` has met the turn
]
Verdict = Literal[
    "claim",
    "leave",  # the turn could go on, but not here, so mark it for any worker with `auto_resume`
    "end",  # the same, but it was interrupted, and its end needs no agent
    None,  # it stays as it is
]

_HOLDER_SECONDS = 30
"""How long a retry is left to the worker that holds the turn's live values, before that one is presumed gone."""


def verdict(tx: Transaction, cause: Cause, *, able: bool, auto_resume: bool, attended: bool) -> Verdict:
    """What a worker does about the open turn.

    Args:
        able: The worker has the turn's agents and live values, and is not shutting down.
        attended: A caller set this off, and not the worker itself.
    """
    state, turn = tx.state, tx.state.turn
    if turn is None or not (tx.orphaned or turn.paused):
        return None
    leave: Verdict = "end" if turn.interrupting else "leave"
    if cause == "resume":
        return "claim" if tx.orphaned or turn.paused == "hibernated" or turn.awaits_time else None
    if tx.orphaned:
        wanted = auto_resume or cause in ("parent", "prompt") or (cause == "report" and attended)
        if able and (wanted or (cause == "answer" and not needs_review(state))):
            return "claim"
        return leave if cause == "parent" else None
    if cause in ("answer", "report"):
        if not (has_work_after_answer(state) if cause == "answer" else _has_work_after_report(state)):
            return None
        return "claim" if able else leave if turn.paused == "waiting" and not needs_review(state) else None
    if turn.retry_at is None or turn.retry_at > tx.now:
        return None
    if turn.awaits_time:
        return "claim" if able else leave if tx.now > turn.retry_at + _HOLDER_SECONDS else None
    return "claim" if able and auto_resume else None


def needs_review(state: State) -> bool:
    """Whether a review holds the turn up. It holds up no other branch of a workflow."""
    reviews = (wait.kind == "review" and wait.session_id == state.id for wait in state.waits.values())
    return any(reviews) and not _step_can_go_on(state)


def _step_can_go_on(state: State) -> bool:
    steps = (call for call in state.turn.calls.values() if call.step) if state.turn and state.turn.steps else ()
    return any(step.status == "decided" or step.resolution or have_ended(state, step) for step in steps)


def has_work_after_answer(state: State) -> bool:
    """Approved calls start together, after the last review. Results that have come wait for the others."""
    if state.turn is None or needs_review(state):
        return False
    if state.turn.count("decided") or _step_can_go_on(state):
        return True
    return all(wait.session_id != state.id for wait in state.waits.values())


def _has_work_after_report(state: State) -> bool:
    """A waiting parent goes on waiting while the children that it waits for, and that have not ended, only wait too."""
    turn, children = state.turn, state.awaited_children
    assert turn
    if turn.paused != "waiting" or any(child.status != "waiting" for child in children):
        return True
    if turn.answer is not None:  # a child, whose answer waits for its background children
        return bool(state.agent_messages) or not children
    return any(have_ended(state, call) for call in turn.calls.values())


def would_lose_answer(state: State) -> bool:
    """Whether ending the turn would lose a wait anywhere in its tree, an approval, or a result that has come."""
    calls = state.turn.calls.values() if state.turn else ()
    return bool(state.turn and state.turn.waits) or any(
        call.result is None
        and (call.resolution or (call.status == "decided" and call.decision and call.decision.approved))
        for call in calls
    )


def leave_for_others(now: float, error: TurnError | None = None) -> TurnPaused:
    """The pause of a turn that could go on, but not here. Any worker with `auto_resume` may take it up."""
    return TurnPaused(status="hibernated", retry_at=now, error=error)
