"""An httpx transport for one direct HTTP/1.1 connection: llhttp's parser on a socket.

httpx's own transport passes each chunk through h11 and four generators, and each read and write through a cancel
scope, which costs half of a turn's CPU. This one hands over all that a read brought at once.
"""

import contextlib
import socket
import ssl
from typing import Self, cast

import httptools
import httpx
import trio
from trio.lowlevel import checkpoint_if_cancelled, notify_closing, wait_readable, wait_writable

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
_MAX_HEADER_BYTES = 100_000
_MAX_JOINED_BYTES = 200_000  # above this, a second write costs less than joining the body to its head


class DirectTransport(httpx.AsyncBaseTransport):
    """One connection, for one request at a time. It connects again whenever the last connection cannot be reused."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._connection: _Connection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            connection = self._connection
            if not (connection and connection.socket.is_silent()):  # a server may close an idle one
                await self.aclose()
                connection = await self._connect(request.url, request.extensions["timeout"]["connect"])
            return await connection.exchange(request)
        except BaseException:
            await self.aclose()
            raise

    async def _connect(self, url: httpx.URL, seconds: float) -> "_Connection":
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        try:
            with trio.move_on_after(seconds):
                self._connection = new = _Connection(_SocketStream(await trio.open_tcp_stream(host, port)))
                if self._tls:
                    new.stream = trio.SSLStream(new.socket, self._tls, server_hostname=host, https_compatible=True)
                    await new.stream.do_handshake()
                return new
        except _BROKEN as error:
            raise httpx.ConnectError(str(error)) from error
        raise httpx.ConnectTimeout(f"no connection was made in {seconds:g} seconds")

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.socket.aclose()


class _Connection(httpx.AsyncByteStream):
    """An open connection. It is also the body of its current response."""

    def __init__(self, socket: "_SocketStream") -> None:
        self.socket, self._parser = socket, _Parser()
        self.stream: trio.abc.Stream = socket

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """Send the request, and read the response's head. The caller has checked that no header has a line break."""
        parser, body = self._parser, b"".join(cast(httpx.ByteStream, request.stream))
        parser.begin()
        fields = b"\r\n".join(map(b": ".join, request.headers.raw))
        head = b"%b %b HTTP/1.1\r\n%b\r\n\r\n" % (request.method.encode(), request.url.raw_path, fields)
        with contextlib.suppress(*_BROKEN):  # the server may have sent an early refusal, which is read below
            for part in (head, body) if len(body) > _MAX_JOINED_BYTES else (head + body,):
                await self.stream.send_all(part)
        while not parser.status:
            await self._receive()
        return httpx.Response(parser.status, headers=parser.headers, stream=self)

    async def _receive(self) -> None:
        if self._parser.error:
            raise httpx.RemoteProtocolError(self._parser.error)
        try:
            self._parser.feed(await self.stream.receive_some())
        except _BROKEN as error:
            raise httpx.ReadError(str(error)) from error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        parser = self._parser
        while not parser.body:
            if parser.ended:
                raise StopAsyncIteration
            await self._receive()
        chunk = b"".join(parser.body)
        parser.body.clear()
        return chunk

    async def aclose(self) -> None:
        """End the response. The connection stays open only if the whole response has arrived."""
        if self._parser.error or not self._parser.keep_alive:
            await self.socket.aclose()


class _Parser:
    """An HTTP response parser, for one response at a time. The `on_` methods are httptools' callbacks."""

    def __init__(self) -> None:
        self.body: list[bytes] = []
        """The pieces of the body that have not been handed over."""
        self.on_body = self.body.append
        self.error: str | None = None
        """A protocol error. The body before it is handed over first, since that may be the whole reply."""
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        self.begin()

    def begin(self) -> None:
        self.status, self.headers = 0, list[tuple[bytes, bytes]]()
        self.ended = self.keep_alive = False
        self._bytes_without_body = 0
        self.body.clear()

    def feed(self, data: bytes | bytearray) -> None:
        """Parse the next bytes. Empty `data` means that the server hung up, which ends a body of unstated length."""
        if not data:
            has_length = any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
            self.ended = bool(self.status) and not has_length
            self.error = "the server hung up " + ("in the middle of its answer" if self.status else "without an answer")
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.error = f"the answer is not valid HTTP ({error})"
        self._bytes_without_body = 0 if self.body else self._bytes_without_body + len(data)
        if self._bytes_without_body > _MAX_HEADER_BYTES:
            self.error = f"the answer has over {_MAX_HEADER_BYTES:,} bytes of headers"

    def on_message_begin(self) -> None:
        if self.ended:
            raise ValueError("a second response")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # after that it is a trailer
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:  # an interim response, such as 103
            self.headers.clear()

    def on_message_complete(self) -> None:
        if self.status:
            self.ended, self.keep_alive = True, self._parser.should_keep_alive()


class _SocketStream(trio.abc.Stream):
    """A TCP stream that waits for data before each read. It serves one task at a time, and fails with `OSError`.

    trio's own stream tries to read first. A reply comes a few bytes at a time, so that try mostly fails, and
    costs more than decoding a delta.
    """

    def __init__(self, connected: trio.SocketStream) -> None:
        self._socket = socket.socket(fileno=connected.socket.detach())
        self._socket.setblocking(False)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await wait_readable(self._socket)
            try:
                return self._socket.recv(max_bytes or 65_536)
            except BlockingIOError:
                pass

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await checkpoint_if_cancelled()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await wait_writable(self._socket)

    def is_silent(self) -> bool:
        """Whether the socket is open, and the other end has neither sent anything nor hung up."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def aclose(self) -> None:
        if self._socket.fileno() >= 0:
            notify_closing(self._socket)
            self._socket.close()
