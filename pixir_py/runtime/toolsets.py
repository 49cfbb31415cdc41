"""Keeping toolsets open, from their first use until the runtime closes."""

import contextvars
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import trio
from msgspec import Struct, field

from ..tools.tool import Tool, Toolset
from .agent import Agent

logger = logging.getLogger("pixir_py")


class _Served(Struct, eq=False):
    """One running toolset, and the tools that it offers now."""

    settled: trio.Event = field(default_factory=trio.Event)
    tools: Sequence[Tool[..., Any]] = ()

    def offer(self, tools: Sequence[Tool[..., Any]]) -> None:
        self.tools = tools
        self.settled.set()


class OpenToolsets:
    """The toolsets of one runtime. Equal ones share a server, so `agent_for` may build them afresh for each turn."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery, self._variables = nursery, contextvars.copy_context()
        self._served: dict[object, _Served] = {}

    async def open(self, agents: Iterable[Agent]) -> None:
        """Start the agents' toolsets, and wait until each has offered its tools or failed."""
        wanted = {_key(toolset): toolset for agent in agents for toolset in agent.toolsets}
        for key in wanted.keys() - self._served.keys():
            self._served[key] = _Served()
            self._variables.run(self._nursery.start_soon, _serve, wanted[key], self._served[key])
        for key in wanted:
            await self._served[key].settled.wait()

    def tools_of(self, agent: Agent) -> dict[str, Tool[..., Any]]:
        """The agent's own tools, and those that its toolsets offer now."""
        tools = {tool.name: tool for tool in agent.tools}
        for toolset in agent.toolsets:
            served = self._served.get(_key(toolset))
            tools |= {tool.name: tool for tool in (served.tools if served else ()) if tool.name not in tools}
        return tools


def _key(toolset: Toolset) -> object:
    return getattr(toolset, "_identity", toolset)


async def _serve(toolset: Toolset, served: _Served) -> None:
    try:
        await toolset.serve(served.offer)
    except* Exception:
        logger.exception("The toolset %r crashed.", toolset)
    served.settled.set()
