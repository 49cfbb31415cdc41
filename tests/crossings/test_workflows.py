"""Workflows where they meet other features: children's room, changed code, reruns and imports."""

import decimal
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import pydantic
import pytest
import trio

from pixir_py import (
    Agent,
    Budget,
    Delegate,
    Flow,
    Handoff,
    Hooks,
    Limits,
    Refuse,
    call,
    conversation,
    open_runtime,
    tool,
    transfer,
    workflow,
)
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, rerun
from tests.conversation.test_workflows import (
    PARIS,
    Approved,
    Paid,
    Payment,
    Refunded,
    Rejected,
    approve,
    running,
    value_of,
)
from tests.server.support import listening
from tests.support import add, chatting, echo, texts

LONG = "word " * 200


async def keep(value: Any) -> Any:
    return value


@tool(review=True)
async def confirm() -> str:
    return "confirmed"


def passing(value):
    """A workflow whose first step has this argument, and which then waits for a review."""

    @workflow
    async def job(flow: Flow):
        return await flow.call(keep, value=value), await flow.call(confirm)

    return job


async def exported(session, tmp_path):
    (path := tmp_path / "export.jsonl").write_text(await transfer.export_session(session))
    return path


async def test_an_ask_waits_for_the_room_that_a_background_child_takes(autojump_clock):
    async def slow(request):
        await trio.sleep(500 if request.messages[-1].text == "Slow." else 0)
        return echo(request)

    async def begin() -> Delegate:
        return Delegate("helper", "Slow.", background=True)

    @workflow
    async def job(flow: Flow) -> str:
        await flow.call(begin)
        return await flow.ask("helper", "Quick.")

    helper = Agent("helper", ScriptedProvider(slow))
    async with running(job, limits=Limits(children=1), others=[helper]) as session:
        result = await conversation.run(session, call(job))
        assert (result.status, result.value) == ("done", "re: Quick.")


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [(1, True, False), ({"a": [False]}, {"a": [0]}, False), (1, 1.0, True), (LONG + "old", LONG + "new", False)],
    ids=["true", "nested", "float", "long"],
)
async def test_a_changed_argument_is_noticed_and_shown(old, new, fits, tmp_path):
    store = MemoryStore()
    async with running(passing(old), store=store) as session:
        await conversation.run(session, call("job"))
        path = await exported(session, tmp_path)
    assert len(rerun(path, [Agent("office", tools=[passing(new)])]).differences) == (not fits)
    async with running(passing(new), store=store) as session:
        await approve(session)
        result = await conversation.wait(session)
        assert result.status == ("done" if fits else "hibernated")
        if not fits:
            recorded, now = re.findall("(?:Recorded|Now): (.*)", result.error.message)
            assert recorded != now


async def test_a_hibernated_turn_says_why_whatever_was_stored_since():
    store = MemoryStore()
    async with running(passing("old"), store=store) as session:
        await conversation.run(session, call("job"))
    async with running(passing("new"), store=store) as session:
        await approve(session)
        await conversation.wait(session)
        await conversation.rate(session, 1, "down")
        await conversation.update_state(session, lambda state: state.update(seen=True))
        assert (await conversation.wait(session)).error.code == "workflow_changed"


async def test_each_branch_has_context_variables_of_its_own():
    async def third(flow, digits):
        with decimal.localcontext(prec=digits):
            await flow.now()
            return str(Decimal(1) / 3)

    async def job(flow: Flow):
        with decimal.localcontext(prec=3):
            return *await flow.gather(third(flow, 1), third(flow, 2)), str(Decimal(1) / 3)

    assert await value_of(job) == ["0.3", "0.33", "0.333"]


async def test_an_import_shows_no_hook_the_time_of_a_step(tmp_path):
    class NoDigits(Hooks):
        def on_result(self, ctx, call, text):
            return re.sub(r"\d", "#", text)

    @workflow
    async def job(flow: Flow) -> bool:
        began = await flow.now()
        await flow.sleep(0)
        await flow.call(confirm)
        return began <= await flow.now()

    async with running(job, hooks=[NoDigits()]) as session:
        await conversation.run(session, call(job))
        copy = (await transfer.import_file(session.runtime, await exported(session, tmp_path), id="copy")).session
        await approve(copy)
        assert (await conversation.wait(copy)).value is True


async def test_a_subclass_and_a_zone_last_through_hooks_a_child_a_cut_a_rerun_and_an_import(store, tmp_path):
    class Redact(Hooks):
        def on_input(self, ctx, text):
            return text.replace("4111", "[card]")

        def on_result(self, ctx, call, text):
            return text.replace("4111", "[card]")

    @tool
    async def refund(at: datetime) -> Payment:
        return Refunded(Approved("4111" + LONG * 500), Paid(), at)

    @workflow
    async def job(flow: Flow, at: datetime) -> list[Payment]:
        found = [await flow.call(refund, at), await flow.ask("office", call(refund, at=at), output=Payment)]
        await flow.call(confirm)
        return found

    async with running(job, refund, hooks=[Redact()], store=store) as session:
        assert (await conversation.run(session, call(job, at=PARIS))).status == "waiting"
        path = await exported(session, tmp_path)
    agents = [Agent("office", tools=[job, refund], hooks=[Redact()])]
    assert not (await trio.to_thread.run_sync(rerun, path, agents)).differences
    async with open_runtime(agents, store="memory:") as runtime:
        found = (await approve((await transfer.import_file(runtime, path)).session)).value
    assert found == [Refunded(Approved("[card]" + LONG * 500), Paid(), PARIS)] * 2
    assert [x.at.tzinfo for x in found] == [PARIS.tzinfo] * 2


class Claim(pydantic.BaseModel):
    payment: pydantic.SerializeAsAny[Payment]


async def test_a_subclass_lasts_through_a_handoff_a_budget_a_fork_and_an_edit_over_http_until_it_is_erased(store):
    booked = []

    async def book(claim: Claim, note: str) -> Claim:
        booked.append((claim, note))
        return claim

    @workflow
    async def job(flow: Flow) -> str:
        claim = await flow.call(book, Claim(payment=Refunded(Approved("Ann"), Paid(), PARIS)), "as asked")
        return f"{type(claim.payment.original).__name__} in {claim.payment.at.tzinfo}"

    def ask(review):
        return "defer" if review.tool == "book" else "allow"

    async def transfer_to_billing() -> Handoff:
        return Handoff("billing")

    agents = [
        Agent(
            "desk", ScriptedProvider([call("transfer_to_billing")]), tools=[tool(transfer_to_billing, read_only=True)]
        ),
        Agent("billing", ScriptedProvider([call(job), echo]), tools=[job]),
    ]
    async with open_runtime(agents, store=store) as runtime:
        session = await conversation.start(runtime, id="s", create=True, metadata={"user": "ann"})
        result = await conversation.run(session, "Go.", permission_mode="ask", asker=ask, budget=Budget(requests=3))
        assert (result.status, booked) == ("waiting", [])
        assert "Refunded" not in await transfer.export_session(await conversation.fork(session))
    async with open_runtime(agents, store=store) as runtime, listening(runtime) as http:
        session = await conversation.start(runtime, id="s")
        (review,) = await conversation.pending_reviews(session)
        decision = {"approve": True, "arguments": review.arguments | {"note": "edited"}}
        assert (await http.post(f"sessions/s/reviews/{review.id}", json=decision)).is_success
        assert (await conversation.wait(session)).text == "re: Paid in Europe/Paris"
        assert booked == [(Claim(payment=Refunded(Approved("Ann"), Paid(), PARIS)), "edited")]
        assert len(await conversation.erase(runtime, metadata={"user": "ann"})) == 2


async def test_a_rerun_shows_the_hooks_the_arguments_of_a_call_and_not_its_prompt(tmp_path):
    class Refusing(Hooks):
        def __init__(self, word):
            self.word = word

        def on_input(self, ctx, text):
            if self.word in text:
                raise Refuse("No.")

    async with running(keep, hooks=[Refusing("Call")]) as session:
        await conversation.run(session, call(keep, value="secret"))
        path = await exported(session, tmp_path)
    found = [rerun(path, [Agent("office", tools=[keep], hooks=[Refusing(word)])]) for word in ("Call", "secret")]
    assert [len(one.differences) for one in found] == [0, 1]


async def test_a_rerun_finds_that_a_denied_call_turn_would_run(tmp_path):
    async with running(add, permission_mode="read_only") as session:
        await conversation.run(session, call(add, a=1, b=2))
        path = await exported(session, tmp_path)
    found = [rerun(path, [Agent("office", tools=[add], permission_mode=mode)]) for mode in ("read_only", "auto")]
    assert [len(one.differences) for one in found] == [0, 1]


@pytest.mark.parametrize("ending", [Handoff, lambda agent: Delegate(agent, "Go.")], ids=["handoff", "delegate"])
async def test_a_rerun_finds_that_a_workflow_ends_with_another_agent(ending, tmp_path):
    others = [Agent(name, ScriptedProvider(echo)) for name in ("sales", "billing")]

    def routing(value):
        async def route(flow: Flow):
            return value

        return workflow(route)

    async with running(routing(ending("sales")), others=others) as session:
        await conversation.run(session, call("route"))
        path = await exported(session, tmp_path)
    values = ending("sales"), ending("billing"), "sales"
    found = [rerun(path, [Agent("office", tools=[routing(value)]), *others]) for value in values]
    assert [len(one.differences) for one in found] == [0, 1, 1]


async def test_a_rerun_finds_that_a_workflow_fails_now(tmp_path):
    def dividing(by):
        async def job(flow: Flow):
            return await flow.call(add, 1, 2) / by

        return workflow(job)

    async with running(dividing(1)) as session:
        await conversation.run(session, call("job"))
        path = await exported(session, tmp_path)
    (found,) = rerun(path, [Agent("office", tools=[dividing(0)])]).differences
    assert (found.kind, found.before) == ("answer", "3.0") and "ZeroDivisionError" in found.after


async def test_read_result_with_an_empty_id_reads_no_prompt():
    async with chatting([call("read_result", id=""), "Done."]) as (session, _):
        await conversation.chat(session, "Hello.")
        assert "no result with the id" in (await conversation.history(session))[2].text


async def test_salvaging_puts_no_step_into_the_history(tmp_path):
    async def job(flow: Flow) -> int:
        return len(await flow.call(keep, value="for the workflow alone"))

    async with running(workflow(job), store=f"jsonl:{tmp_path}") as session:
        await conversation.run(session, call("job"))
    (log,) = tmp_path.glob("s-*.jsonl")
    log.write_text(log.read_text().replace('"type":"tool_started"', '"type":"tool_started', 1))
    async with open_runtime(store=f"jsonl:{tmp_path}") as runtime:
        assert await texts(await transfer.salvage(runtime, "s")) == ["Call job.", "", "22", "22"]


async def test_a_budget_in_seconds_binds_the_child_that_a_workflow_ends_with(autojump_clock):
    @workflow
    async def job(flow: Flow):
        return Delegate("helper", "Go.")

    async with running(job, others=[Agent("helper", ScriptedProvider([Hang("…")]))]) as session:
        with trio.fail_after(100):
            result = await conversation.run(session, call(job), budget=Budget(seconds=10))
        assert result.error.code == "turn_budget"


async def test_one_coroutine_cannot_be_two_branches():
    ran = []

    async def pay(account: str | None) -> None:
        ran.append(account)

    async def branch(flow):
        await flow.call(pay, account=await flow.call(keep, value="ada"))

    @workflow
    async def job(flow: Flow):
        await flow.gather(*[branch(flow)] * 2)

    async with running(job) as session:
        result = await conversation.run(session, call(job))
        assert (ran, result.status) == ([], "error")
        assert "a new one for each branch" in result.error.message


@pytest.mark.parametrize("cause", ["checkpoint", "tool_missing"])
async def test_a_hibernated_child_holds_up_no_sleeping_branch(cause, clock):
    store, woken = MemoryStore(), []

    async def note() -> None:
        woken.append(cause)

    @workflow
    async def job(flow: Flow):
        async def later():
            await flow.sleep(100)
            await flow.call(note)

        return (await flow.gather(flow.ask("helper", "Go."), later()))[0]

    def helper(*tools, **settings):
        model = ScriptedProvider(lambda request: "ok" if request.messages[-1].role == "tool" else call("confirm"))
        return [Agent("helper", model, tools=tools, **settings)]

    async with running(job, store=store, others=helper(confirm)) as session:
        assert (await conversation.run(session, call(job))).status == "waiting"
    changed = helper(confirm, checkpoint="each_step") if cause == "checkpoint" else helper()
    async with running(job, store=store, others=changed) as session:
        await approve(session)
        await trio.sleep(50)
        assert ((await conversation.wait(session)).status, woken) == ("hibernated", [])
        await trio.sleep(60)
        result = await conversation.wait(session)
        assert (result.status, woken) == ("hibernated", [cause])
        assert (result.error and result.error.code) == (None if cause == "checkpoint" else cause)
    async with running(job, store=store, others=helper(confirm)) as session:
        await conversation.resume(session)
        await trio.sleep(5)
        assert ((await conversation.wait(session)).value, woken) == ("ok", [cause])


class Login(pydantic.BaseModel):
    note: str
    passwords: list[pydantic.SecretStr] = []


@pytest.mark.parametrize("secret", [pydantic.SecretStr("hunter2"), Login(note="", passwords=["hunter2"])])
@pytest.mark.parametrize("way", ["argument", "result"])
async def test_code_never_gets_stars_in_place_of_a_secret(secret, way):
    async def look_up() -> type(secret):
        return secret

    @workflow
    async def job(flow: Flow):
        await (flow.call(keep, value=secret) if way == "argument" else flow.call(look_up))

    async with running(job) as session:
        result = await conversation.run(session, call(job))
        assert result.status == "error" and "a secret is never stored" in result.error.message
        assert "hunter2" not in await transfer.export_session(session)


async def test_stars_that_are_no_secret_pass():
    async def job(flow: Flow):
        return await flow.call(keep, value=Login(note="*" * 20))

    assert await value_of(job) == {"note": "*" * 20, "passwords": []}


async def test_a_zone_and_a_member_of_a_union_last_through_a_timer_and_a_background_child(clock):
    got = []

    async def record(verdict: Approved | Rejected, at: datetime) -> None:
        got.append((verdict, at.tzinfo))

    async def hand_on(verdict: Approved | Rejected, at: datetime) -> Delegate:
        return Delegate("office", call(record, verdict=verdict, at=at), background=True)

    async with running(record, hand_on) as session:
        await conversation.schedule(session, call(hand_on, verdict=Rejected("Ann"), at=PARIS), name="later", after=60)
        await trio.sleep(70)
    assert got == [(Rejected("Ann"), PARIS.tzinfo)]


async def test_a_spent_budget_ends_a_changed_workflow_whose_child_waits_for_a_permit(clock):
    def deploy(n):
        @workflow
        async def job(flow: Flow) -> None:
            await flow.call(add, a=n, b=0)
            await flow.ask("helper", "Work.")

        async def wait() -> None:
            await trio.sleep(1_000)

        return [Agent("office", tools=[job]), Agent("helper", ScriptedProvider(lambda _: call(wait)), tools=[wait])]

    async with open_runtime(deploy(1), store=(store := MemoryStore()), shutdown_grace=0) as runtime:
        session = await conversation.start(runtime, id="s", agent="office", create=True)
        await conversation.send(session, call("job"), budget=Budget(requests=1))
        await trio.sleep(10)
    async with open_runtime(deploy(2), store=store) as runtime:
        await trio.sleep(60)
        session = await conversation.start(runtime, id="s")
        assert (await conversation.wait(session)).error.code == "turn_budget"
        assert [child.status for child in await conversation.children(session)] == ["finished"]
