"""Scenes that any worker can take up wherever the last one was killed.

What must outlive a worker, apart from the store, is a line in effects.txt: each run of a tool, each request,
each post, each edge of a commit, and each move of the calendar.
"""

import json
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import trio

from pixir_py import (
    Agent,
    Delegate,
    Flow,
    NothingToResume,
    ProviderError,
    StepFailed,
    ToolContext,
    conversation,
    open_runtime,
    subagent,
    tool,
    workflow,
)
from pixir_py.runtime import sweeper
from pixir_py.stores.urls import resolve_store
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import timer_tools
from tests.processes.app import die, mark, marks, pay

DAY = 86_400


class Calendar:
    """Stands in for `time.time`, and can skip ahead."""

    def __init__(self):
        self._real = time.time
        self._skipped = sum(float(line.removeprefix("skipped:")) for line in marks() if line.startswith("skipped:"))

    def __call__(self):
        return self._real() + self._skipped

    def skip(self, seconds):
        mark(f"skipped:{seconds}")
        self._skipped += seconds


class Doomed:
    """A store that kills its worker when the scene passes `edge`, such as `before:lead`, for the nth time."""

    def __init__(self, url, edge, nth):
        self.store, self.edge, self.nth = resolve_store(url), edge, nth

    def pass_edge(self, edge):
        if edge == self.edge and mark(edge) and marks().count(edge) == self.nth:
            die()

    @asynccontextmanager
    async def connect(self, worker):
        async with self.store.connect(worker) as connection:
            real = connection.commit

            async def commit(commit):
                """One that makes children counts for their parent, and one that appends nothing for "nobody"."""
                agent = commit.appends[0].info.agent if commit.appends else "nobody"
                self.pass_edge(f"before:{agent}")
                deleted = await real(commit)
                if any(json.loads(x)["type"] == "turn_ended" for append in commit.appends for x in append.records):
                    mark(f"ended:{agent}")
                self.pass_edge(f"after:{agent}")
                return deleted

            connection.commit = commit
            yield connection


def scripted(name, *steps, tools, **settings):
    """An agent that takes the step for the number of replies in its history, and then answers with its results."""

    def model(request):
        mark(f"asked:{name}")
        replies = sum(message.role == "assistant" for message in request.messages)
        if name == "shop" and not any(line.startswith("skipped:") for line in marks()):
            raise ProviderError("The model is down.")
        results = " ".join(message.text for message in request.messages if message.role == "tool")
        return steps[replies] if replies < len(steps) else f"{name}({results})"

    return Agent(name, ScriptedProvider(model), tools=tools, **settings)


@tool(review=True)
async def refund(amount: int) -> str:
    return mark(f"refund:{amount}")


@tool(deferred=True)
async def ship() -> None:
    mark("ship")


@tool(deferred=True, expiry=3600)
async def survey() -> None:
    mark("survey")


@tool(read_only=True)
async def fan_out() -> list[Delegate]:
    return [Delegate(name, "Work.") for name in ("payer", "talker", "manager")]


@dataclass
class Note:
    text: str


@dataclass
class DatedNote(Note):
    at: datetime


@tool(idempotent=True)
async def tell(ctx: ToolContext) -> Note:
    ctx.send("s", "Halfway.")
    return DatedNote("word " * 8_000, datetime(2027, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")))


@workflow
async def settle(flow: Flow) -> list[str]:
    async def pay_twice() -> str:
        for name in "first", "second":
            with suppress(StepFailed):  # its outcome is unknown
                await flow.call(pay, name=name)
            await flow.sleep(10)
        return "paid"

    async def give_back() -> str:
        with suppress(StepFailed):
            await flow.call(refund, amount=50)
        note = await flow.call(tell)
        return f"{len(note.text)} {note.at.tzinfo}"

    return list(await flow.gather(pay_twice(), give_back(), flow.ask("talker", "Work.")))


async def post(message):
    mark(f"posted:{message.key}:{message.kind}:{message.seq}")


def shop():
    first = [call("refund", amount=50), call("ship"), call("survey")]
    second = call("set_timer", name="reminder", prompt="Ask how it went.", after=DAY)
    return [scripted("shop", first, second, tools=[refund, ship, survey, *timer_tools()], retry_for=600)]


def team():
    clerk = scripted("clerk", call("refund", amount=50), tools=[refund])
    return [
        scripted("lead", call("fan_out"), tools=[fan_out]),
        scripted("payer", call("pay", name="paid"), tools=[pay]),
        scripted("talker", tools=[]),
        scripted("manager", call("clerk", task="Refund."), tools=[subagent(clerk)]),
    ]


def office():
    runner = scripted("runner", call("settle"), tools=[settle])
    tools = [subagent(runner, background=True)]
    return [scripted("desk", call("runner", task="Settle."), tools=tools, outbox=post), scripted("talker", tools=[])]


async def order(session):
    """An outage, an edited approval, a webhook, a survey that expires, and a reminder on the next day."""
    while (info := await conversation.get(session.runtime, session.id)).status != "finished" or info.timers:
        if info.status not in ("waiting", "finished"):
            await trio.sleep(0.002)
        elif info.reviews:
            await conversation.decide(session, info.reviews[0].id, approve=True, arguments={"amount": 30})
        elif shipping := [wait for wait in info.waits if wait.tool == "ship"]:
            await conversation.resolve(session, shipping[0].call_id, "parcel")
        else:
            due = [info.retry_at, *(wait.expires for wait in info.waits), *(timer.due for timer in info.timers)]
            time.time.skip(max(0, min(filter(None, due)) - time.time()))
            await trio.sleep(0.005)


async def delegation(session):
    """The worker that first sees the grandchild's review at the root is killed, and a later one approves it."""
    while (await conversation.wait(session)).status != "done":
        for review in await conversation.pending_reviews(session):
            if "seen" not in marks():
                mark("seen")
                die()
            await conversation.decide(session, review.id, approve=True)


async def job(session):
    """A background child runs a workflow. It writes to its parent halfway, and all that the parent says is posted."""
    while True:
        for review in await conversation.pending_reviews(session):
            await conversation.decide(session, review.id, approve=True)
        heard = [message for message in await conversation.history(session) if message.source == "agent"]
        is_over = len(heard) == 2 and (await conversation.get(session.runtime, session.id)).status == "finished"
        if is_over and not await conversation.undelivered(session.runtime):
            return
        time.time.skip(1)
        await trio.sleep(0.005)


SCENES = {"order": (shop, order), "delegation": (team, delegation), "job": (office, job)}


async def play(scene, store, auto_resume):
    cast, direct = SCENES[scene]
    agents = cast()
    async with open_runtime(agents, store=store, auto_resume=auto_resume) as runtime:
        session = await conversation.start(runtime, agent=agents[0], id="s", create=True)
        if not (await conversation.get(runtime, "s")).turns:
            await conversation.send(session, "Begin.")
        elif not auto_resume:
            with suppress(NothingToResume):
                await conversation.resume(session)
        await direct(session)


def run(scene, url, edge, nth, auto_resume):
    time.time, sweeper._SWEEP_SECONDS = Calendar(), 0.01
    if scene == "delegation":
        time.time.skip(DAY)
    trio.run(play, scene, Doomed(url, edge, nth), auto_resume)
