import json
import random

import pytest
import trio

from pixir_py import InputTooLarge, InvalidInput, Limits, ToolContext, conversation, tool, transfer
from pixir_py.stores import MemoryStore
from pixir_py.testing import call
from tests.support import chatting, echo, onlooker, texts, timeline, together


@tool
def put(item: str, ctx: ToolContext[str]) -> list[str]:
    ctx.update_state(lambda state: state.setdefault("cart", []).append(item))
    if item == "fail":
        raise KeyError(item)
    if item in ("set", "big", "broken"):
        ctx.update_state(lambda state: state.update(x={"set": {1}, "big": "x" * 2000}[item]))
    return ctx.state["cart"][-1:] if item != "broken" else []


async def test_parallel_tools_and_outside_requests_all_land(store):
    script = [[call("put", item=str(n)) for n in range(5)], "ok"]
    async with (
        chatting(script, store=store, tools=[put], start={"state": {"cart": []}}) as (session, _),
        onlooker(store) as other,
    ):
        outside = [lambda n=n: conversation.update_state(other, lambda state: state["cart"].append(n)) for n in "ab"]
        await together(lambda: conversation.chat(session, "go"), *outside)
        assert sorted((await conversation.state(other))["cart"]) == list("01234ab")
        assert (await texts(session))[2:7] == [f'["{n}"]' for n in range(5)]
        events = await timeline(session)
        assert all(events[i - 1].type == "state_changed" for i, x in enumerate(events) if x.type == "tool_result")


@pytest.mark.parametrize(
    ("item", "cause"), [("fail", "KeyError"), ("set", "JSON"), ("big", "state_bytes"), ("broken", "KeyError")]
)
async def test_a_call_that_fails_changes_nothing(item, cause):
    async with chatting([call("put", item=item), echo], tools=[put], limits=Limits(state_bytes=1000)) as (session, _):
        assert cause in await conversation.chat(session, "go")
        assert await conversation.state(session) == {}


async def test_a_bad_change_from_outside_is_the_callers_error():
    async with chatting(limits=Limits(state_bytes=1000), start={"state": {"n": 1}}) as (session, _):
        before = await timeline(session)
        for change, error in [
            (lambda state: state["typo"], KeyError),
            (lambda state: state.update(x=float("nan")), InvalidInput),
            (lambda state: state.update(x="x" * 1000), InputTooLarge),
            (trio.sleep, InvalidInput),
            ({"n": 2}, InvalidInput),
        ]:
            with pytest.raises(error):
                await conversation.update_state(session, change)
        (await conversation.state(session)).clear()
        assert (await conversation.update_state(session, len), await timeline(session)) == ({"n": 1}, before)
        assert (await conversation.update_state(session, lambda state: state.update(n=True)))["n"] is True


async def test_state_survives_a_compaction_a_vacuum_and_a_fork_has_its_own(store):
    async with chatting(lambda _: "ok", store=store, start={"state": {"n": 1}}) as (session, _):
        for _ in range(2):
            await conversation.chat(session, "word " * 500)
        seq = (await conversation.get(session.runtime, "s")).seq
        await conversation.update_state(session, lambda state: state.update(n=2))
        forks = [await conversation.fork(session, at=at) for at in (seq, None)]
        await conversation.update_state(forks[1], lambda state: state.update(n=3))
        assert await conversation.compact(session)
        await conversation.vacuum(session)
        assert [await conversation.state(fork) for fork in forks] == [{"n": 1}, {"n": 3}]
    async with onlooker(store) as other:
        assert await conversation.state(other) == {"n": 2}


def test_a_tool_can_be_tested_with_a_context_of_ones_own():
    ctx = ToolContext(state={"cart": ["a"]})
    assert (put("b", ctx), ctx.state) == (["b"], {"cart": ["a", "b"]})


async def test_a_change_that_returns_a_new_dict_is_told_so():
    async with chatting(start={"state": {"cart": {"tea": 1}}}) as (session, _):
        with pytest.raises(InvalidInput, match="not return a new one"):
            await conversation.update_state(session, lambda state: state | {"paid": True})
        await conversation.update_state(session, lambda state: state.setdefault("cart", {}))
        assert await conversation.state(session) == {"cart": {"tea": 1}}


def alter(value, chance):
    """Make one random change somewhere in a list or a dict."""
    keys = list(value if isinstance(value, dict) else range(len(value)))
    new = chance.choice([0, 1, 1.0, True, None, "\ud800", [], [1, [2], {}], {"value": 1}, {"change": [], "add": {}}])
    inner = [value[key] for key in keys if isinstance(value[key], list | dict)]
    if inner and chance.random() < 0.6:
        alter(chance.choice(inner), chance)
    elif keys and chance.random() < 0.3:
        del value[chance.choice(keys)]
    elif isinstance(value, list):
        value.insert(chance.randint(0, len(value)), new)
    else:
        value[chance.choice(["value", "change", "remove", "length", "0", ""])] = new


async def test_every_version_of_a_large_state_is_read_back_exactly():
    chance, store, state, versions = random.Random(1), MemoryStore(), {"big": "x" * 5_000}, []
    for _ in range(4):
        async with chatting(store=store, start={"state": state}) as (session, _):
            for _ in range(40):
                alter(state.setdefault("rest", [{"a": [1, 2], "b": 2}, [3]]), chance)
                await conversation.update_state(session, lambda stored: stored.update(state))
                versions += [text] if (text := json.dumps(state)) not in versions[-1:] else []
    async with onlooker(store) as session:
        events = [event for event in await timeline(session) if event.type == "state_changed"][1:]
        assert [json.dumps(event.state) for event in events] == versions
        assert sum(event._patch.changes is not None for event in events) > 100
        assert json.dumps(await conversation.state(await conversation.fork(session))) == versions[-1]


async def test_a_change_at_the_deepest_level_of_a_large_state_can_be_exported_and_imported(tmp_path):
    old, new = (json.loads("[" * 63 + number + "]" * 63) for number in "12")
    async with chatting(start={"state": {"big": "x" * 5_000, "deep": old}}) as (session, _):
        state = await conversation.update_state(session, lambda state: state.update(deep=new))
        (tmp_path / "s.jsonl").write_text(await transfer.export_session(session))
        await transfer.import_file(session.runtime, tmp_path / "s.jsonl", id="copy")
        assert await conversation.state(await conversation.start(session.runtime, id="copy")) == state
