"""Usage that a server reported counts however the request ends, and at the price that it was billed."""

import json

import httpx
import pytest
import trio

from pixir_py import Agent, Budget, Message, Price, ProviderError, Usage, conversation
from pixir_py.providers import Fallback, Reply, make_provider
from pixir_py.testing import ScriptedProvider, serve_model
from tests.providers.support import DONE, STOP, Wire, decode, delta, event, refusal, says
from tests.support import chatting, until

CHAT = event({"usage": {"prompt_tokens": 5789, "completion_tokens": 16}})
RESPONSES = {"input_tokens": 5789, "output_tokens": 16}
OVERLOADED = event({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
ANSWER = delta(content="fine") + STOP + event({"usage": {"prompt_tokens": 100, "completion_tokens": 1}}) + DONE


def started(**usage):
    return event({"type": "message_start", "message": {"usage": {"input_tokens": 5789, "output_tokens": 1, **usage}}})


def stopped(reason, **usage):
    usage = {"output_tokens": 16, **usage}
    return event({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})


def ended(status, **fields):
    return event({"type": f"response.{status}", "response": {"status": status, "usage": RESPONSES, **fields}})


FAILURES = {
    "chat: thought to the limit": delta("length", reasoning="hm") + CHAT + DONE,
    "chat: aborted": delta("error", content="ha") + CHAT + DONE,
    "chat: an error before the usage": event({"error": {"code": 502, "message": "x"}}) + CHAT + DONE,
    "chat: an unknown reason": delta("odd") + CHAT + DONE,
    "chat: cut": delta(content="ha") + CHAT,
    "chat: garbage": CHAT + b"data: {\n\n",
    "anthropic: thought to the limit": started() + stopped("max_tokens") + says("anthropic", "", "hm"),
    "anthropic: schema": started() + stopped("schema_enforcement_failed") + says("anthropic"),
    "anthropic: overloaded": started() + stopped(None) + OVERLOADED,
    "anthropic: cut": started() + stopped("end_turn"),
    "responses: thought to the limit": ended("incomplete", incomplete_details={"reason": "max_output_tokens"}),
    "responses: failed": ended("failed", error={"code": "server_error", "message": "x"}),
    "responses: overflow": ended("failed", error={"code": "context_length_exceeded"}),
    "ollama: thought to the limit": json.dumps(
        {"done": True, "done_reason": "length", "prompt_eval_count": 5789, "eval_count": 16}
    ).encode(),
}


@pytest.mark.parametrize("name", FAILURES)
async def test_a_failed_request_counts_as_reported(name):
    provider = Wire(name.partition(":")[0], FAILURES[name]).provider(retries=0)
    async with chatting(provider, prices={"model": Price(input=1e6, output=2e6)}) as (session, _):
        result = await conversation.run(session, "go")
        assert (result.status, result.usage) == ("error", Usage(5789, 16, cost=5821))
        assert (await conversation.get(session.runtime, "s")).usage == result.usage


async def test_every_try_counts_but_only_the_last_is_the_historys_size(autojump_clock):
    wire = Wire("chat", FAILURES["chat: aborted"], refusal("Down.", 503), FAILURES["chat: cut"], ANSWER, ANSWER)
    async with chatting(wire.provider(retries=3), context_window=10_000) as (session, _):
        first, second = [await conversation.run(session, "go") for _ in "ab"]
    assert (first.usage, second.usage) == (Usage(2 * 5789 + 100, 33), Usage(100, 1))
    assert "compaction_started" not in [one.type for one in second.events]


async def test_each_model_of_a_fallback_counts_at_its_own_price():
    first, second = Wire("anthropic", FAILURES["anthropic: overloaded"]), Wire("chat", ANSWER)
    model = Fallback(first.provider("dear", retries=0), second.provider("cheap"))
    prices = {"dear": Price(input=2e6, output=0), "cheap": Price(input=1e6, output=0)}
    result = await conversation.run_once(Agent("a", model, prices=prices), "go")
    assert result.usage == Usage(5889, 17, cost=2 * 5789 + 100)


@pytest.mark.parametrize(("name", "cost"), [("cheap", 1), ("unpriced", None), ("", None)])
async def test_one_s_own_provider_in_a_fallback_counts_at_its_own_price(name, cost):
    first, second = ScriptedProvider([ProviderError("Down.")]), ScriptedProvider([Reply("ok", usage=Usage(1))])
    second.model = name
    agent = Agent("a", Fallback(first, second), prices={"cheap": Price(input=1e6, output=0)})
    assert (await conversation.run_once(agent, "go")).usage.cost == cost


async def test_a_model_in_a_nested_fallback_has_its_own_provider_s_price(monkeypatch):
    async with serve_model([Reply("ok", usage=Usage(1))]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = Fallback(ScriptedProvider([ProviderError("Down.")]), Fallback("openai-chat:m"))
        prices = {"openai-chat:m": Price(input=1e6, output=0), "groq:m": Price(input=2e6, output=0)}
        assert (await conversation.run_once(Agent("a", model, prices=prices), "go")).usage.cost == 1


async def test_a_served_reply_keeps_its_usage():
    usage = Usage(100, 20, cached_tokens=60, cache_write_tokens=30, reasoning_tokens=5, cost=0.5)
    async with serve_model([Reply("ok", usage=usage)]) as server:
        assert (await conversation.run_once(Agent("a", server.provider()), "go")).usage == usage


@pytest.mark.parametrize("then", ["breaks", "is interrupted"])
async def test_output_that_the_report_does_not_cover_is_estimated(then):
    async def body():
        yield started() + event({"type": "content_block_start", "index": 0, "content_block": {"text": "x" * 700}})
        await trio.sleep(0 if then == "breaks" else 1000)

    async with chatting(Wire("anthropic", httpx.Response(200, content=body())).provider(retries=0)) as (session, _):
        await conversation.send(session, "go")
        if then == "is interrupted":
            await until(session, "text_delta")
            await conversation.interrupt(session)
        assert (await conversation.wait(session)).usage == Usage(5789, 200, estimated=True)


@pytest.mark.parametrize(("then", "requests"), [("raises", 1), ("asks again", 2)])
async def test_a_reply_that_a_wrapper_rejects_counts(then, requests):
    inner = Wire("chat", ANSWER, ANSWER).provider()

    class Picky:
        async def complete(self, request, stream):
            await inner.complete(request, stream)
            if then == "raises":
                raise ProviderError("Not good enough.", "rejected")
            stream.reset()
            return await inner.complete(request, stream)

    assert (await conversation.run_once(Agent("a", Picky()), "go")).usage == Usage(100 * requests, requests)


async def test_failed_requests_use_up_a_budget():
    wire = Wire("chat", FAILURES["chat: thought to the limit"])
    async with chatting(wire.provider(), session_budget=Budget(tokens=5000)) as (session, _):
        codes = [(await conversation.run(session, "go")).error.code for _ in "ab"]
    assert (codes, len(wire.requests)) == (["reply_too_large", "session_budget"], 1)


async def test_a_summary_that_failed_counts():
    wire = Wire("chat", FAILURES["chat: thought to the limit"], ANSWER)
    async with chatting(wire.provider(), context_window=8000) as (session, _):
        await conversation.set_history(session, [Message(role, "word " * 500) for role in ["user", "assistant"] * 5])
        result = await conversation.run(session, "go")
    assert [one.usage for one in result.events if one.type == "compaction_abandoned"] == [Usage(5789, 16)]


async def test_a_summary_that_is_interrupted_counts():
    asked = trio.Event()

    async def body():
        yield started()
        asked.set()
        await trio.sleep_forever()

    provider = Wire("anthropic", httpx.Response(200, content=body())).provider()
    async with chatting(provider, context_window=8000) as (session, _):
        await conversation.set_history(session, [Message(role, "word " * 500) for role in ["user", "assistant"] * 5])
        await conversation.send(session, "go")
        await asked.wait()
        await conversation.interrupt(session)
        assert (await conversation.wait(session)).usage == Usage(5789, 1)


@pytest.mark.parametrize("audio", [{"prompt_tokens_details": {"audio_tokens": 375}}, {"prompt_audio_seconds": 3}])
def test_audio_that_shows_only_in_the_total_is_not_output(audio):
    usage = {"prompt_tokens": 6, "completion_tokens": 2, "total_tokens": 383, **audio}
    assert decode([STOP, event({"usage": usage})]).usage == Usage(6, 2)


def test_thinking_that_shows_only_in_the_total_is_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert decode([STOP, event({"usage": usage})]).usage == Usage(10, 105, reasoning_tokens=100)


def claude(**usage):
    return started(input_tokens=1000, **usage) + stopped("end_turn") + says("anthropic")


def tiered(tier):
    usage = {"prompt_tokens": 1000, "completion_tokens": 16}
    return delta(content="a") + STOP + event({"usage": usage, "service_tier": tier})


HOUR = {"cache_creation_input_tokens": 900, "cache_creation": {"ephemeral_1h_input_tokens": 600}}
GPT = says("responses").rpartition(b"data:")[0] + ended(
    "completed", usage={"input_tokens": 1000, "output_tokens": 16}, service_tier="priority"
)


@pytest.mark.parametrize("wrap", [lambda provider: provider, Fallback])
@pytest.mark.parametrize(
    ("model", "body", "options", "counts", "terms"),
    [
        (
            "anthropic:claude-sonnet-4-5",
            claude(**HOUR),
            {},
            {"input_tokens": 1900, "cache_write_tokens": 900, "cache_write_1h_tokens": 600},
            None,
        ),
        ("anthropic:claude-opus-4-8", claude(speed="fast"), {}, {}, {"speed": "fast"}),
        ("anthropic:claude-opus-4-8", claude(), {"speed": "fast"}, {}, {"speed": "fast"}),
        ("anthropic:claude-opus-4-8", claude(speed="standard"), {"speed": "fast"}, {}, None),
        ("openai-responses:gpt-5", GPT, {}, {}, {"service_tier": "priority"}),
        ("openai-chat:gpt-5", tiered("flex"), {}, {}, {"service_tier": "flex"}),
        ("openai-chat:gpt-5", tiered("default"), {"service_tier": "priority"}, {}, None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
async def test_the_catalog_is_told_what_was_billed(wrap, model, body, options, counts, terms):
    catalog = pytest.importorskip("genai_prices")
    prefix, _, name = model.partition(":")
    provider = make_provider(model, client=Wire(prefix.removeprefix("openai-"), body).transport)
    result = await conversation.run_once(Agent("a", wrap(provider), provider_opts=options), "go")
    usage = catalog.Usage(**{"input_tokens": 1000, "output_tokens": 16} | counts)
    wanted = catalog.calc_price(usage, name, price_context=terms).total_price
    assert result.usage.cost == float(wanted)
    assert not terms or wanted != catalog.calc_price(usage, name).total_price


@pytest.mark.parametrize("wrap", [str, Fallback])
@pytest.mark.parametrize(("key", "cost"), [("groq:m", 1.0), ("m", 1.0), ("groq:other", None)])
async def test_a_price_holds_only_for_its_own_provider(monkeypatch, wrap, key, cost):
    prices = {key: Price(input=1e4, output=0), "vllm:m": Price(input=0, output=0)}
    async with serve_model([Reply("fine", usage=Usage(100, 1))]) as server:
        monkeypatch.setenv("GROQ_BASE_URL", server.url)
        monkeypatch.setenv("GROQ_API_KEY", "key")
        assert (await conversation.run_once(Agent("a", wrap("groq:m"), prices=prices), "go")).usage.cost == cost


@pytest.mark.parametrize("streams", [True, False])
async def test_the_messages_of_a_response_are_paragraphs_and_the_last_is_the_answer(streams):
    def message(index, text):
        item = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        piece = event({"type": "response.output_text.delta", "output_index": index, "delta": text}) * streams
        return piece + event({"type": "response.output_item.done", "output_index": index, "item": item})

    wire = Wire("responses", message(0, '{"value": 1}') + message(1, '{"value": 2}') + ended("completed"))
    result = await conversation.run_once(Agent("a", wire.provider()), "go", output=int)
    assert (result.text, result.value) == ('{"value": 1}\n\n{"value": 2}', 2)


@pytest.mark.parametrize("code", ["authentication", "quota", "unknown_model", "overflow", "rate_limit", "unavailable"])
async def test_a_served_script_keeps_the_code_of_its_error(code):
    async with serve_model([ProviderError("No.", code)]) as server:
        agent = Agent("a", make_provider("openai:m", base_url=server.url, retries=0))
        assert (await conversation.run_once(agent, "go")).error.code == code
