"""An agent for `make serve`: `pixir-py serve --agents examples.serving:shop`. Ask it for a refund."""

import os

from pixir_py import Agent, tool
from pixir_py.providers import Request
from pixir_py.testing import ScriptedProvider, call


@tool(review=True)
def refund(order: int, euros: int) -> str:
    """Pay a customer back."""
    return f"Paid {euros} euros for order {order}."


def scripted(request: Request) -> object:
    last = request.messages[-1]
    if last.role == "tool":
        return f"Here is how the refund went. {last.text}"
    if "refund" in last.text.lower():
        return call("refund", order=7, euros=50)
    return f"You said: {last.text}\nI am a scripted model, so I can only repeat you, or refund an order if you ask."


shop = Agent("shop", os.environ.get("PIXIR_MODEL") or ScriptedProvider(scripted, delay=0.05), tools=[refund])
