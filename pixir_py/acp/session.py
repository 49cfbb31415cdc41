"""A session that is open in the editor: following its log, and answering prompts when their turn stops."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import trio
from attrs import define

from .. import (
    Event,
    NothingToResume,
    PixirError,
    RuntimeClosed,
    Session,
    SessionBusy,
    SessionInfo,
    SessionNotFound,
    Wait,
    conversation,
    events,
)
from .jsonrpc import Code, RPCError
from .params import Block, Input, Mode, read_blocks
from .questions import Questions, answer, defer, in_words, is_question
from .view import Editor, View, aside

_STOP_REASONS = {"length": "max_tokens", "refusal": "refusal"}
_TITLE_CHARS = 60


class Hosted(Protocol):
    """A session in a runtime that has its agents."""

    session: Session
    mode: Mode
    granted: list[str]
    """The rules, as `tools.rules_for` makes them, under which a call is approved unasked."""

    context_window: int

    async def turn_options(self) -> dict[str, Any]: ...


@define(eq=False)
class _Prompt:
    """A `session/prompt` that has no answer yet."""

    cancelled: bool = False


class EditorSession:
    """One task follows the log and tells the editor all that happens, whoever caused it.

    A prompt only stores its input, and then waits for that task to reach the turn's end. So no update comes after
    the prompt's answer, and a turn from a timer or a terminal is shown like any other.
    """

    _view: View
    _questions: Questions

    def __init__(self, editor: Editor, hosted: Hosted, nursery: trio.Nursery) -> None:
        self.hosted, self._editor, self._session, self._nursery = hosted, editor, hosted.session, nursery
        self._in_order = trio.StrictFIFOLock()
        """Prompts, cancels and loads take effect in the order in which they came."""
        self._prompts: list[_Prompt] = []
        self._request_ids: set[str] = set()
        self._following = trio.CancelScope()
        self._changed = trio.lowlevel.ParkingLot()
        self._failure: PixirError | None = None
        self._our_turn: int | None = None
        """The turn that we take up if it stops: the editor's own, or the one that was open when it was loaded."""
        # How the log stands, as far as the editor has been told.
        self._seq = 0
        self._turn: int | None = None
        self._waiting = False
        self._finish = ""
        self._endings: dict[int | None, tuple[events.TurnEnded, str]] = {}
        self._said: set[str] = set()
        """The ids of the waits that the person has been told of in words."""

    # Following

    async def load(self, notes: list[str], *, replay: bool) -> Callable[[], None]:
        """Read the log into a fresh view. Nothing more is sent, not even `notes`, until the result is called."""
        async with self._in_order:
            return await self._load(notes, replay)

    async def _load(self, notes: list[str], replay: bool) -> Callable[[], None]:
        self._following.cancel()
        scope = self._following = trio.CancelScope()
        if self._seq:
            self._questions.sync([])
        timeline = (await conversation.replay(self._session)).timeline
        self._view = View(self._editor, self._session, (await self._info()).workspace)
        self._questions = Questions(
            self._view, self.hosted.granted, self._nursery, on_change=self._attend_to_waits, cancel=self._way_to_cancel
        )
        await self._view.load(timeline, replay=replay)
        for event in timeline:
            self._note(event)
        self._our_turn, self._failure, self._said = self._turn, None, set()

        def follow() -> None:
            if not scope.cancel_called:  # by a later load, or the session's end
                self._nursery.start_soon(self._follow, scope, notes)

        return follow

    async def _follow(self, scope: trio.CancelScope, notes: list[str]) -> None:
        with scope:
            try:
                await self._view.send(aside(note) for note in notes)
                async with conversation.subscribe(self._session, after=self._seq, children=True) as stream:
                    self._nursery.start_soon(self._take_up)
                    await self._attend_to_waits()
                    async for event in stream:
                        await self._show(event)
                raise SessionNotFound(f"Session {self._session.id!r} has been deleted.")
            except PixirError as error:
                self._fail(error)

    async def _show(self, event: Event) -> None:
        if event.type != "turn_orphaned" or self._turn != self._our_turn:
            await self._view.show(event, known=self._request_ids, prompting=bool(self._prompts))
        if event.type == "turn_orphaned" or (event.type == "turn_paused" and event.status == "hibernated"):
            self._nursery.start_soon(self._take_up)
        if event.session_id != self._session.id or event.seq is None:
            return
        if event.type == "session_updated" and event.title is not None:
            await self._view.send([{"sessionUpdate": "session_info_update", "title": event.title}])
        if event.type == "assistant_message":
            tokens = {"used": event.usage.total_tokens, "size": int(self.hosted.context_window)}
            await self._view.send([{"sessionUpdate": "usage_update", **tokens}])
        self._note(event)
        await self._attend_to_waits()

    def _note(self, event: Event) -> None:
        self._seq = event.seq or self._seq
        match event:
            case events.TurnStarted():
                self._turn, self._waiting, self._finish = event.turn, False, ""
            case events.TurnClaimed() | events.TurnPaused():
                self._waiting = isinstance(event, events.TurnPaused) and event.status == "waiting"
            case events.AssistantMessage():
                self._finish = event.finish
            case events.TurnEnded():
                self._endings[event.turn] = event, self._finish
                self._turn = None if event.turn == self._turn else self._turn

    async def _attend_to_waits(self) -> None:
        self._questions.sync(self._view.waits)
        if not self._prompts:
            await self._say_what_waits(again=False)
        self._changed.unpark_all()

    async def _take_up(self) -> None:
        """Go on with our turn if no worker runs it, as after a restart, or an approval from a shell."""
        try:
            if self._turn is not None and self._turn == self._our_turn and (await self._info()).status != "waiting":
                with suppress(NothingToResume):
                    await conversation.resume(self._session, asker=defer)
        except PixirError as error:
            if self._prompts:
                self._fail(error)
            else:
                await self._view.send([aside(error.message)])

    def _fail(self, error: PixirError) -> None:
        self._failure = error
        self._changed.unpark_all()

    async def _info(self) -> SessionInfo:
        return await conversation.get(self._session.runtime, self._session.id)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            await self._changed.park()

    async def _catch_up(self) -> SessionInfo:
        """Wait until the editor has been told all that the log holds now."""
        info = await self._info()
        await self._until(lambda: self._seq >= info.seq)
        return info

    # Prompts

    async def prompt(self, blocks: list[Block]) -> str:
        """Returns the stop reason. After a cancel that is `cancelled`, whatever else went wrong."""
        self._prompts.append(prompt := _Prompt())
        try:
            async with self._in_order:
                turn = self._our_turn = await self._hand_in(blocks)
            self._nursery.start_soon(self._take_up)
            await self._catch_up()
            self._questions.ask_reviews_again(self._view.waits)

            def stopped() -> bool:
                return turn in self._endings or (bool(self._stuck_on()) and not prompt.cancelled)

            while not stopped():
                await self._until(stopped)
                await self._catch_up()  # A decision and the claim that follows it are two events of one append.
            return "cancelled" if prompt.cancelled else await self._stop_reason(turn)
        except PixirError:
            if prompt.cancelled:
                return "cancelled"
            raise
        finally:
            self._prompts.remove(prompt)
            self._changed.unpark_all()

    async def _hand_in(self, blocks: list[Block]) -> int | None:
        """Store the prompt, or answer the open question with it. Returns the number of its turn."""
        if self._failure:
            follow = await self._load([], replay=False)
            follow()
        info = await self._catch_up()
        given = await trio.to_thread.run_sync(read_blocks, blocks, info.workspace)
        question = next((x for x in self._view.waits if is_question(x) and x.id in self._said), None)
        if question is None or not given.text.strip():
            turn = await self._send(given)
            if not info.title and given.text.strip():
                await conversation.update(self._session, title=" ".join(given.text[:1000].split())[:_TITLE_CHARS])
            return turn
        turn = self._turn
        if given.images or given.files:
            await self._send(Input("", given.images, given.files))
        await answer(self._view, question, given.text)
        return turn

    async def _send(self, given: Input) -> int | None:
        self._request_ids.add(request_id := f"acp-{os.urandom(8).hex()}")
        options = await self.hosted.turn_options()
        options.update(request_id=request_id, asker=defer)
        text = given.text if given.text.strip() else ""
        sent = await conversation.send(
            self._session, text, images=given.images, files=given.files, if_busy="steer", **options
        )
        if sent.status == "busy":
            raise SessionBusy("Too much input is waiting for this turn. Try again in a moment.")
        return sent.turn

    def _stuck_on(self) -> list[Wait]:
        """What the turn waits for, if it can do nothing else and no request to the editor is open."""
        waits, unanswered = self._view.waits, self._questions.unanswered
        asking = any(x.id not in unanswered for x in waits if x.kind == "review" or is_question(x))
        return waits if self._waiting and not asking else []

    async def _stop_reason(self, turn: int | None) -> str:
        if turn not in self._endings:
            await self._say_what_waits(again=True)
            return "end_turn"
        ended, finish = self._endings[turn]
        if ended.error and ended.error.code != "max_iterations":
            raise RPCError(Code.INTERNAL_ERROR, ended.error.message, ended.error.code)
        if ended.status != "done":
            return "max_turn_requests" if ended.error else "cancelled"
        return _STOP_REASONS.get(finish, "end_turn")

    async def _say_what_waits(self, *, again: bool) -> None:
        """Only the first question is put, and the next prompt answers it."""
        waits = self._stuck_on()
        told = [x for x in waits if not is_question(x)] + [x for x in waits if is_question(x)][:1]
        told = [wait for wait in told if again or wait.id not in self._said]
        self._said.update(wait.id for wait in told)
        await self._view.send(in_words(wait) for wait in told)

    # Cancelling

    async def cancel(self) -> None:
        for prompt in self._prompts:
            prompt.cancelled = True
        async with self._in_order:
            try:
                await conversation.interrupt(self._session)
            except PixirError as error:
                self._fail(error)

    def _way_to_cancel(self) -> Callable[[], Awaitable[None]] | None:
        """For a permission request that comes back as cancelled. It must not hit a later prompt."""
        prompts = list(self._prompts)

        async def cancel() -> None:
            if any(prompt in self._prompts and not prompt.cancelled for prompt in prompts):
                await self.cancel()

        return cancel if prompts else None

    async def close(self) -> None:
        """Cancel the open prompts, and wait for their answers. A turn that nobody here waits for stays in the log."""
        if self._prompts:
            await self.cancel()
        while self._prompts:
            await self._changed.park()
        self._following.cancel()

    def end(self) -> None:
        """The runtime has closed, so a prompt that is still open fails."""
        self._following.cancel()
        self._fail(RuntimeClosed("The session was closed."))
