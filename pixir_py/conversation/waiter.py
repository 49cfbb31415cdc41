"""Waiting for a turn to stop, by following its session's events, and the result that this gives."""

import inspect
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

import trio
from attrs import evolve, field, frozen
from msgspec.structs import replace

from .._util.alarms import Alarm
from ..core import events as e
from ..core import validate
from ..core.errors import (
    AgentForFailed,
    InvalidOption,
    NoTurn,
    PixirError,
    StoreError,
    UnknownAgent,
    no_such_session,
    vacuumed,
)
from ..core.messages import NO_USAGE, Finish, TurnError, Usage
from ..core.state import State
from ..runtime.bus import Topic
from ..runtime.callbacks import lend_thread_slot
from ..runtime.lifecycle import registry_of
from ..runtime.registry import Registry
from ..runtime.subscription import Subscription
from ..runtime.task import SessionTask, View
from ..tools.results import value_of
from ..tools.schemas import AnswerType, answer_type, parse_json
from .handle import Session, runtime_of, state_of, view_of, worker_of
from .queries import orphans_in, tool_result
from .subscriptions import subscribe

TurnStatus = Literal["done", "error", "interrupted", "timeout", "hibernated", "waiting", "orphaned"]

_WHAT_NEXT = {
    "done": "is done.",
    "interrupted": "was interrupted.",
    "timeout": "went silent, and is still open. Wait again, or interrupt it.",
    "hibernated": "is hibernated. Resume it.",
    "waiting": "is waiting: for a review to be decided, a call to be resolved, a sleep to end, or its provider.",
    "orphaned": "has lost its worker. Resume it, or interrupt it.",
}


if TYPE_CHECKING:
    from types import UnionType
    from typing import _SpecialForm

    from typing_extensions import TypeVar

    Value = TypeVar("Value", covariant=True, default=Any)
    OutputType: TypeAlias = type[Value] | UnionType | _SpecialForm | None
else:
    from typing import TypeVar

    Value = TypeVar("Value", covariant=True)
    OutputType = type[Value] | Any


@frozen(kw_only=True)
class TurnResult(Generic[Value]):
    """How a turn stopped, and what it gave."""

    status: TurnStatus
    turn: int
    text: str = ""
    """The turn's last assistant message. For a turn that is a call, its whole result."""
    finish: Finish | None = None
    """Why that message ended: `"length"` at the token limit, `"refusal"` if the model declined."""
    error: TurnError | None = None
    usage: Usage = NO_USAGE
    events: list[e.Event] = field(factory=list, repr=False)
    """All that `on_event` was shown."""
    value: Value = None  # type: ignore[assignment]
    """Once it is `done`: the validated answer of a turn that has an `output`, or the result of one that is a call."""

    def explain(self) -> str:
        """One line on how the turn stopped, and what to do next."""
        if self.status == "done" and self.finish == "length":
            return f"The answer of turn {self.turn} was cut off by the output token limit. Raise that, or ask for less."
        return self.error.message if self.error else f"Turn {self.turn} {_WHAT_NEXT[self.status]}"


def _is_typed(events: list[e.Event]) -> bool:
    """Whether the turn has ended with an answer of some output type. Format 1 notes that only at its start."""
    if not (events and isinstance(last := events[-1], e.TurnEnded) and last.status == "done"):
        return False
    started = next((event for event in events if event.type == "turn_started"), None)
    return last.typed or (started is not None and "output" in started.options.given)


def _result_of(status: TurnStatus, turn: int, events: list[e.Event], output: AnswerType | None) -> TurnResult:
    """Build a turn's result from its events. With no `output`, a typed turn's value is plain JSON."""
    stored = [event for event in events if event.seq]
    replies = [event for event in stored if event.type == "assistant_message"]
    stop = next((event for event in reversed(stored) if isinstance(event, e.TurnEnded | e.TurnPaused)), None)
    value = _parse(replies[-1].text, output, turn) if replies and _is_typed(events) else None
    return TurnResult(
        status=status,
        turn=turn,
        text=replies[-1].text if replies else "",
        finish=replies[-1].finish if replies else None,
        error=stop.error if stop and stop.status == status else None,
        usage=sum((event.usage for event in stored if hasattr(event, "usage")), NO_USAGE),
        events=events,
        value=value,
    )


def _parse(text: str, output: AnswerType | None, turn: int) -> Any:
    try:
        return output.parse(text) if output else parse_json(text)
    except ValueError as error:
        raise InvalidOption(f"The answer of turn {turn} does not fit that output: {error}.") from None


OnEvent = Callable[[e.Event], object]

_ADOPTION_SECONDS = 5.0
_CHILD_SECONDS = 2.0
"""How often a waiter looks for an orphaned descendant. With `auto_resume`, one is taken up well within that."""


def check_waiting(on_event: object, idle_timeout: object) -> None:
    validate.kind(on_event, "on_event", callable(on_event), "a function")
    if idle_timeout is not None:
        validate.number(idle_timeout, "idle_timeout", least=0)


async def wait(
    session: Session,
    *,
    turn: int | None = None,
    on_event: OnEvent | None = None,
    idle_timeout: float | None = 120,
    output: OutputType[Value] = None,
) -> TurnResult[Value]:
    """Wait until a turn stops: by default the newest that was accepted. Raises `NoTurn`.

    `on_event`, plain or async, sees the turn from its start, however late the wait begins.
    After `idle_timeout` seconds of silence the status is `timeout`; that clock stands still during
    tools, askers and `on_event`. A time-out, a cancellation or an error in `on_event` leaves the
    turn running. So does `StoreError`, which means that the turn is waiting for its store.

    If another worker was given the turn's `output`, pass it here too, or the value is plain JSON.
    """
    return await wait_for_turn(session, turn, on_event, idle_timeout, output)


async def wait_for_turn(
    session: Session,
    turn: int | None,
    on_event: OnEvent | None,
    idle_timeout: float | None,
    output: object,
    *,
    through_delays: bool = False,
) -> TurnResult:
    """With `through_delays`, a pause that will end by itself does not end the wait."""
    registry = registry_of(runtime_of(session))
    check_waiting(on_event, idle_timeout)
    if turn is not None and (isinstance(turn, bool) or not isinstance(turn, int)):
        validate.number(turn, "turn", least=1, whole=True)  # a whole number that is out of range gets `NoTurn` below

    wanted = None if output is None else answer_type(output)

    with registry.worker.bus.listening(session.id), lend_thread_slot():
        state, topic, _ = await _view_for_wait(session, registry.tasks.get(session.id), turn)
        count = state.turns
        number = count if turn is None else turn
        if not 1 <= number <= count:
            found = f"turns 1 to {count}, and no turn {number}" if count else "no turn yet. Send a prompt first"
            raise NoTurn(f"Session {session.id!r} has {found}.")
        if state.seq_of_turn(number) < state.first:
            raise vacuumed(session.id, state.first)
        waiter = _Waiter(session, registry, state, topic, number, math.inf if idle_timeout is None else idle_timeout)
        with closing(waiter.alarm):
            status = await waiter.follow(on_event, through_delays)
    if wanted is None and _is_typed(waiter.events):
        wanted = await _output_of(session, waiter.events)
    result = _result_of(status, number, waiter.events, wanted)
    if status == "done" and result.finish and not _asked_model(waiter.events):
        return await _with_result_of_call(session, result, wanted)
    if status in ("interrupted", "error"):
        return evolve(result, usage=result.usage + await _late_usage(session, waiter.events))
    return result


def _asked_model(events: list[e.Event]) -> bool:
    return next(event.by_model for event in reversed(events) if event.type == "assistant_message")


async def _with_result_of_call(session: Session, turn: TurnResult, output: AnswerType | None) -> TurnResult:
    """A call's whole text, and its value: as `output`, or as its tool's type if this worker has that tool."""
    result = next(event for event in reversed(turn.events) if event.type == "tool_result")
    if result.whole:
        result = replace(result, text=await tool_result(session, result.call_id))
        turn = evolve(turn, text=result.text)
    tool = None
    if output is None:
        with suppress(UnknownAgent, AgentForFailed):
            agent = await worker_of(session.runtime).find_agent(await state_of(session))
            tool = next((tool for tool in agent._all_tools if tool.name == result.tool), None)
    try:
        return evolve(turn, value=value_of(result, tool, output))
    except ValueError as error:
        raise InvalidOption(f"The result of {result.tool!r} does not fit its type: {error}.") from None


async def _late_usage(session: Session, events: list[e.Event]) -> Usage:
    """What the children that a turn left at work report after its end. It waits for them as an interrupt would."""
    at_work = {
        child.id for event in events if event.type == "delegated" and not event.background for child in event.children
    }
    at_work -= {event.child for event in events if event.type == "child_reported" and event.status == "ended"}
    usage, seq = NO_USAGE, events[-1].seq or 0
    if not at_work:
        return usage
    with trio.move_on_after(worker_of(session.runtime).interrupt_seconds), suppress(PixirError):
        state = await state_of(session)
        async with subscribe(session, after=seq) as later:
            # A child that the state no longer has will report no more. A fork, for one, has no children.
            while at_work and (seq < state.seq or at_work & state.children.keys()):
                if (event := await anext(later, None)) is None:
                    break
                seq = event.seq or seq
                if event.type == "child_reported" and event.child in at_work:
                    usage += event.usage
                    if event.status == "ended":
                        at_work.remove(event.child)
    return usage


async def _output_of(session: Session, events: list[e.Event]) -> AnswerType | None:
    """The turn's output type, if this worker ran the turn or has the agent that declares it."""
    worker, started = worker_of(session.runtime), next(event for event in events if event.type == "turn_started")
    if started.input_id in worker.held.outputs or "output" in started.options.given:
        return worker.held.outputs.get(started.input_id)
    with suppress(PixirError):
        return (await worker.find_agent(await state_of(session)))._output
    return None


async def _view_for_wait(session: Session, task: SessionTask | None, turn: int | None) -> View:
    """The session's view. For a turn that runs here, skip the mailbox, so that the wait starts before the reply."""
    if task and (view := task.running_view) and (state := view.state).turn and not view.topic.notice:
        if (turn == state.turn.number and task.is_current) or task.peek():  # anything newer will reach us on the bus
            await trio.lowlevel.checkpoint_if_cancelled()
            return view
        page = await task.worker.store.read(session.id, state.seq, 0)
        if page and (page.info.log, page.info.seq) == (state.created.log, state.seq):
            return view
    return await view_of(session)


class _Waiter:
    """Reads a session's events until one turn stops."""

    def __init__(
        self, session: Session, registry: Registry, state: State, topic: Topic, number: int, idle_timeout: float
    ) -> None:
        self._session, self._topic, self._number, self._idle_timeout = session, topic, number, idle_timeout
        self._worker, self._registry = registry.worker, registry
        self._subscription = Subscription(topic, self._worker.store, state.seq_of_turn(number) - 1)
        self.alarm = Alarm(self._worker.alarms, topic.wake_readers)
        self._agent = state.created.agent
        self.events: list[e.Event] = []
        self._next_child_check = trio.current_time() + _CHILD_SECONDS if state.children else math.inf
        self._lost = set[str]()
        # A pause from before the wait began counts only if the turn was still in it.
        self._began = state.seq
        self._paused = state.turn.paused if state.turn and state.turn.number == number else None

    async def follow(self, on_event: OnEvent | None, through_delays: bool) -> TurnStatus:
        number, keep = self._number, self.events.append
        while True:
            if not (events := self._subscription.poll_all()) and (stopped := await self._wait_for_more()):
                return stopped
            for event in events:
                kind = event.type
                if event.turn == number and kind != "turn_queued":
                    keep(event)
                    if on_event and (called := on_event(event)) is not None and inspect.isawaitable(called):
                        await called
                if kind == "text_delta":
                    continue
                if (stopped := self._stop_at(event)) and not (through_delays and await self._goes_on(event, stopped)):
                    return stopped
                if kind == "turn_orphaned" and not (await self._adopted() or await self._adopted_elsewhere(event)):
                    return "orphaned"

    def _stop_at(self, event: e.Event) -> TurnStatus | None:
        if event.turn == self._number and (
            event.type == "turn_ended" or (event.type == "turn_paused" and (event.seq or 0) > self._began)
        ):
            return event.status
        if event.seq == self._began:
            return self._paused
        if event.type == "delegated":
            self._next_child_check = trio.current_time() + _CHILD_SECONDS
        if event.type == "store_failing":
            raise StoreError(f"{event.message} Turn {self._number} is still open, and goes on when it is back.")
        return None

    async def _goes_on(self, event: e.Event, stopped: TurnStatus) -> bool:
        """Whether the turn has gone on since it paused at this event, or will by itself."""
        if stopped != "waiting":
            return False
        turn = (state := await state_of(self._session)).turn
        if turn is None or turn.number != self._number or turn.claim > (event.seq or 0):
            return True
        return not state.waits and (turn.awaits_time or any(child.wakes_at for child in state.awaited_children))

    async def _adopted(self) -> bool:
        """Take up the orphaned turn, if this worker does that. Returns whether the turn has an owner again."""
        if self._worker.auto_resume:
            with suppress(PixirError):
                return (
                    await self._registry.act_on_due(self._session.id) is None
                    and not (await view_of(self._session)).orphaned
                )
        return False

    async def _adopted_elsewhere(self, notice: e.Event) -> bool:
        """Give a worker that has the agent and `auto_resume` the time to take the turn."""
        topic = self._topic
        if not self._worker.closing and await self._worker.store.is_offered(self._agent):
            with trio.move_on_after(_ADOPTION_SECONDS):
                while topic.notice is notice and not topic.closed:
                    await topic.readers.park()
        return topic.notice is not notice

    async def _wait_for_more(self) -> TurnStatus | None:
        subscription, since = self._subscription, self._worker.now()
        while True:
            self.alarm.ring_by(min(since + self._idle_timeout, self._next_child_check))
            if not await subscription.more():
                if self._registry.closed:
                    return "orphaned"
                raise no_such_session(self._session.id)
            if not subscription.exhausted:
                return None
            if self._next_child_check <= trio.current_time() and await self._a_child_is_lost():
                return "orphaned"
            now, draft = trio.current_time(), self._topic.draft
            since = max(since, draft.active) if draft else since
            if now >= since + self._idle_timeout:
                at_work = await self._someone_is_at_work()
                if not subscription.exhausted:
                    return None
                if not at_work:
                    return "timeout"
                since = now + 1  # the work's end is an event, which wakes us

    async def _a_child_is_lost(self) -> bool:
        """Whether a descendant was orphaned at two checks in a row. It may run on another worker than its parent."""
        state, lost = await state_of(self._session), set()
        self._next_child_check = trio.current_time() + _CHILD_SECONDS if state.children else math.inf
        for child in state.awaited_children:
            task = self._registry.tasks.get(child.id)
            if child.status == "running" and not (task and task.runs_turn):
                lost |= await orphans_in(Session(self._session.runtime, child.id))
        lost, self._lost = lost & self._lost, lost
        return bool(lost)

    async def _someone_is_at_work(self) -> bool:
        """Whether a tool, an asker, a child or a compaction is at work, during which silence is no time-out."""
        task = self._registry.tasks.get(self._session.id)
        state = ((task and task.running_view) or await view_of(self._session)).state
        if state.turn is None or state.turn.paused:
            return False
        ours = state.owner == self._worker.id
        lacks_room = state.turn.count("stepping") and not state.room_for_children(self._worker.limits.children)
        if (ours and state.turn.compaction) or state.turn.needs_room or lacks_room or state.awaited_children:
            return True
        # Another worker may be frozen, and never report its tool's time-out.
        now = -math.inf if ours else time.time()
        running = [call.started for call in state.turn.calls.values() if call.status == "running" and call.started]
        return state.turn.count("asking", "delegated", "awaiting") > 0 or any(
            x.timeout is None or now < x.time + x.timeout for x in running
        )
