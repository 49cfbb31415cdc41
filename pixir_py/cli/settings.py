"""The project that a folder belongs to, the settings that count there, and the user's trust in them."""

import hashlib
import json
import os
import re
import stat
import tomllib
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from attrs import frozen
from platformdirs.unix import Unix

from .. import Agent, InvalidInput, Review, SessionInfo, Wait
from ..tools import MCPServer, default_store, load_mcp_servers, rules_for, trust_store
from .terminal import note, show_arguments

_ROOT_MARKS = (".git", ".hg", ".jj", ".pixir/settings.toml")
_PATH_ATTRIBUTE = "user.pixir-py.root"
NOTES = ("AGENTS.md", "CLAUDE.md")
USER_FOLDERS = Unix("pixir-py")
"""As other terminal programs do, this one uses `~/.config` and `~/.local` on macOS too."""


@frozen
class Project:
    """The `root` that tools work in, and the `folder` under it in which the user started."""

    root: Path
    folder: Path

    @classmethod
    def find(cls, folder: str | os.PathLike[str] = ".") -> "Project":
        """The nearest repository's top, or else the nearest folder with notes for agents, or else this folder."""
        try:
            start = Path(folder).resolve()
        except OSError as error:
            raise InvalidInput(f"The current folder cannot be used: {error.strerror}.") from None
        if os.path.isdir(start / ".pixir") or os.path.exists(store_path(default_store((), start, check=False)) or ""):
            return cls(start, start)
        places = list(_upwards(start))
        marked = (
            place for marks in (_ROOT_MARKS, NOTES) for place in places if any(os.path.exists(place / x) for x in marks)
        )
        return cls(next(marked, start), start)

    def store(self, agents: Sequence[Agent] = (), *, check: bool = False) -> str:
        """The default store for these agents, or with none for the built-in ones, which have a shell."""
        self._follow_move()
        return default_store(agents or None, self.root, check=check)

    def mark_path(self) -> None:
        """Record the root's path in an extended attribute, which moves with the folder and which no command shows."""
        with suppress(OSError, AttributeError):  # Python has none on macOS, and some file systems have none.
            os.setxattr(self.root, _PATH_ATTRIBUTE, os.fsencode(self.root))

    def _follow_move(self) -> None:
        """The default store is named after the root's path. If the root was moved since `mark_path`, rename it too."""
        with suppress(OSError, AttributeError, ValueError):
            old_root = os.fsdecode(os.getxattr(self.root, _PATH_ATTRIBUTE))
            old, new = (Path(store_path(default_store(None, x, check=False)) or "") for x in (old_root, self.root))
            if not os.path.lexists(old_root) and not new.exists():
                old.parent.rename(new.parent)
                self.mark_path()

    @property
    def settings_file(self) -> Path:
        return self.root / ".pixir" / "settings.toml"

    def holds(self, path: str | os.PathLike[str]) -> bool:
        """By its spelling, so that a path such as `.` in a store from elsewhere does not fit every project."""
        return Path(os.path.normpath(path)).is_relative_to(self.root)

    def owns_store(self, store: str) -> bool:
        """Whether the store is this project's alone, so that its sessions are the project's wherever they began."""
        path = store_path(store)
        return store == self.store() or bool(path and Path(os.path.abspath(path)).is_relative_to(self.root / ".pixir"))

    def sessions_among(self, infos: Iterable[SessionInfo], store: str) -> list[SessionInfo]:
        owns_all = self.owns_store(store)
        return [info for info in infos if owns_all or self.holds(os.path.realpath(info.workspace))]


def store_path(store: str) -> str | None:
    """The file or folder of a store on this machine."""
    scheme, _, path = store.partition(":")
    return os.path.expanduser(path) if scheme in ("sqlite", "jsonl") else None


def _upwards(start: Path) -> Iterator[Path]:
    """The folder and its parents. Neither the home folder nor one that anybody can write to claims those below it."""
    yield start
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for parent in start.parents:
        if home.is_relative_to(parent) or (os.name == "posix" and parent.stat().st_mode & stat.S_IWOTH):
            return
        yield parent


# The settings files

T = TypeVar("T")
Mode = Literal["read_only", "ask", "auto"]

_MAX_BYTES = 1_000_000
_LISTS = ("allow", "deny", "env", "sandbox_read", "sandbox_write")
_NEED_NO_TRUST = ("deny", "context_window")


class Server(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An MCP server's table. The fields are those of `MCPServer`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    review: bool = False
    trust_hints: bool = False
    enabled: bool = True


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a settings file may hold. docs/settings.md describes each key."""

    model: str | None = None
    permission_mode: Mode | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    wrapper: str | None = None
    sandbox: bool | None = None
    sandbox_read: tuple[str, ...] = ()
    sandbox_write: tuple[str, ...] = ()
    sandbox_network: bool | None = None
    web_search: bool | None = None
    context_window: Annotated[int, msgspec.Meta(ge=200)] | None = None
    max_iterations: Annotated[int, msgspec.Meta(ge=1)] | None = None
    mcp: dict[str, Server] = {}

    def given(self) -> dict[str, Any]:
        return {name: value for name in _KEYS if (value := getattr(self, name)) not in (None, "", (), {})}

    def under(self, newer: "Settings") -> "Settings":
        """These settings with `newer` on top. Lists and servers add up."""
        merged = self.given() | newer.given()
        merged |= {name: (*getattr(self, name), *getattr(newer, name)) for name in _LISTS}
        merged["mcp"] = self.mcp | newer.mcp
        return Settings(**merged)


_KEYS = Settings.__struct_fields__


class _ProjectTable(Settings, frozen=True):
    """The user's own settings for one project."""

    trusted: str | None = None
    """The digest of the project's settings that the user agreed to."""


class _UserFile(Settings, frozen=True):
    """The user's file."""

    projects: dict[str, _ProjectTable] = {}


@frozen
class Loaded:
    """The settings that count for a project, and those of its file that wait for the user's trust."""

    settings: Settings
    untrusted: dict[str, Any]


def user_file() -> Path:
    return USER_FOLDERS.user_config_path / "settings.toml"


def load(project: Project) -> Loaded:
    """The user's settings, the project's on top, and on top of those the user's own for that project."""
    user, shared = _read(user_file(), _UserFile), _read(project.settings_file, Settings)
    own = [table for path, table in user.projects.items() if _is_path_of(project, path)]
    untrusted = _needing_trust(shared, user)
    if any(table.trusted == _digest(untrusted) for table in own):
        untrusted = {}
    counted = Settings(**{name: value for name, value in shared.given().items() if name not in untrusted})
    return Loaded(reduce(Settings.under, own, user.under(counted)), untrusted)


def _is_path_of(project: Project, path: str) -> bool:
    """A person may write it with `~`, through a link, or with a slash at its end."""
    return os.path.isabs(path := os.path.expanduser(path)) and os.path.realpath(path) == os.path.realpath(project.root)


def is_wider(mode: Mode, other: Mode) -> bool:
    return get_args(Mode).index(mode) > get_args(Mode).index(other)


def _needing_trust(shared: Settings, user: Settings) -> dict[str, Any]:
    """All that could run a program, widen a permission, spend more or send the conversation elsewhere."""
    given = shared.given().keys() - _NEED_NO_TRUST
    found = {name: value for name, value in msgspec.to_builtins(shared).items() if name in given}
    if shared.permission_mode and not is_wider(shared.permission_mode, user.permission_mode or "ask"):
        del found["permission_mode"]
    return found


def _digest(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _record_trust(project: Project, untrusted: dict[str, Any]) -> None:
    """Trust exactly the settings that the user was shown. When the file changes them, they need trust again."""
    with _editing_table_of(project) as table:
        table["trusted"] = _digest(untrusted)


def save_rules(project: Project, rules: list[str]) -> None:
    with _editing_table_of(project) as table:
        if "allow" in table:  # This keeps the list's comments.
            table["allow"].extend([rule for rule in rules if rule not in table["allow"]])
        else:
            table["allow"] = rules


@contextmanager
def _editing_table_of(project: Project) -> Iterator[Any]:
    """Edit the project's table in the user's file, which keeps its comments, its layout and its link."""
    import tomlkit

    path = Path(os.path.realpath(user_file()))
    _read(path, _UserFile)  # A file with a mistake is left alone.
    document = tomlkit.parse(text := _text_of(path))
    document.setdefault("projects", {}).setdefault(str(project.root), {})
    yield document["projects"][str(project.root)]  # In a table that is split, `setdefault` returns a copy.
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch.touch(0o600)
        changed = document.as_string().replace("\r\n", "\n")
        scratch.write_text(changed, encoding="utf-8", newline="\r\n" if "\r\n" in text else "\n")
        scratch.replace(path)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"{path} cannot be written: {error}.") from None


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(tomllib.loads(_text_of(path)), kind)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not TOML: {error}.") from None
    except RecursionError:
        raise InvalidInput(f"{path} is nested too deeply.") from None
    except ValueError as error:
        keys = Server.__struct_fields__ if ".mcp[" in str(error) else _KEYS
        advice = f" The keys are: {', '.join(keys)}." if "unknown field" in str(error) else ""
        raise InvalidInput(f"{path} cannot be used: {str(error).replace('`$.', '`')}.{advice}") from None


def _text_of(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidInput(f"{path} is over the limit of {_MAX_BYTES:,} bytes.")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None


def servers_of(settings: Settings, project: Project, file: str | None = None) -> list[MCPServer]:
    """The settings' MCP servers, with the JSON file's on top. One that needs a variable which is not set is skipped."""
    servers = {}
    for name, server in settings.mcp.items():
        fields = msgspec.structs.asdict(server)
        try:
            if fields.pop("enabled"):
                fields = _with_variables(fields)
                folder = project.root / os.path.expanduser(fields["cwd"] or "")
                servers[name] = MCPServer(name, **fields | {"cwd": str(folder)})
        except KeyError as missing:
            note(f"warning: The MCP server {name!r} is skipped: it needs the environment variable {missing}.")
    servers |= {server.name: server for server in (load_mcp_servers(file) if file else ())}
    return list(servers.values())


def _with_variables(value: Any) -> Any:
    """The value with each `${NAME}` replaced by that environment variable."""
    if isinstance(value, str):
        return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value)
    if isinstance(value, dict):
        return {key: _with_variables(item) for key, item in value.items()}
    return tuple(map(_with_variables, value)) if isinstance(value, tuple) else value


# Asking for trust


async def trust(args: Namespace) -> None:
    project = Project.find()
    if args.revoke:
        with _editing_table_of(project) as table:
            table.pop("trusted", None)
        trust_store(project.root, trusted=False)
        note(f"Nothing in {project.settings_file.parent} is trusted any more.")
    elif args.sessions:
        trust_store(project.root)
        note(f"Trusted: the sessions in {project.settings_file.parent}.")
    elif untrusted := load(project).untrusted:
        _record_trust(project, untrusted)
        _show(f"Trusted, in {project.settings_file}:", untrusted)
    else:
        note(f"Nothing in {project.settings_file} waits for your trust.")


def ask_for_trust(project: Project) -> None:
    """Ask on the terminal, before any program that the project names is started."""
    if not (untrusted := load(project).untrusted):
        return
    _show(f"{project.settings_file} would run programs, widen permissions or choose the model:", untrusted)
    with suppress(EOFError):
        if input("Trust these settings? [y/N] ").strip().lower() in ("y", "yes"):
            _record_trust(project, untrusted)


def _show(heading: str, untrusted: dict[str, Any]) -> None:
    note(heading)
    servers = {f"mcp.{name}": server for name, server in untrusted.get("mcp", {}).items()}
    for key, value in ({key: value for key, value in untrusted.items() if key != "mcp"} | servers).items():
        note(f"  {key} = {show_arguments(value)}")


# Rules that the user grants


async def defer(review: Review) -> Literal["defer"]:
    """An asker that leaves each review to a later command. With none, the permission mode `ask` would deny the call."""
    return "defer"


class Grants:
    """The `allow` rules of the settings, and those that the user adds at approvals."""

    def __init__(self, settings: Settings) -> None:
        self.rules, self._deny = list(settings.allow), settings.deny

    def missing_for(self, review: Review | Wait) -> list[str] | None:
        """The rules that "always" would add. Empty if the call is covered, and `None` if no rule can cover it."""
        return rules_for(review, self.rules, deny=self._deny)

    def cover(self, review: Review | Wait) -> bool:
        return self.missing_for(review) == []

    async def allow_or_defer(self, review: Review) -> Literal["allow", "defer"]:
        """An asker. A deferred review is stored, so it survives a restart, and any terminal can answer it."""
        return "allow" if self.cover(review) else "defer"

    async def allow_or_deny(self, review: Review) -> Literal["allow", "deny"]:
        """An asker for when nobody is there."""
        return "allow" if self.cover(review) else "deny"
