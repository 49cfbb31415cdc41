"""The table of operations. HTTP, WebSocket commands and the OpenAPI description are all made from it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any, TypeVar, get_type_hints

import msgspec
from attrs import frozen
from msgspec import Struct

from .. import PixirError

Json = dict[str, Any]
Handler = Callable[..., Awaitable[object]]
H = TypeVar("H", bound=Handler)

EVENTS_PATH = "/sessions/{id}/events"
"""A stream, and so not among the operations."""


class Body(Struct, forbid_unknown_fields=True):
    """A JSON body or a query. Its fields are all that a client can choose."""


@frozen
class Operation:
    """One thing that a client can ask for: a route, and the function that answers it."""

    method: str
    path: str
    handler: Handler
    body: type[Body]
    status: int
    is_command: bool
    """Whether a session's WebSocket takes it too."""
    media_type: str
    error_fields: Callable[[PixirError], Json]
    """More for the body of an error, which makes it an error of the route's own protocol too."""

    @property
    def has_body(self) -> bool:
        """Whether its fields come as JSON. Otherwise they are in the query."""
        return self.method in ("POST", "PATCH")


OPERATIONS: dict[str, Operation] = {}
"""By the handler's name, which is also the command's name and OpenAPI's `operationId`."""


def route(
    method: str,
    path: str,
    *,
    status: int = 200,
    command: bool = True,
    media_type: str = "application/json",
    error_fields: Callable[[PixirError], Json] = lambda error: {},
) -> Callable[[H], H]:
    """Add an operation. Its handler takes the `Access`, a `body`, and the path's parameters by name, and returns JSON.

    The annotation of `body` gives the fields, and the docstring is the operation's summary in OpenAPI.
    A route under `/sessions/{id}` is also a WebSocket command, unless `command` is false.
    A handler with another `media_type` returns the response itself.
    """

    def register(handler: H) -> H:
        body = get_type_hints(handler)["body"]
        is_command = command and path.startswith("/sessions/{id}")
        OPERATIONS[handler.__name__] = Operation(
            method, path, handler, body, status, is_command, media_type, error_fields
        )
        return handler

    return register


def parameters_of(path: str) -> list[str]:
    return re.findall(r"{(\w+)}", path)


def match(path: str, segments: list[str], query: Mapping[str, str]) -> dict[str, str] | None:
    """The values of the path's parameters, or `None` if the segments are those of another path.

    A value that a path cannot carry, such as `..`, is sent as `-`, and in the query under the parameter's name.
    """
    wanted = path.split("/")[1:]
    if len(wanted) != len(segments) or any(x[0] != "{" and x != y for x, y in zip(wanted, segments, strict=True)):
        return None
    found = {x[1:-1]: y for x, y in zip(wanted, segments, strict=True) if x[0] == "{"}
    return {name: query.get(name, value) if value == "-" else value for name, value in found.items()}


# The OpenAPI description

_JSON = "application/json"
_ERROR = {"type": "object", "properties": {"code": {"type": "string"}, "message": {"type": "string"}}}


def _entry(
    path: str, name: str, about: str | None, query: dict[str, Any], status: int = 200, media_type: str = _JSON
) -> dict[str, Any]:
    in_path = [{"name": x, "in": "path", "required": True, "schema": {"type": "string"}} for x in parameters_of(path)]
    failure = {_JSON: {"schema": {"type": "object", "properties": {"error": _ERROR}}}}
    return {
        "operationId": name,
        "summary": about,
        "parameters": in_path + [{"name": key, "in": "query", "schema": schema} for key, schema in query.items()],
        "responses": {
            str(status): {"description": "It worked.", **({} if status == 204 else {"content": {media_type: {}}})},
            "default": {"description": "An error, with one of the library's codes.", "content": failure},
        },
    }


def describe(root: str) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    _, schemas = msgspec.json.schema_components(
        [operation.body for operation in OPERATIONS.values()], ref_template="#/components/schemas/{name}"
    )
    for name, operation in OPERATIONS.items():
        schema = schemas[operation.body.__name__]
        query = {} if operation.has_body else schema["properties"]
        entry = _entry(operation.path, name, operation.handler.__doc__, query, operation.status, operation.media_type)
        if operation.has_body:
            entry["requestBody"] = {"content": {_JSON: {"schema": schema}}}
        paths.setdefault(operation.path, {})[operation.method.lower()] = entry
    about = "Server-sent events, or a WebSocket. Last-Event-ID wins over `after`."
    query = {"after": {"type": "string"}, "children": {"type": "boolean", "default": False}}
    paths[EVENTS_PATH] = {"get": _entry(EVENTS_PATH, "events", about, query, media_type="text/event-stream")}
    paths["/healthz"] = {"get": _entry("", "healthz", "Whether the server is up.", {}) | {"security": []}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "pixir-py", "version": version("pixir-py")},
        "servers": [{"url": root or "/"}],
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
