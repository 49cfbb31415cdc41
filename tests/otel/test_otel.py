import asyncio
import json
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
import trio
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pixir_py import Agent, CompactionFailed, ProviderError, Usage, aio, conversation, open_runtime, otel
from pixir_py.providers import Reply, make_provider
from pixir_py.testing import Hang, ScriptedProvider, call, serve_model
from tests.bridges.test_bridges import agent
from tests.support import add

USAGE = Usage(100, 20, cached_tokens=60, cache_write_tokens=30, reasoning_tokens=5)


class Exported:
    """What `observe` recorded."""

    def __init__(self):
        self.spans, self.reader = InMemorySpanExporter(), InMemoryMetricReader()

    def attributes(self, operation):
        return [dict(span.attributes) for span in self.spans.get_finished_spans() if span.name.startswith(operation)]

    def points(self):
        metrics = self.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        return {metric.name: metric.data.data_points for metric in metrics}


@asynccontextmanager
async def observed(model, include_text=False, **settings):
    exported, tracing = Exported(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exported.spans))
    providers = {"tracer_provider": tracing, "meter_provider": MeterProvider([exported.reader])}
    async with (
        trio.open_nursery() as nursery,
        open_runtime([Agent("a", model, **settings)], store="memory:") as runtime,
    ):
        nursery.start_soon(partial(otel.observe, runtime, **providers, include_text=include_text))
        await trio.testing.wait_all_tasks_blocked()
        yield await conversation.start(runtime, id="s", create=True), exported
        await trio.testing.wait_all_tasks_blocked()


def answering(origin="https://api.openai.com/v1/responses gpt"):
    return ScriptedProvider([Reply("Hello.", usage=USAGE, origin=origin)])


@pytest.mark.parametrize("include_text", [False, True])
def test_spans_and_metrics(include_text):
    spans, numbers, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))

    async def main():
        script = [call("add", a=1, b=2), "SECRET", ProviderError("SECRET", "quota")]
        async with aio.open_runtime([agent(script, tools=[add])], store="memory:") as runtime:
            providers = {"tracer_provider": tracing, "meter_provider": MeterProvider([numbers])}
            observing = asyncio.create_task(otel.observe(runtime, **providers, include_text=include_text))
            while not runtime._worker.bus.worker_subscribers:
                await asyncio.sleep(0.001)
            session = await aio.conversation.start(runtime)
            for _ in "ab":
                await aio.conversation.run(session, "SECRET")
            while len(spans.get_finished_spans()) < 6:
                await asyncio.sleep(0.001)
        await observing

    asyncio.run(main())
    *steps, turn, _, failed = found = spans.get_finished_spans()
    assert [span.name for span in [*steps, turn]] == ["chat", "execute_tool add", "chat", "invoke_agent a"]
    assert {span.parent.span_id for span in steps} == {turn.context.span_id}
    assert (steps[2].attributes["gen_ai.usage.output_tokens"], failed.attributes["error.type"]) == (1, "quota")
    assert any("SECRET" in span.to_json() for span in found) == include_text
    names = {metric.name for metric in numbers.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics}
    assert names == {"gen_ai.client.token.usage", "gen_ai.client.operation.duration"}


@pytest.mark.parametrize("chosen_by", ["name", "object", "turn", "resumed turn"])
async def test_a_failed_request_has_a_duration_and_the_labels_of_one_that_worked(chosen_by, monkeypatch):
    async with serve_model(["Hello.", ProviderError("No.", "authentication")]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = {"name": "openai:m:1", "object": make_provider("openai:m:1")}.get(chosen_by, "anthropic:other")
        options = {"model": "openai:m:1"} if "turn" in chosen_by else {}
        async with observed(model) as (session, exported):
            for _ in range(2):
                if chosen_by == "resumed turn":
                    await conversation.run(session, "go", checkpoint="after_prompt", **options)
                    result = await conversation.wait(session, turn=await conversation.resume(session))
                else:
                    result = await conversation.run(session, "go", **options)
    worked, failed = exported.points()["gen_ai.client.operation.duration"]
    labels = {"gen_ai.provider.name": "openai", "gen_ai.request.model": "m:1", "server.address": "127.0.0.1"}
    assert labels.items() <= worked.attributes.items() and failed.sum > 0
    assert failed.attributes == {**worked.attributes, "error.type": result.error.code}
    assert failed.attributes.items() <= exported.attributes("chat m:1")[1].items()
    assert {point.count for point in exported.points()["gen_ai.client.token.usage"]} == {1}


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.groq.com/openai/v1/chat/completions", "groq"),
        ("https://api.x.ai/v1/responses", "x_ai"),
        ("https://api.mistral.ai/v1/chat/completions", "mistral_ai"),
        ("https://api.deepseek.com/anthropic/v1/messages", "deepseek"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "gcp.gemini"),
        ("https://us-east5-aiplatform.googleapis.com/v1/chat/completions", "gcp.vertex_ai"),
        ("https://shop.openai.azure.com/openai/v1/responses", "azure.ai.openai"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1/chat/completions", "aws.bedrock"),
        ("https://api.anthropic.com/v1/messages", "anthropic"),
        ("http://localhost:11434/api/chat", "ollama"),
        ("https://api.onyx.ai/v1/chat/completions", "openai"),
        ("http://[not-a-url", "ScriptedProvider"),
    ],
)
async def test_a_known_host_names_the_provider(url, name):
    async with observed(answering(f"{url} m")) as (session, exported):
        await conversation.run(session, "go")
    assert exported.attributes("chat m")[0]["gen_ai.provider.name"] == name


async def test_behind_a_gateway_the_models_prefix_names_the_provider(monkeypatch):
    async with serve_model(["Hello."]) as server:
        monkeypatch.setenv("MISTRAL_BASE_URL", server.url)
        async with observed("mistral:m") as (session, exported):
            await conversation.run(session, "go")
    assert exported.attributes("chat m")[0]["gen_ai.provider.name"] == "mistral_ai"


async def test_a_request_that_lacks_its_key_is_labelled_too():
    async with observed("gemini:m") as (session, exported):
        await conversation.run(session, "go")
    (span,) = exported.attributes("chat m")
    assert (span["gen_ai.provider.name"], span["error.type"]) == ("gcp.gemini", "authentication")


async def test_cached_tokens_and_buckets():
    async with observed(answering()) as (session, exported):
        await conversation.run(session, "go")
    (span,), points = exported.attributes("chat"), exported.points()
    assert {key.removeprefix("gen_ai.usage."): span[key] for key in span if "usage" in key} == {
        "input_tokens": 100,
        "output_tokens": 20,
        "cache_read.input_tokens": 60,
        "cache_creation.input_tokens": 30,
        "reasoning.output_tokens": 5,
    }
    assert (span["gen_ai.conversation.id"], span["server.port"]) == ("s", 443)
    seconds = points["gen_ai.client.operation.duration"][0].explicit_bounds
    assert seconds == (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)
    tokens = points["gen_ai.client.token.usage"][0].explicit_bounds
    assert (tokens[:3], tokens[-1], len(tokens)) == ((1, 4, 16), 67108864, 14)


async def test_the_latest_conventions_on_request(monkeypatch):
    monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", "http, gen_ai_latest_experimental")
    async with observed(answering()) as (session, exported):
        await conversation.run(session, "go")
    points = {name.removeprefix("gen_ai.client.inference."): point for name, (point,) in exported.points().items()}
    assert points.pop("duration").count == 1
    assert points["usage.input_tokens"].attributes["gen_ai.token.modality"] == "unknown"
    assert {name: point.value if "usage" in name else point.sum for name, point in points.items()} == {
        "usage.input_tokens": 100,
        "usage.output_tokens": 20,
        "usage.cache_read.input_tokens": 60,
        "usage.cache_write.input_tokens": 30,
        "usage.reasoning.output_tokens": 5,
        "operation.input_tokens": 100,
        "operation.output_tokens": 20,
    }
    assert exported.attributes("chat")[0]["gen_ai.usage.cache_write.input_tokens"] == 30


@pytest.mark.parametrize("draft", ["", "half"])
async def test_an_interrupted_request_has_a_duration_but_no_tokens(draft):
    script = ScriptedProvider([call("add", a=1, b=2), Hang(draft)])
    async with observed(script, include_text=True, tools=[add]) as (session, exported):
        await conversation.send(session, "go")
        while len(script.requests) < 2:
            await trio.sleep(0.001)
        await trio.testing.wait_all_tasks_blocked()
        await conversation.interrupt(session)
    assert exported.points()["gen_ai.client.operation.duration"][0].count == 2
    assert "gen_ai.usage.input_tokens" not in exported.attributes("chat")[1]
    assert json.loads(exported.attributes("execute_tool")[0]["gen_ai.tool.call.arguments"]) == {"a": 1, "b": 2}


@pytest.mark.parametrize("by_hand", [True, False])
@pytest.mark.parametrize(("finish", "error"), [("stop", None), ("length", "compaction_abandoned")])
async def test_a_compaction_has_a_span_and_its_tokens_count(by_hand, finish, error):
    def script(request):
        return Reply("Hello.", usage=Usage(7, 3), finish=finish if len(request.messages) == 1 else "stop")

    async with observed(ScriptedProvider(script), context_window=20_000) as (session, exported):
        await conversation.set_history(
            session, [{"role": x, "content": "word " * 1_700} for x in ("user", "assistant")] * 5
        )
        with suppress(CompactionFailed):
            await (conversation.compact(session) if by_hand else conversation.chat(session, "go"))
        spent = (await conversation.get(session.runtime, "s")).usage.input_tokens
    spans = exported.attributes("chat")
    assert spans[0].get("error.type") == error and len(spans) == 2 - by_hand
    assert sum(span["gen_ai.usage.input_tokens"] for span in spans) == spent > 0
