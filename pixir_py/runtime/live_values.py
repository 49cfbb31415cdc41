"""What a caller gives a turn that cannot be stored, and where a worker keeps it."""

import contextvars
import re
import sys
from collections.abc import Set
from contextvars import ContextVar
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ..core.options import Options
from ..providers.protocol import Provider
from ..tools.schemas import AnswerType
from .agent import Asker
from .bus import Bus
from .directory import Agents

_REMEMBERED_OUTPUTS = 50_000

inside_turn = contextvars.ContextVar("pixir_py.inside_turn", default=False)
"""True in all the code that a turn runs."""


# Which span of a trace a caller is in, so that a turn's own spans can link to it from any worker.

traceparent: ContextVar[str | None] = ContextVar("pixir_py.traceparent", default=None)
"""The caller's W3C `traceparent`, for callers that are in no OpenTelemetry span. A malformed one is ignored."""

_FORM = re.compile("00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def current_traceparent() -> str | None:
    # A program that has not imported OpenTelemetry is in none of its spans, and does not pay for the import.
    if current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
        span = current_span().get_span_context()
        if span.is_valid:
            return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    given = traceparent.get()
    return given if isinstance(given, str) and _FORM.fullmatch(given) else None


class LiveValues(Struct, eq=False, kw_only=True):
    """A turn's options that are objects, not data. `resume` and `decide` take them again."""

    context: Any = None
    asker: Asker | None = None
    provider: Provider | None = None
    output: AnswerType | None = None
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    """The caller's context variables, in which the turn's tools, asker and provider run."""
    traceparent: str | None = field(default_factory=current_traceparent)
    unattended: bool = False
    """The worker took the turn up by itself, with no caller."""
    relayed: bool = False
    """The caller gave these values to another session of the tree."""
    sender: str | None = None
    """Whose turns may have the `context`: "" for those with no sender. `None` for any, as the application may say."""
    agents: Agents | None = None
    """What was looked up when the turn was started or taken up."""
    begun: bool = False
    """The turn has run on this worker."""
    taken: bool = False
    """This worker has claimed the turn, and has yet to begin it. At a shutdown it counts as running."""
    origin: "tuple[str, LiveValues] | None" = None
    """For a descendant: the id of the session to which the caller gave these values, and the full values."""

    def for_turn(self, options: Options) -> "LiveValues":
        """The values for a turn with these options. A `context` then goes to no turn that another caller sent."""
        if self.context is None:
            return self
        return replace(
            self, sender=options.sender or "", context=None if self.is_for_another(options) else self.context
        )

    def is_for_another(self, options: Options) -> bool:
        return self.sender not in (None, options.sender or "")

    def for_relative(self, session_id: str) -> "LiveValues":
        """The values for another session of the tree. A provider and an output stay with their own session."""
        if self.origin and self.origin[0] == session_id:
            return self.origin[1]
        return replace(self, agents=None, provider=None, output=None, relayed=True)

    def for_descendant_of(self, session_id: str) -> "LiveValues":
        return replace(self, agents=None, provider=None, output=None, relayed=True, origin=(session_id, self))

    @property
    def nested(self) -> bool:
        """The caller is itself part of a turn, such as a tool."""
        return self.variables.get(inside_turn, False)

    def given(self) -> tuple[str, ...]:
        return tuple(name for name in ("context", "asker", "provider", "output") if getattr(self, name) is not None)

    def missing(self, options: Options, *, makes_context: bool) -> list[str]:
        """The options that the turn needs and these values lack. With no asker, reviews can wait for `decide`."""
        have = (*self.given(), "asker", *(["context"] if makes_context else []))
        return [name for name in options.given if name not in have]


class HeldTurns:
    """The turns that this worker runs or may have to run, with their live values.

    They are kept outside the session's task, so a prompt that is queued behind a review keeps no session loaded.
    Other workers may hand such a turn back to this one, so its session is watched.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._sessions: dict[str, dict[str, LiveValues]] = {}
        self.unborn: set[str] = set()
        """The children whose first turn is held while the commit that creates them is under way."""
        self.with_mail: dict[str, dict[str, LiveValues]] = {}
        """By a parent's id and then its child's: that child's values, until its mail is delivered."""
        self.outputs: dict[str, AnswerType] = {}
        """The `output` of the newest turns that had one, by `input_id`, so that a later `wait` can give a value."""

    def of(self, session_id: str) -> dict[str, LiveValues]:
        """The live values of the session's held turns, by `input_id`."""
        return self._sessions.get(session_id, {})

    @property
    def any_to_begin(self) -> bool:
        return any(live.taken for turns in self._sessions.values() for live in turns.values())

    def running(self) -> list[str]:
        """The sessions in which this worker has claimed a turn."""
        return [id for id, turns in self._sessions.items() if any(x.begun or x.taken for x in turns.values())]

    def add(self, session_id: str, input_id: str, live: LiveValues) -> None:
        if session_id not in self._sessions:
            self._bus.watch(session_id)
        self._sessions.setdefault(session_id, {})[input_id] = live
        self.remember_output(input_id, live.output)

    def take(self, session_id: str, input_id: str, live: LiveValues) -> None:
        """Hold a turn that this worker is about to own."""
        self.add(session_id, input_id, replace(live, taken=True))

    def remember_output(self, input_id: str, output: AnswerType | None) -> None:
        if output:
            self.outputs[input_id] = output
            if len(self.outputs) > _REMEMBERED_OUTPUTS:
                del self.outputs[next(iter(self.outputs))]

    def keep_only(self, session_id: str, input_ids: Set[str]) -> None:
        if (held := self._sessions.get(session_id)) is None:
            return
        for id in held.keys() - input_ids:
            del held[id]
        if not held:
            del self._sessions[session_id]
            self._bus.unwatch(session_id)
