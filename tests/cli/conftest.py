import functools
import io
import os
import signal
import sys
from pathlib import Path

import pytest

from pixir_py.cli.main import _parser, main
from tests.cli.terminal import Terminal


@functools.cache
def parser_for(default_store):
    """Building it is a third of a short command's time."""
    return _parser()


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command, run in this process: its exit code, and what it wrote."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("pixir_py.cli.main._parser", lambda: parser_for(os.environ.get("PIXIR_STORE")))

    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin))
        return (main(args), *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    """No test sees the developer's skills or input history."""
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return folder


@pytest.fixture
def old_store(cli):
    """Makes a store inside the project, as an application with no shell does."""

    def make():
        Path(".pixir").mkdir(exist_ok=True)
        assert cli("ask", "first", "--session", "first", "--store", "sqlite:.pixir/sessions.db")[0] == 0
        assert cli("trust", "--sessions")[0] == 0

    return make


@pytest.fixture
def terminal(model, monkeypatch):
    """Runs the command in a pseudo-terminal, and returns once the text `ready` is on the screen."""
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in "NO_COLOR", "COLUMNS", "LINES":
        monkeypatch.delenv(name, raising=False)
    opened = []

    def open_one(*args, ready="/help", **size):
        opened.append(Terminal(*args, **size))
        opened[-1].shows(ready)
        return opened[-1]

    yield open_one
    for one in opened:
        if one.child.isalive():
            one.child.kill(signal.SIGKILL)
            one.child.wait()
        one.child.close()
        assert "Traceback" not in one.raw
