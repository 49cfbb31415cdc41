"""File helpers: private permissions, names that survive a crash, and locks."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def make_private_folder(path: Path) -> None:
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder.parent)
        if folder.name == ".pixir":
            _hide_from_git(folder)


def _hide_from_git(folder: Path) -> None:
    """Keep sessions, which may hold secrets, out of `git add -A`. The project's settings are meant to be shared."""
    with contextlib.suppress(OSError), open(folder / ".gitignore", "x", opener=private) as file:
        file.write("*\n!/settings.toml\n")


def sync_folder(path: Path) -> None:
    """A file's name is durable only once its folder is. Windows has no such step."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only their owner can use."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def locked(descriptor: int, seconds: float) -> Iterator[None]:
    """Hold a lock on an open file, or raise `TimeoutError`."""
    assert sys.platform != "win32"
    import fcntl

    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError("it is locked") from None
            time.sleep(0.002)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
