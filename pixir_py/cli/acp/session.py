"""A session that is open in the editor: following its log, and answering prompts when their turn stops."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio
from attrs import define

from ... import (
    Event,
    File,
    NothingToResume,
    PixirError,
    Receipt,
    RuntimeClosed,
    Session,
    SessionBusy,
    SessionInfo,
    SessionNotFound,
    Transcript,
    conversation,
)
from ..config import Config
from ..sessions import Attachment, agent_of, answer_to, by_kind, give_title, info_of, is_for_the_user, is_question
from ..settings import defer
from ..terminal import clock, login
from .jsonrpc import Code, RPCError
from .params import Block, read_blocks
from .questions import Questions, ask_to_go_on, in_words
from .view import Editor, View, aside


@define(eq=False)
class _Prompt:
    """A `session/prompt` that has no answer yet."""

    cancelled: bool = False
    input_id: str | None = None
    """`None` until it is stored, and if it answered a question."""


class EditorSession:
    """One task follows the log and tells the editor all that happens, whoever caused it.

    A prompt only stores its input, and then waits for that task to reach the turn's end. So no update comes after
    the prompt's answer, and a turn from a timer or a terminal is shown like any other.
    """

    _view: View
    _questions: Questions

    def __init__(
        self, editor: Editor, config: Config, session: Session, nursery: trio.Nursery, place: object, notes: list[str]
    ) -> None:
        """`place` is the folder and the MCP servers that the editor named. `notes` are sent after the first load."""
        self.id, self.config, self.place, self.scope = session.id, config, place, nursery.cancel_scope
        self._editor, self._session, self._nursery, self._notes = editor, session, nursery, notes
        self._ended = trio.Event()
        self._in_order = trio.StrictFIFOLock()
        """Prompts, cancels and loads take effect in the order in which they came."""
        self._prompts: list[_Prompt] = []
        self._request_ids: set[str] = set()
        """Those of the editor's own prompts."""
        self._following = trio.CancelScope()
        self._changed = trio.lowlevel.ParkingLot()
        self._failure: PixirError | None = None
        self._shown_seq = 0
        self._agreed_turn: int | None = None
        """The turn that is taken up unasked if it stops: one that the person sent, is asked about, or said to go on."""
        self._offer: trio.CancelScope | None = None
        """Set while any other turn is stopped. Cancelling it withdraws the question whether to go on."""
        self._said: set[str] = set()
        """The ids of the waits that the person has been told of in words."""

    @property
    def _transcript(self) -> Transcript:
        return self._view.transcript

    # Following

    async def load(self, *, replay: bool) -> Callable[[], None]:
        """Read the log into a fresh view. Nothing more is sent, not even the notes, until the result is called."""
        async with self._in_order:
            return await self._load(replay)

    async def _load(self, replay: bool) -> Callable[[], None]:
        self._following.cancel()
        self._withdraw_offer()
        scope = self._following = trio.CancelScope()
        if self._shown_seq:
            self._questions.sync([])
        transcript = await conversation.transcript(self._session, turns=None if replay or self._prompts else 1)
        self._view = View(self._editor, self._session, transcript, (await info_of(self._session)).workspace)
        grants = self.config.grants
        self._questions = Questions(self._view, grants, self._nursery, self._attend_to_waits, self._way_to_cancel)
        await self._view.load(replay=replay)
        self._shown_seq, self._failure, self._said = transcript.seq, None, set()
        notes, self._notes = self._notes, []
        if transcript.status == "waiting":
            self._agreed_turn = transcript.turn

        def follow() -> None:
            if not scope.cancel_called:  # by a later load, or the session's end
                self._nursery.start_soon(self._follow, scope, notes)

        return follow

    async def _follow(self, scope: trio.CancelScope, notes: list[str]) -> None:
        with scope:
            try:
                await self._view.send(aside(note) for note in notes)
                async with conversation.follow(self._session, self._transcript, children=True) as updates:
                    if self._transcript.status in ("orphaned", "hibernated"):
                        self._attend_to_stopped_turn()
                    await self._attend_to_waits()
                    async for event, changes in updates:
                        await self._show(event, changes)
                raise SessionNotFound(f"Session {self._session.id!r} has been deleted.")
            except PixirError as error:
                self._fail(error)

    async def _show(self, event: Event, changes: list[Transcript.Change]) -> None:
        if event.type == "turn_paused" and event.error:  # To take the turn up again would only repeat this.
            self._agreed_turn = None
        if event.type == "turn_orphaned" or (
            event.type == "turn_paused" and event.status == "hibernated" and not event.error
        ):
            self._attend_to_stopped_turn()
        else:
            await self._view.show(event, changes, own_requests=self._request_ids, prompting=bool(self._prompts))
        if event.type == "turn_claimed" or self._transcript.turn is None:
            self._withdraw_offer()
        if event.session_id != self._session.id or event.seq is None:
            return
        if event.type == "assistant_message":
            info = await info_of(self._session)
            window = int(agent_of(self._session.runtime, info).window_for(self.config.model_for(info)))
            await self._view.send([{"sessionUpdate": "usage_update", "used": event.usage.total_tokens, "size": window}])
        self._shown_seq = event.seq
        await self._attend_to_waits()

    async def _attend_to_waits(self) -> None:
        self._questions.sync(self._transcript.waits)
        if not self._prompts:
            await self._say_what_waits(again=False)
        self._changed.unpark_all()

    # A turn that no worker runs, as after a restart, or after an approval from a shell

    def _attend_to_stopped_turn(self) -> None:
        if (turn := self._transcript.turn) == self._agreed_turn:
            self._nursery.start_soon(self._take_up)
        elif turn is not None and self._offer is None:
            self._offer = trio.CancelScope()
            self._nursery.start_soon(self._offer_to_go_on, turn, self._offer)

    async def _offer_to_go_on(self, turn: int, offer: trio.CancelScope) -> None:
        if agreed := await ask_to_go_on(self._view, offer):
            self._agreed_turn, self._offer = turn, None
            await self._take_up()
        elif agreed is False:
            async with self._reporting_errors():
                await conversation.interrupt(self._session, turn=turn)

    def _withdraw_offer(self) -> None:
        if self._offer:
            self._offer.cancel()
        self._offer = None

    async def _take_up(self) -> None:
        async with self._reporting_errors():
            turn = self._transcript.turn
            is_wanted = turn == self._agreed_turn if turn else bool(self._transcript.background)
            if is_wanted and (await info_of(self._session)).status != "waiting":
                with suppress(NothingToResume):
                    await conversation.resume(self._session, asker=defer)

    @asynccontextmanager
    async def _reporting_errors(self) -> AsyncIterator[None]:
        """An error fails the open prompts. With none open, it is shown as text."""
        try:
            yield
        except PixirError as error:
            if self._prompts:
                self._fail(error)
            else:
                await self._view.send([aside(error.message)])

    # Waiting for the task that follows the log

    def _fail(self, error: PixirError) -> None:
        self._failure = error
        self._changed.unpark_all()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            await self._changed.park()

    async def _catch_up(self) -> SessionInfo:
        """Wait until the editor has been told all that the log holds now."""
        info = await info_of(self._session)
        await self._until(lambda: self._shown_seq >= info.seq)
        return info

    # Prompts

    async def prompt(self, blocks: list[Block]) -> str:
        """Returns the stop reason. After a cancel that is `cancelled`, whatever else went wrong."""
        self._prompts.append(prompt := _Prompt())
        try:
            async with self._in_order:
                turn = await self._hand_in(prompt, blocks)
            await self._catch_up()
            self._questions.ask_reviews_again(self._transcript.waits)

            def stopped() -> bool:
                is_over = turn is None or self._transcript.ending(turn) is not None
                is_blocked = self._transcript.obstacle is not None and self._agreed_turn is None
                is_stuck = (is_blocked or self._is_stuck()) and not prompt.cancelled
                return (is_over or is_stuck) and self._shown_seq == self._transcript.seq

            while not stopped():
                await self._until(stopped)
                await self._catch_up()  # A decision and the claim that follows it are two events of one append.
            return "cancelled" if prompt.cancelled else await self._stop_reason(prompt, turn)
        except PixirError:
            if prompt.cancelled:
                return "cancelled"
            raise
        finally:
            self._prompts.remove(prompt)
            self._changed.unpark_all()

    async def _hand_in(self, prompt: _Prompt, blocks: list[Block]) -> int | None:
        """Store the prompt, or answer the open question with it. Returns the number of its turn."""
        if self._failure:
            follow = await self._load(replay=False)
            follow()
        info = await self._catch_up()
        text, attached = await trio.to_thread.run_sync(read_blocks, blocks, info.workspace)
        await self._view.send(aside(x.notice) for x in attached if isinstance(x, File) and x.notice)
        question = next((x for x in self._transcript.waits if is_question(x) and x.id in self._said), None)
        if question is None or not text:
            receipt = await self._send(text, attached)
            prompt.input_id = receipt.input_id
            if not info.title:
                await give_title(self._session)
            self._agreed_turn = receipt.turn
            self._nursery.start_soon(self._take_up)
            return receipt.turn
        turn = self._agreed_turn = self._transcript.turn  # The answer itself takes it up.
        if attached:
            await self._send("", attached)
        await conversation.resolve(self._session, question.id, answer_to(question, text), by=login(), asker=defer)
        return turn

    async def _send(self, text: str, attached: list[Attachment]) -> Receipt:
        self._request_ids.add(request_id := f"acp-{os.urandom(8).hex()}")
        if self.config.mode == "auto" and self.config.settings.allow:  # In this mode, `--allow` narrows the turn.
            self.config.shell_flags["allow"] = list(self.config.settings.allow)
        options = await self.config.turn_options(self._session)
        # To steer a stopped turn would take it up, and the person has not agreed to that.
        if_busy = "interrupt" if self._offer and not self._transcript.waits else "steer"
        options.update(request_id=request_id, asker=defer, if_busy=if_busy)
        receipt = await conversation.send(self._session, text, **by_kind(attached), **options)
        if receipt.status == "busy":
            raise SessionBusy("Too much input is waiting for this turn. Try again in a moment.")
        return receipt

    def _is_stuck(self) -> bool:
        """Whether the turn is on hold, and no request to the editor is open."""
        return self._transcript.is_on_hold and not self._is_asking()

    def _is_asking(self) -> bool:
        return any(is_for_the_user(x) and x.id not in self._questions.unanswered for x in self._transcript.waits)

    async def _stop_reason(self, prompt: _Prompt, turn: int | None) -> str:
        if turn is None or (ended := self._transcript.ending(turn)) is None:
            await self._say_what_waits(again=True)
            return "end_turn"
        if ended.error and ended.error.code != "max_iterations":
            raise RPCError(Code.INTERNAL_ERROR, ended.error.message, ended.error.code)
        if ended.status != "done":
            return "max_turn_requests" if ended.error else "cancelled"
        replies = (x for x in reversed(self._transcript.entries) if isinstance(x, Transcript.Reply) and x.turn == turn)
        finish = next((reply.finish for reply in replies), None)
        if finish == "refusal" and await self._drop_from_history(prompt, turn):
            return "refusal"
        return "max_tokens" if finish == "length" else "end_turn"

    async def _drop_from_history(self, prompt: _Prompt, turn: int) -> bool:
        """`refusal` promises that the model never again sees the prompt or what followed. Returns whether it holds."""
        async with self._in_order:
            history = await conversation.history(self._session)
            await self._catch_up()
            stored = [x for x in self._transcript.entries if isinstance(x, Transcript.Prompt)]
            for index in reversed(range(len(history))):
                if not stored or stored[-1].turn != turn:
                    break
                message = history[index]
                if (message.role, message.text) == ("user", stored[-1].text) and stored.pop().id == prompt.input_id:
                    with suppress(SessionBusy):  # Another turn has begun.
                        await conversation.set_history(self._session, history[:index])
                        return True
            return False

    async def _say_what_waits(self, *, again: bool) -> None:
        """Only the first question is put, and the next prompt answers it."""
        if not (self._is_stuck() if self._transcript.turn else not self._is_asking()):  # A background child may wait.
            return
        waits, wakes_at = self._transcript.waits, self._transcript.wakes_at
        if wakes_at and again and not waits:
            await self._view.send([aside(f"The workflow sleeps until {clock(wakes_at)[:16]}.")])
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
        """Cancel the open prompts, answer them, and close the runtime. A turn that has no prompt stays in the log."""
        if self._prompts:
            await self.cancel()
        while self._prompts:
            await self._changed.park()
        self._following.cancel()
        self.scope.cancel()
        await self._ended.wait()

    def end(self) -> None:
        """The runtime has closed, so a prompt that is still open fails."""
        self._following.cancel()
        self._fail(RuntimeClosed("The session was closed."))
        self._ended.set()
