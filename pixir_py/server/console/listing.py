"""The stream that every tab has: a page of sessions, their counts and the inbox, each sent again when it changes."""

import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from ... import InputTooLarge, InvalidInput, Outgoing, Runtime, SessionInfo, SessionNotFound, Wait
from ...aio import conversation
from ..access import Access, place_at
from ..responses import Json, WriteJson, json_without, until_one_ends
from ..routing import Body
from . import forms, lookups

PAGE = 50
_IDS_SEARCHED = 5_000
_COUNTED = 10_000
"""For a caller that sees only some sessions, which must be counted one by one."""
_MATCHES_COUNTED = 200


class Filters(Body):
    """Which sessions to list. `before` and `tie` are a page's `next`, and `before` alone is any time."""

    status: str | None = None
    agent: str | None = None
    search: str = ""
    rating: Literal["up", "down"] | None = None
    before: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    tie: Annotated[str, Meta(pattern=r"^[0-9A-Za-z_-]{0,64}$")] = ""


class Listing:
    """One page of sessions. The results of a search, or of a filter by rating, each have an excerpt."""

    def __init__(self, access: Access, filters: Filters) -> None:
        self._access, self._filters, self._words = access, filters, filters.search.strip()
        self._excerpts: dict[str, tuple[int, Json | None]] = {}
        """By a log's id: its seq when it was looked through, and what was found."""

    async def look(self) -> Json:
        found = [x for x in await _matching(self._access, self._filters, PAGE + 1) if x.id != self._words]
        rows = [
            {**await forms.row(self._access.runtime, info), "excerpt": await self._excerpt(info)}
            for info in [*await self.named(), *found[:PAGE]]
        ]
        place = {"before": found[PAGE - 1].updated, "tie": found[PAGE - 1].log} if len(found) > PAGE else None
        return {"type": "sessions", "rows": rows, "next": place}

    async def named(self) -> list[SessionInfo]:
        """The session whose whole id is searched for, if any. It heads the first page."""
        with suppress(SessionNotFound, InvalidInput, InputTooLarge):
            return [await self._access.info(self._words)] if self._words and not self._filters.tie else []
        return []

    async def _excerpt(self, info: SessionInfo) -> Json | None:
        runtime, (seq, found) = self._access.runtime, self._excerpts.get(info.log, (None, None))
        if self._words and seq is None:
            found = await lookups.excerpt(runtime, info, self._words)
        elif not self._words and (rating := self._filters.rating) and seq != info.seq:
            found = await lookups.rated(runtime, info, rating, shows_notes=self._access.caller.everything)
        else:
            return found
        self._excerpts[info.log] = info.seq, found
        return found


async def _matching(access: Access, filters: Filters, limit: int) -> list[SessionInfo]:
    """The most recently active first. A search matches a conversation's words, or a part of a recent session's id."""
    place = None if filters.before is None else place_at(filters.before, filters.tie)
    words = filters.search.strip()
    wanted = {"order": "updated", "status": filters.status, "agent": filters.agent, "rating": filters.rating}
    found = await access.list_sessions(limit, place, search=words, **wanted)
    if not words:
        return found
    found += [x for x in await access.list_sessions(_IDS_SEARCHED, place, **wanted) if words.lower() in x.id.lower()]
    return sorted({info.id: info for info in found}.values(), key=lambda info: (info.updated, info.log), reverse=True)


async def counts(access: Access, search: str = "", rating: Literal["up", "down"] | None = None) -> Json:
    """Of the sessions that match the search and the rating. `at_least` says that there are more than were counted."""
    if access.sees_all and not (search or rating):
        counted, at_least = await conversation.count_sessions(access.runtime), False
    else:
        most = _MATCHES_COUNTED if search or rating else _COUNTED
        infos = await _matching(access, Filters(search=search, rating=rating), most + 1)
        counted, at_least = Counter((x.agent, x.status) for x in infos[:most]), len(infos) > most
    rows = [{"agent": agent, "status": status, "count": count} for (agent, status), count in sorted(counted.items())]
    return {"type": "counts", "rows": rows, "at_least": at_least}


# The stream, the inbox and what is undelivered

INBOX = 100
_OWED_SHOWN = 10
_LATE_SECONDS = 10.0
_LEAST_REST_SECONDS = 0.1
_RECHECK_SECONDS = 2.0
_MOST_SECONDS = 30.0


async def stream(access: Access, filters: Filters, write: WriteJson) -> None:
    pages = {"undelivered": access.caller.may_operate, "spending": access.may_see_spending}
    await write({"type": "caller", "name": access.caller.name, "agents": access.agents(), "pages": pages})
    sessions = Listing(access, filters)
    for info in await sessions.named():  # It need not wait for the search by words.
        await write({"type": "sessions", "rows": [await forms.row(access.runtime, info)], "next": None})
    count = partial(counts, access, filters.search.strip(), filters.rating)
    looks = sessions.look, partial(_inbox, access), count, partial(_undelivered, access)
    await until_one_ends(*(partial(_keep_current, access.runtime, look, write) for look in looks))


async def _inbox(access: Access) -> Json:
    """The waits that the caller may end, oldest first. Those meant for a person come before the likes of webhooks."""
    found = await access.waits()
    shown, roots = sorted(found, key=lambda wait: not _is_for_person(wait))[:INBOX], {}
    for id in {wait.session_id for wait in shown}:
        with suppress(SessionNotFound):
            roots[id] = await forms.row(access.runtime, await access.root(id))
    waits = [{**forms.wait(x, True), "root": roots[x.session_id]} for x in shown if x.session_id in roots]
    count = sum(map(_is_for_person, found))
    return {"type": "inbox", "waits": waits, "count": count, "other_count": len(found) - count}


def _is_for_person(wait: Wait) -> bool:
    return wait.kind == "review" or forms.is_question(wait)


async def _undelivered(access: Access) -> Json:
    """What is owed by the sessions whose posting has failed or is late. Any other message is only on its way."""
    by_session: dict[str, list[Outgoing]] = {}
    for message in await access.undelivered():
        by_session.setdefault(message.session_id, []).append(message)
    late = time.time() - _LATE_SECONDS
    stuck = [owed for owed in by_session.values() if owed[0].attempts or owed[0].created < late]
    sessions = []
    for owed in stuck[:PAGE]:
        if info := await access.find(owed[0].session_id):
            messages = [json_without(message, "metadata", "wait") for message in owed[:_OWED_SHOWN]]
            sessions.append({"session": await forms.row(access.runtime, info), "messages": messages})
    return {"type": "undelivered", "sessions": sessions, "count": sum(map(len, stuck))}


async def _keep_current(runtime: Runtime, look: Callable[[], Awaitable[Json]], write: WriteJson) -> None:
    """Write what `look` gives whenever that changes. It is called again when this worker stores an event.

    Deletions, and other workers' writes and deaths, give no event here, so it is also called after a while.
    Both pauses grow with the cost of a look, so that a tab is a small load on a large or a busy store.
    """
    shown, costs = None, deque([0.0], maxlen=3)
    while True:
        async with conversation.subscribe(runtime) as events:
            began = anyio.current_time()
            message = await look()
            costs.append((ended := anyio.current_time()) - began)
            cost = min(costs)  # A look that had to wait for another was slow, and not costly.
            if message != shown:
                await write(shown := message)
            with anyio.move_on_after(min(max(_RECHECK_SECONDS, 40 * cost), _MOST_SECONDS)):
                async for event in events:
                    if event.seq or event.type == "events_dropped":
                        break
        rest = min(max(_LEAST_REST_SECONDS, 10 * cost), _MOST_SECONDS)
        await anyio.sleep_until(ended + rest)
