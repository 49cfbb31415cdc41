"""Large stores of SQLite and PostgreSQL with varied text and metadata, and the CPU time of a call on them."""

import random
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import pytest
from attrs import evolve

from pixir_py import Agent, conversation, open_runtime
from pixir_py.stores import Append, Commit, MemoryStore
from pixir_py.stores.urls import resolve_store
from pixir_py.testing import ScriptedProvider
from tests import postgres

from .common import each
from .seeding import session_id

AGENT = Agent("bench", ScriptedProvider(lambda request: "REPLY"))
RARE_WORD = "zebrafish"
_seeded = set()


def kinds():
    with suppress(pytest.skip.Exception):
        postgres.program("initdb")
        return ["SQLite", "PostgreSQL"]
    return ["SQLite"]


def url_of(kind, folder, name):
    return postgres.url_for(folder / name) if kind == "PostgreSQL" else f"sqlite:{folder / name}.db"


async def seeded(kind, folder, count):
    """One turn of 30 words in each session, from 5,000 words with Zipf's frequencies. Three have the rare word."""
    url = url_of(kind, folder, f"varied-{count}")
    if url in _seeded:
        return url
    async with open_runtime([AGENT], store=(original := MemoryStore())) as runtime:
        await conversation.chat(await conversation.start(runtime, id="s", create=True), "PROMPT")
    async with original.connect("seeding") as store:
        page = await store.read("s", 0, 100)
    chance = random.Random(0)
    words = ["".join(chance.choices("eeettaaooiinnsshhrrdlcumwfgypbvk", k=chance.randint(2, 9))) for _ in range(5_000)]
    text = chance.choices(words, [1 / rank for rank in range(1, 5_001)], k=30 * count)
    async with resolve_store(url, 60).connect("seeding") as store:

        async def copy(number):
            log, own = session_id(-number)[:16], text[30 * number : 30 * number + 30]
            own += [RARE_WORD] if number in (0, count // 2, count - 1) else []
            records = b"\n".join(page.records).replace(page.info.log.encode(), log.encode())
            records = records.replace(b"PROMPT", " ".join(own[:10]).encode())
            records = records.replace(b"REPLY", " ".join(own[10:]).encode())
            metadata = {"user": f"user-{number // 3}", "account": number // 3, "tenant": number % 100}
            info = evolve(
                page.info, id=session_id(number), log=log, created=1.0 + number, updated=1.0 + number, metadata=metadata
            )
            await store.commit(Commit(appends=[Append(info, records.split(b"\n"))]))

        await each(copy, range(count), at_once=1000)
    if kind == "PostgreSQL":
        postgres.shared().sql("ANALYZE")
    _seeded.add(url)
    return url


def _server_seconds():
    pid = postgres.shared().process.pid
    found = {}
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):
            found[child] = int(Path(f"/proc/{child}/schedstat").read_text().split()[0]) / 1e9
    return found


async def cpu_ms(kind, call):
    """A call's value, and the CPU time of this process and of the database's processes."""
    before = _server_seconds() if kind == "PostgreSQL" else {}
    start = time.process_time()
    value = await call
    seconds = time.process_time() - start
    after = _server_seconds() if kind == "PostgreSQL" else {}
    return value, 1000 * (seconds + sum(after[pid] - before.get(pid, 0) for pid in after))


async def interleaved(measure, subjects, rounds):
    """For each subject, the median of what `measure` gives."""
    figures = [[await measure(subject) for subject in subjects] for _ in range(rounds)]
    return [median(column) for column in zip(*figures, strict=True)]
