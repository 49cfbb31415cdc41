"""`pixir-py mcp`: signing in to MCP servers. The MCP SDK does the OAuth, and keeps the tokens in a private file."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
from attrs import evolve

from .. import InvalidInput
from ..tools import MCPServer, load_mcp_servers
from . import settings
from .terminal import Exit, note, print_json, print_table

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


async def mcp(args: Namespace) -> Exit:
    servers = _configured(args)
    if args.action == "list":
        return await _list(servers.values(), as_json=args.json)
    if (server := servers.get(args.name)) is None:
        known = f"The servers are: {', '.join(servers)}." if servers else "Add an [mcp.NAME] table to the settings."
        raise InvalidInput(f"Name one of the MCP servers, as in `pixir-py mcp {args.action} NAME`. {known}")
    if not _takes_sign_in(server):
        why = "has credentials in its settings" if server.url else "is a command"
        raise InvalidInput(f"The MCP server {server.name!r} {why}, so it takes no sign-in.")

    from mcp.client.oauth import OAuthError

    try:
        await (_login if args.action == "login" else _logout)(server)
    except OAuthError as error:
        note(f"pixir-py: The {args.action} to {server.name!r} failed: {error}")
        return Exit.ERROR
    return Exit.DONE


async def _login(server: MCPServer) -> None:
    from mcp.client.oauth import authorize_in_browser

    await authorize_in_browser(_auth(server))
    note(f"Signed in to {server.name!r}.")


async def _logout(server: MCPServer) -> None:
    auth = _auth(server)
    if not _token_folder().exists() or await auth.get_tokens() is None:
        note(f"You are not signed in to {server.name!r}.")
    elif await auth.delete_tokens():
        note(f"Signed out of {server.name!r}.")
    else:
        note(f"The tokens for {server.name!r} are deleted here, but the server did not confirm that it revoked them.")


async def _list(servers: Iterable[MCPServer], *, as_json: bool) -> Exit:
    rows = []
    for server in servers:
        state = "-" if not _takes_sign_in(server) else "not signed in"
        if _takes_sign_in(server) and _token_folder().exists():
            state = _STATES[(await _auth(server).status()).state]
        # Only the host, since a URL's path and a command's arguments may hold a key.
        where = urlsplit(server.url).netloc.rpartition("@")[2] if server.url else server.command
        rows.append({"name": server.name, "server": where, "sign_in": state})
    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        print_table(["NAME", "SERVER", "SIGN-IN"], [list(row.values()) for row in rows])
    else:
        note("No MCP server is set. Add an [mcp.NAME] table to the settings, or pass --mcp FILE.")
    return Exit.DONE


def _configured(args: Namespace) -> dict[str, MCPServer]:
    project = settings.Project.find()
    loaded = settings.load(project)
    if "mcp" in loaded.untrusted:
        note(f"warning: The servers in {project.settings_file} are ignored until you run `pixir-py trust`.")
    found = [*settings.servers_of(loaded.settings, project), *(load_mcp_servers(args.mcp) if args.mcp else ())]
    return {server.name: server for server in found}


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
