import asyncio
import dataclasses
import datetime
import decimal
import functools
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import attrs
import msgspec
import pydantic
import pytest
import trio

from pixir_py import Flow, InvalidInput, Limits, ToolCall, ToolContext, ToolError, conversation, tool, workflow
from pixir_py.testing import call
from tests.support import Gate, add, chatting, echo, texts, until

CYCLE = []
CYCLE.append(CYCLE)


@dataclasses.dataclass
class Row:
    when: datetime.date
    tags: set


class Hostile(Exception):
    def __str__(self):
        raise RuntimeError


async def outcome(step, *tools, **settings):
    async with chatting([step, "fine"], tools=tools, **settings) as (session, _):
        result = await conversation.run(session, "go")
    assert result.text == "fine"
    return next(event for event in result.events if event.type == "tool_result")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is", "as it is"),
        (None, "null"),
        ({"é": [1, True]}, '{"é": [1, true]}'),
        (b"bytes", "bytes"),
        (b"\xff\x00", "[2 bytes of binary data]"),
        (datetime.datetime(2026, 1, 2, 3, 4), "2026-01-02T03:04:00"),
        (decimal.Decimal("1.10"), "1.10"),
        ([math.nan, math.inf], "[NaN, Infinity]"),
        (10**30, "1" + "0" * 30),
        (Row(datetime.date(2026, 1, 2), {1}), '{"when": "2026-01-02", "tags": [1]}'),
        ({(1, 2): 3}, '{"[1, 2]": 3}'),
        pytest.param(CYCLE, None, id="cycle"),
        pytest.param(10**5000, None, id="huge"),
        pytest.param(Hostile(), None, id="hostile"),
        pytest.param(itertools.count(), None, id="endless"),
    ],
)
async def test_any_result_becomes_text_or_an_error(value, text):
    result = await outcome(call("give"), tool(lambda: value, name="give"))
    assert result.is_error == (text is None)
    assert result.text == text or (text is None and result.text.startswith("The tool ran, but"))


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("k"), "KeyError: 'k'"),
        (ToolError("No such order."), "No such order."),
        (SystemExit(2), "SystemExit: 2"),
        (asyncio.CancelledError(), "Outcome unknown"),
        (ExceptionGroup("g", [ValueError("a"), OSError("b")]), "ValueError: a; OSError: b"),
        (Hostile(), "Hostile"),
        (StopIteration(), "RuntimeError"),
    ],
)
@pytest.mark.parametrize("threaded", [False, True])
async def test_any_exception_becomes_a_result(error, text, threaded):
    def plain():
        raise error

    async def coroutine():
        raise error

    result = await outcome(call("fail"), tool(plain if threaded else coroutine, name="fail"))
    assert result.is_error and result.text.startswith(text)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (call("add", a=1), "missing required field `b`"),
        (call("add", a=1, b="two"), "Expected `int`, got `str` - at `$.b`"),
        (call("add", a=1, b=2, c=3), "unknown field `c`"),
        (call("subtract"), "no tool named 'subtract'. The tools are: add"),
        (ToolCall("add", '{"a": 1, "b'), "not valid JSON"),
        (ToolCall("add", '{"a": NaN, "b": 1}'), "not valid JSON"),
        (ToolCall("add", '{"a": 1e999, "b": 1}'), "not valid JSON"),
        pytest.param(ToolCall("add", '{"a": ' + "[" * 100_000), "not valid JSON", id="deep"),
        (ToolCall("add", "[1, 2]"), "must be a JSON object"),
        (ToolCall("add", "", cut=True), "cut off"),
    ],
)
async def test_a_bad_call_does_not_run_and_the_model_is_told_why(step, reason):
    result = await outcome(step, add)
    assert (result.is_error, result.outcome) == (True, "not_run") and reason in result.text


async def test_output_is_capped_head_and_tail():
    result = await outcome(call("big"), tool(lambda: "A" + "x" * 40_000_000 + "Z", name="big"))
    assert len(result.text) <= 100_000 and (result.text[0], result.text[-1]) == ("A", "Z") and "left out" in result.text


async def test_calls_run_at_once_and_their_results_keep_the_order_of_the_calls():
    barrier, first_done = threading.Barrier(3, timeout=30), threading.Event()

    @tool
    def meet(number: int) -> int:
        barrier.wait()
        first_done.set() if number == 2 else first_done.wait(30)
        return number

    async with chatting([[call("meet", number=n) for n in range(3)], "ok"], tools=[meet]) as (session, _):
        await conversation.chat(session, "go")
        assert (await texts(session))[2:5] == ["0", "1", "2"]


async def test_a_plain_wrapper_of_an_async_function_is_awaited():
    assert (await outcome(call("wrapped"), tool(lambda: add(1, 2), name="wrapped"))).text == "3"


@pytest.mark.parametrize("shielded", [False, True])
async def test_a_timeout_gives_an_unknown_outcome(autojump_clock, shielded):
    @tool(timeout=5)
    async def slow() -> str:
        with trio.CancelScope(shield=shielded):
            await trio.sleep(1000)
        return "late"

    async with chatting([call("slow"), echo], tools=[slow]) as (session, _):
        assert "timed out after 5 seconds" in await conversation.chat(session, "go")
        assert trio.current_time() == pytest.approx(5)
        await trio.sleep(2000)
        assert "late" not in await texts(session)


@pytest.mark.parametrize(("cleanup", "text", "took"), [(1, "saved", 1), (1000, "Outcome unknown", 2)])
async def test_an_interrupt_waits_a_moment_for_a_tool_that_resists(autojump_clock, cleanup, text, took):
    @tool
    async def stubborn() -> str:
        with trio.CancelScope(shield=True):
            await trio.sleep(cleanup)
        return "saved"

    async with chatting([call("stubborn"), "fine"], tools=[stubborn]) as (session, _):
        await conversation.send(session, "go")
        await until(session, "tool_started")
        assert await conversation.interrupt(session)
        assert trio.current_time() == pytest.approx(took)
        assert (await texts(session))[2].startswith(text)
        assert await conversation.chat(session, "next") == "fine"


async def test_a_stuck_thread_holds_up_no_interrupt_no_other_tool_and_no_shutdown():
    entered, release, left, seen = threading.Event(), threading.Event(), threading.Event(), []

    @tool
    def stuck(ctx: ToolContext) -> str:
        entered.set()
        release.wait(60)
        seen.append(ctx.cancelled)
        left.set()
        return "late"

    tools = [stuck, tool(lambda: "free", name="other")]
    async with chatting([call("stuck"), call("other"), echo], tools=tools, limits=Limits(tool_threads=1)) as (
        session,
        _,
    ):
        await conversation.send(session, "go")
        await trio.to_thread.run_sync(entered.wait)
        assert await conversation.interrupt(session)
        assert await conversation.chat(session, "next") == "re: free"
    assert seen == []
    release.set()
    await trio.to_thread.run_sync(left.wait)
    assert seen == [True]


async def test_tool_started_is_stored_before_the_tool_runs(store):
    gate = Gate()
    async with chatting([call("gate")], store=store, tools=[gate.tool()]) as (session, _):
        await conversation.send(session, "go")
        await gate.reached.wait()
        async with store.connect("inspector") as connection:
            assert b'"tool_started"' in (await connection.read("s", 0, 100)).records[-1]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "wrap",
    [
        lambda made: functools.partial(made, limit=3),
        lambda made: logged(functools.partial(made, limit=3)),
        lambda made: functools.partial(logged(made), limit=3),
        lambda made: tool(functools.partial(made, limit=3), timeout=5),
    ],
)
@pytest.mark.parametrize(("amount", "status"), [(2, "done"), (5, "waiting")])
async def test_a_wrapped_tool_keeps_its_settings(wrap, amount, status):
    @tool(name="refund", review=lambda given: given["amount"] > given["limit"])
    async def pay_back(amount: int, limit: int) -> int:
        """Give money back."""
        return amount

    async with chatting([call("refund", amount=amount), echo], tools=[wrap(pay_back)]) as (session, model):
        result = await conversation.run(session, "Go.")
    assert (result.status, result.text) == (status, "re: 2" if status == "done" else "")
    (offered,) = model.requests[0].tools
    assert (offered.description, list(offered.parameters["properties"])) == ("Give money back.", ["amount"])


def test_a_workflow_is_not_taken_for_a_plain_function_inside_a_wrapper():
    @workflow
    async def job(flow: Flow, n: int) -> None: ...

    with pytest.raises(InvalidInput, match="'job' cannot be wrapped"):
        tool(functools.partial(job, n=1))


@pydantic.dataclasses.dataclass
class Login:
    name: str
    password: str = pydantic.Field(exclude=True)


class Card(pydantic.BaseModel):
    name: str
    number: Annotated[str, pydantic.PlainSerializer(lambda _: "?", when_used="json")]


@attrs.define
class Account:
    name: str
    _token: str


@dataclasses.dataclass
class Client:
    name: str
    _token: str


@pydantic.dataclasses.dataclass
class Guest:
    name: str
    _token: str


class Team(pydantic.BaseModel):
    members: dict[str, list[Guest | Client]]


class Branch(pydantic.BaseModel):
    """It has a way of its own to hide a field."""

    client: Client
    password: str
    parent: Any = pydantic.Field(None, exclude=True)

    def model_dump(self, **options):
        return super().model_dump(**{"exclude": {"password"}} | options)


class Member(msgspec.Struct):
    name: str
    _token: str


@pytest.mark.parametrize(
    "value",
    [
        Card(name="Ann", number="secret"),
        Branch(client=Client("Ann", "secret"), password="secret"),
        Team(members={"a": [Guest("Ann", "secret"), Client("Ann", "secret")]}),
        *(cls("Ann", "secret") for cls in (Login, Account, Client, Member, Guest)),
    ],
)
async def test_what_a_class_hides_does_not_reach_the_model(value):
    text = (await outcome(call("find"), tool(lambda: [value], name="find"))).text
    assert "Ann" in text and "secret" not in text
    async with chatting([call("find"), echo], tools=[tool(lambda: None, name="find", deferred=True)]) as (session, _):
        await conversation.run(session, "go")
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, [value])
        assert (await conversation.wait(session)).text == f"re: {text}"


async def test_a_cycle_through_an_excluded_field_does_no_harm():
    branch = Branch(client=Client("Ann", "secret"), password="secret")
    branch.parent = branch
    assert (await outcome(call("ask"), tool(lambda: branch, name="ask"))).text == '{"client": {"name": "Ann"}}'


async def test_a_pydantic_dataclass_may_be_its_own_text():
    @pydantic.dataclasses.dataclass
    class Money:
        euros: int
        _rate: int = 1

        @pydantic.model_serializer
        def as_text(self):
            return f"{self.euros} EUR"

    assert (await outcome(call("ask"), tool(lambda: Money(3), name="ask"))).text == "3 EUR"


async def test_a_struct_reaches_the_model_with_its_tag_and_its_own_keys():
    class Rejected(msgspec.Struct, tag=True, rename="camel"):
        user_id: int
        note: str | msgspec.UnsetType = msgspec.UNSET

    assert (
        await outcome(call("ask"), tool(lambda: Rejected(1), name="ask"))
    ).text == '{"type": "Rejected", "userId": 1}'


async def test_threads_that_read_the_state_at_once_each_see_a_change_once():
    both_inside = threading.Barrier(2, timeout=30)

    def count(state):
        state["n"] = state.get("n", 0) + 1
        if threading.current_thread().name.startswith("reader"):
            both_inside.wait()

    def read_twice(ctx: ToolContext) -> list:
        ctx.update_state(count)
        with ThreadPoolExecutor(2, "reader") as readers:
            seen = list(readers.map(lambda _: ctx.state["n"], "ab"))
        ctx.update_state(count)
        return [*seen, ctx.state["n"]]

    assert (await outcome(call("read_twice"), tool(read_twice))).text == "[1, 1, 2]"


async def test_reading_the_state_repeats_no_change():
    def order(ctx: ToolContext) -> list:
        new = {"items": []}
        ctx.update_state(lambda state: state.update(order=new))
        ctx.update_state(lambda state: state["order"]["items"].append("tea"))
        return [ctx.state, ctx.state][1]["order"]["items"]

    assert (await outcome(call("order"), tool(order))).text == '["tea"]'


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ("2027-03-29T09:00:00+01:00[Europe/Paris]", "which is +0200 then"),
        ("1900-01-01T00:00:00+00:09[Europe/Paris]", "1900-01-01T00:00:21+00:09:21"),
        ("2027-03-29T07:00:00Z[Europe/Paris]", "2027-03-29T09:00:00+02:00"),
        ("2027-03-28T02:30:00+01:00[Europe/Paris]", "2027-03-28T02:30:00+01:00"),
        ("2027-10-31T02:30:00+01:00[Europe/Paris]", "2027-10-31T02:30:00+01:00"),
    ],
)
async def test_an_offset_that_contradicts_its_zone_is_refused(sent, seen):
    def book(at: datetime.datetime) -> str:
        return at.isoformat()

    assert seen in (await outcome(call("book", at=sent), tool(book))).text
