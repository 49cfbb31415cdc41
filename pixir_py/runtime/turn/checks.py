"""The steps of a turn that need the user's code: checking a call, and checking an answer.

Before its `tool_started` is stored, a call is checked, and gets its context and its thread. A worker
that lacks either has recorded nothing, so the call can still run later, with its approval intact.
"""

import errno
import time
from collections.abc import Collection
from contextlib import suppress

from attrs import evolve

from ..._util import jsonio
from ..._util.exception_groups import describe
from ...core.errors import HookFailed, Refuse
from ...core.events import DurableEvent, ReviewRequested, ToolStarted
from ...core.log.state import OpenCall, State
from ...core.log.transaction import Events
from ...core.turn.steps import postpone
from ...core.turn.tool_calls import check_call, not_run
from ...tools.schemas import AnswerType
from ...tools.tool import ToolError, is_async
from ..threads import Slot, ThreadPool
from .config import TurnConfig
from .screening import ending_for, screen_call
from .tool_call import scope_for, screened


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
        assert state.turn
        if not _needs_hooks(config, call):
            events = check_call(call, config.rules)
        elif await config.make_context(state):
            events = await _check_with_hooks(config, state, call)
        else:
            return [postpone(state.turn, "hibernated", time.time())]
        if isinstance(events[0], ToolStarted | ReviewRequested) and _needs_precheck(config, call):
            if not await config.make_context(state):
                return [postpone(state.turn, "hibernated", time.time())]
            events = await _precheck(config, state, call, events[0]) or events
        if isinstance(events[0], ToolStarted):
            if not await config.make_context(state):
                return [postpone(state.turn, "hibernated", time.time())]
            if self._lacks_thread(config, call):
                self.slots[call.call.id] = await self._threads.reserve(call.call.name)
        return events

    def _lacks_thread(self, config: TurnConfig, call: OpenCall) -> bool:
        return call.call.id not in self.slots and not is_async(config.tools[call.call.name].function)

    def release_slots(self, *, keep: Collection[str] = ()) -> None:
        for call_id in self.slots.keys() - keep:
            self.slots.pop(call_id).release()


def _needs_hooks(config: TurnConfig, call: OpenCall) -> bool:
    """Whether `on_call` hooks have yet to see the call. They see it before its review, and never after."""
    return "on_call" in config.hooks and call.status == "new" and call.call.name in config.tools


def _needs_precheck(config: TurnConfig, call: OpenCall) -> bool:
    tool = config.tools.get(call.call.name)
    return call.status == "new" and tool is not None and tool._precheck is not None


async def _precheck(
    config: TurnConfig, state: State, call: OpenCall, planned: ToolStarted | ReviewRequested
) -> list[DurableEvent]:
    """Run the tool's own early check, so that nobody reviews a call that would fail.

    Returns the events to store in place of `planned`, or none if `planned` stays.
    """
    precheck = config.tools[call.call.name]._precheck
    assert precheck
    ctx = config.tool_context(state, call_id=call.call.id, _scope=scope_for(config, state))
    try:
        reason = await config.worker.callbacks.call(precheck, ctx, planned.arguments)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE) and state.turn:
            return [postpone(state.turn, "hibernated", time.time())]
        failure = not_run(call.call, str(error) if isinstance(error, ToolError) else describe(error))
        result, after = await screened(config, state, call, failure)
        return [result, *after]
    return check_call(call, config.rules, planned.arguments if planned.rewritten else None, reason) if reason else []


async def _check_with_hooks(config: TurnConfig, state: State, call: OpenCall) -> list[DurableEvent]:
    try:
        arguments = call.call.parse()
    except ValueError:
        return check_call(call, config.rules)
    with suppress(ValueError):  # a hook may still supply the missing arguments
        arguments = config.tools[call.call.name]._validate(arguments)
    shown = evolve(call.call, arguments=jsonio.dumps(arguments).decode(), opaque=None)
    try:
        passed = await screen_call(config, state, shown)
    except Refuse as refusal:
        return [not_run(call.call, f"the call was denied. {refusal.message}")]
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
