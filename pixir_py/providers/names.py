"""From `"provider:model"` to a provider."""

from collections.abc import Callable

from ..core.errors import InvalidOption
from .chat import OpenAIChat
from .protocol import Provider

_PROVIDERS: dict[str, Callable[[str], Provider]] = {"openai": OpenAIChat, "openai-chat": OpenAIChat}


def check_model(model: object) -> None:
    prefix, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if prefix not in _PROVIDERS or not name:
        raise InvalidOption(
            f'The model {model!r:.200} must be "provider:model", such as "openai:gpt-4.1-mini". '
            f"The providers are: {', '.join(_PROVIDERS)}."
        )


def make_provider(model: str) -> Provider:
    """Reads the environment, so it may raise `ProviderError`."""
    prefix, _, name = model.partition(":")
    return _PROVIDERS[prefix](name)
