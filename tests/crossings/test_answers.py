"""An answer that is cut, refused or empty never passes for a whole one."""

import json
from dataclasses import dataclass

import pytest
from attrs import evolve

from pixir_py import Agent, Delegate, Flow, Limits, TurnNotDone, conversation, handoff, subagent, tool, workflow
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider, call
from tests.support import chatting, echo

CUT = Reply("The total is 1,2", finish="length")
BAD_ANSWERS = {
    "cut": (CUT, "cut"),
    "cut before any text": (Reply("", finish="length", reasoning="Let me think"), "cut"),
    "refused": (Reply("I cannot help with that.", finish="refusal"), "refus"),
    "empty": (Reply(""), "empty|no answer"),
    "blank": (Reply(" \n"), "empty|no answer"),
}
"""Each with what the parent must be told."""


@dataclass
class Report:
    text: str


@pytest.mark.parametrize("hands_off", [False, True])
async def test_chat_raises_for_a_cut_answer_and_run_gives_it_with_its_finish(hands_off):
    other = Agent("other", ScriptedProvider([CUT] * 2))
    script = [call("transfer_to_other")] if hands_off else [CUT] * 2
    async with chatting(script, tools=[handoff(other)]) as (session, _):
        for _ in range(2):
            with pytest.raises(TurnNotDone, match=r"cut|limit") as raised:
                await conversation.chat(session, "Add it up.", request_id="once")
            assert (raised.value.result.text, raised.value.result.finish) == (CUT.text, "length")
        result = await conversation.run(session, "Add it up.")
        assert (result.status, result.text, result.finish) == ("done", CUT.text, "length")


async def test_chat_returns_a_whole_answer_that_follows_a_cut_one():
    async with chatting([CUT, "1,234."]) as (session, _):
        await conversation.run(session, "Add it up.")
        assert await conversation.chat(session, "Go on.") == "1,234."


async def test_a_cut_answer_that_happens_to_parse_is_no_value():
    async with chatting(lambda request: Reply('{"value": 12}', finish="length")) as (session, _):
        result = await conversation.run(session, "Add it up.", output=int)
        assert result.finish == "length" or result.status == "error"


async def result_of(children, count=None, **settings):
    """The result that the parent's model gets. With no `count`, the call has one child and no list."""

    @tool(read_only=True)
    async def fan_out() -> object:
        return [Delegate("member", str(number)) for number in range(count)] if count else Delegate("member", "0")

    member = Agent("member", ScriptedProvider(lambda request: children(int(request.messages[0].text))), **settings)
    script, limits = [call("fan_out"), "Done."], Limits(children=200)
    async with chatting(script, tools=[fan_out, subagent(member)], limits=limits) as (session, model):
        await conversation.chat(session, "Begin.")
        result = model.requests[-1].messages[-1]
        return evolve(result, text=await conversation.tool_result(session, result.call_id))


@pytest.mark.parametrize("kind", BAD_ANSWERS)
async def test_a_parent_is_told_that_its_childs_answer_is_no_whole_one(kind):
    reply, told = BAD_ANSWERS[kind]
    alone = await result_of(lambda number: reply)
    assert alone.is_error and any(word in alone.text for word in told.split("|"))
    first, second = json.loads((await result_of(lambda number: reply if number else "Whole.", 2)).text)
    assert first == "Whole." and any(word in second for word in told.split("|"))


@pytest.mark.parametrize(
    ("count", "text", "output"),
    [
        (20, "word " * 900, None),
        (20, 'a "quoted"\nline, ' * 280, None),
        (200, "word " * 150, Report),
        (2, "word " * 15_000, Report),
        (None, "word " * 30_000, Report),
        (5, "word " * 100, Report),
    ],
    ids=["20 texts", "20 texts with escapes", "200 values", "2 large values", "a large value", "5 small values"],
)
async def test_many_answers_reach_the_parent_whole(count, text, output):
    answers = [{"text": f"{n}: {text}."} if output else f"{n}: {text}." for n in range(count or 1)]
    result = await result_of(lambda n: json.dumps(answers[n]) if output else answers[n], count, output=output)
    found = json.loads(result.text) if count else [result.text]
    assert not result.is_error
    assert [json.loads(one) if output and isinstance(one, str) else one for one in found] == answers


async def test_a_child_whose_turn_ends_with_a_snapshot_gives_its_answer():
    async def fetch() -> str:
        return "word " * 2_000

    @workflow
    async def study(flow: Flow) -> str:
        await flow.call(fetch)
        return "Studied."

    member = Agent("member", ScriptedProvider([call(study), "Whole."]), tools=[study])
    async with chatting([call("member", task="Study."), echo], tools=[subagent(member)]) as (session, _):
        assert await conversation.chat(session, "Begin.") == "re: Whole."
        (child,) = await conversation.children(session)
        assert child.base > 1
