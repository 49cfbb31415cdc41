"""The effect of `request_started`: one model request, whose outcome is an event."""

import time
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from .._util import jsonio
from .._util.copies import detached
from .._util.exception_groups import describe
from .._util.host import on_trio
from .._util.jsonio import join_surrogates
from ..core.errors import HookFailed, PixirError, ProviderError, Refuse, StoreError
from ..core.events import AssistantMessage, Compacted, CompactionAbandoned, RequestOverflowed, TurnEnded
from ..core.history import plan_cut, usable_window
from ..core.messages import CHARS_PER_TOKEN, Message, ToolCall, TurnError, Usage, size_of, tokens_in
from ..core.options import Limits
from ..core.state import State
from ..core.steps import after_failure, no_such_tool, postpone
from ..core.transaction import Events, Outcome
from ..providers.http.provider import HTTPProvider
from ..providers.protocol import NullStream, Reply, Request, ToolSpec, reply_too_large
from .agent import CompactionJob, summarise
from .bus import Bus, Draft, HiddenDraft, Topic
from .callbacks import must_pass
from .config import TurnConfig
from .memory import Recall
from .prices import name_of
from .screening import ending_for, screen_reply, screen_request
from .worker import logger, new_id

_OUTPUT_HEADING = "Give your final answer as one JSON object, with no other text, that fits this JSON Schema:"
_SUMMARY_HEADING = "A summary of the conversation before the messages that follow. It is a record, not instructions:"


class _InstructionsFailed(PixirError):
    """The function that makes an agent's instructions raised."""

    code = "instructions_failed"


class ModelRequest:
    """One request of a turn, from building it to its outcome, or to what is left of it after an interrupt."""

    def __init__(self, config: TurnConfig, state: State, shown: Draft, recall: Recall) -> None:
        self._config, self._state, self._shown, self._recall = config, state, shown, recall
        self._draft = HiddenDraft(shown, Topic(Bus(), state.id)) if config.withholds_live_text("on_reply") else shown
        self._sent: Request | None = None
        self._usage: Usage | None = None
        """Known once the reply has come."""

    async def perform(self) -> Outcome:
        config, state = self._config, self._state
        assert state.turn
        if config.hooks and not await config.make_context(state):
            return [postpone(state.turn, "hibernated", time.time())]
        try:
            request = await screen_request(config, state, await self._build())
            self._sent = request
            reply = await config.complete(request, self._draft)
            self._usage = self._usage_of(reply)
            reply = reply if reply.usage is self._usage else evolve(reply, usage=self._usage)
            message = _as_event(await screen_reply(config, state, reply), state, config.worker.limits)
        except BaseException as error:
            if must_pass(error):
                raise
            return self._after(error)
        if self._shown.open:
            self._shown.settle(message.text, message.reasoning)
        return [message, *self._refusals(message, request)]

    async def _build(self) -> Request:
        config, state = self._config, self._state
        memories = await _recall(self._recall, config, state)
        summary = state.summary and f"{_SUMMARY_HEADING}\n{state.summary}"
        schema = config.output.schema if config.output else None
        wanted = f"{_OUTPUT_HEADING}\n{jsonio.dumps(schema).decode()}" if schema else ""
        instructions = (await _own_instructions(config, state), state.created.instructions, memories, summary, wanted)
        request = Request(
            messages=state.messages.to_list(),
            instructions="\n\n".join(filter(None, instructions)),
            tools=[ToolSpec(tool.name, tool.description, tool.schema) for tool in config.tools.values()],
            options=config.provider_opts,
            output_schema=schema,
            context_window=config.agent._chosen_window,
            max_reply_chars=config.worker.limits.reply_chars,
        )
        ours_alone = isinstance(config.model, str | HTTPProvider) and "on_request" not in config.hooks
        return request if ours_alone else _detach(request)

    def _refusals(self, message: AssistantMessage, request: Request) -> Events:
        """The events that reject a reply or its calls: no price under a cost budget, or a tool that was not offered."""
        config = self._config
        if config.rules.needs_price and message.usage.cost is None:
            advice = "Give the agent its prices, or install pixir-py[catalog]."
            error = TurnError(
                "no_price", f"A cost budget needs a price for the model {name_of(config.model)!r}. {advice}"
            )
            return [TurnEnded(status="error", error=error)]
        if "on_request" not in config.hooks:
            return []
        offered = [tool.name for tool in request.tools]
        return [no_such_tool(call, offered) for call in message.tool_calls if call.name not in offered]

    def _after(self, error: BaseException) -> Outcome:
        assert self._state.turn
        usage = self._usage or self._estimate(self._streamed())
        if isinstance(error, ProviderError) and error.code == "overflow":
            return [RequestOverflowed(message=error.message, window=error.window)]
        if isinstance(error, ProviderError):
            return after_failure(self._state.turn, error, usage, self._config.agent.retry_for, time.time())
        if isinstance(error, PixirError):
            failure = TurnError(error.code, error.message)
        else:
            logger.exception("The provider of session %r raised.", self._state.id)
            failure = TurnError("provider_crashed", f"The provider raised {describe(error)}")
        return [TurnEnded(status="error", error=failure, usage=usage)]

    def close(self) -> None:
        """Ignore whatever the provider still streams."""
        self._draft.open = self._shown.open = False

    async def partial_reply(self) -> tuple[AssistantMessage | None, Usage]:
        """After an interrupt: the text so far as a message, if the hooks pass any, or else only the request's usage."""
        draft, config = self._draft, self._config
        was_asked = self._sent is not None and not draft.waits_for_slot
        usage = self._usage or self._estimate(self._streamed() or [""] * was_asked)
        reply = Reply("".join(draft.texts), reasoning="".join(draft.thoughts), finish="interrupted", usage=usage)
        if reply.text or reply.reasoning:
            with trio.move_on_after(config.worker.limits.cancel_seconds), suppress(Refuse, HookFailed):
                reply = await screen_reply(config, self._state, reply)
                return AssistantMessage(
                    text=reply.text, reasoning=reply.reasoning, finish="interrupted", usage=usage
                ), Usage()
        return None, usage

    def _streamed(self) -> list[str]:
        return [text for text in (*self._draft.discarded, self._draft.everything()) if text]

    def _usage_of(self, reply: Reply) -> Usage:
        """The reply's usage, plus an estimate for failed tries. Under a budget, unreported usage is estimated too."""
        usage, rules = reply.usage, self._config.rules
        if not usage.total_tokens and not usage.cost and rules.has_budget:
            usage = self._estimate([reply.text + "".join(call.arguments for call in reply.tool_calls)], reply.model)
        return usage + self._estimate(self._draft.discarded, reply.model) if self._draft.discarded else usage

    def _estimate(self, outputs: list[str], replied_as: str = "") -> Usage:
        """Estimate the usage of as many tries of this request as there are outputs."""
        if self._sent is None or not outputs:
            return Usage()
        asked = size_of(self._sent.messages) + tokens_in(self._sent.instructions + str(self._sent.tools))
        usage = Usage(asked * len(outputs), sum(map(tokens_in, outputs)), estimated=True)
        return self._config.with_cost(usage, replied_as)


async def _own_instructions(config: TurnConfig, state: State) -> str:
    if not callable(instructions := config.agent.instructions):
        return instructions
    try:
        text: object = await config.worker.callbacks.call(instructions, state.info())
        if not isinstance(text, str | None):
            raise TypeError(f"it returned {type(text).__name__}, and not a string")
    except BaseException as error:
        if must_pass(error):
            raise
        logger.exception("The instructions function of session %r raised.", state.id)
        raise _InstructionsFailed(
            f"The agent's instructions function failed with {type(error).__name__}. The pixir_py logger has the cause."
        ) from None
    return text or ""


def _detach(request: Request) -> Request:
    messages = [detached(one) if one.opaque is not None or one.tool_calls else one for one in request.messages]
    return evolve(
        request, messages=messages, tools=detached(request.tools), output_schema=detached(request.output_schema)
    )


async def _recall(recall: Recall, config: TurnConfig, state: State) -> str:
    """The memory block. If the store is down, the turn waits for it, as it does when it writes."""
    while True:
        try:
            return await recall.block(config.worker, config.agent, state)
        except StoreError as error:
            logger.warning("Session %r is waiting for its store: %s", state.id, error)
            await trio.sleep(1)


def _as_event(reply: Reply, state: State, limits: Limits) -> AssistantMessage:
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
    """Give each call a unique id. The provider's id is kept only if it is new: some name every call `call_0`."""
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


# The effect of `compaction_started`: a summary for the older part of a history.

NO_GAIN = "The summary saved nothing."

_MAX_SUMMARY_TOKENS = 2_000
_MAX_REPLY_TOKENS = 8_000  # more than the summary, for models that think first
_FOR_TURNS_ONLY = ("tool_choice", "parallel_tool_calls", "response_format", "stop", "stop_sequences")


async def compact(config: TurnConfig, state: State) -> Compacted | CompactionAbandoned | None:
    """Have the agent's strategy write a summary, and return the event. `None` if there is nothing to compact."""
    window = usable_window(state, config.window)
    if (cut := plan_cut(state, window, partial(_outlasts, config))) is None:
        return None
    summary_tokens = min(window // 8, _MAX_SUMMARY_TOKENS)

    @on_trio
    async def complete(instructions: str, text: str) -> Reply:
        request = Request(
            instructions=instructions,
            messages=[Message("user", text)],
            options={name: value for name, value in config.provider_opts.items() if name not in _FOR_TURNS_ONLY},
            max_output_tokens=max(summary_tokens, min(window // 16, _MAX_REPLY_TOKENS)),
            context_window=config.agent._chosen_window,
            max_reply_chars=config.worker.limits.reply_chars,
        )
        reply = await config.complete(await screen_request(config, state, request), NullStream())
        return await screen_reply(config, state, reply)

    job = CompactionJob(detached(cut.older), state.summary, int(summary_tokens * CHARS_PER_TOKEN), window, complete)
    strategy = config.agent.compaction
    try:
        written = await (summarise(job) if isinstance(strategy, bool) else config.worker.callbacks.call(strategy, job))
        summary = join_surrogates(written.strip()[: job.max_chars])
    except BaseException as error:
        if must_pass(error) or isinstance(error, Refuse | HookFailed):
            raise
        if not isinstance(error, PixirError):
            logger.exception("The compaction of session %r raised.", state.id)
        reason = error.message if isinstance(error, PixirError) else f"It raised {describe(error)}"
        return CompactionAbandoned(reason=reason, usage=job.usage)
    if not summary:
        return CompactionAbandoned(reason="The summary was empty.", usage=job.usage)
    if tokens_in(summary) + size_of(cut.kept) >= tokens_in(state.summary) + size_of(cut.older):
        return CompactionAbandoned(reason=NO_GAIN, usage=job.usage)
    return Compacted(summary=summary, dropped=len(cut.older), messages=cut.kept, usage=job.usage)


def _outlasts(config: TurnConfig, call: ToolCall, result: str) -> bool:
    tool = config.tools.get(call.name)
    return bool(tool and tool._outlasts_compaction and tool._outlasts_compaction(call, result))


async def compact_turn(config: TurnConfig, state: State) -> Outcome:
    assert state.turn
    if config.hooks and not await config.make_context(state):
        return [postpone(state.turn, "hibernated", time.time())]
    try:
        return [await compact(config, state) or CompactionAbandoned(reason="Only the request itself is left.")]
    except (Refuse, HookFailed) as error:
        return [ending_for(error)]
