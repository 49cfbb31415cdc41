"""What each workflow ran and was given, against the steps in its log."""

import json

from ..flows import check_label
from .base import Promise
from .calls import REPEATABLE


def label_of(step):
    arguments = step["arguments"]
    return arguments.get("label") or arguments.get("prompt") or arguments.get("tag")


class AFinishedStepNeverRunsAgain(Promise):
    def check(self):
        runs = self.world.model.ran
        for ran in (ran for ran in self.new(runs) if ran.label):
            same = [x for x in runs if (x.session, x.label) == (ran.session, ran.label)]
            self.require(len(same) == 1 or ran.tool in REPEATABLE, "a step ran twice", *same)
            self.require(len({x.call_id for x in same}) == 1, "a step was made twice", *same)
        for entry in self.new(self.disk.entries):
            event, story = entry.event, entry.story
            if entry.type in ("step_requested", "tool_started") and "parent" in event:
                self._may_go_on(entry, event, story)
            elif entry.type == "tool_result" and event["tool"] == "procedure" and not event.get("is_error"):
                self._gave_its_steps_results(entry, event, story)
            elif entry.type == "tool_result" and event["tool"] == "flow.sleep" and not event.get("is_error"):
                (step,) = story.find("step_requested", call_id=event["call_id"])
                due = step.event["time"] + step.event["arguments"]["seconds"]
                self.require(event["time"] >= due - 1e-3, "a sleep was cut short", entry)
            elif entry.type == "turn_paused" and event.get("error", {}).get("code") == "workflow_changed":
                releases = {worker.settings.release for worker in self.world.all_workers}
                self.require(len(releases) > 1, "unchanged code does not fit its log", entry)

    def _may_go_on(self, entry, event, story):
        ended = story.find("tool_result", upto=entry.seq, call_id=event["call_id"])
        self.require(not ended, "a finished step was started again", entry)
        (first, *_) = story.find("step_requested", parent=event["parent"])
        (run,) = story.find("tool_started", call_id=event["parent"])
        release = 2 if label_of(first.event) == check_label(run.event["arguments"]["tag"]) else 1
        (writer,) = (worker for worker in self.world.all_workers if worker.link.id == entry.writer)
        self.require(self.disk.healed or writer.settings.release == release, "changed code went on with a run", entry)

    def _gave_its_steps_results(self, entry, event, story):
        stored = {}
        for step in story.find("step_requested", parent=event["call_id"]):
            (result,) = (x.event for x in story.find("tool_result", call_id=step.event["call_id"]))
            if label := label_of(step.event):
                value = json.loads(result["text"]) if result.get("is_json") else result["text"]
                stored[label] = None if result.get("is_error") else value
        if whole := event.get("whole"):
            text = json.dumps(stored, separators=(",", ":"), ensure_ascii=False)
            self.require(whole["chars"] >= len(text), "a step's value was cut", entry)
        else:
            self.require(
                json.loads(event["text"]) == stored, "the body got other values than the log has", entry, stored
            )
