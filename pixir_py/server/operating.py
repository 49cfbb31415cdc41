"""The routes for running a service: requests, ratings, spending, and messages that are still to be posted."""

from typing import Any, Literal

from attrs import asdict

from .. import Session
from ..aio import conversation
from .access import Access
from .responses import Refused
from .routing import Body, Json, route


class OfTurn(Body):
    """A turn, by default the last that asked a model."""

    turn: int | None = None


@route("GET", "/sessions/{id}/requests")
async def requests(access: Access, body: OfTurn, id: str) -> list[Json]:
    """Each request of a turn, as the provider got it."""
    return [request.to_json() for request in await access.requests(id, body.turn)]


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


class Period(Body):
    """Some of `day`, `account`, `agent` and `model`, with commas; the first day, and the first that is left out."""

    by: str = "day"
    since: str | None = None
    until: str | None = None


@route("GET", "/spending")
async def spending(access: Access, body: Period) -> list[Json]:
    """What was spent. A caller who does not see every session gets that of its own `account`."""
    if not access.may_see_spending:
        raise Refused("forbidden", "You may not see what was spent.")
    by: list[Any] = body.by.split(",") if body.by else []
    rows = await conversation.spending(
        access.runtime, by=by if access.sees_all else [*by, "account"], since=body.since, until=body.until
    )
    return [row.to_json(by) for row in rows if access.sees_all or row.account == access.caller.account]


def _check_may_operate(access: Access) -> None:
    if not access.caller.may_operate:
        raise Refused("forbidden", "You may not see, retry or give up undelivered messages.")


async def _session_to_operate(access: Access, id: str) -> Session:
    session = await access.session(id)
    _check_may_operate(access)
    return session


class Owing(Body):
    """One session, or by default all that the caller sees."""

    session_id: str | None = None


@route("GET", "/undelivered")
async def undelivered(access: Access, body: Owing) -> list[Json]:
    """The messages that no outbox has taken yet, oldest first."""
    _check_may_operate(access)
    return [asdict(message) for message in await access.undelivered(body.session_id)]


@route("POST", "/sessions/{id}/undelivered/retry")
async def retry_delivery(access: Access, body: Body, id: str) -> Json:
    """Have the session's messages posted now. `retried` is false if it owes none."""
    return {"retried": await conversation.retry_delivery(await _session_to_operate(access, id))}


@route("DELETE", "/sessions/{id}/undelivered/{key}")
async def give_up_delivery(access: Access, body: Body, id: str, key: str) -> Json:
    """Drop one message. `given_up` is false if it is not owed."""
    return {"given_up": await conversation.give_up_delivery(await _session_to_operate(access, id), key)}
