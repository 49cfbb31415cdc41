"""Keeping a server's secrets, and the control characters that it sends, out of logs and errors."""

import logging
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from urllib.parse import quote, unquote

_SECRET_NAME = re.compile("key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SHORTEST_SECRET = 8  # under an ordinary name, a shorter value is a setting such as "1" or "debug"
_SHORTEST_NAMED_SECRET = 4  # hiding the value of AUTH_ENABLED=1 would garble every number
_TOKENS_KEPT = 4
_SDK_LOGGERS = ("mcp", "client", "httpx2", "httpcore2")

current: ContextVar["Redactor | None"] = ContextVar("pixir_py.mcp.redactor", default=None)
"""Set in every task that talks to a server, so that the SDK's own log records are cleaned too."""


class Redactor:
    """Replaces the secrets in one server's settings with `***` wherever a text quotes them."""

    def __init__(self, url: str, args: Sequence[str], named_values: Sequence[Mapping[str, str]]) -> None:
        pairs = [*_url_parts(url), *_options(args), *(pair for values in named_values for pair in values.items())]
        self._settings, self._tokens = pairs, deque[str](maxlen=_TOKENS_KEPT)
        self._pattern = _pattern_for(pairs)

    def learn(self, authorization: str) -> None:
        """Hide an `Authorization` header too, which an OAuth provider makes anew now and then."""
        if authorization not in self._tokens:
            self._tokens.append(authorization)
            self._pattern = _pattern_for([*self._settings, *(("token", token) for token in self._tokens)])

    def hide(self, text: str) -> str:
        return self._pattern.sub("***", text)

    def one_line(self, text: str) -> str:
        """Without secrets, and with line ends and control characters as visible escapes."""
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in self.hide(text))


def _pattern_for(named_values: Sequence[tuple[str, str]]) -> re.Pattern[str]:
    secrets = {
        form for name, value in named_values for part in _secret_parts(name, str(value)) for form in _forms(part)
    }
    return re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))) or "(?!)")


def _url_parts(url: str) -> Iterator[tuple[str, str]]:
    """The parts of a URL that may be a key, each with a name: the password, path segments and query values."""
    address, _, query = url.partition("?")
    authority, *path = address.partition("://")[2].split("/")
    yield from (("password", part) for part in authority.rpartition("@")[0].split(":", 1)[-1:])
    yield from (("path", segment) for segment in path)
    yield from re.findall(r"(?:([^&=]*)=)?([^&]+)", query)


def _options(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The command-line arguments that look secret. The others stay visible, since paths help to explain a failure."""
    for before, argument in zip(["", *map(str, args)], map(str, args), strict=False):
        named = re.match(r"([\w-]+)[=:](?!//)", argument)
        name, value = (named[1], argument[named.end() :]) if named else ("", argument)
        if _SECRET_NAME.search(name) or (before.startswith("-") and "=" not in before and _SECRET_NAME.search(before)):
            yield "secret", value
        elif "://" in value:
            yield from _url_parts(value)


def _secret_parts(name: str, value: str) -> Iterator[str]:
    """The parts of a value that a server may quote: all of it, a token after `Bearer`, a line, or a URL's password."""
    if len(value.strip()) >= _SHORTEST_NAMED_SECRET and _SECRET_NAME.search(name):
        yield from (value.strip(), value.split()[-1])
    yield from (part for part in (value, *value.split()) if len(part) >= _SHORTEST_SECRET)
    yield from _URL_PASSWORD.findall(value)


def _forms(secret: str) -> set[str]:
    return {secret, unquote(secret), quote(secret, safe="", errors="replace"), repr(secret)[1:-1]}


def filter_sdk_logs() -> None:
    """Redact the SDK's log records, which hold URLs and lines that it cannot parse. Call this after importing it."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _SDK_LOGGERS:
            logging.getLogger(name).addFilter(_clean_record)


def _clean_record(record: logging.LogRecord) -> bool:
    if redactor := current.get():
        # An exception's text may quote part of a secret, which no pattern would match. Only its class is kept.
        cause = f" ({type(record.exc_info[1]).__name__})" if record.exc_info else ""
        record.msg, record.args, record.exc_info = redactor.one_line(record.getMessage()) + cause, (), None
    return True
