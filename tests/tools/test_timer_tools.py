"""The `clock` fixture starts at noon UTC on Monday, 4 January 2027."""

import json

import pytest
import trio

from pixir_py import Agent, Budget, conversation, subagent
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import timer_tools
from tests.support import chatting, echo, texts


async def result_of(tool, **arguments):
    async with chatting([call(tool, **arguments), lambda x: x.messages[-1].text], tools=timer_tools()) as (session, _):
        return await conversation.chat(session, "go")


async def set_timer(**when):
    return await result_of("set_timer", name="t", prompt="Now.", **when)


@pytest.mark.parametrize(
    ("when", "due"),
    [
        ({"after": 600, "cron": "", "at": "", "tz": ""}, "2027-01-04T12:10:00+00:00"),
        ({"after": "", "at": "2027-01-05T09:00", "cron": " ", "tz": None}, "2027-01-05T09:00:00+00:00"),
        ({"after": 0, "at": "2027-01-05 09:00", "tz": "Asia/Tokyo"}, "2027-01-05T09:00:00+09:00"),
        ({"at": "2027-01-05T09:00+01:00"}, "2027-01-05T08:00:00+00:00"),
        ({"at": "14:30", "tz": "Europe/Paris"}, "2027-01-04T14:30:00+01:00"),
        ({"at": "9:00"}, "2027-01-05T09:00:00+00:00"),
        ({"at": "9:00", "tz": "utc"}, "2027-01-05T09:00:00+00:00"),
        ({"cron": "@daily", "after": 0, "tz": "Europe/Paris"}, "2027-01-05T00:00:00+01:00"),
        ({"cron": " @Hourly"}, "2027-01-04T13:00:00+00:00"),
        ({"cron": "@weekly"}, "2027-01-10T00:00:00+00:00"),
        ({"cron": "@monthly"}, "2027-02-01T00:00:00+00:00"),
        ({"cron": "@annually"}, "2028-01-01T00:00:00+00:00"),
    ],
)
async def test_a_timer_is_taken_as_models_write_it(clock, when, due):
    assert await set_timer(**when) == f"The timer 't' is set for {due}."


@pytest.mark.parametrize("when", [{"cron": "@reboot"}, {"cron": "", "at": ""}, {"after": 600, "cron": "@daily"}])
async def test_a_timer_without_one_clear_time_is_refused(clock, when):
    assert "is set" not in await set_timer(**when)


async def test_the_model_can_learn_the_date_and_the_tools_never_hold_it(clock):
    now = "2027-01-04T13:00:00+01:00 (Monday)"
    assert await set_timer(at="2024-01-05T09:00", tz="Europe/Paris") == f"That time has passed. It is now {now}."
    assert json.loads(await result_of("list_timers", tz="Europe/Paris")) == {"now": now, "timers": []}
    assert "2027" not in str([(tool.description, tool.schema) for tool in timer_tools()])


async def test_the_model_cannot_withdraw_the_queued_prompt_of_the_applications_timer(clock):
    async def slowly() -> None:
        await trio.sleep(100)

    script = [call("slowly"), call("cancel_timer", name="t"), call("set_timer", name="t", prompt="Mine.", after=999)]
    async with chatting([*script, "ok", echo], tools=[slowly, *timer_tools()]) as (session, _):
        await conversation.schedule(session, "The app's.", name="t", after=60)
        await conversation.chat(session, "go")
        await trio.sleep(2000)
        assert (await texts(session))[-1] == "re: The app's."


async def test_the_models_own_timer_stays_its_own_while_its_prompt_is_queued(clock):
    async def slowly() -> None:
        await trio.sleep(100)

    setting = call("set_timer", name="t", prompt="Mine.", after=60)
    script = [setting, call("slowly"), call("cancel_timer", name="t"), "ok", echo]
    async with chatting(script, tools=[slowly, *timer_tools()]) as (session, _):
        await conversation.chat(session, "go")
        await trio.sleep(2000)
        assert (await texts(session))[-1] == "ok"


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("budget", [None, "budget", "session_budget"])
async def test_a_child_cannot_outlast_its_parents_budget_by_a_timer(clock, budget, background):
    model = ScriptedProvider([call("set_timer", name="t", prompt="Again.", cron="* * * * *"), *[echo] * 20])
    aide = subagent(Agent("aide", model, tools=timer_tools()), background=background)
    settings = {budget: Budget(requests=6)} if budget else {}
    async with chatting([call("aide", task="Help."), echo, echo], tools=[aide], **settings) as (session, _):
        await conversation.chat(session, "go")
        await trio.sleep(630)
    assert len(model.requests) == (2 if budget else 12)
    assert ("budget" in model.requests[1].messages[-1].text) == bool(budget)


async def test_the_name_of_the_applications_timer_stays_taken_after_it_has_fired(clock):
    script = ["Reminded.", call("set_timer", name="t", prompt="Mine.", after=60), echo]
    async with chatting(script, tools=timer_tools()) as (session, _):
        await conversation.schedule(session, "Remind.", name="t", after=1)
        await trio.sleep(10)
        assert "is taken" in await conversation.chat(session, "Set one.")
