import pytest
import trio

from pixir_py import Budget, Limits, MissingOption, ToolContext, UnknownAgent, Usage, conversation, tool
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.support import (
    Gate,
    add,
    assert_deltas_add_up,
    chatting,
    echo,
    onlooker,
    status,
    texts,
    timeline,
    together,
    until,
)


def two_rounds(request):
    return call("add", a=1, b=2) if len(request.messages) < 5 else "done"


@pytest.mark.parametrize(
    ("checkpoint", "stops"),
    [("after_prompt", [1]), ("before_tools", [2, 4]), ("each_step", [1, 2, 3, 4, 5])],
)
async def test_each_checkpoint_pauses_where_it_should_across_restarts(store, checkpoint, stops):
    found = []
    async with chatting(two_rounds, store=store, tools=[add]) as (session, _):
        result = await conversation.run(session, "go", checkpoint=checkpoint, provider_opts={"seed": 7})
    while result.status == "hibernated":
        async with chatting(two_rounds, store=store, tools=[add]) as (session, model):
            found.append(len(await texts(session)))
            assert (await status(session), (await conversation.send(session, "hi")).status) == ("hibernated", "busy")
            await conversation.resume(session)
            result = await conversation.wait(session)
    assert (found, result.text, model.requests[-1].options) == (stops, "done", {"seed": 7})
    assert sum(event.type == "tool_started" for event in result.events) == 2


async def test_of_resumes_that_meet_one_wins_and_a_stopped_turn_holds_no_task(store):
    settings = {"store": store, "tools": [add], "limits": Limits(idle_seconds=0)}
    async with chatting(two_rounds, **settings) as (session, one), chatting(two_rounds, **settings) as (other, two):
        await conversation.run(session, "go", checkpoint="after_prompt")
        assert await conversation.monitor(session) == "unloaded"
        results = await together(*(lambda s=s: conversation.resume(s) for s in [session, other] * 5))
        assert sorted(getattr(x, "code", "won") for x in results) == ["nothing_to_resume"] * 9 + ["won"]
        await conversation.wait(session)
        assert len(one.requests) + len(two.requests) == 3


async def test_a_turn_needs_its_agent_and_its_provider_to_go_on(store):
    async with chatting(store=store) as (session, _), onlooker(store) as other:
        await conversation.run(session, "go", checkpoint="after_prompt", provider=ScriptedProvider([]))
        with pytest.raises(UnknownAgent):
            await conversation.resume(other)
        with pytest.raises(MissingOption, match="provider"):
            await conversation.resume(session)
        assert await status(session) == "hibernated"
        await conversation.resume(session, provider=ScriptedProvider(["given again"]))
        assert (await conversation.wait(session)).text == "given again"


BY_HAND = {"auto_resume": False}


async def orphan(store, script, *, when="tool_started", count=1, send=None, **agent):
    async with chatting(script, store=store, **agent) as (session, _):
        await conversation.send(session, "go", **(send or {}))
        await until(session, when, count)


async def test_resume_repeats_only_what_may_be_repeated(store):
    runs, hang = [], True

    def make(name, **settings):
        async def work(ctx: ToolContext) -> str:
            runs.append((name, ctx.call_id))
            await trio.sleep(1000 if hang else 0)
            return name

        return tool(work, name=name, **settings)

    tools = [add, make("pay"), make("put", idempotent=True), make("get", read_only=True)]
    await orphan(
        store, [[call("add", a=1, b=2), call("pay"), call("put"), call("get")]], when="tool_result", tools=tools
    )
    hang = False
    async with chatting(["ok"], store=store, tools=tools, runtime=BY_HAND) as (session, model):
        assert (await conversation.wait(session)).status == await status(session) == "orphaned"
        assert [x.status for x in (await conversation.replay(session)).journal] == ["finished"] + ["unknown"] * 3
        await conversation.resume(session)
        assert (await conversation.wait(session)).status == "done"
        added, paid, *again = [m.text for m in model.requests[0].messages[2:]]
        assert (added, paid[:15], again) == ("3", "Outcome unknown", ["put", "get"])
        assert sorted(name for name, _ in runs) == ["get", "get", "pay", "put", "put"]
        assert len(set(runs)) == 3  # each kept its call_id


async def test_without_auto_resume_the_next_send_closes_an_orphaned_turn(store):
    await orphan(store, [call("gate")], tools=[Gate().tool()])
    async with chatting(store=store, runtime=BY_HAND) as (session, _):
        assert (await conversation.run(session, "next")).text == "re: next"
        assert (await conversation.wait(session, turn=1)).status == "interrupted"
        assert (await texts(session))[2].startswith("Outcome unknown")


async def test_an_orphan_with_an_approved_call_that_has_not_started_is_busy(store):
    gate = Gate()
    tools = [gate.tool(review=True)]
    await orphan(store, [call("gate")], when="review_requested", tools=tools, asker=Gate())
    async with chatting(store=store, tools=tools, runtime=BY_HAND) as (session, _):
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True, resume=False)
        assert ((await conversation.send(session, "next")).status, await status(session)) == ("busy", "orphaned")
        gate.opened.set()
        await conversation.resume(session)
        assert ((await conversation.wait(session)).text, gate.calls) == ("re: through", 1)


async def test_auto_resume_takes_a_turn_at_start_and_when_its_worker_goes(store):
    await orphan(store, [Hang()], when="request_started")
    async with chatting(store=store, runtime={"auto_resume": True}) as (session, _):
        assert (await conversation.wait(session)).text == "re: go"
        async with trio.open_nursery() as nursery, chatting([Hang("half")], store=store) as (dying, _):
            await conversation.send(dying, "two")
            nursery.start_soon(until, session, "turn_ended", 2)
        assert await texts(session) == ["go", "re: go", "two", "re: two"]


async def test_auto_resume_leaves_a_turn_whose_context_it_lacks(store, caplog):
    await orphan(store, [Hang()], when="request_started", send={"context": "mine"})
    async with chatting(store=store, runtime={"auto_resume": True}) as (session, model):
        assert ((await conversation.wait(session)).status, model.requests) == ("orphaned", [])
    assert "stays stopped" in caplog.text


async def test_a_waiter_elsewhere_sees_the_worker_go(store):
    results = []

    async def watch(other, task_status):
        started = lambda event: event.type == "turn_started" and task_status.started()  # noqa: E731
        results.append((await conversation.wait(other, on_event=started)).status)

    async with chatting(store=store, runtime=BY_HAND) as (other, _), trio.open_nursery() as nursery:
        async with chatting([Hang()], store=store) as (session, _):
            await conversation.send(session, "go")
            await nursery.start(watch, other)
    assert results == ["orphaned"]


async def test_an_interrupt_from_elsewhere_is_carried_out_by_the_owner(store):
    async with chatting([Hang("half")], store=store) as (session, _), onlooker(store) as other:
        await conversation.send(session, "go")
        await until(session, "text_delta")
        assert await conversation.interrupt(other)
        result = await conversation.wait(other)
        assert (result.status, result.text) == ("interrupted", "half")
        assert "turn_claimed" not in [event.type for event in result.events]


async def test_an_owner_that_does_not_answer_is_fenced_out(autojump_clock):
    store, gate, effect = MemoryStore(), Gate(), Gate()
    gate.answer = call("gate")
    async with chatting([gate], store=store, tools=[effect.tool()]) as (session, _), onlooker(store) as other:
        session.runtime._worker.store.changes = trio.sleep_forever  # it hears nothing
        await conversation.send(session, "go")
        assert await conversation.interrupt(other)
        before = await timeline(other)
        gate.opened.set()
        await trio.sleep(60)
        assert (await timeline(session), effect.calls) == (before, 0)
        assert [event.type for event in before[-3:]] == ["interrupt_requested", "turn_claimed", "turn_ended"]


@pytest.mark.parametrize(
    ("budget", "requests"), [(Budget(tokens=25), 3), (Budget(requests=2), 2), (Budget(seconds=35), 4)]
)
@pytest.mark.parametrize("scope", ["turn", "session"])
async def test_a_budget_ends_the_turn_and_leaves_a_usable_session(autojump_clock, monkeypatch, budget, requests, scope):
    monkeypatch.setattr("time.time", lambda: 1000 + autojump_clock.current_time())

    async def spend(request):
        await trio.sleep(10)
        return (
            "fine"
            if request.messages[-1].text == "next"
            else Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(8, 2))
        )

    store = MemoryStore()
    settings = {"session_budget": budget} if scope == "session" else {}
    async with chatting(spend, store=store, tools=[add], **settings) as (session, model):
        result = await conversation.run(session, "go", budget=None if settings else budget)
        assert (result.status, result.error.code, len(model.requests)) == ("error", f"{scope}_budget", requests)
        assert (await conversation.run(session, "next")).status == ("error" if settings else "done")
    async with chatting(spend, store=store) as (session, _):
        assert await conversation.chat(session, "next") == "fine"


async def test_a_time_budget_keeps_the_text_and_does_not_count_a_persons_time(autojump_clock, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1000 + autojump_clock.current_time())

    async def asker(review):
        await trio.sleep(86_400)
        return "defer"

    tools = [tool(add.function, review=True)]
    async with chatting([call("add", a=1, b=2), Hang("so far")], tools=tools, budget=Budget(seconds=30)) as (
        session,
        _,
    ):
        assert (await conversation.run(session, "go", asker=asker)).status == "waiting"
        await trio.sleep(86_400)
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        result = await conversation.wait(session)
        assert (result.error.code, result.text) == ("turn_budget", "so far")
        assert trio.current_time() == pytest.approx(2 * 86_400 + 30)
        assert_deltas_add_up(result.events)


async def test_replay_needs_no_agent_and_calls_nothing(store):
    async with chatting([[call("add", a=1, b=2), call("nope")], echo], store=store, tools=[add]) as (session, _):
        events = [event for event in (await conversation.run(session, "go")).events if event.seq]
    async with onlooker(store) as other:
        replay = await conversation.replay(other)
        assert replay.timeline[1:] == events
        assert [(x.tool, x.status, x.attempts) for x in replay.journal] == [
            ("add", "finished", 1),
            ("nope", "not_run", 0),
        ]
        assert (replay.journal[0].arguments, replay.journal[0].result) == ({"a": 1, "b": 2}, "3")
