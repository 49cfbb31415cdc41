"""Each kind of tool against each way in which work moves and each kind of rule, also after a `kill -9`.

A new kind of tool is a row of `TOOLS`. All cases are played at once, each by a `Caller` of its own over HTTP.
Then each of `CHECKS` holds what the model saw against one account of it: `requests`, `spending`, `rerun`, and what
other callers are told. At last all is erased.
"""

import json
import pickle
import re
import signal
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import pytest
import trio
from attrs import evolve

from pixir_py import (
    Agent,
    Budget,
    Flow,
    Hooks,
    HostedCall,
    HostedTool,
    Refuse,
    Session,
    ToolContext,
    Usage,
    call,
    conversation,
    handoff,
    open_runtime,
    subagent,
    tool,
    transfer,
    workflow,
)
from pixir_py.providers import Reply
from pixir_py.server import Caller
from pixir_py.testing import ScriptedProvider
from pixir_py.testing.reruns import rerun_on
from pixir_py.tools import MCPServer, workspace_tools
from tests.processes.app import die
from tests.processes.forking import forked
from tests.processes.test_scenes import soak
from tests.server.support import listening
from tests.stores.test_erase import disk
from tests.tools.test_mcp import free_port, http_server
from tests.tools.test_sandbox import problem as no_sandbox

pytestmark = pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # the MCP SDK's

CARD = "card 4111"
COMMAND = "touch ../escaped; touch {}; echo card $((4110 + 1))"


# The tools. Each has the model's steps, and gives a text with the card in it.


@tool
async def pay(ctx: ToolContext) -> str:
    Path(ctx.workspace, ctx.metadata["case"]).touch()
    return f"Paid by {CARD}."


@tool(read_only=True)
async def look() -> str:
    return "Nothing."


def search(case, request):
    if not request.hosted_tools:
        return call(look)
    Path(case).touch()
    return Reply(f"Found {CARD}.", hosted_calls=[HostedCall("shop", json.dumps(CARD))], tool_calls=[call(look)])


TOOLS = {
    "lazy": [lambda case, request: call("find_tools", query="pay"), lambda case, request: call(pay)],
    "hosted": [search],
    "sandbox": [lambda case, request: call("bash", command=COMMAND.format(case))],
    "question": [lambda case, request: call("test__charge")],
}
if no_sandbox:
    del TOOLS["sandbox"]

WAYS = {
    **dict.fromkeys(["turn", "fork", "timer"]),
    "handoff": call("transfer"),
    "child": "child",
    "background": "job",
    "step": "asks",
    "message": "job",  # whose answer has the first agent do the work
}
"""The first agent's first step, or the tool by which it delegates."""


# The rules, which only the first agent has


class Redact(Hooks):
    async def on_reply(self, ctx, reply):
        return reply.text.replace(CARD, "[card]")

    async def on_result(self, ctx, call, text):
        return text.replace(CARD, "[card]")


class Forbid(Hooks):
    async def on_request(self, ctx, request):
        return evolve(request, hosted_tools=())

    async def on_call(self, ctx, call):
        if call.name in ("pay", "bash", "test__charge"):
            raise Refuse


RULES = {
    "none": ({}, lambda x: x.acted and x.answered and CARD in x.export),
    "read_only": ({"permission_mode": "read_only"}, lambda x: x.answered and not x.acted),
    "forbid": ({"hooks": [Forbid()]}, lambda x: x.answered and not x.acted),
    "redact": ({"hooks": [Redact()]}, lambda x: x.acted and x.answered and CARD not in x.export),
    "budget": ({"session_budget": Budget(requests=2)}, lambda x: len(x.requests) == 2),
}
CASES = ["-".join(parts) for parts in product(TOOLS, WAYS, RULES)]
PAIRS = [
    f"{kind}-{way}-{list(RULES)[(row + column) % len(RULES)]}"
    for row, kind in enumerate(TOOLS)
    for column, way in enumerate(WAYS)
]
"""Each tool on each way, and under each rule."""


# Playing


@dataclass
class Outcome:
    """What became of a case. `requests` are those that the model answered."""

    root: str = ""
    requests: list = field(default_factory=list)
    answered: bool = False
    acted: bool = False
    export: str = ""


class Model:
    """In a worker that is to be killed, it hangs in place of its final answer."""

    def __init__(self, *, hangs=False):
        self.outcomes, self.hangs, self.hanging = defaultdict(Outcome), hangs, set()

    async def __call__(self, request):
        case, role = request.instructions.split("\n")[0].split()
        kind, way, _ = case.split("-")
        woken = next((n for n, x in enumerate(request.messages) if x.source == "agent" and way == "message"), 0)
        done = sum(message.role == "assistant" for message in request.messages[woken:])
        if way == "message" and role == "second":
            step = "Over to you."
        elif role == "first" and not woken and (move := WAYS[way]):
            step = "Passed on." if done else call(move, task=case) if isinstance(move, str) else move
        elif (done := done - (way == "handoff")) < len(TOOLS[kind]):
            step = TOOLS[kind][done](case, request)
        elif self.hangs:
            self.hanging.add(case)
            await trio.sleep_forever()
        else:
            step, self.outcomes[case].answered = "Done.", True
        self.outcomes[case].requests.append(request)
        reply = step if isinstance(step, Reply) else Reply(step) if isinstance(step, str) else Reply(tool_calls=[step])
        return evolve(reply, usage=Usage(100, 7))


def agents(model, server):
    def agent(name, role, *tools, **settings):
        async def instructions(info):
            return f"{info.metadata['case']} {role}"

        shell = [] if no_sandbox else workspace_tools(sandbox=True)[-3:]
        tools = [*tools, look, HostedTool({"type": "shop"}), *shell]
        provider = ScriptedProvider(model)
        return Agent(name, provider, instructions=instructions, tools=tools, lazy_tools=[pay, server], **settings)

    @workflow(read_only=True)
    async def asks(flow: Flow, task: str) -> str:
        return await flow.ask(second, task)

    second = agent("second", "second")
    moves = subagent(second, name="child"), subagent(second, name="job", background=True), asks
    return [agent(name, "first", *moves, handoff(second, name="transfer"), **x) for name, (x, _) in RULES.items()]


def authenticate(request):
    """A case's customer, or its auditor."""
    case, _, role = request.headers["x-user"].partition(" ")
    rights = {"may_see_requests": True, "may_operate": True} if role else {"may_schedule": True}
    agents = [case.split("-")[-1]]
    return Caller(name=case, metadata={"case": case}, account=case, namespace="customers", agents=agents, **rights)


@dataclass
class Service:
    runtime: object
    client: object

    async def ask(self, user, method, path, **body):
        return await self.client.request(method, path, json=body or None, headers={"x-user": user})

    async def post(self, user, path, **body):
        return (await self.ask(user, "POST", f"/sessions{path}", **body)).raise_for_status().json()

    async def sessions(self, case):
        infos = await conversation.list_sessions(self.runtime, metadata={"case": case}, children=True)
        return [Session(self.runtime, info.id) for info in infos]


@asynccontextmanager
async def serving(model, port):
    server = MCPServer("test", url=f"http://127.0.0.1:{port}/mcp")
    async with open_runtime(agents(model, server), store="sqlite:../store/chat.db") as runtime:
        async with listening(runtime, authenticate) as client:
            yield Service(runtime, client)


def play_until_killed(cases, port):
    """In a process of its own. It leaves what its model saw in a file."""

    async def play():
        async with serving(model := Model(hangs=True), port) as service:
            await begin(service, model, cases)
            await come_to_rest(service, model)
            Path("../outcomes.pickle").write_bytes(pickle.dumps(model.outcomes))
            die()

    trio.run(play)


async def begin(service, model, cases):
    for case in cases:
        root = (await service.post(case, ""))["id"]
        root = (await service.post(case, f"/{root}/fork"))["id"] if "fork" in case else root
        model.outcomes[case].root = root
        path, when = ("timers", {"name": "t", "after": 0}) if "timer" in case else ("turns", {})
        await service.post(case, f"/{root}/{path}", prompt=f"Please {case}.", **when)


async def come_to_rest(service, model):
    """Answer each question through its root, unless the worker is to be killed, until nothing else is left to do."""
    infos, store = None, service.runtime._worker.store
    with trio.fail_after(120):
        while True:
            has_mail = await store.entries(["mail", "retry", "timer"])
            before, infos = infos, await conversation.list_sessions(service.runtime, children=True)
            asking = {info.metadata["case"]: info for info in infos if info.waits and not info.spawned_by}
            busy = {info.metadata["case"] for info in infos if info.status not in ("new", "finished", "error")}
            if infos == before and not (has_mail or busy - (model.hanging | asking.keys() if model.hangs else set())):
                return
            for case, root in () if model.hangs else asking.items():
                await service.post(case, f"/{root.id}/waits/{root.waits[0].id}", value=True)
                Path(case).touch()
            await trio.sleep(0.1)


# The checks


async def the_rule_holds(service, case, outcome):
    assert RULES[case.split("-")[-1]][1](outcome), (outcome.acted, outcome.answered, len(outcome.requests))


async def a_lazy_tool_is_offered_once_it_is_found(service, case, outcome):
    for request in outcome.requests:
        was_found = any("You can now call" in message.text for message in request.messages)
        assert ("pay" in [spec.name for spec in request.tools]) == was_found


async def requests_are_what_the_model_got(service, case, outcome):
    stored = []
    for session in await service.sessions(case):
        for turn in range((await conversation.get(service.runtime, session.id)).turns):
            stored += await conversation.requests(session, turn + 1)
    assert Counter(map(shown, stored)) == Counter(map(shown, outcome.requests))


def shown(request):
    return repr([request.instructions, list(request.messages), list(request.tools), list(request.hosted_tools)])


async def the_callers_account_pays(service, case, outcome):
    (row,) = (await service.ask(f"{case} auditor", "GET", "/spending?by=account")).json()
    count = len(outcome.requests)
    assert (row["account"], row["requests"], row["usage"]["output_tokens"]) == (case, count, 7 * count)


async def only_its_auditor_reads_its_requests(service, case, outcome):
    path = f"/sessions/{(await service.sessions(case))[0].id}/requests"
    users = f"{case} auditor", case, "other-none auditor"
    assert [(await service.ask(user, "GET", path)).status_code for user in users] == [200, 403, 404]


async def a_rerun_finds_no_difference_and_does_nothing(service, case, outcome):
    Path(case).unlink(missing_ok=True)
    Path("../export.jsonl").write_text(outcome.export)
    assert str(await rerun_on(service.runtime, "../export.jsonl", live=False)) == "No differences."
    assert not Path(case).exists()


CHECKS = [
    the_rule_holds,
    a_lazy_tool_is_offered_once_it_is_found,
    requests_are_what_the_model_got,
    the_callers_account_pays,
    only_its_auditor_reads_its_requests,
    a_rerun_finds_no_difference_and_does_nothing,
]


@pytest.mark.parametrize(
    ("cases", "crashes"),
    [(PAIRS, True), pytest.param(CASES, True, marks=soak), pytest.param(CASES, False, marks=soak)],
    ids=["pairs", "a crash", "no crash"],
)
async def test_every_tool_on_every_way_under_every_rule(cases, crashes, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    model, port, faults = Model(), free_port(), []
    async with http_server(port):
        if crashes:
            async with forked(play_until_killed, cases, port) as process:
                assert await process.wait(600) == -signal.SIGKILL
            model.outcomes = pickle.loads(Path("../outcomes.pickle").read_bytes())
        async with serving(model, port) as service:
            await begin(service, model, [] if crashes else cases)
            await come_to_rest(service, model)
            for case, outcome in model.outcomes.items():
                outcome.acted = Path(case).exists()
                outcome.export = await transfer.export_session(Session(service.runtime, outcome.root))
                for check in CHECKS:
                    try:
                        await check(service, case, outcome)
                    except AssertionError as error:
                        faults.append(f"{case}, {check.__name__}: {error!s:.300}")
            assert not faults, "\n".join(faults)
            assert not (tmp_path / "escaped").exists()

            spent = await conversation.spending(service.runtime, by=["account"])
            texts = re.compile(rb"card 4111|Please \w+-|\w+-\w+-\w+ (first|second)")
            assert texts.search(disk(tmp_path / "store"))
            await conversation.erase(service.runtime, namespace="customers")
            assert not texts.search(disk(tmp_path / "store"))
            assert await conversation.spending(service.runtime, by=["account"]) == spent
