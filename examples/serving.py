"""`make serve`: a shop's agents in the console, with a review, a question, children, a timer and a workflow to try.

It takes the flags of `pixir-py serve`. The model is a script unless PIXIR_MODEL names one, and the store is temporary.
"""

import os
import sys
import tempfile
from itertools import cycle

import trio

from pixir_py import (
    Agent,
    Delegate,
    Flow,
    Price,
    ToolContext,
    Usage,
    conversation,
    handoff,
    open_runtime,
    tool,
    workflow,
)
from pixir_py.cli.main import main
from pixir_py.providers import Reply, Request
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user, timer_tools

PARCELS = """Here is where they are:

| Parcel | Last seen | Days late |
| --- | --- | ---: |
| `NL-204` | Delivered on Monday | 0 |
| `NL-205` | **Lost** at the Utrecht depot | 6 |
"""
EXPORT = """Ask for the orders a page at a time:

```python
for page in range(1, 11):
    orders = client.get("/orders", params={"page": page}).json()
```
"""


@tool(review=True)
def refund(order: int, euros: int) -> str:
    """Pay a customer back."""
    return f"Paid {euros} euros for order {order}."


@tool
def track(order: int, ctx: ToolContext) -> list[Delegate]:
    """Have each parcel of an order traced."""
    ctx.update_state(lambda state: state.update(order=order, parcels=["NL-204", "NL-205"]))
    return [Delegate("carrier", f"Trace parcel {parcel}.") for parcel in ("NL-204", "NL-205")]


def price_of(order: int) -> int:
    """What a customer paid for an order, in euros."""
    return 20 + order


@workflow
async def claim(flow: Flow, parcels: list[str], order: int) -> str:
    """Have each damaged parcel inspected, and then refund the order."""
    await flow.gather(*(flow.ask("carrier", f"Inspect parcel {parcel}.") for parcel in parcels))
    euros = await flow.call(price_of, order=order)
    return await flow.call(refund, order=order, euros=euros)


ON_PROMPT = {
    "damaged": call("claim", parcels=["NL-310", "NL-311"], order=12),
    "inspect": "It was crushed in transit.",
    "refund": call("refund", order=7, euros=50),
    "where": call("track", order=7),
    "trace parcel nl-204": "Delivered on Monday.",
    "trace parcel nl-205": "Lost at the Utrecht depot.",
    "exchange": call("ask_user", question="Which size would you like?", choices=["Small", "Medium", "Large"]),
    "remind": call("set_timer", name="follow-up", prompt="Ask whether the boots fit.", after=86_400),
    "invoice": call("transfer_to_billing"),
    "export": EXPORT,
}
ON_RESULT = {
    "refund": "Here is how the refund went. {}",
    "claim": "Your claim is settled. {}",
    "track": PARCELS,
    "ask_user": "Thank you. I will send that size: **{}**.",
    "set_timer": "I will ask you again tomorrow.",
    "transfer_to_billing": "This is billing. Your invoice is on its way.",
}


def scripted(request: Request) -> Reply:
    last = request.messages[-1]
    if last.role == "tool":
        asked = next(message for message in reversed(request.messages) if message.tool_calls)
        step = ON_RESULT[asked.tool_calls[0].name].format(last.text)
    else:
        echo = f"You said: {last.text}\nI am a scripted model. Ask where your order is, or for a refund or an exchange."
        step = next((step for word, step in ON_PROMPT.items() if word in last.text.lower()), echo)
    usage = Usage(400 + sum(len(message.text) // 4 for message in request.messages), len(str(step)) // 4)
    if isinstance(step, str):
        return Reply(step, usage=usage, model="scripted")
    thought = f"The tool `{step.name}` is the one for this."
    return Reply(tool_calls=[step], finish="tool_calls", reasoning=thought, usage=usage, model="scripted")


def agent(name: str, *tools: object) -> Agent:
    model = os.environ.get("PIXIR_MODEL") or ScriptedProvider(scripted, delay=0.03)
    return Agent(name, model, tools=tools, prices={"scripted": Price(input=3, output=15)})


common = [refund, track, claim, ask_user, *timer_tools()]
shop = agent("shop", *common, handoff("billing"))
agents = [shop, agent("billing", *common), agent("carrier")]

CONVERSATIONS = [
    ["How do I export my orders?"],
    ["Can I have an invoice for March?"],
    ["Remind me to tell you if the boots fit."],
    ["I would like to exchange my jacket."],
    ["Both parcels of order 12 came damaged."],
    ["Where is order 7? Only half of it came.", "Then please refund the lost parcel."],
]


async def fill(store: str) -> None:
    async def talk(prompts: list[str], account: str) -> None:
        session = await conversation.start(runtime, metadata={"channel": "web"}, account=account)
        for prompt in prompts:
            await conversation.run(session, prompt)
        if len(prompts) > 1:
            await conversation.schedule(session, "Ask whether the money came.", name="follow-up", after=3 * 86_400)

    async with open_runtime(agents, store=store) as runtime, trio.open_nursery() as nursery:
        for prompts, account in zip(CONVERSATIONS, cycle(["north", "south"])):
            nursery.start_soon(talk, prompts, account)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:{folder}/shop.db"
        if "PIXIR_MODEL" not in os.environ:
            trio.run(fill, store)
        sys.exit(main(["serve", "--agents", "__main__:agents", "--store", store, *sys.argv[1:]]))
