"""How long the event loop is held."""

import gc
import time
from contextlib import asynccontextmanager

import trio

TICK = 0.001


class Stopwatch(trio.abc.Instrument):
    """The longest step of any task. A ticker also sees runs of steps, and threads that keep the GIL."""

    def __init__(self):
        self.step = self.step_cpu = self.tick = self.collection = 0.0
        self.task = ""
        self._began = None

    def before_task_step(self, task):
        self._began = time.perf_counter(), time.thread_time()

    def after_task_step(self, task):
        if self._began:
            self.step_cpu = max(self.step_cpu, time.thread_time() - self._began[1])
            if (took := time.perf_counter() - self._began[0]) > self.step:
                self.step, self.task = took, ".".join(task.name.split(".")[-2:])

    def collecting(self, phase, info):
        if phase == "start":
            self._collecting = time.perf_counter()
        else:
            self.collection = max(self.collection, time.perf_counter() - self._collecting)

    async def ticker(self, task_status):
        task_status.started()
        while True:
            due = time.perf_counter() + TICK
            await trio.sleep(TICK)
            self.tick = max(self.tick, time.perf_counter() - due)


@asynccontextmanager
async def watch(rows, label):
    """Add a row: the label, then in ms the whole, the step, its CPU, the tick and the collection, then the task."""
    stopwatch = Stopwatch()
    async with trio.open_nursery() as nursery:
        await nursery.start(stopwatch.ticker)
        trio.lowlevel.add_instrument(stopwatch)
        gc.callbacks.append(stopwatch.collecting)
        try:
            await trio.lowlevel.checkpoint()  # so that the block's first step is seen from its start
            start = time.perf_counter()
            yield
            took = time.perf_counter() - start
            await trio.sleep(5 * TICK)  # and its last to its end
        finally:
            gc.callbacks.remove(stopwatch.collecting)
            trio.lowlevel.remove_instrument(stopwatch)
        nursery.cancel_scope.cancel()
    seconds = took, stopwatch.step, stopwatch.step_cpu, stopwatch.tick, stopwatch.collection
    rows.append([label, *(1000 * one for one in seconds), stopwatch.task[:40]])
