"""Messages between workers on one machine, and text between real processes."""

import signal
from functools import partial

import pytest
import trio

from pixir_py import conversation, open_runtime
from pixir_py.stores import workers
from tests.release.first import worker
from tests.support import STORES, chatting, together


@pytest.fixture(params=["sqlite", "jsonl"])
def store(request, tmp_path):
    return STORES[request.param](tmp_path / ("a long path " * 15))


def named_pipes(folder):
    return [path for path in folder.rglob("*") if path.is_fifo()]


async def test_large_messages_from_several_senders_arrive_whole_and_in_order(store, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_GIVE_UP_SECONDS", 60)
    sent = {name: [name.encode() * size for size in (1, 300_000, workers._PIECE_BYTES, 7)] for name in "ab"}
    async with store.connect("a") as a, store.connect("b") as b, store.connect("c") as c:
        for one, other in zip(*sent.values(), strict=True):
            await a.post({"c": one, "nobody": one})
            await b.post({"c": other})
        await c.changes()  # only now does it make its pipe
        with trio.fail_after(60):
            received = [await c.receive() for _ in range(8)]
        assert {name: [x for x in received if x[:1] == name.encode()] for name in "ab"} == sent
        assert [path.stat().st_mode & 0o077 for path in named_pipes(tmp_path)] == [0] * 3
    assert named_pipes(tmp_path) == []


async def test_a_worker_that_takes_nothing_is_given_up_and_later_messages_reach_it(store, monkeypatch):
    monkeypatch.setattr(workers, "_GIVE_UP_SECONDS", 0.05)
    async with store.connect("one") as one, store.connect("frozen") as frozen:
        await frozen.changes()
        await one.post({"frozen": b"1" * 2_000_000})
        with trio.fail_after(60):
            while one._outboxes:
                await trio.sleep(0.01)
            monkeypatch.setattr(workers, "_GIVE_UP_SECONDS", 60)
            await one.post({"frozen": b"2" * 10_000})
            assert await frozen.receive() == b"2" * 10_000


async def test_a_worker_that_is_alone_makes_no_pipe(store, tmp_path):
    async with chatting(store=store) as (session, _):
        await conversation.chat(session, "hi")
        await session.runtime._worker.store.changes()
        assert named_pipes(tmp_path) == []


@pytest.mark.parametrize("url", ["sqlite:chat.db", "jsonl:chat"])
async def test_text_streams_among_four_processes_while_one_is_frozen_and_after_one_is_killed(url, tmp_path):
    """The model says "half" and hangs, so that text is in no store."""
    async with (
        worker("current", url) as a,
        worker("current", url) as b,
        worker("current", url) as c,
        worker("current", url) as d,
    ):
        await a("await send(await start(runtime, id='1', create=True), 'hang')")
        assert await together(*(partial(peer, "first_text('1')") for peer in (b, c, d))) == ["half"] * 3
        c._process.signal(signal.SIGSTOP)
        await d.kill()
        await b("await send(await start(runtime, id='2', create=True), 'hang')")
        assert await a("first_text('2')") == "half"
        async with open_runtime(store=url) as runtime:
            async with conversation.subscribe(await conversation.start(runtime, id="1")) as events:
                with trio.fail_after(60):
                    assert (await anext(events)).text == "half"
        assert len(named_pipes(tmp_path)) == 3  # the newcomer removed the dead worker's, and then its own
