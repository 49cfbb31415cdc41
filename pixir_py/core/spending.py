"""What events add to a store's spending, and how its rows are summed."""

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from typing import Any, Literal, get_args

from attrs import evolve

from .events import DurableEvent
from .messages import NO_USAGE
from .records import Spending

Grouping = Literal["day", "account", "agent", "model", "copied_from"]
EVERY_GROUPING: tuple[Grouping, ...] = get_args(Grouping)

EVENTS = {
    "assistant_message",
    "compacted",
    "compaction_abandoned",
    "request_failed",
    "request_overflowed",
    "turn_claimed",
    "turn_ended",
}
"""The events whose `usage` is their session's own. A child's report and a snapshot only repeat what was counted."""


def caused_by(event: DurableEvent, account: str | None, agent: str, model: str) -> list[Spending]:
    """For one of `EVENTS`. Requests are counted as a budget counts them."""
    usage, is_reply = getattr(event, "usage", NO_USAGE), event.type == "assistant_message" and event.by_model
    if not is_reply and usage == NO_USAGE:
        return []
    day, model = datetime.fromtimestamp(event.time, UTC).date(), getattr(event, "origin", "").partition(" ")[2] or model
    requests = int(is_reply or event.type == "turn_ended")
    return [Spending(day=day, account=account, agent=agent, model=model, usage=usage, requests=requests)]


def sum_spending(
    rows: Iterable[Spending], by: Collection[Grouping], since: date | None = None, until: date | None = None
) -> list[Spending]:
    """The sums of the rows from the day `since` to the day before `until`, grouped and sorted by these fields."""
    sums: dict[tuple[Any, ...], Spending] = {}
    for row in rows:
        if not (row.day and ((since and row.day < since) or (until and row.day >= until))):
            group = {name: getattr(row, name) for name in by}
            old = sums.get(key := tuple(group.values())) or Spending(**group)
            sums[key] = evolve(old, usage=old.usage + row.usage, requests=old.requests + row.requests)
    return [sums[key] for key in sorted(sums, key=lambda key: [str(value or "") for value in key])]
