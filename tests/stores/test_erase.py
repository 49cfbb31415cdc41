"""`conversation.erase`: what it removes, what it spares, and that no copy stays."""

import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

from pixir_py import (
    Agent,
    CorruptLog,
    File,
    InvalidInput,
    StoreError,
    ToolContext,
    conversation,
    open_runtime,
    subagent,
)
from pixir_py.stores.postgres import PostgresStore
from pixir_py.testing import Hang, ScriptedProvider, call
from tests import postgres
from tests.stores.test_space import disk
from tests.support import STORES, Flaky, chatting, echo, texts, until


def stored_bytes(store, folder):
    if not isinstance(store, PostgresStore):
        return disk(folder)
    sql, schema = postgres.shared().sql, postgres.schema_for(folder)
    tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", (schema,))
    return repr([sql(f"SELECT t::text FROM {schema}.{table} t") for (table,) in tables]).encode()


def team():
    def lead(request):
        last = request.messages[-1]
        return call("clerk", task=last.text) if last.role == "user" else echo(request)

    clerk = Agent("clerk", ScriptedProvider(echo), memory="auto")
    return Agent("lead", ScriptedProvider(lead), tools=[subagent(clerk)], memory="auto")


async def fill(runtime, word):
    session = await conversation.start(
        runtime, title=f"{word} title", metadata={"old": word}, namespace=f"user-{word[0]}", state={"cart": word}
    )
    await conversation.chat(session, f"{word} prompt", files=[File.from_bytes(word.encode(), name=f"{word}.txt")])
    await conversation.update(session, title="Plain", metadata={"tenant": word[0]})  # the child keeps the old
    await conversation.set_summary(session, f"{word} summary")
    await conversation.schedule(session, f"{word} timer", name="later", after=9_999)
    for scope in "session", "agent":
        await conversation.write_memory(session, f"{word} memory", scope=scope)
    return {session.id, *(child.id for child in await conversation.children(session))}


@pytest.mark.parametrize("by", [{"metadata": {"tenant": "S"}}, {"namespace": "user-S"}], ids=lambda by: next(iter(by)))
async def test_no_trace_is_left_and_the_neighbours_stay(store, tmp_path, by):
    async with open_runtime([team()], store=store) as runtime:
        doomed, kept = await fill(runtime, "SECRET"), await fill(runtime, "NEIGHBOUR")
        assert len(doomed) == 2 and len(await conversation.list_sessions(runtime, search="secret")) == 1
        assert sorted(await conversation.erase(runtime, **by)) == sorted(doomed)
        assert {info.id for info in await conversation.list_sessions(runtime, children=True)} == kept
        assert [timer.prompt for timer in await conversation.timers(runtime)] == ["NEIGHBOUR timer"]
        for agent in "lead", "clerk":
            assert await conversation.memories(runtime, agent=agent, namespace="user-S") == []
            assert await conversation.memories(runtime, agent=agent, namespace="user-N")
        left = stored_bytes(store, tmp_path)
        assert not re.search(rb"(?i)secret|U0VDUkVU|user-S", left) and (not left or b"NEIGHBOUR" in left)
        assert await conversation.erase(runtime, **by) == []


async def test_filters_combine_and_a_shared_namespace_keeps_what_others_wrote(store):
    async with chatting(store=store) as (session, _):
        runtime = session.runtime
        for id in "ax", "ay", "bx", "by":
            one = await conversation.start(runtime, id=id, create=True, metadata={"t": id[0]}, namespace=id[1])
            await conversation.write_memory(one, id, scope="agent")
        for nothing in {}, {"metadata": {}}, {"namespace": ""}, {"metadata": "a"}:
            with pytest.raises(InvalidInput):
                await conversation.erase(runtime, **nothing)
        assert await conversation.erase(runtime, metadata={"t": "a"}, namespace="x") == ["ax"]
        assert await conversation.memories(runtime, namespace="x") == []
        assert await conversation.erase(runtime, metadata={"t": "a"}) == ["ay"]
        assert [memory.text for memory in await conversation.memories(runtime, namespace="y")] == ["by"]


async def test_a_turn_that_runs_in_another_worker_is_stopped(store):
    async with chatting([Hang()], store=store, start={"namespace": "n"}) as (session, _):
        await conversation.send(session, "hi")
        await conversation.send(session, "again", if_busy="queue")
        await until(session, "request_started")
        async with open_runtime(store=store) as other:
            assert await conversation.erase(other, namespace="n") == ["s"]
        assert await conversation.list_sessions(session.runtime) == []


@pytest.mark.parametrize(("method", "survivors"), [("delete_memory", 0), ("delete_memory", 1), ("commit", 0)])
async def test_an_erasure_that_was_cut_short_can_be_repeated(clock, monkeypatch, method, survivors):
    async with open_runtime([team()], store=Flaky(STORES["memory"](None))) as runtime:
        await fill(runtime, "SECRET")
        inner, calls = runtime._worker.store.inner, []
        real = getattr(inner, method)

        async def failing(*args):
            calls.append(args)
            if len(calls) > survivors:
                raise StoreError("The disk is gone.")
            return await real(*args)

        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(inner, method, failing)
            await conversation.erase(runtime, metadata={"tenant": "S"})
        await conversation.erase(runtime, metadata={"tenant": "S"})
        assert await conversation.list_sessions(runtime, children=True) == [] == await inner.list_namespaces()


async def test_the_children_of_a_damaged_session_go_too(tmp_path):
    async with open_runtime([team()], store=(store := STORES["sqlite"](tmp_path))) as runtime:
        doomed = await fill(runtime, "SECRET")
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE pixir_events SET body = 'torn SECRET' WHERE seq = 3")
    async with open_runtime(store=store) as runtime:
        assert set(await conversation.erase(runtime, metadata={"tenant": "S"})) == doomed
    assert b"SECRET" not in disk(tmp_path)


async def test_the_memories_of_sessions_that_were_pruned_earlier_go_too(store):
    async with open_runtime([team()], store=store) as runtime:
        for tenant in "ab":
            session = await conversation.start(runtime, metadata={"tenant": tenant}, namespace="shared")
            await conversation.write_memory(session, f"Of {tenant}.", scope="agent")
        assert len(await conversation.prune(runtime, older_than=0)) == 2
        assert await conversation.erase(runtime, metadata={"tenant": "a"}) == []
        assert [x.text for x in await conversation.memories(runtime, agent="lead", namespace="shared")] == ["Of b."]


async def junk_after_a_root(store):
    async with open_runtime([team()], store=store) as runtime:
        root = await conversation.start(runtime, id="root", create=True, metadata={"tenant": "S"})
        await conversation.chat(root, "SECRET")
    (path,) = store.path.glob("root-*.jsonl")
    path.write_bytes(path.read_bytes() + b"junk\nmore junk\n")
    return path


async def test_a_jsonl_root_with_junk_keeps_its_child_from_prune_and_is_erased(tmp_path):
    await junk_after_a_root(store := STORES["jsonl"](tmp_path))
    async with open_runtime(store=store) as runtime:
        assert [await conversation.prune(runtime, older_than=age) for age in (365 * 86_400, 0)] == [[], []]
        assert len(await conversation.erase(runtime, metadata={"tenant": "S"})) == 2
    assert b"SECRET" not in disk(tmp_path)


async def test_a_session_too_damaged_to_match_is_named(tmp_path):
    path = await junk_after_a_root(store := STORES["jsonl"](tmp_path))
    for index in [*store.path.glob(".*")]:
        shutil.rmtree(index) if index.is_dir() else index.unlink()
    path.write_bytes(b"SECRET junk\n" * 3)
    async with open_runtime(store=store) as runtime:
        assert await conversation.prune(runtime, older_than=365 * 86_400) == []
        with pytest.raises(CorruptLog, match="root"):
            await conversation.erase(runtime, metadata={"tenant": "S"})


async def test_no_old_info_or_memory_stays_in_a_page_of_sqlite(tmp_path):
    """Rows that grow and shrink move between pages, and leave copies which deleting them does not zero."""
    chance = random.Random(1)
    async with chatting(store=STORES["sqlite"](tmp_path)) as (session, _):
        runtime = session.runtime
        db = runtime._worker.store._writer.db
        db.execute("PRAGMA synchronous=OFF")
        db.execute(
            """CREATE TRIGGER "the app's" BEFORE DELETE ON pixir_sessions WHEN old.id = 's'
            BEGIN SELECT raise(FAIL, 'kept'); END"""
        )
        sessions = [await conversation.start(runtime, namespace=str(number % 6)) for number in range(90)]
        for number in chance.choices(range(90), k=500):
            text = f"<{number % 6}>" * chance.choice([1, 20, 100, 300])
            await conversation.update(sessions[number], metadata={"text": text})
            await conversation.write_memory(sessions[number], text, scope="agent")
        for group in range(5):
            await conversation.erase(runtime, namespace=str(group))
            assert set(re.findall(rb"<(\d)><\1>", disk(tmp_path))) == {b"%d" % x for x in range(group + 1, 6)}
        assert await texts(session) == []
        assert db.execute("SELECT count(*) FROM sqlite_master WHERE name = 'the app''s'").fetchall() == [(1,)]


async def test_a_parent_that_does_not_match_goes_on_without_its_erased_child(clock):
    clerk = Agent("clerk", ScriptedProvider([Hang()]))
    script, start = [call("clerk", task="Work."), "Went on."], {"metadata": {"tenant": "old"}}
    async with chatting(script, tools=[subagent(clerk)], start=start) as (session, _):
        await conversation.send(session, "hi")
        await until(session, "delegated")
        (child,) = await conversation.children(session)
        await conversation.update(session, metadata={"tenant": "new"})
        assert await conversation.erase(session.runtime, **start) == [child.id]
        assert (await conversation.wait(session)).text == "Went on."


@pytest.mark.parametrize("way", ["erase", "delete"])
async def test_a_tool_can_remove_its_own_session(way):
    async def forget_me(ctx: ToolContext) -> None:
        if way == "erase":
            await conversation.erase(ctx.session.runtime, metadata={"user": 7})
        else:
            await conversation.delete(ctx.session)

    async with chatting([call("forget_me")], tools=[forget_me], start={"metadata": {"user": 7}}) as (session, _):
        await conversation.send(session, "Forget me.")
        with trio.fail_after(30):
            while await conversation.list_sessions(session.runtime):
                await trio.sleep(0.01)
