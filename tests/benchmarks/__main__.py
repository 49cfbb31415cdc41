"""Runs the benchmarks. Each prints its figures, and its targets as met or missed.

    python -m tests.benchmarks calls reviews --json out.json
    python -m tests.benchmarks compare --peers .venv-peers/bin/python --repeat 5 --peer-repeat 1
    python -m tests.benchmarks compare -d pixir pixir_aio floor -w chat

With no name, all run but `compare`. Data goes under $TMPDIR, which should be a real disk.
The exit status is 1 if a workload could not finish; a missed target does not change it.
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from . import compare, jobs, report

NAMES = ["calls", "long5000", "streams", "stored", "idle", "subscribers", "delays", "stalls", "followers", "relayed"]
NAMES += ["served", "reviews", "state", "waiting", "timers", "outage", "outbox", "workflows", "context", "fanout"]
NAMES += ["feed", "search", "console", "postgres"]


def run(name, folder):
    workload, start = importlib.import_module(f".workloads.{name}", __package__), time.monotonic()
    print(f"\n{name}: {workload.__doc__.splitlines()[0]}\n", flush=True)
    try:
        rows, targets = workload.run(folder)
    except Exception:
        print(problem := traceback.format_exc(), flush=True)
        return {"problem": problem}
    print(report.table(rows), *([report.verdicts(targets)] if targets else []), sep="\n\n")
    print(f"It took {time.monotonic() - start:.0f} s.", flush=True)
    return {"rows": rows, "targets": targets}


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__, formatter_class=layout)
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(["compare", *NAMES]))
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here")
    compare.add_options(parser.add_argument_group("compare", compare.__doc__))
    args = parser.parse_args()
    if unknown := set(args.names) - {"compare", *NAMES}:
        parser.error(f"there is no workload {min(unknown)}; choose from compare, {', '.join(NAMES)}")
    if not args.peers and set(args.drivers or ()) & set(compare.PEERS):
        parser.error("a peer needs --peers")
    if args.peers and not os.access(args.peers, os.X_OK):
        parser.error(f"--peers must be the path of a Python, and {args.peers} is not")

    jobs.prepare()
    print(report.machine())
    with tempfile.TemporaryDirectory() as folder:
        results = {x: compare.run(args) if x == "compare" else run(x, Path(folder)) for x in args.names or NAMES}
    if args.json:
        args.json.write_text(json.dumps({"machine": report.machine(), "workloads": results}, indent=1) + "\n")
    return any(result.get("problem") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
