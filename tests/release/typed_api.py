"""What a type checker must see. `make lint` checks this file with the source."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, assert_type

from pixir_py import Flow, Hooks, Session, ToolContext, aio, conversation, sync, tool, workflow


@dataclass
class City:
    name: str


class Rule(Hooks):
    async def on_input(self, ctx: ToolContext[City], text: str) -> str:
        return assert_type(ctx.context, City).name


async def results(session: Session, bare: ToolContext) -> None:
    assert_type(bare.context, Any)
    assert_type((await conversation.run(session, "?")).value, Any)
    assert_type((await conversation.run(session, "?", output=City)).value, City)
    assert_type((await aio.conversation.run(session, "?", output=list[City])).value, list[City])
    assert_type(sync.conversation.wait(session, output=City).value, City)
    await conversation.run(session, "?", output=City | int)
    await conversation.run(session, "?", output=Literal["yes", "no"])
    await conversation.run(session, "?", output=Annotated[int, "a count"])


@tool
def population(city: City) -> int:
    return len(city.name)


@tool
async def locate(ctx: ToolContext, name: str) -> City:
    return City(name)


@tool(deferred=City)
async def choose(question: str) -> None: ...


@workflow
async def survey(flow: Flow, names: list[str]) -> float:
    city = assert_type(await flow.call(locate, name="Paris"), City)
    assert_type(await flow.call(population, city=city), int)
    assert_type(await flow.call(choose, question="Which?"), City)
    assert_type(await flow.call(survey, names=[]), float)
    assert_type(await flow.call("by_name", anything=1), Any)
    assert_type(await flow.ask("guide", "?"), str)
    assert_type(await flow.ask("guide", "?", output=list[City]), list[City])
    assert_type(await flow.gather(flow.call(population, city=city), flow.now()), tuple[int, datetime])
    assert_type(await flow.gather(*(flow.call(locate, name=name) for name in names), limit=2), list[City])
    await flow.call(population, city="Paris")  # type: ignore[call-overload]
    await flow.call(locate, nmae="Paris")  # type: ignore[call-overload]
    return 0.5
