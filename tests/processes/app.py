"""A worker for tests to run, kill and race. Its tools leave their marks in effects.txt."""

import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import trio

from pixir_py import Agent, PixirError, conversation, open_runtime, tool
from pixir_py.stores.urls import resolve_store
from pixir_py.testing import Hang, ScriptedProvider, call


def mark(name):
    with open("effects.txt", "a") as file:
        file.write(name + "\n")
    return name


def marks():
    return Path("effects.txt").read_text().split() if Path("effects.txt").exists() else []


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@tool
def pay(name: str) -> str:
    return mark(name)


@tool(idempotent=True)
async def put(name: str) -> str:
    return mark(name)


@tool(review=True)
def refund(name: str) -> str:
    return mark(name)


@tool(idempotent=True)
def poison() -> None:
    mark("poison")
    die()


@tool
def block() -> None:
    mark("block")
    os.write(1, b"blocked\n")  # in one piece: the main thread writes too
    sys.stdin.read()


def model(request):
    prompt = next(m.text for m in reversed(request.messages) if m.role == "user")
    replies = next(i for i, m in enumerate(reversed(request.messages)) if m.role == "user")
    plans = {
        "work": {0: [call("pay", name="a"), call("put", name="b"), call("pay", name="c")], 4: call("pay", name="d")},
        "refund": {0: call("refund", name="refund")},
        "poison": {0: call("poison")},
        "block": {0: [call("block"), call("pay", name="a")]},
        "hang": {0: Hang("half")},
    }
    return plans.get(prompt, {}).get(replies, f"re: {prompt}")


agent = Agent("helper", ScriptedProvider(model), tools=[pay, put, refund, poison, block])


class Doomed:
    """Kills the process at the nth edge of a commit: odd is just before one, and even just after.

    Or freezes it when tools are recorded as started, and have not yet begun.
    """

    def __init__(self, store, edge, freezing):
        self.store, self.left, self.freezing = resolve_store(store), edge, freezing

    def pass_edge(self):
        self.left -= 1
        if self.left == 0:
            die()

    @asynccontextmanager
    async def connect(self, worker):
        async with self.store.connect(worker) as connection:
            real = connection.commit

            async def commit(commit):
                self.pass_edge()
                deleted = await real(commit)
                if self.freezing and any(b'"tool_started"' in x for append in commit.appends for x in append.records):
                    os.write(1, b"freezing\n")
                    os.kill(os.getpid(), signal.SIGSTOP)
                self.pass_edge()
                return deleted

            connection.commit = commit
            yield connection


async def ready():
    print("ready", flush=True)
    await trio.to_thread.run_sync(sys.stdin.readline)


async def main(store, command, argument="", edge="0"):
    settings = {"store": Doomed(store, int(edge), command == "freeze"), "auto_resume": command == "auto"}
    async with open_runtime([agent], **settings) as runtime:
        session = await conversation.start(runtime, id="s", create=True)
        if command in ("send", "freeze"):
            await conversation.send(session, argument)
            print("sent\n", end="", flush=True)
        elif command == "fork":
            await conversation.send(session, "hang")
            if os.fork() == 0:
                os.read(0, 1)
                os._exit(0)
            print("sent", flush=True)
        elif command in ("race-sends", "race-decisions"):
            outcomes = []

            async def one():
                try:
                    if command == "race-sends":
                        outcomes.append((await conversation.send(session, "hang")).status)
                    else:
                        await conversation.decide(session, review.id, approve=argument == "yes")
                        outcomes.append("accepted")
                except PixirError as error:
                    outcomes.append(error.code)

            review = next(iter(await conversation.pending_reviews(session)), None)
            await ready()
            async with trio.open_nursery() as nursery:
                for _ in range(20):
                    nursery.start_soon(one)
            print(json.dumps(outcomes), flush=True)
        print((await conversation.wait(session)).status, flush=True)


def kill_at_every_edge(store):
    """Forks a worker for each edge, in a folder of its own, until one lives to the end."""
    resolve_store(store)  # its imports, once
    for edge in count(1):
        os.mkdir(str(edge))
        if (pid := os.fork()) == 0:
            os.chdir(str(edge))
            with open("printed.txt", "w") as sys.stdout:
                trio.run(main, f"{store}{edge}", "send", "work", edge)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(code, flush=True)
        if code != -signal.SIGKILL:
            return


def run(*args):
    trio.run(main, *args)


if __name__ == "__main__":
    kill_at_every_edge(sys.argv[1])
