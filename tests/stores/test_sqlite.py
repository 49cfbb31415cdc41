import random
import re
import sqlite3
import stat
import threading
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import trio

from pixir_py import (
    Agent,
    CorruptLog,
    Limits,
    Memory,
    Session,
    StoreError,
    UnsupportedVersion,
    conversation,
    open_runtime,
)
from pixir_py.stores import Append, Commit, Deletion, Entry, Query, SQLiteStore
from pixir_py.stores.sqlite import database, erasure
from tests.stores.support import append, fill, ids, info
from tests.stores.test_space import disk
from tests.support import chatting, texts, together

STORE = "sqlite:chat.db"


def sql(statement, *values):
    with closing(sqlite3.connect("chat.db")) as db, db:
        return db.execute(statement, values).fetchall()


async def test_the_default_store_is_private_and_durable(tmp_path):
    async with open_runtime([Agent("helper", "openai:unused")]) as runtime:
        await conversation.start(runtime)
        modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
        assert len(modes) == 8 and all(mode & 0o077 == 0 for mode in modes.values())
        db = runtime._worker.store._writer.db
        assert [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")] == ["wal", 2]
    assert (tmp_path / ".pixir/sessions.db").exists()


async def test_it_shares_a_database_with_the_applications_tables():
    sql("CREATE TABLE sessions (id)")
    sql("INSERT INTO sessions VALUES ('mine')")
    sql("PRAGMA user_version = 42")
    async with chatting(store=STORE) as (session, _):
        await conversation.chat(session, "hi")
        assert sql("SELECT json_extract(body, '$.text') FROM pixir_events WHERE seq = 4") == [("re: hi",)]
        await conversation.delete(session)
    assert (sql("SELECT * FROM sessions"), sql("PRAGMA user_version")) == ([("mine",)], [(42,)])
    assert b"re: hi" not in Path("chat.db").read_bytes()


async def test_sessions_share_commits():
    async with chatting(store=STORE) as (session, _):
        sessions = [await conversation.start(session.runtime) for _ in range(100)]
        statements = []
        session.runtime._worker.store._writer.db.set_trace_callback(statements.append)
        await together(*(lambda s=s: conversation.chat(s, "hi") for s in sessions))
        assert 2 <= statements.count("COMMIT") < 50  # for 200 appends


@pytest.mark.parametrize("content", [b"x", b"my notes\n" * 500, b"SQLite format 3\0" + b"\xff" * 5000])
async def test_a_file_that_is_no_database_is_left_alone(tmp_path, content):
    Path("chat.db").write_bytes(content)
    with pytest.raises(CorruptLog, match=r"chat\.db"):
        async with open_runtime(store=STORE):
            pass
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"chat.db": content}


@pytest.mark.parametrize("path", [".", "file/chat.db"])
async def test_a_path_that_cannot_be_a_store_says_so(path):
    Path("file").touch()
    with pytest.raises(StoreError):
        async with open_runtime(store=f"sqlite:{path}"):
            pass


async def test_a_newer_schema_is_left_alone():
    async with chatting(store=STORE):
        pass
    sql("UPDATE pixir_meta SET version = 4")
    before = Path("chat.db").read_bytes()
    with pytest.raises(UnsupportedVersion, match="Upgrade"):
        async with open_runtime(store=STORE):
            pass
    assert Path("chat.db").read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "seq", "error"),
    [
        ("UPDATE pixir_events SET body = substr(body, 1, 20)", 4, CorruptLog),
        ("UPDATE pixir_events SET body = x'fffe00'", 4, CorruptLog),
        ("UPDATE pixir_events SET body = '[]'", 1, CorruptLog),
        ("UPDATE pixir_events SET body = json_set(body, '$.text', NULL)", 4, CorruptLog),
        ("UPDATE pixir_events SET body = json_remove(body, '$.prompt')", 2, CorruptLog),
        ("UPDATE pixir_events SET body = json_set(body, '$.type', 'mystery', '$.v', 1)", 3, CorruptLog),
        ("UPDATE pixir_events SET body = json_set(body, '$.type', 'mystery')", 3, UnsupportedVersion),
        ("UPDATE pixir_events SET body = json_set(body, '$.turn', 9)", 4, CorruptLog),
        ("DELETE FROM pixir_events", 3, CorruptLog),
        ("DELETE FROM pixir_events", 5, CorruptLog),
        ("UPDATE pixir_events SET body = json_set(body, '$.v', 4)", 4, UnsupportedVersion),
    ],
)
async def test_a_damaged_log_names_the_place_and_touches_no_other(damage, seq, error):
    async with chatting(store=STORE) as (session, _):
        await conversation.chat(await conversation.start(session.runtime, id="bad", create=True), "hi")
    sql(f"{damage} WHERE seq = ? AND log = (SELECT log FROM pixir_sessions WHERE id = 'bad')", seq)
    dump = "SELECT seq, CAST(body AS BLOB) FROM pixir_events"
    before = sql(dump)
    async with chatting(store=STORE) as (session, _):
        bad = Session(session.runtime, "bad")
        for attempt in (
            lambda: conversation.start(session.runtime, id="bad", create=True),
            lambda: conversation.send(bad, "x"),
        ):
            with pytest.raises(error, match=f"Event {seq} of session 'bad'"):
                await attempt()
        assert sql(dump) == before
        assert await conversation.chat(session, "fine") == "re: fine"
        assert len(await conversation.list_sessions(session.runtime)) == 2
        if error is CorruptLog:
            await conversation.delete(bad)
            assert len(await conversation.list_sessions(session.runtime)) == 1


async def test_a_damaged_summary_does_not_hide_other_sessions(caplog):
    async with chatting(store=STORE) as (session, _):
        await conversation.start(session.runtime, id="bad", create=True)
        sql("UPDATE pixir_sessions SET info = x'7bff' WHERE id = 'bad'")
        assert [info.id for info in await conversation.list_sessions(session.runtime)] == ["s"]
        bad, good = await together(*(lambda id=id: conversation.get(session.runtime, id) for id in ("bad", "s")))
        assert (type(bad), good.id, "'bad'" in caplog.text) == (CorruptLog, "s", True)


async def test_a_locked_database_gives_an_error_and_work_goes_on_afterwards(monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.01)
    async with chatting(store=STORE, limits=Limits(store_seconds=0.1)) as (session, _):
        with closing(sqlite3.connect("chat.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await conversation.send(session, "refused")
            assert await texts(session) == []
        assert await conversation.chat(session, "hi") == "re: hi"


async def test_a_full_database_fails_only_the_write_that_does_not_fit():
    async with chatting(store=STORE, limits=Limits(store_seconds=0.1)) as (session, _):
        other, db = await conversation.start(session.runtime), session.runtime._worker.store._writer.db
        db.execute("PRAGMA max_page_count = 60")
        big, small = await together(
            lambda: conversation.send(session, "x" * 10**6), lambda: conversation.chat(other, "hi")
        )
        assert (type(big), "full" in str(big), small) == (StoreError, True, "re: hi")
        db.execute("PRAGMA max_page_count = 100000")
        assert (await conversation.run(session, "x" * 10**6)).turn == 1


async def test_only_an_erasure_spends_the_reserve_of_a_full_disk(monkeypatch):
    spent, large = [], b"x" * 10**6
    monkeypatch.setattr(erasure.Reserve, "spend", lambda reserve: spent.append(reserve))
    async with SQLiteStore("chat.db").connect("one") as connection:
        await append(connection, info(1))
        connection._writer.db.execute("PRAGMA max_page_count = 60")
        for adding in (
            partial(connection.put_blob, info(1), "own", large),
            partial(connection.put_blob, None, "shared", large),
            partial(append, connection, info(1, seq=2), [large]),
        ):
            with pytest.raises(StoreError, match="full"):
                await adding()
        assert not spent
        with pytest.raises(StoreError, match="full"):
            await connection.commit(Commit(appends=[Append(info(1, seq=2, first=2), [large], replace=True)]))
        assert len(spent) == 1


async def test_nothing_is_acknowledged_while_the_file_is_gone():
    async with chatting(store=STORE, limits=Limits(store_seconds=0.1)) as (session, _):
        Path("chat.db").rename("away.db")
        with pytest.raises(StoreError, match="moved or deleted"):
            await conversation.send(session, "refused")
        Path("away.db").rename("chat.db")
        assert await conversation.chat(session, "hi") == "re: hi"


async def test_the_log_grows_in_step_with_the_text():
    async with chatting(lambda _: "x" * 100, store=STORE) as (session, _):
        for _ in range(200):
            await conversation.chat(session, "y" * 100)
    early, late = (
        sql("SELECT sum(length(body)) FROM pixir_events WHERE json_extract(body, '$.turn') = ?", n)[0][0]
        for n in (2, 200)
    )
    assert late < early + 40


def wal_size():
    return Path("chat.db-wal").stat().st_size


async def test_a_long_read_does_not_make_a_delete_stop_the_writes(monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 40)
    async with chatting(store=STORE) as (session, _):
        doomed = [await conversation.start(session.runtime) for _ in range(3)]
        with closing(sqlite3.connect("chat.db")) as db, trio.fail_after(30):
            db.execute("BEGIN")
            db.execute("SELECT * FROM pixir_meta").fetchall()
            for one in doomed:
                await conversation.delete(one)
                assert await conversation.chat(session, "hi") == "re: hi"
            assert wal_size()
        with trio.fail_after(30):  # the erased text goes when the read has ended, with no further call
            while wal_size():
                await trio.sleep(0.05)


async def test_no_worker_commits_while_another_checkpoints(monkeypatch):
    """That overlap is what SQLite's WAL-reset bug needs."""
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.01)
    outcomes, real = [], erasure.empty_wal
    async with SQLiteStore("chat.db").connect("other") as other, chatting(store=STORE) as (session, _):

        def checkpoint(db, **options):
            outcomes.extend(other._writer.run([lambda _: "committed"]))
            return real(db, **options)

        monkeypatch.setattr(erasure, "empty_wal", checkpoint)
        await conversation.delete(session)
    assert [type(outcome) for outcome in outcomes] == [StoreError]


async def test_all_writes_run_in_one_thread_that_does_nothing_else():
    """malloc keeps each thread's peak, so a worker would grow with each thread that has ever written."""
    writers, others = set(), set()
    async with SQLiteStore("chat.db").connect("one") as connection:
        connection._writer.db.set_trace_callback(lambda _: writers.add(threading.get_ident()))
        for number in range(10):
            await append(connection, info(number))
            others.add(await trio.to_thread.run_sync(threading.get_ident))
    assert len(writers) == 1 and not writers & others


async def test_a_batch_of_commits_takes_few_statements_however_many_there_are():
    async with SQLiteStore("chat.db").connect("one") as connection:
        await fill(connection, map(info, range(64)), puts=[Entry(str(n), "mail", "m") for n in range(64)])
        statements = []
        connection._writer.db.set_trace_callback(statements.append)
        await append(connection, info(0, seq=2))
        assert [x.split()[0] for x in statements] == ["BEGIN", "SELECT", "INSERT", "INSERT", "COMMIT"]
        statements.clear()
        mail = [{"acks": [(str(n), "mail", "m")], "puts": [Entry("0", "mail", str(n))]} for n in range(64)]
        await together(*(partial(append, connection, info(n, seq=2), **mail[n]) for n in range(1, 64)))
        assert len(statements) < 60 and len(await connection.entries(["mail"], "0")) == 64


async def test_an_erasure_takes_steps_that_other_sessions_do_not_change():
    costs = []
    async with SQLiteStore("chat.db").connect("one") as connection:
        for numbers in range(300), range(300, 1_500):
            infos = [info(n, title="T", metadata={"user": n}) for n in numbers]
            await fill(connection, infos, puts=[Entry(str(n), "mail", "m") for n in numbers])
            steps = count()
            connection._writer.db.set_progress_handler(lambda steps=steps: next(steps) < 0, 1)
            await connection.commit(Commit(deletions=[Deletion(infos[0].id)]))
            await connection.scrub()
            costs.append(next(steps))
    assert 0 < costs[1] < 1.1 * costs[0]


@pytest.mark.slow
async def test_no_title_metadata_entry_memory_or_blob_outlives_its_session_in_any_page(tmp_path, monkeypatch):
    """In plain tables, rows that change move between pages, and leave copies which deleting them does not zero."""
    monkeypatch.setattr(erasure, "_MOVE_ROWS", 500)
    chance, seqs, numbers = random.Random(1), {}, count()

    def change(n):
        seqs[n], mark = seqs[n] + 1, f"<{n}>" * 2
        text, key = mark * chance.choice([1, 20, 100, 900]), mark + chance.choice("abc")
        one = info(n, seq=seqs[n], title=text, metadata={mark: text}, namespace=mark)
        memory = Memory(id=key[-1], text=text, created=1.0, agent="a", session_id=one.id, namespace=mark, captured=True)
        return Commit(
            appends=[Append(one, [b"{}"], {f"b{seqs[n]}": text.encode()})],
            drops=[(one.id, "mail", mark + chance.choice("abc"))],
            puts=[Entry(one.id, "mail", key, f'"{text}"'.encode())],
            memories=[memory],
        )

    async with SQLiteStore("chat.db").connect("one") as connection:
        connection._writer.db.execute("PRAGMA synchronous=OFF")
        for _ in range(30):
            seqs |= {next(numbers): 0 for _ in range(40 - len(seqs))}
            for _ in range(5):
                await together(*(partial(connection.commit, change(n)) for n in chance.sample(list(seqs), 40)))
            await connection.commit(Commit(deletions=[Deletion(str(n)) for n in chance.sample(list(seqs), 8)]))
            seqs = {n: seqs[n] for n in await ids(connection, strict=True)}
            assert set(map(int, set(re.findall(rb"<(\d+)><\1>", disk(tmp_path))))) == set(seqs)
        for one in await connection.list_sessions(Query()):
            (blob,) = (await connection.read_blobs(one.id, one.log, ["b1"])).values()
            (entry, *_), mark = await connection.entries(["mail"], one.id), f"<{one.id}>"
            (memory, *_) = await connection.list_memories("a", mark * 2, 1, captured=True)
            assert all(text.startswith(mark) for text in (one.title, entry.key, memory.text, blob.decode()))
    assert sql("SELECT count(*) FROM pixir_texts")[0][0] < 6_000  # of 18,000 that were written
    assert sql("SELECT count(*) FROM pixir_blobs")[0][0] < 5_000
