"""The sandbox as a setting of the terminal and the editor."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trio

from pixir_py.cli import settings
from pixir_py.cli.settings import Project
from pixir_py.testing import Raw, call
from tests.cli.test_cli import AUTO
from tests.cli.test_settings import put
from tests.tools.test_sandbox import needs_bwrap


@needs_bwrap
def test_the_chat_runs_commands_unasked_and_asks_to_leave(terminal, model, home):
    put(settings.user_file(), "sandbox = true")
    put(home / "key", "hunter2")
    chat = terminal()
    chat.shows("· ask · sandbox")
    model.steps += [call("bash", command="cat ~/key > got"), call("bash", command="cat ~/key", outside_sandbox=True)]
    chat.says("go\r", "Allow bash outside the sandbox?")
    assert "always" not in chat.text and "hunter2" not in chat.text and Path("got").read_text() == ""
    chat.finishes("y\r")
    assert "hunter2" in chat.text
    chat.leaves()
    terminal("--no-sandbox", ready="· ask · no sandbox")


@needs_bwrap
def test_ask_runs_commands_inside_and_none_outside(cli, model, home):
    put(settings.user_file(), 'sandbox_write = ["~/cache"]')
    put(home / "cache/old")
    model.steps += [
        call("bash", command="touch a ~/cache/b ~/c"),
        call("bash", command="touch d", outside_sandbox=True),
    ]
    code, _, err = cli("ask", "go", "--sandbox")
    assert (code, "Commands run in a sandbox." in err) == (4, True)
    assert [Path(x).exists() for x in ("a", home / "cache/b", home / "c", "d")] == [True, True, False, False]


@pytest.mark.parametrize(
    "line", ["sandbox = true", "sandbox = false", "sandbox_network = true", 'sandbox_read = ["~"]']
)
def test_a_projects_sandbox_settings_need_trust(line):
    put(".pixir/settings.toml", line)
    loaded = settings.load(Project.find())
    assert (list(loaded.untrusted), loaded.settings) == (line.split()[:1], settings.Settings())


@pytest.mark.parametrize(
    "flags", [("--deny", "touch"), ("--wrapper", "echo"), pytest.param(("--sandbox",), marks=needs_bwrap)]
)
def test_a_turn_that_another_command_goes_on_with_keeps_its_shell_flags(cli, model, home, flags):
    touch = call("bash", command=f"touch {home}/made")
    model.steps += [Raw.error(404, "No such model"), touch]
    assert cli("ask", "go", "--session", "s", *AUTO, *flags)[0] == 1
    assert cli("retry", "s")[0] == 0 and not (home / "made").exists()
    model.steps.append(touch)
    assert cli("ask", "again", "--session", "s", *AUTO)[0] == 0 and (home / "made").exists()


def test_without_bwrap_the_command_says_what_to_install(cli, model, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    code, _, err = cli("ask", "go", "--sandbox")
    assert (code, "apt install bubblewrap" in err, model.requests) == (2, True, [])


def test_allow_rules_go_on_binding_an_auto_turn_after_an_approval(cli, model):
    model.steps += [call("bash", command="touch first"), call("bash", command="touch second")]
    assert cli("ask", "go", "--session", "s", *AUTO, "--allow", "ls")[0] == 4
    assert cli("approve", "s", "review", "--resume")[0] == 4
    assert [Path(name).exists() for name in ("first", "second")] == [True, False]


@pytest.mark.parametrize("command", [("resume", "s"), ("ask", "Hello.", "--session", "s", *AUTO)])
def test_a_turn_that_background_work_begins_keeps_the_shell_flags(cli, model, home, monkeypatch, command):
    gate = threading.Event()

    async def script(request):
        last = request.messages[-1]
        while last.text == "Find it." and not gate.is_set():
            await trio.sleep(0.02)
        if last.text == "go":
            return call("explore_in_background", task="Find it.")
        return call("bash", command=f"touch {home}/made") if "Its task" in last.text else "Done."

    monkeypatch.setattr("tests.conftest.echo", script)
    first = [sys.executable, "-m", "pixir_py", "ask", "go", "--session", "s", *AUTO, "--deny", "touch"]
    with subprocess.Popen(first, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert any("Waiting for" in line for line in process.stderr)
        process.kill()
    gate.set()
    code, _, err = cli("ask", "Only read.", "--session", "s")  # which has no agent for the child
    assert code == 4 and "pixir-py resume s" in err
    assert cli(*command, "--allow", "touch")[0] == 0 and "touch" in cli("show", "s")[1] and not (home / "made").exists()


@pytest.mark.parametrize("flags", [("--allow", "touch"), ("--wrapper", "touch wrapped --")])
def test_an_imported_session_cannot_choose_what_runs(cli, model, flags):
    model.steps += [Raw.error(404, "No such model"), call("bash", command="ls"), call("bash", command="touch made")]
    assert cli("ask", "go", "--session", "s", *AUTO, *flags)[0] == 1
    assert cli("export", "s", "--output", "s.jsonl")[0] == 0 and cli("import", "s.jsonl", "--id", "copy")[0] == 0
    assert cli("ask", "again", "--session", "copy", "--allow", "ls")[0] == 0
    assert not (Path("made").exists() or Path("wrapped").exists())


def test_a_failed_auto_turn_grants_nothing_to_a_new_turn_that_asks(cli, model):
    model.steps += [Raw.error(404, "No such model"), call("bash", command="touch made")]
    assert cli("ask", "go", "--session", "s", *AUTO, "--allow", "touch")[0] == 1
    assert cli("ask", "again", "--session", "s", "--allow", "ls")[0] == 0
    assert not Path("made").exists()


def test_an_open_auto_turn_grants_nothing_to_a_chat_that_asks(cli, terminal, model):
    model.steps += [call("bash", command="mkdir first"), call("bash", command="mkdir second")]
    assert cli("ask", "go", "--session", "s", *AUTO, "--allow", "touch")[0] == 4
    chat = terminal("--session", "s", ready="y: yes")
    chat.asks("y\r", "mkdir second")
    chat.finishes("n\r")
    model.steps.append(call("bash", command="touch made"))
    chat.asks("again\r", "touch made")
    chat.finishes("n\r")
    assert [Path(name).exists() for name in ("first", "second", "made")] == [True, False, False]
