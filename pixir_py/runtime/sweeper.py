"""The task that acts on whatever falls due, and on orphaned turns, without being asked."""

import math
import random
import time
from contextlib import suppress
from typing import NamedTuple

import trio

from .._util.concurrency import for_each
from ..core.errors import CorruptLog, PixirError, StoreError, UnsupportedVersion
from ..stores.protocol import Due
from .log import Restored
from .registry import Registry
from .worker import Worker, logger

_SWEEP_SECONDS = 0.5
_AGAIN_SECONDS = 3
_AT_ONCE = 64


class _Sighting(NamedTuple):
    """What a sweep saw of a session. While that stays the same, trying the session again would change little."""

    log: str
    seq: int
    entries: int
    posts: int
    orphaned: bool


class Sweeper:
    """Polls the store for due times and orphans twice a second. It runs none of the user's code, so it cannot hang."""

    def __init__(self, worker: Worker, registry: Registry) -> None:
        self._worker, self._registry = worker, registry
        self._tried: dict[_Sighting, float] = {}
        """When each session that a try left unchanged may be tried again."""
        self._failing = False

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Sweep until shutdown. The first sweep precedes `open_runtime`'s yield, and its turns begin after that."""
        worker = self._worker
        pause = await self._sweep()
        task_status.started()
        while not worker.entered.is_set():
            await worker.entered.wait()
        for session_id in worker.held.running():
            self._registry.mark_stale(session_id)
        while True:
            await trio.sleep(pause)
            with suppress(StoreError):
                await worker.store.wait_until_sweepable()
            if worker.closing:
                return
            pause = await self._sweep()

    async def _sweep(self) -> float:
        """Act once on all that is due or orphaned. Returns the seconds until the next sweep."""
        worker, began = self._worker, trio.current_time()
        agents = None if worker.agents.agent_for else worker.agents.named.keys()
        try:
            due = await worker.store.due(time.time(), agents, orphans=worker.auto_resume)
        except PixirError as error:
            if not self._failing:
                logger.warning("Could not look for what is due: %s", error)
            self._failing = True
            return _SWEEP_SECONDS
        self._failing = False
        found = {_sighting(x): x for x in due if worker.sweep == "all" or self._is_watched(x)}
        self._tried = {sighting: again for sighting, again in self._tried.items() if sighting in found}
        wanted = [one for sighting, one in found.items() if self._tried.get(sighting, -math.inf) <= began]
        if wanted:
            random.shuffle(wanted)  # so that workers which found the same sessions do not contend for each in step
            await for_each(wanted, self._try, at_once=_AT_ONCE)
        # A store that has no index takes long to find nothing, and is asked less often.
        return _SWEEP_SECONDS if found else min(max(_SWEEP_SECONDS, 2 * (trio.current_time() - began)), 10)

    def _is_watched(self, due: Due) -> bool:
        return due.info.id in self._worker.bus.watched or due.info.root in self._worker.bus.watched

    async def _try(self, due: Due) -> None:
        worker, info, again = self._worker, due.info, trio.current_time() + _AGAIN_SECONDS
        left_for_others = info.status == "hibernated" and info.retry_at is not None and info.retry_at <= time.time()
        only_stopped = due.entries <= left_for_others
        try:
            if due.posts:
                worker.post(info.id)
                has_more = due.entries or (info.status == "orphaned" and worker.auto_resume)
                if not (has_more and worker.agents.may_have(info.agent)):
                    return
            if only_stopped and not worker.auto_resume:
                again = again if due.posts else math.inf
                return
            lacking = await self._registry.act_on_due(info.id)
            if only_stopped and (lacking or left_for_others) and not due.posts:
                again = math.inf
                if lacking:
                    logger.warning("Session %r stays stopped: this worker lacks %s.", info.id, lacking)
        except (StoreError, Restored):
            again = -math.inf
        except (CorruptLog, UnsupportedVersion) as error:
            again = math.inf
            worker.report_unreadable(info.id, error)
        except PixirError as error:
            logger.debug("Session %r was not swept: %s", info.id, error)
        finally:
            self._tried[_sighting(due)] = again


def _sighting(due: Due) -> _Sighting:
    return _Sighting(due.info.log, due.info.seq, due.entries, due.posts, due.info.status == "orphaned")
