"""Making and reading the texts that lie in blobs, without holding up the event loop."""

from collections.abc import Sequence

import trio

from .._util import jsonio
from ..core import blobs, codec, results
from ..core.events import DurableEvent, ToolResult
from ..core.history import MOVED
from ..core.messages import Message
from ..core.options import Limits
from ..core.records import SessionInfo
from ..core.results import Result
from ..core.state import OpenCall, State
from ..stores.protocol import Connection
from .log_reader import PAGE, read_blobs, read_page, sized

_BLOBS_PER_READ = 4


async def prepared(result: Result, call: OpenCall | None, limits: Limits) -> Result:
    """A transaction fits each result itself. For a very large one, this does that beforehand, in a thread."""
    if len(result.text) <= results.PART_CHARS:
        return result
    with trio.CancelScope(shield=True):  # the tool has run, so an interrupt should not lose its result
        result = await trio.to_thread.run_sync(results.fitted, result, call, limits)
    return result


async def read_stored(store: Connection, info: SessionInfo, ids: Sequence[str]) -> dict[str, bytes]:
    """These blobs of stored texts. Raises `CorruptLog` if one is missing or damaged."""
    found: dict[str, bytes] = {}
    for start in range(0, len(ids), _BLOBS_PER_READ):
        some = await read_blobs(store, info.id, info.log, wanted := ids[start : start + _BLOBS_PER_READ], info.first)
        if not all(id in some and blobs.is_content(id, some[id]) for id in wanted):
            raise codec.damaged(f"A stored text of session {info.id!r}", "its blob is missing, or was changed")
        found |= some
    return found


async def result_text(store: Connection, state: State, call_id: str) -> str | None:
    """The whole text of a call's result: from the history, or else from the log."""
    info = state.stored_info()
    result = _among(state.history(), call_id) or await _in_log(store, info, call_id)
    if result is None or result.whole is None:
        return result.text if result else None
    parts = await read_stored(store, info, ids := result.whole.blobs)
    return await sized(lambda: results.text_of(parts[id] for id in ids), [parts[id] for id in ids])


def _among(messages: Sequence[Message], call_id: str) -> Message | None:
    return next((x for x in messages if x.call_id == call_id and x.role == "tool" and x.text != MOVED), None)


async def _in_log(store: Connection, info: SessionInfo, call_id: str) -> Message | ToolResult | None:
    """The newest version of a result. Only the records that name its call are decoded."""
    name, end = jsonio.dumps(call_id), info.seq
    while end >= info.first:
        after = cursor = max(end - PAGE, info.first - 1)
        events: list[DurableEvent] = []
        while cursor < end:
            records = (await read_page(store, info.id, info.log, cursor, end)).records
            events += [codec.decode_event(x, info.id, seq) for seq, x in enumerate(records, cursor + 1) if name in x]
            cursor += len(records)
        for event in reversed(events):
            if isinstance(event, ToolResult) and event.call_id == call_id:
                return event
            if message := _among(getattr(event, "messages", ()), call_id):
                return message
        end = after
    return None
