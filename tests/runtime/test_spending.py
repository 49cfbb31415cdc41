import pytest
import trio

from pixir_py import Agent, Budget, Price, ProviderError, Usage, conversation, open_runtime
from pixir_py.providers import Fallback, Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, call, serve_model
from tests.support import add, chatting

PRICES = {"m": Price(input=1e6, output=2e6)}


class Streams:
    """A model that streams 2,000 words, and then does as it is told."""

    model = "m"

    def __init__(self, then):
        self.then, self.streamed = then, trio.Event()

    async def complete(self, request, stream):
        stream.text("word " * 2000)
        self.streamed.set()
        return await self.then(stream)


async def test_interrupted_answers_are_not_free():
    async with chatting(
        model := Streams(lambda _: trio.sleep_forever()), session_budget=Budget(tokens=100), prices=PRICES
    ) as (session, _):
        await conversation.send(session, "go")
        await model.streamed.wait()
        await conversation.interrupt(session)
        usage = (await conversation.wait(session)).usage
        assert (
            usage.estimated
            and 2000 <= usage.output_tokens <= 4000
            and usage.cost == usage.input_tokens + 2 * usage.output_tokens
        )
        assert (await conversation.get(session.runtime, "s")).usage == usage
        assert (await conversation.run(session, "again")).error.code == "session_budget"


@pytest.mark.parametrize("cut", ["fails", "is tried again", "is interrupted before any text", "loses its worker"])
async def test_a_request_that_is_cut_counts_by_an_estimate(cut):
    async def then(stream):
        if cut == "fails":
            raise ProviderError("The connection broke.")
        stream.reset()
        return Reply("ok", usage=Usage(1, 1))

    store, hangs = MemoryStore(), cut not in ("fails", "is tried again")
    async with chatting([Hang()] if hangs else Streams(then), store=store) as (session, model):
        await conversation.send(session, "word " * 1000)
        while hangs and not model.requests:
            await trio.sleep(0.001)
        if cut != "loses its worker":
            await (conversation.interrupt if hangs else conversation.wait)(session)
    async with chatting([Reply("ok")], store=store, runtime={"auto_resume": True}) as (session, _):
        usage = (await conversation.wait(session)).usage
        assert (usage.estimated, usage.input_tokens >= 1000, usage.output_tokens >= 2000) == (True, True, not hangs)
        assert (await conversation.get(session.runtime, "s")).usage == usage


async def test_a_cost_budget_ends_the_turn():
    reply = Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(1, 1), model="m")
    async with chatting(lambda _: reply, tools=[add], prices=PRICES, budget=Budget(cost=10)) as (session, model):
        result = await conversation.run(session, "go")
        assert (result.error.code, result.usage, len(model.requests)) == ("turn_budget", Usage(4, 4, cost=12), 4)


async def test_a_mistyped_price_is_said_and_under_a_cost_budget_is_an_error(caplog):
    reply = Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(1, 1), model="m-2")
    async with chatting(lambda _: reply, tools=[add], prices=PRICES) as (session, model):
        result = await conversation.run(session, "go", budget=Budget(cost=10))
        assert (result.error.code, len(model.requests), result.usage.total_tokens) == ("no_price", 1, 2)
    assert "no price for the model 'm-2'" in caplog.text


async def test_the_catalog_supplies_a_price_and_a_window(monkeypatch):
    genai_prices = pytest.importorskip("genai_prices")
    async with serve_model(lambda _: Reply("ok", usage=Usage(200_000, 1000))) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        async with open_runtime([Agent("a", "openai:gpt-4.1-mini", budget=Budget(cost=1))], store="memory:") as runtime:
            session = await conversation.start(runtime)
            results = [await conversation.run(session, "go") for _ in range(2)]
    wanted = genai_prices.calc_price(genai_prices.Usage(input_tokens=200_000, output_tokens=1000), "gpt-4.1-mini")
    assert results[0].usage.cost == pytest.approx(float(wanted.total_price)) and results[0].usage.cost > 0
    assert "compaction_started" not in [event.type for event in results[1].events]  # as it would at 128,000
    assert Agent("a", "openai:unknown").window_for("openai:gpt-4.1-mini") >= 1_000_000
    assert Agent("a", Fallback("openai:gpt-4.1-mini", "openai:unknown")).window_for() >= 1_000_000
    assert Agent("a", "openai:gpt-4.1-mini", context_window=500).window_for() == 500


@pytest.mark.parametrize(("other", "cost"), [(PRICES["m"], 5), (Price(input=0, output=0), None)])
async def test_a_provider_object_gets_the_price_of_its_model_only_if_all_providers_agree(other, cost):
    async with chatting(lambda _: Reply("ok", usage=Usage(1, 2)), prices={"a:m": PRICES["m"], "b:m": other}) as (
        session,
        model,
    ):
        model.model = "m"
        assert (await conversation.run(session, "go")).usage.cost == cost
