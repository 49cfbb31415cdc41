"""Render a conversation as it happens. The renderer knows nothing of who sends the prompts."""

import os

import trio

from pixir_py import Agent, Session, Transcript, conversation, open_runtime, tool
from pixir_py.testing import ScriptedProvider, call


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def render(session: Session) -> None:
    # An empty transcript is told of the whole log and then goes on live, so it does not matter when this begins.
    transcript = Transcript()
    async with conversation.follow(session, transcript) as updates:
        async for _, changes in updates:
            for change in changes:
                match change.kind, change.entry:
                    case "added", Transcript.Prompt(text=text):
                        print(f"> {text}")
                    case "appended", Transcript.Reply() if change.field == "text":
                        print(change.text, end="", flush=True)
                    case "retracted", Transcript.Reply() if change.field == "text":
                        print(" [trying again]")
                    case "finished", Transcript.Call(tool=name, result=result) if result:
                        print(f"[{name}: {result.text}]")
            if ending := transcript.ending(1):
                print(f"\n[{ending.error or ending.status}]")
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
