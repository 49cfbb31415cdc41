"""What sessions sent each other, against what each received and read."""

from .base import Promise
from .trees import GONE

SENDING = ("tell", "message_child")


class AMessageIsReadOnce(Promise):
    """`EveryWaitHasAnEnd` sees to it that mail is taken, and that a message which is not held gets its turn."""

    def check(self):
        for entry in self.new(self.disk.entries):
            event = entry.event
            if entry.type == "message_received":
                self._has_cause(entry, event, self.stories[event["from_session"]])
            elif event.get("source") == "agent":
                self._may_read(entry, entry.before.messages.get(event["input_id"]))
            elif entry.type == "messages_held" and event["reason"] == "wakeups":
                self.require(len(entry.story.find("message_received")) > 3, "messages are held too soon", entry)

    def _is_answer(self, received):
        sender = self.stories[received["from_session"]]
        return sender.parent and sender.delegation.event["call_id"] == received["call_id"]

    def _too_late(self, story):
        """The calls whose messages a background child got from its parent after its end. The parent is told so."""
        if not (story.parent and story.delegation.event.get("background")):
            return []
        received = story.find("message_received", from_session=story.parent.id)
        return [entry.event["call_id"] for entry in received if entry.before.turn != 1]

    def _has_cause(self, entry, event, sender):
        same = entry.story.find("message_received", from_session=sender.id, call_id=event["call_id"])
        self.require(len(same) == 1, "a message came twice", *same)
        if event["call_id"] in self._too_late(sender):
            self.require(entry.story is sender.parent and "had ended" in event["text"], "a wrong notice", entry)
            return
        if not self._is_answer(event):
            (result,) = sender.find("tool_result", call_id=event["call_id"])
            self.require(not result.event.get("is_error"), "a call that failed has sent a message", entry, result)
            return
        report = entry.story.entries[entry.seq - 2]  # or the stop of a child whose budget is used up
        self.require(sender.id in report.before.background, "a child that was stopped has answered", entry)
        asked = sender.find("turn_started", turn=1)[0].event["prompt"]
        self.require(asked in event["text"], "the message does not say what was asked", entry)
        is_done = report.type == "child_reported" and sender.find("turn_ended", turn=1, status="done")
        if is_done and (answer := sender.answer(1)):
            is_gone = sender.deleted and event["text"].endswith(GONE)
            self.require(event["text"].endswith(answer) or is_gone, "not the child's answer", entry, answer)

    def _may_read(self, entry, received):
        self.require(received, "a message was read that is not pending", entry)
        sender = self.stories[received["from_session"]]
        is_reply = self._is_answer(received) or received["call_id"] in self._too_late(sender)
        cause = (sender.parent if is_reply else sender).find("tool_started", call_id=received["call_id"])
        view = entry.after._replace(earlier=entry.after.earlier | {entry.after.agent})
        narrow = self._only_reads(view) or not self._only_reads(cause[-1].before)
        self.require(narrow, "a message is read under a wider policy than its cause had", entry, cause[-1])

    def _only_reads(self, view):
        return view.only_reads or (self.world.model.strict and "expert" in view.bound_by)

    def check_at_rest(self):
        for story in self.stories.values():
            for entry in story.find("child_reported", status="ended"):
                if entry.event["child"] in entry.before.background:
                    told = story.find("message_received", from_session=entry.event["child"])
                    self.require(any(self._is_answer(x.event) for x in told), "a child's answer was lost", entry)
            for result in (x for x in story.find("tool_result", is_error=None) if x.event["tool"] in SENDING):
                (*_, started) = story.find("tool_started", call_id=result.event["call_id"])
                receiver = self.stories[started.event["arguments"].get("child") or started.event["arguments"]["to"]]
                arrived = receiver.find("message_received", call_id=result.event["call_id"])
                self.require(arrived or receiver.deleted, "a message was lost", result)
            for call_id in self._too_late(story):
                told = story.parent.find("message_received", from_session=story.id, call_id=call_id)
                self.require(told or story.parent.deleted, "a message came too late, and nobody said so", story.id)
            is_left = story.now.messages and not (story.deleted or story.now.held)
            self.require(not is_left, "a message was never read", story.id, story.now.messages)
