"""The registry: it finds a session's task or starts one, supervises it, and tells it of mail and of others' writes."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec import Struct, field

from .._util.exception_groups import describe
from ..core.errors import CorruptLog, PixirError, RuntimeClosed, SessionCrashed, StoreError, UnsupportedVersion
from ..core.state import State
from ..core.transaction import Plan
from . import commands
from .callbacks import must_pass
from .live_values import LiveValues
from .outbox import Poster
from .task import Command, Exit, SessionTask
from .worker import Worker, logger

T = TypeVar("T")

_RESTART_WINDOW = 60.0
_RETRY_SECONDS = 1.0


class _Monitor(Struct, eq=False):
    """The signal of one task's end, for the callers of `monitor`."""

    ended: trio.Event = field(default_factory=trio.Event)
    reason: Exit = "shutdown"


class _Delivery(Struct, eq=False):
    """The task that has one session collect its mail."""

    live: LiveValues | None
    """The values that came with mail which is still to be collected. `None` if there is no such mail."""
    done: trio.Event = field(default_factory=trio.Event)


class Registry:
    """The loaded sessions of one runtime."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.tasks: dict[str, SessionTask] = {}
        self.closed = False
        self.poster = Poster(worker)
        self._idle: dict[SessionTask, None] = {}  # longest idle first
        self._leaving: set[SessionTask] = set()
        self._monitors: dict[str, _Monitor] = {}
        self._deliveries: dict[str, _Delivery] = {}

    def find(self, session_id: str) -> SessionTask:
        if self.closed:
            raise RuntimeClosed
        task = self.tasks.get(session_id)
        if task is None:
            task = self.tasks[session_id] = SessionTask(self.worker, session_id, self._on_idle)
            self.worker.spawn(self.worker.variables, partial(self._supervise, task), f"session {session_id!r}")
            self._evict()
        return task

    async def ask(self, session_id: str, command: Command[T]) -> T:
        """Have the session's task carry out a command."""
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self.find(session_id).commands.ask(command)

    def mark_stale(self, session_id: str) -> None:
        """The session may have changed in the store. If that matters to anyone here, its task reads it again."""
        if not self.closed and (session_id in self.tasks or session_id in self.worker.bus.watched):
            self.find(session_id).poke(stale=True)

    async def monitor(self, session_id: str) -> Exit:
        if session_id not in self.tasks:
            await trio.lowlevel.checkpoint()
            return "unloaded"
        monitor = self._monitors.setdefault(session_id, _Monitor())
        await monitor.ended.wait()
        return monitor.reason

    async def drain(self) -> None:
        """Wait until no turn is running, no command is being served and no message is being posted."""
        held, posts = self.worker.held, self.poster.busy
        while self._deliveries or posts or held.any_to_begin or any(x.is_busy for x in self.tasks.values()):  # noqa: ASYNC110
            await trio.sleep(0.01)

    async def forget(self, deleted: Collection[str]) -> None:
        """End the tasks, subscriptions and jobs that this worker has for these deleted sessions."""
        untold = dict.fromkeys(deleted)
        try:
            for session_id in deleted:
                await self.worker.jobs.end_all(session_id)
                with suppress(StoreError, SessionCrashed):
                    if session_id in self.tasks or session_id in self.worker.bus.watched:
                        await self.ask(session_id, commands.Forget())
                    del untold[session_id]
        finally:
            for session_id in untold:  # no other worker will tell them, so each reads until the store answers
                self.mark_stale(session_id)

    # For a turn's effects

    async def read(self, session_id: str) -> State:
        return (await self._ask_until_answered(session_id, commands.Read())).state

    async def edit(self, session_id: str, plan: Plan) -> None:
        await self._ask_until_answered(session_id, commands.Edit(plan))

    async def _ask_until_answered(self, session_id: str, command: Command[T]) -> T:
        """At a shutdown this waits to be cancelled, so that the shutdown is no call's result."""
        while True:
            with suppress(StoreError, SessionCrashed, RuntimeClosed):
                return await self.ask(session_id, command)
            await trio.sleep(_RETRY_SECONDS)

    # Mail

    def deliver(self, session_id: str, live: LiveValues) -> None:
        if delivery := self._deliveries.get(session_id):
            delivery.live = delivery.live if delivery.live and live.unattended else live
        elif not self.closed:
            self._deliveries[session_id] = _Delivery(live)
            self.worker.spawn(self.worker.variables, partial(self._keep_delivering, session_id), "deliver")

    async def _keep_delivering(self, session_id: str) -> None:
        delivery = self._deliveries[session_id]
        try:
            while live := delivery.live:
                delivery.live = None
                try:
                    await self.ask(session_id, commands.Collect(live))
                except PixirError as error:  # the mail stays in the store, where a sweep finds it
                    logger.info("Session %r could not collect its mail: %s", session_id, error)
        finally:
            del self._deliveries[session_id]
            self.worker.held.with_mail.pop(session_id, None)
            delivery.done.set()

    async def settle(self, state: State) -> None:
        """Wait until the mail that this worker has posted to a session and its ancestors has been recorded."""
        for session_id in state.id, *reversed(state.ancestors):
            if delivery := self._deliveries.get(session_id):
                await delivery.done.wait()

    async def collect_upwards(self, state: State) -> None:
        """Have a session and then its ancestors record their mail, whichever worker posted it."""
        for session_id in state.id, *reversed(state.ancestors):
            self.deliver(session_id, self.worker.unattended())
            if delivery := self._deliveries.get(session_id):
                await delivery.done.wait()

    async def pass_mail_down(self, state: State, live: LiveValues) -> bool:
        """Before a descendant goes on: see that no stop, which a crash has held up, is still on its way from above.

        Returns whether the mail has woken the descendant's own turn.
        """
        if not state.spawn:
            return False
        for session_id in state.ancestors:
            with suppress(CorruptLog, UnsupportedVersion):
                await self.ask(session_id, commands.Collect(live.for_relative(session_id)))
        return bool(await self.ask(state.id, commands.Collect(live)))

    async def act_on_due(self, session_id: str) -> str | None:
        """See `commands.ActOnDue`."""
        await self.pass_mail_down((await self.ask(session_id, commands.Read())).state, self.worker.unattended())
        return await self.ask(session_id, commands.ActOnDue())

    def act_at(self, session_id: str, due: float) -> None:
        async def act() -> None:
            await trio.sleep(max(due - time.time(), 0))
            with suppress(PixirError):  # it stays due, so a sweep finds it
                if not self.worker.closing:
                    await self.act_on_due(session_id)

        self.worker.spawn(self.worker.variables, act, "due")

    # Supervision

    async def _supervise(self, task: SessionTask) -> None:
        reason: Exit = "shutdown"
        crashes: list[float] = []
        try:
            while True:
                try:
                    reason = await task.serve()
                    if not task.commands:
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
        again = count <= self.worker.limits.restarts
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
        task.commands.alarm.close()
        if reason in ("crashed", "shutdown"):
            self.closed |= reason == "shutdown"
            self.worker.closing |= self.closed
            task.give_up()
            gave_up = SessionCrashed(f"Session {task.id!r} keeps crashing. The pixir_py logger has the cause.")
            error = gave_up if reason == "crashed" else RuntimeClosed()
            task.fail_current_command(error)
            while envelope := task.commands.take():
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
        while self._idle and len(self.tasks) - len(self._leaving) > self.worker.limits.loaded_sessions:
            task = next(iter(self._idle))
            del self._idle[task]
            self._leaving.add(task)
            task.leave("unloaded")


async def watch_store(worker: Worker, registry: Registry) -> None:
    """Tell sessions about other workers' writes. It sleeps while this worker holds no turn and has no subscriber."""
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
