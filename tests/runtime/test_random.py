"""Callers do anything at any moment, on workers that come and go, over a store and a model that fail."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest
import trio
from trio.testing import MockClock

from pixir_py import Agent, Limits, PixirError, ProviderError, ToolContext, conversation, open_runtime, tool
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from tests.support import Flaky, assert_deltas_add_up, timeline

SEEDS = int(os.environ.get("SEEDS", "40"))


class World:
    def __init__(self, seed):
        self.random, self.store = random.Random(seed), Flaky(MemoryStore())
        self.runs, self.acknowledged, self.sessions, self.watched = Counter(), set(), {}, []

        async def work(ctx: ToolContext) -> str:
            self.runs[ctx.call_id] += 1
            await self.pause()
            return "worked"

        tools = [tool(work, name="work"), tool(work, name="reviewed", review=True)]
        self.agent = Agent(
            "a", ScriptedProvider(self.reply, delay=0.01), tools=tools, max_iterations=4, context_window=400
        )

    async def pause(self):
        await trio.sleep(self.random.choice([0, 0, 0, 0.01, 0.1, 1]))

    async def reply(self, request):
        await self.pause()
        if not request.tools:
            return self.random.choice(["a summary", ""])
        return self.random.choice(
            ["a b c d", "a b", call("work"), [call("work"), call("reviewed")], ProviderError("down")]
        )

    async def asker(self, review):
        await self.pause()
        return self.random.choice(["allow", "deny", "defer"])

    async def worker(self, name):
        while True:
            limits = Limits(idle_seconds=self.random.choice([0, 300]))
            settings = {
                "limits": limits,
                "auto_resume": self.random.random() < 0.5,
                "shutdown_grace": self.random.choice([0, 1]),
            }
            with suppress(PixirError):
                async with open_runtime([self.agent], store=self.store, **settings) as runtime:
                    self.sessions[name] = await conversation.start(runtime, id="s", create=True)
                    await trio.sleep(self.random.uniform(0, 10))

    async def act(self, prompt):
        session, pick = self.random.choice(list(self.sessions.values())), self.random.choice
        match pick(["send"] * 4 + ["decide"] * 2 + ["interrupt", "resume", "stop", "wait", "fault", "compact"]):
            case "send":
                options = {"asker": pick([None, self.asker]), "checkpoint": pick([None, None, "each_step"])}
                sent = await conversation.send(
                    session, prompt, if_busy=pick(["reject", "queue", "steer", "interrupt"]), **options
                )
                if sent.status != "busy":
                    self.acknowledged.add(prompt)
            case "decide":
                for review in await conversation.pending_reviews(session):
                    await conversation.decide(
                        session, review.id, approve=pick([True, False]), resume=pick([True, False])
                    )
            case "interrupt":
                await conversation.interrupt(session, clear_queue=pick([True, False]))
            case "wait":
                assert_deltas_add_up((await conversation.wait(session, idle_timeout=5)).events)
            case "fault":
                setattr(self.store, pick(["before", "after"]), pick([1, 2, 8]))
            case name:
                await getattr(conversation, name)(session)

    async def caller(self, name):
        for number in range(30):
            await self.pause()
            with suppress(PixirError), trio.move_on_after(self.random.choice([0.001, 60, 60, 60])):
                await self.act(f"{name}{number}")

    async def run(self):
        async with open_runtime([self.agent], store=self.store.inner) as runtime:
            session = await conversation.start(runtime, id="s", create=True)
            async with conversation.subscribe(session, after=0) as events, trio.open_nursery() as workers:
                for name in "xy":
                    workers.start_soon(self.worker, name)
                workers.start_soon(self.watch, events)
                await trio.sleep(0.001)
                async with trio.open_nursery() as callers:
                    for name in "abc":
                        callers.start_soon(self.caller, name)
                workers.cancel_scope.cancel()
            await conversation.interrupt(session)
            # It refuses a malformed history, as a real provider would.
            assert await conversation.chat(session, "last", provider=ScriptedProvider(["usable"])) == "usable"
            self.check(await timeline(session), await conversation.history(session))

    async def watch(self, events):
        async for event in events:
            self.watched.append(event)

    def check(self, log, history):
        assert max(self.runs.values(), default=1) == 1
        assert [event for event in self.watched if event.seq] == log[: sum(bool(e.seq) for e in self.watched)]
        assert_deltas_add_up(self.watched)
        assert self.acknowledged <= {getattr(event, "prompt", None) for event in log}
        assert max(Counter(m.text for m in history if m.role == "user").values()) == 1
        ended = Counter(event.turn for event in log if event.type == "turn_ended")
        assert ended == Counter(range(1, log[-1].turn + 1))
        codes = {event.error.code for event in log if event.type == "turn_ended" and event.error}
        assert codes <= {"unavailable", "max_iterations", "too_many_takeovers"}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_promises_hold(seed, caplog, monkeypatch):
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr(trio._core._run, "_r", random.Random(seed))
    trio.run(World(seed).run, clock=MockClock(autojump_threshold=0))
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
