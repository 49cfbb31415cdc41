"""Running a turn's hooks. Each function gives the text as it may be used, or raises `Refuse` or `HookFailed`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from traceback import format_tb
from typing import Any, TypeVar, get_args

from attrs import evolve

from .._util import jsonio
from .._util.copies import detached
from ..core import validate
from ..core.errors import HookFailed, InvalidInput, PixirError, Refuse
from ..core.events import TurnEnded
from ..core.files import File
from ..core.hosted import Citation, HostedCall, HostedTool
from ..core.messages import Finish, Message, ToolCall, TurnError
from ..core.options import Call, Options
from ..core.state import State
from ..providers.protocol import Reply, Request, ToolSpec
from ..tools.context import ToolContext
from ..tools.schemas import declared_keys
from .agent import NO_MODEL, HookName
from .callbacks import must_pass
from .config import TurnConfig
from .worker import logger

T = TypeVar("T")

WITHHELD = "The tool ran, but its result was withheld because a check on it failed."


async def screen(
    config: TurnConfig,
    state: State,
    name: HookName,
    value: T,
    call: ToolCall | None = None,
    ctx: ToolContext | None = None,
) -> T:
    """The value as the turn's hooks of that name leave it, in order. All text passes here on its way into a log.

    `call` is the call that the value belongs to, if any.
    """
    if name not in config.hooks:
        return value
    if ctx is None:
        if not await config.make_context(state):
            raise HookFailed("The hooks could not run, because context_for failed. The pixir_py logger has the cause.")
        ctx = config.tool_context(state, call_id=call.id if call else "")
    fixed, adopt = (call,) if name == "on_result" else (), _ADOPTERS[name]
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


async def screen_prompt(config: TurnConfig, state: State, text: str) -> str:
    if "on_input" not in config.hooks or not text:
        return text
    text = await screen(config, state, "on_input", text)
    return validate.text(text, "prompt", config.worker.limits.prompt_chars, "prompt_chars")


async def screen_turn(config: TurnConfig, state: State, text: str, options: Options) -> tuple[str, Options]:
    """A new turn's prompt and options, as the hooks leave them. Raises `InvalidInput` if the agent cannot run it."""
    name = config.agents.name
    if (call := options.call) is None:
        if config.model is NO_MODEL and options.model is None:
            raise InvalidInput(f"The agent {name!r} has no model, so it takes no prompts. Send it a call(…).")
        return await screen_prompt(config, state, text), options
    if (tool := config.tools.get(call.tool)) is None:
        raise InvalidInput(f"The agent {name!r} has no tool {call.tool!r:.80}. Add it to the agent's tools.")
    arguments = await screen_strings(config, state, call.arguments, declared_keys(tool.schema))
    try:
        tool._validate(detached(arguments))
    except ValueError as error:
        raise InvalidInput(f"The tool {call.tool!r} cannot be called: {error!s:.2000}.") from None
    return text, evolve(options, call=Call(call.tool, arguments))


async def screen_strings(config: TurnConfig, state: State, value: Any, declared: Collection[str] = ()) -> Any:
    """JSON, with each string in it as the `on_input` hooks leave that. The `declared` keys are the application's."""
    found: dict[str, str] = {}
    map_strings(value, lambda text: found.setdefault(text, text), declared)
    passed = {text: text and await screen(config, state, "on_input", text) for text in found}
    return map_strings(value, passed.__getitem__, declared)


def map_strings(value: Any, change: Callable[[str], str], declared: Collection[str]) -> Any:
    """JSON, with each string in it changed, but for the `declared` keys."""
    if isinstance(value, list):
        return [map_strings(item, change, declared) for item in value]
    if not isinstance(value, dict):
        return change(value) if isinstance(value, str) else value
    keys = [key if key in declared else change(key) for key in value]
    if len(set(keys)) < len(keys):
        raise InvalidInput("The hooks have made two keys of the arguments the same, so a value would be lost.")
    return dict(zip(keys, map_strings(list(value.values()), change, declared), strict=True))


async def screen_file(config: TurnConfig, state: State, file: File) -> File:
    """The file with its name, and with its text if it has any, as the `on_input` hooks leave them."""
    if "on_input" not in config.hooks:
        return file
    name = " ".join((await screen(config, state, "on_input", file.name)).splitlines())[:255]
    return file._with(text=await screen_prompt(config, state, file.text or "") or None, name=name or "file")


async def screen_message(config: TurnConfig, state: State, message: Message, calls: Mapping[str, ToolCall]) -> Message:
    """A message that was written elsewhere, as the hooks for its role leave it. `calls` has its call, by id."""
    if message.role == "user":
        files = tuple([await screen_file(config, state, file) for file in message.files])
        return evolve(message, text=await screen_prompt(config, state, message.text), files=files)
    if message.role == "tool":
        call = calls.get(message.call_id) or ToolCall("", id=message.call_id)
        text, is_error = await screen_result(config, state, call, message.text, message.is_error)
        return evolve(message, text=text, is_error=is_error)
    given = Reply(message.text, tool_calls=message.tool_calls, reasoning=message.reasoning, opaque=message.opaque)
    given = evolve(given, hosted_calls=message.hosted_calls, sources=message.sources)
    if (reply := await screen(config, state, "on_reply", given)) is given:
        return message
    if [call.id for call in reply.tool_calls] != [call.id for call in message.tool_calls]:
        raise HookFailed("An on_reply hook added or removed calls of a message that already has their results.")
    tool_calls = tuple(reply.tool_calls)
    message = evolve(message, hosted_calls=tuple(reply.hosted_calls), sources=tuple(reply.sources))
    return evolve(message, text=reply.text, reasoning=reply.reasoning, tool_calls=tool_calls, opaque=reply.opaque)


async def screen_result(
    config: TurnConfig, state: State, call: ToolCall, text: str, is_error: bool, ctx: ToolContext | None = None
) -> tuple[str, bool]:
    """The result's text after the hooks, and whether it is an error. A refusal becomes an error result."""
    try:
        return await screen(config, state, "on_result", text, call, ctx), is_error
    except Refuse as refusal:
        return refusal.message, True


def ending_for(error: PixirError) -> TurnEnded:
    return TurnEnded(status="error", error=TurnError(error.code, error.message))


# Checking what a hook returns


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
    _expect_each(new.hosted_tools, HostedTool, "its hosted_tools")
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
    _expect_each(new.hosted_calls, HostedCall, "its hosted_calls")
    _expect_each(new.sources, Citation, "its sources")
    if new.reasoning != reply.reasoning:
        new = evolve(new, opaque=None)
    return _without_hosted_text(new, reply)


def _without_hosted_text(new: Reply, old: Reply) -> Reply:
    """A hosted tool's blocks, arguments and titles may repeat what a hook removed. Keep only what the hook wrote."""
    unchanged = (new.text, new.hosted_calls, new.sources) == (old.text, old.hosted_calls, old.sources)
    if unchanged or not old._used_hosted_tools:
        return new
    if new.text != old.text:
        calls = [HostedCall(x.name) if x in old.hosted_calls else x for x in new.hosted_calls]
        new = evolve(new, hosted_calls=calls, sources=[Citation(x.url) if x in old.sources else x for x in new.sources])
    return evolve(new, opaque=None)


_ADOPTERS: dict[HookName, Callable[[Any, object], Any]] = {
    "on_input": _as_text,
    "on_request": _as_request,
    "on_reply": _as_reply,
    "on_call": _as_call,
    "on_result": _as_text,
}
"""For each hook: the function that checks a replacement, and makes the new value from the old one and it."""
