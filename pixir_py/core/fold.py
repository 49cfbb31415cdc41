"""`apply`: the one place where a session's state changes, for live turns and for replay alike.

It refuses an event that cannot follow the ones before it. A worker folds its events before it
appends them, so a bug cannot write a log that would not load.
"""

from collections.abc import Iterable
from typing import Any, get_args

from attrs import evolve
from msgspec.structs import replace

from .._util import jsonio
from .._util.append_list import AppendList
from . import events as e
from .blobs import has_attachments, share_attachments
from .messages import NO_USAGE, Message, ToolCall, size_of, tokens_in
from .options import Options
from .records import Wait
from .results import READ_RESULT, has_excerpts
from .snapshots import REMEMBERED, restore
from .state import Answer, CallStatus, ChildState, OpenCall, Spent, State, Turn, wait_id, wait_of

Changes = dict[str, Any]
"""The fields of `State` that an event replaces."""

_UNFINISHED = tuple(status for status in get_args(CallStatus) if status != "finished")
_SEEN_FILES = 5_000
_SNAPSHOT_SLACK = 1_000
_STEP_TOKENS = 20


class IllegalEvent(Exception):
    """The event does not fit the state."""


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise IllegalEvent(rule)


def apply(state: State | None, event: e.DurableEvent) -> State:
    known = None
    if has_attachments(event):
        try:
            event, known = share_attachments(event, state.attachments if state else {})
        except KeyError:
            raise IllegalEvent("the data of an image or a file is missing") from None
    if isinstance(event, e.Snapshot):
        _require(state is None or state.turn is None, "a snapshot must stand between turns")
        after = restore(event)
    elif state is None:
        if not isinstance(event, e.SessionCreated):
            raise IllegalEvent("a log must begin with session_created")
        after = State(created=event, updated=event.time)
    elif event.seq == state.seq + 1:
        updated = state.updated if isinstance(event, e.TurnRated) else event.time
        after = replace(state, seq=event.seq, updated=updated, **_changes(state, event))
    else:
        raise IllegalEvent("events must be numbered without gaps")
    if READ_RESULT not in after.created.found_tools and has_excerpts(event):
        after = replace(after, created=replace(after.created, found_tools=(*after.created.found_tools, READ_RESULT)))
    return after if known is None else replace(after, attachments=known)


# The session


def _changes(state: State, event: e.DurableEvent) -> Changes:
    match event:
        case e.RequestStarted() | e.AssistantMessage() | e.ToolStarted() | e.ToolResult() | e.StepRequested():
            pass  # the commonest, which belong to the open turn
        case e.TurnStarted():
            return _start_turn(state, event)
        case e.TurnEnded():
            return _end_turn(state, event)
        case e.TurnQueued():
            queue = (event, *state.queue) if event.first else (*state.queue, event)
            return {"queue": queue, **_accept_turn(state, event)}
        case e.SessionUpdated():
            given: Changes = {x: getattr(event, x) for x in ("title", "metadata", "workspace", "outbox", "screened")}
            return {"created": replace(state.created, **{k: v for k, v in given.items() if v is not None})}
        case e.ToolsFound():
            earlier = (name for name in state.created.found_tools if name not in event.names)
            return {"created": replace(state.created, found_tools=(*earlier, *event.names))}
        case e.TurnRated():
            _require(0 < (event.turn or 0) <= state.turns, "only a turn that was accepted can be rated")
            return {"ratings": state.ratings | {event.turn: event.rating}}
        case e.HistoryEdited():
            return _edit(state, event)
        case e.SummarySet():
            return _splice(state, 0, 0, (), event.summary) | {"summarised": event.summarised}
        case e.Compacted():
            return _compact(state, event)
        case e.CompactionAbandoned(by_hand=True):
            return {"spent": state.spent + Spent(event.usage)}
        case e.TimerSet():
            return {
                "timers": state.timers | {event.name: event},
                "fired_timers": _without(state.fired_timers, event.name),
            }
        case e.TimerCancelled():
            _require(event.name in state.timers or event.name in state.fired_timers, "a timer must be set first")
            return {name: _without(getattr(state, name), event.name) for name in ("timers", "fired_timers")}
        case e.TimerFired():
            return _fire_timer(state, event)
        case e.AgentChanged():
            return _change_agent(state, event)
        case e.StateChanged():
            return {"app_state": event.state, "app_state_patch": event._patch}
        case e.ChildReported():
            return _take_report(state, event)
        case e.ChildStopped():
            _require(event.child in state.children, "only a child at work can be stopped")
            return _stop_children(state, [state.children[event.child]], event.time)
        case e.PermitGranted():
            _require(event.child in state.children, "only a child at work can get a permit")
            child = replace(state.children[event.child], permits=event.total, needs_room=False)
            return {"children": state.children | {event.child: child}}
        case e.MessageReceived():
            return {"agent_messages": (*state.agent_messages, event), "messages_held": False}
        case e.MessagesHeld():
            return {"messages_held": True}
        case e.InputWithdrawn() if any(message.input_id == event.input_id for message in state.agent_messages):
            return _take_message(state, event.input_id)
        case e.ParentNotified():
            return {}
        case e.Skipped():
            return {"skipped": True}
        case e.MemoryWritten():
            return {"memories": (*state.memories, event)}
        case e.MemoryForgotten():
            return {"memories": tuple(m for m in state.memories if m.memory_id != event.memory_id)}
    if state.turn is None or state.turn.number != event.turn:
        raise IllegalEvent(f"{event.type} belongs to turn {event.turn}, which is not open")
    return _turn_changes(state, state.turn, event)


def _without(items: dict[Any, Any], *keys: object) -> dict[Any, Any]:
    rest = dict(items)
    for key in keys:
        rest.pop(key, None)
    return rest


def _fire_timer(state: State, event: e.TimerFired) -> Changes:
    _require(event.name in state.timers, "a timer must be set first")
    timer, others = state.timers[event.name], _without(state.timers, event.name)
    if event.due is not None:
        return {"timers": state.timers | {event.name: replace(timer, due=event.due, tick=event.input_id)}}
    fired = state.fired_timers | {event.name: replace(timer, prompt="", options=Options(), tick=event.input_id)}
    return {"timers": others, "fired_timers": _without(fired, *list(fired)[:-REMEMBERED])}


def _change_agent(state: State, event: e.AgentChanged) -> Changes:
    """A change that does not inherit frees the session of its earlier agents, but never of its ancestors'."""
    old, turn = state.created, state.turn
    bound_by = old.bound_by if event.inherit else tuple(binding for binding in old.bound_by if binding.session)
    first_agent = old.first_agent or old.agent
    created = replace(old, agent=event.agent, first_agent=first_agent, screened=event.screened, bound_by=bound_by)
    if turn is None:
        return {"created": created, "last_handed_off": ()}
    handed_off = tuple(dict.fromkeys([*turn.handed_off, turn.agent])) if event.inherit else ()
    return {"created": created, "turn": replace(turn, handed_off=handed_off)}


# Turns


def _accept_turn(state: State, event: e.TurnStarted | e.TurnQueued) -> Changes:
    """Count a new turn, whether it starts now or is queued."""
    _require(event.turn == state.turns + 1, "turns must be numbered without gaps")
    return {
        "turns": state.turns + 1,
        "turn_seqs": state.turn_seqs.plus(state.seq + 1),
        "resumed_unasked": state.resumed_unasked if state.turn else None,
        **_remember_request(state, event),
    }


def _remember_request(state: State, event: e.TurnStarted | e.TurnQueued | e.TurnSteered) -> Changes:
    if event.request_id is None or event.turn is None:
        return {}
    return {"request_ids": state.request_ids.plus((event.request_id, event.turn))}


def _start_turn(state: State, event: e.TurnStarted) -> Changes:
    _require(state.turn is None, "a turn must end before the next one starts")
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
        needs_room=bool(state.created.spawn and state.created.spawn.needs_room and event.turn == 1),
    )
    accepted = {"queue": state.queue[1:]} if queued else _accept_turn(state, event)
    accepted |= _count_prompt(state, event)
    if event.retry:  # the turn works on the last turn's prompt, or else on the newest that the history has
        prompts = [i for i, message in enumerate(state.messages) if message.role == "user"]
        _require(bool(prompts), "a retry must follow a prompt")
        start = state.last_start if state.last_start in prompts else prompts[-1]
        prompt = state.messages[start].text
        return {"turn": replace(turn, start=start, prompt=prompt, handed_off=state.last_handed_off), **accepted}
    return {"turn": turn, **_extend(state, _prompt(state, event.prompt, event, event.options)), **accepted}


def _prompt(state: State, text: str, event: e.TurnStarted | e.UserMessage, options: Options) -> Message:
    sent = next((one for one in state.agent_messages if one.input_id == event.input_id), None)
    return Message(
        "user",
        text,
        images=event.images,
        files=event.files,
        source=event.source,
        from_session=sent.from_session if sent else "",
        call_id=sent.input_id if sent and sent.whole else "",
        whole=sent.whole if sent else None,
        restrictions=options._restrictions(),
    )


def _end_turn(state: State, event: e.TurnEnded) -> Changes:
    turn = state.turn
    if turn is None or turn.number != event.turn:
        queue = tuple(queued for queued in state.queue if queued.turn != event.turn)
        _require(len(queue) < len(state.queue), "a turn must end only once")
        return {"queue": queue}
    _require(not turn.calls and not turn.inbox, "a turn must not end with a call or an input left over")
    own = _stop_clock(turn, event, Spent(event.usage, requests=event.usage != NO_USAGE)).spent
    options = evolve(turn.options, call=replace(turn.options.call, arguments={})) if turn.options.call else turn.options
    changes: Changes = {"turn": None, "last_ending": event.status, "last_options": options, "spent": state.spent + own}
    changes |= {"last_handed_off": turn.handed_off, "last_start": None if event.status == "done" else turn.start}
    if turn.handed_off:
        changes["created"] = replace(state.created, bound_by=state.lasting_bindings)
    if state.spawn:
        form: e.AnswerForm = "json" if turn.has_json_result else "text" if turn.options.call else "reply"
        changes["first_ending"] = Answer(*_answer_for_parent(state.created.agent, turn, event), form)
        changes |= _stop_children(state, state.background_children, event.time) | {"messages_held": True}
    elif any(child.turn == turn.number for child in state.background_children):
        changes["spent_by_turn"] = state.spent_by_turn | {turn.number: own}
    return changes


def _turn_changes(state: State, turn: Turn, event: e.DurableEvent) -> Changes:
    match event:
        case e.RequestStarted():
            _require(not turn.calls and not turn.request, "a request must follow the step before it")
            agent = state.created.agent
            return {"turn": replace(turn, request=event.seq, working_since=event.time, agent=agent, needs_permit=False)}
        case e.AssistantMessage():
            return _reply(state, turn, event) | _note_sent(state, event)
        case e.ResultsCleared():
            return _clear(state, turn, event)
        case e.RequestOverflowed():
            _require(turn.request is not None, "an overflow must follow a request")
            turn = replace(turn, request=None, overflows=(*turn.overflows, event), compacted="no")
            return {"turn": _stop_clock(turn, event, Spent(event.usage))}
        case e.RequestFailed():
            _require(turn.request is not None, "a failure must follow a request")
            turn = replace(turn, request=None, failing_since=turn.failing_since or event.time)
            return {"turn": _stop_clock(turn, event, Spent(event.usage))}
        case e.CompactionStarted():
            _require(not turn.calls and not turn.request, "a compaction must stand between steps")
            return {"turn": replace(turn, compaction=event.seq, working_since=event.time)}
        case e.CompactionAbandoned():
            turn = replace(turn, compaction=None, compacted="in vain", tokens_at_failed_compaction=state.tokens)
            return {"turn": _stop_clock(turn, event, Spent(event.usage))}
        case e.TurnSteered():
            return {"turn": replace(turn, inbox=(*turn.inbox, event)), **_remember_request(state, event)}
        case e.InputWithdrawn():
            return {"turn": _take_input(turn, event.input_id)}
        case e.UserMessage():
            _require(not turn.calls, "input must not come between a call and its result")
            turn = replace(turn if event.source == "agent" else _take_input(turn, event.input_id), answer=None)
            return {
                "turn": turn,
                **_extend(state, _prompt(state, event.text, event, turn.options)),
                **_count_prompt(state, event),
            }
        case e.AnswerRejected():
            _require(turn.answer is not None, "only an answer can be rejected")
            turn = replace(turn, answer=None, rejections=turn.rejections + 1)
            rejection = Message("user", event.text, restrictions=turn.options._restrictions())
            return {"turn": turn, **_extend(state, rejection)}
        case e.InterruptRequested():
            return {"turn": replace(turn, interrupting=turn.interrupting or event.time)}
        case e.TurnPaused():
            resumed = None if event.status == "hibernated" else state.resumed_unasked
            return {"turn": _pause(turn, event), "resumed_unasked": resumed}
        case e.TurnClaimed():
            resumed = turn.number if event.unasked else state.resumed_unasked
            return {"turn": _claim(state, turn, event), "resumed_unasked": resumed}
        case e.PermitRequested():
            return {"turn": replace(turn, needs_permit=True)}
        case e.PermitReceived():
            return {"turn": replace(turn, permits=event.total, needs_room=False)}
        case e.AnswerScreened():
            return {"turn": replace(turn, screened_answer=event)}
    return _call_changes(state, turn, event)


def _stop_clock(turn: Turn, event: e.DurableEvent, cost: Spent | None = None, **fields: Any) -> Turn:
    """Add the seconds that the turn has worked, and `cost`, to its spending."""
    seconds = 0.0 if turn.working_since is None else max(0.0, event.time - turn.working_since)
    spent = turn.spent + cost if cost else turn.spent
    return replace(turn, spent=replace(spent, seconds=spent.seconds + seconds), working_since=None, **fields)


def _stop_clock_if_idle(state: State, turn: Turn, event: e.DurableEvent) -> Turn:
    return turn if turn.is_working(state.children) else _stop_clock(turn, event)


def _pause(turn: Turn, event: e.TurnPaused) -> Turn:
    retry_at = event.time if event.error and event.retry_at is None else event.retry_at
    turn = _stop_clock(turn, event, paused=event.status, retry_at=retry_at, obstacle=event.error)
    if retry_at is None:
        return replace(turn, past_checkpoint=True)
    return replace(turn, postponements=turn.postponements + 1)


def _claim(state: State, turn: Turn, event: e.TurnClaimed) -> Turn:
    """A running call is lost with its worker. While the turn's children work, their logs count that death."""
    calls = {id: replace(call, status="lost") if call.status == "running" else call for id, call in turn.calls.items()}
    children = [*state.awaited_children, *(x for x in state.background_children if x.turn == turn.number)]
    others_work = turn.needs_room or turn.needs_permit or any(child.status == "running" for child in children)
    # A queued turn may have been handed to a worker that had left, and so cannot have killed it.
    has_run = turn.was_claimed or turn.request or turn.compaction or turn.replies
    died_in_it = bool(has_run) and not (turn.paused or event.released or others_work)
    return replace(
        turn,
        worker=event.worker,
        claim=event.seq or 0,
        was_claimed=True,
        paused=None,
        retry_at=None,
        obstacle=None,
        request=None,
        compaction=None,
        calls=calls,
        spent=turn.spent + Spent(event.usage),
        takeovers=turn.takeovers + died_in_it,
        working_since=event.time if turn.count("delegated", "awaiting") else None,
    )


def _reply(state: State, turn: Turn, event: e.AssistantMessage) -> Changes:
    _require(turn.request is not None or not (event.by_model or turn.calls), "a reply must follow a request")
    by_code = not event.by_model
    calls = {x.id: OpenCall(x, by_code=by_code, is_kept_whole=by_code and bool(state.spawn)) for x in event.tool_calls}
    _require(len(calls) == len(event.tool_calls), "calls must have ids of their own")
    turn = _stop_clock(
        turn,
        event,
        Spent(event.usage, requests=int(event.by_model)),
        request=None,
        calls=calls,
        just_read=frozenset(),
        answer=None if calls else event.text,
        screened_answer=None,
        finish=event.finish,
        past_checkpoint=False,
        overflows=(),
        replies=turn.replies + 1,
        postponements=0,
        failing_since=None,
        compacted="no",
    )
    if not calls and not event.text.strip():  # providers refuse an empty assistant message
        return {"turn": turn}
    may_be_captured = state.created.namespace and not calls
    message = Message(
        "assistant",
        event.text,
        tool_calls=event.tool_calls,
        reasoning=event.reasoning,
        origin=event.origin,
        opaque=event.opaque,
        hosted_calls=event.hosted_calls,
        sources=event.sources,
        by_model=event.by_model,
        captured_as=f"{state.captured_id(turn.number)} {state.created.agent}" if may_be_captured else "",
    )
    tokens = event.history_tokens
    if tokens is None and event.usage.input_tokens:
        tokens = event.usage.total_tokens
    return {"turn": turn, **_extend(state, message), **({"tokens": tokens} if tokens else {})}


def _note_sent(state: State, event: e.AssistantMessage) -> Changes:
    if not event._sent:
        return {}
    blobs = event._sent[0].blobs
    return {"sent": blobs[-1] if blobs else "", "sent_blobs": state.sent_blobs.union(blobs)}


def _take_input(turn: Turn, input_id: str) -> Turn:
    inbox = tuple(steered for steered in turn.inbox if steered.input_id != input_id)
    _require(len(inbox) < len(turn.inbox), "an input must be taken only once")
    return replace(turn, inbox=inbox)


# Tool calls and their waits


def _call_changes(state: State, turn: Turn, event: e.DurableEvent) -> Changes:
    match event:
        case e.ToolStarted():
            call = _call(turn, event.call_id)
            _require(call.needs_check, "a call must start only when it is its turn")
            _require(event.repeatable or call.status != "lost", "a call must start only once")
            _require(call.decision is None or call.decision.approved, "a denied call must not start")
            if event.version is not None:
                return {"turn": _move(turn, event.call_id, (call.status,), "stepping", started=event)}
            turn = _move(turn, event.call_id, (call.status,), "running", started=event)
            return {"turn": turn if turn.working_since else replace(turn, working_since=event.time)}
        case e.StepRequested():
            return {"turn": _add_step(turn, event)}
        case e.ToolResult():
            if (note := event.file) and not note.patch and note.digest != state.created.seen_files.get(note.path):
                turn = replace(turn, just_read=turn.just_read | {note.path})
            return _result(state, turn, event) | _seen_file(state, note)
        case e.HandoffRequested():
            turn = _move(turn, event.call_id, ("running", "stepping"), "handing off", handoff=event)
            return {"turn": _stop_clock_if_idle(state, turn, event)}
        case e.Delegated():
            turn = _move(turn, event.call_id, ("running", "stepping"), "delegated", delegation=event)
            turn = replace(turn, working_since=turn.working_since or event.time)  # a workflow's body runs no clock
            return {"turn": turn, **_add_children(state, event)}
        case e.ChildrenAwaited():
            turn = _move(turn, event.call_id, ("running",), "awaiting", awaited=event.children)
            return {"turn": _stop_clock_if_idle(state, turn, event)}
        case e.ChildrenStarted():
            made = {id: replace(x, confirmed=True) for id, x in state.children.items() if x.call_id == event.call_id}
            return {"children": state.children | made}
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
            _require(_call(turn, event.call_id).deferral is None, "a result must be requested only once")
            return {"turn": _move(turn, event.call_id, ("running",), "running", deferral=event)}
        case e.ToolDeferred():
            _require(_call(turn, event.call_id).deferral is not None, "only a deferred call can wait for its result")
            turn = _move(turn, event.call_id, ("running", "lost"), "deferred")
            return {"turn": _stop_clock_if_idle(state, turn, event)}
        case e.ResultResolved():
            call = _call(turn, event.call_id)
            _require(isinstance(call.open_wait, e.ResultRequested), "a result must be given only to an open wait")
            turn = _move(turn, event.call_id, (call.status,), call.status, resolution=event)
            return {"turn": turn, "resolutions": state.resolutions.plus(replace(event, text="", images=(), whole=None))}
    raise IllegalEvent(f"{event.type} cannot stand here")


def _call(turn: Turn, call_id: str) -> OpenCall:
    _require(call_id in turn.calls, "the call must be one of the newest reply's")
    return turn.calls[call_id]


def _reviewed(turn: Turn, review_id: str) -> str:
    return turn.waits[review_id].call_id if review_id in turn.waits else ""


def _move(turn: Turn, call_id: str, before: tuple[CallStatus, ...], after: CallStatus, **fields: Any) -> Turn:
    """Change a call's status from one of `before` to `after`, and keep the turn's waits in step with the call's."""
    old = _call(turn, call_id)
    if old.status not in before:
        raise IllegalEvent(f"a call that is {old.status} must not become {after}")
    new, waits = replace(old, status=after, **fields), turn.waits
    if (ended := old.open_wait) is not (began := new.open_wait):
        waits = _without(waits, *[wait_id(ended)] if ended else [])
        if began:
            waits[wait_id(began)] = wait_of(began)
    return replace(turn, calls={**turn.calls, call_id: new}, waits=waits)


def _add_step(turn: Turn, event: e.StepRequested) -> Turn:
    parent = _call(turn, event.parent)
    _require(parent.status in ("running", "stepping") and event.call_id not in turn.calls, "a step must be new")
    parent = replace(parent, status="stepping", steps=parent.steps.plus(event), open_steps=parent.open_steps + 1)
    call = ToolCall(event.tool, jsonio.dumps(event.arguments).decode(), id=event.call_id)
    step = OpenCall(call, by_code=True, is_kept_whole=True, step=event)
    if event.tool in (e.NOW, e.SLEEP):
        step = replace(step, status="sleeping", wakes_at=event.time + event.arguments.get("seconds", 0))
    return replace(turn, calls={**turn.calls, event.parent: parent, event.call_id: step}, steps=turn.steps + 1)


def _end_step(state: State, turn: Turn, parent_id: str, event: e.ToolResult) -> Changes:
    """A step's result goes to its parent, and not to the history. So loading need not read it after the turn."""
    calls, parent = _without(turn.calls, event.call_id), turn.calls[parent_id]
    calls[parent_id] = replace(parent, steps=parent.steps.plus(event), open_steps=parent.open_steps - 1)
    dropped = state.dropped + _STEP_TOKENS + tokens_in(event.text)
    return {"turn": replace(turn, calls=calls), "dropped": dropped, "wants_snapshot": _outweighs(dropped, state.tokens)}


def _result(state: State, turn: Turn, event: e.ToolResult) -> Changes:
    turn = _move(turn, event.call_id, _UNFINISHED, "finished", result=event._as_message())
    changes: Changes = {}
    call = turn.calls[event.call_id]
    _require(not call.open_steps, "a call's steps must end before it does")
    if (delegation := call.delegation) and not delegation.background:
        turn, changes["children"] = _release_children(state, turn, delegation.children, event.time)
    if event.outcome == "finished" and (turn.takeovers or turn.postponements):
        turn = replace(turn, takeovers=0, postponements=0)
    turn = _stop_clock_if_idle(state, turn, event)
    if call.step:
        return _end_step(state, turn, call.step.parent, event) | changes
    if not all(call.result for call in reversed(turn.calls.values())):
        return {"turn": turn, **changes}
    results = [call.result for call in turn.calls.values() if call.result]
    turn = replace(turn, calls={}, past_checkpoint=False, has_json_result=event.is_json)
    return {"turn": turn, **_extend(state, *results), **changes}


def _seen_file(state: State, note: e.FileNote | None) -> Changes:
    if note is None or not note.seen:
        return {}
    seen = _without(state.created.seen_files, note.path)
    if len(seen) >= _SEEN_FILES:
        del seen[next(iter(seen))]
    return {"created": replace(state.created, seen_files=seen | {note.path: note.digest})}


# Children


def _add_children(state: State, event: e.Delegated) -> Changes:
    new = {
        child.id: ChildState(planned=child, origin=event, confirmed=event.made, needs_room=child.needs_room)
        for child in event.children
    }
    _require(len(new) == len(event.children) and state.children.keys().isdisjoint(new), "a child must be new")
    return {"children": state.children | new, "child_ids": state.child_ids.plus(*new)}


def _stop_children(state: State, children: list[ChildState], now: float) -> Changes:
    return {
        "children": state.children | {child.id: replace(child, unwanted_since=now) for child in children},
        "background_waits": _without(state.background_waits, *(id for child in children for id in child.waits)),
    }


def _count_prompt(state: State, event: e.TurnStarted | e.UserMessage) -> Changes:
    """A message from an agent is no longer pending. Any other prompt lets held messages be read again."""
    if event.source != "agent":
        return {"wakeups": 0, "messages_held": False}
    return _take_message(state, event.input_id) | {"wakeups": state.wakeups + (not state.is_reading_messages)}


def _take_message(state: State, input_id: str) -> Changes:
    others = tuple(message for message in state.agent_messages if message.input_id != input_id)
    _require(len(others) < len(state.agent_messages), "a message must be read only once")
    return {"agent_messages": others}


def _take_report(state: State, event: e.ChildReported) -> Changes:
    child = state.children.get(event.child)
    if child is None or child.status == "ended":
        raise IllegalEvent("a child must report only until it has ended")
    cost, new = Spent(event.usage, event.requests), {wait.id: wait for wait in event.waits}
    ended = child.waits.keys() - new.keys() if event.ended_waits is None else event.ended_waits

    def updated(waits: dict[str, Wait]) -> dict[str, Wait]:
        return _without(waits, *ended) | new if ended or new else waits

    child = replace(
        child,
        confirmed=True,
        seq=event.child_seq,
        status=event.status,
        waits=updated(child.waits),
        spent=child.spent + cost,
        permits_wanted=event.permits_wanted,
        descendant_estimate=event.estimate,
        obstacle=event.error,
        wakes_at=event.wakes_at,
        only_asks=event.only_asks,
        answer=None if event.answer is None else Answer(event.answer, event.is_error, event.answer_form),
    )
    changes: Changes = {"children": state.children | {child.id: child}}
    if new:
        changes["wait_owners"] = state.wait_owners | {wait.id: wait.session_id for wait in event.waits}
    if child.is_in_background:
        changes["background_waits"] = updated(state.background_waits)
    is_for_call = child.unwanted_since is None and not child.origin.background
    if event.status == "ended" and not is_for_call:
        del changes["children"][child.id]
    if turn := state.turn:
        turn = changes["turn"] = _clock_after_report(turn, event, changes["children"])
    if turn and turn.number == child.turn:
        takeovers = 0 if event.requests or event.status in ("waiting", "ended") else turn.takeovers
        waits = updated(turn.waits) if is_for_call else turn.waits
        return changes | {"turn": replace(turn, spent=turn.spent + cost, waits=waits, takeovers=takeovers)}
    if child.turn in state.spent_by_turn:
        by_turn = state.spent_by_turn | {child.turn: state.spent_by_turn[child.turn] + cost}
        is_last = not any(other.turn == child.turn for other in changes["children"].values())
        changes["spent_by_turn"] = _without(by_turn, child.turn) if is_last else by_turn
    return changes | {"spent": state.spent + cost}


def _clock_after_report(turn: Turn, event: e.ChildReported, children: dict[str, ChildState]) -> Turn:
    if turn.paused or not turn.calls:
        return turn
    if turn.is_working(children):
        return turn if turn.working_since else replace(turn, working_since=event.time)
    return _stop_clock(turn, event) if event._had_worker else turn


def _release_children(
    state: State, turn: Turn, released: Iterable[e.Child], now: float
) -> tuple[Turn, dict[str, ChildState]]:
    """After a call's result: forget its children that have ended, and mark the others to be stopped."""
    children, ended_waits = dict(state.children), list[str]()
    for child in (state.children[one.id] for one in released):
        ended_waits += child.waits
        if child.status == "ended":
            del children[child.id]
        else:
            children[child.id] = replace(child, unwanted_since=now)
    return replace(turn, waits=_without(turn.waits, *ended_waits)) if ended_waits else turn, children


def _answer_for_parent(agent: str, turn: Turn, ending: e.TurnEnded) -> tuple[str, bool]:
    """A child's answer and `False`, or what went wrong and `True`."""
    answer = turn.screened_answer.text if turn.screened_answer else turn.answer or ""
    if ending.status != "done":
        code, why = (ending.error.code, ending.error.message) if ending.error else ("", "It was interrupted.")
        if turn.screened_answer and code in ("call_failed", "refusal", "invalid_output"):  # these quote the child
            why = answer if code == "call_failed" else f"Its reply does not fit its output type:\n{answer}"
        return f"The agent {agent!r} gave no answer. {why}", True
    if turn.screened_answer and turn.screened_answer.is_error:
        return f"The answer of the agent {agent!r} was withheld.\n{answer}", True
    if turn.finish == "length":
        return f"The agent {agent!r} was cut off by its output token limit. Its unfinished answer:\n{answer}", True
    if turn.finish == "refusal":
        return f"The agent {agent!r} refused the task.\n{answer}", True
    if not (answer.strip() or turn.options.call):
        return f"The agent {agent!r} gave no answer: its reply was empty.", True
    return answer, False


# The history


def _extend(state: State, *messages: Message) -> Changes:
    return {"messages": state.messages.plus(*messages), "tokens": state.tokens + size_of(messages)}


def _splice(state: State, start: int, stop: int, messages: tuple[Message, ...], summary: str) -> Changes:
    _require(0 <= start <= stop <= len(state.messages), "an edit must lie within the history")
    if start == len(state.messages) and summary == state.summary:
        return _extend(state, *messages)
    kept = state.messages.to_list()
    dropped = state.dropped + size_of(kept[start:stop]) + (summary != state.summary) * tokens_in(state.summary)
    kept[start:stop] = messages
    live = size_of(kept) + tokens_in(summary)
    due = _outweighs(dropped, live)
    changes = {"messages": AppendList(kept), "summary": summary, "tokens": live, "dropped": dropped}
    is_moved = start <= (state.last_start or 0) and (start < stop or bool(messages))
    return changes | {"wants_snapshot": due, "last_start": None if is_moved else state.last_start}


def _edit(state: State, event: e.HistoryEdited) -> Changes:
    _require(state.turn is None, "history must not be edited during a turn")
    changes = _splice(state, event.start, event.stop, event.messages, state.summary)
    if state.created.seen_files and any(state.messages[at].role == "tool" for at in range(event.start, event.stop)):
        changes["created"] = replace(state.created, seen_files={})  # the model may now know only older contents
    return changes | {"summarised": min(state.summarised, event.start) + max(state.summarised - event.stop, 0)}


def _clear(state: State, turn: Turn, event: e.ResultsCleared) -> Changes:
    _require(not turn.calls and not turn.request, "results must be cleared between steps")
    cleared = {message.call_id: message for message in event.messages}
    messages = [cleared.get(x.call_id, x) if x.role == "tool" else x for x in state.messages]
    live = size_of(messages)
    saved = size_of(state.messages) - live
    return {
        "messages": AppendList(messages),
        "tokens": max(state.tokens - saved, live),
        "dropped": state.dropped + saved,
        "wants_snapshot": _outweighs(state.dropped + saved, live),
        "turn": replace(turn, compacted="just now"),
    }


def _outweighs(dropped: int, live: int) -> bool:
    """A snapshot repeats the live history, so wait until more than that was dropped. The log then at most doubles."""
    return dropped > live + _SNAPSHOT_SLACK


def _compact(state: State, event: e.Compacted) -> Changes:
    changes, turn = _splice(state, 0, event.dropped, event.messages, event.summary), state.turn
    _require(event.by_hand != bool(turn and turn.compaction), "one compaction must end before another")
    changes["summarised"] = len(event.messages) + max(state.summarised - event.dropped, 0)
    if event.by_hand:
        changes["spent"] = state.spent + Spent(event.usage)
    elif turn:
        turn = replace(turn, compaction=None, compacted="just now", tokens_at_failed_compaction=0)
        turn = _stop_clock(turn, event, Spent(event.usage))
    if turn:
        start = turn.start - event.dropped + len(event.messages) if event.dropped <= turn.start else 0
        changes["turn"] = replace(turn, start=start)
    return changes
