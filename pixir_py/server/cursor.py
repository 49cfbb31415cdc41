"""Event ids that can stand in the middle of a message, so that a reconnect neither repeats nor loses a character.

An id is `SEQ`, or `SEQ:TEXT:CRC:REASONING:CRC` in the middle of a draft: the length and checksum of the
text, and of the reasoning, that were sent after that seq.
"""

import re
import time
import zlib
from typing import Any

from .. import Event, InvalidInput, Transcript

_ID = re.compile(r"(\d{1,18})(?::(\d{1,9}):(\d{1,10}):(\d{1,9}):(\d{1,10}))?", re.ASCII)
_KINDS = ("text_delta", "reasoning_delta")


def _crc(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), before)


class Cursor:
    """A client's position in a session's events: the last seq, and how much of the draft it has since been sent."""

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

    def advance(self, event: Event) -> list[tuple[str, dict[str, Any]]]:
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

    def _catch_up(self, at: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        """Send the part of the draft that the client lacks, after a `draft_reset` if it has a different draft."""
        replayed, self._replayed = self._replayed or {}, None
        live = {"session_id": at["session_id"], "turn": at["turn"], "seq": None, "time": time.time()}
        same = all([len(part := replayed[kind][: sent[0]]), _crc(part)] == sent for kind, sent in self._sent.items())
        found = [] if same else [self._send({"type": "draft_reset", **live}, True)]
        for kind in reversed(_KINDS):
            if rest := replayed[kind][self._sent[kind][0] :]:
                found.append(self._send({"type": kind, **live, "text": rest}, False))
        return found

    def _send(self, fields: dict[str, Any], ends: bool) -> tuple[str, dict[str, Any]]:
        self.seq = fields["seq"] or self.seq
        if ends:
            self._sent = {kind: [0, 0] for kind in _KINDS}
        elif fields["type"] in _KINDS:
            count, crc = self._sent[fields["type"]]
            self._sent[fields["type"]] = [count + len(fields["text"]), _crc(fields["text"], crc)]
        return self.id, fields
