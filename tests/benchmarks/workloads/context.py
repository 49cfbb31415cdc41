"""What a scripted model is sent in one turn of 100 calls with results of 200 KB, by an agent with 300 tools.

A token is four characters. Run as a script, it measures whichever release is on the path, with its own features.
"""

import inspect
import json

import trio

from pixir_py import Agent, Usage, conversation, open_runtime, tool
from pixir_py.providers import Reply
from pixir_py.testing import call

NEEDLE = "ERROR: the disk is full"
USED = 5


def made(number, lines):
    async def logs(service: str, since: str = "1h", level: str = "info") -> str:
        half = "".join(f"{service} {line:06} handled a request in 12 ms, all fine\n" for line in range(lines // 2))
        return f"{half}{NEEDLE}\n{half}"

    about = f"Fetch the logs of a service in cluster{number}, newest last, with the time and the level of each line."
    return tool(logs, name=f"logs_of_cluster{number}", description=about, read_only=True)


class Model:
    """It finds a tool if it must, and looks for the error in every tenth result."""

    def __init__(self, calls):
        self.calls, self.made, self.previous, self.searched = calls, 0, [], 0
        labels = ["requests", "summaries among them", "tools in the last request", "tokens sent"]
        self.figures = dict.fromkeys([*labels, "tokens not cached", "prompt-cache breaks", "errors found"], 0)

    async def complete(self, request, stream):
        tools = json.dumps([(x.name, x.description, x.parameters) for x in request.tools])
        parts = [
            tools,
            request.instructions,
            *(x.text + str([c.arguments for c in x.tool_calls]) for x in request.messages),
        ]
        tokens, figures = sum(map(len, parts)) // 4, self.figures
        cached = next((i for i, (a, b) in enumerate(zip(self.previous, parts, strict=False)) if a != b), None)
        figures["requests"] += 1
        figures["tokens sent"] += tokens
        if not request.tools:
            figures["summaries among them"] += 1
            figures["tokens not cached"] += tokens
            return Reply("The logs so far were read. " * 40, usage=Usage(tokens, 270))
        figures["tokens not cached"] += sum(map(len, parts[len(self.previous) if cached is None else cached :])) // 4
        figures["prompt-cache breaks"] += cached is not None
        figures["tools in the last request"] = len(request.tools)
        figures["errors found"] += NEEDLE in request.messages[-1].text
        self.previous = parts
        step = self.step(request.messages[-1], {x.name for x in request.tools})
        return Reply(tool_calls=[step], usage=Usage(tokens, 20)) if step else Reply("Done.", usage=Usage(tokens, 2))

    def step(self, last, offered):
        if self.made % 10 == 0 and self.searched < self.made and "read_result" in offered:
            self.searched = self.made
            return call("read_result", id=last.call_id, pattern="ERROR")
        if self.made == self.calls:
            return None
        cluster = f"cluster{self.made * USED // self.calls * 50}"
        if f"logs_of_{cluster}" not in offered:
            return call("find_tools", query=f"logs of {cluster}")
        self.made += 1
        return call(f"logs_of_{cluster}", service=f"s{self.made:03}")


async def measure(calls, lines):
    kind = "lazy_tools" if "lazy_tools" in inspect.signature(Agent).parameters else "tools"
    agent = Agent("bench", model := Model(calls), max_iterations=500, **{kind: [made(n, lines) for n in range(300)]})
    async with open_runtime([agent], store="memory:") as runtime:
        assert await conversation.chat(await conversation.start(runtime), "Find the errors.") == "Done."
    return model.figures


def run(folder, calls=100, lines=4_000):
    return [[" ", "count"], *map(list, trio.run(measure, calls, lines).items())], []


if __name__ == "__main__":
    print(*run(None)[0][1:], sep="\n")
