"""Stores of formats 1 and 2 are migrated whole or not at all, and only while no old worker uses them."""

import functools
import itertools
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from pixir_py import CorruptLog, StoreError
from pixir_py.stores import Commit, Deletion, Query
from pixir_py.stores.jsonl.folder import file_name
from pixir_py.stores.sql import migration
from pixir_py.stores.urls import resolve_store
from tests import postgres
from tests.processes.forking import forked
from tests.stores.support import contents, die_at, is_killed
from tests.support import ROOT, together

SAMPLES = ROOT / "tests/release/samples"
RELEASES = {"format 1": "1d45845", "format 2": "1084b15"}
every_store = pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgres"])

OLD_WORKER = """
import sys, trio
from pixir_py import Agent, PixirError, conversation, open_runtime
from pixir_py.testing import ScriptedProvider

async def main():
    try:
        async with open_runtime([Agent("helper", ScriptedProvider(lambda _: "Hello."))], store=sys.argv[1]) as runtime:
            await conversation.chat(await conversation.start(runtime, id="old", create=True), "Hi.")
            print("working", flush=True)
            await trio.to_thread.run_sync(sys.stdin.readline)
    except PixirError as error:
        print(error.code, flush=True)

trio.run(main)
"""


def copy_of(sample, kind):
    """The URL of a fresh copy of a stored sample."""
    shutil.rmtree("copy", ignore_errors=True)
    if kind == "postgres":
        schema = "sample_trees" if sample == "v2_trees" else "sample"
        dump = (SAMPLES / sample / "postgres.sql").read_text()
        postgres.shared().sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE; {dump}")
        return postgres.shared().url(schema)
    if kind == "jsonl":
        return f"jsonl:{shutil.copytree(SAMPLES / sample / 'jsonl', 'copy')}"
    os.mkdir("copy")
    return f"sqlite:{shutil.copy(SAMPLES / sample / 'sessions.db', 'copy')}"


def sql(url, statement):
    """`{t}` stands for the prefix of the tables' names."""
    if url.startswith("postgres"):
        return postgres.shared().sql(statement.replace("{t}", url.rpartition("=")[2] + "."))
    with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as db, db:
        return db.execute(statement.replace("{t}", "pixir_")).fetchall()


def records(url):
    if url.startswith("jsonl"):
        return {path.name: path.read_bytes() for path in Path("copy").glob("*.jsonl")}
    return sql(url, "SELECT log, seq, body FROM {t}events ORDER BY log, seq")


@functools.cache
def checkout(commit):
    try:
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "pixir_py"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"commit {commit} is not in this checkout's git history")
    folder = tempfile.TemporaryDirectory(prefix="pixir-release-")
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive.stdout, check=True)
    return folder


@asynccontextmanager
async def old_worker(release, url):
    """A worker with a release's real code. Gives "working", or its error's code, and stops it cleanly."""
    environment = {**os.environ, "PYTHONPATH": checkout(RELEASES[release]).name}
    async with forked(os.execve, sys.executable, [sys.executable, "-P", "-c", OLD_WORKER, url], environment) as process:
        yield await process.line()
        await process.stdin.aclose()
        assert await process.wait() == 0


@every_store
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.slow
async def test_old_and_new_workers_never_share_a_store(kind, release, tmp_path):
    url = postgres.url_for(tmp_path) if kind == "postgres" else f"{kind}:store"
    async with old_worker(release, url) as answer:
        assert answer == "working"
        with pytest.raises(StoreError, match="a worker of an earlier release is using it"):
            await contents(resolve_store(url))
    async with old_worker(release, url) as answer:
        assert answer == "working", "the refusal left the store as it was"
    migrated = await contents(resolve_store(url))
    assert migrated["sessions"]["old"][0].turns == 2
    async with old_worker(release, url) as answer:
        assert answer == ("store_unavailable" if kind == "jsonl" else "unsupported_version")
    assert await contents(resolve_store(url)) == migrated


@every_store
async def test_records_keep_their_bytes_and_infos_become_roots_entries_and_mail(kind):
    url = copy_of("v2_trees", kind)
    before = records(url)
    sessions = (await contents(resolve_store(url)))["sessions"]
    assert records(url) == before

    def entries(id):
        return [(entry.kind, entry.due) for entry in sessions[id][2]]

    for one, *_ in sessions.values():
        parent = sessions[one.spawned_by][0] if one.spawned_by else None
        assert one.root == (parent and (parent.root or parent.id))
    (review,) = sessions["review"][0].reviews
    assert sessions[review.session_id][0].spawned_by != "review", "it is a grandchild's"
    assert (entries("review"), entries(review.session_id)) == ([("review", None)], [("review", review.expires)])
    timers = sessions["timers"][0].timers
    assert entries("timers") == [("timer", timer.due) for timer in timers] and len(timers) == 3
    assert (entries("no_child"), entries("kept")) == ([("mail", 0.0)], [])


@every_store
@pytest.mark.parametrize("sample", ["v1", "v2_trees"])
async def test_the_feed_covers_every_log_once_also_what_the_old_feed_had_not_noted(kind, sample):
    found = await contents(resolve_store(copy_of(sample, kind)))
    assert [span.position for span in found["feed"]] == sorted({span.position for span in found["feed"]})
    for one, *_ in found["sessions"].values():
        seqs = [seq for span in found["feed"] if span.log == one.log for seq in range(span.after + 1, span.upto + 1)]
        assert seqs == list(range(1, one.seq + 1))


@every_store
async def test_a_memory_gets_its_sessions_metadata_and_a_captured_one_goes_with_its_session(kind):
    ((memory,), _) = (await contents(resolve_store(copy_of("v1", kind))))["memories"]
    assert memory.metadata["user"] == "u1"
    store = resolve_store(copy_of("v2_trees", kind))

    async def captured():
        return [x.session_id for some in (await contents(store))["memories"] for x in some if x.captured]

    assert await captured() == ["deleted", "kept"], "a migration removes nothing"
    async with store.connect("one") as connection:
        await connection.commit(Commit(deletions=[Deletion("kept")]))
    assert await captured() == ["deleted"]


async def open_until_killed(url, step):
    with die_at(step)():
        async with resolve_store(url).connect("doomed"):
            os._exit(0)


@every_store
@pytest.mark.slow
@pytest.mark.parametrize(("sample", "stride"), [("v2", 11), ("v2_trees", 1)])
async def test_a_migration_that_is_killed_at_any_step_is_done_whole_the_next_time(kind, sample, stride):
    wanted = await contents(resolve_store(copy_of(sample, kind)))
    for step in itertools.count(1, stride):
        killed = await is_killed(open_until_killed, url := copy_of(sample, kind), step)
        assert await contents(resolve_store(url)) == wanted, step
        assert not Path("copy/.memories").exists() and not Path("copy/.feed").exists()
        if not killed:
            break
    assert step > 25


@every_store
async def test_workers_that_start_at_once_migrate_once_and_show_progress(kind, caplog, monkeypatch):
    monkeypatch.setattr(migration, "AT_ONCE", 10)
    monkeypatch.setattr(migration, "_SECONDS_BETWEEN_REPORTS", 0)
    url = copy_of("v2_trees", kind)

    async def count(worker):
        async with resolve_store(url).connect(worker) as connection:
            return len(await connection.list_sessions(Query()))

    (total,) = set(await together(*(functools.partial(count, worker) for worker in "abc")))
    *reports, end = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    done = [*range(0, total, 10), total]
    assert [report.rpartition(": ")[2] for report in reports] == [f"{n} of {total} sessions." for n in done]
    assert "is upgraded" in end


@every_store
async def test_a_damaged_session_stops_no_migration_and_can_be_deleted(kind):
    url = copy_of("v2_trees", kind)
    if kind == "jsonl":
        Path("copy", file_name("kept")).write_text("junk\nmore junk\n")
    else:
        sql(url, "UPDATE {t}sessions SET info = 'junk' WHERE id = 'kept'")
    async with resolve_store(url).connect("one") as connection:
        listed = await connection.list_sessions(Query())
        for attempt in lambda: connection.read("kept", 0, 0), lambda: connection.list_sessions(Query(strict=True)):
            with pytest.raises(CorruptLog, match="kept"):
                await attempt()
        assert await connection.commit(Commit(deletions=[Deletion("kept")])) == ["kept"]
        assert await connection.list_sessions(Query(strict=True)) == listed != []


async def test_sqlite_keeps_no_stale_copy_of_what_was_migrated_and_leaves_the_applications_views():
    url = copy_of("v2_trees", "sqlite")
    sql(url, "CREATE VIEW mine AS SELECT id FROM {t}sessions")
    sql(url, """UPDATE {t}sessions SET info = json_set(info, '$.title', 'SECRET') WHERE id = 'kept'""")
    async with resolve_store(url).connect("one") as connection:
        assert (await connection.read("kept", 0, 0)).info.title == "SECRET"
        await connection.commit(Commit(deletions=[Deletion("kept")]))
    assert b"SECRET" not in Path("copy/sessions.db").read_bytes() and ("review",) in sql(url, "SELECT * FROM mine")


async def test_postgres_asks_for_the_owner_and_keeps_the_rights_of_other_roles():
    url = copy_of("v1", "postgres")
    for role, rights in ("sample_writer", "ALL"), ("sample_reader", "SELECT"):
        grants = f"GRANT USAGE ON SCHEMA sample TO {role}; GRANT {rights} ON ALL TABLES IN SCHEMA sample TO {role}"
        sql(url, f"CREATE ROLE {role} LOGIN; {grants}")
    as_writer = resolve_store(url.replace("//postgres:", "//sample_writer:"))
    with pytest.raises(StoreError, match=r"must be owner.*the role that owns its tables"):
        await contents(as_writer)
    assert await contents(resolve_store(url)) == await contents(as_writer)
    async with as_writer.connect("one") as connection:
        assert await connection.commit(Commit(deletions=[Deletion("s")])) == ["s"]
    rights = "SELECT has_table_privilege('sample_reader', '{t}entries', x) FROM unnest(ARRAY['SELECT', 'INSERT']) x"
    assert sql(url, rights) == [(True,), (False,)]
