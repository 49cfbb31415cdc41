"""The terminal's MCP servers, and `pixir-py mcp`. The MCP SDK does the OAuth, and keeps tokens in a private file."""

import logging
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
import trio
from attrs import evolve

from .. import InvalidInput, PixirError
from ..tools import MCPServer, Tool, Toolset
from . import settings
from .terminal import note, print_listing

_Offer = Callable[[Sequence[Tool[..., Any]]], None]
_MANY_TOOLS = 40
_STATES = {"authorized": "signed in", "expired": "expired", "not_authorized": "not signed in"}


def signed_in(servers: Iterable[MCPServer]) -> list[MCPServer]:
    """The servers with the user's stored sign-ins. None of them ever opens a browser by itself."""
    has_tokens = _token_folder().exists()
    return [
        evolve(
            server,
            auth=_auth(server) if has_tokens else None,
            _sign_in_advice=f"sign in with `pixir-py mcp login {server.name}`, or check the key in its headers",
        )
        if _takes_sign_in(server)
        else server
        for server in servers
    ]


def eager_and_lazy(servers: Sequence[Toolset]) -> tuple[list[Toolset], list[Toolset]]:
    """An agent's `toolsets` and `lazy_tools` for these servers, whose tools are lazy when there are many."""
    lazy = _Offered()
    return ([_AllServers(servers, lazy)], [lazy]) if servers else ([], [])


class _Offered:
    """A toolset whose tools are set from outside."""

    def __init__(self) -> None:
        self._tools: Sequence[Tool[..., Any]] = ()
        self._offer: _Offer = lambda tools: None

    async def serve(self, offer: _Offer) -> None:
        self._offer = offer
        offer(self._tools)

    def set(self, tools: Sequence[Tool[..., Any]]) -> None:
        self._tools = tools
        self._offer(tools)


class _AllServers:
    """A toolset that runs the servers. It offers their tools while those are few, and else leaves them to `lazy`."""

    def __init__(self, servers: Sequence[Toolset], lazy: _Offered) -> None:
        self._servers, self._lazy = servers, lazy

    async def serve(self, offer: _Offer) -> None:
        offers: dict[int, Sequence[Tool[..., Any]]] = {}

        def collect(index: int, tools: Sequence[Tool[..., Any]]) -> None:
            offers[index] = tools
            if len(offers) == len(self._servers):
                every = [tool for _, listed in sorted(offers.items()) for tool in listed]
                self._lazy.set(every if len(every) > _MANY_TOOLS else [])
                offer([] if len(every) > _MANY_TOOLS else every)

        async with trio.open_nursery() as nursery:
            for index, server in enumerate(self._servers):
                nursery.start_soon(server.serve, partial(collect, index))


class WatchedServer:
    """A toolset that passes a server's tools on, and remembers them and the last warning about that server."""

    def __init__(self, server: MCPServer) -> None:
        self._server, self._warning = server, ""
        self.tools: Sequence[Tool[..., Any]] = ()

    async def serve(self, offer: _Offer) -> None:
        def remember(tools: Sequence[Tool[..., Any]]) -> None:
            self.tools = tools
            offer(tools)

        logger = logging.getLogger("pixir_py")
        logger.addFilter(self._notice)
        try:
            await self._server.serve(remember)
        finally:
            logger.removeFilter(self._notice)

    def _notice(self, record: logging.LogRecord) -> bool:
        if f"MCP server {self._server.name!r}" in (message := record.getMessage()):
            self._warning = message
        return True

    def describe(self) -> str:
        names = ", ".join(tool.name for tool in self.tools) or "no tools"
        return f"{self._server.name}: {names}." + (f" Last warning: {self._warning}" if self._warning else "")


async def mcp(args: Namespace) -> None:
    project = settings.Project.find()
    loaded = settings.load(project)
    if "mcp" in loaded.untrusted:
        note(f"warning: The servers in {project.settings_file} are ignored until you run `pixir-py trust`.")
    servers = {server.name: server for server in settings.servers_of(loaded.settings, project, args.mcp)}
    if args.action == "list":
        return await _list(servers.values(), as_json=args.json)
    if (server := servers.get(args.name)) is None:
        known = f"The servers are: {', '.join(servers)}." if servers else "Add an [mcp.NAME] table to the settings."
        raise InvalidInput(f"Name one of the MCP servers, as in `pixir-py mcp {args.action} NAME`. {known}")
    if not _takes_sign_in(server):
        why = "has credentials in its settings" if server.url else "is a command"
        raise InvalidInput(f"The MCP server {server.name!r} {why}, so it takes no sign-in.")

    from mcp.client.oauth import OAuthError, authorize_in_browser

    try:
        if args.action == "login":
            await authorize_in_browser(_auth(server))
            note(f"Signed in to {server.name!r}.")
        else:
            await _logout(server)
    except OAuthError as error:
        raise PixirError(f"The {args.action} to {server.name!r} failed: {error}") from None


async def _logout(server: MCPServer) -> None:
    auth = _auth(server)
    if not _token_folder().exists() or await auth.get_tokens() is None:
        note(f"You are not signed in to {server.name!r}.")
    elif await auth.delete_tokens():
        note(f"Signed out of {server.name!r}.")
    else:
        note(f"The tokens for {server.name!r} are deleted here, but the server did not confirm that it revoked them.")


async def _list(servers: Iterable[MCPServer], *, as_json: bool) -> None:
    rows = []
    for server in servers:
        state = "-" if not _takes_sign_in(server) else "not signed in"
        if _takes_sign_in(server) and _token_folder().exists():
            state = _STATES[(await _auth(server).status()).state]
        # Only the host, since a URL's path and a command's arguments may hold a key.
        where = urlsplit(server.url).netloc.rpartition("@")[2] if server.url else server.command
        rows.append({"name": server.name, "server": where, "sign_in": state})
    header = "NAME", "SERVER", "SIGN-IN"
    if_none = "No MCP server is set. Add an [mcp.NAME] table to the settings, or pass --mcp FILE."
    print_listing(rows, header, [list(row.values()) for row in rows], if_none, as_json=as_json)


def _takes_sign_in(server: MCPServer) -> bool:
    """Whether it is reached over HTTP, with no credentials that OAuth's header would replace."""
    if server.url is None or callable(server.headers):
        return False
    return "@" not in urlsplit(server.url).netloc and "authorization" not in map(str.lower, server.headers)


def _auth(server: MCPServer) -> Any:
    """Tokens are kept by the server's exact URL, so another server of the same name never gets them."""
    from mcp.client.oauth import FileOAuthStore, OAuthApp

    app = OAuthApp("pixir-py", store=FileOAuthStore(_token_folder(), encryption_key=None))
    return app.auth(str(server.url), user_id="local")


def _token_folder() -> Path:
    return platformdirs.user_data_path("pixir-py", appauthor=False) / "mcp"
