"""What happens during a request reaches the caller: retries, a call's arguments, and long or costly thought."""

import json

import httpx
import pytest
import trio

from pixir_py import Agent, conversation
from pixir_py.providers import Fallback
from tests.faults.streams import EVENTS, framed
from tests.providers.support import APIS, STOP, Wire, delta, event, piece, refusal, says
from tests.runtime.test_bus import drain
from tests.support import add, assert_deltas_add_up, chatting, together


def paced(*pieces, gap=1):
    async def body():
        for one in pieces:
            await trio.sleep(gap)
            yield one

    return httpx.Response(200, content=body())


async def seen_by_both(provider):
    """One turn's events, as a subscriber to the session and one to the runtime see them."""
    async with chatting(provider, tools=[add]) as (session, _):
        async with conversation.subscribe(session) as own, conversation.subscribe(session.runtime) as everything:
            await conversation.send(session, "go")
            return await together(lambda: drain(own), lambda: drain(everything))


async def test_a_retry_and_a_fallback_are_announced_with_their_cause_and_delay(autojump_clock):
    limited = httpx.Response(429, json={"error": "Slow down, secret-key-123."}, headers={"retry-after": "7"})
    first = Wire("chat", limited, refusal("Down.", 503)).provider(retries=1, api_key="secret-key-123")
    for seen in await seen_by_both(Fallback(first, Wire("chat").provider())):
        retry, fallback = [one for one in seen if one.type == "request_retrying"]
        assert (retry.delay, retry.turn, retry.seq, fallback.delay) == (7, 1, None, 0)
        assert "Slow down, [key]" in retry.cause and "Down." in fallback.cause


@pytest.mark.parametrize("api", APIS)
async def test_a_calls_arguments_stream_as_they_are_written(api, autojump_clock):
    events = EVENTS[api]("hm", ["Adding."], ['{"a":1,', '"b":2}'])
    if api == "responses":
        events[-5]["item"]["name"] = "add"
    wire = Wire(api, paced(*(framed(api, [json.dumps(one).encode()]) for one in events)), *[says(api)] * 2)
    for seen in await seen_by_both(wire.provider()):
        deltas = [(one.index, one.tool, one.text) for one in seen if one.type == "tool_call_delta"]
        wanted = ['{"a":1,"b":2}'] if api == "ollama" else ['{"a":1,', '"b":2}']
        assert deltas == [(0, "add", text) for text in wanted]
        assert_deltas_add_up(seen)


async def test_a_retry_withdraws_streamed_arguments(autojump_clock):
    again = paced(piece("add", '{"a":1,"b":2}', index=0), piece("add", '{"a":3,"b":4}', index=1), STOP)
    for seen in await seen_by_both(Wire("chat", paced(piece("add", '{"a":', index=0), b":\n\n"), again).provider()):
        live = [getattr(one, "index", one.type) for one in seen if one.seq is None]
        assert live == [0, "request_retrying", "draft_reset", 0, 1, "text_delta"]


async def test_a_late_subscriber_gets_the_arguments_so_far_and_a_slow_one_the_rest(autojump_clock):
    body = paced(*(piece("add", text, index=0) for text in ('{"a"', ":1,", '"b":2}')), STOP)
    async with chatting(Wire("chat", body).provider(), tools=[add]) as (session, _):
        await conversation.send(session, "go")
        await trio.sleep(2.5)
        async with conversation.subscribe(session) as events:
            seen = [await anext(events)]
            await conversation.wait(session)
            seen += await drain(events)
    assert [one.text for one in seen if one.type == "tool_call_delta"] == ['{"a":1,', '"b":2}']


THINKING = {
    "anthropic": (
        {"type": "content_block_start", "index": 9, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "ping"},
        {"type": "content_block_stop", "index": 9},
    ),
    "responses": (
        {"type": "response.output_item.added", "output_index": 9, "item": {"type": "reasoning"}},
        {"type": "keepalive"},
        {"type": "response.output_item.done", "output_index": 9, "item": {"type": "reasoning"}},
    ),
}


@pytest.mark.parametrize("api", THINKING)
@pytest.mark.parametrize("still_open", [True, False])
async def test_keep_alives_are_progress_only_while_the_model_thinks(api, still_open, autojump_clock):
    opening, ping, closing = map(event, THINKING[api])
    wire = Wire(api, paced(opening, ping if still_open else closing, *[ping] * 30, says(api, "deep"), gap=50))
    async with chatting(wire.provider(retries=0)) as (session, _):
        result = await conversation.run(session, "go", idle_timeout=120 if still_open else None)
    assert (result.status, result.text) == (("done", "deep") if still_open else ("error", ""))


async def test_thought_that_uses_up_a_cap_which_the_user_never_set_is_an_error():
    cut = event({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}})
    anthropic, chat = (
        Wire("anthropic", cut + says("anthropic", "", "hm")),
        Wire("chat", delta("length", reasoning="hm")),
    )
    for wire in anthropic, chat:
        error = (await conversation.run_once(Agent("a", wire.provider()), "go")).error
        assert error.code == "reply_too_large" and "max_tokens" in error.message
    assert anthropic.bodies[0]["max_tokens"] == 32_000
