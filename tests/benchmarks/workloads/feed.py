"""The feed: 100 new events at 1,000 and at 100,000 stored sessions, as a median of interleaved rounds."""

import trio

from pixir_py import conversation, open_runtime
from tests import postgres

from ..report import target
from .common import expect
from .large_stores import AGENT, cpu_ms, interleaved, kinds, seeded


async def read_to_end(runtime, cursor):
    count = 0
    async with conversation.feed(runtime, after=cursor, follow=False) as entries:
        async for cursor, _ in entries:  # noqa: B007
            count += 1
    return cursor, count


async def new_events(kind, folder, sizes, rounds):
    small, large = [await seeded(kind, folder, size) for size in sizes]
    async with open_runtime([AGENT], store=small) as few, open_runtime([AGENT], store=large) as many:
        cursors, catching_up = {}, []
        for runtime in few, many:
            (cursors[runtime], count), ms = await cpu_ms(kind, read_to_end(runtime, None))
            catching_up.append(1000 * ms / count)
        if kind == "PostgreSQL":  # this server has no autovacuum, which would clear what that first read deleted
            for size in sizes:
                postgres.shared().sql(f"VACUUM {postgres.schema_for(folder / f'varied-{size}')}.unnoted")

        async def measure(runtime):
            for _ in range(20):
                await conversation.chat(await conversation.start(runtime), "new")
            (cursors[runtime], count), ms = await cpu_ms(kind, read_to_end(runtime, cursors[runtime]))
            expect(count, 100, "new events")
            return ms

        return catching_up, await interleaved(measure, [few, many], rounds)


def run(folder, sizes=(1_000, 100_000), rounds=21):
    rows, targets = [[" ", *sizes]], []
    for kind in kinds():
        catching_up, (few, many) = trio.run(new_events, kind, folder, sizes, rounds)
        rows += [[f"{kind}: CPU µs for each event from the beginning", *catching_up]]
        rows += [[f"{kind}: CPU ms for 100 new events", few, many]]
        targets.append(target(f"{kind}: 100 new events / the same in the small store", many / few, 1.25))
    return rows, targets
