"""Previews, stale writes and undo, through whole sessions."""

import os
import shutil
from pathlib import Path

import pytest
import trio

from pixir_py import (
    Agent,
    FileChange,
    Flow,
    Hooks,
    Refuse,
    Review,
    SessionBusy,
    ToolContext,
    UndoRefused,
    conversation,
    open_runtime,
    subagent,
    tool,
    transfer,
    workflow,
)
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import rules_for, workspace_tools
from tests.support import chatting, echo, onlooker, picture, timeline, until
from tests.tools.test_workspace import make, workspace  # noqa: F401

TOOLS = workspace_tools()


def write(path, content):
    return call("write", path=path, content=content)


def edit(path, old, new):
    return call("edit", path=path, old=old, new=new)


async def turn(store, *steps, **agent):
    """One turn in a runtime of its own. Returns the last result."""
    async with chatting([*steps, echo], store=store, tools=TOOLS, **agent) as (session, _):
        return (await conversation.run(session, "go")).text


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


async def test_a_review_has_a_preview_and_an_edit_that_cannot_apply_has_no_review():
    make(a=b"\xef\xbb\xbfone\r\ntwo\r\n", blob=picture())
    seen = []

    async def asker(review):
        seen.append(await conversation.preview(session, review))
        return "allow"

    hopeless = [edit("a", "zzz", "y"), edit("nope", "x", "y"), write("../out", ""), write("a/b", ""), write(".", "")]
    fine = [
        edit("a", "two", "2"),
        edit("a", "2", "3"),
        write("b", "new"),
        call("read", path="blob"),
    ]
    script = [hopeless + fine, [write("blob", "x"), call("bash", command=":")], "ok"]
    async with chatting(script, tools=TOOLS, permission_mode="ask", asker=asker) as (session, _):
        await conversation.chat(session, "go")
        outcomes = [event.outcome for event in await timeline(session) if event.type == "tool_result"]
    assert outcomes == ["not_run"] * 5 + ["finished"] * 6
    assert seen == [
        FileChange(path="a", old="one\ntwo\n", new="one\n2\n"),
        FileChange(path="a", old="one\n2\n", new="one\n3\n"),
        FileChange(path="b", old=None, new="new"),
        FileChange(path="blob", old=f"({len(picture())} bytes of binary data)\n", new="x"),
        None,
    ]


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", "sub/.GIT/config", "link/config", ".git/../.git/x"])
async def test_a_change_in_git_always_asks(path):
    os.mkdir(".git")
    os.symlink(".git", "link")
    async with chatting([[write(".gitignore", "x"), write(path, "x")], "ok"], tools=TOOLS) as (session, _):
        assert (await conversation.run(session, "go")).status == "waiting"
        (review,) = await conversation.pending_reviews(session)
        assert ("git" in review.reason, rules_for(review, ["tool:write"]), Path(path).exists()) == (True, None, False)
        await conversation.decide(session, review.id, approve=True)
        await conversation.wait(session)
    assert Path(path).read_text() == "x"


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("git status -s && pytest -q tests 2>&1 | tail -5", ["git status", "pytest", "tail"]),
        ("ls *.py; cargo test x; cargo test y", ["cargo test"]),
        ("ls -l", []),
        ("npm run build -- --watch", ["npm run build"]),
        ("uv run python -m pytest -x", ["uv run python -m pytest"]),
        ("python3 'my tool.py' a", ["python3 'my tool.py'"]),
        ("python -c 'print(1)'", ["python -c 'print(1)'"]),
        ("git -C x status", ["git -C x status"]),
        ("rm -rf build", ["rm -rf build"]),
        *[(x, None) for x in ("python", "uv run python", "npm run", "sudo make", "X=1 make a", "rm *", "cat $X", "")],
        *[(x, None) for x in ("ls > x", "bash -c ls", "uv run bash", "git st*")],
    ],
)
def test_always_offers_a_prefix(command, rules):
    def review(tool, **arguments):
        return Review(id="r", session_id="s", turn=1, call_id="c", tool=tool, arguments=arguments, requested=0)

    assert rules_for(review("bash", command=command), ["ls", "tool:edit", "tool:bash"]) == rules
    if rules is not None:
        assert rules_for(review("bash", command=command), ["ls", *rules]) == []
    assert [rules_for(review("edit"), granted) for granted in (["edit"], ["tool:edit"])] == [["tool:edit"], []]


async def test_write_spares_what_was_saved_since_the_read_also_after_a_restart(store):
    make(a="one\n")
    await turn(store, call("read", path="./a"))
    make(a="one\nmine\n")
    assert "changed since" in await turn(store, write("a", "new"))
    assert "changed since" in await turn(store, [edit("a", "one", "1"), write("a", "new")])
    assert Path("a").read_text() == "1\nmine\n"
    await turn(store, call("read", path="a"), [edit("a", "1", "2"), write("a", "3"), write("a", "4")])
    assert Path("a").read_text() == "4"


async def test_what_was_read_outlives_a_vacuum_and_a_fork():
    make(a="one", b="two")
    async with chatting([[call("read", path="a"), write("b", "2")], "ok", write("a", "x"), echo], tools=TOOLS) as (
        session,
        _,
    ):
        await conversation.chat(session, "go")
        await conversation.vacuum(session)
        assert await conversation.state(session) == {}
        make(a="mine")
        assert "changed since" in await conversation.chat(await conversation.fork(session), "again")


@pytest.mark.parametrize("was_there", [True, False])
async def test_write_spares_what_was_saved_during_its_review(was_there):
    def asker(review):
        make(a="mine")
        return "allow"

    if was_there:
        make(a="one")
    result = await turn("memory:", call("read", path="a"), write("a", "x"), permission_mode="ask", asker=asker)
    assert ("has changed" if was_there else "have not read") in result and Path("a").read_text() == "mine"


LINES = "".join(f"line {n}\n" for n in range(2_500))


@pytest.mark.parametrize(
    ("content", "before", "replaced"),
    [
        (LINES, [], False),
        (LINES, [edit("a", "line 7\n", "")], False),
        (LINES, [call("grep", pattern="line")], False),
        (LINES, [call("read", path="a")], False),
        (LINES, [call("read", path="a", start=9_999)], False),
        (LINES, [call("read", path="a", end=5), call("read", path="a", start=2_001)], False),
        (LINES, [call("read", path="a", end=1_500), call("read", path="a", start=1_400)], True),
        ("a\nb\n", [call("read", path="a"), call("read", path="a", end=1), edit("a", "b", "c")], True),
        ("x" * 2_001, [call("read", path="a")], False),
        (b"\0\1", [call("read", path="a")], False),
        ("", [], True),
    ],
    ids=lambda value: ascii(value)[:12],
)
async def test_write_replaces_only_a_file_that_was_read_whole(content, before, replaced):
    make(a=content)
    result = await turn("memory:", *before, write("a", "new"))
    assert (Path("a").read_bytes() == b"new", "have not read" in result) == (replaced, not replaced)


async def test_a_change_that_undo_could_not_take_back_is_refused(monkeypatch):
    monkeypatch.setattr("pixir_py.tools.workspace.files._MAX_KEPT_BYTES", 5)
    make(a="123456")
    for change in write("a", "x"), edit("a", "123456", "x"):
        assert "could not be undone" in await turn("memory:", call("read", path="a"), change)
    assert files() == {"a": b"123456"}


@pytest.mark.parametrize("path", [".pixir/settings.toml", "config/pixir-py/settings.toml"])
async def test_a_change_to_the_settings_always_asks(path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("config"))
    async with chatting([write(path, "deny = []")], tools=TOOLS) as (session, _):
        assert ((await conversation.run(session, "go")).status, files()) == ("waiting", {})


async def test_undo_goes_back_turn_by_turn_after_restarts(store):
    make(a=b"\xef\xbb\xbfone\r\ntwo\n", blob=picture())
    os.chmod("a", 0o751)
    first = files()
    await turn(store, [call("read", path=name) for name in ("a", "blob")])
    await turn(store, edit("a", "one", "1"), [write("blob", "x"), write("d/e/b", "b"), write("d/c", "c")])
    second = files()
    await turn(store, [edit("a", "two", "2"), write("a", "all\nnew\n"), edit("d/c", "c", "c")])
    await turn(store, call("read", path="a"))
    async with onlooker(store) as session:
        wanted = [FileChange(path="a", old="1\ntwo\n", new="all\nnew\n")]
        assert (await conversation.file_changes(session), await conversation.undo(session)) == (wanted, wanted)
        assert (files(), (await conversation.history(session))[-1].source) == (second, "app")
    async with onlooker(store) as session:
        assert [change.path for change in await conversation.undo(session)] == ["a", "blob", "d/e/b", "d/c"]
        assert (files(), sorted(os.listdir()), os.stat("a").st_mode & 0o777) == (first, ["a", "blob"], 0o751)
        assert await conversation.undo(session) == []


@pytest.mark.parametrize("how", ["edited", "deleted", "linked"])
async def test_undo_touches_nothing_if_a_file_has_changed_since(how):
    make(a="one", b="two", other="2")
    async with chatting([[edit("a", "one", "1"), edit("b", "two", "2")], "ok"], tools=TOOLS) as (session, _):
        await conversation.chat(session, "go")
        os.remove("b")
        {"edited": lambda: make(b="2, mine"), "deleted": list, "linked": lambda: os.symlink("other", "b")}[how]()
        before = files()
        with pytest.raises(UndoRefused, match="b: it has been changed since"):
            await conversation.undo(session)
        a, b = await conversation.file_changes(session)
        assert (files(), a.conflict, b.old, b.new, bool(b.conflict)) == (before, None, "two", "2", True)
        Path("b").unlink(missing_ok=True)
        make(b="two")  # as after an undo that was killed halfway
        assert (await conversation.undo(session), Path("a").read_text()) == ([a], "one")


async def test_undo_passes_over_a_turn_that_changed_nothing_but_not_one_that_was_put_back():
    script = [write("a", "1"), "ok", write("b", "2"), "ok", edit("b", "2", "3"), edit("b", "3", "2"), "ok"]
    async with chatting(script, tools=TOOLS) as (session, _):
        for _ in range(3):
            await conversation.chat(session, "go")
        os.remove("b")  # as after an undo that was killed just before it was recorded
        assert (await conversation.undo(session), files()) == ([], {"a": b"1"})
        assert ([change.path for change in await conversation.undo(session)], files()) == (["a"], {})


async def test_undo_waits_for_the_turn_and_covers_children_and_long_turns():
    child = Agent("child", ScriptedProvider([edit("a", "60", "child"), "done"]), tools=TOOLS)
    edits = [edit("a", f"<{n}>", f"<{n + 1}>") for n in range(60)]
    script = [*edits, call("child", task="go"), edit("a", "child", "last"), write(".git/x", ""), "ok"]
    make(a="<0>")
    async with chatting(script, tools=[*TOOLS, subagent(child)], max_iterations=99) as (session, _):
        assert (await conversation.run(session, "go")).status == "waiting"
        with pytest.raises(SessionBusy):
            await conversation.undo(session)
        await conversation.interrupt(session)
        assert await conversation.undo(session) == [FileChange(path="a", old="<0>", new="<last>")]


class HidePin(Hooks):
    def __init__(self, how="redact"):
        self.how = how

    def on_result(self, ctx, call, text):
        if "123456" in text and self.how != "redact":
            raise Refuse("no") if self.how == "refuse" else ValueError()
        return "[checked] " + text.replace("123456", "[PIN]")


@pytest.mark.parametrize("how", ["redact", "refuse", "crash"])
async def test_a_file_that_hooks_did_not_pass_whole_counts_as_unread(how, store):
    make(a="plain\n", b="PIN 123456\n")
    for name in "ab":
        await turn(store, call("read", path=name), hooks=[HidePin(how)])
        await turn(store, write(name, "new"), hooks=[HidePin(how)])
    assert files() == {"a": b"new", "b": b"PIN 123456\n"}


async def test_the_log_has_no_digest_from_which_a_hidden_text_could_be_guessed():
    async def notes(pin):
        make(a=f"top\nPIN {pin} old\n")
        script = [call("read", path="a", end=1), call("read", path="a"), edit("a", "old", "newer"), edit("a", "p", "")]
        hide = type("Hide", (Hooks,), {"on_result": lambda self, ctx, call, text: text.replace(pin, "[PIN]")})
        async with chatting([*script, "ok"], tools=TOOLS, hooks=[hide()]) as (session, _):
            await conversation.chat(session, "go")
            assert Path("a").read_text() == f"to\nPIN {pin} newer\n"
            await conversation.undo(session)
            assert Path("a").read_text() == f"top\nPIN {pin} old\n"
            return [event.file for event in await timeline(session) if event.type == "tool_result"]

    assert await notes("123456") == await notes("654321")


async def test_a_session_that_is_imported_beside_a_copy_undoes_in_the_copy(tmp_path, monkeypatch):
    make(a="one")
    async with chatting([edit("a", "one", "1"), "ok"], tools=TOOLS) as (session, _):
        await conversation.chat(session, "go")
        (tmp_path / "export.jsonl").write_text(await transfer.export_session(session))
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    async with open_runtime(store="memory:") as runtime:
        await transfer.import_file(runtime, tmp_path / "export.jsonl")
        await conversation.update(moved := await conversation.start(runtime, id="s"), workspace=".")
        await conversation.undo(moved)
    assert (Path("a").read_text(), (tmp_path / "work/a").read_text()) == ("one", "1")


@workflow
async def steps(flow: Flow, calls: list[tuple[str, dict[str, str]]]) -> None:
    await flow.gather(*(flow.call(name, **arguments) for name, arguments in calls), limit=1)


async def test_steps_that_edit_one_file_at_once_are_undone_in_the_order_in_which_they_wrote():
    make(a="one two")
    has_written = trio.Event()

    @tool
    async def slow_edit(ctx: ToolContext) -> None:
        next(x for x in TOOLS if x.name == "edit").function(ctx, "a", "one", "1")
        has_written.set()
        await until(ctx.session, "tool_result", 2)

    @tool
    async def wait() -> None:
        await has_written.wait()

    @workflow
    async def both(flow: Flow) -> None:
        async def quick():
            await flow.call(wait)
            await flow.call("edit", path="a", old="two", new="2")

        await flow.gather(flow.call(slow_edit), quick())

    async with chatting(tools=[*TOOLS, both]) as (session, _):
        await conversation.chat(session, call("both"))
        assert await conversation.undo(session) == [FileChange(path="a", old="one two", new="1 2")]


async def test_the_model_cannot_replace_what_only_a_step_has_read_or_written():
    make(a="one", b="one")
    reading = call("steps", calls=[["read", {"path": "a"}], ["read", {"path": "b"}]])
    writing = call("steps", calls=[["write", {"path": "b", "content": text}] for text in ("2", "3")])
    script = [call("read", path="b"), reading, write("a", "x"), write("b", "1"), writing, write("b", "x"), "ok"]
    async with chatting(script, tools=[*TOOLS, steps]) as (session, _):
        await conversation.chat(session, "go")
        assert files() == {"a": b"one", "b": b"3"}
        assert await conversation.undo(session) == [FileChange(path="b", old="one", new="3")]


@pytest.mark.parametrize("meanwhile", ["undo", "edit"])
async def test_what_a_background_child_changes_late_can_be_undone(meanwhile):
    make(a="one two", b="one")
    has_begun, may_go_on = trio.Event(), trio.Event()

    async def later(request):
        has_begun.set()
        await may_go_on.wait()
        return edit("a", "two", "2")

    child = Agent("child", ScriptedProvider([edit("b", "one", "1"), later, "ok"]), tools=TOOLS)
    script = [call("child", task="Go."), "ok", *([edit("a", "one", "1"), "ok"] if meanwhile == "edit" else []), "ok"]
    async with chatting(script, tools=[*TOOLS, subagent(child, background=True)]) as (session, _):
        await conversation.chat(session, "go")
        await has_begun.wait()
        await (conversation.undo(session) if meanwhile == "undo" else conversation.chat(session, "edit"))
        may_go_on.set()
        await until(session, "turn_ended", 2 if meanwhile == "undo" else 3)
        while await conversation.undo(session):
            pass
        assert files() == {"a": b"one two", "b": b"one"}
