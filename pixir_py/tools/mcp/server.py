"""`MCPServer`: how to reach a server, and which of its tools to use."""

import importlib
import importlib.util
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from http.client import responses
from typing import Any

import trio
from attrs import astuple, field, frozen

from ..._util import jsonio
from ..._util.exception_groups import describe
from ..._util.host import on_trio
from ...core.errors import InvalidOption
from ..tool import Offer, ToolError
from . import redaction, transport
from .remote_tool import RemoteTool, result_parts


def require_extra() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise InvalidOption("MCP servers need the extra: install pixir-py[mcp].")


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (None,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidOption('include and exclude must be lists of tool names, or of patterns such as "get_*".')
    return patterns  # type: ignore[return-value]


@frozen(eq=False)
class MCPServer:
    """A `command` to talk to over stdio, or the `url` of a streamable-HTTP server. Its tools are `NAME__TOOL`."""

    name: str
    command: str | None = field(default=None, kw_only=True)
    args: Sequence[str] = field(default=(), kw_only=True, repr=False)
    env: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    """Added to a minimal environment, which holds none of this process's API keys."""
    cwd: str | None = field(default=None, kw_only=True)
    url: str | None = field(default=None, kw_only=True, repr=False)
    headers: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    review: bool = field(default=False, kw_only=True)
    trust_hints: bool = field(default=False, kw_only=True)
    """Believe the server when it calls a tool read-only or idempotent."""
    timeout: float | None = field(default=600, kw_only=True)
    include: tuple[str, ...] = field(default=("*",), kw_only=True, converter=_patterns)
    """The tools to use, by the server's own names for them or by patterns such as `get_*`."""
    exclude: tuple[str, ...] = field(default=(), kw_only=True, converter=_patterns)
    """The tools to leave out, even if `include` matches them."""

    def __attrs_post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise InvalidOption(f'The MCP server {self.name!r} needs either a "command" or a "url".')
        require_extra()

    @property
    def _identity(self) -> str:
        """Servers with equal settings share a connection, so `agent_for` may build them anew each time."""
        return repr(astuple(self))

    async def serve(self, offer: Offer) -> None:
        await Connection(self, offer).serve()


# One runtime's connection to one MCP server: making it, keeping its tools current, and calling them.


logger = logging.getLogger("pixir_py")

_RETRY_SECONDS = 10.0
_ANSWER_SECONDS = 5.0
_MAX_PAGES = 100
_STDERR_CHARS = 1000


class _NotSent(Exception):
    """The server never took the call, and a new connection may."""


class _Link:
    """One connection to the server, from the handshake until it breaks."""

    def __init__(self) -> None:
        self.client: Any = None
        """The SDK's client, once the handshake is done and the tools are listed."""
        self.broken = trio.Event()
        self.stale = trio.Event()
        """Set when the tools should be listed again."""
        self.calls = 0
        self.stderr = bytearray()

    def mark_stale(self) -> None:
        self.stale.set()

    async def on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.mark_stale()


class Connection:
    """A runtime's access to one server. After a failure, the next call reconnects."""

    def __init__(self, server: "MCPServer", offer: Offer) -> None:
        self._server, self._offer = server, offer
        self._redactor = redaction.Redactor(server.url or "", server.args, [server.env, server.headers])
        self._link = _Link()
        self._tools: list[RemoteTool] = []
        self._problem = ""
        self._wanted = trio.Event()  # a call is waiting for a connection
        self._attempted = trio.Event()  # the current attempt to connect has succeeded or failed

    async def serve(self) -> None:
        for module in "mcp", "httpx2":  # importing them takes a second, so do it in a thread
            await trio.to_thread.run_sync(importlib.import_module, module)
        redaction.current.set(self._redactor)
        while True:
            link = self._link = _Link()
            statuses = transport.collect_statuses()
            try:
                with trio.move_on_after(transport.CONNECT_SECONDS) as scope:
                    await self._run(link, scope)
                cause = "it did not answer in time" if scope.cancelled_caught else "its connection ended"
            except* Exception as error:  # A failure may share its group with the runtime's cancellation.
                cause = _cause(error, statuses)
            link.broken.set()
            self._report(cause, link.stderr)
            if link.client is None:
                self._end_attempt()
            with trio.move_on_after(math.inf if self._tools else _RETRY_SECONDS):
                await self._wanted.wait()

    async def _run(self, link: _Link, connecting: trio.CancelScope) -> None:
        """Connect, and return when the link is broken."""
        from mcp import Client

        server = self._server
        opened = (
            transport.over_http(server) if server.url else transport.over_stdio(server, link.stderr, link.mark_stale)
        )
        async with opened as streams:
            redaction.filter_sdk_logs()
            # To check a result, the SDK may send another request, whose failure would look like the call's.
            client = Client(streams, message_handler=link.on_message, cache=None, validate_tool_results=False)
            async with client, trio.open_nursery() as nursery:
                await self._list_tools(client)
                link.client, connecting.deadline, self._problem = client, math.inf, ""
                self._end_attempt()
                nursery.start_soon(self._keep_tools_current, link)
                nursery.start_soon(_subscribe_to_changes, link)
                await link.broken.wait()
                with trio.move_on_after(_ANSWER_SECONDS):  # each call in flight should learn whether it ran
                    while link.calls:  # noqa: ASYNC110
                        await trio.sleep(0.01)
                nursery.cancel_scope.cancel()

    def _end_attempt(self) -> None:
        self._offer(self._tools)
        self._attempted.set()
        self._attempted, self._wanted = trio.Event(), trio.Event()

    def _report(self, cause: str, stderr: bytearray) -> None:
        level = logging.DEBUG if self._problem else logging.WARNING  # one warning for each outage
        self._problem = self._redactor.one_line(cause).rstrip(".") + "."
        if tail := self._redactor.hide(stderr.decode(errors="replace")).strip()[-_STDERR_CHARS:]:
            self._problem += f" Its standard error ends: {self._redactor.one_line(tail)}"
        logger.log(level, "The MCP server %r is not available: %s", self._server.name, self._problem)

    async def _list_tools(self, client: Any) -> None:
        server, listed, cursor = self._server, [], None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if not (cursor := page.next_cursor):
                break
        self._tools = [
            RemoteTool(server, tool, self._call)
            for tool in listed
            if any(fnmatchcase(tool.name, pattern) for pattern in server.include)
            and not any(fnmatchcase(tool.name, pattern) for pattern in server.exclude)
        ]
        if listed and not self._tools:
            names = [tool.name for tool in listed]
            logger.warning("The filter of MCP server %r leaves none of its tools: %r", server.name, names)

    async def _keep_tools_current(self, link: _Link) -> None:
        from mcp import ConnectionClosedError, SessionNotFoundError

        while True:
            await link.stale.wait()
            link.stale = trio.Event()
            try:
                await self._list_tools(link.client)
            except (ConnectionClosedError, SessionNotFoundError):
                link.broken.set()
            except Exception as error:
                cause = self._redactor.one_line(describe(error))
                logger.warning("The MCP server %r did not list its changed tools: %s", self._server.name, cause)
            self._offer(self._tools)
            await trio.sleep(0.05)  # a burst of notices costs one listing

    @on_trio
    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        redaction.current.set(self._redactor)
        for _ in range(2):
            with suppress(_NotSent):
                result = await self._send(await self._live_link(), name, arguments)
                break
        else:
            raise ToolError(f"The MCP server {self._server.name!r} keeps losing its session, so the tool did not run.")
        parts = result_parts(result)
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise ToolError(self._redactor.hide(text) or "The tool failed.")
        return text if all(isinstance(part, str) for part in parts) else parts

    async def _live_link(self) -> _Link:
        if self._link.client is None or self._link.broken.is_set():
            self._wanted.set()
            await self._attempted.wait()
        if self._link.client is None:
            name = self._server.name
            raise ToolError(f"The MCP server {name!r} is not available, so the tool did not run: {self._problem}")
        return self._link

    async def _send(self, link: _Link, name: str, arguments: dict[str, Any]) -> Any:
        import httpx2
        from mcp import MCPError, SessionNotFoundError, types

        statuses = transport.collect_statuses()
        link.calls += 1
        try:
            return await link.client.call_tool(name, jsonio.loads(jsonio.dumps_for_wire(arguments)))
        except Exception as error:
            unreachable = not statuses and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if unreachable or isinstance(error, SessionNotFoundError):
                link.broken.set()
                raise _NotSent from None
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ToolError(self._redactor.hide(error.message)) from None
            cause = self._redactor.one_line(_cause(error, statuses))
            if statuses in ([401], [403], [429]):
                raise ToolError(f"The MCP server refused the call ({cause}), so the tool did not run.") from None
            if not await _answers(link.client):  # one call's failure must not cut off the others
                link.broken.set()
            raise ToolError(f"The MCP server failed ({cause}). The call may or may not have taken effect.") from None
        finally:
            link.calls -= 1


async def _subscribe_to_changes(link: _Link) -> None:
    """From protocol 2026-07-28 on, a server announces changes only to a client that has asked for them."""
    from mcp.client.subscriptions import ListenNotSupportedError

    while getattr(link.client.server_capabilities.tools, "list_changed", False):
        try:
            async with link.client.listen(tools_list_changed=True) as changes:
                link.mark_stale()  # a change from before this subscription is not replayed
                async for _ in changes:
                    link.mark_stale()
        except ListenNotSupportedError:
            return
        except Exception:
            link.mark_stale()  # listing the tools shows whether the server is still there
        await trio.sleep(_RETRY_SECONDS)


async def _answers(client: Any) -> bool:
    with trio.move_on_after(_ANSWER_SECONDS), suppress(Exception):
        await client.list_tools()
        return True
    return False


def _cause(error: BaseException, statuses: list[int]) -> str:
    """What went wrong, in the most telling words that we have."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error.__cause__ and not statuses:  # the SDK wraps a network error in one that says only "closed"
        error = error.__cause__
    words: str = getattr(error, "message", None) or describe(error)
    if statuses and (status := statuses[-1]) >= 400:
        advice = "; check the key in its headers" if status in (401, 403) else ""
        return f"HTTP {status} {responses.get(status, '')}: {words}{advice}"
    return words
