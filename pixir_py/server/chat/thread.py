"""A session as a chat kit sees it: the end of its transcript, grouped into exchanges."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import quote

from attrs import define, frozen

from ... import Citation, File, Image, Session, SessionInfo, SessionNotFound, Transcript, Wait
from ...aio import conversation
from ...events import TurnQueued, TurnStarted, TurnSteered
from ..access import Access
from ..responses import Json, dumps
from ..streams import NewestFirst

_EVENTS_PER_READ = 64
_REQUEST_ID = re.compile(r"chat:(\w{8}):(\w{8}):(.*)", re.DOTALL)


def digest(id: str) -> str:
    """An id in eight characters. Never give it a person's text, which could be guessed from the digest."""
    return hashlib.sha256(dumps(id).encode()).hexdigest()[:8]


def same_json(first: object, second: object) -> bool:
    """Whether two values are the same to a page, where every number is a float and `true` is not 1."""

    def canonical(value: object) -> str:
        return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)

    return canonical(first) == canonical(second)


@frozen
class Origin:
    """Where a prompt came from. It is stored as the prompt's `request_id`."""

    after: str
    """A digest of the id of the page's copy of the answer before it. It tells which page sent the prompt."""
    attempt: str
    """A digest that tells a regeneration from a repeated request, since both reuse the message's id."""
    message_id: str

    @classmethod
    def parse(cls, request_id: str | None, input_id: str = "") -> "Origin":
        """A prompt that no chat route sent is known to pages by its `input_id`."""
        found = _REQUEST_ID.fullmatch(request_id or "")
        return cls(*found.groups()) if found else cls("", "", input_id)

    @classmethod
    def of(cls, prompt: Transcript.Prompt) -> "Origin":
        return cls.parse(prompt.request_id, prompt.id)

    @property
    def request_id(self) -> str:
        return f"chat:{self.after}:{self.attempt}:{self.message_id}"


@define(slots=False)
class Exchange:
    """A prompt, and all that answers it. Only a history that begins with the model's words has one with no prompt."""

    prompt: Transcript.Prompt | None
    answer: list[Transcript.Entry]
    turns: set[int]
    """The prompt's turn, and any that retried it."""

    @cached_property
    def message_id(self) -> str | None:
        """The id of the prompt in a page."""
        return Origin.of(self.prompt).message_id if self.prompt else None

    @property
    def answer_id(self) -> str:
        return f"answer_{(self.prompt or self.answer[0]).id}"

    @property
    def turn(self) -> int | None:
        return max(self.turns, default=None)

    def is_among(self, ids: Collection[str]) -> bool:
        return self.message_id in ids or self.answer_id in ids


Reach = Callable[[Exchange], bool] | int | None
"""How far back to read: to the newest exchange that passes a test, so many exchanges, or with `None` to the start."""


class Thread:
    """As much of one session as a request needs. It is empty while the caller sees no session of that id."""

    def __init__(self, access: Access, id: str) -> None:
        self.access, self.session = access, Session(access.runtime, id)
        self.transcript = Transcript(id)
        self.is_whole = True
        """Whether the transcript reaches back to the start of the log."""
        self.info: SessionInfo | None = None
        self._root: SessionInfo | None = None
        self._back_to: Reach = None

    async def load(self, *, back_to: Reach) -> "Thread":
        self._back_to = back_to
        try:
            self.info, self._root = await self.access.info_and_root(self.session.id)
        except SessionNotFound:
            return self
        turns = back_to if isinstance(back_to, int) else 1
        while back_to and turns < self.info.turns:
            self.transcript, self.is_whole = await conversation.transcript(self.session, turns=turns), False
            if self._reaches_far_enough():
                return self
            turns *= 8
        self.transcript, self.is_whole = await conversation.transcript(self.session), True
        return self

    async def catch_up(self) -> "Thread":
        """Add what has been stored since. A log that was made anew or vacuumed meanwhile is loaded again."""
        with suppress(SessionNotFound):
            info = await self.access.info(self.session.id)
            if self.info and (self.info.created, self.info.first) == (info.created, info.first):
                for after in range(self.transcript.seq, info.seq, _EVENTS_PER_READ):
                    for event in await conversation.read_log(self.session, after=after, limit=_EVENTS_PER_READ):
                        self.transcript.apply(event)
                if self.is_whole or self._reaches_far_enough():
                    return self
        return await self.load(back_to=self._back_to)

    def _reaches_far_enough(self) -> bool:
        if isinstance(self._back_to, int):
            return len(self.exchanges()) >= self._back_to
        return self._back_to is not None and any(map(self._back_to, self.exchanges()))

    def newest_first(self) -> NewestFirst:
        """The stored events, from the transcript's end back."""
        return NewestFirst(self.session, self.info.first if self.info else 1, self.transcript.seq)

    def exchanges(self) -> list[Exchange]:
        """A steering prompt is part of its turn's answer, since a stream can carry only one answer."""
        found: list[Exchange] = []
        for entry in self.transcript.entries:
            if isinstance(entry, Transcript.Prompt) and not (found and entry.turn in found[-1].turns):
                found.append(Exchange(entry, [], set()))
            elif found:
                found[-1].answer.append(entry)
            elif isinstance(entry, Transcript.Reply) and self.is_whole:
                found.append(Exchange(None, [entry], set()))
            if found and entry.turn is not None:
                found[-1].turns.add(entry.turn)
        if found and self.transcript.turn is not None:
            found[-1].turns.add(self.transcript.turn)
        return found

    def exchange_of_turn(self, turn: int | None) -> Exchange | None:
        return next((x for x in self.exchanges() if turn in x.turns), None)

    def exchange_of(self, message_id: str) -> Exchange | None:
        """The exchange that began with this user message."""
        return next((x for x in reversed(self.exchanges()) if x.message_id == message_id), None)

    def exchanges_after(self, ids: Collection[str]) -> list[Exchange]:
        """Those after the last one that has a message with one of these ids."""
        exchanges = self.exchanges()
        return exchanges[max((index + 1 for index, x in enumerate(exchanges) if x.is_among(ids)), default=0) :]

    def has_none_of(self, prompt_ids: Collection[str]) -> bool:
        """Whether a page's user messages are all strange to the thread. A vacuum or a fork gives each a new id."""
        exchanges = self.exchanges()
        return bool(prompt_ids and exchanges) and not any(x.message_id in prompt_ids for x in exchanges)

    def queued_turns(self) -> dict[str, int | None]:
        """By the id that a page has for each queued message: its turn."""
        return {Origin.of(prompt).message_id: prompt.turn for prompt in self.transcript.queue}

    async def has_had(self, message_id: str) -> bool:
        """Whether the message was stored once, and is now queued, part of another's answer, edited away or vacuumed."""
        if message_id in self.queued_turns():
            return True
        # The message is newer than any answer that the page has, and the thread reaches back to one.
        oldest_turn = None if self.is_whole else min(turn for x in self.exchanges() for turn in x.turns or {0})
        async for event in self.newest_first():
            origins = [Origin.parse(id) for id in event.request_ids] if event.type == "snapshot" else []
            if isinstance(event, TurnQueued | TurnSteered | TurnStarted) or event.type == "user_message":
                origins = [Origin.parse(getattr(event, "request_id", None), event.input_id)]
            if any(origin.message_id == message_id for origin in origins):
                return True
            if (event.type, event.turn) == ("turn_started", oldest_turn):
                break
        return False

    def changes_of(self, exchange: Exchange) -> list[Transcript.Change]:
        """The changes that show its answer so far."""
        ids = {entry.id for entry in exchange.answer}
        return [change for change in self.transcript.changes() if change.entry.id in ids]

    @property
    def awaited(self) -> str:
        """What the turn is on hold for, in words."""
        if self.transcript.waits or not (time := self.transcript.wakes_at):
            return "waits for an approval or a result"
        return f"sleeps until {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"

    def background(self) -> list[Json]:
        """The children that outlast a stream. By them a page knows that a turn which it did not begin is to come."""
        return [
            {"id": x.id, "agent": x.agent, "task": x.prompt, "status": x.status} for x in self.transcript.background
        ]

    def is_queued(self, turn: int | None) -> bool:
        return turn != self.transcript.turn and any(prompt.turn == turn for prompt in self.transcript.queue)

    def is_running(self, turn: int | None) -> bool:
        return turn is not None and turn == self.transcript.turn and not self.transcript.is_on_hold

    def has_just_failed(self, exchange: Exchange) -> bool:
        return self.transcript.status == "error" and exchange.answer_id == self.exchanges()[-1].answer_id

    def may_end(self, wait: Wait) -> bool:
        return self._root is not None and self.access.may_end(wait, self._root)

    def url_of(self, attachment: Image | File) -> str:
        id = quote(self.session.id, safe="", errors="surrogatepass")
        return f"{self.access.root_path}/sessions/-/attachments/{attachment.id}?id={id}"


def attachments_of(prompt: Transcript.Prompt) -> list[Image | File]:
    return [*prompt.images, *prompt.files]


def new_outline(thread: Thread, step: Transcript.Call, shown: dict[str, Json]) -> Iterator[tuple[str, Json]]:
    """An id and the outline of a step's workflow, which are added to `shown`, unless that has them as they are now.

    A page's client copies all messages at each chunk, so it cannot be given every step.
    """
    if step.parent and (outline := thread.transcript.outline(step)):
        latest = [
            {"tool": x.tool, "status": x.status} | ({"wakesAt": x.wakes_at} if x.wakes_at else {})
            for x in outline.latest
        ]
        data = {"toolCallId": outline.call.id, "count": outline.count, "latest": latest}
        if shown.get(id := f"{outline.call.id}_steps") != data:
            shown[id] = data
            yield id, data


def is_link(source: Citation) -> bool:
    """Whether a page may put the address in an `href`, as the kits' components do."""
    return bool(re.fullmatch(r"https?://\S+", source.url, re.IGNORECASE)) and source.url.isprintable()
