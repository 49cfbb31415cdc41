"""What the editor is shown of a session: a transcript's changes as `session/update` notifications."""

import json
import os
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from attrs import define

from ... import Event, FileChange, Image, Session, Transcript, Wait, conversation
from ..terminal import MAIN_ARGUMENTS, one_line
from .jsonrpc import Json, Peer

_CHUNKS = {"text": "agent_message_chunk", "reasoning": "agent_thought_chunk"}
_SEVERITIES = {"error": "error", "trouble": "warning", "retry": "warning"}
_RETRACTED = "That was cut short, and is not part of the answer."


@define
class Editor:
    """The other end of the connection, and what it has said that it can show."""

    peer: Peer
    forms: bool = False
    notices: bool = False


class View:
    """Sends the editor a tree's changes: the root's whole transcript, and its descendants' calls.

    It remembers what the editor has been told, so that each update holds only what is new.
    """

    def __init__(self, editor: Editor, session: Session, transcript: Transcript, workspace: str) -> None:
        self.editor, self.session, self.transcript, self._workspace = editor, session, transcript, workspace
        self._open_calls: dict[str, Json] = {}
        self._finished_calls: set[str] = set()
        self._retractions: dict[str, int] = {}
        self._file_changes: dict[str, FileChange] = {}
        """The whole file before and after an open call, by the call's id."""

    async def send(self, updates: Iterable[Json]) -> None:
        for update in list(updates):
            await self.editor.peer.notify("session/update", {"sessionId": self.session.id, "update": update})

    async def load(self, *, replay: bool) -> None:
        """Send the transcript so far. Without `replay` the editor is told only of the calls that are still open."""
        open_ids = {call.id for call in self.transcript.open_calls}
        for change in self.transcript.changes():
            if replay or change.entry.id in open_ids:
                await self.send(self._updates_for(change, live=False))

    async def show(
        self, event: Event, changes: list[Transcript.Change], *, own_requests: Container[object], prompting: bool
    ) -> None:
        """The editor has its own prompts already. While it is `prompting`, the answer says how the turn ended."""
        is_root = event.session_id == self.session.id
        for change in changes:
            match change.entry:
                case Transcript.Call(tool="write", status="done") as call:
                    await self._find_replaced_text(call)
                case Transcript.Prompt(request_id=request_id) if request_id in own_requests:
                    continue
                case Transcript.Notice(topic="error" | "interrupted") if prompting:
                    continue
            if is_root or isinstance(change.entry, Transcript.Call):
                await self.send(self._updates_for(change, live=True))
        if is_root and event.type == "turn_ended" and not (self.transcript.open_calls or self.transcript.background):
            await self.send(self._abandon_calls())
        elif is_root and event.type == "session_updated" and event.title is not None:
            await self.send([{"sessionUpdate": "session_info_update", "title": event.title}])

    async def announce(self, wait: Wait) -> Json:
        """Show the call that is under review, with the change that it would make, and return its fields."""
        if change := await conversation.preview(self.session, wait):
            self._file_changes[wait.call_id] = change
        call = Transcript.Call(
            id=wait.call_id, turn=wait.turn, tool=wait.tool, arguments=wait.arguments, status="waiting", wait=wait
        )
        fields = self._fields(call)
        await self.send(self._update_of(call))
        return {"toolCallId": call.id, **fields}

    async def _find_replaced_text(self, call: Transcript.Call) -> None:
        """A `write` that nobody reviewed had no preview, and its arguments lack the file's old text."""
        note = call.result.file if call.result else None
        if note and note.patch and note.patch.before and call.id not in self._file_changes:
            for change in await conversation.file_changes(self.session):
                if change.path == note.path and not change.conflict:
                    self._file_changes[call.id] = change

    def _updates_for(self, change: Transcript.Change, *, live: bool) -> Iterator[Json]:
        """The protocol can remove nothing, so an entry that an edit has replaced stays until the next load."""
        match change.kind, change.entry:
            case "added", Transcript.Prompt() as prompt:
                yield from _prompt(prompt)
            case "appended", Transcript.Reply(id=id):
                attempt = self._retractions.get(id)
                yield chunk(_CHUNKS[str(change.field)], text_block(change.text), f"{id}_{attempt}" if attempt else id)
            case "retracted", Transcript.Reply(id=id):
                self._retractions[id] = self._retractions.get(id, 0) + 1
                yield aside(_RETRACTED, _CHUNKS[str(change.field)])
            case "finished", Transcript.Reply() as reply:
                yield from _hosted(reply)
            case "added", Transcript.Notice() as notice:
                yield self._notice(notice, live)
            case kind, Transcript.Call(parent=str()) as step if kind != "removed":
                # Calls cannot be nested, so steps are lines in their workflow's. One that waits is a call too.
                if outline := self.transcript.outline(step):
                    yield from self._update_of(outline.call)
                if step.wait or step.id in self._open_calls:
                    yield from self._update_of(step)
            case kind, Transcript.Call() as call if kind != "removed":
                yield from self._update_of(call)

    def _update_of(self, call: Transcript.Call) -> Iterator[Json]:
        if call.id in self._finished_calls:
            return
        known, fields = self._open_calls.get(call.id), self._fields(call)
        self._open_calls[call.id] = fields
        if call.result:
            self._finished_calls.add(call.id)
            self._file_changes.pop(call.id, None)
            del self._open_calls[call.id]
        if known is None:
            yield {"sessionUpdate": "tool_call", "toolCallId": call.id, **fields}
        elif changed := {name: value for name, value in fields.items() if value != known[name]}:
            yield {"sessionUpdate": "tool_call_update", "toolCallId": call.id, **changed}

    def _fields(self, call: Transcript.Call) -> Json:
        """All that `tool_call` has."""
        arguments = call.arguments or {}
        path = arguments.get("path") if call.tool in _KINDS else None
        path = os.path.normpath(os.path.join(self._workspace, path)) if isinstance(path, str) else None
        line = arguments.get("start")
        location = {"path": path} | ({"line": line} if type(line) is int and 0 < line < 2**31 else {})
        deferred = call.wait is not None and call.wait.kind == "result"
        edited = call.decision is not None and call.decision.edited_arguments is not None
        change = None if edited else self._file_changes.get(call.id)
        diff = _diff(call, path, change) if path and call.status not in ("failed", "denied") else None
        outline = self.transcript.outline(call)
        steps = [_steps(outline)] if outline and outline.call.id == call.id else []
        blocks = [*_request_details(call, has_diff=diff is not None), *steps, *_output(call)]
        return {
            "title": _title(call.tool, arguments),
            "kind": _KINDS.get(call.tool, "other"),
            "status": "in_progress" if deferred else _STATUSES.get(call.status, "pending"),
            "locations": [location] if path else [],
            "content": [*([diff] if diff else []), *({"type": "content", "content": one} for one in blocks)],
            "rawInput": arguments,
        }

    def _abandon_calls(self) -> Iterator[Json]:
        """When a turn ends, its children's last events may never come."""
        for id in self._open_calls:
            yield {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "failed"}
        self._finished_calls.update(self._open_calls)
        self._open_calls, self._file_changes, self._retractions = {}, {}, {}

    def _notice(self, notice: Transcript.Notice, live: bool) -> Json:
        if self.editor.notices and live and "\n" not in notice.text:
            return {"sessionUpdate": "notice", "severity": _SEVERITIES.get(notice.topic, "info"), "title": notice.text}
        # A retry comes in the middle of a message, which must stay whole.
        return aside(notice.text, _CHUNKS["reasoning" if notice.topic == "retry" else "text"])


def chunk(kind: str, content: Json, message_id: str | None = None) -> Json:
    return {"sessionUpdate": kind, "content": content} | ({"messageId": message_id} if message_id else {})


def aside(text: str, kind: str = "agent_message_chunk") -> Json:
    """A paragraph of our own among the model's."""
    lines = "  \n".join(f"*{escaped(line.strip())}*" for line in text.split("\n") if line.strip())
    return chunk(kind, text_block(f"\n\n{lines}\n\n"))


def _prompt(prompt: Transcript.Prompt) -> Iterator[Json]:
    text = prompt.text if prompt.source == "user" else f"[{prompt.source}] {prompt.text}"
    blocks = ([text_block(text)] if text else []) + _image_blocks(prompt.images)
    blocks += [{"type": "resource_link", "name": x.name, "uri": f"attachment:{quote(x.name)}"} for x in prompt.files]
    return (chunk("user_message_chunk", block, prompt.id) for block in blocks)


def _hosted(reply: Transcript.Reply) -> Iterator[Json]:
    """The calls that the vendor ran, and the pages that the reply cites. An address is shown, and is no link."""
    for number, call in enumerate(reply.hosted_calls, 1):
        title = f"{escaped(call.name)} {code_span(call.arguments[:_TITLE_CHARS])}"
        fields = {"title": title, "kind": "search" if "search" in call.name else "other", "status": "completed"}
        yield {"sessionUpdate": "tool_call", "toolCallId": f"{reply.id}_hosted_{number}", **fields}
    if sources := "".join(f"\n- {code_span(f'{x.url} {x.title}'.strip())}" for x in reply.sources):
        yield chunk("agent_message_chunk", text_block(f"\n\nSources:{sources}\n\n"))


# A tool call as an editor shows it: its title, kind, location, diff and output.

_KINDS = {
    "read": "read",
    "skill": "read",
    "ls": "search",
    "glob": "search",
    "grep": "search",
    "write": "edit",
    "edit": "edit",
    "bash": "execute",
    "bash_output": "execute",
    "bash_stop": "execute",
}
_STATUSES = {"running": "in_progress", "done": "completed", "failed": "failed", "denied": "failed"}
_TITLE_CHARS = 120


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _image_blocks(images: Iterable[Image]) -> list[Json]:
    return [{"type": "image", "data": image.base64, "mimeType": image.media_type} for image in images if image.base64]


def _title(tool: str, arguments: dict[str, Any]) -> str:
    subject = next((value for name in MAIN_ARGUMENTS if isinstance(value := arguments.get(name), str)), "")
    subject = subject if len(subject) <= _TITLE_CHARS else subject[:_TITLE_CHARS] + "…"
    title = f"{escaped(tool)} {code_span(subject)}" if subject.strip() else escaped(tool)
    return f"Outside the sandbox: {title}" if tool == "bash" and arguments.get("outside_sandbox") else title


def _diff(call: Transcript.Call, path: str, change: FileChange | None) -> Json | None:
    note = call.result.file if call.result else None
    match call.tool, call.arguments:
        case _ if change:
            old, new = change.old, change.new
        case "edit", {"old": str(old), "new": str(new)}:
            pass
        case "write", {"content": str(new)} if note and note.patch and note.patch.before is None:
            old = None
        case _:
            return None
    return {"type": "diff", "path": path, "oldText": old, "newText": new}


def _request_details(call: Transcript.Call, *, has_diff: bool) -> list[Json]:
    """A title may be cut short, so a call that waits for approval shows its arguments whole."""
    if call.wait is None or call.wait.kind != "review":
        return []
    texts = [escaped(call.wait.reason)] if call.wait.reason else []
    if not has_diff:
        match call.tool, call.arguments:
            case "bash", {"command": str(whole), **rest}:
                texts += [code_span(json.dumps(rest))] if rest else []
            case _:
                whole = json.dumps(call.arguments, ensure_ascii=False, indent=2)
        texts.append(code_block("\n".join(map(one_line, whole.split("\n")))))
    return [text_block(text) for text in texts]


def _steps(outline: Transcript.Outline) -> Json:
    earlier = outline.count - len(outline.latest)
    lines = [f"- {earlier:,} earlier"] if earlier else []
    lines += [f"- {_title(step.tool, step.arguments or {})}: {step.status}" for step in outline.latest]
    return text_block("\n".join(["Steps:", *lines]))


def _output(call: Transcript.Call) -> list[Json]:
    """An update replaces the content, so this is all the output so far."""
    if call.result:
        text, images = call.result.text, call.result.images
    else:
        text, images = call.progress or "\n".join(f"{x.agent}: {x.status}" for x in call.children), ()
    return ([text_block(code_block(text))] if text.strip() else []) + _image_blocks(images)


# Editors draw all text as Markdown. These functions keep a tool's or a server's text from being read so.


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code_block(text: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}\n{text.rstrip()}\n{fence}"


def code_span(text: str) -> str:
    text = one_line(text)
    ticks, gap = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{gap}{text}{gap}{ticks}"


def escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&~|]|(?<!\w)_|_(?!\w)", r"\\\g<0>", one_line(text))
