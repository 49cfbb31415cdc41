"""`rerun`: what today's agents would do differently in an exported session.

The logs are only read. Nothing is imported and no turn is started, so no tool, timer, asker or outbox can run.
At each point where a log shows that an agent's code or its model decided something, today's is asked the same.
"""

import difflib
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import trio
from attrs import evolve, field, frozen
from msgspec.structs import replace

from .._util.append_list import AppendList
from .._util.exception_groups import describe
from ..bridges.portal import running_loop
from ..bridges.wrappers import blocking
from ..conversation.handle import worker_of
from ..core import events as e
from ..core import validate
from ..core.errors import HookFailed, InvalidInput, PixirError, Refuse, UnknownAgent
from ..core.flow import Flows
from ..core.messages import Message, ToolCall
from ..core.results import text_of
from ..core.state import OpenCall, State
from ..core.steps import check_call, noting_edits
from ..providers.protocol import NullStream, Reply, Request
from ..runtime.agent import Agent
from ..runtime.callbacks import outside_task
from ..runtime.config import TurnConfig
from ..runtime.directory import AgentFor
from ..runtime.lifecycle import Runtime, open_runtime
from ..runtime.live_values import LiveValues
from ..runtime.log_reader import fold
from ..runtime.memory import Recall, session_memories
from ..runtime.model_request import as_event, build_request, meter_for
from ..runtime.requests import Collector, Sent, rebuild, without_keys
from ..runtime.screening import screen, screen_prompt, screen_result, screen_strings
from ..runtime.tool_call import check_with_hooks, mistake_in
from ..runtime.worker import ContextFor, Worker
from ..tools.agents import Delegate, Handoff
from ..tools.results import render, render_value
from ..tools.schemas import declared_keys
from ..transfer.logs import Log, read_export
from ..transfer.source import Source

Kind = Literal["instructions", "tools", "call", "answer"]
_Return = e.ToolResult | e.Delegated | e.HandoffRequested


@frozen
class Difference:
    """One thing that goes another way today. Its text is a diff of `before` and `after`."""

    session_id: str
    turn: int
    """Of that session, which may be a child."""
    kind: Kind
    before: str
    after: str

    def __str__(self) -> str:
        lines = list(difflib.unified_diff(self.before.splitlines(), self.after.splitlines(), lineterm="", n=2))[3:]
        diff = ["  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]
        return "\n".join([f"{self.session_id}, turn {self.turn}: {self.kind}", *(diff or ["  (only line ends)"])])


@frozen
class Rerun:
    """What `rerun` found in a tree of sessions. Its text is all the diffs."""

    differences: list[Difference] = field(factory=list)
    turns: int = 0
    warnings: list[str] = field(factory=list)
    """What could not be compared."""

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.differences), *self.warnings]) or "No differences."


def rerun(
    path: str | os.PathLike[str],
    agents: Iterable[Agent],
    *,
    live: bool = False,
    agent_for: AgentFor | None = None,
    context_for: ContextFor | None = None,
    loop: Literal["trio", "asyncio"] | None = None,
) -> Rerun:
    """Play an exported tree against today's agents, with the recorded results and decisions. No tool runs.

    Args:
        live: Ask the agents' models. Without it the recorded replies stand in for them.
        loop: What the agents' async hooks and functions run on. The default is trio, unless the caller is on asyncio.
    """
    validate.one_of(loop, "loop", ("trio", "asyncio", None))

    async def main() -> Rerun:
        async with open_runtime(agents, store="memory:", agent_for=agent_for, context_for=context_for) as runtime:
            return await rerun_on(runtime, path, live=live)

    on_asyncio = loop == "asyncio" or (loop is None and running_loop() is not None)
    work = blocking(main) if on_asyncio else partial(trio.run, main)
    if not (running_loop() or trio.lowlevel.in_trio_run()):
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


async def rerun_on(runtime: Runtime, path: str | os.PathLike[str], *, live: bool) -> Rerun:
    """The same with the agents of an open runtime, whose store it does not write."""
    walks = [_Walk(worker_of(runtime), log, live) for log in await trio.to_thread.run_sync(_read, path)]
    for walk in walks:
        await walk.run()
    if not (turns := sum(walk.turns for walk in walks)):
        raise InvalidInput(f"{path} has no turn to rerun. A fork or a vacuum leaves only the history of earlier turns.")
    counts = {
        "Unrecorded requests, whose instructions and tools were not compared": sum(x.unrecorded for x in walks),
        "Failed or interrupted turns, whose ends the model did not play": sum(x.unplayed for x in walks),
    }
    warnings = [f"{what}: {count:,}." for what, count in counts.items() if count]
    return Rerun([x for walk in walks for x in walk.found.values()], turns, warnings)


def _read(path: str | os.PathLike[str]) -> list[Log]:
    source = Source(Path(path))
    if not (logs := read_export(source, source.values())):
        raise InvalidInput(f"{path} is no export of a session's log. Make one with `pixir-py export`.")
    return logs


class _Step(NamedTuple):
    """A reply in the log, and what its request was made from."""

    config: TurnConfig
    state: State
    schema: dict[str, Any] | None
    reply: e.AssistantMessage


class _Walk:
    """The rerun of one session's log."""

    def __init__(self, worker: Worker, log: Log, live: bool) -> None:
        self._worker, self._log, self._live = worker, log, live
        self._flows, self._requests = Flows(outside_task), Collector()
        self._config: TurnConfig | None = None
        self._steps: list[_Step] = []
        self._offered: set[str] = set()
        self._results: dict[str, Message] = {}
        self._endings = {(x.turn, x.time) for x in log.events if isinstance(x, e.TurnEnded) and x.status != "done"}
        self.found: dict[object, Difference] = {}
        self.turns = self.unrecorded = 0
        self.unplayed = len(self._endings) if self._live else 0

    def _compare(self, state: State, kind: Kind, before: str, after: str, about: object = None) -> None:
        """A turn reports its first difference of each kind, for each thing that it is `about`."""
        if before != after and state.turn:
            difference = Difference(state.id, state.turn.number, kind, before, after)
            self.found.setdefault((state.turn.number, kind, about), difference)

    async def run(self) -> None:
        before: State | None = None
        try:
            for event in self._log.events:
                await trio.lowlevel.checkpoint()
                self._requests.visit(before, event)
                after = fold(before, event)
                if state := after if isinstance(event, e.TurnStarted) else before:
                    await self._visit(state, event)
                if after.turn is None or event.seq == self._log.state.seq:
                    await self._ask_again()
                before = after
            if before:
                await self._visit(before, None)
        finally:
            self._flows.close()

    async def _visit(self, state: State, event: e.DurableEvent | None) -> None:
        """Hold today's code against one event. `state` is that before it, or for a turn's start, after it."""
        if state.turn is None:
            return
        if isinstance(event, e.TurnStarted):
            self.turns, self._config = self.turns + 1, None
        try:
            config = await self._config_for(state)
            self._flows.follow(state.turn, config.tools)
            if changed := self._flows.changed:
                recorded, _, now = changed.message.partition("\nNow: ")
                self._compare(state, "call", recorded.partition("\nRecorded: ")[2], now.rpartition("\n")[0], "workflow")
            elif event is not None:
                await self._check(config, state, event)
        except PixirError as error:
            if isinstance(error, UnknownAgent) and not state.ancestors and not state.created.first_agent:
                raise InvalidInput(
                    f"The session needs the agent {state.agent!r}, which is not among those given."
                ) from None
            self._compare(state, "answer", "(The turn went on.)", f"(The turn ends: {error.message})")

    async def _config_for(self, state: State) -> TurnConfig:
        assert state.turn
        if not (self._config and self._config.agents.fit(state)):
            worker = self._worker
            agents = await worker.toolsets.with_session_tools(await worker.find_agents(state), state, worker.callbacks)
            self._config = TurnConfig(worker, agents, state, state.turn.options, LiveValues(), self._flows)
        return self._config

    async def _check(self, config: TurnConfig, state: State, event: e.DurableEvent) -> None:
        assert state.turn
        call = state.turn.calls.get(getattr(event, "call_id", ""))
        if isinstance(event, e.TurnStarted) and (sent := event.options.call):
            if tool := config.tools.get(sent.tool):
                await screen_strings(config, state, sent.arguments, declared_keys(tool.schema))
        elif isinstance(event, e.TurnStarted | e.UserMessage):
            await screen_prompt(config, state, getattr(event, "prompt", None) or getattr(event, "text", ""))
        elif isinstance(event, e.AnswerRejected) and self._steps:
            self._steps[-1] = self._steps[-1]._replace(reply=replace(self._steps[-1].reply, finish="interrupted"))
        elif state.turn.request and self._requests.found and self._requests.found[-1].outcome is event:
            await self._check_request(config, self._requests.found[-1])
        elif call and call.status == "new" and not (call.step and call.step.resume_with is not None):
            await self._check_call(config, state, call, event)
        elif call and call.is_workflow and isinstance(event, _Return) and not self._was_cut_short(event):
            await self._check_return(config, state, call, event)
        if isinstance(event, e.ToolResult) and not event.parent:
            self._results[event.call_id] = event._as_message()

    def _was_cut_short(self, event: e.DurableEvent) -> bool:
        """Whether it is the result with which a turn's end closed a call. A call turn ends with any failed result."""
        is_open = isinstance(event, e.ToolResult) and event.outcome != "finished" and not event.refusal
        return is_open and (event.turn, event.time) in self._endings

    # What the agents' code decides

    async def _check_request(self, config: TurnConfig, sent: Sent) -> None:
        state, reply, recorded = sent.state, sent.outcome, None
        if sent.blob:
            (recorded,) = rebuild([sent], self._log.texts, session_memories(state))
        self.unrecorded += recorded is None
        # An `output` that was given to the turn is not in the log, but its schema is in the request.
        was_given = "output" in config.options.given and not config.options.output_schema
        schema = (recorded and recorded.output_schema) if was_given else config.output and config.output.schema
        request = await self._request(config, state, schema or None)
        self._offered = {tool.name for tool in request.tools}
        if recorded:
            self._compare(state, "instructions", recorded.instructions, request.instructions, state.agent)
            self._compare(state, "tools", *_changed_tools(recorded, request), state.agent)
        if error := config.rules.exhausted(state):
            self._compare(state, "answer", "(The turn went on.)", f"(The turn ends: {error.message})")
        if not isinstance(reply, e.AssistantMessage) or reply.finish == "interrupted":
            return
        self._steps.append(_Step(config, state, schema or None, reply))
        if not self._live:
            given = Reply(reply.text, tool_calls=reply.tool_calls, finish=reply.finish, reasoning=reply.reasoning)
            given = evolve(given, hosted_calls=reply.hosted_calls, sources=reply.sources)
            now = await screen(config, state, "on_reply", given)
            if not reply._rewritten:  # else the hooks would change it a second time, so only a refusal counts
                self._compare(state, "call", _show_all(reply.tool_calls), _show_all(now.tool_calls), "reply")
                self._compare(state, "answer", reply.text, now.text)

    async def _request(self, config: TurnConfig, state: State, schema: dict[str, Any] | None) -> Request:
        return await build_request(config, state, await Recall().memories(self._worker, config.agent, state), schema)

    async def _check_call(self, config: TurnConfig, state: State, call: OpenCall, recorded: e.DurableEvent) -> None:
        if self._was_cut_short(recorded):
            return
        tool = config.tool_of(call)
        hooked = tool and "on_call" in config.hooks
        now = (await check_with_hooks(config, state, call) if hooked else check_call(call, config.rules))[0]
        if isinstance(now, e.ToolResult | e.TurnEnded):
            is_same = isinstance(recorded, e.ToolResult)
        elif call.call.name not in self._offered and not call.by_code and "on_request" in config.hooks:
            is_same = True  # the hooks left the tool out, and if they once did not, the tools differ
        else:  # a tool's own early check, which looks at the disk, may have refused the call or asked for its review
            is_same = bool(tool and tool._precheck and not isinstance(recorded, e.ToolStarted))
        if not is_same:
            self._compare(state, "call", _verdict(call.call, recorded), _verdict(call.call, now), call.call.name)

    async def _check_return(self, config: TurnConfig, state: State, call: OpenCall, recorded: _Return) -> None:
        if (ending := self._flows.ending_of(call.call.id)) is None:
            steps = (f"{x.tool} {_json(x.arguments)}" for x in self._flows.new_steps(state, self._worker.limits))
            return self._compare(state, "call", f"({call.call.name} ends.)", "\n".join(steps), "workflow")
        value, error = ending
        if not isinstance(recorded, e.ToolResult):
            return self._compare(
                state, "answer", _goes_on(getattr(recorded, "children", recorded)), _goes_on(error or value)
            )
        if error is None:
            try:
                text, *_ = await (render_value(value, config.tool_of(call)) if call.by_code else render(value))
            except Exception as failure:
                error = failure
        if error is not None:
            now = recorded.text if recorded.is_error else describe(error)
            return self._compare(state, "answer", recorded.text, now)
        text, _ = await screen_result(config, state, call.as_started(), text, False)
        before = text_of(self._log.texts[id] for id in recorded.whole.blobs) if recorded.whole else recorded.text
        self._compare(state, "answer", before.removeprefix(noting_edits(call, replace(recorded, text="")).text), text)

    # What the models decide

    async def _ask_again(self) -> None:
        """After a turn's last event. A steering prompt may follow an answer, so a turn can have several."""
        steps, self._steps, part = self._steps, [], list[_Step]()
        rejected: _Step | None = None
        for step in steps:
            if step.reply.finish == "interrupted":  # today's first try is held against the answer that was accepted
                rejected = rejected or step
                continue
            part.append(rejected._replace(reply=step.reply) if rejected else step)
            rejected = None
            if not step.reply.tool_calls or step is steps[-1]:
                if not await (self._play(part) if self._live else self._check_answer(step)):
                    break
                part = []
        self._results.clear()

    async def _check_answer(self, step: _Step) -> bool:
        config, reply = step.config, step.reply
        if config.output and "output" not in config.options.given and not reply.tool_calls:
            ended_well = (reply.turn, reply.time) not in self._endings
            if ended_well and (mistake := mistake_in(reply.text, config.output)):
                self._compare(step.state, "answer", reply.text, f"(It does not fit the output type: {mistake}.)")
        return True

    async def _play(self, steps: list[_Step]) -> bool:
        """Let the model go from a prompt to its answer, by any of the recorded calls. `False` if it could not."""
        config, first = steps[0].config, steps[0].state
        recorded = [step.reply.tool_calls for step in steps if step.reply.tool_calls]
        places = [(_identity(step.config, x), at, x) for at, step in enumerate(steps) for x in step.reply.tool_calls]
        unused, made, at = list(places), list[Sequence[ToolCall]](), 0
        history: list[Message] | None = None  # while the model makes the recorded calls, it is the recorded one

        def compare_calls(*ending: str) -> None:
            if ending or _batches(config, recorded) != _batches(config, made):
                before, after = ("\n".join(" + ".join(map(_show, batch)) for batch in x) for x in (recorded, made))
                self._compare(first, "call", before, "\n".join(filter(None, [after, *ending])), "model")

        for _ in range(config.rules.max_iterations):
            config, state, schema, _ = steps[at]
            state = state if history is None else replace(state, messages=AppendList(list(history)))
            try:
                reply = await self._ask(config, state, schema)
            except (Refuse, HookFailed) as error:
                self._compare(first, "answer", steps[-1].reply.text, f"(The turn ends: {error.message})")
                return False
            if not reply.tool_calls:
                compare_calls()
                if not steps[-1].reply.tool_calls:
                    self._compare(first, "answer", steps[-1].reply.text, reply.text)
                return True
            made.append(reply.tool_calls)
            results, reached = list[Message](), at
            for call in reply.tool_calls:
                identity = _identity(config, call)
                if (place := next((x for x in (*unused, *reversed(places)) if x[0] == identity), None)) is None:
                    compare_calls(f"(This call of {call.name} was never recorded, so the turn stops here.)")
                    return False
                unused, reached = [x for x in unused if x is not place], max(reached, place[1] + 1)
                results += [evolve(result, call_id=call.id)] if (result := self._results.get(place[2].id)) else []
            if reached == len(steps) or len(results) < len(reply.tool_calls):  # the log ends here too
                compare_calls()
                return False
            if history is not None or _batches(config, made) != _batches(config, recorded[: len(made)]):
                said = Message("assistant", reply.text, **{x: getattr(reply, x) for x in _KEPT_OF_A_REPLY})
                steering = [x for step in steps[at + 1 : reached + 1] for x in _newest_prompts(step.state)]
                history = [*state.messages, said, *results, *steering]
            at = reached
        compare_calls("(The turn has used up its max_iterations.)")
        return False

    async def _ask(self, config: TurnConfig, state: State, schema: dict[str, Any] | None) -> e.AssistantMessage:
        meter = meter_for(config, await self._request(config, state, schema))
        reply = await self._worker.models.complete(meter, NullStream())
        return as_event(await screen(config, state, "on_reply", reply), state, self._worker.limits)


_KEPT_OF_A_REPLY = ("tool_calls", "reasoning", "origin", "opaque", "hosted_calls", "sources")


def _newest_prompts(state: State) -> list[Message]:
    return list(takewhile(lambda message: message.role == "user", reversed(state.messages.to_list())))[::-1]


def _identity(config: TurnConfig, call: ToolCall) -> str:
    """What two calls share if they ask for the same, however their arguments are written."""
    with suppress(ValueError):
        if tool := config.tools.get(call.name):
            fields = tool.schema.get("properties") or {}
            defaults = {name: x.get("default") for name, x in fields.items() if isinstance(x, dict)}
            return f"{call.name} {_json(defaults | tool._validate(call.parse()))}"
    return _show(call)


def _batches(config: TurnConfig, batches: Iterable[Sequence[ToolCall]]) -> list[list[str]]:
    return [sorted(_identity(config, call) for call in batch) for batch in batches]


# How things read in a difference


def _json(value: object, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, **options)


def _show(call: ToolCall) -> str:
    with suppress(ValueError):
        return f"{call.name} {_json(call.parse())}"
    return f"{call.name} {call.arguments}"


def _show_all(calls: Iterable[ToolCall]) -> str:
    return "\n".join(map(_show, calls))


def _verdict(call: ToolCall, event: e.DurableEvent) -> str:
    if isinstance(event, e.ToolStarted | e.ReviewRequested):
        return f"{call.name} {_json(event.arguments)}" + "\n(It needs a review.)" * isinstance(event, e.ReviewRequested)
    return f"{_show(call)}\n({getattr(event, 'text', None) or getattr(event, 'error', '')})"


def _goes_on(value: object) -> str:
    """Which agents a workflow's ending, or its record, gives the work to. Hooks may have changed their prompts."""
    if isinstance(value, list | tuple) and value:
        return "\n".join(map(_goes_on, value))
    if isinstance(value, Delegate | e.Child | Handoff | e.HandoffRequested):
        return f"(It {'delegates' if isinstance(value, Delegate | e.Child) else 'hands off'} to {value.agent!r}.)"
    return f"{value!r:.500}"


def _changed_tools(old: Request, new: Request) -> tuple[str, str]:
    """The tools of each request that the other does not have just so. Their order makes no difference."""

    def shown(request: Request) -> set[str]:
        own = (f"{x.name}: {x.description}\n{_json(x.parameters, indent=2)}" for x in request.tools)
        return {*own, *(_json(without_keys(x.spec)) for x in request.hosted_tools)}

    before, after = shown(old), shown(new)
    return "\n".join(sorted(before - after)), "\n".join(sorted(after - before))
