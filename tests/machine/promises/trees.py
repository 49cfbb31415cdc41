"""Each parent's log against its children's."""

import json

from ..story import tokens_of
from .base import Promise

GONE = "The child session was deleted before it had an answer."


class ATreeActsAsOne(Promise):
    def check(self):
        for entry in self.new(self.disk.entries):
            if held := getattr(self, f"_{entry.type}", None):
                held(entry, entry.event, entry.story)
        for landed in self.new(self.disk.commits):
            self._is_atomic(landed)
        for act in self.new(self.world.finished):
            if act.name == "interrupt" and act.returned and act.result:
                self._stopped_all(act, self.stories[act.session])

    def _is_atomic(self, landed):
        made = [info.id for info, _, _ in landed.after if info.spawned_by]
        for info, entry, _ in landed.after:
            self.require(info.usage.total_tokens == entry.after.tokens, "the usage is not the sum", info, entry)
            for one in (x for x in entry.story.append_of(entry) if x.type == "delegated"):
                ids = [child["id"] for child in one.event["children"]]
                self.require(set(ids) <= set(made), "a child was not made in the commit that delegates", one)
        for session_id in landed.deleted:
            left = [story.id for story in self.stories[session_id].tree() if not story.deleted]
            self.require(not left, "a deletion missed a descendant", session_id, left)

    def _session_created(self, entry, event, story):
        self.require(entry is story.entries[0], "a session was made twice", entry)
        if story.parent:
            wanted = [x for one in story.parent.find("delegated") for x in one.event["children"] if x["id"] == story.id]
            began = [(event["agent"], x.event["prompt"]) for x in story.find("turn_started", turn=1)]
            self.require([(x["agent"], x["prompt"]) for x in wanted] == began, "a child that nobody asked for", entry)

    def _snapshot(self, entry, event, story):
        self.require(entry.after.tokens == entry.before.tokens, "usage lost", entry)

    def _delegated(self, entry, event, story):
        lineage, limits = story.lineage(entry.before), self.world.workers[0].limits
        self.require(len(lineage) <= limits.child_depth, "the tree is too deep", entry)

    def _child_reported(self, entry, event, story):
        reports = story.find("child_reported", upto=entry.seq, child=event["child"])
        seqs = [x.event["child_seq"] for x in reports]
        in_order = seqs == sorted(set(seqs)) and all(x.event["status"] != "ended" for x in reports[:-1])
        self.require(in_order, "a report is repeated, or late", entry)
        child = self.stories[event["child"]]
        if event.get("answer") == GONE or (
            child.delegation.event.get("background") and event["child_seq"] > len(child)
        ):
            self.require(child.deleted, "a child that exists is called missing", entry)
            return
        view = child.at(min(event["child_seq"], len(child)) if child.deleted else event["child_seq"])
        self.require(sum(tokens_of(x.event) for x in reports) == view.tokens, "a child's usage is not reported", entry)
        self.require((event["status"] == "ended") == (view.turn != 1) or event["status"] == "running", "status", entry)

    def _tool_result(self, entry, event, story):
        delegated = story.find("delegated", call_id=event["call_id"], background=None)
        if delegated and event.get("outcome", "finished") == "finished" and "withheld" not in event["text"]:
            (delegation,) = delegated
            answers = json.loads(event["text"]) if delegation.event.get("many") else [event["text"]]
            for child, answer in zip(delegation.event["children"], answers, strict=True):
                self.require(self._answered(self.stories[child["id"]], answer), "not the child's answer", entry, child)

    def _answered(self, child, answer):
        if answer == GONE:
            return child.deleted
        if "vacuumed before" in answer:
            return child.first > 1 and bool(child.find("history_edited", "compacted"))
        endings = [x.event["status"] for x in child.find("turn_ended", turn=1)]
        if endings == ["done"]:
            text = child.find("assistant_message", turn=1)[-1].event.get("text", "")
            return answer == text if text else "its reply was empty" in answer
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
                listed = {key for kind, key in story.pending if kind in ("review", "result")}
                self.require(listed == waits, "the waits of a tree are not listed at its top", story.id, listed, waits)

    def check_at_rest(self):
        for story in self.stories.values():
            if story.parent and not story.parent.deleted:
                last = story.parent.find("child_reported", child=story.id, status="ended")
                self.require(len(last) == 1, "a child has not given exactly one last report", story.id)
