import pkgutil

import pytest

import pixir_py
from pixir_py import CorruptLog, Memory, SessionInfo, UnsupportedVersion
from pixir_py.stores import decode, encode
from tests.release import listing
from tests.support import python

POSIX_ONLY = ["fcntl", "grp", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"]


def test_the_reference_is_what_the_code_offers():
    """If this fails, see that no released program breaks, and then run `python -m tests.release.listing`."""
    assert listing.render().splitlines() == listing.PAGE.read_text().splitlines()


def test_the_public_encoding_gives_back_what_it_was_given():
    times = {"created": 1.0, "updated": 2.0}
    info = SessionInfo(id="s", agent="a", status="waiting", seq=3, log="l", metadata={"k": "é\ud800"}, **times)
    for value in info, Memory(id="m", text="A note.", created=1.0, agent="a", session_id="s", namespace="n"):
        data = encode(value)
        assert decode(data, type(value)) == decode(data.decode(), type(value)) == value and b"\n" not in data
    for data, error in (b"", CorruptLog), (encode(info), CorruptLog), (b'{"v":99}', UnsupportedVersion):
        with pytest.raises(error, match="A stored Memory"):
            decode(data, Memory)
    with pytest.raises(TypeError, match="not dict"):
        encode({})


async def test_every_module_imports_without_the_posix_ones():
    """The libraries come first: they choose by the real platform."""
    modules = [x.name for x in pkgutil.walk_packages(pixir_py.__path__, "pixir_py.") if "__main__" not in x.name]
    code = f"""
import builtins, importlib, os, signal, sys
import asyncio, attrs, cattrs, getpass, httpx, opentelemetry.trace, prompt_toolkit, psycopg, rich.markdown, trio
import starlette.responses, starlette.websockets, subprocess, webbrowser
sys.modules.update(dict.fromkeys({POSIX_ONLY!r}))
del os.register_at_fork, os.fork, os.killpg, os.O_DIRECTORY, os.O_NOFOLLOW, os.O_NONBLOCK, signal.SIGKILL, signal.SIGHUP
real = builtins.__import__
windows = type(sys)("sys")
vars(windows).update(vars(sys), platform="win32")
def importer(name, scope=None, *rest, **named):
    ours = scope and scope.get("__name__", "").startswith("pixir_py")
    return windows if ours and name == "sys" else real(name, scope, *rest, **named)
builtins.__import__ = importer
print(len([importlib.import_module(name) for name in {modules!r}]))
"""
    assert await python("-c", code) == (0, f"{len(modules)}\n", "")
