"""Drafts between workers, over a store that can carry messages.

A worker with a subscriber asks the turn's owner for the draft, and keeps asking while the request
lasts. The owner sends it whole, and then numbered additions. Any message may be lost: a gap
makes the subscriber's worker ask for the whole again, and the stored reply corrects whatever is left.
"""

import itertools
import logging
import math
from collections.abc import Iterator

import msgspec
import trio
from msgspec import Struct

from .._util import jsonio
from ..core.errors import StoreError
from ..core.state import State
from ..stores.protocol import Connection
from .bus import Bus, Draft, Topic

logger = logging.getLogger("pixir_py")

_GATHER_SECONDS = 0.04
_ASK_SECONDS = 1.0
_FORGET_SECONDS = 3.5


class _Ask(msgspec.Struct, tag="ask"):
    """A worker's message to a turn's owner: send me this request's draft, from its start if `whole`."""

    session_id: str
    log: str
    request: int
    worker: str
    whole: bool


class _Text(msgspec.Struct, tag="text"):
    """The owner's answer: the draft so far, or an addition to it."""

    session_id: str
    log: str
    request: int
    number: int
    """The message's serial number. One worker never uses a number twice."""
    follows: int | None
    """The number of the message that this one adds to, or `None` for the whole draft so far."""
    text: str
    reasoning: str


class _Mirror(Struct, eq=False):
    """Our copy of another worker's draft, for our subscribers."""

    topic: Topic
    draft: Draft
    owner: str
    number: int | None = None
    asked: float = -math.inf


class _Follower(Struct, eq=False):
    """A worker that asked for our draft, and how much of it that worker has been sent."""

    ask: _Ask
    heard: float = 0.0
    number: int | None = None
    generation: int | None = None
    counts: tuple[int, int] = (0, 0)
    active: float = 0.0

    def next_message(self, draft: Draft, numbers: Iterator[int]) -> _Text | None:
        """The next message, if one is due. An empty addition shows that the request is alive."""
        counts = len(draft.texts), len(draft.thoughts)
        if draft.generation != self.generation:  # the first time, or after a reset
            self.number, self.generation, self.counts = None, draft.generation, (0, 0)
        elif counts == self.counts and draft.active < self.active + _ASK_SECONDS:
            return None
        text, reasoning = "".join(draft.texts[self.counts[0] :]), "".join(draft.thoughts[self.counts[1] :])
        follows, self.number = self.number, next(numbers)
        self.counts, self.active = counts, draft.active
        return _Text(self.ask.session_id, self.ask.log, self.ask.request, self.number, follows, text, reasoning)


class Relay:
    """Sends our drafts to the workers that ask for them, and copies theirs for our subscribers."""

    def __init__(self, store: Connection, bus: Bus, worker: str) -> None:
        self.store, self._bus, self._worker = store, bus, worker
        self._mirrors: dict[str, _Mirror] = {}
        self._followers: dict[tuple[str, str], _Follower] = {}
        self._sender = trio.lowlevel.ParkingLot()
        self._numbers = itertools.count()

    def follow(self, topic: Topic, state: State) -> None:
        """Have the topic show the draft of another worker's turn, if someone here is listening."""
        turn, mirror = state.turn, self._mirrors.get(state.id)
        if turn is None or not turn.request or turn.worker == self._worker or state.id not in self._bus.listened:
            return
        if state.seq == topic.seq and (mirror is None or mirror.draft is not topic.draft):
            topic.draft = topic.draft or Draft(topic, turn.number, turn.request, own=False)
            self._mirrors[state.id] = _Mirror(topic, topic.draft, turn.worker)
            self._sender.unpark()

    async def keep_sending(self) -> None:
        while True:
            while not (self._mirrors or self._followers):
                await self._sender.park()
            outbox: dict[str, list[_Ask | _Text]] = {}
            self._gather_asks(outbox)
            self._gather_texts(outbox)
            try:
                if outbox:
                    encoded = {worker: jsonio.dumps(msgspec.to_builtins(notes)) for worker, notes in outbox.items()}
                    await self.store.post(encoded)
            except StoreError as error:
                logger.debug("Streamed text did not reach another worker: %s", error)
            await trio.sleep(_GATHER_SECONDS)

    def _gather_asks(self, outbox: dict[str, list[_Ask | _Text]]) -> None:
        now = trio.current_time()
        for session_id, mirror in list(self._mirrors.items()):
            if not mirror.draft.open or mirror.topic.closed or session_id not in self._bus.listened:
                del self._mirrors[session_id]
            elif now >= mirror.asked + _ASK_SECONDS:
                mirror.asked = now
                ask = _Ask(
                    session_id, mirror.topic.log or "", mirror.draft.request, self._worker, mirror.number is None
                )
                outbox.setdefault(mirror.owner, []).append(ask)

    def _gather_texts(self, outbox: dict[str, list[_Ask | _Text]]) -> None:
        now = trio.current_time()
        for place, follower in list(self._followers.items()):
            ask, topic = follower.ask, self._bus.topics.get(follower.ask.session_id)
            if topic is None or topic.log != ask.log or now > follower.heard + _FORGET_SECONDS:
                del self._followers[place]
            elif (draft := topic.draft) and draft.own and draft.request == ask.request:
                if text := follower.next_message(draft, self._numbers):
                    outbox.setdefault(ask.worker, []).append(text)
            elif topic.seq >= ask.request:  # the request is over, and not just still to begin here
                del self._followers[place]

    async def keep_receiving(self) -> None:
        while True:
            try:
                notes = msgspec.convert(jsonio.loads(await self.store.receive()), list[_Ask | _Text])
            except (ValueError, msgspec.ValidationError):
                logger.debug("Another worker's message could not be read.", exc_info=True)
                continue
            except StoreError:
                await trio.sleep(_ASK_SECONDS)
                continue
            for note in notes:
                self._on_ask(note) if isinstance(note, _Ask) else self._on_text(note)

    def _on_ask(self, ask: _Ask) -> None:
        follower = self._followers.get(place := (ask.session_id, ask.worker))
        if follower is None or ask.whole:
            follower = self._followers[place] = _Follower(ask)
        follower.heard = trio.current_time()
        self._sender.unpark()

    def _on_text(self, note: _Text) -> None:
        mirror = self._mirrors.get(note.session_id)
        if not (mirror and mirror.draft.open and (note.log, note.request) == (mirror.topic.log, mirror.draft.request)):
            return
        if note.follows is None:
            mirror.draft.settle(note.text, note.reasoning)
        elif note.follows == mirror.number:
            mirror.draft.extend(note.text, note.reasoning)
            mirror.draft.progress()
        else:
            mirror.number = None
            return
        mirror.number = note.number
