"""The chat's `/commands`, and `!` for the shell."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

from rich.text import Text

from ... import File, InvalidInput, ToolContext, ToolError, Transcript, conversation
from ...providers import make_provider
from ...tools import workspace_tools
from ..renderer import call_in_full, call_result, file_change, step_line
from ..sessions import SHORTEST_PREFIX, complete, find_session, sessions_of
from ..styled_text import Diff, count, cut, output_lines, prose, whole
from ..terminal import clock, one_line
from .keyboard import Question
from .session import Chat

Handler = Callable[[Chat, str], Awaitable[None]]

_LISTED_SESSIONS, _OUTPUT_CHARS = 20, 100_000
_KEYS = {
    "@FILE": "attach a file or a picture; Tab completes",
    "!COMMAND": "run it yourself; your next message carries its output",
    "Esc": "interrupt the turn, as Ctrl-C does; typing steers it",
    "Alt-Enter": "add a line, as \\ and Enter do; Ctrl-G opens your editor",
}


COMMANDS: dict[str, Handler] = {}
DESCRIPTIONS: dict[str, str] = {}


def _command(name: str, does: str) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        COMMANDS[name], DESCRIPTIONS[name] = run, does
        return run

    return register


@_command("/diff", "show the last turn's changes to files")
async def _diff(chat: Chat, _: str) -> None:
    if not (changes := await conversation.file_changes(chat.session)):
        chat.renderer.say("The file tools have changed nothing, or their last changes are gone.")
    for change in changes:
        diff = Diff(change.old, change.new, numbered=not change.conflict)
        conflict = [prose("  ", change.conflict, "yellow")] if change.conflict else []
        chat.renderer.print(file_change("changed", change.path, diff, folded=False) + conflict)


@_command("/undo", "take those changes back")
async def _undo(chat: Chat, _: str) -> None:
    if not await conversation.undo(chat.session):  # Otherwise the notice that the model gets names the files.
        has_more = await conversation.file_changes(chat.session)
        again = "The last changes were gone already. /undo again takes back those of the turn before."
        chat.renderer.say(again if has_more else "There is nothing to undo. What a shell command did cannot be undone.")


@_command("/expand", "show the last call whole, as Ctrl-O does; with N, the Nth last")
async def _expand(chat: Chat, back: str) -> None:
    transcript = chat.renderer.transcript
    done = [x for x in transcript.entries if isinstance(x, Transcript.Call) and x.result and not x.parent]
    call = {str(number): call for number, call in enumerate(reversed(done), 1)}.get(back or "1")
    if call is None:
        raise InvalidInput(f"This session has {count(len(done), 'finished call')}.")
    steps = [step_line(step) for step in transcript.steps(call.id)]
    chat.renderer.print(call_in_full(call.tool, call.arguments) + steps + call_result(call, expanded=True))


@_command("/retry", "go on with a turn that failed, was interrupted or lost its process")
async def _retry(chat: Chat, _: str) -> None:
    if chat.renderer.transcript.turn is None and not chat.background_is_stopped:
        await conversation.retry(chat.session, **await chat.turn_options())
    else:
        await chat.resume()


@_command("/stop", "end the turn, and all that works in the background")
async def _stop(chat: Chat, _: str) -> None:
    chat.background_is_stopped = False
    await conversation.stop(chat.session)
    chat.renderer.say("Stopped.")


@_command("/decline", "give no answer to the open question")
async def _decline(chat: Chat, _: str) -> None:
    wait = chat.keyboard.question.wait if chat.keyboard.question else None
    if wait is None or wait.kind != "result":
        raise InvalidInput("No question is open.")
    await chat.end(wait, error="The user declined to answer.")


@_command("/attach", "send this file or picture with the next message; alone, drop those")
async def _attach(chat: Chat, path: str) -> None:
    if path:
        named = chat.config.project.folder / os.path.expanduser(path.strip("'\""))  # noqa: ASYNC240
        chat.attached.append(chat.read_file(named))
    else:
        chat.attached = []


@_command("/model", "show the model; with PROVIDER:MODEL, change it")
async def _model(chat: Chat, name: str) -> None:
    if name:
        make_provider(name)  # Report a wrong name or a missing key now.
        await chat.change_model(name)
    chat.renderer.say(f"The model is {chat.model_name}.")


@_command("/compact", "replace older messages by a summary")
async def _compact(chat: Chat, _: str) -> None:
    with chat.keyboard.interruptible("writing a summary"):
        if not await conversation.compact(chat.session, model=chat.model):
            chat.renderer.say("There is nothing to gain yet.")


@_command("/resume", "the same as /sessions")
@_command("/sessions", "choose among this project's sessions; with an id, open that one")
async def _sessions(chat: Chat, id: str) -> None:
    runtime, config = chat.session.runtime, chat.config
    if id:
        await chat.open((await find_session(runtime, id)).id)
        return
    found = [x for x in await sessions_of(runtime, config.project, config.store) if x.id != chat.session.id or x.turns]
    if not (listed := found[:_LISTED_SESSIONS]):
        chat.renderer.say("This project has no other session.")
        return
    rows = [
        f"{'*' if info.id == chat.session.id else ' '} {number:2}  {one_line(info.id, 20):20}  "
        + f"{clock(info.updated)[5:16]}  "
        + (f"({info.status}) " if info.status not in ("new", "finished") else "")
        + info.title
        for number, info in enumerate(listed, 1)
    ]
    older = [Text(f"`pixir-py sessions` lists {len(found) - len(listed):,} more.", "dim")] * (found != listed)
    chat.renderer.print([*(cut("", row, "") for row in rows), *older])
    await chat.keyboard.written()
    advice = "Open which? Give its number, or the start of its id. Esc stays here."
    chat.keyboard.question = Question(advice, partial(_open_listed, chat, [x.id for x in listed]), is_aside=True)


async def _open_listed(chat: Chat, ids: list[str], text: str) -> None:
    text, by_place = text.strip(), {str(number): id for number, id in enumerate(ids, 1)}
    # A short number is a place in the list. A mistyped one must not open a session whose id begins so.
    is_place = text.isdigit() and len(text) < SHORTEST_PREFIX
    if (id := by_place.get(text, text) if is_place else complete(text, ids, "sessions")) not in ids:
        if " " in text:  # A message, which goes back into the input line.
            chat.keyboard.question = None
            chat.keyboard.put_back(text)
        raise InvalidInput("None of those sessions has that number or id.")
    await chat.open(id)


@_command("/new", "start a new session")
async def _new(chat: Chat, _: str) -> None:
    await chat.open(None)


@_command("/clear", "start a new session, on an empty screen")
async def _clear(chat: Chat, _: str) -> None:
    await chat.open(None, clear_screen=True)


@_command("/fork", "go on in a copy of this session; with N, from before turn N")
async def _fork(chat: Chat, turn: str) -> None:
    at = None
    if turn:
        timeline = (await conversation.replay(chat.session)).timeline
        starts = {str(event.turn): event.seq or 1 for event in timeline if event.type == "turn_started"}
        if turn not in starts:
            raise InvalidInput(f"This session has no turn {turn}.")
        at = starts[turn] - 1
    fork = await conversation.fork(chat.session, at=at)
    await chat.config.remember(fork, chat.model)
    await chat.open(fork.id)


@_command("/timers", "list this session's timers; with cancel NAME, remove one")
async def _timers(chat: Chat, argument: str) -> None:
    verb, _, name = argument.partition(" ")
    if argument and not (verb == "cancel" and name and await conversation.unschedule(chat.session, name.strip())):
        raise InvalidInput("Give /timers cancel and the name of a timer that /timers lists.")
    if not argument:
        timers = await conversation.timers(chat.session)
        rows = [f"{x.name}  {clock(x.due)[:16]}  {f'({x.cron})  ' if x.cron else ''}{x.prompt}" for x in timers]
        chat.renderer.print([cut("", row, "") for row in rows] or [Text("This session has no timer.", "dim")])


@_command("/mcp", "list the MCP servers and their tools")
async def _mcp(chat: Chat, _: str) -> None:
    if chat.config.own_agents:
        raise InvalidInput("The agents of --agents bring their own servers, which the chat does not manage.")
    if not chat.servers:
        chat.renderer.say("No MCP server is set. Add an [mcp.NAME] table to the settings, or pass --mcp FILE.")
    for server in chat.servers:
        chat.renderer.say(one_line(server.describe()), "" if server.tools else "yellow")


@_command("/help", "show this")
async def _help(chat: Chat, _: str) -> None:
    chat.renderer.print([prose(f"{name:10} ", does) for name, does in (DESCRIPTIONS | _KEYS).items()])


@_command("/exit", "the same as /quit")
@_command("/quit", "leave, as Ctrl-D does")
async def _quit(chat: Chat, _: str) -> None:
    chat.keyboard.close()


async def run_in_shell(chat: Chat, command: str) -> None:
    """Run the user's own command as the model's `bash` would, but under no rule, wrapper or sandbox."""
    if not command:
        raise InvalidInput("Put a shell command after the !")
    bash = next(tool for tool in workspace_tools(env=chat.config.settings.env) if tool.name == "bash")
    chat.renderer.print([Text(), *(whole("! ", line, "bold") for line in command.split("\n"))])

    def show(text: str) -> None:
        activity.output = (activity.output + text)[-_OUTPUT_CHARS:]
        chat.keyboard.redraw()

    output = None
    with chat.keyboard.interruptible("running") as activity:
        try:
            context: ToolContext[None] = ToolContext(workspace=chat.config.project.folder, progress=show)
            output = await bash(context, command, timeout=3600)
        except (ToolError, OSError, ValueError) as error:
            output = str(error)
    lines = output_lines(f"{activity.output.rstrip()}\n[Interrupted.]" if output is None else output)
    chat.renderer.print([whole("  ", line) for line in lines])
    report = "\n".join([f"$ {command}", *lines]).replace("\0", "")
    chat.attached.append(File.from_bytes(report.encode(errors="replace"), name="shell output"))
