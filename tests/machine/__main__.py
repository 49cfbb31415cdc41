"""Run the state machine for long, or one seed of it again."""

import argparse
import faulthandler
import itertools
import random
import signal
import sys
import time
import traceback
from collections import Counter

from .features import WholeMachine
from .machine import explore

STEPS = 50
_CPU_SECONDS = 120
"""A seed takes about two. One that hangs ends the run, with its stack."""


class Counting(WholeMachine):
    """Counts what the examples that passed have done, and keeps the world of the last."""

    made, last = Counter(), None

    def teardown(self):
        Counting.last = self.world
        super().teardown()
        if self.world and sys.exception() is None:
            entries = self.world.disk.entries
            self.made.update({"steps": self.steps, "events": len(entries)})
            self.made.update(entry.type for entry in entries)


def passes(seed, *, shrink=False, verbose=False):
    signal.setitimer(signal.ITIMER_PROF, 0 if shrink else _CPU_SECONDS)
    try:
        explore(Counting, seed, steps=STEPS, shrink=shrink)
    except Exception as error:
        print(f"\nFAILED: python -m tests.machine --seed {seed}")
        print(*traceback.format_exception_only(error) if verbose else [f"{error!s:.1000}"], sep="", flush=True)
        return False
    return True


def print_logs(world):
    """Every event, fault, warning and call, in the order of time."""
    lines = list(world.disk.diary)
    for act in world.finished + world.pending:
        outcome = act.error or getattr(act.result, "status", act.result) if act.last is not None else "pending"
        lines.append(
            (act.began, act.worker.link.id, f"{act.session}: {act.name}{act.args} {act.options} -> {outcome!r}")
        )
    for entry in world.disk.entries:
        fields = {name: x for name, x in entry.event.items() if name not in ("v", "type", "seq", "time", "append")}
        lines.append((entry.time, entry.writer, f"{entry.story.id}:{entry.seq} {entry.type} {fields}"))
    for when, worker, text in sorted(lines, key=lambda line: line[0]):
        print(f"{when:8.3f} {str(worker)[-9:]:9} {text:.300}")
    print(*(f"{worker.link.id} {worker.settings}" for worker in world.workers), sep="\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.machine", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="stop when this many have passed")
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed; the others follow")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--seed", type=int, help="run this one alone, and print the logs if it fails")
    parser.add_argument("--shrink", action="store_true", help="with --seed; it can take minutes")
    options, failed = parser.parse_args(), []
    faulthandler.register(signal.SIGPROF, chain=True)
    if options.seed is not None:
        if not (passed := passes(options.seed, shrink=options.shrink, verbose=True)):
            print_logs(Counting.last)
        return not passed
    for seed in itertools.count(options.start):
        print(
            f"seed {seed}, after {Counting.made['steps']:,} steps",
            end="\r" if sys.stdout.isatty() else "\n",
            flush=True,
        )
        failed += [] if passes(seed) else [seed]
        if Counting.made["steps"] >= options.steps or len(failed) >= options.failures:
            break
    print("\n" + ", ".join(f"{count:,} {name}" for name, count in Counting.made.most_common()))
    print(f"Seeds {options.start} to {seed}, in {time.process_time():.0f} s of CPU. Failed: {failed or 'none'}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
