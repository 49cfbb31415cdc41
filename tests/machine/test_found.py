"""Bugs that the machine found."""

from contextlib import asynccontextmanager, suppress

import pytest
import trio

from pixir_py import (
    Agent,
    Flow,
    Hooks,
    Limits,
    LogTruncated,
    Session,
    StoreError,
    ToolContext,
    UnknownReview,
    conversation,
    handoff,
    open_runtime,
    tool,
    workflow,
)
from pixir_py._util.concurrency import for_each
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from tests.support import Gate, chatting, echo, onlooker, texts, together, until

from .store import Disk, Link, NetworkedLink


@asynccontextmanager
async def two_workers():
    """Session "s" on a worker whose model hangs, and on one with no agent, each with its link to the store."""
    disk = Disk(seed=0, fault_rate=0, lag=0.1)
    near_link, far_link = Link(disk), Link(disk)
    async with chatting([Hang("so far")], store=near_link) as (near, _), onlooker(far_link) as far:
        yield near, near_link, far, far_link


async def test_a_turn_that_crashes_while_it_is_interrupted_ends_interrupted(autojump_clock):
    async with two_workers() as (near, near_link, far, _):
        await conversation.send(near, "go")
        near_link.planned["write"].append("crashes")
        assert await conversation.interrupt(far)
        result = await conversation.wait(far)
        assert (result.status, result.error, near_link.crashes["s"]) == ("interrupted", None, 1)


async def test_an_interrupt_succeeds_though_the_end_of_its_turn_is_vacuumed_unseen(autojump_clock):
    async with two_workers() as (near, _, far, far_link):

        async def vacuum():
            await trio.sleep(0.05)
            far_link.freeze(1, suspected=False)
            await conversation.wait(near)
            await conversation.vacuum(near)

        await conversation.send(near, "go")
        assert await together(lambda: conversation.interrupt(far), vacuum) == [True, None]


async def test_a_write_that_landed_unseen_and_was_vacuumed_is_not_doubled(autojump_clock):
    async with two_workers() as (near, _, far, far_link):

        async def vacuum():
            await trio.sleep(0.01)
            await conversation.vacuum(near)

        far_link.planned["write"].append("lands, then down")
        error, _ = await together(lambda: conversation.add_message(far, "user", "once"), vacuum)
        assert await texts(far) == ["once"]
        assert isinstance(error, StoreError) and "may have landed" in error.message


async def test_a_reset_that_is_lost_between_workers_does_not_splice_two_drafts(autojump_clock):
    disk = Disk(seed=0, fault_rate=0, lag=0)
    near_link, far_link = NetworkedLink(disk, loss=0), NetworkedLink(disk, loss=0)

    class Retrying:
        async def complete(self, request, stream):
            stream.text("first")
            await trio.sleep(0.7)
            near_link.loss = 1
            stream.reset()
            await trio.sleep(0.1)
            near_link.loss = 0
            stream.text("second")
            await trio.sleep(5)
            return Reply("second")

    async with chatting(Retrying(), store=near_link) as (near, _), onlooker(far_link) as far:
        await conversation.send(near, "go")
        events = (await conversation.wait(far)).events
    assert [getattr(event, "text", event.type) for event in events if not event.seq] == [
        "first",
        "draft_reset",
        "second",
    ]


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_a_deletion_that_lands_and_then_fails_ends_the_subscriptions(how, autojump_clock):
    link = Link(Disk(seed=0, fault_rate=0, lag=0))
    async with chatting(store=link) as (session, _), conversation.subscribe(session) as events:
        link.planned["write"].append("lands, then fails")
        with pytest.raises(StoreError):
            await (
                conversation.delete(session) if how == "delete" else conversation.prune(session.runtime, older_than=0)
            )
        with trio.fail_after(60):
            assert [event async for event in events] == []


async def test_a_wait_does_not_stop_at_a_pause_that_was_over_before_it_began(autojump_clock):
    link, gate, answered = Link(Disk(seed=0, fault_rate=0, lag=0)), Gate(), trio.Event()
    script, tools, commit = [call("gate")], [gate.tool(review=True)], link.commit

    async def answers_late(one):
        deleted = await commit(one)
        if one.appends[0].info.status == "waiting":
            assert await conversation.interrupt(far)
            answered.set()
            await trio.sleep(0.1)
        return deleted

    link.commit = answers_late
    async with chatting(script, store=link, tools=tools) as (near, _), onlooker(Link(link.disk)) as far:
        await conversation.send(near, "go")
        await answered.wait()
        results = await together(lambda: conversation.wait(near, turn=1), lambda: conversation.wait(near))
        assert [result.status for result in results] == ["interrupted"] * 2


async def test_an_error_that_meets_a_cancellation_leaves_a_fan_out_in_no_group():
    async def work(fails):
        if fails:
            scope.cancel()
            raise StoreError("The disk is gone.")
        await trio.sleep_forever()

    with trio.CancelScope() as scope, suppress(StoreError):
        await for_each([False, True], work, at_once=2)
    assert scope.cancel_called


async def test_a_worker_with_no_asker_parks_the_review_of_a_turn_that_it_takes_over(autojump_clock, caplog):
    store, settings = MemoryStore(), {"tools": [Gate().tool(review=True)]}
    async with chatting([call("gate")], store=store, **settings) as (session, _):
        await conversation.send(session, "go", asker=Gate().__call__)
        await until(session, "review_requested")
    async with chatting(store=store, runtime={"auto_resume": True}, **settings) as (session, _):
        assert (await conversation.wait(session)).status == "waiting" and "crashed" not in caplog.text


async def test_a_send_that_fails_before_it_writes_leaves_nothing_held(autojump_clock):
    link = Link(Disk(seed=0, fault_rate=0, lag=0))
    async with chatting(store=link) as (session, _):
        await conversation.run(session, "go", checkpoint="after_prompt")
        link.planned["read"].append("fails")
        with pytest.raises(StoreError):
            await conversation.send(session, "busy", context="a connection")
        assert not session.runtime._worker.held.of("s")


async def test_a_wait_finds_its_session_while_a_worker_that_lost_the_turn_reloads_it(autojump_clock):
    async with two_workers() as (near, near_link, far, _):
        await conversation.send(near, "go")
        read, reloading = near_link.read, trio.Event()

        async def slow_from_the_snapshot(session_id, after, limit):
            if after > 3 and not reloading.is_set():
                reloading.set()
                await trio.sleep(1)
            return await read(session_id, after, limit)

        near_link.read = slow_from_the_snapshot
        near_link.freeze(1, suspected=True)
        await conversation.interrupt(far)
        await conversation.vacuum(far)
        await reloading.wait()
        with pytest.raises(LogTruncated):
            await conversation.wait(near)


async def test_a_handoff_that_fails_to_be_stored_does_not_repeat_the_call_beside_it(autojump_clock):
    link, payments = Link(Disk(seed=0, fault_rate=0, lag=0)), []

    async def pay() -> str:
        await trio.sleep(1)
        payments.append(len(payments))
        link.planned["write"] += ["fails"] * (len(payments) == 1)
        return "Paid."

    async def agent_for(info):
        await trio.sleep(0.01)

    expert = Agent("expert", ScriptedProvider(["Done."]))
    steps, tools = [[call("transfer_to_expert"), call("pay")]], [handoff(expert), pay]
    async with chatting(steps, tools=tools, store=link, runtime={"agent_for": agent_for}) as (session, _):
        assert (await conversation.chat(session, "go"), payments) == ("Done.", [0])


async def test_a_turn_goes_on_after_the_first_write_for_its_new_agent_has_failed(autojump_clock):
    link, expert = Link(Disk(seed=0, fault_rate=0, lag=0)), Agent("expert", ScriptedProvider(["Done."]))
    failures = []

    async def agent_for(info):
        await trio.sleep(0.01)
        if failures:
            link.planned["write"].append(failures.pop())

    steps, tools = [call("refund")], [tool(lambda: "Refunded.", name="refund", review=True), handoff(expert)]
    async with chatting(steps, tools=tools, store=link, runtime={"agent_for": agent_for}) as (session, _):
        await conversation.run(session, "go")
        await conversation.update(session, agent="expert")
        (review,) = await conversation.pending_reviews(session)
        failures.append("fails")
        await conversation.decide(session, review.id, approve=False)
        assert (await conversation.wait(session)).text == "Done."


async def test_a_lost_call_whose_wait_can_expire_starts_again_once(autojump_clock):
    disk, runs = Disk(seed=0, fault_rate=0, lag=0), []

    @tool(deferred=True, expiry=100, idempotent=True)
    async def survey() -> None:
        runs.append(trio.current_time())
        await trio.sleep(10)

    agent = Agent("helper", ScriptedProvider([call("survey")]), tools=[survey])
    async with open_runtime([agent], store=Link(disk), shutdown_grace=0) as runtime:
        await conversation.send(await conversation.start(runtime, id="s", create=True), "go")
        await trio.sleep(1)
    async with open_runtime([agent], store=Link(disk)) as runtime:
        assert ((await conversation.wait(Session(runtime, "s"))).status, len(runs)) == ("waiting", 2)


async def test_a_timer_that_is_due_as_a_turn_ends_waits_for_room_in_the_queue(clock):
    disk, agent = Disk(seed=0, fault_rate=0, lag=0.1), Agent("helper", ScriptedProvider(echo))
    limits = Limits(queued_inputs=1)
    async with chatting([Hang()], store=(link := Link(disk)), limits=limits) as (session, _):
        for prompt in "first", "second":
            await conversation.send(session, prompt, if_busy="queue")
        await conversation.schedule(session, "tick", name="t", after=1)
        link.freeze(1e6, suspected=False)
        async with open_runtime([agent], store=Link(disk), limits=limits) as other:
            with trio.move_on_after(0.1):
                await conversation.send(Session(other, "s"), "third", if_busy="interrupt")
            await trio.sleep(60)
            assert (await texts(Session(other, "s")))[-2:] == ["tick", "re: tick"]


async def test_an_edited_approval_of_a_step_that_ends_meanwhile_is_told_that_it_is_late():
    class Interrupting(Hooks):
        async def on_input(self, ctx, text):
            if text == "edited":
                await conversation.interrupt(session)

    @tool(review=True)
    async def refund(reason: str) -> None: ...

    @workflow
    async def settle(flow: Flow) -> None:
        await flow.call(refund, reason="planned")

    async with chatting([call(settle)], tools=[settle], hooks=[Interrupting()]) as (session, _):
        await conversation.run(session, "go")
        (review,) = await conversation.pending_reviews(session)
        with pytest.raises(UnknownReview, match="interrupted"):
            await conversation.decide(session, review.id, approve=True, arguments={"reason": "edited"})


async def test_a_message_that_another_worker_has_just_recorded_is_not_read_twice(clock):
    disk = Disk(seed=0, fault_rate=0, lag=0.1)
    entries = (link := Link(disk)).entries

    async def answers_late(kinds, session_id=None):
        found = await entries(kinds, session_id)
        await trio.sleep(3 * ("mail" in kinds))
        return found

    async def tell(ctx: ToolContext) -> None:
        ctx.send("s", "News.")

    link.entries, agent = answers_late, Agent("helper", ScriptedProvider([]))
    async with chatting([call(tell), echo, echo], tools=[tell], store=link) as (session, _):
        async with open_runtime([agent], store=Link(disk)):
            assert (await conversation.run(session, "go")).status == "done"
            await trio.sleep(20)
        assert [message.source for message in await conversation.history(session)].count("agent") == 1
