"""`open_runtime`, and the two objects that callers hold: a runtime, and a session in it."""

import os
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import get_args

import trio
from attrs import field, frozen

from .._util.alarms import Alarm
from .._util.exception_groups import unwrapped
from ..core import validate
from ..core.errors import InvalidInput, PixirError, RuntimeClosed
from ..core.options import Limits
from ..stores.protocol import Commit, Store
from ..stores.urls import resolve_store
from ..tools.workspace import check_sandboxes, default_store
from .agent import Agent
from .directory import AgentFor, Directory
from .log import release_of
from .prices import load_catalog
from .registry import Registry, watch_store
from .sweeper import Sweeper
from .worker import ContextFor, Sweep, Worker, new_id


@frozen(kw_only=True)
class Stats:
    """A worker's load now, with its counts and means since it opened."""

    sessions_loaded: int
    turns_running: int
    appends: int
    commits: int
    commit_batch: float
    """Appends for each commit."""
    commit_delay: float
    """Seconds from an append's start until it is durable."""


@frozen(eq=False)
class Runtime:
    """One worker. Hand it to the functions of `conversation`."""

    _worker: Worker = field(repr=False)
    _registry: Registry = field(repr=False)

    @property
    def agents(self) -> tuple[Agent, ...]:
        return tuple(self._worker.agents.listed.values())

    @property
    def limits(self) -> Limits:
        return self._worker.limits

    def _delay_entry(self) -> Callable[[float], None]:
        """Hold back the turns that the worker took up by itself, until a bridge's caller has its runtime.

        The bridge calls the returned function with the seconds that remain until then.
        """
        worker = self._worker
        worker.entered = trio.Event()
        return lambda seconds: Alarm(worker.alarms, worker.entered.set).ring_by(trio.current_time() + seconds)

    def stats(self) -> Stats:
        """This worker's load and counters. The method never waits, and any thread may call it."""
        worker, tasks = self._worker, list(self._registry.tasks.values())
        commits = getattr(worker.store, "commits", worker.appends)
        return Stats(
            sessions_loaded=len(tasks),
            turns_running=sum(task.runs_turn for task in tasks),
            appends=worker.appends,
            commits=commits,
            commit_batch=worker.appends / max(commits, 1),
            commit_delay=worker.append_seconds / max(worker.appends, 1),
        )


@frozen
class Session:
    """A handle to a session. It holds only a runtime and an id, so it stays valid across unloads and crashes."""

    runtime: Runtime = field(repr=False)
    id: str


USE_A_BRIDGE = "On asyncio, use the functions of pixir_py.aio; in blocking code, those of pixir_py.sync."
_RELEASE_SECONDS = 2


def registry_of(runtime: Runtime) -> Registry:
    """The registry behind a caller's runtime, once it is checked that the caller may use it."""
    if not isinstance(runtime, Runtime):
        raise InvalidInput(f"Expected the runtime that open_runtime yields, not {type(runtime).__name__}.")
    if runtime._worker.pid != os.getpid():
        raise RuntimeClosed("This runtime belongs to the process that opened it. Open another after the fork.")
    if runtime._registry.closed:
        raise RuntimeClosed
    if runtime._worker.thread != threading.get_ident() or not trio.lowlevel.in_trio_task():
        raise InvalidInput(f"This runtime runs on another event loop. {USE_A_BRIDGE}")
    return runtime._registry


@asynccontextmanager
async def open_runtime(
    agents: Iterable[Agent] = (),
    *,
    store: str | Store | None = None,
    limits: Limits = Limits(),  # noqa: B008
    shutdown_grace: float = 10,
    auto_resume: bool = True,
    context_for: ContextFor | None = None,
    agent_for: AgentFor | None = None,
    sweep: Sweep = "all",
) -> AsyncIterator[Runtime]:
    """Run sessions until the block is left.

    Leaving refuses new turns and gives running ones `shutdown_grace` seconds to end, or none if
    the block raised or was cancelled. The rest are left `orphaned`.

    Args:
        agents: The first is the default of new sessions. With none, sessions can be read and
            reviews decided, but no turn runs.
        store: `"sqlite:PATH"`, `"jsonl:DIR"`, `"postgresql://…"`, `"memory:"` or a store object. The default is
            `.pixir/sessions.db`, or for an agent with a shell a file in the user's data folder.
        auto_resume: Take up the turns of workers that have died or shut down.
        context_for: Makes the `context` of a turn that has none, from its session's info.
        agent_for: From a session's info to its agent, or to `None` for the listed one of that name.
        sweep: With `"watched"`, timers, expiries and `auto_resume` act only on sessions that have a subscriber,
            a waiter or a turn in this runtime.
    """
    if not trio.lowlevel.in_trio_task():
        raise InvalidInput(f"This function runs on trio. {USE_A_BRIDGE}")
    validate.number(shutdown_grace, "shutdown_grace", least=0)
    validate.kind(limits, "limits", isinstance(limits, Limits), "a Limits")
    validate.kind(context_for, "context_for", callable(context_for), "a function")
    validate.kind(agent_for, "agent_for", callable(agent_for), "a function")
    validate.one_of(sweep, "sweep", get_args(Sweep))
    directory = Directory(agents, agent_for)
    worker_id = new_id(f"{os.getpid()}-", size=6)

    if store is None:
        store = default_store(None if agent_for else directory.named.values())
    await check_sandboxes(directory.named.values())
    await load_catalog(agent.model for agent in directory.named.values() if agent.model)
    resolved = resolve_store(store, limits.store_seconds)
    async with resolved.connect(worker_id) as connection, AsyncExitStack() as last_steps:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                worker = Worker(
                    id=worker_id,
                    agents=directory,
                    limits=limits,
                    store=connection,
                    nursery=nursery,
                    context_for=context_for,
                    auto_resume=auto_resume,
                    sweep=sweep,
                    store_path=getattr(resolved, "path", None),
                )
                registry = worker.sessions = Registry(worker)
                runtime = Runtime(worker, registry)
                worker.handle, worker.post = partial(Session, runtime), registry.poster.wake
                last_steps.push_async_exit(partial(_release_turns, worker))
                try:
                    await _start_services(worker, registry)
                    worker.entered.set()
                    yield runtime
                    worker.closing = True
                    with trio.move_on_after(shutdown_grace):
                        await registry.drain()
                finally:
                    worker.closing = registry.closed = True
                    worker.bus.close()
                    nursery.cancel_scope.cancel()
        await worker.models.connections.close()


async def _release_turns(worker: Worker, _: object, error: BaseException | None, __: object) -> None:
    """Unless the program has failed, say that the unfinished turns did not kill their worker."""
    if (unfinished := worker.held.running()) and not isinstance(error, Exception):
        with trio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(PixirError):
            await worker.store.commit(Commit(puts=[release_of(id, worker.id) for id in unfinished]))


async def _start_services(worker: Worker, registry: Registry) -> None:
    nursery = worker.nursery
    nursery.start_soon(worker.alarms.serve)
    nursery.start_soon(worker.models.connections.serve)
    nursery.start_soon(watch_store, worker, registry)
    await worker.toolsets.open(worker.agents.named.values())
    nursery.start_soon(worker.relay.keep_sending)
    nursery.start_soon(worker.relay.keep_receiving)
    if worker.auto_resume and worker.sweep == "all" and worker.agents.named:
        await worker.store.offer(list(worker.agents.named))
    if worker.agents.named or worker.agents.agent_for:
        await nursery.start(Sweeper(worker, registry).serve)
