"""The JSONL store: a readable file for each session."""

from .store import JSONLStore

__all__ = ["JSONLStore"]
