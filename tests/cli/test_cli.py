import json
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from pixir_py.testing import Hang, Raw, call
from tests.providers.support import delta, stream

APP = ("--agents", "tests.processes.app:agent")
AUTO = ("--permission-mode", "auto")


def asking():
    command = [sys.executable, "-m", "pixir_py", "ask", "hi", "--session", "s"]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def objects(out):
    return [json.loads(line) for line in out.splitlines()]


def test_ask_sessions_and_show(cli, model):
    assert cli("ask", "one", "--session", "s") == (0, "re: one\n", "")
    code, out, _ = cli(
        "ask", "--session", "s", "--json", "--model", "openai:other", stdin=b"\xef\xbb\xbftwo\r\nlines\r\n"
    )
    assert (code, objects(out)[-1]["status"], model.requests[-1]["model"]) == (0, "done", "other")
    assert cli("sessions")[1].splitlines()[1].split()[:4] == ["s", "build", "finished", "2"]
    assert [info["id"] for info in objects(cli("sessions", "--json")[1])] == ["s"]
    assert [m["text"] for m in objects(cli("show", "s", "--json")[1])] == [
        "one",
        "re: one",
        "two\nlines",
        "re: two\nlines",
    ]
    assert "assistant:\n  re: one\n" in cli("show", "s")[1]


def test_a_retry_leaves_no_stray_text_in_a_pipe(cli, model, monkeypatch):
    monkeypatch.setattr("pixir_py.cli.turns._HOLD_SECONDS", 60)
    model.steps.append(stream(delta(content="false start"), then="cut"))
    assert cli("ask", "hi")[:2] == (0, "re: hi\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="There is no /dev/full.")
def test_a_full_disk_is_named_and_leaves_no_half_export(cli, model, monkeypatch):
    cli("ask", "hi", "--session", "s")
    with open("/dev/full", "w") as full:
        shown = subprocess.run([sys.executable, "-m", "pixir_py", "show", "s"], stdout=full, stderr=subprocess.PIPE)
    assert (shown.returncode, shown.stderr) == (1, b"pixir-py: [Errno 28] No space left on device\n")

    def open_on_a_full_disk(name, *args, **options):
        open(name, *args, **options).close()
        return open("/dev/full", "wb")

    monkeypatch.setattr("pixir_py.cli.maintenance.open", open_on_a_full_disk, raising=False)
    code, _, error = cli("export", "s", "--output", "s.jsonl")
    assert code == 2 and "No space" in error and not Path("s.jsonl").exists()


def test_control_characters_never_reach_the_terminal(cli, model):
    nasty = "\x1b]0;title\x07\x9b2J\r\u202e"
    outputs = [
        cli(*args) for args in (["ask", nasty, "--session", nasty], ["sessions"], ["show", nasty], ["replay", nasty])
    ]
    for code, out, err in outputs:
        assert code == 0 and "\\x1b]0;title" in out and not set(out + err) & set("\x1b\x07\x9b\r\u202e")


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["ask", "hi"], 2, "PIXIR_MODEL"),
        (["ask", "hi", "--model", "gpt"], 2, "provider:model"),
        (["ask", "--model", "openai:x"], 2, "no prompt"),
        (["ask", "hi", "--agents", "nowhere:agent"], 2, "cannot be loaded"),
        (["show", "s"], 1, "no store"),
        (["sessions", "--store", "chat.db"], 2, "sqlite:PATH"),
        (["sessions"], 0, "No sessions"),
        ([], 2, "needs a terminal"),
        (["ask", "hi", "--model", "openai:x", "-c"], 2, "no session to continue"),
        (["resume", "s"], 1, "no store"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing(cli, tmp_path, args, code, words):
    found, out, err = cli(*args)
    assert (found, out, err.count("\n"), list(tmp_path.iterdir())) == (code, "", 1, []) and words in err


def test_a_failed_turn_and_a_busy_session_have_their_own_exit_codes(cli, model):
    model.steps.append(Raw.error(404, "No such model"))
    code, out, err = cli("ask", "hi")
    assert (code, out, err.count("\n")) == (1, "", 1) and "Check the model's name" in err
    model.steps.append(Hang("half"))
    with asking() as process:
        assert process.stdout.read(4) == b"half"
        assert cli("ask", "hi", "--session", "s")[0] == 3
        assert cli("interrupt", "s")[::2] == (0, "Interrupted.\n")
        assert process.wait() == 130
    assert cli("show", "nope")[0] == 1


@pytest.mark.parametrize(("how", "code"), [("ctrl-c", 130), ("closed pipe", 141)])
@pytest.mark.slow
def test_leaving_in_mid_answer_interrupts_the_turn_and_keeps_the_session(cli, model, how, code):
    model.steps.append(Hang("half"))
    with asking() as process:
        if how == "ctrl-c":
            assert process.stdout.read(4) == b"half"
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert process.wait() == code and b"Traceback" not in process.stderr.read()
    assert objects(cli("sessions", "--json")[1])[0]["status"] == "finished"
    assert [m["text"] for m in objects(cli("show", "s", "--json")[1])] == ["hi", "half"]


def test_a_review_from_the_command_line(cli):
    code, _, err = cli("ask", "refund", "--session", "s", *APP, *AUTO)
    (review,) = objects(cli("reviews", "--json")[1])
    assert code == 4 and review["id"] in err and review["id"] in cli("reviews", "s")[1]
    assert "pixir-py resume s" in cli("approve", review["id"], "--by", "lead")[2]
    assert (cli("approve", "s", review["id"])[0], cli("deny", "s", review["id"])[0]) == (0, 1)
    assert not Path("effects.txt").exists()
    assert cli("resume", "s", *APP)[:2] == (0, "re: refund\n")
    assert cli("resume", "s", *APP)[0] == 1
    assert Path("effects.txt").read_text() == "refund\n"
    assert "approved by lead" in cli("replay", "s")[1]

    cli("ask", "refund", "--session", "s", *APP, *AUTO)
    (review,) = objects(cli("reviews", "--json")[1])
    code, out, err = cli("deny", review["id"], "--note", "Not twice.", *APP)
    assert (code, out) == (0, "re: refund\n") and "Not twice." in err
    assert [x["status"] for x in json.loads(cli("replay", "s", "--json")[1])["journal"]] == [
        "finished",
        "not_run",
    ]


def test_an_import_passes_the_hooks_of_its_agent(cli):
    Path("a.jsonl").write_text('{"role": "user", "content": "My card is 4111 1111 1111 1111."}')
    assert cli("import", "a.jsonl", "--agents", "tests.cli.shop:discreet")[0] == 0
    exported = cli("export", "a")[1]
    assert '"agent":"discreet"' in exported and "My card is [card]." in exported and "4111 1111" not in exported


def test_import_search_export_copy_doctor_vacuum_and_prune(cli):
    Path("a.jsonl").write_text('{"role": "user", "content": "A trip to Oslo"}\n' * 2)
    Path("a.meta.json").write_text('{"key": "chat:1", "skip": 1, "updated_at": "2020-01-01T00:00:00Z"}')
    Path("bad.json").write_text("[\nnope]")
    code, out, err = cli("import", "a.jsonl", "bad.json", "a.meta.json", "--agent", "helper")
    assert (code, out) == (1, "Imported chat:1: 1 message.\n") and "bad.json, line 2" in err
    assert "chat:1" in cli("sessions", "--search", "oslo")[1] and not cli("sessions", "--search", "rome")[1]
    assert json.loads(cli("export", "chat:1", "--format", "openai")[1]) == [
        {"role": "user", "content": "A trip to Oslo"}
    ]
    assert [cli("export", "chat:1", "-o", "out.jsonl")[0] for _ in "ab"] == [0, 2]

    copy = ("copy", "default", "jsonl:logs")
    assert [cli(*copy)[2][:25] for _ in "ab"] == ["1 copied, 0 already there", "0 copied, 1 already there"]
    assert cli("doctor", "--store", "jsonl:logs")[0] == 0
    (log,) = Path("logs").glob("*.jsonl")
    log.write_bytes(b"junk\n" + log.read_bytes())
    code, out, _ = cli("doctor", "--store", "jsonl:logs", "--salvage")
    assert code == 1 and "line 1" in out
    assert "Oslo" in cli("show", "chat:1-salvaged", "--store", "jsonl:logs")[1]

    assert cli("vacuum", "chat:1")[0] == 0
    assert cli("prune", "--older-than", "soon")[0] == 2
    assert (cli("prune", "--older-than", "30d")[1], cli("sessions")[1]) == ("chat:1\n", "")


def test_ask_is_read_only_unless_a_flag_says_otherwise(cli, model):
    Path("a").write_text("old")
    for flags, content in ([], "old"), (["--permission-mode", "ask"], "old"), (["--permission-mode", "auto"], "new"):
        model.steps += [call("read", path="a"), call("write", path="a", content="new")]
        code, out, err = cli("ask", "change it", "--session", "s", *flags)
        assert (code, Path("a").read_text()) == (0, content) and "→ read" in err and "\x1b" not in out + err
    assert cli("ask", "more", "--continue")[0] == 0 and len(model.requests[-1]["messages"]) == 20


def test_the_version_is_the_packages(cli):
    assert cli("--version") == (0, f"pixir-py {version('pixir-py')}\n", "")


def test_help_does_not_load_the_runtime():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pixir_py", "--help"], capture_output=True, text=True, check=True
    )
    assert "chat" in done.stdout and not any(name in done.stderr for name in ("trio", "httpx", "attr", "rich"))
