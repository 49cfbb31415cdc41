"""The PostgreSQL store. It needs the extra `postgres`."""

from .store import PostgresStore

__all__ = ["PostgresStore"]
