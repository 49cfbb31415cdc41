import contextlib
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Hooks, InvalidOption, ToolContext, ToolError, agents, conversation, open_runtime, subagent
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user, default_store, trust_store, workspace_tools
from pixir_py.tools.workspace import disk
from pixir_py.tools.workspace.command_rules import CommandRules
from tests.support import chatting, echo, picture, texts, until

TOOLS = {tool.name: tool for tool in workspace_tools()}


@pytest.fixture(autouse=True)
def workspace(isolated, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def use(name, **arguments):
    return TOOLS[name]._bind(arguments, ToolContext())()


def make(**files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_reading_by_lines_with_limits():
    make(
        a=b"\xef\xbb\xbfone\r\ntwo\xe2\x80\xa8\x0c\r\nthree",
        long="x\n" * 2001,
        blob=b"\0\1",
        empty="",
        **{"p.png": picture()},
    )
    assert use("read", path="a") == "1\tone\n2\ttwo\u2028\x0c\n3\tthree"
    assert use("read", path="a", start=3, end=99) == "3\tthree"
    assert use("read", path="long").endswith("Go on with start=2001.)") and "empty" in use("read", path="empty")
    assert use("read", path="p.png").media_type == "image/png"
    os.mkfifo("pipe")
    for arguments in {"path": "blob"}, {"path": "pipe"}, {"path": "nope"}, {"path": "."}, {"path": "a", "start": 4}:
        with pytest.raises(ToolError):
            use("read", **arguments)


@pytest.mark.parametrize(
    "path",
    ["../secret", "../work2/secret", "link", "out/secret", "dangling", "sub/../../secret", "/etc/hostname", "a\0"],
)
def test_no_file_tool_leaves_the_workspace(tmp_path, path):
    make(**{"../secret": "hidden", "../work2/secret": "hidden", "sub/a": "a"})
    for name, target in ("link", "../secret"), ("out", ".."), ("dangling", "../made"):
        os.symlink(target, name)
    extra = {
        "write": {"content": "x"},
        "edit": {"old": "hidden", "new": "x"},
        "glob": {"pattern": "*"},
        "grep": {"pattern": "."},
    }
    for name in "read", "write", "edit", "ls", "glob", "grep":
        with pytest.raises(ToolError, match=r"outside the workspace|not a path"):
            use(name, path=path, **extra.get(name, {}))
    assert (use("grep", pattern="hidden"), (tmp_path / "secret").read_text()) == ("(Nothing was found.)", "hidden")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("store", "path"),
    [("sqlite:s.db", "s.db"), ("sqlite:s.db", "s.db-wal"), ("sqlite:s.db", "link"), ("jsonl:logs", "logs/new.jsonl")],
)
async def test_no_file_tool_touches_the_store(store, path):
    os.symlink("s.db", "link")
    script = [[call("write", path=path, content="x"), call("read", path=path), call("grep", pattern="needle")], "ok"]
    async with chatting(script, store=store, tools=TOOLS.values()) as (session, _):
        await conversation.chat(session, "needle")
        assert ["session store" in text or "Nothing" in text for text in (await texts(session))[2:5]] == [True] * 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"x\none\ntwo\ny", b"x\n1\n\xc3\xa9\n2\ny"),
        (b"\xef\xbb\xbfx\r\none\r\ntwo\r\ny\r\n", b"\xef\xbb\xbfx\r\n1\r\n\xc3\xa9\r\n2\r\ny\r\n"),
        (b"caf\xe9\none\ntwo", b"caf\xe9\n1\n\xe9\n2"),
        (b"a\nb\r\none\r\ntwo\nc\r", b"a\nb\r\n1\r\n\xc3\xa9\r\n2\nc\r"),
        ("one\r\ntwo".encode("utf-16"), "1\r\né\r\n2".encode("utf-16")),
    ],
)
def test_an_edit_leaves_all_else_byte_for_byte(before, after):
    make(a=before)
    os.chmod("a", 0o751)
    use("edit", path="a", old="one\ntwo", new="1\né\n2")
    assert (Path("a").read_bytes(), os.stat("a").st_mode & 0o777, os.listdir()) == (after, 0o751, ["a"])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("z", "", "nowhere"), ("aa", "", "several places"), ("", "x", "empty"), ("aaa", "😀", "cannot hold")],
)
def test_an_edit_that_cannot_be_made_says_so(old, new, words):
    make(a=b"aaa\xe9")
    with pytest.raises(ToolError, match=words):
        use("edit", path="a", old=old, new=new)
    assert Path("a").read_bytes() == b"aaa\xe9"


JAPANESE, FRENCH = "# 設定ファイルを読み込む①\n名前 = '太郎'\n", "Prix : 10 € pour le café\nTotal : 20 €\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("encoding", "text", "old", "new"),
    [
        ("cp932", JAPANESE, "太郎", "花子"),
        ("cp1252", FRENCH, "20 €", "30 € à payer"),
        ("cp1251", "# Привет, мир\nимя = 1\n", "имя", "число"),
        *[(name, "\ufeff" + FRENCH, "20 €", "😀") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")],
        ("utf-16-le", FRENCH, "20 €", "30 €"),
        *[("utf-8", f"{start}\nx = 1\n", "1", "'日本'") for start in ("plain", "BMW", "→±§¶", "\x1b[0m\x1b[4m")],
    ],
)
def test_a_file_keeps_its_encoding_mark_and_line_ends(encoding, text, old, new, newline):
    wanted = text.removeprefix("\ufeff").replace(old, new)
    for name, arguments in ("edit", {"old": old, "new": new}), ("write", {"content": wanted}):
        make(a=text.replace("\n", newline).encode(encoding))
        assert old in use("read", path="a") and old in use("grep", pattern=old)
        use(name, path="a", **arguments)
        assert Path("a").read_bytes() == text.replace(old, new).replace("\n", newline).encode(encoding)


@pytest.mark.parametrize(("data", "new"), [(JAPANESE.encode("cp932"), "é€"), (FRENCH.encode("cp1252"), "日本")])
def test_write_refuses_what_the_encoding_cannot_hold(data, new):
    make(a=data)
    with pytest.raises(ToolError, match="cannot hold"):
        use("write", path="a", content=new)
    assert Path("a").read_bytes() == data


def test_a_character_with_two_spellings_keeps_its_bytes():
    head = JAPANESE.encode("cp932") + b"\x87\x90\xfa\x40\n"
    assert head.decode("cp932").encode("cp932") != head
    make(a=head + b"x = 1\n" + head)
    use("edit", path="a", old="x = 1", new="x = 2")
    assert Path("a").read_bytes() == head + b"x = 2\n" + head


@pytest.mark.parametrize(
    ("content", "after"),
    [("A\nb\nc\nd\nE\n", b"A\r\nb\nc\r\nd\rE\r\n"), ("a\r\nb\n", b"a\r\nb\n"), ("", b"")],
)
def test_write_keeps_mixed_line_ends_unless_it_gives_its_own(content, after):
    make(a=b"a\r\nb\nc\r\nd\re\r\n")
    use("write", path="a", content=content)
    assert Path("a").read_bytes() == after


def test_an_edit_to_any_bytes_changes_only_its_match_or_is_refused():
    chance, made = random.Random(21), 0
    pieces = [b"\r\n", b"\n", b"\r", b" word ", b"\xff", b"\x81", b"\xa4\xa2", "é€".encode(), "表".encode("cp932")]
    for _ in range(150):
        head, tail = (b"".join(chance.choices(pieces, k=chance.randrange(8))) for _ in range(2))
        make(a=head + b" <old> " + tail)
        with contextlib.suppress(ToolError):
            use("edit", path="a", old="<old>", new="<newer>")
            made += 1
            assert Path("a").read_bytes() == head + b" <newer> " + tail
            continue
        assert Path("a").read_bytes() == head + b" <old> " + tail
    assert made > 140


def test_patterns_may_have_braces():
    make(**dict.fromkeys(["a.ts", "src/b.tsx", "src/c.js", "lib/d.js", "{x}"], "needle"))
    assert use("glob", pattern="**/*.{ts,tsx}").split() == ["a.ts", "src/b.tsx"]
    assert use("grep", pattern="needle", glob="{./lib/*,src/*.{js,py}}").split() == [
        "lib/d.js:1:needle",
        "src/c.js:1:needle",
    ]
    assert use("glob", pattern="{x}") == "{x}"
    for pattern in "{a,b}" * 30, "{1..99999999999}", "{a," * 2000 + "}" * 2000, "{" * 100_000:
        with pytest.raises(ToolError, match="Simplify"):
            use("glob", pattern=pattern)


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    use("write", path="new/folder/a", content="old")
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        use("write", path="new/folder/a", content="new")
    assert [(path.name, path.read_text()) for path in Path("new/folder").iterdir()] == [("a", "old")]


async def test_parallel_edits_to_one_file_all_land():
    make(a="".join(f"<{n}>" for n in range(30)))
    async with chatting(
        [[call("edit", path="a", old=f"<{n}>", new="x") for n in range(30)], "ok"], tools=TOOLS.values()
    ) as (session, _):
        await conversation.chat(session, "go")
    assert Path("a").read_text() == "x" * 30


def test_a_backwards_range_is_skipped_in_gitignore_and_refused_as_a_pattern():
    make(**{".gitignore": "[a-Z]*.tmp\n*.log\n", "a.py": "", "a.log": ""})
    assert use("ls").split() == [".gitignore", "a.py"]
    with pytest.raises(ToolError, match="is not a file pattern"):
        use("glob", pattern="[a-Z]*.py")


def test_the_last_line_of_a_long_gitignore_counts():
    make(**{".gitignore": "".join(f"made_{n}.txt\n" for n in range(2000)), "made_1999.txt": "", "a.py": ""})
    assert use("ls").split() == [".gitignore", "a.py"]


def test_finding_follows_gitignore_as_git_does():
    ignores = {".gitignore": "\ufeff*.log\r\n\r\nbuild/\r\n/top.py\r\n!\r\n", "src/.gitignore": "!keep.log\ngen_*\n"}
    make(
        **ignores,
        **dict.fromkeys(
            ["a.py", "top.py", "x.log", "build/b.py", "src/top.py", "src/keep.log", "src/gen_c.py", "src/d/e.py"],
            "needle\n",
        ),
    )
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.run(
        ["git", "ls-files", "-o", "--exclude-standard"], capture_output=True, text=True, check=True
    ).stdout
    assert sorted(use("glob", pattern="*").split()) == sorted(listed.split())
    assert use("glob", pattern="src/**/*.py").split() == ["src/top.py", "src/d/e.py"]
    assert use("ls", path="src").split() == [".gitignore", "d/", "keep.log", "top.py"]
    assert use("grep", pattern="ne+dle", path="src", glob="*.log") == "src/keep.log:1:needle"


def test_random_rules_leave_the_files_that_git_lists():
    folders = ["", "a/", "a/b/", "b/", "b/a/", "a/b/a/"]
    make(**{folder + name: "" for folder in folders for name in ("x.py", ".env", "c", "d ")})
    subprocess.run(["git", "init", "-q"], check=True)
    rules = [
        "*",
        "*/",
        "/*",
        "**",
        "*.py",
        ".env",
        "a",
        "a/",
        "/a/",
        "a/**",
        "a/**/",
        "a/*",
        "**/b",
        "a/**/x.py",
        "b/a",
    ]
    rules += ["c/", "c  ", "d\\ ", "[ab]", "?", "#c", "/", ""]
    choose = random.Random(0)
    for _ in range(150):
        lines = {x: [choose.choice(["", "!"]) + y for y in choose.choices(rules, k=3)] for x in ("", "a/")}
        make(**{f"{folder}.gitignore": "\n".join(some) for folder, some in lines.items()})
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True).splitlines()
        assert sorted(use("glob", pattern="*").splitlines()) == (sorted(listed) or ["(Nothing was found.)"]), lines


@pytest.mark.parametrize("is_known", [True, False])
async def test_a_write_does_not_count_what_a_read_in_its_own_reply_has_shown(is_known):
    read, write = call("read", path="a"), call("write", path="a", content="new")
    make(a="old")
    async with chatting([read, "Read.", [read, write], echo, write, echo], tools=TOOLS.values()) as (session, _):
        await conversation.chat(session, "Look.")
        make(a="old" if is_known else "the user's")
        assert ("before you had the result" in await conversation.chat(session, "Write.")) != is_known
        assert Path("a").read_text() == ("new" if is_known else "the user's")
        assert "Wrote" in await conversation.chat(session, "Again.")


async def test_a_write_does_not_count_a_read_that_an_edit_has_dropped():
    read, write = call("read", path="a"), call("write", path="a", content="new")
    async with chatting([read, echo, read, echo, write, echo], tools=TOOLS.values()) as (session, _):
        for text in "old", "the user's":
            make(a=text)
            await conversation.chat(session, "Look.")
        await conversation.send(session, "Write.", replace_from=4)
        assert "Read it first" in (await conversation.wait(session)).text and Path("a").read_text() == "the user's"


@pytest.mark.parametrize(("pattern", "words"), [("(", "not a regular expression"), (r"(a|aa)+\1$", "too long")])
def test_a_bad_or_endless_pattern_is_an_error(monkeypatch, pattern, words):
    monkeypatch.setattr("pixir_py.tools.workspace.search._SECONDS_PER_LINE", 0.01)
    make(a="a" * 100 + "!")
    with pytest.raises(ToolError, match=words):
        use("grep", pattern=pattern)


async def test_bash_has_no_input_and_no_keys_and_reports_failure(monkeypatch):
    for name in "OPENAI_API_KEY", "PIXIR_STORE", "PGPASSWORD":
        monkeypatch.setenv(name, "hunter2")
    assert (
        await use("bash", command="cat; pwd; echo key=$OPENAI_API_KEY$PIXIR_STORE$PGPASSWORD >&2")
        == f"{os.getcwd()}\nkey="
    )
    with pytest.raises(ToolError, match=r"bad \ufffd\n\[Exit code 3"):
        await use("bash", command=r"printf 'bad \xff'; exit 3")


async def test_bash_reads_to_the_end():
    text = await use("bash", command="echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo; echo last")
    assert text == f"first\n{'x' * 5_000_000}\nlast"
    with pytest.raises(ToolError, match="Timed out"):
        await use("bash", command="yes", timeout=0.1)


async def gone(pid):
    with trio.fail_after(30):
        while subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip("Zs+ \n"):
            await trio.sleep(0.01)
    return True


async def test_a_child_that_keeps_the_pipe_open_does_not_hold_the_call():
    assert await gone(await use("bash", command="sleep 100 & echo $!"))


async def test_bash_streams_its_output_and_an_interrupt_ends_its_whole_group():
    command = "trap '' TERM; (sleep 100 & echo $! $$; wait) | cat"
    async with chatting([call("bash", command=command), echo], tools=TOOLS.values()) as (session, _):
        await conversation.send(session, "go")
        progress = await until(session, "tool_progress")
        assert await conversation.interrupt(session)
        assert [await gone(pid) for pid in progress.text.split()] == [True, True] and progress.seq is None


async def test_a_wrapper_goes_in_front_of_the_shell():
    bash = workspace_tools(wrapper=["env", "WHERE={workspace}"])[-1]
    assert await bash(ToolContext(), "echo $WHERE") == os.getcwd()


@pytest.mark.parametrize(
    ("command", "with_allow", "deny_only"),
    [
        ("git status", "allow", None),
        ("git  'sta'tus -s *.py && ls | ls; ls \"a;b\"\n", "allow", None),
        *[(f"git status {tail}", "allow", None) for tail in ("2>&1", "2>&1 | ls", ">/dev/null 2>&1; ls", ">&2")],
        *[(f"git status {tail}", "ask", "ask") for tail in ("2>&1x", ">&x", ">/dev/null/../x", "2>&1 >x", "2>&1$X")],
        ("git 2>&1 push", "deny", "deny"),
        ("git statusx", "ask", None),
        ("git status; touch x", "ask", None),
        ("git status & touch x", "ask", None),
        ("git status\ntouch x", "ask", None),
        ("./git status", "ask", None),
        *[
            (f"git status {tail}", "ask", "ask")
            for tail in ("$(touch x)", "`touch x`", "> x", "<(touch x)", '"$X"', "'open", "{a,b}", "# ' \ntouch x #'")
        ],
        ("/usr/bin/git p?sh", "ask", "ask"),
        *[(command, "ask", "ask") for command in ("X=1 git status", "r? x", "git p*", "bash -c 'touch x'", "r\\\nm x")],
        *[
            (c, "deny", "deny")
            for c in (
                "git status; rm -rf x",
                "X=1 rm x",
                "/bin/rm x",
                "r''m x",
                "$'rm' x",
                "\\rm x",
                "sudo -u a rm x",
                "ls $(rm x)",
                "git push -f",
            )
        ],
    ],
)
def test_rules(command, with_allow, deny_only):
    assert [CommandRules(allow, ["rm", "git push"])({"command": command}) for allow in (["git status", "ls"], [])] == [
        with_allow,
        deny_only,
    ]


@pytest.mark.parametrize(
    ("command", "mode", "outcome"),
    [
        ("touch a", "ask", "ran"),
        ("touch a", "read_only", "denied"),
        ("touch a; rm b", "auto", "denied"),
        ("touch a; pwd", "auto", "waiting"),
        ("touch a; pwd", "ask", "denied"),
    ],
)
async def test_rules_come_right_after_read_only(command, mode, outcome):
    async with chatting([call("bash", command=command), echo], tools=workspace_tools(allow=["touch"], deny=["rm"])) as (
        session,
        _,
    ):
        result = await conversation.run(session, "go", permission_mode=mode)
    assert ("ran" if Path("a").exists() else "denied" if "denied" in result.text else result.status) == outcome
    with pytest.raises(InvalidOption):
        workspace_tools(allow="ls")


@pytest.mark.parametrize("name", ["allow", "deny", "wrapper", "env"])
def test_the_lists_of_a_shell_hold_strings_and_can_be_read_twice(name):
    for wrong in [["git", "status"]], [Path("/usr/bin/env")], iter(["env"]):
        with pytest.raises(InvalidOption, match="must be a list"):
            workspace_tools(**{name: wrong})


@pytest.mark.parametrize(("make_agent", "count"), [(agents.build, 10), (agents.plan, 4)])
async def test_the_ready_agents_read_agents_md(make_agent, count):
    model = ScriptedProvider(echo)
    make(**{"AGENTS.md": "\ufeffUse tabs.\r\n", "../secret": "hidden"})
    await conversation.run_once(make_agent(model), "hi")
    os.remove("AGENTS.md")
    os.symlink("../secret", "AGENTS.md")
    await conversation.run_once(make_agent(model), "hi")
    first, second = model.requests
    assert (first.instructions.endswith("\n\nUse tabs."), len(first.tools), "hidden" in second.instructions) == (
        True,
        count,
        False,
    )


async def test_claude_md_counts_where_there_is_no_agents_md():
    model = ScriptedProvider(echo)
    for name in "CLAUDE.md", "AGENTS.md":
        make(**{name: f"Größe: 5 € für {name}\r\n".encode("cp1252")})
        await conversation.run_once(agents.plan(model), "hi")
        assert model.requests[-1].instructions.endswith(f"{name}:\n\nGröße: 5 € für {name}")


async def test_build_explores_through_its_hooks_and_can_ask_the_user():
    class Redact(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("hunter2", "***")

    parent = [call("bash", command="echo hunter$((2)) > a"), call("explore", task="look")]
    child = [call("read", path="a"), call("write", path="a", content="")]
    model = ScriptedProvider([parent, child, "seen", call("ask_user", question="Which?"), echo])
    agent = agents.build(model, hooks=[Redact()], tools=[ask_user], permission_mode="auto")
    async with open_runtime([agent], store="memory:") as runtime:
        session = await conversation.start(runtime)
        assert (await conversation.run(session, "go")).status == "waiting"
        (question,) = await conversation.pending_waits(session)
        await conversation.resolve(session, question.id, "This.")
        assert (await conversation.wait(session)).text == "re: This."
    read, written = (message.text for message in model.requests[2].messages[-2:])
    assert read == "1\t***" and "no tool named 'write'" in written


async def test_a_thread_can_report_progress():
    def slow(ctx: ToolContext) -> str:
        ctx.progress("half")
        return "done"

    async with chatting([call("slow"), "ok"], tools=[slow]) as (session, _):
        events = (await conversation.run(session, "go")).events
    assert [event.type for event in events if event.type.startswith("tool")] == [
        "tool_started",
        "tool_progress",
        "tool_result",
    ]


SECRETS = {
    **dict.fromkeys(["DATABASE_URL", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "MYSQL_PWD"], "x"),
    **dict.fromkeys(["SENTRY_DSN", "npm_config__authToken", "DB_PASS", "STRIPE_KEY_2", "SLACK_WEBHOOK_URL"], "x"),
    "CACHE": "redis://:hunter2@localhost",
    "MIRROR": "https://me:hunter2@localhost/simple",
    "LEGACY": "Server=db;Password=hunter2",
    "DEPLOY": "-----BEGIN OPENSSH PRIVATE KEY-----\nabc",
    "CI_THING": "ghp_" + "a" * 36,
    "GIT_CONFIG_VALUE_0": "Authorization: basic abc",
}
HARMLESS = {
    **dict.fromkeys(["TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "KEYBOARD", "PYTHONPATH"], "x"),
    "API_URL": "https://localhost:8000/a@b",
    "REMOTE": "ssh://git@localhost/repo",
}


@pytest.mark.parametrize(("env", "named"), [((), set()), (["DB_PASS", "AWS_*"], {"DB_PASS", *list(SECRETS)[2:4]})])
async def test_bash_inherits_no_secret_unless_it_is_named(monkeypatch, env, named):
    git = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraheader"}
    for name, value in (SECRETS | HARMLESS | git).items():
        monkeypatch.setenv(name, value)
    names = await workspace_tools(env=env)[-1](ToolContext(), "git config -l >/dev/null && compgen -e")
    assert set(names.split()) & {*SECRETS, *HARMLESS} == {*HARMLESS, *named}
    for wrong in "DB_PASS", {"DB_PASS": "x"}, ["DB_PASS=x"]:
        with pytest.raises(InvalidOption, match="names of variables"):
            workspace_tools(env=wrong)


def test_the_default_store_is_outside_the_project_if_any_agent_has_a_shell():
    inside, model = f"sqlite:{Path.cwd()}/.pixir/sessions.db", ScriptedProvider(echo)
    outside, coder = default_store(None), agents.build(model)
    assert outside.startswith(f"sqlite:{os.environ['XDG_DATA_HOME']}/pixir-py/") and outside != default_store(
        None, ".."
    )
    assert default_store() == default_store([agents.plan(model)]) == inside
    assert default_store([coder]) == default_store([Agent("boss", model, tools=[subagent(coder)])]) == outside
    assert default_store([Agent("lazy", model, lazy_tools=workspace_tools())]) == outside
    make(**{outside.removeprefix("sqlite:"): ""})
    assert default_store() == outside
    make(**{".pixir/sessions.db": ""})
    assert default_store(check=False) == default_store(None, check=False) == inside


def git(*words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words], check=True)


def clone(mode):
    git("init", "-q", "theirs")
    git("-C", "theirs", "add", "-f", ".pixir/sessions.db")
    git("-C", "theirs", "commit", "-qm", "A store")
    git("clone", "-q", "theirs", "ours")
    os.chmod("ours/.pixir/sessions.db", mode)


def unpack():
    os.utime("theirs/.pixir/sessions.db", (1e9, 1e9))
    subprocess.run(["tar", "-xf", shutil.make_archive("all", "tar", "theirs"), "-C", "ours"], check=True)


ARRIVALS = {
    "a clone": lambda: clone(0o644),
    "a clone under a private umask": lambda: clone(0o600),
    "a checkout without git": lambda: (clone(0o644), shutil.rmtree("ours/.git")),
    "an archive": unpack,
}


@pytest.mark.parametrize("arrive", ARRIVALS)
async def test_no_program_uses_a_store_that_came_with_its_folder_until_it_is_trusted(arrive):
    async def sessions(folder, **settings):
        with contextlib.chdir(folder):
            async with open_runtime(**settings) as runtime:
                return [info.id for info in await conversation.list_sessions(runtime)]

    os.mkdir("theirs"), os.mkdir("ours")
    with contextlib.chdir("theirs"):
        async with open_runtime(plain := [Agent("plain")]) as runtime:
            await conversation.start(runtime, id="s", create=True)
    with_shell = [{"agents": [agents.build(ScriptedProvider(echo))]}, {"agent_for": lambda info: None}]
    assert await sessions("theirs", agents=plain) == ["s"]
    for settings in with_shell:
        with pytest.raises(InvalidOption, match="may have come with the folder"):
            await sessions("theirs", **settings)

    ARRIVALS[arrive]()
    for settings in {}, {"agents": plain}, *with_shell:
        trust_store("ours", trusted=False)
        with pytest.raises(InvalidOption, match="may have come with the folder"):
            await sessions("ours", **settings)
        trust_store("ours")
        assert await sessions("ours", **settings) == ["s"]


def test_trust_does_not_pass_to_a_store_that_is_unpacked_over_the_trusted_one():
    make(**{".pixir/sessions.db": "ours"})
    trust_store()
    (record,) = disk.data_folder().glob("trusted/*")
    os.utime(record, (1.5e9, 1.5e9))
    assert default_store(None)
    make(**{".pixir/sessions.db": "theirs"})
    os.utime(".pixir/sessions.db", (1e9, 1e9))
    with pytest.raises(InvalidOption, match="may have come with the folder"):
        default_store(None)


def test_no_file_tool_touches_a_default_store_that_is_not_in_use(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("data"))
    stores = [default_store(None, "other").removeprefix("sqlite:"), ".pixir/sessions.db", "data/pixir-py/mcp/a.json"]
    stores += [".pixir/sessions.db-search", ".pixir/sessions.db-search-wal"]
    make(**dict.fromkeys(stores, "needle"))
    assert use("grep", pattern="needle") == "(Nothing was found.)"
    for path in stores:
        with pytest.raises(ToolError, match="session store"):
            use("read", path=path)


def test_every_tool_says_when_an_encoding_is_a_guess_and_takes_the_right_one():
    make(a="£5\n".encode("cp1252"))
    results = use("read", path="a"), use("grep", pattern="5"), use("edit", path="a", old="5", new="6")
    assert all("a is not UTF-8. It was read as" in result for result in results)
    assert use("edit", path="a", old="£6", new="€7", encoding="windows-1252") == "Edited a."
    assert (use("read", path="a", encoding="cp1252"), Path("a").read_bytes()) == ("1\t€7", b"\x807\n")
    for wrong in "klingon", "base64", "a\0":
        with pytest.raises(ToolError, match="no encoding"):
            use("read", path="a", encoding=wrong)


@pytest.mark.parametrize("start", ['<meta charset="windows-1252">', "# coding: latin-1", "~{<:Ky2;S{#,~}", "+AGE-"])
def test_valid_utf8_is_utf8_whatever_it_mentions(start):
    make(a=f"{start}\nold\n")
    assert use("edit", path="a", old="old", new="é") == "Edited a."
    assert Path("a").read_bytes() == f"{start}\né\n".encode()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="Only Linux has the sandbox.")
def test_a_link_that_appears_after_a_path_was_checked_is_not_followed(tmp_path):
    make(**{"../out/a": "hidden"})
    os.symlink("../out", "folder")
    os.symlink("../out/a", "file")
    for checked in Path.cwd() / "folder/a", Path.cwd() / "file":
        with pytest.raises((ToolError, OSError)):
            disk.load(checked, "a")
        with contextlib.suppress(ToolError):
            disk.save(checked, b"x")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["hidden"]


def test_a_search_never_passes_over_what_was_asked_for_in_silence(monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 10_000)
    make(**{".gitignore": "build/", "build/in/a.js": "needle", "#b.py": "needle", "src/c.py": "needle"})
    assert use("ls", path="build") == "in/"
    assert use("grep", pattern="needle", path="build/in") == "build/in/a.js:1:needle"
    assert [use("glob", pattern=x) for x in ("#*.py", f"{Path.cwd()}/src/*.py")] == ["#b.py", "src/c.py"]
    assert [len(use("grep", pattern="needle", glob=x).split()) for x in ("", "!c.*")] == [2, 1]
    make(long="x" * 5_000 + "needle" + "y" * 900, huge="needle\n" * 2_000)
    assert use("grep", pattern="needle", path="long") == f"long:1:[…] {'x' * 100}needle{'y' * 194} […]"
    assert "huge was not searched: huge is over the limit" in use("grep", pattern="needle")


@pytest.mark.parametrize(("path", "words"), [("~/notes", "outside the workspace"), ("docs/", "names a folder")])
def test_a_write_makes_no_folder_named_tilde_and_no_file_in_place_of_a_folder(path, words):
    with pytest.raises(ToolError, match=words):
        use("write", path=path, content="x")
    assert not os.listdir()


def test_a_folder_that_ignores_all_of_itself_is_shown_when_it_is_named():
    make(
        **{".venv/.gitignore": "*", ".venv/lib/a.py": "x", "src/.gitignore": "*.log", "src/b.py": "x", "src/b.log": "x"}
    )
    assert [use("glob", pattern="*.{py,log}", path=path) for path in (".", ".venv", "src")] == [
        "src/b.py",
        ".venv/lib/a.py",
        "src/b.py",
    ]


def test_a_pattern_for_names_takes_in_no_folder_of_such_a_name():
    make(**{"chart.js/index.js": "", "chart.js/README.md": ""})
    assert {use("glob", pattern=pattern) for pattern in ("*.js", "**/*.js", "!*.md")} == {"chart.js/index.js"}
    for pattern in "chart.js", "chart*":
        assert use("glob", pattern=pattern).split() == ["chart.js/README.md", "chart.js/index.js"]


def test_an_ignored_folder_that_is_named_keeps_its_own_rules():
    make(**{".gitignore": "repos/", "repos/web/.gitignore": ".*", "repos/web/.env": "", "repos/web/a.js": ""})
    assert use("glob", pattern="*", path="repos/web") == "repos/web/a.js"


@pytest.mark.parametrize("step", [call("read", path="a"), call("grep", pattern="needle")])
@pytest.mark.parametrize("length", [1_990, 70_000])
async def test_no_cut_of_a_long_line_hides_a_secret_from_a_hook(step, length):
    class Redact(Hooks):
        def on_result(self, ctx, call, text):
            return re.sub(r"sk-Z{20}", "[key]", text)

    make(a="." * length + "sk-" + "Z" * 20 + "." * 90 + "needle" + "." * 400)
    async with chatting([step, echo], tools=workspace_tools(), hooks=[Redact()]) as (session, _):
        text = await conversation.chat(session, "Go.")
    assert "Z" not in text and ("[key]" if length < 2_000 else "too long to show") in text


@pytest.mark.skipif(not shutil.which("timeout"), reason="it needs the program timeout")
async def test_an_interrupt_ends_what_has_a_group_of_its_own_and_lets_it_clean_up():
    make(job="trap 'sleep 0.05; touch tidy; exit' TERM; echo $$; sleep 100 & wait")
    async with chatting([call("bash", command="timeout 100 bash job | cat && true"), echo], tools=TOOLS.values()) as (
        session,
        _,
    ):
        await conversation.send(session, "go")
        progress = await until(session, "tool_progress")
        assert await conversation.interrupt(session)
        assert await gone(progress.text.strip()) and os.path.exists("tidy")
