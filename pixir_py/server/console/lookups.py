"""Single facts that only a log has, such as where a word or a rating is, and how a wait or a turn ended."""

import re
import unicodedata
from collections.abc import Iterator

from ... import CorruptLog, Event, LogTruncated, Runtime, Session, SessionInfo, SessionNotFound, UnsupportedVersion
from ..._util.charsets import normalized
from ...events import TurnRated
from ..responses import Json
from ..streams import NewestFirst

UNREADABLE = CorruptLog, LogTruncated, SessionNotFound, UnsupportedVersion
_CHARS_BEFORE, _CHARS_AFTER = 24, 90


def _newest_first(runtime: Runtime, info: SessionInfo, last: int | None = None) -> NewestFirst:
    """A session's events, as far as its log can be read."""
    return NewestFirst(Session(runtime, info.id), info.first, last or info.seq, *UNREADABLE)


async def last_ending(runtime: Runtime, info: SessionInfo) -> str | None:
    """How the last turn ended. A session's status is `finished` after an interrupt too."""
    async for event in _newest_first(runtime, info):
        if event.type == "turn_ended":
            return event.status
    return None


async def is_background(runtime: Runtime, child: SessionInfo) -> bool:
    first = await anext(_newest_first(runtime, child, last=child.first), None)
    created = first.created if first and first.type == "snapshot" else first
    return bool(created and created.type == "session_created" and created.spawn and created.spawn.background)


async def outcome_of_wait(runtime: Runtime, info: SessionInfo, wait_id: str, call_id: str) -> Json | None:
    """What ended a wait of this session: its `kind`, and who did it. `None` while it is open."""
    is_closed = False
    async for event in _newest_first(runtime, info):
        match event.type:
            case "review_decided" if event.review_id == wait_id:
                kind = "approved" if event.approved else "denied"
                return {"kind": kind, "by": event.by, "note": event.note, "edited": event.edited_arguments is not None}
            case "result_resolved" if event.call_id == wait_id:
                return {"kind": "expired" if event.expired else "answered", "by": event.by}
            case "tool_result" if event.call_id == call_id:
                is_closed = True
            case "review_requested" | "result_requested" if getattr(event, "review_id", event.call_id) == wait_id:
                return {"kind": "closed"} if is_closed else None
    return None


async def excerpt(runtime: Runtime, info: SessionInfo, search: str) -> Json | None:
    """The newest place that has the search's longest word: the word as it is there, its surroundings, and its turn."""
    if not (word := max(re.findall(r"\w+", normalized(search)), key=len, default="")):
        return None
    async for event in _newest_first(runtime, info):
        if text := next((text for text in _texts(event) if word in normalized(text)), None):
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


async def rated(runtime: Runtime, info: SessionInfo, rating: str, *, shows_notes: bool) -> Json | None:
    """The newest turn that has this rating, as an excerpt of the rating's note or else of the turn's prompt."""
    newest: dict[int | None, TurnRated] = {}
    async for event in _newest_first(runtime, info):
        if event.type == "turn_rated":
            newest.setdefault(event.turn, event)
        elif event.type == "turn_started" and (given := newest.get(event.turn)) and given.rating == rating:
            text = " ".join(((shows_notes and given.note) or event.prompt)[:_CHARS_AFTER].split())
            return {"before": f"Turn {event.turn}: {text}", "match": "", "seq": event.seq, "turn": event.turn}
    return None


def _texts(event: Event) -> Iterator[str]:
    match event.type:
        case "turn_started":
            yield event.prompt
        case "user_message" | "assistant_message" | "tool_result":
            yield event.text
        case "history_edited" | "snapshot" if event.type != "snapshot" or event.seq == event.first:
            yield from (message.text for message in reversed(event.messages))


def _place_of(word: str, text: str) -> tuple[int, int]:
    """Where a normalized word is in a text. Both are taken apart, since several characters may have become one."""
    if text.isascii():
        return (start := text.lower().index(word)), start + len(word)
    parts, word = [unicodedata.normalize("NFD", normalized(char)) for char in text], unicodedata.normalize("NFD", word)
    origins, start = [at for at, part in enumerate(parts) for _ in part], max("".join(parts).find(word), 0)
    return origins[start], origins[start + len(word) - 1] + 1
