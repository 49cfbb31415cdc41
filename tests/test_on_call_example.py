"""The on-call example, with two workers that are killed at random."""

import os
import random
import subprocess
import sys
import time
from itertools import groupby
from pathlib import Path

import pytest

from examples.on_call import say, sql
from pixir_py import Session
from pixir_py.sync import conversation, open_runtime
from tests import postgres
from tests.support import ROOT

FINDING, REMINDER = "Finding: The db is out of connections.", "Reminder: is all well now?"
STORIES = [
    (["investigate slow checkout", "status", "focus db", "remind 1"], [FINDING, REMINDER]),
    (["investigate errors", "remind 1", "cancel", "status"], [REMINDER]),
    (["hello", "investigate the db", "remind 1", "thanks"], [FINDING, REMINDER]),
]
"""What a user says in a thread, and what the bot must then say unasked."""


class Workers:
    """Two processes of the example."""

    def __init__(self, url):
        self.env, self.processes, self.started = os.environ | {"PIXIR_STORE": url, "PYTHONPATH": str(ROOT)}, {}, 0

    def start(self, number):
        with open("printed", "a") as printed:
            command = [sys.executable, ROOT / "examples/on_call.py"]
            self.processes[number] = subprocess.Popen(command, env=self.env, stdout=printed, stderr=printed)
        self.started += 1

    def kill(self, number):
        if process := self.processes.pop(number, None):
            process.kill()
            process.wait()

    def are_listening(self):
        return Path("printed").read_text().count("Listening.") == self.started


def eventually(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline, Path("printed").read_text()
        time.sleep(0.05)


def posts_in(thread):
    return sql("SELECT text, key FROM posted WHERE thread = ? ORDER BY id", thread)


def lines_in(thread):
    return [line for text, _ in posts_in(thread) for line in text.splitlines()]


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres"])
@pytest.mark.slow
def test_every_message_is_answered_and_every_post_is_made_once_in_order(kind, tmp_path):
    url = postgres.url_for(tmp_path, lease=3) if kind == "postgres" else f"{kind}:store"
    workers, chance = Workers(url), random.Random(int(os.environ.get("SEED", 0)))
    threads = {f"thread-{n}": STORIES[n % 3] for n in range(6)}
    try:
        workers.start(0)
        workers.start(1)
        victims = [[0], [1], [0, 1], []]  # a turn that is killed a fourth time without progress is given up
        chance.shuffle(victims)
        for step in range(4):
            eventually(workers.are_listening)
            for thread, (prompts, _) in threads.items():
                say(thread, prompts[step])
            time.sleep(chance.uniform(0, 0.2))
            for number in victims[step]:
                workers.kill(number)
            for number in victims[step]:
                workers.start(number)
            eventually(lambda step=step: all(len(posts_in(thread)) > step for thread in threads))
        eventually(lambda: all(len(lines_in(x)) >= 4 + len(unasked) for x, (_, unasked) in threads.items()))
        with open_runtime(store=url) as runtime:
            eventually(lambda: not conversation.undelivered(runtime))
            eventually(lambda: {x.status for x in conversation.list_sessions(runtime, children=True)} == {"finished"})
            infos = conversation.list_sessions(runtime, children=True)
            logs = {info.id: conversation.replay(Session(runtime, info.id)).timeline for info in infos}
            (spent,) = conversation.spending(runtime, by=[])
    finally:
        workers.kill(0)
        workers.kill(1)

    for thread, (prompts, unasked) in threads.items():
        lines, (texts, keys) = lines_in(thread), zip(*posts_in(thread), strict=True)
        assert [line.partition(":")[0] for line in lines if line not in unasked] == prompts
        assert sorted(line for line in lines if line in unasked) == unasked
        assert list(texts) == [x.text for x in logs[thread] if x.type == "assistant_message" and not x.tool_calls]
        attempts = sql("SELECT key FROM attempts WHERE thread = ? ORDER BY rowid", thread)
        assert tuple(key for (key,), _ in groupby(attempts)) == keys and len(attempts) > len(keys)
    assert len(infos) == 12 and "Traceback" not in Path("printed").read_text()
    events = [x for log in logs.values() for x in log if hasattr(x, "usage") and x.type != "child_reported"]
    assert spent.usage.total_tokens == sum(event.usage.total_tokens for event in events)
