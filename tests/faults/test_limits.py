"""Each documented limit from both sides, at its default, in one process whose memory and CPU time are capped."""

import json
import os
import resource
import tempfile
import threading
from contextlib import chdir
from pathlib import Path

import httpx
import pytest
import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from pixir_py import (
    File,
    HookFailed,
    Hooks,
    Image,
    InputTooLarge,
    InvalidInput,
    StoreError,
    ToolContext,
    ToolError,
    agents,
    conversation,
    tool,
    transfer,
)
from pixir_py.providers import Reply
from pixir_py.server import bearer, create_app
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import workspace_tools
from tests.conversation.test_tree import Team, statuses
from tests.providers.support import APIS, Wire, says
from tests.support import ROOT, Flaky, Gate, add, chatting, echo, onlooker, picture, python, texts, timeline

pytestmark = pytest.mark.slow

SOAK = os.environ.get("SOAK") == "1"
MEMORY_BYTES, CPU_SECONDS = (2**31, 240) if SOAK else (2**30, 60)
ROOMY = {"context_window": 10**8}
TOOLS = {one.name: one for one in workspace_tools()}
CASES = []


def case(function=None, *, virtual_time=False, slow=False):
    if function is None:
        return lambda function: case(function, virtual_time=virtual_time, slow=slow)
    if SOAK or not slow:
        CASES.append((function, virtual_time))


async def both_sides(session, attempt, limit, error=InputTooLarge):
    """One past the limit changes nothing in the store. Gives what an attempt at the limit returns."""
    before = await conversation.list_sessions(session.runtime)
    with pytest.raises(error, match=f"{limit:,}"):
        await attempt(limit + 1)
    assert await conversation.list_sessions(session.runtime) == before
    return await attempt(limit)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def use(name, **arguments):
    return TOOLS[name]._bind(arguments, ToolContext())()


@case
async def ids():
    for store in "sqlite:s.db", "jsonl:logs":
        async with chatting(store=store) as (session, _):
            for name in "id", "namespace", "title":

                async def start(size, name=name):
                    return await conversation.start(session.runtime, create=True, **{name: "😀" * size})

                made = await both_sides(session, start, 512)
                assert getattr(await conversation.get(session.runtime, made.id), name) == "😀" * 512
            await both_sides(session, lambda size: conversation.chat(session, "hi", request_id="😀" * size), 512)
            assert (await conversation.send(session, "hi", request_id="😀" * 512)).status == "duplicate"


@case
async def prompts_and_instructions():
    async with chatting(["ok"], store="jsonl:logs", **ROOMY) as (first, model):
        session = await both_sides(first, lambda n: conversation.start(first.runtime, instructions="i" * n), 4_000_000)
        await both_sides(session, lambda size: conversation.chat(session, "p" * size), 4_000_000)
        await both_sides(first, lambda size: conversation.add_message(first, "user", "m" * size), 4_000_000)
    assert (model.requests[0].instructions, model.requests[0].messages[0].text) == ("i" * 4_000_000, "p" * 4_000_000)
    async with onlooker("jsonl:logs") as again:
        assert await texts(again) == ["m" * 4_000_000]


@case
async def metadata_options_and_memories():
    def sized(size):
        return {"a": "é" * 1000 + "x" * (size - 2008)}

    async with chatting(store="sqlite:s.db") as (session, model):
        await both_sides(session, lambda size: conversation.start(session.runtime, metadata=sized(size)), 65_536)
        await both_sides(session, lambda size: conversation.update(session, metadata=sized(size)), 65_536)
        assert [info.metadata for info in await conversation.list_sessions(session.runtime)] == [sized(65_536)] * 2
        await both_sides(session, lambda size: conversation.write_memory(session, "m" * size), 10_000)
        await both_sides(session, lambda size: conversation.chat(session, "hi", provider_opts=sized(size)), 65_536)
        assert model.requests[0].options == sized(65_536) and "m" * 10_000 in model.requests[0].instructions
        for number in range(1, 21):
            await conversation.write_memory(session, f"entry {number}")
            if number >= 19:
                await conversation.chat(session, "hi")
                assert ("mmm" in model.requests[-1].instructions) == (number == 19)


@case
async def nesting():
    @tool(review=True)
    async def take(a: dict) -> str:
        return "taken"

    script = [call("take", **nested(65)), call("take", **nested(64)), echo]
    for store in "memory:", "sqlite:s.db", "jsonl:logs":
        async with chatting(script, store=store, tools=[take]) as (session, _):
            await both_sides(session, lambda n: conversation.update(session, metadata=nested(n)), 64, InvalidInput)
            await conversation.run(session, "go")
            (review,) = await conversation.pending_reviews(session.runtime)
            assert review.arguments == (await conversation.list_sessions(session.runtime))[0].metadata == nested(64)
            await conversation.decide(session, review.id, approve=True)
            assert (await conversation.wait(session)).text == "re: taken" and "64 levels" in (await texts(session))[2]
            Path("s.jsonl").write_text(await transfer.export_session(session))
            assert (await transfer.import_file(session.runtime, "s.jsonl", id="copy")).messages == 6


@case
async def tool_output():
    async def give(size: int) -> str:
        return "A" + "x" * (size - 2) + "Z"

    script = [[call("give", size=30_000), call("give", size=30_001)], "ok"]
    async with chatting(script, tools=[give], **ROOMY) as (session, _):
        await conversation.chat(session, "go")
        whole, cut = (await texts(session))[2:4]
        stored = await conversation.tool_result(session, (await conversation.history(session))[3].call_id)
    assert stored == await give(30_001)
    assert whole == await give(30_000) and len(cut) <= 30_000 and "left out" in cut and cut[0] + cut[-1] == "AZ"


@case
async def reply_size():
    for api in APIS:
        wire = Wire(api, *(says(api, "x" * size, thought="hm") for size in (3_999_999, 3_999_998)))
        async with chatting(wire.provider(), **ROOMY) as (session, _):
            assert (await conversation.run(session, "one")).error.code == "reply_too_large"
            assert await conversation.chat(session, "two") == "x" * 3_999_998


@case
async def calls_in_a_reply_and_requests_in_a_turn():
    script = [*([call("add", a=n, b=0) for n in range(count)] for count in (1001, 1000)), "ok"]
    async with chatting(script, tools=[add]) as (session, _):
        assert (await conversation.run(session, "one")).error.code == "reply_too_large"
        await conversation.chat(session, "two")
        assert await texts(session) == ["one", "two", "", *map(str, range(1000)), "ok"]
    async with chatting([*[call("add", a=1, b=2)] * 49, "ok", *[call("add", a=1, b=2)] * 50], tools=[add]) as (
        s,
        model,
    ):
        assert await conversation.chat(s, "one") == "ok"
        assert ((await conversation.run(s, "two")).error.code, len(model.requests)) == ("max_iterations", 100)


@case
async def queued_inputs():
    gate = Gate()
    async with chatting(gate) as (session, _):
        await conversation.send(session, "first")
        sent = [await conversation.send(session, str(n), if_busy=["queue", "steer"][n > 9]) for n in range(100)]
        refused = [await conversation.send(session, "more", if_busy=how) for how in ("queue", "steer")]
        assert [receipt.status for receipt in sent + refused] == ["queued"] * 10 + ["steered"] * 90 + ["busy"] * 2
        gate.opened.set()
        await conversation.wait(session)
        assert sorted(text for text in await texts(session) if text.isdigit()) == sorted(map(str, range(100)))


@case(slow=True)
async def remembered_request_ids():
    gate = Gate()
    async with chatting(gate) as (session, _):
        for number in range(1000):
            await conversation.send(session, "hi", request_id=str(number), if_busy="steer")
            if number % 100 == 99:
                await conversation.interrupt(session)
        await conversation.vacuum(session)
        await conversation.stop(session)
        assert (await conversation.send(session, "hi", request_id="0")).status == "duplicate"


@case
async def loaded_sessions_and_a_page_of_them():
    async with chatting() as (session, _):
        await conversation.chat(session, "kept")
        for count in range(2, 1002):
            await conversation.start(session.runtime)
            if count >= 1000:
                await wait_all_tasks_blocked()
                loaded = session.runtime._registry.tasks
                assert (len(loaded), "s" in loaded) == (1000, count == 1000)
        assert await texts(session) == ["kept", "re: kept"]
        async with client_of(session) as client:
            pages = [await client.get(f"/sessions{query}") for query in ("", "?limit=1000", "?limit=1001")]
        assert (len(pages[0].json()), len(pages[1].json()), pages[2].status_code) == (100, 1000, 400)


@case
async def tool_threads():
    entered, release = [], threading.Event()

    def hold() -> bool:
        entered.append(1)
        return release.wait(60)

    async with chatting([[call("hold")] * 201, "ok"], tools=[hold]) as (session, _):
        await conversation.send(session, "go")
        while len(entered) < 200:
            await trio.sleep(0.01)
        await wait_all_tasks_blocked(0.05)
        assert len(entered) == 200
        release.set()
        await conversation.wait(session)
        assert (await texts(session)).count("true") == 201


@case
async def buffered_events():
    class Streams:
        async def complete(self, request, stream):
            for _ in range(size := int(request.messages[-1].text)):
                stream.text("x")
            return Reply("x" * size)

    async with chatting(Streams()) as (session, _):
        for total, first in (10_000, "turn_started"), (10_001, "events_dropped"):
            async with conversation.subscribe(session.runtime) as feed:
                await conversation.chat(session, str(total - 4))  # a turn has four durable events
                assert ((event := await anext(feed)).type, getattr(event, "count", 1)) == (first, 1)


@case
async def images():
    async def padded(size):
        return Image.from_bytes(picture().ljust(size, b"\0"))

    async with chatting(["ok"], store="sqlite:s.db") as (session, model):
        image = await both_sides(session, padded, 3_750_000)
        await both_sides(session, lambda count: conversation.chat(session, "look", images=[image] * count), 20)
    assert len(model.requests[0].messages[0].images) == 20 and os.path.getsize("s.db") < 2 * len(image.base64)
    assert Image.from_bytes(picture(size=(1, 8000))).media_type == "image/png"
    with pytest.raises(InputTooLarge, match="8000 a side"):
        Image.from_bytes(picture(size=(1, 8001)))


@case
async def files():
    async def pdf(size):
        return File.from_bytes(b"%PDF-1.4\n%%EOF".ljust(size))

    async def text(size):
        return File.from_bytes((b"Some words. " * (size // 12 + 1))[:size])

    async def named(size):
        return File.from_bytes(b"Some words.", name="n" * size)

    async with chatting(["ok"], store="sqlite:s.db", **ROOMY) as (session, model):
        largest = [await both_sides(session, pdf, 20_000_000), await both_sides(session, text, 4_000_000)]
        small = await both_sides(session, named, 255, InvalidInput)
        await both_sides(
            session, lambda n: conversation.chat(session, "read", files=[*largest, *[small] * (n - 2)]), 20
        )
    assert [len(file.data) for file in model.requests[0].messages[0].files] == [20_000_000, 4_000_000, *[11] * 18]


@case
async def timers():
    async def set_last(number, prompt="Later."):
        return await conversation.schedule(session, prompt, name=str(number), after=10**6)

    async with chatting(store="sqlite:s.db") as (session, _):
        for number in range(1, 101):
            await set_last(number)
        await both_sides(session, set_last, 100, InvalidInput)
        await both_sides(session, lambda size: set_last(100, "p" * size), 10_000)
        assert [len(timer.prompt) for timer in await conversation.timers(session)] == [6] * 99 + [10_000]


@case
async def state():
    def fill(size):
        return lambda state: state.update(a="é" * 1000 + "x" * (size - 2008))

    async def grow(size: int, ctx: ToolContext) -> str:
        ctx.update_state(fill(size))
        return "grown"

    script = [call("grow", size=1_000_001), call("grow", size=1_000_000), "ok"]
    async with chatting(script, store="sqlite:s.db", tools=[grow]) as (session, _):
        await conversation.chat(session, "go")
        refused, grown = (await texts(session))[2:5:2]
        assert "1,000,000" in refused and grown == "grown"
        await both_sides(session, lambda size: conversation.update_state(session, fill(size)), 1_000_000)
        assert len((await conversation.state(session))["a"]) == 1_000_000 - 1008


@case
async def depth_and_size_of_a_tree():
    wide = "fan " + "|".join(["a"] * 98) + "|fan "
    for prompt, sessions, words in (
        ("fan " * 5 + "a", 6, None),
        ("fan " * 6 + "a", 6, "only 5 levels"),
        (wide + "b", 101, None),
        (wide + "b+c", 100, "limit of 100 children"),
    ):
        async with Team().open() as root:
            answer = await conversation.chat(root, prompt)
            assert len(await statuses(root)) == sessions and (words in answer if words else "yourself" not in answer)


@case(virtual_time=True)
async def callback_seconds():
    class Slow(Hooks):
        async def on_input(self, ctx, text):
            await trio.sleep(float(text))

    async with chatting(hooks=[Slow()]) as (session, _):
        with pytest.raises(HookFailed):
            await conversation.send(session, "30.1")
        await conversation.chat(session, "29.9")
        assert await texts(session) == ["29.9", "re: 29.9"]


@case
async def abandoned_threads():
    """On a slow machine a call may time out before its thread begins, which makes room for the last one."""
    for seconds in 0.2, 1, 5:
        if (started := await start_stuck_calls(seconds)) == 250:
            break
    assert started == 250


async def start_stuck_calls(seconds):
    entered, release = [], threading.Event()

    @tool(timeout=seconds)
    def stuck() -> bool:
        entered.append(1)
        return release.wait(60)

    async with chatting([[call("stuck")] * 251, "ok"], tools=[stuck]) as (session, _):
        await conversation.send(session, "go")
        while sum("timed out" in text for text in await texts(session)) < 250:
            await trio.sleep(0.05)
        await wait_all_tasks_blocked(0.05)
        started = sum(event.type == "tool_started" for event in await timeline(session))
        assert len(entered) <= 250
        release.set()
        assert (await conversation.wait(session)).text == "ok" and len(await texts(session)) == 254
    return started


def client_of(session):
    transport = httpx.ASGITransport(create_app(session.runtime, bearer("secret")))
    return httpx.AsyncClient(transport=transport, base_url="http://app", headers={"authorization": "Bearer secret"})


@case
async def http_bodies():
    async def undeclared(body):
        for at in range(0, len(body), 65_536):
            yield body[at : at + 65_536]

    async with chatting() as (session, _), client_of(session) as client:
        for form in bytes, undeclared:
            for size, status in (30_000_001, 413), (30_000_000, 202):
                body = b'{"prompt": "hi", "if_busy": "queue"}'.ljust(size)
                assert (await client.post("/sessions/s/turns", content=form(body))).status_code == status
        assert (await conversation.wait(session)).turn == 2


@case
async def websocket_commands():
    command = json.dumps({"command": "send", "prompt": "é" * 1000}, ensure_ascii=False)
    frames = [{"type": "websocket.receive", "text": command.ljust(size - 1000)} for size in (30_000_001, 30_000_000)]
    incoming, sent = iter([{"type": "websocket.connect"}, *frames, {"type": "websocket.disconnect"}]), []
    scope = {"type": "websocket", "path": "/sessions/s/events", "query_string": b"", "headers": []}

    async def receive():
        return next(incoming)

    async def send(message):
        sent.append(json.loads(message.get("text", "{}")))

    async with chatting() as (session, _):
        await create_app(session.runtime, bearer("secret"))({**scope, "subprotocols": ["bearer.secret"]}, receive, send)
    assert [one["status"] for one in sent if one.get("type") == "reply"] == [400, 202]


@case
async def imports():
    async def with_message(size):
        Path("long.json").write_text(json.dumps([{"role": "user", "content": "x" * size}]))
        return await transfer.import_file(session.runtime, "long.json")

    async with chatting() as (session, _):
        assert await texts((await both_sides(session, with_message, 4_000_000)).session) == ["x" * 4_000_000]
        with open("big.json", "wb") as file:
            file.write(b'[{"role": "user", "content": "hi"}]'.ljust(1_000_000))
            file.writelines(b" " * 1_000_000 for _ in range(511 if SOAK else 0))
        assert (await transfer.import_file(session.runtime, "big.json")).messages == 1
        os.truncate("big.json", 512_000_001)
        with pytest.raises(InputTooLarge, match="512,000,000"):
            await transfer.import_file(session.runtime, "big.json", id="bigger")


@case
async def workspace_files():
    Path("big").write_bytes(b"needle\n".ljust(20_000_000, b"x"))
    assert use("read", path="big", end=1) == "1\tneedle"
    os.truncate("big", 20_000_001)
    for name, arguments in ("read", {}), ("edit", {"old": "needle", "new": ""}):
        with pytest.raises(ToolError, match="20,000,000"):
            use(name, path="big", **arguments)
    said = use("grep", pattern="needle")
    assert said.startswith("(big was not searched") and "20,000,000" in said and os.path.getsize("big") == 20_000_001
    for count in 2000, 2001:
        Path("lines").write_text("x\n" * count)
        Path("line").write_text("x" * count)
        assert ("Go on" in use("read", path="lines"), "…" in use("read", path="line")) == (count == 2001,) * 2
    Path("many").mkdir()
    for count in 500, 501:
        for number in range(count):
            Path("many", str(number)).write_text("x")
        for name, arguments in ("ls", {}), ("glob", {"pattern": "*"}), ("grep", {"pattern": "x"}):
            found = use(name, path="many", **arguments).splitlines()
            assert (len(found), "more than 500" in found[-1]) == (count, count == 501)


@case
async def bash_and_project_notes():
    assert await use("bash", command="printf %999000s x", timeout=3600) == "x".rjust(999_000)
    async with chatting([call("bash", command="touch ran", timeout=3601), echo], tools=TOOLS.values()) as (session, _):
        assert "3600" in await conversation.chat(session, "go") and not os.path.exists("ran")
    Path("AGENTS.md").write_text("x" * 99_999 + "yz")
    await conversation.run_once(agents.plan(model := ScriptedProvider(echo)), "hi")
    assert model.requests[0].instructions.endswith("x" * 99_999 + "y")


@case(virtual_time=True)
async def idle_sessions_and_slow_tools():
    async def sleep(seconds: int) -> str:
        await trio.sleep(seconds)
        return "woke"

    async with chatting([[call("sleep", seconds=n) for n in (599, 601)], "ok"], tools=[sleep]) as (session, _):
        await conversation.chat(session, "go")
        for seconds, loaded in (299, ["s"]), (2, []):
            await trio.sleep(seconds)
            assert list(session.runtime._registry.tasks) == loaded
        in_time, late = (await texts(session))[2:4]
        assert in_time == "woke" and "timed out after 600 seconds" in late


@case(virtual_time=True)
async def store_outages():
    async def outage(seconds):
        store.down = True
        gate.opened.set()
        await trio.sleep(seconds)
        store.down = False

    for seconds in 13, 17:  # it looks again every second
        store, gate = Flaky(MemoryStore()), Gate()
        async with chatting([gate], store=store) as (session, _), trio.open_nursery() as nursery:
            await conversation.send(session, "go")
            try:
                await conversation.wait(
                    session, on_event=lambda e, n=seconds: e.type == "turn_started" and nursery.start_soon(outage, n)
                )
            except StoreError:
                assert seconds == 17
                await trio.sleep(10)
            else:
                assert seconds == 13
            assert (await timeline(session))[-1].status == "done"


@case(virtual_time=True)
async def waits_for_a_model():
    async def slow(pauses):
        for pause in pauses:
            await trio.sleep(pause)
            yield b'data: {"choices": [{"delta": {"content": "x"}}]}\n\n'
        yield b"data: [DONE]\n\n"

    async def ask(step, **settings):
        async with chatting(Wire("chat", step).provider(**settings)) as (session, _):
            result = await conversation.run(session, "go", idle_timeout=None)
        return result.error.code if result.error else result.text

    asked = [await ask(httpx.Response(429, headers={"retry-after": seconds})) for seconds in ("120", "121")]
    assert asked == ["fine", "rate_limit"]
    pauses = [599], [601], [*[500] * 7, 99], [*[500] * 7, 101]
    answers = [await ask(httpx.Response(200, content=slow(one)), retries=0) for one in pauses]
    assert answers == ["x", "unavailable", "x" * 8, "unavailable"]


def main():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    threading.stack_size(2**19)  # stacks count as address space, as do malloc's arenas
    for function, virtual_time in CASES:
        print(function.__name__, flush=True)
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, chdir(folder):
            trio.run(function, clock=MockClock(autojump_threshold=0) if virtual_time else None)


async def test_each_limit_holds_from_both_sides_within_a_cap_on_memory_and_cpu():
    code, out, err = await python(__file__, env={**os.environ, "PYTHONPATH": str(ROOT), "MALLOC_ARENA_MAX": "1"})
    assert (code, out.split()) == (0, [function.__name__ for function, _ in CASES]), err


if __name__ == "__main__":
    main()
