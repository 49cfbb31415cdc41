"""The shop's agent, with a model that retries, in a program that writes to standard output."""

import os
import subprocess

import trio
from attrs import evolve

from pixir_py import Hooks, tool
from pixir_py.testing import ScriptedProvider
from tests.cli import shop

print("imported")


@tool(deferred=str, read_only=True)
def ship() -> None:
    print("printed", flush=True)
    os.write(1, b"written\n")
    subprocess.run("echo spawned; cat", shell=True, check=True)


class Retrying:
    """For a prompt such as "It was.", its first try fails once the test has seen it."""

    def __init__(self):
        self.folder = os.getcwd().removesuffix("-elsewhere")

    async def complete(self, request, stream):
        if request.messages[-1].text.startswith("Card "):
            return await ScriptedProvider(["Noted."]).complete(request, stream)
        if not (text := request.messages[-1].text).startswith("It "):
            return await shop.clerk.model.complete(request, stream)
        stream.text("It is")
        while not await trio.Path(self.folder, f"{text}seen").exists():
            await trio.sleep(0.01)
        stream.reset()
        return await ScriptedProvider([text]).complete(request, stream)


class Redact(Hooks):
    def on_input(self, ctx, text):
        return text.replace("4111 1111 1111 1111", "[card]")


tools = [one for one in shop.clerk.tools if one.name != "ship"] + [ship]
clerk = evolve(shop.clerk, model=Retrying(), tools=tools, hooks=[Redact()])
