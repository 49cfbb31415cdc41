"""An on-call bot for a team chat, with a session for each thread. It needs no key. Run several, and kill any.

    python examples/on_call.py &
    python examples/on_call.py ops investigate slow checkout    # says that in the thread "ops"
    python examples/on_call.py ops status                       # or: focus db, cancel, remind 5

Set PIXIR_MODEL for a real model, and PIXIR_STORE for another store.
"""

import os
import re
import sqlite3
import sys
import time
from contextlib import closing
from itertools import takewhile
from typing import Any

from pixir_py import Agent, Outgoing, ToolCall, call, subagent, tool
from pixir_py.providers import Request
from pixir_py.sync import conversation, open_runtime
from pixir_py.testing import ScriptedProvider
from pixir_py.tools import child_tools, timer_tools

# The bot


@tool(read_only=True)
def read_logs(service: str) -> str:
    """Read the newest log lines of the service "web" or "db"."""
    time.sleep(1)
    return "The db is out of connections." if service == "db" else "Nothing unusual."


def post(message: Outgoing) -> None:
    text = "Sorry, that failed. Please ask again." if message.kind == "error" else message.text
    post_to_chat(message.metadata["thread"], text, key=message.key)


def work() -> None:
    model = os.environ.get("PIXIR_MODEL")
    investigator = Agent("investigator", model or ScriptedProvider(investigate), tools=[read_logs])
    bot = Agent(
        "on-call",
        model or ScriptedProvider(reply),
        instructions="You help the engineer on call. Leave long searches to the investigator, and be brief.",
        tools=[subagent(investigator, background=True), *child_tools(), *timer_tools(min_interval=1)],
        outbox=post,
    )
    with open_runtime([bot], store=os.environ.get("PIXIR_STORE", "sqlite:on_call.db")) as runtime:
        print("Listening.", flush=True)
        while True:
            for id, thread, text in sql("SELECT id, thread, text FROM said WHERE NOT acknowledged ORDER BY id"):
                session = conversation.start(runtime, id=thread, create=True, metadata={"thread": thread})
                if conversation.send(session, text, if_busy="queue", request_id=str(id)).status == "busy":
                    break  # its queue is full, so the message must come again
                sql("UPDATE said SET acknowledged = 1 WHERE id = ?", id)
            time.sleep(0.05)


# A stand-in for the chat service. It offers a message to every worker until one acknowledges it.

TABLES = """
CREATE TABLE IF NOT EXISTS said (id INTEGER PRIMARY KEY, thread, text, acknowledged DEFAULT 0);
CREATE TABLE IF NOT EXISTS attempts (thread, key);
CREATE TABLE IF NOT EXISTS posted (id INTEGER PRIMARY KEY, thread, text, key UNIQUE);
"""


def sql(statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect("chat.db", timeout=20)) as db, db:
        db.executescript(TABLES)
        return db.execute(statement, values).fetchall()


def say(thread: str, text: str) -> None:
    sql("INSERT INTO said (thread, text) VALUES (?, ?)", thread, text)


def post_to_chat(thread: str, text: str, key: str) -> None:
    """Every third post to a thread fails, half of those after it was shown. A key is shown only once."""
    sql("INSERT INTO attempts VALUES (?, ?)", thread, key)
    ((count,),) = sql("SELECT count(*) FROM attempts WHERE thread = ?", thread)
    if count % 6 and sql("INSERT OR IGNORE INTO posted VALUES (NULL, ?, ?, ?) RETURNING id", thread, text, key):
        print(f"[{thread}] {text}", flush=True)
    if count % 3 == 0:
        raise ConnectionError("The chat service answered 503.")


# Stand-ins for the models


def reply(request: Request) -> str | ToolCall:
    """Acts on a prompt's first word, and passes on what its timers and its children say."""
    unread = list(takewhile(lambda x: x.role != "assistant" or x.tool_calls, reversed(request.messages)))[::-1]
    children = re.findall(r"child_\w+", " ".join(x.text for x in request.messages if x.role == "tool"))
    lines = []
    for message in unread:
        if message.role == "user" and message.source != "user":
            lines.append(message.text.splitlines()[-1])
        elif message.role == "user":
            result = next((x.text for x in unread if x.role == "tool"), None)
            if result is None and (action := action_for(message.text, children[-1] if children else "none")):
                return action
            lines.append(
                f"{message.text}: {(result or 'Say investigate, status, focus, cancel or remind.').splitlines()[0]}"
            )
    return "\n".join(lines)


def action_for(prompt: str, child: str) -> ToolCall | None:
    match prompt.split(maxsplit=1):
        case "investigate", task:
            return call("investigator", task=task)
        case ["status"]:
            return call("list_children")
        case "focus", hint:
            return call("message_child", child=child, text=hint)
        case ["cancel"]:
            return call("stop_child", child=child)
        case "remind", seconds if seconds.isdecimal():
            return call("set_timer", name="reminder", prompt="Reminder: is all well now?", after=int(seconds))
    return None


def investigate(request: Request) -> str | ToolCall:
    """Searches the wrong logs, until its task or a message names the db."""
    results = [message.text for message in request.messages if message.role == "tool"]
    if results and ("db" in results[-1] or len(results) >= 45):
        return f"Finding: {results[-1]}"
    is_hinted = any("db" in message.text.split() for message in request.messages if message.role == "user")
    return call("read_logs", service="db" if is_hinted else "web")


if __name__ == "__main__":
    say(sys.argv[1], " ".join(sys.argv[2:])) if sys.argv[2:] else work()
