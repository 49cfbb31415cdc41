"""An httpx transport for one direct HTTP/1.1 connection: h11 on a trio stream.

httpx's own passes each chunk of a body through four generators, and each read and write through a
cancel scope, which was half of a turn's CPU. This one hands over all that a read brought at once.
Proxied requests still use httpx's.
"""

import contextlib
import ssl
from collections.abc import AsyncIterator

import h11
import httpx
import trio

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
_READ_BYTES = 65_536


class DirectTransport(httpx.AsyncBaseTransport):
    """One request at a time. Closing a response that was read to its end keeps the connection."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._socket: trio.socket.SocketType | None = None
        self._stream: trio.abc.Stream
        self._http: h11.Connection

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            # An idle connection is readable only when the server has hung up.
            if self._socket is None or self._socket.is_readable():
                await self._connect(request)
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            pieces = [self._http.send(event) for event in (head, h11.Data(request.content), h11.EndOfMessage())]
            with contextlib.suppress(trio.BrokenResourceError):  # it may have refused early, and said why
                await self._stream.send_all(b"".join(filter(None, pieces)))
            while not isinstance(event := self._next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    await self._receive()
            return httpx.Response(event.status_code, headers=list(event.headers), stream=_Body(self))
        except BaseException:
            self.disconnect()
            raise

    async def _connect(self, request: httpx.Request) -> None:
        self.disconnect()
        host, port = request.url.raw_host.decode(), request.url.port or (443 if self._tls else 80)
        seconds = request.extensions.get("timeout", {}).get("connect")
        try:
            with trio.fail_after(float("inf") if seconds is None else seconds):
                self._stream = plain = await trio.open_tcp_stream(host, port)
                self._socket = plain.socket
                if self._tls:
                    self._stream = trio.SSLStream(plain, self._tls, server_hostname=host, https_compatible=True)
                    await self._stream.do_handshake()
        except trio.TooSlowError:
            raise httpx.ConnectTimeout(f"no connection was made in {seconds:g} seconds") from None
        except _BROKEN as error:
            raise httpx.ConnectError(str(error)) from error
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=100_000)

    async def _receive(self) -> None:
        try:
            data = await self._stream.receive_some(_READ_BYTES)
        except _BROKEN as error:
            raise httpx.ReadError(str(error)) from error
        if not data and self._http.their_state is h11.SEND_RESPONSE:
            raise httpx.RemoteProtocolError("the server hung up without an answer")
        self._http.receive_data(bytes(data))

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from None

    async def body(self) -> AsyncIterator[bytes]:
        pieces: list[bytes | bytearray] = []
        while True:
            try:
                while type(event := self._next_event()) is h11.Data:
                    pieces.append(event.data)
            except httpx.RemoteProtocolError:
                yield b"".join(pieces)  # the reply may be whole, with only the body's end cut off
                raise
            if pieces:
                yield b"".join(pieces)
                pieces.clear()
            if event is not h11.NEED_DATA:
                return
            await self._receive()

    def end_response(self) -> None:
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE and not self._http.trailing_data[0]:
            self._http.start_next_cycle()
        else:
            self.disconnect()

    def disconnect(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    async def aclose(self) -> None:
        self.disconnect()


class _Body(httpx.AsyncByteStream):
    def __init__(self, transport: DirectTransport) -> None:
        self._transport = transport

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._transport.body()

    async def aclose(self) -> None:
        self._transport.end_response()
