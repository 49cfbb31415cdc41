"""The task that acts on whatever falls due, and on orphaned turns, without being asked."""

import math
import random
import time
from contextlib import suppress
from typing import Literal, NamedTuple

import trio

from .._util.concurrency import for_each
from ..core.errors import (
    CorruptLog,
    NothingToResume,
    PixirError,
    SessionCrashed,
    SessionNotFound,
    StoreError,
    UnsupportedVersion,
)
from ..core.records import SessionInfo
from ..stores.protocol import Query, Quiet
from . import commands
from .registry import Registry
from .task import Command
from .worker import Worker, logger

Sweep = Literal["all", "watched"]

_SWEEP_SECONDS = 0.5
_AGAIN_SECONDS = 3
_AT_ONCE = 64
_QUERIES_BY_AGENT = 4
"""With up to this many agents, the store is asked for each, so that other agents' sessions cost nothing."""


class _Sighting(NamedTuple):
    """What a sweep saw of a session. While that stays the same, trying the session again would change nothing."""

    log: str
    seq: int
    due: int
    orphaned: bool


class Sweeper:
    """Polls the store for due times and orphans twice a second. It runs none of the user's code, so it cannot hang."""

    def __init__(self, worker: Worker, registry: Registry, sweep: Sweep) -> None:
        self._worker, self._registry, self._watched_only = worker, registry, sweep == "watched"
        self._tried: dict[_Sighting, float] = {}
        """When each session that a try left unchanged may be tried again."""
        self._failing = False

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Sweep until shutdown. The first sweep precedes `open_runtime`'s yield, so no `send` ends an orphan first."""
        worker = self._worker
        pause = await self._sweep()
        task_status.started()
        claimed = list(worker.bus.watched)
        while not worker.entered.is_set():
            await worker.entered.wait()
        for session_id in claimed:
            self._registry.mark_stale(session_id)
        while True:
            await trio.sleep(pause)
            if isinstance(worker.store, Quiet):
                with suppress(StoreError):
                    await worker.store.wait_until_sweepable()
            if worker.closing:
                return
            pause = await self._sweep()

    async def _sweep(self) -> float:
        """Act once on all that is due or orphaned. Returns the seconds until the next sweep."""
        began, now = trio.current_time(), time.time()
        try:
            found = {_sighting(info, now): info for info in await self._list(now)}
        except PixirError as error:
            if not self._failing:
                logger.warning("Could not look for what is due: %s", error)
            self._failing = True
            return _SWEEP_SECONDS
        self._failing = False
        self._tried = {sighting: again for sighting, again in self._tried.items() if sighting in found}
        wanted = [pair for pair in found.items() if self._tried.get(pair[0], -math.inf) <= began]
        random.shuffle(wanted)  # so that workers which found the same sessions do not contend for each in step
        await for_each(wanted, lambda pair: self._try(*pair), at_once=_AT_ONCE)
        # A store that has no index takes long to find nothing, and is asked less often.
        return _SWEEP_SECONDS if found else min(max(_SWEEP_SECONDS, 2 * (trio.current_time() - began)), 10)

    async def _list(self, now: float) -> list[SessionInfo]:
        worker, found = self._worker, []
        few = len(worker.agents.named) <= _QUERIES_BY_AGENT and not worker.agents.agent_for
        for agent in worker.agents.named if few else [None]:
            found += await worker.store.list_sessions(Query(review_due=now, agent=agent))
            if worker.auto_resume:
                found += await worker.store.list_sessions(Query(status="orphaned", agent=agent))
        if self._watched_only:
            found = [info for info in found if info.id in worker.bus.watched]
        return [info for info in found if worker.agents.may_have(info.agent)]

    async def _try(self, sighting: _Sighting, info: SessionInfo) -> None:
        worker, now = self._worker, time.time()
        self._tried[sighting] = math.inf
        stranded = info.status == "hibernated" and info.retry_at is not None and info.retry_at <= now
        if worker.auto_resume and (sighting.orphaned or stranded):
            await self._ask(sighting, info, commands.Resume(worker.unattended(), worker.context_for is not None))
        if sighting.due > stranded:
            self._tried[sighting] = min(self._tried[sighting], trio.current_time() + _AGAIN_SECONDS)
            await self._ask(sighting, info, commands.ActOnDue())

    async def _ask(self, sighting: _Sighting, info: SessionInfo, command: Command[object]) -> None:
        try:
            await self._registry.ask(info.id, command)
        except (NothingToResume, SessionNotFound, SessionCrashed):  # for example, another worker was first; look later
            self._tried[sighting] = trio.current_time() + _AGAIN_SECONDS
        except StoreError:
            self._tried[sighting] = -math.inf
        except (CorruptLog, UnsupportedVersion) as error:
            self._tried[sighting] = math.inf
            self._worker.report_unreadable(info.id, error)
        except PixirError as error:
            if not self._worker.closing:
                logger.warning("Session %r stays stopped: %s", info.id, error)


def _sighting(info: SessionInfo, now: float) -> _Sighting:
    return _Sighting(info.log, info.seq, sum(due <= now for due in info._due_times()), info.status == "orphaned")
