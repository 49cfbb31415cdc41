"""A server's address and key, and the one-line errors that name them without showing the key."""

import base64
import inspect
import logging
import os
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from urllib.parse import urlsplit

import httpx

from ..core.errors import ProviderError
from .failures import TOO_MANY_TOOLS, Failure
from .presets import Service

Key = str | Callable[[], str | Awaitable[str]]

_DEFAULT_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "pixir-py"}
_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_LOWEST_CAP_ON_TOOLS = 128

_queries: set[bytes] = set()
"""The queries of this process's base URLs, any of which may hold a key."""


def find_base(service: Service, given: str | None) -> httpx.URL:
    """The base URL that was given, or else the environment's, or else the preset's, in the form that its API needs."""
    name, text = ("base_url", given.strip()) if given else _from_environment(service.url_variables)
    text = text or service.base_url
    try:
        if service.api == "ollama" and "://" not in text:  # OLLAMA_HOST is a host, and perhaps a port
            text = f"http://{'localhost' * text.startswith(':')}{text}"
            base = httpx.URL(text, port=urlsplit(text).port or 11434)
        else:
            base = httpx.URL(text)
        if base.scheme not in ("http", "https") or not base.host or not 0 <= (base.port or 0) < 2**16:
            raise ValueError
    except (ValueError, httpx.InvalidURL):  # their text may quote a password
        example = service.base_url or "https://NAME.openai.azure.com"
        raise ProviderError(f"{name} must be a URL, such as {example}.", "configuration") from None
    path, is_azure = _raw_path(base).rstrip("/"), service.key_header == "api-key"
    if service.api in ("anthropic", "ollama"):
        path = path.removesuffix("/v1")
    elif is_azure and "/openai" not in path:
        path += "/openai/v1"
    elif is_azure and "/deployments/" in path and "api-version" not in base.params:
        base = base.copy_add_param("api-version", os.environ.get("OPENAI_API_VERSION", "2024-10-21"))
    return base.copy_with(path=path, fragment=None)


def _raw_path(url: httpx.URL) -> str:
    return url.raw_path.decode().partition("?")[0]


def _from_environment(names: tuple[str, ...]) -> tuple[str, str]:
    """The name and value of the first of these variables that is set, or else the first name and no value."""
    return next(((name, value) for name in names if (value := os.environ.get(name, "").strip())), (names[0], ""))


class Endpoint:
    """A server's base URL, key and headers. What is not given comes from the environment."""

    def __init__(self, service: Service, base_url: str | None, api_key: Key | None, headers: Mapping[str, str]) -> None:
        self.base = base = find_base(service, base_url)
        self.address = f"{base.scheme}://{base.netloc.decode()}{base.path}".rstrip("/")
        """The base URL with no password and no query, either of which may be a key."""
        self._url_variable = service.url_variables[0]
        self._key_variable, found = _from_environment(service.key_variables)
        self._key = found if api_key is None else api_key
        is_token = api_key is None and self._key_variable.endswith("_TOKEN")
        self._key_header = "authorization" if is_token else service.key_header
        self._needs_key = service.needs_key and base.host == urlsplit(service.base_url).hostname and not headers

        self._headers = dict(_DEFAULT_HEADERS)
        for name, value in headers.items():
            checked = value if re.fullmatch(_HEADER_NAME, name) else None
            self._headers[name.lower()] = _header_value(checked, f"The header {name!r}", "configuration")
        if base.userinfo and "authorization" not in self._headers:
            login = f"{base.username}:{base.password}".encode()
            self._headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
        values = [*headers.values(), *base.params.values()]
        self._secrets = [base.password, *(word for value in values for word in value.split() if len(word) >= 16)]
        if base.query:
            _queries.add(base.query)
            logging.getLogger("httpx").addFilter(_hide_query)

    def require_key(self) -> None:
        if self._needs_key and not self._key:
            advice = f"Set {self._key_variable}, or point {self._url_variable} at a server that needs none."
            raise ProviderError(f"No API key is set. {advice}", "authentication")

    @property
    def credentials(self) -> Hashable:
        """A value that is equal for two endpoints with the same key and headers."""
        return self._key if isinstance(self._key, str) else id(self._key), *self._headers.values()

    def url(self, path: str) -> httpx.URL:
        """The URL of an API's path. A login is left out, since it is in the headers."""
        return self.base.copy_with(path=_raw_path(self.base).rstrip("/") + path, userinfo=b"")

    async def key(self) -> str:
        try:
            key = self._key if isinstance(self._key, str) else self._key()
            key = key if isinstance(key, str) or not inspect.isawaitable(key) else await key
        except Exception as error:  # its text may hold a secret
            raise ProviderError(
                f"The function for the API key raised {type(error).__name__}.", "authentication"
            ) from None
        return _header_value(key, f"The API key ({self._key_variable})", "authentication")

    def headers(self, key: str) -> dict[str, str]:
        if not key:
            return self._headers
        return self._headers | {self._key_header: f"Bearer {key}" if self._key_header == "authorization" else key}

    def explain(self, failure: Failure, model: str, key: str, tool_count: int) -> ProviderError:
        """The error for a failure: who failed, the server's own words with secrets masked, and what to do."""
        url, secrets = self._url_variable, [key, *self._secrets]
        what, advice = {
            "authentication": (
                "refused the API key" if key else "wants an API key",
                f"Set {self._key_variable} to a valid key.",
            ),
            "quota": ("says that the account is out of quota", "Check its credit and spending limits."),
            "rate_limit": ("is limiting the rate", "Try again later, send less, or set Limits.model_requests."),
            "overflow": ("says that the conversation is too long for the model", "Shorten the prompt or the history."),
            "unknown_model": (f"does not serve the model {model!r}", f"Check the model's name, and {url}."),
            "refused_request": ("refused the request", "Check provider_opts, and what the model supports."),
            "unavailable": ("is unavailable", f"Check that the server is running, and {url}."),
        }[failure.code]
        words = " ".join(_mask(failure.words[:4000], secrets).split())[:1000].rstrip(".")
        if failure.moved_to is not None:
            moved_to = _mask(failure.moved_to, secrets) or "another address"
            what, advice = f"redirects to {moved_to}", f"Redirects are not taken: correct {url}."
        elif failure.code == "refused_request" and (
            re.search(TOO_MANY_TOOLS, words.lower()) or tool_count > _LOWEST_CAP_ON_TOOLS
        ):
            advice = f"If its {tool_count} tools are too many, move some to the agent's lazy_tools. {advice}"
        asked = f" It asks for a wait of {failure.wait:,.0f} seconds." if (failure.wait or 0) >= 1 else ""
        message = f"{self.address} {what}: {words}.{asked} {advice}"
        return ProviderError(message, failure.code, window=failure.window, retry_after=failure.wait)


def _header_value(value: object, what: str, code: str) -> str:
    """Check a header's value here, since the HTTP library's own error would quote a secret."""
    if not (isinstance(value, str) and (value := value.strip()).isascii() and value.isprintable()):
        raise ProviderError(f"{what} holds something that a header cannot carry. Set it again.", code)
    return value


def _mask(words: str, secrets: list[str]) -> str:
    """Hide secrets in a server's message. It may quote a key whole, or by its ends with stars between."""
    for secret in filter(None, secrets):
        if len(secret) < 12:  # too short to tell from a part of an ordinary word
            words = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", words)
            continue
        words = words.replace(secret, "[key]")
        for token in set(re.findall(r"[\w*.…+/=-]+", words)):
            if secret[:8] in token or (token.rstrip(".").endswith(secret[-4:]) and re.search(r"[*…]|\.\.", token)):
                words = words.replace(token, "[key]")
    return words


def _hide_query(record: logging.LogRecord) -> bool:
    """A filter for httpx's logger, which logs each request's whole URL."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            x.copy_with(query=None) if isinstance(x, httpx.URL) and x.query in _queries else x for x in record.args
        )
    return True
