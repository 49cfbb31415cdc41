"""Tools as people write them, and arguments as models send them."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import sqlite3
import types
from typing import Annotated, ClassVar, Literal, NotRequired, TypedDict

import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from pixir_py import Agent, File, InvalidInput, ToolContext, conversation, tool
from pixir_py.testing import call
from pixir_py.tools.results import render
from pixir_py.tools.schemas import JsonType, StoredAnswerType, answer_type
from tests.support import chatting, echo, timeline


@dataclasses.dataclass
class Cat:
    name: str
    lives: int = 9


@attrs.frozen
class Dog:
    name: str
    breed: str


class Fish(BaseModel):
    kind: Literal["fish"]
    fins: int = 2


class Bird(BaseModel):
    kind: Literal["bird"]


@dataclasses.dataclass
class Home:
    pet: Cat | Dog
    rooms: Annotated[int, Field(gt=0)] = 1
    toys: list[str] = dataclasses.field(default_factory=list)


class Kennel(TypedDict):
    pets: list[Cat | Dog]
    size: NotRequired[pydantic.PositiveInt]


class Booking(BaseModel, strict=True):
    day: datetime.date
    guests: int = 1


class Login(BaseModel):
    password: pydantic.SecretStr
    keep: bool = Field(alias="keepMe")


class Folder(BaseModel):
    size: int
    folders: "list[Folder]" = []


class Level(enum.IntEnum):
    HIGH = 2


class Speed(enum.Enum):
    HALF = 0.5
    FULL = 1.0


@dataclasses.dataclass
class Parcel:
    grams: int
    carrier: ClassVar[enum.Enum("Carrier", {"POST": object()})]


Tagged = Annotated[Fish | Bird, Field(discriminator="kind")]
REX = {"name": "Rex", "breed": "pug"}


def run(made, **arguments):
    return made._bind(made._validate(arguments), ToolContext())()


@dataclasses.dataclass
class Slot:
    at: datetime.time
    note: str = ""
    tags: list[str] = dataclasses.field(default_factory=list)


Aware = Annotated[datetime.datetime, msgspec.Meta(tz=True), "When."]
NOON = datetime.datetime(2027, 1, 4, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("hint", "sent", "seen", "received", "bad"),
    [
        (int, "2", 2, 2, "two"),
        (int, 2.0, 2, 2, True),
        (float, "1.5", 1.5, 1.5, "nan"),
        (bool, "false", False, False, "perhaps"),
        (int | str, "2", "2", "2", []),
        (str, '{"a": 1}', '{"a": 1}', '{"a": 1}', None),
        (datetime.datetime, "2027-01-04T13:02", "2027-01-04T13:02", datetime.datetime(2027, 1, 4, 13, 2), "13:02"),
        (list[datetime.time | None], ["9:30", None], ["9:30", None], [datetime.time(9, 30), None], ["9:3"]),
        (Aware, "2027-01-04 13:02Z", "2027-01-04 13:02Z", NOON.replace(hour=13, minute=2), "2027-01-04 13:02"),
        (dict[datetime.time, int], {"09:30": 1}, {"09:30": 1}, {datetime.time(9, 30): 1}, {"x": 1}),
        (
            Slot,
            {"at": "09:30", "note": "09:30"},
            {"at": "09:30", "note": "09:30"},
            Slot(datetime.time(9, 30), "09:30"),
            {},
        ),
        (Level, "2", 2, Level.HIGH, "3"),
        (decimal.Decimal, 1.5, 1.5, decimal.Decimal("1.5"), "much"),
        (list[int], '[1, "2"]', [1, 2], [1, 2], "[1"),
        (dict[int, int], {"1": "2"}, {"1": 2}, {1: 2}, {"1": None}),
        (Cat | None, '{"name": "Tom", "lives": null}', {"name": "Tom"}, Cat("Tom"), {"name": None}),
        (TypeAliasType("Pet", Cat | Dog), REX, REX, Dog(**REX), {}),
        (list[Cat] | list[Dog], [REX], [REX], [Dog("Rex", "pug")], [{}]),
        (datetime.datetime | int, "5", 5, 5, "soon"),
        (datetime.datetime | None, "null", None, None, "soon"),
        (Speed, "1.0", 1.0, Speed.FULL, True),
        (dict[Speed, int], {"0.5": 1}, {"0.5": 1}, {Speed.HALF: 1}, {"2": 1}),
        (Parcel, {"grams": 1}, {"grams": 1}, Parcel(1), {}),
        (Cat | Dog, REX, REX, Dog("Rex", "pug"), {}),
        (Cat | Dog, {"name": "T", "lives": "3", "breed": None}, {"name": "T", "lives": 3}, Cat("T", 3), 1),
        (Fish | Bird | str, '{"kind": 1}', '{"kind": 1}', '{"kind": 1}', {"kind": "cow"}),
        (Tagged, {"kind": "fish", "fins": "3"}, {"kind": "fish", "fins": 3}, Fish(kind="fish", fins=3), {}),
        (Home, {"pet": json.dumps(REX)}, {"pet": REX}, Home(Dog("Rex", "pug")), {"pet": REX, "rooms": 0}),
        (Kennel, {"pets": [REX], "size": None}, {"pets": [REX]}, {"pets": [Dog(**REX)]}, {"pets": [], "size": 0}),
        (list[pydantic.PositiveInt] | None, ["1"], [1], [1], [0]),
        (pydantic.HttpUrl, "http://a.test/", "http://a.test/", pydantic.HttpUrl("http://a.test/"), "a"),
        (
            Booking,
            {"day": "2026-01-02"},
            {"day": "2026-01-02"},
            Booking(day=datetime.date(2026, 1, 2)),
            {"day": "2026-01-02", "guests": "2"},
        ),
        (
            Login,
            {"password": "x", "keepMe": "no"},
            {"password": "x", "keepMe": False},
            Login(password="x", keepMe=False),
            {},
        ),
        (
            Folder,
            {"size": 1, "folders": [{"size": "2", "folders": None}]},
            {"size": 1, "folders": [{"size": 2}]},
            Folder(size=1, folders=[Folder(size=2)]),
            {},
        ),
        (Annotated[str, pydantic.AfterValidator(str.lower)], "ROOT", "root", "root", 1),
        (Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)], 2, 2, 200, "x"),
    ],
)
def test_what_has_one_clear_meaning_is_taken(hint, sent, seen, received, bad):
    @tool
    def take(value: hint):
        return value

    assert json.dumps(take._validate({"value": sent})) == json.dumps({"value": seen})
    assert JsonType(hint).normalize(sent) == seen
    assert run(take, value=sent) == received
    with pytest.raises(ValueError, match="its arguments are wrong"):
        take._validate({"value": bad})
    if hint is not decimal.Decimal:
        jsonschema.validate({"value": seen}, take.schema)


def test_a_null_is_dropped_only_where_it_cannot_be_the_value():
    @tool
    def search(limit: int = 5, depth: int | None = 3, order: Literal["new", "old"] = "new"):
        return limit, depth, order

    assert search._validate({"limit": None, "depth": None, "order": None}) == {"depth": None}
    assert run(search, limit=None, depth=None) == (5, None, "new")


async def test_a_predicate_a_reviewer_and_the_log_see_what_the_tool_gets():
    seen = {}

    def is_large(arguments):
        seen["predicate"] = arguments
        return arguments["cents"] > 100

    @tool(review=is_large)
    def pay(cents: int, to: Dog, note: str = "none"):
        return f"{cents + 1} {to.name} {note}"

    async with chatting([call("pay", cents="5000", to=json.dumps(REX), note=None), echo], tools=[pay]) as (session, _):
        await conversation.run(session, "Pay.")
        (review,) = await conversation.pending_reviews(session)
        await conversation.decide(session, review.id, approve=True)
        assert (await conversation.wait(session)).text == "re: 5001 Rex none"
        (logged,) = [event.arguments for event in await timeline(session) if event.type == "review_requested"]
    assert seen["predicate"] == review.arguments == logged == {"cents": 5000, "to": REX}


def test_pydantic_fields_and_annotated_text_are_honoured():
    @tool
    def pay(
        weight: Annotated[int, "in grams"],
        amount: int = Field(..., gt=0, description="In cents."),
        note: str = Field("none", max_length=4),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        source: Dog | None = Field(None, alias="from", description="Who pays."),  # noqa: B008
    ):
        return weight, amount, note, tags, source

    properties = pay.schema["properties"]
    assert properties["weight"] == {"type": "integer", "description": "in grams"}
    assert properties["amount"] == {"type": "integer", "exclusiveMinimum": 0, "description": "In cents."}
    assert properties["note"] == {"type": "string", "maxLength": 4, "default": "none"}
    assert (pay.schema["required"], properties["from"]["description"]) == (["weight", "amount"], "Who pays.")
    assert run(pay, weight=1, amount="2", note=None, **{"from": REX}) == (1, 2, "none", [], Dog(**REX))
    with pytest.raises(ValueError, match=r"greater than 0 - at `\$.amount`"):
        run(pay, weight=1, amount=-5000)
    with pytest.raises(ValueError, match="missing required field `amount`"):
        run(pay, weight=1)


def test_a_decorated_method_is_bound_to_its_instance():
    @dataclasses.dataclass
    class Shop:
        tax: int

        @tool(read_only=True)
        def price(self, net: int) -> int:
            return net + self.tax

    cheap, dear = Shop(1).price, Shop(5).price
    assert (list(cheap.schema["properties"]), cheap.read_only) == (["net"], True)
    assert (run(cheap, net=10), run(dear, net=10), dear(1), Shop.price(Shop(2), 1)) == (11, 15, 6, 3)
    with pytest.raises(ValueError, match="not from an instance"):
        run(Shop.price, net=1)


def test_class_methods_and_static_methods_are_tools():
    class Shop:
        tax = 1

        @tool(review=True)
        @classmethod
        def over(cls, net: int) -> int:
            return net + cls.tax

        @classmethod
        @tool(review=True)
        def under(cls, net: int) -> int:
            return net + cls.tax

        @tool(review=True)
        @staticmethod
        def static(net: int) -> int:
            return net + 5

    class Dear(Shop):
        tax = 5

    as_in_3_13 = types.MethodType(vars(Shop)["under"].__func__, Dear)
    for given in Dear.over, Dear().over, Dear.under, as_in_3_13, Dear.static, Dear().static:
        (made,) = Agent("a", "openai:m", tools=[given]).tools
        assert (list(made.schema["properties"]), run(made, net=10), made._needs_review({})) == (["net"], 15, True)
    assert Shop.over(10) == 11


def test_an_empty_string_for_an_optional_argument_of_another_type_means_unused():
    @tool
    def search(
        n: int, limit: int = 5, day: datetime.datetime | None = None, level: Level = Level.HIGH, text: str = "x"
    ): ...

    assert search._validate({"n": 1, "limit": "", "day": "", "level": "", "text": ""}) == {"n": 1, "text": ""}
    with pytest.raises(ValueError, match="Expected `int`"):
        search._validate({"n": ""})


@pytest.mark.parametrize(
    "hint", ["ToolContext", "ToolContext[Shop] | None", "pixir_py.ToolContext", "Optional['tools.ToolContext']"]
)
def test_a_context_that_is_imported_only_for_type_checkers(hint):
    exec(f"from __future__ import annotations\ndef who(ctx: {hint}, n: int) -> Shop: return ctx, n", module := {})
    made = tool(module["who"])
    assert list(made.schema["properties"]) == ["n"] and isinstance(run(made, n=1)[0], ToolContext)
    exec("def buy(shop: 'Shop'): ...", module)
    with pytest.raises(InvalidInput, match=r"'shop' needs the name 'Shop'.*TYPE_CHECKING"):
        tool(module["buy"])


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ({NOON.date(): decimal.Decimal("1.50")}, {"2027-01-04": "1.50"}),
        ([{"a": {NOON: {NOON.date()}}}], [{"a": {"2027-01-04T12:00:00+00:00": ["2027-01-04"]}}]),
        (
            {enum.Enum("Size", {"BIG": "big"}).BIG: 1, ("é", 2): None, None: True},
            {"big": 1, '["é", 2]': None, "null": True},
        ),
        ({NOON.date(): 1, "2027-01-04": 2}, [["2027-01-04", 1], ["2027-01-04", 2]]),
        ({"notes": File.from_bytes(b"Text.")}, {"notes": "Text."}),
        (pydantic.create_model("Visit", on=datetime.date)(on=NOON.date()), {"on": "2027-01-04"}),
        ([msgspec.defstruct("Visit", ["on"])(NOON.date())], [{"on": "2027-01-04"}]),
        (types.MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
async def test_a_result_is_json_whatever_its_keys(value, wanted):
    assert json.loads((await render(value))[0]) == wanted


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


async def test_an_address_is_never_a_result():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    row = database.execute("select 1 as id").fetchone()
    database.close()
    for value, wanted in [
        (row, {"id": 1}),
        (collections.deque([row]), [{"id": 1}]),
        ({datetime.date(2026, 1, 2): row}, {"2026-01-02": {"id": 1}}),
        (types.SimpleNamespace(inner=Plain(a=1, _secret=2)), {"inner": {"a": 1}}),
    ]:
        assert json.loads((await render(value))[0]) == wanted
    for value in object(), [Plain()], lambda: 1:
        with pytest.raises(TypeError, match="no text or public attributes"):
            await render(value)


@pytest.mark.parametrize(
    "answer",
    [
        "Here it is:\n```json\nJSON\n```\nAnything {else}?",
        "Here it is: ```Json\r\nJSON\r\n```",
        '<think>{"value": 1}</think>Sure: JSON.',
        "As in [1]:\n```\n{}\n```\nOr rather:\n```json\nJSON```",
        "```json JSON```",
    ],
)
def test_a_structured_answer_is_found_among_prose(answer):
    assert answer_type(Cat | Dog).parse(answer.replace("JSON", json.dumps({"value": REX}))) == Dog(**REX)


def test_an_answer_that_is_nested_too_deeply_is_a_mistake_of_the_model():
    answer = '{"size": 1, "folders": [' * 400 + "]}" * 400
    for output in answer_type(Folder), StoredAnswerType(answer_type(Folder).schema):
        with pytest.raises(ValueError, match=r"too deeply|recursion limit"):
            output.parse(answer)


class Visit(BaseModel):
    day: datetime.date
    guests: int


@dataclasses.dataclass(frozen=True)
class Stay:
    day: datetime.date
    guests: int


VISITS = [{"day": f"2027-01-0{n}", "guests": 10 - n} for n in range(1, 9)]
BY_GUESTS = pydantic.AfterValidator(lambda visits: sorted(visits, key=lambda visit: visit.guests))


@pytest.mark.parametrize(
    ("hint", "sent", "seen"),
    [
        (set[float], [1, 0.5], [1, 0.5]),
        (set[str], list("hgfedcba"), list("hgfedcba")),
        (set[int], ["2", "1", "2"], [1, 2]),
        (Annotated[list[float], pydantic.AfterValidator(sorted)], [3, 1.5], [1.5, 3]),
        (Annotated[list[Visit], BY_GUESTS], VISITS, VISITS),
        (frozenset[Stay], VISITS, VISITS),
    ],
)
def test_a_type_that_reorders_its_items_gets_those_that_were_sent(hint, sent, seen):
    kind = JsonType(hint)
    assert kind.normalize(sent) == seen and kind.convert(seen) == kind.convert(sent)


def test_a_parameter_may_have_the_name_of_a_keyword():
    @tool
    def choose(default: Cat, title: Cat, enum: Cat, properties: Annotated[dict, Field(examples=[{"title": "Dr"}])]): ...

    shown = choose.schema["properties"]
    assert [list(shown[name]["properties"]) for name in ("default", "title", "enum")] == [["name", "lives"]] * 3
    assert shown["properties"]["examples"] == [{"title": "Dr"}]


@pytest.mark.parametrize(
    "hint", [bool | float | int | decimal.Decimal, decimal.Decimal | int | float | bool | Cat | Dog]
)
@pytest.mark.parametrize("value", [True, 1, 1.0])
def test_a_number_keeps_its_type_in_a_union(hint, value):
    assert type(JsonType(hint).convert(value)) is type(value)


@dataclasses.dataclass
class Lynx:
    name: str


@dataclasses.dataclass
class YoungLynx(Lynx):
    pass


def test_an_argument_from_code_keeps_its_declared_class_and_its_order():
    @tool
    def feed(pet: Cat | Lynx, foods: list[str]):
        return pet, foods

    with pytest.raises(InvalidInput, match="a YoungLynx would arrive as a Lynx; declare both"):
        call(feed, pet=YoungLynx("Tom"), foods=[])
    arguments = call(feed, pet=Lynx("Tom"), foods=dict.fromkeys("ba").keys()).parse()
    assert run(feed, **arguments) == (Lynx("Tom"), ["b", "a"])
