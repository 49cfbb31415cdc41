import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from pixir_py import ToolContext, conversation, tool
from pixir_py.core import events as e
from pixir_py.core.messages import TurnError
from pixir_py.providers import Reply
from pixir_py.server import Caller
from pixir_py.server.streams import Cursor
from pixir_py.testing import Hang, call
from tests.server.chat_kits import chunks
from tests.server.support import AUTH, code, read, serving
from tests.support import ROOT, Gate, echo

pytestmark = pytest.mark.filterwarnings(
    "ignore:Async generator:ResourceWarning"
)  # httpx's, when a stream is left early


async def test_the_routes():
    async with serving([Hang("half"), echo]) as (client, _):
        made = [(await client.post("/sessions", json={"id": "t", "metadata": {"a": 1}})).json() for _ in "ab"]
        assert made[0] == made[1] and made[0]["metadata"] == {"a": 1} and "workspace" not in made[0]
        sent = await client.post("/sessions/t/turns", json={"prompt": "go \u2028", "request_id": "r"})
        assert (sent.status_code, sent.json()["turn"]) == (202, 1)
        assert (await client.post("/sessions/t/turns", json={"prompt": "go", "request_id": "r"})).json()[
            "status"
        ] == "duplicate"
        assert code(await client.post("/sessions/t/turns", json={"prompt": "go"})) == (409, "session_busy")
        await read(client, "/sessions/t/events?after=0", lambda found: found[-1]["type"] == "text_delta")
        assert (await client.get("/sessions/t")).json()["status"] == "running"  # the reader's leaving stopped nothing
        assert (await client.post("/sessions/t/interrupt")).json() == {"interrupted": True}
        assert code(await client.post("/sessions/t/resume")) == (409, "nothing_to_resume")
        fork = (await client.post("/sessions/t/fork")).json()
        assert [m["text"] for m in (await client.get(f"/sessions/{fork['id']}/history")).json()] == [
            "go \u2028",
            "half",
        ]
        assert [x["id"] for x in (await client.get("/sessions", params={"before": fork["id"], "limit": 1})).json()] == [
            "t"
        ]
        assert (await client.delete("/sessions/t")).status_code == 204
        assert code(await client.get("/sessions/t/events")) == (404, "session_not_found")


async def test_any_id_has_a_way_in():
    async with serving() as (client, _):
        for id in "a/b", "a/history", "50% ?#", "é\0", "-", "..":
            await client.post("/sessions", json={"id": id})
            assert (await client.get("/sessions/-", params={"id": id})).json()["id"] == id
            assert id == ".." or (await client.get(f"/sessions/{quote(id, safe='')}")).json()["id"] == id


async def test_what_is_refused():
    async with serving() as (client, session):
        for path in "/sessions", "/reviews", "/openapi.json", "/sessions/s/events", "/nope":
            assert code(await client.get(path, headers={"authorization": "Bearer wrong"})) == (401, "unauthorized")
        for path in "/healthz", "/", "/console.js":
            assert (await client.get(path, headers={"authorization": ""})).status_code == 200
        assert code(await client.get("/sessions", headers={"origin": "http://other.example"})) == (403, "forbidden")
        for name in "workspace", "model", "provider_opts", "permission_mode", "context", "instructions":
            assert code(await client.post("/sessions", json={name: "x"})) == (400, "invalid_input")
            assert code(await client.post("/sessions/s/turns", json={"prompt": "go", name: "x"})) == (
                400,
                "invalid_input",
            )
        for body in b"{", b"[]", b"[" * 8000, b'{"prompt": 1}', b'{"prompt": ""}', b"\xff":
            assert (await client.post("/sessions/s/turns", content=body)).status_code == 400
        assert code(await client.post("/sessions/s/turns", json={"prompt": "x" * 9000})) == (413, "input_too_large")
        assert code(await client.get("/sessions/s/events?after=x")) == (400, "invalid_input")
        assert (code(await client.put("/sessions"))[0], await conversation.history(session)) == (405, [])


async def test_an_applications_own_check_keeps_callers_apart():
    @tool(review=True)
    async def pay(ctx: ToolContext) -> str:
        return str(ctx.context)

    async def authenticate(request):
        name = request.headers["x-user"]
        return (
            Caller(name=name, everything=True, may_review=True, context="for the lead")
            if name == "lead"
            else Caller(metadata={"owner": name}, may_set_metadata=True)
        )

    one, two, lead = ({"x-user": name} for name in ("one", "two", "lead"))
    async with serving([call("pay"), echo], authenticate, tools=[pay]) as (client, _):
        await client.post("/sessions", json={"id": "t", "metadata": {"owner": "two"}}, headers=one)
        await client.post("/sessions/t/turns", json={"prompt": "go"}, headers=one)
        await read(client, "/sessions/t/events?after=0", lambda found: found[-1]["type"] == "turn_paused", **one)
        assert [len((await client.get("/sessions", headers=who)).json()) for who in (one, two)] == [1, 0]
        for method, rest in (
            ("GET", ""),
            ("GET", "/history"),
            ("GET", "/events"),
            ("DELETE", ""),
            ("POST", "/fork"),
            ("POST", "/interrupt"),
        ):
            assert code(await client.request(method, f"/sessions/t{rest}", headers=two)) == (404, "session_not_found")
        assert code(await client.post("/sessions", json={"id": "t"}, headers=two)) == (409, "session_exists")
        assert (await client.get("/reviews", headers=one)).json() == []
        (review,) = (await client.get("/reviews", headers=lead)).json()
        decide = partial(client.post, f"/sessions/t/reviews/{review['id']}")
        assert code(await decide(json={"approve": True}, headers=one)) == (403, "forbidden")
        assert (await decide(json={"approve": True}, headers=lead)).status_code == 200
        assert code(await decide(json={"approve": False}, headers=lead)) == (409, "already_decided")
        found, _ = await read(
            client, "/sessions/t/events?after=0", lambda found: found[-1]["type"] == "turn_ended", **one
        )
        assert found[-2]["text"] == "re: None"


async def test_a_reconnect_in_mid_message_and_keep_alives(monkeypatch):
    class Halves:
        async def complete(self, request, stream):
            stream.text("one 😀")
            return Reply(await gate())

    monkeypatch.setattr("pixir_py.server.responses.KEEP_ALIVE_SECONDS", 0.01)
    gate = Gate("one 😀 two")
    async with serving(Halves()) as (client, session):
        await conversation.send(session, "go")
        first, id = await read(client, "/sessions/s/events?after=0", lambda found: found[-1]["type"] == "text_delta")
        async with client.stream("GET", "/sessions/s/events", headers={"last-event-id": id}) as response:
            async for chunk in response.aiter_text():
                assert "data:" not in chunk
                if ": ping" in chunk:
                    break
        gate.opened.set()
        rest, _ = await read(
            client,
            "/sessions/s/events?after=0",
            lambda found: found[-1]["type"] == "turn_ended",
            **{"last-event-id": id},
        )
    assert [x["text"] for x in first + rest if x["type"] == "text_delta"] == ["one 😀", " two"]
    assert [x["seq"] for x in first + rest if x["seq"]] == [1, 2, 3, 4, 5]


@given(
    st.text("ab", max_size=3),
    st.text("ab", max_size=3),
    st.lists(st.text("ab", min_size=1, max_size=2), max_size=4),
    st.text("ab", max_size=3),
)
def test_whatever_became_of_the_draft_the_client_ends_with_the_message(had, had_thought, pieces, thought):
    def deltas(thought, texts):
        return [
            *([e.ReasoningDelta(text=thought)] if thought else []),
            *(e.TextDelta(text=text) for text in texts if text),
        ]

    before = Cursor("3")
    sent = [fields for event in deltas(had_thought, [had]) for _, fields in before.advance(event)]
    after, shown = Cursor(before.id), {"text_delta": "", "reasoning_delta": ""}
    sent += [
        fields for event in [*deltas(thought, pieces), e.AssistantMessage(seq=4)] for _, fields in after.advance(event)
    ]
    for fields in sent[:-1]:
        shown = (
            dict.fromkeys(shown, "")
            if fields["type"] == "draft_reset"
            else shown | {fields["type"]: shown[fields["type"]] + fields["text"]}
        )
    assert (*shown.values(), after.id) == ("".join(pieces), thought, "4")


@pytest.mark.parametrize(
    "ending",
    [e.RequestFailed(seq=4, turn=1, error=TurnError("unavailable", "Down.")), e.TurnClaimed(seq=4, turn=1, worker="w")],
)
def test_a_client_that_missed_the_end_of_its_draft_is_told_to_drop_it(ending):
    before = Cursor("3")
    before.advance(e.TextDelta(text="Half", turn=1))
    after = Cursor(before.id)
    assert [fields["type"] for _, fields in after.advance(ending)] == ["draft_reset", ending.type]
    assert after.id == "4"


@contextmanager
def served(*args, **environment):
    command = [sys.executable, "-m", "pixir_py", "serve", "--agents", "examples.serving:shop", "--port", "0", *args]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, "PYTHONPATH": str(ROOT), **environment}
    ) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_a_websocket_and_a_sigterm_that_drains():
    with served(PIXIR_TOKEN="secret") as (process, url):
        assert url.startswith("http://127.0.0.1:") and "secret" not in url
        httpx.post(f"{url}sessions", json={"id": "s"}, headers=AUTH)
        address = f"ws{url[4:]}sessions/s/events"
        for wrong in {}, {"additional_headers": AUTH, "origin": "http://other.example"}:
            with pytest.raises(InvalidStatus):
                connect(address, **wrong)
        with connect(address, subprotocols=["pixir", "bearer.secret"]) as client:
            client.send('{"command": "send", "ref": 1, "model": "x"}')
            assert json.loads(client.recv())["status"] == 400
            client.send('{"command": "send", "ref": 2, "prompt": "hi"}')
            messages = [json.loads(client.recv())]
            process.send_signal(signal.SIGTERM)
            messages += map(json.loads, client)
        assert (messages[-1]["type"], messages[-1]["status"], process.wait()) == ("turn_ended", "done", 0)
        assert "".join(x["text"] for x in messages if x["type"] == "text_delta") == messages[-2]["text"]
        assert [(x["ref"], x["status"]) for x in messages if x["type"] == "reply"] == [(2, 202)]


def test_a_websocket_s_commands_are_carried_out_though_it_closes_at_once():
    with (
        served("--store", "memory:", PIXIR_TOKEN="secret") as (_, url),
        httpx.Client(base_url=url, headers=AUTH) as http,
    ):
        http.post("sessions", json={"id": "s"})
        with connect(f"ws{url[4:]}sessions/s/events", additional_headers=AUTH) as client:
            for n in range(5):
                client.send(json.dumps({"command": "send", "prompt": str(n), "if_busy": "queue"}))
        deadline = time.monotonic() + 25
        while http.get("sessions/s").json()["turns"] < 5:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_a_client_that_stalls_holds_up_neither_a_turn_nor_the_exit():
    with served("--store", "memory:", PIXIR_TOKEN="secret") as (process, url), socket.socket() as stalled:
        with httpx.Client(base_url=url, headers=AUTH, timeout=60) as client:
            client.post("sessions", json={"id": "s"})
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stalled.connect(("127.0.0.1", client.base_url.port))
            stalled.sendall(
                b"GET /sessions/s/events?after=0 HTTP/1.1\r\nhost: h\r\nauthorization: Bearer secret\r\n\r\n"
            )
            client.post("sessions/s/turns", json={"prompt": "x" * 3_000_000})
            while client.get("sessions/s").json()["status"] != "finished":
                time.sleep(0.05)
        process.terminate()
        assert process.wait(60) == 0


def test_the_fastapi_example_under_uvicorn():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "examples.fastapi_app:app",
            "--app-dir",
            str(ROOT),
            "--fd",
            str(listener.fileno()),
        ]
        with subprocess.Popen(
            command, pass_fds=[listener.fileno()], env={**os.environ, "SHOP_TOKEN": "secret"}
        ) as process:
            try:
                with httpx.Client(
                    base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", headers=AUTH, timeout=60
                ) as client:
                    assert client.post("/orders", params={"text": "Soup, please."}).json() == "Your soup is ready."
                    client.post("/agent/sessions", json={"id": "a/b"})
                    assert client.post("/agent/sessions/a%2Fb/turns", json={"prompt": "Soup."}).status_code == 202
                    said = {"id": "u", "role": "user", "content": "Soup.", "parts": [{"type": "text", "text": "Soup."}]}
                    for path, ids in ("ai-sdk", {"id": "b"}), ("ag-ui", {"threadId": "c", "runId": "r"}):
                        streamed = chunks(client.post(f"/agent/{path}", json={"messages": [said], **ids}))
                        assert "".join(x.get("delta", "") for x in streamed).endswith("Your soup is ready.")
                    with client.stream("GET", "/agent/sessions/a%2Fb/events?after=0", timeout=10) as response:
                        lines = response.iter_lines()
                        assert any('"turn_ended"' in line and '"done"' in line for line in lines)
                        process.terminate()
                        assert not any(lines)  # uvicorn would wait for this stream, so the stream ends.
                assert process.wait(60) in (0, -signal.SIGTERM)
            finally:
                process.kill()
