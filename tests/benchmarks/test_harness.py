"""The benchmarks at a tiny size: their bookkeeping, never their timings."""

import importlib
import sys
import time
from xml.etree import ElementTree

import pytest
import trio

from . import chart, compare, jobs
from .__main__ import NAMES
from .targets import judge
from .workloads import (
    console,
    delays,
    fanout,
    feed,
    idle,
    outage,
    outbox,
    reviews,
    search,
    stalls,
    state,
    stored,
    subscribers,
    timers,
    waiting,
    workflows,
)
from .workloads.stopwatch import watch


def made_up(cpu, **more):
    return {"problem": None, "turns": 500, "end_cpu_ms": cpu, **more}


def test_a_run_is_counted_and_a_short_history_is_noticed():
    settings = {"sessions": 1, "turns": 3, "tool": True, "deltas": 3}
    run = jobs.run_job("pixir", **settings)
    assert (run["problem"], run["turns"], run["server"]["requests"]) == (None, 3, 8)
    assert (len(run["turn_cpu_ms"]), len(run["request_bytes"])) == (3, 6)
    assert "tool: CPU ms per turn" in compare.summary({"pixir": {"tool": [run]}}, {})
    run["server"]["total_messages"] -= 1
    assert "the server saw" in jobs.find_problem(settings, run)


def test_a_peer_that_fell_short_is_said_to_have():
    results = {
        "pixir": {"long": [made_up(6), made_up(5), made_up(50)]},
        "floor": {"long": [made_up(2)]},
        "openai_agents": {"long": [made_up(400)]},
        "langgraph_agent": {"long": [made_up(80, stopped=True, turns=312)]},
    }
    assert [(one["value"], one["verdict"]) for one in judge(results)] == [(2.5, "MISSED"), (0.0625, "met")]
    assert "langgraph_agent, long: stopped at turn 312" in compare.summary(results, {})
    svg = ElementTree.fromstring(chart.draw(results))
    assert [float(bar.get("width")) / chart.BAR for bar in svg.iterfind("{*}rect[@class='peer']")] == [1, 0.2]
    assert "stopped at turn 312" in "".join(svg.itertext())


def test_a_faulty_run_of_ours_meets_no_target():
    results = {"pixir": {"long": [made_up(1, problem="wrong reply")]}, "floor": {"long": [made_up(2)]}}
    assert {one["verdict"] for one in judge(results)} == {"not measured"}


def test_every_workload_can_be_imported():
    assert all(callable(importlib.import_module(f".workloads.{name}", __package__).run) for name in NAMES)


@pytest.mark.parametrize(
    ("workload", "sizes", "start"),
    [
        (stored, {"count": 40, "picks": 1}, [" ", 4, 40]),
        (idle, {"count": 4, "loaded": 3, "seconds": 0.01}, ["sessions loaded", 0, 3, 3]),
        (subscribers, {"counts": (1, 2, 3), "turns": 1, "delay": 0}, ["texts whole", 1, 2, 3]),
        (delays, {"count": 2, "paces": [500], "seconds": 0.1}, [f"500 deltas/s: {delays.DELTA}"]),
        (stalls, {"turns": 10, "messages": 20, "result_bytes": 1000, "prompt_chars": 1000}, ["20 messages: compact"]),
        (reviews, {"counts": (1, 2)}, ["in a child: CPU s"]),
        (state, {"size": 1000, "changes": 2}, ["MB on disk"]),
        (outbox, {"turns": 2, "accounts": (2,)}, ["99th percentile"]),
        (workflows, {"steps": 20, "turns": 2}, ["in the last tenth"]),
    ],
    ids=["stored", "idle", "subscribers", "delays", "stalls", "reviews", "state", "outbox", "workflows"],
)
@pytest.mark.slow
def test_a_workload_passes_its_own_checks(workload, sizes, start, tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "fresh", trio.run)
    rows, targets = workload.run(tmp_path, **sizes)
    assert start in [row[: len(start)] for row in rows]
    assert all(one["verdict"] == "met" for one in targets if one["limit"] == 0)


@pytest.mark.slow
def test_the_workloads_of_waits_and_trees_pass_their_own_checks(tmp_path):
    store, due = f"sqlite:{tmp_path}/timers.db", time.time() + 0.2
    trio.run(timers.seed, store, 6, due)
    assert len(trio.run(timers.work, store, due, 60)[0]) == 6 and trio.run(timers.count_turns, store, 6) == {(1, 1): 6}
    trio.run(waiting.seed, store := f"sqlite:{tmp_path}/waiting.db", 7)
    assert trio.run(waiting.rest, store, 0.01)["waits and timers"] == 7
    with jobs.model_server(outage=0.1) as server:
        assert trio.run(outage.measure, tmp_path / "outage.db", server.url, 2, 0.1)["turns done"] == 2
        assert server.stats()["refused"] > 0
    assert fanout.measure(sys.executable, "pixir", True, 2, 3)["roots"] == 2


async def test_the_stopwatch_sees_a_block_that_never_yields():
    rows = []
    async with watch(rows, "asleep"):
        time.sleep(0.01)
    [(_, _, step, _, tick, _, _)] = rows
    assert step >= 10 and tick >= 5  # lower bounds, which hold on any machine


@pytest.mark.slow
def test_the_workloads_on_large_stores_pass_their_own_checks(tmp_path):
    for workload in feed, search:
        rows, targets = workload.run(tmp_path, sizes=(12, 13), rounds=1)
        assert rows[0][1:] == [12, 13] and all(one["value"] > 0 for one in targets)


@pytest.mark.slow
def test_the_consoles_workload_passes_its_own_checks(tmp_path):
    rows, _ = console.run(tmp_path, count=51, lengths=(22, 23))
    assert rows[-1][0] == "opening a workflow of 46 steps"
