"""The chat's agents, settings and stores, for the folders that an editor names."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from attrs import evolve

from ... import Agent, Session, SessionInfo, SessionNotFound, conversation
from ...tools import MCPServer, ask_user
from ..config import Config, configure, store_for
from ..mcp import signed_in
from ..sessions import is_missing, open_existing, open_store, project_for, session_named_by_flags, sessions_of
from ..settings import Project, defer, is_wider
from ..terminal import Say


class Projects:
    """Each folder that the editor names has the store and the settings that the chat would have there."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._seen: dict[str, Project] = {}
        """By store."""
        self._is_first = True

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
        self, cwd: str, session_id: str | None, servers: list[MCPServer], say: Say
    ) -> AsyncIterator[tuple[Config, Session]]:
        """One session in a runtime of its own, with its project's settings. With no id, it is a new one."""
        args, known = self._args, None
        project, store = self._find(cwd)
        if session_id is not None:
            if is_missing(store):
                raise SessionNotFound(f"There is no session {session_id!r:.100} in {project.root}.")
            async with open_existing(store) as runtime:
                known = await conversation.get(runtime, session_id)
        elif self._is_first:  # `--session` and `--continue` choose what the editor's first new session is.
            self._is_first, session_id = False, args.session
            if known := await session_named_by_flags(args, project, store):
                session_id = known.id
                say(f"Going on with session {known.id}.")
        project = project_for(known, args, project, store, say)

        # The mode can change between turns, so the agents have all their tools and none of the saved rules.
        config = await configure(Namespace(**vars(args) | {"permission_mode": "ask"}), project, known, say=say)
        config.settings = msgspec.structs.replace(
            config.settings, allow=tuple(config.shell_flags.get("allow", args.allow))
        )
        if config.own_agents and servers:
            say("The editor's MCP servers are given only to the built-in agents, not to those of --agents.")
        toolsets = list({server.name: server for server in (*signed_in(servers), *config.servers)}.values())
        agents = config.agents(toolsets=toolsets, tools=[ask_user], asker=defer)

        async def under_mode(info: SessionInfo) -> Agent | None:
            """A turn that a timer or a child begins has no mode from the editor, so its agent must narrow it."""
            agent = next((x for x in agents if x.name == info.agent), None)
            if agent and not info.spawned_by and is_wider(agent.permission_mode, config.mode):
                return evolve(agent, permission_mode=config.mode, asker=agent.asker or defer)
            return None

        async with open_store(store, agents, shutdown_grace=0, agent_for=under_mode) as runtime:
            session = await config.start(runtime, session_id, say)
            if config.sandbox_mode.startswith("sandbox"):
                say(f"Commands run unasked, in a {config.sandbox_mode}.")
            config.mode = args.permission_mode or config.settings.permission_mode or "ask"
            yield config, session
