"""What the front ends share: finding the user's session, saying what a stopped turn needs, and taking input."""

import os
import re
import shlex
from argparse import Namespace
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from .. import (
    Agent,
    File,
    Image,
    InvalidInput,
    Refuse,
    Runtime,
    Session,
    SessionInfo,
    SessionNotFound,
    StoreError,
    Transcript,
    Wait,
    conversation,
    open_runtime,
)
from .settings import Project, store_path
from .terminal import Say, clock, excerpt, note, one_line, show_arguments

_GENERATED_ID = re.compile("[0-9a-f]{20}")
SHORTEST_PREFIX = 4
"""Where the text could also be a new name or a number, fewer characters are not taken for the start of an id."""
_IDS_SHOWN = 5
_TITLE_CHARS = 60
BUILT_IN = ("build", "plan")
"""The names of the agents that run without `--agents`."""


# Stores


def is_missing(store: str) -> bool:
    return (path := store_path(store)) is not None and not os.path.exists(path)


def open_existing(store: str, with_agents: Sequence[Agent] = ()) -> AbstractAsyncContextManager[Runtime]:
    """Open a store only if it exists, so that a mistyped path does not create an empty one."""
    if is_missing(store):
        advice = "If your program names another, give that as --store URL or in $PIXIR_STORE."
        is_default = store == Project.find().store()
        raise StoreError(f"There is no store at {store}. {advice if is_default else 'Check the path.'}")
    return open_store(store, with_agents)


def open_store(
    store: str, with_agents: Sequence[Agent] = (), *, shutdown_grace: float = 10, agent_for: Any = None
) -> AbstractAsyncContextManager[Runtime]:
    """Open a runtime that takes up no stopped turn unasked, and fires only the timers of sessions in use here."""
    return open_runtime(
        with_agents, store=store, shutdown_grace=shutdown_grace, auto_resume=False, sweep="watched", agent_for=agent_for
    )


@asynccontextmanager
async def open_session(args: Namespace, with_agents: Sequence[Agent] = ()) -> AsyncIterator[Session]:
    """The session that the command names."""
    async with open_existing(args.store, with_agents) as runtime:
        yield await find_session(runtime, args.session)


def if_moved(store: str) -> str:
    """Advice for a default store that is missing. A move of the project is not noticed on every system."""
    folder = Path(store_path(store) or "").parent
    if folder.exists() or store != Project.find().store() or not folder.parent.is_dir():
        return ""
    return f" If this project was moved, rename its old folder in {folder.parent} to {folder.name}"


# Ids, which people may cut short


def complete(given: str, ids: Iterable[str], what: str) -> str:
    """The one id that is `given`, or begins with it. If there is none, `given` itself."""
    found = sorted({id for id in ids if _begins(id, given)})
    if len(found) > 1 and given not in found:
        some = ", ".join(found[:_IDS_SHOWN]) + ", …" * (len(found) > _IDS_SHOWN)
        raise InvalidInput(f"{len(found):,} {what} begin with {given!r}: {some}. Give more of the id.")
    return found[0] if found else given


def _begins(id: str, prefix: str) -> bool:
    """A prefix does not split a number in an id that a person chose, so `order-1` never means `order-10`."""
    splits_number = prefix[-1:].isdigit() and id[len(prefix) : len(prefix) + 1].isdigit()
    return bool(prefix) and id.startswith(prefix) and not (splits_number and not _GENERATED_ID.search(id))


async def find_session(runtime: Runtime, given: str) -> Session:
    """The session with this id, or the only one whose id begins so."""
    with suppress(SessionNotFound):
        return await conversation.start(runtime, id=given)
    ids = [info.id for info in await conversation.list_sessions(runtime, children=True)]
    return await conversation.start(runtime, id=complete(given, ids, "sessions"))


async def info_of(session: Session) -> SessionInfo:
    return await conversation.get(session.runtime, session.id)


def agent_of(runtime: Runtime, info: SessionInfo) -> Agent:
    """The session's agent, or the runtime's default if it has none of that name."""
    return next((agent for agent in runtime.agents if agent.name == info.agent), runtime.agents[0])


async def root_of(runtime: Runtime, id: str) -> SessionInfo:
    """The top of a session's tree, as far as that is in the store."""
    info, seen = await conversation.get(runtime, id), {id}
    with suppress(SessionNotFound):
        while info.spawned_by and info.spawned_by not in seen:
            seen.add(info.spawned_by)
            info = await conversation.get(runtime, info.spawned_by)
    return info


# The session to go on with, and its project


async def session_to_continue(args: Namespace) -> tuple[Project, SessionInfo | None]:
    """For a command in the current folder: the project to work in, and the session to go on with."""
    here = Project.find()
    found = await session_named_by_flags(args, here, args.store)
    if args.latest and not found:
        raise InvalidInput(f"This folder has no session to continue. Leave out --continue.{if_moved(args.store)}")
    return project_for(found, args, here, args.store), found


async def session_named_by_flags(args: Namespace, project: Project, store: str) -> SessionInfo | None:
    """The session that `--session` or `--continue` names, if it exists."""
    if not (args.latest or args.session is not None) or is_missing(store):
        return None
    async with open_existing(store) as runtime:
        if args.latest:
            return next(iter(await sessions_of(runtime, project, store)), None)
        return await _by_id_or_prefix(runtime, args.session)


def project_for(session: SessionInfo | None, args: Namespace, here: Project, store: str, say: Say = note) -> Project:
    """The project in which a session goes on. The user is told if that is not `here`."""
    if not session or args.agents or not (other := project_elsewhere(session, here, store)):
        return here
    say(f"This session works in {other.root}, and not in this folder.")
    return other


def project_elsewhere(session: SessionInfo, project: Project, store: str) -> Project | None:
    """The session's own project, if it shares a store with this one. A copied or moved session has none."""
    if project.sessions_among([session], store) or not os.path.isdir(session.workspace):
        return None
    return Project.find(session.workspace)


async def sessions_of(runtime: Runtime, project: Project, store: str) -> list[SessionInfo]:
    """The project's sessions, the most recently used first."""
    return project.sessions_among(await conversation.list_sessions(runtime, order="updated"), store)


async def _by_id_or_prefix(runtime: Runtime, id: str) -> SessionInfo | None:
    """`--session` also names new sessions, so only an id that we made up is found by its start."""
    with suppress(SessionNotFound):
        return await conversation.get(runtime, id)
    if len(id) < SHORTEST_PREFIX or not _GENERATED_ID.fullmatch(id.ljust(20, "0")):
        return None
    made_up = {info.id: info for info in await conversation.list_sessions(runtime) if _GENERATED_ID.fullmatch(info.id)}
    if found := made_up.get(complete(id, made_up, "sessions")):
        note(f"Going on with session {found.id}.")
    return found


# What a stopped turn needs


async def next_steps(session: Session) -> list[str]:
    """Lines for a person. There are none if the session is at work, or its last turn went well."""
    info, waits = await info_of(session), await conversation.pending_waits(session)
    root = await root_of(session.runtime, session.id)
    lines = [line for wait in waits for line in (f"Pending: {_describe(wait)}", f"  {_command_for(wait)}")]
    arguments = shlex.quote(info.id) + ("" if root.agent in BUILT_IN else " --agents MODULE:NAME")
    turn, resume = await conversation.transcript(session, turns=1), f"pixir-py resume {arguments}"
    if info.status == "hibernated":
        lines += turn.obstacle.message.split("\n") if turn.obstacle else []
        lines.append(f"The turn is hibernated: no process runs it. To go on: {resume}")
    elif info.status == "orphaned":
        lines.append(f"The turn has lost its worker. To go on: {resume}")
    elif turn.wakes_at:
        lines.append(f"The workflow sleeps until {clock(turn.wakes_at)}. A worker wakes it, or then: {resume}")
    elif info.status == "waiting" and info.retry_at and not waits:
        lines.append(f"The model is asked again at {clock(info.retry_at)}. To ask now: {resume}")
    elif info.status == "error" and any(isinstance(x, Transcript.Reply) and not x.by_model for x in turn.entries):
        lines.append("The last turn was a call, and failed. To run it anew, send it again.")
    elif info.status == "error":
        lines.append(f"The last turn failed. To ask the model again: pixir-py retry {arguments}")
    if turn.turn is None and await has_stopped_background(session, turn):
        lines.append(f"No process runs its background work. To go on: {resume}")
    return lines


async def has_stopped_background(session: Session, transcript: Transcript) -> bool:
    """Whether a background child has lost its process, which its parent's log cannot tell."""
    ids = {child.id for child in transcript.background}
    children = await conversation.children(session) if ids else []
    return any(child.id in ids and child.status in ("hibernated", "orphaned") for child in children)


def what_is_left(transcript: Transcript) -> list[str]:
    """A line for each background child, for a user who leaves."""
    return [f"Left unfinished: {child.agent} ({excerpt(child.prompt, 60)})" for child in transcript.background]


def _describe(wait: Wait) -> str:
    reason = f" ({wait.reason})" if wait.reason else ""
    expiry = f", until {clock(wait.expires)}" if wait.expires else ""
    return f"{wait.id} {wait.tool} {show_arguments(wait.arguments)}{reason}{expiry}"


def _command_for(wait: Wait) -> str:
    id = shlex.quote(wait.id)
    if wait.kind == "review":
        return f"pixir-py approve {id}, or deny"
    if wait.tool == "ask_user" or (wait.schema or {}).get("type") == "string":
        return f"pixir-py answer {id} TEXT"
    return f"pixir-py resolve {id} --value JSON"


# What a person sends: attachments, answers to questions, and the first prompt

Attachment = File | Image
_MAX_FILE_BYTES = 32_000_000  # more than any kind of attachment may have


def read_attachment(path: Path, store: str, warn: Say, encoding: str | None = None) -> Attachment:
    """`warn` is told if the file's encoding had to be guessed."""
    if not os.path.isfile(path):
        raise InvalidInput(f"There is no file {path}.")
    # Closing one of SQLite's files would drop this process's locks on it. Their names begin with the database's.
    own = store_path(store)
    if own and os.path.realpath(path).startswith(os.path.realpath(own) + os.sep * os.path.isdir(own)):
        raise InvalidInput(f"{path} belongs to the session store, and cannot be attached.")
    try:
        with path.open("rb") as file:
            made = File.from_upload(file.read(_MAX_FILE_BYTES), name=path.name, encoding=encoding)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path.name} cannot be attached. {error.message}") from None
    if isinstance(made, File) and made.notice:
        warn(made.notice)
    return made


def by_kind(attached: Sequence[Attachment]) -> dict[str, Any]:
    """As the keyword arguments of `send`."""
    images = [one for one in attached if isinstance(one, Image)]
    return {"images": images, "files": [one for one in attached if isinstance(one, File)]}


def is_question(wait: Wait) -> bool:
    """Whether it is a call of `ask_user`, or an MCP server's question."""
    return wait.kind == "result" and wait.tool == "ask_user" and isinstance(wait.arguments.get("question"), str)


def is_for_the_user(wait: Wait) -> bool:
    """Any other wait is for a program, such as a webhook."""
    return wait.kind == "review" or is_question(wait)


def choices_of(question: Wait) -> dict[str, str]:
    """By their numbers."""
    choices = question.arguments.get("choices")
    return {str(number): str(x) for number, x in enumerate(choices, 1)} if isinstance(choices, list) else {}


def answer_to(question: Wait, text: str) -> str:
    """A number picks one of the choices, unless it is a choice itself."""
    text, choices = text.strip(), choices_of(question)
    return text if text in choices.values() else choices.get(text, text)


async def give_title(session: Session) -> None:
    """Name the session after its first prompt as that was stored, since hooks may have removed a secret from it."""
    history = await conversation.history(session)
    if first := next((x.text for x in history if (x.role, x.source) == ("user", "user") and x.text.strip()), None):
        with suppress(Refuse):  # A hook may object to the shortened text. The prompt is stored all the same.
            await conversation.update(session, title=one_line(" ".join(first[:1000].split()), _TITLE_CHARS))
