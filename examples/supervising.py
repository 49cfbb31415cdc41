"""Supervise many sessions: cap what is loaded and what is asked at once, and watch them all on one feed.

One session's model fails, and no other notices. The model is always scripted, so this costs nothing.
"""

from collections import Counter

import trio

from pixir_py import Agent, Limits, ProviderError, Runtime, conversation, open_runtime
from pixir_py.providers import Request
from pixir_py.testing import ScriptedProvider

SESSIONS = 200


def answer(request: Request) -> str:
    if request.messages[-1].text == "Job 13":
        raise ProviderError("The model is down.")
    return "That job is done."


async def begin(runtime: Runtime, number: int) -> None:
    session = await conversation.start(runtime, id=f"job-{number}", create=True)
    await conversation.send(session, f"Job {number}")


async def main() -> None:
    agent = Agent("worker", ScriptedProvider(answer, delay=0.005))
    limits = Limits(loaded_sessions=50, model_requests=20)
    endings: Counter[str] = Counter()
    async with open_runtime(agents=[agent], store="memory:", limits=limits) as runtime:
        async with conversation.subscribe(runtime) as events, trio.open_nursery() as nursery:
            for number in range(SESSIONS):
                nursery.start_soon(begin, runtime, number)
            async for event in events:
                if event.type == "turn_ended":
                    endings[event.status] += 1
                    if endings.total() == SESSIONS:
                        break
        print(f"{endings['done']} done, {endings['error']} failed")
        for info in await conversation.list_sessions(runtime, status="error"):
            result = await conversation.wait(await conversation.start(runtime, id=info.id))
            print(f"{info.id}: {result.error}")


if __name__ == "__main__":
    trio.run(main)
