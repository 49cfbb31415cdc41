"""Searches and sweeps: what they find, and how little they touch."""

import math
from itertools import count

import trio

from pixir_py import Review, SessionInfo, conversation
from pixir_py.core import codec
from pixir_py.runtime import search
from pixir_py.stores import JSONLStore, Query, SQLiteStore
from pixir_py.stores.jsonl.journal import Journal
from pixir_py.stores.sqlite import listing
from tests.support import chatting

TEXTS = ["CAFÉ", "ПРИВЕТ", "ΟΔΟΣ", "ΟΔΟΣΑ", "İZMİR", "273\u212a", "STRAẞE", 'say "x\\y"', "[a*b?]^", "(1+1)|$", "😀", "\x1b\ud800"]  # fmt: skip # noqa: E501
WORDS = ["é", "É", "привет", "Οδος", "οδοσ", "İzmİr", "zmi", "273k", "straße", '"x\\y"', "[a*b?]^", "*", "(1+1)|$", "😀", "\ud800", "ñ"]  # fmt: skip # noqa: E501


def info(number, expires=False, **fields):
    review = Review(id="r", session_id="s", turn=1, call_id="c", tool="t", arguments={}, requested=1.0, expires=expires)
    usual = {"agent": "a", "status": "waiting", "seq": 1, "reviews": () if expires is False else (review,)}
    return SessionInfo(id=str(number), log=f"{number:016x}", created=float(number), updated=1.0, **usual | fields)


async def fill(connection, infos, record=b'{"text":"hay"}'):
    async with trio.open_nursery() as nursery:
        for one in infos:
            nursery.start_soon(connection.append, one, [record])


async def ids(connection, **conditions):
    return [int(found.id) for found in await connection.list_sessions(Query(**conditions))]


async def test_the_store_narrows_any_word_in_any_case(store, monkeypatch):
    read, real = [], search.fold_whole
    monkeypatch.setattr(search, "fold_whole", lambda *args: read.append(args[1].id) or real(*args))
    async with chatting(store=store) as (session, _):
        sessions = [await conversation.start(session.runtime) for _ in TEXTS]
        for one, text in zip(sessions, TEXTS, strict=True):
            await conversation.add_message(one, "user", text)
        for word in WORDS:
            read.clear()
            found = {x.id for x in await conversation.list_sessions(session.runtime, search=word)}
            assert found == {x.id for x, text in zip(sessions, TEXTS, strict=True) if word.lower() in text.lower()}
            assert len(read) <= 2 and bool(found) == (word != "ñ"), word


async def test_a_search_goes_on_past_its_first_window(store, monkeypatch):
    monkeypatch.setattr(listing, "_SEARCHED_AT_ONCE", 50)
    needles = [259, 209, 208, 59, 9, 0]
    async with store.connect("one") as connection:
        await fill(connection, [info(n) for n in range(260) if n not in needles])
        await fill(connection, map(info, needles), b'{"text":"Needle"}')
        assert await ids(connection, words=["needle", "text"]) == needles
        assert await ids(connection, words=["needle"], before=info(259), limit=3) == needles[1:4]


async def test_a_slow_search_in_sqlite_holds_up_no_turn():
    async with chatting(store="sqlite:chat.db") as (session, _), trio.open_nursery() as nursery:
        began, release = trio.Event(), trio.Event()

        def slow_glob(*_):
            trio.from_thread.run_sync(began.set)
            trio.from_thread.run(release.wait)

        session.runtime._worker.store._scanner.db.create_function("glob", 2, slow_glob)
        nursery.start_soon(lambda: conversation.list_sessions(session.runtime, search="x"))
        try:
            with trio.fail_after(20):
                await began.wait()
                assert await conversation.chat(await conversation.start(session.runtime), "hi") == "re: hi"
        finally:
            release.set()


async def test_a_sweep_sees_every_change_and_looks_at_nothing_else(store, monkeypatch):
    async with store.connect("sweeper") as sweeper, store.connect("other") as other:
        await fill(other, [info(n, [None, 900.0][n % 2]) for n in range(10, 60)])
        assert await ids(sweeper, review_due=100.0, agent="a") == []
        await fill(other, [info(1, 100.0), info(2, 50.0, agent="b")])
        await sweeper.append(info(10, 5.0, seq=2), [b'{"a":1}'])
        assert await ids(sweeper, review_due=100.0) == [10, 2, 1]
        await other.delete("1")
        await other.append(info(10, 101.0, seq=3), [b'{"a":1}'])
        async with store.connect("brief") as brief:
            await fill(brief, [info(3, status="running", worker="brief"), info(4, status="running", worker="other")])
        assert (await ids(sweeper, review_due=100.0), await ids(sweeper, status="orphaned", agent="a")) == ([2], [3])

        touched, matches, decode = [], Query.matches, codec.decode
        monkeypatch.setattr(Query, "matches", lambda query, x: touched.append(x.id) or matches(query, x))
        monkeypatch.setattr(codec, "decode", lambda *args: touched.append((x := decode(*args)).id) or x)
        assert await ids(sweeper, review_due=100.0, agent="a") == await ids(sweeper, status="orphaned", agent="b") == []
        assert set(touched) <= {"2", "3", "4"}


async def test_sqlite_sweeps_in_a_number_of_steps_that_waiting_sessions_do_not_change():
    async with SQLiteStore("chat.db").connect("one") as connection:
        costs = []
        for start in 0, 500, 1000:
            await fill(connection, [info(n, [None, 900.0][n % 2]) for n in range(start, start + 500)])
            steps = count()
            connection._reader.db.set_progress_handler(lambda steps=steps: next(steps) < 0, 1)
            await ids(connection, review_due=100.0, agent="a")
            await ids(connection, status="orphaned", agent="a")
            costs.append(next(steps))
        assert 0 < costs[2] <= costs[1] < 200


async def test_jsonl_sweeps_find_an_append_whose_worker_died_before_it_told_anyone(monkeypatch):
    store = JSONLStore("chat")
    async with store.connect("sweeper") as sweeper:
        assert await ids(sweeper, review_due=100.0) == []
        monkeypatch.setattr(Journal, "note", lambda *_: None)
        await trio.sleep(0.02)  # a tick of the file system's clock
        async with store.connect("brief") as brief:
            await fill(brief, [info(1, 5.0)])
        assert await ids(sweeper, review_due=100.0) == [1]


async def test_holds_finds_the_sessions_with_such_an_entry(store):
    async with store.connect("one") as connection:
        await fill(connection, [info(1, None), info(2, 5.0), info(3, metadata={"reviews": [1]})])
        assert await ids(connection, holds="reviews", review_due=math.inf) == [2, 1]
        assert await ids(connection, holds="reviews") == [2, 1]
        assert await ids(connection, holds="timers", review_due=math.inf) == []
