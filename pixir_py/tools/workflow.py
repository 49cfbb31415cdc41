"""`@workflow`, the `Flow` that its body gets, and `call`, with which a program has one tool run as a turn."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from ..core import validate
from ..core.errors import InvalidInput, InvalidOption
from ..core.events import ASK, NOW, SLEEP, ToolResult
from ..core.flow import ONLY_FLOW, Body, Changed, Gather, NotAStep, Step
from ..core.messages import ToolCall
from .agents import Delegate, NamedAgent, name_of
from .context import ToolContext
from .marks import has_marks
from .results import arguments_as_json, plain_arguments, value_of
from .schemas import AnswerType, answer_type
from .tool import Predicate, Tool, ToolError

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

_LONGEST_SLEEP = 1_000 * 365 * 86_400


class StepFailed(ToolError):
    """A workflow's step gave no value. With the `outcome` "unknown", it may have taken effect all the same."""

    def __init__(self, message: str, outcome: Literal["failed", "denied", "expired", "unknown"] = "failed") -> None:
        super().__init__(message)
        self.outcome = outcome


class _Value(Protocol[Returned]):
    """For type checkers: a step of a function with this return type, which may be plain or async."""

    @overload
    def __await__(self: "_Value[Awaitable[R]]") -> Generator[Any, Any, R]: ...
    @overload
    def __await__(self) -> Generator[Any, Any, Returned]: ...


class Flow:
    """All that a workflow's body may await. Each await is a step, which is stored and never runs again."""

    def __init__(self, version: int, _tools: Mapping[str, Tool[..., Any]] | None = None) -> None:
        self.version = version
        """The workflow's `version` when this run began."""
        self._tools = _tools or {}

    @overload
    def call(self, tool: str, /, **arguments: Any) -> Awaitable[Any]: ...
    @overload
    def call(self, tool: Callable[Concatenate["Flow", P], R], /, *args: P.args, **arguments: P.kwargs) -> _Value[R]: ...
    @overload
    def call(
        self, tool: Callable[Concatenate[ToolContext[Any], P], R], /, *args: P.args, **arguments: P.kwargs
    ) -> _Value[R]: ...
    @overload
    def call(self, tool: Callable[P, R], /, *args: P.args, **arguments: P.kwargs) -> _Value[R]: ...
    async def call(self, tool: Any, /, *args: Any, **arguments: Any) -> Any:
        """Run a tool, a function, a workflow, or the agent's tool of that name. Raises `StepFailed`.

        The value is read from the log, as the function's return type or its deferred type, or else as plain JSON.
        """
        if isinstance(tool, str):
            if args:
                raise InvalidInput(f"Give the arguments of {tool!r} by name, since the tool is given by its name.")
            if tool in (ASK, NOW, SLEEP, ""):
                raise InvalidInput(f"{tool!r} is not the name of a tool.")
            name, given = tool, None
        else:
            given = _tool_of(tool)
            name, arguments = given.name, given._parameters.named(args, arguments)
        known = given or self._tools.get(name)
        plain = plain_arguments(arguments, known._parameters.type.for_step if known else None)
        return await Step(name, plain, _read_call, known._as_step() if known and has_marks(plain) else given)

    @overload
    async def ask(self, agent: str | NamedAgent, prompt: str | ToolCall, *, output: None = None) -> str: ...
    @overload
    async def ask(self, agent: str | NamedAgent, prompt: str | ToolCall, *, output: type[R]) -> R: ...
    @overload
    async def ask(self, agent: str | NamedAgent, prompt: str | ToolCall, *, output: object) -> Any: ...
    async def ask(self, agent: str | NamedAgent, prompt: str | ToolCall, *, output: object = None) -> Any:
        """The answer of a child session of that agent, as text or as an `output`. Raises `StepFailed`."""
        arguments: dict[str, Any] = {"agent": name_of(agent), "prompt": prompt}
        wanted = None if output is None else answer_type(output)
        read = partial(_read_reply, wanted)
        if isinstance(prompt, ToolCall):
            arguments |= {"prompt": prompt.name, "arguments": prompt.parse()}
            read = partial(_read_call, output=wanted) if wanted else read
        return await Step(ASK, plain_arguments(arguments), read, _asking_tool(wanted))

    async def sleep(self, seconds: float | timedelta) -> None:
        """Wait, for days if need be. The deadline is stored, and the wait holds no task."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        validate.number(seconds, "seconds", least=-_LONGEST_SLEEP)
        await Step(SLEEP, {"seconds": min(max(seconds, 0), _LONGEST_SLEEP)}, _read_time)

    async def now(self) -> datetime:
        """The time, in UTC, at which this step was first reached."""
        return await Step(NOW, {}, _read_time)  # type: ignore[no-any-return]

    @overload
    async def gather(self, a: Awaitable[A], b: Awaitable[B], /, *, limit: int | None = None) -> tuple[A, B]: ...
    @overload
    async def gather(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /, *, limit: int | None = None
    ) -> tuple[A, B, C]: ...
    @overload
    async def gather(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /, *, limit: int | None = None
    ) -> tuple[A, B, C, D]: ...
    @overload
    async def gather(self, *branches: Awaitable[R], limit: int | None = None) -> list[R]: ...
    async def gather(self, *branches: Any, limit: int | None = None) -> Any:
        """Run coroutines side by side, at most `limit` at a time, and give a list of their results in order.

        All run to their end. Then the exception of the first that raised one is raised.
        """
        coroutines = [branch for branch in branches if inspect.iscoroutine(branch)]
        try:
            if len(coroutines) < len(branches):
                raise InvalidInput("flow.gather takes coroutines, such as flow.call(…). Put * before a list of them.")
            if len(set(coroutines)) < len(coroutines):  # the second start would pass for its first step's result
                raise InvalidInput("flow.gather was given the same coroutine twice. Make a new one for each branch.")
            if limit is not None:
                validate.number(limit, "limit", least=1, whole=True)
            return await Gather(coroutines, limit or len(coroutines))
        finally:
            for coroutine in coroutines:
                if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                    coroutine.close()


def _tool_of(function: Callable[..., Any]) -> Tool[..., Any]:
    """The tool for a function. Making one takes a millisecond, and a method or a closure is new each time."""
    if isinstance(function, Tool):
        return function
    if inspect.ismethod(function):
        return _cached_tool(function.__func__).__get__(function.__self__)
    return _cached_tool(function) if inspect.isfunction(function) else Tool(function)


_cached_tool: Callable[[Callable[..., Any]], Tool[..., Any]] = functools.lru_cache(1_024)(Tool)


@functools.lru_cache(256)
def _asking_tool(output: AnswerType | None) -> Tool[..., Any]:
    async def ask(agent: str, prompt: str, arguments: dict[str, Any] | None = None) -> Delegate:
        return Delegate(agent, prompt if arguments is None else call(prompt, **arguments), _output=output)

    made = Tool(ask, read_only=True)
    made.name, made._result_schema = ASK, output.schema if output else None
    return made


# A step's value, from its stored result


def _check(result: ToolResult) -> None:
    if result.is_error:
        outcome = result.refusal or ("unknown" if result.outcome == "unknown" else "failed")
        raise StepFailed(f"The step {result.tool} failed. {result.text}", outcome)


def _read_call(result: ToolResult, tool: Tool[..., Any] | None, output: AnswerType | None = None) -> object:
    _check(result)
    try:
        return value_of(result, tool, output)
    except json.JSONDecodeError:
        raise StepFailed(f"The step {result.tool} ran, but a hook left no JSON of its result.", "unknown") from None
    except ValueError as error:
        wanted = "its output type" if output else f"the return type of {result.tool}"
        raise Changed(f"that does not fit {wanted} ({error!s:.500})") from None


def _read_reply(output: AnswerType | None, result: ToolResult, _: object) -> object:
    _check(result)
    if output is None:
        return result.text
    try:
        return output.parse(result.text)
    except ValueError as error:
        raise Changed(f"that does not fit its output type ({error!s:.500})") from None


def _read_time(result: ToolResult, _: object) -> datetime:
    _check(result)
    return datetime.fromisoformat(result.text)


# Making workflows


class _Workflow(Tool[P, R]):
    """A tool whose function is not run, but replayed from the log by `core.flow`."""

    def __init__(self, function: Callable[P, R], *, version: int = 1, **settings: Any) -> None:
        validate.number(version, "version", least=0, whole=True)
        if not inspect.iscoroutinefunction(getattr(function, "__func__", function)):
            raise InvalidInput(f"A workflow must be an async function that takes a Flow first, unlike {function!r}.")
        if unknown := settings.keys() - _WorkflowSettings.__optional_keys__:
            raise InvalidOption(f"A workflow has no setting {min(unknown)!r}. Give that to the tool of a step.")
        self.version = version
        super().__init__(function, timeout=None, **settings)

    def _body(self, arguments: dict[str, Any], version: int, tools: Mapping[str, Any]) -> Body:
        return _explaining(self._bind(arguments, Flow(version, tools)))


async def _explaining(function: Callable[[], Any]) -> object:
    """Run the body. trio and asyncio each have their own words for finding no task of theirs."""
    try:
        if inspect.iscoroutine(value := await function()):
            value.close()
            raise ToolError("The workflow returned a step that it had not run. Put `await` before it.")
        return value
    except NotAStep:
        raise ToolError(ONLY_FLOW) from None
    except RuntimeError as error:
        if "async context" in str(error) or "event loop" in str(error):
            raise ToolError(ONLY_FLOW) from error
        raise


class _WorkflowSettings(TypedDict, total=False):
    """The keyword arguments of `workflow`."""

    name: str
    description: str
    read_only: bool
    review: bool | Predicate
    review_expiry: float | None
    version: int


_Async = TypeVar("_Async", bound=Coroutine[Any, Any, Any])


@overload
def workflow(function: Callable[P, _Async], /, **settings: Unpack[_WorkflowSettings]) -> Tool[P, _Async]: ...
@overload
def workflow(**settings: Unpack[_WorkflowSettings]) -> Callable[[Callable[P, _Async]], Tool[P, _Async]]: ...
def workflow(function: Any = None, /, **settings: Unpack[_WorkflowSettings]) -> Any:
    """Make a tool of an async function that takes a `Flow` first. It outlasts any wait and any crash.

    The body is run again from its start whenever its session is loaded, and gets the stored results of its steps.
    So it must do nothing but compute and await `flow`. The other settings are those of `tool`.

    Args:
        version: Stored when a run begins, and given to it as `flow.version`.
    """
    return partial(workflow, **settings) if function is None else _Workflow(function, **settings)


def call(tool: str | Callable[..., Any], /, **arguments: Any) -> ToolCall:
    """A call of one of an agent's tools. Send it in place of a prompt, and that turn is this call, with no model.

    In the script of a `ScriptedProvider` it is the model's call. Put several in a list for parallel calls.
    """
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
    if not isinstance(name, str):
        raise InvalidInput(f"Expected a tool or its name, not {tool!r:.80}.")
    kind = None
    if not isinstance(tool, str):
        with suppress(InvalidInput):  # the function may only lend its name, as the body of a workflow does
            kind = _tool_of(tool)._parameters.type
    try:
        return ToolCall(name, json.dumps(arguments_as_json(arguments, kind)))
    except (TypeError, RecursionError) as error:
        raise InvalidInput(f"The arguments of {name!r} cannot be stored as JSON: {error}.") from None
