"""Streaming one exchange until its turn ends or waits, in whichever protocol a `View` speaks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Protocol

from ... import Event, NothingToResume, PixirError, RuntimeClosed, SessionBusy, SessionInfo, Transcript
from ...aio import conversation
from ...events import TurnEnded
from ..responses import EventStream, Write, dumps
from ..routing import Json
from .thread import Exchange, Thread

Chunks = Iterable[Json]

_MOST_TAKEOVERS = 3
"""In a row, with no progress between them."""
_CUT_SHORT = "The server stopped before the answer was whole. Nothing is lost: reconnect to go on."


class View(Protocol):
    """What one client has been shown of one exchange. Each method gives the chunks that bring it up to date."""

    headers: Mapping[str, str]
    terminator: str

    def open(self) -> Chunks: ...

    def begin(self, exchange: Exchange | None) -> Chunks:
        """The exchange so far. `None` if the thread has none to show."""

    def change(self, change: Transcript.Change) -> Chunks: ...

    def state(self, state: Json) -> Chunks: ...

    def follows(self, call_id: str, *, is_waiting: bool) -> bool:
        """Whether `change` is to be told of this call of a descendant's, which waits or did."""

    def pause(self, root: SessionInfo) -> Chunks: ...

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
            while self._held and not _is_unchecked(next(iter(self._held.values()))[-1].entry):
                yield from self._held.pop(next(iter(self._held)))

    def release(self) -> list[Transcript.Change]:
        held, self._held = self._held, {}
        return [change for changes in held.values() for change in changes]


def _is_unchecked(call: Transcript.Entry) -> bool:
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
        if (last := await self._stop_or_go_on(None)) is not None:
            return last
        async with conversation.subscribe(thread.session, after=thread.transcript.rejoin()) as events:
            async for event in events:
                changes = thread.apply(event)
                if event.type in ("assistant_message", "tool_result"):
                    self._takeovers = 0
                if self._has_begun:
                    await self._show(
                        chunk for change in self._order.let_pass(changes) for chunk in self._view.change(change)
                    )
                    await self._show(self._view.state(thread.state) if event.type == "state_changed" else ())
                    if event.type == "tool_result":
                        await self._show_descendants()
                if (last := await self._stop_or_go_on(event)) is not None:
                    return last
        await thread.access.info(thread.session.id)  # It raises if the session was deleted.
        raise RuntimeClosed

    async def _stop_or_go_on(self, event: Event | None) -> Chunks | None:
        """The last chunks, if the stream ends here."""
        thread, view = self._thread, self._view
        if not self._has_begun and self._turn not in thread.queued:
            self._has_begun = True
            found = (x for x in thread.exchanges() if self._turn in x.turns)
            await self._show(view.begin(next(found, self._exchange)))
            await self._show_descendants()
        if self._has_begun and (self._turn is None or self._turn != thread.open_turn):
            return view.end(thread.endings.get(self._turn))
        if thread.is_waiting and not self._has_begun:
            raise SessionBusy("The message is queued, and the answer before it waits for an approval or a result.")
        if thread.is_waiting:
            await self._show(chunk for change in self._order.release() for chunk in view.change(change))
            await self._show_descendants(pending=True)
            return view.pause(await thread.access.root(thread.session.id))
        is_hibernated = thread.pause is not None and thread.pause.status == "hibernated"
        if (is_hibernated and event in (None, thread.pause)) or (event and event.type == "turn_orphaned"):
            await self._take_up()
        return None

    async def _take_up(self) -> None:
        """The protocols have no way to ask for a `resume`, so reading an answer that nobody is writing does."""
        thread, self._takeovers = self._thread, self._takeovers + 1
        if self._takeovers > _MOST_TAKEOVERS:
            raise RuntimeClosed
        with suppress(NothingToResume):  # Another worker was first.
            session = await thread.access.session_to_change(thread.session.id)
            await conversation.resume(session, context=thread.access.caller.context)

    async def _show_descendants(self, *, pending: bool = False) -> None:
        """The root's log has a descendant's waits, but only the descendant's has what became of those calls."""
        thread, open_ids = self._thread, {wait.call_id for wait in self._thread.waits}
        followed = [
            wait
            for id, wait in thread.waits_of_descendants.items()
            if (pending or id not in open_ids) and self._view.follows(id, is_waiting=id in open_ids)
        ]
        wanted = {wait.call_id for wait in followed}
        for id in dict.fromkeys(wait.session_id for wait in followed):
            for change in (await Thread(thread.access, id).catch_up()).transcript.changes():
                await self._show(self._view.change(change) if change.entry.id in wanted else ())
