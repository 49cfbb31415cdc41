"""Changing the application's state of a session."""

import inspect
from collections.abc import Callable
from typing import Any

from .._util import jsonio
from .._util.copies import detached
from . import validate
from .blobs import state_changed
from .errors import InvalidInput
from .transaction import Transaction

Change = Callable[[dict[str, Any]], object]


def check_change(change: object) -> None:
    if not callable(change) or inspect.iscoroutinefunction(change):
        raise InvalidInput("A change must be a plain function that alters the dict it is given.")


def apply(tx: Transaction, change: Change, limit: int) -> dict[str, Any]:
    """Apply the user's function to a copy of the newest state. Raises what it raises, or `InvalidInput`."""
    returned = change(draft := detached(tx.state.app_state))
    changed = validate.json_object(draft, "state", limit, "state_bytes")
    if jsonio.dumps(changed) != jsonio.dumps(tx.state.app_state):  # as JSON, since 1 == True
        tx.add(state_changed(changed, tx.state.app_state_patch))
    elif isinstance(returned, dict) and returned != draft and returned.keys() >= draft.keys():
        raise InvalidInput("A change must alter the dict it is given, and not return a new one.")
    return detached(changed)
