"""An immutable sequence that grows in constant time, so that folding a log is linear."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class AppendList(Generic[T]):
    """An immutable list: a view of the first items of a mutable list, which longer `AppendList`s share."""

    __slots__ = ("_items", "_length")

    def __init__(self, items: list[T] | None = None) -> None:
        self._items = items or []
        self._length = len(self._items)

    def plus(self, *items: T) -> "AppendList[T]":
        # Extend the shared list in place, unless a longer AppendList has already done so. Then copy it.
        shared = self._items if 0 < len(self._items) == self._length else self.to_list()
        shared.extend(items)
        return AppendList(shared)

    def to_list(self) -> list[T]:
        return self._items[: self._length]

    def since(self, start: int) -> list[T]:
        return self._items[start : self._length]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._items, self._length)

    def __getitem__(self, index: int) -> T:
        return self._items[range(self._length)[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AppendList) and self.to_list() == other.to_list()

    def __repr__(self) -> str:
        return f"AppendList({self.to_list()!r})"


EMPTY: AppendList[Any] = AppendList()
"""Any number of states may share this one, since `plus` never extends an empty list in place."""
