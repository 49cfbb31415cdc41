"""Two ready agents for a project's folder. Both read its `AGENTS.md`, or else its `CLAUDE.md`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from . import Agent, SessionInfo, subagent
from ._util.charsets import decode, encoding_of, guess_notice
from .providers import Provider
from .tools import Sandbox, ToolError, child_tools, skills, workspace_tools
from .tools.workspace.disk import load

__all__ = ["build", "plan"]

_BUILD = "You are a coding assistant. Read before you edit, keep changes small, check your work, and be brief."
_PLAN = "You are a coding assistant. You can read the project's files, but change nothing. Be brief."
_EXPLORE = "Find what the task asks for, and answer with the facts and the paths that hold them."
_EXPLORE_TOOL = "Have a read-only helper search the project and report back. Use it when that takes many files."
_IN_BACKGROUND = "As explore, but you go on meanwhile, and the report comes later as a message."
_SHARED_WITH_EXPLORER = ("provider_opts", "prices", "context_window", "retry_for", "hooks")
_NOTES = ("AGENTS.md", "CLAUDE.md")
_MAX_NOTES_CHARS = 100_000


def build(
    model: str | Provider,
    *,
    allow: Sequence[str] = (),
    deny: Sequence[str] = (),
    wrapper: Sequence[str] = (),
    env: Sequence[str] = (),
    sandbox: bool | Sandbox = False,
    background: bool = False,
    skills: Sequence[str | os.PathLike[str]] = (),
    **settings: Any,
) -> Agent:
    """All the workspace tools, and a read-only child for exploring. By default it asks before it changes anything.

    With `background`, it may also leave such children at work, and their answers start later turns.
    """
    tools = workspace_tools(allow=allow, deny=deny, wrapper=wrapper, env=env, sandbox=sandbox)
    defaults: dict[str, Any] = {"name": "build", "permission_mode": "ask", "max_iterations": 200}
    settings = defaults | settings
    shared = {name: settings[name] for name in _SHARED_WITH_EXPLORER if name in settings}
    explorer = plan(model, name=f"{settings['name']}-explore", instructions=_EXPLORE, **shared)
    if not any(getattr(one, "name", getattr(one, "__name__", "")) == "explore" for one in settings.get("tools", ())):
        tools.append(subagent(explorer, name="explore", description=_EXPLORE_TOOL))
        tools[-1].ordered = True  # it reads the files that earlier calls change
        if background:
            tools.append(subagent(explorer, name="explore_in_background", description=_IN_BACKGROUND, background=True))
            tools[-1].ordered = True
            tools += child_tools()
    return _agent(model, _BUILD, tools, skills, settings)


def plan(model: str | Provider, *, skills: Sequence[str | os.PathLike[str]] = (), **settings: Any) -> Agent:
    """Only the tools that read."""
    settings = {"name": "plan", "permission_mode": "read_only"} | settings
    return _agent(model, _PLAN, workspace_tools(read_only=True), skills, settings)


def _agent(
    model: str | Provider, role: str, tools: Sequence[Any], folders: Sequence[Any], settings: dict[str, Any]
) -> Agent:
    if folders:
        given = [folders] if isinstance(folders, str | os.PathLike) else folders
        settings["toolsets"] = [*settings.get("toolsets", ()), skills(*given)]
    role = "\n\n".join(filter(None, (role, settings.pop("instructions", ""))))
    return Agent(
        model=model, instructions=partial(_instructions, role), tools=[*tools, *settings.pop("tools", ())], **settings
    )


def _instructions(role: str, session: SessionInfo) -> str:
    root = Path(session.workspace).resolve()
    text = f"{role}\n\nPaths are relative to the workspace, {root}."
    for name in _NOTES:
        encoding, is_guess = encoding_of(data := _read_notes(root, name))
        if notes := decode(data, encoding)[:_MAX_NOTES_CHARS].strip():
            notice = f"{guess_notice(name, encoding)} " if is_guess else ""
            return f"{text}\n\n{notice}The project's {name}:\n\n{notes}"
    return text


def _read_notes(root: Path, name: str) -> bytes:
    real = Path(os.path.realpath(root / name))
    with suppress(OSError, ToolError):
        # A cloned project's link must not send a file from elsewhere to the model.
        if real.is_relative_to(root) and real.is_file():
            return load(real, name)
    return b""
