"""The commands rerun, rate, spending and undelivered."""

import csv
import sys
from argparse import Namespace
from collections import Counter
from textwrap import indent

from attrs import asdict

from .. import InvalidInput, PixirError, Session, Usage, conversation, open_runtime
from .._util.concurrency import for_each
from .config import configure, imported, load_agents
from .sessions import complete, find_session, open_existing
from .settings import Project
from .terminal import Exit, clock, login, note, one_line, print_json, print_table, safe


async def rerun(args: Namespace) -> Exit:
    from ..testing.reruns import rerun_on

    if args.jobs < 1:
        raise InvalidInput("--jobs must be at least 1.")
    agent_for = args.agent_for and imported(args.agent_for, "--agent-for")
    agents = load_agents(args.agents) if args.agents or agent_for else configure(args, Project.find(), None).agents()
    totals, paths = Counter[str](), list(dict.fromkeys(args.files))

    async def one(path: str) -> None:
        try:
            found = await rerun_on(runtime, path, live=args.live)
        except PixirError as error:
            totals.update(files=1, failed=1)
            if args.json:
                print_json({"file": path, "error": {"code": error.code, "message": error.message}})
            return note(f"[{totals['files']}/{len(paths)}] {path} failed: {error}")
        count = len(found.differences)
        totals.update(files=1, turns=found.turns, differences=count, differing=int(count > 0))
        note(f"[{totals['files']}/{len(paths)}] {path}: {'differs' if count else 'the same'}")
        if args.json:
            print_json({"file": path, **asdict(found)})
        elif count or found.warnings:
            print(f"{one_line(path)}\n{indent(safe(str(found)), '  ')}\n", flush=True)

    async with open_runtime(agents, store="memory:", agent_for=agent_for) as runtime:
        await for_each(paths, one, at_once=args.jobs)
    if not args.json:
        failed = f" Failed: {totals['failed']:,}." if totals["failed"] else ""
        print(
            f"Differences: {totals['differences']:,}, in {totals['differing']:,} of {len(paths):,} files. "
            f"Turns: {totals['turns']:,}.{failed}"
        )
    return Exit.ERROR if totals["differences"] or totals["failed"] else Exit.DONE


async def rate(args: Namespace) -> Exit:
    async with open_existing(args.store, load_agents(args.agents)) as runtime:
        session = await find_session(runtime, args.session)
        await conversation.rate(session, args.turn, args.rating, note=args.note, by=args.by or login())
    note(f"Turn {args.turn} of session {session.id!r} is rated {args.rating}.")
    return Exit.DONE


async def spending(args: Namespace) -> Exit:
    by = list(dict.fromkeys(name for given in args.by or ["day"] for name in given.split(",") if name))
    async with open_existing(args.store) as runtime:
        found = await conversation.spending(runtime, by=by, since=args.since, until=args.until)
    groups = [{name: str(row.day) if name == "day" else getattr(row, name) for name in by} for row in found]
    if args.json:
        for group, row in zip(groups, found, strict=True):
            print_json(group | {"usage": asdict(row.usage), "requests": row.requests})
    elif args.csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow([*by, "requests", *asdict(Usage())])
        for group, row in zip(groups, found, strict=True):
            writer.writerow([*map(_as_text, group.values()), row.requests, *asdict(row.usage).values()])
    elif found:
        rows = [
            (
                *(value or "-" for value in group.values()),
                *(f"{n:,}" for n in (row.requests, row.usage.input_tokens, row.usage.output_tokens)),
                ("-" if row.usage.cost is None else f"{row.usage.cost:,.4f}") + " (estimated)" * row.usage.estimated,
            )
            for group, row in zip(groups, found, strict=True)
        ]
        print_table([*map(str.upper, by), "REQUESTS", "INPUT", "OUTPUT", "COST"], rows)
    else:
        note("Nothing was spent.")
    return Exit.DONE


def _as_text(value: str | None) -> str:
    """A cell that no spreadsheet takes for a formula."""
    text = one_line(value or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


async def undelivered(args: Namespace) -> Exit:
    async with open_existing(args.store) as runtime:
        only = args.session and (await find_session(runtime, args.session)).id
        found = await conversation.undelivered(runtime, session_id=only)
        if args.give_up is not None:
            key = complete(args.give_up, (message.key for message in found), "messages")
            if not (owner := next((message.session_id for message in found if message.key == key), None)):
                raise InvalidInput(f"No message {key!r} is owed. `pixir-py undelivered` lists those that are.")
            await conversation.give_up_delivery(Session(runtime, owner), key)
            note(f"Message {key} is given up.")
            return Exit.DONE
        if args.retry:
            owing = dict.fromkeys(message.session_id for message in found)
            retried = [await conversation.retry_delivery(Session(runtime, id)) for id in owing]
            note(f"Sessions that a worker with their agent will now try again: {sum(retried):,}.")
            return Exit.DONE
    if args.json:
        for message in found:
            print_json(asdict(message))
    elif found:
        rows = [
            (x.session_id, x.key, x.kind, clock(x.created), one_line(x.text, 40), x.attempts, x.error or "")
            for x in found
        ]
        print_table(("SESSION", "KEY", "KIND", "SINCE", "TEXT", "ATTEMPTS", "ERROR"), rows)
    else:
        note("Nothing is owed.")
    return Exit.DONE
