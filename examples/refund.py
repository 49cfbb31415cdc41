"""A refund that waits for approval, and gets it from a second process after the first has exited.

    python examples/refund.py ask
    python examples/refund.py approve

In place of the second, `pixir-py reviews` and `pixir-py approve REVIEW --agents examples.refund:clerk` work too.
"""

import os
import sys

import trio

from pixir_py import Agent, ToolCall, conversation, open_runtime, tool
from pixir_py.providers import Request
from pixir_py.testing import ScriptedProvider, call


@tool(review=lambda arguments: arguments["euros"] > 20)
def refund(order: int, euros: int) -> str:
    """Pay a customer back."""
    print(f"Process {os.getpid()} pays {euros} euros for order {order}.")
    return "paid"


def scripted(request: Request) -> str | ToolCall:
    last = request.messages[-1]
    return call("refund", order=7, euros=50) if last.role == "user" else f"The refund's outcome: {last.text}"


clerk = Agent("clerk", os.environ.get("PIXIR_MODEL") or ScriptedProvider(scripted), tools=[refund])


async def ask() -> None:
    async with open_runtime(agents=[clerk]) as runtime:
        result = await conversation.run(await conversation.start(runtime), "Refund 50 euros for order 7.")
        print(f"Process {os.getpid()} exits. The turn's status: {result.status}.")


async def approve() -> None:
    async with open_runtime(agents=[clerk]) as runtime:
        for review in await conversation.pending_reviews(runtime):
            print(f"Approving {review.tool} {review.arguments}, with a double click.")
            session = await conversation.start(runtime, id=review.session_id)
            for _ in range(2):
                await conversation.decide(session, review.id, approve=True, by="supervisor")
            print((await conversation.wait(session)).text)


if __name__ == "__main__":
    if sys.argv[1:] not in (["ask"], ["approve"]):
        sys.exit(__doc__)
    trio.run(ask if sys.argv[1] == "ask" else approve)
