"""The log of one loaded session, as its task reads it and appends to it."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence

import trio

from ..core import codec
from ..core.errors import SessionNotFound, StoreError
from ..core.state import State
from ..core.transaction import Transaction
from ..stores.protocol import Conflict
from .log_reader import PAGE, decode_page, fold
from .worker import Worker, new_id

_RETRY_DELAYS = (0.0, 0.05, 0.2, 0.8)


class Log:
    """A session's stored events, folded into a state that is never ahead of the store."""

    def __init__(self, worker: Worker, session_id: str) -> None:
        self._worker, self._store, self._id = worker, worker.store, session_id
        self.topic = worker.bus.topic(session_id)
        self.state: State | None = None
        """`None` before the first read, and if there is no such session."""
        self.unsure: Sequence[bytes] = ()
        """The records of an append that failed, but that the store may have written all the same."""
        self.current_at = -math.inf
        """A time at which `state` was the store's: when the newest read or append began."""
        self._dead_worker: str | None = None

    @property
    def orphaned(self) -> bool:
        """Whether the turn's owner was dead at the last read."""
        return self._dead_worker is not None and self.state is not None and self.state.owner == self._dead_worker

    def begin(self) -> Transaction:
        if self.state is None:
            raise SessionNotFound._of(self._id)
        return Transaction(self.state, time.time(), worker=self._worker.id, orphaned=self.orphaned)

    def is_at_end(self) -> bool:
        """Whether the store can tell without waiting that nothing is new, and that no other worker runs the turn."""
        state, store, now = self.state, self._worker.peekable, trio.current_time()
        if state and store and store.ends_at(self._id, state.created.log, state.seq):
            self.current_at = now
            return True
        return False

    async def refresh(self) -> None:
        """Read and publish what others have appended."""
        if self.is_at_end():
            return await trio.lowlevel.checkpoint_if_cancelled()
        after = self.state.seq if self.state else 0
        while True:
            began = trio.current_time()
            page = await self._store.read(self._id, after, PAGE)
            if self.topic.log and (page is None or page.info.log != self.topic.log):
                self.forget()
                after = 0
                continue
            if page is None:
                return
            if after + 1 < (page.info.first if self.state else page.info.base):
                self.state, after = None, page.info.base - 1
                continue
            if page.info.seq < after:
                raise codec.damaged(f"Session {self._id!r}", f"it had {after} events and now has {page.info.seq}")
            for event, record in zip(await decode_page(page, after), page.records, strict=True):
                self.state = fold(self.state, event)
                self.topic.publish(event, page.info.log, own=record in self.unsure)
            if (after := after + len(page.records)) >= page.info.seq:
                self._dead_worker = page.info.worker if page.info.status == "orphaned" else None
                self.current_at = began
                return

    def forget(self) -> None:
        """The session was deleted. One made again under its id is another session."""
        self.topic.close()
        self.state, self.topic = None, self._worker.bus.topic(self._id)

    async def append(
        self, tx: Transaction, *, deadline: float, then: Callable[[], Awaitable[None]] | None = None
    ) -> bool:
        """Store the transaction, then adopt its state and publish it. `False` if another worker was first.

        A write that fails is tried again until `deadline`. The same bytes go each time, so one
        that landed unseen is recognised, and nothing is doubled. `then` is awaited once the events
        are stored and before anyone hears of them; it must not raise.
        """
        append_id = new_id(size=6)
        records = [codec.encode_event(event, append_id) for event in tx.events]
        info = tx.state.info()
        vacuum = self.state is not None and info.first > self.state.first
        write = self._store.replace if vacuum else self._store.append
        began = trio.current_time()
        delays, failed = iter(_RETRY_DELAYS), False
        while True:
            try:
                if not (failed and await self._landed(info.seq - len(records), records[0])):
                    await write(info, records)
                break
            except Conflict:
                self.unsure = records if failed else self.unsure
                if failed and await self._landed(info.seq - len(records), records[0]):
                    break
                return False
            except StoreError:
                self.unsure, failed = records, True
                if (delay := next(delays, None)) is None or trio.current_time() + delay > deadline:
                    raise
                await trio.sleep(delay)
        self._worker.appends += 1
        self._worker.append_seconds += trio.current_time() - began
        if then:
            await then()
        # Log first: a subscriber must never see what a restart would forget.
        self.state, self.unsure, self.current_at = tx.state, (), began
        for event in tx.events:
            self.topic.publish(event, info.log, own=True)
        return True

    async def _landed(self, after: int, first: bytes) -> bool:
        page = await self._store.read(self._id, after, 1)
        if page and page.info.first > after + 1:
            raise StoreError(
                f"A write failed, and session {self._id!r} was then vacuumed, so it may have landed. "
                "Look before you repeat it."
            )
        return page is not None and list(page.records) == [first]
