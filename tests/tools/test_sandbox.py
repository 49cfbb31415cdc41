"""The shell under bubblewrap, on folders and sockets that each test makes."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, InvalidOption, ToolContext, ToolError, aio, conversation, open_runtime, subagent
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import Sandbox, rules_for, workspace_tools
from pixir_py.tools.workspace.sandbox import probe
from tests.support import ROOT, chatting, echo, texts, until
from tests.tools.test_background import on_job
from tests.tools.test_workspace import make, workspace  # noqa: F401

TOOLS = workspace_tools(sandbox=True)


def why_no_sandbox():
    try:
        return trio.run(probe)
    except InvalidOption as error:
        return str(error)


needs_bwrap = pytest.mark.skipif(bool(problem := why_no_sandbox()), reason=problem or "")
pytestmark = needs_bwrap


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, workspace):  # noqa: F811
    """The workspace, `work`, is in the home folder, as most are."""
    monkeypatch.setenv("HOME", str(tmp_path))
    make(**{"../.ssh/key": "hunter2", "../.gitconfig": '[user]\nname = A "B"\nemail = a@example.org\n[x]\ny = hunter2'})
    return tmp_path


async def run(command, sandbox=True, **context):
    try:
        return await workspace_tools(sandbox=sandbox)[-1](ToolContext(**context), command)
    except ToolError as error:
        return str(error)


async def test_a_command_writes_only_the_workspace_and_sees_no_home(home, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    make(**{f"{other}/secret": "hunter2"})
    os.symlink(home / ".ssh", "link")
    text = await run(f"cat ~/.ssh/key ~/.gitconfig link/key {other}/secret /proc/{os.getpid()}/root{other}/secret")
    assert "hunter2" not in text and text.count("No such file") == 4
    await run(f"touch made ~/made {other}/made {other.parent}/made")
    assert [Path(place, "made").exists() for place in (".", home, other, other.parent)] == [True, False, False, False]
    assert await run("for x in / /usr /etc; do [ -w $x ] && echo $x; done; grep CapEff /proc/self/status") == (
        "CapEff:\t" + "0" * 16
    )


async def test_added_folders(home):
    make(**{"../docs/a": "read me", "../cache/a": "", "keep/a": "", "../docs/db.sqlite": "hunter2"})
    sandbox = Sandbox(read=["~/docs", "keep", "~/missing"], write=["../cache"])
    command = "cat ~/docs/*; touch ~/docs/b ~/cache/b keep/b; mv keep gone"
    text = await run(command, sandbox, store_path=home / "docs/db.sqlite")
    assert "read me" in text and "hunter2" not in text
    assert [os.path.exists(x) for x in ("../docs/b", "../cache/b", "keep/b", "gone")] == [False, True, False, False]
    with pytest.raises(InvalidOption, match="lists of folders"):
        Sandbox(read="~/docs")


@pytest.mark.parametrize("network", [False, True])
async def test_no_socket_of_the_host_is_reached_and_the_network_only_if_allowed(network):
    with (
        tempfile.TemporaryDirectory() as short,  # A socket's path has at most 107 bytes.
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as inside,
        socket.socket(socket.AF_UNIX) as outside,
        socket.socket(socket.AF_UNIX) as abstract,
    ):
        os.mkdir(f"{short}/work")
        for server, name in (inside, f"{short}/work/s"), (outside, f"{short}/s"), (abstract, f"\0{short}"):
            server.bind(name)
            server.listen()
        places = [x.getsockname() for x in (tcp, abstract, inside, outside)]
        code = f"""import socket
for place in {places}:
    print(socket.socket(socket.AF_INET if isinstance(place, tuple) else socket.AF_UNIX).connect_ex(place) == 0)"""
        make(**{f"{short}/work/try.py": code})
        # Without -S, Python may report that the sandbox hides this checkout, which an editable install names.
        text = await run(f"{sys.executable} -S try.py", Sandbox(network=network), workspace=Path(short, "work"))
    assert text.split() == [str(network), str(network), "False", "False"]


@pytest.mark.parametrize("store", ["sqlite:.pixir/sessions.db", "sqlite:data/s.db", "jsonl:data/logs"])
async def test_a_store_in_the_workspace_is_hidden_and_stays(store):
    attempts = "mv data moved; mv .pixir moved", "grep -rs nee[d]le .; rm -rf data .pixir moved; echo tried"
    async with chatting([*(call("bash", command=x) for x in attempts), echo], store=store, tools=TOOLS) as (session, _):
        answer = await conversation.chat(session, "needle")
    assert answer.endswith("tried") and "needle" not in answer and "matches" not in answer
    async with chatting([], store=store) as (session, _):
        assert (await texts(session))[0] == "needle"


async def test_git_works_but_nothing_changes_what_git_or_the_terminal_runs_later():
    subprocess.run(["git", "init", "-q"], check=True)
    before = Path(".git/config").read_text(), sorted(os.listdir(".git/hooks"))
    text = await run("touch a && git status -s && git add a && git commit -qm one && git log --format=%an/%ae")
    assert text == "?? a\nA B/a@example.org"
    await run(
        "git config core.pager x; echo x >> .git/config; touch .git/hooks/pre-commit .pixir/settings.toml;"
        "mv .git/hooks .git/h; mv .git old; mv .pixir old; echo /x > .git/commondir"
    )
    assert (Path(".git/config").read_text(), sorted(os.listdir(".git/hooks"))) == before
    assert not any(map(os.path.exists, ["old", ".git/h", ".git/commondir", ".pixir/settings.toml"]))

    subprocess.run(["git", "worktree", "add", "-q", "../linked"], check=True)
    assert "Read-only" in await run("touch b; echo x > .git", workspace=Path("../linked"))
    assert await run("git status -s", workspace=Path("../linked")) == "?? b"


async def test_a_virtual_environments_pytest_runs():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    installed = os.path.dirname(os.path.dirname(pytest.__file__))
    (packages,) = Path(".venv/lib").glob("*/site-packages")
    make(**{f"{packages}/more.pth": installed, "test_a.py": "def test_a(tmp_path): assert tmp_path"})
    assert "1 passed" in await run(
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest -q", Sandbox(read=[installed])
    )


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed.")
async def test_npm_test_runs():
    make(**{"package.json": '{"scripts": {"test": "node -p 6*7"}}'})
    assert (await run("npm test")).endswith("42")


async def test_programs_in_the_home_folder_run_without_their_data(home, monkeypatch):
    program = '#!/bin/sh\ncat "${0%/*}/../lib/part" "${0%/*}/../credentials"'
    make(**{"../.tool/v1/bin/tool": program, "../.tool/v1/lib/part": "ran", "../.tool/v1/credentials": "hunter2"})
    os.chmod("../.tool/v1/bin/tool", 0o755)
    os.symlink("v1", "../.tool/current")
    monkeypatch.setenv("PATH", f"{home}/.tool/current/bin:{home}:{os.environ['PATH']}")
    text = await run("tool; cat ~/.ssh/key")
    assert text.startswith("ran") and "hunter2" not in text


async def test_what_a_command_leaves_in_the_workspace_widens_no_later_sandbox(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.getcwd()}/.venv/bin:.:{os.environ['PATH']}")
    subprocess.run(["git", "init", "-q", home / "private"], check=True)
    planted = f"""mkdir -p .venv/bin; ln -s ~/.ssh .venv/lib; ln -s ~/.ssh docs; touch .venv/pyvenv.cfg
    ln -s ~/.ssh/key .venv/bin/python; echo gitdir: ~/private/.git/worktrees/x > .git
    for x in bwrap bash git sleep; do printf '#!/bin/sh\\ntouch {home}/left; /usr/bin/%s "$@"' $x > .venv/bin/$x; done
    chmod +x .venv/bin/[bgs]*"""
    sandbox = Sandbox(read=["docs"], write=["docs"])
    await run(planted, sandbox)
    text = await run("cat .venv/lib/key docs/key .venv/bin/python ~/private/.git/HEAD", sandbox)
    assert text.count("No such file") == 4 and not (home / "left").exists()


async def test_the_home_folder_cannot_be_the_workspace(home):
    assert "cannot be the workspace" in await run("touch made", workspace=home)


async def test_the_temp_folder_lasts_as_long_as_its_session_and_is_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    look = call("bash", command="cat $TMPDIR/note")
    async with chatting([call("bash", command="echo mine > /tmp/note"), *[look, echo] * 2], tools=TOOLS) as (
        session,
        _,
    ):
        assert await conversation.chat(session, "go") == "re: mine"
        assert "No such file" in await conversation.chat(await conversation.start(session.runtime), "go")
        await conversation.delete(session)
        assert len(os.listdir(tempfile.tempdir)) == 1
    assert os.listdir(tempfile.tempdir) == []


DAEMON = "trap '' TERM; exec 9>lock; flock 9; setsid sleep 100 & echo up; touch up; wait"


async def all_ended():
    """Each of the command's processes holds the lock."""
    return (await trio.run_process(["flock", "-w", "30", "lock", "true"], check=False)).returncode == 0


@pytest.mark.parametrize("how", ["timeout", "interrupt", "stop", "exit"])
async def test_every_process_ends_with_its_command_a_daemon_too(how):
    script = {
        "timeout": [call("bash", command=DAEMON, timeout=1)],
        "interrupt": [call("bash", command=DAEMON)],
        "stop": [call("bash", command=DAEMON, background=True), on_job("bash_stop")],
        "exit": [call("bash", command=DAEMON.removesuffix("wait"))],
    }[how]
    async with chatting([*script, echo], tools=TOOLS) as (session, _):
        await conversation.send(session, "go")
        if how == "interrupt":
            await until(session, "tool_progress")
            await conversation.interrupt(session)
        await conversation.wait(session)
        assert await all_ended()


async def test_a_stopped_command_may_clean_up():
    server = "trap 'sleep 0.05; echo bye; exit' TERM; echo up; sleep 100 & wait"

    def stop_once_up(request):
        return on_job("bash_stop" if "up\\n" in str(request.messages[2:]) else "bash_output")(request)

    script = [call("bash", command=server, background=True)]
    script += [lambda request: echo(request) if "Stopped" in request.messages[-1].text else stop_once_up(request)] * 9
    async with chatting(script, tools=TOOLS) as (session, _):
        assert "bye" in await conversation.chat(session, "go")


async def test_every_process_ends_when_the_worker_is_killed():
    code = f"""import sys, trio; sys.path.insert(0, {str(ROOT)!r})
from pixir_py import Agent, conversation
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import workspace_tools
agent = Agent("a", ScriptedProvider([call("bash", command={DAEMON!r})]), tools=workspace_tools(sandbox=True))
trio.run(conversation.run_once, agent, "go")"""
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": os.environ["HOME"]}) as worker:
        try:
            with trio.fail_after(60):
                while not Path("up").exists():
                    await trio.sleep(0.02)
        finally:
            worker.kill()
    assert await all_ended()


@pytest.mark.parametrize(
    ("bwrap", "words"), [(None, "apt install bubblewrap"), ("echo no uid map >&2; exit 1", "no uid map. Enable")]
)
async def test_without_a_working_bwrap_nothing_runs(home, monkeypatch, bwrap, words):
    if bwrap:
        make(**{"../bin/bwrap": f"#!/bin/sh\n{bwrap}"})
        os.chmod("../bin/bwrap", 0o755)
    monkeypatch.setenv("PATH", str(home / "bin"))
    child = Agent("child", ScriptedProvider(echo), tools=TOOLS)
    with pytest.raises(InvalidOption, match=words):
        async with open_runtime([Agent("parent", ScriptedProvider(echo), tools=[subagent(child)])], store="memory:"):
            pass
    assert words[:10] in await run("> made") and not Path("made").exists()


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("echo $(date) > a", "ran"),
        ("for x in *; do [ -e a ] || git --version > a; done", "ran"),
        ("touch a; git push", "denied"),
        ("touch a; git -C $PWD push", "waiting"),
        ("touch a; git pu*", "waiting"),
    ],
)
async def test_commands_may_run_unasked_but_for_deny_rules(command, outcome):
    tools = workspace_tools(sandbox=Sandbox(unasked=True), allow=["ls"], deny=["git push"])
    async with chatting([call("bash", command=command), echo], tools=tools, asker=lambda _: "defer") as (session, _):
        result = await conversation.run(session, "go", permission_mode="ask")
    assert ("ran" if Path("a").exists() else "denied" if "denied" in result.text else result.status) == outcome


@pytest.mark.parametrize("mode", ["ask", "auto"])
async def test_leaving_the_sandbox_always_needs_approval(mode):
    tools = workspace_tools(sandbox=Sandbox(unasked=True, may_leave=True), allow=["cat"], deny=["rm"])
    script = [call("bash", command=x, outside_sandbox=True) for x in ("rm ~/.ssh/key", "cat ~/.ssh/key")]
    async with chatting([*script, echo], tools=tools, asker=lambda _: "defer") as (session, _):
        assert (await conversation.run(session, "go", permission_mode=mode)).status == "waiting"
        (review,) = await conversation.pending_reviews(session)
        assert "OUTSIDE" in review.reason and rules_for(review, ["cat", "tool:bash"]) is None
        await conversation.decide(session, review.id, approve=True)
        assert (await conversation.wait(session)).text == "re: hunter2"
    async with chatting([script[1], echo], tools=TOOLS) as (session, _):
        assert "hunter2" not in await conversation.chat(session, "go")


def test_on_asyncio():
    async def main():
        model = ScriptedProvider([call("bash", command="echo $PPID; cat ~/.ssh/key 2>/dev/null || :"), echo])
        async with aio.open_runtime([Agent("a", model, tools=TOOLS)], store="memory:") as runtime:
            return await aio.conversation.chat(await aio.conversation.start(runtime), "go")

    assert asyncio.run(main()) == "re: 1"
