"""What a server's error means: which of our codes it has, and whether to try again."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from .._util import jsonio

# The words in which servers report each kind of failure. The patterns match lower-case text.
_QUOTA = (
    "insufficient.(quota|balance|credit|funds)|credit.balance.(is too low|exhausted)|out of credit|no credits"
    "|billing_(hard_limit_reached|error|not_active)|(spend|usage)_limit_(exceeded|reached)|monthly spending limit"
    "|used all available credits|specified (workspace )?api usage limits|key limit exceeded|arrearage"
    r"|budget.(has been )?exceeded|exceeded_current_quota_error|\blimit:? 0,"
)
_QUOTA_OR_RATE = "exceeded your current quota"
"""OpenAI says this of an empty account, and Gemini of any rate limit."""

_RATE_LIMIT = "rate_limit_error|rate_limit_exceeded|resource_exhausted"
_DAILY_LIMIT = "perday|per-day"
_ALLOWANCE = r"(?<!output )tokens per.{0,30}limit:? ([\d,]{1,12}), (?:used:? [\d,]+, )?requested:? ~?([\d,]{1,12})"
"""A rate limit in tokens, and the size of the request that met it."""

_DELAY = r"(?:retrydelay\W{1,8}|(?:retry|try again) (?:in|after) )((?:[\d.]{1,20} ?(?:ms|[hms])[a-z]* ?){1,3})"
_DELAY_PART = r"(\d+(?:\.\d+)?) ?(ms|milli|[hms])"

_OVERFLOW = (
    "context.(length|window|size).(has been )?exceed|maximum (context|prompt) length|context length is only"
    "|exceed(s|ed)? (the )?(model'?s? )?(available |max |maximum )?context.(window|size|length|limit)"
    "|(longer|greater) than the (model's |maximum )?(context|model) length|(prompt|input).(is.)?too.long"
    "|request.(entity.)?too.large|reduce the length of the messages|exceeded model token limit"
    "|(input|prompt) token(s| count).{0,100}exceeds? the (maximum|(configured )?limit)"
    "|payload size exceeds|`inputs` (tokens|must have less)|range of input length should be"
)
_WINDOW = (
    r"(?:(?:context|prompt|model) (?:length|size|window) (?:is (?:only )?|of |\()|tokens allowed \(|token limit: "
    r"|limit of |must be <= |\d > |tokens > )(\d{3,9})"
    r"|(\d{3,9}) maximum context"
)

_UNKNOWN_MODEL = (
    "model_not_found|invalid_model|invalid model|not a valid model|unknown model|model not exist"
    "|model.{0,200}(not found|does not exist)"
)
_BAD_KEY = "authentication_error|invalid_api_key|api key not valid"
_TRANSIENT = "overloaded|api_error|timeout_error|server_error|service_unavailable"
_PERMANENT = (
    "--jinja|roles must alternate|system role not supported"
    "|image input|image: unknown format|invalid image|(process|load|decode) (the )?image"
)
"""llama.cpp and Ollama report these as a 500, but the same request would fail again."""

TOO_MANY_TOOLS = (
    r"\btools\W.{0,40}(array too long|maximum number of items|at most \d|too_long)|too many (tools|functions)"
    r"|maximum (number of )?tools|at most \d+ (tools|function)|number of (tools|function)"
)

_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_BROKEN_ARGUMENTS = "{"  # in place of missing arguments, which would pass for a valid call with none


class Failure(Exception):
    """One try of a request failed. `words` is the server's own message, which may still hold a key."""

    def __init__(self, code: str, words: str, *, retry: bool = False, window: int | None = None) -> None:
        super().__init__(code)
        self.code, self.words, self.retry, self.window = code, words, retry, window
        self.wait: float | None = None
        """The seconds that the server asked us to wait."""
        self.moved_to: str | None = None
        """Where a redirect points."""
        self.bad_call: tuple[str, str] | None = None
        """The name and the arguments of a tool call that the model wrote, and the server found invalid."""


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Classify a response whose status is not 200."""
    try:
        parsed = jsonio.copy_plain(jsonio.loads(body))
    except ValueError:
        parsed = body.decode(errors="replace")
    failure = from_body(parsed, status)
    failure.words = f"{failure.words} (HTTP {status})".strip()
    if (wait := _retry_after(headers)) is not None:
        failure.wait = wait
    if 300 <= status < 400:  # without the login and the query, either of which may be a key
        failure.moved_to = re.sub("(?<=//).*@", "", headers.get("location", "").partition("?")[0])[:500]
    allowance = headers.get("x-ratelimit-limit-tokens-minute", "")
    is_unspent = allowance == headers.get("x-ratelimit-remaining-tokens-minute")
    if status == 429 and is_unspent and re.fullmatch("[1-9][0-9]{0,9}", allowance):
        # This is Mistral's way to say that the request is larger than a minute's allowance.
        return Failure("overflow", failure.words, window=int(allowance))
    if (told := headers.get("x-should-retry")) in ("true", "false") and failure.code not in ("quota", "overflow"):
        failure.retry = told == "true"
    return failure


def from_body(body: Any, status: int | None = None) -> Failure:
    """Classify an error body. An error inside a stream has no HTTP status, unless its object carries one."""
    error = _error_object(body)
    words = _words(error)
    if status is None:
        carried = (error.get("status_code"), error.get("code"))
        status = next((n for n in carried if isinstance(n, int) and 400 <= n < 600), None)
    signs = " ".join(
        str(part)[:4000] for part in (*map(error.get, ("type", "code", "status", "details")), words)
    ).lower()
    wait = _delay_in(signs)
    if error.get("code") == "tool_use_failed":
        bad_call = _call_in(str(error.get("failed_generation")))
        failure = Failure("refused_request", words, retry=bad_call is None)
        failure.bad_call = bad_call
    else:
        failure = _classify(status, signs, words, wait is not None)
    failure.wait = wait
    return failure


def _classify(status: int | None, signs: str, words: str, has_delay: bool) -> Failure:
    """`signs` is the error's type, code and message in lower case. The order of the checks settles ties."""
    limited = re.search(_RATE_LIMIT, signs)
    if status == 402 or re.search(_QUOTA, signs) or (re.search(_QUOTA_OR_RATE, signs) and not (limited or has_delay)):
        return Failure("quota", words)
    if found := re.search(_ALLOWANCE, signs):
        allowance, requested = (int("0" + number.replace(",", "")) for number in found.groups())
        if requested > allowance > 0:  # waiting cannot help, so treat the allowance as the context window
            return Failure("overflow", words, window=allowance)
    if re.search("request too large.{0,200}output tokens per", signs):  # only a lower cap on the reply would help
        return Failure("refused_request", words)
    if (status == 429 or limited) and "request too large" not in signs:
        return Failure("rate_limit", words, retry=not re.search(_DAILY_LIMIT, signs))
    if status == 413 or re.search(_OVERFLOW, signs):
        found = re.search(_WINDOW, re.sub(r"(?<=\d),(?=\d{3})", "", signs))
        return Failure("overflow", words, window=(int(found[1] or found[2]) or None) if found else None)
    if status in (None, 400, 403, 404, 422) and re.search(_UNKNOWN_MODEL, signs):
        return Failure("unknown_model", words)
    if status in (401, 403) or re.search(_BAD_KEY, signs):
        return Failure("authentication", words)
    if re.search(_PERMANENT, signs):
        return Failure("refused_request", words)
    if status == 404:
        return Failure("unknown_model", words)
    if (status in (408, 409) or status >= 500) if status else re.search(_TRANSIENT, signs):
        return Failure("unavailable", words, retry=True)
    return Failure("refused_request", words)


def _call_in(generation: str) -> tuple[str, str] | None:
    """The call in Groq's `failed_generation`: `{"name": N, "arguments": A}`, or `<function=N>A</function>`."""
    if found := re.match(r'\s*\{\s*"name":\s*"([^"]+)",\s*"(?:arguments|parameters)":', generation):
        return found[1], generation[found.end() :].strip().removesuffix("}") or _BROKEN_ARGUMENTS
    if found := re.search(r"<function=([\w.-]+)>?", generation):
        return found[1], generation[found.end() :].partition("</function>")[0] or _BROKEN_ARGUMENTS
    return None


def _delay_in(signs: str) -> float | None:
    """A delay that is given in the body, such as Gemini's `retryDelay` or "try again in 1m2.5s"."""
    found = re.search(_DELAY, signs)
    parts = re.findall(_DELAY_PART, found[1]) if found else []
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None


def _error_object(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error")
    if isinstance(inner, dict):
        return inner
    return {"message": inner or body.get("detail"), **body}


def _words(error: dict[str, Any]) -> str:
    message, metadata = error.get("message"), error.get("metadata")
    parts = [error if message is None else message]
    if isinstance(metadata, dict) and metadata.get("raw"):  # a router's upstream, in its own words
        parts.append(metadata["raw"])
    return ": ".join(part if isinstance(part, str) else jsonio.dumps_for_wire(part).decode() for part in parts)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if not math.isnan(seconds := float(headers[name]) * scale):
                return max(0.0, seconds)
        except (KeyError, ValueError):
            continue
    try:
        import email.utils

        date = email.utils.parsedate_tz(headers.get("retry-after"))
        return None if date is None else max(0.0, email.utils.mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None
