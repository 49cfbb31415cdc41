"""The table `spending`: how its rows are added to and summed, and what the migration fills it with.

Each worker on PostgreSQL adds to rows of its own, so that no row is a queue. What has an account is counted twice,
with the account and without it, so that a sum which is not by account reads no row for each account.
"""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ...core import codec, spending
from ...core import events as e
from ...core.errors import CorruptLog, UnsupportedVersion
from ...core.messages import Usage
from ...core.records import Spending
from ..keys import digest_of, escape, unescape

_NO_ACCOUNT, _ALL_ACCOUNTS, _ONE_ACCOUNT = range(3)
_NAMES = ("account", "agent", "model", "copied_from")
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")
_SUMS = (*_TOKENS, "cost", "estimated", "requests")
_LARGEST = 2**53
_tokens_of = attrgetter(*_TOKENS)

COLUMNS = ("level", "day", "key", "writer", *_NAMES, *_SUMS)
ADD = f"""ON CONFLICT (level, day, key, writer) DO UPDATE SET
    {", ".join(f"{x} = coalesce(s.{x} + excluded.{x}, s.{x}, excluded.{x})" for x in _SUMS)}"""
"""What follows `INSERT INTO spending AS s` and its rows."""
SUMMED = f"{', '.join(COLUMNS[: -len(_SUMS)])}, {', '.join(f'sum({x})' for x in _SUMS)}"
"""The columns of rows that are grouped by the first eight."""


def rows_of(spent: Iterable[Spending], writer: str = "") -> Iterator[tuple[object, ...]]:
    """In the order of `COLUMNS`."""
    for one in spent:
        usage = one.usage
        sums = (*[min(x, _LARGEST) for x in _tokens_of(usage)], usage.cost, int(usage.estimated), one.requests)
        levels = [(_NO_ACCOUNT, None)] if one.account is None else [(_ALL_ACCOUNTS, None), (_ONE_ACCOUNT, one.account)]
        for level, account in levels:
            key, names = _key_and_names(account, one.agent, one.model, one.copied_from)
            yield level, str(one.day), key, writer, *names, *sums


@functools.lru_cache(256)
def _key_and_names(*given: str | None) -> tuple[str, list[str | None]]:
    names = [name and escape(name) for name in given]
    return digest_of(*map(repr, names)), names


def statement(by: Collection[spending.Grouping]) -> str:
    """It takes the days `$since` and `$until`."""
    groups = [name for name in ("day", *_NAMES) if name in by]
    columns = [name if name in by else "NULL" for name in ("day", *_NAMES)] + [f"sum({x})" for x in _SUMS]
    return f"""SELECT {", ".join(columns)} FROM {{t}}spending
        WHERE level IN ({_NO_ACCOUNT}, {_ONE_ACCOUNT if "account" in by else _ALL_ACCOUNTS})
        AND day >= $since AND day < $until {"GROUP BY " * bool(groups)}{", ".join(groups)}"""


def read_row(row: Sequence[Any]) -> Spending:
    day, names, (*tokens, cost, estimated, requests) = row[0], row[1 : -len(_SUMS)], row[-len(_SUMS) :]
    fields: dict[str, Any] = {name: text and unescape(text) for name, text in zip(_NAMES, names, strict=True)}
    counts: dict[str, Any] = {name: int(float(count)) for name, count in zip(_TOKENS, tokens, strict=True)}
    usage = Usage(**counts, cost=None if cost is None else float(cost), estimated=float(estimated) > 0)
    return Spending(day=day and date.fromisoformat(day), **fields, usage=usage, requests=int(float(requests)))


# From the logs

_TYPES = (*sorted(spending.EVENTS), "session_created", "snapshot", "agent_changed")
RECORDS = f"""SELECT seq, {{body}} FROM {{t}}events
    WHERE {" OR ".join(f"substr(body, 1, 60) LIKE '%{kind}%'" for kind in _TYPES)} ORDER BY log, seq"""
"""What `in_records` needs of all logs."""


def in_records(records: Iterable[Sequence[Any]], account: str | None = None, agent: str = "") -> Iterator[Spending]:
    """What was spent in logs, from each record's seq and bytes. What no reply names goes to the last reply's model."""
    model = ""
    for seq, record in records:
        with suppress(CorruptLog, UnsupportedVersion):
            event = codec.decode_event(record, "", seq)
            if isinstance(event, e.SessionCreated):
                account, agent, model = event.account, event.agent, ""
            elif isinstance(event, e.Snapshot) and event.first == seq:  # it stands for all that was vacuumed
                account, agent, model = event.created.account, event.created.agent, ""
                if not event.child_ids:  # else its usage includes theirs, which their own logs give
                    ending = e.TurnEnded(status="done", time=event.updated, usage=event.usage)
                    for spent in spending.caused_by(ending, account, agent, model):
                        yield replace(spent, requests=event.model_requests)
            elif isinstance(event, e.AgentChanged):
                agent = event.agent
            elif event.type in spending.EVENTS:
                for spent in spending.caused_by(event, account, agent, model):
                    model = spent.model or ""
                    yield spent
