"""Listing and counting sessions, and finding them by their words."""

import re
from collections import Counter

from attrs import evolve

from ..core.errors import CorruptLog, LogTruncated, SessionNotFound, StoreError, UnsupportedVersion
from ..core.events import DurableEvent
from ..core.messages import Message
from ..core.records import SessionInfo, SessionStatus
from ..core.state import State
from ..stores.protocol import Connection, Counting, Query, answers_whole_query
from .log_reader import fold_whole
from .worker import Worker, logger

_BATCH = 200


async def list_infos(store: Connection, query: Query) -> list[SessionInfo]:
    """The page that the query asks for, also from a store that knows only the first release's queries."""
    if answers_whole_query(store) or (query.children and query.order == "created" and query.agent is None):
        return await store.list_sessions(query)
    plain = evolve(query, agent=None, children=True, order="created", limit=None)
    if query.order == "updated" or query.limit is None:
        infos = filter(query.matches, await store.list_sessions(evolve(plain, before=None)))
        return sorted(infos, key=query.place, reverse=True)[: query.limit]
    found: list[SessionInfo] = []
    plain = evolve(plain, limit=max(query.limit, _BATCH))
    while len(found) < query.limit and (page := await store.list_sessions(plain)):
        found += filter(query.matches, page)
        plain = evolve(plain, before=page[-1])
    return found[: query.limit]


async def count_infos(store: Connection) -> dict[tuple[str, SessionStatus], int]:
    """By agent and status, without children."""
    if not isinstance(store, Counting):
        return dict(Counter((info.agent, info.status) for info in await list_infos(store, Query(children=False))))
    counts = Counter(await store.count_sessions())
    for info in await list_infos(store, Query(status="orphaned", children=False)):
        if counts[info.agent, "running"]:
            counts[info.agent, "running"] -= 1
            counts[info.agent, "orphaned"] += 1
    return dict(+counts)


async def find_words(worker: Worker, query: Query, words: list[str]) -> list[SessionInfo]:
    """The sessions whose text has all the words. The index and the store name candidates, whose logs are then read."""
    store = worker.store
    try:
        query = evolve(query, ids=await worker.search_index.candidates(words) if worker.search_index else None)
    except (StoreError, UnsupportedVersion) as error:
        logger.warning("This search reads every log: %s", error)
    found: list[SessionInfo] = []
    batch = evolve(query, limit=_BATCH, words=words, mentions=[hint for word in words if (hint := _hint(word))])
    while candidates := await list_infos(store, batch):
        for info in candidates:
            if len(found) == query.limit:
                return found
            try:
                text = await _text_of(store, info)
            except (SessionNotFound, LogTruncated):
                continue  # the session was deleted or vacuumed during the search
            except (CorruptLog, UnsupportedVersion) as error:
                logger.warning("Left out of the search: %s", error)
                continue
            if all(word in text for word in words):
                found.append(info)
        if len(candidates) < _BATCH:
            break
        batch = evolve(batch, before=candidates[-1])
    return found


def _hint(word: str) -> str:
    """For `Query.mentions`: the word's longest part that JSON does not escape, and that has only ASCII case."""
    plain = "".join(c if c.isalnum() and (c.isascii() or c == c.upper()) else " " for c in word)
    return max(re.split(" +", plain), key=len)


async def _text_of(store: Connection, info: SessionInfo) -> str:
    """The session's text in lower case, with the messages that compaction replaced but not those an edit removed."""
    compacted: list[Message] = []

    def keep_compacted(before: State | None, event: DurableEvent) -> None:
        if before and event.type == "compacted":
            compacted.extend(before.messages.to_list()[: event.dropped])
        elif event.type == "history_edited" and event.start == 0:
            compacted.clear()

    state = await fold_whole(store, info, keep_compacted)
    texts = [state.created.title, state.summary, *(message.text for message in compacted + state.history())]
    return "\n".join(texts).lower()
