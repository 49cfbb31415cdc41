"""Confining a command with bubblewrap, which does the work. This module decides which paths the command sees.

The sandbox starts empty, and each path is added with one kind of `_Access`. The deepest path that holds a file decides.
A command controls all that is under a writable folder, so a link or a file there must never add a path from elsewhere.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

import trio
from attrs import field, frozen

from ...core.errors import InvalidOption
from ..context import ToolContext
from ..tool import ToolError
from .disk import root_of, settings_folder, store_paths

_Access = Literal["read", "write", "hide", "scratch"]
"""`hide` covers a path with an empty one, and `scratch` with an empty folder that one command may fill."""

# No --die-with-parent: it follows the thread that starts the process, and trio ends idle threads.
# The command's process group holds the sandbox's first process, and all the others end with that one.
_ISOLATION = ["--unshare-all", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/etc/resolv.conf")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_BESIDE_PROGRAMS = {
    "bin": ("lib", "lib64", "libexec", "include", "pyvenv.cfg"),
    "shims": ("bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "version", "versions", "installs"),
}
"""What the programs in a folder of this name need from its parent."""
_GIT_SETTINGS = ("config", "config.worktree", "commondir", "hooks", "modules", "worktrees")
"""The entries of `.git` that can make git run a program."""
_TEMP_IDLE_SECONDS = 3_600


def _as_folders(folders: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    with suppress(TypeError):
        if not isinstance(folders, str):
            return tuple(map(os.fsdecode, folders))
    raise InvalidOption('A sandbox\'s read and write must be lists of folders, such as ["~/.cache/pip"].')


@frozen(kw_only=True)
class Sandbox:
    """What commands may reach besides the workspace, a private `/tmp` and the system's programs."""

    read: tuple[str, ...] = field(default=(), converter=_as_folders)
    """More folders or files to read: absolute, under `~`, or relative to the workspace."""
    write: tuple[str, ...] = field(default=(), converter=_as_folders)
    network: bool = False
    unasked: bool = False
    """Commands need no approval, in mode `ask` too. `deny` rules still hold."""
    may_leave: bool = False
    """The model may ask to run a command outside the sandbox, which always needs approval."""


async def probe() -> None:
    """Raise `InvalidOption`, saying what to install or enable, unless a command can be confined here."""
    try:
        words = [_bwrap(os.environ.get("PATH", "")), "--ro-bind", "/", "/", *_ISOLATION]
        done = await trio.run_process([*words, "/bin/sh", "-c", ":"], capture_stderr=True, check=False)
        problem = (done.stderr.decode(errors="replace").strip() or "It failed") if done.returncode else None
    except ToolError as error:
        raise InvalidOption(str(error)) from None
    except OSError as error:
        problem = str(error)
    if problem:
        raise InvalidOption(
            f"The sandbox cannot start, so nothing runs. bwrap says: {problem.rstrip('.'):.500}. Enable unprivileged "
            "user namespaces: see the sysctl user.max_user_namespaces, AppArmor's profile for bwrap on Ubuntu, or "
            "your container's seccomp profile."
        )


def _bwrap(search_path: str) -> str:
    if sys.platform == "linux" and (found := shutil.which("bwrap", path=search_path)):
        return os.path.abspath(found)
    raise ToolError(
        "The sandbox needs bubblewrap on Linux, and there is no bwrap on PATH, so nothing runs. Install it, as by "
        "`apt install bubblewrap`. On other systems, leave the sandbox off and put a `wrapper` in front of the shell."
    )


class TempFolder:
    """A session's private `/tmp`. As a job it ends with the session or the worker, or after an hour with no command."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="pixir-py-", ignore_cleanup_errors=True)
        self.path = Path(self._folder.name)
        self.is_gone = False
        self._commands, self._last_used = 0, trio.current_time()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._commands += 1
        try:
            yield
        finally:
            self._commands -= 1
            self._last_used = trio.current_time()

    async def run(self) -> None:
        try:
            while self._commands or trio.current_time() < self._last_used + _TEMP_IDLE_SECONDS:  # noqa: ASYNC110
                await trio.sleep(60)
        finally:
            self.is_gone = True
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._folder.cleanup)


class Confinement:
    """The sandbox around one command. Making it reads the disk, so do that in a thread."""

    def __init__(self, sandbox: Sandbox, ctx: ToolContext, temp: TempFolder | None) -> None:
        self._temp, self._root = temp, root_of(ctx)
        home = Path(os.path.expanduser("~"))
        self._access: dict[Path, _Access] = {}
        self._links: dict[Path, Path] = {}
        if not self._root.is_dir():
            raise ToolError(f"The workspace, {self._root}, is not a folder.")
        if self._root in (_real(home), Path("/"), Path("/tmp")):
            raise ToolError(f"The sandbox hides {self._root}, so that cannot be the workspace. Use a project's folder.")

        spelled = Path(os.path.abspath(ctx.workspace))
        self._add(spelled if _real(spelled) == self._root else self._root, "write")
        for folder in sandbox.write:
            self._add(self._root / os.path.expanduser(folder), "write")
        for needed in (*map(Path, _SYSTEM), *self._toolchains(), *self._repository_of_worktree()):
            if self._access_to(_real(needed)) != "write":
                self._add(needed, "read")
        for folder in sandbox.read:
            self._add(self._root / os.path.expanduser(folder), "read")
        self._add(home, "scratch")
        self._must_stay_absent = self._protect_settings()
        secrets: list[str | Path] = [*store_paths(ctx), settings_folder(), *_SYSTEM_SECRETS, *self._host_sockets()]
        for secret in secrets:
            self._restrict(Path(secret), "hide")

        self.search_path = os.pathsep.join(x for x in os.get_exec_path() if self._is_beyond_reach(x))
        """`PATH` for the programs that run outside the sandbox, which a command must not be able to replace."""
        self.words = [_bwrap(self.search_path), *_ISOLATION, *["--share-net"] * sandbox.network, *self._mounts()]
        self.words += ["--setenv", "TMPDIR", "/tmp", "--chdir", str(self._root), "--"]
        # The home folder is empty, and git needs the user's name to commit.
        self.words += ["/bin/sh", "-c", '[ -e ~/.gitconfig ] || printf %s "$0" >~/.gitconfig; exec "$@"']
        self.words.append(self._git_identity())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While the command runs. Only a path that exists can be made read-only, so others are removed afterwards."""
        try:
            with self._temp.in_use() if self._temp else nullcontext():
                yield
        finally:
            for path in self._must_stay_absent:
                with suppress(OSError):
                    path.unlink()

    # Which paths

    def _access_to(self, real: Path) -> _Access | None:
        return next((self._access[place] for place in (real, *real.parents) if place in self._access), None)

    def _is_beyond_reach(self, path: str | Path) -> bool:
        """Whether no command can change what this path names."""
        places = (_real(place) for place in (Path(path), *Path(path).parents))
        return os.path.isabs(path) and not any(self._access_to(place) == "write" for place in places)

    def _add(self, path: Path, access: _Access) -> None:
        """Show a path, with the links that lead to it. The first access that a path is given stays."""
        path = Path(os.path.normpath(path))
        if not self._is_beyond_reach(path.parent) and access != "scratch":
            if access == "read":
                self._restrict(path, "read")
        elif os.path.exists(path) and (access != "scratch" or _real(path) != Path("/")):
            self._access.setdefault(_real(path), access)
            self._links |= {_real(x.parent) / x.name: _real(x) for x in (path, *path.parents) if x.is_symlink()}

    def _restrict(self, path: Path, access: _Access) -> None:
        """Narrow the access to a path that the sandbox shows already."""
        before = self._access_to(real := _real(path))
        if os.path.exists(real) and (before == "write" or (before, access) == ("read", "hide")):
            self._access[real] = access
            # A mount point cannot be renamed, so no command can move the path away and put another in its place.
            self._access |= {folder: "write" for folder in real.parents if self._access_to(folder) == "write"}

    def _toolchains(self) -> Iterator[Path]:
        """The folders of programs on `PATH` and of virtual environments, with their libraries but not their data."""
        folders = [Path(x) for x in (*os.get_exec_path(), os.path.dirname(sys.executable)) if os.path.isabs(x)]
        for config in (*self._root.glob("*/pyvenv.cfg"), *(x.parent / "pyvenv.cfg" for x in folders)):
            with suppress(OSError):
                if config.is_file() and (python := _real(config.parent) / "bin" / "python").is_file():
                    named = python.parent / python.readlink() if python.is_symlink() else python
                    folders += [x.parent for x in (python, named, _real(python)) if x.name.startswith("python")]
        for folder in folders:
            if folder.name in _BESIDE_PROGRAMS and self._is_beyond_reach(folder):
                yield from (folder, *(folder.parent / name for name in _BESIDE_PROGRAMS[folder.name]))

    def _repository_of_worktree(self) -> Iterator[Path]:
        """If the workspace is a linked worktree, and its repository says so too, that repository's `.git`."""
        with suppress(OSError, ValueError):
            if (marker := self._root / ".git").is_file():
                entry = _real(self._root / marker.read_text().removeprefix("gitdir:").strip())
                if self._is_beyond_reach(entry) and _real(entry / (entry / "gitdir").read_text().strip()) == marker:
                    yield entry.parent.parent

    def _protect_settings(self) -> list[Path]:
        """Make read-only what runs code outside the sandbox later. Returns such files that do not exist."""
        git = self._root / ".git"
        for folder in self._root / ".pixir", git / "hooks":
            with suppress(OSError):
                folder.mkdir()
        entries = [git / name for name in _GIT_SETTINGS] if git.is_dir() else []
        for path in self._root / ".pixir", self._root / ".pixir" / "settings.toml", *entries:
            self._restrict(path, "read")
        if git.is_file() or any(path.is_symlink() for path in entries):  # a link could be replaced
            self._restrict(git, "read")
        if not entries or self._access_to(_real(git)) != "write":
            return []
        # Git would heed a new `commondir` anywhere, and a new `config.worktree` where that extension is on.
        has_extension = (git / "config").is_file() and b"worktreeconfig" in (git / "config").read_bytes().lower()
        return [git / x for x in ("commondir", *["config.worktree"] * has_extension) if not os.path.lexists(git / x)]

    def _host_sockets(self) -> Iterator[Path]:
        """The Unix sockets that are listening now. A read-only mount does not keep a command from connecting."""
        with open("/proc/net/unix", errors="surrogateescape") as table:
            names = {fields[7] for line in table if len(fields := line.rstrip("\n").split(maxsplit=7)) == 8}
        for name in names:
            with suppress(OSError, ValueError):
                if stat.S_ISSOCK((path := self._root / name).stat().st_mode):
                    yield path

    def _git_identity(self) -> str:
        if not (git := shutil.which("git", path=self.search_path)):
            return ""
        query = [git, "config", "--global", "--includes", "--get-regexp", r"^user\.(name|email)$"]
        found = subprocess.run(query, cwd="/", capture_output=True, text=True, errors="replace", check=False).stdout
        pairs = (line.removeprefix("user.").partition(" ") for line in found.splitlines())
        return "[user]\n" + "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, _, value in pairs)

    # bwrap's arguments

    def _mounts(self) -> list[str]:
        temp = Path("/tmp")
        # What leads to a mount under /tmp is not kept in the temp folder, where a command could make it a link.
        for path in [*self._access, *self._links]:
            if temp in path.parents[1:] and self._access_to(path.parents[-3]) is None:
                self._access[path.parents[-3]] = "scratch"
        words = ["--bind", str(self._temp.path), "/tmp"] if self._temp else ["--tmpfs", "/tmp"]
        sealed = ["/"]
        for path, access in sorted(self._access.items()):
            if access in ("read", "write"):
                words += ["--ro-bind" if access == "read" else "--bind", str(path), str(path)]
            elif path.is_dir():
                words += ["--tmpfs", str(path)]
                sealed += [str(path)] * (access == "hide")
            else:
                words += ["--ro-bind", os.devnull, str(path)]
        for link, target in self._links.items():
            if self._access_to(link.parent) not in ("read", "write"):
                words += ["--symlink", str(target), str(link)]
        return words + [word for path in sealed for word in ("--remount-ro", path)]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
