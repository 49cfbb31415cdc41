"""`pixir-py acp`: the methods that an editor calls, and the life of the connection."""

import logging
import math
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec
import trio

from ... import InvalidInput, PixirError, SessionNotFound
from ...tools import MCPServer
from ..terminal import Say, note, on_termination
from . import params
from .jsonrpc import Answer, Code, Json, Peer, RPCError
from .projects import Projects
from .session import EditorSession
from .view import Editor

logger = logging.getLogger("pixir_py")

MAX_OPEN_SESSIONS = 100
_PAGE = 100
_LAST_WORDS_SECONDS = 5
_MODES = [
    {"id": "ask", "name": "Ask", "description": "Ask before each change and each command."},
    {"id": "auto", "name": "Auto", "description": "Change files and run commands without asking."},
    {"id": "read_only", "name": "Read only", "description": "Read the project, and change nothing."},
]
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


async def acp(args: Namespace) -> None:
    """Answer an editor until it closes either pipe. A turn that is open then stays in the log, to be taken up."""
    if os.isatty(0):
        note("This speaks the Agent Client Protocol, for an editor to run. Ctrl-D leaves.")
    peer = Peer()

    async def write() -> None:
        await peer.write()
        connection.cancel_scope.cancel()

    async with trio.open_nursery() as connection:
        # The runtimes are closed, so that no shell command outlives the editor.
        await connection.start(on_termination, connection.cancel_scope.cancel)
        connection.start_soon(write)
        async with trio.open_nursery() as nursery:
            methods = _Methods(Editor(peer), Projects(args), nursery)
            async with trio.open_nursery() as brief:
                await peer.read(methods.handle, lambda method: nursery if method == "session/prompt" else brief)
                brief.cancel_scope.relative_deadline = _LAST_WORDS_SECONDS  # a script does not wait to close our input
            nursery.cancel_scope.cancel()
        peer.close()
        connection.cancel_scope.relative_deadline = _LAST_WORDS_SECONDS


class _Methods:
    """The agent's side of the protocol."""

    def __init__(self, editor: Editor, projects: Projects, nursery: trio.Nursery) -> None:
        self._editor, self._projects, self._nursery = editor, projects, nursery
        self._open: dict[str, EditorSession] = {}
        self._opening = trio.StrictFIFOLock()
        self._table: dict[str, tuple[type, Callable[[Any], Awaitable[Answer]]]] = {
            "initialize": (params.Initialize, self._initialize),
            "session/new": (params.Open, lambda given: self._load(given, None)),
            "session/load": (params.Reopen, lambda given: self._load(given, given.session_id, replay=True)),
            "session/resume": (params.Reopen, lambda given: self._load(given, given.session_id)),
            "session/list": (params.Listing, self._list),
            "session/set_mode": (params.SetMode, self._set_mode),
            "session/prompt": (params.Prompt, self._prompt),
            "session/cancel": (params.OfSession, self._cancel),
            "session/close": (params.OfSession, self._close),
        }

    async def handle(self, method: str, given: object) -> Answer:
        if method not in self._table:
            raise RPCError(Code.METHOD_NOT_FOUND, f"There is no method {method!r:.100}.")
        kind, run = self._table[method]
        try:
            parsed: object = msgspec.convert({} if given is None else given, kind)
        except ValueError as error:
            raise RPCError(Code.INVALID_PARAMS, f"The parameters of {method} do not fit: {error!s:.300}.") from None
        try:
            return await run(parsed)
        except PixirError as error:
            code = Code.INVALID_PARAMS if isinstance(error, InvalidInput) else Code.INTERNAL_ERROR
            code = Code.NOT_FOUND if isinstance(error, SessionNotFound) else code
            raise RPCError(code, error.message, error.code) from None

    async def _initialize(self, given: params.Initialize) -> Answer:
        self._editor.forms, self._editor.notices = given.has("elicitation", "form"), given.has("session", "notices")
        about = {"name": "pixir-py", "version": version("pixir-py")}
        return Answer({"protocolVersion": 1, "agentCapabilities": _CAPABILITIES, "agentInfo": about, "authMethods": []})

    # Opening and closing

    async def _load(self, given: params.Open, id: str | None, *, replay: bool = False) -> Answer:
        """An editor needs the history before the answer, and drops any other update that comes so early."""
        async with self._opening:
            opened = before = self._open.get(id or "")
            if not opened or opened.place != given.place:
                opened = await self._host(given, id)  # first, so that a failure leaves the old one open
                if before:
                    await before.close()
            try:
                follow = await opened.load(replay=replay)
            except BaseException:
                opened.scope.cancel()
                raise
            self._open[opened.id] = opened
        modes = {"currentModeId": opened.config.mode, "availableModes": _MODES}
        return Answer({"sessionId": opened.id, "modes": modes}, then=follow)

    async def _host(self, given: params.Open, id: str | None) -> EditorSession:
        _check_folder(given.cwd)
        if len(self._open) >= MAX_OPEN_SESSIONS:
            raise InvalidInput(f"{MAX_OPEN_SESSIONS} sessions are open, which is the limit. Close one first.")
        opened: EditorSession = await self._nursery.start(self._keep_open, given, id)
        return opened

    async def _keep_open(self, given: params.Open, id: str | None, task_status: trio.TaskStatus[Any]) -> None:
        """Each session has a runtime of its own, for its folder and its MCP servers."""
        notes: list[str] = []
        opened, servers = None, _servers(given, notes.append)
        try:
            async with (
                self._projects.host(given.cwd, id, servers, notes.append) as (config, session),
                trio.open_nursery() as nursery,
            ):
                opened = EditorSession(self._editor, config, session, nursery, given.place, notes)
                task_status.started(opened)
                await trio.sleep_forever()
        except Exception:
            if opened is None:
                raise
            logger.exception("Session %r crashed.", opened.id)
        finally:
            if opened:
                self._open = {id: one for id, one in self._open.items() if one is not opened}
                opened.end()

    async def _close(self, given: params.OfSession) -> Answer:
        async with self._opening:
            await self._find(given.session_id).close()
        return Answer({})

    # An open session

    def _find(self, id: str) -> EditorSession:
        if id not in self._open or self._open[id].scope.cancel_called:
            raise SessionNotFound(f"No session {id!r:.100} is open. Make or load it first.")
        return self._open[id]

    async def _prompt(self, given: params.Prompt) -> Answer:
        return Answer({"stopReason": await self._find(given.session_id).prompt(given.prompt)})

    async def _cancel(self, given: params.OfSession) -> Answer:
        await self._find(given.session_id).cancel()
        return Answer({})

    async def _set_mode(self, given: params.SetMode) -> Answer:
        self._find(given.session_id).config.mode = given.mode_id
        return Answer({})

    async def _list(self, given: params.Listing) -> Answer:
        """A cursor is the last entry's time and id, so that a session which is used meanwhile shifts no page."""
        if given.cwd is not None:
            _check_folder(given.cwd)
        time, _, id = (given.cursor or f"{math.inf} ").partition(" ")
        try:
            last = float(time), id
        except ValueError:
            raise InvalidInput("The cursor is not one that session/list gave.") from None
        found = [info for info in await self._projects.sessions(given.cwd) if (info.updated, info.id) < last]
        page = sorted(found, key=lambda info: (info.updated, info.id), reverse=True)[:_PAGE]
        listed: list[Json] = [
            {
                "sessionId": info.id,
                "cwd": given.cwd or info.workspace,
                "title": info.title or None,
                "updatedAt": datetime.fromtimestamp(info.updated, UTC).isoformat(),
            }
            for info in page
        ]
        more = {"nextCursor": f"{page[-1].updated!r} {page[-1].id}"} if len(found) > _PAGE else {}
        return Answer({"sessions": listed, **more})


def _check_folder(cwd: str) -> None:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise InvalidInput(f"cwd must be the absolute path of a folder, and {cwd!r:.200} is not.")


def _servers(given: params.Open, say: Say) -> list[MCPServer]:
    """A server that cannot be used does not keep the session from opening."""
    servers = []
    for one in given.mcp_servers or ():
        try:
            if one.type == "stdio":
                env = {x.name: x.value for x in one.env}
                servers.append(MCPServer(one.name, command=one.command, args=one.args, env=env, cwd=given.cwd))
            elif one.type == "http":
                servers.append(MCPServer(one.name, url=one.url, headers={x.name: x.value for x in one.headers}))
            else:
                raise InvalidInput("Only stdio and streamable HTTP are supported.")
        except InvalidInput as error:
            say(f"The MCP server {one.name!r:.100} is skipped. {error}")
    return servers
