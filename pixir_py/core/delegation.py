"""The rules of a tree of sessions: delegating, reporting to a parent, and the result that children give."""

import json

from attrs import evolve

from . import events as e
from .errors import InvalidInput
from .fold import status_for_parent
from .messages import cap
from .state import ChildState, OpenCall, State
from .transaction import Transaction

GONE = "The child session was deleted before it had an answer."


def count_descendants(tx: Transaction, root_turn: int, call_id: str, count: int, limit: int) -> None:
    """Count a call's children against the tree's limit, in the root's log. A repeat counts nothing."""
    turn = tx.state.turn
    if turn is None or turn.number != root_turn:
        raise InvalidInput("The turn that this work belongs to has ended.")
    if call_id not in turn.descendants:
        if sum(turn.descendants.values()) + count > limit:
            raise too_many(limit)
        tx.add(e.DescendantsCounted(call_id=call_id, count=count))


def too_many(limit: int) -> InvalidInput:
    return InvalidInput(f"This would pass the limit of {limit:,} children for one turn. Do the work yourself.")


def report_of(state: State, limit: int) -> e.ChildReported:
    """A child's report, with all that it has spent. `limit` caps its answer."""
    assert state.created.spawn
    status, spent = status_for_parent(state), state.total_spent
    report = e.ChildReported(
        child=state.id, child_seq=state.seq, status=status, usage=spent.usage, requests=spent.requests
    )
    if status != "ended":
        return evolve(report, waits=tuple(state.tree_waits()))
    text, is_error = answer_of(state)
    return evolve(report, answer=None if state.created.spawn.screened else cap(text, limit), is_error=is_error)


def last_report_of(state: State, limit: int) -> e.ChildReported:
    """The report of a child that is about to be deleted, even if its own children have not all reported."""
    report = report_of(state, limit)
    if report.status == "ended":
        return report
    return evolve(report, child_seq=state.seq + 1, status="ended", waits=(), answer=GONE, is_error=True)


def answer_of(child: State) -> tuple[str, bool]:
    return child.first_ending or ("The child session was vacuumed before its answer was read.", True)


def report_of_missing(child: ChildState) -> e.ChildReported:
    spent = child.spent
    return e.ChildReported(
        child=child.id,
        child_seq=child.seq + 1,
        status="ended",
        usage=spent.usage,
        requests=spent.requests,
        answer=GONE,
        is_error=True,
    )


def take_report(tx: Transaction, report: e.ChildReported) -> bool:
    """Store the report, with only the spending that is new. `False` if it is late or a repeat."""
    known = tx.state.children.get(report.child)
    if known is None or known.status == "ended" or report.child_seq <= known.seq:
        return False
    usage = report.usage._since(known.spent.usage)
    tx.add(evolve(report, usage=usage, requests=report.requests - known.spent.requests))
    return True


def confirm_report(tx: Transaction, upto: int) -> None:
    if 0 < tx.state.unreported <= upto:
        tx.add(e.ParentNotified(upto=upto))


def has_new_messages(tx: Transaction) -> bool:
    """Whether the transaction leaves a report to send, or a child to stop."""
    return tx.state.unreported > tx.before.unreported or len(tx.state.unwanted_children) > len(
        tx.before.unwanted_children
    )


def children_of(state: State, call: OpenCall) -> list[ChildState]:
    return [state.children[child.id] for child in call.delegation.children] if call.delegation else []


def have_ended(state: State, call: OpenCall) -> bool:
    return call.status == "delegated" and all(child.status == "ended" for child in children_of(state, call))


def result_of(call: OpenCall, answers: list[tuple[str, bool]], limit: int) -> e.ToolResult:
    """The call's result, from each child's answer and whether that is an error."""
    assert call.delegation
    share = max(limit // len(answers) - 10, 100)
    text = (
        json.dumps([cap(x, share) for x, _ in answers], ensure_ascii=False) if call.delegation.many else answers[0][0]
    )
    is_error = all(failed for _, failed in answers)
    return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=cap(text, limit), is_error=is_error)


def hand_off(calls: list[OpenCall]) -> list[e.DurableEvent]:
    """The reply's first handoff holds, and any other is told so."""
    first, *others = calls
    assert first.handoff

    def result(call: OpenCall, text: str) -> e.ToolResult:
        return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=text, is_error=call is not first)

    return [
        result(first, f"The conversation is now with the agent {first.handoff.agent!r}."),
        *(result(call, f"No handoff: an earlier call has already chosen {first.handoff.agent!r}.") for call in others),
        e.AgentChanged(agent=first.handoff.agent, screened=first.handoff.screened),
    ]
