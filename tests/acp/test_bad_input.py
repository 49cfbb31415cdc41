"""Whatever comes on standard input gets JSON-RPC's own answer, and the process lives on."""

import itertools
import json
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pixir_py.cli.acp.jsonrpc import MAX_MESSAGE_BYTES
from pixir_py.testing import call

COMMAND = [sys.executable, "-m", "pixir_py", "acp", "--permission-mode", "auto"]
ODD = [None, True, 0, -1, 1.5, 10**30, "", " ", "\0", "\ud800", "x" * 600, "file://[", "=", [], [[]], {}, {"type": []}]


def request(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


class Wire:
    """The process, with no client library between."""

    def __init__(self, process):
        self.process, self.ids = process, itertools.count(1)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        """The next answer. All that comes before it must be protocol too, and strict UTF-8."""
        while True:
            message = json.loads(self.process.stdout.readline().decode())
            assert message["jsonrpc"] == "2.0" and json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
            if "method" not in message:
                assert ("result" in message) != ("error" in message)
                return message

    def ask(self, method, params):
        id = next(self.ids)
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode())
        answer = self.read()
        assert answer["id"] == id
        return answer

    def open(self):
        return self.ask("session/new", {"cwd": str(Path.cwd()), "mcpServers": []})["result"]["sessionId"]


@contextmanager
def running():
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Wire(process)
        except BaseException:
            process.kill()
            raise


def mutated(value, chance):
    """The value with one part dropped, or replaced by something odd."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], chance)
    return copy


def test_malformed_oversized_and_random_input(model, capfd):
    with running() as wire:
        for line, id, code in [
            (b"hello", None, -32700),
            (b"\xff\xfe\xfa", None, -32700),
            (b"[" * 100_000, None, -32700),
            (b"1" * 10_000, None, -32700),
            (b"[]", None, -32600),
            (b'{"id": 1, "method": "initialize"}', 1, -32600),
            (b'{"jsonrpc": "2.0", "id": {}, "method": "initialize"}', None, -32600),
            (b'{"jsonrpc": "2.0", "id": "a", "method": 5}', "a", -32600),
            (request(2, "session/dance"), 2, -32601),
            (request(3, "session/new", cwd="."), 3, -32602),
            (request(4, "session/list", cursor="next"), 4, -32602),
            (request(5, "session/prompt", sessionId="s", prompt=[{"type": "audio"}]), 5, -32602),
            (request(6, "session/prompt", sessionId="s", prompt=[]), 6, -32002),
            (request(7, "session/prompt", prompt="x" * MAX_MESSAGE_BYTES), 7, -32600),
        ]:
            wire.write(line)
            answer = wire.read()
            assert (answer["id"], answer["error"]["code"]) == (id, code)
        for line in b"", b" \r", b'{"jsonrpc": "2.0", "method": "nope"}', b'{"jsonrpc": "2.0", "id": [], "result": 1}':
            wire.write(line)  # none of these has an answer
        wire.write(b"\xef\xbb\xbf" + request(0, "initialize", protocolVersion=7) + b"\r")
        assert wire.read()["result"]["protocolVersion"] == 1

        id, cwd, chance = wire.open(), str(Path.cwd()), random.Random(0)
        too_long = wire.ask("session/prompt", {"sessionId": id, "prompt": [{"type": "text", "text": "x" * 4_000_001}]})
        assert too_long["error"]["data"] == {"code": "input_too_large"}
        blocks = [
            {"type": "text", "text": "Hi \ud800"},
            {"type": "resource_link", "name": "a", "uri": "file:///a%00b"},
            {"type": "resource", "resource": {"uri": "file:///a", "text": "Text."}},
            {"type": "resource", "resource": {"uri": "x:b", "blob": "VGV4dC4=", "mimeType": "text/plain"}},
        ]
        servers = [{"type": "sse", "name": "old", "headers": [{"name": "a", "value": "b"}]}]
        valid = [
            ("initialize", {"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}}}}),
            ("session/load", {"sessionId": id, "cwd": cwd, "mcpServers": []}),
            ("session/resume", {"sessionId": "other", "cwd": cwd, "mcpServers": servers}),
            ("session/list", {"cwd": cwd, "cursor": "1e99 a"}),
            ("session/set_mode", {"sessionId": id, "modeId": "auto"}),
            ("session/cancel", {"sessionId": id}),
            *[("session/prompt", {"sessionId": id, "prompt": blocks})] * 2,
        ]
        codes = set()
        for _ in range(250):
            method, params = chance.choice(valid)
            codes.add(wire.ask(method, mutated(params, chance)).get("error", {}).get("code"))
        assert codes == {None, -32602, -32002}
        for _ in range(250):
            line = bytearray(request("x", "session/list", cursor="0 a"))
            line[chance.randrange(len(line))] = chance.choice([*range(10), *range(11, 256)])
            wire.write(bytes(line[: chance.choice([None, chance.randrange(1, len(line))])]))
        wire.write(request("last", "session/prompt", sessionId=id, prompt=blocks))
        while (answer := wire.read())["id"] != "last":
            assert answer.get("error", {}).get("code") in (None, -32700, -32600, -32601, -32602)
        assert answer.get("result", answer) == {"stopReason": "end_turn"}
    assert (wire.process.returncode, capfd.readouterr().err) == (0, "")


def test_a_script_gets_its_answers_and_a_missing_model_is_named(tmp_path):
    lines = request(1, "initialize", protocolVersion=1) + b"\n" + request(2, "session/new", cwd=str(tmp_path))
    done = subprocess.run(COMMAND, input=lines, capture_output=True, check=True)
    first, second = map(json.loads, done.stdout.splitlines())
    assert "agentInfo" in first["result"] and "No model is set" in second["error"]["message"]
    assert (done.stderr, list(tmp_path.iterdir())) == (b"", [])


@pytest.mark.parametrize("how", ["signal", "closed input"])
def test_no_command_outlives_the_editor(model, how):
    model.steps.append(call("bash", command="echo pid $$; exec sleep 100"))
    with running() as wire:
        wire.write(request(9, "session/prompt", sessionId=wire.open(), prompt=[{"type": "text", "text": "Go."}]))
        line = next(line for line in wire.process.stdout if b"```\\npid " in line)
        pid = int(line.partition(b"```\\npid ")[2].partition(b"\\n")[0])
        wire.process.send_signal(signal.SIGTERM) if how == "signal" else wire.process.stdin.close()
        assert wire.process.wait(60) == 0
    assert not Path(f"/proc/{pid}").exists()
