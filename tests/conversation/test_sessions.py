import contextvars
import math
import os
import time

import pytest
import trio
from trio.testing import assert_checkpoints

from pixir_py import (
    Agent,
    Budget,
    File,
    Image,
    InputTooLarge,
    InvalidInput,
    InvalidOption,
    Limits,
    ProviderError,
    RuntimeClosed,
    SessionNotFound,
    ToolContext,
    UnknownAgent,
    conversation,
    open_runtime,
    tool,
)
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.support import Gate, add, chatting, echo, onlooker, status, texts, timeline, together, until


async def test_a_session_goes_on_after_a_restart(store):
    async with chatting(store=store, start={"instructions": "In French.", "metadata": {"user": 1}}) as (session, _):
        await conversation.chat(session, "one")
    async with chatting(store=store, instructions="Be brief.", start={"metadata": {"user": 2}}) as (session, model):
        assert (await conversation.run(session, "two")).turn == 2
        assert [m.text for m in model.requests[0].messages] == ["one", "re: one", "two"]
        assert model.requests[0].instructions == "Be brief.\n\nIn French."
        assert (await conversation.get(session.runtime, "s")).metadata == {"user": 1}


async def test_reattaching_needs_a_session_and_racing_creators_share_one(store):
    async with chatting(store=store) as (session, _), chatting(store=store) as (other, _):
        with pytest.raises(SessionNotFound, match="'nope'"):
            await conversation.start(session.runtime, id="nope")
        starts = [
            lambda r=r: conversation.start(r, id="new", create=True) for r in [session.runtime, other.runtime] * 5
        ]
        made = await together(*starts)
        assert {one.id for one in made} == {"new"}
        assert [event.type for event in await timeline(made[0])] == ["session_created"]
        assert await conversation.start(session.runtime, id="s") == session


async def test_awkward_ids_and_text_survive(store):
    ids = ["a:b", "a_b", "a/b", "A_B", "../x", "CON", "x" * 512, "a\0b", "a\0c", "\ud800", "\\d800", "'; DROP--"]
    nasty = "nul\0 lone\ud83d ls\u2028 ps\u2029 nel\x85 cr\r 😀"

    @tool
    def repeat() -> str:
        return nasty

    script = lambda request: call("repeat") if request.messages[-1].role == "user" else nasty  # noqa: E731
    async with chatting(script, store=store, tools=[repeat]) as (session, _):
        for id in ids:
            one = await conversation.start(session.runtime, id=id, create=True, metadata={nasty: id})
            await conversation.chat(one, id + nasty)
    async with open_runtime(store=store) as runtime:
        for id in ids:
            assert await texts(await conversation.start(runtime, id=id)) == [id + nasty, "", nasty, nasty]
            assert [info.id for info in await conversation.list_sessions(runtime, metadata={nasty: id})] == [id]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"id": "x" * 513}, InputTooLarge),
        ({"id": ""}, InvalidInput),
        ({"id": 7}, InvalidInput),
        ({"metadata": {"a": "x" * 65_536}}, InputTooLarge),
        ({"metadata": {"a": math.nan}}, InvalidInput),
        ({"metadata": {"a": object()}}, InvalidInput),
        ({"metadata": {1: "a"}}, InvalidInput),
        ({"metadata": nested(65)}, InvalidInput),
        ({"metadata": ["a"]}, InvalidInput),
        ({"instructions": 3}, InvalidInput),
        ({"agent": "stranger"}, UnknownAgent),
    ],
)
async def test_a_bad_start_stores_nothing(arguments, error):
    async with chatting() as (session, _):
        with pytest.raises(error):
            await conversation.start(session.runtime, create=True, **arguments)
        assert len(await conversation.list_sessions(session.runtime)) == 1


async def test_input_at_each_limit_is_accepted(store):
    async with chatting(["ok"], store=store) as (session, _):
        metadata = {"deep": nested(63), "big": 10**30, "text": "x" * 60_000}
        one = await conversation.start(session.runtime, id="é" * 512, create=True, metadata=metadata)
        assert await conversation.chat(one, "x" * 4_000_000) == "ok"
        assert (await conversation.get(session.runtime, one.id)).metadata == metadata


async def test_listing_filters_and_pages(store):
    agents = [Agent("a", ScriptedProvider(echo)), Agent("b", ScriptedProvider([ProviderError("no")]))]
    async with open_runtime(agents, store=store) as runtime:
        made = [
            await conversation.start(runtime, id=str(n), create=True, agent="ab"[n == 4], metadata={"even": n % 2 == 0})
            for n in range(5)
        ]
        await conversation.run(made[1], "hi")
        await conversation.run(made[4], "hi")

    async with open_runtime(store=store) as runtime:

        async def ids(**query):
            return "".join(info.id for info in await conversation.list_sessions(runtime, **query))

        assert await ids() == "43210"
        assert [await ids(status=s) for s in ("new", "finished", "error", "running")] == ["320", "1", "4", ""]
        assert (await ids(agent="b"), await ids(metadata={"even": True}, agent="a")) == ("4", "20")
        first = await conversation.list_sessions(runtime, limit=2)
        assert await ids(limit=2, before=first[-1]) == "21"
        assert (await conversation.get(runtime, "1")).turns == 1
        assert runtime._registry.tasks == {}
        with pytest.raises(InvalidOption, match="status"):
            await ids(status="asleep")
        with pytest.raises(SessionNotFound):
            await conversation.get(runtime, "nope")


async def test_order_is_by_seq_when_the_clock_steps_back(store, monkeypatch):
    clock = iter(range(10**9, 0, -1000))
    async with chatting(store=store) as (session, _):
        monkeypatch.setattr(time, "time", lambda: float(next(clock)))
        for prompt in "abc":
            await conversation.chat(session, prompt)
        await conversation.stop(session)
        assert await texts(session) == ["a", "re: a", "b", "re: b", "c", "re: c"]


async def test_stop_interrupts_ends_the_task_and_keeps_the_log(store):
    async with chatting([Hang("half"), "again"], store=store) as (session, _):
        await conversation.send(session, "one")
        await until(session, "text_delta")
        assert await together(lambda: conversation.monitor(session), lambda: conversation.stop(session)) == [
            "stopped",
            None,
        ]
        assert await conversation.monitor(session) == "unloaded"
        assert await status(session) == "finished"
        assert await conversation.chat(session, "two") == "again"
        assert await texts(session) == ["one", "half", "two", "again"]


async def test_delete_ends_waiters_and_subscribers_and_frees_the_id(store):
    async with chatting([Hang("half"), "fresh"], store=store) as (session, _), onlooker(store) as other:
        await conversation.send(session, "one")
        await until(session, "text_delta")
        async with conversation.subscribe(session) as here, conversation.subscribe(other) as there:
            assert await together(lambda: conversation.monitor(session), lambda: conversation.delete(session)) == [
                "deleted",
                None,
            ]
            assert [event async for event in here][-1].status == "interrupted"
            async for _ in there:
                pass
        await conversation.delete(session)
        for handle in session, other:
            with pytest.raises(SessionNotFound):
                await conversation.history(handle)
        await conversation.start(session.runtime, id="s", create=True)
        assert (await conversation.run(session, "two")).turn == 1
        assert await texts(other) == ["two", "fresh"]


async def test_a_session_made_again_is_not_taken_for_the_old_one(store):
    async with chatting(store=store) as (session, model), chatting(store=store) as (other, _):
        await conversation.chat(session, "old")
        await conversation.delete(other)
        await conversation.start(other.runtime, id="s", create=True)
        await conversation.chat(other, "new")  # the log is now exactly as long as the old one
        await conversation.chat(session, "next")
        assert [m.text for m in model.requests[-1].messages] == ["new", "re: new", "next"]


async def test_tools_get_the_callers_variables_and_the_sessions_facts(tmp_path):
    variable, seen = contextvars.ContextVar("variable", default="unset"), []

    @tool
    def plain(ctx: ToolContext) -> None:
        seen.append(
            (variable.get(), ctx.context, dict(ctx.metadata), ctx.session_id, ctx.turn, ctx.workspace, ctx.cancelled)
        )
        ctx.metadata["user"] = "changed"

    script = [call("plain"), "ok"] * 2
    async with chatting(script, tools=[plain], start={"metadata": {"user": "u"}}) as (session, _):
        os.chdir("/")
        for value in "ab":
            variable.set(value)
            await conversation.chat(session, "go", context=value.upper())
    assert seen == [
        (value, value.upper(), {"user": "u"}, "s", turn, tmp_path, False) for turn, value in ((1, "a"), (2, "b"))
    ]


async def test_every_call_is_a_checkpoint():
    async with chatting() as (session, _):
        runtime = session.runtime
        for make in (
            lambda: conversation.run(session, "hi"),
            lambda: conversation.wait(session),
            lambda: conversation.history(session),
            lambda: conversation.interrupt(session),
            lambda: conversation.get(runtime, "s"),
            lambda: conversation.list_sessions(runtime),
            lambda: conversation.stop(session),
            lambda: conversation.monitor(session),
        ):
            with assert_checkpoints():
                await make()


async def test_a_lone_error_comes_out_bare_and_leaves_no_grace(store):
    with pytest.raises(KeyError) as caught:
        async with chatting([Hang()], store=store, runtime={"shutdown_grace": math.inf}) as (session, _):
            await conversation.send(session, "hi")
            raise KeyError("mine") from ValueError("cause")
    assert (str(caught.value.__cause__), caught.value.__context__) == ("cause", None)
    async with onlooker(store) as other:
        assert await status(other) == "orphaned"
    with pytest.raises(RuntimeClosed):
        await conversation.send(session, "again")


async def test_a_callers_own_group_is_left_alone(store):
    group = ExceptionGroup("mine", [KeyError()])
    with pytest.raises(ExceptionGroup) as caught:
        async with chatting(store=store):
            raise group
    assert (caught.value.message, caught.value.exceptions) == ("mine", group.exceptions)


async def test_shutdown_drains_running_turns_and_starts_no_more(store):
    gate = Gate("finished")

    async def late(session):
        while not session.runtime._worker.closing:
            await trio.sleep(0.001)
        with pytest.raises(RuntimeClosed):
            await conversation.send(session, "late", if_busy="queue")
        gate.opened.set()

    async with (
        trio.open_nursery() as nursery,
        chatting([gate], store=store, runtime={"shutdown_grace": 60}) as (session, _),
    ):
        await conversation.send(session, "one")
        await conversation.send(session, "two", if_busy="queue")
        nursery.start_soon(late, session)
    async with chatting(store=store, runtime={"auto_resume": False}) as (session, _):
        assert (await conversation.wait(session, turn=1)).text == "finished"
        assert await status(session) == "orphaned"
        await conversation.resume(session)
        assert (await conversation.wait(session)).text == "re: two"


async def test_the_grace_runs_out_and_a_waiter_outside_is_told(autojump_clock):
    results = []

    async def waiter(session):
        results.append((await conversation.wait(session, idle_timeout=None)).status)

    async with trio.open_nursery() as nursery, chatting([Hang()], runtime={"shutdown_grace": 10}) as (session, _):
        await conversation.send(session, "hi")
        nursery.start_soon(waiter, session)
    assert results == ["orphaned"]
    assert trio.current_time() == pytest.approx(10, abs=0.1)


async def test_one_shot_calls_store_nothing(tmp_path):
    result = await conversation.run_once(Agent("a", ScriptedProvider([call("add", a=1, b=2), echo]), tools=[add]), "go")
    model = ScriptedProvider(["Paris", ProviderError("Out of credit.", "quota")])
    reply = await conversation.complete(model, "Capital?", instructions="Brief.", provider_opts={"temperature": 0})
    assert (result.text, reply.text, model.requests[0].options) == ("re: 3", "Paris", {"temperature": 0})
    with pytest.raises(ProviderError, match="Out of credit") as caught:
        await conversation.complete(model, "Again?")
    assert caught.value.code == "quota"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: Agent("", "openai:x"),
        lambda: Agent("a", "gpt-4"),
        lambda: Agent("a", "openai:"),
        lambda: Agent("a", "openai:x", tools=[add, add]),
        lambda: Agent("a", "openai:x", permission_mode="yes"),
        lambda: Agent("a", "openai:x", provider_opts={"api_key": "k"}),
        lambda: Limits(loaded_sessions=0),
        lambda: Limits(idle_seconds=math.nan),
        lambda: Limits(idle_seconds="9" * 10**6),
        lambda: Budget(seconds=10**400),
        lambda: Agent("a", "openai:x", retry_for=10**5000),
        lambda: tool(add.function, deferred=True, expiry=10**400),
        lambda: tool(add.function, name=5),
        lambda: tool(add.function, description=["Adds."]),
        lambda: File.from_file(None),
        lambda: Image.from_file("a\0b"),
    ],
)
def test_bad_settings_are_refused_when_they_are_made(make):
    with pytest.raises(InvalidInput) as raised:
        make()
    assert len(str(raised.value)) < 500


async def test_an_unknown_store_url_is_refused_without_its_password():
    with pytest.raises(InvalidOption) as caught:
        async with open_runtime(store="mysql://me:hunter2@localhost/db"):
            pass
    assert "hunter2" not in str(caught.value) and "sqlite:PATH" in str(caught.value)


async def test_a_session_can_be_given_another_workspace(store, tmp_path):
    async def where(ctx: ToolContext) -> str:
        return str(ctx.workspace)

    async with chatting(store=store) as (session, _):
        await conversation.update(session, workspace="moved")
    async with chatting([call("where"), lambda request: request.messages[-1].text], store=store, tools=[where]) as both:
        assert await conversation.chat(both[0], "Where?") == str(tmp_path / "moved")
        assert (await conversation.get(both[0].runtime, "s")).workspace == str(tmp_path / "moved")
