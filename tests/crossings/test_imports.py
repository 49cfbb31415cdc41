"""Text that entered a session with no hook to see it must pass the hooks of the runtime that imports that session."""

from pathlib import Path

import pytest
import trio

from pixir_py import Agent, Hooks, HostedCall, call, conversation, open_runtime, subagent, tool, transfer
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider
from tests.support import until

PIN = "PIN_493817"


class OnInput(Hooks):
    async def on_input(self, ctx, text):
        return text.replace(PIN, "[pin]")


class OnAll(OnInput):
    async def on_reply(self, ctx, reply):
        return reply.text.replace(PIN, "[pin]")

    async def on_result(self, ctx, call, text):
        return text.replace(PIN, "[pin]")


@tool(review=True)
async def refund(to: str, shares: dict[str, int] | None = None) -> str:
    return "Refunded."


def edits(arguments):
    async def go_on(session):
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True, arguments=arguments)
        await conversation.wait(session)

    return go_on


DOORS = {
    "an edited value": (call(refund, to="Ada"), edits({"to": PIN}), OnInput),
    "an edited key": (call(refund, to="Ada"), edits({"to": "Ada", "shares": {PIN: 1}}), OnInput),
    "a hosted call": (Reply(PIN, hosted_calls=[HostedCall("search", f'"{PIN}"')]), conversation.wait, OnAll),
    "a background child's answer": (call("scout", task="Look."), lambda x: until(x, "turn_ended", 2), OnAll),
}
"""Each has the model's first step, what then brings the text, and the hooks that must be enough for it."""


def agents(first, *hooks):
    async def slowly(request):
        await trio.sleep(1)
        return PIN

    tools = [refund, subagent(Agent("scout", ScriptedProvider(slowly)), background=True)]
    return [Agent("shop", ScriptedProvider([first, "Done.", "Done."]), tools=tools, hooks=hooks)]


@pytest.mark.parametrize("door", DOORS)
async def test_an_imports_hooks_see_the_text_of_every_door(clock, door):
    first, go_on, hooks = DOORS[door]
    async with open_runtime(agents(first), store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime), "Go.")
        await go_on(session)
        Path("s.jsonl").write_text(await transfer.export_session(session))
    assert PIN in Path("s.jsonl").read_text()
    async with open_runtime(agents(first, hooks()), store="memory:") as runtime:
        imported = await transfer.export_session((await transfer.import_file(runtime, "s.jsonl")).session)
    assert "[pin]" in imported and [line for line in imported.splitlines() if PIN in line] == []
