"""Kill, freeze and cut off workers on a throwaway PostgreSQL, and crash it. Then check the logs."""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

import trio

from tests.chaos import processes
from tests.chaos.checker import check
from tests.postgres import Postgres

FAULTS = ["kill", "freeze", "cut", "crash"]


class Cluster:
    def __init__(self, args):
        self.args, self.random = args, random.Random(args.seed)
        self.database = Postgres()
        self.url = self.database.url(lease=args.lease)
        self.workers, self.thaws, self.children = [None] * args.workers, {}, []

    def spawn(self, function, *args):
        arguments = (function, self.random.random(), self.url, self.args.sessions, *args)
        self.children.append(multiprocessing.get_context("fork").Process(target=processes.run, args=arguments))
        self.children[-1].start()
        return self.children[-1]

    def pass_time(self, seconds, until=lambda: False):
        """As a process supervisor would, start again whatever has died."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            for place, worker in enumerate(self.workers):
                if worker is None or not worker.is_alive():
                    self.workers[place] = self.spawn(processes.work, self.args.clients)
                elif self.thaws.get(worker, deadline + 1) <= time.monotonic():
                    os.kill(worker.pid, signal.SIGCONT)
                    del self.thaws[worker]
            time.sleep(0.05)

    def inflict(self, fault):
        victim = self.random.choice(self.workers)
        if fault == "kill":
            victim.kill()
            self.thaws.pop(victim, None)
        elif fault == "freeze" and victim.is_alive():
            os.kill(victim.pid, signal.SIGSTOP)
            self.thaws[victim] = time.monotonic() + self.args.lease * self.random.uniform(1, 2) + 1
        elif fault == "cut":
            self.database.cut()
        elif fault == "crash":
            self.database.stop()
            time.sleep(self.random.uniform(0, 1.5 * self.args.lease))
            self.database.start()

    def switch_fence_off(self):
        """The last writer wins."""
        for function, old, new in (
            ("fits", " OR old.seq <> (x ->> 'seq')::bigint", ""),
            ("append", "AS r(body, n)", "AS r(body, n) ON CONFLICT (log, seq) DO UPDATE SET body = excluded.body"),
        ):
            ((source,),) = self.database.sql(f"SELECT pg_get_functiondef('pixir.{function}'::regproc)")
            assert old in source
            self.database.sql(source.replace(old, new))

    def is_quiet(self):
        sql = """SELECT count(*) FILTER (WHERE status = 'running')
            + (SELECT count(*) FROM pixir.entries WHERE due IS NOT NULL), sum(seq) FROM pixir.sessions"""
        before = self.database.sql(sql)
        time.sleep(0.5)
        return not self.thaws and before[0][0] == 0 and before == self.database.sql(sql)

    def run(self):
        trio.run(processes.create, self.url, self.args.sessions)
        if self.args.no_fence:
            self.switch_fence_off()
        onlooker, inflicted = self.spawn(processes.look_on), Counter()
        while onlooker.is_alive() and not Path("watching").exists():
            time.sleep(0.05)
        deadline = time.monotonic() + self.args.seconds
        while time.monotonic() < deadline:
            for fault in self.random.sample(self.args.faults, len(self.args.faults)):
                self.pass_time(self.random.uniform(0.5, 1.5) * self.args.lease)
                self.inflict(fault)
                inflicted[fault] += 1
        Path("calm").touch()
        self.pass_time(self.args.settle, until=self.is_quiet)
        Path("settle").write_text(str(self.args.settle))
        Path("settle").rename("done")
        onlooker.join(self.args.settle + 1)
        return inflicted

    def close(self):
        for child in self.children:
            child.kill()
            child.join()

    def logs(self):
        logs = {}
        for id, body in self.database.sql(
            "SELECT id, body FROM pixir.events e JOIN pixir.sessions USING (log) ORDER BY log, e.seq"
        ):
            logs.setdefault(id, []).append(json.loads(body))
        return logs


def report(inflicted, logs, journal):
    events = [event for log in logs.values() for event in log]
    print("faults:", dict(inflicted))
    print("turns:", dict(Counter(event["status"] for event in events if event["type"] == "turn_ended")))
    types = Counter(event["type"] for event in events)
    print("claims:", types["turn_claimed"])
    print("children:", sum("spawn" in log[0] for log in logs.values()))
    print("timers fired:", types["timer_fired"])
    print("steps:", types["step_requested"])
    print("messages:", types["message_received"])
    print("posts:", sum(entry["kind"] == "posted" for entry in journal))
    print("reviews decided:", types["review_decided"])
    print("results given or expired:", types["result_resolved"])
    for kind, label in ("told", "receipts"), ("waited", "waits"):
        print(f"{label}:", dict(Counter(entry["status"] for entry in journal if entry["kind"] == kind)))
    print("errors to callers:", dict(Counter(entry["code"] for entry in journal if entry["kind"] == "failed")))
    print("tool runs:", sum(entry["kind"] == "ran" for entry in journal))
    streamed = [entry for entry in journal if entry.get("viewer") == "onlooker" and entry["deltas"] > 1]
    print("messages streamed to the onlooker:", sum(entry["type"] == "assistant_message" for entry in streamed))
    broken = {}
    for rule, place in check(logs, journal):
        broken.setdefault(rule, []).append(place)
    for rule, places in broken.items():
        print(f"BROKEN: {rule}, {len(places)} times, first at {places[0]}")
    print("FAILED" if broken else "Every rule held.")
    return bool(broken)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the faults and the clients")
    parser.add_argument("--seconds", type=float, default=90, help="each round of faults that has begun is finished")
    parser.add_argument("--settle", type=float, default=60, help="the most seconds for open turns to end afterwards")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--clients", type=int, default=20, help="in each worker")
    parser.add_argument("--lease", type=int, default=2)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--no-fence", action="store_true", help="to see the checker fail")
    args = parser.parse_args()
    print("seed:", args.seed, flush=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        cluster = Cluster(args)
        try:
            inflicted = cluster.run()
        finally:
            cluster.close()
        journal = [json.loads(line) for line in Path("journal.jsonl").read_bytes().splitlines()]
        return report(inflicted, cluster.logs(), journal)


if __name__ == "__main__":
    sys.exit(main())
