"""Background children, and messages between sessions."""

import json
import re
from contextlib import asynccontextmanager
from typing import Literal

import pytest
import trio

from pixir_py import (
    Agent,
    Budget,
    Delegate,
    Flow,
    Hooks,
    Limits,
    ProviderError,
    Refuse,
    Session,
    ToolContext,
    Usage,
    call,
    conversation,
    open_runtime,
    subagent,
    tool,
    transfer,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider
from pixir_py.tools import child_tools
from tests.support import Gate, add, echo, onlooker, status, texts, timeline, until


def boss(request):
    """Obeys a prompt such as "start 3" or "call sign", and says what else it has heard."""
    last = request.messages[-1]
    if last.role == "tool":
        return "ok"
    if last.source == "agent":
        return call(*words) if (words := re.findall(r"now call (\w+)", last.text)[:1]) else "heard"
    verb, *rest = last.text.split()
    child = re.findall(r"child_\w+", " ".join(message.text for message in request.messages))[:1]
    return {
        "start": lambda: call("start", tasks=rest),
        "call": lambda: call(rest[0]),
        "tell": lambda: call("message_child", child=child[0], text=" ".join(rest)),
        "cancel": lambda: call("stop_child", child=child[0]),
    }.get(verb, lambda: "hello")()


async def scout(request):
    """Takes as many seconds as its task says, or calls the tool that it names."""
    last = request.messages[-1]
    if last.role == "tool" or last.source == "agent":
        return f"found {last.text}"
    if last.text == "hang":
        return Hang()
    if not last.text[0].isdigit():
        return call(last.text)
    await trio.sleep(float(last.text))
    return f"found after {last.text}"


@tool(read_only=True)
async def start(tasks: list[str]) -> list[Delegate]:
    return [Delegate("scout", task, background=True) for task in tasks]


@tool(review=True)
async def sign() -> str:
    return "signed"


@asynccontextmanager
async def team(*tools, store="memory:", limits=None, model=boss, child=scout, child_settings=None, **agent):
    tools = [start, sign, *child_tools(), *tools]
    agents = [
        Agent("boss", ScriptedProvider(model), tools=tools, **agent),
        Agent("scout", ScriptedProvider(child), tools=tools, **child_settings or {}),
    ]
    async with open_runtime(agents, store=store, limits=limits or Limits(), shutdown_grace=0) as runtime:
        yield await conversation.start(runtime, id="s", create=True)


async def heard(session):
    return [message.text for message in await conversation.history(session) if message.source == "agent"]


async def turns(session):
    return (await conversation.get(session.runtime, session.id)).turns


async def approve_all(session):
    for review in await conversation.pending_reviews(session):
        await conversation.decide(session, review.id, approve=True)


async def test_the_parent_goes_on_and_is_woken_once_with_the_answer_and_the_task(store):
    gate = Gate("the leak")
    helper = Agent("scout", ScriptedProvider(gate))
    model = ScriptedProvider([call("scout", task="Find the leak."), "Started.", "Hello.", "It is the leak."])
    async with open_runtime([Agent("boss", model, tools=[subagent(helper, background=True)])], store=store) as runtime:
        session = await conversation.start(runtime)
        assert await conversation.chat(session, "Look.") == "Started."
        (child,) = await conversation.children(session)
        assert (await status(session), child.status) == ("finished", "running")
        assert child.id in (await texts(session))[2]
        assert await conversation.chat(session, "Hi.") == "Hello."
        await conversation.set_history(session, [])
        gate.opened.set()
        await until(session, "turn_ended", 3)
        (message,) = await heard(session)
        assert "Find the leak." in message and message.endswith("the leak") and "call_" in message
        usage = (await conversation.get(runtime, session.id)).usage
        assert usage.output_tokens == 1 + 1 + 1 + 4 + 2


async def test_ten_that_end_within_a_second_are_read_in_one_turn(clock):
    async with team() as session:
        await conversation.run(session, "start " + " ".join(f"400.{n}" for n in range(10)))
        assert await conversation.monitor(session) == "unloaded"
        await trio.sleep(200)
        assert (len(await heard(session)), await turns(session)) == (10, 2)


async def test_an_answer_does_not_wait_long_for_a_slow_sibling_nor_at_all_without_one(clock):
    async with team() as session:
        await conversation.run(session, "start 5 50")
        await trio.sleep(7)
        assert len(await heard(session)) == 1
        await trio.sleep(43.001)
        assert len(await heard(session)) == 2


@pytest.mark.parametrize("busy", ["review", "last request"])
async def test_a_parent_that_is_busy_hears_once_and_keeps_an_answer_that_it_has_given(clock, busy):
    gate = Gate("slow")

    def model(request):
        return gate() if request.messages[-1].text == "think" else boss(request)

    async with team(model=model) as session:
        await conversation.run(session, "start 5")
        await conversation.send(session, "call sign" if busy == "review" else "think")
        await trio.sleep(10)
        assert [(x.kind, x.source) for x in await conversation.pending_inputs(session)] == [("message", "agent")]
        gate.opened.set()
        await approve_all(session)
        await trio.sleep(10)
        assert (len(await heard(session)), await turns(session)) == (1, 2 if busy == "review" else 3)
        assert (await conversation.wait(session, turn=2)).text == ("heard" if busy == "review" else "slow")


async def test_a_turn_reads_on_if_its_own_child_ends_during_its_last_request(clock):
    async def model(request):
        await trio.sleep(10 * (request.messages[-1].role == "tool"))
        return boss(request)

    async with team(model=model) as session:
        assert (await conversation.chat(session, "start 5"), await turns(session)) == ("heard", 1)


@pytest.mark.parametrize("at_once", [False, True])
async def test_answers_that_overflow_the_window_are_summarised_if_read_and_else_shortened(clock, at_once):
    tasks = [f"1.{n}" for n in range(10, 40)]
    batches, seen = [tasks] if at_once else [[task] for task in tasks], set()

    def model(request):
        if sum(len(message.text) for message in request.messages) > 64_000:
            return ProviderError("Too long.", "overflow")
        if not request.tools:
            return "A summary."
        seen.update(re.findall(r"End of ([\d.]+)!", " ".join(message.text for message in request.messages)))
        if request.messages[-1].text.startswith("Started"):
            return call("wait_for_children")
        if batches:
            return call("start", tasks=batches.pop())
        if cut := re.search(r'read_result\(id="(\w+)"', request.messages[0].text + request.messages[1].text):
            last = request.messages[-1]
            return last.text[-20:] if last.role == "tool" else call("read_result", id=cut[1], pattern="middle")
        return "the middle"

    def child(request):
        return f"{'word ' * 400}\nthe middle\n{'word ' * 400} End of {request.messages[-1].text}!"

    async with team(model=model, child=child, context_window=16_000, max_iterations=99) as session:
        assert "the middle" in await conversation.chat(session, "Research.")
        assert "compacted" in [event.type for event in await timeline(session)] and seen == set(tasks)


@pytest.mark.parametrize("is_listed", [True, False])
async def test_an_agent_with_no_model_takes_an_answer_into_its_history(clock, is_listed):
    agents = [Agent("boss", tools=[start]), Agent("scout", ScriptedProvider(scout))]

    async def find(info):
        return next(x for x in agents if x.name == info.agent)

    async with open_runtime(agents * is_listed, agent_for=None if is_listed else find, store="memory:") as runtime:
        session = await conversation.start(runtime, agent="boss")
        await conversation.run(session, call(start, tasks=["5", "5.5"]))
        await trio.sleep(60)
        assert (await status(session), len(await heard(session))) == ("finished", 2)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("works", "ending"), [(5, "done"), (15, "error")])
async def test_the_time_that_a_childs_asker_takes_counts_against_no_budget(clock, background, depth, works, ending):
    @tool(review=True)
    async def pay() -> None:
        await trio.sleep(works)

    async def pass_on(depth: int) -> Delegate:
        job = call(pass_on, depth=depth - 1) if depth > 1 else call(pay)
        return Delegate("scout", job, background=background and depth == 1)

    async def asker(review):
        await trio.sleep(100)
        return "allow"

    script = [call(pass_on, depth=depth), *[call("wait_for_children")] * (background and depth == 1), "Paid."]
    async with team(pay, pass_on, model=script) as session:
        result = await conversation.run(session, "Pay.", asker=asker, budget=Budget(seconds=10), idle_timeout=None)
        assert result.status == ending, result.explain()


async def test_children_that_are_calls_need_no_room_in_a_budget_of_requests():
    async def spread() -> list[Delegate]:
        return [Delegate("scout", call(add, a=n, b=1)) for n in range(3)]

    async with team(spread, add) as session:
        assert (await conversation.run(session, call(spread), budget=Budget(requests=1))).value == [1, 2, 3]


async def test_neither_an_interrupt_nor_a_full_queue_drops_a_message_or_stops_a_child(clock):
    async with team(limits=Limits(queued_inputs=0)) as session:
        await conversation.run(session, "start 5 50")
        await conversation.run(session, "call sign")
        await trio.sleep(10)
        assert await conversation.interrupt(session)
        await trio.sleep(60)
        assert [text[-2:] for text in await heard(session)] == [" 5", "50"]


async def test_a_message_that_is_withdrawn_is_never_read_and_starts_no_turn(clock):
    async with team() as session:
        await conversation.run(session, "start 5 20 21")
        await trio.sleep(5.5)
        (message,) = await conversation.pending_inputs(session)
        assert [await conversation.withdraw(session, message.id) for _ in "ab"] == [True, False]
        await trio.sleep(10)
        assert await turns(session) == 1
        await conversation.run(session, "call sign")
        await trio.sleep(10)
        first, second = await conversation.pending_inputs(session)
        assert await conversation.withdraw(session, first.id)
        assert [prompt.id for prompt in (await conversation.transcript(session)).queue] == [second.id]
        await approve_all(session)
        await trio.sleep(1)
        assert await heard(session) == [second.prompt]


async def test_stop_ends_them_and_no_turn_follows(clock):
    async with team() as session:
        await conversation.run(session, "start 1 hang sign 50")
        await conversation.run(session, "call sign")
        await trio.sleep(10)
        await conversation.stop(session)
        await trio.sleep(100)
        assert (await turns(session), await conversation.pending_waits(session.runtime)) == (2, [])
        assert {child.status for child in await conversation.children(session)} == {"finished"}
        await conversation.run(session, "Hi.")
        assert len(await heard(session)) == 1


async def test_a_childs_wait_is_answered_through_its_idle_root_after_a_restart(store):
    async with team(store=store) as session:
        await conversation.run(session, "start sign")
        with trio.fail_after(60):
            while not await conversation.pending_reviews(session):
                await trio.sleep(0.01)
        assert await status(session) == "finished"
        assert await conversation.prune(session.runtime, older_than=0) == []
    async with team(store=store) as session:
        await approve_all(session)
        await until(session, "turn_ended", 2)
        assert [text[-12:] for text in await heard(session)] == ["found signed"]
        assert await conversation.pending_waits(session) == []


async def test_a_child_that_lost_its_worker_or_was_deleted_is_still_heard_of_once(store):
    async with team(store=store, child=lambda request: Hang()) as session:
        await conversation.run(session, "start 0 0")
    async with onlooker(store) as session:
        first, _ = await conversation.children(session)
        await conversation.delete(await conversation.start(session.runtime, id=first.id))
    async with team(store=store) as session:
        with trio.fail_after(60):
            while len(await heard(session)) < 2:
                await trio.sleep(0.01)
        assert sorted("has failed" in text for text in await heard(session)) == [False, True]


@pytest.mark.parametrize("rule", [{"permission_mode": "read_only"}, {"dry_run": True}])
async def test_a_message_from_a_narrower_turn_waits_for_a_turn_of_its_own_under_that_policy(clock, rule):
    paid, gate = [], Gate()

    async def pay(ctx: ToolContext) -> None:
        paid.append(ctx.context)

    async def child(request):
        await trio.sleep(5)
        return "now call pay"

    async with team(pay, gate.tool(), child=child) as session:
        await conversation.run(session, "start 0", **rule)
        await conversation.send(session, "call gate")
        await trio.sleep(10)
        gate.opened.set()
        await trio.sleep(10)
        assert (await turns(session), paid) == (3, [])
        await conversation.run(session, "start 0", context="mine")
        await trio.sleep(10)
        assert paid == ["mine"]


@pytest.mark.parametrize("budget", [{"budget": Budget(requests=6)}, {"session_budget": Budget(requests=6)}])
async def test_background_children_keep_to_the_budget_of_their_turn_and_say_when_it_stops_them(clock, budget):
    requests = []

    async def child(request):
        requests.append(request)
        await trio.sleep(1)
        return call("list_children")

    async with team(child=child, **budget) as session:
        await conversation.run(session, "start a b c")
        await trio.sleep(100)
        assert len(requests) == 4
        events = [event.text for event in await timeline(session) if event.type == "message_received"]
        assert ["is used up" in text for text in events] == [True] * 3


async def test_a_background_child_has_the_seconds_that_its_turn_had_left(clock):
    async with team(budget=Budget(seconds=10)) as session:
        await conversation.run(session, "start 50")
        await trio.sleep(12)
        assert "seconds" in (await heard(session))[0]


async def test_children_past_the_limit_wait_for_room_and_those_that_wait_take_none(clock):
    async with team(limits=Limits(children=2)) as session:
        await conversation.run(session, "start sign 10 10 10 10")
        await trio.sleep(15)
        assert len(await heard(session)) == 2
        await trio.sleep(10)
        assert len(await heard(session)) == 4


async def test_the_model_lists_steers_waits_for_and_stops_its_children(clock):
    async with team() as session:
        await conversation.run(session, "start 10")
        await conversation.run(session, "call list_children")
        assert "is running" in (listed := (await texts(session))[-2]) and "Do not poll" in listed
        await conversation.run(session, "tell delete it", dry_run=True)
        assert "may do more than this turn" in (await texts(session))[-2]
        await conversation.run(session, "tell look at the disk")
        result = await conversation.run(session, "call wait_for_children", idle_timeout=1)
        assert (result.text, await turns(session)) == ("heard", 5)
        assert (await heard(session))[0].endswith("look at the disk")

        await conversation.set_history(session, [])
        await conversation.run(session, "start hang")
        await conversation.send(session, "call wait_for_children")
        await trio.sleep(5)
        assert (await conversation.run(session, "cancel", if_busy="steer")).status == "done"
        await trio.sleep(5)
        assert await heard(session) == [] and (await conversation.children(session))[-1].status == "finished"


async def test_a_message_that_comes_after_its_childs_end_starts_no_turn_there_and_its_sender_is_told(clock):
    async def tell_late(ctx: ToolContext) -> None:
        ctx.send((await conversation.children(ctx.session))[0].id, "One more thing.")
        await trio.sleep(10)

    async with team(tell_late) as session:
        await conversation.run(session, "start 5")
        await conversation.run(session, "call tell_late")
        await trio.sleep(5)
        assert ["had ended before" in text for text in await heard(session)] == [False, True]
        assert [child.turns for child in await conversation.children(session)] == [1]


async def test_a_turn_that_waits_for_a_waiting_child_needs_no_worker(clock):
    async with team() as session:
        await conversation.run(session, "start sign")
        assert (await conversation.run(session, "call wait_for_children")).status == "waiting"
        await approve_all(session)
        await trio.sleep(5)
        assert ((await conversation.wait(session)).text, await turns(session)) == ("heard", 2)


async def test_a_child_answers_only_when_its_own_background_children_have(clock):
    async def delegate() -> Delegate:
        return Delegate("boss", "start 5 sign")

    async with team(delegate) as session:
        assert (await conversation.run(session, "call delegate")).status == "waiting"
        await approve_all(session)
        await trio.sleep(5)
        assert (await texts(session))[2:] == ["heard", "ok"]
        (middle,) = await conversation.children(session)
        assert len(await heard(await conversation.start(session.runtime, id=middle.id))) == 2


async def test_delete_reaches_background_children_and_a_fork_has_none(clock):
    async with team() as session:
        await conversation.run(session, "start 5 hang")
        fork = await conversation.fork(session)
        await conversation.delete(session)
        await trio.sleep(10)
        assert [(x.id, x.turns) for x in await conversation.list_sessions(session.runtime, children=True)] == [
            (fork.id, 0)
        ]


async def test_a_tree_that_is_imported_under_another_id_hears_from_its_own_child(clock, tmp_path):
    async with team() as session:
        await conversation.run(session, "start sign hang")
        await conversation.run(session, "call wait_for_children", budget=Budget(seconds=1))
        clock.autojump_threshold = float("inf")
        (tmp_path / "tree.jsonl").write_text(await transfer.export_session(session))
        await transfer.import_file(session.runtime, tmp_path / "tree.jsonl", id="copy")
        copy = await conversation.start(session.runtime, id="copy")
        await approve_all(copy)
        clock.autojump_threshold = 0
        await trio.sleep(10)
        assert (len(await heard(copy)), await heard(session)) == (1, [])


class Redact(Hooks):
    async def on_result(self, ctx, call, text):
        return text.replace("4111", "[card]")

    async def on_input(self, ctx, text):
        if "rude" in text:
            raise Refuse("Be polite.")
        return text.replace("1234", "[pin]")


async def test_an_answer_passes_the_result_and_the_input_hooks_before_the_parent_stores_it(clock):
    async with team(hooks=[Redact()], child=["4111 and 1234", "rude"]) as session:
        await conversation.run(session, "start a b")
        await trio.sleep(5)
        assert sorted(text.splitlines()[-1] for text in await heard(session)) == ["Be polite.", "[card] and [pin]"]
        assert not re.search(r"4111 and|and 1234|rude", repr(await timeline(session)))


@pytest.mark.parametrize(("hook", "background"), [("on_result", False), ("on_result", True), ("on_input", True)])
async def test_an_answer_on_which_a_hook_fails_is_withheld_and_the_parent_is_told(clock, hook, background):
    async def check(self, ctx, *given):
        if "4111" in given[-1]:
            raise KeyError(given[-1])

    async def delegate() -> Delegate:
        return Delegate("scout", "Look.", background=background)

    async with team(delegate, hooks=[type("Check", (Hooks,), {hook: check})()], child=["card 4111"]) as session:
        result = await conversation.run(session, "call delegate")
        await trio.sleep(5)
        (told,) = await heard(session) if background else [result.error.message]
        assert f"Check.{hook} failed with KeyError" in told and "card" not in repr(await timeline(session))
        assert await conversation.chat(session, "Hi.") == "hello"


# Messages between sessions


@tool(read_only=True)
async def notify(ctx: ToolContext, to: str, text: str, fail: bool = False) -> str:
    ctx.send(to, text)
    if fail:
        raise ValueError
    return "sent"


async def test_a_message_is_stored_with_its_calls_result_and_passes_both_sides_hooks(store, caplog):
    async with team(notify, store=store, hooks=[Redact()]) as session:
        other = await conversation.start(session.runtime, id="other", create=True)

        assert (await conversation.run(session, call(notify, to="other", text="no", fail=True))).status == "error"
        assert (await conversation.run(session, call(notify, to="nobody", text="no"))).status == "done"
        assert "'nobody', which is gone" in caplog.text
        await conversation.run(session, call(notify, to="other", text="card 4111"))
        await until(other, "turn_ended")
        assert await texts(other) == ["card [card]", "heard"]
        assert (await conversation.history(other))[0].from_session == "s"


async def test_prune_spares_a_session_whose_message_is_still_in_the_mail(clock, monkeypatch):
    async with team(notify) as session:
        await conversation.start(session.runtime, id="other", create=True)
        await trio.sleep(100)
        monkeypatch.setattr("pixir_py.runtime.registry.Registry.deliver", lambda *_: None)  # as if its worker died
        await conversation.run(session, call(notify, to="other", text="Hello."))
        assert await conversation.prune(session.runtime, older_than=50) == []
        await trio.sleep(5)
        assert await texts(Session(session.runtime, "other")) == ["Hello.", "heard"]


@pytest.mark.parametrize("lookup", ["agent_for", "context_for"])
async def test_a_message_outlasts_a_failing_lookup_for_its_receiver(clock, lookup):
    failures = []

    async def look_up(info):
        if info.id == "other" and failures:
            raise failures.pop()

    agent = Agent("boss", ScriptedProvider(boss), tools=[notify], hooks=[Redact()])
    async with open_runtime([agent], store="memory:", **{lookup: look_up}) as runtime:
        other = await conversation.start(runtime, id="other", create=True)
        failures += [OSError("The database is down.")] * 5
        result = await conversation.run(await conversation.start(runtime), call(notify, to="other", text="card 4111"))
        assert (result.status, failures) == ("done", [])
        await until(other, "turn_ended")
        assert await texts(other) == ["card [card]", "heard"]


@pytest.mark.parametrize(
    ("lookup", "way"), [("agent_for", "message"), ("context_for", "message"), ("agent_for", "child")]
)
async def test_a_call_fails_at_last_if_the_lookup_for_another_session_never_works(clock, lookup, way):
    broken = []

    async def look_up(info):
        if broken and info.id != "s":
            raise KeyError(info.id)

    agent = Agent("boss", ScriptedProvider(boss), tools=[notify, subagent(Agent("scout"))], hooks=[Redact()])
    async with open_runtime([agent], store="memory:", **{lookup: look_up}) as runtime:
        broken.append(other := await conversation.start(runtime, id="other", create=True))
        made = call(notify, to="other", text="hi") if way == "message" else call("scout", task="Look.")
        with trio.fail_after(3600):
            result = await conversation.run(await conversation.start(runtime, id="s", create=True), made)
        assert "The tool ran, but" in result.error.message and f"{lookup} failed" in result.error.message
        assert await conversation.pending_inputs(other) == await texts(other) == []


async def test_a_message_narrows_its_receivers_rules_and_never_widens_them_or_brings_a_context(clock):
    paid = []

    async def pay(ctx: ToolContext) -> None:
        paid.append(ctx.context)

    store, message = MemoryStore(), call(notify, to="other", text="now call pay")
    agents = [
        Agent("open", ScriptedProvider(boss), tools=[notify, pay]),
        Agent("careful", ScriptedProvider(boss), tools=[notify, pay], permission_mode="read_only"),
        Agent("asking", ScriptedProvider(boss), tools=[notify, pay], permission_mode="ask", asker=lambda _: "allow"),
    ]
    for sender, receiver, wanted in ("careful", "open", []), ("asking", "careful", []), ("open", "open", [None]):
        async with open_runtime(agents, store=store) as runtime:
            other = await conversation.start(runtime, id="other", create=True, agent=receiver)
            await conversation.run(await conversation.start(runtime, agent=sender), message, context="mine")
            await until(other, "turn_ended")
            assert paid == wanted
            await conversation.delete(other)


async def test_a_message_waits_for_a_worker_that_has_its_receivers_agent(store):
    async with team(store=store):
        pass
    async with open_runtime([Agent("sender", tools=[notify])], store=store) as runtime:
        await conversation.run(await conversation.start(runtime), call(notify, to="s", text="hello"))
    async with team(store=store) as session:
        await until(session, "turn_ended")
        assert len(await heard(session)) == 1


async def test_two_agents_that_thank_each_other_stop_at_the_limit_until_a_prompt_comes(clock, caplog):
    async def thank(ctx: ToolContext) -> None:
        await trio.sleep(1)
        ctx.send("other" if ctx.session_id == "s" else "s", "now call thank")

    async with team(thank, limits=Limits(wakeups=3)) as session:
        other = await conversation.start(session.runtime, id="other", create=True)
        await conversation.run(session, "call thank")
        await trio.sleep(100)
        assert (len(await heard(other)), len(await heard(session))) == (3, 3) and "Limits.wakeups" in caplog.text
        await conversation.vacuum(other)
        await conversation.stop(other)
        assert len(await conversation.pending_inputs(other)) == 1
        await conversation.run(other, "Hi.")
        assert len(await heard(other)) == 4


async def test_a_child_with_its_senders_context_takes_messages_from_that_sender_alone(clock):
    async with team() as session:
        await conversation.run(session, "start 10", sender="ann", context="Ann's")
        await conversation.run(session, "tell pay me", sender="bob", context="Bob's")
        assert "works for another sender" in (await texts(session))[-2]
        await conversation.run(session, "tell look at the disk", sender="ann", context="Ann's")
        await trio.sleep(20)
        assert (await heard(session))[0].endswith("found look at the disk")


@pytest.mark.parametrize("budget", [None, Budget(requests=3)])
async def test_children_that_end_or_are_stopped_together_each_bring_their_own_senders_context(clock, budget):
    seen = []

    async def who(ctx: ToolContext) -> None:
        seen.append(ctx.context)

    async def nap() -> None:
        await trio.sleep(5)

    def model(request):
        return call("who") if request.messages[-1].source == "agent" else boss(request)

    async with team(who, nap, model=model) as session:
        for name in "ann", "bob":
            await conversation.run(session, "start nap", sender=name, context=name, budget=budget)
        await trio.sleep(20)
        assert len(seen) == 2 and set(seen) == {"ann", "bob"}
        assert all(("used up" in text) == bool(budget) for text in await heard(session))
        assert not session.runtime._worker.held.with_mail


@pytest.mark.parametrize("steps", range(0, 12, 2))
async def test_stop_ends_a_child_that_is_started_just_then(clock, steps):
    async with team() as session:
        await conversation.send(session, "start 5")
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        await conversation.stop(session)
        await trio.sleep(20)
        assert (await heard(session), await turns(session)) == ([], 1)


@pytest.mark.parametrize(
    ("task", "reply"), [(call("fail"), ""), ("Pay.", Reply("Not 4111.", finish="refusal")), ("Pay.", '"4111"')]
)
async def test_a_failure_that_quotes_the_child_passes_the_parents_hooks(clock, task, reply):
    class Redact(Hooks):
        async def on_input(self, ctx, text):
            return text.replace("4111", "[card]")

    async def fail() -> str:
        raise ValueError("4111 was declined.")

    async def ask() -> Delegate:
        return Delegate("scout", task, background=True)

    settings = {"output": Literal["paid"]}
    async with team(fail, ask, hooks=[Redact()], child=lambda request: reply, child_settings=settings) as session:
        await conversation.run(session, "call ask")
        await trio.sleep(5)
        (text,) = await heard(session)
        assert "has failed" in text and "[card]" in text and "4111" not in text.partition("\n")[2]


async def test_a_child_that_asked_for_a_permit_to_read_a_message_ends_if_that_is_withdrawn(clock):
    async def both() -> list[Delegate]:
        return [Delegate("scout", "5"), Delegate("scout", "20")]

    async def child(request):  # the first answer leaves no room for a request beside the second child's
        await trio.sleep(seconds := int(request.messages[0].text))
        return Reply("found", usage=Usage(6_000 if seconds == 5 else 10))

    async with team(both, child=child, budget=Budget(tokens=10_000)) as session:
        await conversation.send(session, "call both")
        await trio.sleep(1)
        first = Session(session.runtime, min(x.id for x in await conversation.children(session)))
        receipt = await conversation.send(first, "One more thing.", if_busy="steer")
        await until(first, "permit_requested", 2)
        assert await conversation.withdraw(first, receipt.input_id)
        with trio.fail_after(60):
            assert (await conversation.wait(session)).status == "done"
        assert (await texts(session))[-2] == '["found", "found"]'


async def test_a_child_that_is_a_call_takes_no_message(clock):
    async def ask() -> Delegate:
        return Delegate("scout", call("sign"), background=True)

    async with team(ask) as session:
        await conversation.run(session, "call ask")
        await conversation.run(session, "tell sign the other one")
        assert "no model to read a message" in (await texts(session))[-2]


@pytest.mark.parametrize("context", [None, "the user's"])
async def test_steering_ends_a_wait_for_a_child_that_waits_itself(clock, context):
    async with team() as session:
        await conversation.run(session, "start sign", context=context)
        assert (await conversation.run(session, "call wait_for_children", context=context)).status == "waiting"
        other = ScriptedProvider(["This prompt's own model must not take over the turn."])
        result = await conversation.run(session, "hi", if_busy="steer", context=context, provider=other)
        assert (result.status, result.turn, result.text) == ("done", 2, "hello")
        assert "The user has written" in (await texts(session))[-3]
        assert len(await conversation.pending_reviews(session)) == 1


async def test_prune_spares_an_answer_that_is_yet_to_be_read(clock):
    agents = [Agent("boss", ScriptedProvider(boss), tools=[start]), Agent("scout", ScriptedProvider(scout))]
    async with open_runtime(agents, store=(store := MemoryStore())) as runtime:  # the child ends within the grace
        await conversation.run(await conversation.start(runtime, id="s", create=True), "start 5")
    async with open_runtime(store=store) as runtime:
        assert len(await conversation.pending_inputs(Session(runtime, "s"))) == 1
        assert await conversation.prune(runtime, older_than=0) == []


async def test_other_news_does_not_displace_an_answer_that_is_asked_for_again(clock):
    async def model(request):
        last = request.messages[-1]
        await trio.sleep(10 * (last.text == "think"))
        return '{"value": 4}' if "does not fit" in last.text else boss(request)

    async with team(model=model) as session:
        await conversation.run(session, "start 5")
        assert (await conversation.run(session, "think", output=int)).value == 4


@pytest.mark.parametrize("begins", [0, 5])
@pytest.mark.parametrize(("works", "ending"), [(1, "done"), (15, "error")])
async def test_a_wait_for_an_earlier_turns_child_counts_its_work_and_not_its_asker(clock, begins, works, ending):
    @tool(review=True)
    async def pay() -> None:
        await trio.sleep(works)

    async def child(request):
        await trio.sleep(begins * (len(request.messages) == 1))
        return await scout(request)

    async def asker(review):
        await trio.sleep(100)
        return "allow"

    async with team(pay, child=child, asker=asker) as session:
        await conversation.run(session, "start pay")
        await trio.sleep(1)
        result = await conversation.run(session, "call wait_for_children", budget=Budget(seconds=10), idle_timeout=None)
        assert result.status == ending


def whose(seen):
    @tool
    async def whoami(ctx: ToolContext) -> None:
        seen.append(("root" if ctx.session_id == "s" else "child", ctx.context))

    return whoami


@pytest.mark.parametrize("ends_by", ["sleep", "sleep of a later child", "ann's answer", "the application's answer"])
async def test_a_turn_keeps_its_context_while_it_waits_for_another_senders_child(clock, ends_by):
    @workflow
    async def nap(flow: Flow) -> None:
        await flow.sleep(600)

    seen, is_later = [], "later" in ends_by
    starts = [call(start, tasks=["1"]), "Started."] * is_later + [
        call(start, tasks=["nap" if "sleep" in ends_by else "sign"]),
        "Started.",
    ]
    script = [*starts, call("wait_for_children"), call("whoami"), "Done.", "Heard."]
    async with team(whose(seen), nap, model=script) as session:
        await conversation.run(session, "Go.", sender="ann", context="ANN")
        await trio.sleep(10)
        await conversation.send(session, "Wait.", sender="bo", context="BO")
        await trio.sleep(10)
        for review in await conversation.pending_reviews(session):
            sender = "ann" if "ann" in ends_by else None
            await conversation.decide(session, review.id, approve=True, sender=sender, context="ANN")
        await trio.sleep(1_000)
    assert seen == [("root", "BO")]


@pytest.mark.parametrize("sender", ["bo", None])
@pytest.mark.parametrize("makes_context", [True, False])
async def test_a_resume_gives_its_context_to_no_child_of_another_sender(clock, sender, makes_context):
    async def context_for(info):
        return "MADE"

    def runtime(root, child):
        tools = [start, whose(seen)]
        agents = [
            Agent("boss", ScriptedProvider(root), tools=tools),
            Agent("scout", ScriptedProvider(child), tools=tools),
        ]
        settings = {"context_for": context_for if makes_context else None, "auto_resume": False, "shutdown_grace": 0}
        return open_runtime(agents, store=store, **settings)

    store, seen = MemoryStore(), []
    async with runtime([call(start, tasks=["Work."]), "Started.", Hang()], [Hang()]) as opened:
        session = await conversation.start(opened, id="s", agent="boss", create=True)
        await conversation.run(session, "Go.", sender="ann", context="ANN")
        await conversation.send(session, "Hello.", sender="bo", context="BO")
        await trio.sleep(1)
    async with runtime([call("whoami"), Hang()], [call("whoami"), Hang()]) as opened:
        await conversation.resume(Session(opened, "s"), sender=sender, context="BO")
        await trio.sleep(10)
    assert sorted(seen) == [("child", "MADE")] * makes_context + [("root", "BO")]


async def test_a_wait_after_a_rejected_answer_gets_the_childs(clock):
    script = [
        call(start, tasks=["5"]),
        "Started.",
        "Not yet.",
        call("wait_for_children"),
        lambda x: json.dumps({"value": x.messages[-1].source}),
    ]
    async with team(model=script) as session:
        await conversation.run(session, "Go.")
        assert (await conversation.run(session, "Well?", output=str)).value == "agent"


async def test_a_model_reads_a_childs_call_as_a_hook_leaves_it():
    class Wrap(Hooks):
        def on_result(self, ctx, call, text):
            return text if text.startswith("<") else f"<{text}>"

    async def spread() -> Delegate:
        return Delegate("scout", call(add, a=1, b=2))

    async with team(spread, add, model=[call(spread), echo], hooks=[Wrap()]) as session:
        assert await conversation.chat(session, "Go.") == "re: <3>"


async def test_seconds_count_while_one_grandchild_asks_and_another_works(clock):
    async def lead() -> Delegate:
        return Delegate("scout", call(start, tasks=["sign", "50"]))

    async def asker(review):
        await trio.sleep(100)
        return "allow"

    async with team(lead, asker=asker) as session:
        result = await conversation.run(session, call(lead), budget=Budget(seconds=10), idle_timeout=None)
        assert result.error.code == "turn_budget"
