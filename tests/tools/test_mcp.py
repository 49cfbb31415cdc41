import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from pixir_py import InvalidInput, conversation
from pixir_py.testing import call
from pixir_py.tools import MCPServer, load_mcp_servers
from tests.support import chatting, picture

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def obey(request):
    """The prompt is a call, as JSON, and the answer is its result."""
    last = request.messages[-1]
    return call(f"test__{json.loads(last.text)[0]}", **json.loads(last.text)[1]) if last.role == "user" else last.text


async def ask(session, tool, mode=None, **arguments):
    return await conversation.chat(session, json.dumps([tool, arguments]), permission_mode=mode)


async def test_a_stdio_server_is_shared_obeys_permissions_and_is_started_again(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    entry = {"command": sys.executable, "args": [SERVER], "env": {"GIVEN": "${NOT_SET:-given}"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"test": entry, "off": {"disabled": True}}}), "utf-8-sig")
    Path("a.png").write_bytes(picture())
    async with chatting(obey, toolsets=load_mcp_servers("mcp.json")) as (session, model):
        first = await ask(session, "who", greeting="hi")
        assert first.split()[::2] == ["hi", "given"] and first.endswith("None")
        assert await ask(await conversation.start(session.runtime), "who", greeting="hi") == first
        assert model.requests[0].tools[0].parameters["required"] == ["greeting"]
        assert "greeting" in await ask(session, "who") and "denied" in await ask(
            session, "who", "read_only", greeting="hi"
        )
        await ask(session, "picture", path="a.png")
        assert model.requests[-1].messages[-1].images[0].data == picture()

        assert "may or may not have taken effect" in await ask(session, "die")
        second = await ask(session, "who", greeting="hi")
        assert second != first and second.startswith("hi ") and Path("effects.txt").read_text() == "died\n"
    with pytest.raises(ProcessLookupError):
        os.kill(int(second.split()[1]), 0)


@asynccontextmanager
async def http_server(port):
    with subprocess.Popen([sys.executable, SERVER, str(port)]) as process:
        try:
            with trio.fail_after(60):
                while subprocess.run(["bash", "-c", f"</dev/tcp/127.0.0.1/{port}"], capture_output=True).returncode:
                    await trio.sleep(0.05)
            yield
        finally:
            process.kill()


async def test_an_http_server_that_goes_and_comes_back():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = MCPServer("test", url=f"http://127.0.0.1:{port}/mcp", trust_hints=True)
    async with http_server(port), chatting(obey, toolsets=[server]) as (session, _):
        assert (await ask(session, "who", "read_only", greeting="hi")).startswith("hi ")
        assert "failed" in await ask(session, "die")
        assert "did not run" in await ask(session, "who", greeting="hi")
        async with http_server(port):
            assert (await ask(session, "who", greeting="back")).startswith("back ")


async def test_a_server_that_cannot_start_leaves_the_runtime_usable(caplog):
    async with chatting(obey, toolsets=[MCPServer("test", command="./no-such-program")]) as (session, _):
        assert "no tool named" in await ask(session, "who")
    assert "'test' is not available: FileNotFoundError" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "line 1"),
        ("[]", "must look like"),
        ('{"mcpServers": {"a": {}}}', "either"),
        ('{"mcpServers": {"a": {"url": "${NOT_SET}"}}}', "NOT_SET"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "args"),
    ],
)
def test_a_bad_file_names_the_cause(text, words):
    Path("mcp.json").write_text(text)
    with pytest.raises(InvalidInput, match=words):
        load_mcp_servers("mcp.json")
