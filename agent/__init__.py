"""The model-and-tools loop. `tool` and `ToolContext` are for writing your own tools."""

from taskloom.tools.tool import ToolContext, tool

__all__ = ["ToolContext", "tool"]
