"""The folder's files, and how a commit changes several of them wholly or not at all.

A commit first writes its *intent*: how to undo what it is about to add, and what to remove afterwards. It then adds to
the files, and takes effect when the database commits the intent's token. `settle` comes last, or after a crash first:
if the database has the token it does the removals, and otherwise it undoes the additions.

A plain append, with no other part, needs none of that: its file alone shows whether it happened.

Everything here runs in a thread, and whatever writes runs under the store's write lock.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from ..sqlite.database import private, sync_folder
from .logfile import LogFile, is_blank

logger = logging.getLogger("pixir_py")

_SHARED = "shared"


@functools.lru_cache(1_000)
def file_name(session_id: str) -> str:
    """Readable, yet distinct for distinct ids, also where a file system ignores case."""
    digest = hashlib.sha256(session_id.encode(errors="surrogatepass")).hexdigest()[:24]
    return f"{re.sub('[^A-Za-z0-9_-]', '_', session_id[:60]).lstrip('-')}-{digest}.jsonl".lstrip("-")


def is_session_name(name: str) -> bool:
    return bool(re.fullmatch(r"(.*-)?[0-9a-f]{24}\.jsonl", name))


def stamp_of(stat: os.stat_result) -> str:
    """What changes when a file's content does. Renaming the file leaves it as it is."""
    return f"{stat.st_size}-{stat.st_mtime_ns}"


class Addition(Struct):
    """What an append adds, and so what an undo removes."""

    name: str
    offset: int
    """Where the file's last whole append ended before. 0 for a new session."""
    mtime_ns: int
    """An undo restores it, so that the file has its old stamp again."""
    new_blobs: list[str]
    kept_blobs: list[str] | None
    """Set if it replaces the log: the lines then go to a `.new` file, which takes the old one's place afterwards."""


class Intent(Struct):
    """The file operations of one transaction."""

    old_token: str
    token: str
    additions: list[Addition]
    deletions: list[str]


class Folder:
    """For each session, `NAME.jsonl` and perhaps a folder `NAME.blobs`. `shared.blobs` is the whole store's."""

    def __init__(self, path: Path) -> None:
        self.path, self._intent = path, path / ".intent"

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[LogFile | None]:
        with contextlib.ExitStack() as opened:
            try:
                log = LogFile(opened.enter_context(open(self.path / name, "rb")))
            except FileNotFoundError:
                if not self.path.is_dir():
                    raise
                log = None
            yield log

    def stamp(self, name: str) -> str | None:
        try:
            return stamp_of(os.stat(os.path.join(self.path, name)))
        except FileNotFoundError:
            return None

    def names(self) -> list[str]:
        with os.scandir(self.path) as entries:
            return [entry.name for entry in entries if entry.name.endswith(".jsonl") and entry.is_file()]

    def blob(self, name: str, blob_id: str) -> Path:
        if not (blob_id.isascii() and blob_id.isalnum()):
            raise ValueError(f"A blob's id is ASCII letters and digits, not {blob_id!r:.80}.")
        return (self.path / name).with_suffix(".blobs") / blob_id

    def read_blobs(self, name: str, ids: Collection[str]) -> dict[str, bytes]:
        found = {}
        for id in ids:
            for owner in _SHARED, name:
                with contextlib.suppress(FileNotFoundError, ValueError):
                    found[id] = self.blob(owner, id).read_bytes()
        return found

    def share_blob(self, id: str, content: bytes) -> None:
        if not (path := self.blob(_SHARED, id)).exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            _write(draft := path.with_suffix(".new"), "wb", content)
            draft.replace(path)
            sync_folder(path.parent)
            sync_folder(self.path)

    def set_torn_end_aside(self, name: str, log: LogFile, offset: int) -> None:
        """Cut the file at `offset`, and keep any text that followed."""
        if log.size > offset:
            path = self.path / name
            if not is_blank(tail := log.bytes_from(offset)):
                _write(path.with_suffix(".torn"), "ab", tail + b"\n")
                logger.warning("The torn end of %s was set aside in %s.", path, path.with_suffix(".torn"))
            os.truncate(path, offset)

    def declare(self, intent: Intent) -> None:
        is_new = not self._intent.exists()
        _write(self._intent, "wb", msgspec.json.encode(intent))
        if is_new:
            sync_folder(self.path)

    def add(self, additions: list[tuple[Addition, bytes, Mapping[str, bytes]]]) -> list[str]:
        """Write each addition's lines and blobs durably, and give each file's new stamp."""
        paths = []
        for addition, lines, blobs in additions:
            path = self.path / addition.name
            for id in addition.new_blobs:
                path.with_suffix(".blobs").mkdir(mode=0o700, exist_ok=True)
                _write(self.blob(addition.name, id), "wb", blobs[id])
            if addition.new_blobs:
                sync_folder(path.with_suffix(".blobs"))
            paths.append(path if addition.kept_blobs is None else path.with_suffix(".new"))
            _write(paths[-1], "ab" if addition.kept_blobs is None else "wb", lines, sync=len(additions) == 1)
        for path in paths if len(additions) > 1 else ():  # last, so that the file system can sync them together
            _write(path, "ab", b"")
        if any(not x.offset or x.new_blobs or x.kept_blobs is not None for x, _, _ in additions):
            sync_folder(self.path)
        return [stamp_of(path.stat()) for path in paths]

    def pending_intent(self) -> Intent | None:
        """An intent that a crash tore is none: no file was touched yet."""
        try:
            is_empty = not self._intent.stat().st_size
            return None if is_empty else msgspec.json.decode(self._intent.read_bytes(), type=Intent)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def settle(self, intent: Intent, token: str) -> None:
        """`token` is the database's. Each step can be repeated, so a crash in here does no harm."""
        if token == intent.token:
            self._finish(intent)
        elif token == intent.old_token:
            self.undo(intent.additions)
        # If the power failed and this intent came back, only one that has just added to the files would be harmless.
        has_only_added = token == intent.token and not (intent.deletions or _replacements(intent))
        _write(self._intent, "wb", b"", sync=not has_only_added)

    def _finish(self, intent: Intent) -> None:
        replaced = _replacements(intent)
        for addition in replaced:
            path = self.path / addition.name
            with contextlib.suppress(FileNotFoundError):
                path.with_suffix(".new").replace(path)
            path.with_suffix(".torn").unlink(missing_ok=True)
            stored = [blob.name for blob in path.with_suffix(".blobs").glob("*")]
            _remove_blobs(path, set(stored).difference(addition.kept_blobs or ()))
        for path in (self.path / name for name in intent.deletions):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(path.with_suffix(".blobs"))
            for suffix in ".torn", ".new", ".jsonl":
                path.with_suffix(suffix).unlink(missing_ok=True)
        if replaced or intent.deletions:
            sync_folder(self.path)

    def undo(self, additions: list[Addition]) -> None:
        for addition in additions:
            path = self.path / addition.name
            _remove_blobs(path, addition.new_blobs)
            if addition.kept_blobs is not None:
                path.with_suffix(".new").unlink(missing_ok=True)
            elif not addition.offset:
                path.unlink(missing_ok=True)
            elif path.exists() and path.stat().st_size >= addition.offset:
                os.truncate(path, addition.offset)
                os.utime(path, ns=(addition.mtime_ns, addition.mtime_ns))
                _write(path, "ab", b"")
        sync_folder(self.path)

    def survey(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.names():
            with self.open(name) as log:
                if not (log and log.size):
                    continue
                end, damage = log.readable_end()
                if end and file_name(end.info.id) == name:
                    torn = f"{self.path / name} has a torn end, which the next append sets aside."
                    found[end.info.id] = None if damage or is_blank(log.bytes_from(end.offset)) else torn
                else:
                    found[name] = f"{self.path / name} is no session of this store, or too damaged to name one."
        return found


def _replacements(intent: Intent) -> list[Addition]:
    return [addition for addition in intent.additions if addition.kept_blobs is not None]


def _write(path: Path, mode: str, data: bytes, *, sync: bool = True) -> None:
    with open(path, mode, opener=private) as file:
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def _remove_blobs(log_path: Path, ids: Collection[str]) -> None:
    folder = log_path.with_suffix(".blobs")
    if ids and folder.is_dir():
        for id in ids:
            (folder / id).unlink(missing_ok=True)
        sync_folder(folder)
        with contextlib.suppress(OSError):  # it has other blobs
            folder.rmdir()
