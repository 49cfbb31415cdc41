"""What the workspace's file tools would change, what they have changed, and taking that back."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from .._util.paging import pages_back
from ..core import events as e
from ..core.errors import InvalidInput, SessionNotFound
from ..core.inputs import refuse_if_busy
from ..core.messages import Message
from ..core.records import FileChange, Review, Wait
from ..core.state import State
from ..core.transaction import Transaction
from ..runtime.log_reader import PAGE, read_range
from ..tools.context import ToolContext
from .handle import Session, commit, screen, state_of, worker_of

if TYPE_CHECKING:
    from ..tools.workspace.files import ChangedFile

_Call = tuple[e.ToolStarted, e.ToolResult]
"""A call that changed a file."""


async def preview(session: Session, review: Review | Wait) -> FileChange | None:
    """What a call of `write` or `edit` would do if it ran now. `None` for another tool, or if it cannot apply."""
    from ..tools.workspace import files

    if not isinstance(review, Review | Wait):
        raise InvalidInput(f"Expected a Review or a Wait, not {type(review).__name__}.")
    ctx = _context(session, await state_of(session))
    return await trio.to_thread.run_sync(files.preview, ctx, review.tool, review.arguments)


async def file_changes(session: Session) -> list[FileChange]:
    """What `undo` would take back: the changes of the newest turn that has made any, and has not been undone."""
    _, _, changes = await _newest_changes(session, await state_of(session))
    return changes


async def undo(session: Session) -> list[FileChange]:
    """Take back what `file_changes` gives, tell the model so, and return those changes.

    Raises `UndoRefused`, and touches no file, if one has a `conflict`, and `SessionBusy` during a turn.
    If this is cancelled or killed, calling it again finishes the work.
    """
    from ..tools.workspace.files import restore

    refuse_if_busy(state := await state_of(session))
    turn, files, changes = await _newest_changes(session, state)
    if not files:
        return []
    names = ", ".join(file.path for file in files)
    notice = await screen(session, f"The user has undone your last changes to these files: {names:.4000}")

    def record(tx: Transaction) -> None:
        refuse_if_busy(tx.state)
        end, message = len(tx.state.messages), Message("user", notice, source="app")
        tx.add(e.HistoryEdited(start=end, stop=end, messages=(message,), undone=turn))

    await commit(session, lambda tx: refuse_if_busy(tx.state))
    await trio.to_thread.run_sync(restore, _context(session, state), files)
    await commit(session, record)
    return changes


def _context(session: Session, state: State) -> ToolContext:
    return ToolContext(workspace=Path(state.created.workspace), store_path=worker_of(session.runtime).store_path)


async def _newest_changes(session: Session, state: State) -> tuple[int, list["ChangedFile"], list[FileChange]]:
    """The turn, its files, and their changes. A file that someone has put back already has no change.

    An older turn goes first if its background child has since changed one of those files, and so is in the way.
    """
    from ..tools.workspace.files import changed_by

    ctx, conflicts = _context(session, state), dict[str, float]()
    newest: tuple[int, list[ChangedFile], list[FileChange]] = 0, [], []
    async with aclosing(_turns(session, state)) as turns:
        async for number, calls in turns:
            files = changed_by(calls)
            times = {file.path: file.calls[-1].ended for file in files}
            if any(not conflicts or time > conflicts.get(path, math.inf) for path, time in times.items()):
                changes = [x for file in files if (x := await trio.to_thread.run_sync(file.as_change, ctx))]
                newest, conflicts = (number, files, changes), {x.path: times[x.path] for x in changes if x.conflict}
                if not (conflicts and state.child_ids):
                    break
    return newest


async def _turns(session: Session, state: State) -> AsyncGenerator[tuple[int, list[_Call]], None]:
    """Each turn, newest first, with its own and its children's changes that have not been undone."""
    store, info = worker_of(session.runtime).store, state.info()
    undone_at: dict[int | None, float] = {}
    results: dict[str, e.ToolResult] = {}
    calls: list[_Call] = []
    for after, upto in pages_back(state.first, state.seq, PAGE):
        for event, _ in reversed(await read_range(store, info, after, upto)):
            match event:
                case e.HistoryEdited(undone=int()):
                    undone_at.setdefault(event.undone, event.time)
                case e.Delegated(background=True):  # its children may have gone on after an undo
                    since = undone_at.get(event.turn, 0)
                    calls += [call for call in await _calls_of_children(session, event) if call[1].time > since]
                case e.TurnStarted():
                    yield event.turn or 0, calls[::-1]
                    calls = []
                case _ if event.turn in undone_at:
                    pass
                case e.ToolResult(file=e.FileNote(patch=e.FilePatch())):
                    results[event.call_id] = event
                case e.ToolStarted() if event.call_id in results:
                    calls.append((event, results.pop(event.call_id)))
                case e.Delegated():
                    calls += await _calls_of_children(session, event)


async def _calls_of_children(session: Session, event: e.Delegated) -> list[_Call]:
    """The changes that children made for their parent, which are those of their first turns."""
    found = []
    for child in (Session(session.runtime, one.id) for one in event.children):
        with suppress(SessionNotFound):
            found += [x async for number, calls in _turns(child, await state_of(child)) if number == 1 for x in calls]
    return found
