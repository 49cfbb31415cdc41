"""Changing a session's history. Each edit is an event, and raises `SessionBusy` while a turn is open."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio
from attrs import evolve

from .._util.paging import pages_back
from ..core import history, openai_style, results, validate
from ..core.errors import CompactionFailed, InvalidInput, PixirError
from ..core.events import Compacted, CompactionAbandoned, HistoryEdited, MessageReceived, SummarySet, ToolResult
from ..core.inputs import refuse_if_busy
from ..core.messages import Message, Role
from ..core.state import State
from ..core.transaction import Transaction
from ..providers.protocol import Provider
from ..runtime import model_request
from ..runtime.config import config_outside_turn
from ..runtime.log_reader import PAGE, read_range
from ..runtime.prices import name_of
from ..runtime.screening import screen_message
from .handle import Session, commit, input_hooks, runtime_of, screen, state_of, turn_options, worker_of

T = TypeVar("T")

AnyMessage = Message | Mapping[str, Any]


async def edit(session: Session, plan: Callable[[Transaction], T]) -> T:
    def between_turns(tx: Transaction) -> T:
        refuse_if_busy(tx.state)
        return plan(tx)

    return await commit(session, between_turns)


def _as_message(given: AnyMessage, name: str) -> Message:
    return openai_style.from_dict(given, name) if isinstance(given, Mapping) else given


async def _put(session: Session, given: list[Message], plan: Callable[[Transaction, list[Message]], None]) -> None:
    """Store messages by this plan. An excerpt that had left the history gets its whole text back."""
    state = await state_of(session)
    excerpts = await _dropped_excerpts(session, state, given)
    messages = await _screened(session, state, given)

    def put(tx: Transaction) -> None:
        plan(tx, messages)
        if excerpts and (tx.state.created.log, tx.state.first) == (state.created.log, state.first):  # not vacuumed
            old = tx.state.messages.to_list()
            new = history.with_wholes(old, [*excerpts, *old])
            if places := [index for index, message in enumerate(old) if message.whole != new[index].whole]:
                start, stop = places[0], places[-1] + 1
                tx.add(HistoryEdited(start=start, stop=stop, messages=tuple(new[start:stop])))

    await edit(session, put)


async def _dropped_excerpts(session: Session, state: State, messages: list[Message]) -> list[Message]:
    """Those of the messages that the log has as excerpts and the history lacks, each with its `whole`."""
    wanted = {(x.call_id, x.text) for x in messages if f'{results.READ_RESULT}(id="{x.call_id}"' in x.text}
    if not wanted:
        return []
    wanted -= {(x.call_id, x.text) for x in state.messages if x.whole}
    store, found = worker_of(session.runtime).store, list[Message]()
    for after, upto in pages_back(state.first, state.seq, PAGE):
        if not wanted:
            break
        for event, _ in await read_range(store, state.stored_info(), after, upto):
            for one in [event] if isinstance(event, ToolResult | MessageReceived) else getattr(event, "messages", ()):
                if one.whole and (key := (results.name_of(one), one.text)) in wanted:
                    wanted.remove(key)
                    found.append(Message("tool", one.text, call_id=key[0], whole=one.whole))
    return found


async def _screened(session: Session, state: State, messages: list[Message]) -> list[Message]:
    """Each message that the history does not have yet passes the hooks for its role."""
    if (config := await input_hooks(session, state)) is None or not config.hooks:
        return messages
    known = {_content(message) for message in state.messages}
    calls = {call.id: call for message in (*state.messages, *messages) for call in message.tool_calls}
    known.add(_content(Message("tool", history.NO_RESULT)))  # `add_message` finds a placeholder by its words
    passed = [x if _content(x) in known else await screen_message(config, state, x, calls) for x in messages]
    # Providers refuse a reply that is empty, as a hook may leave one.
    return [x for x in passed if x.role != "assistant" or x.tool_calls or x.text.strip() or len(passed) == 1]


def _content(message: Message) -> object:
    return message.role, message.text, message.reasoning, message.files, *(x.arguments for x in message.tool_calls)


async def add_message(session: Session, role: Role | AnyMessage, text: str | None = None) -> None:
    """Add a role and a text, or a whole message: a `Message`, or an OpenAI-style dict. No turn starts.

    Each call of an assistant message gets a stand-in result, which a tool message added next replaces.
    """
    limit, name = worker_of(runtime_of(session)).limits.prompt_chars, "The message"
    if isinstance(role, str) == (text is None):
        raise InvalidInput("Give add_message a role and a text, or one whole message.")
    given = Message(role, text or "") if isinstance(role, str) else _as_message(role, name)
    if (given := history.check(given, name, limit)).role == "tool":  # the hooks must see the call that it answers
        messages = (await state_of(session)).messages
        place = history.open_place(messages, given.call_id)
        given = given if place is None else evolve(given, call_id=messages[place].call_id)
    await _put(session, [given], lambda tx, passed: history.append(tx, passed[0], limit))


async def set_history(session: Session, messages: Iterable[AnyMessage]) -> None:
    """Replace the history. What has one obvious repair is mended; the rest raises `InvalidInput`."""
    limit = worker_of(runtime_of(session)).limits.prompt_chars
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        raise InvalidInput(f"The history must be a list of messages, not {type(messages).__name__}.")
    named = ((f"Message {index}", given) for index, given in enumerate(messages))
    mended = history.mend(((name, _as_message(given, name)) for name, given in named), limit)
    await _put(session, mended, history.replace_all)


async def truncate_history(session: Session, keep_last: int) -> None:
    """Keep the last messages, or fewer where a result would lose its call. Zero or less clears the history."""
    if isinstance(keep_last, bool) or not isinstance(keep_last, int):
        raise InvalidInput(f"keep_last must be a whole number, not {keep_last!r}.")
    await edit(session, lambda tx: history.truncate(tx, keep_last))


async def summary(session: Session) -> str:
    """What stands for the older history in each request, or `""`."""
    return (await state_of(session)).summary


async def set_summary(session: Session, text: str) -> None:
    """Replace the summary. `""` removes it."""
    limit = worker_of(runtime_of(session)).limits.prompt_chars
    checked = text if text == "" else await screen(session, validate.text(text, "summary", limit, "prompt_chars"))
    await edit(session, lambda tx: tx.add(SummarySet(summary=checked)))


async def compact(session: Session, *, model: str | None = None, provider: Provider | None = None) -> bool:
    """Replace older history by a summary now. `False` if there is nothing to gain.

    Raises `CompactionFailed`, and keeps the history, if no summary can be made. A prompt that is sent
    meanwhile runs as usual, and is kept.
    """
    worker = worker_of(runtime_of(session))
    options, live = turn_options({"model": model, "provider": provider}, worker.limits)
    before = await state_of(session)
    refuse_if_busy(before)
    config = await config_outside_turn(worker, before, live, options)
    compaction = model_request.Compaction(config, before)

    def record(outcome: Compacted | CompactionAbandoned, tx: Transaction) -> str | None:
        tx.model = name_of(config.model)
        return history.compact(tx, outcome, before)

    try:
        outcome = await compaction.run()
    except BaseException:  # what it has spent counts all the same
        cut_short = CompactionAbandoned(reason="It was cut short.", usage=compaction.usage)
        with trio.move_on_after(worker.limits.cancel_seconds, shield=True), suppress(PixirError):
            await commit(session, partial(record, cut_short))
        raise
    if outcome is None:
        return False
    why_not = await commit(session, partial(record, outcome))
    if why_not not in (None, model_request.NO_GAIN):
        raise CompactionFailed(f"Session {session.id!r} was not compacted. {why_not}")
    return why_not is None
