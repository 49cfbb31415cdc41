"""Writes docs/api.md from the code: `python -m tests.release.listing`."""

import argparse
import importlib
import inspect
import os
import re
import sys
import typing
from pathlib import Path
from unittest import mock

import attrs
import httpx
import trio

from pixir_py import PixirError, Transcript, open_runtime
from pixir_py.cli import main
from pixir_py.server import bearer, create_app

PAGE = Path(__file__).parents[2] / "docs/api.md"
MODULES = [
    "",
    "conversation",
    "events",
    "tools",
    "providers",
    "stores",
    "stores.postgres",
    "transfer",
    "agents",
    "server",
    "otel",
]
MODULES += ["testing", "aio", "sync"]
RETURNED = ["TurnError", "PendingInput", "Replay", "JournalEntry", "Stats"]
OF_TRANSCRIPTS = {f"Transcript.{name}": value for name, value in vars(Transcript).items() if name[0].isupper()}
KEYWORDS = {
    "TurnOptions": "turn options",
    "RunOptions": "turn options",
    "StoredOptions": "stored options",
    "LiveOptions": "live options",
    "Settings": "provider settings",
    "_Settings": "tool settings",
}
# Users get these, and do not make them.
NOT_MADE = {
    "Runtime",
    "Session",
    "TurnResult",
    "Receipt",
    "Review",
    "Timer",
    "Wait",
    "CompactionJob",
    "Tool",
    "ModelServer",
}
NOT_MADE |= {"Copied", "Finding", "Imported", *RETURNED, *OF_TRANSCRIPTS}
ATTRIBUTES = {
    "Tool": [
        "name",
        "description",
        "schema",
        "function",
        "read_only",
        "idempotent",
        "timeout",
        "review_expiry",
        "deferred",
        "expiry",
    ],
    "ModelServer": ["url", "requests", "refused"],
    "ScriptedProvider": ["requests"],
}
HEAD = """# API reference

Everything here keeps working in later releases, as do the [events](events.md) and what is stored.
Any other module, name or attribute is private. The package is typed, and `help()` has the full docstrings.
"""


def unexported(name, fits=attrs.has):
    """The class of this name that users meet but do not import, whichever loaded module defines it."""
    modules = [module for path, module in sys.modules.items() if path.startswith("pixir_py.")]
    (found,) = {value for module in modules if (value := vars(module).get(name)) and fits(value)}
    return found


def default(value):
    is_made = callable(value) or value is attrs.NOTHING or repr(value) == "<factory>"
    return "…" if is_made else re.sub(r"^(\w+)\(.+\)$", r"\1()", repr(value))


def signature(function):
    parts, starred = [], False
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self" or name.startswith("_"):
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            kinds = [KEYWORDS[x] for x in re.findall(r"\w+", str(parameter.annotation)) if x in KEYWORDS]
            parts.append(f"**{kinds[0].replace(' ', '_') if kinds else name}")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            parts, starred = [*parts, f"*{name}"], True
        else:
            if parameter.kind is parameter.KEYWORD_ONLY and not starred:
                parts, starred = [*parts, "*"], True
            parts.append(name if parameter.default is parameter.empty else f"{name}={default(parameter.default)}")
    return f"({', '.join(parts)})"


def summary(value):
    return " ".join((value.__doc__ or "").strip().split("\n\n")[0].split())


def function_line(name, function):
    inner = inspect.unwrap(function)
    how = "await " if inspect.iscoroutinefunction(inner) else "async with " if inspect.isasyncgenfunction(inner) else ""
    return f"`{how}{name}{signature(function)}`"


def members(cls):
    fields = [x.name for x in attrs.fields(cls) if x.name[0] != "_"] if attrs.has(cls) else []
    fields += ATTRIBUTES.get(cls.__name__, [])
    made = (
        []
        if cls.__name__ in NOT_MADE or cls in OF_TRANSCRIPTS.values() or typing.Protocol in cls.__bases__
        else inspect.signature(cls).parameters
    )
    found = [f"`.{name}`" for name in fields if name not in made]
    for name, member in vars(cls).items():
        if name[0] != "_" and isinstance(member, property):
            found.append(f"`.{name}`")
        elif name[0] != "_" and (inspect.isfunction(member) or isinstance(member, classmethod)):
            found.append(function_line(f".{name}", getattr(cls, name)))
    return found


def entry(name, value):
    if inspect.isfunction(value):
        return f"- {function_line(name, value)} {summary(value)}"
    if not inspect.isclass(value):
        return f"- `{name}`"
    if issubclass(value, Exception):
        code = f", code `{value.code}`" if issubclass(value, PixirError) else ""
        return f"- `{name}({value.__base__.__name__})`{code}. {summary(value)}"
    made = name not in NOT_MADE and typing.Protocol not in value.__bases__
    lines = [f"- `{name}{signature(value) if made else ''}` {summary(value)}".rstrip()]
    return "\n".join(lines + [f"  - {', '.join(members(value))}"] * bool(members(value)))


def events(module):
    """Only the fields, since docs/events.md says what each event means."""
    common = "*, session_id='', turn=None, seq=None, time=0.0"
    yield f"See [events](events.md). Each has `.type` and `.to_json()`, and a leading `…` stands for `{common}`.\n"
    for name in module.__all__:
        value = getattr(module, name)
        yield f"- `{name}{signature(value).replace(common, '…') if inspect.isclass(value) else ''}`"


def names():
    for short in MODULES:
        module = importlib.import_module(f"pixir_py.{short}".rstrip("."))
        yield f"\n## `{module.__name__}`\n"
        if short in ("aio", "sync"):
            yield f"{', '.join(f'`{name}`' for name in module.__all__)}. See [the bridges](bridges.md)."
            continue
        if short == "events":
            yield from events(module)
            continue
        yield from (entry(name, getattr(module, name)).rstrip() for name in module.__all__ if name != "conversation")
    yield "\n## Values that calls return\n"
    yield from (entry(name, unexported(name)) for name in RETURNED)
    yield from (entry(name, value) for name, value in OF_TRANSCRIPTS.items())
    yield "\n## Keyword arguments\n"
    for keywords, name in KEYWORDS.items():
        keys = sorted(unexported(keywords, typing.is_typeddict).__optional_keys__)
        yield f"- `**{name.replace(' ', '_')}`: {', '.join(f'`{key}`' for key in keys)}"


def argument(action):
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        return {"?": f"[{value}]", "+": f"{value}…"}.get(action.nargs, value)
    text = "|".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")
    return text if action.required else f"[{text}]"


def commands():
    with mock.patch.dict(os.environ, clear=True):
        (chooser,) = [x for x in main._parser()._actions if isinstance(x, argparse._SubParsersAction)]
    usages = {
        name: " ".join(argument(x) for x in parser._actions if x.dest != "help")
        for name, parser in chooser.choices.items()
    }
    settings = re.search(r"\[--model .*--max-iterations N]", usages["chat"])[0]
    yield f"\n## Commands\n\nSee [the command line](cli.md). `SETTINGS` stands for `{settings}`.\n"
    for name, usage in usages.items():
        yield f"- `pixir-py {name} {usage.replace(settings, 'SETTINGS')}`"


async def served_openapi():
    async with open_runtime(store="memory:") as runtime:
        transport = httpx.ASGITransport(create_app(runtime, bearer(token := "only-for-this-listing")))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            reply = await client.get("/openapi.json", headers={"authorization": f"Bearer {token}"})
            return reply.raise_for_status().json()


def routes():
    yield "\n## Routes\n\nSee [HTTP](http.md). The console is at `/`, and OpenAPI at `/openapi.json`.\n"
    openapi = trio.run(served_openapi)
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            if "$ref" in body:
                body = openapi["components"]["schemas"][body["$ref"].rpartition("/")[2]]
            fields = body.get("properties") or [x["name"] for x in operation["parameters"] if x["in"] == "query"]
            yield f"- `{method.upper()} {path}`" + (f": {', '.join(f'`{name}`' for name in fields)}" if fields else "")


def render():
    return "\n".join([HEAD.rstrip(), *names(), *commands(), *routes(), ""])


if __name__ == "__main__":
    PAGE.write_text(render())
