"""Three workers write while a reader of the feed is killed again and again."""

import json
import os
import signal
from pathlib import Path

import pytest
import trio

from pixir_py import conversation, open_runtime
from tests import postgres
from tests.processes.forking import forked
from tests.processes.peer import worker
from tests.stores.test_feed import brief, entries
from tests.support import chatting, together

pytestmark = pytest.mark.slow


def rows():
    return [json.loads(line) for line in Path("warehouse").read_text().splitlines()]


def read_until_killed(url, count):
    async def main():
        left = count
        async with open_runtime(store=url) as runtime:
            async with conversation.feed(runtime, after=rows()[-1][0] if rows() else None) as found:
                async for cursor, event in found:
                    with open("warehouse", "a") as file:
                        file.write(json.dumps([cursor, event.session_id, event.seq]) + "\n")
                    if not (left := left - 1):
                        os.kill(os.getpid(), signal.SIGKILL)

    trio.run(main)


def before_each_commit(folder, statement):
    """It runs after the feed's own trigger, with the session's row locked."""
    schema = postgres.schema_for(folder)
    postgres.shared().sql(
        f"""CREATE FUNCTION {schema}.stall() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN {statement}; RETURN NULL; END $$;
        CREATE TRIGGER stall AFTER UPDATE ON {schema}.sessions FOR EACH ROW EXECUTE FUNCTION {schema}.stall()"""
    )


@pytest.mark.parametrize("url", ["sqlite:chat.db", "jsonl:chat", "postgres"])
async def test_a_reader_that_is_killed_and_restarted_misses_nothing(url, tmp_path):
    url = postgres.url_for(tmp_path) if url == "postgres" else url
    Path("warehouse").touch()
    async with worker(url) as a, worker(url) as b, worker(url) as c:
        if url.startswith("postgres"):
            before_each_commit(tmp_path, "PERFORM pg_sleep(abs(hashtext(NEW.id || NEW.seq)) % 30 / 1000.0)")

        async def write(peer, name):
            for id in [name + "1", name + "2"] * 5:
                assert await peer(f"await chat(await start(runtime, id={id!r}, create=True), 'hi')") == "re: hi"

        async def read():
            for count in 1, 7, 18, 30, 33, 37:
                async with forked(read_until_killed, url, count) as process:
                    assert await process.wait() == -signal.SIGKILL

        done = await together(read, lambda: write(a, "a"), lambda: write(b, "b"), lambda: write(c, "c"))
    assert done == [None] * 4
    for id in "a1", "a2", "b1", "b2", "c1", "c2":
        assert [seq for _, session, seq in rows() if session == id] == list(range(1, 22))


@pytest.mark.parametrize("has_unread", [False, True])
async def test_a_write_that_begins_first_and_commits_last_is_not_passed_over(tmp_path, has_unread):
    url, sql = postgres.url_for(tmp_path), postgres.shared().sql
    async with chatting(store=url) as (slow, _), open_runtime(store=url) as reader, chatting(store=url) as (other, _):
        before_each_commit(tmp_path, "PERFORM pg_advisory_xact_lock(17) WHERE NEW.id = 's'")
        seen = [] if has_unread else await entries(reader)
        async with trio.open_nursery() as nursery:
            with postgres.shared().connect() as holder:
                holder.execute("SELECT pg_advisory_lock(17)")
                nursery.start_soon(conversation.add_message, slow, "user", "late")
                while not sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"):
                    await trio.sleep(0.01)
                await conversation.start(other.runtime, id="quick", create=True)
                seen += await entries(reader, seen[-1][0] if seen else None)
                assert brief(seen) == [("s", 1), ("quick", 1)]
        assert brief(await entries(reader, seen[-1][0])) == [("s", 2)]
