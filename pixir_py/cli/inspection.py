"""The commands that look at sessions: sessions, show, requests, result, state, replay and steps."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from attrs import asdict

from .. import Event, Message, Session, SessionInfo, Transcript, conversation, events
from ..providers import Request
from .sessions import find_session, if_moved, info_of, is_missing, next_steps, open_existing, open_session
from .terminal import (
    clock,
    cut_short,
    hosted_lines,
    json_object,
    note,
    one_line,
    print_json,
    print_table,
    safe,
    show_arguments,
)


async def sessions(args: Namespace) -> None:
    found: list[tuple[int, SessionInfo]] = []
    if not is_missing(args.store):
        async with open_existing(args.store) as runtime:
            roots = await conversation.list_sessions(
                runtime,
                status=args.status,
                agent=args.agent,
                search=args.search,
                rating=args.rating,
                limit=args.limit,
                order=args.order,
            )
            everyone = await conversation.list_sessions(runtime, children=True) if args.children else []
        children: dict[str | None, list[SessionInfo]] = {}
        for info in reversed(everyone):
            children.setdefault(info.spawned_by, []).append(info)
        found = list(_trees(roots, children, 0))
    if args.json:
        for _, info in found:
            print_json(asdict(info, filter=lambda field, _: field.name not in ("log", "worker", "base")))
    elif found:
        rows = [
            (_branch(depth) + x.id, x.agent, x.status, x.turns, x.usage.total_tokens, clock(x.updated), x.title)
            for depth, x in found
        ]
        print_table(("ID", "AGENT", "STATUS", "TURNS", "TOKENS", "UPDATED", "TITLE"), rows)
        if any(info.status in ("hibernated", "orphaned") for _, info in found):
            note("No process runs a hibernated or orphaned turn. `pixir-py resume ID` goes on with one.")
    else:
        where = "PostgreSQL" if args.store.startswith("postgres") else args.store  # Its URL may hold a password.
        note(f"No sessions found in {where}.{if_moved(args.store)}")


def _trees(
    infos: list[SessionInfo], children: dict[str | None, list[SessionInfo]], depth: int
) -> Iterator[tuple[int, SessionInfo]]:
    for info in infos:
        yield depth, info
        yield from _trees(children.pop(info.id, []), children, depth + 1)


def _branch(depth: int) -> str:
    return "  " * (depth - 1) + "└ " if depth else ""


async def show(args: Namespace) -> None:
    async with open_session(args) as session:
        messages, summary = await conversation.history(session), await conversation.summary(session)
        info, facts = await info_of(session), await _facts_about(session)
    if args.json:
        for message in messages:
            print_json(asdict(message, filter=lambda field, _: field.name not in ("opaque", "origin")))
        return
    parent = f" · child of {info.spawned_by}" if info.spawned_by else ""
    print(one_line(f"{info.id} · agent {info.agent} · {info.status} · updated {clock(info.updated)}{parent}"))
    if summary:
        print("\nsummary:", *safe(summary).splitlines(), sep="\n  ")
    for message in messages:
        _print_message(message)
    if facts:
        print("", *map(one_line, facts), sep="\n")


def _print_message(message: Message) -> None:
    print(f"\n{message.role if message.source == 'user' else message.source}{' (error)' if message.is_error else ''}:")
    calls = [f"→ {one_line(call.name)} {one_line(call.arguments)}" for call in message.tool_calls]
    attached = [
        one_line(f"[{name}]") for name in (*(x.media_type for x in message.images), *(x.name for x in message.files))
    ]
    for line in [*safe(message.text).splitlines(), *attached, *hosted_lines(message), *calls]:
        print(f"  {line}".rstrip())  # Indented, so that no text can pass for a heading.


async def _facts_about(session: Session) -> list[str]:
    """A line for each thing that a session has besides its messages."""
    info, last_turn = await info_of(session), await conversation.transcript(session, turns=1)
    state, replies = last_turn.state, [x for x in last_turn.entries if isinstance(x, Transcript.Reply)]
    return [
        *filter(None, (cut_short(reply.finish) for reply in replies[-1:])),
        *([one_line(f"State: {show_arguments(state)}", 200)] if state else []),
        *(f"Not read yet ({x.source}): {x.prompt[:200]}" for x in await conversation.pending_inputs(session)),
        *(f"Child: {x.id} · agent {x.agent} · {x.status}" for x in await conversation.children(session)),
        *(f"Timer: {x.name} at {clock(x.due)}: {x.prompt}" for x in info.timers),
        *await next_steps(session),
    ]


async def requests(args: Namespace) -> None:
    async with open_session(args) as session:
        found = await conversation.requests(session, args.turn)
    if not found:
        note("No model was asked.")
    for number, (earlier, request) in enumerate(pairwise([Request(messages=()), *found]), 1):
        if args.json:
            print_json(request.to_json())
        else:
            print(f"{'' if number == 1 else chr(10)}Request {number} of {len(found)}")
            _print_request(request, earlier)


def _print_request(request: Request, earlier: Request) -> None:
    """What is the same as in the request before it is only named."""

    def parts(one: Request) -> dict[str, list[str]]:
        tools = [f"{x.name}: {x.description}\n  {show_arguments(x.parameters)}" for x in one.tools]
        hosted = [show_arguments(x.spec) for x in one.hosted_tools]
        options = [show_arguments(dict(one.options))] if one.options else []
        return {
            "instructions": [one.instructions] if one.instructions else [],
            "tools": tools + hosted,
            "options": options,
        }

    for (name, texts), before in zip(parts(request).items(), parts(earlier).values(), strict=True):
        if texts:
            print(
                f"\n{name}:", *(["(as above)"] if texts == before else safe("\n".join(texts)).splitlines()), sep="\n  "
            )
    same = len(earlier.messages) if request.messages[: len(earlier.messages)] == list(earlier.messages) else 0
    if same:
        print(f"\n(the messages above: {same})")
    for message in request.messages[same:]:
        _print_message(message)


async def result(args: Namespace) -> None:
    async with open_session(args) as session:
        text = await conversation.tool_result(session, args.call)
    print(safe(text) if sys.stdout.isatty() else text)


async def state(args: Namespace) -> None:
    given = {} if args.update is None else json_object(args.update, "--update")

    def change(state: dict[str, Any]) -> None:
        for key in args.unset:
            state.pop(key, None)
        state.update(given)

    async with open_session(args) as session:
        changes = given or args.unset
        print_json(await (conversation.update_state(session, change) if changes else conversation.state(session)))


# `pixir-py replay`: a session's log, as a person reads it.

_CELL_CHARS = 70


async def replay(args: Namespace) -> None:
    async with open_existing(args.store) as runtime:
        sessions = [await find_session(runtime, args.session)]
        for session in sessions:
            if session is not sessions[0] and not args.json:
                info = await info_of(session)
                print("\n" + one_line(f"Child {info.id} of {info.spawned_by} · agent {info.agent}"))
            await (_print_json if args.json else _print_tables)(session)
            if args.children:
                sessions += [await conversation.start(runtime, id=x.id) for x in await conversation.children(session)]


async def _print_json(session: Session) -> None:
    replayed = await conversation.replay(session)
    lists = ("journal", "pending_reviews", "pending_waits", "timers")
    rest = {name: [asdict(x) for x in getattr(replayed, name)] for name in lists}
    print_json({"session_id": session.id, "timeline": [x.to_json() for x in replayed.timeline], **rest})


async def _print_tables(session: Session) -> None:
    replayed = await conversation.replay(session)
    rows = [
        (x.seq, x.turn or "", clock(x.time), x.type, one_line(_summary_of(x), _CELL_CHARS)) for x in replayed.timeline
    ]
    print_table(("SEQ", "TURN", "TIME", "EVENT", ""), rows)
    if replayed.journal:
        print()
        _print_journal(replayed.journal)
    timers = [f"Timer: {x.name} at {clock(x.due)}: {x.prompt}" for x in replayed.timers]
    for line in *timers, *await next_steps(session):
        print(one_line(line))


def _print_journal(journal: Sequence[Any]) -> None:
    rows, depths = list[tuple[object, ...]](), {"": -1}
    for call in journal:
        depths[call.call_id] = depth = depths[call.parent] + 1
        outcome = "failed" if call.is_error and call.status == "finished" else call.status
        arguments = one_line(show_arguments(call.arguments), _CELL_CHARS)
        result = "" if call.result is None else f" → {one_line(call.result[: _CELL_CHARS + 1], _CELL_CHARS)}"
        rows.append((call.turn, _branch(depth) + call.tool, outcome, call.attempts, arguments + result))
        details = [_summary_of(event) for event in (call.decision, call.resolution) if event]
        rows += [("", "", "", "", line) for line in (*details, *(f"child {id}" for id in call.children))]
    print_table(("TURN", "TOOL", "OUTCOME", "STARTS", "ARGUMENTS"), rows)


async def steps(args: Namespace) -> None:
    async with open_session(args) as session:
        journal = [call for call in (await conversation.replay(session)).journal if args.turn in (None, call.turn)]
        advice = await next_steps(session)
    if args.json:
        for call in journal:
            print_json(asdict(call))
        return
    if journal:
        _print_journal(journal)
    for line in advice if journal else ["There are no calls.", *advice]:
        note(line)


def _summary_of(event: Event) -> str:
    match event:
        case events.ReviewDecided():
            edit = "" if event.edited_arguments is None else f" as {show_arguments(event.edited_arguments)}"
            return f"{'approved' if event.approved else 'denied'} by {event.by or 'someone'}{edit} {event.note or ''}"
        case events.ResultResolved():
            how = (
                "expired"
                if event.expired
                else f"{'failed' if event.is_error else 'resolved'} by {event.by or 'someone'}"
            )
            return f"{how}: {one_line(event.text, _CELL_CHARS)}"
        case events.AssistantMessage():
            mark = f"[{event.finish}] " if cut_short(event.finish) else ""
            return mark + " ".join([event.text, *(f"→ {call.name}" for call in event.tool_calls)]).strip()
        case events.TurnRated():
            return f"{event.rating} by {event.by or 'someone'} {event.note or ''}"
        case events.TimerSet():
            return f"{event.name} {f'{event.cron} ({event.tz})' if event.cron else clock(event.due)}: {event.prompt}"
        case events.TimerFired(input_id=None):
            return f"{event.name} skipped"
        case events.Delegated():
            return ", ".join(f"{child.agent} {child.id}" for child in event.children)
        case events.ChildReported():
            return " ".join([event.child, event.status, event.answer or "", *(wait.tool for wait in event.waits)])
        case events.StateChanged():
            return show_arguments(event.state)
        case events.HistoryEdited():
            return f"messages removed: {event.stop - event.start}, added: {len(event.messages)}"
        case events.TurnStarted(retry=True):
            return "retry"
    source = getattr(event, "source", "user")
    names = ("agent", "name", "prompt", "tool", "text", "summary", "reason", "status", "error")
    words = [str(value) for name in names if (value := getattr(event, name, None))]
    return " ".join(words if source == "user" else [f"[{source}]", *words])
