import asyncio
import contextvars
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import pixir_py
from pixir_py import Agent, CorruptLog, RuntimeClosed, SessionNotFound, aio, subagent, sync, tool, transfer
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import workspace_tools
from tests.support import add, assert_deltas_add_up, echo

variable = contextvars.ContextVar("variable", default="unset")


def agent(script=echo, **settings):
    return Agent("a", ScriptedProvider(script), **settings)


@pytest.mark.parametrize("bridge", [aio, sync])
def test_a_bridge_offers_all_of_conversation_and_nothing_else(bridge):
    offered = {name: value for name, value in vars(bridge.conversation).items() if not name.startswith("_")}
    assert sorted(offered) == pixir_py.conversation.__all__
    for name, function in (*offered.items(), ("open_runtime", bridge.open_runtime)):
        assert function.__wrapped__ is getattr(pixir_py.conversation, name, pixir_py.open_runtime)
        assert inspect.signature(function) == inspect.signature(function.__wrapped__)


@pytest.mark.parametrize("bridge", [aio, sync])
def test_a_bridge_offers_every_function_of_transfer(bridge):
    for name in filter(str.islower, transfer.__all__):
        assert getattr(bridge.transfer, name).__wrapped__ is getattr(transfer, name)


def test_tools_askers_and_callbacks_run_on_the_callers_loop_with_its_variables():
    seen, events = [], []

    def note():
        seen.append((asyncio.get_running_loop(), variable.get()))

    @tool(review=True)
    async def mine() -> str:
        await asyncio.sleep(0)
        note()
        sys.exit("even this is only a result")

    async def asker(review):
        note()
        return "allow"

    async def on_event(event):
        events.append(event)
        note()

    async def strategy(job):
        note()
        return await job.ask("Summarise.", "text")

    async def main():
        script = [[call("mine"), call("bash", command="echo ours")], "a b c " * 50, "Short."]
        helper = agent(script, tools=[mine, *workspace_tools()], asker=asker, compaction=strategy)
        async with aio.open_runtime([helper]) as runtime:
            variable.set("set")
            session = await aio.conversation.start(runtime)
            result = await aio.conversation.run(session, "go", on_event=on_event)
            assert [m.text[:10] for m in (await aio.conversation.history(session))[2:4]] == ["SystemExit", "ours"]
            assert await aio.conversation.compact(session)
        assert (result.events, set(seen)) == (events, {(asyncio.get_running_loop(), "set")})
        with pytest.raises(RuntimeClosed):
            await aio.conversation.history(session)
        assert (
            await aio.conversation.run_once(agent([call("add", a=1, b=2), echo], tools=[add]), "go")
        ).text == "re: 3"

    asyncio.run(main())


def test_cancellation_crosses_both_ways():
    async def main():
        entered, left = asyncio.Event(), asyncio.Event()

        async def stuck() -> None:
            entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                left.set()

        with pytest.raises(KeyError):
            async with aio.open_runtime(
                [agent([call("stuck"), Hang()], tools=[stuck])], shutdown_grace=1000
            ) as runtime:
                session = await aio.conversation.start(runtime, id="s", create=True)
                running = asyncio.create_task(aio.conversation.run(session, "go"))
                await entered.wait()
                running.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await running
                assert (runtime.stats().turns_running, left.is_set()) == (1, False)
                assert await aio.conversation.interrupt(session) and left.is_set()
                await aio.conversation.send(session, "hang")
                raise KeyError
        async with aio.open_runtime() as runtime:
            assert (await aio.conversation.get(runtime, "s")).status == "orphaned"

    asyncio.run(main())


def test_a_subscription_loses_nothing_to_cancelled_reads_and_ends_with_its_session():
    async def main():
        async with aio.open_runtime([agent(["word " * 300])], store="memory:") as runtime:
            session, seen = await aio.conversation.start(runtime), []
            async with aio.conversation.subscribe(session, after=0) as events:
                await aio.conversation.send(session, "go")
                while not seen or seen[-1].type != "turn_ended":
                    read = asyncio.ensure_future(anext(events))
                    await asyncio.sleep(0)
                    read.cancel()
                    (got,) = await asyncio.gather(read, return_exceptions=True)
                    seen.append(await anext(events) if isinstance(got, asyncio.CancelledError) else got)
                await aio.conversation.delete(session)
                assert [event async for event in events] == []
            assert_deltas_add_up(seen)
            assert [event.seq for event in seen if event.seq] == [1, 2, 3, 4, 5]
            with pytest.raises(SessionNotFound):
                async with aio.conversation.subscribe(session):
                    pass

    asyncio.run(main())


def test_blocking_calls_from_many_threads(tmp_path):
    @tool
    async def who() -> str:
        await asyncio.sleep(0)
        return variable.get()

    def talk(name):
        variable.set(name)
        threads, session = set(), sync.conversation.start(runtime, id=name, create=True)
        text = sync.conversation.chat(session, "go", on_event=lambda event: threads.add(threading.get_ident()))
        return text, threads == {threading.get_ident()}

    script = lambda request: call("who") if request.messages[-1].role == "user" else echo(request)  # noqa: E731
    with sync.open_runtime([agent(script, tools=[who])]) as runtime, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(talk, "abcdefgh")) == [(f"re: {name}", True) for name in "abcdefgh"]
        with sync.conversation.subscribe(sync.conversation.start(runtime, id="a"), after=0) as events:
            assert next(events).type == "session_created"
        stats = runtime.stats()
        assert (stats.sessions_loaded, stats.turns_running, stats.appends) == (8, 0, 40)
        assert stats.commit_batch >= 1 and stats.commit_delay > 0
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(CorruptLog), sync.open_runtime(store="sqlite:junk"):
        pass


def test_a_subscription_to_a_tree_gives_asyncio_each_log_whole_and_a_child_before_its_report():
    async def main():
        script = [[call("aide", task=task) for task in "abcd"], "done"]
        boss = agent(script, tools=[subagent(Agent("aide", ScriptedProvider(echo)))])
        async with aio.open_runtime([boss], store="memory:") as runtime:
            session, seqs = await aio.conversation.start(runtime), {}
            await aio.conversation.chat(session, "go")
            async with aio.conversation.subscribe(session, after=0, children=True) as events:
                async for event in events:
                    seqs.setdefault(event.session_id, []).extend([event.seq] if event.seq else [])
                    assert event.type != "child_reported" or event.child_seq in seqs[event.child]
                    if (event.type, event.session_id) == ("turn_ended", session.id):
                        break
            infos = await aio.conversation.list_sessions(runtime, children=True)
            assert len(infos) == 5 and seqs == {info.id: list(range(1, info.seq + 1)) for info in infos}

    asyncio.run(main())


def test_a_hook_that_swallows_its_timeout_lets_nothing_through():
    class Guard(pixir_py.Hooks):
        async def on_input(self, ctx, text):
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    limits = pixir_py.Limits(callback_seconds=0.05)
    with sync.open_runtime([agent(hooks=[Guard()])], store="memory:", limits=limits) as runtime:
        session = sync.conversation.start(runtime)
        with pytest.raises(pixir_py.HookFailed, match="TimeoutError"):
            sync.conversation.send(session, "unscreened")
        assert sync.conversation.history(session) == []
