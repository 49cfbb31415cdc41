"""Each link between two logs, checked from both ends."""

import json

from ..story import tokens_of
from .base import Promise

GONE = "The child session was deleted before it had an answer."


class ATreeActsAsOne(Promise):
    def check(self):
        for entry in self.new(self.disk.entries):
            if held := getattr(self, f"_{entry.type}", None):
                held(entry, entry.event, entry.story)
        for info, entry in self.new(self.disk.infos):
            self.require(info.usage.total_tokens == entry.after.tokens, "the usage is not the sum", info, entry)
        for ran in self.new(self.world.model.ran):
            (started, *_) = self.stories[ran.session].find("tool_started", call_id=ran.call_id)
            modes = [view.options.get("permission_mode") for view in self._lineage(started)]
            self.require("read_only" not in modes or ran.tool in ("look", "delegate"), "permissions grew", ran)
        for act in self.new(self.world.finished):
            if act.name == "interrupt" and act.returned and act.result:
                self._stopped_all(act, self.stories[act.session])

    def _delegation_of(self, child):
        return next(x for x in child.parent.find("delegated") if child.id in x.after.children)

    def _lineage(self, entry):
        """The entry's turn, and each turn above that it works for."""
        works_for_parent = entry.story.parent and entry.before.turn == 1
        return [entry.before, *(self._lineage(self._delegation_of(entry.story)) if works_for_parent else ())]

    def _session_created(self, entry, event, story):
        self.require(entry is story.entries[0], "a session was made twice", entry)
        if story.parent:
            wanted = [x for one in story.parent.find("delegated") for x in one.event["children"] if x["id"] == story.id]
            began = [(event["agent"], x.event["prompt"]) for x in story.find("turn_started", turn=1)]
            self.require([(x["agent"], x["prompt"]) for x in wanted] == began, "a child that nobody asked for", entry)

    def _snapshot(self, entry, event, story):
        self.require(entry.after.tokens == entry.before.tokens, "usage lost", entry)

    def _delegated(self, entry, event, story):
        lineage, limits = self._lineage(entry), self.world.workers[0].limits
        self.require(len(lineage) <= limits.child_depth, "the tree is too deep", entry)

    def _request_started(self, entry, event, story):
        budgets = [view.options.get("budget", {}).get("requests") for view in self._lineage(entry)]
        own = [x for x in story.entries[: entry.seq] if x.event.get("turn") == event["turn"]]
        used = sum(x.event.get("requests", 0) + (x.type == "assistant_message") for x in own)
        self.require(all(used < budget for budget in budgets if budget), "a request past the budget", entry)

    def _child_reported(self, entry, event, story):
        reports = story.find("child_reported", upto=entry.seq, child=event["child"])
        seqs = [x.event["child_seq"] for x in reports]
        in_order = seqs == sorted(set(seqs)) and all(x.event["status"] != "ended" for x in reports[:-1])
        self.require(in_order, "a report is repeated, or late", entry)
        child = self.stories.get(event["child"])
        if event.get("answer") == GONE:
            call_id = "call_" + event["child"].split("_")[1]
            started = entry.before.children.get(event["child"]) or story.find("children_started", call_id=call_id)
            self.require(
                child is None or self._is_doomed(child) or not started, "a child that exists is called missing", entry
            )
            return
        view = child.at(event["child_seq"])
        self.require(sum(tokens_of(x.event) for x in reports) == view.tokens, "a child's usage is not reported", entry)
        self.require((event["status"] == "ended") == (view.turn != 1) or event["status"] == "running", "status", entry)

    def _parent_notified(self, entry, event, story):
        reports = story.parent.find("child_reported", child=story.id)
        heard = any(x.event["child_seq"] >= event["upto"] or x.event["status"] == "ended" for x in reports)
        self.require(heard or story.parent.deleted, "a report was confirmed that the parent does not have", entry)

    def _tool_result(self, entry, event, story):
        delegated = story.find("delegated", call_id=event["call_id"])
        if delegated and event.get("outcome", "finished") == "finished" and "withheld" not in event["text"]:
            (delegation,) = delegated
            answers = json.loads(event["text"]) if delegation.event.get("many") else [event["text"]]
            for child, answer in zip(delegation.event["children"], answers, strict=True):
                self.require(self._answered(self.stories[child["id"]], answer), "not the child's answer", entry, child)

    def _is_doomed(self, child):
        acts = (act for act in self.world.pending + self.world.finished if act.name in ("delete", "erase"))
        return child.deleted or any(act.name == "erase" or child in self.stories[act.session].tree() for act in acts)

    def _answered(self, child, answer):
        if answer == GONE:
            return self._is_doomed(child)
        if "vacuumed before" in answer:
            return child.first > 1 and bool(child.find("history_edited", "compacted"))
        endings = [x.event["status"] for x in child.find("turn_ended", turn=1)]
        if endings == ["done"]:
            return answer == child.find("assistant_message", turn=1)[-1].event.get("text", "")
        return len(endings) == 1 and "gave no answer" in answer

    def _stopped_all(self, act, story):
        """When `interrupt` returns, the descendants that the turn had when it was called have stopped."""
        before = self.disk.entries[: act.started]
        ended = [x for x in story.find("turn_ended", upto=act.last, status="interrupted") if x.seq > act.first]
        if len(ended) != 1 or ended[0].event["turn"] != ended[0].before.turn:
            return
        views = {entry.story: entry.after for entry in before}
        after = {entry.story: entry.after for entry in self.disk.entries[: act.ended]}

        def working(parent):
            children = [x for x in parent.children if x in views and x.id in views[parent].children]
            return [x for child in children for x in (child, *(working(child) if views[child].turn == 1 else ()))]

        for child in working(story) if views[story].turn == ended[0].event["turn"] else ():
            self.require(after[child].turn != 1 or child.deleted, "a child outlived an interrupt", act, child.id)

    def check_when_quiet(self):
        for story in self.stories.values():
            if not story.deleted:
                waits = {id for member in story.working_tree() for id in member.now.waits}
                listed = {wait.id for wait in (*story.info.reviews, *story.info.waits)}
                self.require(listed == waits, "the waits of a tree are not listed at its top", story.id, listed, waits)

    def check_at_rest(self):
        for act in self.world.finished:
            if act.name in ("delete", "erase") and act.returned:
                left = [story.id for story in self.stories[act.session].tree() if not story.deleted]
                self.require(not left, "a deletion missed a descendant", act, left)
        for story in self.stories.values():
            if story.parent and not story.parent.deleted:
                last = story.parent.find("child_reported", child=story.id, status="ended")
                self.require(len(last) == 1, "a child has not given exactly one last report", story.id)
