"""What a model request waits for: a slot, the end of its provider's backoff, a connection and a file descriptor.

The runtime gives each request a `Ticket` in a context variable. An HTTP provider finds it there, however
deeply it is wrapped, and so a provider object holds no sockets and no state of any one runtime.
"""

import errno
import os
import random
import ssl
import sys
import urllib.request
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Self, TypeVar

import httpx
import trio
from msgspec import Struct, field

from ..core.errors import ProviderError
from .protocol import Reply, ReplyStream, optional_method
from .transport import DirectTransport

T = TypeVar("T")
Host = tuple[str, str]
"""A server's scheme, and its host with any port."""

_IDLE_SECONDS = 20.0
_POLL_SECONDS = 0.1  # nothing announces that another part of the process has closed a file
_RESERVED_DESCRIPTORS = 256

current_ticket: ContextVar["Ticket | None"] = ContextVar("pixir_py.ticket", default=None)


class Admission:
    """What the requests of one runtime compete for: slots, connections and their providers' rate limits."""

    def __init__(self, slots: int | None = None) -> None:
        self.slots = None if slots is None else trio.Semaphore(slots)
        self.connections = Connections()
        self.backoffs: dict[Hashable, float] = {}
        """For each account that was told to wait: the time at which its request tries again."""


class Ticket:
    """One request's handle on its runtime's `Admission`. It reports waits, so that they do not count as silence."""

    def __init__(self, admission: Admission, stream: ReplyStream, tries: list[Reply] | None = None) -> None:
        self._admission, self._stream, self.connections = admission, stream, admission.connections
        self.tries = [] if tries is None else tries
        """What each HTTP try of the request wrote and used. The `finish` of one that failed is `interrupted`."""
        self.is_waiting = False
        """Whether the request waits to be sent, or did so when it was cancelled."""
        self._has_slot = self._closed = False

    def __enter__(self) -> Self:
        self._token = current_ticket.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        # A task that the provider left running may still use the ticket, but must not keep a slot for good.
        self._closed = True
        self._release_slot()
        current_ticket.reset(self._token)

    async def _wait_for(self, wait: Callable[..., Awaitable[T]], *args: object) -> T:
        report_waiting = optional_method(self._stream, "request_waiting")
        report_waiting(True)
        self.is_waiting = True
        try:
            result = await wait(*args)
        finally:
            report_waiting(False)
        self.is_waiting = False
        return result

    async def take_slot(self) -> None:
        if (slots := self._admission.slots) and not self._has_slot:
            await self._wait_for(slots.acquire)
            self._release_slot()  # a provider may send several requests at once, and they share one slot
            self._has_slot = True
            if self._closed:
                self._release_slot()

    def _release_slot(self) -> None:
        if (slots := self._admission.slots) and self._has_slot:
            self._has_slot = False
            slots.release()

    async def sleep(self, seconds: float) -> None:
        """Sleep without a slot."""
        self._release_slot()
        await self._wait_for(trio.sleep, seconds)

    async def back_off(self, account: Hashable, seconds: float) -> None:
        """Sleep, and meanwhile hold back the account's other requests."""
        backoffs, until = self._admission.backoffs, trio.current_time() + seconds
        backoffs[account] = max(until, backoffs.get(account, until))
        try:
            await self.sleep(seconds)
        finally:
            if backoffs.get(account) == until:
                del backoffs[account]

    async def admit(self, account: Hashable, host: Host, users_client: httpx.AsyncClient | None) -> httpx.AsyncClient:
        """Wait until a request may be sent. Returns the user's client, or else one that `connections` lends."""
        connections = self.connections
        while True:
            await self.take_slot()
            client = users_client or connections.take_idle(host) or await self._wait_for(connections.take, host)
            # Checked last, since a backoff may have begun while this request was queued.
            until = self._admission.backoffs.get(account)
            if until is None or (left := until - trio.current_time()) <= 0:
                return client
            if not users_client:
                connections.give_back(host, client)
            await self.sleep(left * (1 + random.random() / 4))


class _Server(Struct, eq=False):
    """The connections to one `Host`."""

    idle: deque[tuple[float, httpx.AsyncClient]] = field(default_factory=deque)
    """The idle connections, oldest first, each with the time at which it became idle."""
    lent: int = 0
    queue: trio.Lock = field(default_factory=trio.Lock)
    """Requests wait here in order while descriptors are short. Only the first one checks for a free descriptor."""
    make_client: Callable[[], httpx.AsyncClient] | None = None


class Connections:
    """A runtime's connection pool. When descriptors are short, a request waits for a connection to come free.

    httpx's pool scans all of its connections for each request, which is quadratic in open streams.
    So here each connection is an httpx client of its own, and the idle ones wait on a stack.
    """

    def __init__(self) -> None:
        self._servers: defaultdict[Host, _Server] = defaultdict(_Server)
        self._reading_settings = trio.Lock()
        self._other_descriptors = 0
        """The most descriptors seen in use by the rest of the process since idle connections were last closed."""
        self._given_back = trio.lowlevel.ParkingLot()
        self._has_idle = trio.Event()

    def take_idle(self, host: Host) -> httpx.AsyncClient | None:
        """An idle connection, unless there is none or other requests are waiting for one."""
        server = self._servers[host]
        if not server.idle or server.queue.locked():
            return None
        server.lent += 1
        return server.idle.pop()[1]

    async def take(self, host: Host) -> httpx.AsyncClient:
        """An idle connection or a new one, as soon as there is room."""
        server = self._servers[host]
        if server.make_client is None:
            async with self._reading_settings:  # in a thread, since loading certificates takes a tenth of a second
                server.make_client = server.make_client or await trio.to_thread.run_sync(
                    _client_maker, *host, limiter=trio.CapacityLimiter(1)
                )
        if server.queue.locked() or not (server.idle or self._has_room(server)):
            async with server.queue:
                await self._wait_for_room(server)
        client = server.idle.pop()[1] if server.idle else server.make_client()
        server.lent += 1
        return client

    async def _wait_for_room(self, server: _Server) -> None:
        while not (server.idle or self._has_room(server)):
            if other := next((other for other in self._servers.values() if other.idle), None):
                await other.idle.popleft()[1].aclose()
            else:
                with trio.move_on_after(_POLL_SECONDS):
                    await self._given_back.park()

    def _has_room(self, server: _Server) -> bool:
        """Whether another connection may be opened. A server may always have one, so that others cannot starve it."""
        ours = sum(other.lent + len(other.idle) for other in self._servers.values())
        try:
            # A new connection has no descriptor yet, so in a burst only the earlier counts are right.
            self._other_descriptors = max(self._other_descriptors, lowest_free_descriptor() - ours)
        except OSError as error:
            return not lacks_descriptors(error)
        return self._other_descriptors + ours < _descriptors_for_connections() or not server.lent

    def give_back(self, host: Host, client: httpx.AsyncClient) -> None:
        server = self._servers[host]
        server.lent -= 1
        server.idle.append((trio.current_time(), client))
        if self._given_back:
            self._given_back.unpark_all()
        self._has_idle.set()

    async def serve(self) -> None:
        """Close the connections that go unused, and all of them when cancelled."""
        try:
            while True:
                await self._has_idle.wait()
                await trio.sleep(_IDLE_SECONDS / 2)
                await self.close(trio.current_time() - _IDLE_SECONDS)
                if not any(server.idle for server in self._servers.values()):
                    self._has_idle = trio.Event()
        finally:
            await self.close()

    async def close(self, idle_before: float = float("inf")) -> None:
        """Close the idle connections, or only those that became idle before that time."""
        self._other_descriptors = 0
        with trio.move_on_after(10, shield=True):
            for server in list(self._servers.values()):
                while server.idle and server.idle[0][0] < idle_before:
                    await server.idle.popleft()[1].aclose()


class _NoCookies(httpx.Cookies):
    """A jar that stays empty."""

    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _Client(httpx.AsyncClient):
    """A client of the pool. It serves every key, so it keeps no cookies."""

    cookies = _NoCookies()  # type: ignore[override]


@contextmanager
def _explaining_bad_settings() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        # Name only the kind of error: its text may quote a proxy's password.
        raise ProviderError(
            f"The proxy or certificate settings cannot be used ({type(error).__name__}). Check HTTPS_PROXY, "
            "HTTP_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE; a SOCKS proxy needs httpx[socks].",
            "configuration",
        ) from None


@_explaining_bad_settings()
def _client_maker(scheme: str, host: str) -> Callable[[], httpx.AsyncClient]:
    """A function that makes a client of one connection to this host, by the environment's settings."""
    tls = httpx.create_ssl_context() if scheme == "https" else None
    if urllib.request.getproxies().keys() & {scheme, "all"} and not urllib.request.proxy_bypass(host):
        # Given no TLS context, httpx would load one for each client.
        return partial(_proxy_client, tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return lambda: _Client(transport=DirectTransport(tls))


@_explaining_bad_settings()
def _proxy_client(tls: ssl.SSLContext) -> httpx.AsyncClient:
    """httpx reads the proxy settings only for its own transport."""
    return _Client(verify=tls, limits=httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS))


def _descriptors_for_connections() -> int:
    """The process's limit on file descriptors, less a share that is left for the store and the tools."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - min(limit // 4, _RESERVED_DESCRIPTORS)


def lowest_free_descriptor() -> int:
    """The next descriptor's number. All below it are in use, so it is a cheap count. `OSError` if none is free."""
    os.close(descriptor := os.open(os.devnull, os.O_RDONLY))
    return descriptor


def lacks_descriptors(error: BaseException) -> bool:
    """Whether this error, or one that led to it, says that no file descriptor was free."""
    return any(isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE) for cause in causes(error))


def causes(error: BaseException | None, depth: int = 10) -> Iterator[BaseException]:
    """An error and those that led to it, the outermost first."""
    if error is not None and depth:
        yield error
        grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else None
        for inner in grouped or [error.__cause__ or error.__context__]:
            yield from causes(inner, depth - 1)
