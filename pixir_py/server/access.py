"""Who is calling, and what they may do."""

import hmac
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import field, frozen
from starlette.requests import HTTPConnection

from .. import InvalidOption, SessionInfo


@frozen(kw_only=True)
class Caller:
    """What an application's own check says of a request."""

    name: str | None = None
    """Recorded with their decisions."""
    metadata: Mapping[str, Any] = field(factory=dict)
    """They see only sessions with these values, and the sessions that they make get them."""
    may_see: Callable[[SessionInfo], bool] = lambda session: True
    """A further condition."""
    may_review: bool | Callable[[SessionInfo], bool] = False
    context: Any = None
    """For the tools of the turns that they send or resume."""
    namespace: str | None = None
    """For the memories of the sessions that they make."""

    def _sees(self, session: SessionInfo) -> bool:
        own = session.metadata
        same = all(key in own and (own[key], type(own[key])) == (x, type(x)) for key, x in self.metadata.items())
        return same and self.may_see(session)

    def _reviews(self, session: SessionInfo) -> bool:
        return self._sees(session) and (self.may_review(session) if callable(self.may_review) else self.may_review)


Authenticate = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]


def bearer(token: str) -> Authenticate:
    """Whoever has this token may do everything. A browser's WebSocket sends it as the subprotocol `bearer.TOKEN`."""
    if not token.strip():
        raise InvalidOption("The token is empty. Give one, or unset PIXIR_TOKEN to have one made.")

    def check(connection: HTTPConnection) -> Caller | None:
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        offered = [given.strip()] if scheme.lower() == "bearer" else []
        offered += [
            x.removeprefix("bearer.") for x in connection.scope.get("subprotocols", ()) if x.startswith("bearer.")
        ]
        known = any(hmac.compare_digest(one.encode(), token.strip().encode()) for one in offered)
        return Caller(name="token", may_review=True) if known else None

    return check


def is_foreign(connection: HTTPConnection, allowed: Collection[str]) -> bool:
    """Another site's page sent it. That matters most where the check goes by a cookie."""
    origin = connection.headers.get("origin")
    if origin is None:
        return connection.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    try:
        return origin not in allowed and urlsplit(origin).netloc.lower() != connection.headers.get("host", "").lower()
    except ValueError:
        return True
