"""Results that are too large for the model: the whole text goes to blobs, and an excerpt stands in the history."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from .._util.copies import changed
from .blobs import id_of
from .events import MessageReceived, ResultResolved, ResultsCleared, ToolResult
from .messages import Message, Stored, ToolCall, size_of
from .options import Limits
from .state import OpenCall, State

Result = TypeVar("Result", bound=ToolResult | ResultResolved | MessageReceived | Message)

READ_RESULT = "read_result"
PART_CHARS = 1_000_000
"""A text is stored in parts, so that no step of storing it holds the GIL for long."""

_PAGE_CHARS = 100_000
GAP = "\n[…]\n"
_SMALL_CHARS = 500
_KEPT_SHARE, _CLEARED_SHARE = 0.25, 0.7


def fitted(result: Result, call: OpenCall | None, limits: Limits) -> Result:
    """The result as a log holds it. This alone decides whether a result is too large."""
    room = limits.tool_output_chars
    if call and call.is_kept_whole:
        text = _within(result.text, limits.result_bytes)
        return result if text is result.text else shortened(changed(result, text=text, is_error=True), room)
    if call and call.started and call.started.paged:
        room = max(2 * room, _PAGE_CHARS)
    if result.whole or len(result.text) <= room:
        return result
    return shortened(changed(result, text=_within(result.text, limits.result_bytes)), room)


def shortened(result: Result, chars: int) -> Result:
    """The result with an excerpt of at most `chars` characters, or else only the notice of where its text is."""
    if len(text := result.text) <= chars:
        return result
    whole = result.whole or stored(text)

    def notice(keep: int) -> str:
        call = f'{READ_RESULT}(id="{name_of(result)}", start={keep})'
        return f"[… {whole.chars - 2 * keep:,} of {whole.chars:,} characters left out: {call} …]"

    keep = (chars - len(notice(0)) - len(str(chars)) - 2) // 2
    excerpt = f"{text[:keep]}\n{notice(keep)}\n{text[-keep:]}" if keep > 0 else notice(0)
    return changed(result, text=excerpt, whole=whole)


def name_of(result: Result) -> str:
    """The id by which its whole text is read."""
    return result.input_id if isinstance(result, MessageReceived) else result.call_id


def has_excerpts(event: object) -> bool:
    messages = getattr(event, "messages", None)
    return any(message.whole for message in messages) if messages else bool(getattr(event, "whole", None))


def stored(text: str) -> Stored:
    parts = tuple(map(_encoded, _pieces(text, 0, len(text))))
    return Stored(tuple(map(id_of, parts)), len(text), parts)


def _pieces(text: str, start: int, stop: int) -> Iterator[str]:
    return (text[at : min(at + PART_CHARS, stop)] for at in range(start, stop, PART_CHARS))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_of(parts: Iterable[bytes]) -> str:
    return joined(part.decode(errors="surrogatepass") for part in parts)


def joined(pieces: Iterable[str]) -> str:
    """Unlike `str.join`, this lets other threads run. CPython extends the text in place."""
    text = ""
    for piece in pieces:
        text += piece
    return text


def _within(text: str, limit: int) -> str:
    """The text, or if it has more than `limit` bytes, its two ends and a notice."""
    if len(text) <= limit and (text.isascii() or _fitting(text, limit) == len(text)):
        return text
    room = (limit - len(_encoded(GAP + dropped(f"{len(text):,} characters", limit))) - 1) // 2
    head, tail = _fitting(text, room), len(text) - _fitting(text, room, from_end=True)
    notice = dropped(f"{tail - head:,} characters", limit)
    return joined(chain(_pieces(text, 0, head), [GAP], _pieces(text, tail, len(text)), ["\n", notice]))


def dropped(amount: str, limit: int) -> str:
    """The notice for a `GAP`. It comes last in a result, where the model's excerpt shows it."""
    return f"[{amount} in the middle were dropped, past the limit of {limit:,} bytes.]"


def _fitting(text: str, room: int, *, from_end: bool = False) -> int:
    """How many characters at one end of the text fit in `room` bytes."""
    count, step = 0, PART_CHARS
    while step and (left := len(text) - count):
        piece = text[max(left - step, 0) : left] if from_end else text[count : count + step]
        if (size := len(_encoded(piece))) <= room:
            count, room = count + len(piece), room - size
        else:
            step //= 2
    return count


def plan_clearing(state: State, window: int, outlasts: Callable[[ToolCall, str], bool]) -> ResultsCleared | None:
    """The event that clears all older results at once, if the history then has room to spare. Else it needs a summary.

    Results in the newest quarter of the window stay, and so do those that the model has not read yet.
    """
    messages = state.messages.to_list()
    calls = {call.id: call for message in messages for call in message.tool_calls}
    older, size, is_read = list[Message](), 0, False
    for message in reversed(messages):
        size, is_read = size + size_of([message]), is_read or message.role == "assistant"
        is_old, call = is_read and size > window * _KEPT_SHARE, calls.get(message.call_id)
        if is_old and call and len(message.text) > _SMALL_CHARS and not outlasts(call, message.text):
            older.append(message)
    cleared = tuple(shortened(message, 0) for message in reversed(older))
    left = state.tokens - size_of(older) + size_of(cleared)
    return ResultsCleared(messages=cleared) if cleared and left <= window * _CLEARED_SHARE else None
