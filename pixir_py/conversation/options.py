"""The options of `send`, `resume` and `decide`: checked, then split into what is stored and what is not."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ..core import validate
from ..core.client_tools import check_client_tools
from ..core.errors import InvalidOption
from ..core.limits import Budget, Limits
from ..core.options import Checkpoint, Options, PermissionMode, check_provider_opts
from ..providers.names import check_model
from ..providers.protocol import Provider
from ..runtime.agent import Asker
from ..runtime.live_values import LiveValues
from ..tools.schemas import answer_type

_NO_OPTIONS = Options()


class _UntypedLiveOptions(TypedDict, total=False):
    """The live options other than `output`, which `run` declares separately so that it can type its result."""

    context: Any
    asker: Asker | None
    provider: Provider | None


class LiveOptions(_UntypedLiveOptions, total=False):
    """The options of a turn that are objects, and so are never stored."""

    output: Any
    """A type for the answer, which `result.value` then has."""


class StoredOptions(TypedDict, total=False):
    """The options of a turn that are data, and are stored with it."""

    model: str | None
    provider_opts: Mapping[str, Any] | None
    max_iterations: int | None
    permission_mode: PermissionMode | None
    dry_run: bool | None
    checkpoint: Checkpoint | None
    budget: Budget | None
    client_tools: Sequence[Mapping[str, Any]] | None


class TurnOptions(LiveOptions, StoredOptions, total=False):
    """All the options of a turn."""


class RunOptions(_UntypedLiveOptions, StoredOptions, total=False):
    """All the options of a turn but `output`."""


def live_options(options: Mapping[str, Any]) -> LiveValues:
    _refuse_unknown(options, LiveOptions.__optional_keys__)
    output = options.get("output")
    live = LiveValues(**{**options, "output": None if output is None else answer_type(output)})
    validate.kind(live.asker, "asker", callable(live.asker), "a function")
    if live.provider is not None:
        fits = isinstance(live.provider, Provider)
        validate.kind(live.provider, "provider", fits, 'a provider object (a name goes in model="…")')
    return live


def turn_options(options: Mapping[str, Any], limits: Limits) -> tuple[Options, LiveValues]:
    if not options:
        return _NO_OPTIONS, LiveValues()
    _refuse_unknown(options, TurnOptions.__optional_keys__)
    data = {name: value for name, value in options.items() if value is not None}
    live = live_options({name: data.pop(name) for name in LiveOptions.__optional_keys__ & data.keys()})
    if "model" in data:
        check_model(data["model"])
        if live.provider is not None:
            raise InvalidOption("Give model or provider, not both.")
    if "provider_opts" in data:
        data["provider_opts"] = check_provider_opts(data["provider_opts"], limits.metadata_bytes)
    if "client_tools" in data:
        data["client_tools"] = check_client_tools(data["client_tools"], limits.metadata_bytes)
    validate.kind(data.get("budget"), "budget", isinstance(data.get("budget"), Budget), "a Budget")
    return Options(**data, given=live.given()), live


def _refuse_unknown(options: Mapping[str, Any], known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise InvalidOption(f"There is no option {min(unknown)!r} here. The options are: {', '.join(sorted(known))}.")
