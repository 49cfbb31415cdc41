"""What sessions still owe to the outside, for an operator to see, retry or give up."""

from contextlib import suppress

from ..core.outbox import Outgoing, Posting, message_in
from ..runtime.lifecycle import Runtime
from ..runtime.outbox import Queue
from ..stores.protocol import Conflict
from .handle import Session, check_id, runtime_of, worker_of


async def undelivered(runtime: Runtime, *, session_id: str | None = None) -> list[Outgoing]:
    """The messages that no `outbox` has taken yet, of one session or of all, oldest first. It reads no log."""
    worker = worker_of(runtime)
    only = None if session_id is None else check_id(worker, session_id)
    return list(map(message_in, await worker.store.entries(["outbox"], only)))


async def retry_delivery(session: Session) -> bool:
    """Have the session's messages posted now, without the delay after a failure. `False` if it owes none."""
    return await _change(session, None)


async def give_up_delivery(session: Session, key: str) -> bool:
    """Drop one message, and have the others posted now. `False` if it is not owed. A post under way is not stopped."""
    return await _change(session, check_id(worker_of(runtime_of(session)), key, "key"))


async def _change(session: Session, dropped: str | None) -> bool:
    worker = worker_of(runtime_of(session))
    while True:
        queue = await Queue.read(worker.store, session.id)
        if not any(dropped in (None, message.key) for message in queue.messages):
            return False
        if queue.posting.worker and dropped is None:  # it is being posted now
            return True
        with suppress(Conflict):
            posting = queue.posting if queue.posting.worker else Posting()
            await queue.change(posting, [(session.id, "outbox", dropped)] if dropped else [])
            worker.post(session.id)
            return True
