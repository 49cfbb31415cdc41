"""What a store keeps, and what it must do. `pixir_py.testing.check_store` tests a store against these rules.

For each session a store keeps:
- its log: records, each a JSON object on one line of UTF-8, which the store never reads;
- its info: the small `SessionInfo` that came with the last append;
- its entries: what it waits for, its timers and its mail, each with an optional due time;
- its blobs: large content that records refer to by id.

Beside the sessions it keeps namespaces' memories, the spending and the feed. `commit` is the one write to sessions.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from datetime import date
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar, get_args, runtime_checkable

import trio
from attrs import field, frozen
from msgspec import Struct
from msgspec.structs import replace

from .._util.copies import Frozen
from .._util.jsonio import is_same
from ..core import codec
from ..core.errors import CorruptLog, InvalidInput
from ..core.records import Entry, EntryId, EntryKind, Memory, Rating, SessionInfo, SessionStatus, Spending, Timer, Wait
from ..core.spending import Grouping
from .search_index import IndexEntry as IndexEntry
from .search_index import SearchIndex

T = TypeVar("T", SessionInfo, Memory, Wait, Timer)

POLL_SECONDS = 0.1
"""How often a worker looks for changes, where the store cannot announce them."""


class Append(Struct, frozen=True, gc=False):
    """Records that make a log end at `info.seq`. If they begin at `info.first`, they make a session."""

    info: SessionInfo
    """With no reviews, waits or timers: those are entries. A log's `created`, `spawned_by` and `root` never change."""
    records: Sequence[bytes]
    blobs: Mapping[str, bytes] = {}
    """By id (ASCII letters and digits). One that the session has already is left as it is."""
    replace: bool = False
    """The log must exist. All its earlier records, and its blobs but these, are erased from the disk."""
    follows: int | None = None
    """The CRC-32 of the record before these. A store that can be restored while workers run checks that too."""

    @property
    def after(self) -> int:
        """The seq just before the first record."""
        return self.info.seq - len(self.records)

    @property
    def creates(self) -> bool:
        return self.after + 1 == self.info.first and not self.replace

    def fits(self, end: tuple[str, int] | None) -> bool:
        """Whether it fits a session whose log id and last seq are `end`. `None` stands for a free id."""
        return end == (None if self.creates else (self.info.log, self.after))


class Deletion(Struct, frozen=True):
    """A session to erase from the disk, damaged or not. One that is not there is passed over.

    Its descendants (by `root` and `spawned_by`) go too, and their entries, blobs, index rows and captured memories.
    """

    session_id: str
    only_if: SessionInfo | None = None
    """`Conflict` unless the session's log and seq, before the commit, are still those of this info."""

    def fits(self, end: tuple[str, int] | None) -> bool:
        """Whether `only_if` holds for a session whose log id and last seq are `end`."""
        return self.only_if is None or end in (None, (self.only_if.log, self.only_if.seq))


class Commit(Struct, frozen=True, kw_only=True, gc=False):
    """One write, which happens wholly or not at all. Its parts take effect in this order. Any may be empty."""

    appends: Sequence[Append] = ()
    """To different sessions. As a rule: to one log, and then the children that it creates."""
    acks: Sequence[EntryId] = ()
    """Entries to remove. `Conflict` unless each is there, so that mail is taken exactly once."""
    drops: Sequence[EntryId] = ()
    """Entries to remove, if they are there."""
    puts: Sequence[Entry] = ()
    """Entries of any session. One replaces another of its id, and keeps that one's place in the order. One for a
    session that does not exist is left out, also if another worker deletes that session at the same moment."""
    memories: Sequence[Memory] = ()
    """Each is kept under its agent and namespace, in place of any there with the same id."""
    spending: Sequence[Spending] = ()
    """To add to the store's sums, which no deletion changes."""
    deletions: Sequence[Deletion] = ()


class Conflict(Exception):
    """The store is not as the commit expected it. Nothing was written."""


class Page(Frozen, frozen=True):
    """Some records of a log, and the whole log's info at the same instant."""

    info: SessionInfo
    records: Sequence[bytes]
    checksum: int | None = None
    """The CRC-32 of the log's last record, from a store that can be restored while workers run."""


class Due(Struct, frozen=True):
    """A session that needs a worker."""

    info: SessionInfo
    """As `read` gives it."""
    entries: int
    """How many of its entries are due, but for those of kind `posting`."""
    posts: int = 0
    """How many of that kind are due."""


@frozen(kw_only=True)
class Query:
    """Which sessions to list. Every condition that is set must hold."""

    status: SessionStatus | None = None
    agent: str | None = None
    metadata: Mapping[str, Any] = field(factory=dict)
    namespace: str | None = None
    rating: Rating | None = None
    ids: Collection[str] | None = None
    root: str | None = None
    """Only the descendants of this root."""
    children: bool = True
    """If false, sessions that have a `spawned_by` are left out."""
    order: Literal["created", "updated"] = "created"
    before: SessionInfo | None = None
    limit: int | None = None
    strict: bool = False
    """If a session that may match has an unreadable info, raise its error. Otherwise it is logged and left out."""

    def place(self, info: SessionInfo) -> tuple[float, str]:
        """The key by which the listing is sorted, highest first."""
        return info.updated if self.order == "updated" else info.created, info.log

    def matches(self, info: SessionInfo) -> bool:
        return (
            self.status in (None, info.status)
            and self.agent in (None, info.agent)
            and (self.ids is None or info.id in self.ids)
            and self.root in (None, info.root)
            and self.namespace in (None, info.namespace)
            and self.rating in (None, *info.ratings)
            and all(key in info.metadata and is_same(info.metadata[key], x) for key, x in self.metadata.items())
            and (self.children or info.spawned_by is None)
            and (self.before is None or self.place(info) < self.place(self.before))
        )


class Span(Frozen, frozen=True):
    """An item of the feed: events `after + 1` to `upto` of a log. With no `log`, the session's deletion."""

    position: int
    session_id: str
    log: str | None = None
    after: int = 0
    upto: int = 0


class FeedPage(Frozen, frozen=True):
    """Some spans of a store's feed."""

    name: str
    """Up to 64 ASCII letters and digits, which tell this store's feed from any other."""
    end: int
    """No position that was ever given is higher, and no later one is lower."""
    spans: Sequence[Span]


def foreign_cursor() -> InvalidInput:
    return InvalidInput(
        "That cursor is not of this store's feed: it is another store's, or this one was restored from an earlier "
        "backup. Read from the beginning, with after=None."
    )


@runtime_checkable
class Store(Protocol):
    """A place for logs. Any number of workers may be connected to it."""

    def connect(self, worker: str) -> AbstractAsyncContextManager["Connection"]:
        """The worker counts as alive until it leaves this block or its process dies."""


class Connection(ABC):
    """One worker's connection to a store. Many tasks use it at once.

    A store defines the abstract methods. The others are right as they are, and a store may make them faster.
    A method that cannot reach the data raises `StoreError`, in bounded time.
    """

    @abstractmethod
    async def commit(self, commit: Commit) -> list[str]:
        """Returns, once durable, the ids of the sessions that it deleted, each parent before its children.

        Raises `Conflict`, having written nothing, if an append does not fit, an ack is missing or an `only_if` fails.
        After any other error, or a cancellation, the commit is wholly there or wholly absent.
        """

    @abstractmethod
    async def read(self, session_id: str, after: int, limit: int) -> Page | None:
        """Up to `limit` records from seq `after + 1` on, or `None` if there is no such session.

        A page may be shorter, to bound its size, but holds a record if there is one and `limit` allows.
        It holds none if they would begin before `info.first`. At a lost record it ends, or `CorruptLog` is raised.
        Its info is as it was appended, except that `running` becomes `orphaned` when `info.worker` is not connected.
        """

    @abstractmethod
    async def read_blobs(self, session_id: str, log: str, ids: Collection[str]) -> dict[str, bytes]:
        """Those of these blobs that the log has, or that are shared."""

    @abstractmethod
    async def entries(self, kinds: Collection[EntryKind], session_id: str | None = None) -> list[Entry]:
        """The entries of these kinds, of one session or of all, in the order in which they were first put."""

    @abstractmethod
    async def list_sessions(self, query: Query) -> list[SessionInfo]:
        """The matching sessions, by `query.place`, highest first, each `with_entries` of the same instant.

        A `running` root is `orphaned` here, in `query.status` too, if any running descendant's worker is gone.
        """

    @abstractmethod
    async def read_feed(self, start: int, limit: int) -> FeedPage:
        """The first `limit` spans from position `start` on. If there are fewer, they cover every write so far.

        `start` is 0 or was a span's position; for any other, this may raise `InvalidInput`.
        Positions are above 0. A span that was given never changes, even in a crash, and none is later put before it.
        A log's spans follow each other from seq 0 without a gap. They may be dropped once the session is deleted, and
        its deletion comes before the spans of a later session with its id.
        """

    @abstractmethod
    async def list_memories(self, agent: str, namespace: str, limit: int | None, *, captured: bool) -> list[Memory]:
        """The captured or the written memories of one agent and namespace, by `(created, id)`, highest first."""

    @abstractmethod
    async def delete_memory(self, agent: str, namespace: str, memory_id: str) -> bool:
        """Remove a memory, and say whether it was there."""

    @abstractmethod
    async def list_namespaces(self) -> list[tuple[str, str]]:
        """Each agent and namespace that has a memory."""

    @abstractmethod
    async def spending(self, by: Collection[Grouping], since: date | None, until: date | None) -> list[Spending]:
        """What `sum_spending` would make of all the spending that was ever committed."""

    async def put_memory(self, memory: Memory) -> None:
        await self.commit(Commit(memories=[memory]))

    async def put_blob(self, owner: SessionInfo | None, id: str, content: bytes) -> bool:
        """Store a blob ahead of the commit that refers to it. `False`, which is always allowed, leaves it to that.

        A session that is gone gets none. With no `owner` the blob is shared: all logs read it, and it is never erased.
        """
        return False

    # Finding work, and noticing other workers' changes

    async def due(self, now: float, agents: Collection[str] | None, *, orphans: bool) -> list[Due]:
        """The sessions (children too) of these agents, or of any, that need a worker.

        Those are the ones with an entry due by `now`, and with `orphans` those that `read` would call orphaned.
        A session with a `posting` due is named whatever its agent, since an earlier agent may owe the post.
        Every worker asks twice a second, so a store of any size should answer from an index.
        """
        entries = [x for x in await self.entries(get_args(EntryKind)) if x.due is not None and x.due <= now]
        counts = Counter(entry.session_id for entry in entries)
        posts = Counter(entry.session_id for entry in entries if entry.kind == "posting")
        suspects = await self.list_sessions(Query(status="orphaned")) if orphans else []
        found = []
        for session_id in dict.fromkeys([*counts, *(info.id for info in suspects)]):
            with suppress(CorruptLog):
                page = await self.read(session_id, 0, 0)
                if page and (session_id in counts or page.info.status == "orphaned"):
                    found.append(Due(page.info, counts[session_id] - posts[session_id], posts[session_id]))
        return [due for due in found if agents is None or due.info.agent in agents or due.posts]

    async def is_connected(self, worker: str) -> bool:
        """Whether that worker lives. `True` is always allowed: a dead worker's post is then waited out."""
        await trio.lowlevel.checkpoint()
        return True

    async def wait_until_sweepable(self) -> None:
        """Wait until some entry is due or some session is orphaned. Returning early is harmless."""
        await trio.lowlevel.checkpoint()

    async def count_sessions(self) -> dict[tuple[str, SessionStatus], int]:
        """How many roots have each agent and status, by the status that `list_sessions` gives."""
        return dict(Counter((info.agent, info.status) for info in await self.list_sessions(Query(children=False))))

    async def changes(self) -> Collection[str] | None:
        """Wait, then name the sessions that others have made, appended to, deleted or orphaned since the last call.

        `None` means "any of them". One task at a time calls this, and only while a turn or a subscriber needs it.
        """
        await trio.sleep(POLL_SECONDS)
        return None

    def ends_at(self, session_id: str, log: str, seq: int) -> bool:
        """Whether this log ends at `seq`, with no turn that another worker runs. It neither waits nor raises.

        `False` is always allowed, and leads to a `read`.
        """
        return False

    async def wait_for_feed(self, end: int) -> None:
        """Wait until the feed may reach past this `FeedPage.end`, or the connection closes."""
        await trio.sleep(POLL_SECONDS)

    # Messages between workers, which stream text to their subscribers and let `wait` last through a failover

    async def post(self, messages: Mapping[str, bytes]) -> None:
        """Send each worker its message, which is JSON of any size. Any may be lost."""
        await trio.lowlevel.checkpoint()

    async def receive(self) -> bytes:
        """Wait for the next message to this worker. A store may deliver none before the worker calls `changes`."""
        await trio.sleep_forever()

    async def offer(self, agents: Collection[str]) -> None:
        """Announce that this worker resumes the orphaned turns of these agents."""
        await trio.lowlevel.checkpoint()

    async def is_offered(self, agent: str) -> bool:
        """Whether another living worker is known to have announced that it resumes this agent's turns."""
        await trio.lowlevel.checkpoint()
        return False

    # The search index, which the runtime fills from the feed

    @cached_property
    def _search_index(self) -> SearchIndex:
        """In memory, so each worker builds it at its first search."""
        return SearchIndex(None)

    async def index_cursor(self) -> str | None:
        """How far the index has followed the feed."""
        return await self._search_index.cursor()

    async def update_index(self, old: str | None, new: str | None, entries: Sequence[IndexEntry]) -> bool:
        """If the cursor is `old`, make it `new` and take in the entries, in one step. A `new` of `None` empties it."""
        return await self._search_index.update(old, new, entries)

    async def look_up(self, words: Sequence[Sequence[str]], limit: int) -> list[list[str]]:
        """For each list of terms, up to `limit` sessions with an entry that has them all. `*` ends a prefix."""
        return await self._search_index.look_up(words, limit)

    # Repair and erasure

    async def survey(self) -> dict[str, str | None]:
        """Every session's id, damaged or not, with a remark if it has a fault that reading would not show."""
        return {info.id: None for info in await self.list_sessions(Query())}

    async def scavenge(self, session_id: str) -> list[bytes]:
        """Every record of the session that can still be read, in order."""
        records: list[bytes] = []
        if start := await self.read(session_id, 0, 0):
            for after in range(start.info.first - 1, start.info.seq):
                with suppress(CorruptLog):
                    records += page.records if (page := await self.read(session_id, after, 1)) else []
        return records

    async def scrub(self) -> None:
        """Remove any copy that deleted sessions and memories have left in the store's files. `erase` ends with it."""
        await self._search_index.scrub()


def with_entries(info: SessionInfo, entries: Iterable[Entry]) -> SessionInfo:
    """The info with its `reviews`, `waits` and `timers` filled in from the session's entries."""
    reviews, waits, timers = [], [], []
    for entry in entries:
        if entry.kind == "review":
            reviews.append(decode(entry.body, Wait)._as_review())
        elif entry.kind == "result":
            waits.append(decode(entry.body, Wait))
        elif entry.kind == "timer":
            timers.append(decode(entry.body, Timer))
    return replace(info, reviews=tuple(reviews), waits=tuple(waits), timers=tuple(timers))


def encode(value: SessionInfo | Memory | Wait | Timer) -> bytes:
    """One line of JSON in UTF-8, for a store to keep. Later releases will read it."""
    if not isinstance(value, SessionInfo | Memory | Wait | Timer):
        raise TypeError(f"encode takes a SessionInfo, a Memory, a Wait or a Timer, not {type(value).__name__}.")
    return codec.encode(value)


def decode(data: bytes | str, kind: type[T]) -> T:
    """The reverse of `encode`. Raises `CorruptLog`, or `UnsupportedVersion` for a later release's format."""
    return codec.decode(data, kind, f"A stored {kind.__name__}")
