"""Every turn that ends without its answer, against what callers asked for."""

from .base import Promise

STOPS = ("interrupt", "stop", "delete", "erase", "last_turn")


class AnAcceptedPromptIsAnswered(Promise):
    """`EveryWaitHasAnEnd` sees to it that turns end, and `AFailureStaysInItsSession` that each error has a cause."""

    def __init__(self, world):
        super().__init__(world)
        self._views = {}
        """Each story's view as of the entry that is being checked."""

    def check(self):
        for entry in self.new(self.disk.entries):
            event, view = entry.event, entry.before
            self._views[entry.story] = view
            if entry.type == "interrupt_requested":
                self.require(self._was_stopped(entry), "a turn was interrupted, and nobody asked for that", entry)
            elif entry.type == "input_withdrawn" or (entry.type == "turn_ended" and event["turn"] != view.turn):
                self.require(
                    self._was_withdrawn(entry), "a pending prompt was dropped, and nobody asked for that", entry
                )
            elif entry.type == "child_stopped":
                self.require(self._was_called_off(entry), "a child was stopped, and nobody asked for that", entry)
            elif entry.type == "turn_ended":
                self._may_end(entry, event.get("error", {}).get("code", event["status"]))
            self._views[entry.story] = entry.after

    def _may_end(self, entry, how):
        if how == "interrupted" and not entry.before.interrupting:
            on_purpose = self._gave_way(entry, lambda settings: not settings.auto_resume)
            self.require(self._was_stopped(entry) or on_purpose, "a turn was ended, and nobody asked for that", entry)
        elif how == "missing_option":
            needs_context = "context" in entry.before.options.get("given", ())
            gave_way = self._gave_way(entry, lambda settings: not settings.makes_context)
            self.require(needs_context and gave_way, "a turn was ended that could have gone on", entry)
        elif how == "too_many_takeovers":
            deaths = self._deaths(entry)
            self.require(
                len(deaths) > self.world.workers[0].limits.takeovers, "its workers did not die", entry, *deaths
            )

    def _calls(self, entry):
        """The calls that can have caused an entry. One that was cancelled or failed may take effect after its end."""
        for act in self.world.finished + self.world.pending:
            overlaps = act.first < entry.seq and not (act.returned and act.last < entry.seq)
            is_of_writer = act.worker.link.id == entry.writer and act.began <= entry.time
            if is_of_writer and (overlaps or act.session != entry.story.id):
                yield act

    def _was_stopped(self, entry):
        story = entry.story
        if story.parent and entry.before.turn == 1 and story.id not in self._views[story.parent].wanted:
            return True  # its parent's call was closed, which is checked there
        for act in self._calls(entry):
            if act.session == story.id and (act.name in STOPS or act.options.get("if_busy") == "interrupt"):
                if act.options.get("turn") in (None, entry.before.turn):
                    return True
            elif act.name == "erase" and story.info.metadata == {"of": act.session}:
                return True
        return False

    def _was_called_off(self, entry):
        by_model = any(x.event.get("tool") == "stop_child" for x in entry.story.append_of(entry))
        by_budget = "budget" in self.stories[entry.event["child"]].delegation.event and self._says_why(entry)
        return by_model or by_budget or any(act.name in STOPS[1:] for act in self._calls(entry))

    def _says_why(self, entry):
        return any("is used up" in x.event["text"] for x in entry.story.find("message_received", seq=entry.seq + 1))

    def _was_withdrawn(self, entry):
        story, event = entry.story, entry.event
        (accepted,) = (
            story.accepted(input_id=event["input_id"])
            if "input_id" in event
            else story.find("turn_queued", turn=event["turn"])
        )
        ticks = story.find("timer_fired", input_id=accepted.event["input_id"])
        if ticks and story.find("timer_set", name=ticks[0].event["name"])[-1].seq > accepted.seq:
            return True  # the timer was replaced
        for act in self._calls(entry):
            if act.name == "erase" and story.info.metadata == {"of": act.session}:
                return True
            if act.session == story.id and self._withdraws(act, accepted.event, ticks):
                return True
        return False

    def _withdraws(self, act, prompt, ticks):
        match act.name:
            case "withdraw":
                return act.args[0] == prompt["input_id"]
            case "unschedule":
                return ticks and act.args[0] == ticks[0].event["name"]
            case "interrupt" if act.options["turn"] == prompt["turn"] and prompt["type"] == "turn_queued":
                return True
            case "interrupt":
                return act.options["clear_queue"] and not ticks
        return act.name in ("delete", "last_turn") or (act.name == "stop" and not ticks)

    def _gave_way(self, entry, cannot_take_it_up):
        """Whether a plain `send` ended an orphaned turn that its worker could not take up, and that held no wait."""
        claim = entry.story.find("turn_claimed", upto=entry.seq)[-1:]
        if not claim or claim[0] not in entry.story.append_of(entry) or claim[0].owner_lived or claim[0].before.paused:
            return False
        sends = [x for x in self._calls(entry) if x.name == "send" and x.session == entry.story.id]
        plain = any(x.options["if_busy"] == "reject" and cannot_take_it_up(x.worker.settings) for x in sends)
        below = [child for child in entry.story.children if child.id in claim[0].before.children]
        return plain and not claim[0].before.waits and not any(map(self._has_waits, below))

    def _has_waits(self, story):
        view = self._views[story]
        below = (child for child in story.children if child.id in view.children)
        return view.turn == 1 and not story.deleted and (view.waits or any(map(self._has_waits, below)))

    def _deaths(self, entry):
        """The takeovers since any tool of the tree last finished, but for those after a clean shutdown."""
        tree, found = _working_for(entry.story, entry.event["turn"]), []
        # No tool can run between a claim and an end in one write. The results there only close the calls.
        claim = entry.story.find("turn_claimed", upto=entry.seq)[-1]
        closing = [x for x in entry.story.append_of(claim) if x.seq > claim.seq and x in entry.story.append_of(entry)]
        # Nor does a tool run when the end records a result that came from outside.
        resolved = {x.event["call_id"] for x in entry.story.find("result_resolved", upto=entry.seq)}
        closing += [x for x in entry.story.append_of(entry) if x.event.get("call_id") in resolved]
        for one in self.disk.entries:
            if one is entry:
                return found
            if one is claim:  # what a child does from here on comes between no two deaths
                tree = []
            of_the_work = one.story is entry.story or (one.story in tree and one.before.turn == 1)
            finished = one.type == "tool_result" and one.event.get("outcome", "finished") == "finished"
            if of_the_work and finished and one not in closing:
                found = []
            elif one.story is entry.story and one.type == "turn_claimed" and one.event["turn"] == entry.event["turn"]:
                link = self.disk.links[one.before.owner]
                is_clean = not (link.killed or link.failed or link.ever_frozen or link.crashes)
                found += [] if is_clean or one.before.paused else [one]


def _working_for(story, turn):
    """The descendants that work for a turn. A child's later turns, and their children, are its own."""
    children = (x for x in story.children if x.delegation.event["turn"] == turn)
    return [one for child in children for one in (child, *_working_for(child, 1))]
