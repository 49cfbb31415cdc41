"""The stateless driver: every function takes a runtime or a session, and holds nothing between calls."""

from .memory import forget_memory, memories, write_memory
from .oneshot import complete, run_once
from .reading import get, history, list_sessions, replay, subscribe
from .reviews import decide, pending_reviews
from .sessions import delete, monitor, start, stop
from .turns import chat, interrupt, pending_inputs, resume, run, send, withdraw
from .waiting import wait

__all__ = [
    "chat",
    "complete",
    "decide",
    "delete",
    "forget_memory",
    "get",
    "history",
    "interrupt",
    "list_sessions",
    "memories",
    "monitor",
    "pending_inputs",
    "pending_reviews",
    "replay",
    "resume",
    "run",
    "run_once",
    "send",
    "start",
    "stop",
    "subscribe",
    "wait",
    "withdraw",
    "write_memory",
]
