"""One session's file. Its end gives the info, and a binary search finds any seq.

Each line is a record, with the store's own fields added at its end:

    {…the record…,"session":{…the info…,"entries":[…]},"check":"SEQ:LENGTH:CRC"}

Only an append's last line has `session`, so that is also the mark that the append is whole. `entries` holds what the
append changed of the session's waits and timers, so that the index can be rebuilt from the file.
`LENGTH` is the record's, and `CRC` covers all that comes before `check`.
"""

import contextlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ..._util import jsonio
from ...core import codec
from ...core.errors import CorruptLog, PixirError, UnsupportedVersion
from ...core.records import Entry, EntryId, SessionInfo
from ..protocol import Append
from ..sql.migration import entries_in
from ..sql.queries import PAGE_BYTES
from ..sql.tables import FORMAT

LOGGED_KINDS = ("review", "result", "timer", "retry")
"""The entries that follow from a session's own log. Mail and the outbox are in the database alone."""

_BLOCK = 4_096
_INLINE_METADATA = 1_024
_VERSION = re.compile(rb'\s*\{\s*"v"\s*:\s*(\d{1,9})')
_CHECK = re.compile(rb',"check":"(\d{1,18}):(\d{1,18}):([0-9a-f]{8})"}\Z')
_INFO = b',"session":'
_BOM = b"\xef\xbb\xbf"


class Line(NamedTuple):
    """A line that passed its check. `info` is empty unless the line ends an append."""

    seq: int
    record: bytes
    info: bytes


def _lines_of(last_seq: int, records: Sequence[bytes], info: bytes) -> bytes:
    lines = []
    for seq, record in enumerate(records, last_seq - len(records) + 1):
        body = record[:-1] + (_INFO + info if seq == last_seq else b"")
        lines.append(b'%b,"check":"%d:%d:%08x"}\n' % (body, seq, len(record), _crc(seq, body)))
    return b"".join(lines)


def is_blank(raw: bytes) -> bool:
    return not raw.removeprefix(_BOM).strip()


def read_line(raw: bytes) -> Line | None:
    """`None` if the line is damaged."""
    raw = raw.removeprefix(_BOM).strip()
    found = _CHECK.search(raw, max(0, len(raw) - 64))
    if not found:
        return None
    seq, length, body = int(found[1]), int(found[2]), raw[: found.start()]
    # The CRC does not cover the length, which must lead to the info or to the body's end.
    if _crc(seq, body) != int(found[3], 16) or not (length - 1 == len(body) or body.startswith(_INFO, length - 1)):
        return None
    return Line(seq, body[: length - 1] + b"}", body[length - 1 + len(_INFO) :])


def _crc(seq: int, body: bytes) -> int:
    return zlib.crc32(body, seq & 0xFFFFFFFF)


class End(NamedTuple):
    """The last whole append in a file."""

    info: SessionInfo
    offset: int
    """Where the last whole append ends. Anything but white space after it is a torn tail."""
    metadata_seq: int
    """The seq of the line whose info holds the metadata in full."""
    stored_info: bytes
    record: bytes


def encode_append(append: Append, end: End | None, drops: Iterable[EntryId], puts: Iterable[Entry]) -> bytes:
    """The lines that follow `end`. Large metadata is not repeated: the info says which line has it."""
    info, extra = append.info, dict[str, object]()
    if end and len(now := jsonio.dumps(info.metadata)) > _INLINE_METADATA and now == jsonio.dumps(end.info.metadata):
        info, extra["metadata_seq"] = replace(info, metadata={}), end.metadata_seq
    extra["entries"] = [
        *([kind, key] for id, kind, key in drops if id == info.id and kind in LOGGED_KINDS),
        *([x.kind, x.key, x.due, x.body.decode()] for x in puts if x.session_id == info.id and x.kind in LOGGED_KINDS),
    ]
    return _lines_of(info.seq, append.records, codec.encode(info)[:-1] + b"," + jsonio.dumps(extra)[1:])


class LogFile:
    """A reader of one open session file."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.stat = os.fstat(file.fileno())
        self.size = self.stat.st_size

    def end(self) -> End | None:
        """`None` if no append is whole. A crash tears only the last line, so a bad one before it is damage."""
        for index, (offset, raw) in enumerate(self._backwards()):
            line = read_line(raw)
            if line and line.info:
                return self._end_at(line, offset + len(raw))
            if line is None and (index or _version(raw) > FORMAT):
                raise self._damage(offset, raw)
        return None

    def _end_at(self, line: Line, offset: int) -> End:
        place = f"The info in {self.file.name}"
        info = codec.decode(line.info, SessionInfo, place)
        if info.metadata or b'"metadata_seq":' not in line.info:
            return End(info, offset, line.seq, line.info, line.record)
        seq = jsonio.loads(line.info).get("metadata_seq", line.seq)
        metadata = codec.decode(self.info_at(seq), SessionInfo, place).metadata
        return End(replace(info, metadata=metadata), offset, seq, line.info, line.record)

    def info_at(self, seq: int) -> bytes:
        """The stored info of the append that ends at this seq. It is empty if none does."""
        line = next((found for _, _, found in self._forwards(self._before(seq)) if found and found.seq >= seq), None)
        return line.info if line and line.seq == seq else b""

    def readable_end(self) -> tuple[End | None, str | None]:
        """The last append whose info can be read, and what is wrong after it, if it is not the `end`."""
        try:
            return self.end(), None
        except (CorruptLog, UnsupportedVersion) as error:
            return self._last_good_end(), str(error)

    def _last_good_end(self) -> End | None:
        for offset, raw in self._backwards():
            if (line := read_line(raw)) and line.info:
                with contextlib.suppress(CorruptLog, UnsupportedVersion):
                    return self._end_at(line, offset + len(raw))
        return None

    def entries(self, end: End) -> list[Entry]:
        """The session's entries of the `LOGGED_KINDS`. Formats 1 and 2 kept them inside each info."""
        if "entries" not in jsonio.loads(end.stored_info):
            return entries_in(end.info)
        found: dict[tuple[str, str], Entry] = {}
        for stored in (line.info for _, _, line in self._forwards(0) if line and line.info):
            if (changes := jsonio.loads(stored).get("entries")) is None:
                old = entries_in(codec.decode(stored, SessionInfo, f"An info in {self.file.name}"))
                found = {(entry.kind, entry.key): entry for entry in old}
            for kind, key, *put in changes or ():
                if put:
                    found[kind, key] = Entry(end.info.id, kind, key, put[1].encode(), put[0])
                else:
                    found.pop((kind, key), None)
        return list(found.values())

    def records(self, end: End, after: int, limit: int) -> list[bytes]:
        found: list[bytes] = []
        size, seen, bad = 0, end.info.first - 1, None
        for offset, raw, line in self._forwards(self._before(after)):
            wanted = after + len(found) + 1
            if line is None:
                bad = bad or (offset, raw)
            elif line.seq < wanted and not found and seen < after:
                seen, bad = line.seq, None
            elif bad and (found or seen >= after or line.seq != wanted):  # else it stands for an event before the page
                raise self._damage(*bad)
            elif line.seq != wanted:
                raise codec.damaged(self._place(offset), f"event {wanted} should be there, and event {line.seq} is")
            elif line.seq == end.info.seq and offset + len(raw) != end.offset:
                # An old line at the file's end would hide what follows its original, and every later append.
                raise codec.damaged(self._place(end.offset - 1), f"it repeats event {line.seq}")
            else:
                found.append(line.record)
                if len(found) == limit or line.seq == end.info.seq or (size := size + len(raw)) > PAGE_BYTES:
                    break
        return found

    def bytes_from(self, offset: int) -> bytes:
        return os.pread(self.file.fileno(), max(self.size - offset, 0), offset)

    def readable(self) -> list[Line]:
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

    def _forwards(self, offset: int) -> Iterator[tuple[int, bytes, Line | None]]:
        self.file.seek(offset)
        for raw in self.file:
            if not is_blank(raw):
                yield offset, raw, read_line(raw)
            offset += len(raw)

    def _backwards(self) -> Iterator[tuple[int, bytes]]:
        start, held = self.size, b""
        while True:
            stop = len(held)
            while (cut := held.rfind(b"\n", 0, max(stop - 1, 0)) + 1) or (start == 0 and stop):
                if not is_blank(held[cut:stop]):
                    yield start + cut, held[cut:stop]
                stop = cut
            if start == 0:
                return
            step = min(start, max(_BLOCK, stop))  # doubling, so that a long line costs in step with its length
            self.file.seek(start := start - step)
            held = self.file.read(step) + held[:stop]

    def _damage(self, offset: int, raw: bytes) -> PixirError:
        if _version(raw) > FORMAT:
            return codec.too_new(self._place(offset), _version(raw), FORMAT)
        return codec.damaged(self._place(offset), "it fails its check")

    def _place(self, offset: int) -> str:
        self.file.seek(0)
        count = sum(self.file.read(min(1 << 20, offset - at)).count(b"\n") for at in range(0, offset, 1 << 20))
        return f"{self.file.name}, line {count + 1},"


def _version(raw: bytes) -> int:
    found = _VERSION.match(raw)
    return int(found[1]) if found else 0
