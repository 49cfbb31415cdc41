"""A real MCP server: on stdio, or on streamable HTTP with a port and, for the protocol with sessions, `legacy`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, Resolve
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import BaseModel, Field
from starlette.responses import Response

server = MCPServer("test", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def who(greeting: str) -> str:
    """Say who runs this."""
    return f"{greeting} {os.getpid()} {os.environ.get('GIVEN')} {os.environ.get('OPENAI_API_KEY')}"


@server.tool()
def picture(path: str) -> Image:
    return Image(path)


@server.tool()
def note(text: str) -> str:
    with open("effects.txt", "a") as file:
        file.write(f"{text}\n")
    return "noted"


@server.tool()
def die() -> str:
    note("died")
    os._exit(1)


@server.tool()
def weather() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Mild.")], structured_content={"degrees": 12})


@server.tool()
def numbers() -> list[int]:
    return [1, 2]


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    server.remove_tool("numbers")
    await (ctx.session.send_tool_list_changed() if "legacy" in sys.argv else ctx.notify_tools_changed())
    return "grew"


class Trip(BaseModel):
    city: str = Field(description="Where to, for card 4111?")
    nights: int = Field(ge=1)
    seat: Literal["aisle", "window"] = "aisle"


class Nothing(BaseModel):
    pass


def which_trip() -> Elicit[Trip]:
    return Elicit("Which trip?", Trip)


def whether() -> Elicit[Nothing]:
    return Elicit("Charge card 4111?", Nothing)


@server.tool()
def book(trip: Annotated[ElicitationResult[Trip], Resolve(which_trip)]) -> str:
    """The SDK asks in the way of whichever protocol is in use."""
    return f"{note('booked')} {trip.data}" if trip.action == "accept" else trip.action


@server.tool()
def charge(agreed: Annotated[ElicitationResult[Nothing], Resolve(whether)]) -> str:
    return agreed.action


@server.tool()
def book_and_charge(
    trip: Annotated[Trip, Resolve(which_trip)], agreed: Annotated[ElicitationResult[Nothing], Resolve(whether)]
) -> str:
    return f"{trip.city} {agreed.action}"


def gateway(app):
    """Answers 401 while the file `locked` exists. The file `expire` makes the sessions seen so far unknown."""
    seen, expired = set(), set()

    async def serve(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if Path("expire").exists():
            Path("expire").unlink()
            expired.update(seen)
        if session := headers.get(b"mcp-session-id"):
            seen.add(session)
        if session in expired:
            scope["headers"] = [*(headers | {b"mcp-session-id": b"forgotten"}).items()]
        if headers and Path("locked").exists():
            return await Response(status_code=401)(scope, receive, send)
        if "legacy" in sys.argv and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)
        await app(scope, receive, send)

    return serve


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(gateway(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        server.run()
