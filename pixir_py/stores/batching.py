"""Group commit: requests that arrive while a thread is at work share its next trip."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import trio
from attrs import define, field

from ..core.errors import StoreError

T = TypeVar("T")


@define(eq=False)
class _Ticket:
    done: trio.Event = field(factory=trio.Event)
    answer: Any = None


class Batcher(Generic[T]):
    """Runs `work` in a thread, one batch at a time. It gives an answer or an exception for each request."""

    def __init__(self, work: Callable[[list[T]], Sequence[object]]) -> None:
        self._work = work
        self._waiting: dict[_Ticket, T] = {}
        self._wake = trio.Event()
        self._closed = False

    async def submit(self, request: T) -> Any:
        """If cancelled, the request is either never run, or run whole with nobody told."""
        if self._closed:
            raise StoreError("The store is closed.")
        ticket = _Ticket()
        self._waiting[ticket] = request
        self._wake.set()
        try:
            await ticket.done.wait()
        finally:
            self._waiting.pop(ticket, None)
        if isinstance(ticket.answer, Exception):
            raise ticket.answer
        return ticket.answer

    async def serve(self) -> None:
        # A limiter of our own: the application's threads must not starve the store.
        limiter = trio.CapacityLimiter(1)
        batch: dict[_Ticket, T] = {}
        try:
            while True:
                await self._wake.wait()
                batch, self._waiting, self._wake = self._waiting, {}, trio.Event()
                if batch:
                    _answer(batch, await trio.to_thread.run_sync(self._run, [*batch.values()], limiter=limiter))
        finally:
            self._closed = True
            for left in (batch, self._waiting):
                _answer(left, [StoreError("The store is closed.") for _ in left])

    def _run(self, requests: list[T]) -> Sequence[object]:
        try:
            return self._work(requests)
        except Exception as error:
            return [error] * len(requests)


def _answer(batch: dict[_Ticket, T], answers: Sequence[object]) -> None:
    for ticket, answer in zip(batch, answers, strict=True):
        ticket.answer = answer
        ticket.done.set()
    batch.clear()
