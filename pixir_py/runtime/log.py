"""The log of one loaded session, as its task reads it and appends to it."""

import math
import time
from collections.abc import Sequence

import trio

from ..core import codec, tree
from ..core.blobs import stored_ids
from ..core.errors import CorruptLog, LogTruncated, SessionNotFound, StoreError, no_such_session
from ..core.inputs import take_and_end
from ..core.messages import LONG_HISTORY
from ..core.outbox import Posting, entry_of
from ..core.records import Entry, EntryId, SessionInfo
from ..core.state import State
from ..core.transaction import Transaction, entry_changes
from ..stores.protocol import Append, Commit, Conflict, Deletion, Page
from .log_reader import PAGE, decode_page, fold
from .stored_texts import put_blobs_ahead
from .worker import Worker

_RETRY_DELAYS = (0.0, 0.05, 0.2, 0.8)


class Restored(CorruptLog):
    """The log no longer has what this worker has seen of it."""


class Log:
    """A session's stored events, folded into a state that is never ahead of the store."""

    def __init__(self, worker: Worker, session_id: str) -> None:
        self._worker, self._store, self._id = worker, worker.store, session_id
        self.topic = worker.bus.topic(session_id)
        self.state: State | None = None
        """`None` before the first read, and if there is no such session."""
        self.unsure: Sequence[bytes] = ()
        """The records of an append that failed, but that the store may have written all the same."""
        self._unborn: Sequence[Transaction] = ()
        """The first events of the children that the newest write was to create."""
        self.current_at = -math.inf
        """A time at which `state` was the store's: when the newest read or append began."""
        self.stale = False
        """Another worker may have appended since the newest read began."""
        self._dead_worker: str | None = None
        self._released: Sequence[str] = ()

    @property
    def orphaned(self) -> bool:
        """Whether the turn's owner was dead at the last read."""
        return self._dead_worker is not None and self.state is not None and self.state.owner == self._dead_worker

    def begin(self) -> Transaction:
        if self.state is None:
            raise no_such_session(self._id)
        return Transaction(
            self.state,
            time.time(),
            worker=self._worker.id,
            orphaned=self.orphaned,
            released=self._released if self.orphaned else (),
            limits=self._worker.limits,
        )

    def is_at_end(self) -> bool:
        """Whether the store can tell without waiting that nothing is new, and that no other worker runs the turn."""
        state, now = self.state, self._worker.now()
        if state and self._store.ends_at(self._id, state.created.log, state.seq):
            self.current_at = now
            return True
        return False

    async def refresh(self) -> None:
        """Read and publish what others have appended."""
        if self.is_at_end():
            return await trio.lowlevel.checkpoint_if_cancelled()
        after = self.state.seq if self.state else 0
        while True:
            began = self._worker.now()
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
            if not await self._has_newest_seen(page):
                raise Restored(
                    f"Session {self._id!r} has lost its event {self.topic.seq}, as after a restore from a backup. "
                    "It now stands as the store has it, so look at it before you go on."
                )
            try:
                events = await decode_page(self._store, page, after)
            except (LogTruncated, SessionNotFound):  # that happened just now, and the next read shows it
                continue
            self._worker.bus.broadcast_creation(page.info.log)
            for event, record in zip(events, page.records, strict=True):
                self.state = fold(self.state, event)
                self.topic.publish(event, record, page.info.log, own=record in self.unsure)
                if self.unsure and record == self.unsure[-1]:
                    self._publish_children(self._unborn)
            if (after := after + len(page.records)) >= page.info.seq:
                await self._note_owner(page.info)
                self.current_at = began
                return

    async def _has_newest_seen(self, page: Page) -> bool:
        """Whether the log still has the newest event that this worker has published."""
        seq, checksum = self.topic.seq, self.topic.checksum
        if page.checksum is None or not page.info.first <= seq <= page.info.seq:
            return seq <= page.info.seq
        if seq == page.info.seq:
            return checksum == page.checksum
        there = await self._store.read(self._id, seq - 1, 1)
        return not (there and there.records) or checksum == codec.checksum(there.records[0])

    async def _note_owner(self, info: SessionInfo) -> None:
        dead = info.worker if info.status == "orphaned" else None
        if dead and dead != self._dead_worker:
            self._released = [entry.key for entry in await self._store.entries(["released"], self._id)]
        self._dead_worker = dead

    def forget(self) -> None:
        """The session was deleted. One made again under its id is another session."""
        self.topic.close()
        self.state, self.topic = None, self._worker.bus.topic(self._id)

    async def write(self, tx: Transaction, *, deadline: float) -> Commit | None:
        """Store the transaction, then adopt its state and publish it. `None` if another worker was first.

        A write that fails is tried again until `deadline`. The same bytes go each time, so one
        that landed unseen is recognised, and nothing is doubled.
        """
        append_id = f"{next(self._worker.append_ids):012x}"
        follows = self.topic.checksum if self.topic.seq == tx.before.seq else None
        if len(tx.state.messages) > LONG_HISTORY and any(hasattr(event, "messages") for event in tx.events):
            commit = await trio.to_thread.run_sync(commit_of, tx, append_id, follows, limiter=trio.CapacityLimiter(1))
        else:
            commit = commit_of(tx, append_id, follows)
        records = commit.appends[0].records if tx.events else ()
        for child in tx.children:
            self._worker.bus.creations[child.state.created.log] = child
        began = self._worker.now()
        delays, failed = iter(_RETRY_DELAYS), False
        while True:
            try:
                if not (failed and await self._landed(tx, records)):
                    rest = await put_blobs_ahead(self._store, commit, self._worker.shared_blobs) if tx.blobs else commit
                    send = self._worker.commit_deletions if rest.deletions else self._store.commit
                    for deleted in await send(rest):
                        self._worker.sessions.mark_stale(deleted)
                break
            except Conflict:
                if failed and await self._landed(tx, records):
                    break
                return None
            except StoreError:
                self.unsure, self._unborn, failed = records, tx.children, True
                if (delay := next(delays, None)) is None or self._worker.now() + delay > deadline:
                    raise
                await trio.sleep(delay)
        if not tx.events:
            return commit
        if tx.outgoing:
            self._worker.post(self._id)
        self._worker.appends += 1
        self._worker.append_seconds += self._worker.now() - began
        # Log first: a subscriber must never see what a restart would forget.
        self.state, self.unsure, self.current_at = tx.state, (), began
        for event, record in zip(tx.events, records, strict=True):
            self.topic.publish(event, record, tx.state.created.log, own=True)
        self._publish_children(tx.children)
        return commit

    def _publish_children(self, children: Sequence[Transaction]) -> None:
        self._unborn = ()
        for child in children:
            self._worker.bus.broadcast_creation(child.state.created.log)

    async def _landed(self, tx: Transaction, records: Sequence[bytes]) -> bool:
        if not records:
            return False
        page = await self._store.read(self._id, after := tx.state.seq - len(records), 1)
        if page and page.info.first > after + 1:
            raise StoreError(
                f"A write failed, and session {self._id!r} was then vacuumed, so it may have landed. "
                "Look before you repeat it."
            )
        return page is not None and list(page.records) == [records[0]]


def commit_of(tx: Transaction, append_id: str, follows: int | None) -> Commit:
    """All that a transaction writes: its events, its children's, and the entries and mail that they cause."""
    puts = list(tx.mail)
    appends: list[Append] = []
    drops: list[EntryId] = []
    for child in tx.children:
        if child.state.turn and tx.state.children[child.state.id].unwanted_since is not None:
            take_and_end(child)  # its call was closed in this same transaction
    for one in tx, *tx.children:
        if one.events:
            replaces = one.state.first > one.before.first
            # A vacuum must name the blobs that stay. Since the store has them, it ignores their content.
            blobs = dict.fromkeys(stored_ids(one.events) if replaces else (), b"") | one.blobs
            records = [codec.encode_event(event, append_id, blobs) for event in one.events]
            appends.append(Append(one.state.stored_info(), records, blobs, replaces, follows if one is tx else None))
            new, gone = entry_changes(one.before, one.state)
            puts += new + tree.mail_of(one)
            drops += gone
    if tx.released and tx.before.owner not in (None, tx.state.owner):
        drops += [release_of(tx.state.id, worker).id for worker in tx.released]
    if tx.outgoing:
        puts += [*map(entry_of, tx.outgoing), Posting().to(tx.state.id, tx.now)]
    return Commit(
        appends=appends,
        acks=tx.acks,
        drops=drops,
        puts=puts,
        memories=tx.memories,
        spending=tx.spending,
        deletions=[*map(Deletion, tx.deletions)],
    )


def release_of(session_id: str, worker: str) -> Entry:
    """The entry by which a worker that shuts down says that it did not die in the session's turn.

    Each worker has its own, since one that shuts down may not know whether its claim has landed.
    """
    return Entry(session_id, "released", worker)
