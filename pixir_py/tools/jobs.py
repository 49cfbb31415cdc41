"""Jobs: work that outlives the call which started it, and ends with its session or its worker."""

import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import trio
from msgspec import Struct, field

from ..core.errors import PixirError
from ..core.events import SessionCreated

logger = logging.getLogger("pixir_py")

_POLL_SECONDS = 2
_KEPT_SECONDS = 3_600


class Work(Protocol):
    """What a job does."""

    async def run(self) -> None: ...


Kind = TypeVar("Kind", bound=Work)


class _Job(Struct, eq=False):
    """One job. It stays listed for an hour after its work is over, so that a later call can collect what is left."""

    work: Work
    session: SessionCreated
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    gone: trio.Event = field(default_factory=trio.Event)


class Jobs:
    """One worker's jobs. They keep no session loaded."""

    def __init__(
        self, spawn: Callable[[Callable[[], Awaitable[None]]], None], log_of: Callable[[str], Awaitable[str | None]]
    ) -> None:
        """`log_of` gives the `log` of the session that the store has under an id, if any."""
        self._spawn, self._log_of = spawn, log_of
        self._jobs: dict[str, _Job] = {}

    def start(self, session: SessionCreated, work: Work) -> str:
        """Returns the job's id."""
        id = f"job_{os.urandom(5).hex()}"
        self._jobs[id] = _Job(work, session)
        self._spawn(lambda: self._serve(id))
        return id

    def of(self, session: SessionCreated, kind: type[Kind]) -> dict[str, Kind]:
        """The session's work of that kind, by its job's id."""
        return {id: x.work for id, x in self._jobs.items() if x.session.log == session.log and isinstance(x.work, kind)}

    async def end(self, id: str) -> None:
        """Cancel a job, even if this task is cancelled, and return once it has cleaned up and is no longer listed."""
        if job := self._jobs.get(id):
            job.scope.cancel()
            await job.gone.wait()

    async def end_all(self, session_id: str) -> None:
        """End the jobs of a session and of its descendants."""
        async with trio.open_nursery() as nursery:
            for id, job in self._jobs.items():
                if session_id in (job.session.session_id, *(job.session.spawn.ancestors if job.session.spawn else ())):
                    nursery.start_soon(self.end, id)

    async def _serve(self, id: str) -> None:
        job = self._jobs[id]
        try:
            with job.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._end_when_deleted, job)
                    await job.work.run()
                    job.scope.deadline = trio.current_time() + _KEPT_SECONDS
        except Exception:
            logger.exception("A job of session %r crashed.", job.session.session_id)
        finally:
            del self._jobs[id]
            job.gone.set()

    async def _end_when_deleted(self, job: _Job) -> None:
        """Poll the store, and cancel the job if its session is gone. Another worker's deletion is not announced."""
        while True:
            await trio.sleep(_POLL_SECONDS)
            with contextlib.suppress(PixirError):
                if await self._log_of(job.session.session_id) != job.session.log:
                    job.scope.cancel()
