"""Turns per second, the delay between two workers, and failover, on a PostgreSQL with its default settings."""

import multiprocessing
import os
import random
import statistics
import time
from contextlib import nullcontext

import trio

from pixir_py import Agent, conversation, open_runtime
from pixir_py.providers import Reply
from tests.postgres import Postgres, pgbouncer

SECONDS, SESSIONS = 10, 100
processes = multiprocessing.get_context("fork")


class Model:
    """In the worker's process, so that the store is what is measured. Slow deltas say when they were made."""

    async def complete(self, request, stream):
        if request.messages[-1].text == "hang" and os.getpid() == DOOMED.value:
            await trio.sleep_forever()
        parts = [" word"] * 50
        for number in range(50):
            if request.messages[-1].text == "slow":
                await trio.sleep(0.03)
                parts[number] = f" {time.time()}"
            stream.text(parts[number])
        return Reply("".join(parts))


agent, DOOMED = Agent("bench", Model()), processes.Value("i")


def in_processes(*jobs):
    with processes.Pool(len(jobs)) as pool:
        return pool.starmap(trio.run, jobs, chunksize=1)


async def keep_busy(url):
    turns = 0

    async def one():
        nonlocal turns
        while True:
            session = await conversation.start(runtime)
            for _ in range(5):
                await conversation.chat(session, "quick")
                turns += 1

    async with open_runtime([agent], store=url) as runtime:
        began = time.process_time()
        with trio.move_on_after(SECONDS):
            async with trio.open_nursery() as nursery:
                for _ in range(SESSIONS):
                    nursery.start_soon(one)
        return turns, time.process_time() - began


def server_cpu(database):
    """Of the connections that have ended."""
    time.sleep(0.5)
    with open(f"/proc/{database.process.pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:17])) / os.sysconf("SC_CLK_TCK")


def throughput(database, workers):
    before = server_cpu(database)
    turns, cpu = map(sum, zip(*in_processes(*[(keep_busy, database.url())] * workers), strict=True))
    return [
        [f"{workers} worker(s): turns a second", turns / SECONDS],
        [f"{workers} worker(s): CPU ms for a turn, in workers", cpu / turns * 1e3],
        [f"{workers} worker(s): CPU ms for a turn, in the database", (server_cpu(database) - before) / turns * 1e3],
    ]


async def each_session(url, name, work):
    async with open_runtime([agent], store=url) as runtime, trio.open_nursery() as nursery:
        for number in range(SESSIONS // 2):
            nursery.start_soon(work, await conversation.start(runtime, id=f"{name}{number}", create=True))


async def speak(url, name):
    async def work(session):
        await trio.sleep(2 + random.random())
        for _ in range(5):
            await conversation.chat(session, "slow")

    await each_session(url, name, work)


async def listen(url, name):
    delays = {"text": [], "events": []}

    async def work(session):
        async with conversation.subscribe(session, after=1) as events:
            async for event in events:
                if event.type == "text_delta":
                    delays["text"] += [time.time() - float(made) for made in event.text.split()]
                elif event.seq:
                    delays["events"].append(time.time() - event.time)
                if (event.type, event.turn) == ("turn_ended", 5):
                    return

    await each_session(url, name, work)
    return delays


def delay(name, url):
    for kind, values in in_processes((speak, url, name), (listen, url, name))[1].items():
        cuts = statistics.quantiles(values, n=100)
        yield [f"{name}, {kind}: ms at the median", cuts[49] * 1e3]
        yield [f"{name}, {kind}: ms at the 99th percentile", cuts[98] * 1e3]


async def hang(url, name):
    async with open_runtime([agent], store=url) as runtime:
        DOOMED.value = os.getpid()
        await conversation.run(await conversation.start(runtime, id=name, create=True), "hang")


async def fail_over(url, name, victim):
    async with open_runtime([agent], store=url, auto_resume=True) as runtime:
        await trio.sleep(2 + random.random())
        victim.kill()
        killed = time.monotonic()
        assert (await conversation.wait(await conversation.start(runtime, id=name))).status == "done"
        return time.monotonic() - killed


def failover(url):
    seconds = []
    for name in "abcde":
        (victim := processes.Process(target=trio.run, args=(hang, url, name))).start()
        seconds.append(trio.run(fail_over, url, name, victim))
        victim.join()
    return [[f"seconds from kill -9 to the turn's end, {x.__name__} of five", x(seconds)] for x in (min, max)]


def run(folder):
    database = Postgres()
    rows = [[" ", " "], *throughput(database, 1), *throughput(database, 2)]
    for name, listening in ("direct", None), ("pgbouncer", {}), ("pgbouncer with listen", {"listen": database.port}):
        with nullcontext(database) if listening is None else pgbouncer(database) as server:
            rows += delay(name, server.url(**{key: f"127.0.0.1:{port}" for key, port in (listening or {}).items()}))
    rows += failover(database.url())
    database.remove()
    return rows, []
