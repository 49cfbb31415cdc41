"""Plain output and input. Text from users, models and tools is escaped, so that it cannot control the terminal."""

import enum
import getpass
import json
import logging
import math
import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import attrs
import trio

from .. import InputTooLarge, InvalidInput, Message, Transcript
from .._util.charsets import decode, encoding_of
from .._util.charsets import one_line as one_line

# C0 and C1 controls but tab and newline, the controls that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_WHOLE = {
    "length": "The answer was cut off at the model's token limit.",
    "refusal": "The model or its provider refused to answer, or to go on.",
}
MAIN_ARGUMENTS = ("command", "pattern", "path", "question", "task", "name", "id")
"""The first of these that a call has says most about it."""
_YEAR_9999 = 253_402_000_000  # The calendar ends soon after, but a timer may be set for any time.
Say = Callable[[str], object]
"""Takes a line that the person should be told."""


class Exit(enum.IntEnum):
    """The process's exit codes."""

    DONE = 0
    ERROR = 1
    USAGE = 2
    BUSY = 3
    STOPPED = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def safe(text: str) -> str:
    """The text with its control characters replaced by visible escapes."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def excerpt(text: str, width: int) -> str:
    """The text's start as one line. Only that much is escaped, so the text may be long."""
    return one_line(text[: width + 1], width)


def cut_short(finish: str | None) -> str | None:
    """What to say of a reply that ended with this `finish`, if it is no whole answer."""
    return _NOT_WHOLE.get(finish or "")


def hosted_lines(reply: Message | Transcript.Reply) -> list[str]:
    """A line for each call that the vendor ran for this reply, and for each page that it cites."""
    calls = [excerpt(f"→ {call.name} {call.arguments}", 200) for call in reply.hosted_calls]
    return calls + [one_line(f"Source: {source.url} {source.title}".rstrip()) for source in reply.sources]


def with_flags(message: str) -> str:
    """A message of the library's, with the flag in place of the argument that it tells the user to change."""
    return message.replace("raise max_iterations", "raise --max-iterations")


def note(*lines: str) -> None:
    """Print lines on standard error, apart from the output that a script reads."""
    for line in lines:
        print(one_line(line), file=sys.stderr, flush=True)


def print_lines(*lines: str) -> None:
    for line in lines:
        print(one_line(line))


class _EscapingHandler(logging.Handler):
    """A log handler that escapes control characters, since a warning may quote a server."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        note(f"{record.levelname.lower()}: {record.getMessage()}{cause}")


def show_warnings() -> None:
    """Print the library's warnings, unless the module of `--agents` has set up logging of its own."""
    logging.lastResort = _EscapingHandler(logging.WARNING)


def print_json(value: object) -> None:
    print(json.dumps(value, default=attrs.asdict), flush=True)


def report(record: object, line: str, *, as_json: bool, say: Say = note) -> None:
    """One outcome: its record for a script, or else a line for a person."""
    print_json(record) if as_json else say(line)


def show_arguments(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False)


def login() -> str | None:
    """The user's login name, to record with a decision."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


async def on_termination(action: Callable[[], object], task_status: trio.TaskStatus[None]) -> None:
    """A task that calls `action` at each SIGTERM or SIGHUP, which then do not end the process."""
    with trio.open_signal_receiver(signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)) as signals:
        task_status.started()
        async for _ in signals:
            action()


def clock(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, _YEAR_9999)).strftime("%Y-%m-%d %H:%M:%S")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_listing(
    records: Iterable[object], header: Sequence[str], rows: Sequence[Sequence[object]], if_none: str, *, as_json: bool
) -> None:
    """The rows as a table, or the same things' records as lines of JSON."""
    if as_json:
        for record in records:
            print_json(record)
    elif rows:
        print_table(header, rows)
    else:
        note(if_none)


# JSON and lengths of time, as they are given on the command line.

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_STDIN_BYTES = 16_000_000  # more than the longest prompt that is allowed


def seconds(text: str, flag: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,9})([smhdw])", text)):
        raise InvalidInput(f"{flag} must be a number and a unit, such as 30d or 12h, not {text!r}.")
    return int(found[1]) * _UNITS[found[2]]


def json_value(text: str, flag: str) -> Any:
    """The JSON in `text`, or on standard input if that is `-`."""
    data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1) if text == "-" and sys.stdin else text
    if len(data) > _MAX_STDIN_BYTES:
        raise InvalidInput(f"{flag} is over the limit of {_MAX_STDIN_BYTES:,} bytes.")
    try:
        return json.loads(data)
    except ValueError as error:
        raise InvalidInput(f"{flag} is not JSON: {error}. Text needs double quotes, inside the shell's.") from None
    except RecursionError:
        raise InvalidInput(f"{flag} is nested too deeply.") from None


def json_object(text: str, flag: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text, flag), dict):
        raise InvalidInput(f"""{flag} must be a JSON object, such as '{{"amount": 30}}'.""")
    return value


# The prompt of `ask`: its argument, and what comes on standard input.

_FIRST_BYTE_SECONDS, _SILENCE_SECONDS, _TOTAL_SECONDS = 3, 10, 120


async def read_prompt(words: list[str]) -> str:
    """The words, and then standard input. Its end is awaited without a limit only with `-`, or with no words."""
    given = " ".join(word for word in words if word != "-")
    is_open = sys.stdin is not None and ("-" in words or not sys.stdin.isatty())
    data = await _read_stdin(patient="-" in words or not words) if is_open else b""
    try:
        piped = decode(data, encoding_of(data, "utf-8")[0], errors="strict").strip("\n")
    except UnicodeError:
        raise InvalidInput("Standard input is not UTF-8 text. Convert it first, or attach it with --file.") from None
    prompt = "\n\n".join(part for part in (given, piped) if part.strip())
    if not prompt:
        raise InvalidInput("There is no prompt. Give it as an argument, or on standard input.")
    return prompt


async def _read_stdin(*, patient: bool) -> bytes:
    # The unbuffered file has no lock that a thread, left waiting, would hold when the process exits.
    stream, data = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), bytearray()
    with trio.move_on_after(math.inf if patient else _TOTAL_SECONDS):
        while True:
            pause = math.inf if patient else _SILENCE_SECONDS if data else _FIRST_BYTE_SECONDS
            try:
                with trio.fail_after(pause):
                    chunk = await trio.to_thread.run_sync(stream.read, 65_536, abandon_on_cancel=True)
            except trio.TooSlowError:
                break
            except OSError:  # `nohup` leaves an input that cannot be read.
                chunk = b""
            if chunk == b"":
                return bytes(data)
            if chunk is None:  # The parent process made the pipe non-blocking, and it is empty.
                await trio.sleep(0.05)
            data += chunk or b""
            if len(data) > _MAX_STDIN_BYTES:
                raise InputTooLarge(f"Standard input is over the limit of {_MAX_STDIN_BYTES:,} bytes. Send less.")
    sent = f"its first {len(data):,} bytes are" if data else "nothing from it is"
    note(f"warning: Standard input is still open, so {sent} sent. To wait for its end, add the argument -")
    return bytes(data)
