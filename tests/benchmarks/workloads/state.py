"""A state of 200 KB that is changed 500 times in one key, and then read by a new process."""

import time
import tracemalloc

import httpx

from pixir_py import Agent, conversation, open_runtime
from pixir_py.server import bearer, create_app
from pixir_py.testing import ScriptedProvider

from ..report import target
from .common import expect, fresh

TOKEN = "only-for-this-benchmark"


def runtime_on(path):
    return open_runtime([Agent("bench", ScriptedProvider(lambda request: "Fine."))], store=f"sqlite:{path}")


async def change(path, size, changes):
    state = {"rows": [{"id": number, "text": "x" * 80} for number in range(size // 100)], "count": 0}
    async with runtime_on(path) as runtime:
        await conversation.chat(session := await conversation.start(runtime, id="s", create=True, state=state), "Hi.")
        start = time.process_time()
        for _ in range(changes):
            await conversation.update_state(session, lambda state: state.update(count=state["count"] + 1))
        return 1000 * (time.process_time() - start) / changes


async def load(path, changes):
    async with runtime_on(path) as runtime:
        start = time.process_time()
        expect((await conversation.state(await conversation.start(runtime, id="s")))["count"], changes, "the count")
        return 1000 * (time.process_time() - start)


async def ask_for_messages(path):
    async with runtime_on(path) as runtime:
        transport, headers = (
            httpx.ASGITransport(create_app(runtime, bearer(TOKEN))),
            {"authorization": f"Bearer {TOKEN}"},
        )
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as client:
            tracemalloc.start()
            (await client.get("/ai-sdk/s/messages")).raise_for_status()
            return tracemalloc.get_traced_memory()[1] / 2**20


def run(folder, size=200_000, changes=500):
    figures = {"CPU ms for a change": fresh(change, path := folder / "state.db", size, changes)}
    figures["MB on disk"] = path.stat().st_size / 2**20
    figures["CPU ms to load the session"] = fresh(load, path, changes)
    figures["peak MB allocated for a `useChat` request"] = fresh(ask_for_messages, path)
    growth = target("bytes on disk / the state's", path.stat().st_size / size, 10)
    return [[" ", changes], *map(list, figures.items())], [growth]
