"""Writing, listing and forgetting memories: notes that later requests get in their instructions."""

import time
from typing import Literal

from ..core import validate
from ..core.errors import InvalidInput, InvalidOption
from ..core.events import MemoryForgotten, MemoryWritten
from ..core.records import Memory
from ..core.transaction import Transaction
from ..runtime.agent import Agent
from ..runtime.lifecycle import Runtime
from ..runtime.memory import memories_in, session_memories
from ..runtime.worker import new_id
from .handle import Session, check_id, commit, runtime_of, screen, state_of, worker_of


async def write_memory(session: Session, text: str, *, scope: Literal["session", "agent"] = "session") -> Memory:
    """Keep a memory for this session, or with `scope="agent"` for all sessions of its agent and namespace."""
    worker = worker_of(runtime_of(session))
    validate.one_of(scope, "scope", ("session", "agent"))
    text = validate.text(text, "memory", worker.limits.memory_chars, "memory_chars")
    text = validate.text(await screen(session, text), "memory", worker.limits.memory_chars, "memory_chars")
    created = (await state_of(session)).created
    if (listed := worker.agents.named.get(created.agent)) and listed.memory == "off":
        raise InvalidOption(f'Agent {created.agent!r} has memory="off", so nothing would recall this.')
    memory_id = new_id("memory_", size=8)

    def write(tx: Transaction) -> Memory:
        tx.add(MemoryWritten(memory_id=memory_id, text=text))
        return session_memories(tx.state)[0]

    if scope == "session":
        return await commit(session, write)
    if created.namespace is None:
        raise InvalidOption(f"Session {session.id!r} has no namespace to share a memory in. Give one to start.")
    memory = Memory(
        id=memory_id,
        text=text,
        created=time.time(),
        agent=created.agent,
        session_id=session.id,
        namespace=created.namespace,
        metadata=created.metadata,
    )
    await worker.store.put_memory(memory)
    return memory


async def memories(
    source: Session | Runtime, *, agent: str | Agent | None = None, namespace: str | None = None
) -> list[Memory]:
    """Memories, newest first: a session's own and its namespace's, or, for a runtime, those of one namespace."""
    runtime, place, found = await _locate(source, agent, namespace)
    if place:
        found += await memories_in(worker_of(runtime).store, *place)
    return sorted(found, key=lambda memory: memory.created, reverse=True)


async def forget_memory(
    source: Session | Runtime, memory_id: str, *, agent: str | Agent | None = None, namespace: str | None = None
) -> bool:
    """Remove one of the entries that `memories` lists. `False` if there is no such entry."""

    def forget(tx: Transaction) -> bool:
        if found := any(entry.memory_id == memory_id for entry in tx.state.memories):
            tx.add(MemoryForgotten(memory_id=memory_id))
        return found

    runtime, place, _ = await _locate(source, agent, namespace)
    memory_id, store = check_id(worker_of(runtime), memory_id, "memory id"), worker_of(runtime).store
    if isinstance(source, Session) and await commit(source, forget):
        return True
    return place is not None and await store.delete_memory(*place, memory_id)


async def _locate(
    source: Session | Runtime, agent: str | Agent | None, namespace: str | None
) -> tuple[Runtime, tuple[str, str] | None, list[Memory]]:
    """The runtime, the agent and namespace if there is one, and the session's own entries."""
    if isinstance(source, Runtime):
        worker = worker_of(source)
        name = agent.name if isinstance(agent, Agent) else agent or next(iter(worker.agents.listed), None)
        return source, (check_id(worker, name, "agent"), check_id(worker, namespace, "namespace")), []
    if agent is not None or namespace is not None:
        raise InvalidInput("A session sees only its own agent and namespace. Pass the runtime to name another.")
    state = await state_of(source)
    created = state.created
    place = None if created.namespace is None else (created.agent, created.namespace)
    return source.runtime, place, session_memories(state)
