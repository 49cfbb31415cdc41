"""The tool `bash` and its background commands: their environment, their processes and their output."""

import codecs
import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
import trio

from ..._util.host import on_trio
from ...core.errors import InvalidOption
from ...core.options import Limits
from ...core.results import GAP, dropped, joined
from ..context import ToolContext
from ..tool import Tool, ToolError, scope_of
from .command_rules import CommandRules, is_string_list
from .sandbox import Confinement, Sandbox, TempFolder, probe

# The environment

_SECRET_NAME = re.compile(
    r"""SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|CONNECTION_?STRING|CONNSTR|WEBHOOK|AUTHORIZATION|^PIXIR_STORE$
    | (TOKEN|(API|ACCESS|PRIVATE|LICENSE)KEY)S?\d*(_|$)
    | (^|_)(KEYS?|PASS|PW|PAT|PIN|AUTH|CREDS|COOKIES?|DSN|JWT|BEARER|SALT|PEPPER|MNEMONIC|HEADERS)\d*(_|$)
    | _PWD$ | ^(BW|OP)_SESSION
    | (DATABASE|(^|_)DB|POSTGRES(QL)?|MYSQL|MONGO(DB)?|REDIS|AMQP|BROKER)_(\w+_)?UR[IL]$""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"""://[^/@\s]*:(?!\d+/)[^@\s]+@ | https?://[^/@\s]{16,}@  # a URL with a password or a token
    | (?i:(password|pwd|secret|token|key|sig)["']?\s?[=:]\s?[^\s:/]) | (?i:bearer\s\S|authorization:)
    | PRIVATE\ KEY----- | \beyJ[\w-]+\.eyJ | hooks\.slack\.com/
    | \b(sk-|[sr]k_(live|test)_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|AKIA|ASIA|AIza)[\w-]{16}""",
    re.VERBOSE,
)
_NEVER_SECRET = re.compile(r"PATH|HOME|(OLD)?PWD|TMPDIR|VIRTUAL_ENV|SSH_AUTH_SOCK|GIT_CONFIG_KEY_\d+")


def _environment(inherited: Sequence[str]) -> dict[str, str]:
    """This process's variables, without those whose name or value looks like a secret and is not `inherited`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if _NEVER_SECRET.fullmatch(name)
        or any(fnmatchcase(name, pattern) for pattern in inherited)
        or not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
    }
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in os.environ.keys() - kept.keys()):
        kept.pop("GIT_CONFIG_COUNT", None)  # git would fail for want of that value
    return kept


# One command's processes and output. The processes end with the command, or with this process however it dies.

_READ_BYTES, _NOTICES_BYTES = 65_536, 300
_LIVE_CHARS = 4_096
_LINGER_SECONDS = 0.5
# The guard reads a process group's id from a pipe, and ends that group when our end of the pipe closes.
# The command's own process writes that id before it begins, so it never runs unguarded.
_ANNOUNCE = 'echo $$ >&0; exec -- "$@" </dev/null'
_GUARD = (
    "read group || exit; read; "
    f"for how in TERM KILL; do kill -$how -- -$group; pkill -$how -s $group; sleep {_LINGER_SECONDS}; done"
)


class Output:
    """A command's unread output, of which only the two ends are kept past `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit, self._half = limit, (limit - _NOTICES_BYTES) // 2
        self._head, self._tail = list[str](), deque[str]()
        self._kept = self._dropped = 0  # in bytes
        self._unshown = ""
        self.ended = trio.Event()

    def __bool__(self) -> bool:
        return self._kept > 0

    async def collect(self, stream: trio.abc.ReceiveStream, scope: trio.CancelScope) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with scope:
            while data := await stream.receive_some(min(self._half // 8, _READ_BYTES)):
                self._add(decoder.decode(data))
            self._add(decoder.decode(b"", final=True))
            self.ended.set()

    def _add(self, text: str) -> None:
        self._unshown = (self._unshown + text)[-_LIVE_CHARS:]
        self._kept += len(text.encode())
        (self._head if self._kept <= self._half else self._tail).append(text)
        while self._kept > 2 * self._half:
            size = len(self._tail.popleft().encode())
            self._kept, self._dropped = self._kept - size, self._dropped + size

    def take_newest(self) -> str:
        newest, self._unshown = self._unshown, ""
        return newest

    def take(self, ending: str = "") -> str:
        """The output since the last call, and `ending` on a line of its own."""
        pieces = [*self._head, *self._tail]
        if self._dropped:
            pieces.insert(len(self._head), GAP)
            ending = f"{dropped(f'{self._dropped:,} bytes', self._limit)}\n{ending}".rstrip()
        self._head, self._tail = [], deque()
        self._kept = self._dropped = 0
        while pieces and not pieces[-1].rstrip("\n"):
            pieces.pop()
        if not pieces:
            return ending
        return joined([*pieces[:-1], pieces[-1].rstrip("\n"), ending and f"\n{ending}"])


class Command:
    """A command that runs once, in a process group of its own."""

    def __init__(
        self, words: Sequence[str], ctx: ToolContext, environment: dict[str, str], confinement: Confinement | None
    ) -> None:
        self._words, self._folder, self._environment, self._confinement = words, ctx.workspace, environment, confinement
        self._search_path = os.environ.get("PATH", os.defpath)
        if confinement:  # What runs outside the sandbox takes nothing from the workspace.
            self._words, self._folder = [*confinement.words, *words], Path("/")
            self._search_path = confinement.search_path
        self.output = Output((ctx._scope.limits if ctx._scope else Limits()).result_bytes)
        self.over = trio.Event()
        self.exit_code: int | None = None
        """`None` unless the command has ended by itself."""
        self.failure: OSError | ValueError | None = None
        """Why it could not be started."""

    async def run(self) -> None:
        """Run the command. However this ends, its process group has been killed, and `output` has what it wrote."""
        try:
            async with self._guarded_process() as process, trio.open_nursery() as nursery:
                assert process.stdout
                collecting = trio.CancelScope(shield=True)
                nursery.start_soon(self.output.collect, process.stdout, collecting)
                try:
                    self.exit_code = await process.wait()
                    with trio.move_on_after(_LINGER_SECONDS):  # a child may hold the pipe open for ever
                        await self.output.ended.wait()
                finally:
                    await self._kill_groups(process)
                    collecting.deadline = trio.current_time() + _LINGER_SECONDS / 2
        except (OSError, ValueError) as error:
            self.failure = error
        finally:
            self.over.set()

    @contextlib.asynccontextmanager
    async def _guarded_process(self) -> AsyncIterator[trio.Process]:
        bash = shutil.which("bash", path=self._search_path) or "/bin/bash"
        guard = await trio.lowlevel.open_process(
            [bash, "-c", _GUARD],
            cwd="/",
            env={"PATH": self._search_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert guard.stdin
        process = None
        try:
            process = await trio.lowlevel.open_process(
                [bash, "-pc", _ANNOUNCE, "bash", *self._words],  # With -p it reads no $BASH_ENV.
                cwd=self._folder,
                env=self._environment,
                stdin=cast(trio.lowlevel.FdStream, guard.stdin),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            with self._confinement.in_use() if self._confinement else contextlib.nullcontext():
                yield process
        finally:
            with trio.CancelScope(shield=True):
                guard.kill()
                await guard.wait()
                for pipe in filter(None, (guard.stdin, process and process.stdout)):
                    await pipe.aclose()

    async def _kill_groups(self, process: trio.Process) -> None:
        for kill in signal.SIGTERM, signal.SIGKILL:
            for group in _groups_in(process.pid):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, kill)
            with trio.move_on_after(_LINGER_SECONDS, shield=True):
                await process.wait()
                if kill == signal.SIGTERM or self._confinement:  # the shell exits at once, while others clean up
                    await self.output.ended.wait()


def _groups_in(session: int) -> set[int]:
    """The process groups of a command's session. A program such as `timeout` makes one of its own."""
    groups = {session}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(pid := int(entry.name)) == session:
                groups.add(os.getpgid(pid))
    return groups


# The tools

MAX_IN_BACKGROUND = 20
_LIVE_SECONDS = 0.1
_FIRST_WAIT_SECONDS = 1


_Timeout = Annotated[float, msgspec.Meta(gt=0, le=3600)]
_IN_SANDBOX = """

It runs in a sandbox. It can write only the workspace{folders} and /tmp, which later commands share. The home folder \
is empty, and .git/config and .git/hooks are read-only. {network}"""
_NO_NETWORK = "There is no network. Each command has its own localhost, so start a server and its client in one."
_LEAVES_SANDBOX = "It would run OUTSIDE the sandbox, with all your files and the network."


def shell_tools(
    allow: Sequence[str], deny: Sequence[str], wrapper: Sequence[str], env: Sequence[str], sandbox: Sandbox | None
) -> list[Tool[..., Any]]:
    if not is_string_list(wrapper):
        raise InvalidOption('wrapper must be a list of words, such as ["docker", "exec", "box"].')
    if not is_string_list(env) or isinstance(env, Mapping) or any("=" in name for name in env):
        raise InvalidOption('env must be a list of the names of variables, such as ["GITHUB_TOKEN"].')

    @on_trio
    async def bash(
        ctx: ToolContext, command: str, timeout: _Timeout = 120, background: bool = False, outside_sandbox: bool = False
    ) -> str:
        """Run a shell command in the workspace, for up to `timeout` seconds. Processes that it starts end with it.

        Variables that look like secrets are not set.

        Args:
            background: For a server or a watcher: return at once, and leave it running with no timeout.
            outside_sandbox: Ask the user to run it with no sandbox. Do so only if the sandbox is why it fails.
        """
        words = [*(word.replace("{workspace}", str(ctx.workspace)) for word in wrapper), "bash", "-c", command]
        confinement = None
        if sandbox and not outside_sandbox:
            confinement = await trio.to_thread.run_sync(Confinement, sandbox, ctx, _temp_folder(ctx))
        prepared = Command(words, ctx, _environment(env), confinement)
        return await (_start(ctx, prepared) if background else _run(ctx, prepared, timeout))

    unasked = bool(sandbox and sandbox.unasked)
    shell: Tool[..., Any] = Tool(
        bash if sandbox and sandbox.may_leave else partial(bash, outside_sandbox=False),  # a partial hides it
        ordered=True,
        timeout=3700,
        rule=CommandRules(allow, deny, unasked=unasked) if allow or deny or unasked else None,
        review=lambda arguments: bool(arguments.get("outside_sandbox")) and _LEAVES_SANDBOX,
    )
    if sandbox:
        network = "The network is open." if sandbox.network else _NO_NETWORK
        shell.description += _IN_SANDBOX.format(folders="".join(f", {x}" for x in sandbox.write), network=network)
        shell._probe = probe
    return [
        Tool(bash_output, read_only=True, ordered=True, timeout=3700),
        Tool(bash_stop, idempotent=True, ordered=True, rule=lambda _: "allow"),
        shell,
    ]


def _temp_folder(ctx: ToolContext) -> TempFolder | None:
    """The session's private `/tmp`. A call with no session has none that outlasts it."""
    if (scope := ctx._scope) is None:
        return None
    folder = next((one for one in scope.jobs.of(scope.state.created, TempFolder).values() if not one.is_gone), None)
    if folder is None:
        scope.jobs.start(scope.state.created, folder := TempFolder())
    return folder


async def _run(ctx: ToolContext, command: Command, timeout: float) -> str:
    async def keep_showing() -> None:
        while not command.over.is_set():
            with trio.move_on_after(_LIVE_SECONDS):
                await command.over.wait()
            if newest := command.output.take_newest():
                ctx.progress(newest)

    if ctx._scope:
        ctx._scope.output_so_far = command.output.take
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_showing)
        with trio.move_on_after(timeout):
            await command.run()
    if command.failure:
        raise command.failure
    if (code := command.exit_code) != 0:
        ending = f"Timed out after {timeout:g} seconds." if code is None else f"Exit code {code}."
        raise ToolError(await trio.to_thread.run_sync(command.output.take, f"[{ending}]"))
    return await trio.to_thread.run_sync(command.output.take) or "(No output.)"


async def _start(ctx: ToolContext, command: Command) -> str:
    scope, running = scope_of(ctx), [id for id, one in _commands(ctx).items() if not one.over.is_set()]
    if len(running) >= MAX_IN_BACKGROUND:
        raise ToolError(f"{MAX_IN_BACKGROUND} commands are in the background. Stop one first: {', '.join(running)}.")
    id = scope.jobs.start(scope.state.created, command)
    try:
        return await bash_output(ctx, id, _FIRST_WAIT_SECONDS)
    except trio.Cancelled:  # the model would never learn the id
        scope.output_so_far = command.output.take
        await scope.jobs.end(id)
        raise


@on_trio
async def bash_output(ctx: ToolContext, id: str, wait: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 5) -> str:
    """Get what a background command has written since you last looked.

    Args:
        wait: If there is nothing yet, wait this many seconds for it.
    """
    command = _find(ctx, id)
    with trio.move_on_after(wait):
        while not command.over.is_set():
            had_output = bool(command.output)
            with trio.move_on_after(_LIVE_SECONDS):  # the rest of a burst, or the exit, often follows at once
                await command.over.wait()
            if had_output:
                break
    if command.over.is_set():
        return await _final_output(ctx, id, command)
    nothing = "" if command.output else "(No new output.)\n"
    return command.output.take(f"{nothing}[Still running, with the id {id}. Use bash_output and bash_stop.]")


@on_trio
async def bash_stop(ctx: ToolContext, id: str) -> str:
    """Stop a background command, and get the rest of its output."""
    return await _final_output(ctx, id, _find(ctx, id))


async def _final_output(ctx: ToolContext, id: str, command: Command) -> str:
    await scope_of(ctx).jobs.end(id)
    if command.failure:
        raise command.failure
    if command.exit_code:
        raise ToolError(command.output.take(f"[Exit code {command.exit_code}.]"))
    return command.output.take("[Stopped.]" if command.exit_code is None else "[Exit code 0.]")


def _commands(ctx: ToolContext) -> dict[str, Command]:
    return scope_of(ctx).jobs.of(scope_of(ctx).state.created, Command)


def _find(ctx: ToolContext, id: str) -> Command:
    if id not in (commands := _commands(ctx)):
        raise ToolError(
            f"There is no background command {id!r:.80} here. It has ended, perhaps with the program that started it. "
            f"The commands are: {', '.join(commands) or 'none'}."
        )
    return commands[id]
