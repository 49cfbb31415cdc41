"""A disk that really fills up. The story runs in a child, on a small tmpfs of its own or under a limit on file size."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from pixir_py import Limits, Session, StoreError, conversation, open_runtime, transfer
from pixir_py.testing import call
from tests.support import ROOT, chatting, echo, onlooker, texts

SOAK = os.environ.get("SOAK") == "1"
STORES = "sqlite:disk/store/s.db", "jsonl:disk/store"
ROOMS = range(0, 40_000, 3_000) if SOAK else [5_000]  # what is left: a write fails at its start, or part of the way
BIG = "x" * 90_000
ON_TMPFS = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs disk && exec "$@"', "sh"]


class Tmpfs:
    def fill(self, room):
        with open("disk/ballast", "wb", buffering=0) as file:
            with pytest.raises(OSError, match="No space left"):
                for _ in range(100):
                    file.write(bytes(2**16))
            file.truncate(file.tell() - room)

    def free(self):
        os.remove("disk/ballast")


class SizeLimit:
    def fill(self, room):
        (log,) = *Path("disk/store").glob("s-*.jsonl"), *Path("disk/store").glob("s.db-wal")
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + room, resource.RLIM_INFINITY))

    def free(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


async def refused(attempt):
    with pytest.raises(StoreError, match=r"disk/store.* free space"):
        await attempt


async def story(disk, store, room):
    runs = []

    async def pay() -> str:
        runs.append(1)
        disk.fill(room)
        return BIG

    settings = {"store": store, "tools": [pay], "limits": Limits(store_seconds=0.02), "context_window": 10**7}
    script = [echo, call("pay"), "paid", call("pay")]
    async with chatting(script, **settings) as (session, model), onlooker(store) as other:
        await conversation.chat(session, "first")
        disk.fill(room)
        await refused(conversation.send(session, BIG))
        await refused(conversation.add_message(session, "user", BIG))
        await refused(conversation.start(session.runtime, id="new", create=True, instructions=BIG * 9))
        assert await texts(session) == await texts(other) == ["first", "re: first"] and len(model.requests) == 1
        assert [info.id for info in await conversation.list_sessions(other.runtime)] == ["s"]
        disk.free()

        # The tool fills the disk, so its result waits in memory, unseen by the model, until there is room.
        await refused(conversation.run(session, "pay"))
        assert await texts(session) == await texts(other) == ["first", "re: first", "pay", ""]
        disk.free()
        assert (await conversation.wait(other)).text == "paid"
        assert await conversation.tool_result(other, model.requests[2].messages[-1].call_id) == BIG

        before = await texts(session)
        disk.fill(room)
        with suppress(StoreError):  # a limit on size leaves room for a new file
            await conversation.vacuum(session)
        assert await texts(session) == await texts(other) == before
        disk.free()

        # This time the worker shuts down first, and the result is lost.
        await refused(conversation.run(session, "pay again"))
    disk.free()
    async with chatting(**settings) as (session, _):
        await conversation.resume(session)
        assert (await conversation.wait(session)).text.startswith("re: Outcome unknown") and runs == [1, 1]
        assert (await texts(session))[: len(before)] == before
        assert await transfer.diagnose(session.runtime) == (1, [])


async def deleting_frees_space(disk, store, size, reopen):
    settings = {"store": store, "limits": Limits(store_seconds=0.02), "context_window": 10**7}

    async def free(runtime):
        await refused(conversation.add_message(Session(runtime, "s"), "user", BIG))
        for id in "small", "large":
            await conversation.delete(Session(runtime, id))
        assert await conversation.chat(Session(runtime, "s"), "x" * 20_000) and await texts(Session(runtime, "s"))
        assert await transfer.diagnose(runtime) == (1, [])

    async with chatting(**settings) as (session, _):
        small, large = [await conversation.start(session.runtime, id=id, create=True) for id in ("small", "large")]
        await conversation.chat(small, "hi")
        for _ in range(500_000 // size):
            await conversation.add_message(large, "user", "x" * size)
        if not reopen:
            disk.fill(0)
            await free(session.runtime)
    if reopen:
        disk.fill(0)
        async with open_runtime(session.runtime.agents, store=store, limits=settings["limits"]) as runtime:
            await conversation.delete(Session(runtime, "large"))
            assert await conversation.chat(Session(runtime, "s"), "hi") == "re: hi"
    disk.free()


def main(kind):
    for store in STORES:
        for room in ROOMS:
            trio.run(story, Tmpfs() if kind == "tmpfs" else SizeLimit(), store, room)
            shutil.rmtree("disk/store")
            print(store)
        for size, reopen in [(100_000, False), (20_000, True)] if kind == "tmpfs" else []:
            trio.run(deleting_frees_space, Tmpfs(), store, size, reopen)
            shutil.rmtree("disk/store")


@pytest.mark.parametrize("kind", ["tmpfs", "size limit"] if SOAK else ["tmpfs"])
def test_a_full_disk_loses_nothing_and_repeats_no_tool(kind):
    os.mkdir("disk")
    can_mount = shutil.which("unshare") and not subprocess.run([*ON_TMPFS, "true"], capture_output=True).returncode
    kind = kind if can_mount else "size limit"
    command = [*(ON_TMPFS if kind == "tmpfs" else []), sys.executable, __file__, kind]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.split()) == (0, [store for store in STORES for _ in ROOMS]), done.stderr


if __name__ == "__main__":
    main(sys.argv[1])
