"""How this sample was made. It runs only on commit 1084b15, and the sample is never made again.

One worker fills each store. Some trees have their appends held back from a chosen write on, and then the worker is
killed. `expected.json.gz` is what that release read from each store afterwards.
"""

import gzip
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio

from pixir_py import File, Image, conversation, open_runtime
from pixir_py.stores import JSONLStore, SQLiteStore
from pixir_py.stores.postgres import PostgresStore
from pixir_py.transfer import export_session
from tests import postgres
from tests.release.sampling import describe
from tests.release.test_v2_trees import agents
from tests.support import picture

HERE = Path(__file__).parent
ENDED = b'"status":"ended"'
# For each tree: the prompt, and for each depth the bytes that mark the first append that is held back.
KILLED = {
    "no_child": ("pay", {1: b"session_created"}),
    "unconfirmed_child": ("pay", {0: b"children_started", 1: b"assistant_message"}),
    "unconfirmed_ended_child": ("pay", {0: b"children_started"}),
    "untold": ("pay", {0: ENDED}),
    "untold_review": ("refund", {0: b'"status":"waiting"'}),
    "untold_middle": ("deep pay", {1: ENDED}),
    "told": ("pay", {0: b"turn_ended", 1: b"parent_notified"}),
    "told_and_done": ("pay", {1: b"parent_notified"}),
    "unstopped_running": ("pay", {1: b"assistant_message"}),
    "unstopped_waiting": ("deep refund", {1: b"turn_ended"}),
}


class Holding:
    """A store whose appends hang for ever, if `holds(info, records)`."""

    def __init__(self, url, holds):
        kind, _, path = url.partition(":")
        self.store = {"sqlite": SQLiteStore, "jsonl": JSONLStore}[kind](path) if kind != "postgresql" else None
        self.store, self.holds = self.store or PostgresStore(url), holds

    @asynccontextmanager
    async def connect(self, worker):
        async with self.store.connect(worker) as connection:
            append = connection.append

            async def held(info, records):
                if self.holds(info, b"".join(records)):
                    await trio.sleep_forever()
                await append(info, records)

            connection.append = held
            yield connection


async def fill(url, notes):
    paid, places, held = [], {}, set()

    def holds(info, records):
        tree, depth = places.setdefault(
            info.id, (places[info.spawned_by][0], places[info.spawned_by][1] + 1) if info.spawned_by else (info.id, 0)
        )
        if tree in KILLED and KILLED[tree][1].get(depth, b"\0") in records:
            held.add((tree, depth))
        return (tree, depth) in held

    async with open_runtime(agents(paid), store=Holding(url, holds)) as runtime, trio.open_nursery() as nursery:

        async def start(id, agent="boss", **settings):
            return await conversation.start(runtime, agent=agent, id=id, create=True, workspace="/srv/shop", **settings)

        files = await start("files")
        image, text = Image.from_bytes(picture()), File.from_bytes("Crème brûlée, €5".encode(), name="menu.txt")
        pdf = File.from_bytes(b"%PDF-1.4\n1 0 obj\n<<>>\nendobj\ntrailer\n<<>>\n%%EOF\n", name="bill.pdf")
        await conversation.run(files, "The café\u2019s menu.", images=[image], files=[text, pdf])
        deleted = await start("deleted", "keeper", namespace="u1", metadata={"user": "u1"})
        await conversation.run(deleted, "My secret is marzipan.")
        async with conversation.feed(runtime, follow=False) as entries:
            cursor = [cursor async for cursor, _ in entries][2]  # in the middle of a span
        await conversation.run(files, "Again.", images=[image, Image.from_bytes(picture(colour="blue"))], files=[pdf])
        await conversation.run(files, "snap")
        await conversation.delete(deleted)
        kept = await start("kept", "keeper", namespace="u2", metadata={"user": "u2"})
        await conversation.run(kept, "My secret is nougat.")

        state = await start("state", state={"cart": [], "name": "Zoë"})
        for item in "tea", "jam":
            await conversation.run(state, f"add {item}")
        vacuumed = await start("vacuumed", state={"cart": []})
        await conversation.run(vacuumed, "pay vacuumed")
        await conversation.run(vacuumed, "add figs", images=[image])
        await conversation.vacuum(vacuumed)
        await conversation.run(vacuumed, "After the vacuum.")
        await conversation.run(await start("review"), "deep refund review")
        await conversation.run(await start("webhook"), "deep count webhook")
        assert await conversation.list_sessions(runtime, search="café\u2019s")  # builds the index

        timers = await start("timers")
        await conversation.schedule(timers, "Leap day.", name="cron", cron="0 9 29 2 *", tz="Europe/Paris")
        await conversation.schedule(timers, "Much later.", name="far", at=1e11)
        for tree, (prompt, _) in KILLED.items():
            session = await start(tree)
            await conversation.send(session, f"{prompt} {tree}")
            if tree.startswith("unstopped"):
                await trio.sleep(1)
                nursery.start_soon(conversation.interrupt, session)
        await trio.sleep(2)
        assert held == {(tree, depth) for tree, (_, marks) in KILLED.items() for depth in marks}, held
        await conversation.schedule(timers, "pay timers", name="due", after=2)
        Path(notes).write_text(json.dumps({"cursor": cursor, "paid": paid}))
        os.kill(os.getpid(), signal.SIGKILL)


async def read(url, notes, exports):
    store = Holding(url, lambda info, records: True)
    async with store.store.connect("reader") as connection:
        listing = type(connection).list_sessions

    async def without_sweeps(self, query):
        return [] if query.review_due is not None or query.status == "orphaned" else await listing(self, query)

    type(connection).list_sessions = without_sweeps
    found = json.loads(Path(notes).read_text()) | {"sessions": {}}
    async with open_runtime(store=store) as runtime:
        for info in await conversation.list_sessions(runtime, children=True):
            session = await conversation.start(runtime, id=info.id)
            found["sessions"][info.id] = await describe(session)
            if exports and not info.spawned_by:
                (HERE / "exports" / f"{info.id}.jsonl").write_text(await export_session(session))
        async with conversation.feed(runtime, after=found["cursor"], follow=False) as entries:
            found["feed"] = [[x.session_id, x.seq, x.type] async for _, x in entries]
    Path(notes).write_text(json.dumps(found))


def main():
    database, scratch, expected = postgres.Postgres(), Path(tempfile.mkdtemp()), {}
    (HERE / "exports").mkdir()
    urls = {"sqlite": "sqlite:{}/sessions.db", "jsonl": "jsonl:{}/jsonl", "postgres": database.url("sample_trees")}
    for kind, url in urls.items():
        killed = subprocess.run([sys.executable, __file__, "fill", url.format(HERE), scratch / kind], check=False)
        assert killed.returncode == -signal.SIGKILL
    dump = [postgres.program("pg_dump"), "--schema=sample_trees", "--inserts", "--no-owner"]
    script = subprocess.run([*dump, database.url().partition("?")[0]], check=True, capture_output=True).stdout.decode()
    (HERE / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\\w+ \w+)?\n", "", script))
    with closing(sqlite3.connect(HERE / "sessions.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for transient in "sessions.db-workers", "jsonl/.workers":
        shutil.rmtree(HERE / transient)
    for transient in "sessions.db-reserve", "jsonl/.changes":
        (HERE / transient).unlink()
    shutil.copytree(HERE, scratch / "copy")
    for kind, url in urls.items():
        exports = "yes" if kind == "sqlite" else ""
        subprocess.run(
            [sys.executable, __file__, "read", url.format(scratch / "copy"), scratch / kind, exports], check=True
        )
        expected[kind] = json.loads((scratch / kind).read_text())
    (HERE / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode()))


if __name__ == "__main__":
    trio.run({"fill": fill, "read": read}[sys.argv[1]], *sys.argv[2:]) if sys.argv[1:] else main()
