import pytest
import trio

from pixir_py import (
    Agent,
    InputTooLarge,
    InvalidInput,
    InvalidOption,
    ProviderError,
    conversation,
    open_runtime,
    subagent,
)
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider, call
from tests.support import Flaky, chatting, echo, until


async def recalled(session, model):
    await conversation.chat(session, "hi")
    return [line[2:] for line in model.requests[-1].instructions.splitlines() if line.startswith("- ")]


async def test_a_sessions_memory_is_recalled_listed_and_forgotten(store):
    async with chatting(store=store) as (session, _):
        tea = await conversation.write_memory(session, "likes tea")
        await conversation.write_memory(session, "lives in Oslo")
    async with chatting(store=store, instructions="Be brief.") as (session, model):
        assert await recalled(session, model) == ["likes tea", "lives in Oslo"]
        assert await recalled(await conversation.start(session.runtime), model) == []
        assert (await conversation.memories(session))[1] == tea
        assert [await conversation.forget_memory(session, tea.id) for _ in "ab"] == [True, False]
        assert await recalled(session, model) == ["lives in Oslo"]
        assert [m.role for m in await conversation.history(session)] == ["user", "assistant"] * 2


async def test_a_namespace_is_shared_by_one_agents_sessions_and_no_others(store):
    model = ScriptedProvider(echo)
    async with open_runtime([Agent("a", model), Agent("b", model)], store=store) as runtime:
        writer, same, stranger, other_agent, nobody = [
            await conversation.start(runtime, agent=agent, namespace=namespace)
            for agent, namespace in [("a", "u1"), ("a", "u1"), ("a", "u2"), ("b", "u1"), ("a", None)]
        ]
        entry = await conversation.write_memory(writer, "likes tea", scope="agent")
        await conversation.delete(writer)
        assert [await recalled(s, model) for s in (same, stranger, other_agent, nobody)] == [["likes tea"], [], [], []]
        assert not await conversation.forget_memory(stranger, entry.id)
        assert await conversation.memories(runtime, namespace="u1") == [entry]
        assert await conversation.forget_memory(runtime, entry.id, agent="a", namespace="u1")
        assert await recalled(same, model) == []
        with pytest.raises(InvalidOption, match="namespace"):
            await conversation.write_memory(nobody, "lost", scope="agent")
        with pytest.raises(InvalidInput):
            await conversation.memories(stranger, namespace="u1")
        with pytest.raises(InputTooLarge):
            await conversation.write_memory(same, "x" * 10_001)


async def test_only_the_newest_entries_are_recalled():
    async with chatting(memory_limit=3, start={"namespace": "u"}) as (session, model):
        for number in range(6):
            await conversation.write_memory(session, str(number), scope=("session", "agent")[number % 2])
        assert await recalled(session, model) == ["3", "4", "5"]


async def test_capture_keeps_finished_turns_and_leaves_the_prompt_cache_alone(store):
    async with chatting(store=store, memory="auto", memory_limit=2, start={"namespace": "u"}) as (session, model):
        other = await conversation.start(session.runtime, namespace="u")
        await conversation.run(other, "fails", provider=ScriptedProvider([ProviderError("no")]))
        await conversation.chat(other, "I like tea")
        assert [m.text for m in await conversation.memories(session)] == ["User: I like tea\nAssistant: re: I like tea"]
        blocks = []
        for number in range(11):
            await conversation.chat(session, f"mine {number}")
            blocks.append(model.requests[-1].instructions)
            await conversation.chat(other, f"theirs {number}")
        assert len(set(blocks[:10])) == 1 and "I like tea" in blocks[0]
        assert "theirs 9" in blocks[10] and "mine" not in blocks[10]

        for entry in await conversation.memories(session):
            await conversation.forget_memory(session, entry.id)
        assert await recalled(session, model) == []


async def test_manual_captures_nothing_and_off_recalls_nothing(store):
    async with chatting(store=store, start={"namespace": "u"}) as (session, _):
        await conversation.chat(session, "hi")
        assert await conversation.memories(session) == []
        await conversation.write_memory(session, "kept")
    async with chatting(store=store, memory="off") as (session, model):
        assert await recalled(session, model) == []
        with pytest.raises(InvalidOption, match="off"):
            await conversation.write_memory(session, "refused")


async def test_a_background_childs_captured_memory_has_its_answer():
    scout = Agent("scout", ScriptedProvider(echo), memory="auto")
    tools, script = [subagent(scout, background=True)], [call("scout", task="dig"), "Started.", "Done."]
    async with chatting(script, tools=tools, start={"namespace": "u"}) as (session, _):
        await conversation.send(session, "go")
        await until(session, "message_received")
        (memory,) = await conversation.memories(session.runtime, agent="scout", namespace="u")
        assert memory.text == "User: dig\nAssistant: re: dig"


async def test_a_request_waits_for_its_memories_while_the_store_is_down(clock, caplog):
    flaky = Flaky(MemoryStore())
    async with chatting(store=flaky, start={"namespace": "n"}) as (session, model):
        await conversation.write_memory(session, "likes tea", scope="agent")
        commit = (connection := session.runtime._worker.store).commit

        async def commit_and_fail(made):
            deleted, connection.commit, flaky.down = await commit(made), commit, True
            return deleted

        connection.commit = commit_and_fail
        await conversation.send(session, "hi")
        await trio.sleep(100)
        assert (model.requests, caplog.text.count("is waiting for its store")) == ([], 1)
        flaky.down = False
        assert (await conversation.wait(session)).text == "re: hi"
        assert model.requests[0].instructions.endswith("- likes tea")


async def test_a_fork_keeps_its_memories_in_their_order():
    async with chatting(start={"namespace": "ada"}) as (session, _):
        await conversation.write_memory(session, "She lives in Paris.")
        await conversation.write_memory(session, "She has moved to Rome.", scope="agent")
        fork = await conversation.fork(session)
        assert [x.text for x in await conversation.memories(fork)] == ["She has moved to Rome.", "She lives in Paris."]
        info = await conversation.get(session.runtime, fork.id)
        assert info.updated == info.created


@pytest.mark.parametrize("answer", ["Noted.", " "])
async def test_a_replaced_turn_leaves_no_memory_though_its_agent_changed_in_mid_reply(answer):
    async def changes_the_agent(request):
        await conversation.update(session, agent="b")
        return answer

    agents = [Agent(name, ScriptedProvider(x), memory="auto") for name, x in [("a", changes_the_agent), ("b", echo)]]
    async with open_runtime(agents, store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime, namespace="ada"), "regretted")
        await conversation.wait(session, turn=(await conversation.send(session, "right", replace_from=0)).turn)
        assert [memory.text.split()[1] for memory in await conversation.memories(session)] == ["right"]
