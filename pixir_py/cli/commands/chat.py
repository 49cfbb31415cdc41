"""`pixir-py chat`."""

import shlex
import sys
from argparse import Namespace

from ... import InvalidInput
from ...tools import ask_user
from ..chat.app import Chat
from ..chat.servers import WatchedServer
from ..config import configure, open_store, session_to_continue
from ..permissions import Grants
from ..terminal import Exit, note
from .trust import ask_for_trust


async def chat(args: Namespace) -> Exit:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("The chat needs a terminal. In a script, use `pixir-py ask`.")
    if args.pick and args.prompt:
        raise InvalidInput("Give --resume or a first message, not both. --continue takes a message.")
    project, known = await session_to_continue(args)
    if not args.agents:
        ask_for_trust(project)
    config = configure(args, project)
    grants, servers = Grants(config.settings.allow), [WatchedServer(server) for server in config.servers]
    agents = config.agents(known, toolsets=servers, tools=[ask_user], asker=grants.allow_or_defer)
    if servers:
        note(f"Connecting to {', '.join(server.name for server in config.servers)}…")
    async with open_store(config.store, agents, shutdown_grace=0) as runtime:
        notes: list[str] = []
        session = await config.start(runtime, known.id if known else args.session, notes.append)
        chatter = Chat(session, config, grants, servers)
        chatter.made_session = known is None
        await chatter.run(*["/sessions"] if args.pick else filter(None, [" ".join(args.prompt).strip()]), notes=notes)
        if not await chatter.discard_if_unused():
            note(f"To go on: pixir-py --session {shlex.quote(chatter.session.id)}")
    return Exit.DONE
