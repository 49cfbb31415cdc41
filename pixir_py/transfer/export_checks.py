"""Checks on an export that is being imported. It may have been edited, so a log's invariants may not hold."""

import math
import re
from collections.abc import Mapping

import attrs

from .._util import jsonio
from ..core import cron
from ..core import events as e
from ..core.files import File, Image
from ..core.fold import status_for_parent
from ..core.messages import Message
from ..core.state import State
from .logs import Log, is_awaited

_TOKEN = re.compile("[!-~]{1,120}")  # stores use log and worker ids as keys, and in file names
_MAX_DEPTH = 100
_FIRST_DATE, _LAST_DATE = -62_135_596_800, 253_402_387_200  # the years 1 and 9999


def check_value(value: object, name: str = "event") -> None:
    """`ValueError` if an event, or a part of one, holds a value that not every store can keep."""
    if isinstance(value, Image) and value.base64 and Image.from_bytes(value.data) != value:
        raise ValueError("an image does not match its id")
    if attrs.has(kind := type(value)):
        for field in attrs.fields(kind):
            check_value(getattr(value, field.name), field.name)
        _check_whole(value)
    elif isinstance(value, tuple):
        for item in value:
            check_value(item, name)
    elif isinstance(value, dict):
        jsonio.copy_plain(value)
    elif not _in_range(value, name):
        raise ValueError(f'its "{name}" cannot be {value!r:.40}')


def _check_whole(value: object) -> None:
    """The rules that `schedule`, `File` and the tools apply before such a value reaches a log."""
    match value:
        case e.TimerSet():
            cron.time_zone(value.tz)
            if value.cron is not None:
                cron.ticks_after(value.cron, value.tz, 0)
            if not (value.name.strip() and value.prompt.strip()) or value.options.given:
                raise ValueError("a timer needs a name, a prompt, and options that can be stored")
        case File() if value.base64:
            value._check()
        case e.Spawn() if not 0 < len(value.ancestors) <= _MAX_DEPTH:
            raise ValueError(f"a child must have from 1 to {_MAX_DEPTH} ancestors")
        case e.Delegated() if not value.children or (len(value.children) > 1 and not value.many):
            raise ValueError("a call must delegate to one child, or to a list of them")
        case e.Child() if not (value.id.strip() and value.prompt.strip()):
            raise ValueError("a child needs an id and a prompt")
        case e.ResultRequested() if value.schema is not None:
            _check_schema(value.schema)


def _check_schema(schema: dict[str, object]) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"the schema of its result is not valid ({error.message:.100})") from None


def _in_range(value: object, name: str) -> bool:
    if isinstance(value, str):
        return name not in ("log", "worker") or bool(_TOKEN.fullmatch(value))
    if isinstance(value, float):
        return _FIRST_DATE <= value <= _LAST_DATE if name in ("time", "updated", "due") else math.isfinite(value)
    return not isinstance(value, int) or name not in ("seq", "turn", "turns", "turn_seqs") or 0 <= value < 2**53


def check_state(state: State) -> None:
    """`ValueError` if the session could not run another turn, or resume its open one."""
    state.info()
    waiting = [queued.turn or 0 for queued in state.queue]
    if len(set(waiting)) < len(waiting) or not all(1 <= turn <= state.turns for turn in waiting):
        raise ValueError("its queued turns are misnumbered")
    used: set[str] = set()
    unanswered: set[str] = set()
    open_calls = [Message("tool", call_id=id) for id in state.turn.calls] if state.turn else []
    for number, message in enumerate([*state.messages, *open_calls], 1):
        ids = {call.id for call in message.tool_calls}
        if message.role == "tool":
            fits = message.call_id in unanswered
        else:
            said = message.text if message.role == "user" else message.text.strip()
            fits = not unanswered and bool(said or ids or message.images or message.files)
        if not fits or len(ids - used - {""}) < len(message.tool_calls) or (ids and message.role != "assistant"):
            raise ValueError(f"message {number} of its history is empty, or its calls and results do not pair up")
        if not all(isinstance(x, File) for x in message.files) or not all(isinstance(x, Image) for x in message.images):
            raise ValueError(f"message {number} of its history takes an image for a file, or a file for an image")
        used |= ids
        unanswered.discard(message.call_id if message.role == "tool" else "")
        unanswered |= ids
    if unanswered:
        raise ValueError("its history ends with a call that has no result")


def check_link(child: State, earlier: Mapping[str, Log], parent_id: str | None) -> None:
    """`ValueError` unless the session agrees with `parent_id`, the one before it in the file that lists it."""
    spawn = child.created.spawn
    if child.id in earlier:
        raise ValueError(f"session {child.id!r:.80} is in the file twice")
    if spawn is None or spawn.parent != parent_id:
        raise ValueError(f"session {child.id!r:.80} is no child of a session before it")
    parent = earlier[spawn.parent].state
    if spawn.ancestors[:-1] != (parent.created.spawn.ancestors if parent.created.spawn else ()):
        raise ValueError(f"session {child.id!r:.80} and its parent have different ancestors")
    if (known := parent.children.get(child.id)) and known.status != "ended":
        unheard = known.status != status_for_parent(child) and not child.unreported
        if unheard or known.seq > child.seq or known.call_id != spawn.call_id:
            raise ValueError(f"session {child.id!r:.80} does not stand as its parent's log says")


def check_children(parent: State, logs: Mapping[str, Log]) -> None:
    """`ValueError` if the session waits for a child, or for a wait of a descendant, that the file lacks."""

    def ancestors_of(id: str) -> tuple[str, ...]:
        return spawn.ancestors if id in logs and (spawn := logs[id].state.created.spawn) else ()

    for child in parent.children.values():
        if (is_awaited(child) or child.id in logs) and ancestors_of(child.id)[-1:] != (parent.id,):
            raise ValueError(f"the file lacks the child {child.id!r:.80}, which this session waits for")
    for owner in parent.wait_owners.values():
        if owner in logs and parent.id not in ancestors_of(owner):
            raise ValueError(f"session {owner!r:.80} is no descendant of this one, which lists a wait of it")
