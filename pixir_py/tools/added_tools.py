"""The two tools that the runtime adds: `find_tools` for an agent's lazy tools, and `read_result` for a long result."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Annotated, Any

import trio
from msgspec import Meta

from .._util.host import on_trio
from ..core.events import ToolsFound
from ..core.results import READ_RESULT
from ..core.state import State
from .context import ToolContext
from .tool import Tool, ToolError, scope_of

_BEST = 10
MAX_OFFERED = 128  # the lowest limit among the APIs
_ALWAYS_OFFERED = MAX_OFFERED - _BEST - 2  # leaves room for what a search finds, `find_tools` and `read_result`
_MAX_WORDS, _MAX_QUERY_CHARS = 64, 10_000
_EXAMPLES, _SUMMARY_CHARS = 12, 200
_WORD_START = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"  # in camelCase and HTTPServer
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"  # Thai, kana and Han: each character is a term


class LazyTools:
    """One turn's lazy tools, and the tool that finds them.

    While our own additions would take an agent over the APIs' limit, its last eager tools are lazy too.
    An agent that is over the limit by itself must be on an API that takes more.
    """

    def __init__(self, lazy: Mapping[str, Tool[..., Any]], eager: Mapping[str, Tool[..., Any]]) -> None:
        """Each of the `eager` tools, which are offered anyway, wins over a lazy one of its name."""
        self._eager, self._has_lazy = list(eager.values()), bool(lazy)
        self._spare = {tool.name: tool for tool in self._eager[_ALWAYS_OFFERED:]} if len(eager) <= MAX_OFFERED else {}
        self._tools = {name: x for name, x in lazy.items() if name not in eager and name != "find_tools"} | self._spare
        self._room = max(MAX_OFFERED - len(eager) - 1, _BEST + 1)
        names = list({**lazy, **self._spare})
        examples = ", ".join(names[:: math.ceil(len(names) / _EXAMPLES)])
        about = f"Search {len(names)} more tools, such as {examples}. Those that you find can be called from then on."
        finder = Tool(self._find, name="find_tools", description=about, read_only=True)
        self._finder: list[Tool[..., Any]] = [] if finder.name in eager else [finder]
        self.callable = {tool.name: tool for tool in self._finder} | self._tools

    def offered(self, state: State, reader: list[Tool[..., Any]]) -> list[Tool[..., Any]]:
        """All the tools of a request. `reader` holds `read_result`, if that is needed."""
        found, finder = self._found(state), self._finder if self._has_lazy else []
        tools = [*self._eager, *reader, *finder, *(tool for tool in found if tool.name not in self._spare)]
        if self._spare and len(tools) > MAX_OFFERED:
            return [*self._eager[:_ALWAYS_OFFERED], *reader, *self._finder, *found]
        return tools

    def _found(self, state: State) -> list[Tool[..., Any]]:
        """The tools that the model has found. Past the APIs' limit, the earliest must be found again."""
        found = state.created.found_tools
        room = self._room - 1 if READ_RESULT in found else self._room
        return [self._tools[name] for name in found if name in self._tools][-room:]

    def _find(self, ctx: ToolContext, query: str) -> str:
        """
        Args:
            query: A few words for what the tool does, or its name.
        """
        if not (found := best_matches(query, list(self._tools.values()))):
            return "No tool matches. Try other words."
        # A tool keeps its place unless it is about to lose it, since a new order would break the prompt cache.
        staying = self._found(scope_of(ctx).state)[-safe:] if (safe := self._room - _BEST - 1) > 0 else []
        if names := tuple(tool.name for tool in found if tool not in staying):
            scope_of(ctx).changes.append(lambda tx: tx.add(ToolsFound(names=names)))
        summaries = (f"- {tool.name}: {' '.join(tool.description.split())[:_SUMMARY_CHARS]}" for tool in found)
        return "\n".join(["You can now call these tools:", *summaries])


def best_matches(query: str, tools: Sequence[Tool[..., Any]]) -> list[Tool[..., Any]]:
    """The tools that the query names, and then those that have any of its words, best first."""
    import sqlite3

    query = query[:_MAX_QUERY_CHARS]
    names, words = set(re.findall(r"[\w-]+", query)), list(dict.fromkeys(_words(query)))[:_MAX_WORDS]
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("create virtual table tools using fts5(name, about, parameters, tokenize='porter unicode61')")
        index.executemany("insert into tools values (?, ?, ?)", map(_terms, tools))
        ranked = index.execute(
            "select rowid - 1 from tools where tools match ? order by bm25(tools, 8, 2, 1), rowid limit ?",
            (" OR ".join(f'"{word}"' for word in words or [""]), _BEST),
        )
        found = [*(tool for tool in tools if tool.name in names), *(tools[row] for (row,) in ranked)]
    return list(dict.fromkeys(found))[:_BEST]


def _terms(tool: Tool[..., Any]) -> list[str]:
    fields = (tool.schema["properties"] or {}).items()
    about = " ".join(f"{name} {x.get('description', '') if isinstance(x, dict) else ''}" for name, x in fields)
    return [" ".join(_words(text)) for text in (tool.name, tool.description, about)]


def _words(text: str) -> Iterator[str]:
    """Letters and digits alone, so that no query is FTS5 syntax. `restartPod` is one word, and also two."""
    for word in re.findall(r"[^\W_]+", re.sub(_UNSPACED, r" \g<0> ", text)):
        yield from dict.fromkeys([word, *re.split(_WORD_START, word)])


# `read_result`, by which a model reads and searches a result that was cut or cleared

_MAX_PATTERN_CHARS, _MAX_REPEATS = 2_000, 100_000
_MAX_MATCHES, _AROUND_CHARS = 100, 200
_CHARS_PER_SECOND = 4_000_000
_NOTICE_CHARS = 100


@contextmanager
def searching(pattern: str) -> Iterator[Callable[..., Any]]:
    """The `search` of a model's regular expression. Unlike `re`, `regex` takes a `timeout`, and releases the GIL."""
    import regex

    counts = [int(count) or 1 for count in re.findall(r"\{(\d{1,9})", pattern[:_MAX_PATTERN_CHARS])]
    # `regex` unrolls counted repeats when it compiles, and those that nest multiply.
    nests = re.search(r"[)}][?+]?\s*\{", pattern[:_MAX_PATTERN_CHARS])
    if len(pattern) > _MAX_PATTERN_CHARS or (math.prod(counts) if nests else sum(counts)) > _MAX_REPEATS:
        raise ToolError("The pattern is too long, or repeats too much. Simplify it.")
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, ValueError, KeyError, RecursionError) as error:
        raise ToolError(f"The pattern is not a regular expression: {error}.") from None
    try:
        yield partial(compiled.search, concurrent=True)
    except TimeoutError:
        raise ToolError("The pattern takes too long to match. Simplify it.") from None


# With no docstring, since parsing one would load a library in every program.
_ABOUT = "Read or search the whole text of an earlier tool result, of which you were shown only a part."
_Id = Annotated[str, Meta(description="The id that the result names.")]
_Pattern = Annotated[
    str | None, Meta(description="A regular expression. Gives the matching lines, each after its position.")
]
_Start = Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="The position to begin at, in characters.")]


@on_trio
async def _read_result(ctx: ToolContext, id: _Id, pattern: _Pattern = None, start: _Start = None) -> str:
    if not id or (text := await scope_of(ctx).result_text(id)) is None:
        raise ToolError(f"This conversation has no result with the id {id!r:.80}. Give the id that the result names.")
    if (start := start or 0) > len(text):
        raise ToolError(f"The result has only {len(text):,} characters.")
    room = max(scope_of(ctx).limits.tool_output_chars - _NOTICE_CHARS, _NOTICE_CHARS)
    if pattern:
        return await trio.to_thread.run_sync(_search, text, pattern, start, room, abandon_on_cancel=True)
    if (end := start + room) >= len(text):
        return text[start:]
    return f"{text[start:end]}\n(It has {len(text):,} characters. Go on with start={end}.)"


def _search(text: str, pattern: str, start: int, room: int) -> str:
    """The matching lines. Of a long line it gives the part around each match."""
    lines: list[str] = []
    with searching(pattern) as search:
        deadline = time.monotonic() + 2 + len(text) / _CHARS_PER_SECOND
        while start < len(text) and (found := search(text, start, timeout=max(deadline - time.monotonic(), 0.001))):
            low, high = max(found.start() - _AROUND_CHARS, start), found.start() + 2 * _AROUND_CHARS
            begin, end = text.rfind("\n", low, found.start()) + 1 or low, text.find("\n", found.start(), high)
            line = f"{begin}:{text[begin : high if end < 0 else end]}"
            if lines and (len(lines) == _MAX_MATCHES or len(line) > room):
                return "\n".join([*lines, f"(There are more. Narrow it down, or go on with start={begin}.)"])
            lines.append(line)
            room -= len(line) + 1
            # The next part of a long line overlaps this one, so that it cuts no match in two.
            start = max(high - _AROUND_CHARS, min(found.end(), high)) if end < 0 else end + 1
    return "\n".join(lines) or "(Nothing was found.)"


read_result = Tool(_read_result, name=READ_RESULT, description=_ABOUT, read_only=True)
read_result._pages = True
