"""The arguments and exit codes of `pixir-py`. All that is heavy is imported late, so that `--help` is quick."""

import argparse
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence

_STATUSES = ("new", "running", "hibernated", "waiting", "orphaned", "finished", "error")


def _parser() -> argparse.ArgumentParser:
    about = 'Durable conversations with an LLM agent. With no command, or "a first message", it opens the chat.'
    parser = argparse.ArgumentParser(prog="pixir-py", description=about)
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: str, does: str, *shared: str) -> argparse.ArgumentParser:
        """`run` is the command's function, as `module.name`. `shared` names common arguments it has or lacks."""
        sub = commands.add_parser(run.rpartition(".")[2].rstrip("_"), help=does, description=does)
        sub.set_defaults(run=run)
        if "session" in shared:
            sub.add_argument("session", metavar="ID", help="the session's id, or the start of it")
        if "any session" in shared:
            sub.add_argument("session", metavar="ID", nargs="?", help="a session; default: all in the store")
        if "no store" not in shared:
            default, where = os.environ.get("PIXIR_STORE"), "default: $PIXIR_STORE, or the project's own"
            sub.add_argument("--store", dest="given_store", metavar="URL", default=default, help=where)
        if "no json" not in shared:
            sub.add_argument("--json", action="store_true", help="print one JSON object on each line")
        if "agents" in shared:
            sub.add_argument("--agents", metavar="MODULE:NAME", help="an agent, or a list of them, to run the turn")
        return sub

    chat = _with_model_options(command("chat.app.chat", "work on this project with an assistant", "agents", "no json"))
    chat.add_argument("prompt", nargs="*", help="the first message")
    chat.add_argument("-r", "--resume", dest="pick", action="store_true", help="choose among this project's sessions")
    ask = _with_model_options(command("turns.ask", "send a prompt and print the answer", "agents"), "read_only")
    ask.add_argument("prompt", nargs="*", help="piped input is added to it; with -, however long that takes")
    ask.add_argument("--file", action="append", default=[], help="attach a text file, a PDF or a picture")
    ask.add_argument("--encoding", metavar="NAME", help="of text files that are not UTF-8, such as cp1250")
    call = command("turns.call", "run one tool of your agent, such as a workflow, with no model")
    call.add_argument("tool")
    call.add_argument("arguments", metavar="ARGUMENTS", nargs="?", default="{}", help="JSON; - reads standard input")
    call.add_argument("--agents", metavar="MODULE:NAME", required=True, help="an agent, or a list of them")
    call.add_argument("--agent", metavar="NAME", help="for a new session; default: the first of --agents")
    call.add_argument("--session", metavar="ID", help="go on with this session, or create it")
    call.add_argument("--permission-mode", choices=("read_only", "ask", "auto"), help="default: the agent's")
    call.set_defaults(latest=False)
    acp = command("acp.methods.acp", "let an editor drive it, by the Agent Client Protocol", "agents", "no json")
    _with_model_options(acp)
    command("renderer.watch", "follow a session, wherever it runs", "session")
    trust = command("settings.trust", "let this project's settings count in full", "no store", "no json")
    trust.add_argument("--sessions", action="store_true", help="trust its .pixir/sessions.db, and not its settings")
    trust.add_argument("--revoke", action="store_true", help="take both back")
    mcp = command("mcp.mcp", "list the MCP servers, or sign in to one or out", "no store")
    mcp.add_argument("action", choices=("list", "login", "logout"))
    mcp.add_argument("name", nargs="?", help="the server's name in the settings")
    mcp.add_argument("--mcp", metavar="FILE", help="a JSON file of more servers")

    serve = command("operating.serve", "serve the HTTP API and the console", "agents", "no json")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    serve.add_argument("--grace", type=float, default=10, metavar="SECONDS", help="for running turns, on SIGTERM")
    serve.add_argument("--open", action="store_true", help="open the console in a browser, where there is a screen")
    resuming = "take up the turns of dead workers; this is the default"
    serve.add_argument("--auto-resume", action=argparse.BooleanOptionalAction, default=True, help=resuming)

    sessions = command("inspection.sessions", "list sessions, newest first")
    sessions.add_argument("--status", choices=_STATUSES)
    sessions.add_argument("--agent", metavar="NAME")
    sessions.add_argument("--search", metavar="WORDS", help="only those whose messages hold all these words")
    sessions.add_argument("--rating", choices=("up", "down"), help="only those with a turn that is rated so")
    sessions.add_argument("--limit", type=int, metavar="N")
    sessions.add_argument("--order", choices=("created", "updated"), default="created", help="default: created")
    sessions.add_argument("--children", action="store_true", help="list each one's descendants under it")
    command("inspection.show", "print a session's messages, and what it waits for", "session")
    replay = command("inspection.replay", "print a session's timeline, and what became of each tool call", "session")
    replay.add_argument("--children", action="store_true", help="and then each descendant's")
    result = command("inspection.result", "print the whole text of a tool call's result", "session", "no json")
    result.add_argument("call", metavar="CALL", help="the call's id")
    steps = command("inspection.steps", "list a session's calls, each workflow with its steps", "session")
    steps.add_argument("--turn", type=int, metavar="N", help="only those of this turn")
    state = command("inspection.state", "print or change a session's state", "session")
    state.add_argument("--update", metavar="JSON", help="an object whose keys are set; - reads standard input")
    state.add_argument("--unset", metavar="KEY", action="append", default=[], help="remove this key")

    _add_wait_commands(command)
    _add_timer_commands(command)
    _add_operating_commands(command)
    _with_agent_options(command("turns.resume", "go on with a hibernated or orphaned turn", "session", "agents"))
    _with_agent_options(command("turns.retry", "ask the model again after a failed turn", "session", "agents"))
    interrupt = command("turns.interrupt", "end a session's open turn, wherever it runs", "session")
    interrupt.add_argument("--keep-queue", action="store_true", help="leave queued prompts to run")

    importing = command("maintenance.import_", "make sessions from exports, OpenAI-style messages or PicoClaw files")
    importing.add_argument("files", metavar="FILE", nargs="+")
    importing.add_argument("--agents", metavar="MODULE:NAME", help="your agents, whose hooks then see the text first")
    importing.add_argument("--agent", metavar="NAME", help="default: the first of --agents, or else assistant")
    importing.add_argument("--id", help="in place of the file's key, or else of its name")
    export = command("maintenance.export", "write a session to standard output or a file", "session", "no json")
    export.add_argument("--format", choices=("jsonl", "openai", "markdown"), default="jsonl")
    export.add_argument("-o", "--output", metavar="FILE", help="a new file, in place of standard output")
    copy = command("maintenance.copy", "copy sessions from one store to another; run it again to go on", "no store")
    copy.add_argument("source", metavar="FROM", help="a store's URL, or the word default for the project's own")
    copy.add_argument("target", metavar="TO", help="another store, given in the same way")
    copy.add_argument("--session", metavar="ID", action="append", help="only this one; may be repeated")

    doctor = command("maintenance.doctor", "read every log and report damage")
    doctor.add_argument("--salvage", action="store_true", help="save what can be read to ID-salvaged")
    command("maintenance.vacuum", "erase from the disk what a session's history no longer holds", "session", "no json")
    prune = command("maintenance.prune", "delete old sessions")
    prune.add_argument("--older-than", metavar="AGE", required=True, help="since the last change, such as 30d")
    prune.add_argument("--status", choices=_STATUSES, action="append", help="default: new, finished and error")
    prune.add_argument("--dry-run", action="store_true", help="only list them")
    return parser


def _add_wait_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    command("waits.waits", "list the tool calls that wait for a decision, an answer or a result", "any session")
    command("waits.reviews", "list the tool calls that wait for a decision", "any session")

    def ending(name: str, does: str, metavar: str) -> argparse.ArgumentParser:
        sub = command(f"waits.{name}", does, "any session", "agents")
        sub.add_argument("wait", metavar=metavar, help="its id, from `pixir-py waits`")
        sub.add_argument("--by", metavar="NAME", help="who does this; default: your login")
        sub.add_argument("--resume", action="store_true", help="go on with the turn here, as --agents does too")
        return _with_agent_options(sub)

    approve, deny = ending("approve", "approve a review", "REVIEW"), ending("deny", "deny a review", "REVIEW")
    approve.add_argument("--arguments", metavar="JSON", help="in place of the model's; - reads standard input")
    for decide in approve, deny:
        decide.add_argument("--note", help="why; the model reads the note of a denial")
    ending("answer", "answer a question that the model has asked", "WAIT").add_argument("text")
    result = ending("resolve", "give a waiting call its result", "WAIT").add_mutually_exclusive_group(required=True)
    result.add_argument("--value", metavar="JSON", help="the result; - reads standard input")
    result.add_argument("--error", metavar="TEXT", help="why there is none")


def _add_timer_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    command("waits.timers", "list timers, soonest first", "any session")
    schedule = command("waits.schedule", "set a timer, which sends a session a prompt later", "session", "agents")
    schedule.add_argument("name", help="the timer replaces any of this name")
    schedule.add_argument("prompt")
    when = schedule.add_mutually_exclusive_group(required=True)
    when.add_argument("--after", metavar="SPAN", help="such as 90s, 30m or 2d")
    when.add_argument("--at", metavar="TIME", help="such as 2027-01-04T09:30+01:00")
    when.add_argument("--cron", metavar="LINE", help="such as '30 9 * * MON-FRI'")
    schedule.add_argument("--tz", metavar="ZONE", help="such as Europe/Paris, for --at or --cron (default: UTC)")
    command("waits.unschedule", "cancel a timer", "session").add_argument("name")


def _add_operating_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    requests = command("inspection.requests", "print what the model was sent in a turn", "session")
    requests.add_argument("--turn", type=int, metavar="N", help="default: the last that asked the model")
    rerun = command("operating.rerun", "show what today's agents do differently in exports", "agents", "no store")
    rerun.add_argument("files", metavar="FILE", nargs="+", help="from `pixir-py export`")
    rerun.add_argument("--agent-for", metavar="MODULE:NAME", help="your function from a session's info to its agent")
    rerun.add_argument("--live", action="store_true", help="ask the models; tools never run")
    rerun.add_argument("--jobs", type=int, default=8, metavar="N", help="files side by side; default: 8")
    _with_agent_options(rerun)
    rate = command("operating.rate", "rate a turn", "session", "agents", "no json")
    rate.add_argument("turn", type=int, help="its number")
    rate.add_argument("rating", choices=("up", "down"))
    rate.add_argument("--note", help="why")
    rate.add_argument("--by", metavar="NAME", help="who does this; default: your login")
    spending = command("operating.spending", "sum what was spent, by deleted sessions too")
    fields = "day (the default), account, agent or model"
    spending.add_argument("--by", action="extend", nargs="+", metavar="FIELD", help=fields)
    spending.add_argument("--since", metavar="DAY", help="the first day, in UTC, such as 2027-01-04")
    spending.add_argument("--until", metavar="DAY", help="the first day that is left out")
    spending.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")
    owed = command("operating.undelivered", "list the messages that no outbox has taken yet", "any session")
    action = owed.add_mutually_exclusive_group()
    action.add_argument("--retry", action="store_true", help="have them posted now, without their delay")
    action.add_argument("--give-up", metavar="KEY", help="drop this one")


def _with_model_options(sub: argparse.ArgumentParser, mode: str = "ask") -> argparse.ArgumentParser:
    which = sub.add_mutually_exclusive_group()
    which.add_argument("--session", metavar="ID", help="go on with this session, or create it")
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help="go on with this project's latest")
    sub.add_argument("--agent", metavar="NAME", help="for a new session: build (the default), plan, or one of --agents")
    sub.add_argument("--permission-mode", choices=("read_only", "ask", "auto"), help=f"default: {mode}")
    return _with_agent_options(sub)


def _with_agent_options(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    sub = parser.add_argument_group("the model, and the built-in agents")
    sub.add_argument("--model", metavar="PROVIDER:MODEL", help="default: the session's, $PIXIR_MODEL, or the settings'")
    sub.add_argument("--allow", metavar="PREFIX", action="append", default=[], help="shell commands that run unasked")
    sub.add_argument("--deny", metavar="PREFIX", action="append", default=[], help="shell commands that never run")
    sub.add_argument("--env", metavar="NAME", action="append", default=[], help="a secret variable that commands get")
    sub.add_argument("--wrapper", metavar="COMMAND", default="", help="put in front of the shell, such as docker exec")
    sub.add_argument("--sandbox", action=argparse.BooleanOptionalAction, help="confine commands, and run them unasked")
    sub.add_argument("--mcp", metavar="FILE", help="a JSON file of MCP servers, as Claude, Cursor or VS Code keeps it")
    sub.add_argument("--web-search", action=argparse.BooleanOptionalAction, help="offer the vendor's own web search")
    sub.add_argument("--context-window", metavar="TOKENS", type=int, help="the model's limit")
    sub.add_argument("--max-iterations", metavar="N", type=int, help="model requests in one turn; default: 200")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["--version"]:  # argparse's own action would read the package's metadata for every command.
        from importlib.metadata import version

        print(f"pixir-py {version('pixir-py')}")
        return 0
    # A plain word is more likely a mistyped command than a message.
    bare = not words or not re.fullmatch("-h|--help|[a-z]+", words[0])
    args = _parser().parse_args(["chat", *words] if bare else words)
    try:
        return _run(args)
    except KeyboardInterrupt:  # while the command's modules load
        return 128 + signal.SIGINT


def _run(args: argparse.Namespace) -> int:
    """Run the command, which may return an exit code, and turn each kind of failure into one."""
    import trio

    from .. import InvalidInput, PixirError, SessionBusy
    from .settings import Project
    from .terminal import Exit, note, show_warnings

    module, _, name = args.run.rpartition(".")
    run = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    show_warnings()
    try:
        if "given_store" in args:
            args.store = args.given_store or Project.find().store()
        code = int(trio.run(run, args) or Exit.DONE)
        sys.stdout.flush()
    except* PixirError as group:
        error = _first(group)
        note(f"pixir-py: {error}")
        codes = {InvalidInput: Exit.USAGE, SessionBusy: Exit.BUSY}
        code = next((code for kind, code in codes.items() if isinstance(error, kind)), Exit.ERROR)
    except* KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except* OSError as group:
        code = Exit.PIPE_CLOSED if group.subgroup(BrokenPipeError) else Exit.ERROR
        if code == Exit.ERROR:
            note(f"pixir-py: {_first(group)}")
        try:
            sys.stdout.flush()
        except OSError:  # The flush at exit would fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return code


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
