"""The commands for running a service: serve, rerun, rate, spending and undelivered."""

import csv
import gc
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from argparse import Namespace
from collections import Counter
from functools import partial
from textwrap import indent

import trio
from attrs import asdict

from .. import InvalidInput, PixirError, Session, Usage, conversation, open_runtime
from .._util.concurrency import for_each
from .config import configure, imported, load_agents, store_for
from .sessions import complete, find_session, open_existing, open_session
from .settings import Project
from .terminal import Exit, clock, login, note, one_line, print_json, print_listing, safe

_LAST_WRITES_SECONDS = 2.0


async def serve(args: Namespace) -> None:
    try:
        import hypercorn.trio

        from ..server import bearer, create_app
    except ImportError:
        raise InvalidInput("Serving needs the extra: install pixir-py[server].") from None
    agents, given = load_agents(args.agents), os.environ.get("PIXIR_TOKEN")
    store = store_for(Project.find(), args)
    token = given or secrets.token_urlsafe(24)
    authenticate, stopped = bearer(token), trio.Event()
    try:
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        raise InvalidInput(f"Cannot listen on {args.host} port {args.port}: {error}. Try another --port.") from None
    url = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}/"
    if not given:  # PIXIR_TOKEN is kept out of the URL, because other users can read a browser's arguments.
        url += f"#token={token}"
    config = hypercorn.Config()
    config.bind, config.backlog, config.loglevel = [f"fd://{listener.detach()}"], 4096, "WARNING"
    config.graceful_timeout = _LAST_WRITES_SECONDS
    # hypercorn cannot cancel a write to a client that has stopped reading, so a timer ends the process.
    # It starts only after the store is closed.
    forced_exit = threading.Timer(_LAST_WRITES_SECONDS + 1, os._exit, [Exit.DONE])

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            # The server outlives the runtime, so that clients see the running turns end, and then their streams.
            async with open_runtime(
                agents, store=store, shutdown_grace=args.grace, auto_resume=args.auto_resume
            ) as runtime:
                app = create_app(runtime, authenticate)
                _shorten_collections()
                await nursery.start(partial(hypercorn.trio.serve, app, config, shutdown_trigger=stopped.wait))  # type: ignore[arg-type]
                print(f"Serving at {url}" + ("" if given else f"\nToken: {token}"), flush=True)
                if args.open and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
                    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
                await anext(signals)
                note("Draining…")
            stopped.set()
            forced_exit.start()
    forced_exit.cancel()


def _shorten_collections() -> None:
    """A garbage collection stops every stream. So keep those of young objects small, and make full ones rare."""
    gc.freeze()
    gc.set_threshold(300, 3, 2_000)


async def rerun(args: Namespace) -> Exit:
    from ..testing.reruns import rerun_on

    if args.jobs < 1:
        raise InvalidInput("--jobs must be at least 1.")
    agent_for = args.agent_for and imported(args.agent_for, "--agent-for")
    is_own = args.agents or agent_for
    agents = load_agents(args.agents) if is_own else (await configure(args, Project.find(), None)).agents()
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


async def rate(args: Namespace) -> None:
    async with open_session(args, load_agents(args.agents)) as session:
        await conversation.rate(session, args.turn, args.rating, note=args.note, by=args.by or login())
    note(f"Turn {args.turn} of session {session.id!r} is rated {args.rating}.")


async def spending(args: Namespace) -> None:
    by = list(dict.fromkeys(name for given in args.by or ["day"] for name in given.split(",") if name))
    async with open_existing(args.store) as runtime:
        found = await conversation.spending(runtime, by=by, since=args.since, until=args.until)
    if args.csv and not args.json:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow([*by, "requests", *asdict(Usage())])
        for row in found:
            writer.writerow([*(_as_text(getattr(row, name)) for name in by), row.requests, *asdict(row.usage).values()])
        return
    rows = [
        (
            *(getattr(row, name) or "-" for name in by),
            *(f"{n:,}" for n in (row.requests, row.usage.input_tokens, row.usage.output_tokens)),
            ("-" if row.usage.cost is None else f"{row.usage.cost:,.4f}") + " (estimated)" * row.usage.estimated,
        )
        for row in found
    ]
    header = *map(str.upper, by), "REQUESTS", "INPUT", "OUTPUT", "COST"
    print_listing((row.to_json(by) for row in found), header, rows, "Nothing was spent.", as_json=args.json)


def _as_text(value: object) -> str:
    """A cell that no spreadsheet takes for a formula."""
    text = one_line(str(value or ""))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


async def undelivered(args: Namespace) -> None:
    async with open_existing(args.store) as runtime:
        only = args.session and (await find_session(runtime, args.session)).id
        found = await conversation.undelivered(runtime, session_id=only)
        if args.give_up is not None:
            key = complete(args.give_up, (message.key for message in found), "messages")
            if not (owner := next((message.session_id for message in found if message.key == key), None)):
                raise InvalidInput(f"No message {key!r} is owed. `pixir-py undelivered` lists those that are.")
            await conversation.give_up_delivery(Session(runtime, owner), key)
            note(f"Message {key} is given up.")
            return
        if args.retry:
            owing = dict.fromkeys(message.session_id for message in found)
            retried = [await conversation.retry_delivery(Session(runtime, id)) for id in owing]
            note(f"Sessions that a worker with their agent will now try again: {sum(retried):,}.")
            return
    rows = [
        (x.session_id, x.key, x.kind, clock(x.created), one_line(x.text, 40), x.attempts, x.error or "") for x in found
    ]
    header = "SESSION", "KEY", "KIND", "SINCE", "TEXT", "ATTEMPTS", "ERROR"
    print_listing(found, header, rows, "Nothing is owed.", as_json=args.json)
