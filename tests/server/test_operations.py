"""What a chat page needs beyond sending text."""

import json
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import partial

import pytest
import trio
from websockets.sync.client import connect

from pixir_py import ProviderError, conversation, tool
from pixir_py.server.routing import OPERATIONS
from pixir_py.testing import Hang, call
from pixir_py.tools import ask_user
from tests.server.support import AUTH, code, serving
from tests.support import ROOT, add, echo, picture, texts, until


def upload(data, **more):
    return {"base64": b64encode(data).decode(), **more}


async def test_attachments_come_back_in_a_form_that_no_browser_runs():
    page, name = b"<html><script>alert(1)</script></html>", 'é"; x=../a.html'
    async with serving() as (client, session):
        send = partial(client.post, "/sessions/s/turns")
        for bad in (
            {"images": [upload(picture()[:-9])]},
            {"files": [{"base64": "!"}]},
            {"files": [upload(page, name="a\nb")]},
        ):
            assert code(await send(json={"prompt": "x", **bad})) == (400, "invalid_input")
        assert code(await send(json={"prompt": "x", "files": [upload(page)] * 21})) == (413, "input_too_large")
        await send(json={"prompt": "", "images": [upload(picture())], "files": [upload(page, name=name)]})
        await conversation.wait(session)
        brief = (await client.get("/sessions/s/history?base64=false")).json()[0]
        (image,), (file,) = brief["images"], brief["files"]
        assert "base64" not in image | file and "base64" in (await client.get("/sessions/s/history")).text
        for _ in "in the history", "only in the log":
            shown, saved = [await client.get(f"/sessions/s/attachments/{x['id']}") for x in (image, file)]
            assert (shown.content, shown.headers["content-type"]) == (picture(), "image/png")
            assert (saved.content, saved.headers["content-type"]) == (page, "text/plain; charset=utf-8")
            await conversation.truncate_history(session, 0)
        assert saved.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%22%3B%20x%3D..%2Fa.html"
        assert "sandbox" in saved.headers["content-security-policy"]
        await client.post("/sessions", json={"id": "other"})
        assert code(await client.get(f"/sessions/other/attachments/{file['id']}")) == (404, "not_found")


SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><circle r="4"/></svg>'


async def test_an_attachment_goes_by_its_content_and_an_error_names_it():
    async with serving() as (client, session):
        send = partial(client.post, "/sessions/s/turns")
        for data in b"", b"%PDF-1.4 cut", picture()[:-9], bytes(range(256)):
            refused = await send(json={"prompt": "x", "files": [upload(b"Fine."), upload(data, name="scan.bin")]})
            assert code(refused) == (400, "invalid_input") and "'scan.bin'" in refused.json()["error"]["message"]
        files = [upload(picture(), name="a.txt"), upload("Grüße aus Köln".encode("cp1252"), name="b.txt")]
        (notice,) = (await send(json={"prompt": "x", "images": [upload(SVG)], "files": files})).json()["notices"]
        assert "b.txt" in notice and "UTF-8" in notice
        sent = (await conversation.history(session))[0]
        assert ([x.data for x in sent.images], sent.files[0].text) == ([picture()], SVG.decode())


@pytest.mark.parametrize(
    ("body", "text", "images"),
    [
        ({"images": [upload(picture())]}, "(see the image)", [picture()]),
        ({"value": "A chart.", "images": [upload(SVG), upload(picture())]}, f"A chart.\n\n{SVG.decode()}", [picture()]),
        ({"images": [upload(SVG)]}, SVG.decode(), []),
    ],
)
async def test_a_result_may_have_pictures(body, text, images):
    @tool(deferred=True)
    def draw() -> None:
        """Have the page draw a chart."""

    async with serving([call("draw"), "Done."], tools=[draw]) as (client, session):
        await conversation.run(session, "go")
        (wait,) = await conversation.pending_waits(session)
        assert (await client.post(f"/sessions/s/waits/{wait.id}", json=body)).status_code == 200
        await conversation.wait(session)
        result = (await conversation.history(session))[2]
        assert (result.text, [image.data for image in result.images]) == (text, images)


async def test_a_field_of_a_decision_or_a_result_that_is_not_understood_is_an_error():
    @dataclass
    class Pickup:
        tracking: str

    @tool(deferred=Pickup)
    def collect() -> None:
        """Have a parcel collected."""

    tools = [collect, tool(add.function, review=True)]
    async with serving([[call("collect"), call("add", a=5000, b=0)]], tools=tools) as (client, session):
        await conversation.run(session, "go")
        waits = {wait.kind: wait.id for wait in await conversation.pending_waits(session)}
        for path, body, named in [
            (f"reviews/{waits['review']}", {"approve": True, "editedArgs": {"a": 50}}, "editedArgs"),
            (f"reviews/{waits['review']}", {"approve": True, "arguments": {"a": 5000, "b": 0, "cap": 50}}, "cap"),
            (f"reviews/{waits['review']}", {"approve": "false"}, "approve"),
            (f"waits/{waits['result']}", {"result": {"tracking": "x"}}, "result"),
            (f"waits/{waits['result']}", {"value": {"tracking": "x", "damaged": True}}, "damaged"),
        ]:
            refused = await client.post(f"/sessions/s/{path}", json=body)
            assert code(refused) == (400, "invalid_input") and named in refused.text
        assert len(await conversation.pending_waits(session)) == 2


async def test_a_chat_list_by_activity_with_titles():
    async with serving() as (client, _):
        for id in "abc":
            assert (await client.post("/sessions", json={"id": id, "title": id * 2})).json()["title"] == id * 2
        await client.patch("/sessions/a", json={"title": "Soup"})
        first = (await client.get("/sessions?order=updated&limit=2")).json()
        assert [x["title"] for x in first] == ["Soup", "cc"]
        await client.patch("/sessions/c", json={"title": "Moved to the top"})
        after = {"order": "updated", "before": "c", "before_updated": first[-1]["updated"]}
        assert [x["id"] for x in (await client.get("/sessions", params=after)).json()] == ["b", "s"]


async def test_pending_inputs_and_retry():
    async with serving([Hang("half"), ProviderError("No.", "bad_request"), "Now."]) as (client, session):
        assert code(await client.post("/sessions/s/retry")) == (409, "nothing_to_resume")
        for prompt in "one", "two":
            sent = (await client.post("/sessions/s/turns", json={"prompt": prompt, "if_busy": "queue"})).json()
        assert [(x["id"], x["prompt"]) for x in (await client.get("/sessions/s/inputs")).json()] == [
            (sent["input_id"], "two")
        ]
        withdraw = partial(client.delete, f"/sessions/s/inputs/{sent['input_id']}")
        assert [(await withdraw()).json()["withdrawn"] for _ in "ab"] == [True, False]
        assert code(await client.post("/sessions/s/retry")) == (409, "session_busy")
        await until(session, "text_delta")
        await client.post("/sessions/s/interrupt")
        for ending in "error", "done":
            turn = (await client.post("/sessions/s/retry")).json()["turn"]
            assert (await conversation.wait(session, turn=turn)).status == ending
        assert await texts(session) == ["one", "Now."]


async def test_timers():
    async with serving() as (client, session):
        schedule = partial(client.post, "/sessions/s/timers")
        for bad in {}, {"at": "2030-01-01T00:00:00"}, {"cron": "soon"}, {"cron": "0 9 * * *", "tz": "Moon"}:
            assert code(await schedule(json={"name": "t", "prompt": "Hi.", **bad})) == (400, "invalid_input")
        await schedule(json={"name": "..", "prompt": "Hi.", "at": "2100-01-01T01:00:00+01:00"})
        await schedule(json={"name": "daily", "prompt": "Hi.", "cron": "0 9 * * *", "tz": "Europe/Paris"})
        daily, far = (await client.get("/sessions/s/timers")).json()
        assert (daily["tz"], far["due"]) == ("Europe/Paris", 4_102_444_800)
        cancel = partial(client.delete, "/sessions/-/timers/-", params={"id": "s", "name": ".."})
        assert [(await cancel()).json()["cancelled"] for _ in "ab"] == [True, False]
        await schedule(json={"name": "daily", "prompt": "Now.", "after": 0})
        await until(session, "turn_ended")
        assert (await texts(session), (await client.get("/timers")).json()) == (["Now.", "re: Now."], [])


async def test_the_same_over_a_websocket():
    def use(url):
        with connect(url, additional_headers=AUTH) as socket:

            def command(command, **fields):
                socket.send(json.dumps({"command": command, **fields}))
                reply = next(x for x in map(json.loads, socket) if x["type"] == "reply")
                return reply["body"] if reply["status"] < 400 else reply["status"]

            (wait,) = command("pending_waits")
            assert command("resolve", value="M") == command("withdraw", input_id=[]) == command("delete") == 400
            assert command("resolve", call_id=wait["id"], value="M")["status"] == "running"
            assert command("update", title="Shirts")["title"] == "Shirts"
            assert command("update_state", set={"a": 1, "b": 2}) and command("update_state", remove=["a"]) == {"b": 2}
            assert [command("schedule", name="t", prompt="Hi.", after=999)] == command("timers")
            assert command("unschedule", name="t") == {"cancelled": True}

    async with serving([call("ask_user", question="Size?"), echo], tools=[ask_user]) as (client, session):
        await conversation.run(session, "go")
        await trio.to_thread.run_sync(use, f"ws{str(client.base_url)[4:]}sessions/s/events")
        assert (await conversation.wait(session)).text == "re: M"


async def test_every_route_is_in_openapi_and_in_the_manual():
    async with serving() as (client, _):
        answer = await client.get("/openapi.json")
    document, manual = answer.json(), (ROOT / "docs/http.md").read_text()
    assert (
        set(re.findall(r'"\$ref":"#/components/schemas/(\w+)"', answer.text))
        <= document["components"]["schemas"].keys()
    )
    for name, operation in OPERATIONS.items():
        assert document["paths"][operation.path][operation.method.lower()]["operationId"] == name
        assert f"`{operation.method} {operation.path.replace('/sessions/{id}', '…')}`" in manual
        assert not operation.is_command or f"| `{name}` |" in manual


@pytest.mark.parametrize("order", ["created", "updated"])
async def test_the_next_page_follows_a_session_that_was_deleted(order):
    async with serving() as (http, session):
        await conversation.start(session.runtime, id="new", create=True)
        (last,) = (await http.get("/sessions", params={"order": order, "limit": 1})).json()
        await http.delete("/sessions/new")
        place = {"before": "new", "before_created": last["created"], "before_updated": last["updated"]}
        assert [x["id"] for x in (await http.get("/sessions", params={"order": order, **place})).json()] == ["s"]


async def test_a_stream_says_where_it_begins_before_any_event():
    async with serving() as (http, _), await trio.open_tcp_stream("127.0.0.1", http.base_url.port) as stream:
        await stream.send_all(b"GET /at/sessions/s/events HTTP/1.1\r\nhost: a\r\nauthorization: Bearer secret\r\n\r\n")
        text = b""
        with trio.fail_after(30):
            while b"id: " not in text:
                text += await stream.receive_some()
    assert b"id: 1\n\n" in text and b"data:" not in text
