"""Which workers on this machine live. Each holds an OS lock on a file, which dies with its process."""

import contextlib
import os
import sys
import weakref
from pathlib import Path

if sys.platform == "win32":

    def _hold(path: Path) -> int:
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def _held(path: Path) -> bool:
        try:
            path.unlink(missing_ok=True)  # Windows refuses while a process has it open
        except PermissionError:
            return True
        return False

else:
    import fcntl

    def _hold(path: Path) -> int:
        while True:
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)  # another worker swept it away before we had the lock

    def _held(path: Path) -> bool:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        else:
            path.unlink(missing_ok=True)
            return False
        finally:
            os.close(descriptor)

    def _release_all() -> None:
        """A forked child shares our locks, and would keep a dead worker alive."""
        for presence in _open:
            presence.release()

    os.register_at_fork(after_in_child=_release_all)


_open: "weakref.WeakSet[Presence]" = weakref.WeakSet()


class Presence:
    """One worker's lock, and its view of the others. Asking about a dead worker removes its file."""

    def __init__(self, folder: Path, worker: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self.worker = folder, worker
        self._descriptor: int | None = _hold(self._path(worker))
        _open.add(self)

    def _path(self, worker: str) -> Path:
        return self._folder / worker.encode().hex()  # a name from a log must not steer a path

    def is_alive(self, worker: str) -> bool:
        return worker == self.worker or _held(self._path(worker))

    def others(self) -> set[str]:
        """An opaque name for each other living worker."""
        own = self._path(self.worker).name
        return {name for name in os.listdir(self._folder) if name != own and _held(self._folder / name)}

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def close(self) -> None:
        self.release()
        with contextlib.suppress(OSError):
            self._path(self.worker).unlink()
