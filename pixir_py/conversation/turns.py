"""Starting, stopping and resuming turns."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Unpack, get_args

import trio
from attrs import evolve
from msgspec.structs import replace

from .._util.concurrency import for_each
from ..core import inputs, validate
from ..core.errors import (
    CorruptLog,
    InvalidInput,
    LogTruncated,
    MissingOption,
    NothingToResume,
    SessionBusy,
    SessionNotFound,
    TurnNotDone,
    UnknownAgent,
)
from ..core.events import TurnQueued, TurnStarted
from ..core.files import File, Image, check_files, check_images
from ..core.inputs import IfBusy, PendingInput, Receipt
from ..core.messages import Source, ToolCall
from ..core.ownership import would_lose_answer
from ..core.state import ChildState, State
from ..runtime import commands
from ..runtime.config import TurnConfig, config_outside_turn
from ..runtime.directory import Agents
from ..runtime.lifecycle import registry_of
from ..runtime.live_values import LiveValues
from ..runtime.screening import screen_file, screen_turn
from ..runtime.task import View
from ..runtime.worker import Worker, new_id
from .handle import (
    LiveOptions,
    RunOptions,
    Session,
    TurnOptions,
    ask,
    check_id,
    commit,
    live_options,
    runtime_of,
    state_of,
    turn_options,
    view_of,
    worker_of,
)
from .queries import working_descendants
from .subscriptions import subscribe
from .waiter import OnEvent, OutputType, TurnResult, Value, check_waiting, wait


async def send(
    session: Session,
    prompt: str | ToolCall,
    *,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    if_busy: IfBusy = "reject",
    request_id: str | None = None,
    source: Source = "user",
    replace_from: int | None = None,
    **options: Unpack[TurnOptions],
) -> Receipt:
    """Hand in a prompt, without waiting for the model. Unless the receipt says `busy`, it is stored.

    In place of a prompt, `call(tool, **arguments)` makes the turn that one call, and asks no model.
    If cancelled, the prompt is wholly accepted, and then runs, or wholly absent.

    Args:
        if_busy: While a turn is open: `"reject"` the prompt, `"queue"` it as a turn of its own,
            `"steer"` the open turn with it, or `"interrupt"` that turn and go next.
        request_id: A repeat with the same id stores nothing, and is told the original turn.
        source: `"app"` for a notice that no person wrote. The model and front ends are told so.
        replace_from: The index in `history` of an earlier prompt, to edit it or have it answered again. That and
            all later messages are dropped, if and when this prompt is stored, which keeps that one's restrictions.
            Any open turn makes it `busy`. A prompt that the summary tells of is `InvalidInput`.
    """
    registry = registry_of(runtime_of(session))
    worker = registry.worker
    validate.one_of(if_busy, "if_busy", get_args(IfBusy))
    validate.one_of(source, "source", ("user", "app", "timer"))
    if replace_from is not None:
        validate.number(replace_from, "replace_from", least=0, whole=True)
    stored, live = turn_options(options, worker.limits)
    if isinstance(prompt, ToolCall):
        if images or files:
            raise InvalidInput("A call takes no images or files. Put what the tool needs in its arguments.")
        source, live.output = "app", None  # `output` is for `wait` alone, since no model is to be held to it
        stored = evolve(stored, given=live.given())
    if prompt != "" or not (images or files):
        prompt, stored = inputs.as_prompt(prompt, stored, worker.limits.prompt_chars)
    event = TurnQueued(
        images=check_images(images, "A prompt"),
        prompt=prompt,
        files=check_files(files, "A prompt"),
        input_id=new_id(size=6),
        worker=worker.id,
        options=stored,
        source=source,
        traceparent=live.traceparent,
        request_id=None if request_id is None else check_id(worker, request_id, "request_id"),
    )
    receipt, submit = None, commands.Submit(event, if_busy, live, replace_from=replace_from)
    while receipt is None:  # once more if a handoff came while the hooks ran, or an orphaned tree is in the way
        needs_agents = worker.agents.may_refuse_prompts or stored.call
        receipt, view = await registry.ask(session.id, await _screened(session, submit) if needs_agents else submit)
        if receipt is None and view.orphaned:
            submit = replace(submit, descendant_waits=await _a_descendant_waits(session, view.state))
    if if_busy == "interrupt" and receipt.status == "started":
        await see_interrupt_through(session, view.state)
    return receipt


async def _a_descendant_waits(session: Session, state: State) -> bool:
    """By the logs of those that the open turn's end would stop."""
    awaited = replace(state, children={child.id: child for child in state.awaited_children})
    return any(would_lose_answer(its_state) for _, its_state in await working_descendants(session, awaited))


async def _screened(session: Session, submit: commands.Submit) -> commands.Submit:
    """The command with its agents, and with its prompt as their hooks leave it."""
    worker, prompt = worker_of(session.runtime), submit.prompt
    state = await state_of(session)
    name = state.created.agent
    try:
        agents = submit.live.agents = await worker.find_agents(state, name)
    except UnknownAgent:
        if state.created.screened or not state.bindings:
            raise
        agents = Agents(name, await worker.find_agent(state, name))  # the turn will hibernate, for want of the others
    if prompt.options.call:
        agents = await worker.toolsets.with_session_tools(agents, state, worker.callbacks)
    config = TurnConfig(worker, agents, state, prompt.options, submit.live)
    text, options = await screen_turn(config, state, prompt.prompt, prompt.options)
    files = tuple([await screen_file(config, state, file) for file in prompt.files])
    return replace(submit, prompt=replace(prompt, prompt=text, files=files, options=options), screened_for=name)


async def run(
    session: Session,
    prompt: str | ToolCall,
    *,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    if_busy: IfBusy = "reject",
    request_id: str | None = None,
    source: Source = "user",
    on_event: OnEvent | None = None,
    idle_timeout: float | None = 120,
    output: OutputType[Value] = None,
    **options: Unpack[RunOptions],
) -> TurnResult[Value]:
    """`send`, then `wait` for that turn. Raises `SessionBusy` where `send` would say `busy`."""
    check_waiting(on_event, idle_timeout)
    sent = await send(
        session,
        prompt,
        images=images,
        files=files,
        if_busy=if_busy,
        request_id=request_id,
        source=source,
        output=output,
        **options,
    )
    if sent.status == "busy":
        advice = 'Wait for it, or send with if_busy="queue".' if if_busy == "reject" else "Its queue is full: wait."
        raise SessionBusy(f"Session {session.id!r} has an open turn. {advice}")
    return await wait(session, turn=sent.turn, on_event=on_event, idle_timeout=idle_timeout, output=output)


async def chat(
    session: Session,
    prompt: str | ToolCall,
    *,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    if_busy: IfBusy = "reject",
    request_id: str | None = None,
    source: Source = "user",
    on_event: OnEvent | None = None,
    idle_timeout: float | None = 120,
    **options: Unpack[TurnOptions],
) -> str:
    """Like `run`, but returns only the answer's text. Raises `TurnNotDone` unless it is `done` and whole."""
    result = await run(
        session,
        prompt,
        images=images,
        files=files,
        if_busy=if_busy,
        request_id=request_id,
        source=source,
        on_event=on_event,
        idle_timeout=idle_timeout,
        **options,
    )
    if result.status != "done" or result.finish == "length":
        raise TurnNotDone(result.explain(), result)
    return result.text


async def retry(session: Session, **options: Unpack[TurnOptions]) -> Receipt:
    """After an error or an interrupt, start a turn that asks the model again, with no new prompt.

    It has the last turn's options, and these on top, but no wider permissions. Raises `NothingToResume` if that turn
    ended `done`, and `MissingOption` as `resume` does.
    """
    worker = worker_of(runtime_of(session))
    stored, live = turn_options(options, worker.limits)
    event = TurnStarted(prompt="", retry=True, input_id=new_id(size=6), worker=worker.id, options=stored)
    return await ask(session, commands.Retry(replace(event, traceparent=live.traceparent), live))


async def pending_inputs(session: Session) -> list[PendingInput]:
    """The steering and the queued prompts that the model has not been given, and then the agents' messages."""
    state = await state_of(session)
    return inputs.pending_inputs(state) + inputs.pending_messages(state)


async def withdraw(session: Session, input_id: str) -> bool:
    """Take back a pending input. `False` if it is too late. A queued turn ends `interrupted`."""
    return await commit(session, lambda tx: inputs.withdraw(tx, input_id))


# Stopping a turn with all its descendants, and going on with one that has stopped

_AT_ONCE = 100


async def interrupt(session: Session, *, turn: int | None = None, clear_queue: bool = True) -> bool:
    """End the open turn, or the given one, and its children's, wherever they run. Text streamed so far is kept.

    Returns `True` once it has ended `interrupted`, and `False` if there was none or it ended first.
    With `clear_queue`, queued turns end `interrupted` too, but for a timer's, and unread steering is withdrawn.
    Background children go on: `stop` ends those.
    """
    if turn is not None:
        validate.number(turn, "turn", least=1, whole=True)
    number, view = await ask(session, commands.Interrupt(turn, clear_queue))
    state = view.state
    if state.turn and state.turn.number == number and state.turn.interrupting:
        await see_interrupt_through(session, state)
        if state.children or state.created.spawn:
            state = await state_of(session)

    async def stop(child: ChildState) -> None:
        with suppress(SessionNotFound, CorruptLog):  # no worker can go on with a damaged child
            await interrupt(Session(session.runtime, child.id), turn=1, clear_queue=False)

    await for_each(state.unwanted_children, stop, at_once=_AT_ONCE)
    if state.children or state.ancestors:
        await registry_of(session.runtime).collect_upwards(state)
    return number is not None


async def see_interrupt_through(session: Session, state: State) -> None:
    """If another worker was asked to end the turn, wait for that. If it does not, take the turn and end it here."""
    if not (state.turn and state.turn.interrupting):
        return
    number = state.turn.number
    # A log is vacuumed only between turns, so then the turn has ended.
    with trio.move_on_after(worker_of(session.runtime).interrupt_seconds), suppress(LogTruncated):
        async with subscribe(session, after=state.seq) as events:
            async for event in events:
                if event.type == "turn_ended" and event.turn == number:
                    return
                if event.type == "turn_orphaned":
                    break
    await commit(session, partial(inputs.take_over_interrupt, number=number))


async def resume(session: Session, **options: Unpack[LiveOptions]) -> int:
    """Claim a hibernated or orphaned turn, and any such among its descendants. Returns its number while it goes on.

    It also succeeds for a turn that a worker has taken up by itself. Raises `NothingToResume`, `UnknownAgent`, or
    `MissingOption` if the turn had a `context` or a `provider` and gets none. Finished steps are not repeated.
    """
    registry, live, view = registry_of(runtime_of(session)), live_options(options), await view_of(session)
    worker, state = registry.worker, view.state
    turn, live = state.turn, await _with_context(worker, state, live)
    woken = await registry.pass_mail_down(state, live)
    descendants = await working_descendants(session, state)
    for _, member in *descendants, (session, state):
        if worker.agents.agent_for and member.status == "hibernated":
            await worker.find_agents(member)  # raises here, so that the caller learns of a missing agent
    resumed = [await _resume_descendant(*one, live.for_descendant_of(session.id)) for one in descendants]
    try:
        return await ask(session, commands.Resume(live))
    except NothingToResume:
        if not (any(resumed) or woken or await _was_resumed_by_mail(session, view)):
            raise
        return turn.number if turn else state.turns


async def _was_resumed_by_mail(session: Session, before: View) -> bool:
    """Whether a parent's stopped turn has been claimed since. A worker that only seemed dead claims none."""
    state, turn = before.state, before.state.turn
    if not (turn and state.awaited_children and (before.orphaned or turn.paused == "hibernated")):
        return False
    now = (await state_of(session)).turn
    return now is None or now.claim != turn.claim


async def _with_context(worker: Worker, state: State, live: LiveValues) -> LiveValues:
    """The values for the session's turn. `context_for` is asked now, so that the caller learns of a failure."""
    if (turn := state.turn) is None:
        return live
    live = live.for_turn(turn.options)
    if worker.context_for and "context" in turn.options.given and live.context is None:
        config = await config_outside_turn(worker, state, live, turn.options)
        await config.make_context(state)
        live = replace(live, context=config.context, sender=turn.options.sender or "")
    return live


async def _resume_descendant(session: Session, state: State, live: LiveValues) -> bool:
    """Another sender's background child stays stopped, unless `context_for` gives it a context."""
    is_anothers = state.turn is not None and live.is_for_another(state.turn.options)
    try:
        await ask(session, commands.Resume(await _with_context(worker_of(session.runtime), state, live)))
    except MissingOption:
        if is_anothers:
            return False
        raise
    except (NothingToResume, SessionNotFound):
        return False
    await registry_of(session.runtime).settle(state)
    return True
