"""How a call reaches other agents: its `Delegate` or `Handoff` becomes an event, and text passes hooks both ways."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio
from attrs import evolve
from msgspec.structs import replace

from ..core import agent_messages, tree
from ..core import events as e
from ..core.errors import (
    AgentForFailed,
    HookFailed,
    InvalidInput,
    PixirError,
    Refuse,
    SessionNotFound,
    UnknownAgent,
)
from ..core.inputs import as_prompt
from ..core.messages import NO_USAGE, ToolCall, Usage, tokens_in
from ..core.options import Budget, Options
from ..core.policy import budget_left
from ..core.state import Answer, OpenCall, State
from ..core.steps import noting_edits, readable_or_failed
from ..core.transaction import Events, Plan, Transaction
from ..tools.agents import Delegate, Handoff
from ..tools.context import CallScope, ToolContext
from ..tools.schemas import AnswerType
from ..tools.tool import ToolError
from .agent import Agent
from .config import TurnConfig, config_for_hooks, put_off
from .directory import Agents
from .live_values import LiveValues
from .prices import with_cost
from .screening import WITHHELD, ending_for, screen, screen_result, screen_turn
from .stored_texts import prepared
from .worker import logger

T = TypeVar("T")

_RETRY_SECONDS = 5
_PATIENCE_SECONDS = 900
_BACKGROUND_CHILDREN = 1_000
_ASSUMED_OUTPUT_TOKENS = 4_000


async def delegation_or_handoff(
    value: object, config: TurnConfig, scope: CallScope, call: OpenCall
) -> e.DurableEvent | None:
    """The `delegated` or `handoff_requested` event for a tool's return value. `None` for an ordinary result."""
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, Delegate | Handoff) for item in items):
        return None
    if not (isinstance(value, Handoff) or all(isinstance(item, Delegate) for item in items)):
        raise ToolError("The tool returned a list that mixes Delegate with other values, or holds a Handoff.")
    if not isinstance(value, Handoff) and len({item.background for item in items}) > 1:
        raise ToolError("The tool returned a list in which only some children are in the background.")
    if isinstance(value, Handoff) and call.step:
        raise ToolError("A step cannot hand the session off. Return the Handoff from the outermost workflow.")
    try:
        if isinstance(value, Handoff):
            return await _hand_off(value, config, scope.state, call.call.id)
        return await _delegate(items, config, scope, call.call, many=not isinstance(value, Delegate))
    except (InvalidInput, SessionNotFound, Refuse, HookFailed) as error:
        raise ToolError(error.message) from None


async def _with_retries(attempt: Callable[[], Awaitable[T]]) -> T:
    """Outlast a failing `agent_for` or `context_for`. The tool has run, so its turn cannot pause and call it again."""
    deadline = trio.current_time() + _PATIENCE_SECONDS
    while trio.current_time() < deadline:
        with suppress(AgentForFailed):
            return await attempt()
        await trio.sleep(_RETRY_SECONDS)
    return await attempt()


async def _find(config: TurnConfig, state: State, name: str, known: Sequence[Agent], **as_if: Any) -> Agent:
    """`known` are the agents that will bind the session, since its later turns can look among no others' tools."""
    try:
        return await _with_retries(partial(config.worker.find_agent, state, name, known, **as_if))
    except UnknownAgent:
        logger.error("A tool of session %r names the agent %.80r. List that one in open_runtime.", state.id, name)
        raise ToolError(f"There is no agent {name!r:.80} here.") from None
    except AgentForFailed as error:
        raise ToolError(f"The tool ran, but the agent {name!r:.80} could not be had. {error.message}") from None


async def _hand_off(handoff: Handoff, config: TurnConfig, state: State, call_id: str) -> e.HandoffRequested:
    agents = config.agents
    ancestors = [agent for binding, agent in zip(agents.bindings, agents.bound_by, strict=True) if binding.session]
    staying = (*agents.bound_by, agents.own) if handoff.inherit else tuple(ancestors)
    new = await _find(config, state, handoff.agent, staying)
    screened = Agents(handoff.agent, new, bound_by=staying).screen_input
    return e.HandoffRequested(call_id=call_id, agent=handoff.agent, screened=screened, inherit=handoff.inherit)


async def _delegate(
    delegates: list[Delegate], config: TurnConfig, scope: CallScope, call: ToolCall, *, many: bool
) -> e.Delegated:
    limits, state, spawn, call_id = scope.limits, scope.state, scope.state.spawn, call.id
    assert state.turn
    if len(state.ancestors) >= limits.child_depth:
        raise InvalidInput(f"Agents may delegate only {limits.child_depth} levels deep. Do the work yourself.")
    if not (background := delegates[0].background) and len(delegates) > limits.children:
        raise tree.too_many(limits.children)
    if background and len(delegates) + len(state.children) > _BACKGROUND_CHILDREN:
        raise InvalidInput(f"A session may have {_BACKGROUND_CHILDREN:,} children that have not ended. Wait for some.")
    budget = config.policy.budget_for_tree(state)
    asking = sum(not isinstance(one.prompt, ToolCall) for one in delegates)
    if (left := budget_left(budget, state.turn.spent)) and left.requests and asking > left.requests:
        raise InvalidInput(f"The budget has {left.requests:,} model requests left, too few for that many children.")
    # A session that was imported under another id has the original's calls, but a log id of its own.
    prefix = f"child_{call_id.removeprefix('call_')}_{state.created.log[:8]}"
    children = [await _child(one, f"{prefix}_{number}", config, state) for number, one in enumerate(delegates, 1)]
    root_turn = spawn.root_turn if spawn else state.turn.number
    count = partial(
        tree.count_descendants, root_turn=root_turn, call_id=call_id, count=len(children), limit=limits.children
    )
    if background or call.name == e.ASK:  # these wait for room instead
        pass
    elif spawn and spawn.counted_by:
        await config.worker.sessions.edit(spawn.counted_by, count)
    else:
        scope.changes.append(count)
    event = e.Delegated(
        call_id=call_id, children=tuple(children), many=many, budget=budget, session_budget=config.policy.session_budget
    )
    if not background:
        return event
    own = config.options
    kept = Options(
        model=own.model, provider_opts=own.provider_opts, max_iterations=own.max_iterations, sender=own.sender
    )
    given = tuple(name for name in own.given if name != "output")
    return replace(event, background=True, options=evolve(kept._under(config.policy.as_options()), given=given))


async def _child(delegate: Delegate, id: str, config: TurnConfig, state: State) -> e.Child:
    """One child, with its prompt as the hooks that will bind it leave that."""
    root = state.ancestors[0] if state.ancestors else state.id
    bound_by = (*config.agents.bound_by, config.agent)
    agent = await _find(config, state, delegate.agent, bound_by, id=id, spawned_by=state.id, root=root)
    agents = Agents(delegate.agent, agent, tree.bindings_of_child(state), bound_by)
    worker, options = config.worker, Options(output_schema=delegate._output.schema if delegate._output else None)
    if delegate.background and (left := config.policy.time_left(state)):  # its parent's clock does not run for it
        options = evolve(options, budget=Budget(seconds=max(left[0], 0.001)))
    prompt, options = as_prompt(delegate.prompt, options, worker.limits.prompt_chars)
    if options.call:
        agents = await worker.toolsets.with_session_tools(agents, state, worker.callbacks)
    if agents.screen_input or options.call or agent.model is None:
        as_child = TurnConfig(
            worker, agents, state, Options(given=config.options.given), LiveValues(context=config.context)
        )
        as_child.lacks_context = config.lacks_context  # `context_for` may have given the turn `None`
        prompt, options = await screen_turn(as_child, state, prompt, options)
    estimate = NO_USAGE
    if config.policy.has_budget:
        offered = config.worker.toolsets.tools_in((*agent.tools, *agent.toolsets), agents).values()
        tools = [(tool.name, tool.description, tool.schema) for tool in offered]
        asked = tokens_in(f"{agent.instructions}{tools}{prompt}")
        estimate = with_cost(Usage(asked, _ASSUMED_OUTPUT_TOKENS, estimated=True), agent, agent._model)
    return e.Child(id, delegate.agent, prompt, screened=agents.screen_input, estimate=estimate, options=options)


def hold_children(config: TurnConfig, output: AnswerType | None, tx: Transaction) -> None:
    """Hold the first turns of the children that the transaction creates, with their parent's context and asker."""
    held, live = config.worker.held, config.live.for_descendant_of(tx.state.id)
    for child in (creation.state for creation in tx.children):
        if child.turn and child.turn.input_id not in held.of(child.id):
            held.unborn.add(child.id)
            held.take(child.id, child.turn.input_id, replace(live, context=config.context, output=output))


async def collect_answers(config: TurnConfig, state: State, call: OpenCall) -> Events:
    """Fetch the answers that the children kept out of their reports, and show each to the hooks."""
    answers, after, is_changed = [], list[e.DurableEvent](), False
    for child in tree.children_of(state, call):
        try:
            answer = child.answer or tree.answer_of(await config.worker.sessions.read(child.id))
        except PixirError:
            answer = Answer(tree.GONE, is_error=True)
        try:
            text, is_error = await screen_result(config, state, call.as_started(), answer.text, answer.is_error)
            answers.append(Answer(text, is_error, answer.form))
            is_changed |= text != answer.text
        except HookFailed as error:
            answers.append(Answer(WITHHELD, answer.is_error))
            after = [ending_for(error)]
    result = readable_or_failed(call, tree.result_of(call, answers), config.rules, by_hook=is_changed)
    return [noting_edits(call, await prepared(result, call, config.worker.limits)), *after]


# Messages: each passes its sender's `on_result` hooks and its receiver's `on_input` hooks before it is stored


async def messages_of(config: TurnConfig, scope: CallScope, call: OpenCall, ctx: ToolContext) -> Plan:
    """The plan that posts what a call has sent. `ToolError` if a message may not be sent."""
    mail, state = list[tuple[str, tree.Mail]](), scope.state
    for receiver, text in scope.messages:
        try:
            text = await screen(config, state, "on_result", text, call.as_started(), ctx)
            passed = await _with_retries(partial(_screened_for, receiver, config, text, LiveValues()))
        except SessionNotFound:
            logger.warning("Session %r sent a message to %r, which is gone, so it is dropped.", state.id, receiver)
        except PixirError as error:
            raise ToolError(f"The tool ran, but its message to {receiver!r} was not sent. {error.message}") from None
        else:
            # A child reads a message only if it comes from the sender whose context the child has.
            sender = config.options.sender if receiver in state.children else None
            options = evolve(config.policy.as_options(), sender=sender)
            message = agent_messages.message(passed, options, state.id, call.call.id)
            mail.append((receiver, tree.Mail("message", message=message)))
    return lambda tx: tx.mail.extend(one.to(receiver, tx.now) for receiver, one in mail)


async def screen_for_parent(config: TurnConfig, state: State) -> Events:
    """A background child's answer, or its call's error, as its parent is to get it."""
    assert state.turn and state.spawn
    text = state.messages[-1].text if state.turn.answer is None else state.turn.answer
    try:
        text = await screen(config, state, "on_result", text, ToolCall(state.agent, id=state.spawn.call_id))
        passed = await _screened_for(state.spawn.parent, config, text, LiveValues(context=config.context))
    except Refuse as refusal:
        return [e.AnswerScreened(text=refusal.message, is_error=True)]
    except (UnknownAgent, AgentForFailed):
        return put_off(state)
    except PixirError as error:
        return [ending_for(error)]
    return [e.AnswerScreened(text=passed)]


async def _screened_for(receiver: str, config: TurnConfig, text: str, live: LiveValues) -> str:
    """The text as the receiver's hooks leave it. `AgentForFailed` if `agent_for` or `context_for` fails for it."""
    worker = config.worker
    state = await worker.sessions.read(receiver)
    if not (state.created.screened or worker.agents.may_screen_input):
        return text
    theirs = await config_for_hooks(worker, state, live, required=state.created.screened, agent=state.created.agent)
    if theirs is None or "on_input" not in theirs.hooks:
        return text
    if not await theirs.make_context(state):
        raise AgentForFailed("context_for failed for the receiver. The pixir_py logger has the cause.")
    return await screen(theirs, state, "on_input", text)
