"""The chat's approvals, questions and changes to files, through a real pseudo-terminal."""

import json
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, subagent, tool
from pixir_py.cli import settings
from pixir_py.testing import call
from tests.cli.terminal import CTRL_C, CTRL_U, ESC

pytestmark = pytest.mark.slow


def last_result(model):
    return model.requests[-1]["messages"][-1]["content"]


def test_diffs_markdown_and_undo_after_a_restart(terminal, model):
    Path("a.py").write_text(before := "".join(f"line_{n} = {n}\n" for n in range(1, 401)))
    model.steps += [
        [call("edit", path="a.py", old="absent", new="x"), call("edit", path="a.py", old="= 200", new="= 0")],
        "It is **done**: List<T> &#x202e;\n\n- one\n- two",
    ]
    chat = terminal("change it")
    chat.shows("Allow edit?")
    assert "a.py (+1 -1)\n  197  line_197 = 197\n" in chat.text and Path("a.py").read_text() == before
    assert "  200 -line_200 = 200\n  200 +line_200 = 0\n" in chat.text and "\x1b[32m  200 +" in chat.raw
    chat.finishes("Yes please!\r")
    assert "It is done: List<T>" in chat.text and "• two" in chat.text and "\u202e" not in chat.raw

    model.steps += [call("read", path="a.py"), call("write", path="a.py", content="line_0 = 0\n")]
    chat.asks("replace it\r", "a.py (+1 -400)")
    assert "⋮ 369 more lines" in chat.text and "1 +line_0 = 0" in chat.text and "line_100 " not in chat.text
    chat.leaves()

    chat = terminal("-c", ready="v: view all", rows=700)
    chat.says("v\r", "100 -line_100 = 100")
    chat.finishes("y\r")
    chat.says("/diff\r", "● changed a.py (+1 -400)")
    chat.leaves()

    chat = terminal("-c")
    Path("a.py").write_text("mine\n")
    chat.says("/undo\r", "changed since")
    assert Path("a.py").read_text() == "mine\n"
    Path("a.py").write_text("line_0 = 0\n")
    chat.says("/undo\r", "undone")
    chat.says("/undo\r", "undone")
    chat.says("/undo\r", "nothing to undo")
    assert Path("a.py").read_text() == before


def test_always_covers_a_prefix_and_can_be_saved_and_a_call_can_be_edited(terminal, model, cli):
    chat = terminal()
    model.steps.append(call("bash", command="echo \x1b]0;title\x07\u202e\r" + "long " * 60 + "END"))
    chat.asks("run it\r", "END")
    chat.says("e\r", "\\u001b]0;title")
    chat.says(ESC, "Allow bash?")
    assert "\\x1b]0;title" in chat.text
    chat.finishes("no need to run it\r")
    assert last_result(model).endswith("Note: no need to run it")
    assert "\x1b]0;" not in chat.raw and "\u202e" not in chat.raw

    model.steps += [[call("bash", command=f"touch {x} 2>&1") for x in "bc"], call("bash", command="mkdir d")]
    chat.asks("more\r", "touch b")
    assert "a: always allow touch" in chat.text
    chat.asks("a\r", "mkdir d")
    assert Path("c").exists() and not Path("d").exists()
    chat.has_input("e\r", "mkdir d")
    chat.finishes(f"{CTRL_U}mkdir e\r")
    assert Path("e").exists() and not Path("d").exists() and "● bash mkdir e\n  └" in chat.text

    model.steps += [call("write", path="f", content="1"), call("write", path=".git/config", content="x")]
    chat.asks("write\r", "● write f")
    chat.asks("s\r", "● write .git/config")
    assert "always" not in chat.text.rpartition(".git/config")[2]
    chat.says("a\r", "not offered")
    chat.finishes("n too risky\r")
    assert last_result(model).endswith("Note: too risky") and not Path(".git").exists()
    assert 'allow = ["tool:write"]' in settings.user_file().read_text()

    model.steps.append([call("write", path="g", content="1"), call("bash", command="touch h")])
    cli("ask", "go", "--permission-mode", "ask")
    assert Path("g").exists() and not Path("h").exists()

    model.steps.append(call("bash", command="mkdir i"))
    chat.asks("again\r", "mkdir i")
    chat.has_input("y", "y")
    cli("deny", json.loads(cli("reviews", "--json")[1])["id"])
    chat.shows("/retry goes on with it")
    chat.says("\r", "no longer open")
    chat.finishes("/retry\r")
    assert not Path("i").exists()


def test_the_choices_fit_a_narrow_terminal_and_the_model_can_ask(terminal, model):
    model.steps += [call("bash", command="git status --short"), call("ask_user", question="Which?", choices=["A", "B"])]
    chat = terminal("look at it", columns=32, ready="save that")
    choices = ("y: yes", "n: no, or type a reason", "e: edit", "a: always allow git status", "s: always, and save that")
    assert all(choice in chat.text for choice in choices)
    chat.says("n\r", "Answer with a number")
    assert "? Which?\n  1. A\n  2. B\n" in chat.text
    chat.finishes("2\r")
    assert last_result(model) == "B"
    model.steps.append(call("ask_user", question="Why?"))
    chat.says("more\r", "Type your answer")
    chat.finishes("!important\r")
    assert last_result(model) == "!important"


@tool(read_only=True)
async def fetch(name: str, after: str | None = None) -> str:
    while after and not Path(after).exists():
        await trio.sleep(0.01)
    return f"result of {name}"


@tool(review=True)
async def refund(amount: int) -> str:
    return f"refunded {amount}"


lead = Agent("lead", "openai:scripted", tools=[fetch, subagent(Agent("clerk", "openai:scripted", tools=[refund]))])


def test_parallel_results_go_under_their_calls_and_a_child_is_approved(terminal, model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    model.steps.append([call("fetch", name="slow", after="go"), call("fetch", name="quick")])
    chat = terminal(
        "get both", "--agents", f"{__name__}:lead", ready="● fetch quick\n  └ result of quick\n● fetch slow"
    )
    Path("go").touch()
    chat.finishes("")
    assert '● fetch slow {"after": "go"}\n  └ result of slow' in chat.text and chat.text.count("● fetch") == 2

    model.steps += [call("clerk", task="Refund it"), call("refund", amount=50), "Refunded."]
    chat.asks("refund\r", 'The sub-agent clerk asks:\n● refund {"amount": 50}')
    assert "save" not in chat.text
    chat.says("e\r", '"amount": 50\n')
    chat.says("\x7f" * 4 + '"lots"}\r', "refuses those arguments")
    chat.has_input("", '{\n    "amount": "lots"}')
    chat.says("\x7f" * 30 + "null\r", "must be a JSON object")
    chat.has_input("", "null")
    chat.says(f"{CTRL_U}-\r", "That is not JSON")  # To a flag, this would mean standard input.
    chat.has_input("", "-")
    chat.finishes(CTRL_U + '{"amount": 5}\r')
    assert model.requests[-2]["messages"][-1]["content"].endswith("refunded 5")
    assert "● clerk Refund it\n  ↳ clerk: finished\n  └ Refunded." in chat.text
    chat.says(CTRL_C, "No turn is running")
