"""What is large takes another path, so as not to hold up the event loop. It must give the same answer."""

import json

import trio

from pixir_py import conversation
from pixir_py.testing import call, serve_model
from tests.support import chatting


async def test_a_large_result_reads_as_a_small_one_does_and_lets_others_run():
    rows, ticks = [{"id": n, "nan": float("nan"), "note": "é" * 40} for n in range(12_000)], []

    async def tick():
        while True:
            ticks.append(len(ticks))
            await trio.lowlevel.checkpoint()

    class Marker:
        def __str__(self):
            return f"tick {len(ticks):06}"

    async def fetch() -> list:
        return [Marker(), *rows, Marker()]

    async with chatting([call("fetch"), "Done."], tools=[fetch]) as (session, _), trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        await conversation.chat(session, "hi")
        text = await conversation.tool_result(session, (await conversation.history(session))[2].call_id)
        nursery.cancel_scope.cancel()
    first, last = text[2:13], text[-13:-2]
    assert first < last and text == json.dumps([first, *rows, last], ensure_ascii=False)


async def test_a_long_history_in_one_record_loads_and_is_sent_whole():
    history = [{"role": ("user", "assistant")[n % 2], "content": f"{n:200}"} for n in range(5_200)]
    async with serve_model(["Done."]) as server:
        settings = {"store": "sqlite:chat.db", "compaction": False}
        async with chatting(server.provider(), **settings) as (session, _):
            await conversation.set_history(session, history)
        async with chatting(server.provider(), **settings) as (session, _):
            assert await conversation.chat(session, "hi") == "Done."
    assert server.requests[0]["messages"] == [*history, {"role": "user", "content": "hi"}]
