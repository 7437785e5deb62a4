"""Tool execution and end-state comparison."""
