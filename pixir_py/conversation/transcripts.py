"""Loading a session's `Transcript`, and keeping it up to date."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..core import validate
from ..core.errors import InvalidInput
from ..core.events import DurableEvent, Event, TurnOrphaned
from .handle import Session, view_of
from .queries import get, read_log
from .subscriptions import subscribe

if TYPE_CHECKING:
    from ..core.transcript import Transcript

_EVENTS_PER_READ = 64


async def transcript(session: Session, *, turns: int | None = None) -> Transcript:
    """The session's transcript as it is now.

    Args:
        turns: Leave out the entries before this many last turns. The status, queue, waits, state and usage are whole.
    """
    from ..core.transcript import Transcript  # Late, since most programs never need it.

    if turns is not None:
        validate.number(turns, "turns", least=1, whole=True)
    state, _, orphaned = await view_of(session)
    events: list[DurableEvent] = []  # the newest first
    started = 0
    while (end := state.seq - len(events)) >= state.first and started != turns:
        after = max(state.first - 1, end - _EVENTS_PER_READ)
        if len(page := await read_log(session, after=after, limit=end - after)) < end - after:
            return await transcript(session, turns=turns)  # The session was deleted meanwhile, and made anew.
        for event in reversed(page):
            if started != turns:
                # Only the newest state is wanted, and each may be large.
                events.append(replace(event, state={}) if event.type == "state_changed" else event)
                started += event.type == "turn_started"
    loaded = Transcript._of_log_end(events[::-1], state)
    if orphaned:
        loaded.apply(TurnOrphaned(session_id=session.id, turn=loaded.turn))
    return loaded


@asynccontextmanager
async def follow(
    session: Session, transcript: Transcript, *, children: bool = False
) -> AsyncIterator[AsyncIterator[tuple[Event, list[Transcript.Change]]]]:
    """Apply the session's events to a transcript, from where that stands: `async for event, changes in updates`.

    An event is applied when it is read, so the transcript is never ahead of the loop's body.
    With `children=True` the descendants' events come too, each with the changes to its own session's entries.
    """
    from ..core.transcript import Transcript

    if not isinstance(transcript, Transcript):
        raise InvalidInput(f"Expected a Transcript, not {type(transcript).__name__}.")
    after = transcript.rejoin() or (await get(session.runtime, session.id)).first - 1
    async with subscribe(session, after=after, children=children) as events:
        yield _Updates(events, defaultdict(Transcript, {session.id: transcript}))


class _Updates:
    """The events of a subscription, each with the changes that it made to its session's transcript."""

    def __init__(self, events: AsyncIterator[Event], transcripts: defaultdict[str, Transcript]) -> None:
        self._events, self._transcripts = events, transcripts

    def __aiter__(self) -> _Updates:
        return self

    async def __anext__(self) -> tuple[Event, list[Transcript.Change]]:
        event = await anext(self._events)
        if event.type == "child_reported" and event.status == "ended":
            self._transcripts.pop(event.child, None)
        return event, self._transcripts[event.session_id].apply(event)

    def poll(self) -> None:
        """Never an update: `aio` and `sync` poll to read ahead, which would change the transcript too early."""
