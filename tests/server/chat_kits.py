"""What the tests of the AI SDK and AG-UI share: their official clients, and an agent that does as its prompt says."""

import json
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Hooks, ProviderError, Refuse, Session, ToolContext, open_runtime, subagent, tool
from pixir_py.providers import Reply
from pixir_py.server import Caller
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import ask_user
from tests.server.support import listening

CLIENTS = Path(__file__).parent / "clients"


class Client:
    """An official client in Node. Its methods are the client's own, and each returns what a page would have then."""

    def __init__(self, node, library):
        self._node, self.library, self._name = node, library, uuid.uuid4().hex

    @classmethod
    async def open(cls, node, library, url, *, id="t", user="lead", **settings):
        if not (CLIENTS / "node_modules" / library).is_dir():
            pytest.skip(f"the npm package {library} is not installed; `make test` installs it")
        client, headers = cls(node, library), {"x-user": user, "authorization": "Bearer secret"}
        await client._ask(create={"library": library, "url": str(url), "id": id, "headers": headers, **settings})
        return client

    def __getattr__(self, method):
        return lambda *args, until=None: self._ask(method=method, args=args, until=until)

    async def look(self, until=None):
        return await self._ask(until=until)

    async def _ask(self, **command):
        print(json.dumps({"name": self._name, **command}), file=self._node.stdin, flush=True)
        with trio.fail_after(60):
            line = await trio.to_thread.run_sync(self._node.stdout.readline, abandon_on_cancel=True)
        self.page = json.loads(line)
        assert self.page.get("warnings") == [], self.page
        return self.page


@dataclass
class Place:
    town: str


@tool(review=lambda arguments: "It is money.")
async def pay(ctx: ToolContext, euros: int = 50) -> str:
    ctx.update_state(lambda state: state.update(paid=state.get("paid", 0) + euros))
    return f"Paid {euros}."


@tool
async def weather(ctx: ToolContext) -> dict[str, str]:
    ctx.progress("Looking.")
    ctx.update_state(lambda state: state.update(looks=state.get("looks", 0) + 1))
    return {"sky": "clear"}


@tool(deferred=Place)
async def locate() -> None:
    """Runs in the page."""


@tool(deferred=True)
async def screenshot() -> None:
    """Runs in the page, and may give a picture."""


@tool(deferred=True, expiry=0.3)
async def hurry() -> None:
    """Waits only briefly."""


@tool(deferred=True)
async def charge() -> None:
    """Ends by a webhook."""


class Redact(Hooks):
    def on_input(self, ctx, text):
        if "rude" in text:
            raise Refuse("Be polite.")
        return text.replace("4111", "****")


class Obedient:
    """Calls the tools that the prompt's words name. `slow`, `flaky`, `think` and `fail` say how it then answers."""

    def __init__(self):
        self.requests, self.go_on, self._failed = [], trio.Event(), False

    async def complete(self, request, stream):
        self.requests.append(request)
        start = max(index for index, message in enumerate(request.messages) if message.role == "user")
        prompt, results = request.messages[start].text, [x.text for x in request.messages[start + 2 :]]
        arguments = {"ask_user": {"question": "Size?"}, "aide": {"task": "pay"}}
        calls = [call(x, **arguments.get(x, {})) for x in prompt.split() if x in {one.name for one in request.tools}]
        if calls and not results:
            stream.text("On it.")
            return Reply("On it.", tool_calls=calls)
        thought, text = "Hm." if "think" in prompt else "", f"re: {' '.join(results) or prompt}"
        if not self._failed and ("flaky" in prompt or "fail" in prompt):
            self._failed = True
            stream.reasoning(thought and "Oh.")
            stream.text("re: " if "alike" in prompt else "Wrong start")
            await self.go_on.wait()
            if "fail" in prompt:
                raise ProviderError("It broke.", "bad_request")
            stream.reset()
        stream.reasoning(thought)
        stream.text(text[:4])
        if "slow" in prompt:
            await self.go_on.wait()
        stream.text(text[4:])
        return Reply(text, reasoning=thought)


def shop(model):
    script = ScriptedProvider(lambda request: request.messages[-1].text if request.messages[1:] else call("pay"))
    aide = Agent("aide", script, tools=[pay])
    return Agent(
        "shop",
        model,
        tools=[pay, weather, locate, screenshot, hurry, charge, ask_user, subagent(aide)],
        hooks=[Redact()],
    )


agent = shop(Obedient())
"""For `pixir-py serve`."""

CALLERS = {
    "lead": Caller(
        everything=True,
        name="lead",
        may_review=True,
        may_answer=["ask_user", "locate", "screenshot", "hurry", "confetti"],
        may_write_state=["theme", "order"],
    ),
    "customer": Caller(everything=True),
    "stranger": Caller(metadata={"owner": "stranger"}, may_review=True),
}


@asynccontextmanager
async def shop_served(**settings):
    """An HTTP client, the session "t" that the chat will make, and its model."""
    model = Obedient()
    async with open_runtime([shop(model)], store="memory:", shutdown_grace=0, **settings) as runtime:
        async with listening(runtime, lambda request: CALLERS[request.headers["x-user"]], 50_000) as client:
            client.headers["x-user"] = "lead"
            yield client, Session(runtime, "t"), model


def chunks(response):
    assert response.status_code == 200, response.text
    lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]
