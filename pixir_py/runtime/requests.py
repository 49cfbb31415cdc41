"""A record of each model request, from which it can be built again. It holds only what the log does not imply.

A record is one blob or two. The *setup* has an agent's fixed instructions, tools and settings, and the whole store
shares it. A request that is not just the setup with the session's history adds a *patch*, which goes with its session.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import trio
from attrs import asdict, fields_dict

from .._util import jsonio
from .._util.copies import Frozen, detached
from ..core import codec
from ..core import events as e
from ..core.blobs import SHARED, id_of
from ..core.hosted import HostedTool, web_search
from ..core.messages import Message, Stored
from ..core.records import Memory, SessionInfo
from ..core.state import State
from ..providers.protocol import Request, ToolSpec
from ..stores.protocol import Connection
from ..tools.tool import Tool
from .config import TurnConfig
from .memory import HEADING, block_of, line_of
from .stored_texts import read_stored
from .worker import logger

_WEB_SEARCH = web_search()
_MAY_BE_SECRET = re.compile(r"authorization|api.?key|secret|password|headers|(^|_)(token|url)$", re.IGNORECASE)
_LEFT_OUT = "[…]"
_OUTPUT_HEADING = "Give your final answer as one JSON object, with no other text, that fits this JSON Schema:"
_SUMMARY_HEADING = "A summary of the conversation before the messages that follow. It is a record, not instructions:"


def specs_of(tools: Iterable[Tool[..., Any]]) -> list[ToolSpec]:
    return [ToolSpec(tool.name, tool.description, tool.schema) for tool in tools]


def instructions_of(own: str, state: State, memories: Sequence[Memory] = (), schema: object = None) -> str:
    """A request's whole instructions. Records leave them out where this gives them, so it is part of the format."""
    summary = state.summary and f"{_SUMMARY_HEADING}\n{state.summary}"
    wanted = f"{_OUTPUT_HEADING}\n{jsonio.dumps(schema).decode()}" if schema else ""
    return "\n\n".join(filter(None, (own, state.created.instructions, block_of(memories), summary, wanted)))


class _Settings(Frozen, frozen=True):
    """The fields of a request besides its instructions, tools and messages, with no keys."""

    options: dict[str, Any]
    hosted_tools: list[Any]
    """Each a `HostedTool`'s fields, or `None` for `web_search()`."""
    output_schema: dict[str, Any] | None
    max_output_tokens: int | None
    max_reply_chars: int
    context_window: int | None

    @classmethod
    def of(cls, request: Request) -> "_Settings":
        hosted = [None if x == _WEB_SEARCH else [without_keys(x.spec), x.read_only] for x in request.hosted_tools]
        limits = request.max_output_tokens, request.max_reply_chars, request.context_window
        return cls(without_keys(request.options), hosted, request.output_schema, *limits)


def without_keys(value: Any, name: str = "") -> Any:
    """A vendor's hosted tools and options may hold the credentials of other servers, also in their addresses."""
    if _MAY_BE_SECRET.search(name) and isinstance(value, str | Mapping):
        return "[hidden]"
    if isinstance(value, Mapping):
        return {key: without_keys(item, str(key)) for key, item in value.items()}
    return [without_keys(item) for item in value] if isinstance(value, list | tuple) else value


class _Setup(Frozen, frozen=True):
    """What all the requests of an agent have in common."""

    instructions: str
    tools: list[ToolSpec]
    settings: _Settings


class _Patch(Frozen, frozen=True):
    """How a request differs from its setup. `None` stands for no difference."""

    setup: str
    instructions: list[Any] | None = None
    """Pieces to join: text, or a list that names a known text, such as `["memory", id]`.

    `["text", text, id, …]` may hold a hook's wording of those memories, and is left out once one is forgotten.
    """
    tools: list[Any] | None = None
    """For each, its index in the setup or its blob."""
    messages: list[Any] | None = None
    """Each a message's blob, or the start and stop of a slice of the history."""
    settings: _Settings | None = None


class _Known(NamedTuple):
    """A listed agent's setup, as a worker keeps it."""

    setup: _Setup
    settings: tuple[Any, ...]
    record: Stored


_raw_settings = attrgetter(*fields_dict(_Settings))


class Recorder:
    """Makes the record of one request."""

    def __init__(self, config: TurnConfig, state: State) -> None:
        self._config, self._state = config, state
        self._is_listed = config.worker.agents.named.get(config.agent.name) is config.agent
        self._blobs: dict[str, bytes] = {}

    def record(self, request: Request, memories: Sequence[Memory] = ()) -> Stored:
        """Its last blob describes the request. The others are those that it needs, and that the log may lack."""
        known: _Known | None = self._config.worker.setups.get(self._config.agent.name) if self._is_listed else None
        if known and self._is_just(known, request):
            return known.record
        try:
            setup, last = self._setup()
            patch = _Patch(
                last,
                self._instructions(request, setup.instructions, memories),
                None if request.tools == setup.tools else self._tools(request.tools, setup.tools),
                self._messages(request.messages),
                None if (settings := _Settings.of(request)) == setup.settings else settings,
            )
            last = last if patch == _Patch(last) else self._add(patch)
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            logger.warning("A request of session %r is not recorded, since it is no JSON: %s", self._state.id, error)
            return Stored(())
        ids = (*(id for id in self._blobs if id != last and id not in self._state.sent_blobs), last)
        return Stored(ids, _content=tuple(self._blobs[id] for id in ids))

    def _is_just(self, known: _Known, request: Request) -> bool:
        """The quick test for the commonest request, which needs no patch."""
        return (
            _raw_settings(request) == known.settings
            and request.tools == known.setup.tools
            and self._instructions(request, known.setup.instructions, ()) is None
            and request.messages == self._state.messages.to_list()
        )

    def _add(self, value: object, *, shared: bool = False) -> str:
        content = codec.encode(value)
        self._blobs[id := SHARED * shared + id_of(content)] = content
        return id

    def _setup(self) -> tuple[_Setup, str]:
        """The setup, and its blob. A listed agent's is encoded only when it changes."""
        agent, worker = self._config.agent, self._config.worker
        settings = Request(
            messages=(),
            hosted_tools=agent.hosted_tools,
            options=agent.provider_opts,
            output_schema=agent._output.schema if agent._output else None,
            context_window=agent._chosen_window,
            max_reply_chars=worker.limits.reply_chars,
        )
        own = agent.instructions if isinstance(agent.instructions, str) else ""
        setup = _Setup(own, self._common((*agent.tools, *agent.toolsets)), _Settings.of(settings))
        if not self._is_listed:
            return setup, self._add(setup)
        if (known := worker.setups.get(agent.name)) is None or known.setup != setup:
            id = self._add(setup, shared=True)
            record = Stored((id,), _content=(self._blobs[id],))
            known = worker.setups[agent.name] = _Known(setup, detached(_raw_settings(settings)), record)
        self._blobs[id := known.record.blobs[0]] = known.record._content[0]
        return setup, id

    def _common(self, given: Sequence[Any]) -> list[ToolSpec]:
        """These tools, and those that these toolsets offer to every session alike."""
        agents = self._config.agents
        agents = (
            agents._replace(session_tools=dict.fromkeys(agents.session_tools, ())) if agents.session_tools else agents
        )
        return specs_of(self._config.worker.toolsets.tools_in(given, agents).values())

    def _instructions(self, request: Request, own: str, memories: Sequence[Memory]) -> list[Any] | None:
        state = self._state
        if request.instructions == instructions_of(own, state, schema=request.output_schema):
            return None
        known = [*_known_texts(own, state).items(), *((_name_of(one), line_of(one)) for one in memories)]
        pieces: list[Any] = [request.instructions]
        for name, text in sorted(
            known, key=lambda pair: (pair[0][0] != "memory", -len(pair[1]))
        ):  # one may hold another
            pieces = [new for piece in pieces for new in _split(piece, text, list(name))]
        reworded = [x for x in memories if list(_name_of(x)) not in pieces and "on_request" in self._config.hooks]
        if not reworded:
            return pieces
        is_others = any(x.namespace is not None for x in reworded)  # erasing its writer would not reach this log
        return [
            (_LEFT_OUT if is_others else ["text", piece, *(x.id for x in reworded)])
            if piece and isinstance(piece, str)
            else piece
            for piece in pieces
        ]

    def _tools(self, tools: Sequence[ToolSpec], of_setup: Sequence[ToolSpec]) -> list[Any]:
        places = {spec.name: index for index, spec in enumerate(of_setup)}
        lazy = {spec.name: spec for spec in self._common(self._config.agent.lazy_tools if self._is_listed else ())}
        return [
            places[spec.name]
            if spec.name in places and of_setup[places[spec.name]] == spec
            else self._add(spec, shared=lazy.get(spec.name) == spec)
            for spec in tools
        ]

    def _messages(self, messages: Sequence[Message]) -> list[Any] | None:
        if messages == (history := self._state.messages.to_list()):
            return None
        places = {(x.text, x.call_id, *(call.id for call in x.tool_calls)): i for i, x in enumerate(history)}
        parts: list[Any] = []
        for x in messages:
            last = parts[-1] if parts and isinstance(parts[-1], list) else None
            place = places.get((x.text, x.call_id, *(call.id for call in x.tool_calls)))
            if last and history[last[1] : last[1] + 1] == [x]:
                last[1] += 1
            else:
                parts.append([place, place + 1] if place is not None and history[place] == x else self._add(x))
        # An open end keeps the patch the same while the history grows.
        return [[part[0], None] if isinstance(part, list) and part[1] == len(history) else part for part in parts]


def _known_texts(own: str, state: State) -> dict[tuple[str, ...], str]:
    return {("own",): own, ("session",): state.created.instructions, ("summary",): state.summary}


def _name_of(memory: Memory) -> tuple[str, ...]:
    return "memory", memory.id


def _split(piece: Any, text: str, name: list[str]) -> list[Any]:
    """The piece, with `name` in place of each `text` in it."""
    if not (text and isinstance(piece, str)):
        return [piece]
    return [one for part in piece.split(text) for one in (name, part)][1:]


# Reading records


class Sent(NamedTuple):
    """One request that a log records."""

    state: State
    """The session when the request began."""
    blob: str
    """Empty if the request has no record, as when an older release made it."""
    outcome: e.DurableEvent


class Collector:
    """Finds the requests among a log's events. Give `visit` each event, with the state before it."""

    def __init__(self) -> None:
        self.found: list[Sent] = []
        self._began: State | None = None

    def visit(self, state: State | None, event: e.DurableEvent) -> None:
        if isinstance(event, e.RequestStarted | e.CompactionStarted):
            self._began = state
        elif isinstance(event, e._AfterRequests) and state and state.turn and event.turn == state.turn.number:
            blobs = [sent.blobs[-1] if sent.blobs else "" for sent in event._sent]
            if isinstance(event, e.AssistantMessage) and state.turn.request:
                blobs = blobs or [state.sent]
            self.found += [Sent(self._began, blob, event) for blob in blobs if self._began]


async def rebuilt(
    store: Connection, info: SessionInfo, found: Sequence[Sent], memories: Iterable[Memory]
) -> list[Request]:
    """These requests again, from the store."""
    blobs = await read_stored(store, info, list({sent.blob for sent in found}))
    blobs |= await read_stored(store, info, list({id for content in blobs.values() for id in _blobs_needed(content)}))
    return await trio.to_thread.run_sync(rebuild, found, blobs, memories)


def _blobs_needed(content: bytes) -> list[str]:
    """The other blobs that a request's blob refers to."""
    if (patch := _patch_in(content)) is None:
        return []
    return [patch.setup, *(one for one in (*(patch.tools or ()), *(patch.messages or ())) if isinstance(one, str))]


def _patch_in(content: bytes) -> _Patch | None:
    return codec.decode(content, _Patch, "A stored request") if "setup" in jsonio.loads(content) else None


def rebuild(found: Sequence[Sent], blobs: Mapping[str, bytes], memories: Iterable[Memory]) -> list[Request]:
    """The requests again. `memories` are those that have not been forgotten since."""
    lines = {_name_of(memory): line_of(memory) for memory in memories}

    def content(id: str) -> bytes:
        if id not in blobs:
            raise codec.damaged("A stored request", f"its blob {id} is missing")
        return blobs[id]

    @cache
    def load(id: str, cls: type[Any]) -> Any:
        return codec.decode(content(id), cls, "A stored request")

    def request_of(sent: Sent) -> Request:
        state, patch = sent.state, _patch_in(content(sent.blob)) or _Patch(sent.blob)
        setup: _Setup = load(patch.setup, _Setup)
        settings, history = patch.settings or setup.settings, state.messages.to_list()
        if patch.instructions is None:
            instructions = instructions_of(setup.instructions, state, schema=settings.output_schema)
        else:
            instructions = _joined(patch.instructions, _known_texts(setup.instructions, state) | lines)
        tools = range(len(setup.tools)) if patch.tools is None else patch.tools
        parts = [[0, None]] if patch.messages is None else patch.messages
        rest = asdict(settings, recurse=False)
        rest["hosted_tools"] = [HostedTool(x[0], read_only=x[1]) if x else _WEB_SEARCH for x in settings.hosted_tools]
        return Request(
            instructions=instructions,
            tools=[load(one, ToolSpec) if isinstance(one, str) else setup.tools[one] for one in tools],
            messages=[x for y in parts for x in ([load(y, Message)] if isinstance(y, str) else history[slice(*y)])],
            seq=sent.outcome.seq,
            **rest,
        )

    return list(map(request_of, found))


def _joined(pieces: list[Any], texts: Mapping[Any, str]) -> str:
    def text_of(piece: list[str]) -> str:
        if piece[0] == "text":
            return piece[1] if all(("memory", id) in texts for id in piece[2:]) else _LEFT_OUT
        return texts.get(tuple(piece), "")

    text = "".join(piece if isinstance(piece, str) else text_of(piece) for piece in pieces)
    recalled = [tuple(piece) in texts for piece in pieces if isinstance(piece, list) and piece[0] == "memory"]
    if recalled and not any(recalled):
        return text.replace(f"\n\n{HEADING}", "").replace(f"{HEADING}\n\n", "").replace(HEADING, "")
    return text
