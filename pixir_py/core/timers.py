"""Setting, cancelling and firing timers. Each function that takes a `Transaction` adds events to it."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from msgspec.structs import replace

from . import events as e
from . import inputs, validate
from .errors import InvalidInput
from .options import Limits
from .records import Timer
from .transaction import Transaction

_LAST_DATE = 253_370_764_800  # the year 9999, where datetimes end
NO_WORKER = "timer"
"""The `worker` of a timer's queued prompt. Any worker that has the agent may run such a prompt."""


def new_timer(
    name: str,
    prompt: str,
    *,
    at: datetime | float | None,
    after: timedelta | float | None,
    cron: str | None,
    tz: str,
    now: float,
    limits: Limits,
) -> e.TimerSet:
    """A checked timer, or `InvalidInput`."""
    name = validate.text(name, "timer's name", limits.id_chars, "id_chars")
    prompt = validate.text(prompt, "timer's prompt", limits.timer_chars, "timer_chars")
    time_zone(validate.text(tz, "time zone", limits.id_chars, "id_chars"))
    if tz.lower() == "localtime":  # some systems have a zone file of this name
        raise InvalidInput('The time zone "localtime" differs between workers. Use a name such as "Europe/Paris".')
    if sum(one is not None for one in (at, after, cron)) != 1:
        raise InvalidInput("Give a timer exactly one of at, after and cron.")
    if cron is not None:
        due = next(ticks_after(validate.text(cron, "cron line", limits.id_chars, "id_chars"), tz, now), None)
        if due is None:
            raise InvalidInput(f"The cron line {cron!r} names no time that will ever come.")
    elif isinstance(at, datetime):
        if at.utcoffset() is None:
            raise InvalidInput(f"The datetime {at} has no time zone, so it names no one moment. Give it a tzinfo.")
        due = at.timestamp()
    else:
        seconds = after.total_seconds() if isinstance(after, timedelta) else at if after is None else after
        label, other = ("at", "an aware datetime") if after is None else ("after", "a timedelta")
        validate.kind(seconds, label, isinstance(seconds, int | float), f"a number of seconds or {other}")
        assert seconds is not None
        validate.number(seconds := min(seconds, _LAST_DATE), label, least=0)
        due = seconds + (0 if after is None else now)
    if due >= _LAST_DATE:
        raise InvalidInput("A timer must be due before the year 9999. Times are in seconds, not milliseconds.")
    return e.TimerSet(name=name, prompt=prompt, due=float(due), cron=cron, tz=tz)


def set_timer(tx: Transaction, timer: e.TimerSet, limit: int) -> Timer:
    """Set a timer in place of any of its name. One that is set again unchanged, as at every start-up, is left alone."""
    old, fired = tx.state.timers.get(timer.name), tx.state.fired_timers.get(timer.name)
    waiting = [(x.prompt, x.options) for x in tx.state.queue if fired and x.input_id == fired.tick]
    if fired and fired.due == timer.due and not timer.cron and waiting in ([], [(timer.prompt, timer.options)]):
        return tx.state.timer(replace(timer, tick=fired.tick))
    if old is None and len(tx.state.timers) >= limit:
        raise InvalidInput(f"The session has {limit:,} timers, which is the limit (Limits.timers). Cancel one first.")
    if not (old and _settings(old) == _settings(timer)):
        _withdraw_tick(tx, timer.name)
        tx.add(timer)
    return tx.state.timer(tx.state.timers[timer.name])


def _settings(timer: e.TimerSet) -> tuple[object, ...]:
    return timer.prompt, timer.cron or timer.due, timer.tz, timer.options, timer.by_model


def cancel(tx: Transaction, name: str) -> bool:
    """Remove a timer, and its prompt if that is still queued. Returns whether there was either."""
    if found := _withdraw_tick(tx, name) or name in tx.state.timers:
        tx.add(e.TimerCancelled(name=name))
    return found


def withdraw_ticks(tx: Transaction) -> None:
    """Withdraw the queued prompts of all timers, which an interrupt would spare."""
    for queued in tx.state.queue:
        if queued.source == "timer":
            inputs.withdraw(tx, queued.input_id)


def _withdraw_tick(tx: Transaction, name: str) -> bool:
    timer = tx.state.timers.get(name) or tx.state.fired_timers.get(name)
    return bool(timer and timer.tick and inputs.withdraw(tx, timer.tick))


def fire(tx: Transaction, queue_limit: int) -> list[str]:
    """Queue each due timer's prompt, as far as there is room. Returns the `input_id` of any turn that started."""
    started = []
    for timer in sorted(tx.state.timers.values(), key=lambda timer: timer.due):
        full = bool(tx.state.turn or tx.state.queue) and len(inputs.pending_inputs(tx.state)) >= queue_limit
        if timer.due > tx.now or full or tx.state.is_held_back(timer):
            continue
        input_id = os.urandom(6).hex()
        tx.add(e.TimerFired(name=timer.name, input_id=input_id, due=_next_tick(timer, tx.now)))
        prompt = e.TurnQueued(
            prompt=timer.prompt, input_id=input_id, worker=NO_WORKER, options=timer.options, source="timer"
        )
        if inputs.send(tx, prompt, "queue", queue_limit + 1).status == "started":
            started.append(input_id)
    return started


def skip_missed_ticks(tx: Transaction) -> None:
    """When a timer's last prompt leaves the queue, the ticks that passed while it waited there are dropped."""
    for timer in tx.state.timers.values():
        if timer.due <= tx.now and tx.before.is_held_back(timer) and not tx.state.is_held_back(timer):
            tx.add(e.TimerFired(name=timer.name, due=_next_tick(timer, tx.now)))


def _next_tick(timer: e.TimerSet, now: float) -> float | None:
    return next(ticks_after(timer.cron, timer.tz, now), None) if timer.cron else None


# Cron lines


_NICKNAMES = {  # those of crontab(5), but for @reboot, which names no time
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def ticks_after(line: str, zone: str, moment: float) -> Iterator[float]:
    """The times after `moment` that the line names in that time zone. Raises `InvalidInput` for a bad line or zone."""
    from cronsim import CronSim, CronSimError

    start = datetime.fromtimestamp(moment, time_zone(zone))
    try:
        ticks = CronSim(_NICKNAMES.get(line.strip().lower(), line), start)
    except (CronSimError, ValueError) as error:
        example = '"30 9 * * MON-FRI" (minute, hour, day, month, weekday), or "@daily"'
        raise InvalidInput(f"The cron line {line!r:.100} cannot be read: {error}. An example is {example}.") from None
    # In the hour that repeats when clocks go back, cronsim may name a tick of the first pass, which is over.
    return (time for tick in ticks if (time := tick.timestamp()) > moment)


def time_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name in ("UTC", "utc") else ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise InvalidInput(f'There is no time zone {name!r:.100}. Use a name such as "Europe/Paris".') from None
