import email.utils
import gzip
import itertools
import json
import shutil
import socket
import ssl
import time
from contextlib import asynccontextmanager, suppress

import pytest
import trio
import trustme

from pixir_py import Agent, Message, conversation, tool
from pixir_py.providers import OpenAIChat, Request, admission, http_provider
from pixir_py.providers.failures import from_body, from_response
from pixir_py.testing import Hang, Raw, call, serve_model
from tests.providers.support import DONE, STOP, Sink, delta, event, stream
from tests.support import assert_deltas_add_up, chatting, echo, texts, until

KEY = "sk-proj-0123456789abcdefWXYZ"
NOW = {"retry-after-ms": "0"}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(http_provider.random, "uniform", lambda low, high: 0)


async def attempt(script, delay=0, **settings):
    async with serve_model(script, delay=delay) as server:
        result = await conversation.run_once(Agent("a", server.provider(**settings)), "go")
    assert_deltas_add_up(result.events)
    return result, len(server.requests)


@pytest.mark.parametrize(
    ("status", "body", "headers", "code", "retry"),
    [
        (500, "<html>Bad gateway</html>", {}, "unavailable", True),
        (
            529,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
            {},
            "unavailable",
            True,
        ),
        (408, "", {}, "unavailable", True),
        (409, "", {}, "unavailable", True),
        (500, "", {"x-should-retry": "false"}, "unavailable", False),
        (400, "", {"x-should-retry": "true"}, "refused_request", True),
        (429, {"error": {"message": "Limit: 30000 tokens per min"}}, {}, "rate_limit", True),
        (429, {"error": {"code": "insufficient_quota"}}, {}, "quota", False),
        (429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, {}, "quota", False),
        (402, "", {}, "quota", False),
        (400, {"error": {"message": "Your credit balance is too low"}}, {}, "quota", False),
        (413, {"error": {"code": "rate_limit_exceeded", "message": "Request too large"}}, {}, "overflow", False),
        (
            429,
            {"code": "1300"},
            {f"x-ratelimit-{x}-tokens-minute": "5" for x in ("limit", "remaining")},
            "overflow",
            False,
        ),
        (400, [{"error": {"message": "The input token count (9) exceeds the maximum"}}], {}, "overflow", False),
        (400, {"error": {"message": "Error", "metadata": {"raw": "prompt is too long"}}}, {}, "overflow", False),
        (422, {"message": {"detail": [{"msg": "Extra inputs"}]}}, {}, "refused_request", False),
        (404, {"error": "model 'x' not found"}, {}, "unknown_model", False),
        (301, "", {}, "refused_request", False),
    ],
)
def test_errors_fall_into_codes(status, body, headers, code, retry):
    failure = from_response(status, headers, (body if isinstance(body, str) else json.dumps(body)).encode())
    assert (failure.code, failure.retry) == (code, retry)


@pytest.mark.parametrize(
    ("error", "retry"),
    [
        ({"type": "server_error"}, True),
        ({"code": 502}, True),
        ({"code": "rate_limit_exceeded"}, True),
        ({"code": "x"}, False),
    ],
)
def test_an_error_in_a_stream_goes_by_its_type(error, retry):
    assert from_body({"error": error}).retry is retry


def test_every_way_to_say_how_long_to_wait():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    told = [
        {"retry-after": "1.5"},
        {"retry-after": "9", "retry-after-ms": "20"},
        {"retry-after": "soon"},
        {"retry-after": "nan"},
    ]
    assert [from_response(429, headers, b"").wait for headers in told] == [1.5, 0.02, None, None]
    assert 900 < from_response(429, {"retry-after": date}, b"").wait <= 1000


@pytest.mark.parametrize(
    "failure",
    [
        Raw.error(500, "oops"),
        Raw.error(429, "slow down", NOW),
        stream(delta(content="half"), then="cut"),
        stream(delta(content="half")),
        stream(delta(content="half"), event({"error": {"type": "server_error", "message": "oops"}})),
        stream(b"data: {not json\n\n"),
    ],
)
async def test_a_passing_failure_is_retried_a_bounded_number_of_times(failure, transport):
    result, requests = await attempt([failure, failure, "whole"])
    assert (result.text, requests) == ("whole", 3)
    result, requests = await attempt(lambda _: failure)
    assert (result.status, result.text, requests) == ("error", "", 3)


async def test_an_hour_long_wait_fails_now_and_says_so(transport):
    result, requests = await attempt([Raw.error(429, "Slow down.", {"retry-after": "3600"})])
    assert (result.error.code, requests) == ("rate_limit", 1) and "3,600 seconds" in result.error.message


async def test_an_interrupt_works_during_a_backoff(caplog, transport):
    caplog.set_level("INFO", "pixir_py")
    async with serve_model([Raw.error(429, "", {"retry-after": "100"}), echo]) as server:
        async with chatting(server.provider()) as (session, _):
            await conversation.send(session, "one")
            while "Trying again in 100" not in caplog.text:
                await trio.sleep(0.005)
            assert await conversation.interrupt(session)
            assert await conversation.chat(session, "two") == "re: two"


async def test_an_interrupt_hangs_up_and_the_next_turn_works(transport):
    async with serve_model([Hang("half"), echo]) as server, chatting(server.provider()) as (session, _):
        await conversation.send(session, "one")
        await until(session, "text_delta")
        assert await conversation.interrupt(session)
        await conversation.chat(session, "two")
        assert (await texts(session), server.connections) == (["one", "half", "two", "re: two"], 2)


async def test_a_retry_after_a_tool_does_not_run_the_tool_again(transport):
    runs = []
    async with serve_model([call("pay"), Raw.error(500, "oops"), "ok"]) as server:
        async with chatting(server.provider(), tools=[tool(lambda: runs.append(1), name="pay")]) as (session, _):
            assert (await conversation.chat(session, "go"), runs) == ("ok", [1])


@pytest.mark.parametrize(
    ("step", "settings", "words"),
    [
        (Raw(itertools.repeat(b": keep-alive\n\n")), {"idle_timeout": 0.2}, "no part of a reply"),
        (Raw(itertools.repeat(delta())), {"idle_timeout": 0.2}, "no part of a reply"),
        (lambda _: trio.sleep_forever(), {"idle_timeout": 0.2}, "no part of a reply"),
        (Raw(itertools.repeat(delta(content="x"))), {"total_timeout": 0.2}, "took over"),
    ],
)
async def test_every_silence_has_a_deadline(step, settings, words, transport):
    result, _ = await attempt([step], delay=0.005, retries=0, **settings)
    assert result.error.code == "unavailable" and words in result.error.message


@pytest.mark.parametrize(
    "step",
    [
        stream(delta(content="hi"), STOP, DONE, then="hang"),
        stream(delta(content="hi"), STOP, then="cut"),
        Raw(gzip.compress(delta(content="hi") + STOP), headers={"content-encoding": "gzip"}),
        Raw(delta(content="hi") + STOP, headers={"connection": "close"}),
    ],
)
async def test_a_whole_reply_counts_however_its_connection_ends(step, transport):
    async with serve_model(lambda _: step) as server, chatting(server.provider(retries=0)) as (session, _):
        assert [await conversation.chat(session, "go") for _ in "ab"] == ["hi", "hi"]


@pytest.mark.parametrize("quoted", [KEY, "sk-proj-********WXYZ", "sk-...WXYZ", "sk-proj-0123"])
async def test_a_key_reaches_no_error_and_no_store(tmp_path, quoted):
    async with serve_model([Raw.error(401, f"Incorrect API key provided:\n{quoted}. Get one.")]) as server:
        provider = server.provider(api_key=KEY)
        async with chatting(provider, store="sqlite:chat.db") as (session, _):
            error = (await conversation.run(session, "go")).error
    assert error.code == "authentication" and "Incorrect API key provided: [key]" in error.message
    everything = repr(provider).encode() + (tmp_path / "chat.db").read_bytes()
    assert b"sk-" not in everything and b"WXYZ" not in everything


async def test_each_common_mistake_gives_one_line_that_says_what_to_do(monkeypatch, transport):
    async def fails(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        error = (await conversation.run_once(Agent("a", "openai:typo"), "go")).error
        assert "\n" not in error.message and "hunter2" not in error.message
        return error.code, error.message

    with monkeypatch.context() as patch:
        patch.setattr(admission.Connections, "take", None)  # with no key, nothing may be sent
        assert await fails() == (
            "authentication",
            "No API key is set. Set OPENAI_API_KEY, or point OPENAI_BASE_URL at a server that needs none.",
        )
    assert (await fails(BASE_URL="localhost:8080"))[0] == "configuration"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        code, message = await fails(BASE_URL=f"http://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/v1")
        assert code == "unavailable" and "refused" in message and "Check that the server is running" in message
    async with serve_model([Raw.error(404, "The model `typo` does not exist")]) as server:
        code, message = await fails(BASE_URL=server.url + "/")
        assert code == "unknown_model" and "'typo'" in message and "Check the model's name" in message
        assert (await fails(API_KEY="hunter2\nhunter2"))[0] == "authentication"


@asynccontextmanager
async def relay(server, *, tls=None):
    """A port that passes connections on to the model server: through TLS, or as a proxy."""
    accepted = []

    async def pump(source, sink, scope):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        scope.cancel()

    async def handle(client):
        accepted.append(client)
        client = trio.SSLStream(client, tls, server_side=True, https_compatible=True) if tls else client
        async with await trio.open_tcp_stream("127.0.0.1", int(server.url.split(":")[2][:-3])) as upstream:
            with suppress(trio.ClosedResourceError), trio.CancelScope():
                async with trio.open_nursery() as pumps:
                    pumps.start_soon(pump, client, upstream, pumps.cancel_scope)
                    pumps.start_soon(pump, upstream, client, pumps.cancel_scope)

    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(
            lambda task_status: trio.serve_tcp(handle, 0, host="127.0.0.1", task_status=task_status)
        )
        yield listener.socket.getsockname()[1], accepted
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(("variable", "path"), [("SSL_CERT_FILE", "ca.pem"), ("SSL_CERT_DIR", ".")])
async def test_tls_is_verified_against_the_environments_certificates(monkeypatch, transport, variable, path):
    if variable == "SSL_CERT_DIR" and not shutil.which("openssl"):
        pytest.skip("needs the openssl command, to index a folder of certificates")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with serve_model(echo) as server, relay(server, tls=tls) as (port, accepted):
        provider = OpenAIChat("m", base_url=f"https://127.0.0.1:{port}/v1", retries=0)
        assert "certificate verify failed" in (await conversation.run_once(Agent("a", provider), "go")).error.message
        authority.cert_pem.write_to_path("ca.pem")
        if variable == "SSL_CERT_DIR":
            await trio.run_process(["openssl", "rehash", path])
        monkeypatch.setenv(variable, path)
        async with chatting(provider) as (session, _):
            assert [await conversation.chat(session, prompt) for prompt in "ab"] == ["re: a", "re: b"]
        assert len(accepted) == 2


@pytest.mark.parametrize(
    ("no_proxy", "proxied"), [("", 1), ("127.0.0.1", 0), ("localhost,*", 0), ("http://127.0.0.1", 0)]
)
async def test_proxy_settings_are_followed(monkeypatch, no_proxy, proxied):
    async with serve_model(echo) as server, relay(server) as (port, accepted):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", no_proxy)
        assert ((await conversation.complete(server.provider(), "go")).text, len(accepted)) == ("re: go", proxied)


async def test_a_proxy_that_cannot_be_used_matters_only_to_the_hosts_behind_it(monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://me:hunter2@127.0.0.1:9")
    async with serve_model(echo) as server:
        error = (await conversation.run_once(Agent("a", server.provider()), "go")).error
        assert error.code == "configuration" and "hunter2" not in error.message
        monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
        assert (await conversation.complete(server.provider(), "go")).text == "re: go"


async def test_no_cookie_passes_from_one_key_to_the_next_on_a_shared_connection():
    step = stream(delta(content="hi"), STOP, DONE, headers={"set-cookie": "account=first"})
    async with serve_model(lambda _: step) as server, chatting() as (session, _):
        for key in "first", "second":
            await conversation.chat(session, "go", provider=server.provider(api_key=key))
    assert (server.connections, "cookie" in server.headers[1]) == (1, False)


async def test_a_connection_that_the_server_closed_while_idle_costs_no_try(transport):
    async with serve_model(echo) as server, relay(server) as (port, accepted):
        async with chatting(OpenAIChat("m", base_url=f"http://127.0.0.1:{port}/v1", retries=0)) as (session, _):
            await conversation.chat(session, "a")
            await accepted[0].send_eof()
            assert (await conversation.chat(session, "b"), len(accepted)) == ("re: b", 2)


async def test_idle_connections_are_closed(monkeypatch, transport):
    monkeypatch.setattr(admission, "_IDLE_SECONDS", 0.02)
    async with serve_model(echo) as server, relay(server) as (port, accepted):
        async with chatting(OpenAIChat("m", base_url=f"http://127.0.0.1:{port}/v1")) as (session, _):
            await conversation.chat(session, "a")
            with trio.fail_after(60):
                while accepted[0].socket.fileno() != -1:
                    await trio.sleep(0.005)


async def test_a_provider_works_with_no_runtime_and_the_scripted_server_refuses_a_bad_history(transport):
    unanswered = Message("assistant", tool_calls=(call("add"),))
    async with serve_model(echo) as server:
        assert (await server.provider().complete(Request(messages=[Message("user", "hi")]), Sink())).text == "re: hi"
        with pytest.raises(Exception, match="before every call has its result"):
            await server.provider().complete(Request(messages=[unanswered, Message("user", "hi")]), Sink())
    assert len(server.refused) == 1


async def test_a_handshake_that_gets_no_answer_meets_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        provider = OpenAIChat(
            "m", base_url=f"https://127.0.0.1:{mute.getsockname()[1]}", retries=0, connect_timeout=0.2
        )
        async with chatting(provider) as (session, _):
            assert "no connection was made in 0.2 seconds" in (await conversation.run(session, "go")).error.message


async def test_a_request_larger_than_the_sockets_buffers_arrives_whole(transport):
    text = "word " * 3_000_000
    async with serve_model(lambda request: str(request.messages[-1].text == text)) as server:
        reply = await server.provider().complete(Request(messages=[Message("user", text)]), Sink())
    assert reply.text == "True"


async def test_endless_headers_are_refused():
    async def answer(connection):
        with suppress(trio.BrokenResourceError):
            await connection.send_all(b"HTTP/1.1 200 OK\r\n")
            while True:
                await connection.send_all(b"x-more: " + b"a" * 1_000 + b"\r\n")

    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(
            lambda task_status: trio.serve_tcp(answer, 0, host="127.0.0.1", task_status=task_status)
        )
        provider = OpenAIChat("m", base_url=f"http://127.0.0.1:{listener.socket.getsockname()[1]}", retries=0)
        result = await conversation.run_once(Agent("a", provider), "go")
        nursery.cancel_scope.cancel()
    assert "over 100,000 bytes of headers" in result.error.message
