import re

import pytest
import trio

from pixir_py import CompactionFailed, ProviderError, Usage, conversation, tool
from pixir_py.providers import Reply
from pixir_py.providers.failures import from_body
from pixir_py.testing import ScriptedProvider, call
from tests.support import Gate, chatting, texts, timeline, together

WINDOW = 2000
PROMPT = "Please do this exactly. " * 20


class Small(ScriptedProvider):
    """A model with a real window. It counts a token for every `density` characters."""

    def __init__(self, answer=lambda request: "word " * 100, summary="A summary.", density=4, tells=True):
        self.answer, self.summary, self.density, self.tells = answer, summary, density, tells
        self.summarised, self.overflows = [], 0
        super().__init__(self.reply)

    async def reply(self, request):
        size = (len(request.instructions) + sum(len(m.text) for m in request.messages)) // self.density
        if size > WINDOW:
            self.overflows += 1
            raise ProviderError("Too long.", "overflow", window=WINDOW if self.tells else None)
        if request.instructions.startswith("Summarise"):
            self.summarised.append(request.messages[0].text)
            step = await self.summary() if callable(self.summary) else self.summary
        else:
            step = self.answer(request)
        if isinstance(step, Exception):
            raise step
        return (
            Reply(step, usage=Usage(size, 10))
            if isinstance(step, str)
            else Reply(tool_calls=[step], usage=Usage(size, 10))
        )


def kinds(events):
    return [event.type for event in events if "compact" in event.type or "overflow" in event.type]


async def fill(session, turns=12):
    for number in range(turns):
        await conversation.add_message(session, "user", f"prompt {number}")
        await conversation.add_message(session, "assistant", "word " * 100)


async def test_a_long_conversation_never_overflows_and_its_summary_never_grows():
    async def rambles():
        asked = re.search(r"at most (\d+) words", model.requests[-1].instructions)
        return "rambling " * 3 * int(asked[1])

    model = Small(summary=rambles)
    async with chatting(model, context_window=WINDOW, instructions="Be brief.") as (session, _):
        results = []
        while sum(kinds(result.events).count("compacted") for result in results) < 50:
            results.append(await conversation.run(session, f"prompt {len(results)} " + "x" * 1000))
        assert {result.status for result in results} == {"done"} and model.overflows == 0
        log = await timeline(session)
        assert max(len(event.summary) for event in log if event.type == "compacted") <= WINDOW / 8 * 3.5
        assert sum(event.type == "turn_started" for event in log) == len(results)
        total = sum((result.usage for result in results), Usage())
        assert total == (await conversation.get(session.runtime, "s")).usage
        assert total.output_tokens == 10 * len(model.requests)
        for request in model.requests:  # an earlier turn's prompt never stays without its answer
            roles = [message.role for message in request.messages]
            assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
            assert request.instructions.startswith(("Be brief.", "Summarise"))


@pytest.mark.parametrize("density", [4, 2])
@pytest.mark.parametrize("tells", [True, False])
async def test_an_overflow_is_compacted_in_pieces_whatever_the_setting(store, density, tells):
    model = Small(density=density, tells=tells)
    async with chatting(model, store=store) as (session, _):
        await fill(session, 60)
        result = await conversation.run(session, PROMPT)
        assert (result.status, kinds(result.events)[:3]) == (
            "done",
            ["request_overflowed", "compaction_started", "compacted"],
        )
        assert len(model.summarised) > 3 and all(f"prompt {n}\n" in "".join(model.summarised) for n in (0, 20, 40))
        assert model.requests[-1].messages[-1].text == PROMPT
        before = await texts(session)
    async with chatting(store=store) as (session, _):
        assert (await texts(session), await conversation.summary(session)) == (before, "A summary.")


@pytest.mark.parametrize("size", [2500, 50_000])
async def test_tool_output_that_overflows_in_mid_turn_leaves_the_request_and_the_last_call(size):
    runs = []
    dump = tool(lambda: runs.append(1) or "x" * size, name="dump")
    model = Small(lambda request: call("dump") if len(runs) < 6 else "finished")
    async with chatting(model, context_window=WINDOW, tools=[dump]) as (session, _):
        result = await conversation.run(session, PROMPT)
        assert (result.text, model.overflows) == ("finished", 0)
        assert ("results_cleared" if size == 2_500 else "compacted") in [event.type for event in result.events]
        for request in [request for request in model.requests if request.tools][1:]:
            assert (request.messages[0].text, request.messages[-1].role) == (PROMPT, "tool")


@pytest.mark.parametrize("summary", ["", " \n", ProviderError("Down."), RuntimeError("bug")])
@pytest.mark.parametrize(("turns", "status"), [(12, "done"), (20, "error")])
async def test_a_failed_summary_leaves_the_history_and_makes_no_loop(summary, turns, status):
    model = Small(summary=summary)
    async with chatting(model, context_window=WINDOW) as (session, _):
        await fill(session, turns)
        before = await texts(session)
        result = await conversation.run(session, "go")
        assert (result.status, result.error and result.error.code) in [("done", None), ("error", "overflow")]
        assert result.status == status and len(model.summarised) <= 2
        assert ((await texts(session))[: len(before)], await conversation.summary(session)) == (before, "")
        with pytest.raises(CompactionFailed):
            await conversation.compact(session)


@pytest.mark.parametrize("settings", [{}, {"compaction": False}])
async def test_a_prompt_that_can_never_fit_fails_and_can_be_dropped(settings):
    async with chatting(Small(), **settings) as (session, _):
        await fill(session, 1)
        result = await conversation.run(session, "x" * 20_000)
        assert result.error.code == "overflow" and len(kinds(result.events)) <= (1 if settings else 8)
        await conversation.set_history(session, (await conversation.history(session))[:-1])
        assert (await conversation.run(session, "small")).status == "done"


async def test_the_turn_after_one_that_could_never_fit_goes_on_by_itself():
    async with chatting(Small()) as (session, _):
        assert [(await conversation.run(session, prompt)).status for prompt in ("x" * 20_000, "small")] == [
            "error",
            "done",
        ]


async def test_input_that_arrives_during_a_summary_is_kept():
    gate = Gate("A summary.")
    async with chatting(Small(summary=gate), context_window=WINDOW) as (session, _):
        await fill(session)
        await conversation.send(session, "first")
        await gate.reached.wait()
        await conversation.send(session, "steered", if_busy="steer")
        await conversation.send(session, "queued", if_busy="queue")
        gate.opened.set()
        await conversation.wait(session)
        assert [text for text in await texts(session) if "word" not in text][-3:] == ["first", "steered", "queued"]


async def test_a_slow_summary_is_no_timeout_and_can_be_interrupted(autojump_clock):
    async with chatting(Small(summary=Gate()), context_window=WINDOW) as (session, _):
        await fill(session)
        await conversation.send(session, "go")
        with trio.move_on_after(100) as scope:
            await conversation.wait(session, idle_timeout=10)
        assert scope.cancelled_caught and await conversation.interrupt(session)
        assert len(await texts(session)) == 25
        assert (usage := (await conversation.wait(session)).usage).estimated and usage.input_tokens > 500


async def test_a_compaction_by_hand_that_is_cancelled_keeps_the_history_and_counts_its_request(autojump_clock):
    async with chatting(Small(summary=(gate := Gate("A summary."))), context_window=WINDOW) as (session, model):
        await fill(session)
        with trio.move_on_after(5):
            await conversation.compact(session)
        usage = (await conversation.get(session.runtime, "s")).usage
        assert usage.estimated and usage.input_tokens >= len(model.summarised[0]) // 5
        assert (len(await texts(session)), await conversation.summary(session)) == (24, "")
        gate.opened.set()
        assert await conversation.compact(session)


async def test_compacting_by_hand_keeps_a_turn_that_ran_meanwhile(store):
    gate = Gate("A summary.")
    async with chatting(Small(summary=gate), store=store) as (session, _):
        assert await conversation.compact(session) is False
        await fill(session, 4)

        async def meanwhile():
            await gate.reached.wait()
            await conversation.chat(session, "meanwhile")
            gate.opened.set()

        assert await together(lambda: conversation.compact(session), meanwhile) == [True, None]
        assert (await texts(session))[::2] == ["prompt 2", "prompt 3", "meanwhile"]
        assert (await conversation.get(session.runtime, "s")).usage.output_tokens == 20


async def test_a_summary_that_saves_nothing_is_not_used():
    async with chatting(Small(summary="long " * 100)) as (session, _):
        await conversation.add_message(session, "user", "hi")
        assert (await conversation.compact(session), await texts(session)) == (False, ["hi"])


async def test_another_strategy_can_be_plugged_in():
    model = Small()
    strategy = lambda job: f"{len(job.messages)} messages were forgotten."  # noqa: E731
    async with chatting(model, context_window=WINDOW, compaction=strategy) as (session, _):
        await fill(session)
        await conversation.chat(session, "go")
        assert (await conversation.summary(session), model.summarised) == ("18 messages were forgotten.", [])


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("This model's maximum context length is 8192 tokens.", 8192),
        ("request (2009 tokens) exceeds the available context size (512 tokens)", 512),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("Your input exceeds the context window of this model.", None),
    ],
)
def test_the_window_is_learnt_from_an_overflow(words, window):
    assert from_body({"error": {"message": words}}, 400).window == window


@pytest.mark.parametrize(
    "sign", [Reply("ok", usage=Usage(120_000, 1)), ProviderError("Too long.", "overflow", window=128_000)]
)
async def test_the_providers_word_counts_for_more_than_our_estimate(sign):
    async with chatting([sign, "A summary.", "fine", "fine"]) as (session, _):
        await fill(session, 2)
        assert [(await conversation.run(session, prompt)).status for prompt in "ab"] == ["done", "done"]
        assert await conversation.summary(session) == "A summary."


@pytest.mark.parametrize("summary", ["", "long " * 1000, "edited"], ids=["empty", "no gain", "edited"])
async def test_a_compaction_by_hand_that_comes_to_nothing_still_counts(summary):
    async def write():
        if summary == "edited":
            await conversation.truncate_history(session, 2)
        return summary

    async with chatting(Small(lambda request: "word " * 20, summary=write)) as (session, _):
        await fill(session, 2)
        before = (await conversation.get(session.runtime, "s")).usage
        (outcome,) = await together(lambda: conversation.compact(session))
        assert outcome is False or isinstance(outcome, CompactionFailed)
        assert (await conversation.get(session.runtime, "s")).usage.output_tokens == before.output_tokens + 10


async def test_a_refusal_is_no_summary():
    async with chatting() as (session, _):
        for _ in range(4):
            await conversation.chat(session, "Remember this. " * 50)
        before = await conversation.history(session)
        with pytest.raises(CompactionFailed, match="refused"):
            await conversation.compact(session, provider=ScriptedProvider([Reply("I cannot.", finish="refusal")]))
        assert await conversation.history(session) == before


@pytest.mark.parametrize("first", [Reply("The user wants", finish="length"), Reply("rambling " * 1000)])
async def test_a_summary_that_runs_over_is_asked_for_again_at_half_the_length(first):
    async with chatting([first, "All of it."], context_window=WINDOW) as (session, model):
        await fill(session, 6)
        assert await conversation.compact(session)
        assert await conversation.summary(session) == "All of it."
        assert ["at most 109 words" in one.instructions for one in model.requests] == [True, False]
        assert "at most 54 words" in model.requests[1].instructions


LONG = "rambling " * 150 + "The newest fact."
CUT = Reply("The user wants", finish="length", usage=Usage(10, 1))


@pytest.mark.parametrize(
    "settings", [{"script": [LONG] * 3}, {"script": [CUT, CUT, LONG]}, {"compaction": lambda job: LONG}]
)
async def test_a_summary_that_still_runs_over_is_kept_whole(settings):
    async with chatting(**settings, context_window=WINDOW) as (session, _):
        await fill(session, 8)
        assert await conversation.compact(session)
        assert await conversation.summary(session) == LONG


@pytest.mark.parametrize("by", ["the model", "a strategy"])
@pytest.mark.parametrize("times", [2, 3, 9])
async def test_a_long_summary_is_kept_whole_or_not_at_all(by, times):
    text = LONG * times
    settings = {"script": lambda request: text} if by == "the model" else {"compaction": lambda job: text}
    async with chatting(**settings, context_window=WINDOW) as (session, _):
        await fill(session, 12)
        before = await conversation.history(session)
        if times == 2:
            assert await conversation.compact(session) and await conversation.summary(session) == text
        else:
            with pytest.raises(CompactionFailed, match="over half of the window"):
                await conversation.compact(session)
            assert (await conversation.history(session), await conversation.summary(session)) == (before, "")


async def asks(job):
    return await job.ask("Summarise.", "All of it.")


@pytest.mark.parametrize("settings", [{"script": [CUT] * 3}, {"script": [CUT], "compaction": asks}])
async def test_a_summary_that_the_token_limit_cut_replaces_nothing(settings):
    async with chatting(**settings, context_window=WINDOW) as (session, _):
        await fill(session, 8)
        before = await conversation.history(session)
        with pytest.raises(CompactionFailed, match="token limit cut"):
            await conversation.compact(session)
        assert await conversation.history(session) == before
        assert (await conversation.get(session.runtime, "s")).usage.input_tokens == 10 * len(settings["script"])
