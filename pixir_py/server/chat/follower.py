"""Streaming one exchange until its turn ends or waits, in whichever protocol a `View` speaks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Protocol

from ... import Event, NothingToResume, PixirError, RuntimeClosed, Session, SessionBusy, SessionNotFound, Transcript
from ...aio import conversation
from ...events import TurnEnded
from ..responses import EventStream, Json, Write, dumps
from .thread import Exchange, Thread

Chunks = Iterable[Json]

_MOST_TAKEOVERS = 3
"""In a row, with no progress between them."""
_CUT_SHORT = "The server stopped before the answer was whole. Nothing is lost: reconnect to go on."


class View(Protocol):
    """What one page has been shown of one exchange. Each method gives the chunks that bring it up to date."""

    headers: Mapping[str, str] = MappingProxyType({})
    terminator: str = ""

    def open(self) -> Chunks:
        return ()

    def begin(self, exchange: Exchange | None) -> Chunks:
        """The exchange so far. `None` if the thread has none to show."""

    def change(self, change: Transcript.Change) -> Chunks: ...

    def state(self, state: Json) -> Chunks: ...

    def foreign_calls(self, waiting: set[str]) -> set[str]:
        """The ids of the descendants' calls that `change` is to be told of, given those that wait now."""
        return set()

    def pause(self) -> Chunks: ...

    def end(self, ending: TurnEnded | None) -> Chunks: ...

    def fail(self, code: str, message: str) -> Chunks: ...


def stream(thread: Thread, view: View, target: Exchange | int | None) -> EventStream:
    """The response that shows an exchange, or the one that a turn belongs to."""
    follower = _Follower(thread, view, target)
    return EventStream(follower.run, last_words=follower.last_words, headers=view.headers)


def _frames(chunks: Chunks) -> str:
    return "".join(f"data: {dumps(chunk)}\n\n" for chunk in chunks)


class _CallOrder:
    """Holds back a call's changes while an earlier call is being checked.

    A view announces a call after its check, checks end in any order, and neither protocol can move a call later.
    """

    def __init__(self) -> None:
        self._held: dict[str, list[Transcript.Change]] = {}

    def let_pass(self, changes: list[Transcript.Change]) -> Iterator[Transcript.Change]:
        for change in changes:
            if change.entry.id in self._held or (change.kind == "added" and isinstance(change.entry, Transcript.Call)):
                self._held.setdefault(change.entry.id, []).append(change)
            else:
                yield change
            while self._held and not is_unchecked(next(iter(self._held.values()))[-1].entry):
                yield from self._held.pop(next(iter(self._held)))

    def release(self) -> list[Transcript.Change]:
        held, self._held = self._held, {}
        return [change for changes in held.values() for change in changes]


def is_unchecked(call: Transcript.Entry) -> bool:
    return isinstance(call, Transcript.Call) and call.status == "pending" and call.decision is None


class _Follower:
    """One stream. Both clients take a quiet end for a success, so its last chunk always says how it ended."""

    def __init__(self, thread: Thread, view: View, target: Exchange | int | None) -> None:
        self._thread, self._view = thread, view
        self._exchange = target if isinstance(target, Exchange) else None
        self._turn = target.turn if isinstance(target, Exchange) else target
        self._has_begun, self._takeovers = False, 0
        self._last: str | None = None
        self._order = _CallOrder()

    def last_words(self) -> str:
        return (self._last or _frames(self._view.fail("stream_cut_short", _CUT_SHORT))) + self._view.terminator

    async def run(self, write: Write) -> None:
        self._write = write
        await self._show(self._view.open())
        try:
            self._last = _frames(await self._follow())
        except RuntimeClosed:
            pass
        except PixirError as error:
            self._last = _frames(self._view.fail(error.code, error.message))

    async def _show(self, chunks: Chunks) -> None:
        if text := _frames(chunks):
            await self._write(text)

    async def _follow(self) -> Chunks:
        thread = await self._thread.catch_up()
        if self._turn and not (thread.is_queued(self._turn) or thread.exchange_of_turn(self._turn)):
            await thread.load(back_to=lambda exchange: self._turn in exchange.turns)
        if (last := await self._stop_or_go_on(None)) is not None:
            return last
        assert thread.info
        async with conversation.follow(thread.session, thread.transcript) as updates:
            async for event, changes in updates:
                await thread.access.check_still_sees(thread.info, event)
                if event.type in ("assistant_message", "tool_result"):
                    self._takeovers = 0
                if self._has_begun:
                    await self._show_changes(self._order.let_pass(changes))
                    await self._show(self._view.state(event.state) if event.type == "state_changed" else ())
                    # A child that is stopped may report only after the stream, so its call's end counts too.
                    ended = _children_of(change.entry for change in changes if change.kind == "finished")
                    if children := [event.child] if event.type == "child_reported" else ended:
                        await self._show_descendants(children)
                if (last := await self._stop_or_go_on(event)) is not None:
                    return last
        await thread.access.info(thread.session.id)  # It raises if the session was deleted.
        raise RuntimeClosed

    async def _show_changes(self, changes: Iterable[Transcript.Change]) -> None:
        await self._show(chunk for change in changes for chunk in self._view.change(change))

    async def _stop_or_go_on(self, event: Event | None) -> Chunks | None:
        """The last chunks, if the stream ends here."""
        thread, transcript, view = self._thread, self._thread.transcript, self._view
        if not self._has_begun and not thread.is_queued(self._turn):
            self._has_begun = True
            await self._show(view.begin(thread.exchange_of_turn(self._turn) or self._exchange))
            await self._show_descendants()
        if self._has_begun and (self._turn is None or self._turn != transcript.turn):
            return view.end(transcript.ending(self._turn) if self._turn else None)
        if transcript.is_on_hold and not self._has_begun:
            raise SessionBusy(f"The message is queued, and the answer before it {thread.awaited}.")
        if transcript.is_on_hold:
            await self._show_changes(self._order.release())
            await self._show_descendants(with_waiting=True)
            if not transcript.waits:
                text = f"The workflow {thread.awaited}."
                asleep = Transcript.Notice(id="asleep", turn=self._turn, topic="timer", text=text, stored=False)
                await self._show_changes([Transcript.Change("added", asleep)])
            return view.pause()
        if event and event.type == "turn_paused" and event.error:  # This server's code has just been tried.
            return view.fail(event.error.code, event.error.message)
        has_just_stopped = event is None or event.type in ("turn_paused", "turn_orphaned")
        if has_just_stopped and transcript.status in ("hibernated", "orphaned"):
            await self._take_up()
        return None

    async def _take_up(self) -> None:
        """The protocols have no way to ask for a `resume`, so reading an answer that nobody is writing does."""
        thread, self._takeovers = self._thread, self._takeovers + 1
        if self._takeovers > _MOST_TAKEOVERS:
            raise RuntimeClosed
        with suppress(NothingToResume):  # Another worker was first.
            session = await thread.access.session_to_change(thread.session.id)
            await conversation.resume(session, **thread.access.as_sender)

    async def _show_descendants(self, children: list[str] | None = None, *, with_waiting: bool = False) -> None:
        """The root's log has a descendant's waits, but only the descendant's has what became of those calls.

        It looks under these `children`, or else under all, the newest first.
        """
        root = self._thread.session
        waiting = {wait.call_id for wait in self._thread.transcript.waits if wait.session_id != root.id}
        wanted = self._view.foreign_calls(waiting) - (set() if with_waiting else waiting)
        if wanted and children is None:
            children = [child.id for child in reversed(await conversation.children(root))]
        while wanted and children:
            with suppress(SessionNotFound):
                child = await conversation.transcript(Session(root.runtime, children.pop(0)))
                await self._show_changes(change for change in child.changes() if change.entry.id in wanted)
                wanted -= {entry.id for entry in child.entries}
                children += _children_of(child.entries)


def _children_of(entries: Iterable[Transcript.Entry]) -> list[str]:
    return [child.id for entry in entries if isinstance(entry, Transcript.Call) for child in entry.children]
