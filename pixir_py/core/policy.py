"""What a turn needs to know besides its log: the agent's settings, with the turn's options on top."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct

from .messages import TurnError
from .options import Budget, Checkpoint, PermissionMode
from .state import Spent, State

Verdict = Literal["allow", "deny", "ask"]


class ToolRules(Protocol):
    """The part of a tool's interface that decides whether a call may run."""

    @property
    def read_only(self) -> bool: ...
    @property
    def idempotent(self) -> bool: ...
    @property
    def ordered(self) -> bool: ...
    @property
    def timeout(self) -> float | None: ...
    @property
    def review_expiry(self) -> float | None: ...
    @property
    def deferred(self) -> bool: ...
    @property
    def expiry(self) -> float | None: ...
    @property
    def _result_schema(self) -> dict[str, Any] | None: ...
    def _validate(self, arguments: dict[str, Any], /) -> dict[str, Any]: ...
    def _verdict(self, arguments: dict[str, Any], /) -> Verdict | None: ...
    def _needs_review(self, arguments: dict[str, Any], /) -> bool | str: ...


class Rules(Struct, frozen=True, kw_only=True):
    """The settings that decide a turn's steps."""

    tools: Mapping[str, ToolRules]
    max_iterations: int
    max_takeovers: int
    permission_mode: PermissionMode = "auto"
    dry_run: bool = False
    has_asker: bool = False
    checkpoint: Checkpoint | None = None
    turn_budget: Budget | None = None
    session_budget: Budget | None = None
    inherited_budget: Budget | None = None
    screens_results: bool = False
    """The agent has an `on_result` hook."""
    result_chars: int = 100_000
    has_output: bool = False
    """The answer must fit a type before the turn can end."""
    output_retries: int = 0
    window: int | None = None
    """The model's context window in tokens. `None` if history is not to be compacted."""

    def _budgets(self, state: State) -> list[tuple[str, Budget, Spent]]:
        assert state.turn
        found = []
        if self.turn_budget:
            found.append(("turn", self.turn_budget, state.turn.spent))
        if self.inherited_budget:
            found.append(("turn", self.inherited_budget, state.turn.spent))
        if self.session_budget:
            found.append(("session", self.session_budget, state.total_spent))
        return found

    def exhausted(self, state: State) -> TurnError | None:
        """Why the open turn may make no further request, if so."""
        assert state.turn
        if state.turn.replies >= self.max_iterations:
            message = f"The turn made {self.max_iterations} model requests and has no answer yet."
            return TurnError("max_iterations", f"{message} Send again to go on, or raise max_iterations.")
        return self.over_budget(state)

    def over_budget(self, state: State) -> TurnError | None:
        for scope, budget, spent in self._budgets(state):
            for unit, used in _amounts(spent).items():
                if (limit := getattr(budget, unit)) is not None and used >= limit:
                    return _over_budget(scope, limit, unit)
        return None

    @property
    def has_budget(self) -> bool:
        return bool(self.turn_budget or self.inherited_budget or self.session_budget)

    @property
    def needs_price(self) -> bool:
        return any(x and x.cost is not None for x in (self.turn_budget, self.inherited_budget, self.session_budget))

    def left_for_children(self, state: State) -> Budget | None:
        """What remains of the budgets. Seconds are left out, since the parent's own clock runs while they work."""
        left: dict[str, Any] = {}
        for _, budget, spent in self._budgets(state):
            for unit, used in _amounts(spent).items():
                if unit != "seconds" and (limit := getattr(budget, unit)) is not None:
                    left[unit] = min(left.get(unit, limit), max(limit - used, 1e-12 if unit == "cost" else 1))
        return Budget(**left) if left else None

    def time_left(self, state: State) -> tuple[float, TurnError] | None:
        """The seconds that the work now under way may take, and the error when they are up."""
        left = [
            (budget.seconds - spent.seconds, _over_budget(scope, budget.seconds, "seconds"))
            for scope, budget, spent in self._budgets(state)
            if budget.seconds is not None
        ]
        return min(left, key=lambda pair: pair[0], default=None)


def _amounts(spent: Spent) -> dict[str, float]:
    return {
        "tokens": spent.usage.total_tokens,
        "requests": spent.requests,
        "seconds": spent.seconds,
        "cost": spent.usage.cost or 0.0,
    }


def _over_budget(scope: str, limit: float, unit: str) -> TurnError:
    advice = "Send again to go on" if scope == "turn" else "Start another session"
    amount = f"a cost of {limit:,}" if unit == "cost" else f"{limit:,} {unit}"
    return TurnError(f"{scope}_budget", f"The {scope} has used its budget of {amount}. {advice}, or raise the budget.")
