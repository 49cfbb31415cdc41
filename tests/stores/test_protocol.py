from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

import pytest
import trio
import trio.testing
from attrs import evolve
from msgspec.structs import replace

from examples.shelf_store import ShelfStore
from pixir_py.stores import Commit, Conflict, MemoryStore
from pixir_py.testing import check_store
from tests.support import STORES


@pytest.mark.parametrize("kind", STORES)
async def test_our_stores_keep_the_protocol(kind, tmp_path):
    numbers = count()
    await check_store(lambda: STORES[kind](tmp_path / str(next(numbers))))


async def test_a_store_with_only_the_required_methods_keeps_it_too(tmp_path):
    numbers = count()
    await check_store(lambda: ShelfStore(str(tmp_path / str(next(numbers)))))


async def swallows_conflicts(inner, commit):
    with suppress(Conflict):
        return await inner.commit(commit)
    return []


async def ignores_the_log_id(inner, commit):
    appends = []
    for append in commit.appends:
        page = await inner.read(append.info.id, 0, 0)
        appends.append(replace(append, info=evolve(append.info, log=page.info.log)) if page else append)
    return await inner.commit(replace(commit, appends=appends))


async def appends_first(inner, commit):
    for append in commit.appends:
        await inner.commit(Commit(appends=[append]))
    return await inner.commit(replace(commit, appends=()))


async def oldest_first(inner, query):
    return (await inner.list_sessions(query))[::-1]


async def never_orphans(inner, *args):
    page = await inner.read(*args)
    return page and evolve(page, info=evolve(page.info, status=page.info.status.replace("orphaned", "running")))


async def lists_as_read(inner, query):
    return [(await inner.read(info.id, 0, 0)).info for info in await inner.list_sessions(query)]


async def entries_by_key(inner, *args):
    return sorted(await inner.entries(*args), key=lambda entry: entry.key)


def with_parts(**changes):
    """A fault of `commit`. Each change is a function of the commit."""
    return "commit", lambda inner, old: inner.commit(replace(old, **{name: x(old) for name, x in changes.items()}))


def with_each(part, change):
    return with_parts(**{part: lambda commit: list(map(change, getattr(commit, part)))})


def with_infos(**fields):
    return with_each("appends", lambda x: replace(x, info=evolve(x.info, **fields)))


BROKEN = {
    "no fence": ("commit", swallows_conflicts),
    "no log id": ("commit", ignores_the_log_id),
    "not atomic": ("commit", appends_first),
    "drops metadata": with_infos(metadata={}),
    "forgets the root": with_infos(root=None),
    "changes bytes": with_each(
        "appends", lambda x: replace(x, records=[r.replace(b"\xc2\x85", b"") for r in x.records])
    ),
    "loses blobs": with_each("appends", lambda x: replace(x, blobs={})),
    "takes mail twice": with_parts(acks=lambda _: (), drops=lambda commit: [*commit.acks, *commit.drops]),
    "never drops": with_parts(drops=lambda _: ()),
    "loses due times": with_each("puts", lambda x: replace(x, due=None)),
    "never deletes": with_parts(deletions=lambda _: ()),
    "deletes what changed": with_each("deletions", lambda x: replace(x, only_if=None)),
    "captures for ever": with_each("memories", lambda x: evolve(x, session_id="s")),
    "reorders entries": ("entries", entries_by_key),
    "sweeps for any agent": ("due", lambda inner, now, agents, **options: inner.due(now, None, **options)),
    "folds case": ("read", lambda inner, id, *rest: inner.read(id.lower(), *rest)),
    "ignores the limit": ("read", lambda inner, id, after, limit: inner.read(id, after, 1000)),
    "cursor off by one": ("read", lambda inner, id, after, limit: inner.read(id, max(after - 1, 0), limit)),
    "never orphans": ("read", never_orphans),
    "always unchanged": ("ends_at", lambda *_: True),
    "wrong order": ("list_sessions", oldest_first),
    "lists no waits": ("list_sessions", lists_as_read),
    "ignores paging": ("list_sessions", lambda inner, query: inner.list_sessions(evolve(query, before=None))),
    "repeats the feed": ("read_feed", lambda inner, start, limit: inner.read_feed(0, limit)),
    "hides namespaces": ("list_namespaces", lambda inner: inner.list_memories("a", "none", 0, captured=True)),
    "never tells": ("changes", lambda inner: trio.sleep_forever()),
    "leaks namespaces": ("put_memory", lambda inner, memory: inner.put_memory(evolve(memory, namespace="n"))),
    "never forgets": ("delete_memory", lambda inner, *args: trio.sleep(0)),
}


class Broken:
    def __init__(self, method, replacement):
        self.method, self.replacement, self.store = method, replacement, MemoryStore()

    @asynccontextmanager
    async def connect(self, worker):
        async with self.store.connect(worker) as inner:

            class Wrapper:
                def __getattr__(_, name):
                    return partial(self.replacement, inner) if name == self.method else getattr(inner, name)

            yield Wrapper()


@pytest.mark.parametrize("fault", BROKEN)
async def test_the_check_fails_a_store_that_breaks_a_rule(fault, autojump_clock):
    with pytest.raises(AssertionError, match="breaks a rule"):
        await check_store(lambda: Broken(*BROKEN[fault]))


async def test_the_memory_store_needs_no_thread_and_lets_others_run_in_every_call(monkeypatch, autojump_clock):
    monkeypatch.delattr(trio.to_thread, "run_sync")
    await check_store(MemoryStore)
    async with MemoryStore().connect("one") as connection:
        for call in [
            partial(connection.commit, Commit()),
            partial(connection.read, "s", 0, 0),
            partial(connection.due, 0.0, None, orphans=True),
            connection.index_cursor,
            connection.scrub,
        ]:
            with trio.testing.assert_checkpoints():
                await call()
        with trio.move_on_after(10**9) as waiting:  # polling would never get this far
            await connection.wait_until_sweepable()
        assert waiting.cancelled_caught
