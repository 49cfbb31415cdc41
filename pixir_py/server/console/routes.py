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
    Json,
    JsonStream,
    Refused,
    WriteJson,
    as_download,
    error_body,
    status_of,
    until_one_ends,
)
from ..routing import route
from . import forms, listing, lookups, pages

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


# Streams. A browser has six connections for all the tabs of a site, and WebSockets do not count against those.
# So the page asks for server-sent events only where no WebSocket gets through.

_BEAT_SECONDS = 10.0
"""A page that hears nothing for several of these connects again."""


@route("WEBSOCKET", "/console/overview")
@route("GET", "/console/overview")
async def overview(access: Access, body: listing.Filters) -> Response:
    return JsonStream(partial(_with_heartbeat, partial(listing.stream, access, body)))


@route("WEBSOCKET", "/console/session")
@route("GET", "/console/session")
async def session(access: Access, *, id: str) -> Response:
    return JsonStream(partial(_with_heartbeat, partial(pages.stream, access, id)))


async def _with_heartbeat(source: Callable[[WriteJson], Awaitable[None]], write: WriteJson) -> None:
    """Run `source`, and write its error as the last message."""

    async def beat() -> None:
        while True:
            await write({"type": "beat", "time": time.time()})
            await anyio.sleep(_BEAT_SECONDS)

    try:
        await until_one_ends(beat, partial(source, write))
    except PixirError as error:
        await write({"type": "error", "status": status_of(error), **error_body(error)})


# What a page fetches of one session. `pages.earlier` is such a route too

_EXTENSIONS = {"jsonl": "jsonl", "openai": "json", "markdown": "md"}


@route("GET", "/console/wait")
async def wait(access: Access, *, id: str, wait_id: str, call_id: str) -> Json:
    """A wait of that session, open or ended."""
    info = await access.info(id)
    outcome = await lookups.outcome_of_wait(access.runtime, info, wait_id, call_id)
    return {"session": await forms.row(access.runtime, info), "outcome": outcome}


@route("GET", "/console/request")
async def request(access: Access, *, id: str, turn: int, seq: int) -> Json:
    """A request to the model, by the seq of its outcome."""
    if not (found := await access.requests(id, turn, seq)):
        raise Refused("not_found", "That request was not recorded.")
    return forms.request(found[0])


@route("GET", "/console/export")
async def export(access: Access, *, id: str, format: Literal["jsonl", "openai", "markdown"] = "jsonl") -> Response:
    session = await access.session(id)
    if format == "jsonl" and not access.caller.everything:
        raise Refused("forbidden", "The whole log has the application's own settings. Export the messages instead.")
    text = await transfer.export_session(session, format, instructions=access.caller.everything)
    return Response(text, 200, as_download(f"{id}.{_EXTENSIONS[format]}"), "text/plain")
