"""`pixir-py`: its arguments, and how each kind of failure leaves the process."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

import trio

from .. import InvalidInput, PixirError, SessionBusy
from . import inspecting, moving, running
from .terminal import Exit, note

_STORE = "sqlite:.pixir/sessions.db"
_STATUSES = ("new", "running", "hibernated", "waiting", "orphaned", "finished", "error")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pixir-py", description="Durable conversations with an LLM agent.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('pixir-py')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(run: Callable[..., object], *shared: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__.rstrip("_"), help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        if "session" in shared:
            sub.add_argument("session", metavar="ID", help="the session's id")
        if "no store" not in shared:
            default = os.environ.get("PIXIR_STORE") or _STORE
            sub.add_argument("--store", metavar="URL", default=default, help=f"default: $PIXIR_STORE, or {_STORE}")
        if "no json" not in shared:
            sub.add_argument("--json", action="store_true", help="print one JSON object on each line")
        if "agents" in shared:
            sub.add_argument("--agents", metavar="MODULE:NAME", help="an agent, or a list of them, to run the turn")
        return sub

    ask = command(running.ask, "agents")
    ask.add_argument("prompt", nargs="?", help="read from standard input if left out, or -")
    ask.add_argument("--model", metavar="PROVIDER:MODEL", help="default: $PIXIR_MODEL")
    ask.add_argument("--session", metavar="ID", help="go on with this session, or create it")

    sessions = command(inspecting.sessions)
    sessions.add_argument("--status", choices=_STATUSES)
    sessions.add_argument("--agent", metavar="NAME")
    sessions.add_argument("--search", metavar="WORDS", help="only those whose messages hold all these words")
    sessions.add_argument("--limit", type=int, metavar="N")

    command(inspecting.show, "session")
    command(inspecting.replay, "session")
    command(inspecting.reviews).add_argument("session", metavar="ID", nargs="?", help="only this session's")
    for run in running.approve, running.deny:
        decide = command(run, "agents")
        decide.add_argument("session", metavar="ID", nargs="?", help="the session's id; a pending review needs none")
        decide.add_argument("review", metavar="REVIEW", help="the review's id")
        decide.add_argument("--note", help="why; the model reads the note of a denial")
        decide.add_argument("--by", metavar="NAME", help="who decides; default: your login")
    command(running.resume, "session", "agents")
    command(running.interrupt, "session").add_argument(
        "--keep-queue", action="store_true", help="leave queued prompts to run"
    )

    importing = command(moving.import_)
    importing.add_argument("files", metavar="FILE", nargs="+")
    importing.add_argument("--agent", metavar="NAME", help="the name to record; default: assistant")
    importing.add_argument("--id", help="in place of the file's key, or else of its name")

    export = command(moving.export, "session", "no json")
    export.add_argument("--format", choices=("jsonl", "openai", "markdown"), default="jsonl")
    export.add_argument("-o", "--output", metavar="FILE", help="a new file, in place of standard output")

    copy = command(moving.copy, "no store")
    copy.add_argument("source", metavar="FROM", help="a store's URL")
    copy.add_argument("target", metavar="TO", help="another store's URL")
    copy.add_argument("--session", metavar="ID", action="append", help="only this one; may be repeated")

    command(moving.doctor).add_argument("--salvage", action="store_true", help="save what can be read to ID-salvaged")
    command(moving.vacuum, "session", "no json")
    prune = command(moving.prune)
    prune.add_argument("--older-than", metavar="AGE", required=True, help="since the last change, such as 30d")
    prune.add_argument("--status", choices=_STATUSES, action="append", help="default: new, finished and error")
    prune.add_argument("--dry-run", action="store_true", help="only list them")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = _parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return Exit.USAGE
    try:
        code = int(trio.run(args.run, args))
        sys.stdout.flush()
    except* PixirError as group:
        error = _first(group)
        note(f"pixir-py: {error}")
        code = (
            Exit.USAGE
            if isinstance(error, InvalidInput)
            else Exit.BUSY
            if isinstance(error, SessionBusy)
            else Exit.ERROR
        )
    except* KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except* BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        code = Exit.PIPE_CLOSED
    return code


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
