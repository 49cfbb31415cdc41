"""The base of the built-in providers: a request's tries over httpx, with their deadlines.

Each API's file adds an encoder and a decoder, which do no I/O.
"""

import logging
import random
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import ClassVar, NamedTuple, TypedDict, Unpack, cast

import httpx
import trio

from ..core import validate
from ..core.errors import InvalidOption, ProviderError
from ..core.messages import LONG_HISTORY
from .admission import Admission, Ticket, causes, current_ticket, lacks_descriptors, lowest_free_descriptor
from .decoding import Decoder
from .encoding import Target, has_users_cap, is_encoded
from .endpoint import Endpoint, Key
from .failures import Failure, from_response
from .presets import PRESETS, QUIRK_OF_SERVER, Quirk, Service
from .protocol import Reply, ReplyStream, Request, optional_method
from .workarounds import Lessons, Workarounds

logger = logging.getLogger("pixir_py")

_MAX_RETRY_AFTER = 120.0
_USAGE_SECONDS = 5.0  # after the finish reason, for the usage that may follow it
_CLOSE_SECONDS = 0.5  # after the last event, for the end of the body, which frees the connection for reuse
_ERROR_SECONDS, _ERROR_BYTES = 5.0, 65_536
_MAX_DRAINED_BYTES = 1_000_000


class Api(NamedTuple):
    """A wire protocol: its path, its encoder and its decoder."""

    path: str
    encode: Callable[[Request, Target], bytes]
    decoder: type[Decoder]


class Settings(TypedDict, total=False):
    """The keyword arguments of every HTTP provider. docs/providers.md gives their defaults."""

    base_url: str | None
    api_key: Key | None
    """A key, or a quick function, plain or async, that gives one for each try."""
    headers: Mapping[str, str]
    client: httpx.AsyncClient | httpx.AsyncBaseTransport | None
    """Your own httpx client or transport, in place of the runtime's connections. You must close it."""
    retries: int
    connect_timeout: float
    idle_timeout: float
    """Seconds between pieces of the reply."""
    total_timeout: float
    """Seconds for one try."""


class HTTPProvider:
    """The base of the built-in providers. It holds no connection, so one object may serve many runtimes."""

    _api: ClassVar[Api]
    _preset: ClassVar[str]

    def __init__(self, model: str, *, _service: Service | None = None, **settings: Unpack[Settings]) -> None:
        if unknown := settings.keys() - Settings.__optional_keys__:
            known = ", ".join(sorted(Settings.__optional_keys__))
            raise InvalidOption(f"A provider has no setting {min(unknown)!r}. The settings are: {known}.")
        self.model = model
        self._service = _service or PRESETS[self._preset]
        self._retries, client = settings.get("retries", 2), settings.get("client")
        validate.number(self._retries, "retries", least=0, whole=True)
        for name in "connect_timeout", "idle_timeout", "total_timeout":
            validate.number(settings.get(name, 0), name, least=0)
        self._idle_timeout, self._total_timeout = settings.get("idle_timeout", 600), settings.get("total_timeout", 3600)
        self._extensions = {"timeout": httpx.Timeout(None, connect=settings.get("connect_timeout", 10)).as_dict()}
        self._client = httpx.AsyncClient(transport=client) if isinstance(client, httpx.AsyncBaseTransport) else client

        self._endpoint = Endpoint(
            self._service, settings.get("base_url"), settings.get("api_key"), settings.get("headers", {})
        )
        if client is None:
            self._endpoint.require_key()
        self._url = self._endpoint.url(self._api.path)
        self._host = self._url.scheme, self._url.netloc.decode()
        self.origin = f"{self._endpoint.address}{self._api.path} {model}"
        """The address and the model, as in a reply's `origin`."""
        self._account = self.origin, self._endpoint.credentials
        """What a rate limit applies to. Provider objects that agree in it share their backoff."""
        self._last_headers: tuple[str, frozenset[Quirk], httpx.Headers] | None = None
        dialect = self._dialect()
        self._lessons = Lessons(Target(model, self.origin, frozenset(dialect.quirks), dialect.limit_field))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model} at {self._endpoint.address}>"

    def _dialect(self) -> Service:
        """The preset whose quirks the server is assumed to have."""
        return self._service

    def _with_api_headers(self, headers: dict[str, str], quirks: frozenset[Quirk]) -> dict[str, str]:
        return headers

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        if ticket := current_ticket.get():
            reply = await self._ask(request, stream, ticket)
        else:  # with no runtime, the connections last for this request
            admission = Admission()
            try:
                reply = await self._ask(request, stream, Ticket(admission, stream))
            finally:
                await admission.connections.close()
        if reply.finish == "length" and not (reply.text.strip() or reply.tool_calls or has_users_cap(request)):
            raise ProviderError(
                f"The model used up its {reply.usage.output_tokens:,} output tokens before it began to answer. "
                "Set a higher max_tokens in provider_opts, or have it reason less.",
                "reply_too_large",
            )
        return reply

    async def _ask(self, request: Request, stream: ReplyStream, ticket: Ticket) -> Reply:
        """Try the request until it succeeds, or neither a workaround nor a retry is left."""
        workarounds, retries = Workarounds(request, self._lessons, self._api.encode), 0
        if len(request.messages) > LONG_HISTORY and not is_encoded(request.messages[-LONG_HISTORY]):
            body = await trio.to_thread.run_sync(workarounds.body, limiter=trio.CapacityLimiter(1))
        else:
            body = workarounds.body()
        while True:
            decoder, reply = self._api.decoder(request, workarounds.target, stream), None
            client = await ticket.admit(self._account, self._host, self._client)
            try:
                key = await self._endpoint.key()  # only now, since a key may expire during a long wait
                reply = await self._try(client, self._build(key, workarounds.target.quirks, body), decoder)
            except Failure as caught:
                failure = caught
                if failure.bad_call:  # the model wrote it, so pass it on for the runtime to reject and explain
                    reply = decoder.make_reply(None, [("", *failure.bad_call, None)])
            finally:
                ticket.tries.append(reply or decoder.unfinished_reply())
                if client is not self._client:
                    ticket.connections.give_back(self._host, client)
            if reply:
                if workarounds.tried:
                    workarounds.remember()
                return reply

            error = self._endpoint.explain(failure, self.model, key, len(request.tools))
            if workarounds.try_next(failure):
                body, delay = workarounds.body(), 0.0
            elif not failure.retry or retries == self._retries or (failure.wait or 0) > _MAX_RETRY_AFTER:
                raise error
            else:
                backoff = min(0.5 * 2 ** min(retries, 4), 8) * random.uniform(0.75, 1)
                delay, retries = backoff if failure.wait is None else failure.wait, retries + 1
            logger.info("Trying again in %.1f seconds: %s", delay, error)
            optional_method(stream, "request_retrying")(error.message, delay)
            stream.reset()
            holds_for_all = failure.code == "rate_limit" or failure.wait is not None
            await (ticket.back_off(self._account, delay) if holds_for_all else ticket.sleep(delay))

    def _build(self, key: str, quirks: frozenset[Quirk], body: bytes) -> httpx.Request:
        if self._client:  # it adds its own headers and cookies, where the pool's clients serve every key and add none
            own = self._with_api_headers(self._endpoint.headers(key), quirks)
            return self._client.build_request("POST", self._url, headers=own, content=body, extensions=self._extensions)
        if (last := self._last_headers) is None or last[:2] != (key, quirks):
            fields = {"host": self._host[1]} | self._with_api_headers(self._endpoint.headers(key), quirks)
            last = self._last_headers = key, quirks, httpx.Headers(fields)
        # Given a stream, httpx takes the headers as they are. Given content, it would rebuild them.
        stream = httpx.ByteStream(body)
        request = httpx.Request("POST", self._url, headers=last[2], stream=stream, extensions=self._extensions)
        request.headers["content-length"] = str(len(body))
        return request

    async def _try(self, client: httpx.AsyncClient, request: httpx.Request, decoder: Decoder) -> Reply:
        """Send the request once, and return the reply or raise `Failure`."""
        end = (began := trio.current_time()) + self._total_timeout
        try:
            with trio.move_on_at(min(end, began + self._idle_timeout)) as scope:
                response = await client.send(request, stream=True)
                async with _Body(response) as chunks:
                    if response.status_code != 200:
                        body = await _read_briefly(chunks, _ERROR_SECONDS, _ERROR_BYTES)
                        raise from_response(response.status_code, response.headers, body)
                    if quirk := QUIRK_OF_SERVER.get(response.headers.get("server", "")):
                        self._lessons.add_quirks(frozenset([quirk]))
                    await self._read(chunks, decoder, scope, end)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            if not decoder.finished:
                # With no descriptor free the server is not at fault: raise, and the runtime waits for one.
                if lacks_descriptors(error):
                    raise
                lowest_free_descriptor()  # raises if none is free, which a failed name lookup does not say
                raise Failure("unavailable", _reason_for(error), retry=True) from None
        if scope.cancelled_caught and not decoder.finished:
            if trio.current_time() >= end:
                raise Failure("unavailable", f"the reply took over {self._total_timeout:g} seconds")
            raise Failure("unavailable", f"no part of a reply came for {self._idle_timeout:g} seconds", retry=True)
        return decoder.close()

    async def _read(self, chunks: AsyncGenerator[bytes], decoder: Decoder, scope: trio.CancelScope, end: float) -> None:
        """Feed the decoder, and put off the scope's deadline whenever the reply makes progress."""
        size, patience, renew_at = 0, self._idle_timeout, 0.0
        now = trio.lowlevel.current_clock().current_time
        async for chunk in chunks:
            decoder.feed(chunk)
            if decoder.finished and (wait := _CLOSE_SECONDS if decoder.ended else _USAGE_SECONDS) < patience:
                patience = wait
            elif (decoder.size == size and not decoder.working_silently) or now() < renew_at:
                continue
            # Moving a deadline costs more than decoding a delta, so move it once in each hundredth of the timeout.
            size, renew_at = decoder.size, now() + patience / 100
            scope.deadline = min(end, renew_at + patience)


class _Body:
    """A response's decoded chunks, as a context manager that leaves none of httpx's nested generators unfinished."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._raw = self._decoded = cast(AsyncGenerator[bytes], response.aiter_raw())

    async def __aenter__(self) -> AsyncGenerator[bytes]:
        # No compression is asked for, yet some proxies apply it. One layer of zlib has a bounded ratio; others do not.
        response, raw = self._response, self._raw
        encoding = response.headers.get("content-encoding", "").lower()
        if encoding and re.search("br|zstd|,", encoding) and not response.is_closed:
            await response.aclose()
            raise httpx.DecodingError(f"the answer is compressed with {encoding:.40}, which was not asked for")
        if encoding or response.is_closed:
            # `aiter_bytes` drops its raw generator when it meets bad gzip, so have it read from one that we hold too.
            response.aiter_raw = lambda chunk_size=None: raw  # type: ignore[method-assign]
            self._decoded = cast(AsyncGenerator[bytes], response.aiter_bytes())
        return self._decoded

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._decoded is not self._raw:
                await self._decoded.aclose()
            if not self._response.is_closed:
                # `aclose` ends only the outermost generator, but a cancelled read passes through them all.
                await _read_briefly(self._raw, 0, _MAX_DRAINED_BYTES)
            await self._raw.aclose()
        finally:
            await self._response.aclose()
            # A response and its stream refer to each other, which keeps the request's bytes until a collection.
            self._response.stream = httpx.ByteStream(b"")


async def _read_briefly(chunks: AsyncGenerator[bytes], seconds: float, limit: int) -> bytes:
    """As much of a body as arrives in that time, up to the limit. One that is cut is no error."""
    body = bytearray()
    with trio.move_on_after(seconds), suppress(httpx.HTTPError):
        while len(body) < limit and (chunk := await anext(chunks, None)) is not None:
            body += chunk
    return bytes(body[:limit])


def _reason_for(error: BaseException) -> str:
    """The system's own reason for a network error, such as "Connection refused"."""
    reasons = [cause.strerror for cause in causes(error) if isinstance(cause, OSError) and cause.strerror]
    return reasons[-1] if reasons else str(error) or type(error).__name__
