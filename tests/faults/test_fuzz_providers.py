import email.utils
import gzip
import json
import math
import re
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from hypothesis import assume, given, note
from hypothesis import strategies as st

from pixir_py import Agent, Message, ProviderError, conversation
from pixir_py._util import jsonio
from pixir_py.providers import OpenAIChat, Request
from pixir_py.providers.decoding import EventParser, LineParser
from pixir_py.providers.failures import Failure, from_response
from tests.faults.fuzzing import examples, fuzz, mutate_bytes, mutate_json, mutate_list, split
from tests.faults.streams import EVENTS, framed
from tests.providers.support import APIS, DONE, STOP, Sink, Wire, decode, delta
from tests.support import add

CODES = {"unavailable", "quota", "rate_limit", "overflow", "unknown_model", "authentication", "refused_request"}
FRAGMENTS = [b"data:", b"data: ", b"event: x", b":", b" ", b"a", b"\n", b"\r", b"\r\n", b"\x0b\x0c\x1c\x85", b"\xff\0"]


@examples(40, 4000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join), st.randoms(use_true_random=True))
def test_framing_agrees_with_a_plain_reading_of_the_whole(body, rng):
    blocks = re.sub(b"\r\n?", b"\n", body).split(b"\n\n")
    events = [b"\n".join(found) for block in blocks if (found := re.findall(b"(?m)^data: ?(.*)", block))]
    lines = [line.strip() for line in body.split(b"\n") if line.strip()]
    for parser, wanted in (EventParser(), events), (LineParser(), lines):
        assert [data for piece in split(rng, body) for data in parser.feed(piece)] + parser.close() == wanted
        assert parser.buffered == 0


def outcome(api, pieces):
    sink = Sink()
    try:
        reply = decode(pieces, APIS[api]._api.decoder, sink)
    except Failure as failure:
        assert failure.code in CODES and isinstance(failure.words, str)
        return failure.code, failure.words
    assert (reply.text, reply.reasoning) == ("".join(sink.texts), "".join(sink.thoughts))
    return reply


def mutated_stream(rng, api):
    events = EVENTS[api]("hm", ["one ", "two"], ['{"a": 1,', '"b": 2}'])
    events = mutate_json(rng, mutate_list(rng, events) if rng.random() < 0.2 else events)
    body = framed(api, events, rng.choice([b"\n", b"\r\n", b"\r"]))
    body = mutate_bytes(rng, body) if rng.random() < 0.2 else body
    note(body)
    return body


@pytest.mark.parametrize("api", APIS)
@fuzz(10, 1000)
def test_what_was_said_is_decoded_however_it_is_split(api, rng):
    def text():
        return "".join(rng.choices('a é😀\u2028\x85\r\n\0"\\', k=rng.randint(1, 6)))

    thought, texts, arguments = text(), [text() for _ in range(rng.randint(1, 4))], {"a": text()}
    written, cut = json.dumps(arguments, ensure_ascii=False), rng.randint(1, 8)
    events = EVENTS[api](thought, texts, [written[:cut], written[cut:]])
    lines = [json.dumps(event, ensure_ascii=rng.random() < 0.5).encode() for event in events]
    reply = outcome(api, split(rng, framed(api, lines, rng.choice([b"\n", b"\r\n", b"\r"]))))
    assert (reply.reasoning, reply.text, reply.usage.total_tokens) == (thought, "".join(texts), 5)
    assert [(call.provider_id, call.name, call.parse()) for call in reply.tool_calls] == [("c1", "add", arguments)]


@pytest.mark.parametrize("api", APIS)
@fuzz(4, 800)
def test_a_mutated_stream_gives_one_storable_reply_or_failure_however_it_is_split(api, rng):
    for _ in range(8):
        whole = outcome(api, [body := mutated_stream(rng, api)])
        assert outcome(api, split(rng, body)) == whole
        if not isinstance(whole, tuple):
            for opaque in whole.opaque, *(call.opaque for call in whole.tool_calls):
                assert jsonio.copy_plain(opaque) == opaque


@pytest.mark.parametrize("api", APIS)
@fuzz(4, 600)
async def test_a_mutated_stream_spoils_no_later_request(api, rng):
    wire = Wire(api, body := mutated_stream(rng, api))
    if not isinstance(reply := outcome(api, [body]), tuple):
        # A server gets back the ids that it gave, so one that gives odd ids, or none, has other rules than these.
        parts = (reply.opaque or {}).get("parts", []) if api == "responses" else []
        assume(all(call.provider_id in ("", "c1") for call in reply.tool_calls))
        assume(all("reasoning" in part or "id" in part for part in parts))
    result = await conversation.run_once(Agent("a", wire.provider(retries=0), tools=[add]), "go")
    assert result.status == "done" or result.error.code in CODES, result.error


ERRORS = [
    {"error": {"type": "invalid_request_error", "code": "x", "message": "maximum context length is 4096 tokens"}},
    {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded", "details": {"why": "load"}}},
    [{"error": {"code": 429, "status_code": 429, "message": None, "metadata": {"raw": "insufficient_quota"}}}],
    {"detail": [{"loc": ["body"], "msg": "Extra inputs"}]},
]
WAITS = [b"1.5", b"inf", b"-1", b"1e999", b"9" * 400, email.utils.formatdate(0).encode(), b"1 Jan 99999999999 0:0 +99"]


@fuzz(20, 4000)
def test_any_error_body_and_any_wait_give_a_failure(rng):
    for _ in range(8):
        body = b"".join(mutate_json(rng, [rng.choice(ERRORS)]))
        body = mutate_bytes(rng, body) if rng.random() < 0.2 else body
        told = {name: mutate_bytes(rng, rng.choice(WAITS)).decode("latin-1") for name in ("", "-ms")}
        headers = {f"retry-after{name}": wait for name, wait in told.items() if rng.random() < 0.6}
        note((body, headers))
        failure = from_response(status := rng.choice([301, 400, 401, 404, 429, 500, 999]), headers, body)
        assert failure.code in CODES and failure.words.endswith(f"(HTTP {status})")
        assert failure.wait is None or 0 <= failure.wait <= math.inf
        assert failure.window is None or failure.window > 0


BODY = delta(content="one ") + delta(content="two") + STOP + DONE
HEADERS = [
    *(b"Content-Length: " + length for length in (b"0", b"5", b"-1", b"1, 2", b"9" * 20, b"9" * 5000)),
    *(b"Transfer-Encoding: " + name for name in (b"chunked", b"gzip", b"\xff")),
    *(b"Content-Encoding: " + name for name in (b"gzip", b"deflate", b"compress", b"\xff")),
    *(b"Retry-After: " + wait for wait in WAITS),
    *(b"Connection: close", b"Upgrade: h2c", b"Server: \xff\xfe", b" folded", b"no colon", b"X: " + b"x" * 200_000),
]
STATUSES = [b"100 Continue", b"101 Switching", b"204 ", b"304 ", b"301 Moved", b"429 ", b"500 \xff", b"000 ", b"999 "]


def http_reply(rng, status=b"200 OK", headers=()):
    body, headers, framing = BODY, list(headers), rng.choice(["chunks", "length", "close"])
    if rng.random() < 0.2:
        body, headers = gzip.compress(body, mtime=0), [*headers, b"Content-Encoding: gzip"]
    if framing == "chunks":
        chunks = [b"%x%b\r\n%b\r\n" % (len(x), rng.choice([b"", b";a=b"]), x) for x in split(rng, body) if x]
        body = b"".join(chunks) + rng.choice([b"0\r\n\r\n", b"0\r\nTrailer: x\r\n\r\n"])
    named = {"chunks": b"Transfer-Encoding: chunked", "length": b"Content-Length: %d" % len(body)}
    head = b"\r\n".join([b"HTTP/1.1 " + status, named.get(framing, b"Connection: close"), *headers, b"\r\n"])
    return rng.choice([b"", b"", b"HTTP/1.1 103 Early Hints\r\n\r\n"]) + head + body


@asynccontextmanager
async def answering(pieces):
    """A provider whose server sends these bytes and hangs up."""

    async def answer(stream):
        with suppress(trio.BrokenResourceError):
            request = b""
            while not request.endswith(b"]}"):
                request += await stream.receive_some()
            for piece in pieces:
                await stream.send_all(piece)

    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, answer, listeners)
        yield OpenAIChat("model", base_url=f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}", retries=0)
        nursery.cancel_scope.cancel()


async def ask(pieces):
    async with answering(pieces) as provider:
        try:
            with trio.fail_after(60):
                return (await provider.complete(Request(messages=[Message("user", "go")]), Sink())).text
        except ProviderError as error:
            assert error.code in CODES
            return error


@fuzz(6, 500)
async def test_a_reply_is_read_in_any_framing(rng):
    assert await ask(split(rng, http_reply(rng))) == "one two"


@fuzz(20, 2000)
async def test_a_mutated_http_reply_gives_the_answer_or_a_provider_error(rng):
    reply = http_reply(rng, rng.choice([b"200 OK"] * 9 + STATUSES), rng.choices(HEADERS, k=rng.randint(0, 2)))
    dice = rng.random()
    damaged = mutate_bytes(rng, reply) if dice < 0.4 else reply[: rng.randint(0, len(reply))] if dice < 0.6 else reply
    note(damaged[:2000])
    answer = await ask(split(rng, damaged))
    # Nothing in HTTP shows a changed or missing part of the text, but a cut or a bad header must not alter it.
    assert isinstance(answer, ProviderError) or answer == "one two" or (dice < 0.4 and isinstance(answer, str))
