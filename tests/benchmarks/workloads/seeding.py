"""Stores with many sessions, made quickly: one real session of one turn, copied through the store protocol."""

import hashlib
from typing import get_args

from attrs import evolve
from msgspec.structs import replace

from pixir_py import conversation
from pixir_py.stores import Append, Commit, EntryKind, SQLiteStore

from .common import each, runtime_at, turn


def session_id(number):
    """Scattered over the index, as generated ids are."""
    return hashlib.sha256(b"%d" % number).hexdigest()[:24]


async def seed(path, url, count):
    async with runtime_at(path, url) as runtime:
        await turn(await conversation.start(runtime, id=session_id(0), create=True), "stored")
    await multiply(SQLiteStore(path), 1, count)


async def multiply(store, originals, count):
    """Copy the store's first few sessions in rotation, until it has `count`."""
    async with store.connect("seeding") as connection:
        pages = [await connection.read(session_id(number), 0, 100) for number in range(originals)]

        kinds = get_args(EntryKind)
        entries = [await connection.entries(kinds, session_id(number)) for number in range(originals)]

        async def copy(number):
            info, records = pages[number % originals].info, pages[number % originals].records
            id, log = session_id(number), session_id(-number)[: len(info.log)]
            records = [record.replace(info.log.encode(), log.encode()) for record in records]
            puts = [
                replace(entry, session_id=id, body=entry.body.replace(info.id.encode(), id.encode()))
                for entry in entries[number % originals]
            ]
            info = evolve(info, id=id, log=log, created=info.created + number / 1e6)
            await connection.commit(Commit(appends=[Append(info, records)], puts=puts))

        await each(copy, range(originals, count), at_once=2000)
