"""pixir_py, the floor and the peers, side by side: each run in a fresh process, with a fresh model server."""

import os
import shlex
import sys
import textwrap
import time
from pathlib import Path

from . import chart, jobs, report
from .targets import OURS, PEERS, figure, flaw, judge

WORKLOADS = {
    "chat": {"sessions": 100, "turns": 5},
    "tool": {"sessions": 100, "turns": 5, "tool": True},
    "long": {"turns": 500},
    "crowd": {"sessions": 1000, "delay": 0.05},
    "import": {"sessions": 0},
}
PER_TURN = {"cpu_ms_per_turn": "CPU ms per turn", "turns_per_s": "turns a second", "deltas_per_turn": "deltas per turn"}
ROWS = {
    "chat": PER_TURN,
    "tool": PER_TURN,
    "long": {
        "turns": "turns reached",
        "early_cpu_ms": "CPU ms, turns 6 to 15",
        "end_cpu_ms": "CPU ms, last 20 turns",
        "disk_bytes": "bytes on disk",
    },
    "crowd": {
        "peak_streams": "streams open at once",
        "cpu_s": "CPU s",
        "wall_s": "wall s",
        "peak_rss_mb": "peak MB",
        "deltas_per_turn": "deltas per turn",
    },
    "import": {"import_cpu_s": "CPU s", "first_turn_cpu_s": "CPU s with first turn", "first_turn_rss_mb": "peak MB"},
}


def cell(runs, key):
    value = figure(runs, key, max if key == "turns_per_s" else min)
    return report.number(value) + ("!" if flaw(runs) else "")


def describe(name, info):
    versions = ", ".join(f"{package} {version}" for package, version in info["versions"].items())
    text = (
        f"{name}: {info['durable']} A new process {'goes on with' if info['resumes'] else 'forgets'} a session. "
        f"SQLite: {'; '.join(info['sqlite']) or 'not seen'}. ({versions})"
    )
    return textwrap.fill(text, 120, subsequent_indent="    ", break_on_hyphens=False)


def summary(results, infos):
    workloads = [workload for workload in WORKLOADS if any(workload in one for one in results.values())]
    rows, notes = [[" ", *results]], []
    for workload in workloads:
        columns = {name: one.get(workload, []) for name, one in results.items()}
        rows += [
            [f"{workload}: {x}", *(cell(runs, key) for runs in columns.values())] for key, x in ROWS[workload].items()
        ]
        for name, runs in columns.items():
            if flaw(runs):
                why = figure([run for run in runs if run["problem"]], "problem", min)
                notes.append(f"! {name}, {workload}: {why or flaw(runs) + ', by the time limit'}")
    rows.append(["runs of each", *(max(map(len, one.values()), default=0) for one in results.values())])
    notes += [f"! {name}: {info['problem']}" for name, info in infos.items() if "problem" in info]
    legend = (
        "The best run of each, but the worst for turns, deltas and streams. CPU is user and system time of all threads."
    )
    durable = [describe(name, info) for name, info in infos.items() if "problem" not in info]
    parts = [[report.table(rows)], [legend, *notes], [report.verdicts(judge(results))]]
    return "\n\n".join(map("\n".join, [*parts, ["What each makes durable", *durable]]))


def add_options(group):
    group.add_argument("--peers", metavar="PYTHON", help="a Python that has peers.txt; without it they are left out")
    group.add_argument("-d", "--drivers", nargs="+", choices=OURS + PEERS, metavar="DRIVER", help="%(choices)s")
    group.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    group.add_argument("--repeat", type=int, default=1, metavar="N")
    group.add_argument("--peer-repeat", type=int, metavar="N", help="for the peers, in place of --repeat")
    group.add_argument("--limit", type=float, default=jobs.DEFAULTS["limit"], help="wall seconds for one run")
    group.add_argument("--chart", type=Path, metavar="FILE.svg")
    group.add_argument("--wrap", default="", metavar="CMD", help="put before each measured Python, such as a profiler")


def run(args):
    drivers = args.drivers or [*OURS, *(PEERS if args.peers else ())]
    pythons = {name: os.path.abspath(args.peers) if name in PEERS else sys.executable for name in drivers}
    infos = {name: jobs.probe(name, python) for name, python in pythons.items()}
    results = {name: {} for name in pythons}
    repeats = {name: (name in PEERS and args.peer_repeat) or args.repeat for name in pythons}
    failed = [name for name, info in infos.items() if "problem" in info]
    # Interleaved, so that the drivers share the machine's noise.
    order = [name for n in range(max(repeats.values())) for name in pythons if n < repeats[name] and name not in failed]
    for workload in args.workloads:
        for name in order:
            start = time.monotonic()
            run = jobs.run_job(name, [*shlex.split(args.wrap), pythons[name]], limit=args.limit, **WORKLOADS[workload])
            results[name].setdefault(workload, []).append(run)
            failed += [name] if run["problem"] else []
            print(f"{workload}, {name}: {time.monotonic() - start:.0f} s", flaw([run]), file=sys.stderr)

    if args.chart:
        args.chart.write_text(chart.draw(results))
    print(summary(results, infos))
    return {"drivers": infos, "targets": judge(results), "runs": results, "problem": failed}
