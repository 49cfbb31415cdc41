"""A worker in another process, which evaluates the expressions that a test sends it."""

import ast
import inspect
import json
import signal
import sys
from contextlib import asynccontextmanager

import trio

from pixir_py import Agent, Session, conversation, open_runtime
from pixir_py.testing import Hang, ScriptedProvider
from tests.processes.forking import forked


def model(request):
    """The prompt "hang" gets the word "half" and no end. All else is echoed."""
    prompt = request.messages[-1].text
    return Hang("half") if prompt == "hang" else f"re: {prompt}"


async def serve(url):
    async with open_runtime([Agent("helper", ScriptedProvider(model))], store=url) as runtime:

        async def first_text(id):
            async with conversation.subscribe(Session(runtime, id)) as events:
                async for event in events:
                    if event.type == "text_delta":
                        return event.text

        names = {name: getattr(conversation, name) for name in conversation.__all__}
        names |= {"runtime": runtime, "first_text": first_text}
        print("ready", flush=True)
        while line := await trio.to_thread.run_sync(sys.stdin.readline):
            value = eval(compile(json.loads(line), "<sent>", "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            print(json.dumps(await value if inspect.iscoroutine(value) else value, default=repr), flush=True)


def main(url):
    trio.run(serve, url)


class Peer:
    def __init__(self, process):
        self.process = process

    async def __call__(self, code):
        """The value, as JSON, of an expression. It can use `runtime`, `first_text` and `conversation`'s functions."""
        await self.process.stdin.send_all(json.dumps(code).encode() + b"\n")
        return json.loads(await self.process.line())

    async def kill(self):
        self.process.signal(signal.SIGKILL)
        await self.process.wait()


@asynccontextmanager
async def worker(url):
    async with forked(main, url) as process:
        assert await process.line() == "ready"
        yield Peer(process)
