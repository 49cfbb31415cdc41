"""A trio run that plain code advances a piece at a time, and that goes the same way for the same seed."""

import gc
import os
import random
import time
from collections import deque
from contextlib import contextmanager

import pytest
import trio
from trio.testing import MockClock

EPOCH = 1_000_000_000
MAX_TICKS = 100_000


class Spinning(Exception):
    """Tasks keep running, and time does not pass."""


class Loop:
    """Trio's guest mode on a virtual clock, which never waits and so needs no thread."""

    def __init__(self):
        self.clock, self._ticks, self._outcome = MockClock(autojump_threshold=0), deque(), None
        self._nursery = None

    def open(self):
        async def main():
            async with trio.open_nursery() as self._nursery:
                await trio.sleep_forever()

        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=self._ticks.append,
            done_callback=lambda outcome: setattr(self, "_outcome", outcome),
            host_uses_signal_set_wakeup_fd=True,
            clock=self.clock,
        )
        self._run_until(lambda: self._nursery)

    def close(self):
        self._nursery.cancel_scope.cancel()
        self._run_until(lambda: self._outcome)
        self._outcome.unwrap()

    @property
    def now(self):
        return self.clock.current_time()

    def spawn(self, work, *args):
        self._nursery.start_soon(work, *args)

    def advance(self, pace, until=lambda: False):
        """Let `pace` pass, or less, and leave every task wherever it then is."""
        over = []

        async def timer():
            await pause(pace)
            over.append(True)

        self.spawn(timer)
        self._run_until(lambda: over or until() or self._outcome)

    def _run_until(self, done):
        for _ in range(MAX_TICKS):
            if done():
                return
            self._ticks.popleft()()
        raise Spinning


async def pause(pace):
    """An int counts rounds of the scheduler, and a float seconds."""
    if isinstance(pace, float):
        await trio.sleep(pace)
    else:
        for _ in range(pace):
            await trio.lowlevel.checkpoint()


@contextmanager
def seeded(seed, clock):
    """The seed decides scheduling, jitter and ids, and the clock is the calendar too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch.setattr(trio._core._run, "_r", random.Random(seed))
        patch.setattr(os, "urandom", random.Random(seed).randbytes)
        for name in "uniform", "shuffle":  # not from the shared generator, which some libraries draw on at import
            patch.setattr(random, name, getattr(random.Random(seed), name))
        patch.setattr(time, "time", lambda: EPOCH + clock.current_time())
        yield


async def _without_a_thread(function, *args, **options):
    await trio.lowlevel.checkpoint()
    return function(*args)


@contextmanager
def seeded_loop(seed):
    """The collector, which frees sessions, runs only when called. If it was off, the run's remains stay frozen."""
    loop, was_on = Loop(), gc.isenabled()
    with seeded(seed, loop.clock), pytest.MonkeyPatch.context() as patch:
        patch.setattr(trio.to_thread, "run_sync", _without_a_thread)
        gc.disable()
        gc.freeze()
        try:
            loop.open()
            try:
                yield loop
            finally:
                loop.close()
        finally:
            if was_on:
                gc.collect()
                gc.unfreeze()
                gc.enable()
