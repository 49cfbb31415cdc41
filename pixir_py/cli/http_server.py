"""`pixir-py serve`."""

import gc
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from argparse import Namespace
from functools import partial

import trio

from .. import InvalidInput, open_runtime
from .config import load_agents
from .settings import Project
from .terminal import Exit, note

_LAST_WRITES_SECONDS = 2.0


async def serve(args: Namespace) -> Exit:
    try:
        import hypercorn.trio

        from ..server import bearer, create_app
    except ImportError:
        raise InvalidInput("Serving needs the extra: install pixir-py[server].") from None
    agents, given = load_agents(args.agents), os.environ.get("PIXIR_TOKEN")
    store = args.given_store or Project.find().store(agents)
    token = given or secrets.token_urlsafe(24)
    authenticate, stopped = bearer(token), trio.Event()
    try:
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        raise InvalidInput(f"Cannot listen on {args.host} port {args.port}: {error}. Try another --port.") from None
    url = f"http://{f'[{args.host}]' if ':' in args.host else args.host}:{listener.getsockname()[1]}/"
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
                print(f"Serving at {url}" + ("" if given else f"#token={token}\nToken: {token}"), flush=True)
                if args.open and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
                    # PIXIR_TOKEN is kept out of the URL, because other users can read a browser's arguments.
                    threading.Thread(
                        target=webbrowser.open, args=[url if given else f"{url}#token={token}"], daemon=True
                    ).start()
                await anext(signals)
                note("Draining…")
            stopped.set()
            forced_exit.start()
    forced_exit.cancel()
    return Exit.DONE


def _shorten_collections() -> None:
    """A garbage collection stops every stream. So keep those of young objects small, and make full ones rare."""
    gc.freeze()
    gc.set_threshold(300, 3, 2_000)
