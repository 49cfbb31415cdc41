"""What events add to a store's spending, how its rows are summed, and a model's price."""

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from typing import Any, Literal, get_args

from attrs import field, frozen
from msgspec.structs import replace

from .events import DurableEvent
from .messages import NO_USAGE, Usage
from .records import Spending
from .validate import at_least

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
            sums[key] = replace(old, usage=old.usage + row.usage, requests=old.requests + row.requests)
    return [sums[key] for key in sorted(sums, key=lambda key: [str(value or "") for value in key])]


# Cost, for providers that do not report it


@frozen(kw_only=True)
class Price:
    """A model's price for a million tokens. `cached` and `cache_write` default to the price of `input`."""

    input: float = field(validator=at_least(0))
    output: float = field(validator=at_least(0))
    cached: float | None = field(default=None, validator=at_least(0, optional=True))
    cache_write: float | None = field(default=None, validator=at_least(0, optional=True))

    def _add_cost(self, usage: Usage) -> Usage:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        for count, price in (usage.cached_tokens, self.cached), (usage.cache_write_tokens, self.cache_write):
            cost += 0 if price is None else count * (price - self.input)
        return replace(usage, cost=cost / 1_000_000)
