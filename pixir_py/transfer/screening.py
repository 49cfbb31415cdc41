"""Showing the prompts of an import to the `on_input` hooks of its agents, before any of them is stored."""

from typing import Any

import trio
from attrs import evolve

from ..core import events as e
from ..core.errors import UnknownAgent
from ..core.files import File
from ..core.messages import Message
from ..core.options import Options
from ..core.state import State
from ..runtime.config import TurnConfig
from ..runtime.live_values import LiveValues
from ..runtime.screening import screen_file, screen_prompt
from ..runtime.worker import Worker
from .logs import Log, parts_of

_Texts = dict[tuple[str, str], str]
"""What an agent's hooks made of a text, by the agent's name and that text."""


async def screened(worker: Worker, tree: list[Log]) -> list[Log]:
    """Raises `Refuse` or `HookFailed`. The prompts of an agent that this runtime lacks stay as they are."""
    texts: _Texts = {}  # so that a hook sees each text once, however many events repeat it
    return [await _screen(worker, log, texts) for log in tree] if worker.agents.may_screen_input else tree


async def _screen(worker: Worker, log: Log, texts: _Texts) -> Log:
    state, own = log.state, log.state.created.agent
    parts = [part for event, _ in log.entries for part in parts_of(event)]
    agents = dict.fromkeys([own, *(part.agent for part in parts if isinstance(part, e.Child))])
    configs = {name: config for name in agents if (config := await _config_with_hooks(worker, state, name))}
    files: dict[str, File] = {}
    for part in parts:
        if isinstance(part, File) and part.base64 and own in configs and part.id not in files:
            files[part.id] = await screen_file(configs[own], state, part)
        elif (key := _prompt_in(part, own)) and key[0] in configs and key not in texts:
            texts[key] = await screen_prompt(configs[key[0]], state, key[1])

    def change(part: Any) -> Any:
        if isinstance(part, File) and part.id in files:
            return files[part.id] if part.base64 else evolve(files[part.id], base64="")
        if isinstance(part, e.SessionCreated | e.AgentChanged | e.Child) and part.agent in configs:
            part = evolve(part, screened=True)
        if (key := _prompt_in(part, own)) and key in texts:
            return evolve(part, **{"prompt" if hasattr(part, "prompt") else "text": texts[key]})
        return part

    return await trio.to_thread.run_sync(log.rewritten, change) if configs else log


async def _config_with_hooks(worker: Worker, state: State, name: str) -> TurnConfig | None:
    try:
        agent = await worker.find_agent(state, name)
    except UnknownAgent:
        return None
    return TurnConfig(worker, agent, Options(), LiveValues()) if "on_input" in agent._hooks else None


def _prompt_in(part: object, agent: str) -> tuple[str, str] | None:
    """The agent whose hooks must see this part of an event, and the text."""
    match part:
        case e.Child():
            agent, text = part.agent, part.prompt
        case e.TurnStarted() | e.TurnQueued() | e.TurnSteered() | e.TimerSet():
            text = part.prompt
        case e.UserMessage() | Message(role="user"):
            text = part.text
        case _:
            text = ""
    return (agent, text) if text else None
