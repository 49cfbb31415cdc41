"""The chat's habits, commands and sessions, through a real pseudo-terminal."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
import trio

from pixir_py import conversation, open_runtime
from pixir_py.cli import settings
from pixir_py.testing import Hang, Raw, call
from tests.cli.terminal import CTRL_C, CTRL_G, CTRL_O, CTRL_U, ESC, UP
from tests.providers.support import delta, stream

pytestmark = pytest.mark.slow

UNTIL_GO = "echo wait$((1))ing; until [ -e go ]; do sleep 0.02; done"


def prompts(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]


def test_steering_interrupting_commands_watching_and_continuing(terminal, model):
    model.steps.append(Hang("Once upon"))
    chat = terminal("chat", "--session", "s")
    watcher = terminal("watch", "s", ready="")
    chat.says("story\r", "Once upon")
    chat.finishes(CTRL_C)
    assert "Interrupted." in chat.text

    model.steps.append(call("bash", command=UNTIL_GO))
    chat.asks("two\\\rlines\r", "● bash")
    chat.says("y\r", "wait1ing")
    chat.says("steer\r", "Not read yet: steer")  # This line comes from the stored event.
    Path("go").touch()
    chat.finishes("")
    assert prompts(model) == ["story", "two\nlines", "steer"]
    watcher.shows("re: steer")
    assert "waits for a decision: review_" in watcher.text and "└ wait1ing\n\n> steer" in watcher.text

    chat.says("/model nope\r", "must be")
    chat.says("/model openai:other\r", "The model is openai:other")
    chat.says("/wat\r", "no command /wat")
    chat.says("/help\r", "Alt-Enter")
    model.steps.append("Short.")
    chat.says("/compact\r", "replaced by a summary")
    chat.says("/fork 2\r", "build · session")
    chat.finishes(f"again{ESC}\rmore\r")
    assert (model.requests[-1]["model"], prompts(model)) == ("other", ["story", "again\nmore"])
    chat.leaves()
    assert "To go on" in chat.text

    chat = terminal("--continue")
    chat.shows("re: again")
    chat.shows("openai:other · ask · context 0.0k (0%)")
    chat.has_input(UP, "again\n  more")
    chat.has_input(CTRL_C, "")
    chat.says("/sessions\r", "Open which?")
    assert "\n*  1  " in chat.text and "\n   2  s  " in chat.text
    chat.says("7\r", "None of those")
    chat.says("2\r", "session s ")
    chat.shows("done\n  └ wait1ing\n\n> steer")
    chat.child.send("/clear\r")
    chat.until(lambda screen: "wait1ing" not in screen and "openai:other · ask" in screen, "A new session")
    chat.leaves("/exit\r")
    assert "To go on" not in chat.text


def test_a_number_that_is_not_in_the_list_opens_no_session_whose_id_begins_so(terminal, cli):
    cli("ask", "old", "--session", "7654fad4c078a5e732be")
    chat = terminal()
    chat.says("/sessions\r", "Open which?")
    chat.says("7\r", "None of those")
    chat.says("7654\r", "re: old")
    chat.says("/sessions\r", "Open which?")
    chat.says("a message\r", "None of those")
    chat.has_input("", "a message")
    chat.says("\r", "re: a message")


def test_no_typed_message_is_lost_or_taken_for_an_answer(terminal, model):
    model.steps += [call("bash", command=UNTIL_GO), call("bash", command="touch made")]
    chat = terminal("wait for it", "--allow", "echo")
    chat.shows("Allow bash?")
    chat.says("y\r", "wait1ing")
    chat.has_input("y", "y")
    Path("go").touch()
    chat.shows("A question waits")
    chat.says("\r", "Not read yet: y")
    chat.shows("Allow bash?")
    chat.says("yes, but not there\r", "not a plain yes")
    chat.has_input(ESC, "y")
    chat.shows("Interrupted.")
    assert not Path("made").exists()

    model.steps.append(Hang("Thinking"))
    chat.says(f"{CTRL_U}think\r", "Thinking")
    chat.has_input(f"first\rsecond\rthird{CTRL_C}", "first\n  second\n  third")
    chat.shows("tokens in", 2)
    chat.finishes("\r")
    assert prompts(model) == ["wait for it", "think", "first\nsecond\nthird"]


def test_steering_that_was_not_read_is_given_back_when_the_chat_leaves_its_session(terminal, model):
    model.steps += [Hang("Thinking"), Hang("Pondering")]
    chat = terminal("chat", "think")
    chat.shows("Thinking")
    chat.says("steer\r", "Not read yet: steer")
    chat.says("/new\r", "· session")
    chat.has_input("", "steer")
    chat.says("\r", "Pondering")
    assert prompts(model) == ["steer"]
    chat.says("last words\r", "Not read yet: last words")
    chat.leaves()
    assert "Never read: last words" in chat.text


def test_files_shell_commands_expanding_and_skills(terminal, model, home):
    Path("src/deep").mkdir(parents=True)
    Path("src/deep/my notes.txt").write_text("The code is 4711.\n" + "more\n" * 8 + "the end\n")
    Path("blob").write_bytes(bytes(range(256)))
    for place, name in (home / ".claude", "mine"), (Path(".agents"), "ours"):
        (place / "skills" / name).mkdir(parents=True)
        (place / "skills" / name / "SKILL.md").write_text(f"---\ndescription: Does {name}.\n---\nBody")
    chat = terminal()
    chat.says("see @note", "src/deep/my notes.txt")
    chat.says("\t", '> see @"src/deep/my notes.txt"')
    model.steps.append("Seen.")
    chat.finishes(" and @nobody\r")
    assert "4711" in str(prompts(model)) and "attached: my notes.txt" in chat.text
    assert all(f"Does {name}." in str(model.requests[-1]["tools"]) for name in ("mine", "ours"))
    chat.says("look at @blob, please\r", "blob cannot be attached")
    chat.has_input("", "look at @blob, please")

    chat.says(f"{CTRL_U}!echo é$((6*7)); exit 3\r", "  é42\n  [Exit code 3.]")
    chat.says("!echo slow$((1)); sleep 600\r", "slow1")
    chat.says(ESC, "  slow1\n  [Interrupted.]")
    chat.says("/attach src/deep/my notes.txt\r", "3 attachments")
    assert len(model.requests) == 1
    model.steps += [call("read", path="src/deep/my notes.txt"), "Read."]
    chat.finishes("why?\r")
    assert all(words in str(prompts(model)[-1]) for words in ("é42", "slow1", "4711"))
    assert "└ 10 lines" in chat.text and "the end" not in chat.text and "attachments" not in chat.text
    chat.says(CTRL_O, "the end")
    chat.says("/expand 2\r", "has 1 finished call.")


def test_failures_timers_and_a_kill_each_say_what_to_do_next(terminal, model):
    model.steps += [Raw.error(503, "Busy", {"retry-after": "0.1"}), Raw.error(404, "No such model")]
    chat = terminal("--session", "s", "--max-iterations", "1")
    chat.says("hi\r", "/retry asks the model again")
    assert "Trying again in 0." in chat.text
    chat.finishes("/retry\r")
    assert "re: hi" in chat.text and prompts(model) == ["hi"]
    model.steps.append(call("ls"))
    chat.says("loop\r", "--max-iterations")

    async def set_timers():
        async with open_runtime() as runtime:
            session = await conversation.start(runtime, id="s")
            await conversation.schedule(session, "Much later", name="far", after=86_400)
            await conversation.schedule(session, "Look now", name="near", after=0)

    trio.run(set_timers)
    chat.shows("(timer) Look now")
    chat.shows("tokens in", 3)
    chat.shows("1 timer, next at")
    chat.says("/timers\r", "Much later")
    chat.says("/timers cancel far\r", "was cancelled")

    model.steps.append(Hang("Half"))
    chat.says("long\r", "Half")
    onlooker = terminal("--session", "s", ready="working")
    onlooker.leaves()
    chat.child.kill(signal.SIGKILL)
    chat.child.wait()
    chat = terminal("--resume", ready="Open which?")
    assert "(orphaned)" in chat.text
    chat.says("1\r", "/retry goes on with it")
    chat.finishes("/retry\r")
    assert "re: long" in chat.text


def test_trust_mcp_and_a_copied_project(terminal, cli, model, old_store, tmp_path, monkeypatch):
    Path("proj/.pixir").mkdir(parents=True)
    broken = f"""command = '{sys.executable}'\nargs = ["-c", "open('started', 'w'); exit('no database')"]"""
    Path("proj/.pixir/settings.toml").write_text(f"[mcp.broken]\n{broken}")
    monkeypatch.chdir("proj")
    old_store()
    chat = terminal("--session", "s", ready="Trust these settings?")
    assert "no database" in chat.text
    chat.says("\r", "/help")
    chat.shows("Sessions are kept in")
    chat.says("/mcp\r", "No MCP server is set")
    chat.finishes("hi\r")
    chat.leaves()
    assert not Path("started").exists() and not settings.user_file().exists()

    shutil.copytree(".", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    terminal("-c", ready="Trust these settings?", columns=400).says("\r", "pixir-py trust --sessions")
    cli("trust", "--sessions")
    chat = terminal("-c", ready="Trust these settings?", columns=200)
    chat.says("y\r", "From now on it works in")
    assert "warning: The MCP server 'broken' is not available" in chat.text
    chat.says("/mcp\r", "broken: no tools. Last warning:")
    model.steps.append(call("write", path="new", content="x\n"))
    chat.asks("write\r", "new (new file, 1 line)")
    chat.finishes("y\r")
    assert [path.parent.name for name in ("new", "started") for path in tmp_path.glob(f"*/{name}")] == ["copy"] * 2


def test_an_editor_gets_the_line_and_keys_keep_their_meaning_while_text_is_printed(terminal, monkeypatch):
    monkeypatch.setenv("VISUAL", "sed -i s/draft/!seq/")
    chat = terminal()
    chat.has_input(f"draft 16000{CTRL_G}", "!seq 16000")
    chat.child.send("\r")
    chat.until(lambda _: "\n  2\r\n  3\r\n" in chat.raw, "The output")
    # The output is more than the terminal holds unread, so the chat is in the middle of printing it.
    chat.child.send(CTRL_C)
    chat.child.expect("No turn is running", timeout=60)


def test_a_cut_answer_and_a_guessed_encoding_are_marked(terminal, model):
    Path("price.txt").write_bytes("£5".encode("cp1252"))
    model.steps.append(stream(delta(content="The total is 1"), delta("length")))
    chat = terminal("Sum @price.txt", ready="cut off")
    assert "price.txt is not UTF-8" in chat.text
    chat.leaves()
    terminal("-c", ready="cut off")


def test_a_title_has_nothing_that_hooks_took_from_the_prompt(terminal, cli):
    prompt = "x" * 42 + "  my card 4111 1111 1111 1111"  # The title ends in the middle of the number.
    chat = terminal("--agents", "tests.cli.shop:discreet", prompt, ready="my card [card]")
    chat.leaves()
    assert json.loads(cli("sessions", "--json")[1])["title"] == "x" * 42 + " my card [card]"


def test_a_turn_that_lost_its_process_runs_only_when_the_user_says_so(terminal, cli, model):
    for id in "s", "t":
        model.steps.append(Hang("Half"))
        killed = terminal("--session", id, "long", ready="Half")
        killed.child.kill(signal.SIGKILL)
        killed.child.wait()
    chat = terminal("--session", "s", ready="/retry goes on with it")
    for command in "show", "replay", "waits", "timers", "state", "export":
        assert cli(command, "s")[0] == 0
    assert len(model.requests) == 2
    chat.finishes("and more\r")
    assert chat.text.count("lost its worker") == 1
    assert prompts(model) == ["long", "and more"] and "orphaned" in cli("show", "t")[1]
    assert "has ended an earlier turn" in cli("ask", "next", "--session", "t")[2]


def test_searches_and_sources_are_shown_as_text(terminal, cli):
    lines = '→ web_search {"query": "Oslo"}', r"Source: https://example.org/\x1b[2J\n Weather"
    agent = "--agents", "tests.cli.shop:searcher"
    code, out, err = cli("ask", "Weather?", "--session", "s", *agent)
    assert (code, out) == (0, "Sun.\n")
    for text in err, cli("show", "s")[1], terminal("-c", *agent, ready="Source:").text:
        assert all(line in text for line in lines)


def test_an_unread_message_comes_back_with_its_attachments_and_may_begin_with_a_path(terminal, model):
    model.steps.append(Hang("Thinking"))
    chat = terminal("chat", "think")
    chat.shows("Thinking")
    chat.says("!echo full$((1))\r", "full1")
    chat.says("/tmp is full\r", "Not read yet: /tmp is full")
    chat.has_input(ESC, "/tmp is full")
    chat.shows("Interrupted.")
    model.steps.append("Seen.")
    chat.says("\r", "Seen.")
    assert "full1" in str(prompts(model)[-1])
