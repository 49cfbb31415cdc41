"""langgraph_agent with the opt-in (beta) DeltaChannel, which stores writes instead of whole lists."""

from functools import partial, reduce
from typing import Annotated

from langchain.agents import AgentState
from langgraph.channels import DeltaChannel
from langgraph.graph import add_messages

from . import langgraph_agent

BACKEND, PACKAGES = langgraph_agent.BACKEND, langgraph_agent.PACKAGES
DURABLE = "As langgraph_agent, but each step stores its new messages, and every 100th update the whole list."


def add_batches(state, writes):
    merged = reduce(lambda out, w: out + (w if isinstance(w, list) else [w]), writes, [])
    return add_messages(state, merged)


class State(AgentState):
    messages: Annotated[list, DeltaChannel(add_batches)]


open_driver = partial(langgraph_agent.open_driver, state_schema=State)
