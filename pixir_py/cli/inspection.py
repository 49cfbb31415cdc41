"""The commands that look at sessions: sessions, show, requests, result, state, replay and steps."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from attrs import asdict

from .. import Event, Message, Session, SessionInfo, Transcript, conversation, events
from ..providers import Request
from .sessions import if_moved, info_of, is_missing, next_steps, open_existing, open_session
from .terminal import (
    clock,
    cut_short,
    excerpt,
    hosted_lines,
    json_object,
    note,
    one_line,
    print_json,
    print_lines,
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
        if args.json:
            for message in messages:
                print_json(asdict(message, filter=lambda field, _: field.name not in ("opaque", "origin")))
            return
        info, last_turn = await info_of(session), await conversation.transcript(session, turns=1)
        replies = [x for x in last_turn.entries if isinstance(x, Transcript.Reply)]
        facts = [
            *filter(None, (cut_short(reply.finish) for reply in replies[-1:])),
            *([one_line(f"State: {show_arguments(last_turn.state)}", 200)] if last_turn.state else []),
            *(f"Not read yet ({x.source}): {x.prompt[:200]}" for x in await conversation.pending_inputs(session)),
            *(f"Child: {x.id} · agent {x.agent} · {x.status}" for x in await conversation.children(session)),
            *await _what_is_to_come(session),
        ]
    parent = f" · child of {info.spawned_by}" if info.spawned_by else ""
    print_lines(f"{info.id} · agent {info.agent} · {info.status} · updated {clock(info.updated)}{parent}")
    if summary:
        _print_section("summary", summary)
    for message in messages:
        _print_message(message)
    if facts:
        print_lines("", *facts)


async def _what_is_to_come(session: Session) -> list[str]:
    timers = [f"Timer: {x.name} at {clock(x.due)}: {x.prompt}" for x in await conversation.timers(session)]
    return timers + await next_steps(session)


def _print_section(heading: str, text: str, *more: str) -> None:
    print(f"\n{heading}:")
    for line in *safe(text).splitlines(), *map(one_line, more):
        print(f"  {line}".rstrip())  # Indented, so that no text can pass for a heading.


def _print_message(message: Message) -> None:
    heading = (message.role if message.source == "user" else message.source) + " (error)" * message.is_error
    attached = [*(f"[{image.media_type}]" for image in message.images), *(f"[{file.name}]" for file in message.files)]
    calls = [f"→ {call.name} {call.arguments}" for call in message.tool_calls]
    _print_section(heading, message.text, *attached, *hosted_lines(message), *calls)


async def requests(args: Namespace) -> None:
    async with open_session(args) as session:
        found = await conversation.requests(session, args.turn)
    if not found:
        note("No model was asked.")
    for number, (earlier, request) in enumerate(pairwise([Request(messages=()), *found]), 1):
        if args.json:
            print_json(request.to_json())
        else:
            print("\n" * (number > 1) + f"Request {number} of {len(found)}")
            _print_request(request, earlier)


def _print_request(request: Request, earlier: Request) -> None:
    """What is the same as in the request before it is only named."""
    before = _parts_of(earlier)
    for name, text in _parts_of(request).items():
        if text:
            _print_section(name, "(as above)" if text == before[name] else text)
    same = len(earlier.messages) if request.messages[: len(earlier.messages)] == list(earlier.messages) else 0
    if same:
        print(f"\n(the messages above: {same})")
    for message in request.messages[same:]:
        _print_message(message)


def _parts_of(request: Request) -> dict[str, str]:
    tools = [f"{x.name}: {x.description}\n  {show_arguments(x.parameters)}" for x in request.tools]
    tools += [show_arguments(x.spec) for x in request.hosted_tools]
    options = show_arguments(dict(request.options)) if request.options else ""
    return {"instructions": request.instructions, "tools": "\n".join(tools), "options": options}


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
    async with open_session(args) as root:
        sessions = [root]
        for session in sessions:
            info, replayed = await info_of(session), await conversation.replay(session)
            if args.children:
                sessions += [Session(root.runtime, child.id) for child in await conversation.children(session)]
            if args.json:
                timeline = [event.to_json() for event in replayed.timeline]
                print_json({"session_id": session.id, **asdict(replayed, recurse=False), "timeline": timeline})
                continue
            if session is not root:
                print_lines("", f"Child {info.id} of {info.spawned_by} · agent {info.agent}")
            rows = [(x.seq, x.turn or "", clock(x.time), x.type, _cell(_summary_of(x))) for x in replayed.timeline]
            print_table(("SEQ", "TURN", "TIME", "EVENT", ""), rows)
            if replayed.journal:
                print()
                _print_journal(replayed.journal)
            print_lines(*await _what_is_to_come(session))


def _cell(text: str) -> str:
    return excerpt(text, _CELL_CHARS)


def _print_journal(journal: Sequence[Any]) -> None:
    rows, depths = list[tuple[object, ...]](), {"": -1}
    for call in journal:
        depths[call.call_id] = depth = depths[call.parent] + 1
        outcome = "failed" if call.is_error and call.status == "finished" else call.status
        text = _cell(show_arguments(call.arguments)) + ("" if call.result is None else f" → {_cell(call.result)}")
        rows.append((call.turn, _branch(depth) + call.tool, outcome, call.attempts, text))
        details = [_summary_of(event) for event in (call.decision, call.resolution) if event]
        rows += [("", "", "", "", line) for line in (*details, *(f"child {id}" for id in call.children))]
    print_table(("TURN", "TOOL", "OUTCOME", "STARTS", "ARGUMENTS"), rows)


async def steps(args: Namespace) -> None:
    async with open_session(args) as session:
        journal = [call for call in (await conversation.replay(session)).journal if args.turn in (None, call.turn)]
        advice = await next_steps(session)
    if args.json:
        for call in journal:
            print_json(call)
    elif journal:
        _print_journal(journal)
        note(*advice)
    else:
        note("There are no calls.", *advice)


def _summary_of(event: Event) -> str:
    match event:
        case events.ReviewDecided():
            edit = "" if event.edited_arguments is None else f" as {show_arguments(event.edited_arguments)}"
            return f"{'approved' if event.approved else 'denied'} by {event.by or 'someone'}{edit} {event.note or ''}"
        case events.ResultResolved(expired=True):
            return f"expired: {_cell(event.text)}"
        case events.ResultResolved():
            return f"{'failed' if event.is_error else 'resolved'} by {event.by or 'someone'}: {_cell(event.text)}"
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
