"""`conversation.feed`, on every store."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

from pixir_py import Agent, Image, InvalidInput, UnsupportedVersion, aio, conversation, open_runtime, sync
from pixir_py.runtime import feed
from pixir_py.testing import ScriptedProvider
from tests import postgres
from tests.support import STORES, Flaky, chatting, echo, picture, timeline


async def entries(runtime, after=None):
    async with conversation.feed(runtime, after=after, follow=False) as found:
        return [entry async for entry in found]


def brief(found):
    return [(event.session_id, event.seq or event.type) for _, event in found]


async def test_every_cursor_goes_on_with_the_next_entry(store, monkeypatch):
    monkeypatch.setattr(feed, "_SPANS", 2)
    monkeypatch.setattr(feed, "_EVENTS", 3)
    async with chatting(store=store) as (session, _), open_runtime(store=store) as reader:
        seen = await entries(reader)
        assert brief(seen) == [("s", 1)]
        odd = await conversation.start(session.runtime, id="a\0\ud800\\", create=True)
        for one in session, odd, session:
            await conversation.chat(one, "hi")
            seen += await entries(reader, seen[-1][0])
        for one in session, odd:
            assert [event for _, event in seen if event.session_id == one.id] == await timeline(one)
        assert await entries(reader) == seen
        for index, (cursor, _) in enumerate(seen, 1):
            assert await entries(reader, f"\ufeff{cursor}\r\n") == seen[index:]


async def test_a_reader_that_was_down_is_told_what_is_gone(store):
    async with chatting(store=store) as (session, _):
        runtime = session.runtime
        doomed = await conversation.start(runtime, id="doomed", create=True)
        cursor = (await entries(runtime))[-1][0]
        for one in session, doomed:
            await conversation.chat(one, "hi")
        await entries(runtime)  # another reader
        await conversation.chat(session, "hi")
        await conversation.vacuum(session)
        await conversation.delete(doomed)
        await conversation.delete(await conversation.start(runtime, id="brief", create=True))
        await conversation.start(runtime, id="doomed", create=True)
    async with open_runtime(store=store) as reader:
        found = await entries(reader, cursor)
        of = {id: [event for _, event in found if event.session_id == id] for id in ("s", "doomed", "brief")}
        assert [(x.first, x.last, x.reason) for x in of["s"][:-1]] == [(2, 5, "vacuumed"), (6, 9, "vacuumed")]
        assert (of["s"][-1].type, of["s"][-1].seq, of["s"][-1].first) == ("snapshot", 10, 10)
        assert [event.type for event in of["doomed"]] == ["session_deleted", "session_created"]
        assert [event.type for event in of["brief"]] == ["session_deleted"]
        for index, (cursor, _) in enumerate(found, 1):
            assert brief(await entries(reader, cursor)) == brief(found[index:])


async def test_it_follows_another_worker_and_ends_with_its_runtime(store):
    seen, ended = [], trio.Event()

    async def read(runtime, task_status):
        async with conversation.feed(runtime) as found:
            task_status.started()
            async for _, event in found:
                seen.append(event)
                if event.type == "turn_ended":
                    ended.set()

    with trio.fail_after(30):
        async with trio.open_nursery() as nursery, open_runtime(store=store) as reader:
            await nursery.start(read, reader)
            async with chatting(store=store) as (session, _):
                await conversation.chat(session, "hi")
                await ended.wait()
                assert seen == await timeline(session)


async def test_a_bad_or_foreign_cursor_is_refused(store):
    async with chatting(store=store) as (session, _), chatting() as (other, _):
        ((own, _),), ((foreign, _),) = await entries(session.runtime), await entries(other.runtime)
        for bad in "", "0", 7, own.encode(), own[:-1], own.replace("-1-", "-2-"), "x" * 1_000_000:
            with pytest.raises(InvalidInput, match="not a cursor"):
                await entries(session.runtime, bad)
        with pytest.raises(InvalidInput, match="another store"):
            await entries(session.runtime, foreign)


@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
async def test_a_cursor_from_after_a_backup_is_refused_by_the_restored_store(tmp_path, kind):
    async with chatting(store=STORES[kind](tmp_path / "live")) as (session, _):
        ((early, _),) = await entries(session.runtime)
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    async with chatting(store=STORES[kind](tmp_path / "live")) as (session, _):
        await conversation.chat(session, "lost")
        late = (await entries(session.runtime))[-1][0]
    async with chatting(store=STORES[kind](tmp_path / "backup")) as (session, _):
        for _ in range(2):
            with pytest.raises(InvalidInput, match="restore"):
                await entries(session.runtime, late)
            await conversation.add_message(session, "user", "new")
        assert brief(await entries(session.runtime, early)) == [("s", 2), ("s", 3)]


@pytest.mark.parametrize("kind", ["sqlite", "jsonl"])
async def test_a_restored_session_that_grows_as_far_again_does_not_pass_for_the_lost_one(tmp_path, kind):
    async with chatting(store=STORES[kind](tmp_path / "live")):
        pass
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    async with chatting(store=STORES[kind](tmp_path / "live")) as (session, _):
        await conversation.chat(session, "lost")
        late = (await entries(session.runtime))[-1][0]
    async with chatting(store=STORES[kind](tmp_path / "backup")) as (session, _):
        await conversation.chat(session, "other")
        assert len(await entries(session.runtime)) == 5
        with pytest.raises(InvalidInput, match="restore"):
            await entries(session.runtime, late)


async def test_a_damaged_event_is_reported_and_a_newer_one_stops_the_reader(tmp_path):
    async with chatting(store=(store := STORES["sqlite"](tmp_path))) as (session, _):
        await conversation.chat(session, "hi")
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE pixir_events SET body = 'torn' WHERE seq = 2")
        db.execute("""UPDATE pixir_events SET body = '{"v":99}' WHERE seq = 4""")
    async with open_runtime(store=store) as runtime, conversation.feed(runtime) as found:
        first, missing, third = [(await anext(found))[1] for _ in range(3)]
        assert (first.seq, missing.first, missing.last, missing.reason, third.seq) == (1, 2, 2, "damaged", 3)
        with pytest.raises(UnsupportedVersion):
            await anext(found)


def lose_events(kind, folder, seqs):
    if kind == "sqlite":
        with closing(sqlite3.connect(folder / "sessions.db")) as db, db:
            db.execute(f"DELETE FROM pixir_events WHERE seq IN {seqs}")
    elif kind == "postgres":
        postgres.shared().sql(f"DELETE FROM {postgres.schema_for(folder)}.events WHERE seq IN {seqs}")
    else:
        (file,) = folder.glob("sessions/s-*.jsonl")
        lines = enumerate(file.read_text().splitlines(keepends=True), 1)
        file.write_text("".join("torn\n" * (kind == "jsonl torn") if seq in seqs else line for seq, line in lines))


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "jsonl", "jsonl torn"])
async def test_the_feed_reports_just_the_events_that_a_log_has_lost(tmp_path, kind):
    async with chatting(store=(store := STORES[kind.split()[0]](tmp_path))) as (session, _):
        for _ in range(3):
            await conversation.chat(session, "hi")
    gaps = [(1, 1), (4, 6), (8, 8)] if "jsonl" in kind else [(1, 1), (4, 6), (8, 8), (13, 13)]
    lose_events(kind, tmp_path, tuple(seq for first, last in gaps for seq in range(first, last + 1)))
    async with open_runtime([Agent("helper")], store=store) as runtime:
        await conversation.start(runtime, id="t", create=True)
        found = await entries(runtime)
        places = [x.seq or (x.first, x.last) for _, x in found]
        assert places == [(1, 1), 2, 3, (4, 6), 7, (8, 8), 9, 10, 11, 12, 13 if "jsonl" in kind else (13, 13), 1]
        assert {x.reason for _, x in found if not x.seq} == {"damaged"}
        for index, (cursor, _) in enumerate(found, 1):
            assert brief(await entries(runtime, cursor)) == brief(found[index:])


async def test_the_feed_goes_on_past_a_session_that_cannot_be_read(tmp_path):
    async with chatting(store=(store := STORES["sqlite"](tmp_path))) as (session, _):
        await conversation.chat(session, "hi")
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE pixir_sessions SET info = 'torn'")
    async with open_runtime([Agent("helper")], store=store) as runtime:
        await conversation.start(runtime, id="t", create=True)
        (_, missing), (_, created) = await entries(runtime)
        assert (missing.first, missing.last, missing.reason, created.session_id) == (1, 5, "damaged", "t")


async def test_a_torn_line_in_the_jsonl_feed_loses_nothing(tmp_path):
    async with chatting(store=(store := STORES["jsonl"](tmp_path))) as (session, _):
        ((cursor, _),) = await entries(session.runtime)
        with open(store.path / ".feed", "ab") as file:
            file.write(b'["s","0123')
        await conversation.add_message(session, "user", "new")
        assert brief(await entries(session.runtime, cursor)) == [("s", 2)]


async def test_an_outage_and_cancelled_reads_lose_nothing(clock, caplog):
    async with chatting(store=(flaky := Flaky(STORES["memory"](None)))) as (session, _):
        async with conversation.feed(session.runtime) as found:
            await conversation.chat(session, "hi")
            flaky.down = True
            with trio.move_on_after(10):
                pytest.fail(f"{await anext(found)} came from a store that is down")
            flaky.down = False
            assert [(await anext(found))[1] for _ in range(5)] == await timeline(session)
        assert caplog.text.count("The feed is waiting") == 1


async def test_events_come_whole_with_their_blobs(store):
    image = Image.from_bytes(picture())
    async with chatting(store=store, start={"state": {"big": "x" * 5_000}}) as (session, _):
        for number in range(2):
            await conversation.chat(session, "Look.", images=[image])
            await conversation.update_state(session, lambda state, number=number: state.update(n=number))
        events = [event for _, event in await entries(session.runtime)]
    assert [event.images[0].data for event in events if event.type == "turn_started"] == [picture()] * 2
    assert events[-1].state == {"big": "x" * 5_000, "n": 1}


@pytest.mark.parametrize(
    ("remove", "told"), [("vacuum", ["events_missing", "snapshot"]), ("delete", ["session_deleted"])]
)
async def test_an_event_whose_blob_goes_while_it_is_read_is_never_given_without_it(remove, told):
    async with chatting(start={"state": {"big": "x" * 5_000}}) as (session, _):
        async with conversation.feed(session.runtime) as found:
            assert (await anext(found))[1].type == "session_created"
            await getattr(conversation, remove)(session)
            assert [(await anext(found))[1].type for _ in told] == told


def test_from_blocking_code_and_asyncio():
    async def rest(cursor):
        async with aio.open_runtime(store="sqlite:chat.db") as runtime:
            assert await aio.conversation.erase(runtime, namespace="n") == ["s"]
            async with aio.conversation.feed(runtime, after=cursor) as found:
                return (await anext(found))[1].type

    with sync.open_runtime([Agent("helper", ScriptedProvider(echo))], store="sqlite:chat.db") as runtime:
        sync.conversation.chat(sync.conversation.start(runtime, id="s", create=True, namespace="n"), "hi")
        with sync.conversation.feed(runtime, follow=False) as found:
            cursors, events = zip(*found, strict=True)
    assert [event.seq for event in events] == [1, 2, 3, 4, 5]
    assert asyncio.run(rest(cursors[-1])) == "session_deleted"


async def test_large_events_come_a_few_at_a_time_and_in_order(store, monkeypatch):
    monkeypatch.setattr(feed, "_READS_AT_ONCE", 1)
    async with chatting(store=store) as (session, _):
        other = await conversation.start(session.runtime, id="t", create=True)
        for one in [session] * 5 + [other]:
            await conversation.add_message(one, "user", "x" * 1_500_000)
        async with conversation.feed(session.runtime, follow=False) as found:
            first = await anext(found)
            assert len(found._items) <= 5
            seen = brief([first, *[entry async for entry in found]])
        assert sorted(seen, key=lambda entry: entry[0]) == [*(("s", seq) for seq in range(1, 7)), ("t", 1), ("t", 2)]
