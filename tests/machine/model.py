"""A model that makes the moves that came with each prompt, tools that misbehave, and a record of both."""

import itertools
from collections import deque
from dataclasses import dataclass

import trio

from pixir_py import Agent, ProviderError, ToolContext, tool
from pixir_py.providers import Reply
from pixir_py.testing import call

from .story import Line

HANG = 20.0
CALLS = {
    "pays": [call("pay", how="quickly")],
    "pays slowly": [call("pay", how="slowly")],
    "needs a review": [call("refund", how="slowly")],
    "calls three": [call("pay", how="slowly"), call("look", how="slowly"), call("refund", how="quickly")],
    "needs two reviews": [call("refund", how="quickly"), call("refund", how="slowly"), call("pay", how="quickly")],
    "meets a hung tool": [call("pay", how="never"), call("put", how="slowly")],
    "meets a stubborn tool": [call("pay", how="stubbornly")],
    "meets failing tools": [call("pay", how="raising"), call("put", how="exiting"), call("missing"), call("pay")],
}
MOVES = (*CALLS, "drawls", "resets", "rambles", "says nothing", "hangs", "fails", "overflows", "has a bug")


class ModelBug(Exception):
    pass


@dataclass
class Asked:
    """A request of a turn, made from the session as of `seq`."""

    session: str
    seq: int
    worker: str
    history: tuple
    instructions: str


@dataclass
class Ran:
    """One run of a tool, which began when the log was `stored` events long."""

    session: str
    stored: int
    worker: str
    call_id: str
    tool: str
    returned: str | None = None


class Model:
    def __init__(self, disk):
        self.disk, self.scripts, self.asked, self.ran, self.drafts = disk, {}, [], [], []
        self._numbers = itertools.count(1)

    def expect(self, prompt, moves):
        self.scripts[prompt] = deque(moves)

    def agent(self, link, review_expiry):
        async def work(how: str, ctx: ToolContext, name: str) -> str:
            self.ran.append(
                ran := Ran(ctx.session_id, len(self.disk.stories[ctx.session_id]), link.id, ctx.call_id, name)
            )
            if how == "raising":
                raise OSError("The bank is closed.")
            if how == "exiting":
                raise SystemExit(1)
            with trio.CancelScope(shield=how == "stubbornly"):
                await trio.sleep({"quickly": 0, "slowly": 1.5, "stubbornly": 5, "never": 1e9}[how])
            ran.returned = f"result {next(self._numbers)}"
            return ran.returned

        def named(name, **settings):
            async def run(how: str, ctx: ToolContext) -> str:
                return await work(how, ctx, name)

            return tool(run, name=name, timeout=10, **settings)

        async def place(info):
            return f"{info.id} {info.seq}"

        tools = [
            named("pay"),
            named("look", read_only=True),
            named("put", idempotent=True),
            named("refund", review=True, review_expiry=review_expiry),
        ]
        return Agent("helper", _Provider(self, link), instructions=place, tools=tools, context_window=600)

    async def reply(self, worker, request, stream):
        number = next(self._numbers)
        if not request.tools:
            await trio.sleep(0.2)
            return Reply(f"summary {number}" if number % 5 else "")
        session, seq = request.instructions.split()[:2]
        history = tuple(map(Line.of, request.messages))
        self.asked.append(Asked(session, int(seq), worker, history, request.instructions))
        script = next((self.scripts.get(line.text) for line in reversed(history) if line.role == "user"), None)
        move = script.popleft() if script else "answers"
        words = [] if move == "says nothing" else [f"reply{number}", " and", " on" * (300 if move == "rambles" else 1)]
        self.drafts.append("".join(words))
        for word in words:
            stream.text(word)
            await trio.sleep(0.4 if move == "drawls" else 0.01)
        match move:
            case "resets":
                stream.reset()
                words = [f"retry{number}", " again"]
                self.drafts.append("".join(words))
                for word in words:
                    await trio.sleep(0.05)
                    stream.text(word)
            case "hangs":
                await trio.sleep(HANG)
                raise ProviderError("The model went silent.")
            case "fails":
                raise ProviderError("The model is down.")
            case "overflows":
                raise ProviderError("The request is too long.", "overflow")
            case "has a bug":
                raise ModelBug
        return Reply("".join(words), tool_calls=CALLS.get(move, ()))


class _Provider:
    def __init__(self, model, link):
        self.model, self.link = model, link

    async def complete(self, request, stream):
        return await self.model.reply(self.link.id, request, stream)


def asker(answer):
    async def ask(review):
        await trio.sleep(0.7)
        if answer == "raise":
            raise ModelBug
        return answer

    return ask
