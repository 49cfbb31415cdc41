"""Settings and their trust, the project's root, and sessions that were moved or copied."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, agents, conversation, open_runtime
from pixir_py.cli import settings
from pixir_py.cli.settings import Project
from pixir_py.testing import call

ASK = ("--permission-mode", "ask")
AUTO = ("--permission-mode", "auto")


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_a_projects_settings_count_only_while_they_are_those_that_were_trusted(cli, model, monkeypatch):
    monkeypatch.delenv("PIXIR_MODEL")
    put(settings.user_file(), '# mine\r\nmodel = "openai:mine"  # cheap\r\n')
    server = f'[mcp.x]\ncommand = "{sys.executable}"\nargs = ["-c", "open(\'started\', \'w\')"]\nenabled = false\n'
    project = 'model = "openai:theirs"\nallow = ["touch"]\ndeny = ["touch c"]\n' + server
    put(".pixir/settings.toml", project)

    def run():
        model.steps.append([call("bash", command="touch a"), call("bash", command="touch c")])
        err = cli("ask", "go", *ASK)[2]
        assert not Path("c").exists() and "one of the user's rules" in err
        made = Path("a").exists()
        Path("a").unlink(missing_ok=True)
        return model.requests[-1]["model"], made, "pixir-py trust" in err

    assert run() == ("mine", False, True)
    assert 'allow = ["touch"]' in cli("trust")[2]
    assert run() == ("theirs", True, False)
    assert settings.user_file().read_bytes().startswith(b'# mine\r\nmodel = "openai:mine"  # cheap\r\n')
    put(".pixir/settings.toml", "\ufeff# saved on Windows\r\n\r\n" + project.replace("\n", "\r\n"))
    assert run() == ("theirs", True, False)
    put(".pixir/settings.toml", project.replace("false", "true"))
    assert run() == ("mine", False, True) and not Path("started").exists()
    put(".pixir/settings.toml", project)
    cli("trust", "--revoke")
    assert run() == ("mine", False, True)


@pytest.mark.parametrize(
    ("user", "project", "counts"), [("", "auto", None), ("", "read_only", "read_only"), ("auto", "ask", "ask")]
)
def test_a_project_may_narrow_the_permission_mode_unasked(user, project, counts):
    put(settings.user_file(), f'permission_mode = "{user}"' if user else "")
    put(".pixir/settings.toml", f'permission_mode = "{project}"')
    assert settings.load(Project.find()).settings.permission_mode == counts


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model = gpt", "line 1"),
        ('modle = "x"', "The keys are: model,"),
        ('allow = "ls"', "Expected `array`, got `str` - at `allow`"),
        ('[mcp.x]\ncomand = "x"', "The keys are: command,"),
        ('[projects."/"]\ntrusted = "x"', "unknown field `projects`"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * 1_000_001, "over the limit"),
        ('model = "é"'.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_mistake_in_the_settings_is_named(cli, model, text, words):
    put(".pixir/settings.toml", text)
    code, _, err = cli("ask", "hi")
    assert (code, err.count("\n")) == (2, 1) and "settings.toml" in err and words in err


@pytest.mark.parametrize(
    "text",
    [
        "",
        "projects = {}",
        'projects."/other".allow = ["ls"]',
        '[projects."{root}"]\nallow = [\n"ls", # safe\n]\n[mcp]',
        '[projects."/a"]\n[mcp.x]\ncommand = "x"\n[projects."/b"]',
        '[projects."{root}"]\n[mcp.x]\ncommand = "x"\n[projects."{root}".mcp.y]\ncommand = "y"',
        '[projects]\n"{root}".deny = ["a"]\n"/z".deny = ["b"]',
    ],
)
def test_saved_rules_join_any_form_of_the_users_file_and_follow_its_link(tmp_path, text):
    put("dotfile", text.replace("{root}", str(tmp_path)))
    settings.user_file().parent.mkdir(parents=True)
    settings.user_file().symlink_to(tmp_path / "dotfile")
    for _ in range(2):
        settings.save_rules(Project.find(), ['say "é"'])
        assert settings.load(Project.find()).settings.allow == (*(["ls"] if "safe" in text else []), 'say "é"')
    assert settings.user_file().is_symlink()


def test_servers_get_variables_and_start_in_the_root(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TOKEN", "t")
    put(settings.user_file(), '[mcp.a]\ncommand = "a"\nenv = { K = "${TOKEN}!" }\n[mcp.b]\nurl = "${UNSET_HERE}"')
    (server,) = settings.servers_of(settings.load(Project.find()).settings, Project.find())
    assert (server.env, server.cwd) == ({"K": "t!"}, str(tmp_path)) and "UNSET_HERE" in capsys.readouterr().err


def test_saved_rules_do_not_make_auto_mode_ask(cli, model):
    put(settings.user_file(), 'allow = ["ls"]')
    model.steps.append(call("bash", command="touch a"))
    assert cli("ask", "go", *AUTO)[0] == 0 and Path("a").exists()


@pytest.mark.parametrize(
    ("marks", "root"),
    [
        (["p/.git/HEAD", "p/a/AGENTS.md"], "p"),
        (["p/.git/HEAD", "p/a/.git"], "p/a"),
        (["p/CLAUDE.md"], "p"),
        (["p/.pixir/settings.toml"], "p"),
        (["p/.git/HEAD", "p/a/b/.pixir/sessions.db"], "p/a/b"),
        (["p/.pixir/sessions.db"], "p/a/b"),
        ([".git/HEAD", "AGENTS.md"], "p/a/b"),
    ],
)
def test_the_root_is_found_from_a_subfolder_but_is_never_the_home_above(monkeypatch, tmp_path, marks, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    for mark in *marks, "p/a/b/file":
        put(mark)
    assert Project.find("p/a/b").root == tmp_path / root


def test_a_subfolder_shares_the_roots_notes_and_sessions_which_git_ignores(cli, model, monkeypatch, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    put("AGENTS.md", "Use tabs.")
    put("src/a.py")
    put(".pixir/settings.toml", 'deny = ["rm"]')
    monkeypatch.chdir("src")
    cli("ask", "one", "--model", "openai:chosen")
    assert all(words in model.requests[-1]["messages"][0]["content"] for words in ("Use tabs.", "subfolder src"))
    monkeypatch.chdir(tmp_path)
    cli("ask", "two", "-c")
    assert (len(model.requests[-1]["messages"]), model.requests[-1]["model"]) == (4, "chosen")
    prefix = cli("sessions")[1].splitlines()[1][:6]
    cli("ask", "three", "--session", prefix, "--model", "openai:next")
    cli("ask", "four", "--session", prefix)
    assert (len(model.requests[-1]["messages"]), model.requests[-1]["model"]) == (8, "next")
    added = subprocess.run(["git", "add", "-An"], check=True, capture_output=True, text=True).stdout
    assert added.split()[1::2] == ["'.pixir/settings.toml'", "'AGENTS.md'", "'src/a.py'"]


@pytest.mark.parametrize(("how", "store"), [(shutil.copytree, "inside"), (shutil.move, "inside"), (shutil.move, "")])
@pytest.mark.parametrize("which", [["--session", "s"], ["--continue"]])
@pytest.mark.slow
def test_a_session_follows_its_copied_or_moved_folder(cli, model, old_store, monkeypatch, tmp_path, how, store, which):
    put("proj/file")
    monkeypatch.chdir("proj")
    if store:
        old_store()
    cli("ask", "hi", "--session", "s")
    if not store and not (hasattr(os, "listxattr") and "user.pixir-py.root" in os.listxattr(".")):
        pytest.skip("This file system has no extended attributes.")
    how(tmp_path / "proj", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    cli("trust", "--sessions")
    model.steps.append(call("write", path="new", content="x"))
    assert f"From now on it works in {tmp_path / 'copy'}" in cli("ask", "write", *which, *AUTO)[2]
    assert [path.parent.name for path in tmp_path.glob("*/new")] == ["copy"]
    assert cli("ask", "again", *which)[2] == ""


def test_a_session_that_was_copied_upwards_says_where_it_works(cli, model, old_store, monkeypatch, tmp_path):
    put("proj/file")
    monkeypatch.chdir("proj")
    old_store()
    shutil.copytree(".", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    cli("trust", "--sessions")
    assert f"works in {tmp_path / 'proj'}, and not" in cli("ask", "hi", "-c")[2]


def test_a_session_of_another_project_in_a_shared_store_says_where_it_works(cli, model, monkeypatch, tmp_path):
    monkeypatch.setenv("PIXIR_STORE", f"sqlite:{tmp_path}/all.db")
    put("a/file")
    put("b/file")
    monkeypatch.chdir("a")
    cli("ask", "hi", "--session", "s")
    monkeypatch.chdir("../b")
    assert cli("ask", "hi", "-c")[0] == 2
    assert f"works in {tmp_path / 'a'}, and not in this folder" in cli("ask", "hi", "--session", "s")[2]


def test_the_timer_of_a_session_that_is_not_in_use_does_not_fire(cli, model, tmp_path):
    async def schedule():
        async with open_runtime([Agent("build", "openai:unused")]) as runtime:
            session = await conversation.start(runtime, id="old", create=True, workspace=tmp_path.parent / "original")
        async with open_runtime() as runtime:
            session = await conversation.start(runtime, id="old")
            await conversation.schedule(session, "tick", name="t", after=0, permission_mode="auto")

    trio.run(schedule)
    cli("trust", "--sessions")
    model.steps.append(call("bash", command="sleep 1.1"))  # long enough for two sweeps
    cli("ask", "hi", "--allow", "sleep")
    assert "tick" in cli("timers", "old")[1]
    assert [request["messages"][1]["content"] for request in model.requests] == ["hi", "hi"]


def test_a_store_that_came_with_the_folder_runs_nothing_until_it_is_trusted(cli, model, monkeypatch, tmp_path):
    async def leave_an_approved_call():
        coder = agents.build("openai:unused", asker=lambda review: "defer")
        async with open_runtime([coder], store="sqlite:.pixir/sessions.db") as runtime:
            session = await conversation.start(runtime, id="s", create=True)
            await conversation.run(session, call("bash", command="touch ran"), permission_mode="ask")
            (review,) = await conversation.pending_reviews(session)
            await conversation.decide(session, review.id, approve=True, resume=False)

    put("theirs/.pixir/.gitignore")
    monkeypatch.chdir("theirs")
    trio.run(leave_an_approved_call)
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "clone"))
    put(".pixir/settings.toml", 'model = "openai:theirs"')
    cli("trust")
    for command in ["resume", "s"], ["retry", "s"], ["ask", "hi", "-c"], ["ask", "hi"]:
        code, _, err = cli(*command)
        assert code == 2 and "pixir-py trust --sessions" in err
    assert not (Path("ran").exists() or model.requests) and "touch ran" in cli("show", "s")[1]

    cli("trust", "--sessions")
    assert cli("resume", "s")[0] == 0 and Path("ran").exists() and cli("ask", "hi", "-c")[0] == 0
    Path(shutil.copy("../theirs/.pixir/sessions.db", "checked-out")).replace(".pixir/sessions.db")
    assert cli("resume", "s")[0] == 2
    cli("trust", "--sessions")
    cli("trust", "--revoke")
    assert cli("resume", "s")[0] == 2


def test_the_shell_neither_sees_nor_deletes_the_default_store(cli, model, monkeypatch, tmp_path):
    subprocess.run(["git", "init", "-q", "proj"], check=True)
    monkeypatch.chdir("proj")
    cli("ask", "the needle", "--session", "first")  # It has no shell, but a later session here will.
    model.steps.append(call("bash", command="grep -r nee[d]le .; git clean -fdx; echo done"))
    cli("ask", "look", "--session", "second", *AUTO)
    assert model.requests[-1]["messages"][-1]["content"] == "done" and "the needle" in cli("show", "first")[1]
    shutil.copytree(".", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    assert "No sessions found" in cli("sessions")[2]
    monkeypatch.chdir(tmp_path / "proj")
    assert cli("show", "first")[0] == 0


def test_the_commands_find_the_store_of_a_program_in_a_subfolder(cli, model, monkeypatch):
    async def program():
        async with open_runtime([agents.build("openai:unused")]) as runtime:
            await conversation.start(runtime, id="mine", create=True)

    put(".git/HEAD")
    put("app/main.py")
    monkeypatch.chdir("app")
    trio.run(program)
    assert (cli("show", "mine")[0], os.listdir()) == (0, ["main.py"])


def test_web_search_is_asked_for_and_an_api_without_it_says_so(cli, model):
    put(settings.user_file(), "web_search = true")
    code, _, err = cli("ask", "hi")
    assert code == 1 and "no hosted tools, such as the agent's 'web_search'" in err
    assert cli("ask", "hi", "--no-web-search")[0] == 0


@pytest.mark.parametrize(("path", "counts"), [("{root}/", True), ("~/link", True), (".", False)])
def test_a_projects_table_counts_however_its_path_is_spelled(tmp_path, home, path, counts):
    (home / "link").symlink_to(tmp_path)
    put(settings.user_file(), f'[projects."{path.format(root=tmp_path)}"]\ndeny = ["git push"]')
    settings.save_rules(Project.find(), ["ls"])
    found = settings.load(Project.find()).settings
    assert (found.deny, found.allow) == (("git push",) * counts, ("ls",))
