"""Workflows and a background child for the front ends' tests. To the `clerk`, a prompt names the workflow to call."""

import os
import sys

import trio

from pixir_py import Agent, Flow, call, subagent, tool, workflow
from pixir_py.testing import ScriptedProvider
from pixir_py.tools import MCPServer, ask_user, child_tools
from tests.cli.shop import junior, refund, searcher
from tests.support import ROOT


@tool
async def double(n: int) -> int:
    return 2 * n


@workflow
async def count(flow: Flow, upto: int = 30) -> int:
    """Take many steps."""
    return sum([await flow.call(double, n=n) for n in range(upto)])


@workflow
async def settle(flow: Flow) -> str:
    """Nest, sleep briefly, and need an approval and an answer. The environment stands for a change of the code."""
    total = await flow.call(count, upto=int(os.environ.get("UPTO", "2")))
    await flow.sleep(0.05)
    paid = await flow.call(refund, amount=total)
    return f"{paid} in {await flow.call(ask_user, question='Size?')}"


@workflow
async def both(flow: Flow) -> list[str]:
    """Need two approvals at once, and one of them in a child."""
    return await flow.gather(flow.call(refund, amount=1), flow.ask(junior, "refund"))


@workflow
async def nap(flow: Flow) -> None:
    """Sleep for a day."""
    await flow.sleep(86_400)


@tool
async def numbers() -> list[int]:
    """Gives more than a model is shown."""
    return list(range(20_000))


def obey(request):
    last = request.messages[-1]
    if last.source == "agent":
        return f"heard: {last.text.splitlines()[-1]}"
    if last.text.startswith("Started in the background"):
        return "Started."
    if last.text.startswith("scout "):
        return call("scout", task=last.text[6:])
    if last.text == "hello":
        return "Hello."
    return call(last.text) if last.role == "user" else f"re: {last.text}"


async def look(request):
    """Works until the file `$GATE` exists, or needs an approval."""
    last = request.messages[-1]
    if last.text == "refund":
        return call("refund", amount=7)
    while last.role == "user" and not await trio.Path(os.environ["GATE"]).exists():
        await trio.sleep(0.02)
    return "found it"


scout = Agent("scout", ScriptedProvider(look), tools=[refund])
FLOWS = [count, settle, both, nap]
clerk = Agent("clerk", ScriptedProvider(obey), tools=[*FLOWS, subagent(scout, background=True), *child_tools()])
agents = [clerk, junior, searcher]
modelless = [Agent("billing", tools=[*FLOWS, numbers]), junior]
server = MCPServer("test", command=sys.executable, args=[str(ROOT / "tests/tools/mcp_server.py")])
booker = Agent("booker", ScriptedProvider(obey), toolsets=[server])
