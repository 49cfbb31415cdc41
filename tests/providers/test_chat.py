import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixir_py import ProviderError, ToolCall, Usage, conversation
from pixir_py.providers import Reply
from pixir_py.providers.decoding import EventParser
from pixir_py.providers.failures import Failure
from pixir_py.testing import serve_model
from tests.providers.support import DONE, STOP, bytewise, decode, delta, event, piece, stream
from tests.support import add, assert_deltas_add_up, chatting, echo, texts


@given(
    st.lists(st.text("a é\u2028\u2029\x85\x0b\x0c\x1c:", min_size=1), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 200)),
)
def test_events_are_the_same_however_they_are_split(texts, end, cuts):
    body = ("\ufeff" + "".join(f"data: {text}{end}: ping{end}event: x{end}{end}" for text in texts)).encode()
    cuts, parser = [0, *sorted(cuts), len(body) + 200], EventParser()
    found = [data for start, stop in zip(cuts, cuts[1:], strict=False) for data in parser.feed(body[start:stop])]  # noqa: RUF007
    assert [data.decode() for data in found + parser.close()] == texts


KEYS = (
    "choices delta content tool_calls function arguments name index id error usage reasoning_details finish_reason text"
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=6,
)


@given(JSON, st.binary(max_size=20))
def test_nonsense_gives_a_reply_or_a_failure(value, noise):
    for body in event(value), event({"choices": [value]}), event({"choices": [{"delta": value}]}), b"data: " + noise:
        with contextlib.suppress(Failure):
            assert isinstance(decode([body, b"\n\n", STOP]).text, str)


@pytest.mark.parametrize(
    ("events", "calls"),
    [
        ([piece("a", "{", index=0), piece("b", "{}", index=1), piece(None, "}", index=0)], [("a", "{}"), ("b", "{}")]),
        ([piece("a", '{"n":1}', id=""), piece("a", '{"n":2}', index=None)], [("a", '{"n":1}'), ("a", '{"n":2}')]),
        ([piece("a", "{", id="1"), piece(None, "}"), piece("a", "{}", id="2")], [("a", "{}"), ("a", "{}")]),
        ([piece("a", "{}", index=0, id="1"), piece("b", "{}", index=0, id="1")], [("a", "{}"), ("b", "{}")]),
        ([piece("a", '{"n":', index=0, id="1"), piece("a", "{}}", index=0, id="1")], [("a", '{"n":{}}')]),
        ([piece("a", {"n": 1}, index=0)], [("a", '{"n":1}')]),
    ],
)
def test_calls_are_told_apart_with_or_without_an_index(events, calls):
    reply = decode(bytewise(b"".join([*events, STOP])))
    assert ([(call.name, call.arguments) for call in reply.tool_calls], reply.finish) == (calls, "tool_calls")


REAL = '{"a": 1}'


@pytest.mark.parametrize("first", ["{}", "{ }", "", REAL])
@pytest.mark.parametrize("index", [0, 1, None])
@pytest.mark.parametrize("name", ["add", None])
@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_call_that_is_sent_again_under_its_id_is_one_call(first, index, name, in_pieces):
    again = [piece(name, "", index=index, id="1"), *(piece(None, x, index=index) for x in (REAL[:3], REAL[3:]))]
    again = again if in_pieces else [piece(name, REAL, index=index, id="1")]
    reply = decode([piece("add", first, index=0, id="1"), *again, piece("add", "{}", index=2, id="2"), STOP])
    assert [(call.provider_id, call.arguments) for call in reply.tool_calls] == [("1", REAL), ("2", "{}")]


LONG = json.dumps({"text": "x" * 3_000, "more": {"a": {}}})


@pytest.mark.parametrize("name", ["add", None])
@pytest.mark.parametrize(
    ("pieces", "whole"),
    [
        (["null", REAL[:3], REAL[3:]], REAL),
        (["null" + REAL], REAL),
        (["null"], ""),
        (['{"a": ', "null", "}"], '{"a": null}'),
        (["{}", REAL[:3], REAL[:6], REAL, REAL], REAL),
        ([LONG[:n] for n in range(len(LONG) + 1)], LONG),  # joined, these would be over the limit of a reply
        (['{"a":', '{"a":1}}'], '{"a":{"a":1}}'),
        ([*['{"a":'] * 12, '{"a":1', "}" * 13], '{"a":' * 13 + "1" + "}" * 13),
    ],
    ids=range(8),
)
def test_arguments_may_be_cumulative_or_begin_with_null(pieces, whole, name):
    first, *rest = pieces
    reply = decode([piece("add", first, index=0, id="1"), *(piece(name, x, index=0) for x in rest), STOP])
    assert [call.arguments for call in reply.tool_calls] == [whole]


def test_the_departures_of_compatible_servers():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    reply = decode(
        [
            event({"model": "", "choices": []}),
            event({"choices": None}),
            event({"choices": [{"delta": None}, {"index": 1, "delta": {"content": "another choice"}}]}),
            delta(content=[thinking, {"type": "text", "text": "a"}]),
            delta("model_length", content="b"),
            event({"x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 2, "prompt_cache_hit_tokens": 1}}}),
        ]
    )
    assert (reply.text, reply.reasoning, reply.finish, reply.usage) == ("ab", "hm", "length", Usage(3, 2, 1))


@pytest.mark.parametrize(
    "body",
    [
        delta(content="hi") + DONE,
        delta(content="hi") + STOP.rstrip(),
        delta("stop", content="hi") + b'data: {"usage": {"prom',
        json.dumps({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}, indent=2).encode(),
    ],
)
def test_a_reply_may_end_in_several_ways(body):
    assert decode(bytewise(body)).text == "hi"


@pytest.mark.parametrize("body", [b"", delta(content="hi"), delta(content="hi") + STOP[:20], delta("error"), b"<html>"])
def test_a_reply_with_no_end_is_never_an_answer(body):
    with pytest.raises(Failure, match="unavailable"):
        decode([body])


@pytest.mark.parametrize(
    "endless", [delta(content="x" * 50), b"x" * 1000, b"data: x\n" * 100, piece("", "", index=None, id="")]
)
def test_a_reply_has_a_size_limit(endless):
    pieces = (endless if b"tool_calls" not in endless else piece(index=n) for n in range(1000))
    with pytest.raises(ProviderError, match="reply_chars"):
        decode(pieces, limit=1000)


async def test_the_request_has_the_documented_shape_and_a_stable_prefix(transport):
    script = [ToolCall("add", '{"a": 1, "b": 2}', provider_id="call_theirs"), echo, echo]
    async with serve_model(script) as server:
        settings = {"instructions": "Be brief.", "tools": [add], "provider_opts": {"seed": 1, "top_p": None}}
        async with chatting(server.provider(api_key=" secret\n"), **settings) as (session, _):
            await conversation.chat(session, "go")
            await conversation.stop(session)
            await conversation.chat(session, "next")
    function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
    assert server.requests[1] == {
        "model": "scripted",
        "stream": True,
        "stream_options": {"include_usage": True},
        "seed": 1,
        "tools": [
            {
                "type": "function",
                "function": {"name": "add", "description": "Add two integers.", "parameters": add.schema},
            }
        ],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "go"},
            {"role": "assistant", "tool_calls": [{"id": "call_theirs", "type": "function", "function": function}]},
            {"role": "tool", "content": "3", "tool_call_id": "call_theirs"},
        ],
    }
    assert server.requests[2]["messages"][:4] == server.requests[1]["messages"]
    assert (server.headers[0]["authorization"], server.connections) == ("Bearer secret", 1)


@pytest.mark.parametrize("id", ["call_0", "", None])
async def test_repeated_and_missing_ids_are_replaced(id):
    two = stream(*(piece("add", json.dumps({"a": n, "b": 0}), index=n, id=id) for n in range(2)), STOP)
    async with serve_model([two, two, "fine"]) as server, chatting(server.provider(), tools=[add]) as (session, _):
        result = await conversation.run(session, "go")
    assert result.text == "fine"
    assert len({event.call_id for event in result.events if event.type == "tool_result"}) == 4


@pytest.mark.parametrize(
    "events",
    [
        [piece("add", '{"a": 1, "b', index=0), delta("length")],
        [piece("add", "", index=0), delta("length")],
        [piece("add", '{"a": 1, "b', index=0), delta("tool_calls")],
        [piece("no such.tool!", "{}", index=0), STOP],
        [piece(None, "{}", index=0), STOP],
    ],
)
async def test_a_broken_call_does_not_run_or_spoil_the_next_request(events):
    async with serve_model([stream(*events), echo]) as server, chatting(server.provider(), tools=[add]) as (session, _):
        assert (await conversation.chat(session, "go")).startswith("re: The tool did not run")


async def test_reasoning_goes_back_only_to_the_server_that_made_it(transport):
    signature = {"google": {"thought_signature": "sig"}}
    signed = stream(
        delta(reasoning_content="hm", reasoning_details=[{"type": "reasoning.encrypted", "data": "x", "index": 0}]),
        piece("add", '{"a": 1, "b": 2}', id="functions.add:0"),
        delta(tool_calls=[{"extra_content": signature}]),
        STOP,
    )
    async with serve_model([signed, "one"]) as first, serve_model(["two"]) as second:
        async with chatting(first.provider(), tools=[add]) as (session, _):
            await conversation.chat(session, "go")
            await conversation.chat(session, "next", provider=second.provider())
    home, away = first.requests[1]["messages"][1], second.requests[0]["messages"][1]
    assert (home["reasoning_content"], home["reasoning_details"][0]["data"]) == ("hm", "x")
    assert (home["tool_calls"][0]["extra_content"], home["tool_calls"][0]["id"]) == (signature, "functions.add:0")
    assert (set(away), set(away["tool_calls"][0])) == ({"role", "tool_calls"}, {"id", "type", "function"})
    assert away["tool_calls"][0]["id"].isalnum() and len(away["tool_calls"][0]["id"]) == 9


async def test_awkward_text_crosses_the_wire(store):
    raw = 'data: {"choices": [{"delta": {"content": "é\u2028\x85"}}]}\n\n'.encode()
    body = delta(content="\ud83d") + delta(content="\ude00\0\r") + raw + delta(content="\udc00") + STOP
    async with serve_model([stream(*bytewise(body)), Reply("ok")]) as server:
        async with chatting(server.provider(), store=store) as (session, _):
            assert_deltas_add_up((await conversation.run(session, "lone \ud800\0")).events)
            await conversation.stop(session)
            await conversation.chat(session, "next")
            assert (await texts(session))[:2] == ["lone \ud800\0", "😀\0\ré\u2028\x85\udc00"]
    assert [m["content"] for m in server.requests[1]["messages"][:2]] == ["lone \ufffd\0", "😀\0\ré\u2028\x85\ufffd"]
