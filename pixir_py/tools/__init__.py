"""Functions that a model may call. docs/tools.md describes them."""

from .context import ToolContext
from .tool import Tool, ToolError, tool

__all__ = ["Tool", "ToolContext", "ToolError", "tool"]
