"""Making and reading the texts that lie in blobs, without holding up the event loop."""

from collections.abc import Sequence

import trio
from msgspec.structs import replace

from .._util import jsonio
from .._util.copies import changed
from ..core import blobs, codec, results
from ..core.events import DurableEvent, MessageReceived, ToolResult
from ..core.history import MOVED
from ..core.messages import Message
from ..core.options import Limits
from ..core.records import SessionInfo
from ..core.results import Result
from ..core.state import OpenCall, State
from ..stores.protocol import Commit, Connection
from .log_reader import LARGE_BYTES, PAGE, read_blobs, read_page, sized

_BLOBS_PER_READ = 4


async def prepared(result: Result, call: OpenCall | None, limits: Limits) -> Result:
    """A transaction fits each result itself. For a very large one, this does that beforehand, in a thread."""
    if len(result.text) > results.PART_CHARS:
        with trio.CancelScope(shield=True):  # the tool has run, so an interrupt should not lose its result
            result = await trio.to_thread.run_sync(results.fitted, result, call, limits)
    return result if (text := jsonio.join_surrogates(result.text)) is result.text else changed(result, text=text)


class SharedBlobs:
    """Stores each shared blob once, however many sessions need it at the same moment."""

    def __init__(self) -> None:
        self._stored: set[str] = set()
        self._first_tries: dict[str, trio.Event] = {}

    async def put(self, store: Connection, id: str, content: bytes) -> bool:
        """Whether the store has the blob now."""
        if id not in self._stored and id in self._first_tries:
            await self._first_tries[id].wait()
        if id not in self._stored:
            tried = self._first_tries.setdefault(id, trio.Event())
            try:
                if await store.put_blob(None, id, content):
                    self._stored.add(id)
            finally:
                tried.set()
        return id in self._stored


async def put_blobs_ahead(store: Connection, commit: Commit, shared: SharedBlobs) -> Commit:
    """Store the commit's shared blobs, and its large ones one at a time. Returns the rest of the commit."""
    appends = []
    for append in commit.appends:
        own_bytes = sum(len(content) for id, content in append.blobs.items() if not id.startswith(blobs.SHARED))
        is_large = not (append.creates or append.replace) and own_bytes > 2 * LARGE_BYTES
        rest = {}
        for id, content in append.blobs.items():
            if id.startswith(blobs.SHARED):
                is_stored = await shared.put(store, id, content)
            else:
                is_stored = is_large and await store.put_blob(append.info, id, content)
            if not is_stored:
                rest[id] = content
        appends.append(replace(append, blobs=rest))
    return replace(commit, appends=appends)


async def read_stored(store: Connection, info: SessionInfo, ids: Sequence[str]) -> dict[str, bytes]:
    """These blobs of stored texts. Raises `CorruptLog` if one is damaged, or is missing and was the session's own."""
    found: dict[str, bytes] = {}
    for start in range(0, len(ids), _BLOBS_PER_READ):
        some = await read_blobs(store, info.id, info.log, wanted := ids[start : start + _BLOBS_PER_READ], info.first)
        if not blobs.are_whole(wanted, some):
            raise codec.damaged(f"A stored text of session {info.id!r}", "its blob is missing, or was changed")
        found |= some
    return found


async def result_text(store: Connection, state: State, call_id: str, *, steps: bool = False) -> str | None:
    """The whole text of a call's result: from the history, or else from the log. No model may read `steps`."""
    info = state.stored_info()
    result = _among(state.history(), call_id) or await _in_log(store, info, call_id)
    if result is None or (isinstance(result, ToolResult) and result.parent and not steps):
        return None
    if result.whole is None:
        return result.text
    parts = await read_stored(store, info, ids := result.whole.blobs)
    contents = [parts.get(id, b"") for id in ids]
    return await sized(lambda: results.text_of(contents), contents)


def _among(messages: Sequence[Message], call_id: str) -> Message | None:
    return next((x for x in messages if x.call_id == call_id and x.text != MOVED), None)


async def _in_log(store: Connection, info: SessionInfo, call_id: str) -> Message | ToolResult | MessageReceived | None:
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
            if isinstance(event, ToolResult | MessageReceived) and results.name_of(event) == call_id:
                return event
            if message := _among(getattr(event, "messages", ()), call_id):
                return message
        end = after
    return None
