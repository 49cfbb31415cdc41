"""The logs, as raw records, against the journal. It uses none of the product's code."""

from collections import Counter

ACCEPTING = ("turn_started", "turn_queued", "turn_steered")
PROGRESS = ("request_started", "assistant_message", "tool_started", "tool_result")


def check(logs, journal):
    """Each broken rule's name, and where. `logs` has each session's records, in the order of their rows."""
    for session, events in logs.items():
        if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
            yield "a gap in a log", session
        yield from check_turns(session, events)
    for kind, checker in (
        ("told", check_receipts),
        ("ran", check_tools),
        ("saw", check_views),
        ("waited", check_results),
    ):
        yield from checker(logs, [entry for entry in journal if entry["kind"] == kind])
    for entry in journal:
        if entry["kind"] == "failed" and entry["code"] != "store_unavailable":
            yield "a call failed", entry["message"]


def check_turns(session, events):
    running, asking = None, False
    for event in events:
        kind, turn = event["type"], event.get("turn")
        if (kind == "turn_started" and running) or (kind in PROGRESS and turn != running):
            yield "two turns overlap", (session, event["seq"])
        if kind in ("request_started", "assistant_message") and asking == (kind == "request_started"):
            yield "two workers ran one turn", (session, event["seq"])
        if kind == "turn_started" or (kind == "turn_ended" and turn == running):
            running, asking = turn if kind == "turn_started" else None, False
        elif kind in ("request_started", "assistant_message", "turn_claimed"):
            asking = kind == "request_started"
    ends = Counter(event["turn"] for event in events if event["type"] == "turn_ended")
    for turn in {event["turn"] for event in events if event["type"] in ACCEPTING}:
        if ends[turn] != 1:
            yield "a turn did not end exactly once", (session, turn)
    calls = Counter(call["id"] for event in events for call in event.get("tool_calls", ()))
    if calls != Counter(event["call_id"] for event in events if event["type"] == "tool_result"):
        yield "a call has not exactly one result", session


def check_receipts(logs, receipts):
    stored = {}
    for session, events in logs.items():
        for event in events:
            if event["type"] in ACCEPTING and event["prompt"] == event["request_id"]:
                stored.setdefault((session, event["request_id"]), set()).add((event["turn"], event["input_id"]))
    for told in receipts:
        turns = [turn for turn, _ in stored.get((told["session"], told["request_id"]), ())]
        if told["status"] != "busy" and told["turn"] not in turns:
            yield "an acknowledged prompt is lost", told
        if len(turns) > 1:
            yield "a prompt is doubled", told


def check_tools(logs, runs):
    started = {event["call_id"] for events in logs.values() for event in events if event["type"] == "tool_started"}
    for call_id, times in Counter(run["call_id"] for run in runs).items():
        if times > 1:
            yield "a tool ran twice", call_id
        if call_id not in started:
            yield "a tool ran that the log does not know of", call_id


def check_views(logs, views):
    followed = {session: [] for session in logs}
    for saw in views:
        event = next(iter(logs[saw["session"]][saw["seq"] - 1 : saw["seq"]]), {})
        if (event.get("type"), event.get("time")) != (saw["type"], saw["time"]):
            yield "a subscriber saw an event that the log does not hold", saw
        elif saw["type"] == "assistant_message" and saw["streamed"] != event.get("text", ""):
            yield "a subscriber's text is not whole", saw
        elif (saw["viewer"], saw["type"]) == ("waiter", "turn_ended") and saw["streamed"]:
            yield "a subscriber was left with text of no message", saw
        if saw["viewer"] == "onlooker":
            followed[saw["session"]].append(saw["seq"])
    for session, seqs in followed.items():
        if seqs != [event["seq"] for event in logs[session]]:
            yield "a subscriber missed an event", session


def check_results(logs, results):
    for result in results:
        events = [event for event in logs[result["session"]] if event.get("turn") == result["turn"]]
        endings = [event["status"] for event in events if event["type"] == "turn_ended"]
        texts = ["", *(event.get("text", "") for event in events if event["type"] == "assistant_message")]
        if result["status"] != "orphaned" and (endings, texts[-1]) != ([result["status"]], result["text"]):
            yield "a waiter was told another ending", result
