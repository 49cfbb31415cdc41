"""What each reader saw, against the log."""

from .base import Promise


class ASubscriberMissesNothing(Promise):
    """One that never reads holds nobody up, or `EveryWaitHasAnEnd` would fail."""

    def __init__(self, world):
        super().__init__(world)
        self._places = {}

    def check(self):
        for subscriber in self.world.subscribers:
            seq, text = self._places.get(subscriber, (subscriber.after, ""))
            events = [event for event, _ in self.new(subscriber.seen)]
            for event in events:
                if event.seq:
                    first, last = (subscriber.act.first, subscriber.joined) if seq is None else (seq, seq)
                    self.require(first < event.seq <= last + 1, f"a gap or a repeat after {seq}", event, subscriber)
                    seq = event.seq
            self._places[subscriber] = seq, self._add_up(events, text)
        for act in self.new(self.world.finished):
            if act.name == "subscribe" and act.returned:
                over = act.worker.leaving.is_set() or self.stories[act.session].deleted
                self.require(over, "a subscription ended by itself", act)
            if act.name == "wait" and act.returned:
                self._add_up(act.result.events, "")
                seen = [event.seq for event in act.result.events if event.seq]
                own = [x for x in self.stories[act.session].entries if x.event.get("turn") == act.result.turn]
                stored = [entry.seq for entry in own if entry.type != "turn_queued"]
                self.require(seen == stored[: len(seen)], "a waiter missed part of its turn", act, seen, stored)

    def _add_up(self, events, text):
        for event in events:
            if event.type == "text_delta":
                text += event.text
                said = any(draft.startswith(text) for draft in self.world.model.drafts) or text[0] == "{"
                self.require(said, "the deltas are no reply of the model, and no result of a call", text)
            elif event.type == "assistant_message":
                self.require(text == event.text, "the deltas do not add up to the message", text, event)
            elif event.type in ("turn_started", "request_started"):
                self.require(not text, "deltas were followed by no message and no reset", text, event)
            if event.type in ("assistant_message", "draft_reset"):
                text = ""
        return text

    def _was_fed(self, worker, story):
        """A crash, a vacuum or a deletion can make a worker lose track of which events were its own."""
        start = worker.fed_from.get(story.id, 0)
        seen = [x.seq for x in worker.fed if x.session_id == story.id and x.seq and x.seq > start]
        own = [entry.seq for entry in story.entries[start:] if entry.writer == worker.link.id]
        self.require(seen == own, "a worker's feed is not what it wrote", story.id, seen, own)

    def check_at_rest(self):
        for worker in self.world.workers:
            for story in self.stories.values():
                if not worker.link.crashes[story.id] and story.first == 1 and not story.deleted:
                    self._was_fed(worker, story)
        for subscriber, (seq, text) in self._places.items():
            if subscriber.act.last is None:
                end = len(story := self.stories[subscriber.act.session])
                self.require(not story.deleted, "a subscription outlives its session", subscriber)
                seq = subscriber.joined if seq is None else seq
                self.require((seq, text) == (end, ""), f"a subscriber is at {seq} of {end}", subscriber, text)
