"""Listing and searching, leaving out what `.gitignore` ignores."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import bracex
from pathspec import GitIgnoreSpec

from ..added_tools import searching
from ..context import ToolContext
from ..tool import ToolError, tool
from .disk import BinaryFile, Text, excerpt, is_among, load, resolve, root_of, store_paths

_MAX_RESULTS, _SHOWN_CHARS = 500, 300
_MAX_PATTERNS, _MAX_PATTERN_CHARS, _MAX_BRACES = 1_000, 2_000, 12
_SECONDS_PER_LINE = 1.0
_NEVER_LISTED = (".git", ".pixir")
_MALFORMED = (ValueError, re.error)  # pathspec leaves a range such as `[a-Z]` for `re` to refuse

_FILE, _FOLDER, _EITHER = "\0f", "\0d", "\0?"

_Ignores = list[tuple[Path, GitIgnoreSpec]]


def _with_rules_of(folder: Path, ignores: _Ignores) -> _Ignores:
    file, patterns = folder / ".gitignore", list[Any]()
    if not file.is_file() or file.is_symlink():
        return ignores
    with contextlib.suppress(OSError, ToolError):
        for line in Text(load(file, ".gitignore"), ".gitignore").lines():
            with contextlib.suppress(*_MALFORMED):  # git skips a malformed line too
                patterns += GitIgnoreSpec.from_lines([_for_last_name(line)]).patterns
    return [*ignores, (folder, GitIgnoreSpec(patterns))]


def _for_last_name(line: str) -> str:
    """The rule for paths that end in `_FILE` or `_FOLDER`.

    pathspec also matches a path by the folders above it. git judges each entry alone, and these endings ensure that.
    """
    rule = re.sub(r"(?<!\\) +$", "", line)
    ending, rule = _FOLDER if rule.endswith("/") else _EITHER, rule.removesuffix("/")
    return rule and rule + "/*" * rule.endswith("/**") + ending


def _is_ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    for folder, patterns in reversed(ignores):  # the nearest .gitignore with a matching pattern decides
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + (_FOLDER if is_folder else _FILE)).include
        if verdict is not None:
            return verdict
    return False


def _hides_all_in(folder: Path, ignores: _Ignores) -> bool:
    above = (_is_ignored(x, True, [one for one in ignores if one[0] in x.parents]) for x in (folder, *folder.parents))
    return _is_ignored(folder / "any name", False, ignores) or any(above)


def _walk(ctx: ToolContext, path: str, *, deep: bool) -> Iterator[tuple[Path, bool]]:
    """Each entry, and whether it is a folder. Links are listed, and never entered."""
    root, start = root_of(ctx), resolve(ctx, path)
    if not start.exists():
        raise ToolError(f"There is no {path}.")
    if not start.is_dir():
        yield start, False
        return
    ignores: _Ignores = []
    for parent in reversed(start.parents):
        ignores = _with_rules_of(parent, ignores) if parent.is_relative_to(root) else ignores
    # The folder was asked for by name, so neither the rules above it nor its own may make it seem empty.
    layers = ignores, _with_rules_of(start, [])
    ignores = [x for rules in layers if start == root or not _hides_all_in(start, rules) for x in rules]
    folders, stores = [(start, ignores)], store_paths(ctx)
    while folders:
        folder, ignores = folders.pop()
        ignores, inner = ignores if folder == start else _with_rules_of(folder, ignores), []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                found, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                if ctx.cancelled:
                    return
                if entry.name in _NEVER_LISTED or is_among(found, stores) or _is_ignored(found, is_folder, ignores):
                    continue
                yield found, is_folder
                inner += [(found, ignores)] if is_folder and deep else []
        folders += reversed(inner)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """As in `.gitignore`, a folder's name stands for its files. But `*.js` does not mean all files in `chart.js/`."""
    if len(pattern) > _MAX_PATTERN_CHARS or pattern.count("{") > _MAX_BRACES:
        raise ToolError(f"A pattern may have {_MAX_PATTERN_CHARS:,} characters and {_MAX_BRACES} braces. Simplify it.")
    try:
        patterns = bracex.expand(pattern or "*", keep_escapes=True, limit=_MAX_PATTERNS)
        lines = ["\\" * one.startswith("#") + one.removeprefix("./") for one in patterns]
        paths = GitIgnoreSpec.from_lines(["*", *lines] if pattern.startswith("!") else lines)
        last_parts = [line.rpartition("/")[2] for line in lines]
        names = GitIgnoreSpec.from_lines(x if "*." in x and not pattern.startswith("!") else "*" for x in last_parts)
        return lambda path: paths.match_file(path) and names.match_file(path.rpartition("/")[2])
    except bracex.ExpansionLimitException:
        raise ToolError(f"The pattern's braces make more than {_MAX_PATTERNS:,} patterns. Simplify it.") from None
    except _MALFORMED:
        raise ToolError(f"{pattern!r:.200} is not a file pattern.") from None


def _files(ctx: ToolContext, path: str, pattern: str) -> Iterator[tuple[Path, str]]:
    root, start = root_of(ctx), resolve(ctx, path)
    is_wanted = _matcher(
        pattern.removeprefix(start.as_posix()) if pattern.startswith(f"{start.as_posix()}/") else pattern
    )
    for found, is_folder in _walk(ctx, path, deep=True):
        if not is_folder and (found == start or is_wanted(found.relative_to(start).as_posix())):
            yield found, found.relative_to(root).as_posix()


def _report(results: Iterable[str]) -> str:
    found = list(islice(results, _MAX_RESULTS + 1))
    if len(found) > _MAX_RESULTS:
        found[-1] = f"(There are more than {_MAX_RESULTS}. Narrow it down.)"
    return "\n".join(found) or "(Nothing was found.)"


@tool(read_only=True, ordered=True)
def ls(ctx: ToolContext, path: str = ".") -> str:
    """List a folder."""
    return _report(found.name + "/" * is_folder for found, is_folder in _walk(ctx, path, deep=False))


@tool(read_only=True, ordered=True)
def glob(ctx: ToolContext, pattern: str, path: str = ".") -> str:
    """Find files by a pattern such as *.py or src/**/*.{ts,tsx}."""
    return _report(name for _, name in _files(ctx, path, pattern))


@tool(read_only=True, ordered=True, timeout=120)
def grep(ctx: ToolContext, pattern: str, path: str = ".", glob: str = "*") -> str:
    """Find the lines that match a regular expression."""
    with searching(pattern) as search:
        return _report(line for found, name in _files(ctx, path, glob) for line in _matches(ctx, search, found, name))


def _matches(ctx: ToolContext, search: Callable[..., Any], file: Path, name: str) -> Iterator[str]:
    try:
        text = Text(load(file, name) if file.is_file() and not file.is_symlink() else b"", name)
    except (BinaryFile, UnicodeError):
        return
    except (OSError, ToolError) as error:
        yield f"({name} was not searched: {getattr(error, 'strerror', error)})"
        return
    notice = text.notice
    for number, line in enumerate(text.lines(), 1):
        if ctx.cancelled:
            return
        if match := search(line, timeout=_SECONDS_PER_LINE):
            yield f"{name}:{number}:{excerpt(ctx, line, _SHOWN_CHARS, match.start())}"
            if notice and not line.isascii():
                yield f"({notice})"
                notice = None
