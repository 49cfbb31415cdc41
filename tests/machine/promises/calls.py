"""Each run of a tool, against what the log and the model were told."""

from .base import Promise

REPEATABLE = ("look", "put", "survey", "delegate", "spawn", "tell")
CHILD_TOOLS = ("list_children", "message_child", "wait_for_children", "stop_child")
_OF_THE_LIBRARY = ("delegate", "spawn", "transfer", "set_timer", "procedure", *CHILD_TOOLS)


def is_result(event, text, ran):
    if whole := event.get("whole"):
        return ran.returned and whole["chars"] == len(ran.returned) and text.startswith(ran.returned[:1000])
    return text == ran.returned


class AToolCallRunsAtMostOnce(Promise):
    def check(self):
        runs = self.world.model.ran
        for ran in self.new(runs):
            story, same = self.stories[ran.session], [x for x in runs if x.call_id == ran.call_id]
            self.require(
                len(same) == 1 or ran.tool in REPEATABLE + ("transfer",) * self.world.model.strict,
                "a call ran twice",
                *same,
            )
            started = story.find("tool_started", upto=ran.stored, call_id=ran.call_id)
            self.require(ran.worker in [x.writer for x in started], "a call ran before its start was stored", ran)
            self.require(len(same) <= len(story.find("tool_started", call_id=ran.call_id)), "one start, two runs", ran)
            if ran.tool == "refund":
                asked = story.find("review_requested", call_id=ran.call_id)
                approved = asked and story.find("review_decided", review_id=asked[0].event["review_id"], approved=True)
                self.require(approved and approved[0].seq < started[0].seq, "a call ran with no approval", ran)
                arguments = approved[0].event.get("edited_arguments") or asked[0].event["arguments"]
                self.require(ran.amount == arguments.get("amount", 50), "it ran with other arguments", ran, arguments)
        for entry in self.new(self.disk.entries):
            if entry.type == "tool_result":
                self._tells_the_truth(entry, entry.event, [x for x in runs if x.call_id == entry.event["call_id"]])

    def _tells_the_truth(self, entry, event, runs):
        text = event["text"].rpartition(".)\n")[2]  # without the note of a reviewer's edit
        given = entry.story.find("result_resolved", call_id=event["call_id"])
        match event.get("outcome", "finished"):
            case _ if given:
                self.require(len(given) == 1 and text == given[0].event["text"], "not the result given", entry, *given)
            case "finished" if event["tool"] in _OF_THE_LIBRARY or "flow." in event["tool"]:
                pass  # other promises know what these must say
            case "finished":
                withheld = self.world.model.hooked and "withheld" in text
                fits = runs and (event.get("is_error") or withheld or any(is_result(event, text, x) for x in runs))
                self.require(fits, "a result that no run gave", entry, *runs)
            case "not_run":
                started = entry.story.find("tool_started", call_id=event["call_id"])
                self.require(not started, "the model is told that a started call did not run", entry)
            case _:
                self.require("unknown" in event["text"], "the model is not told that the outcome is unknown", entry)
