"""Checking a caller's session or runtime, and reaching the worker and the task behind it."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import trio

from ..core import validate
from ..core.errors import InvalidInput, InvalidOption, RuntimeClosed, UnknownAgent
from ..core.options import Budget, Checkpoint, Limits, Options, PermissionMode, check_client_tools, check_provider_opts
from ..core.state import State
from ..core.transaction import Transaction
from ..providers.models import check_model
from ..providers.protocol import Provider
from ..runtime import commands
from ..runtime.agent import Asker
from ..runtime.config import TurnConfig
from ..runtime.lifecycle import USE_A_BRIDGE, Runtime
from ..runtime.lifecycle import Session as Session
from ..runtime.live_values import LiveValues
from ..runtime.screening import screen_prompt
from ..runtime.task import Command, View
from ..runtime.worker import Worker
from ..tools.schemas import answer_type

T = TypeVar("T")


def worker_of(runtime: Runtime) -> Worker:
    if not isinstance(runtime, Runtime):
        raise InvalidInput(f"Expected the runtime that open_runtime yields, not {type(runtime).__name__}.")
    if runtime._worker.pid != os.getpid():
        raise RuntimeClosed("This runtime belongs to the process that opened it. Open another after the fork.")
    if runtime._registry.closed:
        raise RuntimeClosed
    if not trio.lowlevel.in_trio_task() or trio.lowlevel.current_trio_token() is not runtime._worker.token:
        raise InvalidInput(f"This runtime runs on another event loop. {USE_A_BRIDGE}")
    return runtime._worker


def runtime_of(session: Session) -> Runtime:
    if not isinstance(session, Session):
        raise InvalidInput(f"Expected a session from conversation.start, not {type(session).__name__}.")
    worker_of(session.runtime)
    return session.runtime


def check_id(worker: Worker, value: object, what: str = "session id") -> str:
    return validate.text(value, what, worker.limits.id_chars, "id_chars")


async def ask(session: Session, command: Command[T]) -> T:
    return await runtime_of(session)._registry.ask(session.id, command)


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
    registry = runtime_of(session)._registry
    if (task := registry.tasks.get(session.id)) and (view := task.peek()):
        await trio.lowlevel.checkpoint()
        return view
    return await registry.ask(session.id, commands.Read())


async def state_of(session: Session) -> State:
    return (await view_of(session)).state


# The options of `send`, `resume` and `decide`: checked, then split into what is stored and what is not.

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


# Showing a caller's text to the agent's hooks, before any of it is stored.


async def config_if_known(
    session: Session, state: State, agent: str, live: LiveValues, *, screened: bool
) -> TurnConfig | None:
    """The config for running that agent's hooks in the session, or `None` if this runtime lacks the agent.

    Raises `UnknownAgent` instead if `screened`, which means that the missing agent has hooks for this text.
    """
    worker = session.runtime._worker
    try:
        return TurnConfig(worker, await worker.find_agent(state, agent), Options(), live)
    except UnknownAgent:
        if screened:
            raise _hooks_missing(agent) from None
        return None


async def screen_prompts(session: Session, prompts: list[str]) -> list[str]:
    """Run `on_input` hooks on prompts that start no turn now: a timer's, and those edited into a history."""
    if not (any(prompts) and session.runtime._worker.agents.may_screen_input):
        return prompts
    state = await state_of(session)
    config = await config_if_known(session, state, state.created.agent, LiveValues(), screened=state.created.screened)
    return [await screen_prompt(config, state, text) if config and text else text for text in prompts]


def storing_prompts(session: Session, plan: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    """Wrap a plan that stores prompts, so that it is refused if they needed hooks which this runtime lacks."""

    def checked(tx: Transaction) -> T:
        if tx.state.created.screened and not session.runtime._worker.agents.may_have(tx.state.created.agent):
            raise _hooks_missing(tx.state.created.agent)
        return plan(tx)

    return checked


def _hooks_missing(agent: str) -> UnknownAgent:
    return UnknownAgent(f"The hooks of agent {agent!r} must see this text first, and this runtime lacks that agent.")
