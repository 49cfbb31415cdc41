"""Ready tools with which the model waits: for its user's answer, for timers of its own, or for its children."""

import time
from datetime import datetime, timedelta
from datetime import time as time_of_day
from itertools import islice, pairwise
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from ..core import timers, validate
from ..core.errors import InvalidInput, Refuse
from ..core.events import ChildrenAwaited, ChildStopped, TimerSet
from ..core.messages import cap
from ..core.options import Options
from ..core.state import ChildState, State
from ..core.transaction import Transaction
from ..core.tree import WILL_COME
from .context import ToolContext
from .tool import Tool, ToolError, scope_of, tool

_TICKS_CHECKED = 100


@tool(deferred=str, read_only=True)
async def ask_user(question: str, choices: list[str] | None = None) -> None:
    """Ask the user a question, and wait for the answer. Use it when you cannot go on without one.

    Args:
        question: One clear question.
        choices: Answers to offer. The user may also give another.
    """


ask_user._asks_person = True


def timer_tools(*, max_timers: int = 10, min_interval: float = 60) -> list[Tool[..., Any]]:
    """`set_timer`, `list_timers` and `cancel_timer`. The model neither sees nor changes the application's timers.

    Args:
        max_timers: How many the model may have in a session.
        min_interval: The fewest seconds before a timer fires, and between a cron timer's ticks.
    """
    validate.number(max_timers, "max_timers", least=1, whole=True)
    validate.number(min_interval, "min_interval", least=0)

    @tool(idempotent=True)
    async def set_timer(
        ctx: ToolContext,
        name: str,
        prompt: str,
        after: float | None = None,
        at: datetime | time_of_day | None = None,
        cron: str | None = None,
        tz: str = "UTC",
    ) -> str:
        """Have a prompt sent to you later, in this conversation. Give exactly one of after, at and cron.

        Args:
            name: A timer of the same name is replaced.
            prompt: What you will be told then.
            after: Seconds from now.
            at: A date and time as YYYY-MM-DDTHH:MM, or HH:MM for the next such time. list_timers tells today's date.
            cron: A five-field cron line, or one such as @daily, for a timer that repeats.
            tz: The time zone of at and cron, such as Europe/Paris.
        """
        scope, now = scope_of(ctx), time.time()
        if scope.state.spawn and scope.state.spawn.budget:  # a parent's permits cover only a child's first turn
            raise ToolError("You work under another agent's budget, which a timer would outlast. Ask it to set one.")
        # Some models fill every argument, and give "" or 0 for those that they do not use.
        cron, tz = (cron or "").strip() or None, tz.strip() or "UTC"
        after = None if after == 0 and (at or cron) else after
        try:
            prompt = await scope.screen_prompt(prompt)
            today = datetime.fromtimestamp(now, timers.time_zone(tz))
            at = None if at is None else _moment(at, today)
            timer = timers.new_timer(name, prompt, at=at, after=after, cron=cron, tz=tz, now=now, limits=scope.limits)
        except (InvalidInput, Refuse) as error:
            raise ToolError(error.message) from None
        if at and timer.due <= now:
            raise ToolError(f"That time has passed. It is now {_with_weekday(today)}.")
        times = list(islice(timers.ticks_after(cron, tz, now), _TICKS_CHECKED)) if cron else [now, timer.due]
        if any(round(later - earlier, 3) < min_interval for earlier, later in pairwise(times)):
            rule = f"A timer must wait at least {min_interval:g} seconds, and may not repeat more often."
            raise ToolError(f"{rule} It is now {_with_weekday(today)}.")
        assert scope.state.turn
        # The later turn gets this one's options, so that a timer cannot widen its permissions.
        options = evolve(scope.state.turn.options, given=(), call=None, output_schema=None, client_tools=None)
        timer = replace(timer, by_model=True, options=options)
        scope.changes.append(lambda tx: _set_own(tx, timer, max_timers, scope.limits.timers))
        return f"The timer {name!r} is set for {_when(timer)}."

    @tool(read_only=True)
    async def list_timers(ctx: ToolContext, tz: str = "UTC") -> dict[str, Any]:
        """Tell the current date and time, and list the timers that you have set.

        Args:
            tz: The time zone in which to tell the time, such as Europe/Paris.
        """
        # The time is in a result, since a description or instructions that changed would break the prompt cache.
        try:
            today = datetime.fromtimestamp(time.time(), timers.time_zone(tz.strip() or "UTC"))
        except InvalidInput as error:
            raise ToolError(error.message) from None
        own = _own(scope_of(ctx).state).values()
        listed = [{"name": x.name, "due": _when(x), "cron": x.cron, "prompt": x.prompt} for x in own]
        return {"now": _with_weekday(today), "timers": listed}

    @tool(idempotent=True)
    async def cancel_timer(ctx: ToolContext, name: str) -> str:
        """Cancel one of your timers."""
        scope = scope_of(ctx)
        if name not in _own(scope.state):
            raise ToolError(f"You have no timer named {name!r:.100}.")
        scope.changes.append(lambda tx: name in _own(tx.state) and timers.cancel(tx, name))
        return f"The timer {name!r} is cancelled."

    return [set_timer, list_timers, cancel_timer]


def _pending(state: State) -> dict[str, TimerSet]:
    """The session's timers, and those that have fired but whose prompt is still queued."""
    queued = {one.input_id: one.prompt for one in state.queue}
    fired = {name: replace(x, prompt=queued[x.tick]) for name, x in state.fired_timers.items() if x.tick in queued}
    return fired | state.timers


def _own(state: State) -> dict[str, TimerSet]:
    return {name: timer for name, timer in _pending(state).items() if timer.by_model}


def _set_own(tx: Transaction, timer: TimerSet, own_limit: int, limit: int) -> None:
    """Set the model's timer. The limit is checked in the transaction, so parallel calls cannot pass it together."""
    if timer.name not in (own := _own(tx.state)):
        if (other := (tx.state.fired_timers | tx.state.timers).get(timer.name)) and not other.by_model:
            raise InvalidInput(f"The name {timer.name!r} is taken. Choose another.")
        if len(own) >= own_limit:
            raise InvalidInput(f"You have {own_limit} timers, which is the limit. Cancel one first.")
    timers.set_timer(tx, timer, limit)


def _moment(at: datetime | time_of_day, now: datetime) -> datetime:
    """The moment that `at` names. Without an offset it is in the zone of `now`, and without a date it is the next."""
    zone = at.tzinfo or now.tzinfo
    if isinstance(at, datetime):
        return at.replace(tzinfo=zone)
    today = datetime.combine(now.astimezone(zone).date(), at, zone)
    return today if today > now else today + timedelta(days=1)


def _with_weekday(moment: datetime) -> str:
    return f"{moment.isoformat(timespec='seconds')} ({moment:%A})"


def _when(timer: TimerSet) -> str:
    return datetime.fromtimestamp(timer.due, timers.time_zone(timer.tz)).isoformat(timespec="seconds")


def child_tools() -> list[Tool[..., Any]]:
    """`list_children`, `message_child`, `wait_for_children` and `stop_child`, for the model's background children."""

    # All are read-only, like `subagent`: what a child does meets the turn's permissions.
    @tool(read_only=True)
    async def list_children(ctx: ToolContext) -> str:
        """List your background children that have not ended."""
        lines = [
            f"{x.id} (agent {x.planned.agent!r}) is {_doing(x)}. Its task: {cap(x.planned.prompt, 300)}"
            for x in scope_of(ctx).state.background_children
        ]
        return "\n".join([*lines, f"{WILL_COME} To wait for it, call wait_for_children."]) if lines else _NO_CHILDREN

    @tool(read_only=True)
    async def message_child(ctx: ToolContext, child: str, text: str) -> str:
        """Send a background child a message, which it reads before its next step.

        Args:
            child: Its id.
        """
        known, scope = _background_child(ctx, child), scope_of(ctx)
        its_rules = known.origin.options
        if known.planned.options.call:
            raise ToolError("That child makes one call and has no model to read a message. You can only stop it.")
        if its_rules._within(evolve(scope.policy.as_options(), budget=None)) != its_rules:
            raise ToolError("That child may do more than this turn may, so it takes no message from it.")
        if scope.state.turn and Options(sender=scope.state.turn.options.sender)._is_for_another(its_rules):
            raise ToolError("That child works for another sender, so it takes no message from this turn.")
        ctx.send(child, text)
        return f"Sent. {WILL_COME}"

    @tool(read_only=True)
    async def wait_for_children(ctx: ToolContext, children: list[str] | None = None) -> object:
        """Wait until background children have ended. Use it only if you cannot go on without their answers.

        Args:
            children: Their ids. By default, all.
        """
        state = scope_of(ctx).state
        if unknown := set(children or ()).difference(state.child_ids):
            raise ToolError(f"You have no child {min(unknown)!r:.80}. Call list_children.")
        ids = tuple(children or (child.id for child in state.background_children))
        return ChildrenAwaited(call_id=ctx.call_id, children=ids) if ids else _NO_CHILDREN

    @tool(read_only=True)
    async def stop_child(ctx: ToolContext, child: str) -> str:
        """Stop a background child. It gives no answer.

        Args:
            child: Its id.
        """
        _background_child(ctx, child)

        def stop(tx: Transaction) -> None:
            tx.add(*(ChildStopped(child=child) for one in tx.state.background_children if one.id == child))

        scope_of(ctx).changes.append(stop)
        return "It is stopped."

    return [list_children, message_child, wait_for_children, stop_child]


_NO_CHILDREN = "No child of yours is at work. Each that has ended gives its answer as a message."


def _doing(child: ChildState) -> str:
    if child.waits:
        return f"waiting for {', '.join(sorted({f'the {x.kind} of {x.tool}' for x in child.waits.values()}))}"
    return "waiting for room to begin" if child.needs_room else child.status


def _background_child(ctx: ToolContext, id: str) -> ChildState:
    if (child := scope_of(ctx).state.children.get(id)) is None or not child.is_in_background:
        raise ToolError(f"You have no child {id!r:.80} that is at work. Call list_children.")
    return child
