"""`Delegate` and `Handoff`, which a tool returns to involve other agents, and two ready tools that do so."""

import re
from typing import Any, Protocol

from attrs import field, frozen

from ..core import validate
from ..core.errors import InvalidInput
from ..core.messages import ToolCall
from .schemas import AnswerType
from .tool import Tool, valid_name


class NamedAgent(Protocol):
    """An `Agent`, as far as a tool needs to know it."""

    @property
    def name(self) -> str: ...


def name_of(agent: str | NamedAgent) -> str:
    if not isinstance(name := getattr(agent, "name", agent), str) or not name:
        raise InvalidInput(f"Expected an agent or its name, not {agent!r:.80}.")
    return name


@frozen
class Delegate:
    """Return this from a tool, alone or in a list, to have a child session answer in the call's place."""

    agent: str = field(converter=name_of)
    prompt: str | ToolCall
    """Text, or a `call` of one of that agent's tools."""
    background: bool = field(default=False, kw_only=True, validator=validate.among(True, False))
    """The call's result names the child at once. The child's answer comes later, as a message."""
    _output: AnswerType | None = field(default=None, kw_only=True, repr=False, alias="_output")


@frozen
class Handoff:
    """Return this from a tool to give the session to another agent, from the next request on."""

    agent: str = field(converter=name_of)
    inherit: bool = field(default=True, validator=validate.among(True, False))
    """Whether the earlier agents' hooks, permissions and `session_budget` go on binding the session."""


def subagent(
    agent: str | NamedAgent, *, name: str | None = None, description: str | None = None, background: bool = False
) -> Tool[..., Any]:
    """A tool that hands a `task` to a child session of that agent. An `Agent` need not be listed in `open_runtime`."""
    target = name_of(agent)

    async def delegate(task: str) -> Delegate:
        """
        Args:
            task: All that the agent needs to know, since it does not see this conversation.
        """
        return Delegate(target, task, background=background)

    if description is None:
        answer = "which works in the background. Its answer comes later" if background else "and get its answer"
        description = f"Give a task to the agent {target!r}, {answer}."
    return _tool_for(agent, delegate, name or _default_name(target), description)


def handoff(
    agent: str | NamedAgent, *, name: str | None = None, description: str | None = None, inherit: bool = True
) -> Tool[..., Any]:
    """A tool, by default `transfer_to_NAME`, that gives the session to that agent. `inherit` is as for `Handoff`."""
    result = Handoff(agent, inherit)

    async def transfer() -> Handoff:
        return result

    description = f"Hand this conversation over to the agent {result.agent!r}." if description is None else description
    return _tool_for(agent, transfer, name or _default_name(f"transfer_to_{result.agent}"), description)


def _default_name(text: str) -> str:
    """A tool's name for an agent's. A space, dot or slash between words becomes `_`, which needs no hash."""
    return valid_name(re.sub(r"[ ./:]", "_", text))


def _tool_for(agent: str | NamedAgent, function: Any, name: str, description: str) -> Tool[..., Any]:
    # Read-only, since the tool itself changes nothing: the other agent's calls meet the turn's permissions.
    made = Tool(function, name=name, description=description, read_only=True)
    made._agent = None if isinstance(agent, str) else agent
    return made
