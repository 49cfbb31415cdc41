"""Reading a log from its end."""

from collections.abc import Iterator


def pages_back(first: int, last: int, largest: int) -> Iterator[tuple[int, int]]:
    """The seqs before and at the end of each page, newest first. Pages grow, since most readers soon have enough."""
    size = 8
    while last >= first:
        yield (after := max(first - 1, last - size)), last
        last, size = after, min(4 * size, largest)
