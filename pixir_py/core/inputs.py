"""How a session takes prompts and interrupts. Each function adds events to a `Transaction`."""

from typing import Literal

from attrs import evolve

from .._util.values import Value, frozen
from . import events as e
from .errors import InvalidInput, NothingToResume, SessionBusy
from .messages import Source
from .state import OpenCall, State
from .steps import end_turn, start_queued
from .transaction import Transaction

IfBusy = Literal["reject", "queue", "steer", "interrupt"]


@frozen
class Receipt(Value):
    """What became of a prompt. `turn` is `None` only when it is `busy`."""

    status: Literal["started", "busy", "queued", "steered", "duplicate"]
    turn: int | None = None
    input_id: str | None = None
    """What `withdraw` takes."""


@frozen
class PendingInput(Value):
    """A prompt that is stored, and that the model has not been given yet."""

    id: str
    kind: Literal["queued", "steered"]
    turn: int
    prompt: str
    source: Source


def send(
    tx: Transaction, prompt: e.TurnQueued, if_busy: IfBusy, limit: int, replace_from: int | None = None
) -> Receipt:
    if prompt.request_id is not None:
        for request_id, number in tx.state.request_ids:
            if request_id == prompt.request_id:
                return Receipt("duplicate", number)
    turn = tx.state.turn
    if replace_from is not None:
        if turn or tx.state.queue:
            return Receipt("busy")
        _drop_from(tx, replace_from)
    if turn and tx.orphaned and not any(map(_is_approved_or_deferred, turn.calls.values())):
        take_and_end(tx)
        turn, if_busy, limit = None, "queue" if if_busy != "interrupt" else if_busy, limit + 1

    state = tx.state
    if turn is None and not state.queue:
        tx.add(start_queued(prompt, tx.worker, state.turns + 1))
        return Receipt("started", state.turns + 1, prompt.input_id)
    prompt = evolve(prompt, turn=state.turns + 1)
    if if_busy == "interrupt":
        tx.add(evolve(prompt, first=True))
        interrupt(tx, None, clear_queue=False)
        return Receipt("started", prompt.turn, prompt.input_id)
    if if_busy == "reject" or len(pending_inputs(state)) >= limit:
        return Receipt("busy")
    if if_busy == "steer" and turn and not turn.interrupting:
        tx.add(
            e.TurnSteered(
                prompt=prompt.prompt,
                input_id=prompt.input_id,
                request_id=prompt.request_id,
                images=prompt.images,
                files=prompt.files,
                source=prompt.source,
                traceparent=prompt.traceparent,
            )
        )
        return Receipt("steered", turn.number, prompt.input_id)
    tx.add(prompt)
    return Receipt("queued", prompt.turn, prompt.input_id)


def _drop_from(tx: Transaction, index: int) -> None:
    history = tx.state.messages
    if index >= len(history) or history[index].role != "user":
        raise InvalidInput(f"replace_from must be the index of a user message in the history, and {index} is not.")
    tx.add(e.HistoryEdited(start=index, stop=len(history)))


def _is_approved_or_deferred(call: OpenCall) -> bool:
    """Whether the call is approved, or awaits a result. If so, a new prompt must not end its orphaned turn."""
    approved = call.status == "decided" and call.decision is not None and call.decision.approved
    return approved or (call.deferral is not None and call.result is None)


def interrupt(tx: Transaction, number: int | None, *, clear_queue: bool) -> int | None:
    """Interrupt a turn, and return its number. Once that is stored, the turn can end only as `interrupted`."""
    turn = tx.state.turn
    if turn is None:
        return None
    if number not in (None, turn.number):
        queued = next((queued for queued in tx.state.queue if queued.turn == number), None)
        return number if queued and withdraw(tx, queued.input_id) else None
    if clear_queue:
        for pending in pending_inputs(tx.state):
            withdraw(tx, pending.id)
    if turn.paused or tx.orphaned:
        take_and_end(tx)
    elif not turn.interrupting:
        tx.add(e.InterruptRequested())
    return turn.number


def take_and_end(tx: Transaction) -> None:
    """End a turn that nobody is running, or whose owner does not answer."""
    tx.add(e.TurnClaimed(worker=tx.worker))
    assert tx.state.turn
    tx.add(*end_turn(tx.state.turn, "interrupted"))


def take_over_interrupt(tx: Transaction, number: int) -> None:
    if tx.state.turn and tx.state.turn.number == number:
        take_and_end(tx)


def refuse_if_busy(state: State) -> None:
    if state.turn:
        raise SessionBusy(f"Session {state.id!r} has an open turn. Wait for it, or interrupt it, and then try again.")


def pending_inputs(state: State) -> list[PendingInput]:
    """The steering prompts and then the queued ones, in the order in which the model will get them."""
    inbox = state.turn.inbox if state.turn else ()
    return [
        PendingInput(
            one.input_id, "steered" if one.type == "turn_steered" else "queued", one.turn or 0, one.prompt, one.source
        )
        for one in inbox + state.queue
    ]


def withdraw(tx: Transaction, input_id: str) -> bool:
    for pending in pending_inputs(tx.state):
        if pending.id == input_id:
            ended = e.TurnEnded(turn=pending.turn, status="interrupted")
            tx.add(ended if pending.kind == "queued" else e.InputWithdrawn(input_id=input_id))
            return True
    return False


def retry(tx: Transaction, started: e.TurnStarted) -> Receipt:
    """Start a turn that asks the model again. An answer that was cut short or rejected leaves the history first."""
    state, size = tx.state, len(tx.state.messages)
    if state.turn or state.queue:
        return Receipt("busy")
    if state.last_ending in (None, "done") or not any(message.role == "user" for message in state.messages):
        raise NothingToResume(f"Session {state.id!r} has no failed or interrupted turn to retry. Send a prompt.")
    keep = next(index for index in reversed(range(size)) if state.messages[index].role != "assistant") + 1
    if keep < size:
        tx.add(e.HistoryEdited(start=keep, stop=size))
    tx.add(evolve(started, turn=state.turns + 1))
    return Receipt("started", state.turns + 1, started.input_id)
