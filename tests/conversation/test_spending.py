"""Ratings, accounts and spending."""

import time
from datetime import UTC, date, datetime

import pytest
import trio

from pixir_py import (
    Agent,
    Hooks,
    InvalidInput,
    Limits,
    NoTurn,
    Price,
    Usage,
    conversation,
    handoff,
    open_runtime,
    subagent,
    transfer,
)
from pixir_py.providers import Reply
from pixir_py.stores import JSONLStore, MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.support import Gate, chatting, echo, onlooker, timeline


async def rated(runtime, rating, **more):
    return [info.id for info in await conversation.list_sessions(runtime, rating=rating, **more)]


async def test_the_newest_rating_of_a_turn_counts_and_is_no_activity(store):
    async with chatting(store=store) as (session, model), onlooker(store) as other:
        runtime = session.runtime
        for prompt in "12":
            await conversation.chat(session, prompt)
        before = await conversation.get(runtime, "s")
        await conversation.rate(other, 1, "down", note="Wrong.", by="c1")
        await conversation.rate(session, 2, "up")
        assert (await rated(runtime, "down", search="re"), await rated(runtime, "up")) == (["s"], ["s"])
        assert (await conversation.get(runtime, "s")).updated == before.updated
        event = (await timeline(session))[-2]
        assert (event.type, event.turn, event.rating, event.note, event.by) == ("turn_rated", 1, "down", "Wrong.", "c1")
        await conversation.chat(session, "3")
        assert "Wrong." not in repr(model.requests)
        await conversation.fork(session)
        await conversation.vacuum(session)
        assert await rated(runtime, "down") == ["s"]
        await conversation.rate(session, 1, "up")
        assert (await rated(runtime, "down"), await rated(runtime, "up")) == ([], ["s"])


async def test_a_rating_during_a_turn_passes_the_hooks_and_is_exported(tmp_path):
    class Redact(Hooks):
        def on_input(self, ctx, text):
            return text.replace("secret", "…")

    gate = Gate()
    async with chatting(["One.", gate], hooks=[Redact()]) as (session, _):
        await conversation.chat(session, "1")
        await conversation.send(session, "2")
        await gate.reached.wait()
        await conversation.rate(session, 1, "down", note="My secret.")
        gate.opened.set()
        assert (await conversation.wait(session)).text == "through"
        assert (await conversation.wait(session, turn=1)).text == "One."
        (tmp_path / "s.jsonl").write_text(exported := await transfer.export_session(session))
        assert "My …." in exported and "secret" not in exported
        await transfer.import_file(session.runtime, tmp_path / "s.jsonl", id="twin")
        assert sorted(await rated(session.runtime, "down")) == ["s", "twin"]
        with pytest.raises(NoTurn, match="no turn 3"):
            await conversation.rate(session, 3, "up")
        for bad in (0, "up"), (True, "up"), (1, "meh"), (1, None):
            with pytest.raises(InvalidInput):
                await conversation.rate(session, *bad)


def agent(name, model, script=echo, **settings):
    def priced(request):
        step = script.pop(0) if isinstance(script, list) else script(request)
        return Reply(step, usage=Usage(1_000_000, 0)) if isinstance(step, str) else step

    return Agent(
        name,
        ScriptedProvider(priced, model=model),
        prices={model: Price(input=1, output=0)},
        compaction=False,
        **settings,
    )


async def sums(runtime, *by, **more):
    rows = await conversation.spending(runtime, by=by, **more)
    return [(*(getattr(row, name) for name in by), row.requests, round(row.usage.cost)) for row in rows]


async def test_spending_follows_children_handoffs_and_forks_and_outlives_them(store):
    tools = [subagent(agent("child", "small"), name="ask"), handoff(agent("billing", "large"), name="pass_on")]
    front = agent("front", "large", ["Free.", call("ask", task="Look."), call("pass_on")], tools=tools)
    async with open_runtime([front], store=store) as runtime:
        await conversation.chat(await conversation.start(runtime), "Hi.")
        session = await conversation.start(runtime, account="acme")
        await conversation.chat(session, "Go.")
        fork = await conversation.fork(session)
        await conversation.chat(fork, "More.")
        (total,) = await conversation.spending(runtime, by=[])
        infos = await conversation.list_sessions(runtime)
        assert total.usage.total_tokens == sum(info.usage.total_tokens for info in infos)
        assert [info.account for info in infos] == ["acme", "acme", None]
        await conversation.vacuum(session)
        await conversation.delete(fork)
    async with open_runtime(store=store) as runtime:
        assert await sums(runtime, "account", "agent", "model") == [
            (None, "front", "large", 1, 1),
            ("acme", "billing", "large", 2, 2),
            ("acme", "child", "small", 1, 1),
            ("acme", "front", "large", 2, 0),
        ]
        assert await sums(runtime, "model") == [("large", 5, 3), ("small", 1, 1)]


async def test_a_lost_request_and_a_compaction_count(store):
    gate = Gate()
    async with open_runtime(
        [Agent("a", ScriptedProvider([gate], model="m"))], store=store, shutdown_grace=0
    ) as runtime:
        await conversation.send(await conversation.start(runtime, id="s", create=True), "Hi. " * 2_000)
        await gate.reached.wait()
    async with open_runtime([Agent("a", ScriptedProvider(lambda _: "Short.", model="m"))], store=store) as runtime:
        session = await conversation.start(runtime, id="s")
        await conversation.wait(session)
        await conversation.chat(session, "Again.")
        assert await conversation.compact(session)
        (row,) = await conversation.spending(runtime, by=["model"])
        assert (row.model, row.requests, row.usage) == ("m", 2, (await conversation.get(runtime, "s")).usage)
        assert row.usage.estimated


async def test_days_are_utc_and_until_is_left_out(clock):
    async with open_runtime([agent("a", "m")], store="memory:") as runtime:
        session = await conversation.start(runtime)
        for hours in 11.9, 0.2, 24, 0:
            await conversation.chat(session, "Hi.")
            await trio.sleep(hours * 3600)
        days = [(date(2027, 1, 4), 2, 2), (date(2027, 1, 5), 1, 1), (date(2027, 1, 6), 1, 1)]
        assert await sums(runtime, "day") == days
        assert await sums(runtime, "day", since="2027-01-05", until=date(2027, 1, 6)) == days[1:2]
        assert await sums(runtime, "day", since=time.time() - 86_400, until=time.time()) == days[1:]
        assert await sums(runtime, "day", until=datetime(2027, 1, 5, tzinfo=UTC)) == days[:1]
        for bad in {"by": ["tenant"]}, {"by": 3}, {"since": "yesterday"}, {"until": 1e30}, {"since": True}:
            with pytest.raises(InvalidInput, match=next(iter(bad))):
                await conversation.spending(runtime, **bad)


async def test_a_copy_carries_spending_once_in_any_direction_and_an_import_none(store, tmp_path):
    agents = [agent("a", "m")]
    async with open_runtime(agents, store=store) as one, open_runtime(agents, store=MemoryStore()) as two:
        await conversation.chat(own := await conversation.start(two, account="x"), "Hi.")
        for count in 2, 3:
            await conversation.chat(gone := await conversation.start(one, account="x"), "Hi.")
            await conversation.delete(gone)
            for source, target in (one, two), (one, two), (two, one):
                await transfer.copy_sessions(source, target)
            assert await sums(one, "account") == await sums(two, "account") == [("x", count, count)]
        (tmp_path / "s.jsonl").write_text(await transfer.export_session(own))
        await transfer.import_file(one, tmp_path / "s.jsonl", id="twin")
        assert await sums(one) == [(3, 3)]


async def test_a_jsonl_store_counts_appends_that_its_database_missed(tmp_path):
    async def chat():
        async with open_runtime([agent("a", "m")], store=JSONLStore(tmp_path / "store")) as runtime:
            await conversation.chat(await conversation.start(runtime, id="s", create=True, account="x"), "Hi.")
            return await sums(runtime, "account", "agent")

    await chat()
    earlier = (database := tmp_path / "store/.pixir.db").read_bytes()
    await chat()
    database.write_bytes(earlier)
    assert await chat() == [("x", "a", 3, 3)]


@pytest.mark.parametrize("hides_replies", [False, True])
async def test_an_interrupted_request_counts_only_if_it_was_sent(clock, hides_replies):
    class Check(Hooks):
        async def on_reply(self, ctx, reply):
            return None

    async with chatting(lambda _: Hang(), limits=Limits(model_requests=1), hooks=[Check()] * hides_replies) as (
        sent,
        _,
    ):
        queued = await conversation.start(sent.runtime)
        for session in sent, queued:
            await conversation.send(session, "word " * 100)
            await trio.sleep(1)
        for session in queued, sent:
            await conversation.interrupt(session)
        assert (await conversation.wait(sent)).usage.input_tokens > 100
        assert (await conversation.wait(queued)).usage == Usage()
