"""What the outside was told, against what the logs say that it is owed."""

from collections import defaultdict
from functools import partial

from ..model import SECRET
from ..store import CALM
from ..story import wait_id
from .base import Promise


class WhatIsOwedIsDelivered(Promise):
    """`EveryWaitHasAnEnd` sees to it that the outbox empties."""

    def __init__(self, world):
        super().__init__(world)
        self._posts, self._keys = defaultdict(list), {}

    def check(self):
        for post in self.new(self.world.chat.posts):
            message, story = post.message, self.stories[post.message.session_id]
            self.require(not story.parent, "a child has posted", post)
            self.require(SECRET not in message.text, "a secret was posted", post)
            self.require(not message.excerpt_of or story.first > message.seq, "only an excerpt was posted", post)
            self.require(self._subject(message) in self._said(story, message.turn), "no log says this", post)
            subject = story.id, self._subject(message), message.turn
            same = self._keys.setdefault(subject, message.key), self._keys.setdefault(message.key, subject)
            self.require(same == (message.key, subject), "a key has changed", post, same)
            for earlier in self._posts[story]:
                self._follows(earlier, post)
            self._posts[story].append(post)

    def _follows(self, earlier, post):
        if earlier.worker.link.ever_frozen or post.worker.link.ever_frozen:
            return  # a worker that has been replaced may still post
        self.require(earlier.ended is not None and earlier.ended <= post.began, "two posts at once", earlier, post)
        self.require(earlier.message.seq <= post.message.seq, "out of order", earlier, post)
        if earlier.message.key != post.message.key:
            self.require(self._is_settled(earlier.message, post.began), "a message was overtaken", earlier, post)
        elif earlier.outcome in ("accepts", "refuses"):
            link = earlier.worker.link
            self.require(link.failed or not link.alive, "a message was posted again for no reason", earlier, post)

    def _is_settled(self, message, by):
        posts = [x for x in self.world.chat.posts if x.message.key == message.key and x.began <= by]
        return any(x.outcome in ("accepts", "refuses") for x in posts) or message.key in self.world.chat.given_up

    def _subject(self, message):
        if message.excerpt_of:
            return message.kind, self.stories[message.session_id].whole_answer(message.turn)
        return message.kind, message.wait.id if message.wait else message.text

    def _said(self, story, turn):
        replies = [x.event for x in story.find("assistant_message", turn=turn) if "tool_calls" not in x.event]
        replies = [reply for reply in replies if reply.get("by_model", True)]
        waits = [x.event for one in story.tree() for x in one.find("review_requested", "result_requested")]
        return {
            *(("answer", reply.get("text")) for reply in replies),
            *(("wait", wait_id(began)) for began in waits),
            *(subject for subject, number in self._owed(story) if number == turn),
        }

    def _owed(self, story):
        """Each answer and error, and each wait that the session has stopped for, with its turn."""
        for entry in story.entries:
            event, turn = entry.event, entry.event.get("turn")
            if entry.type == "turn_ended" and "error" in event:
                yield ("error", event["error"]["message"]), turn
            elif entry.type == "turn_ended" and event["status"] == "done":
                if text := story.whole_answer(turn):
                    yield ("answer", text), turn
            elif entry.type == "turn_paused" and event["status"] == "waiting":
                yield from ((("wait", id), turn) for id in entry.after.waits if self._is_left(entry, id))
            elif entry.type == "child_reported" and event["child"] in entry.before.wanted:
                # As in a root, a wait is not owed while its function or an asker may still end it.
                own = [x["id"] for x in event.get("waits", ()) if x["session_id"] == event["child"]]
                pauses = self.stories[event["child"]].find("turn_paused", upto=event["child_seq"])
                stopped_for = [id for id in own if event["status"] == "waiting" and self._is_left(pauses[-1], id)]
                parked = [id for id in event.get("parked", ()) if id in entry.after.waits]
                yield from ((("wait", id), turn) for id in (*stopped_for, *parked))

    def _is_left(self, pause, id):
        """Whether a pause leaves the wait to the outside. One for a later try may have lost a function or an asker."""
        find = partial(pause.story.find, upto=pause.seq)
        return "retry_at" not in pause.event or find("tool_deferred", call_id=id) or find("review_parked", review_id=id)

    def check_at_rest(self):
        chat = self.world.chat
        for story in self.stories.values() if chat.is_used else ():
            if not (story.parent or story.deleted or story.id.startswith(CALM)):
                messages = [x.message for x in self._posts[story] if self._is_settled(x.message, float("inf"))]
                told = {self._subject(x) for x in (*messages, *chat.given_up.values()) if x.session_id == story.id}
                lost = [subject for subject, _ in self._owed(story) if subject not in told]
                self.require(not lost, "this was never posted", story.id, *lost)
