"""The stateless driver: every function takes a runtime or a session, and holds nothing between calls."""

from .changed_files import file_changes, preview, undo
from .disk_space import prune, vacuum
from .edits import add_message, compact, set_history, set_summary, summary, truncate_history
from .erasure import erase
from .event_feed import feed
from .forks import fork
from .interrupts import interrupt, resume
from .memory import forget_memory, memories, write_memory
from .oneshot import complete, run_once
from .queries import count_sessions, get, history, list_sessions, read_log, replay
from .schedules import schedule, timers, unschedule
from .session_state import state, update_state
from .sessions import delete, monitor, start, stop, update
from .subscriptions import subscribe
from .transcripts import follow, transcript
from .tree import children
from .turns import chat, pending_inputs, retry, run, send, withdraw
from .waiter import wait
from .waits import decide, pending_reviews, pending_waits, resolve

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
    "read_log",
    "replay",
    "resolve",
    "resume",
    "retry",
    "run",
    "run_once",
    "schedule",
    "send",
    "set_history",
    "set_summary",
    "start",
    "state",
    "stop",
    "subscribe",
    "summary",
    "timers",
    "transcript",
    "truncate_history",
    "undo",
    "unschedule",
    "update",
    "update_state",
    "vacuum",
    "wait",
    "withdraw",
    "write_memory",
]
