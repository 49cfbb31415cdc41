import asyncio
import time
from itertools import pairwise

import pytest
import trio

from pixir_py import (
    Agent,
    Budget,
    InvalidInput,
    Limits,
    ProviderError,
    Refuse,
    aio,
    conversation,
    handoff,
    open_runtime,
    subagent,
    sync,
    tool,
    transfer,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.support import Flaky, Gate, chatting, echo, onlooker


class Service:
    """A chat service that fails while it is `down`, and notes when it was asked."""

    def __init__(self, *, down=False):
        self.down, self.taken, self.tried, self.times = down, [], [], []

    async def post(self, message):
        self.tried.append(message)
        self.times.append(time.time())
        await trio.lowlevel.checkpoint()
        if self.down is True or self.down == message.session_id:
            raise ConnectionError("The chat is down.")
        self.taken.append(message)

    @property
    def texts(self):
        return [message.text for message in self.taken]


async def delivered(runtime):
    with trio.fail_after(600):
        while await conversation.undelivered(runtime):
            await trio.sleep(0.01)


@tool(review=True)
async def pay(cents: int) -> str:
    """Pay."""
    return "Paid."


async def test_waits_answers_and_errors_are_posted_in_order(store):
    service = Service()
    script = [
        call("pay", cents=5),
        call("ask_user", question="Anything else?"),
        "Done.",
        "",
        ProviderError("No.", "auth"),
    ]
    settings = {"tools": [pay, ask_user], "outbox": service.post, "start": {"metadata": {"thread": "t"}}}
    async with chatting(script, store=store, **settings) as (session, _):
        await conversation.run(session, "Pay.")
        (review,) = await conversation.pending_waits(session)
        await conversation.decide(session, review.id, approve=True)
        await conversation.wait(session)
        (question,) = await conversation.pending_waits(session)
        await conversation.resolve(session, question.id, "No.")
        await conversation.wait(session)
        await conversation.run(session, "Say nothing.")
        await conversation.run(session, "Fail.")
        await delivered(session.runtime)
        assert await session.runtime._worker.store.due(time.time() + 10**6, None, orphans=False) == []
    assert [(x.kind, x.turn, x.text, x.wait) for x in service.taken] == [
        ("wait", 1, 'May I run pay with {"cents":5}?', review),
        ("wait", 1, "Anything else?", question),
        ("answer", 1, "Done.", None),
        ("error", 3, "No.", None),
    ]
    assert {(x.session_id, x.metadata["thread"], x.attempts, x.error) for x in service.taken} == {("s", "t", 0, None)}
    assert len({x.key for x in service.tried}) == 4


async def test_the_post_waits_for_no_sweep(clock):
    service = Service()
    async with chatting(outbox=service.post) as (session, _):
        ended = (await conversation.run(session, "Hi.")).events[-1].time
        await delivered(session.runtime)
    assert service.times == [ended]


async def test_an_answer_that_a_steering_prompt_follows_is_posted_too():
    service, gate = Service(), Gate("First.")
    async with chatting([gate, "Second."], outbox=service.post) as (session, _):
        await conversation.send(session, "One.")
        await gate.reached.wait()
        await conversation.send(session, "Two.", if_busy="steer")
        gate.opened.set()
        await conversation.wait(session)
        await delivered(session.runtime)
    assert service.texts == ["First.", "Second."]


async def test_an_interrupt_and_a_review_that_the_asker_decides_are_not_posted():
    service, gate = Service(), Gate()
    async with chatting([gate, call("pay", cents=1), "Done."], tools=[pay], outbox=service.post) as (session, _):
        await conversation.send(session, "One.")
        await gate.reached.wait()
        await conversation.interrupt(session)
        await conversation.run(session, "Pay.", asker=lambda review: "allow")
        await delivered(session.runtime)
    assert service.texts == ["Done."]


@pytest.mark.slow
async def test_a_long_outage_keeps_the_order_and_holds_up_no_other_session(clock):
    service = Service(down="s")
    async with chatting(outbox=service.post) as (session, _):
        runtime = session.runtime
        for prompt in "123":
            await conversation.chat(session, prompt)
        await conversation.chat(await conversation.start(runtime, id="other", create=True), "4")
        await trio.sleep(1300)
        owed = await conversation.undelivered(runtime)
        assert [(x.text, x.error) for x in owed] == [
            ("re: 1", "ConnectionError: The chat is down."),
            ("re: 2", None),
            ("re: 3", None),
        ]
        assert not runtime.stats().sessions_loaded, "a retry loads no session"
        assert await conversation.prune(runtime, older_than=0) == ["other"]
        tries = [(x, at) for x, at in zip(service.tried, service.times, strict=True) if x.session_id == "s"]
        assert [(x.key, x.attempts) for x, _ in tries] == [(owed[0].key, n) for n in range(owed[0].attempts)]
        delays = [b[1] - a[1] for a, b in pairwise(tries)]
        assert 1 <= delays[0] < 2
        assert 300 <= delays[-1] <= max(delays) < 301
        service.down = False
        await delivered(runtime)
    assert service.texts == ["re: 4", "re: 1", "re: 2", "re: 3"]


async def test_a_refused_message_is_given_up_and_a_hung_post_is_tried_again(clock, caplog):
    seen = []

    async def post(message):
        seen.append((message.text, message.error))
        if message.text == "re: 1":
            raise Refuse("Too rude.")
        if not message.attempts:
            await trio.sleep_forever()

    async with chatting(outbox=post, limits=Limits(callback_seconds=7)) as (session, _):
        for prompt in "12":
            await conversation.chat(session, prompt)
        await delivered(session.runtime)
    late = "TimeoutError: it took over 7 seconds (Limits.callback_seconds)"
    assert seen == [("re: 1", None), ("re: 2", None), ("re: 2", late)]
    assert "given up: Too rude." in caplog.text


async def test_an_operator_with_no_agent_retries_and_gives_up(clock):
    service, store = Service(down=True), MemoryStore()
    async with chatting(store=store, outbox=service.post) as (session, _), onlooker(store) as other:
        for prompt in "123":
            await conversation.chat(session, prompt)
        await trio.sleep(100)
        first, second, _ = await conversation.undelivered(other.runtime, session_id="s")
        assert await conversation.retry_delivery(other)
        await trio.sleep(1)
        assert (await conversation.undelivered(other.runtime))[0].attempts == first.attempts + 1
        service.down = False
        assert [await conversation.give_up_delivery(other, second.key) for _ in range(2)] == [True, False]
        await trio.sleep(1)
        assert service.texts == ["re: 1", "re: 3"]
        assert not await conversation.retry_delivery(other)


async def test_giving_one_up_as_the_runtime_closes_succeeds(clock):
    store, gate, outcomes = MemoryStore(), Gate(), []

    async def give_up(session):
        (message,) = await conversation.undelivered(session.runtime)
        connection = session.runtime._worker.store
        commit = connection.commit

        async def answers_late(written):
            deleted = await commit(written)
            await gate()
            return deleted

        connection.commit = answers_late
        outcomes.append(await conversation.give_up_delivery(session, message.key))

    async with chatting(store=store, outbox=Service(down=True).post) as (session, _):
        await conversation.chat(session, "hi")
        await trio.sleep(0.5)
    async with trio.open_nursery() as nursery:
        async with onlooker(store) as session:
            nursery.start_soon(give_up, session)
            await gate.reached.wait()
        gate.opened.set()
    assert outcomes == [True]


async def test_giving_one_up_during_a_post_repeats_nothing():
    gate, taken = Gate(), []

    async def post(message):
        await gate()
        taken.append(message.text)

    async with chatting(outbox=post) as (session, _):
        for prompt in "123":
            await conversation.chat(session, prompt)
        assert await conversation.give_up_delivery(session, (await conversation.undelivered(session.runtime))[1].key)
        gate.opened.set()
        await delivered(session.runtime)
    assert taken == ["re: 1", "re: 3"]


async def test_three_workers_post_one_at_a_time_and_once(store):
    posting, taken = [], []

    async def post(message):
        posting.append(message)
        await trio.sleep(0.01)
        taken.append((message.text, len(posting)))
        posting.remove(message)

    settings = {"store": store, "outbox": post}
    async with chatting(**settings) as (a, _), chatting(**settings) as (b, _), chatting(**settings) as (c, _):
        for n, session in enumerate([a, b, c] * 4):
            await conversation.chat(session, str(n))
        await delivered(a.runtime)
    assert taken == [(f"re: {n}", 1) for n in range(12)]


async def test_a_post_that_lost_its_worker_is_repeated_under_its_key(store):
    gate, service = Gate(), Service()

    async def hang(message):
        await gate()

    async with chatting(store=store, outbox=hang, limits=Limits(callback_seconds=10**6)) as (session, _):
        await conversation.chat(session, "Hi.")
        await gate.reached.wait()
        owed = await conversation.undelivered(session.runtime)
    async with chatting(store=store, outbox=service.post) as (session, _):
        await delivered(session.runtime)
    assert service.taken == owed


async def test_a_store_that_fails_after_the_post_loses_nothing(clock):
    store, keys = Flaky(MemoryStore()), []

    async def post(message):
        keys.append(message.key)
        store.down = len(keys) == 1

    async with chatting(store=store, outbox=post) as (session, _):
        await conversation.send(session, "Hi.")
        await trio.sleep(5)
        store.down = False
        await delivered(session.runtime)
    assert len(set(keys)) == 1


async def test_the_worker_that_has_the_agent_decides_whether_a_session_has_an_outbox():
    store, service = MemoryStore(), Service()
    for n, outbox in enumerate([None, service.post, None]):
        async with chatting(store=store, outbox=outbox) as (session, _):
            await conversation.chat(session, str(n))
            await delivered(session.runtime)
    assert service.texts == ["re: 1"]


@pytest.mark.parametrize("found", [False, True], ids=["listed", "agent_for"])
async def test_a_root_posts_its_child_s_wait_and_keeps_its_outbox_after_a_handoff(found):
    service, never = Service(), Service()
    child = Agent("child", ScriptedProvider([call("pay", cents=1), "Paid."]), tools=[pay], outbox=never.post)
    billing = Agent("billing", ScriptedProvider(echo))
    tools = [subagent(child, name="delegate"), handoff(billing, name="pass_on")]
    front = Agent(
        "front", ScriptedProvider([call("delegate", task="Pay."), call("pass_on")]), tools=tools, outbox=service.post
    )
    agents = {"agent_for": lambda info: front if info.agent == "front" else None} if found else {"agents": [front]}
    async with open_runtime(**agents, store="memory:") as runtime:
        session = await conversation.start(runtime, agent="front")
        await conversation.run(session, "Go.")
        (review,) = await conversation.pending_waits(session)
        await conversation.decide(session, review.id, approve=True)
        await conversation.wait(session)
        await conversation.chat(session, "Thanks.")
        await delivered(runtime)
    assert [(x.kind, x.session_id, x.wait) for x in service.taken] == [
        ("wait", session.id, review),
        *[("answer", session.id, None)] * 2,
    ]
    assert never.tried == []


async def test_a_workflow_posts_its_step_s_wait_and_its_result_but_no_sleep(clock):
    @workflow
    async def settle(flow) -> str:
        """Pay in a minute."""
        await flow.sleep(60)
        return await flow.call(pay, cents=5)

    service = Service()
    async with open_runtime([Agent("billing", tools=[settle], outbox=service.post)], store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime), call("settle"))
        await trio.sleep(62)
        (review,) = await conversation.pending_waits(session)
        await conversation.decide(session, review.id, approve=True)
        await conversation.wait(session)
        await delivered(runtime)
        assert await conversation.spending(runtime) == []
    assert [(x.kind, x.text) for x in service.taken] == [
        ("wait", 'May I run pay with {"cents":5}?'),
        ("answer", "Paid."),
    ]


async def test_an_idle_root_posts_its_background_child_s_wait_and_then_what_it_makes_of_the_answer(clock):
    async def slowly(request):
        await trio.sleep(60)
        return call("pay", cents=1)

    service, child = Service(), Agent("child", ScriptedProvider([slowly, "Paid."]), tools=[pay])
    script = [call("child", task="Pay."), "Started.", "It is paid."]
    async with chatting(script, tools=[subagent(child, background=True)], outbox=service.post) as (session, _):
        await conversation.chat(session, "Go.")
        await trio.sleep(61)
        assert [x.kind for x in service.taken] == ["answer", "wait"]
        await conversation.decide(session, service.taken[1].wait.id, approve=True)
        await trio.sleep(5)
    assert [(x.kind, x.turn) for x in service.taken] == [("answer", 1), ("wait", 1), ("answer", 2)]


async def test_a_fork_an_import_and_a_copy_post_no_old_answer(clock, tmp_path):
    service, target = Service(), MemoryStore()
    async with chatting(outbox=service.post) as (session, _), open_runtime(store=target) as copy:
        runtime = session.runtime
        await conversation.chat(session, "posted")
        await delivered(runtime)
        service.down = True
        await conversation.chat(session, "owed")
        await conversation.vacuum(session)
        await conversation.fork(session)
        (tmp_path / "s.jsonl").write_text(await transfer.export_session(session))
        await transfer.import_file(runtime, tmp_path / "s.jsonl", id="twin")
        assert [(x.session_id, x.text) for x in await conversation.undelivered(runtime)] == [("s", "re: owed")]
        there = Service()
        for prompt in "later", "last":
            await transfer.copy_sessions(runtime, copy)
            async with chatting(store=target, outbox=there.post):
                await delivered(copy)
            await conversation.chat(session, prompt)
        assert there.texts == ["re: owed", "re: later"]
        await conversation.delete(session)
        assert await conversation.undelivered(runtime) == []


def test_a_program_that_ends_at_once_has_posted_on_asyncio_and_in_blocking_code():
    taken = []

    async def post(message):
        await asyncio.sleep(0.01)
        taken.append(message.text)

    async def main():
        async with aio.open_runtime([Agent("a", ScriptedProvider(echo), outbox=post)], store="memory:") as runtime:
            await aio.conversation.chat(await aio.conversation.start(runtime), "async")

    asyncio.run(main())
    agent = Agent("a", ScriptedProvider(echo), outbox=lambda message: taken.append(message.text))
    with sync.open_runtime([agent], store="memory:") as runtime:
        sync.conversation.chat(sync.conversation.start(runtime), "plain")
    assert taken == ["re: async", "re: plain"]


def test_an_outbox_is_a_function():
    with pytest.raises(InvalidInput, match="outbox"):
        Agent("a", ScriptedProvider(echo), outbox="slack")


@pytest.mark.parametrize("verdict", ["allow", "defer"])
async def test_a_descendant_s_review_is_posted_only_if_the_asker_leaves_it(verdict, clock):
    async def asker(review):
        await trio.sleep(1)
        return verdict

    payer = Agent("payer", ScriptedProvider([call("pay", cents=1), "Paid."]), tools=[pay])
    child = Agent("child", ScriptedProvider([call("payer", task="Pay."), "Paid."]), tools=[subagent(payer)])
    service, script = Service(), [call("child", task="Pay."), "Done."]
    async with chatting(script, tools=[subagent(child)], outbox=service.post, asker=asker) as (session, _):
        await conversation.run(session, "Go.")
        await delivered(session.runtime)
    assert [x.kind for x in service.taken] == ["answer" if verdict == "allow" else "wait"]


async def test_an_answer_that_the_token_limit_cut_is_followed_by_an_error():
    service, script = Service(), [Reply("Do not", finish="length"), Reply("", finish="length"), "Whole."]
    async with chatting(script, outbox=service.post) as (session, _):
        for _ in script:
            await conversation.run(session, "Go.")
        await delivered(session.runtime)
    assert [x.kind for x in service.taken] == ["answer", "error", "error", "answer"]
    assert "cut off" in service.texts[1]


async def test_a_message_is_not_posted_again_because_agent_for_fails_for_the_next(clock):
    service, failures = Service(down=True), [ConnectionError()]
    agent = Agent("a", ScriptedProvider(echo), outbox=service.post)

    async def agent_for(info):
        if service.taken and failures:
            raise failures.pop()
        return agent

    async with open_runtime(agent_for=agent_for, store="memory:") as runtime:
        session = await conversation.start(runtime, agent="a")
        await conversation.chat(session, "one")
        await conversation.chat(session, "two")
        service.down = False
        await delivered(runtime)
    assert (service.texts, failures) == (["re: one", "re: two"], [])


async def test_half_an_answer_is_not_posted_when_the_seconds_run_out_before_a_steering_prompt(clock):
    service = Service()
    async with chatting([Hang("Half an")], outbox=service.post, budget=Budget(seconds=5)) as (session, _):
        await conversation.send(session, "first")
        await trio.sleep(1)
        await conversation.send(session, "second", if_busy="steer")
        await trio.sleep(10)
    assert [message.kind for message in service.taken] == ["error"]


async def test_a_worker_posts_what_its_agent_owes_from_a_session_that_has_another_agent_by_now(store):
    service, other = Service(down=True), Agent("other", ScriptedProvider(echo))
    helper = Agent("helper", ScriptedProvider(echo), outbox=service.post)
    async with open_runtime([helper, other], store=store) as runtime:
        await conversation.chat(session := await conversation.start(runtime, id="s", create=True), "first")
        await conversation.update(session, agent=other)
    async with onlooker(store) as session:
        await conversation.retry_delivery(session)
        await conversation.schedule(session, "Later.", name="timer", after=0)
    service.down = False
    async with open_runtime([helper], store=store) as runtime:
        await delivered(runtime)
        assert service.texts == ["re: first"] and len(await conversation.timers(runtime)) == 1


@pytest.mark.parametrize("fate", ["renamed", "without its outbox", "on another worker"])
async def test_what_a_missing_agent_owes_holds_up_another_agent_s_posts_only_for_a_while(fate, clock):
    store, failing, service = MemoryStore(), Service(down=True), Service()
    old = Agent("old", ScriptedProvider(echo), outbox=failing.post)
    new = Agent("new", ScriptedProvider(echo), outbox=service.post)
    async with open_runtime([old], store=store) as runtime:
        await conversation.chat(await conversation.start(runtime, id="s", create=True), "first")
    mute = Agent("old", ScriptedProvider(echo))  # on a worker that lists it, and never posts
    here, there = {"renamed": ([], []), "without its outbox": ([mute], [mute]), "on another worker": ([], [mute])}[fate]
    async with open_runtime(there, store=store), open_runtime([new, *here], store=store) as runtime:
        await conversation.update(session := await conversation.start(runtime, id="s"), agent=new)
        await conversation.chat(session, "second")
        await trio.sleep(200)
        assert service.texts == []
        await trio.sleep(400)
        assert service.texts == ["re: second"] * (fate != "on another worker")
    failing.down = False
    async with open_runtime([old, new], store=store) as runtime:
        await delivered(runtime)
    assert (failing.texts, service.texts) == (["re: first"], ["re: second"])
