"""The seven promises of docs/guarantees.md, each held against the record of what really happened."""

from collections import Counter

from pixir_py import (
    AlreadyDecided,
    CompactionFailed,
    LogTruncated,
    MissingOption,
    NothingToResume,
    NoTurn,
    RuntimeClosed,
    SessionBusy,
    SessionCrashed,
    SessionNotFound,
    StoreError,
    UnknownReview,
)

from .model import HANG, ModelBug
from .store import CALM, Crash
from .story import Line, is_whole

PATIENCE = 2 * HANG
"""Longer than any model, tool or time-out here takes."""

PROGRESS = {
    *("request_started", "request_overflowed", "assistant_message", "user_message"),
    *("compaction_started", "compaction_abandoned"),
    *("review_requested", "review_parked", "tool_started", "tool_result"),
}
EDITS = ("add_message", "set_history", "truncate_history", "set_summary", "vacuum")
FAILURES = ("unavailable", "overflow", "provider_crashed", "max_iterations", "turn_budget", "too_many_takeovers")
REFUSALS = {
    **dict.fromkeys(EDITS, (SessionBusy,)),
    "compact": (SessionBusy, CompactionFailed),
    "decide": (AlreadyDecided, UnknownReview),
    "resume": (NothingToResume, MissingOption),
    "wait": (NoTurn, LogTruncated),
    "fork": (LogTruncated,),
    "subscribe": (LogTruncated,),
}


class Broken(AssertionError):
    def __init__(self, promise, reason):
        super().__init__(f"{promise}: {reason}")
        self.promise = promise


class Promise:
    """`check` is called after each step, and `check_at_rest` once the faults are healed and all has come to rest."""

    def __init__(self, world):
        self.world, self.disk, self.stories = world, world.disk, world.disk.stories
        self._cursors = {}

    def new(self, items):
        """What a growing list has gained since this promise last looked."""
        start, self._cursors[id(items)] = self._cursors.get(id(items), 0), len(items)
        return items[start:]

    def require(self, condition, reason, *evidence):
        if not condition:
            raise Broken(type(self).__name__, "\n  ".join([reason, *map(repr, evidence)]))

    def check(self):
        raise NotImplementedError

    def check_at_rest(self):
        pass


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
        for key in "prompt", "request_id":
            if event.get(key):
                found = story.accepted(**{key: event[key]})
                self.require(len(found) == 1, f"a {key} was accepted twice", *found)
        if entry.type in ("history_edited", "user_message", "turn_started"):
            said = Counter(line.text for line in entry.after.history if line.role == "user")
            self.require(max(said.values(), default=1) == 1, "a message is in the history twice", entry)
        if entry.type == "summary_set":
            self.require(len(story.find("summary_set", summary=event["summary"])) == 1, "an edit was doubled", entry)
        if entry.type == "snapshot":
            kept = tuple(map(Line.stored, event.get("messages", ()))), event.get("summary", "")
            self.require(kept == (entry.before.history, entry.before.summary), "a snapshot lost something", entry)
        if entry.type == "turn_ended" and event["turn"] == entry.before.turn:
            self.require(not entry.before.inbox, "a turn ended with input unread", entry)

    def _send(self, act, story):
        receipt, found = act.result, story.accepted(act.last, prompt=act.args[0])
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

    def _decide(self, act, story):
        found = story.find("review_decided", upto=act.last, review_id=act.args[0])
        self.require([x.event["approved"] for x in found] == [act.options["approve"]], "no such decision", act, *found)

    def _resume(self, act, story):
        found = story.find("turn_claimed", upto=act.last, turn=act.result, worker=act.worker.link.id)
        self.require(found and found[-1].seq > act.first, "no such claim", act)

    def _wait(self, act, story):
        result = act.result
        if result.status in ("done", "error", "interrupted"):
            found = story.find("turn_ended", upto=act.last, turn=result.turn, status=result.status)
            replies = [x.event.get("text", "") for x in story.find("assistant_message", turn=result.turn)]
            self.require(found and result.text == "".join(replies[-1:]), "the result is not in the log", act)
        elif result.status in ("waiting", "hibernated"):
            stops = [(view.turn, view.paused) for view in story.views(act.first, act.last)]
            self.require((result.turn, result.status) in stops, "the turn was not in that pause", act)
        elif result.status == "orphaned" and not act.worker.leaving.is_set():
            owners = [self.disk.links[view.owner] for view in story.views(act.first, act.last) if view.owner]
            doubted = any(not x.alive or x.ever_suspected or x.crashes[story.id] for x in [*owners, act.worker.link])
            self.require(doubted, "the turn had not lost its worker", act)

    def _history(self, act, story):
        told = tuple(map(Line.of, act.result))
        self.require(told in [view.shown for view in story.views(act.first, act.last)], "a stale history", act)

    def _edited(self, act, story, fits):
        edits = [x for x in story.entries[act.first : act.last] if x.type == "history_edited"]
        self.require(any(fits(x.before.history, x.after.history) for x in edits), "the edit is not in the log", act)

    def _add_message(self, act, story):
        self._edited(act, story, lambda old, new: new == (*old, Line(*act.args)))

    def _set_history(self, act, story):
        self._edited(act, story, lambda old, new: new == tuple(map(Line.of, act.args[0])))

    def _truncate_history(self, act, story):
        self._edited(act, story, lambda old, new: len(new) <= act.args[0] and new == old[len(old) - len(new) :])

    def _set_summary(self, act, story):
        self.require(story.find("summary_set", upto=act.last, summary=act.args[0]), "the edit is not in the log", act)

    def _fork(self, act, story):
        fork = self.stories[act.result.id]
        at, history = fork.entries[0].event["parent_seq"], fork.at(2).history
        self.require(at == act.options["at"] or act.first <= at <= act.last, "forked at another seq", act)
        view = story.at(at)
        same = history[: len(view.history)] == view.history and set(view.results) <= set(history)
        self.require(same and len(history) == len(view.history + view.calls), "the fork has another history", act)

    def check_at_rest(self):
        for act in self.world.finished:
            if act.name == "send" and act.returned and act.result.status in ("busy", "duplicate"):
                found = self.stories[act.session].accepted(prompt=act.args[0])
                self.require(not found, "a refused prompt was stored later", act, *found)
        for story in self.stories.values():
            for entry in story.find("turn_ended"):
                if entry.event["turn"] != entry.before.turn:
                    acts = [x for x in self.world.finished if x.session == story.id and x.first < entry.seq]
                    asked = any(x.name in ("interrupt", "stop", "withdraw", "delete", "last_turn") for x in acts)
                    self.require(asked, "a queued turn was dropped, and nobody asked for that", entry)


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
                free = view.paused or view.interrupting or not entry.owner_lived
                self.require(free and event["worker"] == entry.writer, "a live worker's turn was taken", entry)
            case "turn_ended" if event["turn"] not in view.queue:
                self.require(ours, "a turn was ended twice, or not by its owner", entry)
                self.require(event["status"] == "interrupted" or not view.interrupting, "an interrupt was lost", entry)
            case "turn_paused":
                self.require(ours or (view.paused == "waiting" and not view.reviews), "paused by another", entry)
            case "history_edited" | "summary_set" | "snapshot":
                self.require(view.turn is None, "an edit during a turn", entry)
            case kind if kind in PROGRESS or (kind == "compacted" and not event.get("by_hand")):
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


class AToolCallRunsAtMostOnce(Promise):
    def check(self):
        runs = self.world.model.ran
        for ran in self.new(runs):
            story, same = self.stories[ran.session], [x for x in runs if x.call_id == ran.call_id]
            self.require(len(same) == 1 or ran.tool in ("look", "put"), "a call ran twice", *same)
            started = story.find("tool_started", upto=ran.stored, call_id=ran.call_id)
            self.require(ran.worker in [x.writer for x in started], "a call ran before its start was stored", ran)
            self.require(len(same) <= len(story.find("tool_started", call_id=ran.call_id)), "one start, two runs", ran)
            if ran.tool == "refund":
                asked = story.find("review_requested", call_id=ran.call_id)
                approved = asked and story.find("review_decided", review_id=asked[0].event["review_id"], approved=True)
                self.require(approved and approved[0].seq < started[0].seq, "a call ran with no approval", ran)
        for entry in self.new(self.disk.entries):
            if entry.type == "tool_result":
                self._tells_the_truth(entry, entry.event, [x for x in runs if x.call_id == entry.event["call_id"]])

    def _tells_the_truth(self, entry, event, runs):
        match event.get("outcome", "finished"):
            case "finished":
                fits = runs and (event.get("is_error") or event["text"] in [ran.returned for ran in runs])
                self.require(fits, "a result that no run gave", entry, *runs)
            case "not_run":
                started = entry.story.find("tool_started", call_id=event["call_id"])
                self.require(not started, "the model is told that a started call did not run", entry)
            case _:
                self.require("unknown" in event["text"], "the model is not told that the outcome is unknown", entry)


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
                said = any(draft.startswith(text) for draft in self.world.model.drafts)
                self.require(said, "the deltas add up to something that the model never said", text)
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


class AFailureStaysInItsSession(Promise):
    def check(self):
        self.require(not self.world.escaped, "a failure ended the runtime", *self.world.escaped)
        for message, error in self.new(self.world.logged):
            self.require(isinstance(error, Crash | ModelBug), "an error of the runtime's own", message, error)
        for entry in self.new(self.disk.entries):
            if code := entry.type == "turn_ended" and entry.event.get("error", {}).get("code"):
                ours = code == "session_crashed" and self.disk.links[entry.writer].crashes[entry.story.id]
                self.require(ours or code in FAILURES, "a turn failed for no reason of its own", entry)
        for act in self.new(self.world.finished):
            self.require(act.error is None or self._has_cause(act), "a call failed for no reason of its own", act)
            if act.name == "bystander" and not act.worker.leaving.is_set():
                self.require(act.returned and act.result.status == "done", "a healthy session was harmed", act)

    def _has_cause(self, act):
        session = act.options["id"] if act.name == "fork" else act.session
        match act.error:
            case StoreError():
                return act.worker.link.failed and not session.startswith(CALM)
            case SessionCrashed():
                return act.worker.link.crashes[session] or act.worker.link.crashes[act.session]
            case SessionNotFound():
                return self.stories[act.session].deleted
            case RuntimeClosed():
                return act.worker.leaving.is_set()
            case LogTruncated() if self.stories[act.session].first == 1:
                return False
        return isinstance(act.error, REFUSALS.get(act.name, ()))


class EveryWaitHasAnEnd(Promise):
    def check(self):
        self.require(not self.world.spinning, "tasks spin, and no time passes")
        for what, since in self.outstanding():
            waited = self.world.loop.now - max(since, self.disk.troubled_until)
            self.require(waited < PATIENCE, f"nothing has come of this for {waited:.0f} quiet seconds", what)

    def outstanding(self):
        """The calls and the turns that must end with nobody's help, each with the time of its last sign of life."""
        for act in self.world.pending:
            story = self.stories.get(act.session)
            if act.name == "wait":
                if not self._needs_a_person(act, story):
                    yield act, max(act.began, story.entries[-1].time)
            elif act.name != "subscribe":
                yield act, act.began
        for story in self.stories.values():
            view = story.now
            running = view.turn and not view.paused and self.disk.lives(view.owner) and not self._given_up(story)
            if not story.deleted and (running or (view.queue and not view.turn)):
                yield story.entries[-1], story.entries[-1].time

    def _needs_a_person(self, act, story):
        view = story.now
        # With no turn given, it is the one that was newest when the wait looked.
        turns = {act.options["turn"] or then.turns for then in story.views(act.first, len(story))}
        behind = view.paused and not turns.isdisjoint(view.queue)
        return act.options["idle_timeout"] is None and (behind or self._given_up(story))

    def _given_up(self, story):
        """After too many crashes, a task is not restarted until the next call."""
        owner = self.disk.links.get(story.now.owner)
        return owner and owner.crashes[story.id] > self.world.workers[0].limits.restarts


PROMISES = (
    AcknowledgedMeansStored,
    OneTurnRecordsProgress,
    ASessionIsAlwaysUsable,
    AToolCallRunsAtMostOnce,
    ASubscriberMissesNothing,
    AFailureStaysInItsSession,
    EveryWaitHasAnEnd,
)
