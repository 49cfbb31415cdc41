"""All that can be asked of a session's task. Each command runs inside that task, one at a time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace

from ..core import events as e
from ..core import inputs, permits, timers, tree, waits
from ..core.errors import CorruptLog, MissingOption, NothingToResume, UnsupportedVersion
from ..core.messages import TurnError
from ..core.options import Options
from ..core.ownership import Cause, has_work_after_answer, verdict, would_lose_answer
from ..core.state import State
from ..core.transaction import Transaction
from ..stores.protocol import Conflict, Query
from ..tools.tool import Tool
from .directory import unknown_agent
from .live_values import LiveValues
from .memory import forget_captured
from .ownership import as_given, can_run, hold_for_answers, missing_options, read_messages, take_up
from .task import SessionTask, View
from .worker import Worker

T = TypeVar("T")


class Read(Struct, frozen=True):
    """Catch up with the store."""

    async def run(self, task: SessionTask) -> View:
        return await task.read()


class FindTool(Struct, frozen=True):
    """Answers with the tool of an open call or step, given those of the agent."""

    call_id: str
    tools: Mapping[str, Tool[..., Any]]

    async def run(self, task: SessionTask) -> Tool[..., Any] | None:
        await task.read()
        return task.tool_of(self.call_id, self.tools)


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
    descendant_waits: bool | None = None
    """Whether one has a wait or an unused answer. If an orphaned turn's end depends on that, the receipt is `None`."""

    async def run(self, task: SessionTask) -> tuple[inputs.Receipt | None, View]:
        receipt, before = await task.commit(lambda tx: (self._plan(task.worker, tx), tx.before))
        view = task.view
        if self.replace_from is not None and receipt and receipt.status == "started":
            await forget_captured(task.worker.store, before, before.messages.since(self.replace_from))
        return receipt, view

    def _plan(self, worker: Worker, tx: Transaction) -> inputs.Receipt | None:
        worker.refuse_if_closing(self.live)
        worker.agents.require(name := tx.state.created.agent)
        if tx.state.created.screened and (lacking := worker.agents.lacking(tx.state)):
            raise unknown_agent(lacking)  # its hooks must see the prompt
        if self.screened_for not in (None, name):
            return None
        if earlier := inputs.earlier_receipt(tx.state, self.prompt.request_id):
            return earlier
        prompt, if_busy, limit = self.prompt, self.if_busy, worker.limits.queued_inputs
        if tx.orphaned and if_busy != "interrupt":
            take_up(worker, tx, "sight" if if_busy == "reject" else "prompt", worker.unattended())
        is_plain = if_busy == "reject" and self.replace_from is None
        may_end = tx.orphaned and is_plain and not (self.descendant_waits or would_lose_answer(tx.state))
        error = _loss_of_options(worker, tx.state) if may_end and worker.auto_resume else None
        if error or (may_end and not worker.auto_resume):  # no worker would take the turn up
            if tx.state.awaited_children and self.descendant_waits is None:
                return None  # their last reports may have died with the worker
            inputs.take_and_end(tx, error)
            if_busy, limit = "queue", limit + 1
        agent = self.live.agents.own if self.live.agents else worker.agents.named.get(name)
        if agent and self.live.output and self.live.output is agent._output:  # the agent supplies it after a restart
            given = tuple(option for option in prompt.options.given if option != "output")
            prompt = replace(prompt, options=evolve(prompt.options, given=given))
        # A queued turn asks `agent_for` again when it starts.
        worker.held.add(tx.state.id, prompt.input_id, replace(self.live, agents=None) if tx.state.turn else self.live)
        receipt = inputs.send(tx, prompt, if_busy, limit, self.replace_from)
        if receipt.status == "steered" and (turn := tx.state.turn) and turn.paused and turn.count("awaiting"):
            take_up(worker, tx, "answer", as_given(worker, self.live, turn.options))  # it ends a wait for children
        return receipt


def _loss_of_options(worker: Worker, state: State) -> TurnError | None:
    """The error of an orphaned turn that cannot go on without the live values that its worker had."""
    missing = " and ".join(missing_options(worker, state, worker.unattended()))
    lost = f"The turn lost its worker, and with it its {missing}. Send its prompt again."
    return TurnError(MissingOption.code, lost) if missing else None


class Interrupt(Struct, frozen=True):
    """End a turn, or ask its owner to. Answers with the turn's number, or `None` if there is no such turn."""

    turn: int | None
    clear_queue: bool

    async def run(self, task: SessionTask) -> tuple[int | None, View]:
        return await task.commit(lambda tx: inputs.interrupt(tx, self.turn, clear_queue=self.clear_queue)), task.view


class Resume(Struct, frozen=True):
    """Claim a hibernated or orphaned turn. Answers with its number."""

    live: LiveValues

    async def run(self, task: SessionTask) -> int:
        woken = await Collect(self.live).run(task)
        return woken or await task.commit(partial(self._plan, task.worker))

    def _plan(self, worker: Worker, tx: Transaction) -> int:
        state, turn = tx.state, tx.state.turn
        if turn is None or not verdict(tx, "resume", able=True, auto_resume=False, attended=True):
            if state.resumed_unasked:
                return state.resumed_unasked
            advice = {"waiting": "Decide its reviews, and resolve its other waits.", "running": "Wait for it."}.get(
                state.status, "Send a prompt."
            )
            raise NothingToResume(f"Session {state.id!r} is {state.status}, so there is nothing to resume. {advice}")
        worker.refuse_if_closing(self.live)
        if name := worker.agents.lacking(state):
            raise unknown_agent(name)
        _require_options(self.live.for_turn(turn.options), turn.number, turn.options, makes_context=False)
        take_up(worker, tx, "resume", self.live)
        return turn.number


class Retry(Struct, frozen=True):
    """Start a turn that asks the model again."""

    started: e.TurnStarted
    live: LiveValues

    async def run(self, task: SessionTask) -> inputs.Receipt:
        return await task.commit(partial(self._plan, task.worker))

    def _plan(self, worker: Worker, tx: Transaction) -> inputs.Receipt:
        worker.refuse_if_closing(self.live)
        worker.agents.require(tx.state.created.agent)
        last = tx.state.last_options
        live = self.live.for_turn(last)
        receipt = inputs.retry(tx, replace(self.started, options=evolve(self.started.options, given=live.given())))
        if receipt.status == "started":
            replaced = ("provider",) if self.started.options.model else ()  # another model may stand in for it
            needed = evolve(last, given=tuple(name for name in last.given if name not in replaced))
            _require_options(live, tx.before.turns, needed, makes_context=worker.context_for is not None)
            worker.held.add(tx.state.id, self.started.input_id, live)
        return receipt


def _require_options(live: LiveValues, turn: int, options: Options, *, makes_context: bool) -> None:
    if missing := live.missing(options, makes_context=makes_context):
        raise MissingOption(
            f"Turn {turn} was given {' and '.join(missing)}, which cannot be stored. Pass {missing[0]}=… to go on."
        )


class Answer(Struct, frozen=True):
    """End a wait with a decision or a result."""

    answer: waits.Answer
    live: LiveValues | None
    """`None` if the turn is not to be taken up."""

    async def run(self, task: SessionTask) -> View:
        # Two commits, so that an expiry is stored even though the late answer is then refused.
        for end_waits in waits.expire, lambda tx: waits.answer(tx, self.answer):
            await task.commit(partial(self._plan, task.worker, end_waits))
        return task.view

    def _plan(self, worker: Worker, end_waits: Callable[[Transaction], bool], tx: Transaction) -> None:
        if not end_waits(tx):
            return
        if self.live:
            take_up(worker, tx, "answer", self.live)
        elif tx.state.status == "waiting" and has_work_after_answer(tx.state):
            tx.add(e.TurnPaused(status="hibernated"))


class Collect(Struct, frozen=True):
    """Record the session's mail, and remove it in the same commit. Answers with the turn that it took up, if any."""

    live: LiveValues

    async def run(self, task: SessionTask) -> int | None:
        worker = task.worker
        while (entries := await worker.store.entries(["mail"], task.id)) and (state := await task.refresh()):
            mail = [tree.Mail.of(entry) for entry in entries]
            missing = await _missing_children(worker, state) if any(x.type == "relink" for x in mail) else set()
            tx = task.begin()
            tx.acks = [(task.id, entry.kind, entry.key) for entry in entries]
            causes = {self._record(tx, one, missing) for one in mail}
            permits.grant(tx)
            hold_for_answers(worker, tx, self.live)
            taken = any(take_up(worker, tx, cause, self.live) for cause in ("parent", "report") if cause in causes)
            if len(tx.state.agent_messages) > len(state.agent_messages) and tx.orphaned:
                take_up(worker, tx, "prompt", worker.unattended())
            number = tx.state.turn.number if taken and tx.state.turn else None
            if await task.try_commit(tx, self.live):
                return number
        return None

    def _record(self, tx: Transaction, mail: tree.Mail, missing: set[str]) -> Cause | None:
        """Add one message's events. Returns the cause that it gives for taking up the turn, if any."""
        turn = tx.state.turn if tx.state.spawn else None
        if mail.report:
            return "report" if tree.take_report(tx, mail.report) else None
        # Another worker may have recorded the mail since it was read. The ack will then be a conflict.
        if mail.message and all(one.input_id != mail.message.input_id for one in tx.state.agent_messages):
            tree.take_message(tx, mail.message)
        if mail.type == "relink":
            return "report" if tree.relink(tx, missing) else None
        if turn and mail.type == "stop":
            inputs.interrupt(tx, turn.number, clear_queue=False)
        elif turn and mail.type == "permit" and (mail.permits > turn.permits or turn.needs_room):
            tx.add(e.PermitReceived(total=mail.permits))
        return "parent" if turn and mail.type == "resume" else None


async def _missing_children(worker: Worker, state: State) -> set[str]:
    return {id for id in state.children if await worker.store.read(id, 0, 0) is None}


class ActOnDue(Struct, frozen=True):
    """Do all that needs no caller: mail, expiries, an unanswered interrupt, a stopped turn, and timers.

    Answers with what this worker lacks, if the turn stays stopped for want of it.
    """

    async def run(self, task: SessionTask) -> str | None:
        await Collect(task.worker.unattended()).run(task)
        return await task.commit(partial(self._plan, task.worker))

    def _plan(self, worker: Worker, tx: Transaction) -> str | None:
        live = worker.unattended()
        if waits.expire(tx):
            take_up(worker, tx, "answer", live)
        if (turn := tx.state.turn) and turn.interrupting:
            if tx.orphaned or tx.now >= turn.interrupting + worker.interrupt_seconds:
                inputs.take_and_end(tx)
        elif turn:
            held = worker.held.of(tx.state.id).get(turn.input_id) if turn.awaits_time else None
            take_up(worker, tx, "sight", held or live)
        if not worker.closing:
            for input_id in timers.fire(tx, worker.limits.queued_inputs):
                worker.held.take(tx.state.id, input_id, live)
            if tx.orphaned and len(tx.state.queue) > len(tx.before.queue):
                take_up(worker, tx, "prompt", live)
        tx.add(*read_messages(worker, tx.state, tx.now))
        if not (tx.orphaned or tx.state.status == "hibernated") or can_run(worker, tx.state, live):
            return None
        name = worker.agents.lacking(tx.state)
        return f"the agent {name!r}" if name else " and ".join(missing_options(worker, tx.state, live))


class Stop(Struct, frozen=True):
    """End the task. The log stays."""

    async def run(self, task: SessionTask) -> None:
        task.leave("stopped")


class Delete(Struct, frozen=True):
    """Remove the session and its descendants, even if damaged, and end the task. Answers with their ids.

    A child's last report is posted in the same commit.
    """

    async def run(self, task: SessionTask) -> list[str]:
        worker = task.worker
        await worker.jobs.end_all(task.id)
        while True:
            try:
                state = await task.refresh()
            except (CorruptLog, UnsupportedVersion):
                infos = await worker.store.list_sessions(Query(ids=frozenset([task.id])))
                return await task.delete(
                    None, infos[0].spawned_by if infos else None, tree.report_of_unreadable(task.id)
                )
            with suppress(Conflict):
                if state and (spawn := state.created.spawn):
                    report = tree.last_report_of(state)
                    return await task.delete(state.stored_info(), spawn.parent, report)
                return await task.delete()


class Forget(Struct, frozen=True):
    """End the task of a session that was deleted without it."""

    async def run(self, task: SessionTask) -> None:
        if await task.refresh() is None:
            task.leave("deleted")
