import json

import httpx

from pixir_py.providers import Anthropic, Ollama, OpenAIChat, OpenAIResponses, Request
from pixir_py.providers.encoding import Target
from pixir_py.providers.openai_chat import ChatDecoder
from pixir_py.testing import Raw
from tests.providers.rules import RULES


class Sink:
    def __init__(self):
        self.reset()

    def reset(self):
        self.texts, self.thoughts = [], []

    def text(self, delta):
        self.texts.append(delta)

    def reasoning(self, delta):
        self.thoughts.append(delta)

    def progress(self):
        pass


def decode(pieces, decoder=ChatDecoder, sink=None, limit=10**6):
    decoder = decoder(Request(messages=[], max_reply_chars=limit), Target("model", "origin"), sink or Sink())
    for piece in pieces:
        decoder.feed(piece)
    return decoder.close()


def bytewise(data):
    return [data[i : i + 1] for i in range(len(data))]


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


STOP, DONE = delta("stop"), b"data: [DONE]\n\n"


def stream(*events, **settings):
    return Raw(list(events), **settings)


APIS = {"chat": OpenAIChat, "responses": OpenAIResponses, "anthropic": Anthropic, "ollama": Ollama}


def says(api, text="fine", thought=None, calls=()):
    """A whole stream in this API: signed reasoning if there is a thought, a text, and calls of `add`."""
    arguments = {"a": 1, "b": 2}
    if api == "chat":
        details = [{"type": "reasoning.text", "text": thought, "signature": "signed"}] if thought else None
        made = [piece("add", json.dumps(arguments), index=n, id=id) for n, id in enumerate(calls)]
        return b"".join([delta(content=text, reasoning=thought, reasoning_details=details), *made, STOP, DONE])
    if api == "ollama":
        made = [{"function": {"name": "add", "arguments": arguments}} for _ in calls]
        lines = [
            {"message": {"content": text, "thinking": thought, "tool_calls": made}},
            {"done": True, "eval_count": 1},
        ]
        return "".join(json.dumps(line) + "\n" for line in lines).encode()
    if api == "anthropic":
        blocks = [{"type": "thinking", "thinking": thought, "signature": "signed"}] if thought else []
        blocks += [
            {"type": "text", "text": text},
            *({"type": "tool_use", "id": id, "name": "add", "input": arguments} for id in calls),
        ]
        starts = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
        return b"".join(map(event, [*starts, {"type": "message_stop"}]))
    items = (
        [
            {
                "type": "reasoning",
                "id": "rs_1",
                "summary": [{"type": "summary_text", "text": thought}],
                "encrypted_content": "signed",
            }
        ]
        if thought
        else []
    )
    items += [{"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text}]}] if text else []
    items += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "add", "arguments": json.dumps(arguments)}
        for id in calls
    ]
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    return b"".join(map(event, [*done, {"type": "response.completed", "response": {"status": "completed"}}]))


class Wire:
    """A model behind a transport. It holds each request to its API's rules, gives its steps, and then says "fine"."""

    def __init__(self, api, *steps):
        self.api, self.steps, self.requests, self.bodies = api, list(steps), [], []
        self.transport = httpx.MockTransport(self.answer)

    def answer(self, request):
        self.requests.append(request)
        self.bodies.append(json.loads(request.content))
        RULES[self.api](self.bodies[-1])
        step = self.steps.pop(0) if self.steps else says(self.api)
        return step if isinstance(step, httpx.Response) else httpx.Response(200, content=step)

    def provider(self, model="model", **settings):
        return APIS[self.api](model, **{"base_url": "http://127.0.0.1/v1", "client": self.transport, **settings})


def refusal(words, status=400):
    return httpx.Response(status, json={"error": {"message": words}}, headers={"retry-after": "0"})
