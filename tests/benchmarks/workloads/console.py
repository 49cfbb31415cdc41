"""What the server does for the console, in a store of 10,000 sessions, and for sessions of many turns or steps."""

from functools import partial

import trio

from pixir_py import Agent, Flow, call, conversation, open_runtime, workflow
from pixir_py.server.access import Access, Caller
from pixir_py.server.console import forms, listing, pages

from ..report import target
from .common import expect
from .large_stores import AGENT, RARE_WORD, cpu_ms, interleaved, kinds, seeded

ROUNDS = 5


async def double(number: int) -> int:
    return 2 * number


@workflow
async def many(flow: Flow, steps: int) -> None:
    await flow.gather(*(flow.call(double, number=number) for number in range(steps)))


async def measure(kind, folder, count, lengths):
    async def list_page(wanted, **filters):
        forms._known.clear()
        expect(len((await listing.Listing(access, listing.Filters(**filters)).look())["rows"]), wanted, "rows")

    async def last_page(session, turns=pages.TURNS):
        info = await access.info(session.id)
        stretch = await pages.Stretch.of(info, await pages.read_back(session, info, info.seq), bool, True)
        expect(len((await stretch.page())["turns"]), turns, "turns")

    async def timed(work):
        return (await cpu_ms(kind, work()))[1]

    agents = [AGENT, Agent("flows", tools=[many])]
    async with open_runtime(agents, store=await seeded(kind, folder, count)) as runtime:
        access = Access(runtime, Caller(everything=True), "")
        works = {
            "the newest page of the list": partial(list_page, listing.PAGE),
            "the oldest page": partial(list_page, listing.PAGE, before=listing.PAGE + 0.5),
            "a page of the commonest status": partial(list_page, listing.PAGE, status="finished"),
            "the counts": partial(listing.counts, access),
            "a search for a rare word": partial(list_page, 3, search=RARE_WORD),
        }
        figures = dict(zip(works, await interleaved(timed, works.values(), ROUNDS), strict=True))
        sessions = [await conversation.start(runtime) for _ in lengths]
        for session, length in zip(sessions, lengths, strict=True):
            for _ in range(length):
                await conversation.chat(session, "Hello.")
        short, long = await interleaved(timed, [partial(last_page, session) for session in sessions], ROUNDS)
        figures |= {f"opening {lengths[0]:,} turns": short, f"opening {lengths[1]:,} turns": long}
        await conversation.stop(sessions[1])
        figures["loading those afterwards"] = await timed(partial(conversation.state, sessions[1]))
        sessions.append(flows := await conversation.start(runtime, agent="flows"))
        await conversation.run(flows, call(many, steps=(steps := 2 * lengths[1])))
        figures[f"opening a workflow of {steps:,} steps"] = await timed(partial(last_page, flows, turns=1))
        for session in sessions:
            await conversation.delete(session)
    return figures, target(f"{kind}: opening a long session / a short one", long / short, 1.5)


def run(folder, count=10_000, lengths=(50, 5_000)):
    figures, targets = zip(*(trio.run(measure, kind, folder, count, lengths) for kind in kinds()), strict=True)
    return [["CPU ms", *kinds()], *([label, *(x[label] for x in figures)] for label in figures[0])], list(targets)
