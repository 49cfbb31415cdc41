"""Ending waits: by a decision, by a result, or because their time is up.

A wait is an open call that holds no task. Any worker may end one, and the first answer stands.
"""

import hashlib
import json
from typing import NoReturn

from . import events as e
from .errors import AlreadyDecided, UnknownReview, UnknownWait
from .messages import ToolCall
from .records import Wait, is_expired
from .state import State, wait_of
from .transaction import Transaction

Answer = e.ReviewDecided | e.ResultResolved

EXPIRY = "expiry"
"""The `by` of the answer that ends a wait whose time is up."""
REWRITTEN = "rewritten"
"""In place of the digest of a reviewer's arguments that an `on_call` hook changed."""


def digest(value: object) -> str:
    """A short hash by which a repeated answer is recognised after its text is gone. Never hash what a hook removed."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _is_same_result(earlier: str | None, given: str | None) -> bool:
    """A result's digest is that of its JSON, and may go on with that of its classes. Those count if both have them."""
    return earlier == given or bool(earlier and given and (earlier.startswith(given) or given.startswith(earlier)))


def find(state: State, kind: str, id: str) -> Wait | None:
    """One of the session's own open waits."""
    wait = state.waits.get(id)
    return wait if wait and wait.kind == kind and wait.session_id == state.id else None


def answer(tx: Transaction, given: Answer) -> bool:
    """End a wait, and return whether the answer is new. A repeat is harmless, and any other late answer raises."""
    if find(tx.state, *_target(given)):
        tx.add(given)
        return True
    if isinstance(given, e.ReviewDecided):
        _check_repeated_decision(tx.state, given)
    else:
        check_repeated_result(tx.state, given)
    return False


def _target(given: Answer) -> tuple[str, str]:
    return ("review", given.review_id) if isinstance(given, e.ReviewDecided) else ("result", given.call_id)


def _check_repeated_decision(state: State, given: e.ReviewDecided) -> None:
    earlier = next((one for one in state.decisions if one.review_id == given.review_id), None)
    if earlier is None:
        advice = _advice(state, given.review_id)
        raise UnknownReview(f"Session {state.id!r} has no pending review {given.review_id!r}. {advice}")
    same_arguments = earlier.digest == given.digest or (
        earlier.edited_arguments is None if given.digest is None else earlier.digest == REWRITTEN
    )
    if earlier.approved != given.approved or not same_arguments:
        verdict = (
            "denied" if not earlier.approved else "approved" if not given.approved else "approved with other arguments"
        )
        _refuse(f"Review {given.review_id!r} was {verdict}", earlier.by, "that decision")


def may_be_redacted_repeat(state: State, given: e.ResultResolved) -> bool:
    """Whether the call has had a result that differs from this one, as it would if hooks had changed it."""
    earlier = (x.digest for x in state.resolutions if x.call_id == given.call_id and not x.expired)
    return not all(_is_same_result(x, given.digest) for x in earlier)


def deferred_call(state: State, call_id: str) -> tuple[ToolCall, Wait, bool]:
    """A deferred call, its wait, and whether a hook must see its result. If it is closed, what the history tells."""
    if state.turn and (open_call := state.turn.calls.get(call_id)) and open_call.deferral:
        return open_call.as_started(), wait_of(open_call.deferral), open_call.deferral.screened
    calls = (call for message in state.messages for call in message.tool_calls)
    call = next((call for call in calls if call.id == call_id), ToolCall("", id=call_id))
    return call, wait_of(e.ResultRequested(call_id=call_id, tool=call.name, arguments={})), False


def check_repeated_result(state: State, given: e.ResultResolved) -> None:
    earlier = next((one for one in state.resolutions if one.call_id == given.call_id), None)
    if earlier is None:
        advice = _advice(state, given.call_id)
        raise UnknownWait(f"No call {given.call_id!r} of session {state.id!r} waits for a result. {advice}")
    if earlier.expired:
        _refuse(f"Call {given.call_id!r} expired before its result came", None, "that")
    if not _is_same_result(earlier.digest, given.digest):
        _refuse(f"Call {given.call_id!r} was given another result", earlier.by, "that one")


def _advice(state: State, id: str) -> str:
    """What to do about an answer that found no wait of its kind under this id."""
    for wait in state.waits.values():
        if id in (wait.id, wait.call_id):
            if wait.kind == "review":
                return f"That call waits for the review {wait.id!r}, which must be approved or denied."
            return "That call waits for a result, which must be given with resolve."
        if wait.id.startswith(id):
            return f"Give the whole id, such as {wait.id!r}."
    return "Its turn may have been interrupted. List the pending waits."


def _refuse(what: str, by: str | None, which: str) -> NoReturn:
    raise AlreadyDecided(f"{what}{f' by {by}' if by else ''}, and {which} stands.")


def expire(tx: Transaction) -> bool:
    """End the waits whose time is up. Returns whether there were any."""
    waits, id = tx.state.waits.values(), tx.state.id
    expired = [expiry_of(wait) for wait in waits if wait.expires and is_expired(wait, tx.now) and wait.session_id == id]
    tx.add(*expired)
    return bool(expired)


def expiry_of(wait: Wait) -> Answer:
    if wait.kind == "review":
        note = "Nobody decided before the review expired."
        return e.ReviewDecided(review_id=wait.id, approved=False, note=note, by=EXPIRY)
    text = "No result came before the call expired. The work that it started may still be going on."
    return e.ResultResolved(call_id=wait.id, text=text, is_error=True, by=EXPIRY, expired=True)
