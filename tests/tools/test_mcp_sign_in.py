import asyncio
import json
import logging
import os
import stat
import sys
from functools import partial
from pathlib import Path

import httpx2
import pytest
import trio
from mcp.client.oauth import BrowserAuth, InMemoryOAuthStore, OAuthApp, authorize_in_browser

from pixir_py import Agent, InvalidOption, aio, conversation, open_runtime, subagent
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import MCPServer
from tests.support import chatting, python, together
from tests.tools.test_mcp import ask, free_port, http_server, obey

# The SDK leaves httpx2's generators unfinished when it has read a streamed response.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")]


@pytest.fixture
async def url():
    async with http_server(port := free_port(), script=Path(__file__).with_name("oauth_server.py")):
        yield f"http://127.0.0.1:{port}/mcp"


async def browse(user, address):
    Path("user").write_text(user)
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(address)


async def test_a_first_sign_in_a_refresh_and_a_revocation(url, caplog):
    caplog.set_level(logging.DEBUG)
    visitors = ["ann", "nobody", "bob"]
    auth = BrowserAuth("test", open_url=lambda address: browse(visitors.pop(0), address))
    async with chatting(obey, toolsets=[MCPServer("test", url=url, auth=auth)], store="jsonl:logs") as (session, _):
        assert await ask(session, "who") == "ann"
        assert (await ask(session, "quote")).endswith("I do not like ***")
        await ask(session, "invalidate")
        assert (await ask(session, "who"), visitors) == ("ann", ["nobody", "bob"])
        await ask(session, "invalidate", user="ann")
        assert "did not run" in await ask(session, "who")
        assert await ask(session, "who") == "bob"
    assert "hunter" not in caplog.text + "".join(file.read_text() for file in Path("logs").rglob("*.jsonl"))


@pytest.mark.parametrize(
    "settings",
    [{"command": "x", "auth": BrowserAuth("x")}, {"url": "u", "auth": "hunter2"}, {"url": "u", "headers": "x"}],
)
def test_credentials_of_the_wrong_kind_are_refused(settings):
    with pytest.raises(InvalidOption) as raised:
        MCPServer("test", **settings)
    assert "hunter2" not in str(raised.value)


@pytest.fixture
async def app(url):
    """An application of the SDK's, to which ann and bob have signed in."""
    app = OAuthApp("test", store=InMemoryOAuthStore())
    for user in "ann", "bob":
        await authorize_in_browser(app.auth(url, user_id=user), open_url=partial(browse, user))
    return app


@pytest.mark.parametrize("setting", ["auth", "headers"])
async def test_each_user_has_a_token_and_a_connection_of_their_own(url, app, setting, caplog):
    def auth(session):
        return app.auth(url, user_id=session.metadata["user"])

    async def headers(session):
        return {"Authorization": f"Bearer {await auth(session).get_access_token()}"}

    server = MCPServer("test", url=url, **{setting: locals()[setting]})
    aide = Agent("aide", ScriptedProvider(obey), lazy_tools=[server])
    tools = [subagent(aide, name="test__aide")]
    async with chatting(obey, tools=tools, toolsets=[server]) as (nobody, _):
        ann, bob, eve = [await conversation.start(nobody.runtime, metadata={"user": x}) for x in ("ann", "bob", "eve")]
        for _ in range(2):
            assert await together(partial(ask, ann, "who"), partial(ask, bob, "who")) == ["ann", "bob"]
        assert await ask(bob, "aide", task='["who", {}]') == "bob"
        assert "no tool named" in await ask(eve, "who") and "no tool named" in await ask(nobody, "who")
        await ask(ann, "invalidate", user="bob")
        assert "did not run" in await ask(bob, "who") and await ask(ann, "who") == "ann"
    assert "failed with KeyError" in caplog.text and "hunter" not in caplog.text


@pytest.mark.parametrize("given_by", ["agent_for", "a function"])
async def test_users_share_no_connection_whatever_holds_their_headers(url, app, given_by):
    tokens = {x: await app.auth(url, user_id=x).get_access_token() for x in ("ann", "bob")}

    def headers(session):
        return httpx2.Headers({"Authorization": f"Bearer {tokens[session.metadata['user']]}"})  # its repr hides this

    def agent_for(session):
        server = MCPServer("test", url=url, headers=headers(session) if given_by == "agent_for" else headers)
        return Agent("a", ScriptedProvider(obey), toolsets=[server])

    async with open_runtime(store="memory:", agent_for=agent_for) as runtime:
        sessions = [await conversation.start(runtime, agent="a", metadata={"user": user}) for user in tokens]
        assert [await ask(x, "who") for x in sessions] == ["ann", "bob"]


def connections_to(url):
    port = f":{httpx2.URL(url).port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return sum(row[2].endswith(port) and row[3] == "01" for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_an_idle_connection_closes_and_the_next_call_opens_it(url, app):
    token = await app.auth(url, user_id="ann").get_access_token()
    server = MCPServer("test", url=url, headers=lambda _: {"Authorization": f"Bearer {token}"}, idle_timeout=0.05)

    async def after_it_closed(request):
        with trio.fail_after(30):
            while connections_to(url):
                await trio.sleep(0.02)
        return obey(request)

    async with chatting(after_it_closed, toolsets=[server]) as (session, _):
        assert [await ask(session, "who") for _ in range(2)] == ["ann", "ann"]


async def test_an_async_function_runs_on_the_programs_own_loop(url, app):
    token = await app.auth(url, user_id="bob").get_access_token()

    async def headers(session):
        return await asyncio.sleep(0, {"Authorization": f"Bearer {token}"})

    agent = Agent("a", ScriptedProvider(obey), toolsets=[MCPServer("test", url=url, headers=headers)])
    result = await trio.to_thread.run_sync(asyncio.run, aio.conversation.run_once(agent, '["who", {}]'))
    assert result.text == "bob"


async def test_the_terminal_signs_in_and_out(url, model, monkeypatch):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"test": {"url": url}}}))
    Path("user").write_text("ann")
    Path("browser").write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])")
    Path("browser").chmod(0o700)
    monkeypatch.setenv("BROWSER", os.path.abspath("browser"))

    async def run(*words):
        code, out, err = await python("-m", "pixir_py", *words, "--mcp", "mcp.json")
        assert "hunter" not in out + err
        return code, out + err

    assert "pixir-py mcp login test" in (await run("ask", "hi"))[1]
    assert (await run("mcp", "login", "other"))[0] == 2
    assert (await run("mcp", "login", "test"))[1].endswith("Signed in to 'test'.\n")
    (tokens,) = Path(os.environ["XDG_DATA_HOME"], "pixir-py/mcp").iterdir()
    assert stat.S_IMODE(tokens.stat().st_mode) == 0o600
    assert json.loads((await run("mcp", "list", "--json"))[1])["sign_in"] == "signed in"
    model.steps.append(call("test__who"))
    assert "re: ann" in (await run("ask", "hi", "--permission-mode", "auto"))[1]
    assert await run("mcp", "logout", "test") == (0, "Signed out of 'test'.\n")
    assert Path("revoked").read_text() == "ann" and b"hunter" not in tokens.read_bytes()
