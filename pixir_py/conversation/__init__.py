"""The stateless driver: every function takes a runtime or a session, and holds nothing between calls."""

from .changed_files import file_changes, preview, undo
from .edits import add_message, compact, set_history, set_summary, summary, truncate_history
from .erasure import erase, prune, vacuum
from .event_feed import feed
from .handle import screen
from .memory import forget_memory, memories, write_memory
from .oneshot import complete, run_once
from .outbox import give_up_delivery, retry_delivery, undelivered
from .queries import (
    children,
    count_sessions,
    get,
    history,
    list_sessions,
    read_log,
    replay,
    requests,
    spending,
    tool_result,
)
from .sessions import delete, fork, monitor, rate, start, state, stop, update, update_state
from .subscriptions import follow, subscribe, transcript
from .turns import chat, interrupt, pending_inputs, resume, retry, run, send, withdraw
from .waiter import wait
from .waits import decide, pending_reviews, pending_waits, resolve, schedule, timers, unschedule

__all__ = [
    "add_message",
    "chat",
    "children",
    "compact",
    "complete",
    "count_sessions",
    "decide",
    "delete",
    "erase",
    "feed",
    "file_changes",
    "follow",
    "forget_memory",
    "fork",
    "get",
    "give_up_delivery",
    "history",
    "interrupt",
    "list_sessions",
    "memories",
    "monitor",
    "pending_inputs",
    "pending_reviews",
    "pending_waits",
    "preview",
    "prune",
    "rate",
    "read_log",
    "replay",
    "requests",
    "resolve",
    "resume",
    "retry",
    "retry_delivery",
    "run",
    "run_once",
    "schedule",
    "screen",
    "send",
    "set_history",
    "set_summary",
    "spending",
    "start",
    "state",
    "stop",
    "subscribe",
    "summary",
    "timers",
    "tool_result",
    "transcript",
    "truncate_history",
    "undelivered",
    "undo",
    "unschedule",
    "update",
    "update_state",
    "vacuum",
    "wait",
    "withdraw",
    "write_memory",
]
