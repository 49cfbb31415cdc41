# ruff: noqa: E501
from types import SimpleNamespace

import pytest

from pixir_py import Budget, ToolCall, Usage
from pixir_py import events as e
from pixir_py.core.policy import Policy, Rules
from pixir_py.core.steps import blocked_calls, next_step
from pixir_py.core.transaction import Transaction


class Untouchable:
    """A tool whose own code must not run."""

    read_only = idempotent = ordered = False

    def __getattr__(self, name):
        raise AssertionError(f"next_step used {name}")


ASK = [e.RequestStarted()]
ANSWER = [*ASK, e.AssistantMessage(text="hi", usage=Usage(90, 5))]
CALL = [*ASK, e.AssistantMessage(tool_calls=(ToolCall("t", id="c"),), usage=Usage(90, 5))]
RUNNING = [*CALL, e.ToolStarted(call_id="c", tool="t", arguments={})]
RESULT = [*RUNNING, e.ToolResult(call_id="c", tool="t", text="")]
REVIEW = [*CALL, e.ReviewRequested(review_id="r", call_id="c", tool="t", arguments={})]
PARKED = [*REVIEW, e.ReviewParked(review_id="r")]
OVERFLOW = [*RESULT, *ASK, e.RequestOverflowed(message="too long")]
CLAIM = e.TurnClaimed(worker="w")
STEER = e.TurnSteered(prompt="also", input_id="j")
HIBERNATE = e.TurnPaused(status="hibernated")

# fmt: off
CASES = {
    "a prompt is asked":               ([], {}, "request_started"),
    "a request is awaited":            (ASK, {}, ""),
    "an answer ends the turn":         (ANSWER, {}, "turn_ended:done"),
    "a typed answer awaits its check": (ANSWER, {"has_output": True}, ""),
    "steering outlives an answer":     ([*ANSWER, STEER], {}, "user_message"),
    "a call awaits its check":         (CALL, {}, ""),
    "a tool is awaited":               (RUNNING, {}, ""),
    "a result is sent":                (RESULT, {}, "request_started"),
    "a lost call is not repeated":     ([*RUNNING, CLAIM], {}, "tool_result:unknown"),
    "a lost request is repeated":      ([*ASK, CLAIM], {}, "request_started"),
    "an asker is awaited":             (REVIEW, {"policy": Policy(asker=print)}, ""),
    "with no asker a review parks":    (REVIEW, {}, "review_parked"),
    "a parked review pauses":          (PARKED, {}, "turn_paused:waiting"),
    "a denial is a result":            ([*PARKED, e.ReviewDecided(review_id="r", approved=False)], {}, "tool_result:not_run"),
    "an approval awaits its check":    ([*PARKED, e.ReviewDecided(review_id="r", approved=True)], {}, ""),
    "a paused turn takes no step":     ([HIBERNATE], {}, ""),
    "an interrupt closes calls":       ([*RUNNING, STEER, e.InterruptRequested()], {}, "tool_result:unknown user_message turn_ended:interrupted"),
    "too many takeovers":              ([*ASK, *[CLAIM] * 4], {}, "turn_ended:too_many_takeovers"),
    "too many requests":               (RESULT, {"max_iterations": 1}, "turn_ended:max_iterations"),
    "a turn's budget":                 (RESULT, {"policy": Policy(turn_budget=Budget(tokens=95))}, "turn_ended:turn_budget"),
    "a session's budget":              (RESULT, {"policy": Policy(session_budget=Budget(requests=1))}, "turn_ended:session_budget"),
    "a checkpoint after the prompt":   ([], {"checkpoint": "after_prompt"}, "turn_paused:hibernated"),
    "a checkpoint is passed once":     ([HIBERNATE, CLAIM], {"checkpoint": "each_step"}, "request_started"),
    "a checkpoint before tools":       (CALL, {"checkpoint": "before_tools"}, "turn_paused:hibernated"),
    "a full window is compacted":      (RESULT, {"window": 100}, "compaction_started"),
    "an overflow is compacted":        (OVERFLOW, {"window": 10**6}, "compaction_started"),
    "an overflow with no compaction":  (OVERFLOW, {}, "turn_ended:overflow"),
}
# fmt: on


def brief(event):
    error = getattr(event, "error", None)
    detail = error.code if error else getattr(event, "status", getattr(event, "outcome", ""))
    return f"{event.type}:{detail}".rstrip(":")


@pytest.mark.parametrize(("log", "settings", "wanted"), CASES.values(), ids=CASES)
def test_the_next_step(log, settings, wanted):
    tx = Transaction.creating(e.SessionCreated(seq=1, time=1, log="l", agent="a", workspace="/"), worker="w")
    tx.add(e.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"), *log)
    step = next_step(tx.state, Rules(**{"tools": {"t": Untouchable()}, "max_iterations": 9, **settings}))
    assert " ".join(map(brief, step)) == wanted
    tx.add(*step)


ORDERED = {
    "r": SimpleNamespace(ordered=True, read_only=True, idempotent=False),
    "w": SimpleNamespace(ordered=True, read_only=False, idempotent=False),
    "t": Untouchable(),
}
STARTED = e.ToolStarted(call_id="0", tool="", arguments={})
REVIEWED = [e.ReviewRequested(review_id="r", call_id="0", tool="w", arguments={}), e.ReviewParked(review_id="r")]
DEFERRED = [STARTED, e.ResultRequested(call_id="0", tool="w", arguments={}), e.ToolDeferred(call_id="0")]

# The reply's tools (r reads, w writes, t is not ordered, x is unknown), what became of the first, who waits, the step.
# fmt: off
ORDERS = {
    "reads go together":                 ("rrwr", [], "23", ""),
    "a change goes alone":               ("wwr", [STARTED], "12", ""),
    "other tools never wait":            ("wtxw", [], "3", ""),
    "nor are they waited for":           ("tw", [STARTED], "", ""),
    "a result lets the next go":         ("wrrw", [STARTED, e.ToolResult(call_id="0", tool="w", text="")], "3", ""),
    "calls behind a review pause":       ("wrw", REVIEWED, "12", "turn_paused:waiting"),
    "but not while another can run":     ("wrt", REVIEWED, "1", ""),
    "calls behind a late result pause":  ("ww", DEFERRED, "1", "turn_paused:waiting"),
    "an approval goes first":            ("wr", [*REVIEWED, e.ReviewDecided(review_id="r", approved=True)], "1", ""),
    "a lost change is settled first":    ("ww", [STARTED, CLAIM], "1", "tool_result:unknown"),
    "a lost read is repeated first":     ("rw", [e.ToolStarted(call_id="0", tool="r", arguments={}, repeatable=True), CLAIM], "1", ""),
    "an interrupt closes waiting calls": ("ww", [STARTED, e.InterruptRequested()], "1", "tool_result:unknown tool_result:not_run turn_ended:interrupted"),
}
# fmt: on


@pytest.mark.parametrize(("reply", "log", "held", "wanted"), ORDERS.values(), ids=ORDERS)
def test_the_order_of_calls(reply, log, held, wanted):
    tx = Transaction.creating(e.SessionCreated(seq=1, time=1, log="l", agent="a", workspace="/"), worker="w")
    calls = tuple(ToolCall(name, id=str(index)) for index, name in enumerate(reply))
    tx.add(
        e.TurnStarted(turn=1, prompt="p", input_id="i", worker="w"), *ASK, e.AssistantMessage(tool_calls=calls), *log
    )
    rules = Rules(tools=ORDERED, max_iterations=9)
    assert (blocked_calls(tx.state.turn, rules), " ".join(map(brief, next_step(tx.state, rules)))) == (
        set(held),
        wanted,
    )
