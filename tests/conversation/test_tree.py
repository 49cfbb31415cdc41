import json
from contextlib import asynccontextmanager

import pytest
import trio

from pixir_py import (
    Agent,
    AlreadyDecided,
    Budget,
    Delegate,
    Limits,
    NothingToResume,
    ProviderError,
    ToolContext,
    UnknownAgent,
    UnknownWait,
    Usage,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
)
from pixir_py.providers import Reply
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.providers.support import APIS, Wire, says
from tests.support import Flaky, Gate, add, echo, onlooker, status, texts, timeline


@tool(read_only=True)
async def fan(tasks: list[str], agent: str = "member") -> list[Delegate]:
    return [Delegate(agent, task) for task in tasks]


class Team:
    """Every agent obeys its prompt: "fan a|b" delegates a and b, with "+" for "|" one level down, and so on."""

    def __init__(self, store=None, **settings):
        self.store, self.settings, self.asked, self.paid, self.gate = store or MemoryStore(), settings, [], [], Gate()

    async def script(self, request):
        prompt, last = request.messages[0].text, request.messages[-1]
        self.asked.append((prompt, len(request.messages)))
        verb, _, rest = prompt.partition(" ")
        if verb == "loop" or (verb == "pay" and len(request.messages) < 2 * int(rest or 1)):
            step = call("pay") if verb == "pay" else call("add", a=1, b=1)
        elif last.text == "hang on":
            return Hang()
        elif last.role == "tool":
            step = last.text
        elif verb == "fan":
            step = call("fan", tasks=[task.replace("+", "|") for task in rest.split("|")])
        elif verb in ("hang", "fail", "gate"):
            return await self.gate() if verb == "gate" else Hang() if verb == "hang" else ProviderError("Down.")
        else:
            step = {
                "ask": call("ask_user", question="?"),
                "recurse": call("fan", tasks=[prompt] * int(rest if rest.isdigit() else 1)),
                "add": call("add", a=1, b=1),
            }.get(verb, prompt.upper())
        return Reply(
            *[step] * isinstance(step, str),
            tool_calls=[step] * (not isinstance(step, str)),
            usage=Usage(9, 1, cost=0.5),
        )

    @asynccontextmanager
    async def open(self, *, members=True, member=None, **options):
        async def pay(ctx: ToolContext) -> str:
            self.paid.append((ctx.context, ctx.metadata))
            return "paid"

        tools = [fan, add, ask_user, tool(pay, review=True)]
        agents = [Agent("lead", ScriptedProvider(self.script), tools=tools, **self.settings)]
        agents += [Agent("member", ScriptedProvider(self.script), tools=tools, **(member or {}))] * members
        async with open_runtime(agents, store=self.store, **{"shutdown_grace": 0, **options}) as runtime:
            yield await conversation.start(runtime, id="s", create=True, metadata={"user": 7})


async def statuses(session):
    return sorted(info.status for info in await conversation.list_sessions(session.runtime, children=True))


async def handle(session, info):
    return await conversation.start(session.runtime, id=info.id)


async def until_asked(team, *prompts):
    with trio.fail_after(30):
        while not set(prompts) <= {prompt for prompt, _ in team.asked}:
            await trio.sleep(0.01)


async def test_a_grandchilds_approval_is_given_at_the_root_by_another_worker_twice_in_a_row(store):
    team = Team(store)
    async with team.open(limits=Limits(idle_seconds=0)) as root:
        assert (await conversation.run(root, "fan a|fan b+pay 2|c")).status == await status(root) == "waiting"
        assert await statuses(root) == ["finished"] * 3 + ["waiting"] * 3
    for round in 1, 2:
        async with team.open() as root:
            (review,) = await conversation.pending_reviews(root)
            assert [review] == await conversation.pending_reviews(root.runtime) and review.session_id != root.id
            with pytest.raises(UnknownWait, match="waits for the review"):
                await conversation.resolve(root, review.call_id, "yes")
            await conversation.decide(root, review.id, approve=True)
            result = await conversation.wait(root)
            assert result.status == ("waiting" if round == 1 else "done")
            await conversation.decide(root, review.id, approve=True)
            with pytest.raises(AlreadyDecided):
                await conversation.decide(root, review.id, approve=False)
    assert json.loads(result.text) == ["A", '["B", "paid"]', "C"]
    assert team.paid == [(None, {"user": 7})] * 2 and len(set(team.asked)) == len(team.asked) == 10
    async with onlooker(store) as root:
        assert result.usage == (await conversation.get(root.runtime, "s")).usage == Usage(90, 10, cost=5.0)
        assert [info.id for info in await conversation.list_sessions(root.runtime)] == ["s"]
        children = await conversation.children(root)
        assert [(x.spawned_by, x.agent) for x in children] == [("s", "member")] * 3
        assert (await conversation.replay(root)).journal[0].children == tuple(x.id for x in children)


async def test_a_parent_whose_children_work_is_running_with_no_task():
    async with (team := Team()).open(limits=Limits(idle_seconds=0)) as root:
        await conversation.send(root, "fan gate|ask", context="mine")
        await until_asked(team, "gate", "ask")
        while not (waits := await conversation.pending_waits(root)):
            await trio.sleep(0.01)
        assert (await conversation.monitor(root), await status(root)) == ("unloaded", "running")
        assert await conversation.resolve(root, waits[0].id, "yes", context="mine") == "running"
        team.gate.opened.set()
        assert (await conversation.wait(root)).text == '["through", "yes"]'


async def test_one_childs_failure_interrupt_or_deletion_is_an_error_in_its_place(store):
    async with (team := Team(store)).open() as root:
        await conversation.send(root, "fan fail|hang 1|hang 2|ok")
        await until_asked(team, "hang 1", "hang 2")
        children = await conversation.children(root)
        await conversation.interrupt(await handle(root, children[1]))
        await conversation.delete(await handle(root, children[2]))
        failed, interrupted, deleted, ok = json.loads((await conversation.wait(root)).text)
        assert "Down." in failed and "interrupted" in interrupted and "no answer" in deleted and ok == "OK"


@pytest.mark.parametrize("stop", [conversation.interrupt, conversation.delete])
@pytest.mark.parametrize("where", ["here", "elsewhere", "after a crash"])
async def test_stopping_the_root_stops_every_descendant(store, stop, where):
    async with trio.open_nursery() as nursery:

        async def work(task_status):
            with trio.CancelScope() as scope:
                async with team.open() as root:
                    await conversation.send(root, "fan hang 1|fan hang 2+pay")
                    await until_asked(team, "hang 1", "hang 2", "pay")
                    task_status.started((root, scope))
                    await trio.sleep_forever()
            gone.set()

        team, gone = Team(store), trio.Event()
        root, scope = await nursery.start(work)
        if where == "after a crash":
            scope.cancel()
            await gone.wait()
        async with onlooker(store) as other:
            await stop(root if where == "here" else other)
            assert await statuses(other) == (["finished"] * 5 if stop is conversation.interrupt else [])
            assert await conversation.pending_waits(other.runtime) == []
            if stop is conversation.interrupt and where != "after a crash":
                infos = await conversation.list_sessions(other.runtime, children=True)
                assert (
                    max(x.usage.total_tokens for x in infos)
                    == (await conversation.get(other.runtime, "s")).usage.total_tokens
                )
        scope.cancel()


@pytest.mark.parametrize("budget", [Budget(tokens=200), Budget(requests=20), Budget(seconds=0.05)])
async def test_a_budget_counts_the_children_and_stops_them(budget):
    async with (team := Team(budget=budget)).open(member={"max_iterations": 10**6}) as root:
        assert (await conversation.run(root, "fan loop 1|fan loop 2+loop 3")).error.code == "turn_budget"
        await conversation.interrupt(root)
        assert set(await statuses(root)) <= {"finished", "error"}
        assert budget.seconds or len(team.asked) < 40


@pytest.mark.parametrize("budget", [None, Budget(tokens=200), Budget(seconds=0.2)])
async def test_a_stopped_turns_usage_includes_all_that_its_children_spent(budget):
    async with (team := Team(budget=budget)).open(member={"max_iterations": 10**6}) as root:
        await conversation.send(root, "fan loop 1|fan loop 2+hang")
        if budget is None:
            await until_asked(team, "loop 1", "loop 2", "hang")
            await conversation.interrupt(root)
        result = await conversation.wait(root)
        spent = sum(child.usage.total_tokens for child in await conversation.children(root))
        assert result.usage.total_tokens == (await conversation.get(root.runtime, "s")).usage.total_tokens > spent
        await conversation.update(root, title="Later")
        assert (await conversation.wait(root)).usage == result.usage


@pytest.mark.parametrize(
    ("prompt", "limits", "sessions"), [("recurse", Limits(), 6), ("recurse 2", Limits(children=9), 9)]
)
async def test_delegation_without_end_meets_a_limit(prompt, limits, sessions):
    async with Team().open(limits=limits) as root:
        assert "Do the work yourself" in await conversation.chat(root, prompt)
        assert await statuses(root) == ["finished"] * sessions


async def test_more_children_than_slots_do_not_deadlock():
    async with Team().open(limits=Limits(model_requests=1, tool_threads=1, loaded_sessions=2)) as root:
        assert json.loads(await conversation.chat(root, "fan " + "|".join(["fan add+add"] * 8))) == ['["2", "2"]'] * 8


@pytest.mark.parametrize("way", ["resume", "auto_resume"])
@pytest.mark.slow
async def test_a_crash_at_any_append_leaves_one_child_and_one_result(clock, way):
    class Dies(Flaky):
        """After `left` appends nothing more lands, as if the process were gone."""

        left = 0
        before = property(lambda self: (setattr(self, "left", self.left - 1), self.left < 0)[1], lambda *_: None)

    for appends in range(2, 100):
        store = MemoryStore()
        team = Team(dying := Dies(store))
        dying.left = appends
        async with team.open() as root:
            await conversation.send(root, "fan a|fan b+c")
            await trio.sleep(0.1)
        team.store, finished = store, dying.left >= 0
        async with team.open(auto_resume=way == "auto_resume") as root:
            if way == "resume" and await status(root) != "finished":
                await conversation.resume(root)
            result = await conversation.wait(root)
            assert (json.loads(result.text), result.usage.output_tokens) == (["A", '["B", "C"]'], 7)
            await trio.sleep(5)
            infos = await conversation.list_sessions(root.runtime, children=True)
            assert [x.status for x in infos] == ["finished"] * 5
            assert await root.runtime._worker.store.entries(["mail"]) == []
        if finished:
            break
    assert 15 < appends < 99


async def test_a_missing_childs_agent_is_named_and_the_tree_stays_resumable(store):
    async with (team := Team(store)).open() as root:
        await conversation.run(root, "fan pay")
    async with team.open(members=False) as root:
        assert (
            await conversation.decide(root, (await conversation.pending_reviews(root))[0].id, approve=True)
            == "hibernated"
        )
        with pytest.raises(UnknownAgent, match="member"):
            await conversation.resume(root)
    async with team.open(auto_resume=False) as root:
        assert await conversation.resume(root) == 1
        assert (await conversation.wait(root)).text == '["paid"]'
        with pytest.raises(NothingToResume):
            await conversation.resume(root)


async def test_a_child_that_loses_its_own_worker_is_noticed_at_the_root(clock):
    async with (team := Team()).open(auto_resume=False) as root:
        await conversation.send(root, "fan hang|ask")
        await trio.sleep(1)
        async with team.open() as other:
            await conversation.resolve(other, (await conversation.pending_waits(other))[0].id, "hang on")
        assert await status(root) == (await conversation.wait(root)).status == "orphaned"
        await conversation.resume(root)
        await trio.sleep(1)
        assert await statuses(root) == ["running"] * 3


@pytest.mark.parametrize(
    ("parent", "child", "wanted"),
    [
        ({"permission_mode": "read_only"}, {}, "only read-only"),
        ({"dry_run": True}, {}, "dry run"),
        ({}, {"permission_mode": "read_only"}, "only read-only"),
        ({"permission_mode": "ask"}, {"asker": lambda _: "allow"}, "nobody can be asked"),
        ({"permission_mode": "ask", "asker": lambda _: "deny"}, {"asker": lambda _: "allow"}, "denied"),
        ({"permission_mode": "ask", "asker": lambda _: "allow"}, {}, "2"),
    ],
)
async def test_a_child_never_has_wider_permissions(parent, child, wanted):
    async with Team(**parent).open(member=child) as root:
        assert wanted in await conversation.chat(root, "fan fan add")


async def test_a_child_has_its_parents_context_and_asker():
    async with (team := Team()).open() as root:
        await conversation.chat(root, "fan fan pay", context="mine", asker=lambda review: "allow")
        assert team.paid == [("mine", {"user": 7})]


async def test_a_typed_root_goes_on_with_what_the_decider_gives_it():
    async with (team := Team()).open() as root:
        await conversation.run(root, "fan pay", context="first", provider=ScriptedProvider(team.script))
        given = {"context": "second", "provider": ScriptedProvider(["from the given provider"])}
        await conversation.decide(root, (await conversation.pending_reviews(root))[0].id, approve=True, **given)
        assert ((await conversation.wait(root)).text, team.paid[0][0]) == ("from the given provider", "second")


@pytest.mark.parametrize("late", [False, True])
async def test_a_subscription_to_the_tree_has_every_event_with_children_first(store, late):
    async with Team(store).open() as root:
        await (conversation.run if late else conversation.send)(root, "fan a|fan b+c")
        seen = []
        async with conversation.subscribe(root, after=0, children=True) as events:
            async for event in events:
                seen.append(event)
                if (event.type, event.session_id) == ("turn_ended", "s"):
                    break
        for info in await conversation.list_sessions(root.runtime, children=True):
            assert [x for x in seen if x.session_id == info.id and x.seq] == await timeline(await handle(root, info))


async def test_fork_and_prune_know_about_trees(store):
    async with Team(store).open() as root:
        await conversation.chat(root, "fan fan a")
        (child,) = await conversation.children(root)
        forks = [await conversation.fork(x) for x in (root, await handle(root, child))]
        assert [await conversation.children(x) for x in forks] == [[], []]
        assert len(await conversation.list_sessions(root.runtime)) == 3
        assert len(await conversation.prune(root.runtime, older_than=0, dry_run=True)) == 5
        await conversation.schedule(root, "Later.", name="keep", after=10**6)
        assert sorted(await conversation.prune(root.runtime, older_than=0)) == sorted(x.id for x in forks)
        await conversation.unschedule(root, "keep")
        await conversation.prune(root.runtime, older_than=0)
        assert await statuses(root) == []


async def test_a_subagent_need_not_be_listed_and_starts_no_session_of_its_own(caplog):
    helper = Agent("fact finder", ScriptedProvider(echo))
    lead = Agent(
        "lead",
        ScriptedProvider([call("fact_finder", task="dig"), call("fan", tasks=["x"], agent="nobody"), echo]),
        tools=[subagent(helper), fan],
    )
    async with open_runtime([lead], store="memory:") as runtime:
        await conversation.chat(session := await conversation.start(runtime), "go")
        assert (await texts(session))[2::2] == ["re: dig", "There is no agent 'nobody' here."]
        assert "'nobody'. List that one in open_runtime" in caplog.text
        assert runtime.agents == (lead,)
        with pytest.raises(UnknownAgent):
            await conversation.start(runtime, agent="fact finder")


async def test_a_handoff_waits_for_its_batch_and_lasts_over_restarts(store):
    def agents(*script):
        billing = Agent("billing", ScriptedProvider(script), instructions="Bill.")
        first = [call("transfer_to_billing"), call("add", a=1, b=2), call("transfer_to_triage")]
        return [
            Agent(
                "triage",
                ScriptedProvider([first]),
                tools=[handoff(billing), handoff("triage"), tool(add.function, review=True)],
            )
        ]

    async with open_runtime(agents(call("add", a=1, b=1), echo), store=store) as runtime:
        await conversation.run(session := await conversation.start(runtime, id="s", create=True), "go")
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        assert "no tool named 'add'" in (await conversation.wait(session)).text
        assert (await texts(session))[2:5] == [
            "The conversation is now with the agent 'billing'.",
            "3",
            "No handoff: an earlier call has already chosen 'billing'.",
        ]
    async with open_runtime(agents(lambda request: request.instructions), store=store) as runtime:
        session = await conversation.start(runtime, id="s")
        assert await conversation.chat(session, "again") == "Bill."
        assert [x.agent for x in await conversation.list_sessions(runtime, agent="billing")] == ["billing"]
        await conversation.update(session, agent="triage")
        assert (await conversation.get(runtime, "s")).agent == "triage"
        with pytest.raises(UnknownAgent):
            await conversation.update(session, agent="nobody")


async def test_an_agent_changed_during_a_request_takes_over_after_that_replys_calls():
    gate = Gate(call("add", a=1, b=2))
    agents = [Agent("one", ScriptedProvider([gate]), tools=[add]), Agent("two", ScriptedProvider(echo))]
    async with open_runtime(agents, store="memory:") as runtime:
        await conversation.send(session := await conversation.start(runtime), "go")
        await conversation.update(session, agent="two")
        gate.opened.set()
        assert (await conversation.wait(session)).text == "re: 3"


async def test_endless_handoffs_end_with_max_iterations():
    agents = [
        Agent(a, ScriptedProvider(lambda _, b=b: call(f"transfer_to_{b}")), tools=[handoff(b)], max_iterations=7)
        for a, b in ("ab", "ba")
    ]
    async with open_runtime(agents, store="memory:") as runtime:
        assert (await conversation.run(await conversation.start(runtime), "go")).error.code == "max_iterations"


@pytest.mark.parametrize("api", APIS)
async def test_every_api_accepts_the_old_agents_calls_from_an_agent_with_no_tools(api):
    billing = Agent("billing", Wire(api, says(api)).provider())
    async with open_runtime(
        [Agent("triage", ScriptedProvider([call("transfer_to_billing")]), tools=[handoff(billing)])], store="memory:"
    ) as runtime:
        assert await conversation.chat(await conversation.start(runtime), "go") == "fine"


async def test_a_call_starts_no_more_children_than_the_budget_has_requests():
    async with (team := Team()).open() as root:
        answer = await conversation.chat(root, "fan a|b|c|d|e", budget=Budget(requests=5))
        assert "4 model requests left" in answer and len(team.asked) == 2


async def test_a_token_budget_holds_two_levels_deep(clock):
    async def script(request):
        prompt = request.messages[0].text
        if prompt == "leaf":
            await trio.sleep(1)
            return Reply("done", usage=Usage(1000, 100))
        if request.messages[-1].role == "tool":
            return Reply("done", usage=Usage(9, 1))
        return Reply(
            tool_calls=[call("fan", tasks=["leaf" if prompt == "middle" else "middle"] * 9)], usage=Usage(9, 1)
        )

    async with open_runtime([Agent("member", ScriptedProvider(script), tools=[fan])], store="memory:") as runtime:
        result = await conversation.run(await conversation.start(runtime), "root", budget=Budget(tokens=10_000))
        assert result.error.code == "turn_budget" and 10_000 <= result.usage.total_tokens <= 12_300


async def test_a_subscriber_to_the_runtime_sees_a_child_whose_commit_landed_unseen(clock):
    class Loses(Flaky):
        """Loses the answer to the commit that creates the child."""

        lost = False
        after = property(lambda self: self.loses(), lambda *_: None)

        def loses(self):
            losing, self.lost = team.delegated and not self.lost, team.delegated
            return losing

    class Watching(MemoryStore):
        @asynccontextmanager
        async def connect(self, worker):
            async with super().connect(worker) as connection:
                commit = connection.commit

                async def noting(one):
                    team.delegated |= len(one.appends) > 1
                    return await commit(one)

                connection.commit = noting
                yield connection

    team = Team(Loses(Watching()))
    team.delegated, seen = False, []
    async with team.open() as root, conversation.subscribe(root.runtime) as events:
        assert await conversation.chat(root, "fan a") == '["A"]'
        async for event in events:
            seen += [event.seq] if event.seq and event.session_id != "s" else []
            if event.type == "turn_ended" and event.session_id == "s":
                break
    assert team.store.lost and seen == list(range(1, seen[-1] + 1))
