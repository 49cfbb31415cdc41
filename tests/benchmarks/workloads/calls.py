"""How many calls of our functions a warm turn makes, and in how many files. It does not depend on the machine.

The turn is that of `compare`: over HTTP, on SQLite, with 50 deltas. Each resumption of a coroutine counts as a call.
Of 21 turns the one with the fewest counts, since the sweeper's looks fall into some.
"""

import sys
import threading
from collections import Counter
from pathlib import Path

import pixir_py

from ..drivers.pixir import open_driver
from ..jobs import model_server
from ..report import target
from .common import columns, fresh

PACKAGE = str(Path(pixir_py.__file__).parent)


async def measure(folder, url, prompt, turns):
    def count(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            counts[-1][frame.f_code.co_filename] += 1

    counts = [Counter()]
    threading.setprofile(count)
    sys.setprofile(count)
    async with open_driver(url, folder) as turn:
        for _ in range(turns):
            counts.append(Counter())
            await turn(prompt, prompt, lambda text: None)
        counts.append(Counter())
    return min(counts[2:-1], key=Counter.total)


def run(folder, turns=21):
    with model_server() as server:
        chat, tool = (fresh(measure, folder, server.url, prompt, turns) for prompt in ("hello", "use tool"))
    rows = columns(["chat", "tool"], [{"calls": x.total(), "files": len(x)} for x in (chat, tool)])
    rows += [[f"calls in {x.removeprefix(PACKAGE + '/')}", chat[x], calls] for x, calls in tool.most_common(10)]
    return rows, [target("files that a turn with a tool crosses", len(tool), 40)]
