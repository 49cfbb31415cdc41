"""The tables that SQLite and PostgreSQL share, and how infos, entries and memories become their rows.

    sessions   a row for each session, with its info and the columns by which it is found
    entries    what is pending for each session, in order, with due times
    labels     a hash of each session's namespace, ratings and each item of its metadata, for listings
    memories   the memories of namespaces
    spending   what was spent on each day, by account, agent and model
    unnoted    the sessions that have changed or gone since the feed was last read
    feed       the spans that readers of the feed have numbered

Each store adds its own tables for records and blobs. In SQL, `{t}` stands for the prefix of the tables' names.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct

from ..._util import jsonio
from ...core import codec
from ...core.records import Entry, EntryId, EntryKind, Memory, SessionInfo
from ..keys import digest_of, escape, key_of

logger = logging.getLogger("pixir_py")

FORMAT = 3
"""The version of the tables. Formats 1 and 2 both stored a 1."""

# Fields that each store fills in:
#   {i}       the prefix of an index's name
#   {key}     the type of text that is compared by its bytes
#   {text}    the type of a column for text that users wrote: the text itself, or in SQLite a reference to it
#   {serial}  the type of a primary key that counts up
#   {xact}    the type of a number that identifies a transaction
SCHEMA = """
CREATE TABLE {t}sessions (
    key {key} PRIMARY KEY, id text NOT NULL, log {key} NOT NULL, agent {key} NOT NULL,
    created double precision NOT NULL, updated double precision NOT NULL, seq bigint NOT NULL, status {key} NOT NULL,
    worker text, root {key}, spawned_by {key}, info text NOT NULL, details {text} NOT NULL,
    writer text NOT NULL, xact {xact} NOT NULL
);
CREATE INDEX {i}sessions_by_age ON {t}sessions (created, log);
CREATE INDEX {i}sessions_by_update ON {t}sessions (updated, log);
CREATE INDEX {i}sessions_by_agent ON {t}sessions (agent, created, log);
CREATE INDEX {i}sessions_by_status ON {t}sessions (status, created, log);
CREATE INDEX {i}sessions_by_root ON {t}sessions (root) WHERE root IS NOT NULL;
CREATE INDEX {i}sessions_by_parent ON {t}sessions (spawned_by) WHERE spawned_by IS NOT NULL;
CREATE INDEX {i}sessions_by_change ON {t}sessions (xact);
CREATE TABLE {t}entries (
    n {serial}, session {key} NOT NULL, kind {key} NOT NULL, key {key} NOT NULL, due double precision,
    body {text} NOT NULL
);
CREATE UNIQUE INDEX {i}entries_by_id ON {t}entries (session, kind, key);
CREATE INDEX {i}entries_by_kind ON {t}entries (kind);
CREATE INDEX {i}entries_by_due ON {t}entries (due) WHERE due IS NOT NULL;
CREATE TABLE {t}labels (label int, created double precision, log {key}, PRIMARY KEY (label, created, log));
CREATE INDEX {i}labels_by_log ON {t}labels (log);
CREATE TABLE {t}memories (
    scope {key}, id {key}, captured int NOT NULL, created double precision NOT NULL, session {key} NOT NULL,
    body {text} NOT NULL, PRIMARY KEY (scope, id)
);
CREATE INDEX {i}memories_by_age ON {t}memories (scope, captured, created, id);
CREATE INDEX {i}memories_by_session ON {t}memories (session) WHERE captured = 1;
CREATE TABLE {t}spending (
    level int, day {key}, key {key}, writer {key}, account text, agent text, model text, copied_from text,
    input_tokens float8, output_tokens float8, cached_tokens float8, cache_write_tokens float8, reasoning_tokens float8,
    cost float8, estimated float8, requests float8, PRIMARY KEY (level, day, key, writer)
);
CREATE TABLE {t}unnoted (n {serial}, key {key}, id text NOT NULL, log {key} UNIQUE);
CREATE TABLE {t}feed (
    position bigint PRIMARY KEY, id text NOT NULL, log {key}, after bigint NOT NULL, upto bigint NOT NULL
);
CREATE INDEX {i}feed_by_log ON {t}feed (log, upto);
CREATE TABLE {t}feed_meta (name text PRIMARY KEY, last bigint NOT NULL)
"""

SHARED_LOG = "every log"
"""Where the shared blobs are. No log's id has a space."""

# A session and its descendants, each parent before its children. The bound on depth ends a circle in damaged data.
TREE = """WITH RECURSIVE tree(key, depth) AS (
    SELECT key, CASE WHEN key = {top} THEN 0 ELSE 1 END FROM {t}sessions WHERE key = {top} OR root = {top}
    UNION SELECT c.key, depth + 1 FROM tree JOIN {t}sessions c ON c.spawned_by = tree.key WHERE depth < 1000
) SELECT key FROM tree GROUP BY key ORDER BY max(depth), key"""

_CHANGING = ("agent", "status", "updated", "seq", "turns", "usage", "retry_at", "first", "base", "worker")
"""The fields of an info that appends change. None holds text that a user wrote."""
_DETAILS = tuple(x for x in SessionInfo.__struct_fields__ if x not in (*_CHANGING, "reviews", "waits", "timers"))
_changing_of, _details_of = attrgetter(*_CHANGING), attrgetter(*_DETAILS)
_LABEL_BITS = 20
"""Enough to tell sessions apart, and too few to give a value back from a label that lingers in a page."""


class SessionRow(Struct, gc=False):
    """A row of `sessions`, in the order of its columns, and the session's labels."""

    key: str
    id: str
    log: str
    agent: str
    created: float
    updated: float
    seq: int
    status: str
    worker: str | None
    root: str | None
    spawned_by: str | None
    info: str
    """The part of the info that appends change, as a JSON object."""
    details: str
    """The rest of the info, with the title and the metadata."""
    labels: list[int]


def session_row(info: SessionInfo) -> SessionRow:
    return SessionRow(
        key_of(info.id),
        escape(info.id),
        info.log,
        key_of(info.agent),
        info.created,
        info.updated,
        info.seq,
        info.status,
        info.worker,
        None if info.root is None else key_of(info.root),
        None if info.spawned_by is None else key_of(info.spawned_by),
        jsonio.dumps(dict(zip(_CHANGING, _changing_of(info), strict=True), v=1)).decode(),
        jsonio.dumps(dict(zip(_DETAILS, _details_of(info), strict=True))).decode(),
        labels_of(info.metadata, info.namespace, info.ratings),
    )


def read_info(session_id: str, info: str, details: str | None) -> SessionInfo:
    """The reverse of `session_row`. Raises `CorruptLog` or `UnsupportedVersion`."""
    return codec.decode(f"{info[:-1]},{(details or '')[1:]}", SessionInfo, f"The info of session {session_id!r}")


def labels_of(metadata: Mapping[str, Any], namespace: str | None, ratings: Sequence[str] = ()) -> list[int]:
    """Equal values have equal labels. Unequal ones may too, so a listing checks what it finds."""
    if not (metadata or ratings) and namespace is None:
        return []
    texts = [f"{name}={_label_text(value)}" for name, value in metadata.items()] + [f"rated {x}" for x in ratings]
    if namespace is not None:
        texts.append(namespace)
    hashes = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=4).digest() for text in texts)
    return sorted({int.from_bytes(found) >> (32 - _LABEL_BITS) for found in hashes})


def _label_text(value: object) -> str:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return hex(int(value))
    return str(value) if isinstance(value, str | float) else ""


EntryKey = tuple[str, EntryKind, str]
"""The columns `session`, `kind` and `key` of `entries`."""


def entry_key(entry_id: EntryId) -> EntryKey:
    session_id, kind, key = entry_id
    return key_of(session_id), kind, digest_of(key)


def entry_text(entry: Entry) -> str:
    """The column `body` of `entries`: the entry's other fields as JSON, a tab, and its body."""
    return (jsonio.dumps([*entry.id, entry.due]) + b"\t" + entry.body).decode()


def read_entry(text: str | None) -> Entry | None:
    """The reverse of `entry_text`. A damaged entry is logged."""
    head, _, body = (text or "").partition("\t")
    try:
        session_id, kind, key, due = jsonio.loads(head)
    except (ValueError, TypeError):
        logger.warning("A damaged row of the store's entries was left out.")
        return None
    return Entry(session_id, kind, key, body.encode(), due)


class MemoryRow(Struct):
    """A row of `memories`, in the order of its columns."""

    scope: str
    """The digest of the agent and the namespace."""
    id: str
    captured: int
    created: float
    session: str
    body: str


def memory_row(memory: Memory) -> MemoryRow:
    scope, body = digest_of(memory.agent, memory.namespace or ""), codec.encode(memory).decode()
    return MemoryRow(scope, key_of(memory.id), int(memory.captured), memory.created, key_of(memory.session_id), body)
