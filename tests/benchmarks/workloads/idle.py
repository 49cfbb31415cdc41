"""CPU while 1,000 sessions are loaded and idle, in a store of 100,000.

The sessions have just had a turn. The target allows a thousandth of a core, for the clock's own noise.
"""

import time
from contextlib import AsyncExitStack

import trio

from pixir_py import conversation

from ..jobs import model_server
from ..report import target
from .common import columns, each, expect, fresh, runtime_at, turn
from .seeding import seed, session_id


class Steps(trio.abc.Instrument):
    count = 0

    def before_task_step(self, task):
        self.count += 1


async def rest(runtime, seconds):
    await trio.sleep(seconds / 5)
    trio.lowlevel.add_instrument(steps := Steps())
    start = time.process_time()
    await trio.sleep(seconds)
    cpu = time.process_time() - start
    trio.lowlevel.remove_instrument(steps)
    return {
        "sessions loaded": runtime.stats().sessions_loaded,
        "CPU ms a second": 1000 * cpu / seconds,
        "task steps a second": (steps.count - 1) / seconds,  # one is our own waking
    }


async def measure(path, url, loaded, seconds):
    async with runtime_at(path, url) as runtime, AsyncExitStack() as subscriptions:
        none = await rest(runtime, seconds)
        sessions = [await conversation.start(runtime, id=session_id(number)) for number in range(loaded)]
        await each(lambda session: turn(session, "Again."), sessions)
        idle = await rest(runtime, seconds)
        for session in sessions:
            await subscriptions.enter_async_context(conversation.subscribe(session))
        return none, idle, await rest(runtime, seconds)


def run(folder, count=100_000, loaded=1000, seconds=5):
    path = folder / "idle.db"
    with model_server() as server:
        fresh(seed, path, server.url, count)
        none, idle, followed = fresh(measure, path, server.url, loaded, seconds)
    expect(idle["sessions loaded"], loaded, "sessions loaded")
    rows = columns(["none loaded", "idle", "idle, each with a subscriber"], [none, idle, followed])
    return rows, [target("CPU ms a second, when idle", idle["CPU ms a second"], 1)]
