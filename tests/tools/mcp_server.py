"""A real MCP server, on stdio, or with a port on streamable HTTP."""

import os
import sys

from mcp.server.mcpserver import Image, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("test", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def who(greeting: str) -> str:
    """Say who runs this."""
    return f"{greeting} {os.getpid()} {os.environ.get('GIVEN')} {os.environ.get('OPENAI_API_KEY')}"


@server.tool()
def picture(path: str) -> Image:
    return Image(path)


@server.tool()
def die() -> str:
    with open("effects.txt", "a") as file:
        file.write("died\n")
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
