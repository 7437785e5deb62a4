"""The harness service: executes submitted runs and serves their results."""
