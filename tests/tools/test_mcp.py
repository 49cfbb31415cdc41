import base64
import json
import logging
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from pixir_py import Image, InvalidOption, conversation
from pixir_py.testing import call
from pixir_py.tools import MCPServer, load_mcp_servers
from pixir_py.tools.mcp.calls import result_parts
from tests.support import chatting, picture

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def obey(request):
    """The prompt is a call, as JSON, and the answer is its result."""
    last = request.messages[-1]
    return call(f"test__{json.loads(last.text)[0]}", **json.loads(last.text)[1]) if last.role == "user" else last.text


async def ask(session, tool, mode=None, **arguments):
    return await conversation.chat(session, json.dumps([tool, arguments]), permission_mode=mode)


async def assert_a_changed_list_is_taken(session):
    assert await ask(session, "grow") == "grew"
    with trio.fail_after(30):
        while await ask(session, "grown") != "new":
            await trio.sleep(0.02)
    assert "no tool named" in await ask(session, "numbers")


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

        assert await ask(session, "weather") == 'Mild.\n{"degrees":12}'
        assert await ask(session, "numbers") == "1\n2"
        await assert_a_changed_list_is_taken(session)

        assert "may or may not have taken effect" in await ask(session, "die")
        second = await ask(session, "who", greeting="hi")
        assert second != first and second.startswith("hi ") and Path("effects.txt").read_text() == "died\n"
    with pytest.raises(ProcessLookupError):
        os.kill(int(second.split()[1]), 0)


@asynccontextmanager
async def http_server(port, *flags, script=SERVER):
    with subprocess.Popen([sys.executable, script, str(port), *flags]) as process:
        try:
            with trio.fail_after(60):
                while subprocess.run(["bash", "-c", f"</dev/tcp/127.0.0.1/{port}"], capture_output=True).returncode:
                    await trio.sleep(0.05)
            yield
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@pytest.mark.slow
async def test_an_http_server_that_goes_and_comes_back():
    port = free_port()
    server = MCPServer("test", url=f"http://127.0.0.1:{port}/mcp", trust_hints=True)
    async with http_server(port), chatting(obey, toolsets=[server]) as (session, _):
        assert (await ask(session, "who", "read_only", greeting="hi")).startswith("hi ")
        await assert_a_changed_list_is_taken(session)
        assert "failed" in await ask(session, "die")
        assert "did not run" in await ask(session, "who", greeting="hi")
        async with http_server(port):
            assert (await ask(session, "who", greeting="back")).startswith("back ")


async def test_a_server_that_cannot_start_leaves_the_runtime_usable_and_warns_once(caplog, monkeypatch):
    monkeypatch.setattr("pixir_py.tools.mcp.server._RETRY_SECONDS", 0)
    caplog.set_level("DEBUG", "pixir_py")
    async with chatting(obey, toolsets=[MCPServer("test", command="./no-such-program")]) as (session, _):
        assert "no tool named" in await ask(session, "who")
        while len(levels := [x.levelname for x in caplog.records if "not available" in x.message]) < 3:
            await trio.sleep(0.01)
    assert levels[:3] == ["WARNING", "DEBUG", "DEBUG"]
    assert "'test' is not available: FileNotFoundError" in caplog.text


# The SDK leaves httpx2's generators unfinished when it has read a streamed response.
@pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")
async def test_an_expired_session_a_refused_key_and_a_filter(caplog):
    caplog.set_level(logging.DEBUG)
    port = free_port()
    url, headers = f"http://127.0.0.1:{port}/mcp?key=hunter1", {"Authorization": "Bearer hunter2"}
    server = MCPServer("test", url=url, headers=headers, include=["n*", "grow*", "die"], exclude=["die"])
    async with http_server(port, "legacy"):
        async with chatting(obey, toolsets=[server]) as (session, model):
            await assert_a_changed_list_is_taken(session)
            assert [tool.name for tool in model.requests[-1].tools] == ["test__note", "test__grow", "test__grown"]

            async def note(text):
                assert await ask(await conversation.start(session.runtime), "note", text=text) == "noted"

            Path("expire").touch()
            async with trio.open_nursery() as nursery:
                for text in "abc":
                    nursery.start_soon(note, text)
            assert caplog.text.count("Received session ID") == 2

            Path("locked").touch()
            refusal = await ask(session, "note", text="d")
            assert "401 Unauthorized" in refusal and "did not run" in refusal
            assert sorted(Path("effects.txt").read_text().split()) == ["a", "b", "c"]
        async with chatting(obey, toolsets=[server]):
            assert "'test' is not available: HTTP 401 Unauthorized" in caplog.text
    assert "HTTP Request" in caplog.text and "hunter" not in caplog.text


async def test_a_failed_start_is_reported_with_standard_error_and_no_secret(caplog):
    script = (
        "import os, sys; print('not JSON', os.environ['TOKEN']); "
        "sys.exit('noise ' * 50_000 + f'\\x1b[2J no database: {sys.argv[1:]} {os.environ[\"TOKEN\"]}')"
    )
    args = ["-c", script, "--api-key", "hunter1", "--token=hunter2", "postgres://me:hunter3@db/shop", "shop.toml"]
    server = MCPServer("test", command=sys.executable, args=args, env={"TOKEN": "hunter4"})
    async with chatting(obey, toolsets=[server]):
        assert "\\x1b[2J no database" in caplog.text and "shop.toml" in caplog.text
    assert "hunter" not in caplog.text and "\x1b[2J" not in caplog.text and len(caplog.text) < 2000


async def test_a_header_that_cannot_be_sent_is_not_quoted(caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        async with chatting(obey, toolsets=[MCPServer("test", url=url, headers={"X-Key": "hunter2\n"})]):
            assert "header" in caplog.text and "hunter" not in caplog.text


def test_content_that_is_not_text_keeps_what_the_server_says_about_it():
    from mcp.types import CallToolResult

    link = {
        "type": "resource_link",
        "uri": "db://7",
        "name": "Q3 report",
        "description": "Sales",
        "mimeType": "text/csv",
    }
    embedded = {"uri": "db://8", "mimeType": "image/png", "blob": base64.b64encode(picture()).decode()}
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    first, second = ({"type": "resource", "resource": x} for x in ({"uri": "db://6", "text": "port=1"}, embedded))
    result = CallToolResult.model_validate({"content": [first, link, second, audio]})
    assert result_parts(result) == [
        "[resource db://6]\nport=1",
        '[resource_link {"name":"Q3 report","uri":"db://7","description":"Sales","mime_type":"text/csv"}]',
        Image.from_bytes(picture()),
        '[audio {"mime_type":"audio/wav"}]',
    ]


async def test_code_gets_a_structured_result_from_a_server_that_is_given_by_a_path():
    server = MCPServer("test", command=sys.executable, args=[Path(SERVER)], env={"GIVEN": 7})
    async with chatting(obey, toolsets=[server]) as (session, _):
        values = [(await conversation.run(session, call(f"test__{name}"))).value for name in ("numbers", "weather")]
        assert values == [[1, 2], {"degrees": 12}]
        assert (await conversation.run(session, call("test__who", greeting="hi"))).value.split()[2] == "7"
    with pytest.raises(InvalidOption, match="must be a list"):
        MCPServer("test", command=sys.executable, args=SERVER)
