"""The commands for what sessions wait for: decisions, results and timers."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Literal
from zoneinfo import ZoneInfo

from attrs import asdict

from .. import InvalidInput, Runtime, Session, UnknownReview, UnknownWait, Wait, conversation
from .config import agents_of, load_agents
from .sessions import complete, find_session, info_of, next_steps, open_existing, open_session, root_of
from .settings import defer
from .terminal import (
    Exit,
    clock,
    json_object,
    json_value,
    login,
    note,
    one_line,
    print_json,
    print_listing,
    report,
    seconds,
    show_arguments,
)
from .turns import print_turn

_Outcome = Literal["Approved", "Denied", "Resolved"]
_HOW_TO_END = {"review": "is a review. Use approve or deny.", "result": "waits for a result. Use answer or resolve."}


async def _session_or_store(runtime: Runtime, args: Namespace) -> Runtime | Session:
    return runtime if args.session is None else await find_session(runtime, args.session)


async def waits(args: Namespace) -> None:
    async with open_existing(args.store) as runtime:
        found = await conversation.pending_waits(await _session_or_store(runtime, args))
        roots = {id: (await root_of(runtime, id)).id for id in {wait.session_id for wait in found}}
    records, rows = [], []
    for wait in found:
        root, expires = roots[wait.session_id], clock(wait.expires) if wait.expires else "never"
        details = show_arguments(wait.arguments) + (f" ({wait.reason})" if wait.reason else "")
        records.append(asdict(wait) | {"root": root})
        rows.append((root, wait.id, wait.kind + " (child)" * (root != wait.session_id), expires, wait.tool, details))
    header = "SESSION", "WAIT", "KIND", "EXPIRES", "TOOL", "ARGUMENTS"
    print_listing(records, header, rows, "Nothing is pending.", as_json=args.json)


async def reviews(args: Namespace) -> None:
    async with open_existing(args.store) as runtime:
        found = await conversation.pending_reviews(await _session_or_store(runtime, args))
    rows = [(x.session_id, x.id, x.tool, show_arguments(x.arguments)) for x in found]
    print_listing(found, ("SESSION", "REVIEW", "TOOL", "ARGUMENTS"), rows, "No review is pending.", as_json=args.json)


async def approve(args: Namespace) -> Exit:
    edited = None if args.arguments is None else json_object(args.arguments, "--arguments")
    # To check edited arguments the agent is loaded, but that alone must not start its turn here.
    resume = bool(args.agents or args.resume or edited is None)
    decide = partial(conversation.decide, approve=True, arguments=edited, note=args.note, resume=resume)
    return await _end_wait(args, decide, "Approved", needs_agent=edited is not None)


async def deny(args: Namespace) -> Exit:
    return await _end_wait(args, partial(conversation.decide, approve=False, note=args.note), "Denied")


async def answer(args: Namespace) -> Exit:
    return await _end_wait(args, partial(conversation.resolve, value=args.text), "Resolved")


async def resolve(args: Namespace) -> Exit:
    value = None if args.value is None else json_value(args.value, "--value")
    return await _end_wait(args, partial(conversation.resolve, value=value, error=args.error), "Resolved")


async def _end_wait(
    args: Namespace, end: Callable[..., Awaitable[object]], outcome: _Outcome, *, needs_agent: bool = False
) -> Exit:
    """Find the wait and `end` it. Then follow its whole tree's turn, or say what that needs next."""
    kind, goes_on = "result" if outcome == "Resolved" else "review", bool(args.agents or args.resume)
    async with open_existing(args.store) as runtime:
        session_id, wait_id, frees_turn = await _find_wait(runtime, args, kind)
    agents = await agents_of(args, session_id) if goes_on or needs_agent else []
    async with open_existing(args.store, agents) as runtime:
        root = Session(runtime, (await root_of(runtime, session_id)).id)
        before = await conversation.transcript(root, turns=1) if goes_on else None
        asker = defer if goes_on and not args.agents else None
        await end(Session(runtime, session_id), wait_id, by=args.by or login(), asker=asker)
        note(f"{outcome} {wait_id}.")
        if before and frees_turn:
            return await print_turn(root, before.turn, as_json=args.json, after=before.seq)
        info, advice = await info_of(root), await next_steps(root)
    ended = {"call_id": wait_id} if kind == "result" else {"review_id": wait_id, "approved": outcome == "Approved"}
    print_json({"session_id": session_id, **ended, "status": info.status}) if args.json else note(*advice)
    return Exit.DONE


async def _find_wait(runtime: Runtime, args: Namespace, kind: str) -> tuple[str, str, bool]:
    """The ids of a session that can answer it and of the wait, and whether an answer lets any work go on."""
    source = await _session_or_store(runtime, args)
    pending = await conversation.pending_waits(source)
    id = complete(args.wait, (wait.id for wait in pending if wait.kind == kind), "waits")
    found = [wait for wait in pending if wait.id == id]
    if found and found[0].kind != kind:
        raise InvalidInput(f"{id} {_HOW_TO_END[found[0].kind]}")
    frees_turn = bool(found) and not await _is_held_up(runtime, found[0], pending)
    if isinstance(source, Session):
        return source.id, id, frees_turn
    if len(found) > 1:
        raise InvalidInput(f"Several sessions have the wait {id}: {', '.join(x.session_id for x in found)}. Name one.")
    if found:
        return found[0].session_id, id, frees_turn
    if kind == "review":
        raise UnknownReview(f"No review {id!r} is pending. `pixir-py reviews` lists those that are.")
    raise UnknownWait(f"No call {id!r} waits for a result. `pixir-py waits` lists those that do.")


async def _is_held_up(runtime: Runtime, wait: Wait, pending: list[Wait]) -> bool:
    """The calls of a reply start only when its last review is decided. A workflow's step waits for no other."""
    if not any(x.kind == "review" and x.session_id == wait.session_id and x.id != wait.id for x in pending):
        return False
    transcript = await conversation.transcript(Session(runtime, wait.session_id), turns=1)
    return not any(call.parent and call.id == wait.call_id for call in transcript.open_calls)


# Timers


async def timers(args: Namespace) -> None:
    async with open_existing(args.store) as runtime:
        found = await conversation.timers(await _session_or_store(runtime, args))
    rows = [
        (x.session_id, x.name, clock(x.due), f"{x.cron} ({x.tz})" if x.cron else "", one_line(x.prompt, 70))
        for x in found
    ]
    header = "SESSION", "NAME", "DUE", "REPEATS", "PROMPT"
    print_listing(found, header, rows, "No timer is set.", as_json=args.json)


async def schedule(args: Namespace) -> None:
    after = None if args.after is None else seconds(args.after, "--after")
    at = None if args.at is None else _moment(args.at, args.tz)
    async with open_session(args, load_agents(args.agents)) as session:
        timer = await conversation.schedule(
            session, args.prompt, name=args.name, after=after, at=at, cron=args.cron, tz=args.tz or "UTC"
        )
        agent = (await info_of(session)).agent
    outcome = f"The timer {timer.name!r} is due at {clock(timer.due)}. Any process that runs agent {agent!r} fires it."
    report(timer, outcome, as_json=args.json)


def _moment(text: str, zone: str | None) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"--at must be a date and time, such as 2027-01-04T09:30+01:00, not {text!r}.") from None
    if moment.tzinfo:
        return moment
    if zone is None:
        raise InvalidInput(f"--at {text} has no time zone. Add an offset such as +01:00 or Z, or give --tz.")
    try:
        return moment.replace(tzinfo=ZoneInfo(zone))
    except (KeyError, ValueError, OSError):
        raise InvalidInput(f"There is no time zone {zone!r}. Give one such as Europe/Paris.") from None


async def unschedule(args: Namespace) -> Exit:
    async with open_session(args) as session:
        found = await conversation.unschedule(session, args.name)
    outcome = "Cancelled." if found else f"Session {session.id!r} has no timer {args.name!r}."
    report({"session_id": session.id, "name": args.name, "cancelled": found}, outcome, as_json=args.json)
    return Exit.DONE if found else Exit.ERROR
