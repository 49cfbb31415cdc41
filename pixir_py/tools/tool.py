"""`@tool`: a function, its parameters as the model sees them, and what the runtime may assume about running it."""

import copy
import functools
import hashlib
import inspect
import logging
import math
import pathlib
import re
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
    runtime_checkable,
)

import msgspec

from .._util import jsonio
from .._util.exception_groups import describe
from ..core import validate
from ..core.errors import InvalidInput, InvalidOption
from ..core.files import Image
from ..core.messages import ToolCall
from ..core.policy import Verdict
from ..core.records import SessionInfo
from .context import CallScope, ToolContext
from .schemas import JsonType
from .values import ArgumentsType, ValueType

logger = logging.getLogger("pixir_py")

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
Owner = TypeVar("Owner")

_REASON_CHARS, _MAX_LAYERS = 2_000, 100
_OF_BUILT_IN_TOOLS = ("_agent", "_outlasts_compaction", "_probe", "_pages", "_asks_person")

Predicate = Callable[[dict[str, Any]], object]


class ToolError(Exception):
    """Raise this in a tool to give the model an error in your own words, with no exception's name."""


class Question(msgspec.Struct, frozen=True, kw_only=True):
    """What a built-in tool returns to ask the user in mid-call. The call waits, and goes on by `Tool._bind_answer`."""

    text: str
    schema: dict[str, Any]
    choices: list[str]
    state: dict[str, Any]
    """Plain JSON that is stored with the wait, and comes back with the answer."""
    expires_in: float | None = None

    def worded_as(self, text: str) -> "Question":
        """The question with the text that hooks have passed, and with no words in its form that this text lacks."""

        def is_said(value: object) -> bool:
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
            return all(map(is_said, items)) if items is not None else str(value) in text

        schema = pruned_form(self.schema, lambda key, value: key not in _WORDED_KEYWORDS or is_said(value))
        choices = self.choices if self.choices == ["yes", "no"] or is_said(self.choices) else []
        return msgspec.structs.replace(self, text=text, schema=schema, choices=choices)


_WORDED_KEYWORDS = ("title", "description", "default", "enum", "const", "oneOf", "anyOf")


def pruned_form(schema: Any, keeps: Callable[[str, Any], bool]) -> Any:
    """A question's schema with only those keywords, at any depth, that `keeps` accepts with their values."""
    if isinstance(schema, list):
        return [pruned_form(one, keeps) for one in schema]
    kept = {key: value for key, value in schema.items() if keeps(key, value)} if isinstance(schema, dict) else {}
    if "properties" in kept:
        kept["properties"] = {name: pruned_form(one, keeps) for name, one in kept["properties"].items()}
    return kept | {key: pruned_form(kept[key], keeps) for key in ("oneOf", "anyOf", "items") if key in kept}


class Tool(Generic[P, R]):
    """A function that a model may call, made by `@tool`. Calling it calls the function, so it is easy to test."""

    version: int | None = None
    """For a workflow."""
    _agent: Any = None
    """The `Agent` that this tool brings into its runtime, for `subagent` and `handoff`."""
    _precheck: Callable[[ToolContext, dict[str, Any]], str | None] | None = None
    """Runs in a thread before any review. It raises `ToolError`, or may return a reason to insist on a review."""
    _outlasts_compaction: Callable[[ToolCall, str], bool] | None = None
    """Whether a call's result must stay in the history when the messages around it are summarised."""
    _probe: Callable[[], Awaitable[None]] | None = None
    """Awaited when a runtime opens. It raises `InvalidOption` if the tool's sandbox does not work here."""
    _pages = False
    """It keeps its own output short enough for a model, so that is not cut again."""
    _asks_person = False
    """Its deferred result is a person's words, which pass the `on_input` hooks too."""

    def __init__(self, function: Callable[P, R], **settings: Any) -> None:
        """A partial or a decorator around a tool keeps that tool's settings, its approval above all."""
        inner = next((layer for layer in _layers(function) if isinstance(layer, Tool)), None)
        if inner and type(inner) is not Tool:
            raise InvalidInput(f"{inner.name!r} cannot be wrapped. Wrap its function, and make the tool of that.")
        bound = _bound_in(function)
        inherited = inner._settings if inner else {}
        judges = {key: _given(bound, inherited[key]) for key in ("review", "rule") if callable(inherited.get(key))}
        self._settings: dict[str, Any] = inherited | judges | settings
        self._set_up(function, **self._settings)
        if inner:
            vars(self).update({name: getattr(inner, name) for name in _OF_BUILT_IN_TOOLS})
            self._precheck = inner._precheck and _given(bound, inner._precheck)

    def _set_up(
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
        self._parameters = Parameters(function, self.name, takes_flow=self.version is not None)
        self._review, self._rule = review, rule
        self.function = function
        self.description = self._parameters.description if description is None else description
        self.schema = self._parameters.type.schema
        self.read_only, self.idempotent, self.ordered = bool(read_only), bool(idempotent), bool(ordered)
        self.timeout = None if timeout == math.inf else timeout
        self.review_expiry = None if review_expiry == math.inf else review_expiry
        self.deferred, self.expiry = deferred is not False, None if expiry == math.inf else expiry
        try:
            self._result_type = None if deferred in (True, False, Image, list[Image]) else JsonType(deferred)
        except Exception as error:
            raise InvalidOption(f"deferred must be True or a type that JSON can carry: {describe(error)}") from error
        self._result_schema = self._result_type.schema if self._result_type else None
        self._deferred_hint = deferred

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
        if instance is None or not self._parameters.needs_instance or inspect.ismethod(self.function):
            return self
        bound = copy.copy(self)
        bound.function = types.MethodType(self.function, instance)
        functools.update_wrapper(bound, bound.function, updated=())
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool will get them, in plain JSON, or `ValueError` with a reason for the model."""
        if self._parameters.needs_instance and not inspect.ismethod(self.function):
            raise ValueError("it is a method, and the agent was given it from its class, not from an instance")
        try:
            return dict(self._parameters.type.normalize(arguments))
        except ValueError as error:
            raise ValueError(f"its arguments are wrong: {error}") from None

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

    def _bind(self, arguments: dict[str, Any], context: Any) -> Callable[[], object]:
        """The function with its typed arguments filled in, and its `ToolContext` or `Flow`."""
        return self._parameters.bind(self.function, arguments, context)

    def _body(self, arguments: dict[str, Any], version: int, tools: Mapping[str, Any]) -> Coroutine[Any, Any, Any]:
        """A workflow's coroutine, which has not begun. `ValueError` if the arguments do not fit."""
        raise ValueError("it is not a workflow")

    @property
    def _value_type(self) -> ValueType | None:
        """The type in which code gets the result. `None` for plain JSON."""
        return self._deferred_type if self.deferred else self._parameters.return_type

    @functools.cached_property
    def _deferred_type(self) -> ValueType | None:
        return ValueType(self._deferred_hint, "result") if self._result_type else None

    def _as_step(self) -> Self:
        """A copy that trusts its arguments as a workflow's own."""
        made = copy.copy(self)
        made._parameters = copy.copy(self._parameters)
        made._parameters.type = self._parameters.type.for_step
        return made

    def _bind_answer(
        self, arguments: dict[str, Any], context: ToolContext, state: dict[str, Any], answer: str | None
    ) -> Callable[[], object]:
        """The function that goes on after a `Question`. `answer` is its JSON, or `None` if the user gave none."""
        raise ToolError("The tool was replaced while its question waited. The call may or may not have taken effect.")


def _layers(function: Any) -> Iterator[Any]:
    """A function, and all that it wraps as a partial, a decorator or a tool, from the outside in."""
    for _ in range(_MAX_LAYERS):
        yield function
        inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
        if (function := inner) is None:
            return


def _bound_in(function: object) -> dict[str, Any]:
    """The arguments that partials have filled by name."""
    return {
        key: x for one in _layers(function) if isinstance(one, functools.partial) for key, x in one.keywords.items()
    }


def _given(bound: dict[str, Any], judge: Callable[..., Any]) -> Callable[..., Any]:
    """`judge` takes a call's arguments last. It also gets those that are `bound`."""
    return lambda *args: judge(*args[:-1], bound | args[-1])


def valid_name(text: str) -> str:
    """`text` as a name that models accept. If it must change for that, a hash keeps it apart from similar names."""
    name = re.sub("[^a-zA-Z0-9_-]", "_", text)
    if name == text and len(name) <= 64:
        return name
    return f"{name[:55]}_{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def is_async(function: object) -> bool:
    while isinstance(function, functools.partial | Tool):
        function = function.function if isinstance(function, Tool) else function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class _OtherSettings(TypedDict, total=False):
    """The keyword arguments of `tool`, but for `deferred`."""

    name: str
    description: str
    read_only: bool
    idempotent: bool
    ordered: bool
    review: bool | Predicate
    review_expiry: float | None
    timeout: float | None
    expiry: float | None


class _Settings(_OtherSettings, total=False):
    """The keyword arguments of `tool`."""

    deferred: Any


@overload
def tool(function: Callable[P, R], /, **settings: Unpack[_Settings]) -> Tool[P, R]: ...
@overload
def tool(*, deferred: type[R], **settings: Unpack[_OtherSettings]) -> Callable[[Callable[P, Any]], Tool[P, R]]: ...
@overload
def tool(**settings: Unpack[_Settings]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **settings: Any) -> Any:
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
    return functools.partial(Tool, **settings) if function is None else Tool(function, **settings)


def scope_of(ctx: ToolContext) -> CallScope:
    if ctx._scope is None:
        raise ToolError("This works only in a session's turn.")
    return ctx._scope


class ExternalTool(Tool[..., Any]):
    """A tool whose schema is given, and whose arguments are checked by the program that runs it."""

    def __init__(self, schema: Mapping[str, Any], **settings: Any) -> None:
        super().__init__(_do_nothing, **settings)
        self.schema = {"type": "object", "properties": {}, **schema}

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def _bind(self, arguments: dict[str, Any], context: ToolContext) -> Callable[[], object]:
        return _do_nothing


async def _do_nothing() -> None: ...


class ClientTool(ExternalTool):
    """A deferred tool that a turn's sender described, and runs itself."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        name, description = described["name"], described.get("description", "")
        schema = described.get("parameters", {})
        super().__init__(schema, name=name, description=description, read_only=True, deferred=True)


Offer = Callable[[Sequence[Tool[..., Any]]], None]


class SessionTools(list[Tool[..., Any]]):
    """What a toolset offers if its tools depend on the session: an empty list, with a function that gives them."""

    def __init__(
        self, tools_for: Callable[[SessionInfo, Callable[..., Awaitable[Any]]], Awaitable[Sequence[Tool[..., Any]]]]
    ) -> None:
        self.tools_for = tools_for
        """Awaited for each turn, with the session and the runtime's way to call a user's function, plain or async."""


@runtime_checkable
class Toolset(Protocol):
    """A source of tools that a runtime keeps open and shares among its sessions, such as an `MCPServer`."""

    async def serve(self, offer: Offer) -> None:
        """Run until cancelled. Call `offer` with the tools at once, since `open_runtime` waits, and on each change."""


class Parameters:
    """A function's parameters: those that the model fills, and those that receive the `ToolContext`."""

    def __init__(self, function: Callable[..., object], name: str, *, takes_flow: bool = False) -> None:
        self._target = _underlying(function)
        self.description, notes = _read_docstring(inspect.getdoc(self._target) or "")
        bound = _bound_in(function)  # the model must neither see nor replace these
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
        self.needs_instance = _is_unbound_method(function, parameters)
        if self.needs_instance:
            del parameters[0]
        try:
            if variadic := [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]:
                raise TypeError(f"a model cannot fill {variadic[0]}; name each parameter")
            candidates = parameters[1:] if takes_flow else parameters
            hinted = [p.replace(annotation=_hint(p.name, p.annotation, self._target)) for p in candidates]
            filled = {p.name: p for p in hinted if not _is_context(p.annotation)}
            self.type = ArgumentsType(name, list(filled.values()))
        except Exception as error:  # pydantic has errors of its own
            raise InvalidInput(f"The parameters of tool {name!r} have no JSON Schema: {describe(error)}") from error
        self._context_names = [p.name for p in parameters if p.name not in filled]
        if takes_flow and len(self._context_names) != 1:
            raise InvalidInput(f"The workflow {name!r} must take a Flow first. A ToolContext is for its steps' tools.")
        self._positional_only = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._positional = [p.name for p in filled.values() if p.kind is not p.KEYWORD_ONLY]

        for key, entry in self.type.schema["properties"].items():
            if key in filled and notes.get(key):
                entry["description"] = notes[key]
            if key in filled and isinstance(default := filled[key].default, str | int | float | pathlib.PurePath):
                entry["default"] = str(default) if isinstance(default, pathlib.PurePath) else default

    @functools.cached_property
    def return_type(self) -> ValueType | None:
        """`None` if it is not declared, if JSON cannot carry it, or if the result is not the value that is returned."""
        try:
            declared = self._target.__annotations__["return"]
            if declared in (None, "None") or re.search(r"\b(Delegate|Handoff|Question|Image|File)\b", str(declared)):
                return None
            return ValueType(_hint("return", declared, self._target), "result")
        except Exception:
            return None

    def named(self, args: Sequence[object], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A caller's arguments, all by name."""
        if len(args) > (most := len(self._positional)):
            raise InvalidInput(f"The tool takes {most} arguments by position, and was given {len(args)}.")
        return dict(**dict(zip(self._positional, args, strict=False)), **kwargs) if args else kwargs

    def bind(self, function: Callable[..., object], arguments: dict[str, Any], context: object) -> Callable[[], object]:
        values = msgspec.structs.asdict(self.type.convert(arguments)) | dict.fromkeys(self._context_names, context)
        by_position = [values.pop(name) for name in self._positional_only]
        return functools.partial(function, *by_position, **values)


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """A function's description, and each parameter's."""
    if "\n" not in text and not text.startswith((":", "@")):  # it has no sections, and the parser is slow to start
        return text, {}
    import docstring_parser

    doc = docstring_parser.parse(f"\n{text}")  # or it would take the indent from an `Args:` that comes first
    notes = {param.arg_name: param.description for param in doc.params}
    if any(map(str.isidentifier, notes)):  # else the parser has not understood them
        text = re.sub(r"\n{3,}", "\n\n", re.sub(_PARAMETER_NOTES, "", f"{text}\n")).strip()
    return text, notes


_PARAMETER_NOTES = (
    r"(?m)^(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params):\s*\n(?:[ \t].*\n|\n(?=[ \t]))+"  # Google's style
    r"|^Parameters\n-+\n(?:\w+(?: *:.*)?\n(?!-)|[ \t].*\n|\n(?=[ \t]|\w+ :))+"  # NumPy's
    r"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n(?:[ \t].*\n)*"  # Sphinx's and Epydoc's
)


def _is_unbound_method(function: object, parameters: list[inspect.Parameter]) -> bool:
    """A function that was defined in a class's body, and still takes `self`."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(owner and parameters) and not owner.endswith("<locals>") and parameters[0].name in ("self", "cls")


def _underlying(function: Callable[..., object]) -> Callable[..., object]:
    """The function that holds the docstring and annotations of a partial or a callable object."""
    function = next((x for x in _layers(function) if isinstance(x, functools.partial)), function)
    while isinstance(function, Tool) or hasattr(function, "func"):
        function = function.function if isinstance(function, Tool) else function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _hint(name: str, annotation: object, target: Callable[..., object]) -> Any:
    """Resolve one annotation alone, since another, such as the return type, may be imported only for type checkers."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {name: annotation}})
    namespace = getattr(inspect.unwrap(target), "__globals__", {})
    try:
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)[name]
    except NameError as error:
        if re.search(r"\bToolContext\b", str(annotation)):  # its name is enough, since nothing decodes it
            return ToolContext
        advice = "Import it at the top of the module, outside `if TYPE_CHECKING`"
        raise TypeError(f"the type of {name!r} needs the name {error.name!r}. {advice}") from None


def _is_context(hint: Any) -> bool:
    return any((typing.get_origin(part) or part) is ToolContext for part in (hint, *typing.get_args(hint)))
