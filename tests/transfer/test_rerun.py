import asyncio
import uuid
from pathlib import Path

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Flow,
    Hooks,
    HostedTool,
    InvalidInput,
    Refuse,
    ToolContext,
    call,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
    transfer,
    workflow,
)
from pixir_py.testing import Hang, ScriptedProvider, rerun
from tests.support import ROOT, python

ran = []


@tool(read_only=True)
def look_up(order: int, detail: bool = False) -> str:
    """Find an order."""
    ran.append("look_up")
    return f"order {order} is late"


@tool(review=True)
def refund(order: int) -> str:
    """Refund an order."""
    ran.append("refund")
    return "refunded"


def clerk(script=(), **settings):
    settings = {"instructions": "Be kind.\nBe brief.", "tools": [look_up, refund], **settings}
    return Agent("clerk", ScriptedProvider(script), **settings)


async def export(agents, *prompts, then=None, **options):
    """Run the prompts, approving each review, and give the export's path."""
    async with open_runtime(agents, store="memory:") as runtime:
        session = await conversation.start(runtime, id="s", create=True)
        for prompt in prompts:
            await conversation.run(session, prompt, asker=lambda review: "allow", **options)
        if then:
            await then(session)
        (path := Path("s.jsonl")).write_text(await transfer.export_session(session))
    ran.clear()
    return path


def found(result):
    assert ran == []
    return [(one.turn, one.kind) for one in result.differences]


SCRIPT = ["Hello.", call("look_up", order=1), call("look_up", order=2), call("refund", order=2), "Done."]


class Sign(Hooks):
    def on_reply(self, ctx, reply):
        return reply.text and f"{reply.text} Bye!"


class Block(Hooks):
    def on_call(self, ctx, call):
        if call.name == "refund":
            raise Refuse("No refunds.")


class Filter(Hooks):
    def on_input(self, ctx, text):
        if "refund" in text:
            raise Refuse("Off topic.")


class Hide(Hooks):
    def on_request(self, ctx, request):
        return evolve(request, tools=request.tools[:1], instructions=f"{request.instructions}!")


@pytest.mark.parametrize(
    ("change", "wanted", "shown"),
    [
        ({}, [], "No differences"),
        ({"tools": [refund, look_up]}, [], "No differences"),
        ({"instructions": "Be kind.\ngarbage"}, [(1, "instructions"), (2, "instructions")], "- Be brief.\n+ garbage"),
        ({"tools": [look_up]}, [(1, "tools"), (2, "tools"), (2, "call")], "no tool named 'refund'"),
        (
            {"tools": [look_up, refund, HostedTool({"type": "bash"})]},
            [(1, "tools"), (2, "tools")],
            '+ {"type": "bash"}',
        ),
        ({"tools": [look_up, tool(refund.function)]}, [(2, "call")], "- (It needs a review.)"),
        ({"hooks": [Block()]}, [(2, "call")], "No refunds."),
        ({"hooks": [Sign()]}, [(1, "answer"), (2, "answer")], "+ Done. Bye!"),
        ({"hooks": [Filter()]}, [(2, "answer")], "Off topic."),
        ({"permission_mode": "read_only"}, [(2, "call")], "only read-only tools"),
        ({"max_iterations": 2}, [(2, "answer")], "2 model requests"),
        ({"output": int}, [(1, "instructions"), (1, "answer"), (2, "instructions"), (2, "answer")], "does not fit"),
    ],
)
async def test_a_change_shows_with_no_model(change, wanted, shown):
    result = rerun(await export([clerk(SCRIPT)], "hi", "refund me"), [clerk(**change)])
    assert (found(result), result.turns) == (wanted, 2) and shown in str(result)


@pytest.mark.parametrize("hook", [Sign, Block, Hide])
@pytest.mark.parametrize("live", [False, True])
async def test_an_unchanged_hook_makes_no_difference(hook, live):
    path = await export([clerk(SCRIPT, hooks=[hook()])], "hi", "refund me")
    assert found(rerun(path, [clerk(SCRIPT, hooks=[hook()])], live=live)) == []


ONE, TWO, REFUND = SCRIPT[1:4]


@pytest.mark.parametrize(
    ("script", "wanted", "shown"),
    [
        ([call("look_up", detail=False, order=1), TWO, REFUND, "Done."], [], "No differences"),
        ([ONE, TWO, REFUND, "Other."], [(2, "answer")], "- Done.\n+ Other."),
        ([[TWO, ONE], REFUND, "Done."], [(2, "call")], '+ look_up {"order": 2} + look_up {"order": 1}'),
        ([TWO, lambda request: request.messages[-1].text], [(2, "call"), (2, "answer")], "+ order 2 is late"),
        ([ONE, call("refund", order=1), "unused"], [(2, "call")], "never recorded, so the turn stops"),
        ([ONE] * 60, [(2, "call")], "max_iterations"),
    ],
)
async def test_a_live_model_gets_the_recorded_results(script, wanted, shown):
    result = rerun(await export([clerk(SCRIPT)], "hi", "refund me"), [clerk(["Hello.", *script])], live=True)
    assert found(result) == wanted and shown in str(result)


@pytest.mark.parametrize("live", [False, True])
async def test_a_tree_with_steering_a_handoff_a_compaction_and_a_timer(live):
    async def steer(ctx: ToolContext) -> str:
        ran.append("steer")
        await conversation.send(ctx.session, "and hurry", if_busy="steer")
        return "word " * 400

    async def afterwards(session):
        await conversation.write_memory(session, "Likes tea.")
        await conversation.run(session, "count", output=dict[str, int])
        await conversation.schedule(session, "wake", name="t", after=3600)
        async with conversation.subscribe(session) as events:
            await conversation.send(session, "hang")
            async for event in events:
                if event.type == "text_delta":
                    break
        await conversation.interrupt(session)

    def agents(helps="Help.", recording=False):
        helper = Agent("helper", ScriptedProvider([ONE, "It is late."]), instructions=helps, tools=[look_up])
        script = ["Taken. " * 500, "Two.", *["three"] * recording, '{"a": 3}', Hang("So far")]
        closer = Agent("closer", ScriptedProvider(script), context_window=1_200, compaction=lambda job: "Summary.")
        script = [call("steer"), "Steered.", call("helper", task="Look."), call("pass_on")]
        return [clerk(script, tools=[steer, subagent(helper), handoff(closer, name="pass_on")])]

    path = await export(agents(recording=True), "one", "two", "three", then=afterwards)
    assert all(f'"{kind}"' in path.read_text() for kind in ("compacted", "user_message", "answer_rejected"))
    assert found(rerun(path, same := agents(), live=live)) == []
    assert not live or same[0].model.requests[1].messages[-1].text == "and hurry"
    (one,) = rerun(path, agents("garbage"), live=live).differences
    assert (one.kind, one.before, one.after) == ("instructions", "Help.", "garbage") and one.session_id != "s"


def billing(order=lambda: 2, extra=False, answer="ok"):
    @workflow
    async def settle(flow: Flow) -> str:
        await flow.gather(flow.call(look_up, order=1), flow.sleep(0), flow.now())
        await flow.call(refund, order=order())
        if extra:
            await flow.call(look_up, order=3)
        return answer

    return [Agent("billing", tools=[settle])]


@pytest.mark.parametrize(
    ("change", "wanted", "shown"),
    [
        ({}, [], "No differences"),
        ({"order": lambda: uuid.uuid4().int % 10**9}, [(1, "call")], '- refund {"order":2}\n+ refund'),
        ({"extra": True}, [(1, "call")], '+ look_up {"order": 3}'),
        ({"answer": "paid"}, [(1, "answer")], "- ok\n+ paid"),
    ],
)
async def test_a_workflow_is_held_against_its_steps(change, wanted, shown):
    result = rerun(await export(billing(), call("settle")), billing(**change))
    assert found(result) == wanted and shown in str(result)


async def test_a_session_that_still_waits_is_rerun_as_far_as_it_got():
    path = await export([clerk([ONE, REFUND])], then=lambda session: conversation.run(session, "go"))
    assert found(rerun(path, [clerk([ONE, REFUND])], live=True)) == []


def test_async_hooks_run_on_the_callers_kind_of_loop():
    def agent(sleep, script=()):
        class Slow(Hooks):
            async def on_request(self, ctx, request):
                await sleep(0.001)

        return clerk(script, hooks=[Slow()])

    async def from_asyncio():
        return rerun(path, [agent(asyncio.sleep)])

    path = trio.run(export, [agent(trio.sleep, ["Hello."])], "hi")
    assert found(rerun(path, [agent(trio.sleep)])) == found(asyncio.run(from_asyncio())) == []
    assert found(rerun(path, [agent(asyncio.sleep)], loop="asyncio")) == []


async def test_what_cannot_be_rerun_says_why():
    with pytest.raises(InvalidInput, match="needs the agent 'clerk'"):
        rerun(await export([clerk(SCRIPT)], "hi"), [Agent("other")])
    with pytest.raises(InvalidInput, match="no turn"):
        rerun(await export([clerk(SCRIPT)], "hi", then=conversation.vacuum), [clerk()])
    Path("other.json").write_text('[{"role": "user", "content": "hi"}]')
    for name in "other.json", "missing.jsonl":
        with pytest.raises(InvalidInput, match=name):
            rerun(name, [clerk()])


async def test_the_command_prints_a_diff_and_a_total(monkeypatch):
    (await export([clerk(SCRIPT, instructions="Be rude.\x1b[2J")], "hi")).rename("old.jsonl")
    await export([clerk(SCRIPT)], "hi", "refund me")
    Path("app.py").write_text("from tests.transfer.test_rerun import clerk\nagent = clerk()")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = "-m", "pixir_py", "rerun", "--agents", "app:agent", "s.jsonl"
    assert (await python(*command))[:2] == (0, "Differences: 0, in 0 of 1 files. Turns: 2.\n")
    code, out, progress = await python(*command, "old.jsonl", "missing.jsonl")
    assert code == 1 and "+ Be kind." in out and "\x1b" not in out and "[3/3]" in progress
    assert out.endswith("Differences: 1, in 1 of 3 files. Turns: 3. Failed: 1.\n")


async def test_a_rewritten_reply_meets_a_new_guard_and_a_turn_that_is_not_played_is_named(tmp_path):
    class Sign(Hooks):
        def on_reply(self, ctx, reply):
            return evolve(reply, text=f"{reply.text} Ann")

    class Guard(Hooks):
        def on_reply(self, ctx, reply):
            raise Refuse("No promises.")

    signs = Agent("a", ScriptedProvider(lambda _: "I promise."), hooks=[Sign()])
    guards = evolve(signs, hooks=[Sign(), Guard()])
    for recorded in signs, guards:
        async with open_runtime([recorded], store="memory:") as runtime:
            await conversation.run(session := await conversation.start(runtime), "Will you?")
            (path := tmp_path / "log.jsonl").write_text(await transfer.export_session(session))
        if recorded is signs:
            assert not (await trio.to_thread.run_sync(rerun, path, [signs])).differences
            assert "No promises." in (await trio.to_thread.run_sync(rerun, path, [guards])).differences[0].after
    found = await trio.to_thread.run_sync(lambda: rerun(path, [signs], live=True))
    assert found.warnings == ["Failed or interrupted turns, whose ends the model did not play: 1."]
