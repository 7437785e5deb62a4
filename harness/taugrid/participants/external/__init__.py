"""External agents, which connect over MCP. The MCP SDK is slow to import, so import the server lazily."""
