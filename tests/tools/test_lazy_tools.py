import attrs
import pytest

from pixir_py import Agent, Hooks, InvalidInput, conversation, open_runtime, subagent, tool
from pixir_py.cli.mcp import eager_and_lazy
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools.added_tools import best_matches
from tests.support import add, chatting, echo


def made(name, description="", **settings):
    return tool(lambda: f"{name} ran", name=name, description=description, **settings)


FILLERS = [made(f"get_thing{n}", f"Fetch group{n // 10} by its id.") for n in range(200)]
TOOLS = [
    *FILLERS,
    made("notify", "Tell the team that a pod needs a restart."),
    made("restartPod", "Bounce one."),
    made("k8s__listHTTPRoutes"),
    made("weather", "查询城市的天气。 Météo."),
]


class Offering:
    def __init__(self, tools):
        self.tools = tools

    async def serve(self, offer):
        self.offer = offer
        offer(self.tools)


def offered(model):
    return [one.name for one in model.requests[-1].tools]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("restart pods", "restartPod"),
        ("RESTARTPOD", "restartPod"),
        ('"restart" AND (pod* NOT name:x) NEAR(', "restartPod"),
        ("http route", "k8s__listHTTPRoutes"),
        ("get_thing150", "get_thing150"),
        ("北京天气", "weather"),
        ("meteo \ud800\0", "weather"),
        ("restart " + "".join(f"w{n} " for n in range(100_000)), "restartPod"),
    ],
    ids=range(8),
)
def test_a_query_is_words(query, best):
    assert best_matches(query, TOOLS)[0].name == best


def test_the_best_ten_are_found_or_none():
    assert [len(best_matches(query, TOOLS)) for query in ("fetch", "", '"*-', "zebra")] == [10, 0, 0, 0]


async def test_what_was_found_stays_offered(store):
    settings = {
        "tools": [add],
        "lazy_tools": [*TOOLS[:100], Offering(TOOLS[100:])],
        "compaction": lambda job: "Summary.",
    }
    script = [call("find_tools", query="restart pods"), call("restartPod"), echo, "ok", "ok"]
    async with chatting(script, store=store, **settings) as (session, model):
        assert await conversation.chat(session, "go") == "re: restartPod ran"
        assert [one.name for one in model.requests[0].tools] == ["add", "find_tools"]
        await conversation.chat(session, "more")
        await conversation.compact(session)
        await conversation.vacuum(session)
        fork = await conversation.fork(session)
    async with open_runtime([Agent("helper", model := ScriptedProvider(echo), **settings)], store=store) as runtime:
        for id in session.id, fork.id:
            await conversation.chat(await conversation.start(runtime, id=id), "again")
            assert offered(model) == ["add", "find_tools", "restartPod", "notify"]


async def test_a_tool_that_was_not_found_runs_if_it_exists_and_is_allowed():
    toolset, aide = Offering([made("gone")]), Agent("aide", ScriptedProvider(["helped"]))
    script = [call("find_tools", query="gone"), "ok", *[call("restartPod"), echo] * 2, call("gone"), echo]
    script += [call("aide", task="Help."), echo]
    async with chatting(script, lazy_tools=[*TOOLS, toolset, subagent(aide)]) as (session, model):
        await conversation.chat(session, "go")
        assert offered(model) == ["find_tools", "gone"]
        toolset.offer([])
        assert await conversation.chat(session, "go") == "re: restartPod ran"
        assert "denied" in await conversation.chat(session, "go", permission_mode="read_only")
        assert "no tool named 'gone'. The tools are: find_tools" in (said := await conversation.chat(session, "go"))
        assert len(said) < 1000 and offered(model) == ["find_tools"]
        assert await conversation.chat(session, "go") == "re: helped"


async def test_a_hook_that_hides_a_tool_hides_a_lazy_one():
    class NoRestarts(Hooks):
        def on_request(self, ctx, request):
            return attrs.evolve(request, tools=[one for one in request.tools if one.name != "restartPod"])

    script = [call("restartPod"), call("find_tools", query="restart"), call("restartPod"), "ok"]
    async with chatting(script, lazy_tools=TOOLS, hooks=[NoRestarts()]) as (session, _):
        await conversation.chat(session, "go")
        assert [x.is_error for x in (await conversation.replay(session)).journal] == [True, False, True]


async def test_many_searches_keep_the_order_and_the_apis_limit():
    script = [*(call("find_tools", query=f"group{n}") for n in [0, 1, 0, *range(2, 20), 0]), "ok"]
    async with chatting(script, lazy_tools=FILLERS) as (session, model):
        await conversation.chat(session, "go")
    assert model.requests[2].tools == model.requests[3].tools
    assert len(offered(model)) == 128 and "get_thing0" in offered(model) and "get_thing10" not in offered(model)


@pytest.mark.parametrize(("eager", "lazy"), [(128, 0), (128, 50), (120, 50), (117, 50), (116, 50)])
async def test_an_agent_near_the_cap_on_tools_stays_under_it_and_reaches_them_all(eager, lazy):
    tools = [tool(lambda: "x" * 40_000, name="dump"), *FILLERS[1:eager]]
    last, group = tools[-1].name, "group15" if lazy else "group12"
    script = [call("dump"), call("find_tools", query=group), call("find_tools", query=last), call(last), "Done."]
    async with chatting(script, tools=tools, lazy_tools=FILLERS[150 : 150 + lazy]) as (session, model):
        await conversation.chat(session, "go")
    names = [{one.name for one in request.tools} for request in model.requests]
    assert max(map(len, names)) <= 128 and all({"read_result", "find_tools"} <= some for some in names[1:])
    assert f"get_thing{group[5:]}0" in names[2] and last in names[3]
    assert model.requests[-1].messages[-1].text == f"{last} ran"


def test_names_must_differ():
    for settings in (
        {"tools": [add], "lazy_tools": [add]},
        {"lazy_tools": [made("find_tools")]},
        {"lazy_tools": ["add"]},
    ):
        with pytest.raises(InvalidInput):
            Agent("a", ScriptedProvider(echo), **settings)


async def test_the_terminals_servers_are_lazy_when_together_they_bring_many_tools():
    eager, lazy = eager_and_lazy([Offering(FILLERS[:30]), second := Offering(FILLERS[30:40])])
    async with chatting(toolsets=eager, lazy_tools=lazy) as (session, model):
        await conversation.chat(session, "hi")
        assert offered(model) == [one.name for one in FILLERS[:40]]
        second.offer(FILLERS[30:41])
        await conversation.chat(session, "hi")
        assert offered(model) == ["find_tools"]


async def test_a_search_that_finds_nothing_says_so_and_offers_nothing():
    async with chatting([call("find_tools", query="zebra"), echo], lazy_tools=TOOLS) as (session, model):
        assert "No tool matches" in await conversation.chat(session, "go")
        assert offered(model) == ["find_tools"]
