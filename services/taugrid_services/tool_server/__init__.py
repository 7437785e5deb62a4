"""The tool server: hosts episodes, and serves their tools over HTTP and MCP."""
