"""The chat's agents, settings and stores, for the folders that an editor names."""

from argparse import Namespace
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from attrs import define, evolve

from ... import Session, SessionInfo, SessionNotFound, conversation
from ...tools import MCPServer, ask_user
from .. import settings
from ..config import Config, configure, defer, store_for
from ..mcp import signed_in
from ..sessions import info_of, is_missing, open_existing, open_store, project_elsewhere, sessions_of
from ..settings import Grants, Project


@define
class Hosted:
    """One session in a runtime of its own, with its project's settings."""

    config: Config
    session: Session
    mode: settings.Mode
    grants: Grants
    context_window: int

    async def turn_options(self) -> dict[str, Any]:
        return self.config.turn_options(await info_of(self.session)) | {"permission_mode": self.mode}


class Projects:
    """Each folder that the editor names has the store and the settings that the chat would have there."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._seen: dict[str, Project] = {}
        """By store."""
        self._first = True

    def _find(self, cwd: str) -> tuple[Project, str]:
        project = Project.find(cwd)
        self._seen[store := store_for(project, self._args)] = project
        return project, store

    async def sessions(self, cwd: str | None) -> list[SessionInfo]:
        """Those of the folder's project, or of every project that is known."""
        project, store = self._find(cwd or ".")
        found = []
        for url in [store] if cwd else list(self._seen):
            if not is_missing(url):
                async with open_existing(url) as runtime:
                    found += await (sessions_of(runtime, project, url) if cwd else conversation.list_sessions(runtime))
        return found

    @asynccontextmanager
    async def host(
        self, cwd: str, session_id: str | None, servers: list[MCPServer], say: Callable[[str], object]
    ) -> AsyncIterator[Hosted]:
        """With no id, a new session. `say` takes what the person should be told."""
        project, store = self._find(cwd)
        known = None
        if session_id is None:
            session_id, known = await self._named_by_flags(cwd, say)
        elif is_missing(store):
            raise SessionNotFound(f"There is no session {session_id!r:.100} in {project.root}.")
        else:
            async with open_existing(store) as runtime:
                known = await conversation.get(runtime, session_id)
        if known and not self._args.agents and (other := project_elsewhere(known, project, store)):
            say(f"This session works in {other.root}, and not in this folder.")
            project = other

        # The mode can change between turns, so the agents have all their tools and none of the saved rules.
        config = configure(Namespace(**vars(self._args) | {"permission_mode": "ask"}), project, known)
        grants = Grants(config.settings)
        config = evolve(config, settings=msgspec.structs.replace(config.settings, allow=tuple(self._args.allow)))
        if config.own_agents and servers:
            say("The editor's MCP servers are given only to the built-in agents, not to those of --agents.")
        if not config.own_agents and (untrusted := settings.load(project).untrusted):
            say(f"{project.settings_file} is not trusted. Ignored: {', '.join(untrusted)}. See pixir-py trust.")
        toolsets = list({server.name: server for server in (*signed_in(servers), *config.servers)}.values())
        agents = config.agents(known, toolsets=toolsets, tools=[ask_user], asker=defer)
        mode = self._args.permission_mode or config.settings.permission_mode or "ask"
        async with open_store(store, agents, shutdown_grace=0) as runtime:
            session = await config.start(runtime, session_id, say)
            if config.settings.sandbox and not config.own_agents:
                say(f"Commands run unasked, in a {config.sandbox_mode}.")
            yield Hosted(config, session, mode, grants, agents[0].window_for())

    async def _named_by_flags(self, cwd: str, say: Callable[[str], object]) -> tuple[str | None, SessionInfo | None]:
        """`--session` and `--continue` choose what the editor's first new session is."""
        first, self._first = self._first, False
        if not first or not (self._args.latest or self._args.session):
            return None, None
        found = [
            x for x in await self.sessions(cwd if self._args.latest else None) if self._args.session in (None, x.id)
        ]
        if not found:
            return self._args.session, None
        say(f"Going on with session {found[0].id}.")
        return found[0].id, found[0]
