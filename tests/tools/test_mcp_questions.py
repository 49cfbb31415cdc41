"""An MCP server's questions, against the SDK's own server in both protocols."""

import json
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Flow, Hooks, InvalidInput, UnknownWait, call, conversation, open_runtime, transfer, workflow
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider
from pixir_py.tools import MCPServer
from tests.support import until
from tests.tools.test_mcp import SERVER, free_port, http_server, obey

# The SDK leaves httpx2's generators unfinished when it has read a streamed response.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")
OSLO = "noted city='Oslo' nights=2 seat='aisle'"


@asynccontextmanager
async def reachable(how):
    if how == "old stdio":  # A server that does not know this request is spoken to in the old protocol.
        rewrite = shlex.join(["sed", "-u", 's|server/discover".*|server/unknown"}|'])
        command = f"{rewrite} | {shlex.join([sys.executable, SERVER])}"
        yield MCPServer("test", command="bash", args=["-c", command])
    else:
        async with http_server(port := free_port(), *["legacy"] * how.startswith("old")):
            yield MCPServer("test", url=f"http://127.0.0.1:{port}/mcp")


@workflow
async def travel(flow: Flow) -> list[str]:
    return await flow.gather(flow.call("test__book"), flow.call("test__charge"))


class Redact(Hooks):
    def on_input(self, ctx, text):
        return text.replace("4111", "[card]")

    def on_result(self, ctx, call, text):
        return text.replace("4111", "[card]")


@asynccontextmanager
async def opened(server, store="memory:", **settings):
    agent = Agent("a", ScriptedProvider(obey), toolsets=[server], tools=[travel], **settings)
    async with open_runtime([agent], store=store) as runtime:
        yield await conversation.start(runtime, id="s", create=True)


async def asked(session, tool):
    assert (await conversation.run(session, json.dumps([tool, {}]))).status == "waiting"
    (wait,) = await conversation.pending_waits(session)
    return wait


async def answered(session, wait, *value, **error):
    await conversation.resolve(session, wait.id, *value, **error)
    return (await conversation.wait(session)).text


@pytest.mark.parametrize("how", ["new http", "old http", "old stdio"])
@pytest.mark.slow
async def test_a_question_is_a_wait(how):
    store = MemoryStore()
    async with reachable(how) as server:
        async with opened(server, store) as session:
            wait = await asked(session, "book")
            assert (wait.tool, wait.schema["required"]) == ("ask_user", ["city", "nights"])
            assert (wait.expires is None) == how.startswith("new")
            assert wait.arguments["question"].splitlines()[::4] == [
                *("The MCP server 'test' asks: Which trip?", "- seat (aisle or window, by default aisle)")
            ]
            for wrong in "Oslo", {"city": "Oslo", "nights": 0}, "city: Oslo, nights: 2, seat: roof":
                with pytest.raises(InvalidInput):
                    await conversation.resolve(session, wait.id, wrong)
            assert await answered(session, wait, "city: Oslo, nights: 2") == OSLO
            assert "Which trip" not in str(await conversation.history(session))
            assert await answered(session, await asked(session, "book"), error="No.") == "decline"
            for value, action in ("yes", "accept"), (True, "accept"), ("no", "decline"):
                assert await answered(session, await asked(session, "charge"), value) == action

            await answered(session, await asked(session, "book_and_charge"), {"city": "Rome", "nights": 1})
            assert await answered(session, *await conversation.pending_waits(session), "no") == "Rome decline"

            wait = await asked(session, "book")
            assert await conversation.interrupt(session)
            with pytest.raises(UnknownWait):
                await conversation.resolve(session, wait.id, "city: Oslo, nights: 2")

            await conversation.run(session, call(travel))
            # Over old stdio either call may carry either question, so a call may go on only when both have answers.
            for wait in await conversation.pending_waits(session):
                answer = True if wait.arguments["choices"] else {"city": "Oslo", "nights": 2}
                await conversation.resolve(session, wait.id, answer)
            assert (await conversation.wait(session)).value == [OSLO, "accept"]
            wait = await asked(session, "book")
        assert Path("effects.txt").read_text() == "booked\n" * 2

        async with opened(server, store) as session:
            result = await answered(session, wait, {"city": "Oslo", "nights": 2})
            assert result == OSLO if how.startswith("new") else "lapsed" in result

        async with opened(server, hooks=[Redact()]) as session:
            wait = await asked(session, "book_and_charge")
            assert "card [card]" in wait.arguments["question"] and wait.schema["properties"]["seat"]["enum"]
            await answered(session, wait, "city: Room 4111, nights: 1")
            assert await answered(session, *await conversation.pending_waits(session), "y") == "Room [card] accept"
            log = await transfer.export_session(session)
            assert "card 4111" not in log and "Room 4111" not in log


async def test_a_server_that_has_lost_its_state_fails_the_call():
    server, store = MCPServer("test", command=sys.executable, args=[SERVER]), MemoryStore()
    async with opened(server, store) as session:
        wait = await asked(session, "charge")
    async with opened(server, store) as session:
        assert "refused the user's answer, so the call did not finish" in await answered(session, wait, True)


async def test_an_old_servers_question_expires_as_declined_and_two_sessions_get_their_own(monkeypatch):
    async with reachable("old http") as server, opened(server) as session:
        other, waits = await conversation.start(session.runtime), {}

        async def ask(one, tool):
            waits[one] = await asked(one, tool)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, session, "book")
            nursery.start_soon(ask, other, "charge")
        assert await answered(other, waits[other], True) == "accept"
        assert await answered(session, waits[session], "city: Oslo, nights: 2") == OSLO

        monkeypatch.setattr("pixir_py.tools.mcp.calls.ANSWER_SECONDS", 0.1)
        await conversation.send(session, '["charge", {}]')
        await until(session, "turn_ended", 2)
        assert (await conversation.wait(session)).text == "decline"
