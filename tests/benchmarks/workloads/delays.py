"""Three delays, with 1,000 sessions busy.

Each session streams replies of 50 deltas, two or four a second, one turn after another; one turn in three is
interrupted at a random moment. Each delta is the monotonic time at which the model server wrote it.
Sessions start evenly over the length of one reply, and samples count from then on.
"""

import math
import random
import time

import trio

from pixir_py import conversation

from ..jobs import model_server
from ..report import target
from .common import each, expect, fresh, runtime_at

SEND, DELTA, INTERRUPT = "send to its receipt", "provider's byte to subscriber", "interrupt to the turn's end"


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1] if values else None


class Rest(trio.abc.Instrument):
    """The time that the event loop spends with nothing to do."""

    seconds, since = 0, None

    def before_io_wait(self, timeout):
        self.since = time.monotonic()

    def after_io_wait(self, timeout):
        if timeout and self.since:
            self.seconds += time.monotonic() - self.since


class Crowd:
    def __init__(self, reply_seconds, seconds):
        self.reply_seconds, self.random = reply_seconds, random.Random(0)
        self.start = time.monotonic() + reply_seconds
        self.end = self.start + seconds
        self.samples, self.failed = {SEND: [], DELTA: [], INTERRUPT: []}, 0

    def note(self, name, since):
        if self.start <= since < self.end:
            self.samples[name].append(1000 * (time.monotonic() - since))

    async def interrupt(self, session, after, asked):
        await trio.sleep(after)
        asked.append(time.monotonic())
        await conversation.interrupt(session)

    async def one_turn(self, session, events, cut):
        asked, before = [], time.monotonic()
        receipt = await conversation.send(session, "Go on.")
        self.note(SEND, before)
        expect(receipt.status, "started", "the receipt")
        async with trio.open_nursery() as nursery:
            if cut:
                nursery.start_soon(self.interrupt, session, self.random.uniform(0.1, 0.9) * self.reply_seconds, asked)
            async for event in events:
                if event.type == "text_delta":
                    for stamp in event.text.split():
                        self.note(DELTA, float(stamp))
                elif event.type == "turn_ended":
                    if event.status == "interrupted":
                        self.note(INTERRUPT, asked[0])
                    self.failed += event.status == "error"
                    break

    async def keep_busy(self, session, place):
        async with conversation.subscribe(session) as events:
            await trio.sleep(place * self.reply_seconds)
            while True:
                await self.one_turn(session, events, self.random.random() < 1 / 3)


async def measure(path, url, count, reply_seconds, seconds):
    async with runtime_at(path, url) as runtime:
        sessions = [await conversation.start(runtime) for _ in range(count)]
        await conversation.chat(sessions[0], "warm")
        crowd, busy = Crowd(reply_seconds, seconds), []
        async with trio.open_nursery() as nursery:
            for number, session in enumerate(sessions):
                nursery.start_soon(crowd.keep_busy, session, number / count)
            await trio.sleep(reply_seconds)
            trio.lowlevel.add_instrument(rest := Rest())
            cpu, wall = time.process_time(), time.monotonic()
            while time.monotonic() < crowd.end:
                busy.append(runtime.stats().turns_running)
                await trio.sleep(seconds / 20)
            wall = time.monotonic() - wall
            cores, load = (time.process_time() - cpu) / wall, 1 - rest.seconds / wall
            await trio.sleep(seconds / 10)  # so that the slowest of the last samples are not left out
            nursery.cancel_scope.cancel()
        await each(conversation.interrupt, sessions)
    return crowd.samples, crowd.failed, sum(busy) / len(busy), cores, load


def run(folder, count=1000, paces=(2, 4), seconds=20):
    rows, targets = [["ms", "median", "99th", "longest", "samples"]], []
    for pace in paces:
        with model_server(delay=1 / pace, stamp=1) as server:
            path = folder / f"delays{pace}.db"
            samples, failed, busy, cores, load = fresh(measure, path, server.url, count, 50 / pace, seconds)
        for name, found in samples.items():
            rows.append([f"{pace} deltas/s: {name}", *(percentile(found, x) for x in (0.5, 0.99, 1)), len(found)])
        note = f"{busy:,.0f} turns running on average, {cores:.2f} of a core, the loop busy {load:.0%} of the time"
        targets.append(target(f"{pace} deltas/s: turns that failed", failed, 0, note))
    return rows, targets
