"""What the sessions of one runtime share."""

import contextvars
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import trio
from attrs import define, evolve, field, setters

from .._util.alarms import Alarms
from .._util.exception_groups import describe
from .._util.host import Host
from ..core.errors import PixirError, RuntimeClosed, StoreError, UnsupportedVersion
from ..core.options import Limits
from ..core.records import SessionInfo
from ..core.state import State
from ..stores.protocol import (
    Conflict,
    Connection,
    Counting,
    Indexed,
    Networked,
    Peekable,
    Quiet,
    Repairable,
    Scrubbing,
    Sequenced,
)
from ..tools.jobs import Jobs
from .agent import Agent
from .bus import Bus
from .callbacks import Callbacks
from .directory import Directory, OpenToolsets
from .live_values import HeldTurns, LiveValues
from .models import Models
from .relay import Relay
from .search_index import SearchIndex

if TYPE_CHECKING:
    from .links import Links

logger = logging.getLogger("pixir_py")

ContextFor = Callable[[SessionInfo], object]


def new_id(prefix: str = "", size: int = 10) -> str:
    return prefix + os.urandom(size).hex()


# A store that fails only with our errors, whoever wrote it.

_METHODS = [
    name
    for protocol in (Connection, Counting, Indexed, Networked, Quiet, Repairable, Scrubbing, Sequenced)
    for name in vars(protocol)
    if name[0] != "_"
]


def checked(connection: Connection) -> Connection:
    """The same connection, with any unforeseen exception of its methods raised as `StoreError`."""
    return cast(Connection, _Checked(connection))


class _Checked:
    """A proxy that has the methods of just those protocols which its connection has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        vars(self).update({name: partial(self._call, name) for name in _METHODS if hasattr(connection, name)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    async def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        try:
            return await getattr(self._connection, name)(*args, **options)
        except (PixirError, Conflict):
            raise
        except Exception as error:
            raise StoreError(f"The store failed: {describe(error)}. Try again when it is back.") from error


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
    store_path: Path | None
    handle: Callable[[str], Any] = field(init=False)
    """Makes the public `Session` of an id, for a tool's context."""
    links: "Links" = field(init=False)
    pid: int = field(factory=os.getpid)
    token: trio.lowlevel.TrioToken = field(factory=trio.lowlevel.current_trio_token)
    entered: trio.Event = field(factory=trio.Event)
    """Set when the caller of `open_runtime` has its runtime."""
    closing: bool = False
    appends: int = 0
    append_seconds: float = 0.0
    alarms: Alarms = field(factory=Alarms)
    bus: Bus = field(factory=Bus)
    variables: contextvars.Context = field(factory=contextvars.copy_context)
    """The context variables of `open_runtime`'s caller. Session tasks run in these, whoever loaded them."""
    _unreadable: set[str] = field(factory=set)
    relay: Relay | None = field(init=False)
    peekable: Peekable | None = field(init=False)
    search_index: SearchIndex | None = field(init=False)
    models: Models = field(init=False)
    callbacks: Callbacks = field(init=False)
    held: HeldTurns = field(init=False)
    toolsets: OpenToolsets = field(init=False)
    jobs: Jobs = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.relay = Relay(self.store, self.bus, self.id) if isinstance(self.store, Networked) else None
        self.peekable = cast(Peekable, self.store) if hasattr(self.store, "ends_at") else None
        self.search_index = SearchIndex(self.store, self.store) if isinstance(self.store, Indexed) else None
        self.toolsets = OpenToolsets(self.nursery)
        self.jobs = Jobs(lambda work: self.spawn(self.variables, work, "job"), self._log_of)
        self.models, self.callbacks, self.held = Models(self.limits), Callbacks(self.limits), HeldTurns(self.bus)

    async def _log_of(self, session_id: str) -> str | None:
        page = await self.store.read(session_id, 0, 0)
        return page.info.log if page else None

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

    async def find_agent(self, state: State, name: str | None = None, **as_if: Any) -> Agent:
        """The session's agent, or the one that it would have under that name and these changes to its info."""
        name = state.agent if name is None else name
        if self.agents.agent_for is None:
            self.agents.require(name)
            return self.agents.named[name]
        first = state.created.first_agent or (state.created.agent if name != state.created.agent else None)
        agent = await self.agents.find(evolve(state.info(), agent=name, **as_if), first, self.callbacks)
        await self.toolsets.open([agent])
        return agent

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
        """Start a task in the runtime's nursery, with a copy of these context variables."""
        variables.run(lambda: self.nursery.start_soon(work, name=name))
