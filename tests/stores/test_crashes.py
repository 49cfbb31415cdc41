"""`kill -9` at any step of a commit leaves all of it or none, in the files too."""

import itertools
import shutil
from pathlib import Path

import pytest

from pixir_py import Memory
from pixir_py.stores import Append, Commit, Deletion, Entry, JSONLStore
from tests.stores.support import RECORD, contents, die_at, fill, info, is_killed

CHILD = {"spawned_by": "3", "root": "3"}
MEMORY = Memory(id="m", text="Noted.", created=1.0, agent="a", session_id="1", namespace="n")
COMMITS = {
    "one append": Commit(appends=[Append(info(1, seq=3), [RECORD, RECORD])]),
    "every part": Commit(
        appends=[
            Append(info(1, seq=2), [RECORD], {"new": b"NEW"}),
            Append(info(2, seq=2, first=2), [RECORD], {"kept": b"kept"}, replace=True),
            Append(info(5, spawned_by="1", root="1"), [b'{"text":"NEW"}'], {"new": b"NEW"}),
        ],
        acks=[("1", "mail", "m")],
        puts=[Entry("5", "mail", "m"), Entry("1", "retry", "", due=5.0)],
        memories=[MEMORY],
        deletions=[Deletion("3")],
    ),
}
BLOBS = ["new", "kept", "old"]


async def commit_until_killed(name, step):
    counting = die_at(step)
    async with JSONLStore("logs").connect("doomed") as connection:
        with counting():
            await connection.commit(COMMITS[name])


def files():
    return {str(x): x.read_bytes() for x in Path("logs").rglob("*") if x.is_file() and x.parts[1][0] != "."}


@pytest.mark.parametrize("name", COMMITS)
@pytest.mark.slow
async def test_a_jsonl_commit_is_whole_or_absent_wherever_its_worker_dies(name):
    async with JSONLStore("before").connect("one") as connection:
        await fill(connection, [info(1), info(3), info(4, **CHILD)], puts=[Entry("1", "mail", "m")])
        await connection.commit(
            Commit(appends=[Append(info(2), [b'{"text":"OLD"}'], {"old": b"OLD", "kept": b"kept"})])
        )
    outcomes = []
    for step in itertools.count(1):
        shutil.rmtree("logs", ignore_errors=True)
        shutil.copytree("before", "logs")
        # A worker that is connected all along must see the same as one that starts afterwards.
        async with JSONLStore("logs").connect("survivor") as survivor:
            killed = await is_killed(commit_until_killed, name, step)
            seen = [(page := await survivor.read(id, 0, 0)) and page.info for id in "54321"] if step % 2 else None
        found = await contents(JSONLStore("logs"), BLOBS)
        assert seen is None or [x for x in seen if x] == [x[0] for x in found["sessions"].values()]
        outcomes.append((found, files()))
        if not killed:
            break
    absent, whole = outcomes[0], outcomes[-1]
    turn = outcomes.index(whole)
    assert absent != whole and 5 < turn < len(outcomes) - 2
    assert outcomes == [absent] * turn + [whole] * (len(outcomes) - turn)
    assert b"NEW" not in b"".join(absent[1].values())
    assert (b"OLD" in b"".join(whole[1].values())) == (name == "one append")
