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

    def finish(self, tickets: list[object], answers: Sequence[object]) -> None:
        self.answers = dict(zip(tickets, answers, strict=True))
        self.done.set()


class Batcher(Generic[T]):
    """Runs `work` a batch at a time, in a thread unless it is async. `work` returns each result or error.

    The thread does nothing else. malloc keeps each thread's peak, so if batches went to trio's shared threads, the
    process would grow by the largest transaction, some 3 MB, for each thread that it ever had.
    """

    def __init__(self, work: Callable[[list[T]], Sequence[object] | Awaitable[Sequence[object]]]) -> None:
        self._work: Callable[[list[T]], Any] = work
        self._is_async = inspect.iscoroutinefunction(work)
        self._next: _Batch[T] = _Batch()
        self._idle = trio.lowlevel.ParkingLot()
        self._for_thread: SimpleQueue[tuple[_Batch[T], list[object], list[T]] | None] = SimpleQueue()
        self._pid, self._token = os.getpid(), trio.lowlevel.current_trio_token()
        self._closed = self._has_thread = False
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
        if isinstance(answer, BaseException):
            raise answer
        return answer

    async def serve(self) -> None:
        try:
            while True:
                while not self._next.requests:
                    await self._idle.park()
                await self._run_next()
        finally:
            self._closed = True
            self._for_thread.put(None)
            self._next.done.set()

    async def _run_next(self) -> None:
        batch, self._next = self._next, _Batch()
        self.batches += 1
        tickets, requests = list(batch.requests), list(batch.requests.values())
        try:
            if self._is_async:
                batch.finish(tickets, await self._work(requests))
            else:
                await self._run_in_thread(batch, tickets, requests)
        except Exception as error:
            batch.finish(tickets, [error] * len(requests))
        finally:
            batch.done.set()

    async def _run_in_thread(self, batch: _Batch[T], tickets: list[object], requests: list[T]) -> None:
        """The thread's answer wakes the callers itself, which spares each a round of the event loop."""
        await trio.lowlevel.checkpoint_if_cancelled()
        forks.check_process(self._pid)
        if not self._has_thread:
            trio.lowlevel.start_thread_soon(self._serve_thread, lambda _: None)
            self._has_thread = True
        self._for_thread.put((batch, tickets, requests))
        try:
            await batch.done.wait()
        except trio.Cancelled:  # the connection must not be closed under the thread
            with trio.CancelScope(shield=True):
                await batch.done.wait()
            raise

    def _serve_thread(self) -> None:
        while job := self._for_thread.get():
            batch, tickets, requests = job
            try:
                answers = forks.uninterrupted(self._work, requests)
            except BaseException as error:
                answers = [error] * len(requests)
            self._token.run_sync_soon(batch.finish, tickets, answers)
            del job, batch, requests, answers  # an idle store keeps none in memory
