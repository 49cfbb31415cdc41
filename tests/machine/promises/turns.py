"""One turn at a time, and a history that providers accept."""

from ..story import is_whole
from .base import Promise

PROGRESS = {
    *("request_started", "request_overflowed", "request_failed", "assistant_message", "user_message"),
    *("compaction_started", "compacted", "compaction_abandoned", "results_cleared"),
    *("review_requested", "review_parked", "tool_started", "tool_result", "step_requested"),
    *("result_requested", "tool_deferred", "delegated", "permit_requested", "handoff_requested"),
}


class OneTurnRecordsProgress(Promise):
    def __init__(self, world):
        super().__init__(world)
        self._requests = set()

    def check(self):
        for entry in self.new(self.disk.entries):
            self._in_its_place(entry, entry.event, entry.before)
        for asked in self.new(self.world.model.asked):
            view = self.stories[asked.session].at(asked.seq)
            self.require(view.request and view.owner == asked.worker, "a request by a worker with no claim", asked)
            self.require((asked.session, view.request) not in self._requests, "a request was made twice", asked)
            self._requests.add((asked.session, view.request))

    def _in_its_place(self, entry, event, view):
        self.require(event["seq"] == entry.seq, "the log has forked", entry)
        ours = view.turn == event.get("turn") and view.owner == entry.writer and not view.paused
        match entry.type:
            case "turn_started":
                self.require(view.turn is None, "two turns are open", entry)
                expected = view.queue[0] if view.queue else view.turns + 1
                self.require(event["turn"] == expected, "a turn started out of order", entry)
            case "turn_claimed":
                # A child whose call is closed in the commit that makes it is claimed and ended there too.
                stillborn = event["append"] == entry.story.entries[0].event["append"]
                free = view.paused or view.interrupting or not entry.owner_lived or stillborn
                self.require(free and event["worker"] == entry.writer, "a live worker's turn was taken", entry)
            case "turn_ended" if event["turn"] not in view.queue:
                self.require(ours, "a turn was ended twice, or not by its owner", entry)
                self.require(event["status"] == "interrupted" or not view.interrupting, "an interrupt was lost", entry)
            case "turn_paused":
                may_go_on = not view.reviews or entry.story.find("step_requested", turn=view.turn)
                self.require(ours or (view.paused == "waiting" and may_go_on), "paused by another", entry)
            case "history_edited" | "summary_set" | "snapshot":
                self.require(view.turn is None, "an edit during a turn", entry)
            case kind if kind in PROGRESS and not event.get("by_hand"):
                self.require(ours, "progress by a worker that does not own the turn", entry)


class ASessionIsAlwaysUsable(Promise):
    def check(self):
        for entry in self.new(self.disk.entries):
            if entry.type == "turn_ended" and entry.event["turn"] == entry.before.turn:
                self.require(not entry.before.calls, "a turn ended with a call that has no result", entry)
            if entry.type in ("turn_ended", "history_edited", "compacted") and not entry.after.calls:
                self.require(is_whole(entry.after.history), "the history is malformed", entry, entry.after.history)
        for asked in self.new(self.world.model.asked):
            view = self.stories[asked.session].at(asked.seq)
            fit = is_whole(asked.history) and asked.history and asked.history[-1].role != "assistant"
            self.require(fit, "a provider would refuse this request", asked)
            same = asked.history == view.history and asked.instructions.endswith(view.summary)
            self.require(same, "the model was not sent what the log holds", asked, view)
        for act in self.new(self.world.finished):
            if act.name == "last_turn":
                self.require(act.returned and act.result.status == "done", "the session takes no turn", act)
