"""One store, each worker's unreliable link to it, and a record of every write that landed."""

import json
import math
import random
from collections import Counter, deque
from contextlib import asynccontextmanager

import trio
from attrs import evolve

from pixir_py import StoreError
from pixir_py.stores import MemoryStore

from .story import Story

FAULTS = ("lands, then fails", "fails", "slow", "answers late", "lands, then down")
CRASHES = ("crashes", "lands, then crashes")
CALM = "calm"
"""Nothing goes wrong in a session whose id begins with this."""


class Crash(BaseException):
    """No `except Exception` takes it for the store's failure, so it ends the session's task as a bug would."""


class Disk:
    def __init__(self, seed, fault_rate, lag):
        self.inner, self.random, self.fault_rate, self.lag = MemoryStore(), random.Random(seed), fault_rate, lag
        self.stories, self.entries, self.links = {}, [], {}
        self.diary = []
        """Each fault and warning, with its time and its worker, for whoever reads a failure."""
        self.infos, self.moved = [], trio.lowlevel.ParkingLot()
        self.troubled_until, self.healed = 0.0, False

    def lives(self, worker):
        return worker in self.links and self.links[worker].alive

    def trouble(self, seconds=0.0):
        self.troubled_until = max(self.troubled_until, trio.current_time() + seconds)

    def note(self, link, info, records):
        story = self.stories.setdefault(info.id, Story(info.id))
        story.first, story.info = info.first, info
        if not story.entries and info.spawned_by:
            story.parent = self.stories[info.spawned_by]
            story.parent.children.append(story)
        for record in records:
            owner = story.now.owner
            lived = self.lives(owner) and not self.links[owner].ever_suspected
            self.entries.append(story.add(json.loads(record), link.id, lived, trio.current_time()))
        self.infos.append((info, self.entries[-1]))
        self.tell_others(link, [info.id])

    def tell_others(self, link, ids):
        self.moved.unpark_all()
        for other in self.links.values():
            if other is not link:
                other.changed.update(ids)
                other.news.set()


class Link:
    """A `Store`, and its only connection."""

    query_version = 2

    def __init__(self, disk):
        self.disk, self.id, self.alive, self.inner = disk, None, False, None
        self.planned = {"read": deque(), "write": deque()}
        self.down_until = self.frozen_until = self.suspected_until = 0.0
        self.failed = self.ever_suspected = False
        self.crashes = Counter()
        self.changed, self.news = set(), trio.Event()

    @asynccontextmanager
    async def connect(self, worker):
        async with self.disk.inner.connect(worker) as self.inner:
            self.id, self.alive, self.disk.links[worker] = worker, True, self
            try:
                yield self
            finally:
                self.cut()

    def cut(self):
        self.alive = False
        self.disk.diary.append((trio.current_time(), self.id, "is gone"))
        self.disk.trouble()
        self.disk.tell_others(self, self.disk.stories)

    def go_down(self, seconds):
        self.down_until = trio.current_time() + seconds
        self.disk.trouble(seconds)

    def freeze(self, seconds, *, suspected):
        """Its calls stall. If `suspected`, the others meanwhile take it for dead, as after a missed heartbeat."""
        self.frozen_until = trio.current_time() + seconds
        self.disk.trouble(seconds)
        if suspected:
            self.suspected_until, self.ever_suspected = self.frozen_until, True
            self.disk.tell_others(self, self.disk.stories)

    def _next_fault(self, kind):
        if self.disk.healed:
            return None
        if self.planned[kind]:
            return self.planned[kind].popleft()
        return self.disk.random.choice(FAULTS) if self.disk.random.random() < self.disk.fault_rate else None

    async def _stall(self):
        self.disk.trouble(seconds := self.disk.random.choice([0.01, 0.3, 5]))
        await trio.sleep(seconds)

    async def _attempt(self, kind, session_id, operation):
        if session_id.startswith(CALM):
            return await operation()
        fault = self._next_fault(kind)
        if fault:
            self.disk.trouble()
            self.disk.diary.append((trio.current_time(), self.id, f"{session_id}: a {kind} {fault}"))
        if fault == "slow":
            await self._stall()
        if self.frozen_until > trio.current_time():
            await trio.sleep_until(self.frozen_until)
        fault = None if self.disk.healed else fault
        if fault == "fails" or not self.alive or trio.current_time() < self.down_until:
            await trio.lowlevel.checkpoint()
            self.failed = True
            raise OSError("No space left on device")
        if fault != "crashes":
            answer = await operation()
        if fault in CRASHES:
            self.crashes[session_id] += 1
            raise Crash
        if fault == "answers late":
            await self._stall()
        if fault == "lands, then down" and not self.disk.healed:
            self.go_down(self.disk.random.choice([0.1, 0.5, 3]))
        if fault in ("lands, then fails", "lands, then down"):
            self.failed = True
            raise StoreError("The connection dropped before the answer came.")
        return answer

    async def _write(self, write, info, records):
        async def operation():
            await write(info, records)
            self.disk.note(self, info, records)

        await self._attempt("write", info.id, operation)

    async def append(self, info, records):
        await self._write(self.inner.append, info, records)

    async def replace(self, info, records):
        await self._write(self.inner.replace, info, records)

    async def delete(self, session_id, only_if=None):
        async def operation():
            if gone := await self.inner.delete(session_id, only_if):
                self.disk.stories[session_id].deleted = True
                self.disk.tell_others(self, [session_id])
            return gone

        return await self._attempt("write", session_id, operation)

    def _as_seen(self, info):
        if info.status != "running" or info.worker == self.id:
            return info
        dead = not self.disk.lives(info.worker) or trio.current_time() < self.disk.links[info.worker].suspected_until
        return evolve(info, status="orphaned") if dead else info

    async def read(self, session_id, after, limit):
        async def operation():
            page = await self.inner.read(session_id, after, min(limit, 16))
            return page and evolve(page, info=self._as_seen(page.info))

        return await self._attempt("read", session_id, operation)

    def _infos(self):
        stories = self.disk.stories.values()
        return [self._as_seen(story.info) for story in stories if not (story.deleted or story.id.startswith(CALM))]

    async def list_sessions(self, query):
        async def operation():
            await trio.lowlevel.checkpoint()
            return sorted(filter(query.matches, self._infos()), key=query.place, reverse=True)

        return await self._attempt("read", "", operation)

    async def read_feed(self, start, limit):
        return await self._attempt("read", "", lambda: self.inner.read_feed(start, limit))

    async def wait_for_feed(self, end):
        await self.inner.wait_for_feed(end)

    async def wait_until_sweepable(self):
        while not any((x.review_due or math.inf) < math.inf or x.status == "orphaned" for x in self._infos()):
            await self.disk.moved.park()

    async def changes(self):
        await self.news.wait()
        await trio.sleep(self.disk.lag)
        changed, self.changed, self.news = sorted(self.changed), set(), trio.Event()
        if trio.current_time() < self.down_until:
            raise StoreError("The disk is gone.")
        return changed


class NetworkedLink(Link):
    """It also carries messages between workers, and loses some."""

    def __init__(self, disk, loss=0.2):
        super().__init__(disk)
        self.loss, self.offered = loss, ()
        self.outlet, self.inbox = trio.open_memory_channel(math.inf)

    async def post(self, messages):
        await trio.lowlevel.checkpoint()
        for worker, message in messages.items():
            if self.disk.random.random() >= self.loss:
                self.disk.links[worker].outlet.send_nowait(message)

    async def receive(self):
        message = await self.inbox.receive()
        await trio.sleep(self.disk.random.choice([0, 0, 0.3]))
        return message

    async def offer(self, agents):
        self.offered = agents

    async def is_offered(self, agent):
        return any(agent in link.offered for link in self.disk.links.values() if link.alive and link is not self)
