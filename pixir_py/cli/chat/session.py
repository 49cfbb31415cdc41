"""`Chat`: the session that is on the screen, and what the chat's commands and questions can do to it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from attrs import define, evolve, field

from ... import Event, InvalidInput, NothingToResume, PixirError, Session, SessionInfo, Timer, Wait, conversation
from ..config import Config, shell_flags_of
from ..mcp import WatchedServer
from ..renderer import Renderer
from ..sessions import (
    Attachment,
    agent_of,
    by_kind,
    give_title,
    has_stopped_background,
    info_of,
    is_for_the_user,
    project_elsewhere,
    read_attachment,
)
from ..terminal import login
from .keyboard import Keyboard, Question, mentioned


@define(eq=False)
class Chat:
    """Follows one session at a time, and asks about its waits one by one. The keyboard's thread reads its fields."""

    session: Session
    config: Config
    servers: Sequence[WatchedServer]
    keyboard: Keyboard
    _nursery: trio.Nursery
    _ask_about: Callable[["Chat", Wait], Awaitable[Question]]
    made_session: bool
    """Whether this chat created the session, and so may delete it if it stays unused."""

    renderer: Renderer = field(init=False)
    attached: list[Attachment] = field(factory=list)
    """What the next prompt takes along."""
    model: str | None = None
    """`None` leaves it to the agent."""
    model_name: str = ""
    window: int = 1
    """The model's context window, in tokens."""
    timers: Sequence[Timer] = ()
    last_event_type: str = ""
    background_is_stopped: bool = False
    """The session was opened with background children that no process runs."""
    _sent_along: dict[str | None, list[Attachment]] = field(factory=dict)
    """By input id: what went with the prompts that the model may not have read."""
    _following: trio.CancelScope = field(factory=trio.CancelScope)
    _asking: trio.StrictFIFOLock = field(factory=trio.StrictFIFOLock)
    _answered: set[tuple[str, str]] = field(factory=set)
    """The waits that were ended here, which the subscription may not have reported yet."""

    def __attrs_post_init__(self) -> None:
        self.renderer = Renderer(self.keyboard.write, self.session.id)

    # Turns

    async def send(self, prompt: str) -> None:
        """A prompt that is not accepted goes back into the input line."""
        project = self.config.project
        try:
            named = [self.read_file(path) for path in mentioned(prompt, project.folder, project.root)]
            more = by_kind(self.attached + named) | await self.turn_options()
            if (sent := await conversation.send(self.session, prompt, if_busy="steer", **more)).status == "busy":
                raise InvalidInput("Too much input is waiting. Try again in a moment.")
        except PixirError:
            self.keyboard.put_back(prompt)
            raise
        self._sent_along = {} if sent.status == "started" else self._sent_along | {sent.input_id: self.attached}
        self.attached = []
        if (info := await info_of(self.session)).status in ("hibernated", "orphaned") or self.background_is_stopped:
            with suppress(NothingToResume):
                await self.resume()
        if not info.title:
            await give_title(self.session)

    async def resume(self) -> None:
        self.background_is_stopped = False
        await conversation.resume(self.session, asker=self.config.grants.allow_or_defer)

    def read_file(self, path: Path) -> Attachment:
        advice = "If they are, save it as UTF-8 and attach it again."
        return read_attachment(path, self.config.store, lambda guess: self.renderer.say(f"{guess} {advice}", "yellow"))

    async def turn_options(self) -> dict[str, Any]:
        return await self.config.turn_options(self.session) | {"asker": self.config.grants.allow_or_defer}

    async def interrupt(self) -> None:
        """Close a question that is an aside, or else end the turn. What the model has not read is given back."""
        if self.keyboard.question and self.keyboard.question.is_aside:
            self.keyboard.question = None
            return
        if unread := await self._withdraw_unread():
            self.keyboard.put_back(unread)
        if not await conversation.interrupt(self.session) and not unread:
            self.renderer.say("No turn is running. Ctrl-D leaves.")

    async def _withdraw_unread(self) -> str:
        """Take back the user's prompts that the model has not read, which an interrupt would drop."""
        unread = [x for x in await conversation.pending_inputs(self.session) if x.source == "user"]
        taken = [x for x in unread if await conversation.withdraw(self.session, x.id)]
        self.attached[:0] = [one for x in taken for one in self._sent_along.pop(x.id, ())]
        return "\n".join(x.prompt for x in taken)

    async def end_running_turn(self) -> str:
        """Before the chat leaves a session. Returns what the model had not read.

        A turn that waits for a person, or that another process runs, stays.
        """
        runs_here, unread = self.session.runtime.stats().turns_running, ""
        if runs_here and (await info_of(self.session)).status == "running" and not self.waits():
            unread = await self._withdraw_unread()
            await conversation.interrupt(self.session)
        return unread

    # Waits and questions

    def waits(self) -> list[Wait]:
        return [wait for wait in self.renderer.transcript.waits if (wait.session_id, wait.id) not in self._answered]

    async def end(self, wait: Wait, **answer: Any) -> None:
        """`answer` holds the arguments of `decide` for a review, and else those of `resolve`."""
        give: Any = conversation.decide if wait.kind == "review" else conversation.resolve
        await give(self.session, wait.id, by=login(), asker=self.config.grants.allow_or_defer, **answer)
        self._answered.add((wait.session_id, wait.id))

    def _is_covered(self, wait: Wait) -> bool:
        return wait.kind == "review" and self.config.grants.cover(wait)

    async def approve_covered(self) -> None:
        """Approve the reviews that were left open before a rule came to cover them."""
        for wait in filter(self._is_covered, self.waits()):
            with suppress(PixirError):  # The asker, or another terminal, was first.
                await self.end(wait, approve=True)

    async def ask_next(self) -> None:
        """Drop the question if its wait has ended, and ask about the first wait that needs the user."""
        async with self._asking:
            waits = [wait for wait in self.waits() if is_for_the_user(wait) and not self._is_covered(wait)]
            current = self.keyboard.question
            if current is None or (current.wait and current.wait.id not in [wait.id for wait in waits]):
                self.keyboard.question = None
                if waits:
                    question = await self._ask_about(self, waits[0])
                    await self.keyboard.written()  # Take no answer until the call is on the screen.
                    self.keyboard.question = self.keyboard.question or question
        self.keyboard.redraw()

    # Which session is shown

    async def open(self, id: str | None, *, clear_screen: bool = False) -> None:
        """Leave this session for that one, or for a new one. A session keeps its model, and a new one gets this."""
        runtime, config, notes = self.session.runtime, self.config, list[str]()
        if id is not None:
            await self._check_can_open(Session(runtime, id))
        if not config.own_agents:
            settings = msgspec.structs.replace(config.settings, model=self.model)
            config = evolve(config, chosen_model=None, settings=settings)
        session = await config.start(runtime, id, notes.append)
        if session.id != self.session.id:
            if unread := await self.end_running_turn():
                self.keyboard.put_back(unread)
            if self.renderer.transcript.background and not self.background_is_stopped:
                notes.append(f"The background work of session {self.session.id} goes on until you leave.")
            self._following.cancel()
            await self.discard_if_unused()
            self.made_session = id is None
        self.config = config
        if clear_screen:
            self.keyboard.write("\x1b[2J\x1b[H")
        await self.show(session, notes)

    async def _check_can_open(self, session: Session) -> None:
        config, info = self.config, await info_of(session)
        if not config.own_agents and (other := project_elsewhere(info, config.project, config.store)):
            raise InvalidInput(f"That session works in {other.root}. Open it with: pixir-py --session {info.id}")
        bound = await shell_flags_of(session, config.mode, takes_prompts=False)  # as they were given, to compare
        denied = set(bound.pop("deny", ())) - set(config.settings.deny)
        if denied or any(getattr(config.settings, name) != value for name, value in bound.items()):
            raise InvalidInput(f"That session's turn has other shell flags. Open it with: pixir-py --session {info.id}")

    async def discard_if_unused(self) -> bool:
        """Delete the session if this chat made it, and nothing was said or set in it."""
        info = await info_of(self.session)
        if unused := self.made_session and not (info.turns or info.timers or self.renderer.transcript.entries):
            await conversation.delete(self.session)
        return unused

    async def change_model(self, name: str) -> None:
        self.config.chosen_model = name
        await self.config.remember(self.session, name)
        self._look_up_model(await info_of(self.session))

    def _look_up_model(self, info: SessionInfo) -> None:
        agent = agent_of(self.session.runtime, info)
        self.model = self.config.model_for(info)
        model = self.model or agent.model
        named = model or "no model"
        self.model_name = named if isinstance(named, str) else str(getattr(named, "model", type(named).__name__))
        self.window = agent.window_for(model)

    async def show(self, session: Session, notes: Sequence[str]) -> None:
        """Print the end of the session's past, and follow it from there."""
        timeline, info = (await conversation.replay(session)).timeline, await info_of(session)
        self._following.cancel()
        self.session, self._following, self.keyboard.question = session, trio.CancelScope(), None
        self.renderer, self.timers = Renderer(self.keyboard.write, session.id), info.timers
        self._look_up_model(info)
        self.renderer.say(f"{info.agent} · session {info.id} · {info.workspace} · /help")
        self.renderer.recap(timeline)
        self.background_is_stopped = await has_stopped_background(session, self.renderer.transcript)
        for note in notes:
            self.renderer.say(note, "yellow")
        await self._nursery.start(self._follow, self._following)
        await self.approve_covered()
        await self.ask_next()

    async def _follow(self, scope: trio.CancelScope, task_status: trio.TaskStatus[None]) -> None:
        with scope:
            async with conversation.follow(self.session, self.renderer.transcript, children=True) as updates:
                task_status.started()
                async for event, changes in updates:
                    self.renderer.show(event, changes)
                    if event.session_id == self.session.id:
                        await self._react_to(event)
                    self.keyboard.redraw()

    async def _react_to(self, event: Event) -> None:
        self.last_event_type = event.type
        if event.type == "turn_ended" and event.error and event.error.code != "call_failed":
            self.renderer.say("/retry asks the model again.")
        elif event.type == "agent_changed":
            self._look_up_model(await info_of(self.session))
        elif event.type.startswith("timer_"):
            self.timers = await conversation.timers(self.session)
        elif event.type == "review_parked" or (event.type == "child_reported" and event.waits):
            await self.approve_covered()
        if event.seq:
            await self.ask_next()
