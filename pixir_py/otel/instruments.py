"""The metrics of model requests, and the labels that say where a request went: provider, model and server."""

import contextlib
import os
import re
from urllib.parse import urlsplit

from opentelemetry.metrics import Histogram, Meter

from .. import PixirError, Usage
from ..providers import Provider, make_provider

Labels = dict[str, str | int]
Model = str | Provider | None
"""A turn's configured model, or `None` if it is not known."""

# The conventions' names for providers: by a pattern for the end of the host, by our prefix, and by the API's path.
_BY_HOST = {
    r"api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"(openai|cognitiveservices|services\.ai)\.azure\.com": "azure.ai.openai",
    r"bedrock[\w.-]*\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"([\w-]+-)?aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"cohere\.(ai|com)": "cohere",
    r"deepseek\.com": "deepseek",
    r"groq\.com": "groq",
    r"mistral\.ai": "mistral_ai",
    r"moonshot\.(ai|cn)": "moonshot_ai",
    r"openrouter\.ai": "openrouter",
    r"perplexity\.ai": "perplexity",
    r"x\.ai": "x_ai",
}
_BY_PREFIX = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "xai": "x_ai",
}
_BY_PATH = {"/messages": "anthropic", "/api/chat": "ollama", "/chat/completions": "openai", "/responses": "openai"}


def request_labels(model: Model, origin: str) -> Labels:
    """`origin` is the reply's `"URL MODEL"`. With no reply it is empty, and the configured model's stands in."""
    url, _, name = (origin or _origin_of(model)).partition(" ")
    prefix, _, configured_name = model.partition(":") if isinstance(model, str) else ("", "", "")
    host, port = _server(url)
    provider = (
        next((value for pattern, value in _BY_HOST.items() if re.search(rf"(^|\.){pattern}$", host)), "")
        or _BY_PREFIX.get(prefix, prefix)
        or next((value for path, value in _BY_PATH.items() if url.endswith(path)), "")
        or ("unknown" if model is None else type(model).__name__)
    )
    labels: Labels = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": name or configured_name,
        "server.address": host,
        "server.port": port,
    }
    return {key: value for key, value in labels.items() if value}


def _origin_of(model: Model) -> str:
    """The `origin` that a provider says its replies have, or else its `model`. Empty if its key is missing."""
    try:
        provider = make_provider(model) if isinstance(model, str) else model
    except PixirError:
        return ""
    origin, name = getattr(provider, "origin", ""), getattr(provider, "model", "")
    return origin if origin and isinstance(origin, str) else f" {name}" if isinstance(name, str) else ""


def _server(url: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):  # A user's own provider may give any text as its origin.
        if (parts := urlsplit(url)).hostname:
            return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    return "", 0


# The instruments, in the two versions of the GenAI conventions

_BUCKETS = {"s": [0.01 * 2**power for power in range(14)], "{token}": [4**power for power in range(14)]}
_TOKEN_KINDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cached_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
"""From the conventions' name to the field of `Usage`."""


def _histogram(meter: Meter, name: str, unit: str) -> Histogram:
    return meter.create_histogram(f"gen_ai.client.{name}", unit, explicit_bucket_boundaries_advisory=_BUCKETS[unit])


def _counts(usage: Usage) -> dict[str, int]:
    """Input and output, and each of their parts that is not zero."""
    counts = {kind: getattr(usage, field) for kind, field in _TOKEN_KINDS.items()}
    return {kind: count for kind, count in counts.items() if count or "." not in kind}


class DefaultInstruments:
    """The metrics of semantic conventions 1.41."""

    def __init__(self, meter: Meter) -> None:
        self.duration = _histogram(meter, "operation.duration", "s")
        self._tokens = _histogram(meter, "token.usage", "{token}")

    def record_usage(self, usage: Usage, labels: Labels) -> dict[str, int]:
        """Returns the counts by their names as span attributes, less the prefix `gen_ai.usage.`."""
        self._tokens.record(usage.input_tokens, labels | {"gen_ai.token.type": "input"})
        self._tokens.record(usage.output_tokens, labels | {"gen_ai.token.type": "output"})
        return {kind.replace("cache_write", "cache_creation"): count for kind, count in _counts(usage).items()}


class LatestInstruments:
    """The metrics of the separate GenAI conventions 0.1, which renamed them all."""

    def __init__(self, meter: Meter) -> None:
        self.duration = _histogram(meter, "inference.duration", "s")
        self._input = _histogram(meter, "inference.operation.input_tokens", "{token}")
        self._output = _histogram(meter, "inference.operation.output_tokens", "{token}")
        self._totals = {x: meter.create_counter(f"gen_ai.client.inference.usage.{x}", "{token}") for x in _TOKEN_KINDS}

    def record_usage(self, usage: Usage, labels: Labels) -> dict[str, int]:
        self._input.record(usage.input_tokens, labels)
        self._output.record(usage.output_tokens, labels)
        for kind, count in (counts := _counts(usage)).items():
            self._totals[kind].add(count, labels | {"gen_ai.token.modality": "unknown"})
        return counts


Instruments = DefaultInstruments | LatestInstruments


def make_instruments(meter: Meter) -> Instruments:
    """The conventions ask that existing dashboards keep their names until the user opts in, by this variable."""
    opted_in = os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", "").replace(",", " ").split()
    return LatestInstruments(meter) if "gen_ai_latest_experimental" in opted_in else DefaultInstruments(meter)
