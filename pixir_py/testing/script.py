"""A model that says what it was told to."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence

import trio
from attrs import frozen

from .._util.host import Host
from ..core.errors import ProviderError
from ..core.messages import Message, ToolCall, Usage
from ..providers.protocol import Reply, ReplyStream, Request

Script = Iterable[object] | Callable[[Request], object]


@frozen
class Hang:
    """A step that streams `text`, then waits to be interrupted."""

    text: str = ""


class Player:
    """Takes a script's steps in order. A script that is a function answers every request."""

    def __init__(self, script: Script, host: Host | None = None) -> None:
        """With a `host`, the script's async functions run on its asyncio loop."""
        self._host = host
        self._function = script if callable(script) else None
        self._steps = iter([script] if isinstance(script, str) else () if callable(script) else script)

    async def next(self, request: Request) -> object:
        step = self._function or next(self._steps, None)
        if callable(step):
            step = step(request)
            if inspect.isawaitable(step):
                step = await (self._host.run_there(step, 0) if self._host else step)
        if step is None:
            raise ProviderError("The script has no reply left for this request.", "refused_request")
        if isinstance(step, BaseException):
            raise step
        prompt = sum(len(message.text) // 4 + 1 for message in request.messages)
        if isinstance(step, str):
            return Reply(step, usage=Usage(prompt, len(words(step))))
        if isinstance(step, ToolCall | list):
            calls = step if isinstance(step, list) else [step]
            return Reply(tool_calls=calls, finish="tool_calls", usage=Usage(prompt, len(calls)))
        return step


def words(text: str) -> list[str]:
    """The deltas in which a text is streamed."""
    return re.findall(r"\s*\S+|\s+", text)


def find_fault(messages: Sequence[Message]) -> str | None:
    """Why a real provider would refuse this history, if so."""
    seen: set[str] = set()
    unanswered: set[str] = set()
    for index, message in enumerate(messages):
        if message.role == "tool":
            if message.call_id not in unanswered:
                return f"message {index} is a result for no open call"
            unanswered.remove(message.call_id)
            continue
        if unanswered:
            return f"message {index} comes before every call has its result"
        if (
            not message.tool_calls
            and not (message.images or message.files)
            and not (message.text.strip() if message.role == "assistant" else message.text)
        ):
            return f"message {index} is empty"
        for one in message.tool_calls:
            if not one.id or one.id in seen:
                return f"message {index} has a call whose id is missing or used twice"
            seen.add(one.id)
            unanswered.add(one.id)
    if unanswered:
        return "the last calls have no results"
    return None if messages and messages[-1].role != "assistant" else "there is nothing to answer"


class ScriptedProvider:
    """A provider with no network. It refuses a history that a real one would.

    A step is a text, a `call` or a list of them, a `Reply`, a `Hang`, an exception to raise, or a
    function, plain or async, from the `Request` to any of those. `delay` comes before each word.
    `model` is the name under which an agent's `prices` are looked up.
    """

    def __init__(self, script: Script, *, delay: float = 0, model: str = "") -> None:
        self._player, self._delay, self.model = Player(script), delay, model
        self.requests: list[Request] = []

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        await trio.lowlevel.checkpoint()
        self.requests.append(request)
        if fault := find_fault(request.messages):
            raise ProviderError(f"The history is malformed: {fault}.", "refused_request")
        step = await self._player.next(request)
        if not isinstance(step, Reply | Hang):
            raise TypeError(f"{step!r} is not a step of a script")
        for say, text in (
            (stream.reasoning, step.reasoning if isinstance(step, Reply) else ""),
            (stream.text, step.text),
        ):
            for word in words(text):
                await trio.sleep(self._delay)
                say(word)
        if isinstance(step, Hang):
            await trio.sleep_forever()
        return step
