"""The tool `read_result`, by which a model reads and searches a result that was cut or cleared."""

import math
import re
import time
from typing import TYPE_CHECKING, Annotated

import trio
from msgspec import Meta

from .._util.host import on_trio
from ..core.results import READ_RESULT
from .context import ToolContext
from .tool import Tool, ToolError

if TYPE_CHECKING:
    import regex

_MAX_PATTERN_CHARS, _MAX_REPEATS = 2_000, 100_000
_MAX_MATCHES, _AROUND_CHARS = 100, 200
_CHARS_PER_SECOND = 4_000_000
_NOTICE_CHARS = 100


def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """A model's regular expression. Unlike `re`, `regex` can time out, and releases the GIL while it searches."""
    import regex

    counts = [int(count) or 1 for count in re.findall(r"\{(\d{1,9})", pattern[:_MAX_PATTERN_CHARS])]
    # `regex` unrolls counted repeats when it compiles, and those that nest multiply.
    nests = re.search(r"[)}][?+]?\s*\{", pattern[:_MAX_PATTERN_CHARS])
    if len(pattern) > _MAX_PATTERN_CHARS or (math.prod(counts) if nests else sum(counts)) > _MAX_REPEATS:
        raise ToolError("The pattern is too long, or repeats too much. Simplify it.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise ToolError(f"The pattern is not a regular expression: {error}.") from None


# With no docstring, since parsing one would load a library in every program.
_ABOUT = "Read or search the whole text of an earlier tool result, of which you were shown only a part."
_Id = Annotated[str, Meta(description="The id that the result names.")]
_Pattern = Annotated[
    str | None, Meta(description="A regular expression. Gives the matching lines, each after its position.")
]
_Start = Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="The position to begin at, in characters.")]


@on_trio
async def _read_result(ctx: ToolContext, id: _Id, pattern: _Pattern = None, start: _Start = None) -> str:
    assert ctx._scope
    if (text := await ctx._scope.result_text(id)) is None:
        raise ToolError(f"This conversation has no result with the id {id!r:.80}. Give the id that the result names.")
    if (start := start or 0) > len(text):
        raise ToolError(f"The result has only {len(text):,} characters.")
    room = max(ctx._scope.limits.tool_output_chars - _NOTICE_CHARS, _NOTICE_CHARS)
    if pattern:
        return await trio.to_thread.run_sync(_search, text, pattern, start, room, abandon_on_cancel=True)
    if (end := start + room) >= len(text):
        return text[start:]
    return f"{text[start:end]}\n(It has {len(text):,} characters. Go on with start={end}.)"


def _search(text: str, pattern: str, start: int, room: int) -> str:
    """The matching lines. Of a long line it gives the part around each match."""
    search, lines = compile_pattern(pattern).search, list[str]()
    deadline = time.monotonic() + 2 + len(text) / _CHARS_PER_SECOND
    try:
        while start < len(text):
            if not (found := search(text, start, timeout=max(deadline - time.monotonic(), 0.001), concurrent=True)):
                break
            low, high = max(found.start() - _AROUND_CHARS, start), found.start() + 2 * _AROUND_CHARS
            begin, end = text.rfind("\n", low, found.start()) + 1 or low, text.find("\n", found.start(), high)
            line = f"{begin}:{text[begin : high if end < 0 else end]}"
            if lines and (len(lines) == _MAX_MATCHES or len(line) > room):
                return "\n".join([*lines, f"(There are more. Narrow it down, or go on with start={begin}.)"])
            lines.append(line)
            # The next part of a long line overlaps this one, so that it cuts no match in two.
            start, room = (
                max(high - _AROUND_CHARS, min(found.end(), high)) if end < 0 else end + 1,
                room - len(line) - 1,
            )
    except TimeoutError:
        raise ToolError("The pattern takes too long to match. Simplify it.") from None
    return "\n".join(lines) or "(Nothing was found.)"


read_result = Tool(_read_result, name=READ_RESULT, description=_ABOUT, read_only=True)
read_result._pages = True
