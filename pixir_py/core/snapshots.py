"""Converting a state into a `snapshot` event, and back."""

from msgspec.structs import replace

from .._util.append_list import AppendList
from .errors import SessionBusy, UnsupportedVersion
from .events import ReviewDecided, Snapshot
from .options import Options
from .state import Answer, Spent, State

REMEMBERED = 1_000
"""How many of the newest request ids, decisions, resolutions, fired timers and turns' first seqs outlive a snapshot."""


def is_due(state: State) -> bool:
    return state.wants_snapshot and not state.skipped and not state.children


def take(state: State, *, vacuum: bool = False) -> Snapshot:
    if state.skipped:
        raise UnsupportedVersion(f"Session {state.id!r} has records of a newer release, which a snapshot would lose.")
    if state.children:
        raise SessionBusy(f"Session {state.id!r} has a child that is still at work. Wait for it, or stop it.")
    answer = _answer_to_keep(state, vacuum)
    return Snapshot(
        created=state.created,
        first=state.seq + 1 if vacuum else state.first,
        updated=state.updated,
        messages=tuple(state.messages),
        summary=state.summary,
        summarised=state.summarised,
        memories=state.memories,
        queue=state.queue,
        last_ending=state.last_ending,
        usage=state.spent.usage,
        model_requests=state.spent.requests,
        seconds=state.spent.seconds,
        tokens=state.tokens,
        turns=state.turns,
        turn_seqs=tuple(state.turn_seqs.to_list()[-REMEMBERED:]),
        request_ids=dict(state.request_ids.to_list()[-REMEMBERED:]),
        decisions=tuple(map(_without_text, state.decisions.to_list()[-REMEMBERED:])),
        resolutions=tuple(state.resolutions.to_list()[-REMEMBERED:]),
        last_options=state.last_options if state.last_ending != "done" else Options(),
        last_start=state.last_start,
        last_handed_off=state.last_handed_off,
        agent_messages=state.agent_messages,
        messages_held=state.messages_held,
        wakeups=state.wakeups,
        resumed_unasked=state.resumed_unasked,
        child_ids=tuple(state.child_ids),
        wait_owners=dict(list(state.wait_owners.items())[-REMEMBERED:]),
        state=state.app_state or None,
        ratings=tuple(state.ratings.items()),
        timers=tuple(state.timers.values()),
        fired_timers=tuple(state.fired_timers.values()),
        first_ending=(answer.text, answer.is_error) if answer else None,
        answer_form=answer.form if answer else "reply",
    )


def _answer_to_keep(state: State, vacuum: bool) -> Answer | None:
    """A child's answer. A vacuum keeps only one that its parent will read from this log, and that the history has."""
    if not (vacuum and state.first_ending):
        return state.first_ending
    if not state.withholds_answer:
        return None
    text, is_error = state.first_ending.text, state.first_ending.is_error
    answer = text.partition("\n")[2] if is_error else text  # an error quotes the answer from its second line on
    return state.first_ending if not answer or any(x.text == answer for x in state.messages) else None


def _without_text(decision: ReviewDecided) -> ReviewDecided:
    """Enough of a decision to recognise a repeat of it."""
    return replace(decision, note=None, edited_arguments=None if decision.edited_arguments is None else {})


def restore(snapshot: Snapshot) -> State:
    assert snapshot.seq
    return State(
        created=replace(snapshot.created, session_id=snapshot.session_id),
        first=snapshot.first,
        child_ids=AppendList(list(snapshot.child_ids)),
        wait_owners=snapshot.wait_owners,
        agent_messages=snapshot.agent_messages,
        messages_held=snapshot.messages_held,
        wakeups=snapshot.wakeups,
        resumed_unasked=snapshot.resumed_unasked,
        first_ending=Answer(*snapshot.first_ending, snapshot.answer_form) if snapshot.first_ending else None,
        app_state=snapshot.state or {},
        ratings=dict(snapshot.ratings),
        last_options=snapshot.last_options,
        last_start=snapshot.last_start,
        last_handed_off=snapshot.last_handed_off,
        resolutions=AppendList(list(snapshot.resolutions)),
        timers={timer.name: timer for timer in snapshot.timers},
        fired_timers={timer.name: timer for timer in snapshot.fired_timers},
        base=snapshot.seq,
        seq=snapshot.seq,
        updated=snapshot.updated,
        messages=AppendList(list(snapshot.messages)),
        summary=snapshot.summary,
        summarised=snapshot.summarised,
        memories=snapshot.memories,
        queue=snapshot.queue,
        last_ending=snapshot.last_ending,
        spent=Spent(snapshot.usage, snapshot.model_requests, snapshot.seconds),
        tokens=snapshot.tokens,
        turns=snapshot.turns,
        turn_seqs=AppendList(list(snapshot.turn_seqs)),
        request_ids=AppendList(list(snapshot.request_ids.items())),
        decisions=AppendList(list(snapshot.decisions)),
    )
