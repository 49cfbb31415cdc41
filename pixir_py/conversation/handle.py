"""What all of `conversation` uses: reaching a session's task, and checking a caller's options and text."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import trio

from ..core import validate
from ..core.errors import InvalidInput, InvalidOption, RuntimeClosed
from ..core.options import Budget, Checkpoint, Limits, Options, PermissionMode, check_client_tools, check_provider_opts
from ..core.state import State
from ..core.transaction import Transaction
from ..providers.models import check_model
from ..providers.protocol import Provider
from ..runtime import commands, screening
from ..runtime.agent import Asker
from ..runtime.config import TurnConfig, config_for_hooks, config_outside_turn
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.lifecycle import Session as Session
from ..runtime.live_values import LiveValues
from ..runtime.task import Command, View
from ..runtime.worker import Worker
from ..tools.schemas import answer_type

T = TypeVar("T")


def worker_of(runtime: Runtime) -> Worker:
    return registry_of(runtime).worker


def runtime_of(session: Session) -> Runtime:
    if not isinstance(session, Session):
        raise InvalidInput(f"Expected a session from conversation.start, not {type(session).__name__}.")
    return session.runtime


def check_id(worker: Worker, value: object, what: str = "session id") -> str:
    return validate.text(value, what, worker.limits.id_chars, "id_chars")


async def ask(session: Session, command: Command[T]) -> T:
    return await registry_of(runtime_of(session)).ask(session.id, command)


async def commit(session: Session, plan: Callable[[Transaction], T]) -> T:
    return await ask(session, commands.Edit(plan))


async def outliving_caller(worker: Worker, work: Callable[[], Awaitable[T]]) -> T:
    """Await work that goes on if the caller is cancelled, as a tool is when the work interrupts the tool's own turn."""
    done, results, errors = trio.Event(), list[T](), list[Exception]()

    async def run() -> None:
        try:
            results.append(await work())
        except Exception as error:
            errors.append(error)
        finally:
            done.set()

    await trio.lowlevel.checkpoint_if_cancelled()
    worker.spawn(worker.variables, run, "outliving")
    await done.wait()
    if not results:
        raise errors[0] if errors else RuntimeClosed
    return results[0]


async def view_of(session: Session) -> View:
    """The session as the store has it now."""
    registry = registry_of(runtime_of(session))
    if (task := registry.tasks.get(session.id)) and (view := task.peek()):
        await trio.lowlevel.checkpoint()
        return view
    return await registry.ask(session.id, commands.Read())


async def state_of(session: Session) -> State:
    return (await view_of(session)).state


# Options: checked, then split into what is stored and what is not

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
    sender: str | None
    """Who is calling. Their `context` is used only if they sent the turn."""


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
    sender: str | None


class RunOptions(_UntypedLiveOptions, StoredOptions, total=False):
    """All the options of a turn but `output`."""


class TurnOptions(RunOptions, total=False):
    """All the options of a turn."""

    output: Any


def live_options(options: Mapping[str, Any]) -> LiveValues:
    _refuse_unknown(options, LiveOptions.__optional_keys__)
    output = options.get("output")
    live = LiveValues(**{**options, "output": None if output is None else answer_type(output)})
    validate.kind(live.sender, "sender", isinstance(live.sender, str), "a string")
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
    if live.sender is not None:
        data["sender"] = validate.text(live.sender, "sender", limits.id_chars, "id_chars")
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


# Text, which hooks see before it is stored


async def input_hooks(
    session: Session, state: State, live: LiveValues | None = None, *, needs_tools: bool = False
) -> TurnConfig | None:
    """The config for showing what a person wrote to the session's hooks, or `None` if there are none to run.

    Raises `UnknownAgent` if the session has an `on_input` hook, and this runtime lacks an agent that binds it.
    """
    worker, created = worker_of(session.runtime), state.created
    if needs_tools and worker.agents.lacking(state) is None:
        return await config_outside_turn(worker, state, live or LiveValues(), agent=created.agent)
    if not (created.screened or worker.agents.may_have_hooks or worker.agents.may_refuse_prompts):
        return None
    return await config_for_hooks(worker, state, live or LiveValues(), required=created.screened, agent=created.agent)


async def screen(session: Session, text: str, *, context: Any = None) -> str:
    """The text as the session's `on_input` hooks leave it. It stores nothing, and raises as `send` would."""
    validate.kind(text, "text", isinstance(text, str), "a string")
    state = await state_of(session)
    config = await input_hooks(session, state, LiveValues(context=context)) if text else None
    return await screening.screen(config, state, "on_input", text) if config else text
