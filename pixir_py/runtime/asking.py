"""The effect of `request_started`: one model request, whose outcome is an event."""

from contextlib import nullcontext

from attrs import astuple, evolve

from ..core import jsonio
from ..core.errors import PixirError, ProviderError
from ..core.events import AssistantMessage, TurnEnded
from ..core.failures import describe
from ..core.jsonio import join_surrogates
from ..core.limits import Limits
from ..core.messages import ToolCall, TurnError, Usage
from ..core.state import State
from ..providers import connections
from ..providers.protocol import Reply, Request, ToolSpec, reply_too_large
from .bus import Draft
from .memory import Recall
from .setup import Setup
from .worker import logger, must_pass, new_id


async def ask_model(setup: Setup, state: State, draft: Draft, recall: Recall) -> AssistantMessage | TurnEnded:
    worker, agent = setup.worker, setup.agent
    connections.current.set(worker.connections)
    try:
        instructions = (agent.instructions, state.created.instructions, await recall.block(worker, agent, state))
        request = Request(
            messages=state.messages.to_list(),
            instructions="\n\n".join(filter(None, instructions)),
            tools=[ToolSpec(tool.name, tool.description, tool.schema) for tool in agent.tools],
            options=agent.provider_opts | (setup.options.provider_opts or {}),
            max_reply_chars=worker.limits.reply_chars,
        )
        async with worker.model_slots or nullcontext():
            draft.progress()
            reply = await setup.provider().complete(request, draft)
        message = _as_event(reply, state, worker.limits)
    except BaseException as error:
        if must_pass(error):
            raise
        if isinstance(error, PixirError):
            return TurnEnded(status="error", error=TurnError(error.code, error.message))
        logger.exception("The provider of session %r raised.", state.id)
        return TurnEnded(status="error", error=TurnError("provider_crashed", f"The provider raised {describe(error)}"))
    if draft.open:
        draft.settle(message.text, message.reasoning)
    return message


def _as_event(reply: Reply, state: State, limits: Limits) -> AssistantMessage:
    """Checked here, on the way in: a log must never hold what would not load."""
    if not (
        isinstance(reply, Reply)
        and isinstance(reply.usage, Usage)
        and isinstance(reply.origin, str)
        and reply.finish in ("stop", "tool_calls", "length", "refusal")
        and all(type(count) is int for count in astuple(reply.usage))
    ):
        raise ProviderError(f"The provider returned {reply!r:.200}, which is not a whole Reply.", "provider_crashed")
    if len(reply.tool_calls) > limits.reply_tool_calls:
        raise reply_too_large(limits.reply_tool_calls, "tool calls", "reply_tool_calls")
    if len(reply.text) + len(reply.reasoning) + sum(len(c.arguments) for c in reply.tool_calls) > limits.reply_chars:
        raise reply_too_large(limits.reply_chars)
    return AssistantMessage(
        text=join_surrogates(reply.text),
        reasoning=join_surrogates(reply.reasoning),
        tool_calls=_identify(reply, state) if reply.tool_calls else (),
        finish=reply.finish,
        usage=reply.usage,
        origin=reply.origin,
        opaque=jsonio.copy_plain(reply.opaque),
    )


def _identify(reply: Reply, state: State) -> tuple[ToolCall, ...]:
    """Some servers call every call `call_0`, so each gets an id of ours, and keeps theirs only if it is new."""
    used = {call.provider_id for message in state.messages for call in message.tool_calls}
    calls = []
    for call in reply.tool_calls:
        theirs = "" if call.provider_id in used else str(call.provider_id)
        used.add(theirs)
        name, arguments = join_surrogates(call.name), join_surrogates(call.arguments)
        opaque = jsonio.copy_plain(call.opaque)
        calls.append(
            evolve(call, id=new_id("call_"), provider_id=theirs, name=name, arguments=arguments, opaque=opaque)
        )
    return tuple(calls)
