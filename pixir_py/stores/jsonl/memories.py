"""The memories of namespaces: a folder for each namespace, and a small file for each entry."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..._util import jsonio
from ...core.log import codec
from ...core.records import Memory
from ..files import locked, make_private_folder, sync_folder, write_whole
from .folder import BUSY_SECONDS


def _digest(*names: str | None) -> str:
    return hashlib.sha256(jsonio.dumps(names)).hexdigest()[:32]


class Memories:
    """The memory files. A name gives its entry's kind and age, so that a recall opens only the newest."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def put(self, memory: Memory) -> None:
        make_private_folder(folder := self._path / _digest(memory.agent, memory.namespace))
        name = f"{'captured' if memory.captured else 'written'}-{memory.created:020.7f}-{_digest(memory.id)}.json"
        with self._locked(exclusive=False):
            write_whole(folder / name, codec.encode(memory) + b"\n", folder / f"{os.urandom(8).hex()}.new")
        for other in self._named(folder, suffix=name[-37:]):
            if other.name != name:
                other.unlink(missing_ok=True)

    def newest(self, agent: str, namespace: str, limit: int | None, captured: bool) -> list[Memory]:
        files = self._named(self._path / _digest(agent, namespace), prefix="captured" if captured else "written")
        return sorted(self._read(files[:limit]), key=lambda memory: (memory.created, memory.id), reverse=True)

    def delete(self, agent: str, namespace: str, memory_id: str) -> bool:
        files = self._named(self._path / _digest(agent, namespace), suffix=f"{_digest(memory_id)}.json")
        for file in files:
            file.unlink(missing_ok=True)
            sync_folder(file.parent)
        return bool(files)

    def remove_leftovers(self) -> None:
        """Remove the files of writes that a crash cut short. A write that is under way holds a shared lock."""
        if self._path.is_dir():
            with self._locked(exclusive=True):
                for file in self._path.glob("*/*.new"):
                    file.unlink()

    @contextlib.contextmanager
    def _locked(self, *, exclusive: bool) -> Iterator[None]:
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            with locked(descriptor, exclusive=exclusive, seconds=BUSY_SECONDS):
                yield
        finally:
            os.close(descriptor)

    def namespaces(self) -> list[tuple[str, str]]:
        samples = [file for folder in self._named(self._path, suffix="") for file in self._named(folder)[:1]]
        return [(memory.agent, memory.namespace or "") for memory in self._read(samples)]

    @staticmethod
    def _named(folder: Path, prefix: str = "", suffix: str = ".json") -> list[Path]:
        names = os.listdir(folder) if folder.is_dir() else []
        return [folder / x for x in sorted(names, reverse=True) if x.startswith(prefix) and x.endswith(suffix)]

    @staticmethod
    def _read(files: list[Path]) -> list[Memory]:
        found = []
        for file in files:
            with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                found.append(codec.decode(file.read_bytes(), Memory, f"The memory in {file}"))
        return found
