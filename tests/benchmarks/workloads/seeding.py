"""Stores with many sessions, made quickly: one real session of one turn, copied through the store protocol."""

import hashlib

from attrs import evolve

from pixir_py import conversation
from pixir_py.stores import SQLiteStore

from .common import each, runtime_at, turn


def session_id(number):
    """Scattered over the index, as generated ids are."""
    return hashlib.sha256(b"%d" % number).hexdigest()[:24]


async def seed(path, url, count):
    async with runtime_at(path, url) as runtime:
        await turn(await conversation.start(runtime, id=session_id(0), create=True), "stored")
    async with SQLiteStore(path).connect("seeding") as store:
        page = await store.read(session_id(0), 0, 100)

        async def copy(number):
            log = session_id(-number)[: len(page.info.log)]
            records = [record.replace(page.info.log.encode(), log.encode()) for record in page.records]
            created = page.info.created + number / 1e6
            await store.append(evolve(page.info, id=session_id(number), log=log, created=created), records)

        await each(copy, range(1, count), at_once=2000)
