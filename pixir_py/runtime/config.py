"""What a turn runs with: its agent, its stored options, and its live values."""

import functools
import time
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from .._util.copies import detached
from ..core.errors import UnknownAgent
from ..core.flow import Flows
from ..core.options import Options
from ..core.policy import Rules, policy_of
from ..core.results import READ_RESULT
from ..core.state import OpenCall, State
from ..core.steps import postpone
from ..core.transaction import Events
from ..tools.added_tools import MAX_OFFERED, LazyTools, read_result
from ..tools.context import ToolContext
from ..tools.schemas import StoredAnswerType
from ..tools.tool import ClientTool, Tool
from .agent import NO_MODEL, HookName, by_method
from .callbacks import must_pass
from .directory import Agents
from .live_values import LiveValues
from .worker import Worker, logger

_SECOND_TRY_SECONDS = 0.5
_path = functools.lru_cache(256)(Path)


class TurnConfig:
    """The agent's settings with one turn's options on top, under the policy of all the agents that bind the turn."""

    def __init__(
        self,
        worker: Worker,
        agents: Agents,
        state: State,
        options: Options,
        live: LiveValues,
        flows: Flows | None = None,
    ) -> None:
        self.worker, self.agents, self.options, self.live = worker, agents, options, live
        agent = self.agent = agents.own
        self.outbox = agents.outbox
        self._eager = worker.toolsets.tools_in((*agent.tools, *agent.toolsets), agents)
        lazy = worker.toolsets.tools_in(agent.lazy_tools, agents) if agent.lazy_tools else {}
        for described in options.client_tools or ():
            if described["name"] not in lazy:
                self._eager.setdefault(described["name"], ClientTool(described))
        self._lazy = LazyTools(lazy, self._eager) if lazy or len(self._eager) == MAX_OFFERED else None
        self.tools = self._eager | self._lazy.callable if self._lazy else dict(self._eager)
        """All that the model may call, whether it is offered or not."""
        self.tools.setdefault(READ_RESULT, read_result)
        self.model = (options.model or agent._model) if live.provider is None else live.provider
        self.window = agent.window_for(self.model)
        stored_output = StoredAnswerType(options.output_schema) if options.output_schema else None
        self.output = None if options.call else live.output or stored_output or agent._output
        bound_by = zip(agents.bindings, (one._policy for one in agents.bound_by), strict=True)
        policy = policy_of(agent._policy, bound_by, state, options)
        self.policy = replace(policy, asker=live.asker) if live.asker else policy
        self.hooks = agent._hooks if policy.hooks is agent.hooks else by_method(policy.hooks)
        self.rules = Rules(
            tools=self.tools,
            max_iterations=options.max_iterations or agent.max_iterations,
            limits=worker.limits,
            flows=flows or Flows(),
            policy=self.policy,
            had_asker="asker" in options.given,
            checkpoint=options.checkpoint or agent.checkpoint,
            screens_results="on_result" in self.hooks,
            screens_input="on_input" in self.hooks,
            has_model=self.model is not NO_MODEL,
            has_output=self.output is not None,
            output_retries=agent.output_retries,
            window=self.window if agent.compaction else None,
        )
        self.context = live.context
        self.lacks_context = worker.context_for is not None and live.context is None
        """Whether `context_for` must still be asked before a tool or a hook runs."""
        self._context_made: trio.Event | None = None

    @property
    def provider_opts(self) -> dict[str, Any]:
        return detached(self.agent.provider_opts | (self.options.provider_opts or {}))

    def tool_of(self, call: OpenCall) -> Tool[..., Any] | None:
        return self.rules.flows.tool_of(call, self.tools)  # type: ignore[no-any-return]

    def offered_tools(self, state: State) -> list[Tool[..., Any]]:
        reads = READ_RESULT in state.created.found_tools and self.tools[READ_RESULT] is read_result
        reader: list[Tool[..., Any]] = [read_result] if reads else []
        return self._lazy.offered(state, reader) if self._lazy else [*self._eager.values(), *reader]

    def withholds_live_text(self, name: HookName) -> bool:
        """Whether live text must wait until the hooks of that name have seen it."""
        return not all(hook.streams for hook in self.hooks.get(name, ()))

    def tool_context(self, state: State, **fields: Any) -> ToolContext:
        return ToolContext(
            context=self.context,
            metadata=detached(state.created.metadata),
            session=self.worker.handle(state.id),
            session_id=state.id,
            turn=state.turn.number if state.turn else 0,
            workspace=_path(state.created.workspace),
            store_path=self.worker.store_path,
            state=state.app_state,
            **fields,
        )

    async def make_context(self, state: State) -> bool:
        """Ask `context_for`, unless the turn has its context. `False` if that failed. Parallel calls share one try."""
        if self._context_made is not None:
            await self._context_made.wait()
        elif self.lacks_context:
            self._context_made = trio.Event()
            try:
                await self._ask_for_context(state)
                if self.lacks_context and not (state.turn and state.turn.postponements):
                    await trio.sleep(_SECOND_TRY_SECONDS)
                    await self._ask_for_context(state)
            finally:
                self._context_made.set()
                self._context_made = None
        return not self.lacks_context

    async def _ask_for_context(self, state: State) -> None:
        assert self.worker.context_for
        try:
            self.context = await self.worker.callbacks.call_in_time(self.worker.context_for, state.info())
        except BaseException as error:
            if must_pass(error):
                raise
            logger.exception("context_for failed for session %r.", state.id)
        else:
            self.lacks_context = self.context is None and "context" in self.options.given


def put_off(state: State) -> Events:
    """The outcome of an effect for which this worker lacks something now, such as the turn's context."""
    assert state.turn
    return [postpone(state.turn, "hibernated", time.time())]


async def config_outside_turn(
    worker: Worker, state: State, live: LiveValues, options: Options | None = None, agent: str | None = None
) -> TurnConfig:
    """A config for running the agent's hooks or its model for a caller, with no turn."""
    agents = await worker.toolsets.with_session_tools(await worker.find_agents(state, agent), state, worker.callbacks)
    return TurnConfig(worker, agents, state, options or Options(), live)


async def config_for_hooks(
    worker: Worker, state: State, live: LiveValues, *, required: bool, agent: str | None = None
) -> TurnConfig | None:
    """The config for showing a caller's text to the session's hooks, or `None` if this worker lacks their agents.

    If `required`, because the log says that they have a hook for this text, it raises `UnknownAgent` instead.
    """
    try:
        return TurnConfig(worker, await worker.find_agents(state, agent), state, Options(), live)
    except UnknownAgent as error:
        if required:
            raise UnknownAgent(f"The session's hooks must see this text first. {error.message}") from None
        return None
