"""One file of a workspace: which paths a tool may use, loading and saving bytes, and those bytes as text."""

import contextlib
import hashlib
import os
import re
import stat
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._util.charsets import encoding_of, guess_notice
from ..context import ToolContext
from ..tool import ToolError

MAX_BYTES = 20_000_000
_MAX_UNCUT_CHARS = 60_000
INNER_STORE = ".pixir/sessions.db"
_STORE_PARTS = ("", "-workers", "-search", "-pipes", "-reserve")
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


# Paths


def root_of(ctx: ToolContext) -> Path:
    return Path(os.path.realpath(ctx.workspace))


def resolve(ctx: ToolContext, path: str) -> Path:
    """The real path, with every link resolved, or `ToolError`."""
    root = root_of(ctx)
    try:
        # Taken as it is written, `~/notes` would make a folder named `~`, which is dangerous to remove.
        is_at_home = path.startswith("~/") and not os.path.lexists(root / "~")
        real = Path(os.path.realpath(os.path.expanduser(path) if is_at_home else root / path))
    except ValueError:
        raise ToolError(f"{path!r} is not a path.") from None
    if not real.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace, {root}.")
    if is_among(real, store_paths(ctx)):
        raise ToolError(f"{path} belongs to a session store or to sign-ins, which tools may not touch.")
    return real


def relative(ctx: ToolContext, real: Path) -> str:
    """The file's name in the log and in diffs."""
    return real.relative_to(root_of(ctx)).as_posix()


def data_folder() -> Path:
    """Where the default stores of agents with a shell are kept, and the terminal's tokens for MCP servers."""
    import platformdirs

    return platformdirs.user_data_path("pixir-py", appauthor=False)


def settings_folder() -> Path:
    """Where the user's settings for the terminal are. It is under `~/.config` on every system."""
    from platformdirs.unix import Unix

    return Unix("pixir-py").user_config_path


def store_paths(ctx: ToolContext) -> list[str]:
    """The files and folders of this session's store, and of the user's data. No tool may touch them.

    A read would expose other sessions, and closing SQLite's file drops this process's locks on it.
    """
    stores = filter(None, (ctx.store_path, root_of(ctx) / INNER_STORE))
    files = (f"{store}{part}{suffix}" for store in stores for part in _STORE_PARTS for suffix in _SQLITE_SUFFIXES)
    return [os.path.realpath(data_folder()), *files]


def is_among(real: Path, paths: Sequence[str]) -> bool:
    """Whether `real` is one of the paths, or under one. Case is ignored, as some file systems ignore it."""
    name = f"{real}{os.sep}".lower()
    return any(name.startswith(f"{path.lower()}{os.sep}") for path in paths)


def regular_file(ctx: ToolContext, path: str) -> Path:
    """The real path of a regular file. Anything else is refused, since opening a pipe could block for ever."""
    real = resolve(ctx, path)
    if not real.is_file():
        raise ToolError(f"{path} is not a file." if real.exists() else f"There is no file {path}.")
    return real


# Bytes

# Sessions may share a workspace. A file's lock, one of a fixed pool, keeps one edit from overwriting another.
_locks = [threading.Lock() for _ in range(64)]


def lock_for(real: Path) -> threading.Lock:
    return _locks[hash(str(real).lower()) % len(_locks)]


def digest_of(data: bytes, span: tuple[int, int] | None = None) -> str:
    """Identifies a file's content. With a `span`, it tells only the file's size and the bytes in that range."""
    if span is None:
        return hashlib.sha256(data).hexdigest()[:32]
    return f"{len(data)}:{span[0]}:{span[1]}:{digest_of(data[span[0] : span[1]])}"


def has_digest(data: bytes | None, digest: str | None) -> bool:
    """Whether a digest of either kind fits. `None` stands for no file."""
    if data is None or digest is None:
        return data is None and digest is None
    span = re.match(r"\d+:(\d{1,9}):(\d{1,9}):", digest)
    return digest == digest_of(data, (int(span[1]), int(span[2])) if span else None)


@contextlib.contextmanager
def _pinned(real: Path) -> Iterator[Path]:
    """A name for the file that stays in its folder, even if a sandboxed command swaps a link into the path now."""
    if not os.path.isdir("/proc/self/fd"):
        yield real
        return
    descriptor = os.open(real.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        folder = Path(f"/proc/self/fd/{descriptor}")
        if str(folder.readlink()).lower() != str(real.parent).lower():
            raise ToolError(f"The folder of {real.name} was moved just now. Try again.")
        yield folder / real.name
    finally:
        os.close(descriptor)


def load(real: Path, name: str) -> bytes:
    guards = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)  # against a link or a pipe that is new
    with _pinned(real) as pinned, open(pinned, "rb", opener=lambda path, flags: os.open(path, flags | guards)) as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ToolError(f"{name} is over the limit of {MAX_BYTES:,} bytes. Use bash for it.")
        return file.read() or b""


def load_if_there(real: Path, name: str) -> bytes | None:
    if real.exists() and not real.is_file():
        raise ToolError(f"{name} is not a file.")
    return load(real, name) if real.exists() else None


def require_writable(real: Path, name: str) -> None:
    if real.exists() and not os.access(real, os.W_OK):
        raise ToolError(f"{name} is read-only.")
    if not next(folder for folder in real.parents if folder.exists()).is_dir():
        raise ToolError(f"{name} cannot be made, because a part of its path is a file.")


def save(real: Path, data: bytes) -> None:
    """Replace the file's contents atomically, keeping its mode and, where permitted, its owner."""
    before = real.stat() if real.exists() else None
    real.parent.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(before.st_mode) if before else 0o666
    with _pinned(real) as pinned:
        scratch = pinned.with_name(f".pixir-{os.urandom(8).hex()}")
        try:
            with open(scratch, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                file.write(data)
                file.flush()
                if before and os.name == "posix":
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), before.st_uid, before.st_gid)
                    os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
            scratch.replace(pinned)
        finally:
            scratch.unlink(missing_ok=True)


# Text

_LINE_END = re.compile("\r\n|\r|\n")
_LINE = re.compile("[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_UNDECODED = re.compile("[\ud800-\udfff]")


class BinaryFile(ToolError):
    """The file is not text."""


class Text:
    """A file's decoded contents. A change keeps its encoding, its line ends, and every byte outside the change."""

    def __init__(self, data: bytes, name: str, encoding: str | None = None) -> None:
        try:
            self._encoding, is_guess = encoding_of(data, encoding)
        except (LookupError, ValueError):
            raise ToolError(f"There is no encoding {encoding!r:.80}. Give one such as cp1252, or none.") from None
        self._data, self._name = data, name
        self.notice = guess_notice(name, self._encoding) if is_guess else None
        """What the model is told if the encoding is a guess."""
        try:
            exact = data.decode(self._encoding, "surrogateescape")
        except UnicodeError:
            raise BinaryFile(f"{name} is a binary file, or is cut short.") from None
        if "\0" in exact[:8000]:
            raise BinaryFile(f"{name} is a binary file.")
        self._exact = exact.removeprefix("\ufeff")
        self._mark = exact[: len(exact) - len(self._exact)]

    @property
    def plain(self) -> str:
        """The text that the model and a person see: its line ends are LF."""
        return _UNDECODED.sub("\ufffd", _with_lf(self._exact))

    def lines(self) -> list[str]:
        lines = self.plain.split("\n")
        return lines if lines[-1] else lines[:-1]

    def replaced(self, old: str, new: str) -> bytes:
        """The file's bytes with `old` replaced. An LF matches any line end, and is written as the file's own kind."""
        if not old:
            raise ToolError("`old` is empty. Give the text to replace, or use write.")
        plain, wanted = self.plain, _with_lf(old)
        at = plain.find(wanted)
        if at < 0:
            raise ToolError(f"`old` matches nowhere in {self._name}. Read the file, and copy the text exactly.")
        if (again := plain.find(wanted, at + 1)) >= 0:
            first, second = (plain.count("\n", 0, place) + 1 for place in (at, again))
            raise ToolError(
                f"`old` matches in several places in {self._name}, such as lines {first} and {second}. Add context."
            )
        start, stop = self._stored_offset(at), self._stored_offset(at + len(wanted))
        return self._spliced(start, stop, self._with_own_line_ends(_with_lf(new), start, stop))

    def rewritten(self, content: str) -> bytes:
        """The file's bytes with all of its text replaced. Line ends are the file's, unless `content` has a CR."""
        content, stop = content.removeprefix(self._mark), len(self._exact)
        return self._spliced(0, stop, content if "\r" in content else self._with_own_line_ends(content, 0, stop))

    def _with_own_line_ends(self, new: str, start: int, stop: int) -> str:
        """`new` with the file's line ends. An unchanged line keeps its own, and any other gets the most common one."""
        ends = _LINE_END.findall(self._exact, start, stop) or _LINE_END.findall(self._exact) or ["\n"]
        usual = Counter(ends).most_common(1)[0][0]
        stored: dict[str, list[str]] = {}
        for line in reversed(_LINE.findall(self._exact, start, stop)):
            stored.setdefault(_UNDECODED.sub("\ufffd", _with_lf(line)), []).append(line)
        lines = _LINE.findall(new)
        return "".join(stored[line].pop() if stored.get(line) else line.replace("\n", usual) for line in lines)

    def _spliced(self, start: int, stop: int, new: str) -> bytes:
        """The file's bytes with a range replaced. The rest is copied, since encoding it again could change it."""
        head, tail = common_ends(self._exact[start:stop], new)
        before, middle = self._mark + self._exact[: start + head], new[head : len(new) - tail]
        after = self._exact[stop - tail :]
        advice = "Leave it out, or convert the file first."
        try:
            data = self._data[: len(self._encode(before))] + self._encode(middle)
            data += self._data[len(self._data) - len(self._encode(after)) :]
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(f"{self._name} is in {self._encoding}, which cannot hold {character!r}. {advice}") from None
        with contextlib.suppress(UnicodeError):
            if data.decode(self._encoding, "surrogateescape") == before + middle + after:
                return data
        raise ToolError(f"{self._name} is in {self._encoding}, which cannot hold some of this text. {advice}")

    def _encode(self, text: str) -> bytes:
        return text.encode(self._encoding, "surrogateescape")

    def _stored_offset(self, offset: int) -> int:
        """Convert an offset in the text with LF line ends to the offset in the text as it is stored."""
        for pair in re.finditer("\r\n", self._exact):
            if pair.start() >= offset:
                break
            offset += 1
        return offset


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def common_ends(one: Sequence[object], other: Sequence[object]) -> tuple[int, int]:
    """The lengths of the common prefix of two texts, and of their common suffix after that prefix."""
    head = _common_start(one, other)
    return head, _common_start(one[head:][::-1], other[head:][::-1])


def _common_start(one: Sequence[object], other: Sequence[object]) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def for_diff(data: bytes, name: str, encoding: str | None) -> str:
    """A file's text, or a line that stands for binary data."""
    try:
        return Text(data, name, encoding).plain
    except BinaryFile:
        return f"({len(data):,} bytes of binary data)\n"


def excerpt(ctx: ToolContext, line: str, chars: int, place: int = 0) -> str:
    """The part of a line around that place, with a mark at each end that is cut."""
    if ctx._scope and ctx._scope.screens_results:  # a hook would not recognise what a cut has left of a secret
        return line if len(line) <= _MAX_UNCUT_CHARS else f"(A line of {len(line):,} characters, too long to show.)"
    start = max(min(place - chars // 3, len(line) - chars), 0)
    return "[…] " * (start > 0) + line[start : start + chars] + " […]" * (start + chars < len(line))
