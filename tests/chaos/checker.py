"""The logs, as raw records, against the journal. It uses none of the product's code."""

import json
from collections import Counter, defaultdict

ACCEPTING = ("turn_started", "turn_queued", "turn_steered")
PROGRESS = ("request_started", "assistant_message", "tool_started", "tool_result")


def check(logs, journal):
    """Each broken rule's name, and where. `logs` has each session's records, in the order of their rows."""
    for session, events in logs.items():
        if [event["seq"] for event in events] != list(range(1, len(events) + 1)):
            yield "a gap in a log", session
        yield from check_turns(session, events)
        yield from check_links(logs, session, events)
    yield from check_messages(logs)
    for kind, checker in (
        ("told", check_receipts),
        ("ran", check_tools),
        ("saw", check_views),
        ("waited", check_results),
        ("interrupting", check_endings),
        ("scheduled", check_timers),
        ("answered", check_answers),
        ("posted", check_posts),
        ("spent", check_spending),
    ):
        yield from checker(logs, [entry for entry in journal if entry["kind"] == kind])
    for entry in journal:
        if entry["kind"] == "failed" and entry["code"] != "store_unavailable":
            yield "a call failed", entry["message"]


def of_type(events, kind, **fields):
    return [x for x in events if x["type"] == kind and all(x.get(name) == value for name, value in fields.items())]


def tokens(events):
    return sum(event.get("usage", {}).get(name, 0) for event in events for name in ("input_tokens", "output_tokens"))


def check_links(logs, session, events):
    for delegated in of_type(events, "delegated"):
        answers = []
        for child in delegated["children"]:
            reports, log = of_type(events, "child_reported", child=child["id"]), logs.get(child["id"], [])
            if [report["status"] == "ended" for report in reports] != [False] * (len(reports) - 1) + [True]:
                yield "a child did not report its end exactly once", child["id"]
            elif not log:
                yield "a child was not made", child["id"]
            elif tokens(reports) != tokens(log):
                yield "a parent's usage is not the sum of its children's", child["id"]
            done = of_type(log, "turn_ended", status="done")
            answers.append(of_type(log, "assistant_message")[-1]["text"] if done else None)
        if delegated.get("background"):
            heard = of_type(events, "message_received", call_id=delegated["call_id"])
            if [message["text"].endswith(answers[0] or "") for message in heard] != [True]:
                yield "a background child's answer did not come exactly once", (session, delegated["seq"])
            continue
        for result in of_type(events, "tool_result", call_id=delegated["call_id"], outcome=None):
            texts = json.loads(result["text"]) if delegated.get("many") else [result["text"]]
            if [None if "gave no answer" in text else text for text in texts] != answers:
                yield "a call's result is not its children's answers", (session, result["seq"])
    if spawn := events[0].get("spawn"):
        asked = of_type(logs[spawn["ancestors"][-1]], "delegated", call_id=spawn["call_id"])
        if session not in [child["id"] for event in asked for child in event["children"]]:
            yield "a child that nobody asked for", session


def check_messages(logs):
    everything = [event for events in logs.values() for event in events]
    sent = Counter(x["call_id"] for x in of_type(everything, "tool_result", tool="tell", is_error=None))
    received = of_type(everything, "message_received")
    if sent != Counter(x["call_id"] for x in received if not x["from_session"].startswith("child")):
        yield "a message did not come exactly once", "the store"
    for session, events in logs.items():
        came = Counter(x["input_id"] for x in of_type(events, "message_received"))
        read = Counter(x["input_id"] for x in events if x.get("source") == "agent")
        if read - came or (came - read and not of_type(events, "messages_held")):
            yield "a message was not read exactly once", session


def check_posts(logs, posts):
    """A frozen worker may repeat a post late, so the order is that in which the keys were first seen."""
    first = defaultdict(dict)
    for post in posts:
        if first[post["session"]].setdefault(post["key"], post)["text"] != post["text"]:
            yield "two messages have one key", post
    for session, events in logs.items():
        told = list(first[session].values())
        if [x["seq"] for x in told] != sorted(x["seq"] for x in told):
            yield "messages were posted out of order", session
        counts = Counter(x["wait"] or x["text"] for x in told)
        owed = [x["review_id"] for x in of_type(events, "review_parked")]
        for ended in of_type(events, "turn_ended", status="done"):
            owed.append(of_type(events, "assistant_message", turn=ended["turn"])[-1]["text"])
        for subject in owed:
            if counts[subject] != ("spawn" not in events[0]):
                yield "a root's answer or review was not posted under exactly one key", (session, subject)


def check_spending(logs, totals):
    own = [x for events in logs.values() for x in events if x["type"] not in ("child_reported", "snapshot")]
    if sum(total["tokens"] for total in totals) != tokens(own):
        yield "the spending is not the sum of the logs", totals


def check_endings(logs, interrupts):
    """A root's turn ends unanswered only if a client asked to interrupt its session, or its workers kept dying."""
    asked = {entry["session"] for entry in interrupts}
    for session, events in logs.items():
        for ended in of_type(events, "turn_ended") if "spawn" not in events[0] else ():
            how = ended.get("error", {}).get("code", ended["status"])
            if how not in ("done", "too_many_takeovers") and not (how == "interrupted" and session in asked):
                yield "an accepted prompt was not answered", (session, ended["seq"], ended.get("error"))


def check_timers(logs, acknowledged):
    for timer in acknowledged:
        if not of_type(logs[timer["session"]], "timer_set", name=timer["name"]):
            yield "an acknowledged timer is lost", timer
    for session, events in logs.items():
        for timer in of_type(events, "timer_set"):
            fired = of_type(events, "timer_fired", name=timer["name"])
            turns = {x["turn"] for x in events if x["type"] in ACCEPTING and x["prompt"] == timer["prompt"]}
            if len(fired) != 1 or len(turns) != 1 or fired[0]["time"] < timer["due"]:
                yield "a timer did not fire exactly once, when due", (session, timer["name"])


def check_answers(logs, acknowledged):
    for answered in acknowledged:
        events, id = logs[answered["session"]], answered["id"]
        stored = [event["approved"] for event in of_type(events, "review_decided", review_id=id)]
        stored += [event["text"] for event in of_type(events, "tool_result", call_id=id)]
        if stored != [answered["answer"]]:
            yield "an acknowledged answer does not stand", answered
    for session, events in logs.items():
        for started in of_type(events, "tool_started", tool="refund"):
            review_id = started["call_id"].replace("call_", "review_")
            if not of_type(events[: started["seq"]], "review_decided", review_id=review_id, approved=True):
                yield "a call ran with no approval", (session, started["seq"])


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
    calls.update(step["call_id"] for step in of_type(events, "step_requested"))
    if calls != Counter(event["call_id"] for event in events if event["type"] == "tool_result"):
        yield "a call has not exactly one result", session


def check_receipts(logs, receipts):
    stored = {}
    for session, events in logs.items():
        for event in events:
            if event["type"] in ACCEPTING and event["prompt"] == event.get("request_id"):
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
    steps = Counter((run["session"], run["prompt"]) for run in runs if run.get("prompt", "").startswith("step"))
    yield from (("a workflow's step ran twice", step) for step, times in steps.items() if times > 1)


def check_views(logs, views):
    followed = {session: [] for session, events in logs.items() if "spawn" not in events[0]}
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
        if result["status"] in ("waiting", "hibernated"):
            if result["status"] not in [event["status"] for event in of_type(events, "turn_paused")]:
                yield "a waiter was told of a pause that never was", result
        elif result["status"] != "orphaned" and (endings, texts[-1]) != ([result["status"]], result["text"]):
            yield "a waiter was told another ending", result
