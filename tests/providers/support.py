import json

from pixir_py.providers.chat.decode import ChatDecoder
from pixir_py.testing import Raw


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
    decoder = decoder(sink or Sink(), "origin", limit)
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
