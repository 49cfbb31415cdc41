import random
import re
import subprocess
import time

import pytest

from pixir_py import LogTruncated, SessionNotFound, conversation
from pixir_py.core import codec
from pixir_py.stores.sqlite import erasure
from pixir_py.testing import Hang
from tests.support import STORES, chatting, echo, onlooker, texts, timeline


@pytest.fixture(params=["sqlite", "jsonl"])
def on_disk(request, tmp_path):
    return STORES[request.param](tmp_path)


def disk(folder):
    """In another process, as reading SQLite's files here would drop this one's locks."""
    return subprocess.run(
        ["find", folder, "-type", "f", "-exec", "cat", "{}", "+"], capture_output=True, check=True
    ).stdout


async def test_vacuum_keeps_what_is_live_and_the_numbering(store):
    async with (
        chatting(store=store, start={"instructions": "Mine.", "title": "T"}) as (session, _),
        onlooker(store) as other,
    ):
        await conversation.chat(session, "old", request_id="r")
        await conversation.write_memory(session, "A note.")
        await conversation.chat(session, "kept")
        await conversation.truncate_history(session, 2)
        before = await conversation.get(session.runtime, "s")
        await conversation.vacuum(session)
        await conversation.vacuum(session)
        after = await conversation.get(session.runtime, "s")
        assert (after.seq, after.first) == (before.seq + 2, before.seq + 2)
        for name in "created", "updated", "status", "title", "usage", "turns":
            assert getattr(after, name) == getattr(before, name)
        assert await texts(other) == ["kept", "re: kept"]
    async with chatting(store=store) as (session, model):
        assert (await conversation.send(session, "old", request_id="r")).status == "duplicate"
        for stale in (
            lambda: conversation.wait(session),
            lambda: conversation.fork(session, at=3),
            conversation.subscribe(session, after=3).__aenter__,
        ):
            with pytest.raises(LogTruncated, match=f"after={after.first - 1}"):
                await stale()
        assert (await conversation.run(session, "new")).turn == 3
        assert [m.text for m in model.requests[0].messages] == ["kept", "re: kept", "new"]
        assert re.match("(?s)Mine.*A note", model.requests[0].instructions)
        assert [event.seq for event in await timeline(session)] == list(range(after.seq, after.seq + 5))


async def test_a_subscriber_that_keeps_up_goes_on_through_a_vacuum(store):
    async with chatting(store=store) as (session, _), onlooker(store) as other, conversation.subscribe(other) as events:
        await conversation.vacuum(session)
        await conversation.chat(session, "hi")
        assert [(await anext(events)).type for _ in "ab"] == ["snapshot", "turn_started"]


@pytest.mark.parametrize("how", ["vacuum", "delete"])
async def test_dropped_text_leaves_the_disk_and_its_space_comes_back(on_disk, tmp_path, how):
    async with chatting(lambda _: "A SECRET", store=on_disk, compaction=False) as (session, _):
        await conversation.add_message(await conversation.start(session.runtime), "user", "a neighbour")
        await conversation.delete(await conversation.start(session.runtime))  # empties SQLite's write-ahead log
        at_first = len(disk(tmp_path))
        for size in [1, 100] * 20 + [200_000]:
            await conversation.chat(session, "SECRET " * size)
        await conversation.truncate_history(session, 0)
        assert len(disk(tmp_path)) > 1_000_000
        await getattr(conversation, how)(session)
        left = disk(tmp_path)
        assert b"SECRET" not in left and b"a neighbour" in left and len(left) < at_first + 3_000


@pytest.mark.slow
async def test_no_copy_outlives_any_order_of_deletions_in_sqlite(tmp_path, monkeypatch):
    """With plain DELETEs, about one session in fifty leaves some text behind."""
    monkeypatch.setattr(erasure, "_MOVE_ROWS", 50)
    chance, live, dead = random.Random(1), {}, set()
    async with chatting(store=STORES["sqlite"](tmp_path)) as (session, _):
        writer = session.runtime._worker.store._writer
        writer.db.execute("PRAGMA synchronous=OFF")
        for number in range(120):
            live[number] = await conversation.start(session.runtime)
            for other in chance.choices(list(live), k=20):
                await conversation.add_message(live[other], "user", f"<{other}>" * chance.choice([1, 10, 30, 1500]))
            if len(live) > 12:
                dead.add(victim := chance.choice(list(live)))
                await conversation.delete(live.pop(victim))
                assert not dead & set(map(int, set(re.findall(rb"<(\d+)>", disk(tmp_path)))))
        for number, one in live.items():
            await conversation.stop(one)
            assert all(text.startswith(f"<{number}>") for text in await texts(one))
        assert writer.db.execute("SELECT count(*) FROM pixir_events").fetchone()[0] < 1600


async def test_loading_reads_the_live_history_and_not_the_whole_log(store, monkeypatch):
    async with chatting(store=store) as (session, _):
        for number in range(60):
            await conversation.chat(session, f"{number} " + "x" * 500)
            await conversation.truncate_history(session, 4)
        wanted = await texts(session)
    decoded, real = [], codec.decode_event
    monkeypatch.setattr(codec, "decode_event", lambda *args: decoded.append(args[2]) or real(*args))
    async with chatting(store=store) as (session, _):
        assert await texts(session) == wanted and len(decoded) < 50
        assert (await conversation.wait(session, turn=2)).text.startswith("re: 1 ")
        assert (await texts(await conversation.fork(session, at=5)))[0].startswith("0 ")


async def test_prune_goes_by_age_and_status(store, monkeypatch):
    async with chatting([echo, Hang()], store=store) as (session, _):
        runtime, now = session.runtime, time.time()
        await conversation.chat(session, "finished")
        await conversation.send(await conversation.start(runtime, id="running", create=True), "hi")
        await conversation.start(runtime, id="empty", create=True)
        monkeypatch.setattr(time, "time", lambda: now + 1000)
        await conversation.start(runtime, id="young", create=True)
        assert sorted(await conversation.prune(runtime, older_than=500, dry_run=True)) == ["empty", "s"]
        async with conversation.subscribe(session) as events:
            assert await conversation.prune(runtime, older_than=500, status="finished") == ["s"]
            assert [event async for event in events] == []
        assert {info.id for info in await conversation.list_sessions(runtime)} == {"running", "empty", "young"}
        with pytest.raises(SessionNotFound):
            await conversation.send(session, "gone")
