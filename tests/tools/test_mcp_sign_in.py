import logging
from pathlib import Path

import httpx2
import pytest
from mcp.client.oauth import BrowserAuth

from pixir_py import InvalidOption
from pixir_py.tools import MCPServer
from tests.support import chatting
from tests.tools.test_mcp import ask, free_port, http_server, obey

# The SDK leaves httpx2's generators unfinished when it has read a streamed response.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")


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
