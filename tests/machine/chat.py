"""The service that outboxes post to. It is slow, fails and refuses, and keeps a record."""

from dataclasses import dataclass, field

import trio

from pixir_py import Outgoing, Refuse, conversation

from .store import CALM

_WAYS = (*["accepts"] * 8, "dawdles", "dawdles", "fails", "fails", "refuses", "hangs")


@dataclass
class Posted:
    """One attempt. It has no `outcome` if it was cancelled."""

    message: Outgoing
    worker: object = field(repr=False)
    began: float
    ended: float | None = None
    outcome: str | None = None


class Chat:
    def __init__(self, disk, is_used):
        self.disk, self.is_used, self.posts, self.given_up = disk, is_used, [], {}

    def outbox(self, worker):
        async def post(message):
            self.posts.append(posted := Posted(message, worker, trio.current_time()))
            calm = self.disk.healed or message.session_id.startswith(CALM) or message.attempts > 2
            way = "accepts" if calm else self.disk.random.choice(_WAYS)
            seconds = {"dawdles": 1.5, "hangs": worker.limits.callback_seconds + 1}.get(way, 0.01)
            if way in ("fails", "hangs"):
                self.disk.trouble(seconds + 1.25 * 2**message.attempts)
            try:
                await trio.sleep(seconds)
            finally:
                posted.ended = trio.current_time()
            posted.outcome = "accepts" if way == "dawdles" else way
            if way == "fails":
                raise OSError("The chat is down.")
            if way == "refuses":
                raise Refuse("The channel is gone.")

        return post if self.is_used else None

    async def give_up(self, session, index):
        for message in (await conversation.undelivered(session.runtime, session_id=session.id))[index:][:1]:
            self.given_up[message.key] = message
            await conversation.give_up_delivery(session, message.key)
