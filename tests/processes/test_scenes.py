"""Waits, timers, trees, workflows, messages and the outbox, with a real `kill -9` at every commit."""

import json
import os
import signal
from collections import Counter
from itertools import count, groupby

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
                await check_spending(runtime)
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


async def timelines(runtime):
    infos = await conversation.list_sessions(runtime, children=True)
    return [(info.agent, (await conversation.replay(Session(runtime, info.id))).timeline) for info in infos]


async def check_spending(runtime):
    logged = Counter()
    for agent, timeline in await timelines(runtime):
        own = [
            event for event in timeline if hasattr(event, "usage") and event.type not in ("child_reported", "snapshot")
        ]
        logged[agent] += sum(event.usage.total_tokens for event in own)
    assert {row.agent: row.usage.total_tokens for row in await conversation.spending(runtime, by=["agent"])} == logged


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


async def check_job(runtime):
    logs = dict(found := await timelines(runtime))
    assert sorted(agent for agent, _ in found) == ["desk", "runner", "talker"]

    steps = {event.call_id: event for event in of_type(logs["runner"], "step_requested")}
    results = {event.call_id: event for event in of_type(logs["runner"], "tool_result")}
    assert Counter(step.tool for step in steps.values()) == {
        "pay": 2,
        "flow.sleep": 2,
        "refund": 1,
        "tell": 1,
        "flow.ask": 1,
    }
    for id, step in steps.items():
        if step.tool in ("pay", "refund"):
            runs = marks().count(step.arguments.get("name", "refund:50"))
            assert (results[id].outcome, runs) in [("finished", 1), ("unknown", 0), ("unknown", 1)]

    halfway, answer = of_type(logs["desk"], "message_received")
    assert halfway.text.endswith("Halfway.") and answer.text.endswith(
        'runner(["paid", "40000 Asia/Tokyo", "talker()"])'
    )
    read = [event.input_id for event in logs["desk"] if getattr(event, "source", None) == "agent"]
    assert read == [halfway.input_id, answer.input_id]

    posts = [post.split(":")[1:] for post, _ in groupby(line for line in marks() if line.startswith("posted:"))]
    answers = [event for event in of_type(logs["desk"], "assistant_message") if not event.tool_calls]
    assert Counter(kind for _, kind, _ in posts) == {"answer": len(answers), "wait": 1}
    assert [int(seq) for _, _, seq in posts] == sorted({int(seq) for _, _, seq in posts})


async def test_an_order_waits_for_each_thing_once_wherever_its_worker_is_killed(kill_at_every_commit):
    assert await kill_at_every_commit("order", "shop", check_order) >= 15


@pytest.mark.parametrize("agent", TEAM)
async def test_a_tree_does_its_work_once_wherever_its_worker_is_killed(kill_at_every_commit, agent):
    assert await kill_at_every_commit("delegation", agent, check_delegation) >= TEAM[agent]


@pytest.mark.parametrize(("agent", "fewest"), [("desk", 7), ("runner", 10), ("nobody", 3)])
async def test_a_job_pays_answers_and_is_posted_once_wherever_its_worker_is_killed(kill_at_every_commit, agent, fewest):
    assert await kill_at_every_commit("job", agent, check_job) >= fewest
