import gc
import os
import sqlite3
import threading
from contextlib import closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from pixir_py import Agent, CorruptLog, Limits, SessionCrashed, StoreError, conversation, open_runtime, subagent, tool
from pixir_py.runtime import runner
from pixir_py.runtime.task import SessionTask
from pixir_py.stores import MemoryStore, SQLiteStore
from pixir_py.testing import Hang, ScriptedProvider, call, serve_model
from tests.support import Flaky, Gate, add, chatting, echo, onlooker, status, texts, timeline, together, until


def plant_bug(monkeypatch, name, when):
    """Make a function of the turn loop raise whenever `when(its first argument)` holds."""
    real = getattr(runner, name)

    def buggy(first, *rest):
        if when(first):
            raise RuntimeError("planted")
        return real(first, *rest)

    monkeypatch.setattr(runner, name, buggy)


async def test_a_crash_ends_its_own_turn_and_touches_no_other(store, monkeypatch, caplog):
    gate = Gate("unharmed")
    script = lambda r: {"slow": gate, "boom": lambda _: call("add", a=1, b=2)}.get(r.messages[-1].text, echo)(r)  # noqa: E731
    plant_bug(monkeypatch, "next_step", lambda state: state.messages[-1].text == "3")
    async with chatting(script, store=store, tools=[add]) as (session, _):
        other = await conversation.start(session.runtime)
        await conversation.send(other, "slow")
        reason, result = await together(
            lambda: conversation.monitor(session), lambda: conversation.run(session, "boom")
        )
        assert (reason, result.status, result.error.code) == ("crashed", "error", "session_crashed")
        assert await conversation.chat(session, "next") == "re: next"
        gate.opened.set()
        assert (await conversation.wait(other)).text == "unharmed"
    (record,) = caplog.records
    assert (record.name, record.levelname, str(record.exc_info[1])) == ("pixir_py", "ERROR", "planted")


async def test_the_call_that_met_a_crash_is_told(monkeypatch):
    plant_bug(monkeypatch, "next_step", lambda state: state.messages[-1].text == "boom")
    async with chatting() as (session, _):
        with pytest.raises(SessionCrashed, match="planted"):
            await conversation.send(session, "boom")
        assert (await conversation.run(session, "next")).turn == 1


async def test_restarts_have_a_limit_and_a_later_call_starts_afresh(monkeypatch, caplog):
    gate = Gate()
    async with chatting([gate, echo], limits=Limits(restarts=2), runtime={"auto_resume": False}) as (session, _):
        await conversation.send(session, "one")
        with monkeypatch.context() as patch:
            plant_bug(patch, "next_step", lambda state: True)
            plant_bug(patch, "end_turn", lambda turn: True)
            result = await conversation.wait(session, on_event=lambda event: gate.opened.set())
        assert (result.status, len(caplog.records), session.runtime._registry.tasks) == ("orphaned", 3, {})
        assert "not restarted" in caplog.records[-1].getMessage()
        assert await conversation.chat(session, "two") == "re: two"
        assert (await conversation.wait(session, turn=1)).error.code == "session_crashed"


async def test_idle_sessions_unload_by_age_and_running_ones_stay(autojump_clock):
    async with chatting([echo, Hang(), echo], limits=Limits(idle_seconds=60)) as (session, _):
        await conversation.chat(session, "one")
        await trio.sleep(59)
        await conversation.update(session, title="Still in use")
        busy = await conversation.start(session.runtime)
        await conversation.send(busy, "hang")
        assert await conversation.monitor(session) == "unloaded"
        assert trio.current_time() == pytest.approx(119)
        await trio.sleep(1000)
        assert list(session.runtime._registry.tasks) == [busy.id]
        assert await conversation.chat(session, "two") == "re: two"


async def test_the_longest_idle_session_unloads_at_the_cap():
    async with chatting(limits=Limits(loaded_sessions=3)) as (session, _):
        for id in "absc":
            await conversation.chat(await conversation.start(session.runtime, id=id, create=True), "hi")
        await wait_all_tasks_blocked()
        assert sorted(session.runtime._registry.tasks) == ["b", "c", "s"]


@pytest.mark.parametrize("limits", [Limits(idle_seconds=0), Limits(loaded_sessions=1)])
async def test_no_call_is_lost_to_an_unload(store, limits):
    async with chatting(store=store, limits=limits) as (session, _):

        async def talk():
            one = await conversation.start(session.runtime)
            return [await conversation.chat(one, prompt) for prompt in "abc"]

        assert await together(*[talk] * 20) == [["re: a", "re: b", "re: c"]] * 20


@pytest.mark.slow
async def test_sessions_that_come_and_go_leave_nothing_behind(tmp_path):
    def census():
        gc.collect()
        tasks = sum(isinstance(thing, SessionTask) for thing in gc.get_objects())
        return len(os.listdir("/dev/fd")), tasks

    before, threads = census(), threading.active_count()
    async with serve_model(echo) as server:
        async with chatting(server.provider(), store=f"sqlite:{tmp_path}/s.db", limits=Limits(loaded_sessions=5)) as (
            session,
            _,
        ):
            opened = census()[0]  # with the store's own

            async def visit():
                for _ in range(25):
                    await conversation.chat(await conversation.start(session.runtime), "hi")

            assert await together(*[visit] * 20) == [None] * 20
            server.requests.clear()
            await conversation.get(session.runtime, "s")
            descriptors, tasks = census()
            assert tasks <= before[1] + 6 and descriptors <= opened + 2 * 20 + 2
            assert threading.active_count() <= threads + 4
            assert not session.runtime._worker.bus.watched and len(session.runtime._worker.bus.topics) <= 6
    assert census()[0] <= before[0]  # fewer, if an earlier test's thread has just ended


async def test_a_failed_write_raises_and_memory_does_not_run_ahead(autojump_clock):
    store = Flaky(MemoryStore())
    async with chatting(store=store) as (session, model):
        store.before = 100
        with pytest.raises(StoreError, match="No space left"):
            await conversation.send(session, "lost")
        assert (await texts(session), model.requests) == ([], [])
        store.before = 0
        assert (await conversation.run(session, "kept")).turn == 1


@pytest.mark.parametrize("fault", ["before", "after"])
async def test_a_store_that_fails_after_a_tool_has_its_write_retried_never_the_tool(store, fault):
    store, runs = Flaky(store), []

    @tool
    async def pay() -> str:
        runs.append(1)
        setattr(store, fault, 3)
        return "paid"

    async with chatting([call("pay"), echo], store=store, tools=[pay]) as (session, model):
        assert await conversation.chat(session, "go") == "re: paid"
        assert (runs, len(model.requests)) == ([1], 2)
        assert await texts(session) == ["go", "", "paid", "re: paid"]


async def test_a_commit_whose_answer_is_lost_is_not_doubled(store):
    store = Flaky(store)
    async with chatting([call("add", a=1, b=2), echo], store=store, tools=[add]) as (session, _):
        async with conversation.subscribe(session.runtime) as feed:
            store.after = 1000
            sent = await conversation.send(session, "go")
            assert (sent.status, (await conversation.wait(session)).text) == ("started", "re: 3")
            logged = (await timeline(session))[1:]
            assert [event async for event in _first(feed, len(logged))] == logged
        assert await texts(session) == ["go", "", "3", "re: 3"]


async def _first(feed, count):
    while count:
        if (event := await anext(feed)).seq:
            count -= 1
            yield event


class Vanishes(Flaky):
    @property
    def down(self):
        return self.after == 1

    @down.setter
    def down(self, value):
        pass


async def test_a_turn_that_is_being_interrupted_when_its_worker_finds_it_asks_no_model(autojump_clock):
    class Eager:
        async def complete(self, request, stream):
            requests.append(request)
            await trio.sleep_forever()

    store, requests = Vanishes(inner := MemoryStore()), []
    async with chatting(Eager(), store=store) as (session, _), onlooker(inner) as far:
        store.after = 2
        with pytest.raises(StoreError):
            await conversation.send(session, "go")
        with trio.move_on_after(0.1):
            await conversation.interrupt(far)
        store.after = 0
        assert ((await conversation.wait(session)).status, requests) == ("interrupted", [])


async def test_a_send_that_landed_unseen_still_runs(autojump_clock):
    store = Vanishes(MemoryStore())
    async with chatting(store=store) as (session, _):
        store.after = 2  # the append lands, and then the store is gone
        with pytest.raises(StoreError):
            await conversation.send(session, "go", request_id="r")
        await trio.sleep(100)
        store.after = 0
        await trio.sleep(5)
        assert await status(session) == "finished"
        assert await conversation.chat(session, "go", request_id="r") == "re: go"
        assert await texts(session) == ["go", "re: go"]


async def test_a_waiter_is_told_of_a_long_outage_and_the_turn_goes_on_afterwards(autojump_clock):
    store, gate = Flaky(MemoryStore()), Gate()
    async with chatting([call("gate"), echo], store=store, tools=[gate.tool()]) as (session, _):
        await conversation.send(session, "go")
        await gate.reached.wait()
        with pytest.raises(StoreError, match="still open"):
            await conversation.wait(session, on_event=lambda _: (setattr(store, "down", True), gate.opened.set()))
        await trio.sleep(3600)
        store.down = False
        assert ((await conversation.wait(session)).text, gate.calls) == ("re: through", 1)


async def test_an_interrupt_during_an_outage_stops_the_tool_and_is_recorded_later(autojump_clock):
    store, gate = Flaky(MemoryStore()), Gate()
    async with chatting([call("gate")], store=store, tools=[gate.tool()]) as (session, _):
        await conversation.send(session, "go")
        await gate.reached.wait()
        store.down = True
        with pytest.raises(StoreError):
            await conversation.interrupt(session)
        assert gate.opened.statistics().tasks_waiting == 0
        store.down = False
        assert (await until(session, "turn_ended")).status == "interrupted"


@pytest.mark.parametrize("whose", ["own", "child"])
async def test_a_log_that_is_damaged_under_a_running_turn_ends_the_wait_and_holds_up_no_parent(tmp_path, whose):
    store, gate = SQLiteStore(tmp_path / "chat.db"), Gate()
    script = gate if whose == "own" else [call("aide", task="Look."), echo]
    async with chatting(script, store=store, tools=[subagent(Agent("aide", ScriptedProvider(gate)))]) as (session, _):
        await conversation.send(session, "go")
        await gate.reached.wait()
        id = "s" if whose == "own" else (await conversation.children(session))[0].id
        with closing(sqlite3.connect(store.path)) as db:
            db.execute("""CREATE TRIGGER tear AFTER INSERT ON pixir_events WHEN new.body LIKE '%state_changed%'
                BEGIN UPDATE pixir_events SET body = 'torn' WHERE position = new.position; END""")
        damaged = await conversation.start(session.runtime, id=id)

        async def damage(event):
            if event.type == "request_started":
                async with open_runtime(store=store) as runtime:
                    await conversation.update_state(await conversation.start(runtime, id=id), lambda x: x.update(n=1))
                gate.opened.set()

        with pytest.raises(CorruptLog, match="Event 4"):
            await conversation.wait(damaged, on_event=damage)
        if whose == "child":
            assert await conversation.interrupt(session)
            assert await conversation.chat(session, "Hi.") == "re: Hi."
        await conversation.delete(session)
        assert await conversation.list_sessions(session.runtime, children=True) == []
