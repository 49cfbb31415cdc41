"""`next_step`: what the owner of a turn records now.

Every effect begins as an event (`request_started`, `tool_started` and so on), so the answer is
always a list of events. It is empty while the turn waits: for an effect's outcome, or for a check
that needs the user's code, which never runs here.
"""

import random
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from .._util import jsonio
from .._util.copies import detached
from . import agent_messages, permits, tree
from . import events as e
from .errors import InvalidInput, ProviderError
from .history import usable_window
from .messages import ToolCall, TurnError, Usage, cap
from .options import Call, Limits
from .policy import Policy, Rules, ToolRules
from .results import READ_RESULT, plan_clearing
from .state import OpenCall, State, Turn
from .transaction import Plan, Transaction
from .waits import EXPIRY

_FULL = 0.8
_LISTED_TOOLS = 50
_MAX_OVERFLOWS = 3
_MAX_NESTING = 32
_KEEPS_DYING = TurnError(
    "too_many_takeovers",
    "The turn's worker stopped again each time that it was resumed. Look for a tool that kills the process.",
)


def next_step(state: State, rules: Rules) -> list[e.DurableEvent]:
    turn = state.turn
    if turn is None or turn.paused:
        return []
    if turn.interrupting:
        return end_turn(turn, "interrupted")
    if turn.takeovers > rules.limits.takeovers:
        return end_turn(turn, "error", _KEEPS_DYING)
    if turn.request or turn.compaction or turn.needs_room:
        return []
    if turn.calls:
        return _tool_step(state, turn, rules)
    messages = agent_messages.to_deliver(state, rules)
    if turn.answer is not None and not turn.inbox and (not messages or rules.exhausted(state)):
        if state.awaited_children:
            return _wait_for_children(state)
        return end_turn(turn, "done") if is_answered(state) and not rules.has_output else []
    if turn.options.call:
        return _call_step(state, turn, turn.options.call)
    if not rules.has_model and state.is_reading_messages:  # the history has them, and nobody is there to answer
        return messages or end_turn(turn, "done")
    if error := rules.exhausted(state):
        return end_turn(turn, "error", error)
    first = rules.checkpoint == "after_prompt" and turn.replies == 0
    if (first or rules.checkpoint == "each_step") and not turn.past_checkpoint:
        return [e.TurnPaused(status="hibernated")]
    if state.spawn and permits.lacks_one(state):
        return [] if turn.needs_permit else [e.PermitRequested()]
    return messages or _deliver_input(turn) or _request_step(state, turn, rules)


def is_answered(state: State) -> bool:
    """Whether nothing but its `output` type keeps the open turn's answer from being final."""
    return _has_answer(state) and not must_screen_answer(state)


def must_screen_answer(state: State) -> bool:
    """Whether a background child's answer, or its call's error, has yet to pass the hooks on its way to the parent."""
    if not (state.spawn and state.spawn.background and (turn := state.turn) and not turn.screened_answer):
        return False
    return _has_answer(state) or bool(turn.options.call and not turn.calls and state.messages[-1].is_error)


def _has_answer(state: State) -> bool:
    if not (turn := state.turn) or turn.answer is None or turn.inbox or state.awaited_children:
        return False
    return not (turn.needs_permit and permits.lacks_one(state))  # with that permit it may read a message


def _wait_for_children(state: State, wakes_at: float | None = None) -> list[e.DurableEvent]:
    """The pause of a turn that has no work of its own, unless a child is running for it."""
    children = state.awaited_children
    if any(child.status == "running" for child in children):
        return []
    if any(child.status == "hibernated" for child in children):
        obstacle = next((child.obstacle for child in children if child.obstacle), None)
        return [e.TurnPaused(status="hibernated", retry_at=wakes_at, error=obstacle)]
    return [e.TurnPaused(status="waiting", retry_at=wakes_at)]


def judge_answer(turn: Turn, mistake: str | None, rules: Rules) -> list[e.DurableEvent]:
    """The step after an answer was checked against the turn's `output`. `mistake` says why it does not fit."""
    if mistake is None:
        return end_turn(turn, "done", typed=True)
    if turn.finish == "refusal":
        return end_turn(turn, "error", TurnError("refusal", f"The model declined to answer: {turn.answer:.500}"))
    if turn.rejections >= rules.output_retries:
        advice = "Simplify the output type, or use a stronger model."
        return end_turn(turn, "error", TurnError("invalid_output", f"The answer does not fit: {mistake}. {advice}"))
    return [
        e.AnswerRejected(text=f"Your answer does not fit the schema: {mistake}. Answer again, with the JSON alone.")
    ]


def _call_step(state: State, turn: Turn, call: Call) -> list[e.DurableEvent]:
    """A turn that is a call speaks for the model, so that its history is one that a provider accepts."""
    if not turn.replies:
        made = ToolCall(call.tool, jsonio.dumps(call.arguments).decode(), id=f"call_{turn.input_id}{state.created.log}")
        return [e.AssistantMessage(tool_calls=(made,), finish="tool_calls", by_model=False)]
    if (result := state.messages[-1]).is_error:
        failure = TurnError("call_failed", cap(result.text, 2_000))
        return [] if must_screen_answer(state) else end_turn(turn, "error", failure)
    is_nothing = turn.has_json_result and result.text == "null" and not state.spawn  # no chat or outbox shows `None`
    return [e.AssistantMessage(text="" if is_nothing else result.text, by_model=False)]


def _request_step(state: State, turn: Turn, rules: Rules) -> list[e.DurableEvent]:
    can_compact = rules.window is not None and turn.compacted == "no" and len(state.messages) > 1
    if turn.overflows and turn.compacted != "just now":
        if can_compact and len(turn.overflows) <= _MAX_OVERFLOWS:
            return [_make_room(state, rules)]
        return end_turn(turn, "error", TurnError("overflow", turn.overflows[-1].message))
    # After an abandoned compaction, the history must grow by a quarter before the next, so there is no loop.
    nearly_full = rules.window is not None and state.tokens > max(
        rules.window * _FULL, turn.tokens_at_failed_compaction * 1.25
    )
    return [_make_room(state, rules) if can_compact and nearly_full else e.RequestStarted()]


def _make_room(state: State, rules: Rules) -> e.DurableEvent:
    assert rules.window
    return plan_clearing(state, usable_window(state, rules.window), rules.outlasts) or e.CompactionStarted()


def _tool_step(state: State, turn: Turn, rules: Rules) -> list[e.DurableEvent]:
    if rules.checkpoint in ("before_tools", "each_step") and not turn.past_checkpoint:
        return [e.TurnPaused(status="hibernated")]
    rules.flows.follow(turn, rules.tools)
    over_budget = _over_budget(state, rules.policy) if state.children and state.awaited_children else None
    if rules.flows.changed:  # a spent budget ends the turn under any code, and its children wait for that
        pause = e.TurnPaused(status="hibernated", error=rules.flows.changed)
        return end_turn(turn, "error", over_budget) if over_budget else [pause] if turn.may_pause else []
    active, sleeping = turn.active_calls, turn.sleeping_calls
    events = [event for call in active if (event := advance_call(state, call, rules))]
    if events := events or [woken(call) for call in sleeping if call.wakes_at <= state.updated]:
        return events
    if steps := rules.flows.new_steps(state, rules.limits):
        error = _too_many_steps(turn, steps, rules.limits)
        return end_turn(turn, "error", error) if error else [*steps]
    if over_budget:
        return end_turn(turn, "error", over_budget)
    if all(call.status in ("handing off", "finished") for call in turn.calls.values()):
        return tree.hand_off([call for call in active if call.status == "handing off"])
    blocked = blocked_calls(turn, rules)
    if rules.flows.are_at_work or any(_is_at_work(state, x, blocked) for x in active):
        return []
    return _wait_for_children(state, min((call.wakes_at for call in sleeping), default=None))


def _over_budget(state: State, policy: Policy) -> TurnError | None:
    """A call's children get permits by the budgets that they began under, even if a deploy has raised those since."""
    asking = {x.call_id: x.origin for x in state.awaited_children if x.permits_wanted > x.permits}.values()
    theirs = (Policy(turn_budget=x.budget, session_budget=x.session_budget) for x in asking if not x.background)
    return next((error for one in (policy, *theirs) if (error := one.over_budget(state))), None)


def _is_at_work(state: State, call: OpenCall, blocked: set[str]) -> bool:
    if call.needs_check:
        return call.call.id not in blocked
    return call.status in ("running", "asking") or tree.have_ended(state, call)


def _too_many_steps(turn: Turn, steps: list[e.StepRequested], limits: Limits) -> TurnError | None:
    if turn.steps + len(steps) > limits.steps:
        advice = "Give parts of the work to children, or raise Limits.steps."
        return TurnError("too_many_steps", f"The turn's workflows have taken {limits.steps:,} steps. {advice}")
    for id in {step.parent for step in steps}:
        depth = 1
        while step := turn.calls[id].step:
            id, depth = step.parent, depth + 1
        if depth > _MAX_NESTING:
            return TurnError("too_many_steps", f"Workflows may be nested only {_MAX_NESTING} deep. Use a loop.")
    return None


def end_turn(turn: Turn, status: e.Ending, error: TurnError | None = None, **fields: Any) -> list[e.DurableEvent]:
    """End the turn wherever it stands: every call gets its result, and unread input joins the history."""
    if turn.interrupting:  # interrupt() has promised its caller this ending, even if the turn also failed
        status, error = "interrupted", None
    why = "the turn was interrupted" if status == "interrupted" else "the turn failed"
    steps, calls = [x for x in turn.calls.values() if x.step], [x for x in turn.calls.values() if not x.step]
    results = [close_call(call, why) for call in (*reversed(steps), *calls) if call.status != "finished"]
    return [*results, *_deliver_input(turn), e.TurnEnded(status=status, error=error, **fields)]


def _deliver_input(turn: Turn) -> list[e.DurableEvent]:
    return [
        e.UserMessage(
            text=steered.prompt,
            input_id=steered.input_id,
            images=steered.images,
            files=steered.files,
            source=steered.source,
        )
        for steered in turn.inbox
    ]


def postpone(turn: Turn, status: e.Pause, now: float) -> e.TurnPaused:
    """Pause until a later try: after 2 to 4 seconds at first, and up to a minute as failures repeat."""
    delay = min(4 * 2 ** min(turn.postponements, 4), 60) * random.uniform(0.5, 1)
    return e.TurnPaused(status=status, retry_at=now + delay)


def after_failure(turn: Turn, error: ProviderError, usage: Usage, retry_for: float, now: float) -> list[e.DurableEvent]:
    """The step after a request has used up its quick retries: a pause until the next try, or else the turn's end."""
    failure, give_up = TurnError(error.code, error.message), (turn.failing_since or now) + retry_for
    if error.code not in ("unavailable", "rate_limit") or now >= give_up:
        return [e.TurnEnded(status="error", error=failure, usage=usage)]
    retry_at = max(postpone(turn, "waiting", now).retry_at or now, now + (error.retry_after or 0))
    return [
        e.RequestFailed(error=failure, usage=usage),
        e.TurnPaused(status="waiting", retry_at=min(retry_at, give_up)),
    ]


def start_queued(queued: e.TurnQueued, worker: str, number: int | None = None) -> e.TurnStarted:
    return e.TurnStarted(
        turn=number or queued.turn,
        prompt=queued.prompt,
        input_id=queued.input_id,
        worker=worker,
        options=queued.options,
        request_id=queued.request_id,
        images=queued.images,
        files=queued.files,
        source=queued.source,
        traceparent=queued.traceparent,
    )


# One tool call: what happens to it next, and what the model is told if it gives no result of its own

_NOBODY = "the call was denied, because it needs permission and nobody can be asked."


def advance_call(state: State, call: OpenCall, rules: Rules) -> e.DurableEvent | None:
    """The call's next event, where that follows from the log and the settings alone."""
    if call.status == "asking" and call.review and not rules.policy.asker:
        return e.ReviewParked(review_id=call.review.review_id)
    if call.status == "decided" and call.decision and not call.decision.approved:
        note = f" Note: {call.decision.note}" if call.decision.note else ""
        return not_run(call.call, f"the call was denied.{note}", "expired" if call.decision.by == EXPIRY else "denied")
    if call.status in ("deferred", "lost") and call.resolution:
        return readable_or_failed(call, close_call(call, ""), rules)
    if tree.have_ended(state, call):
        if call.status == "awaiting":
            return tree.result_of_wait(state, call)
        children = tree.children_of(state, call)
        answers = [child.answer for child in children if child.answer]
        if len(answers) == len(children):
            return noting_edits(call, readable_or_failed(call, tree.result_of(call, answers), rules))
    if call.status == "lost" and not _may_repeat(call, rules.tool_of(call)):
        return cut_short(call, "its worker stopped while it ran")
    return None


def readable_or_failed(call: OpenCall, result: e.ToolResult, rules: Rules, *, by_hook: bool = False) -> e.ToolResult:
    """A step's result from outside may never have fitted its type. Stored as it is, that would pass for changed code.

    So it is an error if a hook has changed it, or if the type is still the one that was asked for.
    """
    child = call.delegation.children[0] if call.delegation else None
    asked_for = child.options.output_schema if child else call.deferral and call.deferral.schema
    is_same_type = asked_for and (tool := rules.tool_of(call)) and tool._result_schema == asked_for
    cause = rules.flows.misfit(result, rules.tools) if by_hook or is_same_type else None
    return unreadable(result, cause) if cause else result


def unreadable(result: e.ToolResult, cause: str) -> e.ToolResult:
    text = f"It ran, and gave {result.text:.300}, but {cause}."
    return e.ToolResult(call_id=result.call_id, tool=result.tool, text=text, is_error=True, outcome="unknown")


def woken(call: OpenCall) -> e.ToolResult:
    """The result of a sleep, or of a look at the time."""
    text = datetime.fromtimestamp(call.wakes_at, UTC).isoformat()
    return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=text)


def blocked_calls(turn: Turn, rules: Rules) -> set[str]:
    """The ids of the calls that may not be checked or started yet, because ordered calls before them are open.

    Steps have the order that their workflow gives them. While a workflow does not fit its log, nothing starts.
    """
    if rules.flows.changed:
        return set(turn.calls)
    held, any_open, change_open = set(), False, False
    for id, call in takewhile(lambda item: not item[1].step, turn.calls.items()):
        tool = rules.tools.get(call.call.name)
        if tool and tool.ordered and call.status not in ("finished", "handing off"):
            if call.needs_check and (change_open if tool.read_only else any_open):
                held.add(id)
            any_open, change_open = True, change_open or not tool.read_only
    return held


def _may_repeat(call: OpenCall, tool: ToolRules | None) -> bool:
    """Whether a lost call may run again. The tool must have allowed that when the call started, and allow it now."""
    return bool(call.started and call.started.repeatable and tool and _is_repeatable(tool))


def _is_repeatable(tool: ToolRules) -> bool:
    return tool.idempotent or tool.read_only


def check_call(
    call: OpenCall, rules: Rules, rewritten: dict[str, Any] | None = None, must_ask: str | None = None
) -> list[e.DurableEvent]:
    """Start the call, refuse it, or ask for a review. This runs the user's validators, rules and predicates.

    `rewritten` are the arguments that a hook has put in place of the model's. `must_ask` is a reason for a review
    that no rule overrides.
    """
    if (tool := rules.tool_of(call)) is None:
        if call.started:
            return [unknown(call.call, "its tool was removed while its question waited")]
        missing = f"The agent has no tool {call.call.name!r} any more"
        return [_keep_approval("tool_missing", missing) if call.decision else no_such_tool(call.call, rules.tools)]
    if call.started:
        return _start(call, tool, call.started.arguments, rules)
    approved = call.review.arguments if call.review and call.edited_arguments is None else call.edited_arguments
    given = rewritten if approved is None else approved
    try:
        arguments = tool._validate(call.call.parse() if given is None else detached(given))
    except ValueError as error:
        if call.decision:
            return [
                _keep_approval(
                    "tool_changed", f"The tool {call.call.name!r} now refuses its arguments ({error!s:.500})"
                )
            ]
        return [not_run(call.call, f"{str(error)[:2000]}. Correct that and call it again.")]
    permission = _permission(tool, arguments, rules, must_ask, approved=approved is not None)
    if isinstance(permission, _Denied):
        return [not_run(call.call, permission.why, "denied")]
    if permission is None:  # an approval covers exactly the arguments that were approved
        return _start(call, tool, arguments if approved is None else approved, rules, rewritten=rewritten is not None)
    review_id, expires_in = call.call.id.replace("call_", "review_"), tool.review_expiry
    return [
        e.ReviewRequested(
            review_id=review_id,
            call_id=call.call.id,
            tool=call.call.name,
            arguments=arguments,
            expires_in=expires_in,
            reason=permission.why,
            rewritten=rewritten is not None,
        )
    ]


def checked_arguments(tool: ToolRules | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """A reviewer's arguments as the tool will get them, or `ValueError`."""
    if tool is None:
        raise ValueError("the agent has no such tool any more")
    checked = tool._validate(detached(arguments))
    if tool._verdict(detached(checked)) == "deny":
        raise ValueError("a rule denies them")
    return checked


def _keep_approval(code: str, cause: str) -> e.TurnPaused:
    """The pause for an approved call that this worker's code cannot run."""
    advice = "Resume the turn where the tool takes the call, or interrupt it."
    return e.TurnPaused(
        status="hibernated", error=TurnError(code, f"{cause}, so an approved call cannot run. {advice}")
    )


class _Denied(NamedTuple):
    """The call must not run."""

    why: str


class _Ask(NamedTuple):
    """The call needs a review."""

    why: str | None = None


def _permission(
    tool: ToolRules, arguments: dict[str, Any], rules: Rules, must_ask: str | None, *, approved: bool
) -> _Denied | _Ask | None:
    """Deny the call, ask for a review, or let it run (`None`). docs/tools.md lists these rules in this order."""
    policy = rules.policy
    if not tool.read_only and policy.permission_mode == "read_only":
        return _Denied("the call was denied, because this turn may use only read-only tools.")
    if not tool.read_only and policy.dry_run:
        return _Denied("this is a dry run, in which only read-only tools run.")
    verdict = tool._verdict(detached(arguments))
    if verdict == "deny":
        return _Denied("the call was denied by one of the user's rules.")
    verdict = "ask" if must_ask else verdict
    if approved or verdict == "allow":
        return None
    if verdict is None and (wanted := tool._needs_review(arguments)):
        return _Ask(None if wanted is True else wanted)
    if verdict is None and (tool.read_only or policy.permission_mode == "auto"):
        return None
    nobody = policy.permission_mode == "ask" and not (policy.asker or rules.had_asker)
    return _Denied(_NOBODY) if nobody else _Ask(must_ask)


def _start(
    call: OpenCall, tool: ToolRules, arguments: dict[str, Any], rules: Rules, *, rewritten: bool = False
) -> list[e.DurableEvent]:
    named: dict[str, Any] = {"call_id": call.call.id, "tool": call.call.name, "arguments": arguments}
    started = e.ToolStarted(
        **named,
        timeout=tool.timeout,
        repeatable=_is_repeatable(tool),
        rewritten=rewritten,
        paged=tool._pages,
        version=tool.version,
    )
    if tool.deferred and call.deferral is None:
        screened = rules.screens_results or (tool._asks_person and rules.screens_input)
        return [
            started,
            e.ResultRequested(**named, schema=tool._result_schema, expires_in=tool.expiry, screened=screened),
        ]
    return [started]


def finish_call(tx: Transaction, call_id: str, ending: e.DurableEvent, changes: Sequence[Plan], rules: Rules) -> None:
    """Record how a call's function ended, with the changes that it asked for. If one fails, none is made."""
    assert tx.state.turn
    call = tx.state.turn.calls[call_id]
    try:
        with tx.all_or_nothing():
            for change in changes:
                change(tx)
    except (Exception, SystemExit) as error:
        cause = error.message if isinstance(error, InvalidInput) else f"A change raised {type(error).__name__}."
        ending = e.ToolResult(call_id=call_id, tool=call.call.name, text=f"Nothing was stored. {cause}", is_error=True)
    if call.resolution:  # resolve() has promised its caller that its result is the one that counts
        ending = e.ToolDeferred(call_id=call_id)
    if isinstance(ending, e.Delegated):
        tree.delegate(tx, ending, screens_results=rules.screens_results)
    else:
        tx.add(noting_edits(call, ending) if isinstance(ending, e.ToolResult) else ending)


def ask_question(tx: Transaction, call_id: str, question: e.ResultRequested, resume_with: dict[str, Any]) -> None:
    """Record a tool's question to the user, as a deferred call inside its own."""
    assert tx.state.turn
    id = f"{call_id}_{tx.state.turn.steps + 1}"
    named: dict[str, Any] = {"call_id": id, "tool": question.tool, "arguments": question.arguments}
    step = e.StepRequested(**named, parent=call_id, resume_with=resume_with)
    tx.add(step, e.ToolStarted(**named), replace(question, call_id=id), e.ToolDeferred(call_id=id))


def noting_edits(call: OpenCall, result: e.ToolResult) -> e.ToolResult:
    if call.edited_arguments is None or call.by_code:
        return result
    return replace(result, text=f"{note_of_edit(call.edited_arguments)}\n{result.text}")


def note_of_edit(arguments: dict[str, Any]) -> str:
    return f"(A reviewer changed this call's arguments to {jsonio.dumps(arguments).decode()}.)"


def cut_short(call: OpenCall, reason: str) -> e.DurableEvent:
    """The event for a function that timed out or lost its worker. A deferred call goes on waiting for its result."""
    return e.ToolDeferred(call_id=call.call.id) if call.deferral else noting_edits(call, unknown(call.call, reason))


def close_call(call: OpenCall, why: str) -> e.ToolResult:
    """The result of a call that can wait no longer. `why` says what ended the turn."""
    if given := call.resolution:
        result = e.ToolResult(
            call_id=call.call.id,
            tool=call.call.name,
            text=given.text,
            is_error=given.is_error,
            images=given.images,
            whole=given.whole,
            outcome="unknown" if given.expired else "finished",
            refusal="expired" if given.expired else None,
            is_json=given.is_json and call.by_code,
        )
    elif call.started:
        result = unknown(call.call, f"{why} while it {'ran' if call.status in ('running', 'lost') else 'waited'}")
    else:
        return not_run(call.call, f"{why} first.")
    return noting_edits(call, result)


def no_such_tool(call: ToolCall, known: Iterable[str]) -> e.ToolResult:
    names = [name for name in known if name != READ_RESULT]
    listed = ", ".join(names[:_LISTED_TOOLS]) + (", and more" if len(names) > _LISTED_TOOLS else "")
    return not_run(call, f"there is no tool named {call.name!r:.80}. The tools are: {listed or 'none'}.")


def not_run(call: ToolCall, reason: str, refusal: Literal["denied", "expired"] | None = None) -> e.ToolResult:
    text = f"The tool did not run: {reason}"
    return e.ToolResult(call_id=call.id, tool=call.name, text=text, is_error=True, outcome="not_run", refusal=refusal)


def unknown(call: ToolCall, reason: str) -> e.ToolResult:
    text = f"Outcome unknown: {reason}. It may or may not have taken effect; check before you repeat it."
    return e.ToolResult(call_id=call.id, tool=call.name, text=text, is_error=True, outcome="unknown")
