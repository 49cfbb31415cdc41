"""Interrupt a turn in mid-answer. The text so far is kept, and the session goes on."""

import os

import trio

from pixir_py import Agent, Event, conversation, open_runtime
from pixir_py.testing import Hang, ScriptedProvider


async def main() -> None:
    model = os.environ.get("PIXIR_MODEL") or ScriptedProvider([Hang("Once upon a time"), "The end."])
    async with open_runtime(agents=[Agent("teller", model)], store="memory:") as runtime:
        session = await conversation.start(runtime)

        async def stop_at_first_word(event: Event) -> None:
            if event.type == "text_delta":
                await conversation.interrupt(session, turn=event.turn)

        result = await conversation.run(session, "Tell a very long story.", on_event=stop_at_first_word)
        print(f"{result.status}: {result.text}")
        result = await conversation.run(session, "End it in one sentence.")
        print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    trio.run(main)
