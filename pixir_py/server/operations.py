"""What a client can ask for, over HTTP and WebSocket alike. A body's fields are all that a client can choose."""

import contextlib
from typing import Annotated, Any, Literal

from attrs import asdict
from msgspec import Meta, Struct

from .. import PixirError, Runtime, Session, SessionBusy, SessionExists, SessionInfo, SessionNotFound, aio, conversation
from .access import Caller

Answer = tuple[int, Any]

_PAGE = 200


class Forbidden(PixirError):
    code = "forbidden"


class Nothing(Struct, forbid_unknown_fields=True):
    pass


class NewSession(Nothing):
    id: str | None = None
    agent: str | None = None
    metadata: dict[str, Any] | None = None


class Listing(Nothing):
    status: str | None = None
    agent: str | None = None
    search: str | None = None
    before: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class NewTurn(Nothing):
    prompt: str
    if_busy: Literal["reject", "queue", "steer", "interrupt"] = "reject"
    request_id: str | None = None


class Interruption(Nothing):
    turn: int | None = None
    clear_queue: bool = True


class NewFork(Nothing):
    at: int | None = None


class Decision(Nothing):
    approve: bool
    note: str | None = None


def _summary(info: SessionInfo) -> dict[str, Any]:
    return asdict(info, filter=lambda field, _: field.name not in ("log", "worker", "base", "workspace", "namespace"))


class Operations:
    """For one caller. A session that they may not see is, to them, one that is not there."""

    def __init__(self, runtime: Runtime, caller: Caller) -> None:
        self.runtime, self.caller = runtime, caller
        self.api: Any = aio.conversation if aio.is_bridged(runtime) else conversation

    async def visible(self, id: str) -> SessionInfo:
        info: SessionInfo = await self.api.get(self.runtime, id)
        if not self.caller._sees(info):
            raise SessionNotFound._of(id)
        return info

    async def session(self, id: str) -> Session:
        return Session(self.runtime, (await self.visible(id)).id)

    async def create(self, body: NewSession) -> Answer:
        """Get or create a session."""
        metadata = {**(body.metadata or {}), **self.caller.metadata}
        session = await self.api.start(
            self.runtime, id=body.id, create=True, agent=body.agent, metadata=metadata, namespace=self.caller.namespace
        )
        try:
            return 200, _summary(await self.visible(session.id))
        except SessionNotFound:
            raise SessionExists(f"The id {session.id!r} is taken. Use another.") from None

    async def list_sessions(self, body: Listing) -> Answer:
        """List sessions, newest first. `before` is the id of the previous page's last."""
        before = None if body.before is None else await self.visible(body.before)
        found: list[SessionInfo] = []
        query = {"status": body.status, "agent": body.agent, "search": body.search, "metadata": self.caller.metadata}
        while len(found) < body.limit:
            page = await self.api.list_sessions(self.runtime, **query, before=before, limit=min(body.limit, _PAGE))
            found += filter(self.caller._sees, page)
            if len(page) < min(body.limit, _PAGE):
                break
            before = page[-1]
        return 200, [_summary(info) for info in found[: body.limit]]

    async def get(self, body: Nothing, id: str) -> Answer:
        """A session's summary."""
        return 200, _summary(await self.visible(id))

    async def delete(self, body: Nothing, id: str) -> Answer:
        """Interrupt a session and remove it for good."""
        await self.api.delete(await self.session(id))
        return 204, None

    async def history(self, body: Nothing, id: str) -> Answer:
        """A session's messages."""
        messages = await self.api.history(await self.session(id))
        return 200, [asdict(m, filter=lambda field, _: field.name not in ("opaque", "origin")) for m in messages]

    async def send(self, body: NewTurn, id: str) -> Answer:
        """Send a prompt: 202 with a receipt, or 409 when the session is busy."""
        options = {"if_busy": body.if_busy, "request_id": body.request_id, "context": self.caller.context}
        receipt = await self.api.send(await self.session(id), body.prompt, **options)
        if receipt.status == "busy":
            raise SessionBusy(f'Session {id!r} has an open turn. Wait for it, or send with "if_busy": "queue".')
        return 202, asdict(receipt)

    async def interrupt(self, body: Interruption, id: str) -> Answer:
        """End the open turn."""
        return 200, {
            "interrupted": await self.api.interrupt(
                await self.session(id), turn=body.turn, clear_queue=body.clear_queue
            )
        }

    async def resume(self, body: Nothing, id: str) -> Answer:
        """Take up a hibernated or orphaned turn."""
        return 202, {"turn": await self.api.resume(await self.session(id), context=self.caller.context)}

    async def fork(self, body: NewFork, id: str) -> Answer:
        """Make a session with the history up to a seq."""
        fork = await self.api.fork(await self.session(id), at=body.at)
        return 201, _summary(await self.api.get(self.runtime, fork.id))

    async def reviews(self, body: Nothing) -> Answer:
        """The pending reviews that the caller may decide."""
        pending, allowed = await self.api.pending_reviews(self.runtime), set()
        for id in {review.session_id for review in pending}:
            with contextlib.suppress(SessionNotFound):
                allowed |= {id} if self.caller._reviews(await self.visible(id)) else set()
        return 200, [asdict(review) for review in pending if review.session_id in allowed]

    async def decide(self, body: Decision, id: str, review_id: str) -> Answer:
        """Approve or deny a tool call."""
        if not self.caller._reviews(await self.visible(id)):
            raise Forbidden("You may not decide this session's reviews.")
        decision = {"approve": body.approve, "note": body.note, "by": self.caller.name, "context": self.caller.context}
        await self.api.decide(Session(self.runtime, id), review_id, **decision)
        return 200, {"review_id": review_id, "approved": body.approve}


ROUTES: list[tuple[str, str, str, type[Struct]]] = [
    ("POST", "/sessions", "create", NewSession),
    ("GET", "/sessions", "list_sessions", Listing),
    ("GET", "/sessions/{id}", "get", Nothing),
    ("DELETE", "/sessions/{id}", "delete", Nothing),
    ("GET", "/sessions/{id}/history", "history", Nothing),
    ("POST", "/sessions/{id}/turns", "send", NewTurn),
    ("POST", "/sessions/{id}/interrupt", "interrupt", Interruption),
    ("POST", "/sessions/{id}/resume", "resume", Nothing),
    ("POST", "/sessions/{id}/fork", "fork", NewFork),
    ("GET", "/reviews", "reviews", Nothing),
    ("POST", "/sessions/{id}/reviews/{review_id}", "decide", Decision),
]
