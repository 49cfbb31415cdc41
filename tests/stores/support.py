"""For tests that use a store directly, with no runtime."""

import itertools
import os
import signal
import sqlite3
import threading
from contextlib import contextmanager
from typing import get_args

import trio

from pixir_py import SessionInfo
from pixir_py.stores import Append, Commit, EntryKind, Query
from tests.processes.forking import forked

RECORD = b'{"text":"hay"}'
# The calls by which a store changes what is on the disk or in a database.
STEPS = {"execute", "executescript", "fsync", "flush", "unlink", "replace", "truncate", "mkdir", "rmdir", "open"}


def info(number, **fields):
    usual = {"agent": "a", "status": "waiting", "seq": 1, "updated": 1.0}
    return SessionInfo(id=str(number), log=f"{number:016x}", created=float(number), **usual | fields)


async def append(connection, one, records=(RECORD,), **parts):
    return await connection.commit(Commit(appends=[Append(one, records)], **parts))


async def fill(connection, infos, record=RECORD, **parts):
    await connection.commit(Commit(appends=[Append(one, [record]) for one in infos], **parts))


async def ids(connection, **conditions):
    return [int(found.id) for found in await connection.list_sessions(Query(**conditions))]


async def contents(store, blob_ids=()):
    """All that a connection shows."""
    async with store.connect("looker") as connection:
        sessions = {}
        for one in await connection.list_sessions(Query(strict=True)):
            page = await connection.read(one.id, one.first - 1, 10_000)
            entries = await connection.entries(get_args(EntryKind), one.id)
            sessions[one.id] = one, page.records, entries, await connection.read_blobs(one.id, one.log, blob_ids)
        memories = [
            await connection.list_memories(*place, None, captured=captured)
            for place in sorted(await connection.list_namespaces())
            for captured in (False, True)
        ]
        spans = (await connection.read_feed(0, 10_000)).spans
        return {"sessions": sessions, "memories": memories, "feed": spans}


def die_at(step):
    """Gives a block that counts the stores' steps in their threads, and sends `kill -9` just before that step."""
    steps, is_counting = itertools.count(1), threading.Event()

    @contextmanager
    def counting():
        is_counting.set()
        yield
        is_counting.clear()

    def watch(frame, event, function):
        caller = frame.f_back if event == "call" else frame
        name = frame.f_code.co_name if event == "call" else function.__name__ if event == "c_call" else ""
        owner = getattr(function, "__self__", None)
        is_commit = name == "__exit__" and isinstance(owner, sqlite3.Connection)
        is_step = is_commit or (name in STEPS and not isinstance(owner, str))
        if (
            is_step
            and "/pixir_py/stores/" in caller.f_code.co_filename
            and is_counting.is_set()
            and next(steps) == step
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)
    return counting


async def is_killed(function, *args):
    """Run an async function in a process of its own."""
    async with forked(trio.run, function, *args) as process:
        code = await process.wait()
    assert code in (0, -signal.SIGKILL)
    return code != 0
