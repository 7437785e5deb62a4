"""The harness's side of the tool server."""
