import io
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import PIL.Image
import pytest
import trio

from pixir_py import Agent, Limits, StoreError, conversation, open_runtime, tool
from pixir_py.stores import JSONLStore, MemoryStore, SQLiteStore
from pixir_py.stores.postgres import PostgresStore
from pixir_py.testing import ScriptedProvider
from tests import postgres

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
STORES = {
    "memory": lambda folder: MemoryStore(),
    "sqlite": lambda folder: SQLiteStore(folder / "sessions.db"),
    "jsonl": lambda folder: JSONLStore(folder / "sessions"),
    "postgres": lambda folder: PostgresStore(postgres.url_for(folder)),
}


def recordings(api):
    found = sorted((SHARED / "recordings" / api).glob("*.json"))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared/recordings is absent"))
    return [pytest.param(path, id=path.stem) for path in found] or [absent]


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def echo(request):
    return f"re: {request.messages[-1].text}"


@asynccontextmanager
async def chatting(script=echo, *, store="memory:", limits=None, runtime=None, start=None, **agent):
    """A session called "s", and its model."""
    model = script if hasattr(script, "complete") else ScriptedProvider(script)
    settings = {"store": store, "limits": limits or Limits(), "shutdown_grace": 0, **(runtime or {})}
    async with open_runtime([Agent("helper", model, **agent)], **settings) as opened:
        yield await conversation.start(opened, id="s", create=True, **(start or {})), model


@asynccontextmanager
async def onlooker(store, **settings):
    """Session "s" in a second runtime, which has no agent."""
    async with open_runtime(store=store, **settings) as runtime:
        yield await conversation.start(runtime, id="s")


async def until(session, kind, count=1, after=0):
    """Wait for an event of this type, from the log's start on."""
    with trio.fail_after(60):
        async with conversation.subscribe(session, after=after) as events:
            async for event in events:
                count -= event.type == kind
                if not count:
                    return event


async def texts(session):
    return [message.text for message in await conversation.history(session)]


async def timeline(session):
    return (await conversation.replay(session)).timeline


async def status(session):
    return (await conversation.get(session.runtime, session.id)).status


async def together(*calls):
    """Run them at once, and give their results or exceptions in order."""
    results = [None] * len(calls)

    async def one(index):
        try:
            results[index] = await calls[index]()
        except Exception as error:
            results[index] = error

    async with trio.open_nursery() as nursery:
        for index in range(len(calls)):
            nursery.start_soon(one, index)
    return results


def assert_deltas_add_up(events):
    text = reasoning = ""
    for event in events:
        if event.type == "text_delta":
            text += event.text
        elif event.type == "reasoning_delta":
            reasoning += event.text
        elif event.type in ("draft_reset", "assistant_message"):
            assert event.type == "draft_reset" or (text, reasoning) == (event.text, event.reasoning)
            text = reasoning = ""
        elif event.type == "turn_ended":
            assert text == reasoning == ""


class Gate:
    """A tool, or a step of a script, that waits until the test lets it through."""

    def __init__(self, answer="through"):
        self.reached, self.opened, self.calls = trio.Event(), trio.Event(), 0
        self.answer = answer

    async def __call__(self, request=None):
        self.calls += 1
        self.reached.set()
        await self.opened.wait()
        return self.answer

    def tool(self, name="gate", **settings):
        async def gate() -> str:
            return await self()

        return tool(gate, name=name, **settings)


class Flaky:
    """A real store that fails when told to: `before` an append is made, `after` it, or on everything."""

    def __init__(self, inner):
        self.inner, self.before, self.after, self.down = inner, 0, 0, False

    @asynccontextmanager
    async def connect(self, worker):
        async with self.inner.connect(worker) as connection:
            yield _FlakyConnection(self, connection)


class _FlakyConnection:
    def __init__(self, faults, inner):
        self.faults, self.inner = faults, inner

    def __getattr__(self, name):
        if self.faults.down:
            raise StoreError("The disk is gone.")
        return getattr(self.inner, name)

    async def commit(self, commit):
        await trio.lowlevel.checkpoint()
        if self.faults.down or self.faults.before:
            self.faults.before = max(0, self.faults.before - 1)
            raise OSError("No space left on device")
        deleted = await self.inner.commit(commit)
        if self.faults.after:
            self.faults.after -= 1
            raise StoreError("The connection dropped before the answer came.")
        return deleted


async def python(*args, stdin=b"", **options):
    """Run Python to its end: its exit code, and what it wrote."""
    with trio.fail_after(120):
        done = await trio.run_process(
            [sys.executable, *map(str, args)],
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            **options,
        )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def picture(format="PNG", size=(3, 2), colour="red", **settings):
    file = io.BytesIO()
    PIL.Image.new("RGB", size, colour).save(file, format, **settings)
    return file.getvalue()
