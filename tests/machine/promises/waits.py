"""Waits and timers: what they cost, what a store is told of them, and what may end them."""

import math

from pixir_py.stores import with_entries

from ..loop import EPOCH
from ..story import expiry, wait_id
from .base import Promise


class WaitingIsFree(Promise):
    """All that a wait needs is in the store: its info names the wait, and no worker holds anything for it."""

    def check(self):
        for landed in self.new(self.disk.commits):
            for info, entry, pending in landed.after:
                self._is_indexed(with_entries(info, pending.values()), entry, pending)
        for entry in self.new(self.disk.entries):
            if entry.type in ("review_decided", "result_resolved"):
                began = entry.before.waits.get(wait_id(entry.event))
                self.require(began, "a wait was ended that was not open", entry)
                early = entry.event.get("by") == "expiry" and entry.event["time"] < expiry(began) - 1e-3
                self.require(not early, "a wait expired before its time", entry)

    def _is_indexed(self, info, entry, pending):
        view, due = entry.after, {key: one.due for key, one in pending.items()}
        listed = {wait.id for wait in (*info.reviews, *info.waits) if wait.session_id == info.id}
        timers = {timer.name: timer.due for timer in info.timers}
        same = listed == set(view.waits) and timers == {name: x["due"] for name, x in view.timers.items()}
        self.require(same and info.agent == view.agent, "the info is not what the log says", info, entry)
        wanted = {(began["type"].partition("_")[0], id): expiry(began) for id, began in view.waits.items()}
        wanted |= {("timer", name): timer["due"] for name, timer in view.timers.items() if not view.queue}
        for key, time in (wanted | {("retry", ""): view.retry_at or math.inf}).items():
            self.require((due.get(key) or math.inf) <= time + 1e-6, "the index would miss a due time", key, due, entry)

    def check_when_quiet(self):
        for worker in self.world.workers:
            tasks, held = worker.runtime._registry.tasks, worker.runtime._worker.held
            for story in self.stories.values():
                # A sleep keeps its live values. Quiet comes before its end only if the session crashed too often.
                sleeps = story.now.paused == "waiting" and (story.now.retry_at or 0) - EPOCH > self.world.loop.now
                if story.now.paused and not (sleeps or story.now.queue or story.now.messages):
                    busy = story.id in tasks and tasks[story.id].runs_turn
                    self.require(not (busy or held.of(story.id)), "a turn that waits is held", story.id, worker.link.id)


class ATroubleIsNoResult(Promise):
    def check(self):
        for ran in self.new(self.world.model.ran):
            story = self.stories[ran.session]
            (started, *_) = story.find("tool_started", call_id=ran.call_id)
            needed = "context" in started.before.options.get("given", ())
            self.require(ran.context or not needed, "a tool ran without its turn's context", ran)
        for entry in self.new(self.disk.entries):
            if entry.type == "tool_result" and entry.event.get("is_error"):
                self._has_cause(entry, entry.event)

    def _has_cause(self, entry, event):
        story, call_id = entry.story, event["call_id"]
        troubles = (
            "NoContext",
            "context_for",
            "agent_for",
            "Cancelled",
            "RuntimeClosed",
            "StoreError",
            "SessionCrashed",
            "Crash",
        )
        # A child's own crash is the failure of its work.
        of_child = story.find("delegated", call_id=call_id)
        self.require(of_child or not any(x in event["text"] for x in troubles), "a worker's trouble is a result", entry)
        if event.get("outcome") == "not_run" and (asked := story.find("review_requested", call_id=call_id)):
            approved = story.find("review_decided", review_id=asked[0].event["review_id"], approved=True)
            with_the_turn = any(x.type == "turn_ended" for x in story.append_of(entry))
            self.require(not approved or with_the_turn, "an approval was used up", entry)


class ATimerFiresOnce(Promise):
    def check(self):
        for entry in self.new(self.disk.entries):
            event, view = entry.event, entry.before
            if entry.type == "timer_fired":
                timer = view.timers.get(event["name"])
                self.require(timer and timer["due"] <= event["time"], "a timer fired that was not due", entry)
                repeats = event.get("due", 0) > event["time"]
                self.require(repeats == ("cron" in timer), "the next tick is wrong", entry)
                if "input_id" in event:
                    self._queued_its_prompt(entry, timer)
                else:
                    self.require(timer.get("tick"), "a tick was dropped for no reason", entry)
            elif entry.type in ("timer_set", "timer_cancelled"):
                self._took_its_prompt_along(entry)
            elif event.get("source") == "timer" and event["turn"] not in view.queue:
                fired = entry.story.find("timer_fired", input_id=event["input_id"])
                self.require(len(fired) == 1, "a timer's prompt came with no tick", entry)

    def _took_its_prompt_along(self, entry):
        story = entry.story
        ticks = [x.event.get("input_id") for x in story.find("timer_fired", upto=entry.seq, name=entry.event["name"])]
        left = [
            x
            for x in story.find("turn_queued")
            if x.event["input_id"] in ticks and x.event["turn"] in entry.after.queue
        ]
        self.require(not left, "the prompt of a timer that is gone is still queued", entry, *left)

    def _queued_its_prompt(self, entry, timer):
        story = entry.story
        found = story.accepted(input_id=entry.event["input_id"], prompt=timer["prompt"], source="timer")
        self.require(len(found) == 1 and found[0] in story.append_of(entry), "a tick has not one prompt", entry)
        last = story.accepted(input_id=timer["tick"]) if timer.get("tick") else []
        self.require(not last or last[0].event["turn"] not in entry.before.queue, "ticks pile up", entry)
