"""Posting what sessions owe to the outside: in order, at least once, and one message of a session at a time.

A worker that commits a message posts it at once. The sweeper finds the retries, and what other workers have left.
"""

import random
import time
from collections.abc import Sequence
from functools import partial

import trio
from attrs import evolve

from .._util.copies import detached
from .._util.exception_groups import describe
from ..core.errors import AgentForFailed, PixirError, Refuse, UnknownAgent
from ..core.messages import cap
from ..core.outbox import KINDS, Outgoing, Posting, entry_of, message_in
from ..core.records import Entry, EntryId
from ..stores.protocol import Commit, Conflict, Connection
from .agent import Post
from .callbacks import ThreadPool, must_pass
from .stored_texts import result_text
from .worker import Worker, logger

_LONGEST_DELAY = 300
_LOOK_SECONDS = 1
"""After this long in one post, other workers begin to look whether its worker lives."""
_ERROR_CHARS = 1_000


class Queue:
    """One session's messages as they were read. Each change is a `Conflict` if anyone else has made one since."""

    def __init__(self, store: Connection, session_id: str, entries: list[Entry]) -> None:
        self._store, self._id = store, session_id
        self.messages = [message_in(entry) for entry in entries if entry.kind == "outbox"]
        self.marks = [entry for entry in entries if entry.kind == "posting"]
        self.posting = Posting.among(self.marks)

    @classmethod
    async def read(cls, store: Connection, session_id: str) -> "Queue":
        return cls(store, session_id, await store.entries(KINDS, session_id))

    async def change(self, posting: Posting | None, drops: Sequence[EntryId] = (), puts: Sequence[Entry] = ()) -> None:
        """`posting` is `None` once nothing is left."""
        marks = []
        if posting:
            marks.append(posting.to(self._id, time.time() + _LOOK_SECONDS if posting.worker else posting.until))
        await self._store.commit(Commit(acks=[mark.id for mark in self.marks], drops=drops, puts=[*puts, *marks]))
        self.marks = marks


class Poster:
    """Runs a task for each session whose messages this worker is posting."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._threads = worker, ThreadPool(worker.limits)
        self._at_once = trio.CapacityLimiter(worker.limits.tool_threads)
        self.busy: dict[str, bool] = {}
        """The sessions that have a task, each with whether the task must read the store again."""

    def wake(self, session_id: str) -> None:
        if session_id not in self.busy:
            self._worker.spawn(self._worker.variables, partial(self._serve, session_id), "outbox")
        self.busy[session_id] = True

    async def _serve(self, session_id: str) -> None:
        done: list[EntryId] = []
        try:
            while not self._worker.entered.is_set():
                await self._worker.entered.wait()
            while self.busy[session_id]:
                async with self._at_once:
                    self.busy[session_id] = False
                    try:
                        await self._post_all(await Queue.read(self._worker.store, session_id), done)
                    except Conflict:
                        self.busy[session_id] = True
        except PixirError as error:  # the messages stay due, so a sweep finds them
            logger.warning("The outbox of session %r is held up: %s", session_id, error)
        finally:
            del self.busy[session_id]

    async def _post_all(self, queue: Queue, done: list[EntryId]) -> None:
        """Each commit removes the message that is `done`, and claims the next."""
        worker, posting, limits = self._worker, queue.posting, self._worker.limits
        if time.time() < posting.until and posting.worker != worker.id:
            if posting.worker is None:  # the first message awaits its next attempt, and so must those that came since
                return await queue.change(posting) if len(queue.marks) > 1 else None
            if await worker.store.is_connected(posting.worker):
                return None
        passed: dict[str, Outgoing] = {}  # the first message of each agent whose outbox this worker lacks
        for message in queue.messages:
            entry_id: EntryId = message.session_id, "outbox", message.key
            if entry_id in done:
                continue
            try:
                post = None if message.agent in passed else await self._function_for(message)
            except AgentForFailed:
                break
            if post is None:
                passed.setdefault(message.agent, message)
                continue
            if not all([await self._is_stranded(earlier) for earlier in passed.values()]):
                break
            whole = await self._with_whole_text(message)
            await queue.change(Posting(time.time() + limits.callback_seconds + limits.store_seconds, worker.id), done)
            if failure := await self._attempt(post, whole):
                delay = min(2 ** min(message.attempts, 9) * random.uniform(1, 1.25), _LONGEST_DELAY)
                failed = evolve(message, attempts=message.attempts + 1, error=failure)
                return await queue.change(Posting(time.time() + delay), puts=[entry_of(failed)])
            done[:] = [entry_id]
        else:
            if not passed:
                return await queue.change(None, done) if queue.marks else None
        return await queue.change(Posting(), done) if posting.worker or done else None

    async def _is_stranded(self, message: Outgoing) -> bool:
        """Whether the message's agent seems to be gone, or to have lost its outbox. Others' posts then go ahead."""
        worker, is_old = self._worker, time.time() > message.created + _LONGEST_DELAY
        return is_old and (message.agent in worker.agents.named or not await worker.store.is_offered(message.agent))

    async def _function_for(self, message: Outgoing) -> Post | None:
        """`None` if the message must be left to another worker."""
        worker = self._worker
        if worker.agents.agent_for is None:
            return agent.outbox if (agent := worker.agents.named.get(message.agent)) else None
        try:
            return (await worker.find_agent(await worker.sessions.read(message.session_id), message.agent)).outbox
        except UnknownAgent:
            return None

    async def _with_whole_text(self, message: Outgoing) -> Outgoing:
        if message.excerpt_of is None:
            return message
        state = await self._worker.sessions.read(message.session_id)
        text = await result_text(self._worker.store, state, message.excerpt_of)
        return message if text is None else evolve(message, text=text, excerpt_of=None)

    async def _attempt(self, post: Post, message: Outgoing) -> str | None:
        """The failure, if the message is to be tried again."""
        try:
            await self._worker.callbacks.call_in_time(post, detached(message), pool=self._threads)
        except Refuse as refusal:
            logger.warning("Message %s of session %r was given up: %s", message.key, message.session_id, refusal)
        except BaseException as error:
            if must_pass(error):
                raise
            failure = cap(describe(error), _ERROR_CHARS)
            logger.warning("Message %s of session %r is still owed: %s", message.key, message.session_id, failure)
            return failure
        return None
