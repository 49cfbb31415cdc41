"""Changes to a history from outside a turn. Each function adds events to a `Transaction`."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from attrs import astuple, evolve
from msgspec import Struct
from msgspec.structs import replace

from .._util import jsonio
from .._util.append_list import AppendList
from .errors import InputTooLarge, InvalidInput
from .events import Compacted, CompactionAbandoned, HistoryEdited
from .files import Image, check_files, check_images
from .hosted import Citation, HostedCall
from .messages import CHARS_PER_TOKEN, NO_USAGE, Message, Source, ToolCall, size_of
from .results import shortened
from .state import State
from .transaction import Transaction


def append(tx: Transaction, message: Message, limit: int) -> None:
    """Add a message to the history. A tool's result takes the place of its call's placeholder."""
    history = tx.state.messages
    if message.role == "tool":
        place = open_place(history, message.call_id)
        if place is None:
            raise InvalidInput(
                "The message is the result of no open call. Add the assistant message that made it first."
            )
        result = evolve(message, call_id=history[place].call_id)
        tx.add(HistoryEdited(start=place, stop=place + 1, messages=(result,)))
        return
    taken = [call.id for earlier in history for call in earlier.tool_calls] if message.tool_calls else []
    # The provider's ids could be those of an earlier copy of this message.
    plain = evolve(message, tool_calls=tuple(evolve(call, provider_id="") for call in message.tool_calls))
    if not (mended := mend([("The message", plain)], limit, taken=taken)):
        raise InvalidInput("The message is empty. Give it some text.")
    tx.add(HistoryEdited(start=len(history), stop=len(history), messages=tuple(mended)))


def replace_all(tx: Transaction, messages: list[Message]) -> None:
    """Replace the history. Only the messages from the first difference on are stored."""
    old = tx.state.messages.to_list()
    messages = with_wholes(messages, old)
    differs = next((i for i, pair in enumerate(zip(old, messages, strict=False)) if pair[0] != pair[1]), None)
    start = min(len(old), len(messages)) if differs is None else differs
    tx.add(HistoryEdited(start=start, stop=len(old), messages=tuple(messages[start:])))


def with_wholes(messages: list[Message], known: Iterable[Message]) -> list[Message]:
    """Give mended excerpts their stored texts back. One that was edited gets none, so that a `vacuum` erases that."""
    wholes = {(x.call_id, x.text): x.whole for x in known if x.whole}
    return [evolve(x, whole=wholes.get((x.call_id, x.text))) for x in messages] if wholes else messages


def truncate(tx: Transaction, keep_last: int) -> None:
    tx.add(HistoryEdited(stop=cut_for_last(tx.state.messages, keep_last)))


def compact(tx: Transaction, outcome: Compacted | CompactionAbandoned, before: State) -> str | None:
    """Store the outcome of a compaction by hand of the state `before`. Returns why, if its summary was not used."""
    now = tx.state
    if now.created.log != before.created.log:
        return "The session was deleted meanwhile."
    if isinstance(outcome, Compacted):
        head = slice(outcome.dropped)
        same = now.summary == before.summary and now.messages.to_list()[head] == before.messages.to_list()[head]
        if same and not (now.turn and now.turn.compaction):
            tx.add(replace(outcome, by_hand=True))
            return None
        outcome = CompactionAbandoned(reason="Its history changed meanwhile. Try again.", usage=outcome.usage)
    if outcome.usage != NO_USAGE:
        tx.add(replace(outcome, by_hand=True))
    return outcome.reason


# Validating and repairing histories that callers supply, so that a provider accepts them.

NO_RESULT = "No result was recorded for this call. It may or may not have run."


def mend(
    numbered: Iterable[tuple[str, Message]],
    limit: int,
    *,
    taken: Iterable[str] = (),
    warn: Callable[[str], None] = lambda _: None,
) -> list[Message]:
    """Repair a history. Each message is paired with its name for errors, such as "Message 3".

    Faults with one obvious repair are mended: a call with no result gets a placeholder, and a stray result moves to
    its call. Empty messages are dropped, and so are results at the very start, whose calls were cut off. Any other
    fault raises `InvalidInput`. `taken` has the call ids that are in use already.
    """
    history: list[Message] = []
    used = set(taken)
    unanswered: dict[str, list[tuple[int, str]]] = {}  # by original call id: each placeholder's index, and its name
    newest: list[tuple[str, int]] = []
    for name, message in numbered:
        message = check(message, name, limit)
        if message.role == "tool":
            # With no id to go by, results come in the order of the calls.
            own = (id for id, place in newest if history[place].text is NO_RESULT)
            given = message.call_id or next(own, "")
            if places := unanswered.get(given):
                latest = [entry for entry in places if newest and entry[0] >= newest[0][1]] or places[-1:]
                places.remove(latest[0])
                history[latest[0][0]] = evolve(message, call_id=history[latest[0][0]].call_id)
            elif history:
                problem = "a second result for" if given in unanswered else "the result of no earlier call:"
                raise InvalidInput(f"{name} is {problem} {given!r:.80}. Remove it, or correct its call id.")
            else:
                warn(f"{name} is the result of a call that is not there, and was left out.")
        elif message.text.strip() or message.tool_calls or message.images or message.files:
            calls = [evolve(call, id=_unique(call.id, used)) for call in message.tool_calls]
            history.append(evolve(message, tool_calls=tuple(calls)) if calls else message)
            newest = [] if calls else newest
            for before, call in zip(message.tool_calls, calls, strict=True):
                unanswered.setdefault(before.id, []).append((len(history), name))
                newest.append((before.id, len(history)))
                history.append(Message("tool", NO_RESULT, call_id=call.id, is_error=True))
        else:
            warn(f"{name} is empty, and was left out.")
    for _, name in sorted(entry for places in unanswered.values() for entry in places):
        warn(f"{name} has a call with no result, which was closed.")
    return _drop_repeated_provider_ids(history)


def _unique(id: str, used: set[str]) -> str:
    # The original id stays as a prefix, so that a result which is added later can still find its call.
    unique = id if id and id not in used else f"{id}~{os.urandom(8).hex()}"
    used.add(unique)
    return unique


def _drop_repeated_provider_ids(history: list[Message]) -> list[Message]:
    seen: set[str] = set()
    for index, message in enumerate(history):
        ids = [call.provider_id for call in message.tool_calls if call.provider_id]
        if not seen.isdisjoint(ids) or len(set(ids)) < len(ids):
            history[index] = evolve(message, tool_calls=tuple(evolve(c, provider_id="") for c in message.tool_calls))
        seen.update(ids)
    return history


def check(message: Message, name: str, limit: int) -> Message:
    """A copy in the form that is stored, or `InvalidInput`."""
    if not isinstance(message, Message):
        raise InvalidInput(f"{name} must be a Message or a dict, not {type(message).__name__}.")
    if message.role not in ("user", "assistant", "tool"):
        advice = "System text belongs in the instructions or the summary."
        raise InvalidInput(f"{name} has the role {message.role!r:.40}, not user, assistant or tool. {advice}")
    calls = message.tool_calls
    if not isinstance(calls, list | tuple) or not all(isinstance(call, ToolCall) for call in calls):
        raise InvalidInput(f"{name} must have ToolCall objects as its tool_calls.")
    if calls and message.role != "assistant":
        raise InvalidInput(f"{name} has tool calls, which only an assistant message may have.")
    if message.images and message.role == "assistant":
        raise InvalidInput(f"{name} has images, which only a user message or a tool result may have.")
    if message.source not in get_args(Source):
        raise InvalidInput(f"{name} has the source {message.source!r:.40}, not user, app or timer.")
    if message.files and message.role != "user":
        raise InvalidInput(f"{name} has files, which only a user message may have.")
    images = check_images(message.images, name)
    texts = [message.text, message.reasoning, message.call_id, message.origin]
    texts += [text for call in calls for text in (call.name, call.arguments, call.id, call.provider_id)]
    for name_of_field, kind in ("hosted_calls", HostedCall), ("sources", Citation):
        values = getattr(message, name_of_field)
        if not (isinstance(values, tuple | list) and all(isinstance(value, kind) for value in values)):
            raise InvalidInput(f"{name} must have only {kind.__name__} objects as its {name_of_field}.")
        texts += [text for value in values for text in astuple(value)]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidInput(f"{name} must have strings as its text, and as its calls' names, arguments and ids.")
    if (size := sum(map(len, texts))) > limit:
        raise InputTooLarge(f"{name} has {size:,} characters, over the limit of {limit:,} (Limits.prompt_chars).")
    try:
        return evolve(
            message,
            text=jsonio.join_surrogates(message.text),
            images=images,
            files=check_files(message.files, name),
            is_error=bool(message.is_error),
            opaque=_opaque(message.opaque),
            whole=None,
            captured_as=str(message.captured_as),
            hosted_calls=tuple(message.hosted_calls),
            sources=tuple(message.sources),
            tool_calls=tuple(evolve(call, cut=bool(call.cut), opaque=_opaque(call.opaque)) for call in calls),
        )
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{name} cannot be stored as JSON: {error}.") from None


def _opaque(value: object) -> dict[str, object] | None:
    return None if value is None else dict(jsonio.copy_plain(value))


def open_place(history: AppendList[Message], call_id: str) -> int | None:
    """The index of the call's placeholder result, among the results that end the history."""
    place = None
    for index in reversed(range(len(history))):
        message = history[index]
        if message.role != "tool":
            break
        if message.text == NO_RESULT and call_id in ("", message.call_id, message.call_id.rpartition("~")[0]):
            place = index
    return place


def cut_for_last(history: AppendList[Message], keep_last: int) -> int:
    """How many messages to drop so that at most `keep_last` stay, and no result is left without its call."""
    cut = max(0, len(history) - max(0, keep_last))
    while cut < len(history) and history[cut].role == "tool":
        cut += 1
    return cut


# Choosing the messages that a compaction replaces. Strategies have no say, so no call loses its result.

_KEPT_SHARE = 4  # the newest messages get a quarter of the window, and so do results that are kept verbatim
_KEPT_HEADING = "An earlier result that still applies:\n"
MOVED = "(This result stands further up.)"


class Cut(Struct, frozen=True):
    """The plan of one compaction: the messages to summarise, and those among them to keep."""

    older: list[Message]
    """The head of the history, which the summary will stand for."""
    kept: tuple[Message, ...]
    """What stays of `older`: loaded skills, the open turn's prompts, and its newest results, shortened."""


def usable_window(state: State, window: int) -> int:
    """The window to compact for. An overflow proves the setting too high, so each one lowers it further."""
    overflows = state.turn.overflows if state.turn else ()
    if overflows:
        window = min(window, overflows[-1].window or state.tokens * 3 // 4) >> (len(overflows) - 1)
    return max(window, 200)


def plan_cut(state: State, window: int, outlasts: Callable[[ToolCall, str], bool]) -> Cut | None:
    """The cut, or `None` if nothing can go. `outlasts` says whether a call's result must be kept verbatim."""
    messages = state.messages.to_list()
    # Keep at most half, so that compaction makes progress even if our estimate is far below the true count.
    room = min(window // _KEPT_SHARE, size_of(messages) // 2)
    start = state.turn.start if state.turn else len(messages)
    cut, size = len(messages), 0
    for index in reversed(range(len(messages))):
        if (size := size + size_of(messages[index : index + 1])) > room:
            break
        # Keep or drop an earlier turn whole: its prompt without its answer would look unanswered.
        if messages[index].role == "user" or (messages[index].role == "assistant" and index > start):
            cut = index

    newest = max((i for i in range(start, cut) if messages[i].tool_calls), default=cut)
    brief = {} if any(m.role != "user" for m in messages[cut:]) else _shorten(messages, newest, room)
    lasting = _lasting(messages[:cut], outlasts, window // _KEPT_SHARE)
    brief |= {i: evolve(messages[i], text=MOVED) for i in brief.keys() & lasting.keys()}
    prompts = [i for i in range(start, cut) if messages[i].role == "user" and not _is_notice(messages[i])]
    # What agents have sent is like results: the summary stands for what the model has read, and the rest is shortened.
    read_until = max((i for i in range(start, len(messages)) if messages[i].role == "assistant"), default=start)
    prompts = [i for i in prompts if messages[i].source != "agent" or not start < i < read_until]
    unread = [i for i in prompts if messages[i].source == "agent" and i >= read_until]
    for i in unread:
        named = evolve(messages[i], call_id=messages[i].call_id or f"message_{state.seq}_{i}")
        if (short := shortened(named, int(room * CHARS_PER_TOKEN / len(unread)))) is not named:
            brief[i] = short
    kept = (*lasting.values(), *(brief.get(i, messages[i]) for i in sorted({*prompts, *brief})))
    return Cut(messages[:cut], kept) if list(kept) != messages[:cut] else None


def _lasting(older: Sequence[Message], outlasts: Callable[[ToolCall, str], bool], room: int) -> dict[int, Message]:
    """The newest results to keep verbatim that fit in `room`, by index. Each becomes a notice, which needs no call."""
    calls = {call.id: call for message in older for call in message.tool_calls}
    found: dict[int, Message] = {}
    for index, message in reversed(list(enumerate(older))):
        call = calls.get(message.call_id)
        if call and not message.is_error and message.text != MOVED and outlasts(call, message.text):
            message = Message("user", _KEPT_HEADING + message.text, source="app")
        if _is_notice(message) and message not in found.values() and (size := size_of([message])) <= room:
            found[index], room = message, room - size
    return dict(reversed(found.items()))


def _is_notice(message: Message) -> bool:
    return message.source == "app" and message.text.startswith(_KEPT_HEADING)


def _shorten(messages: Sequence[Message], index: int, room: int) -> dict[int, Message]:
    """The reply at `index` and its results, cut to fit. Without them the model would start its task over."""
    if index == len(messages) or not (calls := messages[index].tool_calls):
        return {}
    each = int((room - size_of([messages[index]])) * CHARS_PER_TOKEN / len(calls))
    if each < 100:
        return {}
    results = range(index + 1, index + 1 + len(calls))
    return {index: messages[index]} | {
        i: evolve(shortened(messages[i], each), images=_fitting(messages[i], each)) for i in results
    }


def _fitting(result: Message, chars: int) -> tuple[Image, ...]:
    return result.images if size_of([evolve(result, text="")]) * CHARS_PER_TOKEN <= chars else ()
