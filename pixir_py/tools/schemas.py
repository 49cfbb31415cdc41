"""Types as JSON Schema, and JSON as typed values. msgspec does both; pydantic is known by its methods."""

import pathlib
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_PREFIX = "#/$defs/"


def convert(value: object, cls: type[T]) -> T:
    return msgspec.convert(value, cls, dec_hook=_decode_custom, str_keys=True)


def _decode_custom(cls: Any, value: object) -> object:
    if hasattr(cls, "model_validate"):
        return cls.model_validate(value)
    if issubclass(cls, pathlib.PurePath) and isinstance(value, str):
        return cls(value)
    raise TypeError(f"Expected `{cls.__name__}`")


def json_schema(cls: Any) -> dict[str, Any]:
    """Written out in place, as small models and some servers need. Only a recursive type keeps a `$ref`."""
    definitions: dict[str, Any] = {}

    def describe_custom(custom: Any) -> dict[str, Any]:
        if hasattr(custom, "model_json_schema"):
            # Under a prefix of its own: two models may each have a different "Address".
            prefix = f"{custom.__name__}{len(definitions) or ''}."
            schema: dict[str, Any] = custom.model_json_schema(ref_template=f"{_PREFIX}{prefix}{{model}}")
            definitions.update({prefix + name: inner for name, inner in schema.pop("$defs", {}).items()})
            return schema
        if issubclass(custom, pathlib.PurePath):
            return {"type": "string"}
        raise TypeError(f"JSON cannot carry {custom.__qualname__}; pass such objects through ToolContext.context")

    root = msgspec.json.schema(cls, schema_hook=describe_custom)
    definitions.update(root.pop("$defs", {}))
    recursive: dict[str, Any] = {}

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(node.get("$ref"), str):
            name = node["$ref"].removeprefix(_PREFIX)
            if name not in within:
                beside = {key: value for key, value in node.items() if key != "$ref"}
                return inline(definitions[name], (*within, name)) | beside
            if name not in recursive:
                recursive[name] = None
                recursive[name] = inline(definitions[name], (name,))
            return node
        # A title repeats a name at a cost in tokens. A *property* called "title" is a dict, and stays.
        untitled = {key: value for key, value in node.items() if key != "title" or not isinstance(value, str)}
        if "enum" in node and "type" not in node and isinstance(node["enum"], list):  # some servers insist on one
            kinds = {type(choice) for choice in node["enum"]}
            untitled |= {"type": "string"} if kinds == {str} else {"type": "integer"} if kinds == {int} else {}
        return {key: value if key == "default" else inline(value, within) for key, value in untitled.items()}

    schema: dict[str, Any] = inline(root, ())
    return schema | {"$defs": recursive} if recursive else schema
