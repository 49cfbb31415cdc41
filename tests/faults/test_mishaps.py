import gc
import os
import sys
import threading

import pytest

from pixir_py import Budget, Limits, SessionCrashed, StoreError, conversation
from pixir_py.providers import Reply
from pixir_py.testing import call
from tests.runtime.test_compaction import WINDOW, Small, fill, kinds
from tests.runtime.test_supervision import plant_bug
from tests.support import STORES, Gate, add, chatting, echo, texts, until

SOAK = os.environ.get("SOAK") == "1"
KINDS = ["sqlite", "jsonl"] if SOAK else ["jsonl"]  # SQLite has quick tests of its own


class Forgetful:
    """A model that keeps no requests."""

    async def complete(self, request, stream):
        return Reply("x" * 100)


@pytest.mark.parametrize("end", ["tool timeout", "time budget", "crash", "shutdown"])
async def test_of_three_calls_the_finished_one_keeps_its_result(end, autojump_clock, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000 + autojump_clock.current_time())
    gate, store = Gate(), STORES["memory"](None)
    tools = [add, gate.tool(timeout=5 if end == "tool timeout" else None)]
    async with chatting([[call("gate"), call("add", a=1, b=2), call("gate")], echo], store=store, tools=tools) as (
        s,
        _,
    ):
        await conversation.send(s, "go", budget=Budget(seconds=10))
        await until(s, "tool_result")
        if end == "crash":
            plant_bug(monkeypatch, "next_step", lambda state: state.created.title == "now")
            with pytest.raises(SessionCrashed):
                await conversation.update(s, title="now")
        if end != "shutdown":
            assert (await conversation.wait(s)).status == ("done" if end == "tool timeout" else "error")
    async with chatting(store=store) as (session, _):
        assert await conversation.chat(session, "next", if_busy="queue") == "re: next"
        first, second, third = (await texts(session))[2:5]
    assert (first[:15], second, third, gate.calls) == ("Outcome unknown", "3", first, 2)


async def test_pending_input_outlives_a_crash_of_the_sessions_task(monkeypatch):
    gate = Gate("boom")
    async with chatting([gate, echo]) as (session, _):
        for prompt, if_busy in ("a", "reject"), ("queued", "queue"), ("steered", "steer"):
            await conversation.send(session, prompt, if_busy=if_busy)
        plant_bug(monkeypatch, "next_step", lambda state: state.messages[-1].text == "boom")
        gate.opened.set()
        results = [await conversation.wait(session, turn=turn) for turn in (1, 2)]
        assert (results[0].error.code, results[1].text) == ("session_crashed", "re: queued")
        assert [m.text for m in await conversation.history(session) if m.role == "user"] == ["a", "steered", "queued"]


async def test_a_summary_in_a_turn_that_saves_nothing_is_not_used_or_tried_again():
    model = Small(lambda request: "ok", summary="long " * 100)
    async with chatting(model, context_window=WINDOW) as (session, _):
        await conversation.add_message(session, "user", "hi")
        result = await conversation.run(session, prompt := "x" * 6000)
        assert (result.text, kinds(result.events)) == ("ok", ["compaction_started", "compaction_abandoned"])
        assert (await texts(session), await conversation.summary(session)) == (["hi", prompt, "ok"], "")


async def test_a_sessions_own_instructions_outlive_a_compaction():
    model = Small()
    async with chatting(model, context_window=WINDOW, start={"instructions": "Answer in Norwegian."}) as (session, _):
        await fill(session)
        await conversation.chat(session, "go")
    assert model.summarised and model.requests[-1].instructions.startswith("Answer in Norwegian.\n\n")


async def test_nothing_is_acknowledged_while_a_jsonl_folder_is_gone():
    async with chatting(store="jsonl:logs", limits=Limits(store_seconds=0.01)) as (session, _):
        await conversation.chat(session, "one")
        os.rename("logs", "away")
        for attempt in conversation.send(session, "refused"), conversation.start(session.runtime):
            with pytest.raises(StoreError, match="logs"):
                await attempt
        os.rename("away", "logs")
        await conversation.chat(session, "two")
        assert await texts(session) == ["one", "re: one", "two", "re: two"]


@pytest.mark.parametrize("kind", KINDS)
async def test_descriptors_threads_and_memory_stay_level_as_sessions_come_and_go(kind, tmp_path):
    async def census_after(count):
        for _ in range(count):
            await conversation.chat(await conversation.start(session.runtime), "hi")
        gc.collect()
        return len(os.listdir("/dev/fd")), threading.active_count(), sys.getallocatedblocks()

    count, limits = 10_000 if SOAK else 30, Limits(loaded_sessions=3)
    async with chatting(Forgetful(), store=STORES[kind](tmp_path), limits=limits) as (session, _):
        before = await census_after(10)
        after = await census_after(count)
    assert after[0] <= before[0] + 1 and after[1] <= before[1] + 8
    assert after[2] - before[2] < 2000 + count / 2  # caches fill up, but no session leaves a block of its own


@pytest.mark.parametrize("kind", KINDS)
async def test_the_store_grows_in_step_with_the_text(kind, tmp_path):
    sizes, turns = [], 2500 if SOAK else 10
    for _ in range(2):
        async with chatting(Forgetful(), store=STORES[kind](tmp_path), context_window=10**8) as (session, _):
            for _ in range(turns):
                await conversation.chat(session, "y" * 100)
        files = {path.name: path.stat().st_size for path in tmp_path.rglob("s*") if path.is_file()}
        assert files.pop("sessions.db-reserve", 0) <= 8_000_000  # filler for a full disk, with a bound of its own
        sizes.append(sum(files.values()))
    assert sizes[1] < 2.05 * sizes[0] and sizes[1] < 2 * turns * 2500
