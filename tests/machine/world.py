"""Two workers that come and go, their callers and subscribers, and a record of what each was told."""

import itertools
import logging
from contextlib import ExitStack
from dataclasses import dataclass, field

import trio

from pixir_py import Limits, Session, StoreError, conversation, open_runtime

from .loop import Spinning, pause, seeded_loop
from .model import Model
from .store import Disk, Link, NetworkedLink


@dataclass(frozen=True)
class Settings:
    """Those of one worker."""

    idle_seconds: float = 300
    auto_resume: bool = False
    review_expiry: float | None = None
    shutdown_grace: float = 0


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
    def __init__(self, world, settings):
        self.world, self.settings, self.link = world, settings, world.link_type(world.disk)
        self.limits = Limits(idle_seconds=settings.idle_seconds, queued_inputs=3, store_seconds=5)
        self.runtime, self.opened, self.leaving = None, trio.Event(), trio.Event()
        self.scopes = [trio.CancelScope()]
        self.fed, self.fed_from = [], {}

    async def serve(self):
        settings = self.settings
        try:
            with self.scopes[0]:
                async with open_runtime(
                    [self.world.model.agent(self.link, settings.review_expiry)],
                    store=self.link,
                    limits=self.limits,
                    auto_resume=settings.auto_resume,
                    shutdown_grace=settings.shutdown_grace,
                ) as self.runtime:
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

    async def _read(self, feed):
        async for event in feed:
            self.fed.append(event)

    def kill(self):
        """Nothing more reaches the store, and its callers die with it."""
        self.link.cut()
        for scope in self.scopes:
            scope.cancel()


class World(logging.Handler):
    def __init__(self, seed, settings, fault_rate, lag, networked):
        super().__init__(logging.ERROR)
        self.link_type = NetworkedLink if networked else Link
        self.pending, self.finished, self.subscribers, self.logged, self.escaped = [], [], [], [], []
        self.spinning = False
        self.numbers, self.unstalled = itertools.count(1), trio.Event()
        self._stack = ExitStack()
        self.loop = self._stack.enter_context(seeded_loop(seed))
        self._listen(logging.getLogger("pixir_py"))
        self.disk = Disk(seed, 0, lag)
        self.model = Model(self.disk)
        self.workers = [self._start(one) for one in settings]
        self.sessions = ["s"]
        self.act(0, "s", create)
        self.advance(0.001)
        self.disk.fault_rate = fault_rate

    def _listen(self, logger):
        logger.addHandler(self)
        self._stack.callback(logger.removeHandler, self)
        self._stack.callback(setattr, logger, "propagate", logger.propagate)
        logger.propagate = False

    def emit(self, record):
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
        worker = Worker(self, settings)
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
        return (owner is not None and owner == self.workers[1].link.id) ^ other

    def stored(self, session_id):
        return len(self.disk.stories.get(session_id, ()))

    def act(self, slot, session_id, function, *args, patience=None, **options):
        """Start `function(session, …)` and leave it running. It is cancelled when `patience` has passed."""
        worker, scope = self.workers[slot], trio.CancelScope()
        act = Act(function.__name__, session_id, args, options, worker, self.loop.now, self.stored(session_id))

        async def call():
            with scope:
                try:
                    await worker.opened.wait()
                    act.result = await function(Session(worker.runtime, session_id), *args, **options)
                    act.returned = True
                except Exception as error:
                    act.error = error
            act.last = self.stored(session_id)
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

    def heal(self):
        self.disk.healed = True
        self.model.scripts.clear()
        self.advance(max(0.0, self.disk.troubled_until - self.loop.now))


async def create(session):
    await conversation.start(session.runtime, id=session.id, create=True)
