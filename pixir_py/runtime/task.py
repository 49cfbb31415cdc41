"""The session's task: the only code that changes a session's state, log and topic.

Phases
    serving    It carries out one command from its queue.
    tending    It records what its turn has to record: after a poke, a deadline or a failed write.
    waiting    Effects are running, or a failed write will be retried. It cannot be unloaded.
    idle       There is nothing to do. It leaves after `Limits.idle_seconds`, or sooner if evicted.

Tending goes before serving, so that no stream of commands can starve the turn.

Invariants
    1. `log.state` is never ahead of the store, and subscribers see only what is stored.
    2. Every write is one conditional commit. If another worker was first, the task reads what it
       missed and plans again. That is the only fence between workers.
    3. An answer that writes nothing, such as `busy`, is given only after a read of the store.
    4. After every read and write, the running effects are those that `log.state` calls for.
    5. A command that has been taken is finished, even if its sender is cancelled.
    6. The task leaves with no checkpoint after its last look at the queue, so no command is lost.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import trio
from msgspec import Struct, field

from .._util.alarms import Alarm, Alarms
from ..core.errors import PixirError, StoreError, no_such_session
from ..core.events import ChildReported, StoreFailing, TurnEnded, TurnOrphaned
from ..core.inputs import pending_inputs
from ..core.records import SessionInfo
from ..core.state import State
from ..core.transaction import Transaction
from ..core.tree import Mail
from ..stores.protocol import Commit, Deletion
from ..tools.tool import Tool
from .bus import Topic
from .live_values import LiveValues
from .log import Log, Restored
from .memory import captured_memory
from .runner import Runner
from .worker import Worker, logger

T_co = TypeVar("T_co", covariant=True)


class Command(Protocol[T_co]):
    """A message to a session's task. `commands.py` has them all."""

    async def run(self, task: Any, /) -> T_co: ...


class Envelope(Struct, eq=False):
    """A command, and the place for its answer."""

    command: Command[Any]
    sent: float = field(default_factory=trio.current_time)
    done: trio.Event = field(default_factory=trio.Event)
    result: Any = None
    error: Exception | None = None

    def fail(self, error: Exception) -> None:
        self.error = error
        self.done.set()


class CommandQueue:
    """The first-in, first-out queue of a session's commands. It needs no limit, since each sender waits."""

    def __init__(self, alarms: Alarms) -> None:
        self._envelopes: dict[Envelope, None] = {}
        self._reader = trio.lowlevel.ParkingLot()
        self.alarm = Alarm(alarms, self.wake)

    def __bool__(self) -> bool:
        return bool(self._envelopes)

    @property
    def awaited(self) -> bool:
        """Whether the session's task is waiting for a command."""
        return bool(self._reader)

    async def ask(self, command: Command[T_co]) -> T_co:
        """Send a command and await its answer. If cancelled, the command either never begins or runs to its end."""
        envelope = Envelope(command)
        self._envelopes[envelope] = None
        self.wake()
        try:
            await envelope.done.wait()
        finally:
            self._envelopes.pop(envelope, None)
        if envelope.error:
            raise envelope.error
        return envelope.result  # type: ignore[no-any-return]

    def take(self) -> Envelope | None:
        if envelope := next(iter(self._envelopes), None):
            del self._envelopes[envelope]
        return envelope

    def wake(self) -> None:
        if self._reader:
            self._reader.unpark()

    async def wait(self, deadline: float) -> None:
        """Wait for a command, a `wake` or the deadline. It may return early."""
        self.alarm.ring_by(deadline)
        await self._reader.park()


class StoreHealth:
    """The store's recent failures, and what follows from them for retries and for waiting commands."""

    def __init__(self) -> None:
        self.failing_since: float | None = None
        """When the turn's own writes began to fail. `None` while they succeed."""
        self._last: tuple[float, StoreError] | None = None

    def command_failed(self, error: StoreError) -> None:
        self._last = trio.current_time(), error

    def turn_failed(self, error: StoreError, began: float) -> float:
        """Note a failed write of the turn's, which began at `began`. Returns how long such writes have failed."""
        self.command_failed(error)
        if self.failing_since is None:
            self.failing_since = began
        return trio.current_time() - self.failing_since

    def refuse_if_late(self, deadline: float) -> None:
        """A command's deadline may pass while earlier commands retry the store. Fail it with their error."""
        if self._last and self._last[0] >= deadline:
            raise StoreError(self._last[1].message)


T = TypeVar("T")

Phase = Envelope | Literal["tending", "waiting", "idle"]
"""What the task is doing. An envelope is the command that it serves."""
Exit = Literal["stopped", "unloaded", "deleted", "crashed", "shutdown"]

_SOON_SECONDS = 1.5
"""What is due this soon, such as a short sleep, does not wait for a sweep."""
_TRUST_SECONDS = 0.5
"""For this long after it heard from the store, a worker assumes that it still owns its turn."""


class View(NamedTuple):
    """A session at one moment, for readers outside its task."""

    state: State
    topic: Topic
    orphaned: bool


class SessionTask:
    """The actor of one loaded session."""

    def __init__(self, worker: Worker, session_id: str, on_idle: Callable[["SessionTask", bool], None]) -> None:
        self.worker, self.id, self._on_idle = worker, session_id, on_idle
        self.commands = CommandQueue(worker.alarms)
        self._log, self._health = Log(worker, session_id), StoreHealth()
        self._runner = Runner(worker, session_id, self)
        self._phase: Phase = "waiting"
        self._exit: Exit | None = None
        """Why the task has been asked to leave."""
        self._tend_at = math.inf
        self._crash: Exception | None = None
        self._unborn: list[str] = []
        """The children that a write was to create, until it is known whether it did."""
        self._confirming = trio.lowlevel.ParkingLot()

    # The loop

    async def serve(self) -> Exit:
        now = self.worker.now
        while True:
            if crash := self._crash:
                self._crash = None
                raise crash
            if self._next_alarm() <= now():
                self._phase = "tending"
                await self._tend()
            busy = self.runs_turn or self._tend_at < math.inf
            if self._exit in ("stopped", "deleted") and not busy:
                return self._exit
            if envelope := self.commands.take():
                await self._answer(envelope)
            elif busy:
                self._phase = "waiting"
                if (alarm := self._next_alarm()) > now():
                    await self.commands.wait(alarm)
            elif self._log.state is None or await self._idle_until_unloaded():
                return "unloaded"

    def _next_alarm(self) -> float:
        run = self._runner.run
        return min(self._tend_at, run.deadline) if run and self._tend_at > -math.inf else self._tend_at

    async def _idle_until_unloaded(self) -> bool:
        deadline = self.worker.now() + self.worker.limits.idle_seconds
        self._phase = "idle"
        self._on_idle(self, True)
        while (idle := not self.commands and self._tend_at == math.inf) and not self._exit:
            if self.worker.now() >= deadline:
                break
            await self.commands.wait(deadline)
        self._on_idle(self, False)
        self._exit = None
        return idle

    async def _answer(self, envelope: Envelope) -> None:
        self._phase = envelope
        try:
            self._health.refuse_if_late(self._deadline)
            try:
                envelope.result = await envelope.command.run(self)
            except StoreError as error:
                self._health.command_failed(error)
                if self._log.state:  # let go of the live values of a turn that was only planned
                    self._sync()
                raise
        except PixirError as error:
            envelope.error = error
        self._phase = "waiting"
        envelope.done.set()
        if self._log.unsure or (self._runner.run and self._runner.run.ending):
            self._tend_at = min(self._tend_at, trio.current_time() + 0.1)

    async def _tend(self) -> None:
        """Record what the turn has to record. If the store fails, keep it all and come back."""
        self._tend_at, began = math.inf, self.worker.now()
        try:
            if self._runner.run:
                await self._runner.run.check_deadlines(began, self.worker.limits.cancel_seconds)
            if self._log.stale or self._log.unsure:
                await self.refresh()
                self._log.unsure = ()
            await self._advance(deadline=-math.inf)
            if self._health.failing_since is not None:
                self._health.failing_since = self._log.topic.notice = None
                self._sync()
        except StoreError as error:
            if self._health.failing_since is None:
                logger.warning("Session %r is waiting for its store: %s", self.id, error)
            outage = self._health.turn_failed(error, began)
            self._tend_at = trio.current_time() + min(max(outage / 2, 0.02), 1.0)
            if outage >= self.worker.limits.store_seconds:
                self._log.topic.announce(StoreFailing(session_id=self.id, time=time.time(), message=error.message))
        except Restored:
            self.poke(stale=True)
        except PixirError as error:  # the log is damaged or too new, so this worker can record nothing more in it
            self.worker.report_unreadable(self.id, error)
            self._abandon(error)

    def _abandon(self, error: PixirError) -> None:
        """Tell the subscribers, and forget the turn and the state. The next command reads the log afresh."""
        self._log.topic.close(error)
        self.release()
        self._log = Log(self.worker, self.id)

    # What commands may do

    async def refresh(self) -> State | None:
        """Catch up with the store. Only a read or a successful append proves our cached state current."""
        before, self._log.stale = self._log.state, False
        try:
            await self._log.refresh()
        except Restored as error:
            logger.warning("%s", error)
            self._abandon(error)
            if before is None:  # only subscribers had seen what is lost
                return await self.refresh()
            raise
        except PixirError:
            self._log.stale = True
            if before is None:  # a log that was read only in part must not pass for the whole
                self._log.state = None
            raise
        state = self._log.state
        if state is not before and state and (state.owner == self.worker.id or (state.queue and not state.turn)):
            self.poke()
        self._sync()
        return state

    async def read(self) -> View:
        await self.refresh()
        if self._health.failing_since is not None:  # the store has answered, so the turn can go on at once
            await self._tend()
        return self.view

    @property
    def view(self) -> View:
        if self._log.state is None:
            raise no_such_session(self.id)
        return View(self._log.state, self._log.topic, self._log.orphaned)

    async def commit(self, plan: Callable[[Transaction], T]) -> T:
        """Append what `plan` adds to a transaction, and return its answer. After a conflict it is asked again."""
        state = self._log.state
        # A conditional append detects a stale state, but only a read tells whether a turn's owner lives.
        if fresh := state is None or state.owner not in (None, self.worker.id) or bool(self._log.unsure):
            await self.refresh()
        if self._log.state and self._runner.lost_to_crash(self._log.state):
            await self._advance(deadline=self._deadline)
        while True:
            tx = self._log.begin()
            try:
                answer = plan(tx)
            except PixirError:
                if fresh:
                    self._sync()
                    raise
            else:
                if not tx.is_empty and await self._append(tx, deadline=self._deadline):
                    return answer
                if fresh and tx.is_empty:
                    self._sync()
                    return answer
            await self.refresh()
            fresh = True

    def tool_of(self, call_id: str, tools: Mapping[str, Tool[..., Any]]) -> Tool[..., Any] | None:
        """The tool of an open call, which for a step only its workflow's body can tell."""
        turn, flows = self.view.state.turn, self._runner.flows
        flows.follow(turn, tools)
        return flows.tool_of(turn.calls[call_id], tools) if turn and call_id in turn.calls else None

    def begin(self) -> Transaction:
        return self._log.begin()

    async def try_commit(self, tx: Transaction, live: LiveValues) -> bool:
        """Store a transaction. `False` if another worker was first. `live` goes with the mail that it posts."""
        if not (stored := await self._append(tx, deadline=self._deadline, live=live)):
            await self.refresh()  # which also lets go of a turn that the transaction was to claim
        return stored

    async def create(self, tx: Transaction) -> bool:
        """Begin the session's log. `False` if it has one already."""
        if self._log.unsure:
            await self.refresh()
        if self._log.state is None and await self._append(tx, deadline=self._deadline):
            return True
        await self.refresh()
        return False

    async def delete(
        self, only_if: SessionInfo | None = None, parent: str | None = None, report: ChildReported | None = None
    ) -> list[str]:
        """Delete the session's tree, and post `report` to its parent. `Conflict` if the log is past `only_if`."""
        posts = [Mail("report", report).to(parent, time.time())] if parent else []
        try:
            deleted = await self.worker.commit_deletions(Commit(puts=posts, deletions=[Deletion(self.id, only_if)]))
        except StoreError:
            self.poke(stale=True)  # the deletion may have landed, and no other worker will tell us
            raise
        self.release()
        self._log.forget()
        self.leave("deleted")
        if parent:
            self.worker.sessions.deliver(parent, self.worker.unattended())
        return deleted

    def leave(self, reason: Exit) -> None:
        """End the task as soon as no turn is running."""
        self._exit = reason
        self.commands.wake()

    @property
    def _deadline(self) -> float:
        """How long the command being served may keep trying the store."""
        since = self._phase.sent if isinstance(self._phase, Envelope) else trio.current_time()
        return since + self.worker.limits.store_seconds

    # Writing

    async def _advance(self, *, deadline: float) -> None:
        while self._log.state and not await self._append(self._log.begin(), deadline=deadline):
            await self.refresh()

    async def _append(self, tx: Transaction, *, deadline: float, live: LiveValues | None = None) -> bool:
        """Add the turn's own steps to the transaction, and store it. `False` if another worker was first."""
        run, turn = self._runner.run, tx.state.turn
        halts_later = False  # a halt is final, so a prompt that may be a duplicate is stored first
        if run and turn and turn.interrupting and turn.claim == run.claim:
            run.withdrawn |= {x.id for x in pending_inputs(tx.before)} - {x.id for x in pending_inputs(tx.state)}
            if not (halts_later := any(getattr(event, "request_id", None) for event in tx.events)):
                await run.halt(TurnEnded(status="interrupted"), self.worker.limits.cancel_seconds)
        if not halts_later:
            self._runner.advance(tx)
        if tx.is_empty:
            self._sync()
            return True
        if run and (memory := captured_memory(run.agent, tx)):
            tx.memories.append(memory)
        self._unborn += [child.state.id for child in tx.children]
        try:
            if not (commit := await self._log.write(tx, deadline=deadline)):
                return False
        except PixirError:
            self._sync()
            raise
        if commit.puts:
            self._deliver_mail(tx, commit, live)
            if (due := tx.state.due) and due != tx.before.due and 0 < due - tx.now <= _SOON_SECONDS:
                self.worker.sessions.act_at(self.id, due)
        self._sync()
        if tx.events and tx.events[-1].type == "turn_started" and tx.state.owner != self.worker.id:
            self.poke(stale=True)  # we handed a turn to a worker that may be dead
        if halts_later:
            await self._advance(deadline=deadline)
        return True

    def _deliver_mail(self, tx: Transaction, commit: Commit, live: LiveValues | None) -> None:
        """Have this worker deliver what it has just posted, with the turn's live values. Else a sweep would."""
        turn, spawn = tx.before.turn, tx.state.created.spawn
        live = (turn and self.worker.held.of(self.id).get(turn.input_id)) or live or self.worker.unattended()
        for receiver in dict.fromkeys(entry.session_id for entry in commit.puts if entry.kind == "mail"):
            if receiver in tx.state.children:
                self.worker.sessions.deliver(receiver, live.for_descendant_of(self.id))
            elif spawn and receiver == spawn.parent:
                self.worker.held.with_mail.setdefault(receiver, {})[self.id] = live
                theirs = live.for_relative(receiver)
                self.worker.sessions.deliver(receiver, theirs.for_turn(turn.options) if turn else theirs)
            else:
                self.worker.sessions.deliver(receiver, self.worker.unattended())

    def _wake_children(self) -> None:
        """Each child that a write was to create reads its log, and then runs its turn or lets go of it."""
        while self._unborn:
            self.worker.held.unborn.discard(child_id := self._unborn.pop(0))
            self.worker.sessions.mark_stale(child_id)

    def _sync(self) -> None:
        """Bring the effects, the held turns and the topic in line with the stored state."""
        state, worker = self._log.state, self.worker
        self._runner.sync(state, self._log.topic)
        if not self._log.unsure:
            self._wake_children()
            may_be_born = not state and (self._log.stale or self.id in worker.held.unborn)
            if worker.held.of(self.id) and not may_be_born:
                worker.held.keep_only(self.id, state.inputs_for(worker.id) if state else set())
        if state and (turn := state.turn):
            if turn.obstacle and turn.worker == worker.id:
                worker.obstacles.add((turn.input_id, turn.obstacle))
            if state.owner not in (None, worker.id):
                self._follow_owner(state, turn.number)
        if self._confirming and not self._log.stale:
            self._confirming.unpark_all()

    def _follow_owner(self, state: State, turn: int) -> None:
        """Show subscribers the draft of the other worker that owns the turn, or that this worker is dead."""
        topic = self._log.topic
        if self._log.orphaned:
            return topic.announce(TurnOrphaned(session_id=self.id, turn=turn, time=time.time()))
        if isinstance(topic.notice, TurnOrphaned):  # it is back
            topic.notice = None
        self.worker.relay.follow(topic, state)

    # For effects, waiters and the supervisor

    def poke(self, *, stale: bool = False) -> None:
        """Have the task tend its turn. `stale`: another worker may have appended."""
        self._log.stale |= stale
        self._tend_at = -math.inf
        self.commands.wake()

    def on_effect_over(self, crash: Exception | None) -> None:
        self._crash = self._crash or crash
        self.poke()

    def peek(self) -> View | None:
        """The view, if the store can confirm at once that a `Read` would find nothing to do."""
        # A read must see what an earlier command did, even one whose sender has left.
        if isinstance(self._phase, Envelope) or self.commands:
            return None
        log = self._log
        settled = not (log.stale or log.unsure or log.topic.notice or self._exit or self._health.failing_since)
        return self.view if settled and log.is_at_end() else None

    async def confirm_ownership(self) -> None:
        """Wait until a recent read shows that this worker still owns the turn. Call it before a tool starts.

        A worker that was frozen may have lost the turn. The read then cancels the calling effect.
        """
        asked = self.worker.now()
        while self._log.current_at < asked - _TRUST_SECONDS:
            self.poke(stale=True)
            await self._confirming.park()

    @property
    def runs_turn(self) -> bool:
        return self._runner.is_busy

    @property
    def running_view(self) -> View | None:
        """The view, if a turn runs here and the state is not being loaded again from a snapshot."""
        return self.view if self.runs_turn and self._log.state else None

    @property
    def is_busy(self) -> bool:
        owns_turn = self._log.state is not None and self._log.state.owner == self.worker.id
        tends = (
            self._phase not in ("waiting", "idle")
            or self._tend_at == -math.inf
            or (owns_turn and self._tend_at < math.inf)
        )
        return self.runs_turn or tends or bool(self.commands)

    @property
    def is_current(self) -> bool:
        """The task has just heard from the store, and has no append under way or in doubt."""
        fresh = self._log.current_at >= trio.current_time() - _TRUST_SECONDS
        return fresh and self.commands.awaited and not self._log.unsure

    def fail_current_command(self, error: Exception) -> None:
        if isinstance(self._phase, Envelope):
            self._phase.fail(error)
            self._phase = "waiting"

    def release(self) -> None:
        """Let go of every turn, and leave the log as it is."""
        self._runner.stop()
        self._wake_children()
        self.worker.held.keep_only(self.id, set())
        self._tend_at = math.inf

    def give_up(self) -> None:
        """After too many crashes, or at a shutdown: tell subscribers that nobody runs the turn."""
        state = self._log.state
        if not self.worker.closing or (state and state.owner == self.worker.id):
            turn = state.turn.number if state and state.turn else None
            self._log.topic.announce(TurnOrphaned(session_id=self.id, turn=turn, time=time.time()))
        if self.worker.closing:  # the turn stays held, so that the worker can say that it did not die in it
            self._runner.stop()
        else:
            self.release()

    def forget_state(self) -> None:
        """Free the history when the task ends. Reference cycles would keep it until the next garbage collection."""
        self._log.state = None
        self._runner.flows.close()

    def restart(self) -> None:
        """Load the session afresh. A turn that was running is no longer held, and so ends as crashed."""
        if run := self._runner.run:
            self.worker.held.keep_only(self.id, self.worker.held.of(self.id).keys() - {run.input_id})
        self._runner.stop()
        self._wake_children()
        self._log, self._exit = Log(self.worker, self.id), None
        self.poke(stale=True)
