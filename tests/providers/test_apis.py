import contextlib
import json

import httpx
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from pixir_py import Agent, Image, Message, Price, ProviderError, ToolCall, Usage, conversation
from pixir_py.core.history import mend
from pixir_py.providers import Fallback, Reply, Request, make_provider
from pixir_py.providers.encoding import Target
from pixir_py.providers.failures import Failure
from pixir_py.providers.presets import PRESETS
from pixir_py.testing import Raw, ScriptedProvider, serve_model
from tests.providers.rules import RULES
from tests.providers.support import APIS, DONE, STOP, Wire, bytewise, decode, delta, event, refusal, says, stream
from tests.support import add, assert_deltas_add_up, chatting, picture

IMAGE = Image.from_bytes(picture())
TEXT = st.sampled_from(["", " ", "a", "\ud800 é\0"])
IMAGES = st.sampled_from([(), (IMAGE,)])
BROKEN = ToolCall("no such.tool", '{"cut', id="functions.f:0")
STEPS = st.lists(
    st.builds(Message, st.just("user"), TEXT, images=IMAGES)
    | st.just(Message("assistant", tool_calls=(BROKEN,)))
    | st.tuples(TEXT, st.sampled_from([None, "hm"]), st.integers(0, 3), TEXT, IMAGES, st.booleans()),
    max_size=6,
)


def history_under(api, steps):
    """Replies go through that API's own decoder, and some are then edited."""
    messages = []
    for number, step in enumerate(steps):
        if isinstance(step, Message):
            messages.append(step)
            continue
        text, thought, count, result, images, edited = step
        reply = decode([says(api, text, thought, [f"t{number}_{n}" for n in range(count)])], APIS[api]._api.decoder)
        calls = tuple(evolve(call, id=f"{number}-{n}") for n, call in enumerate(reply.tool_calls))
        text = "edited" if edited else reply.text
        messages.append(
            Message("assistant", text, tool_calls=calls, reasoning=reply.reasoning, origin=api, opaque=reply.opaque)
        )
        messages += [Message("tool", result, call_id=call.id, images=images, is_error=not result) for call in calls]
    return [*mend([("m", message) for message in messages], 1000), Message("user", "next")]


@given(st.sampled_from(list(APIS)), STEPS)
def test_a_history_made_under_one_api_is_accepted_by_each(made_by, steps):
    history = history_under(made_by, steps)
    for service in PRESETS.values():
        encode, target = APIS[service.api]._api.encode, Target("anthropic/m", service.api, frozenset(service.quirks))
        data = encode(Request(messages=history, instructions="Be brief."), target)
        RULES[service.api](body := json.loads(data))
        assert service.api == made_by or b"signed" not in data
        assert data == encode(Request(messages=[evolve(m) for m in history], instructions="Be brief."), target)
        if "no_images" not in service.quirks:
            assert data.count(IMAGE.base64.encode()) == sum(len(message.images) for message in history)
        if "short_ids" in service.quirks:
            roles = [message["role"] for message in body["messages"]]
            assert ("tool", "user") not in zip(roles, roles[1:], strict=False)  # noqa: RUF007
            assert all(len(m["tool_call_id"]) == 9 for m in body["messages"] if m["role"] == "tool")


async def test_one_session_goes_through_every_api_and_each_keeps_its_prefix():
    wires = [Wire(api, *[says(api, "", "hm", [f"id{api}{n}" for n in "ab"]), says(api)] * 2) for api in APIS]
    async with chatting(tools=[add], instructions="Be brief.", provider_opts={"max_tokens": 77}) as (session, _):
        for wire in wires * 2:
            assert await conversation.chat(session, "go", provider=wire.provider()) == "fine"
            await conversation.stop(session)
    for wire in wires:
        name = "input" if wire.api == "responses" else "messages"
        for before, after in zip(wire.bodies, wire.bodies[1:], strict=False):
            assert after | {name: after[name][: len(before[name])]} == before
        assert wire.requests[-1].content.count(b"signed") == (0 if wire.api == "ollama" else 2)
    limits = [
        wires[0].bodies[0]["max_tokens"],
        wires[1].bodies[0]["max_output_tokens"],
        wires[2].bodies[0]["max_tokens"],
    ]
    assert [*limits, wires[3].bodies[0]["options"]["num_predict"]] == [77] * 4


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_is_cut_or_damaged_anywhere_is_a_failure_or_a_reply(api):
    body, decoder = says(api, "text", "hm", ["id"]), APIS[api]._api.decoder
    assert decode(bytewise(body), decoder).tool_calls[0].parse() == {"a": 1, "b": 2}
    for cut in range(len(body.removesuffix(DONE).rstrip())):
        with pytest.raises(Failure):
            decode([body[:cut]], decoder)
    for name in set(body.split(b'"')[1::2]):
        for value in b"null", b"7", b"[[]]", b'{"a": 1}':
            with contextlib.suppress(Failure):
                decode([body.replace(b'"%b": ' % name, b'"%b": %b, "old": ' % (name, value))], decoder)


@pytest.mark.parametrize(
    ("api", "body", "code"),
    [
        ("anthropic", event({"type": "error", "error": {"type": "overloaded_error", "message": "x"}}), "unavailable"),
        ("anthropic", event({"type": "error", "error": {"type": "billing_error", "message": "x"}}), "quota"),
        ("responses", event({"type": "error", "code": "rate_limit_exceeded", "message": "x"}), "rate_limit"),
        ("responses", event({"type": "error", "error": {"code": "invalid_api_key", "message": "x"}}), "authentication"),
        (
            "responses",
            event({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}),
            "overflow",
        ),
        ("ollama", b'{"error": "input length exceeds the context length"}\n', "overflow"),
        ("chat", event({"error": {"code": 402, "message": "x"}}), "quota"),
    ],
)
def test_an_error_in_a_stream_has_the_code_that_it_would_have_before_one(api, body, code):
    with pytest.raises(Failure, match=code):
        decode([body], APIS[api]._api.decoder)


def stopped(reason):
    return event({"type": "message_delta", "delta": {"stop_reason": reason}}) + event({"type": "message_stop"})


def incomplete(reason):
    return event({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}})


@pytest.mark.parametrize(
    ("api", "body", "finish"),
    [
        ("anthropic", stopped("refusal"), "refusal"),
        ("anthropic", stopped("model_context_window_exceeded"), "length"),
        ("responses", incomplete("content_filter"), "refusal"),
        ("responses", event({"type": "response.completed", "response": {"usage": {"output_tokens": 20}}}), "length"),
        ("ollama", b'{"done": true, "done_reason": "length"}', "length"),
        ("chat", delta("content_filter"), "refusal"),
    ],
)
async def test_a_refusal_and_a_cut_reply_show_in_the_result(api, body, finish):
    result = await conversation.run_once(Agent("a", Wire(api, body).provider()), "go", provider_opts={"max_tokens": 20})
    assert (result.status, result.finish) == ("done", finish)


@pytest.mark.parametrize(
    ("model", "environment", "url", "header"),
    [
        ("openai", {"OPENAI_API_KEY": "k"}, "https://api.openai.com/v1/responses", "authorization"),
        (
            "openai",
            {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://h/v1/"},
            "http://h/v1/chat/completions",
            "authorization",
        ),
        ("openai-chat", {"OPENAI_API_KEY": "k"}, "https://api.openai.com/v1/chat/completions", "authorization"),
        ("anthropic", {"ANTHROPIC_API_KEY": "k"}, "https://api.anthropic.com/v1/messages", "x-api-key"),
        (
            "anthropic",
            {"ANTHROPIC_AUTH_TOKEN": "k", "ANTHROPIC_BASE_URL": "http://h/v1"},
            "http://h/v1/messages",
            "authorization",
        ),
        ("ollama", {}, "http://localhost:11434/api/chat", None),
        ("ollama", {"OLLAMA_HOST": "h"}, "http://h:11434/api/chat", None),
        ("ollama", {"OLLAMA_HOST": ":99"}, "http://localhost:99/api/chat", None),
        ("ollama", {"OLLAMA_BASE_URL": "https://h/v1", "OLLAMA_API_KEY": "k"}, "https://h/api/chat", "authorization"),
        (
            "azure",
            {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_ENDPOINT": "https://h/"},
            "https://h/openai/v1/responses",
            "api-key",
        ),
        (
            "azure-chat",
            {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_ENDPOINT": "https://h/"},
            "https://h/openai/v1/chat/completions",
            "api-key",
        ),
        (
            "azure",
            {
                "AZURE_OPENAI_API_KEY": "k",
                "AZURE_OPENAI_ENDPOINT": "https://h/openai/deployments/d",
                "OPENAI_API_VERSION": "v",
            },
            "https://h/openai/deployments/d/chat/completions?api-version=v",
            "api-key",
        ),
        (
            "gemini",
            {"GOOGLE_API_KEY": "k"},
            "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
            "authorization",
        ),
        ("openrouter", {"OPENROUTER_API_KEY": "k"}, "https://openrouter.ai/api/v1/chat/completions", "authorization"),
        ("groq", {"GROQ_API_KEY": "k"}, "https://api.groq.com/openai/v1/chat/completions", "authorization"),
        ("deepseek", {"DEEPSEEK_API_KEY": "k"}, "https://api.deepseek.com/chat/completions", "authorization"),
        ("mistral", {"MISTRAL_API_KEY": "k"}, "https://api.mistral.ai/v1/chat/completions", "authorization"),
        ("xai", {"XAI_API_KEY": "k"}, "https://api.x.ai/v1/responses", "authorization"),
        ("vllm", {}, "http://localhost:8000/v1/chat/completions", None),
        ("llamacpp", {}, "http://localhost:8080/v1/chat/completions", None),
    ],
)
async def test_each_preset_finds_its_address_and_key(monkeypatch, model, environment, url, header):
    """Through a mock transport: nothing is sent anywhere."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    wire = Wire({"responses": "responses", "messages": "anthropic", "chat": "ollama"}.get(url.split("/")[-1], "chat"))
    await conversation.complete(make_provider(f"{model}:a/b:c", client=wire.transport), "hi")
    (request,) = wire.requests
    assert (str(request.url), wire.bodies[0]["model"]) == (url, "a/b:c")
    assert [name for name, value in request.headers.items() if value in ("k", "Bearer k")] == [header] * bool(header)


@pytest.mark.parametrize("name", ["openai", "anthropic", "groq", "gemini", "xai", "azure"])
def test_a_hosted_provider_with_nothing_set_names_its_variable(name):
    with pytest.raises(ProviderError, match=f"{name.upper()}_"):
        make_provider(f"{name}:model")


async def test_departures_follow_the_address_as_well_as_the_preset():
    bodies = {}
    for host in "api.mistral.ai", "api.deepseek.com", "api.openai.com", "generativelanguage.googleapis.com":
        wire = Wire("chat")
        async with chatting(wire.provider(base_url=f"https://{host}/v1"), provider_opts={"max_tokens": 5}) as (
            session,
            _,
        ):
            await conversation.add_message(session, Message("assistant", tool_calls=(ToolCall("add"),)))
            await conversation.chat(session, "hi")
        bodies[host.split(".")[1]] = wire.bodies[0]
    assert "stream_options" not in bodies["mistral"] and bodies["openai"]["max_completion_tokens"] == 5
    assert bodies["deepseek"]["messages"][0]["reasoning_content"] == ""
    assert "skip_thought" in json.dumps(bodies["googleapis"]["messages"][0]["tool_calls"])


async def test_a_refusal_that_names_a_departure_is_cured_and_remembered():
    wire = Wire(
        "chat", refusal("Extra inputs are not permitted: stream_options", 422), says("chat"), refusal("stream_options")
    )
    provider = wire.provider(retries=0)
    assert (await conversation.complete(provider, "one")).text == "fine"
    with pytest.raises(ProviderError):
        await conversation.complete(provider, "two")
    assert ["stream_options" in body for body in wire.bodies] == [True, False, False]


@pytest.mark.parametrize("refusals", [1, 2])
async def test_thinking_that_is_bound_to_an_older_history_does_not_end_the_session(refusals):
    bound = [refusal("This block is bound to a different conversation")] * refusals
    wire = Wire("anthropic", says("anthropic", "one", "hm"), *bound)
    async with chatting(wire.provider(headers={"anthropic-beta": "mine"})) as (session, _):
        await conversation.chat(session, "go")
        await conversation.set_summary(session, "Changed.")
        assert await conversation.chat(session, "next") == "fine"
    assert [b"signed" in request.content for request in wire.requests[1:]] == [True, True, False][: refusals + 1]
    assert wire.requests[2].headers["anthropic-beta"] == "mine,thinking-binding-controls-2026-08-01"
    assert wire.bodies[2]["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


@pytest.mark.parametrize(("opts", "marks"), [({}, 2), ({"cache_control": None}, 0)])
async def test_anthropic_caches_by_default(opts, marks):
    wire = Wire("anthropic")
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}
    await conversation.complete(wire.provider(), "hi", instructions="Be brief.", provider_opts=opts | thinking)
    assert (wire.requests[0].content.count(b"ephemeral"), wire.requests[0].headers["anthropic-version"]) == (
        marks,
        "2023-06-01",
    )


async def test_a_key_function_headers_and_the_users_own_client():
    keys = iter(["first-key-0123456789", "second-key-0123456789"])

    async def key():
        return next(keys)

    async with serve_model(
        [Raw.error(500, "", {"retry-after": "0"}), Raw.error(401, "second-key-0123456789 or team-secret-0123456789")]
    ) as server:
        async with httpx.AsyncClient(headers={"x-client": "mine"}) as client:
            provider = server.provider(api_key=key, headers={"X-Team": "team-secret-0123456789"}, client=client)
            with pytest.raises(ProviderError, match=r"\[key\] or \[key\]"):
                await conversation.complete(provider, "hi")
            with pytest.raises(ProviderError, match="function for the API key raised"):
                await conversation.complete(provider, "hi")
    assert [(h["authorization"][:12], h["x-client"], h["x-team"][:4]) for h in server.headers] == [
        ("Bearer first", "mine", "team"),
        ("Bearer secon", "mine", "team"),
    ]


async def test_a_fallback_moves_on_only_when_a_model_is_unavailable(transport):
    steps = [stream(delta(content="half"), then="cut"), "first", Raw.error(400, "bad"), Raw.error(503, "down")]
    second = Wire("anthropic", says("anthropic", "second"), refusal("also down", 529))
    async with (
        serve_model(steps) as server,
        chatting(Fallback(server.provider(retries=0), second.provider(retries=0))) as (session, _),
    ):
        results = [await conversation.run(session, "go") for _ in steps]
    assert [result.error.code if result.error else result.text for result in results] == [
        "second",
        "first",
        "refused_request",
        "unavailable",
    ]
    assert "down" in results[3].error.message.split("Then:")[0] and "also down" in results[3].error.message
    assert_deltas_add_up(results[0].events)


async def test_cost_is_the_providers_or_else_by_the_users_prices():
    usage = {
        "prompt_tokens": 1_000_000,
        "completion_tokens": 500_000,
        "prompt_tokens_details": {"cached_tokens": 400_000},
    }
    wire = Wire(
        "chat", *(delta(content="a") + STOP + event({"usage": usage | extra}) for extra in ({}, {"cost": 0.25}))
    )
    prices = {"openai:model": Price(input=1, output=4, cached=0.5)}
    async with chatting(wire.provider(), prices=prices, compaction=False) as (session, _):
        unpriced = ScriptedProvider([Reply("a", usage=Usage(1, 1))])
        costs = [(await conversation.run(session, "go", provider=one)).usage.cost for one in (None, None, unpriced)]
        assert costs == [2.8, 0.25, None]
        assert (await conversation.get(session.runtime, "s")).usage == Usage(2_000_001, 1_000_001, 800_000, cost=3.05)
