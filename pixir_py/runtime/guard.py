"""A store that cannot hang, and fails only with our errors, whoever wrote it."""

from collections.abc import Awaitable
from typing import TypeVar

import trio
from attrs import frozen

from ..core.errors import PixirError, StoreError
from ..core.failures import describe
from ..stores.protocol import Conflict, Connection

T = TypeVar("T")


@frozen
class GuardedStore:
    """Use it as `await store.guard(store.raw.read(…))`."""

    raw: Connection
    seconds: float

    async def guard(self, operation: Awaitable[T]) -> T:
        try:
            with trio.move_on_after(self.seconds):
                return await operation
        except (PixirError, Conflict):
            raise
        except Exception as error:
            raise StoreError(f"The store failed: {describe(error)}. Try again when it is back.") from error
        raise StoreError(f"The store did not answer in {self.seconds:g} seconds. Try again when it is back.")
