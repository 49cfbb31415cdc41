"""`pixir-py chat`: it carries out what is typed, in order, and draws the status lines above the input."""

import re
import shlex
import sys
from argparse import Namespace

import trio
from rich.text import Text

from ... import InvalidInput, PixirError
from ...tools import ask_user
from ..config import configure
from ..mcp import WatchedServer
from ..sessions import is_for_the_user, open_store, session_to_continue, what_is_left
from ..settings import ask_for_trust, store_path
from ..styled_text import columns, count, cut, output_lines, paint
from ..terminal import clock, note, on_termination, one_line
from .commands import COMMANDS, DESCRIPTIONS, run_in_shell
from .keyboard import ChatCompleter, Keyboard, Line, Question
from .questions import ask_about
from .session import Chat

_SLASH = re.compile(r"(/[A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
_DOING = {"tool_call_delta": "writing a call", "reasoning_delta": "thinking", "compaction_started": "writing a summary"}
_STOPPED = {"hibernated": "This turn is paused.", "orphaned": "This turn's process is gone."}
_MOST_LISTED, _OUTPUT_LINES = 3, 6


async def chat(args: Namespace) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("The chat needs a terminal. In a script, use `pixir-py ask`.")
    if args.pick and args.prompt:
        raise InvalidInput("Give --resume or a first message, not both. --continue takes a message.")
    project, known = await session_to_continue(args)
    if not args.agents:
        ask_for_trust(project)
    config = await configure(args, project, known)
    servers = [WatchedServer(server) for server in config.servers]
    agents = config.agents(toolsets=servers, tools=[ask_user], asker=config.grants.allow_or_defer)
    if servers:
        note(f"Connecting to {', '.join(server.name for server in config.servers)}…")
    completer = ChatCompleter(DESCRIPTIONS, project)
    shown: Chat
    keyboard = Keyboard(lambda: _status_lines(shown), lambda: shown.renderer.transcript.turn, completer)
    if first_line := "/sessions" if args.pick else " ".join(args.prompt).strip():
        keyboard.enter(Line(first_line))
    async with open_store(config.store, agents, shutdown_grace=0) as runtime:
        notes = []
        if config.sandbox_mode == "no sandbox" and project.holds(path := store_path(config.store) or ""):
            notes.append(f"Sessions are kept in {path}, where shell commands can read or delete them.")
        session = await config.start(runtime, known.id if known else args.session, notes.append)
        async with trio.open_nursery() as nursery:
            shown = Chat(session, config, servers, keyboard, nursery, ask_about, made_session=known is None)
            await nursery.start(keyboard.serve)
            try:
                await nursery.start(on_termination, keyboard.close)  # No shell command may outlive the chat.
                await shown.show(session, notes)
                await _carry_out_input(shown)
                await keyboard.written()
            finally:
                keyboard.close()
                nursery.cancel_scope.cancel()
        if not await shown.discard_if_unused():
            note(*what_is_left(shown.renderer.transcript))
            note(f"To go on: pixir-py --session {shlex.quote(shown.session.id)}")


# What is typed


async def _carry_out_input(chat: Chat) -> None:
    """Returns when the user leaves."""
    async for entered in chat.keyboard.inputs:
        try:
            if isinstance(entered, Line):
                await _take_line(chat, entered.text, entered.question)
            elif entered == "interrupt":
                await chat.interrupt()
            elif unread := await chat.end_running_turn():
                note(*f"Never read: {unread}".splitlines())
        except PixirError as error:
            chat.renderer.say(error.message, "yellow")
        if entered == "leave":
            return
        await chat.ask_next()


async def _take_line(chat: Chat, text: str, question: Question | None) -> None:
    slash, literal = _SLASH.fullmatch(text.strip()), question is not None and question.takes_any_text
    if slash and slash[1] in COMMANDS:
        await COMMANDS[slash[1]](chat, (slash[2] or "").strip())
    elif slash and not literal and not await trio.Path(slash[1]).exists():
        raise InvalidInput(f"There is no command {slash[1]}. See /help.")
    elif text.startswith("!") and not literal:
        await run_in_shell(chat, text[1:].strip())
    elif question is None:
        await chat.send(text)
    elif question is chat.keyboard.question:
        await question.answer(text)
    else:
        if " " in text.strip():
            chat.keyboard.put_back(text)
        raise InvalidInput("That question was no longer open, so your answer was not used.")


# The lines above the input. These functions run in the keyboard's thread.


def _status_lines(chat: Chat) -> str:
    question, activity = chat.keyboard.question, chat.keyboard.activity
    for_programs = [wait for wait in chat.waits() if not is_for_the_user(wait)]
    lines = [cut("● ", f"{wait.tool} waits for its result: {wait.id}") for wait in for_programs[:_MOST_LISTED]]
    lines += [] if chat.background_is_stopped else chat.renderer.background_lines()
    lines += [*(cut("Not read yet: ", x.text) for x in chat.renderer.transcript.queue[-_MOST_LISTED:]), Text()]
    if activity:
        lines += [cut("  ", line) for line in output_lines(activity.output[-2_000:])[-_OUTPUT_LINES:] if line]
        lines.append(Text(f"… {activity.doing}. Esc to interrupt."))
    elif question and chat.keyboard.is_typing_message:
        lines.append(Text("A question waits. Send or clear your message, and then answer it.", "yellow"))
    else:
        lines += _question_rows(question) if question else _next_step(chat)
    return chat.renderer.preview() + paint([*lines, Text(one_line(" · ".join(filter(None, _summary(chat)))), "dim")])


def _question_rows(question: Question) -> list[Text]:
    """Its keys follow it, as many in each row as fit."""
    rows = [Text(question.text, "bold yellow" if question.keys else "yellow")]
    for key, meaning in question.keys.items():
        choice = Text.assemble((key, "bold cyan"), f": {meaning}")
        if rows[-1].cell_len + 2 + choice.cell_len <= columns():
            rows[-1] = Text("  ").join([rows[-1], choice])
        else:
            rows.append(choice)
    return rows


def _next_step(chat: Chat) -> list[Text]:
    """What the turn is doing, and what the user can do about it."""
    status, retry_at = chat.renderer.transcript.status, chat.renderer.transcript.retry_at
    if status == "running":
        return [Text(f"… {_DOING.get(chat.last_event_type, 'working')}. Type to steer, Esc to interrupt.")]
    if wakes_at := chat.renderer.transcript.wakes_at:
        return [Text(f"… sleeping until {clock(wakes_at)}. Esc ends the turn.")]
    if status == "waiting":
        until = f" until {clock(retry_at)[11:]}. /retry asks now" if retry_at else ""
        return [Text(f"… waiting{until}. Esc ends the turn.")]
    if status in _STOPPED:
        return [Text(f"{_STOPPED[status]} A message or /retry goes on with it; Esc ends it.", "yellow")]
    if chat.background_is_stopped:
        return [Text("Background work is paused. A message or /retry goes on with it; /stop ends it.", "yellow")]
    return []


def _summary(chat: Chat) -> list[str]:
    tokens, cost, timers = chat.renderer.context_tokens, chat.renderer.transcript.usage.cost, chat.timers
    parts = [chat.model_name, chat.config.mode.replace("_", " ")]
    if tokens:
        parts.append(f"context {tokens / 1000:.1f}k ({tokens / chat.window:.0%})")
    if cost is not None:
        parts.append(f"${cost:.{2 if cost >= 0.1 else 4}f}")
    if timers:
        parts.append(f"{count(len(timers), 'timer')}, next at {clock(min(x.due for x in timers))[5:16]}")
    parts.append(chat.config.sandbox_mode)
    if chat.attached:
        parts.append(count(len(chat.attached), "attachment"))
    return parts
