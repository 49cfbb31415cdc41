"""Embed an agent in your own code: one session for each support ticket, kept in SQLite.

Run it twice, and the second run goes on with the same conversation.
"""

import os

import trio

from pixir_py import Agent, ToolContext, conversation, open_runtime, tool
from pixir_py.testing import ScriptedProvider, call

ORDERS = {("customer-1", 7): "shipped"}


@tool(read_only=True)
def order_status(order: int, ctx: ToolContext) -> str:
    """Look up one of the customer's orders.

    Args:
        order: The order's number.
    """
    return ORDERS.get((ctx.context, order), "no such order")


model = os.environ.get("PIXIR_MODEL") or ScriptedProvider([call("order_status", order=7), "Order 7 has shipped."])
support = Agent("support", model, instructions="Help with orders. Be brief.", tools=[order_status])


async def main() -> None:
    async with open_runtime(agents=[support]) as runtime:
        session = await conversation.start(runtime, id="ticket-123", create=True)
        # The customer comes from your code, so the model cannot ask for another's orders.
        print(await conversation.chat(session, "Where is order 7?", context="customer-1"))
        print(len(await conversation.history(session)), "messages are stored.")


if __name__ == "__main__":
    trio.run(main)
