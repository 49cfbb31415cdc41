"""The tools `read`, `write` and `edit`, and taking their changes back.

Each call leaves a `FileNote` in the log. Its digest says what the model has seen, and its patch how to undo the change.
"""

import base64
import contextlib
import os
import re
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from attrs import frozen

from ...core.errors import UndoRefused
from ...core.events import FileNote, FilePatch, ToolResult, ToolStarted
from ...core.files import Image, is_image
from ...core.records import FileChange
from ..context import ToolContext
from ..tool import ToolError, tool
from . import disk
from .disk import BinaryFile, Text, digest_of, has_digest, regular_file, relative, resolve, root_of

_MAX_LINES, _MAX_CHARS, _MAX_LINE_CHARS = 2_000, 80_000, 2_000
_MAX_KEPT_BYTES = 4_000_000
_PART_READ = "lines:"
"""How the digest of a file begins that the model has read only up to some line."""
_BY_STEP = "step:"
"""How the digest of a file begins that only a workflow's step has seen as it is now."""
_NEED_APPROVAL = {
    ".git": "It changes git's own files, which can make git run programs.",
    ".pixir": "It changes the project's settings, which say what may run.",
}


# Reading


@tool(read_only=True, ordered=True)
def read(
    ctx: ToolContext, path: str, start: int = 1, end: int | None = None, encoding: str | None = None
) -> str | Image:
    """Read a file, or its lines from start to end. Each line comes after its number and a tab."""
    real = regular_file(ctx, path)
    data = disk.load(real, path)
    if is_image(data):
        _record_seen(ctx, real, digest_of(data))
        return Image.from_bytes(data)
    text = Text(data, path, encoding)
    if not (lines := text.lines()):
        _record_seen(ctx, real, digest_of(data))
        return "(The file is empty.)"
    if not 1 <= start <= len(lines) or (end is not None and end < start):
        raise ToolError(f"{path} has lines 1 to {len(lines)}.")
    room = min(_MAX_CHARS, ctx._scope.limits.tool_output_chars - 2 * _MAX_LINE_CHARS) if ctx._scope else _MAX_CHARS
    page, known = list[str](), _lines_seen(ctx, real, data, lines)
    for number, line in enumerate(lines[start - 1 : end], start):
        if page and (len(page) == _MAX_LINES or room < 0):
            page.append(f"(It has {len(lines)} lines. Go on with start={number}.)")
            break
        page.append(f"{number}\t{(shown := disk.excerpt(ctx, line, _MAX_LINE_CHARS))}")
        room -= len(page[-1]) + 1
        if number == known + 1 and shown == line:
            known = number
    if known >= start:
        _record_seen(ctx, real, digest_of(data) if known == len(lines) else _digest_of_start(lines, known))
    return _with_notice("\n".join(page), text.notice)


read._pages = True


def _with_notice(result: str, notice: str | None) -> str:
    return f"{result}\n({notice} If they are, give the right `encoding`.)" if notice else result


def _record_seen(ctx: ToolContext, real: Path, digest: str) -> None:
    if ctx._scope:
        ctx._scope.file = FileNote(path=relative(ctx, real), digest=_as_recorded(ctx, real, digest))


def _is_step(ctx: ToolContext) -> bool:
    turn = ctx._scope and ctx._scope.state.turn
    return bool(turn and ctx.call_id in turn.calls and turn.calls[ctx.call_id].step)


def _recorded(ctx: ToolContext, real: Path) -> str:
    return ctx._scope.state.created.seen_files.get(relative(ctx, real), "") if ctx._scope else ""


def _as_recorded(ctx: ToolContext, real: Path, digest: str) -> str:
    return _BY_STEP + digest if _is_step(ctx) and digest != _recorded(ctx, real) else digest


def _last_seen(ctx: ToolContext, real: Path) -> str:
    """The digest of what the caller last saw of this file, or empty. The model does not see what a step does."""
    seen = _recorded(ctx, real)
    return seen.removeprefix(_BY_STEP) if _is_step(ctx) or not seen.startswith(_BY_STEP) else ""


def _digest_of_start(lines: list[str], count: int) -> str:
    start = "\n".join(lines[:count])
    return f"{_PART_READ}{count}:{digest_of(start.encode())}"


def _lines_seen(ctx: ToolContext, real: Path, data: bytes, lines: list[str]) -> int:
    """How many lines the model has read from the top, with no gap, as they are now."""
    if part := re.match(rf"{_PART_READ}(\d+):", seen := _last_seen(ctx, real)):
        return int(part[1]) if seen == _digest_of_start(lines, int(part[1])) else 0
    return len(lines) if seen == digest_of(data) else 0


# Changing


@tool(ordered=True)
def write(ctx: ToolContext, path: str, content: str, encoding: str | None = None) -> str:
    """Create a file, or replace all of one that you have read."""
    done = _carry_out(ctx, {"path": path, "content": content, "encoding": encoding})
    return _with_notice(f"Wrote {len(done.after):,} bytes to {path}.", done.notice)


@tool(ordered=True)
def edit(ctx: ToolContext, path: str, old: str, new: str, encoding: str | None = None) -> str:
    """Replace the text `old`, which must appear exactly once in the file, by `new`."""
    done = _carry_out(ctx, {"path": path, "old": old, "new": new, "encoding": encoding})
    return _with_notice(f"Edited {path}.", done.notice)


@frozen
class _Proposal:
    """What a call of `write` or `edit` would do. Its review, its preview and the call itself all work from this."""

    real: Path
    before: bytes | None
    """`None` if there is no such file."""
    after: bytes
    note: FileNote
    notice: str | None


def _carry_out(ctx: ToolContext, arguments: dict[str, Any]) -> _Proposal:
    with disk.lock_for(resolve(ctx, arguments["path"])):
        proposal = _propose(ctx, arguments)
        disk.save(proposal.real, proposal.after)
    if ctx._scope:
        ctx._scope.file = proposal.note
    return proposal


def _reason_to_review(ctx: ToolContext, arguments: dict[str, Any]) -> str | None:
    """Why a person must approve this call in any permission mode. Raises `ToolError` if the call would fail."""
    real = _propose(ctx, arguments).real
    if disk.is_among(real, [os.path.realpath(disk.settings_folder())]):
        return "It changes your settings, which say what may run."
    parts = (*PurePath(arguments["path"]).parts, *real.parts)
    return next((_NEED_APPROVAL[part.lower()] for part in parts if part.lower() in _NEED_APPROVAL), None)


write._precheck = edit._precheck = _reason_to_review


def _propose(ctx: ToolContext, arguments: dict[str, Any]) -> _Proposal:
    """Raises `ToolError` if the call would fail, or would destroy what the model has not read."""
    path, encoding, is_write = arguments["path"], arguments.get("encoding"), "content" in arguments
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Write a file, and its folders are made.")
    real = resolve(ctx, path) if is_write else regular_file(ctx, path)
    disk.require_writable(real, path)
    before = disk.load_if_there(real, path)
    if is_write and before and ctx._scope:
        _require_seen(_last_seen(ctx, real), before, path)
        if (turn := ctx._scope.state.turn) and relative(ctx, real) in turn.just_read and not _is_step(ctx):
            raise ToolError(f"You made this call before you had the result of reading {path}. Look at that, and retry.")
    try:
        text = Text(before or b"", path, encoding)
    except BinaryFile:
        if not is_write:
            raise
        text = Text(b"", path, encoding)
    after = text.rewritten(arguments["content"]) if is_write else text.replaced(arguments["old"], arguments["new"])
    is_seen = is_write or _last_seen(ctx, real) == digest_of(before or b"")
    return _Proposal(real, before, after, _note_of_change(ctx, real, before, after, is_seen), text.notice)


def _require_seen(seen: str, data: bytes, name: str) -> None:
    if not seen or seen.startswith(_PART_READ):
        raise ToolError(
            f"{name} exists, and you have not read all of it. Read it first, from its top, or use edit. "
            "Only edit can change a file that `read` shows with parts cut or withheld."
        )
    if seen != digest_of(data):
        raise ToolError(f"{name} has changed since you read or wrote it. Read it again, so that no change is lost.")


def _note_of_change(ctx: ToolContext, real: Path, before: bytes | None, after: bytes, is_seen: bool) -> FileNote:
    """The note for the log. Raises `ToolError` if it cannot hold what `undo` would need."""
    path = relative(ctx, real)
    if before is None:
        new_folders = sum(not folder.exists() for folder in real.parents)
        digest = _as_recorded(ctx, real, digest_of(after))
        return FileNote(path=path, digest=digest, patch=FilePatch(before=None, new_folders=new_folders))
    head, tail = disk.common_ends(before, after)
    removed = before[head : len(before) - tail]
    if len(removed) > _MAX_KEPT_BYTES:
        raise ToolError(f"This would replace over {_MAX_KEPT_BYTES:,} bytes of {path}, which could not be undone.")
    # Hooks may have hidden a part of the file, such as a PIN, which a digest of all of it would let anyone guess.
    hides_text = not is_seen and ctx._scope is not None and ctx._scope.screens_results
    old, new = (digest_of(data, (head, len(data) - tail) if hides_text else None) for data in (before, after))
    patch = FilePatch(
        before=old, offset=head, length=len(after) - head - tail, removed=base64.b64encode(removed).decode()
    )
    return FileNote(
        path=path, digest=_as_recorded(ctx, real, new), patch=None if before == after else patch, seen=is_seen
    )


def preview(ctx: ToolContext, tool: str, arguments: dict[str, Any]) -> FileChange | None:
    names = {"write": {"path", "content"}, "edit": {"path", "old", "new"}}.get(tool)
    given = {name: value for name, value in arguments.items() if value is not None}
    if given.keys() - {"encoding"} != names or not all(isinstance(value, str) for value in given.values()):
        return None
    try:
        proposal = _propose(ctx, given)
    except (ToolError, OSError):
        return None
    return _as_change(proposal.note.path, proposal.before, proposal.after, given.get("encoding"))


def _as_change(path: str, before: bytes | None, after: bytes, encoding: str | None) -> FileChange:
    old = None if before is None else disk.for_diff(before, path, encoding)
    return FileChange(path=path, old=old, new=disk.for_diff(after, path, encoding))


# Undoing

_CHANGED = "it has been changed since"
_NOT_KEPT = "its old text could not be kept"


class _Call(NamedTuple):
    """A call that changed a file."""

    patch: FilePatch
    digest: str
    arguments: dict[str, Any]
    began: float
    ended: float


def changed_by(calls: Iterable[tuple[ToolStarted, ToolResult]]) -> list["ChangedFile"]:
    """The files that these calls did not leave as they found them."""
    by_path = defaultdict(list)
    for started, result in sorted(calls, key=lambda call: call[1].time):
        if (note := result.file) and note.patch:
            digest = note.digest.removeprefix(_BY_STEP)
            by_path[note.path].append(_Call(note.patch, digest, started.arguments, started.time, result.time))
    files = (ChangedFile(path, list(_as_written(its_calls))) for path, its_calls in by_path.items())
    return [file for file in files if file.first_patch.before != file.calls[-1].digest]


def _as_written(calls: list[_Call]) -> Iterator[_Call]:
    """Steps or children that ran at once may have ended in another order than they wrote, which the digests tell."""
    groups: list[list[_Call]] = []
    for call in sorted(calls, key=lambda call: call.began):
        if not groups or call.began >= groups[-1][-1].ended:
            groups.append([])
        insort(groups[-1], call, key=lambda call: call.ended)
    for group in groups:
        to_come = Counter[str | None](call.digest for call in group)
        while group:
            yield (call := group.pop(next((n for n, one in enumerate(group) if not to_come[one.patch.before]), 0)))
            to_come[call.digest] -= 1


@frozen
class ChangedFile:
    """One file, and the calls of one turn that changed it, oldest first."""

    path: str
    calls: list[_Call]

    @property
    def first_patch(self) -> FilePatch:
        return self.calls[0].patch

    def versions(self, ctx: ToolContext) -> tuple[bytes | None, bytes | None]:
        """The file's bytes before the turn, and now. Raises `ToolError` with the reason if the first are not known."""
        try:
            real = resolve(ctx, self.path)
            data = now = disk.load_if_there(real, self.path)
        except (ToolError, OSError):
            raise ToolError(_CHANGED) from None
        if relative(ctx, real) != self.path:  # a symbolic link has replaced the file
            raise ToolError(_CHANGED)
        for patch, digest, *_ in reversed(self.calls):
            if has_digest(data, self.first_patch.before):  # someone put it back, perhaps an undo that was cut short
                break
            if data is None or not has_digest(data, digest):
                raise ToolError(_CHANGED)
            data = None if patch.before is None else _without(patch, data)
        return data, now

    def as_change(self, ctx: ToolContext) -> FileChange | None:
        """The turn's change to the file, or `None` if the file is back as it was."""
        try:
            before, now = self.versions(ctx)
        except ToolError as error:
            old = "\n".join(str(call.arguments["old"]) for call in self.calls if "old" in call.arguments)
            new = "\n".join(str(call.arguments.get("new", call.arguments.get("content"))) for call in self.calls)
            is_new = self.first_patch.before is None
            return FileChange(path=self.path, old=None if is_new else old, new=new, conflict=str(error))
        encoding = self.calls[-1].arguments.get("encoding")
        return None if now is None or before == now else _as_change(self.path, before, now, encoding)


def _without(patch: FilePatch, data: bytes) -> bytes:
    with contextlib.suppress(ValueError):  # an imported log may hold anything
        restored = data[: patch.offset] + base64.b64decode(patch.removed or "") + data[patch.offset + patch.length :]
        if has_digest(restored, patch.before):
            return restored
    raise ToolError(_NOT_KEPT)


def restore(ctx: ToolContext, files: Iterable[ChangedFile]) -> None:
    """Put every file back, or raise `UndoRefused` before any is touched."""
    planned, problems = [], []
    for file in files:
        try:
            before, now = file.versions(ctx)
            disk.require_writable(real := resolve(ctx, file.path), "it")
            planned.append((file, real, before, now))
        except ToolError as error:
            problems.append(f"{file.path}: {str(error).rstrip('.')}")
    if problems:
        raise UndoRefused(f"Nothing was undone. {'; '.join(problems)}.")
    for file, real, before, now in reversed(planned):  # newest first, so that a new folder is empty when we reach it
        try:
            if before is None:
                _remove(real, file.first_patch.new_folders, root_of(ctx))
            elif before != now:
                disk.save(real, before)
        except OSError as error:
            raise UndoRefused(f"{file.path} cannot be put back: {error.strerror}. Undo again to go on.") from None


def _remove(real: Path, folders: int, root: Path) -> None:
    real.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # a folder that holds something else stays
        for folder in real.parents[: min(folders, len(real.relative_to(root).parts) - 1)]:
            folder.rmdir()
