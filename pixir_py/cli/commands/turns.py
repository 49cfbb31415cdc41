"""The command that runs one turn."""

from argparse import Namespace
from pathlib import Path

from ... import SessionBusy, conversation
from ..attachments import Attachments
from ..config import configure, open_store, session_to_continue
from ..permissions import Grants
from ..piped_input import read_prompt
from ..terminal import Exit, note
from ..turn_output import follow


async def ask(args: Namespace) -> Exit:
    project, known = await session_to_continue(args)
    config = configure(args, project, mode="ask" if args.allow else "read_only")
    agents, attached = config.agents(known), Attachments(config.store)
    for name in args.file:
        attached.add(Path(name))
    prompt = await read_prompt(args.prompt)
    async with open_store(config.store, agents) as runtime:
        session = await config.start(runtime, known.id if known else args.session)
        options = config.turn_options(await conversation.get(runtime, session.id))
        if config.mode == "ask" and any(rule.startswith("tool:") for rule in config.settings.allow):
            options["asker"] = Grants(config.settings.allow).allow_or_deny
        sent = await conversation.send(session, prompt, images=attached.images, files=attached.files, **options)
        if sent.status == "busy":
            status = (await conversation.get(runtime, session.id)).status
            raise SessionBusy(f"Session {session.id!r} is {status}. Wait for its turn to end, or interrupt it.")
        code = await follow(session, sent.turn, as_json=args.json)
    if not known and args.session is None and not args.json and code == Exit.DONE and config.store != "memory:":
        note(f"To go on: --session {session.id}")
    return code
