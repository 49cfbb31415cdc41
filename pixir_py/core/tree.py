"""Trees of sessions: creating children, the mail between them and their parent, and the result that they give.

A child is created in the commit that delegates to it. All else crosses as mail, which is posted in the commit that
causes it and removed in the commit that records it, and so is recorded exactly once.

    report   to the parent   The child's status, waits or spending has changed, or it needs a permit.
    permit   to a child      The budget has room for more of its requests.
    stop     to a child      Its call was closed.
    resume   to a child      Its parent was taken up after a crash.
    message  to any session  A tool sent it.
    relink   to itself       The session came by a migration or an import, without its mail.
"""

import json
import os
from typing import Literal

from attrs import evolve
from msgspec.structs import replace

from .._util.copies import Frozen
from . import agent_messages, codec, outbox, permits
from . import events as e
from .errors import InvalidInput
from .policy import budget_left
from .records import Entry
from .state import Answer, ChildState, OpenCall, State, permissions_of
from .transaction import Transaction

GONE = "The child session was deleted before it had an answer."

WILL_COME = "A child's answer will come as a message, even after your turn has ended. Do not poll for it."

_MAIL_SECONDS = 1.0
"""How long mail is left to the worker that posted it, which has the live values for a turn that the mail wakes."""
_LISTED_WAITS = 16
"""A report lists up to this many open waits whole. Past that it has only the changes."""


# Delegating


def delegate(tx: Transaction, event: e.Delegated, *, screens_results: bool) -> None:
    if event.background:
        room = tx.state.room_for_children(tx.limits.children)
        event = replace(event, children=tuple(evolve(x, needs_room=n >= room) for n, x in enumerate(event.children)))
    tx.add(event)
    tx.children += [_creation(tx, event, child, tx.worker, screens_results) for child in event.children]
    if event.background:
        assert tx.state.turn
        names = ", ".join(f"{child.id} (agent {child.agent!r})" for child in event.children)
        tool = tx.state.turn.calls[event.call_id].call.name
        tx.add(e.ToolResult(call_id=event.call_id, tool=tool, text=f"Started in the background: {names}. {WILL_COME}"))


def _creation(tx: Transaction, event: e.Delegated, child: e.Child, owner: str, screened: bool) -> Transaction:
    """A child's first events. It is bound by all that binds its parent, and by its parent's agent."""
    parent, turn = tx.state, tx.state.turn
    assert turn
    above, created = parent.spawn, parent.created
    spawn = e.Spawn(
        ancestors=(*parent.ancestors, parent.id),
        root_turn=above.root_turn if above else turn.number,
        began_at=above.began_at if above else len(parent.ancestors),
        call_id=event.call_id,
        screened=screened,
        budget=budget_left(event.budget, turn.spent),
        background=event.background,
        needs_room=child.needs_room,
    )
    if event.background or turn.calls[event.call_id].call.name == e.ASK:  # these count their own children
        spawn = replace(spawn, root_turn=1, began_at=len(spawn.ancestors))
    session = e.SessionCreated(
        session_id=child.id,
        seq=1,
        time=tx.now,
        log=os.urandom(8).hex(),
        agent=child.agent,
        workspace=created.workspace,
        metadata=created.metadata,
        namespace=created.namespace,
        account=created.account,
        spawn=spawn,
        bound_by=bindings_of_child(parent),
        screened=child.screened,
        first_agent=created.first_agent or created.agent,
    )
    given = tuple(name for name in turn.options.given if name in ("context", "asker"))
    options = evolve(child.options, given=given, sender=turn.options.sender, narrow_only=True)
    if above:  # the options of a child's first turn only narrow its agent's rules, so no binding holds them
        options = options._within(turn.options)
    creation = Transaction.creating(session, worker=tx.worker)
    started = e.TurnStarted(turn=1, prompt=child.prompt, input_id=os.urandom(6).hex(), worker=owner, options=options)
    creation.add(replace(started, source="app") if options.call else started)
    return creation


def bindings_of_child(parent: State) -> tuple[e.Binding, ...]:
    assert parent.turn
    own = e.Binding(agent=parent.agent, options=None if parent.spawn else permissions_of(parent.turn.options))
    return tuple(replace(binding, session=binding.session or parent.id) for binding in (*parent.bindings, own))


def count_descendants(tx: Transaction, root_turn: int, call_id: str, count: int, limit: int) -> None:
    """Count a call's children against the tree's limit, in the turn that began the work. A repeat is free."""
    turn = tx.state.turn
    if turn is None or turn.number != root_turn:
        raise InvalidInput("The turn that this work belongs to has ended.")
    if call_id not in turn.descendants:
        if sum(turn.descendants.values()) + count > limit:
            raise too_many(limit)
        tx.add(e.DescendantsCounted(call_id=call_id, count=count))


def too_many(limit: int) -> InvalidInput:
    return InvalidInput(f"This would pass the limit of {limit:,} children for one turn. Do the work yourself.")


# Mail


class Mail(Frozen, frozen=True):
    """What one session tells another."""

    type: Literal["report", "permit", "stop", "resume", "message", "relink"]
    report: e.ChildReported | None = None
    """With all that the child has spent so far."""
    permits: int = 0
    message: e.MessageReceived | None = None

    def to(self, session_id: str, now: float) -> Entry:
        due = now if self.type in ("stop", "relink") else now + _MAIL_SECONDS
        return Entry(session_id, "mail", os.urandom(8).hex(), codec.encode(self), due)

    @classmethod
    def of(cls, entry: Entry) -> "Mail":
        return codec.decode(entry.body, cls, f"Mail to session {entry.session_id!r}")


def mail_of(tx: Transaction) -> list[Entry]:
    """The mail that a transaction's events cause."""
    before, after, mail = tx.before, tx.state, []
    if after.created.spawn and _status_for_parent(before) != "ended":
        parked = tuple(id for event in tx.events for id in outbox.parked_by(event))
        if parked or _has_news(before, after):
            report = replace(report_of(after, since=before), parked=parked)
            mail.append(Mail("report", report).to(after.created.spawn.parent, tx.now))
    if not after.children:
        return mail
    for event in tx.events:
        if isinstance(event, e.PermitGranted):
            mail.append(Mail("permit", permits=event.total).to(event.child, tx.now))
        elif isinstance(event, e.TurnClaimed) and before.owner:
            working = (x for x in after.children.values() if x.status == "running" and x.unwanted_since is None)
            mail += [Mail("resume").to(child.id, tx.now) for child in working]
    if after.children is not before.children:
        stopping = {child.id for child in before.unwanted_children}
        mail += [Mail("stop").to(x.id, tx.now) for x in after.unwanted_children if x.id not in stopping]
    return mail


def relink(tx: Transaction, missing: set[str]) -> bool:
    """Post again all that the session has to tell its relatives, and make the `missing` children that were never made.

    Returns whether the open turn has had a report.
    """
    state, reported = tx.state, False
    if state.created.spawn:
        tx.mail.append(Mail("report", report_of(state)).to(state.created.spawn.parent, tx.now))
    for child in state.children.values():
        if child.status == "ended" or (child.needs_room and child.unwanted_since is None and child.id not in missing):
            continue
        if child.id not in missing:
            mail = Mail("permit", permits=child.permits) if child.unwanted_since is None else Mail("stop")
            tx.mail.append(mail.to(child.id, tx.now))
        elif child.confirmed or child.unwanted_since is not None:
            reported |= take_report(tx, report_of_missing(child))
        else:
            assert state.turn
            # The log does not say whether a hook must see the answer, so the answer stays out of the report.
            tx.children.append(_creation(tx, child.origin, child.planned, state.turn.worker, screened=True))
    return reported


def take_message(tx: Transaction, message: e.MessageReceived) -> None:
    """Record a message. One that a background child gets from its parent too late starts no turn that nobody awaits."""
    tx.add(message)
    state, spawn = tx.state, tx.state.created.spawn
    if spawn and spawn.background and message.from_session == spawn.parent and not state.spawn:
        tx.add(e.MessagesHeld(reason="stopped"))
        text = f"The background child {state.id} had ended before it could read the message of call {message.call_id}."
        notice = agent_messages.message(text, message.options, state.id, message.call_id)
        tx.mail.append(Mail("message", message=notice).to(spawn.parent, tx.now))


# Reports


def _status_for_parent(state: State) -> e.ChildStatus:
    """The status that a child reports. It is `ended` only after its descendants', so that all usage is counted."""
    if state.turn and state.spawn:
        return state.turn.paused or "running"
    return "running" if state.unwanted_children or not state.turns else "ended"


def _wakes_at(state: State) -> float | None:
    if not (state.turn and state.turn.paused == "waiting"):
        return None
    times = [x.wakes_at for x in state.turn.sleeping_calls] + [x.wakes_at for x in state.awaited_children if x.wakes_at]
    return min(times, default=None)


def _only_asks(state: State) -> bool:
    turn = state.turn
    if not (turn and state.waits) or turn.paused or turn.working_since:
        return False
    children = state.awaited_children
    return not any(x.is_working for x in children) and (
        bool(turn.count("asking")) or any(x.only_asks for x in children)
    )


def _has_news(before: State, after: State) -> bool:
    if any(fact(before) != fact(after) for fact in (_status_for_parent, _wakes_at, _only_asks)):
        return True
    if before.waits is not after.waits and before.waits.keys() != after.waits.keys():
        return True
    if not (after.turn and after.spawn and after.spawn.budget):
        return False
    old, new, wanted = before.total_spent, after.total_spent, permits.wanted(after)
    return (old.usage, old.requests) != (new.usage, new.requests) or wanted > max(
        permits.wanted(before), after.turn.permits
    )


def report_of(state: State, *, since: State | None = None) -> e.ChildReported:
    """A child's report, with all that it has spent. `since` is the child as of its previous report."""
    assert state.created.spawn
    status, spent = _status_for_parent(state), state.total_spent
    report = e.ChildReported(
        child=state.id, child_seq=state.seq, status=status, usage=spent.usage, requests=spent.requests
    )
    if status == "ended":
        answer = answer_of(state)
        text = None if state.withholds_answer else answer.text
        return replace(report, answer=text, is_error=answer.is_error, answer_form=answer.form)
    waits = state.waits if state.spawn else {}
    if since and len(waits) > _LISTED_WAITS:
        began = waits.keys() - since.waits.keys()
        report = replace(report, ended_waits=tuple(sorted(since.waits.keys() - waits.keys())))
        waits = {id: wait for id, wait in waits.items() if id in began} if began else {}
    obstacle = state.turn.obstacle if state.turn else None
    if wanted := permits.wanted(state):
        report = replace(
            report, permits_wanted=wanted, estimate=max(permits.prices(state).values(), key=permits.size, default=None)
        )
    return replace(
        report, waits=tuple(waits.values()), error=obstacle, wakes_at=_wakes_at(state), only_asks=_only_asks(state)
    )


def last_report_of(state: State) -> e.ChildReported:
    """The report of a child that is being deleted, even if its own children have not all reported."""
    report = replace(report_of(state), child_seq=state.seq + 1)
    return report if report.status == "ended" else replace(report, status="ended", waits=(), answer=GONE, is_error=True)


def report_of_unreadable(child_id: str) -> e.ChildReported:
    return e.ChildReported(child=child_id, child_seq=0, status="ended")


def report_of_missing(child: ChildState) -> e.ChildReported:
    usage, requests = child.spent.usage, child.spent.requests
    return e.ChildReported(
        child=child.id,
        child_seq=child.seq + 1,
        status="ended",
        usage=usage,
        requests=requests,
        answer=GONE,
        is_error=True,
    )


def take_report(tx: Transaction, report: e.ChildReported) -> bool:
    """Record a report, with only the spending that is new. Returns whether the open turn waits for that child."""
    known = tx.state.children.get(report.child)
    if known is None or known.status == "ended":
        return False
    if not report.child_seq:  # its log could not be read
        report = report_of_missing(known)
    is_awaited, usage = tx.state.awaits(known), report.usage._since(known.spent.usage)
    had_worker = tx.state.owner is not None and not tx.orphaned
    report = replace(report, usage=usage, requests=report.requests - known.spent.requests, _had_worker=had_worker)
    tx.add(replace(report, answer=None) if known.origin.background else report)
    if known.is_in_background and report.status == "ended":
        tx.add(agent_messages.from_child(known, report.answer or "", is_error=report.is_error))
    return is_awaited


# Results


def children_of(state: State, call: OpenCall) -> list[ChildState]:
    return [state.children[child.id] for child in call.delegation.children] if call.delegation else []


def have_ended(state: State, call: OpenCall) -> bool:
    """Whether a call that waits for children is over. A steering prompt ends a wait for background children."""
    if call.status == "awaiting":
        return bool(state.turn and state.turn.inbox) or not _still_at_work(state, call)
    return call.status == "delegated" and all(child.status == "ended" for child in children_of(state, call))


def _still_at_work(state: State, call: OpenCall) -> list[str]:
    return [id for id in call.awaited if id in state.children and state.children[id].is_in_background]


def result_of_wait(state: State, call: OpenCall) -> e.ToolResult:
    left = ", ".join(_still_at_work(state, call))
    text = f"The user has written, so the wait is over. Still at work: {left}." if left else "They have ended."
    return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=f"{text} Each answer comes as a message.")


def answer_of(child: State) -> Answer:
    return child.first_ending or Answer("The child session was vacuumed before its answer was read.", is_error=True)


def result_of(call: OpenCall, answers: list[Answer]) -> e.ToolResult:
    """The call's result, from each child's answer. Code gets a value as that value, and a model gets its text."""
    assert call.delegation

    def is_value(answer: Answer) -> bool:
        return call.by_code and answer.form == "json" and not answer.is_error

    is_error = all(answer.is_error for answer in answers)
    if call.delegation.many:
        items = (x.text if is_value(x) else json.dumps(x.text, ensure_ascii=False) for x in answers)
        text, is_json = f"[{', '.join(items)}]", call.by_code and not is_error
    else:
        text, is_json = answers[0].text, is_value(answers[0])
    return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=text, is_error=is_error, is_json=is_json)


def hand_off(calls: list[OpenCall]) -> list[e.DurableEvent]:
    """The reply's first handoff holds, and any other is told so."""
    first, *others = calls
    assert first.handoff

    def result(call: OpenCall, text: str) -> e.ToolResult:
        return e.ToolResult(call_id=call.call.id, tool=call.call.name, text=text, is_error=call is not first)

    return [
        result(first, f"The conversation is now with the agent {first.handoff.agent!r}."),
        *(result(call, f"No handoff: an earlier call has already chosen {first.handoff.agent!r}.") for call in others),
        e.AgentChanged(agent=first.handoff.agent, screened=first.handoff.screened, inherit=first.handoff.inherit),
    ]
