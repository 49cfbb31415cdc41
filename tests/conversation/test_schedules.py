import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
import trio

from pixir_py import (
    Agent,
    InvalidInput,
    Limits,
    MissingOption,
    NothingToResume,
    ProviderError,
    conversation,
    open_runtime,
    sync,
    tool,
)
from pixir_py.core.timers import ticks_after
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import timer_tools
from tests.providers.support import APIS, Wire
from tests.support import Flaky, Gate, chatting, echo, onlooker, status, texts, timeline, until


async def prompts(session):
    return [message.text for message in await conversation.history(session) if message.source == "timer"]


async def test_a_timer_that_fell_due_in_downtime_fires_once_among_three_workers(store, monkeypatch):
    async with chatting(store=store) as (session, _):
        for _ in range(2):
            timer = await conversation.schedule(
                session, "Remind them.", name="nudge", after=timedelta(days=1), dry_run=True
            )
        assert await conversation.timers(session.runtime) == [timer]
        await conversation.vacuum(session)
        assert await conversation.timers(await conversation.fork(session)) == []
        assert session.id not in await conversation.prune(session.runtime, older_than=0)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    async with chatting(store=store) as (session, a), chatting(store=store) as (_, b), chatting(store=store) as (_, c):
        result = await conversation.wait(session)
        assert (result.text, result.events[0].source, result.events[0].options.dry_run) == (
            "re: Remind them.",
            "timer",
            True,
        )
        assert (await conversation.timers(session), len(a.requests + b.requests + c.requests)) == ([], 1)


async def test_a_timer_set_by_a_process_with_no_agent_is_fired_by_one_that_has_it(store):
    async with chatting(store=store) as (session, _), onlooker(store) as other:
        await conversation.schedule(other, "Now.", name="t", at=datetime.now(UTC))
        await until(other, "turn_ended")
        assert await prompts(session) == ["Now."]


async def test_a_timer_fires_within_a_second_and_an_interrupt_leaves_it(clock):
    async with chatting([Hang(), echo]) as (session, _):
        await conversation.send(session, "hang")
        timer = await conversation.schedule(session, "Ding.", name="t", after=50)
        await conversation.schedule(session, "Never.", name="u", after=20)
        assert [await conversation.unschedule(session, "u") for _ in range(2)] == [True, False]
        await conversation.interrupt(session)
        assert 0 <= (await until(session, "timer_fired")).time - timer.due < 1
        await conversation.wait(session)
        assert await prompts(session) == ["Ding."]


async def test_missed_ticks_fire_as_one_even_if_each_start_up_sets_the_timer(clock):
    store = MemoryStore()
    async with chatting(store=store) as (session, _):
        await conversation.schedule(session, "Tick.", name="t", cron="0 * * * *")
    await trio.sleep(5 * 3600 + 60)
    async with onlooker(store) as other:
        await conversation.schedule(other, "Tick.", name="t", cron="0 * * * *")
    async with chatting(store=store) as (session, _):
        await trio.sleep(60)
        assert (await prompts(session), round((await conversation.timers(session))[0].due - time.time())) == (
            ["Tick."],
            3480,
        )


async def test_ticks_do_not_pile_up_behind_a_review(clock):
    script = lambda r: call("pay") if r.messages[-1].text == "go" else "ok"  # noqa: E731
    async with chatting(script, tools=[tool(lambda: 1, name="pay", review=True)]) as (session, _):
        await conversation.run(session, "go")
        await conversation.schedule(session, "Tick.", name="t", cron="* * * * *")
        await trio.sleep(90)
        before = await timeline(session)
        await trio.sleep(7 * 86_400)
        assert (await timeline(session), [x.source for x in await conversation.pending_inputs(session)]) == (
            before,
            ["timer"],
        )
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=False)
        await trio.sleep(10)
        assert await prompts(session) == ["Tick."]
        await trio.sleep(30)
        assert await prompts(session) == ["Tick."] * 2


async def test_a_timer_waits_for_room_in_the_queue(clock):
    gate = Gate()
    async with chatting([gate, echo, echo], limits=Limits(queued_inputs=1)) as (session, _):
        await conversation.send(session, "one")
        await conversation.send(session, "two", if_busy="queue")
        await conversation.schedule(session, "Ding.", name="t", after=1)
        await trio.sleep(30)
        assert len(await conversation.timers(session)) == len(await conversation.pending_inputs(session)) == 1
        gate.opened.set()
        await trio.sleep(1)
        assert (await texts(session))[-1] == "re: Ding."


async def test_a_clock_that_steps_back_fires_nothing_twice(clock, monkeypatch):
    async with chatting() as (session, _):
        await conversation.schedule(session, "Tick.", name="t", cron="1 12 * * *")
        await trio.sleep(70)
        monkeypatch.setattr(time, "time", lambda ahead=time.time: ahead() - 600)
        await trio.sleep(700)
        assert await prompts(session) == ["Tick."]


@pytest.mark.parametrize("start", ["2027-03-12 12:00", "2027-11-05 12:00"])
@pytest.mark.parametrize("line", ["30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize("lateness", [0, 2400])
def test_a_nightly_timer_fires_once_on_the_nights_that_the_clocks_change(start, line, lateness):
    zone, days = ZoneInfo("America/New_York"), []
    now = datetime.fromisoformat(start).replace(tzinfo=zone).timestamp()
    for _ in range(4):
        (due,) = islice(ticks_after(line, zone.key, now), 1)
        days.append(datetime.fromtimestamp(due, zone).day)
        now = due + lateness
    assert days == list(range(days[0], days[0] + 4))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "exactly one"),
        ({"after": 1, "cron": "* * * * *"}, "exactly one"),
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": "tomorrow"}, "number"),
        ({"at": 1.8e12}, "milliseconds"),
        ({"after": 10**400}, "9999"),
        ({"after": -1}, "0 or more"),
        ({"after": float("nan")}, "number"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 31 2 *"}, "cron line"),
        ({"cron": "² * * * *"}, "cron line"),
        ({"cron": 5}, "string"),
        ({"cron": "* * * * *", "tz": "Mars/Olympus"}, "time zone"),
        ({"cron": "* * * * *", "tz": "../../etc/passwd"}, "time zone"),
        ({"cron": "* * * * *", "tz": "localtime"}, "time zone"),
        ({"at": "2030-01-01"}, "or an aware datetime"),
        ({"after": 1, "name": ""}, "empty"),
        ({"after": 1, "prompt": "x" * 10_001}, "timer_chars"),
        ({"after": 1, "context": 1}, "cannot hold context"),
        ({"after": 1, "name": "third"}, "Limits.timers"),
    ],
)
async def test_a_bad_timer_names_its_cause_and_changes_nothing(settings, cause):
    async with chatting(limits=Limits(timers=2)) as (session, _):
        for name in "t", "u":
            await conversation.schedule(session, "Later.", name=name, after=1000)
        before = await timeline(session)
        with pytest.raises(InvalidInput, match=cause):
            await conversation.schedule(session, **{"prompt": "Hi.", "name": "t", **settings})
        assert await timeline(session) == before


async def test_the_model_has_its_own_timers_within_limits(clock):
    def timer(name, **when):
        return call("set_timer", name=name, prompt=name, **when)

    refused = [timer("a", after=1), timer("a", cron="* * * * * *"), timer("a", cron="no"), timer("app", after=99)]
    script = [
        [*refused, call("cancel_timer", name="app")],
        timer("soon", at="2027-01-04T13:02:00", tz="Europe/Paris"),
        [timer(f"many {n}", cron="0 9 * * *") for n in range(5)],
        call("list_timers"),
        call("cancel_timer", name="soon"),
        timer("again", after=60),
        "ok",
        echo,
    ]
    async with chatting(script, tools=timer_tools(max_timers=3)) as (session, _):
        await conversation.schedule(session, "Secret.", name="app", after=10**6)
        await conversation.chat(session, "go", max_iterations=20)
        journal = (await conversation.replay(session)).journal
        assert [x.is_error for x in journal[:6]] == [True] * 5 + [False]
        assert journal[5].result == "The timer 'soon' is set for 2027-01-04T13:02:00+01:00."
        assert sum(x.is_error for x in journal[6:11]) == 3 and "Secret" not in journal[11].result
        await trio.sleep(200)
        assert (await prompts(session), (await conversation.wait(session)).events[0].options.max_iterations) == (
            ["again"],
            20,
        )


@pytest.mark.parametrize("api", APIS)
async def test_the_model_can_tell_a_notice_from_what_the_person_wrote(api):
    wire = Wire(api)
    async with chatting(wire.provider()) as (session, _):
        await conversation.chat(session, "From me.")
        await conversation.chat(session, "Shipped.", source="app")
        assert [x.source for x in await conversation.history(session) if x.role == "user"] == ["user", "app"]
    assert [str(body).count("notice from the application") for body in wire.bodies] == [0, 1]


class Outage:
    def __init__(self, seconds, code="unavailable", **options):
        self.until, self.tries, self.error = seconds, [], ProviderError("It is down.", code, **options)

    def __call__(self, request):
        self.tries.append(trio.current_time())
        return self.error if trio.current_time() < self.until else echo(request)


async def test_turns_outlast_an_outage_with_no_task_and_keep_their_context(clock):
    async with chatting(outage := Outage(300), retry_for=600, limits=Limits(idle_seconds=0)) as (session, _):
        assert (await conversation.run(session, "go", context="mine")).status == await status(session) == "waiting"
        assert await conversation.monitor(session) == "unloaded"
        await trio.sleep(362)
        assert (await conversation.wait(session)).text == "re: go"
    gaps = [later - earlier for earlier, later in zip(outage.tries, outage.tries[1:], strict=False)]
    assert 2 <= gaps[0] <= 5 and 30 <= gaps[-1] <= 61


async def test_another_worker_goes_on_after_an_outage_and_the_servers_delay(clock):
    store, outage = MemoryStore(), Outage(10, "rate_limit", retry_after=200)
    async with chatting(outage, store=store, retry_for=600) as (session, _):
        await conversation.run(session, "go")
    async with chatting(outage, store=store, retry_for=600) as (session, _):
        await trio.sleep(202)
        assert ((await conversation.wait(session)).text, len(outage.tries)) == ("re: go", 2)


@pytest.mark.parametrize(("code", "ends_after"), [("unavailable", 100), ("authentication", 0)])
async def test_a_failure_that_lasts_ends_the_turn_and_retry_asks_again(clock, code, ends_after):
    async with chatting(outage := Outage(200, code), retry_for=100) as (session, model):
        await conversation.send(session, "go", permission_mode="read_only", context="mine")
        await trio.sleep(200)
        assert ((await conversation.wait(session)).error.code, round(outage.tries[-1], -1)) == (code, ends_after)
        with pytest.raises(MissingOption, match="context"):
            await conversation.retry(session)
        receipt = await conversation.retry(session, context="again", provider_opts={"seed": 1})
        result = await conversation.wait(session, turn=receipt.turn)
        assert (await texts(session), model.requests[-1].options) == (["go", "re: go"], {"seed": 1})
        assert result.events[0].options.permission_mode == "read_only"
        with pytest.raises(NothingToResume):
            await conversation.retry(session)


async def test_retry_after_an_interrupt_replaces_the_half_answer(store):
    async with chatting([Hang("half"), echo], store=store) as (session, _):
        await conversation.send(session, "go")
        await until(session, "text_delta")
        assert (await conversation.retry(session)).status == "busy"
        await conversation.interrupt(session)
        assert (await conversation.retry(session)).turn == 2
        await conversation.wait(session)
    async with onlooker(store) as other:
        assert await texts(other) == ["go", "re: go"]


@pytest.mark.parametrize("opener", ["trio", "sync"])
async def test_a_runtime_that_is_left_at_once_finishes_the_turns_that_fell_due_as_it_opened(opener):
    agents, store = [Agent("helper", ScriptedProvider(echo))], MemoryStore() if opener == "trio" else "sqlite:s.db"
    async with open_runtime(agents, store=store) as runtime:
        ids = [(await conversation.start(runtime)).id for _ in range(3)]
    async with open_runtime(store=store) as runtime:
        for id in ids:
            await conversation.schedule(await conversation.start(runtime, id=id), "Wake.", name="t", after=0)
        settings = {"store": store, "limits": Limits(loaded_sessions=1), "shutdown_grace": 60}

        def open_and_leave():
            with sync.open_runtime(agents, **settings):
                pass

        if opener == "sync":
            await trio.to_thread.run_sync(open_and_leave)
        else:
            async with open_runtime(agents, **settings):
                pass
        assert [info.status for info in await conversation.list_sessions(runtime)] == ["finished"] * 3


async def test_a_shutdown_waits_for_a_due_turn_whose_first_write_fails():
    store = Flaky(MemoryStore())
    async with chatting(store=store):
        pass
    async with onlooker(store) as session:
        await conversation.schedule(session, "Wake.", name="t", after=0)
        async with open_runtime([Agent("helper", ScriptedProvider(echo))], store=store):
            store.before = 3
        assert await texts(session) == ["Wake.", "re: Wake."]


async def test_timers_that_fall_due_together_end_no_turn(clock):
    store = MemoryStore()
    async with chatting([Hang()], store=store) as (session, _):
        await conversation.send(session, "go")
        for name in "ab":
            await conversation.schedule(session, name, name=name, after=10)
    await trio.sleep(20)
    async with chatting(store=store) as (session, _):
        await conversation.wait(session)
        endings = [event.status for event in await timeline(session) if event.type == "turn_ended"]
        assert endings == ["done"] * 3


async def test_a_runtime_that_sweeps_what_it_watches_leaves_other_timers_until_they_are_watched(clock):
    async with chatting(runtime={"sweep": "watched"}) as (session, _):
        await conversation.schedule(session, "tick", name="t", after=10)
        await trio.sleep(60)
        assert await texts(session) == []
        await until(session, "turn_ended")
        assert await texts(session) == ["tick", "re: tick"]


async def test_a_queued_tick_that_a_worker_without_the_agent_comes_to_is_left_for_one_that_has_it(clock):
    store = MemoryStore()
    async with chatting([call("gate")], store=store, tools=[Gate().tool(review=True)]) as (session, _):
        await conversation.run(session, "go")
        await conversation.schedule(session, "Tick.", name="t", after=1)
        await trio.sleep(5)
    async with onlooker(store) as other:
        assert await conversation.interrupt(other)
        assert await status(other) == "hibernated"
        async with chatting(store=store) as (session, _):
            await trio.sleep(5)
            assert (await texts(session))[3:] == ["Tick.", "re: Tick."]


@pytest.mark.parametrize("cancels", [False, True])
async def test_a_timer_whose_prompt_is_still_queued_can_be_corrected(clock, cancels):
    gate, at = Gate("Done."), time.time() + 5
    async with chatting([gate, "Reminded."]) as (session, _):
        await conversation.send(session, "Work.")
        await conversation.schedule(session, "Call Bo.", name="call", at=at)
        await trio.sleep(10)
        assert not cancels or await conversation.unschedule(session, "call")
        for _ in range(2):
            await conversation.schedule(session, "Call Ann.", name="call", at=at)
            await trio.sleep(10)
        assert [(x.turn, x.prompt) for x in await conversation.pending_inputs(session)] == [(3, "Call Ann.")]
        gate.opened.set()
