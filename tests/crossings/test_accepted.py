"""An accepted prompt is answered: no crash, deploy, timer or later prompt ends its turn."""

import signal
import time
from contextlib import asynccontextmanager, suppress
from itertools import count

import pytest
import trio

from pixir_py import Agent, NothingToResume, Session, ToolContext, conversation, open_runtime, subagent, tool
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import timer_tools
from tests import postgres
from tests.processes.app import die, mark, marks
from tests.processes.forking import forked
from tests.processes.test_workers import outlive
from tests.support import Gate, chatting, echo, status, texts, timeline


async def endings(session):
    return [event.status for event in await timeline(session) if event.type == "turn_ended"]


# What meets the turn of a worker that was killed

STATES = ["request", "tool", "child", "child and webhook", "request, with a queue"]
"""What the turn is busy with. Each is its prompt too."""


def team(doomed):
    """A doomed worker hangs in each state. `mark` counts them."""

    async def hang():
        if doomed:
            mark("hanging")
            await trio.sleep_forever()

    @tool
    async def work() -> str:
        await hang()
        return "worked"

    @tool(deferred=True)
    async def ship() -> None:
        pass

    async def model(request):
        last = request.messages[-1]
        steps = {
            "tool": call("work"),
            "webhook": call("ship"),
            "child": call("member", task="request"),
            "child and webhook": [call("member", task="webhook"), call("member", task="request")],
        }
        if last.role == "user" and last.text.startswith("request"):
            await hang()
        return steps.get(last.text) or echo(request)

    member = Agent("member", ScriptedProvider(model), tools=[ship])
    return [Agent("helper", ScriptedProvider(model), tools=[work, subagent(member)])]


def sends(**how):
    async def send(session):
        return (await conversation.send(session, "second", **how)).status != "busy"

    return send


async def schedules(session):
    return await conversation.schedule(session, "second", name="due", after=0)


async def resumes(session):
    await conversation.resume(session)


MEETINGS = {
    "a plain send": sends(),
    "a queued prompt": sends(if_busy="queue"),
    "a steering prompt": sends(if_busy="steer"),
    "a timer": schedules,
    "a resume": resumes,
}
"""Each says whether a second prompt was accepted."""
CASES = {f"{state} / {name}": (state, meet) for state in STATES for name, meet in MEETINGS.items()}


def work_until_killed(url):
    async def main():
        async with open_runtime(team(doomed=True), store=url) as runtime:
            for case, (state, _) in CASES.items():
                await conversation.send(session := await conversation.start(runtime, id=case, create=True), state)
                if "queue" in state:
                    await conversation.send(session, "queued", if_busy="queue")
            while len(marks()) < len(CASES) or len(await conversation.pending_waits(runtime)) < len(MEETINGS):
                await trio.sleep(0.02)
            print("ready", flush=True)
            await trio.sleep_forever()

    trio.run(main)


async def see_to_the_end(session):
    """Deliver the webhook, and wait until the session has no more to do."""
    async with conversation.subscribe(session):
        while (info := await conversation.get(session.runtime, session.id)).timers or info.status != "finished":
            for wait in info.waits:
                await conversation.resolve(session, wait.call_id, "parcel")
            await trio.sleep(0.1)


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("sqlite:chat.db", {}),
        ("sqlite:chat.db", {"sweep": "watched"}),
        ("sqlite:chat.db", {"auto_resume": False}),
        ("jsonl:chat", {}),
        ("postgres", {}),
    ],
    ids=str,
)
async def test_nothing_that_meets_an_orphaned_turn_ends_it(url, settings, tmp_path):
    """The second worker is up before the first is killed, so its calls come before its next look for orphans."""
    url, faults = postgres.url_for(tmp_path) if url == "postgres" else url, []

    async def check(session, state, meet):
        is_ended_on_purpose = settings == {"auto_resume": False} and "plain" in session.id and "webhook" not in state
        accepted = await meet(session)
        if settings == {"auto_resume": False}:
            with suppress(NothingToResume):
                await conversation.resume(session)
        with trio.move_on_after(30):
            await see_to_the_end(session)
        ended, said = await endings(session), await texts(session)
        expected = ["interrupted" if is_ended_on_purpose else "done"] + ["done"] * (len(ended) - 1)
        lost = ["second"] * bool(accepted) + ["queued"] * ("queue" in state)
        lost = [prompt for prompt in lost if f"re: {prompt}" not in said]
        if ended != expected or lost or ("webhook" in state and "parcel" not in str(said)):
            faults.append(f"{session.id}: {await status(session)}, with the endings {ended}; lost {lost}")

    async with open_runtime(team(doomed=False), store=url, shutdown_grace=0, **settings) as runtime:
        async with forked(work_until_killed, url) as doomed:
            assert await doomed.line() == "ready"
        outlive(url)
        async with trio.open_nursery() as nursery:
            for case, (state, meet) in CASES.items():
                nursery.start_soon(check, Session(runtime, case), state, meet)
    assert not faults, "\n".join(faults)


async def test_a_timer_that_fell_due_while_no_worker_ran_waits_for_the_unfinished_turn(clock):
    async with chatting([Hang()], store=(store := MemoryStore())) as (session, _):
        await conversation.send(session, "first")
        await conversation.schedule(session, "second", name="due", after=60)
    await trio.sleep(120)
    async with chatting(store=store) as (session, _):
        await trio.sleep(10)
        assert await texts(session) == ["first", "re: first", "second", "re: second"]


async def test_resuming_a_turn_that_was_taken_up_unasked_succeeds_even_after_its_end(clock):
    async with chatting([Hang()], store=(store := MemoryStore())) as (session, _):
        await conversation.send(session, "first")
    async with chatting(store=store) as (session, _):
        await trio.sleep(10)
        assert await conversation.resume(session) == 1 and await texts(session) == ["first", "re: first"]
        await conversation.vacuum(session)  # a long turn ends with a snapshot too
        assert await conversation.resume(session) == 1


# A turn that no worker can take up


@asynccontextmanager
async def without_its_context(script=None, **settings):
    async with chatting(script or [Hang()], store=(store := MemoryStore()), **settings) as (session, _):
        await conversation.send(session, "first", context="the user's")
        await trio.sleep(1)
    async with chatting(store=store, **settings) as (session, _):
        yield session


async def test_a_plain_send_ends_a_turn_that_lacks_its_context_as_an_error(clock):
    async with without_its_context() as session:
        assert await conversation.chat(session, "second") == "re: second"
        assert (await conversation.wait(session, turn=1)).error.code == "missing_option"


@pytest.mark.parametrize("meeting", ["a queued prompt", "a timer"])
async def test_no_timer_or_queued_prompt_ends_a_turn_that_lacks_its_context(clock, meeting):
    async with without_its_context() as session:
        assert await MEETINGS[meeting](session)
        await trio.sleep(100)
        await conversation.resume(session, context="the user's")
        await trio.sleep(10)
        assert await texts(session) == ["first", "re: first", "second", "re: second"]


async def test_a_plain_send_spares_a_turn_that_lacks_its_context_while_its_child_has_an_open_wait(clock):
    script = ScriptedProvider(lambda request: call("gate") if request.messages[-1].text == "Ask." else Hang())
    member = Agent("member", script, tools=[Gate().tool(review=True)])
    calls = [call("member", task="Ask."), call("member", task="Work.")]
    async with without_its_context([calls], tools=[subagent(member)]) as session:
        assert (await conversation.send(session, "second")).status == "busy"
        assert len(await conversation.pending_reviews(session)) == 1 and await endings(session) == []


# Deploys


def batch(pay, depth):
    """A root, with a descendant at this depth that pays eight invoices, one after another."""

    def payer(request):
        paid = sum(message.role == "tool" for message in request.messages)
        return call("pay", invoice=paid) if paid < 8 else "All paid."

    def delegates(request):
        return call("below", task="Pay.") if request.messages[-1].role == "user" else request.messages[-1].text

    agent = Agent("level 0", ScriptedProvider(payer), tools=[tool(pay, name="pay", idempotent=True)])
    for level in range(depth):
        agent = Agent(f"level {level + 1}", ScriptedProvider(delegates), tools=[subagent(agent, name="below")])
    return agent


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("makes_progress", [True, False])
async def test_a_turn_outlasts_any_number_of_clean_deploys(clock, depth, makes_progress):
    async def pay(invoice: int) -> None:
        await trio.sleep(10 if makes_progress or trio.current_time() > 120 else 20)

    store = MemoryStore()
    for _ in range(20):
        async with open_runtime([batch(pay, depth)], store=store, shutdown_grace=0) as runtime:
            session = await conversation.start(runtime, id="s", create=True)
            await conversation.send(session, "Begin.", request_id="once")
            await trio.sleep(15)
            ended, said = await endings(session), await texts(session)
    assert (ended, said[-1]) == (["done"], "All paid.")


def pay_one_and_die(depth):
    paid = count()

    async def pay(invoice: int) -> None:
        if next(paid):
            die()

    async def main():
        async with open_runtime([batch(pay, depth)], store="sqlite:chat.db") as runtime:
            session = await conversation.start(runtime, id="s", create=True)
            await conversation.send(session, "Begin.", request_id="once")
            result = await conversation.wait(session)
            print(result.error or result.text, flush=True)

    trio.run(main)


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_descendants_progress_between_kills_is_its_ancestors_progress(depth):
    for _ in range(7):
        async with forked(pay_one_and_die, depth) as worker:
            assert await worker.wait() == -signal.SIGKILL
    async with forked(pay_one_and_die, depth) as worker:
        assert await worker.line() == "All paid."


def refunds(name="refund", *, in_child, needs_reason=False, retyped=False):
    """An agent as one deploy has it."""

    async def plain(cents: int) -> str:
        return mark("refunded")

    async def with_reason(cents: int, reason: str) -> str:
        return mark("refunded")

    async def of_another_type(cents: list[int]) -> str:
        return mark("refunded")

    def model(step):
        return ScriptedProvider(lambda request: step if request.messages[-1].role == "user" else echo(request))

    function = with_reason if needs_reason else of_another_type if retyped else plain
    agent = Agent("clerk", model(call("refund", cents=500)), tools=[tool(function, name=name, review=True)])
    return Agent("lead", model(call("clerk", task="Refund.")), tools=[subagent(agent)]) if in_child else agent


@pytest.mark.parametrize("change", [{"name": "pay_back"}, {"needs_reason": True}, {"retyped": True}], ids=str)
@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("approved", ["before the deploy", "after the deploy"])
async def test_an_approval_outlasts_a_deploy_that_cannot_run_its_call(clock, change, in_child, approved):
    async def approve(runtime):
        (review,) = await conversation.pending_reviews(runtime)
        await conversation.decide(Session(runtime, "s"), review.id, approve=True)

    store = MemoryStore()
    async with open_runtime([refunds(in_child=in_child)], store=store) as runtime:
        await conversation.run(await conversation.start(runtime, id="s", create=True), "Begin.")
    if approved == "before the deploy":
        async with open_runtime(store=store) as runtime:
            await approve(runtime)

    async with open_runtime([refunds(in_child=in_child, **change)], store=store) as runtime:
        if approved == "after the deploy":
            await approve(runtime)
        await trio.sleep(10)
        result = await conversation.wait(session := Session(runtime, "s"))
        assert (result.status, marks()) == ("hibernated", []) and "refund" in result.explain()
        assert (await conversation.send(session, "Hello?")).status == "busy"
        length = len(await timeline(session))
        await trio.sleep(130)
        assert len(await timeline(session)) == length, "the log grows while nothing can be done"

    async with open_runtime([refunds(in_child=in_child)], store=store) as runtime:
        await trio.sleep(100)
        assert (await endings(Session(runtime, "s")), marks()) == (["done"], ["refunded"])


# Timers


async def fired(session):
    return [text for text in await texts(session) if text.startswith("tick")]


@pytest.mark.parametrize("vacuums", [False, True])
async def test_a_one_off_timer_that_is_set_at_every_start_fires_once(clock, vacuums):
    store, due = MemoryStore(), time.time() + 15
    for at, expected in [(due, 0), (due, 1), (due, 1), (due, 1), (due + 30, 2), (due + 30, 2)]:
        async with chatting(store=store) as (session, _):
            await conversation.schedule(session, "tick", name="launch", at=at)
            await trio.sleep(10)
            assert len(await fired(session)) == expected
            if vacuums:
                await conversation.vacuum(session)


async def test_a_cron_timer_that_is_set_at_every_start_still_fires_for_a_missed_tick(clock):
    store = MemoryStore()
    for expected in range(3):
        async with chatting(store=store, runtime={"sweep": "watched"}) as (session, _):
            await conversation.schedule(session, "tick", name="daily", cron="0 3 * * *")
            async with conversation.subscribe(session):
                await trio.sleep(10)
            assert len(await fired(session)) == expected
        await trio.sleep(86_400)


@asynccontextmanager
async def with_a_queued_tick(when, **settings):
    """A session whose timer fired while its first turn waited at a gate."""
    gate = Gate()

    async def model(request):
        return await gate() if request.messages[-1].text == "first" else echo(request)

    async with chatting(model, **settings) as (session, _):
        await conversation.send(session, "first")
        await conversation.schedule(session, "tick", name="t", **when)
        await trio.sleep(70)
        assert [one.prompt for one in await conversation.pending_inputs(session)] == ["tick"]
        yield session, gate


WHEN = pytest.mark.parametrize("when", [{"after": 5}, {"cron": "1 12 * * *"}], ids=["once", "cron"])


@WHEN
@pytest.mark.parametrize("how", ["interrupt", "send"])
async def test_an_interrupt_keeps_the_prompt_of_a_timer_that_has_fired(clock, when, how):
    async with with_a_queued_tick(when) as (session, _):
        await conversation.send(session, "tick of the user's", if_busy="queue")
        if how == "send":
            await conversation.send(session, "now", if_busy="interrupt")
        else:
            await conversation.interrupt(session)
        await trio.sleep(10)
        assert await fired(session) == ["tick"] + ["tick of the user's"] * (how == "send")


@WHEN
@pytest.mark.parametrize("how", ["cancelled", "replaced"])
async def test_the_queued_prompt_of_a_timer_goes_with_the_timer(clock, when, how):
    async with with_a_queued_tick(when) as (session, gate):
        if how == "cancelled":
            assert await conversation.unschedule(session, "t")
        else:
            await conversation.schedule(session, "tick, anew", name="t", after=30)
        gate.opened.set()
        await trio.sleep(60)
        assert await fired(session) == ["tick, anew"] * (how == "replaced")


@pytest.mark.parametrize("kind", ["at", "cron"])
async def test_setting_the_same_timer_again_keeps_its_queued_prompt(clock, kind):
    when = {kind: time.time() + 5 if kind == "at" else "1 12 * * *"}
    async with with_a_queued_tick(when) as (session, gate):
        await conversation.schedule(session, "tick", name="t", **when)
        gate.opened.set()
        await trio.sleep(60)
        assert await fired(session) == ["tick"]


async def test_the_model_cancels_a_timer_whose_prompt_is_queued(clock):
    async def slowly(ctx: ToolContext) -> None:
        await trio.sleep(100)

    steps = [call("set_timer", name="t", prompt="tick", after=60), call("slowly"), call("cancel_timer", name="t")]
    async with chatting([*steps, "Done.", echo], tools=[slowly, *timer_tools()]) as (session, _):
        await conversation.chat(session, "first")
        await trio.sleep(60)
        assert await fired(session) == []


async def test_a_timer_that_a_call_sets_sends_its_prompt_and_does_not_repeat_the_call(clock):
    async with chatting(echo, tools=timer_tools()) as (session, _):
        await conversation.run(session, call("set_timer", name="t", prompt="tick", after=100))
        await trio.sleep(150)
        assert (await conversation.wait(session)).text == "re: tick"
