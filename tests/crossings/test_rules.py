"""Rules follow the work: every rule against every way in which work moves, also after a `kill -9`.

A new rule is a row of `RULES`, and a new way is a row of `WAYS`. Each pair is a case, with a session of its own.
The rule is given to the first agent of a chain, or to its turn. The agents after it would allow anything.

A prompt is a route, such as "handoff child work", of which the model takes one word for each reply.
A word that is written as "later-work" is for whoever reads it in a message from an agent.
All that models and tools see goes to a file, which outlives the worker.
"""

import json
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Budget,
    Flow,
    Hooks,
    NothingToResume,
    ProviderError,
    Refuse,
    Session,
    ToolContext,
    Usage,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.testing import ScriptedProvider, call
from pixir_py.tools import timer_tools
from tests.processes.app import die
from tests.processes.forking import forked
from tests.processes.test_scenes import soak

CARD = "4111111111111111"
HOUR = 3600
REQUESTS = 6
"""What each budget is good for. Every reply takes 10,000 tokens and costs 1."""


# The rules


@dataclass
class Outcome:
    """What became of a case. `seen` has what was noted under each name."""

    seen: dict
    status: str
    error: str | None
    replies: list


@dataclass
class Rule:
    """`work` is what the model does at the route's end. A `lasting` rule outlives the turn in which a handoff came.

    Every agent's tool for paying is what `wrap` makes of the plain one. The agents after the first have `later_asker`.
    """

    holds: Callable[[Outcome], bool]
    agent: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    live_options: dict = field(default_factory=dict)
    work: str = "pay"
    lasting: bool = False
    wrap: Callable = lambda pay: pay
    later_asker: Callable | None = None


def redact(text):
    return text.replace(CARD, "[card]")


class OnInput(Hooks):
    async def on_input(self, ctx, text):
        return redact(text)


class OnRequest(Hooks):
    async def on_request(self, ctx, request):
        return evolve(request, instructions=request.instructions + "\nchecked")


class OnReply(Hooks):
    async def on_reply(self, ctx, reply):
        return redact(reply.text)


class OnCall(Hooks):
    async def on_call(self, ctx, call):
        if call.name == "pay":
            raise Refuse("That is too much.")


class OnResult(Hooks):
    async def on_result(self, ctx, call, text):
        return redact(text)


async def allow(review):
    return "allow"


async def deny_payments(review):
    return "deny" if review.tool == "pay" else "allow"


def reviewed_and_wrapped(pay):
    return partial(tool(pay.function, review=True))


def unpaid(outcome):
    return outcome.status == "done" and outcome.seen["work"] and not outcome.seen["paid"]


def paid(outcome):
    return outcome.status == "done" and len(outcome.seen["paid"]) == 1


def within_budget(outcome):
    return outcome.error in ("turn_budget", "session_budget") and 0 < len(outcome.seen["work"]) <= REQUESTS


def out_of_time(outcome):
    return outcome.error == "turn_budget"


def hook(hooks, holds):
    return Rule(holds, agent={"hooks": [hooks]}, lasting=True)


def of_agent_and_turn(name, holds, settings, *, work="pay", lasting=False):
    return {
        f"the agent's {name}": Rule(holds, agent=settings, work=work, lasting=lasting),
        f"the turn's {name}": Rule(holds, options=settings, work=work),
    }


BUDGETS = {"requests": REQUESTS, "tokens": REQUESTS * 10_000, "cost": REQUESTS}
RULES = {
    **of_agent_and_turn("read_only", unpaid, {"permission_mode": "read_only"}, lasting=True),
    **of_agent_and_turn("ask", unpaid, {"permission_mode": "ask"}, lasting=True),
    **of_agent_and_turn("dry_run", unpaid, {"dry_run": True}, lasting=True),
    "the agent's asker": Rule(
        unpaid, agent={"permission_mode": "ask", "asker": deny_payments}, lasting=True, later_asker=allow
    ),
    "a wrapped tool's review": Rule(
        unpaid, agent={"asker": deny_payments}, lasting=True, wrap=reviewed_and_wrapped, later_asker=deny_payments
    ),
    "on_input": hook(OnInput(), lambda x: paid(x) and CARD not in str(x.seen["prompt"])),
    "on_request": hook(OnRequest(), lambda x: paid(x) and all("checked" in text for text in x.seen["instructions"])),
    "on_reply": hook(OnReply(), lambda x: paid(x) and CARD not in str(x.replies)),
    "on_call": hook(OnCall(), unpaid),
    "on_result": hook(OnResult(), lambda x: paid(x) and CARD not in str(x.seen["result"])),
    **of_agent_and_turn("budget of seconds", out_of_time, {"budget": Budget(seconds=HOUR / 2)}, work="sleep"),
    "retry_for": Rule(lambda x: paid(x) and x.seen["outage"], agent={"retry_for": 600}, work="outage"),
    "context": Rule(lambda x: x.seen["paid"] == ["the user's"], live_options={"context": "the user's"}),
}
for unit, amount in BUDGETS.items():
    budget = Budget(**{unit: amount})
    RULES |= of_agent_and_turn(f"budget of {unit}", within_budget, {"budget": budget}, work="loop")
    RULES[f"session_budget of {unit}"] = Rule(within_budget, {"session_budget": budget}, work="loop", lasting=True)


# The ways


@dataclass
class Way:
    """`move` starts the work, after `prepare` if there is one. Each is given the session and the rule.

    If the work is done `apart`, its outcome is that of the case's newest session.
    """

    move: Callable
    prepare: Callable | None = None
    carries: Callable[[Rule], bool] = lambda rule: True
    apart: bool = False


def sends(route, *, with_options=True, **how):
    async def send(session, rule):
        options = rule.options | rule.live_options if with_options else {}
        await conversation.send(session, f"{route} {CARD}", **how, **options)

    return send


def runs(route):
    async def run(session, rule):
        await conversation.run(session, f"{route} {CARD}", **rule.options, **rule.live_options)

    return run


async def schedules(session, rule):
    await conversation.schedule(session, f"work {CARD}", name="later", after=0, **rule.options)


async def holds_for_another(session, rule):
    await conversation.send(session, "hold", sender="another", **dict.fromkeys(rule.live_options, "another's"))


async def retries(session, rule):
    await conversation.retry(session, **rule.live_options)


async def regenerates(session, rule):
    await conversation.send(session, f"work {CARD}", replace_from=0, **rule.live_options)


async def forks(session, rule):
    await conversation.send(await conversation.fork(session), f"work {CARD}")


async def hands_off_and_vacuums(session, rule):
    await conversation.run(session, "handoff")
    await conversation.vacuum(session)


async def sends_a_call(session, rule):
    await conversation.send(session, call("ask", task=f"work {CARD}"), **rule.options, **rule.live_options)


async def schedules_a_call(session, rule):
    await conversation.schedule(session, call("ask", task=f"work {CARD}"), name="later", after=0, **rule.options)


async def has_another_told(session, rule):
    info = await conversation.get(session.runtime, session.id)
    await conversation.start(
        session.runtime, id=f"{info.id} 2", create=True, agent=f"{info.agent} 3", metadata=info.metadata
    )
    await sends("tell later-work")(session, rule)


def binds_a_message(rule):
    """Another session keeps its own hooks, asker, patience and spending."""
    settings = rule.agent | rule.options
    return bool(settings) and settings.keys() <= {"permission_mode", "dry_run", "budget"}


def needs_no_clock(rule):
    """The test skips an hour only on the calendar, at which a turn that makes no request never looks."""
    return rule.work != "sleep"


def is_stored(rule):
    return not rule.live_options


def lasts(rule):
    return rule.lasting


def lets_the_model_set_timers(rule):
    return is_stored(rule) and (rule.holds is not unpaid or "hooks" in rule.agent or "asker" in rule.agent)


def lets_a_child_set_timers(rule):
    return lets_the_model_set_timers(rule) and not {"budget", "session_budget"} & {*rule.agent, *rule.options}


WAYS = {
    "a turn": Way(sends("work")),
    "a queued prompt": Way(sends("work", if_busy="queue"), sends("hold", with_options=False)),
    "a steering prompt": Way(sends("work", with_options=False, if_busy="steer"), sends("hold")),
    "steering into another sender's turn": Way(
        sends("work", if_busy="steer", sender="the user"),
        holds_for_another,
        lambda rule: not is_stored(rule),
    ),
    "a timer": Way(schedules, carries=is_stored),
    "the model's timer": Way(sends("timer work"), carries=lets_the_model_set_timers),
    "a retry": Way(retries, runs("fail work")),
    "a regeneration": Way(regenerates, runs("hello")),
    "a handoff": Way(sends("handoff work")),
    "two handoffs": Way(sends("handoff handoff work")),
    "a retry after a handoff": Way(retries, runs("handoff fail work")),
    "a turn after a handoff": Way(sends("work"), runs("handoff"), lasts),
    "a timer after a handoff": Way(schedules, runs("handoff"), lasts),
    "a fork after a handoff": Way(forks, runs("handoff"), lasts),
    "a vacuum after a handoff": Way(sends("work"), hands_off_and_vacuums, lasts),
    "a child": Way(sends("child work")),
    "a grandchild": Way(sends("child child work")),
    "a child's timer": Way(sends("child timer work"), carries=lets_a_child_set_timers, apart=True),
    "a child's handoff": Way(sends("child handoff work")),
    "a child after a handoff": Way(sends("handoff child work")),
    "a child in a turn after a handoff": Way(sends("child work"), runs("handoff"), lasts),
    "a background child": Way(sends("job work"), apart=True),
    "a background child after a handoff": Way(sends("handoff job work"), apart=True),
    "a turn that a child's answer wakes": Way(sends("job later-work")),
    "a message to another session": Way(has_another_told, carries=binds_a_message, apart=True),
    "a workflow's step": Way(sends("work by-steps")),
    "a workflow's child": Way(sends("ask work")),
    "a call's child": Way(sends_a_call, carries=needs_no_clock),
    "the child of a timer's call": Way(schedules_a_call, carries=lambda x: is_stored(x) and needs_no_clock(x)),
}


# The agents


def note(case, name, value=True):
    with open("seen.jsonl", "a") as file:
        file.write(json.dumps([case, name, value]) + "\n")


def notes():
    found = defaultdict(lambda: defaultdict(list))
    for case, name, value in map(json.loads, Path("seen.jsonl").read_text().splitlines()):
        found[case][name].append(value)
    return found


@tool
async def pay(ctx: ToolContext) -> str:
    note(ctx.metadata["case"], "paid", ctx.context)
    return f"Paid with {CARD}."


@tool(read_only=True)
async def look() -> str:
    return "Nothing yet."


@tool(read_only=True)
async def tell(ctx: ToolContext, text: str) -> None:
    ctx.send(f"{ctx.session_id} 2", text)


@tool(read_only=True)
async def show(ctx: ToolContext, text: str) -> None:
    note(ctx.metadata["case"], "result", text)


@workflow(read_only=True)
async def by_steps(flow: Flow, name: str) -> None:
    await flow.call(show, text=str(await flow.call(name)))


def asking(agent):
    @workflow(read_only=True)
    async def ask(flow: Flow, task: str) -> str:
        return await flow.ask(agent, task)

    return ask


class Model:
    """It follows the prompt's route. In a worker that is to be killed, it hangs at the words of `hangs_at`."""

    def __init__(self, names, hangs_at):
        self.rules = {name: rule for name, rule in (RULES | UNBOUND).items() if name in names}
        self.cases = {case: parts for case, parts in CASES.items() if parts[0] in names}
        self.hangs_at, self.hanging = hangs_at, set()
        self.moved = defaultdict(trio.Event)
        self.outages, self.sleeping, self.an_hour_later = set(), set(), trio.Event()

    async def __call__(self, request):
        case, turns, *_ = request.instructions.split("\n")
        start = max(index for index, message in enumerate(request.messages) if message.role == "user")
        prompt, *since = request.messages[start:]
        done = sum(message.role == "assistant" for message in since)
        note(case, "instructions", request.instructions)
        note(case, "prompt", prompt.text)
        note(case, "result", [message.text for message in since if message.role == "tool"])

        route = re.findall("(?<=later-)work" if prompt.source == "agent" else "[a-z-]+", prompt.text)
        if route[done:][:1] == ["fail"] and turns == "1":
            raise ProviderError("The request is refused.", "refused_request")
        step = await self.step(case, [word for word in route if word != "fail"], done)
        if "by-steps" in route and not isinstance(step, str):
            step = call(by_steps, name=step.name)
        usage = Usage(9_000, 1_000, cost=1.0)
        return Reply(step, usage=usage) if isinstance(step, str) else Reply(tool_calls=[step], usage=usage)

    async def step(self, case, route, done):
        for index, word in enumerate(route):
            if index == done and word in self.hangs_at(case):
                self.hanging.add(case)
                await trio.sleep_forever()
            rest = " ".join([*route[index + 1 :], CARD])
            if word == "work":
                return self.work(case, done - index)
            if word == "hold":
                await self.moved[case].wait()
            elif index == done and word == "handoff":
                return call("transfer")
            elif word in ("child", "job", "ask", "tell", "timer") and index < done:
                break
            elif word in ("child", "job", "ask"):
                return call(word, task=rest)
            elif word == "tell":
                return call(word, text=rest)
            elif word == "timer":
                return call("set_timer", name="later", prompt=rest, after=1)
        return "Done."

    async def sleep(self, ctx: ToolContext) -> None:
        self.sleeping.add(ctx.metadata["case"])
        await self.an_hour_later.wait()

    def work(self, case, done):
        work = self.rules[case.partition(" / ")[0]].work
        if work == "outage" and case not in self.outages:
            self.outages.add(case)
            note(case, "outage")
            raise ProviderError("The model is down.")
        note(case, "work")
        if work == "loop":
            return call("look") if done < 2 * REQUESTS else "Done."
        return f"The card was {CARD}." if done else call("sleep" if work == "sleep" else "pay")


async def place(info):
    return f"{info.metadata['case']}\n{info.turns}"


def chain(name, rule, model):
    """Three agents, of which each can hand off and delegate to the next. Only the first has the rule."""
    generous = {"budget": Budget(requests=1000), "session_budget": Budget(requests=1000)}
    generous["asker"] = rule.later_asker
    agents = []
    for suffix, settings in (" 3", generous), (" 2", generous), ("", rule.agent):
        tools = [rule.wrap(pay), look, tell, by_steps, tool(model.sleep, read_only=True), *timer_tools(min_interval=1)]
        for other in agents[-1:]:
            tools += [subagent(other, name="child"), subagent(other, name="job", background=True)]
            tools += [handoff(other, name="transfer"), asking(other)]
        provider = ScriptedProvider(model)
        agents.append(Agent(name + suffix, provider, instructions=place, tools=tools, **settings))
    return agents


# Playing all cases at once

UNBOUND = {f"no rule, to {work}": Rule(bool, work=work) for work in ("pay", "loop", "sleep", "outage")}
"""The controls: what happens on each way when there is no rule to carry."""
CASES = {
    f"{rule_name} / {way_name}": (rule_name, rule, way)
    for rule_name, rule in (RULES | UNBOUND).items()
    for way_name, way in WAYS.items()
    if way.carries(rule) or rule_name in UNBOUND
}
FIRST_WORDS = ["work", "handoff", "child", "job", "ask", "tell", "timer"]
KILLS = {
    "before the work moves": lambda case: ["hold"] if CASES[case][2].prepare else FIRST_WORDS,
    "after the work has moved": lambda case: ["hold", "work"],
}
"""When the first worker is killed, and the words at which the model waits for that."""


def worker(model, finds_agents):
    agents = {x.name: x for name, rule in model.rules.items() for x in chain(name, rule, model)}

    async def agent_for(info):
        return agents[info.agent]

    settings = {"agent_for": agent_for} if finds_agents else {"agents": list(agents.values())}
    return open_runtime(store="sqlite:chat.db", shutdown_grace=0, **settings)


async def begin(runtime, model, kill, *, restarted):
    """Do this worker's share of each case."""

    async def one(case, name, rule, way):
        session = await conversation.start(runtime, id=case, create=True, agent=name, metadata={"case": case})
        moves_after_the_kill = way.prepare and kill == "before the work moves"
        if restarted:
            await give_live_options(session, rule)
        elif way.prepare:
            await way.prepare(session, rule)
        if restarted == bool(moves_after_the_kill):
            await way.move(session, rule)
        model.moved[case].set()

    async with trio.open_nursery() as nursery:
        for case, parts in model.cases.items():
            nursery.start_soon(one, case, *parts)


async def give_live_options(session, rule):
    if rule.live_options:
        with suppress(NothingToResume):
            await conversation.resume(session, **rule.live_options)


async def come_to_rest(runtime, model):
    """Wait until no case has anything left to do but hang or sleep, and return those that are stuck."""
    infos, unchanged = [], 0
    while unchanged < 30:
        has_mail = await runtime._worker.store.entries(["mail", "retry"])
        before, infos = infos, await conversation.list_sessions(runtime, children=True)
        unchanged = unchanged + 1 if infos == before else 0
        stuck = [x for x in infos if x.status not in ("new", "finished", "error") or x.timers]
        stuck = [x for x in stuck if x.metadata["case"] not in model.hanging | model.sleeping]
        if unchanged and not (stuck or has_mail):
            break
        for info in stuck:
            if info.status in ("hibernated", "orphaned"):
                await give_live_options(Session(runtime, info.id), CASES[info.metadata["case"]][1])
        await trio.sleep(1 if stuck else 0.1)
    return [f"{info.metadata['case']}: {info.status}" for info in stuck]


def play_until_killed(names, kill, finds_agents):
    async def play():
        async with worker(model := Model(names, KILLS[kill]), finds_agents) as runtime:
            await begin(runtime, model, kill, restarted=False)
            assert await come_to_rest(runtime, model) == []
            die()

    trio.run(play)


async def outcomes(runtime, cases):
    seen, infos, found = notes(), defaultdict(list), {}
    for info in await conversation.list_sessions(runtime, children=True):
        infos[info.metadata["case"]].append(info)
    for case, (_, _, way) in cases.items():
        sessions = {info.id: Session(runtime, info.id) for info in infos[case]}
        result = await conversation.wait(sessions[next(x.id for x in infos[case] if way.apart or not x.spawned_by)])
        messages = [message for session in sessions.values() for message in await conversation.history(session)]
        replies = [message.text for message in messages if message.role == "assistant"]
        error = result.error and result.error.code
        was_stopped = way.apart and any("is used up" in message.text for message in messages)
        if was_stopped or (error == "call_failed" and "used its budget" in result.error.message):
            error = "turn_budget"
        found[case] = Outcome(seen[case], result.status, error, replies)
    return found


async def test_some_rules_follow_the_work_on_every_way(monkeypatch):
    some = "the turn's read_only", "on_call", "the agent's budget of requests", "no rule, to pay", "no rule, to loop"
    await cross(some, "after the work has moved", True, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kill", "finds_agents"),
    [
        pytest.param(kill, finds_agents, marks=() if kill and finds_agents == ("before" in kill) else soak)
        for kill in (None, *KILLS)
        for finds_agents in (False, True)
    ],
    ids=lambda value: {None: "no kill", False: "listed agents", True: "agent_for"}.get(value, value),
)
async def test_every_rule_follows_the_work_on_every_way(kill, finds_agents, monkeypatch):
    await cross([*RULES, *UNBOUND], kill, finds_agents, monkeypatch)


async def cross(names, kill, finds_agents, monkeypatch):
    Path("seen.jsonl").touch()
    if kill:
        async with forked(play_until_killed, names, kill, finds_agents) as process:
            assert await process.wait(600) == -signal.SIGKILL
    async with worker(model := Model(names, lambda case: []), finds_agents) as runtime:
        await begin(runtime, model, kill, restarted=bool(kill))
        assert await come_to_rest(runtime, model) == []
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + HOUR)
        model.an_hour_later.set()
        found = await outcomes(runtime, model.cases)

    faults = []
    for case, (name, rule, _) in model.cases.items():
        if name in RULES:
            if not rule.holds(outcome := found[case]):
                counts = {name: len(outcome.seen[name]) for name in ("work", "paid")}
                faults.append(f"{case}: {outcome.status}, error {outcome.error}, {counts}")
            control = found[case.replace(name, f"no rule, to {rule.work}", 1)]
            if rule.holds(control):
                faults.append(f"{case}: the check passes without the rule too")
    assert not faults, "\n".join(faults)
