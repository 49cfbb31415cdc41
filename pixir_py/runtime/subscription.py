"""A subscription to one session: a cursor over its log and its draft, never a queue."""

import time
from collections import deque

import trio
from msgspec.structs import replace

from .._util.copies import detached
from ..core.errors import SessionNotFound
from ..core.events import AssistantMessage, DraftReset, DurableEvent, Event, ReasoningDelta, TextDelta, ToolCallDelta
from ..stores.protocol import Connection
from .bus import Topic, ends_draft
from .log_reader import decode_page, read_page

_BURST = 256


class Subscription:
    """An async iterator of one session's events.

    It ends when the session is deleted or the runtime closes. Cancelling a read loses no event.
    """

    def __init__(self, topic: Topic, store: Connection, after: int) -> None:
        self._topic, self._store = topic, store
        self._cursor = after
        self._ready: deque[Event] = deque()
        self._notice: Event | None = None
        self._progress = 0
        # What the reader has seen of the draft: its generation, its lists, and how many deltas of each list.
        self._generation: int | None = None
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._calls: list[ToolCallDelta] = []
        self._text_count = self._thought_count = self._call_count = self._turn = 0

    def __aiter__(self) -> "Subscription":
        return self

    async def __anext__(self) -> Event:
        if self._ready or self._advance():
            await trio.lowlevel.checkpoint()
        while (event := self.poll()) is None:
            if not await self.more():
                raise StopAsyncIteration
        return event

    def poll(self) -> Event | None:
        """The next event, or `None` if there is none without waiting."""
        return self._ready.popleft() if self._ready or self._advance() else None

    def poll_all(self) -> list[Event]:
        """The events that are ready without waiting. There may be none."""
        if not self._ready:
            self._advance()
        ready = list(self._ready)
        self._ready.clear()
        return ready

    async def more(self) -> bool:
        """Wait until `poll` is worth calling again. `False` if nothing more will come."""
        topic = self._topic
        if topic.error:
            raise topic.error
        if self._cursor < topic.seq and topic.log:
            if topic.closed:
                return False
            try:
                page = await read_page(self._store, topic.session_id, topic.log, self._cursor, topic.seq)
                events = await decode_page(self._store, page, self._cursor)
            except SessionNotFound:
                return False
            for event in events:
                self._take(event)
        elif topic.closed:
            return False
        else:
            await topic.readers.park()
            self._advance(keeping_up=True)
        return True

    @property
    def exhausted(self) -> bool:
        """Whether every event so far has been read, and more may come."""
        return not (self._ready or self._advance() or self._topic.closed) and self._cursor >= self._topic.seq

    def _advance(self, *, keeping_up: bool = False) -> bool:
        """Queue the next events that the topic holds, and say whether any is ready."""
        topic = self._topic
        if topic.progress and topic.progress[-1][0] > self._progress:
            for number, after, event in topic.progress:
                if number > self._progress and after <= self._cursor:
                    self._progress = number
                    self._ready += [event] if after == self._cursor else []
        if behind := topic.seq - self._cursor:
            if behind <= len(topic.recent):
                self._take(topic.recent[-behind])
        elif topic.notice is not self._notice and topic.notice:
            self._ready.append(topic.notice)
            self._notice = topic.notice
        elif draft := topic.draft:
            if draft.generation != self._generation:  # a new draft, or a reset
                self._drop_draft()
                self._generation, self._turn = draft.generation, draft.turn
                self._texts, self._thoughts, self._calls = draft.texts, draft.thoughts, draft.calls
            if len(draft.thoughts) > self._thought_count:
                self._pass_on(ReasoningDelta, draft.thoughts[self._thought_count :], keeping_up)
                self._thought_count = len(draft.thoughts)
            if len(draft.texts) > self._text_count:
                self._pass_on(TextDelta, draft.texts[self._text_count :], keeping_up)
                self._text_count = len(draft.texts)
            if len(draft.calls) > self._call_count:
                deltas, self._call_count = draft.calls[self._call_count :], len(draft.calls)
                self._ready += deltas if keeping_up and len(deltas) <= _BURST else _joined(deltas)
        return bool(self._ready)

    def _pass_on(self, kind: type[TextDelta | ReasoningDelta], parts: list[str], keeping_up: bool = False) -> None:
        """A subscriber that was waiting gets each delta as it came. One that fell behind gets them joined."""
        id, turn, now = self._topic.session_id, self._turn, time.time()
        texts = parts if keeping_up and len(parts) <= _BURST else ["".join(parts)]
        self._ready += [kind(session_id=id, turn=turn, time=now, text=text) for text in texts]

    def _take(self, event: DurableEvent) -> None:
        if isinstance(event, AssistantMessage):
            self._finish_draft(event)
        elif ends_draft(event, self._turn):
            self._drop_draft()
        self._ready.append(detached(event))
        self._cursor += 1

    def _finish_draft(self, message: AssistantMessage) -> None:
        """Pass on what is missing, so that the deltas add up to the message."""
        text, thought = "".join(self._texts[: self._text_count]), "".join(self._thoughts[: self._thought_count])
        if not (message.text.startswith(text) and message.reasoning.startswith(thought)):
            self._drop_draft()
            text = thought = ""
        self._turn, self._text_count, self._thought_count = message.turn or 0, 0, 0
        if len(message.reasoning) > len(thought):
            self._pass_on(ReasoningDelta, [message.reasoning[len(thought) :]])
        if len(message.text) > len(text):
            self._pass_on(TextDelta, [message.text[len(text) :]])
        for seen in _joined(self._calls[: self._call_count]):
            whole = message.tool_calls[seen.index].arguments if 0 <= seen.index < len(message.tool_calls) else ""
            if whole.startswith(seen.text) and whole != seen.text:
                self._ready.append(replace(seen, text=whole[len(seen.text) :]))
        self._call_count = 0

    def _drop_draft(self) -> None:
        if self._text_count or self._thought_count or self._call_count:
            self._ready.append(DraftReset(session_id=self._topic.session_id, turn=self._turn, time=time.time()))
        self._text_count = self._thought_count = self._call_count = 0


def _joined(deltas: list[ToolCallDelta]) -> list[ToolCallDelta]:
    """One delta for each call."""
    by_call: dict[int, list[ToolCallDelta]] = {}
    for delta in deltas:
        by_call.setdefault(delta.index, []).append(delta)
    return [replace(parts[-1], text="".join(part.text for part in parts)) for parts in by_call.values()]
