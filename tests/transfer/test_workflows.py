"""Steps, and turns that are a call, under an import's hooks and under `undo`."""

from pathlib import Path

from pixir_py import Agent, Flow, Hooks, call, conversation, open_runtime, tool, transfer, workflow
from pixir_py.tools import workspace_tools


@tool
async def look_up(card: str) -> dict[str, str]:
    return {"card": card, "owner": "secret owner"}


@tool(review=True)
async def pay(card: str) -> str:
    return f"paid by {card}"


@workflow
async def buy(flow: Flow, card: str) -> str:
    return await flow.call(pay, card=(await flow.call(look_up, card=card))["card"])


class Redact(Hooks):
    def on_input(self, ctx, text):
        return text.replace("secret card", "[card]")

    def on_result(self, ctx, call, text):
        return text.replace("secret card", "[card]").replace("secret owner", "[owner]")


async def test_an_imports_hooks_see_every_argument_and_the_run_goes_on():
    async with open_runtime([Agent("shop", tools=[buy, look_up])], store="memory:") as runtime:
        session = await conversation.start(runtime)
        await conversation.run(session, call(look_up, card="secret card"))
        await conversation.schedule(session, call(buy, card="a secret card"), name="later", after=3600)
        await conversation.run(session, call(buy, card="secret card"))
        Path("run.jsonl").write_text(await transfer.export_session(session))
    async with open_runtime([Agent("shop", tools=[buy], hooks=[Redact()])], store="memory:") as runtime:
        session = (await transfer.import_file(runtime, "run.jsonl")).session
        assert "secret" not in await transfer.export_session(session)
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        assert (await conversation.wait(session)).value == "paid by [card]"


async def test_an_imports_hooks_see_the_keys_that_no_tool_declares():
    class Rename(Hooks):
        def on_input(self, ctx, text):
            return text.replace("Alice", "Ann").replace("shares", "parts")

    @tool(review=True)
    async def share(shares: dict[str, int]) -> str:
        return str(shares)

    async with open_runtime([Agent("shop", tools=[share])], store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime), call(share, shares={"Alice": 1}))
        Path("run.jsonl").write_text(await transfer.export_session(session))
    async with open_runtime([Agent("shop", tools=[share], hooks=[Rename()])], store="memory:") as runtime:
        session = (await transfer.import_file(runtime, "run.jsonl")).session
        assert "Alice" not in await transfer.export_session(session)
        await conversation.decide(session, (await conversation.pending_reviews(session))[0].id, approve=True)
        assert (await conversation.wait(session)).value == "{'Ann': 1}"


@workflow
async def rewrite(flow: Flow) -> None:
    await flow.call("write", path="new.txt", content="one")
    await flow.call("edit", path="new.txt", old="one", new="two")
    await flow.call("read", path="old.txt")
    await flow.call("write", path="old.txt", content="after")


async def test_the_changes_of_steps_are_listed_and_undone():
    Path("old.txt").write_text("before")
    async with open_runtime([Agent("a", tools=[rewrite, *workspace_tools()])], store="memory:") as runtime:
        session = await conversation.start(runtime)
        await conversation.run(session, call(rewrite))
        changes = [(x.path, x.old, x.new) for x in await conversation.undo(session)]
    assert changes == [("new.txt", None, "two"), ("old.txt", "before", "after")]
    assert not Path("new.txt").exists() and Path("old.txt").read_text() == "before"
