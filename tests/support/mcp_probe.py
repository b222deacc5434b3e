"""An MCP server for tests: on stdio, or over HTTP on the listening socket whose descriptor is the argument."""

import os
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("probe", log_level="ERROR")
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READ_ONLY)
def process() -> str:
    return str(os.getpid())


@server.tool(annotations=READ_ONLY)
def environment() -> str:
    return "\n".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool(annotations=READ_ONLY)
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
def act_and_die(path: str) -> str:
    with Path(path).open("a") as file:
        file.write("acted\n")
    os._exit(1)


if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
