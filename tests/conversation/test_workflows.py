"""Workflows, and turns that are a call."""

import asyncio
import enum
import gc
import json
import math
import uuid
import weakref
from collections import Counter, deque
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
import trio

import pixir_py.aio
import pixir_py.sync
from pixir_py import (
    Agent,
    Budget,
    Delegate,
    File,
    Flow,
    Handoff,
    Hooks,
    Image,
    InvalidInput,
    Limits,
    NothingToResume,
    ProviderError,
    Refuse,
    StepFailed,
    ToolContext,
    call,
    conversation,
    open_runtime,
    tool,
    workflow,
)
from pixir_py.core.flow import _unclosable
from pixir_py.stores import MemoryStore
from pixir_py.testing import Hang, ScriptedProvider
from tests.support import Flaky, Gate, add, chatting, echo, onlooker, picture, status, texts, timeline, until


@asynccontextmanager
async def running(*tools, store="memory:", others=(), limits=None, runtime=None, **agent):
    """A session called "s", of an agent with no model."""
    agents = [Agent("office", tools=tools, **agent), *others]
    async with open_runtime(
        agents, store=store, limits=limits or Limits(), shutdown_grace=0, **runtime or {}
    ) as opened:
        yield await conversation.start(opened, id="s", create=True)


async def value_of(body, **settings):
    async with running(flow := workflow(body), **settings) as session:
        result = await conversation.run(session, call(flow))
        assert result.status == "done", result.explain()
        return result.value


async def finished(session, turn=1):
    await until(session, "turn_ended", turn)
    return await conversation.wait(session)


async def approve(session, **decision):
    review = (await conversation.pending_reviews(session))[0]
    await conversation.decide(session, review.id, approve=True, **decision)
    return await conversation.wait(session)


def ledger(**settings):
    paid = []

    @tool(**settings)
    async def pay(cents: int) -> int:
        paid.append(cents)
        return cents

    return pay, paid


@tool(review=True)
async def sign() -> str:
    return "signed"


@dataclass
class Invoice:
    vendor: str
    due: date
    amount: Decimal


class Vendor(pydantic.BaseModel):
    name: str
    since: datetime


# Calls as prompts


async def test_a_call_is_a_turn_that_asks_no_model_and_leaves_a_history_that_a_provider_accepts(store):
    async with chatting(store=store, tools=[add]) as (session, model):
        result = await conversation.run(session, call(add, a=2, b=3))
        assert (result.status, result.value, result.text, model.requests) == ("done", 5, "5", [])
        assert await conversation.chat(session, "And?") == "re: And?"
        assert await texts(session) == ["Call add.", "", "5", "5", "And?", "re: And?"]


async def test_a_failed_call_ends_its_turn_and_is_not_retried():
    async def fail() -> None:
        raise ValueError("no funds")

    async with chatting(tools=[fail]) as (session, _):
        result = await conversation.run(session, call("fail"))
        assert (result.status, result.error.code) == ("error", "call_failed") and "no funds" in result.error.message
        with pytest.raises(NothingToResume, match="was a call"):
            await conversation.retry(session)
        assert await conversation.chat(session, "Why?") == "re: Why?"


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [(call("nothing"), "no tool 'nothing'"), (call(add, a="x", b=1), "arguments are wrong"), ("Hello", "no model")],
)
async def test_bad_input_is_refused_before_anything_is_stored(prompt, cause):
    async def delegate() -> Delegate:
        return Delegate("office", prompt)

    async with running(add, delegate) as session:
        with pytest.raises(InvalidInput, match=cause):
            await conversation.send(session, prompt)
        with pytest.raises(InvalidInput, match=cause):
            await conversation.schedule(session, prompt, name="later", after=5)
        assert len(await timeline(session)) == 1
        assert cause in (await conversation.run(session, call(delegate))).error.message


async def test_a_call_can_be_scheduled_delegated_and_queued_but_steers_nothing(clock):
    gate = Gate()

    async def delegate() -> Delegate:
        return Delegate("office", call(add, a=1, b=2))

    async with running(add, delegate, gate.tool()) as session:
        assert (await conversation.run(session, call(delegate))).value == 3
        await conversation.schedule(session, call(add, a=3, b=4), name="later", after=60)
        await trio.sleep(61)
        assert (await conversation.wait(session, turn=2)).value == 7
        await conversation.send(session, call("gate"))
        assert (await conversation.send(session, call(add, a=5, b=6), if_busy="steer")).status == "queued"
        gate.opened.set()
        assert (await conversation.wait(session, turn=4)).value == 11


async def test_a_calls_strings_pass_the_input_hooks():
    class Redact(Hooks):
        def on_input(self, ctx, text):
            return text.replace("4111", "[card]")

    async def note(lines: list[str]) -> list[str]:
        return lines

    async with running(note, hooks=[Redact()]) as session:
        assert (await conversation.run(session, call(note, lines=["4111"]))).value == ["[card]"]
        assert "4111" not in repr(await timeline(session))


# Steps


async def test_a_model_that_calls_a_workflow_sees_only_its_result():
    @workflow
    async def total(flow: Flow, numbers: list[int]) -> dict:
        """Add numbers."""
        return {"sum": await flow.call(add, await flow.call(add, *numbers[:2]), b=numbers[2])}

    async with chatting([call(total, numbers=[1, 2, 3]), echo], tools=[total]) as (session, model):
        assert await conversation.chat(session, "Sum.") == 're: {"sum": 6}'
        assert list(model.requests[0].tools[0].parameters["properties"]) == ["numbers"]
        assert [message.role for message in model.requests[1].messages] == ["user", "assistant", "tool"]
        flow, *steps = (await conversation.replay(session)).journal
        assert [(x.parent, x.tool, x.result) for x in steps] == [(flow.call_id, "add", "3"), (flow.call_id, "add", "6")]


INVOICE = Invoice("Acme", date(2027, 1, 4), Decimal("1.10"))
PHOTO = Image.from_bytes(picture())


class Author(pydantic.BaseModel):
    name: str = pydantic.Field("nobody", serialization_alias="userName")


class Order(pydantic.BaseModel, extra="forbid"):
    count: int = pydantic.Field(alias="itemCount")

    @pydantic.computed_field
    def is_large(self) -> bool:
        return self.count > 9


class Delivery(msgspec.Struct, rename="camel"):
    due_on: date


@dataclass(frozen=True)
class Approved:
    by: str


@dataclass(frozen=True)
class Rejected:
    by: str


@attrs.define
class Account:
    _cents: int = 0


@attrs.define
class Statement:
    _accounts: list[Account]
    made: datetime
    notes: list[date] = attrs.field(init=False, factory=list)


class Rate(enum.Enum):
    LOW = 0.07
    RANGE = (1, 2)


class Reading(pydantic.BaseModel):
    level: float | None


@dataclass
class Payment:
    pass


@dataclass
class Paid(Payment):
    pass


@dataclass(slots=True)
class Declined(Payment):
    verdict: Approved | Rejected


@dataclass
class Refunded(Declined):
    original: Payment
    at: datetime


class Supplier(Vendor, extra="forbid"):
    terms: int


class Express(Delivery, forbid_unknown_fields=True):
    fee: Decimal


@attrs.define
class Savings(Account):
    _rate: Rate = Rate.LOW


T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


PARIS = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Paris"))
"""The morning before the clocks change."""
DECLINED = Declined(Rejected("Ann"))
STATEMENT = Statement([Account(5)], datetime(2027, 1, 4, tzinfo=UTC))
STATEMENT.notes.append(INVOICE.due)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Invoice, INVOICE),
        (dict[date, list[Invoice]], {INVOICE.due: [INVOICE]}),
        (Vendor, Vendor(name="Acme", since=datetime(2020, 1, 1, tzinfo=UTC))),
        (Decimal, Decimal("0.10")),
        (tuple[int, bytes], (1, b"\xff")),
        (set[str], {"a", "b"}),
        (str | None, "null"),
        (str | None, None),
        (str, '{"looks": "like JSON"}'),
        (str, "x" * 5_000_000),
        (float, float("inf")),
        (Author, Author(name="Ann")),
        (list[Order], [Order(itemCount=2)]),
        (Delivery, Delivery(INVOICE.due)),
        (Account, Account(5)),
        (Statement, STATEMENT),
        (Approved | Rejected, Rejected("Ann")),
        (set[Approved | Rejected], {Rejected("Ann"), Approved("Ann"), Rejected("Bo")}),
        (Approved | dict, Approved("Ann")),
        (Approved | dict, {"$type": "Other", "by": "Ann"}),
        (int | Decimal, Decimal(1)),
        (Decimal | int, 1),
        (Decimal | str, Decimal(1)),
        (Decimal | str, "1"),
        (list[date | str], [INVOICE.due, str(INVOICE.due)]),
        (list[Rate], [Rate.LOW, Rate.RANGE]),
        (Counter[int], Counter([1, 1])),
        (deque[date], deque([INVOICE.due])),
        (Reading, Reading(level=math.inf)),
        (Payment, Payment()),
        (Payment, Paid()),
        (Payment | None, DECLINED),
        (Payment | Approved | dict, Paid()),
        (Payment | Declined, DECLINED),
        (dict[str, list[Payment]], {"a": [Paid(), Refunded(Approved("Bo"), DECLINED, PARIS), Payment()]}),
        (Vendor, Supplier(name="Acme", since=datetime(2020, 1, 1, tzinfo=UTC), terms=30)),
        (Delivery, Express(INVOICE.due, Decimal(5))),
        (Statement, Statement([Savings(5, Rate.RANGE)], PARIS)),
        (datetime, PARIS),
        (datetime | str, PARIS),
        (datetime | str, "2027-03-27T09:00:00+01:00[Europe/Paris]"),
        (list[datetime | str | None], [PARIS, None, datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=PARIS.tzinfo)]),
        (Image, PHOTO),
        (list[Image], [PHOTO]),
        (list[Any], ["Before:", PHOTO, "", {"a": 1}, Image.from_bytes(picture(colour="blue"))]),
    ],
    ids=lambda x: type(x).__name__,
)
async def test_a_value_has_the_same_type_the_first_time_and_on_replay(hint, value):
    store, seen = MemoryStore(), []

    def fetch():
        return value

    fetch.__annotations__["return"] = hint

    @workflow
    async def body(flow: Flow) -> None:
        seen.append(await flow.call(fetch))
        await flow.call(sign)

    async with running(body, store=store) as session:
        assert (await conversation.run(session, call(body))).status == "waiting"
    async with running(body, store=store) as session:
        assert (await approve(session)).status == "done"
    assert seen == [value, value] and [type(x) for x in seen] == [type(value)] * 2
    assert [repr(x).count("Europe/Paris") for x in seen] == [repr(value).count("Europe/Paris")] * 2


async def test_a_time_keeps_its_zone_as_an_argument_and_as_a_resolved_value():
    def next_day(at: datetime) -> datetime:
        return at + timedelta(days=1)

    def untyped():
        return PARIS

    @workflow
    async def body(flow: Flow, start: datetime) -> list[str]:
        given = await flow.call(tool(lambda: None, name="ask", deferred=datetime))
        return [*[(await flow.call(next_day, x)).isoformat() for x in (start, given)], await flow.call(untyped)]

    async with running(body) as session:
        with pytest.raises(InvalidInput, match="no time zone 'Europe/Parys'"):
            await conversation.run(session, call(body, start="2027-03-27T09:00+01:00[Europe/Parys]"))
        await conversation.run(session, call(body, start=PARIS))
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, PARIS)
        assert (await conversation.wait(session)).value == [*["2027-03-28T09:00:00+02:00"] * 2, PARIS.isoformat()]


async def test_a_subclass_comes_from_a_child_and_goes_to_a_step():
    @tool
    def pay() -> Payment:
        return DECLINED

    def page() -> Page:
        return Page[int](items=[1])

    @tool
    def name_of(payment: Payment) -> str:
        return type(payment).__name__

    async def body(flow: Flow) -> list[str]:
        found = await flow.ask("office", call(pay), output=Payment), await flow.call(page)
        return [*map(repr, found), await flow.call(name_of, Paid())]

    async with running(flow := workflow(body), pay) as session:
        assert (await conversation.run(session, call(flow))).value == [repr(DECLINED), "Page(items=[1])", "Paid"]


async def test_a_subclass_that_cannot_be_stored_or_is_gone_is_never_taken_for_its_base():
    @dataclass
    class Held(Payment):
        until: trio.Event

    class Rename(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("Paid", "Settled")

    def pay(hold: bool) -> Payment:
        return Held(trio.Event()) if hold else Paid()

    @workflow
    async def body(flow: Flow) -> None:
        with pytest.raises(StepFailed, match="a Held cannot be stored whole"):
            await flow.call(pay, True)
        with pytest.raises(StepFailed, match="no subclass Settled"):
            await flow.call(pay, False)

    async with running(body, hooks=[Rename()]) as session:
        assert (await conversation.run(session, call(body))).status == "done"


@dataclass
class Parcel:
    due: date

    def __post_init__(self):
        if self.due.year < 2000:
            raise ValueError("that is past")


@pytest.mark.parametrize("source", ["tool", "child", "child's call", "resolver", "resolver with no agent"])
async def test_a_result_that_never_fitted_its_type_fails_its_step_and_is_no_change_of_code(source):
    class Redact(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("2027-01-04", "[date]")

    def track() -> Parcel:
        return Parcel(date(2027, 1, 4))

    ship, store = tool(lambda: None, name="ship", deferred=Parcel), MemoryStore()

    @workflow
    async def body(flow: Flow) -> str:
        try:
            if source == "child":
                await flow.ask("reader", "Read.", output=Parcel)
            if source == "child's call":
                await flow.ask("reader", call(track), output=Parcel)
            await flow.call(track if source == "tool" else ship)
        except StepFailed as error:
            return error.outcome

    reader = Agent("reader", ScriptedProvider(['{"due": "2027-01-04"}']), tools=[track])
    settings = {"store": store, "others": [reader], "hooks": [Redact()] * ("no agent" not in source)}
    async with running(body, **settings) as session:
        await conversation.run(session, call(body))
        if source == "resolver":
            await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, track())
    async with open_runtime([], store=store) as runtime:
        for wait in await conversation.pending_waits(session := await conversation.start(runtime, id="s")):
            await conversation.resolve(session, wait.id, {"due": "1999-01-04"})
    async with running(body, **settings) as session:
        assert (await finished(session)).value == "unknown"


async def test_an_argument_and_a_resolved_value_keep_their_class_among_look_alikes():
    store = MemoryStore()

    @tool
    async def name_of(verdict: Approved | Rejected) -> str:
        return type(verdict).__name__

    @workflow
    async def body(flow: Flow) -> str:
        return await flow.call(name_of, await flow.call(tool(lambda: None, name="ask", deferred=Approved | Rejected)))

    async with running(body, name_of, store=store) as session:
        assert (await conversation.run(session, call(name_of, verdict=Rejected("Ann")))).value == "Rejected"
        await conversation.run(session, call(body))
    async with open_runtime(store=store) as runtime:  # it has the type's schema, and not the type
        session = await conversation.start(runtime, id="s")
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, Rejected("Ann"))
    async with running(body, store=store, runtime={"auto_resume": False}) as session:
        await conversation.resume(session)
        assert (await conversation.wait(session)).value == "Rejected"


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda flow: flow.call("add", 1, 2), "by name"),
        (lambda flow: flow.call(""), "not the name of a tool"),
        (lambda flow: flow.call(add, 1, 2, 3), "2 arguments by position"),
        (lambda flow: flow.gather([]), "Put * before a list"),
    ],
)
async def test_a_misused_step_says_how_to_mend_it(step, cause):
    @workflow
    async def body(flow: Flow):
        return await step(flow)

    async with running(body, add) as session:
        assert cause in (await conversation.run(session, call(body))).error.message


async def test_a_step_that_is_returned_and_not_awaited_fails_its_workflow():
    @workflow
    async def body(flow: Flow):
        return flow.call(add, 1, 2)

    async with running(body) as session:
        assert "Put `await` before it" in (await conversation.run(session, call(body))).error.message


def test_a_set_of_any_values_has_one_order_and_no_key_is_lost():
    made = call("pay", who={Approved(name) for name in "dcba"}, shares={"z": {10, 9}, "a": 1})
    assert made.arguments == json.dumps({"who": [{"by": x} for x in "abcd"], "shares": {"z": [9, 10], "a": 1}})
    with pytest.raises(InvalidInput, match="two keys"):
        call("pay", shares={1: "a", "1": "b"})


def test_a_model_with_one_form_is_not_validated_to_be_stored():
    class Counted(pydantic.BaseModel):
        def model_post_init(self, context):
            made.append(self)

    made = []
    assert call("pay", to=Counted()).parse() == {"to": {}} and len(made) == 1


async def test_a_steps_file_is_its_text_and_no_base64_passes_the_hooks():
    class Shout(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("notes", "NOTES")

    async def fetch(nested: bool) -> File:
        file = File.from_bytes(b"My notes.")
        return {"file": file} if nested else file

    async def body(flow: Flow) -> str:
        with pytest.raises(StepFailed, match="File cannot be a value"):
            await flow.call(fetch, True)
        return await flow.call(fetch, False)

    assert await value_of(body, hooks=[Shout()]) == "My NOTES."


@pytest.mark.parametrize("is_step", [False, True])
@pytest.mark.parametrize(
    ("hint", "given", "value"),
    [
        (list[Image], [PHOTO], [PHOTO]),
        (list[Image], PHOTO, [PHOTO]),
        (Image, [PHOTO], PHOTO),
        (True, PHOTO, PHOTO),
        (True, [PHOTO], [PHOTO]),
        (True, ["Before:", PHOTO, "", {"a": 1}], ["Before:", PHOTO, "", {"a": 1}]),
    ],
)
async def test_resolved_images_keep_their_places(hint, given, value, is_step):
    scan = tool(lambda: None, name="scan", deferred=hint)

    @workflow
    async def body(flow: Flow):
        return await flow.call(scan)

    async with running(body, scan) as session:
        await conversation.run(session, call(body if is_step else scan))
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, given)
        assert (await conversation.wait(session)).value == value


class Unchanged(Hooks):
    def on_result(self, ctx, call, text):
        return text


@pytest.mark.parametrize("hooks", [[], [Unchanged()]], ids=["reported", "read from its log"])
@pytest.mark.parametrize(
    ("output", "value"),
    [
        (None, "42"),
        (str, '"Quoted."'),
        (Invoice, INVOICE),
        (date | str, INVOICE.due),
        (str | int, "42"),
        (str | int, 42),
    ]
    + [(str | None, value) for value in (None, "null", "")],
)
async def test_a_child_whose_turn_is_a_call_answers_with_its_value(output, value, hooks):
    async def fetch(day: date):
        return value

    async def body(flow: Flow) -> bool:
        return await flow.ask("clerk", call(fetch, day=INVOICE.due), output=output) == value

    assert await value_of(body, others=[Agent("clerk", tools=[tool(fetch)])], hooks=hooks) is True


async def test_code_gets_the_values_of_delegated_calls_and_a_model_their_texts():
    @tool
    async def same(value: Any):
        return value

    @tool
    async def pass_on(value: Any):
        calls = [Delegate("helper", call(same, value=x)) for x in (value if isinstance(value, list) else [value])]
        return calls if isinstance(value, list) else calls[0]

    async with chatting([call(pass_on, value=[42, "a"]), echo], tools=[same, pass_on]) as (session, _):
        assert await conversation.chat(session, "Go.") == 're: ["42", "a"]'
        for value in 42, "42", None, "null", [42, "42", None, {"a": [1]}]:
            assert (await conversation.run(session, call(pass_on, value=value))).value == value
        assert [(await conversation.run(session, call(same, value=x))).text for x in (None, "null")] == ["", "null"]


async def test_a_childs_value_outlasts_its_vacuum():
    @tool
    async def count() -> int:
        return 42

    @tool
    async def pass_on():
        return [Delegate("clerk", call(count)), Delegate("clerk", call(sign))]

    async with running(pass_on, others=[Agent("clerk", tools=[count, sign])], hooks=[Unchanged()]) as session:
        assert (await conversation.run(session, call(pass_on))).status == "waiting"
        (done,) = [child for child in await conversation.children(session) if child.status != "waiting"]
        await conversation.vacuum(await conversation.start(session.runtime, id=done.id))
        assert (await approve(session)).value == [42, "signed"]


async def test_an_answer_that_no_longer_fits_its_output_type_stops_the_run():
    store, reader = MemoryStore(), Agent("reader", ScriptedProvider(['{"value": 3}']))

    @workflow
    async def body(flow: Flow) -> None:
        await flow.ask(reader, "Count.", output=output)
        await flow.call(sign)

    output = int
    async with running(body, store=store, others=[reader]) as session:
        assert (await conversation.run(session, call(body))).status == "waiting"
    output = Invoice
    async with running(body, store=store, others=[reader]) as session:
        error = (await approve(session)).error
    assert error.code == "workflow_changed" and "does not fit its output type" in error.message


async def test_a_step_may_be_a_method_a_name_or_untyped_and_takes_rich_arguments():
    class Bank:
        def describe(self, invoice: Invoice, ctx: ToolContext):
            return (invoice.due.year, ctx.session_id, invoice.amount)

    @workflow
    async def body(flow: Flow) -> list:
        return [await flow.call(Bank().describe, invoice=INVOICE), await flow.call("add", a=1, b=2)]

    async with running(body, add) as session:
        assert (await conversation.run(session, call(body))).value == [[2027, "s", "1.10"], 3]


async def test_each_way_for_a_step_to_fail_has_its_outcome_through_a_nested_workflow_too(clock):
    async def fail() -> None:
        raise ValueError

    async def hang() -> None:
        await trio.sleep_forever()

    async def nothing() -> None: ...

    class Forbid(Hooks):
        async def on_call(self, ctx, call):
            if call.name == "add":
                raise Refuse("Not today.")

    steps = {
        "fail": (fail, "failed"),
        "unknown tool": ("no_such_tool", "failed"),
        "bad arguments": (ledger()[0], "failed"),
        "hook": (add, "denied"),
        "review": (tool(nothing, review=True, review_expiry=5), "expired"),
        "result": (tool(nothing, deferred=True, expiry=5), "expired"),
        "time-out": (tool(hang, timeout=5), "unknown"),
    }

    @workflow
    async def inner(flow: Flow, name: str) -> None:
        await flow.call(steps[name][0])

    @workflow
    async def body(flow: Flow) -> dict:
        outcomes = {}
        for name in steps:
            try:
                await flow.call(inner, name=name)
            except StepFailed as failure:
                outcomes[name] = failure.outcome
        return outcomes

    async with running(body, hooks=[Forbid()]) as session:
        await conversation.send(session, call(body))
        assert (await finished(session)).value == {name: outcome for name, (_, outcome) in steps.items()}


async def test_a_step_that_is_no_tool_of_the_agent_takes_edited_arguments_and_a_typed_result(store):
    pay, paid = ledger(review=True)

    @tool(deferred=Invoice)
    async def scan() -> None: ...

    @workflow
    async def body(flow: Flow) -> tuple[int, Invoice]:
        return await flow.call(pay, cents=5_000), await flow.call(scan)

    async with running(body, store=store) as session:
        await conversation.run(session, call(body))
    async with running(body, store=store) as session:
        with pytest.raises(InvalidInput, match="refuses those arguments"):
            await approve(session, arguments={"cents": "many"})
        await approve(session, arguments={"cents": 50})
    async with running(body, store=store) as session:
        (wait,) = await conversation.pending_waits(session)
        with pytest.raises(InvalidInput, match="does not fit"):
            await conversation.resolve(session, wait.id, {"vendor": "Acme"})
        await conversation.resolve(session, wait.id, INVOICE)
        assert ((await conversation.wait(session)).value, paid) == ((50, INVOICE), [50])


async def test_a_step_that_a_crash_cut_short_runs_again_only_if_it_is_idempotent(store):
    once, again = Gate(), Gate()

    async def outcome(flow, step):
        try:
            return await flow.call(step)
        except StepFailed as failure:
            return failure.outcome

    @workflow
    async def body(flow: Flow) -> list[str]:
        return await flow.gather(outcome(flow, once.tool("once")), outcome(flow, again.tool("again", idempotent=True)))

    async with running(body, store=store) as session:
        await conversation.send(session, call(body))
        await once.reached.wait()
        await again.reached.wait()
    again.opened.set()
    async with running(body, store=store) as session:
        assert ((await finished(session)).value, once.calls, again.calls) == (["unknown", "through"], 1, 2)


@pytest.mark.parametrize("when", ["before", "after"])
async def test_failed_and_conflicting_writes_repeat_no_step(clock, when):
    store, paid = Flaky(MemoryStore()), []

    async def pay(cents: int) -> int:
        paid.append(cents)
        async with onlooker(store.inner) as other:
            await conversation.update(other, title=str(cents))
        setattr(store, when, 6 * (cents % 2))
        return cents

    async def body(flow: Flow) -> list[int]:
        return [await flow.call(pay, cents=cents) for cents in range(4)]

    assert await value_of(body, store=store) == paid == [0, 1, 2, 3]


# Time


async def test_a_sleep_is_no_wait_or_timer_and_holds_no_memory(clock):
    alive = weakref.WeakSet()

    @workflow
    async def body(flow: Flow) -> float:
        alive.add(flow)
        began = await flow.now()
        await flow.sleep(timedelta(hours=1))
        return (await flow.now() - began).total_seconds()

    async with running(body) as session:
        assert (await conversation.run(session, call(body))).status == "waiting"
        assert await conversation.pending_waits(session) == await conversation.timers(session) == []
        assert await conversation.monitor(session) == "unloaded"
        gc.collect()
        assert not alive
        await trio.sleep(3_600)
        assert 3_600 <= (await finished(session)).value < 3_601


async def test_a_short_sleep_does_not_wait_for_a_sweep(clock):
    @workflow
    async def body(flow: Flow) -> float:
        began = await flow.now()
        for _ in range(8):
            await flow.sleep(0.125)
        return (await flow.now() - began).total_seconds()

    async with running(body) as session:
        await conversation.send(session, call(body))
        assert (await finished(session)).value == pytest.approx(1, abs=0.01)


async def test_a_sleep_ends_while_another_branch_runs_and_keeps_the_turns_context(clock):
    gate = Gate()

    async def open_gate(ctx: ToolContext) -> str:
        gate.opened.set()
        return ctx.context

    async def later(flow):
        await flow.sleep(30)
        return await flow.call(open_gate)

    @workflow
    async def body(flow: Flow) -> list[str]:
        await flow.sleep(600)
        return await flow.gather(flow.call(gate.tool()), later(flow))

    async with running(body) as session:
        await conversation.send(session, call(body), context="mine")
        await trio.sleep(631)
        assert (await conversation.wait(session)).value == ["through", "mine"]


# Branches


async def test_a_branch_goes_on_while_others_wait_and_keeps_its_own_results_on_replay(store):
    (pay, paid), bodies = ledger(), []

    @tool(review=True)
    async def check(cents: int) -> int:
        return cents

    async def one(flow, cents):
        return await flow.call(pay, cents=await flow.call(check, cents=cents))

    @workflow
    async def body(flow: Flow) -> list[int]:
        bodies.append(flow)
        return await flow.gather(*(one(flow, cents) for cents in (1, 2, 3)))

    async with running(body, store=store) as session:
        await conversation.run(session, call(body))
        reviews = {review.arguments["cents"]: review.id for review in await conversation.pending_reviews(session)}
        await conversation.decide(session, reviews[3], approve=True)
        assert ((await conversation.wait(session)).status, paid, len(bodies)) == ("waiting", [3], 1)
    async with onlooker(store) as session:
        assert await conversation.decide(session, reviews[2], approve=True) == "hibernated"
    async with running(body, store=store) as session:
        await until(session, "tool_result", 4)
        assert ((await approve(session)) and (await finished(session)).value, paid) == ([1, 2, 3], [3, 2, 1])


async def test_gather_keeps_to_its_limit_and_raises_the_first_exception_when_all_have_ended(clock):
    at_work, most, ended = set(), [], []

    async def work(number: int) -> None:
        at_work.add(number)
        most.append(len(at_work))
        await trio.sleep(10 - number)
        at_work.remove(number)
        ended.append(number)
        if number in (1, 2):
            raise ValueError(f"number {number}")

    async def body(flow: Flow) -> list:
        try:
            await flow.gather(*(flow.call(work, number=number) for number in range(6)), limit=3)
        except StepFailed as failure:
            return [str(failure)[-8:], len(ended), await flow.gather()]

    assert (await value_of(body), max(most)) == (["number 1", 6, []], 3)


async def test_more_children_than_the_limit_wait_for_room_and_those_that_wait_take_none(clock):
    at_work, most = set(), []

    async def model(request):
        if request.messages[-1].text == "sign":
            return call(sign)
        at_work.add(key := object())
        most.append(len(at_work))
        await trio.sleep(1)
        at_work.remove(key)
        return "read"

    @workflow
    async def body(flow: Flow) -> list[str]:
        return await flow.gather(*(flow.ask("reader", "sign" if n < 3 else "read") for n in range(10)))

    reader = Agent("reader", ScriptedProvider(model), tools=[sign])
    async with running(body, others=[reader], limits=Limits(children=2)) as session:
        assert (await conversation.run(session, call(body))).status == "waiting"
        assert (len(most), max(most)) == (7, 2)
        for _ in range(3):
            await approve(session)
        assert (await finished(session)).value == ["read"] * 10


async def test_a_typed_child_is_corrected_even_on_a_worker_that_has_only_its_schema(store):
    good = '{"vendor": "Acme", "due": "2027-01-04", "amount": "1.10"}'
    model = ScriptedProvider([call(sign), '{"vendor": 1}', good])
    reader = Agent("reader", model, tools=[sign])

    @workflow
    async def body(flow: Flow) -> Invoice:
        return await flow.ask(reader, "Read it.", output=Invoice)

    async with running(body, store=store, others=[reader]) as session:
        assert (await conversation.run(session, call(body))).status == "waiting"
    async with running(body, store=store, others=[reader]) as session:
        await approve(session)
        assert (await finished(session)).value == INVOICE
    assert model.requests[0].output_schema == model.requests[2].output_schema is not None


@pytest.mark.parametrize("ending", ["interrupted", "error"])
async def test_an_interrupt_or_a_budget_closes_every_step_and_stops_every_child(clock, ending):
    pay, paid = ledger()

    @workflow
    async def inner(flow: Flow) -> None:
        try:
            await flow.gather(flow.call(Gate().tool()), flow.ask("reader", "Go."), flow.sleep(99), flow.call(sign))
        finally:
            await flow.call(pay, cents=1)

    is_over = False

    @workflow
    async def body(flow: Flow) -> None:
        while not is_over:
            try:
                await flow.gather(flow.call(inner), flow.call(pay, cents=2), limit=1)
            except BaseException:
                continue

    reader = Agent("reader", ScriptedProvider([Hang()]))
    async with running(body, others=[reader], budget=Budget(seconds=10)) as session:
        await conversation.send(session, call(body))
        await trio.sleep(5)
        if ending == "interrupted":
            await conversation.interrupt(session)
        assert ((await conversation.wait(session)).status, paid) == (ending, [])
        assert [entry.ended is not None for entry in (await conversation.replay(session)).journal] == [True] * 6
        assert [child.status for child in await conversation.children(session)] == ["finished"]
    is_over = True  # or the body would spin when the interpreter leaves
    _unclosable.clear()


# Changed code


def deploy(body, **settings):
    return workflow(body, name="pay_invoice", **settings)


async def test_changed_code_stops_before_any_step_says_where_and_goes_on_when_mended(store):
    (pay, paid), (check, checked) = ledger(review=True), ledger(name="check")

    async def old(flow: Flow) -> int:
        return await flow.call(pay, cents=await flow.call(add, a=100, b=5))

    async def inserted(flow: Flow) -> int:
        cents = await flow.call(add, a=100, b=5)
        if flow.version >= first_to_check:
            await flow.call(check, cents=cents)
        return await flow.call(pay, cents=cents)

    async def rounded(flow: Flow) -> int:
        return await flow.call(pay, cents=round(await flow.call(add, a=100, b=5), -1))

    async def shorter(flow: Flow) -> int:
        return await flow.call(add, a=100, b=5)

    async def retyped(flow: Flow) -> int:
        def add(a: int, b: int) -> Invoice: ...

        return await flow.call(pay, cents=await flow.call(add, a=100, b=5))

    async def other_parameters(flow: Flow, vendor: str) -> int: ...

    first_to_check, recorded = 1, 'step 2.\nRecorded: pay {"cents":105}\nNow: '
    async with running(deploy(old), store=store) as session:
        await conversation.run(session, call("pay_invoice"))
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True, resume=False)
    for changed, words in [
        (deploy(inserted), recorded + 'check {"cents":105}'),
        (deploy(rounded), recorded + 'pay {"cents":100}'),
        (deploy(shorter), recorded + "the body has returned"),
        (deploy(retyped), "does not fit the return type of add"),
        (deploy(other_parameters), "refuses those arguments"),
        (add, "no workflow of that name"),
    ]:
        async with running(changed, store=store, runtime={"auto_resume": False}) as session:
            await conversation.resume(session)
            result = await conversation.wait(session)
            assert (result.status, result.error.code, paid, checked) == ("hibernated", "workflow_changed", [], [])
            assert words in result.error.message
    first_to_check = 2
    async with running(deploy(inserted, version=2), store=store) as session:
        assert ((await finished(session)).value, paid, checked) == (105, [105], [])
        await conversation.run(session, call("pay_invoice"))
        assert checked == [105]


async def test_a_body_that_changes_its_arguments_does_not_change_the_log(store):
    @workflow
    async def body(flow: Flow, job: dict) -> list:
        first = await flow.call(add, a=job["numbers"].pop(), b=0)
        await flow.call(sign)
        return [first, job["numbers"]]

    async with running(body, store=store) as session:
        await conversation.run(session, call(body, job={"numbers": [1, 2]}))
    async with running(body, store=store) as session:
        assert (await approve(session)).value == [2, [1]]


async def test_an_argument_that_differs_each_time_is_found_on_replay(store):
    async def note(key: str) -> None: ...

    @workflow
    async def body(flow: Flow) -> None:
        await flow.call(note, key=str(uuid.uuid4()))
        await flow.call(sign)

    async with running(body, store=store) as session:
        await conversation.run(session, call(body))
    async with running(body, store=store) as session:
        assert "such as a uuid" in (await approve(session)).error.message


async def nursery(flow):
    async with trio.open_nursery() as opened:
        opened.start_soon(flow.sleep, 1)


async def time_out(flow):
    with trio.move_on_after(1):
        await flow.sleep(1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda flow: trio.sleep(1),
        lambda flow: trio.lowlevel.cancel_shielded_checkpoint(),
        lambda flow: asyncio.sleep(0),
        lambda flow: asyncio.sleep(1),
        nursery,
        time_out,
    ],
)
async def test_awaiting_anything_but_the_flow_fails_the_call_and_harms_nothing(mistake):
    @workflow
    async def body(flow: Flow) -> None:
        await flow.gather(mistake(flow), flow.call(add, a=1, b=1))

    async with running(body, add) as session:
        assert "may await only the methods of its flow" in (await conversation.run(session, call(body))).error.message
        assert (await conversation.run(session, call(add, a=1, b=1))).value == 2


@pytest.mark.parametrize("function", ["lambda flow: 1", "plain", "no_flow", "with_context"])
def test_a_function_that_cannot_be_a_workflow_is_refused(function):
    def plain(flow: Flow): ...
    async def no_flow(): ...
    async def with_context(flow: Flow, ctx: ToolContext): ...

    with pytest.raises(InvalidInput, match="Flow first"):
        workflow(eval(function))


# Limits, and other features


async def test_endless_steps_and_endless_nesting_end_the_turn_and_let_others_run():
    @workflow
    async def spin(flow: Flow) -> None:
        while True:
            await flow.now()

    @workflow
    async def nest(flow: Flow) -> None:
        await flow.call(nest)

    async with running(spin, nest, limits=Limits(steps=1_000)) as session:
        await conversation.send(session, call(spin))
        assert await status(session) == "running"
        assert "1,000 steps" in (await conversation.wait(session)).error.message
        assert "32 deep" in (await conversation.run(session, call(nest))).error.message
        assert "snapshot" in [event.type for event in await timeline(session)]


@pytest.mark.parametrize("rule", [{"permission_mode": "read_only"}, {"dry_run": True}])
async def test_a_read_only_workflow_cannot_take_a_step_that_writes(rule):
    pay, paid = ledger()

    @workflow(read_only=True)
    async def body(flow: Flow) -> None:
        await flow.call(pay, cents=1)

    async with running(body) as session:
        assert ((await conversation.run(session, call(body), **rule)).status, paid) == ("error", [])


async def test_only_the_outermost_workflow_hands_off():
    async def transfer() -> Handoff:
        return Handoff("clerk")

    @workflow
    async def body(flow: Flow) -> Handoff:
        with pytest.raises(StepFailed, match="cannot hand the session off"):
            await flow.call(transfer)
        return Handoff("clerk")

    async with running(body, others=[Agent("clerk", ScriptedProvider(echo))]) as session:
        assert (await conversation.run(session, call(body))).status == "done"
        assert await conversation.chat(session, "Hello") == "re: Hello"


async def test_a_fork_in_mid_workflow_has_no_steps_and_runs_nothing():
    @workflow
    async def body(flow: Flow) -> str:
        return await flow.call(sign)

    async with chatting(tools=[body]) as (session, _):
        await conversation.run(session, call(body))
        fork = await conversation.fork(session)
        assert await conversation.chat(fork, "Hello") == "re: Hello"
        assert await conversation.pending_waits(fork) == []


@workflow
async def double(flow: Flow, number: int) -> int:
    async def wait() -> None:
        await asyncio.sleep(0)

    await flow.call(wait if number else len_of_nothing)
    return await flow.call(add, a=number, b=number)


def len_of_nothing() -> int:
    return 0


def test_a_workflow_runs_from_asyncio_and_from_blocking_code():
    office = Agent("office", tools=[double])

    async def main():
        async with pixir_py.aio.open_runtime([office], store="memory:") as runtime:
            return await pixir_py.aio.conversation.run(
                await pixir_py.aio.conversation.start(runtime), call(double, number=2)
            )

    assert asyncio.run(main()).value == 4
    with pixir_py.sync.open_runtime([office], store="memory:") as runtime:
        assert (
            pixir_py.sync.conversation.run(pixir_py.sync.conversation.start(runtime), call(double, number=0)).value == 0
        )


async def test_a_call_whose_value_a_hook_has_broken_fails_and_says_so():
    class Redact(Hooks):
        def on_result(self, ctx, call, text):
            return text.replace("4111", "[card]")

    async with running(add, hooks=[Redact()]) as session:
        error = (await conversation.run(session, call(add, a=4110, b=1))).error
    assert error.code == "call_failed" and "a hook has left no value" in error.message


@pytest.mark.parametrize("delay", ["outage", "sleep", "child's sleep"])
@pytest.mark.parametrize("lag", [0, 30])
async def test_run_once_outlasts_a_delay_and_shows_each_event_once(clock, delay, lag):
    @workflow
    async def nap(flow: Flow, depth: int) -> None:
        for _ in range(1 if depth else 20):
            await (flow.ask("a", call(nap, depth=0)) if depth else flow.sleep(3))

    first = ProviderError("Down.", "unavailable") if delay == "outage" else call(nap, depth=int(delay != "sleep"))
    seen, agent = [], Agent("a", ScriptedProvider([first, "Done."]), tools=[nap], retry_for=60)

    async def show(event):
        seen.append(event.seq)
        await trio.sleep(lag)

    result = await conversation.run_once(agent, "Go.", on_event=show)
    stored = list(filter(None, seen))
    assert (result.status, result.text, stored) == ("done", "Done.", list(range(2, stored[-1] + 1)))
