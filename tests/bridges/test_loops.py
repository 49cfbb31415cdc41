"""Each function runs on the loop that it needs, and a call from the wrong place fails at once."""

import asyncio
import copy
import functools
import sys
import threading
from pathlib import Path

import pytest
import trio

import pixir_py
from pixir_py import InvalidInput, aio, sync, tool
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import MCPServer, workspace_tools
from tests.bridges.test_bridges import agent
from tests.support import echo

MCP_SERVER = str(Path(__file__).parents[1] / "tools/mcp_server.py")


def logged_async(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        await asyncio.sleep(0)
        return await function(*args, **kwargs)

    return wrapper


def logged_plain(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def decorated(original):
    """Copies of a tool with its function under each decorator, named `NAME_0` and `NAME_1`."""
    copies = [copy.copy(original), copy.copy(original)]
    for index, decorator in enumerate([logged_async, logged_plain]):
        copies[index].name, copies[index].function = f"{original.name}_{index}", decorator(original.function)
    return copies


def on_asyncio(helper):
    return asyncio.run(aio.conversation.run_once(helper, "go"))


def blocking(helper):
    return sync.conversation.run_once(helper, "go")


def on_trio(helper):
    return trio.run(pixir_py.conversation.run_once, helper, "go")


def results(turn):
    return [event.text.strip() for event in turn.events if event.type == "tool_result"]


@pytest.mark.parametrize("run", [on_asyncio, blocking])
def test_bash_works_inside_a_decorator(run):
    (bash,) = [x for x in workspace_tools() if x.name == "bash"]
    calls = [call(f"bash_{index}", command="echo ran") for index in range(2)]
    assert results(run(agent([calls, "done"], tools=decorated(bash)))) == ["ran", "ran"]


def test_an_mcp_tool_works_inside_a_decorator():
    class Logged:
        async def serve(self, offer):
            server = MCPServer("test", command=sys.executable, args=[MCP_SERVER])
            await server.serve(lambda tools: offer([x for one in tools for x in decorated(one)]))

    calls = [call(f"test__who_{index}", greeting="hi") for index in range(2)]
    assert [text[:3] for text in results(on_asyncio(agent([calls, "done"], toolsets=[Logged()])))] == ["hi ", "hi "]


@pytest.mark.parametrize("run", [on_asyncio, blocking, on_trio])
def test_a_tool_may_return_or_await_a_call_of_aio(run):
    def plain() -> object:
        return aio.conversation.complete(ScriptedProvider(["inner"]), "go")

    async def awaiting() -> object:
        return await aio.conversation.complete(ScriptedProvider(["inner"]), "go")

    turn = run(agent([[call("plain"), call("awaiting")], "done"], tools=[plain, awaiting]))
    assert ["inner" in text for text in results(turn)] == [True, True]


def test_a_trio_runtime_inside_a_plain_tool_keeps_its_own_tools_on_trio():
    async def inner() -> str:
        await trio.sleep(0)
        return "on trio"

    def outer() -> str:
        return on_trio(agent([call("inner"), echo], tools=[inner])).text

    assert results(blocking(agent([call("outer"), "done"], tools=[outer]))) == ["re: on trio"]


@pytest.mark.parametrize("error", [GeneratorExit, KeyboardInterrupt, SystemExit])
def test_any_error_crosses_the_bridge_in_both_directions(error):
    async def fail():
        raise error

    with sync.open_runtime(store="memory:") as runtime:
        host = runtime._worker.host
        with pytest.raises(error):
            asyncio.run(host.run_here(lambda: host.run_there(fail(), 0)))
        assert sync.conversation.list_sessions(runtime) == []


def test_a_blocking_call_from_the_runtimes_own_loops_is_refused():
    async def from_tool() -> object:
        return sync.conversation.list_sessions(runtime)

    def from_thread() -> int:
        return len(sync.conversation.list_sessions(runtime))

    class OnTrio:
        async def complete(self, request, stream):
            sync.conversation.list_sessions(runtime)

    helper = agent([[call("from_tool"), call("from_thread")], "done"], tools=[from_tool, from_thread])
    with sync.open_runtime([helper, pixir_py.Agent("b", OnTrio())], store="memory:") as runtime:
        count, refusal = sorted(results(sync.conversation.run(sync.conversation.start(runtime), "go")))
        assert ("pixir_py.aio" in refusal, count) == (True, "1")
        assert "blocking call" in sync.conversation.run(sync.conversation.start(runtime, agent="b"), "go").error.message


def test_a_blocking_call_from_a_predicate_works_or_raises_but_never_hangs():
    outcomes = []

    def needs_review(*args, **kwargs):
        try:
            outcomes.append(len(sync.conversation.list_sessions(runtime)))
        except InvalidInput as error:
            outcomes.append(error.code)
        return False

    @tool(review=needs_review)
    def pay() -> str:
        return "paid"

    with sync.open_runtime([agent([call("pay"), echo], tools=[pay])], store="memory:") as runtime:
        assert sync.conversation.chat(sync.conversation.start(runtime), "go") == "re: paid"
    assert set(outcomes) in ({1}, {"invalid_input"})


def test_a_notebook_may_block_its_own_loop():
    async def cell():
        with sync.open_runtime([agent()], store="memory:") as runtime:
            return sync.conversation.chat(sync.conversation.start(runtime), "go")

    assert asyncio.run(cell()) == "re: go"


async def test_a_runtime_of_another_loop_is_refused():
    async with pixir_py.open_runtime(store="memory:") as native:
        assert await aio.conversation.list_sessions(native) == []
        with pytest.raises(InvalidInput, match="opened on trio"):
            await trio.to_thread.run_sync(lambda: asyncio.run(aio.conversation.list_sessions(native)))
        with sync.open_runtime(store="memory:") as bridged:
            with pytest.raises(InvalidInput, match="opened on trio"):
                sync.transfer.copy_sessions(bridged, native)
            with pytest.raises(InvalidInput, match=r"pixir_py\.sync"):
                await aio.conversation.list_sessions(bridged)


def test_transfer_in_blocking_code_and_on_asyncio(tmp_path):
    progress = []

    def on_progress(copied, total):
        progress.append((copied.status, total, threading.current_thread()))

    async def import_and_copy(target):
        async with aio.open_runtime(store="jsonl:logs") as source:
            await aio.transfer.import_file(source, "export.jsonl", id="imported")
            await aio.transfer.copy_sessions(source, target, on_progress=on_progress)

    with sync.open_runtime([agent()]) as runtime:
        sync.conversation.chat(session := sync.conversation.start(runtime), "go")
        (tmp_path / "export.jsonl").write_text(sync.transfer.export_session(session))
        asyncio.run(import_and_copy(runtime))
        history = sync.conversation.history(sync.conversation.start(runtime, id="imported"))
        assert ([message.text for message in history], sync.transfer.diagnose(runtime)) == (["go", "re: go"], (2, []))
    assert progress == [("copied", 1, threading.current_thread())]


@pytest.mark.parametrize("run", [on_asyncio, blocking])
def test_an_async_script_runs_where_async_tools_do(run):
    async def script(request):
        return await asyncio.sleep(0.001, "slept")

    assert run(agent(script)).text == "slept"
