"""A call that a server repeats runs once, and one in a refused reply never runs."""

import json

import pytest

from pixir_py import conversation, tool
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider, call
from tests.providers.support import APIS, DONE, STOP, Wire, decode, delta, event, piece, says
from tests.support import chatting

ONE, TWO = '{"a":1}', '{"a":2}'
PIECES = [piece("f", "", index=0, id="x"), piece(None, '{"a":', index=0), piece(None, "1}", index=0)]
WHOLE = {"id": "x", "function": {"name": "f", "arguments": '{"a": 1}'}}


@pytest.mark.parametrize(
    ("events", "arguments"),
    [
        ([piece("f", ONE, index=0, id="x")] * 3, [ONE]),
        ([piece("f", ONE, index=n, id="x") for n in range(2)], [ONE]),
        ([piece("f", ONE, id="x"), piece("f", TWO, id="y"), piece("f", ONE, id="x")], [ONE, TWO]),
        ([piece("f", "", index=0, id="x"), piece("f", "{}", index=1, id="x")], ["{}"]),
        ([*PIECES, piece("f", '{"a": 1}', index=0, id="x")], [ONE]),
        ([*PIECES, piece("f", {"a": 1}, index=1, id="x")], [ONE]),
        ([*PIECES, piece("f", ONE, index=0)], [ONE]),
        ([*PIECES, piece(None, '{"a": 1}', index=0)], [ONE]),
        ([*PIECES, piece("f", "", index=0, id="x")], [ONE]),
        ([*PIECES, *PIECES], [ONE]),
        ([*PIECES, event({"choices": [{"delta": {}, "message": {"tool_calls": [WHOLE]}}]})], [ONE]),
        ([*PIECES, PIECES[0], piece(None, TWO, index=0)], [ONE, TWO]),
        ([*PIECES, piece("f", TWO, index=1, id="x")], [ONE, TWO]),
        ([*PIECES, piece("f", '{"a":true}', index=1, id="x")], [ONE, '{"a":true}']),
        ([*PIECES, piece("f", ONE, index=1, id="y")], [ONE, ONE]),
        ([piece("f", ONE, index=n) for n in range(2)], [ONE, ONE]),
    ],
)
def test_a_repeated_call_is_one_call_and_different_calls_stay_apart(events, arguments):
    assert [one.arguments for one in decode([*events, STOP]).tool_calls] == arguments


def test_text_that_is_streamed_and_then_sent_whole_is_not_doubled():
    whole = event({"choices": [{"delta": {}, "message": {"content": "hi"}, "finish_reason": "stop"}]})
    assert decode([delta(content="hi"), whole]).text == "hi"


async def run_adding(provider):
    runs = []
    async with chatting(provider, tools=[tool(lambda a, b: runs.append(a), name="add")]) as (session, _):
        result = await conversation.run(session, "go")
        assert await conversation.chat(session, "next") == "fine"
    return result, len(runs)


@pytest.mark.parametrize("api", APIS)
async def test_a_repeated_call_runs_once_in_every_api_and_its_reasoning_still_goes_back(api):
    body = says(api, "", "hm", ["x", "x"])
    wire = Wire(api, body.replace(b'{"function"', b'{"id": "x", "function"') if api == "ollama" else body)
    _, runs = await run_adding(wire.provider())
    assert runs == 1 and (api == "ollama" or b"signed" in wire.requests[1].content)


def ending_with(api, ending):
    body = says(api, "Well", "hm", ["x"])
    if api == "chat":
        return body.replace(STOP + DONE, delta(ending))
    if api == "anthropic":
        stop = event({"type": "message_stop"})
        return body.replace(stop, event({"type": "message_delta", "delta": {"stop_reason": ending}}) + stop)
    return body.replace(b'"completed"}', b'"incomplete", "incomplete_details": %b}' % json.dumps(ending).encode())


@pytest.mark.parametrize(
    "provider",
    [
        lambda: Wire("anthropic", ending_with("anthropic", "refusal")).provider(),
        lambda: Wire("chat", ending_with("chat", "content_filter")).provider(),
        lambda: Wire("chat", ending_with("chat", "content_filter: PROHIBITED_CONTENT")).provider(),
        lambda: Wire("chat", ending_with("chat", "RECITATION")).provider(),
        lambda: Wire("responses", ending_with("responses", {"reason": "content_filter"})).provider(),
        lambda: ScriptedProvider([Reply("Well", tool_calls=[call("add", a=1, b=2)], finish="refusal"), "fine"]),
    ],
)
async def test_no_call_runs_from_a_refused_reply(provider):
    result, runs = await run_adding(provider())
    assert (result.status, result.finish, result.text, runs) == ("done", "refusal", "Well", 0)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("anthropic", ending_with("anthropic", "schema_enforcement_failed")),
        ("chat", ending_with("chat", "function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("chat", ending_with("chat", "abort")),
        ("chat", delta("OTHER")),
        ("responses", says("responses", calls=["x"]).replace(b'"completed"', b'"cancelled"')),
    ],
    ids=range(5),
)
async def test_a_reply_that_the_server_gave_up_is_asked_for_again(api, body, autojump_clock):
    result, runs = await run_adding(Wire(api, body).provider())
    assert (result.text, runs) == ("fine", 0)
