"""The ASGI app: finding the route, checking the caller, and turning errors into JSON."""

import inspect
from collections.abc import Callable, Collection
from urllib.parse import quote, unquote_to_bytes

from attrs import frozen
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .. import InputTooLarge, InvalidInput, PixirError, Runtime, traceparent
from . import chat, console, operations  # noqa: F401 (importing them adds their routes)
from .access import Access, Authenticate, Caller, is_cross_site
from .responses import JsonStream, Refused, error_body, loads, reply, status_of
from .routing import EVENTS_PATH, ROUTES, describe, match
from .streams import serve_events


def create_app(
    runtime: Runtime | Callable[[], Runtime],
    authenticate: Authenticate,
    *,
    allowed_origins: Collection[str] = (),
    max_body_bytes: int = 30_000_000,
) -> ASGIApp:
    """An app that holds no conversation state. On asyncio, give it a runtime from `pixir_py.aio`.

    Args:
        runtime: A runtime, or a function that returns it if it is opened after the app is mounted.
        authenticate: `bearer(token)`, or a function, plain or async, from a request to a `Caller` or `None`.
        allowed_origins: Other sites whose pages may call it.
        max_body_bytes: The default has room for the largest file, in base64.
    """
    return _App(runtime, authenticate, frozenset(allowed_origins), max_body_bytes)


@frozen
class _App:
    """The ASGI application that `create_app` returns."""

    runtime: Runtime | Callable[[], Runtime]
    authenticate: Authenticate
    origins: frozenset[str]
    max_body: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for phase in "startup", "shutdown":
                await receive()
                await send({"type": f"lifespan.{phase}.complete"})
            return
        if scope["type"] == "websocket":
            await receive()
        connection = HTTPConnection(scope)
        trace = traceparent.set(connection.headers.get("traceparent") or traceparent.get())
        try:
            response = await self._serve(connection, receive, send)
        except PixirError as error:
            response = reply(status_of(error), error_body(error))
        except ClientDisconnect:
            return
        finally:
            traceparent.reset(trace)
        if response and scope["type"] == "websocket" and not isinstance(response, JsonStream):
            await send({"type": "websocket.close", "code": 1008})
        elif response:
            await response(scope, receive, send)

    async def _serve(self, connection: HTTPConnection, receive: Receive, send: Send) -> Response | None:
        method, parts = connection.scope.get("method", "WEBSOCKET"), _segments(connection)
        query, root = connection.query_params, connection.scope.get("root_path", "")
        if method == "GET" and parts == ["healthz"]:
            return reply(200, {"ok": True})
        if method == "GET" and (file := console.asset(parts, connection)):
            return file

        runtime = self.runtime if isinstance(self.runtime, Runtime) else self.runtime()
        access = Access(runtime, await self._caller(connection), quote(root.rstrip("/")))
        if method == "GET" and parts == ["openapi.json"]:
            return reply(200, describe(root))
        if method in ("GET", "WEBSOCKET") and (in_path := match(EVENTS_PATH, parts, query)):
            await serve_events(access, in_path["id"], connection, receive, send, self.max_body)
            return None
        at_path = {x.method: (x, found) for x in ROUTES if (found := match(x.path, parts, query)) is not None}
        if method not in at_path:
            code = "method_not_allowed" if at_path else "not_found"
            raise Refused(code, "There is no such route. See /openapi.json.")
        operation, in_path = at_path[method]
        try:
            if operation.has_body:
                given = loads(await self._body(Request(connection.scope, receive)))
            else:
                given = {key: value for key, value in query.items() if key not in in_path}
            answer = await operation.run(access, in_path, given, strict=operation.has_body)
        except PixirError as error:
            return reply(status_of(error), error_body(error) | operation.error_fields(error))
        return answer if isinstance(answer, Response) else reply(operation.status, answer)

    async def _caller(self, connection: HTTPConnection) -> Caller:
        if is_cross_site(connection, self.origins):
            raise Refused("forbidden", "Another site's page may not use this server.")
        answer = self.authenticate(connection)
        caller = await answer if inspect.isawaitable(answer) else answer
        if not isinstance(caller, Caller):
            raise Refused("unauthorized", "The credentials are missing or wrong. Send Authorization: Bearer TOKEN.")
        return caller

    async def _body(self, request: Request) -> bytes:
        body, declared = bytearray(), request.headers.get("content-length", "")
        too_large = InputTooLarge(f"The body is over the limit of {self.max_body:,} bytes.")
        if declared.isdecimal() and int(declared[:20]) > self.max_body:
            raise too_large
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_body:
                raise too_large
        return bytes(body)


def _segments(connection: HTTPConnection) -> list[str]:
    """The path's segments below the mount point, decoded one by one so that an id may contain `%2F`."""
    scope, root = connection.scope, connection.scope.get("root_path", "").rstrip("/")
    raw = (scope.get("raw_path") or scope["path"].encode()).partition(b"?")[0]
    mounted = unquote_to_bytes(raw).startswith(root.encode() + b"/")
    try:
        parts = [unquote_to_bytes(part).decode(errors="surrogatepass") for part in raw.split(b"/")]
    except UnicodeDecodeError:
        raise InvalidInput("The path is not percent-encoded UTF-8.") from None
    return parts[1 + (root.count("/") if mounted else 0) :]
