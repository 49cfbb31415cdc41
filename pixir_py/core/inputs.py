"""How a session takes prompts and interrupts. Each function adds events to a `Transaction`."""

from typing import Literal

from attrs import evolve
from msgspec.structs import replace

from .._util.copies import Frozen
from . import events as e
from . import validate
from .errors import InvalidInput, NothingToResume, SessionBusy
from .messages import Source, ToolCall, TurnError
from .options import Call, Options
from .state import State
from .steps import end_turn, start_queued
from .transaction import Transaction

IfBusy = Literal["reject", "queue", "steer", "interrupt"]


class Receipt(Frozen, frozen=True):
    """What became of a prompt. `turn` is `None` only when it is `busy`."""

    status: Literal["started", "busy", "queued", "steered", "duplicate"]
    turn: int | None = None
    input_id: str | None = None
    """What `withdraw` takes."""


class PendingInput(Frozen, frozen=True):
    """A prompt that is stored, and that the model has not been given yet."""

    id: str
    kind: Literal["queued", "steered", "message"]
    turn: int
    """0 for a message from an agent, which has no turn yet."""
    prompt: str
    source: Source


def as_prompt(given: str | ToolCall, options: Options, limit: int) -> tuple[str, Options]:
    """A prompt's text, and its turn's options. Those hold a `call` that stands in place of a prompt."""
    if not isinstance(given, ToolCall):
        return validate.text(given, "prompt", limit, "prompt_chars"), options
    validate.text(given.arguments or "{}", "call", limit, "prompt_chars")
    try:
        call = Call(given.name, given.parse())
    except ValueError as error:
        raise InvalidInput(f"The call of {given.name!r:.80} cannot be made: {error}.") from None
    return f"Call {given.name:.80}.", evolve(options, call=call)


def earlier_receipt(state: State, request_id: str | None) -> Receipt | None:
    """The receipt for a prompt that has been accepted before."""
    known = (number for id, number in state.request_ids if id == request_id) if request_id is not None else ()
    return next((Receipt("duplicate", number) for number in known), None)


def send(
    tx: Transaction, prompt: e.TurnQueued, if_busy: IfBusy, limit: int, replace_from: int | None = None
) -> Receipt:
    if replace_from is not None:
        if replace_from < tx.state.summarised:  # before `busy`, or a caller would interrupt the turn in vain
            raise InvalidInput("That message is now part of a summary, so it cannot be changed. Send a new one.")
        if tx.state.turn or tx.state.queue:
            return Receipt("busy")
        prompt = _in_place_of(tx, replace_from, prompt)
    state, turn = tx.state, tx.state.turn
    if turn is None and not state.queue:
        tx.add(start_queued(prompt, tx.worker, state.turns + 1))
        return Receipt("started", state.turns + 1, prompt.input_id)
    prompt = replace(prompt, turn=state.turns + 1)
    if if_busy == "interrupt":
        tx.add(replace(prompt, first=True))
        interrupt(tx, None, clear_queue=False)
        return Receipt("started", prompt.turn, prompt.input_id)
    if if_busy == "reject" or len(pending_inputs(state)) >= limit:
        return Receipt("busy")
    if if_busy == "steer" and turn and not turn.interrupting and _may_steer(prompt.options, turn.options):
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


def _may_steer(prompt: Options, turn: Options) -> bool:
    """A prompt joins a turn only if it then runs under all its own restrictions, and not with another's context."""
    if prompt.call or turn.call:  # no model would read it
        return False
    return not prompt._is_for_another(turn) and turn._within(prompt) == turn


def _in_place_of(tx: Transaction, index: int, prompt: e.TurnQueued) -> e.TurnQueued:
    """Drop the history from the prompt at `index` on. The new prompt is bound by that one's restrictions."""
    history = tx.state.messages
    if index >= len(history) or history[index].role != "user":
        raise InvalidInput(f"replace_from must be the index of a user message in the history, and {index} is not.")
    tx.add(e.HistoryEdited(start=index, stop=len(history)))
    earlier = history[index].restrictions or Options()
    return replace(prompt, options=evolve(prompt.options._within(earlier), narrow_only=earlier.narrow_only))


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
            if pending.source != "timer":  # a timer fires once, so its prompt is withdrawn only with the timer
                withdraw(tx, pending.id)
    if turn.paused or tx.orphaned:
        take_and_end(tx)
    elif not turn.interrupting:
        tx.add(e.InterruptRequested())
    return turn.number


def take_and_end(tx: Transaction, error: TurnError | None = None) -> None:
    """End a turn that nobody is running, or whose owner does not answer."""
    assert tx.state.turn
    if tx.state.turn.interrupting and tx.state.owner == tx.worker:
        return  # this worker is ending it already, and a new claim would drop what its effects have left
    tx.add(e.TurnClaimed(worker=tx.worker))
    tx.add(*end_turn(tx.state.turn, "error" if error else "interrupted", error))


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


def pending_messages(state: State) -> list[PendingInput]:
    return [PendingInput(one.input_id, "message", 0, one.text, "agent") for one in state.agent_messages]


def withdraw(tx: Transaction, input_id: str) -> bool:
    for pending in pending_inputs(tx.state) + pending_messages(tx.state):
        if pending.id == input_id:
            ended = e.TurnEnded(turn=pending.turn, status="interrupted")
            tx.add(ended if pending.kind == "queued" else e.InputWithdrawn(input_id=input_id))
            return True
    return False


def retry(tx: Transaction, started: e.TurnStarted) -> Receipt:
    """Start a turn that asks the model again. An answer that was cut short or rejected leaves the history first.

    It has the last turn's options under its own, but no wider permissions, and the same sender.
    """
    state, size = tx.state, len(tx.state.messages)
    if state.turn or state.queue:
        return Receipt("busy")
    if state.last_ending in (None, "done") or not any(message.role == "user" for message in state.messages):
        raise NothingToResume(f"Session {state.id!r} has no failed or interrupted turn to retry. Send a prompt.")
    if state.last_options.call:
        raise NothingToResume(f"The last turn of session {state.id!r} was a call. To run it anew, send it again.")
    keep = next(index for index in reversed(range(size)) if state.messages[index].role != "assistant") + 1
    if keep < size:
        tx.add(e.HistoryEdited(start=keep, stop=size))
    last = state.last_options
    options = evolve(last._under(started.options)._within(evolve(last, budget=None)), sender=last.sender)
    tx.add(replace(started, turn=state.turns + 1, options=options))
    return Receipt("started", state.turns + 1, started.input_id)
