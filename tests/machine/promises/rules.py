"""The application's own rules: its hooks, permissions and budgets, its state, and which agent acts."""

from collections import Counter

from ..model import SECRET
from ..story import is_unique
from .base import Promise
from .calls import CHILD_TOOLS


class HooksSeeTextFirst(Promise):
    def check(self):
        model = self.world.model
        if not model.hooked:
            return
        for entry in self.new(self.disk.entries):
            self.require(SECRET not in str(entry.event), "a secret was stored", entry)
            if entry.type == "review_requested" and entry.event["tool"] == "refund":
                self.require(entry.event["arguments"]["amount"] == 40, "a call was reviewed before its hook", entry)
        for shown in self.new(model.shown):
            self.require(SECRET not in shown, "a secret was sent", shown)
        for ran in self.new(model.ran):
            self.require(ran.how != "forbidden", "a call ran that a hook refuses", ran)
        seen = [event for subscriber in self.world.subscribers for event, _ in self.new(subscriber.seen)]
        for event in *seen, *(event for worker in self.world.workers for event in self.new(worker.fed)):
            self.require(SECRET not in getattr(event, "text", ""), "a secret was shown", event)


class RulesFollowTheWork(Promise):
    """A turn is bound by its own agent, by those that `Story` says it has inherited, and by every turn above it."""

    def __init__(self, world):
        super().__init__(world)
        self._options_of_prompt, self._requests, self._asking = {}, Counter(), {}

    def check(self):
        for asked in self.new(self.world.model.asked) if self.world.model.strict else ():
            story = self.stories[asked.session]
            # The application may free the session of its earlier agents between a request's record and its sending.
            wanted = [sorted(view.bound_by) for view in story.views(story.at(asked.seq).request, asked.seq)]
            self.require(sorted(asked.signed) in wanted, "not each binding hook ran once", asked, wanted)
        read_only = ("look", "delegate", "spawn", "tell", "procedure", "flow.ask", *CHILD_TOOLS)
        read_only += ("transfer",) * self.world.model.strict
        for entry in self.new(self.disk.entries):
            event = entry.event
            if entry.type == "tool_started" and event["tool"] not in read_only:
                self.require(not self._only_reads(entry), "permissions grew", entry)
            elif entry.type == "tool_result" and ("a dry run" in event["text"] or "only read-only" in event["text"]):
                # `update(agent=)` may free the session of a rule between a call's check and the record of its refusal.
                changes = entry.story.find("agent_changed", upto=entry.seq)
                moments = [entry, *(x for x in changes if event["call_id"].startswith(x.before.calls))]
                was_bound = any(map(self._only_reads, moments))
                self.require(was_bound, "a call was refused by a rule that does not bind it", entry)
            elif entry.type in ("turn_started", "turn_queued", "timer_set", "user_message"):
                self._keeps_the_options(entry, event)
            self._keeps_the_budgets(entry)

    def _only_reads(self, entry):
        return entry.before.only_reads or (self.world.model.strict and "expert" in entry.before.bound_by)

    def _keeps_the_options(self, entry, event):
        """A retry keeps those of the last turn, a regeneration its prompt's, and a model's timer its turn's."""
        story, options, earlier = entry.story, event.get("options", entry.before.options), {}
        before = story.entries[entry.seq - 2]
        if event.get("retry"):
            earlier = story.find("turn_started", upto=entry.seq - 1)[-1].event.get("options", {})
        elif entry.type == "turn_started" and before.type == "history_edited" and before in story.append_of(entry):
            if event.get("source") != "agent":  # a message's turn may begin in the write of any edit
                earlier = self._options_of_prompt.get(before.before.history[before.event.get("start", 0)].text, {})
        elif event.get("by_model"):
            earlier = entry.before.options
        if is_unique(prompt := event.get("prompt") or event.get("text", "")):
            self._options_of_prompt[prompt] = options
        for name in earlier.keys() & {"permission_mode", "dry_run", "budget"}:
            restricts = earlier[name] not in ("auto", False)
            self.require(options.get(name) == earlier[name] or not restricts, f"{name} was dropped", entry, earlier)

    def _keeps_the_budgets(self, entry):
        """In the whole tree of a turn, the replies and the requests under way are never more than its budget."""
        story, view = entry.story, entry.after
        if entry.before.request == view.request:
            return
        turns, member = [], story
        for above in story.lineage(entry.before):
            turns.append((member.id, above.turn, above.options.get("budget", {}).get("requests")))
            member = member.parent
        self._asking[story] = turns if view.request else []
        self._requests.update(turns if entry.type == "assistant_message" else ())
        for turn in self._asking[story]:
            used = self._requests[turn] + sum(turn in x for one, x in self._asking.items() if not one.deleted)
            self.require(turn[2] is None or used <= turn[2], "a request past the budget", entry, turn)


class NoChangeOfStateIsLost(Promise):
    """Every change appends one note, which no other change appends."""

    def check(self):
        for entry in self.new(self.disk.entries):
            event, story = entry.event, entry.story
            old, new = entry.before.state.get("notes", []), entry.after.state.get("notes", [])
            if entry.type == "state_changed" and event["append"] != story.entries[0].event["append"]:
                self.require(new[:-1] == old and new[-1] not in old, "a change was lost or doubled", entry, old)
                results = [x.event["call_id"] for x in story.append_of(entry) if x.type == "tool_result"]
                self.require(new[-1] in results or "call_" not in new[-1], "a change came without its result", entry)
            if entry.type == "tool_result" and event["tool"] == "note":
                self.require(
                    (event["call_id"] in old) != event.get("is_error", False), "result and state differ", entry
                )
        for act in self.new(self.world.finished):
            if act.name in ("state", "update_state") and act.returned:
                stored = [view.state for view in self.stories[act.session].views(act.first, act.last)]
                self.require(act.result in stored, "a state that was never stored", act)


class AHandoffLasts(Promise):
    def check(self):
        for asked in self.new(self.world.model.asked):
            view = self.stories[asked.session].at(asked.seq)
            wanted = self.stories[asked.session].at(view.request).agent
            self.require(asked.agent == wanted, "another agent was asked", asked, wanted)
        for ran in self.new(self.world.model.ran):
            story = self.stories[ran.session]
            reply = next(x for x in story.find("assistant_message") if ran.call_id.startswith(x.after.calls))
            self.require(ran.agent == reply.after.acting, "another agent's tool ran", ran)
        for entry in self.new(self.disk.entries):
            if entry.type == "tool_result" and entry.event["tool"] == "transfer" and not entry.event.get("is_error"):
                (wish,) = entry.story.find("handoff_requested", call_id=entry.event["call_id"])
                made = [x.event["agent"] for x in entry.story.append_of(entry) if x.type == "agent_changed"]
                self.require(wish.event["agent"] in made, "the model was told of a handoff that did not happen", entry)
