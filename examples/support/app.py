"""A support service for many tenants, on FastAPI. It needs no key, and can be killed at any moment.

    uvicorn examples.support.app:app
    python -m examples.support.tenants acme customer c-17    # prints a token; the other role is staff

Chat, files, state, reviews, answers, ratings, requests and spending are routes of the HTTP API, mounted at /agent.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.requests import HTTPConnection

from pixir_py import (
    Agent,
    Budget,
    Delegate,
    Hooks,
    PixirError,
    Price,
    SessionInfo,
    Tool,
    ToolCall,
    ToolContext,
    handoff,
    tool,
)
from pixir_py.aio import conversation, open_runtime
from pixir_py.server import Caller, create_app
from pixir_py.tools import ask_user, timer_tools

from . import stand_in, tenants, warehouse

MODEL = os.environ.get("PIXIR_MODEL") or stand_in.model


@dataclass
class Pickup:
    tracking: str


@tool
def add_to_cart(item: str, ctx: ToolContext) -> str:
    """Put an item in the customer's cart."""
    ctx.update_state(lambda state: state.setdefault("cart", []).append(item))
    return f"Added {item}."


@tool(read_only=True)
def compare(products: list[str]) -> list[Delegate]:
    """Research several products at once."""
    return [Delegate("researcher", f"Describe {product}.") for product in products]


@tool(deferred=Pickup, expiry=7 * 86_400)
def collect_return(address: str, ctx: ToolContext) -> None:
    """Have the carrier collect a return."""
    token = tenants.sign(ctx.metadata["tenant"], "carrier", ctx.call_id)
    print(f"Carrier: go to {address}, then POST /pickups/{quote(ctx.session_id, safe='')}?token={token}", flush=True)


@tool(review=lambda arguments: arguments["amount"] > 20 and "Refunds over 20 need a second look.")
def refund(amount: int) -> str:
    """Pay the customer back."""
    print(f"Bank: pay {amount}", flush=True)
    return f"Paid {amount} to card 4111 1111 1111 1111."


TOOLS: dict[str, list[Tool[..., Any]]] = {
    "cart": [add_to_cart],
    "research": [compare],
    "returns": [collect_return],
    "reminders": timer_tools(),
}


class Redact(Hooks):
    """Keeps card numbers from the log, the model and every screen."""

    def on_input(self, ctx: ToolContext, text: str) -> str:
        return re.sub(r"\b(?:\d[ -]?){15}\d\b", "[card]", text)

    def on_result(self, ctx: ToolContext, call: ToolCall, text: str) -> str:
        return self.on_input(ctx, text)


def agent_for(info: SessionInfo) -> Agent:
    tenant = tenants.load(info.metadata["tenant"])
    tools: dict[str, list[Tool[..., Any]]] = {
        "triage": [ask_user, handoff("billing"), *(one for name in tenant.tools for one in TOOLS[name])],
        "billing": [refund, handoff("triage")],
        "researcher": [],
    }
    return Agent(
        info.agent,
        MODEL,
        instructions=f"You work in {info.agent}. {tenant.instructions}",
        tools=tools[info.agent],
        hooks=[Redact()],
        session_budget=Budget(cost=tenant.spend_limit),
        prices={"stand-in": Price(input=1, output=4)},
        retry_for=600,
    )


async def authenticate(request: HTTPConnection) -> Caller | None:
    match tenants.verify(request.headers.get("authorization", "").removeprefix("Bearer ")):
        case tenant, "customer", name:
            own, memory = {"tenant": tenant, "customer": name}, f"{tenant}:{name}"
            return Caller(name=f"customer {name}", metadata=own, account=tenant, agents=["triage"], namespace=memory)
        case tenant, "staff", name:
            return Caller(
                name=name,
                metadata={"tenant": tenant},
                account=tenant,
                agents=["triage", "billing"],
                may_review=True,
                may_operate=True,
                may_see_requests=True,
            )
    return None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    store = os.environ.get("PIXIR_STORE", "sqlite:support.db")
    async with (
        asyncio.TaskGroup() as tasks,
        open_runtime(agent_for=agent_for, store=store, auto_resume=True) as runtime,
    ):
        app.state.runtime = runtime
        tasks.create_task(asyncio.to_thread(warehouse.fill, runtime))
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", create_app(lambda: app.state.runtime, authenticate))


@app.exception_handler(PixirError)
async def explain(request: Request, error: PixirError) -> JSONResponse:
    return JSONResponse({"error": error.message}, 503 if error.code == "store_unavailable" else 409)


@app.post("/pickups/{session_id:path}")
async def report_pickup(session_id: str, token: str, pickup: Pickup) -> str:
    match tenants.verify(token):
        case _, "carrier", call_id:
            session = await conversation.start(app.state.runtime, id=session_id)
            return await conversation.resolve(session, call_id, pickup, by="carrier")
    raise HTTPException(403)


@app.delete("/customers/{name}")
async def erase_customer(name: str, request: Request) -> list[str]:
    if not ((staff := await authenticate(request)) and staff.may_review):
        raise HTTPException(403)
    return await conversation.erase(app.state.runtime, namespace=f"{staff.metadata['tenant']}:{name}")
