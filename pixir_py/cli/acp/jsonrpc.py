"""JSON-RPC 2.0 over standard input and output, one message a line. Both sides send requests, and number their own."""

import enum
import itertools
import json
import logging
import os
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio
from attrs import frozen

from ..._util.jsonio import dumps_for_wire

logger = logging.getLogger("pixir_py")

MAX_MESSAGE_BYTES = 64_000_000
_READ_BYTES = 1 << 20
_QUEUED_MESSAGES = 64
_LEADING_ID = re.compile(rb'[^{]*\{[^{]*?"id"\s*:\s*(\d{1,15}|"[\w-]{1,100}")\s*,')

Json = dict[str, Any]


class Code(enum.IntEnum):
    """The error codes of JSON-RPC, and one of ACP's."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    NOT_FOUND = -32002


class RPCError(Exception):
    """The error that answers a request. `reason` is the stable code of a `PixirError` or of a failed turn."""

    def __init__(self, code: Code, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.body = {"code": int(code), "message": message} | ({"data": {"code": reason}} if reason else {})


@frozen
class Answer:
    """A request's result, and what to do once the other side has been sent it."""

    result: Json
    then: Callable[[], None] | None = None


Handler = Callable[[str, object], Awaitable[Answer]]
_NurseryFor = Callable[[str], trio.Nursery]


class Peer:
    """Our end of the connection. A slow reader at the other end makes senders wait.

    Threads do the reading and writing, since an editor may pass pipes, sockets or files.
    """

    def __init__(self) -> None:
        """From now on a `print` or a child process writes to standard error, and reads nothing."""
        sys.stdout.flush()
        self._source, self._sink = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._outbox, self._unsent = trio.open_memory_channel[bytes](_QUEUED_MESSAGES)
        self._ids = itertools.count(1)
        self._awaited: dict[int, trio.MemorySendChannel[object]] = {}
        self._abandoned: list[int] = []

    async def notify(self, method: str, params: Json) -> None:
        await self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> object:
        """The result, or `None` for an error. If this is cancelled, the other side is told with our next message."""
        id = next(self._ids)
        self._awaited[id], response = trio.open_memory_channel[object](1)
        await self._send({"id": id, "method": method, "params": params})
        try:
            return await response.receive()
        finally:
            if self._awaited.pop(id, None):
                self._abandoned.append(id)

    async def _send(self, message: Json) -> None:
        abandoned, self._abandoned = self._abandoned, []
        cancels = [{"method": "$/cancel_request", "params": {"requestId": id}} for id in abandoned]
        lines = [dumps_for_wire({"jsonrpc": "2.0", **one}) + b"\n" for one in (*cancels, message)]
        await self._outbox.send(b"".join(lines))

    async def write(self) -> None:
        """Send all that is queued, until `close` or until the other side has gone."""
        with suppress(OSError):
            async for first in self._unsent:
                waiting = self._unsent.statistics().current_buffer_used
                rest = memoryview(b"".join([first, *(self._unsent.receive_nowait() for _ in range(waiting))]))
                while rest:
                    rest = rest[await trio.to_thread.run_sync(os.write, self._sink, rest, abandon_on_cancel=True) :]

    def close(self) -> None:
        self._outbox.close()

    async def read(self, handle: Handler, nursery_for: _NurseryFor) -> None:
        """Read to the end of the input. Each handler runs up to its first wait before the next message is read."""
        line = bytearray()
        with suppress(OSError):
            while data := await trio.to_thread.run_sync(os.read, self._source, _READ_BYTES, abandon_on_cancel=True):
                for index, piece in enumerate(data.split(b"\n")):
                    if index:
                        await self._take(line, handle, nursery_for)
                        line.clear()
                    line += piece[: MAX_MESSAGE_BYTES + 1 - len(line)]
        await self._take(line, handle, nursery_for)

    async def _take(self, line: bytearray, handle: Handler, nursery_for: _NurseryFor) -> None:
        if len(line) > MAX_MESSAGE_BYTES:
            # With its id, the sender's request fails and does not hang.
            id = json.loads(found[1].lstrip(b"0") or b"0") if (found := _LEADING_ID.match(line[:300])) else None
            problem = f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes."
            return await self._refuse(id, RPCError(Code.INVALID_REQUEST, problem))
        if not line.strip():
            return None
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            return await self._refuse(None, RPCError(Code.PARSE_ERROR, f"The line is not JSON: {error!s:.200}."))
        id = message.get("id") if isinstance(message, dict) else None
        valid_id = id is None or type(id) in (int, str)
        match message:
            case {"jsonrpc": "2.0", "method": str()} if valid_id:
                await nursery_for(message["method"]).start(self._handle, message, handle)
            case {"id": _, "result": _} | {"id": _, "error": _} if "method" not in message:
                if valid_id and (response := self._awaited.pop(id, None)):  # type: ignore[arg-type]
                    response.send_nowait(message.get("result"))
            case _:
                problem = 'A message is one object, with "jsonrpc": "2.0", a "method", and an integer or text as "id".'
                await self._refuse(id if valid_id else None, RPCError(Code.INVALID_REQUEST, problem))

    async def _refuse(self, id: object, error: RPCError) -> None:
        await self._send({"id": id, "error": error.body})

    async def _handle(self, message: Json, handle: Handler, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        try:
            answer = await handle(message["method"], message.get("params"))
        except Exception as error:
            if not isinstance(error, RPCError):
                logger.exception("%.100s failed.", message["method"])
                error = RPCError(Code.INTERNAL_ERROR, f"It failed with {type(error).__name__}. See the agent's log.")
            if "id" in message:
                await self._refuse(message["id"], error)
            return
        if "id" in message:
            await self._send({"id": message["id"], "result": answer.result})
        if answer.then:
            answer.then()
