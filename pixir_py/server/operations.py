"""What a client can ask for. To add a route, add a function here: `routing.route` does the rest.

`aio.conversation` works on asyncio and on trio, so these functions serve both kinds of server.
"""

import json
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from itertools import count
from typing import Annotated, Any, Literal

import anyio.to_thread
from attrs import asdict
from msgspec import Meta, structs
from starlette.responses import Response, StreamingResponse

from .. import (
    File,
    Image,
    InputTooLarge,
    InvalidInput,
    Receipt,
    Session,
    SessionBusy,
    SessionInfo,
    SessionNotFound,
    ToolCall,
    UnknownWait,
    call,
)
from ..aio import conversation
from .access import Access, place_at
from .responses import HEADERS, Json, Refused, as_download, json_without
from .routing import Body, route
from .streams import NewestFirst

# Sessions


def _info_json(info: SessionInfo) -> Json:
    return json_without(info, "log", "worker", "base", "workspace", "namespace")


@route("GET", "/agents")
async def agents(access: Access) -> list[Json]:
    """The agents to offer for a new session, the default first."""
    return [{"name": name} for name in access.agents()]


class NewSession(Body):
    """The session to get or create. `title` and `state` are for a new one."""

    id: str | None = None
    agent: str | None = None
    metadata: dict[str, Any] | None = None
    title: str | None = None
    state: dict[str, Any] | None = None


@route("POST", "/sessions")
async def create(access: Access, body: NewSession) -> Json:
    """Get or create a session."""
    id = secrets.token_hex(10) if body.id is None else body.id
    info = await access.get_or_create(id, agent=body.agent, metadata=body.metadata, title=body.title, state=body.state)
    return _info_json(info)


@route("GET", "/sessions")
async def list_sessions(
    access: Access,
    *,
    status: str | None = None,
    agent: str | None = None,
    search: str | None = None,
    rating: Literal["up", "down"] | None = None,
    before: str | None = None,
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100,
    order: Literal["created", "updated"] = "created",
    before_created: Annotated[float, Meta(ge=0, le=1e12)] | None = None,
    before_updated: Annotated[float, Meta(ge=0, le=1e12)] | None = None,
) -> list[Json]:
    """List sessions, newest first. The three `before`s are the id, `created` and `updated` of the last page's last."""
    try:
        last = None if before is None else await access.info(before)
    except SessionNotFound:
        if (moment := before_created if order == "created" else before_updated) is None:
            raise
        last = place_at(moment)
    if last and before_updated is not None:  # That session may have moved to the top since.
        last = structs.replace(last, updated=before_updated)
    filters = {"status": status, "agent": agent, "search": search, "rating": rating}
    return [_info_json(info) for info in await access.list_sessions(limit, last, order=order, **filters)]


@route("GET", "/sessions/{id}")
async def get(access: Access, id: str) -> Json:
    """A session's info."""
    return _info_json(await access.info(id))


class Changes(Body):
    """A new title, another agent, or both."""

    title: str | None = None
    agent: str | None = None


@route("PATCH", "/sessions/{id}")
async def update(access: Access, body: Changes, id: str) -> Json:
    """Rename a session, or hand it to another agent."""
    session = await access.session_to_change(id)
    if body.agent is not None:
        access.check_agent(body.agent)
    await conversation.update(session, title=body.title, agent=body.agent)
    return _info_json(await conversation.get(access.runtime, id))


@route("DELETE", "/sessions/{id}", status=204, command=False)
async def delete(access: Access, id: str) -> None:
    """Interrupt a session and remove it for good, with its children."""
    await conversation.delete(await access.session_to_change(id))


@route("GET", "/sessions/{id}/history")
async def history(access: Access, id: str, *, base64: bool = True) -> list[Json]:
    """A session's messages. `base64` says whether images and files come with their data."""
    messages = await conversation.history(await access.session(id))
    left_out = ("opaque", "origin") if base64 else ("opaque", "origin", "base64")
    return [json_without(message, *left_out) for message in messages]


@route("GET", "/sessions/{id}/children")
async def children(access: Access, id: str) -> list[Json]:
    """The sessions that this one has delegated to, oldest first."""
    return [_info_json(info) for info in await conversation.children(await access.session(id))]


class NewFork(Body):
    """The seq to fork at, by default the last."""

    at: int | None = None


@route("POST", "/sessions/{id}/fork", status=201)
async def fork(access: Access, body: NewFork, id: str) -> Json:
    """Make a session with the history up to a seq."""
    session, fork_id = await access.session_to_change(id), secrets.token_hex(10)
    await conversation.fork(session, at=await access.seq_to_fork_at(session, body.at, fork_id), id=fork_id)
    return _info_json(await conversation.get(access.runtime, fork_id))


# A session's state. Whoever sees the session reads it, but tools trust it, so writing needs a right


@route("GET", "/sessions/{id}/state")
async def state(access: Access, id: str) -> Json:
    """A session's state."""
    return await conversation.state(await access.session(id))


class StateChange(Body):
    """The top-level keys to set, and those to remove. Other keys stay as they are."""

    set: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    remove: tuple[str, ...] = ()


@route("PATCH", "/sessions/{id}/state")
async def update_state(access: Access, body: StateChange, id: str) -> Json:
    """Change some keys of the newest state, and give the whole of it."""
    session = await access.session_to_change(id)
    access.check_state_keys([*body.set, *body.remove])

    def change(state: Json) -> None:
        for key in body.remove:
            state.pop(key, None)
        state.update(body.set)

    return await conversation.update_state(session, change)


# Images and files: taking them from a client, and giving them back in a form that no browser will run

_PIECE_CHARS = 256_000
_MOST_ATTACHMENTS = 40
_SANDBOXED = {"content-security-policy": "default-src 'none'; sandbox"}


class NewFile(Body):
    """A PDF, a text file or a picture. Which it is goes by its content."""

    base64: bytes
    name: str | None = None


class NewImage(NewFile):
    """A PNG, JPEG, GIF or WebP picture, which is scaled down if need be. An SVG is taken as a text file."""


async def images_and_files(uploads: Sequence[NewFile]) -> tuple[list[Image], list[File]]:
    """What the client sent, as `send` takes it. Scaling and finding an encoding are slow, so this uses a thread."""
    if len(uploads) > _MOST_ATTACHMENTS:
        raise InputTooLarge(f"A message may have up to {_MOST_ATTACHMENTS} images and files together.")
    made = await anyio.to_thread.run_sync(lambda: [*map(_attachment, uploads, count(1))]) if uploads else []
    return [x for x in made if isinstance(x, Image)], [x for x in made if isinstance(x, File)]


def _attachment(upload: NewFile, number: int) -> Image | File:
    label = repr(upload.name[:255]) if upload.name else f"Attachment {number}"
    if not upload.base64:
        raise InvalidInput(f"{label} is empty.")
    try:
        return File.from_upload(upload.base64, name=upload.name)
    except InvalidInput as error:
        raise type(error)(f"{label} cannot be attached. {error.message}") from None


def _find(holders: Iterable[Any], id: str) -> Image | File | None:
    """Among the attachments of messages and events, and of the messages and queued prompts inside events."""
    for holder in holders:
        own: tuple[Image | File, ...] = (*getattr(holder, "images", ()), *getattr(holder, "files", ()))
        inner = (*getattr(holder, "messages", ()), *getattr(holder, "queue", ()))
        if found := next((x for x in own if x.id == id and x.base64), None) or _find(inner, id):
            return found
    return None


@route("GET", "/sessions/{id}/attachments/{attachment_id}", command=False, media_type="*/*")
async def attachment(access: Access, id: str, attachment_id: str) -> Response:
    """The bytes of an image or a file of this session. A file comes as a download."""
    info, session = await access.info(id), Session(access.runtime, id)
    found = _find(await conversation.history(session), attachment_id)
    events = NewestFirst(session, info.first, info.seq)
    while not found and (event := await anext(events, None)):
        found = _find([event], attachment_id)
    if not found:
        raise Refused("not_found", f"Session {id!r} has no image or file {attachment_id!r:.80}.")
    headers = as_download(found.name) if isinstance(found, File) else HEADERS
    return Response(found.data, 200, headers | _SANDBOXED, found.media_type)


@route("GET", "/sessions/{id}/results/{call_id}", command=False, media_type="text/plain")
async def tool_result(access: Access, id: str, call_id: str) -> Response:
    """The whole text of a call's result, as a download."""
    session = await access.session(id)
    try:
        text = await conversation.tool_result(session, call_id)
    except InvalidInput as error:
        raise Refused("not_found", error.message) from None

    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(text), _PIECE_CHARS):
            yield text[start : start + _PIECE_CHARS].encode(errors="replace")

    return StreamingResponse(pieces(), 200, as_download(f"{call_id}.txt"), "text/plain")


# Sending prompts, and stopping, resuming and retrying turns


def accepted(receipt: Receipt, id: str, advice: str = "Wait for it, or interrupt it.") -> Receipt:
    if receipt.status == "busy":
        raise SessionBusy(f"Session {id!r} has an open turn. {advice}")
    return receipt


class NewCall(Body):
    """A call of one of the agent's tools, such as a workflow, in place of a prompt's text."""

    tool: str
    arguments: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


def _prompt_of(access: Access, given: str | NewCall) -> str | ToolCall:
    if isinstance(given, str):
        return given
    if not access.may_call(given.tool):
        raise Refused("forbidden", f"You may not call the tool {given.tool!r:.80}.")
    return call(given.tool, **given.arguments)


class NewTurn(Body):
    """A prompt, what goes with it, and what to do if the session is busy."""

    prompt: str | NewCall
    if_busy: Literal["reject", "queue", "steer", "interrupt"] = "reject"
    request_id: str | None = None
    images: tuple[NewImage, ...] = ()
    files: tuple[NewFile, ...] = ()


@route("POST", "/sessions/{id}/turns", status=202)
async def send(access: Access, body: NewTurn, id: str) -> Json:
    """Send a prompt: 202 with a receipt, or 409 when the session is busy."""
    session = await access.session_to_change(id)
    images, files = await images_and_files([*body.images, *body.files])
    options: Json = {"if_busy": body.if_busy, "request_id": body.request_id, **access.as_sender}
    receipt = await conversation.send(session, _prompt_of(access, body.prompt), images=images, files=files, **options)
    answer = asdict(accepted(receipt, id, 'Wait for it, or send with "if_busy": "queue".'))
    return answer | {"notices": notices} if (notices := [file.notice for file in files if file.notice]) else answer


class Interruption(Body):
    """The turn to interrupt, by default the open one, and whether queued prompts end too."""

    turn: int | None = None
    clear_queue: bool = True


@route("POST", "/sessions/{id}/interrupt")
async def interrupt(access: Access, body: Interruption, id: str) -> Json:
    """End the open turn."""
    session = await access.session(id)
    return {"interrupted": await conversation.interrupt(session, turn=body.turn, clear_queue=body.clear_queue)}


@route("POST", "/sessions/{id}/resume", status=202)
async def resume(access: Access, id: str) -> Json:
    """Take up a hibernated or orphaned turn."""
    return {"turn": await conversation.resume(await access.session_to_change(id), **access.as_sender)}


@route("POST", "/sessions/{id}/retry", status=202)
async def retry(access: Access, id: str) -> Json:
    """After an error or an interrupt, ask the model again."""
    session = await access.session_to_change(id)
    return asdict(accepted(await conversation.retry(session, **access.as_sender), id))


@route("GET", "/sessions/{id}/inputs")
async def pending_inputs(access: Access, id: str) -> list[Json]:
    """The queued and steering prompts that the model has not been given, in the order it will get them."""
    return [asdict(one) for one in await conversation.pending_inputs(await access.session(id))]


@route("DELETE", "/sessions/{id}/inputs/{input_id}")
async def withdraw(access: Access, id: str, input_id: str) -> Json:
    """Take back a pending input. `withdrawn` is false if it is too late."""
    session = await access.session_to_change(id)
    pending = await conversation.pending_inputs(session)
    if any(x.id == input_id and x.source != "user" for x in pending) and not access.caller.everything:
        raise Refused("forbidden", "That input is the application's, so you may not withdraw it.")
    return {"withdrawn": await conversation.withdraw(session, input_id)}


# Listing and ending waits: reviews, and calls that wait for their result


@route("GET", "/reviews")
async def reviews(access: Access) -> list[Json]:
    """The pending reviews that the caller may decide, oldest first."""
    found = [x for x, root in await access.across_sessions(conversation.pending_reviews) if access.may_review(root)]
    return [asdict(review) for review in sorted(found, key=lambda review: review.requested)]


@route("GET", "/waits")
async def all_waits(access: Access) -> list[Json]:
    """The reviews that the caller may decide and the calls that it may answer, oldest first."""
    return [asdict(wait) for wait in await access.waits()]


@route("GET", "/sessions/{id}/waits")
async def pending_waits(access: Access, id: str) -> list[Json]:
    """All that a session and its descendants wait for. `allowed` says whether the caller may decide or answer it."""
    root, found = await access.root(id), await conversation.pending_waits(Session(access.runtime, id))
    return [{**asdict(wait), "allowed": access.may_end(wait, root)} for wait in found]


class Decision(Body):
    """A reviewer's answer. An approval may have `arguments` to use in place of the model's."""

    approve: bool
    note: str | None = None
    arguments: dict[str, Any] | None = None


@route("POST", "/sessions/{id}/reviews/{review_id}")
async def decide(access: Access, body: Decision, id: str, review_id: str) -> Json:
    """Approve or deny a tool call. `status` is the root session's: `hibernated` if the turn could not be taken up."""
    if not access.may_review(root := await access.root(id)):
        raise Refused("forbidden", "You may not decide this session's reviews.")
    session, by = Session(access.runtime, root.id), access.caller.name
    status = await conversation.decide(session, review_id, **structs.asdict(body), by=by, **access.as_sender)
    return {"review_id": review_id, "approved": body.approve, "status": status}


class Result(Body):
    """A call's result, with any pictures that belong to it, or the text of its failure."""

    value: Any = None
    error: str | None = None
    images: tuple[NewImage, ...] = ()


@route("POST", "/sessions/{id}/waits/{call_id}")
async def resolve(access: Access, body: Result, id: str, call_id: str) -> Json:
    """Give a deferred call its result. `status` is the root session's: `hibernated` if the turn was not taken up."""
    session, caller = Session(access.runtime, (await access.root(id)).id), access.caller
    if caller.may_answer is not True:
        tool = await _tool_that_waits(session, call_id)
        if not access.may_answer(tool):
            raise Refused("forbidden", f"You may not give the results of the tool {tool!r}.")
    status = await conversation.resolve(
        session, call_id, await _value_of(body), error=body.error, by=caller.name, **access.as_sender
    )
    return {"call_id": call_id, "status": status}


async def _value_of(result: Result) -> object:
    """The value as `resolve` takes it. An SVG is text to a model, so it joins the value's text."""
    images, files = await images_and_files(result.images)
    value, texts = result.value, [file.text for file in files if file.text is not None]
    if len(texts) < len(files):
        raise InvalidInput("A result may have pictures, but no PDF.")
    if texts:
        own = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        value = "\n\n".join(filter(None, [own, *texts]))
    return [*([] if value in (None, "") else [value]), *images] if images else value


async def _tool_that_waits(session: Session, call_id: str) -> str:
    """The tool of a call in this tree that waits for its result, or that did.

    An id that is not found must not go on to `resolve`: its call might have begun to wait by then, unchecked.
    """
    for wait in await conversation.pending_waits(session):
        if (wait.kind, wait.id) == ("result", call_id):
            return wait.tool
    for event in (await conversation.replay(session)).timeline:
        if event.type == "result_requested" and event.call_id == call_id:
            return event.tool
        for wait in event.waits if event.type == "child_reported" else ():
            if (wait.kind, wait.id) == ("result", call_id):
                return wait.tool
    raise UnknownWait(f"No call {call_id!r:.80} of session {session.id!r} waits for a result. List the pending waits.")


# Listing, setting and cancelling timers


async def _session_to_schedule(access: Access, id: str) -> Session:
    session = await access.session_to_change(id)
    if not access.may_schedule(await access.root(id)):
        raise Refused("forbidden", "You may not set or cancel this session's timers.")
    return session


@route("GET", "/timers")
async def all_timers(access: Access) -> list[Json]:
    """The timers of the sessions that the caller sees, soonest first."""
    found = [timer for timer, _ in await access.across_sessions(conversation.timers)]
    return [asdict(timer) for timer in sorted(found, key=lambda timer: timer.due)]


@route("GET", "/sessions/{id}/timers")
async def timers(access: Access, id: str) -> list[Json]:
    """A session's timers, soonest first."""
    return [asdict(timer) for timer in await conversation.timers(await access.session(id))]


class NewTimer(Body):
    """A prompt, and one of `at` (seconds since the epoch, or RFC 3339), `after` (seconds) and `cron`."""

    name: str
    prompt: str | NewCall
    at: float | datetime | None = None
    after: float | None = None
    cron: str | None = None
    tz: str = "UTC"


@route("POST", "/sessions/{id}/timers")
async def schedule(access: Access, body: NewTimer, id: str) -> Json:
    """Set a timer, in place of any of that name."""
    session = await _session_to_schedule(access, id)
    prompt, sender = _prompt_of(access, body.prompt), access.caller.name
    when: Json = {"at": body.at, "after": body.after, "cron": body.cron, "tz": body.tz}
    return asdict(await conversation.schedule(session, prompt, name=body.name, sender=sender, **when))


@route("DELETE", "/sessions/{id}/timers/{name}")
async def unschedule(access: Access, id: str, name: str) -> Json:
    """Cancel a timer. `cancelled` is false if there is none of that name."""
    return {"cancelled": await conversation.unschedule(await _session_to_schedule(access, id), name)}


# Running a service: requests, ratings, spending, and messages that are still to be posted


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
