"""Settings that are plain data: the limits of a runtime, budgets, and the stored options of a turn."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args

from attrs import asdict, evolve, field, frozen

from .._util.copies import Frozen
from . import validate
from .errors import InputTooLarge, InvalidInput, InvalidOption
from .validate import at_least

_count = at_least(1, whole=True)
_seconds = at_least(0)


@frozen(kw_only=True)
class Limits:
    """Pass one to `open_runtime`. docs/limits.md says what happens at each."""

    id_chars: int = field(default=512, validator=_count)
    prompt_chars: int = field(default=4_000_000, validator=_count)
    metadata_bytes: int = field(default=65_536, validator=_count)
    state_bytes: int = field(default=1_000_000, validator=_count)
    memory_chars: int = field(default=10_000, validator=_count)
    tool_output_chars: int = field(default=30_000, validator=at_least(100, whole=True))
    result_bytes: int = field(default=64 * 2**20, validator=at_least(1_000, whole=True))
    reply_chars: int = field(default=4_000_000, validator=_count)
    reply_tool_calls: int = field(default=1_000, validator=_count)
    queued_inputs: int = field(default=100, validator=at_least(0, whole=True))
    timers: int = field(default=100, validator=_count)
    timer_chars: int = field(default=10_000, validator=_count)
    steps: int = field(default=100_000, validator=_count)
    wakeups: int = field(default=50, validator=_count)
    child_depth: int = field(default=5, validator=at_least(0, whole=True))
    children: int = field(default=100, validator=at_least(0, whole=True))
    loaded_sessions: int = field(default=1_000, validator=_count)
    idle_seconds: float = field(default=300, validator=_seconds)
    model_requests: int | None = field(default=None, validator=at_least(1, whole=True, optional=True))
    tool_threads: int = field(default=200, validator=_count)
    abandoned_threads: int = field(default=50, validator=at_least(0, whole=True))
    callback_seconds: float = field(default=30, validator=at_least(0.001))
    buffered_events: int = field(default=10_000, validator=_count)
    restarts: int = field(default=3, validator=at_least(0, whole=True))
    takeovers: int = field(default=3, validator=_count)
    cancel_seconds: float = field(default=2, validator=_seconds)
    store_seconds: float = field(default=15, validator=at_least(0.001))


def _finite(seconds: float | None) -> float | None:
    return None if seconds == math.inf else seconds


@frozen(kw_only=True)
class Budget:
    """What a turn or a session may spend. Time spent waiting for a person or a worker is not counted."""

    tokens: int | None = field(default=None, validator=at_least(1, whole=True, optional=True))
    requests: int | None = field(default=None, validator=at_least(1, whole=True, optional=True))
    seconds: float | None = field(default=None, converter=_finite, validator=at_least(0.001, optional=True))
    cost: float | None = field(default=None, converter=_finite, validator=at_least(1e-12, optional=True))
    """In the unit of the agent's `prices`, which is US dollars where the provider or the catalog gives them."""

    def _within(self, other: "Budget | None") -> "Budget":
        """The lower of the two limits in each unit."""
        if other is None:
            return self
        pairs = zip(asdict(self).items(), asdict(other).values(), strict=True)
        return Budget(**{unit: min(x, y) if x and y else x or y for (unit, x), y in pairs})


PermissionMode = Literal["auto", "ask", "read_only"]
"""From the widest to the narrowest."""
Checkpoint = Literal["after_prompt", "before_tools", "each_step"]

_SECRET = {"api_key", "apikey", "x_api_key", "authorization", "headers", "extra_headers", "base_url"}
_OURS = {"model", "messages", "input", "tools", "stream"}


class Call(Frozen, frozen=True):
    """The one call that a turn makes, in place of asking a model."""

    tool: str
    arguments: dict[str, Any]


@frozen(kw_only=True)
class Options:
    """The stored options of a turn. `None` leaves the choice to the agent."""

    model: str | None = None
    provider_opts: dict[str, Any] | None = None
    max_iterations: int | None = field(default=None, validator=validate.at_least(1, whole=True, optional=True))
    permission_mode: PermissionMode | None = field(
        default=None, validator=validate.among(*get_args(PermissionMode), None)
    )
    dry_run: bool | None = field(default=None, validator=validate.among(True, False, None))
    checkpoint: Checkpoint | None = field(default=None, validator=validate.among(*get_args(Checkpoint), None))
    budget: Budget | None = None
    given: tuple[str, ...] = ()
    """The names of the options that were given but cannot be stored, such as `context`."""
    client_tools: tuple[dict[str, Any], ...] | None = None
    sender: str | None = None
    """Who sent the prompt. The turn goes on with a caller's `context` only if that caller is its sender."""
    call: Call | None = None
    output_schema: dict[str, Any] | None = None
    """For a workflow's child: what its answer must fit, on a worker that lacks the type."""
    narrow_only: bool | None = None
    """No caller chose them, so they narrow the agent's permissions and budget, and never replace them."""

    def _under(self, newer: "Options") -> "Options":
        """These options, with those that `newer` sets on top."""
        return evolve(self, **{name: x for name, x in asdict(newer, recurse=False).items() if x is not None})

    def _is_for_another(self, turn: "Options") -> bool:
        """Whether input with these options would run with another sender's `context` in that turn, or lack its own."""
        return self.sender != turn.sender and "context" in (*self.given, *turn.given)

    def _restrictions(self) -> "Options | None":
        """The options that forbid something, or `None` if there are none."""
        mode = None if self.permission_mode == "auto" else self.permission_mode
        if mode or self.dry_run or self.budget:
            return Options(
                permission_mode=mode, dry_run=self.dry_run or None, budget=self.budget, narrow_only=self.narrow_only
            )
        return None

    def _within(self, outer: "Options") -> "Options":
        """These options, narrowed so that they allow nothing which `outer` forbids."""
        if (limits := outer._restrictions()) is None:
            return self
        mode = limits.permission_mode and stricter(limits.permission_mode, self.permission_mode or "auto")
        budget = limits.budget._within(self.budget) if limits.budget else self.budget
        return evolve(
            self, permission_mode=mode or self.permission_mode, dry_run=limits.dry_run or self.dry_run, budget=budget
        )


def stricter(one: PermissionMode, other: PermissionMode) -> PermissionMode:
    return max(one, other, key=get_args(PermissionMode).index)


def check_provider_opts(value: Mapping[str, Any], limit: int) -> dict[str, Any]:
    try:
        opts = validate.json_object(value, "provider_opts", limit)
    except InputTooLarge:
        raise
    except InvalidInput as error:
        raise InvalidOption(error.message) from None
    for name in opts:
        if name.lower().replace("-", "_") in _SECRET:
            raise InvalidOption(
                f"provider_opts are stored in the log, so they cannot hold {name!r}. "
                "Give keys, headers and addresses to a provider object."
            )
        if name in _OURS:
            raise InvalidOption(f"provider_opts cannot set {name!r}, which the runtime fills in. Leave it out.")
    return opts


# Descriptions of tools that a turn's sender runs itself, such as a web page's.

MAX_TOOLS = 100
_FIELDS = {"name": str, "description": str, "parameters": dict}


def check_client_tools(given: object, limit: int) -> tuple[dict[str, Any], ...] | None:
    """The descriptions in their stored form. `None` if there are none."""
    if not isinstance(given, list | tuple):
        raise InvalidOption(f"client_tools must be a list, not {type(given).__name__}.")
    if len(given) > MAX_TOOLS:
        raise InputTooLarge(f"There are {len(given):,} client tools, over the limit of {MAX_TOOLS}.")
    tools = validate.json_object({"tools": given}, "list of client tools", limit)["tools"]
    for tool in tools:
        if not isinstance(tool, dict) or not all(isinstance(x, _FIELDS.get(key, ())) for key, x in tool.items()):
            raise InvalidOption("A client tool is a dict of a name, a description, and parameters as a JSON Schema.")
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", name := tool.get("name", "")):
            raise InvalidOption(f"A tool's name has up to 64 ASCII letters, digits, _ and -, unlike {name!r:.80}.")
    return tuple(tools) or None
