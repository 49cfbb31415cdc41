"""An idle worker beside 100,000 sessions that wait or hold a timer, and one beside an empty store.

A third of the sessions wait with no expiry, a third with one, and a third hold a timer.
The two workers rest at the same time.
"""

import time

import trio

from pixir_py import Agent, conversation, open_runtime, tool
from pixir_py.stores.urls import resolve_store
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user

from ..report import ratio, target
from .common import columns, expect, fresh, fresh_together, shared_stores
from .seeding import multiply, session_id

WEEK = 7 * 86_400


@tool(deferred=True, expiry=WEEK)
async def ship() -> None:
    """Wait for the warehouse."""


def script(request):
    return {"ask": call("ask_user", question="Which?"), "ship": call("ship")}.get(request.messages[-1].text, "Fine.")


def runtime_on(store):
    return open_runtime([Agent("bench", ScriptedProvider(script), tools=[ask_user, ship])], store=store)


async def seed(store, count):
    async with runtime_on(store) as runtime:
        for number, prompt in enumerate(["ask", "ship", "remind"]):
            await conversation.run(
                session := await conversation.start(runtime, id=session_id(number), create=True), prompt
            )
        await conversation.schedule(session, "Follow up.", name="reminder", after=WEEK)
    await multiply(resolve_store(store, 120), 3, count)


def resident_mb():
    """Not the peak from `getrusage`, which a new process inherits from the one that started it."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def rest(store, seconds):
    async with runtime_on(store) as runtime:
        await trio.sleep(seconds / 5)
        start = time.process_time()
        await trio.sleep(seconds)
        figures = {"CPU ms a second": 1000 * (time.process_time() - start) / seconds, "peak MB": resident_mb()}
        expect(runtime.stats().sessions_loaded, 0, "sessions loaded")
        pending = len(await conversation.pending_waits(runtime)) + len(await conversation.timers(runtime))
        return {"waits and timers": pending, **figures}


def run(folder, count=100_000, seconds=15):
    heads, results, targets = [], [], []
    with shared_stores(folder) as stores:
        for label, url_of in stores.items():
            fresh(seed, url_of("waiting"), count)
            none, many = fresh_together((rest, url_of("empty"), seconds), (rest, url_of("waiting"), seconds))
            expect(many["waits and timers"], count, "waits and timers")
            heads, results = [*heads, f"{label}, empty", label], [*results, none, many]
            targets += [target(f"{label}: {x}, ÷ empty", ratio(many[x], none[x]), 2) for x in list(none)[1:]]
    return columns(heads, results), targets
