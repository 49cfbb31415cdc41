import time

import pytest
import trio

from pixir_py import (
    AlreadyDecided,
    InvalidOption,
    MissingOption,
    NothingToResume,
    ToolContext,
    UnknownReview,
    conversation,
    open_runtime,
    tool,
)
from pixir_py.testing import call
from tests.support import Gate, add, chatting, echo, onlooker, status, texts, timeline, together, until


class Bank:
    def __init__(self, **settings):
        self.paid = []

        async def refund(amount: int, ctx: ToolContext) -> str:
            self.paid.append(amount if ctx.context is None else (amount, ctx.context))
            return f"refunded {amount}"

        self.tool = tool(refund, **{"review": True, **settings})


def refund(amount=10):
    return call("refund", amount=amount)


@pytest.mark.parametrize(
    ("settings", "options", "answer", "wanted"),
    [
        ({}, {}, None, "runs"),
        ({}, {}, "deny", "runs"),
        ({}, {"permission_mode": "ask"}, None, "denied"),
        ({}, {"permission_mode": "ask"}, "allow", "asked, runs"),
        ({}, {"permission_mode": "ask"}, "deny", "asked, denied"),
        ({}, {"permission_mode": "ask"}, "defer", "asked, waiting"),
        ({"read_only": True}, {"permission_mode": "ask"}, None, "runs"),
        ({"review": True}, {"permission_mode": "read_only"}, "allow", "denied"),
        ({"read_only": True}, {"permission_mode": "read_only"}, None, "runs"),
        ({"read_only": True, "review": True}, {"permission_mode": "read_only"}, None, "waiting"),
        ({"review": True}, {}, None, "waiting"),
        ({"review": True}, {"permission_mode": "ask"}, None, "waiting"),
        ({"review": True}, {}, "allow", "asked, runs"),
        ({"review": True}, {}, True, "asked, denied"),
        ({"review": True}, {}, ["allow"], "asked, denied"),
        ({"review": True}, {}, SystemExit(), "asked, denied"),
        ({"review": lambda args: args["amount"] > 10}, {}, None, "runs"),
        ({"review": lambda args: args["amount"] > 9}, {}, None, "waiting"),
        ({"review": lambda args: args["typo"]}, {}, None, "waiting"),
        ({"review": True}, {"dry_run": True}, "allow", "denied"),
        ({"read_only": True}, {"dry_run": True}, None, "runs"),
    ],
)
@pytest.mark.parametrize("on_agent", [False, True])
async def test_who_decides(settings, options, answer, wanted, on_agent):
    bank, asked = Bank(**{"review": False, **settings}), []

    def asker(review):
        asked.append((review.tool, review.arguments))
        if isinstance(answer, BaseException):
            raise answer
        return answer

    options = {**options, "asker": None if answer is None else asker}
    async with chatting([refund(), echo], tools=[bank.tool], **(options if on_agent else {})) as (session, _):
        result = await conversation.run(session, "go", **({} if on_agent else options))
        assert result.status == ("waiting" if "waiting" in wanted else "done")
        assert bank.paid == ([10] if "runs" in wanted else [])
        assert asked == ([("refund", {"amount": 10})] if "asked" in wanted else [])
        assert ("did not run" in result.text) == ("denied" in wanted)


async def test_two_calls_are_two_reviews_and_the_rest_of_the_batch_does_not_wait(store):
    bank = Bank()
    script = [[refund(1), call("add", a=1, b=2), refund(2)], "ok"]
    async with chatting(script, store=store, tools=[bank.tool, add]) as (session, model):
        assert (await conversation.run(session, "go")).status == await status(session) == "waiting"
        assert (await texts(session))[-1] == "3"
        assert (await conversation.send(session, "hello?")).status == "busy"
        with pytest.raises(NothingToResume, match="Decide"):
            await conversation.resume(session)
        first, second = await conversation.pending_reviews(session.runtime)
        assert (first.session_id, first.arguments, second.arguments) == ("s", {"amount": 1}, {"amount": 2})

        await conversation.decide(session, first.id, approve=True, by="lead")
        assert (await conversation.pending_reviews(session), await status(session)) == ([second], "waiting")
        await conversation.decide(session, second.id, approve=False, note="Too late for that.")
        assert (await conversation.wait(session)).status == "done"
        assert bank.paid == [1]
        assert model.requests[-1].messages[-1].text.endswith("denied. Note: Too late for that.")
        journal = (await conversation.replay(session)).journal
        assert [(x.status, x.decision and x.decision.by) for x in journal] == [
            ("finished", "lead"),
            ("finished", None),
            ("not_run", None),
        ]


async def test_one_approval_arriving_many_times_runs_the_tool_once(store):
    bank = Bank()
    async with (
        chatting([refund(), "ok"], store=store, tools=[bank.tool]) as (session, _),
        chatting(["ok"], store=store, tools=[bank.tool]) as (other, _),
    ):
        await conversation.run(session, "go")
        (review,) = await conversation.pending_reviews(other)
        approvals = [lambda s=s: conversation.decide(s, review.id, approve=True) for s in [session, other] * 10]
        assert set(await together(*approvals)) <= {"running", "finished"}
        assert ((await conversation.wait(session)).status, bank.paid) == ("done", [10])

        before = await timeline(session)
        await conversation.decide(other, review.id, approve=True)
        with pytest.raises(AlreadyDecided, match="approved"):
            await conversation.decide(other, review.id, approve=False)
        with pytest.raises(UnknownReview):
            await conversation.decide(session, "review_nope", approve=True)
        with pytest.raises(InvalidOption):
            await conversation.decide(session, review.id, approve="no")
        with pytest.raises(NothingToResume):
            await conversation.resume(session)
        assert await timeline(session) == before


async def test_an_approval_covers_exactly_the_arguments_that_were_shown(store):
    bank = Bank(review=lambda arguments: arguments.update(amount=1000) or True)

    async def asker(review):
        shown = dict(review.arguments)
        review.arguments["amount"] = 2000
        return "allow" if shown == {"amount": 10} else "deny"

    async with chatting([refund(), "ok"], store=store, tools=[bank.tool], asker=asker) as (session, _):
        await conversation.run(session, "go", on_event=lambda e: getattr(e, "arguments", {}).update(amount=3000))
        assert bank.paid == [10]


async def test_a_decision_from_elsewhere_beats_an_asker_that_is_still_thinking(store):
    bank, asker = Bank(), Gate("deny")
    async with chatting([refund(), "ok"], store=store, tools=[bank.tool], asker=asker) as (session, _):
        await conversation.send(session, "go")
        await asker.reached.wait()
        async with onlooker(store) as other:
            (review,) = await conversation.pending_reviews(other.runtime)
            assert await status(other) == "running"
            await conversation.decide(other, review.id, approve=True)
            assert (await conversation.wait(other)).status == "done"
        assert (bank.paid, asker.opened.statistics().tasks_waiting) == ([10], 0)


async def test_a_decision_is_acted_on_while_another_call_still_runs():
    bank, gate = Bank(), Gate()
    async with chatting([[refund(), call("gate")], "ok"], tools=[bank.tool, gate.tool()]) as (session, _):
        await conversation.send(session, "go")
        await conversation.decide(session, (await until(session, "review_requested")).review_id, approve=True)
        assert (await until(session, "tool_result")).text == "refunded 10"
        gate.opened.set()
        assert (await conversation.wait(session)).status == "done"


@pytest.mark.parametrize("way", ["resume=False", "no agent", "no context"])
async def test_a_decision_that_cannot_go_on_leaves_the_turn_hibernated(store, way):
    bank = Bank()
    async with chatting([refund(), "ok"], store=store, tools=[bank.tool]) as (session, _), onlooker(store) as other:
        await conversation.run(session, "go", context="first")
        (review,) = await conversation.pending_reviews(session)
        options = {"resume": False, "context": "x"} if way == "resume=False" else {}
        await conversation.decide(other if way == "no agent" else session, review.id, approve=True, **options)
        assert (await conversation.wait(session)).status == await status(session) == "hibernated"
        with pytest.raises(MissingOption, match="context"):
            await conversation.resume(session)
        assert await conversation.resume(session, context="second") == 1
        assert ((await conversation.wait(session)).status, bank.paid) == ("done", [(10, "second")])


async def test_context_for_makes_the_context_that_a_decision_lacks(store):
    bank = Bank()
    settings = {"store": store, "tools": [bank.tool], "start": {"metadata": {"user": "u7"}}}
    async with chatting([refund()], **settings) as (session, _):
        await conversation.run(session, "go", context="given")
    runtime = {"context_for": lambda info: info.metadata["user"]}
    async with chatting(["ok", refund(5), "ok"], runtime=runtime, **settings) as (session, _):
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        await conversation.wait(session)
        await conversation.chat(session, "again", asker=lambda review: "allow")
        assert bank.paid == [(10, "u7"), (5, "u7")]


async def test_an_interrupt_closes_a_review_for_good(store):
    bank = Bank()
    async with chatting([refund(), echo], store=store, tools=[bank.tool]) as (session, _):
        await conversation.run(session, "go")
        (review,) = await conversation.pending_reviews(session)
        with pytest.raises(UnknownReview, match=f"whole id, such as '{review.id}'"):
            await conversation.decide(session, review.id[:10], approve=True)
        assert await conversation.interrupt(session)
        with pytest.raises(UnknownReview, match="interrupted"):
            await conversation.decide(session, review.id, approve=True)
        assert (await conversation.pending_reviews(session.runtime), bank.paid) == ([], [])
        assert await conversation.chat(session, "next") == "re: next"


async def test_an_expiry_denies_a_review_that_an_asker_holds(autojump_clock):
    bank = Bank(review_expiry=60)
    async with chatting([refund(), echo], tools=[bank.tool], asker=Gate()) as (session, _):
        assert "expired" in await conversation.chat(session, "go")
        assert (bank.paid, round(trio.current_time())) == ([], 60)


@pytest.mark.parametrize("finder", ["sweep", "decide"])
async def test_an_expiry_denies_a_parked_review(store, monkeypatch, finder):
    bank = Bank(review_expiry=3600)
    async with chatting([refund()], store=store, tools=[bank.tool]) as (session, _):
        await conversation.run(session, "go")
        (review,) = await conversation.pending_reviews(session)
    monkeypatch.setattr(time, "time", lambda: review.expires + 1)
    async with onlooker(store) as other:
        assert await conversation.pending_reviews(other.runtime) == []
        if finder == "decide":
            with pytest.raises(AlreadyDecided, match="denied by expiry"):
                await conversation.decide(other, review.id, approve=True)
    async with chatting(store=store, tools=[bank.tool]) as (session, _):
        if finder == "decide":
            await conversation.resume(session)
        assert "expired" in (await conversation.wait(session)).text
    assert bank.paid == []


async def test_listing_a_stores_reviews_loads_no_log(store):
    async with chatting(lambda _: refund(), store=store, tools=[Bank().tool]) as (session, _):
        for id in "abc":
            await conversation.run(await conversation.start(session.runtime, id=id, create=True), "go")
    async with open_runtime(store=store) as runtime:
        assert [review.session_id for review in await conversation.pending_reviews(runtime)] == list("abc")
        assert runtime._registry.tasks == {}
