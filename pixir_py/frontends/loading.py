"""From the command line's words to agents and a runtime."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from .. import Agent, InvalidInput, Runtime, StoreError, open_runtime


def load_agents(spec: str | None) -> list[Agent]:
    """`module:name`, looked for in the current folder first."""
    if spec is None:
        return []
    module, _, name = spec.partition(":")
    if not module or not name:
        raise InvalidInput(f"--agents must be MODULE:NAME, such as app:helper, not {spec!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(importlib.import_module(module.removesuffix(".py").replace(os.sep, ".")), name)
    except Exception as error:
        raise InvalidInput(f"--agents {spec} cannot be loaded: {type(error).__name__}: {error}") from None
    agents = list(found) if isinstance(found, list | tuple) else [found]
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise InvalidInput(f"--agents {spec} must name an Agent, or a list of them.")
    return agents


def is_missing(store: str) -> bool:
    scheme, _, path = store.partition(":")
    return scheme in ("sqlite", "jsonl") and not os.path.exists(os.path.expanduser(path))


def open_existing(store: str, agents: Sequence[Agent] = ()) -> AbstractAsyncContextManager[Runtime]:
    """A mistyped path must not leave an empty store behind."""
    if is_missing(store):
        raise StoreError(f"There is no store at {store}. Check the path.")
    return open_runtime(agents, store=store)
