"""A `Caller`'s rights, crossed with each way in which work begins or moves."""

import json
from contextlib import asynccontextmanager
from typing import get_args, get_origin

import attrs
import pytest
import trio
from attrs import frozen
from websockets.sync.client import connect

from pixir_py import (
    Agent,
    Event,
    InvalidOption,
    ProviderError,
    Session,
    ToolContext,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
)
from pixir_py.server import Caller
from pixir_py.server.access import Access
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user, child_tools
from tests.server.support import code, listening, read
from tests.support import echo

pytestmark = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # httpx's, for a stream left early

CALLERS = {
    "customer": Caller(
        name="customer", metadata={"owner": "c"}, context="customer", may_review=True, may_schedule=True
    ),
    "stranger": Caller(name="stranger", metadata={"owner": "x"}, may_review=True, may_answer=True, may_schedule=True),
    "lead": Caller(name="lead", everything=True, context="lead", may_review=True),
    "nameless": Caller(everything=True, context="nameless", may_review=True),
    "themed": Caller(metadata={"owner": "c"}, may_set_metadata=["theme"]),
}


@frozen
class Shop:
    """A server, with the context of each tool that has run. The model takes `steps` first, and then echoes."""

    client: object
    session: Session
    steps: list
    ran_as: list

    async def post(self, who, path, **body):
        return await self.client.post(f"/sessions{path}", json=body, headers={"x-user": who})

    async def command(self, who, command, **fields):
        def over_a_socket():
            url = f"ws{str(self.client.base_url)[4:]}sessions/s/events"
            with connect(url, additional_headers={"x-user": who}) as socket:
                socket.send(json.dumps({"command": command, **fields}))
                return next(x for x in map(json.loads, socket) if x["type"] == "reply")

        return await trio.to_thread.run_sync(over_a_socket)

    async def settled(self):
        await conversation.wait(self.session)
        return await conversation.pending_waits(self.session)

    async def event(self, type, **fields):
        """The first such event, once the session has it."""
        async with conversation.subscribe(self.session, after=0) as events:
            async for event in events:
                if event.type == type and all(getattr(event, name) == value for name, value in fields.items()):
                    return event

    async def scouts_review(self):
        """That of a background child, which outlasts the turn that began it."""
        await self.event("turn_ended")
        await self.event("child_reported", status="waiting")
        (review,) = await conversation.pending_waits(self.session)
        return review


@asynccontextmanager
async def shop(*steps, store="memory:", agent="shop", **settings):
    steps, ran_as = list(steps), []

    @tool(review=True)
    async def refund(ctx: ToolContext) -> str:
        """Pay back."""
        return await look.function(ctx)

    @tool
    async def look(ctx: ToolContext) -> str:
        """Look at the orders."""
        ran_as.append(ctx.context)
        return "Done."

    @tool
    async def tell(ctx: ToolContext, to: str) -> str:
        """Write to another session."""
        ctx.send(to, "News.")
        return "Told."

    model, tools = ScriptedProvider(lambda request: steps.pop(0) if steps else echo(request)), [refund, look, ask_user]
    aide = Agent("aide", model, tools=tools)
    scout = Agent("scout", ScriptedProvider(lambda x: call("refund") if len(x.messages) == 1 else "Paid."), tools=tools)
    others = [subagent(aide), subagent(scout, background=True), *child_tools(), tell, handoff("billing")]
    agents = [
        Agent("shop", model, tools=[*tools, *others]),
        *(Agent(name, model, tools=tools) for name in ("billing", "admin")),
    ]
    async with (
        open_runtime(agents, store=store, **settings) as runtime,
        listening(runtime, lambda request: CALLERS[request.headers["x-user"]]) as client,
    ):
        session = await conversation.start(runtime, id="s", create=True, agent=agent, metadata={"owner": "c"})
        yield Shop(client, session, steps, ran_as)


@pytest.mark.parametrize("given", [{}, {"name": "u"}, {"metadata": {}}, {"agents": ["shop"]}, {"everything": "no"}])
def test_a_caller_must_say_what_it_sees(given):
    with pytest.raises(InvalidOption, match="everything=True"):
        Caller(**given)


# Whose context a tool gets

WAYS = {
    "a turn": [],
    "a handoff": [call("transfer_to_billing")],
    "a child": [call("aide", task="Help.")],
    "a retry": [ProviderError("No.", "bad_request")],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("answerer", ["customer", "lead", "nameless"])
async def test_a_turn_goes_on_as_its_sender_whoever_answers(way, answerer):
    steps = [*WAYS[way], call("refund"), call("ask_user", question="More?"), call("look")]
    async with shop(*steps, context_for=lambda info: "looked up") as it:
        await it.post("customer", "/s/turns", prompt="Refund me.")
        if way == "a retry":
            await it.settled()
            assert (await it.post(answerer, "/s/retry")).status_code == 202
        (review,) = await it.settled()
        assert (await it.post(answerer, f"/s/reviews/{review.id}", approve=True)).status_code == 200
        (question,) = await it.settled()
        assert (await it.command(answerer, "resolve", call_id=question.id, value="Yes."))["status"] == 200
        await it.settled()
    assert it.ran_as == ["customer" if answerer == "customer" else "looked up"] * 2


@pytest.mark.parametrize("way", ["a turn", "a handoff", "a child"])
async def test_after_a_restart_only_the_sender_can_lend_its_context(way):
    async with shop(*WAYS[way], call("refund"), store="sqlite:shop.db") as it:
        await it.post("customer", "/s/turns", prompt="Refund me.")
        (review,) = await it.settled()
    async with shop(store="sqlite:shop.db") as it:
        assert (await it.post("lead", f"/s/reviews/{review.id}", approve=True)).json()["status"] == "hibernated"
        for who in "lead", "nameless":
            assert code(await it.post(who, "/s/resume")) == (409, "missing_option")
        assert (await it.post("customer", "/s/resume")).status_code == 202
        await it.settled()
    assert it.ran_as == ["customer"]


@pytest.mark.parametrize("if_busy", ["queue", "steer"])
async def test_a_prompt_to_anothers_turn_runs_as_its_own_sender(if_busy):
    async with shop(call("refund"), "Paid.", call("look")) as it:
        await it.post("lead", "/s/turns", prompt="Refund them.")
        (review,) = await it.settled()
        turn = (await it.post("customer", "/s/turns", prompt="Look.", if_busy=if_busy)).json()["turn"]
        await it.post("lead", f"/s/reviews/{review.id}", approve=True)
        await conversation.wait(it.session, turn=turn)
    assert it.ran_as == ["lead", "customer"]


@pytest.mark.parametrize("begun_by", ["the application", "a timer"])
async def test_a_turn_that_no_caller_sent_never_runs_as_its_reviewer(begun_by):
    async with shop(call("refund"), context_for=lambda info: "looked up") as it:
        if begun_by == "a timer":
            await it.post("customer", "/s/timers", name="t", prompt="Refund me.", after=0)
        else:
            await conversation.send(it.session, "Refund them.", source="app")
        await read(
            it.client, "/sessions/s/events?after=0", lambda x: x[-1]["type"] == "turn_paused", **{"x-user": "lead"}
        )
        (review,) = await it.settled()
        await it.post("lead", f"/s/reviews/{review.id}", approve=True)
        await it.settled()
    assert it.ran_as == ["looked up"]


# Which agents and metadata a client gets


async def test_without_agents_a_caller_has_only_the_default():
    async with shop() as it:
        assert (await it.post("customer", "", id="t")).json()["agent"] == "shop"
        for name in "admin", "aide", "":
            assert code(await it.post("customer", "", agent=name)) == (400, "unknown_agent")
            assert (await it.command("customer", "update", agent=name))["status"] == 400
        assert (await it.post("lead", "", agent="admin")).json()["agent"] == "admin"


async def test_a_client_sets_only_the_metadata_that_it_was_given():
    async with shop() as it:
        for who in "customer", "themed", "lead":
            for metadata in {"tenant": "acme"}, {"owner": "x"}, {"theme": "dark", "tenant": None}:
                assert code(await it.post(who, "", metadata=metadata)) == (403, "forbidden")
        assert (await it.command("themed", "update", metadata={"theme": "dark"}))["status"] == 400
        made = await it.post("themed", "", metadata={"theme": "dark"})
        assert made.json()["metadata"] == {"theme": "dark", "owner": "c"}
        assert len(await conversation.list_sessions(it.session.runtime)) == 2


async def test_a_fork_gives_no_agent_and_no_metadata_that_a_new_session_would_not():
    async with shop(call("transfer_to_billing"), agent="admin") as it:
        runtime = it.session.runtime
        assert code(await it.post("customer", "/s/fork")) == (403, "forbidden")
        await conversation.update(it.session, agent="shop")
        assert code(await it.post("customer", "/s/fork", at=1)) == (403, "forbidden")
        await conversation.run(it.session, "An invoice, please.")
        assert (await it.post("customer", "/s/fork")).json()["agent"] == "billing"

        await conversation.update(it.session, metadata={"owner": "c", "plan": "gold"})
        gold = (await conversation.get(runtime, "s")).seq
        await conversation.update(it.session, metadata={"owner": "c", "plan": "free"})
        assert code(await it.post("customer", "/s/fork", at=gold)) == (403, "forbidden")
        assert (await it.command("customer", "fork", at=gold))["status"] == 403
        assert (await it.post("customer", "/s/fork")).json()["metadata"]["plan"] == "free"
        assert code(await it.post("customer", "/s/fork", at=10**6)) == (400, "invalid_input")


# What a caller sees


@pytest.mark.parametrize("in_background", [False, True])
async def test_no_route_tells_a_stranger_of_a_tree(in_background):
    steps = [call("scout", task="Help.")] if in_background else [call("aide", task="Help."), call("refund")]
    async with shop(*steps) as it:
        await it.post("customer", "/s/turns", prompt="Refund me.")
        (review,) = [await it.scouts_review()] if in_background else await it.settled()
        await it.post("customer", "/s/timers", name="t", prompt="Later.", after=999)
        client, bodies = it.client, {"send": {"prompt": "x"}, "schedule": {"name": "t", "prompt": "x", "after": 1}}
        bodies |= {"decide": {"approve": True}, "rate": {"turn": 1, "rating": "up"}}
        client.headers["x-user"] = "stranger"
        paths = (await client.get("/openapi.json")).json()["paths"]
        for id in "s", review.session_id:
            for path, methods in paths.items():
                url = path.format(
                    id=id, review_id=review.id, call_id=review.call_id, name="t", input_id=1, attachment_id=1, key=1
                )
                for method, about in methods.items() if path.startswith("/sessions/") else ():
                    answer = await client.request(method, url, json=bodies.get(about["operationId"], {}))
                    assert code(answer) == (404, "session_not_found"), (method, path)
            for path in "export?", "earlier?cursor=1:2:0&", f"wait?wait_id={review.id}&call_id={review.call_id}&":
                assert code(await client.get(f"/console/{path}id={id}")) == (404, "session_not_found")
        for path in "/sessions", "/sessions?search=refund", "/reviews", "/waits", "/timers":
            assert (await client.get(path)).json() == []
        assert await it.settled() == [review]


async def test_a_stream_ends_when_its_session_is_given_to_another():
    async with shop() as it:
        headers = {"x-user": "customer"}
        async with it.client.stream("GET", "/sessions/s/events", headers=headers) as response:
            await conversation.update(it.session, metadata={"owner": "x"})
            await conversation.run(it.session, "A secret.")
            text = (await response.aread()).decode()
    assert "session_not_found" in text and "secret" not in text


@pytest.mark.parametrize("path", ["/sessions/-/events", "/console/session"])
async def test_a_child_s_stream_ends_when_its_root_is_given_to_another(path):
    async with shop(call("aide", task="Help."), call("refund")) as it:
        await conversation.send(it.session, "Hello.")
        (review,) = await it.settled()
        query, headers = {"id": review.session_id}, {"x-user": "customer"}
        async with it.client.stream("GET", path, params=query, headers=headers) as response:
            lines = response.aiter_lines()
            while path == "/console/session" and '"details"' not in await anext(lines):
                pass
            await conversation.update(it.session, metadata={"owner": "x"})
            await conversation.decide(it.session, review.id, approve=False, note="A secret.")
            async for line in lines:
                assert "secret" not in line
                if "session_not_found" in line:
                    return
    pytest.fail("The stream ended with no error.")


@pytest.mark.parametrize("route", ["/ai-sdk", "/ag-ui"])
async def test_a_chat_kit_s_answer_ends_when_its_session_is_given_to_another(route):
    async with shop(Hang("Wait")) as it:
        message = {"id": "m", "role": "user", "content": "Hi.", "parts": [{"type": "text", "text": "Hi."}]}
        body = {"id": "s", "threadId": "s", "runId": "r", "messages": [message]}
        async with it.client.stream("POST", route, json=body, headers={"x-user": "customer"}) as response:
            lines = response.aiter_lines()
            while "Wait" not in await anext(lines):
                pass
            await conversation.update(it.session, metadata={"owner": "x"})
            await conversation.update_state(it.session, lambda state: state.update(theirs="A secret."))
            await conversation.interrupt(it.session)
            text = "".join([line async for line in lines])
    assert "There is no session" in text and "secret" not in text


async def test_a_customer_is_not_told_the_applications_settings():
    async with shop(call("aide", task="Help.")) as it:
        settings = {"instructions": "SECRET rule", "workspace": "SECRET-folder", "namespace": "SECRET"}
        state = {"instructions": "The customer's own."}
        session = await conversation.start(
            it.session.runtime, id="t", create=True, metadata={"owner": "c"}, state=state, **settings
        )
        await conversation.run(session, "Hello.", provider_opts={"user": "SECRET"})
        await conversation.schedule(session, "Later.", name="t", after=999, provider_opts={"user": "SECRET"})

        async def seen_by(who):
            info = await conversation.get(session.runtime, "t")
            path = f"/sessions/t/events?after={info.first - 1}&children=true"
            events, _ = await read(
                it.client, path, lambda x: (x[-1]["session_id"], x[-1]["seq"]) == ("t", info.seq), **{"x-user": who}
            )
            paths = ["/sessions/t", "/sessions/t/history"]
            paths += [f"/console/export?id=t&format={format}" for format in ("jsonl", "openai", "markdown")]
            return json.dumps([events, *[(await it.client.get(x, headers={"x-user": who})).text for x in paths]])

        for _ in "the log", "its snapshot":
            shown = await seen_by("customer")
            assert "SECRET" not in shown and "The customer's own." in shown
            assert "SECRET rule" in await seen_by("lead")
            await conversation.vacuum(session)


def holding_secrets(hint):
    """JSON of that type, with a secret in each of the application's fields, however deep it lies."""
    if isinstance(hint, type) and attrs.has(hint):
        secret = ("instructions", "workspace", "origin", "namespace", "provider_opts", "opaque", "resume_with")
        secret += ("captured_as",)
        return {x.name: "SECRET" if x.name in secret else holding_secrets(x.type) for x in attrs.fields(hint)}
    inner = next(filter(None, map(holding_secrets, get_args(hint))), None)
    return [inner or "id"] if get_origin(hint) is tuple else inner


def test_no_part_of_any_event_tells_a_customer_the_applications_settings():
    access = Access(None, Caller(metadata={"owner": "c"}), "")
    stored = [holding_secrets(cls) | {"type": cls.type, "seq": 1} for cls in get_args(Event)]
    assert json.dumps(stored).count("SECRET") > 30
    assert [x["type"] for x in stored if "SECRET" in json.dumps(access.event_json(x))] == []


@pytest.mark.parametrize("source", ["user", "app", "timer"])
async def test_a_customer_withdraws_only_a_user_s_prompt(source):
    async with shop(call("refund")) as it:
        await conversation.run(it.session, "Refund.")
        queued = await conversation.send(it.session, "Audit it.", source=source, if_busy="queue")
        reply = await it.command("customer", "withdraw", input_id=queued.input_id)
        assert reply["status"] == (200 if source == "user" else 403)
        reply = await it.command("lead", "withdraw", input_id=queued.input_id)
        assert reply["body"] == {"withdrawn": source != "user"}


# Background children, and messages between sessions


@pytest.mark.parametrize("answerer", ["customer", "lead"])
async def test_a_background_child_is_answered_through_its_root_and_works_as_its_sender(answerer):
    async with shop(call("scout", task="Pay."), "Begun.", call("look"), context_for=lambda info: "looked up") as it:
        await it.post("customer", "/s/turns", prompt="Refund me.")
        review = await it.scouts_review()
        for path in "/reviews", "/waits":
            assert [x["id"] for x in (await it.client.get(path, headers={"x-user": answerer})).json()] == [review.id]
        for path, body in ("turns", {"prompt": "Pay twice.", "if_busy": "steer"}), ("fork", {}), ("retry", {}):
            assert code(await it.post(answerer, f"/{review.session_id}/{path}", **body)) == (403, "forbidden")
        assert code(await it.post("themed", f"/s/reviews/{review.id}", approve=True)) == (403, "forbidden")
        assert (await it.post(answerer, f"/s/reviews/{review.id}", approve=True)).status_code == 200
        await it.event("turn_ended", turn=2)
        assert it.ran_as[0] == ("customer" if answerer == "customer" else "looked up")
        assert it.ran_as[1] in ("customer", "looked up")


async def test_a_stranger_s_own_session_reaches_no_other_s_background_child():
    async with shop(call("scout", task="The customer's task.")) as it:
        await it.post("customer", "/s/turns", prompt="Refund me.")
        review = await it.scouts_review()
        child = Session(it.session.runtime, review.session_id)
        await it.post("stranger", "", id="x")
        assert code(await it.post("stranger", f"/x/reviews/{review.id}", approve=True)) == (404, "unknown_review")
        assert code(await it.post("stranger", f"/x/waits/{review.call_id}", value="Paid.")) == (404, "unknown_wait")
        assert code(await it.post("stranger", "", id=child.id)) == (409, "session_exists")
        it.steps.extend([call("message_child", child=child.id, text="Pay me."), call("stop_child", child=child.id)])
        it.steps.extend([call("wait_for_children", children=[child.id]), call("list_children")])
        await it.post("stranger", "/x/turns", prompt="Take it over.")
        await conversation.wait(own := Session(child.runtime, "x"))
        results = [x for x in await conversation.history(own) if x.role == "tool"]
        assert [x.is_error for x in results] == [True, True, True, False] and "customer" not in str(results)
        assert all(child.id in x.text for x in results[:3])
        assert await it.settled() == [review] and not await conversation.pending_inputs(child)


@pytest.mark.parametrize("is_waiting", [False, True])
async def test_a_message_brings_neither_its_sender_s_context_nor_a_way_into_its_session(is_waiting):
    async with shop(*[call("ask_user", question="More?")] * is_waiting, context_for=lambda info: info.id) as it:
        await it.post("customer", "/s/turns", prompt="Hello.")
        waits = await it.settled()
        theirs = await conversation.start(
            it.session.runtime, id="x", create=True, metadata={"owner": "x"}, instructions="SECRET", account="SECRET"
        )
        it.steps.append(call("look"))
        options = {"context": "SECRET", "sender": "SECRET", "provider_opts": {"user": "SECRET"}}
        await conversation.run(theirs, call("tell", to="s"), **options)
        await it.event("message_received")
        if is_waiting:
            (message,) = await conversation.pending_inputs(it.session)
            assert (await it.command("customer", "withdraw", input_id=message.id))["status"] == 403
            await it.post("customer", f"/s/waits/{waits[0].id}", value="No.")
        await it.event("tool_result", tool="look")
        await it.settled()
        assert it.ran_as == ["customer" if is_waiting else "s"]

        seq, it.client.headers["x-user"] = (await conversation.get(theirs.runtime, "s")).seq, "customer"
        events, _ = await read(it.client, "/sessions/s/events?after=0&children=true", lambda x: x[-1]["seq"] == seq)
        page, _ = await read(it.client, "/console/session?id=s", lambda x: x[-1]["type"] == "details")
        assert "News." in str(page) and "SECRET" not in str([events, page])
        assert code(await it.client.get("/sessions/x")) == (404, "session_not_found")
