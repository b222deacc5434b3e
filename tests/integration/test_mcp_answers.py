"""What the MCP client does with large, endless and malformed responses, on each transport."""

import base64
import contextlib
import gzip
import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler

import pytest
from support import mcp_raw_server
from support.hosts import serve_http
from support.sample_files import build_image, build_pdf

from taskloom.domain.agent import McpServer
from taskloom.domain.errors import InvalidInput, Unavailable
from taskloom.tools.mcp_connection import McpConnection

each_transport = pytest.mark.parametrize("transport", ["json", "sse", "gzip", "stdio"])


@contextlib.asynccontextmanager
async def open_connection(transport, *endless_method, status_by_method=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = (status_by_method or {}).get(request["method"], 200 if "id" in request else 202)
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if transport == "sse" else "application/json")
            self.send_header("Content-Encoding", "gzip" if transport == "gzip" else "identity")
            self.end_headers()
            chunks = mcp_raw_server.generate_response(request, *endless_method) if status == 200 else []
            if transport == "sse":
                chunks = itertools.chain([b"data: "], chunks, [b"\r\n\r\n"])
            with contextlib.suppress(OSError):
                self.wfile.writelines(map(gzip.compress, chunks) if transport == "gzip" else chunks)

    with serve_http(Handler) as http_server:
        stdio_fields = {"command": sys.executable, "args": [mcp_raw_server.__file__, *endless_method]}
        server = McpServer(name="raw", **stdio_fields if transport == "stdio" else {"url": http_server.url})
        async with contextlib.aclosing(McpConnection(server, trusted=True)) as connection:
            yield connection


def build_result(text, **fields):
    """The arguments for a result with one text block. `text` is not escaped."""
    return {"result": json.dumps({"content": [{"type": "text", "text": "TEXT"}], **fields}).replace("TEXT", text)}


async def test_the_files_of_a_result_are_converted():
    blocks = [
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(build_image()).decode()},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": base64.b64encode(build_pdf("Due")).decode()}},
        {"type": "audio", "data": "AAAAAAAA"},
        {"type": "image", "data": "A"},
    ]
    async with open_connection("json") as connection:
        document = await connection.call_tool("respond", {"result": json.dumps({"content": blocks})})
    assert [image.content for image in document.images] == [build_image()] and document.text.endswith("a.pdf]\nDue")
    assert [warning.partition(":")[0] for warning in document.warnings] == [
        f"{name} cannot be shown to the model" for name in ("audio", "image")
    ]


@each_transport
async def test_a_response_that_arrived_is_kept(transport):
    async with open_connection(transport) as connection:
        assert [tool.name for tool in await connection.list_tools()] == ["respond", "no_schema"]
        for arguments, expected in [
            (build_result("misses its schema", structuredContent=[1]), "misses its schema\n[1]"),
            (build_result("y" * 3_000_000), "y" * 3_000_000),
            (build_result(r"cut \ud83d, whole \ud83d\ude00, \\ud83d"), "cut \ufffd, whole 😀, \\ud83d"),
            (build_result("caf\xe9"), "caf\ufffd"),
            ({"result": '{"content": [{"type": "table", "rows": 2}]}'}, '{"type": "table", "rows": 2}'),
        ]:
            assert await connection.call_tool("respond", arguments) == expected
        with pytest.raises(InvalidInput, match=r'^declined\n\{"code": 51\}$'):
            await connection.call_tool(
                "respond", build_result("declined", isError=True, structuredContent={"code": 51})
            )
        with pytest.raises(Unavailable, match="Outcome unknown"):
            await connection.call_tool("respond", {"result": '"not an object"'})


@each_transport
async def test_an_endless_result_is_refused_and_the_next_call_works(transport):
    async with open_connection(transport) as connection:
        with pytest.raises(Unavailable, match=r"Outcome unknown.*over the limit of 32 MB"):
            await connection.call_tool("respond", {"result": "endless"})
        assert await connection.call_tool("respond", build_result("recovered")) == "recovered"


@each_transport
async def test_an_endless_tool_list_is_refused(transport):
    async with open_connection(transport, "tools/list") as connection:
        with pytest.raises(Unavailable, match=r"not available.*over the limit of 32 MB"):
            await connection.list_tools()


async def test_rejected_credentials_are_named():
    async with open_connection("json", status_by_method={"server/discover": 401, "initialize": 401}) as connection:
        with pytest.raises(Unavailable, match=r"HTTP 401 Unauthorized\. Check its credentials"):
            await connection.list_tools()


@pytest.mark.parametrize(
    ("status", "expected"),
    [(403, "answered with an error: HTTP 403 Forbidden"), (504, "Outcome unknown.*HTTP 504 Gateway Timeout")],
)
async def test_the_http_status_of_a_failed_call_is_named(status, expected):
    async with open_connection("json", status_by_method={"tools/call": status}) as connection:
        with pytest.raises((InvalidInput, Unavailable), match=expected):
            await connection.call_tool("respond", {})
