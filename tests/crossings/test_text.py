"""All that a person or a model wrote passes a hook, by whichever door it comes and wherever the work has moved.

Each case is played twice, with the same ids and times but another PIN. Whatever is stored or sent must be the same
both times, which leaves no room for the PIN itself, nor for a digest from which it could be guessed.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pytest
import trio
from trio.testing import MockClock

from pixir_py import (
    Agent,
    AlreadyDecided,
    File,
    Hooks,
    Message,
    PixirError,
    Session,
    ToolCall,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
)
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.machine.loop import seeded
from tests.support import chatting, echo, timeline

PINS = "PIN_493817", "PIN_750264"
"""They could name a parameter, which must not spare them as keys."""


def redact(text):
    return re.sub(r"PIN_\d{6}", "[pin]", text)


class Redact(Hooks):
    """As the manual has it."""

    async def on_input(self, ctx, text):
        return redact(text)


class RedactAll(Redact):
    async def on_reply(self, ctx, reply):
        return redact(reply.text)

    async def on_call(self, ctx, call):
        return {name: redact(value) for name, value in call.parse().items() if value is not None}

    async def on_result(self, ctx, call, text):
        return redact(text)


@tool(review=True)
async def refund(to: str, shares: dict[str, int] | None = None) -> str:
    return "refunded"


@tool(deferred=True)
async def ship() -> None:
    pass


OPENINGS = {"ask": call("ask_user", question="Your PIN?"), "review": call("refund", to="Ada"), "ship": call("ship")}


def model(request):
    """The prompt's first word is a way, and its last a key of `OPENINGS` or none."""
    prompt = next(message.text for message in reversed(request.messages) if message.role == "user")
    way, _, opening = prompt.partition(" ")
    is_first = any(tool.name == "transfer_to_other" for tool in request.tools)
    last_calls = [one.name for one in request.messages[-2:][0].tool_calls]
    if request.messages[-1].role == "tool" and last_calls != ["transfer_to_other"]:
        return echo(request)
    if is_first and way in ("handoff", "child"):
        return call("transfer_to_other") if way == "handoff" else call("other", task=f"here {opening}")
    return OPENINGS.get(opening) or echo(request)


async def the_wait(session):
    (wait,) = await conversation.pending_waits(session)
    return wait


def resolves(value):
    async def door(session, pin):
        await conversation.resolve(session, (await the_wait(session)).call_id, **value(pin))

    return door


def decides(decision):
    async def door(session, pin):
        await conversation.decide(session, (await the_wait(session)).id, **decision(pin))

    return door


def text_file(pin, name="notes.txt"):
    return File.from_bytes(f"My PIN is {pin}.".encode(), name=name)


def history_with(message):
    return lambda session, pin: conversation.set_history(session, [Message("user", "Hello."), *message(pin)])


DOORS = {
    "a prompt": ("", Redact, lambda session, pin: conversation.send(session, pin)),
    "a queued prompt": ("ask", Redact, lambda session, pin: conversation.send(session, pin, if_busy="queue")),
    "a steering prompt": ("ask", Redact, lambda session, pin: conversation.send(session, pin, if_busy="steer")),
    "a timer's prompt": ("", Redact, lambda session, pin: conversation.schedule(session, pin, name="t", after=1)),
    "a text file": ("", Redact, lambda session, pin: conversation.send(session, "See.", files=[text_file(pin)])),
    "a file's name": ("", Redact, lambda x, pin: conversation.send(x, "See.", files=[text_file("", f"{pin}.txt")])),
    "a title": ("", Redact, lambda session, pin: conversation.update(session, title=pin)),
    "a first title": ("", Redact, lambda session, pin: conversation.start(session.runtime, title=pin)),
    "a summary": ("", Redact, lambda session, pin: conversation.set_summary(session, pin)),
    "a key in a call": ("", Redact, lambda x, pin: conversation.send(x, call(refund, to="Ada", shares={pin: 1}))),
    "an edited key": (
        "review",
        Redact,
        decides(lambda x: {"approve": True, "arguments": {"to": "A", "shares": {x: 1}}}),
    ),
    "an added message": ("", Redact, lambda session, pin: conversation.add_message(session, "user", pin)),
    "a file in a history": ("", Redact, history_with(lambda pin: [Message("user", files=[text_file(pin, pin)])])),
    "an answer": ("ask", Redact, resolves(lambda pin: {"value": pin})),
    "a refusal to answer": ("ask", Redact, resolves(lambda pin: {"error": pin})),
    "a denial's note": ("review", Redact, decides(lambda pin: {"approve": False, "note": pin})),
    "an approval's note": ("review", Redact, decides(lambda pin: {"approve": True, "note": pin})),
    "edited arguments": ("review", RedactAll, decides(lambda pin: {"approve": True, "arguments": {"to": pin}})),
    "a webhook's value": ("ship", RedactAll, resolves(lambda pin: {"value": {"pin": pin}})),
    "a webhook's error": ("ship", RedactAll, resolves(lambda pin: {"error": pin})),
    "a reply in a history": ("", RedactAll, history_with(lambda pin: [Message("assistant", pin)])),
    "a result in a history": (
        "",
        RedactAll,
        history_with(
            lambda pin: [Message("assistant", tool_calls=[ToolCall("ship", id="c")]), Message("tool", pin, call_id="c")]
        ),
    ),
}
"""Each has the wait that it needs, the hooks that must be enough for it, and the call that brings the text."""


async def all_that_is_kept(runtime):
    kept = []
    for info in await conversation.list_sessions(runtime, children=True):
        history = await conversation.history(session := Session(runtime, info.id))
        kept += [info, *history, *(event.to_json() for event in await timeline(session))]
        kept += [(file.id, file.name, file.text) for message in history for file in message.files]
    return kept


async def play(door, way, pin, *, has_agents):
    (opening, hooks, enter), store, provider = DOORS[door], MemoryStore(), ScriptedProvider(model)
    tools = [ask_user, refund, ship]
    other = Agent("other", provider, tools=tools)
    agents = [Agent("helper", provider, tools=[*tools, handoff(other), subagent(other)], hooks=[hooks()])]
    async with open_runtime(agents, store=store) as runtime:
        await conversation.run(await conversation.start(runtime, id="s", create=True), f"{way} {opening}")
    async with open_runtime(agents * has_agents, store=store) as runtime:
        children = await conversation.children(Session(runtime, "s"))
        with suppress(*[PixirError] * (not has_agents)):
            await enter(Session(runtime, children[0].id if children and not opening else "s"), pin)
        await trio.sleep(10)
        return list(map(repr, [*await all_that_is_kept(runtime), *(x.messages for x in provider.requests)]))


@pytest.mark.parametrize("has_agents", [True, False], ids=["with the agents", "without the agents"])
@pytest.mark.parametrize("way", ["here", "handoff", "child"])
@pytest.mark.parametrize("door", DOORS)
def test_nothing_that_is_stored_or_sent_depends_on_a_redacted_text(door, way, has_agents):
    """A runtime without the agents cannot run their hooks, and so must refuse the text."""
    played = []
    for pin in PINS:
        with seeded(0, clock := MockClock(autojump_threshold=0)):
            played.append(trio.run(lambda pin: play(door, way, pin, has_agents=has_agents), pin, clock=clock))
    assert [text for text in played[0] if PINS[0] in text] == []
    assert played[0] == played[1]
    assert "[pin]" in str(played[0]) or not has_agents


async def test_keys_that_a_hook_makes_alike_are_refused_and_not_merged():
    async with chatting(tools=[refund], hooks=[Redact()]) as (session, _):
        with pytest.raises(PixirError, match="two keys"):
            await conversation.send(session, call(refund, to="Ada", shares=dict.fromkeys(PINS, 1)))


async def test_only_the_keys_that_a_tool_declares_are_spared():
    @dataclass
    class Split:
        shares: dict[str, int]
        fees: dict[Literal["bank"], int]

    class Shout(Hooks):
        async def on_input(self, ctx, text):
            return text.upper()

    @tool(review=True)
    async def share(splits: list[Split]) -> str:
        return str([(one.shares, one.fees) for one in splits])

    def arguments(name):
        return {"splits": [{"shares": {name: 1}, "fees": {"bank": 2}}]}

    async with chatting(tools=[share], hooks=[Shout()]) as (session, _):
        await conversation.run(session, call(share, **arguments("Alice")))
        review = await the_wait(session)
        assert review.arguments == arguments("ALICE")
        for _ in range(2):
            await conversation.decide(session, review.id, approve=True, arguments=arguments("Bob"))
            assert (await conversation.wait(session)).value == "[({'BOB': 1}, {'bank': 2})]"


async def test_a_redacted_answer_can_be_repeated_and_not_changed():
    async with chatting(model, tools=[ask_user], hooks=[Redact()]) as (session, _):
        await conversation.run(session, "here ask")
        call_id = (await the_wait(session)).call_id
        for _ in range(2):
            await conversation.resolve(session, call_id, f"It is {PINS[0]}.")
            assert (await conversation.wait(session)).text == "re: It is [pin]."
        with pytest.raises(AlreadyDecided):
            await conversation.resolve(session, call_id, "I forget.")


async def test_a_repeated_answer_does_not_tell_whether_a_guess_is_right():
    async with chatting(model, tools=[ask_user], hooks=[Redact()]) as (session, _):
        await conversation.run(session, "here ask")
        call_id = (await the_wait(session)).call_id
        for pin in PINS:
            await conversation.resolve(session, call_id, pin)
        assert (await conversation.wait(session)).text == "re: [pin]"
