"""Fitting JSON Schemas to what the APIs accept. One schema that a server refuses would fail every request.

A fitted schema may allow more than the original. Arguments and answers are still checked against the original.
"""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from .._util import jsonio
from .presets import Quirk

Schema = dict[str, Any]

_NESTED = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_REFUSED_AT_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref")
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern"}
_BEYOND_OPENAPI = ("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "format", "enum")
_OPENAPI = {*_BOUNDS, "type", "description", "nullable", "default", "properties", "required", "items", "anyOf"}
_STRICT = {"type", "enum", "const", "description", "required", "additionalProperties"}
_BEYOND_STRICT = {*_BOUNDS, *_BEYOND_OPENAPI, "default", "contentEncoding"}
_MAX_REFERENCES = 1_000  # inlining can grow a schema exponentially


def fit_schema(schema: Schema, quirks: frozenset[Quirk]) -> Schema:
    """A tool's parameters as every API takes them. The result is shared, so do not change it."""
    return _fit(jsonio.dumps(schema), "openapi_schemas" in quirks)


@functools.lru_cache(4096)
def _fit(encoded: bytes, as_openapi: bool) -> Schema:
    root = _modernise(jsonio.loads(encoded))
    fitted = _as_one_object(root, _References(root))
    return _as_openapi(fitted, _References(root)) if as_openapi else fitted


def _map_children(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy with each direct subschema changed. Values such as a `default` only look like schemas, and stay."""

    def one(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: one(child) for name, child in value.items()}
        elif keyword in _LISTS and isinstance(value, list):
            copy[keyword] = list(map(one, value))
        elif keyword in _NESTED:
            copy[keyword] = one(value)
    return copy


def _modernise(node: Schema) -> Schema:
    """Rewrite older drafts' forms, which Anthropic refuses, and give each array the `items` that OpenAI demands."""
    node = {keyword: value for keyword, value in node.items() if _well_formed(keyword, value)}
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if "properties" in node:  # `true` allows any value, as `{}` does
        node["properties"] = {name: {} if one is True else one for name, one in node["properties"].items()}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if "array" in _types(node) and not isinstance(node.get("items"), dict):
        node["items"] = _any_of(node.get("prefixItems", []))
    return _map_children(node, _modernise)


def _well_formed(keyword: str, value: object) -> bool:
    if keyword in _MAPS:
        return isinstance(value, dict)
    if keyword in (*_LISTS, "required", "enum"):
        return isinstance(value, list) and (keyword != "required" or all(isinstance(name, str) for name in value))
    return value is not None or keyword in ("default", "const")


def _types(node: Schema) -> list[Any]:
    kind = node.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _any_of(schemas: list[Any]) -> Any:
    distinct = list({jsonio.dumps(schema): schema for schema in schemas}.values())
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


class _References:
    """Inlines the `$ref`s of one schema."""

    def __init__(self, root: Schema) -> None:
        self._root, self._left = root, _MAX_REFERENCES

    def inline(self, node: Schema, within: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        """The node with its target's keywords, and the references now open. A cycle ends in a plain object."""
        while isinstance(reference := node.get("$ref"), str):
            self._left -= 1
            target: Any = self._root if reference not in within and self._left > 0 else None
            for step in unquote(reference).split("/")[1:]:
                target = {str(n): item for n, item in enumerate(target)} if isinstance(target, list) else target
                target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
            node, within = (target if isinstance(target, dict) else {"type": "object"}) | beside, (*within, reference)
        return node, within


def _as_one_object(node: Schema, references: _References, within: tuple[str, ...] = ()) -> Schema:
    """The APIs want a plain object at the root, so the branches of a union there are merged into one."""
    node, within = references.inline(node, within)
    merged = {keyword: value for keyword, value in node.items() if keyword not in _REFUSED_AT_ROOT}
    properties, required = dict(node.get("properties", {})), list(node.get("required", []))
    for keyword in "allOf", "anyOf", "oneOf":
        branches = [_as_one_object(x, references, within) for x in node.get(keyword, ()) if isinstance(x, dict)]
        for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
            properties.setdefault(name, _any_of([x["properties"][name] for x in branches if name in x["properties"]]))
        needs = [branch.get("required", []) for branch in branches]
        required += [name for need in needs for name in need if keyword == "allOf" or all(name in x for x in needs)]
        if keyword != "allOf" and len(needs) > 1 and all(needs):
            choice = " or ".join(f"({', '.join(need)})" for need in needs)
            merged["description"] = f"{merged.get('description', '')} Give {choice}.".strip()
    merged |= {"type": "object", "properties": properties}
    return merged | {"required": list(dict.fromkeys(required))} if required else merged


def _as_openapi(node: Schema, references: _References, within: tuple[str, ...] = ()) -> Schema:
    """Gemini's subset of JSON Schema. A constraint that it lacks moves into the description."""
    node, within = references.inline(node, within)
    if len(wrapped := node.get("allOf", ())) == 1 and isinstance(wrapped[0], dict):
        return _as_openapi(wrapped[0] | node | {"allOf": ()}, references, within)
    node = node | ({"enum": [node["const"]]} if "const" in node else {})
    node |= {"anyOf": node["oneOf"]} if "oneOf" in node else {}
    fitted = {keyword: value for keyword, value in node.items() if keyword in _OPENAPI and keyword != "type"}
    kinds = [kind for kind in _types(node) if kind != "null"]
    branches = [x for x in fitted.pop("anyOf", ()) if x != {"type": "null"}]
    if "null" in _types(node) or len(branches) < len(node.get("anyOf", ())):
        fitted["nullable"] = True
    if node.get("enum") and all(isinstance(choice, str) for choice in node["enum"]):
        fitted["enum"], kinds = node["enum"], ["string"]
    if len(branches) == 1 and isinstance(branches[0], dict):
        return _as_openapi(branches[0] | fitted, references, within)
    if len(kinds) == 1:
        fitted["type"] = kinds[0]
    else:  # every node needs a type, or a choice of types
        items = fitted.pop("items", {})
        typed = [{"type": kind, **({"items": items} if kind == "array" else {})} for kind in kinds]
        fitted["anyOf"] = branches or typed or [{"type": kind} for kind in ("string", "number", "boolean", "object")]
    if lost := {keyword: node[keyword] for keyword in _BEYOND_OPENAPI if keyword in node and keyword not in fitted}:
        fitted["description"] = f"{fitted.get('description', '')} {jsonio.dumps(lost).decode()}".strip()
    if "required" in fitted:
        fitted["required"] = [name for name in fitted["required"] if name in fitted.get("properties", ())]
    return _map_children(fitted, lambda child: _as_openapi(child, references, within))


def openai_format(schema: Schema) -> Schema:
    """An output's schema as OpenAI's APIs take it: strict if it can be."""
    strict = strict_schema(schema)
    return {"name": "answer", "schema": strict or _modernise(schema), "strict": strict is not None}


def strict_schema(schema: Schema) -> Schema | None:
    """The schema as the strict modes take it, or `None` for one that is open, recursive or a union.

    Every property is required and no other is allowed. Bounds are left out, and checked by us.
    """
    try:
        return None if "anyOf" in schema else _strict(schema)
    except ValueError:
        return None


def _strict(node: Any) -> Schema:
    if not isinstance(node, dict) or not node.keys() & {"type", "anyOf"}:
        raise ValueError
    strict: Schema = {}
    for name, value in node.items():
        if name == "properties":
            strict[name] = {key: _strict(inner) for key, inner in value.items()}
        elif name in ("items", "anyOf"):
            strict[name] = [_strict(inner) for inner in value] if name == "anyOf" else _strict(value)
        elif name in _STRICT:
            strict[name] = value
        elif name not in _BEYOND_STRICT:
            raise ValueError
    if node.get("type") == "object":
        if "properties" not in node or node.get("additionalProperties"):
            raise ValueError
        strict |= {"required": list(node["properties"]), "additionalProperties": False}
    elif node.get("type") == "array" and "items" not in node:
        raise ValueError
    return strict
