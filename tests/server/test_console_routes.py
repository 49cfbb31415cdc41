"""What the server sends the console, and to whom."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

from pixir_py import Hooks, Message, ProviderError, ToolCall, conversation, tool
from pixir_py.runtime import log_reader
from pixir_py.server import Caller
from pixir_py.server.console import listing, pages
from pixir_py.server.responses import JsonStream
from pixir_py.testing import Hang, call
from pixir_py.tools import ask_user
from tests.server.support import code, listening, serving
from tests.support import chatting, onlooker

pytestmark = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # httpx's, when a stream is left


@tool(review=True)
def refund() -> str:
    """Pay a customer back."""
    return "Paid."


@tool(deferred=True)
def ship() -> None:
    """Wait for a webhook."""


@asynccontextmanager
async def pushed(client, name, **query):
    """A function that reads on to the next message of a type for which `holds` does."""
    async with client.stream("GET", f"/console/{name}", params=query) as response:
        lines, unread = response.aiter_lines(), []

        async def until(type, holds=lambda message: True):
            while not (found := [x for x in unread if x["type"] == type and holds(x)]):
                if (line := await anext(lines)).startswith("data: "):
                    unread.append(json.loads(line[6:]))
            unread.remove(found[0])
            return found[0]

        yield until


async def first(client, name, type, **query):
    async with pushed(client, name, **query) as until:
        return await until(type)


def shown(page):
    return [entry["text"] for entry in page["entries"]]


@pytest.mark.parametrize(
    "rule", [{"metadata": {"owner": "me"}}, {"may_see": lambda info: info.metadata.get("owner") == "me"}]
)
async def test_a_caller_learns_nothing_of_sessions_that_it_may_not_see(rule):
    asks = [call("refund"), call("ask_user", question="Why?"), call("ship")]
    tools, start = [refund, ask_user, ship], {"metadata": {"owner": "me"}}
    async with serving([asks, asks], lambda _: Caller(**rule), tools=tools, start=start) as (client, mine):
        theirs = await conversation.start(mine.runtime, id="theirs", create=True)
        for session in theirs, mine:
            await conversation.run(session, "Hello.")
        async with pushed(client, "overview") as until:
            assert [row["id"] for row in (await until("sessions"))["rows"]] == ["s"]
            assert (await until("counts"))["rows"] == [{"agent": "helper", "status": "waiting", "count": 1}]
            assert [(x["session_id"], x["question"]) for x in (await until("inbox"))["waits"]] == [("s", "Why?")]
            assert (await until("caller"))["agents"] == ["helper"]
        for search, wanted in ("theirs", []), ("thei", []), ("hello", ["s"]):
            assert [x["id"] for x in (await first(client, "overview", "sessions", search=search))["rows"]] == wanted
        assert (await first(client, "session", "error", id="theirs"))["status"] == 404
        for path in "export?id=theirs", "earlier?id=theirs&cursor=1:2:0":
            assert code(await client.get(f"/console/{path}")) == (404, "session_not_found")

        fork = await conversation.fork(theirs)
        await conversation.update(fork, metadata={"owner": "me"})
        assert (await first(client, "session", "page", id=fork.id))["session"]["forked_from"] is None
        async with pushed(client, "session", id="s") as until:
            waits = [wait for entry in (await until("page"))["entries"] for wait in entry.get("waits", ())]
            assert [wait["allowed"] for wait in waits] == [False, True, False]
            await conversation.update(mine, metadata={"owner": "another"})
            assert (await until("error"))["status"] == 404


async def test_files_need_no_token_and_all_else_does_and_bad_queries_are_refused():
    async with serving() as (client, _):
        nobody = {"authorization": ""}
        for path in "overview", "session?id=s", "earlier?id=s&cursor=0:1:0", "export?id=s":
            assert code(await client.get(f"/console/{path}", headers=nobody)) == (401, "unauthorized")
        script = await client.get("/lib/api.js", headers=nobody)
        assert script.headers["content-type"].startswith("text/javascript")
        assert (await client.get("/lib/api.js", headers={"if-none-match": script.headers["etag"]})).status_code == 304
        assert (await client.get("/lib/%2E%2E/%2E%2E/assets.py")).status_code == 404
        for path in "overview?before=nan", "overview?tie=%00", "session", "export?id=s&format=x":
            assert code(await client.get(f"/console/{path}")) == (400, "invalid_input")
        for cursor in "x", "0:99:1", "0:1:0", "1:1:1", "9" * 5000:
            assert code(await client.get(f"/console/earlier?id=s&cursor={cursor}")) == (400, "invalid_input")
        assert (await first(client, "overview", "error", status="x"))["status"] == 400


async def test_a_title_is_the_first_prompt_as_hooks_left_it_and_writes_nothing():
    class Redact(Hooks):
        def on_input(self, ctx, text):
            return text.replace("4111", "****")

    async with serving(hooks=[Redact()], start={"state": {"a": 1}}) as (client, session):
        async with pushed(client, "overview") as until:
            assert (await until("sessions"))["rows"][0]["title"] == ""
            await conversation.run(session, "\n My card\nis 4111. " + "x" * 500)
            title = (await until("sessions", lambda x: x["rows"][0]["title"]))["rows"][0]["title"]
        assert title == "My card is ****. ".ljust(100, "x") + "…"
        assert (await conversation.get(session.runtime, "s")).title == ""
        await conversation.set_history(session, [Message("user", "Erased.")])
        await conversation.vacuum(session)
        assert (await first(client, "overview", "sessions"))["rows"][0]["title"] == "Erased."


async def test_pages_reach_each_session_once_and_another_worker_is_heard(store, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 3)
    monkeypatch.setattr("pixir_py.server.console.listing._RECHECK_SECONDS", 0.05)
    async with chatting(store=store, tools=[refund], script=[call("refund")]) as (session, _):
        for id in "abcdefg":
            await conversation.start(session.runtime, id=id, create=True)
        async with onlooker(store) as other, listening(other.runtime) as client:
            ids, place = "", {}
            while place is not None:
                page = await first(client, "overview", "sessions", **place)
                ids, place = ids + "".join(row["id"] for row in page["rows"]), page["next"]
            assert ids == "gfedcbas"
            async with pushed(client, "overview") as until:
                assert (await until("inbox"))["count"] == 0
                await conversation.run(session, "Refund.")
                assert (await until("inbox", lambda x: x["count"]))["waits"][0]["root"]["title"] == "Refund."


async def test_people_come_before_webhooks_in_the_inbox():
    async with serving([call("ship"), call("refund")], tools=[ship, refund]) as (client, session):
        await conversation.run(session, "Ship.")
        await conversation.run(await conversation.start(session.runtime), "Refund.")
        inbox = await first(client, "overview", "inbox")
        assert ([x["tool"] for x in inbox["waits"]], inbox["count"], inbox["other_count"]) == (["refund", "ship"], 1, 1)


async def test_opening_a_session_reads_only_its_end(monkeypatch):
    async with serving() as (client, session):
        for number in range(200):
            await conversation.run(session, f"turn {number}")
        await conversation.update(session, title="Long")
        seqs, decode = [], log_reader.codec.decode_event
        monkeypatch.setattr(log_reader.codec, "decode_event", lambda *args: seqs.append(args[2]) or decode(*args))
        page = await first(client, "session", "page", id="s")
        assert shown(page)[::39] == ["turn 180", "re: turn 199"] and len(seqs) == 168 and min(seqs) > 600


async def test_an_edit_is_shown_whether_or_not_the_page_reaches_back_to_the_start(monkeypatch):
    monkeypatch.setattr(pages, "TURNS", 2)
    async with serving() as (client, session):
        await conversation.run(session, "a")
        async with pushed(client, "session", id="s") as until:
            await until("page")
            await conversation.set_history(session, [Message("user", "A"), Message("assistant", "B")])
            assert shown(await until("page")) == ["A", "B"]
        for prompt in "bc":
            await conversation.run(session, prompt)
        await conversation.add_message(session, "user", "D")
        page = await first(client, "session", "page", id="s")
        assert shown(page) == [
            "b",
            "re: b",
            "c",
            "re: c",
            "The history was edited. Messages removed: 0. Added: 1.",
            "D",
        ]
        earlier = (await client.get("/console/earlier", params={"id": "s", "cursor": page["earlier"]})).json()
        assert (shown(earlier), earlier["earlier"]) == (["A", "B"], None)
        await conversation.vacuum(session)
        assert shown(await first(client, "session", "page", id="s")) == ["A", "B", "b", "re: b", "c", "re: c", "D"]


async def test_a_waterfall_adds_up_to_the_sessions_usage_across_a_crash():
    store = "sqlite:sessions.db"
    async with chatting([call("refund"), Hang("Half")], store=store, tools=[refund]) as (session, _):
        await conversation.run(session, "Refund.")
        (review,) = await conversation.pending_reviews(session)
        async with conversation.subscribe(session) as events:
            await conversation.decide(session, review.id, approve=True, by="me")
            while (await anext(events)).type != "text_delta":
                pass
    async with serving(["Done."], store=store, tools=[refund]) as (client, session):
        await conversation.resume(session)
        await conversation.wait(session)
        page = await first(client, "session", "page", id="s")
    (turn,) = page["turns"]
    spans = list(turn["spans"].values())
    assert [(x["kind"], x["note"] or x["by"]) for x in spans] == [
        ("model", None),
        ("review", "me"),
        ("tool", None),
        ("model", "lost its worker"),
        ("model", None),
    ]
    assert all(turn["start"] <= x["start"] <= x["end"] <= turn["end"] for x in spans)
    assert turn["usage"] == page["session"]["usage"]
    assert sum(x["usage"]["input_tokens"] for x in spans) == turn["usage"]["input_tokens"] > 0


async def test_a_customer_is_sent_no_instructions_no_spending_and_nothing_undelivered():
    def post(message):
        raise ConnectionError("A secret address.")

    customer = Caller(metadata={"owner": "me"}, account="acme")
    start = {"metadata": {"owner": "me"}, "instructions": "A secret rule.", "account": "acme"}
    async with serving(["Hi."], lambda _: customer, start=start, outbox=post) as (client, session):
        await conversation.run(session, "Hello.")
        while not (await conversation.undelivered(session.runtime))[0].attempts:
            await trio.sleep(0.01)
        async with pushed(client, "overview") as until:
            assert (await until("caller"))["pages"] == {"undelivered": False, "spending": False}
            assert (await until("undelivered"))["sessions"] == []
        page = await first(client, "session", "page", id="s")
        assert "secret" not in json.dumps(page) and not page["session"]["may_see_requests"]
        for path in f"/console/request?id=s&turn=1&seq={page['entries'][1]['seq']}", "/spending":
            assert code(await client.get(path)) == (403, "forbidden")


async def test_a_search_shows_where_it_matched_whatever_the_accents_and_after_an_edit():
    async with serving() as (client, session):

        async def excerpt(search):
            (row,) = (await first(client, "overview", "sessions", search=search))["rows"]
            return [row["excerpt"][key] for key in ("before", "match", "after", "turn")]

        await conversation.run(session, "Die Straße zum CAFÉ hier")
        assert await excerpt("cafe") == ["re: Die Straße zum ", "CAFÉ", " hier", 1]
        for search, word in ("lodz", "Łódź"), ("が", "か\u3099"), ("한", "\u1112\u1161\u11ab"), ("fin", "ﬁn"):
            await conversation.run(session, f"Née à {word}!")
            assert (await excerpt(search))[:3] == ["re: Née à ", word, "!"]
        await conversation.set_history(session, [Message("user", "A zebra.")])
        assert await excerpt("zebra") == ["A ", "zebra", ".", None]
        await conversation.vacuum(session)
        assert await excerpt("zebra") == ["A ", "zebra", ".", None]


async def test_a_page_is_told_of_an_overflow_its_summary_and_arguments_that_are_not_json():
    script = ["Long. " * 200, ProviderError("Full.", "overflow"), ToolCall("refund", "{oops"), "Sorry."]
    async with serving(script, tools=[refund], compaction=lambda job: "Short.") as (client, session):
        for prompt in "Hello.", "Refund.":
            await conversation.run(session, prompt)
        page = await first(client, "session", "page", id="s")
    assert [x["malformed"] for x in page["entries"] if x["kind"] == "call"] == ["{oops"]
    spans = [(x["kind"], x["note"]) for x in page["turns"][1]["spans"].values()]
    assert spans == [("model", "failed"), ("summary", None), ("model", None), ("model", None)]


async def test_a_socket_sends_nothing_after_a_message_that_was_cut_off(autojump_clock):
    """With compression, the client would read the next message as garbage."""
    sent = []

    async def send(message):
        sent.append(message.get("text", message["type"]))
        await trio.sleep(2)

    async def produce(write):
        await write({"n": 1})
        with trio.move_on_after(1):
            await write({"n": 2})
        await write({"n": 3})

    await JsonStream(produce)({"type": "websocket"}, trio.sleep_forever, send)
    assert sent == ["websocket.accept", '{"n":1}', '{"n":2}', "websocket.close"]
