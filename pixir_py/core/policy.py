"""What binds a turn: its policy, which can only narrow as work moves, and the other settings that decide its steps.

A policy is never stored. The log names the agents that bind a session, and `policy_of` makes one value of their rules
whenever a turn starts or is taken up.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Literal, Protocol

from attrs import evolve
from msgspec import Struct, field
from msgspec.structs import replace

from .events import Binding
from .flow import Flows, StepTool
from .messages import ToolCall, TurnError
from .options import Budget, Checkpoint, Limits, Options, PermissionMode, stricter
from .state import OpenCall, Spent, State

Verdict = Literal["allow", "deny", "ask"]
Scope = Literal["turn", "session"]


class Policy(Struct, frozen=True, kw_only=True):
    """A turn's permissions, hooks, budgets and patience."""

    permission_mode: PermissionMode = "auto"
    dry_run: bool = False
    asker: Any = None
    hooks: tuple[Any, ...] = ()
    """In the order in which they run."""
    turn_budget: Budget | None = None
    session_budget: Budget | None = None
    retry_for: float = 0

    def narrowed(self, inner: "Policy") -> "Policy":
        """The policy of work that both bind. An inner asker never decides what an outer permission mode asks about."""
        return Policy(
            permission_mode=stricter(self.permission_mode, inner.permission_mode),
            dry_run=self.dry_run or inner.dry_run,
            asker=self.asker if self.asker or self.permission_mode != "auto" else inner.asker,
            hooks=self.hooks + tuple(hook for hook in inner.hooks if not any(hook is x for x in self.hooks)),
            turn_budget=_lower(self.turn_budget, inner.turn_budget),
            session_budget=_lower(self.session_budget, inner.session_budget),
            retry_for=max(self.retry_for, inner.retry_for),
        )

    def replaced_by(self, options: Options) -> "Policy":
        """An agent's own policy, with a turn's options in place of its settings."""
        if options.permission_mode is None and options.dry_run is None and options.budget is None:
            return self
        if options.narrow_only:
            return self.narrowed(Policy().replaced_by(evolve(options, narrow_only=None)))
        return replace(
            self,
            permission_mode=options.permission_mode or self.permission_mode,
            dry_run=self.dry_run if options.dry_run is None else options.dry_run,
            turn_budget=options.budget or self.turn_budget,
        )

    def as_options(self) -> Options:
        """The permissions and the turn's budget, for work that they must bind in a turn of its own."""
        return Options(
            permission_mode=self.permission_mode, dry_run=self.dry_run, budget=self.turn_budget, narrow_only=True
        )

    # Budgets

    @property
    def has_budget(self) -> bool:
        return bool(self.turn_budget or self.session_budget)

    @property
    def needs_price(self) -> bool:
        return any(x and x.cost is not None for x in (self.turn_budget, self.session_budget))

    def _budgets(self, state: State) -> list[tuple[Scope, Budget, Spent]]:
        assert state.turn
        found: list[tuple[Scope, Budget, Spent]] = []
        if self.turn_budget:
            found.append(("turn", self.turn_budget, state.turn.spent))
        if self.session_budget:
            found.append(("session", self.session_budget, state.total_spent))
        return found

    def over_budget(self, state: State, *, with_permits: bool = False) -> TurnError | None:
        """`with_permits`: count the requests that background children may make without asking again."""
        for scope, budget, spent in self._budgets(state):
            if with_permits and state.turn and state.children:
                spent += Spent(requests=state.unspent_permits(state.turn.number if scope == "turn" else None))
            for unit, used in amounts(spent).items():
                if (limit := getattr(budget, unit)) is not None and used >= limit:
                    return _over_budget(scope, limit, unit)
        return None

    def time_left(self, state: State) -> tuple[float, TurnError] | None:
        """The seconds that the work now under way may take, and the error when they are up."""
        left = [
            (budget.seconds - spent.seconds, _over_budget(scope, budget.seconds, "seconds"))
            for scope, budget, spent in self._budgets(state)
            if budget.seconds is not None
        ]
        return min(left, key=lambda pair: pair[0], default=None)

    def budget_for_tree(self, state: State) -> Budget | None:
        """The most that the open turn may spend with its children, by both budgets."""
        return _lower(budget_left(self.turn_budget, Spent()), budget_left(self.session_budget, state.spent))


def policy_of(own: Policy, bound_by: Iterable[tuple[Binding, Policy]], state: State, options: Options) -> Policy:
    """The one policy of a turn, from its own agent's and from those of the agents that bind its session."""
    layers = [_inherited(binding, policy, state) for binding, policy in bound_by]
    if spawn := state.spawn:  # a child's first turn has no caller, so its options can only narrow
        layers += [Policy(turn_budget=spawn.budget).replaced_by(options), own]
    else:
        layers.append(own.replaced_by(options))
    return reduce(Policy.narrowed, layers)


def _inherited(binding: Binding, policy: Policy, state: State) -> Policy:
    """What an agent's policy means for a session that it binds."""
    if binding.options:
        policy = policy.replaced_by(binding.options)
    elif binding.handed_off:  # in an earlier turn
        policy = replace(policy, turn_budget=None)
    if binding.session and state.spawn:  # in a child's first turn, an ancestor enforces its budgets by permits
        policy = replace(policy, turn_budget=None, session_budget=None)
    if binding.handed_off and policy.permission_mode == "auto":  # the next agent's reviews are its own
        policy = replace(policy, asker=None)
    return policy


def _lower(one: Budget | None, other: Budget | None) -> Budget | None:
    return one._within(other) if one else other


def budget_left(budget: Budget | None, spent: Spent) -> Budget | None:
    """What remains of a budget. Seconds are left out, since a parent's own clock runs while its children work."""
    left: dict[str, Any] = {
        unit: max(limit - used, 1e-12 if unit == "cost" else 1)
        for unit, used in amounts(spent).items()
        if unit != "seconds" and (limit := getattr(budget, unit, None)) is not None
    }
    return Budget(**left) if left else None


def amounts(spent: Spent) -> dict[str, float]:
    """The spending in each unit of a `Budget`."""
    return {
        "tokens": spent.usage.total_tokens,
        "requests": spent.requests,
        "seconds": spent.seconds,
        "cost": spent.usage.cost or 0.0,
    }


def _over_budget(scope: Scope, limit: float, unit: str) -> TurnError:
    advice = "Send again to go on" if scope == "turn" else "Start another session"
    amount = f"a cost of {limit:,}" if unit == "cost" else f"{limit:,} {unit}"
    return TurnError(f"{scope}_budget", f"The {scope} has used its budget of {amount}. {advice}, or raise the budget.")


class ToolRules(StepTool, Protocol):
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
    def _asks_person(self) -> bool: ...
    @property
    def _pages(self) -> bool: ...
    @property
    def _outlasts_compaction(self) -> Callable[[ToolCall, str], bool] | None: ...
    @property
    def _result_schema(self) -> dict[str, Any] | None: ...
    def _validate(self, arguments: dict[str, Any], /) -> dict[str, Any]: ...
    def _verdict(self, arguments: dict[str, Any], /) -> Verdict | None: ...
    def _needs_review(self, arguments: dict[str, Any], /) -> bool | str: ...


class Rules(Struct, frozen=True, kw_only=True):
    """All that `next_step` needs to know besides the log."""

    tools: Mapping[str, ToolRules]
    max_iterations: int
    limits: Limits = Limits()
    flows: Flows = field(default_factory=Flows)
    policy: Policy = Policy()
    had_asker: bool = False
    """The turn was given an asker, which this worker may lack. Its reviews can then wait for `decide`."""
    checkpoint: Checkpoint | None = None
    screens_results: bool = False
    """An `on_result` hook binds the turn."""
    screens_input: bool = False
    has_model: bool = True
    has_output: bool = False
    """The answer must fit a type before the turn can end."""
    output_retries: int = 0
    window: int | None = None
    """The model's context window in tokens. `None` if history is not to be compacted."""

    def tool_of(self, call: OpenCall) -> ToolRules | None:
        return self.flows.tool_of(call, self.tools)  # type: ignore[no-any-return]

    def exhausted(self, state: State) -> TurnError | None:
        """Why the open turn may make no further request, if so."""
        assert state.turn
        if state.turn.replies >= self.max_iterations:
            message = f"The turn made {self.max_iterations} model requests and has no answer yet."
            return TurnError("max_iterations", f"{message} Send again to go on, or raise max_iterations.")
        return self.policy.over_budget(state, with_permits=True)

    def outlasts(self, call: ToolCall, result: str) -> bool:
        """Whether a result must stay in the history as it is, when those around it are cleared or summarised."""
        tool = self.tools.get(call.name)
        return bool(tool and tool._outlasts_compaction and tool._outlasts_compaction(call, result))
