"""The oracle: what a log means according to docs/events.md. It reads stored JSON, and shares no code with the fold."""

import math
from collections import defaultdict
from typing import NamedTuple


class Line(NamedTuple):
    """A message, as far as it is compared."""

    role: str
    text: str
    calls: tuple = ()
    answers: str = ""

    @classmethod
    def of(cls, message):
        return cls(message.role, message.text, tuple(call.id for call in message.tool_calls), message.call_id)

    @classmethod
    def stored(cls, fields):
        calls = tuple(call["id"] for call in fields.get("tool_calls", ()))
        return cls(fields.get("role", "assistant"), fields.get("text", ""), calls, fields.get("call_id", ""))


class View(NamedTuple):
    """A session between two events. No dict in it is ever changed."""

    agent: str = ""
    inherited: frozenset = frozenset()
    """The agents that bound its parent when that delegated to it."""
    below_read_only: bool = False
    """The turn of an ancestor that delegated to it was allowed only to read."""
    earlier: frozenset = frozenset()
    """The agents that have handed it off, since the application last chose one."""
    history: tuple = ()
    summary: str = ""
    state: dict = {}  # noqa: RUF012
    timers: dict = {}  # noqa: RUF012
    """By name, the event that set each, with its next `due` and the `tick` that it last queued."""
    tokens: int = 0
    """All that the session has used, with what its children have reported."""
    turns: int = 0
    queue: tuple = ()
    background: frozenset = frozenset()
    """The background children that have neither ended nor been stopped."""
    messages: dict = {}  # noqa: RUF012
    """By input id, the event that brought each message which no turn has read."""
    held: bool = False
    # The open turn
    turn: int | None = None
    options: dict = {}  # noqa: RUF012
    acting: str = ""
    """The agent that made the newest request, and whose tools therefore run."""
    owner: str | None = None
    paused: str | None = None
    retry_at: float | None = None
    interrupting: bool = False
    request: int | None = None
    calls: tuple = ()
    results: tuple = ()
    inbox: tuple = ()
    waits: dict = {}  # noqa: RUF012
    """By id, the event that began each."""
    children: dict = {}  # noqa: RUF012
    """The children of the open calls, each with its call's id."""

    @property
    def reviews(self):
        return tuple(id for id, began in self.waits.items() if began["type"] == "review_requested")

    @property
    def wanted(self):
        return self.background | self.children.keys()

    @property
    def bound_by(self):
        """The agents whose rules hold for the calls of the newest reply."""
        return self.inherited | self.earlier | {self.acting}

    @property
    def only_reads(self):
        """Whether the options of its own turn, or of one above, allow only read-only tools."""
        return self.below_read_only or self.options.get("dry_run") or self.options.get("permission_mode") == "read_only"

    def between_turns(self):
        return View(*self[: self._fields.index("turn")])

    @property
    def shown(self):
        """The history, with the results that an unfinished batch has so far."""
        return self.history + tuple(line for call in self.calls for line in self.results if line.answers == call)


class Entry(NamedTuple):
    story: "Story"
    seq: int
    event: dict
    writer: str
    owner_lived: bool
    time: float
    before: View
    after: View

    @property
    def type(self):
        return self.event["type"]

    def __repr__(self):
        return f"{self.event} in {self.story.id!r} by {self.writer}"


class Story:
    """All that was ever written to one session. A vacuum takes nothing from it."""

    def __init__(self, id):
        self.id, self.entries, self.now, self.first, self.deleted = id, [], View(), 1, False
        self.parent, self.children, self.origin = None, [], None
        self._by_type, self._by_append = defaultdict(list), defaultdict(list)
        self.pending = {}
        """The store's entries for it, by kind and key."""
        self.blobs = {}

    def __len__(self):
        return len(self.entries)

    def add(self, event, writer, owner_lived, time):
        if "prompt" in event:  # calls all have the same text
            event["said"] = event.get("options", {}).get("call", {}).get("arguments", {}).get("tag", event["prompt"])
        before, self.now = self.now, follow(self.now, event)
        self.now = self.now._replace(**self._bindings(event))
        if self.parent and event["type"] == "turn_ended" and event["turn"] == 1:
            self.now = self.now._replace(background=frozenset(), held=True)
        self.entries.append(Entry(self, len(self) + 1, event, writer, owner_lived, time, before, self.now))
        self._by_type[event["type"]].append(self.entries[-1])
        self._by_append[event["append"]].append(self.entries[-1])
        return self.entries[-1]

    def _bindings(self, event):
        """Which agents bind the session after this event, by docs/agents.md and not by what the record claims."""
        if event["type"] == "session_created" and self.parent:
            view = self.delegation.before
            return {"inherited": view.bound_by, "below_read_only": view.only_reads}
        if event["type"] == "session_created" and self.origin:
            view = self.origin.at(event["parent_seq"])
            return {"inherited": view.inherited, "below_read_only": view.below_read_only, "earlier": view.earlier}
        if event["type"] == "agent_changed":
            last = self.entries[-1]
            by_model = last.event["append"] == event["append"] and last.event.get("tool") == "transfer"
            return {"earlier": last.after.earlier | {last.after.acting} if by_model else frozenset()}
        return {}

    @property
    def delegation(self):
        """The entry of its parent's by which a child was made."""
        return next(x for x in self.parent.find("delegated") if self.id in x.after.wanted)

    def tree(self):
        """This story, and those of all the descendants that it ever had."""
        return [self, *(story for child in self.children for story in child.tree())]

    def working_tree(self):
        """This story, and those of the descendants whose answers it still awaits."""
        wanted = (x for x in self.children if x.id in self.now.wanted and x.now.turn == 1 and not x.deleted)
        return [self, *(story for child in wanted for story in child.working_tree())]

    def append_of(self, entry):
        """The entries that were written together with this one."""
        return self._by_append[entry.event["append"]]

    def answer(self, turn):
        """The text of a turn that ended `done`."""
        return self.find("assistant_message", turn=turn)[-1].event.get("text", "")

    def whole_answer(self, turn):
        """What the application is told. For a turn that is a call, the history may have only an excerpt of that."""
        replies, results = self.find("assistant_message", turn=turn), self.find("tool_result", turn=turn)
        is_call = replies and replies[-1].event.get("by_model") is False and "text" in replies[-1].event
        if is_call and (whole := results[-1].event.get("whole")):
            return b"".join(map(self._blob, whole["blobs"])).decode()
        return self.answer(turn) if replies else ""

    def _blob(self, id):
        return self.blobs.get(id) or self.origin._blob(id)

    def at(self, seq):
        return self.entries[seq - 1].after

    def lineage(self, view):
        """A view of this story, and that of each turn above which its turn works for, as it was when it delegated."""
        return [view, *(self.parent.lineage(self.delegation.before) if self.parent and view.turn == 1 else ())]

    def views(self, first, last):
        return [entry.after for entry in self.entries[max(first, 1) - 1 : last]]

    def find(self, *types, upto=None, **fields):
        found = [entry for type in types for entry in self._by_type[type] if upto is None or entry.seq <= upto]
        for name, value in fields.items():
            found = [entry for entry in found if entry.event.get(name) == value]
        return sorted(found, key=lambda entry: entry.seq)

    def accepted(self, upto=None, **fields):
        """The entries that took in a prompt. The start of a queued turn is not one."""
        found = self.find("turn_started", "turn_queued", "turn_steered", upto=upto, **fields)
        return [entry for entry in found if entry.event["turn"] not in entry.before.queue]


def follow(view, event):
    def without(items, one):
        return tuple(item for item in items if item != one)

    def spliced(start, stop):
        return (*view.history[:start], *map(Line.stored, event.get("messages", ())), *view.history[stop:])

    def dropping(items, key):
        return {name: item for name, item in items.items() if name != key}

    if "usage" in event or event["type"] == "snapshot":
        view = view._replace(tokens=view.tokens * (event["type"] != "snapshot") + tokens_of(event))
    if event["type"] in ("turn_started", "user_message", "input_withdrawn"):
        is_prompt = event["type"] != "input_withdrawn" and event.get("source") != "agent"
        view = view._replace(messages=dropping(view.messages, event["input_id"]), held=view.held and not is_prompt)
    turn, but = event.get("turn"), view._replace
    match event["type"]:
        case "session_created" | "agent_changed":
            return but(agent=event["agent"])
        case "state_changed":
            return but(state=event["state"])
        case "timer_set":
            return but(timers=view.timers | {event["name"]: event})
        case "timer_fired" if "due" in event:
            timer = view.timers[event["name"]] | {"due": event["due"], "tick": event.get("input_id")}
            return but(timers=view.timers | {event["name"]: timer})
        case "timer_fired" | "timer_cancelled":
            return but(timers=dropping(view.timers, event["name"]))
        case "turn_queued":
            queue = (turn, *view.queue) if event.get("first") else (*view.queue, turn)
            return but(turns=max(turn, view.turns), queue=queue)
        case "turn_started":
            history = view.history if event.get("retry") else (*view.history, Line("user", event["prompt"]))
            view = but(turns=max(turn, view.turns), history=history, queue=without(view.queue, turn))
            return view._replace(turn=turn, owner=event["worker"], options=event.get("options", {}), acting=view.agent)
        case "turn_ended" if turn == view.turn:
            return view.between_turns()
        case "turn_ended":
            return but(queue=without(view.queue, turn))
        case "turn_claimed":
            return but(owner=event["worker"], paused=None, retry_at=None, request=None)
        case "turn_paused":
            return but(paused=event["status"], retry_at=event.get("retry_at"))
        case "interrupt_requested":
            return but(interrupting=True)
        case "turn_steered":
            return but(inbox=(*view.inbox, event["input_id"]))
        case "input_withdrawn":
            return but(inbox=without(view.inbox, event["input_id"]))
        case "user_message":
            history = (*view.history, Line("user", event["text"]))
            return but(inbox=without(view.inbox, event["input_id"]), history=history)
        case "request_started":
            return but(request=event["seq"], acting=view.agent)
        case "request_overflowed" | "request_failed":
            return but(request=None)
        case "assistant_message":
            line = Line.stored(event)
            history = (*view.history, line) if line.calls or line.text.strip() else view.history
            return but(request=None, history=history, calls=line.calls)
        case "tool_result":
            view = but(
                waits={id: began for id, began in view.waits.items() if began["call_id"] != event["call_id"]},
                children={id: call for id, call in view.children.items() if call != event["call_id"]},
            )
            if "parent" in event:  # a step is in no history
                return view
            view = view._replace(results=(*view.results, Line("tool", event["text"], (), event["call_id"])))
            whole = len(view.results) == len(view.calls)
            return view._replace(history=view.shown, calls=(), results=()) if whole else view
        case "review_requested" | "result_requested":
            return but(waits=view.waits | {wait_id(event): event})
        case "review_decided" | "result_resolved":
            return but(waits=dropping(view.waits, wait_id(event)))
        case "message_received":
            return but(messages=view.messages | {event["input_id"]: event}, held=False)
        case "messages_held":
            return but(held=True)
        case "child_stopped" | "child_reported" if event.get("status", "ended") == "ended":
            return but(background=view.background - {event["child"]})
        case "delegated" if event.get("background"):
            return but(background=view.background | {child["id"] for child in event["children"]})
        case "delegated":
            return but(children=view.children | {child["id"]: event["call_id"] for child in event["children"]})
        case "history_edited":
            return but(history=spliced(event.get("start", 0), event.get("stop", 0)))
        case "compacted":
            return but(history=spliced(0, event["dropped"]), summary=event["summary"])
        case "results_cleared":
            cleared = {line.answers: line for line in map(Line.stored, event["messages"])}
            return but(history=tuple(cleared.get(line.answers, line) for line in view.history))
        case "summary_set":
            return but(summary=event["summary"])
    return view


def wait_id(event):
    return event.get("review_id") or event["call_id"]


def expiry(began):
    return began["time"] + began.get("expires_in", math.inf)


def tokens_of(event):
    usage = event.get("usage", {})
    return usage.get("input_tokens", 0) + usage.get("output_tokens", 0)


def is_whole(history):
    """Each call is followed by exactly one result, and no message is empty."""
    owed = ()
    for line in history:
        if line.role == "tool":
            if line.answers not in owed:
                return False
            owed = tuple(call for call in owed if call != line.answers)
        elif owed or not (line.text.strip() or line.calls):
            return False
        else:
            owed = line.calls
    calls = [call for line in history for call in line.calls]
    return not owed and len(calls) == len(set(calls))


def is_unique(prompt):
    """A timer may send its prompt many times, and all calls have the same text."""
    return "reminder" not in prompt and not prompt.startswith("Call ")
