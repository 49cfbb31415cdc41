"""The longest hold on the event loop, during work on very large things.

The limit is the 100 ms at which asyncio's debug mode calls a step slow. One long session was made turn
by turn. The other was set in one piece, as an import or a fork is.
"""

from pixir_py import Agent, conversation, open_runtime
from pixir_py.providers import Reply

from ..jobs import model_server
from ..report import target
from .common import WIDE, expect, fresh, reply_to, runtime_at, turn
from .stopwatch import watch

LIMIT_MS = 100
HEAD = ["ms", "in all", "longest step", "most CPU in a step", "longest tick delay", "longest GC", "longest step's task"]


class Instant:
    async def complete(self, request, stream):
        return Reply(reply_to(request.messages[-1].text))


async def make_by_turns(path, count):
    async with open_runtime([Agent("bench", Instant(), context_window=WIDE)], store=f"sqlite:{path}") as runtime:
        session = await conversation.start(runtime, id="long", create=True)
        for number in range(count // 2):
            await turn(session, f"turn {number}")


async def make_at_once(path, count):
    prompts = [f"turn {number}" for number in range(count // 2)]
    pairs = [({"role": "user", "content": x}, {"role": "assistant", "content": reply_to(x)}) for x in prompts]
    async with open_runtime([Agent("bench", Instant())], store=f"sqlite:{path}") as runtime:
        session = await conversation.start(runtime, id="long", create=True)
        await conversation.set_history(session, [message for pair in pairs for message in pair])


async def long_session(path, url, name, count):
    rows = []
    async with runtime_at(path, url, context_window=WIDE) as runtime:
        await turn(await conversation.start(runtime), "warm")
        async with watch(rows, f"{name}: load"):
            session = await conversation.start(runtime, id="long")
        expect(runtime.stats().sessions_loaded, 2, "sessions loaded")
        for which in ("first", "second"):
            async with watch(rows, f"{name}: {which} turn"):
                await turn(session, "Again.")
        async with watch(rows, f"{name}: history"):
            expect(len(await conversation.history(session)), count + 4, "messages")
        for call in (conversation.replay, conversation.fork, conversation.vacuum):
            async with watch(rows, f"{name}: {call.__name__}"):
                await call(session)
        async with watch(rows, f"{name}: compact"):
            expect(await conversation.compact(session), True, "compacted")
    return rows


async def large_values(path, url, result_bytes, prompt_chars):
    rows, results = [], [5]

    async def add(a: int, b: int):
        """Add two integers."""
        return results[-1]

    async def watched_turn(label, prompt):
        session = await conversation.start(runtime)
        async with watch(rows, label):
            await turn(session, prompt)
        return await conversation.history(session)

    async with runtime_at(path, url, tools=[add], context_window=WIDE) as runtime:
        await watched_turn("a process's first turn", "use tool")
        await watched_turn("an ordinary turn", "use tool")
        await watched_turn(f"a prompt of {prompt_chars / 1e6:g} MB", text_of(prompt_chars))
        for kind, make in (("str", text_of), ("nested dict", dict_of)):
            results.append(make(result_bytes))
            history = await watched_turn(f"a tool result of {result_bytes / 1e6:g} MB, {kind}", "use tool")
            expect((history[2].is_error, "word" in history[2].text), (False, True), "the result failed, and arrived")
    return rows


def text_of(size):
    return "word " * (size // 5)


def dict_of(size):
    """Each row is 100 bytes of JSON."""
    rows = range(100_000, 100_000 + size // 100)
    return {
        "rows": [
            {"id": n, "tags": ["a", "b"], "user": {"name": f"user {n}", "note": "word " * 4, "n": 1}} for n in rows
        ]
    }


def run(folder, turns=5000, messages=50_000, result_bytes=10_000_000, prompt_chars=4_000_000):
    rows = []
    with model_server() as server:
        for make, name, count in (
            (make_by_turns, f"{turns:,} turns", 2 * turns),
            (make_at_once, f"{messages:,} messages", messages),
        ):
            path = folder / f"{make.__name__}.db"
            fresh(make, path, count)
            rows += fresh(long_session, path, server.url, name, count)
        rows += fresh(large_values, folder / "large.db", server.url, result_bytes, prompt_chars)
    targets = []
    for name, column in (("longest step, ms", 2), ("longest tick delay, ms", 4)):
        over = sum(row[column] > LIMIT_MS for row in rows)
        worst = max(rows, key=lambda row: row[column])
        targets.append(target(name, worst[column], LIMIT_MS, f"{worst[0]}; {over} of {len(rows)} are over"))
    return [HEAD, *rows], targets
