"""Running an agent's hooks. Each function gives the text as it may be used, or raises `Refuse` or `HookFailed`."""

from collections.abc import Callable, Sequence
from traceback import format_tb
from typing import Any, TypeVar, get_args

from attrs import evolve

from .._util import jsonio
from ..core import validate
from ..core.errors import HookFailed, InvalidInput, Refuse
from ..core.events import TurnEnded
from ..core.files import File
from ..core.messages import Finish, Message, ToolCall, TurnError
from ..core.state import OpenCall, State
from ..providers.protocol import Reply, Request, ToolSpec
from ..tools.context import ToolContext
from .agent import HookName
from .callbacks import must_pass
from .config import TurnConfig
from .worker import logger

T = TypeVar("T")


async def screen_prompt(config: TurnConfig, state: State, text: str) -> str:
    if "on_input" not in config.hooks:
        return text
    text = await _run(config, "on_input", await _context(config, state), (), text, _as_text)
    return validate.text(text, "prompt", config.worker.limits.prompt_chars, "prompt_chars")


async def screen_file(config: TurnConfig, state: State, file: File) -> File:
    """Pass a text file through the `on_input` hooks, as its prompt is."""
    if "on_input" not in config.hooks or not (text := file.text):
        return file
    return File._of((await screen_prompt(config, state, text)).encode(errors="replace"), file.name, file.media_type)


async def screen_request(config: TurnConfig, state: State, request: Request) -> Request:
    if "on_request" not in config.hooks:
        return request
    return await _run(config, "on_request", await _context(config, state), (), request, _as_request)


async def screen_reply(config: TurnConfig, state: State, reply: Reply) -> Reply:
    if "on_reply" not in config.hooks:
        return reply
    return await _run(config, "on_reply", await _context(config, state), (), reply, _as_reply)


async def screen_call(config: TurnConfig, state: State, call: ToolCall) -> ToolCall:
    return await _run(config, "on_call", await _context(config, state, call.id), (), call, _as_call)


async def screen_result(
    config: TurnConfig, state: State, call: OpenCall, text: str, is_error: bool, ctx: ToolContext | None = None
) -> tuple[str, bool]:
    """The result's text after the hooks, and whether it is an error. A refusal becomes an error result."""
    if "on_result" not in config.hooks:
        return text, is_error
    try:
        ctx = ctx or await _context(config, state, call.call.id)
        return await _run(config, "on_result", ctx, (call.as_started(),), text, _as_text), is_error
    except Refuse as refusal:
        return refusal.message, True


def ending_for(error: Refuse | HookFailed) -> TurnEnded:
    return TurnEnded(status="error", error=TurnError(error.code, error.message))


async def _context(config: TurnConfig, state: State, call_id: str = "") -> ToolContext:
    if not await config.make_context(state):
        raise HookFailed("The hooks could not run, because context_for failed. The pixir_py logger has the cause.")
    return config.tool_context(state, call_id=call_id)


async def _run(
    config: TurnConfig,
    name: HookName,
    ctx: ToolContext,
    fixed: tuple[object, ...],
    value: T,
    adopt: Callable[[T, Any], T],
) -> T:
    """Pass the value through each hook in order. `adopt` checks a replacement, and makes the new value from it."""
    for hook in config.hooks[name]:
        try:
            replacement = await config.worker.callbacks.call_in_time(getattr(hook, name), ctx, *fixed, value)
        except BaseException as error:
            if must_pass(error) or isinstance(error, Refuse):
                raise
            # The exception's own words may quote the text. They stay out of the message, which is stored,
            # and out of the logger too, unless the text has been screened already.
            what = f"The hook {type(hook).__name__}.{name} failed with {type(error).__name__}"
            if name in ("on_request", "on_call") or isinstance(error, TimeoutError):
                logger.exception("%s, in session %r.", what, ctx.session_id)
            else:
                logger.error(
                    "%s, in session %r, at:\n%s", what, ctx.session_id, "".join(format_tb(error.__traceback__))
                )
            raise HookFailed(f"{what}. The pixir_py logger has the traceback.") from error
        try:
            value = value if replacement is None else adopt(value, replacement)
        except (TypeError, ValueError, InvalidInput) as error:
            cause = str(error).rstrip(".")
            raise HookFailed(f"The hook {type(hook).__name__}.{name} returned an unusable value: {cause}.") from None
    return value


def _expect(value: object, kind: type[T], what: str = "it") -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be {kind.__name__}, not {type(value).__name__}")
    return value


def _expect_each(values: object, kind: type, what: str) -> None:
    if not isinstance(values, Sequence):
        raise TypeError(f"{what} must be a list, not {type(values).__name__}")
    for value in values:
        _expect(value, kind, f"each of {what}")


def _as_text(_: str, replacement: object) -> str:
    return jsonio.join_surrogates(_expect(replacement, str))


def _as_request(request: Request, replacement: object) -> Request:
    new = _expect(replacement, Request)
    _expect(new.instructions, str, "its instructions")
    if new.messages is not request.messages:
        _expect_each(new.messages, Message, "its messages")
    _expect_each(new.tools, ToolSpec, "its tools")
    return new


def _as_call(call: ToolCall, replacement: object) -> ToolCall:
    return evolve(call, arguments=jsonio.dumps(jsonio.copy_plain(_expect(replacement, dict))).decode(), cut=False)


def _as_reply(reply: Reply, replacement: object) -> Reply:
    new = evolve(reply, text=replacement) if isinstance(replacement, str) else _expect(replacement, Reply)
    # A hook cannot change the usage. If it changed the reasoning, drop `opaque`, which holds the original.
    new = evolve(new, usage=reply.usage, finish=reply.finish if reply.finish == "interrupted" else new.finish)
    for part in "text", "reasoning", "origin":
        _expect(getattr(new, part), str, f"its {part}")
    _expect_each(new.tool_calls, ToolCall, "its tool_calls")
    validate.one_of(new.finish, "finish", get_args(Finish))
    return new if new.reasoning == reply.reasoning else evolve(new, opaque=None)
