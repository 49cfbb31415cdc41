import gc
import os
import queue
import threading
import time

import pytest
import trio
from hypothesis import given, settings, strategies

from pixir_py.testing import serve_model
from tests.support import STORES, echo

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "terminal" in item.fixturenames:  # the chat, in a process of its own
            item.add_marker(pytest.mark.slow)
    # Hypothesis's first run looks for who holds its generator, and would not find a frozen holder.
    given(strategies.none())(lambda _: None)()
    gc.freeze()  # else each full collection walks every module and test


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path):
    """No test sees the developer's keys, proxies, settings or folder. Only the live ones keep their server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", f"{tmp_path}-config")
    monkeypatch.setenv("XDG_DATA_HOME", f"{tmp_path}-data")
    if not request.node.get_closest_marker("live"):
        for name in list(os.environ):
            if name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL")) or name.startswith(
                ("PIXIR_", "OLLAMA_", "ANTHROPIC_", "AZURE_", "PG")
            ):
                monkeypatch.delenv(name)


@pytest.fixture(params=[x if x in ("memory", "sqlite") else pytest.param(x, marks=pytest.mark.slow) for x in STORES])
def store(request, tmp_path):
    """Each kind of store, as an object that several runtimes can share."""
    return STORES[request.param](tmp_path)


@pytest.fixture
def clock(autojump_clock, monkeypatch):
    """Virtual time, for the calendar too. It starts at noon UTC on Monday, 4 January 2027."""
    monkeypatch.setattr(time, "time", lambda: 1_799_064_000 + autojump_clock.current_time())
    return autojump_clock


@pytest.fixture
def model(monkeypatch):
    """A model server in a thread, named in the environment. It takes `steps` first, and then echoes."""
    steps, started = [], queue.Queue()

    async def serve():
        async with serve_model(lambda request: steps.pop(0) if steps else echo(request)) as server:
            with trio.CancelScope() as scope:
                started.put((server, scope, trio.lowlevel.current_trio_token()))
                await trio.sleep_forever()

    thread = threading.Thread(target=trio.run, args=(serve,))
    thread.start()
    server, scope, token = started.get(timeout=60)
    server.steps = steps
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("PIXIR_MODEL", "openai:scripted")
    yield server
    token.run_sync_soon(scope.cancel)
    thread.join()
