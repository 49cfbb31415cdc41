"""One reply with 10, 100 and 1,000 calls that need a review, in a root and in a child. Each is approved at the root."""

import time

from pixir_py import Agent, conversation, open_runtime, subagent, tool
from pixir_py.testing import ScriptedProvider, call

from ..report import target
from .common import expect, fresh


@tool(review=True)
async def refund(order: int) -> str:
    return "refunded"


async def measure(path, count, in_child):
    calls = [call("refund", order=number) for number in range(count)]
    agent = Agent("clerk", ScriptedProvider([calls, "Done."]), tools=[refund])
    if in_child:
        agent = Agent("lead", ScriptedProvider([call("clerk", task="Refund."), "Done."]), tools=[subagent(agent)])
    async with open_runtime([agent], store=f"sqlite:{path}") as runtime:
        session, start = await conversation.start(runtime), time.process_time()
        expect((await conversation.run(session, "Begin.")).status, "waiting", "the status")
        expect(len(reviews := await conversation.pending_reviews(session)), count, "reviews")
        for review in reviews:
            await conversation.decide(session, review.id, approve=True)
        expect((await conversation.wait(session)).text, "Done.", "the answer")
        seconds = time.process_time() - start
    return seconds, path.stat().st_size / 2**20


def run(folder, counts=(10, 100, 1_000)):
    rows, targets = [[" ", *counts]], []
    for place in "root", "child":
        runs = [fresh(measure, folder / f"reviews-{place}-{count}.db", count, place == "child") for count in counts]
        seconds, sizes = zip(*runs, strict=True)
        rows += [[f"in a {place}: CPU s", *seconds], [f"in a {place}: MB on disk", *sizes]]
        growth = (seconds[-1] / counts[-1]) / (seconds[-2] / counts[-2])
        targets.append(target(f"in a {place}: CPU for a review / that among {counts[-2]}", growth, 2))
    return rows, targets
