"""Tool calls that wait for something from outside: a person's decision, or their result."""

import json
import math
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, Unpack

from attrs import evolve

from .._util import jsonio
from .._util.copies import detached
from ..core import timers as core
from ..core import validate, waits
from ..core.errors import InvalidInput, InvalidOption, UnknownReview, UnknownWait
from ..core.events import ResultResolved, ReviewDecided
from ..core.messages import ToolCall
from ..core.records import Review, SessionInfo, SessionStatus, Timer, Wait, is_expired
from ..core.state import State
from ..runtime import commands
from ..runtime.config import config_outside_turn
from ..runtime.lifecycle import Runtime
from ..runtime.live_values import LiveValues
from ..runtime.screening import screen_call, screen_result
from ..runtime.worker import Worker
from ..stores.protocol import Query
from ..tools import results
from .handle import (
    LiveOptions,
    Session,
    StoredOptions,
    ask,
    check_id,
    commit,
    config_if_known,
    live_options,
    runtime_of,
    screen_prompts,
    state_of,
    storing_prompts,
    turn_options,
    view_of,
    worker_of,
)
from .queries import get, holder_of_wait


async def infos_holding(source: Session | Runtime, what: Literal["reviews", "waits", "timers"]) -> list[SessionInfo]:
    if isinstance(source, Runtime):
        return await worker_of(source).store.list_sessions(Query(review_due=math.inf, holds=what))
    return [await get(runtime_of(source), source.id)]


async def pending_waits(source: Session | Runtime) -> list[Wait]:
    """What one session, or the whole store, needs from outside, oldest first. It reads no log."""
    return _oldest_first(await _listed(source, "reviews") + await _listed(source, "waits"))


async def pending_reviews(source: Session | Runtime) -> list[Review]:
    """The reviews of one session, or of the whole store, oldest first. It reads no log."""
    return [wait._as_review() for wait in _oldest_first(await _listed(source, "reviews"))]


async def _listed(source: Session | Runtime, what: Literal["reviews", "waits"]) -> list[Wait]:
    """The open waits of one kind. A session's include its descendants'. A runtime lists each wait once."""
    now, kind = time.time(), "review" if what == "reviews" else "result"
    return [
        wait
        for info in await infos_holding(source, what)
        for wait in info._all_waits()
        if wait.kind == kind
        and not is_expired(wait, now)
        and (wait.session_id == info.id or isinstance(source, Session))
    ]


def _oldest_first(found: list[Wait]) -> list[Wait]:
    return sorted(found, key=lambda wait: wait.requested)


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
            An `on_call` hook may `Refuse` them likewise, but cannot change them.
    """
    worker = worker_of(runtime_of(session))
    validate.one_of(approve, "approve", (True, False))
    validate.one_of(resume, "resume", (True, False))
    live = live_options(options)
    decision = ReviewDecided(
        review_id=check_id(worker, review_id, "review id"),
        approved=approve,
        note=validate.text(note, "note", worker.limits.tool_output_chars, "tool_output_chars") if note else None,
        by=check_id(worker, by, "decider's name") if by else None,
    )
    async with holder_of_wait(session, decision.review_id, UnknownReview) as holder:
        if arguments is not None:
            if not approve:
                raise InvalidInput("Only an approval can have arguments. Put the reason for a denial in its note.")
            given = validate.json_object(arguments, "arguments", worker.limits.reply_chars, "reply_chars")
            state = await state_of(holder)
            review = waits.find(state, "review", decision.review_id)
            edited = await _checked_arguments(worker, state, review, given, live) if review else given
            decision = evolve(decision, edited_arguments=edited, digest=waits.digest(given))
        return await _answer(session, holder, decision, live if resume else None)


async def _checked_arguments(
    worker: Worker, state: State, review: Wait, given: dict[str, Any], live: LiveValues
) -> dict[str, Any] | None:
    """The arguments as the tool will get them, or `None` if they are the ones under review."""
    if waits.digest(given) == waits.digest(review.arguments):
        return None
    config = await config_outside_turn(worker, state, live)
    if (tool := config.tools.get(review.tool)) is None:
        raise InvalidInput(f"The agent has no tool {review.tool!r} any more, so no arguments fit it.")
    try:
        arguments = tool._validate(detached(given))
    except ValueError as error:
        raise InvalidInput(f"The tool {review.tool!r} refuses those arguments: {str(error)[:2000]}.") from None
    if tool._verdict(detached(arguments)) == "deny":
        raise InvalidInput(f"A rule denies the tool {review.tool!r} with those arguments.")
    if waits.digest(arguments) == waits.digest(review.arguments):
        return None
    if "on_call" in config.hooks:  # only its refusal counts: the tool must get exactly what was approved
        await screen_call(config, state, ToolCall(review.tool, jsonio.dumps(arguments).decode(), id=review.call_id))
    return arguments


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
    limit = worker.limits.tool_output_chars
    if error is not None and value is not None:
        raise InvalidInput("Give a value or an error, not both.")
    given = results.plain(value, limit) if error is None else validate.text(error, "error", limit, "tool_output_chars")
    resolution = ResultResolved(
        call_id=check_id(worker, call_id, "call id"),
        text="",
        is_error=error is not None,
        by=check_id(worker, by, "resolver's name") if by else None,
        digest=waits.digest([given, error is None]),
    )
    async with holder_of_wait(session, resolution.call_id, UnknownWait) as holder:
        return await _answer(session, holder, await _with_result(holder, resolution, given, live), live)


async def _with_result(holder: Session, resolution: ResultResolved, given: Any, live: LiveValues) -> ResultResolved:
    """The resolution with its text, once the tool's type and the hooks have passed it. A repeat needs none."""
    state = await state_of(holder)
    if (wait := waits.find(state, "result", resolution.call_id)) is None or state.turn is None:
        waits.check_repeated_result(state, resolution)
        return resolution
    call, is_error = state.turn.calls[wait.id], resolution.is_error
    screened = bool(call.deferral and call.deferral.screened)
    config = await config_if_known(holder, state, state.agent, live, screened=screened)
    if not is_error:
        given = results.checked(given, wait, config.tools.get(wait.tool) if config else None)
    text = jsonio.join_surrogates(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))
    if config:
        text, is_error = await screen_result(config, state, call, text, is_error)
    return evolve(resolution, text=text, is_error=is_error)


async def _answer(session: Session, holder: Session, answer: waits.Answer, live: LiveValues | None) -> SessionStatus:
    """End a wait of `holder`, which is `session` or a descendant of it, and return the status of `session`."""
    view = await ask(
        holder, commands.Answer(answer, live if holder == session else live and live.for_descendant_of(session.id))
    )
    if view.state.created.spawn:
        await session.runtime._worker.links.settle(view.state)
        view = await view_of(session)
    return "orphaned" if view.orphaned else view.state.status


# Timers: prompts that are queued at a set time, once, however many workers run.


async def schedule(
    session: Session,
    prompt: str,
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
    timer = core.new_timer(name, prompt, at=at, after=after, cron=cron, tz=tz, now=time.time(), limits=limits)
    (prompt,) = await screen_prompts(session, [timer.prompt])
    timer = evolve(
        timer, prompt=validate.text(prompt, "timer's prompt", limits.timer_chars, "timer_chars"), options=stored
    )
    return await commit(session, storing_prompts(session, lambda tx: core.set_timer(tx, timer, limits.timers)))


async def unschedule(session: Session, name: str) -> bool:
    """Remove a timer. `False` if there is none of that name. A prompt that it has queued already stays."""
    name = check_id(worker_of(runtime_of(session)), name, "timer's name")
    return await commit(session, lambda tx: core.cancel(tx, name))


async def timers(source: Session | Runtime) -> list[Timer]:
    """The timers of one session, or of the whole store, soonest first. It reads no log."""
    return sorted((x for info in await infos_holding(source, "timers") for x in info.timers), key=lambda x: x.due)
