"""The state machine. A rule starts something and lets a little time pass, so that all of it overlaps."""

import gc
import math
import sys
from contextlib import suppress
from typing import NamedTuple

import pytest
import trio
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pixir_py import AlreadyDecided, Budget, Message, NothingToResume, UnknownReview, UnknownWait, conversation

from .model import CALLS, MOVES, asker
from .promises import PROMISES, EveryWaitHasAnEnd
from .store import CALM, CRASHES, FAULTS
from .story import Story
from .world import Settings, World, create


def one_of(*values):
    """Shrinks towards the first. One that is repeated comes more often."""
    return st.sampled_from(values)


class How(NamedTuple):
    """Where a call is made, what its next write meets, when its caller gives up, and what passes after it."""

    other: bool
    session: int | str | Story
    fault: str | None
    patience: int | float | None
    then: int | float | str


sides = st.booleans()
paces = one_of(0.1, *["write"] * 5, 0, 1, 2, 3, 5, 0.015, 0.035, 0.1, 0.5, 1.0, 3.0, 7.0)
mishaps = st.tuples(
    one_of("is killed", "is killed", "shuts down", "loses the store", "freezes", "is taken for dead"),
    one_of(0.5, 3.0, 10.0),
)
hows = st.builds(
    How,
    sides,
    one_of(0, 0, 0, 0, -1, -1, "child"),
    one_of(*[None] * 14, *FAULTS, *CRASHES),
    one_of(*[None] * 12, 1, 2, 3, 5, 0.02, 1.0),
    paces,
)
setups = st.builds(
    Settings,
    idle_seconds=one_of(300, 0, 1),
    auto_resume=one_of(True, False),
    review_expiry=one_of(None, None, None, 4),
    shutdown_grace=one_of(0, 0, 2),
    retry_for=one_of(0, 0, 12),
    makes_context=one_of(False, False, True),
    finds_agents=one_of(False, False, False, True),
    release=one_of(1, 1, 1, 1, 2),
)
scripts = st.lists(one_of("answers", *MOVES), min_size=1, max_size=3)
request_ids = one_of(None, None, None, "a", "b", "c")
modes = one_of("reject", "queue", "steer", "interrupt")
options = one_of(
    *[{}] * 8,
    *({"asker": answer} for answer in ("allow", "deny", "defer", "raise")),
    *({"checkpoint": place} for place in ("after_prompt", "before_tools", "each_step")),
    {"permission_mode": "ask", "asker": "defer"},
    {"dry_run": True},
    {"max_iterations": 1},
    {"budget": Budget(seconds=1)},
    {"context": "a connection"},
)
edits = one_of("add_message", "truncate_history", "set_summary", "set_history")
shares = one_of(1, 0, 0.3, 0.6, 0.9)


async def bystander(session):
    await create(session)
    return await conversation.run(session, "hello")


async def last_turn(session, prompt):
    for name in "a", "b", "own":  # one that has fired may still have its prompt in the queue
        await conversation.unschedule(session, name)
    await conversation.stop(session)
    return await conversation.run(session, prompt, if_busy="queue")  # a message may just have started a turn


async def statuses(session):
    """Those of the session's open turn, and of the first turns of its children."""
    infos = [x for x in await conversation.children(session) if x.turns == 1]
    infos.append(await conversation.get(session.runtime, session.id))
    return {info.status for info in infos} - {"new", "finished", "error"}


async def finish(session):
    """Give the tree all that it asks for, through its root alone, until it has no turn left."""
    while open_turns := await statuses(session):
        with suppress(AlreadyDecided, NothingToResume, UnknownReview, UnknownWait):  # an expiry or a sweeper was first
            if open_turns != {"waiting"}:
                await conversation.resume(session, context="a connection")
        with suppress(AlreadyDecided, UnknownReview, UnknownWait):
            for wait in await conversation.pending_waits(session):
                if wait.kind == "review":
                    await conversation.decide(session, wait.id, approve=True)
                else:
                    await conversation.resolve(session, wait.id, "at last")
        await trio.sleep(1)


class Machine(RuleBasedStateMachine):
    """The rules for turns, reviews, edits and faults."""

    promises = PROMISES
    world, steps, collections = None, 0, 0

    @initialize(
        seed=st.integers(0, 255),
        workers=st.tuples(setups, setups),
        fault_rate=one_of(0, 0, 0.03, 0.15),
        lag=one_of(0, 0.1, 3),
        networked=one_of(False, False, True),
        moves=scripts,
        then=paces,
    )
    def open(self, seed, workers, fault_rate, lag, networked, moves, then):
        self.begin(seed, workers, fault_rate, lag, networked, moves=moves, then=then)

    def begin(self, *world, moves, then, **features):
        self.world = World(*world, **features)
        self.checks = [promise(self.world) for promise in self.promises]
        self.world.subscribe(0, "s", 0, 0)
        self.send(How(False, 0, None, None, then), "reject", moves, "a", {})

    @invariant()
    def after_each_step(self):
        self.steps += 1
        self.the_promises_hold()

    def the_promises_hold(self):
        for promise in self.checks:
            promise.check()

    def teardown(self):
        if self.world:
            try:
                if sys.exception() is None:
                    self.come_to_rest()
            finally:
                self.world.close()

    def come_to_rest(self):
        world = self.world
        world.heal()
        for slot, worker in enumerate(world.workers):
            for session, crashes in worker.link.crashes.items():
                if crashes > worker.limits.restarts and session in world.disk.stories:  # a call loads it again
                    world.act(slot, session, conversation.history)
        self.settle()
        for promise in self.checks:
            promise.check_when_quiet()
        if self.steps % 2 == len(world.disk.entries) % 2:  # in half of the runs, open turns are seen to their end
            for number, session in enumerate(self.roots()):
                world.act(number % 2, session, finish)
            self.settle()
        for number, session in enumerate(self.roots()):
            world.act(number % 2, session, last_turn, self.word("last"))
        self.settle()
        world.unstalled.set()
        world.read_feed(0, math.inf)
        world.advance(5.0)
        self.the_promises_hold()
        for promise in self.checks:
            promise.check_at_rest()

    def roots(self):
        """Also those whose makers never heard of them. After its first turn, a child is a root too."""
        stories = [x for x in self.world.disk.stories.values() if not (x.deleted or x.id.startswith(CALM))]
        return [story.id for story in stories if not story.parent or story.now.turns > 1]

    def settle(self):
        waits = EveryWaitHasAnEnd(self.world)
        for _ in range(200):
            for story in self.world.disk.stories.values():
                for name, timer in story.now.timers.items():
                    if "cron" in timer and not story.deleted:
                        self.world.act(0, story.id, conversation.unschedule, name)
            self.world.advance(2.0)
            self.the_promises_hold()
            disk = self.world.disk
            all_have_heard = self.world.loop.now > disk.entries[-1].time + disk.lag
            if all_have_heard and not any(waits.outstanding()):
                return
        waits.require(False, "the sessions never come to rest", *waits.outstanding())

    def word(self, kind):
        return f"{kind}{next(self.world.numbers)}"

    def story(self, how):
        stories = self.world.disk.stories
        if how.session == "child":
            return next((story for story in reversed(stories.values()) if story.parent), stories["s"])
        return how.session if isinstance(how.session, Story) else stories[self.world.sessions[how.session]]

    def call(self, how, function, *args, **options):
        session = self.story(how).id
        slot = self.world.slot(session, how.other)
        if how.fault:
            self.world.workers[slot].link.planned["write"].append(how.fault)
        self.world.act(slot, session, function, *args, patience=how.patience, **options)
        self.world.advance(how.then)

    def turn(self, how, back):
        return None if back is None else max(1, self.story(how).now.turns - back)

    # Callers

    @rule(how=hows, if_busy=modes, moves=scripts, request_id=request_ids, options=options)
    def send(self, how, if_busy, moves, request_id, options):
        self.world.model.expect(prompt := self.word("prompt"), moves)
        options = {name: asker(value) if name == "asker" else value for name, value in options.items()}
        self.call(
            how, conversation.send, prompt + self.world.model.secret, if_busy=if_busy, request_id=request_id, **options
        )

    @rule(how=hows, if_busy=modes, move=one_of(*MOVES), request_id=request_ids)
    def send_on_both_workers(self, how, if_busy, move, request_id):
        self.send(how._replace(then=0), if_busy, [move], request_id, {})
        self.send(how._replace(other=not how.other, fault=None), if_busy, [move], request_id, {})

    @rule(how=hows, moves=scripts, back=one_of(1, 2))
    def regenerate(self, how, moves, back):
        prompts = [index for index, line in enumerate(self.story(how).now.history) if line.role == "user"]
        self.send(how, "reject", moves, None, {"replace_from": prompts[-back:][0] if prompts else 0})

    @rule(how=hows, moves=scripts, options=options, idle_timeout=one_of(None, 2))
    def queue_and_wait(self, how, moves, options, idle_timeout):
        self.send(how, "queue", moves, None, options)
        self.wait(how._replace(fault=None, then=0), 0, idle_timeout)

    @rule(how=hows, back=one_of(None, 0, 1, 2), idle_timeout=one_of(None, 2))
    def wait(self, how, back, idle_timeout):
        self.call(how, conversation.wait, turn=self.turn(how, back), idle_timeout=idle_timeout)

    @rule(how=hows, back=one_of(None, None, 0, 1), clear_queue=st.booleans())
    def interrupt(self, how, back, clear_queue):
        self.call(how, conversation.interrupt, turn=self.turn(how, back), clear_queue=clear_queue)

    @precondition(lambda self: any(story.now.reviews for story in self.world.disk.stories.values()))
    @rule(how=hows, verdicts=st.lists(one_of(True, True, False), min_size=1, max_size=3), resume=one_of(True, False))
    def decide(self, how, verdicts, resume):
        """More verdicts than reviews come from the other worker, and race."""
        reviews = self.story(how).now.reviews or ("review_none",)
        for index, approve in enumerate(verdicts):
            step = how._replace(
                other=not how.other if index % 2 else how.other, then=how.then if index + 1 == len(verdicts) else 0
            )
            self.call(step, conversation.decide, reviews[index % len(reviews)], approve=approve, resume=resume)

    @precondition(lambda self: any(story.now.queue or story.now.inbox for story in self.world.disk.stories.values()))
    @rule(how=hows)
    def withdraw(self, how):
        inputs = [entry.event["input_id"] for entry in self.story(how).accepted()]
        self.call(how, conversation.withdraw, "".join(inputs[-1:]))

    @rule(how=hows, both=st.booleans())
    def resume(self, how, both):
        if both:
            self.call(how._replace(other=not how.other, then=0), conversation.resume)
        self.call(how, conversation.resume)

    @rule(how=hows, name=one_of("history", "stop", "compact", "vacuum"))
    def tend(self, how, name):
        self.call(how, getattr(conversation, name))

    @rule(how=hows, name=edits, size=one_of(0, 1, 3))
    def edit(self, how, name, size):
        args = {
            "add_message": ("user", self.word("note") + self.world.model.secret + " on" * 500 * size),
            "truncate_history": (size,),
            "set_summary": (self.word("summary"),),
            "set_history": ([Message("user", self.word("note") + self.world.model.secret) for _ in range(size)],),
        }
        self.call(how, getattr(conversation, name), *args[name])

    @rule(how=hows, name=edits, at=one_of(0.1, 0, "write"), request_id=request_ids)
    def edit_and_vacuum(self, how, name, at, request_id):
        self.interrupt(how._replace(fault=None, patience=None, then=0.1), None, True)
        self.edit(how._replace(then=at), name, 1)
        self.tend(how._replace(other=not how.other, fault=None, then=at), "vacuum")
        self.send(how._replace(fault=None), "queue", [], request_id, {})

    @precondition(lambda self: len(self.world.sessions) < 3)
    @rule(how=hows, share=st.none() | shares)
    def fork(self, how, share):
        at = None if share is None else max(1, int(share * len(self.story(how))))
        self.call(how, conversation.fork, at=at, id=self.word("fork"))

    @precondition(lambda self: len(self.world.sessions) > 1)
    @rule(how=hows, move=one_of(*MOVES))
    def delete_a_fork(self, how, move):
        how = how._replace(session=-1)
        self.subscribe(how._replace(other=not how.other, then=0), None, 0)
        self.queue_and_wait(how._replace(fault=None), [move], {}, None)
        self.call(how, conversation.delete)

    @precondition(lambda self: len(self.world.subscribers) < 6)
    @rule(how=hows, share=st.none() | shares, lag=one_of(0, 2, 0.02, 0.5, None))
    def subscribe(self, how, share, lag):
        after = None if share is None else int(share * len(self.story(how)))
        self.world.subscribe(self.world.slot(self.story(how).id, how.other), self.story(how).id, after, lag)
        self.world.advance(how.then)

    # Faults

    def link(self, other):
        return self.world.workers[self.world.slot("s", other)].link

    @rule(other=sides, fault=one_of(*FAULTS, *CRASHES), skip=one_of(0, 1, 2), times=one_of(1, 2, 6), then=paces)
    def spoil_writes(self, other, fault, skip, times, then):
        self.link(other).planned["write"] += [None] * skip + [fault] * times
        self.world.act(self.world.slot("s", other), self.word(CALM), bystander)
        self.world.advance(then)

    @rule(other=sides, fault=one_of("fails", "slow", "answers late"), skip=one_of(0, 1, 2), times=one_of(1, 2, 6))
    def spoil_reads(self, other, fault, skip, times):
        self.link(other).planned["read"] += [None] * skip + [fault] * times

    @rule(other=sides, mishap=mishaps, setup=setups, resume=one_of(True, False), then=paces)
    def lose_worker(self, other, mishap, setup, resume, then):
        slot, (kind, seconds) = self.world.slot("s", other), mishap
        if kind in ("is killed", "shuts down"):
            self.world.replace(slot, setup, kill=kind == "is killed")
        elif kind == "loses the store":
            self.link(other).go_down(seconds)
        else:
            self.link(other).freeze(seconds, suspected=kind == "is taken for dead")
        if resume:
            self.world.advance(0.001)
            self.world.act(int(slot == 0), "s", conversation.resume)
        self.world.advance(then)

    @rule(move=one_of(*CALLS, "drawls"), writes=one_of(1, 2, 3), at=one_of(0.03, 0, 2), mishap=mishaps, then=paces)
    def lose_worker_at_work(self, move, writes, at, mishap, then):
        self.send(How(False, 0, None, None, at), "interrupt", [move], None, {})
        for _ in range(writes):
            self.world.advance("write")
        self.world.advance(at)
        self.lose_worker(False, mishap, Settings(auto_resume=False), True, then)

    @rule(move=one_of("hangs", "meets a hung tool"), kill=one_of(False, False, True), pace=one_of(0.7, 0.1, "write"))
    def deploy_again_and_again(self, move, kill, pace):
        self.send(How(False, 0, None, None, 0.1), "interrupt", [move] * 6, None, {})
        for _ in range(5):
            self.world.replace(self.world.slot("s", False), Settings(), kill=kill)
            self.world.advance(pace)

    @rule(then=paces)
    def collect_garbage(self, then):
        self.collections += 1
        gc.collect()
        self.world.advance(then)


def explore(machine, batch, *, steps, shrink=True):
    """Ten examples, decided by the batch's number. In a longer run, most would be variations of a few."""
    chosen = settings(
        max_examples=10,
        stateful_step_count=steps,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    # Each example freezes the collector, and so the remains of those before it: 10 MB a batch, for good.
    gc.collect()
    with pytest.MonkeyPatch.context() as patch:
        # Hypothesis would mix in constants from whichever of our modules other tests have imported.
        patch.setattr(HypothesisProvider, "_maybe_draw_constant", lambda *args, **options: None, raising=False)
        run_state_machine_as_test(seed(batch)(lambda: machine()), settings=chosen)
