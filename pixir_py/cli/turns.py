"""The commands that run a turn or end one: ask, call, resume, retry and interrupt."""

import signal
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

import trio

from .. import (
    Agent,
    Event,
    InvalidInput,
    NothingToResume,
    PixirError,
    Session,
    SessionBusy,
    ToolCall,
    Transcript,
    TurnResult,
    UnknownAgent,
    conversation,
)
from .config import Config, agents_of, configure
from .sessions import (
    Attachment,
    by_kind,
    has_stopped_background,
    info_of,
    next_steps,
    open_session,
    open_store,
    read_attachment,
    session_to_continue,
    what_is_left,
)
from .settings import defer
from .terminal import (
    Exit,
    cut_short,
    excerpt,
    hosted_lines,
    json_object,
    note,
    print_json,
    read_prompt,
    report,
    safe,
    show_arguments,
    with_flags,
)

# Printing a turn: its text on standard output, and the rest on standard error.

_HOLD_SECONDS = 0.5


async def print_turn(session: Session, turn: int | None, *, as_json: bool, after: int = 0) -> Exit:
    """Print a turn's events until it stops. Ctrl-C interrupts the turn and keeps the session.

    With no `turn`, print those that background work begins `after` that seq.
    """
    printer = _Printer(session, as_json=as_json)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def interrupt_on_signal() -> None:
            async for _ in signals:
                printer.was_interrupted = True
                if (await _background_of(session)).background:
                    await conversation.stop(session)
                await conversation.interrupt(session, turn=printer.transcript.turn or turn)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(interrupt_on_signal)
                nursery.start_soon(printer.release_held_text)
                result = await _run_out(session, turn or await _woken_turn(session, after), printer)
                nursery.cancel_scope.cancel()
        except* BrokenPipeError:
            await conversation.interrupt(session, turn=turn)
            raise
    left = await _background_of(session)
    note(*what_is_left(left))
    if result and result.status in ("error", "interrupted"):
        note(f"pixir-py: {with_flags(result.explain())}")
        return Exit.ERROR if result.status == "error" else Exit.INTERRUPTED
    if printer.was_interrupted:
        return Exit.INTERRUPTED
    if left.background or (result and result.status != "done"):
        note(*(await next_steps(session) or ([result.explain()] if result else [])))
        return Exit.STOPPED
    if result and (why := cut_short(result.finish)):
        note(f"pixir-py: {why}")
        return Exit.ERROR
    if printer.has_stray_text and not sys.stdout.isatty():
        note("pixir-py: The output has text from a failed request before the answer. `pixir-py show` has the answer.")
        return Exit.ERROR
    return Exit.DONE


async def _run_out(session: Session, turn: int | None, printer: "_Printer") -> TurnResult | None:
    """Wait for the turn, through its short sleeps, and then for the turns of its queue and its background children."""
    result, failed, awaited = None, None, set[str]()
    while turn:
        result = await conversation.wait(session, turn=turn, on_event=printer.show, idle_timeout=None)
        children = await conversation.children(session) if result.status == "waiting" else []
        if printer.wakes_soon:
            await _follow_sleeps(session, turn, printer)
        elif working := next((x.id for x in children if x.status == "running" and x.id not in awaited), None):
            awaited.add(working)  # To leave now would cut its calls short.
            await conversation.wait(Session(session.runtime, working), idle_timeout=None)
        elif turn := await _handed_on(session, result):
            failed = failed or (result if result.status == "error" else None)
        elif result.status == "done":
            turn = await _woken_turn(session, printer.transcript.seq)
    return failed or result


async def _handed_on(session: Session, ended: TurnResult) -> int | None:
    """The queued turn that the same worker began when this one ended. To leave now would cut its calls short."""
    if ended.status not in ("done", "error"):
        return None
    workers = [event.worker for event in ended.events if event.type in ("turn_started", "turn_claimed")]
    for event in await conversation.read_log(session, after=ended.events[-1].seq or 0, limit=3):
        if event.type == "turn_started" and [event.worker] == workers[-1:] and event.source != "agent":
            return event.turn
    return None


async def _follow_sleeps(session: Session, turn: int, printer: "_Printer") -> None:
    """Print the turn until it stops for another reason. A `wait` for each sleep would read it from its start."""
    async with conversation.subscribe(session, after=printer.transcript.seq) as events:
        async for event in events:
            if event.turn == turn:
                await printer.show(event)
            if event.type == "store_failing" or not (printer.transcript.status == "running" or printer.wakes_soon):
                return


async def _background_of(session: Session) -> Transcript:
    """A transcript that has the session's background work. A long turn is not read again if there can be none."""
    has_children = bool(await conversation.children(session))
    return await conversation.transcript(session, turns=1) if has_children else Transcript(session.id)


async def _woken_turn(session: Session, seq: int) -> int | None:
    """Wait for the first turn after event `seq` that an agent's message begins. `None` once none is to come."""
    transcript = await _background_of(session)
    if await has_stopped_background(session, transcript):
        try:
            with suppress(NothingToResume):
                await conversation.resume(session, asker=defer)
        except UnknownAgent:  # A read-only `ask` lacks the agent that explores.
            return None
    if transcript.background:
        note(f"(Waiting for {', '.join(child.agent for child in transcript.background[:5])} in the background.)")
    async with conversation.subscribe(session, after=seq) as events:
        # A child's end and its message are two events of one append.
        while transcript.expects_message or seq < (await info_of(session)).seq:
            transcript.apply(event := await anext(events))
            seq = event.seq or seq
            if event.type == "turn_started":
                if event.source == "agent":
                    return event.turn
                if not transcript.expects_message:
                    break
    return None


class _Printer:
    """Prints a turn as plain text.

    Text for a pipe is held back for a moment, so that it can still be dropped if the request is retried.
    """

    def __init__(self, session: Session, *, as_json: bool) -> None:
        self.transcript, self._session, self._held, self._as_json = Transcript(), session, "", as_json
        self._is_call = False
        self._is_replaying = False
        """A second `wait` gives the turn again from its start, with its text."""
        self._last_call: str | None = None
        self._indents: dict[str, str] = {}
        """By call id. A step stands further in than its workflow."""
        self._mid_message = self._mid_line = False
        self._has_text = trio.Event()
        self.was_interrupted = False
        self.has_stray_text = False
        """Text was printed, and then taken back."""

    @property
    def wakes_soon(self) -> bool:
        return self.transcript.wakes_at is not None and not self.transcript.is_on_hold

    async def show(self, event: Event) -> None:
        is_new = event.seq > self.transcript.seq if event.seq else not self._is_replaying
        if event.seq:
            self._is_replaying = event.seq < self.transcript.seq
        if event.type == "turn_started":
            self._is_call = event.options.call is not None
        changes = self.transcript.apply(event)
        if self._as_json:
            if is_new:
                print_json(event.to_json())
            return
        for change in changes:
            match change.kind, change.entry:
                case "appended", Transcript.Reply() if change.field == "text" and not self._is_call:
                    self._held += change.text
                    self._has_text.set()
                    if sys.stdout.isatty():
                        self._write()
                case "retracted", Transcript.Reply() if change.field == "text":
                    self._held = ""
                    if self._mid_message:
                        self.has_stray_text = True
                        self._end_message()
                        self._note("(That text was cut short, and is not part of the answer.)")
                case "finished", Transcript.Reply() as reply:
                    self._held += await self._result_of_call() if self._is_call and reply.text else ""
                    self._end_message()
                    for line in hosted_lines(reply):
                        self._note(line)
                case "updated", Transcript.Call() as call if event.type == "tool_started" or call.status == "sleeping":
                    self._name(call)
                case "finished", Transcript.Call(result=result) as call if result:
                    self._name(call)
                    mark = "✗" if result.is_error else "←"
                    self._note(excerpt(f"{self._indents[call.id]}{mark} {result.text}", 200))
                case "added", Transcript.Notice() as notice if event.type not in ("turn_ended", "turn_paused"):
                    self._note(f"({notice.text})")

    async def _result_of_call(self) -> str:
        """In a turn that is a call, the last reply has only an excerpt of a large result."""
        call = next(x for x in reversed(self.transcript.entries) if isinstance(x, Transcript.Call) and not x.parent)
        return await conversation.tool_result(self._session, call.id)

    def _name(self, call: Transcript.Call) -> None:
        """A result goes under its own call, so the call is named again if another line came between."""
        indent = self._indents[call.id] = self._indents.get(call.parent or "", "") + "  " * bool(call.parent)
        if self._last_call != call.id:
            self._note(excerpt(f"{indent}→ {call.tool} {show_arguments(call.arguments)}", 200))
            self._last_call = call.id

    def _note(self, text: str) -> None:
        self._last_call = None
        note(text)

    async def release_held_text(self) -> None:
        while True:
            await self._has_text.wait()
            await trio.sleep(_HOLD_SECONDS)
            self._has_text = trio.Event()
            self._write()

    def _write(self) -> None:
        text = self._held.removesuffix("\r")  # The LF of a CRLF may be in the next delta.
        self._held = self._held[len(text) :]
        if text:
            self._mid_message, self._mid_line = True, not text.endswith("\n")
            print(safe(text), end="", flush=True)

    def _end_message(self) -> None:
        self._write()
        if self._mid_line:
            print(flush=True)
        self._held, self._mid_message, self._mid_line = "", False, False


# The commands


async def ask(args: Namespace) -> Exit:
    project, known = await session_to_continue(args)
    config = await configure(args, project, known, mode="ask" if args.allow or args.sandbox else "read_only")
    agents, guesses = config.agents(), list[str]()
    attached = [read_attachment(Path(name), config.store, guesses.append, args.encoding) for name in args.file]
    note(*(f"warning: {guess} If they are, give --encoding." for guess in guesses))
    return await _send(args, config, agents, await read_prompt(args.prompt), attached)


async def call(args: Namespace) -> Exit:
    made = ToolCall(args.tool, show_arguments(json_object(args.arguments, "ARGUMENTS")))
    config = await configure(args, *await session_to_continue(args))
    return await _send(args, config, config.agents(), made, [])


async def _send(
    args: Namespace, config: Config, agents: list[Agent], prompt: str | ToolCall, attached: list[Attachment]
) -> Exit:
    known = config.known
    async with open_store(config.store, agents) as runtime:
        session = await config.start(runtime, known.id if known else args.session)
        if config.sandbox_mode.startswith("sandbox") and not args.json:
            note(f"Commands run in a {config.sandbox_mode}.")
        options = await config.turn_options(session)
        if isinstance(prompt, ToolCall):  # It runs under the agent's own settings.
            options = {"permission_mode": args.permission_mode}
        if config.mode == "ask" and any(rule.startswith("tool:") for rule in config.settings.allow):
            options["asker"] = config.grants.allow_or_deny
        try:
            sent = await conversation.send(session, prompt, **by_kind(attached), **options)
            if sent.status == "busy":
                status = (await info_of(session)).status
                raise SessionBusy(f"Session {session.id!r} is {status}. Wait for its turn to end, or interrupt it.")
        except PixirError as error:
            info = await info_of(session)
            if known and known.turns == info.turns and known.metadata != info.metadata:
                await conversation.update(session, metadata=known.metadata)  # The flags were for this prompt alone.
            elif isinstance(error, InvalidInput) and not (known or info.turns):
                await conversation.delete(session)
            raise
        if known and known.status == "orphaned":
            note("warning: This prompt has ended an earlier turn, which had lost its process.")
        code = await print_turn(session, sent.turn, as_json=args.json)
    if not known and args.session is None and not args.json and config.store != "memory:":
        if isinstance(prompt, ToolCall):
            note(f"Its steps: pixir-py steps {session.id}")
        elif code == Exit.DONE:
            note(f"To go on: --session {session.id}")
    return code


async def resume(args: Namespace) -> Exit:
    async with open_session(args, await agents_of(args, args.session)) as session:
        before = await _background_of(session)
        turn = await conversation.resume(session, asker=None if args.agents else defer)
        return await print_turn(
            session, before.turn if before.background else turn, as_json=args.json, after=before.seq
        )


async def retry(args: Namespace) -> Exit:
    async with open_session(args, await agents_of(args, args.session, is_retry=True)) as session:
        sent = await conversation.retry(session, model=args.model, asker=None if args.agents else defer)
        if sent.status == "busy":
            raise SessionBusy(f"Session {session.id!r} has an open turn. Wait for it to end, or interrupt it.")
        return await print_turn(session, sent.turn, as_json=args.json)


async def interrupt(args: Namespace) -> None:
    async with open_session(args) as session:
        ended = await conversation.interrupt(session, clear_queue=not args.keep_queue)
    outcome = "Interrupted." if ended else "No turn was open."
    report({"session_id": session.id, "interrupted": ended}, outcome, as_json=args.json)
