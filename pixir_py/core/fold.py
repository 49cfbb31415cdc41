"""What all parts of the fold use."""

from typing import Any, get_args

from attrs import evolve
from msgspec.structs import replace

from .._util.append_list import AppendList
from . import attachments
from . import events as e
from .messages import NO_USAGE, Message, size_of, tokens_in
from .snapshots import restore
from .state import CallStatus, ChildState, OpenCall, Spent, State, Turn
from .versions import version_of

Changes = dict[str, Any]
"""The fields of `State` that an event replaces."""


class IllegalEvent(Exception):
    """The event does not fit the state."""


def require(condition: bool, rule: str) -> None:
    if not condition:
        raise IllegalEvent(rule)


def stop_work(turn: Turn, event: e.DurableEvent, cost: Spent | None = None, **fields: Any) -> Turn:
    """Stop the turn's clock, and add the seconds that it ran and `cost` to the turn's spending."""
    seconds = 0.0 if turn.working_since is None else max(0.0, event.time - turn.working_since)
    spent = turn.spent + cost if cost else turn.spent
    return replace(turn, spent=replace(spent, seconds=spent.seconds + seconds), working_since=None, **fields)


# `apply`: the one place where a session's state changes, for live turns and for replay alike.
#
# It refuses an event that cannot follow the ones before it. A worker folds its events before it
# appends them, so a bug cannot write a log that would not load.

__all__ = ["IllegalEvent", "apply"]


def apply(state: State | None, event: e.DurableEvent) -> State:
    if not attachments.has_any(event):
        return _apply(state, event)
    try:
        event, known = attachments.with_data(event, state.attachments if state else {})
    except KeyError:
        raise IllegalEvent("an image or a file must be stored before it is referred to") from None
    return replace(_apply(state, event), attachments=known)


def _apply(state: State | None, event: e.DurableEvent) -> State:
    if isinstance(event, e.Snapshot):
        require(state is None or state.turn is None, "a snapshot must stand between turns")
        return restore(event)
    if state is None:
        if not isinstance(event, e.SessionCreated):
            raise IllegalEvent("a log must begin with session_created")
        return State(created=event, updated=event.time, version=version_of(event))
    require(event.seq == state.seq + 1, "events must be numbered without gaps")
    version = max(state.version, version_of(event))
    after = replace(state, seq=state.seq + 1, updated=event.time, version=version, **_changes(state, event))
    return mark_unreported(state, after, event) if state.created.spawn else after


def _changes(state: State, event: e.DurableEvent) -> Changes:
    match event:
        case e.TurnStarted():
            return start(state, event)
        case e.TurnEnded():
            return end(state, event)
        case e.TurnQueued():
            queue = (event, *state.queue) if event.first else (*state.queue, event)
            return {"queue": queue, **accept(state, event)}
        case e.SessionUpdated():
            given: Changes = {"title": event.title, "metadata": event.metadata, "workspace": event.workspace}
            return {"created": evolve(state.created, **{k: v for k, v in given.items() if v is not None})}
        case e.HistoryEdited():
            require(state.turn is None, "history must not be edited during a turn")
            return splice(state, event.start, event.stop, event.messages, state.summary)
        case e.SummarySet():
            return splice(state, 0, 0, (), event.summary)
        case e.Compacted():
            return compact(state, event)
        case e.TimerSet():
            return {"timers": state.timers | {event.name: event}}
        case e.TimerCancelled() | e.TimerFired():
            return {"timers": _after_timer(state, event)}
        case e.AgentChanged():
            first = state.created.first_agent or state.created.agent
            return {"created": evolve(state.created, agent=event.agent, first_agent=first, screened=event.screened)}
        case e.StateChanged():
            return {"app_state": event.state}
        case e.ChildReported():
            return report(state, event)
        case e.ParentNotified():
            return {"unreported": state.unreported if state.unreported > event.upto else 0}
        case e.Skipped():
            return {"skipped": True}
        case e.MemoryWritten():
            return {"memories": (*state.memories, event)}
        case e.MemoryForgotten():
            return {"memories": tuple(m for m in state.memories if m.memory_id != event.memory_id)}
    if state.turn is None or state.turn.number != event.turn:
        raise IllegalEvent(f"{event.type} belongs to turn {event.turn}, which is not open")
    return turn_changes(state, state.turn, event)


def _after_timer(state: State, event: e.TimerCancelled | e.TimerFired) -> dict[str, e.TimerSet]:
    timers = dict(state.timers)
    require(event.name in timers, "a timer must be set first")
    if isinstance(event, e.TimerFired) and event.due is not None:
        timers[event.name] = evolve(timers[event.name], due=event.due, tick=event.input_id)
    else:
        del timers[event.name]
    return timers


# How events start, advance and end a turn.


def turn_changes(state: State, turn: Turn, event: e.DurableEvent) -> Changes:
    match event:
        case e.RequestStarted():
            require(not turn.calls and not turn.request, "a request must follow the step before it")
            return {"turn": replace(turn, request=event.seq, working_since=event.time, agent=state.created.agent)}
        case e.RequestOverflowed():
            require(turn.request is not None, "an overflow must follow a request")
            overflows = (*turn.overflows, event)
            return {
                "turn": stop_work(turn, event, Spent(event.usage), request=None, overflows=overflows, compacted="no")
            }
        case e.RequestFailed():
            require(turn.request is not None, "a failure must follow a request")
            return {
                "turn": stop_work(
                    turn, event, Spent(event.usage), request=None, failing_since=turn.failing_since or event.time
                )
            }
        case e.CompactionStarted():
            require(not turn.calls and not turn.request, "a compaction must stand between steps")
            return {"turn": replace(turn, compaction=event.seq, working_since=event.time)}
        case e.CompactionAbandoned():
            turn = stop_work(turn, event, Spent(event.usage), compaction=None)
            return {"turn": replace(turn, compacted="in vain", futile_at=state.tokens)}
        case e.AssistantMessage():
            return _reply(state, turn, event)
        case e.TurnSteered():
            return {"turn": replace(turn, inbox=(*turn.inbox, event)), **_remember_request(state, event)}
        case e.InputWithdrawn():
            return {"turn": _take_input(turn, event.input_id)}
        case e.UserMessage():
            require(not turn.calls, "input must not come between a call and its result")
            turn = replace(_take_input(turn, event.input_id), answer=None)
            return {
                "turn": turn,
                **extend(
                    state, Message("user", event.text, images=event.images, files=event.files, source=event.source)
                ),
            }
        case e.AnswerRejected():
            require(turn.answer is not None, "only an answer can be rejected")
            turn = replace(turn, answer=None, rejections=turn.rejections + 1)
            return {"turn": turn, **extend(state, Message("user", event.text))}
        case e.InterruptRequested():
            return {"turn": replace(turn, interrupting=True)}
        case e.TurnPaused():
            return {"turn": _pause(turn, event)}
        case e.TurnClaimed():
            return {"turn": _claim(turn, event)}
    return call_changes(state, turn, event)


def accept(state: State, event: e.TurnStarted | e.TurnQueued) -> Changes:
    """Count a new turn, whether it starts now or is queued."""
    require(event.turn == state.turns + 1, "turns must be numbered without gaps")
    return {
        "turns": state.turns + 1,
        "turn_seqs": state.turn_seqs.plus(state.seq + 1),
        **_remember_request(state, event),
    }


def _remember_request(state: State, event: e.TurnStarted | e.TurnQueued | e.TurnSteered) -> Changes:
    if event.request_id is None or event.turn is None:
        return {}
    return {"request_ids": state.request_ids.plus((event.request_id, event.turn))}


def start(state: State, event: e.TurnStarted) -> Changes:
    require(state.turn is None, "a turn must end before the next one starts")
    queued = bool(state.queue) and state.queue[0].turn == event.turn
    turn = Turn(
        number=event.turn or 0,
        input_id=event.input_id,
        prompt=event.prompt,
        options=event.options,
        worker=event.worker,
        claim=state.seq + 1,
        agent=state.created.agent,
        start=len(state.messages),
    )
    accepted = {"queue": state.queue[1:]} if queued else accept(state, event)
    if event.retry:  # the turn works on the newest prompt that the history has
        start = max((i for i, message in enumerate(state.messages) if message.role == "user"), default=None)
        require(start is not None, "a retry must follow a prompt")
        return {"turn": replace(turn, start=start, prompt=state.messages[start or 0].text), **accepted}
    prompt = Message("user", event.prompt, images=event.images, files=event.files, source=event.source)
    return {"turn": turn, **extend(state, prompt), **accepted}


def end(state: State, event: e.TurnEnded) -> Changes:
    turn = state.turn
    if turn is None or turn.number != event.turn:
        queue = tuple(queued for queued in state.queue if queued.turn != event.turn)
        require(len(queue) < len(state.queue), "a turn must end only once")
        return {"queue": queue}
    require(not turn.calls and not turn.inbox, "a turn must not end with a call or an input left over")
    spent = state.spent + stop_work(turn, event, Spent(event.usage, requests=event.usage != NO_USAGE)).spent
    return {"turn": None, "last_ending": event.status, "last_options": turn.options, "spent": spent}


def _pause(turn: Turn, event: e.TurnPaused) -> Turn:
    turn = stop_work(turn, event, paused=event.status, retry_at=event.retry_at)
    if event.retry_at is None:
        return replace(turn, past_checkpoint=True)
    return replace(turn, postponements=turn.postponements + 1)


def _claim(turn: Turn, event: e.TurnClaimed) -> Turn:
    # A running call is lost with its worker. After a worker's death, its children may need a new owner too.
    moves: dict[CallStatus, CallStatus] = {"running": "lost", "delegated": "delegated" if turn.paused else "delegating"}
    calls = {id: replace(call, status=moves.get(call.status, call.status)) for id, call in turn.calls.items()}
    return replace(
        turn,
        worker=event.worker,
        claim=event.seq or 0,
        paused=None,
        retry_at=None,
        request=None,
        compaction=None,
        calls=calls,
        spent=turn.spent + Spent(event.usage),
        takeovers=turn.takeovers + (turn.paused is None),
        working_since=event.time if turn.count("delegating", "delegated") else None,
    )


def _reply(state: State, turn: Turn, event: e.AssistantMessage) -> Changes:
    require(turn.request is not None, "a reply must follow a request")
    calls = {call.id: OpenCall(call) for call in event.tool_calls}
    require(len(calls) == len(event.tool_calls), "calls must have ids of their own")
    turn = stop_work(
        turn,
        event,
        Spent(event.usage, requests=1),
        request=None,
        calls=calls,
        answer=None if calls else event.text,
        refused=event.finish == "refusal",
        past_checkpoint=False,
        overflows=(),
        replies=turn.replies + 1,
        postponements=0,
        failing_since=None,
        compacted="no",
    )
    if not calls and not event.text.strip():  # providers refuse an empty assistant message
        return {"turn": turn}
    message = Message(
        "assistant",
        event.text,
        tool_calls=event.tool_calls,
        reasoning=event.reasoning,
        origin=event.origin,
        opaque=event.opaque,
    )
    tokens = event.history_tokens
    if tokens is None and event.usage.input_tokens:
        tokens = event.usage.total_tokens
    return {"turn": turn, **extend(state, message), **({"tokens": tokens} if tokens else {})}


def _take_input(turn: Turn, input_id: str) -> Turn:
    inbox = tuple(steered for steered in turn.inbox if steered.input_id != input_id)
    require(len(inbox) < len(turn.inbox), "an input must be taken only once")
    return replace(turn, inbox=inbox)


# How events change the open tool calls.

_UNFINISHED = tuple(status for status in get_args(CallStatus) if status != "finished")
_SEEN_FILES = 5_000


def call_changes(state: State, turn: Turn, event: e.DurableEvent) -> Changes:
    match event:
        case e.ToolStarted():
            call = _call(turn, event.call_id)
            require(event.repeatable or not call.started, "a call must start only once")
            require(call.decision is None or call.decision.approved, "a denied call must not start")
            turn = _move(turn, event.call_id, ("new", "decided", "lost"), "running", started=event)
            return {"turn": replace(turn, working_since=turn.working_since or event.time)}
        case e.ToolResult():
            return _result(state, turn, event) | _seen_file(state, event.file)
        case e.HandoffRequested():
            turn = _move(turn, event.call_id, ("running",), "handing off", handoff=event)
            return {"turn": turn if turn.is_working else stop_work(turn, event)}
        case e.Delegated():
            turn = _move(turn, event.call_id, ("running",), "delegating", delegation=event)
            return {"turn": turn, **add(state, event)}
        case e.ChildrenStarted():
            return {"turn": _move(turn, event.call_id, ("delegating",), "delegated"), **start_children(state, event)}
        case e.DescendantsCounted():
            return {"turn": replace(turn, descendants=turn.descendants | {event.call_id: event.count})}
        case e.ReviewRequested():
            return {"turn": _move(turn, event.call_id, ("new",), "asking", review=event)}
        case e.ReviewParked():
            return {"turn": _move(turn, _reviewed(turn, event.review_id), ("asking",), "parked")}
        case e.ReviewDecided():
            turn = _move(turn, _reviewed(turn, event.review_id), ("asking", "parked"), "decided", decision=event)
            return {"turn": turn, "decisions": state.decisions.plus(event)}
        case e.ResultRequested():
            require(_call(turn, event.call_id).deferral is None, "a result must be requested only once")
            return {"turn": _move(turn, event.call_id, ("running",), "running", deferral=event)}
        case e.ToolDeferred():
            require(_call(turn, event.call_id).deferral is not None, "only a deferred call can wait for its result")
            turn = _move(turn, event.call_id, ("running", "lost"), "deferred")
            return {"turn": turn if turn.is_working else stop_work(turn, event)}
        case e.ResultResolved():
            call = _call(turn, event.call_id)
            require(isinstance(call.open_wait, e.ResultRequested), "a result must be given only to an open wait")
            turn = _move(turn, event.call_id, (call.status,), call.status, resolution=event)
            return {"turn": turn, "resolutions": state.resolutions.plus(evolve(event, text=""))}
    raise IllegalEvent(f"{event.type} cannot stand here")


def _result(state: State, turn: Turn, event: e.ToolResult) -> Changes:
    message = Message("tool", event.text, call_id=event.call_id, is_error=event.is_error, images=event.images)
    turn = _move(turn, event.call_id, _UNFINISHED, "finished", result=message)
    released = release(state, event) if state.children else {}
    if event.outcome == "finished" and turn.takeovers:
        turn = replace(turn, takeovers=0)
    if not turn.is_working:
        turn = stop_work(turn, event)
    results = [call.result for call in turn.calls.values() if call.result]
    if len(results) < len(turn.calls):
        return {"turn": turn, **released}
    return {"turn": replace(turn, calls={}, past_checkpoint=False), **extend(state, *results), **released}


def _seen_file(state: State, note: e.FileNote | None) -> Changes:
    if note is None or not note.seen:
        return {}
    seen = dict(state.created.seen_files)
    seen.pop(note.path, None)
    if len(seen) >= _SEEN_FILES:
        del seen[next(iter(seen))]
    seen[note.path] = note.digest
    return {"created": evolve(state.created, seen_files=seen)}


def _call(turn: Turn, call_id: str) -> OpenCall:
    require(call_id in turn.calls, "the call must be one of the newest reply's")
    return turn.calls[call_id]


def _reviewed(turn: Turn, review_id: str) -> str:
    return next((id for id, c in turn.calls.items() if c.review and c.review.review_id == review_id), "")


def _move(turn: Turn, call_id: str, before: tuple[CallStatus, ...], after: CallStatus, **fields: Any) -> Turn:
    """Change a call's status to `after`. Raises `IllegalEvent` unless the status is one of `before`."""
    call = _call(turn, call_id)
    require(call.status in before, f"a call that is {call.status} must not become {after}")
    return replace(turn, calls={**turn.calls, call_id: replace(call, status=after, **fields)})


# How events change the links of a tree: what a parent knows of its children, and what a child has yet to tell it.


def add(state: State, event: e.Delegated) -> Changes:
    new = {child.id: ChildState(id=child.id, call_id=event.call_id) for child in event.children}
    require(len(new) == len(event.children) and state.children.keys().isdisjoint(new), "a child must be new")
    return {"children": state.children | new, "child_ids": state.child_ids.plus(*new)}


def start_children(state: State, event: e.ChildrenStarted) -> Changes:
    started = {
        id: replace(x, started=x.started or state.seq + 1)
        for id, x in state.children.items()
        if x.call_id == event.call_id
    }
    return {"children": state.children | started}


def report(state: State, event: e.ChildReported) -> Changes:
    child = state.children.get(event.child)
    require(child is not None and child.status != "ended", "a child must report only until it has ended")
    assert child
    cost, children = Spent(event.usage, event.requests), dict(state.children)
    children[child.id] = replace(
        child,
        started=child.started or state.seq + 1,
        seq=event.child_seq,
        status=event.status,
        waits=event.waits,
        spent=child.spent + cost,
        answer=event.answer,
        is_error=event.is_error,
    )
    changes: Changes = {"children": children}
    if event.waits:
        changes["wait_owners"] = state.wait_owners | {wait.id: wait.session_id for wait in event.waits}
    if child.unwanted_since is None and state.turn:
        return changes | {"turn": replace(state.turn, spent=state.turn.spent + cost)}
    if event.status == "ended":
        del children[child.id]
    return changes | {"spent": state.spent + cost}


def release(state: State, event: e.ToolResult) -> Changes:
    """After a call's result: forget its children that have ended, and mark the others to be stopped."""
    children = {
        id: replace(child, unwanted_since=event.time) if child.call_id == event.call_id else child
        for id, child in state.children.items()
        if child.call_id != event.call_id or child.status != "ended"
    }
    return {"children": children}


def mark_unreported(before: State, after: State, event: e.DurableEvent) -> State:
    """For a child: keep its answer, and set `unreported` if the event changed what its parent must know."""
    if isinstance(event, e.TurnEnded) and before.spawn and before.turn and event.turn == 1:
        why = event.error.message if event.error else "It was interrupted."
        failure = f"The agent {after.created.agent!r} gave no answer. {why}"
        after = replace(
            after, first_ending=(before.turn.answer or "", False) if event.status == "done" else (failure, True)
        )
    # Report after a takeover: the dead worker may have started this child for a call that is already closed.
    taken_over = isinstance(event, e.TurnClaimed) and before.spawn and before.owner
    return replace(after, unreported=after.seq) if taken_over or _reportable(before) != _reportable(after) else after


def status_for_parent(state: State) -> e.ChildStatus:
    """The status that a child reports. It is `ended` only after its descendants', so that all usage is counted."""
    if state.turn and state.spawn:
        return state.turn.paused or "running"
    return "running" if state.unwanted_children or not state.turns else "ended"


def _reportable(state: State) -> object:
    if (status := status_for_parent(state)) == "ended":
        return status
    spent, has_budget = state.total_spent, state.created.spawn and state.created.spawn.budget
    return status, [wait.id for wait in state.tree_waits()], (spent.usage, spent.requests) if has_budget else None


# How events change the history.

_SNAPSHOT_SLACK = 1_000


def extend(state: State, *messages: Message) -> Changes:
    return {"messages": state.messages.plus(*messages), "tokens": state.tokens + size_of(messages)}


def splice(state: State, start: int, stop: int, messages: tuple[Message, ...], summary: str) -> Changes:
    require(0 <= start <= stop <= len(state.messages), "an edit must lie within the history")
    if start == len(state.messages) and summary == state.summary:
        return extend(state, *messages)
    kept = state.messages.to_list()
    dropped = state.dropped + size_of(kept[start:stop]) + (summary != state.summary) * tokens_in(state.summary)
    kept[start:stop] = messages
    live = size_of(kept) + tokens_in(summary)
    # A snapshot repeats the live history, so wait until more than that was dropped. The log then at most doubles.
    due = dropped > live + _SNAPSHOT_SLACK
    return {
        "messages": AppendList(kept),
        "summary": summary,
        "tokens": live,
        "dropped": dropped,
        "wants_snapshot": due,
    }


def compact(state: State, event: e.Compacted) -> Changes:
    changes, turn = splice(state, 0, event.dropped, event.messages, event.summary), state.turn
    require(event.by_hand != bool(turn and turn.compaction), "one compaction must end before another")
    if event.by_hand:
        changes["spent"] = state.spent + Spent(event.usage)
    elif turn:
        turn = stop_work(turn, event, Spent(event.usage), compaction=None, compacted="just now", futile_at=0)
    if turn:
        start = turn.start - event.dropped + len(event.messages) if event.dropped <= turn.start else 0
        changes["turn"] = replace(turn, start=start)
    return changes
