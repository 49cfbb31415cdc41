"""Permits, by which a tree keeps to one budget: a child under a budget makes a request only when its parent allows it.

A background child also needs one to begin at all, if `Limits.children` others were at work when it was made.
"""

from msgspec import Struct

from . import agent_messages
from . import events as e
from .messages import Usage
from .options import Budget
from .policy import amounts
from .state import Spent, State
from .transaction import Transaction

_SPENT = "It was stopped, because the budget of the turn that started it, or of the session, is used up."


def _used(state: State) -> int:
    """The requests that a child's turn and its descendants have made, or may make without asking again."""
    assert state.turn
    return state.turn.spent.requests + bool(state.turn.request) + state.unspent_permits()


def wanted(state: State) -> int:
    if not (state.turn and state.spawn and state.spawn.budget):
        return 0
    asked_for = sum(max(child.permits_wanted - child.permits, 0) for child in state.children.values())
    return _used(state) + asked_for + state.turn.needs_permit


def lacks_one(state: State) -> bool:
    """Whether the turn is a child's, and must have another permit before its tree makes one more request."""
    return bool(state.turn and state.spawn and state.spawn.budget and state.turn.permits <= _used(state))


class _Account(Struct):
    """One budget, and all that counts against it."""

    budget: Budget
    spent: Spent
    requests: int
    """Those that were made, are under way, or are permitted."""
    at_work: Spent
    """What the permitted requests may take."""

    @property
    def _limits(self) -> dict[str, float]:
        return {unit: limit for unit in ("tokens", "cost") if (limit := getattr(self.budget, unit)) is not None}

    @property
    def is_used_up(self) -> bool:
        if self.budget.requests and self.requests >= self.budget.requests:
            return True
        return any(amounts(self.spent)[unit] >= limit for unit, limit in self._limits.items())

    def has_room(self, request: Spent, *, begun: bool) -> bool:
        """Whether a child may make one more request. While any budget is left, one always may.

        A first request must fit too. A later one, like a root's own, may be the one that overshoots.
        """
        if self.is_used_up:
            return False
        if not self.at_work.requests:
            return True
        if "cost" in self._limits and request.usage.cost is None:  # with no price, one at a time
            return False
        foreseen = amounts(self.spent + self.at_work + (Spent() if begun else request))
        return all(foreseen[unit] <= limit for unit, limit in self._limits.items())


def grant(tx: Transaction) -> None:
    """Let children begin as far as there is room, and make as many of the requests that they ask for as budgets allow.

    Those that have begun go first, so that a budget which is too small buys some answers, not many beginnings.
    """
    state = tx.state
    children = [child for child in state.children.values() if child.unwanted_since is None]
    room = state.room_for_children(tx.limits.children)
    tx.add(*(e.PermitGranted(child=x.id, total=0) for x in [x for x in children if x.needs_room][:room]))
    if not (asking := [child for child in children if child.permits_wanted > child.permits]):
        return
    price = prices(state)
    whole = _account(state, asking[-1].origin.session_budget, None, price)
    origins = {child.turn: child.origin for child in asking}
    by_turn = {number: _account(state, origin.budget, number, price) for number, origin in origins.items()}
    left = state.turn.permits - _used(state) if state.turn and state.spawn and state.spawn.budget else float("inf")
    for child in sorted(asking, key=lambda child: -child.permits):
        total, one, accounts = child.permits, _cost(price[child.id], 1), (by_turn[child.turn], whole)
        while total < child.permits_wanted and left > 0 and all(x.has_room(one, begun=total > 0) for x in accounts):
            total, left = total + 1, left - 1
            for account in accounts:
                account.requests, account.at_work = account.requests + 1, account.at_work + one
        if total > child.permits:
            tx.add(e.PermitGranted(child=child.id, total=total))
        elif child.origin.background and not child.unspent_permits and any(x.is_used_up for x in accounts):
            tx.add(e.ChildStopped(child=child.id), agent_messages.from_child(child, _SPENT, is_error=True))


def _account(state: State, budget: Budget | None, number: int | None, price: dict[str, Usage]) -> _Account:
    """The account of a turn, which may have ended, or with no `number` that of the whole session."""
    turn = state.turn if state.turn and number in (None, state.turn.number) else None
    spent = state.total_spent if number is None else turn.spent if turn else state.spent_by_turn[number]
    running = [child for child in state.children.values() if child.status == "running" and number in (None, child.turn)]
    at_work = sum((_cost(price[child.id], child.unspent_permits) for child in running), Spent())
    requests = spent.requests + bool(turn and turn.request) + state.unspent_permits(number)
    return _Account(budget or Budget(), spent, requests, at_work)


def _cost(price: Usage, requests: int) -> Spent:
    return Spent(
        Usage(price.total_tokens * requests, cost=None if price.cost is None else price.cost * requests), requests
    )


def prices(state: State) -> dict[str, Usage]:
    """By the id of each child that is at work or asks for a permit: what one more request in its tree may take."""
    children = state.children.values()
    typical = max((_per_request(x.spent) for x in children if x.spent.requests), key=size, default=None)
    return {
        x.id: x.descendant_estimate or (_per_request(x.spent) if x.spent.requests else typical or x.planned.estimate)
        for x in children
        if x.status == "running" or x.permits_wanted > x.permits
    }


def _per_request(spent: Spent) -> Usage:
    cost = spent.usage.cost
    return Usage(spent.usage.total_tokens // spent.requests, cost=None if cost is None else cost / spent.requests)


def size(usage: Usage) -> tuple[float, int]:
    return usage.cost or 0, usage.total_tokens
