"""The names of the package, apart so that they are imported on first use."""

from typing import TYPE_CHECKING

from ._util.lazy import on_first_use
from .conversation.waiter import TurnResult
from .core.errors import (
    AgentForFailed,
    AlreadyDecided,
    CompactionFailed,
    CorruptLog,
    HookFailed,
    InputTooLarge,
    InvalidInput,
    InvalidOption,
    LogTruncated,
    MissingOption,
    NothingToResume,
    NoTurn,
    PixirError,
    ProviderError,
    Refuse,
    RuntimeClosed,
    SessionBusy,
    SessionCrashed,
    SessionExists,
    SessionNotFound,
    StoreError,
    TurnNotDone,
    UndoRefused,
    UnknownAgent,
    UnknownReview,
    UnknownWait,
    UnsupportedVersion,
)
from .core.events import Event
from .core.files import File, Image
from .core.hosted import Citation, HostedCall, HostedTool
from .core.inputs import Receipt
from .core.messages import Message, ToolCall, Usage
from .core.options import Budget, Limits
from .core.outbox import Outgoing
from .core.records import FileChange, Memory, Review, SessionInfo, Spending, Timer, Wait
from .core.spending import Price
from .runtime.agent import Agent, CompactionJob, Hooks
from .runtime.lifecycle import Runtime, Session, open_runtime
from .runtime.live_values import traceparent
from .tools import Tool, ToolContext, ToolError, tool
from .tools.agents import Delegate, Handoff, handoff, subagent
from .tools.workflow import Flow, StepFailed, call, workflow

if TYPE_CHECKING:
    from .core.transcript import Transcript
else:
    __getattr__ = on_first_use(__name__, Transcript=".core.transcript")

__all__ = [
    "Agent",
    "AgentForFailed",
    "AlreadyDecided",
    "Budget",
    "Citation",
    "CompactionFailed",
    "CompactionJob",
    "CorruptLog",
    "Delegate",
    "Event",
    "File",
    "FileChange",
    "Flow",
    "Handoff",
    "HookFailed",
    "Hooks",
    "HostedCall",
    "HostedTool",
    "Image",
    "InputTooLarge",
    "InvalidInput",
    "InvalidOption",
    "Limits",
    "LogTruncated",
    "Memory",
    "Message",
    "MissingOption",
    "NoTurn",
    "NothingToResume",
    "Outgoing",
    "PixirError",
    "Price",
    "ProviderError",
    "Receipt",
    "Refuse",
    "Review",
    "Runtime",
    "RuntimeClosed",
    "Session",
    "SessionBusy",
    "SessionCrashed",
    "SessionExists",
    "SessionInfo",
    "SessionNotFound",
    "Spending",
    "StepFailed",
    "StoreError",
    "Timer",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "Transcript",
    "TurnNotDone",
    "TurnResult",
    "UndoRefused",
    "UnknownAgent",
    "UnknownReview",
    "UnknownWait",
    "UnsupportedVersion",
    "Usage",
    "Wait",
    "call",
    "handoff",
    "open_runtime",
    "subagent",
    "tool",
    "traceparent",
    "workflow",
]
