"""The routes for running a service: requests, ratings, spending, and messages that are still to be posted."""

from typing import Any, Literal

from attrs import asdict

from .. import Session
from ..aio import conversation
from .access import Access
from .responses import Json, Refused
from .routing import Body, route


@route("GET", "/sessions/{id}/requests")
async def requests(access: Access, id: str, *, turn: int | None = None) -> list[Json]:
    """Each request of a turn, by default of the last that asked a model, as the provider got it."""
    return [request.to_json() for request in await access.requests(id, turn)]


class NewRating(Body):
    """A turn's rating, and why."""

    turn: int
    rating: Literal["up", "down"]
    note: str | None = None


@route("POST", "/sessions/{id}/ratings")
async def rate(access: Access, body: NewRating, id: str) -> Json:
    """Rate a turn, in place of any earlier rating."""
    session = await access.session_to_change(id)
    await conversation.rate(session, body.turn, body.rating, note=body.note, by=access.caller.name)
    return {"turn": body.turn, "rating": body.rating}


@route("GET", "/spending")
async def spending(
    access: Access, *, by: str = "day", since: str | None = None, until: str | None = None
) -> list[Json]:
    """What was spent, from the day `since` up to but without `until`, by some of `day,account,agent,model`.

    A caller who does not see every session gets that of its own `account`.
    """
    if not access.may_see_spending:
        raise Refused("forbidden", "You may not see what was spent.")
    asked: list[Any] = by.split(",") if by else []
    grouping: list[Any] = asked if access.sees_all else [*asked, "account"]
    rows = await conversation.spending(access.runtime, by=grouping, since=since, until=until)
    return [row.to_json(asked) for row in rows if access.sees_all or row.account == access.caller.account]


def _check_may_operate(access: Access) -> None:
    if not access.caller.may_operate:
        raise Refused("forbidden", "You may not see, retry or give up undelivered messages.")


async def _session_to_operate(access: Access, id: str) -> Session:
    session = await access.session(id)
    _check_may_operate(access)
    return session


@route("GET", "/undelivered")
async def undelivered(access: Access, *, session_id: str | None = None) -> list[Json]:
    """The messages that no outbox has taken yet, oldest first: of one session, or of all that the caller sees."""
    _check_may_operate(access)
    return [asdict(message) for message in await access.undelivered(session_id)]


@route("POST", "/sessions/{id}/undelivered/retry")
async def retry_delivery(access: Access, id: str) -> Json:
    """Have the session's messages posted now. `retried` is false if it owes none."""
    return {"retried": await conversation.retry_delivery(await _session_to_operate(access, id))}


@route("DELETE", "/sessions/{id}/undelivered/{key}")
async def give_up_delivery(access: Access, id: str, key: str) -> Json:
    """Drop one message. `given_up` is false if it is not owed."""
    return {"given_up": await conversation.give_up_delivery(await _session_to_operate(access, id), key)}
