"""Listings and sweeps: what they find, and how little they touch."""

import random
from itertools import count

import pytest
import trio
from attrs import evolve

from pixir_py import conversation
from pixir_py.core import codec
from pixir_py.stores import Commit, Deletion, Entry, Query, SQLiteStore
from pixir_py.stores.sql import queries, tables
from tests.stores.support import append, fill, ids, info
from tests.support import chatting


@pytest.mark.parametrize("common", [3, 1_000])
async def test_pages_are_right_whichever_index_guides_them(store, monkeypatch, common):
    monkeypatch.setattr(queries, "_COMMON", common)
    monkeypatch.setattr(queries, "_LISTED_AT_ONCE", 4)
    monkeypatch.setattr(tables, "_LABEL_BITS", 2)  # so that many labels are the same
    chance, infos = random.Random(0), []
    async with store.connect("one") as connection:
        for n in range(24):
            child = {"spawned_by": "0", "root": "0"} if n % 3 == 1 else {}
            metadata = {"spawned_by": "x", "updated": 5, "half": n % 2, "own": n}
            fields = {"agent": chance.choice("ab"), "status": chance.choice(["new", "error"]), "metadata": metadata}
            updated = 1.8e9 + chance.choice([0.1, chance.random()])
            infos.append(info(n, seq=2, updated=updated, namespace=str(n % 4), **child, **fields))
        await fill(connection, [evolve(x, seq=1, agent="a", status="new", metadata={"half": 1}) for x in infos])
        await fill(connection, infos)
        for order in "created", "updated":
            for conditions in [
                {},
                {"children": False},
                {"root": "0"},
                {"agent": "b"},
                {"agent": "b", "status": "error"},
                {"metadata": {"half": 1}, "children": False},
                {"metadata": {"half": 1, "own": 7}, "namespace": "3"},
                {"namespace": "2", "status": "new"},
                {"ids": {str(n) for n in range(0, 24, 2)}, "metadata": {"updated": 5}},
            ]:
                query, found = Query(order=order, limit=5, **conditions), []
                while page := await connection.list_sessions(evolve(query, before=found[-1] if found else None)):
                    assert len(found) % 5 == 0
                    found += page
                assert found == sorted(filter(query.matches, infos), key=query.place, reverse=True) != []


async def test_a_slow_listing_in_sqlite_holds_up_no_turn():
    async with chatting(store="sqlite:chat.db") as (session, _), trio.open_nursery() as nursery:
        began, release, token = trio.Event(), trio.Event(), trio.lowlevel.current_trio_token()

        def stall():
            trio.from_thread.run_sync(began.set, trio_token=token)
            trio.from_thread.run(release.wait, trio_token=token)

        session.runtime._worker.store._scanner.db.set_progress_handler(stall, 1)
        nursery.start_soon(conversation.list_sessions, session.runtime)
        try:
            with trio.fail_after(20):
                await began.wait()
                assert await conversation.chat(await conversation.start(session.runtime), "hi") == "re: hi"
        finally:
            release.set()


def waits(numbers, due=None):
    return [Entry(str(n), "outbox", "o", due=due or [None, 900.0][n % 2]) for n in numbers]


async def due(connection, agents=None):
    return sorted(int(found.info.id) for found in await connection.due(100.0, agents, orphans=True))


async def test_a_sweep_sees_every_change_and_decodes_nothing_else(store, monkeypatch):
    async with store.connect("sweeper") as sweeper, store.connect("other") as other:
        await fill(other, map(info, range(10, 60)), puts=waits(range(10, 60)))
        assert await due(sweeper) == []
        await fill(other, [info(1), info(2, agent="b")], puts=waits([1, 2], 100.0))
        await append(sweeper, info(10, seq=2), puts=waits([10], 5.0))
        assert await due(sweeper) == [1, 2, 10]
        await other.commit(Commit(puts=waits([10], 101.0), deletions=[Deletion("1")]))
        async with store.connect("brief") as brief:
            await fill(brief, [info(3, status="running", worker="brief"), info(4, status="running", worker="other")])

        decoded, decode = [], codec.decode
        monkeypatch.setattr(codec, "decode", lambda *args: decoded.append((x := decode(*args)).id) or x)
        assert (await due(sweeper, ["a"]), await due(sweeper, ["b"]), decoded) == ([3], [2], ["3", "2"])


READS = {
    "a sweep": lambda connection: due(connection, ["a"]),
    "a page": lambda connection: ids(connection, limit=2, children=False),
    "by activity and a common status": lambda connection: ids(connection, order="updated", status="waiting", limit=2),
    "by activity and common metadata": lambda connection: ids(connection, order="updated", metadata={"t": 1}, limit=2),
    "by common metadata": lambda connection: ids(connection, metadata={"t": 1}, agent="a", limit=2),
    "by rare metadata": lambda connection: ids(connection, metadata={"t": 1, "user": 7}, agent="a", order="updated"),
    "by namespace": lambda connection: ids(connection, namespace="7"),
    "by id": lambda connection: ids(connection, ids={"7"}, agent="a"),
    "a tree": lambda connection: ids(connection, root="7", status="waiting"),
    "orphans": lambda connection: ids(connection, status="orphaned", agent="a"),
    "a session's entries": lambda connection: connection.entries(["outbox"], "7"),
    "all timers": lambda connection: connection.entries(["timer"]),
}


async def test_sqlite_reads_in_a_number_of_steps_that_other_sessions_do_not_change(monkeypatch):
    monkeypatch.setattr(queries, "_COMMON", 20)
    costs = {name: [] for name in READS}
    async with SQLiteStore("chat.db").connect("one") as connection:
        for numbers in range(300), range(300, 1_200):
            infos = [info(n, metadata={"t": 1, "user": n}, namespace=str(n)) for n in numbers]
            await fill(connection, infos, puts=waits(numbers))
            for name, read in READS.items():
                steps = count()
                for handle in connection._reader, connection._scanner:
                    handle.db.set_progress_handler(lambda steps=steps: next(steps) < 0, 1)
                await read(connection)
                costs[name].append(next(steps))
    assert {name: (few, many) for name, (few, many) in costs.items() if not 0 < many < few * 1.1} == {}
