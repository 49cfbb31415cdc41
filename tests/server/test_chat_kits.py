"""Both protocols under stress: servers that are killed or stopped, and input that is malformed."""

import copy
import json
import os
import random
import shutil
import subprocess
import sys
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from pixir_py import Transcript, conversation
from pixir_py.testing import call
from pixir_py.tools import ask_user
from tests.server import test_ag_ui as ag_ui
from tests.server import test_ai_sdk as ai_sdk
from tests.server.chat_kits import Client, chunks, shop_served
from tests.server.support import code, serving
from tests.server.test_http import served
from tests.support import ROOT, picture, texts


def shop(port=0):
    return served("--agents", "tests.server.chat_kits:agent", "--port", str(port), "--grace", "0", PIXIR_TOKEN="secret")


@pytest.mark.slow
async def test_approvals_and_answers_outlive_a_kill_and_a_stop_is_no_success(node):
    with shop() as (process, url):
        paying, writing = [await Client.open(node, "ai", f"{url}ai-sdk", id=id) for id in "ab"]
        paying_agent, writing_agent = [await Client.open(node, "@ag-ui/client", f"{url}ag-ui", id=id) for id in "cd"]
        await paying.sendMessage({"text": "pay"})
        await ag_ui.say(paying_agent, "pay")
        await writing.sendMessage({"text": "slow"}, until="re: ")
        await ag_ui.say(writing_agent, "slow", until="re: ")
        process.kill()
        assert (await writing.look())["error"]
        assert "RUN_FINISHED" not in ag_ui.types(await writing_agent.look())
    with shop(urlsplit(url).port) as (process, _):
        assert ai_sdk.shown(await ai_sdk.approve(paying)) == [
            ["pay"],
            ["On it.", "pay output-available", "re: Paid 50."],
        ]
        page = await ag_ui.answer(paying_agent, {"approved": True})
        assert ag_ui.shown(page)[1:] == ["assistant: On it. <pay>", "tool: Paid 50.", "assistant: re: Paid 50."]
        assert paying.page["data"][-1]["data"] == page["state"] == {"paid": 50}

        # Reading an orphaned answer takes it up. This model hangs again, which lets a SIGTERM cut it short.
        writing = await Client.open(node, "ai", f"{url}ai-sdk", id="b", load=True)
        await writing.resumeStream(until="re: ")
        await writing_agent.setMessages([])
        await writing_agent.runAgent(until="re: ")
        process.terminate()
        assert "The server stopped" in (await writing.look())["error"]
        assert (await writing_agent.look())["events"][-1]["code"] == "stream_cut_short"


ODD = [
    *(None, True, -1, 1e308, 10**30, float("nan"), "", " ", "\0", "\ud800", "x" * 600, "..", "data:", "data:;base64,é"),
    *("user", "tool", "assistant", "system", "text", "file", "output-error", "cancelled", "regenerate-message"),
    *([], {}, [[]], [None], [{}], {"type": []}, {"id": {}}, json.loads("[" * 200 + "]" * 200)),
]


def mutated(body, rng):
    """A copy with one to three values replaced, removed or swapped."""

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [
            place for key in keys for place in ((value, key), *(places(value[key]) if value[key] not in ODD else ()))
        ]

    body = copy.deepcopy(body)
    for _ in range(rng.randint(1, 3)):
        (holder, key), (other, other_key) = rng.choices(places(body) or [(body, "id")] * 2, k=2)
        if (roll := rng.random()) < 0.2 and body:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(other[other_key] if roll < 0.35 and body else rng.choice(ODD))
    return body


async def ai_sdk_bodies(http, id):
    first = ai_sdk.user("pay locate")
    first["parts"].append(
        {"type": "file", "mediaType": "image/png", "url": f"data:;base64,{b64encode(picture()).decode()}"}
    )
    await http.post("/ai-sdk", json={"id": id, "messages": [first]})
    _, answer = (await http.get(f"/ai-sdk/{id}/messages")).json()
    review, place = answer["parts"][2:]
    review |= {"state": "approval-responded", "approval": review["approval"] | {"approved": True, "reason": "Fine."}}
    place |= {"state": "output-available", "output": {"town": "Oslo"}}
    return [
        {"id": id, "messages": [first, answer], "trigger": "submit-message", "messageId": answer["id"]},
        {"id": id, "messages": [first | {"id": "u2"}], "if_busy": "interrupt", "agent": "shop"},
        {"id": id, "messages": [first], "trigger": "submit-message", "messageId": "u1"},
    ]


async def ag_ui_bodies(http, id):
    image = {"type": "image", "source": {"type": "data", "value": b64encode(picture()).decode()}}
    first = {"id": "u1", "role": "user", "content": [{"type": "text", "text": "pay locate"}, image]}
    run = {"threadId": id, "runId": "r", "messages": [first]}
    review, place = chunks(await http.post("/ag-ui", json=run))[-1]["outcome"]["interrupts"]
    calls = [{"id": x["toolCallId"]} for x in (review, place)]
    reply = {"id": "reply_1_1", "role": "assistant", "content": "On it.", "toolCalls": calls}
    result = {"id": "t", "role": "tool", "toolCallId": place["id"], "content": '{"town": "Oslo"}'}
    resume = [{"interruptId": review["id"], "status": "resolved", "payload": {"approved": True, "arguments": {}}}]
    tools = [{"name": "confetti", "description": "Throw it.", "parameters": {"type": "object"}}]
    return [
        run | {"messages": [first, reply, result], "resume": resume, "state": {"theme": "dark"}},
        run | {"messages": [first | {"id": "u2"}], "tools": tools, "forwardedProps": {"if_busy": "interrupt"}},
        run | {"messages": [first, reply, result | {"toolCallId": review["toolCallId"]}]},
    ]


@pytest.mark.parametrize(
    ("path", "bodies", "error", "ending"),
    [("/ai-sdk", ai_sdk_bodies, "error", "finish"), ("/ag-ui", ag_ui_bodies, "RUN_ERROR", "RUN_FINISHED")],
)
async def test_malformed_input_gets_the_protocols_own_error(path, bodies, error, ending):
    rng, statuses = random.Random(0), set()
    async with shop_served() as (http, session, _):
        for junk in b"", b"{", b"[]", b"null", b"\xff", b"[" * 40_000, b'{"id": 1' + b"0" * 5_000 + b"}":
            refused = await http.post(path, content=junk)
            assert (code(refused), refused.json()["type"]) == ((400, "invalid_input"), error)
        refused = await http.post(path, content=b" " * 50_001)
        assert (code(refused), refused.json()["type"]) == ((413, "input_too_large"), error)
        assert await conversation.list_sessions(session.runtime) == []
        for number in range(200 if os.environ.get("SOAK") else 15):
            for body in rng.choices(await bodies(http, f"t{number}"), k=10):
                answer = await http.post(path, content=(sent := json.dumps(mutated(body, rng))))
                statuses.add(answer.status_code)
                last = chunks(answer)[-1] if answer.status_code == 200 else answer.json()
                assert answer.status_code < 500 and last["type"] in (error, ending), sent
                assert last.get("code") != "stream_cut_short", sent
    assert {200, 400} <= statuses


async def test_malformed_input_to_the_other_routes_is_the_clients_error():
    rng, upload = random.Random(0), {"base64": b64encode(b"Some notes.").decode(), "name": "a.txt"}
    async with serving([call("ask_user", question="Size?")] * 1000, tools=[ask_user]) as (http, session):
        await conversation.run(session, "go")
        (wait,) = await conversation.pending_waits(session)
        for method, path, body in [
            ("POST", f"/s/waits/{wait.id}", {"value": {"a": 1}, "error": None}),
            ("POST", "/s/reviews/r", {"approve": True, "note": "x", "arguments": {"a": 1}}),
            ("POST", "/s/timers", {"name": "t", "prompt": "Hi.", "at": 4e9, "after": None, "cron": None, "tz": "UTC"}),
            ("POST", "/s/turns", {"prompt": "Hi.", "files": [upload], "images": [], "request_id": "r"}),
            ("PATCH", "/s/state", {"set": {"a": {"b": 1}}, "remove": ["c"]}),
            ("PATCH", "/s", {"title": "x", "agent": "helper"}),
            ("POST", "", {"id": None, "agent": "helper", "metadata": {"a": 1}, "title": "x", "state": {"a": 1}}),
        ] * (400 if os.environ.get("SOAK") else 20):
            answer = await http.request(method, f"/sessions{path}", content=(sent := json.dumps(mutated(body, rng))))
            assert answer.status_code < 500, (path, sent)
        assert (await http.get("/sessions/s")).status_code == 200


async def test_a_request_reads_only_the_end_of_a_long_chat(monkeypatch):
    async with serving() as (http, session):
        for number in range(200):
            await conversation.chat(session, f"m{number}")
        loaded = (await http.get("/ai-sdk/s/messages")).json()
        snapshot = chunks(await http.post("/ag-ui", json={"threadId": "s", "runId": "r", "messages": []}))[1]
        known = [*snapshot["messages"][-3:], {"id": "reply_200_1", "role": "assistant", "content": "re: m199"}]
        applied, apply = [], Transcript.apply
        monkeypatch.setattr(Transcript, "apply", lambda self, event: applied.append(event) or apply(self, event))

        run = {"threadId": "s", "runId": "r", "messages": [*known, {"id": "u", "role": "user", "content": "Hi."}]}
        assert "MESSAGES_SNAPSHOT" not in [x["type"] for x in chunks(await http.post("/ag-ui", json=run))]
        for more in (
            {"messages": [*loaded[-4:], ai_sdk.user("One.", "a")]},
            {"messages": [ai_sdk.user("Two.", "b")]},
            {"messages": [ai_sdk.user("Two.", "b")], "trigger": "regenerate-message"},
            {"messages": [ai_sdk.user("Edited.", "b")], "messageId": "b"},
        ):
            assert chunks(await http.post("/ai-sdk", json={"id": "s", **more}))[-1]["finishReason"] == "stop"
        assert (await http.get("/ai-sdk/s/stream")).status_code == 204
        last = (await http.get("/ai-sdk/s/messages?last=3")).json()
        assert [x["parts"][-1]["text"] for x in last[::2]] == ["Hi.", "One.", "Edited."]
        assert (len(loaded), min(event.turn for event in applied if event.turn) > 170) == (400, True)


@pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"])
async def test_a_page_replaces_only_the_users_prompts_and_keeps_their_rules(protocol):
    def replace(id, text):
        if protocol == "ai-sdk":
            body = {"id": "t", "messages": [ai_sdk.user(text, id)], "trigger": "regenerate-message"}
        else:
            body = {"threadId": "t", "runId": text, "messages": [{"id": id, "role": "user", "content": text}]}
        return http.post(f"/{protocol}", json=body)

    async with shop_served() as (http, session, model):
        await conversation.start(session.runtime, id="t", create=True)
        notice = await conversation.send(session, "Paid.", source="app")
        await conversation.wait(session)
        assert (await replace(notice.input_id, "Paid.")).status_code == (403 if protocol == "ai-sdk" else 200)
        assert (code(await replace(notice.input_id, "pay")), len(model.requests)) == ((403, "forbidden"), 1)

        rehearsal = await conversation.send(session, "weather", dry_run=True)
        await conversation.wait(session)
        for text in "weather", "weather now":
            chunks(await replace(rehearsal.input_id, text))
        assert (await texts(session))[2] == "weather now" and await conversation.state(session) == {}


async def test_nothing_stored_depends_on_what_a_hook_has_redacted():
    stored = []
    for text in "card 4111", "card ****":
        async with shop_served() as (http, session, _):
            await http.post("/ai-sdk", json={"id": "t", "messages": [ai_sdk.user(text)]})
            message = {"id": "u2", "role": "user", "content": text}
            await http.post("/ag-ui", json={"threadId": "t", "runId": "r", "messages": [message]})
            entries = (await conversation.transcript(session)).entries
            stored.append([(x.text, x.request_id) for x in entries if isinstance(x, Transcript.Prompt)])
    assert stored[0] == stored[1] and len(stored[0]) == 2


@contextmanager
def example_served(folder, port=0):
    with subprocess.Popen(
        [sys.executable, folder / "server.py", str(port)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
@pytest.mark.slow
def test_the_example_page(node_modules, tmp_path):
    folder = tmp_path / "use_chat"
    shutil.copytree(ROOT / "examples/use_chat", folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (folder / "node_modules").symlink_to(node_modules)
    subprocess.run(["npm", "run", "--silent", "build"], cwd=folder, check=True, timeout=120)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors, answers = [], page.locator(".assistant")
        page.on("pageerror", errors.append)

        def send(text):
            expect(page.get_by_role("button", name="Send")).to_be_enabled()
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")

        with example_served(folder) as url:
            with page.expect_response("**/stream*"):
                page.goto(url)
            send("<b>word</b> " * 3000)
            expect(answers).to_contain_text("You said: <b>word")
            page.reload()
            expect(answers).to_contain_text("You said: <b>word")
            page.get_by_role("button", name="Stop").dispatch_event("click")  # The growing answer keeps it moving.
            expect(answers).to_contain_text("Interrupted.")
            assert answers.text_content().count("You said") == 1
            send("A refund, please.")
            expect(page.get_by_role("button", name="Approve")).to_be_visible()
        with example_served(folder, urlsplit(url).port):
            with page.expect_response("**/stream*"):
                page.reload(wait_until="networkidle")
            expect(page.get_by_role("button", name="Send")).to_be_enabled()
            page.get_by_role("button", name="Approve").click()
            expect(answers.last).to_contain_text("✓Noted: Paid 50 euros for order 7.")
            send("A shirt.")
            page.get_by_role("button", name="Medium").click()
            expect(answers.last).to_have_text("Which size? ✓Noted: Medium")
            page.get_by_role("button", name="Again").click()
            expect(page.get_by_role("button", name="Large")).to_be_visible()
        assert (answers.count(), errors) == (3, [])
