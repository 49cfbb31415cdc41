"""`run_once` and `complete`, which need no runtime and store nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ..core.errors import ProviderError
from ..core.files import File, Image
from ..core.messages import ToolCall
from ..providers.protocol import Provider, Reply
from ..runtime.agent import Agent
from ..runtime.lifecycle import open_runtime
from .handle import TurnOptions
from .sessions import start
from .turns import send
from .waiter import OnEvent, TurnResult, check_waiting, wait_for_turn


async def run_once(
    agent: Agent,
    prompt: str | ToolCall,
    *,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    on_event: OnEvent | None = None,
    idle_timeout: float | None = None,
    **options: Unpack[TurnOptions],
) -> TurnResult:
    """Run one whole turn, with its tools, sleeps and retries. None of its work is left running when this returns."""
    async with open_runtime([agent], store="memory:", shutdown_grace=0) as runtime:
        check_waiting(on_event, idle_timeout)
        await send(session := await start(runtime), prompt, images=images, files=files, **options)
        return await wait_for_turn(session, None, on_event, idle_timeout, options.get("output"), through_delays=True)


async def complete(
    model: str | Provider,
    prompt: str,
    *,
    images: Sequence[Image] = (),
    files: Sequence[File] = (),
    instructions: str = "",
    provider_opts: Mapping[str, Any] | None = None,
    on_event: OnEvent | None = None,
) -> Reply:
    """One model request, with no tools. Raises `ProviderError`."""
    agent = Agent("once", model, instructions=instructions, provider_opts=provider_opts or {}, max_iterations=1)
    result = await run_once(agent, prompt, images=images, files=files, on_event=on_event)
    for event in result.events:
        if event.type == "assistant_message":
            return Reply(event.text, finish=event.finish, usage=event.usage, reasoning=event.reasoning)
    raise ProviderError(result.explain(), result.error.code if result.error else result.status)
