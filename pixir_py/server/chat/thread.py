"""A session as a chat kit sees it: its transcript in exchanges, its state, and how its turns stand."""

import hashlib
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from attrs import define

from ... import Event, File, Image, Session, SessionNotFound, Transcript, Wait
from ...aio import conversation
from ...events import TurnEnded, TurnPaused
from ..access import Access
from ..responses import dumps

_PAGE = 1_000
_REQUEST_ID = re.compile(r"chat:(\w{8}):(\w{8}):(.*)", re.DOTALL)


def digest(value: object) -> str:
    """Recognises a value that comes again. It is too short to give away text that a hook has redacted."""
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:8]


@define(frozen=True)
class Origin:
    """What a prompt's `request_id` remembers of the client's message."""

    content: str
    """A digest of the message before any hook saw it."""
    attempt: str
    """A digest that tells a regeneration from a repeated request, since both reuse the message's id."""
    message_id: str

    @classmethod
    def of(cls, prompt: Transcript.Prompt) -> "Origin":
        found = _REQUEST_ID.fullmatch(prompt.request_id or "")
        return cls(*found.groups()) if found else cls("", "", prompt.id)

    @property
    def request_id(self) -> str:
        return f"chat:{self.content}:{self.attempt}:{self.message_id}"


@define
class Exchange:
    """A prompt, and all that answers it. Only a history that begins with the model's words has one with no prompt."""

    prompt: Transcript.Prompt | None
    answer: list[Transcript.Entry]
    turns: set[int]
    """The prompt's turn, and any that retried it."""

    @property
    def answer_id(self) -> str:
        return f"answer_{(self.prompt or self.answer[0]).id}"

    @property
    def turn(self) -> int | None:
        return max(self.turns, default=None)


class Thread:
    """A fold of one session's log. It is empty while the caller sees no session of that id."""

    def __init__(self, access: Access, id: str) -> None:
        self.access, self.session = access, Session(access.runtime, id)
        self.transcript = Transcript(id)
        self.state: dict[str, Any] = {}
        self.state_after: dict[str, dict[str, Any]] = {}
        """By a reply's id: the state when the turn next stopped, which is what a client with that reply was given."""
        self.open_turn: int | None = None
        self.pause: TurnPaused | None = None
        self.queued: set[int | None] = set()
        self.endings: dict[int | None, TurnEnded] = {}
        self.waits_of_descendants: dict[str, Wait] = {}
        """By call id, including those that have ended."""
        self._unfinished: dict[str, Transcript.Call] = {}
        self._started: set[int | None] = {None}
        self._last_reply = ""

    async def catch_up(self) -> "Thread":
        with suppress(SessionNotFound):
            info = await self.access.info(self.session.id)
            for after in range(self.transcript.rejoin() or info.first - 1, info.seq, _PAGE):
                for event in await conversation.read_log(self.session, after=after, limit=_PAGE):
                    self.apply(event)
        return self

    def apply(self, event: Event) -> list[Transcript.Change]:
        match event.type:
            case "state_changed":
                self.state = event.state
            case "snapshot":
                self.state, self.queued = event.state or {}, {one.turn for one in event.queue}
            case "turn_queued":
                self.queued.add(event.turn)
            case "turn_started" | "turn_claimed":
                self.open_turn, self.pause = event.turn, None
                self.queued.discard(event.turn)
                self._started.add(event.turn)
            case "turn_paused":
                self.pause = event
            case "turn_ended":
                self.endings[event.turn] = event
                self.queued.discard(event.turn)
                if event.turn == self.open_turn:
                    self.open_turn = self.pause = None
            case "child_reported":
                self.waits_of_descendants |= {wait.call_id: wait for wait in event.waits}
        if event.type in ("turn_paused", "turn_ended"):
            self.state_after.setdefault(self._last_reply, self.state)
        changes = [change for change in self.transcript.apply(event) if self._is_shown(change.entry)]
        for entry in (change.entry for change in changes):
            if isinstance(entry, Transcript.Reply):
                self._last_reply = entry.id
            elif isinstance(entry, Transcript.Call) and entry.result:
                self._unfinished.pop(entry.id, None)
            elif isinstance(entry, Transcript.Call):
                self._unfinished[entry.id] = entry
        return changes

    def _is_shown(self, entry: Transcript.Entry) -> bool:
        """A queued prompt that is withdrawn was never shown, so neither is the notice of its turn's end."""
        return not isinstance(entry, Transcript.Notice) or entry.turn in self._started

    @property
    def waits(self) -> list[Wait]:
        return [wait for call in self._unfinished.values() for wait in call.waits]

    @property
    def is_waiting(self) -> bool:
        """Whether nothing more will happen until an answer comes from outside."""
        return self.pause is not None and self.pause.status == "waiting" and bool(self.waits)

    def exchanges(self) -> list[Exchange]:
        """A steering prompt is part of its turn's answer, since a stream can carry only one answer."""
        found: list[Exchange] = []
        for entry in filter(self._is_shown, self.transcript.entries):
            if isinstance(entry, Transcript.Prompt) and not (found and entry.turn in found[-1].turns):
                found.append(Exchange(entry, [], set()))
            elif found:
                found[-1].answer.append(entry)
            elif isinstance(entry, Transcript.Reply):
                found.append(Exchange(None, [entry], set()))
            if found and entry.turn is not None:
                found[-1].turns.add(entry.turn)
        if found and self.open_turn is not None:
            found[-1].turns.add(self.open_turn)
        return found

    def exchange_of(self, message_id: str) -> Exchange | None:
        """The exchange that began with this user message."""
        return next((x for x in self.exchanges() if x.prompt and Origin.of(x.prompt).message_id == message_id), None)

    def changes_of(self, exchange: Exchange) -> list[Transcript.Change]:
        """The changes that show its answer so far."""
        ids = {entry.id for entry in exchange.answer}
        return [change for change in self.transcript.changes() if change.entry.id in ids]

    def url_of(self, attachment: Image | File) -> str:
        id = quote(self.session.id, safe="", errors="surrogatepass")
        return f"{self.access.root_path}/sessions/-/attachments/{attachment.id}?id={id}"
