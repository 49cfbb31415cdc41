"""What comes back from a call to an MCP server: its result as text and images, or a question for the user.

From protocol 2026-07-28 on, a question ends the request, and the answer goes in another: see `Round`. An older
server asks in mid-request, so that request must stay open in this process while the turn waits: see `LiveCall`.
"""

import base64
import math
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Self

import trio
from attrs import asdict, define, field

from ..._util import jsonio
from ...core.files import Image
from ..tool import Question, ToolError, pruned_form

ANSWER_SECONDS = 3600.0
"""How long an older server's request stays open for an answer."""
_MAX_QUESTION_BYTES = 1_000_000
# All that MCP allows in a form. A server's `pattern` or `$ref` could hang a check.
_FORM_KEYWORDS = frozenset(
    "type properties required title description default enum const oneOf anyOf items format "  # noqa: SIM905
    "minimum maximum minLength maxLength minItems maxItems".split()
)

Json = dict[str, Any]


def result_parts(result: Any) -> list[str | Image]:
    """The content blocks, and then the structured content unless the text already has it."""
    parts, structured = [_part(block) for block in result.content], result.structured_content
    if structured is not None and not _repeats(structured, [part for part in parts if isinstance(part, str)]):
        parts.append(jsonio.dumps(structured).decode())
    return parts


def _part(block: Any) -> str | Image:
    """One content block. What a model cannot take is described by all that the server says about it."""
    content = getattr(block, "resource", block)
    if (text := getattr(content, "text", None)) is not None:
        return str(text) if content is block else f"[resource {content.uri}]\n{text}"
    encoded = getattr(content, "data", None) or getattr(content, "blob", None)
    if encoded and (block.type == "image" or (content.mime_type or "").startswith("image/")):
        try:
            return Image.from_bytes(base64.b64decode(encoded))
        except ValueError as error:
            return f"[An image that cannot be shown. {error}]"
    facts = content.model_dump(include={"uri", "name", "title", "description", "mime_type", "size"}, exclude_none=True)
    return f"[{block.type} {jsonio.dumps(facts).decode()}]"


def _repeats(structured: object, texts: list[str]) -> bool:
    """Whether the texts already say what the structured content does.

    The Python SDK wraps any value but an object in `result`, and gives a list as one text for each item.
    """
    values = [_json_or_text(text) for text in texts]
    inner = structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured
    return bool(texts) and (structured in values or inner in (*texts, *values, texts, values))


def _json_or_text(text: str) -> object:
    try:
        return jsonio.loads(text)
    except ValueError:
        return text


def _question(server: str, params: Any, state: Json, expires_in: float | None = None) -> Question:
    """An elicitation's parameters as a question. One with no field to fill is answered by yes or no."""
    from jsonschema import Draft202012Validator, SchemaError

    asked = params.model_dump(mode="json", by_alias=True, exclude_none=True)
    if len(jsonio.dumps([asked, state])) > _MAX_QUESTION_BYTES:
        raise ToolError(f"The MCP server asked a question of over {_MAX_QUESTION_BYTES:,} bytes, so the call stopped.")
    try:
        Draft202012Validator.check_schema(form := jsonio.copy_plain(asked.get("requestedSchema", {})))
    except (SchemaError, ValueError):
        raise ToolError("The MCP server asked a question whose schema is not valid, so the call stopped.") from None
    fields = (form := pruned_form(form, lambda key, _: key in _FORM_KEYWORDS)).get("properties", {})
    schema = form | {"type": "object"} if fields else {"type": "boolean"}
    lines = [f"The MCP server {server!r} asks: {asked['message']}"]
    if "url" in asked:
        lines.append(f"Answer yes once you have done so at {asked['url']}")
    if len(fields) > 1:
        lines.append("Answer as `name: value, name: value`, with these names:")
    lines += [_describe_field(name, one, name in form.get("required", ())) for name, one in fields.items()]
    choices = [] if len(fields) > 1 else _choices(next(iter(fields.values()), schema))
    return Question(text="\n".join(lines), schema=schema, choices=choices, state=state, expires_in=expires_in)


def _describe_field(name: str, schema: Json, is_required: bool) -> str:
    chosen = schema.get("items", schema)
    titles = {str(one.get("const")): one.get("title") for one in chosen.get("oneOf") or chosen.get("anyOf") or ()}
    choices = [f"{one} for {titles[one]}" if titles.get(one) else one for one in _choices(chosen)]
    kind = " or ".join(choices) or schema.get("format") or schema.get("type", "text")
    optional = "" if is_required else ", optional"
    default = optional if schema.get("default") is None else f", by default {schema['default']}"
    about = schema.get("description") or schema.get("title") or ""
    says_more = about.lower() not in ("", name.replace("_", " ").lower())
    return f"- {name} ({kind}{default})" + (f": {about}" if says_more else "")


def _choices(schema: Json) -> list[str]:
    if schema.get("type") == "boolean":
        return ["yes", "no"]
    titled = [one["const"] for one in schema.get("oneOf") or schema.get("anyOf") or () if "const" in one]
    return [str(one) for one in schema.get("enum", titled)]


def _response(answer: str | None) -> Json:
    """The elicitation's result for an answer's JSON."""
    value = _json_or_text(answer or "")  # text, which declines, if a hook has changed it
    if isinstance(value, dict):
        return {"action": "accept", "content": value}
    return {"action": "accept", "content": {}} if value is True else {"action": "decline"}


@define
class Round:
    """What one request of a call tells the server of its earlier questions.

    A server may ask several at once. They are put one at a time, and it asks again for those that it still lacks.
    So no question is stored before the hooks have seen it.
    """

    request_state: str | None = None
    responses: dict[str, Json] = field(factory=dict)
    unanswered: list[str] = field(factory=list)
    """The keys of the questions that were asked together with those."""

    @classmethod
    def after(cls, state: Json, answer: str | None) -> Self:
        key, *rest = state["unanswered"]
        return cls(state["request_state"], state["responses"] | {key: _response(answer)}, rest)

    def question_in(self, result: Any, server: str) -> Question:
        """The next question of the `InputRequiredResult` that this round got."""
        requests = result.input_requests
        if other := [one.method for one in requests.values() if one.method != "elicitation/create"]:
            raise ToolError(f"The MCP server asked for {other[0]}, which is not offered, so the call stopped.")
        rest = [key for key in self.unanswered if key in requests]
        pending = Round(result.request_state, self.responses if rest else {}, rest or list(requests))
        return _question(server, requests[pending.unanswered[0]].params, jsonio.copy_plain(asdict(pending)))


class LiveCall:
    """One request to a server, in a task of its own, so that it can outlast the tool's function that sent it."""

    current: ContextVar["LiveCall"] = ContextVar("pixir_py.mcp.call")
    """Over HTTP, the SDK handles a question with the variables of the request in whose response it came."""

    def __init__(self, session_id: str, waiting: dict[str, "LiveCall"]) -> None:
        """While its question waits, the call is in `waiting`, under its `id`."""
        self.id, self.session_id, self._waiting = os.urandom(8).hex(), session_id, waiting
        self._scope = trio.CancelScope()
        self._put, self._outcomes = trio.open_memory_channel[Any](math.inf)
        self._respond, self._responses = trio.open_memory_channel[Json](math.inf)
        self._one_question_at_a_time = trio.Lock()

    @property
    def is_asking(self) -> bool:
        return self._one_question_at_a_time.locked()

    async def run(self, request: Callable[[], Awaitable[Any]]) -> None:
        self.current.set(self)
        with self._scope:
            try:
                self._put.send_nowait(await request())
            except Exception as error:
                self._put.send_nowait(error)
        self._waiting.pop(self.id, None)

    async def next_outcome(self) -> Any:
        """The server's result, or a `Question`. If this is cancelled or raises, the request is cancelled."""
        try:
            if isinstance(outcome := await self._outcomes.receive(), Exception):
                raise outcome
        except BaseException:
            self._scope.cancel()
            raise
        return outcome

    async def ask(self, server: str, params: Any) -> Json:
        """Pass a question on to the turn, and wait for the response."""
        async with self._one_question_at_a_time:
            try:
                self._put.send_nowait(_question(server, params, {"live_call": self.id}, ANSWER_SECONDS))
            except ToolError as error:
                self._put.send_nowait(error)
                return {"action": "cancel"}
            self._waiting[self.id], self._scope.deadline = self, trio.current_time() + ANSWER_SECONDS + 60
            try:
                with trio.move_on_after(ANSWER_SECONDS + 30):  # the wait expires first, unless its turn has ended
                    return await self._responses.receive()
                return {"action": "cancel"}
            finally:
                self._waiting.pop(self.id, None)

    async def answer(self, answer: str | None) -> Any:
        self._scope.deadline = math.inf
        self._respond.send_nowait(_response(answer))
        return await self.next_outcome()
