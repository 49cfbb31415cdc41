"""`MCPServer`: how to reach a server, and a runtime's connections to it."""

import importlib
import importlib.util
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import trio
from attrs import Factory, astuple, evolve, field, frozen

from ..._util import jsonio
from ..._util.exception_groups import describe
from ..._util.host import on_trio
from ...core import validate
from ...core.errors import InvalidOption
from ...core.records import SessionInfo
from ..context import ToolContext
from ..tool import ExternalTool, Offer, Question, SessionTools, Tool, ToolError, valid_name
from . import transport
from .calls import Json, LiveCall, Round, result_parts

logger = logging.getLogger("pixir_py")

_RETRY_SECONDS = 10.0
_ANSWER_SECONDS = 5.0
_SIGN_IN_SECONDS = 300.0  # as long as the SDK waits for a person in a browser
_POLL_SECONDS = 0.25
_CANCEL_SECONDS = 10.0  # for a server to stop a call that was cancelled
_IDLE_SECONDS = 300.0
_MAX_PAGES = 100
_STDERR_CHARS = 1000

Headers = Mapping[str, str]


def require_extra() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise InvalidOption("MCP servers need the extra: install pixir-py[mcp].")


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        patterns = tuple(given)
        if all(isinstance(pattern, str) for pattern in patterns):
            return patterns
    raise InvalidOption('include and exclude must be lists of tool names, or of patterns such as "get_*".')


def _items(values: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, str(value)) for name, value in values.items())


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
    headers: Headers | Callable[[SessionInfo], Headers | Awaitable[Headers]] = field(
        factory=dict, kw_only=True, repr=False
    )
    """A function, plain or async, gives each session's own. It is called for each turn."""
    auth: Any = field(default=None, kw_only=True, repr=False)
    """An `httpx2.Auth`, such as the SDK's OAuth providers. Or a function that gives one, as for `headers`."""
    review: bool = field(default=False, kw_only=True)
    trust_hints: bool = field(default=False, kw_only=True)
    """Believe the server when it calls a tool read-only or idempotent."""
    timeout: float | None = field(default=600, kw_only=True)
    include: tuple[str, ...] = field(default=("*",), kw_only=True, converter=_patterns)
    """The tools to use, by the server's own names for them or by patterns such as `get_*`."""
    exclude: tuple[str, ...] = field(default=(), kw_only=True, converter=_patterns)
    """The tools to leave out, even if `include` matches them."""
    idle_timeout: float | None = field(
        default=Factory(lambda self: _IDLE_SECONDS if self._is_per_session else None, takes_self=True),
        kw_only=True,
        validator=validate.at_least(0.001, optional=True),
    )
    """Seconds after which an unused connection closes, until the next call. By default only a session's own does."""
    _sign_in_advice: str = field(default="", kw_only=True, repr=False, alias="_sign_in_advice")

    def __attrs_post_init__(self) -> None:
        if isinstance(self.args, str):
            raise InvalidOption(f"The args of the MCP server {self.name!r} must be a list, and not one string.")
        if (self.command is None) == (self.url is None):
            raise InvalidOption(f'The MCP server {self.name!r} needs either a "command" or a "url".')
        if self.url is None and (self.auth is not None or self._is_per_session):
            raise InvalidOption(f'The MCP server {self.name!r} needs a "url", since it has auth or a headers function.')
        is_auth = callable(self.auth) or hasattr(self.auth, "async_auth_flow")
        validate.kind(self.auth, "auth", is_auth, "an httpx2.Auth, or a function that gives one")
        is_headers = callable(self.headers) or isinstance(self.headers, Mapping)
        validate.kind(self.headers, "headers", is_headers, "a dict, or a function that gives one")
        require_extra()

    @property
    def _is_per_session(self) -> bool:
        return callable(self.headers) or callable(self.auth)

    @property
    def _identity(self) -> object:
        """Servers with equal settings share a connection, so `agent_for` may build them anew each time."""
        # An object's repr may hide its secret, and so be the same for two users.
        headers = id(self.headers) if callable(self.headers) else _items(self.headers)
        return repr(astuple(self, recurse=False)), id(self.auth), headers, _items(self.env)

    async def serve(self, offer: Offer) -> None:
        for module in "mcp", "mcp.client.oauth":  # importing them takes a second, so do it in a thread
            await trio.to_thread.run_sync(importlib.import_module, module)
        async with trio.open_nursery() as nursery:
            pool = _Pool(self, nursery)
            if self._is_per_session:
                offer(SessionTools(pool.tools_for))
            else:
                offer(await _Connection(self, pool, offer).current_tools())
            await trio.sleep_forever()


class _Pool:
    """A runtime's connections to one server, and their tasks."""

    def __init__(self, server: MCPServer, nursery: trio.Nursery) -> None:
        self._server, self._nursery, self._variables = server, nursery, copy_context()
        self.waiting_calls: dict[str, LiveCall] = {}
        self.open: dict[object, _Connection] = {}
        """By credentials, if those depend on the session. A turn that has a closed one's tools can still call them."""

    def spawn(self, work: Callable[..., Awaitable[None]], *args: object) -> None:
        """Start a task that has none of its caller's context variables."""
        self._variables.run(lambda: self._nursery.start_soon(work, *args))

    async def tools_for(self, session: SessionInfo, call: Callable[..., Awaitable[Any]]) -> Sequence[Tool[..., Any]]:
        given = {"headers": self._server.headers, "auth": self._server.auth}
        try:
            own = evolve(self._server, **{key: await call(x, session) for key, x in given.items() if callable(x)})
            if callable(own.auth) or not isinstance(own.headers, Mapping):
                raise TypeError
            headers = _items(own.headers)
        except Exception as error:  # its text may quote a secret
            message = "Session %r goes without the MCP server %r: its headers or auth function failed with %s."
            logger.warning(message, session.id, self._server.name, type(error).__name__)
            return []
        # Equal headers are one user's. Nothing tells whose an auth object is, so it serves only its own session.
        key = headers, (session.id, session.created) if callable(self._server.auth) else None
        if key not in self.open:
            self.open[key] = _Connection(evolve(own, headers=dict(headers)), self, key=key)
        self.open[key].auth = own.auth
        return await self.open[key].current_tools()


class _RemoteTool(ExternalTool):
    """A tool that runs on an MCP server."""

    def __init__(self, server: MCPServer, listed: Any, connection: "_Connection") -> None:
        hints = listed.annotations if server.trust_hints else None
        super().__init__(
            listed.input_schema,
            name=valid_name(f"{server.name}__{listed.name}"),
            description=listed.description or "",
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and hints.idempotent_hint),
            review=server.review,
            timeout=server.timeout,
        )
        self._call = partial(connection.call, listed.name)

    def _bind(self, arguments: Json, context: ToolContext) -> partial[Any]:
        return partial(self._call, arguments, context, None, None)

    def _bind_answer(self, arguments: Json, context: ToolContext, state: Json, answer: str | None) -> partial[Any]:
        return partial(self._call, arguments, context, state, answer)


class _NotSent(Exception):
    """The server never took the call, and a new link may."""


class _Link:
    """One client of the SDK, from its handshake until it breaks or closes."""

    def __init__(self) -> None:
        self.client: Any = None
        """Set once the handshake is done and the tools are listed."""
        self.settled = trio.Event()
        """Set when the attempt to connect has succeeded or failed."""
        self.broken = trio.Event()
        self.stale = trio.Event()
        """Set when the tools should be listed again."""
        self.calls: list[LiveCall] = []
        self.cancelled_at: dict[str, float] = {}
        """When each session last cancelled a call, about which the server might still ask."""
        self.last_used = trio.current_time()
        self.stderr = bytearray()

    def mark_stale(self) -> None:
        self.stale.set()

    async def on_message(self, message: object) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.mark_stale()

    async def on_question(self, server: str, _: object, params: Any) -> Any:
        """Hand an older server's question to its call. Over stdio nothing names that call, so it must be clear."""
        from mcp import types

        since = trio.current_time() - _CANCEL_SECONDS
        self.cancelled_at = {session: time for session, time in self.cancelled_at.items() if time > since}
        if (call := LiveCall.current.get(None)) is None:
            calls = [call for call in self.calls if not call.is_asking] or self.calls
            if not calls or len({*self.cancelled_at, *(call.session_id for call in calls)}) > 1:
                message = "The question cannot be matched with one conversation. Try again."
                return types.ErrorData(code=types.INVALID_REQUEST, message=message)
            call = calls[0]
        return types.ElicitResult(**await call.ask(server, params))

    async def wait_broken_or_idle(self, seconds: float) -> bool:
        """Returns whether the link was idle for that long. It counts as broken afterwards."""
        while self.calls or trio.current_time() < self.last_used + seconds:
            with trio.move_on_at((trio.current_time() if self.calls else self.last_used) + seconds):
                await self.broken.wait()
                return False
        self.broken.set()
        return True


class _Connection:
    """Access to a server with one set of credentials. After a failure or an idle time, the next use links again."""

    def __init__(self, server: MCPServer, pool: _Pool, offer: Offer | None = None, key: object = None) -> None:
        """The connection that all sessions share has an `offer` for its tools. Any other has a `key` in its pool."""
        assert isinstance(server.headers, Mapping)
        self._server, self._pool, self._offer, self._key = server, pool, offer, key
        self._headers, self.auth = server.headers, server.auth
        self._redactor = transport.Redactor(server.url or "", server.args, [server.env, server.headers])
        self._advice = server._sign_in_advice or ("sign in again" if server.auth else "check the key in its headers")
        self._link: _Link | None = None
        self._one_link_at_a_time = trio.Lock()
        self._tools: list[_RemoteTool] = []
        self._problem = ""

    async def current_tools(self) -> Sequence[Tool[..., Any]]:
        with suppress(ToolError):
            await self._live_link()
        return self._tools

    async def _live_link(self) -> _Link:
        if (link := self._link) is None or link.broken.is_set():
            link = self._link = _Link()
            self._pool.spawn(self._keep, link)
        with trio.move_on_after(transport.CONNECT_SECONDS + _ANSWER_SECONDS):  # a sign-in may take longer
            await link.settled.wait()
        if link.client is None:
            name, why = self._server.name, self._problem or "it has not answered yet."
            raise ToolError(f"The MCP server {name!r} is not available, so the tool did not run: {why}")
        link.last_used = trio.current_time()
        return link

    async def _keep(self, link: _Link) -> None:
        """The task of one link."""
        transport.current_redactor.set(self._redactor)
        statuses = transport.collect_statuses()
        async with self._one_link_at_a_time:  # a stdio server must have ended before it starts again
            try:
                with trio.move_on_after(transport.CONNECT_SECONDS + (_SIGN_IN_SECONDS if self.auth else 0)) as scope:
                    cause = "it did not answer in time"  # unless `_run` returns or raises
                    cause = await self._run(link, scope)
            except* Exception as error:  # A failure may share its group with the runtime's cancellation.
                cause = transport.explain(error, statuses, self._advice)
        if cause:
            self._report(cause, link.stderr)
        link.broken.set()
        link.settled.set()
        if self._link is link and self._pool.open.get(self._key) is self:
            del self._pool.open[self._key]
        if self._offer and not self._tools:  # with no tool, no call would link again
            await trio.sleep(_RETRY_SECONDS)
            await self.current_tools()

    async def _run(self, link: _Link, connecting: trio.CancelScope) -> str:
        """Connect, and return once the link is broken or idle. Gives the cause of a failure, or else `""`."""
        from mcp import Client

        if (server := self._server).url:
            streams = transport.over_http(server.url, self._headers, lambda: self.auth, self._redactor)
        else:
            env = dict(_items(server.env))
            launch = {"command": server.command, "args": [*map(str, server.args)], "env": env, "cwd": server.cwd}
            streams = transport.over_stdio(link.stderr, link.mark_stale, **launch)
        # To check a result, the SDK may send another request, whose failure would look like the call's.
        client = Client(
            streams,
            message_handler=link.on_message,
            elicitation_callback=partial(link.on_question, server.name),
            cache=None,
            validate_tool_results=False,
        )
        async with client, trio.open_nursery() as nursery:
            await self._list_tools(client)
            link.client, connecting.deadline, self._problem = client, math.inf, ""
            link.last_used = trio.current_time()
            link.settled.set()
            nursery.start_soon(self._keep_tools_current, link)
            nursery.start_soon(_subscribe_to_changes, link)
            was_idle = await link.wait_broken_or_idle(server.idle_timeout or math.inf)
            with trio.move_on_after(_ANSWER_SECONDS):  # each call in flight should learn whether it ran
                while link.calls:  # noqa: ASYNC110
                    await trio.sleep(0.01)
            nursery.cancel_scope.cancel()
        return "" if was_idle else "its connection ended"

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
            _RemoteTool(server, tool, self)
            for tool in listed
            if any(fnmatchcase(tool.name, pattern) for pattern in server.include)
            and not any(fnmatchcase(tool.name, pattern) for pattern in server.exclude)
        ]
        if self._offer:
            self._offer(self._tools)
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
            await trio.sleep(0.05)  # a burst of notices costs one listing

    @on_trio
    async def call(
        self, name: str, arguments: Json, ctx: ToolContext, state: Json | None, answer: str | None
    ) -> object:
        """A call's result or `Question`. With the `state` of a question, the call goes on from there."""
        if state is None or "live_call" not in state:
            round = Round() if state is None else Round.after(state, answer)
            result = await self._send_rounds(name, arguments, ctx.session_id, round)
        elif live := self._pool.waiting_calls.get(state["live_call"]):
            result = await live.answer(answer)
        else:
            raise ToolError(
                "The MCP server's question lapsed before its answer. The call may or may not have taken effect."
            )
        if isinstance(result, Question):
            hidden = self._redactor.hide(result.text)
            return result if hidden == result.text else result.worded_as(hidden)
        parts = result_parts(result)
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise ToolError(self._redactor.hide(text) or "The tool failed.")
        if not all(isinstance(part, str) for part in parts):
            return parts
        if not ctx._is_for_code or (value := result.structured_content) is None:
            return text
        with suppress(ValueError):
            if jsonio.loads(text) == value:
                return value
        # The SDKs wrap a value that is no object, and then leave the wrapper out of the text.
        return value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value

    async def _send_rounds(self, name: str, arguments: Json, session_id: str, round: Round) -> Any:
        from mcp.types import InputRequiredResult

        while True:
            live = LiveCall(session_id, self._pool.waiting_calls)
            self._pool.spawn(live.run, partial(self._send_or_resend, name, arguments, round))
            if not isinstance(result := await live.next_outcome(), InputRequiredResult):
                return result
            if result.input_requests:
                return round.question_in(result, self._server.name)
            round = Round(result.request_state)  # the server is still at work
            await trio.sleep(_POLL_SECONDS)

    async def _send_or_resend(self, name: str, arguments: Json, round: Round) -> Any:
        transport.current_redactor.set(self._redactor)
        for _ in range(2):
            with suppress(_NotSent):
                return await self._send(await self._live_link(), name, arguments, round)
        raise ToolError(f"The MCP server {self._server.name!r} keeps losing its session, so the tool did not run.")

    async def _send(self, link: _Link, name: str, arguments: Json, round: Round) -> Any:
        import httpx2
        from mcp import MCPError, SessionNotFoundError, types
        from mcp.client.oauth import OAuthError

        statuses = transport.collect_statuses()
        link.calls.append(live := LiveCall.current.get())
        try:
            return await link.client.session.call_tool(
                name,
                jsonio.loads(jsonio.dumps_for_wire(arguments)),
                input_responses={key: types.ElicitResult(**x) for key, x in round.responses.items()} or None,
                request_state=round.request_state,
                allow_input_required=True,
            )
        except trio.Cancelled:
            link.cancelled_at[live.session_id] = trio.current_time()
            raise
        except Exception as error:
            unreachable = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            is_refusal = isinstance(error, OAuthError) or bool(statuses)
            if isinstance(error, SessionNotFoundError) or (unreachable and not is_refusal):
                link.broken.set()
                raise _NotSent from None
            if isinstance(error, MCPError) and error.code == types.HEADER_MISMATCH:  # the tool's schema has changed
                await self._list_tools(link.client)
                raise _NotSent from None
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                # To start the call again could repeat what the server did before it asked.
                late = "The MCP server refused the user's answer, so the call did not finish: " * bool(round.responses)
                raise ToolError(late + self._redactor.hide(error.message)) from None
            cause = self._redactor.one_line(transport.explain(error, statuses, self._advice))
            if is_refusal and {*statuses} <= {401, 403, 429}:
                raise ToolError(f"The MCP server refused the call ({cause}), so the tool did not run.") from None
            if not await _answers(link.client):  # one call's failure must not cut off the others
                link.broken.set()
            raise ToolError(f"The MCP server failed ({cause}). The call may or may not have taken effect.") from None
        finally:
            link.calls.remove(live)
            link.last_used = trio.current_time()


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
