"""What goes back to a client: JSON replies, errors with their HTTP status, server-sent events and WebSockets."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import msgspec
import trio
from attrs import asdict, define
from sse_starlette import EventSourceResponse
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .. import InvalidInput, PixirError

T = TypeVar("T")
Json = dict[str, Any]

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_STATUSES = {
    400: "invalid_input invalid_option unknown_agent",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found session_not_found unknown_review unknown_wait no_turn",
    405: "method_not_allowed",
    409: "session_busy session_exists nothing_to_resume already_decided missing_option",
    410: "log_truncated",
    413: "input_too_large",
    422: "refused",
    503: "store_unavailable runtime_closed agent_for_failed unsupported_version",
}
"""Any other code, such as `hook_failed` or `corrupt_log`, is the server's own fault: 500."""


class Refused(PixirError):
    """An error of the HTTP layer itself, such as `unauthorized` or `not_found`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def status_of(error: PixirError) -> int:
    return next((status for status, codes in _STATUSES.items() if error.code in codes.split()), 500)


def error_body(error: PixirError) -> Json:
    return {"error": {"code": error.code, "message": error.message}}


def json_without(value: Any, *names: str) -> Json:
    """One of the library's values, with no field of these names at any depth."""
    return asdict(value, filter=lambda field, _: field.name not in names)


def dumps(value: object) -> str:
    """ASCII, so that a lone surrogate survives and no character can end a line."""
    return json.dumps(value, separators=(",", ":"))


def reply(status: int, value: object) -> Response:
    if status == 204:
        return Response(None, status, HEADERS)
    headers = HEADERS | ({"www-authenticate": "Bearer"} if status == 401 else {})
    return Response(dumps(value), status, headers, "application/json")


def as_download(name: str) -> dict[str, str]:
    """The headers that have a browser save a response under this name."""
    return HEADERS | {"content-disposition": "attachment; filename*=UTF-8''" + quote(name, safe="", errors="replace")}


def loads(data: bytes | str) -> Any:
    try:
        return json.loads(data) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The body is not JSON: {error}.") from None


def as_body(value: object, cls: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, cls, strict=strict)
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidInput(f"The request is malformed: {error}.") from None


# Streams

KEEP_ALIVE_SECONDS = 15.0
_LAST_WORDS_SECONDS = 1.0

Write = Callable[[str], Awaitable[None]]
WriteJson = Callable[[Json], Awaitable[None]]


async def until_one_ends(*works: Callable[[], Awaitable[None]]) -> None:
    """Run them side by side, and cancel the rest when one ends. One of the library's errors comes out bare."""

    async def run(work: Callable[[], Awaitable[None]]) -> None:
        with suppress(OSError):  # The client has gone.
            await work()
        group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            for work in works:
                group.start_soon(run, work)
    except* PixirError as errors:
        raise errors.exceptions[0] from None


class EventStream(EventSourceResponse):
    """Server-sent events, whose text `produce` writes. It is cancelled if the client leaves or uvicorn stops.

    If the client is still there then, or when `produce` returns, `last_words()` is written.
    """

    def __init__(
        self,
        produce: Callable[[Write], Awaitable[None]],
        *,
        last_words: Callable[[], str] = lambda: "",
        headers: Mapping[str, str] = {},
    ) -> None:
        chunks, body = anyio.create_memory_object_stream[bytes]()
        server_stops = anyio.Event()

        async def write(text: str) -> None:
            await chunks.send(text.encode())

        async def write_all() -> None:
            with chunks:
                await write(": connected\n\n")
                await until_one_ends(lambda: produce(write), server_stops.wait)
                await write(last_words())

        super().__init__(
            body,
            headers={**HEADERS, **headers},
            sep="\n",
            ping=KEEP_ALIVE_SECONDS,
            data_sender_callable=write_all,
            shutdown_event=server_stops,
            shutdown_grace_period=_LAST_WORDS_SECONDS,
        )

    @staticmethod
    async def _listen_for_exit_signal() -> None:
        """uvicorn does not run on trio, where sse-starlette would look for it twice a second for each open stream."""
        if trio.lowlevel.in_trio_task():
            await trio.sleep_forever()
        await EventSourceResponse._listen_for_exit_signal()


@define(eq=False)
class JsonStream(Response):
    """The messages that `produce` writes, until either side ends: over a WebSocket, or else as server-sent events."""

    produce: Callable[[WriteJson], Awaitable[None]]
    answer: Callable[[str | bytes], Awaitable[Json]] | None = None
    """Gives the reply to each message that a WebSocket's client sends."""
    first_id: str | None = None
    """Where an `EventSource` is to go on if it reconnects before any event has come."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await self._over_socket(scope, receive, send)

        async def produce(write: Write) -> None:
            if self.first_id is not None:
                await write(f"id: {self.first_id}\n\n")
            await self.produce(lambda message: write(_server_sent(message)))

        await EventStream(produce)(scope, receive, send)

    async def _over_socket(self, scope: Scope, receive: Receive, send: Send) -> None:
        lock, has_left, is_intact = anyio.Lock(fast_acquire=True), False, True

        async def write(message: Json) -> None:
            """Nothing follows a cancelled send. The server may have compressed it, and later messages would need it."""
            nonlocal is_intact
            async with lock:
                await anyio.lowlevel.checkpoint_if_cancelled()
                if is_intact:
                    is_intact = False
                    with suppress(OSError):  # The client has left, and what it sent before is still to be read.
                        await send({"type": "websocket.send", "text": dumps(message)})
                        is_intact = True

        async def read() -> None:
            nonlocal has_left
            while (message := await receive())["type"] == "websocket.receive":
                if self.answer:
                    await write(await self.answer(message.get("text") or message.get("bytes") or ""))
            has_left = True

        offered = scope.get("subprotocols", ())
        protocol = "pixir" if "pixir" in offered else next(iter(offered), None)
        await send({"type": "websocket.accept", "subprotocol": protocol})
        await until_one_ends(lambda: self.produce(write), read)
        if not has_left:
            with suppress(OSError, RuntimeError):
                await send({"type": "websocket.close", "code": 1000})


def _server_sent(message: Json) -> str:
    """The message as a server-sent event, which has its `id` on a line of its own."""
    data = {key: value for key, value in message.items() if key != "id"}
    return (f"id: {message['id']}\n" if "id" in message else "") + f"data: {dumps(data)}\n\n"
