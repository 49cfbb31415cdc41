"""An agent: a frozen value. A log holds its name, never its code or its keys."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

from attrs import field, frozen

from ..core import validate
from ..core.errors import InvalidInput, InvalidOption
from ..core.limits import Budget, Limits
from ..core.options import Checkpoint, PermissionMode, check_provider_opts
from ..core.prices import Price
from ..core.records import Review, SessionInfo
from ..providers.names import check_model
from ..providers.protocol import Provider
from ..tools.schemas import AnswerType, answer_type
from ..tools.tool import Tool, Toolset
from .compaction_strategy import Strategy
from .hooks import HookName, Hooks, by_method

Answer = Literal["allow", "deny", "defer"]
Asker = Callable[[Review], Answer | Awaitable[Answer]]
MemoryMode = Literal["manual", "auto", "off"]


class _Assumed(int):
    """An `int` that marks a default value, so that it can be told from the same number set by the user."""


def _as_tools(tools: Iterable[Callable[..., Any]]) -> tuple[Tool[..., Any], ...]:
    return tuple(map(_as_tool, tools))


def _as_tool(given: Callable[..., Any]) -> Tool[..., Any]:
    if inspect.ismethod(given) and isinstance(given.__func__, Tool):  # @classmethod over @tool, since Python 3.13
        return given.__func__.__get__(given.__self__)
    return given if isinstance(given, Tool) else Tool(given)


def _as_toolsets(toolsets: Iterable[Toolset]) -> tuple[Toolset, ...]:
    found = tuple(toolsets) if isinstance(toolsets, Iterable) else (None,)
    if not all(isinstance(one, Toolset) for one in found):
        raise InvalidOption("toolsets must be a list of servers, such as MCPServer objects.")
    return found


def _as_hooks(hooks: Iterable[Hooks]) -> tuple[Hooks, ...]:
    found = tuple(hooks) if isinstance(hooks, Iterable) else (None,)
    if not all(isinstance(one, Hooks) for one in found):
        raise InvalidOption("hooks must be a list of instances of Hooks subclasses.")
    return found


def _as_opts(opts: Mapping[str, Any]) -> dict[str, Any]:
    return check_provider_opts(opts, Limits().metadata_bytes)


def _as_prices(prices: Mapping[str, Price]) -> dict[str, Price]:
    if not isinstance(prices, Mapping) or not all(isinstance(price, Price) for price in prices.values()):
        raise InvalidOption("prices must be a dict from a model's name to a Price.")
    return {name.partition(":")[2]: price for name, price in prices.items() if ":" in name} | dict(prices)


@frozen(eq=False)
class Agent:
    """A model, its instructions and its tools, with the defaults of its turns."""

    name: str
    model: str | Provider
    """`"provider:model"`, or a provider object."""
    instructions: str | Callable[[SessionInfo], str | Awaitable[str]] = field(default="", kw_only=True)
    """A function, plain or async, is called with the session's `SessionInfo` before each request."""
    tools: tuple[Tool[..., Any], ...] = field(default=(), kw_only=True, converter=_as_tools)
    toolsets: tuple[Toolset, ...] = field(default=(), kw_only=True, converter=_as_toolsets)
    """Servers that supply more tools, such as `MCPServer`."""
    hooks: tuple[Hooks, ...] = field(default=(), kw_only=True, converter=_as_hooks)
    """The application's rules, which run in this order."""
    output: Any = field(default=None, kw_only=True)
    """The type of each turn's answer, unless the turn is given another."""
    provider_opts: dict[str, Any] = field(factory=dict, kw_only=True, converter=_as_opts)
    max_iterations: int = field(default=50, kw_only=True, validator=validate.at_least(1, whole=True))
    output_retries: int = field(default=2, kw_only=True, validator=validate.at_least(0, whole=True))
    """How often an answer that does not fit a turn's `output` is sent back to be corrected."""
    retry_for: float = field(default=0, kw_only=True, validator=validate.at_least(0))
    """Seconds for which a turn outlasts a provider's outage or rate limit."""
    prices: dict[str, Price] = field(factory=dict, kw_only=True, converter=_as_prices)
    """By `"provider:model"`, or the model's name alone. A cost that the provider reports wins."""
    permission_mode: PermissionMode = field(
        default="auto", kw_only=True, validator=validate.among(*get_args(PermissionMode))
    )
    asker: Asker | None = field(default=None, kw_only=True)
    dry_run: bool = field(default=False, kw_only=True, validator=validate.among(True, False))
    checkpoint: Checkpoint | None = field(
        default=None, kw_only=True, validator=validate.among(*get_args(Checkpoint), None)
    )
    budget: Budget | None = field(default=None, kw_only=True)
    """The budget of each turn."""
    session_budget: Budget | None = field(default=None, kw_only=True)
    context_window: int = field(default=_Assumed(128_000), kw_only=True, validator=validate.at_least(200, whole=True))
    """The model's window in tokens. History is compacted when it nears this, or when a request overflows."""
    compaction: bool | Strategy = field(default=True, kw_only=True)
    """`False` for none, or a function that writes the summary."""
    memory: MemoryMode = field(default="manual", kw_only=True, validator=validate.among(*get_args(MemoryMode)))
    memory_limit: int = field(default=20, kw_only=True, validator=validate.at_least(1, whole=True))
    """How many entries a request recalls."""
    _hooks: dict[HookName, tuple[Hooks, ...]] = field(init=False, repr=False, alias="_hooks")
    _output: AnswerType | None = field(init=False, repr=False, alias="_output")

    @_hooks.default
    def _sort_hooks(self) -> dict[HookName, tuple[Hooks, ...]]:
        return by_method(self.hooks)

    @_output.default
    def _check_output(self) -> AnswerType | None:
        return None if self.output is None else answer_type(self.output)

    def window_for(self, model: str | Provider | None = None) -> int:
        """The context window of a turn with that model, by default its own: as it was set, or else the catalog's."""
        from .prices import window_of

        return window_of(self, self.model if model is None else model)

    @property
    def _chosen_window(self) -> int | None:
        return None if isinstance(self.context_window, _Assumed) else self.context_window

    def _with_relatives(self) -> Iterator["Agent"]:
        """This agent, and those that its tools delegate or hand off to, at any depth."""
        yield self
        for tool in self.tools:
            yield from tool._agent._with_relatives() if tool._agent else ()

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isprintable() or not self.name:
            raise InvalidInput(f"An agent's name must be a line of text, not {self.name!r}.")
        if not isinstance(self.model, Provider):
            check_model(self.model)
        validate.kind(
            self.instructions,
            "instructions",
            isinstance(self.instructions, str) or callable(self.instructions),
            "a string or a function",
        )
        validate.kind(self.asker, "asker", callable(self.asker), "a function")
        fits = isinstance(self.compaction, bool) or callable(self.compaction)
        validate.kind(self.compaction, "compaction", fits, "True, False or a function")
        for name, budget in ("budget", self.budget), ("session_budget", self.session_budget):
            validate.kind(budget, name, isinstance(budget, Budget), "a Budget")
        names = [tool.name for tool in self.tools]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InvalidInput(f"Agent {self.name!r} has two tools named {min(twice)!r}. Rename one.")
