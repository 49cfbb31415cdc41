"""The agents and the turn options that the flags and the settings ask for."""

import importlib
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from attrs import define, frozen

from .. import Agent, Hooks, InvalidInput, Refuse, Runtime, Session, SessionInfo, ToolContext, agents, conversation
from ..providers import Request
from ..tools import MCPServer, Sandbox, Toolset, web_search
from . import mcp, settings
from .sessions import BUILT_IN, find_session, info_of, open_existing, project_for, root_of
from .settings import NOTES, Grants, Mode, Project, Settings
from .terminal import Say, note

_MODEL_KEY = "model"
"""The key in a session's metadata under which a built-in agent's session remembers its model."""
_SHELL_KEY = "shell"
"""The key under which it remembers the flags that bind its shell, for a turn that another command goes on with."""
_GRANTS_NOTHING = "true"
"""An `allow` rule for the one command that has no effect."""
_SETTINGS_FLAGS = ("allow", "env", "web_search", "context_window", "max_iterations")
_BUILT_IN_ONLY = ("allow", "deny", "env", "wrapper", "sandbox", "mcp", "web_search")
"""The flags that do nothing for the agents of `--agents`."""


def imported(spec: str, flag: str) -> Any:
    """What `module:name` names, looking in the current folder first."""
    module, _, name = spec.partition(":")
    if not module or not name:
        raise InvalidInput(f"{flag} must be MODULE:NAME, such as app:helper, not {spec!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py").replace(os.sep, ".")), name)
    except Exception as error:
        raise InvalidInput(f"{flag} {spec} cannot be loaded: {type(error).__name__}: {error}") from None


def load_agents(spec: str | None) -> list[Agent]:
    if spec is None:
        return []
    found = imported(spec, "--agents")
    named = list(found) if isinstance(found, list | tuple) else [found]
    if not named or not all(isinstance(agent, Agent) for agent in named):
        raise InvalidInput(f"--agents {spec} must name an Agent, or a list of them.")
    return named


@define
class Config:
    """How turns run in one project: the flags, on top of the settings. Make one with `configure`."""

    project: Project
    store: str
    known: SessionInfo | None
    """The session to go on with, unless it is a new one."""
    settings: Settings
    """With the flags on top."""
    grants: Grants
    mode: Mode
    chosen_model: str | None
    """From `--model`, which wins over the model that a session remembers."""
    own_agents: list[Agent]
    """From `--agents`. With none, the built-in agents run."""
    first_agent: str | None
    servers: list[MCPServer]
    shell_flags: dict[str, Any]
    """`--deny`, `--wrapper` and `--sandbox`, as far as they were given, and in the mode `auto` also `--allow`."""

    @property
    def sandbox_mode(self) -> str:
        """For the user. Empty if the built-in shell is not in use."""
        if self.own_agents or self.mode == "read_only":
            return ""
        if not self.settings.sandbox:
            return "no sandbox"
        return "sandbox with network" if self.settings.sandbox_network else "sandbox"

    def model_for(self, session: SessionInfo | None) -> str | None:
        """`None` leaves the choice to an agent from `--agents`."""
        if self.own_agents:
            return self.chosen_model
        remembered = session.metadata.get(_MODEL_KEY) if session and session.agent in BUILT_IN else None
        if model := self.chosen_model or (remembered if isinstance(remembered, str) else None) or self.settings.model:
            return model
        raise InvalidInput(
            "No model is set. Pass --model openai:gpt-4.1-mini, set PIXIR_MODEL, "
            f'or put model = "…" in {settings.user_file()}.'
        )

    async def turn_options(self, session: Session) -> dict[str, Any]:
        """The options for a prompt or a retry, whose shell flags the session remembers from now on."""
        await self.remember(session, None, begins_turn=True)
        model = self.model_for(await info_of(session))
        return {"model": model, "permission_mode": self.mode, "max_iterations": self.settings.max_iterations}

    def agents(self, *, toolsets: Sequence[Toolset] | None = None, **more: Any) -> list[Agent]:
        """The agents that can run the session, with a new session's default first.

        `toolsets` replaces `servers`, and `more` holds further settings of the built-in agents.
        """
        found = self.own_agents or self._built_in(self.servers if toolsets is None else toolsets, more)
        if self.first_agent and self.first_agent not in (names := [agent.name for agent in found]):
            raise InvalidInput(f"There is no agent {self.first_agent!r}. The agents are: {', '.join(names)}.")
        return sorted(found, key=lambda agent: agent.name != self.first_agent)

    def _built_in(self, toolsets: Sequence[Toolset], more: dict[str, Any]) -> list[Agent]:
        session, model, given = self.known, str(self.model_for(self.known)), self.settings
        limits = {"context_window": given.context_window, "max_iterations": given.max_iterations}
        eager, lazy = mcp.eager_and_lazy(toolsets)
        common = {"toolsets": eager, "lazy_tools": lazy, "skills": _skill_folders(self.project), **more}
        common["tools"] = [*more.get("tools", ()), *([web_search()] if given.web_search else [])]
        common["hooks"] = [_StayInProject(self.project)]
        common |= {name: limit for name, limit in limits.items() if limit is not None}
        try:
            shell: dict[str, Any] = {"wrapper": shlex.split(given.wrapper or "")}
        except ValueError as error:
            raise InvalidInput(f"The wrapper is not a command: {error}.") from None
        shell |= {"allow": given.allow, "deny": given.deny, "env": given.env}
        if given.sandbox:
            reach = {"read": given.sandbox_read, "write": given.sandbox_write}
            shell["sandbox"] = Sandbox(**reach, network=bool(given.sandbox_network), unasked=True, may_leave=True)
        plan = partial(agents.plan, model, **common)
        # The mode is the agent's too, since a turn that a background child begins is never wider than that.
        build = partial(agents.build, model, background=True, permission_mode=self.mode, **common, **shell)
        main = plan if self.mode == "read_only" else build  # The model is then offered only the tools that read.
        found = [main(name="build"), plan()]
        if session and session.agent not in BUILT_IN:
            note(f"Going on without the tools and instructions of agent {session.agent!r}; --agents would supply them.")
            found.append(main(name=session.agent))
        return found

    async def start(self, runtime: Runtime, id: str | None, say: Say = note) -> Session:
        """Create a session in the project's root, or `adopt` the one that has this id."""
        model = None if self.own_agents else self.chosen_model or self.settings.model
        session = await conversation.start(
            runtime,
            id=id,
            create=True,
            workspace=self.project.folder if self.own_agents else self.project.root,
            instructions=None if self.own_agents else _where_the_user_is(self.project),
            metadata={_MODEL_KEY: model} if model else None,
        )
        if self.store == self.project.store():
            self.project.mark_path()
        await self.adopt(session, say)
        return session

    async def adopt(self, session: Session, say: Say = note) -> None:
        """Get a session ready to go on here. It remembers some flags, and `say` is told if its folder is another."""
        info = await info_of(session)
        await self.remember(session, self.chosen_model)
        if Path(info.workspace) in (self.project.root, self.project.folder):
            return
        if self.own_agents or self.project.holds(info.workspace):
            say(f"This session works in {info.workspace}, and not in this folder.")
        else:
            await conversation.update(session, workspace=self.project.root)
            say(f"This session was in {info.workspace}. From now on it works in {self.project.root}.")

    async def remember(self, session: Session, model: str | None, *, begins_turn: bool = False) -> None:
        """Store the model, if any, and the shell's flags. An application's session keeps the metadata that it has.

        The flags of a turn that has ended stay until another begins, since they would bind its retry.
        """
        info = await info_of(session)
        if self.own_agents or info.agent not in BUILT_IN:
            return
        metadata = {key: value for key, value in info.metadata.items() if key != _SHELL_KEY}
        flags = self.shell_flags and self.shell_flags | {"log": info.log}
        if info.status in ("finished", "error") and not begins_turn:
            flags = info.metadata.get(_SHELL_KEY, {})
        metadata |= {key: value for key, value in ((_MODEL_KEY, model), (_SHELL_KEY, flags)) if value}
        is_onlooker = info.status == "running" and not model  # Another process runs the turn, with its own flags.
        if metadata != info.metadata and not is_onlooker:
            await conversation.update(session, metadata=metadata)


async def configure(
    args: Namespace,
    project: Project,
    session: SessionInfo | None,
    *,
    mode: Mode | None = None,
    is_retry: bool = False,
    takes_prompts: bool = True,
    say: Say = note,
) -> Config:
    """Read the settings, and put the flags that `args` has on top. `mode` wins over the settings', but not the flag.

    If `session` has work to go on with, the flags that bound its shell go on binding it.
    """
    flag: Any = vars(args).get  # No command has all the flags.
    own_agents = load_agents(flag("agents"))
    if "given_store" in args and not args.given_store and not runs_code_of(project, args):
        project.store(check=True)
    if own_agents:
        stored = Settings()
        if unused := [f"--{name.replace('_', '-')}" for name in _BUILT_IN_ONLY if flag(name)]:
            note(f"warning: {' and '.join(unused)} can change only the built-in agents, not those of --agents.")
    else:
        loaded = settings.load(project)
        stored = loaded.settings
        if loaded.untrusted:
            keys = ", ".join(loaded.untrusted)
            say(f"warning: {project.settings_file} is not trusted. Ignored: {keys}. See `pixir-py trust`.")
    mode = flag("permission_mode") or mode or stored.permission_mode or "ask"
    if mode == "read_only" and flag("allow"):
        note("warning: --allow does nothing in read_only mode, which has no shell. Use --permission-mode ask.")
    if mode == "auto":  # With any `allow` rule, other commands would need approval. Only the flag is meant so.
        stored = msgspec.structs.replace(stored, allow=())
    binding = "deny", "wrapper", "sandbox", *(["allow"] if mode == "auto" else [])
    shell_flags = {name: flag(name) for name in binding if flag(name) not in (None, "", [])}
    store = store_for(project, args)
    if session and not own_agents and _SHELL_KEY in session.metadata:
        async with open_existing(store) as runtime:
            earlier = await shell_flags_of(
                Session(runtime, session.id), mode, is_retry=is_retry, takes_prompts=takes_prompts
            )
        rules = {x: list(dict.fromkeys([*earlier[x], *(flag(x) or ())])) for x in ("allow", "deny") if x in earlier}
        shell_flags = earlier | shell_flags | rules
    other_flags = {name: flag(name) for name in _SETTINGS_FLAGS if name in args}
    merged = stored.under(Settings(model=os.environ.get("PIXIR_MODEL"), **other_flags | shell_flags))
    return Config(
        project=project,
        store=store,
        known=session,
        settings=merged,
        grants=Grants(merged),
        mode=mode,
        chosen_model=flag("model"),
        own_agents=own_agents,
        first_agent=flag("agent"),
        servers=[] if own_agents else mcp.signed_in(settings.servers_of(stored, project, flag("mcp"))),
        shell_flags=shell_flags,
    )


def store_for(project: Project, args: Namespace) -> str:
    given: str | None = getattr(args, "given_store", None)
    return given or project.store(load_agents(args.agents) if runs_code_of(project, args) else ())


def runs_code_of(project: Project, args: Namespace) -> bool:
    """`--agents` imports from the current folder. A project that holds that folder needs no store to run code."""
    return bool(args.agents) and project.holds(os.getcwd())


async def shell_flags_of(
    session: Session, mode: Mode, *, is_retry: bool = False, takes_prompts: bool = True
) -> dict[str, Any]:
    """The flags that bound the shell in the session's last turn, if that is open, has failed or is to be retried.

    They also bind the turns that its background work will begin. `allow` and `wrapper` can make a command run, so they
    count only in the log that they were given to. An import has a new log, whose id its author cannot know.
    """
    info = await info_of(session)
    if is_over := info.status in ("new", "finished", "error") and not is_retry:
        left = await conversation.transcript(session, turns=1)
        is_over = not (left.background or left.queue)
    if is_over and info.status != "error":
        return {}
    with suppress(msgspec.ValidationError):  # The metadata is an application's.
        stored = msgspec.convert(info.metadata.get(_SHELL_KEY, {}), dict[str, Any])
        if stored.get("allow") and mode != "auto" and (is_over or takes_prompts):
            # In this mode the rules would grant, and to new turns too. An open `auto` turn asks if there is any rule.
            stored["allow"] = [] if is_over else [_GRANTS_NOTHING]
        names = "deny", "sandbox", *(["allow", "wrapper"] if stored.get("log") == info.log else [])
        return msgspec.convert({name: stored[name] for name in names if stored.get(name)}, Settings).given()
    return {}


def _skill_folders(project: Project) -> list[Path]:
    """The user's come first, so that a cloned project cannot replace a skill that the user relies on."""
    places = dict.fromkeys([Path(os.path.expanduser("~")), project.root])
    return [place / name / "skills" for place in places for name in (".agents", ".claude")]


def _where_the_user_is(project: Project) -> str | None:
    if project.folder == project.root:
        return None
    place = project.folder.relative_to(project.root)
    notes = [f" Read {place / name} first." for name in NOTES if os.path.isfile(project.folder / name)]
    return f"The user began this session in the subfolder {place}." + "".join(notes[:1])


@frozen
class _StayInProject(Hooks):
    """Ends a turn whose session works in another folder, which this project's settings and rules do not cover."""

    project: Project

    async def on_request(self, ctx: ToolContext[Any], request: Request) -> None:
        if not self.project.holds(ctx.workspace):
            raise Refuse(f"This session works in {ctx.workspace}, but was taken up in {self.project.root}.")


async def agents_of(args: Namespace, session_id: str, *, is_retry: bool = False) -> list[Agent]:
    """Those of `--agents`, or the built-in ones if the session's tree is theirs."""
    async with open_existing(args.store) as runtime:
        root = await root_of(runtime, (await find_session(runtime, session_id)).id)
        if not args.agents and root.agent not in BUILT_IN:
            raise InvalidInput(f"This needs the session's agent, {root.agent!r}. Name it with --agents MODULE:NAME.")
        project = project_for(root, args, Project.find(), args.store)
        config = await configure(args, project, root, mode="ask", is_retry=is_retry, takes_prompts=False)
        await config.adopt(session := await conversation.start(runtime, id=root.id))
        if is_retry:
            await config.remember(session, None, begins_turn=True)
    return config.agents(asker=settings.defer)
