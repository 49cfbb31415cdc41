"""What we send is what each API documents, checked against the request types of the official SDKs."""

import functools
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pixir_py import Agent, Message, ProviderError, conversation
from pixir_py.providers import Fallback, Request, ToolSpec, make_provider
from pixir_py.providers.encoding import Target
from pixir_py.providers.presets import PRESETS
from pixir_py.providers.schemas import fit_schema, openai_format
from pixir_py.testing import ScriptedProvider
from tests.providers.support import APIS, Sink, Wire, refusal
from tests.providers.test_apis import STEPS, history_under
from tests.providers.typed_dicts import misfit
from tests.support import add

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
GO = [Message("user", "go")]


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


@functools.cache
def request_type(api):
    """Imported late, since the SDKs take seconds to load."""
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    return Params


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(list(APIS)), STEPS, st.sampled_from([None, fields(a=NUMBER), {"type": "object"}]))
def test_requests_fit_the_official_sdks_types(made_by, steps, output):
    history, tools = history_under(made_by, steps), [ToolSpec("add", "Add.", add.schema)]
    request = Request(messages=history, instructions="Hi.", tools=tools, output_schema=output, max_output_tokens=99)
    for api in "chat", "responses", "anthropic":
        # OpenAI's own Chat Completions gives no reasoning, so it never gets any back.
        body = json.loads(APIS[api]._api.encode(request, Target("m", "openai" if api == "chat" else api)))
        assert misfit(body, request_type(api)) is None


@pytest.mark.slow
def test_the_check_against_the_sdks_can_fail():
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "hi"}]}
    assert "input" in misfit({"stream": True, "input": [item]}, request_type("responses"))
    assert "seeds" in misfit({"stream": True, "model": "m", "messages": [], "seeds": 1}, request_type("chat"))


ANYTHING = {"type": "array", "items": {}}
PAIR = {"type": "array", "prefixItems": [TEXT, NUMBER]}
FITTED_PAIR = PAIR | {"items": {"anyOf": [TEXT, NUMBER]}}
BY_ID, BY_NAME = (
    fields(["id", "kind"], id=NUMBER, kind={"const": 1}),
    fields(["name", "kind"], name=TEXT, kind={"const": 2}),
)
EITHER = fields(["kind"], id=NUMBER, kind={"anyOf": [{"const": 1}, {"const": 2}]}, name=TEXT)
SCHEMAS = [
    (add.schema, add.schema),
    ({}, fields()),
    ({"type": "object", "properties": None, "required": None}, fields()),
    (fields(a={"type": "array"}), fields(a=ANYTHING)),
    (
        fields(items={"anyOf": [{"type": ["array", "null"]}]}),
        fields(items={"anyOf": [{"type": ["array", "null"], "items": {}}]}),
    ),
    (fields(a={"default": {"type": "array"}}), fields(a={"default": {"type": "array"}})),
    (fields(a=PAIR | {"items": False}), fields(a=FITTED_PAIR)),
    (fields(a={"type": "array", "items": [TEXT, NUMBER]}), fields(a=FITTED_PAIR)),
    (
        fields(a=NUMBER | {"required": True, "minimum": 0, "exclusiveMinimum": True}),
        fields(a=NUMBER | {"exclusiveMinimum": 0}),
    ),
    ({"anyOf": [BY_ID, BY_NAME]}, EITHER),
    ({"oneOf": [{"$ref": "#/$defs/A"}, BY_NAME], "$defs": {"A": BY_ID}}, EITHER | {"$defs": {"A": BY_ID}}),
    (fields(a=TEXT, b=TEXT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, fields(a=TEXT, b=TEXT)),
    ({"allOf": [fields("a", a=TEXT), fields("b", b=TEXT)], "not": {}}, fields("ab", a=TEXT, b=TEXT)),
    ({"$ref": "#/definitions/A", "definitions": {"A": BY_ID}}, BY_ID | {"definitions": {"A": BY_ID}}),
    ({"$ref": "#"}, fields()),
]


@pytest.mark.parametrize(("schema", "fitted"), SCHEMAS)
async def test_a_tools_schema_is_fitted_to_what_the_apis_take(schema, fitted):
    before = json.dumps(schema)
    for api in APIS:
        wire = Wire(api)
        await wire.provider().complete(Request(messages=GO, tools=[ToolSpec("t", "", schema)]), Sink())
        (tool,) = wire.bodies[0]["tools"]
        sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
        jsonschema.Draft202012Validator.check_schema(sent)
        assert {name: value for name, value in sent.items() if name != "description" or name in schema} == fitted
    assert json.dumps(schema) == before


KEYWORDS = "type properties items prefixItems anyOf oneOf allOf required enum const $ref $defs a"
ODD_SCHEMAS = st.recursive(
    st.sampled_from([None, True, "a", "array", "null", "#", "#/$defs/a", "#/properties/a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=4),
    max_leaves=10,
)


@given(st.dictionaries(st.sampled_from(KEYWORDS.split()), ODD_SCHEMAS, max_size=4))
def test_any_schema_becomes_an_object(schema):
    for quirks in frozenset(), frozenset({"openapi_schemas"}):
        assert fit_schema(schema, quirks)["type"] == "object"


def test_the_model_is_told_of_alternatives_that_the_root_cannot_state():
    assert "(id, kind) or (name, kind)" in fit_schema({"anyOf": [BY_ID, BY_NAME]}, frozenset())["description"]


def test_gemini_gets_its_subset_of_json_schema():
    tree = fields(child={"$ref": "#/$defs/Tree"})
    schema = fields(
        ["a", "gone"],
        a={"const": "x"},
        b={"type": ["integer", "null"], "exclusiveMinimum": 0},
        c={"type": "integer", "enum": [1, 2]},
        d={"$ref": "#/$defs/Tree"},
    )
    schema |= {"$schema": "x", "additionalProperties": False, "$defs": {"Tree": tree}}
    assert fit_schema(schema, frozenset(PRESETS["gemini"].quirks)) == fields(
        ["a"],
        a={"type": "string", "enum": ["x"]},
        b={"type": "integer", "nullable": True, "description": '{"exclusiveMinimum":0}'},
        c={"type": "integer", "description": '{"enum":[1,2]}'},
        d=fields(child={"type": "object"}),
    )


async def test_deepseek_gets_reasoning_content_on_every_assistant_message():
    wire, history = Wire("chat"), [*GO, Message("assistant", "Another model's."), *GO]
    await make_provider("deepseek:m", client=wire.transport).complete(Request(messages=history), Sink())
    assert wire.bodies[0]["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize(("window", "options", "sent"), [(None, {}, None), (9000, {}, 9000), (9000, {"num_ctx": 5}, 5)])
async def test_ollama_is_told_the_window_that_the_user_set(window, options, sent):
    wire = Wire("ollama")
    await wire.provider().complete(Request(messages=GO, context_window=window, options=options), Sink())
    assert wire.bodies[0].get("options", {}).get("num_ctx") == sent


async def test_a_fallback_gives_each_model_the_options_of_its_own_api():
    wires = [
        Wire(api, *[refusal("down", 503)] * (api != "ollama")) for api in ("anthropic", "chat", "responses", "ollama")
    ]
    options = {"thinking": {"type": "adaptive"}, "seed": 1, "num_ctx": 9, "temperature": 0, "brand_new": 1}
    model = Fallback(*(wire.provider(retries=0) for wire in wires))
    assert (await conversation.run_once(Agent("a", model, provider_opts=options), "go")).text == "fine"
    assert [set(options) & set(wire.bodies[0].get("options", wire.bodies[0])) for wire in wires] == [
        {"thinking", "temperature", "brand_new"},
        {"seed", "temperature"},
        {"temperature"},
        {"seed", "num_ctx", "temperature"},
    ]


@pytest.mark.parametrize("first", ["one's own", "nested"])
@pytest.mark.parametrize("is_nested", [True, False])
async def test_no_backup_gets_the_options_of_any_kind_of_first_model(first, is_nested):
    down, backup = Wire("anthropic", refusal("down", 503)).provider(retries=0), Wire("chat")
    first = Fallback(down) if first == "nested" else ScriptedProvider([ProviderError("Down.")])
    model = Fallback(first, Fallback(backup.provider()) if is_nested else backup.provider())
    options = {"thinking": {"type": "adaptive"}, "seed": 1, "brand_new": 1}
    await conversation.run_once(Agent("a", model, provider_opts=options), "go")
    assert set(options) & set(backup.bodies[0]) == {"seed"}


async def test_a_fallback_among_servers_of_one_kind_passes_every_option_on():
    wires, options = [Wire("chat", refusal("down", 503)), Wire("chat")], {"top_k": 1, "brand_new": 1}
    await Fallback(*(wire.provider(retries=0) for wire in wires)).complete(
        Request(messages=GO, options=options), Sink()
    )
    assert all(options.items() <= wire.bodies[0].items() for wire in wires)


async def test_a_fallback_keeps_an_option_that_a_server_borrowed_from_another_api():
    wire, options = Wire("chat"), {"reasoning": {"effort": "low"}}
    model = Fallback(make_provider("openrouter:m", client=wire.transport), Wire("responses").provider())
    await model.complete(Request(messages=GO, options=options), Sink())
    assert wire.bodies[0]["reasoning"] == {"effort": "low"}


def test_a_reference_may_point_into_a_list_or_at_an_escaped_name():
    properties = {
        "first": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "second": {"$ref": "#/properties/first/anyOf/0"},
        "third": {"$ref": "#/$defs/a~1b%20c"},
        "anything": True,
    }
    schema = {"type": "object", "properties": properties, "$defs": {"a/b c": {"type": "integer"}}}
    fitted = fit_schema(schema, frozenset(["openapi_schemas"]))["properties"]
    assert (fitted["second"], fitted["third"]) == ({"type": "string"}, {"type": "integer"})
    assert {"type": "string"} in fitted["anything"]["anyOf"]


@pytest.mark.parametrize(
    ("field", "is_strict"),
    [
        ({"type": "array", "minItems": 1, "items": {"anyOf": [fields(id=NUMBER), {"type": "null"}]}}, True),
        ({"type": "array"}, False),
        ({"type": "array", "items": {}}, False),
        ({"type": "array", "prefixItems": [TEXT, NUMBER], "items": False}, False),
        ({"anyOf": [TEXT, {"type": "object", "additionalProperties": NUMBER}]}, False),
    ],
)
def test_an_output_is_strict_only_if_each_item_and_choice_can_be(field, is_strict):
    sent = openai_format(fields(value=field))
    assert sent["strict"] == is_strict
    if is_strict:
        closed = fields(id=NUMBER) | {"required": ["id"], "additionalProperties": False}
        assert sent["schema"]["properties"]["value"] == {
            "type": "array",
            "items": {"anyOf": [closed, {"type": "null"}]},
        }


def test_the_reasoning_effort_goes_where_the_responses_api_has_it():
    request = Request(messages=GO, options={"reasoning_effort": "low", "reasoning": {"summary": "auto"}})
    body = json.loads(APIS["responses"]._api.encode(request, Target("m", "responses")))
    assert body["reasoning"] == {"effort": "low", "summary": "auto"} and "reasoning_effort" not in body
