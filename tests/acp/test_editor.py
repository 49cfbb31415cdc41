"""`pixir-py acp` under the official client. A process is costly, so each test tells a long story."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import pytest
from acp import RequestError, schema

from pixir_py import Agent
from pixir_py.providers import Reply
from pixir_py.testing import Hang, Raw, call
from tests.acp.support import editing, on_asyncio, terminal
from tests.providers.support import DONE, STOP, delta, stream
from tests.support import ROOT, picture
from tests.tools.test_sandbox import needs_bwrap

pytestmark = pytest.mark.slow


def output(shown):
    return "\n".join(x["content"]["text"] for x in shown.get("content", ()) if x["type"] == "content")


def diffs(shown):
    return [(x["path"], x.get("oldText"), x["newText"]) for x in shown["content"] if x["type"] == "diff"]


def here(name):
    return str(Path.cwd() / name)


def listed(pattern="?"):
    return sorted(path.name for path in Path().glob(pattern))


def read(name):
    return Path(name).read_text()


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


@on_asyncio
async def test_text_thoughts_stop_reasons_and_attachments(model):
    async with editing() as editor:
        assert (editor.about.protocol_version, editor.about.agent_capabilities.load_session) == (1, True)
        first = await editor.new()
        model.steps.append(
            stream(delta(reasoning_content="Hm."), delta(content="One "), delta(content="two."), STOP, DONE)
        )
        assert await editor.prompt("Count,\nplease.") == "end_turn"
        assert editor.wire[-1]["result"] == {"stopReason": "end_turn"}
        kinds = ("agent_thought_chunk", "agent_message_chunk", "user_message_chunk")
        assert [editor.said(kind) for kind in kinds] == ["Hm.", "One two.", ""]
        assert {"sessionUpdate": "session_info_update", "title": "Count, please."} in editor.updates

        model.steps += [Reply("Long", finish="length"), Reply("No.", finish="refusal"), Raw.error(404, "No such model")]
        assert [await editor.prompt("Go.") for _ in "ab"] == ["max_tokens", "refusal"]
        with pytest.raises(RequestError, match="model's name"):
            await editor.prompt("Again.")
        since_first = [x["content"] for x in model.requests[-1]["messages"]][-4:]
        assert since_first == ["One two.", "Go.", "Long", "Again."]  # `refusal` took its exchange out

        await editor.new()
        image = base64.b64encode(picture()).decode()
        selection = {"uri": Path(here("a b.py")).as_uri() + "#L1:2", "text": "größe = 1\r\n"}
        blocks = [
            "See ",
            schema.ResourceContentBlock(type="resource_link", name="x", uri=Path(here("src/x.py")).as_uri()),
            " and ",
            schema.EmbeddedResourceContentBlock(type="resource", resource=selection),
            schema.ImageContentBlock(type="image", data=image, mime_type="image/png"),
        ]
        assert await editor.prompt(*blocks) == "end_turn"
        sent = json.dumps(model.requests[-1]["messages"][-1], ensure_ascii=False)
        assert all(x in sent for x in ("See src/x.py and a b.py#L1:2", ":]\\ngröße = 1\\n", image))
        with pytest.raises(RequestError, match="not a whole PNG"):
            await editor.prompt(schema.ImageContentBlock(type="image", data=image[:40], mime_type="image/png"))

        svg = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()
        assert await editor.prompt(schema.ImageContentBlock(type="image", data=svg, mime_type="image/svg+xml"))
        assert "<svg xmlns" in json.dumps(model.requests[-1]["messages"][-1])

        await editor.load(editor.id)
        shown = [x["content"]["type"] for x in editor.updates if x["sessionUpdate"] == "user_message_chunk"]
        assert shown == ["text", "image", "resource_link", "resource_link"]
        found = (await editor.agent.list_sessions(cwd=here(""))).sessions
        assert [(x.session_id, x.cwd) for x in found] == [(editor.id, here("")), (first, here(""))]
        assert found[1].title == "Count, please."
        assert len((await editor.agent.list_sessions()).sessions) == 2
        with pytest.raises(RequestError) as missing:
            await editor.load("nope")
        assert missing.value.code == -32002
    assert editor.process.returncode == 0


@on_asyncio
async def test_calls_diffs_permissions_and_modes(model):
    write("a", "one\ntwo\n")
    async with editing("--max-iterations", "4") as editor:
        await editor.new()
        model.steps += [
            [call("read", path="a", start=2), call("grep", pattern="two")],
            [call("edit", path="a", old="two", new="2"), call("write", path="b", content="new\n")],
        ]
        editor.will("allow_once", "reject_once")
        assert await editor.prompt("Edit.") == "end_turn"
        edit, create = editor.requests()
        assert diffs(edit) + diffs(create) == [(here("a"), "one\ntwo\n", "one\n2\n"), (here("b"), None, "new\n")]
        assert edit["options"]["allow_always"] == "Always allow edit in this session"
        calls = editor.calls()
        assert [(x["kind"], x["status"]) for x in calls] == [
            *[("read", "completed"), ("search", "completed"), ("edit", "completed"), ("edit", "failed")]
        ]
        assert (calls[0]["title"], calls[0]["locations"]) == ("read `a`", [{"path": here("a"), "line": 2}])
        assert (diffs(calls[2]), read("a"), listed()) == (diffs(edit), "one\n2\n", ["a"])

        long = "echo $(echo " + "x" * 200 + ") '```\x1b' > e"
        model.steps += [
            [call("bash", command="touch c", timeout=9), call("bash", command="touch d")],
            call("bash", command=long),
        ]
        editor.will("allow_always", "allow_always")
        assert await editor.prompt("Run.") == "end_turn"
        touch, echo = editor.requests()
        assert touch["options"]["allow_always"] == "Always allow touch in this session"
        assert '"timeout": 9' in output(touch)
        assert list(echo["options"]) == ["allow_once", "reject_once"]
        assert output(echo) == "````\n" + long.replace("\x1b", "\\x1b") + "\n````"
        assert listed() == ["a", "c", "d"] and "waits for approval" in editor.said()  # it was not offered
        editor.will("allow_once")
        assert await editor.prompt("Ask me again.") == "end_turn"
        assert (len(editor.requests()), listed()) == (1, ["a", "c", "d", "e"])
        assert editor.said().endswith("re: Ask me again.")

        await editor.new("auto")
        waiting = "echo one; until [ -e f ]; do sleep 0.05; done; echo two; until [ -e g ]; do sleep 0.05; done"
        model.steps += [call("read", path="a"), [call("write", path="a", content="3\n"), call("bash", command=waiting)]]
        prompt = editor.start("Go.")
        for so_far, file in ("one", "f"), ("one\ntwo", "g"):
            await editor.until(lambda so_far=so_far: f"```\n{so_far}\n```" in map(output, editor.calls()))
            assert (editor.calls()[2]["kind"], editor.calls()[2]["status"]) == ("execute", "in_progress")
            write(file, "")
        assert await prompt == "end_turn"
        assert diffs(editor.calls()[1]) == [(here("a"), "one\n2\n", "3\n")]

        await editor.agent.set_session_mode(session_id=editor.id, mode_id="read_only")
        model.steps += [call("write", path="h", content=""), *[call("ls")] * 3]
        assert await editor.prompt("Go.") == "max_turn_requests"
        assert (editor.calls()[3]["status"], editor.requests(), listed("h")) == ("failed", [], [])

        model.steps.append(call("bash", command="ls", outside_sandbox=True))
        await editor.prompt("Go.")
        assert editor.calls()[-1]["title"] == "Outside the sandbox: bash `ls`"


@on_asyncio
async def test_a_cancel_ends_the_turn_at_any_point_and_leaves_the_session_usable(model):
    async with editing() as editor:
        id = await editor.new()
        model.steps.append(Hang("Half"))
        prompt = editor.start("Talk.")
        await editor.until(editor.said)
        await editor.agent.cancel(session_id=id)
        assert (await prompt, editor.said()) == ("cancelled", "Half")

        for notifies, answers in (True, True), (True, False), (False, True):
            model.steps.append([call("bash", command="touch a"), call("bash", command="touch b")])
            prompt = editor.start("Run.")
            await editor.asked.get()
            if notifies:
                await editor.agent.cancel(session_id=id)
            if answers:
                editor.will("cancelled")
            assert await prompt == "cancelled"
            assert {x["status"] for x in editor.calls()} == {"failed"}
            await editor.until(lambda answers=answers: answers or editor.withdrawn)
            assert (await editor.prompt("Hello."), editor.requests()) == ("end_turn", [])
            editor.answers = asyncio.Queue()

        model.steps.append(Hang("Never"))
        prompt = editor.start("Talk.")
        await asyncio.sleep(0)
        await editor.agent.cancel(session_id=id)
        assert await prompt == "cancelled"
        model.steps[:] = [Hang("Closing")]
        prompt = editor.start("Talk.")
        await editor.until(lambda: "Closing" in editor.said())
        await editor.agent.close_session(session_id=id)
        assert await prompt == "cancelled"
        with pytest.raises(RequestError, match="is open"):
            await editor.prompt("Hello.")
        editor.updates.clear()
        await editor.agent.resume_session(session_id=id, cwd=here(""))
        assert (await editor.prompt("Back."), editor.said(), listed()) == ("end_turn", "re: Back.", [])


@on_asyncio
async def test_an_approval_and_an_answer_survive_a_kill(model):
    model.steps += [call("bash", command="echo ran >> a"), Hang("It is"), "It is done."]
    async with editing() as editor:
        id = await editor.new()
        prompt = editor.start("Run.")
        before = await editor.asked.get()
        editor.process.kill()
        with pytest.raises(ConnectionError):
            await prompt
    async with editing() as editor:
        await editor.load(id)
        assert (await editor.asked.get(), editor.said("user_message_chunk"), listed()) == (before, "Run.", [])
        order = [x.get("method", "answer") for x in editor.wire[1:]]
        assert order[:3] == ["session/update", "session/update", "answer"]
        editor.will("allow_once")
        await editor.until(lambda: editor.said() == "It is")
        await editor.load(id)  # as when the editor opens its panel again
        await editor.until(lambda: editor.said() == "It is")
        editor.process.kill()
    async with editing() as editor:
        await editor.load(id)
        assert ((await editor.asked.get())["title"], len(model.requests)) == ("Go on with the unfinished turn", 2)
        editor.will("allow_once")
        await editor.until(lambda: editor.said() == "It is done.")
        assert await editor.prompt("Thanks.") == "end_turn"
        assert ({x["status"] for x in editor.calls()}, editor.requests(), read("a")) == ({"completed"}, [], "ran\n")


@pytest.mark.parametrize("ending", ["kill", "terminate"])
@on_asyncio
async def test_an_unfinished_turn_does_not_go_on_unless_the_person_agrees(model, ending):
    async with editing() as editor:
        ids, prompts = [], []
        for _ in "ab":
            model.steps.append(Hang("Half"))
            ids.append(await editor.new())
            prompts.append(editor.start("Old."))
            await editor.until(editor.said)
        getattr(editor.process, ending)()
        await asyncio.gather(*prompts, return_exceptions=True)
    async with editing() as editor:
        await editor.load(ids[0])
        editor.will("reject_once")
        await editor.until(lambda: "Interrupted." in editor.said())
        await editor.load(ids[1])
        await editor.until(lambda: editor.asked.qsize() == 2)
        assert (await editor.prompt("New."), editor.said()) == ("end_turn", "re: New.")
        await editor.until(lambda: editor.withdrawn)
    assert (len(model.requests), model.requests[-1]["messages"][-1]["content"][-4:]) == (3, "New.")


@on_asyncio
async def test_a_session_goes_to_the_terminal_and_back_and_either_may_approve(model):
    write(".pixir/settings.toml", 'allow = ["touch"]')
    assert terminal("ask", "--session", "t", "Zero.")[0] == 0
    async with editing() as editor:
        id = await editor.new()
        assert await editor.prompt("One.") == "end_turn"
        assert editor.wire[1]["result"]["sessionId"] == id and "is not trusted" in json.dumps(editor.wire[2])
        assert terminal("ask", "--continue", "Two.") == (0, "re: Two.\n")
        await editor.until(lambda: editor.said().endswith("re: One.re: Two."))
        assert editor.said("user_message_chunk") == "Two."

        model.steps += [call("bash", command="touch a"), "Made."]
        prompt = editor.start("Three.")
        await editor.asked.get()
        review = json.loads(terminal("reviews", "--json")[1])
        assert terminal("approve", review["id"])[0] == 0
        assert (await prompt, editor.calls()[0]["status"], listed()) == ("end_turn", "completed", ["a"])
        assert len(editor.withdrawn) == 1

        assert terminal("trust")[0] == 0
        model.steps += [call("bash", command="touch b"), "Made."]
        await editor.agent.close_session(session_id=id)
        await editor.load(id)
        assert editor.said("user_message_chunk") == "One.Two.Three."
        assert (await editor.prompt("Four."), editor.requests(), listed()) == ("end_turn", [], ["a", "b"])
        await editor.load("t")
        assert (await editor.prompt("More."), editor.said()) == ("end_turn", "re: Zero.re: More.")
    sent = [[x["content"] for x in request["messages"] if x["role"] == "user"] for request in model.requests[-2:]]
    assert sent == [["One.", "Two.", "Three.", "Four."], ["Zero.", "More."]]


@on_asyncio
async def test_continue_chooses_only_the_first_new_session(model):
    assert terminal("ask", "--session", "t", "Zero.")[0] == 0
    async with editing("--continue") as editor:
        assert [await editor.new() == "t" for _ in "ab"] == [True, False]


@on_asyncio
async def test_questions_come_as_forms_and_the_editors_mcp_servers_are_used(model):
    question = call("ask_user", question="Size?", choices=["S", "M"])
    async with editing(elicitation={"form": {}}, session={"notices": {}}) as editor:
        await editor.new()
        for answer, result in [
            ({"action": "accept", "content": {"choice": "M"}}, "re: M"),
            ({"action": "accept", "content": {"answer": "XL"}}, "re: XL"),
            ({"action": "decline"}, "declined to answer."),
            ({"action": "cancel"}, "Size?\n\n1. S\n2. M"),
        ]:
            model.steps.append(question)
            editor.will(answer)
            assert await editor.prompt("Shop.") == "end_turn"
            assert editor.said().endswith(result)
            (form,) = editor.requests()
            assert (form["message"], form["requestedSchema"]["properties"]["choice"]["enum"]) == ("Size?", ["S", "M"])
        assert await editor.prompt("2") == "end_turn"
        assert editor.said().endswith("re: M")

        script, env = str(ROOT / "tests/tools/mcp_server.py"), [schema.EnvVariable(name="GIVEN", value="given")]
        servers = [
            schema.McpServerStdio(name="own_tools", command=sys.executable, args=[script], env=env),
            schema.SseMcpServer(type="sse", name="old", url=model.url, headers=[]),
        ]
        await editor.new("auto", mcp_servers=servers)
        model.steps.append([call("own_tools__who", greeting="hi"), call("own_tools__note", text="noted")])
        assert await editor.prompt("Go.") == "end_turn"
        assert "given None" in output(editor.calls()[0]) and read("effects.txt") == "noted\n"
        assert "'old' is skipped" in json.dumps(editor.wire)


@on_asyncio
async def test_an_applications_agent_with_children_and_waits_prints_nothing_into_the_protocol(capfd, caplog):
    async with editing("--agents", "tests.acp.noisy:clerk", "--permission-mode", "auto", "--session", "s") as editor:
        assert await editor.new() == "s"
        editor.will("allow_once")
        assert await editor.prompt("delegate") == "end_turn"
        (request,) = editor.requests()
        assert "Large." in output(request) and '"amount": 50' in output(request)
        assert [(x["title"], x["status"]) for x in editor.calls()] == [
            ("junior `refund`", "completed"),
            ("refund", "completed"),
        ]
        assert editor.said() == "refunded 50"

        assert await editor.prompt("ask") == "end_turn"
        await editor.load("s")
        await editor.until(lambda: editor.said().endswith("Size?"))
        assert (await editor.prompt("Medium"), editor.said()[-6:]) == ("end_turn", "Medium")

        void = "*That was cut short, and is not part of the answer.*"
        for second, shown in ("It is fine.", "It is fine."), ("It was.", f"It is\n\n{void}\n\nIt was."):
            editor.updates.clear()
            prompt = editor.start(second)
            await editor.until(editor.said)
            write(f"{second}seen", "")
            assert (await prompt, editor.said()) == ("end_turn", shown)

        prompt = editor.start("refund ship")
        await editor.asked.get()
        editor.will("allow_once")
        assert (await prompt, [x["status"] for x in editor.calls()[-2:]]) == ("end_turn", ["completed", "in_progress"])
        assert "waits for its result" in editor.said()
        assert terminal("answer", editor.calls()[-1]["toolCallId"], "X1")[0] == 0
        await editor.until(lambda: editor.said().endswith("X1"))

        await editor.new()
        await editor.prompt("Card " + "x" * 45 + " 4111 1111 1111 1111")  # The title ends in the middle of the number.
        assert [x["title"] for x in editor.updates if x["sessionUpdate"] == "session_info_update"] == [
            "Card " + "x" * 45 + " [card]"
        ]
    assert not caplog.records
    assert {"imported", "printed", "written", "spawned"} <= set(capfd.readouterr().err.split())


@needs_bwrap
@on_asyncio
async def test_in_the_sandbox_commands_run_unasked_and_leaving_it_is_asked(model):
    async with editing("--sandbox") as editor:
        await editor.new()
        model.steps += [call("bash", command="touch a"), call("bash", command="touch b", outside_sandbox=True)]
        editor.will("reject_once")
        assert await editor.prompt("Go.") == "end_turn"
        assert [x["title"] for x in editor.requests()] == ["Outside the sandbox: bash `touch b`"]
        assert listed() == ["a"] and "Commands run unasked, in a sandbox." in str(editor.wire)


@on_asyncio
async def test_no_rule_approves_a_wildcard_that_might_match_a_deny_rule(model):
    write("secret", "hunter2")
    async with editing("--allow", "cat", "--deny", "cat secret", "--deny", "head secret") as editor:
        await editor.new()
        model.steps += [call("bash", command=x) for x in ("cat secre?", "head -0 secret", "head secre?")]
        editor.will("reject_once", "allow_always", "reject_once")
        assert await editor.prompt("Read.") == "end_turn"
        assert ["allow_always" in x["options"] for x in editor.requests()] == [False, True, False]
        assert "hunter2" not in str(model.requests)


@pytest.mark.parametrize("flags", [(), ("--agents", "tests.cli.shop:clerk")])
@on_asyncio
async def test_a_store_that_came_with_the_folder_is_not_opened_until_it_is_trusted(model, flags):
    Path(".pixir").mkdir()
    assert terminal("ask", "hello", "--session", "s", "--store", "sqlite:.pixir/sessions.db")[0] == 0
    async with editing(*flags) as editor:
        for opening in editor.new(), editor.load("s"):
            with pytest.raises(RequestError, match="pixir-py trust --sessions"):
                await opening
        terminal("trust", "--sessions")
        await editor.load("s")
        assert editor.said() == "re: hello"


@on_asyncio
async def test_usage_is_measured_against_the_window_of_the_sessions_own_agent_and_model(model):
    def sizes():
        return [x["size"] for x in editor.updates if x["sessionUpdate"] == "usage_update"]

    staff = "--agents", "tests.cli.shop:staff", "--store", f"sqlite:{Path.cwd()}/s.db"
    assert terminal("ask", "Hi.", *staff, "--agent", "roomy", "--session", "s")[0] == 0
    async with editing(*staff) as editor:
        await editor.load("s")
        await editor.prompt("Hi.")
        assert sizes() == [54_321]
    async with editing(*staff, "--model", "openai:gpt-4.1-mini") as editor:
        await editor.new()
        await editor.prompt("Hi.")
        assert sizes() == [Agent("a", "openai:gpt-4.1-mini").window_for()]
