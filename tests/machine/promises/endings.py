"""Whatever needs nobody's help comes to an end once the faults stop."""

import json
import math

from ..loop import EPOCH
from ..model import HANG
from ..store import CALM
from ..story import expiry
from .base import Promise

PATIENCE = 2 * HANG
"""Longer than any model, tool or time-out here takes."""


class EveryWaitHasAnEnd(Promise):
    def check(self):
        self.require(not self.world.spinning, "tasks spin, and no time passes")
        if self.world.loop.now - self.disk.troubled_until >= PATIENCE:
            for what, since in self.outstanding():
                waited = self.world.loop.now - max(since, self.disk.troubled_until)
                self.require(waited < PATIENCE, f"nothing has come of this for {waited:.0f} quiet seconds", what)

    def outstanding(self):
        """All that must happen with nobody's help, each with the time of its last sign of life, or its due time."""
        for act in self.world.pending:
            story = self.stories.get(act.session)
            if act.name == "wait":
                if not self._needs_a_person(act, story):
                    yield act, max(act.began, _last_write(story))
            elif not act.name.startswith(("subscribe", "follow")):
                yield act, max(act.began, _last_write(story)) if act.name == "finish" else act.began
        for story in self.stories.values():
            if not (story.deleted or story.id.startswith(CALM) or self._given_up(story)):
                yield from self._of_session(story, story.now, story.entries[-1])

    def _of_session(self, story, view, last):
        if self._runs(story) or ((view.queue or (view.messages and not view.held)) and not view.turn):
            yield last, _last_write(story)
        if story.parent and view.turn == 1 and (story.id not in story.parent.now.wanted or story.parent.deleted):
            yield ("a child that nobody wants", last), max(_last_write(story), story.parent.entries[-1].time)
        for mail in (entry for entry in story.pending.values() if entry.kind == "mail"):
            yield ("mail", mail), mail.due - EPOCH
        for message in (entry for entry in story.pending.values() if entry.kind == "outbox"):
            posts = [x.began for x in self.world.chat.posts if x.message.session_id == story.id]
            yield ("a message", message), max([json.loads(message.body)["created"] - EPOCH, *posts])
        for began in view.waits.values():
            if expiry(began) < math.inf:
                yield ("an expiry", began), expiry(began) - EPOCH
        for timer in view.timers.values():
            if not (view.queue or view.inbox):  # then it may be waiting for room, or for its last tick to run
                yield ("a timer", timer), max(timer["due"] - EPOCH, last.time)
        if view.retry_at and (view.paused == "waiting" or self._is_adopted(view)):
            yield ("a retry", last), view.retry_at - EPOCH
        if self._is_orphaned(view) and self._is_adopted(view):
            yield ("an orphan", last), last.time

    def _runs(self, story):
        """A turn that awaits an orphaned child is stuck with it, as with one that cannot have its permit."""
        members = [x for x in story.working_tree() if x is story or not x.now.paused]
        if any(x.entries[-1].type == "permit_requested" and self._is_held_back(x) for x in members):
            return False
        return all(
            x.now.turn and not x.now.paused and self.disk.lives(x.now.owner) and not self._given_up(x) for x in members
        )

    def _is_held_back(self, child):
        """The budget has no permit for it, and an ancestor is hibernated or orphaned, and so cannot end the turn."""
        if not child.parent or _is_owed_a_permit(child):
            return False
        view = child.parent.now
        is_stopped = view.paused == "hibernated" or self._is_orphaned(view)
        return is_stopped or (view.turn == 1 and self._is_held_back(child.parent))

    def _is_orphaned(self, view):
        return view.turn and not view.paused and not self.disk.lives(view.owner)

    def _is_adopted(self, view):
        settings = [worker.settings for worker in self.world.workers]
        needs_context = "context" in view.options.get("given", ())
        return any(x.auto_resume and (x.makes_context or not needs_context) for x in settings)

    def _needs_a_person(self, act, story):
        view = story.now
        # With no turn given, it is the one that was newest when the wait looked.
        turns = {act.options["turn"] or then.turns for then in story.views(act.first, len(story))}
        behind = view.paused and not turns.isdisjoint(view.queue)
        return act.options["idle_timeout"] is None and (behind or any(map(self._given_up, story.working_tree())))

    def _given_up(self, story):
        """After too many crashes, a task is not restarted until the next call."""
        owner = self.disk.links.get(story.now.owner)
        return owner and owner.crashes[story.id] > self.world.workers[0].limits.restarts


def _last_write(story):
    return max(member.entries[-1].time for member in story.tree())


def _is_owed_a_permit(child):
    """One was granted and has not come, or its parent's own budget of requests surely has room for it."""
    parent, view = child.parent, child.delegation.before

    def total(entries):
        return max((entry.event["total"] for entry in entries), default=0)

    if total(parent.find("permit_granted", child=child.id)) > total(child.find("permit_received")):
        return True
    permits = sum(total(parent.find("permit_granted", child=one.id)) for one in parent.children)
    own = len(parent.find("request_started", "compaction_started", turn=view.turn))
    return len(parent.lineage(view)) == 1 and permits + own < view.options.get("budget", {}).get("requests", 0)
