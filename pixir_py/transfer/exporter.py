"""Exporting a session as JSON Lines, OpenAI-style messages or Markdown."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Literal

from .._util import jsonio
from ..conversation.handle import Session, state_of, worker_of
from ..conversation.subscriptions import transcript
from ..core import openai_style, validate
from ..core.blobs import SHARED, stored_ids
from ..core.errors import InvalidOption, SessionBusy
from ..core.messages import Message
from ..core.records import SessionInfo
from ..core.state import State
from ..core.transcript import Transcript
from ..runtime.log_reader import read_range
from ..runtime.stored_texts import read_stored
from ..stores.protocol import Connection
from .logs import EXPORT_VERSION, Log, is_awaited

_SOURCES = {"app": "Notice from the app", "timer": "Notice from a timer", "agent": "Message from an agent"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


async def export_session(
    session: Session, format: Literal["jsonl", "openai", "markdown"] = "jsonl", *, instructions: bool = True
) -> str:
    """`"jsonl"` is the whole log and its descendants' logs. The others are the messages, summary and `instructions`."""
    validate.one_of(format, "format", ("jsonl", "openai", "markdown"))
    state = await state_of(session)
    told = state.created.instructions if instructions else ""
    if format == "jsonl":
        if not instructions:
            raise InvalidOption('The whole log has the instructions. Export "openai" or "markdown" to leave them out.')
        logs = await _read_tree(worker_of(session.runtime).store, state.stored_info())
        text = b"\n".join(line for log in logs for line in _lines(log, len(logs) - 1 if log is logs[0] else 0)).decode()
    elif format == "openai":
        system = [{"role": "system", "content": text} for text in (told, _summary(state)) if text]
        messages = map(openai_style.to_dict, _shown_messages(await transcript(session)))
        text = json.dumps([*system, *messages], ensure_ascii=False, indent=2)
    else:
        text = _markdown(state, told, await transcript(session)).replace("\r\n", "\n")
    # Escape control characters. In JSON they occur only inside strings, so the value does not change.
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


async def _read_tree(store: Connection, info: SessionInfo) -> list[Log]:
    """A session's log, then its descendants'. A child is read after its parent, so it is never behind its reports."""
    stored = await read_range(store, info, info.first - 1, info.seq)
    logs = [log := Log.of(stored, await read_stored(store, info, stored_ids(event for event, _ in stored)))]
    for child_id in dict.fromkeys(log.state.child_ids):
        if (page := await store.read(child_id, 0, 0)) and page.info.spawned_by == info.id:
            logs += await _read_tree(store, page.info)
        elif (known := log.state.children.get(child_id)) and is_awaited(known):
            raise SessionBusy(f"Session {info.id!r} waits for its child {child_id!r}, which is gone. Interrupt it.")
    return logs


def _lines(log: Log, descendants: int) -> Iterator[bytes]:
    header = {"pixir_export": EXPORT_VERSION, "id": log.state.id, "first": log.state.first, "last": log.state.seq}
    blobs = {id: b64encode(content).decode() for id, content in log.blobs.items()}
    # A log is whole without its shared blobs, so at the file's end their loss would pass unnoticed.
    more = {"descendants": descendants, "shared": {id: blobs.pop(id) for id in list(blobs) if id.startswith(SHARED)}}
    yield jsonio.dumps(header | {name: value for name, value in more.items() if value})
    yield from log.records
    yield from (jsonio.dumps({"pixir_blob": id, "base64": content}) for id, content in blobs.items())


# The exports for reading


def _shown_messages(shown: Transcript) -> list[Message]:
    """The messages that a page shows. Unlike the history, they include those that compaction replaced."""
    messages = []
    for entry in shown.entries:
        if isinstance(entry, shown.Prompt):
            messages.append(Message("user", entry.text, images=entry.images, files=entry.files, source=entry.source))
        elif isinstance(entry, shown.Reply) and (entry.text.strip() or entry.tool_calls):
            messages.append(Message("assistant", entry.text, tool_calls=entry.tool_calls))
        elif isinstance(entry, shown.Call) and not entry.parent and (result := entry.result):
            messages.append(
                Message("tool", result.text, call_id=entry.id, is_error=result.is_error, images=result.images)
            )
    return messages


def _summary(state: State) -> str:
    return state.summary and f"Summary of the earlier conversation:\n{state.summary}"


def _markdown(state: State, instructions: str | None, shown: Transcript) -> str:
    blocks = [f"# {_inert(' '.join((state.created.title or state.id).split()))}"]
    for heading, text in ("Instructions", instructions), ("Summary", state.summary):
        blocks += [f"## {heading}", _quoted(text)] if text else []
    for message in _shown_messages(shown):
        if message.role == "tool":
            blocks += [f"## Tool {'error' if message.is_error else 'result'}", _fenced(message.text)]
        else:
            heading = _SOURCES.get(message.source) or message.role.title()
            blocks += [f"## {heading}", *([_quoted(message.text)] if message.text else [])]
            blocks += [
                _fenced("\n".join([f"{call.name} {call.arguments}", *_steps(shown, call.id)]))
                for call in message.tool_calls
            ]
        blocks += [f"(an {image.media_type})" for image in message.images]
        for file in message.files:
            blocks += [f"(a file, {file.media_type})", _fenced(f"{file.name}\n\n{file.text or ''}".rstrip())]
    return "\n\n".join(blocks)


def _steps(shown: Transcript, call_id: str, indent: str = "  ") -> Iterator[str]:
    for step in shown.steps(call_id):
        outcome = step.status if step.result is None else f"{'✗' if step.result.is_error else '→'} {step.result.text}"
        line = f"{step.tool} {json.dumps(step.arguments, ensure_ascii=False)} {outcome}"
        yield indent + line.replace("\n", f"\n{indent}  | ")
        yield from _steps(shown, step.id, f"{indent}  ")


def _inert(text: str) -> str:
    """Escape HTML and images, so that a Markdown viewer runs and fetches nothing."""
    return re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("![", "!&#91;")


def _quoted(text: str) -> str:
    """The text as a block quote, in which it cannot forge a message's heading or leave a code block open."""
    lines, fence = [], ""
    for line in re.split("\r\n|\r|\n", text):
        # Code is left unescaped, but only between fences that every Markdown renderer recognizes.
        if fence and line.strip().startswith(fence) and not line.strip().strip("`"):
            lines.append(line := fence)
            fence = ""
        elif not fence and (opening := re.fullmatch(r"(`{3,})[\w+#.-]*", line)) and "~~~" not in text:
            lines.append(line)
            fence = opening[1]
        else:
            lines.append(line if fence else _inert(line).replace("```", "\\`\\`\\`"))
    return "\n".join(f"> {line}".rstrip() for line in lines)


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
