"""An MCP server with no SDK, which can send invalid responses. Run as a program, it serves stdio.

The tool `respond` returns the JSON text in its argument `result` verbatim, or for `endless` a response with no end.
"""

import itertools
import json
import sys

TOOLS = [
    {"name": "respond", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["id"]}},
    {"name": "no_schema"},
    {"name": 7, "inputSchema": {"type": "object"}},
]


def generate_response(request, endless_method=None):
    """The chunks of the response to `request`."""
    method, params = request["method"], request.get("params", {})
    prefix = b'{"jsonrpc": "2.0", "id": %b, ' % json.dumps(request["id"]).encode()
    result = {
        "initialize": json.dumps(
            {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "raw", "version": "1"}}
        ),
        "tools/list": json.dumps({"tools": TOOLS}),
        "tools/call": params.get("arguments", {}).get("result"),
    }.get(method)
    if method == endless_method or result == "endless":
        return itertools.chain([prefix, b'"result": "'], itertools.repeat(b"x" * 2**20))
    if result is None:
        return [prefix, b'"error": {"code": -32601, "message": "Method not found"}}']
    return [prefix, b'"result": ', result.encode("latin-1"), b"}"]


if __name__ == "__main__":
    print("A log line on stdout", flush=True)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            sys.stdout.buffer.writelines(generate_response(message, *sys.argv[1:]))
            print(flush=True)
