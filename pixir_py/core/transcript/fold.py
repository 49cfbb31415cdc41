"""`Transcript`, and the two parts of its state: the reply that is streaming, and how the session stands."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias

from attrs import Factory, define, evolve
from msgspec.structs import replace

from ..._util.copies import detached
from .. import events as e
from ..messages import NO_USAGE, Finish, Message, ToolCall, TurnError, Usage
from ..records import SessionStatus, Wait
from ..state import State
from . import entries as types
from .entries import (
    Call,
    Change,
    Child,
    Entry,
    Field,
    Kind,
    Outline,
    Prompt,
    Reply,
    call_after,
    child_after,
    new_call,
    new_child,
    notice_of,
)

_FIELDS: tuple[Field, ...] = ("reasoning", "text")
_OUTLINED_STEPS = 10
_SHORT_SLEEP = 60


class Draft:
    """The reply that is streaming. It turns deltas into changes for a view that may be unable to take text back.

    A retry, a takeover and a new subscription each stream the reply from its start. The view keeps what it has
    for as long as the new text agrees, so text is retracted only once it is known to be wrong.
    """

    def __init__(self, id: str, turn: int | None) -> None:
        self.reply = Reply(id=id, turn=turn)
        self.shown = self.reply
        """The text and reasoning that the view has."""

    def restart(self) -> None:
        self.reply = Reply(id=self.reply.id, turn=self.reply.turn)

    def extend(self, delta: e.TextDelta | e.ReasoningDelta | e.ToolCallDelta) -> Iterator[Change]:
        reply = self.reply
        if isinstance(delta, e.TextDelta):
            self.reply = evolve(reply, text=reply.text + delta.text)
            yield from self._show("text", agreed=len(reply.text))
        elif isinstance(delta, e.ReasoningDelta):
            self.reply = evolve(reply, reasoning=reply.reasoning + delta.text)
            yield from self._show("reasoning", agreed=len(reply.reasoning))
        else:
            calls = dict(enumerate(reply.tool_calls))
            so_far = calls[delta.index].arguments if delta.index in calls else ""
            calls[delta.index] = ToolCall(delta.tool, so_far + delta.text)
            self.reply = evolve(reply, tool_calls=tuple(calls.get(i, ToolCall("", "")) for i in range(max(calls) + 1)))
            yield Change("updated", self.reply)

    def finish(self, stored: Reply) -> Iterator[Change]:
        self.reply = stored
        for field in _FIELDS:
            yield from self._show(field, whole=True)
        yield Change("finished", stored)

    def drop(self) -> Iterator[Change]:
        self.restart()
        for field in _FIELDS:
            yield from self._show(field, whole=True)
        yield Change("removed", self.reply)

    def _show(self, field: Field, *, agreed: int = 0, whole: bool = False) -> Iterator[Change]:
        """Bring the view's `field` up to date. Its first `agreed` characters are known to be right."""
        now, shown = getattr(self.reply, field), getattr(self.shown, field)
        if not whole and shown.startswith(now[agreed:], agreed):
            return
        if not now.startswith(shown[agreed:], agreed):
            yield Change("retracted", self.reply, field, shown)
            shown = ""
        self.shown = evolve(self.shown, **{field: now})
        if rest := now[len(shown) :]:
            yield Change("appended", self.reply, field, rest)


def streamed(reply: Reply) -> Iterator[Change]:
    """The changes that show a reply to a view which has none of it."""
    yield Change("added", Reply(id=reply.id, turn=reply.turn, by_model=reply.by_model))
    yield from (Change("appended", reply, field, text) for field in _FIELDS if (text := getattr(reply, field)))
    if reply.finish:
        yield Change("finished", reply)


_PromptEvent = e.TurnStarted | e.TurnQueued | e.TurnSteered
_ENDS_DRAFT = ("assistant_message", "draft_reset", "request_failed", "request_overflowed", "turn_claimed", "turn_ended")
_STATUS_AFTER: dict[e.Ending | None, SessionStatus] = {
    None: "new",
    "done": "finished",
    "interrupted": "finished",
    "error": "error",
}


@define
class Standing:
    """How a session stands, apart from its entries. `Transcript`'s properties describe the fields."""

    status: SessionStatus = "new"
    turn: int | None = None
    pause: e.TurnPaused | None = None
    queue: list[Prompt] = Factory(list)
    endings: dict[int | None, e.TurnEnded] = Factory(dict)
    state: dict[str, Any] = Factory(dict)
    usage: Usage = NO_USAGE
    background: dict[str, Child] = Factory(dict)
    """Kept apart from their calls, which an edit or a partial load may leave out."""
    awaited: dict[str, tuple[str, ...]] = Factory(dict)
    """By its id: the background children for which a call has waited."""
    messages_held: bool = False
    soon: float = 0
    """A sleep is short if it ends by then: a minute after a turn last started or paused, or a child reported."""

    def is_queued(self, turn: int | None) -> bool:
        """Whether this turn has yet to start."""
        return turn != self.turn and (self.turn is not None or any(prompt.turn == turn for prompt in self.queue))

    def apply(self, event: e.Event, prompt_of: Callable[[_PromptEvent], Prompt]) -> None:
        self.usage += getattr(event, "usage", NO_USAGE)
        if isinstance(event, e.TurnStarted | e.TurnPaused | e.ChildReported):
            self.soon = event.time + _SHORT_SLEEP
        match event:
            case e.TurnQueued() | e.TurnSteered():
                self.queue.insert(0 if getattr(event, "first", False) else len(self.queue), prompt_of(event))
            case e.MessageReceived():
                self.queue.append(_message(event))
                self.messages_held = False
            case e.MessagesHeld():
                self.messages_held = True
            case e.Delegated(background=True):
                self.background |= {child.id: new_child(child, event) for child in event.children}
            case e.ChildReported() | e.ChildStopped() if event.child in self.background:
                self.background[event.child] = child_after(self.background[event.child], event)
                if self.background[event.child].outcome:
                    del self.background[event.child]
            case e.ChildrenAwaited():
                self.awaited[event.call_id] = event.children
            case e.TurnStarted() | e.TurnClaimed():
                self.status, self.turn, self.pause = "running", event.turn, None
            case e.AssistantMessage() | e.ToolResult() if self.status == "orphaned":
                self.status = "running"  # The worker was only taken for dead.
            case e.TurnPaused():
                self.status, self.turn, self.pause = event.status, event.turn, event
            case e.TurnEnded():
                if not self.is_queued(event.turn):
                    self.status, self.turn, self.pause, self.awaited = _STATUS_AFTER[event.status], None, None, {}
                self.endings[event.turn] = event
                self.queue = [prompt for prompt in self.queue if prompt.turn != event.turn]
            case e.StateChanged():
                self.state = event.state
            case e.Snapshot():
                self.status, self.turn, self.pause = _STATUS_AFTER[event.last_ending], None, None
                self.queue, self.state, self.usage = list(map(prompt_of, event.queue)), event.state or {}, event.usage
                self.queue += map(_message, event.agent_messages)
                self.messages_held = event.messages_held
        if isinstance(event, e.TurnStarted | e.UserMessage) and event.source != "agent":
            self.messages_held = False
        if isinstance(event, e.TurnStarted | e.UserMessage | e.InputWithdrawn):
            self.queue = [prompt for prompt in self.queue if prompt.id != event.input_id]


def _message(event: e.MessageReceived) -> Prompt:
    """A message from an agent, while it has no turn."""
    return Prompt(
        id=event.input_id, turn=0, text=event.text, source="agent", sender=event.from_session, call_id=event.call_id
    )


class Transcript:
    """What a person sees of one session, folded from its events: its entries, its status, its queue and its waits.

    It belongs to `session_id`, by default that of its first event, and ignores the events of other sessions.
    """

    def __init__(self, session_id: str | None = None) -> None:
        self._session_id = session_id
        self._entries: dict[str, Entry] = {}
        self._draft: Draft | None = None
        self._seq = 0
        self._position = 0
        """The seq that the stream has reached. While it is below `_seq`, the stream repeats what is known."""
        self._last_live = self._live_repeats_until = -math.inf
        self._history: list[str | None] | None = None
        """The entry for each message of the model's history, to which edits refer. `None` if events were missed."""
        self._reply_counts: dict[int | None, int] = {}
        self._call_ids: dict[str, str] = {}
        """The call that each review and each child belongs to."""
        self._attachments: dict[str, Any] = {}
        self._open_calls: dict[str, Call] = {}
        self._step_ids: dict[str, list[str]] = {}
        """By the id of the call that they are inside."""
        self._outlined_ids: dict[str, list[str]] = {}
        """By the id of the outermost call that they are inside."""
        self._standing = Standing()
        self._works_for_parent = False

    @classmethod
    def _of_log_end(cls, events: Sequence[e.DurableEvent], state: State) -> "Transcript":
        """Fold the end of a log. `state` is the session after the last event, and gives what came before the first."""
        is_whole = events[0].seq == state.first

        def folded(earlier_messages: int) -> Transcript:
            transcript = cls(state.id)
            if not is_whole:
                transcript._seq = transcript._position = (events[0].seq or 1) - 1
            transcript._history, transcript._attachments = [None] * earlier_messages, dict(state.attachments)
            for event in events:
                transcript.apply(event)
            return transcript

        # An edit names places in the whole history, so the number of earlier messages must be known. A trial fold
        # with too many shows by how much the events change the history's length.
        length = len(state.messages) + sum(not call.step for call in (state.turn.calls if state.turn else {}).values())
        too_many = sum(getattr(x, "stop", 0) + getattr(x, "dropped", 0) for x in events)
        transcript = folded(0 if is_whole else too_many)
        earlier = length - (len(transcript._history or ()) - too_many)
        if not is_whole and any(isinstance(x, e.HistoryEdited | e.Compacted) for x in events):
            transcript = folded(earlier)
        elif not is_whole and transcript._history is not None:
            transcript._history[:0] = [None] * earlier
        standing, steering = transcript._standing, state.turn.inbox if state.turn else ()
        standing.queue = [*map(transcript._prompt_of, steering), *map(transcript._prompt_of, state.queue)]
        standing.queue += map(_message, state.agent_messages)
        standing.messages_held, folded_children = state.messages_held, standing.background
        standing.background = {
            x.id: folded_children.get(x.id)
            or evolve(
                new_child(x.planned, x.origin),
                status=x.status,
                waits=detached(tuple(x.waits.values())),
                wakes_at=x.wakes_at,
            )
            for x in state.background_children
        }
        standing.state, standing.usage = detached(state.app_state), state.total_spent.usage
        return transcript

    @property
    def entries(self) -> list[Entry]:
        """All that is stored, in order. Each call comes after its reply, and is followed by its steps."""
        return [entry for top in self._outermost() for entry in self._with_steps(top)]

    def steps(self, call_id: str) -> list[Call]:
        """The steps directly inside a call, in the order in which they began."""
        return self._calls(self._step_ids.get(call_id, ()))

    def outline(self, call: Call) -> types.Outline | None:
        """For a view that cannot show each step: those of the outermost call that this one is, or is inside."""
        if not (ids := self._outlined_ids.get(id := self._outermost_id(call.id))):
            return None
        return Outline(self._calls([id])[0], len(ids), tuple(self._calls(ids[-_OUTLINED_STEPS:])))

    def _calls(self, ids: Sequence[str]) -> list[Call]:
        return [call for id in ids if isinstance(call := self._entries[id], Call)]

    def _outermost_id(self, id: str) -> str:
        while (parent := getattr(self._entries.get(id), "parent", None)) in self._entries:
            id = str(parent)
        return id

    def _outermost(self) -> Iterator[Entry]:
        return (x for x in self._entries.values() if not (isinstance(x, Call) and x.parent in self._entries))

    def _with_steps(self, entry: Entry) -> Iterator[Entry]:
        yield entry
        for step in self.steps(entry.id):
            yield from self._with_steps(step)

    @property
    def draft(self) -> Reply | None:
        """The reply that is streaming. It has the id that it will be stored under."""
        reply = self._draft.reply if self._draft else None
        return reply if reply and (reply.text or reply.reasoning or reply.tool_calls) else None

    @property
    def seq(self) -> int:
        """The seq of the newest stored event that was applied."""
        return self._seq

    @property
    def status(self) -> SessionStatus:
        """As in the session's info."""
        return self._standing.status

    @property
    def turn(self) -> int | None:
        """The number of the open turn."""
        return self._standing.turn

    @property
    def retry_at(self) -> float | None:
        """When the paused turn will go on by itself."""
        return self._standing.pause.retry_at if self._standing.pause else None

    @property
    def wakes_at(self) -> float | None:
        """While the turn is waiting: when the first sleep of its workflows and its descendants' ends."""
        if self.status != "waiting" or not self._open_calls:
            return None
        children = [x for call in self.open_calls for x in call.children if not x.outcome] + self.background
        return min(filter(None, [self.retry_at, *(child.wakes_at for child in children)]), default=None)

    @property
    def is_on_hold(self) -> bool:
        """Whether nothing will happen soon: the turn has paused for its `waits`, or to sleep for over a minute."""
        if self.status != "waiting":
            return False
        if not self._open_calls:  # it waits for its provider, or is a child that waits for all of its own
            return self.retry_at is None and bool(self.waits)
        standing = self._standing
        awaited = [standing.background.get(id) for call in self._open_calls for id in standing.awaited.get(call, ())]
        return any(x and x.waits for x in (*self.open_calls, *awaited)) or (self.wakes_at or 0) > standing.soon

    @property
    def obstacle(self) -> TurnError | None:
        """Why the turn is hibernated, if it needs other code to go on."""
        return self._standing.pause.error if self._standing.pause else None

    @property
    def queue(self) -> list[Prompt]:
        """The prompts that the model has not been given, in the order it will get them. `withdraw` takes their ids."""
        return sorted(self._standing.queue, key=lambda prompt: (prompt.turn == 0, prompt.turn != self.turn))

    @property
    def open_calls(self) -> list[Call]:
        """The calls and steps that have no result yet."""
        return list(self._open_calls.values())

    @property
    def waits(self) -> list[Wait]:
        """The decisions and results that the session and its descendants need from outside."""
        return [wait for call in self.open_calls for wait in call.waits] + [
            wait for child in self.background for wait in child.waits
        ]

    @property
    def background(self) -> list[types.Child]:
        """The background children that have not ended."""
        return list(self._standing.background.values())

    @property
    def expects_message(self) -> bool:
        """Whether an agent's message will be read with no help from outside: it is here, or its child is at work."""
        soon = self._standing.soon
        if any(x.status != "hibernated" and not x.waits and (x.wakes_at or 0) <= soon for x in self.background):
            return True
        return not self._standing.messages_held and any(prompt.source == "agent" for prompt in self._standing.queue)

    @property
    def state(self) -> dict[str, Any]:
        """The application's state for the session."""
        return self._standing.state

    @property
    def usage(self) -> Usage:
        """What the session and its descendants have used."""
        return self._standing.usage

    def ending(self, turn: int | None) -> e.TurnEnded | None:
        """The event that ended this turn, if it was applied."""
        return self._standing.endings.get(turn)

    @staticmethod
    def ends_draft(event: e.Event) -> bool:
        """Whether the deltas of this event's turn begin afresh after it."""
        return event.type in _ENDS_DRAFT

    def apply(self, event: e.Event) -> list[Change]:
        """Fold in the next event, and say what a view must do about it. A repeated event changes nothing."""
        self._session_id = self._session_id or event.session_id
        if event.session_id != self._session_id:
            return []
        if event.seq is None:
            return [] if self._position < self._seq else list(self._live(event))
        if event.seq <= self._seq:
            self.rejoin()
            self._position = event.seq
            return []
        missed_some = event.seq > self._seq + 1
        self._seq = self._position = event.seq
        for message in (event, *getattr(event, "messages", ()), *getattr(event, "queue", ())):
            for kind in ("images", "files"):
                self._attachments |= {x.id: x for x in getattr(message, kind, ()) if x.base64}
        if missed_some:
            self._history = None
        changes = list(
            self._start_over(event) if isinstance(event, e.Snapshot) and missed_some else self._durable(event)
        )
        self._standing.apply(event, self._prompt_of)
        return changes

    def rejoin(self) -> int:
        """Prepare for a new subscription, which repeats the draft. Returns the `after` to subscribe with."""
        if self._draft:
            self._draft.restart()
        self._position, self._live_repeats_until = self._seq, self._last_live
        return self._seq

    def changes(self) -> list[Change]:
        """The changes that bring an empty view up to date, after which `apply` keeps it so."""
        shown = [*self._outermost(), *([self._draft.shown] if self._draft else [])]
        return [change for entry in shown for change in self._from_nothing(entry)]

    def _from_nothing(self, entry: Entry) -> Iterator[Change]:
        if isinstance(entry, Reply):
            yield from streamed(entry)
            return
        yield Change("added", entry)
        for step in self.steps(entry.id):
            yield from self._from_nothing(step)
        if isinstance(entry, Call) and entry.result:
            yield Change("finished", entry)

    def _live(self, event: e.Event) -> Iterator[Change]:
        if isinstance(event, e.TurnOrphaned) and self.turn is not None:
            self._standing.status = "orphaned"
        if isinstance(event, e.TextDelta | e.ReasoningDelta | e.ToolCallDelta):
            draft = yield from self._open_draft(event.turn)
            yield from draft.extend(event)
        elif isinstance(event, e.DraftReset) and self._draft:
            self._draft.restart()
        elif event.time > self._live_repeats_until:
            self._last_live = max(self._last_live, event.time)
            yield from self._change_call(event)
            if notice := notice_of(event):
                yield Change("added", notice)

    def _durable(self, event: e.Event) -> Iterator[Change]:
        match event:
            case e.SessionCreated():
                self._history, self._works_for_parent = [], event.spawn is not None
            case e.TurnStarted(retry=False) | e.UserMessage():
                yield from self._drop_draft()
                yield from self._add_prompt(event)
            case e.AssistantMessage():
                yield from self._add_reply(event)
            case e.AnswerRejected():
                self._extend_history(None)
            case e.TurnEnded(status="interrupted") if self._standing.is_queued(event.turn):
                return  # The prompt was taken back before it was shown, so nothing was interrupted.
            case e.TurnEnded() if self._draft and self._draft.reply.turn == event.turn:
                yield from self._drop_draft()
            case _ if self._draft and self._draft.reply.turn == event.turn and self.ends_draft(event):
                self._draft.restart()
            case e.HistoryEdited():
                yield from self._edit(event.start, event.stop, event.messages)
            case e.Compacted():
                self._compact(event)
            case _:
                yield from self._change_call(event)
        if notice := notice_of(event):
            yield self._put("added", notice)
        if isinstance(event, e.TurnEnded) and event.turn == 1 and self._works_for_parent:
            for child in self.background:  # They end with the work for the parent, and no event says so.
                stopped = e.ChildStopped(child=child.id)
                yield from self._change_call(stopped)
                self._standing.apply(stopped, self._prompt_of)

    def _put(self, kind: Kind, entry: Entry) -> Change:
        self._entries[entry.id] = entry
        if isinstance(entry, Call) and entry.result:
            self._open_calls.pop(entry.id, None)
        elif isinstance(entry, Call):
            self._open_calls[entry.id] = entry
        return Change(kind, entry)

    def _remove(self, entries: Sequence[Entry]) -> Iterator[Change]:
        for entry in entries:
            self._open_calls.pop(entry.id, None)
            self._step_ids.pop(entry.id, None)
            self._outlined_ids.pop(entry.id, None)
            yield Change("removed", entry)

    def _whole(self, attachments: Sequence[Any]) -> tuple[Any, ...]:
        """The attachments with their data, which a log holds only where each first appears."""
        return tuple(self._attachments.get(x.id, x) for x in attachments)

    # Prompts and replies

    def _add_prompt(self, event: e.TurnStarted | e.UserMessage) -> Iterator[Change]:
        if isinstance(event, e.TurnStarted):
            prompt = self._prompt_of(event)
        else:
            prompt = evolve(self._prompt(event.input_id, event.text, event), turn=event.turn)
        if pending := next((x for x in self._standing.queue if x.id == event.input_id), None):
            prompt = evolve(prompt, request_id=pending.request_id, sender=pending.sender, call_id=pending.call_id)
        self._extend_history(prompt.id)
        yield self._put("added", prompt)

    def _prompt_of(self, event: _PromptEvent) -> Prompt:
        return evolve(self._prompt(event.input_id, event.prompt, event), turn=event.turn, request_id=event.request_id)

    def _prompt(self, id: str, text: str, given: _PromptEvent | e.UserMessage | Message) -> Prompt:
        images, files = self._whole(given.images), self._whole(given.files)
        return Prompt(id=id, turn=None, text=text, images=images, files=files, source=given.source)

    def _open_draft(self, turn: int | None, *, by_model: bool = True) -> Generator[Change, None, Draft]:
        if self._draft and self._draft.reply.turn != turn:
            yield from self._drop_draft()
        if not self._draft:
            self._draft = Draft(f"reply_{turn}_{self._reply_counts.get(turn, 0) + 1}", turn)
            yield Change("added", evolve(self._draft.reply, by_model=by_model))
        return self._draft

    def _drop_draft(self) -> Iterator[Change]:
        draft, self._draft = self._draft, None
        return draft.drop() if draft else iter(())

    def _add_reply(self, event: e.AssistantMessage) -> Iterator[Change]:
        draft = yield from self._open_draft(event.turn, by_model=event.by_model)
        reply = evolve(_stored_reply(draft.reply.id, event.turn, event, event.finish), by_model=event.by_model)
        self._draft, self._entries[reply.id] = None, reply
        self._reply_counts[event.turn] = self._reply_counts.get(event.turn, 0) + 1
        if reply.tool_calls or reply.text.strip():  # the history leaves an empty reply out
            self._extend_history(reply.id, *(None for _ in reply.tool_calls))
        yield from draft.finish(reply)
        yield from (self._put("added", new_call(call, reply)) for call in reply.tool_calls)

    # Calls

    def _change_call(self, event: e.Event) -> Iterator[Change]:
        match event:
            case e.ReviewRequested():
                self._call_ids[event.review_id] = event.call_id
            case e.Delegated():
                self._call_ids |= {child.id: event.call_id for child in event.children}
            case e.ToolResult(images=images) if images:
                event = replace(event, images=self._whole(images))
        part = getattr(event, "review_id", None) or getattr(event, "child", "")
        call_id = getattr(event, "call_id", None) or self._call_ids.get(part, "")
        if call_id not in self._entries and call_id and (tool := getattr(event, "tool", None)):
            arguments, parent = getattr(event, "arguments", None), getattr(event, "parent", None) or None
            if parent and parent in self._entries:
                self._step_ids.setdefault(parent, []).append(call_id)
                self._outlined_ids.setdefault(self._outermost_id(parent), []).append(call_id)
            yield self._put("added", Call(id=call_id, turn=event.turn, tool=tool, parent=parent, arguments=arguments))
        before = self._entries.get(call_id)
        if isinstance(before, Call) and (call := call_after(before, event)) != before:
            change = self._put("finished" if isinstance(event, e.ToolResult) else "updated", call)
            yield Change("appended", call, "progress", event.text) if isinstance(event, e.ToolProgress) else change

    # Changes to the history

    def _extend_history(self, *ids: str | None) -> None:
        if self._history is not None:
            self._history += ids

    def _compact(self, event: e.Compacted) -> None:
        """Follow a compaction. Every entry stays visible, and only the map from history to entries changes."""
        if self._history is not None:
            dropped = (self._entries[id] for id in self._history[: event.dropped] if id)
            by_text = {entry.text: entry.id for entry in dropped if isinstance(entry, Prompt | Reply)}
            self._history[: event.dropped] = [
                None if message.role == "tool" else by_text.pop(message.text, None) for message in event.messages
            ]

    def _start_over(self, snapshot: e.Snapshot) -> Iterator[Change]:
        yield from self._drop_draft()
        yield from self._remove(self.entries)
        self._entries, self._history = {}, []
        yield from self._edit(0, 0, snapshot.messages)

    def _edit(self, start: int, stop: int, messages: Sequence[Message]) -> Iterator[Change]:
        """Replace the entries for `history[start:stop]`, with the calls and notices that come after each."""
        if self._history is None:
            return
        later: list[Entry] = []
        if next_id := next(filter(None, self._history[stop:]), None):
            later = self._take_from(next_id)
        if first_id := next(filter(None, self._history[start:stop]), None):
            yield from self._remove(self._take_from(first_id))
        ids = [None if x.role == "tool" else f"message_{self._seq}_{i}" for i, x in enumerate(messages)]
        self._history[start:stop] = ids
        for id, message in zip(ids, messages, strict=True):
            yield from self._add_message(id, message)
        self._entries |= {entry.id: entry for entry in later}

    def _take_from(self, id: str) -> list[Entry]:
        """Take this entry and all later ones out."""
        taken = [self._entries.popitem()[1]]
        while taken[-1].id != id:
            taken.append(self._entries.popitem()[1])
        return taken[::-1]

    def _add_message(self, id: str | None, message: Message) -> Iterator[Change]:
        if id is None:
            if isinstance(call := self._entries.get(message.call_id), Call):
                result: dict[str, Any] = {"text": message.text, "is_error": message.is_error, "images": message.images}
                yield from self._change_call(e.ToolResult(call_id=call.id, tool=call.tool, **result))
        elif message.role == "user":
            yield self._put("added", self._prompt(id, message.text, message))
        else:
            reply = _stored_reply(id, None, message, "tool_calls" if message.tool_calls else "stop")
            self._entries[id] = reply
            yield from streamed(reply)
            yield from (self._put("added", new_call(call, reply)) for call in reply.tool_calls)

    # The entry types, for annotations and `match`. They come last because they shadow those names in this class.
    Prompt: TypeAlias = types.Prompt
    Reply: TypeAlias = types.Reply
    Call: TypeAlias = types.Call
    Notice: TypeAlias = types.Notice
    Child: TypeAlias = types.Child
    Outline: TypeAlias = types.Outline
    Entry: TypeAlias = types.Entry
    Change: TypeAlias = types.Change


def _stored_reply(id: str, turn: int | None, given: e.AssistantMessage | Message, finish: Finish) -> Reply:
    return Reply(
        id=id,
        turn=turn,
        text=given.text,
        reasoning=given.reasoning,
        tool_calls=given.tool_calls,
        finish=finish,
        hosted_calls=given.hosted_calls,
        sources=given.sources,
    )
