"""Tools that work in a session's folder. docs/workspace.md describes them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...core.errors import InvalidOption
from ...core.records import Review, Wait
from ..tool import Tool

if TYPE_CHECKING:
    from .sandbox import Sandbox


def workspace_tools(
    *,
    read_only: bool = False,
    allow: Sequence[str] = (),
    deny: Sequence[str] = (),
    wrapper: Sequence[str] = (),
    env: Sequence[str] = (),
    sandbox: "bool | Sandbox" = False,
) -> list[Tool[..., Any]]:
    """`read`, `ls`, `glob` and `grep`, and unless `read_only`, `write`, `edit`, `bash` and its two helpers.

    Args:
        allow: Prefixes of commands that need no approval. Once there are any, every other command needs one.
        deny: Prefixes of commands that never run.
        wrapper: A command to put in front of the shell, such as `docker exec`. `{workspace}` in it is filled in.
        env: The variables that commands inherit although they look like secrets, by name or as `AWS_*`.
        sandbox: Confine commands with bubblewrap. A `Sandbox` adds folders or the network.
    """
    from . import files, search, shell  # only programs that use them pay for importing them
    from .sandbox import Sandbox

    reading: list[Tool[..., Any]] = [files.read, search.ls, search.glob, search.grep]
    if read_only:
        return reading
    if not isinstance(sandbox, bool | Sandbox):
        raise InvalidOption(f"sandbox must be True, False or a Sandbox, not {sandbox!r:.80}.")
    confined = Sandbox() if sandbox is True else sandbox or None
    return [*reading, files.write, files.edit, *shell.shell_tools(allow, deny, wrapper, env, confined)]


def rules_for(review: Review | Wait, granted: Iterable[str] = (), *, deny: Sequence[str] = ()) -> list[str] | None:
    """The rules to offer as "always" for this call, beyond those `granted`. With none left, approve it unasked.

    For `bash` they are prefixes of its commands, fit for `allow`, and for another tool `["tool:NAME"]`.
    `None` if no rule can cover the call, so that a person must be asked each time. Give the shell's `deny` rules:
    no rule covers a command whose wildcard might match one.
    """
    from .command_rules import missing_prefixes

    granted = list(granted)
    if review.reason:
        return None
    if review.tool == "bash" and isinstance(command := review.arguments.get("command"), str):
        return missing_prefixes(command, granted, deny)
    return [] if (rule := f"tool:{review.tool}") in granted else [rule]


class _Agent(Protocol):
    """The part of an agent that this module looks at."""

    @property
    def _all_tools(self) -> Sequence[Tool[..., Any]]: ...
    def _with_relatives(self) -> Iterator["_Agent"]: ...


def default_store(
    agents: Iterable[_Agent] | None = (), folder: str | os.PathLike[str] = ".", *, check: bool = True
) -> str:
    """The URL of the store that a program in `folder` uses unless it names one.

    That is the one which exists. A new one is `.pixir/sessions.db`, or is in the user's data folder if an agent has
    a shell, whose commands would read or delete it. `agents=None` stands for agents that are not known yet.

    With `check`, raises `InvalidOption` for a `.pixir/sessions.db` that may have come with the folder.
    """
    from .disk import INNER_STORE, data_folder
    from .store_trust import check_origin, project_key

    project = Path(os.path.realpath(folder))
    inside, outside = project / INNER_STORE, data_folder() / "projects" / project_key(project) / "sessions.db"
    has_shell = agents is None or any(tool.name == "bash" for tool in _reachable_tools(agents))
    if not os.path.exists(inside):
        return f"sqlite:{outside if has_shell or os.path.exists(outside) else inside}"
    if check:
        check_origin(project, strict=has_shell)
    return f"sqlite:{inside}"


async def check_sandboxes(agents: Iterable[_Agent]) -> None:
    """Raise `InvalidOption` if one of the agents has a sandboxed shell, and the sandbox does not work here."""
    for probe in {tool._probe for tool in _reachable_tools(agents) if tool._probe}:
        await probe()


def _reachable_tools(agents: Iterable[_Agent]) -> Iterator[Tool[..., Any]]:
    """The agents' tools, and those of each agent that they can delegate or hand off to."""
    return (tool for agent in agents for relative in agent._with_relatives() for tool in relative._all_tools)
