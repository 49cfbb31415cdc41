"""Conversations that other programs wrote: finding their messages in a file, and making a valid history of them."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from ..core import history, openai_style
from ..core.errors import InvalidInput
from ..core.messages import Message, ToolCall
from . import formats
from .source import Source, Value

_HEADER_FIELDS = (
    "system instructions key summary created updated"
    # The settings of a saved request, which are no part of its conversation
    " tools functions tool_choice function_call response_format format text output_config options stream_options stop"
    " stop_sequences reasoning reasoning_effort thinking think include user service_tier keep_alive trigger"
    " provider moderation"
)


@define
class Conversation:
    """What a file says of one conversation, ready to become a session."""

    id: str
    messages: list[Message] = field(factory=list)
    instructions: str = ""
    summary: str = ""
    created: float | None = None
    updated: float | None = None
    repairs: list[str] = field(factory=list)
    left_out: dict[str, list[str]] = field(factory=dict)
    """Each kind of thing that was left out, and the places that had one."""

    def add_instructions(self, text: str) -> None:
        self.instructions = "\n\n".join(filter(None, [self.instructions, text]))

    def report(self, place: str, what: str) -> None:
        places = self.left_out.setdefault(what, [])
        if place not in places[-1:]:
            places.append(place)

    @property
    def warnings(self) -> list[str]:
        """One line for each kind of thing that was left out, however often, and one for each repair."""
        lines = []
        for what, (first, *others) in self.left_out.items():
            more = f" So it was in {len(others):,} more, the last being {others[-1]}." if others else ""
            lines.append(f"{first} has {what}, which was left out.{more}")
        return lines + self.repairs


def meta_path(path: Path) -> Path:
    return path.with_suffix(".meta.json")


def read_with_meta(source: Source, limit: int) -> Conversation:
    """PicoClaw's newer form: a `.jsonl` of messages beside a `.meta.json`."""
    meta = Source(meta_path(source.path))
    values = meta.values()
    if len(values) != 1 or not isinstance(values[0].data, dict):
        raise InvalidInput(f"{meta.place(0)} must hold one JSON object.")
    skip = _header_field(meta, values[0], "skip", _count) or 0
    count = _header_field(meta, values[0], "count", _count)
    items = source.values(skip)
    found = _with_messages(_from_header(meta, values[0], source.path.stem), source, items, limit)
    if count is not None and count != skip + len(items):
        found.repairs.append(f"{source.path} has {skip + len(items)} lines, and its .meta.json counts {count}.")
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
        # A request to the Responses API
        case {"input": list(), **rest} | {"input": str(), "model": _, **rest} if "type" not in rest:
            return "input"
    return None


def _read_object(source: Source, value: Value, default_id: str, limit: int) -> Conversation:
    if not (key := _messages_key(value.data)):
        raise InvalidInput(f'{source.place(value.start)} has no "messages", as the conversations before it have.')
    found = _from_header(source, value, default_id)
    place = source.place(value.start)
    formats.report_unread(value.data, f"{key} {_HEADER_FIELDS}", partial(found.report, place))
    for name in "system", "instructions":
        found.add_instructions(_system_text(value.data.get(name), place, found))
    messages = source.member(value, key)
    if key == "input" and isinstance(messages.data, str):
        return _with_messages(
            found, source, [messages._replace(data={"role": "user", "content": messages.data})], limit
        )
    if not isinstance(messages.data, list | None):
        raise InvalidInput(f'{source.place(messages.start)} must have a list as its "messages".')
    return _with_messages(found, source, list(source.children(messages)) if messages.data else [], limit)


def _system_text(content: object, place: str, found: Conversation) -> str:
    read = _read_item({"role": "system", "content": content}, f"{place} (system text)", found)
    return "".join(message.text for message, _ in read)


def _with_messages(found: Conversation, source: Source, values: list[Value], limit: int) -> Conversation:
    if repeated := formats.repeated_instructions(value.data for value in values):
        found.add_instructions(_system_text(repeated[-1], str(source.path), found))
        if any(earlier != repeated[-1] for earlier in repeated):
            found.report(str(source.path), "an earlier version of its instructions")
    named: list[tuple[str, Message]] = []
    system = [found.instructions]
    unanswered: list[ToolCall] = []
    for number, value in enumerate(values, 1):
        name = f"{source.place(value.start)} (message {number})"
        for message, fields in _read_item(value.data, name, found):
            message = _with_call_ids(message, fields.get("name"), unanswered, number)
            if str(message.role) in ("system", "developer"):
                system.append(message.text)
                if named:
                    found.repairs.append(f"{name} is system text, and was moved to the session's instructions.")
            elif named and (joined := _join(named[-1][1], message, isinstance(fields, formats.ReplyPiece))):
                named[-1] = (named[-1][0], joined)
            else:
                named.append((name, message))
    found.messages = history.mend(named, limit, warn=found.repairs.append)
    found.instructions = "\n\n".join(filter(None, system))
    return found


def _read_item(item: Any, name: str, found: Conversation) -> Iterator[tuple[Message, formats.Fields]]:
    """The messages in one item of a file, each with the OpenAI-style dict that it was made from."""
    try:
        if (translated := formats.translate(item, partial(found.report, name))) is None:
            lack = "no content that we know" if isinstance(item, dict) and "role" in item else 'no "role"'
            raise InvalidInput(f"{name} has {lack}, so it is not a message. {formats.READABLE}")
        for fields in translated:
            yield openai_style.from_dict(fields, name), fields
    except KeyError as error:
        raise InvalidInput(f"{name} is malformed: a part of it has no {error}.") from None
    except (AttributeError, IndexError, TypeError, RecursionError):
        raise InvalidInput(f"{name} is malformed: a part of it has the wrong type.") from None


def _with_call_ids(message: Message, tool: object, unanswered: list[ToolCall], number: int) -> Message:
    """Ollama's calls need no ids: a result names its `tool`. `unanswered` is kept up to date for the newest reply."""
    if message.tool_calls:
        unanswered[:] = (evolve(x, id=x.id or f"call_{number}_{n}") for n, x in enumerate(message.tool_calls, 1))
        return evolve(message, tool_calls=tuple(unanswered))
    if message.role == "tool" and not message.call_id and unanswered:
        call = next((call for call in unanswered if call.name == tool), unanswered[0])
        message = evolve(message, call_id=call.id)
    unanswered[:] = (call for call in unanswered if call.id != message.call_id)
    return message


def _join(before: Message, after: Message, is_piece: bool) -> Message | None:
    """The Responses API and AG-UI give a reply's reasoning, or each of its calls, as an item of its own."""
    if before.role != "assistant" or after.role != "assistant":
        return None
    if before.reasoning and not (before.text or before.tool_calls):
        return evolve(after, reasoning="\n".join(filter(None, [before.reasoning, after.reasoning])))
    if is_piece and after.tool_calls:
        return evolve(before, tool_calls=before.tool_calls + after.tool_calls)
    return None


# The header: the object around a list of messages, which may give a key, a summary, dates and counts


def _from_header(source: Source, header: Value, default_id: str) -> Conversation:
    read = partial(_header_field, source, header)
    return Conversation(
        read("key", _text) or default_id,
        summary=read("summary", _text) or "",
        created=read("created", _date) or read("created_at", _date),
        updated=read("updated", _date) or read("updated_at", _date),
    )


def _header_field(source: Source, header: Value, name: str, convert: Callable[[Any], Any]) -> Any:
    """`convert` raises a `ValueError` that says what the value must be."""
    value = header.data.get(name)
    try:
        return None if value is None else convert(value)
    except ValueError as wanted:
        place = source.place(source.member(header, name).start)
        raise InvalidInput(f'{place} must have {wanted} as its "{name}", not {value!r:.60}.') from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _count(value: Any) -> int:
    if not (type(value) in (int, float) and 0 <= value < 2**53 and value == int(value)):
        raise ValueError("a whole number")
    return int(value)


def _date(value: Any) -> float | None:
    if value == "":
        return None
    try:
        date = datetime.fromisoformat(value.strip()) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
        # Go writes the year 1 for a date that was never set.
        return None if date.year == 1 else date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, TypeError, OverflowError, OSError):
        raise ValueError("a date such as 2026-01-31T12:00:00Z") from None
