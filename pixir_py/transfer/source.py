"""A user's JSON or JSON Lines file, read so that every value knows its line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import InputTooLarge, InvalidInput

MAX_BYTES = 512_000_000

_SPACE = re.compile(r"(?:[ \t\r\n\ufeff]+|(?://|#|```)[^\n]*)*+")
"""What may stand between top-level values: white space, comments and code fences."""
_decoder = json.JSONDecoder()


class Value(NamedTuple):
    """A parsed JSON value, and the offsets of its text in the file."""

    data: Any
    start: int
    stop: int


class Source:
    """The text of a file to import, from which JSON values are parsed with their positions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = _read_text(path)
        self._counted = (0, 1)

    def place(self, offset: int) -> str:
        """An offset in words, such as "chat.jsonl, line 3". Rising offsets cost one pass over the text in all."""
        before, line = self._counted if offset >= self._counted[0] else (0, 1)
        self._counted = (offset, line + self.text.count("\n", before, offset))
        return f"{self.path}, line {self._counted[1]}"

    def values(self, skip_lines: int = 0) -> list[Value]:
        """The top-level values: one for JSON, and one to a line for JSON Lines."""
        found, offset = [], self._skip_space(0)
        for skipped in range(skip_lines):
            if offset == len(self.text):
                raise InvalidInput(f"{self.path} has {skipped} lines, and its .meta.json says to skip {skip_lines}.")
            offset = self._skip_space(self.text.find("\n", offset) + 1 or len(self.text))
        while offset < len(self.text):
            found.append(value := self._value_at(offset))
            offset = self._skip_space(value.stop)
        return found

    def children(self, container: Value) -> Iterator[Value]:
        """An array's items, or an object's keys and values alternately."""
        offset = self._skip_space(container.start + 1)
        while offset < container.stop - 1:
            yield (value := self._value_at(offset))
            offset = self._skip_space(self._skip_space(value.stop) + 1)  # past the comma or the colon

    def member(self, container: Value, name: str) -> Value:
        children = list(self.children(container))
        return [value for key, value in zip(children[::2], children[1::2], strict=True) if key.data == name][-1]

    def _skip_space(self, offset: int) -> int:
        found = _SPACE.match(self.text, offset)
        return found.end() if found else offset

    def _value_at(self, offset: int) -> Value:
        try:
            data, stop = _decoder.raw_decode(self.text, offset)
        except json.JSONDecodeError as error:
            place, cause = self._explain(error, offset)
            raise InvalidInput(f"{self.place(place)} is not valid JSON: {cause}.") from None
        except (RecursionError, ValueError):
            raise InvalidInput(f"{self.place(offset)} is nested too deeply, or has too long a number.") from None
        return Value(data, offset, stop)

    def _explain(self, error: json.JSONDecodeError, start: int) -> tuple[int, str]:
        """The offset to blame for an error in the value at `start`, and its cause."""
        before = self.text[start : error.pos]
        if self.text.startswith(("//", "/*", "#"), error.pos):
            return error.pos, "a comment is allowed only on a line before or after a whole value"
        if self.text.startswith(("]", "}"), error.pos) and before.rstrip().endswith(","):
            return start + len(before.rstrip()), "remove the comma before the closing bracket"
        # A line that was cut short is noticed only at the start of the next.
        cut_short = "\n" not in before.rstrip() and before.rstrip() not in ("[", "{") and "\n" in before
        return start if cut_short else min(error.pos, len(self.text.rstrip())), error.msg.removesuffix(" at")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data, size = bytearray(), path.stat().st_size  # a pipe has no size, so the limit is checked while reading
            while max(size, len(data)) <= MAX_BYTES and (block := file.read(2**20)):
                data += block
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    if max(size, len(data)) > MAX_BYTES:
        raise InputTooLarge(f"{path} is over the limit of {MAX_BYTES:,} bytes for one file.")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}, line {line} is not {encoding.upper()} text. Save the file as UTF-8.") from None
    # JSON allows no raw CR inside a string, so each is a line's end.
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
