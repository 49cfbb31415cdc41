"""Real processes on one store, and real `kill -9`."""

import json
import os
import signal
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from pixir_py import Limits, NoTurn, conversation, open_runtime
from tests import postgres
from tests.processes import app
from tests.processes.forking import forked
from tests.support import assert_deltas_add_up, onlooker, python, status, texts, timeline, until


@pytest.fixture(params=["sqlite:chat.db", "jsonl:chat", "postgres"])
def url(request, tmp_path):
    return postgres.url_for(tmp_path) if request.param == "postgres" else request.param


def outlive(url):
    """Skip the wait for the leases of dead workers. The last test here sits it out."""
    if url.startswith("postgres"):
        table = f"{url.rpartition('=')[2]}.workers"
        postgres.shared().sql(f"DELETE FROM {table} WHERE id NOT LIKE '{os.getpid()}-%'")


def worker(*args):
    return forked(app.run, *args)


async def kill(process, url):
    process.signal(signal.SIGKILL)
    await process.wait()
    outlive(url)


@asynccontextmanager
async def here(url, auto_resume=False, **settings):
    async with open_runtime([app.agent], store=url, auto_resume=auto_resume, **settings) as runtime:
        yield await conversation.start(runtime, id="s", create=True)


def effects():
    return Counter(app.marks())


@pytest.mark.slow
async def test_a_worker_killed_at_every_commit_in_turn_repeats_no_effect(url, monkeypatch, tmp_path):
    _, codes, errors = await python(app.__file__, url)
    assert (codes.split()[-2:], errors) == (["-9", "0"], "")
    for edge in range(1, len(codes.split()) + 1):
        monkeypatch.chdir(tmp_path / str(edge))
        printed = Path("printed.txt").read_text()
        outlive(f"{url}{edge}")
        async with here(f"{url}{edge}") as session:
            if await status(session) == "orphaned":
                await conversation.resume(session)
            try:
                result = await conversation.wait(session)
            except NoTurn:
                assert "sent" not in printed and not effects()
                continue
            assert result.text == "re: work"
            journal = (await conversation.replay(session)).journal
        assert [call.arguments["name"] for call in journal] == list("abcd")
        for call in journal:
            times = effects()[call.arguments["name"]]
            assert (call.status, times) in (
                [("finished", 1), ("finished", 2)]
                if call.tool == "put"
                else [("finished", 1), ("unknown", 0), ("unknown", 1)]
            )
    assert edge >= 13


async def test_after_kill_9_the_turn_is_orphaned_at_once_and_the_next_send_goes_on(url):
    async with here(url) as session, worker(url, "send", "block") as other:
        assert {await other.line(), await other.line()} == {"sent", "blocked"}
        await until(session, "tool_result")
        assert (await conversation.send(session, "early")).status == "busy"
        await kill(other, url)
        assert await status(session) == (await conversation.wait(session)).status == "orphaned"
        assert await conversation.chat(session, "next") == "re: next"
        blocked, paid = (await texts(session))[2:4]
        assert (blocked[:15], paid, effects()) == ("Outcome unknown", "a", {"block": 1, "a": 1})


async def test_a_waiter_with_auto_resume_just_sees_the_turn_finish(url):
    async with here(url, auto_resume=True) as session, worker(url, "send", "block") as other:
        assert {await other.line(), await other.line()} == {"sent", "blocked"}

        async def on_event(event):
            if event.type == "tool_result":
                await kill(other, url)

        result = await conversation.wait(session, on_event=on_event)
        assert (result.text, effects()) == ("re: block", {"block": 1, "a": 1})
        assert_deltas_add_up(result.events)


async def test_a_forked_child_does_not_keep_a_dead_worker_alive(url):
    async with here(url) as session, worker(url, "fork") as other:
        assert await other.line() == "sent"
        await kill(other, url)
        assert (await conversation.wait(session)).status == "orphaned"


async def test_a_turn_that_keeps_killing_its_worker_ends_as_an_error(url):
    codes = []
    for args in [("send", "poison"), *[("auto",)] * 4]:
        async with worker(url, *args) as one:
            codes.append(await one.wait())
        outlive(url)
    assert (codes, effects()) == ([-signal.SIGKILL] * 4 + [0], {"poison": 4})
    async with here(url) as session:
        assert (await conversation.wait(session)).error.code == "too_many_takeovers"
        assert await conversation.chat(session, "next") == "re: next"


async def race(*racers):
    assert [await racer.line() for racer in racers] == ["ready"] * len(racers)
    for racer in racers:
        await racer.stdin.send_all(b"go\n")
    return [Counter(json.loads(await racer.line())) for racer in racers]


async def test_of_two_processes_that_send_at_once_one_starts_and_a_third_can_interrupt(url):
    async with worker(url, "race-sends") as one, worker(url, "race-sends") as two:
        assert sum(await race(one, two), Counter()) == {"started": 1, "busy": 39}
        async with here(url) as session:
            assert await conversation.interrupt(session)
            assert (await texts(session))[0] == "hang"
        assert [await one.line(), await two.line()] == ["interrupted"] * 2


@pytest.mark.parametrize("second", ["yes", "no"])
async def test_many_deciders_in_two_processes_run_the_tool_at_most_once(url, second):
    async with worker(url, "send", "refund") as asker:
        assert (await asker.line(), await asker.line(), await asker.wait()) == ("sent", "waiting", 0)
    async with worker(url, "race-decisions", "yes") as one, worker(url, "race-decisions", second) as two:
        outcomes = await race(one, two)
        assert [await one.line(), await two.line()] == ["done"] * 2
    won, lost = {"accepted": 20}, {"already_decided": 20}
    assert outcomes in ([[won, won]] if second == "yes" else [[won, lost], [lost, won]])
    assert effects() == ({"refund": 1} if outcomes[0] == won else {})


@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_after_a_takeover_writes_nothing(url):
    async with here(url, limits=Limits(cancel_seconds=0)) as session, worker(url, "send", "block") as other:
        assert {await other.line(), await other.line()} == {"sent", "blocked"}
        await until(session, "tool_result")
        other.signal(signal.SIGSTOP)
        assert await conversation.interrupt(session)
        await conversation.chat(session, "next")
        before = await timeline(session)
        await other.stdin.aclose()  # its tool returns as soon as it wakes
        other.signal(signal.SIGCONT)
        assert (await other.line(), await other.wait()) == ("interrupted", 0)
        assert await timeline(session) == before


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
async def test_when_a_lease_lapses_one_worker_takes_over_and_the_old_one_starts_no_tool(tmp_path, fate):
    url = postgres.url_for(tmp_path)
    async with worker(postgres.url_for(tmp_path, lease=1), "freeze", "work") as old:
        assert {await old.line(), await old.line()} == {"sent", "freezing"}
        if fate == signal.SIGKILL:
            old.signal(fate)
        watchful = postgres.url_for(tmp_path, lease=3)
        async with here(url, auto_resume=True), here(url, auto_resume=True), onlooker(watchful) as session:
            result = await conversation.wait(session)
            before = await timeline(session)
            assert (result.text, [event.type for event in before].count("turn_claimed")) == ("re: work", 1)
            if fate == signal.SIGCONT:
                old.signal(fate)
                assert (await old.line(), await old.wait()) == ("done", 0)
            # "a" and "c" have an unknown outcome, and "b" is idempotent.
            assert (await timeline(session), effects()) == (before, {"b": 1, "d": 1})
