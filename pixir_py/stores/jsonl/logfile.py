"""Reading one session's file. Its end gives the info, and a binary search finds any seq."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from attrs import evolve

from ..._util import jsonio
from ...core.errors import PixirError
from ...core.log import codec
from ...core.records import SessionInfo
from . import lines

_PAGE_BYTES = 4_000_000
_BLOCK = 4_096
_INLINE_METADATA = 1_024
_VERSION = re.compile(rb'\s*\{\s*"v"\s*:\s*(\d{1,9})')

_LINE_VERSION = 1
"""Of the line that wraps an append. Each record inside it has a version of its own."""


class End(NamedTuple):
    """The last whole append in a file."""

    info: SessionInfo
    offset: int
    """Where the last whole append ends. Anything but white space after it is a torn tail."""
    metadata_seq: int
    """The seq of the line whose info holds the metadata in full."""


def encode_info(info: SessionInfo, end: End | None) -> bytes:
    """Large metadata is not repeated with every append: the info says which line has it."""
    if end and len(now := jsonio.dumps(info.metadata)) > _INLINE_METADATA and now == jsonio.dumps(end.info.metadata):
        return codec.encode(evolve(info, metadata={}))[:-1] + b',"metadata_seq":%d}' % end.metadata_seq
    return codec.encode(info)


class LogFile:
    """A reader of one open session file."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = os.fstat(file.fileno()).st_size

    def end(self) -> End | None:
        """`None` if no append is whole. A crash tears only the last line, so a bad one before it is damage."""
        for index, (offset, raw) in enumerate(self._backwards()):
            line = lines.read(raw)
            if line and line.info:
                return self._end_at(line, offset + len(raw))
            if line is None and (index or _version(raw) > _LINE_VERSION):
                raise self._damage(offset, raw)
        return None

    def _end_at(self, line: lines.Line, offset: int) -> End:
        place = f"The info in {self.file.name}"
        info = codec.decode(line.info, SessionInfo, place)
        if info.metadata or b'"metadata_seq":' not in line.info:
            return End(info, offset, line.seq)
        seq = jsonio.loads(line.info).get("metadata_seq", line.seq)
        source = next((found for _, _, found in self._forwards(self._before(seq)) if found and found.seq >= seq), None)
        metadata = codec.decode(source.info if source and source.seq == seq else b"", SessionInfo, place).metadata
        return End(evolve(info, metadata=metadata), offset, seq)

    def records(self, end: End, after: int, limit: int) -> list[bytes]:
        found: list[bytes] = []
        size, seen, bad = 0, 0, None
        for offset, raw, line in self._forwards(self._before(after)):
            wanted = after + len(found) + 1
            if line is None:
                bad = bad or (offset, raw)
            elif line.seq < wanted and not found and seen < after:
                seen, bad = line.seq, None
            elif bad:
                raise self._damage(*bad)
            elif line.seq != wanted:
                raise codec.damaged(self._place(offset), f"event {wanted} should be there, and event {line.seq} is")
            elif line.seq == end.info.seq and offset + len(raw) != end.offset:
                # An old line at the file's end would hide what follows its original, and every later append.
                raise codec.damaged(self._place(end.offset - 1), f"it repeats event {line.seq}")
            else:
                found.append(line.record)
                if len(found) == limit or line.seq == end.info.seq or (size := size + len(raw)) > _PAGE_BYTES:
                    break
        return found

    def readable(self) -> list[lines.Line]:
        return [line for _, _, line in self._forwards(0) if line]

    def _before(self, seq: int) -> int:
        """The offset of a line at or a little before this seq."""
        low, high = 0, self.size
        while high - low > _BLOCK:
            self.file.seek(middle := (low + high) // 2)
            self.file.readline()
            probe = next(((offset, line) for offset, _, line in self._forwards(self.file.tell()) if line), None)
            if probe and probe[1].seq <= seq and probe[0] < high:
                low = probe[0]
            else:
                high = middle
        return low

    def _forwards(self, offset: int) -> Iterator[tuple[int, bytes, lines.Line | None]]:
        self.file.seek(offset)
        for raw in self.file:
            if not lines.is_blank(raw):
                yield offset, raw, lines.read(raw)
            offset += len(raw)

    def _backwards(self) -> Iterator[tuple[int, bytes]]:
        start, held = self.size, b""
        while True:
            stop = len(held)
            while (cut := held.rfind(b"\n", 0, max(stop - 1, 0)) + 1) or (start == 0 and stop):
                if not lines.is_blank(held[cut:stop]):
                    yield start + cut, held[cut:stop]
                stop = cut
            if start == 0:
                return
            step = min(start, max(_BLOCK, stop))  # doubling, so that a long line costs in step with its length
            self.file.seek(start := start - step)
            held = self.file.read(step) + held[:stop]

    def _damage(self, offset: int, raw: bytes) -> PixirError:
        if _version(raw) > _LINE_VERSION:
            return codec.too_new(self._place(offset), _version(raw), _LINE_VERSION)
        return codec.damaged(self._place(offset), "it fails its check")

    def _place(self, offset: int) -> str:
        self.file.seek(0)
        count = sum(self.file.read(min(1 << 20, offset - at)).count(b"\n") for at in range(0, offset, 1 << 20))
        return f"{self.file.name}, line {count + 1},"


def _version(raw: bytes) -> int:
    found = _VERSION.match(raw)
    return int(found[1]) if found else 0
