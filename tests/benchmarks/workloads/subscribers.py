"""10, 100 and 1,000 subscribers on one session.

The stream is slow enough that each delta reaches each subscriber by itself. The cost is linear if a
subscriber added in the second step costs what one in the first did; the target allows half as much again.
"""

import time

import trio

from pixir_py import conversation

from ..jobs import model_server
from ..report import ratio, target
from .common import columns, fresh, reply_to, runtime_at, turn


async def measure(path, url, count, turns):
    prompts, whole, deltas = [f"turn {number}" for number in range(turns)], [], []

    async def follow(session, task_status):
        async with conversation.subscribe(session) as events:
            task_status.started()
            for prompt in prompts:
                parts = []
                async for event in events:
                    if event.type == "text_delta":
                        parts.append(event.text)
                    elif event.type == "turn_ended":
                        break
                whole.append("".join(parts) == reply_to(prompt))
                deltas.append(len(parts))

    async with runtime_at(path, url) as runtime:
        session = await conversation.start(runtime)
        await turn(session, "warm")
        with trio.fail_after(120):
            async with trio.open_nursery() as nursery:
                for _ in range(count):
                    await nursery.start(follow, session)
                start = time.process_time()
                for prompt in prompts:
                    await turn(session, prompt)
        cpu = time.process_time() - start
    return {
        "texts whole": sum(whole),
        "texts not whole": count * turns - sum(whole),
        "deltas per text, of 50": sum(deltas) / len(deltas),
        "CPU ms per turn": 1000 * cpu / turns,
        "CPU µs per delta delivered": 1e6 * cpu / sum(deltas),
    }


def run(folder, counts=(10, 100, 1000), turns=2, delay=0.08):
    with model_server(delay=delay) as server:
        results = [fresh(measure, folder / f"subscribers-{n}.db", server.url, n, turns) for n in counts]
    cpu = [result["CPU ms per turn"] for result in results]
    first, second = ((cpu[i + 1] - cpu[i]) / (counts[i + 1] - counts[i]) for i in (0, 1))
    note = f"{first:.2f} ms a turn, then {second:.2f}"
    return columns(counts, results), [
        target("texts not whole", sum(result["texts not whole"] for result in results), 0),
        target("a further subscriber's CPU, second step / first", ratio(second, max(first, 0)), 1.5, note),
    ]
