"""The workers, their clients, and an onlooker. Each writes what it did or was told to a journal, at once."""

import json
import logging
import os
import random
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import trio

from pixir_py import (
    Agent,
    AlreadyDecided,
    Delegate,
    Flow,
    PixirError,
    Session,
    StepFailed,
    StoreError,
    ToolContext,
    UnknownReview,
    UnknownWait,
    Usage,
    conversation,
    open_runtime,
    tool,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider, call


def note(kind, **fields):
    with open("journal.jsonl", "ab", buffering=0) as journal:
        journal.write(json.dumps({"kind": kind, "pid": os.getpid(), **fields}).encode() + b"\n")


@tool
async def pay(ctx: ToolContext, prompt: str) -> str:
    note("ran", session=ctx.session_id, call_id=ctx.call_id, prompt=prompt)
    await trio.sleep(random.uniform(0, 0.2))
    return prompt


@tool
def ship(ctx: ToolContext, prompt: str) -> str:
    note("ran", session=ctx.session_id, call_id=ctx.call_id)
    return prompt


@tool(deferred=True, expiry=5)
async def order(ctx: ToolContext, prompt: str) -> None:
    note("ran", session=ctx.session_id, call_id=ctx.call_id)


@tool(review=True)
async def refund(ctx: ToolContext, prompt: str) -> str:
    note("ran", session=ctx.session_id, call_id=ctx.call_id)
    return prompt


@tool(read_only=True)
async def delegate(prompt: str) -> list[Delegate]:
    """A tree has two children. One delegates again, to a grandchild that needs a review and a result."""
    return [Delegate("chaos", task) for task in (["plain", "branch"] if prompt.startswith("tree") else ["waits"])]


@tool(read_only=True)
async def start_job(prompt: str) -> Delegate:
    return Delegate("chaos", f"flow {prompt}", background=True)


@tool
async def tell(ctx: ToolContext, prompt: str) -> None:
    """One of the first two sessions, which every run has."""
    ctx.send(f"s{random.randrange(2)}", prompt)


@workflow
async def settle(flow: Flow, prompt: str) -> None:
    async def branch(name, *tools):
        for index, step in enumerate(tools):
            with suppress(StepFailed):
                await flow.call(step, prompt=f"step {name}{index} of {prompt}")
            await flow.sleep(0.2)

    await flow.gather(branch("a", pay, pay), branch("b", refund, pay), flow.ask("chaos", "plain"))


async def post(message):
    """The chat service fails one post in ten."""
    await trio.sleep(random.uniform(0, 0.05))
    if random.random() < 0.1 and not Path("calm").exists():
        raise OSError("The chat is down.")
    wait = message.wait and message.wait.id
    note("posted", session=message.session_id, key=message.key, seq=message.seq, text=message.text, wait=wait)


TOOLS = {"waits": ["order", "refund"], "tree": ["delegate"], "branch": ["delegate"]}
TOOLS |= {"flow": ["settle"], "job": ["start_job", "tell"], "The": [], "Session": []}
"""By a prompt's first word. Messages from agents begin with the last two."""


def model(request):
    """No two replies are alike, so the pieces of one cannot pass for another's."""
    last, text = request.messages[-1], " ".join(f"{random.randrange(1000)}é" for _ in range(8))
    names = [] if last.role == "tool" else TOOLS.get(last.text.split()[0], ["pay", "ship"])
    calls, usage = [call(name, prompt=last.text) for name in names], Usage(random.randrange(1, 100), 8)
    return Reply(text, tool_calls=calls, finish="tool_calls" if calls else "stop", usage=usage)


class Viewer:
    """Notes each durable event, and with a message the text that its deltas added up to."""

    def __init__(self, name):
        self.name, self.streamed, self.deltas, self.seq = name, "", 0, 0

    def __call__(self, event):
        if event.type == "text_delta":
            self.streamed, self.deltas = self.streamed + event.text, self.deltas + 1
        if event.seq:
            place = {"viewer": self.name, "session": event.session_id, "seq": event.seq}
            note("saw", **place, type=event.type, time=event.time, streamed=self.streamed, deltas=self.deltas)
            self.seq = event.seq
        if event.type in ("draft_reset", "assistant_message"):
            self.streamed, self.deltas = "", 0


async def until_exists(name):
    while not Path(name).exists():
        await trio.sleep(0.05)


async def client(runtime, sessions, number):
    kinds = islice(cycle(["tree", "job", "waits", "timer", "plain", "flow", "plain"]), number, None)
    while not Path("calm").exists():
        request_id = f"{next(kinds)} {os.urandom(6).hex()}"
        chosen = random.randrange(sessions)
        may_interrupt = chosen % 2 == 0  # in the other sessions, every prompt must get its answer
        mode = random.choice(["reject", "queue", "queue", "steer"] + ["interrupt"] * 2 * may_interrupt)
        try:
            session = await conversation.start(runtime, id=f"s{chosen}")
            if may_interrupt:
                note("interrupting", session=session.id)
            if request_id.startswith("timer"):
                await conversation.schedule(
                    session, f"{request_id} is due", name=request_id, after=random.uniform(0, 3)
                )
                note("scheduled", session=session.id, name=request_id)
            for _ in range(random.choice([1, 1, 2])):  # a double click
                sent = await conversation.send(session, request_id, if_busy=mode, request_id=request_id)
                note("told", session=session.id, request_id=request_id, status=sent.status, turn=sent.turn)
            if may_interrupt and random.random() < 0.2:
                await trio.sleep(random.uniform(0, 0.5))
                await conversation.interrupt(session)
            if sent.turn:
                result = await conversation.wait(session, turn=sent.turn, on_event=Viewer("waiter"))
                note("waited", session=session.id, turn=sent.turn, status=result.status, text=result.text)
        except PixirError as error:
            note("failed", code=error.code, message=error.message)
        await trio.sleep(random.uniform(0, 0.2))


async def answer_waits(runtime):
    """Through the root of each tree. The other workers race to give answers of their own."""
    while True:
        await trio.sleep(random.uniform(0, 0.5))
        try:
            waits = await conversation.pending_waits(runtime)
            for wait in random.sample(waits, min(len(waits), 10)):
                root, answer = await conversation.get(runtime, wait.session_id), str(os.getpid())
                while root.spawned_by:
                    root = await conversation.get(runtime, root.spawned_by)
                with suppress(AlreadyDecided, UnknownReview, UnknownWait):  # another was first, or an interrupt
                    if wait.kind == "review":
                        await conversation.decide(Session(runtime, root.id), wait.id, approve=True)
                    else:
                        await conversation.resolve(Session(runtime, root.id), wait.id, answer)
                    note("answered", session=wait.session_id, id=wait.id, answer=wait.kind == "review" or answer)
        except PixirError as error:
            note("failed", code=error.code, message=error.message)


async def work(url, sessions, clients):
    tools = [pay, ship, order, refund, delegate, start_job, tell, settle]
    agent = Agent("chaos", ScriptedProvider(model, delay=0.03), tools=tools, outbox=post)
    async with open_runtime([agent], store=url) as runtime, trio.open_nursery() as nursery:
        nursery.start_soon(answer_waits, runtime)
        for number in range(clients):
            nursery.start_soon(client, runtime, sessions, number)
        await until_exists("done")
        nursery.cancel_scope.cancel()


async def look_on(url, sessions):
    """It has no agent and is never killed, and follows every session from its first event to its last."""

    async def follow(session, viewer):
        with suppress(PixirError):  # the checker finds what it then missed
            async with conversation.subscribe(session, after=0) as events:
                while True:
                    with suppress(StoreError):
                        viewer(await anext(events))

    async with open_runtime(store=url) as runtime, trio.open_nursery() as nursery:
        viewers = {f"s{number}": Viewer("onlooker") for number in range(sessions)}
        for name, viewer in viewers.items():
            nursery.start_soon(follow, await conversation.start(runtime, id=name), viewer)
        Path("watching").touch()
        await until_exists("done")
        with trio.move_on_after(float(Path("done").read_text())):
            for info in await conversation.list_sessions(runtime):
                while viewers[info.id].seq < info.seq:
                    await trio.sleep(0.05)
            for row in await conversation.spending(runtime, by=()):
                note("spent", tokens=row.usage.total_tokens)
        nursery.cancel_scope.cancel()


async def create(url, sessions):
    async with open_runtime([Agent("chaos", ScriptedProvider([]), outbox=post)], store=url) as runtime:
        for number in range(sessions):
            await conversation.start(runtime, id=f"s{number}", create=True)


def run(function, seed, *args):
    random.seed(seed)
    logging.basicConfig(filename="workers.log")
    with suppress(StoreError):  # it started while the database was down, and is started again
        trio.run(function, *args)
