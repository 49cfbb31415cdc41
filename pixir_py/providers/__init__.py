"""Models. docs/providers.md describes the built-in provider and how to write one."""

from .chat import OpenAIChat
from .protocol import Provider, Reply, ReplyStream, Request, ToolSpec

__all__ = ["OpenAIChat", "Provider", "Reply", "ReplyStream", "Request", "ToolSpec"]
