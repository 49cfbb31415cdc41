"""A vendor's own tools: what is offered, what the reply tells, and what goes back."""

import json
from pathlib import Path

import pytest
from attrs import evolve

from pixir_py import (
    Agent,
    Citation,
    Hooks,
    HostedCall,
    HostedTool,
    InvalidInput,
    Message,
    Usage,
    conversation,
    handoff,
    subagent,
    transfer,
)
from pixir_py.providers import make_provider
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import web_search
from tests.providers.support import APIS, Sink, Wire, bytewise, decode, event, refusal
from tests.providers.test_recordings import in_random_pieces, load, opaque_in
from tests.providers.test_requests import request_type
from tests.providers.typed_dicts import misfit
from tests.support import add, assert_deltas_add_up, chatting, recordings

RECORDED = [*recordings("hosted/anthropic"), *recordings("hosted/responses")]
PAGE = Citation("https://news.example/oslo", "Oslo today")

CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}}
FOUND = {"type": "web_search_result", "url": PAGE.url, "title": PAGE.title, "encrypted_content": "sealed"}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [FOUND]}
QUOTE = {"type": "web_search_result_location", "url": PAGE.url, "title": PAGE.title, "cited_text": "Sun in Oslo"}
CITED = {"type": "text", "text": "Sun in Oslo.", "citations": [QUOTE | {"encrypted_index": "place"}]}
LOOKING = {"type": "text", "text": "Looking. "}
OWN_CALL = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1, "b": 2}}

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "Oslo"}}
OPENING = SEARCH | {"id": "ws_2", "action": {"type": "open_page", "url": PAGE.url}}
NOTE = {"type": "url_citation", "url": PAGE.url, "title": PAGE.title, "start_index": 0, "end_index": 3}
ANSWER = {"type": "message", "role": "assistant", "id": "msg_1", "status": "completed"}
ANSWER |= {"content": [{"type": "output_text", "text": "Sun in Oslo.", "annotations": [NOTE, NOTE]}]}


def claude(*blocks, reason="end_turn", input_tokens=100, **delta):
    usage = {
        "input_tokens": input_tokens,
        "output_tokens": 10,
        "server_tool_use": {"web_search_requests": int(RESULT in blocks)},
    }
    starts = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
    end = {"type": "message_delta", "delta": {"stop_reason": reason, **delta}, "usage": usage}
    return b"".join(map(event, [*starts, end, {"type": "message_stop"}]))


def gpt(*items, input_tokens=100, **fields):
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    response = {"status": "completed", "usage": {"input_tokens": input_tokens, "output_tokens": 10}, **fields}
    return b"".join(map(event, [*done, {"type": "response.completed", "response": response}]))


def searched(api, **usage):
    return claude(CALL, RESULT, CITED, **usage) if api == "anthropic" else gpt(THOUGHT, SEARCH, ANSWER, **usage)


def replies_in(body):
    return [message["content"] for message in body["messages"] if message["role"] == "assistant"]


both_apis = pytest.mark.parametrize("api", ["anthropic", "responses"])


@pytest.mark.parametrize("path", RECORDED)
def test_a_recording_decodes_however_it_is_split(path):
    about, expected, body = load(path)
    for pieces in [body], [*bytewise(body[:3000]), body[3000:]], in_random_pieces(body):
        reply = decode(pieces, APIS[about["api"]]._api.decoder, sink := Sink())
        assert (reply.text, "".join(sink.texts), reply.reasoning) == (*[expected["text"]] * 2, expected["reasoning"])
        assert [call.name for call in reply.hosted_calls] == expected["hosted_calls"]
        assert all(isinstance(json.loads(call.arguments), dict) for call in reply.hosted_calls)
        assert [source.url for source in reply.sources] == list(dict.fromkeys(expected["sources"]))
        assert [call.name for call in reply.tool_calls] == [call["name"] for call in expected["tool_calls"]]
        assert all(getattr(reply.usage, name) == (count or 0) for name, count in expected["usage"].items())


async def sent_after_a_restart(path):
    about, _, body = load(path)
    wire = Wire(about["api"], body)
    for prompt in "go", "next":
        async with chatting(wire.provider(), tools=[web_search()], store="sqlite:chat.db") as (session, _):
            await conversation.run(session, prompt, max_iterations=1)
            await conversation.vacuum(session)
            reply = (await conversation.history(session))[1]
    return wire.bodies[-1], reply


@pytest.mark.parametrize("path", RECORDED)
async def test_a_recordings_blocks_go_back_after_a_restart(path):
    (body, reply), (about, expected, stream) = await sent_after_a_restart(path), load(path)
    assert opaque_in(body) == expected["opaque"]
    assert [call.name for call in reply.hosted_calls] == expected["hosted_calls"]
    assert {source.url for source in reply.sources} == set(expected["sources"])
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
    if about["api"] == "anthropic":
        (blocks,) = replies_in(body)
        results = [x["content_block"] for x in events if "tool_use_id" in x.get("content_block", ())]
        assert [block for block in blocks if "tool_use_id" in block] == results
        assert "".join(block.get("text", "") for block in blocks) == expected["text"]
        assert [one["url"] for block in blocks for one in block.get("citations", ())] == expected["sources"]
    else:
        items = [x["item"] for x in events if x["type"] == "response.output_item.done"]
        assert [item["type"] for item in body["input"][1 : 1 + len(items)]] == [item["type"] for item in items]
        assert all(x in body["input"] for x in items if x["type"] not in ("message", "function_call", "reasoning"))


@pytest.mark.slow
@pytest.mark.parametrize("path", RECORDED)
async def test_what_goes_back_fits_the_official_sdks_types(path):
    body, _ = await sent_after_a_restart(path)
    if b"advisor" in path.read_bytes():  # a tool in beta
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as Params
    else:
        Params = request_type(load(path)[0]["api"])
    assert misfit(body, Params) is None


@both_apis
async def test_a_search_is_offered_told_of_and_sent_back(api):
    wire, custom = Wire(api, searched(api)), {"type": "some_future_tool", "depth": 2}
    async with chatting(wire.provider(), tools=[web_search(), add, HostedTool(custom)]) as (session, _):
        assert await conversation.chat(session, "Weather?") == "Sun in Oslo."
        await conversation.chat(session, "Thanks.")
        reply = (await conversation.history(session))[1]
    ((hosted,), (own, search, other)) = reply.hosted_calls, wire.bodies[0]["tools"]
    assert (json.loads(hosted.arguments)["query"], reply.sources, own["name"], other) == (
        "Oslo",
        (PAGE,),
        "add",
        custom,
    )
    if api == "anthropic":
        assert (search["name"], replies_in(wire.bodies[1])) == ("web_search", [[CALL, RESULT, CITED]])
    else:
        assert (search, wire.bodies[1]["input"][1:4]) == ({"type": "web_search"}, [THOUGHT, SEARCH, ANSWER])


async def test_a_fork_and_an_export_keep_a_search(store):
    wire = Wire("anthropic", searched("anthropic"))
    async with chatting(wire.provider(), store=store) as (session, _):
        await conversation.chat(session, "Weather?")
        fork = await conversation.fork(session)
        Path("s.jsonl").write_text(await transfer.export_session(session))
        await conversation.delete(session)
        for copy in fork, (await transfer.import_file(session.runtime, "s.jsonl")).session:
            await conversation.chat(copy, "Thanks.")
            assert (await conversation.history(copy))[1].sources == (PAGE,)
            assert replies_in(wire.bodies[-1]) == [[CALL, RESULT, CITED]]


@pytest.mark.parametrize("api", ["chat", "ollama"])
async def test_an_api_with_no_hosted_tools_says_so(api):
    wire = Wire(api)
    error = (await conversation.run_once(Agent("a", wire.provider(), tools=[web_search()]), "go")).error
    assert (error.code, wire.requests) == ("configuration", []) and "no hosted tools" in error.message


@pytest.mark.parametrize("spec", ["web_search", {}, {"type": 1}, {"type": "x", "when": object()}])
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(InvalidInput, match="spec must be"):
        HostedTool(spec)


@pytest.mark.parametrize("rule", [{"permission_mode": "read_only"}, {"permission_mode": "ask"}, {"dry_run": True}, {}])
@pytest.mark.parametrize("way", ["turn", "child", "handoff"])
async def test_a_restricted_turn_offers_only_read_only_hosted_tools(rule, way):
    wire, tools = Wire("responses"), [web_search(), HostedTool({"type": "mcp"})]
    agent = Agent("a", wire.provider(), tools=tools, asker=lambda review: True)
    if way != "turn":
        tool = subagent(agent, name="pass_on") if way == "child" else handoff(agent, name="pass_on")
        arguments = dict.fromkeys(tool.schema.get("required", ()), "go")
        agent = Agent("b", ScriptedProvider([call("pass_on", **arguments), "ok"]), tools=[tool], asker=agent.asker)
    await conversation.run_once(evolve(agent, **rule), "go")
    assert [tool["type"] for tool in wire.bodies[0]["tools"]] == ["web_search"] + ["mcp"] * (not rule)


async def test_a_paused_reply_goes_on_and_is_stored_as_one():
    paused = claude(LOOKING, CALL, reason="pause_turn", container={"id": "box"})
    wire = Wire("anthropic", paused, refusal("Down.", 529), claude(RESULT, reason="pause_turn"), claude(CITED))
    async with chatting(wire.provider(), tools=[web_search()]) as (session, _):
        result = await conversation.run(session, "Weather?")
        await conversation.chat(session, "Thanks.")
        reply = (await conversation.history(session))[1]
    assert (result.text, result.usage) == ("Looking. Sun in Oslo.", Usage(300, 30))
    assert (reply.hosted_calls, reply.sources) == ((HostedCall("web_search", '{"query":"Oslo"}'),), (PAGE,))
    assert wire.bodies[1]["messages"][1:] == [{"role": "assistant", "content": [LOOKING, CALL]}]
    assert (wire.bodies[1]["container"], "container" in wire.bodies[-1]) == ("box", False)
    assert replies_in(wire.bodies[-1]) == [[LOOKING, CALL, RESULT, CITED]]
    assert_deltas_add_up(result.events)


async def test_endless_pauses_end_the_turn_and_are_counted():
    wire = Wire("anthropic", *[claude(LOOKING, reason="pause_turn")] * 50)
    result = await conversation.run_once(Agent("a", wire.provider(), tools=[web_search()]), "go")
    assert (result.error.code, len(wire.requests), result.usage) == ("reply_too_large", 11, Usage(1100, 110))


async def test_a_hosted_call_waits_across_a_call_of_ours_and_never_goes_back_alone():
    wire = Wire("anthropic", claude(CALL, OWN_CALL, reason="tool_use"), claude(RESULT, CITED))
    async with chatting(wire.provider(), tools=[web_search(), add]) as (session, _):
        await conversation.chat(session, "go")
        await conversation.chat(session, "both halves")
        prompt, asked, told, answered, *_ = await conversation.history(session)
        for kept in [prompt, answered], [prompt, asked, told]:
            await conversation.set_history(session, kept)
            await conversation.chat(session, "one half")
    assert list(map(replies_in, wire.bodies[1:])) == [
        [[CALL, OWN_CALL]],
        [[CALL, OWN_CALL], [RESULT, CITED]],
        [[CITED]],
        [[OWN_CALL]],
    ]


async def test_a_hosted_call_that_the_token_limit_cut_does_not_go_back():
    half = event({"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"qu'}})
    before, stop, end = claude(LOOKING, CALL, reason="max_tokens").partition(b'data: {"type": "message_delta"')
    wire = Wire("anthropic", before + half + stop + end)
    async with chatting(wire.provider(), tools=[web_search()]) as (session, _):
        assert [(await conversation.run(session, "go")).finish for _ in "ab"] == ["length", "stop"]
    assert replies_in(wire.bodies[1]) == [[LOOKING]]


@both_apis
@pytest.mark.parametrize("other", APIS)
async def test_another_provider_gets_only_the_text(api, other):
    away = Wire(other)
    async with chatting(Wire(api, searched(api)).provider()) as (session, _):
        await conversation.chat(session, "Weather?")
        await conversation.chat(session, "Thanks.", provider=away.provider("another"))
    sent = away.requests[0].content
    assert b"Sun in Oslo." in sent and not any(word in sent for word in (b"web_search", b"sealed", b"news.example"))


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("anthropic", "messages.1.content.0: Invalid `encrypted_content` in `search_result` block"),
        ("responses", "Item with id 'ws_1' not found. Items are not persisted when `store` is set to false."),
    ],
)
async def test_blocks_that_their_origin_refuses_do_not_end_the_session(api, words):
    wire = Wire(api, searched(api), refusal(words))
    async with chatting(wire.provider()) as (session, _):
        assert [await conversation.chat(session, "go") for _ in "ab"] == ["Sun in Oslo.", "fine"]
    assert b"web_search" not in wire.requests[-1].content


@both_apis
@pytest.mark.parametrize("secret", ["Oslo", "Lima"])
async def test_text_that_a_hook_removed_is_not_kept_in_the_blocks(api, secret):
    class Redact(Hooks):
        def on_reply(self, ctx, reply):
            return reply.text.replace(secret, "[city]")

    wire = Wire(api, searched(api))
    async with chatting(wire.provider(), hooks=[Redact()], store="jsonl:logs") as (session, _):
        await conversation.chat(session, "Weather?")
        await conversation.chat(session, "Thanks.")
        reply = (await conversation.history(session))[1]
    stored = b"".join(path.read_bytes() for path in Path("logs").rglob("*.jsonl"))
    assert len(reply.hosted_calls) == 1 and b"Sun in" in stored and secret.encode() not in stored
    assert (b"sealed" in wire.requests[1].content) is (secret == "Lima")


async def test_a_hook_screens_the_hosted_calls_of_a_message_that_is_added():
    class Redact(Hooks):
        def on_reply(self, ctx, reply):
            return reply.text.replace("Oslo", "[city]")

    message = Message("assistant", "Oslo.", hosted_calls=(HostedCall("web_search", '"Oslo"'),), sources=(PAGE,))
    async with chatting(hooks=[Redact()]) as (session, _):
        await conversation.add_message(session, message)
        assert "Oslo" not in repr(await conversation.history(session))
        with pytest.raises(InvalidInput, match="only Citation objects"):
            await conversation.add_message(session, evolve(message, sources=[PAGE.url]))


@both_apis
async def test_a_compacted_session_goes_on(api):
    wire = Wire(api, *[searched(api)] * 4)
    async with chatting(wire.provider(), tools=[web_search()], context_window=4000) as (session, _):
        for _ in range(4):
            await conversation.chat(session, "word " * 300)
        assert await conversation.compact(session) and await conversation.chat(session, "And?") == "fine"
    assert "tools" not in wire.bodies[4] and b"sealed" in wire.requests[-1].content


@both_apis
async def test_a_hosted_replys_usage_is_not_the_historys_size(api):
    wire = Wire(api, searched(api, input_tokens=500_000))
    async with chatting(wire.provider(), context_window=10_000) as (session, _):
        await conversation.set_history(session, [Message(role, "word " * 200) for role in ["user", "assistant"] * 5])
        results = [await conversation.run(session, "go") for _ in "ab"]
    assert results[0].usage.input_tokens == 500_000
    assert "compaction_started" not in [one.type for one in results[1].events]


@pytest.mark.parametrize(
    ("model", "steps", "searches"),
    [
        ("anthropic:claude-sonnet-4-5", [searched("anthropic")], 1),
        ("anthropic:claude-sonnet-4-5", [claude(CALL, RESULT, reason="pause_turn"), searched("anthropic")], 2),
        ("openai-responses:gpt-5", [gpt(SEARCH, OPENING, ANSWER)], 1),
        ("openai-responses:gpt-5", [gpt(SEARCH, ANSWER, tool_usage={"web_search": {"num_requests": 3}})], 3),
    ],
)
async def test_searches_count_in_the_cost(model, steps, searches):
    catalog = pytest.importorskip("genai_prices")
    prefix, _, name = model.partition(":")
    provider = make_provider(model, client=Wire(prefix.removeprefix("openai-"), *steps).transport)
    usage = (await conversation.run_once(Agent("a", provider, tools=[web_search()]), "go")).usage
    tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    billed, unsearched = (catalog.calc_price(catalog.Usage(**tokens, web_searches=n), name) for n in (searches, 0))
    assert usage.cost == float(billed.total_price) > unsearched.total_price


@pytest.mark.parametrize("item", [{"type": "mcp_approval_request"}, {"type": "computer_call", "call_id": "c1"}])
async def test_a_tool_that_waits_for_the_client_is_an_error_and_not_an_empty_answer(item):
    result = await conversation.run_once(Agent("a", Wire("responses", gpt(item | {"id": "x"})).provider()), "go")
    assert item["type"] in result.error.message and result.usage == Usage(100, 10)
