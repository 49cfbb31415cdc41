"""Where sessions are kept. docs/stores.md describes the built-in stores and how to write one."""

from typing import TYPE_CHECKING

from .._util.lazy import on_first_use
from ..core.records import Entry, EntryId, EntryKind
from ..core.spending import sum_spending
from .protocol import (
    Append,
    Commit,
    Conflict,
    Connection,
    Deletion,
    Due,
    FeedPage,
    Page,
    Query,
    Span,
    Store,
    decode,
    encode,
    with_entries,
)
from .sqlite import SQLiteStore

if TYPE_CHECKING:
    from .jsonl import JSONLStore
    from .memory import MemoryStore
else:
    __getattr__ = on_first_use(__name__, JSONLStore=".jsonl", MemoryStore=".memory")

__all__ = [
    "Append",
    "Commit",
    "Conflict",
    "Connection",
    "Deletion",
    "Due",
    "Entry",
    "EntryId",
    "EntryKind",
    "FeedPage",
    "JSONLStore",
    "MemoryStore",
    "Page",
    "Query",
    "SQLiteStore",
    "Span",
    "Store",
    "decode",
    "encode",
    "sum_spending",
    "with_entries",
]
