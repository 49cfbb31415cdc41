"""The oracle: what a log means according to docs/events.md. It reads stored JSON, and shares no code with the fold."""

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
    """A session between two events."""

    history: tuple = ()
    summary: str = ""
    turns: int = 0
    turn: int | None = None
    owner: str | None = None
    paused: str | None = None
    interrupting: bool = False
    request: int | None = None
    calls: tuple = ()
    results: tuple = ()
    queue: tuple = ()
    inbox: tuple = ()
    reviews: tuple = ()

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

    def __len__(self):
        return len(self.entries)

    def add(self, event, writer, owner_lived, time):
        before, self.now = self.now, follow(self.now, event)
        self.entries.append(Entry(self, len(self) + 1, event, writer, owner_lived, time, before, self.now))
        return self.entries[-1]

    def at(self, seq):
        return self.entries[seq - 1].after

    def views(self, first, last):
        return [entry.after for entry in self.entries[max(first, 1) - 1 : last]]

    def find(self, *types, upto=None, **fields):
        return [
            entry
            for entry in self.entries[:upto]
            if entry.event["type"] in types and all(entry.event.get(name) == x for name, x in fields.items())
        ]

    def accepted(self, upto=None, **fields):
        """The entries that took in a prompt. The start of a queued turn is not one."""
        found = self.find("turn_started", "turn_queued", "turn_steered", upto=upto, **fields)
        return [entry for entry in found if entry.event["turn"] not in entry.before.queue]


def follow(view, event):
    def without(items, one):
        return tuple(item for item in items if item != one)

    def spliced(start, stop):
        return (*view.history[:start], *map(Line.stored, event.get("messages", ())), *view.history[stop:])

    turn, but = event.get("turn"), view._replace
    match event["type"]:
        case "turn_queued":
            queue = (turn, *view.queue) if event.get("first") else (*view.queue, turn)
            return but(turns=max(turn, view.turns), queue=queue)
        case "turn_started":
            history, queue = (*view.history, Line("user", event["prompt"])), without(view.queue, turn)
            return but(turns=max(turn, view.turns), turn=turn, owner=event["worker"], history=history, queue=queue)
        case "turn_ended" if turn == view.turn:
            return View(view.history, view.summary, view.turns, queue=view.queue)
        case "turn_ended":
            return but(queue=without(view.queue, turn))
        case "turn_claimed":
            return but(owner=event["worker"], paused=None, request=None)
        case "turn_paused":
            return but(paused=event["status"])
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
            return but(request=event["seq"])
        case "request_overflowed":
            return but(request=None)
        case "assistant_message":
            line = Line.stored(event)
            history = (*view.history, line) if line.calls or line.text.strip() else view.history
            return but(request=None, history=history, calls=line.calls)
        case "tool_result":
            view = but(results=(*view.results, Line("tool", event["text"], (), event["call_id"])))
            whole = len(view.results) == len(view.calls)
            return view._replace(history=view.shown, calls=(), results=()) if whole else view
        case "review_requested":
            return but(reviews=(*view.reviews, event["review_id"]))
        case "review_decided":
            return but(reviews=without(view.reviews, event["review_id"]))
        case "history_edited":
            return but(history=spliced(event.get("start", 0), event.get("stop", 0)))
        case "compacted":
            return but(history=spliced(0, event["dropped"]), summary=event["summary"])
        case "summary_set":
            return but(summary=event["summary"])
    return view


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
