"""Styled text for a terminal: wrapped lines, streamed Markdown and diffs."""

import difflib
import io
import os
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import Markdown, TableElement
from rich.text import Text

from .terminal import one_line, safe

_COLOUR = re.compile("(\x1b\\[[0-9;]*m)")
_parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_parser.disable("reference")  # Blocks are parsed one by one, so a link's address would vanish with its definition.


class _Table(TableElement):
    """A table that wraps a long word, where rich's would cut it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in getattr(table, "columns", ()):
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    """Markdown with such tables."""

    elements = Markdown.elements | {"table_open": _Table}


def columns() -> int:
    """The last column stays empty, since terminals differ in when they wrap."""
    try:
        width = os.get_terminal_size(1).columns  # $COLUMNS does not follow a resize, so the terminal comes first.
    except OSError:
        width = 0
    return max((width or shutil.get_terminal_size().columns) - 1, 10)


def paint(items: Iterable[RenderableType], *, colour: bool = True) -> str:
    """Render to a string. The result is escaped again, since Markdown's entities can spell control characters."""
    file, system = io.StringIO(), "256" if colour and not os.environ.get("NO_COLOR") else None
    console = Console(file=file, width=columns(), force_terminal=colour, color_system=system)  # type: ignore[arg-type]
    for item in items:
        console.print(item)
    pieces = _COLOUR.split(file.getvalue())
    return re.sub(" +\n", "\n", "".join(piece if index % 2 else safe(piece) for index, piece in enumerate(pieces)))


def paint_markdown(text: str, *, colour: bool = True) -> str:
    """The Markdown, without the blank lines that rich puts around lists, tables and code."""
    rendered = _Markdown("", hyperlinks=False, code_theme="ansi_dark")
    rendered.parsed = _parser.parse(safe(text))  # rich's own parser would drop text that looks like HTML
    lines = paint([rendered], colour=colour).splitlines(keepends=True)
    filled = [index for index, line in enumerate(lines) if _COLOUR.sub("", line).strip()]
    return "".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def output_lines(text: str) -> list[str]:
    """The lines of a program's output, without its colours."""
    return re.split("\r\n|\r|\n", _COLOUR.sub("", text).strip("\r\n"))


def whole(gutter: str, line: str, style: str = "") -> Text:
    """One line in full, with its invisible characters escaped. Where it wraps, the gutter stays empty."""
    width = cell_len(gutter)
    rows = chop_cells(one_line(line.expandtabs(4)), max(columns() - width, 4))
    return Text(gutter + f"\n{' ' * width}".join(rows), style)


def prose(gutter: str, line: str, style: str = "") -> Text:
    """As `whole`, but it wraps between words, and drops the spaces there."""
    width = cell_len(gutter)
    rows = textwrap.wrap(one_line(line.expandtabs(4)), max(columns() - width, 4), break_on_hyphens=False)
    return Text(gutter + f"\n{' ' * width}".join(rows), style)


def cut(gutter: str, line: str, style: str = "dim") -> Text:
    """As much of one line as fits in a row."""
    text = Text(gutter + one_line(line[:1000].expandtabs(4)), style)
    text.truncate(columns(), overflow="ellipsis")
    return text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


# Cutting streamed Markdown into blocks that can be printed.

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


class Blocks:
    """A block ends at a blank line outside any fence, before unindented text."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        """The complete lines of the unfinished block."""
        self._line = self._fence = ""

    @property
    def rest(self) -> str:
        """The unfinished block. Any thread may ask."""
        return "\n".join([*self._lines, self._line])

    def add(self, text: str) -> str:
        """Take more text, and return the blocks that it completes."""
        whole: list[str] = []
        for index, piece in enumerate(text.split("\n")):
            if index:
                self._end_line()
            is_first_text = not self._line and piece[:1].strip()
            if is_first_text and not self._fence and self._lines and not self._lines[-1].strip():
                whole += self._lines
                self._lines = []
            self._line += piece
        return "\n".join(whole)

    def _end_line(self) -> None:
        line, self._line = self._line, ""
        self._lines.append(line)
        found = _FENCE.match(line)
        if found and not self._fence:
            self._fence = found[1]
        elif found and found[1].startswith(self._fence):
            self._fence = ""


# The difference between two texts, with line numbers and context.

_CONTEXT = 3
_HEAD_ROWS, _TAIL_ROWS, _FOLDED_CHARS = 24, 8, 400
_MAX_COMPARISONS = 10_000_000  # difflib is quadratic; past this, the changed part is shown as replaced whole
_STYLES = {"+": "green", "-": "red", " ": "dim", "⋮": "dim"}


class _Row(NamedTuple):
    """One line of a diff. A removed line has its old number, and any other its new one."""

    sign: Literal["+", "-", " ", "⋮"]
    number: int
    text: str


class Diff:
    """The changed lines of a file. Unless it is `numbered`, the two texts are only a part of the file."""

    def __init__(self, old: str | None, new: str, *, numbered: bool = True) -> None:
        # Unlike `splitlines`, `StringIO` ends a line only at LF, so the numbers are an editor's.
        self._rows, self._numbered = list(_rows(list(io.StringIO(old)), list(io.StringIO(new)))), numbered
        added, removed = (sum(row.sign == sign for row in self._rows) for sign in "+-")
        self.summary = f"new file, {count(added, 'line')}" if old is None else f"+{added:,} -{removed:,}"

    @property
    def is_long(self) -> bool:
        """Whether folding hides anything."""
        return len(self._rows) > _HEAD_ROWS + _TAIL_ROWS + 1 or any(len(x.text) > _FOLDED_CHARS for x in self._rows)

    def lines(self, *, folded: bool) -> list[Text]:
        rows, hidden = self._rows, len(self._rows) - _HEAD_ROWS - _TAIL_ROWS
        digits = len(str(max((row.number for row in rows), default=0)))
        if folded and hidden > 1:
            rows = [*rows[:_HEAD_ROWS], _Row("⋮", 0, f" {count(hidden, 'more line')}\n"), *rows[-_TAIL_ROWS:]]
        return [self._line(row, digits, folded) for row in rows]

    def _line(self, row: _Row, digits: int, folded: bool) -> Text:
        text = row.text.removesuffix("\n")
        if folded and len(text) > _FOLDED_CHARS:
            text = f"{text[:_FOLDED_CHARS]}… ({count(len(text) - _FOLDED_CHARS, 'more character')})"
        if self._numbered and row.sign in "+-" and not row.text.endswith("\n"):
            text += "  (no line end)"
        number = f"{row.number or '':>{digits}} " if self._numbered else ""
        return whole(f"  {number}{row.sign}", text, _STYLES[row.sign])


def _rows(old: list[str], new: list[str]) -> Iterator[_Row]:
    same_head = _same_start(old, new)
    same_tail = _same_start(old[same_head:][::-1], new[same_head:][::-1])
    skipped, dropped = max(same_head - _CONTEXT, 0), max(same_tail - _CONTEXT, 0)
    old, new = old[skipped : len(old) - dropped], new[skipped : len(new) - dropped]
    groups = (
        difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
        if len(old) * len(new) <= _MAX_COMPARISONS
        else [[("replace", 0, len(old), 0, len(new))]]
    )
    for index, group in enumerate(groups):
        if index:
            yield _Row("⋮", 0, "\n")
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                yield from (_Row("-", skipped + at + 1, old[at]) for at in range(old_start, old_end))
            for at in range(new_start, new_end):
                yield _Row(" " if tag == "equal" else "+", skipped + at + 1, new[at])


def _same_start(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
