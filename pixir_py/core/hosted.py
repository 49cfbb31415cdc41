"""Hosted tools: a vendor's own tools, such as web search, which its server runs while it writes a reply."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from .._util import jsonio
from .._util.copies import Frozen
from . import validate
from .errors import InvalidInput


def _as_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    if not (isinstance(spec, Mapping) and isinstance(spec.get("type"), str)):
        raise InvalidInput('A hosted tool\'s spec must be a dict with a "type", as the vendor documents it.')
    try:
        return dict(jsonio.copy_plain(spec))
    except ValueError as error:
        raise InvalidInput(f"A hosted tool's spec must be plain JSON, but {error}.") from None


@frozen(repr=False)
class HostedTool:
    """A vendor's own tool. Put it in an agent's `tools`, and `spec` is sent as it is."""

    spec: dict[str, Any] = field(converter=_as_spec)
    read_only: bool = field(default=False, kw_only=True, validator=validate.among(True, False))
    """Its calls cannot be reviewed, so a turn that is `read_only`, `dry_run` or `ask` offers it only if this is set."""

    def _spec_for(self, api: str) -> dict[str, Any]:
        return self.spec

    def __repr__(self) -> str:
        return f"<HostedTool {self.spec['type']}>"  # the rest may hold a key


class _WebSearch(HostedTool):
    def _spec_for(self, api: str) -> dict[str, Any]:
        # Anthropic's later versions of the tool work only on its newer models.
        return {"type": "web_search_20250305", "name": "web_search"} if api == "anthropic" else self.spec


def web_search() -> HostedTool:
    """The vendor's own web search, on Anthropic's Messages API and on OpenAI's Responses API."""
    return _WebSearch({"type": "web_search"}, read_only=True)


class HostedCall(Frozen, frozen=True):
    """A call that the vendor ran for a reply. `name` is Anthropic's name for the tool, or the Responses item's type."""

    name: str
    arguments: str = "{}"
    """What the model asked of the tool, as JSON."""


class Citation(Frozen, frozen=True):
    """A page that a reply cites. Both fields are untrusted text."""

    url: str
    title: str = ""
