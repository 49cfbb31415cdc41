"""The console's static files, which need no credentials, and its routes under `/console`."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal

import anyio
from starlette.requests import HTTPConnection
from starlette.responses import Response

from ... import PixirError
from ...aio import transfer
from ..access import Access
from ..responses import (
    HEADERS,
    EventStream,
    JsonSocket,
    Refused,
    WriteJson,
    as_body,
    as_download,
    dumps,
    error_body,
    reply,
    status_of,
    until_one_ends,
)
from ..routing import Body, Json
from . import forms, listing, lookups, pages
from .listing import Filters

_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "txt": "text/plain",
    "woff2": "font/woff2",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; font-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def _walk(folder: Traversable, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Traversable]]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _walk(file, (*path, file.name))
        elif file.name.rpartition(".")[2] in _MEDIA_TYPES:
            yield (*path, file.name.removesuffix("index.html")), file


@cache
def _by_path() -> dict[tuple[str, ...], Traversable]:
    return dict(_walk(files(__package__) / "static"))


def asset(segments: list[str], connection: HTTPConnection) -> Response | None:
    """The file at this path, if there is one. The page itself is at the empty path."""
    if (file := _by_path().get(tuple(segments))) is None:
        return None
    data = file.read_bytes()
    tag = f'"{hashlib.sha256(data).hexdigest()[:20]}"'
    headers = HEADERS | {"cache-control": "no-cache", "etag": tag, "content-security-policy": _POLICY}
    if tag in connection.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(data, 200, headers, _MEDIA_TYPES[file.name.rpartition(".")[2]])


# Streams

Source = Callable[[WriteJson], Awaitable[None]]

_BEAT_SECONDS = 10.0
"""A page that hears nothing for several of these connects again."""


def _push(source: Source, connection: HTTPConnection) -> Response:
    """Send what `source` writes: over a WebSocket, or as server-sent events where no WebSocket gets through.

    A browser has six connections for all the tabs of a site. WebSockets do not count against those.
    """
    if connection.scope["type"] == "websocket":
        return JsonSocket(partial(_with_heartbeat, source))
    return EventStream(lambda write: _with_heartbeat(source, lambda message: write(f"data: {dumps(message)}\n\n")))


async def _with_heartbeat(source: Source, write: WriteJson) -> None:
    """Run `source`, and write its error as the last message."""

    async def beat() -> None:
        while True:
            await write({"type": "beat", "time": time.time()})
            await anyio.sleep(_BEAT_SECONDS)

    try:
        await until_one_ends(beat, partial(source, write))
    except PixirError as error:
        await write({"type": "error", "status": status_of(error), **error_body(error)})


# Routes. Each takes its fields from the query

_EXTENSIONS = {"jsonl": "jsonl", "openai": "json", "markdown": "md"}


class _Session(Body):
    """The session to show."""

    id: str


class _Earlier(_Session):
    """A page's `earlier`, for the page before it."""

    cursor: str
    reach: int | None = None


class _Wait(_Session):
    """A wait of that session, open or ended."""

    wait_id: str
    call_id: str


class _Request(_Session):
    """A request to the model, by the seq of its outcome."""

    turn: int
    seq: int


class _Export(_Session):
    """The form in which to export it."""

    format: Literal["jsonl", "openai", "markdown"] = "jsonl"


async def serve(access: Access, segments: list[str], connection: HTTPConnection) -> Response:
    """Answer the path below `/console`."""
    query = partial(as_body, dict(connection.query_params), strict=False)
    match connection.scope.get("method", "WEBSOCKET"), segments:
        case "GET" | "WEBSOCKET", ["overview"]:
            return _push(partial(listing.stream, access, query(Filters)), connection)
        case "GET" | "WEBSOCKET", ["session"]:
            return _push(partial(pages.stream, access, query(_Session).id), connection)
        case "GET", ["earlier"]:
            wanted = query(_Earlier)
            return reply(200, await pages.earlier(access, wanted.id, wanted.cursor, wanted.reach))
        case "GET", ["wait"]:
            return reply(200, await _about_wait(access, query(_Wait)))
        case "GET", ["request"]:
            return reply(200, await _request(access, query(_Request)))
        case "GET", ["export"]:
            return await _export(access, query(_Export))
    raise Refused("not_found", "The console has no such route. Reload its page.")


async def _about_wait(access: Access, wanted: _Wait) -> Json:
    info = await access.info(wanted.id)
    outcome = await lookups.outcome_of_wait(access.runtime, info, wanted.wait_id, wanted.call_id)
    return {"session": await forms.row(access.runtime, info), "outcome": outcome}


async def _request(access: Access, wanted: _Request) -> Json:
    if not (found := await access.requests(wanted.id, wanted.turn, wanted.seq)):
        raise Refused("not_found", "That request was not recorded.")
    return forms.request(found[0])


async def _export(access: Access, wanted: _Export) -> Response:
    session = await access.session(wanted.id)
    if wanted.format == "jsonl" and not access.caller.everything:
        raise Refused("forbidden", "The whole log has the application's own settings. Export the messages instead.")
    text = await transfer.export_session(session, wanted.format, instructions=access.caller.everything)
    return Response(text, 200, as_download(f"{wanted.id}.{_EXTENSIONS[wanted.format]}"), "text/plain")
