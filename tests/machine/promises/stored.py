"""What callers were told, against what the store holds."""

from collections import Counter

from ..loop import EPOCH
from ..model import clean, said
from ..story import Line, is_unique
from .base import Promise


class AcknowledgedMeansStored(Promise):
    def check(self):
        for act in self.new(self.world.finished):
            if act.returned and (held := getattr(self, f"_{act.name}", None)):
                held(act, self.stories[act.session])
        for entry in self.new(self.disk.entries):
            self._stored_once(entry)
        for subscriber in self.world.subscribers:
            for event, stored in self.new(subscriber.seen):
                if event.seq:
                    self.require(event.seq <= stored, "an event was seen before it was stored", event)
                    record, seen = self.stories[event.session_id].entries[event.seq - 1].event, event.to_json()
                    same = all(seen[key] == record[key] for key in ("type", "turn", "time", "text") if key in record)
                    self.require(same, "an event was seen that is not the stored one", event, record)

    def _stored_once(self, entry):
        story, event = entry.story, entry.event
        for key in "said", "request_id":
            if event.get(key) and entry.type != "timer_set" and event.get("source") != "timer":
                found = story.accepted(**{key: event[key]})
                self.require(len(found) == 1, f"a {key} was accepted twice", *found)
        if entry.type in ("history_edited", "user_message", "turn_started"):
            prompts = Counter(x.text for x in entry.after.history if x.role == "user" and is_unique(x.text))
            self.require(max(prompts.values(), default=1) == 1, "a message is in the history twice", entry)
        if entry.type == "summary_set":
            self.require(len(story.find("summary_set", summary=event["summary"])) == 1, "an edit was doubled", entry)
        if entry.type == "snapshot":
            kept = tuple(map(Line.stored, event.get("messages", ()))), event.get("summary", "")
            kept += event.get("state") or {}, {x["name"]: x["due"] for x in event.get("timers", ())}
            view = entry.before
            had = view.history, view.summary, view.state, {name: x["due"] for name, x in view.timers.items()}
            self.require(kept == had and event["created"]["agent"] == view.agent, "a snapshot lost something", entry)
        if entry.type == "turn_ended" and event["turn"] == entry.before.turn:
            self.require(not entry.before.inbox, "a turn ended with input unread", entry)

    def _send(self, act, story):
        receipt, found = act.result, story.accepted(act.last, said=said(act.args[0]))
        if receipt.status in ("busy", "duplicate"):
            self.require(not found, "a refused prompt was stored", act, *found)
        if receipt.status == "duplicate":
            found = story.accepted(act.last, request_id=act.options["request_id"])
        if receipt.status == "busy":
            self.require(any(view.turn for view in story.views(act.first, act.last)), "busy with no turn open", act)
        else:
            self.require([x.event["turn"] for x in found] == [receipt.turn], "the receipt is not in the log", act)

    def _interrupt(self, act, story):
        ended = story.find("turn_ended", upto=act.last, status="interrupted")
        ours = [x for x in ended if x.seq > act.first and act.options["turn"] in (None, x.event["turn"])]
        self.require(ours or not act.result, "it said True, and no turn ended as interrupted", act)

    def _withdraw(self, act, story):
        given = story.find("turn_started", "user_message", input_id=act.args[0])
        self.require(not (act.result and given), "a withdrawn prompt reached the model", act, *given)

    def _delete(self, act, story):
        self.require(story.deleted, "the session is still there", act)

    _erase = _delete

    def _decide(self, act, story):
        found = [x for member in story.tree() for x in member.find("review_decided", review_id=act.args[0])]
        self.require([x.event["approved"] for x in found] == [act.options["approve"]], "no such decision", act, *found)
        if arguments := act.options.get("arguments"):
            (asked,) = found[0].story.find("review_requested", review_id=act.args[0])
            by_hook = {"amount": 40} if self.world.model.hooked and asked.event["tool"] == "refund" else {}
            standing = found[0].event.get("edited_arguments", asked.event["arguments"])
            self.require(standing == arguments | by_hook, "other arguments stand", act, *found)

    def _resolve(self, act, story):
        found = [x.event for member in story.tree() for x in member.find("result_resolved", call_id=act.args[0])]
        given = [(clean(act.options.get("value") or act.options["error"]), "error" in act.options)]
        self.require([(x["text"], x.get("is_error", False)) for x in found] == given, "no such result", act, *found)

    def _schedule(self, act, story):
        name = act.options["name"]
        found = story.find("timer_set", upto=act.last, name=name, prompt=clean(act.args[0]))
        if not found and "after" in act.options:
            found = self._fired_already(act, story, name)
        self.require(len(found) == 1 and found[0].event["due"] == act.result.due, "no such timer", act, *found)

    def _fired_already(self, act, story, name):
        """A timer is not set again if the newest of its name has fired, and was due at the very same time."""
        self.require(act.result.due >= EPOCH + act.began + act.options["after"] - 1e-6, "it is due too soon", act)
        events = story.find("timer_set", "timer_fired", upto=act.last, name=name)
        return [
            one
            for one, fired, following in zip(events, events[1:], [*events[2:], None], strict=False)
            if (one.type, fired.type) == ("timer_set", "timer_fired")
            and one.event["due"] == act.result.due
            and (following is None or following.seq > act.first)
        ][-1:]

    def _unschedule(self, act, story):
        gone = any(act.args[0] not in view.timers for view in story.views(act.first, act.last))
        self.require(gone, "the timer is still set", act)

    def _timers(self, act, story):
        stored = [{name: x["due"] for name, x in view.timers.items()} for view in story.views(act.first, act.last)]
        self.require({timer.name: timer.due for timer in act.result} in stored, "stale timers", act)

    def _retry(self, act, story):
        if act.result.status != "busy":
            found = story.find("turn_started", upto=act.last, turn=act.result.turn, retry=True)
            self.require(found and found[0].seq > act.first, "no such turn", act)

    def _update(self, act, story):
        found = story.find("agent_changed", upto=act.last, agent=act.options["agent"])
        self.require(found and found[-1].seq > act.first, "the agent was not changed", act)

    def _resume(self, act, story):
        claims = [x for x in self.disk.entries[act.started : act.ended] if x.type in ("turn_claimed", "turn_ended")]
        meanwhile = any(x.story in story.tree() for x in claims)  # by this call, or by a worker that it raced
        unasked = story.find("turn_claimed", upto=act.last, turn=act.result, unasked=True)
        unasked += [x for one in story.tree()[1:] for x in one.find("turn_claimed", turn=1, unasked=True)]
        self.require(meanwhile or unasked, "no claim", act)

    def _wait(self, act, story):
        result = act.result
        if result.status in ("done", "error", "interrupted"):
            found = story.find("turn_ended", upto=act.last, turn=result.turn, status=result.status)
            self.require(found and result.text == story.whole_answer(result.turn), "the result is not in the log", act)
        elif result.status in ("waiting", "hibernated"):
            stops = [(view.turn, view.paused) for view in story.views(act.first, act.last)]
            self.require((result.turn, result.status) in stops, "the turn was not in that pause", act)
        elif result.status == "orphaned" and not act.worker.leaving.is_set():
            views = story.views(act.first, act.last) + [x.after for one in story.tree()[1:] for x in one.entries]
            links = {act.worker.link, *(self.disk.links[view.owner] for view in views if view.owner)}
            doubted = any(not x.alive or x.ever_suspected or x.crashes[story.id] for x in links)
            self.require(doubted, "the turn had not lost its worker", act)

    def _history(self, act, story):
        told = tuple(map(Line.of, act.result))
        self.require(told in [view.shown for view in story.views(act.first, act.last)], "a stale history", act)

    def _edited(self, act, story, fits):
        edits = [x for x in story.entries[act.first : act.last] if x.type == "history_edited"]
        self.require(any(fits(x.before.history, x.after.history) for x in edits), "the edit is not in the log", act)

    def _add_message(self, act, story):
        self._edited(act, story, lambda old, new: new == (*old, Line("user", clean(act.args[1]))))

    def _set_history(self, act, story):
        self._edited(act, story, lambda old, new: new == tuple(Line("user", clean(x.text)) for x in act.args[0]))

    def _truncate_history(self, act, story):
        self._edited(act, story, lambda old, new: len(new) <= act.args[0] and new == old[len(old) - len(new) :])

    def _set_summary(self, act, story):
        self.require(story.find("summary_set", upto=act.last, summary=act.args[0]), "the edit is not in the log", act)

    def _fork(self, act, story):
        fork = self.stories[act.result.id]
        made = fork.append_of(fork.entries[0])[-1].after
        at, history = fork.entries[0].event["parent_seq"], made.history
        self.require(at == act.options["at"] or act.first <= at <= act.last, "forked at another seq", act)
        view = story.at(at)
        same = history[: len(view.history)] == view.history and set(view.results) <= set(history)
        self.require(same and len(history) == len(view.history + view.calls), "the fork has another history", act)
        self.require((made.agent, made.state) == (view.agent, view.state), "the fork has another state", act)

    def check_at_rest(self):
        for act in self.world.finished:
            if act.name == "send" and act.returned and act.result.status in ("busy", "duplicate"):
                found = self.stories[act.session].accepted(said=said(act.args[0]))
                self.require(not found, "a refused prompt was stored later", act, *found)
