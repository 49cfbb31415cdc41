"""`serve_model` outside trio."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest

from pixir_py import aio, sync
from pixir_py.testing import Raw, serve_model


async def slow_echo(request):
    await asyncio.sleep(0.001)
    return f"re: {request.messages[-1].text}"


def assert_closed(server):
    with socket.socket() as probe, pytest.raises(ConnectionRefusedError):
        probe.connect(("127.0.0.1", urlsplit(server.url).port))


def test_it_serves_asyncio_and_awaits_steps_on_the_callers_loop():
    async def main():
        asked = asyncio.Event()

        async def step(request):
            asked.set()
            return await slow_echo(request)

        async with serve_model([Raw.error(429, "", {"retry-after": "0"}), step]) as server:
            reply, _ = await asyncio.gather(aio.conversation.complete(server.provider(), "hi"), asked.wait())
        assert (reply.text, len(server.requests)) == ("re: hi", 2)
        assert_closed(server)

    asyncio.run(main())


def test_it_serves_blocking_code_and_ends_when_its_block_raises():
    with pytest.raises(KeyError), serve_model(["one", slow_echo]) as server:
        assert [sync.conversation.complete(server.provider(), "hi").text for _ in "ab"] == ["one", "re: hi"]
        raise KeyError
    assert_closed(server)
