"""A session's events: found in its log, or streamed to a client, which slows only its own reading if it is slow."""

import re
import time
import zlib
from contextlib import suppress
from functools import partial

from starlette.requests import HTTPConnection
from starlette.types import Receive, Send

from .. import Event, InvalidInput, PixirError, Session, Transcript
from .._util.paging import pages_back
from ..aio import conversation
from .access import Access
from .responses import Json, JsonStream, WriteJson, as_body, error_body, loads, status_of
from .routing import OPERATIONS, parameters_of

_LARGEST_READ = 256
_ID = re.compile(r"(\d{1,18})(?::(\d{1,9}):(\d{1,10}):(\d{1,9}):(\d{1,10}))?", re.ASCII)
_KINDS = ("text_delta", "reasoning_delta")


def _crc(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), before)


class Cursor:
    """A client's position in a session's events: the last seq, and how much of the draft it has since been sent.

    Its id is `SEQ`, or `SEQ:TEXT:CRC:REASONING:CRC` in the middle of a draft: the length and checksum of the text,
    and of the reasoning, that were sent after that seq. So a reconnect neither repeats nor loses a character.
    """

    def __init__(self, id: str) -> None:
        if not (found := _ID.fullmatch(id)):
            raise InvalidInput(f"{id!r:.60} is not an event's id or a seq.")
        self.seq, *numbers = (int(group or 0) for group in found.groups())
        self._sent = dict(zip(_KINDS, [numbers[:2], numbers[2:]], strict=True))
        # After a reconnect the subscription repeats the draft. It is held here until it can be compared with
        # what the client already has.
        self._replayed: dict[str, str] | None = dict.fromkeys(_KINDS, "") if numbers[0] or numbers[2] else None
        self._turn: int | None = None

    @property
    def id(self) -> str:
        numbers = [number for kind in _KINDS for number in self._sent[kind]]
        return ":".join(map(str, [self.seq, *numbers])) if any(numbers) else str(self.seq)

    def advance(self, event: Event) -> list[tuple[str, Json]]:
        """Take the next event of a subscription that began after `seq`. Returns the events to send, with their ids."""
        fields, caught_up = event.to_json(), []
        if event.type in (*_KINDS, "request_started"):
            self._turn = event.turn
        # A queued turn that is withdrawn also gets a `turn_ended`, which does not end the running turn's draft.
        ends = Transcript.ends_draft(event) and self._turn in (None, event.turn)
        if self._replayed is not None and (event.type in _KINDS or ends):
            if event.type in _KINDS:
                self._replayed[event.type] += fields["text"]
                if any(len(self._replayed[kind]) < self._sent[kind][0] for kind in _KINDS):
                    return []
            caught_up = self._catch_up(fields)
            if event.type in _KINDS:
                return caught_up
        return [*caught_up, self._send(fields, ends)]

    def _catch_up(self, at: Json) -> list[tuple[str, Json]]:
        """Send the part of the draft that the client lacks, after a `draft_reset` if it has a different draft."""
        replayed, self._replayed = self._replayed or {}, None
        live = {"session_id": at["session_id"], "turn": at["turn"], "seq": None, "time": time.time()}
        same = all([len(part := replayed[kind][: sent[0]]), _crc(part)] == sent for kind, sent in self._sent.items())
        found = [] if same else [self._send({"type": "draft_reset", **live}, True)]
        for kind in reversed(_KINDS):
            if rest := replayed[kind][self._sent[kind][0] :]:
                found.append(self._send({"type": kind, **live, "text": rest}, False))
        return found

    def _send(self, fields: Json, ends: bool) -> tuple[str, Json]:
        self.seq = fields["seq"] or self.seq
        if ends:
            self._sent = {kind: [0, 0] for kind in _KINDS}
        elif fields["type"] in _KINDS:
            count, crc = self._sent[fields["type"]]
            self._sent[fields["type"]] = [count + len(fields["text"]), _crc(fields["text"], crc)]
        return self.id, fields


class NewestFirst:
    """The events from seq `last` back to `first`. It is no generator, so a reader may just stop.

    An error of one of the `ignored` types ends it.
    """

    def __init__(self, session: Session, first: int, last: int, *ignored: type[PixirError]) -> None:
        self._session, self._pages, self._ignored = session, pages_back(first, last, _LARGEST_READ), ignored
        self._unread: list[Event] = []

    def __aiter__(self) -> "NewestFirst":
        return self

    async def __anext__(self) -> Event:
        with suppress(*self._ignored):
            while not self._unread and (page := next(self._pages, None)):
                after, end = page
                self._unread += await conversation.read_log(self._session, after=after, limit=end - after)
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.pop()


async def serve_events(
    access: Access, id: str, connection: HTTPConnection, receive: Receive, send: Send, max_command_bytes: int
) -> None:
    """The subscription is made before the response begins, so that a bad cursor gets its HTTP status."""
    info, query = await access.info(id), connection.query_params
    cursor = Cursor(connection.headers.get("last-event-id") or query.get("after") or str(info.seq))
    children = as_body(query.get("children", False), bool, strict=False)

    async def forward(write: WriteJson) -> None:
        try:
            async for event in events:
                await access.check_still_sees(info, event)
                # A descendant's event does not move the cursor, which is a place in the root's log.
                sent = cursor.advance(event) if event.session_id == id else [(cursor.id, event.to_json())]
                for event_id, fields in sent:
                    await write({**access.event_json(fields), "id": event_id})
        except PixirError as error:
            await write({"type": "error", **error_body(error), "id": cursor.id})

    async with conversation.subscribe(Session(access.runtime, id), after=cursor.seq, children=children) as events:
        stream = JsonStream(forward, partial(_command, access, id, max_command_bytes), cursor.id)
        await stream(connection.scope, receive, send)


async def _command(access: Access, id: str, limit: int, data: str | bytes) -> Json:
    ref = None
    try:
        size = len(data.encode(errors="replace") if isinstance(data, str) else data)
        fields = loads(data) if size <= limit else None
        if not isinstance(fields, dict):
            raise InvalidInput(f"A command must be a JSON object of up to {limit:,} bytes.")
        ref, name = fields.pop("ref", None), str(fields.pop("command", None))
        commands = {name: operation for name, operation in OPERATIONS.items() if operation.is_command}
        if name not in commands:
            raise InvalidInput(f'"command" must be one of: {", ".join(commands)}.')
        operation = commands[name]
        in_path = {key: id if key == "id" else fields.pop(key, None) for key in parameters_of(operation.path)}
        if missing := [key for key, value in in_path.items() if not isinstance(value, str)]:
            raise InvalidInput(f'The command "{name}" needs "{missing[0]}", as text.')
        status, body = operation.status, await operation.run(access, in_path, fields)
    except PixirError as error:
        status, body = status_of(error), error_body(error)
    return {"type": "reply", "ref": ref, "status": status, "body": body}
