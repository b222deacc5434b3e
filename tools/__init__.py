"""The `Tool` type, the registry, the built-in tools and MCP."""
