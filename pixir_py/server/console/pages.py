"""One session for the page: its last turns, each change to them, earlier pages, and the details beside them.

The log is read from its end, so that opening a long conversation costs no more than a short one.
"""

import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar, cast

import anyio
from attrs import asdict
from msgspec.structs import replace

from ... import Event, InvalidInput, Runtime, Session, SessionInfo, SessionNotFound, Transcript, events
from ..._util.paging import pages_back
from ...aio import conversation
from ..access import Access
from ..responses import Json, WriteJson, until_one_ends
from ..routing import route
from . import forms, lookups
from .timeline import Timeline

T = TypeVar("T")

TURNS = 20
ENTRIES = 200
"""A page's most, which matters for the history of a fork or an import: that has no turns."""
_EVENTS_AT_ONCE = 200
_ENOUGH_EVENTS = 1_000
_CURSOR = re.compile(r"(\d{1,18}):(\d{1,18}):(\d{1,18})", re.ASCII)
"""A stretch of the log, as the seqs before and at its end, and how many of its entries are still to be given."""


class Stretch:
    """What a part of a log shows: its transcript and its timeline. It begins at the log's start or at a turn's."""

    def __init__(self, info: SessionInfo, after: int, may_end: forms.MayEnd, shows_notes: bool) -> None:
        self._shows_notes = shows_notes
        self.transcript, self._timeline, self._may_end = Transcript(info.id), Timeline(), may_end
        self._after, self._is_first = after, after < info.first
        self._entries: dict[str, forms.Entry] = {}
        self._steps: defaultdict[str, dict[str, Transcript.Call]] = defaultdict(dict)
        """By the outermost call that they are in. They are no entries of a page, but a part of that call's."""
        self._unsent_steps: dict[str, forms.Entry] = {}
        self._reply_seqs: dict[str, int | None] = {}
        self._ratings: dict[str, Json] = {}
        """By turn. A rating comes after its turn, so the page has it by the time that it shows the turn."""

    @classmethod
    async def of(
        cls, info: SessionInfo, stored: Sequence[Event], may_end: forms.MayEnd, shows_notes: bool
    ) -> "Stretch":
        stretch = cls(info, (stored[0].seq or 1) - 1, may_end, shows_notes)
        async for event in _paced(stored):
            stretch._timeline.apply(event)
            stretch._keep(event, stretch.transcript.apply(event))
        return stretch

    async def page(self, upto: int | None = None, *, is_whole: bool = False) -> Json:
        """The last of its entries, or of the first `upto`. An open turn is never split, since it can still change."""
        entries, open_turn = list(self._entries.values())[:upto], self._timeline.open_turn
        start = 0 if is_whole else max(0, len(entries) - ENTRIES)
        if open_turn and upto is None:
            start = next((i for i in range(start) if entries[i].turn == open_turn.number), start)
        shown = [self._form(entry) for entry in entries[start:]]
        for form in shown:
            if steps := self._steps.get(form["id"]):
                form["steps"] = [self._form(step) async for step in _paced(steps.values())]
        return {
            "entries": shown,
            "turns": [turn.to_json() for turn in self._timeline.turns.values()],
            "ratings": self._ratings,
            "earlier": None if self._is_first and not start else f"{self._after}:{self.transcript.seq}:{start}",
        }

    async def message_for(self, event: Event, changes: list[Transcript.Change]) -> Json | None:
        """The message that brings the page up to date with an event, which the transcript has taken."""
        changed = self._timeline.apply(event)
        self._keep(event, changes)
        if event.type == "history_edited":
            return {"type": "page", "edited": True, **await self.page()}
        if event.type == "turn_rated":
            return {"type": "rated", "turn": event.turn, "rating": self._ratings[str(event.turn)]}
        if any(self._is_step(change.entry) for change in changes):
            self._unsent_steps |= {x.entry.id: x.entry for x in changes if self._is_step(x.entry)}
            changes = [change for change in changes if not self._is_step(change.entry)]
            changed = changed if changed and changed[1] else None
        if not (changed or changes):
            return None
        turn = changed and changed[0].to_json(changed[1])
        return {"type": "changes", "changes": [self._change(change) for change in changes], "turn": turn}

    def take_steps(self) -> list[Json]:
        """The steps that have changed since the last call. They may change far too often for a message each."""
        steps, self._unsent_steps = self._unsent_steps, {}
        return list(map(self._form, steps.values()))

    def _is_step(self, entry: forms.Entry) -> bool:
        return entry.id in self._timeline.steps

    def _keep(self, event: Event, changes: list[Transcript.Change]) -> None:
        if event.type == "turn_rated":
            note, by = (event.note, event.by) if self._shows_notes else (None, None)
            self._ratings[str(event.turn)] = {"rating": event.rating, "note": note, "by": by}
        elif event.type == "history_edited" and self._is_first:
            self._entries = {x.id: x for x in self.transcript.entries if not self._is_step(x)}
        elif event.type == "history_edited":
            self._entries |= {entry.id: entry for entry in _told_in_place(event)}
        else:
            for entry in (change.entry for change in changes if _is_stored(change.entry)):
                if isinstance(entry, Transcript.Call) and (step := self._timeline.steps.get(entry.id)):
                    self._steps[step.root][entry.id] = entry
                else:
                    self._entries[entry.id] = entry
                if event.type == "assistant_message" and isinstance(entry, Transcript.Reply):
                    self._reply_seqs[entry.id] = event.seq

    def _form(self, entry: forms.Entry) -> Json:
        if isinstance(entry, Transcript.Call) and (step := self._timeline.steps.get(entry.id)):
            return forms.step(entry, self._may_end) | asdict(step)
        return forms.entry(entry, self._may_end, self._entries) | {"seq": self._reply_seqs.get(entry.id)}

    def _change(self, change: Transcript.Change) -> Json:
        match change.kind, change.entry:
            case "appended", entry:
                return {"op": "append", "id": entry.id, "field": change.field, "text": change.text}
            case "retracted", entry:
                return {"op": "set", "id": entry.id, "field": change.field, "text": ""}
            case "updated", Transcript.Reply(id=id, tool_calls=calls):
                return {"op": "set", "id": id, "field": "calling", "text": ", ".join(x.name for x in calls if x.name)}
            case "removed", entry:
                return {"op": "remove", "id": entry.id}
            case _, Transcript.Notice(stored=False, text=text):
                return {"op": "say", "text": text}
        return {"op": "put", "entry": self._form(change.entry)}


async def _paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other tasks run now and then, since one turn may have 100,000 steps."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _EVENTS_AT_ONCE == 0:
            await anyio.lowlevel.checkpoint()


def _is_stored(entry: forms.Entry) -> bool:
    return entry.finish is not None if isinstance(entry, Transcript.Reply) else getattr(entry, "stored", True)


def _told_in_place(edit: events.HistoryEdited) -> list[forms.Entry]:
    """An edit, shown where it was made. It names places in the whole history, which a later stretch does not know."""
    text = f"The history was edited. Messages removed: {edit.stop - edit.start}. Added: {len(edit.messages)}."
    added = Transcript()
    created = cast(events.SessionCreated, None)
    added.apply(events.Snapshot(seq=edit.seq, created=created, first=1, updated=edit.time, messages=edit.messages))
    return [Transcript.Notice(id=f"edit_{edit.seq}", turn=None, topic="summary", text=text), *added.entries]


async def read_back(session: Session, info: SessionInfo, upto: int, reach: int | None = None) -> list[Event]:
    """The events of the last turns that end at seq `upto`. With `reach`, they begin at that seq or before."""
    found: deque[Event] = deque()
    starts: list[int] = []  # the seqs at which turns began, the newest first
    for after, end in pages_back(info.first, upto, _EVENTS_AT_ONCE):
        events = await conversation.read_log(session, after=after, limit=end - after)
        if not events or events[0].seq != after + 1 or events[-1].seq != end:
            break
        for event in reversed(events):
            found.appendleft(replace(event, state={}) if event.type == "state_changed" else event)  # It may be large.
            starts += [event.seq or 0] if event.type == "turn_started" else []
        has_enough = len(starts) > TURNS or len(found) >= _ENOUGH_EVENTS
        first = next((x for x in starts[min(TURNS, len(starts)) - 1 :] if x <= (reach or upto)), None)
        if has_enough and first:
            is_first_turn = first == starts[-1] and after < info.first
            return list(found)[0 if is_first_turn else first - after - 1 :]
    if not found:
        raise InvalidInput("That part of the session is gone. Reload the page.")
    return list(found)


@route("GET", "/console/earlier")
async def earlier(access: Access, *, id: str, cursor: str, reach: int | None = None) -> Json:
    """The page before the one whose `earlier` is this cursor. It is as long as it must be to show the seq `reach`."""
    info, session = await access.info(id), Session(access.runtime, id)
    after, upto, left = map(int, found.groups()) if (found := _CURSOR.fullmatch(cursor)) else (0, 0, 0)
    if not after < upto <= info.seq:
        raise InvalidInput(f"{cursor!r:.60} is not a place in this session. Reload the page.")
    if left:
        stored: Sequence[Event] = await conversation.read_log(session, after=after, limit=upto - after)
    else:
        stored = await read_back(session, info, after, reach)
    stretch = await Stretch.of(info, stored, lambda wait: False, access.caller.everything)
    return await stretch.page(left or None, is_whole=reach is not None)


# The stream of one session

_REST_SECONDS = 0.05
_TREE_NODES = 200
_TREE_SECONDS = 2.0
_AT_REST = "new", "finished", "error"


async def stream(access: Access, id: str, write: WriteJson) -> None:
    (info, root), session = await access.info_and_root(id), Session(access.runtime, id)
    may_end = partial(access.may_end, root=root)
    stretch = await Stretch.of(info, await read_back(session, info, info.seq), may_end, access.caller.everything)
    # The page goes first, since a subscription loads the whole session.
    await write({"type": "page", "session": await _summary(access, info), **await stretch.page()})
    stale, changed, tree = anyio.Event(), anyio.Event(), _Tree(access.runtime, id)

    async def send_changes() -> None:
        # `follow` would ask the runtime's thread for each event, and a workflow has tens of thousands.
        async with conversation.subscribe(session, after=stretch.transcript.rejoin()) as events:
            async for event in events:
                changes = stretch.transcript.apply(event)
                await access.check_still_sees(info, event)
                if message := await stretch.message_for(event, changes):
                    await write(message)
                if changes:
                    changed.set()
                if event.seq or event.type == "turn_orphaned":
                    stale.set()
        await access.info(id)  # If the session was deleted, the page is told so.

    async def send_steps() -> None:
        nonlocal changed
        while True:
            await changed.wait()
            changed = anyio.Event()
            if steps := stretch.take_steps():
                await write({"type": "steps", "steps": steps})
            await anyio.sleep(_REST_SECONDS)

    async def send_details() -> None:
        nonlocal stale
        shown: Json = {}
        while True:
            stale, began = anyio.Event(), anyio.current_time()
            info, root = await access.info_and_root(id)
            details = {
                "session": await _summary(access, info),
                "pending": await _pending(session, stretch.transcript),
                "state": forms.fields(await conversation.state(session)),
                "tree": await tree.of(root),
                "background": await tree.background(may_end),
            }
            if news := {key: value for key, value in details.items() if shown.get(key) != value}:
                await write({"type": "details", **news})
            shown, cost = details, anyio.current_time() - began
            # Other members of a tree can change with no event in this log.
            with anyio.move_on_after(_TREE_SECONDS if tree.is_at_work else None):
                await stale.wait()
            await anyio.sleep(min(max(_REST_SECONDS, 4 * cost), _TREE_SECONDS))

    await until_one_ends(send_changes, send_steps, send_details)


async def _pending(session: Session, shown: Transcript) -> list[Json]:
    """The inputs that the model has not been given. One may have been queued before the turns that are shown."""
    inputs = await conversation.pending_inputs(session)
    if {one.id for one in inputs if one.kind != "message"} - {one.id for one in shown.queue}:
        shown = await conversation.transcript(session, turns=1)
    known = {x.id: Transcript.Prompt(id=x.id, turn=None, text=x.prompt, source=x.source) for x in inputs}
    known |= {prompt.id: prompt for prompt in shown.queue}
    return [{"id": one.id, "kind": one.kind, **forms.prompt(known[one.id])} for one in inputs]


async def _summary(access: Access, info: SessionInfo) -> Json:
    async def link(id: str | None) -> Json | None:
        return await forms.row(access.runtime, other) if id and (other := await access.find(id)) else None

    return {
        **await forms.row(access.runtime, info),
        "created": info.created,
        "turns": info.turns,
        "account": info.account if access.may_see_spending else None,
        "retry_at": info.retry_at,
        "is_vacuumed": info.first > 1,
        "metadata": forms.fields(info.metadata),
        "timers": [asdict(timer) for timer in sorted(info.timers, key=lambda timer: timer.due)],
        "forked_from": await link(info.parent),
        "spawned_by": await link(info.spawned_by),
        "may_see_requests": access.caller.may_see_requests,
        "may_schedule": info.spawned_by is None and access.may_schedule(info),
    }


class _Tree:
    """Reads a root and its newest descendants. Children at rest are read again only if their parent changes."""

    def __init__(self, runtime: Runtime, followed_id: str) -> None:
        self._runtime, self._followed_id = runtime, followed_id
        self._children: dict[str, tuple[int, list[SessionInfo]]] = {}
        self._endings: dict[tuple[str, int], str | None] = {}
        self._is_background: dict[str, bool] = {}
        self._room = 0
        self.is_at_work = False
        """Whether any member but the followed one has an open turn."""

    async def of(self, root: SessionInfo) -> Json:
        self._room, self.is_at_work = _TREE_NODES, False
        return await self._node(root)

    async def background(self, may_end: forms.MayEnd) -> list[Json]:
        """The followed session's children at work in the background, with their waits. Their calls may be long past."""
        found = []
        for child in self._children.get(self._followed_id, (0, []))[1]:
            if child.status in _AT_REST:
                continue
            self.is_at_work = True
            if child.log not in self._is_background:
                self._is_background[child.log] = await lookups.is_background(self._runtime, child)
            if self._is_background[child.log]:
                with suppress(SessionNotFound):
                    session = Session(self._runtime, child.id)
                    waits = await conversation.pending_waits(session) if child.waits or child.reviews else []
                    row = await forms.row(self._runtime, child)
                    found.append({**row, "waits": [forms.wait(wait, may_end(wait)) for wait in waits]})
        return found

    async def _node(self, info: SessionInfo) -> Json:
        self.is_at_work |= info.status not in _AT_REST and info.id != self._followed_id
        seq, children = self._children.get(info.id, (0, []))
        if seq != info.seq or any(child.status not in _AT_REST for child in children):
            children = []
            with suppress(SessionNotFound):
                children = await conversation.children(Session(self._runtime, info.id))
            self._children[info.id] = info.seq, children
        shown = children[max(0, len(children) - self._room) :]
        self._room -= len(shown)
        nodes = [await self._node(child) for child in shown]
        node = await forms.row(self._runtime, info)
        if info.spawned_by is not None and info.status == "finished":
            if (key := (info.log, info.seq)) not in self._endings:
                self._endings[key] = await lookups.last_ending(self._runtime, info)
            node["status"] = "stopped" if self._endings[key] == "interrupted" else "finished"
        return {**node, "children": nodes, "left_out": len(children) - len(shown)}
