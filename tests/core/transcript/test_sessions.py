"""Transcripts of real sessions, to which random things are done."""

import random
import time
from contextlib import suppress

import pytest
import trio
import trio.testing

from pixir_py import (
    Agent,
    Delegate,
    Flow,
    Message,
    PixirError,
    ProviderError,
    ToolCall,
    Transcript,
    conversation,
    subagent,
    sync,
    tool,
    workflow,
)
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user, child_tools
from tests.core.transcript.support import View, fold, of_kind, pay, pay_later, settle
from tests.support import add, chatting, status, timeline


class Erratic:
    """A model that calls tools at random, and sometimes hangs, says nothing, or fails in mid-answer."""

    def __init__(self, chance, tools):
        self.chance, self.tools = chance, tools

    async def complete(self, request, stream):
        chance, text = self.chance, f"Answer {self.chance.randrange(1000)} in words."
        if chance.random() < 0.2:
            stream.text(text[: chance.randrange(1, 12)])
            await trio.sleep(0.1)
            raise ProviderError("Cut.", code=chance.choice(["unavailable", "invalid_request"]))
        calls = chance.choices(self.tools, k=chance.randint(1, 3))
        step = chance.choices([text, calls, Hang(text), ""], [5, 5, 1, 0.5])[0]
        return await ScriptedProvider([step], delay=0.1).complete(request, stream)


async def act(session, chance):
    async def answer():
        for wait in await conversation.pending_waits(session):
            if wait.kind == "result":
                await conversation.resolve(session, wait.id, "Because.")
            elif chance.random() < 0.3:
                await conversation.decide(session, wait.id, approve=True, arguments={"amount": 9})
            else:
                await conversation.decide(session, wait.id, approve=chance.random() < 0.7)

    async def rewrite():
        history = await conversation.history(session)
        place = chance.randint(0, len(history))
        await conversation.set_history(session, [*history[:place], Message("user", "Put in."), *history[place + 1 :]])

    async def add_call():
        await conversation.add_message(session, Message("assistant", "", tool_calls=(ToolCall("add", "{}", id="x"),)))
        id = (await conversation.history(session))[-1].call_id
        await conversation.add_message(session, Message("tool", "By hand.", call_id=id))

    prompt = f"Prompt {chance.randrange(1000)}."
    actions = [
        *[lambda: conversation.send(session, prompt, if_busy=chance.choice(["queue", "steer", "interrupt"]))] * 4,
        *[answer] * 5,
        rewrite,
        add_call,
        lambda: conversation.interrupt(session),
        lambda: conversation.retry(session),
        lambda: conversation.send(session, call("settle"), if_busy="queue"),
        lambda: conversation.schedule(session, prompt, name="later", after=1),
        lambda: conversation.truncate_history(session, chance.randint(0, 8)),
    ]
    with suppress(PixirError):
        await chance.choice(actions)()


def delegating(child):
    return subagent(child), subagent(child, name="apart", background=True)


async def reconnect(session, transcript, view, chance):
    """Subscribe over and over, as a page on a bad connection does, and sometimes from the start."""
    while True:
        after = transcript.rejoin()
        async with conversation.subscribe(session, after=chance.choice([after, after, 0]), children=True) as stream:
            with trio.move_on_after(chance.random()):
                async for event in stream:
                    view.take(transcript.apply(event))


def as_history(transcript):
    """Each message's role and text. Each call's result comes after its reply."""
    return [
        ("tool", x.result.text)
        if isinstance(x, Transcript.Call)
        else ("assistant" if hasattr(x, "finish") else "user", x.text)
        for x in transcript.entries
        if not isinstance(x, Transcript.Notice) and (getattr(x, "text", "call") or x.tool_calls)
        if not getattr(x, "parent", None)
    ]


@pytest.mark.parametrize("seed", range(12))
async def test_a_follower_a_reload_a_fork_and_a_vacuum_all_show_the_history(seed, clock):
    chance = random.Random(seed)
    own = [call("pay", amount=1), call("add", a=1, b=2), call("ask_user", question="Why?")]
    child = Agent("child", Erratic(chance, own), tools=[pay, add, ask_user])
    model = Erratic(
        chance, [*own, call("settle"), call("child", task="Go."), call("apart", task="Go."), call("missing")]
    )
    async with chatting(model, tools=[pay, add, ask_user, settle, *delegating(child)], retry_for=60) as (session, _):
        live, view = Transcript(), View()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(reconnect, session, live, view, random.Random(seed))
            for _ in range(40):
                await act(session, chance)
                await trio.sleep(chance.choice([0, 0.15, 1]))
            await conversation.unschedule(session, "later")
            await conversation.stop(session)
            await trio.sleep(5)
            nursery.cancel_scope.cancel()
        assert await status(session) in ("finished", "error")
        history = [(message.role, message.text) for message in await conversation.history(session)]
        assert as_history(live) == history
        assert live.entries == fold(await timeline(session))[0].entries
        assert live.draft is None
        assert not [wait for x in of_kind(live, Transcript.Call) for wait in x.waits]
        view.check(live)

        fork = await conversation.fork(session)
        await conversation.vacuum(session)
        for copy in fork, session:
            transcript, view = fold(await timeline(copy))
            view.check(transcript)
            assert as_history(transcript) == history
        assert [change for event in await timeline(session) for change in live.apply(event)] == []


def standing(transcript):
    queue = [(x.id, x.turn, x.text) for x in transcript.queue]
    return transcript.status, transcript.retry_at, queue, {x.id for x in transcript.waits}, transcript.usage


@pytest.mark.parametrize("seed", range(8))
async def test_status_queue_and_waits_are_the_sessions_however_much_was_loaded(seed, clock):
    chance = random.Random(seed)
    own = [call("pay", amount=1), call("add", a=1, b=2), call("ask_user", question="Why?")]
    child = Agent("child", Erratic(chance, own), tools=[pay, add, ask_user])
    model = Erratic(chance, [*own, call("settle"), call("child", task="Go."), call("apart", task="Go.")])

    async def keep_up(transcript):
        async with conversation.follow(session, transcript, children=True) as updates:
            async for event, _ in updates:
                assert event.session_id != session.id or event.seq in (None, transcript.seq)

    async with (
        chatting(model, tools=[pay, add, ask_user, settle, *delegating(child)], retry_for=60) as (session, _),
        trio.open_nursery() as nursery,
    ):
        whole = Transcript()
        followed = [whole]
        nursery.start_soon(keep_up, whole)
        for step in range(40):
            await act(session, chance)
            await conversation.update_state(session, lambda state, step=step: state.update(step=step // 9))
            await trio.sleep(chance.choice([0.013, 0.151, 1.017]))
            if step % 8 == 0:
                followed.append(await conversation.transcript(session, turns=1))
                nursery.start_soon(keep_up, followed[-1])
            await trio.testing.wait_all_tasks_blocked()
            info = await conversation.get(session.runtime, session.id)
            queue = [(x.id, x.turn, x.prompt) for x in await conversation.pending_inputs(session)]
            waits = {x.id for x in await conversation.pending_waits(session)}
            for one in *followed, await conversation.transcript(session):
                assert standing(one) == (info.status, info.retry_at, queue, waits, info.usage)
                assert one.state == {"step": step // 9}
                assert {x.id for x in one.entries} <= {x.id for x in whole.entries}
        nursery.cancel_scope.cancel()


async def test_the_last_turns_follow_an_edit_that_counts_from_the_start_of_the_history():
    async with chatting([f"Answer {number}." for number in range(7)]) as (session, _):
        for number in range(5):
            await conversation.chat(session, f"Prompt {number}.")
        await conversation.wait(session, turn=(await conversation.send(session, "Edited.", replace_from=8)).turn)
        end = await conversation.transcript(session, turns=3)
        assert [x.text for x in end.entries] == ["Prompt 3.", "Answer 3.", "Edited.", "Answer 5."]
        async with conversation.follow(session, end) as updates:
            turn = (await conversation.send(session, "Again.", replace_from=8)).turn
            while not end.ending(turn):
                await anext(updates)
        assert [x.text for x in end.entries] == ["Prompt 3.", "Answer 3.", "Again.", "Answer 6."]


async def test_a_prompt_that_is_taken_back_leaves_no_notice():
    async with chatting([Hang()]) as (session, _):
        await conversation.send(session, "First.")
        queued = await conversation.send(session, "Second.", if_busy="queue")
        assert [x.text for x in (await conversation.transcript(session)).queue] == ["Second."]
        await conversation.withdraw(session, queued.input_id)
        transcript = await conversation.transcript(session)
        assert ([x.text for x in transcript.entries], transcript.queue) == (["First."], [])
        assert (transcript.status, transcript.turn, transcript.ending(2).status) == ("running", 1, "interrupted")


async def test_many_waits_of_a_child_are_followed_as_they_end():
    child = Agent("child", ScriptedProvider([[call("pay", amount=n) for n in range(20)]]), tools=[pay])
    async with chatting([call("child", task="Go.")], tools=[subagent(child)]) as (session, _):
        await conversation.run(session, "Go.")
        for review in (await conversation.pending_waits(session))[:6]:
            await conversation.decide(session, review.id, approve=False)
            transcript = await conversation.transcript(session)
            assert {x.id for x in transcript.waits} == {x.id for x in await conversation.pending_waits(session)}
        assert (len(transcript.waits), len(transcript.open_calls[0].children[0].reviews)) == (14, 20)


async def test_a_turn_that_needs_other_code_says_why_it_is_paused():
    async with chatting([call("pay", amount=1)], tools=[pay], store="sqlite:s.db") as (session, _):
        await conversation.run(session, "Go.")
    async with chatting([], store="sqlite:s.db") as (session, _):
        await conversation.decide(session, (await conversation.pending_waits(session))[0].id, approve=True)
        await conversation.wait(session)
        transcript = await conversation.transcript(session)
    assert transcript.status == "hibernated" and "'pay'" in of_kind(transcript, Transcript.Notice)[-1].text


def test_a_blocking_reader_never_finds_its_transcript_ahead_of_the_event():
    agent = Agent("helper", ScriptedProvider(["One.", "Two."]))
    with sync.open_runtime(agents=[agent], store="memory:") as runtime:
        session, transcript = sync.conversation.start(runtime), Transcript()
        for _ in range(2):
            sync.conversation.chat(session, "Go.")
        with sync.conversation.follow(session, transcript) as updates:
            for event, _ in updates:
                assert event.seq in (None, transcript.seq)
                if transcript.ending(2):
                    break
        assert transcript.entries == sync.conversation.transcript(session).entries


async def test_steps_stand_under_their_workflow_and_a_sleep_says_when_it_ends(clock):
    model = [[call("pay_later", amount=1), call("pay_later", amount=2)], "Paid."]
    async with chatting(model, tools=[pay_later]) as (session, _):
        await conversation.run(session, "Go.")
        transcript = await conversation.transcript(session)
        sleeps = [x for x in transcript.open_calls if x.parent]
        assert [(x.status, x.wakes_at) for x in sleeps] == [("sleeping", transcript.retry_at)] * 2
        assert not of_kind(transcript, Transcript.Notice)
        await trio.sleep(2)
        for wait in await conversation.pending_waits(session):
            await conversation.decide(session, wait.id, approve=True)
        await conversation.wait(session)
        transcript = await conversation.transcript(session)
        calls = of_kind(transcript, Transcript.Call)
        assert [x.tool for x in calls] == ["pay_later", "flow.sleep", "pay"] * 2
        assert transcript.steps(calls[3].id) == calls[4:]
        assert calls[5].result.text == "paid 2"
        finished = [x.entry.tool for x in transcript.changes() if x.kind == "finished" and x.entry in calls]
        assert finished == ["flow.sleep", "pay", "pay_later"] * 2


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.slow
async def test_a_descendants_sleeps_say_when_they_end(clock, depth, background):
    @workflow
    async def nap(flow: Flow, depth: int) -> None:
        if depth > 1:
            await flow.ask("sleeper", call("nap", depth=depth - 1))
        else:
            await flow.sleep(30)
            await flow.sleep(3_600)

    @tool
    async def rest() -> Delegate:
        return Delegate("sleeper", call("nap", depth=depth), background=background)

    sleeper = Agent("sleeper", tools=[nap])
    async with chatting([call("rest"), "Begun.", "Over."], tools=[rest, subagent(sleeper)]) as (session, _):
        began = time.time()
        await conversation.run(session, "Go.")
        for wakes_at, is_long in (30, False), (3_630, True):
            await trio.sleep(20)
            transcript = await conversation.transcript(session, turns=1)
            if background:
                assert transcript.background[0].wakes_at == pytest.approx(began + wakes_at, abs=2)
                assert transcript.expects_message != is_long
            else:
                assert transcript.wakes_at == pytest.approx(began + wakes_at, abs=2)
                assert transcript.is_on_hold == is_long
        await trio.sleep(3_600)
        transcript = await conversation.transcript(session)
        assert (transcript.status, transcript.wakes_at, transcript.background) == ("finished", None, [])


@pytest.mark.parametrize(("pause", "is_on_hold"), [("nap", False), ("wait_for_children", True)])
async def test_a_background_childs_review_holds_only_a_turn_that_waits_for_it(clock, pause, is_on_hold):
    @workflow
    async def nap(flow: Flow) -> None:
        await flow.sleep(30)

    clerk = Agent("clerk", ScriptedProvider([call("sign")]), tools=[tool(lambda: None, name="sign", review=True)])
    tools = [nap, subagent(clerk, background=True), *child_tools()]
    async with chatting([call("clerk", task="Sign."), call(pause)], tools=tools) as (session, _):
        await conversation.send(session, "Go.")
        await trio.sleep(10)
        transcript = await conversation.transcript(session)
        assert (transcript.status, len(transcript.waits), transcript.is_on_hold) == ("waiting", 1, is_on_hold)
