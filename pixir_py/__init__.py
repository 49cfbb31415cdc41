"""A durable runtime for conversations with an LLM agent."""

from . import conversation
from .conversation.handle import Session
from .conversation.waiting import TurnResult
from .core.errors import (
    AlreadyDecided,
    CorruptLog,
    InputTooLarge,
    InvalidInput,
    InvalidOption,
    MissingOption,
    NothingToResume,
    NoTurn,
    PixirError,
    ProviderError,
    RuntimeClosed,
    SessionBusy,
    SessionCrashed,
    SessionNotFound,
    StoreError,
    TurnNotDone,
    UnknownAgent,
    UnknownReview,
    UnsupportedVersion,
)
from .core.events import Event
from .core.inputs import Receipt
from .core.limits import Budget, Limits
from .core.messages import Message, ToolCall, Usage
from .core.records import Memory, Review, SessionInfo
from .runtime.agent import Agent
from .runtime.runtime import Runtime, open_runtime
from .tools import Tool, ToolContext, ToolError, tool

__all__ = [
    "Agent",
    "AlreadyDecided",
    "Budget",
    "CorruptLog",
    "Event",
    "InputTooLarge",
    "InvalidInput",
    "InvalidOption",
    "Limits",
    "Memory",
    "Message",
    "MissingOption",
    "NoTurn",
    "NothingToResume",
    "PixirError",
    "ProviderError",
    "Receipt",
    "Review",
    "Runtime",
    "RuntimeClosed",
    "Session",
    "SessionBusy",
    "SessionCrashed",
    "SessionInfo",
    "SessionNotFound",
    "StoreError",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "TurnNotDone",
    "TurnResult",
    "UnknownAgent",
    "UnknownReview",
    "UnsupportedVersion",
    "Usage",
    "conversation",
    "open_runtime",
    "tool",
]
