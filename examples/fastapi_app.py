"""In FastAPI, on asyncio: `uvicorn examples.fastapi_app:app`. The tool uses an asyncio queue of the application's.

`POST /orders?text=…` runs a turn, and the whole HTTP API is mounted at `/agent`, for `SHOP_TOKEN`'s holder.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from pixir_py import Agent, ToolContext, tool
from pixir_py.aio import conversation, open_runtime
from pixir_py.server import bearer, create_app
from pixir_py.testing import ScriptedProvider, call


@tool
async def order(item: str, ctx: ToolContext) -> str:
    """Order an item from the kitchen."""
    ready = asyncio.get_running_loop().create_future()
    await ctx.context.put((item, ready))
    return await ready


async def cook(orders: asyncio.Queue) -> None:
    while True:
        item, ready = await orders.get()
        if not ready.cancelled():
            ready.set_result(f"Your {item} is ready.")


script = ScriptedProvider(
    lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else call("order", item="soup")
)
waiter = Agent("waiter", os.environ.get("PIXIR_MODEL") or script, tools=[order])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    orders: asyncio.Queue = asyncio.Queue()
    kitchen = asyncio.create_task(cook(orders))
    async with open_runtime([waiter], context_for=lambda session: orders) as app.state.runtime:
        yield
    kitchen.cancel()


app = FastAPI(lifespan=lifespan)
app.mount("/agent", create_app(lambda: app.state.runtime, bearer(os.environ.get("SHOP_TOKEN") or secrets.token_hex())))


@app.post("/orders")
async def place_order(text: str) -> str:
    return await conversation.chat(await conversation.start(app.state.runtime), text)
