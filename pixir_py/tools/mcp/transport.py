"""The SDK's two transports, set up to keep what explains a failure (HTTP statuses, standard error) but no secret."""

import logging
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from http.client import responses
from typing import Any
from urllib.parse import quote, unquote

import trio

from ..._util.charsets import one_line
from ..._util.exception_groups import describe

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
    url: str, headers: Mapping[str, str], current_auth: Callable[[], Any], redactor: "Redactor"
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

    http = httpx2.AsyncClient(
        headers=dict(headers),
        auth=CurrentAuth() if current_auth() else None,  # any auth would replace a password in the URL
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
        event_hooks={"request": [note_token], "response": [note_status]},
    )
    _filter_sdk_logs()
    sdk = streamable_http_client(
        url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
    )
    async with http, sdk as streams:
        yield streams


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

    _filter_sdk_logs()
    try:
        with os.fdopen(writing, "w") as errlog:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_reading)
                async with stdio_client(StdioServerParameters(**launch), errlog=errlog) as streams:
                    errlog.close()  # the server now holds the only writing end
                    yield streams
                nursery.cancel_scope.cancel()
    finally:
        with suppress(BlockingIOError):
            read()
        os.close(reading)


def explain(error: BaseException, statuses: list[int], sign_in_advice: str) -> str:
    """What went wrong, with its HTTP status. A refusal for want of credentials ends with `sign_in_advice`."""
    from mcp.client.oauth import AuthorizationRequiredError

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AuthorizationRequiredError):
        return f"{str(error).rstrip('.')}; {sign_in_advice}"
    if error.__cause__ and not statuses:  # the SDK wraps a network error in one that says only "closed"
        error = error.__cause__
    words: str = getattr(error, "message", None) or describe(error)
    if statuses and (status := statuses[-1]) >= 400:
        advice = f"; {sign_in_advice}" if status in (401, 403) else ""
        return f"HTTP {status} {responses.get(status, '')}: {words}{advice}"
    return words


# Keeping a server's secrets, and the control characters that it sends, out of logs and errors

_SECRET_NAME = re.compile("key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SHORTEST_SECRET = 8  # under an ordinary name, a shorter value is a setting such as "1" or "debug"
_SHORTEST_NAMED_SECRET = 4  # hiding the value of AUTH_ENABLED=1 would garble every number
_TOKENS_KEPT = 4
_SDK_LOGGERS = ("mcp", "client", "httpx2", "httpcore2")

current_redactor: ContextVar["Redactor | None"] = ContextVar("pixir_py.mcp.redactor", default=None)
"""Set in every task that talks to a server, so that the SDK's own log records are cleaned too."""


class Redactor:
    """Replaces the secrets in one server's settings with `***` wherever a text quotes them."""

    def __init__(self, url: str, args: Sequence[str], named_values: Sequence[Mapping[str, str]]) -> None:
        self._settings = [*_url_parts(url), *_options(args), *(x for values in named_values for x in values.items())]
        self._tokens = deque[str](maxlen=_TOKENS_KEPT)
        self._compile()

    def _compile(self) -> None:
        named = [*self._settings, *(("token", token) for token in self._tokens)]
        secrets = {part for name, value in named for part in _secret_parts(name, str(value))}
        forms = {form for x in secrets for form in (x, unquote(x), quote(x, safe="", errors="replace"), repr(x)[1:-1])}
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")

    def learn(self, authorization: str) -> None:
        """Hide an `Authorization` header too, which an OAuth provider makes anew now and then."""
        if authorization not in self._tokens:
            self._tokens.append(authorization)
            self._compile()

    def hide(self, text: str) -> str:
        return self._pattern.sub("***", text)

    def one_line(self, text: str) -> str:
        """Without secrets, and with line ends and control characters as visible escapes."""
        return one_line(self.hide(text))


def _url_parts(url: str) -> Iterator[tuple[str, str]]:
    """The parts of a URL that may be a key, each with a name: the password, path segments and query values."""
    address, _, query = url.partition("?")
    authority, *path = address.partition("://")[2].split("/")
    yield from (("password", part) for part in authority.rpartition("@")[0].split(":", 1)[-1:])
    yield from (("path", segment) for segment in path)
    yield from re.findall(r"(?:([^&=]*)=)?([^&]+)", query)


def _options(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The command-line arguments that look secret. The others stay visible, since paths help to explain a failure."""
    for before, argument in zip(["", *map(str, args)], map(str, args), strict=False):
        named = re.match(r"([\w-]+)[=:](?!//)", argument)
        name, value = (named[1], argument[named.end() :]) if named else ("", argument)
        if _SECRET_NAME.search(name) or (before.startswith("-") and "=" not in before and _SECRET_NAME.search(before)):
            yield "secret", value
        elif "://" in value:
            yield from _url_parts(value)


def _secret_parts(name: str, value: str) -> Iterator[str]:
    """The parts of a value that a server may quote: all of it, a token after `Bearer`, a line, or a URL's password."""
    if len(value.strip()) >= _SHORTEST_NAMED_SECRET and _SECRET_NAME.search(name):
        yield from (value.strip(), value.split()[-1])
    yield from (part for part in (value, *value.split()) if len(part) >= _SHORTEST_SECRET)
    yield from _URL_PASSWORD.findall(value)


def _filter_sdk_logs() -> None:
    """Redact the SDK's log records, which hold URLs and lines that it cannot parse. Call this after importing it."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _SDK_LOGGERS:
            logging.getLogger(name).addFilter(_clean_record)


def _clean_record(record: logging.LogRecord) -> bool:
    if redactor := current_redactor.get():
        # An exception's text may quote part of a secret, which no pattern would match. Only its class is kept.
        cause = f" ({type(record.exc_info[1]).__name__})" if record.exc_info else ""
        record.msg, record.args, record.exc_info = redactor.one_line(record.getMessage()) + cause, (), None
    return True
