"""The HTTP shell around an encoder and a decoder: deadlines and retries."""

import base64
import logging
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import ClassVar, cast

import httpx
import trio

from ..core import checks
from . import connections
from .decoder import Decoder
from .endpoint import Endpoint, Service
from .failures import Failure, from_response
from .protocol import Reply, ReplyStream, Request

logger = logging.getLogger("pixir_py")

_MAX_RETRY_AFTER = 120.0
_ERROR_BYTES = 65_536
_USAGE_SECONDS = 5.0  # after the finish reason, for the usage that may follow it
_CLOSE_SECONDS = 0.5  # after the last event, for the end of the body, which frees the connection for reuse


class HTTPProvider(ABC):
    """Holds no connection and no state, so one object may serve any number of runtimes."""

    service: ClassVar[Service]
    path: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        retries: int = 2,
        connect_timeout: float = 10,
        idle_timeout: float = 600,
        total_timeout: float = 3600,
    ) -> None:
        """`idle_timeout` runs between pieces of the reply, and `total_timeout` over each try."""
        checks.number(retries, "retries", least=0, whole=True)
        for name, seconds in ("connect", connect_timeout), ("idle", idle_timeout), ("total", total_timeout):
            checks.number(seconds, f"{name}_timeout", least=0)
        self.model = model
        self._endpoint = Endpoint.find(self.service, base_url, api_key)
        self._origin = f"{self._endpoint.address}{self.path} {model}"
        self._url = self._endpoint.url(self.path)
        self._retries, self._idle_timeout, self._total_timeout = retries, idle_timeout, total_timeout
        self._extensions = {"timeout": {"connect": connect_timeout}}
        self._headers = httpx.Headers(
            {"content-type": "application/json", "accept": "text/event-stream", "user-agent": "pixir-py"}
        )
        if self._endpoint.key:
            self._headers["authorization"] = f"Bearer {self._endpoint.key}"
        elif self._url.userinfo:
            login = f"{self._url.username}:{self._url.password}".encode()
            self._headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model} at {self._endpoint.address}>"

    @abstractmethod
    def _encode(self, request: Request) -> bytes: ...

    @abstractmethod
    def _decoder(self, request: Request, stream: ReplyStream) -> Decoder: ...

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        body = self._encode(request)
        tries = 0
        async with connections.borrowed() as pool:
            while True:
                try:
                    return await self._try(pool, body, self._decoder(request, stream))
                except Failure as failure:
                    error = self._endpoint.explain(failure, self.model)
                    if not failure.retry or tries == self._retries or (failure.wait or 0) > _MAX_RETRY_AFTER:
                        raise error from None
                    delay = failure.wait
                if delay is None:
                    delay = min(0.5 * 2 ** min(tries, 4), 8) * random.uniform(0.75, 1)
                tries += 1
                logger.info("Trying again in %.1f seconds: %s", delay, error)
                stream.reset()
                await trio.sleep(delay)

    async def _try(self, pool: connections.Connections, body: bytes, decoder: Decoder) -> Reply:
        request = httpx.Request("POST", self._url, headers=self._headers, content=body, extensions=self._extensions)
        lane = await pool.take(self._url)
        end = trio.current_time() + self._total_timeout
        try:
            with trio.move_on_at(min(end, trio.current_time() + self._idle_timeout)) as scope:
                response = await lane.handle_async_request(request)
                try:
                    if response.status_code != 200:
                        raise from_response(response.status_code, response.headers, await _error_body(response))
                    await self._read(response, decoder, scope, end)
                finally:
                    await response.aclose()
        except (httpx.HTTPError, OSError) as error:
            if not decoder.finished:
                raise Failure("unavailable", _cause(error), retry=True) from None
        finally:
            pool.give_back(self._url, lane)
        if scope.cancelled_caught and not decoder.finished:
            if trio.current_time() >= end:
                raise Failure("unavailable", f"the reply took over {self._total_timeout:g} seconds")
            raise Failure("unavailable", f"no part of a reply came for {self._idle_timeout:g} seconds", retry=True)
        return decoder.close()

    async def _read(self, response: httpx.Response, decoder: Decoder, scope: trio.CancelScope, end: float) -> None:
        size, patience, renew_at = 0, self._idle_timeout, 0.0
        now = trio.lowlevel.current_clock().current_time
        async with _chunks(response) as chunks:
            async for chunk in chunks:
                decoder.feed(chunk)
                if decoder.finished and (wait := _CLOSE_SECONDS if decoder.ended else _USAGE_SECONDS) < patience:
                    patience = wait
                elif decoder.size == size or now() < renew_at:
                    continue
                # Moving a deadline costs more than decoding a delta, so it moves in steps of a hundredth.
                size, renew_at = decoder.size, now() + patience / 100
                scope.deadline = min(end, renew_at + patience)


def _chunks(response: httpx.Response) -> aclosing[AsyncGenerator[bytes]]:
    # We ask for no compression, so the raw stream will nearly always do, and costs less.
    source = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
    return aclosing(cast(AsyncGenerator[bytes], aiter(source)))  # type: ignore[arg-type]


async def _error_body(response: httpx.Response) -> bytes:
    body = bytearray()
    with trio.move_on_after(_USAGE_SECONDS):
        async with _chunks(response) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > _ERROR_BYTES:
                    break
    return bytes(body[:_ERROR_BYTES])


def _cause(error: BaseException) -> str:
    """The innermost words, such as "Connection refused"."""
    words = str(error) or type(error).__name__
    for _ in range(10):
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
        if inner is None:
            break
        error = inner
        if isinstance(error, OSError) and error.strerror:
            words = error.strerror
    return words
