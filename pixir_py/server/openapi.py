"""The OpenAPI description, made from the table of routes."""

import re
from importlib.metadata import version
from typing import Any

import msgspec

from .operations import ROUTES, Operations

_SUCCESS = {"delete": "204", "send": "202", "resume": "202", "fork": "201"}
_ERROR = {"type": "object", "properties": {"code": {"type": "string"}, "message": {"type": "string"}}}


def _operation(
    path: str, name: str, about: str | None, query: dict[str, Any], status: str, kind: str
) -> dict[str, Any]:
    in_path = [
        {"name": x, "in": "path", "required": True, "schema": {"type": "string"}} for x in re.findall(r"{(\w+)}", path)
    ]
    failure = {"application/json": {"schema": {"type": "object", "properties": {"error": _ERROR}}}}
    return {
        "operationId": name,
        "summary": about,
        "parameters": in_path + [{"name": key, "in": "query", "schema": schema} for key, schema in query.items()],
        "responses": {
            status: {"description": "It worked.", **({} if status == "204" else {"content": {kind: {}}})},
            "default": {"description": "An error, with one of the library's codes.", "content": failure},
        },
    }


def describe(root: str) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for method, path, name, body in ROUTES:
        (schema,) = msgspec.json.schema(body)["$defs"].values()
        query = schema["properties"] if method == "GET" else {}
        operation = _operation(
            path, name, getattr(Operations, name).__doc__, query, _SUCCESS.get(name, "200"), "application/json"
        )
        if method == "POST":
            operation["requestBody"] = {"content": {"application/json": {"schema": schema}}}
        paths.setdefault(path, {})[method.lower()] = operation
    events, after = "/sessions/{id}/events", {"after": {"type": "string"}}
    about = "Server-sent events, or a WebSocket. Last-Event-ID wins over `after`."
    paths[events] = {"get": _operation(events, "events", about, after, "200", "text/event-stream")}
    paths["/healthz"] = {
        "get": _operation("", "healthz", "Whether it is up.", {}, "200", "application/json") | {"security": []}
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "pixir-py", "version": version("pixir-py")},
        "servers": [{"url": root or "/"}],
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
