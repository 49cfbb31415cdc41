"""Render a conversation from the bus. The renderer knows nothing of who sends the prompts."""

import os

import trio

from pixir_py import Agent, Session, conversation, open_runtime, tool
from pixir_py.testing import ScriptedProvider, call


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def render(session: Session) -> None:
    # after=0 replays from the start and then goes on live, so it does not matter when this begins.
    async with conversation.subscribe(session, after=0) as events:
        async for event in events:
            if event.type == "turn_started":
                print(f"> {event.prompt}")
            elif event.type == "text_delta":
                print(event.text, end="", flush=True)
            elif event.type == "draft_reset":
                print(" [trying again]")
            elif event.type == "tool_result":
                print(f"[{event.tool}: {event.text}]")
            elif event.type == "turn_ended":
                print(f"\n[{event.error or event.status}]")
                return


async def main() -> None:
    script = [call("add", a=2, b=3), "Two and three make five."]
    agent = Agent("helper", os.environ.get("PIXIR_MODEL") or ScriptedProvider(script, delay=0.03), tools=[add])
    async with open_runtime(agents=[agent], store="memory:") as runtime:
        session = await conversation.start(runtime)
        await conversation.send(session, "What is 2 + 3?")
        await render(session)


if __name__ == "__main__":
    trio.run(main)
