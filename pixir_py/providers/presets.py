"""Where each provider is found, and how it departs from its API. Data only."""

from typing import Any, Literal

from msgspec import Struct

ApiName = Literal["chat", "responses", "anthropic", "ollama"]
# A quirk is one way in which a server departs from its API.
Quirk = Literal[
    "no_stream_options",  # refuses `stream_options`, and reports usage unasked
    "no_encrypted_reasoning",  # refuses a request for encrypted reasoning
    "short_ids",  # call ids must be nine letters or digits
    "no_user_after_tool",  # refuses a user message straight after a tool result
    "no_system_role",  # refuses a system message
    "alternating_roles",  # its chat template refuses two user or two assistant messages in a row
    "max_completion_tokens",  # takes the cap on output tokens only under this name
    "max_tokens",  # takes it only under this one
    "output_8k",  # the model writes at most 8,192 tokens, so a cap of our own must be no higher
    "output_4k",  # likewise, 4,096
    "no_images",  # the model takes text only
    "no_format",  # cannot enforce the output's JSON Schema
    "no_format_with_tools",  # given a schema and tools, refuses the request or never calls a tool
    "chat_format",  # in Responses, ignores `text.format` but obeys Chat Completions' `response_format`
    "reasoning_content",  # every assistant message must have that field, even if it is empty
    "thought_signature",  # a call must have a signature, or the placeholder that skips the check
    "openapi_schemas",  # takes only the OpenAPI subset of JSON Schema for a tool's parameters
    "cache_marks",  # its Anthropic models cache only when asked
    "drop_unbound_thinking",  # refuses thinking blocks after the history changed, unless told to drop them
    "no_reasoning",  # refused the reasoning, or the blocks of hosted tools, that we sent back
]


class Service(Struct, frozen=True):
    """A preset: a provider's API, address, environment variables and quirks."""

    api: ApiName
    base_url: str
    """Empty if every user has a different one."""
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    key_header: str = "authorization"
    needs_key: bool = True
    """Whether a missing key is an error. At another host than `base_url`'s it never is."""
    limit_field: str = "max_tokens"
    """Its name for the cap on output tokens, in Chat Completions."""
    quirks: tuple[Quirk, ...] = ()
    options: tuple[str, ...] = ()
    """Options that it takes, though their names belong to another API."""


def _chat(name: str, base_url: str, *quirks: Quirk, other_key: str = "", **fields: Any) -> Service:
    keys = tuple(filter(None, (f"{name}_API_KEY", other_key)))
    return Service("chat", base_url, (f"{name}_BASE_URL",), keys, quirks=quirks, **fields)


_OPENAI = ("https://api.openai.com/v1", ("OPENAI_BASE_URL",), ("OPENAI_API_KEY",))
_TOP_K = ("top_k", "min_p")
_AZURE = ("", ("AZURE_OPENAI_ENDPOINT",), ("AZURE_OPENAI_API_KEY",))

PRESETS = {
    "openai-chat": Service("chat", *_OPENAI, limit_field="max_completion_tokens"),
    "openai-responses": Service("responses", *_OPENAI),
    "anthropic": Service(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        key_header="x-api-key",
    ),
    "ollama": Service(
        "ollama",
        "http://localhost:11434",
        ("OLLAMA_HOST", "OLLAMA_BASE_URL"),
        ("OLLAMA_API_KEY",),
        needs_key=False,
        quirks=("no_format_with_tools",),
    ),
    "azure": Service("responses", *_AZURE, key_header="api-key"),
    "azure-chat": Service("chat", *_AZURE, key_header="api-key", limit_field="max_completion_tokens"),
    "xai": Service("responses", "https://api.x.ai/v1", ("XAI_BASE_URL",), ("XAI_API_KEY",)),
    "openrouter": _chat(
        "OPENROUTER",
        "https://openrouter.ai/api/v1",
        "cache_marks",
        "no_format_with_tools",
        options=("reasoning", *_TOP_K),
    ),
    "groq": _chat("GROQ", "https://api.groq.com/openai/v1", "no_format_with_tools"),
    "deepseek": _chat(
        "DEEPSEEK", "https://api.deepseek.com", "reasoning_content", "no_format", "no_images", options=("thinking",)
    ),
    "mistral": _chat(
        "MISTRAL",
        "https://api.mistral.ai/v1",
        "no_stream_options",
        "short_ids",
        "no_user_after_tool",
        "no_format_with_tools",
    ),
    "gemini": _chat(
        "GEMINI",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "thought_signature",
        "openapi_schemas",
        "no_format_with_tools",
        other_key="GOOGLE_API_KEY",
    ),
    "vllm": _chat("VLLM", "http://localhost:8000/v1", "no_format_with_tools", needs_key=False, options=_TOP_K),
    "llamacpp": _chat("LLAMACPP", "http://localhost:8080/v1", "no_format_with_tools", needs_key=False, options=_TOP_K),
}

COMPATIBLE = Service("chat", *_OPENAI, limit_field="", quirks=("no_format_with_tools",))
"""What is assumed of a Chat Completions server that we do not know."""

_CAP_TOO_HIGH = r"max_\w*tokens.{0,80}(maximum allowed|valid range|too large|less than or equal)|output tokens per"
_REFUSALS: dict[Quirk, str] = {
    "drop_unbound_thinking": "bound to a different conversation",
    "no_encrypted_reasoning": "encrypted content is not supported",
    "no_reasoning": "bound to a different conversation|block_binding|thinking-binding|invalid .?signature"
    "|encrypted.content|of type 'reasoning'|required 'reasoning' item|encrypted_index|server_tool_use|srvtoolu_"
    "|mcp_tool_use|_tool_result|items are not persisted",
    "no_stream_options": "stream_options",
    "no_system_role": "does not support 'system'|system role not supported",
    "alternating_roles": "(must|should) alternate|successive user or assistant",
    "no_images": r"support (image|vision)s?( input|[.,]| \(|$)|(image input|vision)s? (is |are )?not supported"
    "|not a multi-?modal|only supported by certain models|unknown variant .image_url|content must be a string"
    "|required for image input|at most 0 image",
    "output_8k": _CAP_TOO_HIGH,
    "output_4k": _CAP_TOO_HIGH,
    "max_completion_tokens": "max_completion_tokens",
    "max_tokens": "max_completion_tokens",
    "no_user_after_tool": "role 'user' after role 'tool'",
    "short_ids": "with a length of 9|length 9",
    "reasoning_content": "reasoning_content.{0,80}must be passed back|missing .?reasoning_content",
    "thought_signature": "missing a thought.signature",
    "openapi_schemas": "function_declarations",
    "no_format": r"response_format|json_schema|output_config\.format|text\.format|structured output|output format",
}
REMEDIES: dict[str, dict[Quirk, str]] = {
    "refused_request": _REFUSALS,
    "overflow": {"output_8k": r"requested \d{5,} output tokens|max_\w*tokens.{0,40}too large: \d{5}"},
}
"""By error code: the lower-case words that reveal each quirk. The request is then sent again with that quirk."""

QUIRK_OF_SERVER: dict[str, Quirk] = {"llama.cpp": "chat_format"}
"""Quirks that no refusal shows, by the `Server` header of a reply."""

FOR_ONE_REQUEST: frozenset[Quirk] = frozenset({"no_reasoning", "no_format"})
"""Quirks that say more about one request than about the server, and so are not remembered."""

_OPENAI_OPTIONS = (
    "parallel_tool_calls prompt_cache_key prompt_cache_retention reasoning_effort safety_identifier store "
    "top_logprobs user"
)
_SAMPLING = "frequency_penalty presence_penalty seed stop"
_OPTIONS: dict[ApiName, str] = {
    "chat": f"{_OPENAI_OPTIONS} {_SAMPLING} logit_bias logprobs n prediction response_format verbosity",
    "responses": f"{_OPENAI_OPTIONS} include max_tool_calls reasoning text truncation",
    "anthropic": "cache_control container inference_geo output_config speed stop_sequences thinking top_k",
    "ollama": f"{_SAMPLING} format keep_alive min_p num_ctx num_predict options repeat_penalty think top_k",
}
_EVERYWHERE = "max_tokens max_completion_tokens max_output_tokens temperature top_p"
OPTIONS = {api: frozenset(f"{_EVERYWHERE} {names}".split()) for api, names in _OPTIONS.items()}
"""The options that each API takes. Those whose values differ between APIs, such as `tool_choice`, are not listed."""
