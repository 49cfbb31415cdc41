"""The delay from a turn's end to its post, what an outbox adds to a turn, and a month's spending by day."""

import time
from datetime import date
from statistics import median, quantiles

import trio

from pixir_py import Agent, Spending, Usage, conversation, open_runtime
from pixir_py.stores import Commit
from pixir_py.stores.urls import resolve_store
from pixir_py.testing import ScriptedProvider

from ..report import target
from .common import expect, fresh
from .large_stores import cpu_ms, kinds, url_of


async def posting(kind, url, turns):
    delays, (posted, taken) = [], trio.open_memory_channel(1)

    async def post(message):
        delays.append(1000 * (time.time() - message.created))  # from before the commit of the turn's end
        await posted.send(message.text)

    async def converse(agent):
        for _ in range(turns):
            text = await conversation.chat(await conversation.start(runtime, agent=agent), "Hi.")
            if agent.outbox:
                expect(await taken.receive(), text, "the post")

    model = ScriptedProvider(lambda request: "Hello.")
    agents = [Agent("plain", model), Agent("posting", model, outbox=post)]
    async with open_runtime(agents, store=url) as runtime:
        plain, with_outbox = [(await cpu_ms(kind, converse(agent)))[1] for agent in agents]
    return median(delays), quantiles(delays, n=100, method="inclusive")[-1], (with_outbox - plain) / turns


async def summing(kind, url, accounts):
    async with resolve_store(url, 60).connect("seeding") as store:
        for day in range(1, 31):
            same = {"day": date(2027, 1, day), "agent": "a", "model": "m", "usage": Usage(9, 9), "requests": 1}
            await store.commit(Commit(spending=[Spending(account=str(n), **same) for n in range(accounts)]))
    async with open_runtime(store=url) as runtime:
        runs = [await cpu_ms(kind, conversation.spending(runtime)) for _ in range(9)]
    expect([row.requests for row in runs[0][0]], [accounts] * 30, "the sums")
    return median(ms for _, ms in runs)


def run(folder, turns=300, accounts=(10, 3_000)):
    labels = ["ms from a turn's end to its post, median", "99th percentile", "CPU ms that the outbox adds to a turn"]
    labels += [f"CPU ms for 30 days' spending of {count:,} accounts" for count in accounts]
    figures = {
        kind: [
            *fresh(posting, kind, url_of(kind, folder, "outbox"), turns),
            *(fresh(summing, kind, url_of(kind, folder, f"spending-{count}"), count) for count in accounts),
        ]
        for kind in kinds()
    }
    targets = [target(f"{kind}: ms from a turn's end to its post", found[0], 50) for kind, found in figures.items()]
    return [[" ", *figures], *map(list, zip(labels, *figures.values(), strict=True))], targets
