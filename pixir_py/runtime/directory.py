"""Finding the agent of a session: among those that were listed, or from the application's `agent_for`."""

import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from .._util.copies import detached
from ..core.errors import AgentForFailed, InvalidInput, UnknownAgent
from ..core.events import Binding
from ..core.records import SessionInfo
from ..core.state import State
from ..tools.tool import SessionTools, Tool, Toolset
from .agent import Agent
from .callbacks import Callbacks, must_pass

AgentFor = Callable[[SessionInfo], Agent | Awaitable[Agent | None] | None]

logger = logging.getLogger("pixir_py")


class Agents(NamedTuple):
    """The agent that runs a session, and those whose rules bind it."""

    name: str
    """What the log calls `own`. `agent_for` may give an agent of another name."""
    own: Agent
    bindings: tuple[Binding, ...] = ()
    bound_by: tuple[Agent, ...] = ()
    """The agent of each binding."""
    session_tools: Mapping[object, Sequence[Tool[..., Any]]] | None = None
    """What the toolsets of `own` offer to this session alone, by toolset. `None` until they are asked."""

    def fit(self, state: State) -> bool:
        return self.name == state.agent and self.bindings == state.bindings

    @property
    def screen_input(self) -> bool:
        return any("on_input" in agent._hooks for agent in (*self.bound_by, self.own))

    @property
    def outbox(self) -> str:
        """For a root: the name of the agent that posts, which after a handoff may be an earlier one. Else empty."""
        if self.own.outbox or not self.bindings:
            return self.name if self.own.outbox else ""
        earlier = zip(reversed(self.bindings), reversed(self.bound_by), strict=True)
        return next((binding.agent for binding, agent in earlier if agent.outbox and not binding.session), "")


class Directory:
    """The agents that one worker can run."""

    def __init__(self, agents: Iterable[Agent], agent_for: AgentFor | None) -> None:
        self.listed = _by_name(agents)
        """The agents that were passed to `open_runtime`, with which a session may start."""
        self.named = _by_name([one for agent in self.listed.values() for one in agent._with_relatives()])
        """The listed agents, and those that only a tool delegates or hands off to."""
        self.agent_for = agent_for
        self.may_screen_input = agent_for is not None or any("on_input" in x._hooks for x in self.named.values())
        self.may_refuse_prompts = self.may_screen_input or any(x.model is None for x in self.named.values())
        self.may_have_hooks = agent_for is not None or any(agent.hooks for agent in self.named.values())

    def may_have(self, name: str) -> bool:
        return name in self.named or self.agent_for is not None

    def require(self, name: str) -> None:
        if not self.may_have(name):
            raise unknown_agent(name)

    def lacking(self, state: State) -> str | None:
        """The name of an agent that the session needs, and that this worker certainly lacks."""
        if self.agent_for is not None:
            return None
        return next((x for x in (state.agent, *(one.agent for one in state.bindings)) if x not in self.named), None)

    def named_for(self, state: State) -> Agents:
        """The session's agents, where there is no `agent_for` and none is lacking."""
        bindings = state.bindings
        return Agents(state.agent, self.named[state.agent], bindings, tuple(self.named[x.agent] for x in bindings))

    async def find(
        self, info: SessionInfo, first_agent: str | None, callbacks: Callbacks, known: Sequence[Agent] = ()
    ) -> Agent:
        """The agent `info.agent`, or `UnknownAgent` or `AgentForFailed`.

        It may be known only to the tools of another: of one that is `known` to bind the session, of the one that
        `agent_for` gives in its place, or of `first_agent`, which began the session's tree.
        """
        found = await self._ask(info, callbacks)
        if found is None and info.agent in self.named:
            return self.named[info.agent]
        if found and found.name == info.agent:
            return found
        if relative := _relative(info.agent, *known, found) or found:
            return relative
        first = await self._ask(replace(info, agent=first_agent), callbacks) if first_agent else None
        if relative := _relative(info.agent, first):
            return relative
        raise unknown_agent(info.agent)

    async def find_to_start(self, info: SessionInfo, callbacks: Callbacks) -> Agent:
        """The agent of a new session. An agent that is only a tool's delegate or handoff cannot start one."""
        found = await self._ask(info, callbacks) or self.listed.get(info.agent)
        if found is None or (found.name != info.agent and any(x.name == info.agent for x in found._with_relatives())):
            raise unknown_agent(info.agent)
        if info.agent not in self.listed and found is self.named.get(info.agent):
            raise unknown_agent(info.agent)
        return found

    async def _ask(self, info: SessionInfo, callbacks: Callbacks) -> Agent | None:
        try:
            agent = await callbacks.call_in_time(self.agent_for, detached(info)) if self.agent_for else None
            if not isinstance(agent, Agent | None):
                raise TypeError(f"it returned {type(agent).__name__}, and not an Agent or None")
        except BaseException as error:
            if must_pass(error):
                raise
            logger.exception("agent_for failed for session %r.", info.id)
            raise AgentForFailed(
                f"agent_for failed with {type(error).__name__}. The pixir_py logger has the cause."
            ) from error
        return agent


def _relative(name: str, *agents: Agent | None) -> Agent | None:
    return next((one for agent in agents if agent for one in agent._with_relatives() if one.name == name), None)


def unknown_agent(name: str) -> UnknownAgent:
    """The error lists no known agents, since it may reach a client that must not learn of them."""
    if not name:
        return UnknownAgent("This runtime lists no default agent, and agent_for gave none. Pass agent=… to start.")
    return UnknownAgent(f"This runtime has no agent {name!r:.200}. Pass it to open_runtime.")


def _by_name(agents: Iterable[Agent]) -> dict[str, Agent]:
    named: dict[str, Agent] = {}
    for agent in agents if isinstance(agents, Iterable) else [None]:
        if not isinstance(agent, Agent):
            raise InvalidInput("agents must be a list of Agent objects.")
        if named.setdefault(agent.name, agent) is not agent:
            raise InvalidInput(f"Two agents are named {agent.name!r}. A log knows its agent by name: rename one.")
    return named


# Keeping toolsets open, from their first use until the runtime closes.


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
        wanted = {_key(toolset): toolset for agent in agents for toolset in agent._all_toolsets}
        for key in wanted.keys() - self._served.keys():
            self._served[key] = _Served()
            self._variables.run(self._nursery.start_soon, _serve, wanted[key], self._served[key])
        for key in wanted:
            await self._served[key].settled.wait()

    def must_ask(self, agents: Agents) -> bool:
        """Whether a turn needs `with_session_tools` before it can run."""
        return agents.session_tools is None and bool(self._served) and bool(self._per_session(agents.own))

    async def with_session_tools(self, agents: Agents, state: State, callbacks: Callbacks) -> Agents:
        sources = self._per_session(agents.own).items()
        found = {key: await source.tools_for(state.info(), callbacks.call_in_time) for key, source in sources}
        return agents._replace(session_tools=found)

    def _per_session(self, agent: Agent) -> dict[object, SessionTools]:
        offers = {key: self._served[key].tools for key in map(_key, agent._all_toolsets) if key in self._served}
        return {key: offer for key, offer in offers.items() if isinstance(offer, SessionTools)}

    def tools_in(self, given: Sequence[Tool[..., Any] | Toolset], agents: Agents) -> dict[str, Tool[..., Any]]:
        """These tools, and those that these toolsets offer now. Of two with one name, the first counts."""
        tools = {one.name: one for one in given if isinstance(one, Tool)}
        for key in (_key(one) for one in given if not isinstance(one, Tool)):
            shared = self._served[key].tools if key in self._served else ()
            tools |= {x.name: x for x in (agents.session_tools or {}).get(key, shared) if x.name not in tools}
        return tools


def _key(toolset: Toolset) -> object:
    return getattr(toolset, "_identity", toolset)


async def _serve(toolset: Toolset, served: _Served) -> None:
    try:
        await toolset.serve(served.offer)
    except* Exception:
        logger.exception("The toolset %r crashed.", toolset)
    served.settled.set()
