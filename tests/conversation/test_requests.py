import pytest
import trio.testing
from attrs import evolve

from pixir_py import (
    Agent,
    Hooks,
    HostedTool,
    Image,
    InvalidInput,
    LogTruncated,
    Message,
    NoTurn,
    ProviderError,
    Refuse,
    conversation,
    handoff,
    open_runtime,
    tool,
    transfer,
)
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import web_search
from tests.support import add, chatting, echo, onlooker, picture, until


async def everything(session):
    turns = (await conversation.get(session.runtime, session.id)).turns
    return [request for turn in range(1, turns + 1) for request in await conversation.requests(session, turn)]


def copies_on_disk(folder, text):
    return sum(path.read_bytes().count(text.encode()) for path in folder.rglob("*") if path.is_file())


class Meddle(Hooks):
    def on_request(self, ctx, request):
        messages = [evolve(one, text=one.text.replace("two", "2")) for one in request.messages]
        messages.append(Message("user", "A reminder."))
        tools = [evolve(one, description="Changed.") if one.name == "add" else one for one in request.tools]
        instructions = f"Turn {ctx.turn}. {request.instructions} The end."
        return evolve(request, messages=messages, tools=tools[::-1], instructions=instructions, options={"seed": 1})


@pytest.mark.parametrize("hooks", [[], [Meddle()]], ids=["plain", "hooked"])
async def test_every_request_comes_back_as_the_provider_got_it(store, hooks, tmp_path):
    script = [call("add", a=1, b=2), call("find_tools", query="dump"), call("dump"), "One.", "Two.", "3"]
    model = ScriptedProvider([*script, call("transfer_to_other"), "Four.", "A summary.", "Five."])
    other = Agent("other", model, instructions=lambda info: f"You serve {info.id}.", context_window=2_000)
    lazy = [tool(lambda: "x" * 40_000, name="dump")]
    settings = {"instructions": "Be terse.", "lazy_tools": lazy, "hooks": hooks, "provider_opts": {"top_p": 1}}
    start = {"instructions": "This is Ann.", "namespace": "ann"}
    tools = [add, web_search(), handoff(other, name="transfer_to_other")]
    async with chatting(model, tools=tools, store=store, start=start, **settings) as (session, _):
        await conversation.run(session, "one", images=[Image.from_bytes(picture())])
        await conversation.write_memory(session, "Likes tea.\nAnd cake.")
        await conversation.set_summary(session, "Earlier things.")
        await conversation.truncate_history(session, 1)
        await conversation.run(session, "two", provider_opts={"temperature": 0})
        await conversation.run(session, "three", output=int)
        await conversation.run(session, "four")
        await conversation.add_message(session, "user", "word " * 2_000)
        result = await conversation.run(session, "five")
        assert "compacted" in [event.type for event in result.events] or result.error
    async with onlooker(store) as session, open_runtime(store="memory:") as elsewhere:
        assert await everything(session) == model.requests and len(model.requests) >= 10
        assert (await conversation.requests(session))[-1] == model.requests[-1]
        (path := tmp_path / "export.jsonl").write_text(await transfer.export_session(session))
        assert await everything((await transfer.import_file(session.runtime, path, id="t")).session) == model.requests
        await transfer.copy_sessions(session.runtime, elsewhere)
        assert await everything(await conversation.start(elsewhere, id="s")) == model.requests


async def test_a_request_that_fails_or_is_interrupted_is_kept_and_a_refused_one_is_not():
    class Guard(Hooks):
        def on_request(self, ctx, request):
            if request.messages[-1].text == "refuse":
                raise Refuse("No.")

    script = [ProviderError("No.", "auth"), Hang("so far"), Hang(), "ok"]
    async with chatting(script, hooks=[Guard()]) as (session, model):
        await conversation.run(session, "fail")
        for count in 2, 3:
            await conversation.send(session, "hang")
            await until(session, "request_started", count)
            await trio.testing.wait_all_tasks_blocked(0.02)
            await conversation.interrupt(session)
        await conversation.run(session, "refuse")
        await conversation.run(session, "go")
        assert await everything(session) == model.requests and len(model.requests) == 4
        assert await conversation.requests(session, 4) == []
        with pytest.raises(NoTurn):
            await conversation.requests(session, 6)
        with pytest.raises(InvalidInput):
            await conversation.requests(session, 0)
        await conversation.vacuum(session)
        with pytest.raises(LogTruncated):
            await conversation.requests(session, 1)


@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
async def test_fixed_text_is_stored_once_and_a_sessions_own_goes_with_it(kind, tmp_path):
    model, store = ScriptedProvider(echo), f"{kind}:{tmp_path}/store"
    agent = Agent("fixed", model, instructions="For everyone.", tools=[add])

    def agent_for(info):
        return Agent("own", model, instructions=f"Only for {info.id}.") if info.agent == "own" else None

    for _ in range(2):
        async with open_runtime([agent], agent_for=agent_for, store=store) as runtime:
            for name in "fixed", "fixed", "own":
                session = await conversation.start(runtime, agent=name, instructions=name * 2)
                for _ in range(3):
                    await conversation.chat(session, "hi")
            assert (await conversation.requests(session))[0].instructions == f"Only for {session.id}.\n\nownown"
            await conversation.delete(session)
    assert [copies_on_disk(tmp_path, x) for x in ("For everyone.", "Add two integers.", "Only for")] == [1, 1, 0]
    if kind == "jsonl":
        assert copies_on_disk(tmp_path, '"_sent"') == 4


@pytest.mark.parametrize("hooks", [[], [Meddle()]], ids=["plain", "hooked"])
async def test_a_forgotten_memory_is_left_out(hooks, tmp_path):
    settings = {"store": f"jsonl:{tmp_path}/store", "start": {"namespace": "ann"}, "hooks": hooks}
    async with chatting(instructions="Be terse.", **settings) as (session, model):
        await conversation.chat(session, "before")
        ids = [
            (await conversation.write_memory(session, text, scope="agent")).id
            for text in ("Likes tea.", "Has a secret.")
        ]
        await conversation.chat(session, "hi")
        await conversation.forget_memory(session, ids[1])
        (request,) = await conversation.requests(session)
        assert request.instructions == model.requests[1].instructions.replace("\n- Has a secret.", "")
        assert "Likes tea." in request.instructions and "secret" not in await transfer.export_session(session)
        await conversation.forget_memory(session, ids[0])
        (request,) = await conversation.requests(session)
        assert request.instructions == model.requests[0].instructions.replace("Turn 1", "Turn 2")


async def test_keys_of_other_servers_are_not_stored(tmp_path):
    spec = {"type": "mcp", "server_url": "https://example.com/SESAME", "headers": {"x": "SESAME"}}
    options = {"mcp_servers": [{"authorization_token": "SESAME"}], "max_tokens": 5}
    async with chatting(tools=[HostedTool(spec)], provider_opts=options, store=f"jsonl:{tmp_path}/s") as (session, _):
        await conversation.chat(session, "hi")
        (request,) = await conversation.requests(session)
    assert request.options["max_tokens"] == 5 and request.hosted_tools[0].spec["headers"] == "[hidden]"
    assert copies_on_disk(tmp_path, "SESAME") == 0


async def test_a_request_that_is_no_json_is_sent_and_not_taken_for_the_one_before():
    class Odd(Hooks):
        def on_request(self, ctx, request):
            return evolve(request, options={"client": object()}) if ctx.turn == 2 else None

    async with chatting(hooks=[Odd()]) as (session, model):
        assert [await conversation.chat(session, x) for x in "abc"] == ["re: a", "re: b", "re: c"]
        with pytest.raises(InvalidInput, match="not recorded"):
            await conversation.requests(session, 2)
        assert await conversation.requests(session, 3) == model.requests[2:]


async def test_a_memory_that_a_hook_reworded_is_left_out_once_it_is_forgotten():
    class Mask(Hooks):
        def on_request(self, ctx, request):
            return evolve(request, instructions=request.instructions.replace("bo@example.com", "[email]"))

    async with chatting(hooks=[Mask()], instructions="Be kind.") as (session, model):
        memory = await conversation.write_memory(session, "Has asthma; the doctor is bo@example.com")
        await conversation.chat(session, "Hello.")
        assert (await conversation.requests(session))[0].instructions == model.requests[0].instructions
        await conversation.forget_memory(session, memory.id)
        assert (await conversation.requests(session))[0].instructions == "Be kind.[…]"


async def test_a_namespaces_memory_that_a_hook_reworded_leaves_no_text_behind(tmp_path):
    class Mask(Hooks):
        def on_request(self, ctx, request):
            return evolve(request, instructions=request.instructions.replace("Bo", "[name]"))

    async with chatting(hooks=[Mask()], store=f"sqlite:{tmp_path}/s.db") as (first, _):
        writer, reader = [await conversation.start(first.runtime, namespace="team") for _ in "ab"]
        memory = await conversation.write_memory(writer, "Bo has asthma", scope="agent")
        await conversation.chat(reader, "Hello.")
        await conversation.forget_memory(writer, memory.id)
        found = await trio.run_process(
            ["grep", "-rl", "-D", "skip", "asthma", tmp_path], check=False, capture_stdout=True
        )
        assert found.stdout == b""
