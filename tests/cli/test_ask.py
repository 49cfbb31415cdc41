"""What `ask` takes in, and what it says."""

import os
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

from pixir_py.testing import call
from pixir_py.tools import default_store
from tests.providers.support import delta, stream


def sent(model):
    return model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("text", ["-a\n+é", "ü?", "→", "\x1b[31m✗\x1b[0m \x07\x00"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_input_follows_the_prompt(cli, model, text, encoding):
    assert cli("ask", "review", "this", stdin=(text + "\n").replace("\n", "\r\n").encode(encoding))[0] == 0
    assert sent(model) == f"review this\n\n{text}"


@pytest.mark.parametrize(("data", "words"), [(b"caf\xe9", "not UTF-8"), (b"x" * 16_000_001, "over the limit")], ids=len)
def test_piped_input_that_cannot_be_sent_is_refused(cli, model, data, words):
    code, _, err = cli("ask", "review", stdin=data)
    assert (code, model.requests) == (2, []) and words in err


@pytest.mark.parametrize(("data", "prompt"), [(b"", "hi"), (b"so far", "hi\n\nso far")])
@pytest.mark.slow
def test_an_input_that_nobody_closes_does_not_hang(model, data, prompt):
    quick = "import pixir_py.cli.terminal as p; p._FIRST_BYTE_SECONDS = 60 if %r else 0.1; p._SILENCE_SECONDS = 0.1"
    run = "; import pixir_py.cli.main as m; raise SystemExit(m.main(['ask', 'hi']))"
    reading, writing = os.pipe()
    with open(reading, "rb") as stdin, open(writing, "wb", buffering=0) as pipe:
        pipe.write(data)
        done = subprocess.run([sys.executable, "-c", quick % data + run], stdin=stdin, capture_output=True, timeout=60)
    assert (done.returncode, sent(model)) == (0, prompt) and b"still open" in done.stderr


def test_allow_runs_that_command_and_no_other(cli, model):
    model.steps.append([call("bash", command="touch a"), call("bash", command="mkdir b")])
    assert cli("ask", "go", "--allow", "touch")[0] == 0
    assert Path("a").exists() and not Path("b").exists()
    assert "--allow does nothing" in cli("ask", "go", "--allow", "touch", "--permission-mode", "read_only")[2]


def test_files_are_attached(cli, model):
    Path("notes.txt").write_text("The code is 4711.")
    assert cli("ask", "read", "--file", "notes.txt")[0] == 0 and "4711" in str(sent(model))
    assert "session store" in cli("ask", "read", "--file", default_store().removeprefix("sqlite:"))[2]
    assert "no file gone" in cli("ask", "read", "--file", "gone")[2]


def test_a_file_whose_name_begins_as_the_stores_folder_does_is_attached(cli, model):
    Path("login.py").write_text("The code is 4711.")
    assert cli("ask", "first", "--store", "jsonl:log")[0] == 0
    assert cli("ask", "read", "--file", "login.py", "--store", "jsonl:log")[0] == 0 and "4711" in str(sent(model))
    log = next(Path("log").glob("*.jsonl"))
    assert "session store" in cli("ask", "read", "--file", str(log), "--store", "jsonl:log")[2]


def test_each_result_follows_its_own_call_and_a_limit_names_its_flag(cli, model):
    for name in "ab":
        Path(name).write_text(f"text of {name}")
    model.steps.append([call("read", path=name) for name in "ab"])
    code, _, err = cli("ask", "go", "--max-iterations", "1")
    lines = err.splitlines()
    pairs = {(lines[index - 1], line[-1]) for index, line in enumerate(lines) if line.startswith("←")}
    assert pairs == {('→ read {"path": "a"}', "a"), ('→ read {"path": "b"}', "b")}
    assert code == 1 and "raise --max-iterations" in lines[-1]


@pytest.mark.parametrize("flags", [["--deny", "rm"], ["--allow", "pytest"]])
def test_a_command_that_begins_no_turn_leaves_the_last_turn_s_flags(cli, model, flags):
    Path("precious").touch()
    auto = "--session", "s", "--permission-mode", "auto"
    model.steps.append(call("bash", command="echo $X"))
    cli("ask", "go", *auto, *flags)
    assert cli("ask", "other", *auto, "--allow", "rm")[0] == 3
    assert (cli("interrupt", "s")[0], cli("resume", "s")[0]) == (0, 1)
    model.steps.append(call("bash", command="rm precious"))
    cli("retry", "s")
    assert not model.steps and Path("precious").exists()


def test_a_deny_rule_for_a_whole_tool_is_refused(cli, model):
    code, _, err = cli("ask", "go", "--permission-mode", "auto", "--deny", "tool:write")
    assert (code, model.requests) == (2, []) and "tool:write" in err


def test_a_picture_is_attached_as_one(cli, model):
    PIL.Image.new("RGB", (2, 2)).save("shot.PNG")
    assert cli("ask", "look", "--file", "shot.PNG")[0] == 0 and "data:image/png;base64," in str(sent(model))


def test_a_saved_rule_does_not_approve_what_a_deny_rule_might_match(cli, model):
    Path("secret").write_text("4711")
    model.steps.append([call("bash", command="cat s*"), call("bash", command="cat --version")])
    cli("ask", "go", "--allow", "cat", "--allow", "tool:edit", "--deny", "cat secret")
    doubtful, plain = (message["content"] for message in model.requests[-1]["messages"][-2:])
    assert "denied" in doubtful and "denied" not in plain


def test_an_svg_is_attached_as_text_and_a_picture_by_its_content(cli, model):
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    Path("wrong.png").write_text("Plain words.")
    PIL.Image.new("RGB", (2, 2)).save("shot", "JPEG")
    assert cli("ask", "look", "--file", "logo.svg", "--file", "wrong.png", "--file", "shot")[0] == 0
    assert all(part in str(sent(model)) for part in ("<svg", "Plain words.", "data:image/jpeg;base64,"))


def test_a_guessed_encoding_is_announced_and_can_be_given(cli, model):
    Path("price.txt").write_bytes("£5".encode("cp1252"))
    assert "price.txt is not UTF-8. It was read as" in cli("ask", "read", "--file", "price.txt")[2]
    assert "UTF-8" not in cli("ask", "read", "--file", "price.txt", "--encoding", "cp1252")[2]
    assert "£5" in sent(model)
    assert "no encoding 'klingon'" in cli("ask", "read", "--file", "price.txt", "--encoding", "klingon")[2]


@pytest.mark.parametrize(("finish", "words"), [("length", "cut off"), ("content_filter", "refused")])
@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_an_answer_that_is_not_whole_is_no_success(cli, model, finish, words, flags):
    model.steps.append(stream(delta(content="The total is 1"), delta(finish)))
    code, out, err = cli("ask", "sum", "--session", "s", *flags)
    assert (code, "The total is 1" in out, words in err, words in cli("show", "s")[1]) == (1, True, True, True)


def test_commands_get_only_the_secrets_that_are_named(cli, model, monkeypatch):
    for name in "GITHUB_TOKEN", "NPM_TOKEN":
        monkeypatch.setenv(name, name.lower())
    model.steps.append(call("bash", command="env"))
    cli("ask", "go", "--allow", "env", "--env", "NPM_TOKEN")
    assert ("npm_token" in sent(model), "github_token" in sent(model)) == (True, False)


def test_stray_text_in_a_pipe_is_no_success(cli, model, monkeypatch):
    monkeypatch.setattr("pixir_py.cli.turns._HOLD_SECONDS", 0)
    model.steps.append(stream(delta(content="false start"), then="cut"))
    code, out, _ = cli("ask", "hi")
    assert (code, out) in ((1, "false start\nre: hi\n"), (0, "re: hi\n"))
