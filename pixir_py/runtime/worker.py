"""What the sessions of one runtime share."""

import contextvars
import inspect
import itertools
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import trio
from attrs import define, field, setters
from msgspec.structs import replace

from .._util.alarms import Alarms
from .._util.exception_groups import describe
from .._util.host import Host
from ..core.errors import PixirError, RuntimeClosed, StoreError, UnsupportedVersion
from ..core.messages import TurnError
from ..core.options import Limits
from ..core.records import SessionInfo
from ..core.state import State
from ..core.transaction import Plan
from ..stores.protocol import Commit, Conflict, Connection
from ..tools.jobs import Jobs
from .agent import Agent
from .bus import Bus
from .callbacks import Callbacks
from .directory import Agents, Directory, OpenToolsets
from .live_values import HeldTurns, LiveValues
from .models import Models
from .relay import Relay
from .search import SearchIndex
from .stored_texts import SharedBlobs

logger = logging.getLogger("pixir_py")

Sweep = Literal["all", "watched"]
ContextFor = Callable[[SessionInfo], object]


def new_id(prefix: str = "", size: int = 10) -> str:
    return prefix + os.urandom(size).hex()


class _CheckedConnection:
    """A store's connection that raises any unforeseen exception as `StoreError`, whoever wrote the store."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        methods = (name for name, method in inspect.getmembers(Connection, inspect.iscoroutinefunction))
        vars(self).update({name: partial(self._call, name) for name in methods})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    async def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        try:
            return await getattr(self._connection, name)(*args, **options)
        except (PixirError, Conflict):
            raise
        except Exception as error:
            raise StoreError(f"The store failed: {describe(error)}. Try again when it is back.") from error


def checked(connection: Connection) -> Connection:
    return cast(Connection, _CheckedConnection(connection))


class Sessions(Protocol):
    """How one session's task and effects reach other sessions. The registry provides it."""

    async def read(self, session_id: str) -> State:
        """The session's state. A failing store or a crash is waited out."""

    async def edit(self, session_id: str, plan: Plan) -> None:
        """Commit a plan, which must be harmless to repeat. A failing store or a crash is waited out."""

    def deliver(self, session_id: str, live: LiveValues) -> None:
        """Have the session record its mail soon. `live` is for its turn, should the mail wake that."""

    def act_at(self, session_id: str, due: float) -> None:
        """At that time, do what a sweep would do for the session."""

    def mark_stale(self, session_id: str) -> None:
        """The session may have changed in the store. If that matters to anyone here, its task reads it again."""


@define(eq=False, kw_only=True, on_setattr=setters.NO_OP)
class Worker:
    """One open runtime, as the store and the other runtimes know it: its settings and its shared services."""

    id: str
    agents: Directory
    limits: Limits
    store: Connection = field(converter=checked)
    nursery: trio.Nursery
    context_for: ContextFor | None
    auto_resume: bool
    sweep: Sweep
    store_path: Path | None
    handle: Callable[[str], Any] = field(init=False)
    """Makes the public `Session` of an id, for a tool's context."""
    sessions: Sessions = field(init=False)
    shared_blobs: SharedBlobs = field(init=False, factory=SharedBlobs)
    setups: dict[str, Any] = field(init=False, factory=dict)
    """By each listed agent's name: what all its requests have in common, and its blob."""
    post: Callable[[str], None] = field(init=False)
    """Has a session's outgoing messages posted soon."""
    pid: int = field(factory=os.getpid)
    thread: int = field(factory=threading.get_ident)
    now: Callable[[], float] = field(factory=lambda: trio.lowlevel.current_clock().current_time)
    """`trio.current_time`, without its search for the running loop."""
    entered: trio.Event = field(factory=trio.Event)
    """Set when the caller of `open_runtime` has its runtime."""
    closing: bool = False
    append_ids: Iterator[int] = field(factory=lambda: itertools.count(int(new_id(size=6), 16)))
    """What makes each write's records unique. A count costs no system call, which would hand the GIL over."""
    appends: int = 0
    append_seconds: float = 0.0
    alarms: Alarms = field(factory=Alarms)
    bus: Bus = field(factory=Bus)
    variables: contextvars.Context = field(factory=contextvars.copy_context)
    """The context variables of `open_runtime`'s caller. Session tasks run in these, whoever loaded them."""
    _unreadable: set[str] = field(factory=set)
    obstacles: set[tuple[str, TurnError]] = field(factory=set)
    """The turns that this worker's code could not run, each by its `input_id` and with the reason."""
    relay: Relay = field(init=False)
    search_index: SearchIndex = field(init=False)
    models: Models = field(init=False)
    callbacks: Callbacks = field(init=False)
    held: HeldTurns = field(init=False)
    toolsets: OpenToolsets = field(init=False)
    jobs: Jobs = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.relay = Relay(self.store, self.bus, self.id)
        self.search_index = SearchIndex(self.store)
        self.toolsets = OpenToolsets(self.nursery)
        self.jobs = Jobs(lambda work: self.spawn(self.variables, work, "job"), self._log_of)
        self.models, self.callbacks, self.held = Models(self.limits), Callbacks(self.limits), HeldTurns(self.bus)

    async def _log_of(self, session_id: str) -> str | None:
        page = await self.store.read(session_id, 0, 0)
        return page.info.log if page else None

    async def commit_deletions(self, commit: Commit) -> list[str]:
        """A deletion that fails may have landed. No other worker will say so, or which descendants went with it."""
        try:
            return await self.store.commit(commit)
        except Conflict:
            raise
        except BaseException:
            for session_id in list(self.bus.watched):
                self.sessions.mark_stale(session_id)
            raise

    @property
    def host(self) -> Host | None:
        return self.callbacks.host

    @property
    def interrupt_seconds(self) -> float:
        """How long another worker has to carry out an interrupt, before its turn is taken from it."""
        return self.limits.cancel_seconds + 2

    def unattended(self) -> LiveValues:
        """The live values of a turn that the worker takes up with no caller."""
        return LiveValues(variables=self.variables, traceparent=None, unattended=True)

    def may_begin(self, live: LiveValues) -> bool:
        """Whether a turn may begin. During a shutdown, only turns that are claimed or that a running turn needs may."""
        return not self.closing or live.begun or live.taken or live.nested

    def refuse_if_closing(self, live: LiveValues) -> None:
        if not self.may_begin(live):
            raise RuntimeClosed("The runtime is shutting down, and starts no turn. Use another worker.")

    async def find_agent(
        self, state: State, name: str | None = None, known: Sequence[Agent] = (), **as_if: Any
    ) -> Agent:
        """The session's agent, or the one that it would have under that name and these changes to its info."""
        name = state.agent if name is None else name
        if self.agents.agent_for is None:
            self.agents.require(name)
            return self.agents.named[name]
        first = state.created.first_agent or (state.created.agent if name != state.created.agent else None)
        return await self.agents.find(replace(state.info(), agent=name, **as_if), first, self.callbacks, known)

    async def find_agents(self, state: State, name: str | None = None) -> Agents:
        """The session's agent, or the one of that name, with the agents that bind the session."""
        name, found, above = state.agent if name is None else name, list[Agent](), list[str]()
        for binding in state.bindings:
            as_if = {}
            if binding.session:  # `agent_for` is asked as it was for that ancestor
                above += [] if binding.session in above else [binding.session]
                parent = above[-2] if len(above) > 1 else None
                as_if = {"id": binding.session, "spawned_by": parent, "root": parent and above[0]}
            found.append(await self.find_agent(state, binding.agent, found, **as_if))
        earlier = (agent for x, agent in zip(state.bindings, found, strict=True) if (x.agent, x.session) == (name, ""))
        own = next(earlier, None) or await self.find_agent(state, name, found)
        if own.toolsets or own.lazy_tools:
            await self.toolsets.open([own])
        return Agents(name, own, state.bindings, tuple(found))

    def report_unreadable(self, session_id: str, error: PixirError) -> None:
        """Say once that a session is damaged or too new, and so is left to others."""
        if session_id not in self._unreadable:
            self._unreadable.add(session_id)
            logger.log(
                logging.WARNING if isinstance(error, UnsupportedVersion) else logging.ERROR,
                "This worker leaves session %r alone: %s",
                session_id,
                error,
            )

    def spawn(self, variables: contextvars.Context, work: Callable[[], Awaitable[None]], name: str) -> None:
        """Start a task in the runtime's nursery, with a copy of these context variables.

        Once the nursery has closed, nothing starts. What was due stays so in the store, for another worker.
        """
        try:
            variables.run(lambda: self.nursery.start_soon(work, name=name))
        except RuntimeError:
            if not self.closing:
                raise
