"""Group commit: requests that arrive while a thread is at work share its next trip."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import trio

from ..core.errors import StoreError

T = TypeVar("T")


class _Batch(Generic[T]):
    def __init__(self) -> None:
        self.requests: dict[object, T] = {}
        self.answers: dict[object, object] = {}
        self.done = trio.Event()


class Batcher(Generic[T]):
    """Runs `work` in a thread, one batch at a time. It gives an answer or an exception for each request."""

    def __init__(self, work: Callable[[list[T]], Sequence[object]]) -> None:
        self._work = work
        self._next: _Batch[T] = _Batch()
        self._idle = trio.lowlevel.ParkingLot()
        self._closed = False
        self.batches = 0

    async def submit(self, request: T) -> Any:
        """If cancelled, the request is either never run, or run whole with nobody told."""
        if self._closed:
            raise StoreError("The store is closed.")
        batch, ticket = self._next, object()
        batch.requests[ticket] = request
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
        # A limiter of our own: the application's threads must not starve the store.
        limiter = trio.CapacityLimiter(1)
        batch = self._next
        try:
            while True:
                while not self._next.requests:
                    await self._idle.park()
                batch, self._next = self._next, _Batch()
                tickets, requests = list(batch.requests), list(batch.requests.values())
                answers = await trio.to_thread.run_sync(self._run, requests, limiter=limiter)
                self.batches += 1
                batch.answers = dict(zip(tickets, answers, strict=True))
                batch.done.set()
                batch = self._next  # an idle store holds on to no answers
                del requests, answers
        finally:
            self._closed = True
            batch.done.set()
            self._next.done.set()

    def _run(self, requests: list[T]) -> Sequence[object]:
        try:
            return self._work(requests)
        except Exception as error:
            return [error] * len(requests)
