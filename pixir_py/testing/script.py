"""A model that says what it was told to: in this process, or behind a real Chat Completions server on loopback."""

import contextlib
import inspect
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal

import h11
import trio
from attrs import field, frozen

from .._util import host
from .._util.exception_groups import unwrapped
from ..bridges.wrappers import awaited_block, blocking_block
from ..core.errors import ProviderError
from ..core.messages import Message, ToolCall, Usage
from ..core.openai_style import from_dict
from ..providers import OpenAIChat
from ..providers.protocol import Reply, ReplyStream, Request, ToolSpec, fault_in

Script = Iterable[object] | Callable[[Request], object]


@frozen
class Hang:
    """A step that streams `text`, then waits to be interrupted."""

    text: str = ""


class _Player:
    """Takes a script's steps in order. A script that is a function answers every request."""

    def __init__(self, script: Script, loop: host.Host | None = None) -> None:
        """The script's async functions run on the asyncio `loop`, or else on that of the runtime which asks, if any."""
        self._host = loop
        self._function = script if callable(script) else None
        self._steps = iter([script] if isinstance(script, str) else () if callable(script) else script)

    async def next(self, request: Request) -> object:
        step = self._function or next(self._steps, None)
        if callable(step):
            step = step(request)
            if inspect.isawaitable(step):
                loop = self._host or host.current.get()
                step = await (loop.run_there(step, 0) if loop else step)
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
    has_question = messages and messages[-1].role != "assistant"
    return fault_in(messages) or (None if has_question else "there is nothing to answer")


class ScriptedProvider:
    """A provider with no network. It refuses a history that a real one would.

    A step is a text, a `call` or a list of them, a `Reply`, a `Hang`, an exception to raise, or a
    function, plain or async, from the `Request` to any of those. `delay` comes before each word.
    `model` is the name under which an agent's `prices` are looked up.
    """

    def __init__(self, script: Script, *, delay: float = 0, model: str = "") -> None:
        self._player, self._delay, self.model = _Player(script), delay, model
        self.requests: list[Request] = []

    async def complete(self, request: Request, stream: ReplyStream) -> Reply:
        await trio.lowlevel.checkpoint()
        self.requests.append(request)
        if fault := find_fault(request.messages):
            raise ProviderError(f"The history is malformed: {fault}.", "refused_request")
        step = await self._player.next(request)
        if not isinstance(step, Reply | Hang):
            raise TypeError(f"{step!r} is not a step of a script")
        thought = step.reasoning if isinstance(step, Reply) else ""
        for say, text in (stream.reasoning, thought), (stream.text, step.text):
            for word in words(text):
                await trio.sleep(self._delay)
                say(word)
        if isinstance(step, Hang):
            await trio.sleep_forever()
        return step


# The same behind a server


@frozen
class Raw:
    """A step that answers with these bytes, or these pieces of bytes: an error, or a recorded stream."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: Mapping[str, str] = field(factory=dict)
    then: Literal["end", "cut", "hang"] = field(default="end", kw_only=True)
    """What follows the body: its proper end, a dropped connection, or silence."""

    @classmethod
    def error(cls, status: int, message: str, headers: Mapping[str, str] | None = None, **fields: object) -> "Raw":
        return cls(json.dumps({"error": {"message": message, **fields}}).encode(), status, headers or {})


_STATUSES = {
    "authentication": 401,
    "quota": 402,
    "unknown_model": 404,
    "overflow": 413,
    "rate_limit": 429,
    "unavailable": 503,
}


class ModelServer:
    """What `serve_model` yields."""

    def __init__(self, script: Script, delay: float, port: int) -> None:
        self._player, self._delay = _Player(script, host.current.get()), delay
        self.url = f"http://127.0.0.1:{port}/v1"
        self.requests: list[dict[str, Any]] = []
        """The JSON body of each request."""
        self.headers: list[dict[str, str]] = []
        self.refused: list[str] = []
        """Why each malformed request got a 400."""
        self.connections = 0

    def provider(self, **settings: Any) -> OpenAIChat:
        """A real provider that points here."""
        return OpenAIChat("scripted", **{"base_url": self.url, "api_key": "", **settings})

    async def _serve(self, stream: trio.SocketStream) -> None:
        self.connections += 1
        http = h11.Connection(h11.SERVER)
        with contextlib.suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while received := await _receive(http, stream):
                answer = await self._answer(*received)
                kind = "text/event-stream" if answer.status == 200 else "application/json"
                headers = {"content-type": kind, **answer.headers}
                await stream.send_all(http.send(h11.Response(status_code=answer.status, headers=[*headers.items()])))
                for piece in [answer.body] if isinstance(answer.body, bytes) else answer.body:
                    await trio.sleep(self._delay)
                    if piece:  # an empty chunk would end the body
                        await stream.send_all(http.send(h11.Data(piece)))
                if answer.then == "hang":
                    await stream.receive_some()  # until the client hangs up
                if answer.then != "end":
                    return
                await stream.send_all(http.send(h11.EndOfMessage()))
                if http.our_state is not h11.DONE:
                    return
                http.start_next_cycle()

    async def _answer(self, head: h11.Request, data: bytes) -> Raw:
        if not head.target.partition(b"?")[0].endswith(b"/chat/completions"):
            return Raw.error(404, "There is nothing at this path.")
        self.headers.append({name.decode(): value.decode() for name, value in head.headers})
        try:
            self.requests.append(body := json.loads(data))
            json.dumps(body, ensure_ascii=False).encode()  # real servers refuse a lone surrogate
            request = _read_request(body)
            if fault := find_fault(request.messages):
                raise ValueError(fault)
        except (ValueError, LookupError, TypeError) as error:
            self.refused.append(str(error))
            return Raw.error(400, f"The request is malformed: {error}", type="invalid_request_error")
        try:
            step = await self._player.next(request)
        except ProviderError as error:
            return Raw.error(_STATUSES.get(error.code, 400), error.message)
        if isinstance(step, Hang):
            return Raw(_deltas(Reply(step.text)), then="hang")
        if isinstance(step, Reply):
            return Raw(_write_reply(step, len(self.requests)))
        if not isinstance(step, Raw):
            raise TypeError(f"{step!r} is not a step of a script")
        return step


async def _receive(http: h11.Connection, stream: trio.SocketStream) -> tuple[h11.Request, bytes] | None:
    head, body = None, bytearray()
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            return (head, bytes(body)) if head else None


def serve_model(script: Script, *, delay: float = 0) -> "_Serving":
    """Serve a script over Chat Completions, in `async with` on trio or asyncio, or in a plain `with`.

    Its steps are those of `ScriptedProvider`, and `Raw`. A malformed history gets a 400, as from a real provider.
    `delay` comes before each event.
    """
    return _Serving(script, delay)


class _Serving:
    """The server's lifetime. Outside trio, it runs on the thread that serves `pixir_py.aio` and `pixir_py.sync`.

    The bridges take what a block yields for an iterator of events, so the server is handed over in `_server`.
    """

    def __init__(self, script: Script, delay: float) -> None:
        self._script, self._delay = script, delay

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[ModelServer]:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self._server = ModelServer(self._script, self._delay, listeners[0].socket.getsockname()[1])
        with unwrapped():
            async with trio.open_nursery() as nursery:
                await nursery.start(trio.serve_listeners, self._server._serve, listeners)
                yield self._server
                nursery.cancel_scope.cancel()

    async def __aenter__(self) -> ModelServer:
        self._awaited = awaited_block(self._serve)()
        await self._awaited.__aenter__()
        return self._server

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._awaited.__aexit__(*error)

    def __enter__(self) -> ModelServer:
        self._blocking = blocking_block(self._serve)()
        self._blocking.__enter__()
        return self._server

    def __exit__(self, *error: Any) -> None:
        self._blocking.__exit__(*error)


# The server's side of Chat Completions


def _read_request(body: dict[str, Any]) -> Request:
    """Raises `ValueError` for what real servers refuse."""
    if not body["model"] or None in body.values() or body.get("tools") == []:
        raise ValueError("a field is empty or null")
    system = [m["content"] for m in body["messages"] if m["role"] == "system"]
    return Request(
        instructions="\n".join(system),
        messages=[_message(message) for message in body["messages"][len(system) :]],
        tools=[ToolSpec(**tool["function"]) for tool in body.get("tools", ())],
        options={k: v for k, v in body.items() if k not in ("model", "messages", "tools", "stream", "stream_options")},
    )


def _message(message: dict[str, Any]) -> Message:
    if message["role"] not in ("user", "assistant", "tool"):
        raise ValueError(f"the role {message['role']!r} cannot stand here")
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", name) or len(call["id"]) > 40:
            raise ValueError("a call's name or id has a form that is not allowed")
        if not isinstance(json.loads(arguments), dict):
            raise ValueError("a call's arguments are not a JSON object")
    return from_dict(message, "A message")


def _event(delta: dict[str, Any], finish: str | None = None) -> bytes:
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def _deltas(reply: Reply) -> Iterator[bytes]:
    for word in words(reply.reasoning):
        yield _event({"reasoning_content": word})
    for word in words(reply.text):
        yield _event({"refusal" if reply.finish == "refusal" else "content": word})


def _write_reply(reply: Reply, number: int) -> Iterator[bytes]:
    yield from _deltas(reply)
    for index, call in enumerate(reply.tool_calls):
        id, half = call.provider_id or f"call_{number}_{index}", len(call.arguments) // 2
        first = {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments[:half]}}
        for piece in first, {"function": {"arguments": call.arguments[half:]}}:
            yield _event({"tool_calls": [{"index": index, **piece}]})
    yield _event({}, "stop" if reply.finish == "refusal" else reply.finish)
    given = reply.usage
    usage: dict[str, Any] = {"prompt_tokens": given.input_tokens, "completion_tokens": given.output_tokens}
    usage["prompt_tokens_details"] = {
        "cached_tokens": given.cached_tokens,
        "cache_write_tokens": given.cache_write_tokens,
    }
    usage["completion_tokens_details"] = {"reasoning_tokens": given.reasoning_tokens}
    usage |= {} if given.cost is None else {"cost": given.cost}
    yield f"data: {json.dumps({'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n".encode()
