"""Run the state machine for long, or one seed of it again."""

import argparse
import faulthandler
import gc
import itertools
import multiprocessing.connection
import os
import random
import signal
import sys
import traceback
from collections import Counter
from contextlib import suppress

from .features import WholeMachine
from .machine import explore

STEPS = 50
_CPU_SECONDS = 120
"""A seed takes about five. One that hangs fails, with its stack."""


class Counting(WholeMachine):
    """Counts what the examples that passed have done, and keeps the world of the last.

    Hypothesis begins with the simplest examples, which only collect garbage. Their steps are not counted.
    """

    made, last = Counter(), None

    def teardown(self):
        Counting.last = self.world
        super().teardown()
        if self.world and sys.exception() is None and self.collections < self.steps - 1:
            entries = self.world.disk.entries
            self.made.update({"steps": self.steps, "events": len(entries)})
            self.made.update(entry.type for entry in entries)


def passes(seed, *, shrink=False, verbose=False):
    signal.setitimer(signal.ITIMER_PROF, 0 if shrink else _CPU_SECONDS)
    try:
        explore(Counting, seed, steps=STEPS, shrink=shrink)
    except Exception as error:
        if verbose:
            traceback.print_exception(error, limit=-3, file=sys.stdout)
        else:
            print(f"\n{type(error).__name__}: {error!s:.1000}", flush=True)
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


def run_apart(seed, pipe):
    Counting.made.clear()
    if passes(seed):
        pipe.send(Counting.made)


def run_seeds(seeds, processes):
    """Each seed with what it made, or `None` if it failed. It has a process of its own, so a hang ends no other."""
    with suppress(Exception):  # the processes inherit what this imports and caches
        explore(WholeMachine, 0, steps=10, shrink=False)
    gc.collect()
    gc.freeze()
    gc.disable()  # a process ends after its seed, and collecting would take a third of its time
    context, running = multiprocessing.get_context("fork"), {}
    while True:
        for seed in itertools.islice(seeds, processes - len(running)):
            reader, writer = context.Pipe(duplex=False)
            with writer:
                (process := context.Process(target=run_apart, args=(seed, writer), daemon=True)).start()
            running[reader] = seed, process
        if not running:
            return
        for reader in multiprocessing.connection.wait(running):
            (seed, process), made = running.pop(reader), None
            with reader, suppress(EOFError):
                made = reader.recv()
            process.join()
            yield seed, made


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.machine", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="stop when this many have passed")
    parser.add_argument("--start", type=int, default=random.randrange(10**9), help="the first seed; the others follow")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="by default, one for each core")
    parser.add_argument("--failures", type=int, default=100, help="stop after this many")
    parser.add_argument("--seed", type=int, help="run this one alone, and print the logs if it fails")
    parser.add_argument("--shrink", action="store_true", help="with --seed; it can take minutes")
    options, total, failed, last = parser.parse_args(), Counter(), [], 0
    faulthandler.register(signal.SIGPROF, chain=True)
    if options.seed is not None:
        if not (passed := passes(options.seed, shrink=options.shrink, verbose=True)):
            print_logs(Counting.last)
        return not passed

    def goes_on(seed):
        return total["steps"] < options.steps and len(failed) < options.failures

    for seed, made in run_seeds(itertools.takewhile(goes_on, itertools.count(options.start)), options.processes):
        total.update(made)
        last = max(last, seed)
        if made is None:
            failed.append(seed)
            print(f"FAILED: python -m tests.machine --seed {seed}\n")
        print(f"seed {seed}: {total['steps']:,} steps so far", end="\r" if sys.stdout.isatty() else "\n", flush=True)
    print("\n" + ", ".join(f"{count:,} {name}" for name, count in total.most_common()))
    print(f"Seeds {options.start} to {last}, in {sum(os.times()[:4]):.0f} s of CPU. Failed: {failed or 'none'}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
