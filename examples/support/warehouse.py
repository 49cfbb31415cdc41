"""Copies what happened into a file that stands for a data warehouse."""

import json
from collections import deque

from pixir_py import Runtime
from pixir_py.sync import conversation


def fill(runtime: Runtime) -> None:
    """Runs until the runtime closes. Each row carries its cursor, so after a crash none is missed or doubled."""
    with open("warehouse.jsonl", "a+", buffering=1) as warehouse:
        warehouse.seek(0)
        saved = next((json.loads(row)["cursor"] for row in deque(warehouse, maxlen=1)), None)
        with conversation.feed(runtime, after=saved) as entries:
            for cursor, event in entries:
                row = {"session": event.session_id, "seq": event.seq, "type": event.type, "cursor": cursor}
                warehouse.write(json.dumps(row) + "\n")
