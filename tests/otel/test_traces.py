"""Waits, timers, retries, handoffs and trees in a trace, and the link to whoever called."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from trio.testing import wait_all_tasks_blocked

from pixir_py import (
    Agent,
    Limits,
    ProviderError,
    aio,
    conversation,
    handoff,
    open_runtime,
    otel,
    subagent,
    sync,
    tool,
    transfer,
)
from pixir_py.providers import Fallback, make_provider
from pixir_py.server import bearer, create_app
from pixir_py.testing import ScriptedProvider, call, serve_model
from pixir_py.tools import timer_tools
from tests import office
from tests.conversation.test_background import approve_all
from tests.conversation.test_background import team as background_team
from tests.conversation.test_tree import Team, until_asked
from tests.otel.test_otel import observed
from tests.support import Gate, add, chatting, echo, python, until

CALLERS = TracerProvider().get_tracer("the application")


def named(span):
    context = span.get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


@asynccontextmanager
async def traced(team, **options):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    async with trio.open_nursery() as nursery, team.open(**options) as root:
        nursery.start_soon(partial(otel.observe, root.runtime, tracer_provider=tracing))
        await wait_all_tasks_blocked()
        yield root, spans
        await wait_all_tasks_blocked()


def paths(spans):
    """Each span but the requests', as the names from its trace's root down to it."""
    by_id = {span.context.span_id: span for span in spans.get_finished_spans()}

    def path(span):
        return (f"{path(by_id[span.parent.span_id])}/" if span.parent else "") + span.name.partition(" ")[2]

    return sorted(path(span) for span in by_id.values() if not span.name.startswith("chat"))


def turns(spans):
    return [span for span in spans.get_finished_spans() if span.parent is None]


def links(span):
    return [link.context.span_id for link in span.links]


def notes(spans):
    return [note.name.removeprefix("pixir.") for span in spans.get_finished_spans() for note in span.events]


async def test_a_childs_span_sits_under_its_calls_on_every_worker():
    team, leaf = Team(), "lead/fan/member/fan/member"
    async with traced(team) as (root, first):
        with CALLERS.start_as_current_span("send") as sender:
            await conversation.run(root, "fan a|fan pay")
    assert paths(first) == ["lead", "lead/fan", *["lead/fan/member"] * 2, "lead/fan/member/fan", leaf]
    assert notes(first) == ["review_requested"] and links(turns(first)[0]) == [sender.context.span_id]
    async with traced(team) as (root, second):
        (review,) = await conversation.pending_reviews(root)
        with CALLERS.start_as_current_span("decide") as decider:
            await conversation.decide(root, review.id, approve=True)
        await conversation.wait(root)
    assert paths(second) == ["lead", "lead/fan", "lead/fan/member", "lead/fan/member/fan", leaf, f"{leaf}/pay"]
    (turn,) = turns(second)
    assert links(turn) == [decider.context.span_id, sender.context.span_id] and notes(second) == ["review_decided"]
    assert turn.attributes["pixir.turn.status"] == "done" and turn.attributes["pixir.turn.waited"] > 0


async def test_a_tree_that_is_taken_over_is_one_trace_again():
    team = Team()
    async with team.open() as root:
        await conversation.send(root, "fan gate")
        await until_asked(team, "gate")
    team.gate.opened.set()
    async with traced(team, auto_resume=False) as (root, spans):
        await conversation.resume(root)
        await conversation.wait(root)
    assert paths(spans) == ["lead", "lead/fan", "lead/fan/member"]


async def test_a_turn_that_began_before_the_observer_is_traced_from_its_next_step():
    spans, tracing, gate = InMemorySpanExporter(), TracerProvider(), trio.Event()
    tracing.add_span_processor(SimpleSpanProcessor(spans))

    @tool
    async def slow() -> None:
        """Take a while."""
        await gate.wait()

    script = [call("slow"), call("add", a=1, b=2), "Done."]
    async with trio.open_nursery() as nursery, chatting(script, tools=[slow, add]) as (session, _):
        await conversation.send(session, "Go.")
        await until(session, "tool_started")
        nursery.start_soon(partial(otel.observe, session.runtime, tracer_provider=tracing))
        await wait_all_tasks_blocked()
        gate.set()
        await conversation.wait(session)
        await wait_all_tasks_blocked()
    assert paths(spans) == ["helper", "helper/add"]
    assert sum(span.name.startswith("chat") for span in spans.get_finished_spans()) == 2


async def test_dropped_events_end_the_open_spans_and_tracing_goes_on():
    spans, tracing, gate = InMemorySpanExporter(), TracerProvider(), Gate()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    script = [call("gate"), "Done.", call("add", a=1, b=2), "Done."]
    settings = {"tools": [gate.tool(), add], "limits": Limits(buffered_events=10)}
    async with trio.open_nursery() as nursery, chatting(script, **settings) as (session, _):
        nursery.start_soon(partial(otel.observe, session.runtime, tracer_provider=tracing))
        await wait_all_tasks_blocked()
        await conversation.send(session, "Go.")
        await gate.reached.wait()
        await wait_all_tasks_blocked()
        Path("long.json").write_text(json.dumps([{"messages": [{"role": "user", "content": "Hi."}]}] * 11))
        await transfer.import_file(session.runtime, "long.json")  # its events come all at once
        await wait_all_tasks_blocked()
        assert paths(spans) == ["helper", "helper/gate"]
        gate.opened.set()
        await conversation.wait(session)
        await conversation.chat(session, "Again.")
        await wait_all_tasks_blocked()
    assert paths(spans) == [*["helper"] * 3, "helper/add", "helper/gate"]


async def test_a_worker_that_runs_only_a_child_closes_its_ancestors_spans():
    team = Team()
    async with team.open() as root:
        await conversation.send(root, "fan gate|ask")
        await until_asked(team, "gate", "ask")
        await wait_all_tasks_blocked()
        async with traced(team) as (there, spans):
            await conversation.resolve(there, (await conversation.pending_waits(there))[0].id, "Yes.")
            await wait_all_tasks_blocked()
            assert paths(spans) == ["lead", "lead/fan", "lead/fan/member", "lead/fan/member/ask_user"]


async def test_the_parts_of_a_turn_that_waits_are_linked():
    async with traced(Team()) as (root, spans):
        await conversation.run(root, "ask")
        with CALLERS.start_as_current_span("resolve") as resolver:
            await conversation.resolve(root, (await conversation.pending_waits(root))[0].id, "Yes.")
        await conversation.wait(root)
    before, after = turns(spans)
    assert links(after) == [resolver.context.span_id, before.context.span_id]
    assert notes(spans) == ["result_requested", "result_resolved"]


async def test_a_queued_prompt_and_a_steering_one_link_to_their_own_senders():
    team, senders = Team(), []
    async with traced(team) as (root, spans):
        for how in "reject", "steer", "queue":
            with CALLERS.start_as_current_span(how) as sender:
                await conversation.send(root, "gate", if_busy=how)
            senders.append(sender.context.span_id)
        team.gate.opened.set()
        await conversation.wait(root)
        assert '"v":2' not in await transfer.export_session(root)
    assert list(map(links, turns(spans))) == [senders[:2], senders[2:]]


async def test_the_header_names_a_caller_over_http():
    async with traced(Team()) as (root, spans):
        transport = httpx.ASGITransport(create_app(root.runtime, bearer("secret")))
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
            for header in named(sender := CALLERS.start_span("client")), "00-nonsense", "":
                headers = {"authorization": "Bearer secret", "traceparent": header}
                (await client.post("/sessions/s/turns", json={"prompt": "hi"}, headers=headers)).raise_for_status()
                await conversation.wait(root)
    assert list(map(links, turns(spans))) == [[sender.context.span_id], [], []]


def test_asyncio_and_blocking_callers_are_recorded_too():
    agents = [Agent("a", ScriptedProvider(echo))]

    async def on_asyncio():
        async with aio.open_runtime(agents, store="memory:") as runtime:
            with CALLERS.start_as_current_span("send") as sender:
                return sender, await aio.conversation.run(await aio.conversation.start(runtime), "hi")

    with sync.open_runtime(agents, store="memory:") as runtime, CALLERS.start_as_current_span("send") as sender:
        blocking = sender, sync.conversation.run(sync.conversation.start(runtime), "hi")
    for sender, result in blocking, asyncio.run(on_asyncio()):
        assert result.events[0].traceparent == named(sender)


async def test_a_turn_imports_no_opentelemetry():
    program = """
import sys, trio
from pixir_py import Agent, conversation
from pixir_py.testing import ScriptedProvider
trio.run(conversation.run_once, Agent("a", ScriptedProvider(["Hi."])), "Hello.")
print("opentelemetry" in sys.modules)
"""
    assert (await python("-c", program))[:2] == (0, "False\n")


async def test_a_handoff_and_an_unlisted_child_have_their_agents_names():
    helper = Agent("helper", ScriptedProvider(echo))
    billing = Agent("billing", ScriptedProvider([call("helper", task="x"), echo, echo]), tools=[subagent(helper)])
    async with observed(ScriptedProvider([call("transfer_to_billing")]), tools=[handoff(billing)]) as (session, found):
        for _ in range(2):
            await conversation.chat(session, "go")
    inner = ["a/billing", "a/billing/helper", "a/billing/helper/helper"]
    assert paths(found.spans) == ["a", *inner, "a/transfer_to_billing", "billing"]


@pytest.mark.parametrize("include_text", [False, True])
async def test_timers_and_retries(clock, include_text):
    down = ProviderError("SECRET", "unavailable")
    script = [
        call("set_timer", name="SECRET", prompt="Later.", after=60),
        "ok",
        down,
        "woke",
        ProviderError("No.", "quota"),
        "ok",
    ]
    async with observed(ScriptedProvider(script), include_text, tools=timer_tools(), retry_for=99) as (session, found):
        await conversation.chat(session, "go")
        await trio.sleep(70)
        await conversation.run(session, "fail")
        await conversation.wait(session, turn=(await conversation.retry(session)).turn)
    seen = [
        [turn.attributes.get(f"pixir.turn.{x}") for x in ("source", "status", "retry")] for turn in turns(found.spans)
    ]
    assert seen[1:3] == [["timer", "waiting", None], ["timer", "done", None]] and seen[4] == ["user", "done", True]
    assert found.attributes("chat")[2]["error.type"] == "unavailable"
    assert notes(found.spans) == ["timer_set", "timer_fired"]
    assert any("SECRET" in span.to_json() for span in found.spans.get_finished_spans()) == include_text


class Own:
    model = "m"

    async def complete(self, request, stream):
        stream.request_retrying("SECRET", 1.5)
        raise ProviderError("No.", "quota")


@pytest.mark.parametrize("kind", ["fallback", "no key", "own"])
async def test_a_failed_request_of_a_fallback_or_of_ones_own_provider_names_its_model(kind, monkeypatch):
    async with serve_model([ProviderError("No.", "authentication")]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        model = {"fallback": Fallback(make_provider("openai:m"), Own()), "no key": Fallback("gemini:m"), "own": Own()}
        async with observed(model[kind]) as (session, found):
            await conversation.run(session, "go")
    assert found.attributes("chat m")[0]["gen_ai.request.model"] == "m"
    assert notes(found.spans) == ["request_retrying"] * (kind == "own")


async def test_steps_sit_under_their_workflow_after_each_pause():
    @asynccontextmanager
    async def opened():
        async with open_runtime(office.modelless, store="memory:") as runtime:
            yield await conversation.start(runtime)

    async with traced(SimpleNamespace(open=opened)) as (root, spans):
        await conversation.run(root, call("settle"))
        await until(root, "turn_paused", 2)
        await conversation.decide(root, (await conversation.pending_reviews(root))[0].id, approve=True)
        await conversation.wait(root)
        await conversation.interrupt(root)
        await conversation.run(root, call("both"))
    inside = ["settle/ask_user", "settle/count", "settle/count/double", "settle/flow.sleep", "settle/refund"]
    inside += ["settle", "both", "both/flow.ask", "both/flow.ask/junior"]
    assert set(paths(spans)) == {"billing", *(f"billing/{path}" for path in inside)}


async def test_a_background_childs_span_sits_under_its_call_and_outlasts_the_turn(clock):
    async with traced(SimpleNamespace(open=background_team)) as (root, spans):
        await conversation.run(root, "start 5")
        await until(root, "turn_ended", 2)
    assert paths(spans) == ["boss", "boss", "boss/start", "boss/start/scout"]
    assert [span.attributes["pixir.turn.source"] for span in turns(spans)] == ["user", "agent"]


async def test_a_wait_for_children_has_a_span_again_after_a_pause(clock):
    async with traced(SimpleNamespace(open=background_team)) as (root, spans):
        await conversation.run(root, "start sign")
        await conversation.run(root, "call wait_for_children")
        await approve_all(root)
        await until(root, "turn_ended", 2)
    assert paths(spans).count("boss/wait_for_children") == 2
