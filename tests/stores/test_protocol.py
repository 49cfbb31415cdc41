from contextlib import asynccontextmanager, suppress
from itertools import count

import pytest
import trio
from attrs import evolve

from pixir_py.stores import Conflict, MemoryStore
from pixir_py.testing import check_store
from tests.support import STORES


@pytest.mark.parametrize("kind", STORES)
async def test_our_stores_keep_the_protocol(kind, tmp_path):
    numbers = count()
    await check_store(lambda: STORES[kind](tmp_path / str(next(numbers))))


async def swallows_conflicts(inner, info, records):
    with suppress(Conflict):
        await inner.append(info, records)


async def ignores_the_log_id(inner, info, records):
    page = await inner.read(info.id, 0, 0)
    await inner.append(evolve(info, log=page.info.log) if page else info, records)


async def oldest_first(inner, query):
    return (await inner.list_sessions(query))[::-1]


async def never_orphans(inner, *args):
    page = await inner.read(*args)
    return page and evolve(page, info=evolve(page.info, status=page.info.status.replace("orphaned", "running")))


BROKEN = {
    "no fence": ("append", swallows_conflicts),
    "no log id": ("append", ignores_the_log_id),
    "drops metadata": ("append", lambda inner, info, records: inner.append(evolve(info, metadata={}), records)),
    "changes bytes": (
        "append",
        lambda inner, info, rs: inner.append(info, [r.replace("\u2028".encode(), b"") for r in rs]),
    ),
    "folds case": ("read", lambda inner, id, *rest: inner.read(id.lower(), *rest)),
    "ignores the limit": ("read", lambda inner, id, after, limit: inner.read(id, after, 1000)),
    "cursor off by one": ("read", lambda inner, id, after, limit: inner.read(id, max(after - 1, 0), limit)),
    "never orphans": ("read", never_orphans),
    "wrong order": ("list_sessions", oldest_first),
    "ignores paging": ("list_sessions", lambda inner, query: inner.list_sessions(evolve(query, before=None))),
    "ignores reviews": ("list_sessions", lambda inner, query: inner.list_sessions(evolve(query, review_due=None))),
    "never deletes": ("delete", lambda inner, *args: trio.sleep(0)),
    "deletes what changed": ("delete", lambda inner, id, *only_if: inner.delete(id)),
    "keeps what it replaces": ("replace", lambda inner, info, rs: inner.append(evolve(info, first=1), rs)),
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
                    return (
                        (lambda *args: self.replacement(inner, *args)) if name == self.method else getattr(inner, name)
                    )

            yield Wrapper()


@pytest.mark.parametrize("fault", BROKEN)
async def test_the_check_fails_a_store_that_breaks_a_rule(fault, autojump_clock):
    with pytest.raises(AssertionError, match="breaks a rule"):
        await check_store(lambda: Broken(*BROKEN[fault]))
