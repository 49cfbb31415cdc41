from dataclasses import dataclass

import pytest
import trio

from pixir_py import Agent, AgentForFailed, UnknownAgent, conversation, handoff, open_runtime, subagent, tool
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from tests.support import add, chatting, echo, status


def told(request):
    return request.instructions


async def test_each_turn_gets_its_tenants_newest_agent_and_none_means_the_listed_one(store):
    tenants, asked = {"acme": "Be kind."}, []

    async def agent_for(info):
        asked.append(info.metadata.get("tenant"))
        rule = tenants.get(asked[-1])
        return rule and Agent("support", ScriptedProvider(told), instructions=rule)

    listed = Agent("support", ScriptedProvider(told), instructions="Default.")
    async with open_runtime([listed], store=store, agent_for=agent_for) as runtime:
        acme, other = await conversation.start(runtime, metadata={"tenant": "acme"}), await conversation.start(runtime)
        asked.clear()
        assert [await conversation.chat(x, "hi") for x in (acme, other)] == ["Be kind.", "Default."]
        assert asked == ["acme", None]
        tenants["acme"] = "Be brief."
        await conversation.schedule(acme, "Tick.", name="t", after=0)
        while (await conversation.get(runtime, acme.id)).turns < 2:
            await trio.sleep(0.05)
        assert (await conversation.wait(acme)).text == "Be brief."
        with pytest.raises(UnknownAgent) as raised:
            await conversation.start(runtime, agent="nobody")
        assert "support" not in str(raised.value)


@pytest.mark.parametrize("by_name", [False, True])
async def test_agents_that_a_tenants_agent_brings_in_are_found_after_a_restart(by_name):
    def agent_for(info):
        if by_name and info.agent != "lead":
            return None
        tenant = info.metadata["tenant"]
        aide = Agent(
            "aide",
            ScriptedProvider(lambda r: call("add", a=1, b=2) if len(r.messages) == 1 else tenant),
            tools=[tool(add.function, review=True)],
        )
        billing = Agent("billing", ScriptedProvider(lambda r: f"billing of {r.messages[2].text}"))
        script = lambda r: call("aide", task="x") if len(r.messages) == 1 else call("transfer_to_billing")  # noqa: E731
        return Agent("lead", ScriptedProvider(script), tools=[subagent(aide), handoff(billing)])

    store = MemoryStore()
    async with open_runtime(store=store, agent_for=agent_for) as runtime:
        for brought_in in "aide", "billing":
            with pytest.raises(UnknownAgent):
                await conversation.start(runtime, agent=brought_in, metadata={"tenant": "a"})
        for tenant in "ab":
            await conversation.run(
                await conversation.start(runtime, id=tenant, create=True, agent="lead", metadata={"tenant": tenant}),
                "go",
            )
    async with open_runtime(store=store, agent_for=agent_for) as runtime:
        for tenant in "ab":
            session = await conversation.start(runtime, id=tenant)
            await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
            assert (
                (await conversation.wait(session)).text
                == await conversation.chat(session, "again")
                == f"billing of {tenant}"
            )


@pytest.mark.parametrize(("first", "answer"), [("desk", "billing"), ("lobby", "re: There is no agent 'billing' here.")])
async def test_a_handoff_that_starts_afresh_goes_only_to_an_agent_that_later_turns_can_find(first, answer):
    async def agent_for(info):
        billing = Agent("billing", ScriptedProvider(lambda _: "billing"))
        script = lambda r: echo(r) if r.messages[-1].role == "tool" else call("transfer_to_billing")  # noqa: E731
        desk = Agent("desk", ScriptedProvider(script), tools=[handoff(billing, inherit=False)])
        return {"desk": desk, "lobby": Agent("lobby")}.get(info.agent)

    async with open_runtime(store="memory:", agent_for=agent_for) as runtime:
        await conversation.update(session := await conversation.start(runtime, agent=first), agent="desk")
        assert [await conversation.chat(session, "go") for _ in "ab"] == [answer] * 2


async def test_a_failing_agent_for_costs_no_approval_and_is_asked_again(clock):
    down = []

    async def agent_for(info):
        if down:
            raise ConnectionError("password=hunter2")
        script = lambda r: call("add", a=1, b=2) if len(r.messages) == 1 else echo(r)  # noqa: E731
        return Agent("support", ScriptedProvider(script), tools=[tool(add.function, review=True)])

    async with open_runtime(store="memory:", agent_for=agent_for) as runtime:
        await conversation.run(session := await conversation.start(runtime), "go")
        down.append(1)
        with pytest.raises(AgentForFailed) as raised:
            await conversation.send(session, "more", if_busy="queue")
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        await trio.sleep(100)
        assert "hunter2" not in str(raised.value) and await status(session) == "waiting"
        down.clear()
        await trio.sleep(61)
        assert (await conversation.wait(session)).text == "re: 3"


@dataclass
class Sum:
    total: int


@pytest.mark.parametrize("given", [{}, {"output": Sum}])
async def test_an_agents_output_type_survives_a_restart(store, given):
    settings = {"store": store, "tools": [tool(add.function, review=True)], "output": Sum}
    async with chatting([call("add", a=1, b=2)], **settings) as (session, _):
        await conversation.run(session, "go", **given)
    async with chatting(["three", '{"total": 3}'], **settings) as (session, _):
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        assert (await conversation.wait(session)).value == Sum(3)
    async with chatting(**settings) as (session, _):
        assert (await conversation.wait(session)).value == Sum(3)


async def test_a_failing_instructions_function_is_named():
    async with chatting(instructions=lambda info: info.metadata["hunter2"]) as (session, _):
        error = (await conversation.run(session, "go")).error
        assert (error.code, "instructions" in error.message, "hunter2" in error.message) == (
            "instructions_failed",
            True,
            False,
        )


async def test_a_start_with_no_agents_name_is_told_to_give_one():
    async with open_runtime(store="memory:", agent_for=lambda info: None) as runtime:
        with pytest.raises(UnknownAgent, match="no default agent"):
            await conversation.start(runtime)
