"""Workflows, hosted tools and background children under the official client."""

import asyncio
import json
import os
import threading

import pytest
import trio

from pixir_py.testing import call
from tests.acp.support import editing, on_asyncio, terminal
from tests.acp.test_editor import output

pytestmark = pytest.mark.slow
OFFICE = ("--agents", "tests.office:agents", "--permission-mode", "auto")


@on_asyncio
async def test_steps_are_lines_in_their_workflow_and_a_change_of_the_code_ends_the_prompt(model, monkeypatch):
    async with editing(*OFFICE) as editor:
        id = await editor.new()
        assert await editor.prompt("count") == "end_turn"
        (shown,) = editor.calls()
        assert "- 20 earlier\n- double: done" in output(shown) and shown["status"] == "completed"
        assert await editor.prompt("nap") == "end_turn" and "sleeps until" in editor.said()
        await editor.agent.cancel(session_id=id)
        editor.will("allow_once")
        assert await editor.prompt("settle") == "end_turn" and editor.said().endswith("Size?")
        assert [(x["title"], x["status"]) for x in editor.calls()[-3:]] == [
            *[("settle", "in_progress"), ("refund", "completed"), ("ask_user `Size?`", "in_progress")]
        ]
    monkeypatch.setenv("UPTO", "3")
    async with editing(*OFFICE) as editor:
        await editor.load(id)
        await editor.until(lambda: editor.said().endswith("Size?"))
        assert await editor.prompt("M") == "end_turn"
        assert editor.said().count('*Recorded: count {"upto":2}*  \n*Now: count {"upto":3}*') == 1
    monkeypatch.delenv("UPTO")
    async with editing(*OFFICE) as editor:
        editor.will("allow_once")
        await editor.load(id)
        await editor.until(lambda: editor.said().endswith("re: refunded 2 in M"))


@on_asyncio
async def test_hosted_calls_are_calls_and_a_source_is_no_link(model):
    async with editing("--agents", "tests.cli.shop:searcher") as editor:
        await editor.new()
        await editor.prompt("Weather?")
        assert [(x["title"], x["kind"]) for x in editor.calls()] == [('web_search `{"query": "Oslo"}`', "search")]
        assert editor.said() == "Sun.\n\nSources:\n- `https://example.org/\\x1b[2J\\n Weather`\n\n"


@on_asyncio
async def test_a_background_child_asks_and_wakes_its_parent_outside_any_prompt(model, monkeypatch):
    monkeypatch.setenv("GATE", gate := os.path.abspath("gate"))
    async with editing(*OFFICE) as editor:
        id = await editor.new()
        assert await editor.prompt("scout refund") == "end_turn"
        await editor.asked.get()
        assert await editor.prompt("hello") == "end_turn"
        editor.will("allow_once")
        await editor.until(lambda: editor.said().endswith("heard: found it"))
        assert [x["status"] for x in editor.calls()] == ["completed", "completed"]
        assert "[agent] The background child" in editor.said("user_message_chunk")
        await editor.prompt("scout look")
    os.mkdir(gate)
    async with editing(*OFFICE) as editor:
        await editor.load(id)
        await editor.prompt("hello")
        await editor.until(lambda: editor.said().count("heard: found it") == 2)


@on_asyncio
async def test_an_mcp_servers_question_is_its_own_form_or_else_plain_text(model):
    async with editing("--agents", "tests.office:booker", *OFFICE[2:], elicitation={"form": {}}) as editor:
        await editor.new()
        editor.will(*({"action": "accept", "content": x} for x in ({"city": "Oslo", "nights": 2}, {"choice": "yes"})))
        assert await editor.prompt("test__book_and_charge") == "end_turn" and editor.said() == "re: Oslo accept"
        forms = [list(x["requestedSchema"]["properties"]) for x in editor.requests()]
        assert forms == [["city", "nights", "seat"], ["choice"]]
        editor.will({"action": "cancel"})
        await editor.prompt("test__book")
        assert "```\nThe MCP server 'test' asks" in editor.said()
        await editor.prompt("city: Rome, nights: 1")
        assert "city='Rome'" in editor.said() and {x["status"] for x in editor.calls()} == {"completed"}


@on_asyncio
async def test_a_turn_that_a_child_begins_keeps_to_a_narrower_mode_that_was_set_meanwhile(model, monkeypatch):
    has_changed = threading.Event()

    async def script(request):
        last = request.messages[-1]
        if last.text == "Find it.":
            await trio.to_thread.run_sync(has_changed.wait, 60)
        elif last.text == "go":
            return call("explore_in_background", task="Find it.")
        return call("bash", command="touch made") if "Its task" in last.text else f"re: {last.text}"

    monkeypatch.setattr("tests.conftest.echo", script)
    async with editing("--allow", "touch") as editor:
        id = await editor.new("auto")
        await editor.prompt("go")
        await editor.agent.set_session_mode(session_id=id, mode_id="read_only")
        has_changed.set()
        await editor.until(lambda: editor.said().endswith("only read-only tools."))
    assert not os.path.exists("made")


@pytest.mark.parametrize(("mode", "runs"), [("ask", True), ("read_only", False)])
@on_asyncio
async def test_a_timers_turn_keeps_to_the_editors_mode(model, mode, runs):
    model.steps += ["Hello.", call("bash", command="touch made"), "Done."]
    async with editing("--allow", "touch") as editor:
        id = await editor.new(mode)
        await editor.prompt("hello")
        assert (await asyncio.to_thread(terminal, "schedule", id, "later", "go", "--after", "0s"))[0] == 0
        await editor.until(lambda: editor.said().endswith("Done."))
    assert os.path.exists("made") == runs


def test_in_the_mode_auto_allow_binds_the_turn_when_a_terminal_goes_on_with_it(model):
    model.steps += [call("bash", command="touch a"), call("bash", command="touch b")]

    @on_asyncio
    async def begin():
        async with editing("--allow", "ls") as editor:
            await editor.new("auto")
            editor.will(RuntimeError("The editor cannot ask."))
            await editor.prompt("go")

    begin()
    review = json.loads(terminal("reviews", "--json")[1])["id"]
    code, _ = terminal("approve", review, "--resume")
    assert (code, os.path.exists("a"), os.path.exists("b")) == (4, True, False)


@on_asyncio
async def test_an_open_auto_turn_grants_nothing_to_an_editor_that_asks(model):
    model.steps += [call("bash", command="mkdir a"), "Done.", call("bash", command="touch made")]
    assert terminal("ask", "go", "--session", "s", "--permission-mode", "auto", "--allow", "touch")[0] == 4
    async with editing() as editor:
        editor.will("allow_once", "reject_once")
        await editor.load("s")
        await editor.until(lambda: editor.said().endswith("Done."))
        await editor.prompt("again")
    assert (os.path.exists("a"), os.path.exists("made")) == (True, False)


@on_asyncio
async def test_a_cancel_leaves_a_background_childs_review_for_the_next_prompt(model):
    async with editing(*OFFICE) as editor:
        await editor.new()
        editor.will("cancelled")
        await editor.prompt("scout refund")
        await editor.until(lambda: "waits for approval" in editor.said())
        editor.will("allow_once")
        assert await editor.prompt("hello") == "end_turn"
        await editor.until(lambda: editor.said().endswith("heard: found it"))
        assert [x["status"] for x in editor.calls()] == ["completed", "completed"]
