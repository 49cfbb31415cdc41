"""Conversations that other programs wrote: finding their messages in a file, and making a valid history of them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from ..core import history, openai_style
from ..core.errors import InvalidInput
from ..core.messages import Message
from . import formats
from .formats import blocks, pydantic_ai
from .source import Source, Value

_ATTACHMENT_KEYS = ("media", "attachments", "audio")


@define
class Conversation:
    """What a file says of one conversation, ready to become a session."""

    id: str
    messages: list[Message] = field(factory=list)
    instructions: str = ""
    summary: str = ""
    created: float | None = None
    updated: float | None = None
    warnings: list[str] = field(factory=list)


def meta_path(path: Path) -> Path:
    return path.with_suffix(".meta.json")


def read_with_meta(source: Source, limit: int) -> Conversation:
    """PicoClaw's newer form: a `.jsonl` of messages beside a `.meta.json`."""
    meta = Source(meta_path(source.path))
    values = meta.values()
    if len(values) != 1 or not isinstance(values[0].data, dict):
        raise InvalidInput(f"{meta.place(0)} must hold one JSON object.")
    header = _Header(meta, values[0])
    skip, count = header.count("skip") or 0, header.count("count")
    items = source.values(skip)
    found = _with_messages(header.conversation(source.path.stem), source, items, limit)
    if count is not None and count != skip + len(items):
        found.warnings.append(f"{source.path} has {skip + len(items)} lines, and its .meta.json counts {count}.")
    return found


def read_conversations(source: Source, values: list[Value], limit: int) -> list[Conversation]:
    """A file of messages, of one object that holds messages, or of several such objects."""
    if len(values) == 1 and isinstance(values[0].data, list):
        values = list(source.children(values[0]))
    if not values or not _messages_key(values[0].data):
        return [_with_messages(Conversation(source.path.stem), source, values, limit)]
    ids = numbered(source.path.stem, len(values))
    return [_read_object(source, value, id, limit) for value, id in zip(values, ids, strict=True)]


def numbered(id: str, count: int) -> list[str]:
    """The ids of `count` conversations from one file."""
    return [id] if count == 1 else [f"{id}-{number}" for number in range(1, count + 1)]


def _messages_key(data: object) -> str | None:
    match data:
        case {"messages": _}:
            return "messages"
        case {"input": list(), **rest} if "type" not in rest:  # a request to the Responses API
            return "input"
    return None


def _read_object(source: Source, value: Value, default_id: str, limit: int) -> Conversation:
    if not (key := _messages_key(value.data)):
        raise InvalidInput(f'{source.place(value.start)} has no "messages", as the conversations before it have.')
    found = _Header(source, value).conversation(default_id)
    if system := value.data.get("system") or value.data.get("instructions"):
        found.instructions = _system_text(system, source.place(value.start))
    messages = source.member(value, key)
    if not isinstance(messages.data, list | None):
        raise InvalidInput(f'{source.place(messages.start)} must have a list as its "messages".')
    return _with_messages(found, source, list(source.children(messages)) if messages.data else [], limit)


def _system_text(content: object, place: str) -> str:
    return openai_style.from_dict({"role": "system", "content": content}, f"{place} (system text)").text


def _with_messages(found: Conversation, source: Source, values: list[Value], limit: int) -> Conversation:
    named: list[tuple[str, Message]] = []
    repeated = pydantic_ai.instructions(value.data for value in values)
    system = [found.instructions, _system_text(repeated, str(source.path))]
    for number, value in enumerate(values, 1):
        name = f"{source.place(value.start)} (message {number})"
        for message, is_partial in _read_item(value.data, name, found.warnings):
            if str(message.role) in ("system", "developer"):
                system.append(message.text)
                if named:
                    found.warnings.append(f"{name} is system text, and was moved to the session's instructions.")
            elif named and (joined := _join(named[-1][1], message, is_partial)):
                named[-1] = (named[-1][0], joined)
            else:
                named.append((name, message))
    found.messages = history.mend(named, limit, warn=found.warnings.append)
    found.instructions = "\n\n".join(filter(None, system))
    return found


def _read_item(item: Any, name: str, warnings: list[str]) -> Iterator[tuple[Message, bool]]:
    """The messages in one item of a file, and whether each is only a piece of a reply."""

    def left_out(kind: str) -> None:
        warnings.append(f"{name} has content of type {kind!r:.40}, which was left out.")

    try:
        if (translated := formats.translate(item, left_out)) is None:
            lack = "no content that we know" if isinstance(item, dict) and "role" in item else 'no "role"'
            raise InvalidInput(f"{name} has {lack}, so it is not a message. {formats.READABLE}")
        for fields in translated:
            if any(fields.get(key) for key in _ATTACHMENT_KEYS):
                warnings.append(f"{name} has attachments, which were left out.")
            yield openai_style.from_dict(fields, name), isinstance(fields, blocks.ReplyPiece)
    except KeyError as error:
        raise InvalidInput(f"{name} is malformed: a part of it has no {error}.") from None
    except (AttributeError, IndexError, TypeError, RecursionError):
        raise InvalidInput(f"{name} is malformed: a part of it has the wrong type.") from None


def _join(before: Message, after: Message, is_partial: bool) -> Message | None:
    """The Responses API gives a reply's reasoning, its text and each of its calls as separate items."""
    if before.role != "assistant" or after.role != "assistant":
        return None
    if before.reasoning and not (before.text or before.tool_calls or after.reasoning):
        return evolve(after, reasoning=before.reasoning)
    if is_partial and after.tool_calls:
        return evolve(before, tool_calls=before.tool_calls + after.tool_calls)
    return None


class _Header:
    """The object around a list of messages, which may give a key, a summary, dates and counts."""

    def __init__(self, source: Source, value: Value) -> None:
        self._source, self._value = source, value

    def conversation(self, default_id: str) -> Conversation:
        return Conversation(
            self._text("key") or default_id,
            summary=self._text("summary"),
            created=self._date("created") or self._date("created_at"),
            updated=self._date("updated") or self._date("updated_at"),
        )

    def _wrong(self, name: str, wanted: str) -> InvalidInput:
        value = self._source.member(self._value, name)
        return InvalidInput(
            f'{self._source.place(value.start)} must have {wanted} as its "{name}", not {value.data!r:.60}.'
        )

    def _get(self, name: str) -> Any:
        return self._value.data.get(name)

    def _text(self, name: str) -> str:
        if not isinstance(self._get(name), str | None):
            raise self._wrong(name, "a string")
        return self._get(name) or ""

    def count(self, name: str) -> int | None:
        value = self._get(name)
        if value is not None and not (type(value) in (int, float) and 0 <= value < 2**53 and value == int(value)):
            raise self._wrong(name, "a whole number")
        return None if value is None else int(value)

    def _date(self, name: str) -> float | None:
        value = self._get(name)
        try:
            if value in (None, ""):
                return None
            date = (
                datetime.fromisoformat(value.strip()) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
            )
            # Go writes the year 1 for a date that was never set.
            return None if date.year == 1 else date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        except (ValueError, TypeError, OverflowError, OSError):
            raise self._wrong(name, "a date such as 2026-01-31T12:00:00Z") from None
