"""The SDK's two transports, set up to keep what explains a failure: HTTP statuses and standard error."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from http.client import responses
from typing import Any

import trio

from ..._util.exception_groups import describe
from .redaction import Redactor

CONNECT_SECONDS = 30.0
_STDERR_BYTES = 65_536
_EVENT_BYTES = 64_000_000  # the SDK's default of 1 MB is less than a screenshot

_statuses: ContextVar[list[int]] = ContextVar("pixir_py.mcp.statuses")


def collect_statuses() -> list[int]:
    """A list that gains the HTTP status of each POST that the current task causes. The SDK's errors leave it out."""
    statuses: list[int] = []
    _statuses.set(statuses)
    return statuses


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str], current_auth: Callable[[], Any], redactor: Redactor
) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    class CurrentAuth(httpx2.Auth):
        """Each turn of a session may bring another auth object, with a newer token."""

        def async_auth_flow(self, request: httpx2.Request) -> Any:
            return (current_auth() or httpx2.Auth()).async_auth_flow(request)

    async def note_token(request: httpx2.Request) -> None:
        redactor.learn(request.headers.get("Authorization", ""))

    async def note_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            _statuses.get([]).append(response.status_code)

    async with httpx2.AsyncClient(
        headers=dict(headers),
        auth=CurrentAuth() if current_auth() else None,  # any auth would replace a password in the URL
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
        event_hooks={"request": [note_token], "response": [note_status]},
    ) as http:
        yield streamable_http_client(
            url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
        )


@asynccontextmanager
async def over_stdio(stderr: bytearray, on_exit: Callable[[], None], **launch: Any) -> AsyncIterator[Any]:
    """The end of the server's standard error is kept in `stderr`. `on_exit` is called when that stream closes."""
    from mcp import StdioServerParameters, stdio_client

    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def read() -> bytes:
        stderr.extend(chunk := os.read(reading, _STDERR_BYTES))
        del stderr[:-_STDERR_BYTES]
        return chunk

    async def keep_reading() -> None:
        await trio.lowlevel.wait_readable(reading)
        while read():
            await trio.lowlevel.wait_readable(reading)
        on_exit()

    @asynccontextmanager
    async def transport() -> AsyncIterator[Any]:
        async with stdio_client(StdioServerParameters(**launch), errlog=errlog) as streams:
            errlog.close()  # the server now holds the only writing end
            yield streams

    try:
        with os.fdopen(writing, "w") as errlog:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_reading)
                yield transport()
                nursery.cancel_scope.cancel()
    finally:
        with suppress(BlockingIOError):
            read()
        os.close(reading)


def first_error(error: BaseException) -> BaseException:
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def explain(error: BaseException, statuses: list[int], sign_in_advice: str) -> str:
    """What went wrong, with its HTTP status. A refusal for want of credentials ends with `sign_in_advice`."""
    from mcp.client.oauth import AuthorizationRequiredError

    if isinstance(error := first_error(error), AuthorizationRequiredError):
        return f"{str(error).rstrip('.')}; {sign_in_advice}"
    if error.__cause__ and not statuses:  # the SDK wraps a network error in one that says only "closed"
        error = error.__cause__
    words: str = getattr(error, "message", None) or describe(error)
    if statuses and (status := statuses[-1]) >= 400:
        advice = f"; {sign_in_advice}" if status in (401, 403) else ""
        return f"HTTP {status} {responses.get(status, '')}: {words}{advice}"
    return words
