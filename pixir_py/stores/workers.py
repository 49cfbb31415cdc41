"""The workers of a store on this machine: which are alive, and messages between them.

Each worker locks a file, and the OS releases the lock when its process ends. Each has a named pipe for its messages,
so no streamed text reaches the disk.
"""

import contextlib
import os
import select
import struct
import sys
import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import trio
from msgspec import Struct, field

from .._util import jsonio
from ..core.errors import StoreError
from . import forks

_HEADER = struct.Struct(">8sIIH")
"""The sender, the piece's offset in its message, the message's size, and the piece's size."""
_PIECE_BYTES = getattr(select, "PIPE_BUF", 512) - _HEADER.size
_RETRY_SECONDS = 0.02
_GIVE_UP_SECONDS = 1.0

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
            os.close(descriptor)  # another worker took the unlocked file for a dead worker's, and removed it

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


def living_workers(folder: Path, but: str = "") -> set[str]:
    """The names of the files in a folder of workers that are locked."""
    return {name for name in os.listdir(folder) if name != but and _held(folder / name)}


class Presence:
    """One worker's lock, and its view of the others. Asking about a dead worker removes its file."""

    def __init__(self, folder: Path, worker: str) -> None:
        self.folder, self.worker = folder, worker
        self._descriptor: int | None = _hold(self.file_of(worker))
        self.others: set[str] = set()
        """`living`, as of the last `anyone_died`."""
        self._dead: set[str] = set()
        self._checking = threading.Lock()
        forks.released_in_child.add(self)  # a child that shared the lock would keep a dead worker alive
        self.anyone_died()

    def file_of(self, worker: str) -> Path:
        return self.folder / worker.encode().hex()  # in hex, so that a name from a log cannot leave the folder

    def find_dead(self, workers: Iterable[str | None]) -> set[str]:
        """Those of these workers that are dead. Any thread may call it.

        An info that was read *before* its worker was found dead proves nothing, since the worker may have ended
        its turn in between. So read it again.
        """
        others = {worker for worker in workers if worker and worker != self.worker}
        with self._checking:
            self._dead |= {worker for worker in others - self._dead if not _held(self.file_of(worker))}
            return others & self._dead

    def anyone_died(self) -> bool:
        """Whether a worker died since the last call. Read the changes first, so that their writers are all known."""
        others = self.living()
        died, self.others = self.others - others, others
        return bool(died)

    def turnover(self) -> int:
        """A number that changes whenever a worker joins, leaves or dies."""
        self.living()  # removes the files of the dead
        return self.folder.stat().st_mtime_ns

    def living(self) -> set[str]:
        """The names of the other living workers' files."""
        return living_workers(self.folder, but=self.file_of(self.worker).name)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def close(self) -> None:
        if self._descriptor is not None:  # in a forked child, the file is still the parent's
            self.release()
            with contextlib.suppress(OSError):
                self.file_of(self.worker).unlink()


class _Outbox(Struct):
    """The pieces that one worker's pipe has not taken yet, because it is full or not made."""

    deadline: float
    pieces: deque[bytes] = field(default_factory=deque)


class Pipes:
    """A connection's methods for messages between workers, for it to inherit. `keep_posting` must run.

    A worker makes its pipe only when it has met another, so a store with one worker has none. The OS writes a piece
    of up to `PIPE_BUF` bytes whole, so senders can share a pipe without a lock. Windows has no such pipes, and loses
    every message.
    """

    def __init__(self, folder: Path, presence: Presence) -> None:
        self._pipes, self._presence = folder, presence
        self._sender_id, self._opener = os.urandom(8), os.getpid()
        self._inbox: int | None = None
        self._has_inbox = trio.Event()
        self._outboxes: dict[str, _Outbox] = {}
        self._poster = trio.lowlevel.ParkingLot()
        self._unread = b""
        self._unfinished: dict[bytes, bytearray] = {}
        self._received: deque[bytes] = deque()

    def _pipe_of(self, worker: str) -> Path:
        return self._pipes / self._presence.file_of(worker).name

    def meet_others(self) -> None:
        """Call it after each look at the other workers, so that they can reach this one."""
        if self._presence.others:
            self._open_pipe()

    def _open_pipe(self) -> None:
        """Make this worker's pipe if it has none, and remove those of the dead. A failure only loses messages."""
        if self._inbox is None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._pipes.mkdir(mode=0o700, exist_ok=True)
                for pipe in self._pipes.iterdir():
                    if not (self._presence.folder / pipe.name).exists():
                        pipe.unlink(missing_ok=True)
                os.mkfifo(own := self._pipe_of(self._presence.worker), 0o600)
                self._inbox = _open(own)
                self._has_inbox.set()

    def close_pipe(self) -> None:
        if self._inbox is not None and self._opener == os.getpid():
            os.close(self._inbox)
            self._inbox = None
            with contextlib.suppress(OSError):
                self._pipe_of(self._presence.worker).unlink()

    async def post(self, messages: Mapping[str, bytes]) -> None:
        await trio.lowlevel.checkpoint()
        self._open_pipe()
        for worker, message in messages.items() if self._inbox is not None else ():
            outbox = self._outboxes.setdefault(worker, _Outbox(trio.current_time() + _GIVE_UP_SECONDS))
            for at in range(0, len(message), _PIECE_BYTES):
                piece = message[at : at + _PIECE_BYTES]
                outbox.pieces.append(_HEADER.pack(self._sender_id, at, len(message), len(piece)) + piece)
        self._poster.unpark()

    async def keep_posting(self) -> None:
        """A worker that is frozen or dead takes nothing, and holds up no other."""
        while True:
            while not self._outboxes:
                await self._poster.park()
            for worker, outbox in list(self._outboxes.items()):
                self._send(worker, outbox)
                if not outbox.pieces or trio.current_time() > outbox.deadline:
                    del self._outboxes[worker]
            if self._outboxes:
                await trio.sleep(_RETRY_SECONDS)

    def _send(self, worker: str, outbox: _Outbox) -> None:
        """As much as the pipe takes without waiting."""
        with contextlib.suppress(OSError), open(_open(self._pipe_of(worker)), "wb", buffering=0) as pipe:
            while outbox.pieces and pipe.write(outbox.pieces[0]):
                outbox.pieces.popleft()
                outbox.deadline = trio.current_time() + _GIVE_UP_SECONDS

    async def receive(self) -> bytes:
        await self._has_inbox.wait()
        while not self._received:
            if self._inbox is None:
                raise StoreError("The store is closed.")
            await trio.lowlevel.wait_readable(self._inbox)
            with contextlib.suppress(BlockingIOError):
                self._take_in(self._unread + os.read(self._inbox, 65_536))
        return self._received.popleft()

    def _take_in(self, data: bytes) -> None:
        start = 0
        while (body := start + _HEADER.size) <= len(data):
            sender, at, total, size = _HEADER.unpack_from(data, start)
            if body + size > len(data):
                break
            start = body + size
            message = self._unfinished.pop(sender, bytearray())
            if at in (0, len(message)):  # else the sender gave up on an earlier piece
                message[at:] = data[body:start]
                if len(message) == total:
                    self._received.append(bytes(message))
                else:
                    self._unfinished[sender] = message
        self._unread = data[start:]

    async def offer(self, agents: Collection[str]) -> None:
        await trio.lowlevel.checkpoint()
        with contextlib.suppress(OSError):  # a store on a full disk must still open
            self._presence.file_of(self._presence.worker).write_bytes(jsonio.dumps(list(agents)))

    async def is_offered(self, agent: str) -> bool:
        await trio.lowlevel.checkpoint()
        for name in self._presence.living():
            with contextlib.suppress(OSError, ValueError):
                if agent in jsonio.loads((self._presence.folder / name).read_bytes()):
                    return True
        return False


def _open(pipe: Path) -> int:
    """For reading and writing, so that a reader never meets an end and a writer never gets SIGPIPE."""
    return os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
