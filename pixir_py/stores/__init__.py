"""Where logs live. docs/stores.md describes the built-in stores and how to write one."""

from .memory import MemoryStore
from .protocol import Conflict, Connection, Page, Query, Store
from .sqlite import SQLiteStore

__all__ = ["Conflict", "Connection", "MemoryStore", "Page", "Query", "SQLiteStore", "Store"]
