"""The driver of workflows: it replays a body from its call's steps in the log, and says which steps come next.

A body is a coroutine that awaits only `Step` and `Gather`. It gets the results in the order of the log, so it takes the
same path each time. A step is known by its place: "3" is the body's third await, and "3.2.1" is the first await of the
second branch of the gather there.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context, copy_context
from itertools import islice
from typing import Any, Protocol

from msgspec import Struct, field

from .._util import jsonio
from .._util.append_list import EMPTY, AppendList
from .._util.copies import detached
from .._util.exception_groups import describe
from .events import ASK, StepRequested, ToolResult
from .messages import TurnError
from .options import Limits
from .state import OpenCall, State, Turn

Body = Coroutine[Any, Any, Any]

ONLY_FLOW = (
    "A workflow may await only the methods of its flow. Put any other work in a function, and await flow.call of that. "
    "To wait, use flow.sleep, and for work side by side, flow.gather."
)
_HINT = (
    "Mend the code, or let old runs go the old way by flow.version, and then resume. If the code is unchanged, look "
    "for an argument that differs each time, such as a uuid, the time or a set's order, and get it from a step."
)
_CLOSING_TRIES = 100
_unclosable: list[Body] = []
"""Bodies that catch `_Closed` again and again. Python would complain of each that it collected."""


class StepTool(Protocol):
    """The part of a tool's interface that the driver needs."""

    @property
    def version(self) -> int | None: ...
    def _body(self, arguments: dict[str, Any], version: int, tools: Mapping[str, Any], /) -> Body: ...


class Step(Struct, eq=False):
    """What a body awaits to have one call made."""

    name: str
    arguments: dict[str, Any]
    read: Callable[[ToolResult, Any], object]
    """Makes the step's value of its result and its tool, or raises what the body is to get, or `Changed`."""
    tool: StepTool | None = None
    """`None` for the agent's tool of that name."""

    def __await__(self) -> Generator["Step", Any, Any]:
        return (yield self)


class Gather(Struct, eq=False):
    """What a body awaits to have branches run side by side."""

    bodies: Sequence[Body]
    limit: int

    def __await__(self) -> Generator["Gather", Any, Any]:
        return (yield self)


class Changed(Exception):
    """The body does not fit the log."""


class NotAStep(BaseException):
    """Thrown into a body that awaits something else. It is no `Exception`, so that a retry loop lets it pass."""


class _Closed(BaseException):
    """Thrown into a body that is no longer wanted. Unlike `GeneratorExit`, it lets the body await on its way out."""


class _Branch(Struct, eq=False):
    """The body itself, or one coroutine of a gather."""

    body: Body
    prefix: str = ""
    awaits: int = 0
    join: "_Join | None" = None
    index: int = 0
    variables: Context = field(default_factory=copy_context)
    """Its own context variables, as a task has. Else one branch's `decimal.localcontext` would round for another."""

    @property
    def place(self) -> str:
        return f"{self.prefix}{self.awaits}"

    def go_on(self, value: Any, error: BaseException | None) -> Any:
        return (
            self.variables.run(self.body.send, value) if error is None else self.variables.run(self.body.throw, error)
        )


class _Join(Struct, eq=False):
    """A gather under way."""

    waiter: _Branch
    unstarted: Iterator[tuple[int, Body]]
    count: int
    endings: dict[int, "Ending"] = field(default_factory=dict)

    def start(self, count: int) -> list["_Resumption"]:
        return [
            (
                _Branch(body, f"{self.waiter.place}.{index + 1}.", 0, self, index, self.waiter.variables.copy()),
                None,
                None,
            )
            for index, body in islice(self.unstarted, count)
        ]

    def finish(self) -> "_Resumption":
        endings = [self.endings[index] for index in range(self.count)]
        return self.waiter, [value for value, _ in endings], next((x for _, x in endings if x is not None), None)


Ending = tuple[Any, BaseException | None]
"""What a coroutine returned, or else what it raised."""
_Resumption = tuple[_Branch, Any, BaseException | None]


class _Run:
    """The body of one call of a workflow, as far as it has read that call's steps."""

    def __init__(self, body: Body) -> None:
        self.new_calls: dict[str, tuple[Step, _Branch]] = {}
        """By place: the steps that the body awaits, and that the log does not have yet. But for `new_asks`."""
        self.new_asks: dict[str, tuple[Step, _Branch]] = {}
        self.ending: Ending | None = None
        self._open: dict[str, _Branch] = {}
        self._branches: dict[_Branch, None] = {}
        self.read: AppendList[StepRequested | ToolResult] = EMPTY
        self._resume(_Branch(body), None, None)

    def fits(self, log: AppendList[StepRequested | ToolResult]) -> bool:
        """Whether the log has all that the body has read. It lacks what a transaction that was thrown away had."""
        count = len(self.read)
        return not count or (len(log) >= count and log[count - 1] is self.read[-1])

    def catch_up(
        self, log: AppendList[StepRequested | ToolResult], steps: dict[str, Step], tools: Mapping[str, StepTool]
    ) -> None:
        start, self.read = len(self.read), log
        for event in log.since(start):
            if isinstance(event, StepRequested):
                steps[event.call_id], self._open[event.call_id] = self._match(event)
                continue
            step, value, error = steps.pop(event.call_id), None, None
            try:
                value = step.read(event, step.tool or tools.get(step.name))
            except Changed as cause:
                stored = f"Recorded: {_show(step.name, step.arguments)}, which gave {event.text:.300}"
                raise Changed(f"step {self._open[event.call_id].place}.\n{stored}\nNow: {cause}") from None
            except Exception as failure:
                error = failure
            self._resume(self._open.pop(event.call_id), value, error)

    def _match(self, recorded: StepRequested) -> tuple[Step, _Branch]:
        found = self.new_calls.pop(recorded.place, None) or self.new_asks.pop(recorded.place, None)
        if found and found[0].name == recorded.tool and jsonio.is_same(found[0].arguments, recorded.arguments):
            return found
        was = _show(recorded.tool, recorded.arguments, found[0].arguments if found else None)
        if found:
            now = _show(found[0].name, found[0].arguments, recorded.arguments)
        elif step := next(iter((self.new_calls or self.new_asks).values()), None):
            now = f"{_show(step[0].name, step[0].arguments)}, as step {step[1].place}"
        elif self.ending:
            now = f"the body raised {describe(self.ending[1]):.300}" if self.ending[1] else "the body has returned"
        else:
            now = "no step in that place"
        raise Changed(f"step {recorded.place}.\nRecorded: {was}\nNow: {now}")

    def _resume(self, *first: Any) -> None:
        """Run a branch, and any that it sets going, until each awaits a step or has ended."""
        ready = deque[_Resumption]([first])
        while ready:
            branch, value, error = ready.popleft()
            self._branches[branch] = None
            try:
                awaited = branch.go_on(value, error)
            except KeyboardInterrupt:
                raise
            except BaseException as end:
                ready += self._end(branch, (end.value, None) if isinstance(end, StopIteration) else (None, end))
                continue
            branch.awaits += 1
            if isinstance(awaited, Step):
                (self.new_asks if awaited.name == ASK else self.new_calls)[branch.place] = awaited, branch
            elif isinstance(awaited, Gather):
                join = _Join(branch, enumerate(awaited.bodies), len(awaited.bodies))
                ready += join.start(awaited.limit) or [join.finish()]
            else:
                ready.append((branch, None, NotAStep(ONLY_FLOW)))

    def _end(self, branch: _Branch, ending: Ending) -> list[_Resumption]:
        del self._branches[branch]
        if (join := branch.join) is None:
            self.ending = ending
            return []
        join.endings[branch.index] = ending
        return [join.finish()] if len(join.endings) == join.count else join.start(1)

    def close(self) -> None:
        """End the coroutines. Whatever they await on their way out is not done."""
        for branch in reversed(self._branches):
            with suppress(BaseException):
                for _ in range(_CLOSING_TRIES):
                    branch.go_on(None, _Closed())
                _unclosable.append(branch.body)


def _show(name: str, arguments: dict[str, Any], others: dict[str, Any] | None = None) -> str:
    """A step in brief. Of long arguments it shows the part where they begin to differ from `others`."""
    text, other = jsonio.dumps(arguments).decode(), jsonio.dumps(others).decode()
    start = next((at for at in range(0, len(text), 400) if text[at : at + 400] != other[at : at + 400]), 0)
    return f"{name} {'…' if start else ''}{text[max(start - 50, 0) :]:.500}"


class Flows:
    """The open workflows of one loaded session. It holds nothing that it could not make again from the log."""

    def __init__(self, isolated: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        """Users' code runs only inside `isolated()`."""
        self._isolated = isolated
        self._runs: dict[str, _Run] = {}
        self._steps: dict[str, Step] = {}
        """The open steps, by call id."""
        self._calls: dict[str, OpenCall] | None = None
        self._claim = 0
        self.changed: TurnError | None = None
        """Why no step of the turn may start, until it is claimed again."""

    def follow(self, turn: Turn | None, tools: Mapping[str, StepTool]) -> None:
        """Bring each open workflow's body up to date with the turn, and close the bodies of all others."""
        if turn is None or not turn.calls:
            return self.close()
        if (turn.calls is self._calls or self.changed) and turn.claim == self._claim:
            return
        self._calls, self._claim, self.changed = turn.calls, turn.claim, None
        runs, calls = self._runs, {id: call for id, call in turn.calls.items() if call.status == "stepping"}
        behind = [x for id, x in calls.items() if (id not in runs or runs[id].read is not x.steps) and x.is_workflow]
        if not (behind or runs.keys() - calls.keys()):
            return
        with self._isolated():
            for id in runs.keys() - calls.keys():
                runs.pop(id).close()
            for call in behind:  # a workflow comes before its steps, which may be workflows too
                if (id := call.call.id) in runs and not runs[id].fits(call.steps):
                    runs.pop(id).close()
                try:
                    if id not in runs:
                        self._runs[id] = _Run(self._body_of(call, tools))
                    self._runs[id].catch_up(call.steps, self._steps, tools)
                except Changed as change:
                    message = f"The workflow {call.call.name!r} no longer fits its log, at {change}\n{_HINT}"
                    self.changed = TurnError("workflow_changed", message)
                    return self._close_runs()

    def _body_of(self, call: OpenCall, tools: Mapping[str, StepTool]) -> Body:
        assert call.started and call.started.version is not None
        began = f"its start.\nRecorded: {_show(call.call.name, call.started.arguments)}\nNow:"
        tool: StepTool | None = self.tool_of(call, tools)
        if tool is None or tool.version is None:
            raise Changed(f"{began} the agent has no workflow of that name")
        try:
            return tool._body(detached(call.started.arguments), call.started.version, tools)
        except ValueError as error:
            raise Changed(f"{began} it refuses those arguments ({error!s:.500})") from None

    def tool_of(self, call: OpenCall, tools: Mapping[str, StepTool]) -> Any:
        """The tool that a call runs, or `None`. That of a step need not be among the agent's `tools`."""
        step = self._steps.get(call.call.id) if call.step else None
        return (step and step.tool) or (tools.get(call.call.name) if step or not call.step else None)

    def misfit(self, result: ToolResult, tools: Mapping[str, StepTool]) -> str | None:
        """Why the workflow could not read this result of an open step, if it could not."""
        if step := self._steps.get(result.call_id):
            with self._isolated(), suppress(Exception):  # the body gets any other error
                try:
                    step.read(result, step.tool or tools.get(step.name))
                except Changed as cause:
                    return str(cause)
        return None

    def ending_of(self, call_id: str) -> Ending | None:
        return self._runs[call_id].ending if call_id in self._runs else None

    @property
    def are_at_work(self) -> bool:
        """Whether a body has ended, or waits for room to ask. Nothing would wake a turn that paused now."""
        return any(run.ending or run.new_asks for run in self._runs.values())

    def new_steps(self, state: State, limits: Limits) -> list[StepRequested]:
        """Steps that a body awaits and that the log lacks, as far as there is room. Those that wait take none."""
        assert state.turn
        runs = {id: run for id, run in self._runs.items() if run.new_calls or run.new_asks}
        if not runs:
            return []
        at_work = [call for call in state.turn.calls.values() if call.status in ("new", "running")]
        calls = ((id, *found) for id, run in runs.items() for found in run.new_calls.values())
        asks = ((id, *found) for id, run in runs.items() for found in run.new_asks.values())
        steps = list(islice(calls, max(limits.reply_tool_calls - len(at_work), 0)))
        if any(run.new_asks for run in runs.values()):
            asking = sum(call.call.name == ASK for call in at_work)
            steps += islice(asks, max(state.room_for_children(limits.children) - asking, 0))
        return [
            StepRequested(call_id=f"{id}_{n}", parent=id, place=branch.place, tool=step.name, arguments=step.arguments)
            for n, (id, step, branch) in enumerate(steps, state.turn.steps + 1)
        ]

    def close(self) -> None:
        if self._runs:
            with self._isolated():
                self._close_runs()
        self._steps, self._calls, self.changed = {}, None, None

    def _close_runs(self) -> None:
        while self._runs:
            self._runs.popitem()[1].close()
