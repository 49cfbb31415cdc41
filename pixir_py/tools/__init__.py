"""Functions that a model may call. See docs/tools.md, docs/workspace.md and docs/mcp.md."""

from typing import TYPE_CHECKING

from .._util.lazy import on_first_use
from ..core.hosted import web_search
from .context import ToolContext
from .tool import Tool, ToolError, Toolset, tool

if TYPE_CHECKING:
    from .mcp.config import load_mcp_servers
    from .mcp.server import MCPServer
    from .session_tools import ask_user, child_tools, timer_tools
    from .skill_toolset import skills
    from .workspace import default_store, rules_for, workspace_tools
    from .workspace.sandbox import Sandbox
    from .workspace.store_trust import trust_store
else:
    __getattr__ = on_first_use(
        __name__,
        MCPServer=".mcp.server",
        load_mcp_servers=".mcp.config",
        ask_user=".session_tools",
        child_tools=".session_tools",
        skills=".skill_toolset",
        timer_tools=".session_tools",
        Sandbox=".workspace.sandbox",
        default_store=".workspace",
        rules_for=".workspace",
        trust_store=".workspace.store_trust",
        workspace_tools=".workspace",
    )

__all__ = [
    "MCPServer",
    "Sandbox",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "ask_user",
    "child_tools",
    "default_store",
    "load_mcp_servers",
    "rules_for",
    "skills",
    "timer_tools",
    "tool",
    "trust_store",
    "web_search",
    "workspace_tools",
]
