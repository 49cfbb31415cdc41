"""Models. docs/providers.md describes the built-in providers and how to write one."""

from .apis import Anthropic, Ollama, OpenAIChat, OpenAIResponses
from .fallback import Fallback
from .names import make_provider
from .protocol import Provider, Reply, ReplyStream, Request, ToolSpec

__all__ = [
    "Anthropic",
    "Fallback",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "Provider",
    "Reply",
    "ReplyStream",
    "Request",
    "ToolSpec",
    "make_provider",
]
