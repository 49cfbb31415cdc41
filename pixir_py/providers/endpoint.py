"""A server's address and key, and the one-line errors that name them without showing the key."""

import os
import re

import httpx
from attrs import field, frozen

from ..core.errors import ProviderError
from .failures import Failure

_TOKEN = re.compile(r"[\w*.…+/=-]+")


@frozen
class Service:
    """Where a provider is found when nobody says otherwise."""

    base_url: str
    url_variable: str
    key_variable: str


@frozen
class Endpoint:
    service: Service
    base: httpx.URL = field(repr=False)
    key: str = field(repr=False)

    @classmethod
    def find(cls, service: Service, base_url: str | None, api_key: str | None) -> "Endpoint":
        """What is not given comes from the environment. Only the service's own host insists on a key."""
        try:
            base = httpx.URL((base_url or os.environ.get(service.url_variable) or service.base_url).strip())
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or not 0 <= (base.port or 0) < 65536:
            name = "base_url" if base_url else service.url_variable
            raise ProviderError(f"{name} must be a URL, such as http://localhost:8080/v1.", "configuration")
        key = (os.environ.get(service.key_variable, "") if api_key is None else api_key).strip()
        if not key and base.host == httpx.URL(service.base_url).host:
            raise ProviderError(
                f"No API key is set. Set {service.key_variable}, or point {service.url_variable} "
                "at a server that needs none.",
                "authentication",
            )
        if not (key.isascii() and key.isprintable()):
            message = f"The API key holds a character that no key has. Set {service.key_variable} again."
            raise ProviderError(message, "authentication")
        return cls(service, base, key)

    @property
    def address(self) -> str:
        """The base URL with no password and no query, either of which may be a key."""
        return f"{self.base.scheme}://{self.base.netloc.decode()}{self.base.path.rstrip('/')}"

    def url(self, path: str) -> httpx.URL:
        return self.base.copy_with(path=self.base.path.rstrip("/") + path)

    def explain(self, failure: Failure, model: str) -> ProviderError:
        url, key = self.service.url_variable, self.service.key_variable
        what, advice = {
            "authentication": (
                "refused the API key" if self.key else "wants an API key",
                f"Set {key} to a valid key.",
            ),
            "quota": ("says that the account is out of quota", "Check its credit and spending limits."),
            "rate_limit": ("is limiting the rate", "Try again later, send less, or set Limits.model_requests."),
            "overflow": ("says that the conversation is too long for the model", "Shorten the prompt or the history."),
            "unknown_model": (f"does not serve the model {model!r}", f"Check the model's name, and {url}."),
            "refused_request": ("refused the request", "Check provider_opts, and what the model supports."),
            "unavailable": ("is unavailable", f"Check that the server is running, and {url}."),
        }[failure.code]
        words = " ".join(self._mask(failure.words[:4000]).split())[:1000].rstrip(".")
        asked = f" It asks for a wait of {failure.wait:,.0f} seconds." if (failure.wait or 0) >= 1 else ""
        return ProviderError(f"{self.address} {what}: {words}.{asked} {advice}", failure.code, window=failure.window)

    def _mask(self, words: str) -> str:
        """Servers quote a refused key whole, or by its ends with stars between."""
        in_query = [value for _, value in self.base.params.multi_items() if len(value) >= 16]
        for secret in filter(None, (self.key, self.base.password, *in_query)):
            if len(secret) < 12:  # too short to tell from a part of an ordinary word
                words = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", words)
                continue
            words = words.replace(secret, "[key]")
            for token in set(_TOKEN.findall(words)):
                if secret[:8] in token or (token.rstrip(".").endswith(secret[-4:]) and re.search("[*…]|\\.\\.", token)):
                    words = words.replace(token, "[key]")
        return words
