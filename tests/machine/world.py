"""Two workers that come and go, their callers and subscribers, and a record of what each was told."""

import functools
import itertools
import logging
import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import pytest
import trio

from pixir_py import Limits, Session, SessionCrashed, StoreError, conversation, open_runtime
from pixir_py.core import codec
from pixir_py.runtime import log_reader

from .chat import Chat
from .loop import Spinning, pause, seeded_loop
from .model import Model, NoContext
from .store import CALM, Disk, Link, NetworkedLink


@dataclass(frozen=True)
class Settings:
    """Those of one worker."""

    idle_seconds: float = 300
    auto_resume: bool = True
    review_expiry: float | None = None
    shutdown_grace: float = 0
    retry_for: float = 0
    makes_context: bool = False
    finds_agents: bool = False
    release: int = 1


@dataclass(eq=False)
class Act:
    """One call of the API. It began when the log was `first` events long, and ended when it was `last`."""

    name: str
    session: str
    args: tuple
    options: dict
    worker: "Worker" = field(repr=False)
    began: float
    first: int
    last: int | None = None
    started: int = field(default=0, repr=False)
    ended: int | None = field(default=None, repr=False)
    """`started` and `ended` count the events of all logs."""
    result: object = None
    error: BaseException | None = None
    returned: bool = False


@dataclass(eq=False)
class Subscriber:
    """`seen` holds each event with the length of the log at that moment."""

    after: int | None
    lag: int | float | None
    act: Act | None = None
    seen: list = field(default_factory=list, repr=False)
    joined: int | None = None


class Worker:
    """One runtime from its start to its end."""

    def __init__(self, world, settings):
        self.world, self.settings, self.link = world, settings, world.link_type(world.disk)
        self.limits = Limits(
            idle_seconds=settings.idle_seconds,
            queued_inputs=3,
            store_seconds=5,
            callback_seconds=10,
            tool_output_chars=4_000,
            wakeups=3,
            child_depth=2,
            children=6,
        )
        self.context_failures = 0
        self.runtime, self.opened, self.leaving = None, trio.Event(), trio.Event()
        self.scopes = [trio.CancelScope()]
        self.fed, self.fed_from = [], {}

    async def serve(self):
        settings = self.settings
        try:
            with self.scopes[0]:
                async with open_runtime(
                    self.world.model.agents(self),
                    store=self.link,
                    context_for=self._context_for if settings.makes_context else None,
                    agent_for=self._agent_for if settings.finds_agents else None,
                    limits=self.limits,
                    auto_resume=settings.auto_resume,
                    shutdown_grace=settings.shutdown_grace,
                ) as self.runtime:
                    await trio.lowlevel.checkpoint_if_cancelled()  # it may have been killed as it started
                    async with conversation.subscribe(self.runtime) as feed, trio.open_nursery() as nursery:
                        self.fed_from = {id: len(story) for id, story in self.world.disk.stories.items()}
                        nursery.start_soon(self._read, feed)
                        self.opened.set()
                        await self.leaving.wait()
                        nursery.cancel_scope.cancel()
        except (trio.Cancelled, KeyboardInterrupt):
            raise
        except BaseException as error:
            self.world.escaped.append(error)

    async def _agent_for(self, info):
        await self._context_for(info)

    async def _context_for(self, info):
        await trio.sleep(0.01)
        if self.context_failures and not self.world.disk.healed and not info.id.startswith(CALM):
            self.context_failures -= 1
            self.world.disk.trouble(60)  # the longest that a turn is then postponed
            raise NoContext
        return "a connection"

    async def _read(self, feed):
        async for event in feed:
            self.fed.append(event)

    def kill(self):
        """Nothing more reaches the store, and its callers die with it."""
        self.link.killed = True
        self.link.cut()
        for scope in self.scopes:
            scope.cancel()


@contextmanager
def loading_once():
    """Workers load the same logs again and again. The two pure functions that do so run once for each input."""
    apply, folded = log_reader.apply, {}

    def apply_once(state, event):
        if (key := (id(state), id(event))) not in folded:
            folded[key] = apply(state, event), state, event  # the arguments are kept, so that their ids are
        return folded[key][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "decode_event", functools.cache(codec.decode_event))
        patch.setattr(log_reader, "apply", apply_once)
        yield


class World(logging.Handler):
    def __init__(self, seed, settings, fault_rate, lag, networked, *, hooked=False, strict=False, posts=False):
        super().__init__(logging.WARNING)
        self.link_type = NetworkedLink if networked else Link
        self.pending, self.finished, self.subscribers, self.logged, self.escaped = [], [], [], [], []
        self.spinning, self.all_workers = False, []
        self.feed, self.tree_readers = [], []
        """The cursors and events that a reader of the feed has dealt with; and what each reader of a tree has seen."""
        self.numbers, self.unstalled = itertools.count(1), trio.Event()
        self._stack = ExitStack()
        self.loop = self._stack.enter_context(seeded_loop(seed))
        self._stack.enter_context(loading_once())
        self._listen(logging.getLogger("pixir_py"))
        self.disk = Disk(seed, 0, lag)
        self.model, self.chat = Model(self.disk, hooked, strict), Chat(self.disk, posts)
        self.workers = [self._start(one) for one in settings]
        self.sessions = ["s"]
        self.act(0, "s", create)
        self.advance(0.02)
        self.disk.fault_rate = fault_rate

    def _listen(self, logger):
        logger.addHandler(self)
        self._stack.callback(logger.removeHandler, self)
        self._stack.callback(setattr, logger, "propagate", logger.propagate)
        logger.propagate = False

    def emit(self, record):
        self.disk.diary.append((self.loop.now, "", record.getMessage()))
        if record.levelno >= logging.ERROR:
            self.logged.append((record.getMessage(), record.exc_info and record.exc_info[1]))

    def close(self):
        self._stack.close()

    def advance(self, pace):
        """The pace `"write"` ends at the moment when the next write lands."""
        written = len(self.disk.entries)
        try:
            if pace == "write":
                self.loop.advance(2.0, until=lambda: len(self.disk.entries) > written)
            else:
                self.loop.advance(pace)
        except Spinning:
            self.spinning = True

    def _start(self, settings):
        self.all_workers.append(worker := Worker(self, settings))
        self.loop.spawn(worker.serve)
        return worker

    def replace(self, slot, settings, *, kill):
        old = self.workers[slot]
        if kill:
            old.kill()
        old.leaving.set()
        self.workers[slot] = self._start(settings)

    def slot(self, session_id, other):
        """That of the worker that owns the session's turn, or else the first. Or that of the `other`."""
        owner = self.disk.stories[session_id].now.owner
        slot = next((n for n, worker in enumerate(self.workers) if owner and owner == worker.link.id), 0)
        return int(slot == 0) if other else slot

    def stored(self, session_id):
        return len(self.disk.stories.get(session_id, ()))

    def act(self, slot, session_id, function, *args, patience=None, **options):
        """Start `function(session, …)` and leave it running. It is cancelled when `patience` has passed."""
        worker, scope = self.workers[slot], trio.CancelScope()
        act = Act(function.__name__, session_id, args, options, worker, self.loop.now, self.stored(session_id))

        act.started = len(self.disk.entries)

        async def call():
            with scope:
                try:
                    await worker.opened.wait()
                    act.result = await function(Session(worker.runtime, session_id), *args, **options)
                    act.returned = True
                except Exception as error:
                    act.error = error
            act.last, act.ended = self.stored(session_id), len(self.disk.entries)
            self.pending.remove(act)
            self.finished.append(act)
            if act.name == "fork" and act.returned:
                self.sessions.append(act.result.id)

        async def give_up():
            await pause(patience)
            scope.cancel()

        worker.scopes.append(scope)
        self.pending.append(act)
        self.loop.spawn(call)
        if patience is not None:
            self.loop.spawn(give_up)
        return act

    def subscribe(self, slot, session_id, after, lag):
        """A `lag` of `None` reads nothing until the very end."""
        subscriber = Subscriber(after, lag)

        async def subscribe(session):
            async with conversation.subscribe(session, after=after) as events:
                subscriber.joined = self.stored(session_id)
                if lag is None:
                    await self.unstalled.wait()
                while True:
                    try:
                        async for event in events:
                            subscriber.seen.append((event, self.stored(session_id)))
                            await pause(0 if self.unstalled.is_set() else lag)
                        return
                    except StoreError:
                        await trio.sleep(0.5)

        subscriber.act = self.act(slot, session_id, subscribe)
        self.subscribers.append(subscriber)

    def read_feed(self, slot, count):
        """The one reader of the feed goes on from its cursor, on any worker, for `count` entries or to the end."""

        async def follow_feed(session):
            after, left = self.feed[-1][0] if self.feed else None, count
            async with conversation.feed(session.runtime, after=after, follow=count < math.inf) as entries:
                async for entry in entries:
                    if self._feed_reader is not follow_feed:
                        return
                    self.feed.append(entry)
                    if not (left := left - 1):
                        return

        self._feed_reader = follow_feed
        self.act(slot, "s", follow_feed)

    def follow_tree(self, slot, session_id):
        seen = []

        async def follow_tree(session):
            async with conversation.subscribe(session, after=0, children=True) as events:
                while True:
                    try:
                        async for event in events:
                            seen.append(event)
                        return
                    except (StoreError, SessionCrashed):
                        await trio.sleep(0.5)

        self.tree_readers.append((self.act(slot, session_id, follow_tree), seen))

    def heal(self):
        self.disk.healed = True
        self.model.scripts.clear()
        self.advance(max(0.0, self.disk.troubled_until - self.loop.now))


async def create(session):
    owner = {"metadata": {"of": session.id}, "account": session.id}
    await conversation.start(session.runtime, id=session.id, create=True, workspace="/", **owner)
