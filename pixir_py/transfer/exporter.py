"""Exporting a session as JSON Lines, OpenAI-style messages or Markdown."""

import json
import re
from typing import Literal

from .._util import jsonio
from ..conversation.handle import Session, state_of
from ..core import openai_style, validate
from ..core.state import State
from ..runtime.log_reader import read_range
from .logs import read_descendants

EXPORT_VERSION = 1

_SOURCES = {"app": "Notice from the app", "timer": "Notice from a timer"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


async def export_session(session: Session, format: Literal["jsonl", "openai", "markdown"] = "jsonl") -> str:
    """`"jsonl"` is the whole log and its descendants' logs. The others are the history, instructions and summary."""
    validate.one_of(format, "format", ("jsonl", "openai", "markdown"))
    state = await state_of(session)
    if format == "jsonl":
        store = session.runtime._worker.store
        entries = await read_range(store, state.info(), state.first - 1, state.seq)
        descendants = await read_descendants(store, state)
        lines = [_header(state, len(descendants)), *(record for _, record in entries)]
        lines += [line for log in descendants for line in (_header(log.state, 0), *log.records)]
        text = b"\n".join(lines).decode()
    elif format == "openai":
        system = [{"role": "system", "content": text} for text in (state.created.instructions, _summary(state)) if text]
        text = json.dumps(system + [openai_style.to_dict(m) for m in state.history()], ensure_ascii=False, indent=2)
    else:
        text = _markdown(state).replace("\r\n", "\n")
    # Escape control characters. In JSON they occur only inside strings, so the value does not change.
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def _header(state: State, descendants: int) -> bytes:
    header = {"pixir_export": EXPORT_VERSION, "id": state.id, "first": state.first, "last": state.seq}
    return jsonio.dumps(header | {"descendants": descendants} if descendants else header)


def _summary(state: State) -> str:
    return state.summary and f"Summary of the earlier conversation:\n{state.summary}"


def _markdown(state: State) -> str:
    blocks = [f"# {_inert(' '.join((state.created.title or state.id).split()))}"]
    for heading, text in ("Instructions", state.created.instructions), ("Summary", state.summary):
        blocks += [f"## {heading}", _quoted(text)] if text else []
    for message in state.history():
        if message.role == "tool":
            blocks += [f"## Tool {'error' if message.is_error else 'result'}", _fenced(message.text)]
        else:
            heading = _SOURCES.get(message.source) or message.role.title()
            blocks += [f"## {heading}", *([_quoted(message.text)] if message.text else [])]
            blocks += [_fenced(f"{call.name} {call.arguments}") for call in message.tool_calls]
        blocks += [f"(an {image.media_type})" for image in message.images]
        for file in message.files:
            blocks += [f"(a file, {file.media_type})", _fenced(f"{file.name}\n\n{file.text or ''}".rstrip())]
    return "\n\n".join(blocks)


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
