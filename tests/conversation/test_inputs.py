from contextlib import suppress

import pytest
import trio

from pixir_py import Hooks, Limits, ProviderError, SessionBusy, StoreError, ToolContext, conversation, tool
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, call
from tests.support import Flaky, Gate, chatting, echo, onlooker, status, texts, timeline, together, until


async def test_queued_prompts_run_in_order_up_to_a_limit(store):
    gate = Gate("first")
    async with chatting([gate, echo, echo], store=store, limits=Limits(queued_inputs=2)) as (session, _):
        receipts = [await conversation.send(session, prompt, if_busy="queue") for prompt in "abcd"]
        assert [(r.status, r.turn) for r in receipts] == [("started", 1), ("queued", 2), ("queued", 3), ("busy", None)]
        with pytest.raises(SessionBusy, match="full"):
            await conversation.run(session, "e", if_busy="steer")
        gate.opened.set()
        result = await conversation.wait(session)
        assert (result.turn, result.events[0].type) == (3, "turn_started")
        assert await texts(session) == ["a", "first", "b", "re: b", "c", "re: c"]


async def test_steering_is_read_before_the_turn_can_end(store):
    gate = Gate("first")
    async with chatting([gate, echo], store=store) as (session, _):
        await conversation.send(session, "a")
        sent = await conversation.send(session, "b", if_busy="steer")
        gate.opened.set()
        result = await conversation.wait(session)
        assert (sent.status, sent.turn, result.turn, result.text) == ("steered", 1, 1, "re: b")
        assert await texts(session) == ["a", "first", "b", "re: b"]
        assert (await conversation.send(session, "c", if_busy="steer")).status == "started"


async def test_steering_waits_for_a_batchs_results():
    gate = Gate()
    async with chatting([call("gate"), echo], tools=[gate.tool()]) as (session, _):
        await conversation.send(session, "a")
        await gate.reached.wait()
        await conversation.send(session, "b", if_busy="steer")
        gate.opened.set()
        await conversation.wait(session)
        assert await texts(session) == ["a", "", "through", "b", "re: b"]


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_interrupting_with_a_prompt_goes_next_and_keeps_the_queue(store, elsewhere):
    async with chatting([Hang("half"), echo, echo], store=store) as (session, _), chatting(store=store) as (other, _):
        await conversation.send(session, "a")
        await until(session, "text_delta")
        await conversation.send(session, "queued", if_busy="queue")
        sent = await conversation.send(other if elsewhere else session, "now", if_busy="interrupt")
        assert (sent.status, sent.turn, (await conversation.wait(session, turn=1)).status) == (
            "started",
            3,
            "interrupted",
        )
        await conversation.wait(session, turn=2)
        assert await texts(session) == ["a", "half", "now", "re: now", "queued", "re: queued"]


@pytest.mark.parametrize("if_busy", ["reject", "queue", "steer", "interrupt"])
async def test_a_request_id_makes_one_turn_however_often_it_is_sent(store, if_busy):
    gate = Gate()
    async with chatting([gate], store=store) as (session, _), chatting([gate], store=store) as (other, _):
        sends = [lambda s=s: conversation.send(s, "a", request_id="r", if_busy=if_busy) for s in [session, other] * 5]
        receipts = await together(*sends)
        assert sorted((r.status, r.turn) for r in receipts) == [("duplicate", 1)] * 9 + [("started", 1)]
        gate.opened.set()
        await conversation.wait(session)
    async with chatting(store=store) as (session, _):
        assert await conversation.chat(session, "a", request_id="r") == "through"
        assert await texts(session) == ["a", "through"]


async def test_pending_input_can_be_listed_and_withdrawn(store):
    gate = Gate("first")
    async with chatting([gate, echo], store=store) as (session, _), onlooker(store) as other:
        await conversation.send(session, "a")
        queued = await conversation.send(session, "b", if_busy="queue")
        await conversation.send(session, "c", if_busy="queue")
        await conversation.send(session, "d", if_busy="queue")
        steered = await conversation.send(session, "e", if_busy="steer")
        pending = await conversation.pending_inputs(other)
        assert [(x.kind, x.turn, x.prompt) for x in pending[:2]] == [("steered", 1, "e"), ("queued", 2, "b")]
        assert [await conversation.withdraw(other, x.input_id) for x in (queued, steered, queued)] == [
            True,
            True,
            False,
        ]
        assert await conversation.interrupt(other, turn=4)
        gate.opened.set()
        assert [(await conversation.wait(session, turn=n)).status for n in (2, 3, 4)] == [
            "interrupted",
            "done",
            "interrupted",
        ]
        assert await texts(session) == ["a", "first", "c", "re: c"]


async def test_an_interrupt_clears_pending_input_by_default():
    async with chatting([Hang()]) as (session, _):
        for prompt, if_busy in ("a", "reject"), ("b", "queue"), ("c", "steer"):
            await conversation.send(session, prompt, if_busy=if_busy)
        assert await conversation.interrupt(session)
        assert [(await conversation.wait(session, turn=n)).status for n in (1, 2)] == ["interrupted"] * 2
        assert (await texts(session), await status(session)) == (["a"], "finished")


@pytest.mark.parametrize("end", ["fails", "interrupted", "resumed", "sent over"])
async def test_pending_input_outlives_its_turn_and_is_delivered_once(store, end):
    gate = Gate(ProviderError("no"))
    async with chatting([gate, echo], store=store) as (session, _):
        for prompt, if_busy in ("a", "reject"), ("queued", "queue"), ("steered", "steer"):
            await conversation.send(session, prompt, if_busy=if_busy)
        await gate.reached.wait()
        if end == "fails":
            gate.opened.set()
        elif end == "interrupted":
            await conversation.interrupt(session, clear_queue=False)
        if end in ("fails", "interrupted"):
            await conversation.wait(session)
    async with chatting(store=store, runtime={"auto_resume": False}) as (session, _):
        if end == "resumed":
            await conversation.resume(session)
        elif end == "sent over":
            assert (await conversation.send(session, "last")).status == "queued"
        assert (await conversation.wait(session, turn=2)).text == "re: queued"
        prompts = [m.text for m in await conversation.history(session) if m.role == "user"]
        assert prompts[:3] == ["a", "steered", "queued"] and prompts[3:] in ([], ["last"])


async def test_a_queued_turn_runs_with_its_own_context_on_the_worker_that_has_it(store):
    gate = Gate("first")

    @tool
    async def whoami(ctx: ToolContext) -> str:
        return ctx.context

    async with (
        chatting([gate], store=store, tools=[whoami]) as (session, _),
        chatting([call("whoami"), echo], store=store, tools=[whoami]) as (other, _),
    ):
        await conversation.send(session, "a", context="first user")
        await conversation.send(other, "b", if_busy="queue", context="second user")
        gate.opened.set()
        assert (await conversation.wait(session)).text == "re: second user"
        assert len({event.worker for event in await timeline(session) if event.type == "turn_started"}) == 2


async def test_a_queued_turn_whose_context_died_with_its_worker_is_orphaned(store):
    gate = Gate("first")
    async with chatting([gate, echo], store=store) as (session, _):
        await conversation.send(session, "a")
        async with chatting(store=store) as (other, _):
            await conversation.send(other, "b", if_busy="queue", context="gone")
        gate.opened.set()
        assert (await conversation.wait(session)).status == "orphaned"
        await conversation.resume(session, context="again")
        assert (await conversation.wait(session)).text == "re: b"


async def test_an_interrupting_prompt_that_proves_a_duplicate_at_its_write_stops_nothing():
    store, gate = MemoryStore(), Gate()
    async with chatting([gate, echo], store=store) as (session, _), chatting(store=store) as (elsewhere, _):
        await conversation.send(session, "first")
        await gate.reached.wait()
        connection = session.runtime._worker.store

        async def after_the_other_worker(commit):
            patch.undo()
            await conversation.send(elsewhere, "second", if_busy="steer", request_id="same")
            return await connection.commit(commit)

        (patch := pytest.MonkeyPatch()).setattr(connection, "commit", after_the_other_worker)
        assert (
            await conversation.send(session, "second", if_busy="interrupt", request_id="same")
        ).status == "duplicate"
        gate.opened.set()
        assert (await conversation.wait(session)).text == "re: second"


@pytest.mark.parametrize("outage", [0, 0.2, 5])
@pytest.mark.parametrize("request_id", [None, "once"])
async def test_what_a_tool_hands_in_at_an_interrupt_outlasts_a_hook_and_an_outage(clock, outage, request_id):
    store, started = Flaky(MemoryStore()), trio.Event()

    class Reads(Hooks):
        async def on_result(self, ctx, call, text):
            return None

    async def come_back():
        await trio.sleep(outage)
        store.down = False

    @tool
    async def pay() -> str:
        started.set()
        with suppress(trio.Cancelled):
            await trio.sleep_forever()
        store.down = outage > 0
        nursery.start_soon(come_back)
        return "Paid."

    async with chatting([call("pay"), echo], store=store, tools=[pay], hooks=[Reads()]) as (session, _):
        async with trio.open_nursery() as nursery:
            await conversation.send(session, "first")
            await started.wait()
            with suppress(StoreError if outage > 1 else ()):
                await conversation.send(session, "second", if_busy="interrupt", request_id=request_id)
        await conversation.wait(session)
        assert (await texts(session))[2] == "Paid."
