"""A tour through the real runtime, SQLite and the HTTP provider. `make demo` runs it."""

import os
import sys
import tempfile
from contextlib import AsyncExitStack

import trio

from pixir_py import Agent, Event, PixirError, Session, conversation, open_runtime, tool
from pixir_py.providers import Request
from pixir_py.testing import Hang, call, serve_model

WEATHER = "What is the weather in Paris? Use the get_weather tool."
SCRIPT = {
    "Say one sentence about the sea.": "The sea covers most of the planet and hides its tallest mountains.",
    "Say one sentence about the moon.": "The moon drifts a few centimetres further from us every year.",
    WEATHER: call("get_weather", city="Paris"),
    "Sunny, 21 °C": "It is sunny in Paris, at 21 °C.",
    "Tell a very long story.": Hang("Once upon a time, in a land far away,"),
}


def scripted(request: Request) -> object:
    return SCRIPT.get(request.messages[-1].text) or f"You first said: {request.messages[0].text}"


@tool(read_only=True)
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "Sunny, 21 °C"


def plain(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


async def say(session: Session, prompt: str, *, words_per_line: int = 20) -> None:
    """Run a turn, printing its text in short lines as it streams."""
    line: list[str] = []

    def show(event: Event) -> None:
        if event.type == "text_delta":
            line.append(event.text)
        if line and (len(line) == words_per_line or event.type == "assistant_message"):
            print(f"  {session.id:>7} | {plain(''.join(line)).strip()}")
            line.clear()
        if event.type == "tool_result":
            print(f"  {session.id:>7} | tool {plain(event.tool)} returned: {plain(event.text)}")

    print(f"  {session.id:>7} > {prompt}")
    await conversation.chat(session, prompt, on_event=show)


async def tour(agent: Agent, store: str) -> None:
    async with open_runtime(agents=[agent], store=store) as runtime:
        sea, moon, weather = [
            await conversation.start(runtime, id=id, create=True) for id in ("sea", "moon", "weather")
        ]

        print("\n1. Two sessions stream at once")
        async with trio.open_nursery() as nursery:
            for session in sea, moon:
                nursery.start_soon(lambda s=session: say(s, f"Say one sentence about the {s.id}.", words_per_line=4))

        print("\n2. A tool call")
        await say(weather, WEATHER)

        print("\n3. A send during a turn is busy")
        print("  first send: ", (await conversation.send(moon, "Tell a very long story.")).status)
        print("  second send:", (await conversation.send(moon, "Are you there?")).status)

        print("\n4. An interrupt keeps the text so far")
        seen = []

        async def interrupt_soon(event: Event) -> None:
            seen.append(getattr(event, "text", ""))
            if len("".join(seen)) > 15:
                await conversation.interrupt(moon)

        result = await conversation.wait(moon, on_event=interrupt_soon)
        print(f"  {result.status}: {plain(result.text)}")

    print("\n5. After a restart, a session goes on from its log")
    async with open_runtime(agents=[agent], store=store) as runtime:
        sea = await conversation.start(runtime, id="sea")
        print(f"  reattached, with {len(await conversation.history(sea))} messages")
        await say(sea, "What did I first say?")


async def main() -> None:
    async with AsyncExitStack() as stack:
        model = os.environ.get("PIXIR_MODEL")
        if model:
            print(f"Model: {model}, from PIXIR_MODEL.")
        else:
            print("Model: a scripted server on this machine. Set PIXIR_MODEL to use a real one.")
            model = (await stack.enter_async_context(serve_model(scripted, delay=0.03))).provider()
        agent = Agent("guide", model, tools=[get_weather], provider_opts={"max_tokens": 200})  # small models ramble
        await tour(agent, f"sqlite:{stack.enter_context(tempfile.TemporaryDirectory())}/demo.db")


if __name__ == "__main__":
    try:
        trio.run(main)
    except* PixirError as group:
        print(f"The demo stopped: {group.exceptions[0]}", file=sys.stderr)
        sys.exit(1)
