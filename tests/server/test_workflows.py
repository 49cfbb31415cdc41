"""Workflows, hosted tools and background children over HTTP, and under both web kits' official clients."""

from contextlib import asynccontextmanager

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Citation,
    Delegate,
    ProviderError,
    Session,
    ToolContext,
    call,
    conversation,
    open_runtime,
    tool,
)
from pixir_py.server import Caller
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider
from pixir_py.tools import ask_user
from tests import office
from tests.cli import shop
from tests.server import test_ag_ui as ag_ui
from tests.server import test_ai_sdk as ai_sdk
from tests.server.chat_kits import CALLERS, Client
from tests.server.support import code, listening

AI_SDKS = pytest.mark.parametrize("library", ["ai", "ai6-oldest"])
AG_UIS = pytest.mark.parametrize("library", ["@ag-ui/client", "ag-ui-oldest"])
CALLERS = CALLERS | {"counter": Caller(everything=True, may_call=["count"], may_schedule=True)}


@asynccontextmanager
async def served(agents=office.agents, store="memory:"):
    async with open_runtime(agents, store=store, auto_resume=False) as runtime:
        async with listening(runtime, lambda request: CALLERS[request.headers["x-user"]], 50_000) as http:
            yield http, Session(runtime, "t")


async def test_a_client_may_call_only_the_tools_that_its_caller_names():
    async with served(office.modelless) as (http, session):
        await conversation.start(session.runtime, id="t", create=True)

        def post(user, path, tool, **arguments):
            more = {"name": "n", "after": 0} if path == "timers" else {}
            body = {"prompt": {"tool": tool, "arguments": arguments}, **more}
            return http.post(f"sessions/t/{path}", json=body, headers={"x-user": user})

        for path in "turns", "timers":
            assert code(await post("lead", path, "count")) == (403, "forbidden")
            assert code(await post("counter", path, "nap")) == (403, "forbidden")
            assert code(await post("counter", path, "count", upto="x")) == (400, "invalid_input")
        assert (await conversation.get(session.runtime, "t")).seq == 1
        assert (await post("counter", "turns", "count", upto=3)).status_code == 202
        assert (await conversation.wait(session)).value == 6
        async with conversation.subscribe(session) as events:
            assert (await post("counter", "timers", "count", upto=4)).status_code == 200
            while (await anext(events)).type != "turn_ended":
                pass
        assert (await conversation.wait(session)).value == 12


def approve(chat, index=-1):
    return chat.addToolApprovalResponse(
        {"approved": True, "id": ai_sdk.parts(chat.page, "tool-refund")[index]["approval"]["id"]}
    )


def outlines(page):
    return [(x["data"]["count"], x["data"]["latest"][-1]["status"]) for x in ai_sdk.parts(page, "data-steps")]


@AI_SDKS
@pytest.mark.parametrize("reload", [False, True])
async def test_use_chat_outlines_steps_and_answers_their_waits(node, library, reload):
    async with served() as (http, _):

        def tab(**settings):
            return Client.open(node, library, http.base_url.join("ai-sdk"), **settings)

        chat = await tab()
        page = await chat.sendMessage({"text": "count"})
        assert ai_sdk.shown(page)[-1] == ["count output-available", "re: 870"] and outlines(page) == [(30, "done")]
        page = await chat.sendMessage({"text": "settle"})
        assert ai_sdk.shown(page)[-1] == ["settle input-available", "refund approval-requested"]
        chat = await tab(load=True) if reload else chat
        assert outlines(chat.page) == [(30, "done"), (5, "waiting")]
        page = await approve(chat)
        (question,) = ai_sdk.parts(page, "tool-ask_user")
        assert page["toolCalls"] == ["ask_user"]
        page = await chat.addToolOutput({"tool": "ask_user", "toolCallId": question["toolCallId"], "output": "M"})
        assert ai_sdk.shown(page)[-1][0::3] == ["settle output-available", "re: refunded 2 in M"]
        assert outlines(page) == outlines((await tab(load=True)).page) == [(30, "done"), (6, "done")]

        await chat.sendMessage({"text": "both"})
        await approve(chat, -1)
        page = await approve(chat, -2)
        assert ai_sdk.shown(page)[-1][1:] == [*["refund output-available"] * 2, 're: ["refunded 1", "refunded 50"]']

        page = await chat.sendMessage({"text": "nap"})
        assert page["error"] is None and "sleeps until" in page["data"][-1]["data"]["text"]
        assert "sleeps until" in (await chat.sendMessage({"text": "count"}))["error"]


@AG_UIS
async def test_ag_ui_outlines_steps_and_answers_their_waits(node, library):
    async with served() as (http, session):
        agent = await Client.open(node, library, http.base_url.join("ag-ui"))
        page = await ag_ui.say(agent, "settle")
        assert [x["reason"] for x in ag_ui.outcome(page)["interrupts"]] == ["confirmation"]
        page = await ag_ui.answer(agent, {"approved": True})
        assert [x["message"] for x in ag_ui.outcome(page)["interrupts"]] == ["Size?"]
        page = await ag_ui.answer(agent, "M")
        loaded = await (await Client.open(node, library, http.base_url.join("ag-ui"))).runAgent()
        for messages in page["messages"], loaded["messages"]:
            said = {message["role"]: message.get("content") for message in messages}
            assert (len(messages), said["assistant"], said["activity"]["count"]) == (5, "re: refunded 2 in M", 6)
        page = await ag_ui.say(agent, "nap")
        assert ag_ui.outcome(page)["type"] == "success" and "sleeps until" in page["events"][-2]["value"]["text"]
        assert (await conversation.transcript(session)).wakes_at


async def test_a_changed_workflow_is_tried_once_and_its_error_reaches_the_page_whole(node, monkeypatch):
    async with served(store=(store := MemoryStore())) as (_, session):
        await conversation.start(session.runtime, id="t", create=True)
        await conversation.run(session, call("settle"))
        await ai_sdk.until(session, "turn_paused", 2)
    monkeypatch.setenv("UPTO", "3")
    async with served(store=store) as (http, session):
        chat = await Client.open(node, "ai", http.base_url.join("ai-sdk"), load=True)
        assert 'Recorded: count {"upto":2}\nNow: count {"upto":3}' in (await approve(chat))["error"]
        assert sum(x.type == "turn_claimed" for x in (await conversation.replay(session)).timeline) <= 3


FOUND = evolve(shop.FOUND, sources=[Citation("https://example.org/a", "Weather"), Citation("javascript:alert(1)")])
SEARCHER = [evolve(shop.searcher, model=ScriptedProvider(lambda request: FOUND))]


@AI_SDKS
async def test_use_chat_gets_hosted_calls_and_links_only_to_the_web(node, library):
    async with served(SEARCHER) as (http, _):
        chat = await Client.open(node, library, http.base_url.join("ai-sdk"))
        page = await chat.sendMessage({"text": "Weather?"})
        assert (page["posts"], page["toolCalls"]) == (1, [])
        for one in page, (await Client.open(node, library, http.base_url.join("ai-sdk"), load=True)).page:
            assert [x["input"] for x in ai_sdk.parts(one, "tool-web_search")] == [{"query": "Oslo"}]
            assert [x["url"] for x in ai_sdk.parts(one, "source-url")] == ["https://example.org/a"]
            assert [x["title"] for x in ai_sdk.parts(one, "source-document")] == ["javascript:alert(1)"]
        assert ai_sdk.shown(await chat.sendMessage({"text": "Again?"}))[-1] == ["Sun.", "web_search output-available"]


@AG_UIS
async def test_ag_ui_gets_hosted_calls_and_links_only_to_the_web(node, library):
    async with served(SEARCHER) as (http, _):
        agent, other = [await Client.open(node, library, http.base_url.join("ag-ui")) for _ in range(2)]
        await ag_ui.say(agent, "Weather?")
        page = await ag_ui.say(agent, "Again?")
        assert page["messages"] == (await other.runAgent())["messages"]
        found = page["messages"][1]["metadata"]
        assert found["hostedCalls"] == [{"name": "web_search", "arguments": '{"query": "Oslo"}'}]
        assert [x.get("url") for x in found["sources"]] == ["https://example.org/a", None]


async def test_both_kits_are_told_of_background_work_and_load_the_turn_that_it_begins(node, monkeypatch, tmp_path):
    monkeypatch.setenv("GATE", str(gate := tmp_path / "gate"))
    async with served() as (http, session):
        chat = await Client.open(node, "ai", http.base_url.join("ai-sdk"))
        agent = await Client.open(node, "@ag-ui/client", http.base_url.join("ag-ui"), id="a")
        page = await chat.sendMessage({"text": "scout look"})
        assert [(x["agent"], x["task"]) for x in page["data"][-1]["data"]] == [("scout", "look")]
        for prompt in "scout look", "hello":
            page = await ag_ui.say(agent, prompt)
            assert ag_ui.outcome(page) == {"type": "success"} and page["events"][-2]["name"] == "background"
        gate.touch()
        await ai_sdk.until(session, "turn_ended", 2)
        await ai_sdk.until(Session(session.runtime, "a"), "turn_ended", 3)
        loaded = (await Client.open(node, "ai", http.base_url.join("ai-sdk"), load=True)).page
        for messages in loaded["messages"], (await agent.runAgent())["messages"]:
            assert messages[-2]["metadata"] == {"source": "agent"} and "heard: found it" in str(messages[-1])

        await chat.sendMessage({"text": "scout refund"})
        await chat.sendMessage({"text": "wait_for_children"})
        page = await approve(chat)
        assert ai_sdk.shown(page)[-1][1:] == ["refund output-available", "heard: found it"]
        await ag_ui.say(agent, "scout refund")
        await ag_ui.say(agent, "wait_for_children")
        assert (await ag_ui.answer(agent, {"approved": True}))["messages"][-1]["content"] == "heard: found it"


@AG_UIS
async def test_ag_ui_takes_no_agents_message_for_the_users(node, library):
    def tell(ctx: ToolContext) -> None:
        """Send two messages, which are read in one turn."""
        for text in "one", "two":
            ctx.send("t", text)

    def fail(request):
        raise ProviderError("It broke.", "bad_request")

    async with served([Agent("teller", ScriptedProvider(fail), tools=[tell])]) as (http, session):
        await conversation.start(session.runtime, id="t", create=True)
        await conversation.run(await conversation.start(session.runtime), call(tell))
        await ai_sdk.until(session, "turn_ended")
        agent = await Client.open(node, library, http.base_url.join("ag-ui"))
        for _ in range(2):
            shown = [x.get("metadata") for x in (await agent.runAgent())["messages"]]
            assert [x.source for x in await conversation.history(session)] == ["agent"] * 2
        assert shown == [{"source": "agent"}] * 2


async def test_both_kits_get_an_mcp_servers_form_and_answer_it(node):
    trip = {"city": "Oslo", "nights": 2}
    async with served([office.booker]) as (http, _):
        chat = await Client.open(node, "ai", http.base_url.join("ai-sdk"))
        (part,) = ai_sdk.parts(await chat.sendMessage({"text": "test__book"}), "tool-ask_user")
        assert part["callProviderMetadata"]["pixir"]["schema"]["required"] == [*trip]
        page = await chat.addToolOutput({"tool": "ask_user", "toolCallId": part["toolCallId"], "output": trip})
        assert "city='Oslo'" in ai_sdk.shown(page)[-1][-1]
        agent = await Client.open(node, "@ag-ui/client", http.base_url.join("ag-ui"), id="a", user="customer")
        (interrupt,) = ag_ui.outcome(await ag_ui.say(agent, "test__book"))["interrupts"]
        assert interrupt["responseSchema"]["required"] == [*trip]
        assert "city='Oslo'" in (await ag_ui.answer(agent, trip))["messages"][-1]["content"]


@pytest.mark.parametrize(("prompt", "status"), [("rest", 409), ("ask", 200)])
async def test_a_message_ends_only_a_turn_that_waits_for_the_models_own_question(prompt, status):
    def rest() -> Delegate:
        return Delegate("clerk", call(office.nap))

    last = call(rest) if prompt == "rest" else call("ask_user", question="Size?")
    model = ScriptedProvider([call("scout", task="refund"), last, "Fine."])
    agents = [evolve(office.clerk, name="desk", model=model, tools=[*office.clerk.tools, rest, ask_user]), office.clerk]
    async with open_runtime(agents, store="memory:") as runtime, listening(runtime) as http:
        session = await conversation.start(runtime, id="t", agent="desk", create=True)
        await conversation.run(session, "Go.")
        while not await conversation.pending_reviews(session):  # the background child's
            await trio.sleep(0.01)
        assert (await http.post("ai-sdk", json={"id": "t", "messages": [ai_sdk.user("Large.")]})).status_code == status


@pytest.mark.parametrize(("hint", "text", "value"), [(str | None, "123", "123"), (int | str, "123", 123)])
async def test_an_ag_ui_result_that_looks_like_json_stays_text_if_its_type_wants_that(hint, text, value):
    code_of = tool(lambda: None, name="code", deferred=hint)
    async with open_runtime([Agent("a", tools=[code_of])], store="memory:") as runtime, listening(runtime) as http:
        await conversation.run(session := await conversation.start(runtime, id="t", create=True), call(code_of))
        (wait,) = await conversation.pending_waits(session)
        result = {"id": "r", "role": "tool", "toolCallId": wait.call_id, "content": text}
        assert (await http.post("ag-ui", json={"threadId": "t", "runId": "1", "messages": [result]})).is_success
        assert (await conversation.wait(session)).value == value
