"""The parameters that editors send, and the prompt made of them. Fields that are not named here are ignored."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec import Struct, field

from .. import File, Image, InvalidInput

Mode = Literal["read_only", "ask", "auto"]


class _Params(Struct, rename="camel", kw_only=True):
    """The protocol writes names in camelCase."""


class Initialize(_Params):
    """Of `initialize`."""

    protocol_version: int | str
    client_capabilities: dict[str, Any] | None = None

    def has(self, group: str, capability: str) -> bool:
        found = (self.client_capabilities or {}).get(group)
        return isinstance(found, dict) and isinstance(found.get(capability), dict)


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
    mime_type: str | None = None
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


class Input(Struct):
    """The arguments of `send`."""

    text: str = ""
    images: list[Image] = field(default_factory=list)
    files: list[File] = field(default_factory=list)


def read_blocks(blocks: list[Block], workspace: str) -> Input:
    """Each mention keeps its place in the text, as a path. Content that came with it is attached under that name."""
    found, pieces = Input(), list[str]()
    for block in blocks:
        match block:
            case Text():
                piece = block.text
            case Picture():
                piece = ""
                found.images.append(Image.from_bytes(block.data))
            case Link():
                piece = _name(block.uri, workspace)
            case Embedded():
                piece = _name(block.resource.uri, workspace)
                _attach(found, block.resource, piece)
        if piece:
            joined = not pieces or pieces[-1][-1].isspace() or piece[0].isspace() or piece[0] in ".,;:?!)"
            pieces += [piece] if joined else ["\n", piece]
    found.text = "".join(pieces)
    if not (found.text.strip() or found.images):
        raise InvalidInput("The prompt is empty.")
    return found


def _attach(found: Input, contents: Contents, name: str) -> None:
    # The byte order mark tells `File` the encoding, which we know.
    data = contents.text.encode("utf-8-sig", "replace") if contents.text else contents.blob
    try:
        if data and not contents.text and (contents.mime_type or "").startswith("image/"):
            found.images.append(Image.from_bytes(data))
        elif data:
            found.files.append(File.from_bytes(data, name=" ".join(name.split())[-255:] or None))
    except InvalidInput as error:
        raise type(error)(f"{name:.200}: {error}") from None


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
