"""How the rules of several agents combine. `test_rules.py` shows that each rule arrives."""

import pytest
import trio

from pixir_py import (
    Agent,
    Budget,
    Delegate,
    Handoff,
    Hooks,
    ProviderError,
    Refuse,
    Session,
    ToolContext,
    UnknownAgent,
    Usage,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from tests.support import Gate, chatting, echo, onlooker, status


def calls(*steps):
    """A model that makes these calls at each prompt, and then answers with the last result."""
    return lambda request: list(steps) if request.messages[-1].role == "user" else echo(request)


def cashier(name="cashier", *, review=False, **settings):
    """An agent that pays once in each turn, and its count of payments."""
    (till := Gate("paid")).opened.set()

    def model(request):
        last = request.messages[-1]
        is_of_payment = any(one.name == "pay" for one in request.messages[-2:][0].tool_calls)
        return echo(request) if last.role == "tool" and is_of_payment else call("pay")

    return Agent(name, ScriptedProvider(model), tools=[till.tool("pay", review=review)], **settings), till


class Sign(Hooks):
    def __init__(self, name):
        self.name = name

    async def on_input(self, ctx, text):
        return f"{text} {self.name}"


class NoPayments(Hooks):
    async def on_call(self, ctx, call):
        if call.name == "pay":
            raise Refuse("No payments.")


STRICT = [{"dry_run": True}, {"permission_mode": "read_only"}, {"permission_mode": "ask"}, {"hooks": [NoPayments()]}]
NAMES = ["dry_run", "read_only", "ask", "on_call"]
LENIENT = {"dry_run": False, "permission_mode": "auto"}


# Hooks


async def test_a_child_runs_under_its_ancestors_hooks_and_then_its_own_and_a_shared_one_once(clock):
    shared, model = Sign("shared"), ScriptedProvider(echo)
    clerk = Agent("clerk", model, hooks=[Sign("clerk"), shared])
    script = ScriptedProvider(calls(call("clerk", task="Work.")))
    manager = Agent("manager", script, tools=[subagent(clerk)], hooks=[shared, Sign("manager")])
    settings = {"tools": [subagent(manager)], "hooks": [Sign("root"), shared]}
    async with chatting(calls(call("manager", task="Manage.")), **settings) as (session, _):
        await conversation.chat(session, "Begin.")
    assert model.requests[0].messages[0].text == "Work. root shared manager clerk"


async def test_an_agent_that_is_handed_the_session_again_runs_its_hooks_once(clock):
    back = Agent("other", ScriptedProvider([call("transfer_to_helper")] * 3), tools=[handoff("helper")])
    script = [*[call("transfer_to_other")] * 3, "Done.", echo]
    async with chatting(script, tools=[handoff(back)], hooks=[Sign("helper")]) as (session, _):
        await conversation.chat(session, "Begin.")
        assert await conversation.chat(session, "Next.") == "re: Next. helper"


@pytest.mark.parametrize("strict", STRICT, ids=NAMES)
async def test_a_prompt_sent_straight_to_a_finished_child_is_under_its_ancestors_agents(clock, strict):
    child, till = cashier()
    async with chatting(calls(call("cashier", task="Pay.")), tools=[subagent(child)], **strict) as (session, _):
        await conversation.chat(session, "Begin.")
        (info,) = await conversation.children(session)
        await conversation.chat(Session(session.runtime, info.id), "Pay now.")
    assert till.calls == 0


@pytest.mark.parametrize("way", ["transfer_to_cashier", "cashier"])
async def test_a_turn_hibernates_while_an_agent_that_binds_it_is_missing(clock, way):
    store, (other, till) = MemoryStore(), cashier(review=True)
    settings = {"tools": [handoff(other), subagent(other)], "hooks": [Sign("helper")], "store": store}
    script = calls(call(way, **{"task": "Pay."} if way == "cashier" else {}))
    async with chatting(script, **settings) as (session, _):
        assert (await conversation.run(session, "Begin.")).status == "waiting"
    async with open_runtime([other], store=store) as runtime:
        (review,) = await conversation.pending_reviews(runtime)
        await conversation.decide(Session(runtime, "s"), review.id, approve=True)
        await trio.sleep(100)
        assert (await status(Session(runtime, "s")), till.calls) == ("hibernated", 0)
    async with chatting(script, **settings) as (session, _):
        await trio.sleep(100)
        assert (await status(session), till.calls) == ("finished", 1)


# Who may start afresh


async def leave(request):
    return call("leave")


@pytest.mark.parametrize("strict", STRICT, ids=NAMES)
@pytest.mark.parametrize("how", ["handoff", "Handoff", "update"])
async def test_the_application_can_start_afresh(clock, how, strict):
    other, till = cashier()

    @tool(name="leave", read_only=True)
    async def own() -> Handoff:
        return Handoff("cashier", inherit=False)

    tools = [own if how == "Handoff" else handoff(other, name="leave", inherit=False), subagent(other)]
    async with chatting(leave, tools=tools, **strict) as (session, _):
        if how == "update":
            await conversation.update(session, agent="cashier")
        assert await conversation.chat(session, "Begin.") == "re: paid"
        assert await conversation.chat(session, "Again.") == "re: paid"
    assert till.calls == 2


@pytest.mark.parametrize("strict", STRICT, ids=NAMES)
async def test_a_child_cannot_shed_its_ancestors_rules_by_starting_afresh(clock, strict):
    other, till = cashier()
    child = Agent("child", ScriptedProvider(leave), tools=[handoff(other, name="leave", inherit=False)])
    async with chatting(calls(call("child", task="Pay.")), tools=[subagent(child)], **strict) as (session, _):
        await conversation.chat(session, "Begin.")
    assert other.model.requests and till.calls == 0


async def test_a_turns_own_options_outlast_a_handoff_that_starts_afresh(clock):
    other, till = cashier()
    async with chatting(leave, tools=[handoff(other, name="leave", inherit=False)]) as (session, _):
        await conversation.chat(session, "Begin.", dry_run=True)
    assert other.model.requests and till.calls == 0


@pytest.mark.parametrize("strict", STRICT[:3], ids=NAMES[:3])
async def test_a_turns_options_replace_its_own_agents_settings_and_never_inherited_ones(clock, strict):
    own, till = cashier(**strict)
    async with open_runtime([own], store="memory:") as runtime:
        await conversation.chat(await conversation.start(runtime), "Pay.", **LENIENT)
    assert till.calls == 1

    other, till = cashier()
    async with chatting(leave, tools=[handoff(other, name="leave")], **strict) as (session, _):
        await conversation.chat(session, "Begin.")
        await conversation.chat(session, "Pay.", **LENIENT)
        await conversation.schedule(session, "Pay.", name="later", after=1, **LENIENT)
        await trio.sleep(10)
        assert (await conversation.wait(session)).turn == 3
    assert till.calls == 0


@pytest.mark.parametrize("strict", STRICT, ids=NAMES)
async def test_a_child_keeps_its_own_narrower_rules_under_a_lenient_turn(clock, strict):
    child, till = cashier(**strict)
    async with chatting(calls(call("cashier", task="Pay.")), tools=[subagent(child)]) as (session, _):
        await conversation.chat(session, "Begin.", **LENIENT)
    assert child.model.requests and till.calls == 0


async def test_the_options_of_one_turn_do_not_bind_the_next_after_a_handoff(clock):
    other, till = cashier()
    async with chatting(leave, tools=[handoff(other, name="leave")]) as (session, _):
        await conversation.chat(session, "Begin.", dry_run=True)
        assert till.calls == 0 and await conversation.chat(session, "Pay.") == "re: paid"


@pytest.mark.parametrize("between", ["nothing", "a later turn", "a vacuum", "a regeneration", "a fork"])
async def test_a_dry_run_is_regenerated_dry(clock, between):
    agent, till = cashier()
    async with open_runtime([agent], store="memory:") as runtime:
        await conversation.chat(session := await conversation.start(runtime), "Pay.", dry_run=True)
        if between == "a later turn":
            await conversation.chat(session, "Hello.", provider=ScriptedProvider(echo))
        elif between == "a vacuum":
            await conversation.vacuum(session)
        elif between == "a regeneration":
            await conversation.wait(session, turn=(await conversation.send(session, "Pay.", replace_from=0)).turn)
        elif between == "a fork":
            session = await conversation.fork(session)
        await conversation.send(session, "Pay.", replace_from=0)
        assert ((await conversation.wait(session)).status, till.calls) == ("done", 0)


async def test_regenerating_a_message_never_puts_its_senders_rules_in_place_of_the_agents(clock):
    @tool(read_only=True)
    async def tell(ctx: ToolContext) -> None:
        ctx.send("till", "Pay.")

    agent, till = cashier(permission_mode="read_only", asker=lambda review: "allow")
    sender = Agent("sender", ScriptedProvider([call(tell), "Told."]), tools=[tell], permission_mode="ask")
    async with open_runtime([sender, agent], store="memory:") as runtime:
        session = await conversation.start(runtime, agent=agent, id="till", create=True)
        await conversation.chat(await conversation.start(runtime), "Tell.")
        await trio.sleep(5)
        for _ in range(2):
            await conversation.send(session, "Pay.", replace_from=0)
            assert ((await conversation.wait(session)).status, till.calls) == ("done", 0)


# Budgets of a tree


def spender(tokens):
    async def model(request):
        await trio.sleep(1)
        return Reply("Done.", usage=Usage(tokens - 100, 100, cost=tokens / 10_000))

    return Agent("spender", ScriptedProvider(model))


@tool(read_only=True)
async def fan_out(agent: str, count: int) -> list[Delegate]:
    return [Delegate(agent, "Work.") for _ in range(count)]


def priced(steps):
    def model(request):
        begins, usage = request.messages[-1].role == "user", Usage(10, 10, cost=0.002)
        return Reply(tool_calls=steps, usage=usage) if begins else Reply("Done.", usage=usage)

    return model


FANS = {
    "parallel calls": [call("spender", task="Work.")] * 100,
    "one call": [call("fan_out", agent="spender", count=100)],
    "two levels": [call("middle", task="Work.")] * 9,
}


async def spend(fan, **settings):
    """The turn's result, and how many requests its tree made."""
    leaf = spender(5_000)
    middle = Agent("middle", ScriptedProvider(priced([call("spender", task="Work.")] * 9)), tools=[subagent(leaf)])
    tools = [subagent(leaf), subagent(middle), fan_out]
    async with chatting(priced(FANS[fan]), tools=tools, **settings) as (session, model):
        result = await conversation.run(session, "Begin.", idle_timeout=None)
        await trio.sleep(100)
        return result, sum(len(one.requests) for one in (model, middle.model, leaf.model))


@pytest.mark.parametrize("fan", FANS)
@pytest.mark.parametrize("setting", ["budget", "session_budget"])
@pytest.mark.parametrize("requests", [3, 20])
async def test_a_budget_of_requests_is_exact_in_a_tree(clock, fan, setting, requests):
    _, made = await spend(fan, **{setting: Budget(requests=requests)})
    assert 1 < made <= requests


@pytest.mark.parametrize(("setting", "left"), [("budget", 6), ("session_budget", 5)])
async def test_a_childs_later_turn_is_under_its_parents_budget_too(clock, setting, left):
    model = ScriptedProvider(["Done.", *[call("missing")] * 20])
    script, tools = [call("aide", task="Help."), echo], [subagent(Agent("aide", model))]
    async with chatting(script, tools=tools, **{setting: Budget(requests=6)}) as (session, _):
        await conversation.chat(session, "Begin.")
        (child,) = await conversation.children(session)
        await conversation.run(Session(session.runtime, child.id), "Go on.")
    assert len(model.requests) == 1 + left


@pytest.mark.parametrize("fan", FANS)
@pytest.mark.parametrize("setting", ["budget", "session_budget"])
@pytest.mark.parametrize("budget", [Budget(tokens=10_000), Budget(cost=1.0)], ids=["tokens", "cost"])
async def test_a_tree_overshoots_its_tokens_or_cost_by_about_one_request(clock, fan, setting, budget):
    result, _ = await spend(fan, **{setting: budget})
    assert result.error.code == setting.replace("budget", "turn_budget").replace("session_turn", "session")
    assert 10_000 <= result.usage.total_tokens <= 16_000


@pytest.mark.parametrize("fan", FANS)
@pytest.mark.parametrize("budget", [Budget(requests=102), Budget(tokens=510_000), Budget(cost=51)], ids=repr)
async def test_a_budget_that_is_just_enough_lets_every_child_finish(clock, fan, budget):
    result, made = await spend(fan, budget=budget)
    assert (result.status, made) == ("done", 101 if fan == "two levels" else 102)


async def test_a_childs_own_budget_binds_its_children_under_a_root_with_none(clock):
    leaf = spender(5_000)
    script = ScriptedProvider(priced([call("spender", task="Work.")] * 9))
    middle = Agent("middle", script, tools=[subagent(leaf)], budget=Budget(requests=3))
    async with chatting(calls(call("middle", task="Work.")), tools=[subagent(middle)]) as (session, _):
        assert "budget" in await conversation.chat(session, "Begin.")
    assert len(script.requests) + len(leaf.model.requests) == 3


async def test_a_child_that_waits_for_a_review_holds_up_no_sibling_under_a_budget(clock):
    waiter, _ = cashier(review=True)
    leaf = spender(200)
    steps = [call("cashier", task="Pay.")] * 3 + [call("spender", task="Work.")] * 3
    settings = {"tools": [subagent(waiter), subagent(leaf)], "budget": Budget(tokens=5_000)}
    async with chatting(calls(*steps), **settings) as (session, _):
        assert (await conversation.run(session, "Begin.")).status == "waiting"
        assert (len(await conversation.pending_reviews(session)), len(leaf.model.requests)) == (3, 3)


# Patience


@pytest.mark.parametrize(("of_root", "of_child"), [(600, 0), (0, 600), (600, 5), (5, 600)])
async def test_a_child_outlasts_an_outage_for_the_longer_of_its_own_time_and_its_roots(clock, of_root, of_child):
    back = trio.current_time() + 300
    model = ScriptedProvider(lambda request: "Back." if trio.current_time() > back else ProviderError("Down."))
    tools = [subagent(Agent("child", model, retry_for=of_child))]
    async with chatting(calls(call("child", task="Work.")), tools=tools, retry_for=of_root) as (session, _):
        await conversation.send(session, "Begin.")
        await trio.sleep(600)
        assert (await conversation.wait(session)).text == "re: Back."


async def test_a_retry_after_the_application_has_started_afresh_brings_no_earlier_agent_back(clock):
    payer, till = cashier()
    failing = Agent("failing", ScriptedProvider([ProviderError("No.", "refused_request")]))
    front = Agent("front", ScriptedProvider([call("transfer_to_failing")]), tools=[handoff(failing)], dry_run=True)
    async with open_runtime([front, payer], store="memory:") as runtime:
        session = await conversation.start(runtime)
        assert (await conversation.run(session, "Pay.")).status == "error"
        await conversation.update(session, agent=payer)
        await conversation.retry(session)
        await conversation.wait(session)
        await conversation.run(session, "Pay.")
        assert till.calls == 2


@pytest.mark.parametrize("setting", ["budget", "session_budget"])
async def test_a_tree_whose_budget_a_deploy_has_raised_ends_when_its_children_have_spent_the_old_one(clock, setting):
    store, (payer, _) = MemoryStore(), cashier(review=True)

    def lead(requests):
        model = ScriptedProvider(calls(*[call("cashier", task="Pay.")] * 2))
        return Agent("lead", model, tools=[subagent(payer)], **{setting: Budget(requests=requests)})

    async with open_runtime([lead(4)], store=store) as runtime:
        await conversation.run(await conversation.start(runtime, id="s", create=True), "Go.")
    async with open_runtime([lead(40)], store=store) as runtime:
        for review in await conversation.pending_reviews(session := Session(runtime, "s")):
            await conversation.decide(session, review.id, approve=True)
        with trio.fail_after(60):
            assert (await conversation.wait(session)).error.code == "turn_budget"


async def test_a_hook_that_a_deploy_adds_guards_an_old_session_from_its_next_turn_on(clock):
    async with chatting(store=(store := MemoryStore())) as (session, _):
        await conversation.run(session, "first")
    async with chatting(store=store, hooks=[Sign("new")]) as (session, _):
        await conversation.run(session, "second")
    async with onlooker(store) as session:
        with pytest.raises(UnknownAgent):
            await conversation.schedule(session, "Unscreened.", name="timer", after=60)
