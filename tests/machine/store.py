"""One store, each worker's unreliable link to it, and a record of every commit that landed."""

import json
import math
import random
from collections import Counter, deque
from contextlib import asynccontextmanager
from typing import NamedTuple

import trio
from attrs import evolve

from pixir_py import StoreError
from pixir_py.stores import Connection, Due, MemoryStore, with_entries

from .story import Story

FAULTS = ("lands, then fails", "fails", "slow", "answers late", "lands, then down")
CRASHES = ("crashes", "lands, then crashes")
CALM = "calm"
"""Nothing goes wrong in a session whose id begins with this."""


class Crash(BaseException):
    """No `except Exception` takes it for the store's failure, so it ends the session's task as a bug would."""


class Landed(NamedTuple):
    """A commit, with what it left: for each session that it appended to, the story's newest entry and the store's."""

    commit: object
    writer: str
    deleted: list
    after: list


class Disk:
    def __init__(self, seed, fault_rate, lag):
        self.inner, self.random, self.fault_rate, self.lag = MemoryStore(), random.Random(seed), fault_rate, lag
        self.page = math.inf if seed % 3 else 16
        """The most records that a read gives. A store may give fewer than it is asked for."""
        self.stories, self.entries, self.links = {}, [], {}
        self.diary = []
        """Each fault and warning, with its time and its worker, for whoever reads a failure."""
        self.commits, self.moved = [], trio.lowlevel.ParkingLot()
        self.troubled_until, self.healed = 0.0, False

    def lives(self, worker):
        return worker in self.links and self.links[worker].alive

    def trouble(self, seconds=0.0):
        self.troubled_until = max(self.troubled_until, trio.current_time() + seconds)

    def note(self, link, commit, deleted):
        for append in commit.appends:
            self._note_append(link, append.info, append.records)
            self.stories[append.info.id].blobs |= {id: content for id, content in append.blobs.items() if content}
        for session_id, *key in *commit.acks, *commit.drops:
            self.stories[session_id].pending.pop(tuple(key), None)
        for entry in commit.puts:
            if (story := self.stories.get(entry.session_id)) and not story.deleted:
                story.pending[entry.kind, entry.key] = entry
        for session_id in deleted:
            self.stories[session_id].deleted, self.stories[session_id].pending = True, {}
        stories = [self.stories[append.info.id] for append in commit.appends]
        self.commits.append(
            Landed(commit, link.id, deleted, [(x.info, x.entries[-1], dict(x.pending)) for x in stories])
        )
        self.tell_others(link, [*(story.id for story in stories), *deleted])

    def _note_append(self, link, info, records):
        story = self.stories.setdefault(info.id, Story(info.id))
        story.first, story.info = info.first, info
        if not story.entries and info.spawned_by:
            story.parent = self.stories[info.spawned_by]
            story.parent.children.append(story)
        if not story.entries:
            story.origin = self.stories.get(info.parent)
        for record in records:
            owner = story.now.owner
            lived = self.lives(owner) and not self.links[owner].ever_suspected
            self.entries.append(story.add(json.loads(record), link.id, lived, trio.current_time()))

    def tell_others(self, link, ids):
        self.moved.unpark_all()
        for other in self.links.values():
            if other is not link:
                other.changed.update(ids)
                other.news.set()


class Link(Connection):
    """A `Store`, and its only connection. Bugs are planted here, and so need none of the library's private names."""

    def __init__(self, disk):
        self.disk, self.id, self.alive, self.inner = disk, None, False, None
        self.planned = {"read": deque(), "write": deque()}
        self.down_until = self.frozen_until = self.suspected_until = 0.0
        self.failed = self.ever_suspected = self.ever_frozen = self.killed = False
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
        self.frozen_until, self.ever_frozen = trio.current_time() + seconds, True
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
        self.ever_frozen = True
        self.disk.trouble(seconds := self.disk.random.choice([0.01, 0.3, 5]))
        await trio.sleep(seconds)

    async def _attempt(self, kind, session_id, operation, *, may_crash=True):
        if session_id.startswith(CALM):
            return await operation()
        fault = self._next_fault(kind)
        fault = "fails" if fault in CRASHES and not may_crash else fault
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

    async def commit(self, commit):
        async def operation():
            deleted = await self.inner.commit(commit)
            self.disk.note(self, commit, deleted)
            return deleted

        subjects = [x.info.id for x in commit.appends] + [x.session_id for x in commit.deletions]
        # Only a session's task is restarted. The outbox's commits, and a closing worker's last, are made by none.
        of_a_task = bool(subjects) or any(kind == "mail" for _, kind, _ in commit.acks)
        subjects += [session_id for session_id, _, _ in commit.acks]
        return await self._attempt("write", next(iter(subjects), ""), operation, may_crash=of_a_task)

    def _as_seen(self, info):
        if info.status != "running" or info.worker == self.id:
            return info
        return evolve(info, status="orphaned") if self._seems_dead(info.worker) else info

    def _seems_dead(self, worker):
        return not self.disk.lives(worker) or trio.current_time() < self.disk.links[worker].suspected_until

    async def is_connected(self, worker):
        async def operation():
            await trio.lowlevel.checkpoint()
            return not self._seems_dead(worker)

        return await self._attempt("read", "", operation)

    async def read(self, session_id, after, limit):
        async def operation():
            page = await self.inner.read(session_id, after, min(limit, self.disk.page))
            return page and evolve(page, info=self._as_seen(page.info))

        return await self._attempt("read", session_id, operation)

    async def entries(self, kinds, session_id=None):
        return await self._attempt("read", session_id or "", lambda: self.inner.entries(kinds, session_id))

    def _stories(self):
        return [x for x in self.disk.stories.values() if not (x.deleted or x.id.startswith(CALM))]

    def _listed(self, story):
        info = with_entries(self._as_seen(story.info), story.pending.values())
        below = (self._as_seen(x.info).status for x in story.tree() if not x.deleted)
        return (
            evolve(info, status="orphaned")
            if not story.parent and info.status == "running" and "orphaned" in below
            else info
        )

    async def list_sessions(self, query):
        async def operation():
            await trio.lowlevel.checkpoint()
            stories = [x for x in self.disk.stories.values() if not x.deleted] if query.ids else self._stories()
            return sorted(filter(query.matches, map(self._listed, stories)), key=query.place, reverse=True)

        return await self._attempt("read", next(iter(query.ids or ()), ""), operation)

    def _due(self, now):
        for story in self._stories():
            kinds = [entry.kind for entry in story.pending.values() if entry.due is not None and entry.due <= now]
            if (info := self._as_seen(story.info)).status == "orphaned" or kinds:
                yield Due(info, len(kinds) - kinds.count("posting"), kinds.count("posting"))

    async def due(self, now, agents, *, orphans):
        async def operation():
            await trio.lowlevel.checkpoint()
            found = [x for x in self._due(now) if x.entries or x.posts or orphans]
            return [x for x in found if agents is None or x.info.agent in agents]

        return await self._attempt("read", "", operation)

    async def read_blobs(self, session_id, log, ids):
        return await self._attempt("read", session_id, lambda: self.inner.read_blobs(session_id, log, ids))

    async def list_memories(self, agent, namespace, limit, *, captured):
        return await self.inner.list_memories(agent, namespace, limit, captured=captured)

    async def delete_memory(self, agent, namespace, memory_id):
        return await self.inner.delete_memory(agent, namespace, memory_id)

    async def list_namespaces(self):
        return await self.inner.list_namespaces()

    async def spending(self, by, since, until):
        return await self.inner.spending(by, since, until)

    async def read_feed(self, start, limit):
        return await self._attempt("read", "", lambda: self.inner.read_feed(start, limit))

    async def wait_for_feed(self, end):
        await self.inner.wait_for_feed(end)

    async def wait_until_sweepable(self):
        while not any(self._due(math.inf)):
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
