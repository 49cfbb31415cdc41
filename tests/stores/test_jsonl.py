import fcntl
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import trio

from pixir_py import (
    Agent,
    CorruptLog,
    Limits,
    Session,
    StoreError,
    UnsupportedVersion,
    conversation,
    open_runtime,
    tool,
    transfer,
)
from pixir_py.stores import Commit, Deletion, Entry, JSONLStore, Query
from pixir_py.stores.jsonl import folder, logfile
from pixir_py.stores.sqlite import database
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.stores.support import append, fill, ids, info
from tests.support import chatting, echo, onlooker, texts

STORE = "jsonl:logs"
WHOLE = ["one", "re: one", "two", "re: two"]


async def written(*prompts, **start):
    async with chatting(store=STORE, start=start) as (session, _):
        for prompt in prompts:
            await conversation.chat(session, prompt)
    return Path("logs", folder.file_name("s"))


async def test_a_file_is_private_and_has_one_json_event_on_each_line(tmp_path):
    path = await written("grep me \u2028\r\x85")
    assert [json.loads(line)["seq"] for line in path.read_bytes().splitlines()] == [1, 2, 3, 4, 5]
    assert b"grep me" in path.read_bytes() and path.name.startswith("s-")
    assert all(stat.S_IMODE(one.stat().st_mode) & 0o077 == 0 for one in tmp_path.rglob("*"))


async def test_every_id_stays_inside_the_folder(tmp_path):
    ids = ["../x", "/etc/x", "..", ".", "-rf", "CON", "a:b", "a_b", "A_B", "é" * 300]
    async with chatting(store=STORE) as (session, _):
        for id in ids:
            await conversation.start(session.runtime, id=id, create=True)
    assert len({path.name.lower() for path in tmp_path.glob("logs/*.jsonl")}) == len(ids) + 1
    assert os.listdir() == ["logs"]


async def test_appends_and_new_files_are_synced(monkeypatch):
    synced, real = [], os.fsync
    async with chatting(store=STORE) as (session, _):
        monkeypatch.setattr(os, "fsync", lambda fd: synced.append(stat.S_ISDIR(os.fstat(fd).st_mode)) or real(fd))
        await conversation.add_message(await conversation.start(session.runtime), "user", "hi")
    assert synced == [False, True, False]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n \n"),
        bytes.rstrip,
    ],
)
async def test_a_file_saved_by_an_editor_reads_like_a_clean_one(change):
    path = await written("one")
    path.write_bytes(change(path.read_bytes()))
    await written("two")
    async with onlooker(STORE) as session:
        assert await texts(session) == ["one", "re: one", "two", "re: two"]
    assert not path.with_suffix(".torn").exists()


async def test_an_append_torn_at_any_byte_is_set_aside_whole():
    path = await written("one")
    before = path.read_bytes()
    lines = b"".join((await written("two")).read_bytes()[len(before) :].splitlines(keepends=True)[:2])
    async with chatting(store=STORE) as (session, _):
        for size in [*range(1, len(lines) - 1, 37), lines.index(b"\n") + 1]:
            await conversation.stop(session)
            path.write_bytes(before + lines[:size])
            path.with_suffix(".torn").unlink(missing_ok=True)
            assert await texts(session) == ["one", "re: one"]
            assert [finding.kind for finding in (await transfer.diagnose(session.runtime))[1]] == ["remark"]
            await conversation.add_message(session, "user", "next")
            assert path.with_suffix(".torn").read_bytes() == lines[:size] + b"\n"
            assert [json.loads(line)["seq"] for line in path.read_bytes().splitlines()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("damage", "line", "saved"),
    [
        (lambda rows: rows[:3] + rows[4:], 4, ["one", "two", "re: two"]),
        (lambda rows: rows[:4] + rows[5:], 5, WHOLE),
        (lambda rows: rows[1:], 1, WHOLE),
        (lambda rows: [*rows[:3], rows[3].replace(b"re: one", b"re: 0ne"), *rows[4:]], 4, ["one", "two", "re: two"]),
        (lambda rows: [*rows[:4], rows[4].replace(b'"check":"5:', b'"check":"5:1'), *rows[5:]], 5, WHOLE),
        (lambda rows: [*rows[:3], b"\0\xff garbage\n", *rows[3:]], 4, WHOLE),
        (lambda rows: [*rows[:4], *rows[3:]], 5, WHOLE),
        (lambda rows: [*rows, rows[4]], 10, WHOLE),
        (lambda rows: [*rows[:7], b"x\n", b"y\n"], 8, ["one", "re: one", "two"]),
    ],
)
async def test_damage_is_named_left_alone_and_salvaged(damage, line, saved):
    path = await written("one", "two")
    path.write_bytes(damaged := b"".join(damage(path.read_bytes().splitlines(keepends=True))))
    async with open_runtime(store=STORE) as runtime:
        with pytest.raises(CorruptLog, match=f"{path.name}, line {line},"):
            await conversation.add_message(Session(runtime, "s"), "user", "more")
        assert [(x.session_id, x.kind) for x in (await transfer.diagnose(runtime))[1]] == [("s", "damaged")]
        assert await texts(await transfer.salvage(runtime, "s")) == saved
        assert "s-salvaged" in [x.id for x in await conversation.list_sessions(runtime)]
    assert path.read_bytes() == damaged


async def test_a_newer_last_line_is_not_taken_for_a_torn_one():
    path = await written("one")
    path.write_bytes(path.read_bytes() + b'{"v": 99, "anything": "new"}\n')
    with pytest.raises(UnsupportedVersion):
        await written("two")


async def test_a_listing_reads_no_file_and_large_metadata_is_stored_once(monkeypatch):
    path = await written(*["x" * 3000] * 20, metadata=(metadata := {"big": "m" * 5000}))
    assert path.read_bytes().count(b"m" * 5000) == 2  # in its event, and in one info
    Path("logs/.pixir.db").unlink()
    async with open_runtime(store=STORE) as runtime:
        monkeypatch.delattr(logfile, "read_line")
        assert (await conversation.list_sessions(runtime))[0].metadata == metadata


async def test_a_full_disk_and_a_held_lock_give_errors_and_leave_the_file_whole(monkeypatch):
    path, real = await written("one"), folder._write
    before = path.read_bytes()

    def fills_up(file, mode, data, **options):
        real(file, mode, data[:10] if file.suffix == ".jsonl" else data, **options)
        if file.suffix == ".jsonl" and data:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(database, "BUSY_SECONDS", 0.01)
    async with chatting(store=STORE, limits=Limits(store_seconds=0.01)) as (session, _):
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space"):
            patch.setattr(folder, "_write", fills_up)
            await conversation.send(session, "two")
        held = os.open("logs/.workers", os.O_RDONLY)
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(StoreError, match="locked"):
            await conversation.send(session, "two")
        os.close(held)
        assert path.read_bytes() == before
        assert await conversation.chat(session, "two") == "re: two"


@tool(review=True)
async def pay() -> str:
    return "Paid."


@pytest.mark.parametrize("vacuumed", [False, True])
@pytest.mark.parametrize("how", ["copied to a running store", "with its database lost"])
async def test_a_file_alone_gives_its_session_back_with_its_waits_and_timers(how, vacuumed):
    async with chatting([call("pay")], store=STORE, tools=[pay]) as (session, _):
        for name in "kept", "dropped":
            await conversation.schedule(session, "Wake.", name=name, after=9_999)
        if vacuumed:
            await conversation.vacuum(session)
        await conversation.unschedule(session, "dropped")
        await conversation.run(session, "Pay.")
        before = await conversation.get(session.runtime, "s")
    Path("logs/.pixir.db").unlink()
    name, is_copied = folder.file_name("s"), how.startswith("copied")
    agent = Agent("helper", ScriptedProvider(echo), tools=[pay])
    async with open_runtime([agent], store="jsonl:other" if is_copied else STORE) as runtime:
        if is_copied:
            shutil.copy(f"logs/{name}", "other")
        assert await conversation.list_sessions(runtime) == [before] and len(before.timers) == 1
        await conversation.decide(session := Session(runtime, "s"), before.reviews[0].id, approve=True)
        assert (await conversation.wait(session)).text == "re: Paid."


async def test_the_feed_follows_a_file_that_is_restored_or_removed():
    async def news():
        await connection.list_sessions(Query())
        spans = (await connection.read_feed(seen[-1] + 1, 10)).spans
        seen.extend(span.position for span in spans)
        return [(span.after, span.upto) if span.log else "deleted" for span in spans]

    seen, path = [0], Path("logs", folder.file_name("1"))
    async with JSONLStore("logs").connect("one") as connection:
        await append(connection, info(1), puts=[mail := Entry("1", "mail", "m")])
        backup = path.read_bytes()
        await append(connection, info(1, seq=2))
        assert await news() == [(0, 2)]
        path.write_bytes(backup)
        assert (await news(), await connection.entries(["mail"])) == (["deleted", (0, 1)], [mail])
        path.unlink()
        assert (await news(), await connection.entries(["mail"]), await ids(connection)) == (["deleted"], [], [])


@pytest.mark.parametrize("since", [[], ["other"], ["other", "more"]], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("act", [conversation.history, lambda session: conversation.chat(session, "refused")])
async def test_a_worker_builds_nothing_on_what_a_restored_file_has_lost(since, act):
    path = await written("one")
    backup = path.read_bytes()
    async with chatting(store=STORE) as (session, provider):
        await conversation.chat(session, "lost")
        path.write_bytes(backup)
        await written(*since)
        with pytest.raises(CorruptLog, match="restore"):
            await act(session)
        await conversation.chat(session, "next")
        prompts = [message.text for message in provider.requests[-1].messages if message.role == "user"]
        assert prompts == ["one", *since, "next"] == (await texts(session))[::2]


@pytest.mark.parametrize("more", [0, 1], ids=["as long", "longer"])
async def test_a_file_that_went_another_way_is_indexed_anew_and_its_timer_fires(more):
    path = await written("one")
    old = path.read_bytes()
    async with onlooker(STORE) as session:
        await conversation.update(session, title="Kept")
        await conversation.schedule(session, "Wake.", name="timer", after=0)
        for _ in range(more):
            await conversation.add_message(session, "user", "More.")
    kept = path.read_bytes()
    path.write_bytes(old)
    async with chatting(store=STORE) as (session, provider):
        for _ in range(2):
            await conversation.update(session, title="Lost")
        assert await conversation.list_sessions(session.runtime, search="lost")
        path.write_bytes(kept)
        assert [x.title for x in await conversation.list_sessions(session.runtime, search="kept")] == ["Kept"]
        with trio.fail_after(25):
            while not provider.requests:
                await trio.sleep(0.01)
        assert provider.requests[0].messages[-1].text == "Wake."


async def test_a_tool_does_not_run_again_when_its_file_is_restored_under_it():
    runs, backups, path = [], [], Path("logs", folder.file_name("s"))

    @tool
    async def charge() -> str:
        runs.append(1)
        backups.append(path.read_bytes())
        return "Charged."

    async with chatting([call("charge"), Hang(), echo], store=STORE, tools=[charge]) as (session, provider):
        await conversation.send(session, "Pay.")
        while len(provider.requests) < 2:
            await trio.sleep(0.001)
        path.write_bytes(backups[0])
        with pytest.raises(CorruptLog, match="restore"):
            await conversation.history(session)
        await conversation.wait(session)
        assert "may or may not" in (await texts(session))[2] and runs == [1]


async def damaged_tree(*, indexed, keep=None):
    """A root with junk at its file's end, and a child."""
    async with JSONLStore("logs").connect("one") as connection:
        await fill(connection, [info(1, metadata={"user": "u"}), info(2, spawned_by="1", root="1"), info(3)])
    path = Path("logs", folder.file_name("1"))
    path.write_bytes(path.read_bytes()[:keep] + b"junk\nmore junk\n")
    if not indexed:
        Path("logs/.pixir.db").unlink()
    return JSONLStore("logs").connect("two")


@pytest.mark.parametrize(("indexed", "keep"), [(True, None), (False, None), (True, 0)])
async def test_a_root_with_junk_at_its_end_stays_listed_and_goes_with_its_child(indexed, keep):
    async with await damaged_tree(indexed=indexed, keep=keep) as connection:
        assert (await ids(connection, strict=True), await ids(connection, metadata={"user": "u"})) == ([3, 2, 1], [1])
        for attempt in [
            lambda: connection.read("1", 0, 0),
            lambda: append(connection, info(1, seq=2)),
            lambda: connection.commit(Commit(deletions=[Deletion("1", only_if=info(1))])),
        ]:
            with pytest.raises(CorruptLog, match="line"):
                await attempt()
        assert await connection.commit(Commit(deletions=[Deletion("1")])) == ["1", "2"]
    assert [path.name for path in Path("logs").glob("[!.]*")] == [folder.file_name("3")]


async def test_a_file_that_names_no_session_is_reported_by_every_listing_until_it_is_deleted(caplog):
    async with await damaged_tree(indexed=False, keep=0) as connection:
        Path("logs/notes.jsonl").write_text("junk\nof no session\n")
        caplog.clear()
        assert await ids(connection) == await ids(connection) == [3, 2]
        assert caplog.text.count(folder.file_name("1")) == 2 and "notes" not in caplog.text
        with pytest.raises(CorruptLog, match=folder.file_name("1")):
            await ids(connection, metadata={"user": "u"}, strict=True)
        assert await connection.commit(Commit(deletions=[Deletion("1")])) == ["1", "2"]
        assert await ids(connection, strict=True) == [3]


async def test_a_file_under_another_sessions_name_is_neither_listed_nor_appended_to():
    async with JSONLStore("logs").connect("one") as connection:
        await append(connection, info(1))
        copy = Path(shutil.copy(f"logs/{folder.file_name('1')}", f"logs/{folder.file_name('2')}"))
        before = copy.read_bytes()
        with pytest.raises(CorruptLog, match="another log"):
            await append(connection, info(2))
        assert (await ids(connection), copy.read_bytes()) == ([1], before)


async def test_a_sweep_finds_an_append_whose_worker_died_before_the_database_had_it():
    async with JSONLStore("other").connect("gone") as connection:
        await append(connection, info(1, status="running", worker="gone"))
    async with JSONLStore("logs").connect("sweeper") as sweeper:
        assert await sweeper.due(0.0, None, orphans=True) == []
        await trio.sleep(0.02)  # a tick of the file system's clock
        async with JSONLStore("logs").connect("gone"):
            shutil.copy(f"other/{folder.file_name('1')}", "logs")
        assert [due.info.status for due in await sweeper.due(0.0, None, orphans=True)] == ["orphaned"]
