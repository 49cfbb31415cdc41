"""The effects of one tool call: its check, its asker, its function and its children's answers.

Before its `tool_started` is stored, a call is checked, and gets its context and its thread. A worker that lacks either
has recorded nothing, so the call can still run later, with its approval intact. Whatever users' code does, the outcome
is an event.
"""

import errno
import math
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve
from msgspec.structs import replace

from .._util import jsonio
from .._util.copies import detached
from .._util.exception_groups import describe, holds
from .._util.host import on_trio
from ..core import events as e
from ..core.errors import (
    HookFailed,
    Refuse,
    RuntimeClosed,
)
from ..core.events import (
    DurableEvent,
    ReviewDecided,
    ReviewParked,
    ReviewRequested,
    ToolDeferred,
    ToolProgress,
    ToolResult,
    ToolStarted,
)
from ..core.flow import Ending
from ..core.records import Review
from ..core.state import OpenCall, State
from ..core.steps import ask_question, check_call, finish_call, not_run, unknown, unreadable
from ..core.transaction import Events, Outcome, Plan
from ..tools.agents import Delegate
from ..tools.context import CallScope, ToolContext
from ..tools.results import render, render_value, value_of
from ..tools.schemas import AnswerType
from ..tools.tool import Question, ToolError, is_async
from ..tools.workflow import StepFailed
from .callbacks import Slot, ThreadPool, must_pass
from .config import TurnConfig, put_off
from .effects import Effect
from .other_agents import delegation_or_handoff, hold_children, messages_of
from .screening import WITHHELD, ending_for, screen, screen_prompt, screen_result
from .stored_texts import prepared, result_text
from .worker import logger


class CallChecker:
    """Checks a session's calls, and reserves a thread for each plain function until it runs."""

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads
        self.slots: dict[str, Slot] = {}
        """The reserved threads, by call id."""

    def check_nowait(self, config: TurnConfig, call: OpenCall) -> Events:
        """The call's next events, which then share an append with the reply. Empty if checking it needs a wait."""
        if _needs_hooks(config, call) or _needs_precheck(config, call):
            return []
        events = check_call(call, config.rules)
        if isinstance(events[0], ToolStarted):
            if config.lacks_context:
                return []
            if self._lacks_thread(config, call):
                if (slot := self._threads.reserve_nowait(call.call.name)) is None:
                    return []
                self.slots[call.call.id] = slot
        return events

    async def check(self, config: TurnConfig, state: State, call: OpenCall) -> Events:
        if (needs_hooks := _needs_hooks(config, call)) and not await config.make_context(state):
            return put_off(state)
        events: Events = await check_with_hooks(config, state, call) if needs_hooks else check_call(call, config.rules)
        if isinstance(events[0], ToolStarted | ReviewRequested) and _needs_precheck(config, call):
            if not await config.make_context(state):
                return put_off(state)
            events = await _precheck(config, state, call, events[0]) or events
        if isinstance(events[0], ToolStarted):
            if not await config.make_context(state):
                return put_off(state)
            if self._lacks_thread(config, call):
                self.slots[call.call.id] = await self._threads.reserve(call.call.name)
        return events

    def _lacks_thread(self, config: TurnConfig, call: OpenCall) -> bool:
        tool = config.tool_of(call)
        return tool is not None and call.call.id not in self.slots and not is_async(tool.function)

    def release_slots(self, *, keep: Collection[str] = ()) -> None:
        for call_id in self.slots.keys() - keep:
            self.slots.pop(call_id).release()


def _needs_hooks(config: TurnConfig, call: OpenCall) -> bool:
    """Whether `on_call` hooks have yet to see the call. They see it before its review, and never after."""
    return "on_call" in config.hooks and call.status == "new" and config.tool_of(call) is not None


def _needs_precheck(config: TurnConfig, call: OpenCall) -> bool:
    tool = config.tool_of(call)
    return call.status == "new" and tool is not None and tool._precheck is not None


async def _precheck(config: TurnConfig, state: State, call: OpenCall, planned: ToolStarted | ReviewRequested) -> Events:
    """Run the tool's own early check, so that nobody reviews a call that would fail.

    Returns the events to store in place of `planned`, or none if `planned` stays.
    """
    tool = config.tool_of(call)
    assert tool and tool._precheck
    ctx = config.tool_context(state, call_id=call.call.id, _scope=scope_for(config, state))
    try:
        reason = await config.worker.callbacks.call(tool._precheck, ctx, planned.arguments)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return put_off(state)
        failure = not_run(call.call, str(error) if isinstance(error, ToolError) else describe(error))
        result, after = await screened(config, state, call, failure)
        return [result, *after]
    return check_call(call, config.rules, planned.arguments if planned.rewritten else None, reason) if reason else []


async def check_with_hooks(config: TurnConfig, state: State, call: OpenCall) -> list[DurableEvent]:
    try:
        arguments = call.call.parse()
    except ValueError:
        return check_call(call, config.rules)
    with suppress(ValueError):  # a hook may still supply the missing arguments
        arguments = tool._validate(arguments) if (tool := config.tool_of(call)) else arguments
    shown = evolve(call.call, arguments=jsonio.dumps(arguments).decode(), opaque=None)
    try:
        passed = await screen(config, state, "on_call", shown, shown)
    except Refuse as refusal:
        return [not_run(call.call, f"the call was denied. {refusal.message}", "denied")]
    except HookFailed as error:
        return [ending_for(error)]
    return check_call(call, config.rules, None if passed == shown else passed.parse())


def mistake_in(answer: str, output: AnswerType) -> str | None:
    """Why the answer does not fit the turn's output type, if it does not."""
    try:
        output.parse(answer)
    except ValueError as error:
        return str(error)[:2000]
    return None


# Running a call

_PROGRESS_CHARS = 8_000
_AT_EXIT = "interpreter shutdown"
"""In Python's errors for a thread or a job of an executor that is started while the process exits."""


async def run_tool(
    config: TurnConfig,
    state: State,
    call: OpenCall,
    effect: Effect,
    slot: Slot | None,
    confirm_ownership: Callable[[], Awaitable[None]],
    function: Callable[[], object] | None = None,
) -> Outcome:
    """Run a call's function, or `function` in its place, and give what is to be stored of that."""
    assert call.started
    worker, started, returned = config.worker, call.started, False

    async def gate() -> None:
        await confirm_ownership()
        if started.timeout is not None:  # the time-out counts from the moment when the function begins
            effect.deadline = trio.current_time() + started.timeout

    def shows_progress() -> bool:
        return not (returned or effect.cancelled or config.withholds_live_text("on_result"))

    scope = scope_for(config, state)
    ctx = config.tool_context(
        state,
        call_id=started.call_id,
        progress=_progress_reporter(config, started, shows_progress),
        is_cancelled=lambda: effect.cancelled and not returned,
        _scope=scope,
    )
    try:
        value = await worker.callbacks.run(function or _bound(config, call, ctx), slot, gate)
        returned, effect.deadline = True, math.inf
        if isinstance(value, Question):
            return [await _asking(value, config, state, call, ctx)]
        ending = await _ending_for(value, config, scope, call)
        if scope.messages:
            scope.changes.append(await messages_of(config, scope, call, ctx))
    except BaseException as error:
        if must_pass(error):
            if effect.cancelled and not worker.closing:
                effect.output_so_far = await _output_so_far(config, call, scope, ctx)
            raise
        if worker.closing and (holds(error, (RuntimeClosed,)) or _AT_EXIT in describe(error)):
            await trio.sleep_forever()  # do not store our shutdown as the result; the next owner closes the call
        ending, effect.deadline = _failure(config, state, call, error, returned=returned), math.inf
    finally:
        if slot:
            slot.release()
    failed = isinstance(ending, ToolResult) and ending.is_error  # a call that fails changes nothing
    after: Outcome = ()
    if isinstance(ending, ToolResult):
        given, (ending, after) = ending.text, await screened(config, state, call, ending, ctx)
        # A file counts as read only if the hooks kept its text whole, or its digest would give away what they removed.
        kept = not (ending.is_error or after) and (not config.rules.screens_results or given in ending.text)
        if scope.file and (scope.file.patch or kept):
            ending = replace(ending, file=scope.file)
    elif isinstance(ending, e.Delegated):
        after = [partial(hold_children, config, value._output if isinstance(value, Delegate) else None)]
    changes = () if failed else tuple(scope.changes)
    return [partial(finish_call, call_id=started.call_id, ending=ending, changes=changes, rules=config.rules), *after]


def _bound(config: TurnConfig, call: OpenCall, ctx: ToolContext) -> Callable[[], object]:
    tool = config.tool_of(call)
    assert tool and call.started
    if not call.steps:
        return tool._bind(detached(call.started.arguments), ctx)
    question, answer = call.steps[-2], call.steps[-1]
    assert isinstance(question, e.StepRequested) and isinstance(answer, ToolResult)
    text = None if answer.is_error else answer.text
    return tool._bind_answer(detached(call.started.arguments), ctx, detached(question.resume_with or {}), text)


async def _asking(question: Question, config: TurnConfig, state: State, call: OpenCall, ctx: ToolContext) -> Plan:
    """The plan that records a tool's question, whose words pass the hooks as a result's would."""
    try:
        text = await screen(config, state, "on_result", question.text, call.as_started(), ctx)
    except (Refuse, HookFailed) as error:
        raise ToolError(f"The tool's question was withheld, so the call stopped. {error.message}") from None
    question = question.worded_as(text) if config.rules.screens_results else question
    wait = e.ResultRequested(
        call_id="",
        tool="ask_user",
        arguments={"question": text, "choices": question.choices},
        schema=question.schema,
        expires_in=question.expires_in,
        screened=config.rules.screens_results or config.rules.screens_input,
    )
    return partial(ask_question, call_id=call.call.id, question=wait, resume_with=question.state)


async def end_workflow(config: TurnConfig, state: State, call: OpenCall, effect: Effect, ending: Ending) -> Outcome:
    """What a workflow's body has returned or raised is stored as a function's would be."""

    def give() -> object:
        if ending[1] is not None:
            raise ending[1]
        return ending[0]

    return await run_tool(config, state, call, effect, None, trio.lowlevel.checkpoint_if_cancelled, give)


_screen_prompt = on_trio(screen_prompt)


def scope_for(config: TurnConfig, state: State) -> CallScope:
    return CallScope(
        state,
        config.worker.limits,
        partial(_screen_prompt, config, state),
        partial(result_text, config.worker.store, state),
        config.worker.jobs,
        config.policy,
        config.rules.screens_results,
    )


async def _output_so_far(config: TurnConfig, call: OpenCall, scope: CallScope, ctx: ToolContext) -> str:
    """A cancelled call's partial output. Empty unless the hooks pass it in time."""
    if scope.output_so_far is None or not (text := scope.output_so_far()):
        return ""
    with trio.move_on_after(scope.limits.cancel_seconds, shield=True), suppress(HookFailed):
        text, _ = await screen_result(config, scope.state, call.as_started(), text, True, ctx)
        return text
    return ""


async def _ending_for(value: object, config: TurnConfig, scope: CallScope, call: OpenCall) -> DurableEvent:
    """The event for what a tool's function returned."""
    if value is None and call.deferral:
        return ToolDeferred(call_id=call.call.id)
    if isinstance(value, e.ChildrenAwaited):
        return value
    if event := await delegation_or_handoff(value, config, scope, call):
        return event
    tool = config.tool_of(call)
    text, images, is_json = await render_value(value, tool) if call.by_code else (*await render(value), False)
    return ToolResult(call_id=call.call.id, tool=call.call.name, text=text, images=images, is_json=is_json)


def _failure(config: TurnConfig, state: State, call: OpenCall, error: BaseException, *, returned: bool) -> ToolResult:
    # An exception may quote a secret. Where the application screens results, the logger does not get it either.
    logger.info("Tool %r of session %r raised.", call.call.name, state.id, exc_info="on_result" not in config.hooks)
    if (asyncio := sys.modules.get("asyncio")) and holds(error, (asyncio.CancelledError,)):
        return unknown(call.call, "it was cancelled while it ran")
    text = str(error) if isinstance(error, ToolError) else describe(error)
    if returned and not isinstance(error, ToolError):
        text = f"The tool ran, but its result cannot be shown as text ({text})."
    result = ToolResult(call_id=call.call.id, tool=call.call.name, text=text, is_error=True)
    if not isinstance(error, StepFailed) or error.outcome == "failed":
        return result
    return replace(result, outcome="unknown") if error.outcome == "unknown" else replace(result, refusal=error.outcome)


async def screened(
    config: TurnConfig, state: State, call: OpenCall, result: ToolResult, ctx: ToolContext | None = None
) -> tuple[ToolResult, Events]:
    """The result as it may be stored, and the turn's end if a hook failed on it."""
    if config.rules.screens_results:
        try:
            text, is_error = await screen_result(config, state, call.as_started(), result.text, result.is_error, ctx)
        except HookFailed as error:
            return replace(result, text=WITHHELD, images=()), [ending_for(error)]
        refused = is_error and not result.is_error
        given, result = result, replace(result, text=text, is_error=is_error, images=() if refused else result.images)
        is_read_here = call.step or (call.by_code and not state.spawn)  # a parent judges its child's call
        if is_read_here and text != given.text and not is_error:
            try:
                value_of(result, config.tool_of(call))
            except ValueError as error:
                result = unreadable(result, f"a hook has left no value of its type ({error!s:.500})")
    return await prepared(result, call, config.worker.limits), ()


def _progress_reporter(config: TurnConfig, call: ToolStarted, is_running: Callable[[], bool]) -> Callable[[str], None]:
    token, thread = trio.lowlevel.current_trio_token(), threading.get_ident()

    def report(text: str) -> None:
        if is_running():
            stamp: dict[str, Any] = {"session_id": call.session_id, "turn": call.turn, "time": time.time()}
            config.worker.bus.topic(call.session_id).report(ToolProgress(**stamp, call_id=call.call_id, text=text))

    def progress(text: str) -> None:
        shown = str(text)[-_PROGRESS_CHARS:]
        if threading.get_ident() == thread:
            return report(shown)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(report, shown)

    return progress


async def ask_person(config: TurnConfig, review: Review) -> Outcome:
    callbacks, note = config.worker.callbacks, None
    try:
        answer = await callbacks.call(config.policy.asker, review, pool=callbacks.asker_threads)
        if not isinstance(answer, str) or answer not in ("allow", "deny", "defer"):
            logger.error('An asker returned %.80r, not "allow", "deny" or "defer", so the call is denied.', answer)
            answer, note = "deny", "The asker gave no clear answer."
    except BaseException as error:
        if must_pass(error):
            raise
        logger.exception("An asker raised, so the call is denied.")
        answer, note = "deny", "The asker failed."
    if answer == "defer":
        return [ReviewParked(review_id=review.id)]
    return [ReviewDecided(review_id=review.id, approved=answer == "allow", note=note, by="asker")]
