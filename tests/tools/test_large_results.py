import json
import re
import sys

import attrs
import pytest
import trio

from pixir_py import (
    Agent,
    Delegate,
    Hooks,
    InvalidInput,
    Limits,
    Message,
    ProviderError,
    conversation,
    open_runtime,
    subagent,
    tool,
    transfer,
)
from pixir_py.providers import Reply
from pixir_py.stores import JSONLStore, MemoryStore
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import MCPServer, workspace_tools
from tests.support import chatting, echo, onlooker, texts, timeline, until

NEEDLE = "ERROR the disk caught fire é\ud800"
LINES = [f"{number} all is well" for number in range(80_000)]
LOG = "\n".join([*LINES[:40_000], NEEDLE, *LINES[40_000:]])


def giving(text, name="dump", **settings):
    return tool(lambda: text, name=name, **settings)


def first_id(messages):
    return next(message.call_id for message in messages if message.role == "tool")


def reading(**arguments):
    return lambda request: call("read_result", **{"id": first_id(request.messages), **arguments})


async def whole(session):
    return await conversation.tool_result(session, first_id(await conversation.history(session)))


async def read(text, limits=None, **arguments):
    """What `read_result` gives for a result with this text."""
    async with chatting([call("dump"), reading(**arguments), "ok"], tools=[giving(text)], limits=limits) as (
        session,
        _,
    ):
        await conversation.chat(session, "go")
        result = (await conversation.history(session))[-2]
        assert result.whole is None and len(result.text) <= 30_000
        return result.text


async def test_the_model_finds_the_line_in_the_middle(store):
    script = [call("dump"), reading(pattern="^ERROR"), "found", "again"]
    async with chatting(script, tools=[giving(LOG)], store=store) as (session, model):
        await conversation.chat(session, "go")
        await conversation.chat(session, "more")
    excerpt, found = model.requests[1].messages[-1], model.requests[2].messages[-1]
    assert len(excerpt.text) <= 30_000 and f"{len(LOG):,}" in excerpt.text and excerpt.call_id in excerpt.text
    assert found.text == f"{LOG.index(NEEDLE)}:{NEEDLE}"
    assert [[one.name for one in x.tools] for x in model.requests] == [["dump"], *[["dump", "read_result"]] * 3]
    async with onlooker(store) as session:
        assert await whole(session) == LOG
        assert await conversation.tool_result(session, found.call_id) == found.text
        assert sum(len(json.dumps(event.to_json())) for event in await timeline(session)) < 50_000
        with pytest.raises(InvalidInput, match="no result"):
            await conversation.tool_result(session, "call_0")


async def test_pages_add_up_to_the_whole_even_if_a_hook_lengthens_them():
    class Quote(Hooks):
        def on_result(self, ctx, call, text):
            return f"{'>' * 500}{text}" if call.name == "read_result" else None

    def page_on(request):
        start = re.search(r"start=(\d+)", request.messages[-1].text)
        return reading(start=int(start[1]))(request) if start else "done"

    text = json.dumps(LINES[:5_000])
    async with chatting([call("dump"), *[page_on] * 9], tools=[giving(text)], hooks=[Quote()]) as (session, _):
        await conversation.chat(session, "go")
        head, *pages = [message.text for message in await conversation.history(session) if message.role == "tool"]
    assert "".join(page.lstrip(">").partition("\n")[0] for page in [head, *pages]) == text


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({"pattern": "needle"}, r"^4999800:a{200}needlea{394}$"),
        ({"pattern": "a"}, "There are more"),
        ({"pattern": "x*"}, "There are more"),
        ({"pattern": "needle", "start": 6_000_000}, "Nothing was found"),
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "repeats too much"),
        ({"pattern": "(" * 900 + ")" * 900}, "not a regular expression"),
        ({"start": 10**20}, "only 10,000,006 characters|did not run"),
        ({"start": -1}, "did not run"),
        ({"id": "call_0"}, "no result with the id"),
    ],
)
async def test_one_long_line_gives_a_bounded_answer(arguments, wanted):
    assert re.search(wanted, await read("a" * 5_000_000 + "needle" + "a" * 5_000_000, **arguments))


async def test_a_slow_pattern_is_given_up():
    assert "takes too long" in await read("a" * 40_000 + "b", pattern="(a|aa)+$")


@pytest.mark.parametrize("unit", ["x", "é", "🙂"])
async def test_past_the_limit_the_result_says_what_was_dropped(unit):
    limits = Limits(result_bytes=100_000)
    async with chatting([call("dump"), "ok"], tools=[giving(f"<{unit * 150_000}>")], limits=limits) as (session, _):
        await conversation.chat(session, "go")
        kept, excerpt = await whole(session), (await texts(session))[2]
    assert 99_900 < len(kept.encode()) <= 100_000 and kept.startswith("<") and f"{unit}>" in kept
    assert f"{150_000 - kept.count(unit):,} characters in the middle were dropped" in excerpt


@pytest.mark.parametrize("limit", [100_000, 5_000_000])
async def test_a_commands_output_is_kept_up_to_the_limit(limit):
    script = [call("bash", command="seq 200000; exit 3"), "ok"]
    async with chatting(script, tools=workspace_tools(), limits=Limits(result_bytes=limit)) as (session, _):
        await conversation.chat(session, "go")
        text, excerpt = await whole(session), (await texts(session))[2]
    assert text.startswith("1\n2\n") and excerpt.endswith("[Exit code 3.]") and len(text) <= limit
    assert ("\n100000\n" in text, "bytes in the middle were dropped" in excerpt) == (limit > 100_000, limit == 100_000)


async def test_a_resolved_value_is_stored_once_by_a_runtime_without_the_agent(store):
    async with chatting([call("ask"), "ok"], tools=[giving(None, "ask", deferred=True)], store=store) as (session, _):
        await conversation.run(session, "go")
        (wait,) = await conversation.pending_waits(session)
        async with onlooker(store) as other:
            for _ in range(2):
                await conversation.resolve(other, wait.id, LOG)
            assert await whole(await conversation.fork(other)) == LOG
        await conversation.resume(session)
        assert (await conversation.wait(session)).text == "ok" and await whole(session) == LOG
        assert max(len(json.dumps(event.to_json())) for event in await timeline(session)) < 40_000


async def test_childrens_long_answers_are_whole_and_no_error():
    answer = "x" * 200_000
    model = ScriptedProvider([call("dump"), "ok"])
    agents = [Agent("boss", model, tools=[giving([Delegate("writer", "a"), Delegate("writer", "b")])])]
    async with open_runtime([*agents, Agent("writer", ScriptedProvider(lambda _: answer))], store="memory:") as runtime:
        await conversation.chat(session := await conversation.start(runtime), "go")
        assert json.loads(await whole(session)) == [answer] * 2 and not model.requests[1].messages[-1].is_error
        assert max(len(json.dumps(event.to_json())) for event in await timeline(session)) < 40_000


async def test_a_background_childs_long_answer_is_cut_and_can_be_read(tmp_path):
    def look(request):
        return call("read_result", id=re.search('id="(.*?)"', request.messages[-1].text)[1], pattern="ERROR")

    async def answer(request):
        await until(session, "turn_ended")
        return Reply(LOG)

    writer = subagent(Agent("writer", ScriptedProvider(answer)), background=True)
    async with chatting([call("writer", task="Write."), "ok", look, echo], tools=[writer]) as (session, _):
        await conversation.chat(session, "go")
        await until(session, "turn_ended", 2)
        (told,) = [message for message in await conversation.history(session) if message.source == "agent"]
        assert len(told.text) <= 30_000 and "caught fire" in (await texts(session))[-1]
        await conversation.vacuum(session)
        assert (await conversation.tool_result(await conversation.fork(session), told.call_id)).endswith(LOG)
        (path := tmp_path / "export.jsonl").write_text(await transfer.export_session(session))
    async with open_runtime([Agent("helper", hooks=[RedactInput()])], store="memory:") as runtime:
        screened = (await transfer.import_file(runtime, path)).session
        assert "disk [redacted]" in await conversation.tool_result(screened, told.call_id)


class RedactInput(Hooks):
    def on_input(self, ctx, text):
        return text.replace("caught fire", "[redacted]")


class Redact(Hooks):
    def on_result(self, ctx, call, text):
        return text.replace("caught fire", "[redacted]")


def on_disk(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


async def test_the_stored_text_is_what_the_hooks_left(tmp_path):
    store = JSONLStore(tmp_path)
    async with chatting([call("dump"), "ok"], tools=[giving(LOG)], hooks=[Redact()], store=store) as (session, _):
        await conversation.chat(session, "go")
    assert on_disk(tmp_path, "disk [redacted]") and not on_disk(tmp_path, "caught fire")


async def test_a_result_goes_wherever_its_session_does(store, tmp_path):
    async with chatting([call("dump"), "ok", reading(pattern="ERROR"), echo], tools=[giving(LOG)], store=store) as (
        session,
        _,
    ):
        runtime = session.runtime
        await conversation.chat(session, "go")
        await conversation.set_history(session, [Message("user", "first"), *await conversation.history(session)])
        await conversation.vacuum(session)
        fork = await conversation.fork(session)
        (path := tmp_path / "export.jsonl").write_text(await transfer.export_session(session))
        async with open_runtime(store=MemoryStore()) as other:
            await transfer.copy_sessions(runtime, other)
            assert await whole(await conversation.start(other, id="s")) == LOG
        salvaged = await transfer.salvage(runtime, "s")
        await conversation.delete(session)
        imported = (await transfer.import_file(runtime, path, id="t")).session
        assert [await whole(one) for one in (fork, salvaged, imported)] == [LOG] * 3
        assert "caught fire" in await conversation.chat(fork, "look")
        assert (await transfer.diagnose(runtime))[1] == []
    async with open_runtime([Agent("helper", "openai:x", hooks=[Redact()])], store="memory:") as runtime:
        screened = (await transfer.import_file(runtime, path)).session
        assert await whole(screened) == LOG.replace("caught fire", "[redacted]")


@pytest.mark.parametrize("how", ["set", "add"])
async def test_an_excerpt_that_is_put_back_gets_its_whole_text_back(how):
    script = [call("dump"), "ok", call("dump"), "ok", reading(pattern="ERROR"), echo]
    async with chatting(script, tools=[giving(LOG)]) as (session, _):
        await conversation.chat(session, "one")
        await conversation.chat(session, "two")
        history = await conversation.history(session)
        await conversation.truncate_history(session, 4 if how == "set" else 0)
        if how == "set":
            await conversation.set_history(session, history)
        else:
            for message in history:
                await conversation.add_message(session, message)
        assert await conversation.history(session) == history
        await conversation.vacuum(session)
        assert await whole(session) == LOG and "caught fire" in await conversation.chat(session, "look")


async def test_a_session_reads_only_its_own_results():
    async with chatting([call("dump"), "ok", lambda _: theirs, echo], tools=[giving(LOG)]) as (session, _):
        await conversation.chat(session, "go")
        theirs = reading(pattern="ERROR")(attrs.make_class("Seen", ["messages"])(await conversation.history(session)))
        assert "no result with the id" in await conversation.chat(await conversation.start(session.runtime), "go")


@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
@pytest.mark.parametrize("edit", ["drop", "rewrite"])
async def test_a_vacuum_erases_a_result_that_has_left_the_history(tmp_path, kind, edit):
    async with chatting([call("dump"), "ok"], tools=[giving(LOG)], store=f"{kind}:{tmp_path}/store") as (session, _):
        await conversation.chat(session, "go")
        history = await conversation.history(session)
        edited = [attrs.evolve(one, text="gone") if one.whole else one for one in history]
        await conversation.set_history(session, edited if edit == "rewrite" else [])
        assert await conversation.tool_result(session, first_id(history)) == (LOG if edit == "drop" else "gone")
        assert on_disk(tmp_path, "caught fire")
        await conversation.vacuum(session)
        assert not on_disk(tmp_path, "caught fire")


async def test_a_damaged_blob_is_found_and_the_session_goes_on(tmp_path):
    script = [call("dump"), "ok", reading(), echo]
    async with chatting(script, tools=[giving(LOG)], store=JSONLStore(tmp_path / "store")) as (session, _):
        await conversation.chat(session, "go")
        max(tmp_path.glob("store/*.blobs/*"), key=lambda path: path.stat().st_size).write_text("other")
        assert [finding.kind for finding in (await transfer.diagnose(session.runtime))[1]] == ["damaged"]
        assert "damaged" in await conversation.chat(session, "look")
        assert "left out" in await whole(await transfer.salvage(session.runtime, "s"))


async def test_old_results_are_cleared_many_at_once_and_need_no_summary(store):
    numbered = tool(lambda number: f"<{number}> " + "word " * 600, name="dump")
    script = [*(call("dump", number=number) for number in range(40)), reading(), echo]
    async with chatting(script, tools=[numbered], context_window=20_000, store=store) as (session, model):
        result = await conversation.run(session, "go")
        cleared = [len(event.messages) for event in result.events if event.type == "results_cleared"]
        assert result.text.startswith("re: <0> word") and await conversation.summary(session) == ""
        assert 2 <= len(cleared) <= 3 and min(cleared) >= 8
        assert all(request.messages[-1].whole is None for request in model.requests)
        await conversation.vacuum(session)
        assert (await whole(await conversation.fork(session))).startswith("<0> word")


async def test_an_overflow_clears_results_first():
    overflow = ProviderError("Too long.", "overflow")
    script = [*[call("dump")] * 8, overflow, "ok"]
    async with chatting(script, tools=[giving("word " * 600)]) as (session, _):
        kinds = [event.type for event in (await conversation.run(session, "go")).events]
    assert "results_cleared" in kinds and "compaction_started" not in kinds and kinds[-2] == "assistant_message"


async def test_an_mcp_servers_result_is_whole(tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\nserver = MCPServer('big')\n"
        "@server.tool()\ndef dump() -> str:\n    return 'x' * 1_000_000 + 'needle' + 'x' * 1_000_000\nserver.run()"
    )
    server = MCPServer("big", command=sys.executable, args=[str(tmp_path / "server.py")])
    with trio.fail_after(120):
        async with chatting([call("big__dump"), "ok"], toolsets=[server]) as (session, _):
            await conversation.chat(session, "go")
            assert (await whole(session)).index("needle") == 1_000_000


@pytest.mark.parametrize(("count", "offered"), [(127, 128), (128, 118), (129, 130)])
async def test_read_result_does_not_take_an_agent_over_the_cap_on_tools(count, offered):
    tools = [giving("x" * 40_000, f"dump{number}") for number in range(count)]
    async with chatting([call("dump0"), "Done."], tools=tools) as (session, model):
        await conversation.chat(session, "Go.")
    assert [len(request.tools) for request in model.requests] == [count, offered]
    assert "read_result" in [one.name for one in model.requests[1].tools]


async def test_a_turn_that_is_a_call_has_the_whole_result_as_its_value_and_its_text():
    async def lines() -> tuple[str, ...]:
        return (NEEDLE, *LINES[:5_000])

    async with chatting(tools=[lines]) as (session, _):
        result = await conversation.run(session, call("lines"))
        assert result.value == await lines() and tuple(json.loads(result.text)) == result.value
        assert "characters left out" in (await texts(session))[-1]  # which a model may read later


@pytest.mark.parametrize("deferred", [False, True])
async def test_the_outbox_posts_the_whole_result_of_a_turn_that_is_a_call(deferred):
    send, posts = trio.open_memory_channel(10)
    async with chatting(tools=[giving(None if deferred else LOG, deferred=deferred)], outbox=send.send) as (session, _):
        await conversation.send(session, call("dump"))
        if deferred:
            await conversation.resolve(session, (await posts.receive()).wait.id, LOG)
        assert ((post := await posts.receive()).text == LOG, post.excerpt_of) == (True, None)
