"""Group commit: requests that arrive while one batch runs form the next batch."""

import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import trio

from ..core.errors import StoreError
from . import forks

T = TypeVar("T")


class _Batch(Generic[T]):
    """Requests that are run together, and their answers, each under its caller's ticket."""

    def __init__(self) -> None:
        self.requests: dict[object, T] = {}
        self.answers: dict[object, object] = {}
        self.done = trio.Event()


class _OwnThread:
    """A thread that does one batcher's work and no other.

    malloc keeps each thread's peak. If batches went to trio's shared threads, the process would grow by the largest
    transaction, some 3 MB, for each thread that it ever had.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._pid, self._started = os.getpid(), False

    async def run(self, work: Callable[..., object], *args: object) -> object:
        """Like `trio.to_thread.run_sync`: once the work has begun, it is awaited to its end."""
        await trio.lowlevel.checkpoint_if_cancelled()
        forks.check_process(self._pid)
        if not self._started:
            trio.lowlevel.start_thread_soon(self._serve, lambda _: None)
            self._started = True
        task, token, answers = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token(), list[object]()

        def job() -> None:
            try:
                answers.append(forks.uninterrupted(work, *args))
            except BaseException as error:
                answers.append(error)
            token.run_sync_soon(trio.lowlevel.reschedule, task)

        self._jobs.put(job)
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        if isinstance(answer := answers.pop(), BaseException):
            raise answer
        return answer

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # an idle thread keeps no requests in memory

    def close(self) -> None:
        self._jobs.put(None)


class Batcher(Generic[T]):
    """Runs `work` a batch at a time, in a thread unless it is async. `work` returns each result or error."""

    def __init__(self, work: Callable[[list[T]], Sequence[object] | Awaitable[Sequence[object]]]) -> None:
        self._work: Callable[[list[T]], Any] = work
        self._thread = None if inspect.iscoroutinefunction(work) else _OwnThread()
        self._next: _Batch[T] = _Batch()
        self._idle = trio.lowlevel.ParkingLot()
        self._closed = False
        self.batches = 0

    async def submit(self, request: T) -> Any:
        """If cancelled, the request is either never run, or run whole and its answer dropped."""
        if self._closed:
            raise StoreError("The store is closed.")
        batch, ticket = self._next, object()
        batch.requests[ticket] = request
        if self._idle:
            self._idle.unpark()
        try:
            await batch.done.wait()
        finally:
            del batch.requests[ticket]
        answer = batch.answers[ticket] if ticket in batch.answers else StoreError("The store is closed.")
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def serve(self) -> None:
        batch = self._next
        try:
            while True:
                while not self._next.requests:
                    await self._idle.park()
                batch, self._next = self._next, _Batch()
                tickets, requests = list(batch.requests), list(batch.requests.values())
                answers = await self._run(requests)
                self.batches += 1
                batch.answers = dict(zip(tickets, answers, strict=True))
                batch.done.set()
                batch = self._next  # drop the references, so that an idle store keeps no answers in memory
                del requests, answers
        finally:
            self._closed = True
            if self._thread:
                self._thread.close()
            batch.done.set()
            self._next.done.set()

    async def _run(self, requests: list[T]) -> Any:
        try:
            return await (self._thread.run(self._work, requests) if self._thread else self._work(requests))
        except Exception as error:
            return [error] * len(requests)
