"""Cron lines: when one next falls due."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from .errors import InvalidInput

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
