"""The table of operations. HTTP, WebSocket commands and the OpenAPI description are all made from it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from importlib.metadata import version
from inspect import Parameter, signature
from typing import Any, TypeVar, cast

import msgspec
from attrs import frozen
from msgspec import NODEFAULT, Struct, defstruct

from .. import PixirError
from .access import Access
from .responses import Json, as_body

Handler = Callable[..., Awaitable[object]]
H = TypeVar("H", bound=Handler)

_JSON = "application/json"
EVENTS_PATH = "/sessions/{id}/events"
"""A stream, and so not among the operations."""


class Body(Struct, forbid_unknown_fields=True):
    """A JSON body or a query. Its fields are all that a client can choose."""


@frozen
class Operation:
    """One thing that a client can ask for: a route, and the function that answers it.

    The `handler` takes the `Access` and the path's parameters, and returns JSON or a response. What the client may
    choose is its `body`, or else its keyword-only parameters. Its docstring is the operation's summary in OpenAPI.
    """

    method: str
    path: str
    handler: Handler
    status: int = 200
    command: bool = True
    """Whether a route under `/sessions/{id}` is a command of the session's WebSocket too."""
    media_type: str = _JSON
    error_fields: Callable[[PixirError], Json] = lambda error: {}
    """More for the body of an error, which makes it an error of the route's own protocol too."""

    @property
    def is_command(self) -> bool:
        return self.command and self.path.startswith("/sessions/{id}")

    @property
    def has_body(self) -> bool:
        """Whether its fields come as JSON. Otherwise they are in the query."""
        return self.method in ("POST", "PATCH")

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        return signature(self.handler, eval_str=True).parameters

    @cached_property
    def fields(self) -> type[Body]:
        if body := self._parameters.get("body"):
            return cast(type[Body], body.annotation)
        keywords = [x for x in self._parameters.values() if x.kind is x.KEYWORD_ONLY]
        fields = [(x.name, x.annotation, NODEFAULT if x.default is x.empty else x.default) for x in keywords]
        return cast(type[Body], defstruct(self.handler.__name__, fields, bases=(Body,))) if fields else Body

    async def run(self, access: Access, in_path: Mapping[str, str], given: object, *, strict: bool = True) -> object:
        body = as_body(given, self.fields, strict=strict)
        arguments = {"body": body} if "body" in self._parameters else msgspec.structs.asdict(body)
        return await self.handler(access, **in_path, **arguments)


ROUTES: list[Operation] = []
OPERATIONS: dict[str, Operation] = {}
"""All routes but the console's, by the handler's name, which is also the command's and OpenAPI's `operationId`."""


def route(method: str, path: str, **options: Any) -> Callable[[H], H]:
    """Add an operation. The options are the fields of `Operation`."""

    def register(handler: H) -> H:
        ROUTES.append(operation := Operation(method, path, handler, **options))
        if not path.startswith("/console/"):
            OPERATIONS[handler.__name__] = operation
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

_ERROR = {"type": "object", "properties": {"code": {"type": "string"}, "message": {"type": "string"}}}


def _entry(path: str, name: str, about: str | None, query: Json, status: int = 200, media_type: str = _JSON) -> Json:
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


def describe(root: str) -> Json:
    paths: dict[str, Json] = {}
    bodies = [operation.fields for operation in OPERATIONS.values()]
    _, schemas = msgspec.json.schema_components(bodies, ref_template="#/components/schemas/{name}")
    for name, operation in OPERATIONS.items():
        schema = schemas[operation.fields.__name__]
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
