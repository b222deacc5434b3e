"""HTTP: REST, events, MCP, hosts and the board. Each is an adapter over the client."""
