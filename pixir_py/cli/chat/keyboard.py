"""The input line. prompt_toolkit runs on asyncio, so it gets a thread, and sends what is typed to trio."""

import asyncio
import concurrent.futures
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

import trio
from attrs import define, field, frozen
from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import patch_stdout

from ... import ToolContext, ToolError, Wait
from ...tools import workspace_tools
from ..settings import USER_FOLDERS, Project

Key = Literal["interrupt", "leave"]


@frozen(eq=False)
class Question:
    """Something that the next line answers."""

    text: str
    answer: Callable[[str], Awaitable[None]]
    """If this raises, the question stays."""
    wait: Wait | None = None
    """What it is about. The question is gone once that has ended."""
    keys: Mapping[str, str] = field(factory=dict)
    """The short answers that it offers, and what each means."""
    is_aside: bool = False
    """Esc closes this question, and leaves the turn alone."""
    takes_any_text: bool = False
    """A line that begins with `!` is an answer too."""


@frozen
class Line:
    """A line that was entered, and the question that was on the screen when its first character was typed."""

    text: str
    question: Question | None = None


@define
class Activity:
    """Something slow that the user asked of the chat itself, such as a shell command."""

    doing: str
    output: str = ""
    scope: trio.CancelScope = field(factory=trio.CancelScope)


class Keyboard:
    """The chat's line editor. A question that appears while a line is being typed does not get that line."""

    def __init__(self, above: Callable[[], str], has_turn: Callable[[], object], completer: Completer) -> None:
        """`above` gives the text over the input line."""
        self._send, self.inputs = trio.open_memory_channel[Line | Key](float("inf"))
        self.question: Question | None = None
        self.activity: Activity | None = None
        self._line_is_for: Question | None = None
        self._line_was_empty = True
        self._has_turn, self._terminal = has_turn, sys.stdout
        self._writing: concurrent.futures.Future[None] | None = None
        self._token = trio.lowlevel.current_trio_token()
        self._session: PromptSession[None] = PromptSession(
            lambda: ANSI(above() + "> "),
            multiline=True,
            prompt_continuation="  ",
            key_bindings=self._bindings(),
            history=_history(),
            completer=ThreadedCompleter(completer),
            complete_while_typing=Condition(lambda: is_completable(self._buffer.document.text_before_cursor)),
            reserve_space_for_menu=6,
            erase_when_done=True,
        )
        self._buffer = self._session.default_buffer
        self._buffer.on_text_changed += self._notice_first_character
        app = self._session.app
        # Esc counts by itself only when no key follows at once, since Alt-Enter also begins with it.
        app.min_redraw_interval, app.ttimeoutlen, app.timeoutlen = 0.04, 0.05, 0.4
        # prompt_toolkit leaves raw mode for each print. A key typed just then would be echoed or lost, and Ctrl-C
        # would end the process. Only an editor needs that mode.
        self._editor: asyncio.Task[None] | None = None
        cooked_mode = app.input.cooked_mode
        app.input.cooked_mode = lambda: (  # type: ignore[method-assign]
            cooked_mode() if self._editor and not self._editor.done() else nullcontext()
        )

    @property
    def is_typing_message(self) -> bool:
        """Whether the line was begun before the present question appeared."""
        return not self._line_was_empty and self._line_is_for is not self.question

    def _notice_first_character(self, buffer: Buffer) -> None:
        if self._line_was_empty:
            self._line_is_for = self.question
        self._line_was_empty = not buffer.text

    def _is_busy(self) -> bool:
        """Whether Ctrl-C has anything to interrupt."""
        return bool(self.activity or self.question or self._has_turn())

    def _emit(self, typed: Line | Key) -> None:
        self._token.run_sync_soon(self.enter, typed)

    def enter(self, typed: Line | Key) -> None:
        """An interrupt waits in `inputs` behind the lines before it, so that none is lost. An activity ends at once."""
        if self.activity and not isinstance(typed, Line):
            self.activity.scope.cancel()
        if not (self.activity and typed == "interrupt"):
            self._send.send_nowait(typed)

    @contextmanager
    def interruptible(self, doing: str) -> Iterator[Activity]:
        self.activity = Activity(doing)
        self.redraw()
        try:
            with self.activity.scope:
                yield self.activity
        finally:
            self.activity = None

    def _clear_line(self) -> None:
        """Answers are kept out of the history, where they would only be in the way, and may be secret."""
        self._buffer.reset(append_to_history=self._line_is_for is None)
        self._line_was_empty = True

    def _bindings(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("enter", filter=~is_searching)
        def submit(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif buffer.text.strip():
                self._emit(Line(buffer.text, self._line_is_for))
                self._clear_line()

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-c", filter=~is_searching)
        @keys.add("<sigint>")
        def interrupt(event: KeyPressEvent) -> None:
            is_busy = self._is_busy()
            if is_busy or not self._buffer.text:
                self._emit("interrupt")
            if not is_busy or self._line_is_for is not None:  # A half-typed message outlasts the turn.
                self._clear_line()

        @keys.add("escape", filter=~is_searching)
        def escape(event: KeyPressEvent) -> None:
            if has_completions():
                event.current_buffer.cancel_completion()
            elif self._is_busy() or not self._buffer.text:  # A prompt that was just sent may not show as a turn yet.
                interrupt(event)

        @keys.add("c-o")
        def expand(event: KeyPressEvent) -> None:
            self._emit(Line("/expand"))

        @keys.add("c-g", filter=~is_searching)
        def open_editor(event: KeyPressEvent) -> None:
            self._editor = event.current_buffer.open_in_editor()

        return keys

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Read input until `close`. Meanwhile anything printed, such as a warning, appears above the input line."""

        def read() -> None:
            with patch_stdout(raw=True), suppress(EOFError):
                started = lambda: self._token.run_sync_soon(task_status.started)  # noqa: E731
                self._session.prompt(pre_run=started, handle_sigint=False)
            self._emit("leave")

        # Only `close` may end the prompt, because prompt_toolkit must restore the terminal.
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(read)

    def write(self, text: str) -> None:
        """Print above the input line, in order."""

        async def above_the_line() -> None:
            async with in_terminal():
                self._terminal.write(text)
                self._terminal.flush()

        app = self._session.app
        if app.loop and app.is_running:
            self._writing = asyncio.run_coroutine_threadsafe(above_the_line(), app.loop)

    async def written(self) -> None:
        """Wait until all that was written is on the screen."""
        if self._writing:
            await trio.to_thread.run_sync(concurrent.futures.wait, [self._writing], 5, abandon_on_cancel=True)

    def put_back(self, text: str, question: Question | None = None) -> None:
        """Put text in the input line, before what is there, as a message or as the answer to that question."""

        def insert() -> None:
            self._buffer.document = Document("\n".join(filter(None, (text, self._buffer.text))))
            self._line_is_for = question

        self._soon(insert)

    def redraw(self) -> None:
        self._session.app.invalidate()

    def close(self) -> None:
        app = self._session.app
        self._soon(lambda: app.exit() if app.is_running and not app.is_done else None)

    def _soon(self, action: Callable[[], object]) -> None:
        app = self._session.app
        if app.loop:
            with suppress(RuntimeError):  # The prompt has just ended by itself.
                app.loop.call_soon_threadsafe(action, context=app.context.copy() if app.context else None)


def _history() -> History:
    folder = USER_FOLDERS.user_state_path
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "history").touch(0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(folder / "history")


# `@files`, and the completion of those and of `/commands`.

_COMMAND = re.compile(r"/[a-z]*")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_BEGUN_MENTION = re.compile(r'(?<!\S)@("[^"\n]*|[^\s"]*)\Z')
_SEARCH_SECONDS, _MAX_COMPLETIONS = 0.5, 50


def mentioned(prompt: str, *folders: Path) -> list[Path]:
    """The files that `@path` or `@"a path"` names, in the first of these folders that has them."""
    found = []
    for quoted, bare in _MENTION.findall(prompt):
        names = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        paths = (folder / os.path.expanduser(name) for name in names for folder in folders)
        found.append(next((path for path in paths if os.path.isfile(path) and os.path.getsize(path)), None))
    return [path for path in dict.fromkeys(found) if path]


def is_completable(text_before_cursor: str) -> bool:
    return bool(_COMMAND.fullmatch(text_before_cursor) or _BEGUN_MENTION.search(text_before_cursor[-1000:]))


class ChatCompleter(Completer):
    """Offers commands, and files by the start of their path or by any part of their name."""

    def __init__(self, commands: Mapping[str, str], project: Project) -> None:
        self._commands, self._project = commands, project

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if _COMMAND.fullmatch(typed):
            for name, does in self._commands.items():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=does)
        elif mention := _BEGUN_MENTION.search(typed[-1000:]):
            start = mention[1].removeprefix('"')
            for path in list(dict.fromkeys([*self._in_folder(start), *self._by_name(start)]))[:_MAX_COMPLETIONS]:
                if path.isprintable() and '"' not in path:
                    quoted = f'"{path}' + '"' * (not path.endswith("/")) if " " in path else path
                    yield Completion(quoted, -len(mention[1]), display=path)

    def _in_folder(self, start: str) -> list[str]:
        folder, name = os.path.split(start)
        with suppress(OSError, ValueError), os.scandir(self._project.folder / os.path.expanduser(folder)) as entries:
            found = (x for x in entries if x.name.startswith(name) and (name or not x.name.startswith(".")))
            return sorted(os.path.join(folder, x.name) + "/" * x.is_dir() for x in found)
        return []

    def _by_name(self, part: str) -> list[str]:
        """Search as the model's `glob` does, which leaves out what git ignores."""
        if not re.fullmatch(r"[\w.-]{2,}", part):
            return []
        root, deadline = self._project.root, time.monotonic() + _SEARCH_SECONDS
        glob = next(tool for tool in workspace_tools(read_only=True) if tool.name == "glob")
        with suppress(OSError, ToolError):
            found = glob(ToolContext(workspace=root, is_cancelled=lambda: time.monotonic() > deadline), f"*{part}*")
            paths = [root / line for line in found.split("\n")]
            return [os.path.relpath(path, self._project.folder) for path in paths if os.path.isfile(path)]
        return []
