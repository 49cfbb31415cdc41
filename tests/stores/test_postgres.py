"""What only this store has: its URL, its schema, and a server that can go away."""

import logging
import random
import sys
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count

import pytest
import trio
import trustme
from attrs import evolve

from pixir_py import CorruptLog, InvalidOption, Limits, StoreError, UnsupportedVersion, conversation, open_runtime
from pixir_py.providers import Reply
from pixir_py.stores import Commit, Conflict, Deletion, Entry, Query
from pixir_py.stores.postgres import PostgresStore, link, workers
from pixir_py.testing import call
from pixir_py.transfer import diagnose
from tests import postgres
from tests.stores.support import append, fill, info
from tests.support import Gate, chatting, onlooker, python, status, texts, timeline, together


@pytest.fixture
def url(tmp_path):
    return postgres.url_for(tmp_path)


@pytest.fixture
def sql(tmp_path):
    return lambda statement: postgres.shared().sql(statement.replace("{s}", postgres.schema_for(tmp_path)))


@pytest.fixture(scope="module")
def own():
    """A server to crash. It has TLS and a password, and would by itself acknowledge what it has not written."""
    files = {"tls.pem": trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()}
    tls = {"ssl": "on", "ssl_cert_file": "../tls.pem", "ssl_key_file": "../tls.pem"}
    lax = {"synchronous_commit": "off", "wal_writer_delay": "10s", "fsync": "off", "extra_float_digits": -3}
    server = postgres.Postgres("scram-sha-256", files, **tls, **lax)
    yield server
    server.remove()


class Wire:
    """A proxy to the server, which can lose the answer to a write, or go silent."""

    def __init__(self):
        self.lose_answers, self.silent = 0, False

    async def serve(self, client):
        doomed = False

        async def pump(source, target):
            nonlocal doomed
            try:
                async for data in source:
                    if source is client and b".commit_batch(" in data and self.lose_answers:
                        self.lose_answers, doomed = self.lose_answers - 1, True
                    elif source is server and doomed:
                        break
                    if not self.silent:
                        await target.send_all(data)
            except trio.BrokenResourceError:
                pass
            nursery.cancel_scope.cancel()

        async with await trio.open_tcp_stream("127.0.0.1", postgres.shared().port) as server:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pump, client, server)
                nursery.start_soon(pump, server, client)


@asynccontextmanager
async def wired(folder):
    wire = Wire()
    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, host="127.0.0.1"), wire.serve, 0)
        yield wire, postgres.url_for(folder, port=listener.socket.getsockname()[1])
        nursery.cancel_scope.cancel()


async def test_workers_start_at_once_on_an_empty_database(url, sql):
    async def one():
        async with chatting(store=url) as (session, _):
            return await conversation.chat(await conversation.start(session.runtime), "hi")

    assert await together(*[one] * 6) == ["re: hi"] * 6
    assert sql("SELECT version FROM {s}.meta") == [(3,)] and sql("SELECT * FROM {s}.workers") == []


async def test_many_sessions_share_commits_and_five_connections(tmp_path, sql):
    async with chatting(store=postgres.url_for(tmp_path, application_name="counted")) as (session, _):

        async def one():
            return await conversation.chat(await conversation.start(session.runtime), "hi")

        assert await together(*[one] * 300) == ["re: hi"] * 300
        assert len(await conversation.list_sessions(session.runtime)) == 301
        assert len(await conversation.list_sessions(session.runtime, search="HI")) == 300
        assert session.runtime.stats().commit_batch > 10
        assert sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'") == [(5,)]


@pytest.mark.parametrize(
    ("damage", "error", "words"),
    [
        ("UPDATE {s}.meta SET version = 4", UnsupportedVersion, "format 4"),
        ("DELETE FROM {s}.meta", CorruptLog, "no format version"),
        ("DROP TABLE {s}.meta", StoreError, r"already exists.*\?schema=NAME"),
    ],
)
async def test_a_schema_that_is_not_ours_is_left_alone(url, sql, damage, error, words):
    async with chatting(store=url):
        sql(damage)
    with pytest.raises(error, match=words):
        async with open_runtime(store=url):
            pass
    assert sql("SELECT id FROM {s}.sessions") == [("s",)]


async def test_a_role_needs_only_a_schema_of_its_own(url, sql):
    sql("CREATE ROLE {s} LOGIN")
    url = url.replace("//postgres:", f"//{url.rpartition('=')[2]}:")
    with pytest.raises(StoreError, match=r"permission denied.*CREATE on the database"):
        async with open_runtime(store=url):
            pass
    sql("CREATE SCHEMA {s} AUTHORIZATION {s}")
    async with chatting(store=url) as (session, _):
        assert await conversation.chat(session, "hi") == "re: hi"


async def test_an_encoding_that_cannot_hold_all_text_is_refused(url, sql):
    sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match=r"LATIN1.*UTF8"):
        async with open_runtime(store=url.replace("/postgres?", "/latin?")):
            pass


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://postgres:SECRET@PLACE/postgres",
        "postgres://postgres:SE%43RET@PLACE/postgres",
        "postgresql://SECRET:SECRET@PLACE/SECRET",
        "postgresql://PLACE/postgres?user=postgres&password=SECRET",
        "postgresql://PLACE/postgres?user=postgres&password=a&SECRET",
        "postgresql://postgres:a@SECRET@PLACE/postgres",
        "postgresql://postgres:SECRET/a@PLACE/postgres",
        "postgresql://postgres:1/SECRET?user=a@PLACE/postgres",
        "postgresql://postgres:SECRET%zz@PLACE/postgres",
        "postgresql://postgres:SECRET%ff@PLACE/postgres",
        "postgresql://postgres:SECRET\0@PLACE/postgres",
        "postgresql://postgres:SECRET@PLACE/postgres?nonsense=1",
        "postgresql://postgres:SECRET@PLACE/postgres?sslmode=nonsense",
        "postgresql://postgres:SECRET@PLACE/postgres?schema=a;b",
        "postgresql://postgres:SECRET@PLACE/postgres?lease=0",
        "postgresql://postgres:SECRET",
        "postgresql:postgres:SECRET@PLACE",
        "postgresql+psycopg://postgres:SECRET@PLACE/postgres",
        "password=SECRET user=postgres",
    ],
)
async def test_a_password_shows_in_no_error(own, given, caplog):
    caplog.set_level(logging.DEBUG)
    url = given.replace("PLACE", f"127.0.0.1:{own.port}")
    with pytest.raises((StoreError, InvalidOption)) as caught:
        async with open_runtime(store=url):
            pass
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "SECRET" not in shown and "SE%43RET" not in shown


async def test_the_command_shows_no_password(url):
    code, printed, errors = await python("-m", "pixir_py", "sessions", "--store", url)
    assert (code, printed, errors) == (0, "", "No sessions found in PostgreSQL.\n")


async def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pixir_py.stores.postgres", None)
    with pytest.raises(InvalidOption, match=r"pixir-py\[postgres\]"):
        async with open_runtime(store="postgresql://"):
            pass


async def test_keys_too_long_for_an_index_stay_apart(url):
    long = "".join(chr(0x10000 + n * 7919 % 60_000) for n in range(3000))
    async with chatting(store=url, limits=Limits(id_chars=4000)) as (session, _):
        for ending in "ab":
            one = await conversation.start(session.runtime, id=long + ending, create=True, namespace=long + ending)
            await conversation.write_memory(one, ending, scope="agent")
            assert [memory.text for memory in await conversation.memories(one)] == [ending]
        assert [x.id[-1] for x in await conversation.list_sessions(session.runtime)] == ["b", "a", "s"]


@pytest.mark.parametrize("how", ["vacuum", "delete"])
async def test_dropped_text_is_in_no_row(url, sql, how):
    async with chatting(store=url, start={"metadata": {"user": "u1"}}) as (session, _):
        await conversation.chat(session, "SECRET")
        await conversation.truncate_history(session, 0)
        await getattr(conversation, how)(session)
    assert "SECRET" not in str([sql(f"SELECT * FROM {{s}}.{table}") for table in ("events", "sessions", "deletions")])
    assert len(sql("SELECT * FROM {s}.labels")) == len(sql("SELECT * FROM {s}.events")) == (how == "vacuum")


async def test_a_listing_by_metadata_follows_changes(url):
    async with chatting(store=url, start={"metadata": {"user": "u1", "n": 1}}) as (session, _):
        await conversation.update(session, metadata={"user": "u2", "n": 1.0, "list": [1]})
        for wanted, found in ({"user": "u1"}, 0), ({"user": "u2", "n": 1}, 1), ({"n": True}, 0), ({"list": [1]}, 1):
            assert len(await conversation.list_sessions(session.runtime, metadata=wanted)) == found


async def test_damage_stays_in_its_session(url, sql):
    async with chatting(store=url) as (session, _):
        await conversation.chat(session, "hi")
        sql("DELETE FROM {s}.events WHERE seq = 3")
        await conversation.start(session.runtime, id="sound", create=True)
    async with open_runtime(store=url) as runtime:
        with pytest.raises(CorruptLog, match="Event 3 of session 's'"):
            await conversation.start(runtime, id="s")
        assert [finding.session_id for finding in (await diagnose(runtime))[1]] == ["s"]


async def test_a_write_that_the_server_refuses_fails_alone(url, sql):
    async with chatting(store=url) as (session, _):
        sql("ALTER TABLE {s}.sessions ADD CHECK (id <> '3')")
        made = await together(*(partial(conversation.start, session.runtime, id=str(n), create=True) for n in range(8)))
        assert [isinstance(one, StoreError) for one in made] == [n == 3 for n in range(8)]


async def test_a_commit_whose_answer_is_lost_is_not_doubled(tmp_path):
    gate = Gate()
    gate.opened.set()
    async with wired(tmp_path) as (wire, url):
        async with chatting([call("gate"), "Done."], store=url, tools=[gate.tool()]) as (session, model):
            wire.lose_answers = 4
            assert await conversation.chat(session, "hi") == "Done."
            assert (wire.lose_answers, gate.calls, len(model.requests)) == (0, 1, 2)
            assert await texts(session) == ["hi", "", "through", "Done."]


async def test_a_server_that_goes_silent_gives_errors_and_then_the_turn_goes_on(tmp_path):
    gate = Gate()
    async with wired(tmp_path) as (wire, url):
        limits = Limits(store_seconds=1)
        async with chatting([gate], store=PostgresStore(url, timeout=2), limits=limits) as (session, _):
            await conversation.send(session, "hi")
            await gate.reached.wait()
            wire.silent = True
            gate.opened.set()
            calls = [partial(conversation.history, session)] * 100 + [partial(conversation.get, session.runtime, "s")]
            with trio.fail_after(60):  # far less than a try for each caller in turn
                errors = await together(*calls, partial(conversation.wait, session, turn=1))
            assert {type(error).__name__ for error in errors} == {"StoreError"}
            assert "PostgreSQL at 127.0.0.1" in errors[0].message and "no answer in 2 seconds" in errors[0].message
            wire.silent = False
            while isinstance(result := (await together(partial(conversation.wait, session)))[0], StoreError):
                await trio.sleep(0.1)
            assert (result.text, gate.calls) == ("through", 1)


async def test_large_texts_and_long_listings_pass_over_tls(own):
    class Whole:
        async def complete(self, request, stream):
            return Reply(text)

    url, text = own.url("tls", sslmode="require"), "é😀 " * 500_000
    async with chatting(Whole(), store=url, compaction=False) as (session, _), onlooker(url) as other:
        await conversation.send(session, text)
        assert (await conversation.wait(other)).text == text
        made = await together(*[partial(conversation.start, session.runtime)] * 300)
        assert {x.id for x in await conversation.list_sessions(other.runtime)} == {"s", *(x.id for x in made)}


async def test_a_crash_loses_nothing_and_callers_and_turns_wait_it_out(own):
    gate = Gate()
    settings = {"store": own.url("crash"), "tools": [gate.tool()], "start": {"namespace": "n"}}
    async with chatting([call("gate"), "Done."], **settings) as (session, _), onlooker(own.url("crash")) as other:
        await conversation.send(session, "hi")
        await gate.reached.wait()
        await conversation.write_memory(session, "A note.", scope="agent")
        await conversation.update(session, title="Acknowledged")
        own.stop()
        gate.opened.set()
        result, found, _ = await together(
            partial(conversation.wait, other),
            partial(conversation.get, other.runtime, "s"),
            partial(trio.to_thread.run_sync, own.start),
        )
        assert (result.text, found.title, gate.calls) == ("Done.", "Acknowledged", 1)
        assert [memory.text for memory in await conversation.memories(other)] == ["A note."]
        assert "turn_claimed" not in [event.type for event in await timeline(other)]


async def test_an_outage_longer_than_the_lease_orphans_nothing(own):
    """Whoever is back first must not take the turns of those who are a moment behind."""
    gate, url = Gate(), own.url("outage", lease=1)
    async with chatting([gate], store=own.url("outage", lease=600)) as (session, _), onlooker(url) as other:
        await conversation.send(session, "hi")
        first = other.runtime._worker.store._lease
        async with first._link._lock:  # between two of its heartbeats, a minute passes with nobody in touch
            own.sql("UPDATE outage.workers SET expires = now() - interval '1 minute'")
            first._last, first._since = first._last - 60, first._since - 60
        await first.renew()
        assert await status(other) == "running"
        while await status(other) == "running":  # but a worker that stays away is dead after all
            await trio.sleep(0.1)
        assert await status(other) == "orphaned"


@pytest.mark.parametrize("mode", ["transaction", "session"])
async def test_a_worker_listens_through_a_pooler_only_where_that_works(tmp_path, mode):
    with postgres.pgbouncer(postgres.shared(), mode) as pooler:
        store = PostgresStore(pooler.url(postgres.schema_for(tmp_path)))
        async with store.connect("one") as one, store.connect("two") as two:
            if mode == "session":
                await one.post({"two": b"[1]"})
                with trio.fail_after(30):
                    assert await two.receive() == b"[1]"
        with pooler.connect() as first, pooler.connect() as second, first.transaction(), second.transaction():
            assert [x.execute("SELECT pg_listening_channels()").fetchall() for x in (first, second)] == [[], []]


async def test_commits_of_many_workers_across_shared_trees_never_deadlock(url, monkeypatch):
    chance, logs, refusals, init = random.Random(0), count(), [], link.Refused.__init__
    # A deadlock is tried again, and so would pass unseen.
    monkeypatch.setattr(link.Refused, "__init__", lambda *args: refusals.append(args[2]) or init(*args))

    async def act(connection):
        for _ in range(25):
            root, other = chance.choices("abc", k=2)
            parent = chance.choice([root, f"{root}1", f"{root}2"])
            with suppress(Conflict):
                page = await connection.read(parent, 0, 0)
                made = partial(evolve, info(next(logs)), id=root)
                if page is None:
                    await append(connection, made())
                elif chance.random() < 0.15:
                    await connection.commit(Commit(deletions=[Deletion(parent), Deletion(other)]))
                else:
                    child = made(id=root + chance.choice("123456"), spawned_by=parent, root=root)
                    appends = [evolve(page.info, seq=page.info.seq + 1), *([child] if child.id != parent else [])]
                    await fill(connection, appends, puts=[Entry(id, "mail", "m") for id in (root, f"{other}1")])

    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(PostgresStore(url).connect(name)) for name in "wxy"]
        assert await together(*(partial(act, one) for one in workers * 4)) == [None] * 12
        left = await workers[0].list_sessions(Query())
        assert {x.spawned_by for x in left} | {x.session_id for x in await workers[0].entries(["mail"])} <= {
            None,
            *(x.id for x in left),
        }
    assert set(refusals) <= {"23505"}  # two workers made the same id


async def test_a_commit_waits_for_no_tree_that_was_made_after_it_took_its_locks(tmp_path, url, sql):
    """It would take that lock out of order, while it holds others."""
    lock = f"SELECT FROM {postgres.schema_for(tmp_path)}.sessions WHERE key = %s FOR UPDATE"
    late = Commit(puts=[Entry("a", "mail", "m")], deletions=[Deletion("a"), Deletion("b")])

    async def meanwhile():
        while not sql(f"SELECT pid FROM pg_locks WHERE {holds_b.info.backend_pid} = ANY (pg_blocking_pids(pid))"):
            await trio.sleep(0.01)
        await append(two, evolve(info(2), id="a"))
        holds_a.execute(lock, ["a"])
        holds_b.execute("COMMIT")

    async with PostgresStore(url, timeout=5).connect("one") as one, PostgresStore(url).connect("two") as two:
        await append(two, evolve(info(1), id="b"))
        with postgres.shared().connect() as holds_a, postgres.shared().connect() as holds_b:
            holds_a.execute("BEGIN")
            holds_b.execute("BEGIN")
            holds_b.execute(lock, ["b"])
            assert await together(partial(one.commit, late), meanwhile) == [["b"], None]
        assert [x.id for x in await one.list_sessions(Query())] == ["a"]
        assert await one.entries(["mail"]) == []


@pytest.mark.parametrize("sign", ["a commit", "a due time", "a running turn"])
async def test_an_idle_worker_sweeps_only_after_a_sign_of_work(tmp_path, sql, monkeypatch, sign):
    async with PostgresStore(postgres.url_for(tmp_path)).connect("earlier") as earlier:
        await append(earlier, info(1), puts=[Entry("1", "timer", "t", b"{}", 4e9)])
    if sign == "a commit":  # with no heartbeat, so that only the notification can tell
        monkeypatch.setattr(workers.Lease, "keep", lambda _: trio.sleep_forever())
    store = PostgresStore(postgres.url_for(tmp_path, lease=2))
    async with store.connect("idle") as idle:
        with trio.move_on_after(0.5) as quiet:
            await idle.wait_until_sweepable()
        assert quiet.cancelled_caught
        if sign == "a commit":
            async with store.connect("other") as other:
                await append(other, info(2))
                await idle.wait_until_sweepable()
        else:  # with no notification, so that only the heartbeat can tell
            change = "entries SET due = 0" if sign == "a due time" else "sessions SET status = 'running'"
            sql("UPDATE {s}." + change)
            await idle.wait_until_sweepable()
