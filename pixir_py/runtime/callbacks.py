"""Calling users' functions: an async one on its own event loop, and a plain one in a thread.

A plain function first reserves a slot, and only then counts as started. So time spent waiting for a
thread is never held against a tool, and a crash during that wait loses nothing.
"""

import inspect
import logging
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import trio
from trio._core._run import GLOBAL_RUN_CONTEXT

from .._util import host
from .._util.exception_groups import holds
from ..core.options import Limits
from ..tools.tool import is_async

logger = logging.getLogger("pixir_py")

T = TypeVar("T")

_RETRY_SECONDS = 0.2

_current_slot: ContextVar["Slot | None"] = ContextVar("pixir_py.thread_slot", default=None)


class ThreadPool:
    """A limit on the threads of one kind of function. Tools, askers and the rest cannot starve each other."""

    def __init__(self, limits: Limits) -> None:
        self._awaited = trio.CapacityLimiter(limits.tool_threads)
        """Counts the threads whose result is still wanted. A stuck thread leaves it when it is abandoned."""
        self._alive: weakref.WeakValueDictionary[str, trio.CapacityLimiter] = weakref.WeakValueDictionary()
        """Counts each function's threads until they really end, so that stuck ones hold up only that function."""
        self._most_alive = limits.tool_threads + limits.abandoned_threads

    def _slot(self, name: str) -> "Slot":
        return Slot(self._alive.setdefault(name, trio.CapacityLimiter(self._most_alive)), self._awaited)

    def reserve_nowait(self, name: str) -> "Slot | None":
        slot = self._slot(name)
        if not all(limiter.available_tokens > 0 for limiter in slot.limiters):
            return None
        for limiter in slot.limiters:
            limiter.acquire_on_behalf_of_nowait(slot)
        slot.held = list(slot.limiters)
        return slot

    async def reserve(self, name: str) -> "Slot":
        slot = self._slot(name)
        try:
            for limiter in slot.limiters:
                await limiter.acquire_on_behalf_of(slot)
                slot.held.append(limiter)
        except BaseException:
            slot.release()
            raise
        return slot


class Slot:
    """The right to run one function in a thread. Either run one, or release it."""

    def __init__(self, alive: trio.CapacityLimiter, awaited: trio.CapacityLimiter) -> None:
        self.limiters = alive, awaited
        self.held: list[trio.CapacityLimiter] = []
        self._in_thread = self._released = False

    def release(self) -> None:
        """Give the slot back. A thread that still runs goes on counting against its own function."""
        self._released = True
        for limiter in list(self.held):
            if not (self._in_thread and limiter is self.limiters[0]):
                self.held.remove(limiter)
                limiter.release_on_behalf_of(self)

    async def run(self, function: Callable[[], object], gate: Callable[[], Awaitable[None]]) -> Any:
        """Await `gate`, then call the function in a thread. If cancelled, the thread is abandoned."""

        def work() -> tuple[object, BaseException | None]:
            _current_slot.set(self)
            try:
                return function(), None
            except BaseException as error:  # returned, so that only a failure to start the thread is raised
                return None, error

        try:
            while True:
                await gate()
                try:
                    value, error = await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self)  # type: ignore[arg-type]
                    break
                except RuntimeError as refusal:
                    logger.warning("The system has no thread to spare, so a function waits: %s", refusal)
                    await trio.sleep(_RETRY_SECONDS)
        finally:
            self.release()
        if isinstance(error, KeyboardInterrupt | StopIteration):  # raised here, these would mean something else
            raise RuntimeError(f"the function raised {type(error).__name__}") from error
        if error:
            raise error
        return value

    # trio calls these two as it would a limiter's: before a thread starts, and when it has really ended.

    async def acquire_on_behalf_of(self, _: object) -> None:
        self._in_thread = True

    def release_on_behalf_of(self, _: object) -> None:
        self._in_thread = False
        if self._released:
            self.release()


@contextmanager
def lend_thread_slot() -> Iterator[None]:
    """Let another function have this thread's slot while it waits for a session, which may need a slot to finish."""
    slot = _current_slot.get()
    limiters = list(slot.held) if slot else []
    for limiter in limiters:
        limiter.total_tokens += 1
    try:
        yield
    finally:
        for limiter in limiters:
            limiter.total_tokens -= 1


def must_pass(error: BaseException) -> bool:
    """Whether the error must be re-raised: a cancellation or a `KeyboardInterrupt`.

    Anything else that users' code raises is a failure of that code, `SystemExit` and `GeneratorExit` included.
    """
    return holds(error, (trio.Cancelled, KeyboardInterrupt))


async def _no_gate() -> None:
    pass


class Callbacks:
    """Calls users' functions for one runtime, and holds the thread pools for the plain ones."""

    def __init__(self, limits: Limits) -> None:
        self.host, self._limits = host.current.get(), limits
        self.tool_threads, self.asker_threads, self._other_threads = (ThreadPool(limits) for _ in range(3))

    async def call(self, function: Callable[..., T | Awaitable[T]], *args: Any, pool: ThreadPool | None = None) -> T:
        name = getattr(function, "__qualname__", "")
        slot = None if is_async(function) else await (pool or self._other_threads).reserve(name)
        return await self.run(partial(function, *args), slot)

    async def call_in_time(
        self, function: Callable[..., T | Awaitable[T]], *args: Any, pool: ThreadPool | None = None
    ) -> T:
        """Like `call`, but raises `TimeoutError` after `Limits.callback_seconds`."""
        with trio.move_on_after(seconds := self._limits.callback_seconds) as timeout:
            result = await self.call(function, *args, pool=pool)
            if not timeout.cancel_called:  # a hook that swallows its timeout has not done its work
                return result
        raise TimeoutError(f"it took over {seconds:g} seconds (Limits.callback_seconds)")

    async def run(
        self,
        function: Callable[[], T | Awaitable[T]],
        slot: Slot | None,
        gate: Callable[[], Awaitable[None]] = _no_gate,
    ) -> T:
        """Call the function, in a thread if it has a slot. `gate` is awaited just before the function begins."""
        result: T | Awaitable[T]
        if slot:
            result = await slot.run(function, gate)
        else:
            await gate()
            result = function()
        if not inspect.isawaitable(result):
            return result
        return await (self.host.run_there(result, self._limits.cancel_seconds) if self.host else result)


@contextmanager
def outside_task() -> Iterator[None]:
    """Hide the running task from trio, which has no public way to do that.

    A workflow's body runs inside its session's task. A cancel scope or a nursery that it opened by mistake would
    become that task's. In this block it raises `RuntimeError` instead.
    """
    task = vars(GLOBAL_RUN_CONTEXT).pop("task")
    try:
        yield
    finally:
        GLOBAL_RUN_CONTEXT.task = task
