"""From a model's name, `"provider:model"`, to its provider; and `Fallback`, which tries several in turn."""

import functools
import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Unpack

from attrs import evolve

from ..core.errors import InvalidOption, ProviderError
from .admission import lacks_descriptors
from .anthropic import Anthropic
from .endpoint import find_base
from .http_provider import HTTPProvider, Settings
from .ollama import Ollama
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .presets import OPTIONS, PRESETS, Service
from .protocol import Provider, Reply, ReplyStream, Request, optional_method

logger = logging.getLogger("pixir_py")

_CLASSES = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic, "ollama": Ollama}
_NAMES = ("openai", *PRESETS)


def check_model(model: object) -> None:
    prefix, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    if prefix not in _NAMES or not name:
        raise InvalidOption(
            f'The model {model!r:.200} must be "provider:model", such as "openai:gpt-4.1-mini". '
            f"The providers are: {', '.join(_NAMES)}."
        )


def make_provider(model: str, **settings: Unpack[Settings]) -> HTTPProvider:
    """The provider object for `"provider:model"`. It reads the environment, so it may raise `ProviderError`."""
    check_model(model)
    prefix, _, name = model.partition(":")
    if prefix == "openai":  # its newer models take tools only through Responses, which few other servers have
        host = find_base(PRESETS["openai-chat"], settings.get("base_url")).host
        prefix = "openai-responses" if f".{host}".endswith(".api.openai.com") else "openai-chat"
    elif prefix == "azure" and "/deployments/" in find_base(PRESETS[prefix], settings.get("base_url")).path:
        prefix = "azure-chat"  # the older form of address has no Responses API
    return _CLASSES[PRESETS[prefix].api](name, _service=PRESETS[prefix], **settings)


class Fallback:
    """A provider that tries its models in order for each request. Each uses up its own retries first."""

    def __init__(self, *models: str | Provider, on: Collection[str] = ("unavailable", "rate_limit")) -> None:
        """`on` holds the error codes that move to the next model. Any other error fails the request."""
        if not models:
            raise InvalidOption("Fallback needs at least one model.")
        for model in models:
            if not isinstance(model, Provider):
                check_model(model)
        self._models, self._on = models, {on} if isinstance(on, str) else set(on)
        self._named = functools.cache(make_provider)

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        failures: list[ProviderError] = []
        for model in self._models:
            try:
                provider = self._provider(model)
                reply = await provider.complete(self._with_own_options(request, provider), stream)
                is_unnamed = isinstance(reply, Reply) and not reply.model  # its price goes by the name
                return evolve(reply, model=str(getattr(provider, "model", ""))) if is_unnamed else reply
            except ProviderError as error:
                failures.append(error)
                if error.code not in self._on or lacks_descriptors(error):
                    break
                if len(failures) < len(self._models):
                    logger.warning("Falling back: %s", error)
                    optional_method(stream, "request_retrying")(error.message, 0.0)
                stream.reset()
        last = failures[-1]
        delays = [error.retry_after for error in failures if error.retry_after is not None]
        soonest = min(delays) if len(delays) == len(failures) else None
        message = " Then: ".join(error.message for error in failures)
        raise ProviderError(message, last.code, window=last.window, retry_after=soonest) from last

    @property
    def origin(self) -> str:
        """The origin of the first model, to which each request goes first."""
        try:
            first = self._provider(self._models[0])
        except ProviderError:
            return f" {str(self._models[0]).partition(':')[2]}"
        return str(getattr(first, "origin", "") or f" {getattr(first, 'model', '')}")

    def _model_of(self, origin: str) -> str | Provider:
        """The model that wrote a reply of this origin, as it was given. Its price depends on that."""
        for given in self._models:
            with suppress(ProviderError):
                model = given._model_of(origin) if isinstance(given, Fallback) else given
                if origin and getattr(self._provider(model), "origin", None) == origin:
                    return model
        return self

    def _provider(self, model: str | Provider) -> Provider:
        return self._named(model) if isinstance(model, str) else model

    def _providers(self) -> Iterator[Provider]:
        for model in self._models:
            with suppress(ProviderError):  # a model that is not set up fails only when its turn comes
                yield self._provider(model)

    def _with_own_options(self, request: Request, provider: Provider) -> Request:
        """Drop the options of other models' APIs. An option that none of the APIs lists goes to the first model."""
        if not (request.options and (services := _services_of(provider))):
            return request
        own = frozenset().union(*(OPTIONS[service.api].union(service.options) for service in services))
        listed = frozenset().union(*(OPTIONS[service.api] for service in _services_of(self)))
        is_first = services[:1] == _services_of(next(self._providers()))[:1]
        options = {name: x for name, x in request.options.items() if name in own or (is_first and name not in listed)}
        return evolve(request, options=options)


def _services_of(provider: Provider) -> list[Service]:
    if isinstance(provider, Fallback):
        return [service for inner in provider._providers() for service in _services_of(inner)]
    return [provider._service] if isinstance(provider, HTTPProvider) else []
