import asyncio
import json
import time
from dataclasses import dataclass

import pytest
import trio

from pixir_py import (
    Agent,
    AlreadyDecided,
    InputTooLarge,
    InvalidInput,
    InvalidOption,
    Limits,
    Tool,
    ToolContext,
    UnknownAgent,
    UnknownReview,
    UnknownWait,
    aio,
    conversation,
    tool,
)
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.support import Gate, chatting, echo, onlooker, status, texts, timeline, together, until


@dataclass
class Address:
    street: str
    number: int


class Jobs:
    def __init__(self, work=None, **settings):
        self.started = []

        async def job(ctx: ToolContext, n: int = 0):
            self.started.append(n)
            return work and await work(ctx)

        self.tool = tool(job, **{"deferred": True, **settings})


async def only_wait(source):
    (wait,) = await conversation.pending_waits(source)
    return wait


async def test_parallel_waits_end_through_different_workers_and_the_model_is_asked_once(store):
    jobs = Jobs()
    settings = {"store": store, "tools": [jobs.tool], "limits": Limits(idle_seconds=0)}
    async with chatting([[call("job", n=n) for n in range(3)]], **settings) as (session, _):
        assert (await conversation.run(session, "go")).status == await status(session) == "waiting"
        assert await conversation.monitor(session) == "unloaded"
    async with onlooker(store) as other:
        waits = await conversation.pending_waits(other.runtime)
        assert [(x.kind, x.tool, x.arguments, x.schema) for x in waits] == [
            ("result", "job", {"n": n}, None) for n in range(3)
        ]
        assert await conversation.resolve(other, waits[2].call_id, {"town": "Århus"}) == "waiting"
        assert await conversation.resolve(other, waits[0].call_id, error="It broke.") == "waiting"
        assert [x.status for x in (await conversation.replay(other)).journal] == ["waiting"] * 3
    async with chatting(["ok"], **settings) as (session, model):
        assert await conversation.resolve(session, (await only_wait(session)).id, "text", by="webhook") == "running"
        assert (await conversation.wait(session)).text == "ok"
        (request,) = model.requests
        results = [(x.text, x.is_error) for x in request.messages[2:]]
        assert results == [("It broke.", True), ("text", False), ('{"town": "Århus"}', False)]
        assert (await conversation.replay(session)).journal[1].resolution.by == "webhook"
    assert sorted(jobs.started) == [0, 1, 2]


@pytest.mark.parametrize("returned", [None, "from the function"])
async def test_a_result_that_comes_early_is_kept_and_the_function_finishes(store, returned):
    finished = []

    async def work(ctx):
        assert await conversation.resolve(ctx.session, ctx.call_id, "early") == "running"
        await trio.sleep(0.01)
        finished.append(1)
        return returned

    async with chatting([call("job"), echo], store=store, tools=[Jobs(work).tool]) as (session, _):
        assert (await conversation.chat(session, "go"), finished) == ("re: early", [1])


@pytest.mark.parametrize(("value", "wanted"), [("at once", "re: at once"), (KeyError(1), "re: KeyError: 1")])
async def test_any_other_ending_of_the_function_is_its_result(value, wanted):
    async def work(ctx):
        if isinstance(value, Exception):
            raise value
        return value

    async with chatting([call("job"), echo], tools=[Jobs(work).tool]) as (session, _):
        assert await conversation.chat(session, "go") == wanted
        with pytest.raises(UnknownWait):
            await conversation.resolve(session, (await conversation.replay(session)).journal[0].call_id, 1)


async def test_a_repeat_is_harmless_and_another_value_is_refused_even_after_a_vacuum(store):
    async with chatting([call("job"), echo], store=store, tools=[Jobs().tool]) as (session, _):
        await conversation.run(session, "go")
        id = (await only_wait(session)).id
        answers = await together(*[lambda: conversation.resolve(session, id, {"a": 1, "b": 2}, by="first")] * 5)
        assert set(answers) <= {"running", "finished"}
        await conversation.wait(session)
        await conversation.vacuum(session)
        before = await timeline(session)
        assert await conversation.resolve(session, id, {"b": 2, "a": 1}) == "finished"
        for other in {"value": {"a": 2}}, {"error": "no"}:
            with pytest.raises(AlreadyDecided, match="by first"):
                await conversation.resolve(session, id, **other)
        assert await timeline(session) == before


async def test_a_result_after_an_interrupt_is_refused():
    async with chatting([call("job"), echo], tools=[Jobs().tool]) as (session, _):
        await conversation.run(session, "go")
        id = (await only_wait(session)).id
        await conversation.interrupt(session)
        with pytest.raises(UnknownWait, match="interrupted"):
            await conversation.resolve(session, id, 1)
        assert "while it waited" in (await texts(session))[-1]
        assert await conversation.chat(session, "next") == "re: next"


async def test_an_expiry_tells_the_model_with_no_auto_resume(clock):
    async with chatting([call("job"), echo], tools=[Jobs(expiry=60).tool]) as (session, _):
        await conversation.run(session, "go")
        id = (await only_wait(session)).id
        await until(session, "result_requested")
        await trio.sleep(61)
        assert (await conversation.wait(session)).text.startswith("re: No result came")
        with pytest.raises(AlreadyDecided, match="expired"):
            await conversation.resolve(session, id, 1)


async def test_a_result_that_finds_the_expiry_due_loses(store, monkeypatch):
    async with chatting([call("job")], store=store, tools=[Jobs(expiry=60).tool]) as (session, _):
        await conversation.run(session, "go")
        wait = await only_wait(session)
    monkeypatch.setattr(time, "time", lambda: wait.expires)
    async with onlooker(store) as other:
        with pytest.raises(AlreadyDecided, match="expired"):
            await conversation.resolve(other, wait.id, 1)
        assert await status(other) == "hibernated"
    async with chatting(store=store, runtime={"auto_resume": True}) as (session, _):
        assert (await conversation.wait(session)).text.startswith("re: No result came")


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("first", ["resume", "resolve"])
async def test_a_worker_that_dies_inside_the_function_starts_no_second_job(store, idempotent, first):
    gate = Gate(None)
    jobs = Jobs(gate, idempotent=idempotent)
    async with chatting([call("job")], store=store, tools=[jobs.tool]) as (session, _):
        await conversation.send(session, "go")
        await gate.reached.wait()
    gate.opened.set()
    async with chatting(store=store, tools=[jobs.tool], runtime={"auto_resume": False}) as (session, _):
        assert (await conversation.send(session, "hello?")).status == "busy"
        if first == "resume":
            await conversation.resume(session)
            assert (await conversation.wait(session)).status == "waiting"
        await conversation.resolve(session, (await only_wait(session)).id, "done")
        assert (await conversation.wait(session)).text == "re: done"
    assert len(jobs.started) == 1 + (idempotent and first == "resume")


async def test_a_function_that_times_out_leaves_its_call_waiting(clock):
    async with chatting([call("job"), echo], tools=[Jobs(Gate(), timeout=5).tool]) as (session, _):
        assert (await conversation.run(session, "go")).status == "waiting"


@pytest.mark.parametrize("where", ["with the tool", "with no agent", "after a rename"])
async def test_a_value_must_fit_the_declared_type(where):
    store, tools = MemoryStore(), [Jobs(deferred=Address).tool]
    async with chatting([call("job")], store=store, tools=tools) as (session, _):
        await conversation.run(session, "go")
    tools, limits = tools * (where == "with the tool"), Limits(result_bytes=100_000)
    async with (
        chatting(store=store, tools=tools, limits=limits) as (session, _),
        onlooker(store, limits=limits) as bare,
    ):
        resolver, wait, before = (
            bare if where == "with no agent" else session,
            await only_wait(bare),
            await timeline(bare),
        )
        assert wait.schema["required"] == ["street", "number"]
        for bad in None, "text", {"street": "Elm"}, {"street": "Elm", "number": "many"}, {1, 2}, float("nan"), object():
            with pytest.raises(InvalidInput):
                await conversation.resolve(resolver, wait.id, bad)
        with pytest.raises(InputTooLarge):
            await conversation.resolve(resolver, wait.id, {"street": "x" * 100_000, "number": 1})
        with pytest.raises(InvalidInput, match="not both"):
            await conversation.resolve(resolver, wait.id, 1, error="no")
        assert await timeline(bare) == before
        if await conversation.resolve(resolver, wait.id, Address("Elm \ud83d", 7)) == "hibernated":
            await conversation.resume(session)
        assert json.loads((await conversation.wait(session)).text[4:]) == {"street": "Elm \ud83d", "number": 7}


async def test_resolve_never_approves_and_an_approval_does_not_wait_for_other_results():
    job, pay = Jobs(), Jobs(name="pay", review=lambda arguments: f"{arguments['n']} is a lot")
    async with chatting([[call("job"), call("pay", n=9)], echo], tools=[job.tool, pay.tool]) as (session, _):
        await conversation.run(session, "go")
        review, result = sorted(await conversation.pending_waits(session), key=lambda wait: wait.kind, reverse=True)
        assert (review.reason, (await conversation.pending_reviews(session))[0].reason) == ("9 is a lot",) * 2
        for id in review.id, review.call_id:
            with pytest.raises(UnknownWait, match=f"waits for the review '{review.id}'"):
                await conversation.resolve(session, id, True)
        with pytest.raises(UnknownReview, match="waits for a result"):
            await conversation.decide(session, result.id, approve=True)
        await conversation.decide(session, review.id, approve=True)
        assert ((await conversation.wait(session)).status, pay.started) == ("waiting", [9])
        assert [wait.kind for wait in await conversation.pending_waits(session)] == ["result"] * 2


async def test_a_reviewer_lowers_an_amount(store):
    paid = []

    async def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    tools = [Tool(refund, review=True, rule=lambda arguments: "deny" if arguments["amount"] > 99 else None)]
    async with (
        chatting([call("refund", amount=50), echo], store=store, tools=tools) as (session, _),
        onlooker(store) as bare,
    ):
        await conversation.run(session, "go")
        id, before = (await only_wait(session)).id, await timeline(session)
        for bad in {"amount": "lots"}, {"amount": 100}, {}, [30]:
            with pytest.raises(InvalidInput):
                await conversation.decide(session, id, approve=True, arguments=bad)
        with pytest.raises(InvalidInput, match="approval"):
            await conversation.decide(session, id, approve=False, arguments={"amount": 30})
        with pytest.raises(UnknownAgent):
            await conversation.decide(bare, id, approve=True, arguments={"amount": 30})
        assert await timeline(session) == before

        await conversation.decide(session, id, approve=True, arguments={"amount": "30"})
        text = (await conversation.wait(session)).text
        assert (paid, text) == ([30], 're: (A reviewer changed this call\'s arguments to {"amount":30}.)\npaid')
        (entry,) = (await conversation.replay(session)).journal
        assert (entry.arguments, entry.decision.edited_arguments) == ({"amount": 50}, {"amount": 30})
        await conversation.vacuum(session)
        assert await conversation.decide(bare, id, approve=True, arguments={"amount": "30"}) == "finished"
        for other in {"amount": 40}, None:
            with pytest.raises(AlreadyDecided, match="other arguments"):
                await conversation.decide(session, id, approve=True, arguments=other)


def test_a_question_is_answered_from_asyncio_even_in_a_read_only_turn():
    script = [call("ask_user", question="Size?", choices=["S", "M"]), echo]

    async def main():
        agent = Agent("shop", ScriptedProvider(script), tools=[ask_user], permission_mode="read_only")
        async with aio.open_runtime([agent], store="memory:") as runtime:
            session = await aio.conversation.start(runtime)
            await aio.conversation.run(session, "A shirt.")
            (question,) = await aio.conversation.pending_waits(runtime)
            await aio.conversation.resolve(session, question.id, question.arguments["choices"][1])
            return (await aio.conversation.wait(session)).text

    assert asyncio.run(main()) == "re: M"


@pytest.mark.parametrize("settings", [{"expiry": 5}, {"deferred": True, "expiry": -1}, {"deferred": type(len)}])
def test_bad_settings_of_a_deferred_tool(settings):
    with pytest.raises(InvalidOption):
        tool(lambda: None, name="t", **settings)
