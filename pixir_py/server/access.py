"""Who is calling, and what they may do."""

import hmac
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from attrs import Attribute, field, frozen
from msgspec.structs import replace
from starlette.requests import HTTPConnection

from .. import (
    Event,
    InvalidOption,
    Outgoing,
    Review,
    Runtime,
    Session,
    SessionExists,
    SessionInfo,
    SessionNotFound,
    Timer,
    Transcript,
    UnknownAgent,
    Wait,
    providers,
)
from ..aio import conversation
from .responses import Refused

T = TypeVar("T", Review, Timer, Wait)

_SESSIONS_PER_READ = 500
_BLANK: dict[str, Any] = {
    "instructions": "",
    "workspace": "",
    "origin": "",
    "captured_as": "",
    "namespace": None,
    "provider_opts": None,
    "opaque": None,
    "resume_with": None,
}
"""The fields of events that are the application's own, with what other callers get in their place."""
_PARTS_WITH_SETTINGS = {
    *("created", "options", "last_options", "restrictions", "bound_by", "children"),
    *("messages", "agent_messages", "tool_calls", "queue", "timers", "fired_timers"),
}


def _is_no_string(_: object, attribute: "Attribute[Any]", value: object) -> None:
    if isinstance(value, str):  # `name in value` would match any part of it.
        raise InvalidOption(f"Caller's {attribute.name} must be a list of names, such as [{value!r}].")


@frozen(kw_only=True)
class Caller:
    """An authenticated client, and what it may do. The application's `authenticate` function returns one."""

    name: str | None = None
    """Who this is, uniquely. It is recorded with the caller's prompts, decisions and results."""
    metadata: Mapping[str, Any] = field(factory=dict)
    """The caller sees only sessions with these values, and its new sessions are given them."""
    may_see: Callable[[SessionInfo], bool] | None = None
    """A condition for seeing a session, beside `metadata` or in its place."""
    everything: bool = False
    """The caller sees every session and may start any agent, as far as `metadata`, `may_see` and `agents` allow."""
    may_review: bool | Callable[[SessionInfo], bool] = False
    context: Any = None
    """The `ctx.context` of tools in the turns that the caller sends. Another caller's turn never gets it."""
    namespace: str | None = None
    """The memory namespace of the caller's new sessions."""
    account: str | None = None
    """Who pays for the caller's new sessions."""
    agents: Collection[str] | None = field(default=None, validator=_is_no_string)
    """The agents that the caller may start, change to or learn of, the default first. With `None`, only that."""
    may_answer: bool | Collection[str] = field(default=("ask_user",), validator=_is_no_string)
    """The deferred tools whose results the caller may give, or `True` for all."""
    may_call: bool | Collection[str] = field(default=False, validator=_is_no_string)
    """The tools that the caller may call in place of a prompt, or `True` for all."""
    may_schedule: bool | Callable[[SessionInfo], bool] = False
    """Whether the caller may set and cancel timers."""
    may_operate: bool = False
    """Whether the caller may list, retry and give up undelivered messages, and see spending."""
    may_see_requests: bool = False
    """Whether the caller may read what a model was sent, with the instructions, the tools and the memories."""
    may_write_state: bool | Collection[str] = field(default=False, validator=_is_no_string)
    """The top-level keys of a session's state that the caller may change, or `True` for all."""
    may_set_metadata: bool | Collection[str] = field(default=False, validator=_is_no_string)
    """The keys of a new session's metadata that the client may choose, or `True` for all."""

    def __attrs_post_init__(self) -> None:
        if not (self.metadata or self.may_see or self.everything is True):
            raise InvalidOption(
                "Say which sessions this Caller sees: its own, as by metadata={'owner': name}; those that a function"
                " may_see chooses; or all, by everything=True."
            )


def _allows(rule: bool | Collection[str], name: str) -> bool:
    return rule is True or name in (rule or ())


@frozen
class Access:
    """A runtime as one caller may use it. A session that the caller may not see raises `SessionNotFound`.

    Every rule is asked about the root of a tree, so a child is exactly as visible as its root.
    """

    runtime: Runtime
    caller: Caller
    root_path: str
    """Where the app is mounted, for the addresses that a client is given."""

    @property
    def sees_all(self) -> bool:
        return not self.caller.metadata and self.caller.may_see is None

    @property
    def may_see_spending(self) -> bool:
        """All of it if the caller `sees_all`, and else that of its account."""
        return self.caller.may_operate and (self.sees_all or self.caller.account is not None)

    @property
    def as_sender(self) -> dict[str, Any]:
        """The options with which the caller sends a turn or takes one up. Only its own turns get its context.

        A caller with no name cannot be known again, so each of its requests has a sender of its own.
        """
        return {"sender": self.caller.name or f"unnamed-{secrets.token_hex(8)}", "context": self.caller.context}

    def may_see(self, root: SessionInfo) -> bool:
        own, required = root.metadata, self.caller.metadata
        same = all(key in own and (own[key], type(own[key])) == (x, type(x)) for key, x in required.items())
        return same and (self.caller.may_see is None or self.caller.may_see(root))

    def may_review(self, root: SessionInfo) -> bool:
        return rule(root) if callable(rule := self.caller.may_review) else rule

    def may_schedule(self, root: SessionInfo) -> bool:
        return rule(root) if callable(rule := self.caller.may_schedule) else rule

    def may_answer(self, tool: str) -> bool:
        return _allows(self.caller.may_answer, tool)

    def may_call(self, tool: str) -> bool:
        return _allows(self.caller.may_call, tool)

    def may_end(self, wait: Wait, root: SessionInfo) -> bool:
        return self.may_review(root) if wait.kind == "review" else self.may_answer(wait.tool)

    def may_write_state(self, key: str) -> bool:
        return _allows(self.caller.may_write_state, key)

    def check_state_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            if not self.may_write_state(key):
                raise Refused("forbidden", f"You may not change the key {key!r:.80} of the state.")

    def _check_would_see(self, new: SessionInfo) -> None:
        if not self.may_see(new):
            raise Refused("forbidden", "You may not create that session, since you would not be allowed to see it.")

    def event_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        """An event's JSON as the caller may have it. Without `everything`, settings and ratings' notes are blank."""
        if self.caller.everything or fields["seq"] is None:
            return fields
        return fields | {"note": None, "by": None} if fields["type"] == "turn_rated" else _without_settings(fields)

    def check_may_replace(self, prompt: Transcript.Prompt) -> None:
        """Before an edit or a regeneration drops this prompt from the history."""
        if prompt.source != "user":
            raise Refused("forbidden", "That message is the application's, so you may not edit or regenerate it.")

    def _metadata_for_new(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`agent_for`, `may_see` and tools trust metadata, so a client may choose only the keys that it was given."""
        own = self.caller.metadata
        for key in given:
            if not (_allows(self.caller.may_set_metadata, key) or (key in own and own[key] == given[key])):
                raise Refused("forbidden", f"You may not set the key {key!r:.80} of the metadata.")
        return {**given, **own}

    @property
    def _starts_any_agent(self) -> bool:
        return self.caller.everything and self.caller.agents is None

    def agents(self) -> list[str]:
        """The agents that the caller may start, the default first. Those that only `agent_for` knows are missing."""
        if self.caller.agents is not None:
            return list(self.caller.agents)
        return [agent.name for agent in self.runtime.agents][: None if self.caller.everything else 1]

    def check_agent(self, name: str) -> None:
        """The answer is the same for an agent that is not the caller's as for one that does not exist."""
        if name not in self.agents():
            raise UnknownAgent(f"There is no agent {name!r:.200} that you may use.")

    async def info_and_root(self, id: str) -> tuple[SessionInfo, SessionInfo]:
        with suppress(SessionNotFound):
            info = root = await conversation.get(self.runtime, id)
            while root.spawned_by is not None:
                root = await conversation.get(self.runtime, root.spawned_by)
            if self.may_see(root):
                return info, root
        raise SessionNotFound(f"There is no session {id!r:.200}.")

    async def info(self, id: str) -> SessionInfo:
        return (await self.info_and_root(id))[0]

    async def find(self, id: str) -> SessionInfo | None:
        with suppress(SessionNotFound):
            return await self.info(id)
        return None

    async def root(self, id: str) -> SessionInfo:
        return (await self.info_and_root(id))[1]

    async def check_still_sees(self, followed: SessionInfo, event: Event) -> None:
        """Before a stream passes an event on. New metadata may hide a root, and no event of its child tells of that."""
        if event.type == "session_updated" or (followed.spawned_by and event.seq and not self.sees_all):
            await self.info(followed.root or followed.id)

    async def session(self, id: str) -> Session:
        return Session(self.runtime, (await self.info(id)).id)

    async def session_to_change(self, id: str) -> Session:
        """A root. A prompt to a child, or a fork of one, would put a client in charge of the child's agent."""
        if (info := await self.info(id)).spawned_by is not None:
            raise Refused("forbidden", f"Session {id!r} works for its parent. Use {info.spawned_by!r} or its root.")
        return Session(self.runtime, info.id)

    async def get_or_create(
        self,
        id: str,
        *,
        agent: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        title: str | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> SessionInfo:
        try:
            await conversation.get(self.runtime, id)
        except SessionNotFound:
            agent = next(iter(self.agents()), None) if agent is None else agent
            is_default = agent is None and self.caller.agents is None  # Only `agent_for` knows its name.
            if not (is_default or self._starts_any_agent):
                self.check_agent(agent or "")
            self.check_state_keys(state or ())
            now, own = time.time(), self._metadata_for_new(metadata or {})
            settings: dict[str, Any] = {"id": id, "metadata": own, "namespace": self.caller.namespace}
            settings["account"] = self.caller.account
            unstored: dict[str, Any] = {"status": "new", "created": now, "updated": now, "seq": 1, "log": ""}
            self._check_would_see(SessionInfo(agent=agent or "", title=title or "", **settings, **unstored))
            await conversation.start(self.runtime, create=True, agent=agent, title=title, state=state, **settings)
        if not (info := await self.find(id)):
            raise SessionExists(f"The id {id!r} is taken. Use another.")
        return info

    async def seq_to_fork_at(self, session: Session, at: int | None, fork_id: str) -> int:
        """Check a fork as a new session. It has its origin's agent and metadata as of `at`, which may not be today's.

        An agent that the model handed off to counts as the one that it came from.
        """
        info = await self.info(session.id)
        at = info.seq if at is None else at
        self._check_would_see(replace(info, id=fork_id, parent=info.id))
        is_unlimited = self.sees_all and self._starts_any_agent and self.caller.may_set_metadata is True
        if is_unlimited or (at == info.seq and info.agent in self.agents()):
            return at
        if not info.first <= max(at, 1) <= info.seq:
            return at  # `fork` refuses it, and says why.
        events = await conversation.read_log(session, after=info.first - 1, limit=max(at, 1) - info.first + 1)
        agents, metadata = _settings_after(events)
        for key in {*metadata, *info.metadata}:
            is_free = _allows(self.caller.may_set_metadata, key) and key not in self.caller.metadata
            if metadata.get(key) != info.metadata.get(key) and not is_free:
                raise Refused("forbidden", "The session had other metadata then, so you may not fork it there.")
        self._check_would_see(replace(info, id=fork_id, parent=info.id, metadata=metadata))
        startable = self.agents() or (_settings_after(events[:1])[0] if self.caller.agents is None else ())
        if not (self._starts_any_agent or agents.intersection(startable)):
            raise Refused("forbidden", "You may not start the agent that had this session, so you may not fork it.")
        return at

    async def list_sessions(self, limit: int, before: SessionInfo | None = None, **filters: Any) -> list[SessionInfo]:
        """The first `limit` that the caller sees. The filters are those of `conversation.list_sessions`."""
        found: list[SessionInfo] = []
        size = min(limit, _SESSIONS_PER_READ)
        while len(found) < limit:
            page = await conversation.list_sessions(
                self.runtime, metadata=self.caller.metadata, before=before, limit=size, **filters
            )
            found += filter(self.may_see, page)
            if len(page) < size:
                break
            before = page[-1]
        return found[:limit]

    async def requests(self, id: str, turn: int | None, seq: int | None = None) -> list[providers.Request]:
        """What a model was sent in one turn of a session, or only the request with this `seq`."""
        session = await self.session(id)
        if not self.caller.may_see_requests:
            raise Refused("forbidden", "You may not see what the model was sent.")
        return await conversation.requests(session, turn, seq=seq)

    async def undelivered(self, session_id: str | None = None) -> list[Outgoing]:
        """What the sessions that the caller sees still owe. Without `may_operate`, nothing."""
        found = await conversation.undelivered(self.runtime, session_id=session_id) if self.caller.may_operate else []
        owing = set() if self.sees_all else {message.session_id for message in found}
        hidden = {id for id in owing if not await self.find(id)}
        return [message for message in found if message.session_id not in hidden]

    async def waits(self) -> list[Wait]:
        """Those that the caller may end, oldest first."""
        if self.sees_all and self.caller.may_review is True:  # Then no root need be read to know that.
            every = await conversation.pending_waits(self.runtime)
            found = [x for x in every if x.kind == "review" or self.may_answer(x.tool)]
        else:
            found = [x for x, root in await self.across_sessions(conversation.pending_waits) if self.may_end(x, root)]
        return sorted(found, key=lambda wait: wait.requested)

    async def across_sessions(
        self, listing: Callable[[Session | Runtime], Awaitable[list[T]]]
    ) -> list[tuple[T, SessionInfo]]:
        """The waits or timers of the sessions that the caller sees, each with its root."""
        found: list[tuple[T, SessionInfo]] = []
        if self.caller.metadata:  # Then the cost follows this caller's sessions, and not every tenant's.
            for root in await conversation.list_sessions(self.runtime, metadata=self.caller.metadata):
                if (root.reviews or root.waits or root.timers) and self.may_see(root):
                    with suppress(SessionNotFound):
                        found += [(one, root) for one in await listing(Session(self.runtime, root.id))]
            return found
        for one in await listing(self.runtime):
            with suppress(SessionNotFound):
                found.append((one, await self.root(one.session_id)))
        return found


def _without_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` is an event, or a part of one. What tools and the application's own JSON hold is not looked into."""
    shown = {key: _BLANK.get(key, value) if value else value for key, value in fields.items()}
    for key in _PARTS_WITH_SETTINGS.intersection(fields):
        if isinstance(part := fields[key], dict):
            shown[key] = _without_settings(part)
        elif isinstance(part, list):
            shown[key] = [_without_settings(item) if isinstance(item, dict) else item for item in part]
    return shown


def _settings_after(events: Iterable[Event]) -> tuple[set[str], dict[str, Any]]:
    """The metadata after a log's first events, and the agent that was last chosen by anyone but the model.

    A fork or a snapshot does not say who chose its agent, so then the session's first agent is given too.
    """
    agents, metadata, handed_to = set[str](), dict[str, Any](), None
    for event in events:
        if event.type == "session_created" or (event.type == "snapshot" and not agents):
            created = event.created if event.type == "snapshot" else event
            agents, metadata = {created.agent, created.first_agent or created.agent}, created.metadata
        elif event.type == "session_updated" and event.metadata is not None:
            metadata = event.metadata
        elif event.type == "handoff_requested":
            handed_to = event.agent
        elif event.type == "agent_changed":
            agents, handed_to = agents if event.agent == handed_to else {event.agent}, None
    return agents, metadata


Authenticate = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]


def bearer(token: str) -> Authenticate:
    """Whoever has this token may do everything. A browser's WebSocket sends it as the subprotocol `bearer.TOKEN`."""
    if not token.strip():
        raise InvalidOption("The token is empty. Give one, or unset PIXIR_TOKEN to have one made.")
    operator = Caller(
        name="token",
        everything=True,
        may_review=True,
        may_answer=True,
        may_call=True,
        may_schedule=True,
        may_operate=True,
        may_see_requests=True,
        may_write_state=True,
        may_set_metadata=True,
    )

    def check(connection: HTTPConnection) -> Caller | None:
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        offered = [given.strip()] if scheme.lower() == "bearer" else []
        for protocol in connection.scope.get("subprotocols", ()):
            if protocol.startswith("bearer."):  # A subprotocol cannot hold "=" or "/", so it may be percent-encoded.
                offered += [given := protocol.removeprefix("bearer."), unquote(given)]
        known = any(hmac.compare_digest(one.encode(), token.strip().encode()) for one in offered)
        return operator if known else None

    return check


def is_cross_site(connection: HTTPConnection, allowed: Collection[str]) -> bool:
    """Whether another site's page sent the request. With cookie authentication, that would be a forged request."""
    origin = connection.headers.get("origin")
    if origin is None:
        return connection.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    try:
        return origin not in allowed and urlsplit(origin).netloc.lower() != connection.headers.get("host", "").lower()
    except ValueError:
        return True


def place_at(moment: float, tie: str = "z") -> SessionInfo:
    """A `before` that needs no session. `tie` is a `log` id, and by default no session of that moment is skipped."""
    return SessionInfo(id="", agent="", status="new", created=moment, updated=moment, seq=1, log=tie)
