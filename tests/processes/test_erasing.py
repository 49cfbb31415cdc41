"""`kill -9` before each system call or SQL statement of a vacuum and of a delete."""

import os
import shutil
import signal
import sys
import threading
from itertools import count

import pytest
import trio

from pixir_py import SessionNotFound, conversation, open_runtime
from pixir_py.stores.urls import resolve_store
from tests.support import ROOT, chatting, python, texts

pytestmark = pytest.mark.slow

DANGEROUS = {"execute", "executemany", "executescript", "fsync", "replace", "unlink", "write", "flush"}


async def victim(url, how, step):
    def watch(frame, event, function):
        nonlocal step
        if armed and event == "c_call" and function.__name__ in DANGEROUS and (step := step - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    armed = False
    threading.setprofile(watch)
    async with open_runtime(store=url) as runtime:
        session = await conversation.start(runtime, id="s")
        armed = True
        await getattr(conversation, how)(session)
        armed = False


def victims(scheme, how):
    """Imports once, then forks a victim for each step, with a copy of the store, until one lives to the end."""
    resolve_store(f"{scheme}:first/store")
    for step in count(1):
        shutil.copytree("first", str(step))
        if (pid := os.fork()) == 0:
            trio.run(victim, f"{scheme}:{step}/store", how, step)
            os._exit(0)
        print(code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        if code != -signal.SIGKILL:
            return


@pytest.mark.parametrize("how", ["vacuum", "delete"])
@pytest.mark.parametrize("scheme", ["sqlite", "jsonl"])
async def test_a_crash_at_any_point_leaves_all_or_nothing(scheme, how, tmp_path, monkeypatch):
    async with chatting(store=f"{scheme}:first/store") as (session, _):
        await conversation.add_message(session, "user", "SECRET")
        await conversation.set_history(session, [{"role": "user", "content": "kept"}])
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    _, printed, errors = await python(__file__, scheme, how)
    codes = printed.split()
    assert (codes[0], codes[-1], errors) == ("-9", "0", "")
    for step in range(1, len(codes) + 1):
        async with open_runtime(store=f"{scheme}:{step}/store") as runtime:
            try:
                session = await conversation.start(runtime, id="s")
            except SessionNotFound:
                assert how == "delete"
            else:
                assert await texts(session) == ["kept"]
                await getattr(conversation, how)(session)
        assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / str(step)).rglob("*") if path.is_file())


if __name__ == "__main__":
    victims(*sys.argv[1:])
