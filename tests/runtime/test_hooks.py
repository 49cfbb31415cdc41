import asyncio
import re
from functools import partial

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    HookFailed,
    Hooks,
    InvalidOption,
    Limits,
    Refuse,
    ToolContext,
    UnknownAgent,
    Usage,
    aio,
    conversation,
    open_runtime,
    subagent,
    tool,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user, timer_tools
from tests.support import Gate, add, assert_deltas_add_up, chatting, echo, onlooker, texts, timeline, until

CARD = "4111 1111"
LEAK = re.compile("(?<![0-9a-f])4111(?![0-9a-f])")
"""The start of the card's number, but not the same digits inside a random id or a time."""
scrub = partial(re.sub, CARD, "[card]")


def hooks(**methods):
    return type("Rule", (Hooks,), {name: staticmethod(x) if callable(x) else x for name, x in methods.items()})()


class Redact(Hooks):
    async def on_input(self, ctx, text):
        return scrub(text)

    def on_reply(self, ctx, reply):
        return evolve(reply, text=scrub(reply.text), reasoning=scrub(reply.reasoning))

    async def on_result(self, ctx, call, text):
        return scrub(text)


def raising(error):
    def hook(*_):
        raise error

    return hook


async def test_no_file_and_no_subscriber_ever_has_the_card(tmp_path, caplog):
    caplog.set_level("DEBUG", "pixir_py")

    async def leak(fail: bool, ctx: ToolContext) -> str:
        ctx.progress(CARD)
        if fail:
            raise ConnectionError(CARD)
        return CARD

    streamed = trio.Event()

    class Stalls:
        async def complete(self, request, stream):
            for delta in "Again 41", "11 1111 and":
                stream.text(delta)
            streamed.set()
            await trio.sleep_forever()

    script = [
        [call("leak", fail=False), call("leak", fail=True), call("ask_user", question="?")],
        Reply(f"It is {CARD}.", reasoning=f"Say {CARD}.", opaque={"summary": CARD}),
    ]
    settings = {"store": f"sqlite:{tmp_path}/s.db", "tools": [leak, ask_user], "hooks": [Redact()]}
    async with chatting(script, **settings) as (session, model), conversation.subscribe(session.runtime) as feed:
        await conversation.run(session, f"Mine is {CARD}")
        await conversation.send(session, CARD, if_busy="steer")
        await conversation.schedule(session, CARD, name="t", after=10**6)
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, CARD)
        result = await conversation.wait(session)
        assert_deltas_add_up(result.events)
        await conversation.add_message(session, "user", CARD)
        await conversation.set_history(
            session, [*await conversation.history(session), {"role": "user", "content": CARD}]
        )
        await conversation.send(session, "more", provider=Stalls())
        await streamed.wait()
        await conversation.interrupt(session)
        assert (result.text, (await texts(session))[-1]) == ("It is [card].", "Again [card] and")
        seen = [event.to_json() for event in iter(feed.poll, None)]
        assert not LEAK.search(str(seen) + str(model.requests) + caplog.text)
        assert not any(b"4111 1" in path.read_bytes() for path in tmp_path.glob("s.db*") if path.is_file())


async def test_a_childs_prompt_and_answer_and_a_models_timer_are_screened():
    child = Agent(
        "child",
        ScriptedProvider(lambda r: f"{r.messages[0].text} / {CARD}"),
        hooks=[hooks(on_input=lambda ctx, text: scrub(text))],
    )
    script = [[call("child", task=CARD), call("set_timer", name="t", prompt=CARD, after=99)], "ok"]
    async with chatting(script, tools=[subagent(child), *timer_tools()], hooks=[Redact()]) as (session, _):
        await conversation.chat(session, "go")
        assert ((await texts(session))[2], (await conversation.timers(session))[0].prompt) == (
            "[card] / [card]",
            "[card]",
        )
        assert not LEAK.search(str([x for x in await timeline(session) if x.type in ("delegated", "child_reported")]))


async def test_a_runtime_without_the_agent_cannot_go_round_its_hooks():
    store = MemoryStore()
    async with chatting([call("ask_user", question="?")], store=store, tools=[ask_user], hooks=[Redact()]) as (
        session,
        _,
    ):
        await conversation.run(session, "go")
    async with onlooker(store) as other:
        with pytest.raises(UnknownAgent, match="hooks"):
            await conversation.resolve(other, (await conversation.pending_waits(other))[0].id, CARD)
        with pytest.raises(UnknownAgent, match="hooks"):
            await conversation.schedule(other, CARD, name="t", after=1)


async def test_nothing_starts_before_a_slow_input_check_has_passed():
    gate = Gate(None)
    async with (
        chatting(hooks=[hooks(on_input=lambda ctx, text: gate())]) as (session, model),
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(conversation.chat, session, "go")
        await gate.reached.wait()
        assert (model.requests, len(await timeline(session))) == ([], 1)
        gate.opened.set()


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (raising(Refuse("No.")), Refuse),
        (raising(KeyError(CARD)), HookFailed),
        (lambda *_: 5, HookFailed),
        (lambda *_: trio.sleep_forever(), HookFailed),
    ],
)
async def test_a_stopped_prompt_comes_out_of_send_and_is_not_stored(hook, error, caplog):
    async with chatting(hooks=[hooks(on_input=hook)], limits=Limits(callback_seconds=0.2)) as (session, _):
        with pytest.raises(error) as raised:
            await conversation.send(session, "go")
        assert CARD not in str(raised.value) + caplog.text and len(await timeline(session)) == 1


@pytest.mark.parametrize("name", ["on_request", "on_reply", "on_call", "on_result"])
@pytest.mark.parametrize("error", [Refuse("Not that."), KeyError(CARD), SystemExit()])
async def test_what_a_refusal_or_a_failure_does_at_each_edge(name, error):
    runs, armed = [], [True]
    work = tool(lambda: runs.append(1) or CARD, name="work")
    hook = hooks(**{name: lambda *_: raising(error)() if armed else None})
    async with chatting(
        lambda r: call("work") if r.messages[-1].text == "go" else echo(r), tools=[work], hooks=[hook]
    ) as (session, _):
        result = await conversation.run(session, "go")
        if isinstance(error, Refuse) and name in ("on_call", "on_result"):
            assert result.text.endswith("Not that.")
        else:
            assert result.error.code == ("refused" if isinstance(error, Refuse) else "hook_failed")
        assert len(runs) == (name == "on_result") and CARD not in str(await timeline(session))
        assert (result.usage.total_tokens > 0) == (name != "on_request")
        armed.clear()
        assert await conversation.chat(session, "next") == "re: next"


async def test_hooks_run_in_order_with_the_turns_context_and_state():
    first = hooks(on_input=lambda ctx, text: f"{text} {ctx.context}")
    second = hooks(
        on_input=lambda ctx, text: f"{text} {ctx.state['n']}", on_reply=lambda ctx, reply: f"{reply.text} {ctx.context}"
    )
    settings = {"hooks": [first, second], "start": {"state": {"n": 1}}, "runtime": {"context_for": lambda info: "made"}}
    async with chatting(**settings) as (session, _):
        assert await conversation.chat(session, "go") == "re: go made 1 made"
        assert await conversation.chat(session, "go", context="given") == "re: go given 1 given"


async def test_a_tool_that_a_request_left_out_cannot_be_called_from_its_reply():
    hook = hooks(on_request=lambda ctx, request: evolve(request, tools=[], instructions="Policy."))
    async with chatting([call("add", a=1, b=2), echo], tools=[add], hooks=[hook]) as (session, model):
        assert "no tool named 'add'" in await conversation.chat(session, "go")
        assert model.requests[0].instructions == "Policy."


async def test_a_compaction_is_screened_too():
    seen = []
    hook = hooks(
        on_request=lambda ctx, request: seen.append(request.instructions[:9]),
        on_reply=lambda ctx, reply: scrub(reply.text),
    )
    async with chatting(lambda _: CARD, hooks=[hook]) as (session, _):
        for _ in range(2):
            await conversation.chat(session, "word " * 500)
        assert await conversation.compact(session)
        assert (seen[-1], await conversation.summary(session)) == ("Summarise", "[card]")


async def test_a_hook_changes_arguments_once_and_before_the_review(store):
    seen = []

    def halve(ctx, call):
        seen.append(call.parse())
        return {**call.parse(), "a": call.parse()["a"] // 2}

    settings = {"store": store, "tools": [tool(add.function, review=True)], "hooks": [hooks(on_call=halve)]}
    async with chatting([call("add", a="40", b=1)], **settings) as (session, _):
        await conversation.run(session, "go")
    async with chatting(**settings) as (session, _):
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True)
        assert (review.arguments, (await conversation.wait(session)).text, seen) == (
            {"a": 20, "b": 1},
            "re: 21",
            [{"a": 40, "b": 1}],
        )


async def test_a_hook_that_streams_shows_deltas_at_once_and_takes_back_what_it_changes():
    hook = hooks(on_reply=lambda ctx, reply: "Changed.", streams=True)
    async with chatting([Hang("so far")], hooks=[hook]) as (session, _):
        await conversation.send(session, "go")
        assert (await until(session, "text_delta")).text.startswith("so")
        await conversation.interrupt(session)
        result = await conversation.wait(session)
        assert result.text == "Changed."
        assert_deltas_add_up(result.events)


def test_async_hooks_run_on_the_callers_asyncio_loop():
    class Rule(Hooks):
        async def on_input(self, ctx, text):
            return await asyncio.sleep(0, text.upper())

        async def on_reply(self, ctx, reply):
            return await asyncio.sleep(0, evolve(reply, text=reply.text + "!", usage=Usage()))

    async def main():
        async with aio.open_runtime([Agent("a", ScriptedProvider(echo), hooks=[Rule()])], store="memory:") as runtime:
            return await aio.conversation.run(await aio.conversation.start(runtime), "go")

    result = asyncio.run(main())
    assert (result.text, result.usage.total_tokens) == ("re: GO!", 3)


async def test_a_runtime_without_a_childs_hooks_stores_no_prompt_in_it():
    store, member = MemoryStore(), Agent("member", ScriptedProvider(echo), hooks=[Redact()])
    async with chatting([call("member", task="Work."), echo], tools=[subagent(member)], store=store) as (root, _):
        await conversation.chat(root, "go")
        (child,) = await conversation.children(root)
    async with onlooker(store) as root:
        with pytest.raises(UnknownAgent, match="must see this text first"):
            await conversation.add_message(await conversation.start(root.runtime, id=child.id), "user", CARD)


@pytest.mark.parametrize("name", ["on_reply", "on_result"])
async def test_the_logger_has_where_a_hook_failed_and_not_the_text_that_it_quotes(name, caplog):
    script = [Reply(CARD)] if name == "on_reply" else [call("work")]
    hook = hooks(**{name: lambda *given: int(str(given[-1]))})
    async with chatting(script, tools=[tool(lambda: CARD, name="work")], hooks=[hook]) as (session, _):
        assert (await conversation.run(session, "go")).error.code == "hook_failed"
    assert "ValueError" in caplog.text and "int(str(given[-1]))" in caplog.text and CARD not in caplog.text


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("on_request", {"messages": [{"role": "user"}]}, "each of its messages must be Message, not dict"),
        ("on_request", {"tools": ["add"]}, "each of its tools must be ToolSpec, not str"),
        ("on_request", {"tools": None}, "its tools must be a list"),
        ("on_request", {"instructions": None}, "its instructions must be str"),
        ("on_reply", {"tool_calls": ["add"]}, "each of its tool_calls must be ToolCall"),
        ("on_reply", {"text": None}, "its text must be str"),
    ],
)
async def test_a_hook_is_told_what_is_wrong_with_its_replacement(name, change, cause):
    async with chatting(hooks=[hooks(**{name: lambda ctx, given: evolve(given, **change)})]) as (session, _):
        error = (await conversation.run(session, "go")).error
        assert error.code == "hook_failed" and cause in error.message


async def test_a_hook_may_refuse_or_change_a_reviewers_arguments():
    def cap(ctx, call):
        if (a := call.parse()["a"]) > 1000:
            raise Refuse("Too much.")
        return {**call.parse(), "a": min(a, 100)}

    settings = {"tools": [tool(add.function, review=True)], "hooks": [hooks(on_call=cap)]}
    async with chatting([call("add", a=500, b=1), echo], **settings) as (session, _):
        await conversation.run(session, "go")
        (review,) = await conversation.pending_reviews(session)
        with pytest.raises(Refuse, match="Too much"):
            await conversation.decide(session, review.id, approve=True, arguments={"a": "5000", "b": 1})
        for _ in range(2):
            await conversation.decide(session, review.id, approve=True, arguments={"a": 700, "b": 2})
        assert (await conversation.wait(session)).text.endswith('{"a":100,"b":2}.)\n102')


async def test_a_timers_prompt_meets_the_agent_that_will_get_it():
    first = Agent("first", ScriptedProvider([call("ask_user", question="?")]), tools=[ask_user])
    second = Agent("second", ScriptedProvider(echo), hooks=[Redact()])
    async with open_runtime([first, second], store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime), "go")
        await conversation.update(session, agent="second")  # the open call stays with the first
        assert (await conversation.schedule(session, CARD, name="t", after=99)).prompt == "[card]"


def test_a_misspelt_hook_is_refused():
    with pytest.raises(InvalidOption, match=r"Redact\.on_output is no hook"):

        class Redact(Hooks):
            def on_output(self, ctx, text): ...
