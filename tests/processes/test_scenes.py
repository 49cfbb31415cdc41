"""Waits, timers and trees, with a real `kill -9` at every commit."""

import json
import os
import signal
from collections import Counter
from itertools import count

import pytest

from pixir_py import Session, conversation, open_runtime
from tests import postgres
from tests.processes import scenes
from tests.processes.app import marks
from tests.processes.forking import forked
from tests.processes.test_workers import outlive

pytestmark = pytest.mark.slow

soak = pytest.mark.skipif(os.environ.get("SOAK") != "1", reason="it takes minutes: set SOAK=1")
TEAM = {"lead": 7, "payer": 4, "talker": 2, "manager": 6, "clerk": 5}
"""Each agent of the tree, and the fewest commits that its log can take. A child is made in a commit of its parent's."""


@pytest.fixture(
    params=[
        pytest.param(
            (store, side, auto_resume),
            id=f"{store}-{side}-{'auto' if auto_resume else 'resume'}",
            marks=() if (store, side, auto_resume) == ("sqlite", "before", True) else soak,
        )
        for store in ("sqlite", "jsonl", "postgres")
        for side in ("before", "after")
        for auto_resume in (True, False)
    ]
)
def kill_at_every_commit(request, tmp_path, monkeypatch):
    """Plays a scene once for each commit to an agent's log, checks each, and returns the number of commits."""
    store, side, auto_resume = request.param

    async def play_all(scene, agent, check):
        for nth in count(1):
            (folder := tmp_path / str(nth)).mkdir()
            monkeypatch.chdir(folder)
            url = url_of(store, folder)
            await play_to_the_end(scene, url, f"{side}:{agent}", nth, auto_resume)
            async with open_runtime(store=url) as runtime:
                await check(runtime)
            if marks().count(f"{side}:{agent}") < nth:
                return nth - 1

    return play_all


def url_of(store, folder):
    return postgres.url_for(folder) if store == "postgres" else f"{store}:chat"


async def play_to_the_end(scene, url, *settings):
    for _ in range(3):
        async with forked(scenes.run, scene, url, *settings) as worker:
            if (code := await worker.wait()) != -signal.SIGKILL:
                break
        outlive(url)
    assert code == 0


def of_type(timeline, kind):
    return [event for event in timeline if event.type == kind]


def assert_ran_once(entry, effect):
    """Or perhaps not at all, if the model was told that the outcome is unknown."""
    assert (entry.status, marks().count(effect)) in [("finished", 1), ("unknown", 0), ("unknown", 1)]


async def check_order(runtime):
    replay = await conversation.replay(Session(runtime, "s"))
    timeline, (refund, ship, survey, _) = replay.timeline, replay.journal
    assert [event.status for event in of_type(timeline, "turn_ended")] == ["done", "done"]
    assert of_type(timeline, "request_failed")

    assert_ran_once(refund, "refund:30")
    assert (refund.arguments, refund.decision.edited_arguments) == ({"amount": 50}, {"amount": 30})
    assert "refund:50" not in marks() and marks().count("ship") <= 1 and marks().count("survey") <= 1

    resolved = [(event.call_id, event.expired) for event in of_type(timeline, "result_resolved")]
    assert resolved == [(ship.call_id, False), (survey.call_id, True)]
    results = {event.tool: event.text for event in of_type(timeline, "tool_result")}
    assert results["ship"] == "parcel" and results["survey"].startswith("No result came")

    (timer,), (fired,) = of_type(timeline, "timer_set"), of_type(timeline, "timer_fired")
    assert fired.time >= timer.due
    assert [event.source for event in of_type(timeline, "turn_started")] == ["user", "timer"]
    assert replay.pending_waits == replay.timers == []


async def check_delegation(runtime):
    infos = await conversation.list_sessions(runtime, children=True)
    assert Counter(info.agent for info in infos) == Counter(TEAM.keys())
    replays = {info.agent: await conversation.replay(Session(runtime, info.id)) for info in infos}
    events = [event for replay in replays.values() for event in replay.timeline]

    assert_ran_once(replays["payer"].journal[0], "paid")
    assert_ran_once(replays["clerk"].journal[0], "refund:50")
    for agent, replay in replays.items():
        assert [event.status for event in of_type(replay.timeline, "turn_ended")] == ["done"]
        assert len(of_type(replay.timeline, "assistant_message")) == len(replay.journal) + 1
        if f"ended:{agent}" in marks():
            assert f"asked:{agent}" not in marks()[marks().index(f"ended:{agent}") :]

    answers = {agent: of_type(replay.timeline, "assistant_message")[-1].text for agent, replay in replays.items()}
    assert answers["lead"] == f"lead({json.dumps([answers['payer'], answers['talker'], answers['manager']])})"
    assert answers["manager"] == f"manager({answers['clerk']})"
    last_reports = [event.child for event in of_type(events, "child_reported") if event.status == "ended"]
    assert sorted(last_reports) == sorted(info.id for info in infos if info.spawned_by)

    spent = [event.usage for kind in ("assistant_message", "turn_claimed") for event in of_type(events, kind)]
    assert (await conversation.get(runtime, "s")).usage.total_tokens == sum(usage.total_tokens for usage in spent) > 0
    assert await conversation.pending_waits(runtime) == []


async def test_an_order_waits_for_each_thing_once_wherever_its_worker_is_killed(kill_at_every_commit):
    assert await kill_at_every_commit("order", "shop", check_order) >= 15


@pytest.mark.parametrize("agent", TEAM)
async def test_a_tree_does_its_work_once_wherever_its_worker_is_killed(kill_at_every_commit, agent):
    assert await kill_at_every_commit("delegation", agent, check_delegation) >= TEAM[agent]
