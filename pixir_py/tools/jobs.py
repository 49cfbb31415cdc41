"""Jobs: work that outlives the call which started it, and ends with its session or its worker."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio
from attrs import define, field

from ..core.errors import PixirError
from ..core.events import SessionCreated

logger = logging.getLogger("pixir_py")

_POLL_SECONDS = 2
_KEPT_SECONDS = 3_600


class Work(Protocol):
    """What a job does."""

    async def run(self) -> None: ...


@define(eq=False)
class Job:
    """One job. It stays listed for an hour after its work is over, so that a later call can collect what is left."""

    work: Work
    session: SessionCreated
    _scope: trio.CancelScope = field(factory=trio.CancelScope, init=False)
    _gone: trio.Event = field(factory=trio.Event, init=False)

    def cancel(self) -> None:
        self._scope.cancel()

    async def end(self) -> None:
        """Cancel the work, and return once it has cleaned up and is no longer listed."""
        self.cancel()
        await self._gone.wait()


class Jobs:
    """One worker's jobs. They keep no session loaded."""

    def __init__(
        self, spawn: Callable[[Callable[[], Awaitable[None]]], None], log_of: Callable[[str], Awaitable[str | None]]
    ) -> None:
        """`log_of` gives the `log` of the session that the store has under an id, if any."""
        self._spawn, self._log_of = spawn, log_of
        self._jobs: dict[str, Job] = {}

    def start(self, id: str, session: SessionCreated, work: Work) -> Job:
        job = self._jobs[id] = Job(work, session)
        self._spawn(lambda: self._serve(id, job))
        return job

    def of(self, session: SessionCreated) -> dict[str, Job]:
        return {id: job for id, job in self._jobs.items() if job.session.log == session.log}

    async def end_all(self, session_id: str) -> None:
        """End the jobs of a session and of its descendants."""
        async with trio.open_nursery() as nursery:
            for job in self._jobs.values():
                if session_id in (job.session.session_id, *(job.session.spawn.ancestors if job.session.spawn else ())):
                    nursery.start_soon(job.end)

    async def _serve(self, id: str, job: Job) -> None:
        try:
            with job._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._end_when_deleted, job)
                    await job.work.run()
                    job._scope.deadline = trio.current_time() + _KEPT_SECONDS
        except Exception:
            logger.exception("A job of session %r crashed.", job.session.session_id)
        finally:
            del self._jobs[id]
            job._gone.set()

    async def _end_when_deleted(self, job: Job) -> None:
        """Poll the store, and cancel the job if its session is gone. Another worker's deletion is not announced."""
        while True:
            await trio.sleep(_POLL_SECONDS)
            with contextlib.suppress(PixirError):
                if await self._log_of(job.session.session_id) != job.session.log:
                    job.cancel()
