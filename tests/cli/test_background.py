"""Background children in the commands and in the chat."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pixir_py.cli.sessions import open_store
from pixir_py.testing import call
from tests.cli.test_workflows import pending

CLERK = ("--agents", "tests.office:agents", "--permission-mode", "auto")


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setenv("GATE", str(path := Path("gate").absolute()))
    return path


def test_ask_waits_for_the_answer_or_says_what_the_child_needs(cli, gate):
    gate.touch()
    code, out, _ = cli("ask", "scout look", *CLERK)
    assert (code, out.splitlines()[-1]) == (0, "heard: found it")
    code, out, err = cli("ask", "scout refund", *CLERK)
    assert (code, out) == (4, "Started.\n") and "Left unfinished: scout (refund)" in err and "pixir-py approve" in err
    code, out, _ = cli("approve", *pending(cli), *CLERK[:2])
    assert (code, out.splitlines()[-1]) == (0, "heard: found it")


@pytest.mark.parametrize("last_turn", ["done", "interrupted", "waiting"])
def test_an_approved_child_is_seen_through_however_its_parents_turn_stands(cli, monkeypatch, last_turn):
    monkeypatch.setitem(open_store.__kwdefaults__, "shutdown_grace", 0)  # It stands for a child that takes longer.
    assert cli("ask", "scout refund", "--session", "s", *CLERK)[0] == 4
    (review,) = pending(cli)
    if last_turn != "done":
        assert cli("ask", "settle", "--session", "s", *CLERK)[0] == 4
    if last_turn == "interrupted":
        cli("interrupt", "s")
    expected = (4, "") if last_turn == "waiting" else (0, "heard: found it\n")
    assert cli("approve", review, *CLERK[:2])[:2] == expected
    assert "agent scout · finished" in cli("show", "s")[1]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_ends_the_background_work_of_ask_and_a_kill_leaves_it_to_resume(cli, gate, how):
    command = [sys.executable, "-m", "pixir_py", "ask", "scout look", "--session", "s", *CLERK]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert any("Waiting for scout" in line for line in process.stderr)
        process.send_signal(how)
        assert process.wait(30) == (130 if how == signal.SIGINT else -9)
    gate.touch()
    assert ("No process runs its background work" in cli("show", "s")[1]) == (how == signal.SIGKILL)
    assert cli("resume", "s", *CLERK[:2])[1].endswith("heard: found it\n") == (how == signal.SIGKILL)


def test_the_built_in_agent_explores_in_the_background(cli, model):
    model.steps.append(call("explore_in_background", task="Find it."))
    code, out, _ = cli("ask", "Look.", "--permission-mode", "auto")
    assert code == 0 and out.endswith("re: Find it.\n")


def test_the_chat_shows_what_is_at_work_says_what_is_left_and_wakes(terminal, gate):
    chat = terminal("--session", "s", *CLERK)
    chat.says("scout the logs\r", "↳ scout (the logs): working")
    chat.says("/stop\r", "Stopped.")
    chat.until(lambda screen: "In the background" not in screen, "The list's end")
    chat.says("scout the code\r", "↳ scout (the code): working")
    chat.says("hello\r", "Hello.")
    chat.leaves()
    assert "Left unfinished: scout (the code)" in chat.text and "(the logs)" not in chat.text

    chat = terminal("--session", "s", *CLERK, ready="Background work is paused.")
    chat.says("/retry\r", "↳ scout (the code): working")
    gate.touch()
    chat.shows("(agent) scout has answered.\n  Its task: the code\n\n  found it\n\nheard: found it")
    chat.asks("scout refund\r", "The sub-agent scout asks")
    chat.says("y\r", "Its task: refund")


def test_in_the_mode_auto_the_turn_that_a_child_wakes_needs_no_approval(cli, model, monkeypatch):
    def script(request):
        last = request.messages[-1]
        if last.text == "go":
            return call("explore_in_background", task="Find it.")
        return call("bash", command="touch made") if "Its task" in last.text else "Done."

    monkeypatch.setattr("tests.conftest.echo", script)
    assert cli("ask", "go", "--permission-mode", "auto")[0] == 0 and Path("made").exists()
