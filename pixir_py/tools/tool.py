"""`@tool`: a function, and what the runtime may assume about running it."""

import copy
import functools
import hashlib
import inspect
import logging
import math
import re
import types
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from .._util import jsonio
from .._util.exception_groups import describe
from ..core import validate
from ..core.errors import InvalidInput, InvalidOption
from ..core.messages import ToolCall
from ..core.turn.rules import Verdict
from .context import ToolContext
from .parameters import Parameters
from .schemas import JsonType

logger = logging.getLogger("pixir_py")

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
Owner = TypeVar("Owner")

_REASON_CHARS = 2_000

Predicate = Callable[[dict[str, Any]], object]


class ToolError(Exception):
    """Raise this in a tool to give the model an error in your own words, with no exception's name."""


class Tool(Generic[P, R]):
    """A function that a model may call, made by `@tool`. Calling it calls the function, so it is easy to test."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        idempotent: bool = False,
        ordered: bool = False,
        review: bool | Predicate = False,
        review_expiry: float | None = None,
        timeout: float | None = 600,
        deferred: Any = False,
        expiry: float | None = None,
        rule: Callable[[dict[str, Any]], Verdict | None] | None = None,
    ) -> None:
        self._binds_class = isinstance(function, classmethod)
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"A tool must be a function that returns its result, not {function!r}.")
        for label, text in ("name", name), ("description", description):
            validate.kind(text, f"A tool's {label}", isinstance(text, str), "a string")
        self.name: str = name or getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", self.name):
            raise InvalidInput(
                f"Models accept tool names of up to 64 ASCII letters, digits, _ and -, not {self.name!r:.80}. "
                "Give one with @tool(name=…)."
            )
        if not isinstance(review, bool) and (not callable(review) or is_async(review)):
            raise InvalidOption("review must be True, False or a plain function of the arguments.")
        for label, seconds in ("timeout", timeout), ("review_expiry", review_expiry), ("expiry", expiry):
            if seconds is not None:
                validate.number(seconds, label, least=0)
        if expiry is not None and deferred is False:
            raise InvalidOption("expiry is for a deferred tool. For a review, give review_expiry.")
        functools.update_wrapper(self, function, updated=())
        self._parameters = Parameters(function, self.name)
        self._review, self._rule = review, rule
        self._agent: Any = None
        """The `Agent` that this tool brings into its runtime, for `subagent` and `handoff`."""
        self._precheck: Callable[[ToolContext, dict[str, Any]], str | None] | None = None
        """Runs in a thread before any review. It raises `ToolError`, or may return a reason to insist on a review."""
        self._outlasts_compaction: Callable[[ToolCall, str], bool] | None = None
        """Whether a call's result must stay in the history when the messages around it are summarised."""
        self.function = function
        self.description = self._parameters.description if description is None else description
        self.schema = self._parameters.schema
        self.read_only, self.idempotent, self.ordered = bool(read_only), bool(idempotent), bool(ordered)
        self.timeout = None if timeout == math.inf else timeout
        self.review_expiry = None if review_expiry == math.inf else review_expiry
        self.deferred, self.expiry = deferred is not False, None if expiry == math.inf else expiry
        self._result_type = None if isinstance(deferred, bool) else _result_type(deferred)
        self._result_schema = self._result_type.schema if self._result_type else None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Owner, Rest], R]", instance: Owner, owner: type | None = None
    ) -> "Tool[Rest, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On a method, `instance.method` is a tool that is bound to that instance. On a class method, to the class."""
        instance = (owner or type(instance)) if self._binds_class else instance
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound.function = types.MethodType(self.function, instance)
        functools.update_wrapper(bound, bound.function, updated=())
        return bound

    @property
    def _unbound(self) -> bool:
        return self._parameters.needs_instance and not inspect.ismethod(self.function)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool will get them, in plain JSON, or `ValueError` with a reason for the model."""
        if self._unbound:
            raise ValueError("it is a method, and the agent was given it from its class, not from an instance")
        return self._parameters.normalize(arguments)

    def _verdict(self, arguments: dict[str, Any]) -> Verdict | None:
        """What the user's own rules say, which comes before `review` and the permission mode."""
        return self._rule(arguments) if self._rule else None

    def _needs_review(self, arguments: dict[str, Any]) -> bool | str:
        """Whether the call needs a review. A string means yes, and gives the reason."""
        if isinstance(self._review, bool):
            return self._review
        try:
            answer = self._review(jsonio.copy_plain(arguments))
            return jsonio.join_surrogates(answer[:_REASON_CHARS]) if isinstance(answer, str) else bool(answer)
        except Exception:
            logger.exception("The review predicate of tool %r raised, so the call is reviewed.", self.name)
            return True

    def _bind(self, arguments: dict[str, Any], context: ToolContext) -> Callable[[], object]:
        """The function with its typed arguments and context filled in."""
        args, kwargs = self._parameters.bind(arguments, context)
        return functools.partial(self.function, *args, **kwargs)


def valid_name(text: str) -> str:
    """`text` as a name that models accept. If it must change for that, a hash keeps it apart from similar names."""
    name = re.sub("[^a-zA-Z0-9_-]", "_", text)
    if name == text and len(name) <= 64:
        return name
    return f"{name[:55]}_{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def _result_type(hint: Any) -> JsonType:
    try:
        return JsonType(hint)
    except Exception as error:
        raise InvalidOption(f"deferred must be True or a type that JSON can carry: {describe(error)}") from error


def is_async(function: object) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class _Settings(TypedDict, total=False):
    """The keyword arguments of `tool`."""

    name: str
    description: str
    read_only: bool
    idempotent: bool
    ordered: bool
    review: bool | Predicate
    review_expiry: float | None
    timeout: float | None
    deferred: Any
    expiry: float | None


@overload
def tool(function: Callable[P, R], /, **settings: Unpack[_Settings]) -> Tool[P, R]: ...
@overload
def tool(**settings: Unpack[_Settings]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **settings: Unpack[_Settings]) -> Any:
    """Make a tool of a plain or async function. The model sees its type hints and its docstring.

    Args:
        name: In place of the function's.
        description: In place of the docstring.
        read_only: It changes nothing, so it runs in every permission mode and may be run again.
        idempotent: Running it twice does no harm, so a call cut short by a crash is run again.
        ordered: Calls of such tools run in the reply's order. Read-only ones that follow each other run together.
        review: A person must approve each call, or each for whose arguments this returns true or a reason.
        review_expiry: Seconds after which a review with no decision is denied.
        timeout: Seconds after which the call is cancelled, and its outcome is unknown.
        deferred: `True`, or the result's type. If the function returns `None`, the call waits for `resolve`.
        expiry: Seconds after which the model is told that no result came.
    """
    if function is None:
        return lambda function: Tool(function, **settings)
    return Tool(function, **settings)
