"""What a session waits for: a person's decision, a call's result, or a set time."""

import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar, Unpack

import trio
from msgspec.structs import replace

from .._util import jsonio
from ..core import codec, results, validate, waits
from ..core import timers as core
from ..core.errors import InvalidInput, InvalidOption, PixirError, SessionNotFound, UnknownReview, UnknownWait
from ..core.events import ResultResolved, ReviewDecided
from ..core.inputs import as_prompt
from ..core.messages import ToolCall
from ..core.records import EntryKind, Review, SessionStatus, Timer, Wait, is_expired
from ..core.state import State
from ..core.steps import checked_arguments
from ..runtime import commands
from ..runtime.config import TurnConfig, config_for_hooks, config_outside_turn
from ..runtime.lifecycle import Runtime, registry_of
from ..runtime.live_values import LiveValues
from ..runtime.screening import screen, screen_result, screen_strings, screen_turn
from ..runtime.stored_texts import prepared
from ..tools.results import ResolvedValue
from ..tools.schemas import declared_keys
from ..tools.tool import Tool
from .handle import (
    LiveOptions,
    Session,
    StoredOptions,
    ask,
    check_id,
    commit,
    input_hooks,
    live_options,
    runtime_of,
    state_of,
    turn_options,
    view_of,
    worker_of,
)
from .queries import get, working_descendants

T = TypeVar("T")


async def pending_waits(source: Session | Runtime) -> list[Wait]:
    """What one session, or the whole store, needs from outside, oldest first. It reads no log."""
    return await _open_waits(source, "review", "result")


async def pending_reviews(source: Session | Runtime) -> list[Review]:
    """The reviews of one session, or of the whole store, oldest first. It reads no log."""
    return [wait._as_review() for wait in await _open_waits(source, "review")]


async def _open_waits(source: Session | Runtime, *kinds: EntryKind) -> list[Wait]:
    """A session's include its descendants'. A runtime lists each wait once."""
    now, found = time.time(), await _entries(source, kinds, Wait)
    listed = (wait for holder, wait in found if wait.session_id == holder or isinstance(source, Session))
    return sorted((wait for wait in listed if not is_expired(wait, now)), key=lambda wait: wait.requested)


async def _entries(source: Session | Runtime, kinds: Collection[EntryKind], cls: type[T]) -> list[tuple[str, T]]:
    """The values of a session's entries, or of everyone's, each with its session's id."""
    if isinstance(source, Runtime):
        entries = await worker_of(source).store.entries(kinds)
    elif not (entries := await worker_of(runtime_of(source)).store.entries(kinds, source.id)):
        await get(source.runtime, source.id)  # raises if there is no such session
    return [(x.session_id, codec.decode(x.body, cls, f"A {x.kind} of session {x.session_id!r}")) for x in entries]


async def decide(
    session: Session,
    review_id: str,
    *,
    approve: bool,
    arguments: Mapping[str, Any] | None = None,
    note: str | None = None,
    by: str | None = None,
    resume: bool = True,
    **options: Unpack[LiveOptions],
) -> SessionStatus:
    """Record a decision, from any process, and return the session's status. The model reads the `note` of a denial.

    When no review is left pending, the turn is taken up before this returns. It is left
    `hibernated` with `resume=False`, in a runtime without its agent, or if it had a `context` or a
    `provider` and gets none. The same decision again is harmless; another raises `AlreadyDecided`,
    and an id that was never pending `UnknownReview`.

    Args:
        arguments: Approve the call with these in place of the model's. The runtime must have the
            agent, whose tool checks them. If it refuses, `InvalidInput` is raised and the review stays.
            The `on_input` and `on_call` hooks may change or `Refuse` them.
    """
    worker = worker_of(runtime_of(session))
    validate.one_of(approve, "approve", (True, False))
    validate.one_of(resume, "resume", (True, False))
    live = live_options(options)
    decision = ReviewDecided(
        review_id=check_id(worker, review_id, "review id"),
        approved=approve,
        note=validate.text(note, "note", worker.limits.prompt_chars, "prompt_chars") if note else None,
        by=check_id(worker, by, "decider's name") if by else None,
    )
    if arguments is not None and not approve:
        raise InvalidInput("Only an approval can have arguments. Put the reason for a denial in its note.")
    given = None
    if arguments is not None:
        given = validate.json_object(arguments, "arguments", worker.limits.reply_chars, "reply_chars")
    async with _holder_of(session, decision.review_id, UnknownReview) as (holder, state):
        if decision.note or given is not None:
            decision = await _screened_decision(holder, state, decision, given, _for_hooks(live, state))
        return await _answer(session, holder, state, decision, live if resume else None)


async def _screened_decision(
    holder: Session, state: State, decision: ReviewDecided, given: dict[str, Any] | None, live: LiveValues
) -> ReviewDecided:
    """The decision with its note and the reviewer's arguments, as the hooks and the tool's type leave them."""
    review, config = waits.find(state, "review", decision.review_id), await input_hooks(holder, state, live)
    if config and decision.note:
        decision = replace(decision, note=await screen(config, state, "on_input", decision.note) or None)
    if given is None:
        return decision
    tool = None
    if review and waits.digest(given) != waits.digest(review.arguments):
        config = await config_outside_turn(worker_of(holder.runtime), state, live)
        tool = await _tool_of(holder, state, config, ToolCall(review.tool, id=review.call_id))
    passed = given
    if config and "on_input" in config.hooks:
        # A repeat must get the same digest, though it no longer tells the tool. None of its keys is stored.
        declared = declared_keys([one.schema for one in config.tools.values()])
        declared |= declared_keys(tool.schema) if tool else set(given)
        passed = await screen_strings(config, state, given, declared)
    decision = replace(decision, edited_arguments=passed, digest=waits.digest(passed))
    if review is None:  # a repeat, which is not stored
        return decision
    # The values that the reviewer left alone are the model's, which have passed their own hooks.
    pairs = zip(given.items(), passed.items(), strict=True)
    edited = dict(own if own in review.arguments.items() else screened for own, screened in pairs)
    if config and waits.digest(edited) != waits.digest(review.arguments):
        if tool is None and not waits.find(await state_of(holder), "review", review.id):
            return decision  # the review has ended meanwhile, so this is a repeat or comes too late
        call = ToolCall(review.tool, jsonio.dumps(_checked(tool, review, edited)).decode(), id=review.call_id)
        hooked = await screen(config, state, "on_call", call, call)
        edited = _checked(tool, review, hooked.parse())
        if hooked != call:
            decision = replace(decision, digest=waits.REWRITTEN)
    return replace(
        decision, edited_arguments=None if waits.digest(edited) == waits.digest(review.arguments) else edited
    )


async def _tool_of(holder: Session, state: State, config: TurnConfig, call: ToolCall) -> Tool[..., Any] | None:
    if state.turn and state.turn.steps:
        return await ask(holder, commands.FindTool(call.id, config.tools))
    return config.tools.get(call.name)


def _checked(tool: Tool[..., Any] | None, review: Wait, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return checked_arguments(tool, arguments)
    except ValueError as error:
        raise InvalidInput(f"The tool {review.tool!r} refuses those arguments: {str(error)[:2000]}.") from None


async def resolve(
    session: Session,
    call_id: str,
    value: object = None,
    *,
    error: str | None = None,
    by: str | None = None,
    **options: Unpack[LiveOptions],
) -> SessionStatus:
    """Give a deferred call its result, or an `error`, from any process. Returns the session's status.

    The turn is taken up as by `decide`. A value that does not fit raises `InvalidInput`, and the wait
    stays. The same value again is harmless. Another, or one that comes after the expiry, raises
    `AlreadyDecided`. If no call waits under that id, it raises `UnknownWait`.
    """
    worker, live = worker_of(runtime_of(session)), live_options(options)
    limit = worker.limits.result_bytes
    if error is not None and value is not None:
        raise InvalidInput("Give a value or an error, not both.")
    given = ResolvedValue(value if error is None else validate.text(error, "error", limit, "result_bytes"), limit)
    resolution = ResultResolved(
        call_id=check_id(worker, call_id, "call id"),
        text="",
        is_error=error is not None,
        images=given.images,
        by=check_id(worker, by, "resolver's name") if by else None,
        digest=await _digest(given.identity, error is None) + (waits.digest(given.classes) if given.classes else ""),
    )
    async with _holder_of(session, resolution.call_id, UnknownWait) as (holder, state):
        if waits.find(state, "result", call_id):
            resolution = await _with_text(holder, state, resolution, given, live)
            resolution = await prepared(resolution, state.turn.calls[call_id] if state.turn else None, worker.limits)
        elif waits.may_be_redacted_repeat(state, resolution):
            with suppress(InvalidInput):  # then it is no repeat, and is refused as a second answer
                resolution = await _with_text(holder, state, resolution, given, live)
        else:
            waits.check_repeated_result(state, resolution)
        return await _answer(session, holder, state, resolution, live)


async def _digest(value: object, succeeded: bool) -> str:
    if isinstance(value, str) and len(value) > results.PART_CHARS:  # encoding it at once would hold up the event loop
        value = (await trio.to_thread.run_sync(results.stored, value)).blobs
    return waits.digest([value, succeeded])


async def _with_text(
    holder: Session, state: State, resolution: ResultResolved, given: ResolvedValue, live: LiveValues
) -> ResultResolved:
    """The resolution with its text, once the tool's type and the hooks have passed it."""
    call, wait, screened = waits.deferred_call(state, resolution.call_id)
    config = await config_for_hooks(worker_of(holder.runtime), state, _for_hooks(live, state), required=screened)
    tool = await _tool_of(holder, state, config, call) if config else None
    by_code = bool(state.turn and call.id in state.turn.calls and state.turn.calls[call.id].by_code)
    raw, is_json = (str(given.identity), False) if resolution.is_error else given.text_for(wait, tool, by_code=by_code)
    resolution = replace(resolution, text=raw, is_json=is_json)
    if config is None:
        return resolution
    text = await screen(config, state, "on_input", raw, call) if tool is None or tool._asks_person else raw
    text, is_error = await screen_result(config, state, call, text, resolution.is_error)
    digest = resolution.digest if text == raw else await _digest(text, not is_error)
    return replace(resolution, text=text, is_error=is_error, images=() if is_error else given.images, digest=digest)


def _for_hooks(live: LiveValues, state: State) -> LiveValues:
    return live.for_turn(state.turn.options if state.turn else state.last_options)


@asynccontextmanager
async def _holder_of(session: Session, wait_id: str, unknown: type[PixirError]) -> AsyncIterator[tuple[Session, State]]:
    """The descendant that has or had the wait, or else the session. If the block finds it gone, raise `unknown`."""
    state, holder = await state_of(session), session
    if wait_id in state.wait_owners:
        holder = Session(session.runtime, state.wait_owners[wait_id])
    elif wait_id not in state.waits:  # a descendant's report of it may be on the way
        descendants = await working_descendants(session, state)
        holder = next((handle for handle, its_state in descendants if wait_id in its_state.waits), session)
    try:
        yield holder, state if holder == session else await state_of(holder)
    except SessionNotFound:
        if holder == session:
            raise
        await state_of(session)  # raises if the whole tree is gone
        raise unknown(f"The child {holder.id!r}, which waited for {wait_id!r}, was deleted.") from None


async def _answer(
    session: Session, holder: Session, state: State, answer: waits.Answer, live: LiveValues | None
) -> SessionStatus:
    """End a wait of `holder`, which is `session` or a descendant of it, and return the status of `session`."""
    registry = registry_of(session.runtime)
    if live and holder != session:
        live = live.for_descendant_of(session.id)
    await registry.pass_mail_down(state, live or registry.worker.unattended())
    view = await ask(holder, commands.Answer(answer, live))
    if view.state.ancestors:
        await registry.settle(view.state)
        view = await view_of(session)
    return "orphaned" if view.orphaned else view.state.status


# Timers: prompts that are queued at a set time, once, however many workers run


async def schedule(
    session: Session,
    prompt: str | ToolCall,
    *,
    name: str,
    at: datetime | float | None = None,
    after: timedelta | float | None = None,
    cron: str | None = None,
    tz: str = "UTC",
    **options: Unpack[StoredOptions],
) -> Timer:
    """Set a timer, even during a turn, in place of any of that name. Give one of `at`, `after` and `cron`.

    Args:
        at: An aware datetime, or seconds since the epoch.
        after: Seconds from now.
        cron: A line such as `"30 9 * * MON-FRI"`. Ticks that are missed in downtime fire as one.
        tz: The time zone of `cron`, such as `"Europe/Paris"`.
    """
    limits = worker_of(runtime_of(session)).limits
    stored, _ = turn_options(options, limits)
    if stored.given:
        raise InvalidOption(
            f"A timer is stored, so it cannot hold {stored.given[0]}. See context_for, and Agent's settings."
        )
    if isinstance(prompt, ToolCall):
        prompt, stored = as_prompt(prompt, stored, limits.prompt_chars)
    timer = core.new_timer(name, prompt, at=at, after=after, cron=cron, tz=tz, now=time.time(), limits=limits)
    state = await state_of(session)
    if config := await input_hooks(session, state, needs_tools=stored.call is not None):
        prompt, stored = await screen_turn(config, state, timer.prompt, stored)
    timer = replace(
        timer, prompt=validate.text(prompt, "timer's prompt", limits.timer_chars, "timer_chars"), options=stored
    )
    return await commit(session, lambda tx: core.set_timer(tx, timer, limits.timers))


async def unschedule(session: Session, name: str) -> bool:
    """Remove a timer. Its prompt goes too, if that is still queued. `False` if there is neither."""
    name = check_id(worker_of(runtime_of(session)), name, "timer's name")
    return await commit(session, lambda tx: core.cancel(tx, name))


async def timers(source: Session | Runtime) -> list[Timer]:
    """The timers of one session, or of the whole store, soonest first. It reads no log."""
    return sorted((timer for _, timer in await _entries(source, ["timer"], Timer)), key=lambda x: x.due)
