"""What goes wrong with one API's replies is handled alike for all four."""

import json

import httpx
import pytest
import trio

from pixir_py import conversation, tool
from tests.faults.streams import EVENTS, framed
from tests.providers.support import APIS, Wire, bytewise, event, refusal, says
from tests.support import add, assert_deltas_add_up, chatting, texts

pytestmark = pytest.mark.parametrize("api", APIS)


@pytest.mark.parametrize("id", ["call_0", "", None])
async def test_calls_with_one_id_or_none_are_told_apart(api, id):
    wire = Wire(api, *[says(api, "", calls=[id, id]).replace(b": 2}", b": 3}", bool(id))] * 2)
    async with chatting(wire.provider(), tools=[add]) as (session, _):
        result = await conversation.run(session, "go")
    assert result.text == "fine"
    assert len({event.call_id for event in result.events if event.type == "tool_result"}) == 4


@pytest.mark.parametrize("empty", [0, 1], ids=["first", "last"])
async def test_a_call_sent_twice_under_one_id_runs_once_with_its_real_arguments(api, empty):
    real = rb"{\"a\": 1, \"b\": 2}" if api in ("chat", "responses") else b'{"a": 1, "b": 2}'
    body = says(api, "", "hm", calls=["c1", "c1"]).replace(
        b'{"function"', b'{"id": "c1", "function"', -(api == "ollama")
    )
    before, *after = body.split(real)
    copies = [real, b"{}"] if empty else [b"{}", real]
    wire = Wire(api, b"".join([before, copies[0], after[0], copies[1], after[1]]))
    async with chatting(wire.provider(), tools=[add]) as (session, _):
        await conversation.chat(session, "go")
        assert await texts(session) == ["go", "", "3", "fine"]
    assert api == "ollama" or b"signed" in wire.requests[1].content


@pytest.mark.parametrize("thought", [None, "only a thought"])
async def test_a_reply_that_says_nothing_is_not_sent_back(api, thought):
    wire = Wire(api, says(api, "", thought))
    async with chatting(wire.provider()) as (session, _):
        assert [await conversation.chat(session, prompt) for prompt in ("one", "two")] == ["", "fine"]
    assert b"assistant" not in wire.requests[1].content


@pytest.mark.parametrize("arguments", ['{"a": 1, "b', "a=1", "[1, 2]"])
async def test_broken_arguments_run_nothing_and_go_back_as_json(api, arguments):
    events = EVENTS[api]("hm", ["Adding."], ['"?"'])
    body = framed(api, [json.dumps(one).encode() for one in events])
    wire = Wire(api, body.replace(b'"?"' if api == "ollama" else rb'"\"?\""', json.dumps(arguments).encode()))
    async with chatting(wire.provider(), tools=[add]) as (session, _):
        assert await conversation.chat(session, "go") == "fine"
        _, asked, told, _ = await conversation.history(session)
    assert asked.tool_calls[0].arguments == arguments and "did not run" in told.text and "JSON" in told.text


async def test_awkward_text_goes_both_ways(api):
    async def trickle():
        events = EVENTS[api]("\udc00", ["\ud83d", "\ude00\0\r", "é\u2028\u2029\x85"], ['{"a": "\ud800"}'])
        lines = [json.dumps(one, ensure_ascii=False).encode(errors="backslashreplace") for one in events]
        for byte in bytewise(framed(api, lines)):
            yield byte

    async def repeat(a: str) -> str:
        return f"{a}\0"

    wire = Wire(api, httpx.Response(200, content=trickle()))
    async with chatting(wire.provider(), tools=[tool(repeat, name="add")]) as (session, _):
        assert_deltas_add_up((await conversation.run(session, "lone \ud800\0")).events)
        assert await texts(session) == ["lone \ud800\0", "😀\0\ré\u2028\u2029\x85", "\ud800\0", "fine"]
    assert "😀".encode() in wire.requests[1].content


async def test_signs_of_life_do_not_put_off_the_deadline(api, autojump_clock):
    sign = {
        "chat": event({"choices": []}),
        "anthropic": event({"type": "ping"}),
        "responses": event({"type": "response.in_progress"}),
        "ollama": b'\n{"message": {"content": ""}, "done": false}\n',
    }[api]

    async def for_ever():
        while True:
            await trio.sleep(50)
            yield sign

    async with chatting(Wire(api, httpx.Response(200, content=for_ever())).provider(retries=0)) as (session, _):
        result = await conversation.run(session, "go", idle_timeout=None)
    assert (result.error.code, round(trio.current_time())) == ("unavailable", 600)


async def test_a_spent_quota_is_not_retried(api):
    wire = Wire(api, refusal("You have hit insufficient_quota.", 429))
    async with chatting(wire.provider()) as (session, _):
        error = (await conversation.run(session, "go")).error
    assert (error.code, len(wire.requests), "out of quota" in error.message) == ("quota", 1, True)


async def test_a_message_that_is_always_refused_can_be_dropped(api):
    wire = Wire(api)
    picky = httpx.MockTransport(
        lambda request: refusal("No.") if b"poison" in request.content else wire.answer(request)
    )
    async with chatting(wire.provider(client=picky)) as (session, _):
        endings = [(await conversation.run(session, prompt)).status for prompt in ("one", "poison", "two")]
        await conversation.set_history(session, [m for m in await conversation.history(session) if m.text != "poison"])
        await conversation.chat(session, "three")
        assert (endings, await texts(session)) == (["done", "error", "error"], ["one", "fine", "two", "three", "fine"])
