"""Models. docs/providers.md describes the built-in providers and how to write one.

A request to a built-in provider goes through these files:

    http_provider   tries it until it succeeds, with deadlines, and a workaround for each refusal that has one
    admission       makes it wait for a slot and lends it an httpx client, over a connection of `transport`
    an API's file   encodes it and decodes the reply, with the parts that all APIs share in `encoding` and `decoding`
"""

from .anthropic import Anthropic
from .models import Fallback, make_provider
from .ollama import Ollama
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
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
