"""Background commands, and what becomes of a command that is cut short."""

import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Flow, Hooks, Limits, aio, conversation, subagent, workflow
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import workspace_tools
from tests.support import ROOT, chatting, echo, onlooker, texts, until
from tests.tools.test_workspace import gone, workspace  # noqa: F401

TOOLS = workspace_tools()
STUBBORN = "trap '' TERM; sleep 100 & echo $! $$ > pids.tmp; mv pids.tmp pids; echo up; wait"
START = call("bash", command=STUBBORN, background=True)


def on_job(name, **arguments):
    """A step that calls a tool with the id of the first background command."""
    return lambda request: call(name, id=re.search(r"job_\w+", str(request.messages))[0], **arguments)


async def pids():
    with trio.fail_after(60):
        while not Path("pids").exists():
            await trio.sleep(0.02)
    return Path("pids").read_text().split()


async def test_start_read_and_stop_across_turns_and_unloads():
    server = "echo up; until [ -e go ]; do sleep 0.02; done; echo request; trap 'echo bye; exit' TERM; sleep 100 & wait"
    script = [call("bash", command=server, background=True), on_job("bash_output", wait=0), "ok"]
    script += [on_job("bash_output", wait=60), on_job("bash_stop"), on_job("bash_output"), "ok"]
    async with chatting(script, tools=TOOLS, limits=Limits(idle_seconds=0.01)) as (session, _):
        await conversation.chat(session, "start")
        await conversation.monitor(session)
        Path("go").touch()
        await conversation.chat(session, "look", permission_mode="ask")  # nobody need be asked
        results = [message.text for message in await conversation.history(session) if message.role == "tool"]
    assert re.findall(r"up|request|bye|Stopped", "".join(results[:4])) == ["up", "request", "bye", "Stopped"]
    assert "Still running" in results[2] and "no background command" in results[4]


async def test_a_command_that_fails_or_cannot_start_says_so():
    failing = call("bash", command="echo oops; exit 3", background=True)

    def until_over(request):
        return on_job("bash_output")(request) if "Still" in request.messages[-1].text else echo(request)

    async with chatting([failing, *[until_over] * 9], tools=TOOLS) as (session, _):
        assert (await conversation.chat(session, "go")).endswith("[Exit code 3.]")
    for background in True, False:
        script = [call("bash", command=":", background=background), *[until_over] * 9]
        async with chatting(script, tools=workspace_tools(wrapper=["no-such-sandbox"])) as (session, _):
            assert "no-such-sandbox" in await conversation.chat(session, "go")


@pytest.mark.parametrize("background", [False, True])
async def test_a_command_that_the_system_refuses_leaves_no_job(background):
    async with chatting(tools=TOOLS) as (session, _):
        result = await conversation.run(session, call("bash", command="a\0b", background=background))
        assert "null byte" in result.error.message
        assert "are: none" in (await conversation.run(session, call("bash_stop", id="x"))).error.message


async def test_a_background_command_ends_if_its_start_is_interrupted(monkeypatch):
    monkeypatch.setattr("pixir_py.tools.workspace.shell._FIRST_WAIT_SECONDS", 100)
    quiet = call("bash", command="echo $$ > pids.tmp; mv pids.tmp pids; exec sleep 100", background=True)
    async with chatting([quiet], tools=TOOLS) as (session, _):
        await conversation.send(session, "go")
        started = await pids()
        await conversation.interrupt(session)
        assert await gone(*started)


async def test_commands_are_limited_and_private_to_their_session(monkeypatch):
    monkeypatch.setattr("pixir_py.tools.workspace.shell.MAX_IN_BACKGROUND", 1)
    async with chatting([START, START, echo, on_job("bash_stop"), echo], tools=TOOLS) as (session, _):
        assert "Stop one first" in await conversation.chat(session, "go")
        assert "no background command" in await conversation.chat(await conversation.fork(session), "stop it")


async def test_the_commands_of_deeply_nested_workflows_in_two_sessions_stay_apart():
    @workflow
    async def nest(flow: Flow, depth: int) -> str:  # its steps' ids end alike in each session
        if depth:
            return await flow.call("nest", depth=depth - 1)
        return await flow.call("bash", command="echo up; sleep 100", background=True)

    async with chatting(tools=[*TOOLS, nest]) as (first, _):
        sessions = first, await conversation.start(first.runtime)
        started = [(await conversation.run(session, call(nest, depth=5))).value for session in sessions]
        for session, text in zip(sessions, started, strict=True):
            stop = call("bash_stop", id=re.search(r"job_\w+", text)[0])
            assert "[Stopped.]" in (await conversation.run(session, stop)).text


@pytest.mark.parametrize("how", ["stop", "delete", "delete elsewhere", "stop the parent", "close"])
async def test_a_background_command_ends_with_its_session_or_worker(how, tmp_path, monkeypatch):
    monkeypatch.setattr("pixir_py.tools.jobs._POLL_SECONDS", 0.05)
    store, child = f"sqlite:{tmp_path}/s.db", subagent(Agent("child", ScriptedProvider([START, "ok"]), tools=TOOLS))
    script = [call("child", task="go") if "parent" in how else START, "ok"]
    async with chatting(script, store=store, tools=[*TOOLS, child]) as (session, _):
        await conversation.chat(session, "go")
        started = await pids()
        assert all(Path(f"/proc/{pid}").exists() for pid in started) or sys.platform != "linux"
        if how == "delete elsewhere":
            async with onlooker(store) as same:
                await conversation.delete(same)
        elif how != "close":
            await getattr(conversation, how.split()[0])(session)
        assert how == "close" or all([await gone(pid) for pid in started])
    assert all([await gone(pid) for pid in started])


@pytest.mark.parametrize("background", [True, False])
async def test_a_command_ends_when_its_worker_is_killed(background):
    code = f"""
import trio
from pixir_py import Agent, conversation
from pixir_py.testing import Hang, ScriptedProvider, call
from pixir_py.tools import workspace_tools
model = ScriptedProvider([call("bash", command={STUBBORN!r}, background={background}), Hang()])
trio.run(conversation.run_once, Agent("a", model, tools=workspace_tools()), "go")
"""
    with subprocess.Popen([sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"]) as worker:
        try:
            started = await pids()
        finally:
            worker.send_signal(signal.SIGKILL)
    assert [await gone(pid) for pid in started] == [True, True]


class Redact(Hooks):
    streams = True

    def on_result(self, ctx, call, text):
        return text.replace("secret", "***")


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_an_interrupted_command_keeps_its_output_as_the_hooks_pass_it(elsewhere, tmp_path):
    store, script = f"sqlite:{tmp_path}/s.db", [call("bash", command="echo 3 passed, sec''ret; sleep 100")]
    async with chatting(script, store=store, tools=TOOLS, hooks=[Redact()]) as (session, _), onlooker(store) as same:
        await conversation.send(session, "go")
        await until(session, "tool_progress")
        await conversation.interrupt(same if elsewhere else session)
        result = (await texts(session))[-1]
    assert result.startswith("Outcome unknown: the turn was interrupted") and result.endswith("so far:\n3 passed, ***")


def test_on_asyncio():
    async def main():
        model = ScriptedProvider([START, on_job("bash_stop"), call("bash", command="echo half; sleep 100")])
        async with aio.open_runtime([Agent("a", model, tools=TOOLS)], store="memory:") as runtime:
            session = await aio.conversation.start(runtime)
            async with aio.conversation.subscribe(session) as events:
                await aio.conversation.send(session, "go")
                async for event in events:
                    if event.type == "tool_progress":
                        break
            await aio.conversation.interrupt(session)
            return [message.text for message in await aio.conversation.history(session) if message.role == "tool"]

    _, stopped, interrupted = asyncio.run(main())
    assert stopped.endswith("[Stopped.]") and interrupted.endswith("so far:\nhalf")
