"""Makes the stored samples of a new format version: `python -m tests.release.sampling NAME`. Old ones never change."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import trio

from pixir_py import (
    Agent,
    Budget,
    File,
    Flow,
    Hooks,
    Image,
    Limits,
    ProviderError,
    ToolCall,
    Usage,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import child_tools
from pixir_py.transfer import copy_sessions, export_session
from tests import postgres
from tests.support import add, chatting, echo, picture, until

SAMPLES = Path(__file__).parent / "samples"
ODD = "NUL \0, half an emoji \ud83d, a whole one 😀, \u2028 and \\"


@tool(review=True, review_expiry=1e10)
def refund(euros: int) -> str:
    return f"Paid {euros}."


@tool
def report() -> str:
    return "A line of a long report.\n" * 2_000


@workflow
async def stocktake(flow: Flow) -> int:
    await flow.call(add, a=1, b=2)
    await flow.sleep(0.01)
    return await flow.call(count)


def agent(script, **settings):
    aide = Agent("aide", ScriptedProvider(echo))
    scout = Agent("scout", ScriptedProvider(lambda request: Hang() if "Hang." in echo(request) else echo(request)))
    tools = [add, refund, count, stocktake, subagent(aide), subagent(scout, background=True), handoff("helper")]
    return Agent("helper", ScriptedProvider(script), tools=[*tools, *child_tools()], lazy_tools=[report], **settings)


async def everything(runtime):
    """One session that holds every type of event of format 1 but the snapshot."""
    metadata = {"user": "u1", "odd": ODD, "big": 10**30}
    settings = {"workspace": "/srv/shop", "instructions": "Be brief.", "metadata": metadata, "namespace": "u1"}
    session = await conversation.start(runtime, id="everything", create=True, **settings)

    async def run(prompt, *script, **options):
        return await conversation.run(session, prompt, provider=ScriptedProvider(script), **options)

    await conversation.update(session, title="A sample")
    await conversation.add_message(session, "user", "Earlier. " * 300)
    await conversation.set_summary(session, "Before that, nothing.")
    await conversation.write_memory(session, "Kept.")
    await conversation.write_memory(session, f"Shared. {ODD}", scope="agent")
    await conversation.forget_memory(session, (await conversation.write_memory(session, "Dropped.")).id)
    calls = [ToolCall("add", '{"a": 2, "b": 3}', provider_id="call_0", opaque={"signature": "s"}), call("nothing")]
    thought = Reply("Hm.", reasoning="Add.", tool_calls=calls, usage=Usage(9, 8, 7, 6, 5, 0.25), opaque={"k": [1]})
    options = {"request_id": "r1", "provider_opts": {"temperature": 0}, "budget": Budget(tokens=10**6, seconds=60)}
    await run(ODD, thought, "5", images=[Image.from_bytes(picture())], **options)
    await run("A number?", "no", '{"value": 5}', output=int)
    await run("Fail.", ProviderError("It is down.", "unavailable"))
    overflow = ProviderError("Too long.", "overflow")
    await run("Overflow.", overflow, ProviderError("It is down.", "unavailable"))
    await conversation.compact(session, provider=ScriptedProvider(lambda request: "A summary."))

    await conversation.send(session, "Hang.", provider=ScriptedProvider([Hang()]), checkpoint="after_prompt")
    await conversation.withdraw(session, (await conversation.send(session, "Never mind.", if_busy="steer")).input_id)
    await conversation.send(session, "Also this.", if_busy="steer")
    await conversation.send(session, "Then this.", if_busy="queue")
    await conversation.resume(session, provider=ScriptedProvider([Hang("So far")]))
    await until(session, "text_delta", after=(await conversation.get(runtime, session.id)).seq)
    await conversation.interrupt(session)

    await conversation.run(session, "Refund.", asker=lambda review: "defer")
    (review,) = await conversation.pending_reviews(session)
    await conversation.decide(session, review.id, approve=True, by="a reviewer", note="Fine.")
    await conversation.wait(session)
    return session


@tool(deferred=int, expiry=1e10)
def count() -> None: ...


async def version_2(store):
    """One session that holds every type of event of format 2, and ends with a call that waits."""
    script = [
        call("refund", euros=9),
        call("aide", task="Help."),
        call("transfer_to_helper"),
        call("count"),
        ProviderError("It is down."),
        "Counted.",
        call("count"),
    ]
    async with open_runtime([agent(script, retry_for=60)], store=store) as runtime:
        session = await conversation.start(
            runtime, id="version 2", create=True, state={"cart": [ODD]}, workspace="/srv/shop"
        )
        await conversation.schedule(session, "Never.", name="dropped", cron="0 9 * * *", tz="Europe/Paris")
        await conversation.unschedule(session, "dropped")
        await conversation.schedule(session, "Much later.", name="kept", at=1e11)
        await conversation.run(session, "A notice.", source="app", files=[File.from_bytes(b"Some notes.")])
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True, arguments={"euros": 8})
        await conversation.wait(session)
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, 3, by="a webhook")
        await conversation.wait(session)
        await conversation.interrupt(session)
        await conversation.retry(session)
        await conversation.schedule(session, "Count again.", name="now", after=0)
        await until(session, "tool_deferred", 2)
        await conversation.wait(session)


class Unchanged(Hooks):
    def on_result(self, ctx, call, text):
        return text


async def version_3(store):
    """One session that holds every type of event of format 3. It ends in a workflow, and owes its outbox messages."""

    def post(message):
        raise ConnectionError("The chat is down.")

    def stop_the_child(request):
        return call("stop_child", child=re.search(r"child_\w+", request.messages[-1].text)[0])

    def take_stock(request):
        return call("stocktake") if "Take stock." in [x.text for x in request.messages[-2:]] else echo(request)

    settings = {"outbox": post, "hooks": [Unchanged()], "context_window": 12_000}
    async with open_runtime([agent(take_stock, **settings)], store=store, limits=Limits(wakeups=1)) as runtime:
        session = await conversation.start(runtime, id="version 3", create=True, account="acme", workspace="/srv/shop")

        async def run(prompt, *script, **options):
            await conversation.run(session, prompt, provider=ScriptedProvider([*script, echo]), **options)

        await run("Read it.", call("find_tools", query="report"), call("report"), call("report"), "It is long.")
        await conversation.rate(session, 1, "down", note=ODD, by="a reader")
        await run("Wait.", call("scout", task="Look."), call("wait_for_children"), budget=Budget(requests=20))
        await run("Stop it.", call("scout", task="Hang."), stop_the_child)
        await run("Twice.", call("scout", task="One."), "Begun.", call("scout", task="Two."), "Begun.")
        await until(session, "messages_held")
        await conversation.run(session, "Take stock.")
        await until(session, "tool_deferred")
        await conversation.wait(session)


async def fill(store):
    async with open_runtime(
        [agent([call("refund", euros=5), "Done.", call("refund", euros=7)])], store=store
    ) as runtime:
        fork = await conversation.fork(await everything(runtime))
        await conversation.vacuum(fork)
        waiting = await conversation.start(runtime, id=f"waiting {ODD}", create=True, workspace="/srv/shop")
        await conversation.run(waiting, "Refund.")
    await version_2(store)
    await version_3(store)
    async with chatting([Hang()], store=store, start={"workspace": "/srv/shop"}) as (orphan, _):
        await conversation.send(orphan, "Left running.")


async def describe(session):
    """All that a program can learn of a session, as JSON."""
    info = await conversation.get(session.runtime, session.id)
    found = {
        "summary": attrs.asdict(info, filter=lambda field, _: field.repr),
        "events": [event.to_json() for event in (await conversation.replay(session)).timeline],
        "history": [attrs.asdict(x) for x in await conversation.history(session)],
        "memories": [attrs.asdict(memory) for memory in await conversation.memories(session)],
    }
    return json.loads(json.dumps(found))


def as_then(found, expected):
    """Without the fields that later releases have added. A spawn's `asker_of` is now the first of `bound_by`."""
    if isinstance(found, dict) and isinstance(expected, dict):
        if found.get("spawn") and expected["spawn"].get("asker_of", "") in (None, found["bound_by"][0]["agent"]):
            found = found | {"spawn": found["spawn"] | {"asker_of": expected["spawn"]["asker_of"]}}
        return {name: as_then(found[name], value) for name, value in expected.items()}
    if isinstance(found, list) and isinstance(expected, list):
        return [as_then(*pair) for pair in zip(found, expected, strict=True)]
    return found


async def main(folder):
    folder.mkdir(parents=True)
    await fill(store := MemoryStore())
    database = postgres.Postgres()
    async with open_runtime(store=store) as source:
        for url in f"sqlite:{folder}/sessions.db", f"jsonl:{folder}/jsonl", database.url("sample"):
            async with open_runtime(store=url) as target:
                await copy_sessions(source, target)
        sessions = [
            await conversation.start(source, id=x.id) for x in await conversation.list_sessions(source, children=True)
        ]
        expected = {session.id: await describe(session) for session in sessions}
        (folder / "export.jsonl").write_text(await export_session(sessions[-1]))
        (folder / "export-3.jsonl").write_text(await export_session(await conversation.start(source, id="version 3")))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    dump = [postgres.program("pg_dump"), "--schema=sample", "--inserts", "--no-owner", database.url().partition("?")[0]]
    script = subprocess.run(dump, check=True, capture_output=True).stdout.decode()
    (folder / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\\w+ \w+)?\n", "", script))
    for transient in "sessions.db-workers", "jsonl/.workers":
        shutil.rmtree(folder / transient)
    for transient in *folder.glob("sessions.db-*"), *folder.glob("jsonl/.pixir.db-*"):
        transient.unlink()


if __name__ == "__main__":
    trio.run(main, SAMPLES / sys.argv[1])
