"""What an AG-UI page is shown: its messages set right, and then one run as a stream of events."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ... import File, Image, InvalidInput, Transcript, Wait
from ...events import TurnEnded
from ..responses import Json, as_body, dumps
from .follower import Chunks, View, is_unchecked
from .intake import Upload
from .thread import Exchange, Origin, Thread, attachments_of, is_link, new_outline

_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "note": {"type": "string"},
        "editedArgs": {"type": "object", "description": "All the arguments, in place of the model's."},
    },
    "required": ["approved"],
}


class _Source(Struct):
    """Where an attachment's bytes are."""

    type: Literal["data", "url"]
    value: str


class _Attachment(Struct):
    """A part that is no text."""

    type: Literal["image", "document"]
    source: _Source
    metadata: Any = None


class AgentMessage(Struct, rename="camel", omit_defaults=True):
    """A message of AG-UI."""

    id: str
    role: Literal["developer", "system", "assistant", "user", "tool", "activity", "reasoning"]
    content: str | list[dict[str, Any]] | dict[str, Any] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    metadata: Any = None

    def _parts(self) -> list[Json]:
        content = self.content or ""
        return [{"type": "text", "text": content}] if isinstance(content, str) else as_body(content, list[Json])

    def text(self) -> str:
        return "\n\n".join(as_body(part.get("text"), str) for part in self._parts() if part.get("type") == "text")

    def uploads(self) -> list[Upload]:
        uploads = []
        for part in (as_body(x, _Attachment) for x in self._parts() if x.get("type") != "text"):
            url = part.source.value if part.source.type == "url" else f"data:;base64,{part.source.value}"
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            uploads.append(Upload(url, name if isinstance(name, str) else None))
        return uploads


def has_exchange(ids: Collection[str], exchange: Exchange) -> bool:
    """Whether a page with these messages has the prompt, and some of the answer that it has now."""
    return exchange.message_id in ids and any(entry.id in ids for entry in exchange.answer)


class AgentView(View):
    """One run. It keeps a copy of the page's messages, since only a snapshot of them all can take anything back."""

    def __init__(self, thread: Thread, run_id: str, given: list[AgentMessage], page_tools: Collection[str]) -> None:
        self._thread, self._page_tools = thread, page_tools
        self._outlines: dict[str, Json] = {}
        self._run = {"threadId": thread.session.id, "runId": run_id}
        self._all_given = [x for x in given if x.role != "activity"]
        self._given: dict[str, AgentMessage] = {}
        """The page's messages that are compared with the log."""
        self._untouched: list[AgentMessage] = []
        """The rest, which a snapshot repeats: the page's instructions, and what is older than the thread reaches."""
        self._result_ids = {x.tool_call_id: x.id for x in given if x.role == "tool"}
        """A page gives its own tool's result an id of its choice."""
        self._messages: dict[str, Json] = {}
        self._open: dict[str, str] = {}
        """The id of the open message, if there is one, with its events' prefix."""
        self._calls: set[str] = set()
        self._children: dict[str, Transcript.Child] = {}

    def open(self) -> Chunks:
        yield {"type": "RUN_STARTED", **self._run}

    def state(self, state: Json) -> Chunks:
        yield {"type": "STATE_SNAPSHOT", "snapshot": state}

    # What the page has already

    def _exchanges_to_compare(self) -> list[Exchange]:
        """Unless the whole thread was read, the page's messages are trusted up to the last exchange that it has."""
        exchanges, given, start = self._thread.exchanges(), self._all_given, 0
        places = {message.id: index for index, message in enumerate(given)}
        if not self._thread.is_whole:
            first = max((index for index, x in enumerate(exchanges) if has_exchange(places, x)), default=0)
            exchanges, start = exchanges[first:], places.get(exchanges[first].message_id or "", len(given))
        self._untouched = given[:start] + [x for x in given[start:] if x.role in ("system", "developer")]
        self._given = {x.id: x for x in given[start:] if x.role not in ("system", "developer")}
        return exchanges

    def begin(self, exchange: Exchange | None) -> Chunks:
        """Set the page's messages right up to the first part of the answer that it lacks, and stream the rest."""
        thread, exchanges = self._thread, self._exchanges_to_compare()
        answer = exchange.answer if exchange and exchanges and exchange.answer_id == exchanges[-1].answer_id else []
        entries = [entry for x in exchanges for entry in ([x.prompt] if x.prompt else []) + x.answer]
        for entry in entries[: len(entries) - len(answer)]:
            self._record(entry)
        kept = self._record_what_is_given(answer)
        ids = [id for id, message in self._messages.items() if _is_visible(message)]
        self._messages = {id: self._messages[id] for id in ids}
        # The client puts a result right after its call's message, so the order of results may differ from ours.
        in_order = [x.id for x in self._given.values() if x.role != "tool" and x.id in self._messages]
        wanted = [id for id in ids if self._messages[id]["role"] != "tool"]
        if in_order != wanted[: len(in_order)]:  # A snapshot adds and removes messages, but moves none.
            thoughts = [x for x in self._messages.values() if x["role"] == "reasoning"][:1]
            # The client keeps its reasoning unless a snapshot has some.
            yield {"type": "MESSAGES_SNAPSHOT", "messages": [x | {"id": "-", "content": ""} for x in thoughts]}
        if in_order != wanted or set(ids) != set(self._given) or not all(map(self._is_given, self._messages.values())):
            yield self._snapshot()
        yield from self.state(thread.transcript.state) if thread.transcript.state else ()
        for change in thread.changes_of(exchange) if exchange and answer else ():
            yield from () if change.entry.id in kept else self.change(change)

    def _record_what_is_given(self, answer: list[Transcript.Entry]) -> set[str]:
        """Record the start of the answer, as far as the page has it. Returns the entries that need no more events."""
        kept = set()
        for entry in answer:
            if isinstance(entry, Transcript.Call):
                calls = (self._given[entry.reply_id].tool_calls if entry.reply_id in self._given else None) or ()
                if any(x.get("id") == entry.id for x in calls):
                    self._record(entry, result=False)
                    result, given = self._result(entry), self._given.get(self._result_ids.get(entry.id, ""))
                    if result and self._is_given(result):
                        self._messages[result["id"]] = result
                        kept.add(entry.id)
                    elif given and given.content is not None and not entry.wait and not result:
                        self._messages[given.id] = msgspec.to_builtins(given)  # Ours follows when the turn goes on.
            elif all(self._is_given(x) for x in self._messages_of(entry) if x["content"]):
                self._record(entry)
                kept.add(entry.id)
            else:
                break
        return kept

    def _is_given(self, message: Json) -> bool:
        given = self._given.get(message["id"])
        if given is None or (message["role"] == "assistant" and "metadata" in message and not given.metadata):
            return False
        if (given.role, given.content or "") != (message["role"], message["content"]):
            return False
        given_calls = sorted(str(call.get("id")) for call in given.tool_calls or ())
        return "toolCalls" not in message or given_calls == sorted(call["id"] for call in message["toolCalls"])

    def _messages_of(self, entry: Transcript.Entry) -> list[Json]:
        if isinstance(entry, Transcript.Reply):
            thoughts = {"id": f"{entry.id}_reasoning", "role": "reasoning", "content": entry.reasoning}
            return [thoughts, {"id": entry.id, "role": "assistant", "content": entry.text, **_metadata_of(entry)}]
        if not isinstance(entry, Transcript.Prompt):
            return []
        id = Origin.of(entry).message_id
        message = {"id": id, "role": "user", "content": self._content(id, entry.text, attachments_of(entry))}
        return [message if entry.source == "user" else message | {"metadata": {"source": entry.source}}]

    def _result(self, call: Transcript.Call) -> Json | None:
        if call.result is None:
            return None
        id = self._result_ids.get(call.id, f"{call.id}_result")
        content = self._content(id, call.result.text, call.result.images)
        return {"id": id, "role": "tool", "toolCallId": call.id, "content": content}

    def _content(self, id: str, text: str, attachments: Sequence[Image | File]) -> object:
        with suppress(InvalidInput):  # The page can show its own copy of a picture without credentials.
            given = self._given.get(id)
            texts = (text, "") if attachments else (text,)  # A result that is only a picture is stored with a caption.
            if given and given.content and given.text() in texts and len(given.uploads()) == len(attachments):
                return given.content
        parts = [
            {"type": "document" if isinstance(x, File) else "image"}
            | {"source": {"type": "url", "value": self._thread.url_of(x), "mimeType": x.media_type}}
            | ({"metadata": {"filename": x.name}} if isinstance(x, File) else {})
            for x in attachments
        ]
        return [{"type": "text", "text": text}, *parts] if parts else text

    def _record(self, entry: Transcript.Entry, *, result: bool = True) -> None:
        self._messages |= {message["id"]: message for message in self._messages_of(entry)}
        if isinstance(entry, Transcript.Call) and not entry.parent:
            self._calls.add(entry.id)
            self._message(entry.reply_id or entry.id, "assistant").setdefault("toolCalls", []).append(_tool_call(entry))
            if result and (message := self._result(entry)):
                self._messages[message["id"]] = message

    def _message(self, id: str, role: str) -> Json:
        return self._messages.setdefault(id, {"id": id, "role": role, "content": ""})

    def _snapshot(self) -> Json:
        messages = [*msgspec.to_builtins(self._untouched), *self._messages.values()]
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    # What is new

    def change(self, change: Transcript.Change) -> Chunks:
        is_thought = change.field == "reasoning"
        id = f"{change.entry.id}_reasoning" if is_thought else change.entry.id
        match change.kind, change.entry:
            case "appended", Transcript.Reply():
                yield from self._append(id, "reasoning" if is_thought else "assistant", change.text)
            case "retracted", Transcript.Reply():
                yield from self._close()
                self._messages[id]["content"] = ""
                yield self._snapshot()
            case "finished", Transcript.Reply() as reply:
                yield from self._close()
                if metadata := _metadata_of(reply):
                    self._message(id, "assistant").update(metadata)
                    yield self._snapshot()
            case "removed", Transcript.Reply() if self._messages.pop(id, None):
                yield self._snapshot()
            case "appended", Transcript.Call():
                yield {"type": "CUSTOM", "name": "progress", "value": {"toolCallId": id, "text": change.text}}
            case "added" | "updated" | "finished", Transcript.Call(parent=str()) as step:
                for id, outline in new_outline(self._thread, step, self._outlines):
                    yield {"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": "steps", "content": outline}
            case "updated", Transcript.Call(result=result) if result and id not in self._calls:
                pass  # A background child has reported, whose call is older than the messages that were compared.
            case "added" | "updated" | "finished", Transcript.Call() as call if not is_unchecked(call):
                yield from self._show_call(call, finished=change.kind == "finished")
            case "added", Transcript.Prompt() as prompt if prompt.source != "user":  # A snapshot can say whose it is.
                yield from self._close()
                self._record(prompt)
                yield self._snapshot()
            case "added", Transcript.Prompt() as prompt:
                yield from self._append(Origin.of(prompt).message_id, "user", prompt.text)
                yield from self._close()
            case "added", Transcript.Notice(topic=topic, text=text):
                yield {"type": "CUSTOM", "name": "notice", "value": {"id": id, "topic": topic, "text": text}}

    def _append(self, id: str, role: str, text: str) -> Chunks:
        prefix = "REASONING_MESSAGE" if role == "reasoning" else "TEXT_MESSAGE"
        if id not in self._open:
            yield from self._close()
            yield from [{"type": "REASONING_START", "messageId": id}] if role == "reasoning" else []
            yield {"type": f"{prefix}_START", "messageId": id, "role": role}
            self._open[id] = prefix
        self._message(id, role)["content"] += text
        yield {"type": f"{prefix}_CONTENT", "messageId": id, "delta": text}

    def _close(self) -> Chunks:
        if self._open:
            id, prefix = self._open.popitem()
            yield {"type": f"{prefix}_END", "messageId": id}
            yield from [{"type": "REASONING_END", "messageId": id}] if prefix == "REASONING_MESSAGE" else []

    def _show_call(self, call: Transcript.Call, *, finished: bool) -> Chunks:
        """A call is announced once it has been checked, so that it has the arguments that a hook gave it."""
        if call.id not in self._calls:
            self._record(call, result=False)
            of_call, parent = {"toolCallId": call.id}, call.reply_id or call.id
            yield {"type": "TOOL_CALL_START", **of_call, "toolCallName": call.tool, "parentMessageId": parent}
            yield {"type": "TOOL_CALL_ARGS", **of_call, "delta": _tool_call(call)["function"]["arguments"]}
            yield {"type": "TOOL_CALL_END", **of_call}
        for child in call.children:
            shown, self._children[child.id] = self._children.get(child.id), child
            if not shown:
                named = {"subagentRunId": child.id, "name": child.agent, "description": child.prompt}
                yield {"type": "SUBAGENT_STARTED", **named, "parentToolCallId": call.id}
            if child.outcome and not (shown and shown.outcome):
                answer = {} if child.answer is None else {"result": child.answer}
                yield {"type": "SUBAGENT_FINISHED", "subagentRunId": child.id, **answer}
        if finished and (result := self._result(call)):
            self._messages[result["id"]] = result
            named = {"messageId": result["id"], "toolCallId": call.id, "content": result["content"], "role": "tool"}
            yield {"type": "TOOL_CALL_RESULT", **named}

    # Endings

    def pause(self) -> Chunks:
        waits = self._thread.transcript.waits
        for_page = [x for x in waits if x.kind == "result" and x.tool in self._page_tools and x.call_id in self._calls]
        if interrupts := [self._interrupt(wait) for wait in waits if wait not in for_page]:
            yield from self._finish({"type": "interrupt", "interrupts": interrupts})
        else:
            yield from self._finish({"type": "success", "pendingToolCallIds": [wait.call_id for wait in for_page]})

    def _interrupt(self, wait: Wait) -> Json:
        """The reason `tool_call` must name a call that the page has, and it has no step and no call of a descendant."""
        is_review, has_call = wait.kind == "review", wait.call_id in self._calls
        question = wait.arguments.get("question") if wait.tool == "ask_user" else None
        interrupt = {
            "id": wait.id,
            "reason": ("tool_call" if has_call else "confirmation") if is_review else "input_required",
            "message": wait.reason or (f"Allow {wait.tool}?" if is_review else str(question or "") or None),
            "toolCallId": wait.call_id if has_call else None,
            "subagentRunId": next((x.id for x in self._children.values() if not x.outcome and wait in x.waits), None),
            "responseSchema": _VERDICT_SCHEMA if is_review else wait.schema or {},
            "expiresAt": _timestamp(wait.expires),
            "metadata": {"tool": wait.tool, "arguments": wait.arguments, "allowed": self._thread.may_end(wait)},
        }
        return {key: value for key, value in interrupt.items() if value is not None}

    def end(self, ending: TurnEnded | None) -> Chunks:
        if ending and ending.error:
            return self.fail(ending.error.code, ending.error.message)
        return self._finish({"type": "cancelled" if ending and ending.status == "interrupted" else "success"})

    def _finish(self, outcome: Json) -> Chunks:
        yield from self._close()
        for child in (x for x in self._children.values() if not x.outcome):
            yield {"type": "SUBAGENT_FINISHED", "subagentRunId": child.id, "outcome": {"type": "suspended"}}
        if children := self._thread.background():
            yield {"type": "CUSTOM", "name": "background", "value": children}
        yield {"type": "RUN_FINISHED", **self._run, "outcome": outcome}

    def fail(self, code: str, message: str) -> Chunks:
        yield from self._close()
        yield {"type": "RUN_ERROR", "message": message, "code": code}


def _is_visible(message: Json) -> bool:
    """A tool's result counts even if it is empty, since it tells the page that the call has ended."""
    return bool(message.get("content") or message.get("toolCalls")) or message["role"] == "tool"


def _metadata_of(reply: Transcript.Reply) -> Json:
    """The calls that the vendor ran, and the pages that the reply cites. Only a web address is given as a `url`."""
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.hosted_calls]
    sources = [{"title": x.title, "url" if is_link(x) else "location": x.url} for x in reply.sources]
    return {"metadata": {"hostedCalls": calls, "sources": sources}} if calls or sources else {}


def _tool_call(call: Transcript.Call) -> Json:
    function = {"name": call.tool, "arguments": dumps(call.arguments or {})}
    return {"id": call.id, "type": "function", "function": function}


def _timestamp(seconds: float | None) -> str | None:
    with suppress(OverflowError, ValueError, OSError):  # An expiry beyond the calendar is as good as none.
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
    return None
