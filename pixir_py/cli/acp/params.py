"""The parameters that editors send, and the prompt made of them. Fields that are not named here are ignored."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec import Struct, field

from ... import File, InvalidInput
from ..sessions import Attachment
from ..settings import Mode


class _Params(Struct, rename="camel", kw_only=True):
    """The protocol writes names in camelCase."""


class Initialize(_Params):
    """Of `initialize`."""

    protocol_version: int | str
    client_capabilities: dict[str, Any] | None = None

    def has(self, group: str, capability: str) -> bool:
        offered = (self.client_capabilities or {}).get(group)
        return isinstance(offered, dict) and isinstance(offered.get(capability), dict)


class Pair(_Params):
    """An environment variable, or a header."""

    name: str
    value: str


class Server(_Params):
    """One of the editor's MCP servers."""

    name: str
    type: str = "stdio"
    command: str | None = None
    args: list[str] = field(default_factory=list)
    env: list[Pair] = field(default_factory=list)
    url: str | None = None
    headers: list[Pair] = field(default_factory=list)


class Open(_Params):
    """Of `session/new`."""

    cwd: str
    mcp_servers: list[Server] | None = None

    @property
    def place(self) -> object:
        return self.cwd, self.mcp_servers or []


class Reopen(Open, kw_only=True):
    """Of `session/load` and `session/resume`."""

    session_id: str


class Listing(_Params):
    """Of `session/list`."""

    cwd: str | None = None
    cursor: str | None = None


class OfSession(_Params):
    """Of `session/cancel` and `session/close`."""

    session_id: str


class SetMode(OfSession):
    """Of `session/set_mode`."""

    mode_id: Mode


class Text(_Params, tag="text"):
    """What the person typed."""

    text: str


class Picture(_Params, tag="image"):
    """A pasted image."""

    data: bytes


class Link(_Params, tag="resource_link"):
    """A mention of a file, without its content."""

    uri: str


class Contents(_Params):
    """A resource's text, or its bytes."""

    uri: str
    text: str | None = None
    blob: bytes | None = None


class Embedded(_Params, tag="resource"):
    """A mention of a file or a selection, with its content."""

    resource: Contents


Block = Text | Picture | Link | Embedded


class Prompt(OfSession):
    """Of `session/prompt`."""

    prompt: list[Block]


# From an editor's content blocks to a prompt.


def read_blocks(blocks: list[Block], workspace: str) -> tuple[str, list[Attachment]]:
    """Each mention keeps its place in the text, as a path. Content that came with it is attached under that name."""
    pieces, attached = list[str](), list[Attachment]()
    for block in blocks:
        piece, data = "", None
        match block:
            case Text():
                piece = block.text
            case Picture():
                data = block.data
            case Link():
                piece = _name(block.uri, workspace)
            case Embedded(resource=resource):
                piece = _name(resource.uri, workspace)
                data = resource.text.encode(errors="replace") if resource.text else resource.blob
        if data:
            try:  # The content decides whether it is a picture or a file, so an SVG is text.
                attached.append(File.from_upload(data, name=" ".join(piece.split())[-255:] or None))
            except InvalidInput as error:
                raise type(error)(f"{piece or 'The image':.200}: {error}") from None
        if piece:
            joined = not pieces or pieces[-1][-1].isspace() or piece[0].isspace() or piece[0] in ".,;:?!)"
            pieces += [piece] if joined else ["\n", piece]
    text = "".join(pieces)
    if not (text.strip() or attached):
        raise InvalidInput("The prompt is empty.")
    return text if text.strip() else "", attached


def _name(uri: str, workspace: str) -> str:
    """A file's path, relative to the workspace if it is inside, with any range of lines. Another URI stays whole."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return uri
    if parts.scheme != "file":
        return uri
    path = Path(url2pathname(parts.path))
    name = str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)
    return f"{name}#{parts.fragment}" if parts.fragment else name
