"""The two effects that ask the model: a turn's next request, and the summary for a compaction."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve
from msgspec.structs import replace

from .._util import jsonio
from .._util.copies import detached
from .._util.exception_groups import describe
from .._util.host import on_trio
from .._util.jsonio import join_surrogates
from ..core.errors import HookFailed, PixirError, ProviderError, Refuse
from ..core.events import AssistantMessage, Compacted, CompactionAbandoned, RequestOverflowed, TurnEnded
from ..core.history import plan_cut, usable_window
from ..core.hosted import Citation, HostedCall, HostedTool
from ..core.messages import CHARS_PER_TOKEN, Message, Stored, ToolCall, TurnError, Usage, size_of, tokens_in
from ..core.options import Limits
from ..core.records import Memory
from ..core.state import State
from ..core.steps import after_failure, no_such_tool
from ..core.transaction import Events, Outcome
from ..providers.http_provider import HTTPProvider
from ..providers.protocol import NullStream, Reply, Request, reply_too_large
from .agent import CompactionJob, summarise
from .bus import Bus, Draft, HiddenDraft, Topic
from .callbacks import must_pass
from .config import TurnConfig
from .memory import Recall
from .models import Meter
from .prices import name_of
from .requests import Recorder, instructions_of, specs_of
from .screening import ending_for, screen
from .worker import logger, new_id


class _InstructionsFailed(PixirError):
    """The function that makes an agent's instructions raised."""

    code = "instructions_failed"


class ModelRequest:
    """One request of a turn, from building it to its outcome, or to what is left of it after an interrupt."""

    def __init__(self, config: TurnConfig, state: State, shown: Draft, recall: Recall) -> None:
        self._config, self._state, self._shown, self._recall = config, state, shown, recall
        self._draft = HiddenDraft(shown, Topic(Bus(), state.id)) if config.withholds_live_text("on_reply") else shown
        self._meter: Meter | None = None
        """Set once the request is built."""
        self.sent: tuple[Stored, ...] = ()
        """Its record, from then on."""

    async def perform(self) -> Outcome:
        config, state = self._config, self._state
        try:
            memories = await self._recall.memories(config.worker, config.agent, state)
            request = await build_request(config, state, memories, config.output.schema if config.output else None)
            self._meter, self.sent = meter_for(config, request), (Recorder(config, state).record(request, memories),)
            reply = await config.worker.models.complete(self._meter, self._draft)
            usage = self._meter.usage(self._draft.discarded)
            history_tokens = _history_tokens(reply, usage)
            given = reply if reply.usage is usage else evolve(reply, usage=usage)
            reply = await screen(config, state, "on_reply", given)
            sent = () if state.sent and self.sent[0].blobs == (state.sent,) else self.sent
            notes = {
                "history_tokens": history_tokens,
                "_sent": sent,
                "_rewritten": reply is not given and reply != given,
            }
            message = as_event(reply, state, config.worker.limits, **notes)
        except BaseException as error:
            if must_pass(error):
                raise
            outcome, *rest = self._after(error)
            return [replace(outcome, _sent=self.sent), *rest]
        if self._shown.open:
            self._shown.settle(message.text, message.reasoning)
        return [message, *self._refusals(message, request)]

    def _refusals(self, message: AssistantMessage, request: Request) -> Events:
        """The events that reject a reply or its calls: no price under a cost budget, or a tool that was not offered."""
        config = self._config
        if message.usage.cost is None and config.policy.has_budget and config.policy.needs_price:
            advice = "Give the agent its prices, or install pixir-py[catalog]."
            name = name_of(config.model) or message.origin.partition(" ")[2]
            error = TurnError("no_price", f"A cost budget needs a price for the model {name!r}. {advice}")
            return [TurnEnded(status="error", error=error)]
        if "on_request" not in config.hooks:
            return []
        offered = [tool.name for tool in request.tools]
        return [no_such_tool(call, offered) for call in message.tool_calls if call.name not in offered]

    def _after(self, error: BaseException) -> Events:
        assert self._state.turn
        usage = self._usage()
        if isinstance(error, ProviderError) and error.code == "overflow":
            return [RequestOverflowed(message=error.message, window=error.window, usage=usage)]
        if isinstance(error, ProviderError):
            return after_failure(self._state.turn, error, usage, self._config.policy.retry_for, time.time())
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
        usage = self._usage()
        self.sent = self.sent if usage != Usage() else ()
        reply = Reply("".join(draft.texts), reasoning="".join(draft.thoughts), finish="interrupted", usage=usage)
        if reply.text or reply.reasoning:
            with trio.move_on_after(config.worker.limits.cancel_seconds), suppress(Refuse, HookFailed):
                reply = await screen(config, self._state, "on_reply", reply)
                message = AssistantMessage(
                    text=reply.text,
                    reasoning=reply.reasoning,
                    finish="interrupted",
                    usage=usage,
                    history_tokens=0,
                    _sent=self.sent,
                )
                return message, Usage()
        return None, usage

    def _usage(self) -> Usage:
        """The usage of a request that leaves no reply."""
        if self._meter is None:
            return Usage()
        if self._meter.reply:
            return self._meter.usage(self._draft.discarded)
        return self._meter.usage([text for text in (*self._draft.discarded, self._draft.everything()) if text])


async def build_request(
    config: TurnConfig, state: State, memories: Sequence[Memory], schema: dict[str, Any] | None
) -> Request:
    """The turn's next request, as the hooks leave it."""
    request = Request(
        messages=state.messages.to_list(),
        instructions=instructions_of(await _own_instructions(config, state), state, memories, schema),
        tools=specs_of(config.offered_tools(state)),
        hosted_tools=_hosted_tools(config),
        options=config.provider_opts,
        output_schema=schema,
        context_window=config.agent._chosen_window,
        max_reply_chars=config.worker.limits.reply_chars,
    )
    ours_alone = isinstance(config.model, str | HTTPProvider) and "on_request" not in config.hooks
    return await screen(config, state, "on_request", request if ours_alone else _detach(request))


def _hosted_tools(config: TurnConfig) -> Sequence[HostedTool]:
    """A hosted call cannot be reviewed or held back, so a restricted turn offers only the tools that just read."""
    if config.policy.permission_mode == "auto" and not config.policy.dry_run:
        return config.agent.hosted_tools
    return [tool for tool in config.agent.hosted_tools if tool.read_only]


def meter_for(config: TurnConfig, request: Request) -> Meter:
    return Meter(config.agent, config.model, request, has_budget=config.policy.has_budget)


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
    """A copy that a user's provider or hook may change in place, without changing the session."""
    messages = [detached(one) if one.opaque is not None or one.tool_calls else one for one in request.messages]
    return evolve(
        request,
        messages=messages,
        hosted_tools=detached(request.hosted_tools),
        tools=detached(request.tools),
        output_schema=detached(request.output_schema),
    )


def _history_tokens(reply: Reply, usage: Usage) -> int | None:
    """The history's size with this reply, where the request's whole `usage` does not tell it. 0 if it is unknown."""
    if reply._used_hosted_tools:  # the server read the history again after each hosted call
        return 0
    if usage.total_tokens == reply.usage.total_tokens:
        return None
    return reply.usage.total_tokens if reply.usage.input_tokens else 0


def as_event(reply: Reply, state: State, limits: Limits, **fields: Any) -> AssistantMessage:
    if len(reply.tool_calls) > limits.reply_tool_calls:
        raise reply_too_large(limits.reply_tool_calls, "tool calls", "reply_tool_calls")
    if len(reply.text) + len(reply.reasoning) + sum(len(c.arguments) for c in reply.tool_calls) > limits.reply_chars:
        raise reply_too_large(limits.reply_chars)
    return AssistantMessage(
        text=join_surrogates(reply.text),
        reasoning=join_surrogates(reply.reasoning),
        tool_calls=_identify(reply, state) if reply.tool_calls else (),
        hosted_calls=tuple(HostedCall(*map(join_surrogates, (x.name, x.arguments))) for x in reply.hosted_calls),
        sources=tuple(Citation(*map(join_surrogates, (x.url, x.title))) for x in reply.sources),
        finish=reply.finish,
        usage=reply.usage,
        **fields,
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


# Compaction: a summary for the older part of a history

NO_GAIN = "The summary saved nothing."

_MAX_SUMMARY_TOKENS = 2_000
_MAX_REPLY_TOKENS = 8_000  # more than the summary, for models that think first
_FOR_TURNS_ONLY = ("tool_choice", "parallel_tool_calls", "response_format", "stop", "stop_sequences")


class Compaction:
    """One run of the agent's compaction strategy."""

    def __init__(self, config: TurnConfig, state: State) -> None:
        self._config, self._state = config, state
        self._job: CompactionJob | None = None
        self._unanswered: list[Meter] = []
        """The requests that have given the job no reply, so that its `usage` lacks them."""
        self.sent: tuple[Stored, ...] = ()
        """The records of its requests so far."""

    @property
    def usage(self) -> Usage:
        """What its requests have used so far, whether they succeeded or not."""
        return sum((meter.usage() for meter in self._unanswered), self._job.usage if self._job else Usage())

    async def perform(self) -> Outcome:
        """Compact as a step of the open turn."""
        try:
            outcome = await self.run() or CompactionAbandoned(reason="Only the request itself is left.")
        except (Refuse, HookFailed) as error:
            return [replace(ending_for(error), usage=self.usage, _sent=self.sent)]
        return [replace(outcome, _sent=self.sent)]

    async def run(self) -> Compacted | CompactionAbandoned | None:
        """Have the strategy write a summary, and return the event. `None` if there is nothing to compact."""
        config, state = self._config, self._state
        window = usable_window(state, config.window)
        if (cut := plan_cut(state, window, config.rules.outlasts)) is None:
            return None
        summary_tokens = min(window // 8, _MAX_SUMMARY_TOKENS)
        ask = on_trio(partial(self._ask, max(summary_tokens, min(window // 16, _MAX_REPLY_TOKENS))))
        strategy, call = config.agent.compaction, config.worker.callbacks.call
        older = detached(cut.older) if callable(strategy) else cut.older
        job = self._job = CompactionJob(older, state.summary, int(summary_tokens * CHARS_PER_TOKEN), window, ask)
        try:
            written = await (summarise(job) if isinstance(strategy, bool) else call(strategy, job))
            summary = join_surrogates(written.strip())
        except BaseException as error:
            if must_pass(error) or isinstance(error, Refuse | HookFailed):
                raise
            if not isinstance(error, PixirError):
                logger.exception("The compaction of session %r raised.", state.id)
            reason = error.message if isinstance(error, PixirError) else f"It raised {describe(error)}"
            return CompactionAbandoned(reason=reason, usage=self.usage)
        if not summary:
            return CompactionAbandoned(reason="The summary was empty.", usage=self.usage)
        if (size := tokens_in(summary)) > window // 2:  # the next summary could not be written from it
            reason = f"The summary has {size:,} tokens, over half of the window. Ask for a shorter one."
            return CompactionAbandoned(reason=reason, usage=self.usage)
        if size + size_of(cut.kept) >= tokens_in(state.summary) + size_of(cut.older):
            return CompactionAbandoned(reason=NO_GAIN, usage=self.usage)
        return Compacted(summary=summary, dropped=len(cut.older), messages=cut.kept, usage=self.usage)

    async def _ask(self, max_output_tokens: int, instructions: str, text: str) -> Reply:
        config = self._config
        request = Request(
            instructions=instructions,
            messages=[Message("user", text)],
            options={name: value for name, value in config.provider_opts.items() if name not in _FOR_TURNS_ONLY},
            max_output_tokens=max_output_tokens,
            context_window=config.agent._chosen_window,
            max_reply_chars=config.worker.limits.reply_chars,
        )
        self._unanswered.append(meter := meter_for(config, await screen(config, self._state, "on_request", request)))
        self.sent += (Recorder(config, self._state).record(meter.request),) if self._state.turn else ()
        reply = await config.worker.models.complete(meter, NullStream())
        reply = await screen(config, self._state, "on_reply", evolve(reply, usage=meter.usage()))
        if reply.finish == "refusal":  # its words must not replace the history
            raise ProviderError("The model refused to write the summary.", "refused_request")
        if reply.finish == "length":
            raise ProviderError("The output token limit cut the summary.", "summary_cut")
        self._unanswered.remove(meter)
        return reply
