"""The links between the logs of a tree.

No append spans two logs, so the sender's log first records that a message is pending, and later that it
was delivered. Each message is harmless to repeat, and whoever finds one pending sends it again.

    Message            Pending while                     Confirmed by        After a crash
    start a child      a call is `delegating`            `children_started`  the turn's next owner
    report to parent   the child is `unreported`         `parent_notified`   the sweeper, by `link_due`
    stop a child       a child is `unwanted`             its last report     the sweeper, by `link_due`

Two cases need more:
- Deleting a log drops its pending messages, so a child sends its last report first. That report also
  keeps a repeated start from making the child again.
- Another worker may close a call just before its child is made, so the child's maker then rereads the parent.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec import Struct, field

from .._util.concurrency import for_each
from ..core import delegation, inputs
from ..core import events as e
from ..core.errors import (
    CorruptLog,
    PixirError,
    RuntimeClosed,
    SessionCrashed,
    SessionNotFound,
    StoreError,
    UnsupportedVersion,
)
from ..core.options import Options
from ..core.state import ChildState, OpenCall, State
from ..core.steps import noting_edits, postpone
from ..core.transaction import Events, Plan
from . import commands
from .config import TurnConfig
from .live_values import LiveValues
from .registry import Registry
from .task import Command
from .tool_call import screened
from .worker import Worker, logger, new_id

T = TypeVar("T")

_AT_ONCE = 100
_TRANSIENT = StoreError, SessionCrashed, RuntimeClosed


class _Delivery(Struct, eq=False):
    """The task that sends one session's messages, and the newest state that it has yet to look at."""

    waiting: tuple[State, LiveValues] | None
    done: trio.Event = field(default_factory=trio.Event)


class Links:
    """Carries the messages between parents and children, for one worker."""

    def __init__(self, worker: Worker, registry: Registry) -> None:
        self._worker, self._ask = worker, registry.ask
        self.deliveries: dict[str, _Delivery] = {}

    # Effects of the parent's turn

    async def start_children(
        self, config: TurnConfig, state: State, call: OpenCall, confirm_ownership: Callable[[], Awaitable[None]]
    ) -> Events:
        """Make the children that are missing, and take up those whose worker has died."""
        assert call.delegation and state.turn
        taken_over = state.turn.claim > (call.delegation.seq or 0)
        made: list[str] = []

        async def start(child: e.Child) -> None:
            known, live = state.children[child.id], LiveValues(context=config.context, asker=config.asker)
            if known.status != "running":
                return
            await confirm_ownership()
            if not known.started:
                made.append(child.id)
                creation = partial(_creation, config, state, call, child, live)
                if await self._create(state.id, child.id, creation, tried=taken_over):
                    return
            await self._revive(state, known, live)

        in_doubt = made
        try:
            await for_each(call.delegation.children, start, at_once=_AT_ONCE)
            in_doubt = []
        finally:
            if made and not self._worker.closing:
                self._worker.spawn(self._worker.variables, partial(self._drop_late, state.id, made, in_doubt), "late")
        return [e.ChildrenStarted(call_id=call.call.id)]

    async def _create(
        self, parent_id: str, child_id: str, creation: Callable[[], commands.SpawnChild], *, tried: bool
    ) -> bool:
        """Make a child. `False` if an earlier try did, even if that child has run and been deleted since.

        Each try has its own `input_id`. With the same one, this worker would hold a turn again that it
        had lost to a crash, and would repeat the request or the tool that was under way.
        """
        while not (tried and await self._has_ended(parent_id, child_id)):
            with suppress(*_TRANSIENT):
                return await self._ask(child_id, creation())
            tried = True
            await trio.sleep(1)
        return False

    async def _has_ended(self, parent_id: str, child_id: str) -> bool:
        with suppress(SessionNotFound):
            known = (await self._ask_until_answered(parent_id, commands.Read())).state.children.get(child_id)
            return known is None or known.status == "ended"
        return True

    async def _drop_late(self, parent_id: str, made: list[str], in_doubt: list[str]) -> None:
        """Stop the children that we made after their call was closed, or delete them if their parent is gone."""
        with suppress(PixirError):
            for child_id in in_doubt:
                with suppress(SessionNotFound):  # wait for a creation that may still be in the child's mailbox
                    await self._ask_until_answered(child_id, commands.Read())
            try:
                known = (await self._ask_until_answered(parent_id, commands.Read())).state.children
            except SessionNotFound:
                await for_each(made, self._remove, at_once=_AT_ONCE)
            else:
                await for_each([id for id in made if id not in known], self._remove_if_at_work, at_once=_AT_ONCE)
                unwanted = [id for id in made if id in known and known[id].unwanted_since is not None]
                await for_each(unwanted, self._interrupt, at_once=_AT_ONCE)

    async def _interrupt(self, child_id: str) -> None:
        with suppress(SessionNotFound):
            await self._ask_until_answered(child_id, commands.Interrupt(1, clear_queue=False))

    async def _remove_if_at_work(self, child_id: str) -> None:
        """A parent forgets a child only when it has ended or is missing. A deletion may be passing this one over."""
        with suppress(SessionNotFound):
            if (await self._ask_until_answered(child_id, commands.Read())).state.spawn:
                await self._remove(child_id)

    async def _remove(self, child_id: str) -> None:
        with suppress(SessionNotFound):
            _, view = await self._ask_until_answered(child_id, commands.Interrupt(None, clear_queue=True))
            await for_each(list(view.state.child_ids), self._remove, at_once=_AT_ONCE)
            await self._ask_until_answered(child_id, commands.Delete())

    async def _revive(self, parent: State, child: ChildState, live: LiveValues) -> None:
        try:
            view = await self._ask_until_answered(child.id, commands.Read())
            if view.orphaned:
                await self._ask_until_answered(child.id, commands.Revive(live))
            elif view.state.unreported:
                self.deliver(view.state, live)
        except SessionNotFound:
            await self._ask_until_answered(parent.id, commands.Report(delegation.report_of_missing(child), live))
        except PixirError as error:
            logger.warning("The child %r of session %r cannot go on here: %s", child.id, parent.id, error)

    async def collect_answers(self, config: TurnConfig, state: State, call: OpenCall) -> Events:
        """Fetch the answers that the children kept out of their reports, and show each to the hooks."""
        assert state.turn
        if not await config.make_context(state):
            return [postpone(state.turn, "hibernated", time.time())]
        answers, after = [], list[e.DurableEvent]()
        for child in delegation.children_of(state, call):
            try:
                text, is_error = delegation.answer_of((await self._ask_until_answered(child.id, commands.Read())).state)
            except PixirError:
                text, is_error = delegation.GONE, True
            answer = e.ToolResult(call_id=call.call.id, tool=call.call.name, text=text, is_error=is_error)
            answer, ending = await screened(config, state, call, answer)
            answers.append((answer.text, answer.is_error))
            after += ending
        return [noting_edits(call, delegation.result_of(call, answers, config.rules.result_chars)), *after]

    async def commit(self, session_id: str, plan: Plan) -> None:
        await self._ask_until_answered(session_id, commands.Edit(plan))

    async def _ask_until_answered(self, session_id: str, command: Command[T]) -> T:
        """Send a command, and retry if the store fails or the session crashes. At a shutdown, wait to be cancelled."""
        while True:
            with suppress(*_TRANSIENT):
                return await self._ask(session_id, command)
            await trio.sleep(1)

    # Reports and stops

    def deliver(self, state: State, live: LiveValues | None = None) -> None:
        """Have the session's unconfirmed messages sent. `live` is for the parent, should its turn be taken up."""
        waiting = state, live or self._worker.unattended()
        if delivery := self.deliveries.get(state.id):
            delivery.waiting = waiting
        else:
            self.deliveries[state.id] = _Delivery(waiting)
            self._worker.spawn(self._worker.variables, partial(self._keep_delivering, state.id), "deliver")

    async def settle(self, state: State) -> None:
        """Wait until the session's messages, and those that they cause among its ancestors, have been sent."""
        for session_id in state.id, *reversed(state.created.spawn.ancestors if state.created.spawn else ()):
            if delivery := self.deliveries.get(session_id):
                await delivery.done.wait()

    async def report_before_deletion(self, child_id: str) -> None:
        """Give the parent a child's last report, before the child's log is deleted.

        A store's failure is raised, since without the report the parent would wait for ever.
        """
        with suppress(SessionNotFound, CorruptLog, UnsupportedVersion):
            page = await self._worker.store.read(child_id, 0, 0)
            if page is None or (parent := page.info.spawned_by) is None:
                return
            known = (await self._ask(parent, commands.Read())).state.children.get(child_id)
            if known is None or known.status == "ended":
                return
            report = delegation.report_of_missing(known)
            with suppress(SessionNotFound, CorruptLog, UnsupportedVersion):
                state = (await self._ask(child_id, commands.Read())).state
                report = delegation.last_report_of(state, self._worker.limits.tool_output_chars)
            await self._ask(parent, commands.Report(report, self._worker.unattended()))

    async def _keep_delivering(self, session_id: str) -> None:
        delivery = self.deliveries[session_id]
        try:
            while delivery.waiting:
                (state, live), delivery.waiting = delivery.waiting, None
                try:
                    await for_each(state.unwanted_children, partial(self._stop, state), at_once=_AT_ONCE)
                    if state.unreported:
                        await self._report(state, live)
                except PixirError as error:  # the sweeper tries again
                    logger.info("Session %r could not reach its parent or a child: %s", session_id, error)
        finally:
            del self.deliveries[session_id]
            delivery.done.set()

    async def _report(self, state: State, live: LiveValues) -> None:
        assert state.created.spawn
        parent, report = state.created.spawn.parent, delegation.report_of(state, self._worker.limits.tool_output_chars)
        try:
            wanted = await self._ask(parent, commands.Report(report, live.for_relative(parent)))
        except SessionNotFound:
            wanted = False
        if not wanted and state.spawn:
            await self._ask(state.id, commands.Interrupt(1, clear_queue=False))
        await self._ask(state.id, commands.Edit(partial(delegation.confirm_report, upto=state.seq)))

    async def _stop(self, parent: State, child: ChildState) -> None:
        try:
            _, view = await self._ask(child.id, commands.Interrupt(1, clear_queue=False))
        except SessionNotFound:
            await self._ask(parent.id, commands.Report(delegation.report_of_missing(child), None))
            return
        patience = self._worker.interrupt_seconds
        if view.state.spawn and time.time() > (child.unwanted_since or 0) + patience:  # its owner does not answer
            await self._ask(child.id, commands.Edit(partial(inputs.take_over_interrupt, number=1)))


def _creation(
    config: TurnConfig, parent: State, call: OpenCall, child: e.Child, live: LiveValues
) -> commands.SpawnChild:
    """A child's first events, with all that it inherits."""
    assert parent.turn
    created, above, rules = parent.created, parent.spawn, config.rules
    spawn = e.Spawn(
        ancestors=(*(above.ancestors if above else ()), parent.id),
        root_turn=above.root_turn if above else parent.turn.number,
        call_id=call.call.id,
        screened=rules.screens_results,
        budget=rules.left_for_children(parent),
        asker_of=config.asker_agent.name if config.asker_agent and config.asker_agent.asker else None,
    )
    session = e.SessionCreated(
        session_id=child.id,
        seq=1,
        time=time.time(),
        log=new_id(size=8),
        agent=child.agent,
        workspace=created.workspace,
        metadata=created.metadata,
        namespace=created.namespace,
        spawn=spawn,
        screened=child.screened,
        first_agent=created.first_agent or created.agent,
    )
    given = ("context",) if "context" in parent.turn.options.given else ()
    options = Options(permission_mode=rules.permission_mode, dry_run=rules.dry_run, given=given)
    turn = e.TurnStarted(turn=1, prompt=child.prompt, input_id=new_id(size=6), worker=config.worker.id, options=options)
    return commands.SpawnChild(session, turn, live)
