"""Keeps a store's files and sockets out of a forked child, so that the child can open the store for itself.

A fork waits until no thread is in the middle of a store operation, so the child inherits no lock that is held.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from ..core.errors import StoreError

T = TypeVar("T")


class Resource(Protocol):
    """Something with descriptors that must not be shared with a child."""

    def release(self) -> None: ...


released_before: WeakSet[Resource] = WeakSet()
"""Released in the parent, before each fork. Each opens itself again when it is next used."""
released_in_child: WeakSet[Resource] = WeakSet()

_entrance = threading.RLock()
_working: set[int] = set()
_inherited: set[tuple[int, int]] = set()
"""The device and inode of each file that was open when this process was forked."""


def uninterrupted(work: Callable[..., T], *args: Any) -> T:
    """Call `work`, and make any other thread's fork wait for it. Calls must not nest."""
    try:
        with _entrance:
            _working.add(threading.get_ident())
        return work(*args)
    finally:
        _working.discard(threading.get_ident())


def check_process(pid: int) -> None:
    """Raise unless this is the process that opened the store."""
    if pid != os.getpid():
        raise StoreError(f"The store was opened by process {pid}, before a fork. Open a new runtime in this process.")


def refuse_inherited(path: Path) -> None:
    """Raise if a connection did cross a fork: the application's own, or ours in a fork that Python did not announce."""
    stat = path.stat()
    file = (stat.st_dev, stat.st_ino)
    if file in _inherited and file in _open_files():
        raise StoreError(
            f"The store {path} had an open SQLite connection when this process was forked, so writing could "
            "corrupt it. Close every connection to it before the fork, or start processes with spawn."
        )
    _inherited.discard(file)


def _open_files() -> set[tuple[int, int]]:
    found = set()
    with contextlib.suppress(OSError):
        for name in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                stat = os.fstat(int(name))
                found.add((stat.st_dev, stat.st_ino))
    return found


def _before() -> None:
    _entrance.acquire()
    while _working - {threading.get_ident()}:
        time.sleep(0.001)
    for resource in list(released_before):
        resource.release()


def _in_child() -> None:
    global _entrance
    _entrance = threading.RLock()
    _working.clear()
    for resource in list(released_in_child):
        resource.release()
    released_before.clear()
    released_in_child.clear()
    _inherited.update(_open_files())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=lambda: _entrance.release(), after_in_child=_in_child)
