"""Keeping file tools inside the workspace, and out of the session store."""

import os
from pathlib import Path

from ..context import ToolContext
from ..tool import ToolError

_SIDE_FILES = ("", "-wal", "-shm", "-journal", "-workers")


def root_of(ctx: ToolContext) -> Path:
    return Path(os.path.realpath(ctx.workspace))


def resolve(ctx: ToolContext, path: str) -> Path:
    """The real path, with every link followed, or `ToolError`."""
    root = root_of(ctx)
    try:
        real = Path(os.path.realpath(root / path))
    except ValueError:
        raise ToolError(f"{path!r} is not a path.") from None
    if not real.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace, {root}.")
    if is_store(ctx, real):
        raise ToolError(f"{path} belongs to the session store, which tools may not touch.")
    return real


def is_store(ctx: ToolContext, real: Path) -> bool:
    """Reading is barred too: it would show other sessions, and closing SQLite's file drops its locks."""
    if ctx.store_path is None:
        return False
    # Without regard to case, which some file systems ignore.
    path, store = f"{real}{os.sep}".lower(), str(ctx.store_path).lower()
    return any(path.startswith(f"{store}{suffix}{os.sep}") for suffix in _SIDE_FILES)


def regular_file(ctx: ToolContext, path: str) -> Path:
    """Opening a pipe or a device could wait for ever."""
    real = resolve(ctx, path)
    if not real.is_file():
        raise ToolError(f"{path} is not a file." if real.exists() else f"There is no file {path}.")
    return real
