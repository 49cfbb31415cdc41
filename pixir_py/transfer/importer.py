"""Importing a file as sessions. A file is taken whole or not at all, and never overwrites a session."""

import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, field, frozen

from .._util.concurrency import for_each
from ..conversation.handle import Session, ask, check_id, worker_of
from ..conversation.sessions import with_past
from ..core import validate
from ..core.errors import InvalidInput, PixirError, Refuse, SessionExists
from ..core.events import SessionCreated
from ..core.transaction import Transaction
from ..runtime import commands
from ..runtime.lifecycle import Runtime
from ..runtime.worker import Worker
from ..stores.protocol import Conflict
from . import export_reader, foreign, renaming
from .logs import Log
from .screening import screened
from .source import Source

_AT_ONCE = 100


@frozen
class Imported:
    """The new session, how many messages it has, and warnings about what was repaired or left out."""

    session: Session
    messages: int
    warnings: list[str]
    others: "list[Imported]" = field(factory=list)
    """The sessions after the first, from a file of several conversations."""


def file_to_read(path: str | os.PathLike[str]) -> Path:
    """A `.meta.json` stands for the `.jsonl` beside it."""
    given = Path(path)
    return (
        given.with_name(given.name.removesuffix(".meta.json") + ".jsonl")
        if given.name.endswith(".meta.json")
        else given
    )


async def import_file(
    runtime: Runtime, path: str | os.PathLike[str], *, agent: str | None = None, id: str | None = None
) -> Imported:
    """Import our own export, or another program's history as JSON or JSON Lines.

    If this runtime has the session's agent, its `on_input` hooks see every prompt first.

    Args:
        agent: The name to record; that agent need not be loaded. Our own export keeps the one it has.
        id: In place of the file's key, or else of its name. Several conversations get `ID-1`, `ID-2` and so on.
    """
    worker = worker_of(runtime)
    session_id = None if id is None else check_id(worker, id)
    found, logs = await trio.to_thread.run_sync(_read, file_to_read(path), worker.limits.prompt_chars)
    try:
        if found:
            ids = foreign.numbered(session_id, len(found)) if session_id else [one.id for one in found]
            logs = [_log_of(worker, one, its_id, agent) for one, its_id in zip(found, ids, strict=True)]
            trees = [[log] for log in logs]
        else:
            trees = [await _fitted(worker, logs, session_id)]
        logs = [log for tree in trees for log in await screened(worker, tree)]
        await _store(runtime, logs, _create if found else _restore)
    except (InvalidInput, SessionExists, Refuse) as error:
        raise type(error)(f"{path}: {error}") from None
    first, *others = [
        Imported(Session(runtime, root.state.id), len(root.state.history()), found[number].warnings if found else [])
        for number, (root, *_) in enumerate(trees)
    ]
    return evolve(first, others=others)


def _read(path: Path, limit: int) -> tuple[list[foreign.Conversation], list[Log]]:
    """Another program's conversations, or else the logs of our own export."""
    source = Source(path)
    if path.suffix == ".jsonl" and foreign.meta_path(path).exists():
        return [foreign.read_with_meta(source, limit)], []
    values = source.values()
    if not values:
        raise InvalidInput(f"{path} is empty.")
    if len(values) == 1 and isinstance(items := values[0].data, list) and items and export_reader.is_header(items[0]):
        values = list(source.children(values[0]))
    if export_reader.is_header(values[0].data):
        return [], export_reader.read_export(source, values)
    return foreign.read_conversations(source, values, limit), []


def _log_of(worker: Worker, found: foreign.Conversation, id: str, agent: str | None) -> Log:
    created = SessionCreated(
        session_id=check_id(worker, id, "key"),
        time=found.created or found.updated or time.time(),
        log="",
        agent=check_id(worker, agent or next(iter(worker.agents.listed), "assistant"), "agent's name"),
        workspace=os.getcwd(),
        instructions=found.instructions,
    )
    for what, text in ("system text", found.instructions), ("summary", found.summary):
        validate.text(text or " ", what, worker.limits.prompt_chars, "prompt_chars")
    tx = with_past(worker, created, found.messages, found.summary, [], found.updated)
    return Log([(event, b"") for event in tx.events], tx.state)


async def _fitted(worker: Worker, logs: list[Log], id: str | None) -> list[Log]:
    """An export's logs, with the ids and links that they shall have in this store."""
    top = logs[0].state
    keeps_id = id in (None, top.id)
    if (spawn := top.created.spawn) and not (keeps_id and await worker.store.read(spawn.parent, 0, 0)):
        if top.spawn:  # without its link it would escape its ancestors' permissions and budget
            raise InvalidInput(f"Session {top.id!r} is at work for its parent. Export {spawn.ancestors[0]!r} instead.")
        logs = await trio.to_thread.run_sync(renaming.as_root, logs)
    if id and not keeps_id:
        return await trio.to_thread.run_sync(renaming.renamed, logs, id)
    present = {check_id(worker, log.state.id) for log in logs}
    named = {one for log in logs for one in (*log.state.children, *log.state.wait_owners.values())}
    for absent in sorted(named - present):
        if await worker.store.read(check_id(worker, absent), 0, 0):
            raise SessionExists(f"It names a descendant {absent!r} that it lacks, and another session has that id.")
    return logs


async def _create(runtime: Runtime, log: Log) -> bool:
    """Like any new session, this one is announced to the runtime's subscribers. `False` if its id is taken."""
    tx = Transaction(log.state, log.state.updated, worker=runtime._worker.id)
    tx.events += [event for event, _ in log.entries]
    return await ask(Session(runtime, log.state.id), commands.Create(tx, looked=True))


async def _restore(runtime: Runtime, log: Log) -> bool:
    """An export's records are stored as they are. `False` if the id is taken."""
    with suppress(Conflict):
        await runtime._worker.store.append(log.state.info(), log.records)
        return True
    return False


async def _store(runtime: Runtime, logs: list[Log], write: Callable[[Runtime, Log], Awaitable[bool]]) -> None:
    """If one log cannot be stored, the others are deleted again."""
    worker, begun = worker_of(runtime), dict[str, Log]()

    async def add(log: Log) -> None:
        begun[log.state.id] = log
        if not await write(runtime, log):
            del begun[log.state.id]
            raise _taken(log.state.id)

    for id, count in Counter(log.state.id for log in logs).items():
        if count > 1 or await worker.store.read(id, 0, 0):
            raise _taken(id)
    try:
        # The root goes first, so that `delete` can reach whatever a crash leaves. The rest share a commit.
        await add(logs[0])
        await for_each(logs[1:], add, at_once=_AT_ONCE)
    except BaseException:
        with trio.move_on_after(worker.limits.store_seconds, shield=True), suppress(PixirError):
            for log in reversed(begun.values()):
                await worker.store.delete(log.state.id, log.state.info())
                runtime._registry.mark_stale(log.state.id)
        raise


def _taken(id: str) -> SessionExists:
    return SessionExists(f"There is a session {id!r} already, and it was left as it is. Use another id.")
