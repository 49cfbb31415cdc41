"""Every error has a cause that the machine gave it."""

import traceback

from pixir_py import (
    AgentForFailed,
    AlreadyDecided,
    CompactionFailed,
    HookFailed,
    InvalidInput,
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
    UnknownWait,
)

from ..model import ModelBug, NoContext
from ..store import CALM, Crash
from .base import Promise

EDITS = ("add_message", "set_history", "truncate_history", "set_summary", "vacuum")
FAILURES = ("unavailable", "overflow", "provider_crashed", "max_iterations", "turn_budget", "too_many_takeovers")
FAILURES += ("missing_option", "call_failed")
THROUGH_ANCESTORS = ("decide", "resolve", "resume", "finish")
"""On a child, these first have each ancestor collect its mail."""
HOOK_FAILURES = ("refused", "hook_failed")
REFUSALS = {
    **dict.fromkeys(EDITS, (SessionBusy,)),
    "compact": (SessionBusy, CompactionFailed),
    "decide": (AlreadyDecided, UnknownReview),
    "resolve": (AlreadyDecided, UnknownWait),
    "retry": (NothingToResume, MissingOption),
    "resume": (NothingToResume, MissingOption),
    "wait": (NoTurn, LogTruncated),
    "fork": (LogTruncated,),
    "subscribe": (LogTruncated,),
    "follow_tree": (LogTruncated,),
}


class AFailureStaysInItsSession(Promise):
    def check(self):
        self.require(
            not self.world.escaped, "a failure ended the runtime", *map(traceback.format_exception, self.world.escaped)
        )
        for message, error in self.new(self.world.logged):
            of_a_hook = message.startswith("The hook Redact.on_result failed with ModelBug")
            if not (of_a_hook or isinstance(error, Crash | ModelBug | NoContext)):
                self.require(
                    False, "an error of the runtime's own", message, error and traceback.format_exception(error)[-8:]
                )
        for entry in self.new(self.disk.entries):
            if code := entry.type == "turn_ended" and entry.event.get("error", {}).get("code"):
                ours = code == "session_crashed" and self.disk.links[entry.writer].crashes[entry.story.id]
                hooks = code in HOOK_FAILURES and self.world.model.hooked
                self.require(ours or hooks or code in FAILURES, "a turn failed for no reason of its own", entry)
        for act in self.new(self.world.finished):
            self.require(act.error is None or self._has_cause(act), "a call failed for no reason of its own", act)
            if act.name == "bystander" and not act.worker.leaving.is_set():
                self.require(act.returned and act.result.status == "done", "a healthy session was harmed", act)

    def _has_cause(self, act):
        session = act.options["id"] if act.name == "fork" else act.session
        story = self.stories.get(act.session)
        match act.error:
            case AgentForFailed():
                return act.worker.settings.finds_agents
            case HookFailed():
                return act.worker.settings.makes_context and "context_for" in act.error.message
            case StoreError():
                return act.worker.link.failed and not session.startswith(CALM)
            case SessionCrashed():
                relatives = [member.id for member in story.tree()] if story else []
                while act.name in THROUGH_ANCESTORS and story and (story := story.parent):
                    relatives.append(story.id)
                crashes = act.worker.link.crashes
                return any(crashes[id] for id in (session, *relatives)) or (act.name == "erase" and crashes.total())
            case SessionNotFound():
                return story is None or story.deleted
            case InvalidInput() if "replace_from" in act.options:
                was_compacted = story.find("compacted") or any(x.event.get("summarised") for x in story.entries)
                reason = act.error.message
                return "index of a user message" in reason or (bool(was_compacted) and "part of a summary" in reason)
            case InvalidInput() if "label" in act.options.get("arguments", ()):  # changed code cannot check them
                return len({worker.settings.release for worker in self.world.all_workers}) > 1
            case RuntimeClosed():
                return act.worker.leaving.is_set()
            case LogTruncated() if self.stories[act.session].first == 1:
                return False
        return isinstance(act.error, REFUSALS.get(act.name, ()))
