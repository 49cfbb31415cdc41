"""Describing, searching and unwrapping exception groups."""

import contextlib
from collections.abc import Iterator


def describe(error: BaseException) -> str:
    """`TypeName: message`, or the type's name alone if the exception's `__str__` raises."""
    try:
        if isinstance(error, BaseExceptionGroup):
            return "; ".join(describe(inner) for inner in error.exceptions)
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def holds(error: BaseException, kinds: tuple[type[BaseException], ...]) -> bool:
    """Whether the error is one of these, or a group with one in it."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(kinds) is not None
    return isinstance(error, kinds)


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """Put this around a nursery: a lone error comes out bare, and several stay grouped."""
    try:
        yield
    except BaseExceptionGroup as group:
        if len(group.exceptions) != 1:
            raise
        lone = group.exceptions[0]
        context = lone.__context__
        try:
            raise lone
        finally:
            lone.__context__ = context  # raising has just replaced it with the group
