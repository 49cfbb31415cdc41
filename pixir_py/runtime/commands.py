"""All that can be asked of a session's task. Each command runs inside that task, one at a time."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace

from ..core import delegation, inputs, timers, waits
from ..core import events as e
from ..core.errors import MissingOption, NothingToResume
from ..core.options import Options
from ..core.transaction import Transaction
from .live_values import LiveValues
from .ownership import can_run, claim, leave_for_others
from .task import SessionTask, View
from .worker import Worker

T = TypeVar("T")

_HOLDER_SECONDS = 30
"""How long a retry is left to the worker that holds the turn's live values, before that one is presumed gone."""


class Read(Struct, frozen=True):
    """Catch up with the store."""

    async def run(self, task: SessionTask) -> View:
        return await task.read()


class Create(Struct, frozen=True):
    """Begin a log with these events. `False` if the id is taken."""

    tx: Transaction
    looked: bool = False
    """The sender has just found the id free, or has generated it, so no read is needed first."""

    async def run(self, task: SessionTask) -> bool:
        if self.looked and await task.create(self.tx):
            return True
        while await task.refresh() is None:
            if await task.create(self.tx):
                return True
        return False


class Edit(Struct, Generic[T], frozen=True):
    """Store what a function of `core` adds to a transaction, and return its answer."""

    plan: Callable[[Transaction], T]

    async def run(self, task: SessionTask) -> T:
        return await task.commit(self.plan)


class Submit(Struct, frozen=True):
    """Hand in a prompt."""

    prompt: e.TurnQueued
    if_busy: inputs.IfBusy
    live: LiveValues
    screened_for: str | None = None
    """The agent whose hooks have seen the prompt. If the session has another by now, the receipt is `None`."""
    replace_from: int | None = None

    async def run(self, task: SessionTask) -> tuple[inputs.Receipt | None, View]:
        worker = task.worker

        def plan(tx: Transaction) -> inputs.Receipt | None:
            worker.refuse_if_closing(self.live)
            worker.agents.require(name := tx.state.created.agent)
            if self.screened_for not in (None, name):
                return None
            prompt, agent = self.prompt, self.live.agent[1] if self.live.agent else worker.agents.named[name]
            if self.live.output and self.live.output is agent._output:  # the agent supplies it after a restart
                given = tuple(option for option in prompt.options.given if option != "output")
                prompt = evolve(prompt, options=evolve(prompt.options, given=given))
            # A queued turn asks `agent_for` again when it starts.
            worker.held.add(task.id, prompt.input_id, replace(self.live, agent=None) if tx.state.turn else self.live)
            return inputs.send(tx, prompt, self.if_busy, worker.limits.queued_inputs, self.replace_from)

        if self.if_busy == "interrupt":
            await task.refresh()  # stopping a turn cannot be taken back, so first rule out a duplicate
        return await task.commit(plan), task.view


class Interrupt(Struct, frozen=True):
    """End a turn, or ask its owner to. Answers with the turn's number, or `None` if there is no such turn."""

    turn: int | None
    clear_queue: bool

    async def run(self, task: SessionTask) -> tuple[int | None, View]:
        return await task.commit(lambda tx: inputs.interrupt(tx, self.turn, clear_queue=self.clear_queue)), task.view


class Resume(Struct, frozen=True):
    """Claim a hibernated or orphaned turn. Answers with its number."""

    live: LiveValues
    makes_context: bool = False
    """The turn may get its context from `context_for` later, when a tool needs it."""

    async def run(self, task: SessionTask) -> int:
        return await task.commit(lambda tx: self._plan(task.worker, tx))

    def _plan(self, worker: Worker, tx: Transaction) -> int:
        state, turn = tx.state, tx.state.turn
        if turn is None or not (tx.orphaned or turn.paused == "hibernated" or turn.awaits_provider):
            advice = {"waiting": "Decide its reviews, and resolve its other waits.", "running": "Wait for it."}.get(
                state.status, "Send a prompt."
            )
            raise NothingToResume(f"Session {state.id!r} is {state.status}, so there is nothing to resume. {advice}")
        worker.refuse_if_closing(self.live)
        worker.agents.require(state.agent)
        _require_options(self.live, turn.number, turn.options, makes_context=self.makes_context)
        tx.add(claim(worker, state, self.live))
        return turn.number


class Retry(Struct, frozen=True):
    """Start a turn that asks the model again, with the last turn's options under these."""

    started: e.TurnStarted
    live: LiveValues

    async def run(self, task: SessionTask) -> inputs.Receipt:
        return await task.commit(lambda tx: self._plan(task.worker, tx))

    def _plan(self, worker: Worker, tx: Transaction) -> inputs.Receipt:
        worker.refuse_if_closing(self.live)
        worker.agents.require(tx.state.created.agent)
        last = tx.state.last_options
        receipt = inputs.retry(tx, evolve(self.started, options=last._under(self.started.options)))
        if receipt.status == "started":
            replaced = ("provider",) if self.started.options.model else ()  # another model may stand in for it
            needed = evolve(last, given=tuple(name for name in last.given if name not in replaced))
            _require_options(self.live, tx.before.turns, needed, makes_context=worker.context_for is not None)
            worker.held.add(tx.state.id, self.started.input_id, self.live)
        return receipt


class Answer(Struct, frozen=True):
    """End a wait with a decision or a result."""

    answer: waits.Answer
    live: LiveValues | None
    """`None` if the turn is not to be taken up."""

    async def run(self, task: SessionTask) -> View:
        # Two appends, so that an expiry is stored even though the late answer is then refused.
        for end_waits in waits.expire, lambda tx: waits.answer(tx, self.answer):
            await task.commit(partial(_end_waits, task.worker, end_waits, self.live))
        return task.view


class ActOnDue(Struct, frozen=True):
    """Do what has fallen due: expiries, a retry, timers, and unconfirmed messages to a parent or a child."""

    async def run(self, task: SessionTask) -> None:
        await task.commit(lambda tx: self._plan(task.worker, tx))
        if task.view.state.link_due is not None:
            task.worker.links.deliver(task.view.state)

    def _plan(self, worker: Worker, tx: Transaction) -> None:
        _end_waits(worker, waits.expire, worker.unattended(), tx)
        if (turn := tx.state.turn) and turn.awaits_provider and (late := tx.now - (turn.retry_at or 0)) >= 0:
            live = worker.held.of(tx.state.id).get(turn.input_id) or worker.unattended()
            if can_run(worker, tx.state, live):
                tx.add(claim(worker, tx.state, live))
            elif late > _HOLDER_SECONDS:
                tx.add(leave_for_others(tx.now))
        if not worker.closing:
            for input_id in timers.fire(tx, worker.limits.queued_inputs):
                worker.held.add(tx.state.id, input_id, replace(worker.unattended(), taken=True))


class SpawnChild(Struct, frozen=True):
    """Begin a child's log and its turn in one append. `False` if the child is there already.

    It writes once. Only the parent's log can tell a write that failed from a child that ran and was deleted.
    """

    created: e.SessionCreated
    turn: e.TurnStarted
    live: LiveValues

    async def run(self, task: SessionTask) -> bool:
        tx = Transaction.creating(self.created, worker=task.worker.id)
        tx.add(self.turn)
        task.worker.held.add(task.id, self.turn.input_id, self.live)
        return await task.create(tx, retry=False)


class Revive(Struct, frozen=True):
    """Take up an orphaned child. If this worker cannot run it, its log and then its parent's say so."""

    live: LiveValues

    async def run(self, task: SessionTask) -> None:
        await task.commit(lambda tx: _take_up(task.worker, tx, self.live) if tx.orphaned else None)


class Report(Struct, frozen=True):
    """Store a child's report in its parent. Answers with whether that child's work is still wanted."""

    report: e.ChildReported
    live: LiveValues | None

    async def run(self, task: SessionTask) -> bool:
        return await task.commit(lambda tx: self._plan(task.worker, tx))

    def _plan(self, worker: Worker, tx: Transaction) -> bool:
        child, turn = tx.state.children.get(self.report.child), tx.state.turn
        wanted = child is not None and child.unwanted_since is None
        if delegation.take_report(tx, self.report) and wanted and turn and self.live:
            still_waits = turn.paused == self.report.status == "waiting"
            # Take up an orphaned parent when a caller has answered a child's wait, but not when no caller is
            # involved.
            if (turn.paused and not still_waits) or (tx.orphaned and not self.live.unattended):
                _take_up(worker, tx, self.live)
        return wanted


class Stop(Struct, frozen=True):
    """End the task. The log stays."""

    async def run(self, task: SessionTask) -> None:
        task.leave("stopped")


class Delete(Struct, frozen=True):
    """Remove the session from the store, and end the task. `False` if it has had more than `children` children."""

    children: int | None = None
    """How many the sender has dealt with. `None` does not ask, as for a log that cannot be read."""

    async def run(self, task: SessionTask) -> bool:
        await task.worker.jobs.end_all(task.id)
        while self.children is not None and (state := await task.refresh()):
            if len(state.child_ids) > self.children:
                return False
            if await task.delete(state.info()):
                return True
        return await task.delete()


def _end_waits(worker: Worker, end: Callable[[Transaction], bool], live: LiveValues | None, tx: Transaction) -> None:
    """If `end` ends a wait and the turn can go on, take the turn up, or else leave it hibernated."""
    if end(tx) and waits.can_go_on(tx.state, orphaned=tx.orphaned):
        if live and (can_run(worker, tx.state, live) or not tx.orphaned):
            _take_up(worker, tx, live)
        elif tx.state.status == "waiting":
            tx.add(e.TurnPaused(status="hibernated"))


def _take_up(worker: Worker, tx: Transaction, live: LiveValues) -> None:
    """Claim a stopped turn, or else leave it for a worker that can run it. One with an open review stays waiting."""
    if can_run(worker, tx.state, live):
        tx.add(claim(worker, tx.state, live))
    elif tx.orphaned:
        tx.add(e.TurnClaimed(worker=worker.id), leave_for_others(tx.now))
    elif tx.state.status == "waiting" and not waits.needs_review(tx.state):
        tx.add(leave_for_others(tx.now))


def _require_options(live: LiveValues, turn: int, options: Options, *, makes_context: bool) -> None:
    if missing := live.missing(options, makes_context=makes_context):
        raise MissingOption(
            f"Turn {turn} was given {' and '.join(missing)}, which cannot be stored. Pass {missing[0]}=… to go on."
        )
