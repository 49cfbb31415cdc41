"""Values that pass between code and a tool keep their classes and zones, whatever holds them."""

import abc
import dataclasses
import enum
import itertools
import random
import sys
import typing
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from typing_extensions import TypedDict

from pixir_py import Agent, AlreadyDecided, Flow, call, conversation, open_runtime, tool, transfer, workflow
from pixir_py.stores import MemoryStore
from pixir_py.testing import ScriptedProvider
from pixir_py.tools.values import ValueType
from tests.support import until

PARIS = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Paris"))


class Level(enum.IntEnum):
    LOW = 1


def exactly(value):
    """What `==` would compare, with each class and zone."""
    if isinstance(value, datetime):
        return value.isoformat(), getattr(value.tzinfo, "key", None)
    if isinstance(value, Mapping):
        parts = [(exactly(key), exactly(item)) for key, item in value.items()]
    elif isinstance(value, list | tuple | deque):
        parts = list(map(exactly, value))
    elif isinstance(value, msgspec.Struct):
        parts = exactly(msgspec.structs.asdict(value))
    elif isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value) or attrs.has(type(value)):
        parts = exactly(vars(value))
    else:
        parts = value
    return type(value), parts


def is_for_pydantic(hint):
    try:
        return bool(pydantic.TypeAdapter(hint))
    except pydantic.PydanticUserError:  # it takes no struct and no attrs class
        return False


def is_for_msgspec(hint):
    try:
        return bool(msgspec.inspect.type_info(hint))
    except TypeError:  # it takes few unions
        return False


class Types:
    """Random types. Each is its hint, and a function that makes a value of it."""

    def __init__(self, seed, *, for_arguments):
        self.random, self.count = random.Random(seed), itertools.count()
        self.has_checks = False  # msgspec ignores pydantic's
        self.has_subclasses = False
        self.suits_pydantic = True  # a subclass's field may not, which its base's hint does not show
        self.arrays = [] if for_arguments else ["array"]
        self.leaves = [
            (int, [1]),
            (str, ["2027-01-04", "2027-03-27T09:00:00+01:00[Europe/Paris]"]),
            (bytes, [b"abcd"]),
            (datetime, [PARIS, PARIS.astimezone(UTC)]),
            (Annotated[datetime, msgspec.Meta(tz=True)], [PARIS]),
            (pydantic.AwareDatetime, [PARIS]),
            (Annotated[datetime, pydantic.Field(gt=datetime(2000, 1, 1, tzinfo=UTC))], [PARIS]),
            (dict, [{"$pyclass": "Other", "a": 1}, {"$pyclass": "date", "$encoded": "2027-01-04"}]),
            (date | datetime, [PARIS, PARIS.date()]),
        ]
        if not for_arguments:
            self.leaves += [
                (str | date | Decimal | Path, ["1", Decimal(1), Path("1"), PARIS.date()]),
                (int | Level, [1, Level.LOW]),
                (list[int] | tuple[int, ...], [[1], (1,)]),
                (list[str] | list[date], [["2027-01-04"], [PARIS.date()]]),
            ]

    def any(self, depth):
        if depth == 0:
            hint, values = self.random.choice(self.leaves)
            return hint, lambda: self.random.choice(values)
        return self.random.choice([self.collection, self.record, self.union, self.subclassed])(depth - 1)

    def collection(self, depth):
        hint, make = self.any(depth)
        if is_for_pydantic(hint) and self.random.random() < 0.15:
            self.has_checks = True
            return Annotated[list[hint], pydantic.Field(min_length=1)], lambda: [make()]
        return self.random.choice(
            [
                (list[hint], lambda: [make(), make()]),
                (Sequence[hint], lambda: [make()]),
                (tuple[int, hint], lambda: (1, make())),
                (tuple[hint, ...], lambda: (make(), make())),
                (dict[str, hint], lambda: {"a": make()}),
                (dict[datetime, hint], lambda: {PARIS: make()}),
                (hint | None, make),
            ]
        )

    def define(self, kind, fields, base=None):
        name, bases = f"C{next(self.count)}", (base,) if base else ()
        if kind in ("model", "checked dataclass") and self.has_subclasses:
            fields = {key: pydantic.SerializeAsAny[hint] for key, hint in fields.items()}
        if kind in ("dataclass", "checked dataclass"):
            decorator = dataclasses.dataclass if kind == "dataclass" else pydantic.dataclasses.dataclass
            return decorator(type(name, bases, {"__annotations__": fields}))
        if kind == "attrs":
            return attrs.define(type(name, bases, {"__annotations__": fields}), slots=False)
        if kind == "model":
            return pydantic.create_model(name, __base__=base, __config__={"extra": "forbid"}, **fields)
        if kind in ("tuple", "typed dict"):
            return typing.NamedTuple(name, fields.items()) if kind == "tuple" else TypedDict(name, fields)
        options = {"struct": {"rename": "upper"}, "tagged": {"tag": True}, "array": {"array_like": True, "tag": True}}
        return msgspec.defstruct(name, fields.items(), bases=bases or None, **options[kind])

    def holder(self, hint, *more):
        """A kind of class that can have a field of this type."""
        kinds = [
            "dataclass",
            "attrs",
            *["model", "checked dataclass"] * (self.suits_pydantic and is_for_pydantic(hint)),
        ]
        return self.random.choice(kinds + ["struct", "tagged", *more] * (is_for_msgspec(hint) and not self.has_checks))

    def record(self, depth):
        hint, make = self.any(depth)
        cls = self.define(self.holder(hint, "tuple", "array", "typed dict"), {"x": hint, "n": int})
        return cls, lambda: cls(x=make(), n=1)

    def union(self, depth):
        hint, make = self.any(depth)
        one, other = (self.define(self.holder(hint, *self.arrays), {"x": hint}) for _ in range(2))
        if self.random.random() < 0.3:
            return list[one] | list[other], lambda: [self.random.choice([one, other])(x=make())]
        return one | other, lambda: self.random.choice([one, other])(x=make())

    def subclassed(self, depth):
        hint, make = self.any(depth)
        base = self.define(kind := self.holder(hint, *self.arrays), {"n": int})
        derived = self.define(kind, {"x": hint}, base)
        self.has_subclasses, self.suits_pydantic = True, self.suits_pydantic and is_for_pydantic(hint)
        return base, lambda: derived(n=1, x=make()) if self.random.random() < 0.8 else base(n=1)


def sample(seed, **settings):
    hint, make = Types(seed, **settings).any(1 + seed % 4)
    return hint, make()


def typed(function, **hints):
    function.__annotations__ = hints
    return tool(function, name="typed")


async def as_step(made, *, by_name=False, **arguments):
    found = []

    @workflow
    async def body(flow: Flow) -> None:
        found.append(await flow.call(made.name if by_name else made, **arguments))

    async with open_runtime([Agent("office", tools=[body, *[made] * by_name])], store="memory:") as runtime:
        result = await conversation.run(await conversation.start(runtime), call(body))
    assert result.status == "done", result.explain()
    return found[0]


@pytest.mark.parametrize("seed", range(40))
async def test_a_result_of_any_type_comes_back_exactly(seed):
    hint, value = sample(seed, for_arguments=False)
    assert exactly(await as_step(typed(lambda: value, **{"return": hint}))) == exactly(value), (hint, value)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("seed", range(40))
async def test_a_steps_argument_of_any_type_arrives_exactly(seed, by_name):
    (hint, value), got = sample(seed, for_arguments=True), []
    await as_step(typed(lambda x: got.append(x), x=hint), by_name=by_name, x=value)
    assert exactly(got) == exactly([value]), (hint, value)


# Cases that the random types lack

T = TypeVar("T")


@dataclasses.dataclass
class Payment(abc.ABC):
    @abc.abstractmethod
    def is_final(self): ...


@dataclasses.dataclass
class Declined(Payment):
    by: str

    def is_final(self):
        return True


@dataclasses.dataclass
class Disputed(Declined):
    pass


@dataclasses.dataclass
class Tree:
    at: datetime
    children: list["Tree"]


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    at: datetime


@dataclasses.dataclass
class Crate(Box[T]):
    pass


@dataclasses.dataclass
class Till(Box[Payment]):
    pass


class Page(pydantic.BaseModel, Generic[T]):
    items: list[pydantic.SerializeAsAny[T]]


class Days(pydantic.RootModel[list[datetime]]):
    pass


class Holidays(Days):
    pass


class Meeting(pydantic.BaseModel, strict=True, alias_generator=str.upper):
    start: datetime
    day: date
    guests: frozenset[str] = frozenset()


class Local(pydantic.BaseModel):
    """Its validator takes only text."""

    at: datetime

    @pydantic.field_validator("at", mode="before")
    @classmethod
    def in_paris(cls, text):
        return datetime.fromisoformat(text).astimezone(PARIS.tzinfo)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    born: datetime


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Pet(pydantic.RootModel[Cat | Dog]):
    pass


class Chapter(Page[T], Generic[T]):
    title: str


class Span(typing.NamedTuple):
    start: datetime


class Row(pydantic.BaseModel):
    at: datetime = pydantic.Field(validation_alias="when")


@dataclasses.dataclass
class Loose:
    at: datetime

    def __init__(self, at, **ignored):
        self.at = at


@dataclasses.dataclass
class Bounded(Generic[Bound := TypeVar("Bound", bound=Declined)]):
    item: Bound


class Slot(TypedDict, total=False):
    start: typing.Required[datetime]
    payment: Payment


def namesake(module):
    return dataclasses.dataclass(type("Late", (Declined,), {"__module__": module}))


LATE = namesake("bank"), namesake("card")
MEETING = Meeting(START=PARIS, DAY=PARIS.date())


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Page[Payment], Page[Payment](items=[Declined("Ann"), Disputed("Bo")])),
        (Tree, Tree(PARIS, [Tree(PARIS, [])])),
        (Box[Payment], Crate(Declined("Ann"), PARIS)),
        (Till, Till(Declined("Ann"), PARIS)),
        (Days, Days([PARIS])),
        (Page[Cat] | Page[Dog], Page[Dog](items=[])),
        (Page[Dog], Chapter[Dog](items=[Dog()], title="Dogs")),
        (list[Row], [Row(when=PARIS), Row(when=PARIS.astimezone(UTC))]),
        (Loose, Loose(PARIS)),
        (Bounded, Bounded(Disputed("Ann"))),
        (Literal["never"] | date, PARIS.date()),
        (list[Slot], [{"start": PARIS}, {"start": PARIS, "payment": Declined("Ann")}]),
        (Pet, Pet(Cat(born=PARIS))),
        (Meeting, MEETING),
        (Local, Local(at=PARIS.isoformat())),
        (list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]], [Cat(born=PARIS), Dog()]),
        (list[Payment], [cls("Ann") for cls in LATE]),
        (Annotated[bytes, pydantic.Field(max_length=9)] | None, b"abcd"),
    ],
    ids=lambda x: type(x).__name__,
)
async def test_a_value_goes_to_a_step_and_comes_back(hint, value):
    assert exactly(await as_step(typed(lambda x: x, x=hint, **{"return": hint}), x=value)) == exactly(value)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Days, Holidays([PARIS])),
        (pydantic.BaseModel, MEETING),
        (Payment | dict, {"$pyclass": "Disputed Payment", "by": "Ann"}),
        (list[Tree], [Tree(PARIS, [])] * 2_000),
    ],
    ids=["no room for a mark", "any model", "data like a mark", "large"],
)
async def test_a_result_comes_back(hint, value):
    assert exactly(await as_step(typed(lambda: value, **{"return": hint}))) == exactly(value)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type statements came with Python 3.12")
async def test_a_generic_alias_is_opened():
    hint = typing.TypeAliasType("Many", list[T], type_params=(T,))[Declined]
    assert await as_step(typed(lambda: [Disputed("Ann")], **{"return": hint})) == [Disputed("Ann")]


async def test_a_stand_in_becomes_the_declared_class_and_cannot_choose_another():
    given = {"$pyclass": "Disputed Declined", "by": "Ann"}
    assert await as_step(typed(lambda: given, **{"return": Declined})) == Declined("Ann")
    counts = typed(lambda x: x, x=dict[str, int] | str)
    assert await as_step(counts, x=defaultdict(int, a=1)) == {"a": 1}


async def test_json_that_reads_back_by_itself_has_no_marks():
    made = typed(lambda x, y: None, x=list[Cat | Dog], y=Meeting)
    meeting = MEETING.model_copy(update={"start": PARIS.astimezone(UTC), "guests": frozenset("dcba")})
    assert call(made, x=[Dog()], y=meeting).parse() == {
        "x": [{"kind": "dog"}],
        "y": {"START": "2027-03-27T08:00:00Z", "DAY": "2027-03-27", "GUESTS": list("abcd")},
    }


def test_a_plain_function_gives_a_call_its_types_as_a_tool_does():
    def remind(at: datetime): ...

    assert call(remind, at=PARIS).parse() == {"at": ZONED}


def test_what_a_model_hides_stays_hidden_beside_a_mark():
    masked = Annotated[str, pydantic.PlainSerializer(lambda text: "?")]

    @dataclasses.dataclass
    class Card:
        at: datetime
        pin: Annotated[str, pydantic.Field(exclude=True)] = ""

    class Receipt(pydantic.BaseModel):
        payment: Declined
        uses: list[tuple[masked, datetime]]
        card: Card

        @pydantic.field_serializer("payment")
        def hide(self, payment):
            return {"by": "?"}

    receipt = Receipt(payment=Disputed("secret"), uses=[("secret", PARIS)], card=Card(PARIS, "secret"))
    assert "secret" not in call(typed(lambda x: None, x=Receipt), x=receipt).arguments


class User(pydantic.BaseModel):
    name: str


class SignUp(User):
    password: str


class Admin(User):
    pass


@dataclasses.dataclass
class Visit:
    user: User


@dataclasses.dataclass
class FirstVisit(Visit):
    user: SignUp


ANN = SignUp(name="Ann", password="secret")


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (User, ANN),
        (dict[datetime, list[User | None]], {PARIS: [Admin(name="Bo"), ANN]}),
        (tuple[SignUp, User], (SignUp(name="Bo", password=""), ANN)),
        (Visit, Visit(ANN)),
        (Visit, FirstVisit(ANN)),
        (pydantic.RootModel[User], pydantic.RootModel[User](ANN)),
    ],
    ids=lambda x: type(x).__name__,
)
async def test_a_field_that_pydantic_would_drop_is_never_stored(hint, value):
    order = pydantic.create_model("Order", by=hint)
    assert "secret" not in order(by=value).model_dump_json()
    give, take = typed(lambda: order(by=value), **{"return": order}), typed(lambda x: None, x=order)

    @workflow
    async def body(flow: Flow, as_argument: bool) -> None:
        await (flow.call(take, x=order(by=value)) if as_argument else flow.call(give))

    async with open_runtime([Agent("office", tools=[body])], store="memory:") as runtime:
        session = await conversation.start(runtime)
        for as_argument in False, True:
            result = await conversation.run(session, call(body, as_argument=as_argument))
            assert "'password' pydantic would drop" in result.explain()
        assert "secret" not in await transfer.export_session(session)


async def test_a_subclass_that_adds_no_field_needs_no_declaration():
    order = pydantic.create_model("Order", by=dict[datetime, User])
    value = order(by={PARIS: Admin(name="Bo")})
    assert exactly(await as_step(typed(lambda: value, **{"return": order}))) == exactly(value)


def test_a_set_has_one_order_wherever_pydantic_writes_it():
    class Tagged(pydantic.BaseModel, extra="allow"):
        pass

    made = typed(lambda x, y: None, x=Tagged, y=Annotated[set[bytes], pydantic.Field(min_length=1)])
    found = call(made, x=Tagged(tags=set("abcdefgh")), y={letter.encode() for letter in "abcdefgh"}).parse()
    assert found == {"x": {"tags": list("abcdefgh")}, "y": list("abcdefgh")}


ZONED = "2027-03-27T09:00:00+01:00[Europe/Paris]"


@pytest.mark.parametrize(
    ("hint", "sent", "seen"),
    [
        (Declined, {"$pyclass": "Disputed Declined", "by": "Ann"}, "must be a Declined, and not a Disputed"),
        (Page[Declined], {"items": [{"$pyclass": "Disputed Declined", "by": "Ann"}]}, "must be a Declined"),
        (Path | str, {"$pyclass": "Path", "$encoded": "/etc"}, "arguments are wrong"),
        (Annotated[list[datetime], msgspec.Meta(max_length=1)], [ZONED, ZONED], "length <= 1"),
        (Annotated[list[datetime], pydantic.Field(max_length=1)], [ZONED, ZONED], "at most 1 item"),
        (Cat, {"kind": "dog", "born": ZONED}, "should be 'cat'"),
        (Cat, {"born": ZONED.replace("Paris", "Parys")}, "no time zone 'Europe/Parys'"),
    ],
)
async def test_a_models_marks_choose_no_subclass_and_pass_no_check(hint, sent, seen):
    model = ScriptedProvider([call("typed", x=sent), lambda request: request.messages[-1].text])
    async with open_runtime([Agent("a", model, tools=[typed(lambda x: repr(x), x=hint)])], store="memory:") as runtime:
        assert seen in await conversation.chat(await conversation.start(runtime), "Go.")


@pytest.mark.parametrize("knows_agent", [True, False])
@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Payment, Declined("Ann")),
        (dict[str, list[Declined]], {"a": [Disputed("Ann"), Declined("Bo")]}),
        (Meeting, MEETING),
        (list[datetime], [PARIS]),
        (date | str, PARIS.date()),
        (date | str, "2027-03-27"),
        (Literal["never"] | date, PARIS.date()),
        (Span, Span(PARIS)),
        (Declined | dict, {"$pyclass": "Disputed Declined", "by": "Ann"}),
    ],
    ids=lambda x: type(x).__name__,
)
async def test_a_resolved_value_arrives_exactly(hint, value, knows_agent):
    store, ask = MemoryStore(), tool(lambda: None, name="ask", deferred=hint)
    agents = [Agent("office", tools=[ask])]
    async with open_runtime(agents, store=store) as runtime:
        await conversation.run(await conversation.start(runtime, id="s", create=True), call(ask))
    async with open_runtime(agents if knows_agent else [], store=store) as runtime:
        session = await conversation.start(runtime, id="s")
        await conversation.resolve(session, (await conversation.pending_waits(session))[0].id, value)
    async with open_runtime(agents, store=store) as runtime:
        session = await conversation.start(runtime, id="s")
        await until(session, "turn_ended")
        assert exactly((await conversation.wait(session)).value) == exactly(value)


@pytest.mark.parametrize("hint", [Declined, Declined | Cat | dict])
@pytest.mark.parametrize(
    ("mark", "found"), [("Disputed Renamed", Disputed("Ann")), ("Form Base ?", Declined("Ann")), ("Gone", None)]
)
def test_a_class_that_is_gone_is_not_taken_for_another(hint, mark, found):
    with nullcontext() if found else pytest.raises(ValueError, match="no subclass Gone"):
        assert ValueType(hint, "result").read({"$pyclass": mark, "by": "Ann"}) == found


async def test_a_second_answer_of_another_class_is_no_repeat():
    ask = tool(lambda: None, name="ask", deferred=Declined)
    async with open_runtime([Agent("office", tools=[ask])], store="memory:") as runtime:
        await conversation.run(session := await conversation.start(runtime), call(ask))
        (wait,) = await conversation.pending_waits(session)
        for same in Declined("Ann"), Declined("Ann"), {"by": "Ann"}:
            await conversation.resolve(session, wait.id, same)
        with pytest.raises(AlreadyDecided):
            await conversation.resolve(session, wait.id, Disputed("Ann"))
