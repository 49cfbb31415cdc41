import dataclasses
import datetime
import enum
import functools
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from pixir_py import InvalidInput, ToolContext, subagent, tool


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Point:
    x: int
    title: str = "p"


@dataclasses.dataclass
class Tree:
    name: str
    children: "list[Tree]" = dataclasses.field(default_factory=list)


class Filter(TypedDict):
    word: str
    limit: NotRequired[int]


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=2)


class Person(pydantic.BaseModel):
    address: Address


def run(made, **arguments):
    return made._bind(arguments, ToolContext(session_id="s"))()


def test_the_schema_comes_from_hints_and_the_docstring():
    @tool
    def search(query: str, ctx: ToolContext, limit: Annotated[int, msgspec.Meta(ge=1)] = 5, *, loose=None) -> "Unknown":  # noqa: F821
        """Find things.

        It looks everywhere.

        Args:
            query: What to look for.
            ctx: Hidden.
        """
        return query, ctx.session_id, limit, loose

    assert (search.name, search.description) == ("search", "Find things.\n\nIt looks everywhere.")
    assert search.schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to look for."},
            "limit": {"type": "integer", "minimum": 1, "default": 5},
            "loose": {},
        },
        "required": ["query"],
        "additionalProperties": False,
    }
    assert run(search, query="q") == ("q", "s", 5, None)
    assert search("direct", ToolContext(), 1) == ("direct", "", 1, None)


def test_a_docstring_may_describe_only_the_parameters():
    assert "does not see this conversation" in subagent("helper").schema["properties"]["task"]["description"]


@pytest.mark.parametrize(
    ("hint", "given", "wanted", "bad"),
    [
        (int, 10**30, 10**30, "2.5"),
        (float, 2, 2.0, True),
        (bool, True, True, "maybe"),
        (str | None, "\ud800", "\ud800", 1),
        (Literal["a", "b"], "a", "a", "c"),
        (Colour, "red", Colour.RED, "blue"),
        (list[Point], [{"x": 1}], [Point(1)], [{"x": "one"}]),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")]), {"children": []}),
        (Filter, {"word": "w"}, {"word": "w"}, {"limit": 1}),
        (Person, {"address": {"city": "Oslo"}}, Person(address=Address(city="Oslo")), {"address": {"city": "x"}}),
        (Address | None, None, None, {}),
        (dict[int, str], {"1": "a"}, {1: "a"}, {"one": "a"}),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2), "soon"),
        (Path, "a/b", Path("a/b"), 3),
    ],
)
def test_arguments_become_the_types_asked_for(hint, given, wanted, bad):
    def take(value: hint, /):
        return value

    made = tool(take)
    assert run(made, value=given) == wanted
    with pytest.raises(ValueError, match="value"):
        made._validate({"value": bad})
    assert ("$ref" in str(made.schema)) == (hint is Tree)


def test_nested_types_are_written_out_and_recursive_ones_resolve():
    @tool
    def plant(tree: Tree, point: Point, person: Person) -> None: ...

    properties = plant.schema["properties"]
    assert set(properties["point"]["properties"]) == {"x", "title"}
    assert properties["person"]["properties"]["address"]["properties"]["city"] == {"type": "string", "minLength": 2}
    assert properties["tree"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert plant.schema["$defs"]["Tree"]["required"] == ["name"]


def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        def price(self, item: str, tax: int) -> str:
            """The price."""
            return f"{item} {tax}"

        def __call__(self, item: str) -> str:
            return item

    assert run(tool(Shop().price), item="a", tax=1) == "a 1"
    assert run(tool(functools.partial(Shop().price, "b")), tax=2) == "b 2"
    assert run(tool(Shop()), item="c") == "c"


def test_what_a_partial_binds_by_name_is_hidden_from_the_model():
    def query(sql: str, password: str) -> str:
        return f"{sql} {password}"

    made = tool(functools.partial(query, password="hunter2"))
    assert (list(made.schema["properties"]), run(made, sql="q")) == (["sql"], "q hunter2")


def takes_socket(connection: functools.partial): ...
def takes_any_number(*args: int): ...
def takes_unknown(a: "Nowhere"): ...  # noqa: F821
def generates():
    yield


@pytest.mark.parametrize("function", [takes_socket, takes_any_number, takes_unknown, generates, lambda: 1, "text"])
def test_what_cannot_be_a_tool_is_refused_at_once(function):
    with pytest.raises(InvalidInput):
        tool(function)


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    x: In mm,\n        or so.\n\n    y: Up.",
        "Parameters\n----------\nx : int\n    In mm,\n    or so.\ny : int\n    Up.",
        ":param x: In mm,\n    or so.\n:type x: int\n:param y: Up.",
    ],
)
@pytest.mark.parametrize(
    "rest", ["Ask first.", "Returns:\n    Cents, not dollars.", "Warnings\n--------\nIt is final."]
)
def test_the_model_sees_all_of_a_docstring_once(notes, rest):
    def move(x: int, y: int): ...

    move.__doc__ = f"Move it.\n\n{notes}\n\n{rest}"
    made = tool(move)
    assert f"{made.description} {made.schema}".count("In mm") == 1
    assert made.description.startswith("Move it.") and made.description.endswith(rest)
