"""What a workflow's step costs early and late, loading a long run again, and how soon a background child is heard."""

import time
from statistics import median

import trio

from pixir_py import Agent, Flow, call, conversation, open_runtime, subagent, tool, workflow
from pixir_py.testing import ScriptedProvider

from ..report import target
from .common import expect, fresh


@tool(review=True)
async def sign() -> None: ...


async def long_run(url, steps):
    marks = []

    async def add(a: int, b: int) -> int:
        marks.append(time.process_time())
        return a + b

    @workflow
    async def count(flow: Flow) -> int:
        total = 0
        for _ in range(steps):
            total = await flow.call(add, a=total, b=1)
        await flow.call(sign)
        return total

    agents = [Agent("counter", tools=[count])]
    async with open_runtime(agents, store=url) as runtime:
        await conversation.run(await conversation.start(runtime, id="run", create=True), call(count))
    async with open_runtime(agents, store=url) as runtime:
        began = time.process_time()
        session = await conversation.start(runtime, id="run")
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        loading = time.process_time() - began
        expect((await conversation.wait(session)).value, steps, "the total")
    tenth = steps // 10
    return (marks[tenth] - marks[0]) / tenth * 1000, (marks[-1] - marks[-1 - tenth]) / tenth * 1000, loading


async def waking(url, turns):
    delays, answered, (woken, taken) = [], [], trio.open_memory_channel(1)

    async def child(request):
        await go.wait()
        answered.append(time.perf_counter())
        return "Found."

    async def parent(request):
        if (last := request.messages[-1]).source == "agent":
            delays.append(1000 * (time.perf_counter() - answered[-1]))
            await woken.send(None)
        return call("scout", task="Look.") if (last.role, last.source) == ("user", "user") else "Good."

    scout = subagent(Agent("scout", ScriptedProvider(child)), background=True)
    async with open_runtime([Agent("parent", ScriptedProvider(parent), tools=[scout])], store=url) as runtime:
        for _ in range(turns):
            go = trio.Event()
            await conversation.chat(session := await conversation.start(runtime), "Go.")
            go.set()
            await taken.receive()
            await conversation.wait(session)
    return median(delays)


def run(folder, steps=10_000, turns=100):
    first, last, loading = fresh(long_run, f"sqlite:{folder}/steps.db", steps)
    delay = fresh(waking, f"sqlite:{folder}/waking.db", turns)
    rows = [
        [" ", "SQLite"],
        [f"CPU ms for a step, in the first tenth of {steps:,}", first],
        ["in the last tenth", last],
        ["CPU s to load that run again and replay it", loading],
        ["ms from a background child's answer to its parent's request, median", delay],
    ]
    return rows, [
        target("a late step, beside an early one", last / first, 1.2),
        target("ms to hear a child", delay, 50),
    ]
