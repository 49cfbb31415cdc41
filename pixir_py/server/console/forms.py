"""The JSON forms in which the page gets sessions, waits and a transcript's entries.

JSON that a model, a tool or an application wrote goes as text, since JavaScript would round its large numbers.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from attrs import asdict

from ... import File, Image, Runtime, Session, SessionInfo, Transcript, Wait, events
from ...aio import conversation
from ...providers import Request
from ..responses import Json, json_without
from .lookups import UNREADABLE

Entry = Transcript.Entry
MayEnd = Callable[[Wait], bool]

_STEP_CHARS = 1_000
_CHANGED = re.compile(r"(?P<text>.*)\nRecorded: (?P<recorded>(?s:.*))\nNow: (?P<now>(?s:.*))\n(?P<hint>.*)")
"""The message of `workflow_changed`."""


def fields(values: Mapping[str, Any] | None) -> list[tuple[str, str]] | None:
    """Each key, with its value as JSON text."""
    return None if values is None else [(key, _as_text(value)) for key, value in values.items()]


def _as_text(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 60 else json.dumps(value, ensure_ascii=False, indent=2)


async def row(runtime: Runtime, info: SessionInfo) -> Json:
    """A session, as a list shows it."""
    return {
        "id": info.id,
        "title": await title_of(runtime, info),
        "agent": info.agent,
        "status": info.status,
        "updated": info.updated,
        "usage": asdict(info.usage),
        "is_fork": info.parent is not None,
        "is_child": info.spawned_by is not None,
        "ratings": info.ratings,
        "timer_count": len(info.timers),
    }


def request(sent: Request) -> Json:
    whole = sent.to_json()
    settings = {key: whole[key] for key in ("options", "output_schema", "max_output_tokens", "hosted_tools")}
    return {
        "instructions": sent.instructions,
        "tools": [{**asdict(spec), "parameters": _as_text(spec.parameters)} for spec in sent.tools],
        "settings": fields({key: value for key, value in settings.items() if value}),
        "messages": whole["messages"],
        "json": _as_text(whole),
    }


def is_question(one: Wait) -> bool:
    """Whether it has the arguments of `ask_user`, and so can be shown as words and choices."""
    question, choices = one.arguments.get("question"), one.arguments.get("choices") or []
    has_form = isinstance(question, str) and isinstance(choices, list)
    return one.kind == "result" and has_form and one.arguments.keys() <= {"question", "choices"}


def wait(one: Wait, allowed: bool) -> Json:
    """Each of its `choices` is a label and a value as JSON text. With `only_choices` no other value would fit."""
    asked, allowed_values = one.arguments if is_question(one) else {}, _allowed_values(one.schema or {})
    choices = allowed_values or [str(choice) for choice in asked.get("choices") or ()]
    return {
        **json_without(one, "arguments", "schema"),
        "allowed": allowed,
        "arguments": fields(one.arguments),
        "schema": None if one.schema is None else _as_text(one.schema),
        "takes_text": one.schema is None or one.schema.get("type") == "string",
        "only_choices": bool(allowed_values),
        "question": asked.get("question"),
        "choices": [(x if isinstance(x, str) else _as_text(x), json.dumps(x)) for x in choices],
    }


def _allowed_values(schema: Json) -> list[Any]:
    """All that a schema allows, if it lists that, as for a `Literal`, an `Enum` or a `bool`."""
    schema = schema.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"), schema)
    if schema.get("type") == "boolean":
        return [True, False]
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def entry(one: Entry, may_end: MayEnd, entries: Mapping[str, Entry]) -> Json:
    match one:
        case Transcript.Prompt():
            form = {"kind": "prompt", **prompt(one)}
        case Transcript.Reply():
            form = {"kind": "reply", **json_without(one, "tool_calls")}
        case Transcript.Notice():
            changed = _CHANGED.fullmatch(one.text) if one.topic == "trouble" else None
            form = {"kind": "notice", "topic": one.topic, **(changed.groupdict() if changed else {"text": one.text})}
        case Transcript.Call():
            form = {"kind": "call", **_call(one, may_end), "malformed": _malformed(one, entries)}
    return {"id": one.id, "turn": one.turn, **form}


def prompt(one: Transcript.Prompt) -> Json:
    about = {"source": one.source, "sender": one.sender, "request_id": one.request_id}
    return {"text": one.text, "attachments": _attachments([*one.images, *one.files]), **about}


def _call(call: Transcript.Call, may_end: MayEnd) -> Json:
    review, decision, result = call.review, call.decision, call.result
    open_ids = {one.id for one in call.waits}
    edited = review and decision and decision.edited_arguments is not None
    return {
        "tool": call.tool,
        "status": call.status,
        "arguments": fields(call.arguments),
        "asked_for": fields(review.arguments) if review and edited else None,
        "reason": review and review.reason,
        "decision": decision and {key: getattr(decision, key) for key in ("approved", "by", "note", "time")},
        "waits": [] if result else [wait(one, may_end(one)) for one in call.waits],
        "progress": call.progress,
        "children": list(map(_child, call.children)),
        "past_reviews": [wait(x, False) for child in call.children for x in child.reviews if x.id not in open_ids],
        "result": result and _result(result),
    }


def _child(child: Transcript.Child) -> Json:
    """How a background child stands may be told only on a later page, so its status is in the session's details."""
    status = child.outcome or ("background" if child.background else child.status)
    return {"id": child.id, "agent": child.agent, "prompt": child.prompt, "status": status}


def step(call: Transcript.Call, may_end: MayEnd) -> Json:
    """A call inside a call. There may be very many, so empty fields are left out and a long result is cut."""
    form = {"id": call.id, "wakes_at": call.wakes_at, **_call(call, may_end)}
    form["result"] = call.result and _result(call.result, _STEP_CHARS)
    return {key: value for key, value in form.items() if value}


def _result(result: events.ToolResult, most_chars: int | None = None) -> Json:
    """With `whole_chars`, the text is only an excerpt."""
    text, chars = result.text[:most_chars], result.whole.chars if result.whole else len(result.text)
    whole_chars = chars if result.whole or len(text) < chars else None
    return {"text": text, "whole_chars": whole_chars, "attachments": _attachments(result.images)}


def _malformed(call: Transcript.Call, entries: Mapping[str, Entry]) -> str | None:
    """What the model wrote in place of a JSON object."""
    if call.arguments is None and isinstance(reply := entries.get(call.reply_id or ""), Transcript.Reply):
        return next((x.arguments for x in reply.tool_calls if x.id == call.id), None)
    return None


def _attachments(attached: Iterable[Image | File]) -> list[Json]:
    """Without their data, which the page fetches when they come into view."""
    return [{"id": x.id, "name": getattr(x, "name", None), "notice": getattr(x, "notice", None)} for x in attached]


# Titles. A session that has none is called after its first prompt or call, as hooks left that

_CHARS = 100
_REMEMBERED = 5_000
_EVENTS = 4, 60
"""How much of a log's start to read: nearly always enough, and then the most."""

_known: dict[tuple[str, int], str] = {}
"""By a log's id and first seq, since only a `vacuum` changes how a log begins."""


async def title_of(runtime: Runtime, info: SessionInfo) -> str:
    if info.title or info.seq == 1:
        return info.title
    if (title := _known.get(key := (info.log, info.first))) is None:
        try:
            title = await _first_prompt(Session(runtime, info.id), info.first)
        except UNREADABLE:
            return ""  # Opening the session will say what is wrong with it.
        if title or info.seq - info.first >= _EVENTS[-1]:
            _known[key] = title
            if len(_known) > _REMEMBERED:
                del _known[next(iter(_known))]
    return title


async def _first_prompt(session: Session, first: int) -> str:
    transcript = Transcript()
    for limit in _EVENTS:
        for event in await conversation.read_log(session, after=first - 1, limit=limit):
            for change in transcript.apply(event):
                if isinstance(prompt := change.entry, Transcript.Prompt):
                    call = event.options.call if event.type == "turn_started" else None
                    said = f"{call.tool} {_as_text(call.arguments)}" if call else prompt.text
                    text = " ".join(said[: _CHARS * 20].split()) or next((x.name for x in prompt.files), "An image")
                    return text if len(text) <= _CHARS else text[:_CHARS].rstrip() + "…"
    return ""
