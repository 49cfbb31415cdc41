"""Single facts that only a log has, such as where a word or a rating is, and how a wait or a turn ended."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ... import (
    CorruptLog,
    Event,
    LogTruncated,
    Runtime,
    Session,
    SessionInfo,
    SessionNotFound,
    UnsupportedVersion,
    events,
)
from ..routing import Json
from ..streams import find_newest

T = TypeVar("T")

UNREADABLE = CorruptLog, LogTruncated, SessionNotFound, UnsupportedVersion
_CHARS_BEFORE, _CHARS_AFTER = 24, 90


async def _newest(runtime: Runtime, info: SessionInfo, find: Callable[[Event], T | None]) -> T | None:
    """What `find` gives for the newest event that it has an answer for. `None` too if the log cannot be read."""
    with suppress(*UNREADABLE):
        return await find_newest(Session(runtime, info.id), info.first, info.seq, find)
    return None


async def last_ending(runtime: Runtime, info: SessionInfo) -> str | None:
    """How the last turn ended. A session's status is `finished` after an interrupt too."""
    return await _newest(runtime, info, lambda event: event.status if event.type == "turn_ended" else None)


async def is_background(runtime: Runtime, child: SessionInfo) -> bool:
    def find(event: Event) -> bool | None:
        created = event.created if event.type == "snapshot" else event
        return bool(created.spawn and created.spawn.background) if created.type == "session_created" else None

    return bool(await _newest(runtime, replace(child, seq=child.first), find))


async def outcome_of_wait(runtime: Runtime, info: SessionInfo, wait_id: str, call_id: str) -> Json | None:
    """What ended a wait of this session: its `kind`, and who did it. `None` while it is open."""
    is_closed = False

    def find(event: Event) -> Json | None:
        nonlocal is_closed
        match event.type:
            case "review_decided" if event.review_id == wait_id:
                kind = "approved" if event.approved else "denied"
                edited = event.edited_arguments is not None
                return {"kind": kind, "by": event.by, "note": event.note, "edited": edited}
            case "result_resolved" if event.call_id == wait_id:
                return {"kind": "expired" if event.expired else "answered", "by": event.by}
            case "tool_result" if event.call_id == call_id:
                is_closed = True
            case "review_requested" | "result_requested" if getattr(event, "review_id", event.call_id) == wait_id:
                return {"kind": "closed"} if is_closed else {}
        return None

    return await _newest(runtime, info, find) or None


async def excerpt(runtime: Runtime, info: SessionInfo, search: str) -> Json | None:
    """The newest place that has the search's longest word: the word as it is there, its surroundings, and its turn."""
    if not (word := max(re.findall(r"\w+", _folded(search)), key=len, default="")):
        return None

    def find(event: Event) -> Json | None:
        for text in _texts(event):
            if word in _folded(text):
                start, end = _place_of(word, text)
                before = re.sub(r"\s+", " ", text[max(0, start - _CHARS_BEFORE) : start])
                return {
                    "before": ("…" if start > _CHARS_BEFORE else "") + before,
                    "match": text[start:end],
                    "after": re.sub(r"\s+", " ", text[end : end + _CHARS_AFTER]),
                    "seq": event.seq,
                    "turn": event.turn if event.type != "history_edited" else None,
                }
        return None

    return await _newest(runtime, info, find)


async def rated(runtime: Runtime, info: SessionInfo, rating: str, *, shows_notes: bool) -> Json | None:
    """The newest turn that has this rating, as an excerpt of the rating's note or else of the turn's prompt."""
    newest: dict[int | None, events.TurnRated] = {}

    def find(event: Event) -> Json | None:
        if event.type == "turn_rated":
            newest.setdefault(event.turn, event)
        elif event.type == "turn_started" and (given := newest.get(event.turn)) and given.rating == rating:
            text = " ".join(((shows_notes and given.note) or event.prompt)[:_CHARS_AFTER].split())
            return {"before": f"Turn {event.turn}: {text}", "match": "", "seq": event.seq, "turn": event.turn}
        return None

    return await _newest(runtime, info, find)


def _texts(event: Event) -> Iterator[str]:
    match event.type:
        case "turn_started":
            yield event.prompt
        case "user_message" | "assistant_message" | "tool_result":
            yield event.text
        case "history_edited" | "snapshot" if event.type != "snapshot" or event.seq == event.first:
            yield from (message.text for message in reversed(event.messages))


def _folded(text: str) -> str:
    """Without case and accents, as a search compares words."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def _place_of(word: str, text: str) -> tuple[int, int]:
    """Where a folded word is in a text, whose length folding may change."""
    origins = range(len(text)) if text.isascii() else [i for i, char in enumerate(text) for _ in _folded(char)]
    start = _folded(text).index(word)
    return origins[start], origins[start + len(word) - 1] + 1
