"""The registry finds a session's task, or starts one. It is also each task's supervisor."""

from functools import partial
from typing import TypeVar

import trio
from msgspec import Struct, field

from .._util.exception_groups import describe
from ..core.errors import RuntimeClosed, SessionCrashed
from .callbacks import must_pass
from .task import Command, Exit, SessionTask
from .worker import Worker, logger

T = TypeVar("T")

_RESTART_WINDOW = 60.0


class _Monitor(Struct, eq=False):
    """The signal of one task's end, for the callers of `monitor`."""

    ended: trio.Event = field(default_factory=trio.Event)
    reason: Exit = "shutdown"


class Registry:
    """The loaded sessions of one runtime."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.tasks: dict[str, SessionTask] = {}
        self.closed = False
        self._idle: dict[SessionTask, None] = {}  # longest idle first
        self._leaving: set[SessionTask] = set()
        self._monitors: dict[str, _Monitor] = {}

    def find(self, session_id: str) -> SessionTask:
        if self.closed:
            raise RuntimeClosed
        task = self.tasks.get(session_id)
        if task is None:
            task = self.tasks[session_id] = SessionTask(self._worker, session_id, self._on_idle)
            self._worker.spawn(self._worker.variables, partial(self._supervise, task), f"session {session_id!r}")
            self._evict()
        return task

    async def ask(self, session_id: str, command: Command[T]) -> T:
        """Have the session's task carry out a command."""
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self.find(session_id).mailbox.ask(command)

    def mark_stale(self, session_id: str) -> None:
        """The session may have changed in the store. If that matters to anyone here, its task reads it again."""
        if not self.closed and (session_id in self.tasks or session_id in self._worker.bus.watched):
            self.find(session_id).poke(stale=True)

    async def monitor(self, session_id: str) -> Exit:
        if session_id not in self.tasks:
            await trio.lowlevel.checkpoint()
            return "unloaded"
        monitor = self._monitors.setdefault(session_id, _Monitor())
        await monitor.ended.wait()
        return monitor.reason

    async def drain(self) -> None:
        """Wait until no turn is running and no command is being served."""
        links, held = self._worker.links, self._worker.held
        while links.deliveries or held.any_to_begin or any(x.is_busy for x in self.tasks.values()):  # noqa: ASYNC110
            await trio.sleep(0.01)

    async def _supervise(self, task: SessionTask) -> None:
        reason: Exit = "shutdown"
        crashes: list[float] = []
        try:
            while True:
                try:
                    reason = await task.serve()
                    if not task.mailbox:
                        return
                    self._tell_monitors(task.id, reason)  # it was stopped or deleted, and later commands are waiting
                    task.restart()
                    reason = "shutdown"
                except BaseException as error:
                    if must_pass(error):
                        raise
                    now = trio.current_time()
                    crashes = [*(then for then in crashes if now - then < _RESTART_WINDOW), now]
                    if not self._on_crash(task, error, len(crashes)):
                        reason = "crashed"
                        return
        finally:
            self._retire(task, reason)

    def _on_crash(self, task: SessionTask, error: BaseException, count: int) -> bool:
        again = count <= self._worker.limits.restarts
        fate = "is loaded afresh" if again else f"has crashed {count} times and is not restarted"
        logger.error("The task of session %r crashed; it %s.", task.id, fate, exc_info=error)
        task.fail_current_command(SessionCrashed(f"Session {task.id!r} crashed on {describe(error)}. Try again."))
        if again:
            self._tell_monitors(task.id, "crashed")
            task.restart()
        return again

    def _retire(self, task: SessionTask, reason: Exit) -> None:
        del self.tasks[task.id]
        self._on_idle(task, False)
        task.mailbox.alarm.close()
        if reason in ("crashed", "shutdown"):
            self.closed |= reason == "shutdown"
            self._worker.closing |= self.closed
            task.give_up()
            gave_up = SessionCrashed(f"Session {task.id!r} keeps crashing. The pixir_py logger has the cause.")
            error = gave_up if reason == "crashed" else RuntimeClosed()
            task.fail_current_command(error)
            while envelope := task.mailbox.take():
                envelope.fail(error)
        task.forget_state()
        self._tell_monitors(task.id, reason)

    def _tell_monitors(self, session_id: str, reason: Exit) -> None:
        if monitor := self._monitors.pop(session_id, None):
            monitor.reason = reason
            monitor.ended.set()

    def _on_idle(self, task: SessionTask, idle: bool) -> None:
        if idle:
            self._idle[task] = None
            self._evict()
        else:
            self._idle.pop(task, None)
            self._leaving.discard(task)

    def _evict(self) -> None:
        """Unload the longest idle sessions while too many are loaded. Busy ones stay, even above the limit."""
        while self._idle and len(self.tasks) - len(self._leaving) > self._worker.limits.loaded_sessions:
            task = next(iter(self._idle))
            del self._idle[task]
            self._leaving.add(task)
            task.leave("unloaded")


# The task that tells loaded sessions about other workers' appends.

_RETRY_SECONDS = 1.0


async def watch_store(worker: Worker, registry: Registry) -> None:
    """It sleeps while this worker holds no turn and has no subscriber."""
    bus = worker.bus
    while True:
        while not bus.watched:
            await bus.first_watch.park()
        try:
            changed = await worker.store.changes()
        except Exception:
            logger.debug("The store could not say what changed.", exc_info=True)
            await trio.sleep(_RETRY_SECONDS)
            changed = None
        for session_id in list(bus.watched) if changed is None else changed:
            registry.mark_stale(session_id)
