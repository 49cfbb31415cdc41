"""Ratings, spending and undelivered messages over HTTP."""

import pytest
import trio

from pixir_py import conversation, tool
from pixir_py.server import Caller
from pixir_py.testing import call
from tests.server.support import code, read, serving

pytestmark = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # httpx's, for a stream left early

CALLERS = {
    "customer": Caller(name="c1", metadata={"tenant": "acme"}, account="acme"),
    "staff": Caller(name="s1", metadata={"tenant": "acme"}, account="acme", may_operate=True),
    "stranger": Caller(name="x", metadata={"tenant": "globex"}, account="globex", may_operate=True),
    "no account": Caller(metadata={"tenant": "acme"}, may_operate=True),
    "auditor": Caller(metadata={"tenant": "acme"}, may_see_requests=True),
    "operator": Caller(everything=True, may_operate=True),
}


def authenticate(request):
    return CALLERS[request.headers["x-user"]]


async def with_a_turn_each(client, runtime):
    """A function that makes a request as one of the callers."""

    async def ask(who, method, path, **body):
        return await client.request(method, path, json=body or None, headers={"x-user": who})

    for who, id in ("customer", "a"), ("stranger", "g"):
        await ask(who, "POST", "/sessions", id=id)
        await conversation.chat(await conversation.start(runtime, id=id), "Hi.")
    return ask


async def test_a_customer_rates_only_its_own_turns():
    async with serving(authenticate=authenticate) as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        rated = await ask("customer", "POST", "/sessions/a/ratings", turn=1, rating="down", note="Wrong.")
        assert rated.json() == {"turn": 1, "rating": "down"}
        for id, turn, status in ("g", 1, 404), ("a", 2, 404), ("a", 0, 400):
            assert code(await ask("customer", "POST", f"/sessions/{id}/ratings", turn=turn, rating="up"))[0] == status
        (info,) = (await ask("operator", "GET", "/sessions?rating=down")).json()
        assert (info["id"], info["ratings"], info["account"]) == ("a", ["down"], "acme")
        assert (await ask("stranger", "GET", "/sessions?rating=down")).json() == []
        assert (await conversation.replay(await conversation.start(session.runtime, id="a"))).timeline[-1].by == "c1"


async def test_a_customer_is_not_shown_what_staff_wrote_of_its_turn():
    async with serving(authenticate=authenticate) as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        await ask("staff", "POST", "/sessions/a/ratings", turn=1, rating="down", note="A difficult customer.")
        for who, note in ("customer", None), ("operator", "A difficult customer."):
            path, user = "/sessions/a/events?after=0", {"x-user": who}
            events, _ = await read(client, path, lambda seen: seen[-1]["type"] == "turn_rated", **user)
            assert events[-1]["note"] == note
            for path in "/console/session?id=a", "/console/overview?rating=down":
                shown, _ = await read(client, path, lambda seen: seen[-1]["type"] in ("page", "sessions"), **user)
                assert ("difficult" in str(shown)) == bool(note)


async def test_spending_is_the_operator_s_and_each_account_s_own():
    async with serving(authenticate=authenticate) as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        for who, query, rows in [
            ("operator", "by=account,agent", [("acme", 1), ("globex", 1)]),
            ("operator", "by=", [(None, 2)]),
            ("operator", "until=2000-01-01", []),
            ("staff", "by=account", [("acme", 1)]),
            ("staff", "", [(None, 1)]),
        ]:
            found = (await ask(who, "GET", f"/spending?{query}")).json()
            assert [(row.get("account"), row["requests"]) for row in found] == rows
        for who in "customer", "no account":
            assert code(await ask(who, "GET", "/spending")) == (403, "forbidden")
        for query in "by=secret", "since=now":
            assert code(await ask("operator", "GET", f"/spending?{query}"))[0] == 400


async def test_undelivered_messages_need_a_right_and_a_session_that_the_caller_sees():
    async def down(message):
        await trio.lowlevel.checkpoint()
        raise OSError("Down.")

    async with serving(authenticate=authenticate, outbox=down) as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        assert len((await ask("operator", "GET", "/undelivered")).json()) == 2
        assert (await ask("stranger", "GET", "/undelivered?session_id=a")).json() == []
        (owed,) = (await ask("staff", "GET", "/undelivered")).json()
        assert (owed["session_id"], owed["text"]) == ("a", "re: Hi.")
        retry, give_up = ("POST", "/sessions/a/undelivered/retry"), ("DELETE", f"/sessions/a/undelivered/{owed['key']}")
        for request in retry, give_up, ("GET", "/undelivered"):
            assert code(await ask("customer", *request))[0] == 403
        for request in retry, give_up:
            assert code(await ask("stranger", *request))[0] == 404
        answers = [(await ask("staff", *request)).json() for request in (retry, give_up, give_up, retry)]
        assert answers == [{"retried": True}, {"given_up": True}, {"given_up": False}, {"retried": False}]


async def test_requests_need_a_right_of_their_own():
    async with serving(authenticate=authenticate, instructions="Be terse.") as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        (request,) = (await ask("auditor", "GET", "/sessions/a/requests?turn=1")).json()
        assert (request["instructions"], request["messages"][0]["text"]) == ("Be terse.", "Hi.")
        for who, path, status in [
            *((who, "a/requests", 403) for who in ("customer", "operator")),
            ("auditor", "g/requests", 404),
            ("auditor", "a/requests?turn=2", 404),
        ]:
            assert code(await ask(who, "GET", f"/sessions/{path}"))[0] == status
        assert "_sent" not in (await ask("customer", "GET", "/sessions/a/replay")).text


async def test_a_large_result_is_a_download_for_whoever_sees_its_session():
    text = "<script>é</script>" * 50_000
    script, tools = [call("dump"), "ok", "ok"], [tool(lambda: text, name="dump")]
    async with serving(script, authenticate=authenticate, tools=tools) as (client, session):
        ask = await with_a_turn_each(client, session.runtime)
        id = (await conversation.history(await conversation.start(session.runtime, id="a")))[2].call_id
        whole = await ask("customer", "GET", f"/sessions/a/results/{id}")
        assert whole.text == text and whole.headers["content-type"] == "text/plain; charset=utf-8"
        assert whole.headers["content-disposition"].startswith("attachment")
        for who, path in ("stranger", f"a/results/{id}"), ("stranger", f"g/results/{id}"):
            assert code(await ask(who, "GET", f"/sessions/{path}"))[0] == 404
